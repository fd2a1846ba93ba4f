"""Convolutions, pooling, resizing and padding."""

from functools import partial, wraps
from math import prod
from typing import Any

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.array_ops import add_elementwise
from cnncalc.readers.common.builder import Builder, InvalidOperation, Operand, Result, UnsupportedOperation
from cnncalc.readers.common.dynamic_shapes import apply_function
from cnncalc.readers.common.indexing import to_integer
from cnncalc.readers.common.settings import format_arguments, format_setting
from cnncalc.readers.torch.handlers.types import Handler, PerAxis
from cnncalc.support.registry import Registry

HANDLERS: Registry[Handler] = Registry()


def _add_spatial_layer(builder: Builder, layer_type: str, x: Operand, rank: int, **fields: Any) -> Operand:
    """Add a layer with `rank` spatial axes. PyTorch's layers also accept one sample without a batch axis."""
    if len(x.shape) != rank + 1:
        return builder.add(layer_type, x, axis=1, rank=rank, **fields)
    builder.used_batch_as_channels = True
    output = builder.add(layer_type, array_ops.unsqueeze(builder, x, 0), axis=1, rank=rank, **fields)
    return array_ops.squeeze(builder, output, 0)


def _normalize_per_axis(value: PerAxis | str | None) -> PerAxis | str | None:
    """A list of one number applies to all axes, and an empty list selects the default."""
    if type(value) is not tuple or len(value) > 1:
        return value
    return next(iter(value), None)


def _get_window_fields(kernel: PerAxis, stride: PerAxis | None, padding: PerAxis | str) -> dict[str, Any]:
    for name, value in (("kernel_size", kernel), ("stride", stride), ("padding", padding)):
        if isinstance(value, float) or (isinstance(value, tuple) and any(isinstance(item, float) for item in value)):
            raise InvalidOperation(f"{name}={value} must be integers; use // to divide")
    return {
        "kernel": _normalize_per_axis(kernel),
        "stride": _normalize_per_axis(stride),
        "padding": _normalize_per_axis(padding),
    }


def _get_weight_sizes(builder: Builder, weight: Operand, rank: int) -> tuple[int, ...]:
    if len(weight.shape) != rank + 2:
        raise InvalidOperation(f"weight must have {rank + 2} axes, but has {len(weight.shape)}")
    return builder.get_sizes(weight)


