"""Checkpoints on the command line: `params FILE`, and --weights for `check`, `run` and `explore`."""

from typing import TYPE_CHECKING

import click

from cnncalc.analysis.report import Report
from cnncalc.cli.context import CommandContext
from cnncalc.ir.checkpoint import Checkpoint
from cnncalc.ir.shape import CHANNELS_FIRST
from cnncalc.readers.checkpoints.reader import read_checkpoint, read_class_labels, translate_format_errors
from cnncalc.render.outline import ALL_LEVELS
from cnncalc.render.views.layers import View
from cnncalc.support.diagnostics import Diagnostic, SpecError, UsageError

if TYPE_CHECKING:
    from cnncalc.analysis.diff.weights import WeightMatch
    from cnncalc.cli.sources import NetworkSource


def list_checkpoint(context: CommandContext) -> None:
    """Print the tensors of the checkpoint `job["spec"]`, and exit."""
    from cnncalc.render.views.checkpoint import build_checkpoint_table, serialize_checkpoint

    if context["variables"] or context["layers"] or context["torch"]:
        raise click.UsageError("a checkpoint has no graph, so --set, --layer and --torch do not apply to it")
    context.fallback_document = {"name": None, "tensors": [], "total": None}
    checkpoint = read_checkpoint(context["spec"])
    depth = context["depth"]
    if depth is None and context.format == "csv":
        depth = ALL_LEVELS
    view = View(CHANNELS_FIRST, depth, units=context["units"], columns=context["columns"])
    context.finish([], lambda: serialize_checkpoint(checkpoint), lambda: [build_checkpoint_table(checkpoint, view)])


def _can_match(report: Report, checkpoint: Checkpoint) -> bool:
    """A framework's state is known even after a shape error. The weights of a spec's layers are not."""
    from cnncalc.analysis.diff.weights import uses_framework_names

    return report.ok or uses_framework_names(report.network, checkpoint)


def _diagnose_match(source: NetworkSource, report: Report, checkpoint: Checkpoint, match: WeightMatch) -> Diagnostic:
    from cnncalc.analysis.diff.weights import match_weights
    from cnncalc.diagnosis.weights import Variables, diagnose_weights

    def rematch(overrides: Variables) -> WeightMatch | None:
        try:
            candidate = source.override_variables(overrides).analyze()
        except SpecError:
            return None
        if _can_match(candidate, checkpoint):
            return match_weights(candidate, checkpoint)
        return None

    return diagnose_weights(match, checkpoint.path, report.network.name, report.network.variables, rematch)


def check_weights(
    source: NetworkSource, report: Report, checkpoint: Checkpoint
) -> tuple[dict[str, object] | None, list[Diagnostic]]:
    """Return the comparison of `checkpoint` with `report`'s network as JSON, and an error unless it loads unchanged."""
    from cnncalc.analysis.diff.weights import match_weights

    if not _can_match(report, checkpoint):
        return None, []
    match = match_weights(report, checkpoint)
    if match.difference_count or match.prefix:
        return _serialize_match(match), [_diagnose_match(source, report, checkpoint, match)]
    return _serialize_match(match), []


def _serialize_match(match: WeightMatch) -> dict[str, object]:
    from cnncalc.analysis.diff.weights import find_renames

    return {
        "missing": sorted(match.missing),
        "unexpected": sorted(match.unexpected),
        "mismatched": sorted(match.mismatched),
        "prefix": match.prefix,
        "section": match.section_key,
        "renames": find_renames(match),
    }


def analyze_with_weights(context: CommandContext) -> Report:
    """Return the report on the command's network, with the values of --weights.

    A missing or mismatched tensor raises the error that `check` gives. A prefix is stripped, and an unexpected tensor
    is a warning.
    """
    from cnncalc.analysis.diff.weight_names import name_weights_by_layer
    from cnncalc.analysis.diff.weights import match_weights, uses_framework_names
    from cnncalc.cli.sources import get_single_source
    from cnncalc.diagnosis.weights import diagnose_unused_weights
    from cnncalc.execute.trained import bind_weights

    checkpoint = read_checkpoint(context["weights"])
    source = get_single_source(context)
    report = source.analyze()
    if not report.ok:
        return report
    match = match_weights(report, checkpoint)
    if match.missing or match.mismatched:
        context.fallback_document = context.fallback_document | {"weights": _serialize_match(match)}
        raise SpecError(_diagnose_match(source, report, checkpoint, match))
    arrays = {}
    for name, tensor in match.matched.items():
        if tensor.load is None:
            message = f"cannot load the values of `{tensor.name}` ({tensor.dtype}) from {checkpoint.path}"
            help = "save the model with dense floating-point weights"
            raise UsageError(Diagnostic("unsupported", message, help=(help,), file=checkpoint.path))
        with translate_format_errors(checkpoint.path):
            arrays[name] = tensor.load()
    if uses_framework_names(report.network, checkpoint):
        report = source.analyze(values=arrays)
    else:
        saved_names = [tensor.name for tensor in checkpoint.model.tensors]
        report = bind_weights(report, name_weights_by_layer(report, saved_names), arrays)
    if labels := read_class_labels(checkpoint.path):
        report.network = report.network._replace(labels=labels)
    if match.unexpected:
        return report.with_diagnostics([diagnose_unused_weights(match, checkpoint.path, report.network.name)])
    return report
