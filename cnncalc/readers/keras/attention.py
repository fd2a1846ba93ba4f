"""Translates Keras's attention layers."""

from math import prod
from typing import Any, NamedTuple

from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import Shape
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import WeightSpec
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Builder, Initializer, Operand
from cnncalc.readers.keras.context import NodeContext
from cnncalc.readers.keras.schemas import create_layer
from cnncalc.readers.keras.weights import add_weighted_layer, create_kernel, create_variable, rearrange_weight


class Projection(NamedTuple):
    """The weights of an EinsumDense sublayer, as a matrix of outputs by inputs and a vector."""

    kernel: Initializer
    bias: Initializer | None


def _get_operands(context: NodeContext) -> tuple[Operand, Operand, Operand]:
    """Return the query, key and value. Keras's order is query, value, key."""
    operands = dict(zip(("query", "value", "key"), context.inputs)) | context.arguments
    return operands["query"], operands.get("key", operands["value"]), operands["value"]


def _to_tuple(value: Any) -> tuple[int, ...]:
    if isinstance(value, list | tuple):
        return tuple(value)
    return (value,)


def _create_projection(context: NodeContext, name: str, input_shape: Shape, output_shape: Shape) -> Projection:
    context = context._replace(group_path=f"{context.group_path}{name}/")
    matrix_shape = prod(output_shape), prod(input_shape)
    kernel = create_kernel(context, "kernel", (*input_shape, *output_shape))
    kernel = rearrange_weight(kernel, matrix_shape, lambda array: array.reshape(matrix_shape[::-1]).T)
    if not context.config.get("use_bias", True):
        return Projection(kernel, None)
    return Projection(kernel, create_variable(context, "bias", output_shape).with_shape(matrix_shape[:1]))


class Heads(NamedTuple):
    """The sizes of a multi-head attention layer."""

    query_count: int
    key_count: int
    key_dim: int
    value_dim: int
    output_shape: Shape


def _create_projections(context: NodeContext, heads: Heads) -> dict[str, Projection]:
    """Declare the projections' variables in Keras's order."""
    query, key, value = _get_operands(context)
    # Quantizing a model changes the dtype policies of these sublayers, which the config does not contain.
    if context.variables.has_integer_variables():
        context.builder.refuse_values("dtype='int8'")
        context = context._replace(config=context.config | {"dtype": "int8_from_float32"})
    shapes = {
        "query_dense": (query.shape[-1:], (heads.query_count, heads.key_dim)),
        "key_dense": (key.shape[-1:], (heads.key_count, heads.key_dim)),
        "_gate_dense": (query.shape[-1:], (heads.query_count, heads.value_dim)),
        "value_dense": (value.shape[-1:], (heads.key_count, heads.value_dim)),
        "output_dense": ((heads.query_count, heads.value_dim), heads.output_shape),
    }
    if not context.config.get("use_gate"):
        del shapes["_gate_dense"]
    return {name: _create_projection(context, name, *pair) for name, pair in shapes.items()}


def _add_fused_attention(context: NodeContext, heads: Heads) -> Operand:
    """Add one `attention` layer."""

    def create_weights(context: NodeContext, layer: Layer, x: Tensor, specs: tuple[WeightSpec, ...]) -> list[Operand]:
        projections = _create_projections(context, heads).values()
        biases = [projection.bias for projection in projections if projection.bias]
        return [*(projection.kernel for projection in projections), *biases]

    layer = create_layer(context).replace(causal=bool(context.arguments.get("use_causal_mask")))
    operands = list(_get_operands(context))
    while len(operands) > 1 and operands[-1] is operands[-2]:
        operands.pop()
    return add_weighted_layer(context, context.builder.intern_layer(layer), *operands, create_weights=create_weights)


def _add_expanded_attention(context: NodeContext, heads: Heads, attention_axes: tuple[int, ...]) -> Operand:
    """Add the projections and a `dot_attention`, for the settings that the `attention` layer type lacks."""
    builder, projections = context.builder, _create_projections(context, heads)
    query, key, value = _get_operands(context)
    rank = len(query.shape)
    batch_axes = [axis for axis in range(rank - 1) if axis not in attention_axes]
    order = [*batch_axes, rank - 1, *attention_axes, rank]
    token_axis = len(batch_axes) + 1

    def split_heads(x: Operand, name: str, head_count: int) -> Operand:
        x = array_ops.unflatten(builder, array_ops.add_dense(builder, x, *projections[name]), -1, (head_count, -1))
        return array_ops.flatten(builder, array_ops.permute(builder, x, order), token_axis, -2)

    y: Operand = builder.add(
        "dot_attention",
        split_heads(query, "query_dense", heads.query_count),
        split_heads(key, "key_dense", heads.key_count),
        split_heads(value, "value_dense", heads.key_count),
        causal=bool(context.arguments.get("use_causal_mask")),
        dropout=context.config.get("dropout", 0.0),
    )
    if len(attention_axes) > 1:
        y = array_ops.unflatten(builder, y, token_axis, [builder.get_sizes(query)[axis] for axis in attention_axes])
    y = array_ops.permute(builder, y, [order.index(axis) for axis in range(rank + 1)])
    y = array_ops.flatten(builder, y, -2, -1)
    if "_gate_dense" in projections:
        y = builder.add(
            "mul", y, builder.add("sigmoid", array_ops.add_dense(builder, query, *projections["_gate_dense"]))
        )
    y = array_ops.add_dense(builder, y, *projections["output_dense"])
    if len(heads.output_shape) > 1:
        return array_ops.unflatten(builder, y, -1, heads.output_shape)
    return y


