"""The totals that summarize a network, and the table and JSON of `compare`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.shape import Shape, format_shape
from cnncalc.render.formats.json import Object, serialize_totals
from cnncalc.render.table import Cell, Line, Table, format_binary_units, format_si_units
from cnncalc.render.views.layers import View
from cnncalc.support.diagnostics import Diagnostic
from cnncalc.support.formatting import format_list

if TYPE_CHECKING:
    from cnncalc.analysis.budgets import Usage


class Measure(NamedTuple):
    title: str
    get_amount: Callable[[Report, str | None], int]  # takes the report and the --dtype
    is_bytes: bool = False
    needs_all_operations: bool = False  # it is a lower bound if an operation is uncounted

    def is_complete(self, report: Report) -> bool:
        if self.needs_all_operations:
            return report.total.complete
        return report.has_all_parameters

    def format_cell(self, report: Report, view: View) -> Cell:
        return view.format_amount(self.get_amount(report, view.dtype), self.is_complete(report))

    def format_rounded(self, report: Report, dtype: str | None) -> str:
        """Return the amount with a unit prefix, for a chart."""
        format_amount = format_binary_units if self.is_bytes else format_si_units
        text = format_amount(self.get_amount(report, dtype))
        if self.is_complete(report):
            return text
        return f"at least {text}"


PARAMS = Measure("params", lambda report, _: report.total.params)
MACS = Measure("MACs", lambda report, _: report.total.macs, needs_all_operations=True)
WEIGHTS = Measure("weight bytes", lambda report, dtype: report.memory(dtype).weight_memory, is_bytes=True)
PEAK = Measure(
    "peak bytes",
    lambda report, dtype: report.get_inference_memory(dtype).peak,
    is_bytes=True,
    needs_all_operations=True,
)
MEMORY_NOTE = "peak bytes: one sample's live activations at the peak of inference."
_MEASURES = {"params": PARAMS, "macs": MACS, "weight_memory": WEIGHTS, "activation_memory": PEAK}
_DEVICE_TITLES = {"training_memory": "training bytes", "flash": "flash", "arena": "arena"}
BUDGET_TITLES = {key: measure.title for key, measure in _MEASURES.items()} | _DEVICE_TITLES


class Candidate(NamedTuple):
    report: Report
    usage: Mapping[str, Usage]  # by budget key
    limits: Mapping[str, int]

    @property
    def exceeded_keys(self) -> list[str]:
        return [key for key, limit in self.limits.items() if self.usage[key].amount > limit]

    @property
    def target_diagnostics(self) -> list[Diagnostic]:
        return list(
            dict.fromkeys(diagnostic for usage in self.usage.values() for diagnostic in usage.list_diagnostics())
        )

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [*self.report.diagnostics, *self.target_diagnostics]

    @property
    def fits(self) -> bool | None:
        """None if a total is only a lower bound, or the target's runtime lacks an operation."""
        if self.exceeded_keys:
            return False
        if self.target_diagnostics or not all(self.usage[key].is_complete for key in self.limits):
            return None
        return True


def get_output_row(report: Report) -> Row:
    return report.all_rows[report.network.outputs[0]]


def find_last_receptive_field(report: Report) -> Shape | None:
    """Return the last feature map's receptive field through windows alone. With attention it is global: None."""
    if any(row.layer.family == "attention" for row in report.layers):
        return None
    for row in reversed(report.layers):
        span = report.receptive_field_details[row.name].local_size
        # A feature map that is pooled to one position has no local receptive field.
        if row.tensor.is_feature_map and (span or any(row.tensor.shape[axis] > 1 for axis in row.tensor.spatial_axes)):
            return span
    return None


def compute_depth(report: Report) -> int:
    """Return the number of weighted layers on the longest path, which is 50 for ResNet-50."""
    depths: list[int] = []
    for row in report.all_rows:
        depths.append(bool(row.layer.category) + max([depths[source] for source in row.node.inputs], default=0))
    return max(depths)


