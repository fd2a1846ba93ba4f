"""The symbolic integer: a polynomial that also prints, compares and divides as model code expects of a number."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NoReturn, cast

from cnncalc.ir.symbolic.base import NoFormulaError
from cnncalc.ir.symbolic.polynomial import (
    FLOOR,
    MAXIMUM,
    SYMBOL,
    Atom,
    Polynomial,
    create_atom,
    find_only_floor,
    from_atom,
    iter_terms,
    sum_positive_terms,
)
from cnncalc.ir.symbolic.printing import LATEX, TEXT
from cnncalc.ir.symbolic.ratio import Operand, Ratio
from cnncalc.ir.symbolic.relations import Relation, decide, relate_non_negative


class SymInt(Polynomial):
    """`<`, `<=`, `>` and `>=` give a Relation. Whatever needs its numeric value raises NoFormulaError."""

    @property
    def is_sum(self) -> bool:
        return TEXT.format_factor(cast(int, self)) != str(self)

    def __str__(self) -> str:
        return TEXT.format(cast(int, self))

    __repr__ = __str__

    def __format__(self, format_spec: str) -> str:
        return str(self)

    def _repr_latex_(self) -> str:
        return f"${LATEX.format(cast(int, self))}$"

    def __index__(self) -> NoReturn:
        raise NoFormulaError(f"a number is needed in place of {self}")

    __int__ = __float__ = __index__

    def __add__(self, other: int) -> int:
        if isinstance(other, float | Fraction):
            return cast(int, self._to_ratio() + other)
        return super().__add__(other)

    def __sub__(self, other: int) -> int:
        if isinstance(other, float | Fraction):
            return cast(int, self._to_ratio() - other)
        return super().__sub__(other)

    def __mul__(self, other: int) -> int:
        if isinstance(other, float | Fraction):
            return cast(int, self._to_ratio() * other)
        return super().__mul__(other)

    def _to_ratio(self) -> Ratio:
        return Ratio(cast(int, self), 1)

    def __truediv__(self, other: Operand) -> int | Ratio:
        return self._to_ratio().__truediv__(other)

    def __rtruediv__(self, other: Operand) -> int | Ratio:
        return self._to_ratio().__rtruediv__(other)

    def __floor__(self) -> SymInt:
        return self

    __ceil__ = __trunc__ = __round__ = __floor__

    def __abs__(self) -> int:
        return maximum(cast(int, self), -self)

    def __ge__(self, other: int) -> Relation | bool:
        return self._compare(other, 1, 0)

    def __gt__(self, other: int) -> Relation | bool:
        return self._compare(other, 1, 1)

    def __le__(self, other: int) -> Relation | bool:
        return self._compare(other, -1, 0)

    def __lt__(self, other: int) -> Relation | bool:
        return self._compare(other, -1, 1)

    def _compare(self, other: int, sign: int, min_difference: int) -> Relation | bool:
        """Return the relation `sign × (self - other) ≥ min_difference`."""
        if isinstance(other, float):
            raise NoFormulaError(f"{self} cannot be compared with {other}")
        if not isinstance(other, int | SymInt):
            return NotImplemented
        return relate_non_negative(sign * (cast(int, self) - other) - min_difference)


def maximum(left: int, right: int) -> int:
    return _select_extreme(left, right, is_maximum=True)


def minimum(left: int, right: int) -> int:
    return _select_extreme(left, right, is_maximum=False)


def _to_quotient(value: int) -> tuple[int, int]:
    """Return a numerator and a denominator whose floor division is `value`."""
    if atom := find_only_floor(value):
        numerator, denominator = atom.operands
        return numerator + (value - from_atom(atom)) * denominator, denominator
    return value, 1


def _select_extreme(left: int, right: int, is_maximum: bool) -> int:
    """Return the larger or the smaller operand. It has a maximum atom only if the choice depends on the symbols."""
    for larger, smaller in ((left, right), (right, left)):
        if decide(larger >= smaller):
            return larger if is_maximum else smaller
    (left_numerator, denominator), (right_numerator, right_denominator) = _to_quotient(left), _to_quotient(right)
    if denominator == right_denominator != 1:
        return _select_extreme(left_numerator, right_numerator, is_maximum) // denominator
    # The terms that both operands have stay outside the atom: max(a + b, a + c) = a + max(b, c).
    left_part = sum_positive_terms(left - right)
    right_part = left_part - (left - right)
    parts = sorted((left_part, right_part), key=lambda value: (isinstance(value, int), str(value)))
    larger = left - left_part + create_atom(MAXIMUM, *parts)
    return larger if is_maximum else left + right - larger


def evaluate(value: int, symbol_values: Mapping[str, int]) -> int:
    """Return `value` with the symbols in `symbol_values` replaced. Other symbols remain."""
    if not isinstance(value, SymInt):
        return value
    atom_values = {atom: _evaluate_atom(atom, symbol_values) for atom in value.atoms}
    return sum(
        coefficient * math.prod([atom_values[atom] ** power for atom, power in monomial])
        for coefficient, monomial in iter_terms(value)
    )


def _evaluate_atom(atom: Atom, symbol_values: Mapping[str, int]) -> int:
    if atom.function == SYMBOL:
        if atom.name in symbol_values:
            return symbol_values[atom.name]
        return from_atom(atom)
    left, right = (evaluate(operand, symbol_values) for operand in atom.operands)
    if atom.function == FLOOR:
        return left // right
    return maximum(left, right)
