"""`torch.Tensor`: a shape and a dtype, with lazily computed values if it is a constant."""

from collections.abc import Callable, Iterable
from math import prod
from typing import Any, Self

from cnncalc.readers.python.placeholders import NeedsLibrary
from cnncalc.readers.python.stubs.torch.errors import UnknownValuesError
from cnncalc.readers.python.stubs.torch.metadata import CPU, META, Device, DType, Size
from cnncalc.readers.python.stubs.torch.values import (
    KNOWN,
    MAX_ELEMENT_COUNT,
    UNKNOWN,
    Array,
    LazyArray,
    Storage,
    read_array,
    schedule,
)


class Tensor:
    """Holds the metadata. `methods.install_methods` adds the constructor and the methods that the tracer intercepts."""

    dtype: DType
    _shape: Size
    _device: Device
    _storage: Storage
    _values: LazyArray
    _base: Tensor | None = None
    _requires_grad = False
    _is_contiguous = True
    _covers_storage = True
    grad = grad_fn = None
    is_cuda = is_sparse = is_quantized = is_nested = is_mps = False
    is_leaf = True
    # numpy then leaves `array * tensor` to the tensor's reflected operator.
    __array_priority__ = 1000

    def __getattr__(self, name: str) -> Any:
        from cnncalc.readers.python.stubs.torch.unimplemented import TENSOR_ATTRIBUTES

        if name in TENSOR_ATTRIBUTES:
            raise NeedsLibrary(f"torch.Tensor.{name}")
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    @property
    def is_meta(self) -> bool:
        return self._device is META

    @property
    def is_cpu(self) -> bool:
        return self._device is CPU

    @property
    def ndim(self) -> int:
        return len(self._shape)

    def dim(self) -> int:
        return len(self._shape)

    ndimension = dim

    def element_size(self) -> int:
        return self.dtype.itemsize

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self.dtype.is_complex

    def is_contiguous(self, memory_format: object = None) -> bool:
        return self._is_contiguous

    def get_device(self) -> int:
        return -1

    def backward(self, *args: object, **kwargs: object) -> None:
        raise UnknownValuesError

    def __repr__(self) -> str:
        return f"tensor(..., size={tuple(self._shape)})"

    def __format__(self, format_spec: str) -> str:
        return repr(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        duplicate.adopt(copy_tensor(self))
        return duplicate

    def adopt(self, source: Tensor) -> None:
        """Make this tensor a view of the whole of `source`."""
        self.dtype, self._shape, self._device = source.dtype, source._shape, source._device
        self._storage, self._values = source._storage, source._values
        self._is_contiguous, self._covers_storage = source._is_contiguous, source._covers_storage


def create_tensor(
    shape: Iterable[int],
    dtype: DType,
    compute: Callable[[Any], Array] | None = None,
    state: int = KNOWN,
    device: Device = CPU,
) -> Tensor:
    """Return a tensor with a new storage.

    Args:
        compute: Given numpy, it returns values that broadcast to `shape`. Without it, the values are unknown.
    """
    tensor = object.__new__(Tensor)
    size = tensor._shape = Size(shape)
    tensor.dtype, tensor._device = dtype, device
    if compute is None or device is META or prod(size) > MAX_ELEMENT_COUNT:
        state = UNKNOWN

    def create_array(numpy: Any) -> Array:
        array = numpy.zeros(size, dtype.numpy_name)
        if compute is not None and state != UNKNOWN:
            array[...] = compute(numpy)
        return array

    tensor._storage, tensor._values = Storage(state), LazyArray(create_array)
    return tensor


def derive_tensor(
    shape: Iterable[int], dtype: DType, sources: list[Tensor], compute: Callable[[Any], Array] | None
) -> Tensor:
    """Return the result of an operation on `sources`, and schedule `compute` before any later write to them."""
    state = max([source._storage.state for source in sources], default=KNOWN)
    device = META if any(source.is_meta for source in sources) else CPU
    tensor = create_tensor(shape, dtype, compute, state, device)
    if tensor._storage.state != UNKNOWN:
        schedule(tensor._values)
    return tensor


def copy_tensor(source: Tensor, dtype: DType | None = None) -> Tensor:
    values = source._values
    return derive_tensor(source._shape, dtype or source.dtype, [source], lambda numpy: values.force())


def create_view(base: Tensor, shape: Iterable[int], compute: Callable[[Any], Array], is_contiguous: bool) -> Tensor:
    """Return a tensor that shares the storage of `base`. `compute` returns a numpy view of its array."""
    view = object.__new__(Tensor)
    view.adopt(base)
    view._base = base if base._base is None else base._base
    view._shape, view._values = Size(shape), LazyArray(compute)
    view._is_contiguous = is_contiguous and base._is_contiguous
    view._covers_storage = base._covers_storage and view._is_contiguous and prod(view._shape) == prod(base._shape)
    if base._storage.state != UNKNOWN:
        schedule(view._values)
    return view


def write_tensor(target: Tensor, source: Tensor) -> None:
    """Copy the values of `source` into `target`, and so into every view of its storage."""
    state = source._storage.state
    if not target._covers_storage or target.is_meta:
        state = max(state, target._storage.state)
    target._storage.state = state
    if state != UNKNOWN:
        destination, values = target._values, source._values
        schedule(LazyArray(lambda numpy: numpy.copyto(destination.force(), values.force(), casting="unsafe")))


def read_values(tensor: Tensor, max_state: int = KNOWN) -> Array:
    """Return the array of `tensor`. Raises UnknownValuesError if its storage's state exceeds `max_state`."""
    if tensor._storage.state > max_state:
        raise UnknownValuesError
    return read_array(tensor._values)
