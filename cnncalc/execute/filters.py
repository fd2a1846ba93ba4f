"""Describes a convolution, a pool or a flat dense layer as the input positions and weights of each output element.

The positions come from the windows that the executor itself extracts.
"""

from typing import NamedTuple

import numpy as np

from cnncalc.analysis.shape_inference import Row
from cnncalc.execute.interpreter import NodeResult
from cnncalc.execute.kernels.arrays import expand_per_axis
from cnncalc.execute.kernels.convolution import get_transposed_crops
from cnncalc.execute.kernels.pools import extract_divisor_windows
from cnncalc.execute.kernels.sliding import get_kernel_offsets, pad_spatial_axes, plan_windows, view_windows
from cnncalc.execute.store import Array
from cnncalc.ir.weights import BIASES, WEIGHTS
from cnncalc.ops.contraction import Dense
from cnncalc.ops.conv import Conv, ConvTranspose, DepthwiseConv, SeparableConv
from cnncalc.ops.pool import AvgPool, MaxPool, Subsample

NO_INPUT = -1
_STEPPED_TYPES = (Conv, DepthwiseConv, SeparableConv, ConvTranspose, Dense, MaxPool, AvgPool, Subsample)


class Filter(NamedTuple):
    """The weights of one output channel, with one entry for each of `input_channels`."""

    input_channels: list[int]
    kernels: Array | None = None  # (entries, *kernel), in the order of the taps; None for a pool
    scales: Array | None = None  # the factor of each entry's subtotal, such as a pointwise weight
    bias: float | None = None


def explain_missing_steps(row: Row, source: NodeResult) -> str | None:
    """Return why the arithmetic of `row` cannot be shown for the input `source`, or None if it can."""
    if not isinstance(row.layer, _STEPPED_TYPES):
        return "No steps are shown for this layer type."
    if isinstance(row.layer, Dense) and source.values.ndim != 1:
        return "Steps are shown for a dense layer only if its input is flat."
    if source.values.shape != row.input:
        return "Steps are shown only if the input is one feature map."
    return None


def _make_empty_input(row: Row) -> Array:
    """Return a channels-last array with the shape of the layer's input and no memory."""
    return np.broadcast_to(np.float32(0), (*row.input[1:], row.input[0]))


def get_tap_indices(row: Row) -> tuple[Array, ...]:
    """Return, for each spatial axis, the input index that each (output position, kernel tap) reads.

    The index is NO_INPUT for zero padding, and for a tap of a transposed convolution that no input position reaches.
    """
    layer, x = row.layer, _make_empty_input(row)
    if isinstance(layer, Dense):
        return ()
    if isinstance(layer, ConvTranspose):
        return _get_transposed_tap_indices(layer, x)
    mode = layer.get_field_values().get("padding_mode", "zeros")
    tables = []
    for size, plan in zip(x.shape, plan_windows(layer, x)):
        indices = pad_spatial_axes(
            np.arange(size)[:, None], [(plan.before, plan.after + plan.overhang)], NO_INPUT, mode
        )
        tables.append(view_windows(indices, [plan])[..., 0])
    return tuple(tables)


def _get_transposed_tap_indices(layer: ConvTranspose, x: Array) -> tuple[Array, ...]:
    tables = []
    for size, stride, offsets, (before, after) in zip(
        x.shape, expand_per_axis(layer.stride, x), get_kernel_offsets(layer, x), get_transposed_crops(layer, x)
    ):
        uncropped_size = (size - 1) * stride + offsets[-1] + 1
        indices, remainders = np.divmod(np.arange(before, uncropped_size - after)[:, None] - np.array(offsets), stride)
        tables.append(np.where((remainders == 0) & (indices >= 0) & (indices < size), indices, NO_INPUT))
    return tuple(tables)


