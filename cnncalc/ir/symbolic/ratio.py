"""Quotients of symbolic integers, for model code such as `math.ceil(height / stride)` and `int(width * 0.5)`."""

from fractions import Fraction
from typing import NoReturn

from cnncalc.ir.symbolic.assumptions import assume_relation
from cnncalc.ir.symbolic.base import NoFormulaError, Symbolic
from cnncalc.ir.symbolic.polynomial import Polynomial, get_symbols

type Operand = int | float | Fraction | Polynomial | Ratio

# A float with a larger denominator is a rounded decimal, whose products round in ways that no formula follows.
_MAX_FLOAT_DENOMINATOR = 1024


class Ratio(Symbolic):
    """`numerator / denominator`, with a positive denominator."""

    def __init__(self, numerator: int, denominator: int) -> None:
        self.numerator = numerator
        self.denominator = denominator

    @property
    def symbols(self) -> frozenset[str]:
        return get_symbols(self.numerator) | get_symbols(self.denominator)

    def __str__(self) -> str:
        return f"({self.numerator})/({self.denominator})"

    def __float__(self) -> NoReturn:
        raise NoFormulaError(f"a number is needed in place of {self}")

    __round__ = __float__

    def __pow__(self, exponent: Operand) -> NoReturn:
        raise NoFormulaError(f"{self} to the power of {exponent} has no formula")

    def __add__(self, other: Operand) -> int | Ratio:
        if not (right := _to_ratio(other)):
            return NotImplemented
        numerator = self.numerator * right.denominator + right.numerator * self.denominator
        return _divide(numerator, self.denominator * right.denominator)

    def __mul__(self, other: Operand) -> int | Ratio:
        if not (right := _to_ratio(other)):
            return NotImplemented
        return _divide(self.numerator * right.numerator, self.denominator * right.denominator)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Ratio:
        return Ratio(-self.numerator, self.denominator)

    def __sub__(self, other: Operand) -> int | Ratio:
        right = _to_ratio(other)
        if right:
            return self + -right
        return NotImplemented

    def __rsub__(self, other: Operand) -> int | Ratio:
        return -self + other

    def __truediv__(self, other: Operand) -> int | Ratio:
        right = _to_ratio(other)
        if right:
            return self * Ratio(right.denominator, right.numerator)
        return NotImplemented

    def __rtruediv__(self, other: Operand) -> int | Ratio:
        return Ratio(self.denominator, self.numerator) * other

    def __floor__(self) -> int:
        return self.numerator // self.denominator

    def __ceil__(self) -> int:
        return (self.numerator - 1) // self.denominator + 1

    def __trunc__(self) -> int:
        if assume_relation(self.numerator >= 0):
            return self.__floor__()
        return self.__ceil__()


def _to_ratio(value: object) -> Ratio | None:
    if isinstance(value, Ratio):
        return value
    if isinstance(value, int | Polynomial):
        return Ratio(value, 1)  # type: ignore[arg-type]
    if not isinstance(value, float | Fraction):
        return None
    numerator, denominator = value.as_integer_ratio()
    if isinstance(value, float) and denominator > _MAX_FLOAT_DENOMINATOR:
        raise NoFormulaError(f"a product with {value:g} is rounded in floating point, which has no formula")
    return Ratio(numerator, denominator)


def _divide(numerator: int, denominator: int) -> int | Ratio:
    if isinstance(denominator, int) and denominator < 0:
        numerator, denominator = -numerator, -denominator
    if numerator % denominator == 0:
        return numerator // denominator
    return Ratio(numerator, denominator)
