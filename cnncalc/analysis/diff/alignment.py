"""Aligns two sequences at minimum cost. Gaps have an opening cost, so insertions and removals stay in runs."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from cnncalc.support import limits
from cnncalc.support.diagnostics import make_error

# Indices into the two sequences. None marks an insertion or a removal.
type IndexPair = tuple[int | None, int | None]
type CostTable = list[list[int]]

# A change costs less than a removal plus an insertion. A name only breaks ties, since names are often positional.
_GAP_COST, _GAP_OPENING_COST, _CHANGE_COST, _RENAME_COST = 200, 150, 300, 1
_INFINITY = 10**12
_WINDOW_SIZE = 400


class AlignmentItem(NamedTuple):
    layer_type: str  # only items of the same type are paired
    settings: Hashable
    name: str


def _compute_costs(before: Sequence[AlignmentItem], after: Sequence[AlignmentItem]) -> tuple[CostTable, CostTable]:
    """Return, for each pair of prefixes, the minimum cost of an alignment that ends in a pair, and in a gap."""
    pair_costs = [[0] + [_INFINITY] * len(after)]
    gap_costs = [[_INFINITY] + [_GAP_OPENING_COST + _GAP_COST * (column + 1) for column in range(len(after))]]
    for row, (layer_type, settings, name) in enumerate(before):
        pairs_above, gaps_above = pair_costs[-1], gap_costs[-1]
        pair_cost, gap_cost = _INFINITY, _GAP_OPENING_COST + _GAP_COST * (row + 1)
        pair_row, gap_row = [pair_cost], [gap_cost]
        for column, other in enumerate(after):
            opened_cost = min(pair_cost, pairs_above[column + 1]) + _GAP_OPENING_COST
            gap_cost = min(gap_cost, gaps_above[column + 1], opened_cost) + _GAP_COST
            pair_cost = _INFINITY
            if layer_type == other.layer_type:
                edit_cost = _CHANGE_COST * (settings != other.settings) + _RENAME_COST * (name != other.name)
                pair_cost = min(pairs_above[column], gaps_above[column]) + edit_cost
            pair_row.append(pair_cost)
            gap_row.append(gap_cost)
        pair_costs.append(pair_row)
        gap_costs.append(gap_row)
    return pair_costs, gap_costs


def _align_exactly(before: Sequence[AlignmentItem], after: Sequence[AlignmentItem]) -> list[IndexPair]:
    """Return a minimum-cost alignment, by tracing back through the cost tables."""
    pair_costs, gap_costs = _compute_costs(before, after)
    pairs: list[IndexPair] = []
    row, column, opening_cost = len(before), len(after), 0
    while row or column:
        if pair_costs[row][column] + opening_cost <= gap_costs[row][column]:
            row, column, opening_cost = row - 1, column - 1, 0
            pairs.append((row, column))
            continue
        opening_cost = _GAP_OPENING_COST
        insertion_cost = min(gap_costs[row][column - 1], pair_costs[row][column - 1] + _GAP_OPENING_COST) + _GAP_COST
        if column and gap_costs[row][column] == insertion_cost:
            column -= 1
            pairs.append((None, column))
        else:
            row -= 1
            pairs.append((row, None))
    return pairs[::-1]


def _count_common_suffix(before: Sequence[AlignmentItem], after: Sequence[AlignmentItem]) -> int:
    differences = (count for count, (old, new) in enumerate(zip(reversed(before), reversed(after))) if old != new)
    return next(differences, min(len(before), len(after)))


def _list_types(items: Sequence[AlignmentItem]) -> list[str]:
    return [item.layer_type for item in items]


def align_sequences(before: Sequence[AlignmentItem], after: Sequence[AlignmentItem]) -> Iterator[IndexPair]:
    """Yield the aligned indices in order. Long sequences are aligned a window at a time, so the time is linear."""
    suffix_length = _count_common_suffix(before, after)
    left_end, right_end = len(before) - suffix_length, len(after) - suffix_length
    left = right = searched_count = 0
    while left < left_end and right < right_end:
        if before[left] == after[right]:
            yield left, right
            left, right = left + 1, right + 1
            continue
        left_window = before[left : min(left + _WINDOW_SIZE, left_end)]
        right_window = after[right : min(right + _WINDOW_SIZE, right_end)]
        is_last_window = max(left_end - left, right_end - right) <= _WINDOW_SIZE
        has_equal_remainders = left_end - left == right_end - right
        pairs: list[IndexPair]
        if not is_last_window and has_equal_remainders and _list_types(left_window) == _list_types(right_window):
            pairs = [(index, index) for index in range(len(left_window))]
        else:
            searched_count += _WINDOW_SIZE // 2
            if searched_count > limits.DIFFERING_LAYERS:
                message = f"the networks differ over more than the limit of {limits.DIFFERING_LAYERS:,} layers"
                raise make_error("limit", message, help="compare their totals with `cnncalc compare`")
            pairs = _align_exactly(left_window, right_window)
            if not is_last_window:
                del pairs[_WINDOW_SIZE // 2 :]  # near the window's artificial end, the alignment is unreliable
        for left_index, right_index in pairs:
            if left_index is None:
                yield None, right
            elif right_index is None:
                yield left, None
            else:
                yield left, right
            left, right = left + (left_index is not None), right + (right_index is not None)
    yield from ((index, None) for index in range(left, left_end))
    yield from ((None, index) for index in range(right, right_end))
    yield from zip(range(left_end, len(before)), range(right_end, len(after)))
