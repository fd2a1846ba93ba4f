"""The tensors of a simulated training step: their types, their strides and the storages that they view."""

from enum import Enum
from math import prod
from typing import NamedTuple

from cnncalc.ir.shape import Shape
from cnncalc.ir.strides import compute_contiguous_strides, compute_view_strides


class Role(Enum):
    """What a storage holds. Each value is its label in tables and in JSON."""

    WEIGHTS = "weights"
    BUFFERS = "buffers"
    OPTIMIZER_STATE = "optimizer state"
    OPTIMIZER_TEMPORARY = "optimizer temporaries"
    WEIGHT_GRADIENT = "weight gradients"
    SAVED = "saved activations"
    ACTIVATION_GRADIENT = "activation gradients"
    ACTIVATION = "other activations"
    WORKSPACE = "workspaces"
    # cuDNN falls back to a slower convolution algorithm when it cannot allocate one of these.
    OPTIONAL_WORKSPACE = "optional workspaces"


class Size(NamedTuple):
    """A number of bytes at the traced batch size, which grows as the batch size to the power `degree`."""

    byte_count: int
    degree: int = 0

    def scale(self, batch: int, traced_batch: int) -> int:
        """Return the number of bytes at `batch`."""
        byte_count: int = self.byte_count * batch**self.degree // traced_batch**self.degree
        return byte_count


class Storage:
    """One allocation, live from `first_tick` to `last_tick` inclusive. A tick is one kernel launch."""

    __slots__ = ("first_tick", "is_persistent", "last_tick", "role", "saver_index", "size")

    def __init__(self, size: Size, role: Role, tick: int) -> None:
        self.size = size
        self.role = role
        self.first_tick = self.last_tick = tick
        self.is_persistent = False  # only the first step allocates it, and it is never freed
        self.saver_index: int | None = None  # the first node that saves it for the backward pass


class TensorType(NamedTuple):
    shape: Shape
    element_size: int  # in bytes
    degree: int = 0  # the number of axes that are proportional to the batch size
    is_float: bool = True

    @property
    def element_count(self) -> int:
        return prod(self.shape)

    def get_size(self, element_size: int | None = None, divisor: int = 1) -> Size:
        """Return the size of this tensor, or of one with another `element_size` and 1/`divisor` of its elements."""
        return Size(prod(self.shape) // divisor * (element_size or self.element_size), self.degree)

    def with_shape(self, shape: Shape) -> TensorType:
        return TensorType(shape, self.element_size, self.degree, self.is_float)

    def with_element_size(self, element_size: int) -> TensorType:
        return TensorType(self.shape, element_size, self.degree, self.is_float)


class StepTensor:
    """A tensor as autograd knows it: a view of a storage, with its own identity."""

    __slots__ = ("is_view", "requires_grad", "storage", "strides", "type")

    def __init__(self, tensor_type: TensorType, strides: Shape, storage: Storage, requires_grad: bool) -> None:
        self.type = tensor_type
        self.strides = strides
        self.storage = storage
        self.requires_grad = requires_grad
        self.is_view = False

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def is_contiguous(self) -> bool:
        return _is_contiguous(self.shape, self.strides)

    @property
    def is_channels_last(self) -> bool:
        shape, strides = self.shape, self.strides
        if len(shape) < 4:
            return False
        return _is_contiguous((shape[0], *shape[2:], shape[1]), (strides[0], *strides[2:], strides[1]))


def _is_contiguous(shape: Shape, strides: Shape) -> bool:
    return strides == compute_contiguous_strides(shape) or compute_view_strides(shape, strides, (prod(shape),)) == (1,)
