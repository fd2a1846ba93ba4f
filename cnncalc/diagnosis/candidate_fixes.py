"""Proposes edits that might fix an error, the likeliest first. fixes.py keeps those that do."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from cnncalc.analysis.shape_inference import Row, Rows
from cnncalc.diagnosis.ancestry import (
    changes_size,
    get_sliding_window,
    get_stride,
    get_width_field,
    iterate_ancestors,
    split_branches,
)
from cnncalc.ir.network import Network
from cnncalc.ir.shape import Shape
from cnncalc.ops.conv import ConvTranspose
from cnncalc.ops.resize import Upsample
from cnncalc.ops.spatial import expand_per_axis
from cnncalc.support.diagnostics import ShapeInferenceError


class Edit(NamedTuple):
    """Fields to set on a node or, if they include a `type`, a layer to insert before one of its inputs."""

    node_index: int
    fields: Mapping[str, Any]
    operand_position: int = 0
    like: int | None = None  # the size to match: an operand's position for an inserted layer, and otherwise a node

    @property
    def is_insertion(self) -> bool:
        return "type" in self.fields


class _Branch(NamedTuple):
    """One of the two inputs that disagree at a merge."""

    position: int
    source: int
    shape: Shape
    rows: list[tuple[int, Row]]  # of the layers that the other branch lacks, nearest first


def _collapse_axes(values: list[int]) -> int | tuple[int, ...]:
    return values[0] if len(set(values)) == 1 else tuple(values)


def propose_edits(network: Network, rows: Rows, index: int, error: ShapeInferenceError) -> Iterator[Edit]:
    yield from (Edit(index, fields) for fields in error.candidate_fixes)
    if error.operands and error.code in ("add-mismatch", "concat-mismatch"):
        yield from _propose_merge_edits(network, rows, index, error, error.operands)
    elif error.code == "window-too-large" and (axis := error.axis) is not None:
        ancestors = iterate_ancestors(network, rows, network.nodes[index].inputs[0])
        strided = (ancestor for ancestor, row in ancestors if changes_size(row, axis) and get_stride(row, axis) > 1)
        yield from (Edit(ancestor, {"stride": 1}) for ancestor in islice(strided, 2))


def _propose_merge_edits(
    network: Network, rows: Rows, index: int, error: ShapeInferenceError, positions: tuple[int, int]
) -> Iterator[Edit]:
    """Propose changes within each branch, then a projection of the shortcut, then a resize before the merge."""
    sources = [network.nodes[index].inputs[position] for position in positions]
    tensors = [error.inputs[position] for position in positions]
    if not all(x.rank == 2 or (x.is_feature_map and x.shape[0] == 1) for x in tensors):
        return
    shapes = [x.display_shape for x in tensors]
    if len(shapes[0]) != len(shapes[1]):
        map_position = positions[0] if len(shapes[0]) > len(shapes[1]) else positions[1]
        yield from (Edit(index, {"type": layer_type}, map_position) for layer_type in ("flatten", "global_avg_pool"))
        return
    branches = list(map(_Branch, positions, sources, shapes, split_branches(network, rows, *sources)))
    axis = error.axis
    if axis is not None:
        for branch, other in (branches, branches[::-1]):
            resizing = [(ancestor, row) for ancestor, row in branch.rows if changes_size(row, axis)]
            for ancestor, row in resizing[:3]:
                yield from _propose_resizing_edits(ancestor, row, branch.shape, other, axis)
    shortcut, main = sorted(branches, key=lambda branch: len(branch.rows))
    strides = [-(-size // main_size) for size, main_size in zip(shortcut.shape[1:], main.shape[1:])]
    if error.code == "add-mismatch" and strides:
        projection: dict[str, Any] = {"type": "conv", "filters": main.shape[0], "kernel": 1}
        if max(strides) > 1:
            projection["stride"] = _collapse_axes(strides)
        yield Edit(index, projection, shortcut.position)
    if axis is None:
        for branch, other in ((main, shortcut), (shortcut, main)):
            producers = ((ancestor, get_width_field(row.layer)) for ancestor, row in branch.rows)
            edits = (Edit(ancestor, {field: other.shape[0]}) for ancestor, field in producers if field)
            yield from islice(edits, 1)
        return
    smaller, larger = sorted(branches, key=lambda branch: branch.shape[axis + 1])
    if larger.shape[axis + 1] < 1.5 * smaller.shape[axis + 1]:
        yield Edit(index, {"type": "pad"}, smaller.position, larger.position)
        yield Edit(index, {"type": "crop"}, larger.position, smaller.position)
    yield Edit(index, {"type": "upsample"}, smaller.position, larger.position)


def _propose_resizing_edits(index: int, row: Row, shape: Shape, other: _Branch, axis: int) -> Iterator[Edit]:
    """Propose changes to the layer at `index` that take its branch from `shape` to that of the `other` branch."""
    layer = row.layer
    if isinstance(layer, ConvTranspose):
        current = expand_per_axis(layer.output_padding, row.input, "output_padding")
        paddings = [(old or 0) + target - size for old, size, target in zip(current, shape[1:], other.shape[1:])]
        if min(paddings) >= 0:
            yield Edit(index, {"output_padding": _collapse_axes(paddings)})
    if isinstance(layer, Upsample) and other.source < index:
        yield Edit(index, {"scale": None, "size": None}, like=other.source)
    elif row.windows and layer.get_field_values().get("padding", "same") != "same":
        window = get_sliding_window(row, axis)
        if window and window.stride == 1 and all(axis_window.effective_kernel_size % 2 for axis_window in row.windows):
            yield Edit(
                index,
                {"padding": _collapse_axes([axis_window.effective_kernel_size // 2 for axis_window in row.windows])},
            )
            if row.node.source_call and row.node.source_call.arguments.get("stride") == "strides":
                yield Edit(index, {"padding": "same"})
        elif not window or window.effective_kernel_size != window.stride:
            yield Edit(index, {"padding": "same"})
