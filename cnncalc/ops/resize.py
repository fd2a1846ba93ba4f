"""Layers that change a feature map's spatial size without a window: pad, crop and upsample."""

from functools import reduce
from math import gcd

from cnncalc.ir import fields
from cnncalc.ir.descriptor import field
from cnncalc.ir.fields import Padding, PerAxis
from cnncalc.ir.index_map import DependenceType, IndexMap, PeriodicMap, Taps, create_shift_map
from cnncalc.ir.integers import assume, minimum, scale_size
from cnncalc.ir.layer import Layer, LayerCall, declare_axis_field
from cnncalc.ir.shape import Shape, describe_shape, get_axis_names
from cnncalc.ir.symbolic import is_symbolic
from cnncalc.ir.tensor import Tensor
from cnncalc.ops.spatial import SidePairs, SpatialLayer, check_padding_mode, expand_padding, expand_per_axis
from cnncalc.ops.windowed import PADDING_MODES
from cnncalc.support.diagnostics import ShapeInferenceError
from cnncalc.support.formatting import format_list

# The number of input positions that an interpolation reads on each side of a source coordinate.
_INTERPOLATION_RADII = {"linear": 1, "cubic": 2}


class Resize(SpatialLayer):
    family = "resize"

    like: str | None = field(fields.LAYER, "match this layer's spatial size", default=None)

    def get_target_sizes(self, shape: Shape, others: tuple[Tensor, ...], *field_names: str) -> Shape | None:
        """Return the spatial sizes of the `like` layer, or None if one of `field_names` is given instead."""
        field_names = (*field_names, "like")
        set_names = [name for name in field_names if self.get_field_values()[name] is not None]
        if len(set_names) != 1:
            message = f"{self.layer_type} needs exactly one of {format_list(field_names, 'or')}"
            if not set_names:
                raise ShapeInferenceError("missing-field", message, candidate_fixes=[{field_names[0]: 2}])
            raise ShapeInferenceError(
                "bad-value", message, set_names[-1], candidate_fixes=[dict.fromkeys(set_names[1:])]
            )
        if not others:
            return None
        if others[0].rank != len(shape) + 1:
            message = f"its input is {describe_shape(shape)}, but {self.like} is {others[0].describe_shape()}"
            raise ShapeInferenceError("rank-mismatch", message, "like", help="name a layer with as many spatial axes")
        return self.get_input_shape(others[0])[1:]

    def check_direction(self, shape: Shape, target_sizes: Shape, sign: int, alternative: str) -> None:
        """Check that no size shrinks if `sign` is 1, or grows if it is -1, as the layer type `alternative` would."""
        for axis, (size, target_size) in enumerate(zip(shape[1:], target_sizes)):
            if not assume((target_size - size) * sign >= 0):
                message = (
                    f"cannot {self.layer_type} a {get_axis_names(shape)[axis]} "
                    f"of {size:,} to {self.like}'s {target_size:,}"
                )
                help = f"use `{alternative}` instead, or `upsample` with the same `like`"
                raise ShapeInferenceError("like-mismatch", message, "like", axis=axis, help=help)


