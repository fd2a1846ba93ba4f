"""Pools: windowed, adaptive and global."""

from functools import reduce
from math import gcd
from typing import Any

from cnncalc.ir import fields
from cnncalc.ir.descriptor import field
from cnncalc.ir.fields import Padding, PerAxis
from cnncalc.ir.index_map import DependenceType, IndexMap, PeriodicMap, Taps
from cnncalc.ir.integers import assume, ceil_div, maximum, minimum
from cnncalc.ir.layer import LayerCall
from cnncalc.ir.shape import Shape, get_axis_names
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import BIASES, WEIGHTS
from cnncalc.ir.window import Window
from cnncalc.ops.spatial import SpatialLayer, expand_per_axis
from cnncalc.ops.windowed import Geometry, Windowed
from cnncalc.support.diagnostics import ShapeInferenceError


class Pool(Windowed):
    """Its stride defaults to its kernel size. `values` and `given` apply that default, so no caller needs to."""

    family = "pool"

    stride: PerAxis | None = field(
        fields.SIZES,
        "the step between windows; the kernel if not given",
        default=None,
        aliases="strides s",
        symbol="s",
    )

    def get_field_values(self) -> dict[str, Any]:
        return super().get_field_values() | {"stride": self.stride or self.kernel}

    def get_non_default_fields(self) -> dict[str, Any]:
        values = super().get_non_default_fields()
        if self.stride == self.kernel:
            del values["stride"]
        return values

    def get_geometry(self) -> Geometry:
        return Geometry(self.stride or self.kernel)


class PaddedPool(Pool):
    padding: Padding = field(
        fields.create_padding_type("same", "valid", "causal", "same_lower"),
        "elements added around the input",
        default=0,
        aliases="pad p",
        symbol="p",
    )
    ceil_mode: bool = field(fields.FLAG, "keep a last window that overhangs; for padding in numbers", default=False)

    def get_geometry(self) -> Geometry:
        rounds_up = self.ceil_mode and (self.padding == "valid" or not isinstance(self.padding, str))
        return Geometry(self.stride or self.kernel, 1, self.padding, rounds_up)

    def check_windows(self, shape: Shape, windows: tuple[Window, ...]) -> None:
        if self.padding and not isinstance(self.padding, str):
            for axis_name, window in zip(get_axis_names(shape), windows):
                # This is PyTorch's rule for equal sides, and ONNX's for unequal ones.
                if window.before == window.after:
                    max_padding = window.kernel // 2
                else:
                    max_padding = window.effective_kernel_size - 1
                if assume(window.before <= max_padding) and assume(window.after <= max_padding):
                    continue
                message = (
                    f"padding is {maximum(window.before, window.after)} on the {axis_name}, "
                    f"but a pool of {window.kernel} allows {max_padding}"
                )
                candidate_fixes = [{"padding": reduce(minimum, [other.kernel for other in windows]) // 2}]
                raise ShapeInferenceError("padding-too-large", message, "padding", candidate_fixes=candidate_fixes)
        super().check_windows(shape, windows)


class MaxPool(PaddedPool):
    """The largest value in each window."""

    layer_type = "max_pool"

    dilation: PerAxis = field(fields.SIZES, "the step within a window", default=1, symbol="d")

    def get_geometry(self) -> Geometry:
        geometry = super().get_geometry()
        if self.dilation == 1:
            return geometry
        return geometry._replace(dilation=self.dilation)


class AvgPool(PaddedPool):
    """The mean of each window."""

    layer_type = "avg_pool"

    count_padding: bool | None = field(
        fields.FLAG,
        "count padding in the divisor; true for padding in numbers, false for a mode such as `same`",
        default=None,
        aliases="count_include_pad",
    )

    @property
    def counts_padding(self) -> bool:
        if self.count_padding is None:
            return not isinstance(self.padding, str)
        return self.count_padding


class Subsample(Pool):
    """LeNet's pooling: each window's sum, times a trained coefficient, plus a bias, for each channel."""

    layer_type = "subsample"

    @property
    def weight_roles(self) -> tuple[str, ...]:
        return WEIGHTS, BIASES

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        return (self.get_input_shape(x)[:1],) * 2


class AdaptivePool(SpatialLayer):
    family = "pool"

    size: PerAxis = field(fields.SIZES, "the output's size", aliases="output_size")

    def compute_shape(self, shape: Shape, *others: Tensor) -> Shape:
        return (shape[0], *expand_per_axis(self.size, shape, "size"))

    def get_spatial_map(self, call: LayerCall, spatial_axis: int) -> IndexMap:
        shape, output_shape = self.get_shapes(call)
        if set(output_shape[1:]) == {1}:
            return DependenceType.GLOBAL
        size, count = shape[spatial_axis + 1], output_shape[spatial_axis + 1]
        common = gcd(size, count)

        def get_taps(position: int) -> Taps:
            return Taps(position * size // count, ceil_div((position + 1) * size, count) - 1)

        return PeriodicMap(count // common, size // common, get_taps, is_shift_invariant=False)


class AdaptiveAvgPool(AdaptivePool):
    """Means over windows that are sized to give `size` outputs."""

    layer_type = "adaptive_avg_pool"


class AdaptiveMaxPool(AdaptivePool):
    """Maxima over windows that are sized to give `size` outputs."""

    layer_type = "adaptive_max_pool"


class GlobalPool(SpatialLayer):
    family = "pool"

    keep_dims: bool = field(fields.FLAG, "keep the spatial axes, at size 1", default=False, aliases="keepdim")

    def compute_shape(self, shape: Shape, *others: Tensor) -> Shape:
        if self.keep_dims:
            return (shape[0], *[1] * (len(shape) - 1))
        return shape[:1]

    def get_spatial_map(self, call: LayerCall, spatial_axis: int) -> IndexMap:
        return DependenceType.GLOBAL


class GlobalAvgPool(GlobalPool):
    """The mean of each channel."""

    layer_type = "global_avg_pool"


class GlobalMaxPool(GlobalPool):
    """The largest value of each channel."""

    layer_type = "global_max_pool"
