"""Kernels of convolutions and dense layers."""

from functools import partial
from math import prod

import numpy as np

from cnncalc.execute.kernels import winograd
from cnncalc.execute.kernels.arrays import Kernel, expand_per_axis, map_over_batch, move_axis
from cnncalc.execute.kernels.pointwise import apply_fused_activation
from cnncalc.execute.kernels.sliding import expand_padding, extract_windows, get_kernel_offsets, pad_spatial_axes
from cnncalc.execute.kernels.winograd import Epilogue
from cnncalc.execute.parallel import run_in_parallel, split_range
from cnncalc.execute.store import Array, WeightStore
from cnncalc.ir.shape import Shape
from cnncalc.ir.weights import BIASES
from cnncalc.ops.contraction import Dense
from cnncalc.ops.conv import Conv, ConvTranspose, DepthwiseConv, SeparableConv
from cnncalc.support.registry import Registry

type WeightedLayer = Conv | DepthwiseConv | SeparableConv | ConvTranspose | Dense
type Subscript = tuple[int | slice, ...]

KERNELS: Registry[Kernel] = Registry()
# Windows are gathered in chunks of this many elements, so that they are still in the cache when multiplied.
_CHUNK_SIZE = 2**18
_MIN_PARALLEL_MACS = 2**23
# A depthwise MAC takes about as long as this many MACs of a matrix product.
_DEPTHWISE_COST = 32


def _build_epilogue(layer: WeightedLayer, store: WeightStore, channel_count: int) -> Epilogue:
    """Return a function that adds the bias and applies the activation in place, on any range of positions."""
    bias = store.take_vector(BIASES, (channel_count,)) if layer.bias else None

    def apply_epilogue(y: Array) -> None:
        if bias is not None:
            y += bias
        if (result := apply_fused_activation(layer.activation, y)) is not y:
            y[...] = result

    return apply_epilogue


def _skip_epilogue(y: Array) -> None:
    """Leave an intermediate result unchanged."""


def _finish_output(layer: WeightedLayer, store: WeightStore, y: Array) -> Array:
    _build_epilogue(layer, store, y.shape[-1])(y)
    return y