def _append_scores(context: NodeContext, y: Operand, score_shape: Shape) -> list[Operand]:
    """Return `y`, and an opaque row for the scores if the call returns them."""
    if not context.arguments.get("return_attention_scores"):
        return [y]
    return [y, context.builder.mark_removable(context.builder.add_opaque("scores", [y], score_shape, y.dtype, work=0))]


def translate_multi_head_attention(context: NodeContext) -> list[Operand]:
    config = context.config
    query, key, _ = _get_operands(context)
    rank = len(query.shape)
    output_shape = _to_tuple(config.get("output_shape") or query.shape[-1])
    head_count, key_dim = config["num_heads"], config["key_dim"]
    heads = Heads(head_count, head_count, key_dim, config.get("value_dim") or key_dim, output_shape)
    axes = all_axes = tuple(range(1, rank - 1))
    if config.get("attention_axes") is not None:
        axes = tuple(sorted(array_ops.normalize_axes(_to_tuple(config["attention_axes"]), rank)))
    if config.get("use_gate") or axes != all_axes or len(output_shape) > 1:
        y = _add_expanded_attention(context, heads, axes)
    else:
        y = _add_fused_attention(context, heads)
    batch_shape = [size for axis, size in enumerate(query.shape[:-1]) if axis not in axes]
    token_shape = [operand.shape[axis] for operand in (query, key) for axis in axes]
    return _append_scores(context, y, (*batch_shape, head_count, *token_shape))


def translate_grouped_query_attention(context: NodeContext) -> list[Operand]:
    config = context.config
    query, key, _ = _get_operands(context)
    head_dim = config["head_dim"]
    heads = Heads(config["num_query_heads"], config["num_key_value_heads"], head_dim, head_dim, query.shape[-1:])
    y = _add_expanded_attention(context, heads, (1,))
    return _append_scores(context, y, (query.shape[0], heads.query_count, query.shape[1], key.shape[1]))


def _add_pairwise_sums(builder: Builder, query: Operand, key: Operand) -> Operand:
    return array_ops.add_elementwise(
        builder, "add", array_ops.unsqueeze(builder, query, -2), array_ops.unsqueeze(builder, key, -3)
    )


def _apply_scores(context: NodeContext, scores: Operand, value: Operand) -> list[Operand]:
    builder = context.builder
    if context.arguments.get("use_causal_mask"):
        builder.refuse_values("use_causal_mask=True")
    probabilities = builder.add("softmax", scores, axis=-1)
    y = array_ops.matmul(builder, probabilities, value)
    if context.arguments.get("return_attention_scores"):
        return [y, probabilities]
    return [y]


def translate_luong_attention(context: NodeContext) -> list[Operand]:
    builder = context.builder
    query, key, value = _get_operands(context)

    def apply_scale(x: Operand) -> Operand:
        if not context.config.get("use_scale"):
            return x
        return array_ops.add_elementwise(builder, "mul", x, create_variable(context, "scale", ()))

    if context.config.get("score_mode", "dot") == "dot":
        is_causal = bool(context.arguments.get("use_causal_mask"))
        y = builder.add("dot_attention", apply_scale(query), key, value, scale=1.0, causal=is_causal)
        return _append_scores(context, y, (*query.shape[:-1], key.shape[-2]))
    hidden = builder.add("tanh", apply_scale(_add_pairwise_sums(builder, query, key)))
    scores = array_ops.reduce(builder, hidden, "sum", -1, False)
    scores = array_ops.add_elementwise(builder, "mul", scores, create_variable(context, "concat_score_weight", ()))
    return _apply_scores(context, scores, value)


def translate_additive_attention(context: NodeContext) -> list[Operand]:
    builder = context.builder
    query, key, value = _get_operands(context)
    hidden = builder.add("tanh", _add_pairwise_sums(builder, query, key))
    if context.config.get("use_scale", True):
        hidden = array_ops.add_elementwise(builder, "mul", hidden, create_variable(context, "scale", query.shape[-1:]))
    return _apply_scores(context, array_ops.reduce(builder, hidden, "sum", -1, False), value)
