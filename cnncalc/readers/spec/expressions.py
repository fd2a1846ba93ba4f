"""Evaluates expressions over `$variables` and symbols, with Python's parser and exact arithmetic."""

import ast
import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from cnncalc.ir.symbolic import NoFormulaError, Symbolic, create_symbol, is_symbol_name
from cnncalc.readers.spec.operators import ARITHMETIC, COMPARISONS
from cnncalc.readers.spec.tree import Item, Scalar, to_value
from cnncalc.support import limits, literals
from cnncalc.support.diagnostics import SpecError, make_error, suggest_name
from cnncalc.support.literals import BOOLEANS, NULLS, InvalidValueError, Value

Variables = Mapping[str, Value]

SYMBOL_PATTERN = r"[a-wyzA-WYZ](?:\d+|_[a-zA-Z0-9]+)?"
_VARIABLE_PATTERN = r"\$(?:\{(\w+)\}|(\w+))"
_VARIABLE_PREFIX = "_var_"  # replaces `$` for Python's parser
_MAX_EXACT_EXPONENT = 64
_EVALUATION_ERRORS = (
    InvalidValueError,
    SyntaxError,
    ArithmeticError,
    TypeError,
    ValueError,
    RecursionError,
    MemoryError,
)


def _divide(numerator: Any, denominator: Any) -> Any:
    if isinstance(numerator, Symbolic) or isinstance(denominator, Symbolic):
        raise InvalidValueError("with symbols, divide with `//`")
    from fractions import Fraction

    return Fraction(numerator) / denominator


def _raise_to_power(base: Any, exponent: Any) -> Any:
    if exponent != int(exponent) or abs(exponent) > _MAX_EXACT_EXPONENT:
        return literals.parse_exact_number(repr(math.pow(base, exponent)))
    power = base ** abs(int(exponent))
    if exponent >= 0:
        return power
    return _divide(1, power)


_OPERATORS: dict[type, Callable[..., Any]] = ARITHMETIC | {ast.Div: _divide, ast.Pow: _raise_to_power}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "sum": sum,
    "len": len,
    "abs": abs,
    "int": int,
    "round": lambda number: round(number),
    "floor": math.floor,
    "ceil": math.ceil,
}


class _UnknownVariable(Exception):
    pass


def resolve_value(item: Item, variables: Variables, is_list: bool = False, field: str = "") -> Value:
    """Return the value of `item` with its expressions evaluated. `field` names it in an error message.

    With `is_list`, text without a variable is left to the field's parser, for which `3*3` is ambiguous.
    """
    if type(item) is not Scalar:
        return _check_list_size(to_value(item, lambda scalar: resolve_value(scalar, variables, field=field)), item)
    text = item.text
    if text.isalnum() or ("$" not in text and not _is_arithmetic(text, is_list)):
        if text in NULLS:
            return None
        return text
    if text[0] == "$" and text[1:] in variables:
        return variables[text[1:]]
    try:
        used_variables = tuple([(name, variables[name]) for name in _list_names(text) if name in variables])
        if all([isinstance(value, str) and value.replace(".", "").isdecimal() for _, value in used_variables]):
            return _check_list_size(_evaluate_cached(text, used_variables), item)
        return _check_list_size(_evaluate_text(text, variables), item)
    except _UnknownVariable as unknown:
        raise _create_variable_error(str(unknown), variables, item) from None
    except NoFormulaError as no_formula:
        raise SpecError(no_formula.diagnostics[0]._replace(span=item)) from None
    except _EVALUATION_ERRORS as exc:
        raise _create_expression_error(exc, field, item) from None


def _create_variable_error(name: str, variables: Variables, item: Scalar) -> SpecError:
    default_help = "declare it under `vars`, or in the block's `args`"
    if name == "i":
        default_help = "`$i` exists only under `repeat`"
    help = suggest_name(f"${name}", [f"${variable}" for variable in variables], default_help)
    return make_error("unknown-variable", f"`${name}` is not defined", item, help)


def _create_expression_error(exc: BaseException, field: str, item: Scalar) -> SpecError:
    reasons = {ZeroDivisionError: "it divides by zero", OverflowError: "it is too large", InvalidValueError: str(exc)}
    reason = reasons.get(type(exc)) or "it is not well-formed arithmetic"
    code = "limit" if isinstance(exc, InvalidValueError) and exc.code == "limit" else "bad-expression"
    expression = f"{field}: {item.text[:80]}".removeprefix(": ")
    help = f"use numbers, $names, + - * / // % **, comparisons, `a if c else b`, and {', '.join(_FUNCTIONS)}"
    return make_error(code, f"cannot evaluate `{expression}`: {reason}", item, help)


