"""Kernels that normalize, scale or shift each channel."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cnncalc.execute.kernels.arrays import Kernel, align_with_axes, get_reusable_buffer, move_axis
from cnncalc.execute.store import Array, WeightStore
from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import Shape
from cnncalc.ir.weights import BIASES, WEIGHTS
from cnncalc.ops import norm
from cnncalc.support.registry import Registry

KERNELS: Registry[Kernel] = Registry()


def _apply_affine(x: Array, axes: tuple[int, ...], scale: Array | float, offset: Array | float) -> Array:
    """Return `x * scale + offset`, where `scale` and `offset` are scalars or lie along `axes`."""
    if len(axes) > 1:
        if np.ndim(scale):
            scale = align_with_axes(np.asarray(scale), x, axes)
        if np.ndim(offset):
            offset = align_with_axes(np.asarray(offset), x, axes)
        return np.asarray(x * scale + offset)
    channels_last = move_axis(x, axes[0], -1)
    if x.ndim > 2 and channels_last.shape[-1] < 256:
        # numpy has a cost for each row that it broadcasts over, so broadcast over whole lines of the feature map.
        scale = np.full(channels_last.shape[-2:], scale, x.dtype)
        offset = np.full(channels_last.shape[-2:], offset, x.dtype)
    result: Array = np.multiply(channels_last, scale, out=get_reusable_buffer(channels_last))
    result += offset
    return move_axis(result, -1, axes[0])


def _standardize(x: Array, axes: tuple[int, ...], eps: float, subtracts_mean: bool = True) -> Array:
    centered: Array = x - x.mean(axes, keepdims=True) if subtracts_mean else x.copy("K")
    centered *= 1 / np.sqrt(np.square(centered).mean(axes, keepdims=True) + eps)
    return centered


def _get_parameter_axes(layer: Layer, store: WeightStore, x: Array) -> tuple[tuple[int, ...], Shape]:
    """Return the axes along which the layer's vectors lie, and their sizes."""
    axes = tuple(sorted(store.resolve_axes(layer, x)))
    return axes, tuple([x.shape[axis] for axis in axes])


@KERNELS.register("batch_norm", "layer_norm", "rms_norm", "group_norm", "instance_norm")
def run_norm(layer: norm.Norm, store: WeightStore, x: Array) -> Array:
    """Normalize with the running statistics if the layer has them, and otherwise with those of `x`."""
    axes, shape = _get_parameter_axes(layer, store, x)
    scale: Array | float = 1
    offset: Array | float = 0
    if layer.affine and layer.scale:
        scale = store.take_vector(WEIGHTS, shape, random_mean=1)
    if layer.affine and layer.center:
        offset = store.take_vector(BIASES, shape)
    if layer.has_statistics:
        mean, variance = store.take_buffer(shape, 0), store.take_buffer(shape, 1)
        scale = scale / np.sqrt(variance + layer.eps)
        return _apply_affine(x, axes, scale, offset - mean * scale)
    if isinstance(layer, norm.LayerNorm | norm.RmsNorm):
        normalized = _standardize(x, axes, layer.eps, subtracts_mean=not isinstance(layer, norm.RmsNorm))
        return _apply_affine(normalized, axes, scale, offset)
    group_count, sample_count = shape[0], len(x)
    if isinstance(layer, norm.GroupNorm):
        group_count = layer.groups
    elif isinstance(layer, norm.BatchNorm):
        sample_count = 1
    channels_last = move_axis(x, axes[0], -1)
    grouped = channels_last.reshape(sample_count, -1, group_count, shape[0] // group_count)
    normalized = _standardize(grouped, (1, 3), layer.eps).reshape(channels_last.shape)
    return _apply_affine(move_axis(normalized, -1, axes[0]), axes, scale, offset)


@KERNELS.register("lrn")
def run_local_response_norm(layer: norm.Lrn, store: WeightStore, x: Array) -> Array:
    (axis,) = store.resolve_axes(layer, x)
    x = move_axis(x, axis, -1)
    before, after = (min(side, x.shape[-1]) for side in (layer.size // 2, (layer.size - 1) // 2))
    squares = np.pad(np.square(x), [*[(0, 0)] * (x.ndim - 1), (before, after)])
    neighbors = np.moveaxis(sliding_window_view(squares, before + after + 1, -1), -1, 0)
    return move_axis(x / (layer.k + layer.alpha / layer.size * sum(neighbors)) ** layer.beta, -1, axis)


@KERNELS.register("scale")
def run_scale(layer: norm.Scale, store: WeightStore, x: Array) -> Array:
    axes, shape = _get_parameter_axes(layer, store, x)
    return _apply_affine(x, axes, store.take_vector(WEIGHTS, shape, random_mean=1), 0)


@KERNELS.register("bias")
def run_bias(layer: norm.Bias, store: WeightStore, x: Array) -> Array:
    axes, shape = _get_parameter_axes(layer, store, x)
    return _apply_affine(x, axes, 1, store.take_vector(BIASES, shape))


@KERNELS.register("standardize")
def run_standardize(layer: norm.Standardize, store: WeightStore, x: Array) -> Array:
    axes, shape = _get_parameter_axes(layer, store, x)
    if not layer.per_channel:
        shape = (1,)
    mean, variance = store.take_buffer(shape, 0), store.take_buffer(shape, 1)
    store.take_buffer((1,), 0)  # Keras's sample count
    deviation = np.maximum(np.sqrt(variance), 1e-7)
    return _apply_affine(x, axes, 1 / deviation, -mean / deviation)


@KERNELS.register("rescale")
def run_rescale(layer: norm.Rescale, store: WeightStore, x: Array) -> Array:
    scale, offset = np.array(layer.scale, x.dtype), np.array(layer.offset, x.dtype)
    if not x.ndim:
        return np.asarray(x * scale + offset)
    return _apply_affine(x, store.resolve_axes(layer, x), scale, offset)
