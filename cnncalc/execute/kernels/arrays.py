"""The kernel interface, and the array helpers that kernels share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from cnncalc.execute.store import Array, WeightStore
from cnncalc.ir.layer import Layer

# Called with the layer, the store and the operands. It may overwrite an operand that is writeable.
type Kernel = Callable[..., Array]


def get_reusable_buffer(x: Array) -> Array | None:
    """Return `x` for use as an `out` argument, or None if another node still needs its values."""
    return x if x.flags.writeable else None


def expand_per_axis(value: object, feature_map: Array) -> tuple[Any, ...]:
    """Return one item for each spatial axis of `feature_map`, which has no batch axis."""
    if isinstance(value, tuple):
        return value
    return (value,) * (feature_map.ndim - 1)


def move_axis(x: Array, source: int, target: int) -> Array:
    """Return `numpy.moveaxis(x, source, target)`, without the cost of its argument checks."""
    if not x.ndim:
        return x
    order = list(range(x.ndim))
    order.insert(target % x.ndim, order.pop(source))
    return x.transpose(order)


def map_over_batch(kernel: Kernel) -> Kernel:
    """Adapt a kernel that takes one channels-last feature map, the layout in which windows are cheapest to gather.

    The output stays channels last in memory, whatever its axis order, so the next such kernel copies nothing.
    """

    @wraps(kernel)
    def run_on_batch(layer: Layer, store: WeightStore, x: Array, *size_references: Array) -> Array:
        (axis,) = store.resolve_axes(layer, x)
        batch = move_axis(x, axis, -1)
        if batch.strides[-1] != batch.itemsize:
            batch = np.ascontiguousarray(batch)
        references = [move_axis(array, store.resolve_axes(layer, array, 1)[0], -1)[0] for array in size_references]
        outputs = []
        for feature_map in batch:
            store.begin_sample()
            outputs.append(kernel(layer, store, feature_map, *references))
        y = np.stack(outputs) if len(outputs) > 1 else outputs[0][None]
        if axis == 1:
            return move_axis(y, -1, 1)
        return y

    return run_on_batch


def apply_in_memory_order(x: Array, function: Callable[[Array], Array]) -> Array:
    """Apply an elementwise `function` to the transposition of `x` that is fastest to traverse."""

    def get_effective_stride(axis: int) -> int:
        return x.strides[axis] if x.shape[axis] > 1 else x.nbytes + 1

    order = sorted(range(x.ndim), key=lambda axis: -get_effective_stride(axis))
    return function(x.transpose(order)).transpose([order.index(axis) for axis in range(x.ndim)])


def align_with_axes(vector: Array, x: Array, axes: tuple[int, ...]) -> Array:
    """Reshape `vector` so that it broadcasts along `axes` of `x`."""
    shape = [1] * x.ndim
    for axis in axes:
        shape[axis] = x.shape[axis]
    return vector.reshape(shape)
