"""Convolutions and transposed convolutions."""

from typing import Any

from cnncalc.readers.python.stubs.torch.metadata import DType
from cnncalc.readers.python.stubs.torch.nn.functional import F
from cnncalc.readers.python.stubs.torch.nn.lazy import LazyModuleMixin
from cnncalc.readers.python.stubs.torch.nn.module import Layer
from cnncalc.readers.python.stubs.torch.nn.parameter import create_parameter
from cnncalc.readers.python.stubs.torch.nn.ranks import (
    PerAxis,
    RankedModule,
    create_lazy_classes,
    create_ranked_classes,
)
from cnncalc.readers.python.stubs.torch.opaque_rules import expand_per_axis
from cnncalc.readers.python.stubs.torch.tensors import Tensor

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Layer, RankedModule):
    """PyTorch's base class of all convolutions, which some code subclasses directly."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...] | str,
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: object = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if groups <= 0:
            raise ValueError(f"groups={groups} must be a positive integer")
        for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
            if channels % groups:
                raise ValueError(f"{name}={channels} must be divisible by groups={groups}")
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"padding={padding!r} must be 'same', 'valid' or a number")
        if padding == "same" and any(step != 1 for step in stride):
            raise ValueError(f"padding='same' is not supported with stride={stride}")
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode={padding_mode!r} must be one of {_PADDING_MODES}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.padding, self.dilation = kernel_size, stride, padding, dilation
        self.transposed, self.output_padding, self.padding_mode = transposed, output_padding, padding_mode
        self.weight = create_parameter(self._get_weight_shape(), dtype)
        self._declare_parameter("bias", (out_channels,), dtype, bias)

    def _get_weight_shape(self) -> tuple[int, ...]:
        if self.transposed:
            return (self.in_channels, self.out_channels // self.groups, *self.kernel_size)
        return (self.out_channels, self.in_channels // self.groups, *self.kernel_size)

    @property
    def _reversed_padding_repeated_twice(self) -> list[int]:
        """The padding as `F.pad` takes it."""
        if self.padding == "same":
            totals = [gap * (size - 1) for size, gap in zip(self.kernel_size, self.dilation)]
            return [amount for total in reversed(totals) for amount in (total // 2, total - total // 2)]
        if isinstance(self.padding, str):
            return [0, 0] * len(self.kernel_size)
        return [amount for amount in reversed(self.padding) for _ in range(2)]


class _Conv(_ConvNd):
    _function_prefix = "conv"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: object = None,
        dtype: DType | None = None,
    ) -> None:
        kernel_size, stride, dilation = (
            expand_per_axis(value, self._rank) for value in (kernel_size, stride, dilation)
        )
        if not isinstance(padding, str):
            padding = expand_per_axis(padding, self._rank)
        window = kernel_size, stride, padding, dilation
        super().__init__(
            in_channels, out_channels, *window, False, (0,) * self._rank, groups, bias, padding_mode, device, dtype
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        padding = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, mode=self.padding_mode)
            padding = (0,) * self._rank
        return self._call_function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Any:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    _function_prefix = "conv_transpose"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        padding_mode: str = "zeros",
        device: object = None,
        dtype: DType | None = None,
    ) -> None:
        if padding_mode != "zeros":
            raise ValueError(f"a transposed convolution supports only padding_mode='zeros', not {padding_mode!r}")
        if isinstance(padding, str):
            raise ValueError(f"a transposed convolution does not support padding={padding!r}")
        kernel_size, stride, padding, dilation, output_padding = (
            expand_per_axis(value, self._rank) for value in (kernel_size, stride, padding, dilation, output_padding)
        )
        window = kernel_size, stride, padding, dilation
        super().__init__(
            in_channels, out_channels, *window, True, output_padding, groups, bias, padding_mode, device, dtype
        )

    def _compute_output_padding(self, input: Tensor, output_size: PerAxis) -> list[int]:
        requested_sizes, input_sizes = output_size[-self._rank :], input.shape[-self._rank :]
        windows = zip(self.kernel_size, self.stride, expand_per_axis(self.padding, self._rank), self.dilation)
        output_padding = []
        for requested, size, (kernel, stride, padding, dilation) in zip(requested_sizes, input_sizes, windows):
            minimum = (size - 1) * stride - 2 * padding + dilation * (kernel - 1) + 1
            if not minimum <= requested < minimum + stride:
                raise ValueError(
                    f"output_size has {requested}, but valid sizes are {minimum} to {minimum + stride - 1}"
                )
            output_padding.append(requested - minimum)
        return output_padding

    def forward(self, input: Tensor, output_size: PerAxis = None) -> Any:
        output_padding = self.output_padding
        if output_size is not None:
            output_padding = tuple(self._compute_output_padding(input, output_size))
        return self._call_function(
            input, self.weight, self.bias, self.stride, self.padding, output_padding, self.groups, self.dilation
        )


class _LazyConv(LazyModuleMixin):
    def __init__(self, out_channels: int, kernel_size: PerAxis, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, out_channels, kernel_size, *args, **kwargs)
        self._defer_initialization()

    def _infer_shapes(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        self.in_channels = int(input.shape[-1 - self._rank])
        if self.in_channels % self.groups:
            raise ValueError(f"in_channels={self.in_channels} must be divisible by groups={self.groups}")
        return {"weight": self._get_weight_shape(), "bias": (self.out_channels,)}


CLASSES = create_ranked_classes("Conv", _Conv) | create_ranked_classes("ConvTranspose", _ConvTransposeNd)
CLASSES |= create_lazy_classes(_LazyConv, CLASSES)
