"""Estimates the executor's memory, so that a network that is too large is refused before any allocation."""

from math import prod

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.execute.store import MAX_DENSE_WEIGHTS
from cnncalc.ops.attention import Attention, DotAttention
from cnncalc.ops.constant import Idle
from cnncalc.ops.contraction import Dense
from cnncalc.support.diagnostics import Diagnostic, SpecError


def _count_weight_elements(row: Row) -> int:
    if isinstance(row.layer, Idle):
        return 0
    count = sum(slot.size for slot in row.weight_specs)
    if isinstance(row.layer, Dense) and len(row.input) == 1 and count > MAX_DENSE_WEIGHTS:
        return row.input[0] + 2 * row.output[0]
    return count


def _count_workspace_elements(row: Row) -> int:
    """Return the size of the padded input, of the uncropped output, or of the attention scores."""
    layer, shape = row.layer, row.input
    if windows := row.sliding_windows:
        return shape[0] * prod(window.size + window.before + max(window.after, window.overhang) for window in windows)
    if windows := row.windows:
        return row.output[0] * prod(window.output + window.before + abs(window.after) for window in windows)
    if isinstance(layer, Attention | DotAttention):
        return 2 * row.operands[0].shape[0] * prod(layer.count_heads(*row.operands))
    return 0


def _count_temporary_elements(row: Row) -> int:
    """Return the number of elements that the layer allocates while it runs."""
    count = _count_weight_elements(row)
    if row.operands:
        count += _count_workspace_elements(row) + row.layer.count_intermediate_elements(*row.operands)
        count += max(row.operands[0].size, row.tensor.size)
    return count


def check_memory_limit(report: Report, limit: int, retained_element_bytes: int = 0) -> None:
    """Raise SpecError if running the network would need more than `limit` bytes.

    If all feature maps are retained, `retained_element_bytes` is the memory for each of their elements.
    """
    distinct_rows = {(id(row.layer), row.operands): row for row in report.layers}.values()
    largest = max(distinct_rows, key=_count_temporary_elements, default=report.all_rows[0])
    temporary_count = _count_temporary_elements(largest)
    if retained_element_bytes:
        required = sum(row.tensor.size for row in report.all_rows) * retained_element_bytes + temporary_count * 16
    else:
        required = report.get_inference_memory("float32").peak + temporary_count * 4
    if required > limit:
        mebibytes = -(-required // 2**20)
        message = f"running this network needs about {mebibytes:,} MiB, over the limit of {limit / 2**20:,.6g} MiB"
        help = (f"use a smaller --input, or pass --max-memory {mebibytes}MiB",)
        notes = (f"the largest layer is {largest.name}",)
        raise SpecError(
            Diagnostic("limit", message, largest.node.span, largest.name, help, notes, file=report.network.file)
        )
