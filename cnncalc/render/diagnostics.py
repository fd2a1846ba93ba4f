"""Formats diagnostics for terminals, for editors and for GitHub annotations."""

from collections.abc import Iterator
from itertools import pairwise

from cnncalc.render.table import escape_control_characters
from cnncalc.render.terminal import StyledLine, Terminal, measure_width
from cnncalc.support.diagnostics import Diagnostic, Span

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow"}
_MAX_EXCERPT_LENGTH = 200
_COMMAND_PREFIXES = ("cnncalc ", "python ", "pip ")


def _format_location(diagnostic: Diagnostic) -> str:
    span = diagnostic.span
    if not span:
        return diagnostic.path or ""
    if span.source.cell is None:
        return f"{diagnostic.path}:{span.line}:{span.column}"
    return f"{diagnostic.path}:cell {span.source.cell}:{span.line}:{span.column}"


def _render_excerpt(span: Span, terminal: Terminal, style: str) -> Iterator[StyledLine]:
    """Render the source line with carets under `span`, shortened at either end to fit the terminal."""
    line = span.source.get_line(span.line).replace("\t", " ").rstrip()
    if not line:
        return
    number, start = str(span.line), span.column - 1
    stop = start + (span.width or len(line))
    available_width = max(terminal.width - len(number) - 3, 20)
    before = terminal.sanitize_text(line[:start][-_MAX_EXCERPT_LENGTH:])
    marked = terminal.sanitize_text(line[start:stop][:_MAX_EXCERPT_LENGTH])
    after = terminal.sanitize_text(line[stop:][:_MAX_EXCERPT_LENGTH])
    overflows = measure_width(before + marked + after) > available_width
    if overflows and measure_width(before + marked) > available_width - 3 and len(before) > 24:
        before = "..." + before[-20:]
    if measure_width(before + marked + after) > available_width:
        tail = marked + after
        while tail and measure_width(before + tail) > available_width - 3:
            tail = tail[:-1]
        marked, after = tail[: len(marked)], tail[len(marked) :] + "..."
    margin = " " * len(number) + " |"
    yield [(margin, "blue")]
    yield [(f"{number} | ", "blue"), (before + marked + after, "")]
    yield [(margin + " ", "blue"), (" " * measure_width(before) + "^" * max(measure_width(marked), 1), style)]


def _render_labeled(label: str, text: str, style: str, terminal: Terminal) -> Iterator[StyledLine]:
    """Wrap `text` after `label`. A command is never wrapped, so that it can be pasted."""
    lines = terminal.wrap_text(text, f"{label}: ", " " * 6)
    prose, separator, arguments = text.partition(": cnncalc ")
    if text.startswith(_COMMAND_PREFIXES):
        lines = [terminal.sanitize_text(f"{label}: {text}")]
    elif len(lines) > 1 and separator:
        lines = [
            *terminal.wrap_text(prose + ":", f"{label}: ", " " * 6),
            terminal.sanitize_text(f"      cnncalc {arguments}"),
        ]
    yield [(label, style), (lines[0][len(label) :], "")]
    yield from lines[1:]


def render_diagnostic(diagnostic: Diagnostic, terminal: Terminal) -> Iterator[StyledLine]:
    style, span = _SEVERITY_STYLES[diagnostic.severity], diagnostic.span
    yield from _render_labeled(f"{diagnostic.severity}[{diagnostic.code}]", diagnostic.message, style, terminal)
    if location := _format_location(diagnostic):
        margin = " " * len(str(span.line if span else 0))
        yield [(margin + "--> ", "blue"), (terminal.sanitize_text(location), "")]
    if span:
        yield from _render_excerpt(span, terminal, style)
    for note in diagnostic.notes:
        yield from _render_labeled("note", note, "bold", terminal)
    for previous, help in pairwise(("", *diagnostic.help)):
        if previous.endswith(":") and help.startswith(_COMMAND_PREFIXES):
            yield terminal.sanitize_text(" " * 6 + help)
        else:
            yield from _render_labeled("help", help, "bold green", terminal)


def format_concise(diagnostic: Diagnostic) -> str:
    location = _format_location(diagnostic)
    if not diagnostic.span:
        location = f"{location or 'cnncalc'}:1:1"
    return escape_control_characters(f"{location}: {diagnostic.severity}[{diagnostic.code}]: {diagnostic.message}")


def _escape_annotation_data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _escape_annotation_property(value: object) -> str:
    return _escape_annotation_data(str(value)).replace(":", "%3A").replace(",", "%2C")


def format_github_annotation(diagnostic: Diagnostic) -> str:
    """Return a workflow command. A line in a notebook's cell is no line of the file, so it goes in the message."""
    properties: dict[str, object] = {}
    lines = [diagnostic.message]
    if diagnostic.path:
        properties["file"] = diagnostic.path
    span = diagnostic.span
    if span and span.source.cell is not None:
        lines.append(f"note: in cell {span.source.cell}, line {span.line}")
    elif span:
        properties |= {"line": span.line, "col": span.column}
        if span.width:
            properties["endColumn"] = span.column + span.width - 1
    properties["title"] = f"cnncalc {diagnostic.code}"
    lines += [f"note: {note}" for note in diagnostic.notes] + [f"help: {help}" for help in diagnostic.help]
    header = ",".join(f"{key}={_escape_annotation_property(value)}" for key, value in properties.items())
    return f"::{diagnostic.severity} {header}::" + escape_control_characters(_escape_annotation_data("\n".join(lines)))
