"""Formats tables as CSV, with unformatted numbers."""

import csv
from collections.abc import Iterator, Sequence
from io import StringIO
from itertools import groupby

from cnncalc.render.table import HEADING, Cell, FormattedValue, Table, escape_control_characters, format_cell


def _convert_cell(cell: Cell) -> str | float:
    value = cell.value if isinstance(cell, FormattedValue) else cell
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("=", "+", "-", "@")):
        value = "'" + value  # prevents a spreadsheet from evaluating the text as a formula
    return escape_control_characters(value)


def _build_records(tables: Sequence[Table]) -> Iterator[list[Cell]]:
    """Yield the header and the records of `tables`, which have the same columns."""
    columns, lines = tables[0].columns, [line for table in tables for line in table.lines]
    is_used = {"name": any(line.name for line in lines), "steps": any(line.steps for line in lines)}
    extra_columns = [name for name in is_used if is_used[name]]
    split = len(columns) - tables[0].trailing_column_count
    yield [*columns[:split], *extra_columns, *columns[split:]]
    for line in lines:
        if line.role != HEADING or line.steps:
            extras = {
                "name": line.name,
                "steps": "; ".join(f"{label}: {format_cell(text)}" for label, text in line.steps),
            }
            cells = [*line.cells, *[""] * (len(columns) - len(line.cells))]
            yield [*cells[:split], *(extras[name] for name in extra_columns), *cells[split:]]


def format_csv(tables: list[Table]) -> str:
    """Merge consecutive tables that have the same columns, and separate the others with a blank line."""
    output = StringIO()
    writer = csv.writer(output, lineterminator="\n")
    for index, (_, group) in enumerate(groupby(tables, lambda table: tuple(table.columns))):
        if index:
            writer.writerow([])
        writer.writerows(map(_convert_cell, record) for record in _build_records(list(group)))
    return output.getvalue()
