"""Sets of indices along one axis, as bit masks."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class IndexSet(NamedTuple):
    """Bit i of `bits` stands for the index `start` + i. Bit 0 is set unless the set is empty."""

    start: int
    bits: int

    def is_subset(self, other: IndexSet) -> bool:
        offset = self.start - other.start
        return not self.bits or (offset >= 0 and not self.bits & ~(other.bits >> offset))

    def to_ranges(self) -> tuple[range, ...]:
        """Return the indices as disjoint ranges, in order. Evenly spaced single indices form one range."""
        ranges: list[range] = []
        for run in re.finditer("1+", f"{self.bits:b}"[::-1]):
            indices = range(self.start + run.start(), self.start + run.end())
            if ranges and len(indices) == 1:
                previous = ranges[-1]
                step = indices.start - previous[-1]
                if len(previous) == 1 or previous.step == step:
                    ranges[-1] = range(previous.start, indices.stop, step)
                    continue
            ranges.append(indices)
        return tuple(ranges)


EMPTY_SET = IndexSet(0, 0)


def unite(index_sets: Iterable[IndexSet]) -> IndexSet:
    members = {index_set for index_set in index_sets if index_set.bits}
    if len(members) <= 1:
        if members:
            return members.pop()
        return EMPTY_SET
    start, bits = min(members).start, 0
    for member in members:
        bits |= member.bits << (member.start - start)
    return IndexSet(start, bits)
