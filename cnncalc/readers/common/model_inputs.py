"""A model's input tensors: its declared sizes, or those of --input, which are in the model's own axis order.

A symbolic size is returned as a `ProbeSize`, so that readers see only numbers. The passes restore its symbol.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from keyword import iskeyword
from typing import NamedTuple, cast

from cnncalc.ir.shape import CHANNELS_FIRST, Shape, format_shape
from cnncalc.ir.symbolic import NoFormulaError, Symbolic
from cnncalc.ir.tensor import Tensor, is_float
from cnncalc.readers.common.dynamic_shapes import ProbeSize
from cnncalc.support.diagnostics import Diagnostic, Span, SpecError, make_error

_EXAMPLE_SIZE = 224
_PLAIN_SHAPE = r"[1-9][0-9]{0,5}(x[1-9][0-9]{0,5}){0,4}"
# The first probe of each symbol in turn. They differ, so that tracing does not assume that two symbols are equal.
_PROBE_SIZES = (224, 256, 192, 160, 128)
_PROBE_CHANNELS = 3
# The names that exporters give to dynamic axes that their users have not named.
_GENERATED_AXIS_PREFIXES = ("unk__", "DynamicDimension")


class InputDeclaration(NamedTuple):
    """An input as the model declares it, without its batch axis."""

    sizes: Sequence[int | None] | None  # None for a dynamic size, or for all of them if the rank is unknown
    dtype: str = "float32"
    axis_names: Sequence[str | None] = ()  # the names of its dynamic axes, where the file gives them


def create_input_tensor(sizes: Shape, layout: str, dtype: str) -> Tensor:
    """Return one sample of these sizes. Layout inference later decides whether it really is a feature map."""
    channel_axis = None
    if 2 <= len(sizes) <= 4 and (is_float(dtype) or len(sizes) > 2):
        channel_axis = 1 if layout == CHANNELS_FIRST else len(sizes)
    return Tensor((1, *sizes), channel_axis, 0, dtype)


def _format_example(declared: InputDeclaration, layout: str) -> str:
    if declared.sizes:
        return "x".join(str(size or _EXAMPLE_SIZE) for size in declared.sizes)
    if layout == CHANNELS_FIRST:
        return "3x224x224"
    return "224x224x3"


def _fit_to_declaration(sizes: Shape, span: Span, declared: InputDeclaration, layout: str) -> tuple[Tensor, int]:
    """Return one sample, and the batch size: the first of `sizes` if there is one more than `declared` has."""
    if declared.sizes is None or len(sizes) == len(declared.sizes):
        return create_input_tensor(sizes, layout, declared.dtype), 1
    if len(sizes) == len(declared.sizes) + 1:
        return create_input_tensor(sizes[1:], layout, declared.dtype), sizes[0]
    message = f"the model's input has {len(declared.sizes)} sizes after its batch axis, but this has {len(sizes)}"
    raise make_error(
        "rank-mismatch", message, span, f"write it as the model has it, such as {_format_example(declared, layout)}"
    )


def _parse_overrides(
    declared: Mapping[str, InputDeclaration], overrides: Sequence[str], layout: str
) -> dict[str, tuple[Tensor, int]]:
    """Return one sample and the batch size of each input that --input gives."""
    if not overrides:
        return {}
    if len(overrides) == len(declared) == 1 and re.fullmatch(_PLAIN_SHAPE, overrides[0]):
        (name, declaration), sizes = next(iter(declared.items())), tuple(map(int, overrides[0].split("x")))
        if declaration.sizes is None or len(sizes) == len(declaration.sizes):
            return {name: (create_input_tensor(sizes, layout, declaration.dtype), 1)}
    # Imported late, so that the usual forms above do not load the YAML parser.
    from cnncalc.readers.spec.options import parse_input_options, raise_as_usage_error
    from cnncalc.readers.spec.shapes import parse_display_shape, parse_non_spatial_input
    from cnncalc.readers.spec.tree import to_value

    parsed = {}
    with raise_as_usage_error():
        for name, item in parse_input_options(overrides, list(declared)).items():
            if tensor := parse_non_spatial_input(to_value(item), item):
                parsed[name] = tensor, 1
            else:
                parsed[name] = _fit_to_declaration(
                    parse_display_shape(to_value(item), item, layout), item, declared[name], layout
                )
    return parsed


def get_requested_batch(declared: Mapping[str, InputDeclaration], overrides: Sequence[str], layout: str) -> int:
    """Return the batch size that --input gives, or 1 if it gives none."""
    batches = [batch for _, batch in _parse_overrides(declared, overrides, layout).values()]
    return max((batch for batch in batches if isinstance(batch, int)), default=1)


def _create_needs_input_error(
    name: str, declared: InputDeclaration, option_prefix: str, layout: str, file: str
) -> SpecError:
    message = f"the model leaves the size of {name} open"
    if declared.sizes:
        message += f": it is {format_shape(size or '?' for size in declared.sizes)}"
    help = f"pass --input {option_prefix}{_format_example(declared, layout)}"
    return SpecError(Diagnostic("needs-input", message, help=(help,), file=file))


def _is_symbol_name(name: str) -> bool:
    if not name.isidentifier() or name.startswith(_GENERATED_AXIS_PREFIXES):
        return False
    return not iskeyword(name) and name not in ("min", "max")


def _get_declared_sizes(declared: InputDeclaration) -> tuple[int | str, ...] | None:
    """Return a size or a symbol's name for each axis, or None if an axis has neither."""
    if declared.sizes is None:
        return None
    sizes: list[int | str] = []
    for size, axis_name in zip_longest(declared.sizes, declared.axis_names):
        if size and size > 0:
            sizes.append(size)
        elif axis_name and _is_symbol_name(axis_name):
            sizes.append(axis_name)
        else:
            return None
    return tuple(sizes)


