"""Formats tables as GitHub-flavored Markdown, with formulas as inline math."""

import re

from cnncalc.render.table import (
    HEADING,
    TOTAL,
    Cell,
    Line,
    Table,
    escape_control_characters,
    expand_tables,
    format_cell,
    get_latex,
)

_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
# An underscore between letters or digits is never emphasis.
_SPECIAL_CHARACTER = re.compile(r"[\\`*\[\]|~$#!<>&]|(?<![^\W_])_|_(?![^\W_])")
_ALIGNMENTS = {"l": ":---", "r": "---:"}


def _format_cell(cell: Cell) -> str:
    if formula := get_latex(cell):
        return f"${formula}$"
    return _SPECIAL_CHARACTER.sub(
        lambda match: _ENTITIES.get(match[0]) or "\\" + match[0], escape_control_characters(format_cell(cell))
    )


def _format_row(line: Line, column_count: int) -> str:
    cells = [*map(_format_cell, line.cells), *[""] * (column_count - len(line.cells))]
    if line.role in (TOTAL, HEADING):
        cells = [f"**{cell}**" if cell else "" for cell in map(str.strip, cells)]
    cells[0] = "&emsp;" * line.indent + cells[0]
    return f"| {' | '.join(cells)} |"


def format_markdown(tables: list[Table]) -> str:
    blocks = []
    for table in expand_tables(tables):
        blocks.append(f"### {_format_cell(table.title)}")
        if table.lines:
            header, *rows = (_format_row(line, len(table.columns)) for line in (table.header, *table.lines))
            rule = f"|{'|'.join(_ALIGNMENTS[alignment] for alignment in table.align)}|"
            blocks.append("\n".join([header, rule, *rows]))
        blocks += [f"{_format_cell(label)} {_format_cell(formula)}" for label, formula in table.formulas]
        blocks += map(_format_cell, table.notes)
    return "\n\n".join(blocks) + "\n"
