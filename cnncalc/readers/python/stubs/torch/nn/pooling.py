"""Pooling, padding and resizing layers."""

from typing import Any, ClassVar

from cnncalc.readers.python.stubs.torch.nn.functional import F
from cnncalc.readers.python.stubs.torch.nn.module import Module
from cnncalc.readers.python.stubs.torch.nn.ranks import PerAxis, RankedModule, create_ranked_classes
from cnncalc.readers.python.stubs.torch.opaque_rules import expand_per_axis
from cnncalc.readers.python.stubs.torch.tensors import Tensor


class _MaxPoolNd(RankedModule):
    _function_prefix = "max_pool"

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.padding, self.dilation = kernel_size, padding, dilation
        self.stride = stride or kernel_size
        self.return_indices, self.ceil_mode = return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return self._call_function(input, *window, self.ceil_mode, self.return_indices)


class _AvgPoolNd(RankedModule):
    _function_prefix = "avg_pool"

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.padding, self.ceil_mode = kernel_size, padding, ceil_mode
        self.stride = stride or kernel_size
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding
        return self._call_function(input, *window, self.ceil_mode, self.count_include_pad, self.divisor_override)


class _LPPoolNd(RankedModule):
    _function_prefix = "lp_pool"

    def __init__(self, norm_type: float, kernel_size: PerAxis, stride: PerAxis = None, ceil_mode: bool = False) -> None:
        super().__init__()
        self.norm_type, self.kernel_size, self.stride, self.ceil_mode = norm_type, kernel_size, stride, ceil_mode

    def forward(self, input: Tensor) -> Any:
        return self._call_function(input, float(self.norm_type), self.kernel_size, self.stride, self.ceil_mode)


class _MaxUnpoolNd(RankedModule):
    _function_prefix = "max_unpool"

    def __init__(self, kernel_size: PerAxis, stride: PerAxis = None, padding: PerAxis = 0) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = (
            expand_per_axis(value, self._rank) for value in (kernel_size, stride or kernel_size, padding)
        )

    def forward(self, input: Tensor, indices: Tensor, output_size: PerAxis = None) -> Any:
        return self._call_function(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class _AdaptiveAvgPoolNd(RankedModule):
    _function_prefix = "adaptive_avg_pool"

    def __init__(self, output_size: PerAxis) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Any:
        return self._call_function(input, self.output_size)


class _AdaptiveMaxPoolNd(RankedModule):
    _function_prefix = "adaptive_max_pool"

    def __init__(self, output_size: PerAxis, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return self._call_function(input, self.output_size, self.return_indices)


class _PadNd(RankedModule):
    _mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: PerAxis) -> None:
        super().__init__()
        self.padding = expand_per_axis(padding, 2 * self._rank)

    def forward(self, input: Tensor) -> Any:
        return F.pad(input, self.padding, self._mode, self.value)


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: PerAxis, value: float) -> None:
        super().__init__(padding)
        self.value = value


class Upsample(Module):
    def __init__(
        self,
        size: PerAxis = None,
        scale_factor: PerAxis = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Any:
        return F.interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )


class UpsamplingNearest2d(Upsample):
    def __init__(self, size: PerAxis = None, scale_factor: PerAxis = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    def __init__(self, size: PerAxis = None, scale_factor: PerAxis = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


class PixelShuffle(Module):
    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Any:
        return F.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Module):
    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Any:
        return F.pixel_unshuffle(input, self.downscale_factor)


class ChannelShuffle(Module):
    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Any:
        return F.channel_shuffle(input, self.groups)


class Unfold(Module):
    def __init__(self, kernel_size: PerAxis, dilation: PerAxis = 1, padding: PerAxis = 0, stride: PerAxis = 1) -> None:
        super().__init__()
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: Tensor) -> Any:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Module):
    def __init__(
        self,
        output_size: PerAxis,
        kernel_size: PerAxis,
        dilation: PerAxis = 1,
        padding: PerAxis = 0,
        stride: PerAxis = 1,
    ) -> None:
        super().__init__()
        self.output_size, self.kernel_size = output_size, kernel_size
        self.dilation, self.padding, self.stride = dilation, padding, stride

    def forward(self, input: Tensor) -> Any:
        return F.fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)


CLASSES = {
    **create_ranked_classes("MaxPool", _MaxPoolNd),
    **create_ranked_classes("AvgPool", _AvgPoolNd),
    **create_ranked_classes("LPPool", _LPPoolNd),
    **create_ranked_classes("MaxUnpool", _MaxUnpoolNd),
    **create_ranked_classes("AdaptiveAvgPool", _AdaptiveAvgPoolNd),
    **create_ranked_classes("AdaptiveMaxPool", _AdaptiveMaxPoolNd),
    **create_ranked_classes("ZeroPad", _PadNd, value=0.0),
    **create_ranked_classes("ConstantPad", _ConstantPadNd),
    **create_ranked_classes("ReflectionPad", _PadNd, _mode="reflect"),
    **create_ranked_classes("ReplicationPad", _PadNd, _mode="replicate"),
    **create_ranked_classes("CircularPad", _PadNd, _mode="circular"),
}
