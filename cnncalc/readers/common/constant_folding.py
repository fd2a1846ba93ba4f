"""Evaluates the small arrays that a graph computes from constants and tensor sizes. Elements may be traced."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import batched, product
from math import prod
from operator import add, and_, eq, floordiv, ge, gt, le, lt, mod, mul, ne, neg, not_, or_, sub
from typing import Any

from cnncalc.ir.shape import Shape
from cnncalc.ir.strides import compute_contiguous_strides
from cnncalc.ir.tensor import is_float
from cnncalc.ops.arithmetic import broadcast_shape
from cnncalc.readers.common.array_ops import normalize_axes, normalize_axis
from cnncalc.readers.common.builder import Initializer, InvalidOperation, Operand, UnsupportedOperation, create_literal
from cnncalc.readers.common.dynamic_shapes import apply_function, specialize, to_concrete

MAX_FOLDED_ELEMENTS = 1024
_MAX_LISTED_ELEMENTS = 2**16
# The `struct` format character of each dtype that has one.
STRUCT_FORMATS = {"float16": "e", "float32": "f", "float64": "d", "bool": "?", "int8": "b", "uint8": "B"}
STRUCT_FORMATS |= {"int16": "h", "uint16": "H", "int32": "i", "uint32": "I", "int64": "q", "uint64": "Q"}


def is_foldable(x: object) -> bool:
    return isinstance(x, Initializer) and x.numbers is not None and x.size <= MAX_FOLDED_ELEMENTS


def get_elements(x: Operand | None) -> Sequence[Any]:
    """Return every element of a constant, in row-major order. Raises Unsupported if they are not known."""
    if not isinstance(x, Initializer) or x.numbers is None or x.size > _MAX_LISTED_ELEMENTS:
        raise UnsupportedOperation("one of its arguments is computed at run time")
    if len(x.numbers) == x.size:
        return x.numbers
    return [x.numbers[0]] * x.size


def create_vector(elements: Sequence[Any], dtype: str) -> Initializer:
    return create_literal(list(elements), (len(elements),), dtype)


def _convert(number: Any, dtype: str) -> Any:
    # `* 1.0` and `+ 0` convert a traced number without adding a guard, as float() and int() would.
    if dtype == "float32":
        return apply_function("single", number * 1.0)
    if is_float(dtype):
        return number * 1.0
    if dtype == "bool":
        return bool(number)
    if isinstance(number, float):
        return apply_function("trunc", number)
    return number + 0


def _take(x: Initializer, indices_by_axis: Sequence[Sequence[int]], order: Sequence[int] = ()) -> list[Any]:
    """Return the elements at the product of `indices_by_axis`, with the axes iterated in `order`."""
    elements, strides = get_elements(x), compute_contiguous_strides(x.shape)
    offsets = [[index * strides[axis] for index in indices_by_axis[axis]] for axis in order or range(len(x.shape))]
    return [elements[sum(axis_offsets)] for axis_offsets in product(*offsets)]


def _get_all_indices(x: Initializer) -> list[Sequence[int]]:
    return [range(size) for size in x.shape]


def _broadcast(x: Initializer, shape: Shape) -> list[Any]:
    x = x.with_shape((1,) * (len(shape) - len(x.shape)) + x.shape)
    return _take(x, [[index % own_size for index in range(size)] for own_size, size in zip(x.shape, shape)])


def _get_broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    shape = broadcast_shape(shapes)
    if shape is None or prod(shape) > MAX_FOLDED_ELEMENTS:
        raise UnsupportedOperation("its operands do not broadcast to a small array")
    return shape


def _divide(dividend: Any, divisor: Any) -> Any:
    """Integer division truncates towards 0."""
    if isinstance(dividend, float) or isinstance(divisor, float):
        return dividend / divisor
    if (dividend < 0) == (divisor < 0):
        return dividend // divisor
    return -(-dividend // divisor)


_COMPARISONS: dict[str, Callable[..., Any]] = {"eq": eq, "ne": ne, "lt": lt, "le": le, "gt": gt, "ge": ge}
_COMPARISONS |= {"not": not_, "and": and_, "or": or_}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    "add": add,
    "sub": sub,
    "mul": mul,
    "div": _divide,
    "floordiv": floordiv,
    "mod": mod,
    "pow": pow,
    "neg": neg,
    "abs": abs,
    "floor": math.floor,
    "ceil": math.ceil,
    "sqrt": partial(apply_function, "sqrt"),
    "reciprocal": lambda number: 1 / number,
    "minimum": lambda *numbers: reduce(partial(apply_function, "min"), numbers),
    "maximum": lambda *numbers: reduce(partial(apply_function, "max"), numbers),
    "where": lambda condition, if_true, if_false: if_true if condition else if_false,
}


def fold_elementwise(function: str, operands: Sequence[Initializer]) -> Initializer:
    shape = _get_broadcast_shape([operand.shape for operand in operands])
    dtype = operands[0].dtype
    if function in _COMPARISONS:
        dtype = "bool"
    elif function == "where":
        dtype = operands[1].dtype
    columns = [_broadcast(operand, shape) for operand in operands]
    try:
        elements = [_convert(_FUNCTIONS[function](*arguments), dtype) for arguments in zip(*columns)]
    except ArithmeticError, ValueError:
        raise UnsupportedOperation("its result is not a finite number") from None
    return create_literal(elements, shape, dtype)


def fold_cast(x: Initializer, dtype: str) -> Initializer:
    if not is_float(dtype) and not all(map(math.isfinite, to_concrete(get_elements(x)))):
        raise UnsupportedOperation("it converts a non-finite number to an integer")
    return create_literal([_convert(element, dtype) for element in get_elements(x)], x.shape, dtype)


def fold_gather(x: Initializer, indices: Initializer, axis: int) -> Initializer:
    axis, indices_by_axis = normalize_axis(axis, len(x.shape)), _get_all_indices(x)
    chosen = specialize(list(get_elements(indices)))
    if not all(-x.shape[axis] <= index < x.shape[axis] for index in chosen):
        raise InvalidOperation(f"an index is out of range for size {x.shape[axis]}")
    indices_by_axis[axis] = [index % x.shape[axis] for index in chosen]
    return create_literal(_take(x, indices_by_axis), (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)


def fold_slice(x: Initializer, slices: dict[int, slice]) -> Initializer:
    """`slices` is keyed by axis."""
    indices_by_axis = _get_all_indices(x)
    for axis, axis_slice in slices.items():
        indices_by_axis[axis] = indices_by_axis[axis][specialize(axis_slice)]
    return create_literal(_take(x, indices_by_axis), tuple(map(len, indices_by_axis)), x.dtype)


def fold_concat(operands: Sequence[Initializer], axis: int) -> Initializer:
    shape = list(operands[0].shape)
    if not shape or any(len(operand.shape) != len(shape) for operand in operands):
        raise InvalidOperation("its operands are scalars or differ in rank")
    axis = normalize_axis(axis, len(shape))
    row_count = prod(shape[:axis])
    elements: list[Any] = []
    for row in range(row_count):
        for operand in operands:
            row_length = operand.size // row_count
            elements += get_elements(operand)[row * row_length : (row + 1) * row_length]
    shape[axis] = sum(operand.shape[axis] for operand in operands)
    if prod(shape) != len(elements):
        raise InvalidOperation("its operands differ on another axis")
    return create_literal(elements, tuple(shape), operands[0].dtype)


def fold_transpose(x: Initializer, order: Sequence[int]) -> Initializer:
    return create_literal(_take(x, _get_all_indices(x), order), tuple(x.shape[axis] for axis in order), x.dtype)


def fold_expand(x: Initializer, sizes: Initializer) -> Initializer:
    if is_float(x.dtype):
        raise UnsupportedOperation("only integer arrays are expanded, since only they can be shapes")
    shape = _get_broadcast_shape([x.shape, tuple(specialize(list(get_elements(sizes))))])
    return create_literal(_broadcast(x, shape), shape, x.dtype)


def fold_reduce(function: str, x: Initializer, axes: Sequence[int], keep_dims: bool) -> Initializer:
    """Reduce over `axes` with the elementwise `function`: add, mul, minimum or maximum."""
    reduced_axes, rank = sorted(set(normalize_axes(axes, len(x.shape)))), len(x.shape)
    if not x.shape or not x.size:
        raise UnsupportedOperation("a scalar or an empty array is not reduced")
    remaining_axes = [axis for axis in range(rank) if axis not in reduced_axes]
    group_size = prod(x.shape[axis] for axis in reduced_axes)
    groups = batched(_take(x, _get_all_indices(x), [*remaining_axes, *reduced_axes]), group_size, strict=True)
    shape = [x.shape[axis] for axis in remaining_axes]
    if keep_dims:
        for axis in reduced_axes:
            shape.insert(axis, 1)
    return create_literal([reduce(_FUNCTIONS[function], group) for group in groups], tuple(shape), x.dtype)
