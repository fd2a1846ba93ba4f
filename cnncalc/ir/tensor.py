"""What is known about a tensor without its values."""

from math import prod
from typing import NamedTuple

from cnncalc.ir.shape import CHANNELS_FIRST, CHANNELS_LAST, Shape, describe_shape, format_shape, to_layout

BITS = {"float32": 32, "float16": 16, "bfloat16": 16, "float64": 64, "float8": 8, "complex64": 64, "complex128": 128}
BITS |= {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (8, 16, 32, 64, 4)} | {"bool": 8}
BITS |= {"int2": 2, "uint2": 2, "float4": 4, "float6": 6}
# The values of --dtype.
COUNTING_DTYPES = ("float32", "float16", "bfloat16", "int8")


def is_float(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


def get_integer_range(dtype: str) -> range:
    """Return the values that the integer type `dtype` can store."""
    if dtype.startswith("int"):
        minimum = -(2 ** (BITS[dtype] - 1))
    else:
        minimum = 0
    return range(minimum, minimum + 2 ** BITS[dtype])


def count_bytes(element_count: int, dtype: str) -> int:
    return (element_count * BITS[dtype] + 7) // 8


class Tensor(NamedTuple):
    """`shape` includes the batch axis, is in the source's axis order, and is for a batch of one sample.

    A feature map has its batch first, and its channels second or last. The batch axis is longer than 1 where frames or
    windows are folded into it.
    """

    shape: Shape
    channel_axis: int | None = None  # None unless it is a feature map
    batch_axis: int | None = 0
    dtype: str = "float32"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_feature_map(self) -> bool:
        return self.channel_axis is not None

    @property
    def layout(self) -> str:
        if self.channel_axis == 1:
            return CHANNELS_FIRST
        return CHANNELS_LAST

    @property
    def feature_axis(self) -> int:
        """The axis that a layer acts on by default: a feature map's channel axis, or else the last."""
        if self.channel_axis is None:
            return len(self.shape) - 1
        return self.channel_axis

    @property
    def spatial_axes(self) -> range:
        """The axes between the batch and the features."""
        if self.channel_axis == 1:
            return range(2, len(self.shape))
        return range(1, len(self.shape) - 1)

    @property
    def display_shape(self) -> Shape:
        """The shape as reports show it: a feature map's channels first, and without a batch axis of size 1."""
        shape, batch_axis = self.shape, self.batch_axis
        if self.channel_axis not in (None, 1):
            shape = (shape[0], shape[-1], *shape[1:-1])
        if batch_axis is None or shape[batch_axis] != 1:
            return shape
        return shape[:batch_axis] + shape[batch_axis + 1 :] or (1,)

    def with_shape(self, shape: Shape) -> Tensor:
        """Return a tensor with the sizes `shape` on the same axes."""
        return Tensor(shape, self.channel_axis, self.batch_axis, self.dtype)

    def with_size(self, axis: int, size: int) -> Tensor:
        return self.with_shape((*self.shape[:axis], size, *self.shape[axis + 1 :]))

    def accepts_sample(self, sizes: Shape) -> bool:
        """Return whether an array of `sizes` is one sample of this input. A single channel needs no axis."""
        return sizes == self.shape[1:] or (1, *sizes) == self.display_shape

    def remove_axes(self, axes: tuple[int, ...]) -> Tensor:
        """Return this tensor with `axes` removed."""

        def renumber_axis(axis: int | None) -> int | None:
            if axis is None or axis in axes:
                return None
            return axis - sum(removed_axis < axis for removed_axis in axes)

        shape = tuple([size for axis, size in enumerate(self.shape) if axis not in axes])
        is_map = len(shape) > 2 and 0 not in axes
        channel_axis = renumber_axis(self.channel_axis) if is_map else None
        return Tensor(shape, channel_axis, renumber_axis(self.batch_axis), self.dtype)

    def get_display_shape(self, layout: str) -> Shape:
        """Return the shape as reports show it, with a feature map's channels placed as in `layout`."""
        shape = self.display_shape
        if self.channel_axis is None:
            return shape
        if self.shape[0] == 1:
            return to_layout(shape, layout)
        return (shape[0], *to_layout(shape[1:], layout))

    def format_shape(self, layout: str) -> str:
        return format_shape(self.get_display_shape(layout))

    def describe_shape(self) -> str:
        """Describe the shape in text that holds for either layout."""
        shape = self.display_shape
        if len(shape) == 1 or (self.is_feature_map and self.shape[0] == 1):
            return describe_shape(shape)
        return format_shape(shape or (1,))


def create_feature_map(shape: Shape, layout: str = CHANNELS_FIRST, batch: int = 1, dtype: str = "float32") -> Tensor:
    """Return the tensor for `shape`, which has channels and spatial sizes. With no spatial size it is a flat vector."""
    if len(shape) == 1:
        return Tensor((batch, *shape), None, 0, dtype)
    channel_axis = 1 if layout == CHANNELS_FIRST else len(shape)
    return Tensor((batch, *to_layout(shape, layout)), channel_axis, 0, dtype)
