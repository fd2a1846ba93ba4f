"""The tables of `shapes` and `params`."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from cnncalc.analysis.explain import (
    DerivationStep,
    derive_counts,
    derive_receptive_field,
    derive_shape,
    format_parameter_derivation,
)
from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.network import Group
from cnncalc.ir.shape import format_shape
from cnncalc.ir.symbolic import is_symbolic
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import BUFFERS
from cnncalc.ops.spatial import expand_padding, format_padding, format_per_axis
from cnncalc.render.formulas import add_conditions, make_count_cell, make_shape_cell
from cnncalc.render.labels import describe_row, get_title
from cnncalc.render.outline import ALL_LEVELS, Outline, format_layer_counts
from cnncalc.render.table import (
    ERROR,
    HEADING,
    TOTAL,
    Cell,
    FormattedValue,
    Line,
    Table,
    format_bytes,
    format_share,
    format_si_units,
    get_column_key,
    get_latex,
)
from cnncalc.support.diagnostics import Diagnostic, UsageError, suggest_name
from cnncalc.support.formatting import format_count, format_list

# Takes the rows of a layer or of a collapsed group, and whether they are a group.
type CellBuilder = Callable[[Sequence[Row], bool], Sequence[Cell]]
# Identical layers on identical operands have the same text.
type RowKey = tuple[int, tuple[Tensor, ...]]

_MAX_DESCRIPTION_LENGTH = 300
_COLUMN_NOTES = {
    "field": "receptive field: the input pixels that an output element depends on.",
    "total stride": "total stride: the input pixels between adjacent output elements.",
    "local field": "local field: the receptive field without norms' statistics and pooled gates.",
}


class View(NamedTuple):
    """The options that affect a table."""

    layout: str
    depth: int | None = None
    explain: bool = False
    dtype: str | None = None
    units: bool = False
    columns: Sequence[str] | None = None
    is_collapsible: bool = False  # every block's lines are included, for a format in which the user expands blocks

    def format_amount(self, count: int, is_complete: bool = True) -> Cell:
        uses_units = self.units and not is_symbolic(count)
        if is_complete and not uses_units:
            return make_count_cell(count)
        text = format_si_units(count) if uses_units else f"{count:,}"
        if is_complete:
            return FormattedValue(count, text)
        return FormattedValue(f"at least {count}", f"at least {text}")

    def select_columns(self, table: Table) -> Table:
        """Return `table` with the columns that --columns selects."""
        if self.columns is None:
            return table
        names = {get_column_key(heading): name for name, heading in table.headings.items()}
        names |= {get_column_key(name): name for name in table.columns}
        for key in self.columns:
            if key != "all" and get_column_key(key) not in names:
                help = suggest_name(key, list(names), f"this table has {format_list(names)}")
                raise UsageError(Diagnostic("bad-value", f"there is no column `{key}`", help=(help,)))
        if "all" in self.columns:
            return table.select_columns(table.columns)
        return table.select_columns([names[get_column_key(key)] for key in self.columns])


def format_title(report: Report, view: View) -> str:
    return f"{report.network.name} ({view.layout.replace('_', ' ')})"


def format_steps(steps: Iterable[DerivationStep], stated_formulas: set[str] | None = None) -> list[tuple[str, Cell]]:
    """Return the label and the equation of each step.

    An equation starts with its formula in symbols, unless that is in `stated_formulas`, to which this adds it.
    """
    if stated_formulas is None:
        stated_formulas = set()
    equations: list[tuple[str, Cell]] = []
    for step in steps:
        sides = [step.expression, f"{step.value:,}"]
        if step.expression.replace(" ", "") == str(step.value).replace(" ", ""):
            del sides[0]
        if step.formula and step.formula not in stated_formulas:
            stated_formulas.add(step.formula)
            sides.insert(0, step.formula)
        text = " = ".join(sides) + f"  ({step.note})" * bool(step.note)
        equations.append((step.label, FormattedValue(text, text, get_latex(make_count_cell(step.value)))))
    return equations


def build_layer_lines(
    report: Report,
    view: View,
    build_cells: CellBuilder,
    describe: Callable[[Row], str],
    list_steps: Callable[[Row], list[DerivationStep]] | None = None,
) -> tuple[list[Line], list[str]]:
    """Return a line for each section of the outline, and a note on what the outline omits."""
    outline = Outline(report, view.depth)
    expanded_groups = {section.group for section in outline.sections if not section.nodes}
    if view.is_collapsible and view.depth != ALL_LEVELS:
        outline = Outline(report, ALL_LEVELS - 1)
    lines = []
    stated_formulas: set[str] = set()
    for section_index, (indices, group, indent) in enumerate(outline.sections):
        node = outline.nodes[indices.start]
        rows = [row for row in report.rows[indices.start : indices.stop] if row]
        is_failed = indices.start in outline.failed
        if group and not indices:
            if report.rows[indices.start] or is_failed:
                cells = _build_group_cells(outline, group, indices.start, build_cells) if view.is_collapsible else ()
                label, is_collapsed = outline.format_label(section_index, ""), group not in expanded_groups
                lines.append(Line([label, *cells], indent, HEADING, group.name, is_collapsed=is_collapsed))
        elif len(rows) < len(indices):
            if is_failed:
                label = outline.format_label(section_index, get_title(node.layer) if node.layer else "?")
                lines.append(Line([f"{label} (fails)"], indent, ERROR, (group or node).name))
        elif group:
            lines.append(
                Line([outline.format_label(section_index, ""), *build_cells(rows, True)], indent, "", group.name)
            )
        else:
            label = outline.format_label(section_index, describe(rows[0]))
            steps = format_steps(list_steps(rows[0]), stated_formulas) if view.explain and list_steps else ()
            lines.append(Line([label, *build_cells(rows, False)], indent, "", node.name, steps))
    if not report.ok or view.is_collapsible:
        return lines, []
    return lines, _describe_omissions(outline)


def _describe_omissions(outline: Outline) -> list[str]:
    if any(section.group and section.nodes for section in outline.sections):
        return ["Blocks are collapsed: --depth N or --depth all expands them."]
    if outline.hidden:
        return ["Reshapes and constants are omitted: --depth all shows them."]
    return []


def _build_group_cells(outline: Outline, group: Group, start: int, build_cells: CellBuilder) -> Sequence[Cell]:
    """Return the totals of an expanded group whose first visible node is `start`, or () if one of its nodes failed."""
    while start and group in outline.group_paths[start - 1]:
        start -= 1
    rows = [
        outline.rows[index] for index in range(start, outline.ends[group] + 1) if group in outline.group_paths[index]
    ]
    if not all(rows):
        return ()
    return build_cells(list(filter(None, rows)), True)


def list_shapes_steps(report: Report, row: Row) -> list[DerivationStep]:
    return derive_shape(row) + derive_receptive_field(report, row)


def list_params_steps(row: Row) -> list[DerivationStep]:
    return derive_shape(row) + derive_counts(row)


def build_shapes_table(report: Report, view: View) -> Table:
    """Return each layer's window, output shape and receptive field."""
    fields = report.receptive_field_details
    window_cells: dict[RowKey, list[str]] = {}

    def build_cells(rows: Sequence[Row], is_group: bool) -> list[Cell]:
        row, field = rows[-1], fields[rows[-1].name]
        key = id(row.layer), row.operands
        if key not in window_cells:
            window_cells[key] = _build_window_cells(row)
        return [
            *(["", "", ""] if is_group else window_cells[key]),
            make_shape_cell(row, view.layout),
            view.format_amount(row.tensor.size) if row.layer.has_known_output else "",
            format_shape(field.size or ()) or field.locality or "",
            format_per_axis(field.total_stride or ""),
            format_shape(field.local_size or ()),
        ]

    lines, outline_notes = build_layer_lines(
        report, view, build_cells, lambda row: get_title(row.layer), lambda row: list_shapes_steps(report, row)
    )
    columns = ("layer", "kernel", "stride", "padding", "output", "values", "field", "total stride", "local field")
    optional = ("total stride", "local field", "padding", "values")
    headings = {"field": "receptive field"}
    table = Table(
        format_title(report, view),
        columns,
        "lrrrrrrrr",
        lines,
        optional=optional,
        trailing_column_count=2,
        headings=headings,
    )
    if view.columns is None and all(field.local_size == field.size for field in fields.values()):
        table = table.select_columns(columns[:-1])._replace(optional=("total stride", "padding", "values"))
    table = view.select_columns(table)
    notes = [note for column, note in _COLUMN_NOTES.items() if column in table.columns]
    if report.ok and "field" in table.columns and not report.network.symbols:
        notes += _describe_tiling(report)
    return add_conditions(table._replace(notes=notes + outline_notes), report)


