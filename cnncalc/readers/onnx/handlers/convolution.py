"""Convolutions and pools."""

from math import inf
from typing import Any

from cnncalc.ir.window import compute_effective_kernel_size
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Operand, UnsupportedOperation
from cnncalc.readers.common.operator_table import OperatorTable
from cnncalc.readers.onnx.context import NodeContext
from cnncalc.readers.onnx.handlers.arithmetic import add_fused_activation

OPERATORS = OperatorTable()
WINDOW_ATTRIBUTES = "auto_pad dilations kernel_shape pads strides"
CONV_ATTRIBUTES = f"{WINDOW_ATTRIBUTES} group"
FUSED_CONV_ATTRIBUTES = f"{CONV_ATTRIBUTES} activation activation_params"
POOL_ATTRIBUTES = f"{WINDOW_ATTRIBUTES} ceil_mode count_include_pad"
_SAME_MODES = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower"}

type PaddingPairs = tuple[tuple[int, int], ...]


def _get_channel_axis(node: NodeContext) -> int:
    if node.get_attribute("channels_last") or node.op_type.startswith("Nhwc"):
        return -1
    return 1


def _get_padding(node: NodeContext, rank: int) -> str | PaddingPairs:
    auto_pad = node.get_attribute("auto_pad") or "NOTSET"
    if auto_pad in _SAME_MODES:
        return _SAME_MODES[auto_pad]
    if auto_pad not in ("NOTSET", "VALID"):
        raise UnsupportedOperation(f"auto_pad={auto_pad} is not supported")
    pads = node.get_attribute("pads")
    if not pads or auto_pad == "VALID":
        return ((0, 0),) * rank
    return tuple(zip(pads[:rank], pads[rank:], strict=True))


def _get_per_axis(node: NodeContext, name: str, rank: int, default: int = 1) -> tuple[int, ...]:
    return tuple(node.get_attribute(name) or [default] * rank)


def add_convolution(node: NodeContext, x: Operand, weight: Operand, bias: Operand | None) -> Operand:
    filters, group_channels, *kernel = weight.shape
    rank, groups = len(kernel), node.get_attribute("group", 1)
    return node.builder.add(
        "conv",
        x,
        weights=(weight, bias),
        axis=_get_channel_axis(node),
        rank=rank,
        kernel=kernel,
        stride=node.get_attribute("strides"),
        dilation=node.get_attribute("dilations"),
        padding=_get_padding(node, rank),
        filters=filters,
        groups=groups,
        in_channels=group_channels * groups,
        bias=bias is not None,
    )


@OPERATORS.register("Conv", inputs=3, implemented=CONV_ATTRIBUTES)
@OPERATORS.register("com.microsoft.FusedConv", inputs=4, implemented=FUSED_CONV_ATTRIBUTES)
def add_conv(node: NodeContext) -> Operand:
    y = add_convolution(node, node.x, node.get_weight(1), node.get_optional_weight(2))
    if residual := node.get_optional_input(3):
        y = array_ops.add_elementwise(node.builder, "add", y, residual)
    return add_fused_activation(node, y)


