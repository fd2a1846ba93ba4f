"""The functions that create tensors. They ignore `device`, except for the meta device, and the layout options."""

import operator
from collections.abc import Callable
from functools import partial
from math import ceil
from numbers import Integral
from typing import Any

from cnncalc.readers.python.placeholders import NeedsLibrary
from cnncalc.readers.python.stubs.torch.metadata import CPU, DTYPES, META, DType
from cnncalc.readers.python.stubs.torch.tensors import Tensor, copy_tensor, create_tensor, read_values
from cnncalc.readers.python.stubs.torch.values import KNOWN, RANDOM, Array
from cnncalc.support.registry import Registry

type Compute = Callable[[Any], Array]

FACTORIES: Registry[Callable[..., Tensor]] = Registry()
FACTORY_METHODS: Registry[Callable[..., Tensor]] = Registry()
FLOAT32, INT64 = DTYPES["float32"], DTYPES["int64"]
_DEVICES = {"meta": META}
_BUILTIN_DTYPES: dict[object, DType] = {float: DTYPES["float64"], int: INT64, bool: DTYPES["bool"]}
_IGNORED_OPTIONS = frozenset({"layout", "pin_memory", "memory_format", "generator"})


def parse_shape(sizes: Any) -> tuple[int, ...]:
    """Return a shape that was passed as separate sizes or as one sequence."""
    if len(sizes) == 1 and isinstance(sizes[0], tuple | list):
        sizes = sizes[0]
    shape = tuple(map(operator.index, sizes))
    if any(size < 0 for size in shape):
        raise RuntimeError(f"a tensor cannot have a negative size: {list(shape)}")
    return shape


def _create(
    shape: tuple[int, ...],
    compute: Compute | None,
    default_dtype: DType = FLOAT32,
    state: int = KNOWN,
    /,
    dtype: DType | None = None,
    device: object = None,
    requires_grad: bool = False,
    **options: object,
) -> Tensor:
    if unknown_options := options.keys() - _IGNORED_OPTIONS:
        raise NeedsLibrary(f"torch.empty({min(unknown_options)}=...)")
    dtype = _BUILTIN_DTYPES.get(dtype, dtype)
    tensor = create_tensor(shape, dtype or default_dtype, compute, state, _DEVICES.get(str(device), CPU))
    tensor._requires_grad = requires_grad
    return tensor


def _infer_dtype(*numbers: object) -> DType:
    if all(isinstance(number, bool) for number in numbers):
        return DTYPES["bool"]
    if all(isinstance(number, Integral) for number in numbers):
        return INT64
    return FLOAT32


def _unwrap_number(value: Any) -> Any:
    if isinstance(value, Tensor):
        return read_values(value).item()
    return value


def _create_filled(value: float, state: int, *sizes: Any, size: Any = (), **options: Any) -> Tensor:
    return _create(parse_shape(sizes or size), lambda numpy: value, FLOAT32, state, **options)


def _create_random(distribution: str, *sizes: Any, size: Any = (), **options: Any) -> Tensor:
    shape = parse_shape(sizes or size)
    return _create(
        shape, lambda numpy: getattr(numpy.random.default_rng(0), distribution)(shape), FLOAT32, RANDOM, **options
    )


FACTORIES["zeros"] = partial(_create_filled, 0, KNOWN)
FACTORIES["ones"] = partial(_create_filled, 1, KNOWN)
FACTORIES["empty"] = partial(_create_filled, 0, RANDOM)
FACTORIES["rand"] = partial(_create_random, "random")
FACTORIES["randn"] = partial(_create_random, "standard_normal")


@FACTORIES.register("full")
def create_full(size: Any, fill_value: Any, **options: Any) -> Tensor:
    value = _unwrap_number(fill_value)
    return _create(parse_shape(size), lambda numpy: value, _infer_dtype(value), **options)


@FACTORIES.register("randint")
def create_random_integers(*args: Any, **options: Any) -> Tensor:
    *bounds, size = (*args, *[options.pop(name) for name in ("low", "high", "size") if name in options])
    shape = parse_shape(size)
    return _create(
        shape, lambda numpy: numpy.random.default_rng(0).integers(*bounds, size=shape), INT64, RANDOM, **options
    )


@FACTORIES.register("randperm")
def create_permutation(n: int, **options: Any) -> Tensor:
    return _create(parse_shape([n]), lambda numpy: numpy.random.default_rng(0).permutation(n), INT64, RANDOM, **options)


