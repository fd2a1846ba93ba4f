"""Constant-folds the operators that compute shapes, which a file with dynamic sizes has."""

from collections.abc import Callable

from cnncalc.ir.weights import LITERAL
from cnncalc.readers.common import constant_folding
from cnncalc.readers.common.builder import Initializer, UnsupportedOperation, create_literal
from cnncalc.readers.tflite.context import NodeContext
from cnncalc.readers.tflite.handlers.arithmetic import ACTIVATION_OPTION, COMPARISONS, ELEMENTWISE
from cnncalc.readers.tflite.handlers.movement import get_subscript

_FUNCTIONS = ELEMENTWISE | COMPARISONS | {"FLOOR_DIV": "floordiv", "FLOOR_MOD": "mod"}
_FUNCTIONS |= {code: code.lower() for code in ("NEG", "ABS", "FLOOR", "CEIL", "SQRT")}
del _FUNCTIONS["ADD_N"]
_REDUCTIONS = {"SUM": "add", "REDUCE_PROD": "mul", "REDUCE_MIN": "minimum", "REDUCE_MAX": "maximum"}


def _fold_slice(node: NodeContext) -> Initializer:
    x, items = node.inputs[0], get_subscript(node)
    slices = {axis: item for axis, item in enumerate(items) if isinstance(item, slice)}
    if len(items) > len(x.shape) or None in items or ... in items:
        raise UnsupportedOperation("a subscript with a new axis or an ellipsis is not folded")
    result = constant_folding.fold_slice(x, slices)
    for axis in reversed(range(len(items))):
        if axis not in slices:
            result = constant_folding.fold_gather(result, create_literal([items[axis]], (), "int32"), axis)
    return result


def _fold_stack(node: NodeContext) -> Initializer:
    axis = node.get_option("axis") % (len(node.x.shape) + 1)
    operands = [x.with_shape((*x.shape[:axis], 1, *x.shape[axis:])) for x in node.inputs]
    return constant_folding.fold_concat(operands, axis)


def _fold_unstack(node: NodeContext) -> list[Initializer]:
    indices = [create_literal([index], (), "int32") for index in range(len(node.output_shapes))]
    return [constant_folding.fold_gather(node.inputs[0], index, node.get_option("axis")) for index in indices]


def _fold_reduce(node: NodeContext) -> Initializer:
    function, axes = _REDUCTIONS[node.code], node.get_numbers(1)
    return constant_folding.fold_reduce(function, node.inputs[0], axes, node.get_option("keep_dims"))


_FOLDERS: dict[str, Callable[[NodeContext], Initializer | list[Initializer]]] = {
    **dict.fromkeys(_FUNCTIONS, lambda node: constant_folding.fold_elementwise(_FUNCTIONS[node.code], node.inputs)),
    "CAST": lambda node: constant_folding.fold_cast(node.inputs[0], node.output_dtype),
    "SLICE": _fold_slice,
    "STRIDED_SLICE": _fold_slice,
    "PACK": _fold_stack,
    "UNPACK": _fold_unstack,
    "CONCATENATION": lambda node: constant_folding.fold_concat(node.inputs, node.get_option("axis")),
    "GATHER": lambda node: constant_folding.fold_gather(node.inputs[0], node.inputs[1], node.get_option("axis")),
    "TRANSPOSE": lambda node: constant_folding.fold_transpose(node.inputs[0], node.get_numbers(1)),
    **dict.fromkeys(_REDUCTIONS, _fold_reduce),
}


def _is_shape_operand(x: object, code: str) -> bool:
    """A short float vector counts as a parameter, unless it multiplies or divides a shape."""
    if not isinstance(x, Initializer) or not constant_folding.is_foldable(x) or x.dtype in ("int8", "uint8"):
        return False
    return x.weight.status == LITERAL or (code in ("MUL", "DIV") and len(x.shape) == 1 and x.size <= 4)


def try_fold(node: NodeContext) -> Initializer | list[Initializer] | None:
    """Return the operator's value if all its inputs are small constants."""
    if node.code not in _FOLDERS or node.get_option(ACTIVATION_OPTION) or node.get_option("batch_dims"):
        return None
    if not all(_is_shape_operand(x, node.code) for x in node.inputs):
        return None
    return _FOLDERS[node.code](node)