def _resolve_transposed_padding(node: NodeContext, kernel: list[int]) -> tuple[PaddingPairs, list[int]]:
    """Return the padding and the output padding, which `output_shape` or `auto_pad` may imply."""
    rank = len(kernel)
    padding, output_shape = _get_padding(node, rank), node.get_attribute("output_shape")
    output_padding = list(_get_per_axis(node, "output_padding", rank, 0))
    if not output_shape and not isinstance(padding, str):
        return padding, output_padding
    pairs = []
    strides, dilations = _get_per_axis(node, "strides", rank), _get_per_axis(node, "dilations", rank)
    for axis, stride in enumerate(strides):
        # The total padding for an output of size × stride.
        total = compute_effective_kernel_size(kernel[axis], dilations[axis]) + output_padding[axis] - stride
        if output_shape:
            total += node.builder.get_sizes(node.x)[2 + axis] * stride - output_shape[axis - rank]
        if total < 0:
            if output_shape:
                output_padding[axis] -= total
            pairs.append((0, 0))
        elif padding == "same":
            pairs.append((total // 2, total - total // 2))
        else:
            pairs.append((total - total // 2, total // 2))
    return tuple(pairs), output_padding


@OPERATORS.register("ConvTranspose", inputs=3, implemented=f"{CONV_ATTRIBUTES} output_padding output_shape")
def _add_conv_transpose(node: NodeContext) -> Operand:
    """Output padding beyond what the layer accepts is added by a pad, whose elements lack the bias."""
    builder, weight, bias = node.builder, node.get_weight(1), node.get_optional_weight(2)
    channels, group_filters, *kernel = weight.shape
    rank, groups = len(kernel), node.get_attribute("group", 1)
    strides, dilations = _get_per_axis(node, "strides", rank), _get_per_axis(node, "dilations", rank)
    padding, output_padding = _resolve_transposed_padding(node, kernel)
    excess_padding = [(0, 0)] * (2 + rank)
    for axis, size in enumerate(output_padding):
        if size >= max(strides[axis], dilations[axis]):
            output_padding[axis], excess_padding[2 + axis] = 0, (0, size)
            node.refuse_attributes("output_padding", "output_shape")
    y = builder.add(
        "conv_transpose",
        node.x,
        weights=(weight, bias),
        axis=1,
        rank=rank,
        kernel=kernel,
        stride=strides,
        dilation=dilations,
        padding=padding,
        output_padding=output_padding if any(output_padding) else None,
        filters=group_filters * groups,
        groups=groups,
        in_channels=channels,
        bias=bias is not None,
    )
    return array_ops.pad(builder, y, excess_padding)


def _exceeds_pool_padding(pair: tuple[int, int], kernel_size: int) -> bool:
    """Return whether a pool layer would reject this padding, as PyTorch's do."""
    before, after = pair
    if before == after:
        return 2 * before > kernel_size
    return max(pair) >= kernel_size


# `storage_order` affects only the indices, which are an opaque row.
@OPERATORS.register("AveragePool", "MaxPool", implemented=POOL_ATTRIBUTES, ignored="storage_order")
@OPERATORS.register("com.microsoft.NhwcMaxPool", implemented=POOL_ATTRIBUTES)
def add_pool(node: NodeContext) -> list[Operand]:
    """Padding that is too wide for a pool layer is added by a pad before it."""
    builder, x, kernel, is_max = node.builder, node.x, node.get_attribute("kernel_shape"), "Max" in node.op_type
    rank, axis = len(kernel), _get_channel_axis(node)
    padding, dilations = _get_padding(node, rank), _get_per_axis(node, "dilations", rank)
    ceil_mode = bool(node.get_attribute("ceil_mode")) and node.get_attribute("auto_pad") != "VALID"
    counts_padding = bool(node.get_attribute("count_include_pad"))
    if not isinstance(padding, str) and any(map(_exceeds_pool_padding, padding, kernel)):
        if ceil_mode or axis != 1:
            raise UnsupportedOperation("its padding is wider than half its window")
        if not is_max and not counts_padding:
            node.refuse_attributes("pads")
        x = array_ops.pad(builder, x, [(0, 0), (0, 0), *padding], value=-inf if is_max else 0)
        padding = ((0, 0),) * rank
    fields: dict[str, Any] = {"kernel": kernel, "stride": _get_per_axis(node, "strides", rank), "padding": padding}
    fields |= {"ceil_mode": ceil_mode, "axis": axis, "rank": rank}
    if is_max:
        y = builder.add("max_pool", x, dilation=dilations, **fields)
        if node.output_count > 1:
            return [y, builder.mark_removable(builder.add_opaque("indices", [y], None, "int64", work=0))]
        return [y]
    if max(dilations) > 1:
        raise UnsupportedOperation("an average pool with dilation is not supported")
    if padding != ((0, 0),) * rank:
        fields["count_padding"] = counts_padding
    return [builder.add("avg_pool", x, **fields)]


@OPERATORS.register("GlobalAveragePool", "GlobalMaxPool")
def add_global_pool(node: NodeContext) -> Operand:
    layer_type = "global_max_pool" if "Max" in node.op_type else "global_avg_pool"
    return node.builder.add(layer_type, node.x, keep_dims=True, axis=_get_channel_axis(node))
