"""Adds a run's values to the page, within a size budget: feature maps, and the operands of each window.

A channel is stored exactly (float32) if the network is small, if its layer was named with --show, or if a window's
arithmetic needs it. Other channels are stored as 8-bit previews.
"""

from collections.abc import Callable, Collection, Sequence
from math import inf, prod

import numpy as np

from cnncalc.analysis.shape_inference import Row
from cnncalc.execute.derivation import format_number
from cnncalc.execute.filters import Filter, compute_subtotals, explain_missing_steps, get_divisors, get_filter
from cnncalc.execute.run import RunResult
from cnncalc.execute.store import Array
from cnncalc.ops.pool import AvgPool, MaxPool
from cnncalc.render.feature_maps import describe_range, find_active_channels, get_feature_maps
from cnncalc.render.formats.json import Object
from cnncalc.render.page.content import PageContent
from cnncalc.support.diagnostics import Diagnostic, UsageError

# All numbers are counts of elements.
_MAX_EXACT_NETWORK, _MAX_EXACT_INPUT, _MAX_SHOWN = 750_000, 200_000, 25_000_000
_STEP_BUDGET = 450_000
# Previews have every channel at full resolution up to the first count, and otherwise share the second.
_MAX_COMPLETE_PREVIEWS, _PREVIEW_BUDGET = 9_000_000, 1_900_000
_PREVIEW_SIDES, _MIN_PREVIEW_CHANNELS = (4096, 256, 112, 56, 28, 14, 7), 12
_MAX_LEVEL, _NOT_FINITE_LEVEL = 254, 255
_CHANNEL_OVERHEAD, _FILTER_OVERHEAD = 12, 20  # for their entries in the JSON
# A window lists all its input channels up to the first count, and otherwise the second count and the others' sum.
_MAX_LISTED_CHANNELS, _SAMPLED_CHANNELS = 6, 3
_MAX_LARGEST_VALUES = 5
_OPERATIONS: dict[type, str] = {MaxPool: "max", AvgPool: "mean"}


def _divide_budget(indices: Sequence[int], budget: float, embed: Callable[[int, float], int]) -> None:
    """Call `embed(index, share)` for each index. It returns what it used, and later indices share the remainder."""
    for position, index in enumerate(indices):
        budget -= embed(index, budget / (len(indices) - position))


def _compute_preview_sizes(sizes: Sequence[int], side: int) -> list[int]:
    """Return a preview's slice, row and column counts. A 1-D signal may have `side` squared columns."""
    slices, rows, columns = sizes
    if slices == rows == 1:
        return [1, 1, min(columns, side * side)]
    return [min(slices, side), min(rows, side), min(columns, side)]


