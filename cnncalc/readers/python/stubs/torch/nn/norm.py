"""Normalization layers."""

from numbers import Integral
from typing import Any

from cnncalc.readers.python.stubs.torch.factories import INT64
from cnncalc.readers.python.stubs.torch.metadata import DType
from cnncalc.readers.python.stubs.torch.nn.functional import F
from cnncalc.readers.python.stubs.torch.nn.lazy import LazyModuleMixin
from cnncalc.readers.python.stubs.torch.nn.module import Layer, Module
from cnncalc.readers.python.stubs.torch.nn.parameter import create_constant
from cnncalc.readers.python.stubs.torch.nn.ranks import (
    PerAxis,
    RankedModule,
    create_lazy_classes,
    create_ranked_classes,
)
from cnncalc.readers.python.stubs.torch.tensors import Tensor


class _Affine(Layer):
    def _register_affine(self, shape: tuple[int, ...], dtype: DType | None, has_weight: bool, has_bias: bool) -> None:
        self._declare_parameter("weight", shape, dtype, has_weight, 1)
        self._declare_parameter("bias", shape, dtype, has_weight and has_bias, 0)


class _NormBase(_Affine, RankedModule):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: object = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._register_affine((num_features,), dtype, affine, bias)
        statistics = {
            "running_mean": ((num_features,), dtype, 0),
            "running_var": ((num_features,), dtype, 1),
            "num_batches_tracked": ((), INT64, 0),
        }
        for name, arguments in statistics.items():
            self.register_buffer(name, create_constant(*arguments) if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Do nothing, since no forward pass of the stubs updates the statistics."""


class _BatchNorm(_NormBase):
    def _check_input_dim(self, input: Tensor) -> None:
        valid_ranks = (2, 3) if self._rank == 1 else (self._rank + 2,)
        if input.dim() not in valid_ranks:
            expected = " or ".join(f"{rank}D" for rank in valid_ranks)
            raise ValueError(f"expected {expected} input (got {input.dim()}D input)")

    def forward(self, input: Tensor) -> Any:
        self._check_input_dim(input)
        statistics = self.running_mean, self.running_var
        if self.training and not self.track_running_stats:
            statistics = None, None
        uses_batch_statistics = self.training or self.running_mean is None
        return F.batch_norm(input, *statistics, self.weight, self.bias, uses_batch_statistics, self.momentum, self.eps)


class SyncBatchNorm(_BatchNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: object = None,
        device: object = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"expected at least 2D input (got {input.dim()}D input)")

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: object = None) -> Module:
        """Return `module`, since synchronization changes no shape or count."""
        return module


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: object = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Any:
        if input.dim() == self._rank + 1:
            return self._normalize(input.unsqueeze(0)).squeeze(0)
        if input.dim() != self._rank + 2:
            raise ValueError(f"expected {self._rank + 1}D or {self._rank + 2}D input (got {input.dim()}D input)")
        return self._normalize(input)

    def _normalize(self, input: Tensor) -> Any:
        uses_input_statistics = self.training or not self.track_running_stats
        statistics = self.running_mean, self.running_var
        return F.instance_norm(
            input, *statistics, self.weight, self.bias, uses_input_statistics, self.momentum, self.eps
        )


class _LazyNorm(LazyModuleMixin):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: object = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self._defer_initialization()

    def _infer_shapes(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        self.num_features = int(input.shape[1])
        return dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (self.num_features,))

    def _infer_parameters(self, args: tuple[Any, ...]) -> None:
        super()._infer_parameters(args)
        for name, value in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            if (tensor := getattr(self, name)) is not None:
                tensor.adopt(create_constant(tensor._shape, tensor.dtype, value))


class GroupNorm(_Affine):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: object = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if num_channels % num_groups:
            raise ValueError(f"num_channels={num_channels} must be divisible by num_groups={num_groups}")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._register_affine((num_channels,), dtype, affine, bias)

    def forward(self, input: Tensor) -> Any:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


def _convert_shape(normalized_shape: PerAxis) -> tuple[int, ...]:
    if isinstance(normalized_shape, Integral):
        return (int(normalized_shape),)
    return tuple(normalized_shape)


class LayerNorm(_Affine):
    def __init__(
        self,
        normalized_shape: PerAxis,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: object = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = (
            _convert_shape(normalized_shape),
            eps,
            elementwise_affine,
        )
        self._register_affine(self.normalized_shape, dtype, elementwise_affine, bias)

    def forward(self, input: Tensor) -> Any:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Layer):
    def __init__(
        self,
        normalized_shape: PerAxis,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: object = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape, self.eps, self.elementwise_affine = (
            _convert_shape(normalized_shape),
            eps,
            elementwise_affine,
        )
        self._declare_parameter("weight", self.normalized_shape, dtype, elementwise_affine, 1)

    def forward(self, x: Tensor) -> Any:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class LocalResponseNorm(Module):
    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Any:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)


CLASSES = create_ranked_classes("BatchNorm", _BatchNorm) | create_ranked_classes("InstanceNorm", _InstanceNorm)
CLASSES |= create_lazy_classes(_LazyNorm, CLASSES)
