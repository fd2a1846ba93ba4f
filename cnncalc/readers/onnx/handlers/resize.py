"""Resizing, padding, and the exchange of channels with spatial positions."""

from collections.abc import Sequence
from math import ceil, floor
from typing import TYPE_CHECKING, Any, NamedTuple

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Operand, UnsupportedOperation
from cnncalc.readers.common.dynamic_shapes import apply_function, to_concrete
from cnncalc.readers.common.operator_table import OperatorTable
from cnncalc.readers.onnx.arrays import round_float32
from cnncalc.readers.onnx.context import NodeContext

if TYPE_CHECKING:
    from fractions import Fraction

OPERATORS = OperatorTable()
_TRANSFORM = "coordinate_transformation_mode"
_MAX_COMPARED_POSITIONS = 1024


class _ResizedAxis(NamedTuple):
    input_size: int
    output_size: int
    scale: float | None = None  # None if the file gives the output size

    @property
    def is_truncated(self) -> bool:
        """Whether the scale differs from the ratio of the sizes, so that sampling positions depend on it."""
        return (
            self.scale is not None
            and abs(to_concrete(self.input_size) * self.scale - to_concrete(self.output_size)) > 1e-4
        )


def _has_legacy_semantics(node: NodeContext) -> bool:
    return node.op_type == "Upsample" or node.graph.opset < 11


def _resolve_axes(node: NodeContext) -> list[_ResizedAxis]:
    sizes = node.builder.get_sizes(node.x)
    output_sizes: Sequence[int] = ()
    if _has_legacy_semantics(node):
        scales = node.get_numbers(1, "scales")
    else:
        scales, output_sizes = node.get_numbers(2), node.get_numbers(3)
    if output_sizes and node.get_attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise UnsupportedOperation("it keeps the aspect ratio")
    axes = [_ResizedAxis(size, size, 1) for size in sizes]
    named_axes = array_ops.normalize_axes(node.get_attribute("axes") or range(len(sizes)), len(sizes))
    if len(named_axes) != len(output_sizes or scales):
        raise UnsupportedOperation("it does not have a size or a scale for each axis")
    for axis, output_size in zip(named_axes, output_sizes):
        axes[axis] = _ResizedAxis(sizes[axis], output_size)
    if output_sizes:
        return axes
    for axis, scale in zip(named_axes, scales):
        # The runtime multiplies in float32.
        axes[axis] = _ResizedAxis(
            sizes[axis], apply_function("floor", apply_function("single", sizes[axis] * scale)), scale
        )
    return axes


def _can_use_scales(axes: list[_ResizedAxis]) -> bool:
    """Return whether the layer should be given scales, and not sizes. It multiplies in double precision."""
    if any(axis.scale is None for axis in axes):
        return False
    scales = [to_concrete(axis.scale) for axis in axes]
    if all(scale * 64 == int(scale * 64) for scale in scales):  # The products are exact in float32 too.
        return True
    if not any(axis.is_truncated for axis in axes):
        return False
    return all(
        apply_function("floor", axis.input_size * scale) == axis.output_size for axis, scale in zip(axes, scales)
    )


def _transform_coordinate(transform: str, position: int, axis: _ResizedAxis, scale: Fraction) -> Fraction:
    """Return the input coordinate of an output position, as the operator's specification defines it."""
    half_pixel = ((2 * position + 1) / scale - 1) / 2
    match transform:
        case "half_pixel":
            return half_pixel
        case "pytorch_half_pixel" if axis.output_size > 1:
            return half_pixel
        case "pytorch_half_pixel":
            return type(scale)(0)
        case "half_pixel_symmetric":
            return half_pixel + (axis.input_size - axis.output_size / scale) / 2
        case "tf_half_pixel_for_nn":
            return (2 * position + 1) / scale / 2
        case "asymmetric":
            return position / scale
        case "align_corners":
            return type(scale)(position * (axis.input_size - 1), max(axis.output_size - 1, 1))
    raise UnsupportedOperation(f"{_TRANSFORM}={transform} is not supported")


def _round_coordinate(coordinate: Fraction, rounding: str) -> Fraction | int:
    match rounding:
        case "none":
            return coordinate
        case "floor":
            return floor(coordinate)
        case "ceil":
            return ceil(coordinate)
        case "round_prefer_floor":
            return ceil((2 * coordinate - 1) / 2)
        case "round_prefer_ceil":
            return floor((2 * coordinate + 1) / 2)
    raise UnsupportedOperation(f"nearest_mode={rounding} is not supported")


def _list_coordinates(axes: list[_ResizedAxis], sampling: tuple[str, str], uses_scales: bool) -> list[Fraction | int]:
    """Return the input coordinate that each output position reads. `sampling` is a transform and a rounding mode."""
    from fractions import Fraction

    transform, rounding = sampling
    coordinates = []
    for traced_axis in axes:
        axis = _ResizedAxis(*to_concrete(traced_axis))
        scale = Fraction(axis.output_size, axis.input_size)
        if uses_scales and axis.scale and axis.is_truncated:
            scale = Fraction(axis.scale)
        for position in range(min(axis.output_size, _MAX_COMPARED_POSITIONS)):
            coordinate = _round_coordinate(_transform_coordinate(transform, position, axis, scale), rounding)
            if rounding != "none":
                coordinate = min(max(coordinate, 0), axis.input_size - 1)
            coordinates.append(coordinate)
    return coordinates


