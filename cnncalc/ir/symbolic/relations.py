"""Comparisons of symbolic integers, in normal form, and the procedures that decide them.

Interval arithmetic decides a relation in several symbols where it can. A relation that is linear in the atoms of one
symbol is periodic for large values, so it is solved exactly, by enumerating up to the end of its first period.
"""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache
from math import ceil, inf, lcm
from types import MappingProxyType
from typing import NamedTuple

from cnncalc.ir.symbolic.base import NoFormulaError
from cnncalc.ir.symbolic.integer_set import IntegerSet, create_range_set, enumerate_set
from cnncalc.ir.symbolic.polynomial import (
    FLOOR,
    MAXIMUM,
    SYMBOL,
    Atom,
    factorize,
    find_only_floor,
    from_atom,
    get_constant_term,
    get_content,
    get_symbols,
    iter_terms,
)
from cnncalc.ir.symbolic.printing import PYTHON, TEXT, Notation

NON_NEGATIVE, ZERO, NON_ZERO, DIVISIBLE = ">=", "==", "!=", "%"

type Domains = Mapping[str, IntegerSet]  # the possible values of symbols; any non-negative integer for the others
type Interval = tuple[float, float]
_NO_DOMAINS: Domains = MappingProxyType({})
_ALL_VALUES = create_range_set(0)


class Comparison(NamedTuple):
    """`value` is non-negative, zero, non-zero, or divisible by `divisor`."""

    operator: str
    value: int
    divisor: int = 1

    @property
    def residual(self) -> int:
        """The expression that is compared with zero."""
        if self.operator == DIVISIBLE:
            return self.value % self.divisor
        return self.value

    def format(self, notation: Notation) -> str:
        if self.operator == DIVISIBLE:
            return notation.format_divisibility(self.value, self.divisor)
        return notation.format_comparison(self.value, self.operator)


class Relation:
    """A disjunction of comparisons. As a `bool`, it must hold for all values of its symbols, or for none."""

    def __init__(self, *comparisons: Comparison) -> None:
        self.comparisons = tuple(dict.fromkeys(comparisons))

    @property
    def symbols(self) -> frozenset[str]:
        operands = [operand for _, value, divisor in self.comparisons for operand in (value, divisor)]
        return frozenset().union(*map(get_symbols, operands))

    def __or__(self, other: Relation | bool) -> Relation | bool:
        if isinstance(other, Relation):
            return Relation(*self.comparisons, *other.comparisons)
        return other or self

    __ror__ = __or__

    def __bool__(self) -> bool:
        truth = decide(self)
        if truth is None:
            raise NoFormulaError(f"the result depends on whether {self.format(TEXT)}")
        return truth

    def format(self, notation: Notation) -> str:
        return notation.disjunction.join(comparison.format(notation) for comparison in self.comparisons)


def relate_non_negative(value: int) -> Relation | bool:
    """Return the relation `value ≥ 0`. A lone floor division is multiplied out."""
    if isinstance(value, int):
        return value >= 0
    content, constant = get_content(value), get_constant_term(value)
    value = (value - constant) // content + constant // content
    for sign in (1, -1):
        if atom := find_only_floor(sign * value):
            (numerator, denominator), rest = atom.operands, value - sign * from_atom(atom)
            if not isinstance(denominator, int) and not isinstance(rest, int):
                break
            if sign == 1:
                return relate_non_negative(numerator + rest * denominator)
            return relate_non_negative((rest + 1) * denominator - 1 - numerator)
    return Relation(Comparison(NON_NEGATIVE, value))


def relate_zero(value: int) -> Relation | bool:
    """Return the relation `value = 0`, as a disjunction over the factors of `value`."""
    if isinstance(value, int):
        return value == 0
    factors = [factor for factor, _ in factorize(value)[1] if get_constant_term(factor) % get_content(factor) == 0]
    if factors:
        return Relation(*[Comparison(ZERO, factor) for factor in factors])
    return False


def relate_non_zero(value: int) -> Relation | bool:
    if isinstance(value, int):
        return value != 0
    return Relation(Comparison(NON_ZERO, value))


