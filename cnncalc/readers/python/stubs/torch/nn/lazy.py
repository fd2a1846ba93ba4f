"""The base class of the layers that infer their input size at the first call."""

from typing import Any

from cnncalc.readers.python.stubs.torch.nn.module import Module
from cnncalc.readers.python.stubs.torch.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy
from cnncalc.readers.python.stubs.torch.tensors import Tensor


class LazyModuleMixin(Module):
    """A subclass constructs its base layer with an input size of 0, and then calls `_defer_initialization`."""

    cls_to_become: type[Module]

    def _defer_initialization(self) -> None:
        for name, parameter in self._parameters.items():
            if parameter is not None:
                self._parameters[name] = UninitializedParameter(dtype=parameter.dtype)
        for name, buffer in self._buffers.items():
            if buffer is not None and buffer.ndim:
                self._buffers[name] = UninitializedBuffer(dtype=buffer.dtype)
        self._initialize_hook = self.register_forward_pre_hook(type(self)._infer_parameters)

    def has_uninitialized_params(self) -> bool:
        return any(map(is_lazy, (*self._parameters.values(), *self._buffers.values())))

    def _infer_shapes(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        """Set the input size from `input`, and return the shape of each tensor by name."""
        raise NotImplementedError

    def _infer_parameters(self, args: tuple[Any, ...]) -> None:
        for name, shape in self._infer_shapes(args[0]).items():
            if is_lazy(tensor := getattr(self, name)):
                tensor.materialize(shape)
        self._initialize_hook.remove()
        self.__class__ = self.cls_to_become  # type: ignore[assignment]
