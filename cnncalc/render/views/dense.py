"""The table of `compare-dense`."""

from collections.abc import Iterator
from math import prod

from cnncalc.analysis.dense import Alternative, Comparison
from cnncalc.analysis.explain import DerivationStep, derive_counts, derive_shape
from cnncalc.analysis.report import Report
from cnncalc.ir.shape import format_shape
from cnncalc.ir.symbolic import is_symbolic
from cnncalc.render.formulas import add_conditions, make_count_cell
from cnncalc.render.table import HEADING, TOTAL, Cell, FormattedValue, Line, Table
from cnncalc.render.views.layers import View, format_steps, format_title

# For the convolution, the locally connected layer, the dense layer and the dense layer of --units.
_NOTES = (
    "each filter is used at every position",
    "each output has its own filter",
    "each output reads every input",
    "",
)


def _format_ratio(params: int, conv_params: int) -> Cell:
    if is_symbolic(params) or is_symbolic(conv_params):
        return ""
    ratio = params / conv_params
    return FormattedValue(round(ratio, 4), f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×")


def list_comparison_steps(comparison: Comparison) -> list[DerivationStep]:
    row = comparison.row
    size_steps = [
        DerivationStep(label, format_shape(shape[1:] + shape[:1]), prod(shape))
        for label, shape in (("inputs", row.input), ("outputs", row.output))
    ]
    param_steps = [
        DerivationStep(variant.title, variant.derivation, variant.params, note)
        for variant, note in zip(comparison[1:], _NOTES)
        if variant
    ]
    return derive_shape(row) + derive_counts(row) + size_steps + param_steps


def _build_comparison_lines(comparison: Comparison, view: View) -> Iterator[Line]:
    row = comparison.row
    heading = f"{row.name}: {row.operands[0].format_shape(view.layout)} → {row.tensor.format_shape(view.layout)}"
    yield Line([heading], 0, HEADING, row.name, format_steps(list_comparison_steps(comparison)) if view.explain else ())
    for variant in filter(None, comparison[1:]):
        ratio = _format_ratio(variant.params, comparison.conv.params)
        counts = map(make_count_cell, (variant.weights, variant.params))
        yield Line([variant.title, variant.derivation, *counts, ratio], 1, "", row.name)


def _build_total_lines(comparisons: list[Comparison]) -> Iterator[Line]:
    conv_params = sum(comparison.conv.params for comparison in comparisons)
    variants: tuple[Alternative, ...]
    for index, variants in enumerate(zip(*(comparison[1:4] for comparison in comparisons))):
        weights, params = sum(variant.weights for variant in variants), sum(variant.params for variant in variants)
        cells = (
            f"total, {variants[0].title}",
            "",
            *map(make_count_cell, (weights, params)),
            _format_ratio(params, conv_params),
        )
        yield Line(cells, role=TOTAL, has_rule=index == 0)


def build_dense_table(report: Report, view: View, comparisons: list[Comparison], notes: list[str]) -> Table:
    lines = [line for comparison in comparisons for line in _build_comparison_lines(comparison, view)]
    if len(comparisons) > 1:
        lines += _build_total_lines(comparisons)
    if not comparisons and report.ok:
        notes = ["This network has no convolution to compare.", *notes]
    columns = ("layer", "working", "weights", "params", "ratio")
    table = Table(format_title(report, view), columns, "llrrr", lines, notes, ("working", "weights"))
    if report.network.symbols and view.columns is None:
        table = table.select_columns(columns[:-1])._replace(optional=("weights", "working"))
    return view.select_columns(add_conditions(table, report))