def _split_positions(sizes: Shape, count: int) -> list[Subscript]:
    """Return about `count` subscripts that partition an array with the leading `sizes`."""
    if count > sizes[0] and len(sizes) > 1:
        tails = _split_positions(sizes[1:], -(-count // sizes[0]))
        return [(index, *tail) for index in range(sizes[0]) for tail in tails]
    return [(chunk,) for chunk in split_range(sizes[0], count)]


def _correlate(store: WeightStore, windows: Array, kernels: Array, epilogue: Epilogue = _skip_epilogue) -> Array:
    """Multiply `windows` (*positions, *kernel, channels) by `kernels` (groups, *kernel, channels, filters).

    The channels and filters of `kernels` are those of one group.
    """
    rank, group_count, filter_count = windows.ndim // 2, len(kernels), kernels.shape[-1]
    sizes = windows.shape[:rank]
    matrices = kernels.reshape(group_count, -1, filter_count)
    macs = prod(sizes) * matrices.size
    store.macs += macs
    if group_count == 1 and winograd.is_beneficial(windows, filter_count):
        return winograd.correlate(windows, kernels[0], epilogue)
    y = np.empty((*sizes, group_count * filter_count), windows.dtype)

    def gather_rows(subscript: Subscript) -> Array:
        chunk: Array = windows[subscript]
        if group_count > 1:
            chunk = np.moveaxis(chunk.reshape(*chunk.shape[:-1], group_count, -1), -2, 0)
        return chunk.reshape(group_count, -1, matrices.shape[1])

    def multiply_chunk(subscript: Subscript) -> None:
        output = y[subscript].reshape(-1, group_count, filter_count).swapaxes(0, 1)
        np.matmul(gather_rows(subscript), matrices, out=output)
        epilogue(y[subscript])

    def multiply_depthwise_chunk(subscript: Subscript) -> None:
        equation = "...{0}c,{0}c->...c".format("ijk"[:rank])
        for index, kernel in enumerate(depthwise_kernels):
            np.einsum(equation, windows[subscript], kernel, out=y[subscript][..., index::filter_count])
        epilogue(y[subscript])

    function, cost = multiply_chunk, macs
    if group_count > 1 and kernels.shape[-2] == 1:
        depthwise_kernels = np.ascontiguousarray(kernels[..., 0, :].swapaxes(0, -1))
        function, cost = multiply_depthwise_chunk, macs * _DEPTHWISE_COST
    is_parallel = cost > _MIN_PARALLEL_MACS
    if is_parallel and group_count == 1 and 2 * prod(sizes) < filter_count:
        # The weights dominate, so split them: otherwise each thread would read all of them.
        rows, flat = gather_rows(())[0], y.reshape(-1, filter_count)
        chunks = split_range(filter_count, 2)
        run_in_parallel(lambda chunk: np.matmul(rows, matrices[0][:, chunk], out=flat[:, chunk]), chunks)
        epilogue(y)
    else:
        # Each product reads all the weights again, so a chunk's windows should be at least as large.
        chunk_count = max(windows.size, y.size) // max(_CHUNK_SIZE, matrices.size)
        run_in_parallel(function, _split_positions(sizes, max(chunk_count, 1 + is_parallel)))
    return y


def _take_kernels(store: WeightStore, windows: Array, filter_count: int, group_count: int) -> Array:
    """Return the weights for `windows` as (groups, *kernel, channels of a group, filters of a group)."""
    rank = windows.ndim // 2
    kernel_shape, channel_count = windows.shape[rank:-1], windows.shape[-1] // group_count
    shape = (filter_count, channel_count, *kernel_shape)
    kernels = store.take_weights(shape, (*range(2, rank + 2), 1, 0), prod(shape[1:]))
    return move_axis(kernels.reshape(*kernel_shape, channel_count, group_count, -1), -2, 0)


def extract_conv_windows(layer: Conv, x: Array) -> Array:
    """Return the windows of `x`. Reversing each window is equivalent to flipping the kernel."""
    windows = extract_windows(layer, x)
    if layer.flip_kernel:
        return np.flip(windows, tuple(range(x.ndim - 1, windows.ndim - 1)))
    return windows


@KERNELS.register("conv")
@map_over_batch
def run_conv(layer: Conv, store: WeightStore, x: Array) -> Array:
    return convolve_sample(layer, store, x)


def convolve_sample(layer: Conv, store: WeightStore, x: Array) -> Array:
    """Apply `layer` to one channels-last feature map."""
    windows = extract_conv_windows(layer, x)
    if not layer.connections:
        kernels = _take_kernels(store, windows, layer.filters, layer.groups)
        return _correlate(store, windows, kernels, _build_epilogue(layer, store, layer.filters))
    kernel_shape = windows.shape[x.ndim - 1 : -1]
    counts = [len(channels) for channels in layer.connections]
    fan_in = max(counts) * prod(kernel_shape)
    kernels = store.take_weights((sum(counts), *kernel_shape), (*range(1, x.ndim), 0), fan_in)
    outputs = [
        _correlate(store, windows[..., list(channels)], kernel[None, ..., None])
        for channels, kernel in zip(layer.connections, np.split(kernels, np.cumsum(counts)[:-1], axis=-1))
    ]
    return _finish_output(layer, store, np.concatenate(outputs, axis=-1))


@KERNELS.register("depthwise_conv")
@map_over_batch
def run_depthwise_conv(layer: DepthwiseConv, store: WeightStore, x: Array) -> Array:
    windows, filter_count = extract_windows(layer, x), x.shape[-1] * layer.multiplier
    kernels = _take_kernels(store, windows, filter_count, x.shape[-1])
    return _correlate(store, windows, kernels, _build_epilogue(layer, store, filter_count))


@KERNELS.register("separable_conv")
@map_over_batch
def run_separable_conv(layer: SeparableConv, store: WeightStore, x: Array) -> Array:
    windows = extract_windows(layer, x)
    y = _correlate(store, windows, _take_kernels(store, windows, x.shape[-1] * layer.multiplier, x.shape[-1]))
    pointwise_windows = y.reshape(*y.shape[:-1], *[1] * (y.ndim - 1), -1)
    kernels = _take_kernels(store, pointwise_windows, layer.filters, 1)
    return _correlate(store, pointwise_windows, kernels, _build_epilogue(layer, store, layer.filters))


def _get_stamp_starts(layer: ConvTranspose, x: Array) -> list[range]:
    """Return, for each spatial axis, where each input position places the kernel in the uncropped output."""
    return [range(0, size * stride, stride) for size, stride in zip(x.shape, expand_per_axis(layer.stride, x))]


def get_transposed_crops(layer: ConvTranspose, x: Array) -> list[tuple[int, int]]:
    """Return the (before, after) crop of each axis of the uncropped output. A negative `after` extends it."""
    crops = []
    for starts, offsets, (before, after), output_padding in zip(
        _get_stamp_starts(layer, x),
        get_kernel_offsets(layer, x),
        expand_padding(layer.padding, x),
        expand_per_axis(layer.output_padding, x),
    ):
        extent = offsets[-1] + 1
        surplus = extent - starts.step
        if layer.padding == "same":
            if output_padding is not None:
                surplus = extent // 2 * 2 - output_padding
            before = max(surplus, 0) // 2
            crops.append((before, surplus - before))
        elif layer.padding == "valid" and output_padding is None:
            crops.append((0, min(surplus, 0)))
        else:
            crops.append((before, after - (output_padding or 0)))
    return crops


@KERNELS.register("conv_transpose")
@map_over_batch
def run_conv_transpose(layer: ConvTranspose, store: WeightStore, x: Array) -> Array:
    """Add a scaled copy of the kernel to the output for each input position, and crop the sum."""
    kernel_offsets, stamp_starts, group_count = get_kernel_offsets(layer, x), _get_stamp_starts(layer, x), layer.groups
    kernel_shape, channel_count = tuple(map(len, kernel_offsets)), x.shape[-1]
    group_channels, group_filters = channel_count // group_count, layer.filters // group_count
    fan_in = group_channels * max(prod(kernel_shape) // prod(starts.step for starts in stamp_starts), 1)
    kernels = store.take_weights((channel_count, group_filters, *kernel_shape), (*range(2, x.ndim + 1), 0, 1), fan_in)
    sizes = [starts[-1] + offsets[-1] + 1 for starts, offsets in zip(stamp_starts, kernel_offsets)]
    y: Array = np.zeros([*sizes, layer.filters], x.dtype)

    def accumulate_chunk(kernel_index: tuple[int, ...], chunk: slice) -> None:
        matrices = kernels[kernel_index].reshape(group_count, group_channels, -1)
        products = np.empty((*x[chunk].shape[:-1], layer.filters), x.dtype)
        if group_count == channel_count == layer.filters:
            np.multiply(x[chunk], matrices.ravel(), out=products)
        else:
            rows = x[chunk].reshape(-1, group_count, group_channels).swapaxes(0, 1)
            np.matmul(rows, matrices, out=products.reshape(-1, group_count, group_filters).swapaxes(0, 1))
        targets = (
            slice(offsets[index], offsets[index] + starts[-1] + 1, starts.step)
            for index, offsets, starts in zip(kernel_index, kernel_offsets, stamp_starts)
        )
        y[tuple(targets)][chunk] += products

    macs = x.size * group_filters
    chunks = split_range(len(x), max(x.size // _CHUNK_SIZE, 1 + (macs > _MIN_PARALLEL_MACS)))
    for kernel_index in np.ndindex(*kernel_shape):
        run_in_parallel(partial(accumulate_chunk, kernel_index), chunks)
        store.macs += macs
    crops = get_transposed_crops(layer, x)
    extended = pad_spatial_axes(y, [(0, max(-after, 0)) for _, after in crops])
    cropped = extended[tuple(slice(before, -max(after, 0) or None) for before, after in crops)]
    return _finish_output(layer, store, cropped)


@KERNELS.register("dense")
def run_dense(layer: Dense, store: WeightStore, x: Array) -> Array:
    (axis,) = store.resolve_axes(layer, x)
    x = move_axis(x, axis, -1)
    input_count = x.shape[-1]
    if x.size > input_count or x.ndim > 2:
        kernels = store.take_matrix(layer.units, input_count)[None, None]
        y = _correlate(store, x.reshape(-1, 1, input_count), kernels, _build_epilogue(layer, store, layer.units))
    else:
        matrix = store.take_weights((layer.units, input_count), (0, 1), input_count, may_overlap=True)
        store.macs += matrix.size
        # BLAS rejects a matrix with overlapping rows, but accepts each row as a vector.
        y = _finish_output(layer, store, (matrix[:, None, :] @ x.reshape(-1, 1)).ravel())
    return move_axis(y.reshape(*x.shape[:-1], -1), -1, axis)
