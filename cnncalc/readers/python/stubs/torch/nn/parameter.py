"""`nn.Parameter`, `nn.Buffer` and their uninitialized forms."""

from cnncalc.readers.python.placeholders import Placeholder, PlaceholderError
from cnncalc.readers.python.stubs.torch.factories import FLOAT32, parse_shape
from cnncalc.readers.python.stubs.torch.metadata import DType
from cnncalc.readers.python.stubs.torch.tensors import Tensor, create_tensor


class Parameter(Tensor):
    def __init__(self, data: Tensor | Placeholder | None = None, requires_grad: bool = True) -> None:
        if isinstance(data, Placeholder):
            raise PlaceholderError(data)
        if data is None:
            data = create_tensor((0,), FLOAT32)
        if not isinstance(data, Tensor):
            raise TypeError(f"data must be a Tensor, not {type(data).__name__}")
        if requires_grad and not (data.dtype.is_floating_point or data.dtype.is_complex):
            raise RuntimeError(f"requires_grad=True needs a floating-point dtype, not {data.dtype}")
        self.adopt(data)
        self._requires_grad = requires_grad


class Buffer(Tensor):
    def __init__(self, data: Tensor, *, persistent: bool = True) -> None:
        self.adopt(data)
        self.persistent = persistent


class UninitializedTensorMixin(Tensor):
    """A tensor of a lazy module, which gets its shape at the first call."""

    materialized_class: type[Tensor] = Tensor

    def __init__(self, requires_grad: bool = True, device: object = None, dtype: DType | None = None) -> None:
        self.adopt(create_tensor((0,), dtype or FLOAT32))
        self._requires_grad = requires_grad

    def materialize(self, shape: tuple[int, ...], device: object = None, dtype: DType | None = None) -> None:
        self.adopt(create_tensor(shape, dtype or self.dtype))
        self.__class__ = self.materialized_class  # type: ignore[assignment]


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    materialized_class = Parameter


class UninitializedBuffer(UninitializedTensorMixin):
    def __init__(self, requires_grad: bool = False, device: object = None, dtype: DType | None = None) -> None:
        super().__init__(requires_grad, device, dtype)


def is_lazy(param: object) -> bool:
    return isinstance(param, UninitializedTensorMixin)


def create_constant(sizes: tuple[int, ...], dtype: DType | None, value: float | None) -> Tensor:
    """Return a tensor filled with `value`. With None, it stands for randomly initialized values."""
    compute = None if value is None else lambda numpy: value
    return create_tensor(parse_shape(sizes), dtype or FLOAT32, compute)


def create_parameter(sizes: tuple[int, ...], dtype: DType | None, value: float | None = None) -> Parameter:
    return Parameter(create_constant(sizes, dtype, value))