def _get_sampling(node: NodeContext, axes: list[_ResizedAxis]) -> tuple[str, str]:
    """Return the node's coordinate transform, and how it rounds to the nearest position."""
    if not _has_legacy_semantics(node):
        return node.get_attribute(_TRANSFORM, "half_pixel"), node.get_attribute("nearest_mode", "round_prefer_floor")
    transform = node.get_attribute(_TRANSFORM, "asymmetric")
    if all(to_concrete(axis.output_size) >= to_concrete(axis.input_size) for axis in axes):
        return transform, "floor"
    return transform, "ceil"


def _choose_sampling(node: NodeContext, axes: list[_ResizedAxis], uses_scales: bool) -> dict[str, Any]:
    """Return the `upsample` fields that read the same input coordinates as the node. If none do, refuse its values."""
    mode = node.get_attribute("mode", "nearest").removeprefix("bi")
    transform, rounding = _get_sampling(node, axes)
    if mode == "nearest":
        candidates = [(("tf_half_pixel_for_nn", "floor"), "nearest_exact"), (("asymmetric", "floor"), "nearest")]
        if transform == "asymmetric":
            candidates.reverse()
    else:
        rounding = "none"
        candidates = [(("half_pixel", rounding), mode)]
        if transform == "align_corners":
            candidates = [((transform, rounding), mode)]
    fields = {"mode": candidates[0][1], "align_corners": transform == "align_corners" and mode != "nearest"}
    if candidates[0][0] == (transform, rounding) and (uses_scales or not any(axis.is_truncated for axis in axes)):
        return fields
    coordinates = _list_coordinates(axes, (transform, rounding), uses_scales=True)
    for sampling, layer_mode in candidates:
        if _list_coordinates(axes, sampling, uses_scales) == coordinates:
            return fields | {"mode": layer_mode}
    node.builder.refuse_values(f"{_TRANSFORM}={transform}")
    if mode == "nearest":
        node.builder.refuse_values(f"nearest_mode={rounding}")
    return fields


@OPERATORS.register("Upsample", inputs=2, implemented="mode scales", default_only={"height_scale": 1, "width_scale": 1})
@OPERATORS.register(
    "Resize",
    inputs=4,
    implemented=f"axes {_TRANSFORM} cubic_coeff_a exclude_outside keep_aspect_ratio_policy mode nearest_mode",
    ignored="extrapolation_value",  # It applies only to tf_crop_and_resize, which is an opaque row.
    values_only={"antialias": 0},
)
def add_resize(node: NodeContext) -> Operand:
    """The channel axis is the second or the last, whichever keeps its size."""
    axes = _resolve_axes(node)
    is_unchanged = [axis.output_size == to_concrete(axis.input_size) for axis in axes[:2]]
    if not 3 <= len(axes) <= 5 or not is_unchanged[0] or min(to_concrete(axis.output_size) for axis in axes) < 1:
        raise UnsupportedOperation("it does not resize a feature map")
    if is_unchanged[1]:
        channel_axis, spatial_axes = 1, axes[2:]
    elif axes[-1].output_size == to_concrete(axes[-1].input_size):
        channel_axis, spatial_axes = len(axes) - 1, axes[1:-1]
    else:
        raise UnsupportedOperation("it resizes the channel axis")
    uses_scales = _can_use_scales(spatial_axes)
    fields = _choose_sampling(node, spatial_axes, uses_scales)
    if fields["mode"] == "cubic" and node.get_attribute("cubic_coeff_a", -0.75) != -0.75:
        node.refuse_attributes("cubic_coeff_a")
    if fields["mode"] == "cubic" and node.get_attribute("exclude_outside"):
        node.refuse_attributes("exclude_outside")
    if uses_scales:
        fields["scale"] = [_simplify_scale(axis.scale or 1) for axis in spatial_axes]
    else:
        fields["size"] = [axis.output_size for axis in spatial_axes]
    return node.builder.add("upsample", node.x, axis=channel_axis, **fields)


def _simplify_scale(scale: float) -> float:
    if scale == int(scale):
        return int(scale)
    return scale


@OPERATORS.register("DepthToSpace", implemented="blocksize mode")
def _add_depth_to_space(node: NodeContext) -> Operand:
    """Mode CRD has PyTorch's channel order. DCR differs from it by a channel shuffle."""
    x, factor = node.x, node.get_attribute("blocksize")
    if node.get_attribute("mode", "DCR") == "DCR":
        x = node.builder.add("channel_shuffle", x, groups=factor * factor, axis=1)
    return node.builder.add("pixel_shuffle", x, factor=factor, axis=1)


@OPERATORS.register("SpaceToDepth", implemented="blocksize mode")
def _add_space_to_depth(node: NodeContext) -> Operand:
    y = node.builder.add("pixel_unshuffle", node.x, factor=node.get_attribute("blocksize"), axis=1)
    if node.get_attribute("mode", "DCR") == "DCR":
        return node.builder.add("channel_shuffle", y, groups=node.x.shape[1], axis=1)
    return y


@OPERATORS.register("Pad", "com.microsoft.Pad", inputs=4, implemented="mode pads value")
def _add_pad(node: NodeContext) -> Operand:
    rank, pads, mode = len(node.x.shape), node.get_numbers(1, "pads"), node.get_attribute("mode", "constant")
    axes = array_ops.normalize_axes(node.get_numbers(3) or range(rank), rank)
    pairs = [(0, 0)] * rank
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        pairs[axis] = before, after
    if mode != "constant" and any(max(pair) >= size for pair, size in zip(pairs, node.x.shape)):
        raise UnsupportedOperation("its padding is as large as its input")
    value = round_float32(node.get_number(2, "value", 0.0))
    return array_ops.pad(node.builder, node.x, pairs, mode.replace("wrap", "circular"), value)
