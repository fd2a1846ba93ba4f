"""Symbolic integers and relations, against Python's integers."""

import math
import operator
from random import Random

import pytest

from cnncalc.ir.integers import assume, assume_divisible, assume_equal, ceil_div, maximum, minimum
from cnncalc.ir.symbolic import NoFormulaError, create_symbol, format_latex, format_python, is_symbol_name, substitute
from cnncalc.ir.symbolic.assumptions import Assumptions
from cnncalc.ir.symbolic.conditions import create_conditions

H, W, N, C, F, k, s, p = map(create_symbol, "HWNCFksp")


def evaluate_text(python_text, symbol_values):
    return eval(python_text, {"__builtins__": {"min": min, "max": max}}, symbol_values)


def draw_function(rng, names, depth):
    """Return a function that computes a random expression from a dict of symbolic or numeric values."""
    if depth == 0:
        name, constant = rng.choice(names), rng.randint(-6, 6)
        return lambda values: values[name] + constant
    left, right = (draw_function(rng, names, rng.randrange(depth)) for _ in range(2))
    number, name = rng.randint(1, 6), rng.choice(names)
    return rng.choice(
        [
            lambda values: left(values) + right(values),
            lambda values: left(values) - right(values),
            lambda values: number * left(values),
            lambda values: left(values) // number,
            lambda values: left(values) // -number,
            lambda values: ceil_div(left(values), number),
            lambda values: left(values) % number,
            lambda values: maximum(left(values), right(values)),
            lambda values: minimum(left(values), number),
            lambda values: left(values) * right(values),
            lambda values: left(values) // (number * values[name]),
        ]
    )


@pytest.mark.parametrize("seed", range(80))
def test_normal_form_and_python_text_keep_the_value(seed):
    rng = Random(seed)
    function = draw_function(rng, "HW", 4)
    formula = function({"H": H, "W": W})
    for _ in range(15):
        values = {"H": rng.randint(1, 70), "W": rng.randint(1, 9)}
        assert substitute(formula, values) == evaluate_text(format_python(formula), values) == function(values)


@pytest.mark.parametrize("seed", range(80))
def test_conditions_hold_exactly_where_the_assumed_relations_do(seed):
    rng = Random(seed)
    names = "H" if seed % 3 else "HW"
    relations = [lambda a, b: assume(a >= b), lambda a, b: assume(a < b), assume_equal]
    relations.append(lambda a, _: assume_divisible(a, 3))
    checks = [(rng.choice(relations), draw_function(rng, names, 2), draw_function(rng, names, 1)) for _ in range(2)]

    def check_all(values):
        return all(relation(left(values), right(values)) for relation, left, right in checks)

    assumptions = Assumptions({"H": 1, "W": 1})
    with assumptions.activate():
        is_satisfiable = check_all({"H": H, "W": W})
    text = " and ".join(f"({condition.python})" for condition in create_conditions(assumptions)) or "True"
    code = compile(text, "conditions", "eval")
    for height in range(1, 130):
        values = {"H": height, "W": rng.randint(1, 12)}
        assert (is_satisfiable and evaluate_text(code, values)) == check_all(values), (text, values)


@pytest.mark.parametrize(
    ("formula", "text"),
    [
        ((N + 2 * p - k) // s + 1, "floor((N+2p-k)/s)+1"),
        (k * k * C * F + F, "(C·k²+1)·F"),
        (ceil_div(ceil_div(ceil_div(H, 2), 4), 4), "ceil(H/32)"),
        (ceil_div(N, s), "ceil(N/s)"),
        (H // 2 // 2, "floor(H/4)"),
        ((2 * H + 1) // 4, "floor(H/2)"),
        (12 * (H - 1) * (W - 1) + 5, "12·(H-1)·(W-1)+5"),
        (3 - H, "3-H"),
        (C * F // F, "C"),
        (math.ceil(H / 4), "ceil(H/4)"),
        (math.floor(H * 1.5), "floor(3H/2)"),
        ((N - k) // 2 + 1, "floor((N-k)/2)+1"),
        (math.trunc((H - 0.5) * 2 / 3 + 1), "H-floor(H/3)"),
        (H + (7 - H % 7) % 7, "7·ceil(H/7)"),
        (minimum(ceil_div(N + p, s), ceil_div(N + k, s)), "ceil((N+k+p-max(k, p))/s)"),
    ],
    ids=str,
)
def test_text_is_the_textbook_form(formula, text):
    assert str(formula) == f"{formula:,}" == text


def test_latex_uses_fractions_and_subscripts():
    channels = create_symbol("C_in")
    assert format_latex((channels, H // 2 + 1)) == (
        r"C_{\mathrm{in}} \times \left(\left\lfloor \frac{H}{2} \right\rfloor + 1\right)"
    )
    assert (k**2)._repr_latex_() == "$k^{2}$"


@pytest.mark.parametrize(
    "operation", [int, float, range, math.sqrt, lambda size: size * 1.15, lambda size: bool(size > 3), lambda n: 2**n]
)
def test_operation_that_needs_a_number_is_refused(operation):
    with pytest.raises(NoFormulaError):
        operation(H)


def test_comparison_that_holds_for_all_values_is_decided():
    assert ceil_div(H, 2) >= H // 2
    assert not H // 2 > H
    assert H != W and operator.eq(H + W, W + H)


@pytest.mark.parametrize(
    ("assume_relations", "texts"),
    [
        (lambda: [assume_divisible(size, n) for size in (H, W) for n in (4, 16)], ["H and W are multiples of 16"]),
        (lambda: assume((N + 2 * p - k) // s + 1 >= 1), ["N + 2p ≥ k"]),
        (lambda: [assume(k <= N), assume(2 * k - 1 <= N), assume(k <= N + 1)], ["N + 1 ≥ 2k"]),
        (lambda: assume_equal(512 * (N // 32) ** 2, 25088), ["224 ≤ N ≤ 255"]),
        (lambda: [assume_divisible(H + 4, 16), assume(H > 180)], ["H mod 16 = 12", "H ≥ 188"]),
        (lambda: assume_divisible(C, F), ["C is a multiple of F"]),
        (lambda: assume(H >= 1), []),
        (lambda: [assume(k <= N), assume((N - k + 1) // 2 >= 1)], ["N ≥ k + 1"]),
        (lambda: assume_equal(3 * H * W, 48 * (H // 4) * (W // 4)), ["H and W are multiples of 4"]),
        (lambda: assume_equal(H * W, (H + 1) * (W - 1)), ["H + 1 = W"]),
        (lambda: assume_equal(2 * H * W, (H + 1) * (W + 1)), ["(H-1)·(W-1) = 2"]),
    ],
)
def test_conditions_have_their_simplest_form(assume_relations, texts):
    assumptions = Assumptions(dict.fromkeys("HWNCFks", 1) | {"p": 0})
    with assumptions.activate():
        assume_relations()
    assert [condition.text for condition in create_conditions(assumptions)] == texts


def test_symbol_names_are_one_letter_with_a_suffix():
    names = ["H", "k2", "C_in", "x", "X", "same", "k_", "2k", ""]
    assert list(filter(is_symbol_name, names)) == ["H", "k2", "C_in"]
