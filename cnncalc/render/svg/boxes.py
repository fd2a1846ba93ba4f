"""The nodes of a figure's graph: one box for each layer or collapsed block, with the text that describes it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.network import Group
from cnncalc.ir.shape import Shape, format_shape
from cnncalc.ir.window import Window
from cnncalc.ops.constant import Idle
from cnncalc.ops.conv import ConvTranspose
from cnncalc.ops.movement import PassThrough
from cnncalc.ops.resize import Crop, Pad
from cnncalc.ops.spatial import format_padding, format_per_axis
from cnncalc.render.labels import describe_row, get_title
from cnncalc.render.outline import format_layer_counts
from cnncalc.render.svg.primitives import PALETTE
from cnncalc.render.svg.structure import (
    Rows,
    Skip,
    Structure,
    find_main_path,
    get_kernel,
    is_counted,
    is_densely_connected,
    is_minor,
)
from cnncalc.support.formatting import format_count

FAILED = "failed"
_MAX_LISTED_LAYERS = 4
_INDEX_CHARACTERS = "0123456789[]._"


class Detail(NamedTuple):
    text: str
    abbreviation: str  # for compact labels; empty if they omit it


@dataclass(eq=False)
class Box:
    family: str  # a key of PALETTE, or FAILED
    title: str
    details: list[Detail] = field(default_factory=list)
    followers: list[str] = field(default_factory=list)  # the norms and activations that are merged into it
    shape: Shape = ()  # as drawn: channels, then spatial sizes
    shape_text: str = ""
    is_tokens: bool = False
    params: int = 0
    repeat_count: int = 1
    join: str = ""  # ADD or CONCAT, if it is drawn as that operator's symbol
    skips: tuple[Skip, ...] = ()  # each is drawn around one copy of its glyph
    windows: tuple[Window, ...] = ()  # those that slide over its input
    sources: list[Box] = field(default_factory=list)
    stage: Group | None = None  # the outermost expanded block that contains it
    group: Group | None = None  # the collapsed block that it represents
    type_name: str = ""  # its title after equal neighbors are merged into it
    signature: object = None  # equal for boxes that repeat one unit


def _make_detail(text: str) -> Detail:
    return Detail(text, text)


def _describe_windows(row: Row) -> list[Detail]:
    """Return the kernel of a convolution or pool, and each other setting that is not the default."""
    windows, kernel = row.windows, format_shape(get_kernel(row))
    details = [_make_detail(kernel)]
    if len(windows) == 1:
        details = [Detail(f"kernel {kernel}", f"k{kernel}")]
    if row.layer.family == "conv":
        details[0] = Detail(f"{format_count(row.output[0], 'filter')} {details[0].text}", details[0].abbreviation)
    padding = tuple((window.before, window.after) for window in windows)
    if isinstance(row.layer, ConvTranspose):
        padding = tuple((window.before, window.before) for window in windows)
    settings = (
        ("stride", format_per_axis(tuple(window.stride for window in windows)), "1"),
        ("padding", format_padding(padding), "0"),
        ("dilation", format_per_axis(tuple(window.dilation for window in windows)), "1"),
    )
    details += [Detail(f"{name} {value}", name[0] + value) for name, value, default in settings if value != default]
    groups = row.layer.get_field_values().get("groups", 1)
    if groups != 1 and not row.layer.is_depthwise(row.input):
        details.append(Detail(f"{groups} groups", f"g{groups}"))
    return details


def list_follower_titles(rows: Sequence[Row]) -> list[str]:
    return [
        get_title(row.layer)
        for row in rows
        if not isinstance(row.layer, PassThrough | Idle) and not row.layer.is_data_movement
    ]


def _is_redundant_name(name: str, title: str) -> bool:
    """Return whether `name` is only an index or another spelling of `title`, such as max_pool2d or cat_1."""
    name_letters, title_letters = (re.sub(r"[\W\d_]", "", text.lower()) for text in (name, title))
    return not name_letters or name_letters == "cat" or title_letters in name_letters


def make_layer_box(row: Row, name: str = "") -> Box:
    """Return the box of one layer. `name` is added to the title unless it is redundant."""
    layer = row.layer
    description = describe_row(row)
    title, *phrases = description.split(", ")
    box = Box("plain", title, signature=(description, row.output[:1]))
    if isinstance(layer, Crop | Pad):
        box.title = get_title(layer)
    if layer.family in PALETTE:
        box.family = layer.family
    if layer.category and layer.final_activation:
        box.followers = [layer.final_activation.replace("_", " ")]
    if row.windows:
        box.title, box.details, box.windows = get_title(layer), _describe_windows(row), row.sliding_windows
    else:
        box.details = [_make_detail(phrase) for phrase in phrases if phrase != layer.final_activation]
    if layer.is_depthwise(row.input):
        box.family = box.title = "depthwise"
    box.type_name = box.title
    if box.title in name:
        box.title = name
    elif not _is_redundant_name(name, box.title):
        box.title = f"{name}: {box.title}"
    return box


def _describe_counted_layer(row: Row) -> str:
    if row.layer.family != "conv":
        return row.layer.category
    kernel = format_shape(get_kernel(row))
    if len(row.windows) == 1:
        kernel = f"conv {kernel}"
    if row.layer.is_depthwise(row.input):
        return f"{kernel} depthwise"
    if isinstance(row.layer, ConvTranspose):
        return f"{kernel} transposed"
    return kernel


def _summarize_layers(rows: Rows, projection_count: int) -> str:
    """Return the layers of `rows` if they are few and in series, and otherwise a count of layers or branches."""
    if is_densely_connected(rows):
        return "densely connected"
    branch_count = next((len(row.node.inputs) for row in reversed(rows.values()) if not is_minor(row)), 0)
    path = find_main_path(rows)
    if branch_count > 2:
        return f"{branch_count} branches"
    is_in_series = len(path) + projection_count == sum(map(is_counted, rows.values()))
    if is_in_series and 0 < len(path) <= _MAX_LISTED_LAYERS:
        return ", ".join(map(_describe_counted_layer, path))
    return format_layer_counts(list(rows.values()))


def _describe_variations(structure: Structure) -> list[Detail]:
    """Return the strides, dilations and projections of a unit with skips, where its glyph does not show them."""
    windows = [window for segment in structure.segments for row in segment.main_path for window in row.windows]
    prefix = ""
    if structure.repeat_count > 1:
        prefix = "first: "
    details = []
    if (stride := max((window.stride for window in windows), default=1)) != 1:
        details.append(Detail(f"{prefix}stride {stride}", f"{prefix}s{stride}"))
    dilations = sorted({window.dilation for window in windows if window.kernel != 1})
    if len(dilations) > 1:
        details.append(Detail(f"dilation {dilations[0]} to {dilations[-1]}", f"d{dilations[0]}…{dilations[-1]}"))
    projected = [
        index for index, segment in enumerate(structure.segments) if segment.skip and segment.skip.has_projection
    ]
    if projected and not any(skip.has_projection for skip in structure.skips):
        numbers = ", ".join(str(index + 1) for index in projected)
        details.append(_make_detail(f"1×1 on skip {numbers}"))
    return details


def make_block_box(group: Group, rows: Rows, structure: Structure, attention: str) -> Box:
    """Return the box of a collapsed block. `attention` describes its attention heads, if it has any."""
    unit = structure.unit
    if len(unit) == 1 == len(unit[0].rows) and not structure.has_prefix and not attention:
        return _make_single_layer_box(group, structure)
    type_name = re.sub("(?<=[a-z])(?=[A-Z])", " ", group.group_type)
    box = Box("block", group.label, group=group, type_name=type_name)
    if not group.label.strip(_INDEX_CHARACTERS):
        box.title = f"{type_name} {group.label}"
    box.skips, box.repeat_count = structure.skips, structure.repeat_count
    unit_rows = {index: row for index, row in rows.items() if not unit or index <= max(unit[-1].rows)}
    projection_count = sum(segment.skip.has_projection for segment in unit if segment.skip)
    if summary := _summarize_layers(unit_rows, projection_count):
        box.details = [Detail(summary, summary.replace("depthwise", "dw"))]
    if attention:
        box.family, box.details = "attention", [Detail(f"attention, {attention}", attention.partition(",")[0])]
    if box.skips:
        box.details += _describe_variations(structure)
    box.signature = tuple(segment.signature for segment in unit)
    return box


def _make_single_layer_box(group: Group, structure: Structure) -> Box:
    """Return the box of a block such as convolution, norm, activation: the layer says more than the block's name."""
    segment = structure.segments[0]
    name = ""
    if group.has_explicit_name:
        name = group.label
    box = make_layer_box(segment.output, name)
    box.followers += list_follower_titles(segment.followers)
    box.repeat_count = structure.repeat_count
    return box


def set_output(box: Box, row: Row, layout: str) -> None:
    """Give `box` the output shape of `row`. Tokens are drawn as one sheet with a row for each token."""
    shape = row.output
    if not row.layer.has_known_output or not shape:
        shape = (1,)
    box.shape_text = row.format_output(layout)
    box.is_tokens = len(shape) > 1 and not row.tensor.is_feature_map
    box.shape = shape[-4:]
    if box.is_tokens:
        box.shape = (1, *shape[-2:])
