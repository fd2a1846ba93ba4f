"""The arithmetic of symbolic integers, as polynomials over atoms. An atom is a symbol, a floor division or a maximum.

FLINT does the polynomial arithmetic. This module adds the normal form of floor divisions, so that equal sizes are
nearly always equal objects: five halvings of H give one division by 32.
"""

import math
import operator
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple, NoReturn, cast

from flint import fmpz_mpoly, fmpz_mpoly_ctx

from cnncalc.ir.symbolic.base import NoFormulaError, Symbolic

SYMBOL, FLOOR, MAXIMUM = "symbol", "floor", "max"
_MAX_ATOM_CHARACTERS = 4_000
_MAX_TERMS = 2_000
_MAX_EXPONENT = 64


class Atom(NamedTuple):
    """A variable of the polynomials. Its name is unique to its function and operands."""

    function: str
    name: str
    operands: tuple[int, ...] = ()


type Monomial = tuple[tuple[Atom, int], ...]  # atoms with their exponents

_ATOMS: dict[str, tuple[Atom, int]] = {}  # by name: each atom, and its polynomial


class Polynomial(Symbolic):
    """A polynomial that is not constant. `==` compares formulas."""

    def __init__(self, polynomial: fmpz_mpoly) -> None:
        self.polynomial = polynomial
        self._key = polynomial.context().names(), tuple(polynomial.terms())
        self._hash = hash(self._key)

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        return tuple([_ATOMS[name][0] for name in self._key[0]])

    @cached_property
    def symbols(self) -> frozenset[str]:
        names = {atom.name for atom in self.atoms if atom.function == SYMBOL}
        return frozenset(names.union(*[get_symbols(operand) for atom in self.atoms for operand in atom.operands]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def __add__(self, other: int) -> int:
        return self._apply(operator.add, other)

    def __sub__(self, other: int) -> int:
        return self._apply(operator.sub, other)

    def __mul__(self, other: int) -> int:
        return self._apply(operator.mul, other)

    def __neg__(self) -> int:
        return self * -1

    def __radd__(self, other: int) -> int:
        return self.__add__(other)

    def __rsub__(self, other: int) -> int:
        return (-self).__add__(other)

    def __rmul__(self, other: int) -> int:
        return self.__mul__(other)

    def _apply(self, operation: Callable[[fmpz_mpoly, fmpz_mpoly], fmpz_mpoly], other: int) -> int:
        if not isinstance(other, int | Polynomial):
            return cast(int, NotImplemented)
        return self.wrap(operation(*_unify_contexts(self, other)))

    @classmethod
    def wrap(cls, polynomial: fmpz_mpoly) -> int:
        """Return `polynomial` as an int if it is constant, and otherwise as an instance over the atoms that it uses."""
        if polynomial.is_constant():
            return int(sum(polynomial.coeffs()))
        if len(polynomial) > _MAX_TERMS:
            raise NoFormulaError(f"the formula has more than {_MAX_TERMS:,} terms")
        names = polynomial.context().names()
        used_names = tuple([name for name, degree in zip(names, polynomial.degrees()) if degree > 0])
        if used_names != names:
            polynomial = polynomial.project_to_context(_get_context(used_names))
        return cast(int, cls(polynomial))

    def __floordiv__(self, other: int) -> int:
        if isinstance(other, int | Polynomial):
            return floor_divide(cast(int, self), other)
        return NotImplemented

    def __rfloordiv__(self, other: int) -> int:
        if isinstance(other, int):
            return floor_divide(other, cast(int, self))
        return NotImplemented

    def __mod__(self, other: int) -> int:
        return cast(int, self) - self // other * other

    def __rmod__(self, other: int) -> int:
        return other - cast(int, self) * (other // self)

    def __pow__(self, exponent: int) -> int:
        if not isinstance(exponent, int) or not 0 <= exponent <= _MAX_EXPONENT:
            raise NoFormulaError(f"{self} to the power of {exponent} has no formula")
        return math.prod([cast(int, self)] * exponent)

    def __rpow__(self, base: int) -> NoReturn:
        raise NoFormulaError(f"{base} to the power of {self} has no formula")


def _get_context(names: tuple[str, ...]) -> fmpz_mpoly_ctx:
    return fmpz_mpoly_ctx.get(names, "lex")


def _unify_contexts(left: Polynomial, right: int | Polynomial) -> tuple[fmpz_mpoly, fmpz_mpoly]:
    """Return the polynomials of `left` and `right` over the union of their atoms."""
    context = left.polynomial.context()
    if not isinstance(right, Polynomial):
        return left.polynomial, context.constant(int(right))
    context = _get_context(tuple(sorted({*context.names(), *right.polynomial.context().names()})))
    return left.polynomial.project_to_context(context), right.polynomial.project_to_context(context)


def register_atom(polynomial_class: type[Polynomial], atom: Atom) -> int:
    """Return `atom` as an instance of `polynomial_class`, and remember it under its name."""
    if len(atom.name) > _MAX_ATOM_CHARACTERS:
        raise NoFormulaError(f"the formula is longer than {_MAX_ATOM_CHARACTERS:,} characters")
    if atom.name not in _ATOMS:
        _ATOMS[atom.name] = atom, polynomial_class.wrap(_get_context((atom.name,)).gen(0))
    return from_atom(atom)


def create_atom(function: str, *operands: int) -> int:
    """Return the atom that applies `function` to `operands`, of which at least one is symbolic."""
    texts = [str(operand.polynomial if isinstance(operand, Polynomial) else operand) for operand in operands]
    polynomial_class = next(type(operand) for operand in operands if isinstance(operand, Polynomial))
    return register_atom(polynomial_class, Atom(function, f"{function}({', '.join(texts)})", operands))


def from_atom(atom: Atom) -> int:
    return _ATOMS[atom.name][1]


def get_symbols(value: int) -> frozenset[str]:
    if isinstance(value, Polynomial):
        return value.symbols
    return frozenset()


def iter_terms(value: int) -> Iterator[tuple[int, Monomial]]:
    """Yield the coefficient and the monomial of each term of `value`. A constant term has an empty monomial."""
    if not isinstance(value, Polynomial):
        yield value, ()
        return
    for exponents, coefficient in value.polynomial.terms():
        yield int(coefficient), tuple([(atom, int(power)) for atom, power in zip(value.atoms, exponents) if power])


def from_monomial(monomial: Monomial) -> int:
    return math.prod([from_atom(atom) ** power for atom, power in monomial])


def sum_positive_terms(value: int) -> int:
    return sum(coefficient * from_monomial(monomial) for coefficient, monomial in iter_terms(value) if coefficient > 0)


def get_constant_term(value: int) -> int:
    return sum(coefficient for coefficient, monomial in iter_terms(value) if not monomial)


def get_content(value: int) -> int:
    """Return the greatest common divisor of the coefficients of `value`, without its constant term."""
    return math.gcd(*[coefficient for coefficient, monomial in iter_terms(value) if monomial])


def shift_atom(value: int, atom: Atom, amount: int) -> int:
    """Return `value` with `atom` + `amount` in place of the variable `atom`. Other atoms' operands do not change."""
    return sum(
        coefficient * math.prod([(from_atom(other) + amount * (other == atom)) ** power for other, power in monomial])
        for coefficient, monomial in iter_terms(value)
    )


def factorize(value: int) -> tuple[int, list[tuple[int, int]]]:
    """Return the integer factor of `value`, and its irreducible symbolic factors with their exponents."""
    if not isinstance(value, Polynomial):
        return value, []
    constant, factors = value.polynomial.factor()
    return int(constant), [(value.wrap(factor), int(power)) for factor, power in factors]


def _divide_polynomials(numerator: int, denominator: int) -> tuple[int, int]:
    """Return a quotient and a remainder. With a constant `denominator`, the remainder's coefficients are below it."""
    if isinstance(denominator, Polynomial):
        divisor, dividend = _unify_contexts(denominator, numerator)
        # Only the terms that the denominator's leading term divides exactly move into the quotient.
        if isinstance(numerator, Polynomial):
            quotient = denominator.wrap(dividend // divisor)
        else:
            quotient = 0
        if denominator.polynomial.leading_coefficient() != 1 and numerator != quotient * denominator:
            quotient = 0
    else:
        quotient = sum(
            coefficient // denominator * from_monomial(monomial) for coefficient, monomial in iter_terms(numerator)
        )
    return quotient, numerator - quotient * denominator


@lru_cache(4096)
def floor_divide(numerator: int, denominator: int) -> int:
    """Return floor(numerator / denominator) in normal form. A symbolic `denominator` is taken to be positive."""
    if isinstance(denominator, int) and denominator <= 0:
        if denominator == 0:
            raise ZeroDivisionError("division by zero")
        return -numerator // -denominator
    quotient, remainder = _divide_polynomials(numerator, denominator)
    if remainder == 0 or not get_symbols(remainder) | get_symbols(denominator):
        return quotient
    # floor((g·a + c) / (g·b)) = floor((a + floor(c / g)) / b)
    common = math.gcd(get_content(remainder), get_content(denominator), get_constant_term(denominator))
    if common > 1:
        return quotient + _divide_polynomials(remainder, common)[0] // (denominator // common)
    # floor(-a / b) = -ceil(a / b), where -a has become (b - 1)·a in the remainder.
    coefficients = {coefficient for coefficient, monomial in iter_terms(remainder) if monomial}
    if isinstance(denominator, int) and denominator > 2 and coefficients == {denominator - 1}:
        return quotient - (denominator - 1 - remainder) // denominator
    # floor((floor(a / b) + c) / d) = floor((a + b·c) / (b·d))
    if inner := find_only_floor(remainder):
        inner_numerator, inner_denominator = inner.operands
        rest = remainder - from_atom(inner)
        return quotient + (inner_numerator + inner_denominator * rest) // (inner_denominator * denominator)
    return quotient + create_atom(FLOOR, remainder, denominator)


def find_only_floor(value: int) -> Atom | None:
    """Return the floor atom of `value`, if it has exactly one, which is a term with a coefficient of 1."""
    terms = [term for term in iter_terms(value) if any(atom.function == FLOOR for atom, _ in term[1])]
    match terms:
        case [(1, ((atom, 1),))]:
            return atom
    return None
