"""Keras emitters of convolutions, pools and the other layers on feature maps, which are channels last."""

from collections.abc import Sequence
from math import prod

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import CHANNELS_LAST, Shape, to_layout
from cnncalc.ir.window import Window, compute_window
from cnncalc.ops.conv import Conv, ConvTranspose, DepthwiseConv, SeparableConv
from cnncalc.ops.movement import ChannelShuffle, Flatten, PixelShuffle, PixelUnshuffle, Reshape
from cnncalc.ops.pool import AvgPool
from cnncalc.ops.resize import Crop, Pad, Upsample
from cnncalc.ops.spatial import expand_per_axis
from cnncalc.support.registry import Registry
from cnncalc.writers.code import PaddingPairs, UnsupportedExportError, get_element_order, split_pool_padding
from cnncalc.writers.keras.emission import (
    Emitter,
    NamedLayer,
    Step,
    call_function,
    make_anonymous_layer,
    make_named_layer,
    split_epilogue,
)
from cnncalc.writers.syntax import Call, Code, collapse_axes, format_expression, make_call, omit_default

EMITTERS: Registry[Emitter] = Registry()
# The prefix of the pooling class, and the reduction function.
_ADAPTIVE_POOLS = {
    "adaptive_avg_pool": ("Average", "ops.mean"),
    "adaptive_max_pool": ("Max", "ops.max"),
    "global_avg_pool": ("Average", "ops.mean"),
    "global_max_pool": ("Max", "ops.max"),
}


def _collapse_margins(pairs: PaddingPairs) -> object:
    if len({side for pair in pairs for side in pair}) == 1:
        return pairs[0][0]
    return tuple(pairs) if len(pairs) > 1 else pairs[0]


def _pad_steps(pairs: PaddingPairs, mode: str = "zeros", value: object = 0) -> list[Step]:
    if not any(map(any, pairs)):
        return []
    if mode == "reflect":
        return [call_function("ops.pad", ((0, 0), *pairs, (0, 0)), mode="reflect")]
    if mode != "zeros":
        raise UnsupportedExportError(f"{mode} padding")
    if value != 0:
        return [call_function("ops.pad", ((0, 0), *pairs, (0, 0)), constant_values=value)]
    return [make_anonymous_layer(f"ZeroPadding{len(pairs)}D", _collapse_margins(pairs))]


def _matches_same_padding(windows: Sequence[Window]) -> bool:
    """Return whether the windows are padded, and exactly as by Keras's `same`."""
    for window in windows:
        same = compute_window(window.size, window.kernel, window.stride, window.dilation, "same")
        if (window.before, window.output) != (same.before, same.output):
            return False
    return any(window.before or window.overhang > 0 for window in windows)


def _get_geometry(windows: Sequence[Window]) -> tuple[object, object, object]:
    """Return the kernel size, the strides and the dilation rate."""
    return (
        collapse_axes(window.kernel for window in windows),
        collapse_axes(window.stride for window in windows),
        collapse_axes(window.dilation for window in windows),
    )


def _build_conv(layer: Conv | DepthwiseConv | SeparableConv, row: Row, arguments: dict[str, object]) -> NamedLayer:
    rank, (kernel, _, _) = len(row.windows), _get_geometry(row.windows)
    if isinstance(layer, Conv) and layer.connections:
        conv_class, connections = Code(f"layers.Conv{rank}D"), list(map(list, layer.connections))
        return NamedLayer(make_call("ConnectedConv", conv_class, connections, kernel_size=kernel, **arguments))
    if isinstance(layer, SeparableConv) and rank == 3:
        raise UnsupportedExportError("separable convolution in 3-D")
    if isinstance(layer, Conv) or rank == 3:
        groups = omit_default(layer.get_field_values().get("groups", row.input[0]), 1)
        return make_named_layer(f"Conv{rank}D", row.output[0], kernel, groups=groups, **arguments)
    arguments = {"depth_multiplier": omit_default(layer.multiplier, 1), **arguments}
    if isinstance(layer, SeparableConv):
        return make_named_layer(f"SeparableConv{rank}D", layer.filters, kernel, **arguments)
    return make_named_layer(f"DepthwiseConv{rank}D", kernel, **arguments)


