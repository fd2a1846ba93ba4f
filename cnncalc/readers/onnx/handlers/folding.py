"""Constant-folds the nodes that compute shapes, scales and indices."""

from collections.abc import Callable
from itertools import accumulate, pairwise

from cnncalc.ir.weights import LITERAL
from cnncalc.readers.common import constant_folding
from cnncalc.readers.common.builder import Initializer, UnsupportedOperation, create_literal
from cnncalc.readers.onnx.context import NodeContext
from cnncalc.readers.onnx.handlers.arithmetic import COMPARISONS, get_cast_dtype
from cnncalc.readers.onnx.handlers.movement import get_permutation, get_slices

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Neg", "Abs", "Floor", "Ceil", "Reciprocal", "Sqrt")
_FUNCTIONS = {name: name.lower() for name in (*_ARITHMETIC, "Where", "Not")}
_FUNCTIONS |= {"Min": "minimum", "Max": "maximum"} | {name: test for name, test in COMPARISONS.items() if test != "xor"}
_REDUCTIONS = {"ReduceSum": "add", "ReduceProd": "mul", "ReduceMin": "minimum", "ReduceMax": "maximum"}
# A float vector that may be a parameter is folded only by the operators with which a list of scales is built.
_SCALE_OPERATORS = ("Concat", "Div", "Slice", "Gather")


def _fold_elementwise(node: NodeContext) -> Initializer:
    if node.get_attribute("fmod") or "axis" in node.attributes:
        raise UnsupportedOperation("fmod and axis are not folded")
    return constant_folding.fold_elementwise(_FUNCTIONS[node.op_type], node.inputs)


def _fold_reduce(node: NodeContext) -> Initializer:
    x: Initializer = node.inputs[0]
    axes, keep_dims = node.get_numbers(1, "axes"), node.get_attribute("keepdims", 1)
    if node.get_attribute("noop_with_empty_axes") and not axes:
        return x
    return constant_folding.fold_reduce(_REDUCTIONS[node.op_type], x, axes or range(len(x.shape)), keep_dims)


def _fold_clip(node: NodeContext) -> Initializer:
    x: Initializer = node.inputs[0]
    for position, attribute, function in ((1, "min", "maximum"), (2, "max", "minimum")):
        if (bound := node.get_number(position, attribute, None)) is not None:
            x = constant_folding.fold_elementwise(function, [x, create_literal([bound], (), x.dtype)])
    return x


def _fold_split(node: NodeContext) -> list[Initializer]:
    x, axis, lengths = node.inputs[0], node.get_attribute("axis", 0), node.get_numbers(1, "split")
    lengths = lengths or [-(-x.shape[axis] // node.output_count)] * node.output_count
    return [constant_folding.fold_slice(x, {axis: slice(*bounds)}) for bounds in pairwise([0, *accumulate(lengths)])]


_FOLDERS: dict[str, Callable[[NodeContext], Initializer | list[Initializer]]] = {
    **dict.fromkeys(_FUNCTIONS, _fold_elementwise),
    **dict.fromkeys(
        ("Cast", "CastLike"), lambda node: constant_folding.fold_cast(node.inputs[0], get_cast_dtype(node))
    ),
    "Gather": lambda node: constant_folding.fold_gather(node.inputs[0], node.inputs[1], node.get_attribute("axis", 0)),
    "Slice": lambda node: constant_folding.fold_slice(node.inputs[0], get_slices(node)),
    "Concat": lambda node: constant_folding.fold_concat(node.inputs, node.get_attribute("axis", 0)),
    "Transpose": lambda node: constant_folding.fold_transpose(node.inputs[0], get_permutation(node)),
    "Expand": lambda node: constant_folding.fold_expand(*node.inputs),
    "Clip": _fold_clip,
    "Split": _fold_split,
    **dict.fromkeys(_REDUCTIONS, _fold_reduce),
}


def try_fold(node: NodeContext, operator_name: str) -> Initializer | list[Initializer] | None:
    """Return the node's value if all its inputs are small literals. A folded parameter could not be counted."""
    if operator_name not in _FOLDERS:
        return None
    for x in node.inputs:
        if x is None:
            continue
        if not constant_folding.is_foldable(x):
            return None
        may_be_scales = len(x.shape) == 1 and node.graph.initializers.is_assumed_parameter(x)
        if x.weight.status != LITERAL and not (may_be_scales and operator_name in _SCALE_OPERATORS):
            return None
    return _FOLDERS[operator_name](node)
