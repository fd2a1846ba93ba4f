"""Warnings about a valid network: uncounted work, unused layers, unread input, and inputs that PyTorch rejects."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from cnncalc.analysis.shape_inference import Row, Rows
from cnncalc.ir.network import Network, Node, describe_block_uses
from cnncalc.ir.shape import get_axis_names
from cnncalc.ir.window import Window
from cnncalc.support import limits
from cnncalc.support.diagnostics import Diagnostic
from cnncalc.support.formatting import format_abbreviated_list, format_count, format_list

_ELEMENT_NOUNS = {"height": "row", "width": "column", "length": "sample", "depth": "slice"}
_MAX_CHECKED_ELEMENTS = 10_000_000


class Finding(NamedTuple):
    code: str
    node: Node
    message: str
    help: str


def find_warnings(network: Network, rows: Rows) -> list[Diagnostic]:
    """Return the warnings that are not ignored. A line of a block gets each warning once."""
    if None in rows:
        return []
    valid_rows = [row for row in rows if row]
    findings = [*_find_uncounted_work(valid_rows), *_find_unused_layers(network)]
    if not network.symbols:
        findings += [*_find_unread_input(network, valid_rows), *_find_rejected_inputs(valid_rows)]
    distinct: dict[object, Finding] = {}
    for finding in findings:
        distinct.setdefault((finding.code, finding.node.span or finding.node.name), finding)
    reported = (finding for finding in distinct.values() if finding.code not in network.ignore | finding.node.ignore)
    return [_create_diagnostic(network, finding) for finding in islice(reported, limits.REPORTED_ERRORS)]


def _create_diagnostic(network: Network, finding: Finding) -> Diagnostic:
    code, node, message, help = finding
    if network.is_spec:
        help += f"; or add `ignore: {code}`"
    return Diagnostic(code, message, node.span, node.name, (help,), describe_block_uses(node.group), file=network.file)


def _find_uncounted_work(rows: list[Row]) -> Iterator[Finding]:
    uncounted_rows = [row for row in rows if row.layer.is_uncounted]
    if not uncounted_rows:
        return
    from cnncalc.ops.opaque import Opaque

    names = [
        f"{row.name} ({row.layer.function})" if isinstance(row.layer, Opaque) else row.name for row in uncounted_rows
    ]
    totals = "parameters, MACs" if any(row.layer.may_hide_weights for row in uncounted_rows) else "MACs"
    message = (
        f"the work of {format_abbreviated_list(names)} could not be counted, so {totals} and memory are lower bounds"
    )
    help = "for exact figures, read a part of the model that ends before it"
    yield Finding("incomplete", uncounted_rows[0].node, message, help)


def _find_rejected_inputs(rows: list[Row]) -> Iterator[Finding]:
    for row in rows:
        if row.operands and (error := row.layer.find_runtime_error(row.operands[0])):
            yield Finding(error.code, row.node, f"{row.name}: {error.message}", error.help)


def _find_unused_layers(network: Network) -> Iterator[Finding]:
    if not network.is_spec:
        return  # a model's code often computes what it then discards
    used_indices = {source for node in network.nodes for source in node.dependencies}.union(network.outputs)
    if len(used_indices) == len(network.nodes):
        return
    for index, node in enumerate(network.nodes):
        if index not in used_indices:
            help = "name it in a later `from` or in `outputs`"
            yield Finding("unused-layer", node, f"nothing reads the output of {node.name}", help)


def _find_unread_input(network: Network, rows: list[Row]) -> Iterator[Finding]:
    """Follow each input through the layers that preserve positions, to the windows that read it."""
    input_indices: dict[int, int] = {}  # by node index, the input whose positions it has
    readers: dict[int, list[Row]] = {}
    fully_read = set()
    for index, row in enumerate(rows):
        if row.is_input and row.tensor.is_feature_map:
            input_indices[index] = index
        for source in row.node.inputs:
            if source not in input_indices:
                continue
            input_index = input_indices[source]
            if row.sliding_windows and row.input == rows[input_index].output:
                readers.setdefault(input_index, []).append(row)
            elif row.layer.can_run_in_place and row.input == row.output and row.preserves_positions:
                input_indices[index] = input_index
            else:
                fully_read.add(input_index)
    fully_read.update(input_indices[output] for output in network.outputs if output in input_indices)
    for input_index, reader_rows in readers.items():
        if input_index in fully_read:
            continue
        if any(_reads_whole_axes(row.sliding_windows) for row in reader_rows):
            continue
        input_row = rows[input_index]
        axes = zip(get_axis_names(input_row.output), zip(*[row.sliding_windows for row in reader_rows]))
        if parts := [part for name, windows in axes if (part := _describe_unread(_ELEMENT_NOUNS[name], windows))]:
            input_name = "the input" if input_row.name == "input" else input_row.name
            help = "pad, or choose a stride and size that fit: `cnncalc sizes --exact` lists the sizes"
            message = f"no window reads {format_list(parts)} of {input_name}"
            yield Finding("unread-input", reader_rows[0].node, message, help)


def _reads_whole_axes(windows: Sequence[Window]) -> bool:
    """Return whether each of `windows` is of the usual form that leaves no element unread."""
    return all([window.stride == 1 and window.overhang >= 0 for window in windows])


def _describe_unread(noun: str, windows: Sequence[Window]) -> str:
    """Describe the elements of one axis that none of `windows` reads, or return "" if there are none."""
    size, trailing_count = windows[0].size, min(window.unread_count for window in windows)
    has_gaps = all(window.stride > 1 and (window.stride > window.kernel or window.dilation > 1) for window in windows)
    if has_gaps and size * sum(window.kernel for window in windows) <= _MAX_CHECKED_ELEMENTS:
        unread_count = _count_unread(size, windows)
        if unread_count > trailing_count:
            return f"{unread_count:,} of the {format_count(size, noun)}"
    if trailing_count > 1:
        return f"the last {format_count(trailing_count, noun)}"
    return f"the last {noun}" if trailing_count else ""


def _count_unread(size: int, windows: Sequence[Window]) -> int:
    is_read = bytearray(size)
    for window in windows:
        for offset in range(-window.before, min(window.effective_kernel_size - window.before, size), window.dilation):
            start = max(offset, offset % window.stride)
            stop = max(min(offset + (window.output - 1) * window.stride + 1, size), 0)
            is_read[start : stop : window.stride] = b"\1" * len(range(start, stop, window.stride))
    return is_read.count(0)
