"""Computes the values of constant tensors only when the code reads them, so that most models never import numpy."""

from collections import deque
from collections.abc import Callable
from typing import Any

from cnncalc.readers.python.placeholders import NeedsLibrary

# What is known about a storage's values. The result of an operation has the highest state of its operands.
KNOWN = 0
RANDOM = 1  # they can be computed, but differ from PyTorch's
UNKNOWN = 2
# A larger tensor is data, and not a constant of the model.
MAX_ELEMENT_COUNT = 2**24

type Array = Any


class Storage:
    """The state that the views of one tensor share."""

    __slots__ = ("state",)

    def __init__(self, state: int) -> None:
        self.state = state


class LazyArray:
    """A numpy array that is computed on first use. `compute` receives the numpy module."""

    __slots__ = ("_array", "_compute")

    def __init__(self, compute: Callable[[Any], Array]) -> None:
        self._compute: Callable[[Any], Array] | None = compute
        self._array: Array = None

    def force(self) -> Array:
        if self._compute is not None:
            import numpy

            with numpy.errstate(all="ignore"):
                self._array = self._compute(numpy)
            self._compute = None
        return self._array


# The operations that have not run yet, in program order, since one may overwrite the operand of another.
_pending_operations: deque[LazyArray] = deque()


def schedule(operation: LazyArray) -> None:
    _pending_operations.append(operation)


def read_array(values: LazyArray) -> Array:
    """Run the pending operations, and return the current contents of `values`."""
    try:
        while _pending_operations:
            _pending_operations.popleft().force()
        return values.force()
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise NeedsLibrary("torch.Tensor.item") from error
