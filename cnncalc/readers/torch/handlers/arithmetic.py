"""Elementwise arithmetic and comparisons."""

from functools import partial
from math import inf

from cnncalc.ir.tensor import is_float
from cnncalc.ops.activation import MATH_FUNCTIONS
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.array_ops import add_elementwise
from cnncalc.readers.common.builder import Builder, Initializer, Operand, Result, UnsupportedOperation
from cnncalc.readers.torch.handlers.types import Handler, OperandOrNumber
from cnncalc.support.registry import Registry

HANDLERS: Registry[Handler] = Registry()
_COMPARISON_ALIASES = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "ne": "not_equal"}
_MATH_ALIASES = {"absolute": "abs", "arctan": "atan", "logsigmoid": "log_sigmoid", "fix": "trunc"}
_DTYPE_PRESERVING_FUNCTIONS = frozenset({"abs", "sign"})
_ROUNDING_FUNCTIONS = frozenset({"floor", "ceil", "round", "trunc"})


def _promote_to_float[T: OperandOrNumber](builder: Builder, x: T) -> T | Operand:
    if isinstance(x, Result | Initializer) and not is_float(x.dtype):
        return array_ops.cast(builder, x, "float32")
    return x


def _get_result_dtype(*operands: OperandOrNumber) -> str:
    """Return the dtype of the first floating-point operand, or else of the first tensor."""
    dtypes = [operand.dtype for operand in operands if isinstance(operand, Result | Initializer)]
    dtypes += ["float32" for operand in operands if isinstance(operand, float)]
    return next(filter(is_float, dtypes), next(iter(dtypes), "int64"))


def scale_operand(builder: Builder, x: OperandOrNumber, factor: float) -> OperandOrNumber:
    if factor == 1:
        return x
    if isinstance(x, Result | Initializer):
        return add_elementwise(builder, "mul", x, factor)
    return x * factor


@HANDLERS.register("add")
def add_sum(builder: Builder, input: OperandOrNumber, other: OperandOrNumber, *, alpha: float = 1) -> Result:
    return add_elementwise(builder, "add", input, scale_operand(builder, other, alpha))


@HANDLERS.register("sub", "subtract")
def add_difference(builder: Builder, input: OperandOrNumber, other: OperandOrNumber, *, alpha: float = 1) -> Result:
    return add_elementwise(builder, "sub", input, scale_operand(builder, other, alpha))


@HANDLERS.register("rsub")
def add_reflected_difference(builder: Builder, input: Operand, other: OperandOrNumber, *, alpha: float = 1) -> Result:
    return add_difference(builder, other, input, alpha=alpha)


@HANDLERS.register("div", "divide", "true_divide")
def add_quotient(
    builder: Builder, input: OperandOrNumber, other: OperandOrNumber, *, rounding_mode: str | None = None
) -> Operand:
    quotient = add_elementwise(builder, "div", _promote_to_float(builder, input), _promote_to_float(builder, other))
    if not rounding_mode:
        return quotient
    rounded = builder.add("math", quotient, function=rounding_mode)
    return array_ops.cast(builder, rounded, _get_result_dtype(input, other))


@HANDLERS.register("floordiv", "floor_divide")
def add_floor_quotient(builder: Builder, input: OperandOrNumber, other: OperandOrNumber) -> Operand:
    return add_quotient(builder, input, other, rounding_mode="floor")


@HANDLERS.register("remainder")
def add_remainder(builder: Builder, input: OperandOrNumber, other: OperandOrNumber) -> Result:
    multiple = add_elementwise(builder, "mul", add_floor_quotient(builder, input, other), other)
    return add_elementwise(builder, "sub", input, multiple)


@HANDLERS.register("pow")
def add_power(builder: Builder, input: OperandOrNumber, exponent: OperandOrNumber) -> Result:
    return add_elementwise(builder, "pow", input, exponent)


@HANDLERS.register("square")
def add_square(builder: Builder, input: Operand) -> Result:
    return add_elementwise(builder, "pow", input, 2)


@HANDLERS.register("neg", "negative")
def add_negation(builder: Builder, input: Operand) -> Result:
    return add_elementwise(builder, "mul", input, -1)


def _add_binary(layer_type: str, builder: Builder, input: OperandOrNumber, other: OperandOrNumber) -> Result:
    return add_elementwise(builder, layer_type, input, other)


def _add_reflected(name: str, builder: Builder, input: Operand, other: OperandOrNumber) -> Operand:
    result: Operand = HANDLERS[name](builder, other, input)
    return result


for _name in ("mul", "maximum", "minimum"):
    HANDLERS[_name] = partial(_add_binary, _name)
HANDLERS["multiply"] = HANDLERS["mul"]
for _name in ("div", "pow", "floordiv"):
    HANDLERS[f"r{_name}"] = partial(_add_reflected, _name)
