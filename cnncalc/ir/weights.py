"""The arrays that layers hold."""

from collections.abc import Callable, Hashable, Mapping
from math import prod
from typing import Any, NamedTuple

from cnncalc.ir.shape import Shape

# An array's role in its layer, which selects the total that it counts in.
WEIGHTS, BIASES, BUFFERS = "weights", "biases", "buffers"
# An array's status in its model. A literal is a constant of the code, and is not counted.
TRAINED, FROZEN, BUFFER, LITERAL = "trained", "frozen", "buffer", "literal"


class WeightSpec(NamedTuple):
    """The role and the shape, in PyTorch's axis order, of an array that a layer requires."""

    role: str
    shape: Shape

    @property
    def size(self) -> int:
        return prod(self.shape)


def _to_array(values: Any) -> Any:
    import numpy

    return numpy.asarray(values)


class Weight(NamedTuple):
    """An array of a network. It is counted once, by its `identity`, however many layers use it."""

    identity: Hashable
    status: str = TRAINED
    size: int | None = None  # None if it takes the size that its layer requires
    dtype: str = "float32"
    name: str = ""
    load: Callable[[], Any] | None = None  # returns its values in its layer's axis order, if they are known
    stored_bytes: int | None = None  # of a sparse or block-packed array; None if `dtype` determines it

    @property
    def is_parameter(self) -> bool:
        return self.status in (TRAINED, FROZEN)

    def rearrange(self, arrange: Callable[[Any], Any]) -> Weight:
        """Return the same weight with `arrange` applied to its values, for a layer with another axis order."""
        load = self.load
        if load:
            return self._replace(load=lambda: arrange(_to_array(load())))
        return self

    def get_part(self, index: int, count: int) -> Weight:
        """Return the part at `index` of `count` equal parts of its values."""
        part = self.rearrange(lambda values: values.reshape(count, -1)[index])
        return part._replace(
            identity=(self.identity, index, count),
            size=self.size and self.size // count,
            stored_bytes=self.stored_bytes and self.stored_bytes // count,
        )


# For a model that is built from code: whether it needs real weights, or the arrays to load into it, by name.
WeightValues = bool | Mapping[str, Any]
