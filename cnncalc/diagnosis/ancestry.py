"""Queries on the layers that come before a node."""

from collections.abc import Iterator
from heapq import heappop, heappush

from cnncalc.analysis.shape_inference import Row, Rows
from cnncalc.ir.layer import Layer
from cnncalc.ir.network import Network
from cnncalc.ir.window import Window
from cnncalc.ops.constant import Constant

_FIRST_BRANCH, _SECOND_BRANCH, _BOTH_BRANCHES = 1, 2, 3


def iterate_ancestors(network: Network, rows: Rows, index: int) -> Iterator[tuple[int, Row]]:
    """Yield the node at `index` and its ancestors, nearest first. At a merge, follow the latest input."""
    nodes = network.nodes
    while True:
        if row := rows[index]:
            yield index, row
        sources = [source for source in nodes[index].inputs if not isinstance(nodes[source].layer, Constant)]
        if not sources:
            return
        index = max(sources)


def split_branches(network: Network, rows: Rows, first: int, second: int) -> list[list[tuple[int, Row]]]:
    """Return, for each of two nodes, itself and the ancestors that the other lacks, nearest first."""
    memberships = {first: _FIRST_BRANCH, second: _SECOND_BRANCH}
    pending = sorted((-first, -second))
    branches: dict[int, list[tuple[int, Row]]] = {_FIRST_BRANCH: [], _SECOND_BRANCH: []}
    exclusive_count = 2  # of the pending nodes that are in one branch only
    while exclusive_count:
        index = -heappop(pending)
        membership = memberships[index]
        if membership != _BOTH_BRANCHES:
            exclusive_count -= 1
            if row := rows[index]:
                branches[membership].append((index, row))
        for source in network.nodes[index].inputs:
            previous = memberships.get(source, 0)
            memberships[source] = previous | membership
            exclusive_count += (memberships[source] in branches) - (previous in branches)
            if not previous:
                heappush(pending, -source)
    return list(branches.values())


def get_width_field(layer: Layer) -> str | None:
    """Return the field that sets the layer's number of output channels, if it has one."""
    return next((name for name in ("filters", "units") if name in layer.fields), None)


def changes_size(row: Row, axis: int) -> bool:
    """Return whether the layer changes the size of a feature map on the spatial `axis`."""
    is_map = row.tensor.is_feature_map and row.tensor.shape[0] == 1
    return is_map and len(row.input) == len(row.output) > axis + 1 and row.input[axis + 1] != row.output[axis + 1]


def get_sliding_window(row: Row, axis: int) -> Window | None:
    windows = row.sliding_windows
    return windows[axis] if axis < len(windows) else None


def get_stride(row: Row, axis: int) -> int:
    window = get_sliding_window(row, axis)
    return window.stride if window else 1
