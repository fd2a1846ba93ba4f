"""Formats tables as LaTeX for the booktabs package, to fit the text width of an `article`."""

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

_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # which \\ and the rules would take as their arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\`{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "…": r"\ldots{}"}
    | {"≥": r"$\geq$", "≤": r"$\leq$", "≠": r"$\neq$", "·": r"$\cdot$"}
    | {"×": r"$\times$", "÷": r"$\div$", "←": r"$\leftarrow$", "→": r"$\rightarrow$"}
    | {char: rf"\rule{{{eighths * 0.5}pt}}{{5pt}}" for eighths, char in enumerate("▏▎▍▌▋▊▉█", 1)}
)
# Widths in points, at \footnotesize.
_TEXT_WIDTH = 342
_COLUMN_GAP = 6
_INDENT_WIDTH = 8.5
_LABEL_WIDTH = 120  # an optional column is omitted before labels are made narrower than this
_MIN_TEXT_COLUMN_WIDTH = 70
_CHARACTER_WIDTHS = {
    **dict.fromkeys("ABCDEFGHIJKLNOPQRSTUVXYZ", 6.7),
    **dict.fromkeys(",.:;il!|[]", 2.4),
    **dict.fromkeys(" ()ftrjs-", 3.4),
    **dict.fromkeys("×÷+=<>≥%mw#&", 7.2),
    **dict.fromkeys("←→…MW@", 8.8),
    **dict.fromkeys("0123456789", 4.26),
}
_DEFAULT_CHARACTER_WIDTH = 4.8
_BOLD_WIDTH_RATIO = 1.16
_MAX_INDENT = 6
_MAX_INLINE_FORMULA_LENGTH = 30
_MAX_ROWS_PER_PAGE = 50


def _escape_text(text: str) -> str:
    return escape_control_characters(text).translate(_ESCAPES).replace("--", "-{}-")


def _get_cell(line: Line, column: int) -> Cell:
    return line.cells[column] if column < len(line.cells) else ""


def _get_indent(line: Line, column: int) -> int:
    return 0 if column else min(line.indent, _MAX_INDENT)


def _estimate_width(line: Line, column: int) -> float:
    text = escape_control_characters(format_cell(_get_cell(line, column)))
    width = sum(_CHARACTER_WIDTHS.get(char, _DEFAULT_CHARACTER_WIDTH) for char in text)
    if line.role in (TOTAL, HEADING):
        width *= _BOLD_WIDTH_RATIO
    return width + _INDENT_WIDTH * _get_indent(line, column)


def _estimate_column_widths(table: Table) -> list[float]:
    lines = [table.header, *table.lines]
    return [max(_estimate_width(line, column) for line in lines) for column in range(len(table.columns))]


def _compute_overflow(widths: list[float]) -> float:
    return max(sum(widths) + _COLUMN_GAP * len(widths) - _TEXT_WIDTH, 0)


def _wrap_in_parbox(text: str, width: float) -> str:
    """Allow line breaks within names and arithmetic too."""
    breakable = re.sub(r"(\\_|[./+]|\$\\times\$)", r"\1\\allowbreak{}", text)
    return rf"\parbox[t]{{{width:.0f}pt}}{{\raggedright {breakable}\strut}}"


def _format_row(line: Line, widths: list[float]) -> str:
    cells = []
    for column, width in enumerate(widths):
        cell, indent = _get_cell(line, column), _get_indent(line, column)
        text = _escape_text(format_cell(cell))
        if formula := get_latex(cell):
            text = f"${formula}$"
        elif text and line.role in (TOTAL, HEADING):
            text = rf"\textbf{{{text}}}"
        if _estimate_width(line, column) > width:
            text = _wrap_in_parbox(text, width - _INDENT_WIDTH * indent)
        cells.append(r"\quad " * indent + text)
    return "\\midrule\n" * line.has_rule + " & ".join(cells) + r" \\"


def _fit_to_page(table: Table) -> tuple[Table, list[float]]:
    """Omit the optional columns that do not fit, then narrow the text columns, the widest first."""
    label_width, *other_widths = _estimate_column_widths(table)
    names = table.find_fitting_columns(
        [min(label_width, _LABEL_WIDTH), *other_widths], lambda widths: not _compute_overflow(widths)
    )
    table = table.select_columns(names)
    widths = _estimate_column_widths(table)
    text_columns = [column for column, alignment in enumerate(table.align) if alignment == "l"]
    for column in sorted(text_columns, key=lambda column: -widths[column]):
        widths[column] = max(widths[column] - _compute_overflow(widths), min(widths[column], _MIN_TEXT_COLUMN_WIDTH))
    return table, widths


def _format_table(table: Table) -> list[str]:
    """Return the lines of a `tabular`, or of a `longtable` if it exceeds a page. Notes become comments."""
    table, widths = _fit_to_page(table)
    title = _escape_text(table.title)
    if _estimate_width(Line([table.title]), 0) > sum(widths):
        title = _wrap_in_parbox(title, sum(widths))
    environment, preamble, header_end = "tabular", r"\noindent", ""
    if len(table.lines) > _MAX_ROWS_PER_PAGE:
        environment, preamble, header_end = "longtable", "", r"\endhead"
    formulas = [rf"\par\noindent {_escape_text(label)} ${formula.latex}$" for label, formula in table.formulas]
    return [
        r"{\footnotesize\setlength{\tabcolsep}{3pt}" + preamble,
        rf"\begin{{{environment}}}{{{table.align}}}",
        rf"\multicolumn{{{len(widths)}}}{{l}}{{{title}}} \\",
        r"\toprule",
        _format_row(table.header, widths),
        r"\midrule" + header_end,
        *(_format_row(line, widths) for line in table.lines),
        r"\bottomrule",
        "\n".join([rf"\end{{{environment}}}" + r"\raggedright" * bool(formulas), *formulas]) + r"\par}",
        *(f"% {_escape_text(note)}" for note in table.notes),
    ]


def format_latex_tables(tables: list[Table]) -> str:
    tables = expand_tables(tables, _MAX_INLINE_FORMULA_LENGTH)
    packages = "booktabs"
    if any(len(table.lines) > _MAX_ROWS_PER_PAGE for table in tables):
        packages += ",longtable"
    lines = [rf"% Needs \usepackage{{{packages}}}."]
    for table in tables:
        lines += ["", *_format_table(table)]
    return "\n".join(lines) + "\n"
