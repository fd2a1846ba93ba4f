"""Parses the values of --input, --set, --layer and --output into items, as if they were part of a spec."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from cnncalc.ir.shape import Shape
from cnncalc.readers.spec.shapes import parse_display_shape
from cnncalc.readers.spec.tree import Item, create_scalar, parse_inline_value, to_value
from cnncalc.support import literals
from cnncalc.support.diagnostics import Source, Span, SpecError, UsageError, make_error, suggest_name
from cnncalc.support.formatting import format_list
from cnncalc.support.literals import Value


def _create_source(option_name: str, text: str) -> Source:
    return Source(option_name, text.encode(errors="replace"))


@contextmanager
def raise_as_usage_error() -> Iterator[None]:
    """Raise each SpecError of the block as a UsageError, since its cause is an option."""
    try:
        yield
    except SpecError as spec_error:
        raise UsageError(*spec_error.diagnostics) from None


def parse_layer_options(texts: Sequence[str]) -> list[Item]:
    """Return an entry for each --layer. The nth option is line n of their source."""
    lines = [" ".join(text.split()) for text in texts]
    source = _create_source("--layer", "\n".join(lines))
    items = []
    for number, line in enumerate(lines, 1):
        parse = parse_inline_value if line.startswith("{") else create_scalar
        items.append(parse(line, Span(source, number, 1, len(line))))
    return items


def parse_variable_options(values: Mapping[str, Value], declared_names: Sequence[str]) -> dict[str, Item]:
    """Return an item for each --set value, whose name must be among `declared_names`."""
    items = {}
    with raise_as_usage_error():
        for name, value in values.items():
            text = literals.format_literal(value)
            source = _create_source("--set", f"{name}={text}")
            if name not in declared_names:
                default_help = f"its vars are {format_list(declared_names)}" if declared_names else "it has no vars"
                help = suggest_name(name, declared_names, default_help)
                raise make_error(
                    "unknown-variable", f"the spec has no var `{name}`", Span(source, 1, 1, len(name)), help
                )
            items[name] = parse_inline_value(text, Span(source, 1, len(name) + 2, len(text)))
    return items


def parse_input_options(texts: Sequence[str], names: Sequence[str]) -> dict[str, Item]:
    """Return the shape of each --input, by the name of the input that it replaces."""
    items = {}
    help = f"write NAME=SHAPE, where NAME is {format_list(names or ['input'], 'or')}"
    with raise_as_usage_error():
        for text in texts:
            name, separator, shape_text = text.rpartition("=")
            span = Span(_create_source("--input", text), 1, len(name + separator) + 1, len(shape_text))
            if separator and name not in names:
                raise make_error("unknown-layer", f"the network has no input `{name}`", span, help)
            if not separator and len(names) > 1:
                raise make_error("unknown-layer", "the network has several inputs", span, help)
            items[name or names[0]] = parse_inline_value(shape_text.strip(), span)
    return items


def parse_output_option(text: str, layout: str) -> Shape:
    """Return the shape of --output: as written, or in `layout` if its axes are named."""
    with raise_as_usage_error():
        item = parse_inline_value(text, Span(_create_source("--output", text), 1, 1, len(text)))
        return parse_display_shape(to_value(item), item, layout)
