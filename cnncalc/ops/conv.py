"""Convolutions: plain, depthwise, separable and transposed."""

from functools import reduce
from math import gcd, prod

from cnncalc.ir import fields, window
from cnncalc.ir.descriptor import field
from cnncalc.ir.fields import Padding, PerAxis
from cnncalc.ir.index_map import DependenceType, IndexMap, LookupMap, PeriodicMap, Taps, create_group_map
from cnncalc.ir.integers import assume, assume_equal, exact_div, maximum, minimum
from cnncalc.ir.layer import LayerCall
from cnncalc.ir.shape import Shape, get_axis_names
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import BIASES, WEIGHTS
from cnncalc.ir.window import Window
from cnncalc.ops.contraction import WeightedSum
from cnncalc.ops.spatial import check_channels, check_divides, check_padding_mode, expand_per_axis
from cnncalc.ops.windowed import PADDING_MODES, Geometry, Windowed
from cnncalc.support.diagnostics import ShapeInferenceError
from cnncalc.support.formatting import format_count
from cnncalc.support.literals import Value

_FILTERS = field(fields.COUNT, "the number of output channels", aliases="out_channels num_filters", symbol="F")
_GROUPS = field(fields.COUNT, "the number of separate groups of channels", default=1, symbol="g")
_MULTIPLIER = field(fields.COUNT, "filters for each input channel", default=1, aliases="depth_multiplier", symbol="m")


