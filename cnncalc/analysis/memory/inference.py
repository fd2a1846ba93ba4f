"""Memory at inference: when each activation is allocated and freed, with the layers run in their listed order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.network import Network
from cnncalc.ir.tensor import count_bytes, is_float


class Contribution(NamedTuple):
    """A named part of a total: bytes of memory, parameters or MACs."""

    name: str
    size: int


class InferenceMemory(NamedTuple):
    """The memory of one forward pass, in bytes."""

    weights: int
    activations: int  # the sum of all activations
    peak: int  # the most bytes of activations that are live at once
    peak_layer: str
    by_node: Sequence[int]  # the bytes that are live while each node runs
    alive: Sequence[Contribution]  # the activations that are live at the peak


def count_activation_bytes(network: Network, rows: Sequence[Row], dtype: str | None, batch: int) -> list[int]:
    """Return the size of each node's output for `batch` samples, or 0 if it does not depend on an input.

    `dtype` replaces the stored type of float and 8-bit tensors.
    """
    sizes = []
    for row, depends_on_input in zip(rows, network.find_input_dependents()):
        counted_dtype = row.tensor.dtype
        if dtype and (is_float(counted_dtype) or counted_dtype.endswith("int8")):
            counted_dtype = dtype
        sizes.append(count_bytes(row.tensor.size * batch * depends_on_input, counted_dtype))
    return sizes


def count_parameter_bytes(row: Row, dtype: str | None) -> int:
    """Return the size of the parameters that `row` owns, in `dtype` or else as they are stored."""
    if dtype:
        return count_bytes(row.params, dtype)
    return row.parameter_counts.parameter_bytes


def estimate_inference_memory(network: Network, rows: Sequence[Row], dtype: str | None, batch: int) -> InferenceMemory:
    """Run the layers in order, and free each activation after its last reader."""
    sizes, last_readers = count_activation_bytes(network, rows, dtype, batch), network.find_last_readers()
    input_count = len(network.input_tensors)
    live_bytes, by_node = 0, []
    for index, row in enumerate(rows):
        freed_bytes = sum([sizes[source] for source in set(row.node.value_sources) if last_readers[source] == index])
        if intermediate_bytes := _count_intermediate_bytes(row, sizes[index]):
            # The intermediate tensor is live first with the operands, and then with the output.
            by_node.append(live_bytes + intermediate_bytes + max(sizes[index] - freed_bytes, 0))
        elif _reuses_input(row, index, sizes, last_readers):
            by_node.append(live_bytes)
        else:
            by_node.append(live_bytes + sizes[index])
        live_bytes += sizes[index] - freed_bytes
        # All the inputs arrive together, so an unread input is freed only after the last one.
        if index == input_count - 1:
            live_bytes -= sum([sizes[source] for source in range(input_count) if last_readers[source] == source])
        elif index >= input_count and last_readers[index] == index:
            live_bytes -= sizes[index]
    peak = max(by_node)
    peak_index = by_node.index(peak)
    weights = sum([count_parameter_bytes(row, dtype) for row in rows])
    live_tensors = list(_list_live_tensors(rows, peak_index, sizes, last_readers))
    return InferenceMemory(weights, sum(sizes), peak, rows[peak_index].name, by_node, live_tensors)


def _count_intermediate_bytes(row: Row, output_bytes: int) -> int:
    if not row.weight_specs or not row.operands or not output_bytes:
        return 0
    return row.layer.count_intermediate_elements(*row.operands) * output_bytes // row.tensor.size


def _reuses_input(row: Row, index: int, sizes: Sequence[int], last_readers: Sequence[int]) -> bool:
    """Return whether the layer runs in place: its first input has the output's size, and no later reader."""
    if not row.layer.can_run_in_place:
        return False
    source = row.node.inputs[0]
    return last_readers[source] == index and sizes[source] == sizes[index]


def _list_live_tensors(
    rows: Sequence[Row], peak_index: int, sizes: Sequence[int], last_readers: Sequence[int]
) -> Iterator[Contribution]:
    row = rows[peak_index]
    live_indices = [
        index for index in range(peak_index) if sizes[index] and (last_readers[index] >= peak_index or row.is_input)
    ]
    is_output_allocated = not _reuses_input(row, peak_index, sizes, last_readers)
    if intermediate_bytes := _count_intermediate_bytes(row, sizes[peak_index]):
        yield Contribution(f"{row.name}, inside", intermediate_bytes)
        freed_bytes = sum(sizes[index] for index in live_indices if last_readers[index] == peak_index)
        is_output_allocated = freed_bytes < sizes[peak_index]
        if is_output_allocated:
            live_indices = [index for index in live_indices if last_readers[index] > peak_index]
    if is_output_allocated:
        live_indices.append(peak_index)
    yield from (Contribution(rows[index].name, sizes[index]) for index in live_indices)