def _add_conv(
    rank: int,
    builder: Builder,
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Operand:
    sizes = _get_weight_sizes(builder, weight, rank)
    return _add_spatial_layer(
        builder,
        "conv",
        input,
        rank,
        weights=(weight, bias),
        **_get_window_fields(sizes[2:], stride, padding),
        dilation=_normalize_per_axis(dilation),
        filters=sizes[0],
        groups=groups,
        in_channels=sizes[1] * groups,
        bias=bias is not None,
    )


def _add_conv_transpose(
    rank: int,
    builder: Builder,
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Operand:
    sizes = _get_weight_sizes(builder, weight, rank)
    extra_padding = None
    if output_padding not in (0, (0,) * rank):
        extra_padding = _normalize_per_axis(output_padding)
    return _add_spatial_layer(
        builder,
        "conv_transpose",
        input,
        rank,
        weights=(weight, bias),
        output_padding=extra_padding,
        **_get_window_fields(sizes[2:], stride, padding),
        dilation=_normalize_per_axis(dilation),
        filters=sizes[1] * groups,
        groups=groups,
        in_channels=sizes[0],
        bias=bias is not None,
    )


@HANDLERS.register("convolution")
def add_convolution(
    builder: Builder,
    input: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
    transposed: bool,
    output_padding: PerAxis,
    groups: int,
) -> Operand:
    rank = len(weight.shape) - 2
    if transposed:
        return _add_conv_transpose(
            rank, builder, input, weight, bias, stride, padding, output_padding, groups, dilation
        )
    return _add_conv(rank, builder, input, weight, bias, stride, padding, dilation, groups)


@HANDLERS.register("torchvision.deform_conv2d")
def add_deformable_conv(
    builder: Builder, input: Operand, weight: Operand, offset: Operand, mask: Operand, bias: Operand, *settings: int
) -> Result:
    """The shape of `offset` gives the output size, so `settings`, the window and the groups, are only recorded."""
    shape = (input.shape[0], weight.shape[0], *offset.shape[2:])
    operands = [operand for operand in (input, offset, mask, weight, bias) if 0 not in operand.shape]
    macs = prod(weight.shape[1:]) * prod(shape)
    arguments = format_arguments({"settings": settings})
    return builder.add_opaque("deformable conv", operands, shape, input.dtype, work=macs, arguments=arguments)


def _attach_indices(builder: Builder, pooled: Operand) -> tuple[Operand, Result]:
    return pooled, builder.mark_removable(builder.add_opaque("indices", [pooled], None, "int64", work=0))


def _add_max_pool(
    rank: int,
    builder: Builder,
    input: Operand,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Operand | tuple[Operand, Result]:
    window = _get_window_fields(kernel_size, stride, padding)
    window |= {"dilation": _normalize_per_axis(dilation), "ceil_mode": ceil_mode}
    pooled = _add_spatial_layer(builder, "max_pool", input, rank, **window)
    if return_indices:
        return _attach_indices(builder, pooled)
    return pooled


def _add_avg_pool(
    rank: int,
    builder: Builder,
    input: Operand,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Operand:
    if divisor_override:
        builder.refuse_values(format_setting("divisor_override", divisor_override))
    window = _get_window_fields(kernel_size, stride, padding)
    if not count_include_pad:
        window["count_padding"] = False
    return _add_spatial_layer(builder, "avg_pool", input, rank, **window, ceil_mode=ceil_mode)


def _add_lp_pool(
    rank: int,
    builder: Builder,
    input: Operand,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    ceil_mode: bool = False,
) -> Operand:
    """Add the operations of which PyTorch composes a power-average pool."""
    if abs(norm_type) == float("inf"):
        raise UnsupportedOperation(format_setting("norm_type", norm_type))
    powers = add_elementwise(builder, "pow", input, norm_type)
    mean: Operand = _add_avg_pool(rank, builder, powers, kernel_size, stride, 0, ceil_mode)
    if builder.skips_fusion:
        # This product is the identity, but PyTorch saves its operands for the backward pass.
        sign = builder.add("math", mean, function="sign")
        mean = builder.add("mul", sign, builder.add("relu", builder.add("math", mean, function="abs")))
    window_size = prod(kernel_size) if isinstance(kernel_size, tuple) else kernel_size**rank
    return add_elementwise(builder, "pow", add_elementwise(builder, "mul", mean, window_size), 1 / norm_type)


def _add_adaptive_pool(
    layer_type: str, rank: int, builder: Builder, input: Operand, output_size: int | tuple[int | None, ...]
) -> Operand:
    if not isinstance(output_size, tuple):
        return _add_spatial_layer(builder, layer_type, input, rank, size=output_size)
    sizes = [to_integer(size) for size in output_size]
    if None in sizes:
        sizes = [size or input_size for size, input_size in zip(sizes, builder.get_sizes(input)[-rank:])]
    return _add_spatial_layer(builder, layer_type, input, rank, size=_normalize_per_axis(tuple(sizes)))


def _add_adaptive_max_pool(
    rank: int, builder: Builder, input: Operand, output_size: int | tuple[int | None, ...], return_indices: bool = False
) -> Operand | tuple[Operand, Result]:
    pooled = _add_adaptive_pool("adaptive_max_pool", rank, builder, input, output_size)
    if return_indices:
        return _attach_indices(builder, pooled)
    return pooled


def _force_indices(handler: Handler) -> Handler:
    """Return the handler of a `_with_indices` function, which ignores its `return_indices` argument."""

    @wraps(handler)
    def add_with_indices(*args: Any, **kwargs: Any) -> Any:
        return handler(*args, **kwargs | {"return_indices": True})

    return add_with_indices


for _rank in (1, 2, 3):
    HANDLERS[f"conv{_rank}d"] = partial(_add_conv, _rank)
    HANDLERS[f"conv_transpose{_rank}d"] = partial(_add_conv_transpose, _rank)
    HANDLERS[f"max_pool{_rank}d"] = partial(_add_max_pool, _rank)
    HANDLERS[f"max_pool{_rank}d_with_indices"] = _force_indices(partial(_add_max_pool, _rank))
    HANDLERS[f"avg_pool{_rank}d"] = partial(_add_avg_pool, _rank)
    HANDLERS[f"lp_pool{_rank}d"] = partial(_add_lp_pool, _rank)
    HANDLERS[f"adaptive_avg_pool{_rank}d"] = partial(_add_adaptive_pool, "adaptive_avg_pool", _rank)
    HANDLERS[f"functional.adaptive_max_pool{_rank}d"] = partial(_add_adaptive_max_pool, _rank)
    HANDLERS[f"adaptive_max_pool{_rank}d_with_indices"] = _force_indices(partial(_add_adaptive_max_pool, _rank))


@HANDLERS.register("interpolate")
def add_interpolate(
    builder: Builder,
    input: Operand,
    size: PerAxis | None = None,
    scale_factor: float | tuple[float, ...] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Result:
    """An antialiased resize is opaque, since its filter is wider than the receptive field of `upsample`."""
    if antialias:
        raise UnsupportedOperation("antialias=True")
    if (size is None) == (scale_factor is None):
        raise InvalidOperation("exactly one of size and scale_factor must be given")
    if scale_factor is not None and (recompute_scale_factor or mode == "area"):
        input_sizes = builder.get_sizes(input)[2:]
        scales = scale_factor if isinstance(scale_factor, tuple) else (scale_factor,) * len(input_sizes)
        size = tuple(apply_function("floor", input_size * scale) for input_size, scale in zip(input_sizes, scales))
        scale_factor = None
    if isinstance(size, tuple):
        size = tuple(map(to_integer, size))
    if mode == "area":
        return builder.add("adaptive_avg_pool", input, size=size, axis=1)
    return builder.add(
        "upsample", input, size=size, scale=scale_factor, mode=mode, align_corners=bool(align_corners), axis=1
    )


@HANDLERS.register("pad")
def add_pad(
    builder: Builder, input: Operand, pad: tuple[int, ...], mode: str = "constant", value: float | None = None
) -> Operand:
    """`pad` lists the last axis first, as (before, after) pairs."""
    rank = len(input.shape)
    if len(pad) % 2 or len(pad) > 2 * rank:
        raise InvalidOperation(f"pad must have an even length of at most {2 * rank}, but has {len(pad)} values")
    amounts = [to_integer(amount) for amount in pad]
    pairs = [*zip(amounts[::2], amounts[1::2]), *[(0, 0)] * (rank - len(amounts) // 2)]
    return array_ops.pad(builder, input, pairs[::-1], mode, value or 0.0)


@HANDLERS.register("constant_pad_nd")
def add_constant_pad(builder: Builder, input: Operand, pad: tuple[int, ...], value: float = 0) -> Operand:
    return add_pad(builder, input, pad, "constant", value)


def _add_pixel_rearrangement(builder: Builder, layer_type: str, input: Operand, factor: int) -> Operand:
    if len(input.shape) > 4:
        raise UnsupportedOperation("more than one batch axis")
    return _add_spatial_layer(builder, layer_type, input, 2, factor=factor)


@HANDLERS.register("pixel_shuffle")
def add_pixel_shuffle(builder: Builder, input: Operand, upscale_factor: int) -> Operand:
    return _add_pixel_rearrangement(builder, "pixel_shuffle", input, upscale_factor)


@HANDLERS.register("pixel_unshuffle")
def add_pixel_unshuffle(builder: Builder, input: Operand, downscale_factor: int) -> Operand:
    return _add_pixel_rearrangement(builder, "pixel_unshuffle", input, downscale_factor)


@HANDLERS.register("channel_shuffle", "native_channel_shuffle")
def add_channel_shuffle(builder: Builder, input: Operand, groups: int) -> Result:
    return builder.add("channel_shuffle", input, groups=groups, axis=1)


@HANDLERS.register("functional.unfold")
def add_unfold(
    builder: Builder,
    input: Operand,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
) -> Operand:
    window = _get_window_fields(kernel_size, stride, padding)
    return _add_spatial_layer(builder, "unfold", input, 2, **window, dilation=_normalize_per_axis(dilation))


@HANDLERS.register("Tensor.unfold")
def add_sliding_windows(builder: Builder, input: Operand, dimension: int, size: int, step: int) -> Operand:
    """Add the windows of `size` elements along one axis, as a new last axis."""
    axis, sizes = array_ops.normalize_axis(dimension, len(input.shape)), builder.get_sizes(input)
    leading, trailing = sizes[:axis], sizes[axis + 1 :]
    rows = array_ops.reshape(builder, input, (prod(leading), 1, sizes[axis], prod(trailing)))
    columns = add_unfold(builder, rows, (size, 1), stride=(step, 1))
    window_count = (sizes[axis] - size) // step + 1
    windows = array_ops.reshape(builder, columns, (*leading, size, window_count, *trailing))
    return array_ops.move_axes(builder, windows, axis, -1)
