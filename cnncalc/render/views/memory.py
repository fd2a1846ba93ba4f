"""What `memory` prints: the totals, the memory of each layer, and what is live at the peak."""

from collections.abc import Mapping, Sequence
from heapq import nlargest
from typing import TYPE_CHECKING, NamedTuple

from cnncalc.analysis.memory.inference import (
    Contribution,
    InferenceMemory,
    count_activation_bytes,
    count_parameter_bytes,
)
from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.render.labels import get_title
from cnncalc.render.table import (
    TOTAL,
    Cell,
    FormattedValue,
    Line,
    Table,
    format_bar,
    format_binary_units,
    format_share,
    format_si_units,
)
from cnncalc.render.views.layers import View, build_layer_lines
from cnncalc.support.formatting import format_count

if TYPE_CHECKING:
    from cnncalc.targets.cuda.estimate import TrainingMemory
    from cnncalc.targets.tflite_micro.estimate import MicroMemory

_MAX_LIVE_PARTS = 8
_AT_LEAST, _ABOUT = "at least", "about"
_BREAKDOWN_TITLE = "By layer"
# CSV and --columns keep the released names.
_HEADINGS = {"maps": "activations", "alive": "live", "kept": "saved"}


class _Total(NamedTuple):
    label: str
    byte_count: int
    qualifier: str = ""  # "at least" or "about"


def _get_qualifier(is_exact: bool, qualifier: str = _AT_LEAST) -> str:
    return "" if is_exact else qualifier


def _format_size(byte_count: int) -> Cell:
    return FormattedValue(byte_count, format_binary_units(byte_count) if byte_count else "")


def _build_totals_table(title: str, totals: Sequence[_Total], notes: Sequence[str]) -> Table:
    """The last of `totals` is the one that must fit."""
    lines = []
    for label, byte_count, qualifier in totals:
        exact: Cell = byte_count
        if qualifier == _AT_LEAST:
            exact = FormattedValue(f"{qualifier} {byte_count}", f"{qualifier} {byte_count:,}")
        lines.append(Line([label, exact, f"{qualifier} {format_binary_units(byte_count)}".strip()]))
    lines[-1] = lines[-1]._replace(role=TOTAL)
    return Table(title, ("what", "bytes", "size"), "lrr", lines, notes)


def _build_layer_table(report: Report, view: View, columns: Mapping[str, Mapping[str, int]], is_peak: bool) -> Table:
    """`columns` give bytes by layer name. A block has their sum, or in the last column with `is_peak` their maximum."""

    def get_cells(rows: Sequence[Row], folded: bool) -> list[Cell]:
        *summed, last = [[column.get(row.name, 0) for row in rows] for column in columns.values()]
        return [*map(_format_size, map(sum, summed)), _format_size(max(last) if is_peak else sum(last))]

    lines, notes = build_layer_lines(
        report, view._replace(is_collapsible=False), get_cells, lambda row: get_title(row.layer)
    )
    sizes = {
        index: int(cell.value) for index, line in enumerate(lines) if isinstance(cell := line.cells[-1], FormattedValue)
    }
    largest = max(sizes.values(), default=0)
    for index, size in sizes.items():
        lines[index] = lines[index]._replace(cells=[*lines[index].cells, format_bar(size, largest)])
    alignments = "l" + "r" * len(columns) + "l"
    return view.select_columns(
        Table(_BREAKDOWN_TITLE, ("layer", *columns, "bar"), alignments, lines, notes, headings=_HEADINGS)
    )


def _build_peak_table(title: str, parts: Sequence[Contribution]) -> Table:
    total = sum(part.size for part in parts)
    largest = nlargest(_MAX_LIVE_PARTS, parts, key=lambda part: part.size)
    if remainder := total - sum(part.size for part in largest):
        largest.append(Contribution(f"{len(parts) - len(largest):,} more", remainder))
    lines = [Line([name, size, format_share(size, total), format_bar(size, total)]) for name, size in largest]
    return Table(title, ("what", "bytes", "share", "bar"), "lrrl", lines)


def _key_by_name(report: Report, sizes: Sequence[int]) -> dict[str, int]:
    return {row.name: size for row, size in zip(report.all_rows, sizes)}


def _get_weight_sizes(report: Report, dtype: str | None) -> dict[str, int]:
    return {row.name: count_parameter_bytes(row, dtype) for row in report.all_rows}


def build_inference_tables(report: Report, memory: InferenceMemory, view: View, batch: int) -> list[Table]:
    """Return the totals, the bytes by layer, and the activations that are live at the peak."""
    qualifier = _get_qualifier(report.total.complete)
    totals = [
        _Total("weights", memory.weights, _get_qualifier(report.has_all_parameters)),
        _Total("all activations", memory.activations, qualifier),
        _Total("activations at the peak", memory.peak, qualifier),
    ]
    notes = [
        "Layers run in order, each tensor is freed after its last reader, and activation functions and norms run in "
        "place. A framework's own workspace is not counted.",
        "For a training step pass --train, and for a microcontroller --target tflite-micro.",
    ]
    columns = {
        "weights": _get_weight_sizes(report, view.dtype),
        "maps": _key_by_name(report, count_activation_bytes(report.network, report.all_rows, view.dtype, batch)),
        "alive": _key_by_name(report, memory.by_node),
    }
    title = f"{report.network.name}: inference, batch {batch:,}, {view.dtype or report.stored_dtype}"
    return [
        _build_totals_table(title, totals, notes),
        _build_layer_table(report, view, columns, is_peak=True),
        _build_peak_table(f"Live at the peak, at {memory.peak_layer}", memory.alive),
    ]


