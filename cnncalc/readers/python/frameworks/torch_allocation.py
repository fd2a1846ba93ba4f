"""Builds a model with the installed PyTorch on the CPU, without the time and memory that its initial weights take."""

from collections import Counter
from math import prod
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

_MIN_SKIPPED_ELEMENTS = 2**12
# Code that draws values until they pass a test must get real ones in the end.
_MAX_SKIPS = 12
_STRUCTURAL_METHODS = ("requires_grad_", "copy_", "squeeze_", "unsqueeze_", "transpose_", "t_", "resize_", "detach_")
_ACCELERATORS = ("cuda", "mps", "xpu")


def _map_to_cpu(value: Any) -> Any:
    if isinstance(value, str | torch.device) and str(value).startswith(_ACCELERATORS):
        return "cpu"
    return value


class AllocationMode(TorchFunctionMode):  # type: ignore[misc]
    """Maps accelerators to the CPU. With `skips_initialization`, large weights stay zeros, which take no memory."""

    def __init__(self, skips_initialization: bool) -> None:
        super().__init__()
        self.skips_initialization = skips_initialization
        self.skip_counts: Counter[int] = Counter()  # by address

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, function.__name__
        if "device" in kwargs:
            kwargs["device"] = _map_to_cpu(kwargs["device"])
        if name == "to":
            args = tuple(map(_map_to_cpu, args))
        tensor = args[0] if args else kwargs.get("tensor")
        if name == "cuda" and isinstance(tensor, torch.Tensor):
            return tensor
        if self.skips_initialization and function is torch.empty and not kwargs.get("requires_grad"):
            return self._allocate(args, kwargs)
        if self.skip_counts and type(tensor) in (torch.Tensor, torch.nn.Parameter) and self._skip_fill(name, tensor):
            return tensor
        return function(*args, **kwargs)

    def _allocate(self, args: Any, kwargs: dict[str, Any]) -> Any:
        template = torch.empty(*args, **kwargs | {"device": "meta"})
        is_meta = str(kwargs.get("device") or torch.get_default_device()) == "meta"
        is_large = template.dim() > 1 and prod(template.shape) >= _MIN_SKIPPED_ELEMENTS
        if is_meta or not is_large or template.dtype != torch.float32:
            return torch.empty(*args, **kwargs)
        tensor = torch.from_numpy(np.zeros(tuple(template.shape), np.float32))
        self.skip_counts[tensor.data_ptr()] = 1
        return tensor

    def _skip_fill(self, name: str, tensor: Any) -> bool:
        """Return whether the method `name` fills a tensor from `_allocate`, and is to be skipped."""
        if not name.endswith("_") or name.endswith("__") or tensor.layout != torch.strided:
            return False
        address = tensor.data_ptr()
        if name == "copy_":
            del self.skip_counts[address]
        if name in _STRUCTURAL_METHODS or not 0 < self.skip_counts[address] < _MAX_SKIPS:
            return False
        self.skip_counts[address] += 1
        return True
