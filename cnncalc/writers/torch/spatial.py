"""PyTorch emitters of convolutions, pools and the other layers on feature maps."""

from collections.abc import Sequence
from math import prod

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import CHANNELS_LAST
from cnncalc.ir.window import Window
from cnncalc.ops.conv import Conv, ConvTranspose, DepthwiseConv, SeparableConv, Unfold
from cnncalc.ops.movement import ChannelShuffle, Flatten, PixelShuffle, PixelUnshuffle, Reshape
from cnncalc.ops.pool import AvgPool, MaxPool
from cnncalc.ops.resize import Crop, Pad, Upsample
from cnncalc.ops.spatial import expand_per_axis
from cnncalc.support.registry import Registry
from cnncalc.writers.axes import move_axis
from cnncalc.writers.code import PaddingPairs, UnsupportedExportError, get_element_order, split_pool_padding
from cnncalc.writers.syntax import Call, Code, collapse_axes, make_call, omit_default
from cnncalc.writers.torch.emission import (
    Emission,
    Emitter,
    Step,
    apply_on_axis,
    call_function,
    call_module,
    emit_fused_activation,
    format_step,
    name_ranked_module,
    permute_steps,
)

EMITTERS: Registry[Emitter] = Registry()
_ADAPTIVE_POOLS = {
    "adaptive_avg_pool": "AdaptiveAvgPool",
    "adaptive_max_pool": "AdaptiveMaxPool",
    "global_avg_pool": "AdaptiveAvgPool",
    "global_max_pool": "AdaptiveMaxPool",
}


def _pad_steps(pairs: PaddingPairs, mode: str = "zeros", value: object = None) -> list[Step]:
    sides = tuple(side for pair in reversed(pairs) for side in pair)
    if not any(sides):
        return []
    return [call_function("F.pad", sides, mode=omit_default(mode, "zeros"), value=value)]


def _is_symmetric(windows: Sequence[Window]) -> bool:
    return all(window.before == window.after for window in windows)


def _build_window_arguments(windows: Sequence[Window], default_stride: object = 1) -> dict[str, object]:
    """Asymmetric padding is omitted, since it needs a separate step."""
    padding = collapse_axes(window.before for window in windows) if _is_symmetric(windows) else 0
    return {
        "kernel_size": collapse_axes(window.kernel for window in windows),
        "stride": omit_default(collapse_axes(window.stride for window in windows), default_stride),
        "padding": omit_default(padding, 0),
        "dilation": omit_default(collapse_axes(window.dilation for window in windows), 1),
    }


@EMITTERS.register("conv", "depthwise_conv", "separable_conv")
def emit_conv(layer: Conv | DepthwiseConv | SeparableConv, row: Row, _: list[Code]) -> Emission:
    """Emit an `nn.Conv`, a pair of them for a separable convolution, or one for each row of `connections`."""
    name, channel_count, bias = name_ranked_module("Conv", row), row.input[0], omit_default(layer.bias, True)
    arguments, mode = _build_window_arguments(row.windows), layer.get_field_values().get("padding_mode", "zeros")
    steps: list[Step] = [call_module, *emit_fused_activation(layer.activation)]
    if isinstance(layer, Conv) and layer.flip_kernel:
        if layer.connections:
            raise UnsupportedExportError("convolution with both `connections` and a flipped kernel")
        steps[0] = format_step("true_convolution({module}, {x})")
    if _is_symmetric(row.windows):
        arguments["padding_mode"] = omit_default(mode, "zeros")
    else:
        steps[:0] = _pad_steps([(window.before, window.after) for window in row.windows], mode)
    if isinstance(layer, SeparableConv):
        width = channel_count * layer.multiplier
        depthwise = make_call(
            name, channel_count, width, **arguments, groups=omit_default(channel_count, 1), bias=False
        )
        pointwise = make_call(name, width, layer.filters, kernel_size=1, bias=bias)
        return Emission(make_call("nn.Sequential", depthwise, pointwise), steps, ("0.weight", "1.weight", "1.bias"))
    if isinstance(layer, Conv) and layer.connections:
        connections = list(map(list, layer.connections))
        return Emission(make_call("ConnectedConv", Code(name), connections, **arguments, bias=bias), steps, ())
    groups = omit_default(layer.get_field_values().get("groups", channel_count), 1)
    return Emission(make_call(name, channel_count, row.output[0], **arguments, groups=groups, bias=bias), steps)


