"""What the checkpoint formats share: validation of shapes, and decoding of values."""

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Any

from cnncalc.ir.shape import Shape
from cnncalc.support import limits

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Of a pickle, a safetensors header or a shard index.
MAX_HEADER_BYTES = 64 * 2**20
MAX_TENSORS = 200_000
# The numpy type that holds each data type's bits. The values of other types cannot be loaded.
NUMPY_TYPES = {
    **{f"float{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"<u{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"complex{bits}": f"<c{bits // 8}" for bits in (64, 128)},
    "bfloat16": "<u2",
    "bool": "|b1",
}


class FormatError(Exception):
    """The file is truncated, corrupt or in another format. The message completes "cannot read FILE: "."""


class LimitError(FormatError):
    """The file exceeds a documented limit."""


def check_limit(amount: int, maximum: int, unit: str) -> None:
    if amount > maximum:
        raise LimitError(f"it exceeds the limit of {maximum:,} {unit}")


def parse_sizes(value: object, name: str) -> Shape:
    """Return `value` as a shape or strides. Raise FormatError, naming the tensor `name`, if it is invalid."""
    is_valid = (
        isinstance(value, tuple | list)
        and len(value) <= limits.AXES
        and all(type(size) is int and 0 <= size <= limits.INTEGER for size in value)
    )
    if not is_valid:
        raise FormatError(f"tensor `{name}` has invalid sizes")
    return tuple(value)  # type: ignore[arg-type]


def get_item_size(dtype: str) -> int:
    """Return the bytes in one element. Quantized and 8-bit float types other than qint32 take one."""
    if dtype in NUMPY_TYPES:
        return int(NUMPY_TYPES[dtype][2:])
    if dtype in ("qint32", "complex32"):
        return 4
    return 1


def read_file_range(path: str, offset: int, byte_count: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(byte_count)


def decode_array(
    read_bytes: Callable[[], bytes], dtype: str, shape: Shape, offset: int = 0, strides: Shape | None = None
) -> NDArray[Any]:
    """Return the array in `read_bytes()`. `offset` and `strides` count elements. bfloat16 becomes float32."""
    import numpy as np

    if not prod(shape):
        return np.zeros(shape, np.float32)
    item_size = get_item_size(dtype)
    byte_strides = strides and tuple(stride * item_size for stride in strides)
    try:
        array: NDArray[Any] = np.ndarray(shape, NUMPY_TYPES[dtype], read_bytes(), offset * item_size, byte_strides)
    except TypeError, ValueError, OverflowError:
        raise FormatError("a tensor extends past the end of its storage") from None
    if dtype == "bfloat16":
        return np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    return array