def relate_divisible(value: int, divisor: int) -> Relation | bool:
    remainder = value % divisor
    if isinstance(remainder, int):
        return remainder == 0
    return Relation(Comparison(DIVISIBLE, value, divisor))


def get_bounds(value: int, domains: Domains = _NO_DOMAINS) -> Interval:
    """Return a lower and an upper bound of `value`, by interval arithmetic."""
    low: float = 0
    high: float = 0
    for coefficient, monomial in iter_terms(value):
        term: Interval = coefficient, coefficient
        for atom, power in monomial:
            atom_bounds = _get_atom_bounds(atom, domains)
            for _ in range(power):
                # The test for zero avoids 0 × inf.
                products = [a * b if a and b else 0 for a in term for b in atom_bounds]
                term = min(products), max(products)
        low, high = low + term[0], high + term[1]
    return low, high


def _get_atom_bounds(atom: Atom, domains: Domains) -> Interval:
    if atom.function == SYMBOL:
        domain = domains.get(atom.name, _ALL_VALUES)
        return domain.first, len(domain.head) - 1 if domain.is_finite else inf
    left, right = (get_bounds(operand, domains) for operand in atom.operands)
    if atom.function == MAXIMUM:
        return max(left[0], right[0]), max(left[1], right[1])
    quotients = [_divide_bound(numerator, max(denominator, 1)) for numerator in left for denominator in right]
    return min(quotients), max(quotients)


def _divide_bound(numerator: float, denominator: float) -> float:
    if abs(numerator) == inf:
        return numerator
    return numerator // denominator


class _Growth(NamedTuple):
    """From `threshold` on, a function of n minus `slope` × n has `period`, and lies between `low` and `high`."""

    slope: Fraction
    low: Fraction
    high: Fraction
    period: int = 1
    threshold: int = 0

    @property
    def sign_threshold(self) -> int:
        """The n from which the function has the sign of its slope, which must not be zero."""
        return max(self.threshold, ceil(max(-self.low / self.slope, -self.high / self.slope)) + 1)


def _get_growth(value: int) -> _Growth | None:
    """Return None unless `value`, which has one symbol, is linear in its atoms and has constant divisors."""
    total = _Growth(Fraction(0), Fraction(0), Fraction(0))
    for coefficient, monomial in iter_terms(value):
        if sum(power for _, power in monomial) > 1:
            return None
        if monomial:
            term = _get_atom_growth(monomial[0][0])
        else:
            term = _Growth(Fraction(0), Fraction(1), Fraction(1))
        if term is None:
            return None
        low, high = sorted((coefficient * term.low, coefficient * term.high))
        period, threshold = lcm(total.period, term.period), max(total.threshold, term.threshold)
        total = _Growth(total.slope + coefficient * term.slope, total.low + low, total.high + high, period, threshold)
    return total


@lru_cache(4096)
def _get_atom_growth(atom: Atom) -> _Growth | None:
    if atom.function == SYMBOL:
        return _Growth(Fraction(1), Fraction(0), Fraction(0))
    left, right = map(_get_growth, atom.operands)
    if left is None or right is None:
        return None
    if atom.function == FLOOR:
        divisor = atom.operands[1]
        if not isinstance(divisor, int):
            return None
        slope = left.slope / divisor
        period = left.period * (slope * left.period).denominator
        return _Growth(slope, (left.low - divisor + 1) / divisor, left.high / divisor, period, left.threshold)
    threshold = max(left.threshold, right.threshold)
    if left.slope == right.slope:
        low, high = max(left.low, right.low), max(left.high, right.high)
        return _Growth(left.slope, low, high, lcm(left.period, right.period), threshold)
    difference = _Growth(left.slope - right.slope, left.low - right.high, left.high - right.low, 1, threshold)
    return max(left, right)._replace(threshold=difference.sign_threshold)