def _downsample_maps(maps: Array, sizes: Sequence[int]) -> Array:
    """Return the means of blocks of positions, so that each channel has `sizes`."""
    for axis, count in enumerate(sizes, 1):
        if (size := maps.shape[axis]) > count:
            starts = -(-np.arange(count) * size // count)
            widths = np.diff(starts, append=size).reshape(-1, *[1] * (3 - axis))
            maps = np.add.reduceat(maps, starts, axis) / widths
    return maps


def _quantize_maps(maps: Array) -> tuple[Array, Array]:
    """Return each channel of `maps` as 8-bit levels, and its lowest and highest finite value."""
    values = maps.reshape(len(maps), -1)
    is_finite = np.isfinite(values)
    lows = values.min(axis=1, where=is_finite, initial=inf, keepdims=True)
    highs = values.max(axis=1, where=is_finite, initial=-inf, keepdims=True)
    levels = np.rint((values - lows) / np.maximum(highs - lows, 1e-30) * _MAX_LEVEL)
    return np.where(is_finite, levels, _NOT_FINITE_LEVEL).astype(np.uint8), np.hstack([lows, highs])


class _ValueEmbedder:
    def __init__(self, content: PageContent, run: RunResult, shown_nodes: Collection[int]) -> None:
        self._content, self._results, self._shown_nodes = content, run.results, shown_nodes
        self._store, self._rows = content.store, content.report.all_rows
        self._windowed_nodes = [
            index for index, item in content.item_indices.items() if "axes" in (content.items[item].get("window") or ())
        ]
        self._maps: dict[int, Array] = {}
        for index in content.item_indices:
            maps = get_feature_maps(self._rows[index], run.results[index].values)
            if maps is not None and maps.size:
                self._maps[index] = maps
                self._describe_arrangement(index, maps)
        for index in self._windowed_nodes:
            self._add_window_source(self._rows[index])
        self._channel_orders = {index: find_active_channels(maps) for index, maps in self._maps.items()}
        self._exact_offsets: dict[int, dict[int, int]] = {index: {} for index in self._maps}

    def _describe_arrangement(self, index: int, maps: Array) -> None:
        """Say how the values of node `index` are shown, if they are not simply one feature map."""
        tensor, description = self._rows[index].tensor, self._content.tensors[index]
        if not tensor.is_feature_map:
            side = maps.shape[-1]
            description |= {"rank": 2, "note": f"The last {side * side:,} tokens are shown as a square, row by row."}
        elif tensor.shape[0] != 1:
            description["note"] = f"This is the first of the {tensor.shape[0]:,} feature maps in the batch axis."

    def _add_window_source(self, row: Row) -> None:
        """Add the input of `row` as the feature map that `row` takes it for. It may be a hidden reshape, or tokens."""
        source = row.node.inputs[0]
        if not explain_missing_steps(row, self._results[source]):
            channel_count, *sizes = row.input
            self._maps[source] = self._results[source].values.reshape(channel_count, *(1, 1, *sizes)[-3:])
            description = self._content.tensors.setdefault(source, {})
            description["rank"] = len(sizes)
            description.pop("note", None)

    def embed_values(self) -> None:
        """Store the exact channels first, then the steps and then the previews, the smallest layers first in each."""
        sizes = {index: maps.size for index, maps in self._maps.items()}
        if (shown_size := sum(sizes.get(index, 0) for index in self._shown_nodes)) > _MAX_SHOWN:
            message = f"the layers of --show have {shown_size:,} values, and a page holds {_MAX_SHOWN:,}"
            raise UsageError(Diagnostic("limit", message, help=("name fewer layers, or use `run --save maps.npz`",)))
        is_small = sum(sizes.values()) <= _MAX_EXACT_NETWORK
        for index, maps in self._maps.items():
            self._content.tensors[index].update(
                shape=maps.shape, exact=self._exact_offsets[index], range=describe_range(maps), channels=[]
            )
            is_small_input = self._rows[index].is_input and maps.size <= _MAX_EXACT_INPUT
            if is_small or is_small_input or index in self._shown_nodes:
                self._add_exact_channels([(index, channel) for channel in range(len(maps))])
        by_size = sorted(sizes, key=sizes.__getitem__)
        windowed_nodes = set(self._windowed_nodes)
        _divide_budget([index for index in by_size if index in windowed_nodes], _STEP_BUDGET, self._add_steps)
        listed_nodes = [index for index in by_size if index in self._content.item_indices]
        preview_budget: float = _PREVIEW_BUDGET
        if sum(sizes[index] for index in listed_nodes) <= _MAX_COMPLETE_PREVIEWS:
            preview_budget = 2 * _MAX_COMPLETE_PREVIEWS
        _divide_budget(listed_nodes, preview_budget, self._add_previews)
        for index, item_index in self._content.item_indices.items():
            if (values := self._results[index].values).ndim == 1:
                largest = np.argsort(-values, kind="stable")[:_MAX_LARGEST_VALUES]
                self._content.items[item_index]["largest"] = [(f"index {i}", format_number(values[i])) for i in largest]

    def _add_exact_channels(self, channels: list[tuple[int, int]]) -> None:
        for index, channel in channels:
            self._exact_offsets[index][channel] = self._store.add_floats(self._maps[index][channel])

    def _add_previews(self, index: int, budget: float) -> int:
        """Store the most active channels at the highest resolution at which `budget` holds a useful number of them."""
        maps, order = self._maps[index], self._channel_orders[index]
        tensor = self._content.tensors[index]
        tensor["channels"] = order
        if len(self._exact_offsets[index]) == len(maps):
            return 0
        for side in _PREVIEW_SIDES:
            sizes = _compute_preview_sizes(maps.shape[1:], side)
            count = min(int(budget / (prod(sizes) + _CHANNEL_OVERHEAD)), len(maps))
            if count >= min(len(maps), _MIN_PREVIEW_CHANNELS):
                break
        channels = tensor["channels"] = order[: max(count, 1)]
        with np.errstate(all="ignore"):
            levels, ranges = _quantize_maps(_downsample_maps(maps[channels], sizes))
        levels_offset = self._store.add_bytes(levels.tobytes())
        tensor["previews"] = {"sizes": sizes, "levels": levels_offset, "ranges": self._store.add_floats(ranges)}
        return levels.size + len(channels) * _CHANNEL_OVERHEAD

    def _add_steps(self, index: int, budget: float) -> int:
        """Store the operands of as many output channels as `budget` holds, the most active first."""
        row, source = self._rows[index], self._rows[index].node.inputs[0]
        window = self._content.items[self._content.item_indices[index]]["window"]
        if message := explain_missing_steps(row, self._results[source]):
            window["stepMessage"] = message
            return 0
        if index in self._shown_nodes:
            budget = _MAX_SHOWN
        ranks = {channel: rank for rank, channel in enumerate(self._channel_orders[source])}
        filters: dict[int, Object] = {}
        used = 0
        for channel in self._channel_orders[index]:
            weights = get_filter(row, self._results[index], channel)
            if weights is None:
                continue
            listed = _select_listed_terms(weights, ranks)
            needed = [(index, channel), *((source, weights.input_channels[term]) for term in listed)]
            missing = [(node, c) for node, c in dict.fromkeys(needed) if c not in self._exact_offsets[node]]
            cost = sum(self._maps[node][0].size for node, _ in missing) + _FILTER_OVERHEAD
            cost += len(listed) * prod(axis.kernel for axis in row.windows)
            if len(listed) < len(weights.input_channels):
                cost += self._maps[index][0].size
            if used + cost > budget and (filters or cost > min(_MAX_EXACT_INPUT, 8 * budget)):
                break
            self._add_exact_channels(missing)
            filters[channel] = self._describe_filter(row, source, weights, listed)
            used += cost
        window["steps"] = self._describe_operation(row) | {"filters": filters}
        if index in self._shown_nodes:
            return 0
        return used

    def _describe_operation(self, row: Row) -> Object:
        operation: Object = {
            "operation": _OPERATIONS.get(type(row.layer), "sum"),
            "activation": row.layer.final_activation,
        }
        if (divisors := get_divisors(row)) is not None:
            operation["divisors"] = self._store.add_floats(divisors)
        return operation

    def _describe_filter(self, row: Row, source: int, weights: Filter, listed: list[int]) -> Object:
        """Return the kernels and scales of the `listed` terms, and the sum of the other terms at each position."""
        description: Object = {"channels": [weights.input_channels[term] for term in listed]}
        for key, array in (("kernels", weights.kernels), ("scales", weights.scales)):
            if array is not None:
                description[key] = self._store.add_floats(array[listed])
        if weights.bias is not None:
            description["bias"] = self._store.add_floats([weights.bias])
        if other_count := len(weights.input_channels) - len(listed):
            others = np.delete(compute_subtotals(row, self._results[source], weights), listed, axis=0)
            description |= {"otherCount": other_count, "otherSums": self._store.add_floats(others.sum(axis=0))}
        return description


def _select_listed_terms(weights: Filter, activity_ranks: dict[int, int]) -> list[int]:
    """Return the indices in `weights.input_channels` whose products are shown: all, or those of the most active."""
    terms = list(range(len(weights.input_channels)))
    if len(terms) <= _MAX_LISTED_CHANNELS:
        return terms
    return sorted(sorted(terms, key=lambda term: activity_ranks[weights.input_channels[term]])[:_SAMPLED_CHANNELS])


def add_values(content: PageContent, run: RunResult, shown_nodes: Collection[int]) -> None:
    """Add the values of `run` to `content`. The nodes in `shown_nodes` get every channel exactly."""
    _ValueEmbedder(content, run, shown_nodes).embed_values()
