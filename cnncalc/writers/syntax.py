"""Builds Python expressions, and formats them as a code formatter would."""

from collections.abc import Iterable, Iterator
from math import isfinite
from typing import NamedTuple

LINE_WIDTH = 88


class Code(str):
    """Source text. Any other string is written as a literal."""


class Call(NamedTuple):
    function: str
    arguments: tuple[object, ...] = ()
    keywords: tuple[tuple[str, object], ...] = ()


class _Bracketed(NamedTuple):
    opening: str
    items: list[tuple[str, object]]  # each item's prefix, such as "bias=", and its value
    closing: str


def make_call(function: str, /, *arguments: object, **keywords: object) -> Call:
    """A keyword whose value is None is omitted."""
    return Call(function, arguments, tuple((name, value) for name, value in keywords.items() if value is not None))


def omit_default[T](value: T, default: object) -> T | None:
    return None if value == default else value


def collapse_axes[T](values: Iterable[T]) -> T | tuple[T, ...]:
    """Return one value if it is the same for every axis, and otherwise the tuple."""
    items = tuple(values)
    return items[0] if len(set(items)) == 1 else items


def _split_brackets(value: object) -> _Bracketed | None:
    if isinstance(value, Call):
        keywords = [(f"{name}=", argument) for name, argument in value.keywords]
        return _Bracketed(f"{value.function}(", [("", argument) for argument in value.arguments] + keywords, ")")
    if isinstance(value, list):
        return _Bracketed("[", [("", item) for item in value], "]")
    if isinstance(value, tuple):
        return _Bracketed("(", [("", item) for item in value], ")")
    return None


def _format_items(items: list[tuple[str, object]]) -> str:
    return ", ".join(prefix + format_expression(value) for prefix, value in items)


def format_expression(value: object) -> Code:
    if isinstance(value, Code):
        return value
    if bracketed := _split_brackets(value):
        comma = "," * (type(value) is tuple and len(value) == 1)
        return Code(bracketed.opening + _format_items(bracketed.items) + comma + bracketed.closing)
    if isinstance(value, str):
        # With both kinds of quote appended, ascii() always uses single quotes, which this converts to double quotes.
        escaped = ascii(value + "'\"")[1:-4].replace("\\'", "'").replace('"', '\\"')
        return Code(f'"{escaped}"')
    if isinstance(value, float) and not isfinite(value):
        return Code(f'float("{value}")')
    return Code(repr(value).replace("e-0", "e-").replace("e+", "e"))


def format_statement(indent: int, prefix: str, value: object, suffix: str = "") -> Iterator[str]:
    """Yield the lines of `prefix`, `value` and `suffix`, split at the brackets of `value` if they are too long."""
    margin, bracketed = " " * indent, _split_brackets(value)
    line = margin + prefix + format_expression(value) + suffix
    if len(line) <= LINE_WIDTH or not bracketed or not bracketed.items:
        yield line
        return
    yield margin + prefix + bracketed.opening
    arguments_line = f"{margin}    {_format_items(bracketed.items)}"
    if isinstance(value, Call) and len(arguments_line) <= LINE_WIDTH:
        yield arguments_line
    else:
        for item_prefix, item in bracketed.items:
            yield from format_statement(indent + 4, item_prefix, item, ",")
    yield margin + bracketed.closing + suffix


def add_comment(lines: Iterable[str], comment: str) -> list[str]:
    """Append `comment` to a single short line, or else put it on a line above."""
    first, *rest = lines
    if not rest and len(first) + len(comment) + 4 <= LINE_WIDTH:
        return [f"{first}  # {comment}"]
    margin = first.removesuffix(first.lstrip())
    return [f"{margin}# {comment}", first, *rest]
