"""Prepares a layer's values for display as images, for the contact sheet and the interactive page."""

from math import isqrt

import numpy as np

from cnncalc.analysis.shape_inference import Row
from cnncalc.execute.derivation import format_number
from cnncalc.execute.store import Array

_MAX_EXTRA_TOKENS = 8  # class and register tokens before the patches


def get_feature_maps(row: Row, values: Array) -> Array | None:
    """Return `values` as channels × depth × height × width, or None if they have no spatial arrangement.

    Of frames in the batch axis, the first is taken. Tokens are arranged as their square of patches.
    """
    if row.tensor.is_feature_map:
        if row.tensor.shape[0] != 1:
            values = values[0]
        return values.reshape(len(values), *(1, 1, *values.shape[1:])[-3:])
    if values.ndim != 2 or row.tensor.batch_axis is None:
        return None
    side = isqrt(len(values))
    if side < 2 or len(values) - side * side > _MAX_EXTRA_TOKENS:
        return None
    return values[-side * side :].T.reshape(-1, 1, side, side)


def replace_non_finite(values: Array) -> Array:
    return np.nan_to_num(values, posinf=0, neginf=0)


def find_active_channels(maps: Array) -> list[int]:
    """Return the channel indices of `maps`, by decreasing standard deviation over their positions."""
    deviations = replace_non_finite(maps).reshape(len(maps), -1).std(axis=1, dtype=np.float64)
    return list(map(int, np.argsort(-deviations, kind="stable")))


def describe_range(values: Array) -> str:
    finite = values[np.isfinite(values)]
    phrases = []
    if finite.size:
        phrases.append(f"from {format_number(finite.min())} to {format_number(finite.max())}")
    if finite.size < values.size:
        phrases.append(f"{values.size - finite.size:,} NaN or infinite")
    return ", ".join(phrases)


def to_rgb(planes: Array) -> Array:
    """Return three planes as height × width × RGB bytes, scaled to their common range."""
    planes = replace_non_finite(planes)
    return np.asarray((np.moveaxis(planes - planes.min(), 0, -1) * 255 / (np.ptp(planes) or 1)).round(), np.uint8)
