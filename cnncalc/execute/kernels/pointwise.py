"""Kernels of activations and elementwise merges."""

from collections.abc import Callable
from math import pi, sqrt
from typing import Any

import numpy as np

from cnncalc.execute.kernels.arrays import (
    Kernel,
    align_with_axes,
    apply_in_memory_order,
    get_reusable_buffer,
    move_axis,
)
from cnncalc.execute.store import Array, WeightStore
from cnncalc.ir.layer import Layer
from cnncalc.ir.weights import WEIGHTS
from cnncalc.ops import activation, arithmetic
from cnncalc.ops.factory import make_layer
from cnncalc.support.registry import Registry

KERNELS: Registry[Kernel] = Registry()
# A formula's temporaries stay in the cache for this many elements.
_CHUNK_SIZE = 2**15


def _compute_sigmoid(x: Array) -> Array:
    y = x * 0.5
    np.tanh(y, out=y)
    y *= 0.5
    y += 0.5
    return y


def _compute_softplus(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def _compute_elu(x: Array, alpha: float) -> Array:
    return np.asarray(np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0)))


def _compute_gelu(layer: activation.Gelu, x: Array) -> Array:
    if layer.approximate:
        return np.asarray(0.5 * x * (1 + np.tanh(sqrt(2 / pi) * x * (1 + 0.044715 * x * x))))
    # numpy has no erf. This is Abramowitz and Stegun's 26.2.17 for the normal tail, accurate to 7.5e-8.
    magnitude = np.abs(x)
    t = 1 / (1 + 0.2316419 * magnitude)
    tail = t * 1.330274429
    for coefficient in (-1.821255978, 1.781477937, -0.356563782, 0.319381530):
        tail += coefficient
        tail *= t
    tail *= np.exp(-0.5 * np.square(np.minimum(magnitude, 12)))
    tail *= magnitude
    tail *= 1 / sqrt(2 * pi)
    return np.asarray(np.maximum(x, 0) - tail)


def _compute_erf(x: Array) -> Array:
    """Use Abramowitz and Stegun's 7.1.26, which is accurate to 1.5e-7."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return np.asarray(np.sign(x) * (1 - series * np.exp(-np.square(x))))


def compute_softmax(x: Array, axes: tuple[int, ...]) -> Array:
    powers: Array = x - x.max(axes, keepdims=True)
    np.exp(powers, out=powers)
    powers /= powers.sum(axes, keepdims=True)
    return powers


def _compute_log_softmax(x: Array, axes: tuple[int, ...]) -> Array:
    shifted = x - x.max(axes, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axes, keepdims=True)))


_AXIS_FUNCTIONS = {"softmax": compute_softmax, "log_softmax": _compute_log_softmax}
# The functions of a `math` layer that numpy does not have under the same name.
_MATH_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": _compute_erf,
    "softsign": lambda x: x / (1 + np.abs(x)),
    "log_sigmoid": lambda x: -_compute_softplus(-x),
    "not": lambda x: x == 0,
}
_FORMULAS: dict[str, Callable[[Any, Array], Array]] = {
    "relu6": lambda _, x: np.clip(x, 0, 6),
    "clip": lambda layer, x: np.clip(x, layer.min, layer.max),
    "leaky_relu": lambda layer, x: np.maximum(x, 0) + layer.slope * np.minimum(x, 0),
    "elu": lambda layer, x: _compute_elu(x, layer.alpha),
    "selu": lambda _, x: 1.0507009873554805 * _compute_elu(x, 1.6732632423543772),
    "gelu": _compute_gelu,
    "silu": lambda _, x: x * _compute_sigmoid(x),
    "mish": lambda _, x: x * np.tanh(_compute_softplus(x)),
    "softplus": lambda _, x: _compute_softplus(x),
    "sigmoid": lambda _, x: _compute_sigmoid(x),
    "tanh": lambda _, x: np.tanh(x),
    "hardswish": lambda _, x: x * np.clip(x / 6 + 0.5, 0, 1),
    "hardsigmoid": lambda layer, x: np.clip(layer.slope * x + 0.5, 0, 1),
    "math": lambda layer, x: (_MATH_FUNCTIONS.get(layer.function) or vars(np)[layer.function])(x),
    "power": lambda layer, x: x**layer.exponent,
}


def _apply_formula(layer: Layer, x: Array) -> Array:
    formula, elements = _FORMULAS[layer.layer_type], x.reshape(-1)
    result = elements if elements.flags.writeable else np.empty_like(elements)
    for start in range(0, len(elements), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        result[chunk] = formula(layer, elements[chunk])
    if np.may_share_memory(result, x):
        return x
    return result.reshape(x.shape)


def _apply_activation(layer: Layer, x: Array, axes: tuple[int, ...]) -> Array:
    if layer.layer_type in _AXIS_FUNCTIONS:
        return _AXIS_FUNCTIONS[layer.layer_type](x, axes)
    if isinstance(layer, activation.Relu):
        # numpy's fast loop needs an array for both operands.
        return np.asarray(np.maximum(x, np.zeros(x.shape[-2:], x.dtype), out=get_reusable_buffer(x)))
    return _apply_formula(layer, x)


def apply_fused_activation(layer_type: str | None, x: Array) -> Array:
    """Apply the activation that another layer's field names, along the last axis. This may overwrite `x`."""
    if not layer_type:
        return x
    return _apply_activation(make_layer(layer_type, {}), x, (-1,))


