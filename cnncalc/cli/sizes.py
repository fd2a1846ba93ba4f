"""The `sizes` command."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import click

from cnncalc import api
from cnncalc.analysis.budgets import find_undecided_budgets, select_within_budget
from cnncalc.analysis.report import Report
from cnncalc.analysis.search.sizes import (
    ResizableInput,
    SizeSearch,
    ValidSizes,
    find_resizable_input,
    has_shape,
    reads_every_element,
)
from cnncalc.analysis.size_description import describe_sizes
from cnncalc.cli import options
from cnncalc.cli.context import CommandContext, with_context
from cnncalc.diagnosis.report import create_report
from cnncalc.diagnosis.unsupported import require_numeric_sizes
from cnncalc.ir.network import Budget, Network
from cnncalc.ir.shape import Shape, format_shape
from cnncalc.readers.spec.options import parse_output_option
from cnncalc.render.table import Line, Table
from cnncalc.render.terminal import StyledLine, Terminal
from cnncalc.support import limits
from cnncalc.support.diagnostics import Diagnostic, SpecError
from cnncalc.support.formatting import format_count, format_list

_DEFAULT_MAX_SIZE = 4096
_MAX_DEFAULT_SIZE_COUNT = limits.SIZES_SCANNED // 10


def _get_size_range(minimum: int, maximum: int | None, input_sizes: Shape) -> range:
    if maximum is None:
        maximum = max(_DEFAULT_MAX_SIZE, 2 * max(input_sizes), 2 * minimum)
        maximum = min(maximum, minimum + _MAX_DEFAULT_SIZE_COUNT - 1)
    if not 0 <= maximum - minimum < limits.SIZES_SCANNED:
        raise click.UsageError(f"--min and --max must span from 1 to {limits.SIZES_SCANNED:,} sizes")
    return range(minimum, maximum + 1)


def _get_budget(context: CommandContext, network: Network) -> Budget:
    """The spec's own limits apply only with --budget."""
    if not context["budget"]:
        return context.merge_budget(network.budget._replace(limits={}))
    budget = context.merge_budget(network.budget)
    if not budget.limits:
        raise click.UsageError("the spec has no `budget`; add one, or pass --max-params or the like")
    return budget


def _create_search(context: CommandContext, resizable: ResizableInput, budget: Budget) -> SizeSearch:
    search = SizeSearch(resizable, finds_monotonic_runs=bool(budget.limits))
    if axis_name := context["axis"]:
        if axis_name not in resizable.axis_names:
            raise click.UsageError(f"the input has no {axis_name}; its axes are {format_list(resizable.axis_names)}")
        search = search._replace(axis=resizable.axis_names.index(axis_name))
    if context["output"]:
        layout = resizable.network.layout
        search = search._replace(output_test=partial(has_shape, parse_output_option(context["output"], layout), layout))
    if context["exact"]:
        search = search._replace(window_test=reads_every_element)
    return search


def _find_size_independent_errors(resizable: ResizableInput) -> list[Diagnostic]:
    diagnostics = create_report(resizable.network, resizable.loader).diagnostics
    errors = [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]
    if any(steps[0].action == "input" for error in errors for steps in error.fixes):
        return []
    return errors


def _apply_budget(search: SizeSearch, valid: ValidSizes, budget: Budget) -> tuple[list[int], dict[str, list[int]]]:
    """Return the sizes within every limit, and by limit the valid sizes that exceed it, the tightest limit first."""

    @cache
    def get_report(size: int) -> Report:
        return search.input.create_report(search.input.with_size(size, search.axis))

    if valid.sizes and budget.limits and (errors := find_undecided_budgets(get_report(valid.sizes[0]), budget)):
        raise SpecError(*errors)
    remaining, exceeding = set(valid.sizes), {}
    for key in budget.limits:
        within = {size for run in valid.monotonic_runs for size in select_within_budget(run, get_report, key, budget)}
        remaining &= within
        if len(within) < len(valid.sizes):
            exceeding[key] = [size for size in valid.sizes if size not in within]
    return sorted(remaining), dict(sorted(exceeding.items(), key=lambda item: item[1][0]))


