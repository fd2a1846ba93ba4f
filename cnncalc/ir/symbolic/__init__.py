"""Symbolic sizes: integers that are formulas in named symbols.

A symbolic size stands wherever an `int` does, and is annotated as one, so that the shape rules are written once. This
module is cheap to import. The algebra library is imported when the first symbol is created.
"""

import re
from collections.abc import Mapping
from typing import cast

from cnncalc.ir.symbolic.base import NoFormulaError, Symbolic, is_algebra_loaded, is_symbolic, iter_symbolic

__all__ = [
    "NoFormulaError",
    "Symbolic",
    "create_symbol",
    "format_latex",
    "format_python",
    "is_algebra_loaded",
    "is_symbol_name",
    "is_symbolic",
    "iter_symbolic",
    "substitute",
]


def is_symbol_name(text: str) -> bool:
    """Return whether `text` is one letter other than x, with an optional suffix, as in `C_in` or `k2`."""
    return bool(re.fullmatch(r"[a-wyzA-WYZ](\d+|_[a-zA-Z0-9]+)?", text))


def create_symbol(name: str) -> int:
    """Return the non-negative symbolic integer called `name`, which must be a Python identifier."""
    from cnncalc.ir.symbolic.polynomial import SYMBOL, Atom, register_atom
    from cnncalc.ir.symbolic.sym_int import SymInt

    return register_atom(SymInt, Atom(SYMBOL, name))


def substitute(value: int, symbol_values: Mapping[str, int]) -> int:
    """Return `value` with each symbol in `symbol_values` replaced by its value."""
    if not isinstance(value, Symbolic):
        return value
    from cnncalc.ir.symbolic.sym_int import evaluate

    return evaluate(cast(int, value), symbol_values)


def format_python(value: object) -> str:
    """Return the symbolic integer `value` as a Python expression. Raises TypeError, as `json` expects, for others."""
    if not isinstance(value, Symbolic | int):
        raise TypeError(f"{type(value).__name__} is not an integer")
    from cnncalc.ir.symbolic.printing import PYTHON

    return PYTHON.format(cast(int, value))


def format_latex(value: int | tuple[int, ...]) -> str:
    """Return an integer or a shape as LaTeX math, without delimiters."""
    from cnncalc.ir.symbolic.printing import LATEX

    if not isinstance(value, tuple):
        return LATEX.format(value)
    if len(value) == 1:
        return LATEX.format(value[0])
    return r" \times ".join(map(LATEX.format_factor, value))