@EMITTERS.register("conv", "depthwise_conv", "separable_conv")
def emit_conv(layer: Conv | DepthwiseConv | SeparableConv, row: Row, _: list[Code]) -> list[Step]:
    """Padding that Keras has no name for is a separate step, and so is a stride that it does not support."""
    if isinstance(layer, Conv) and layer.flip_kernel:
        raise UnsupportedExportError("convolution with a flipped kernel")
    windows, mode = row.windows, layer.get_field_values().get("padding_mode", "zeros")
    strides, dilation = _get_geometry(windows)[1:]
    epilogue_arguments, after = split_epilogue(layer.bias, layer.activation)
    padding = None
    # Keras supports neither a stride with dilation, nor unequal strides in a depthwise convolution.
    if strides != 1 and (dilation != 1 or (not isinstance(layer, Conv) and isinstance(strides, tuple))):
        subscript = ", ".join(f"::{window.stride}" for window in windows)
        after.insert(0, lambda x: Code(f"{x}[:, {subscript}]"))
        strides = 1
    elif mode == "zeros" and layer.padding == "causal" and isinstance(layer, Conv):
        padding = "causal"
    elif mode == "zeros" and _matches_same_padding(windows):
        padding = "same"
    before = [] if padding else _pad_steps([(window.before, window.after) for window in windows], mode)
    arguments = {"strides": omit_default(strides, 1), "padding": padding, "dilation_rate": omit_default(dilation, 1)}
    return [*before, _build_conv(layer, row, arguments | epilogue_arguments), *after]


@EMITTERS.register("conv_transpose")
def emit_conv_transpose(layer: ConvTranspose, row: Row, _: list[Code]) -> list[Step]:
    """Use `same` padding if it gives these windows, and otherwise `valid` padding and a crop."""
    windows = row.windows
    kernel, strides, dilation = _get_geometry(windows)
    if layer.groups > 1 or (strides != 1 and dilation != 1):
        raise UnsupportedExportError("transposed convolution with groups, or with both stride and dilation")
    epilogue_arguments, after = split_epilogue(layer.bias, layer.activation)
    arguments = {"strides": omit_default(strides, 1), "dilation_rate": omit_default(dilation, 1), **epilogue_arguments}
    name = f"Conv{len(windows)}DTranspose"
    if all(
        window.output == window.size * window.stride
        and window.before == max(window.effective_kernel_size - window.stride, 0) // 2
        for window in windows
    ):
        return [make_named_layer(name, layer.filters, kernel, padding="same", **arguments), *after]
    extensions = [max(-window.after, 0) for window in windows]
    if any(extension >= window.stride for extension, window in zip(extensions, windows)):
        raise UnsupportedExportError("output padding as large as the stride")
    if extensions != [max(window.stride - window.effective_kernel_size, 0) for window in windows]:
        arguments = {"output_padding": collapse_axes(extensions), **arguments}
    crops = [(window.before, max(window.after, 0)) for window in windows]
    if any(map(any, crops)):
        after.insert(0, make_anonymous_layer(f"Cropping{len(crops)}D", _collapse_margins(crops)))
    return [make_named_layer(name, layer.filters, kernel, **arguments), *after]


def _build_pool(prefix: str, windows: Sequence[Window], padding: str | None = None) -> Call:
    if any(window.dilation > 1 and window.kernel > 1 for window in windows):
        raise UnsupportedExportError("dilated pooling")
    kernel, strides, _ = _get_geometry(windows)
    name = f"layers.{prefix}Pooling{len(windows)}D"
    return make_call(name, kernel, strides=omit_default(strides, kernel), padding=padding)


@EMITTERS.register("max_pool")
def emit_max_pool(layer: Layer, row: Row, _: list[Code]) -> list[Step]:
    if _matches_same_padding(row.windows):
        return [NamedLayer(_build_pool("Max", row.windows, "same"))]
    padding = split_pool_padding(row.windows, False).uncounted
    return [*_pad_steps(padding, value=Code('-float("inf")')), NamedLayer(_build_pool("Max", row.windows))]


@EMITTERS.register("avg_pool")
def emit_avg_pool(layer: AvgPool, row: Row, _: list[Code]) -> list[Step]:
    """Where Keras cannot pad, pad explicitly, and divide by the average of a mask of the counted positions."""
    counts_padding = layer.counts_padding and any(window.before or window.after for window in row.windows)
    if _matches_same_padding(row.windows) and not counts_padding:
        return [NamedLayer(_build_pool("Average", row.windows, "same"))]
    pool = _build_pool("Average", row.windows)
    counted, uncounted = split_pool_padding(row.windows, counts_padding)
    if not any(map(any, uncounted)):
        return [*_pad_steps(counted), NamedLayer(pool)]

    def divide_by_mask(x: Code) -> Call:
        pairs = ((0, 0), *uncounted, (0, 0))
        padded = (make_call("ops.pad", operand, pairs) for operand in (x, Code(f"ops.ones_like({x})")))
        return make_call("ops.divide", *(make_call(format_expression(pool), operand) for operand in padded))

    return [*_pad_steps(counted), divide_by_mask]


@EMITTERS.register("subsample")
def emit_subsample(layer: Layer, row: Row, _: list[Code]) -> list[Step]:
    window_size = prod(window.kernel for window in row.windows)
    return [
        call_function(format_expression(_build_pool("Average", row.windows))),
        NamedLayer(make_call("ChannelAffine"), lambda x: Code(f"{x} * {window_size}")),
    ]


