"""The tables and JSON of `diff`."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from cnncalc.analysis.diff.changes import ADDED, AFFECTED, CHANGED, REMOVED, SAME, Change
from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.diagnosis.growth import Growth, Measurement
from cnncalc.ir.network import Group
from cnncalc.ir.shape import format_shape
from cnncalc.render.formats.json import Object
from cnncalc.render.labels import describe_row
from cnncalc.render.outline import format_layer_counts
from cnncalc.render.table import TOTAL, Cell, FormattedValue, Line, Table, format_si_units
from cnncalc.render.views.comparison import (
    BUDGET_TITLES,
    MACS,
    MEMORY_NOTE,
    PARAMS,
    PEAK,
    WEIGHTS,
    Measure,
    find_last_receptive_field,
    get_output_row,
    serialize_measures,
)
from cnncalc.render.views.layers import View
from cnncalc.support.diagnostics import Diagnostic
from cnncalc.support.formatting import format_count, format_list
from cnncalc.support.literals import format_literal

_MAX_EXPANDED_RUN = 3
_COUNTED_STATUSES = (ADDED, REMOVED, CHANGED, AFFECTED)
_TRAINABLE = Measure("trainable", lambda report, _: report.total.trainable)
_MEASURES = (PARAMS, _TRAINABLE, MACS, WEIGHTS, PEAK)

type ViewGetter = Callable[[Report], View]


class NetworkDiff(NamedTuple):
    before: Report
    after: Report
    changes: Sequence[Change]
    growths: Sequence[Growth]


class FileDiff(NamedTuple):
    """One file of a directory. A report is None where the file is absent, and both are None after an error."""

    path: str
    before: Report | None
    after: Report | None
    network_diff: NetworkDiff | None
    diagnostics: Sequence[Diagnostic]

    @property
    def status(self) -> str:
        if self.network_diff:
            before, after, changes, _ = self.network_diff
            has_same_totals = all(
                measure.get_amount(before, None) == measure.get_amount(after, None) for measure in _MEASURES
            )
            is_same = has_same_totals and all(change.status == SAME for change in changes)
            if is_same:
                return SAME
            return CHANGED
        if self.after:
            return ADDED
        if self.before:
            return REMOVED
        return "fails"


def _serialize_layer(row: Row | None) -> Object | None:
    return row and {"name": row.name, "output": row.output, "params": row.params, "macs": row.macs}


def serialize_diff(network_diff: NetworkDiff, dtype: str | None) -> Object:
    before, after, changes, growths = network_diff
    counts = Counter(change.status for change in changes)
    document: Object = {"before": serialize_measures(before, dtype), "after": serialize_measures(after, dtype)}
    document |= {status: counts[status] for status in _COUNTED_STATUSES}
    document["layers"] = [
        {"name": change.row.name, "type": change.row.layer.layer_type, "status": change.status, "edits": change.edits}
        | {"before": _serialize_layer(change.before), "after": _serialize_layer(change.after)}
        for change in changes
    ]
    if growths:
        document["growth"] = [
            {"name": growth.limit.key, "before": growth.before.amount, "after": growth.after.amount}
            | {"maximum": growth.max_amount, "passes": growth.passes}
            for growth in growths
        ]
    return document


def serialize_file_diff(file_diff: FileDiff, get_view: ViewGetter) -> Object:
    document: Object = {"name": file_diff.path, "status": file_diff.status}
    if file_diff.network_diff:
        return document | serialize_diff(file_diff.network_diff, get_view(file_diff.network_diff.after).dtype)
    for key, report in (("before", file_diff.before), ("after", file_diff.after)):
        document[key] = report and serialize_measures(report, get_view(report).dtype)
    return document


def _format_difference(difference: int, view: View) -> Cell:
    if not difference:
        return FormattedValue(0, "")
    magnitude = format_si_units(abs(difference)) if view.units else f"{abs(difference):,}"
    return FormattedValue(difference, f"+{magnitude}" if difference > 0 else f"-{magnitude}")


def _format_ratio(old: int, new: int) -> Cell:
    if not old or new == old:
        return ""
    return FormattedValue(round(new / old - 1, 6), f"{new / old - 1:+.1%}")


def _format_transition(old: str, new: str) -> str:
    if old == new:
        return new
    return f"{old} → {new}"


def _format_value(value: Any) -> str:
    if value in (None, ""):
        return "none"
    return format_literal(value)


def _find_block(row: Row) -> Group | None:
    """Return the second outermost block that contains `row`, which is the unit that people add and remove."""
    return row.node.group and list(row.node.group.iter_outwards())[-2:][0]


def _describe_run(run: Sequence[Change]) -> tuple[str, str]:
    """Return the name and the description of one layer, or of a run of layers with the same status."""
    if len(run) == 1:
        edits = [f"{name} {_format_transition(*map(_format_value, pair))}" for name, pair in run[0].edits.items()]
        return run[0].row.name, ", ".join(edits) or describe_row(run[0].row)
    end_names = [(_find_block(change.row) or change.row).name for change in (run[0], run[-1])]
    description = format_layer_counts([change.row for change in run]) or format_count(len(run), "layer")
    return " to ".join(dict.fromkeys(end_names)), description


def _format_run(run: Sequence[Change], view: View) -> Line:
    name, description = _describe_run(run)
    signed_rows = [(sign, row) for change in run for sign, row in ((-1, change.before), (1, change.after)) if row]
    params = sum(sign * row.params for sign, row in signed_rows)
    macs = sum(sign * row.macs for sign, row in signed_rows)
    last = run[-1]
    output = _format_transition(
        (last.before or last.row).format_output(view.layout), last.row.format_output(view.layout)
    )
    return Line(
        [name, last.status, description, output, _format_difference(params, view), _format_difference(macs, view)]
    )


def _build_layer_table(changes: Sequence[Change], view: View, title: str) -> Table:
    """A long run of added, removed or affected layers is one line, unless --depth is given."""

    def get_run_key(change: Change) -> tuple[str, Group | None]:
        if change.status == AFFECTED:
            return change.status, None
        return change.status, _find_block(change.row)

    lines = []
    differing = [change for change in changes if change.status != SAME]
    for (status, _), members in groupby(differing, get_run_key):
        run = list(members)
        if status != CHANGED and len(run) > _MAX_EXPANDED_RUN and view.depth is None:
            lines.append(_format_run(run, view))
        else:
            lines += [_format_run([change], view) for change in run]
    counts = Counter(change.status for change in changes)
    phrases = [f"{counts[status]:,} {status}" for status in _COUNTED_STATUSES if counts[status]]
    notes = ["No layer differs."]
    if phrases:
        notes = [f"Layers: {format_list([*phrases, f'{counts[SAME]:,} the same'])}."]
    if counts[AFFECTED]:
        notes.append("An affected layer has the same settings, but receives another shape.")
    if len(lines) < len(differing):
        notes.append("Runs of layers are collapsed: --depth all lists them.")
    columns = ("layer", "status", "what", "output", "params", "MACs")
    return view.select_columns(Table(title, columns, "lllrrr", lines, notes, ("MACs", "output"), wraps=True))


def _format_total(title: str, before: Measurement, after: Measurement, view: View) -> Line:
    cells = [title, view.format_amount(*before), view.format_amount(*after)]
    if before.is_complete and after.is_complete:
        cells += [_format_difference(after.amount - before.amount, view), _format_ratio(before.amount, after.amount)]
    return Line(cells)


def _build_totals_table(network_diff: NetworkDiff, view: View) -> Table:
    """Return the totals before and after, including each that has a growth limit, and then the outer shapes."""
    before, after, _, growths = network_diff
    measures = list(_MEASURES)
    if not before.total.frozen and not after.total.frozen:
        measures.remove(_TRAINABLE)
    totals = {
        measure.title: [
            Measurement(measure.get_amount(side, view.dtype), measure.is_complete(side)) for side in (before, after)
        ]
        for measure in measures
    }
    notes = [MEMORY_NOTE]
    for growth in growths:
        title = BUDGET_TITLES.get(growth.limit.key, growth.limit.key)
        totals.setdefault(title, [growth.before, growth.after])
        notes.append(f"Growth limit on {title}: {growth.limit}, {'met' if growth.passes else 'NOT met'}.")
    lines = [_format_total(title, old, new, view) for title, (old, new) in totals.items()]
    shape_formatters: dict[str, Callable[[Report], str]] = {
        "input": lambda report: ", ".join(row.format_output(view.layout) for row in report.all_rows if row.is_input),
        "output": lambda report: get_output_row(report).format_output(view.layout),
        "receptive field": lambda report: format_shape(find_last_receptive_field(report) or ()),
    }
    for title, format_shapes in shape_formatters.items():
        old_text, new_text = format_shapes(before), format_shapes(after)
        lines.append(Line([title, old_text, new_text], role="" if old_text == new_text else TOTAL))
    return Table("Totals", ("", "before", "after", "change", "%"), "lrrrr", lines, notes, ("%",))


def build_diff_tables(network_diff: NetworkDiff, view: View, title: str) -> list[Table]:
    return [_build_layer_table(network_diff.changes, view, title), _build_totals_table(network_diff, view)]


def _format_file(file_diff: FileDiff, get_view: ViewGetter) -> Line:
    cells: list[Cell] = [file_diff.path, file_diff.status]
    report = file_diff.after or file_diff.before
    if report:
        for measure in (PARAMS, MACS):
            sides = [side for side in (file_diff.before, file_diff.after) if side and measure.is_complete(side)]
            amounts = [measure.get_amount(side, None) for side in sides]
            cells += [measure.format_cell(report, get_view(report)), ""]
            if len(sides) == 2:
                cells[-1] = _format_ratio(*amounts)
    return Line(cells)


def build_directory_tables(
    file_diffs: Sequence[FileDiff], get_view: ViewGetter, directory: str, revision: str
) -> list[Table]:
    """Return a summary with a line for each file, and then the tables of each network that changed."""
    columns = ("file", "status", "params", "params %", "MACs", "MACs %")
    lines = [_format_file(file_diff, get_view) for file_diff in file_diffs]
    tables = [Table(f"Networks in {directory}: {revision} → now", columns, "llrrrr", lines)]
    for file_diff in file_diffs:
        if file_diff.network_diff and file_diff.status == CHANGED:
            view = get_view(file_diff.network_diff.after)
            tables += build_diff_tables(file_diff.network_diff, view, f"{file_diff.path} at {revision} → now")
    return tables