def _compute_centered_margins(outer_shape: Shape, inner_shape: Shape) -> SidePairs:
    """Return the margins that center `inner_shape` in `outer_shape`. An odd element goes at the end."""
    totals = [outer - inner for outer, inner in zip(outer_shape[1:], inner_shape[1:])]
    return tuple((total // 2, total - total // 2) for total in totals)


class Pad(Resize):
    """Adds elements around a feature map. With `like` the input is centered, and an odd element goes at the end."""

    layer_type = "pad"

    padding: Padding | None = field(
        fields.create_padding_type(), "elements to add", default=None, aliases="pad p", symbol="p"
    )
    mode: str = field(PADDING_MODES, "what the new elements hold", default="zeros", aliases="padding_mode")
    value: float = field(fields.ANY_REAL, "the constant that replaces zeros", default=0.0)

    def compute_margins(self, shape: Shape, output_shape: Shape) -> SidePairs:
        if self.padding is None:
            return _compute_centered_margins(output_shape, shape)
        return expand_padding(self.padding, shape)

    def compute_shape(self, shape: Shape, *others: Tensor) -> Shape:
        if sizes := self.get_target_sizes(shape, others, "padding"):
            self.check_direction(shape, sizes, 1, "crop")
        else:
            sizes = tuple(
                [size + before + after for size, (before, after) in zip(shape[1:], self.compute_margins(shape, ()))]
            )
        output_shape = (shape[0], *sizes)
        check_padding_mode(self.mode, self.compute_margins(shape, output_shape), shape, "mode")
        return output_shape

    def get_spatial_map(self, call: LayerCall, spatial_axis: int) -> IndexMap:
        before, _ = self.compute_margins(*self.get_shapes(call))[spatial_axis]
        return create_shift_map(-before, padding_mode=self.mode)


class Crop(Resize):
    """Removes elements from a feature map's edges. With `like` it is centered, and an odd element is cut at the end."""

    layer_type = "crop"

    cropping: Padding | None = field(
        fields.create_padding_type(), "elements to remove", default=None, aliases="crop", symbol="c"
    )

    def compute_margins(self, shape: Shape, output_shape: Shape) -> SidePairs:
        if self.cropping is None:
            return _compute_centered_margins(shape, output_shape)
        return expand_padding(self.cropping, shape, "cropping")

    def compute_shape(self, shape: Shape, *others: Tensor) -> Shape:
        if target_sizes := self.get_target_sizes(shape, others, "cropping"):
            self.check_direction(shape, target_sizes, -1, "pad")
            return (shape[0], *target_sizes)
        margins = self.compute_margins(shape, ())
        for axis, (size, pair) in enumerate(zip(shape[1:], margins)):
            if not assume(sum(pair) < size):
                message = f"cropping removes {sum(pair):,} elements from a {get_axis_names(shape)[axis]} of {size:,}"
                candidate_fixes = [{"cropping": (reduce(minimum, shape[1:]) - 1) // 2}]
                raise ShapeInferenceError(
                    "empty-output", message, "cropping", axis=axis, candidate_fixes=candidate_fixes
                )
        return (shape[0], *[size - before - after for size, (before, after) in zip(shape[1:], margins)])

    def get_spatial_map(self, call: LayerCall, spatial_axis: int) -> IndexMap:
        before, _ = self.compute_margins(*self.get_shapes(call))[spatial_axis]
        return create_shift_map(before)


class Upsample(Resize):
    """Resamples a feature map, as PyTorch's `interpolate` does. A fractional scale gives floor(size × scale)."""

    layer_type = "upsample"

    scale: float | tuple[float, ...] | None = field(fields.SCALES, "the factor", default=None, aliases="scale_factor")
    size: PerAxis | None = field(fields.SIZES, "the output's size", default=None, aliases="output_size")
    mode: str = field(
        fields.create_choice_type(
            "nearest", "nearest_exact", "linear", "cubic", bilinear="linear", trilinear="linear", bicubic="cubic"
        ),
        "how values are interpolated",
        default="nearest",
        aliases="interpolation",
    )
    align_corners: bool = field(fields.FLAG, "corner elements keep their values; linear and cubic", default=False)

    def compute_shape(self, shape: Shape, *others: Tensor) -> Shape:
        if target_sizes := self.get_target_sizes(shape, others, "scale", "size"):
            return (shape[0], *target_sizes)
        if self.scale is None:
            return (shape[0], *expand_per_axis(self.size or 1, shape, "size"))
        scales: tuple[float, ...] = expand_per_axis(self.scale, shape, "scale")
        sizes = list(map(scale_size, shape[1:], scales))
        for axis, size in enumerate(sizes):
            if not assume(size >= 1):
                message = (
                    f"scale={scales[axis]:g} gives an empty output for "
                    f"{get_axis_names(shape)[axis]}={shape[axis + 1]:,}"
                )
                raise ShapeInferenceError("empty-output", message, "scale", axis=axis, candidate_fixes=[{"scale": 1}])
        return (shape[0], *sizes)

    def _get_ratio(self, call: LayerCall, spatial_axis: int) -> tuple[int, int]:
        """Return an input distance and the output distance that it is resampled to."""
        shape, output_shape = self.get_shapes(call)
        size, output_size = shape[spatial_axis + 1], output_shape[spatial_axis + 1]
        scale = expand_per_axis(self.scale, shape, "scale")[spatial_axis]
        if self.align_corners and self.mode in _INTERPOLATION_RADII:
            if output_size == 1:
                return (0, 1)
            return (size - 1, output_size - 1)
        if scale is not None and (is_symbolic(size) or size * scale != output_size):
            from fractions import Fraction

            fraction = Fraction(str(scale))
            return fraction.denominator, fraction.numerator
        if is_symbolic(size) and output_size % size == 0:
            return 1, output_size // size
        return size, output_size

    def get_spatial_map(self, call: LayerCall, spatial_axis: int) -> IndexMap:
        """Return the input positions that get a nonzero weight. Those past the border are clamped to it."""
        input_distance, output_distance = self._get_ratio(call, spatial_axis)
        common = gcd(input_distance, output_distance)
        step, period = input_distance // common, output_distance // common
        radius = _INTERPOLATION_RADII.get(self.mode, 0)
        is_aligned = self.align_corners and radius > 0
        # The source coordinate of an output position is (2 × position × step + offset) / (2 × period).
        if is_aligned or self.mode == "nearest":
            offset = 0
        elif radius:
            offset = step - period
        else:
            offset = step

        def get_taps(position: int) -> Taps:
            left, remainder = divmod(2 * position * step + offset, 2 * period)
            if radius and remainder:
                return Taps(left + 1 - radius, left + radius)
            return Taps(left, left)

        # A target size keeps the ratio at other input sizes only if it follows the input, as a whole multiple does.
        has_fixed_ratio = self.scale is not None or (self.like is not None and 1 in (step, period))
        return PeriodicMap(period, step, get_taps, "replicate", has_fixed_ratio and not is_aligned)


class PadAxis(Layer):
    """Adds elements at the ends of any one axis."""

    layer_type = "pad_axis"
    family = "resize"

    axis: int | tuple[int, ...] | None = declare_axis_field()
    before: int = field(fields.NATURAL, "elements at the start", default=0)
    after: int = field(fields.NATURAL, "elements at the end", default=0)
    mode: str = field(PADDING_MODES, "what the new elements hold", default="zeros")
    value: float = field(fields.ANY_REAL, "the constant that replaces zeros", default=0.0)

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        axis = self.resolve_axis(x)
        return x.with_size(axis, x.shape[axis] + self.before + self.after)

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        if axis == self.resolve_axis(call.operands[0]):
            return create_shift_map(-self.before, padding_mode=self.mode)
        return DependenceType.IDENTITY
