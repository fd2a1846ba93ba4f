"""The `diff` command."""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from cnncalc.analysis.diff.changes import find_changes
from cnncalc.analysis.report import Report
from cnncalc.cli import options
from cnncalc.cli.context import CommandContext, with_context
from cnncalc.cli.sources import NetworkSource, list_sources, network_arguments
from cnncalc.diagnosis.growth import GROWTH_KEYS, Growth, GrowthLimit, Measurement, diagnose_growth, measure_totals
from cnncalc.render.views import differences
from cnncalc.render.views.differences import FileDiff, NetworkDiff
from cnncalc.support import literals
from cnncalc.support.diagnostics import Diagnostic, SpecError, UsageError
from cnncalc.support.formatting import format_list

if TYPE_CHECKING:
    from cnncalc.cli.git import Revision

type MeasuredReport = tuple[Report, Sequence[Measurement]]


def _parse_growth_limit(text: str) -> GrowthLimit:
    name, value = options.parse_assignment(text)
    key = name.lower().replace("-", "_")
    if key not in GROWTH_KEYS:
        raise literals.InvalidValueError
    if value.endswith("%"):
        return GrowthLimit(key, literals.parse_exact_number(value.removesuffix("%")), is_percentage=True)
    in_bytes = key.endswith(("memory", "flash", "arena"))
    return GrowthLimit(key, literals.parse_amount(value, in_bytes), is_percentage=False)


def _measure_network(context: CommandContext, source: NetworkSource) -> MeasuredReport:
    """Return the report on `source`, and its totals for --max-growth. Raise SpecError if the network has errors."""
    report = source.analyze()
    if not report.ok:
        raise SpecError(*report.diagnostics)
    return report, measure_totals(report, context["max_growth"], context.merge_budget(report.network.budget))


def _measure_at_revision(
    context: CommandContext, revision: Revision, source: NetworkSource, earlier_path: str | None = None
) -> MeasuredReport:
    from cnncalc.cli.revisions import enter_revision

    with enter_revision(revision, source, earlier_path) as earlier_source:
        report, measurements = _measure_network(context, earlier_source)
    name = report.network.name.replace(revision.checkout.directory + os.sep, "")
    report.network = report.network._replace(name=name)
    return report, measurements


def _compare_networks(context: CommandContext, before: MeasuredReport, after: MeasuredReport) -> NetworkDiff:
    growths = list(map(Growth, context["max_growth"], before[1], after[1]))
    return NetworkDiff(before[0], after[0], find_changes(before[0], after[0]), growths)


def _list_diagnostics(network_diff: NetworkDiff) -> list[Diagnostic]:
    after = network_diff.after
    return [
        *(diagnose_growth(growth, after) for growth in network_diff.growths if not growth.passes),
        *after.diagnostics,
    ]


def _report_diff(context: CommandContext, network_diff: NetworkDiff, title: str) -> None:
    view = context.get_view(network_diff.after)
    context.finish(
        _list_diagnostics(network_diff),
        lambda: differences.serialize_diff(network_diff, view.dtype),
        lambda: differences.build_diff_tables(network_diff, view, title),
    )


def _pair_files(revision: Revision, directory: str) -> Iterator[tuple[str, str | None]]:
    """Yield each candidate file in `directory`, now or at `revision`, and its path in the repository then."""
    from cnncalc.cli.git import is_within
    from cnncalc.cli.revisions import get_repository_path
    from cnncalc.readers.discovery import find_candidate_files, is_candidate_path

    paired_paths = set(revision.renames.values())
    for path in find_candidate_files(directory):
        earlier_path = revision.find_earlier_path(get_repository_path(revision, path))
        paired_paths.add(earlier_path or "")
        yield path, earlier_path
    root = revision.resolve_path(get_repository_path(revision, directory))
    for earlier_path in revision.modes:
        relative_path = os.path.relpath(earlier_path, root)
        if is_within(earlier_path, root) and earlier_path not in paired_paths and is_candidate_path(relative_path):
            path = os.path.normpath(os.path.join(directory, relative_path))
            if not os.path.lexists(path):
                yield path, earlier_path


