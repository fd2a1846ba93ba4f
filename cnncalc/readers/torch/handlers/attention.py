"""Scaled dot-product attention and multi-head attention."""

from functools import partial
from typing import NamedTuple

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.array_ops import add_elementwise
from cnncalc.readers.common.builder import Builder, Initializer, InvalidOperation, Operand, Result, UnsupportedOperation
from cnncalc.readers.torch.handlers.types import Handler
from cnncalc.support.registry import Registry

HANDLERS: Registry[Handler] = Registry()
# The key of the handler that always adds the separate operations.
UNFUSED_ATTENTION = "unfused.multi_head_attention_forward"
# The name of the opaque row that stands for the attention weights of a fused layer.
ATTENTION_WEIGHTS = "attention weights"


class Projection(NamedTuple):
    """One of the query, key and value projections. `appended` is a trained token that follows the projected ones."""

    name: str
    source: Operand
    weight: Operand
    bias: Operand | None
    appended: Operand | None


@HANDLERS.register("scaled_dot_product_attention")
def add_dot_attention(
    builder: Builder,
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Result:
    """The layer infers grouped queries from the head counts, so it does not need `enable_gqa`."""
    operands = [query, key, value]
    if attn_mask is not None:
        operands.append(array_ops.to_additive_mask(builder, attn_mask, True))
    return builder.add("dot_attention", *operands, dropout=dropout_p, causal=is_causal, scale=scale)


def _split_packed(builder: Builder, packed: Operand) -> list[Operand]:
    """Return the query, key and value parts of a packed weight or bias."""
    length = packed.shape[0] // 3
    if isinstance(packed, Initializer):
        return [Initializer(packed.weight.get_part(index, 3), (length, *packed.shape[1:])) for index in range(3)]
    return array_ops.split_evenly(builder, packed, 0, length)


def _add_multi_head_attention(
    may_fuse: bool,
    builder: Builder,
    query: Operand,
    key: Operand,
    value: Operand,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Operand | None,
    in_proj_bias: Operand | None,
    bias_k: Operand | None,
    bias_v: Operand | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Operand,
    out_proj_bias: Operand | None,
    training: bool = True,
    key_padding_mask: Operand | None = None,
    need_weights: bool = True,
    attn_mask: Operand | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Operand | None = None,
    k_proj_weight: Operand | None = None,
    v_proj_weight: Operand | None = None,
    static_k: Operand | None = None,
    static_v: Operand | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Operand, Operand | None]:
    """Add one `attention` layer where it expresses the call, and otherwise the separate operations.

    The operands' axes are tokens, batch and features. `is_causal` only describes `attn_mask`.
    """
    if static_k is not None or static_v is not None:
        raise UnsupportedOperation("static_k and static_v")
    if use_separate_proj_weight or in_proj_weight is None:
        weights = [weight for weight in (q_proj_weight, k_proj_weight, v_proj_weight) if weight is not None]
    else:
        weights = _split_packed(builder, in_proj_weight)
    if len(weights) != 3:
        raise InvalidOperation("q_proj_weight, k_proj_weight and v_proj_weight must all be given")
    biases: list[Operand | None] = [None] * 3
    if in_proj_bias is not None:
        biases = [*_split_packed(builder, in_proj_bias)]
    columns = ("query", "key", "value"), (query, key, value), weights, biases, (None, bias_k, bias_v)
    projections = list(map(Projection, *columns))

    module_name = builder.name.rpartition(".")[0]
    has_extras = add_zero_attn or any(extra is not None for extra in (bias_k, attn_mask, key_padding_mask))
    if may_fuse and not has_extras and _is_fusable(builder, projections, out_proj_weight, out_proj_bias):
        builder.name = module_name or builder.name
        output = _add_fused(builder, projections, out_proj_weight, out_proj_bias, num_heads, dropout_p)
        if not need_weights:
            return output, None
        head_axis = () if average_attn_weights else (num_heads,)
        shape = (query.shape[1], *head_axis, query.shape[0], key.shape[0])
        return output, builder.mark_removable(
            builder.add("opaque", output, function=ATTENTION_WEIGHTS, shape=shape, work=0)
        )

    is_batched = len(query.shape) == 3
    is_packed = builder.skips_fusion and not use_separate_proj_weight
    heads = _add_projections(builder, module_name, projections, num_heads, is_packed, add_zero_attn)
    _begin_part(builder, module_name, "attention")
    mask = _combine_masks(builder, attn_mask, key_padding_mask, num_heads, heads[1].shape[2])
    dropout_rate = dropout_p if training else 0.0
    scores = None
    if need_weights:
        attended, scores = _add_explicit_attention(builder, heads, mask, dropout_rate)
        if average_attn_weights:
            scores = builder.mark_removable(builder.as_result(array_ops.reduce(builder, scores, "mean", 1, False)))
    else:
        attended = add_dot_attention(builder, heads[0], heads[1], heads[2], mask, dropout_rate)
    _begin_part(builder, module_name, "out_proj")
    merged = array_ops.flatten(builder, array_ops.permute(builder, attended, (2, 0, 1, 3)), 2)
    output = array_ops.add_dense(builder, merged, out_proj_weight, out_proj_bias)
    if is_batched:
        return output, scores
    if scores is not None:
        scores = array_ops.squeeze(builder, scores, 0)
    return array_ops.squeeze(builder, output, 1), scores


def _is_fusable(builder: Builder, projections: list[Projection], out_weight: Operand, out_bias: Operand | None) -> bool:
    """Return whether the `attention` layer has the same weights, and the inputs have their batch axis second."""
    if builder.skips_fusion or (out_bias is None) != (projections[0].bias is None):
        return False
    arrays = [out_weight, out_bias, *(array for projection in projections for array in projection[2:4])]
    if any(isinstance(array, Result) for array in arrays):
        return False
    batch_size = projections[0].source.shape[1:2]
    for projection in projections:
        source = projection.source
        if not isinstance(source, Result) or source.shape[1:] != (*batch_size, projection.weight.shape[1]):
            return False
    return out_weight.shape[0] == out_weight.shape[1] == projections[0].weight.shape[1]


def _add_fused(
    builder: Builder,
    projections: list[Projection],
    out_weight: Operand,
    out_bias: Operand | None,
    head_count: int,
    dropout_rate: float,
) -> Operand:
    """Add an `attention` layer, whose batch axis is first, between two transposes."""
    sources = [projection.source for projection in projections]
    while len(sources) > 1 and sources[-1] is sources[-2]:
        sources.pop()
    weights = [*(projection.weight for projection in projections), out_weight]
    biases = [*(projection.bias for projection in projections), out_bias]
    output = builder.add(
        "attention",
        *[array_ops.swap_axes(builder, source, 0, 1) for source in sources],
        weights=(*weights, *biases),
        heads=head_count,
        bias=out_bias is not None,
        dropout=dropout_rate,
        in_features=out_weight.shape[0],
        axis=-1,
    )
    return array_ops.swap_axes(builder, output, 0, 1)


def _begin_part(builder: Builder, module_name: str, part_name: str) -> None:
    builder.begin_operation(f"{module_name}.{part_name}".lstrip("."), builder.group, builder.span)


def _add_packed_projection(builder: Builder, source: Operand, first: Projection, count: int) -> Result:
    """Add `count` projections of `source`, starting at `first`, as the one product that PyTorch computes."""
    arrays = [
        Initializer(part.weight._replace(size=None, load=None), (count * part.shape[0], *part.shape[1:]))
        for part in (first.weight, first.bias)
        if isinstance(part, Initializer)
    ]
    product = array_ops.add_dense(builder, source, arrays[0], next(iter(arrays[1:]), None))
    parts = array_ops.reshape(builder, product, (*source.shape[:2], count, -1))
    return builder.add("identity", array_ops.permute(builder, parts, (2, 0, 1, 3)), packs=True)


def _add_projections(
    builder: Builder,
    module_name: str,
    projections: list[Projection],
    head_count: int,
    is_packed: bool,
    add_zero_attn: bool,
) -> list[Operand]:
    """Return the queries, keys and values, each with the axes batch, heads, tokens and features.

    With `is_packed`, the projections of one tensor share a product, which matters for training memory.
    """
    query, key, value = (projection.source for projection in projections)
    first_packed = len(projections)
    if is_packed and key is value and isinstance(projections[0].weight, Initializer):
        first_packed = 0 if query is key else 1
    heads, packed = [], None
    for index, projection in enumerate(projections):
        _begin_part(builder, module_name, projection.name)
        source, width = projection.source, projection.weight.shape[0]
        if len(source.shape) != 3:
            source = array_ops.unsqueeze(builder, source, 1)
        if index < first_packed:
            tokens = array_ops.add_dense(builder, source, projection.weight, projection.bias)
        else:
            packed = packed or _add_packed_projection(builder, source, projection, len(projections) - first_packed)
            tokens = array_ops.select(builder, packed, 0, index - first_packed)
        batch_size = builder.get_sizes(tokens)[1]
        if projection.appended is not None:
            appended = array_ops.expand(builder, projection.appended, (1, batch_size, width))
            tokens = array_ops.concat(builder, [tokens, appended], 0)
        if add_zero_attn and index:
            tokens = array_ops.pad(builder, tokens, [(0, 1), (0, 0), (0, 0)])
        split = array_ops.reshape(builder, tokens, (-1, batch_size, head_count, width // head_count))
        heads.append(array_ops.permute(builder, split, (1, 2, 0, 3)))
    return heads


def _combine_masks(
    builder: Builder, attn_mask: Operand | None, key_padding_mask: Operand | None, head_count: int, key_count: int
) -> Operand | None:
    """Return the sum of both masks as additive masks, padded for any appended keys."""
    masks = []
    if attn_mask is not None:
        if len(attn_mask.shape) != 2:
            attn_mask = array_ops.reshape(builder, attn_mask, (-1, head_count, *builder.get_sizes(attn_mask)[1:]))
        masks.append(attn_mask)
    if key_padding_mask is not None:
        masks.append(array_ops.reshape(builder, key_padding_mask, (-1, 1, 1, builder.get_sizes(key_padding_mask)[-1])))
    for index, mask in enumerate(masks):
        padding = [*[(0, 0)] * (len(mask.shape) - 1), (0, key_count - mask.shape[-1])]
        masks[index] = array_ops.pad(builder, array_ops.to_additive_mask(builder, mask, False), padding)
    if len(masks) == 2:
        return add_elementwise(builder, "add", *masks)
    return next(iter(masks), None)


def _add_explicit_attention(
    builder: Builder, heads: list[Operand], mask: Operand | None, dropout_rate: float
) -> tuple[Operand, Operand]:
    """Return the attended values and the attention weights."""
    queries, keys, values = heads
    scaled_queries = builder.add("rescale", queries, scale=queries.shape[-1] ** -0.5)
    scores = array_ops.matmul(builder, scaled_queries, array_ops.swap_axes(builder, keys, -1, -2))
    if mask is not None:
        scores = add_elementwise(builder, "add", scores, mask)
    scores = builder.add("softmax", scores, axis=-1)
    if dropout_rate:
        scores = builder.add("dropout", scores, rate=dropout_rate)
    return array_ops.matmul(builder, scores, values), scores


HANDLERS["multi_head_attention_forward"] = partial(_add_multi_head_attention, True)
HANDLERS[UNFUSED_ATTENTION] = partial(_add_multi_head_attention, False)
