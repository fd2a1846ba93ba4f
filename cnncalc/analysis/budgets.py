"""Checks a valid network against its `expect` and its `budget`."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from heapq import nlargest
from itertools import accumulate
from math import inf
from typing import NamedTuple

from cnncalc.analysis.memory.inference import Contribution, count_parameter_bytes
from cnncalc.analysis.report import Report
from cnncalc.ir.network import Budget, Expectation, Limit
from cnncalc.ir.shape import Shape, format_shape
from cnncalc.support.diagnostics import Diagnostic, Span
from cnncalc.support.formatting import format_list, format_percent

_UNITS = {
    "params": "parameters",
    "macs": "MACs",
    "weight_memory": "bytes of weights",
    "activation_memory": "bytes of activations at the peak of inference",
    "training_memory": "bytes of memory in a training step",
    "flash": "bytes of flash",
    "arena": "bytes of arena",
}
# Because of packing and rounding, a smaller input can need this many times as much as a larger one.
_PACKING_TOLERANCES = {"arena": 1.25, "training_memory": 1.02, "flash": 1.002}


class Usage(NamedTuple):
    """How much of a resource a network uses. What costs time to compute is given as a function."""

    amount: int
    list_contributions: Callable[[], Sequence[Contribution]]
    basis: str = ""  # the settings that it was counted with
    is_complete: bool = True  # if not, `amount` is a lower bound
    list_diagnostics: Callable[[], Sequence[Diagnostic]] = tuple
    suggest_changes: Callable[[int], Sequence[str]] = lambda limit: ()  # that would meet a limit


def _measure_params(report: Report, budget: Budget) -> Usage:
    rows = report.all_rows
    return Usage(
        report.total.params, lambda: [Contribution(r.name, r.params) for r in rows], "", report.has_all_parameters
    )


def _measure_macs(report: Report, budget: Budget) -> Usage:
    rows, total = report.all_rows, report.total
    return Usage(total.macs, lambda: [Contribution(row.name, row.macs) for row in rows], "", total.complete)


def _measure_weight_memory(report: Report, budget: Budget) -> Usage:
    parts = [Contribution(row.name, count_parameter_bytes(row, budget.dtype)) for row in report.all_rows]
    basis = budget.dtype or report.stored_dtype
    return Usage(sum(part.size for part in parts), lambda: parts, basis, report.has_all_parameters)


def _measure_activation_memory(report: Report, budget: Budget) -> Usage:
    memory, batch = report.get_inference_memory(budget.dtype), budget.inference_batch
    basis = f"{memory.peak_layer}, {budget.dtype or report.stored_dtype}"
    if batch > 1:
        basis += f", batch {batch:,}"
    return Usage(
        batch * memory.peak,
        lambda: report.get_inference_memory(budget.dtype, batch).alive,
        basis,
        report.total.complete,
    )


def _measure_training_memory(report: Report, budget: Budget) -> Usage:
    from cnncalc.targets.cuda.estimate import estimate_training_memory
    from cnncalc.targets.cuda.savings import suggest_savings

    memory = estimate_training_memory(report, budget)
    return Usage(
        memory.total,
        memory.list_contributions,
        memory.describe_settings(),
        memory.report.total.complete,
        suggest_changes=lambda limit: suggest_savings(report, budget, limit),
    )


def _measure_flash(report: Report, budget: Budget) -> Usage:
    from cnncalc.targets.tflite_micro.estimate import estimate_micro_memory

    memory = estimate_micro_memory(report, budget.dtype)
    basis = "estimated" if memory.estimated else ""
    is_complete = report.total.complete or not memory.estimated
    return Usage(memory.flash, lambda: memory.flash_by_layer, basis, is_complete, lambda: memory.diagnostics)


def _measure_arena(report: Report, budget: Budget) -> Usage:
    from cnncalc.targets.tflite_micro.estimate import estimate_micro_memory

    memory = estimate_micro_memory(report, budget.dtype)
    is_complete = report.total.complete or not memory.estimated
    return Usage(memory.arena, lambda: memory.alive, "estimated", is_complete, lambda: memory.diagnostics)


_MEASURES = {
    "params": _measure_params,
    "macs": _measure_macs,
    "weight_memory": _measure_weight_memory,
    "activation_memory": _measure_activation_memory,
    "training_memory": _measure_training_memory,
    "flash": _measure_flash,
    "arena": _measure_arena,
}


def measure_usage(report: Report, key: str, budget: Budget) -> Usage:
    """Return how much of the resource `key` the network uses, with the settings of `budget`."""
    return _MEASURES[key](report, budget)


def _describe_largest_parts(parts: Sequence[Contribution], total: int) -> tuple[str, ...]:
    largest = [part for part in nlargest(3, parts, key=lambda part: part.size) if part.size]
    if not largest:
        return ()
    descriptions = [f"{name} ({size:,}, {format_percent(size, total)})" for name, size in largest]
    return (f"most of it is in {format_list(descriptions)}",)


def _create_lower_bound_error(report: Report, code: str, key: str, amount: int, span: Span | None) -> Diagnostic:
    message = f"the network has at least {amount:,} {_UNITS[key]}, and the exact count is unknown"
    notes = (f"the work of {format_list(report.total.uncounted[:5] or ['a layer'])} could not be counted",)
    help = (f"check a part of the model that can be counted, or remove the limit on `{key}`",)
    return Diagnostic(code, message, span, help=help, notes=notes, file=report.network.file)


def check_expectations(report: Report) -> Iterator[Diagnostic]:
    """Yield an error for each `expect` of the network, a block or a layer that does not hold."""
    rows = report.all_rows
    amounts = {"params": [row.params for row in rows], "macs": [row.macs for row in rows]}
    prefix_sums = {key: [0, *accumulate(values)] for key, values in amounts.items()}
    is_incomplete = {"params": not report.has_all_parameters, "macs": not report.total.complete}
    for expectation in report.network.expectations:
        key, expected, nodes = expectation.key, expectation.value, expectation.nodes
        if isinstance(expected, tuple):
            yield from _check_output_shape(report, expectation, expected)
            continue
        actual = prefix_sums[key][nodes.stop] - prefix_sums[key][nodes.start]
        if is_incomplete[key] and any(rows[index].layer.is_uncounted for index in nodes):
            yield _create_lower_bound_error(report, "expect-failed", key, actual, expectation.span)
        elif actual != expected:
            notes: tuple[str, ...] = ()
            if key == "params" and not expectation.subject and expected == actual + report.total.buffers:
                notes = ("the difference is the norms' buffers, which Keras counts in its total and `params` does not",)
            elif len(nodes) > 1:
                parts = [Contribution(rows[index].name, amounts[key][index]) for index in nodes]
                notes = _describe_largest_parts(parts, actual)
            subject = expectation.subject or "the network"
            message = f"{subject} has {actual:,} {_UNITS[key]}, but {expected:,} are expected"
            help = (f"if the change is intended, write `{key}: {actual}`",)
            yield Diagnostic("expect-failed", message, expectation.span, expectation.subject, help, notes)


def _check_output_shape(report: Report, expectation: Expectation, expected: Shape) -> Iterator[Diagnostic]:
    actual = report.all_rows[expectation.output].tensor.get_display_shape(report.network.layout)
    if actual != expected:
        message = (
            f"{expectation.subject or 'the network'} gives {format_shape(actual)}, "
            f"but {format_shape(expected)} is expected"
        )
        help = (f"if the change is intended, write `output: {'x'.join(map(str, actual))}`",)
        yield Diagnostic("expect-failed", message, expectation.span, expectation.subject, help)


class Verdict(NamedTuple):
    """The use of one resource, beside its limit."""

    key: str
    usage: Usage
    limit: Limit

    @property
    def passes(self) -> bool:
        return self.usage.is_complete and self.usage.amount <= self.limit.amount

    def create_diagnostic(self, report: Report) -> Diagnostic:
        """Return the error of a verdict that does not pass."""
        key, usage, (maximum, span) = self
        if usage.amount <= maximum:
            return _create_lower_bound_error(report, "over-budget", key, usage.amount, span)
        description = f"{usage.amount:,} {_UNITS[key]}"
        if not usage.is_complete:
            description = f"at least {description}"
        if usage.basis:
            description += f" ({usage.basis})"
        cut = f"cut {usage.amount - maximum:,}, or raise the budget to {usage.amount}"
        return Diagnostic(
            "over-budget",
            f"the network has {description}, over the budget of {maximum:,}",
            span,
            help=tuple(usage.suggest_changes(maximum)) or (cut,),
            notes=_describe_largest_parts(usage.list_contributions(), usage.amount),
            file=report.network.file,
        )


def check_limits(report: Report, budget: Budget) -> Iterator[Verdict]:
    return (Verdict(key, measure_usage(report, key, budget), limit) for key, limit in budget.limits.items())


def find_undecided_budgets(report: Report, budget: Budget) -> list[Diagnostic]:
    """Return an error for each limit that fails only because some work could not be counted."""
    if report.total.complete and report.has_all_parameters:
        return []
    failed = [verdict for verdict in check_limits(report, budget) if not verdict.passes]
    return [verdict.create_diagnostic(report) for verdict in failed if verdict.usage.amount <= verdict.limit.amount]


def select_within_budget(sizes: list[int], get_report: Callable[[int], Report], key: str, budget: Budget) -> list[int]:
    """Return those of `sizes` at which the network meets the limit on `key`.

    Along `sizes` the graph must be the same and no tensor may shrink. The cost then rises, apart from packing.
    """
    limit, tolerance = budget.limits[key].amount, _PACKING_TOLERANCES.get(key, 1)

    @cache
    def get_amount(size: int) -> float:
        usage = measure_usage(get_report(size), key, budget)
        return usage.amount if usage.is_complete else inf

    certain_count = bisect_left(sizes, True, key=lambda size: get_amount(size) * tolerance > limit)
    possible_count = bisect_left(sizes, True, certain_count, key=lambda size: get_amount(size) > limit * tolerance)
    return sizes[:certain_count] + [size for size in sizes[certain_count:possible_count] if get_amount(size) <= limit]
