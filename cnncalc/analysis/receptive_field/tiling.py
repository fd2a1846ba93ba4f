"""The overlap that tiled inference needs.

When a tile of an image is the network's input, a position of a tensor is *exact* if it has the value that it has for
the whole image: every tap that leads to it lies inside the tile's tensors, and none reads padding. Tiles must overlap
so that the exact positions of their outputs leave no gap.
"""

from math import gcd, lcm
from typing import NamedTuple

from cnncalc.analysis.receptive_field.propagation import GLOBAL
from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.index_map import DependenceType, LookupMap, PeriodicMap
from cnncalc.ir.shape import Shape, find_preserved_axis

_MAX_PERIOD = 10_000


class Tiling(NamedTuple):
    """By spatial axis, for tiles of the input's size, or larger by a multiple of `period`."""

    overlap: Shape  # in input positions
    period: Shape  # tiles must start at multiples of it
    has_global_statistics: bool  # a normalization or a pooled gate makes each tile's result differ nonetheless


class _ExactRange(NamedTuple):
    """The exact positions along one axis of a tensor. `last` is below `first` if the tile is too small to have any."""

    axis: int
    first: int
    last: int
    input_period: int  # moving the tile by this many input positions...
    output_period: int  # ...moves this tensor by this many


class _NotTileableError(Exception):
    pass


def _propagate_window(source: _ExactRange, index_map: PeriodicMap, axis: int, output_size: int) -> _ExactRange:
    """Return the output positions from which on, and up to which, all taps of `index_map` lie in `source`."""
    period, step = index_map.period, index_map.step
    if not index_map.is_shift_invariant or index_map.padding_mode == "circular" or not step or period > _MAX_PERIOD:
        raise _NotTileableError
    first, last = 0, output_size - 1
    for phase in range(period):
        if taps := index_map.get_taps(phase):
            # These are the last position of this phase that reads before `source`, and the first that reads after it.
            too_early = phase + (source.first - taps.first - 1) // step * period
            too_late = phase + ((source.last - taps.last) // step + 1) * period
            first, last = max(first, too_early + 1), min(last, too_late - 1)
    repeat_count = step // gcd(step, source.output_period)
    output_period = source.output_period * repeat_count // step * period
    return _ExactRange(axis, first, last, source.input_period * repeat_count, output_period)


def _propagate_operand(row: Row, operand_index: int, source: _ExactRange) -> _ExactRange | None:
    """Return None if the axis is pooled or broadcast, so that the operand acts as a global statistic."""
    x = row.operands[operand_index]
    index_map = row.get_index_map(operand_index, source.axis)
    axis = row.layer.get_output_axis(x, row.tensor, source.axis)
    if index_map in (DependenceType.IDENTITY, DependenceType.STATISTICS):
        return source._replace(axis=axis)
    if index_map in (DependenceType.GLOBAL, DependenceType.FLATTENED):
        return None
    if index_map is DependenceType.RESHAPED:
        if preserved_axis := find_preserved_axis(x.shape, row.tensor.shape, source.axis):
            return source._replace(axis=preserved_axis)
        raise _NotTileableError
    if isinstance(index_map, LookupMap | DependenceType):
        raise _NotTileableError
    return _propagate_window(source, index_map, axis, row.tensor.shape[axis])


def _join(ranges: list[_ExactRange]) -> _ExactRange:
    input_period = lcm(*[exact.input_period for exact in ranges])
    layouts = {(exact.axis, exact.output_period * input_period // exact.input_period) for exact in ranges}
    if len(layouts) > 1:
        raise _NotTileableError
    ((axis, output_period),) = layouts
    first, last = max(exact.first for exact in ranges), min(exact.last for exact in ranges)
    return _ExactRange(axis, first, last, input_period, output_period)


def _find_ancestors(rows: list[Row], output_index: int) -> list[int]:
    """Return the indices of the nodes that the node at `output_index` reads, directly or not, and its own."""
    indices = {output_index}
    for index in range(output_index, -1, -1):
        if index in indices:
            indices.update(rows[index].node.inputs)
    return sorted(indices)


def _find_exact_range(rows: list[Row], node_indices: list[int], spatial_axis: int) -> tuple[int, _ExactRange]:
    """Return the size of the inputs on `spatial_axis`, and the exact range of the last of `node_indices`."""
    ranges: dict[int, _ExactRange] = {}
    input_sizes = set()
    for index in node_indices:
        row = rows[index]
        if row.is_input and row.tensor.is_feature_map and spatial_axis < len(row.tensor.spatial_axes):
            axis = row.tensor.spatial_axes[spatial_axis]
            input_sizes.add(row.tensor.shape[axis])
            ranges[index] = _ExactRange(axis, 0, row.tensor.shape[axis] - 1, 1, 1)
        operands = [(ordinal, ranges[source]) for ordinal, source in enumerate(row.node.inputs) if source in ranges]
        if propagated := [exact for operand in operands if (exact := _propagate_operand(row, *operand))]:
            ranges[index] = _join(propagated)
    if len(input_sizes) != 1 or node_indices[-1] not in ranges:
        raise _NotTileableError
    return input_sizes.pop(), ranges[node_indices[-1]]


def find_tiling(report: Report) -> Tiling | None:
    """Return how to tile the input for the first output. Return None if tiles cannot work, or need no overlap."""
    if not report.ok or report.network.symbols:
        return None
    rows, output_index = report.all_rows, report.network.outputs[0]
    field = report.receptive_field_details[rows[output_index].name]
    if not field.local_size or not field.total_stride:
        return None
    node_indices = _find_ancestors(rows, output_index)
    overlaps, periods = [], []
    for spatial_axis in range(len(field.local_size)):
        try:
            input_size, exact = _find_exact_range(rows, node_indices, spatial_axis)
        except _NotTileableError:
            return None
        tile_stride = (exact.last - exact.first + 1) // exact.output_period * exact.input_period
        overlaps.append(max(input_size - tile_stride, 0))
        periods.append(exact.input_period)
    if not any(overlaps):
        return None
    return Tiling(tuple(overlaps), tuple(periods), field.locality == GLOBAL)
