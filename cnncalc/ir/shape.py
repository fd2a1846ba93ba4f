"""Shapes as tuples, and the two layouts of a feature map's channels and spatial sizes."""

from collections.abc import Iterable
from math import prod

from cnncalc.ir.symbolic import Symbolic
from cnncalc.support.formatting import format_count

Shape = tuple[int, ...]

CHANNELS_FIRST = "channels_first"
CHANNELS_LAST = "channels_last"
LAYOUTS = (CHANNELS_FIRST, CHANNELS_LAST)

AXIS_NAMES = ((), ("length",), ("height", "width"), ("depth", "height", "width"))


def get_axis_names(shape: Shape) -> tuple[str, ...]:
    """Return the names of the spatial axes of `shape`, which has its channels first."""
    return AXIS_NAMES[len(shape) - 1]


def to_layout(shape: Shape, layout: str) -> Shape:
    """Convert `shape` from channels first to `layout`."""
    if layout == CHANNELS_LAST:
        return shape[1:] + shape[:1]
    return shape


def from_layout(sizes: Shape, layout: str) -> Shape:
    """Convert `sizes` from `layout` to channels first."""
    if layout == CHANNELS_LAST:
        return sizes[-1:] + sizes[:-1]
    return sizes


def format_shape(sizes: Iterable[object]) -> str:
    """Format `sizes` as 3×224×224. Among several sizes, a symbolic sum is put in parentheses."""
    sizes = tuple(sizes)
    if len(sizes) == 1:
        return str(sizes[0])
    return "×".join([f"({size})" if isinstance(size, Symbolic) and size.is_sum else str(size) for size in sizes])


def describe_shape(shape: Shape) -> str:
    """Describe `shape`, which has its channels first, in text that holds for either layout."""
    if len(shape) == 1:
        return f"a flat vector of {shape[0]:,}"
    prefix = "length " if len(shape) == 2 else ""
    return f"{format_count(shape[0], 'channel')} of {prefix}{format_shape(shape[1:])}"


def find_preserved_axis(shape: Shape, new_shape: Shape, axis: int) -> int | None:
    """Return the axis of `new_shape` that is `axis` of `shape` after a reshape, or None if it is split or merged."""
    outer_size = prod(shape[:axis])
    for new_axis in reversed(range(len(new_shape))):
        if new_shape[new_axis] == shape[axis] and prod(new_shape[:new_axis]) == outer_size:
            return new_axis
    return None
