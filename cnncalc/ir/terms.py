"""Integers that record their arithmetic, so that a rule that runs on them yields its own derivation."""

from typing import cast

from cnncalc.ir.symbolic import Symbolic

SUM, PRODUCT, ATOM = range(3)


class Term:
    """An integer `value`, with the expression that computed it: `text` has the numbers, and `formula` the symbols.

    Like a symbolic size, it stands wherever an `int` does. Comparisons apply to `value`.
    """

    __slots__ = ("formula", "formula_precedence", "precedence", "text", "value")

    def __init__(self, value: int, text: str, formula: str, precedence: int, formula_precedence: int) -> None:
        self.value = value
        self.text = text
        self.formula = formula
        self.precedence = precedence
        self.formula_precedence = formula_precedence

    def __eq__(self, other: object) -> bool:
        return self.value == get_value(cast(int, other))

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return self.value.__index__()

    def __format__(self, format_spec: str) -> str:
        return format(self.value, format_spec)

    def __str__(self) -> str:
        return str(self.value)

    def __lt__(self, other: int) -> bool:
        return self.value < get_value(other)

    def __le__(self, other: int) -> bool:
        return self.value <= get_value(other)

    def __gt__(self, other: int) -> bool:
        return self.value > get_value(other)

    def __ge__(self, other: int) -> bool:
        return self.value >= get_value(other)

    def __mod__(self, other: int) -> int:
        return self.value % get_value(other)

    def __rmod__(self, other: int) -> int:
        return other % self.value

    def __neg__(self) -> int:
        return combine(-self.value, "-{}", SUM, (self, ATOM))

    def __add__(self, other: int) -> int:
        if isinstance(other, int) and other < 0:
            return self - -other
        return combine(self.value + get_value(other), "{} + {}", SUM, (self, SUM), (other, SUM))

    def __radd__(self, other: int) -> int:
        # `sum` starts from a plain 0.
        if other == 0:
            return cast(int, self)
        return create_term(other) + cast(int, self)

    def __sub__(self, other: int) -> int:
        return combine(self.value - get_value(other), "{} - {}", SUM, (self, SUM), (other, PRODUCT))

    def __rsub__(self, other: int) -> int:
        return create_term(other) - cast(int, self)

    def __mul__(self, other: int) -> int:
        return combine(self.value * get_value(other), "{}×{}", PRODUCT, (self, PRODUCT), (other, PRODUCT))

    def __rmul__(self, other: int) -> int:
        if not isinstance(other, int | Symbolic):
            return NotImplemented  # a sequence, which then repeats itself
        # `math.prod` starts from a plain 1.
        if other == 1:
            return cast(int, self)
        return create_term(other) * cast(int, self)

    def __floordiv__(self, other: int) -> int:
        return combine(self.value // get_value(other), "floor({} / {})", ATOM, (self, PRODUCT), (other, ATOM))

    def __rfloordiv__(self, other: int) -> int:
        return create_term(other) // cast(int, self)


def get_value(number: int) -> int:
    """Return `number` without its recorded arithmetic."""
    if isinstance(number, Term):
        return number.value
    return number


def to_term(number: int | Term, symbol: str = "") -> Term:
    """Return `number` itself if it is a Term, and otherwise a Term for it, which formulas call `symbol`."""
    if isinstance(number, Term):
        return number
    text = str(number)
    if isinstance(number, Symbolic):
        is_sum = number.is_sum
    else:
        is_sum = number < 0
    precedence = ATOM
    if is_sum:
        precedence = SUM
    elif "·" in text or (text[0].isdecimal() and not text.isdecimal()):
        precedence = PRODUCT
    return Term(number, text, symbol or text, precedence, ATOM if symbol else precedence)


def create_term(number: int, symbol: str = "") -> int:
    """Return a Term with the value of `number` and no recorded arithmetic, which formulas call `symbol`."""
    return cast(int, to_term(get_value(number), symbol))


def combine(value: int, template: str, precedence: int, *operands: tuple[int | Term, int]) -> int:
    """Return a Term for `value`, whose expression is `template` formatted with `operands`.

    Each operand comes with the lowest precedence that it may have without parentheses.
    """
    texts, formulas = [], []
    for operand, min_precedence in operands:
        term = to_term(operand)
        is_grouped = term.precedence < min_precedence or term.text.startswith("-")
        texts.append(f"({term.text})" if is_grouped else term.text)
        formulas.append(f"({term.formula})" if term.formula_precedence < min_precedence else term.formula)
    formula = template.replace("×", "·").format(*formulas)
    return cast(int, Term(value, template.format(*texts), formula, precedence, precedence))