def get_input_channels(row: Row, output_channel: int) -> list[int]:
    """Return the input channel of each entry in the filter of `output_channel`."""
    layer, input_count = row.layer, row.input[0]
    if isinstance(layer, Conv) and layer.connections:
        return list(layer.connections[output_channel])
    if isinstance(layer, SeparableConv):
        return [index // layer.multiplier for index in range(input_count * layer.multiplier)]
    group_count = input_count
    if isinstance(layer, Conv | ConvTranspose):
        group_count = layer.groups
    elif isinstance(layer, Dense):
        group_count = 1
    group_size = input_count // group_count
    start = output_channel // (row.output[0] // group_count) * group_size
    return list(range(start, start + group_size))


def truncate_weights(row: Row, result: NodeResult, filter_count: int) -> NodeResult:
    """Return `result` with only the weights that the first `filter_count` output channels need."""
    layer, truncated = row.layer, []
    for index, (role, array) in enumerate(result.weights):
        is_shared_by_filters = isinstance(layer, SeparableConv) and index == 0
        if role == WEIGHTS and isinstance(layer, ConvTranspose):
            array = array[:, :filter_count].copy()
        elif (
            role == WEIGHTS
            and array.ndim > 1
            and not is_shared_by_filters
            and not layer.get_field_values().get("connections")
        ):
            array = array[:filter_count].copy()
        truncated.append((role, array))
    return result._replace(weights=truncated)


def get_filter(row: Row, result: NodeResult, output_channel: int) -> Filter | None:
    """Return the filter of `output_channel`, or None if `truncate_weights` removed it."""
    layer, channels = row.layer, get_input_channels(row, output_channel)
    weights = [array for role, array in result.weights if role == WEIGHTS]
    bias = next((float(array[output_channel]) for role, array in result.weights if role == BIASES), None)
    if not weights:
        return Filter(channels)
    if isinstance(layer, Subsample):
        return Filter(channels, None, weights[0][output_channel, None], bias)
    if isinstance(layer, ConvTranspose):
        index_in_group = output_channel % (layer.filters // layer.groups)
        if index_in_group >= weights[0].shape[1]:
            return None
        return Filter(channels, weights[0][channels, index_in_group], None, bias)
    if isinstance(layer, Conv) and layer.connections:
        start = sum(map(len, layer.connections[:output_channel]))
        kernels = weights[0][start : start + len(channels)]
    elif output_channel >= len(weights[-1]):
        return None
    elif isinstance(layer, SeparableConv):
        return Filter(channels, weights[0][:, 0], weights[1][output_channel].ravel(), bias)
    else:
        kernels = weights[0][output_channel]
    if isinstance(layer, Conv) and layer.flip_kernel:
        kernels = np.flip(kernels, tuple(range(1, kernels.ndim)))
    return Filter(channels, kernels, None, bias)


def compute_subtotals(row: Row, source: NodeResult, layer_filter: Filter) -> Array:
    """Return each entry's contribution, as (entries, *output sizes), before the divisor, bias and activation."""
    tap_indices = get_tap_indices(row)
    combine, fill = np.add, 0.0
    if isinstance(row.layer, MaxPool):
        combine, fill = np.maximum, -np.inf  # type: ignore[assignment]
    # NO_INPUT selects the last position of each axis, which is the one that this adds.
    x = source.values[layer_filter.input_channels]
    x = np.pad(x, [(0, 0), *[(0, 1)] * len(tap_indices)], constant_values=fill)
    entry_shape = (len(x), *[1] * len(tap_indices))
    subtotals = np.full((len(x), *map(len, tap_indices)), fill, x.dtype)
    with np.errstate(all="ignore"):
        for tap in np.ndindex(*(table.shape[1] for table in tap_indices)):
            terms = x[np.ix_(range(len(x)), *(table[:, index] for table, index in zip(tap_indices, tap)))]
            if layer_filter.kernels is not None:
                terms = terms * layer_filter.kernels[:, *tap].reshape(entry_shape)
            combine(subtotals, terms, out=subtotals)
        if layer_filter.scales is not None:
            subtotals *= layer_filter.scales.reshape(entry_shape)
    return subtotals


def get_divisors(row: Row) -> Array | None:
    """Return the divisor at each output position of an average pool, or None for any other layer."""
    if not isinstance(row.layer, AvgPool):
        return None
    windows = extract_divisor_windows(row.layer, _make_empty_input(row))
    return np.asarray(windows.sum(tuple(range(windows.ndim // 2, windows.ndim))))
