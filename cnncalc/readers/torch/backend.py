"""The operations that the tracer needs from PyTorch, which the installed library and the stubs both provide."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from cnncalc.ir.tensor import BITS

# PyTorch is optional and has no types here, so these aliases document what a value is.
type TorchTensor = Any
type TorchModule = Any
type TorchCallable = Callable[..., Any]
type Arguments = tuple[Any, ...]
type Keywords = dict[str, Any]

_QUANTIZED_DTYPES = {"qint8": "int8", "quint8": "uint8", "qint32": "int32", "quint4x2": "uint4"}


class Backend:
    """The base class of the two backends. `torch` is the installed package or its stub."""

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.tensor_type: Any = torch.Tensor
        self.meta_device = torch.device("meta")
        self.dtypes = {name: getattr(torch, name) for name in BITS if name in vars(torch)}
        self._dtype_names = {dtype: name for name, dtype in self.dtypes.items()}
        self._dtype_names |= {
            getattr(torch, key): name for key, name in _QUANTIZED_DTYPES.items() if key in vars(torch)
        }

    def get_dtype_name(self, dtype: Any) -> str:
        if name := self._dtype_names.get(dtype):
            return name
        return "float8" if dtype.itemsize == 1 else "float32"

    def create_meta_tensor(self, shape: tuple[int, ...], dtype_name: str) -> TorchTensor:
        return self.torch.empty(shape, device=self.meta_device, dtype=self.dtypes.get(dtype_name))

    def copy_meta_tensor(self, tensor: TorchTensor) -> TorchTensor:
        return tensor.detach()

    def suspend_tracing(self) -> AbstractContextManager[object]:
        """Return a context in which no call reaches the tracer."""
        raise NotImplementedError

    def is_stock_class(self, module_class: type) -> bool:
        """Return whether `module_class` is one of PyTorch's own layers or containers."""
        raise NotImplementedError

    def execute(self, func: TorchCallable, args: Arguments, kwargs: Keywords) -> Any:
        """Call `func` without tracing it. The arguments may mix meta tensors with real ones."""
        raise NotImplementedError

    def is_data_dependence_error(self, error: Exception) -> bool:
        """Return whether `execute` raised `error` because it needs the values of a meta tensor."""
        raise NotImplementedError

    def has_values(self, tensor: TorchTensor) -> bool:
        raise NotImplementedError

    def has_default_strides(self, tensor: TorchTensor) -> bool:
        """Return whether `tensor` is row-major, so that it does not make an output channels-last."""
        raise NotImplementedError

    def get_scalar_value(self, tensor: TorchTensor) -> float | None:
        """Return the value of `tensor` if it has one real element, and otherwise None."""
        raise NotImplementedError

    def convert_to_numpy(self, tensor: TorchTensor) -> Any:
        raise NotImplementedError

    def get_storage_key(self, tensor: TorchTensor) -> Hashable | None:
        """Return a key that all views of one storage share, or None if `tensor` has no storage to protect."""
        raise NotImplementedError

    def back_up_tensor(self, tensor: TorchTensor) -> Callable[[], None]:
        """Return a function that restores the current shape and values of `tensor`."""
        raise NotImplementedError

    def isolate_global_state(self, exit_stack: ExitStack) -> None:
        """Prepare the library's global state for a trace, and register its restoration with `exit_stack`."""

    def replace_module(self, module: TorchModule) -> ModuleReplacement | None:
        """Return what to trace in place of `module`, if its own `forward` cannot be traced."""
        return None


class ModuleReplacement:
    """A traceable equivalent of a module.

    Attributes:
        forward: It is traced in place of the module's own.
        weights: The unpacked parameters that `forward` reads, by name, each with the dtype in which it is stored.
        footnote: What the table must say about an assumption that `forward` makes.
    """

    def __init__(
        self, forward: TorchCallable, weights: Mapping[str, tuple[TorchTensor, str]], footnote: str = ""
    ) -> None:
        self.forward = forward
        self.weights = weights
        self.footnote = footnote