def _format_title(resizable: ResizableInput, axis_name: str | None) -> str:
    title = f"{resizable.network.name}: input {axis_name or 'size'}s that work"
    if len(resizable.sizes) == 1:
        return title
    if axis_name is None:
        return f"{title} ({format_list(resizable.axis_names)} alike)"
    fixed = [f"{name} {size:,}" for name, size in zip(resizable.axis_names, resizable.sizes) if name != axis_name]
    return f"{title} (with {format_list(fixed)})"


def _describe_excess(key: str, exceeding: Sequence[int], valid: ValidSizes, budget: Budget) -> str:
    excess = f"{key} is over its budget of {budget.limits[key].amount:,}"
    if valid.sizes[-len(exceeding) :] == exceeding:
        return f"From {exceeding[0]:,}, {excess}."
    return f"At {describe_sizes(exceeding, valid.checked[0], valid.checked[-1])}, {excess}."


@click.command("sizes")
@options.network_source
@click.option("--min", type=options.COUNT, default=1, help="The smallest size to try. Default: 1.")
@click.option("--max", type=options.COUNT, help="The largest. Default: 4096, or twice the input's.")
@click.option(
    "--axis", type=click.Choice(["height", "width", "depth", "length"]), help="Vary one axis. Default: all alike."
)
@options.required_output
@click.option("--exact", is_flag=True, help="Only sizes at which every window reads all its input.")
@click.option("--budget", is_flag=True, help="Only sizes within the spec's budget.")
@options.combine_options(options.budgets, options.table_formats)
@with_context
def sizes(context: CommandContext) -> None:
    """The input sizes that work.

    \b
    Examples:
      cnncalc sizes unet
      cnncalc sizes unet --exact --max 600
      cnncalc sizes unet --output 388x388
      cnncalc sizes resnet18 --max-macs 1G
    """
    context.fallback_document = {"sizes": []}
    opened = context.open_source(context["spec"])
    network = api.build_network(opened)
    require_numeric_sizes(network, "`sizes`")
    resizable = find_resizable_input(network, api.create_loader(opened))
    if resizable is None:
        raise click.UsageError("the input is flat, so it has no size to vary")
    budget = _get_budget(context, network)
    search = _create_search(context, resizable, budget)
    size_range = _get_size_range(context["min"], context["max"], resizable.sizes)
    valid = search.find_valid_sizes(size_range)
    if not valid.checked:
        message = "the model's code takes another path at each size, so a range of sizes cannot be checked"
        raise SpecError(Diagnostic("unsupported", message, help=("try each size with --input",), file=network.file))
    selected, exceeding = _apply_budget(search, valid, budget)
    first, last = valid.checked[0], valid.checked[-1]
    summary, title = describe_sizes(selected, first, last), _format_title(resizable, context["axis"])
    notes = [
        f"{format_count(len(selected), 'size')} from {first:,} to {last:,}. "
        f"The input as given is {format_shape(resizable.sizes)}.",
        *[_describe_excess(key, sizes_over, valid, budget) for key, sizes_over in exceeding.items()],
    ]
    if last < size_range[-1]:
        notes.append(
            f"The model's code takes many paths, so larger sizes were not tried: use --min {last + 1} for more."
        )

    def format_text(terminal: Terminal) -> Iterator[StyledLine]:
        yield from ([(line, "bold")] for line in terminal.wrap_text(title))
        yield from terminal.wrap_text(summary, "  ", "  ")
        yield from (line for note in notes for line in terminal.wrap_text(note))

    document = {"name": network.name, "min": first, "max": last, "axis": context["axis"], "summary": summary}
    context.finish(
        [] if valid.sizes else _find_size_independent_errors(resizable),
        lambda: document | {"limited_by": next(iter(exceeding), None), "sizes": selected},
        lambda: [Table(title, ["size"], "r", [Line([size]) for size in selected], [f"In short: {summary}.", *notes])],
        format_text,
    )
