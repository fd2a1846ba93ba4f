"""Evaluates layers on numpy arrays, for the constants that a model's code computes.

Unlike the executor, these rules keep integer types, and return numpy views where PyTorch returns views.
"""

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cnncalc.ir.network import Node
from cnncalc.ir.tensor import Tensor
from cnncalc.readers.python.stubs.torch.metadata import DTYPES
from cnncalc.readers.python.stubs.torch.values import Array

if TYPE_CHECKING:
    from cnncalc.ir.layer import Layer
    from cnncalc.ops.activation import Math, Softmax
    from cnncalc.ops.arithmetic import Compare
    from cnncalc.ops.indexing import Assign, Gather, Slice
    from cnncalc.ops.reduce import Reduce
    from cnncalc.ops.resize import PadAxis

# It receives numpy, the layer, and the arrays of its inputs.
type Rule = Callable[..., Array]

_UFUNC_NAMES = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "true_divide",
    "pow": "float_power",
    "maximum": "maximum",
    "minimum": "minimum",
    "matmul": "matmul",
    "where": "where",
    "tanh": "tanh",
}
_MATH_RULES: dict[str, Rule] = {
    "rsqrt": lambda numpy, x: 1 / numpy.sqrt(x),
    "erf": lambda numpy, x: numpy.vectorize(math.erf, otypes=[float])(x),
    "softsign": lambda numpy, x: x / (1 + abs(x)),
    "log_sigmoid": lambda numpy, x: -numpy.logaddexp(0, -x),
    "not": lambda numpy, x: numpy.logical_not(x),
}


def _get_axis(layer: Layer) -> int:
    assert isinstance(layer.axis, int)
    return layer.axis


def _apply_math(numpy: Any, layer: Math, x: Array) -> Array:
    if layer.function in _MATH_RULES:
        return _MATH_RULES[layer.function](numpy, x)
    return getattr(numpy, layer.function)(x)


def _compare(numpy: Any, layer: Compare, left: Array, right: Array) -> Array:
    if layer.test in ("and", "or", "xor"):
        return getattr(numpy, f"logical_{layer.test}")(left, right)
    return getattr(operator, layer.test)(left, right)


def _create_index(layer: Slice, rank: int) -> tuple[Any, ...]:
    """The trailing ellipsis makes numpy return a view even for a single element."""
    leading = [slice(None)] * (_get_axis(layer) % rank)
    if layer.index is None:
        return (*leading, slice(layer.start, layer.stop, layer.step), ...)
    return (*leading, layer.index, ...)


def _assign(numpy: Any, layer: Assign, x: Array, value: Array) -> Array:
    result = x.copy()
    result[_create_index(layer, x.ndim)] = value
    return result


def _gather(numpy: Any, layer: Gather, x: Array, indices: Array) -> Array:
    if not layer.along:
        return numpy.take(x, indices, layer.axis)
    bounds = [slice(size) for size in indices.shape]
    bounds[_get_axis(layer)] = slice(None)
    return numpy.take_along_axis(x[tuple(bounds)], indices, layer.axis)


def _reduce(numpy: Any, layer: Reduce, x: Array) -> Array:
    options: dict[str, object] = {"axis": layer.axis, "keepdims": layer.keep_dims}
    if layer.how == "norm":
        return numpy.sqrt(numpy.sum(x * x, **options))
    if layer.how == "logsumexp":
        return numpy.logaddexp.reduce(x, **options)
    if layer.how in ("var", "std"):
        options["ddof"] = layer.correction
    if layer.how.startswith("arg") and isinstance(layer.axis, tuple):
        options["axis"] = layer.axis[0]
    return getattr(numpy, layer.how)(x, **options)


def _pad_axis(numpy: Any, layer: PadAxis, x: Array) -> Array:
    widths = [(0, 0)] * x.ndim
    widths[_get_axis(layer)] = layer.before, layer.after
    if mode := {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}.get(layer.mode):
        return numpy.pad(x, widths, mode)
    return numpy.pad(x, widths, constant_values=layer.value)


def _apply_softmax(numpy: Any, layer: Softmax, x: Array) -> Array:
    return numpy.exp(x - numpy.logaddexp.reduce(x, layer.axis, keepdims=True))


_RULES: dict[str, Rule] = {
    "permute": lambda numpy, layer, x: x.transpose(layer.axis),
    "slice": lambda numpy, layer, x: x[_create_index(layer, x.ndim)],
    "assign": _assign,
    "gather": _gather,
    "concat": lambda numpy, layer, *arrays: numpy.concatenate(arrays, layer.axis),
    "tile": lambda numpy, layer, x: numpy.tile(x, layer.copies),
    "flip": lambda numpy, layer, x: numpy.flip(x, layer.axis),
    "roll": lambda numpy, layer, x: numpy.roll(x, layer.shift, layer.axis),
    "pad_axis": _pad_axis,
    "cast": lambda numpy, layer, x: x,
    "rescale": lambda numpy, layer, x: x.astype(float) * layer.scale + layer.offset,
    "power": lambda numpy, layer, x: numpy.float_power(x, layer.exponent),
    "math": _apply_math,
    "clip": lambda numpy, layer, x: numpy.clip(x, layer.min, layer.max),
    "compare": _compare,
    "relu": lambda numpy, layer, x: numpy.maximum(x, 0),
    "sigmoid": lambda numpy, layer, x: 1 / (1 + numpy.exp(-x)),
    "softmax": _apply_softmax,
    "reduce": _reduce,
    "einsum": lambda numpy, layer, *arrays: numpy.einsum(layer.equation, *arrays),
}
VIEW_LAYER_TYPES = frozenset({"reshape", "flatten", "permute", "slice", "expand"})
SUPPORTED_LAYER_TYPES = frozenset({"input", "constant", *VIEW_LAYER_TYPES, *_UFUNC_NAMES, *_RULES})


def evaluate_node(numpy: Any, node: Node, output: Tensor, inputs: list[Array]) -> Array:
    """Return the array of `node`, whose type is in SUPPORTED_LAYER_TYPES, from the arrays of its inputs."""
    assert node.layer is not None
    layer_type, dtype = node.layer.layer_type, DTYPES[output.dtype].numpy_name
    if layer_type in ("reshape", "flatten"):
        return inputs[0].reshape(output.shape)
    if layer_type == "expand":
        return numpy.broadcast_to(inputs[0], output.shape)
    if layer_type == "constant":
        weight = node.weights[0]
        assert weight is not None and weight.load is not None
        return numpy.resize(numpy.array(weight.load(), dtype), output.shape)
    if layer_type in _UFUNC_NAMES:
        result = getattr(numpy, _UFUNC_NAMES[layer_type])(*inputs)
    else:
        result = _RULES[layer_type](numpy, node.layer, *inputs)
    return numpy.asarray(result).astype(dtype, copy=False)
