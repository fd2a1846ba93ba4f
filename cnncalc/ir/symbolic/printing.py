"""Symbolic integers as plain text, as Python expressions and as LaTeX."""

import re
from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType

from cnncalc.ir.symbolic.polynomial import (
    FLOOR,
    MAXIMUM,
    SYMBOL,
    Atom,
    Monomial,
    factorize,
    find_only_floor,
    from_atom,
    from_monomial,
    get_constant_term,
    get_symbols,
    iter_terms,
    shift_atom,
    sum_positive_terms,
)

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")

type Offsets = Mapping[Atom, int]
_NO_OFFSETS: Offsets = MappingProxyType({})


def _complete_products(value: int) -> tuple[int, Offsets]:
    """Absorb lower-degree terms into products, as in completing a square: ab - a - b + 5 is (a-1)(b-1) + 4.

    Return the shorter polynomial, in which each atom stands for itself plus its offset, and those offsets.
    """
    offsets: dict[Atom, int] = {}
    products = [monomial for _, monomial in iter_terms(value) if _get_degree(monomial) > 1]
    for monomial in sorted(products, key=_get_degree, reverse=True):
        for atom, power in monomial:
            coefficients = {term: coefficient for coefficient, term in iter_terms(value)}
            ((_, lower_monomial),) = iter_terms(from_monomial(monomial) // from_atom(atom))
            if atom in offsets or monomial not in coefficients or lower_monomial not in coefficients:
                continue
            offset, remainder = divmod(coefficients[lower_monomial], power * coefficients[monomial])
            if remainder == 0 and len(list(iter_terms(shifted := shift_atom(value, atom, -offset)))) < len(
                coefficients
            ):
                value, offsets[atom] = shifted, offset
    return value, offsets


def _get_degree(monomial: Monomial) -> int:
    return sum(power for _, power in monomial)


def _get_term_order(term: tuple[int, Monomial]) -> tuple[bool, bool, int]:
    """Order terms by sign, then from the largest feature map to the smallest, with the constant last."""
    coefficient, monomial = term
    divisors = [atom.operands[1] for atom, _ in monomial if atom.function == FLOOR]
    return not monomial, coefficient < 0, max([divisor for divisor in divisors if isinstance(divisor, int)], default=1)


class Notation:
    """Plain text, as in floor((N+2p-k)/s)+1. Subclasses replace the templates."""

    is_spaced = False  # whether the signs of a sum have spaces around them
    times = "·"
    group_template = "({})"
    maximum_template = "max({}, {})"
    modulo_template = "{} mod {}"
    multiple_template = "{} is a multiple of {}"
    disjunction, conjunction = " or ", " and "
    operators = {">=": "≥", "<=": "≤", "==": "=", "!=": "≠"}  # noqa: RUF012

    def format_symbol(self, name: str) -> str:
        return name

    def format_power(self, base: str, exponent: int) -> str:
        return base + str(exponent).translate(_SUPERSCRIPTS)

    def format_quotient(self, numerator: int, denominator: int, rounding: str) -> str:
        """Format a division whose `rounding` is "floor" or "ceil"."""
        return f"{rounding}({self.format_factor(numerator)}/{self.format_divisor(denominator)})"

    def format_product(self, coefficient: int, factors: list[str]) -> str:
        """Format the product of a positive `coefficient` and `factors`."""
        if coefficient == 1 and factors:
            return self.times.join(factors)
        if len(factors) == 1 and coefficient < 100 and re.fullmatch(r"[a-zA-Z]\W?", factors[0]):
            return f"{coefficient}{factors[0]}"
        return self.times.join([str(coefficient), *factors])

    def format(self, value: int) -> str:
        return _format_factored(self, value)[0]

    def format_factor(self, value: int) -> str:
        """Format `value` as an operand of a product."""
        text, is_sum = _format_factored(self, value)
        if is_sum:
            return self.group_template.format(text)
        return text

    def format_divisor(self, value: int) -> str:
        match list(iter_terms(value)):
            case [(_, ())] | [(1, ((_, 1),))]:
                return self.format(value)
        return self.group_template.format(self.format(value))

    def format_sum(self, value: int, offsets: Offsets = _NO_OFFSETS, is_spaced: bool = False) -> str:
        """Format the terms of `value`, the positive ones first. Each atom is written plus its entry in `offsets`."""
        terms = sorted(iter_terms(value), key=_get_term_order)
        if terms[0][0] < 0 < terms[-1][0]:
            terms.insert(0, terms.pop())
        text = ""
        for coefficient, monomial in terms:
            product = self.format_product(abs(coefficient), self.format_monomial(monomial, offsets))
            if text:
                text += self.format_addend(coefficient, product, is_spaced)
            elif coefficient < 0:
                text = f"-{product}"
            else:
                text = product
        return text

    def format_addend(self, coefficient: int, text: str, is_spaced: bool = False) -> str:
        """Format a later term of a sum: `text`, after the sign of `coefficient`."""
        sign = "-" if coefficient < 0 else "+"
        if is_spaced or self.is_spaced:
            return f" {sign} {text}"
        return sign + text

    def format_monomial(self, monomial: Monomial, offsets: Offsets) -> list[str]:
        factors = []
        for atom, power in sorted(monomial, key=lambda factor: factor[0].function != SYMBOL):
            if atom in offsets:
                text = self.format_factor(from_atom(atom) + offsets[atom])
            else:
                text = self.format_atom(atom)
            factors.append(self.format_exponentiation(text, power))
        return factors

    def format_exponentiation(self, base: str, exponent: int) -> str:
        if exponent == 1:
            return base
        return self.format_power(base, exponent)

    def format_atom(self, atom: Atom) -> str:
        if atom.function == SYMBOL:
            return self.format_symbol(atom.name)
        if atom.function == MAXIMUM:
            return self.maximum_template.format(*map(self.format, atom.operands))
        numerator, denominator = atom.operands
        if isinstance(denominator, int) and get_constant_term(numerator) == denominator - 1:
            return self.format_quotient(numerator - denominator + 1, denominator, "ceil")
        return self.format_quotient(numerator, denominator, "floor")

    def format_comparison(self, value: int, operator: str) -> str:
        """Format the comparison of `value` with zero, with its negative terms moved to the right side."""
        value, offsets = _complete_products(value)
        left = sum_positive_terms(value)
        right = left - value
        if isinstance(left, int):
            left, right, operator = right, left, {">=": "<="}.get(operator, operator)
        left_text, right_text = (self.format_sum(side, offsets, is_spaced=True) for side in (left, right))
        return f"{left_text} {self.operators[operator]} {right_text}"

    def format_divisibility(self, value: int, divisor: int) -> str:
        return self.multiple_template.format(self.format_factor(value), self.format_divisor(divisor))


class PythonNotation(Notation):
    is_spaced = True
    times = "*"
    modulo_template = "{} % {}"
    multiple_template = "{} % {} == 0"
    operators = {operator: operator for operator in Notation.operators}  # noqa: RUF012

    def format_power(self, base: str, exponent: int) -> str:
        return f"{base}**{exponent}"

    def format_quotient(self, numerator: int, denominator: int, rounding: str) -> str:
        if rounding == "ceil":
            numerator += denominator - 1
        return f"({self.format_factor(numerator)}//{self.format_divisor(denominator)})"

    def format_product(self, coefficient: int, factors: list[str]) -> str:
        return self.times.join(factors if coefficient == 1 and factors else [str(coefficient), *factors])


class LatexNotation(Notation):
    is_spaced = True
    times = r" \cdot "
    group_template = r"\left({}\right)"
    maximum_template = r"\max\left({}, {}\right)"
    modulo_template = r"{} \bmod {}"
    multiple_template = r"{} \bmod {} = 0"
    disjunction, conjunction = r" \text{ or } ", r" \text{ and } "
    operators = {">=": r"\ge", "<=": r"\le", "==": "=", "!=": r"\ne"}  # noqa: RUF012

    def format_symbol(self, name: str) -> str:
        if match := re.fullmatch(r"([a-zA-Z])(?:(\d+)|_([a-zA-Z0-9]+))?", name):
            subscript = match[2] or match[3]
            if subscript:
                return rf"{match[1]}_{{\mathrm{{{subscript}}}}}"
            return name
        return r"\mathit{" + name.replace("_", r"\_") + "}"

    def format_power(self, base: str, exponent: int) -> str:
        return f"{base}^{{{exponent}}}"

    def format_quotient(self, numerator: int, denominator: int, rounding: str) -> str:
        fraction = rf"\frac{{{self.format(numerator)}}}{{{self.format(denominator)}}}"
        return rf"\left\l{rounding} {fraction} \right\r{rounding}"


TEXT, PYTHON, LATEX = Notation(), PythonNotation(), LatexNotation()


def _format_irreducible(notation: Notation, value: int) -> tuple[str, bool]:
    """Return the text of `value` without factoring it, and whether that text is a sum."""
    match list(iter_terms(value)):
        # floor((a - 1) / b) + 1 = ceil(a / b)
        case [(1, ((atom, 1),)), (1, ())] if atom.function == FLOOR and get_constant_term(atom.operands[0]) == -1:
            return notation.format_quotient(atom.operands[0] + 1, atom.operands[1], "ceil"), False
    if (floor := find_only_floor(value)) and isinstance(floor.operands[1], int):
        # The normal form of floor((N - k) / 2) + 1 is floor((N + k) / 2) - k + 1. Move the symbols back inside.
        (numerator, denominator), constant = floor.operands, get_constant_term(value)
        outer_terms = value - from_atom(floor) - constant
        if get_symbols(outer_terms) and get_symbols(outer_terms) <= get_symbols(numerator):
            text = notation.format_quotient(numerator + denominator * outer_terms, denominator, "floor")
            if constant:
                text += notation.format_addend(constant, str(abs(constant)))
            return text, constant != 0
    value, offsets = _complete_products(value)
    terms = list(iter_terms(value))
    return notation.format_sum(value, offsets), len(terms) > 1 or terms[0][0] < 0


def _get_factor_order(factor: tuple[int, int]) -> tuple[bool, bool, str]:
    """Order factors as textbooks do: sums of symbols, then symbols, then spatial sizes."""
    terms = list(iter_terms(factor[0]))
    atoms = [atom for _, monomial in terms for atom, _ in monomial]
    is_spatial = any(atom.function != SYMBOL for atom in atoms) or any(coefficient < 0 for coefficient, _ in terms)
    return is_spatial, len(terms) == 1, atoms[0].name


@lru_cache(4096)
def _format_factored(notation: Notation, value: int) -> tuple[str, bool]:
    """Return the text of `value`, factored if it has several symbolic factors, and whether that text is a sum."""
    coefficient, factors = factorize(value)
    if coefficient < 0 or sum(power for _, power in factors) < 2:
        return _format_irreducible(notation, value)
    texts = []
    for factor, power in sorted(factors, key=_get_factor_order):
        text, is_sum = _format_irreducible(notation, factor)
        texts.append(notation.format_exponentiation(notation.group_template.format(text) if is_sum else text, power))
    return notation.format_product(coefficient, texts), False
