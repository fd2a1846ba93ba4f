"""Kernels that store, rearrange, select or join values."""

from math import prod

import numpy as np

from cnncalc.execute.kernels.arrays import Kernel, map_over_batch, move_axis
from cnncalc.execute.kernels.sliding import extract_windows
from cnncalc.execute.store import Array, WeightStore
from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import CHANNELS_FIRST
from cnncalc.ir.tensor import is_float
from cnncalc.ir.weights import BUFFERS, WEIGHTS
from cnncalc.ops import constant, conv, indexing, movement, opaque
from cnncalc.support.registry import Registry

KERNELS: Registry[Kernel] = Registry()


@KERNELS.register("identity", "dropout", "detach")
def run_identity(layer: Layer, store: WeightStore, x: Array) -> Array:
    return x


@KERNELS.register("cast")
def run_cast(layer: movement.Cast, store: WeightStore, x: Array) -> Array:
    """The executor represents integers and booleans as floats."""
    if is_float(layer.to):
        return x
    if layer.to == "bool":
        return np.asarray(x != 0)
    return np.asarray(np.trunc(x))


@KERNELS.register("idle")
def count_unused_parameters(layer: constant.Idle, store: WeightStore, x: Array) -> Array:
    if layer.count:
        store.count_unused(WEIGHTS, layer.count)
    if layer.buffers:
        store.count_unused(BUFFERS, layer.buffers)
    return x


@KERNELS.register("constant")
def run_constant(layer: constant.Constant, store: WeightStore) -> Array:
    is_literal = layer.role == "literal"
    if layer.value is not None and is_literal:
        return np.broadcast_to(store.dtype(layer.value), layer.shape)
    values = store.take_vector(WEIGHTS if is_literal else layer.role, layer.shape)
    if layer.value is None:
        return values
    return np.full_like(values, layer.value)


@KERNELS.register("opaque")
def run_opaque(layer: opaque.Opaque, store: WeightStore, x: Array, *others: Array) -> Array:
    store.macs += layer.work or 0
    if layer.shape is None:
        return store.draw_result(x.shape)
    return store.draw_result(layer.shape)


def _wrap_indices(values: Array, size: int) -> Array:
    """Convert `values` to indices modulo `size`, since random values may be out of range."""
    return np.asarray(np.nan_to_num(values, posinf=0, neginf=0).astype(np.int64) % size)


@KERNELS.register("embedding")
def run_embedding(layer: constant.Embedding, store: WeightStore, x: Array) -> Array:
    table = store.take_weights((layer.entries, layer.units), (0, 1), 1)
    return np.asarray(table[_wrap_indices(x, layer.entries)])


def _apply_element_order(layer: movement.Flatten | movement.Reshape, store: WeightStore, x: Array) -> Array:
    channel_axis = store.get_channel_axis()
    if not layer.order or not channel_axis:
        return x
    if layer.order == CHANNELS_FIRST:
        return move_axis(x, channel_axis, 1)
    return move_axis(x, channel_axis, -1)


@KERNELS.register("flatten")
def run_flatten(layer: movement.Flatten, store: WeightStore, x: Array) -> Array:
    return _apply_element_order(layer, store, x).reshape(*x.shape[:1], -1)


@KERNELS.register("reshape")
def run_reshape(layer: movement.Reshape, store: WeightStore, x: Array) -> Array:
    shape = list(layer.shape)
    if not layer.with_batch:
        shape[:0] = x.shape[:1]
    x = _apply_element_order(layer, store, x)
    if layer.order in (None, layer.layout) or layer.layout == movement.PLAIN or not 3 <= len(shape) <= 5:
        return x.reshape(shape)
    # The elements are ordered in one layout, and the target shape is written in the other.
    declared_axis, ordered_axis = 1, len(shape) - 1
    if layer.layout != CHANNELS_FIRST:
        declared_axis, ordered_axis = ordered_axis, declared_axis
    shape.insert(ordered_axis, shape.pop(declared_axis))
    return move_axis(x.reshape(shape), ordered_axis, declared_axis)


@KERNELS.register("permute")
def run_permute(layer: movement.Permute, store: WeightStore, x: Array) -> Array:
    order = store.resolve_axes(layer, x)
    if 0 not in order:
        order = (0, *order)
    return x.transpose(order)


def _interleave_axes(rank: int) -> list[int]:
    """Return the permutation from (*positions, channels, *offsets) to (position, offset, ..., channels)."""
    return [axis for position_axis in range(rank) for axis in (position_axis, rank + 1 + position_axis)] + [rank]


