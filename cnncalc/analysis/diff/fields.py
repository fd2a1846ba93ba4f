"""The settings of one layer, in a form that does not depend on how its source spells them."""

from collections.abc import Mapping
from typing import Any

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.layer import CHECKED_FIELDS
from cnncalc.ops.pool import AvgPool

type Settings = Mapping[str, Any]
# For each setting that differs, its value before and after.
type Edits = dict[str, tuple[Any, Any]]

# These fields restate the input's shape, or record how a source spells the layer.
_DERIVED_FIELDS = frozenset(
    {*CHECKED_FIELDS, "rank", "layout", "like", "with_batch", "keeps_map", "per_position", "packs", "tokens"}
)
# `like` is another way to give these.
_SIZE_FIELDS = ("size", "scale", "padding", "cropping")


def get_settings(row: Row) -> Settings:
    """Return the layer's fields, with `trainable` and the source's settings that no field expresses."""
    layer = row.layer
    settings = {
        name: layer.fields[name].type.shorten(value)
        for name, value in layer.get_field_values().items()
        if name not in _DERIVED_FIELDS
    }
    if (
        row.operands
        and isinstance(layer.axis, int)
        and layer.resolve_axis(row.operands[0]) == row.operands[0].feature_axis
    ):
        settings["axis"] = None
    if settings.get("padding") == "valid" and row.sliding_windows:
        settings["padding"] = 0
    if isinstance(layer, AvgPool):
        settings["count_padding"] = layer.counts_padding
        if not any(window.before or window.after for window in row.windows):
            del settings["count_padding"]
    if row.params:
        settings["trainable"] = {0: True, row.params: False}.get(row.parameter_counts.frozen, "partly")
    settings["settings"] = ", ".join(sorted(row.node.unsupported_settings)) or None
    return settings


def compare_settings(before: Row, after: Row, old_settings: Settings, new_settings: Settings) -> Edits:
    """Return the settings that both layers have, and that differ in effect."""
    edits = {
        name: (old_settings[name], value)
        for name, value in new_settings.items()
        if name in old_settings and old_settings[name] != value
    }
    if before.windows and before.windows == after.windows:
        edits.pop("padding", None)  # `same`, and the number that it resolves to
    if (before.node.like is None) != (after.node.like is None) and before.output == after.output:
        edits = {name: values for name, values in edits.items() if name not in _SIZE_FIELDS}
    return edits