HANDLERS["rmod"] = partial(_add_reflected, "remainder")


def _add_comparison(test: str, builder: Builder, input: Operand, other: OperandOrNumber) -> Result:
    return add_elementwise(builder, "compare", input, other, test=test)


def _add_bitwise(test: str, builder: Builder, input: Operand, other: OperandOrNumber) -> Result:
    is_other_boolean = isinstance(other, bool) or (isinstance(other, Result | Initializer) and other.dtype == "bool")
    if input.dtype != "bool" or not is_other_boolean:
        raise UnsupportedOperation(f"bitwise {test} of integers")
    return _add_comparison(test, builder, input, other)


for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    HANDLERS[_name] = HANDLERS[_COMPARISON_ALIASES.get(_name, _name)] = partial(_add_comparison, _name)
for _name in ("and", "or", "xor"):
    HANDLERS[f"logical_{_name}"] = partial(_add_comparison, _name)
    HANDLERS[_name] = HANDLERS[f"bitwise_{_name}"] = partial(_add_bitwise, _name)


@HANDLERS.register("isnan")
def add_nan_test(builder: Builder, input: Operand) -> Result:
    return builder.add("compare", input, input, test="ne")


@HANDLERS.register("logical_not")
def add_logical_not(builder: Builder, input: Operand) -> Result:
    return builder.add("math", array_ops.cast(builder, input, "bool"), function="not")


@HANDLERS.register("invert", "bitwise_not")
def add_bitwise_not(builder: Builder, input: Operand) -> Result:
    if input.dtype == "bool":
        return add_logical_not(builder, input)
    if not input.dtype.startswith("int"):
        raise UnsupportedOperation(f"bitwise not of {input.dtype}")
    return add_elementwise(builder, "sub", -1, input)


def _add_math(function: str, builder: Builder, input: Operand) -> Operand:
    if function in _ROUNDING_FUNCTIONS and not is_float(input.dtype):
        return input
    if input.dtype.startswith("complex"):
        raise UnsupportedOperation(f"{function} of {input.dtype}")
    if function not in _DTYPE_PRESERVING_FUNCTIONS:
        input = _promote_to_float(builder, input)
    return builder.add("math", input, function=function)


for _name in (*MATH_FUNCTIONS, *_MATH_ALIASES):
    if _name != "not":
        HANDLERS[_name] = partial(_add_math, _MATH_ALIASES.get(_name, _name))


@HANDLERS.register("clamp", "clip")
def add_clamp(
    builder: Builder, input: Operand, min: OperandOrNumber | None = None, max: OperandOrNumber | None = None
) -> Operand:
    lower = -inf if min is None else array_ops.get_scalar(min)
    upper = inf if max is None else array_ops.get_scalar(max)
    if lower is not None and upper is not None:
        return builder.add("clip", input, min=lower, max=upper)
    if min is not None:
        input = add_elementwise(builder, "maximum", input, min)
    if max is not None:
        input = add_elementwise(builder, "minimum", input, max)
    return input


@HANDLERS.register("clamp_min")
def add_lower_clamp(builder: Builder, input: Operand, min: OperandOrNumber) -> Operand:
    return add_clamp(builder, input, min=min)


@HANDLERS.register("clamp_max")
def add_upper_clamp(builder: Builder, input: Operand, max: OperandOrNumber) -> Operand:
    return add_clamp(builder, input, max=max)


@HANDLERS.register("where")
def add_where(builder: Builder, condition: Operand, input: OperandOrNumber, other: OperandOrNumber) -> Result:
    dtype = _get_result_dtype(input, other)
    choices = [array_ops.as_operand(choice, dtype) for choice in (input, other)]
    return add_elementwise(builder, "where", condition, *choices)


@HANDLERS.register("Tensor.where")
def add_where_method(builder: Builder, input: Operand, condition: Operand, other: OperandOrNumber) -> Result:
    return add_where(builder, condition, input, other)


@HANDLERS.register("masked_fill")
def add_masked_fill(builder: Builder, input: Operand, mask: Operand, value: OperandOrNumber) -> Operand:
    filled = add_elementwise(builder, "where", mask, array_ops.as_operand(value, input.dtype), input)
    return array_ops.cast(builder, filled, input.dtype)


@HANDLERS.register("addcmul")
def add_addcmul(builder: Builder, input: Operand, tensor1: Operand, tensor2: Operand, *, value: float = 1) -> Result:
    return add_sum(builder, input, add_elementwise(builder, "mul", tensor1, tensor2), alpha=value)


@HANDLERS.register("lerp")
def add_lerp(builder: Builder, input: Operand, end: Operand, weight: OperandOrNumber) -> Result:
    difference = add_elementwise(builder, "sub", end, input)
    return add_elementwise(builder, "add", input, add_elementwise(builder, "mul", difference, weight))
