"""The table model that the text, Markdown, CSV, LaTeX and HTML formats share."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from cnncalc.support.formatting import format_percent


class FormattedValue(NamedTuple):
    """A value with its display text. CSV has the value, and a formula also has its LaTeX."""

    value: float | str
    text: str
    latex: str = ""


type Cell = str | int | FormattedValue
HEADING, TOTAL, ERROR = "heading", "total", "error"
_BAR_CHARACTERS = " ▏▎▍▌▋▊▉█"


class Line(NamedTuple):
    cells: Sequence[Cell]
    indent: int = 0
    role: str = ""
    name: str = ""  # the layer's full path
    steps: Sequence[tuple[str, Cell]] = ()  # for --explain: each quantity and its arithmetic
    has_rule: bool = False  # a rule is drawn above it
    is_collapsed: bool = False  # in HTML, a heading whose lines are collapsed initially


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    align: str  # l or r for each column
    lines: Sequence[Line]
    notes: Sequence[str] = ()
    optional: Sequence[str] = ()  # the columns that are omitted if they do not fit, the most useful first
    wraps: bool = False  # its cells are prose, which may take several lines
    trailing_column_count: int = 0  # the number of final columns that follow `name` in CSV
    formulas: Sequence[tuple[str, FormattedValue]] = ()  # labeled formulas, printed below the table
    headings: Mapping[str, str] = MappingProxyType({})  # by column name; CSV has the name itself

    @property
    def header(self) -> Line:
        return Line([self.headings.get(name, name) for name in self.columns])

    def select_columns(self, names: Sequence[str]) -> Table:
        """Return the table with its first column and those in `names`, in their original order."""
        indices = [index for index, name in enumerate(self.columns) if index == 0 or name in names]
        lines = [
            line._replace(cells=[line.cells[index] for index in indices if index < len(line.cells)])
            for line in self.lines
        ]
        return self._replace(
            columns=[self.columns[index] for index in indices],
            align="".join(self.align[index] for index in indices),
            lines=lines,
            optional=(),
            trailing_column_count=sum(index >= len(self.columns) - self.trailing_column_count for index in indices),
        )

    def find_fitting_columns(self, widths: Sequence[float], fits: Callable[[list[float]], bool]) -> list[str]:
        """Return the required columns, and each optional one with which the `widths` still satisfy `fits`."""
        selected = {name for name in self.columns if name not in self.optional}
        for candidate in self.optional:
            if fits([width for name, width in zip(self.columns, widths) if name in selected or name == candidate]):
                selected.add(candidate)
        return [name for name in self.columns if name in selected]


def get_column_key(name: str) -> str:
    """Return the spelling of a column in --columns."""
    return name.lower().replace(" ", "-")


def format_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, FormattedValue):
        return cell.text
    return f"{cell:,}"


def get_latex(cell: Cell) -> str:
    """Return the LaTeX of a formula, or "" for any other cell."""
    return cell.latex if isinstance(cell, FormattedValue) else ""


def format_share(part: int, total: int) -> Cell:
    if not part or not total:
        return ""
    return FormattedValue(round(part / total, 6), format_percent(part, total))


def format_si_units(count: int) -> str:
    """Format `count` with three significant digits and an SI prefix, such as 25.6M."""
    rounded = float(f"{count:.3g}")
    if abs(rounded) >= 1e18:
        return f"{rounded:.3g}"
    for exponent, prefix in ((15, "P"), (12, "T"), (9, "G"), (6, "M"), (3, "k")):
        if abs(rounded) >= 10**exponent:
            return f"{rounded / 10**exponent:#.3g}".rstrip(".") + prefix
    return str(count)


def format_binary_units(byte_count: int) -> str:
    for exponent, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if abs(byte_count) >> exponent:
            return f"{byte_count / 2**exponent:,.1f} {unit}"
    return f"{byte_count:,} B"


def format_bytes(byte_count: int) -> str:
    if byte_count < 1024:
        return f"{byte_count:,} bytes"
    return f"{byte_count:,} bytes ({format_binary_units(byte_count)})"


def format_bar(part: int, total: int, width: int = 16) -> FormattedValue:
    """Return a bar of up to `width` characters. A positive `part` is always visible."""
    if part <= 0 or not total:
        return FormattedValue(0, "")
    full_count, eighths = divmod(max(round(8 * width * part / total), 1), 8)
    return FormattedValue(
        round(part / total, 6), (_BAR_CHARACTERS[-1] * full_count + _BAR_CHARACTERS[eighths]).rstrip()
    )


def escape_control_characters(text: str) -> str:
    """Escape the control characters in `text`, which could control a terminal or break a row."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in "\u3000\u00a0" else ascii(char)[1:-1] for char in text)


def extract_long_formulas(table: Table, max_length: int, max_shape_length: int) -> Table:
    """Replace each long formula by a numbered reference to a formula below the table.

    The limit is `max_shape_length` characters in the column `output`, and `max_length` elsewhere.
    """
    references: dict[FormattedValue, str] = {}

    def replace_cell(cell: Cell, column: str) -> Cell:
        limit = max_shape_length if column == "output" else max_length
        if isinstance(cell, FormattedValue) and cell.latex and len(cell.text) > limit:
            return references.setdefault(cell, f"[{len(references) + 1}]")
        return cell

    if table.wraps or not any(
        type(cell) is FormattedValue and cell.latex for line in table.lines for cell in line.cells
    ):
        return table
    lines = [line._replace(cells=list(map(replace_cell, line.cells, table.columns))) for line in table.lines]
    formulas = [(label, formula) for formula, label in references.items()]
    return table._replace(lines=lines, formulas=[*formulas, *table.formulas])


def expand_tables(tables: Sequence[Table], max_formula_length: int = 56) -> list[Table]:
    """Prepare `tables` for a document: extract long formulas, and follow each table by one of its steps, if any."""
    expanded = []
    for table in tables:
        expanded.append(extract_long_formulas(table, max_formula_length, max_formula_length))
        lines = [
            Line((line.name * (index == 0), label, arithmetic))
            for line in table.lines
            for index, (label, arithmetic) in enumerate(line.steps)
        ]
        if lines:
            expanded.append(Table("Steps", ("layer", "quantity", "arithmetic"), "lll", lines, wraps=True))
    return expanded