@KERNELS.register("pixel_shuffle")
@map_over_batch
def run_pixel_shuffle(layer: movement.PixelShuffle, store: WeightStore, x: Array) -> Array:
    rank = x.ndim - 1
    tiles = x.reshape(*x.shape[:-1], -1, *[layer.factor] * rank).transpose(_interleave_axes(rank))
    return tiles.reshape(*(size * layer.factor for size in x.shape[:-1]), -1)


@KERNELS.register("pixel_unshuffle")
@map_over_batch
def run_pixel_unshuffle(layer: movement.PixelUnshuffle, store: WeightStore, x: Array) -> Array:
    rank = x.ndim - 1
    for axis in range(0, 2 * rank, 2):
        x = x.reshape(*x.shape[:axis], -1, layer.factor, *x.shape[axis + 1 :])
    tiles = x.transpose(np.argsort(_interleave_axes(rank)).tolist())
    return tiles.reshape(*tiles.shape[:rank], -1)


@KERNELS.register("unfold")
def run_unfold(layer: conv.Unfold, store: WeightStore, x: Array) -> Array:
    rank = x.ndim - 2
    samples = []
    for feature_map in move_axis(x, store.resolve_axes(layer, x)[0], -1):
        columns = extract_windows(layer, feature_map).transpose(2 * rank, *range(rank, 2 * rank), *range(rank))
        samples.append(columns.reshape(prod(columns.shape[: rank + 1]), -1))
    return np.stack(samples)


@KERNELS.register("channel_shuffle")
def run_channel_shuffle(layer: movement.ChannelShuffle, store: WeightStore, x: Array) -> Array:
    (axis,) = store.resolve_axes(layer, x)
    channels_last = move_axis(x, axis, -1)
    shuffled = np.stack(np.split(channels_last, layer.groups, axis=-1), axis=-1)
    return move_axis(shuffled.reshape(channels_last.shape), -1, axis)


def _build_subscript(layer: indexing.Slice, store: WeightStore, x: Array) -> tuple[slice | int, ...]:
    leading = [slice(None)] * store.resolve_axes(layer, x)[0]
    if layer.index is None:
        return (*leading, slice(layer.start, layer.stop, layer.step))
    return (*leading, layer.index)


@KERNELS.register("slice")
def run_slice(layer: indexing.Slice, store: WeightStore, x: Array) -> Array:
    return x[_build_subscript(layer, store, x)]


@KERNELS.register("assign")
def run_assign(layer: indexing.Assign, store: WeightStore, x: Array, update: Array) -> Array:
    if not x.flags.writeable:
        x = x.copy("K")
    x[_build_subscript(layer, store, x)] = update
    return x


@KERNELS.register("concat")
def run_concat(layer: indexing.Concat, store: WeightStore, *arrays: Array) -> Array:
    """Concatenate with the channels last in memory."""
    (axis,) = store.resolve_axes(layer, arrays[0])
    channel_axis = store.get_channel_axis() or -1
    if axis == channel_axis % arrays[0].ndim:
        axis = -1
    elif 0 < channel_axis < axis:
        axis -= 1
    joined = np.concatenate([move_axis(array, channel_axis, -1) for array in arrays], axis)
    return move_axis(joined, -1, channel_axis)


@KERNELS.register("gather")
def run_gather(layer: indexing.Gather, store: WeightStore, x: Array, index_values: Array) -> Array:
    (axis,) = store.resolve_axes(layer, x)
    indices = _wrap_indices(index_values, x.shape[axis])
    if not layer.along:
        return np.take(x, indices, axis)
    subscript = [slice(size) for size in indices.shape]
    subscript[axis] = slice(None)
    return np.take_along_axis(x[tuple(subscript)], indices, axis)


@KERNELS.register("expand")
def run_expand(layer: indexing.Expand, store: WeightStore, x: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, layer.shape))


@KERNELS.register("tile")
def run_tile(layer: indexing.Tile, store: WeightStore, x: Array) -> Array:
    return np.tile(x, layer.copies)


@KERNELS.register("roll")
def run_roll(layer: indexing.Roll, store: WeightStore, x: Array) -> Array:
    return np.roll(x, layer.shift, store.resolve_axes(layer, x))


@KERNELS.register("flip")
def run_flip(layer: indexing.Flip, store: WeightStore, x: Array) -> Array:
    return np.flip(x, store.resolve_axes(layer, x))
