"""Parses numbers, booleans and lists from typed text. A value has no type until its field is known."""

import re
from functools import lru_cache
from typing import Any

from cnncalc.support import limits

# Raw text, None, a tuple or dict of values, or the result of an expression.
Value = Any

NULLS = frozenset({"", "~", "null", "Null", "NULL", "None", "none", "NONE"})
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_LOOKALIKES = str.maketrans({"、": ",", "【": "[", "】": "]", "−": "-", "✕": "×", "\u200b": None})
_NUMBER = r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d{1,3})?"
_GROUPED = r"[1-9]\d{0,2}(,\d{3})+"


class InvalidValueError(Exception):
    """A value is invalid for its field. The message, if any, gives the reason."""

    def __init__(self, reason: str = "", code: str = "bad-value", argument: str = "") -> None:
        super().__init__(reason)
        self.code = code
        self.argument = argument  # the invalid argument, where several are parsed together


def normalize_width(text: str) -> str:
    """Strip `text`, and replace full-width digits, letters and punctuation by their ASCII equivalents."""
    if text.isascii():
        return text.strip()
    from unicodedata import normalize

    # NFKC would turn 2² into 22.
    characters = (char if char in "⁰¹²³⁴⁵⁶⁷⁸⁹" else normalize("NFKC", char) for char in text)
    return "".join(characters).translate(_LOOKALIKES).strip()


@lru_cache(4096)
def normalize_name(name: str) -> str:
    """Lowercase a layer type or field name, and remove its separators."""
    return name.lower().replace("_", "").replace("-", "").replace(" ", "")


def check_magnitude(number: Any) -> Any:
    if not abs(number) <= limits.INTEGER:
        raise InvalidValueError(f"numbers may be at most {limits.INTEGER:,}", "limit")
    return number


def parse_exact_number(value: Value) -> Any:
    """Return an int, or a Fraction so that 0.1 × 30 is exactly 3."""
    if isinstance(value, str):
        if len(value) < 19 and value.isdecimal():
            return int(value)
        text = normalize_width(value)
        if re.fullmatch(_GROUPED, text):
            text = text.replace(",", "")
        if not re.fullmatch(_NUMBER, text):
            raise InvalidValueError
        if len(text) > 100:
            raise InvalidValueError(f"numbers may be at most {limits.INTEGER:,}", "limit")
        text = text.replace("_", "")
        if text.lstrip("+-").isdecimal():
            return check_magnitude(int(text))
        from fractions import Fraction

        value = Fraction(text)
    if value is None or isinstance(value, bool | tuple | list | dict):
        raise InvalidValueError
    if check_magnitude(value) == int(value):
        return int(value)
    return value


def parse_integer(value: Value, minimum: int = 1) -> int:
    number = parse_exact_number(value)
    if not isinstance(number, int) or number < minimum:
        raise InvalidValueError
    if isinstance(value, str) and value.endswith(".000"):
        raise InvalidValueError(f"it could be {number} or {number}000; write it without the point")
    return number


def parse_real(value: Value) -> float:
    if isinstance(value, str) and value.isascii() and value[-1:].isdigit():
        try:
            return float(check_magnitude(float(value)))
        except ValueError:
            pass
    return float(parse_exact_number(value))


def parse_boolean(value: Value) -> bool:
    if isinstance(value, bool):
        return value
    text = normalize_width(str(value)).lower()
    if text in ("0", "1"):
        return text == "1"
    if text not in BOOLEANS:
        raise InvalidValueError
    return BOOLEANS[text]


def split_sizes(value: Value) -> Value:
    """Parse `3x5`, `(3, 5)` and `((0, 1), (0, 1))` into tuples of text. A single number is returned unchanged."""
    if isinstance(value, tuple):
        return _split_items(value)
    if not isinstance(value, str) or value.isdecimal():
        return value
    if all(map(str.isdecimal, sizes := value.split("x"))) and value.isascii():
        return tuple(sizes)
    text = normalize_width(value)
    if re.search(r"\d,0\d\d", text) or re.fullmatch(r"\d{1,3},\d{3}", text):
        raise InvalidValueError(
            "its comma could separate two sizes or mark thousands; put x between sizes, and nothing in a number"
        )
    if "*" in text:
        raise InvalidValueError(
            "`*` could separate the axes or multiply; write 3x3 for two axes, or the product itself"
        )
    if re.search(r"(^|[(\[,x×])\s*[,x×]|[x×]\s*($|[)\]])|\d 0\d\d", text, re.IGNORECASE):
        raise InvalidValueError
    return _parse_nested_sizes(text)


def _split_items(items: tuple[Value, ...]) -> tuple[Value, ...]:
    sizes: list[Value] = []
    for item in items:
        parsed = split_sizes(item)
        # Commas that YAML did not recognize, as in [3，8，8], still separate this list's items.
        if isinstance(item, str) and isinstance(parsed, tuple) and normalize_width(item)[0] not in "([":
            sizes += parsed
        else:
            sizes.append(parsed)
    return tuple(sizes)


def _parse_nested_sizes(text: str) -> Value:
    stack: list[list[Value]] = [[]]
    for token in re.findall(r"[()\[\]]|[^\s()\[\],xX×]+", text):
        if token in "([" and len(stack) < 4:
            stack.append([])
        elif token in ")]" and len(stack) > 1:
            closed = tuple(stack.pop())
            stack[-1].append(closed)
        elif token in NULLS:
            stack[-1].append(None)
        else:
            stack[-1].append(token)
    if len(stack) > 1:
        raise InvalidValueError
    if len(stack[0]) == 1:
        return stack[0][0]
    return tuple(stack[0])


def parse_nested_reals(value: Value) -> Value:
    if isinstance(value, tuple):
        return tuple(map(parse_nested_reals, value))
    return parse_real(value)


def get_nested_shape(values: Value) -> tuple[int, ...] | None:
    """Return the shape of nested tuples, or None if they are ragged."""
    if not isinstance(values, tuple):
        return ()
    item_shapes = set(map(get_nested_shape, values)) or {()}
    item_shape = item_shapes.pop()
    if item_shapes or item_shape is None:
        return None
    return (len(values), *item_shape)


_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {unit + "i": 2 ** (10 * power) for power, unit in enumerate("kmgt", 1)}


def parse_amount(value: Value, in_bytes: bool = False) -> int:
    """Parse `1.5M`, `256KiB` or a plain number. B means bytes if `in_bytes` is set, and billions otherwise."""
    if not isinstance(value, str):
        return parse_integer(value, 0)
    text = normalize_width(value)
    digits = text.rstrip("kKmMgGtTiIbB")
    unit = text[len(digits) :].lower()
    unit = unit.removesuffix("b") if in_bytes else {"b": "g"}.get(unit, unit)
    if unit not in _UNITS:
        raise InvalidValueError
    if not unit:
        return parse_integer(digits.strip(), 0)
    number = parse_exact_number(digits.strip())
    if number < 0:
        raise InvalidValueError
    return int(check_magnitude(number * _UNITS[unit]))


def format_literal(value: Value) -> str:
    """Format `value` in the syntax of a spec."""
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(format_literal, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {format_literal(item)}" for key, item in value.items()) + "}"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, str | int):
        return str(value)
    return repr(float(value)).removesuffix(".0")
