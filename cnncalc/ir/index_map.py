"""How an output position depends on the positions along one axis of an operand."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple


class DependenceType(Enum):
    """A dependence that needs no table of indices."""

    IDENTITY = "each position reads the same position"
    STATISTICS = "each position reads the same position, and statistics of all positions"
    GLOBAL = "each output element reads all positions"
    AT_MOST_GLOBAL = "each output element reads most positions, as with a causal mask"
    FLATTENED = "the elements stay in order, on one axis that has no spatial meaning"
    RESHAPED = "the elements stay in order, on other axes"
    SCATTERED = "each element is copied to one position along the output's axis"
    UNKNOWN = "the dependence is not known"


class Taps(NamedTuple):
    """The operand positions from `first` to `last`, `step` apart. They may lie outside the operand."""

    first: int
    last: int
    step: int = 1


class PeriodicMap(NamedTuple):
    """A window: `period` output positions further on, the taps lie `step` operand positions further on."""

    period: int
    step: int
    get_taps: Callable[[int], Taps | None]  # by output position; None if it reads nothing
    padding_mode: str = "zeros"  # what a tap outside the operand reads
    is_shift_invariant: bool = True  # False if the taps depend on the operand's size
    coupled_axes: tuple[int, ...] = ()  # as in LookupMap


class LookupMap(NamedTuple):
    """A dependence that is not periodic, such as a convolution's on its input channels."""

    get_indices: Callable[[int], Sequence[int]]  # the operand positions that an output position reads
    summary: DependenceType  # what it does to a spatial axis of the network's input
    # Output axes on which the position selects among those indices, so that they are exact only over all of them.
    coupled_axes: tuple[int, ...] = ()


type IndexMap = DependenceType | PeriodicMap | LookupMap


def create_shift_map(offset: int, step: int = 1, padding_mode: str = "zeros") -> PeriodicMap:
    """Return the map in which output position i reads operand position i × `step` + `offset`."""

    def get_taps(position: int) -> Taps:
        index = position * step + offset
        return Taps(index, index)

    return PeriodicMap(1, step, get_taps, padding_mode)


def create_group_map(group_outputs: int, group_inputs: int, summary: DependenceType) -> LookupMap:
    """Return the map in which each run of `group_outputs` positions reads its own run of `group_inputs`."""

    def get_indices(position: int) -> range:
        start = position // group_outputs * group_inputs
        return range(start, start + group_inputs)

    return LookupMap(get_indices, summary)


def create_placement_map(start: int, stop: int) -> LookupMap:
    """Return the map in which the output positions from `start` to before `stop` are a copy of the operand."""

    def get_indices(position: int) -> tuple[int, ...]:
        if start <= position < stop:
            return (position - start,)
        return ()

    return LookupMap(get_indices, DependenceType.SCATTERED)


def summarize(index_map: IndexMap) -> DependenceType | PeriodicMap:
    """Return what `index_map` does to a spatial axis of the network's input."""
    if isinstance(index_map, LookupMap):
        return index_map.summary
    return index_map


BROADCAST = create_shift_map(0, 0)
