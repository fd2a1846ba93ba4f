"""The methods and properties of `Tensor` that a tracer intercepts."""

from collections.abc import Callable, Iterator
from itertools import count
from numbers import Number
from typing import Any

from cnncalc.readers.python.placeholders import Placeholder
from cnncalc.readers.python.stubs.torch.dispatch import STATE, StubFunction, create_function, set_attribute
from cnncalc.readers.python.stubs.torch.factories import (
    FACTORIES,
    FACTORY_METHODS,
    FLOAT32,
    create_from_data,
    create_legacy,
)
from cnncalc.readers.python.stubs.torch.metadata import DTYPES, DType
from cnncalc.readers.python.stubs.torch.names import BINARY_OPERATORS, OPERATOR_METHODS, TENSOR_METHODS
from cnncalc.readers.python.stubs.torch.tensors import Tensor, copy_tensor, create_tensor, read_values, write_tensor
from cnncalc.readers.python.stubs.torch.values import KNOWN, RANDOM, Array
from cnncalc.readers.torch.handlers.movement import CAST_DTYPES
from cnncalc.support.registry import Registry

_METHODS: Registry[StubFunction] = Registry()
_handle_ids = count()


class LegacyTensorType(type):
    """The metaclass of `torch.FloatTensor` and its like, whose instances are plain tensors."""

    dtype: DType

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return _create_legacy(cls.dtype, *args, **kwargs)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


_create_legacy = create_function("Tensor", implementation=create_legacy)
LEGACY_TYPES = {
    f"{name.capitalize()}Tensor": LegacyTensorType(f"{name.capitalize()}Tensor", (), {"dtype": DTYPES[dtype]})
    for name, dtype in CAST_DTYPES.items()
    if name != "bfloat16"
}


class RemovableHandle:
    """Removes a hook from the dicts in which it is registered under `id`."""

    def __init__(self, *registries: dict[int, Any]) -> None:
        self.id = next(_handle_ids)
        self._registries = registries

    def remove(self) -> None:
        for registry in self._registries:
            registry.pop(self.id, None)


def _read(tensor: Tensor) -> Array:
    """A forward pass may read random values, as under PyTorch. A model's structure must not depend on ours."""
    return read_values(tensor, RANDOM if STATE.is_tracing else KNOWN)


@_METHODS.register("item")
def _get_item(tensor: Tensor) -> Any:
    if tensor._shape.numel() != 1:
        raise RuntimeError(f"a tensor with {tensor._shape.numel()} elements cannot be converted to a scalar")
    return _read(tensor).item()


@_METHODS.register("__index__")
def _convert_to_index(tensor: Tensor) -> int:
    if tensor.dtype.is_floating_point or tensor._shape.numel() != 1:
        raise TypeError("only an integer tensor with one element can be converted to an index")
    return int(_get_item(tensor))


@_METHODS.register("size")
def _get_size(tensor: Tensor, dim: int | None = None) -> Any:
    if dim is None:
        return tensor._shape
    if not -tensor.ndim <= dim < tensor.ndim:
        raise IndexError(f"dim={dim} is out of range for a tensor with {tensor.ndim} axes")
    return tensor._shape[dim]


@_METHODS.register("__len__")
def _get_length(tensor: Tensor) -> int:
    if not tensor._shape:
        raise TypeError("len() of a 0-d tensor")
    return int(tensor._shape[0])


@_METHODS.register("to", "type_as", "cuda")
def _convert(tensor: Tensor, *args: object, **kwargs: object) -> Tensor:
    """Apply the dtype among the arguments. A device has no effect."""
    candidates = [getattr(target, "dtype", target) for target in (*args, *kwargs.values())]
    dtype = next((candidate for candidate in candidates if isinstance(candidate, DType)), tensor.dtype)
    if dtype is tensor.dtype and not kwargs.get("copy"):
        return tensor
    return copy_tensor(tensor, dtype)


@_METHODS.register("type")
def _convert_type(tensor: Tensor, dtype: object = None, non_blocking: bool = False) -> Tensor | str:
    if dtype is None:
        return next(f"torch.{name}" for name, legacy_type in LEGACY_TYPES.items() if isinstance(tensor, legacy_type))
    if isinstance(dtype, str):
        dtype = LEGACY_TYPES[dtype.rpartition(".")[2]]
    if dtype is Tensor:
        dtype = FLOAT32
    return _convert(tensor, dtype)


@_METHODS.register("requires_grad_")
def _require_grad(tensor: Tensor, requires_grad: bool = True) -> Tensor:
    _set_requires_grad(tensor, requires_grad)
    return tensor


def _fill_randomly(tensor: Tensor, draw: Callable[[], Tensor]) -> Tensor:
    """Draw the noise of a forward pass. Outside a trace this initializes a weight, whose values are never needed."""
    source = create_tensor(tensor._shape, tensor.dtype)
    if STATE.is_tracing:
        source = draw()
    write_tensor(tensor, source)
    return tensor


