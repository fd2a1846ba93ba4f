"""Lays out a table for a terminal, with one line for each layer and no number truncated."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from cnncalc.render.table import ERROR, HEADING, TOTAL, Line, Table, extract_long_formulas, format_cell, get_column_key
from cnncalc.render.terminal import StyledLine, Terminal, measure_width
from cnncalc.support.formatting import format_list

type TextRows = list[list[str]]

_ROLE_STYLES = {TOTAL: "bold", HEADING: "cyan", ERROR: "bold red"}
_COLUMN_GAP = 2
_MAX_INDENT = 12
# The limits on a count and on a shape, in the order in which they are tried.
_INLINE_FORMULA_LENGTHS = ((56, 56), (40, 40), (30, 30), (22, 30), (14, 30), (14, 14))
_MIN_SYMBOLIC_LABEL_WIDTH = 22
_MIN_TEXT_COLUMN_WIDTH = 14
_LABEL_WIDTH = 42  # an optional column is omitted before labels are made narrower than this


def _measure_columns(rows: TextRows, column_count: int) -> list[int]:
    """A row with one cell is a heading, which may span the table, so it is not measured."""
    full_rows = [row for row in rows if len(row) > 1 or column_count == 1]
    return [max(map(measure_width, set(column))) for column in zip_longest(*full_rows, fillvalue="")]


def _sum_widths(widths: Sequence[float]) -> int:
    return int(sum(widths)) + _COLUMN_GAP * (len(widths) - 1)


def _narrow_text_columns(table: Table, widths: list[int], limit: int) -> list[int]:
    """Narrow the label column, or all left-aligned columns of a table that wraps, the widest first."""
    if table.align[0] != "l":
        return widths
    columns = [0]
    if table.wraps:
        columns = [column for column, alignment in enumerate(table.align) if alignment == "l"]
    widths = widths[:]
    for column in sorted(columns, key=lambda column: -widths[column]):
        overflow = max(_sum_widths(widths) - limit, 0)
        widths[column] = max(widths[column] - overflow, min(widths[column], _MIN_TEXT_COLUMN_WIDTH))
    return widths


def _shorten_label(text: str, width: int, terminal: Terminal) -> str:
    """Drop the last details, then the sources, then the start of the name. No number is split."""
    if measure_width(text) <= width:
        return text
    ellipsis = terminal.sanitize_text("…")
    body, arrow, sources = text.partition(terminal.sanitize_text(" ← "))
    while measure_width(text) > width and ", " in body:
        body = body.rpartition(", ")[0]
        text = f"{body}{ellipsis}{arrow}{sources}"
    if measure_width(text) > width and arrow:
        text = f"{body}{arrow}{ellipsis}"
    tail = text.lstrip()
    indent = text[: len(text) - len(tail)]
    while measure_width(text) > width and tail:
        tail = tail.lstrip("0123456789") if tail[0].isdecimal() else tail[1:]
        text = indent + ellipsis + tail
    return text


def _align_cells(cells: Sequence[str], widths: list[int], alignments: str) -> str:
    aligned = []
    for text, width, alignment in zip(cells, widths, alignments):
        padding = " " * (width - measure_width(text))
        aligned.append(text + padding if alignment == "l" else padding + text)
    return (" " * _COLUMN_GAP).join(aligned).rstrip()


def _format_row(cells: list[str], widths: list[int], table: Table, terminal: Terminal) -> list[str]:
    if len(cells) == 1 < len(widths):
        return [_shorten_label(cells[0], terminal.width, terminal)]
    if not table.wraps:
        return [_align_cells([_shorten_label(cells[0], widths[0], terminal), *cells[1:]], widths, table.align)]
    wrapped_cells = [terminal.wrap_text(text, "", "  ", width) for text, width in zip(cells, widths)]
    wrapped_cells[0] = [_shorten_label(text, widths[0], terminal) for text in wrapped_cells[0]]
    return [_align_cells(texts, widths, table.align) for texts in zip_longest(*wrapped_cells, fillvalue="")]


def _omit_columns(table: Table, rows: TextRows, widths: list[int], limit: int) -> tuple[Table, TextRows, list[int]]:
    """Omit the optional columns that exceed `limit`, and add a note that names them."""
    names = table.find_fitting_columns(
        [min(widths[0], _LABEL_WIDTH), *widths[1:]], lambda candidate: _sum_widths(candidate) <= limit
    )
    notes = list(table.notes)
    if omitted := [get_column_key(name) for name in table.columns if name not in names]:
        notes.append(f"No room for {format_list(omitted)}: widen the terminal, or choose with --columns.")
    columns = [table.columns.index(name) for name in names]
    return (
        table._replace(align="".join(table.align[column] for column in columns), notes=notes),
        [[row[column] for column in columns if column < len(row)] for row in rows],
        [widths[column] for column in columns],
    )


def _lay_out(table: Table, terminal: Terminal) -> tuple[Table, TextRows, list[int]]:
    """Return the table as it fits `terminal`, the texts of its header rows and its lines, and its column widths."""
    rows = [[terminal.sanitize_text(format_cell(cell)) for cell in line.cells] for line in (table.header, *table.lines)]
    for row, line in zip(rows[1:], table.lines):
        row[0] = " " * min(line.indent, _MAX_INDENT) + row[0]
    widths = _measure_columns(rows, len(table.columns))
    if _sum_widths(widths) > terminal.width and any(" " in heading for heading in rows[0]):
        # A heading of several words takes two rows.
        rows[:1] = map(list, zip(*(heading.rpartition(" ")[::2] for heading in rows[0])))
        widths = _measure_columns(rows, len(table.columns))
    if table.optional and _sum_widths(widths) > terminal.width:
        table, rows, widths = _omit_columns(table, rows, widths, terminal.width)
    return table, rows, _narrow_text_columns(table, widths, terminal.width)


def _lay_out_with_formulas(table: Table, terminal: Terminal) -> tuple[Table, TextRows, list[int]]:
    """Move the longest formulas below the table, until it fits with legible labels."""
    for max_lengths in _INLINE_FORMULA_LENGTHS:
        candidate = extract_long_formulas(table, *max_lengths)
        fitted, rows, widths = _lay_out(candidate, terminal)
        if candidate is table:
            break
        label_width = min(_measure_columns(rows, len(widths))[0], _MIN_SYMBOLIC_LABEL_WIDTH)
        if _sum_widths(widths) <= terminal.width and widths[0] >= label_width:
            break
    return fitted, rows, widths


def render_table(table: Table, terminal: Terminal) -> Iterator[StyledLine]:
    """Render the title, the header, the lines, the formulas, the notes and the steps."""
    if not table.lines:
        yield from (
            line for text in (table.title, *table.notes) for line in terminal.wrap_text(text, continuation="  ")
        )
        return
    table, rows, widths = _lay_out_with_formulas(table, terminal)
    header_count = len(rows) - len(table.lines)
    rule: StyledLine = [(terminal.sanitize_text("─") * _sum_widths(widths), "dim")]
    yield from terminal.wrap_styled(table.title, "bold")
    cache: dict[tuple[str, ...], list[str]] = {}
    for index, (row, line) in enumerate(zip(rows, [*[Line((), role=TOTAL)] * header_count, *table.lines])):
        if index in (0, header_count) or line.has_rule:
            yield rule
        if index < header_count and not any(row):
            continue
        if (texts := cache.get(key := tuple(row))) is None:
            texts = cache[key] = _format_row(row, widths, table, terminal)
        if style := _ROLE_STYLES.get(line.role):
            yield from ([(text, style)] for text in texts)
        else:
            yield from texts
    yield rule
    for label, formula in table.formulas:
        yield from _wrap_formula(formula.text, f"{label} ", terminal)
    for note in table.notes:
        yield from terminal.wrap_text(note, continuation="  ")
    yield from _render_steps(table, terminal)


def _wrap_formula(formula: str, prefix: str, terminal: Terminal) -> list[str]:
    """Wrap a long sum between its outermost terms."""
    characters, depth = [], 0
    for char in formula:
        depth += (char == "(") - (char == ")")
        characters.append(f" {char} " if char in "+-" and not depth else char)
    return terminal.wrap_text(" ".join("".join(characters).split()), prefix, "    ")


def _format_steps_heading(table: Table, line: Line) -> str:
    if table.align[0] != "l":
        return line.name
    label = format_cell(line.cells[0])
    name, separator, description = label.partition(": ")
    if separator and line.name.endswith(name):
        label = description
    return f"{line.name}: {label}"


def _render_steps(table: Table, terminal: Terminal) -> Iterator[StyledLine]:
    """Render each line's steps. A step that does not fit is split before its note, and then at its first `=`."""
    lines = [line for line in table.lines if line.steps]
    label_width = max((len(label) for line in lines for label, _ in line.steps), default=0)
    margin = " " * (label_width + 4)
    for line in lines:
        yield ""
        yield from terminal.wrap_styled(_format_steps_heading(table, line), "bold", continuation="    ")
        for label, cell in line.steps:
            prefix, equation, note = f"  {label:{label_width}}  ", format_cell(cell), ""
            if len(prefix + equation) > terminal.width:
                equation, _, note = equation.partition("  ")
            if len(prefix + equation) > terminal.width and " = " in equation:
                left_side, _, right_side = equation.partition(" = ")
                yield from terminal.wrap_text(left_side, prefix, margin + "  ")
                prefix, equation = margin, f"= {right_side}"
            yield from terminal.wrap_text(equation, prefix, margin + "  ")
            if note:
                yield from terminal.wrap_text(note, margin, margin)
