"""The commands that run the executor: verify and run."""

import os
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING

import click

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.cli import options
from cnncalc.cli.context import CommandContext, with_context
from cnncalc.cli.progress import track_progress
from cnncalc.execute.counts import LayerCounts
from cnncalc.render.table import Table
from cnncalc.render.terminal import StyledLine, Terminal
from cnncalc.render.views.layers import View, build_shapes_table
from cnncalc.render.views.verification import build_verification_table
from cnncalc.support.diagnostics import Diagnostic

if TYPE_CHECKING:
    from cnncalc.execute.predictions import Ranking
    from cnncalc.execute.run import RunResult

# The fixed cost of a layer in MACs, for the progress bar.
_LAYER_OVERHEAD = 1_000_000
# The memory that one element takes while it is serialized.
_SERIALIZED_ELEMENT_BYTES = {"json": 100, "csv": 400}


def verify_with_progress(
    context: CommandContext, report: Report, advance: Callable[[float], None]
) -> tuple[dict[str, LayerCounts], list[Diagnostic]]:
    """Verify `report`, and call `advance` with each layer's fraction of the work."""
    from cnncalc.execute.verify import verify_network

    def estimate_cost(row: Row) -> int:
        return row.macs + _LAYER_OVERHEAD

    total_cost = sum(map(estimate_cost, report.all_rows))
    return verify_network(
        report, context["max_memory"], context["seed"], lambda row: advance(estimate_cost(row) / total_cost)
    )


@click.command("verify")
@options.network_source
@options.combine_options(
    options.seed, options.max_memory, options.depth, options.layout, options.dtype, options.table_formats
)
@with_context
def verify_command(context: CommandContext) -> None:
    """Run on random values, and compare with what was inferred.

    \b
    Examples:
      cnncalc verify small-cnn
      cnncalc verify resnet18 --input 3x320x320 --depth 0
    """
    report = context.analyze(context["spec"])
    if not report.ok:
        context.finish_report(report, lambda: build_shapes_table(report, context.get_view(report)))
    with track_progress("verifying", 1) as advance:
        measured, mismatches = verify_with_progress(context, report, advance)

    def build_document() -> dict[str, object]:
        members = {
            name: {"executed": counts.output, "executed_params": counts.params, "executed_macs": counts.macs}
            for name, counts in measured.items()
        }
        return context.serialize_report(report, members)

    context.finish(
        [*mismatches, *report.diagnostics],
        build_document,
        lambda: [build_verification_table(report, context.get_view(report), measured)],
    )


def analyze_with_values(context: CommandContext) -> Report:
    """Analyze the network with its own weights or those of --weights. Layers from -l take their input from --data."""
    if context["spec"] is None and not context["torch"] and not context["inputs"] and len(context["data"]) == 1:
        from cnncalc.execute.data import infer_input_shape

        context.options = {**context.options, "inputs": [infer_input_shape(context["data"][0])]}
    if not context["weights"]:
        return context.analyze(context["spec"], values=True)
    from cnncalc.cli.checkpoints import analyze_with_weights

    return analyze_with_weights(context)


def run_on_data(
    context: CommandContext, report: Report, extra_bytes: int = 0, full_weights: Collection[int] = ()
) -> RunResult:
    from cnncalc.execute.run import run_network

    return run_network(
        report, context["data"], context["seed"], context["max_memory"], extra_bytes, context["normalize"], full_weights
    )


def _save_feature_maps(context: CommandContext, report: Report, run: RunResult) -> None:
    path = context["save"]
    if path.lower().endswith(".png"):
        from cnncalc.render.contact_sheet import draw_contact_sheet

        content = draw_contact_sheet(report, run, context["show"], context.get_view(report).layout)
    else:
        from cnncalc.execute.run import build_npz

        content = build_npz(report.network, run.results)
    context.write_file(path, content, report.network)


def _print_run(context: CommandContext, report: Report, run: RunResult, ranking: Ranking | None, view: View) -> None:
    """Print the feature maps, then the matrices if --matrix is set, then the top classes."""
    from cnncalc.render.formats.text import render_table
    from cnncalc.render.views import matrix, values

    ranking_tables = []
    if ranking and (ranking.applied_softmax or ranking.predictions[0].label is not None):
        ranking_tables.append(values.build_ranking_table(ranking))
    matrix_tables = matrix.build_matrix_tables(report, run.results, view) if context["matrix"] else []

    def build_document() -> dict[str, object]:
        layers = values.serialize_feature_maps(report, run.results, view)
        if context["matrix"]:
            for name, members in matrix.serialize_matrices(report, run.results).items():
                layers[name] |= members
        document = context.serialize_report(report, layers) | {
            "random": run.random_values_note or None,
            "notes": run.notes,
        }
        if ranking:
            document["predictions"] = [prediction._asdict() for prediction in ranking.predictions]
        return document

    def build_tables() -> list[Table]:
        if context.format == "csv":
            return matrix_tables or [values.build_element_table(report, run.results, view)]
        return [*values.build_feature_map_tables(report, run, view), *matrix_tables, *ranking_tables]

    def render_text(terminal: Terminal) -> Iterator[StyledLine]:
        yield from values.render_feature_maps(report, run, view, terminal)
        for table in matrix_tables:
            yield from ("", *matrix.render_matrix_table(table, terminal))
        for table in ranking_tables:
            yield from ("", *render_table(table, terminal))

    context.finish([*report.diagnostics, *run.diagnostics], build_document, build_tables, render_text)


@click.command("run")
@options.network_source
@options.execution_inputs
@click.option("--matrix", is_flag=True, help="Also print each small convolution as a matrix.")
@click.option("--save", type=options.NEW_FILE, help="Write all feature maps to a .npz file, or some to a .png file.")
@options.show
@options.combine_options(
    options.explain, options.seed, options.max_memory, options.layout, options.dtype, options.table_formats
)
@with_context
def run_command(context: CommandContext) -> None:
    """Run on real values, and print the feature maps.

    It uses a model's own weights, a spec's `data`, `weights` and `biases`, and seeded random values for the rest.

    \b
    Examples:
      cnncalc run correlation --explain
      cnncalc run correlation --matrix
      cnncalc run --data "[[1,2],[3,4]]" -l "max_pool 2"
      cnncalc run lenet5 --seed 1 --save maps.npz
    """
    from cnncalc.execute.predictions import rank_classes

    suffix = os.path.splitext(context["save"] or "")[1].lower()
    if (context["save"] and suffix not in (".npz", ".png")) or (context["show"] and suffix != ".png"):
        raise click.UsageError("--save writes all feature maps to a .npz file, or draws those of --show in a .png file")
    report = analyze_with_values(context)
    view = context.get_view(report)
    if not report.ok:
        context.finish_report(report, lambda: build_shapes_table(report, view))
    run = run_on_data(context, report, _SERIALIZED_ELEMENT_BYTES.get(context.format, 0))
    ranking = rank_classes(report, run.results, context["labels"])
    if context["save"]:
        _save_feature_maps(context, report, run)
    _print_run(context, report, run, ranking, view)
