"""Limits on how much a network's totals may grow: `diff --max-growth`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from cnncalc.analysis.budgets import measure_usage
from cnncalc.analysis.report import Report
from cnncalc.ir.network import BUDGET_KEYS, Budget
from cnncalc.support.diagnostics import Diagnostic
from cnncalc.support.formatting import format_list

if TYPE_CHECKING:
    from fractions import Fraction

_PARAMETER_TOTALS = ("weights", "biases", "trainable", "frozen", "buffers")
GROWTH_KEYS = (*BUDGET_KEYS, *_PARAMETER_TOTALS)


class GrowthLimit(NamedTuple):
    key: str  # one of GROWTH_KEYS
    maximum: Fraction | int
    is_percentage: bool

    def __str__(self) -> str:
        if self.is_percentage:
            return f"{float(self.maximum):g}%"
        return f"{self.maximum:,}"


class Measurement(NamedTuple):
    amount: int
    is_complete: bool  # if not, `amount` is a lower bound


class Growth(NamedTuple):
    limit: GrowthLimit
    before: Measurement
    after: Measurement

    @property
    def max_amount(self) -> int:
        """The largest total that the limit allows."""
        if self.limit.is_percentage:
            return self.before.amount + self.before.amount * self.limit.maximum // 100
        return self.before.amount + int(self.limit.maximum)

    @property
    def passes(self) -> bool:
        """A lower bound before the change can only overstate the growth. One after it could hide any."""
        return self.after.is_complete and self.after.amount <= self.max_amount


def measure_totals(report: Report, limits: Iterable[GrowthLimit], budget: Budget) -> list[Measurement]:
    """Return the total that each of `limits` applies to. `budget` has the settings for memory."""
    measurements = []
    for limit in limits:
        if limit.key in _PARAMETER_TOTALS:
            measurements.append(Measurement(getattr(report.total, limit.key), report.has_all_parameters))
        else:
            usage = measure_usage(report, limit.key, budget)
            measurements.append(Measurement(usage.amount, usage.is_complete))
    return measurements


def diagnose_growth(growth: Growth, report: Report) -> Diagnostic:
    """Return the error for a `growth` that does not pass. `report` is the network after the change."""
    limit, before, after = growth
    if before.is_complete and after.amount > growth.max_amount:
        ratio = f" ({after.amount / before.amount - 1:+.2%})" if before.amount else ""
        message = f"{limit.key} grew from {before.amount:,} to {after.amount:,}{ratio}, past the limit of {limit}"
        help = f"reduce {limit.key} by {after.amount - growth.max_amount:,}, or raise --max-growth"
        return Diagnostic("over-budget", message, help=(help,), file=report.network.file)
    uncounted = format_list(report.total.uncounted[:5] or ["a layer of the earlier network"])
    message = f"the growth of {limit.key} is unknown, since {uncounted} could not be counted"
    help = f"compare a part of the model that can be counted, or remove the limit on {limit.key}"
    return Diagnostic("over-budget", message, help=(help,), file=report.network.file)
