"""Numbers that carry the formula by which they were computed from tensor sizes.

Arithmetic on such a number builds a larger formula. A comparison, or a conversion to a built-in number, adds a guard:
the graph is valid at another input size only if every guard's formula has the same value there.
"""

from collections.abc import Callable, Sequence
from typing import Any

from cnncalc.ir.formulas import FUNCTIONS, Formula

Guards = dict[Formula, int | float]  # the value that each formula had while the model was read


class TracedNumber:
    formula: Formula
    guards: Guards


class TracedInt(TracedNumber, int):
    pass


class TracedFloat(TracedNumber, float):
    pass


class ProbeSize(int):
    """The number at which a model is traced along an input axis whose size is the symbol `symbol`."""

    symbol: str


_SEQUENCE_TYPES = (tuple, list)


def create_traced_number(value: int | float, formula: Formula, guards: Guards) -> Any:
    """Return a number that equals `value`, carries `formula`, and adds its guards to `guards`."""
    number = TracedInt(value) if isinstance(value, int) else TracedFloat(value)
    number.formula, number.guards = formula, guards
    return number


def to_concrete(value: Any) -> Any:
    """Return `value` with built-in numbers for traced ones and tuples for lists. It adds no guard."""
    if isinstance(value, _SEQUENCE_TYPES):
        return tuple([to_concrete(item) for item in value])
    if isinstance(value, TracedInt):
        return int.__int__(value)
    if isinstance(value, TracedFloat):
        return float.__float__(value)
    return value


def get_formula(value: Any) -> Any:
    """Return `value` with each traced number replaced by its formula."""
    if isinstance(value, _SEQUENCE_TYPES):
        return tuple(map(get_formula, value))
    if isinstance(value, TracedNumber):
        return value.formula
    return value


def is_traced(value: object) -> bool:
    """Return whether `value` is or contains a traced number."""
    if isinstance(value, _SEQUENCE_TYPES):
        return any(map(is_traced, value))
    return isinstance(value, TracedNumber)


def specialize(value: Any) -> Any:
    """Return the concrete value of `value`, and add an equality guard for each traced number in it."""
    if isinstance(value, TracedNumber):
        value.guards[value.formula] = number = to_concrete(value)
        return number
    if isinstance(value, slice):
        return slice(specialize(value.start), specialize(value.stop), specialize(value.step))
    if isinstance(value, _SEQUENCE_TYPES) and any(
        isinstance(item, (TracedNumber, slice, tuple, list)) for item in value
    ):
        items = [specialize(item) for item in value]
        if isinstance(value, list):
            return items
        return tuple(items)
    return value


def apply_function(function: str, *arguments: Any) -> Any:
    """Apply `FUNCTIONS[function]`. If an argument is traced, so is the result; a boolean result adds a guard."""
    result = FUNCTIONS[function](*to_concrete(arguments))
    traced_argument = next((argument for argument in arguments if isinstance(argument, TracedNumber)), None)
    if traced_argument is None:
        return result
    formula = Formula(function, *get_formula(arguments))
    if isinstance(result, bool):
        traced_argument.guards[formula] = result
        return result
    return create_traced_number(result, formula, traced_argument.guards)


def require_equal(sizes: Sequence[int], expected_sizes: Sequence[int]) -> None:
    """Add a comparison guard for each traced size. Unlike specialization, it still allows symbolic results."""
    for size, expected in zip(sizes, expected_sizes):
        apply_function("eq", size, expected)


def _create_binary_method(function: str, is_reflected: bool = False) -> Callable[[TracedNumber, object], Any]:
    def apply_operator(self: TracedNumber, other: object) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        if is_reflected:
            return apply_function(function, other, self)
        return apply_function(function, self, other)

    return apply_operator


def _create_unary_method(function: str) -> Callable[..., Any]:
    return lambda self, *arguments: apply_function(function, self, *arguments)


_METHODS: dict[str, Callable[..., Any]] = {
    "ne": lambda self, other: not self == other,  # noqa: SIM201
    "bool": lambda self: self != 0,
    "hash": lambda self: hash(specialize(self)),
    "int": lambda self: specialize(apply_function("trunc", self)),
    "float": lambda self: float(specialize(self)),
    "divmod": lambda self, other: (self // other, self % other),
    "deepcopy": lambda self, memo: self,
}
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    _METHODS |= {_name: _create_binary_method(_name), f"r{_name}": _create_binary_method(_name, is_reflected=True)}
_METHODS |= {name: _create_binary_method(name) for name in ("eq", "lt", "le", "gt", "ge")}
_METHODS |= {name: _create_unary_method(name) for name in ("neg", "abs", "floor", "ceil", "trunc", "round")}
for _name, _method in _METHODS.items():
    setattr(TracedNumber, f"__{_name}__", _method)
