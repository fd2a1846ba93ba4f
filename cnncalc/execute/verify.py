"""Compares the inferred shapes and counts with those that the executor measures."""

from collections.abc import Callable

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.execute.counts import LayerCounts
from cnncalc.execute.interpreter import execute_network, get_axis_roles
from cnncalc.execute.memory_limit import check_memory_limit
from cnncalc.ir.network import describe_block_uses
from cnncalc.ir.shape import format_shape
from cnncalc.support.diagnostics import Diagnostic


def _format_figure(figure: object) -> str:
    return format_shape(figure) if isinstance(figure, tuple) else f"{figure:,}"


def verify_network(
    report: Report, memory_limit: int, seed: int = 0, on_layer_done: Callable[[Row], None] | None = None
) -> tuple[dict[str, LayerCounts], list[Diagnostic]]:
    """Return the measured counts by layer name, and the first mismatch. Later mismatches would follow from it."""
    rows = report.all_rows
    check_memory_limit(report, memory_limit)
    measured: dict[str, LayerCounts] = {}
    mismatches = []
    axis_roles = get_axis_roles(row.tensor for row in rows)
    try:
        for result in execute_network(report.network, axis_roles, seed=seed, shapes_only=True):
            row = rows[result.node_index]
            counts = measured[row.name] = LayerCounts(result.output_shape, macs=result.macs, **result.counts)
            del result  # frees its array before the next layer runs
            for name, executed, inferred in zip(counts._fields, counts, LayerCounts.from_row(row)):
                if executed != inferred:
                    message = (
                        f"{name} inferred as {_format_figure(inferred)}, but executed as {_format_figure(executed)}"
                    )
                    mismatches.append(_make_diagnostic(report, row, message))
            if on_layer_done:
                on_layer_done(row)
    except (ValueError, IndexError) as error:
        message = f"shape inference accepts it, but its kernel fails: {error}"
        mismatches.append(_make_diagnostic(report, rows[len(measured)], message))
    return measured, mismatches[:1]


def _make_diagnostic(report: Report, row: Row, message: str) -> Diagnostic:
    help = ("this is a bug in cnncalc, not in the network: please report it with the spec",)
    notes = describe_block_uses(row.node.group)
    return Diagnostic(
        "verify-failed", f"{row.name}: {message}", row.node.span, row.name, help, notes, file=report.network.file
    )