def resolve_name(item: Item, variables: Variables) -> Value:
    """Return a layer name, or a tuple of them. A defined `$variable` is substituted, and a conditional is evaluated."""
    if type(item) is not Scalar:
        return to_value(item, lambda scalar: resolve_name(scalar, variables))
    text = item.text
    if "$" not in text:
        return text or None
    if " if " in text or text[1:] in variables:
        return resolve_value(item, variables)
    return re.sub(
        _VARIABLE_PATTERN, lambda match: literals.format_literal(variables.get(match[1] or match[2], match[0])), text
    )


def parse_condition(value: Value) -> bool:
    typed_value = _infer_type(value)
    if isinstance(typed_value, str | dict):
        raise InvalidValueError(f"`{literals.format_literal(value)}` is neither true nor false")
    return bool(typed_value)


@lru_cache(4096)
def _is_arithmetic(text: str, is_list: bool) -> bool:
    """Return whether text without a variable is an expression of numbers and symbols."""
    numeric_text, symbol_count = text, 0
    if any(map(str.isalpha, text)):
        numeric_text, symbol_count = re.subn(rf"(?<![\w.]){SYMBOL_PATTERN}\b", "1", text)
    if is_list and (not symbol_count or re.fullmatch(r"1 ?\* ?1", numeric_text)):
        return False
    return bool(re.fullmatch(r"[\d_. ()]*\d[ )]*([-+*/%<>]|==)[-+*/%<>=\d_. ()]*\d[ )]*", numeric_text))


@lru_cache(4096)
def _list_names(text: str) -> list[str]:
    """Return the words of `text`, which include the variables that it reads or forgets to mark with `$`."""
    return re.findall(r"\w+", text)


def _evaluate_text(text: str, variables: Variables) -> Value:
    results = tuple([_to_text(_evaluate_node(node, variables)) for node in _parse_expressions(text)])
    if len(results) == 1:
        return results[0]
    return results


@lru_cache(4096)
def _evaluate_cached(text: str, variables: tuple[tuple[str, Value], ...]) -> Value:
    return _evaluate_text(text, dict(variables))


@lru_cache(4096)
def _parse_expressions(text: str) -> list[ast.expr]:
    """Return one expression, or one for each size of `$h x $w`."""
    if len(text) > limits.EXPRESSION_CHARACTERS:
        raise InvalidValueError(f"it is longer than the limit of {limits.EXPRESSION_CHARACTERS:,} characters", "limit")
    parts = [literals.normalize_width(text)]
    if "x" in text or "×" in parts[0]:
        parts = re.split(r"×|\sx\s|(?<=[\d})])x(?=\$)|(?<=[})])x(?=\d)|(?<=\d)x(?=\d+x\$)", parts[0])
    expressions = []
    for part in parts:
        source = re.sub(
            _VARIABLE_PATTERN, lambda match: _VARIABLE_PREFIX + (match[1] or match[2]), " ".join(part.split())
        )
        # Python would read these as another base, a comment, an escape, or a number that is joined to a keyword.
        if re.search(r"\b0[xXoObB]|[#\\]|\b[\d.]+(?![eE][-+\d]|_\d)[a-zA-Z_]", source):
            raise SyntaxError
        expressions.append(ast.parse(source, mode="eval").body)
    return expressions


def _to_text(value: Value) -> Value:
    """Return integers and booleans as text, so that `true` and 1 stay distinct."""
    if isinstance(value, tuple):
        return tuple(map(_to_text, value))
    if isinstance(value, int):
        return literals.format_literal(value)
    return value


def _infer_type(value: Value) -> Any:
    """Return text as a boolean or an exact number, if it is one."""
    if isinstance(value, tuple):
        return tuple(map(_infer_type, value))
    if not isinstance(value, str):
        return value
    if value.lower() in BOOLEANS:
        return BOOLEANS[value.lower()]
    try:
        return literals.parse_exact_number(value)
    except InvalidValueError as invalid:
        if invalid.code == "limit":
            raise
        return value


def _to_number(value: Value) -> Any:
    number = _infer_type(value)
    if isinstance(number, str) and is_symbol_name(number):
        return create_symbol(number)
    if number is None or isinstance(number, str | tuple | dict):
        message = f"`{literals.format_literal(value)[:80]}` is not a number"
        if isinstance(number, str) and number.isidentifier():
            message += " (a variable starts with $)"
        raise InvalidValueError(message)
    return number