@EMITTERS.register("conv_transpose")
def emit_conv_transpose(layer: ConvTranspose, row: Row, _: list[Code]) -> Emission:
    """PyTorch crops both sides equally, and then extends the end. Negative padding removes any remainder."""
    windows = row.windows
    crops = [window.before for window in windows]
    extensions = [max(window.before - window.after, 0) for window in windows]
    if any(extension >= max(window.stride, window.dilation) for window, extension in zip(windows, extensions)):
        crops, extensions = [0] * len(windows), [max(-window.after, 0) for window in windows]
    remainders = [
        (crop - window.before, crop - extension - window.after)
        for window, crop, extension in zip(windows, crops, extensions)
    ]
    arguments = _build_window_arguments(windows) | {
        "padding": omit_default(collapse_axes(crops), 0),
        "output_padding": omit_default(collapse_axes(extensions), 0),
        "groups": omit_default(layer.groups, 1),
        "bias": omit_default(layer.bias, True),
    }
    module = make_call(name_ranked_module("ConvTranspose", row), row.input[0], layer.filters, **arguments)
    return Emission(module, [call_module, *_pad_steps(remainders), *emit_fused_activation(layer.activation)])


def _build_pool_arguments(row: Row) -> dict[str, object]:
    return _build_window_arguments(row.windows, collapse_axes(window.kernel for window in row.windows))


