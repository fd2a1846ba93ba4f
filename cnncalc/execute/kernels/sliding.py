"""Pads feature maps and extracts their windows. An output's size is the number of windows that fit."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cnncalc.execute.kernels.arrays import expand_per_axis
from cnncalc.execute.store import Array
from cnncalc.ir.layer import Layer

type PaddingPairs = Sequence[tuple[int, int]]
_NUMPY_PAD_MODES: dict[str, Literal["reflect", "edge", "wrap"]] = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


class WindowPlan(NamedTuple):
    """The movement of a window along one axis."""

    offsets: range
    stride: int
    before: int
    after: int
    overhang: int = 0  # further positions that the last window needs under ceil_mode


def expand_padding(padding: object, x: Array) -> list[tuple[int, int]]:
    """Return a (before, after) pair for each spatial axis of `x`. A padding mode's name counts as 0."""
    if isinstance(padding, str):
        padding = 0
    if x.ndim == 2 and isinstance(padding, tuple) and len(padding) == 2:
        padding = (padding,)
    return [side if isinstance(side, tuple) else (side, side) for side in expand_per_axis(padding, x)]


def get_kernel_offsets(layer: Layer, x: Array) -> list[range]:
    """Return, for each spatial axis, the positions under a window that starts at 0."""
    fields = layer.get_field_values()
    kernel_sizes, dilations = expand_per_axis(fields["kernel"], x), expand_per_axis(fields.get("dilation", 1), x)
    return [range(0, kernel_size * dilation, dilation) for kernel_size, dilation in zip(kernel_sizes, dilations)]


def _apply_padding_mode(plan: WindowPlan, mode: str, size: int) -> WindowPlan:
    last_offset = plan.offsets[-1]
    # For `same`, a window starts at every stride-th position, and the last one must fit.
    total = max(range(0, size, plan.stride)[-1] + last_offset + 1 - size, 0)
    before, after = {
        "causal": (last_offset, 0),
        "full": (last_offset, last_offset),
        "same": (total // 2, total - total // 2),
        "same_lower": (total - total // 2, total // 2),
    }[mode]
    return plan._replace(before=before, after=after)


def _apply_ceil_mode(plan: WindowPlan, size: int) -> WindowPlan:
    """Include the first window that reaches the end of the padded input, unless it starts after the real elements."""
    extent, padded_size = plan.offsets[-1] + 1, plan.before + size + plan.after
    starts = range(0, plan.before + size, plan.stride)
    interior_count = len(range(0, max(padded_size - extent, 0), plan.stride))
    overhang = max(starts[: interior_count + 1][-1] + extent - padded_size, 0)
    if overhang >= plan.stride:
        overhang = 0  # rounding up by one step does not make the window fit
    after = min(plan.after, max(starts[-1] + extent - plan.before - size, 0))
    return plan._replace(after=after, overhang=overhang)


def plan_windows(layer: Layer, x: Array) -> list[WindowPlan]:
    fields = layer.get_field_values()
    padding = fields.get("padding", 0)
    strides = expand_per_axis(fields["stride"] or fields["kernel"], x)
    plans = []
    for size, offsets, stride, pair in zip(x.shape, get_kernel_offsets(layer, x), strides, expand_padding(padding, x)):
        plan = WindowPlan(offsets, stride, *pair)
        if isinstance(padding, str) and padding != "valid":
            plan = _apply_padding_mode(plan, padding, size)
        elif fields.get("ceil_mode"):
            plan = _apply_ceil_mode(plan, size)
        plans.append(plan)
    return plans


def pad_spatial_axes(x: Array, pairs: PaddingPairs, fill: float = 0.0, mode: str = "zeros") -> Array:
    if not any(before or after for before, after in pairs):
        return x
    if mode in _NUMPY_PAD_MODES:
        return np.pad(x, [*pairs, (0, 0)], _NUMPY_PAD_MODES[mode])
    result = np.empty([before + size + after for size, (before, after) in zip(x.shape, [*pairs, (0, 0)])], x.dtype)
    for axis, (size, (before, _)) in enumerate(zip(x.shape, pairs)):
        rows = result.swapaxes(0, axis)
        rows[:before] = rows[before + size :] = fill
    result[tuple([slice(before, before + size) for size, (before, _) in zip(x.shape, pairs)])] = x
    return result


def view_windows(padded: Array, plans: Sequence[WindowPlan]) -> Array:
    """Return a view of `padded` with the shape (*positions, *kernel, channels)."""
    rank = len(plans)
    extents = tuple([plan.offsets[-1] + 1 for plan in plans])
    every_window = sliding_window_view(padded, extents, tuple(range(rank)))
    strides = [slice(None, None, plan.stride) for plan in plans]
    dilations = [slice(None, None, plan.offsets.step) for plan in plans]
    windows: Array = every_window[(*strides, slice(None), *dilations)]
    return windows.transpose(*range(rank), *range(rank + 1, 2 * rank + 1), rank)


def extract_windows(layer: Layer, x: Array, fill: float = 0.0) -> Array:
    """Pad the channels-last feature map `x`, and return its windows as (*positions, *kernel, channels)."""
    plans = plan_windows(layer, x)
    pairs = [(plan.before, plan.after + plan.overhang) for plan in plans]
    return view_windows(pad_spatial_axes(x, pairs, fill, layer.get_field_values().get("padding_mode", "zeros")), plans)
