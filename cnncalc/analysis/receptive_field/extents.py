"""The first and last input position that each output position depends on, along one axis.

These extents repeat with some period, and advance by a fixed step in each period. Storing one period is exact through
branches and upsampling. Extents are not clipped at the input's border.
"""

from functools import reduce
from math import gcd, lcm
from typing import NamedTuple

from cnncalc.ir.index_map import PeriodicMap
from cnncalc.ir.integers import maximum, minimum
from cnncalc.support.limits import INTEGER, RECEPTIVE_FIELD_POSITIONS

type Extent = tuple[int, int] | None  # None for a position that depends on no input

_WORK_PER_LAYER = 50


class PeriodicExtents(NamedTuple):
    input_index: int  # the node index of the network's input
    step: int
    extents: tuple[Extent, ...]  # one period

    def get_extent(self, position: int) -> Extent:
        period_count, phase = divmod(position, len(self.extents))
        extent = self.extents[phase]
        return extent and (extent[0] + period_count * self.step, extent[1] + period_count * self.step)

    @property
    def stride(self) -> int | float:
        period = len(self.extents)
        if self.step % period:
            return self.step / period
        return self.step // period


class WorkLimitError(Exception):
    """A receptive field takes more work than its budget allows."""


class WorkBudget:
    def __init__(self, amount: int) -> None:
        self.remaining = amount

    def spend(self, amount: int) -> None:
        if amount > self.remaining:
            raise WorkLimitError
        self.remaining -= amount


def _merge_extents(extents: list[Extent]) -> Extent:
    """Return the smallest extent that contains all of `extents`."""
    present = [extent for extent in extents if extent]
    if not present:
        return None
    firsts, lasts = zip(*present)
    return reduce(minimum, firsts), reduce(maximum, lasts)


def _get_max_length(extents: list[Extent] | tuple[Extent, ...]) -> int:
    lengths = [extent[1] - extent[0] + 1 for extent in extents if extent]
    if lengths:
        return reduce(maximum, lengths)
    return 0


class ExtentPropagator:
    """Propagates extents within a work budget for the whole network."""

    def __init__(self, layer_count: int) -> None:
        self.budget = WorkBudget(RECEPTIVE_FIELD_POSITIONS + _WORK_PER_LAYER * layer_count)

    def propagate(self, source: PeriodicExtents, index_map: PeriodicMap) -> PeriodicExtents:
        """Return the extents of the output of a layer with `index_map`, whose operand has the extents `source`."""
        source_period = len(source.extents)
        if isinstance(source.step, int) and source.step > INTEGER:
            raise WorkLimitError
        if source_period == 1 == index_map.period and (extent := source.extents[0]) and (taps := index_map.get_taps(0)):
            extent = extent[0] + taps.first * source.step, extent[1] + taps.last * source.step
            return PeriodicExtents(source.input_index, source.step * index_map.step, (extent,))
        repeat_count = source_period // gcd(source_period, index_map.step)
        self.budget.spend(index_map.period * repeat_count)
        extents: list[Extent] = []
        for position in range(index_map.period * repeat_count):
            taps = index_map.get_taps(position)
            if taps:
                indices = range(taps.first, taps.last + 1, taps.step)
            else:
                indices = range(0)
            # A tap one period further on reads further on, so only one period at each end can hold an extreme.
            outer_indices = [*indices[:source_period], *indices[source_period:][-source_period:]]
            self.budget.spend(len(outer_indices))
            extents.append(_merge_extents(list(map(source.get_extent, outer_indices))))
        step = index_map.step * repeat_count // source_period * source.step
        return PeriodicExtents(source.input_index, step, tuple(extents))

    def join(self, branches: list[PeriodicExtents]) -> tuple[PeriodicExtents, ...]:
        """Merge the `branches` that advance over the same input at the same rate."""
        by_rate: dict[tuple[int, int, int], list[PeriodicExtents]] = {}
        self.budget.spend(len(branches))
        for branch in branches:
            period = len(branch.extents)
            common = gcd(branch.step, period) if period > 1 else 1
            by_rate.setdefault((branch.input_index, branch.step // common, period // common), []).append(branch)
        joined = []
        for (input_index, step, position_count), group in by_rate.items():
            period = lcm(*[len(branch.extents) for branch in group])
            self.budget.spend(period * len(group))
            extents = [_merge_extents([branch.get_extent(position) for branch in group]) for position in range(period)]
            joined.append(PeriodicExtents(input_index, step * period // position_count, tuple(extents)))
        return tuple(joined)

    def measure_span(self, branches: tuple[PeriodicExtents, ...], size: int) -> int:
        """Return the length of the longest extent on any one input, over the `size` positions of an axis."""
        if len(branches) == 1:
            extents = branches[0].extents
            return _get_max_length(extents[:size] if isinstance(size, int) else extents)
        self.budget.spend(size.__index__() * len(branches))
        merged = []
        for input_index in {branch.input_index for branch in branches}:
            group = [branch for branch in branches if branch.input_index == input_index]
            merged += [_merge_extents([branch.get_extent(position) for branch in group]) for position in range(size)]
        return _get_max_length(merged)
