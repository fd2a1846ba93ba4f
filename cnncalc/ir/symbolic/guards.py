"""Converts the guards of a traced model into relations between symbolic sizes."""

from collections.abc import Sequence

from cnncalc.ir.formulas import Guard, evaluate
from cnncalc.ir.symbolic.base import NoFormulaError, is_symbolic
from cnncalc.ir.symbolic.ratio import Ratio
from cnncalc.ir.symbolic.relations import Relation, relate_non_negative, relate_non_zero, relate_zero
from cnncalc.ir.tensor import Tensor

# For each ordering and its truth: the sign of the difference of its operands, and that difference's smallest size.
_ORDERINGS = {
    ("ge", True): (1, 0),
    ("gt", True): (1, 1),
    ("le", True): (-1, 0),
    ("lt", True): (-1, 1),
    ("ge", False): (-1, 1),
    ("gt", False): (-1, 0),
    ("le", False): (1, 1),
    ("lt", False): (1, 0),
}


def relate_guard(guard: Guard, tensors: Sequence[Tensor]) -> Relation | bool:
    """Return the relation under which `guard` holds. `tensors` are the outputs of `guard.formulas.nodes`.

    Raises NoFormulaError if the guard specializes a symbolic size, since later layers then hold only for one value.
    """
    formula, is_true = guard.formulas.values["value"], guard.expected
    if not isinstance(is_true, bool):
        if is_symbolic(value := evaluate(formula, tensors)):
            raise NoFormulaError(f"it or a later layer depends on {value} in a way that cannot be traced")
        return bool(value == guard.expected)
    left, right = evaluate(formula.arguments, tensors)
    if not is_symbolic((left, right)):
        return bool(evaluate(formula, tensors) == is_true)
    difference = left - right
    if isinstance(difference, Ratio):
        difference = difference.numerator
    if formula.function == "eq":
        if is_true:
            return relate_zero(difference)
        return relate_non_zero(difference)
    sign, min_difference = _ORDERINGS[formula.function, is_true]
    return relate_non_negative(sign * difference - min_difference)
