"""The table of `verify`: the inferred figures beside those that the executor measured."""

from collections.abc import Mapping, Sequence

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.execute.counts import LayerCounts
from cnncalc.ir.shape import format_shape
from cnncalc.ops.opaque import Opaque
from cnncalc.render.labels import get_title
from cnncalc.render.table import Cell, Table
from cnncalc.render.views.layers import View, build_layer_lines, format_title
from cnncalc.support.formatting import format_count


def build_verification_table(report: Report, view: View, measured: Mapping[str, LayerCounts]) -> Table:
    """Return one line for each layer or collapsed block. `measured` lacks the layers that did not run."""

    def is_confirmed(row: Row) -> bool:
        return measured.get(row.name) == LayerCounts.from_row(row)

    def build_cells(rows: Sequence[Row], is_group: bool) -> list[Cell]:
        last = rows[-1]
        inferred, params = last.format_output(view.layout), sum([row.params for row in rows])
        if last.name not in measured:
            return [inferred, "", params, "", "not run"]
        executed = inferred
        if measured[last.name].output != last.output:
            executed = format_shape(measured[last.name].output)
        result = "ok" if all(map(is_confirmed, rows)) else "DIFFERS"
        return [inferred, executed, params, sum([measured[row.name].params for row in rows]), result]

    lines, outline_notes = build_layer_lines(report, view, build_cells, lambda row: get_title(row.layer))
    notes = []
    if all(map(is_confirmed, report.layers)):
        opaque_count = sum(isinstance(row.layer, Opaque) for row in report.layers)
        checked = format_count(len(report.layers) - opaque_count, "layer")
        notes.append(f"Shapes, weights, biases, buffers and MACs agree in {checked}.")
        if opaque_count:
            notes.append(f"{format_count(opaque_count, 'opaque row')} could not be run or checked.")
    columns = ("layer", "inferred", "executed", "params", "counted", "result")
    return Table(format_title(report, view), columns, "lrrrrl", lines, notes + outline_notes)
