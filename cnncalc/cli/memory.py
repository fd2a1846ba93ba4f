"""The `memory` command."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click

from cnncalc.analysis.budgets import Verdict, measure_usage
from cnncalc.analysis.memory.inference import Contribution
from cnncalc.analysis.report import Report, Totals
from cnncalc.cli import options
from cnncalc.cli.context import CommandContext, with_context
from cnncalc.diagnosis.unsupported import require_numeric_sizes
from cnncalc.ir.training import TRAINING_SETTINGS
from cnncalc.render.table import Table
from cnncalc.render.views import memory as views
from cnncalc.support.diagnostics import Diagnostic, SpecError


def _check_options(context: CommandContext) -> None:
    if context["target"] and (context["train"] or (context["batch"] or 1) > 1):
        raise click.UsageError("a microcontroller runs one sample and does not train, so drop --train and --batch")
    if context["train"] and context["dtype"] == "int8":
        raise click.UsageError("training needs floats: use another --dtype")
    for name in (*TRAINING_SETTINGS, "max_training_memory"):
        if not context["train"] and name != "batch" and context[name] is not False and context[name] not in (None, ()):
            raise click.UsageError(f"--{name.replace('_', '-')} is for training: add --train")


def _finish(
    context: CommandContext,
    report: Report,
    diagnostics: Sequence[Diagnostic],
    header: dict[str, Any],
    figures: dict[str, Any],
    total: Totals,
    live_parts: Sequence[Contribution],
    build_tables: Callable[[], list[Table]],
) -> None:
    document = {"name": report.network.name, **header, "memory": figures}
    document |= {"complete": total.complete, "uncounted": total.uncounted}
    document["alive"] = [{"name": part.name, "bytes": part.size} for part in live_parts]
    context.finish(diagnostics, lambda: document, build_tables)


def _report_inference(context: CommandContext, report: Report) -> None:
    view, batch = context.get_view(report), context["batch"] or 1
    memory = report.get_inference_memory(view.dtype, batch)
    figures = {
        "weights": memory.weights,
        "activations": memory.activations,
        "peak": memory.peak,
        "peak_layer": memory.peak_layer,
    }
    header = {"mode": "inference", "batch": batch}
    build_tables = partial(views.build_inference_tables, report, memory, view, batch)
    _finish(context, report, report.diagnostics, header, figures, report.total, memory.alive, build_tables)


def _report_microcontroller(context: CommandContext, report: Report) -> None:
    from cnncalc.targets.tflite_micro.estimate import estimate_micro_memory

    view = context.get_view(report)
    memory = estimate_micro_memory(report, view.dtype)
    figures = {
        "flash": memory.flash,
        "arena": memory.arena,
        "arena_tensors": memory.arena_tensors,
        "estimated": memory.estimated,
        "peak_layer": memory.peak_layer,
    }
    warnings = [warning for warning in memory.diagnostics if warning.code not in report.network.ignore]
    header = {"mode": context["target"], "batch": 1}
    build_tables = partial(views.build_micro_tables, report, memory, view)
    _finish(
        context, report, [*report.diagnostics, *warnings], header, figures, report.total, memory.alive, build_tables
    )


def _report_training(context: CommandContext, report: Report) -> None:
    """`report` may have errors that only its batch of 1 causes. Only --max-training-memory is checked as a limit."""
    from cnncalc.targets.cuda.estimate import estimate_training_memory

    settings = context.merge_budget(report.network.budget)
    memory = estimate_training_memory(report, settings)
    diagnostics = list(report.diagnostics) if report.ok else []
    if context["max_training_memory"] is not None:
        key = "training_memory"
        verdict = Verdict(key, measure_usage(report, key, settings), settings.limits[key])
        if not verdict.passes:
            diagnostics.insert(0, verdict.create_diagnostic(memory.report))
    figures = {
        "weights": memory.weights,
        "buffers": memory.buffers,
        "gradients": memory.gradients,
        "optimizer": memory.optimizer,
        "saved": memory.saved,
        "peak": memory.peak,
        "required": memory.required,
        "context": memory.context,
        "peak_layer": memory.peak_layer,
        "backward_macs": memory.backward_macs,
    }
    header = {"mode": "training"} | {name: getattr(settings, name) for name in TRAINING_SETTINGS if name != "context"}
    build_tables = partial(views.build_training_tables, memory, context.get_view(report))
    _finish(context, report, diagnostics, header, figures, memory.report.total, memory.alive, build_tables)


@click.command("memory")
@options.network_source
@options.combine_options(options.train, options.training, options.max_training_memory, options.target)
@options.combine_options(
    options.dtype, options.depth, options.columns, options.units, options.watch, options.table_formats
)
@with_context
def memory_command(context: CommandContext) -> None:
    """What inference, training or a microcontroller needs.

    \b
    Examples:
      cnncalc memory unet
      cnncalc memory resnet50 --train --batch 64 --amp
      cnncalc memory resnet50 --train --batch 128 --max-training-memory 16GiB
      cnncalc memory lenet5 --target tflite-micro
    """
    context.fallback_document = {"name": None, "memory": None}
    _check_options(context)
    report = context.analyze(context["spec"])
    context.fallback_document["name"] = report.network.name
    require_numeric_sizes(report.network, "`memory`")
    if context["train"]:
        _report_training(context, report)
    elif not report.ok:
        raise SpecError(*report.diagnostics)
    elif context["target"]:
        _report_microcontroller(context, report)
    else:
        _report_inference(context, report)