def serialize_measures(report: Report, dtype: str | None) -> Object:
    if not report.ok:
        return {"name": report.network.name}
    return {
        "name": report.network.name,
        **(serialize_totals(report, dtype) or {}),
        "depth": compute_depth(report),
        "inputs": report.network.inputs,
        "output": get_output_row(report).output,
        "receptive_field": find_last_receptive_field(report),
    }


def serialize_candidate(candidate: Candidate, dtype: str | None) -> Object:
    document = serialize_measures(candidate.report, dtype) | {
        key: usage.amount for key, usage in candidate.usage.items()
    }
    if candidate.limits:
        document |= {"fits": candidate.fits, "over_budget": candidate.exceeded_keys}
    return document


def _format_verdict(candidate: Candidate) -> str:
    if candidate.exceeded_keys:
        return "no: " + ", ".join(BUDGET_TITLES[key].removesuffix(" bytes") for key in candidate.exceeded_keys)
    if candidate.fits:
        return "yes"
    return "unknown"


def _format_candidate(candidate: Candidate, total_keys: Sequence[str], view: View) -> Line:
    report = candidate.report
    if not report.ok:
        return Line([f"{report.network.name} (fails)"])
    cells: list[Cell] = [report.network.name]
    cells += [row.format_output(view.layout) for row in (report.all_rows[0], get_output_row(report))]
    cells += [compute_depth(report), format_shape(find_last_receptive_field(report) or ())]
    for key in total_keys:
        if usage := candidate.usage.get(key):
            cells.append(view.format_amount(usage.amount, usage.is_complete))
        else:
            cells.append(_MEASURES[key].format_cell(report, view))
    if candidate.limits:
        cells.append(_format_verdict(candidate))
    return Line(cells)


def _describe_settings(candidates: Sequence[Candidate], requested_keys: Sequence[str]) -> list[str]:
    notes = []
    if micro_keys := [key for key in requested_keys if key in ("flash", "arena")]:
        notes.append(f"{', '.join(micro_keys)}: bytes on TFLite Micro, as `memory --target` gives them.")
    for candidate in [candidate for candidate in candidates if candidate.usage][:1]:
        if usage := candidate.usage.get("training_memory"):
            notes.append(f"training bytes: what one step needs ({usage.basis}).")
        if candidate.limits:
            limits = [f"{BUDGET_TITLES[key]} {limit:,}" for key, limit in candidate.limits.items()]
            notes.append(f"Budgets: {format_list(limits)}.")
    return notes


def build_comparison_table(candidates: Sequence[Candidate], requested_keys: Sequence[str], view: View) -> Table:
    """A device's totals among `requested_keys` replace the weight and peak bytes, which would understate them."""
    default_keys = ["params", "macs"]
    if _DEVICE_TITLES.keys().isdisjoint(requested_keys):
        default_keys += ["weight_memory", "activation_memory"]
    total_keys = [key for key in BUDGET_TITLES if key in default_keys or key in requested_keys]
    columns = ["network", "input", "output", "layers", "field", *(BUDGET_TITLES[key] for key in total_keys)]
    alignment = "l" + "r" * (len(columns) - 1)
    if any(candidate.limits for candidate in candidates):
        columns, alignment = [*columns, "fits"], alignment + "l"
    notes = []
    if not requested_keys:
        notes.append("layers: weighted layers on the longest path. The receptive field is the last feature map's.")
    if "activation_memory" in requested_keys:
        notes.append("peak bytes: one batch's live activations at the peak of inference.")
    elif "activation_memory" in total_keys:
        notes.append(f"{MEMORY_NOTE} A device needs more: see --target and --train.")
    notes += _describe_settings(candidates, requested_keys)
    optional = ["field", "peak bytes", "input", "layers", "output", "weight bytes"]
    lines = [_format_candidate(candidate, total_keys, view) for candidate in candidates]
    headings = {"field": "receptive field"}
    table = Table("Networks side by side", columns, alignment, lines, notes, optional, headings=headings)
    if requested_keys and view.columns is None:
        required = [BUDGET_TITLES[key] for key in requested_keys]
        columns = [name for name in columns if name not in ("output", "layers", "field")]
        optional = [name for name in ("params", "MACs", "input") if name not in required]
        return table.select_columns(columns)._replace(optional=optional)
    return view.select_columns(table)