def _describe_tiling(report: Report) -> list[str]:
    from cnncalc.analysis.receptive_field.tiling import find_tiling

    tiling = find_tiling(report)
    if not tiling:
        return []
    text = f"Tiled inference: tiles of this size must overlap by {format_per_axis(tiling.overlap)} input pixels"
    if max(tiling.period) > 1:
        text += f", and start at multiples of {format_per_axis(tiling.period)}"
    if tiling.has_global_statistics:
        text += ". Statistics over the whole feature map will still differ between tiles"
    return [f"{text}."]


def _build_window_cells(row: Row) -> list[str]:
    """Return the kernel, stride and padding cells."""
    windows = row.windows
    if not windows:
        return ["", "", ""]
    kernel = format_shape(window.kernel for window in windows)
    if (dilation := format_per_axis(tuple(window.dilation for window in windows))) != "1":
        kernel += f" dil. {dilation}"
    padding = row.layer.get_field_values().get("padding", 0)
    if not isinstance(padding, str):
        padding = format_padding(expand_padding(padding, row.input))
    return [kernel, format_per_axis(tuple(window.stride for window in windows)), padding]


def _explain_params(report: Report, row: Row, formula: str) -> str:
    """Return `formula`, or the reason that the row's parameter count differs from it."""
    if not formula or row.layer.is_literal:
        return ""
    if row.layer.is_fixed or (row.buffers and not row.params):
        return "fixed"
    if row.params == sum([slot.size for slot in row.weight_specs if slot.role != BUFFERS]):
        return formula
    reason = "counted elsewhere"
    if row.node.weight_inputs:
        reason = "computed"
    elif row.owner_index is not None:
        reason = f"shares {report.network.nodes[row.owner_index].label}"
    if row.params:
        return f"{row.params} + {reason}"
    return reason


