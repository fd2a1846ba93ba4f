"""Resolves a layer's name to one of our layer types, or to a framework's class with that framework's defaults."""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

from cnncalc.ir.network import KERAS, PYTORCH
from cnncalc.ops import LAYER_ALIASES
from cnncalc.readers.signatures.signature import ConstructorSchema, Signature
from cnncalc.support.literals import normalize_name

# Our layer types, by each normalized name and alias.
_NATIVE_SCHEMAS = {
    normalize_name(name): ConstructorSchema(layer_type)
    for layer_type, aliases in LAYER_ALIASES.items()
    for name in (layer_type, *aliases)
}
_NATIVE_SCHEMAS |= dict.fromkeys(("pointwise", "pointwiseconv"), ConstructorSchema("conv", defaults={"kernel": 1}))
# These aliases are Keras's class names, and take its defaults.
_KERAS_ALIASES = (
    "maxpooling",
    "averagepooling",
    "zeropadding",
    "batchnormalization",
    "layernormalization",
    "groupnormalization",
    "normalization",
)


@cache
def _load_schemas(framework: str) -> dict[str, ConstructorSchema]:
    if framework == KERAS:
        from cnncalc.readers.signatures.keras import SCHEMAS
    else:
        from cnncalc.readers.signatures.torch import SCHEMAS
    return SCHEMAS


def _create_signature(framework: str, class_name: str, schema: ConstructorSchema, rank: int | None) -> Signature:
    if framework == KERAS:
        from cnncalc.readers.signatures.keras_constructors import list_parameter_names

        schema = schema._replace(parameters=" ".join(list_parameter_names(class_name)))
    return Signature(class_name, schema, framework, rank)


def _normalize_template(template: str) -> str:
    """Return "conv" for "Conv{}D"."""
    return normalize_name(template.replace("{}D", "").replace("{}d", ""))


@lru_cache(1024)
def find_class_signature(framework: str, name: str) -> Signature | None:
    """Return the signature of the framework's class with exactly this `name`."""
    schemas = _load_schemas(framework)
    if name in schemas and "{" not in name:
        return _create_signature(framework, name, schemas[name], None)
    match = re.fullmatch(r"(\w+)([123])([dD]\w*)", name)
    if match and (schema := schemas.get(f"{match[1]}{{}}{match[3]}")):
        return _create_signature(framework, name, schema, int(match[2]))
    return None


def list_class_names(framework: str) -> list[str]:
    return sorted({template.format(rank) for template in _load_schemas(framework) for rank in (1, 2, 3)})


@lru_cache(1024)
def normalize_type_name(type_name: str) -> str:
    """Return "conv2d" for "nn.LazyConv2d()"."""
    return normalize_name(type_name.removesuffix("()").rpartition(".")[2]).removeprefix("lazy")


@lru_cache(1024)
def find_frameworks(type_name: str) -> Sequence[str]:
    """Return the frameworks that have a class of exactly this name, and that its module prefix allows."""
    prefix, _, class_name = type_name.removesuffix("()").rpartition(".")
    if class_name.islower():
        return []
    module_names = set(prefix.split("."))
    candidates = [PYTORCH, KERAS]
    if module_names & {"nn", "torch"}:
        candidates = [PYTORCH]
    elif module_names & {"keras", "layers", "tf"}:
        candidates = [KERAS]
    return [framework for framework in candidates if find_class_signature(framework, class_name)]


def find_signature(type_name: str, get_dialect: Callable[[], str | None] = lambda: None) -> Signature | None:
    """Return the signature for `type_name`. `get_dialect` selects the framework of a class name that both have."""
    frameworks = find_frameworks(type_name)
    if len(frameworks) > 1:
        dialect = get_dialect()
        frameworks = [framework for framework in frameworks if framework == dialect]
    if frameworks:
        return find_class_signature(frameworks[0], type_name.removesuffix("()").rpartition(".")[2])
    return _find_by_normalized_name(normalize_type_name(type_name))


@lru_cache(1024)
def _find_by_normalized_name(name: str) -> Signature | None:
    """Return the signature for a name that may include a rank, such as "conv2dtranspose"."""
    if name in _NATIVE_SCHEMAS and name not in _KERAS_ALIASES:
        return Signature(name, _NATIVE_SCHEMAS[name])
    stem, rank, suffix = name, None, ""
    if match := re.fullmatch(r"(\w+)([123])d(transpose|)", name):
        stem, rank, suffix = match[1], int(match[2]), match[3]
    if stem in _NATIVE_SCHEMAS and stem not in _KERAS_ALIASES and not suffix:
        return Signature(name, _NATIVE_SCHEMAS[stem]._replace(asserts_rank=stem != "dropout"), rank=rank)
    for framework in (KERAS, PYTORCH):
        for template, schema in _load_schemas(framework).items():
            if _normalize_template(template) == stem + suffix:
                return _create_signature(framework, template.format(rank or 2), schema, rank)
    return None


def list_type_spellings() -> dict[str, str]:
    """Return the layer type for each normalized spelling, to suggest a correction from."""
    spellings = {
        _normalize_template(template): schema.layer_type
        for framework in (KERAS, PYTORCH)
        for template, schema in _load_schemas(framework).items()
    }
    spellings |= {name: schema.layer_type for name, schema in _NATIVE_SCHEMAS.items()}
    return spellings | {f"{name}2d": spellings[name] for name in spellings if "conv" in name or "pool" in name}
