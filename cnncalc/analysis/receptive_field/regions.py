"""The exact input elements that each output element depends on, at every position and for every input.

An element depends on a union of regions. A region is a product of one index set for each axis of an input, and each of
those sets is looked up by the element's index on one axis. Regions are propagated forwards through the index maps.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from cnncalc.analysis.receptive_field.extents import WorkBudget, WorkLimitError
from cnncalc.analysis.receptive_field.index_sets import EMPTY_SET, IndexSet, unite
from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.index_map import DependenceType, IndexMap, LookupMap, PeriodicMap, summarize
from cnncalc.ir.shape import find_preserved_axis
from cnncalc.ir.tensor import Tensor

_MAX_LOOKUPS = 10_000_000
_MAX_REGIONS = 64
_BITS_PER_LOOKUP = 2_000  # a union of sets this long costs about as much as one lookup
_RESHAPING_TYPES = (DependenceType.RESHAPED, DependenceType.FLATTENED)


class AxisTable(NamedTuple):
    """The indices on one axis of an input, by the index on `output_axis`."""

    output_axis: int | None  # None if every element has the same set, which is then the only entry
    index_sets: tuple[IndexSet, ...]

    def get_index_set(self, element: Sequence[int]) -> IndexSet:
        """Return the set for the output element with the indices `element`."""
        return self.index_sets[0 if self.output_axis is None else element[self.output_axis]]

    def is_subset(self, other: AxisTable) -> bool:
        if self.output_axis == other.output_axis:
            is_same = self.index_sets is other.index_sets
            return is_same or all(map(IndexSet.is_subset, self.index_sets, other.index_sets))
        union = unite(self.index_sets)
        return all(map(union.is_subset, other.index_sets))


class Region(NamedTuple):
    input_index: int  # the node index of the network's input
    axes: tuple[AxisTable, ...]  # for each axis of that input's tensor
    is_upper_bound: bool = False
    # Along these axes the tables hold the union over all positions. They are exact again after a layer reads them all.
    merged_axes: frozenset[int] = frozenset()

    @property
    def is_exact(self) -> bool:
        return not self.is_upper_bound and not self.merged_axes

    def is_subset(self, other: Region) -> bool:
        return self.input_index == other.input_index and all(map(AxisTable.is_subset, self.axes, other.axes))


def _create_table(output_axis: int | None, index_sets: tuple[IndexSet, ...]) -> AxisTable:
    if index_sets.count(index_sets[0]) == len(index_sets):
        return AxisTable(None, index_sets[:1])
    return AxisTable(output_axis, index_sets)


def _merge_table(table: AxisTable) -> AxisTable:
    return AxisTable(None, (unite(table.index_sets),))


def _find_indices(index_map: PeriodicMap | LookupMap, size: int, position: int) -> Sequence[int]:
    """Return the indices that `position` reads in an operand of `size`, after applying the padding mode."""
    if isinstance(index_map, LookupMap):
        return index_map.get_indices(position)
    taps = index_map.get_taps(position)
    if taps is None:
        return ()
    indices = range(taps.first, taps.last + 1, taps.step)
    if taps.first >= 0 and taps.last < size:
        return indices
    match index_map.padding_mode:
        case "reflect":
            return tuple([size - 1 - abs(size - 1 - abs(index)) for index in indices])
        case "replicate":
            return tuple([min(max(index, 0), size - 1) for index in indices])
        case "circular":
            return tuple([index % size for index in indices])
    return tuple([index for index in indices if 0 <= index < size])


def _unite_tables(left: AxisTable, right: AxisTable) -> AxisTable:
    """Return the union of two tables. It is exact unless they are indexed by different output axes."""
    if left.output_axis is None:
        left, right = right, left
    if right.output_axis is None:
        return _create_table(left.output_axis, tuple([unite((entry, *right.index_sets)) for entry in left.index_sets]))
    if left.output_axis == right.output_axis:
        return _create_table(left.output_axis, tuple(map(unite, zip(left.index_sets, right.index_sets))))
    return AxisTable(None, (unite(left.index_sets + right.index_sets),))


def _unite_regions(left: Region, right: Region, is_upper_bound: bool = False) -> Region:
    tables = [table if table == other else _unite_tables(table, other) for table, other in zip(left.axes, right.axes)]
    is_upper_bound = is_upper_bound or left.is_upper_bound or right.is_upper_bound
    return Region(left.input_index, tuple(tables), is_upper_bound, left.merged_axes | right.merged_axes)


def _has_exact_union(left: Region, right: Region) -> bool:
    """Return whether the regions differ in one table, whose union is indexed by at most one output axis."""
    differing = [pair for pair in zip(left.axes, right.axes) if pair[0] != pair[1]]
    if left.input_index != right.input_index or len(differing) != 1:
        return False
    return len({table.output_axis for table in differing[0]} - {None}) <= 1


def _simplify_union(regions: list[Region]) -> tuple[Region, ...]:
    """Return regions with the union of `regions`, and no redundant one. Past the limit, return an upper bound."""
    result: list[Region] = []
    for region in regions:
        is_empty = any(table.index_sets == (EMPTY_SET,) for table in region.axes)
        if is_empty or any(map(region.is_subset, result)):
            continue
        if partner := next((other for other in result if _has_exact_union(region, other)), None):
            region = _unite_regions(region, partner)
        result = [*(other for other in result if not other.is_subset(region)), region]
    if len(result) <= _MAX_REGIONS:
        return tuple(result)
    bounds: dict[int, Region] = {}
    for region in result:
        bounds[region.input_index] = _unite_regions(region, bounds.get(region.input_index, region), is_upper_bound=True)
    return tuple(bounds.values())


class _RegionUpdate:
    """Carries one region from an operand of `row` to its output, one axis of the operand at a time."""

    def __init__(self, finder: RegionFinder, region: Region, row: Row, operand_index: int) -> None:
        self.finder, self.source, self.row, self.operand_index = finder, region, row, operand_index
        self.x = row.operands[operand_index]
        self.tables = list(region.axes)
        self.is_upper_bound = region.is_upper_bound
        self.merged_axes: set[int] = set()

    def compute_region(self) -> Region:
        for axis in range(self.x.rank):
            table_indices = [index for index, table in enumerate(self.source.axes) if table.output_axis == axis]
            index_map, output_axis = self._get_index_map(axis)
            if index_map is DependenceType.IDENTITY:
                self._move_axis(axis, output_axis, table_indices)
            elif not isinstance(index_map, DependenceType):
                self._map_axis(axis, output_axis, table_indices, index_map)
            elif table_indices or axis in self.source.merged_axes:
                self._merge_axis(output_axis, table_indices, index_map)
        return Region(self.source.input_index, tuple(self.tables), self.is_upper_bound, frozenset(self.merged_axes))

    def _get_index_map(self, axis: int) -> tuple[IndexMap, int]:
        """Return the index map of `axis`, and the output axis that it leads to."""
        index_map = self.row.get_index_map(self.operand_index, axis)
        output_axis = self.row.layer.get_output_axis(self.x, self.row.tensor, axis)
        if summarize(index_map) is DependenceType.STATISTICS and self.finder.windows_only:
            return DependenceType.IDENTITY, output_axis
        if index_map in _RESHAPING_TYPES:
            preserved_axis = find_preserved_axis(self.x.shape, self.row.tensor.shape, axis)
            if preserved_axis is not None:
                return DependenceType.IDENTITY, preserved_axis
        return index_map, output_axis

    def _move_axis(self, axis: int, output_axis: int, table_indices: list[int]) -> None:
        for index in table_indices:
            self.tables[index] = self.tables[index]._replace(output_axis=output_axis)
        if axis in self.source.merged_axes:
            self.merged_axes.add(output_axis)

    def _merge_axis(self, output_axis: int, table_indices: list[int], dependence: DependenceType) -> None:
        """Replace each table of the axis by the union of its entries, and record whether that is exact."""
        input_tensor = self.finder.get_input(self.source)
        for index in table_indices:
            self.tables[index] = _merge_table(self.tables[index])
            if self.finder.windows_only and index in input_tensor.spatial_axes:
                self.tables[index] = AxisTable(None, (EMPTY_SET,))
        output_shape = self.row.tensor.shape
        if dependence in _RESHAPING_TYPES:
            preserved_axes = {find_preserved_axis(self.x.shape, output_shape, axis) for axis in range(self.x.rank)}
            self.merged_axes |= {axis for axis, size in enumerate(output_shape) if size > 1} - preserved_axes
        elif dependence is DependenceType.SCATTERED:
            self.merged_axes.add(output_axis)
        elif dependence not in (DependenceType.GLOBAL, DependenceType.STATISTICS):
            self.is_upper_bound = True
        # The union of products is smaller than the product of unions.
        self.is_upper_bound |= len(table_indices) > 1

    def _map_axis(
        self, axis: int, output_axis: int, table_indices: list[int], index_map: PeriodicMap | LookupMap
    ) -> None:
        """Replace each table of `axis` by the unions of the entries that each output position reads."""
        self.is_upper_bound |= axis in self.source.merged_axes or len(table_indices) > 1
        if table_indices:
            self.merged_axes.update(index_map.coupled_axes)
        else:
            # Output positions that read nothing, such as another operand's in a concat, need empty entries in some
            # table. A constant one can take them, preferably that of the input's channels.
            channel_axis = self.finder.get_input(self.source).feature_axis
            constant = [index for index, table in enumerate(self.tables) if table.output_axis is None]
            table_indices = sorted(constant, key=lambda index: (index != channel_axis, -index))[:1]
            self.is_upper_bound |= not table_indices
        for index in table_indices:
            index_sets = self.tables[index].index_sets
            if len(index_sets) == 1:
                index_sets *= self.x.shape[axis]
            key = id(self.row.layer), self.row.operands, self.operand_index, axis, index_sets
            if key not in self.finder.table_cache:
                mapped_sets = self._map_index_sets(index_sets, index_map, self.row.tensor.shape[output_axis])
                self.finder.table_cache[key] = _create_table(output_axis, mapped_sets)
            self.tables[index] = self.finder.table_cache[key]

    def _map_index_sets(
        self, index_sets: tuple[IndexSet, ...], index_map: PeriodicMap | LookupMap, output_size: int
    ) -> tuple[IndexSet, ...]:
        lookup_cost = 1 + index_sets[len(index_sets) // 2].bits.bit_length() // _BITS_PER_LOOKUP
        self.finder.budget.spend(output_size)
        unions: dict[Sequence[int], IndexSet] = {}
        mapped_sets = []
        for position in range(output_size):
            indices = _find_indices(index_map, len(index_sets), position)
            if indices not in unions:
                self.finder.budget.spend(len(indices) * lookup_cost)
                unions[indices] = unite(map(index_sets.__getitem__, indices))
            mapped_sets.append(unions[indices])
        return tuple(mapped_sets)


class RegionFinder:
    """Finds the regions of a report's nodes. With `windows_only`, global statistics and pooled gates are ignored."""

    def __init__(self, report: Report, windows_only: bool = False) -> None:
        self.windows_only = windows_only
        self.budget = WorkBudget(_MAX_LOOKUPS)
        self.table_cache: dict[Hashable, AxisTable] = {}
        self._report = report
        self._inputs = list(report.network.input_tensors.values())
        self._regions: list[tuple[Region, ...] | None] = []

    def get_input(self, region: Region) -> Tensor:
        return self._inputs[region.input_index]

    def get_regions(self, node_index: int) -> tuple[Region, ...] | None:
        """Return the regions whose union the node's elements depend on, or None if they cannot be computed."""
        for index in range(len(self._regions), node_index + 1):
            try:
                self._regions.append(self._compute_regions(index))
            except WorkLimitError:
                self._regions.append(None)
        return self._regions[node_index]

    def _compute_regions(self, index: int) -> tuple[Region, ...] | None:
        """Return the regions of the node at `index`, from those of the nodes before it."""
        row = self._report.rows[index]
        if (
            row is None
            or 0 in row.tensor.shape
            or any(self._regions[source] is None for source in row.node.value_sources)
        ):
            return None
        if row.is_input:
            self.budget.spend(sum(row.tensor.shape))
            tables = [
                _create_table(axis, tuple([IndexSet(position, 1) for position in range(size)]))
                for axis, size in enumerate(row.tensor.shape)
            ]
            return (Region(index, tuple(tables)),)
        regions = [
            _RegionUpdate(self, region, row, operand_index).compute_region()
            for operand_index, source in enumerate(row.node.inputs)
            for region in self._regions[source] or ()
        ]
        if not self.windows_only:
            # Weights that are computed from an input may carry all of it into every output element.
            regions += [
                Region(region.input_index, tuple(map(_merge_table, region.axes)), is_upper_bound=True)
                for source in row.node.weight_inputs.values()
                for region in self._regions[source] or ()
            ]
        return _simplify_union(regions)
