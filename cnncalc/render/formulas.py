"""Converts symbolic counts, shapes and conditions to table cells."""

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.symbolic import format_latex, format_python, is_symbolic
from cnncalc.render.table import Cell, FormattedValue, Table

_CONDITION_LABELS = {False: "Valid where", True: "The model's code was traced on the path that it takes where"}


def make_count_cell(count: int) -> Cell:
    if not is_symbolic(count):
        return count
    return FormattedValue(format_python(count), str(count), format_latex(count))


def make_shape_cell(row: Row, layout: str) -> Cell:
    text = row.format_output(layout)
    if not row.layer.has_known_output or not any(map(is_symbolic, row.output)):
        return text
    return FormattedValue(text, text, format_latex(row.tensor.get_display_shape(layout)))


def add_conditions(table: Table, report: Report) -> Table:
    """Return `table` with the conditions under which the formulas of a symbolic network hold."""
    if not report.network.symbols or not report.ok:
        return table
    if not report.conditions:
        return table._replace(notes=["Valid for all values of the symbols.", *table.notes])
    formulas = []
    for is_guard, label in _CONDITION_LABELS.items():
        if conditions := [condition for condition in report.conditions if condition.is_guard == is_guard]:
            text = "; ".join(condition.text for condition in conditions) + "."
            formulas.append(
                (label, FormattedValue(text, text, r",\ ".join(condition.latex for condition in conditions)))
            )
    return table._replace(formulas=[*table.formulas, *formulas])
