"""`shapes --annotate`: the user's source, with the shape that each line gives."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.render.table import Line, Table, escape_control_characters
from cnncalc.render.terminal import StyledLine, Terminal, measure_width
from cnncalc.support.diagnostics import Diagnostic, Source, Span

_ERROR_MARK = "error"
_MAX_SHAPES_PER_LINE = 3
# Lines without a shape are shown if no more than this many lie between two that have one.
_MAX_GAP = 4
_MIN_CODE_WIDTH = 30


class AnnotatedLine(NamedTuple):
    number: int
    code: str
    shapes: Sequence[str]  # one for each different result, since a line may run several times


class Listing(NamedTuple):
    source: Source
    lines: list[AnnotatedLine]

    @property
    def title(self) -> str:
        if self.source.cell is None:
            return self.source.name
        return f"{self.source.name}, cell {self.source.cell}"


def _get_key(span: Span) -> tuple[str, int | None, int]:
    return span.source.name, span.source.cell, span.line


def _list_traced_shapes(report: Report, error: Diagnostic | None) -> list[tuple[Span, str]]:
    """Return the shapes that the lines gave before `error`. Those after it are guesses."""
    shapes = list(report.network.line_shapes)
    if error is None or error.span is None:
        return shapes
    # A line of a block runs once for each use of the block, and the earlier uses are valid.
    groups = []
    for node in report.network.nodes:
        if node.span and _get_key(node.span) == _get_key(error.span) and node.group not in groups:
            groups.append(node.group)
        if node.name == error.layer:
            break
    indices = [index for index, (span, _) in enumerate(shapes) if _get_key(span) == _get_key(error.span)]
    return shapes[: min(indices[max(len(groups) - 1, 0) :], default=len(shapes))]


def _list_member_shapes(report: Report) -> list[tuple[Span, str]]:
    """Return the shapes of the layers that no line assigns, as in a Sequential, at the lines that construct them."""
    network, shapes = report.network, []
    traced_lines = {_get_key(span) for span, _ in network.line_shapes}
    for node, row in zip(network.nodes, report.rows):
        if row is None:
            break
        span = node.span
        if node.source_call and node.source_call.span and (not span or node.name.rpartition(".")[2].isdigit()):
            span = node.source_call.span
        if span and _get_key(span) not in traced_lines and not network.is_spec:
            shapes.append((span, row.tensor.format_shape(network.layout)))
    return shapes


def _collect_shapes(report: Report) -> list[tuple[Span, str]]:
    error = next((diagnostic for diagnostic in report.diagnostics if diagnostic.severity == "error"), None)
    shapes = _list_traced_shapes(report, error) + _list_member_shapes(report)
    if error and error.span:
        shapes.append((error.span, _ERROR_MARK))
    return shapes


def _find_definition(source: Source, number: int) -> int:
    """Return the number of the `def` line of the function around line `number`, or `number` at the top level."""
    indent = len(source.get_line(number)) - len(source.get_line(number).lstrip())
    for previous in range(number - 1, 0, -1):
        text = source.get_line(previous)
        if text.strip() and (previous_indent := len(text) - len(text.lstrip())) < indent:
            if re.match(r"\s*def (?!__init__)", text):
                return previous
            indent = previous_indent
    return number


def _list_shown_numbers(source: Source, annotated_numbers: list[int]) -> list[int]:
    numbers: list[int] = []
    for number in annotated_numbers:
        definition_number = _find_definition(source, number)
        if max(numbers, default=0) < definition_number < number:
            numbers.append(definition_number)
        if numbers and number - numbers[-1] <= _MAX_GAP + 1:
            numbers += range(numbers[-1] + 1, number)
        numbers.append(number)
    return numbers


def build_listings(report: Report) -> list[Listing]:
    """Return a listing for each file or notebook cell that has a line with a shape."""
    sources: dict[tuple[str, int | None], Source] = {}
    shapes: dict[tuple[str, int | None], dict[int, list[str]]] = {}
    for span, shape in _collect_shapes(report):
        source_key = span.source.name, span.source.cell
        sources[source_key] = span.source
        line_shapes = shapes.setdefault(source_key, {}).setdefault(span.line, [])
        if line_shapes[-1:] != [shape]:
            line_shapes.append(shape)
    listings = []
    for source_key, source in sources.items():
        numbers = _list_shown_numbers(source, sorted(shapes[source_key]))
        lines = [
            AnnotatedLine(number, source.get_line(number), shapes[source_key].get(number, ())) for number in numbers
        ]
        listings.append(Listing(source, lines))
    return listings


def _format_shapes(shapes: Sequence[str]) -> str:
    if len(shapes) > _MAX_SHAPES_PER_LINE:
        shapes = [shapes[0], "…", shapes[-1]]
    return " → ".join(shapes)


def render_listings(listings: Sequence[Listing], terminal: Terminal) -> Iterator[StyledLine]:
    """Render the listings with each shape as a comment. A line that is too long for that is shortened."""
    for index, listing in enumerate(listings):
        yield from [""] * bool(index)
        yield [(terminal.sanitize_text(listing.title), "bold")]
        codes = [escape_control_characters(line.code.expandtabs(4).rstrip()) for line in listing.lines]
        comments = [terminal.sanitize_text(_format_shapes(line.shapes)) for line in listing.lines]
        number_width = len(str(listing.lines[-1].number))
        available_width = terminal.width - number_width - max(map(len, comments)) - len("  ") - len("  # ")
        code_width = min(max(map(measure_width, codes)), max(available_width, _MIN_CODE_WIDTH))
        previous_number = listing.lines[0].number
        for line, code, comment in zip(listing.lines, codes, comments):
            yield from [""] * (line.number > previous_number + 1)
            previous_number = line.number
            if measure_width(code) > code_width:
                code = code[: code_width - 3] + "..."
            pieces = [(f"{line.number:>{number_width}}  ", "blue"), (terminal.sanitize_text(code), "")]
            if comment:
                style = "green"
                if _ERROR_MARK in line.shapes:
                    style = "bold red"
                pieces.append((" " * (code_width - measure_width(code)) + f"  # {comment}", style))
            yield pieces


def build_tables(listings: Sequence[Listing]) -> list[Table]:
    tables = []
    for listing in listings:
        lines = [Line((str(line.number), line.code.strip(), _format_shapes(line.shapes))) for line in listing.lines]
        tables.append(Table(listing.title, ("line", "code", "output"), "rll", lines))
    return tables


def serialize_listings(listings: Sequence[Listing]) -> list[dict[str, object]]:
    return [
        {"file": listing.source.name, "cell": listing.source.cell, "line": line.number, "shapes": list(line.shapes)}
        for listing in listings
        for line in listing.lines
        if line.shapes
    ]
