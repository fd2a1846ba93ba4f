"""The base class of convolutions and pools, which slide a window along each spatial axis."""

from functools import lru_cache
from typing import NamedTuple

from cnncalc.ir import fields, window
from cnncalc.ir.descriptor import field
from cnncalc.ir.fields import Padding, PerAxis
from cnncalc.ir.index_map import IndexMap, PeriodicMap, Taps
from cnncalc.ir.integers import assume, minimum
from cnncalc.ir.layer import LayerCall
from cnncalc.ir.shape import Shape, from_layout, get_axis_names
from cnncalc.ir.symbolic import is_algebra_loaded
from cnncalc.ir.tensor import Tensor, create_feature_map
from cnncalc.ir.window import AxisPadding, Window
from cnncalc.ops.spatial import SpatialLayer, expand_padding, expand_per_axis
from cnncalc.support.diagnostics import ShapeInferenceError

type AxisGeometry = tuple[int, int, int, int, AxisPadding]  # input size, kernel, stride, dilation and padding

PADDING_MODES = fields.create_choice_type(
    "zeros", "reflect", "replicate", "circular", constant="zeros", edge="replicate"
)


class Geometry(NamedTuple):
    stride: PerAxis
    dilation: PerAxis = 1
    padding: Padding = 0
    ceil_mode: bool = False
    padding_mode: str = "zeros"


def _split_geometry(kernel: PerAxis, geometry: Geometry, shape: Shape) -> list[AxisGeometry]:
    padding, rank = geometry.padding, len(shape) - 1
    if padding == "causal" and rank != 1:
        message = f"causal padding is for one spatial axis, but the input has {rank}"
        raise ShapeInferenceError("rank-mismatch", message, "padding", candidate_fixes=[{"padding": "same"}])
    paddings: tuple[AxisPadding, ...] = (
        (padding,) * rank if isinstance(padding, str) else expand_padding(padding, shape)
    )
    kernels, strides = expand_per_axis(kernel, shape, "kernel"), expand_per_axis(geometry.stride, shape, "stride")
    return list(zip(shape[1:], kernels, strides, expand_per_axis(geometry.dilation, shape, "dilation"), paddings))


def _compute_windows(kernel: PerAxis, geometry: Geometry, shape: Shape) -> tuple[Window, ...]:
    axes = _split_geometry(kernel, geometry, shape)
    # Most feature maps are square. Only plain ints take this shortcut, since equal Terms have distinct symbols.
    if type(shape[1]) is int and axes.count(axes[0]) == len(axes):
        return (window.compute_window(*axes[0], geometry.ceil_mode),) * len(axes)
    return tuple([window.compute_window(*axis, geometry.ceil_mode) for axis in axes])


@lru_cache(1024)
def _compute_cached_windows(kernel: PerAxis, geometry: Geometry, spatial_sizes: Shape) -> tuple[Window, ...]:
    """Windows do not depend on the channels, so layers that differ only in those share a result."""
    return _compute_windows(kernel, geometry, (1, *spatial_sizes))


class Windowed(SpatialLayer):
    has_sliding_windows = True

    kernel: PerAxis = field(
        fields.SIZES, "the window's size", aliases="kernel_size pool_size filter_size ksize k", symbol="k"
    )

    def get_geometry(self) -> Geometry:
        """Return the window's settings, with the defaults of this layer type."""
        raise NotImplementedError

    def count_channels(self, input_channels: int) -> int:
        """Return the number of output channels."""
        return input_channels

    def get_kernel_sizes(self, shape: Shape) -> Shape:
        return expand_per_axis(self.kernel, shape, "kernel")

    def split_geometry(self, shape: Shape, geometry: Geometry) -> list[AxisGeometry]:
        """Return the settings of `geometry` on each spatial axis of the input `shape`."""
        return _split_geometry(self.kernel, geometry, shape)

    def compute_windows(self, shape: Shape) -> tuple[Window, ...]:
        """Compute the window on each spatial axis of the input `shape`. A row of a report stores the result."""
        # Only plain ints are cached: equal Terms have distinct symbols, and symbolic sizes record assumptions.
        if set(map(type, shape)) == {int} and not is_algebra_loaded():
            return _compute_cached_windows(self.kernel, self.get_geometry(), shape[1:])
        return _compute_windows(self.kernel, self.get_geometry(), shape)

    def check_windows(self, shape: Shape, windows: tuple[Window, ...]) -> None:
        """Raise the errors of `windows` that leave the output undefined."""
        for axis, axis_window in enumerate(windows):
            if not assume(axis_window.output >= 1):
                raise self.create_size_error(shape, windows, axis)

    def apply(self, *operands: Tensor) -> LayerCall:
        x = operands[0]
        layout = self.get_layout(x)
        shape = from_layout(x.shape[1:], layout)
        windows = self.compute_windows(shape)
        self.check_windows(shape, windows)
        output_shape = (self.count_channels(shape[0]), *[axis_window.output for axis_window in windows])
        return LayerCall(operands, create_feature_map(output_shape, layout, x.shape[0], x.dtype), windows)

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        return self.apply(x, *others).output

    def create_size_error(self, shape: Shape, windows: tuple[Window, ...], axis: int) -> ShapeInferenceError:
        """Return the error for a window that gives no output on the spatial axis `axis`."""
        failed = windows[axis]
        failed_axes = [name for name, other in zip(get_axis_names(shape), windows) if other == failed]
        kernel_text, size_text = f"{failed.effective_kernel_size:,}", f"{failed.size:,}"
        if failed.effective_kernel_size != failed.kernel:
            kernel_text += f" (kernel {failed.kernel}, dilation {failed.dilation})"
        if failed.before or failed.after:
            size_text += f" ({failed.size + failed.before + failed.after:,} with padding)"
        verb = "is" if len(failed_axes) == 1 else "are"
        message = f"the window spans {kernel_text}, but the input's {' and '.join(failed_axes)} {verb} only {size_text}"
        kernels = tuple(map(_find_largest_kernel, windows))
        candidate_fixes: list[dict[str, object]] = [{"kernel": kernels[0] if len(set(kernels)) == 1 else kernels}]
        if "padding" in self.fields:
            candidate_fixes.append({"padding": "same"})
        return ShapeInferenceError("window-too-large", message, "kernel", axis=axis, candidate_fixes=candidate_fixes)

    def get_spatial_map(self, call: LayerCall, spatial_axis: int) -> IndexMap:
        axis_window = call.windows[spatial_axis]

        def get_taps(position: int) -> Taps:
            first = position * axis_window.stride - axis_window.before
            return Taps(first, first + axis_window.effective_kernel_size - 1, axis_window.dilation)

        return PeriodicMap(1, axis_window.stride, get_taps, self.get_geometry().padding_mode)


def _find_largest_kernel(axis_window: Window) -> int:
    """Return the largest kernel size, up to that of `axis_window`, that fits its padded input."""
    padded_size = axis_window.size + axis_window.before + axis_window.after
    return minimum(axis_window.kernel, (padded_size - 1) // axis_window.dilation + 1)