@KERNELS.register(*_FORMULAS, "relu")
def run_activation(layer: Layer, store: WeightStore, x: Array) -> Array:
    return apply_in_memory_order(x, lambda transposed: _apply_activation(layer, transposed, ()))


@KERNELS.register(*_AXIS_FUNCTIONS)
def run_softmax(layer: Layer, store: WeightStore, x: Array) -> Array:
    return _apply_activation(layer, x, store.resolve_axes(layer, x))


def _take_slopes(layer: activation.Prelu, store: WeightStore, x: Array) -> Array:
    """Return the slopes of a PReLU, shaped to broadcast against `x`."""
    if layer.slopes == 1:
        return align_with_axes(store.take_vector(WEIGHTS, (1,), random_mean=0.25), x, ())
    if layer.slopes != "all":
        axes = store.resolve_axes(layer, x)
        return align_with_axes(store.take_vector(WEIGHTS, (x.shape[axes[0]],), random_mean=0.25), x, axes)
    shape = list(x.shape)
    if layer.shared_axes is not None:
        for axis in store.resolve_axes(layer.replace(axis=layer.shared_axes), x):
            shape[axis] = 1
    channel_axis = store.get_channel_axis() or 1
    shape.insert(1, shape.pop(channel_axis))
    return move_axis(store.take_vector(WEIGHTS, tuple(shape[1:]), random_mean=0.25)[None], 1, channel_axis)


@KERNELS.register("prelu")
def run_prelu(layer: activation.Prelu, store: WeightStore, x: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + _take_slopes(layer, store, x) * np.minimum(x, 0))


_MERGE_FUNCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "sub": np.subtract,
    "div": np.divide,
    "pow": np.power,
    "maximum": np.maximum,
    "minimum": np.minimum,
}
_COMPARISONS: dict[str, np.ufunc] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
}


def _align_operands(store: WeightStore, arrays: tuple[Array, ...]) -> list[Array]:
    """Reshape each flat vector so that it broadcasts along the channels of a channels-first feature map."""
    rank = max([x.ndim for x in arrays])
    aligned = list(arrays)
    if any([x.ndim == rank and store.get_channel_axis(index) == 1 for index, x in enumerate(arrays)]):
        for index, x in enumerate(arrays):
            if x.ndim == 2 and len(x) == 1:
                aligned[index] = x.reshape(*x.shape, *[1] * (rank - 2))
    return aligned


def _merge_operands(function: np.ufunc, store: WeightStore, arrays: tuple[Array, ...]) -> Array:
    result, *others = _align_operands(store, arrays)
    for other in others:
        buffers = (x for x in (result, other) if x.flags.writeable and result.shape == other.shape)
        result = np.asarray(function(result, other, out=next(buffers, None)))
    return result


@KERNELS.register(*_MERGE_FUNCTIONS)
def run_merge(layer: Layer, store: WeightStore, *arrays: Array) -> Array:
    return _merge_operands(_MERGE_FUNCTIONS[layer.layer_type], store, arrays)


@KERNELS.register("average")
def run_average(layer: arithmetic.Average, store: WeightStore, *arrays: Array) -> Array:
    return _merge_operands(np.add, store, arrays) / len(arrays)


@KERNELS.register("compare")
def run_compare(layer: arithmetic.Compare, store: WeightStore, *arrays: Array) -> Array:
    return np.asarray(_COMPARISONS[layer.test](*_align_operands(store, arrays)))


@KERNELS.register("where")
def run_where(layer: arithmetic.Where, store: WeightStore, *arrays: Array) -> Array:
    condition, if_true, if_false = _align_operands(store, arrays)
    return np.where(condition != 0, if_true, if_false)
