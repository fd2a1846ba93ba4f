"""The commands that print a table of layers: shapes, params and compare-dense."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import click

from cnncalc.analysis.explain import DerivationStep
from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.cli import options
from cnncalc.cli.context import CommandContext, with_context
from cnncalc.readers.checkpoints import find_checkpoint_file
from cnncalc.render.views.layers import build_params_table, build_shapes_table, list_params_steps, list_shapes_steps

if TYPE_CHECKING:
    from cnncalc.analysis.dense import Comparison

_CONV_DEFAULTS = {"filters": "4", "kernel": "3", "stride": "1", "padding": "0"}
_table_options = options.combine_options(
    options.network_source,
    options.depth,
    options.explain,
    options.columns,
    options.units,
    options.layout,
    options.dtype,
    options.watch,
    options.table_formats,
)


def _serialize_steps(
    context: CommandContext, report: Report, list_steps: Callable[[Row], list[DerivationStep]]
) -> dict[str, object]:
    if not context["explain"]:
        return {}
    return {row.name: {"steps": [step._asdict() for step in list_steps(row)]} for row in report.layers}


@click.command("shapes")
@_table_options
@click.option("--annotate", is_flag=True, help="Print the Python source with each line's output shape beside it.")
@with_context
def shapes_command(context: CommandContext) -> None:
    """Each layer's window, output shape and receptive field.

    \b
    Examples:
      cnncalc shapes lenet5 --explain
      cnncalc shapes resnet50 --input 3x320x320 --depth 2
    """
    report = context.analyze(context["spec"])
    if context["annotate"]:
        context.finish_annotated(report)
    context.finish_report(
        report,
        lambda: build_shapes_table(report, context.get_view(report)),
        lambda: _serialize_steps(context, report, partial(list_shapes_steps, report)),
    )


@click.command("params")
@_table_options
@with_context
def params_command(context: CommandContext) -> None:
    """Parameters, MACs and memory, with their arithmetic.

    A checkpoint (.pth, .safetensors, a Hugging Face directory) is listed tensor by tensor.

    \b
    Examples:
      cnncalc params small-cnn
      cnncalc params resnet50 --units
      cnncalc params --input 28x28x1 -l "conv filters=6 kernel=5"
    """
    if context["spec"] and find_checkpoint_file(context["spec"]):
        from cnncalc.cli.checkpoints import list_checkpoint

        list_checkpoint(context)
    report = context.analyze(context["spec"])
    context.finish_report(
        report,
        lambda: build_params_table(report, context.get_view(report)),
        lambda: _serialize_steps(context, report, list_params_steps),
    )


def _analyze_for_comparison(context: CommandContext) -> tuple[Report, list[str]]:
    """Return the report of the named network, of the convolution that the options describe, or of an example."""
    fields = {name: context[name] for name in _CONV_DEFAULTS if context[name] is not None}
    if context["spec"] is not None or context["layers"] or context["torch"]:
        if fields:
            raise click.UsageError(f"--{next(iter(fields))} describes a single convolution, so give no network with it")
        return context.analyze(context["spec"]), []
    if fields or context["inputs"]:
        context.options = {**context.options, "inputs": context["inputs"] or ["8x8x3"]}
        arguments = " ".join(f"{name}={value}" for name, value in (_CONV_DEFAULTS | fields).items())
        return context.analyze(None, [f"conv {arguments}"]), []
    from cnncalc.readers.spec.bundled import list_bundled_specs

    note = "Try another: cnncalc compare-dense --input 28x28x1 --filters 32 --kernel 5"
    return context.analyze(list_bundled_specs()["small-cnn"]), [note]


def _serialize_comparison(comparison: Comparison, includes_steps: bool) -> dict[str, object]:
    from cnncalc.render.views.dense import list_comparison_steps

    members: dict[str, object] = {
        "name": comparison.row.name,
        "conv": comparison.conv.params,
        "locally_connected": comparison.locally_connected.params,
        "dense": comparison.dense.params,
    }
    if comparison.dense_with_units:
        members["dense_units"] = comparison.dense_with_units.params
    if includes_steps:
        members["steps"] = [step._asdict() for step in list_comparison_steps(comparison)]
    return members


@click.command("compare-dense")
@options.network_source
@click.option("--filters", metavar="N", help="Without a spec: the number of filters. Default: 4.")
@click.option("--kernel", metavar="SIZE", help="Without a spec: the kernel size. Default: 3.")
@click.option("--stride", metavar="SIZE", help="Without a spec: the stride. Default: 1.")
@click.option("--padding", metavar="SIZE", help="Without a spec: the padding. Default: 0.")
@click.option("--units", type=options.COUNT, help="Also show a dense layer of this width.")
@options.combine_options(options.explain, options.columns, options.layout, options.table_formats)
@with_context
def compare_dense_command(context: CommandContext) -> None:
    """What each convolution would cost as a dense layer.

    It compares three layers with the same input and output shapes: a convolution, a locally connected layer (the same
    windows, with no shared weights) and a dense layer.

    \b
    Examples:
      cnncalc compare-dense
      cnncalc compare-dense --input 28x28x1 --filters 32 --kernel 5 --units 30
      cnncalc compare-dense lenet5
    """
    from cnncalc.analysis.dense import compare_with_dense
    from cnncalc.render.views.dense import build_dense_table

    report, notes = _analyze_for_comparison(context)
    comparisons = [comparison for row in report.layers if (comparison := compare_with_dense(row, context["units"]))]

    def build_document() -> dict[str, object]:
        from cnncalc.render.formats.json import serialize_conditions

        layers = [_serialize_comparison(comparison, context["explain"]) for comparison in comparisons]
        return {"name": report.network.name, "layers": layers, **serialize_conditions(report)}

    context.finish(
        report.diagnostics,
        build_document,
        lambda: [build_dense_table(report, context.get_view(report), comparisons, notes)],
    )
