"""The base class of layers on feature maps, whose rules work on channels and spatial sizes in either layout."""

from math import gcd

from cnncalc.ir.fields import Padding
from cnncalc.ir.index_map import DependenceType, IndexMap
from cnncalc.ir.integers import assume, assume_divisible, assume_equal, maximum
from cnncalc.ir.layer import Layer, LayerCall
from cnncalc.ir.shape import CHANNELS_FIRST, CHANNELS_LAST, Shape, format_shape, from_layout, get_axis_names
from cnncalc.ir.symbolic import is_symbolic
from cnncalc.ir.tensor import Tensor, create_feature_map
from cnncalc.support.diagnostics import ShapeInferenceError
from cnncalc.support.formatting import format_count, format_list

type SidePairs = tuple[tuple[int, int], ...]  # (before, after) for each spatial axis

_MAX_DIVISOR_TRIED = 4096
_MAX_DIVISORS_LISTED = 12


class SpatialLayer(Layer):
    """In its rules, a `shape` has the channels first, then the spatial sizes, and no batch axis."""

    def get_layout(self, x: Tensor) -> str:
        rank = len(x.shape)
        if not 3 <= rank <= 5:
            help = "a feature map has channels and up to three spatial axes"
            if rank < 3:
                help = "move it before the layer that flattens, or put a `reshape` in front of it"
            raise ShapeInferenceError(
                "rank-mismatch", f"this layer needs a feature map, but its input is {x.describe_shape()}", help=help
            )
        axis = self.resolve_axis(x)
        if axis == 1:
            return CHANNELS_FIRST
        if axis == rank - 1:
            return CHANNELS_LAST
        message = f"axis={axis} cannot hold the channels of a feature map, which come first or last"
        raise ShapeInferenceError("bad-value", message, "axis", candidate_fixes=[{"axis": None}])

    def get_input_shape(self, x: Tensor) -> Shape:
        return from_layout(x.shape[1:], self.get_layout(x))

    def compute_shape(self, shape: Shape, *others: Tensor) -> Shape:
        """Return the output's channels and spatial sizes."""
        raise NotImplementedError

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        layout = self.get_layout(x)
        return create_feature_map(
            self.compute_shape(from_layout(x.shape[1:], layout), *others), layout, x.shape[0], x.dtype
        )

    def get_spatial_map(self, call: LayerCall, spatial_axis: int) -> IndexMap:
        """Return the index map of the spatial axis at index `spatial_axis`, from 0."""
        raise NotImplementedError

    def get_channel_map(self, call: LayerCall) -> IndexMap:
        return DependenceType.IDENTITY

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        channel_axis = self.resolve_axis(call.operands[0])
        if axis == 0:
            return DependenceType.IDENTITY
        if axis == channel_axis:
            return self.get_channel_map(call)
        return self.get_spatial_map(call, axis - 2 if channel_axis == 1 else axis - 1)

    def get_output_axis(self, x: Tensor, output: Tensor, axis: int) -> int:
        if axis == self.resolve_axis(x):
            return output.feature_axis
        return axis

    def get_shapes(self, call: LayerCall) -> tuple[Shape, Shape]:
        """Return the channels and spatial sizes of the input and of the output of `call`."""
        layout = self.get_layout(call.operands[0])
        return from_layout(call.operands[0].shape[1:], layout), from_layout(call.output.shape[1:], layout)


def expand_per_axis[T](value: T | tuple[T, ...], shape: Shape, field_name: str) -> tuple[T, ...]:
    """Return `value` as a tuple with one item for each spatial axis of `shape`."""
    rank = len(shape) - 1
    if not isinstance(value, tuple):
        return (value,) * rank
    if len(value) != rank:
        axes = f"{format_count(rank, 'spatial axis', 'spatial axes')} ({format_list(get_axis_names(shape))})"
        message = f"{field_name} has {format_count(len(value), 'value')}, but the input has {axes}"
        raise ShapeInferenceError("rank-mismatch", message, field_name, candidate_fixes=[{field_name: value[0]}])
    return value


def expand_padding(padding: Padding, shape: Shape, field_name: str = "padding") -> SidePairs:
    """Return numeric `padding` as (before, after) for each spatial axis of `shape`."""
    assert not isinstance(padding, str)
    if not isinstance(padding, tuple):
        return ((padding, padding),) * (len(shape) - 1)
    if len(shape) == len(padding) == 2 and not isinstance(padding[0], tuple) and not isinstance(padding[1], tuple):
        return ((padding[0], padding[1]),)
    sides: tuple[int | tuple[int, int], ...] = expand_per_axis(padding, shape, field_name)
    return tuple(side if isinstance(side, tuple) else (side, side) for side in sides)


def format_per_axis(value: object) -> str:
    """Format a per-axis value for a table, as one number if it is equal on all axes."""
    if isinstance(value, float):
        return f"{value:g}"
    if not isinstance(value, tuple):
        return str(value)
    if len(set(value)) == 1:
        return format_per_axis(value[0])
    return format_shape(map(format_per_axis, value))


def format_padding(pairs: SidePairs) -> str:
    """Format padding for a table, as one number if it is equal on all sides."""
    sides = [str(before) if before == after else f"{before}+{after}" for before, after in pairs]
    if len(set(sides)) == 1:
        return sides[0]
    return ",".join(sides)


def check_channels(declared: int | None, channels: int, field_name: str) -> None:
    if declared is not None and not assume_equal(declared, channels):
        message = f"{field_name} is {declared:,}, but the input has {format_count(channels, 'channel')}"
        raise ShapeInferenceError("channels-mismatch", message, field_name, candidate_fixes=[{field_name: channels}])


def check_divides(field_name: str, divisor: int, **counts: int) -> None:
    """Check that `divisor`, the value of `field_name`, divides each of `counts`, whose keys name them in the error."""
    for count_name, count in counts.items():
        if assume_divisible(count, divisor):
            continue
        message = f"{divisor:,} {field_name} do not divide {count:,} {count_name.replace('_', ' ')}"
        if is_symbolic((divisor, *counts.values())):
            raise ShapeInferenceError("not-divisible", message, field_name)
        common = gcd(*counts.values())
        small_divisors = [number for number in range(1, min(common, _MAX_DIVISOR_TRIED) + 1) if common % number == 0]
        nearest = sorted({*small_divisors, common}, key=lambda number: (abs(number - divisor), -number))
        help = f"{field_name[:-1]} counts that divide: {format_list(sorted(nearest[:_MAX_DIVISORS_LISTED]))}"
        raise ShapeInferenceError(
            "not-divisible", message, field_name, candidate_fixes=[{field_name: nearest[0]}], help=help
        )


def check_padding_mode(mode: str, pairs: SidePairs, shape: Shape, field_name: str) -> None:
    """Check that the input `shape` has enough elements for reflect or circular padding to copy."""
    if mode not in ("reflect", "circular"):
        return
    for axis, (size, pair) in enumerate(zip(shape[1:], pairs)):
        max_padding = size - 1 if mode == "reflect" else size
        if not all(assume(side <= max_padding) for side in pair):
            message = (
                f"padding={maximum(*pair)} exceeds the maximum of {max_padding} for {field_name}={mode!r} "
                f"and input {get_axis_names(shape)[axis]}={size}"
            )
            raise ShapeInferenceError(
                "padding-too-large", message, "padding", axis=axis, candidate_fixes=[{field_name: "replicate"}]
            )