def _evaluate_number(node: ast.expr, variables: Variables) -> Any:
    if isinstance(node, ast.Name) and node.id in variables:
        raise InvalidValueError(f"`{node.id}` is not a number (a variable starts with $)")
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and is_symbol_name(node.value):
        raise InvalidValueError(f"the text `{node.value}` is not a number")
    return _to_number(_evaluate_node(node, variables))


def _normalize_number(number: Any) -> Any:
    """Check a result against the limit on numbers, and bound the size of a fraction."""
    if isinstance(number, Symbolic):
        return number
    if isinstance(number, int):
        return literals.check_magnitude(number)
    return literals.parse_exact_number(number.limit_denominator(10**30))


def _compare(operator: ast.cmpop, left: Any, right: Any) -> bool:
    """Compare two values. A symbol may equal any number, so equality with it has no answer."""
    if isinstance(left, int | Symbolic) or isinstance(right, int | Symbolic):
        left, right = (create_symbol(x) if isinstance(x, str) and is_symbol_name(x) else x for x in (left, right))
    has_symbols = isinstance(left, Symbolic) or isinstance(right, Symbolic)
    if has_symbols and isinstance(operator, ast.Eq | ast.NotEq | ast.In | ast.NotIn) and left != right:
        raise NoFormulaError(f"whether {left} equals {right} depends on the symbols")
    return bool(COMPARISONS[type(operator)](left, right))


def _get_list_item(values: Value, index: int) -> Value:
    if isinstance(values, str):
        values = literals.split_sizes(values)
    if not isinstance(values, tuple) or not -len(values) <= index < len(values):
        raise InvalidValueError(f"`{literals.format_literal(values)[:80]}` has no item {index}")
    return values[index]


def _call_function(name: str, arguments: list[Value]) -> Value:
    if name == "len":
        return len(*map(literals.split_sizes, arguments))
    numbers = [tuple(map(_to_number, value)) if isinstance(value, tuple) else _to_number(value) for value in arguments]
    return _normalize_number(_to_number(_FUNCTIONS[name](*numbers)))


def _evaluate_node(node: ast.expr, variables: Variables) -> Value:
    """Evaluate the supported subset of Python's expressions. A bare word is its own text. Raises SyntaxError."""
    match node:
        case ast.Name(id=word):
            name = word.removeprefix(_VARIABLE_PREFIX)
            if name == word:
                if word in NULLS:
                    return None
                return word
            if name not in variables:
                raise _UnknownVariable(name)
            return variables[name]
        case ast.Constant(value=float(number)):
            return literals.parse_exact_number(repr(number))
        case ast.Constant(value=int(number)):
            return literals.check_magnitude(number)
        case ast.Constant(value=str() | None as constant):
            return constant
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            operands = _evaluate_number(left, variables), _evaluate_number(right, variables)
            return _normalize_number(_OPERATORS[type(operator)](*operands))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return not parse_condition(_evaluate_node(operand, variables))
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluate_number(operand, variables))
        case ast.BoolOp(op=connective, values=clauses):
            for clause in clauses:
                result = _evaluate_node(clause, variables)
                if parse_condition(result) == isinstance(connective, ast.Or):
                    break
            return result
        case ast.Compare(left=left, ops=operators, comparators=others) if {*map(type, operators)} <= COMPARISONS.keys():
            values = [_infer_type(_evaluate_node(operand, variables)) for operand in (left, *others)]
            return all(map(_compare, operators, values, values[1:]))
        case ast.IfExp(test=test, body=body, orelse=alternative):
            return _evaluate_node(body if parse_condition(_evaluate_node(test, variables)) else alternative, variables)
        case ast.List(elts=elements) | ast.Tuple(elts=elements):
            return tuple([_evaluate_node(element, variables) for element in elements])
        case ast.Subscript(value=sequence, slice=index):
            return _get_list_item(_evaluate_node(sequence, variables), _evaluate_number(index, variables))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _FUNCTIONS:
            return _call_function(name, [_evaluate_node(argument, variables) for argument in arguments])
    raise SyntaxError


def _check_list_size(value: Value, item: Item) -> Value:
    """Return `value` if it is within the limits. Nested lists can double in size with each variable."""
    if type(value) is str:
        return value
    level, value_count = [value], 0
    for _ in range(limits.NESTING):
        lists: list[Any] = [child for child in level if type(child) is tuple]
        lists += [child.values() for child in level if type(child) is dict]
        if not lists:
            return value
        value_count += sum(map(len, lists))
        if value_count > limits.LIST_ITEMS:
            break
        level = [child for children in lists for child in children]
    message = f"a list may have at most {limits.LIST_ITEMS:,} values, in at most {limits.NESTING} levels"
    raise make_error("limit", message, item, "use a shorter list")
