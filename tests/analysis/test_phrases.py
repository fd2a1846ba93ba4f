"""Sets of sizes as phrases."""

import pytest

from cnncalc.analysis.size_description import describe_sizes


@pytest.mark.parametrize(
    ("is_valid", "low", "text"),
    [
        (lambda size: False, 1, "none"),
        (lambda size: True, 1, "any size"),
        (lambda size: True, 5, "5 and up"),
        (lambda size: size == 3 or size >= 7, 1, "3, 7 and up"),
        (lambda size: size in (2, 3, 7, 8, 9), 1, "2, 3 and 7 to 9"),
        (lambda size: size >= 99, 1, "99 and 100"),
        (lambda size: size % 8 == 0, 1, "multiples of 8"),
        (lambda size: size % 8 == 0 and size > 8, 8, "multiples of 8 from 16"),
        (lambda size: size % 8 == 0 or size == 1, 1, "1, then multiples of 8 from 8"),
        (lambda size: size % 8 == 3, 1, "3, 11, 19 and so on, every 8"),
        (lambda size: size % 8 in (3, 4, 5), 1, "3 to 5, 11 to 13 and so on, every 8"),
        (lambda size: size % 16 in (1, 3, 7), 1, "1, 3, 7 and so on, every 16"),
    ],
)
def test_phrase_for_sizes_up_to_100(is_valid, low, text):
    assert describe_sizes([size for size in range(low, 101) if is_valid(size)], low, 100) == text
