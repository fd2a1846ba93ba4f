"""Layers that pass elements on, or rearrange them, without changing their values."""

from math import prod

from cnncalc.ir import fields
from cnncalc.ir.descriptor import field
from cnncalc.ir.index_map import DependenceType, IndexMap, LookupMap, PeriodicMap, Taps, create_group_map
from cnncalc.ir.integers import assume_divisible, assume_equal, exact_div
from cnncalc.ir.layer import Layer, LayerCall
from cnncalc.ir.shape import CHANNELS_FIRST, LAYOUTS, Shape, format_shape, from_layout, get_axis_names
from cnncalc.ir.symbolic import is_symbolic
from cnncalc.ir.tensor import Tensor, create_feature_map
from cnncalc.ops.spatial import SpatialLayer, check_divides
from cnncalc.support.diagnostics import ShapeInferenceError

PLAIN = "plain"


class PassThrough(Layer):
    family = "movement"
    can_run_in_place = is_pointwise = True


class Identity(PassThrough):
    """Passes its input on."""

    layer_type = "identity"
    is_data_movement = True

    packs: bool = field(fields.FLAG, "copy an input that is not contiguous in memory", default=False)


class Detach(PassThrough):
    """Passes its input on, and no gradient back."""

    layer_type = "detach"
    is_data_movement = True


class Dropout(PassThrough):
    """Passes its input on, as at inference."""

    layer_type = "dropout"
    family = "activation"

    rate: float = field(fields.RATE, "the fraction dropped in training", default=0.5, aliases="p")
    whole_channels: bool = field(fields.FLAG, "drop channels, and not single elements", default=False)


class Cast(PassThrough):
    """The same values in another dtype."""

    layer_type = "cast"
    can_run_in_place = False
    is_data_movement = True

    to: str = field(fields.DTYPE, "the dtype")

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        return x._replace(dtype=self.to)


class Reshaping(Layer):
    family = "movement"
    can_run_in_place = True

    order: str | None = field(
        fields.create_choice_type(*LAYOUTS),
        "the order in which a feature map's elements are read; its own layout if not given",
        default=None,
    )

    def reorders_elements(self, x: Tensor) -> bool:
        return x.is_feature_map and self.order not in (None, x.layout)


class Flatten(Reshaping):
    """Puts all elements in one vector."""

    layer_type = "flatten"

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        return Tensor((*x.shape[:1], prod(x.shape[1:])), None, x.batch_axis and 0, x.dtype)

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        return DependenceType.FLATTENED


class Reshape(Reshaping):
    """Gives the same elements another shape."""

    layer_type = "reshape"
    is_data_movement = True

    shape: Shape = field(fields.TARGET_SHAPE, "the new shape, without a batch axis", aliases="target_shape")
    layout: str = field(
        fields.create_choice_type(*LAYOUTS, PLAIN),
        "the result's layout, or `plain` if it is not a feature map; the spec's if not given",
        default=CHANNELS_FIRST,
    )
    with_batch: bool = field(fields.FLAG, "`shape` includes the batch axis, and may change it", default=False)

    def _get_batch_shape(self, x: Tensor) -> Shape:
        if self.with_batch:
            return ()
        return x.shape[:1]

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        batch_shape = self._get_batch_shape(x)
        element_count = prod(x.shape[len(batch_shape) :])
        fixed_count = prod([size for size in self.shape if size != -1])
        assume_compatible = assume_divisible if -1 in self.shape else assume_equal
        if not assume_compatible(element_count, fixed_count):
            raise self._create_size_error(x, element_count, fixed_count)
        shape = (*batch_shape, *[exact_div(element_count, fixed_count) if size == -1 else size for size in self.shape])
        if self.layout == PLAIN or not 3 <= len(shape) <= 5:
            return Tensor(shape, None, _find_reshaped_batch_axis(x, shape), x.dtype)
        return create_feature_map(from_layout(shape[1:], self.layout), self.layout, shape[0], x.dtype)

    def guess_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        return Tensor((*self._get_batch_shape(x), *map(abs, self.shape)), dtype=x.dtype)

    def _create_size_error(self, x: Tensor, element_count: int, fixed_count: int) -> ShapeInferenceError:
        """Return the error for a target shape that does not fit. Its fix replaces one size by -1."""
        if -1 in self.shape:
            expected = f"a multiple of {fixed_count:,}"
        else:
            expected = f"{fixed_count:,}"
        message = f"the new shape holds {expected} values, but the input has {element_count:,}"
        if x.rank > 2:
            message += f" ({format_shape(x.shape[1:] if x.shape[0] == 1 else x.shape)})"
        axes = range(self.with_batch, len(self.shape))
        candidates = [(*self.shape[:axis], -1, *self.shape[axis + 1 :]) for axis in axes]
        shapes = [shape for shape in candidates if shape.count(-1) == 1 and element_count % -prod(shape) == 0]
        if self.with_batch and len(self.shape) == 2:
            shapes = [(x.shape[0], -1)]
        candidate_fixes = [{"shape": shape} for shape in shapes[:1]]
        help = f"choose sizes whose product is {element_count:,}"
        return ShapeInferenceError("reshape-mismatch", message, "shape", candidate_fixes=candidate_fixes, help=help)

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        x = call.operands[0]
        if x.shape == call.output.shape:
            return DependenceType.IDENTITY
        if (self.layout == PLAIN or self.with_batch) and not self.reorders_elements(x):
            return DependenceType.RESHAPED
        return DependenceType.UNKNOWN


