"""The types of the handlers' arguments and results."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cnncalc.readers.common.builder import Operand

type Handler = Callable[..., Any]
type Axes = int | tuple[int, ...]
type PerAxis = int | tuple[int, ...]
type OperandOrNumber = Operand | float


class DTypeName(str):
    """The name of a `torch.dtype` argument. The class distinguishes it from a device name."""

    __slots__ = ()


class ValuesAndIndices(NamedTuple):
    values: Any
    indices: Any
