"""The output of `run --matrix`: each convolution as a matrix of weight names, and as a matrix of values."""

from collections.abc import Callable, Iterator
from itertools import batched
from string import ascii_letters

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.execute.derivation import ElementIndex, format_number
from cnncalc.execute.interpreter import NodeResult
from cnncalc.execute.matrix import ConvolutionMatrix, build_matrix, explain_missing_matrix, is_convolution
from cnncalc.ir.shape import Shape
from cnncalc.ops.conv import ConvTranspose
from cnncalc.render.table import Line, Table
from cnncalc.render.terminal import StyledLine, Terminal
from cnncalc.render.views.layers import View
from cnncalc.render.views.values import COLORS, format_heading
from cnncalc.support.formatting import format_count

# The letters x and y name the input and the output.
_WEIGHT_LETTERS = [letter for letter in ascii_letters if letter not in "xy"]
_ZERO = "."


def _iterate_matrices(report: Report, results: list[NodeResult]) -> Iterator[tuple[Row, ConvolutionMatrix | str]]:
    """Yield each convolution with its matrix, or with the reason that it has none."""
    for row, result in zip(report.all_rows, results):
        if is_convolution(row):
            source = results[row.node.inputs[0]]
            yield row, explain_missing_matrix(row, source) or build_matrix(row, source, result)


def _name_weights(matrix: ConvolutionMatrix) -> list[str]:
    count = len(matrix.weights)
    if count <= len(_WEIGHT_LETTERS):
        return _WEIGHT_LETTERS[:count]
    return [f"w{index}" for index in range(count)]


def _label_elements(symbol: str, elements: list[ElementIndex], shape: Shape) -> list[str]:
    """Return labels such as x01. The channel is omitted if there is only one."""
    separator = "," * (max(shape) > 10)
    return [symbol + separator.join(map(str, element[shape[0] == 1 :])) for element in elements]


def _build_table(title: str, row: Row, matrix: ConvolutionMatrix, format_entry: Callable[[list[int]], str]) -> Table:
    columns = ["", *_label_elements("x", matrix.column_elements, row.input)]
    cells = [
        [label, *[_ZERO] * len(matrix.column_elements)]
        for label in _label_elements("y", matrix.row_elements, row.output)
    ]
    for (matrix_row, column), indices in matrix.weight_indices.items():
        cells[matrix_row][column + 1] = format_entry(indices)
    return Table(title, columns, "l" + "r" * len(matrix.column_elements), list(map(Line, cells)))


def _build_layer_tables(row: Row, matrix: ConvolutionMatrix | str, view: View) -> list[Table]:
    """Return the matrix of weight names and the matrix of values, or one empty table with the reason."""
    heading = format_heading(row, view)
    if isinstance(matrix, str):
        return [Table(heading, [""], "l", [], [matrix])]
    names, weights = _name_weights(matrix), matrix.weights
    row_count, column_count = len(matrix.row_elements), len(matrix.column_elements)
    named = _build_table(
        f"{heading}, as a {row_count}×{column_count} matrix M",
        row,
        matrix,
        lambda indices: "+".join(names[i] for i in indices),
    )
    numeric = _build_table(
        f"{row.name}: M with its values", row, matrix, lambda indices: format_number(weights[indices].sum())
    )
    notes = [
        f"y = Mx, before any bias or activation. Equal names are one shared weight, and `{_ZERO}` is 0.",
        f"{format_count(len(weights), 'weight')} in "
        f"{len(matrix.weight_indices):,} of {row_count * column_count:,} entries. "
        "A dense layer would have a weight for every entry.",
    ]
    if isinstance(row.layer, ConvTranspose):
        notes.append(
            "M is the transpose of the matrix of a conv from y to x with the same weights, stride and padding."
        )
    return [named._replace(notes=notes), numeric]


def build_matrix_tables(report: Report, results: list[NodeResult], view: View) -> list[Table]:
    tables = [
        table for row, matrix in _iterate_matrices(report, results) for table in _build_layer_tables(row, matrix, view)
    ]
    return tables or [Table(report.network.name, [""], "l", [], ["This network has no convolution."])]


def render_matrix_table(table: Table, terminal: Terminal) -> Iterator[StyledLine]:
    """Render `table` with a color for each distinct entry, in as many groups of columns as the width requires."""
    yield from terminal.wrap_styled(table.title, "bold", continuation="    ")
    rows = [list(map(str, line.cells)) for line in table.lines]
    entries = dict.fromkeys(entry for _, *cells in rows for entry in cells if entry != _ZERO)
    styles = {entry: COLORS[index % len(COLORS)] for index, entry in enumerate(entries)}
    label_width = max((len(label) for label, *_ in rows), default=0) + 2
    width = max(map(len, [*table.columns, *entries])) + 1
    for columns in batched(range(1, len(table.columns)), max((terminal.width - label_width) // width, 1), strict=False):
        for cells in (table.columns, *rows):
            pieces = [(cells[column].rjust(width), styles.get(cells[column], "dim")) for column in columns]
            yield [(cells[0].rjust(label_width), "dim"), *pieces]
    for note in table.notes:
        yield from terminal.wrap_text(note, "  ", "  ")


def serialize_matrices(report: Report, results: list[NodeResult]) -> dict[str, dict[str, object]]:
    """Return the JSON members that --matrix adds to each convolution, by layer name."""
    layers: dict[str, dict[str, object]] = {}
    for row, matrix in _iterate_matrices(report, results):
        if isinstance(matrix, str):
            layers[row.name] = {"matrix": None, "matrix_note": matrix}
        else:
            entries = [[*entry, index] for entry, indices in matrix.weight_indices.items() for index in indices]
            layers[row.name] = {"matrix": matrix.to_dense().tolist(), "matrix_weights": entries}
    return layers
