"""Reads the structure of a Keras 2 or 3 config: its layers, tensor references and argument values."""

import re
from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

from cnncalc.ir.shape import Shape
from cnncalc.ir.tensor import BITS
from cnncalc.readers.common.builder import Initializer, create_literal
from cnncalc.readers.common.model_inputs import InputDeclaration

Config = dict[str, Any]
MODEL_CLASSES = ("Sequential", "Functional", "Model")


class Reference(NamedTuple):
    """One output of one call of a layer. Only Keras 3 records its `shape`."""

    layer_name: str
    call_index: int
    output_index: int
    shape: tuple[int | None, ...] | None = None


def _is_keras_2_reference(value: object) -> bool:
    return isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str) and isinstance(value[1], int)


def _decode_array(nested_values: object, dtype: str | None) -> Initializer:
    shape: list[int] = []
    level: list[Any] = [nested_values]
    while level and isinstance(level[0], list):
        shape.append(len(level[0]))
        level = [element for row in level for element in row]
    if len(level) != prod(shape) or not all(isinstance(element, int | float) for element in level):
        raise ValueError("the array is ragged or not numeric")
    if dtype is None or dtype not in BITS:
        dtype = "float32"
    return create_literal(level, tuple(shape), dtype)


def decode_argument(value: Any) -> Any:
    """Return a serialized argument as Python values, with a Reference for each tensor."""
    if _is_keras_2_reference(value):
        if value[0] == "_CONSTANT_VALUE":
            return value[2]
        return Reference(*value[:3])
    if isinstance(value, list):
        return [decode_argument(item) for item in value]
    if not isinstance(value, dict):
        return value
    config = value.get("config", {})
    match value.get("class_name"):
        case "__keras_tensor__":
            layer_name, call_index, output_index = config["keras_history"]
            return Reference(layer_name, call_index, output_index, tuple(config["shape"]))
        case "__tuple__":
            return decode_argument(value["items"] if "items" in value else config["value"])
        case "__slice__":
            return slice(config["start"], config["stop"], config["step"])
        case "__tensor__" | "__numpy__":
            return _decode_array(config["value"], config.get("dtype"))
        case "__ellipsis__":
            return ...
    return {key: decode_argument(item) for key, item in value.items()}


def flatten_structure(value: Any) -> Iterator[Any]:
    """Yield the leaves of nested lists, tuples and dicts. As in Keras, a dict is ordered by key."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list) or type(value) is tuple:
        for item in value:
            yield from flatten_structure(item)
    else:
        yield value


def map_structure(function: Callable[[Any], Any], value: Any) -> Any:
    """Return a copy of nested lists, tuples and dicts, with `function` applied to each leaf."""
    if isinstance(value, list):
        return [map_structure(function, item) for item in value]
    if type(value) is tuple:
        return tuple([map_structure(function, item) for item in value])
    if isinstance(value, dict):
        return {key: map_structure(function, item) for key, item in value.items()}
    return function(value)


def list_references(value: object) -> list[Reference]:
    return [leaf for leaf in flatten_structure(value) if isinstance(leaf, Reference)]


def decode_call(node: Any) -> tuple[list[Any], dict[str, Any]]:
    """Return the positional and keyword arguments of an item of `inbound_nodes`.

    Keras 2 lists the tensors of the first argument, and repeats the keyword arguments in each.
    """
    if isinstance(node, dict):
        return decode_argument(list(node["args"])), decode_argument(dict(node.get("kwargs", {})))
    kwargs: Any = next((reference[3] for reference in _find_keras_2_references(node) if len(reference) == 4), {})
    first_argument = decode_argument(node)
    if isinstance(first_argument, list) and len(first_argument) == 1:
        first_argument = first_argument[0]
    return [first_argument], decode_argument(kwargs)


def _find_keras_2_references(value: Any) -> Iterator[list[Any]]:
    if _is_keras_2_reference(value):
        yield value
    elif isinstance(value, dict):
        yield from _find_keras_2_references(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _find_keras_2_references(item)


def get_settings(layer: Config) -> Config:
    """Return the layer's own config. That of an early Sequential is only a list of layers, and has no settings."""
    settings: Config | list[Config] = layer["config"]
    if isinstance(settings, list):
        return {}
    return settings


def get_layers(model: Config) -> list[Config]:
    config = model["config"]
    if isinstance(config, list):
        return config
    layers: list[Config] = config["layers"]
    return layers


def is_model(layer: Config) -> bool:
    """Return whether `layer` contains a graph of layers. A subclass of Functional does too."""
    config = layer["config"]
    if layer["class_name"] in MODEL_CLASSES and (isinstance(config, list) or "layers" in config):
        return True
    return "layers" in config and "input_layers" in config


