"""The backend for an installed PyTorch."""

import sys
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from cnncalc.readers.torch.backend import (
    Arguments,
    Backend,
    Keywords,
    ModuleReplacement,
    TorchCallable,
    TorchModule,
    TorchTensor,
)
from cnncalc.readers.torch.containers import iterate_tensors, map_leaves
from cnncalc.readers.torch.detection_modules import replace_detection_module
from cnncalc.readers.torch.quantized_modules import replace_quantized_module

_DATA_DEPENDENCE_MARKERS = ("meta", "data-dependent")


class InstalledBackend(Backend):
    suspend_tracing = staticmethod(torch._C.DisableTorchFunction)

    def is_stock_class(self, module_class: type) -> bool:
        return module_class.__module__.startswith(("torch.nn.", "torch.ao."))

    def execute(self, func: TorchCallable, args: Arguments, kwargs: Keywords) -> Any:
        """Try the arguments as they are, since indices may have to stay real. Then move all to the meta device."""
        try:
            return func(*args, **kwargs)
        except RuntimeError:
            if not any(tensor.is_meta for tensor in iterate_tensors(self, (args, kwargs))):
                raise
        if func is torch.Tensor.cpu:
            return args[0]
        args, kwargs = map_leaves(lambda device: self.meta_device, torch.device, (args, kwargs))
        if "device" in kwargs:
            kwargs["device"] = self.meta_device
        args, kwargs = map_leaves(lambda tensor: tensor.to(self.meta_device), torch.Tensor, (args, kwargs))
        return func(*args, **kwargs)

    def is_data_dependence_error(self, error: Exception) -> bool:
        message = str(error).lower()
        return isinstance(error, NotImplementedError) or any(marker in message for marker in _DATA_DEPENDENCE_MARKERS)

    def has_values(self, tensor: TorchTensor) -> bool:
        return not tensor.is_meta

    def has_default_strides(self, tensor: TorchTensor) -> bool:
        if torch.nn.parameter.is_lazy(tensor):
            return True
        if tensor.layout != torch.strided or not tensor.is_contiguous():
            return False
        return bool(tensor.dim() < 4 or tensor.stride(-1) == 1)  # a channels-last 1x1 kernel is also contiguous

    def get_scalar_value(self, tensor: TorchTensor) -> float | None:
        if tensor.is_meta or tensor.is_complex() or tensor.numel() != 1:
            return None
        value: float = tensor.item()
        return value

    def convert_to_numpy(self, tensor: TorchTensor) -> Any:
        tensor = tensor.detach().cpu()
        if tensor.is_floating_point():
            tensor = tensor.float()
        return tensor.numpy()

    def get_storage_key(self, tensor: TorchTensor) -> Hashable | None:
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided or tensor.is_meta:
            return None
        address: int = tensor.untyped_storage()._cdata
        return address

    def back_up_tensor(self, tensor: TorchTensor) -> Callable[[], None]:
        return partial(_restore_tensor, tensor, tensor.data, tensor.detach().clone())

    def isolate_global_state(self, exit_stack: ExitStack) -> None:
        exit_stack.callback(torch.set_rng_state, torch.get_rng_state())
        if "torch._dynamo" in sys.modules:
            exit_stack.enter_context(torch.compiler.set_stance("force_eager"))
        # `Variable(x)` would return an alias of `x` that the trace does not see being created.
        variable_type = type(torch.autograd.Variable)
        if "__call__" not in vars(variable_type):
            exit_stack.callback(delattr, variable_type, "__call__")
            variable_type.__call__ = lambda cls, data, *args, **kwargs: data
        # A distribution's validation reads the values of its arguments.
        distribution_class = torch.distributions.Distribution
        exit_stack.callback(distribution_class.set_default_validate_args, distribution_class._validate_args)
        distribution_class.set_default_validate_args(False)

    def replace_module(self, module: TorchModule) -> ModuleReplacement | None:
        return replace_quantized_module(self, module) or replace_detection_module(module)


def _restore_tensor(tensor: TorchTensor, original_view: TorchTensor, values: TorchTensor) -> None:
    """Write through `.data`, which leaves the version counter alone, so that a pending backward pass still runs."""
    if tensor.shape != original_view.shape:
        tensor.data = original_view
    if not torch.equal(original_view, values):
        original_view.copy_(values)


BACKEND = InstalledBackend(torch)
