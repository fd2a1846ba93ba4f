"""`torch.dtype`, `torch.device`, `torch.Size` and the limits of the numeric types."""

from math import prod
from typing import Any, Self

from cnncalc.ir.tensor import BITS

_DTYPE_NAMES = "float32 float64 float16 bfloat16 complex64 complex128 int8 int16 int32 int64 uint8 bool"
DTYPE_ALIASES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "cfloat": "complex64",
    "cdouble": "complex128",
    "short": "int16",
    "int": "int32",
    "long": "int64",
}
# The bits of the exponent and of the mantissa.
_FLOAT_FORMATS = {"float16": (5, 10), "bfloat16": (8, 7), "float32": (8, 23), "float64": (11, 52)}


class DType:
    def __init__(self, name: str) -> None:
        self.name = name
        self.itemsize = BITS[name] // 8
        self.is_floating_point = "float" in name
        self.is_complex = "complex" in name

    @property
    def numpy_name(self) -> str:
        return "float32" if self.name == "bfloat16" else self.name

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __deepcopy__(self, memo: object) -> Self:
        return self


DTYPES = {name: DType(name) for name in _DTYPE_NAMES.split()}


class Device:
    def __init__(self, type: str | int | Device, index: int | None = None) -> None:
        name = f"cuda:{type}" if isinstance(type, int) else str(type)
        self.type, _, suffix = name.partition(":")
        self.index = int(suffix) if suffix.isdecimal() else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and str(other) == str(self)

    def __hash__(self) -> int:
        return hash(str(self))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        return None


CPU, META = Device("cpu"), Device("meta")


class Size(tuple[int, ...]):
    __slots__ = ()

    def numel(self) -> int:
        return prod(self)

    def __getitem__(self, key: Any) -> Any:
        item = tuple.__getitem__(self, key)
        return Size(item) if isinstance(key, slice) else item

    def __add__(self, other: Any) -> Any:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class FloatInfo:
    def __init__(self, type: DType = DTYPES["float32"]) -> None:
        exponent_bits, mantissa_bits = _FLOAT_FORMATS[type.name]
        max_exponent = 2 ** (exponent_bits - 1) - 1
        self.bits = 8 * type.itemsize
        self.eps = 2.0**-mantissa_bits
        self.max = (2 - self.eps) * 2.0**max_exponent
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - max_exponent)


class IntegerInfo:
    def __init__(self, type: DType) -> None:
        self.bits = 8 * type.itemsize
        self.min = 0 if type.name == "uint8" else -(2 ** (self.bits - 1))
        self.max = self.min + 2**self.bits - 1