def _accepts_pool_padding(row: Row) -> bool:
    return _is_symmetric(row.windows) and all(window.before <= window.kernel // 2 for window in row.windows)


def _get_ceil_mode(layer: MaxPool | AvgPool) -> bool | None:
    return (layer.ceil_mode and layer.padding not in ("same", "same_lower")) or None


@EMITTERS.register("max_pool")
def emit_max_pool(layer: MaxPool, row: Row, _: list[Code]) -> Emission:
    name, arguments = name_ranked_module("MaxPool", row), _build_pool_arguments(row)
    if _accepts_pool_padding(row):
        return Emission(make_call(name, **arguments, ceil_mode=_get_ceil_mode(layer)))
    padding = _pad_steps(split_pool_padding(row.windows, False).uncounted, value=Code("-torch.inf"))
    return Emission(make_call(name, **arguments | {"padding": None}), [*padding, call_module])


@EMITTERS.register("avg_pool")
def emit_avg_pool(layer: AvgPool, row: Row, _: list[Code]) -> Emission:
    """Where PyTorch cannot pad, pad explicitly, and divide by the average of a mask of the counted positions."""
    name, arguments = name_ranked_module("AvgPool", row), _build_pool_arguments(row)
    # AvgPool3d rejects an input that is smaller than its kernel, whatever the padding is.
    is_too_small = len(row.windows) == 3 and any(window.size < window.kernel for window in row.windows)
    if _accepts_pool_padding(row) and not is_too_small:
        counts_padding = omit_default(layer.counts_padding or not arguments["padding"], True)
        return Emission(make_call(name, **arguments, ceil_mode=_get_ceil_mode(layer), count_include_pad=counts_padding))
    module = make_call(name, **arguments | {"padding": None})
    counted, uncounted = map(_pad_steps, split_pool_padding(row.windows, layer.counts_padding))
    if not uncounted:
        return Emission(module, [*counted, call_module])

    def divide_by_mask(x: Code, pool: str) -> Call:
        padded = (uncounted[0](operand, "") for operand in (x, Code(f"torch.ones_like({x})")))
        return make_call("torch.div", *(make_call(pool, operand) for operand in padded))

    return Emission(module, [*counted, divide_by_mask])


@EMITTERS.register("subsample")
def emit_subsample(layer: Layer, row: Row, _: list[Code]) -> Emission:
    arguments = _build_pool_arguments(row)
    average = call_function(f"F.avg_pool{len(row.windows)}d", arguments["kernel_size"], stride=arguments["stride"])
    scale_sum = format_step(f"{{module}}({{x}} * {prod(window.kernel for window in row.windows)})")
    return Emission(make_call("ChannelAffine", row.input[0]), [average, scale_sum])


@EMITTERS.register(*_ADAPTIVE_POOLS)
def emit_adaptive_pool(layer: Layer, row: Row, _: list[Code]) -> Emission:
    name, sizes = name_ranked_module(_ADAPTIVE_POOLS[layer.layer_type], row), row.output[1:]
    if sizes:
        return Emission(make_call(name, collapse_axes(sizes)))
    return Emission(make_call(name, 1), [call_module, call_function("torch.flatten", 1)])


@EMITTERS.register("flatten", "reshape")
def emit_reshape(layer: Flatten | Reshape, row: Row, _: list[Code]) -> Emission:
    before: list[Step] = []
    after: list[Step] = []
    sizes = row.output
    if get_element_order(layer, row) == CHANNELS_LAST:
        if len(row.input) > 1:
            before = permute_steps(move_axis(len(row.input) + 1, 1, -1))
        sizes, after = (*sizes[1:], sizes[0]), permute_steps(move_axis(len(sizes) + 1, -1, 1))
    if len(sizes) == 1:
        return Emission(make_call("nn.Flatten"), [*before, call_module])
    return Emission(None, [*before, lambda x, _: make_call(f"{x}.reshape", Code(f"{x}.size(0)"), *sizes), *after])


@EMITTERS.register("pixel_shuffle", "pixel_unshuffle")
def emit_pixel_shuffle(layer: PixelShuffle | PixelUnshuffle, row: Row, _: list[Code]) -> Emission:
    if len(row.input) == 3:
        return Emission(make_call(f"nn.{layer.layer_type.title().replace('_', '')}", layer.factor))
    return Emission(None, [call_function(layer.layer_type, layer.factor)])


@EMITTERS.register("channel_shuffle")
def emit_channel_shuffle(layer: ChannelShuffle, row: Row, _: list[Code]) -> Emission:
    return Emission(None, apply_on_axis(row, 1, call_function("channel_shuffle", layer.groups)))


@EMITTERS.register("unfold")
def emit_unfold(layer: Unfold, row: Row, _: list[Code]) -> Emission:
    return Emission(make_call("nn.Unfold", layer.kernel, layer.dilation, layer.padding, layer.stride))


@EMITTERS.register("crop")
def emit_crop(layer: Crop, row: Row, references: list[Code]) -> Emission:
    if references:
        return Emission(None, [call_function("crop_like", *references)])
    slices = ", ".join(
        f"{before or ''}:{-after or ''}" for before, after in layer.compute_margins(row.input, row.output)
    )
    return Emission(None, [format_step(f"{{x}}[:, :, {slices}]")])


@EMITTERS.register("pad")
def emit_pad(layer: Pad, row: Row, references: list[Code]) -> Emission:
    value = omit_default(layer.value, 0) if layer.mode == "zeros" else None
    if references:
        return Emission(
            None, [call_function("pad_like", *references, mode=omit_default(layer.mode, "zeros"), value=value)]
        )
    if row.input == row.output:
        return Emission(make_call("nn.Identity"))
    return Emission(None, _pad_steps(layer.compute_margins(row.input, row.output), layer.mode, value))


@EMITTERS.register("upsample")
def emit_upsample(layer: Upsample, row: Row, references: list[Code]) -> Emission:
    rank = len(row.input) - 1
    if layer.mode == "cubic" and rank != 2:
        raise UnsupportedExportError(f"cubic upsampling in {rank}-D")
    modes = {
        "linear": ("linear", "bilinear", "trilinear")[rank - 1],
        "cubic": "bicubic",
        "nearest_exact": "nearest-exact",
    }
    aligns_corners = layer.align_corners and layer.mode in ("linear", "cubic")
    arguments = {"mode": modes.get(layer.mode), "align_corners": aligns_corners or None}
    if references:
        return Emission(None, [call_function("F.interpolate", size=Code(f"{references[0]}.shape[2:]"), **arguments)])
    if not layer.scale:
        return Emission(make_call("nn.Upsample", size=collapse_axes(row.output[1:]), **arguments))
    scales = (
        int(scale) if scale == int(scale) else scale for scale in expand_per_axis(layer.scale, row.input, "scale")
    )
    return Emission(make_call("nn.Upsample", scale_factor=collapse_axes(scales), **arguments))