@_METHODS.register("normal_")
def _fill_normal(tensor: Tensor, mean: float = 0, std: float = 1, *, generator: object = None) -> Tensor:
    return _fill_randomly(tensor, lambda: FACTORIES["randn"](tensor._shape).mul(std).add(mean))


@_METHODS.register("uniform_")
def _fill_uniform(tensor: Tensor, low: float = 0, to: float = 1, *, generator: object = None) -> Tensor:
    return _fill_randomly(tensor, lambda: FACTORIES["rand"](tensor._shape).mul(to - low).add(low))


@_METHODS.register("resize_")
def _resize(tensor: Tensor, *sizes: Any) -> Tensor:
    tensor.adopt(tensor.new_empty(*sizes))
    return tensor


_METHODS |= {
    "numel": lambda tensor: tensor._shape.numel(),
    "nelement": lambda tensor: tensor._shape.numel(),
    "tolist": lambda tensor: _read(tensor).tolist(),
    "numpy": lambda tensor, force=False: _read(tensor),
    "equal": lambda tensor, other: tensor._shape == other._shape and bool((_read(tensor) == _read(other)).all()),
    "__array__": lambda tensor, dtype=None, copy=None: _read(tensor).astype(dtype or tensor.dtype.numpy_name),
    "__contains__": lambda tensor, element: bool(tensor.eq(element).any()),
    "__bool__": lambda tensor: bool(_get_item(tensor)),
    "__int__": lambda tensor: int(_get_item(tensor)),
    "__float__": lambda tensor: float(_get_item(tensor)),
    "view_as": lambda tensor, other: tensor.reshape(other._shape),
    "reshape_as": lambda tensor, other: tensor.reshape(other._shape),
    "expand_as": lambda tensor, other: tensor.expand(other._shape),
    "detach_": lambda tensor: _require_grad(tensor, False),
    "register_hook": lambda tensor, hook: RemovableHandle(),
    "retain_grad": lambda tensor: None,
}


def _set_requires_grad(tensor: Tensor, requires_grad: bool) -> None:
    if requires_grad and not (tensor.dtype.is_floating_point or tensor.dtype.is_complex):
        raise RuntimeError(f"requires_grad=True needs a floating-point dtype, not {tensor.dtype}")
    tensor._requires_grad = bool(requires_grad)


def _set_data(tensor: Tensor, data: Tensor | Placeholder) -> None:
    if isinstance(data, Placeholder):
        # Trained values from a file have the shape that the parameter already has.
        tensor.uniform_()
    else:
        tensor.adopt(data)


def _create_property(name: str, getter: StubFunction | None, setter: StubFunction | None = None) -> property:
    traced_getter = create_function(name, "Tensor", getter)
    if setter is None:
        return property(traced_getter)
    descriptor = property(traced_getter, setter)
    return property(traced_getter, lambda tensor, value: set_attribute(descriptor, tensor, value))


def _create_operator(name: str) -> StubFunction:
    function = create_function(OPERATOR_METHODS.get(name, f"__{name}__"), "Tensor")

    def apply_operator(tensor: Tensor, other: object) -> Any:
        if isinstance(other, Tensor | Number | Placeholder):
            return function(tensor, other)
        if hasattr(other, "__array__"):
            return function(tensor, create_from_data(other))
        return NotImplemented

    return apply_operator


def _iterate(tensor: Tensor) -> Iterator[Tensor]:
    if not tensor._shape:
        raise TypeError("iteration over a 0-d tensor")
    if not tensor._shape[0]:
        return iter(())
    rows: tuple[Tensor, ...] = tensor.unbind(0)
    return iter(rows)


def _create_instance(cls: type[Tensor], *args: Any, **kwargs: Any) -> Any:
    """`torch.Tensor(data)` is a placeholder if `data` is one."""
    if cls is Tensor:
        return _create_legacy(FLOAT32, *args, **kwargs)
    return object.__new__(cls)


def install_methods() -> None:
    """Add the constructor, methods, operators and properties to `Tensor`."""
    members: dict[str, object] = {name: create_function(name, "Tensor") for name in TENSOR_METHODS}
    members |= {name: create_function(name, "Tensor", method) for name, method in (_METHODS | FACTORY_METHODS).items()}
    members |= {f"__{name}__": _create_operator(name) for name in BINARY_OPERATORS}
    members |= {name: _create_property(name, None) for name in ("T", "mT")}
    members["__pos__"] = members["positive"]
    members |= {
        "__new__": staticmethod(_create_instance),
        "__iter__": _iterate,
        "__hash__": object.__hash__,
        "shape": _create_property("shape", lambda tensor: tensor._shape),
        "device": _create_property("device", lambda tensor: tensor._device),
        "data": _create_property("data", None, _set_data),
        "requires_grad": _create_property("requires_grad", lambda tensor: tensor._requires_grad, _set_requires_grad),
    }
    for name, member in members.items():
        setattr(Tensor, name, member)
