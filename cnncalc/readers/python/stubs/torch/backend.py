"""The tracer's backend for the stubs."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from cnncalc.readers.python.stubs.torch.dispatch import SuspendedMode
from cnncalc.readers.python.stubs.torch.metadata import DTYPES, META
from cnncalc.readers.python.stubs.torch.tensors import Tensor, copy_tensor, create_tensor, read_values, write_tensor
from cnncalc.readers.python.stubs.torch.values import RANDOM, Array
from cnncalc.readers.torch.backend import Arguments, Backend, Keywords, TorchCallable

_PACKAGE_NAME = __name__.rpartition(".")[0]


class StubBackend(Backend):
    def create_meta_tensor(self, shape: tuple[int, ...], dtype_name: str) -> Tensor:
        return create_tensor(shape, DTYPES[dtype_name], device=META)

    def copy_meta_tensor(self, tensor: Tensor) -> Tensor:
        return create_tensor(tensor._shape, tensor.dtype, device=META)

    def suspend_tracing(self) -> SuspendedMode:
        return SuspendedMode()

    def is_stock_class(self, module_class: type) -> bool:
        return module_class.__module__.startswith(_PACKAGE_NAME)

    def execute(self, func: TorchCallable, args: Arguments, kwargs: Keywords) -> Any:
        return func(*args, **kwargs)

    def is_data_dependence_error(self, error: Exception) -> bool:
        return False

    def has_values(self, tensor: Tensor) -> bool:
        return tensor._storage.state <= RANDOM

    def has_default_strides(self, tensor: Tensor) -> bool:
        return tensor._is_contiguous

    def get_scalar_value(self, tensor: Tensor) -> float | None:
        if tensor._shape.numel() != 1 or not self.has_values(tensor):
            return None
        value: float = read_values(tensor, RANDOM).item()
        return value

    def convert_to_numpy(self, tensor: Tensor) -> Array:
        array = read_values(tensor, RANDOM)
        return array.astype("float32") if tensor.dtype.is_floating_point else array

    def get_storage_key(self, tensor: Tensor) -> Hashable | None:
        return None if tensor.is_meta else tensor._storage

    def back_up_tensor(self, tensor: Tensor) -> Callable[[], None]:
        return partial(_restore_tensor, tensor, tensor.data, copy_tensor(tensor), tensor._storage.state)


def _restore_tensor(tensor: Tensor, original_view: Tensor, values: Tensor, state: int) -> None:
    tensor.adopt(original_view)
    tensor._storage.state = state
    write_tensor(tensor, values)