def _compare_file(
    context: CommandContext, revision: Revision, source: NetworkSource, earlier_path: str | None
) -> FileDiff | None:
    """Compare one file of a directory. Return None if it is a network at neither revision."""
    from cnncalc.readers.discovery import is_other_file

    path = source.text
    before = after = None
    try:
        if os.path.lexists(path) and not is_other_file(path):
            after = _measure_network(context, source)
        if earlier_path:
            revision.export(earlier_path)
            if not is_other_file(os.path.join(revision.checkout.directory, earlier_path)):
                before = _measure_at_revision(context, revision, source, earlier_path)
        if before and after:
            network_diff = _compare_networks(context, before, after)
            return FileDiff(path, before[0], after[0], network_diff, _list_diagnostics(network_diff))
    except SpecError as error:
        errors = [diagnostic._replace(file=diagnostic.file or path) for diagnostic in error.diagnostics]
        return FileDiff(path, None, None, None, errors)
    if after:
        return FileDiff(path, None, after[0], None, after[0].diagnostics)
    if before:
        return FileDiff(path, before[0], None, None, [])
    return None


def _report_directory(context: CommandContext, revision: Revision, source: NetworkSource) -> None:
    context.fallback_document = {"networks": []}
    directory = source.target or os.curdir
    results = [
        _compare_file(context, revision, NetworkSource(path, source.options), earlier_path)
        for path, earlier_path in _pair_files(revision, directory)
    ]
    file_diffs = [file_diff for file_diff in results if file_diff]
    if not file_diffs:
        help = ("a directory is searched for specs and model files; name a Python file directly",)
        raise UsageError(Diagnostic("not-a-spec", f"no network was found in {directory}", help=help))
    context.finish(
        [diagnostic for file_diff in file_diffs for diagnostic in file_diff.diagnostics],
        lambda: {
            "networks": [differences.serialize_file_diff(file_diff, context.get_view) for file_diff in file_diffs]
        },
        lambda: differences.build_directory_tables(file_diffs, context.get_view, directory, revision.name),
    )


def _report_against_base(context: CommandContext, source: NetworkSource) -> None:
    from cnncalc.cli.git import open_revision
    from cnncalc.cli.revisions import find_source_directory

    if source.target in (None, "-"):
        raise click.UsageError("--base needs a file, a directory or a --torch target in a git repository")
    with open_revision(context["base"], find_source_directory(source), source.text) as revision:
        if not source.is_torch and os.path.isdir(source.target or ""):
            _report_directory(context, revision, source)
        before = _measure_at_revision(context, revision, source)
        _report_diff(
            context,
            _compare_networks(context, before, _measure_network(context, source)),
            f"{source.text} at {revision.name} → now",
        )


@click.command("diff")
@network_arguments
@click.option("--base", metavar="REV", help="Compare one network, or a directory, with this git revision.")
@click.option(
    "--max-growth",
    multiple=True,
    type=options.ParsedType(
        "TOTAL=LIMIT", f"like macs=5% or params=10k, with one of {format_list(GROWTH_KEYS, 'or')}", _parse_growth_limit
    ),
    help="Exit 1 if a total grows by more than this: macs=5% or params=10k.",
)
@options.combine_options(options.depth, options.columns, options.units, options.layout, options.dtype, options.training)
@options.table_formats
@with_context
def diff(context: CommandContext) -> None:
    """What changed between two networks, and what that costs.

    Layers are aligned by structure, not by name. Models named with --torch come after the other networks.

    \b
    Examples:
      cnncalc diff resnet18 resnet34
      cnncalc diff vgg16 vgg19 --max-growth params=5% --format markdown
    """
    context.fallback_document = {"before": None, "after": None, "layers": []}
    sources = list_sources(context)
    if context["base"] and len(sources) == 1:
        _report_against_base(context, sources[0])
    if context["base"] is not None or len(sources) != 2:
        raise click.UsageError("give two networks, or one and --base REV")
    before, after = (_measure_network(context, source) for source in sources)
    _report_diff(context, _compare_networks(context, before, after), " → ".join(source.text for source in sources))
