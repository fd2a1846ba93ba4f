"""Reads a Keras model object through its config."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cnncalc.readers.common.builder import ImportedGraph
from cnncalc.readers.common.model_inputs import InputDeclaration, resolve_input_tensors
from cnncalc.readers.keras.files import WeightArrays, read_config, select_store
from cnncalc.readers.keras.variables import LiveVariables
from cnncalc.support.diagnostics import make_model_error

_BASE_CONFIG_KEYS = ("name", "trainable", "dtype")


def declare_inputs(overrides: Sequence[str]) -> dict[str, InputDeclaration]:
    """Return the inputs of a model that declares none: one for each --input value."""
    names = [text.rpartition("=")[0] for text in overrides if "=" in text] or ["input"]
    return dict.fromkeys(names, InputDeclaration(None))


def _describe_layers(model: Any) -> list[object]:
    """Return the class and the scalar attributes of each layer, apart from its name."""
    return [
        (
            type(layer),
            {key: value for key, value in vars(layer).items() if isinstance(value, int | float) and key[0] != "_"},
        )
        for layer in model._flatten_layers(include_self=False)
    ]


def _copy_unbuilt_model(model: Any) -> Any:
    """Return a new model with the config and `trainable` flags of `model`, so that building does not change it."""
    message, help = f"{model.name} is not built, and its config does not recreate it", "call the model on a batch first"
    try:
        config = model.get_config()
        copy = type(model).from_config({key: config[key] for key in config if key not in _BASE_CONFIG_KEYS})
    except NotImplementedError, TypeError, ValueError:
        raise make_model_error(message, model.name, help) from None
    if _describe_layers(copy) != _describe_layers(model):
        raise make_model_error(message, model.name, help)
    for original, layer in zip(model._flatten_layers(), copy._flatten_layers()):
        layer.trainable = original.trainable
    return copy


def _to_functional(model: Any, overrides: Sequence[str], file: str, may_build: bool) -> Any:
    """Return a functional model of a subclass's layers, or one that contains it if its `call` is not symbolic."""
    package = next(cls for cls in type(model).__mro__ if cls.__name__ == "Layer").__module__.partition(".")[0]
    keras, declared_inputs = sys.modules[package], declare_inputs(overrides)
    build_shape = (model.get_build_config() or {}).get("input_shape") or ()
    has_single_input = bool(build_shape) and all(isinstance(size, int | None) for size in build_shape)
    if has_single_input and len(declared_inputs) == 1:
        declared_inputs = dict.fromkeys(declared_inputs, InputDeclaration(build_shape[1:]))
    is_built = model.built and (model.weights or all(layer.built for layer in model._flatten_layers()))
    if is_built and not (has_single_input or overrides):
        return model
    tensors = resolve_input_tensors(declared_inputs, overrides, keras.backend.image_data_format(), file)
    inputs = [keras.Input(x.shape[1:], dtype=x.dtype, name=name) for name, x in tensors.items()]
    argument = inputs[0] if len(inputs) == 1 else inputs
    name = model.name
    if not is_built and not may_build:
        model = _copy_unbuilt_model(model)
    try:
        functional = keras.Model(inputs, model(argument), name=name)
    except Exception as exc:
        message = f"calling {name} raised {type(exc).__name__}: {str(exc).strip()[:400]}"
        raise make_model_error(message, file, "check that the input has the shape that the model expects") from exc
    with suppress(Exception):  # the backend's own operations cannot take symbolic tensors
        expanded = keras.Model(inputs, model.call(argument), name=name)
        if set(map(id, expanded.weights)) == set(map(id, model.weights)):
            functional = expanded
    functional._trainable = model.trainable  # the property's setter would also change the layers
    return functional


def read_live(
    model: Any, overrides: Sequence[str], file: str = "", arrays: WeightArrays = None, *, may_build: bool = False
) -> ImportedGraph:
    """Read a Keras model object. If it is not built, a copy is built for `overrides`, or itself with `may_build`."""
    file = file or model.name
    class_names = {cls.__name__ for cls in type(model).__mro__}
    if class_names.isdisjoint(("Functional", "Sequential")) or (not model.built and "Sequential" in class_names):
        model = _to_functional(model, overrides, file, may_build)
    try:
        text = model.to_json()
    except (NotImplementedError, TypeError, ValueError) as exc:
        message = f"{model.name} cannot be serialized: {exc}"
        raise make_model_error(message, file, "give each of its layers a get_config method") from None
    return read_config(file, text, select_store(LiveVariables(model), arrays), overrides)
