"""What code needs to recognize symbolic numbers, without importing the algebra library."""

import sys
from collections.abc import Iterator

from cnncalc.support.diagnostics import Diagnostic, SpecError

_ALGEBRA_MODULE = "cnncalc.ir.symbolic.sym_int"


class NoFormulaError(SpecError):
    """An operation needs the numeric value of a symbolic size."""

    def __init__(self, reason: str) -> None:
        super().__init__(Diagnostic("no-formula", reason, help=("give numbers in place of the symbols",)))


class Symbolic:
    """The base class of symbolic numbers, for `isinstance` tests that do not import the algebra library."""

    __slots__ = ()

    @property
    def symbols(self) -> frozenset[str]:
        raise NotImplementedError

    @property
    def is_sum(self) -> bool:
        """Whether its text needs parentheses as an operand of a product."""
        raise NotImplementedError


def iter_symbolic(value: object) -> Iterator[Symbolic]:
    """Yield `value` if it is a symbolic number, or those that it contains at any depth if it is a tuple."""
    if isinstance(value, Symbolic):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from iter_symbolic(item)


def is_symbolic(value: object) -> bool:
    """Return whether `value` is a symbolic number, or a tuple that contains one."""
    return is_algebra_loaded() and any(iter_symbolic(value))


def is_algebra_loaded() -> bool:
    """Return False if no symbol can exist in this process, so that callers need not search for one."""
    return _ALGEBRA_MODULE in sys.modules
