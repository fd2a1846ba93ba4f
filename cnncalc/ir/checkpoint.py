"""The named tensors in a checkpoint file, without their values."""

from collections.abc import Callable, Hashable, Sequence
from enum import StrEnum
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from cnncalc.ir.shape import Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray


class TensorRole(StrEnum):
    PARAMETER = "parameter"
    BUFFER = "buffer"
    TIED = "tied"  # another name for an earlier tensor's storage
    EMA = "ema"  # part of a moving-average copy of the model


class SavedTensor(NamedTuple):
    name: str
    shape: Shape
    dtype: str
    role: TensorRole = TensorRole.PARAMETER
    storage_id: Hashable | None = None  # equal for tied tensors
    load: Callable[[], NDArray[Any]] | None = None  # None if the values cannot be read

    @property
    def size(self) -> int:
        return prod(self.shape)


class CheckpointSection(NamedTuple):
    """One dictionary or module inside a training checkpoint."""

    key: str  # the dotted path from the root object; empty for the root itself
    tensors: Sequence[SavedTensor]
    description: str = ""  # empty for a model's weights; otherwise, for example, "optimizer state"


class Checkpoint(NamedTuple):
    path: str
    file_format: str
    model: CheckpointSection
    other_sections: Sequence[CheckpointSection] = ()
    merged_sections: Sequence[CheckpointSection] = ()  # those that `model` joins, if there are several
    is_ordered: bool = False  # the tensors are in the model's order of definition
    is_keras: bool = False  # names are HDF5 paths, and kernels have their channel axes last
    has_exact_roles: bool = False  # the file itself distinguishes parameters from buffers

    def count_elements(self, role: TensorRole) -> int:
        return sum(tensor.size for tensor in self.model.tensors if tensor.role == role)
