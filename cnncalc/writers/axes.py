"""Axis orders in exported code: a feature map is in the framework's layout, and any other tensor in its own order."""

from cnncalc.ir.shape import CHANNELS_FIRST
from cnncalc.ir.tensor import Tensor

type AxisOrder = tuple[int, ...]


def get_source_order(x: Tensor) -> AxisOrder:
    return tuple(range(x.rank))


def move_axis(rank: int, source: int, target: int) -> AxisOrder:
    """Return the permutation that moves axis `source` to `target`."""
    order = [axis for axis in range(rank) if axis != source % rank]
    order.insert(target % rank, source % rank)
    return tuple(order)


def get_exported_order(x: Tensor, layout: str) -> AxisOrder:
    """Return the axis of `x` that each axis in the exported code corresponds to."""
    if x.channel_axis is None:
        return get_source_order(x)
    return move_axis(x.rank, x.channel_axis, 1 if layout == CHANNELS_FIRST else -1)


def get_exported_axis(x: Tensor, axis: int, layout: str) -> int:
    return get_exported_order(x, layout).index(axis % x.rank)


def find_permutation(actual: AxisOrder, expected: AxisOrder) -> AxisOrder | None:
    """Return the permutation from the `actual` order to the `expected` one, or None if they are equal."""
    if actual == expected:
        return None
    return tuple(actual.index(axis) for axis in expected)