@EMITTERS.register(*_ADAPTIVE_POOLS)
def emit_adaptive_pool(layer: Layer, row: Row, _: list[Code]) -> list[Step]:
    (prefix, function), input_sizes, sizes = _ADAPTIVE_POOLS[layer.layer_type], row.input[1:], row.output[1:]
    if max(sizes, default=1) == 1:
        return [make_named_layer(f"Global{prefix}Pooling{len(input_sizes)}D", keepdims=bool(sizes) or None)]
    kernel, remainders = zip(*map(divmod, input_sizes, sizes))
    if any(remainders):
        return [call_function("adaptive_pool", sizes, Code(function))]
    return [make_named_layer(f"{prefix}Pooling{len(sizes)}D", collapse_axes(kernel))]


@EMITTERS.register("flatten", "reshape")
def emit_reshape(layer: Flatten | Reshape, row: Row, _: list[Code]) -> list[Step]:
    input_rank, output_rank = len(row.input), len(row.output)
    is_channels_last = get_element_order(layer, row) == CHANNELS_LAST
    steps = []
    if not is_channels_last and prod(row.input[1:]) > 1:
        steps.append(make_anonymous_layer("Permute", (input_rank, *range(1, input_rank))))
    if output_rank == 1:
        return [*steps, make_named_layer("Flatten")]
    if is_channels_last:
        return [make_named_layer("Reshape", to_layout(row.output, CHANNELS_LAST))]
    to_channels_last = make_named_layer("Permute", (*range(2, output_rank + 1), 1))
    return [*steps, make_anonymous_layer("Reshape", row.output), to_channels_last]


def _rearrange_steps(row: Row, split_shape: Shape, order: Sequence[int]) -> list[Step]:
    return [
        make_anonymous_layer("Reshape", split_shape),
        make_anonymous_layer("Permute", tuple(order)),
        make_named_layer("Reshape", to_layout(row.output, CHANNELS_LAST)),
    ]


@EMITTERS.register("channel_shuffle")
def emit_channel_shuffle(layer: ChannelShuffle, row: Row, _: list[Code]) -> list[Step]:
    (channel_count, *sizes), rank = row.input, len(row.input) - 1
    split_shape = (*sizes, layer.groups, channel_count // layer.groups)
    return _rearrange_steps(row, split_shape, (*range(1, rank + 1), rank + 2, rank + 1))


@EMITTERS.register("pixel_shuffle")
def emit_pixel_shuffle(layer: PixelShuffle, row: Row, _: list[Code]) -> list[Step]:
    rank = len(row.input) - 1
    order = [axis for position_axis in range(1, rank + 1) for axis in (position_axis, rank + 1 + position_axis)]
    return _rearrange_steps(row, (*row.input[1:], row.output[0], *[layer.factor] * rank), (*order, rank + 1))


@EMITTERS.register("pixel_unshuffle")
def emit_pixel_unshuffle(layer: PixelUnshuffle, row: Row, _: list[Code]) -> list[Step]:
    rank = len(row.input) - 1
    sizes = [size for output_size in row.output[1:] for size in (output_size, layer.factor)]
    return _rearrange_steps(row, (*sizes, row.input[0]), (*range(1, 2 * rank + 2, 2), *range(2, 2 * rank + 1, 2)))


@EMITTERS.register("crop")
def emit_crop(layer: Crop, row: Row, _: list[Code]) -> list[Step]:
    pairs = layer.compute_margins(row.input, row.output)
    return [make_named_layer(f"Cropping{len(pairs)}D", _collapse_margins(pairs))]


@EMITTERS.register("pad")
def emit_pad(layer: Pad, row: Row, _: list[Code]) -> list[Step]:
    pairs = layer.compute_margins(row.input, row.output)
    if (layer.mode, layer.value) == ("zeros", 0) or row.input == row.output:
        return [make_named_layer(f"ZeroPadding{len(pairs)}D", _collapse_margins(pairs))]
    return _pad_steps(pairs, layer.mode, layer.value)


@EMITTERS.register("upsample")
def emit_upsample(layer: Upsample, row: Row, _: list[Code]) -> list[Step]:
    size_pairs = list(zip(row.input[1:], row.output[1:]))
    scales: Sequence[float] = [output_size / size for size, output_size in size_pairs]
    is_determined_by_size = True
    if layer.scale:
        scales = expand_per_axis(layer.scale, row.input, "scale")
        is_determined_by_size = all(
            size * scale == output_size for (size, output_size), scale in zip(size_pairs, scales)
        )
    if layer.mode.startswith("nearest") and all(scale == int(scale) for scale in scales):
        return [make_named_layer(f"UpSampling{len(scales)}D", collapse_axes(map(int, scales)))]
    if layer.mode == "linear" and len(scales) == 2 and is_determined_by_size and not layer.align_corners:
        return [make_named_layer("Resizing", *row.output[1:])]
    raise UnsupportedExportError(f"{layer.mode} upsampling that gives PyTorch's values at this scale and alignment")
