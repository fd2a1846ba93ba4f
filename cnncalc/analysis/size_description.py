"""Describes a set of sizes in a phrase, such as "multiples of 16 from 32"."""

from collections.abc import Sequence
from typing import NamedTuple

from cnncalc.support.formatting import format_list

type Run = tuple[int, int]  # the first and the last of consecutive sizes

_MAX_LEADING_RUNS = 12
_MAX_PERIOD_RUNS = 16
_MIN_REPETITIONS = 3


class _Pattern(NamedTuple):
    start: int  # the index of its first run
    run_count: int  # in one period
    period: int


def _find_runs(sizes: Sequence[int]) -> list[Run]:
    runs: list[Run] = []
    for size in sizes:
        if runs and runs[-1][1] == size - 1:
            runs[-1] = runs[-1][0], size
        else:
            runs.append((size, size))
    return runs


def _format_runs(runs: Sequence[Run]) -> list[str]:
    texts = []
    for first, last in runs:
        if last > first + 1:
            texts.append(f"{first:,} to {last:,}")
        else:
            texts += [f"{size:,}" for size in range(first, last + 1)]
    return texts


def _find_pattern(runs: list[Run], sizes: Sequence[int], high: int) -> _Pattern | None:
    """Return the earliest and shortest pattern of `runs` that repeats up to the size `high`."""
    members = set(sizes)
    for start in range(min(len(runs), _MAX_LEADING_RUNS)):
        first = runs[start][0]
        for run_count in range(1, min((len(runs) - start) // _MIN_REPETITIONS, _MAX_PERIOD_RUNS) + 1):
            period = runs[start + run_count][0] - first
            if all((size in members) == (size + period in members) for size in range(first, high - period + 1)):
                return _Pattern(start, run_count, period)
    return None


def _describe_pattern(runs: list[Run], pattern: _Pattern, low: int) -> str:
    start, run_count, period = pattern
    first, last = runs[start]
    is_progression = run_count == 1 and first == last
    if is_progression and first % period == 0:
        text = f"multiples of {period:,}"
        if start or first - period >= low:
            text += f" from {first:,}"
    else:
        shown_count = run_count
        if is_progression:
            shown_count = 3
        elif run_count < 3:
            shown_count = 2 * run_count
        text = f"{', '.join(_format_runs(runs[start : start + shown_count]))} and so on, every {period:,}"
    if start:
        return f"{', '.join(_format_runs(runs[:start]))}, then {text}"
    return text


def describe_sizes(sizes: Sequence[int], low: int, high: int) -> str:
    """Describe `sizes`, all the valid ones from `low` to `high`. A pattern that holds up to `high` is extrapolated."""
    runs = _find_runs(sizes)
    if not runs:
        return "none"
    if pattern := _find_pattern(runs, sizes, high):
        return _describe_pattern(runs, pattern, low)
    first, last = runs[-1]
    if last < high or last - first < 2:
        return format_list(_format_runs(runs))
    if first == low == 1:
        return "any size"
    return ", ".join([*_format_runs(runs[:-1]), f"{first:,} and up"])
