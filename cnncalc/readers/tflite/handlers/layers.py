"""Layers with weights or windows."""

from math import prod
from typing import TYPE_CHECKING, Any

from cnncalc.ir.tensor import is_float
from cnncalc.ir.weights import TRAINED
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Initializer, Operand, Result, UnsupportedOperation
from cnncalc.readers.common.dynamic_shapes import to_concrete
from cnncalc.readers.common.operator_table import OperatorTable
from cnncalc.readers.tflite.context import NodeContext
from cnncalc.readers.tflite.handlers.arithmetic import ACTIVATION_OPTION, add_fused_activation, get_fused_activation
from cnncalc.readers.tflite.schema import PADDINGS

if TYPE_CHECKING:
    import numpy as np

OPERATORS = OperatorTable()
_WINDOW_OPTIONS = f"padding stride_w stride_h {ACTIVATION_OPTION}"
_CONV_OPTIONS = f"{_WINDOW_OPTIONS} dilation_w_factor dilation_h_factor"
# These select how the runtime accumulates and rounds quantized values.
_ROUNDING_OPTIONS = "quantized_bias_type asymmetric_quantize_inputs"
_KERNEL_AXES = {"CONV_2D": (0, 3, 1, 2), "CONV_3D": (4, 3, 0, 1, 2)}
_KERNEL_AXES |= dict.fromkeys(("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"), (3, 0, 1, 2))
# The input positions of an LSTM's peepholes, projection and layer norms.
_LSTM_EXTENSIONS = (9, 10, 11, 16, 17, 20, 21, 22, 23)
_CONVERTER_CELL_CLIP = 10  # TensorFlow's converter gives this to every Keras LSTM.


def _get_kernel(node: NodeContext) -> Initializer:
    """Return the second input, with its axes permuted to PyTorch's order."""
    weight = node.get_weight(1)
    if not isinstance(weight, Initializer):
        raise UnsupportedOperation("its kernel is computed at run time")
    return weight.transpose(_KERNEL_AXES[node.code])


def _get_window_fields(node: NodeContext, kernel_shape: tuple[int, ...]) -> dict[str, Any]:
    axis_names = "dhw"[3 - len(kernel_shape) :]
    return {
        "kernel": kernel_shape,
        "padding": PADDINGS[node.get_option("padding")],
        "stride": tuple(node.get_option(f"stride_{axis}", 1) for axis in axis_names),
    }


def _get_conv_fields(node: NodeContext, kernel: Initializer) -> dict[str, Any]:
    dilation = tuple(node.get_option(f"dilation_{axis}_factor", 1) for axis in "dhw"[5 - len(kernel.shape) :])
    return _get_window_fields(node, kernel.shape[2:]) | {"dilation": dilation}


def _get_stored_channels(node: NodeContext) -> int:
    """Return the input's channel count in the file, so that another count from --input is an error."""
    return (node.input_shapes[0] or node.x.shape)[-1]


def _add_weighted_layer(
    node: NodeContext, layer_type: str, x: Operand, weight: Operand, bias: Operand | None, /, **fields: Any
) -> Operand:
    builder, activation = node.builder, get_fused_activation(node)
    if is_float(x.dtype) and not is_float(weight.dtype) and isinstance(weight, Initializer):
        builder.approximated_layers.append(builder.name)  # A hybrid kernel quantizes its input as it runs.
    fields |= {"weights": (weight, bias), "bias": bias is not None, "axis": -1}
    if activation in ("RELU", "RELU6", "TANH"):
        return builder.add(layer_type, x, activation=activation.lower(), **fields)
    return add_fused_activation(node, builder.add(layer_type, x, **fields))