def build_params_table(report: Report, view: View) -> Table:
    """Return each layer's output shape, parameters and MACs, and their totals if the network has no error."""
    total = report.total if report.ok else None
    is_symbolic_network = bool(report.network.symbols)
    texts: dict[RowKey, tuple[str, str]] = {}

    def get_description_and_formula(row: Row) -> tuple[str, str]:
        key = id(row.layer), row.operands
        if key not in texts:
            texts[key] = describe_row(row), format_parameter_derivation(row.weight_specs)
        return texts[key]

    def describe(row: Row) -> str:
        description, _ = get_description_and_formula(row)
        if not row.parameter_counts.frozen:
            return description
        if row.parameter_counts.frozen == row.params:
            return f"{description}, frozen"
        return f"{description}, partly frozen"

    def build_cells(rows: Sequence[Row], is_group: bool) -> list[Cell]:
        last = rows[-1]
        output = make_shape_cell(last, view.layout)
        if last.is_input:
            return [output]
        params, macs = sum([row.params for row in rows]), sum([row.macs for row in rows])
        if is_group:
            derivation = format_layer_counts(rows)
        else:
            derivation = _explain_params(report, last, get_description_and_formula(last)[1])
        params_share = macs_share = format_share(0, 0)
        if total and not is_symbolic_network:
            params_share, macs_share = format_share(params, total.params), format_share(macs, total.macs)
        is_complete = not any([row.layer.is_uncounted for row in rows])
        macs_cell = view.format_amount(macs, is_complete) if is_complete or macs else "?"
        return [output, derivation, view.format_amount(params), params_share, macs_cell, macs_share]

    lines, notes = build_layer_lines(report, view, build_cells, describe, list_params_steps)
    if total:
        lines.append(_build_total_line(report, view))
        notes[:0] = filter(None, [*describe_totals(report, view), report.network.description[:_MAX_DESCRIPTION_LENGTH]])
    columns = ("layer", "output", "working", "params", "share", "MACs", "MAC share")
    optional = ("working", "MAC share", "share")
    table = Table(format_title(report, view), columns, "lrlrrrr", lines, notes, optional, trailing_column_count=1)
    if is_symbolic_network and view.columns is None:
        table = table.select_columns(("output", "working", "params", "MACs"))._replace(optional=("working",))
    return view.select_columns(add_conditions(table, report))


def _build_total_line(report: Report, view: View) -> Line:
    total = report.total
    params_share = macs_share = format_share(0, 0)
    if not report.network.symbols:
        params_share, macs_share = format_share(total.params, total.params), format_share(total.macs, total.macs)
    cells = (
        "total",
        "",
        FormattedValue(_format_weights_and_biases(report), ""),
        view.format_amount(total.params, report.has_all_parameters),
        params_share,
        view.format_amount(total.macs, total.complete),
        macs_share,
    )
    return Line(cells, role=TOTAL, has_rule=True)


def _format_weights_and_biases(report: Report) -> str:
    return f"{format_count(report.total.weights, 'weight')}, {format_count(report.total.biases, 'bias', 'biases')}"


def describe_totals(report: Report, view: View) -> list[str]:
    """Return the footnotes of `params`. Frozen parameters and buffers are mentioned only if there are any."""
    total, memory = report.total, report.memory(view.dtype)
    bound = "at least " * (not total.complete)
    counts = f"Parameters: {_format_weights_and_biases(report)}"
    if total.frozen:
        counts += f"; {total.trainable:,} trainable, {total.frozen:,} frozen"
    if total.buffers:
        counts += f". Buffers: {total.buffers:,}"
    if memory.activation_memory is None:
        return [f"{counts}.", *report.network.footnotes]
    flops = format_si_units(2 * total.macs) if view.units else f"{2 * total.macs:,}"
    return [
        f"{counts}. FLOPs (2 per MAC): {bound}{flops}.",
        f"Weights in {view.dtype or report.stored_dtype}: {format_bytes(memory.weight_memory)}.",
        f"Peak activations at inference: {bound}{format_bytes(memory.activation_memory)}, at {memory.peak_layer}.",
        *report.network.footnotes,
    ]