def _find_reshaped_batch_axis(x: Tensor, shape: Shape) -> int | None:
    """Return the axis of `shape` that has as many elements before it as the batch axis of `x` has."""
    if x.batch_axis is None or not shape:
        return None
    outer_count, batch_size = prod(x.shape[: x.batch_axis]), x.shape[x.batch_axis]
    if outer_count == 1:
        return 0
    for axis, size in enumerate(shape):
        if prod(shape[:axis]) == outer_count and size == batch_size:
            return axis
    # The batch axis has been merged into the axis that contains it.
    outer_counts = [prod(shape[:axis]) for axis in range(len(shape))]
    if is_symbolic((outer_count, *outer_counts)):
        return max(axis for axis, count in enumerate(outer_counts) if count != outer_count and outer_count % count == 0)
    return max(axis for axis, count in enumerate(outer_counts) if count < outer_count)


class Permute(Layer):
    """Puts the axes in another order."""

    layer_type = "permute"
    family = "movement"
    can_run_in_place = is_data_movement = True

    axis: int | tuple[int, ...] | None = field(
        fields.AXES,
        "the old axes in their new order; the batch axis, 0, may be left out",
        aliases="axes dims order",
    )
    keeps_map: bool = field(fields.FLAG, "it only changes the layout, so the result is a feature map", default=False)

    def get_axis_order(self, x: Tensor) -> tuple[int, ...]:
        """Return the axes of `x` in their new order, including the batch axis."""
        axes = self.resolve_axes(x)
        if 0 not in axes:
            axes = (0, *axes)
        if len(axes) != x.rank:
            message = (
                f"axis names {len(axes)} axes with the batch axis, but the input, {x.describe_shape()}, has {x.rank}"
            )
            raise ShapeInferenceError("rank-mismatch", message, "axis", help="name each axis once")
        return axes

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        order = self.get_axis_order(x)
        channel_axis = batch_axis = None
        if self.keeps_map and x.channel_axis and order[0] == 0 and order.index(x.channel_axis) in (1, x.rank - 1):
            channel_axis = order.index(x.channel_axis)
        if x.batch_axis is not None:
            batch_axis = order.index(x.batch_axis)
        return Tensor(tuple([x.shape[axis] for axis in order]), channel_axis, batch_axis, x.dtype)

    def get_output_axis(self, x: Tensor, output: Tensor, axis: int) -> int:
        return self.get_axis_order(x).index(axis)


class PixelShuffle(SpatialLayer):
    """Moves channels into space: each spatial axis grows by `factor`."""

    layer_type = "pixel_shuffle"
    family = "resize"

    factor: int = field(fields.COUNT, "the factor by which each axis grows", aliases="upscale_factor", symbol="r")

    def compute_shape(self, shape: Shape, *others: Tensor) -> Shape:
        block_size = prod([self.factor] * (len(shape) - 1))
        if not assume_divisible(shape[0], block_size):
            message = (
                f"factor={self.factor} needs a multiple of {block_size:,} channels, but the input has {shape[0]:,}"
            )
            candidate_fixes = [{"type": "conv", "filters": shape[0] * block_size, "kernel": 1}]
            raise ShapeInferenceError("not-divisible", message, "factor", candidate_fixes=candidate_fixes)
        return (exact_div(shape[0], block_size), *[size * self.factor for size in shape[1:]])

    def get_spatial_map(self, call: LayerCall, spatial_axis: int) -> IndexMap:
        return PeriodicMap(self.factor, 1, lambda position: Taps(position // self.factor, position // self.factor))

    def get_channel_map(self, call: LayerCall) -> IndexMap:
        spatial_axes = tuple(call.output.spatial_axes)
        channel_map = create_group_map(1, self.factor ** len(spatial_axes), DependenceType.UNKNOWN)
        return channel_map._replace(coupled_axes=spatial_axes)


class PixelUnshuffle(SpatialLayer):
    """Moves space into channels: each spatial axis shrinks by `factor`."""

    layer_type = "pixel_unshuffle"
    family = "resize"

    factor: int = field(fields.COUNT, "the factor by which each axis shrinks", aliases="downscale_factor", symbol="r")

    def compute_shape(self, shape: Shape, *others: Tensor) -> Shape:
        for axis, size in enumerate(shape[1:]):
            if not assume_divisible(size, self.factor):
                message = f"factor={self.factor} does not divide the {get_axis_names(shape)[axis]} of {size:,}"
                padding = tuple((0, -other_size % self.factor) for other_size in shape[1:])
                candidate_fixes = [{"type": "pad", "padding": padding}]
                raise ShapeInferenceError(
                    "not-divisible", message, "factor", axis=axis, candidate_fixes=candidate_fixes
                )
        block_size = prod([self.factor] * (len(shape) - 1))
        return (shape[0] * block_size, *[exact_div(size, self.factor) for size in shape[1:]])

    def get_spatial_map(self, call: LayerCall, spatial_axis: int) -> IndexMap:
        def get_taps(position: int) -> Taps:
            return Taps(position * self.factor, (position + 1) * self.factor - 1)

        return PeriodicMap(1, self.factor, get_taps, coupled_axes=(call.output.feature_axis,))

    def get_channel_map(self, call: LayerCall) -> IndexMap:
        return create_group_map(self.factor ** len(call.output.spatial_axes), 1, DependenceType.UNKNOWN)


class ChannelShuffle(Layer):
    """Interleaves groups of channels."""

    layer_type = "channel_shuffle"
    family = "movement"

    groups: int = field(fields.COUNT, "the number of groups", symbol="g")

    def check(self, call: LayerCall) -> None:
        x = call.operands[0]
        check_divides("groups", self.groups, channels=x.shape[self.resolve_axis(x)])

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        x = call.operands[0]
        if axis != self.resolve_axis(x):
            return DependenceType.IDENTITY
        group_size = x.shape[axis] // self.groups
        return LookupMap(
            lambda channel: (channel % self.groups * group_size + channel // self.groups,), DependenceType.IDENTITY
        )
