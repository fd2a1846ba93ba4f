"""The `check` command."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import click

from cnncalc.analysis.budgets import check_expectations, check_limits
from cnncalc.analysis.report import Report
from cnncalc.cli import options
from cnncalc.cli.context import CommandContext, print_diagnostics, with_context
from cnncalc.cli.progress import track_progress
from cnncalc.cli.sources import NetworkSource
from cnncalc.cli.workers import map_in_parallel
from cnncalc.diagnosis.unsupported import require_numeric_sizes
from cnncalc.ir.network import BUDGET_KEYS
from cnncalc.readers.discovery import find_candidate_files, is_other_file
from cnncalc.readers.python.targets import is_source_path, split_target
from cnncalc.render.diagnostics import format_concise, format_github_annotation
from cnncalc.render.terminal import Terminal
from cnncalc.support.diagnostics import Diagnostic, SpecError, UsageError, has_errors
from cnncalc.support.formatting import format_count, format_list, format_percent

if TYPE_CHECKING:
    from cnncalc.ir.checkpoint import Checkpoint

_MIN_FILES_PER_WORKER = 50
_BUDGET_OPTIONS = [f"max_{key}" for key in BUDGET_KEYS]


class Headroom(NamedTuple):
    file: str
    budget: str
    amount: int
    limit: int

    def __str__(self) -> str:
        remaining = self.limit - self.amount
        fraction = f" ({format_percent(remaining, self.limit)})" if remaining else ""
        return f"{self.file}: {self.budget} is {self.amount:,} of {self.limit:,}, with {remaining:,} to spare{fraction}"


class CheckTarget(NamedTuple):
    source: NetworkSource
    may_skip: bool = False  # it was not named as a network, so it is skipped if it is some other file


class CheckResult(NamedTuple):
    diagnostics: list[Diagnostic]
    headroom: Sequence[Headroom] = ()
    is_unreadable: bool = False
    weights: dict[str, object] | None = None  # the comparison with --weights, as JSON


def _list_targets(context: CommandContext) -> list[CheckTarget]:
    reading_options = context.get_load_options()
    may_skip_by_path: dict[str, bool] = {}
    for path in context["paths"]:
        if os.path.isdir(path):
            for candidate in find_candidate_files(path):
                may_skip_by_path.setdefault(candidate, True)
        else:
            may_skip_by_path[path] = context["skip_other_yaml"] and not is_source_path(split_target(path)[0])
    targets = [CheckTarget(NetworkSource(path, reading_options), skip) for path, skip in may_skip_by_path.items()]
    targets += [
        CheckTarget(NetworkSource(text, reading_options, is_torch=True)) for text in dict.fromkeys(context["torch"])
    ]
    if context["paths"] or context["torch"]:
        return targets
    if not context["layers"]:
        raise click.UsageError("give files or directories, names from `cnncalc list`, layers with -l, or --torch")
    return [CheckTarget(NetworkSource(None, reading_options))]


def _check_budgets(context: CommandContext, report: Report) -> CheckResult:
    """Check `expect`, and the budgets of the spec and of the options."""
    network = report.network
    diagnostics, headroom = list[Diagnostic](), []
    # With --weights, --set adapts the network to the checkpoint, so the spec's own figures no longer apply.
    if network.expectations and not (context["weights"] and context["variables"]):
        require_numeric_sizes(network, "`expect`")
        diagnostics += check_expectations(report)
    if network.budget.limits or any([context[name] is not None for name in _BUDGET_OPTIONS]):
        require_numeric_sizes(network, "a budget")
        for verdict in check_limits(report, context.merge_budget(network.budget)):
            if verdict.passes:
                headroom.append(Headroom(network.file, verdict.key, verdict.usage.amount, verdict.limit.amount))
            else:
                diagnostics.append(verdict.create_diagnostic(report))
            diagnostics += [
                diagnostic for diagnostic in verdict.usage.list_diagnostics() if diagnostic not in diagnostics
            ]
    return CheckResult(diagnostics, headroom)


def _check_network(
    context: CommandContext, checkpoint: Checkpoint | None, source: NetworkSource, advance: Callable[[float], None]
) -> CheckResult:
    """Return the result for one network. An error that stops the check follows the diagnostics found before it."""
    diagnostics: list[Diagnostic] = []
    result = CheckResult(diagnostics)
    try:
        report = source.analyze(allows_symbols=not (checkpoint or context["verify"]))
        diagnostics += report.diagnostics
        if checkpoint:
            from cnncalc.cli.checkpoints import check_weights

            weights, weight_errors = check_weights(source, report, checkpoint)
            diagnostics[:0] = weight_errors
            result = result._replace(weights=weights)
        if report.ok:
            budget_result = _check_budgets(context, report)
            diagnostics += budget_result.diagnostics
            result = result._replace(headroom=budget_result.headroom)
        if report.ok and context["verify"]:
            from cnncalc.cli.execute import verify_with_progress

            diagnostics += verify_with_progress(context, report, advance)[1]
    except SpecError as error:
        for diagnostic in error.diagnostics:
            if source.target and diagnostic.path != source.target and source.target not in diagnostic.message:
                diagnostic = diagnostic._replace(message=f"{source.target}: {diagnostic.message}")
            diagnostics.append(diagnostic)
        return CheckResult(diagnostics, is_unreadable=isinstance(error, UsageError))
    return result


def _check_target(
    context: CommandContext,
    checkpoint: Checkpoint | None,
    target: CheckTarget,
    advance: Callable[[float], None] = lambda _: None,
) -> CheckResult | None:
    """Return None for a file that is skipped."""
    result = _check_network(context, checkpoint, target.source, advance)
    if target.may_skip and has_errors(result.diagnostics) and is_other_file(target.source.text):
        return None
    return result


def _check_targets(context: CommandContext, targets: Sequence[CheckTarget]) -> Iterator[CheckResult | None]:
    checkpoint = None
    if context["weights"]:
        from cnncalc.readers.checkpoints.reader import read_checkpoint

        if len(targets) != 1:
            raise click.UsageError(f"--weights takes one network, but {len(targets):,} were given")
        checkpoint = read_checkpoint(context["weights"])
    check_target = partial(_check_target, context, checkpoint)
    with track_progress("checking", len(targets)) as advance:
        if context["verify"]:  # the executor uses every core, and reports its own progress
            yield from (check_target(target, advance) for target in targets)
            return
        # Standard input can be read once only, so a failed worker's share could not be repeated.
        min_files_per_worker = len(targets) if "-" in context["paths"] else _MIN_FILES_PER_WORKER
        for result in map_in_parallel(check_target, targets, min_files_per_worker):
            advance(1)
            yield result


def _format_summary(file_count: int, failed_count: int, skipped_count: int, diagnostics: Sequence[Diagnostic]) -> str:
    outcome = {0: "nothing to do", 1: "passed"}.get(file_count, "all passed")
    if failed_count:
        outcome = f"{failed_count:,} failed"
    error_count = sum(diagnostic.severity == "error" for diagnostic in diagnostics)
    counts = {"error": error_count, "warning": len(diagnostics) - error_count}
    if phrases := [format_count(count, noun) for noun, count in counts.items() if count]:
        outcome += f", with {format_list(phrases)}"
    summary = f"Checked {format_count(file_count, 'file')}: {outcome}."
    if skipped_count:
        summary += f" Skipped {format_count(skipped_count, 'other file')}."
    return summary


def _print_results(context: CommandContext, diagnostics: Sequence[Diagnostic], messages: Sequence[str]) -> None:
    """Programs parse the concise and github formats line by line, so there `messages` go to standard error."""
    out, message_terminal = context.terminal, Terminal(errors=True)
    if context.format == "github":
        out.write_document("".join(format_github_annotation(diagnostic) + "\n" for diagnostic in diagnostics))
    elif context.format == "concise":
        out.print(out.sanitize_text(format_concise(diagnostic)) for diagnostic in diagnostics)
    else:
        message_terminal = out
        if diagnostics:
            print_diagnostics(diagnostics, out)
            out.print([""])
    message_terminal.print(
        line for message in messages for line in message_terminal.wrap_text(message, continuation="  ")
    )


def _describe_weights(path: str, results: Sequence[CheckResult]) -> list[str]:
    """Return a message if the checkpoint at `path` loads."""
    weights = next((result.weights for result in results), None)
    if not weights or any(weights[key] for key in ("missing", "unexpected", "mismatched", "prefix")):
        return []
    section = f"'s `{weights['section']}`" if weights["section"] else ""
    return [f"{path}{section} loads: every tensor has the model's name and shape."]


@click.command("check")
@click.argument("paths", nargs=-1, shell_complete=options.complete_source)
@options.combine_options(options.inputs, options.variables, options.layers, options.torch_targets, options.trust)
@options.weights
@click.option("--verify", is_flag=True, help="Also run each network, as `verify` does.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--skip-other-yaml", is_flag=True, help="Skip named files that are not networks, as in a directory.")
@options.combine_options(options.budgets, options.seed, options.max_memory)
@options.make_format_option("text", "concise", "json", "github")
@with_context
def check(context: CommandContext) -> None:
    """Check networks against `expect`, budgets and a checkpoint.

    A directory is searched for specs and model files. A Python file is checked only if it is named.

    Exits 0 if all pass, 1 if any fails, and 2 if a file cannot be opened or no network is found.

    \b
    Examples:
      cnncalc check lenet5 --max-params 100k --verify --strict
      cnncalc check resnet50 --max-training-memory 12GB --batch 64
      cnncalc check lenet5 resnet18 --format github
    """
    targets = _list_targets(context)
    results = [result for result in _check_targets(context, targets) if result]
    failures = [
        result for result in results if has_errors(result.diagnostics) or (context["strict"] and result.diagnostics)
    ]
    diagnostics = [diagnostic for result in results for diagnostic in result.diagnostics]
    headroom = [entry for result in results for entry in result.headroom]
    status = max((2 if result.is_unreadable else 1 for result in failures), default=0)
    if not results and not context["skip_other_yaml"]:
        help = ("a spec is a .yaml, .yml or .json file with `input` and `layers`; name a Python file directly",)
        diagnostics, status = (
            [Diagnostic("not-a-spec", f"no spec was found in {format_list(context['paths'])}", help=help)],
            2,
        )
    skipped_count = len(targets) - len(results)
    if context.format == "json":
        document: dict[str, object] = {"files": len(results), "failed": len(failures), "passed_over": skipped_count}
        document["headroom"] = [entry._asdict() for entry in headroom]
        if context["weights"]:
            document["weights"] = next((result.weights for result in results), None)
        context.finish(diagnostics, lambda: document, status=status)
    summary = _format_summary(len(results), len(failures), skipped_count, diagnostics)
    _print_results(
        context, diagnostics, [*map(str, headroom), *_describe_weights(context["weights"], results), summary]
    )
    sys.exit(status)
