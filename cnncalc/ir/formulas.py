"""Sizes that a model computes from its tensors, kept as expression trees so that they hold at any input size."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from cnncalc.ir.integers import maximum, minimum
from cnncalc.ir.symbolic import Symbolic, is_symbolic
from cnncalc.ir.tensor import Tensor

_MAX_FLOAT32 = 3e38


class Formula:
    """The function `size` of an operand and an axis, or one of FUNCTIONS of formulas and numbers."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: str, *arguments: Any) -> None:
        self.function = function
        self.arguments = arguments

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and (self.function, self.arguments) == (other.function, other.arguments)

    def __hash__(self) -> int:
        return hash((self.function, self.arguments))


def round_to_float32(number: float) -> float:
    from struct import pack, unpack

    if isinstance(number, Symbolic) or abs(number) >= _MAX_FLOAT32:
        return number
    return float(unpack("f", pack("f", number))[0])


def _find_minimum(*numbers: int) -> int:
    if is_symbolic(numbers):
        return reduce(minimum, numbers)
    return min(numbers)


def _find_maximum(*numbers: int) -> int:
    if is_symbolic(numbers):
        return reduce(maximum, numbers)
    return max(numbers)


_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "abs", "eq", "lt", "le", "gt", "ge")
FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(operator, name) for name in _OPERATORS}
FUNCTIONS |= {"floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "round": round, "sqrt": math.sqrt}
FUNCTIONS |= {"min": _find_minimum, "max": _find_maximum, "single": round_to_float32}


def evaluate(value: Any, tensors: Sequence[Tensor]) -> Any:
    """Evaluate a formula, a constant, or a tuple of those, on the operands `tensors`."""
    if isinstance(value, tuple):
        return tuple([evaluate(item, tensors) for item in value])
    if not isinstance(value, Formula):
        return value
    if value.function == "size":
        operand_index, axis = value.arguments
        return tensors[operand_index].shape[axis]
    return FUNCTIONS[value.function](*[evaluate(argument, tensors) for argument in value.arguments])


class Formulas(NamedTuple):
    """Values by name, which contain formulas. A formula's operand is an index into `nodes`."""

    nodes: tuple[int, ...]
    values: Mapping[str, Any]

    def evaluate(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        return {name: evaluate(value, tensors) for name, value in self.values.items()}


def collect_formulas(values: Mapping[str, Any]) -> Formulas:
    """Return `values` as Formulas. The operands of the formulas in `values` are node indices in the network."""
    operand_indices: dict[int, int] = {}

    def renumber_operands(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(renumber_operands, value))
        if not isinstance(value, Formula):
            return value
        if value.function == "size":
            node_index, axis = value.arguments
            return Formula("size", operand_indices.setdefault(node_index, len(operand_indices)), axis)
        return Formula(value.function, *map(renumber_operands, value.arguments))

    renumbered_values = {name: renumber_operands(value) for name, value in values.items()}
    return Formulas(tuple(operand_indices), renumbered_values)


class Guard(NamedTuple):
    """An assumption of a model's code about a size. Where `value` is not `expected`, the model must be retraced."""

    formulas: Formulas  # with the one name `value`
    expected: Any
