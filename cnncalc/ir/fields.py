"""The types of layers' fields: how each is parsed, described, and declared in JSON Schema."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

from cnncalc.ir.symbolic import Symbolic, create_symbol, is_symbol_name
from cnncalc.ir.tensor import BITS
from cnncalc.support import limits, literals
from cnncalc.support.formatting import format_list
from cnncalc.support.literals import InvalidValueError, Value

PerAxis = int | tuple[int, ...]
Padding = int | str | tuple[int | tuple[int, int], ...]
type Schema = dict[str, Any]

_MAX_SPATIAL_AXES = 3
_MAX_LIST_LENGTH = 2**20
_MIN_INTEGER = -(2**63)


class FieldType(NamedTuple):
    description: str  # completes "NAME must be ..."
    parse: Callable[[Value], Any]  # raises Invalid
    schema: Schema
    example: str
    is_list: bool = False  # in its value, `3*3` is not a product
    choices: tuple[str, ...] = ()  # the choices that it accepts
    shorten: Callable[[Value], Value] = lambda value: value  # returns the shortest form of a framework's value
    symbol_minimum: int | None = None  # the smallest value of a symbolic size in it; None for no bound


def parse_size(value: Value, minimum: int = 1) -> int:
    """Return the integer of at least `minimum`, or the symbolic size, that `value` denotes."""
    if type(value) is str and value[:1].isalpha() and is_symbol_name(value):
        return create_symbol(value)
    return _parse_integer(value, minimum)


def _parse_integer(value: Value, minimum: int) -> int:
    """Return `value` as an integer of at least `minimum`. A computed symbolic integer is accepted as it is."""
    if not isinstance(value, Symbolic):
        return literals.parse_integer(value, minimum)
    if not hasattr(value, "__index__"):
        raise InvalidValueError("a quotient of symbols may not be an integer: use `//`")
    return cast(int, value)


def _parse_natural(value: Value) -> int:
    return parse_size(value, 0)


def _collapse_axes(value: Value) -> Value:
    """Replace per-axis values, and pairs of sides, by one number where they are equal."""
    if not isinstance(value, tuple):
        return value
    axes = tuple(sides[0] if isinstance(sides, tuple) and len(set(sides)) == 1 else sides for sides in value)
    if len(set(axes)) == 1 and not isinstance(axes[0], tuple):
        return axes[0]
    return axes


def _create_array_schema(items: Schema, max_length: int = _MAX_SPATIAL_AXES) -> Schema:
    return {"type": "array", "items": items, "minItems": 1, "maxItems": max_length}


# Any number may be given as an expression, and any size as a symbol.
_EXPRESSION_SCHEMA = {"type": "string", "pattern": r"[$\d]|^[a-zA-Z](_\w+)?(x|$)"}
_REAL_SCHEMA = {"anyOf": [{"type": "number"}, _EXPRESSION_SCHEMA]}


def _create_integer_schema(minimum: int) -> Schema:
    return {"anyOf": [{"type": "integer", "minimum": minimum}, _EXPRESSION_SCHEMA]}


def _create_choice_schema(choices: tuple[str, ...]) -> Schema:
    return {"anyOf": [{"enum": list(choices)}, {"type": "string", "pattern": r"\$"}]}


def _create_per_axis_type(scalar: FieldType, example: str) -> FieldType:
    """Return the type of a field that takes one value of the type `scalar`, or one for each spatial axis."""

    def parse(value: Value) -> Any:
        items = literals.split_sizes(value)
        if not isinstance(items, tuple):
            return scalar.parse(items)
        if not 1 <= len(items) <= _MAX_SPATIAL_AXES:
            raise InvalidValueError
        return tuple(map(scalar.parse, items))

    schema = {"anyOf": [scalar.schema, _create_array_schema(scalar.schema)]}
    description = f"{scalar.description}, or one for each axis"
    return FieldType(description, parse, schema, example, True, (), _collapse_axes, scalar.symbol_minimum)


def _create_real_type(description: str, is_in_range: Callable[[float], bool], example: str) -> FieldType:
    def parse(value: Value) -> float:
        if not is_in_range(number := literals.parse_real(value)):
            raise InvalidValueError
        return number

    return FieldType(description, parse, _REAL_SCHEMA, example)


def _parse_text(value: Value) -> str:
    if isinstance(value, tuple | dict):
        raise InvalidValueError
    return str(value)


def create_choice_type(*choices: str, **synonyms: str | None) -> FieldType:
    """Return the type of a field that takes one of `choices`, or a key of `synonyms` for its value."""
    meanings = {name: name for name in choices} | synonyms
    meanings_by_key = {literals.normalize_name(name): meaning for name, meaning in meanings.items()}

    def parse(value: Value) -> str | None:
        key = literals.normalize_name(literals.normalize_width(literals.format_literal(value)))
        if key not in meanings_by_key:
            raise InvalidValueError
        return meanings_by_key[key]

    names = (*choices, *synonyms)
    return FieldType(format_list(choices, "or"), parse, _create_choice_schema(names), choices[0], choices=names)


def _parse_axis_padding(value: Value) -> int | tuple[int, int]:
    if not isinstance(value, tuple):
        return _parse_natural(value)
    if len(value) != 2:
        raise InvalidValueError
    return _parse_natural(value[0]), _parse_natural(value[1])


def _is_word(text: str) -> bool:
    """Return whether `text` starts with a letter, and is not a symbol or a list of sizes such as `pxq`."""
    return text[:1].isalpha() and not is_symbol_name(text.partition("x")[0])


def create_padding_type(*modes: str) -> FieldType:
    """Return the type of a field that takes padding in numbers, or one of `modes`."""
    mode_type = create_choice_type(*modes) if modes else None

    def parse(value: Value) -> Padding:
        if mode_type and isinstance(value, str) and _is_word(literals.normalize_width(value)):
            return cast(str, mode_type.parse(value))
        items = literals.split_sizes(value)
        if not isinstance(items, tuple):
            return _parse_natural(items)
        if not 1 <= len(items) <= _MAX_SPATIAL_AXES:
            raise InvalidValueError("for unequal sides, write a pair for each axis: [[top, bottom], [left, right]]")
        return tuple(map(_parse_axis_padding, items))

    number = _create_integer_schema(0)
    schemas = [number, _create_array_schema({"anyOf": [number, _create_array_schema(number, 2)]})]
    if modes:
        schemas.append(_create_choice_schema(modes))
    description = format_list(("an integer", "one for each axis", "a [before, after] pair for each", *modes), "or")
    return FieldType(description, parse, {"anyOf": schemas}, "1", True, modes, _collapse_axes, 0)


def _to_tuple(value: Value) -> tuple[Value, ...]:
    items = literals.split_sizes(value)
    if isinstance(items, tuple):
        return items
    return (items,)


def _parse_connections(value: Value) -> tuple[tuple[int, ...], ...]:
    if not isinstance(value, tuple) or not value:
        raise InvalidValueError
    table = tuple(tuple(literals.parse_integer(channel, 0) for channel in _to_tuple(row)) for row in value)
    if any(len(set(row)) != len(row) or not row for row in table):
        raise InvalidValueError("each filter must read one channel or more, and each of them once")
    return table


def _parse_list(value: Value, parse_item: Callable[[Value, int], int], minimum: int) -> tuple[int, ...]:
    """Parse one integer of at least `minimum` for each axis of a tensor."""
    numbers = tuple(parse_item(item, minimum) for item in _to_tuple(value))
    if len(numbers) > limits.AXES:
        raise InvalidValueError(f"a tensor may have at most {limits.AXES} axes")
    return numbers


def _parse_target_shape(value: Value) -> tuple[int, ...]:
    sizes = _parse_list(value, parse_size, -1)
    if 0 in sizes or sizes.count(-1) > 1:
        raise InvalidValueError
    return sizes


def _parse_axes(value: Value) -> int | tuple[int, ...]:
    axes = _parse_list(value, _parse_integer, -limits.INTEGER)
    if not axes:
        raise InvalidValueError
    if len(axes) > 1:
        return axes
    return axes[0]


def _parse_extended_real(value: Value) -> float:
    """Parse a number that may be infinite, as masks and bounds are."""
    if isinstance(value, float | bool):
        return float(value)
    try:
        return float(literals.format_literal(value).replace(".inf", "inf"))
    except ValueError:
        return literals.parse_real(value)


def _parse_slopes(value: Value) -> int | str:
    if isinstance(value, str) and literals.normalize_name(value) in ("channels", "all"):
        return literals.normalize_name(value)
    return literals.parse_integer(value)


def _parse_reals(value: Value) -> float | tuple[float, ...]:
    if not isinstance(value, tuple):
        return literals.parse_real(value)
    if not value:
        raise InvalidValueError
    return tuple(map(literals.parse_real, value))


_NATURAL_SCHEMA, _SIGNED_SCHEMA = _create_integer_schema(0), _create_integer_schema(_MIN_INTEGER)

COUNT = FieldType("an integer, 1 or more", parse_size, _create_integer_schema(1), "4", symbol_minimum=1)
NATURAL = FieldType("an integer, 0 or more", _parse_natural, _NATURAL_SCHEMA, "0", symbol_minimum=0)
INTEGER = FieldType("an integer", lambda value: parse_size(value, _MIN_INTEGER), _SIGNED_SCHEMA, "1")
REAL = FieldType("a number", literals.parse_real, _REAL_SCHEMA, "0.1")
POSITIVE = _create_real_type("a number above 0", lambda number: number > 0, "0.001")
NON_NEGATIVE = _create_real_type("a number, 0 or more", lambda number: number >= 0, "0.001")
RATE = _create_real_type("a number from 0 to 1", lambda number: 0 <= number <= 1, "0.5")
ANY_REAL = FieldType("a number, inf or -inf", _parse_extended_real, {"type": ["number", "string"]}, "0")
REALS = FieldType(
    "a number, or one for each channel",
    _parse_reals,
    {"anyOf": [_REAL_SCHEMA, _create_array_schema(_REAL_SCHEMA, _MAX_LIST_LENGTH)]},
    "0.5",
)
FLAG = FieldType("true or false", literals.parse_boolean, {"anyOf": [{"type": "boolean"}, _EXPRESSION_SCHEMA]}, "true")
LAYER = FieldType("an earlier layer's name", _parse_text, {"type": ["string", "integer"]}, "input")
TEXT = FieldType("text", _parse_text, {"type": "string"}, "bij,bjk->bik")
DTYPE = create_choice_type(*BITS, fp32="float32", fp16="float16", bf16="bfloat16")._replace(
    description="a type such as float32 or int64"
)
SIZES = _create_per_axis_type(COUNT, "3")
NATURAL_SIZES = _create_per_axis_type(NATURAL, "0")
SCALES = _create_per_axis_type(POSITIVE, "2")
CONNECTIONS = FieldType(
    "a list of input channels for each filter",
    _parse_connections,
    {
        "anyOf": [
            _EXPRESSION_SCHEMA,
            _create_array_schema(_create_array_schema(_NATURAL_SCHEMA, _MAX_LIST_LENGTH), _MAX_LIST_LENGTH),
        ]
    },
    "[[0, 1], [1, 2]]",
    is_list=True,
)
TARGET_SHAPE = FieldType(
    "a shape, with at most one -1",
    _parse_target_shape,
    {
        "anyOf": [
            _create_integer_schema(-1),
            _create_array_schema(_create_integer_schema(-1), limits.AXES),
            {"type": "object"},
        ]
    },
    "-1",
    is_list=True,
    symbol_minimum=1,
)
FULL_SHAPE = FieldType(
    "a list of sizes",
    lambda value: _parse_list(value, parse_size, 0),
    {"anyOf": [_NATURAL_SCHEMA, {"type": "array"}]},
    "[1, 8]",
    is_list=True,
    symbol_minimum=0,
)
AXES = FieldType(
    "an integer, or a list of them",
    _parse_axes,
    {"anyOf": [_SIGNED_SCHEMA, _create_array_schema(_SIGNED_SCHEMA, limits.AXES)]},
    "1",
    is_list=True,
)
SLOPES = FieldType(
    "1, channels or all",
    _parse_slopes,
    {"anyOf": [_create_integer_schema(1), _create_choice_schema(("channels", "all"))]},
    "channels",
)
# These change only values, never a shape or a count.
REAL_TYPES = (REAL, POSITIVE, NON_NEGATIVE, RATE, ANY_REAL, REALS)