@FACTORIES.register("normal")
def create_normal(mean: Any = 0.0, std: Any = 1.0, size: Any = None, **options: Any) -> Any:
    if size is None:
        size = mean._shape if isinstance(mean, Tensor) else std._shape
    return FACTORIES["randn"](size, **options).mul(std).add(mean)


@FACTORIES.register("arange")
def create_range(start: Any = 0, end: Any = None, step: Any = 1, **options: Any) -> Tensor:
    if end is None:
        start, end = 0, start
    start, end, step = map(_unwrap_number, (start, end, step))
    shape = parse_shape([ceil((end - start) / step)])
    return _create(
        shape, lambda numpy: start + step * numpy.arange(*shape), _infer_dtype(start, end, step, 0), **options
    )


@FACTORIES.register("linspace")
def create_linspace(start: Any, end: Any, steps: int, **options: Any) -> Tensor:
    bounds = _unwrap_number(start), _unwrap_number(end)
    return _create(parse_shape([steps]), lambda numpy: numpy.linspace(*bounds, steps), **options)


@FACTORIES.register("eye")
def create_identity(n: int, m: int | None = None, **options: Any) -> Tensor:
    if m is None:
        m = n
    return _create(parse_shape([n, m]), lambda numpy: numpy.eye(n, m), **options)


def _flatten_data(data: Any) -> tuple[tuple[int, ...], list[Any]]:
    """Return the shape and the elements of nested sequences of numbers."""
    if isinstance(data, Tensor):
        data = read_values(data)
    if hasattr(data, "tolist"):
        data = data.tolist()
    if isinstance(data, int | float):
        return (), [data]
    if not isinstance(data, tuple | list | range):
        raise TypeError(f"cannot create a tensor from {type(data).__name__}")
    rows = [_flatten_data(item) for item in data]
    row_shapes = {shape for shape, _ in rows}
    if len(row_shapes) > 1:
        raise ValueError(f"the rows of a tensor must have one shape, but have {sorted(row_shapes)}")
    return (len(rows), *next(iter(row_shapes), ())), [element for _, elements in rows for element in elements]


@FACTORIES.register("tensor")
def create_from_data(data: Any, **options: Any) -> Tensor:
    if isinstance(data, Tensor):
        return copy_tensor(data, options.get("dtype"))
    if hasattr(data, "__array__"):
        array = data.__array__().copy()
        if array.dtype.name not in DTYPES:
            raise NeedsLibrary(f"torch.{array.dtype.name}")
        return _create(array.shape, lambda numpy: array, DTYPES[array.dtype.name], **options)
    shape, elements = _flatten_data(data)
    dtype = _infer_dtype(*elements) if elements else FLOAT32
    return _create(shape, lambda numpy: numpy.reshape(elements, shape), dtype, **options)


@FACTORIES.register("as_tensor")
def convert_data(data: Any, dtype: DType | None = None, device: object = None) -> Tensor:
    if isinstance(data, Tensor) and dtype in (None, data.dtype):
        return data
    return create_from_data(data, dtype=dtype)


@FACTORIES.register("from_numpy")
def convert_array(ndarray: Array) -> Tensor:
    return create_from_data(ndarray)


def create_legacy(dtype: DType, *args: Any, device: object = None) -> Tensor:
    """Create a tensor as `torch.Tensor(...)` does: integers are sizes, and a list is data."""
    if len(args) == 1 and not isinstance(args[0], Integral) and not hasattr(args[0], "numel"):
        return create_from_data(args[0], dtype=dtype)
    if args and isinstance(args[0], Tensor):
        return copy_tensor(args[0], dtype)
    return FACTORIES["empty"](*(args or (0,)), dtype=dtype)


def _inherit_options(template: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    return options | {
        "dtype": options.get("dtype") or template.dtype,
        "device": options.get("device") or template._device,
    }


def _create_like(name: str, input: Tensor, *args: Any, **options: Any) -> Tensor:
    return FACTORIES[name](input._shape, *args, **_inherit_options(input, options))


def _create_new(name: str, template: Tensor, *args: Any, **options: Any) -> Tensor:
    return FACTORIES[name](*args, **_inherit_options(template, options))


for _name in ("zeros", "ones", "empty", "full", "rand", "randn"):
    FACTORIES[f"{_name}_like"] = partial(_create_like, _name)
for _name in ("zeros", "ones", "empty", "full", "tensor"):
    FACTORY_METHODS[f"new_{_name}"] = partial(_create_new, _name)
FACTORY_METHODS["new"] = lambda template, *args, **options: create_legacy(template.dtype, *args, **options)
