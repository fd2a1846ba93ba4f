"""The `solve` command."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from math import prod

import click

from cnncalc.analysis.budgets import find_undecided_budgets
from cnncalc.analysis.search.sizes import has_shape
from cnncalc.analysis.search.solve import BATCH, Answer, Assignment, Solver, Trial, collect_answer
from cnncalc.cli import options
from cnncalc.cli.context import CommandContext, with_context
from cnncalc.cli.progress import track_progress
from cnncalc.cli.unknowns import DEFAULT_BATCHES, ParametricNetwork, Ranges, parse_range
from cnncalc.cli.workers import map_in_parallel
from cnncalc.diagnosis.report import create_report
from cnncalc.diagnosis.unsupported import require_numeric_sizes
from cnncalc.readers.spec.options import parse_output_option
from cnncalc.render.views.solutions import build_solutions_object, build_solutions_table, describe_excess
from cnncalc.support import limits
from cnncalc.support.diagnostics import Diagnostic, SpecError

_LAYERS_PER_WORKER = 20_000


def _check_search_size(network_ranges: Ranges, layer_count: int, batches: Sequence[int]) -> None:
    """Reject a search with too many values, or too many layers to infer. Default batches are searched by bisection."""
    ranges = dict(network_ranges)
    inferred_count = prod(map(len, ranges.values())) * layer_count
    if batches and batches is not DEFAULT_BATCHES:
        ranges[BATCH] = batches
    value_count = prod(map(len, ranges.values()))
    if value_count > limits.SOLVED_VALUES:
        message = f"there are {value_count:,} values to try, over the limit of {limits.SOLVED_VALUES:,}"
    elif inferred_count > limits.SOLVED_LAYERS:
        message = f"there are {inferred_count:,} layers to infer, over the limit of {limits.SOLVED_LAYERS:,}"
    else:
        return
    widest_name = max(ranges, key=lambda name: len(ranges[name]))
    raise SpecError(Diagnostic("limit", message, help=(f"narrow a range: --vary {widest_name}=LOW..HIGH:STEP",)))


def _run_trials(solver: Solver, assignments: list[Assignment], parametric: ParametricNetwork) -> Answer:
    results: Iterable[list[Trial]] = map(solver.run_trials, assignments)
    if parametric.supports_forking:
        assignments_per_worker = max(_LAYERS_PER_WORKER // (len(parametric.example.nodes) + 10), 1)
        results = map_in_parallel(solver.run_trials, assignments, assignments_per_worker)
    trials: list[Trial] = []
    with track_progress("solving", len(assignments)) as advance:
        for assignment_trials in results:
            trials += assignment_trials
            advance(1)
    return collect_answer(trials)


def _explain_exceeded_limit(solver: Solver, trial: Trial, key: str) -> list[Diagnostic]:
    report = solver.get_report(trial.values)
    assert report is not None
    if errors := find_undecided_budgets(report, solver.get_budget(report.network, trial.values)):
        return errors
    verdict = solver.check_limit(report, trial.values, key)
    help = tuple(verdict.usage.suggest_changes(verdict.limit.amount)) or ("raise it, or try smaller values",)
    message = f"no value is within the budget on {key}: even {describe_excess(solver, trial.values, key)}"
    return [Diagnostic("no-solution", message, help=help)]


def _explain_no_solution(solver: Solver, first_values: Assignment, output: str | None) -> list[Diagnostic]:
    """Say that no values are valid, and give the error at `first_values` if there is one."""
    requirement = f"the output {output}" if output else "a network without errors"
    summary = Diagnostic(
        "no-solution", f"none of the values gives {requirement}", help=("try other ranges with --vary",)
    )
    try:
        diagnostics = create_report(*solver.load_network(first_values)).diagnostics
    except SpecError as error:
        diagnostics = error.diagnostics
    note = "this is at the first value that was tried"
    errors = [diagnostic for diagnostic in diagnostics[:1] if diagnostic.severity == "error"]
    return [summary, *[error._replace(notes=(*error.notes, note)) for error in errors]]


@click.command("solve")
@options.network_source
@click.option(
    "--vary",
    multiple=True,
    type=options.ParsedType("NAME=LOW..HIGH[:STEP]", "a range such as width=8..64 or alpha=0.25..1:0.05", parse_range),
    help="Try these values of a variable, a `?`, batch or size.",
)
@options.combine_options(
    options.required_output, options.budgets, options.explain, options.units, options.table_formats
)
@with_context
def solve(context: CommandContext) -> None:
    """The values that give an output, or fit a budget.

    An unknown is a field written ?, a variable, the batch size, or an input size written ?. Every value is tried on
    the real rules.

    \b
    Examples:
      cnncalc solve --input 32x32x3 -l "conv 10 5 padding=?" --output 32x32
      cnncalc solve mobilenet-v2 --vary alpha=0.25..1:0.05 --max-params 2M
      cnncalc solve resnet50 --max-training-memory 24GiB
      cnncalc solve unet --input "1x?x?" --max-training-memory 8GiB
    """
    context.fallback_document = {"count": 0, "solutions": [], "largest": None, "limited_by": None}
    parametric = ParametricNetwork(context)
    network = parametric.example
    require_numeric_sizes(network, "`solve`")
    output: tuple[int, ...] = ()
    output_test = None
    if context["output"]:
        output = parse_output_option(context["output"], network.layout)
        output_test = partial(has_shape, output, network.layout)
    ranges = parametric.find_ranges(output[-2:])
    network_ranges = dict(ranges)
    batches = () if BATCH in parametric.variable_names else network_ranges.pop(BATCH, ())
    _check_search_size(network_ranges, len(network.nodes), batches)
    keeps_largest_batch_only = batches is DEFAULT_BATCHES and bool(network_ranges)
    solver = Solver(parametric.load_network, output_test, context.merge_budget, batches, keeps_largest_batch_only)
    assignments: list[Assignment] = [dict(zip(network_ranges, values)) for values in product(*network_ranges.values())]
    answer = _run_trials(solver, assignments, parametric)
    if batches is DEFAULT_BATCHES and any(solution[BATCH] == batches[-1] for solution in answer.solutions):
        ranges[BATCH] = solver.batches = range(1, limits.SOLVED_VALUES + 1)
        answer = _run_trials(solver, assignments, parametric)
    diagnostics = []
    if not answer.solutions and (trial := answer.next_trial) and trial.exceeded_key:
        diagnostics = _explain_exceeded_limit(solver, trial, trial.exceeded_key)
    elif not answer.solutions:
        diagnostics = _explain_no_solution(solver, assignments[0], context["output"])
    context.finish(
        diagnostics,
        lambda: build_solutions_object(network.name, ranges, solver, answer, context["explain"]),
        lambda: [
            build_solutions_table(
                network, ranges, solver, answer, context.get_network_view(network), context.format == "csv"
            )
        ],
    )
