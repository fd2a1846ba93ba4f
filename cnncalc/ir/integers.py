"""Integer operations for shape rules, which run on ints, on symbolic integers and on Terms.

A rule states each requirement through `assume`, `assume_equal` or `assume_divisible`. For numbers these test it. For
symbols they record it as a condition for validity, and fail only if it cannot hold. `==` compares formulas, so a rule
uses it only to choose between equivalent computations.
"""

from math import floor
from typing import cast

from cnncalc.ir.shape import Shape
from cnncalc.ir.symbolic import Symbolic
from cnncalc.ir.terms import ATOM, PRODUCT, SUM, Term, combine, create_term, get_value


def assume(relation: bool) -> bool:
    """Return whether `relation`, the result of `<`, `<=`, `>` or `>=`, holds or can be made a condition."""
    if relation is True or relation is False:
        return relation
    from cnncalc.ir.symbolic.assumptions import assume_relation

    return assume_relation(relation)


def _relate_equal(left: int, right: int) -> bool:
    difference = get_value(left) - get_value(right)
    if not isinstance(difference, Symbolic):
        return difference == 0
    from cnncalc.ir.symbolic.relations import relate_zero

    return cast(bool, relate_zero(difference))


def assume_equal(left: int, right: int) -> bool:
    if left == right:
        return True
    left, right = get_value(left), get_value(right)
    if not isinstance(left, Symbolic) or not isinstance(right, Symbolic):
        return assume(_relate_equal(left, right))
    from cnncalc.ir.symbolic.relations import split_equality

    return all(assume(_relate_equal(difference, 0)) for difference in split_equality(left, right))


def assume_equal_shapes(left: Shape, right: Shape) -> bool:
    return left == right or (len(left) == len(right) and all(map(assume_equal, left, right)))


def assume_divisible(value: int, divisor: int) -> bool:
    remainder = value % divisor
    if not isinstance(remainder, Symbolic):
        return remainder == 0
    from cnncalc.ir.symbolic.relations import relate_divisible

    return assume(cast(bool, relate_divisible(get_value(value), get_value(divisor))))


def choose_simplest(left: int, right: int) -> int:
    """Return the shorter formula of two sizes that are assumed to be equal."""
    if left == right:
        return left
    return min(left, right, key=lambda size: (isinstance(get_value(size), Symbolic), len(str(size))))


def broadcast_size(left: int, right: int) -> int | None:
    """Return the size to which `left` and `right` broadcast, or None if they differ and neither is 1."""
    if right in (left, 1):
        return left
    if left == 1:
        return right
    if not isinstance(get_value(left), Symbolic) and not isinstance(get_value(right), Symbolic):
        return None
    from cnncalc.ir.symbolic.assumptions import may_hold

    left_is_one, right_is_one = _relate_equal(left, 1), _relate_equal(right, 1)
    if not assume(_relate_equal(left, right) | left_is_one | right_is_one):
        return None
    match may_hold(left_is_one), may_hold(right_is_one):
        case True, True:
            return maximum(left, right)
        case True, False:
            return right
        case False, True:
            return left
    return choose_simplest(left, right)


def is_negative(value: int) -> bool:
    """Return whether `value` is below 0. A formula's sign is chosen by its form, and recorded as a condition."""
    value = get_value(value)
    if not isinstance(value, Symbolic):
        return value < 0
    from cnncalc.ir.symbolic.relations import decide

    if decide(value <= 0):
        return assume(value < 0)
    return not assume(value >= 0)


def maximum(left: int, right: int) -> int:
    if isinstance(left, Term) or isinstance(right, Term):
        return _select_term(maximum(get_value(left), get_value(right)), "max", left, right)
    if not isinstance(left, Symbolic) and not isinstance(right, Symbolic):
        return max(left, right)
    from cnncalc.ir.symbolic import sym_int

    return sym_int.maximum(left, right)


def minimum(left: int, right: int) -> int:
    if isinstance(left, Term) or isinstance(right, Term):
        return _select_term(minimum(get_value(left), get_value(right)), "min", left, right)
    if not isinstance(left, Symbolic) and not isinstance(right, Symbolic):
        return min(left, right)
    from cnncalc.ir.symbolic import sym_int

    return sym_int.minimum(left, right)


def _select_term(value: int, function: str, left: int, right: int) -> int:
    """Return the operand that equals `value`, or else a Term that applies `function` to both."""
    for operand in (left, right):
        if operand == value:
            return operand
    return combine(value, function + "({}, {})", ATOM, (left, SUM), (right, SUM))


def ceil_div(numerator: int, denominator: int) -> int:
    if not isinstance(numerator, Term) and not isinstance(denominator, Term):
        return (numerator - 1) // denominator + 1
    value = ceil_div(get_value(numerator), get_value(denominator))
    return combine(value, "ceil({} / {})", ATOM, (numerator, PRODUCT), (denominator, ATOM))


def exact_div(numerator: int, denominator: int) -> int:
    """Divide where the remainder is known to be 0."""
    if denominator == 1:
        return numerator
    value = get_value(numerator) // get_value(denominator)
    if isinstance(numerator, Term):
        return combine(value, "({} / {})", ATOM, (numerator, PRODUCT), (denominator, ATOM))
    return value


def scale_size(size: int, scale: float) -> int:
    """Return floor(size × scale). As in PyTorch, a fractional product is computed in double precision."""
    if scale == int(scale):
        return size * int(scale)
    value = floor(get_value(size) * scale)
    if isinstance(size, Term):
        return combine(value, f"floor({{}}×{scale})", ATOM, (size, PRODUCT))
    return value


def name_result(value: int, symbol: str) -> int:
    """Return `value`. If it is a Term, later derivations show it as one number, and later formulas as `symbol`."""
    if isinstance(value, Term):
        return create_term(value, symbol)
    return value
