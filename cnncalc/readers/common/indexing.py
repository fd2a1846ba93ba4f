"""Python's subscripts, `x[index]` and `x[index] = value`, as layers."""

from typing import Any, SupportsIndex

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import (
    Builder,
    Initializer,
    InvalidOperation,
    Operand,
    Result,
    UnsupportedOperation,
    create_literal,
)


def to_integer(value: object) -> Any:
    """Return `value` as an integer or None. It may be a numpy integer, or a constant tensor with one element."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, Result | Initializer):
        value = array_ops.get_scalar(value)
    if isinstance(value, int):
        return value
    if not isinstance(value, SupportsIndex):
        raise UnsupportedOperation("an index or a size is not a constant integer")
    return value.__index__()


def _is_mask(item: object) -> bool:
    if isinstance(item, tuple | list):
        return any(map(_is_mask, item))
    if isinstance(item, Result | Initializer):
        return item.dtype in ("bool", "uint8")
    return isinstance(item, bool)


def _is_index_array(item: object) -> bool:
    if isinstance(item, Initializer):
        return bool(item.shape) or not item.numbers
    return isinstance(item, tuple | list | Result)


def _expand_index(x: Operand, index: object) -> list[Any]:
    """Return one item for each axis of `x`, and None for each new axis."""
    items = list(index) if isinstance(index, tuple) else [index]
    if any(map(_is_mask, items)):
        raise UnsupportedOperation("it indexes with a boolean mask")
    indexed_count = sum(item is not None and item is not ... for item in items)
    if indexed_count > len(x.shape):
        raise InvalidOperation(f"too many indices: {indexed_count} for a tensor of rank {len(x.shape)}")
    full_slices = [slice(None)] * (len(x.shape) - indexed_count)
    ellipsis_position = next((position for position, item in enumerate(items) if item is ...), len(items))
    return [*items[:ellipsis_position], *full_slices, *items[ellipsis_position + 1 :]]


def _get_bounds(item: slice) -> list[Any]:
    return [to_integer(bound) for bound in (item.start, item.stop, item.step)]


def get_item(builder: Builder, x: Operand, index: object) -> Operand:
    """Return `x[index]`. At most one item of `index` may be an array."""
    items = _expand_index(x, index)
    if sum(map(_is_index_array, items)) > 1:
        raise UnsupportedOperation("it indexes with several arrays")
    axis, gather_axis, gather_indices = 0, 0, None
    for item in items:
        if item is None:
            x = array_ops.unsqueeze(builder, x, axis)
        elif isinstance(item, slice):
            x = array_ops.slice_axis(builder, x, axis, *_get_bounds(item))
        elif isinstance(item, tuple | list):
            gather_axis, gather_indices = axis, create_literal(list(map(to_integer, item)), (len(item),), "int64")
        elif _is_index_array(item):
            gather_axis, gather_indices = axis, item
        else:
            x = array_ops.select(builder, x, axis, to_integer(item))
            continue
        axis += 1
    if gather_indices is None:
        return x
    return builder.add("gather", x, gather_indices, axis=gather_axis)


def _assign_from_axis(builder: Builder, x: Operand, items: list[Any], first_axis: int, value: Operand) -> Operand:
    """Assign along the first axis that `items` restrict, and recurse into that slice for the later items."""
    for position, item in enumerate(items):
        axis = first_axis + position
        if isinstance(item, slice):
            fields = array_ops.resolve_slice(builder, x, axis, *_get_bounds(item))
            removed_axis_count = 0
        else:
            fields = {"axis": axis, "index": to_integer(item)}
            removed_axis_count = 1
        if not fields:
            continue
        later_items = items[position + 1 :]
        if any(later_item != slice(None) for later_item in later_items):
            target = builder.add("slice", x, **fields)
            value = _assign_from_axis(builder, target, later_items, axis + 1 - removed_axis_count, value)
        extra_axis_count = len(value.shape) - len(x.shape) + removed_axis_count
        if extra_axis_count > 0:
            value = array_ops.squeeze(builder, value, range(extra_axis_count))
        return builder.add("assign", x, value, **fields)
    return array_ops.expand(builder, value, builder.get_sizes(x))


def set_item(builder: Builder, x: Operand, index: object, value: Operand) -> Operand:
    """Return a copy of `x` in which `x[index]` is `value`."""
    items = [item for item in _expand_index(x, index) if item is not None]
    return _assign_from_axis(builder, x, items, 0, value)
