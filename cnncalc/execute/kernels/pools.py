"""Kernels of pools and reductions."""

from collections.abc import Callable
from math import prod

import numpy as np

from cnncalc.execute.kernels.arrays import Kernel, expand_per_axis, map_over_batch
from cnncalc.execute.kernels.sliding import extract_windows, pad_spatial_axes, plan_windows, view_windows
from cnncalc.execute.store import Array, WeightStore
from cnncalc.ir.weights import BIASES, WEIGHTS
from cnncalc.ops import pool
from cnncalc.ops.reduce import Reduce
from cnncalc.support.registry import Registry

KERNELS: Registry[Kernel] = Registry()
# Up to this kernel size, one pass for each kernel offset is several times as fast as reducing over short axes.
_MAX_UNROLLED_SIZE = 64
_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "mean": np.mean,
    "sum": np.sum,
    "max": np.max,
    "min": np.min,
    "prod": np.prod,
}
_POOL_REDUCTIONS = {
    "adaptive_avg_pool": _REDUCTIONS["mean"],
    "adaptive_max_pool": _REDUCTIONS["max"],
    "global_avg_pool": _REDUCTIONS["mean"],
    "global_max_pool": _REDUCTIONS["max"],
}


def _reduce_windows(windows: Array, function: np.ufunc) -> Array:
    rank = windows.ndim // 2
    kernel_shape = windows.shape[rank:-1]
    if prod(kernel_shape) > _MAX_UNROLLED_SIZE:
        return np.asarray(function.reduce(windows, axis=tuple(range(rank, 2 * rank))))
    first, *others = (windows[(..., *offset, slice(None))] for offset in np.ndindex(*kernel_shape))
    if not others:
        return first.copy()
    result: Array = function(first, others.pop())
    for other in others:
        function(result, other, out=result)
    return result


@KERNELS.register("max_pool")
@map_over_batch
def run_max_pool(layer: pool.MaxPool, store: WeightStore, x: Array) -> Array:
    return _reduce_windows(extract_windows(layer, x, -np.inf), np.maximum)


def extract_divisor_windows(layer: pool.AvgPool, x: Array) -> Array:
    """Return the windows of an array that is 1 at each position that counts in the divisor."""
    plans = plan_windows(layer, x)
    counts_padding = layer.count_padding
    if counts_padding is None:
        counts_padding = not isinstance(layer.padding, str)
    mask = np.ones((*x.shape[:-1], 1), x.dtype)
    mask = pad_spatial_axes(mask, [(plan.before, plan.after) for plan in plans], counts_padding)
    return view_windows(pad_spatial_axes(mask, [(0, plan.overhang) for plan in plans]), plans)


@KERNELS.register("avg_pool")
@map_over_batch
def run_avg_pool(layer: pool.AvgPool, store: WeightStore, x: Array) -> Array:
    sums = _reduce_windows(extract_windows(layer, x), np.add)
    sums /= _reduce_windows(extract_divisor_windows(layer, x), np.add)
    return sums


@KERNELS.register("subsample")
@map_over_batch
def run_subsample(layer: pool.Subsample, store: WeightStore, x: Array) -> Array:
    sums = _reduce_windows(extract_windows(layer, x), np.add)
    sums *= store.take_vector(WEIGHTS, x.shape[-1:], random_mean=0.25)
    sums += store.take_vector(BIASES, x.shape[-1:])
    return sums


@KERNELS.register("adaptive_avg_pool", "adaptive_max_pool")
@map_over_batch
def run_adaptive_pool(layer: pool.AdaptiveAvgPool | pool.AdaptiveMaxPool, store: WeightStore, x: Array) -> Array:
    for axis, bin_count in enumerate(expand_per_axis(layer.size, x)):
        size = x.shape[axis]
        if bin_count == size:
            continue
        rows = x.swapaxes(0, axis)
        bins = (rows[index * size // bin_count : -(-(index + 1) * size // bin_count)] for index in range(bin_count))
        x = np.stack([_POOL_REDUCTIONS[layer.layer_type](elements, 0) for elements in bins]).swapaxes(0, axis)
    return x


@KERNELS.register("global_avg_pool", "global_max_pool")
@map_over_batch
def run_global_pool(layer: pool.GlobalAvgPool | pool.GlobalMaxPool, store: WeightStore, x: Array) -> Array:
    return _POOL_REDUCTIONS[layer.layer_type](x, tuple(range(x.ndim - 1)), keepdims=layer.keep_dims)


def _reduce_keeping_axes(layer: Reduce, x: Array, axes: tuple[int, ...]) -> Array:
    """Apply the reduction that `layer.how` names, leaving each of `axes` with size 1."""
    match layer.how:
        case "var":
            return np.asarray(x.var(axes, ddof=layer.correction, keepdims=True))
        case "std":
            return np.asarray(x.std(axes, ddof=layer.correction, keepdims=True))
        case "norm":
            return np.asarray(np.sqrt(np.square(x).sum(axes, keepdims=True)))
        case "logsumexp":
            maximum = x.max(axes, keepdims=True)
            return np.asarray(maximum + np.log(np.exp(x - maximum).sum(axes, keepdims=True)))
        case "argmax" | "argmin":
            transposed = np.moveaxis(x, axes, range(-len(axes), 0))
            rows = transposed.reshape(*transposed.shape[: x.ndim - len(axes)], -1)
            return np.expand_dims(vars(np)[layer.how](rows, -1), axes)
    return _REDUCTIONS[layer.how](x, axes, keepdims=True)


@KERNELS.register("reduce")
def run_reduce(layer: Reduce, store: WeightStore, x: Array) -> Array:
    axes = store.resolve_axes(layer, x)
    result = _reduce_keeping_axes(layer, x, axes)
    if layer.keep_dims:
        return result
    return result.squeeze(axes)
