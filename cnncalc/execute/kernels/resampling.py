"""Kernels that pad, crop or resample a feature map."""

import numpy as np

from cnncalc.execute.kernels.arrays import Kernel, expand_per_axis, map_over_batch, move_axis
from cnncalc.execute.kernels.sliding import PaddingPairs, expand_padding, pad_spatial_axes
from cnncalc.execute.store import Array, WeightStore
from cnncalc.ops import resize
from cnncalc.support.registry import Registry

KERNELS: Registry[Kernel] = Registry()


@KERNELS.register("pad_axis")
def run_pad_axis(layer: resize.PadAxis, store: WeightStore, x: Array) -> Array:
    (axis,) = store.resolve_axes(layer, x)
    rows = move_axis(x, axis, 0)
    padded = pad_spatial_axes(rows.reshape(len(rows), -1), [(layer.before, layer.after)], layer.value, layer.mode)
    return move_axis(padded.reshape(-1, *rows.shape[1:]), 0, axis)


def _get_margins(declared: object, x: Array, reference: Array | None) -> PaddingPairs:
    """Return the `declared` margins, or those that center `x` and `reference` on each other."""
    if reference is None:
        return expand_padding(declared, x)
    differences = [abs(size - target_size) for size, target_size in zip(x.shape[:-1], reference.shape)]
    return [(difference // 2, difference - difference // 2) for difference in differences]


@KERNELS.register("pad")
@map_over_batch
def run_pad(layer: resize.Pad, store: WeightStore, x: Array, reference: Array | None = None) -> Array:
    return pad_spatial_axes(x, _get_margins(layer.padding, x, reference), layer.value, layer.mode)


@KERNELS.register("crop")
@map_over_batch
def run_crop(layer: resize.Crop, store: WeightStore, x: Array, reference: Array | None = None) -> Array:
    return x[tuple(slice(before, -after or None) for before, after in _get_margins(layer.cropping, x, reference))]


@KERNELS.register("upsample")
@map_over_batch
def run_upsample(layer: resize.Upsample, store: WeightStore, x: Array, reference: Array | None = None) -> Array:
    target_sizes = expand_per_axis(layer.size, x)
    if reference is not None:
        target_sizes = reference.shape
    scales, sizes = expand_per_axis(layer.scale, x), x.shape
    # Axes that shrink go first, so that no intermediate array is larger than both the input and the output.
    for axis in sorted(range(x.ndim - 1), key=lambda axis: scales[axis] or target_sizes[axis] / sizes[axis]):
        positions = np.arange(target_sizes[axis] or sizes[axis] * scales[axis] // 1)
        step = sizes[axis] / len(positions)
        if scales[axis]:
            step = 1 / scales[axis]
        x = _resample_axis(layer, x, axis, positions, step)
    return x


def _compute_linear_weights(distance: Array) -> Array:
    return np.asarray(1 - distance)


def _compute_cubic_weights(distance: Array) -> Array:
    inner = (1.25 * distance - 2.25) * distance**2 + 1
    outer = -0.75 * (((distance - 5) * distance + 8) * distance - 4)
    return np.asarray(np.where(distance <= 1, inner, outer))


def _resample_axis(layer: resize.Upsample, x: Array, axis: int, positions: Array, step: float) -> Array:
    """Interpolate `x` along `axis` at the output `positions`, which are `step` input positions apart."""
    if layer.mode.startswith("nearest"):
        # PyTorch computes these in single precision, and the rounding decides which element is selected.
        sources = (positions + (layer.mode == "nearest_exact") / 2).astype(np.float32) * np.float32(step)
        return np.asarray(x.take(sources.astype(np.intp), axis, mode="clip"))
    if layer.align_corners:
        sources = positions * ((x.shape[axis] - 1) / max(len(positions) - 1, 1))
    else:
        sources = (positions + 0.5) * step - 0.5
    offsets, compute_weights = range(-1, 3), _compute_cubic_weights
    if layer.mode == "linear":
        offsets, compute_weights = range(2), _compute_linear_weights
    left = np.floor(sources)
    result: Array = np.zeros((), x.dtype)
    for offset in offsets:
        weights = compute_weights(np.abs(sources - left - offset)).astype(x.dtype)
        term = x.take(left.astype(np.intp) + offset, axis, mode="clip")
        term *= weights.reshape(-1, *[1] * (x.ndim - axis - 1))
        result = np.add(term, result, out=term)
    return result
