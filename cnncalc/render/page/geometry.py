"""The index tables behind the page's receptive fields and windows.

The page addresses every feature map as channel, slice, row and column. Axes that a tensor lacks have size 1.
"""

from itertools import accumulate

from cnncalc.analysis.receptive_field.propagation import GLOBAL
from cnncalc.analysis.receptive_field.regions import AxisTable, Region, RegionFinder
from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.execute.filters import get_tap_indices
from cnncalc.ir.tensor import Tensor
from cnncalc.render.formats.json import Object
from cnncalc.render.page.binary import BinaryStore

_SPATIAL_AXIS_COUNT = 3
# For a whole page, and for one layer's windows.
_MAX_REGION_ENTRIES, _MAX_TAP_ENTRIES = 1_000_000, 5_000_000


def describe_grid(row: Row) -> Object | None:
    """Return the four sizes and the spatial rank of the output of `row`, or None if it is not a feature map."""
    tensor = row.tensor
    sizes = [tensor.shape[axis] for axis in tensor.spatial_axes]
    if (
        not tensor.is_feature_map
        or not row.layer.has_known_output
        or not 0 < len(sizes) <= _SPATIAL_AXIS_COUNT
        or not tensor.size
    ):
        return None
    return {"shape": [tensor.shape[tensor.feature_axis], *[1, 1, *sizes][-_SPATIAL_AXIS_COUNT:]], "rank": len(sizes)}


def _get_grid_axis(tensor: Tensor, axis: int | None) -> int | None:
    """Return the page's number for `axis` of `tensor`, or None for the batch axis and for what is not a feature map."""
    if axis is None or not tensor.is_feature_map:
        return None
    if axis == tensor.channel_axis:
        return 0
    if axis in tensor.spatial_axes:
        return _SPATIAL_AXIS_COUNT + 1 - (tensor.spatial_axes.stop - axis)
    return None


class Geometry:
    def __init__(self, report: Report, store: BinaryStore) -> None:
        self._report, self._store = report, store
        self._finder, self._local_finder = RegionFinder(report), RegionFinder(report, windows_only=True)
        self._table_offsets: dict[AxisTable, int] = {}
        self._entry_count = 0

    def describe_receptive_field(self, index: int, row: Row) -> Object:
        """Return the regions whose union is the receptive field of node `index`, or a message that says why not."""
        field = self._report.receptive_field_details[row.name]
        is_local_part = field.locality == GLOBAL and field.local_size is not None
        finder = self._local_finder if is_local_part else self._finder
        if self._entry_count > _MAX_REGION_ENTRIES:
            return {"message": "The page has reached its size limit for receptive fields."}
        regions = finder.get_regions(index)
        if regions is None:
            return {"message": "The receptive field of this layer cannot be determined."}
        return {
            "regions": [self._describe_region(region, row.tensor) for region in regions],
            "isLocalPart": is_local_part,
        }

    def _describe_region(self, region: Region, output: Tensor) -> Object:
        input_row = self._report.rows[region.input_index]
        assert input_row is not None
        axes = [
            [_get_grid_axis(input_row.tensor, axis), _get_grid_axis(output, table.output_axis), self._add_table(table)]
            for axis, table in enumerate(region.axes)
        ]
        return {"input": region.input_index, "isExact": region.is_exact, "axes": axes}

    def _add_table(self, table: AxisTable) -> int:
        """Store the entry count, each entry's first range number, and every range's start, length and step."""
        if table not in self._table_offsets:
            entries = [index_set.to_ranges() for index_set in table.index_sets]
            ranges = [indices for entry in entries for indices in entry]
            integers = [len(entries), *accumulate(map(len, entries), initial=0)]
            integers += [
                *(indices.start for indices in ranges),
                *map(len, ranges),
                *(indices.step for indices in ranges),
            ]
            self._table_offsets[table] = self._store.add_integers(integers)
            self._entry_count += len(entries) + len(ranges)
        return self._table_offsets[table]

    def describe_window(self, row: Row) -> Object | None:
        """Return, for each spatial axis, the window of `row` and the input index that each of its taps reads."""
        if not row.windows or row.layer.family not in ("conv", "pool"):
            return None
        if sum(window.output * window.kernel for window in row.windows) > _MAX_TAP_ENTRIES:
            return {"message": f"Windows are shown for up to {_MAX_TAP_ENTRIES:,} taps along the axes."}
        axes: list[Object] = []
        for window, taps in zip(row.windows, get_tap_indices(row)):
            padding = [0, 0]
            if row.sliding_windows:
                padding = [window.before, max(window.after, window.overhang)]
            settings = {"kernel": window.kernel, "stride": window.stride, "dilation": window.dilation}
            axes.append(settings | {"size": window.size, "padding": padding, "taps": self._store.add_integers(taps)})
        unit_axis = {"kernel": 1, "stride": 1, "dilation": 1, "size": 1, "padding": [0, 0]}
        unit_axis["taps"] = self._store.add_integers([0])
        return {
            "source": row.node.inputs[0],
            "axes": [unit_axis, unit_axis, *axes][-_SPATIAL_AXIS_COUNT:],
            "isTransposed": not row.sliding_windows,
        }