def is_sequential(model: Config) -> bool:
    return "input_layers" not in get_settings(model)


def is_operation(layer: Config) -> bool:
    """Return whether `layer` is one of `keras.ops`. An .h5 file records no module, but only layers have `trainable`."""
    if "module" in layer:
        return ".ops." in (layer["module"] or "")
    is_keras_3 = any(isinstance(node, dict) for node in layer.get("inbound_nodes", ()))
    return is_keras_3 and "trainable" not in layer["config"] and not is_model(layer)


def derive_layer_name(class_name: str) -> str:
    """Return the layer name that Keras derives from `class_name`, such as max_pooling2d."""
    return re.sub(r"(?<=[a-z])([A-Z])|(?<=.)([A-Z])(?=[a-z])", r"_\1\2", re.sub(r"\W+", "", class_name)).lower()


def get_name(layer: Config) -> str:
    return str(layer.get("name") or get_settings(layer).get("name") or layer["class_name"].lower())


def find_build_shape(layer: Config) -> list[int | None] | None:
    """Return the shape, with its batch axis, of the single input for which `layer` was built."""
    settings = get_settings(layer)
    candidates = [settings.get(key) for key in ("batch_shape", "batch_input_shape", "build_input_shape")]
    candidates.append((layer.get("build_config") or {}).get("input_shape"))
    for shape in map(decode_argument, candidates):
        if isinstance(shape, dict):
            shape = shape.get("items")
        if shape and isinstance(shape, list) and not any(isinstance(size, list | dict) for size in shape):
            return shape
    return None


def to_sample_shape(shape: Any) -> Shape | None:
    """Return `shape` with 1 for an unknown batch size, or None if any other size is unknown."""
    if not shape or not all(isinstance(size, int) for size in shape[1:]):
        return None
    return (shape[0] or 1, *shape[1:])


def _parse_size(size: Any) -> int | None:
    if size is None:
        return None
    if isinstance(size, bool | str) or size != int(size) or not 0 < size < 2**63:
        raise ValueError(f"{size!r} is not a positive integer")
    return int(size)


def _parse_input_sizes(layer: Config) -> list[int | None] | None:
    shape = find_build_shape(layer)
    return shape and [_parse_size(size) for size in shape[1:]]


def _read_declared_input(layer: Config) -> InputDeclaration:
    if is_model(layer):
        first_input = next(iter(read_declared_inputs(layer).values()))
        if first_input.sizes is not None:
            return first_input
    dtype = get_settings(layer).get("dtype")
    if layer["class_name"] == "InputLayer" and isinstance(dtype, str) and dtype in BITS:
        return InputDeclaration(_parse_input_sizes(layer), dtype)
    return InputDeclaration(_parse_input_sizes(layer))


def read_declared_inputs(model: Config) -> dict[str, InputDeclaration]:
    """Return the sizes and dtype that `model` declares for each input, by name."""
    if not is_model(model):
        return {"input": _read_declared_input(model)}
    layers = get_layers(model)
    if is_sequential(model):
        declared = _read_declared_input(layers[0])
        if declared.sizes is None:
            declared = InputDeclaration(_parse_input_sizes(model))
        name = get_name(layers[0]) if layers[0]["class_name"] == "InputLayer" else "input"
        return {name: declared}
    layers_by_name = {get_name(layer): layer for layer in layers}
    names = [reference.layer_name for reference in list_references(decode_argument(model["config"]["input_layers"]))]
    return {name: _read_declared_input(layers_by_name[name]) for name in names}


def iterate_nested_layers(model: Config) -> Iterator[Config]:
    """Yield the layers of `model`, of its nested models and of its wrappers."""
    if not is_model(model):
        return
    for layer in get_layers(model):
        yield layer
        wrapped_layer = get_settings(layer).get("layer")
        yield from iterate_nested_layers(wrapped_layer or layer)
        if wrapped_layer:
            yield wrapped_layer


def find_shared_layers(model: Config) -> dict[int, Config]:
    """Return, by `shared_object_id`, the first copy of each layer that several nested models share.

    Keras 3 omits the id from the first copy, which is therefore matched by its class and scalar settings.
    """
    first_copies: dict[int, Config] = {}
    layers_without_id: dict[str, Config] = {}
    for layer in iterate_nested_layers(model):
        scalars = {key: value for key, value in get_settings(layer).items() if isinstance(value, str | int | float)}
        fingerprint = repr((layer["class_name"], scalars))
        if shared_id := layer.get("shared_object_id"):
            first_copies.setdefault(shared_id, layers_without_id.get(fingerprint, layer))
        else:
            layers_without_id[fingerprint] = layer
    return first_copies
