"""Translates Keras's activation functions."""

from typing import Any

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Builder, Operand
from cnncalc.readers.common.settings import format_setting
from cnncalc.readers.signatures.keras import ACTIVATIONS
from cnncalc.support.literals import normalize_name


def get_activation_name(activation: Any) -> str | None:
    """Return the function name of a serialized activation, or None if it is a layer."""
    if not isinstance(activation, dict):
        return str(activation or "linear")
    if activation.get("class_name") == "function":
        return str(activation["config"])
    return None


def add_glu(builder: Builder, x: Operand, axis: int = -1) -> Operand:
    half_size = builder.get_sizes(x)[axis] // 2
    values, gates = array_ops.split(builder, x, axis, [half_size, half_size])
    return builder.add("mul", values, builder.add("sigmoid", gates))


def add_relu(
    builder: Builder, x: Operand, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Operand:
    if threshold:
        builder.refuse_values(format_setting("threshold", threshold))
    if negative_slope:
        x = builder.add("leaky_relu", x, slope=negative_slope)
        if max_value is None:
            return x
        return builder.add("clip", x, min=float("-inf"), max=max_value)
    if max_value is None:
        return builder.add("relu", x)
    if max_value == 6:
        return builder.add("relu6", x)
    return builder.add("clip", x, min=0, max=max_value)


def add_activation(builder: Builder, x: Operand, name: str, is_keras_2: bool = False) -> Operand:
    """Add the activation function `name` with its default arguments. An unknown one becomes an opaque row."""
    if name == "glu":
        return add_glu(builder, x)
    if normalize_name(name) not in ACTIVATIONS:
        return builder.add_opaque(name, [x], None, x.dtype, work=0, pointwise=name != "sparsemax")
    layer_type, fields = ACTIVATIONS[normalize_name(name)]
    if layer_type == "hardsigmoid" and is_keras_2:
        fields = {"slope": 0.2}
    if "softmax" in layer_type:
        fields = {"axis": -1}
    return builder.add(layer_type, x, **fields)


def find_fused_activation(activation: Any, is_keras_2: bool) -> str | None:
    """Return `activation` as a value of a layer's `activation` field, or None if it needs a layer of its own."""
    layer_type, fields = ACTIVATIONS.get(normalize_name(get_activation_name(activation) or ""), (None, {}))
    if fields or (layer_type == "hardsigmoid" and is_keras_2):
        return None
    if layer_type == "identity":
        return "linear"
    return layer_type
