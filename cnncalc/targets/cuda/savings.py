"""The largest batch within a limit, and the changes that would make a training step fit."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence

from cnncalc.analysis.report import Report
from cnncalc.ir.network import Budget
from cnncalc.targets.cuda.batches import InvalidBatchError
from cnncalc.targets.cuda.estimate import TrainingMemory, estimate_training_memory

_MAX_CHECKPOINT_CANDIDATES = 5


def drop_invalid_batch_of_one(report: Report, settings: Budget, batches: Sequence[int]) -> Sequence[int]:
    """Many networks train at every batch size but 1. Raise InvalidBatchError only if `batches` has no other."""
    if batches[0] == 1:
        try:
            estimate_training_memory(report, settings._replace(batch=1))
        except InvalidBatchError:
            if len(batches) == 1:
                raise
            return batches[1:]
    return batches


def count_fitting_batches(report: Report, settings: Budget, batches: Sequence[int], limit: int) -> int:
    """Return how many of the ascending `batches` need at most `limit` bytes, the context included."""

    def estimate(batch: int) -> TrainingMemory:
        return estimate_training_memory(report, settings._replace(batch=batch))

    return _search_batches(estimate, batches, limit)


def _search_batches(estimate: Callable[[int], TrainingMemory], batches: Sequence[int], limit: int) -> int:
    # The tensors alone give a bound quickly. The allocator is replayed only near it, at a doubling distance.
    tensor_limit = limit - estimate(batches[0]).context
    high = bisect_left(batches, True, key=lambda batch: estimate(batch).peak > tensor_limit)
    distance = max(high // 32, 1)
    low = max(high - distance, 0)
    while low and estimate(batches[low - 1]).total > limit:
        distance *= 2
        high, low = low - 1, max(low - distance, 0)
    return bisect_left(batches, True, low, high, key=lambda batch: estimate(batch).total > limit)


def _choose_checkpoint_pattern(report: Report, settings: Budget) -> str | None:
    """Return the pattern that lowers the peak most, among the repeated block types and the outermost blocks."""
    memory = estimate_training_memory(report, settings)
    saved_by_type: Counter[str] = Counter()
    blocks_by_type: dict[str, set[object]] = {}
    for node, saved_bytes in zip(memory.report.network.nodes, memory.saved_by_node):
        for group in node.group.iter_outwards() if node.group else ():
            if group.repeat == 1:
                saved_by_type[group.group_type] += saved_bytes
                blocks_by_type.setdefault(group.group_type, set()).add(group)
    repeated_types = [name for name, _ in saved_by_type.most_common() if len(blocks_by_type[name]) > 1]
    peaks = {
        pattern: estimate_training_memory(report, settings._replace(checkpoint=(pattern,))).peak
        for pattern in repeated_types[:_MAX_CHECKPOINT_CANDIDATES]
    }
    best_pattern = min(peaks, key=peaks.__getitem__, default=None)
    if best_pattern is None or peaks[best_pattern] >= memory.peak:
        return None
    return best_pattern


def suggest_savings(report: Report, settings: Budget, limit: int) -> list[str]:
    """Say whether mixed precision, checkpointing or a smaller batch would fit `limit` bytes, each with its figure."""
    changes: dict[str, Budget] = {}
    if not settings.amp and settings.dtype in (None, "float32", "int8"):
        changes["--amp"] = settings._replace(amp=True)
    if not settings.checkpoint and (pattern := _choose_checkpoint_pattern(report, settings)):
        changes[f"--checkpoint {pattern}"] = settings._replace(checkpoint=(pattern,))
        if "--amp" in changes and all(estimate_training_memory(report, new).total > limit for new in changes.values()):
            changes[f"--amp --checkpoint {pattern}"] = settings._replace(amp=True, checkpoint=(pattern,))
    if settings.batch > 1:
        batches = drop_invalid_batch_of_one(report, settings, range(1, settings.batch + 1))
        batch = batches[max(count_fitting_batches(report, settings, batches, limit) - 1, 0)]
        if batch < settings.batch:
            changes[f"--batch {batch}"] = settings._replace(batch=batch)
    totals = {option: estimate_training_memory(report, new).total for option, new in changes.items()}
    fitting = [f"with `{option}` it fits, at {total:,} bytes" for option, total in totals.items() if total <= limit]
    others = [f"with `{option}` it still needs {total:,} bytes" for option, total in totals.items() if total > limit]
    return fitting + others
