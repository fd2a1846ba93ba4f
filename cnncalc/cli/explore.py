"""The `explore` command."""

import os
from typing import TYPE_CHECKING

import click

from cnncalc.analysis.report import Report
from cnncalc.cli import options
from cnncalc.cli.context import CommandContext, with_context
from cnncalc.cli.execute import analyze_with_values, run_on_data
from cnncalc.support.diagnostics import Diagnostic
from cnncalc.support.formatting import format_percent

if TYPE_CHECKING:
    from cnncalc.render.page.content import PageContent

# Without data, a spec up to this size is run on random values, so that its windows have numbers.
_MAX_RANDOM_MACS, _MAX_RANDOM_ELEMENTS, _MAX_RANDOM_LAYERS = 20_000_000, 500_000, 200
_VALUE_OPTIONS = ("data", "weights", "labels", "show")


def _is_small_spec(report: Report) -> bool:
    if not report.network.is_spec or len(report.rows) > _MAX_RANDOM_LAYERS or not report.total.complete:
        return False
    element_count = report.total.params + sum(row.tensor.size for row in report.all_rows)
    return report.total.macs <= _MAX_RANDOM_MACS and element_count <= _MAX_RANDOM_ELEMENTS


def _add_run(context: CommandContext, content: PageContent) -> list[Diagnostic]:
    """Run the network, add its values and its top classes to `content`, and return the run's diagnostics."""
    from cnncalc.execute.predictions import rank_classes
    from cnncalc.render.contact_sheet import select_nodes
    from cnncalc.render.page.values import add_values

    report = content.report
    shown_nodes = select_nodes(report, context["show"]).keys()
    run = run_on_data(context, report, full_weights=shown_nodes)
    add_values(content, run, shown_nodes)
    content.run_notes, content.random_values_note = list(run.notes), run.random_values_note
    ranking = rank_classes(report, run.results, context["labels"])
    if ranking and (context["data"] or context["labels"] or report.network.data):
        for class_index, label, probability, _ in ranking.predictions:
            content.predictions.append(
                (label or f"class {class_index}", format_percent(round(probability * 10**6), 10**6))
            )
        if ranking.applied_softmax:
            content.run_notes.append(f"Probabilities are the softmax of {ranking.layer}.")
    return run.diagnostics


@click.command("explore")
@options.network_source
@options.combine_options(options.output_file, options.execution_inputs)
@options.show
@options.combine_options(options.seed, options.max_memory, options.depth, options.layout, options.dtype)
@with_context
def explore(context: CommandContext) -> None:
    """Write an interactive page that works offline.

    It shows the graph, each layer's arithmetic, receptive fields and windows and, with --data, feature maps.
    A large network's values are sampled; --show includes all of one layer's channels and steps exactly.

    \b
    Examples:
      cnncalc explore lenet5 -o lenet5.html
      cnncalc explore resnet50 -o resnet50.html
    """
    from cnncalc.render.page.content import PageContent
    from cnncalc.render.page.document import render_page

    path = context["out"]
    if path is None and context.terminal.is_tty:
        raise click.UsageError("name the page with -o net.html, and then open it in a browser")
    if path not in (None, "-") and os.path.splitext(path)[1].lower() not in (".html", ".htm"):
        raise click.UsageError("the page is HTML, so name the file .html")
    needs_values = any(context[name] for name in _VALUE_OPTIONS)
    report = analyze_with_values(context) if needs_values else context.analyze(context["spec"])
    content = PageContent(report, context.get_view(report))
    diagnostics = list(report.diagnostics)
    if report.ok and (needs_values or report.network.data or _is_small_spec(report)):
        diagnostics += _add_run(context, content)
    page = render_page(content.to_object(diagnostics))
    if path in (None, "-"):
        context.terminal.write_document(page.decode())
    else:
        context.write_file(path, page, report.network)
    context.finish(diagnostics, dict)
