"""The array operations that the frameworks share, with numpy's semantics, as layers.

A size may be a traced number (see `dynamic_shapes`), so comparing one adds a guard.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import inf, prod
from typing import Any

from cnncalc.ir.tensor import is_float
from cnncalc.ir.weights import LITERAL
from cnncalc.readers.common.builder import (
    Builder,
    Initializer,
    InvalidOperation,
    Operand,
    Result,
    UnsupportedOperation,
    create_literal,
)
from cnncalc.readers.common.dynamic_shapes import is_traced, specialize, to_concrete

Number = int | float
Axes = int | Sequence[int]
EMPTY_RESULT = "its result has no elements"
# The largest magnitude that a field of `rescale` or `power` accepts.
MAX_SCALAR = 1e18


def normalize_axis(axis: int, rank: int) -> int:
    """Return `axis` counted from 0. A scalar is treated as having one axis."""
    axis_count = max(rank, 1)
    if not -axis_count <= axis < axis_count:
        raise InvalidOperation(f"axis={axis} is out of range for a tensor of rank {rank}")
    return int(axis) % axis_count


def normalize_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    if isinstance(axes, int):
        return (normalize_axis(axes, rank),)
    return tuple([normalize_axis(axis, rank) for axis in axes])


def reshape(builder: Builder, x: Operand, shape: Sequence[int]) -> Operand:
    concrete_shape = to_concrete(shape)
    if 0 in concrete_shape:
        raise UnsupportedOperation(EMPTY_RESULT)
    if isinstance(x, Initializer):
        inferred_size = x.size // abs(prod(concrete_shape))
        new_shape = tuple([inferred_size if size == -1 else size for size in concrete_shape])
        if prod(new_shape) == x.size:
            specialize(shape)
            return x.with_shape(new_shape)
    return builder.mark_removable(builder.add("reshape", x, shape=tuple(shape), layout="plain", with_batch=True))


def flatten(builder: Builder, x: Operand, first: int, last: int = -1) -> Operand:
    if not x.shape:
        return reshape(builder, x, (1,))
    first, last = normalize_axes((first, last), len(x.shape))
    if first == last:
        return x
    if (first, last) == (1, len(x.shape) - 1) and isinstance(x, Result):
        return builder.add("flatten", x)
    sizes = builder.get_sizes(x)
    return reshape(builder, x, (*sizes[:first], prod(sizes[first : last + 1]), *sizes[last + 1 :]))


def unflatten(builder: Builder, x: Operand, axis: int, new_sizes: Sequence[int]) -> Operand:
    sizes, axis = builder.get_sizes(x), normalize_axis(axis, len(x.shape))
    return reshape(builder, x, (*sizes[:axis], *new_sizes, *sizes[axis + 1 :]))


def unsqueeze(builder: Builder, x: Operand, axes: Axes) -> Operand:
    if isinstance(axes, int):
        axes = (axes,)
    sizes = list(builder.get_sizes(x))
    for axis in sorted(normalize_axes(axes, len(sizes) + len(axes))):
        sizes.insert(axis, 1)
    return reshape(builder, x, sizes)


def squeeze(builder: Builder, x: Operand, axes: Axes | None = None) -> Operand:
    sizes = builder.get_sizes(x)
    if axes is None:
        axes = range(len(sizes))
    candidate_axes = normalize_axes(axes, len(sizes))
    new_sizes = [size for axis, size in enumerate(sizes) if axis not in candidate_axes or size != 1]
    if len(new_sizes) == len(sizes):
        return x
    return reshape(builder, x, new_sizes)


def permute(builder: Builder, x: Operand, order: Sequence[int]) -> Operand:
    rank = len(x.shape)
    axes = normalize_axes(order, rank)
    if axes == tuple(range(rank)):
        return x
    changes_layout = rank > 3 and axes in ((0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1)))
    return builder.mark_removable(builder.add("permute", x, axis=axes, keeps_map=changes_layout))


def swap_axes(builder: Builder, x: Operand, first: int, second: int) -> Operand:
    order = list(range(len(x.shape)))
    if order:
        first, second = normalize_axes((first, second), len(order))
        order[first], order[second] = second, first
    return permute(builder, x, order)


def move_axes(builder: Builder, x: Operand, sources: Axes, targets: Axes) -> Operand:
    rank = len(x.shape)
    source_axes = normalize_axes(sources, rank)
    order = [axis for axis in range(rank) if axis not in source_axes]
    for target, source in sorted(zip(normalize_axes(targets, rank), source_axes)):
        order.insert(target, source)
    return permute(builder, x, order)


def resolve_slice(
    builder: Builder, x: Operand, axis: int, start: int | None, stop: int | None, step: int | None = None
) -> dict[str, Any] | None:
    """Return the fields of a `slice` layer for `start:stop:step`, or None if that selects the whole axis."""
    if start is None and stop is None and step in (None, 1):
        return None
    length = builder.get_sizes(x)[axis]
    if step is None:
        step = 1
    if to_concrete(step) == 0:
        raise InvalidOperation("the step of a slice is 0")
    if start is None or start < -length:
        start = 0
    if stop is not None and stop > length:
        stop = None
    if not range(to_concrete(length))[slice(*to_concrete((start, stop, step)))]:
        specialize((length, start, stop))
        raise UnsupportedOperation(EMPTY_RESULT)
    if not is_traced((length, start, stop, step)) and (start, step) == (0, 1) and stop in (None, length):
        return None
    return {"axis": axis, "start": start, "stop": stop, "step": step}


def slice_axis(
    builder: Builder, x: Operand, axis: int, start: int | None, stop: int | None, step: int | None = None
) -> Operand:
    axis = normalize_axis(axis, len(x.shape))
    if step is not None and step < 0:
        length = builder.get_sizes(x)[axis]
        x = builder.add("flip", x, axis=axis)
        start, stop, step = _mirror_bound(start, length), _mirror_bound(stop, length), -step
    fields = resolve_slice(builder, x, axis, start, stop, step)
    if fields is None:
        return x
    return builder.mark_removable(builder.add("slice", x, **fields))


def _mirror_bound(bound: int | None, length: int) -> int | None:
    """Return the index that `bound` has once its axis is flipped."""
    if bound is None:
        return None
    return -1 - max(bound, -length - 1)


def select(builder: Builder, x: Operand, axis: int, index: int) -> Result:
    return builder.mark_removable(builder.add("slice", x, axis=normalize_axis(axis, len(x.shape)), index=index))


def split(builder: Builder, x: Operand, axis: int, lengths: Sequence[int]) -> list[Operand]:
    axis = normalize_axis(axis, len(x.shape))
    bounds = [0, *accumulate(lengths)]
    if bounds[-1] != builder.get_sizes(x)[axis]:
        raise InvalidOperation(
            f"the split sizes sum to {to_concrete(bounds[-1])}, but axis {axis} has size {x.shape[axis]}"
        )
    return [slice_axis(builder, x, axis, start, stop) for start, stop in pairwise(bounds)]


def split_evenly(builder: Builder, x: Operand, axis: int, chunk_size: int) -> list[Operand]:
    """Split `x` into chunks of `chunk_size`. The last chunk may be shorter."""
    if to_concrete(chunk_size) < 1:
        raise InvalidOperation(f"the split size is {to_concrete(chunk_size)}")
    length = builder.get_sizes(x)[normalize_axis(axis, len(x.shape))]
    full_count = specialize(-(-length // chunk_size)) - 1
    return split(builder, x, axis, [*[chunk_size] * full_count, length - chunk_size * full_count])


def concat(builder: Builder, operands: Sequence[Operand], axis: int) -> Operand:
    non_empty = [operand for operand in operands if 0 not in operand.shape] or operands[:1]
    if len(non_empty) == 1:
        return non_empty[0]
    return builder.add("concat", *non_empty, axis=normalize_axis(axis, len(non_empty[0].shape)))


def stack(builder: Builder, operands: Sequence[Operand], axis: int) -> Operand:
    return concat(builder, [unsqueeze(builder, operand, axis) for operand in operands], axis)


def expand(builder: Builder, x: Operand, shape: Sequence[int]) -> Operand:
    if to_concrete(shape) == x.shape and not is_traced(shape):
        return x
    return builder.mark_removable(builder.add("expand", x, shape=tuple(shape)))


def tile(builder: Builder, x: Operand, copies: Sequence[int]) -> Operand:
    if len(copies) > len(x.shape):
        x = unsqueeze(builder, x, range(len(copies) - len(x.shape)))
    return builder.add("tile", x, copies=(*[1] * (len(x.shape) - len(copies)), *copies))


def repeat_elements(builder: Builder, x: Operand, axis: int, count: int) -> Operand:
    """Repeat each element along `axis` `count` times, as `numpy.repeat` does."""
    axis, sizes = normalize_axis(axis, len(x.shape)), builder.get_sizes(x)
    expanded = expand(builder, unsqueeze(builder, x, axis + 1), (*sizes[: axis + 1], count, *sizes[axis + 1 :]))
    return flatten(builder, expanded, axis, axis + 1)


def pad(
    builder: Builder, x: Operand, pairs: Sequence[tuple[int, int]], mode: str = "zeros", value: Number = 0.0
) -> Operand:
    """`pairs` has the number of elements to add before and after each axis. A negative number crops."""
    padding = []
    for axis, (before, after) in enumerate(pairs):
        start = stop = None
        if before < 0:
            start, before = -before, 0
        if after < 0:
            stop, after = after, 0
        x = slice_axis(builder, x, axis, start, stop)
        padding.append((before, after))
    padded_axes = [axis for axis, pair in enumerate(padding) if is_traced(pair) or any(pair)]
    if (
        padded_axes
        and isinstance(x, Result)
        and x.tensor.is_feature_map
        and set(padded_axes) <= set(x.tensor.spatial_axes)
    ):
        spatial_padding = tuple([padding[axis] for axis in x.tensor.spatial_axes])
        return builder.add("pad", x, axis=x.tensor.channel_axis, padding=spatial_padding, mode=mode, value=value)
    for axis in padded_axes:
        before, after = padding[axis]
        x = builder.add("pad_axis", x, axis=axis, before=before, after=after, mode=mode, value=value)
    return x


def cast(builder: Builder, x: Operand, dtype: str) -> Operand:
    if x.dtype == dtype or (isinstance(x, Initializer) and is_float(dtype) and is_float(x.dtype)):
        return x
    return builder.add("cast", x, to=dtype)


def reduce(
    builder: Builder, x: Operand, how: str, axes: Axes | None, keep_dims: object, correction: int = 0
) -> Operand:
    """Reduce `x` over `axes`, or over every axis if that is None or empty."""
    rank = len(x.shape)
    if not rank:
        return x
    if axes is None or axes in ((), []):
        axes = range(rank)
    return builder.add(
        "reduce", x, how=how, axis=normalize_axes(axes, rank), keep_dims=bool(keep_dims), correction=correction
    )


def get_scalar(x: Operand | Number) -> Any:
    """Return the value of a number or of a literal with one element, and None for any other operand."""
    if isinstance(x, Result):
        return None
    if not isinstance(x, Initializer):
        return x
    if x.weight.status == LITERAL and x.numbers and x.size == 1:
        return x.numbers[0]
    return None


def as_operand(x: Operand | Number, dtype: str = "float32") -> Operand:
    """Convert a number to a literal of dtype `dtype`. A float never becomes an integer."""
    if isinstance(x, Result | Initializer):
        return x
    if not isinstance(x, int | float):
        raise UnsupportedOperation(f"it has an operand of type {type(x).__name__}")
    if isinstance(x, float) and not is_float(dtype):
        dtype = "float32"
    return create_literal([x], (), dtype)


def _apply_scalar(builder: Builder, layer_type: str, x: Operand, scalar: Number, is_reflected: bool) -> Result | None:
    """Add `x op scalar`, or `scalar op x` if `is_reflected`, as a layer with one input. Return None if none exists."""
    if not is_float(x.dtype) or not abs(to_concrete(scalar)) < MAX_SCALAR:
        return None
    if isinstance(scalar, bool):
        scalar = int(scalar)
    match layer_type, is_reflected:
        case "add", _:
            return builder.add("rescale", x, offset=scalar)
        case "sub", False:
            return builder.add("rescale", x, offset=-scalar)
        case "sub", True:
            return builder.add("rescale", x, scale=-1, offset=scalar)
        case "mul", _:
            return builder.add("rescale", x, scale=scalar)
        case "div", False if abs(to_concrete(scalar)) > 1 / MAX_SCALAR:
            return builder.add("rescale", x, scale=1 / scalar)
        case "pow", False:
            return builder.add("power", x, exponent=scalar)
    return None


def add_elementwise(builder: Builder, layer_type: str, *operands: Operand | Number, **fields: Any) -> Result:
    """Add an elementwise layer whose operands broadcast as in numpy."""
    rank, dtype = 0, "float32"
    for operand in operands:
        if isinstance(operand, Result | Initializer):
            rank, dtype = max(rank, len(operand.shape)), operand.dtype
    if len(operands) == 2 and not (type(operands[0]) is Result is type(operands[1])):
        for position, operand in enumerate(operands):
            other, scalar = operands[1 - position], get_scalar(operand)
            if not (
                isinstance(other, Result | Initializer) and len(other.shape) == rank and isinstance(scalar, Number)
            ):
                continue
            if result := _apply_scalar(builder, layer_type, other, scalar, is_reflected=position == 0):
                return result
    aligned_operands = [_align_rank(builder, as_operand(operand, dtype), rank) for operand in operands]
    return builder.add(layer_type, *aligned_operands, **fields)


def _align_rank(builder: Builder, x: Operand, rank: int) -> Operand:
    """Prepend axes where a layer's broadcasting differs from numpy's.

    A layer aligns a flat vector with the channel axis, and rejects feature maps of unequal rank.
    """
    if 1 < len(x.shape) < rank and (x.shape[:-1] == (1,) or (isinstance(x, Result) and x.tensor.is_feature_map)):
        return unsqueeze(builder, x, range(rank - len(x.shape)))
    return x


def add_dense(builder: Builder, x: Operand, weight: Operand, bias: Operand | None) -> Operand:
    """Add `x @ weight.T + bias`."""
    if len(weight.shape) != 2:
        raise UnsupportedOperation(f"its weight has rank {len(weight.shape)}, not 2")
    if bias is not None and bias.shape != weight.shape[:1]:
        return add_elementwise(builder, "add", add_dense(builder, x, weight, None), bias)
    units, in_features = builder.get_sizes(weight)
    return builder.add(
        "dense", x, weights=(weight, bias), units=units, in_features=in_features, bias=bias is not None, axis=-1
    )


def add_normalization(
    builder: Builder,
    layer_type: str,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    eps: float,
    *statistics: Operand | None,
    **fields: Any,
) -> Result:
    """Add a normalization layer. `weight`, `bias` and each of `statistics` are None where it lacks them."""
    vectors = (weight, bias, *statistics)
    if weight is None and bias is None:
        fields["affine"] = False
    else:
        fields |= {"affine": True, "scale": weight is not None, "center": bias is not None}
    feature_count = next((prod(vector.shape) for vector in vectors if vector is not None), None)
    return builder.add(layer_type, x, weights=vectors, eps=eps, num_features=feature_count, **fields)


def matmul(builder: Builder, x: Operand, y: Operand) -> Operand:
    """Add `x @ y`. A product with a parameter matrix is a dense layer."""
    if len(y.shape) == 1:
        return squeeze(builder, matmul(builder, x, unsqueeze(builder, y, 1)), -1)
    if isinstance(y, Initializer) and len(y.shape) == 2 and y.weight.is_parameter and isinstance(x, Result):
        return add_dense(builder, x, y.transpose((1, 0)), None)
    if len(x.shape) == 1:
        return squeeze(builder, matmul(builder, unsqueeze(builder, x, 0), y), -2)
    return builder.add("matmul", x, y)


def gather(builder: Builder, x: Operand, indices: Operand, axis: int) -> Result:
    """Add `numpy.take(x, indices, axis)`. A lookup in the rows of a parameter matrix is an embedding layer."""
    if isinstance(x, Initializer) and x.weight.is_parameter and len(x.shape) == 2 and axis == 0:
        return builder.add("embedding", indices, weights=(x,), entries=x.shape[0], units=x.shape[1])
    return builder.add("gather", x, indices, axis=axis)


def to_additive_mask(builder: Builder, mask: Operand, true_attends: bool) -> Operand:
    """Return the tensor to add to attention scores. `true_attends` gives the meaning of a boolean `mask`."""
    if mask.dtype != "bool":
        return mask
    attended, blocked = as_operand(0.0), as_operand(-inf)
    if true_attends:
        return add_elementwise(builder, "where", mask, attended, blocked)
    return add_elementwise(builder, "where", mask, blocked, attended)
