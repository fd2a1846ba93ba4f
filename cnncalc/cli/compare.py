"""The `compare` command."""

import click

from cnncalc.analysis.budgets import measure_usage
from cnncalc.analysis.report import Report
from cnncalc.cli import options
from cnncalc.cli.context import CommandContext, with_context
from cnncalc.cli.sources import list_sources, network_arguments
from cnncalc.ir.network import BUDGET_KEYS, Budget
from cnncalc.render.views import comparison
from cnncalc.render.views.comparison import Candidate
from cnncalc.support.diagnostics import SpecError

_TRAINING_OPTIONS = ("optimizer", "fused", "amp", "loss", "device", "checkpoint", "freeze")


def _select_totals(context: CommandContext) -> list[str]:
    """Return the budget keys that --target, --train and the --max options ask for."""
    keys = {key for key in BUDGET_KEYS if context[f"max_{key}"] is not None}
    if context["target"]:
        keys |= {"flash", "arena"}
    if context["train"]:
        keys.add("training_memory")
    if "training_memory" not in keys:
        if unused := [name for name in _TRAINING_OPTIONS if context[name]]:
            raise click.UsageError(f"--{unused[0]} is for training: add --train")
        if context["batch"]:
            keys.add("activation_memory")
    return [key for key in BUDGET_KEYS if key in keys]


def _evaluate_candidate(context: CommandContext, report: Report, keys: list[str]) -> Candidate:
    """Measure the totals `keys`. Every candidate has the command's settings and limits, and not its spec's."""
    if not report.ok or not keys:
        return Candidate(report, {}, {})
    budget = context.merge_budget(Budget())
    limits = {key: limit.amount for key, limit in budget.limits.items()}
    return Candidate(report, {key: measure_usage(report, key, budget) for key in keys}, limits)


@click.command("compare")
@network_arguments
@options.combine_options(options.target, options.train, options.budgets)
@options.combine_options(options.output_file, options.columns, options.units, options.layout, options.table_formats)
@with_context
def compare(context: CommandContext) -> None:
    """Several networks in one table, or with -o in one chart.

    In quotes, a network may have its own --input and --set, or be a few layers with semicolons between them.

    \b
    Examples:
      cnncalc compare alexnet vgg16 resnet50 --units
      cnncalc compare alexnet vgg16 resnet50 -o chart.svg
      cnncalc compare --input 64x56x56 "conv 64 3; conv 64 3" "conv 64 5"
      cnncalc compare mobilenet-v2 "mobilenet-v2 --input 3x96x96" --max-arena 512KiB
    """
    context.fallback_document = {"networks": []}
    sources, keys = list_sources(context), _select_totals(context)
    if not sources:
        raise click.UsageError("give the networks: files, names from `cnncalc list`, or --torch for each")
    if context["out"] and keys:
        raise click.UsageError("the chart has no budgets: omit -o, or --target, --train, --batch and the --max options")
    reports = [source.analyze() for source in sources]
    names = [report.network.name for report in reports]
    for report, source in zip(reports, sources):
        if names.count(report.network.name) > 1:
            report.network = report.network._replace(name=source.text)
    candidates = [_evaluate_candidate(context, report, keys) for report in reports]
    diagnostics = [diagnostic for candidate in candidates for diagnostic in candidate.diagnostics]
    view = context.get_view(reports[0])._replace(dtype=context["dtype"])
    tables = [] if context["out"] else [comparison.build_comparison_table(candidates, keys, view)]
    if context["out"]:
        from cnncalc.render.svg.chart import draw_chart

        if not all(report.ok for report in reports):
            raise SpecError(*diagnostics)
        context.write_picture(draw_chart(reports, view.dtype), *(report.network for report in reports))
    context.finish(
        diagnostics,
        lambda: {"networks": [comparison.serialize_candidate(candidate, view.dtype) for candidate in candidates]},
        lambda: tables,
    )
