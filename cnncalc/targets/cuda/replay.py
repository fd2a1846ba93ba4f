"""Replays a step's allocations on the caching allocator, to find the smallest limit at which training runs.

Whether a step fits is not monotonic in the limit or in the batch size, since it depends on which cached segments get
split. So the limit is searched at anchor batch sizes, and each batch size takes the worst of the anchors around it.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from math import floor, log2

from cnncalc.targets.cuda.allocator import (
    BLOCK_ALIGNMENT,
    MAX_SMALL_REQUEST,
    SMALL_SEGMENT,
    CachingAllocator,
    round_up,
)
from cnncalc.targets.cuda.tensors import Role, Storage

# Fitted to the largest batches of 27 networks within 8 and 24 GiB on an H200 (docs/memory.md). With it, none of the 54
# answers is too large, and the median is 3% below the largest batch that ran.
SAFETY_MARGIN = 1.025
# cuDNN chooses each convolution's algorithm at run time. So the step must run at one limit for each of these factors
# on the usual workspace, at limits that rise by _LIMIT_GROWTH.
_WORKSPACE_FACTORS = (1.0, 0.5, 1.5)
_LIMIT_GROWTH = 1.01
_ANCHORS_PER_DOUBLING = 8
# The first step also allocates the optimizer's state, so only later steps are alike.
_MAX_LATER_STEPS = 2


class AllocationTrace:
    """The order of a step's allocations and frees. An event is a storage's index, or its complement for a free."""

    def __init__(self, storages: Sequence[Storage], traced_batch: int) -> None:
        self._traced_batch = traced_batch
        self._sizes = [storage.size for storage in storages]
        self._persistent = {index for index, storage in enumerate(storages) if storage.is_persistent}
        self._optional = {index for index, storage in enumerate(storages) if storage.role is Role.OPTIONAL_WORKSPACE}
        keyed_events = [(storage.first_tick, False, index, index) for index, storage in enumerate(storages)]
        keyed_events += [
            (storage.last_tick, True, index, ~index)
            for index, storage in enumerate(storages)
            if not storage.is_persistent
        ]
        self._events = [(event, index) for _, _, index, event in sorted(keyed_events)]

    def find_smallest_limit(self, batch: int, lower_bound: int) -> int:
        """Return the lowest limit, from `lower_bound` up, at which the step runs reliably at `batch`."""
        scaled = {size: round_up(size.scale(batch, self._traced_batch), BLOCK_ALIGNMENT) for size in set(self._sizes)}
        sizes = [scaled[size] for size in self._sizes]
        first_step = [event for event, index in self._events if sizes[index] > MAX_SMALL_REQUEST]
        later_step = [event for event in first_step if event not in self._persistent]
        small_pool = self._estimate_small_pool(sizes)
        limit = smallest_limit = max(lower_bound - small_pool, SMALL_SEGMENT)
        success_count = 0
        while success_count < len(_WORKSPACE_FACTORS):
            trial_sizes = sizes.copy()
            for index in self._optional:
                trial_sizes[index] = int(sizes[index] * _WORKSPACE_FACTORS[success_count])
            is_success = self._replay_training(first_step, later_step, trial_sizes, limit)
            limit = round_up(int(limit * _LIMIT_GROWTH) + 1, SMALL_SEGMENT)
            if is_success:
                success_count += 1
            else:
                success_count, smallest_limit = 0, limit
        return smallest_limit + small_pool

    def _estimate_small_pool(self, sizes: list[int]) -> int:
        """Small requests have a pool of their own, whose segments are too small to fragment much."""
        transient_changes, persistent_bytes = [0], 0
        for event, index in self._events:
            size = sizes[index]
            if size > MAX_SMALL_REQUEST:
                continue
            if event < 0:
                transient_changes.append(-size)
            elif index in self._persistent:
                persistent_bytes += size
            else:
                transient_changes.append(size)
        return round_up(persistent_bytes + max(accumulate(transient_changes)), SMALL_SEGMENT)

    def _replay_training(self, first_step: list[int], later_step: list[int], sizes: list[int], limit: int) -> bool:
        """Return whether training runs within `limit` bytes. A step that leaves the segments as they were repeats."""
        allocator = CachingAllocator(limit)
        for events in (first_step, *[later_step] * _MAX_LATER_STEPS):
            driver_call_count = allocator.driver_call_count
            if not self._replay_step(allocator, events, sizes):
                return False
            if allocator.driver_call_count == driver_call_count:
                break
        return True

    def _replay_step(self, allocator: CachingAllocator, events: list[int], sizes: list[int]) -> bool:
        addresses: dict[int, int] = {}
        for event in events:
            if event < 0:
                if ~event in addresses:
                    allocator.free(addresses[~event])
            elif (address := allocator.allocate(sizes[event])) is not None:
                addresses[event] = address
            elif event not in self._optional:
                return False
        return True


class LimitEstimator:
    """The allocator limit that a step needs, as a function of the batch size."""

    def __init__(self, trace: AllocationTrace, get_peak: Callable[[int], int]) -> None:
        """`get_peak` gives, for a batch size, the most bytes that must be allocated at once."""
        self._trace, self._get_peak = trace, get_peak
        self._ratios: dict[int, float] = {}  # by anchor batch size, the smallest limit over the peak

    def estimate_limit(self, batch: int) -> int:
        """Interpolate between the anchors around `batch`, each of which takes the worst ratio of its neighbors."""
        position = log2(batch) * _ANCHORS_PER_DOUBLING
        lower_anchor = floor(position)
        ratios = [self._get_ratio(anchor) for anchor in range(lower_anchor - 1, lower_anchor + 3)]
        lower_ratio, upper_ratio = max(ratios[:3]), max(ratios[1:])
        ratio = lower_ratio + (upper_ratio - lower_ratio) * (position - lower_anchor)
        return round_up(int(self._get_peak(batch) * ratio * SAFETY_MARGIN), SMALL_SEGMENT)

    def _get_ratio(self, anchor: int) -> float:
        batch = round(2 ** (anchor / _ANCHORS_PER_DOUBLING))
        if batch not in self._ratios:
            peak = max(self._get_peak(batch), 1)
            self._ratios[batch] = self._trace.find_smallest_limit(batch, peak) / peak
        return self._ratios[batch]
