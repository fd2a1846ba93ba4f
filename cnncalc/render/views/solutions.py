"""What `solve` prints."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from cnncalc.analysis.explain import DerivationStep, derive_counts, derive_shape
from cnncalc.analysis.report import Report
from cnncalc.analysis.search.solve import Answer, Assignment, Solver
from cnncalc.analysis.size_description import describe_sizes
from cnncalc.ir.network import Network
from cnncalc.render.table import TOTAL, Cell, FormattedValue, Line, Table
from cnncalc.render.views.layers import View, format_steps
from cnncalc.support.formatting import format_count, format_list, format_percent

type Ranges = Mapping[str, Sequence[Any]]
# Of a long run of solutions, a table shows this many from each end.
_SOLUTIONS_PER_END = 6


def _to_number(value: Any) -> Any:
    if not isinstance(value, Decimal):
        return value
    return float(value) if value % 1 else int(value)


def _to_numbers(values: Assignment) -> dict[str, Any]:
    return {name: _to_number(value) for name, value in values.items()}


def _format_assignment(values: Assignment) -> str:
    return format_list(f"{name}={str(value).lower()}" for name, value in _to_numbers(values).items())


def _get_valid_report(solver: Solver, values: Assignment) -> Report:
    report = solver.get_report(values)
    assert report is not None
    return report


def _derive_steps(report: Report, values: Assignment) -> list[DerivationStep]:
    """Return the arithmetic of the layers that have a `?`, or else of the last layer."""
    layer_names = {name.rpartition(".")[0] for name in values}
    rows = [row for row in report.layers if row.name in layer_names]
    if not rows:
        return derive_shape(report.layers[-1]) + derive_counts(report.layers[-1])
    if len(rows) == 1:
        return derive_shape(rows[0])
    return [step._replace(label=f"{row.name} {step.label}") for row in rows for step in derive_shape(row)]


def build_solutions_object(name: str, ranges: Ranges, solver: Solver, answer: Answer, explain: bool) -> dict[str, Any]:
    solutions = list(map(_to_numbers, answer.solutions))
    document = {
        "name": name,
        "tried": {unknown: [_to_number(values[0]), _to_number(values[-1])] for unknown, values in ranges.items()},
        "count": len(solutions),
        "largest": solutions[-1] if solutions else None,
        "limited_by": answer.next_trial.exceeded_key if answer.next_trial else None,
        "solutions": solutions,
    }
    if explain and solutions:
        largest = answer.solutions[-1]
        document["steps"] = [step._asdict() for step in _derive_steps(_get_valid_report(solver, largest), largest)]
    return document


def describe_excess(solver: Solver, values: Assignment, key: str) -> str:
    """Return text such as `batch=274 needs 24,072,236,416 of 24,000,000,000`."""
    verdict = solver.check_limit(_get_valid_report(solver, values), values, key)
    return f"{_format_assignment(values)} needs {verdict.usage.amount:,} of {verdict.limit.amount:,}"


def _describe_ranges(ranges: Ranges) -> str:
    spans = [
        f"{name} from {_to_number(values[0])} to {_to_number(values[-1])}"
        for name, values in ranges.items()
        if values[0] is not None
    ]
    return f" Tried {format_list(spans)}." if spans else ""


def _write_notes(ranges: Ranges, solver: Solver, answer: Answer) -> list[str]:
    """Summarize the solutions, and say which limit excludes the next value."""
    solutions = answer.solutions
    if not solutions:
        return [f"No solution.{_describe_ranges(ranges)}"]
    notes = [f"{format_count(len(solutions), 'solution')}.{_describe_ranges(ranges)}"]
    name, values = next(iter(ranges.items()))
    if len(ranges) == 1 and isinstance(values, range) and values.step == 1 and len(solutions) > 1:
        # Nothing is known beyond the range, so the summary must not say "and up".
        summary = describe_sizes([solution[name] for solution in solutions], values[0], values.stop + 1)
        notes.append(f"In short, {name} is {summary}.")
    largest = solutions[-1]
    report = _get_valid_report(solver, largest)
    limits = solver.get_budget(report.network, largest).limits
    if answer.next_trial and (key := answer.next_trial.exceeded_key):
        maximum = limits[key].amount
        remaining = maximum - solver.check_limit(report, largest, key).usage.amount
        headroom = format_percent(remaining, maximum) if remaining else "nothing"
        notes.append(
            f"The largest is {_format_assignment(largest)}, with {headroom} to spare. "
            f"It is limited by {key}: {describe_excess(solver, answer.next_trial.values, key)}."
        )
    elif limits:
        notes.append(f"The largest is {_format_assignment(largest)}. A wider range may hold more solutions.")
    if "training_memory" in limits:
        basis = solver.check_limit(report, largest, "training_memory").usage.basis
        notes.append(f"Training memory includes workspaces, fragmentation and the CUDA context ({basis}).")
    return notes


def build_solutions_table(
    network: Network, ranges: Ranges, solver: Solver, answer: Answer, view: View, lists_all: bool
) -> Table:
    """Unless `lists_all` is set, only the ends of a long run of solutions are shown."""
    keys = [key for key in solver.get_budget(network, {}).limits if key not in ("params", "macs")]
    solutions = answer.solutions

    def build_line(values: Assignment) -> Line:
        report, numbers = _get_valid_report(solver, values), _to_numbers(values)
        output_row, total = report.all_rows[report.network.outputs[0]], report.total
        cells: list[Cell] = [FormattedValue(numbers[name], str(numbers[name]).lower()) for name in ranges]
        cells += [
            output_row.format_output(view.layout),
            view.format_amount(total.params),
            view.format_amount(total.macs, total.complete),
        ]
        cells += [view.format_amount(solver.check_limit(report, values, key).usage.amount) for key in keys]
        line = Line(cells)
        if view.explain and (steps := format_steps(_derive_steps(report, values))):
            line = line._replace(name=_format_assignment(values), steps=steps)
        if values is solutions[-1] and answer.next_trial:
            line = line._replace(role=TOTAL)
        return line

    # The smallest batches say nothing about the largest, and each costs a replay of the allocator.
    head_count = 0 if solver.batches and len(ranges) == 1 else _SOLUTIONS_PER_END
    omitted_count = len(solutions) - head_count - _SOLUTIONS_PER_END
    if lists_all or solver.keeps_largest_batch_only or omitted_count <= 1:
        lines = list(map(build_line, solutions))
    else:
        lines = [*map(build_line, solutions[:head_count]), Line([f"({omitted_count:,} more)"])]
        lines += map(build_line, solutions[-_SOLUTIONS_PER_END:])
    columns = [*ranges, "output", "params", "MACs", *(key.replace("_", " ") for key in keys)]
    title = f"{network.name}: values of {format_list(ranges)} that work"
    if solver.keeps_largest_batch_only:
        title = f"{network.name}: the largest batch for each input size"
    notes = _write_notes(ranges, solver, answer)
    return Table(title, columns, "r" * len(columns), lines, notes, ("params", "MACs", "output"))
