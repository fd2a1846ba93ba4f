from functools import cache
from itertools import groupby
from random import Random

import pytest

from cnncalc.analysis.diff.alignment import AlignmentItem, align_sequences
from cnncalc.support import limits
from cnncalc.support.diagnostics import SpecError

GAP_COST, GAP_OPENING_COST, CHANGE_COST, RENAME_COST = 200, 150, 300, 1


def get_pair_cost(old, new):
    return CHANGE_COST * (old.settings != new.settings) + RENAME_COST * (old.name != new.name)


def compute_cost(before, after, pairs):
    gap_count = sum(is_gap for is_gap, _ in groupby(None in pair for pair in pairs))
    costs = [GAP_COST if None in pair else get_pair_cost(before[pair[0]], after[pair[1]]) for pair in pairs]
    return sum(costs) + gap_count * GAP_OPENING_COST


@cache
def find_minimum_cost(before, after, is_in_gap=False):
    """Try every alignment."""
    gap_cost = GAP_COST + GAP_OPENING_COST * (not is_in_gap)
    costs = []
    if before:
        costs.append(gap_cost + find_minimum_cost(before[1:], after, True))
    if after:
        costs.append(gap_cost + find_minimum_cost(before, after[1:], True))
    if before and after and before[0].layer_type == after[0].layer_type:
        costs.append(get_pair_cost(before[0], after[0]) + find_minimum_cost(before[1:], after[1:]))
    return min(costs, default=0)


def align_and_validate(before, after):
    pairs = list(align_sequences(before, after))
    for side, items in enumerate((before, after)):
        assert [pair[side] for pair in pairs if pair[side] is not None] == list(range(len(items)))
    assert all(None in pair or before[pair[0]].layer_type == after[pair[1]].layer_type for pair in pairs)
    return pairs


def test_alignment_has_the_minimum_cost():
    rng = Random(0)

    def make_items():
        return tuple(
            AlignmentItem(rng.choice("ab"), rng.randrange(2), rng.choice("xy")) for _ in range(rng.randrange(9))
        )

    for _ in range(400):
        before, after = make_items(), make_items()
        assert compute_cost(before, after, align_and_validate(before, after)) == find_minimum_cost(before, after)


@pytest.mark.parametrize(("start", "length"), [(0, 150), (190, 30), (395, 10), (880, 20)])
def test_removed_run_is_found_across_windows(start, length):
    before = [AlignmentItem("conv", index, f"old{index}") for index in range(900)]
    after = [item._replace(name="new") for item in before[:start] + before[start + length :]]
    after[-1] = AlignmentItem("dense", 0, "new")
    removed = [left for left, right in align_and_validate(before, after) if right is None]
    last_kept = 899 if start + length < 900 else start - 1
    assert removed == sorted([*range(start, start + length), last_kept])


def test_search_is_limited_but_pairwise_changes_are_not(monkeypatch):
    monkeypatch.setattr(limits, "DIFFERING_LAYERS", 300)
    before = [AlignmentItem("conv", 0, "")] * 1200
    pairs = align_and_validate(before, [AlignmentItem("conv", 1, "")] * 1200)
    assert pairs == [(index, index) for index in range(1200)]
    with pytest.raises(SpecError, match="limit of 300"):
        align_and_validate(before, [AlignmentItem("dense", 0, "")] * 1200)
