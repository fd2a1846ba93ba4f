"""Formats tables as HTML with collapsible blocks. It has no script or style sheet, so untrusted notebooks show it."""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import zip_longest

from cnncalc.render.table import (
    ERROR,
    HEADING,
    TOTAL,
    Line,
    Table,
    escape_control_characters,
    expand_tables,
    format_cell,
)
from cnncalc.render.terminal import measure_width

_RULE = "1px solid #8888"
_ROLE_STYLES = {TOTAL: "font-weight:bold;", HEADING: "font-weight:600;", ERROR: "font-weight:bold;color:#d33;"}
_ALIGNMENTS = {"l": "left;overflow-wrap:anywhere", "r": "right"}
_MAX_COLUMN_WIDTH = 56
_MARKER_WIDTH = 2  # of the disclosure triangle, in characters


def _escape_text(text: str) -> str:
    # A notebook would typeset the text between two dollar signs as mathematics.
    return escape(escape_control_characters(text)).replace("$", "<span>$</span>")


def _get_indent_width(line: Line) -> int:
    return 2 * line.indent + _MARKER_WIDTH


class _ColumnLayout:
    """A `details` element cannot be inside a table, so each run of rows is a table. Fixed widths align them."""

    def __init__(self, table: Table) -> None:
        self.alignments = table.align
        rows = [[measure_width(format_cell(cell)) for cell in line.cells] for line in (table.header, *table.lines)]
        for row, line in zip(rows[1:], table.lines):
            row[0] += _get_indent_width(line)
        self.widths = [min(max(column), _MAX_COLUMN_WIDTH) + 3 for column in zip_longest(*rows, fillvalue=0)]

    def format_rows(self, lines: Sequence[Line], tag: str = "td", is_summary: bool = False) -> str:
        """In a `summary` element, the disclosure triangle replaces the indent."""
        widths, display = self.widths, ""
        if is_summary:
            widths = [widths[0] - _get_indent_width(lines[0]), *widths[1:]]
            display = "display:inline-table;vertical-align:top;"
        style = f"{display}width:{sum(widths)}ch;table-layout:fixed;border-collapse:collapse;margin:0;font:inherit"
        columns = "".join(f'<col style="width:{width}ch">' for width in widths)
        body = "".join(self._format_row(line, tag, is_summary) for line in lines)
        return f'<table style="{style}"><colgroup>{columns}</colgroup>{body}</table>'

    def _format_row(self, line: Line, tag: str, is_summary: bool) -> str:
        cells = []
        padding = 0 if is_summary else _get_indent_width(line)
        for cell, alignment in zip_longest(line.cells, self.alignments, fillvalue=""):
            style = f"text-align:{_ALIGNMENTS[alignment]};padding:1px 1ch 1px {padding}ch"
            cells.append(f'<{tag} style="{style}">{_escape_text(format_cell(cell))}</{tag}>')
            padding = 1
        rule = ""
        if tag == "th":
            rule = f"border-bottom:{_RULE};"
        elif line.has_rule:
            rule = f"border-top:{_RULE};"
        return f'<tr style="background:none;{_ROLE_STYLES.get(line.role, "")}{rule}">{"".join(cells)}</tr>'


def _format_body(layout: _ColumnLayout, lines: Sequence[Line]) -> Iterator[str]:
    """Yield the runs of rows, with a `details` element around the lines under each heading."""
    pending: list[Line] = []
    open_indents: list[int] = []
    for line in (*lines, Line((), -1, HEADING)):
        close_count = sum(indent >= line.indent for indent in open_indents)
        if pending and (close_count or line.role == HEADING):
            yield layout.format_rows(pending)
            pending = []
        yield "</details>" * close_count
        del open_indents[len(open_indents) - close_count :]
        if line.role != HEADING:
            pending.append(line)
        elif line.cells:
            style = f"display:list-item;cursor:pointer;white-space:nowrap;margin:0;padding:0 0 0 {2 * line.indent}ch"
            tag = "<details>" if line.is_collapsed else "<details open>"
            yield f'{tag}<summary style="{style}">{layout.format_rows([line], is_summary=True)}</summary>'
            open_indents.append(line.indent)


def format_html(tables: list[Table], messages: Sequence[str] = ()) -> str:
    """Format `tables`, followed by the preformatted lines of `messages`."""
    elements = ['<div class="cnncalc" style="font:13px/1.5 ui-monospace,Menlo,Consolas,monospace;overflow-x:auto">']
    for table in expand_tables(tables):
        layout = _ColumnLayout(table)
        notes = [*(f"{label} {formula.text}" for label, formula in table.formulas), *table.notes]
        elements.append(f'<p style="font-weight:bold;margin:1em 0 .3em">{_escape_text(table.title)}</p>')
        elements += [layout.format_rows([table.header], "th"), *filter(None, _format_body(layout, table.lines))]
        elements += [f'<p style="margin:.3em 0 0">{_escape_text(note)}</p>' for note in notes]
    if messages:
        elements.append("<pre>" + "\n".join(map(_escape_text, messages)) + "</pre>")
    # Character references make the text independent of the page's encoding.
    return "\n".join([*elements, "</div>\n"]).encode("ascii", "xmlcharrefreplace").decode()