def _assign_probes(tensor: Tensor, declared: InputDeclaration, probes: dict[str, ProbeSize]) -> Tensor:
    """Replace each symbol, or symbol's name, in the shape by its entry in `probes`, which gains any that is new."""
    declared_sizes = dict(enumerate(declared.sizes or (), 1))
    for axis, size in enumerate(tensor.shape):
        if isinstance(size, int):
            continue
        symbol = str(size)
        if isinstance(size, Symbolic) and size.symbols != {symbol}:
            raise NoFormulaError(f"a size of a model's input is a number or one symbol, not {symbol}")
        if symbol not in probes:
            default = _PROBE_SIZES[len(probes) % len(_PROBE_SIZES)]
            if axis == tensor.channel_axis:
                default = _PROBE_CHANNELS
            probes[symbol] = ProbeSize(declared_sizes.get(axis) or default)
            probes[symbol].symbol = symbol
        tensor = tensor.with_size(axis, probes[symbol])
    return tensor


def resolve_input_tensors(
    declared: Mapping[str, InputDeclaration], overrides: Sequence[str], layout: str, file: str
) -> dict[str, Tensor]:
    """Return one sample of each input. `overrides` are the values of --input, which replace the declared sizes."""
    parsed_overrides = _parse_overrides(declared, overrides, layout)
    tensors = {}
    probes: dict[str, ProbeSize] = {}
    for name, declaration in declared.items():
        if name in parsed_overrides:
            tensor = parsed_overrides[name][0]
        elif (sizes := _get_declared_sizes(declaration)) is not None:
            tensor = create_input_tensor(cast(Shape, sizes), layout, declaration.dtype)
        else:
            option_prefix = f"{name}=" if len(declared) > 1 else ""
            raise _create_needs_input_error(name, declaration, option_prefix, layout, file)
        tensors[name] = _assign_probes(tensor, declaration, probes)
    return tensors