class Convolution(Windowed, WeightedSum):
    family = "conv"
    category = "conv"

    stride: PerAxis = field(fields.SIZES, "the step between windows", default=1, aliases="strides s", symbol="s")
    padding: Padding = field(
        fields.create_padding_type("same", "valid", "full", "causal", "same_lower"),
        "elements added around the input",
        default=0,
        aliases="pad p",
        symbol="p",
    )
    dilation: PerAxis = field(
        fields.SIZES, "the step within a window", default=1, aliases="dilation_rate d", symbol="d"
    )
    in_channels: int | None = field(fields.COUNT, "checked if given", default=None)

    def get_geometry(self) -> Geometry:
        return Geometry(self.stride, self.dilation, self.padding)

    def count_groups(self, input_channels: int) -> int:
        """Return the number of groups of channels that do not read each other."""
        return 1

    def check(self, call: LayerCall) -> None:
        if self.in_channels is not None:
            x = call.operands[0]
            check_channels(self.in_channels, x.shape[self.resolve_axis(x)], "in_channels")

    def guess_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        if not x.shape:
            return x
        if self.axis in (-1, x.rank - 1):
            axis = x.rank - 1
        else:
            axis = min(1, x.rank - 1)
        return x.with_size(axis, self.count_channels(x.shape[axis]))

    def count_weights(self, x: Tensor) -> int:
        shapes = zip(self.weight_roles, self.get_weight_shapes(x))
        return sum([prod(shape) for role, shape in shapes if role == WEIGHTS])

    def count_macs(self, output: Tensor, x: Tensor, /, *others: Tensor) -> int:
        return self.count_weights(x) * _count_positions(output, output.feature_axis)

    def get_channel_map(self, call: LayerCall) -> IndexMap:
        shape, output_shape = self.get_shapes(call)
        groups = self.count_groups(shape[0])
        if groups == 1 or self.activation in ("softmax", "log_softmax"):
            return DependenceType.GLOBAL
        return create_group_map(output_shape[0] // groups, shape[0] // groups, DependenceType.UNKNOWN)


def _count_positions(x: Tensor, channel_axis: int) -> int:
    """Return the number of spatial positions in all the feature maps of the batch of `x`."""
    return prod([size for axis, size in enumerate(x.shape) if axis != channel_axis and (axis or size != 1)])


def _check_groups(layer: Conv | ConvTranspose, x: Tensor) -> None:
    if layer.groups != 1:
        check_divides("groups", layer.groups, input_channels=x.shape[layer.resolve_axis(x)], filters=layer.filters)


class Conv(Convolution):
    """Cross-correlation, or true convolution with `flip_kernel`."""

    layer_type = "conv"

    filters: int = _FILTERS
    groups: int = _GROUPS
    connections: tuple[tuple[int, ...], ...] | None = field(
        fields.CONNECTIONS, "for each filter, the input channels that it reads, from 0", default=None
    )
    padding_mode: str = field(PADDING_MODES, "what the padding holds", default="zeros")
    flip_kernel: bool = field(
        fields.FLAG, "flip the kernel on each spatial axis, for a true convolution", default=False, aliases="flip"
    )

    def get_geometry(self) -> Geometry:
        return Geometry(self.stride, self.dilation, self.padding, False, self.padding_mode)

    def count_channels(self, input_channels: int) -> int:
        return self.filters

    def count_groups(self, input_channels: int) -> int:
        return self.groups

    def is_depthwise(self, shape: Shape) -> bool:
        return self.groups != 1 and self.groups == shape[0]

    def check(self, call: LayerCall) -> None:
        super().check(call)
        x = call.operands[0]
        _check_groups(self, x)
        if self.padding_mode != "zeros":
            pairs = tuple((axis_window.before, axis_window.after) for axis_window in call.windows)
            check_padding_mode(self.padding_mode, pairs, self.get_input_shape(x), "padding_mode")
        if self.connections is not None:
            self._check_connections(self.connections, self.get_input_shape(x)[0])

    def _check_connections(self, connections: tuple[tuple[int, ...], ...], input_channels: int) -> None:
        row_count, max_channel = len(connections), max(map(max, connections))
        if not assume_equal(self.groups, 1):
            raise ShapeInferenceError(
                "bad-value", "connections and groups exclude each other", "groups", candidate_fixes=[{"groups": 1}]
            )
        if not assume_equal(row_count, self.filters):
            message = (
                f"connections has {format_count(row_count, 'row')}, "
                f"but there are {format_count(self.filters, 'filter')}"
            )
            raise ShapeInferenceError(
                "channels-mismatch", message, "connections", candidate_fixes=[{"filters": row_count}]
            )
        if not assume(max_channel < input_channels):
            message = (
                f"connections reads channel {max_channel}, but the input has {format_count(input_channels, 'channel')}"
            )
            help = f"number the channels from 0 to {input_channels - 1}"
            raise ShapeInferenceError("channels-mismatch", message, "connections", help=help)

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        shape = self.get_input_shape(x)
        kernel = self.get_kernel_sizes(shape)
        if self.connections:
            return (sum(map(len, self.connections)), *kernel), (self.filters,)
        return (self.filters, exact_div(shape[0], self.groups), *kernel), (self.filters,)

    def split_values(self, role: str, values: Value) -> tuple[Value, ...]:
        """With `connections`, the kernels may be grouped by filter."""
        if role == WEIGHTS and self.connections and isinstance(values, tuple):
            kernel_counts = [isinstance(kernels, tuple) and len(kernels) for kernels in values]
            if kernel_counts == list(map(len, self.connections)):
                return (tuple(kernel for kernels in values for kernel in kernels),)
        return (values,)

    def get_channel_map(self, call: LayerCall) -> IndexMap:
        if self.connections:
            return LookupMap(self.connections.__getitem__, DependenceType.UNKNOWN)
        return super().get_channel_map(call)


class DepthwiseConv(Convolution):
    """Filters each channel separately."""

    layer_type = "depthwise_conv"

    multiplier: int = _MULTIPLIER

    def count_channels(self, input_channels: int) -> int:
        if self.multiplier == 1:
            return input_channels
        return input_channels * self.multiplier

    def count_groups(self, input_channels: int) -> int:
        return input_channels

    def is_depthwise(self, shape: Shape) -> bool:
        return True

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        shape = self.get_input_shape(x)
        channels = self.count_channels(shape[0])
        return (channels, 1, *self.get_kernel_sizes(shape)), (channels,)


class SeparableConv(Convolution):
    """A depthwise convolution, then a pointwise one, then one bias. Its `weights` are [depthwise, pointwise]."""

    layer_type = "separable_conv"

    filters: int = _FILTERS
    multiplier: int = _MULTIPLIER

    def count_channels(self, input_channels: int) -> int:
        return self.filters

    @property
    def weight_roles(self) -> tuple[str, ...]:
        if self.bias:
            return (WEIGHTS, WEIGHTS, BIASES)
        return (WEIGHTS, WEIGHTS)

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        shape = self.get_input_shape(x)
        kernel, inner_channels = self.get_kernel_sizes(shape), shape[0] * self.multiplier
        return (inner_channels, 1, *kernel), (self.filters, inner_channels, *[1] * len(kernel)), (self.filters,)

    def split_values(self, role: str, values: Value) -> tuple[Value, ...]:
        if role == WEIGHTS and isinstance(values, tuple):
            return values
        return (values,)

    def count_intermediate_elements(self, x: Tensor, /, *others: Tensor) -> int:
        return self.compute_output(x).size // self.filters * x.shape[self.resolve_axis(x)] * self.multiplier


class ConvTranspose(Convolution):
    """Each input element adds a scaled kernel into the output. Its MACs are counted over the input's positions."""

    layer_type = "conv_transpose"
    has_sliding_windows = False

    filters: int = _FILTERS
    groups: int = _GROUPS
    padding: Padding = field(
        fields.create_padding_type("same", "valid"),
        "elements cropped from the output",
        default=0,
        aliases="pad p",
        symbol="p",
    )
    output_padding: PerAxis | None = field(
        fields.NATURAL_SIZES, "elements added at the end of the output", default=None, symbol="p_out"
    )

    def count_channels(self, input_channels: int) -> int:
        return self.filters

    def count_groups(self, input_channels: int) -> int:
        return self.groups

    def _get_output_paddings(self, shape: Shape) -> tuple[int | None, ...]:
        return expand_per_axis(self.output_padding, shape, "output_padding")

    def compute_windows(self, shape: Shape) -> tuple[Window, ...]:
        axes = zip(self.split_geometry(shape, self.get_geometry()), self._get_output_paddings(shape))
        return tuple([window.compute_transposed_window(*axis, output_padding) for axis, output_padding in axes])

    def create_size_error(self, shape: Shape, windows: tuple[Window, ...], axis: int) -> ShapeInferenceError:
        failed = windows[axis]
        cropped = failed.before + failed.after
        full_size = failed.output + cropped
        message = f"padding crops {cropped:,} elements from an output {get_axis_names(shape)[axis]} of {full_size:,}"
        return ShapeInferenceError("empty-output", message, "padding", axis=axis, candidate_fixes=[{"padding": 0}])

    def check(self, call: LayerCall) -> None:
        super().check(call)
        x = call.operands[0]
        _check_groups(self, x)
        shape = self.get_input_shape(x)
        for axis_name, axis_window, output_padding in zip(
            get_axis_names(shape), call.windows, self._get_output_paddings(shape)
        ):
            bound = maximum(axis_window.stride, axis_window.dilation)
            if output_padding and not assume(output_padding < bound):
                message = (
                    f"output_padding is {output_padding} on the {axis_name}, "
                    f"but must be below the stride or dilation, {bound}"
                )
                bounds = [maximum(other.stride, other.dilation) for other in call.windows]
                candidate_fixes = [{"output_padding": reduce(minimum, bounds) - 1}]
                raise ShapeInferenceError("output-padding", message, "output_padding", candidate_fixes=candidate_fixes)

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        shape = self.get_input_shape(x)
        return (shape[0], exact_div(self.filters, self.groups), *self.get_kernel_sizes(shape)), (self.filters,)

    def count_macs(self, output: Tensor, x: Tensor, /, *others: Tensor) -> int:
        return self.count_weights(x) * _count_positions(x, self.resolve_axis(x))

    def get_spatial_map(self, call: LayerCall, spatial_axis: int) -> IndexMap:
        _, kernel, stride, dilation, before, _, _ = call.windows[spatial_axis]
        common = gcd(stride, dilation)
        tap_period = stride // common
        inverse = pow(dilation // common, -1, tap_period)

        def get_taps(position: int) -> Taps | None:
            # Input position j contributes through kernel index t where j × stride + t × dilation = offset.
            offset = position + before
            kernel_indices = range(offset // common * inverse % tap_period, kernel, tap_period)
            if offset % common or not kernel_indices:
                return None
            first, last = ((offset - kernel_indices[end] * dilation) // stride for end in (-1, 0))
            return Taps(first, last, dilation // common)

        return PeriodicMap(stride, 1, get_taps)


class Unfold(Windowed):
    """Puts each window's elements in a column, as PyTorch's `unfold` does: channels × kernel elements, by windows."""

    layer_type = "unfold"
    family = "movement"

    stride: PerAxis = field(fields.SIZES, "the step between windows", default=1, symbol="s")
    padding: Padding = field(fields.create_padding_type(), "zeros around the input", default=0, symbol="p")
    dilation: PerAxis = field(fields.SIZES, "the step within a window", default=1, symbol="d")

    def get_geometry(self) -> Geometry:
        return Geometry(self.stride, self.dilation, self.padding)

    def apply(self, *operands: Tensor) -> LayerCall:
        x, windows = operands[0], super().apply(*operands).windows
        row_count = x.shape[self.resolve_axis(x)] * prod([axis_window.kernel for axis_window in windows])
        column_count = prod([axis_window.output for axis_window in windows])
        return LayerCall(operands, Tensor((x.shape[0], row_count, column_count), dtype=x.dtype), windows)

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        return DependenceType.UNKNOWN
