"""Tries every value of the unknowns on the real rules. Only along the batch size is a cost assumed to rise."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cnncalc.analysis.budgets import Verdict, measure_usage
from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import InferenceCache, infer_network
from cnncalc.ir.loader import Loader
from cnncalc.ir.network import Budget, Network
from cnncalc.ir.tensor import Tensor
from cnncalc.support.diagnostics import SpecError, UsageError, has_errors

BATCH = "batch"
_MAX_CACHED_OUTCOMES = 100_000

type Assignment = Mapping[str, Any]  # a value for each unknown


class Trial(NamedTuple):
    """Values at which the network is valid and gives the required output."""

    values: Assignment
    exceeded_key: str | None  # of the first limit that it exceeds


class Answer(NamedTuple):
    solutions: list[Assignment]
    next_trial: Trial | None  # the first valid values after the last solution


class Solver:
    """Evaluates assignments of the unknowns against the required output and the budget."""

    def __init__(
        self,
        load_network: Callable[[Assignment], tuple[Network, Loader | None]],
        output_test: Callable[[Tensor], bool] | None,
        override_budget: Callable[[Budget], Budget],
        batches: Sequence[int] = (),
        keeps_largest_batch_only: bool = False,
    ) -> None:
        """If the batch size is an unknown, each network is tried with `batches`, which must be ascending."""
        self.load_network = load_network
        self.batches = batches
        self.keeps_largest_batch_only = keeps_largest_batch_only
        self._output_test, self._override_budget = output_test, override_budget
        self._outcomes: InferenceCache = {}
        self._last_values: Assignment | None = None
        self._last_report: Report | None = None

    def get_report(self, values: Assignment) -> Report | None:
        """Return None if the network has an error at `values`."""
        values = {name: value for name, value in values.items() if name != BATCH or not self.batches}
        if values != self._last_values:
            self._last_values, self._last_report = values, self._create_report(values)
        return self._last_report

    def _create_report(self, values: Assignment) -> Report | None:
        try:
            network, loader = self.load_network(values)
        except UsageError:
            raise
        except SpecError:
            return None
        # Rounding often gives neighboring values one network, whose report has its costs cached.
        if (last := self._last_report) and not loader and _is_same_network(last.network, network):
            return last
        if len(self._outcomes) > _MAX_CACHED_OUTCOMES:
            self._outcomes.clear()
        rows, errors = infer_network(network, self._outcomes)
        if errors or has_errors(network.import_diagnostics):
            return None
        return Report(network, rows, (), loader)

    def get_budget(self, network: Network, values: Assignment) -> Budget:
        budget = self._override_budget(network.budget)
        if self.batches and BATCH in values:
            return budget._replace(batch=values[BATCH], inference_batch=values[BATCH])
        return budget

    def check_limit(self, report: Report, values: Assignment, key: str) -> Verdict:
        budget = self.get_budget(report.network, values)
        return Verdict(key, measure_usage(report, key, budget), budget.limits[key])

    def _find_exceeded_key(self, report: Report, values: Assignment) -> str | None:
        keys = self.get_budget(report.network, values).limits
        return next((key for key in keys if not self.check_limit(report, values, key).passes), None)

    def run_trials(self, values: Assignment) -> list[Trial]:
        """Return the trial of `values`, or with `batches` those of each batch that fits and the first that does not."""
        report = self.get_report(values)
        if report is None:
            return []
        if self._output_test and not self._output_test(report.all_rows[report.network.outputs[0]].tensor):
            return []
        values = {name: _get_checked_value(report, name) if value is None else value for name, value in values.items()}
        if self.batches:
            return self._run_batch_trials(report, dict(values))
        return [Trial(values, self._find_exceeded_key(report, values))]

    def _run_batch_trials(self, report: Report, values: dict[str, Any]) -> list[Trial]:
        """Find the last batch within the training limit, and then bisect below it for the other limits."""
        batches, budget = self.batches, self.get_budget(report.network, values)
        candidate_count = len(batches)
        if limit := budget.limits.get("training_memory"):
            from cnncalc.targets.cuda.savings import count_fitting_batches, drop_invalid_batch_of_one

            batches = drop_invalid_batch_of_one(report, budget, batches)
            candidate_count = count_fitting_batches(report, budget, batches, limit.amount)

        def find_exceeded_key(batch: int) -> str | None:
            return self._find_exceeded_key(report, values | {BATCH: batch})

        fitting_count = candidate_count
        if candidate_count and find_exceeded_key(batches[candidate_count - 1]):
            fitting_count = bisect_left(batches, True, hi=candidate_count, key=lambda b: bool(find_exceeded_key(b)))
        fitting_batches = batches[:fitting_count]
        if self.keeps_largest_batch_only:
            fitting_batches = fitting_batches[-1:]
        trials = [Trial(values | {BATCH: batch}, None) for batch in fitting_batches]
        if fitting_count < len(batches) and not (self.keeps_largest_batch_only and trials):
            batch = batches[fitting_count]
            trials.append(Trial(values | {BATCH: batch}, find_exceeded_key(batch)))
        return trials


def _is_same_network(first: Network, second: Network) -> bool:
    return (first.nodes, first.outputs, first.budget) == (second.nodes, second.outputs, second.budget)


def _get_checked_value(report: Report, unknown: str) -> int:
    """A field such as `in_features` is only checked against the input, so the input gives its one valid value."""
    row = next(row for row in report.layers if row.name == unknown.rpartition(".")[0])
    return row.operands[0].shape[row.layer.resolve_axis(row.operands[0])]


def collect_answer(trials: Iterable[Trial]) -> Answer:
    solutions: list[Assignment] = []
    next_trial = None
    for trial in trials:
        if trial.exceeded_key:
            next_trial = next_trial or trial
        else:
            solutions.append(trial.values)
            next_trial = None
    return Answer(solutions, next_trial)
