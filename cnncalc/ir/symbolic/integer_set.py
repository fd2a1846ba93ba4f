"""Sets of non-negative integers that are periodic from some threshold on."""

from collections.abc import Callable
from math import lcm
from typing import NamedTuple

MAX_ENUMERATED = 300_000


class IntegerSet(NamedTuple):
    """`head` has one flag for each integer from 0. After it, `cycle[n % len(cycle)]` is the flag of n."""

    head: bytes
    cycle: bytes

    def contains(self, number: int) -> bool:
        if number < len(self.head):
            return bool(self.head[number])
        return bool(self.cycle[number % len(self.cycle)])

    @property
    def is_empty(self) -> bool:
        return 1 not in self.head + self.cycle

    @property
    def is_finite(self) -> bool:
        return 1 not in self.cycle

    @property
    def first(self) -> int:
        """The smallest member of a set that is not empty."""
        return self.get_flags(len(self.head) + len(self.cycle)).index(1)

    def get_flags(self, count: int) -> bytes:
        """Return the flags of the integers below `count`."""
        periodic_flags = self.cycle * (count // len(self.cycle) + 1)
        return (self.head + periodic_flags[len(self.head) :])[:count]

    def intersect(self, other: IntegerSet) -> IntegerSet | None:
        """Return the intersection, or None if its period is too long to enumerate."""
        threshold, period = max(len(self.head), len(other.head)), lcm(len(self.cycle), len(other.cycle))
        count = threshold + period
        if count > MAX_ENUMERATED:
            return None
        flags = int.from_bytes(self.get_flags(count)) & int.from_bytes(other.get_flags(count))
        return _from_flags(flags.to_bytes(count), period)


def create_range_set(start: int) -> IntegerSet:
    """Return the set of the integers from `start` on."""
    return IntegerSet(bytes(start), b"\1")


def enumerate_set(is_member: Callable[[int], bool], threshold: int, period: int) -> IntegerSet | None:
    """Return the set for a predicate with `period` from `threshold` on, or None if that takes too many calls."""
    if threshold + period > MAX_ENUMERATED:
        return None
    return _from_flags(bytes(map(is_member, range(threshold + period))), period)


def _from_flags(flags: bytes, period: int) -> IntegerSet:
    """Return the set with the shortest cycle and head, where the last `period` of `flags` repeat."""
    threshold = len(flags) - period
    split = threshold + -threshold % period
    cycle = flags[split:] + flags[threshold:split]
    cycle = cycle[: (cycle + cycle).index(cycle, 1)]
    periodic_flags = IntegerSet(b"", cycle).get_flags(threshold)
    differences = int.from_bytes(flags[:threshold], "little") ^ int.from_bytes(periodic_flags, "little")
    return IntegerSet(flags[: (differences.bit_length() + 7) // 8], cycle)


def find_runs(flags: bytes) -> list[tuple[int, int]]:
    """Return the first and the last index of each run of set flags."""
    runs = []
    start = flags.find(1)
    while start >= 0:
        stop = (flags + b"\0").index(0, start)
        runs.append((start, stop - 1))
        start = flags.find(1, stop)
    return runs
