"""The labels of layers in tables, figures and messages, in tables keyed by layer type."""

from collections.abc import Callable

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import format_shape
from cnncalc.ir.window import Window
from cnncalc.ops.spatial import format_per_axis
from cnncalc.support.formatting import format_count, format_list

_TITLES = {
    "conv_transpose": "transposed conv",
    "dot_attention": "attention",
    "pad_axis": "pad",
}
# Layer types whose title is the value of a field.
_TITLE_FIELDS = {"math": "function", "opaque": "function", "reduce": "how"}
_CONSTANT_TITLES = {"literal": "constant", "buffers": "buffer"}


def get_title(layer: Layer) -> str:
    """Return the short name of `layer`, such as "max pool"."""
    values = layer.get_field_values()
    if layer.layer_type in _TITLE_FIELDS:
        return str(values[_TITLE_FIELDS[layer.layer_type]])
    if layer.layer_type == "constant":
        return _CONSTANT_TITLES.get(values["role"], "parameter")
    if layer.layer_type == "idle":
        if values["count"]:
            return "unused parameters"
        return "buffers"
    return _TITLES.get(layer.layer_type) or layer.layer_type.replace("_", " ")


def describe_row(row: Row) -> str:
    """Return the title of the layer in `row` with its main settings, such as "conv, 6 filters 5×5"."""
    title = get_title(row.layer)
    if describe := _DESCRIBERS.get(row.layer.layer_type):
        return describe(title, row)
    return title


def _describe_windows(windows: tuple[Window, ...]) -> str:
    text = format_shape(window.kernel for window in windows)
    if (stride := format_per_axis(tuple(window.stride for window in windows))) != "1":
        text += f", stride {stride}"
    if (dilation := format_per_axis(tuple(window.dilation for window in windows))) != "1":
        text += f", dilation {dilation}"
    return text


def _append_activation(text: str, layer: Layer) -> str:
    if layer.final_activation:
        return f"{text}, {layer.final_activation}"
    return text


def _describe_conv(title: str, row: Row) -> str:
    filters = f"{format_count(row.tensor.shape[row.tensor.feature_axis], 'filter')} {_describe_windows(row.windows)}"
    groups = row.layer.get_field_values().get("groups", 1)
    if row.layer.is_depthwise(row.input):
        title = "depthwise conv"
    elif groups != 1:
        filters += f", {groups} groups"
    return _append_activation(f"{title}, {filters}", row.layer)


def _describe_conv_lstm(title: str, row: Row) -> str:
    values, rank = row.layer.get_field_values(), row.operands[0].rank - 3
    kernel = values["kernel"]
    if not isinstance(kernel, tuple):
        kernel = (kernel,) * rank
    settings = [
        f"{name} {format_per_axis(values[name])}"
        for name in ("stride", "dilation")
        if format_per_axis(values[name]) != "1"
    ]
    return ", ".join([title, f"{format_count(values['filters'], 'filter')} {format_shape(kernel)}", *settings])


def _describe_dense(title: str, row: Row) -> str:
    if row.operands[0].is_feature_map:
        title += " per position"
    return _append_activation(title, row.layer)


def _describe_recurrent(title: str, row: Row) -> str:
    values = row.layer.get_field_values()
    text = f"{title}, {values['units']} units"
    if values["bidirectional"]:
        text = f"bi{text}"
    if values["layers"] != 1:
        text += f", {values['layers']} layers"
    return text


def _describe_attention(title: str, row: Row) -> str:
    from cnncalc.ops.attention import AttentionLayer

    assert isinstance(row.layer, AttentionLayer)
    return f"{title}, {row.layer.count_heads(*row.operands)}"


def _format_axis_suffix(row: Row) -> str:
    """Name the axis of the layer in `row`, unless it is the feature axis."""
    x = row.operands[0]
    axis = row.layer.resolve_axis(x)
    if axis == x.feature_axis:
        return ""
    return f" on axis {axis}"


def _describe_slice(title: str, row: Row) -> str:
    from cnncalc.ops.indexing import Slice

    layer, x = row.layer, row.operands[0]
    assert isinstance(layer, Slice)
    start, stop = layer.resolve_bounds(x.shape[layer.resolve_axis(x)])
    text = f"{title} {start}"
    if layer.index is None:
        text += f":{stop}"
        if layer.step != 1:
            text += f":{layer.step}"
    return text + _format_axis_suffix(row)


def _describe_reduce(title: str, row: Row) -> str:
    axes = row.layer.resolve_axes(row.operands[0])
    if axes == (row.operands[0].channel_axis,):
        return f"{title} over channels"
    noun = "axes" if len(axes) > 1 else "axis"
    return f"{title} over {noun} {format_list(axes)}"


def _describe_resize(title: str, row: Row) -> str:
    values = row.layer.get_field_values()
    if values.get("scale"):
        return f"{title} ×{format_per_axis(values['scale'])}"
    if values["like"]:
        return f"{title} like {values['like']}"
    return title


def _describe_opaque(title: str, row: Row) -> str:
    if row.layer.is_uncounted:
        return f"{title}, not counted"
    return f"{title}, opaque"


type Describer = Callable[[str, Row], str]


def _format_fields(template: str) -> Describer:
    """Return a describer that appends `template`, formatted with the layer's fields, to the title."""
    return lambda title, row: f"{title} {template.format_map(row.layer.get_field_values())}"


_DESCRIBERS: dict[str, Describer] = {
    **dict.fromkeys(("conv", "depthwise_conv", "separable_conv", "conv_transpose"), _describe_conv),
    **dict.fromkeys(
        ("max_pool", "avg_pool", "subsample"), lambda title, row: f"{title} {_describe_windows(row.windows)}"
    ),
    **dict.fromkeys(("lstm", "gru", "rnn"), _describe_recurrent),
    **dict.fromkeys(("attention", "dot_attention"), _describe_attention),
    **dict.fromkeys(("slice", "assign"), _describe_slice),
    **dict.fromkeys(("pad", "crop", "upsample"), _describe_resize),
    "conv_lstm": _describe_conv_lstm,
    "dense": _describe_dense,
    "reduce": _describe_reduce,
    "opaque": _describe_opaque,
    "concat": lambda title, row: title + _format_axis_suffix(row),
    "einsum": lambda title, row: f"{title} {row.layer.get_field_values()['equation'].replace(' ', '')}",
    "compare": _format_fields("{test}"),
    "cast": _format_fields("to {to}"),
    "embedding": _format_fields("{entries}×{units}"),
    "pixel_shuffle": _format_fields("×{factor}"),
    "pixel_unshuffle": _format_fields("÷{factor}"),
}