@lru_cache(4096)
def solve(comparisons: tuple[Comparison, ...]) -> IntegerSet | None:
    """Return the values of the only symbol that satisfy any of `comparisons`, or None if they cannot be found."""
    relation = Relation(*comparisons)
    if len(relation.symbols) != 1:
        return None
    growths = [_get_growth(comparison.residual) for comparison in comparisons]
    if None in growths:
        return None
    threshold = max(growth.sign_threshold if growth.slope else growth.threshold for growth in growths if growth)
    period = lcm(*[growth.period for growth in growths if growth and not growth.slope])
    (symbol,) = relation.symbols
    # The text consists of integers, operators and one identifier. Compiled, it is 100 times as fast as `evaluate`.
    is_member: Callable[[int], bool] = eval(f"lambda {symbol}: {relation.format(PYTHON)}", {"max": max})
    return enumerate_set(is_member, threshold, period)


def _decide_by_bounds(comparison: Comparison, domains: Domains) -> bool | None:
    low, high = get_bounds(comparison.residual, domains)
    if comparison.operator == NON_NEGATIVE:
        if low >= 0 or high < 0:
            return low >= 0
        return None
    if low <= 0 <= high and low != high:
        return None
    is_zero = low == high == 0
    return is_zero != (comparison.operator == NON_ZERO)


def _decide_by_solving(comparisons: tuple[Comparison, ...], domains: Domains) -> bool | None:
    solutions = solve(comparisons)
    if solutions is None:
        return None
    (symbol,) = Relation(*comparisons).symbols
    domain = domains.get(symbol, _ALL_VALUES)
    remaining = domain.intersect(solutions)
    if remaining == domain:
        return True
    if remaining and remaining.is_empty:
        return False
    return None


def simplify(relation: Relation | bool, domains: Domains = _NO_DOMAINS) -> Relation | bool:
    """Return `relation` without the comparisons that cannot hold within `domains`, or its truth if that is known."""
    if isinstance(relation, bool):
        return relation
    undecided = []
    for comparison in relation.comparisons:
        truth = _decide_by_bounds(comparison, domains)
        if truth is None:
            truth = _decide_by_solving((comparison,), domains)
        if truth:
            return True
        if truth is None:
            undecided.append(comparison)
    if not undecided:
        return False
    return _decide_by_solving(tuple(undecided), domains) or Relation(*undecided)


def decide(relation: Relation | bool, domains: Domains = _NO_DOMAINS) -> bool | None:
    """Return True if `relation` holds throughout `domains`, False if it holds nowhere, and None if not known."""
    simplified = simplify(relation, domains)
    if isinstance(simplified, bool):
        return simplified
    return None


def _group_factors(value: int) -> tuple[int, dict[frozenset[str], int]]:
    """Return the integer factor of `value`, and the product of its other factors for each set of symbols."""
    constant, factors = factorize(value)
    products: dict[frozenset[str], int] = {}
    for factor, power in factors:
        products[get_symbols(factor)] = products.get(get_symbols(factor), 1) * factor**power
    return constant, products


def split_equality(left: int, right: int) -> list[int]:
    """Return expressions that are all zero exactly where the positive sizes `left` and `right` are equal.

    If each factor of one product is at least its counterpart in the other, then the products are equal only where all
    the pairs are: H·W = 16·floor(H/4)·floor(W/4) splits into one equation for H and one for W.
    """
    (left_constant, left_factors), (right_constant, right_factors) = _group_factors(left), _group_factors(right)
    if left_factors.keys() != right_factors.keys() or any(len(symbols) > 1 for symbols in left_factors):
        return [left - right]
    differences, ratio = [], Fraction(left_constant, right_constant or 1)
    for symbols, left_factor in left_factors.items():
        left_growth, right_growth = _get_growth(left_factor), _get_growth(right_factors[symbols])
        if not left_growth or not right_growth or min(left_growth.slope, right_growth.slope) <= 0:
            return [left - right]
        factor_ratio = left_growth.slope / right_growth.slope
        differences.append(factor_ratio.denominator * left_factor - factor_ratio.numerator * right_factors[symbols])
        ratio *= factor_ratio
    is_ordered = any(all(decide(sign * difference >= 0) for difference in differences) for sign in (1, -1))
    if ratio == 1 and is_ordered:
        return differences
    return [left - right]