def _write_training_notes(memory: TrainingMemory, view: View) -> list[str]:
    total, notes = memory.report.total, []
    if memory.weights and not memory.gradients:
        notes.append("Nothing in this network trains.")
    elif total.frozen:
        notes.append(f"{format_count(total.frozen, 'frozen parameter')}: no gradient and no optimizer state.")
    notes.append("The peak is not a sum: gradients appear as saved activations are freed.")
    format_macs = format_si_units if view.units else "{:,}".format
    forward_macs = f"{_get_qualifier(total.complete)} {format_macs(memory.forward_macs)}".strip()
    return [*notes, f"MACs for each sample: {forward_macs} forward and {format_macs(memory.backward_macs)} backward."]


def build_training_tables(memory: TrainingMemory, view: View) -> list[Table]:
    """Return the totals, the saved activations by layer, and the tensors that are live at the peak."""
    report = memory.report
    qualifier = _get_qualifier(report.total.complete)
    totals = [
        _Total("weights", memory.weights),
        _Total("gradients", memory.gradients),
        _Total("optimizer state", memory.optimizer),
        _Total("saved activations", memory.saved, qualifier),
        _Total("tensors at the peak", memory.peak, qualifier),
    ]
    if memory.total > memory.peak:
        totals += [
            _Total("workspaces and fragmentation", memory.required - memory.peak, _ABOUT),
            _Total("CUDA context", memory.context, _get_qualifier(memory.settings.context is not None, _ABOUT)),
            _Total("GPU memory needed", memory.total, qualifier or _ABOUT),
        ]
    columns = {
        "weights": _get_weight_sizes(report, memory.settings.dtype),
        "kept": _key_by_name(report, memory.saved_by_node),
    }
    title = f"{report.network.name}: a training step, {memory.describe_settings()}"
    return [
        _build_totals_table(title, totals, _write_training_notes(memory, view)),
        _build_layer_table(report, view, columns, is_peak=False),
        _build_peak_table(f"Live at the peak, in {memory.describe_peak()}", memory.alive),
    ]


def _build_operator_table(memory: MicroMemory, view: View) -> Table:
    largest = max(memory.live_bytes_by_operator, default=0)
    lines = []
    for operator, flash, arena in zip(
        memory.model.graphs[0].operators, memory.flash_by_operator, memory.live_bytes_by_operator
    ):
        cells = [
            f"{operator.name}: {operator.code}",
            _format_size(flash.size),
            _format_size(arena),
            format_bar(arena, largest),
        ]
        lines.append(Line(cells, name=operator.name))
    return view.select_columns(Table("By operator", ("operator", "flash", "arena in use", "bar"), "lrrl", lines))


def build_micro_tables(report: Report, memory: MicroMemory, view: View) -> list[Table]:
    """A .tflite file is broken down by operator, and the estimate for any other network by layer."""
    notes = ["The runtime's own code and your program need flash too. A vendor's kernels may ask for more scratch."]
    if memory.estimated:
        qualifier = _get_qualifier(report.total.complete) or _ABOUT
        notes.insert(0, f"Estimates of what TensorFlow's converter gives for {memory.dtype} and a batch of one.")
        if any(row.layer.family == "recurrent" for row in report.layers):
            notes.append("A recurrent layer converts to a loop, whose cost is rough: read the converted file instead.")
        arena_by_layer: dict[str, int] = {}
        for operator, size in zip(memory.model.graphs[0].operators, memory.live_bytes_by_operator):
            arena_by_layer[operator.name] = max(arena_by_layer.get(operator.name, 0), size)
        columns = {"flash": dict(memory.flash_by_layer), "arena in use": arena_by_layer}
        breakdown = _build_layer_table(report, view, columns, is_peak=True)
    else:
        qualifier = ""
        notes.insert(0, "Flash and the planned part are exact. The runtime's records in the arena are an estimate.")
        breakdown = _build_operator_table(memory, view)
    totals = [
        _Total("flash (the .tflite file)", memory.flash, qualifier),
        _Total("arena's planned part", memory.arena_tensors, qualifier),
        _Total("arena", memory.arena, qualifier or _ABOUT),
    ]
    return [
        _build_totals_table(f"{report.network.name}: TFLite Micro, {memory.dtype}", totals, notes),
        breakdown,
        _build_peak_table(f"In the arena at its peak, at {memory.peak_layer}", memory.alive),
    ]