@OPERATORS.register("CONV_2D", inputs=3, implemented=_CONV_OPTIONS, ignored=_ROUNDING_OPTIONS)
@OPERATORS.register("CONV_3D", inputs=3, implemented=f"{_CONV_OPTIONS} stride_d dilation_d_factor")
def _add_conv(node: NodeContext) -> Operand:
    kernel = _get_kernel(node)
    filters, group_channels = kernel.shape[:2]
    groups = max(_get_stored_channels(node) // group_channels, 1)
    fields = _get_conv_fields(node, kernel) | {"filters": filters, "groups": groups}
    return _add_weighted_layer(
        node, "conv", node.x, kernel, node.get_weight(2), in_channels=group_channels * groups, **fields
    )


# The runtime derives the multiplier from the shapes, and ignores `depth_multiplier`.
@OPERATORS.register("DEPTHWISE_CONV_2D", inputs=3, implemented=_CONV_OPTIONS, ignored="depth_multiplier")
def _add_depthwise_conv(node: NodeContext) -> Operand:
    kernel = _get_kernel(node)
    multiplier = max(kernel.shape[0] // _get_stored_channels(node), 1)
    fields = _get_conv_fields(node, kernel) | {"multiplier": multiplier, "in_channels": kernel.shape[0] // multiplier}
    return _add_weighted_layer(node, "depthwise_conv", node.x, kernel, node.get_weight(2), **fields)


def _resolve_transposed_padding(node: NodeContext, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the padding fields for the output size in the first input, unless the padding mode alone gives it.

    A constant output size is taken relative to the file's input size, so that the layer scales with --input.
    """
    output_sizes, is_same = to_concrete(node.get_numbers(0)[1:3]), fields["padding"] == "same"
    input_sizes = node.inputs[2].shape[1:3]
    if node.inputs[0].weight.size is not None and node.input_shapes[2]:  # A folded shape has no stored size.
        input_sizes = node.input_shapes[2][1:3]
    pairs, output_padding, is_default = [], [], True
    for size, output_size, kernel, stride in zip(input_sizes, output_sizes, fields["kernel"], fields["stride"]):
        excess = (size - 1) * stride + kernel - output_size
        if is_same:
            before, default_size = max(excess, 0) // 2, size * stride
        else:
            before, default_size = 0, size * stride + max(kernel - stride, 0)
        is_default &= output_size == default_size
        pairs.append((before, max(excess - before, 0)))
        output_padding.append(max(-excess, 0))
    if is_default:
        return {}
    return {"padding": pairs, "output_padding": output_padding}


@OPERATORS.register("TRANSPOSE_CONV", inputs=4, implemented=_WINDOW_OPTIONS, ignored=_ROUNDING_OPTIONS)
def _add_transposed_conv(node: NodeContext) -> Operand:
    kernel = _get_kernel(node)
    fields = _get_window_fields(node, kernel.shape[2:]) | {"filters": kernel.shape[1], "in_channels": kernel.shape[0]}
    fields |= _resolve_transposed_padding(node, fields)
    return _add_weighted_layer(node, "conv_transpose", node.inputs[2], kernel, node.get_weight(3), **fields)


@OPERATORS.register(
    "FULLY_CONNECTED",
    inputs=3,
    implemented=f"{ACTIVATION_OPTION} keep_num_dims",
    ignored=_ROUNDING_OPTIONS,
    values_only={"weights_format": 0, "quant_spec": ()},
)
def _add_dense(node: NodeContext) -> Operand:
    """Without `keep_num_dims`, it reads its input as rows of `in_features` elements, whatever the shape."""
    x, weight = node.x, node.get_weight(1)
    units, in_features = weight.shape
    if not node.get_option("keep_num_dims") and x.shape[1:] != (in_features,):
        if prod(node.output_shapes[0]) == units and len(x.shape) > 1:
            x = array_ops.flatten(node.builder, x, 1)
        else:
            x = array_ops.reshape(node.builder, x, (-1, in_features))
    return _add_weighted_layer(node, "dense", x, weight, node.get_weight(2), units=units, in_features=in_features)


@OPERATORS.register("BATCH_MATMUL", inputs=2, implemented="adj_x adj_y", ignored=_ROUNDING_OPTIONS)
def _add_matmul(node: NodeContext) -> Operand:
    left, right = node.inputs
    if node.get_option("adj_x"):
        left = array_ops.swap_axes(node.builder, left, -1, -2)
    if node.get_option("adj_y"):
        right = array_ops.swap_axes(node.builder, right, -1, -2)
    return array_ops.matmul(node.builder, left, right)


@OPERATORS.register("MAX_POOL_2D", "AVERAGE_POOL_2D", implemented=f"{_WINDOW_OPTIONS} filter_width filter_height")
def _add_pool(node: NodeContext) -> Operand:
    fields = _get_window_fields(node, (node.get_option("filter_height"), node.get_option("filter_width")))
    layer_type = "max_pool" if node.code == "MAX_POOL_2D" else "avg_pool"
    return add_fused_activation(node, node.builder.add(layer_type, node.x, axis=-1, **fields))


# The second input has replaced `new_height` and `new_width`.
@OPERATORS.register(
    "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
    inputs=2,
    implemented="align_corners half_pixel_centers",
    ignored="new_height new_width",
)
def _add_resize(node: NodeContext) -> Operand:
    aligns_corners, uses_half_pixels = bool(node.get_option("align_corners")), node.get_option("half_pixel_centers")
    if node.code == "RESIZE_BILINEAR":
        fields: dict[str, Any] = {"mode": "linear", "align_corners": aligns_corners}
        if not aligns_corners and not uses_half_pixels:
            node.builder.refuse_values("half_pixel_centers=False")
    else:
        fields = {"mode": "nearest_exact" if uses_half_pixels else "nearest"}
        if aligns_corners:
            node.refuse_options("align_corners")
    return node.builder.add("upsample", node.x, size=tuple(node.get_numbers(1)), axis=-1, **fields)


@OPERATORS.register("PRELU", inputs=2)
def _add_prelu(node: NodeContext) -> Operand:
    x, slopes, rank = node.x, node.get_weight(1), len(node.x.shape)
    sizes = (1,) * (rank - len(slopes.shape)) + slopes.shape
    if prod(sizes) == sizes[-1]:
        return node.builder.add("prelu", x, weights=(slopes,), slopes=sizes[-1], axis=-1)
    if not isinstance(slopes, Initializer):
        raise UnsupportedOperation("its slopes are computed at run time")
    if isinstance(x, Result) and x.tensor.is_feature_map:
        slopes = slopes.with_shape(sizes).transpose((0, rank - 1, *range(1, rank - 1)))
    shared_axes = tuple(axis for axis in range(1, rank) if sizes[axis] == 1)
    return node.builder.add("prelu", x, weights=(slopes,), slopes="all", shared_axes=shared_axes or None, axis=-1)


def _stack_gates(gates: list[Any]) -> Initializer:
    """The file has one array for each gate, in PyTorch's order."""
    if not all(isinstance(gate, Initializer) for gate in gates):
        raise UnsupportedOperation("it couples its input and forget gates, or its weights are computed at run time")

    def load() -> np.ndarray:
        import numpy as np

        return np.concatenate([gate.weight.load() for gate in gates])

    identity, first = tuple(gate.weight.identity for gate in gates), gates[0]
    weight = first.weight._replace(identity=identity, status=TRAINED, size=4 * first.size, load=load, stored_bytes=None)
    return Initializer(weight, (4 * first.shape[0], *first.shape[1:]))


def _check_cell_clip(node: NodeContext, step_count: int, activation: str) -> None:
    """With tanh, the cell state grows by at most 1 in each step, so a clip of at least `step_count` has no effect."""
    cell_clip = node.get_option("cell_clip")
    if not cell_clip or (activation == "TANH" and cell_clip >= step_count):
        return
    if activation == "TANH" and cell_clip >= _CONVERTER_CELL_CLIP:
        node.builder.approximated_layers.append(node.builder.name)
    else:
        node.refuse_options("cell_clip")


@OPERATORS.register(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    inputs=24,
    implemented=f"{ACTIVATION_OPTION} cell_clip time_major",
    ignored=f"{_ROUNDING_OPTIONS} proj_clip",
    default_only={"diagonal_recurrent_tensors": False},
)
def _add_lstm(node: NodeContext) -> Operand:
    if any(map(node.get_optional_input, _LSTM_EXTENSIONS)):
        raise UnsupportedOperation("it has peepholes, a projection or layer normalization")
    builder, activation, time_axis = node.builder, get_fused_activation(node), 1 - node.get_option("time_major")
    weights = [_stack_gates(node.inputs[start : start + 4]) for start in (1, 5, 12)]
    _check_cell_clip(node, node.x.shape[time_axis], activation)
    units, in_features = node.inputs[1].shape
    fields = {"units": units, "in_features": in_features, "recurrent_bias": False}
    if activation == "RELU":
        fields["activation"] = "relu"
    elif activation != "TANH":
        builder.refuse_values(f"{ACTIVATION_OPTION}={activation}")
    y = builder.add("lstm", array_ops.swap_axes(builder, node.x, time_axis, 1), weights=weights, axis=-1, **fields)
    return array_ops.swap_axes(builder, y, time_axis, 1)
