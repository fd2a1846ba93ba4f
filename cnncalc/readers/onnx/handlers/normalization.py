"""Normalization layers."""

from math import prod
from typing import Any

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Initializer, Operand, Result, UnsupportedOperation
from cnncalc.readers.common.operator_table import OperatorTable
from cnncalc.readers.onnx.context import NodeContext

OPERATORS = OperatorTable()

type AffineVectors = list[Operand | None]  # the scale and the bias


def _get_affine_vectors(node: NodeContext, layer_type: str) -> AffineVectors:
    """Return None for the ones or zeros that an exporter generates for a norm that lacks a scale or a bias."""
    function, arguments = node.torch_call
    vectors = []
    for position, neutral_value in ((1, 1), (2, 0)):
        if layer_type in function or function == "instance_norm":
            is_present = arguments[position : position + 1] not in ((), ("None",))
        else:
            is_generated = node.graph.initializers.is_filled_with(node.get_optional_input(position), neutral_value)
            is_present = "norm" not in function and not is_generated
        vectors.append(node.get_optional_weight(position) if is_present else None)
    return vectors


def _add_norm(
    node: NodeContext, layer_type: str, x: Operand, vectors: AffineVectors, *statistics: Operand, **fields: Any
) -> Result:
    (scale, bias), eps = vectors, node.get_attribute("epsilon", 1e-5)
    return array_ops.add_normalization(node.builder, layer_type, x, scale, bias, eps, *statistics, **fields)


def _add_statistics(node: NodeContext, shape: tuple[int, ...]) -> list[Operand]:
    """Return a removable opaque row for each of the node's outputs after the first."""
    builder = node.builder
    return [
        builder.mark_removable(builder.add_opaque("statistics", [node.x], shape, "float32", work=0))
        for _ in range(node.output_count - 1)
    ]


@OPERATORS.register(
    "BatchNormalization",
    inputs=5,
    implemented="epsilon",
    ignored="is_test momentum",
    values_only={"training_mode": 0},
    default_only={"spatial": 1},
)
def _add_batch_norm(node: NodeContext) -> list[Operand]:
    statistics = [x.as_buffer() for x in node.inputs[3:5] if isinstance(x, Initializer)]
    if len(statistics) < 2 or len(node.x.shape) < 2:
        raise UnsupportedOperation("its statistics are computed at run time, or its input has no channel axis")
    if node.output_count > 1:  # Before opset 14, the extra outputs select training mode.
        node.builder.refuse_values("training_mode=1")
    y = _add_norm(node, "batch_norm", node.x, _get_affine_vectors(node, "batch_norm"), *statistics, axis=1)
    return [y, *_add_statistics(node, node.x.shape[1:2])]


@OPERATORS.register("InstanceNormalization", inputs=3, implemented="epsilon")
def _add_instance_norm(node: NodeContext) -> Operand:
    return _add_norm(node, "instance_norm", node.x, _get_affine_vectors(node, "instance_norm"), axis=1)


@OPERATORS.register("GroupNormalization", inputs=3, implemented="epsilon num_groups", ignored="stash_type")
def _add_group_norm(node: NodeContext) -> Operand:
    groups, channels = node.get_attribute("num_groups"), node.x.shape[1]
    vectors = _get_affine_vectors(node, "group_norm")
    for position, vector in enumerate(vectors):
        # Before opset 21, a vector has one element for each group.
        if node.graph.opset < 21 and vector and vector.shape != (channels,):
            vectors[position] = array_ops.repeat_elements(node.builder, vector, 0, channels // groups)
    return _add_norm(node, "group_norm", node.x, vectors, groups=groups, axis=1)


def _normalize_last_axes(node: NodeContext, layer_type: str, x: Operand, vectors: AffineVectors) -> Operand:
    """A scale or a bias that broadcasts over the normalized axes is applied by a layer of its own."""
    rank = len(x.shape)
    axes = tuple(range(array_ops.normalize_axis(node.get_attribute("axis", -1), rank) - rank, 0))
    if all(prod(vector.shape) == prod(x.shape[axes[0] :]) for vector in vectors if vector):
        return _add_norm(node, layer_type, x, vectors, axis=axes)
    y = _add_norm(node, layer_type, x, [None, None], axis=axes)
    for operation, vector in zip(("mul", "add"), vectors):
        if vector:
            y = array_ops.add_elementwise(node.builder, operation, y, vector)
    return y


@OPERATORS.register(
    "LayerNormalization",
    "RMSNormalization",
    "SimplifiedLayerNormalization",
    inputs=3,
    implemented="axis epsilon",
    ignored="stash_type",
)
def _add_layer_norm(node: NodeContext) -> list[Operand]:
    layer_type = "layer_norm" if node.op_type == "LayerNormalization" else "rms_norm"
    y = _normalize_last_axes(node, layer_type, node.x, _get_affine_vectors(node, layer_type))
    first_axis = array_ops.normalize_axis(node.get_attribute("axis", -1), len(y.shape))
    return [y, *_add_statistics(node, y.shape[:first_axis] + (1,) * (len(y.shape) - first_axis))]


@OPERATORS.register("com.microsoft.SkipLayerNormalization", inputs=5, implemented="epsilon")
@OPERATORS.register("com.microsoft.SkipSimplifiedLayerNormalization", inputs=4, implemented="epsilon")
def _add_skip_layer_norm(node: NodeContext) -> list[Operand | None]:
    x = node.x
    node.attributes.setdefault("epsilon", 1e-12)
    if node.op_type == "SkipLayerNormalization":
        layer_type, norm_bias, input_bias = "layer_norm", node.get_optional_weight(3), node.get_optional_weight(4)
    else:
        layer_type, norm_bias, input_bias = "rms_norm", None, node.get_optional_weight(3)
    if input_bias:
        x = array_ops.add_elementwise(node.builder, "add", x, input_bias)
    x = array_ops.add_elementwise(node.builder, "add", x, node.inputs[1])
    return [_normalize_last_axes(node, layer_type, x, [node.get_weight(2), norm_bias]), None, None, x]


@OPERATORS.register("LRN", implemented="alpha beta bias size")
def _add_lrn(node: NodeContext) -> Operand:
    size, alpha, beta = node.get_attribute("size"), node.get_attribute("alpha", 1e-4), node.get_attribute("beta", 0.75)
    if size % 2 == 0:  # ONNX takes the extra channel from after the center, and PyTorch from before it.
        node.refuse_attributes("size")
    return node.builder.add("lrn", node.x, size=size, axis=1, alpha=alpha, beta=beta, k=node.get_attribute("bias", 1.0))


@OPERATORS.register("LpNormalization", implemented="axis p")
def _add_lp_normalization(node: NodeContext) -> Operand:
    builder, axis = node.builder, node.get_attribute("axis", -1)
    match node.get_attribute("p", 2):
        case 1:
            norm = array_ops.reduce(builder, builder.add("math", node.x, function="abs"), "sum", axis, True)
        case 2:
            norm = array_ops.reduce(builder, node.x, "norm", axis, True)
        case order:
            raise UnsupportedOperation(f"p={order} is not supported")
    return array_ops.add_elementwise(builder, "div", node.x, norm)
