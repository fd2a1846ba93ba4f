"""Fuses the attention that PyTorch's ONNX exporters spell out, so that it has the same form as in the PyTorch model.

Rules:
- softmax((q × a) @ (kᵀ × b) + mask) @ v, which is `scaled_dot_product_attention`, becomes `dot_attention`.
- That between one packed input projection on sequence-first tokens and an output projection, which is
  `nn.MultiheadAttention`, becomes `attention`.

Exporters differ in the reshapes and permutes that split and merge the heads. So a chain of those is not matched node by
node: it is reduced to a strided view, which must be the expected one.
"""

from math import isclose
from typing import NamedTuple

from cnncalc.ir.formulas import Formula
from cnncalc.ir.shape import Shape
from cnncalc.ir.strides import compute_contiguous_strides, compute_view_strides
from cnncalc.ops.activation import Softmax
from cnncalc.ops.arithmetic import Add
from cnncalc.ops.attention import Attention, DotAttention
from cnncalc.ops.contraction import Dense, Matmul
from cnncalc.ops.factory import make_layer
from cnncalc.ops.indexing import Slice
from cnncalc.ops.movement import Permute, Reshape
from cnncalc.ops.norm import Rescale
from cnncalc.passes.graph import Graph


def _match_scaled_product(graph: Graph, index: int) -> float | None:
    """If the node is a product of two operands that are scaled for it alone, return the product of their scales.

    A scale may be a formula, since an exporter computes the default one from the head size.
    """
    if not graph.match(index, Matmul) or graph.use_counts[index] != 1:
        return None
    total_scale = 1.0
    for source in graph.nodes[index].inputs:
        layer = graph.get_layer(source)
        if (
            not isinstance(layer, Rescale)
            or isinstance(layer.scale, tuple)
            or layer.offset
            or graph.nodes[source].quantization
        ):
            return None
        if graph.use_counts[source] != 1 or graph.tensors[source].rank != 4:
            return None
        total_scale *= layer.scale
    return total_scale


def fuse_dot_attention(graph: Graph, index: int) -> bool:
    """Match backwards from the product of the attention weights with the values."""
    softmax_index, values_index = graph.nodes[index].inputs
    softmax = graph.match(softmax_index, Softmax)
    if (
        not softmax
        or softmax.resolve_axes(graph.tensors[softmax_index]) != (3,)
        or graph.use_counts[softmax_index] != 1
    ):
        return False
    scores_index = product_index = graph.get_input(softmax_index)
    masks: list[int] = []
    if graph.match(scores_index, Add) and len(graph.nodes[scores_index].inputs) == 2:
        product_index, *masks = graph.nodes[scores_index].inputs
    scale = _match_scaled_product(graph, product_index)
    if scale is None or graph.tensors[product_index].shape != graph.tensors[scores_index].shape:
        return False
    scaled_queries, keys_index = graph.nodes[product_index].inputs
    keys, values = graph.tensors[keys_index], graph.tensors[values_index]
    if values.rank != 4 or not keys.shape[:2] == values.shape[:2] == graph.tensors[scaled_queries].shape[:2]:
        return False
    is_default_scale = isclose(scale, keys.shape[2] ** -0.5, rel_tol=1e-5)
    if graph.nodes[keys_index].formulas and not is_default_scale:
        return False
    absorbed = {softmax_index, scores_index, product_index, scaled_queries}
    if graph.is_used_outside(absorbed, index):
        return False
    graph.remove_guards(absorbed)
    # The node that scaled the transposed keys now transposes them back.
    graph.fuse(keys_index, Permute, graph.get_input(keys_index), axis=(0, 1, 3, 2))
    graph.tensors[keys_index] = keys.with_shape((*keys.shape[:2], keys.shape[3], keys.shape[2]))
    layer = make_layer(DotAttention.layer_type, {"scale": None if is_default_scale else scale})
    inputs = graph.get_input(scaled_queries), keys_index, values_index, *masks
    graph.replace_layer(index, layer, inputs, *absorbed)
    return True


class _View(NamedTuple):
    """Where a tensor's elements lie in another tensor."""

    shape: Shape
    strides: Shape
    offset: int = 0

    def is_equivalent(self, other: _View) -> bool:
        pairs = zip(self.shape, self.strides, other.strides)
        has_equal_strides = all(size == 1 or stride == other_stride for size, stride, other_stride in pairs)
        return self.shape == other.shape and self.offset == other.offset and has_equal_strides


def _create_packed_view(shape: Shape) -> _View:
    return _View(shape, compute_contiguous_strides(shape))


def _trace_moves(graph: Graph, index: int) -> tuple[int, list[int]]:
    """Return the first ancestor, or the node itself, that does not only move elements, and the nodes after it."""
    moves: list[int] = []
    while type(graph.get_layer(index)) in (Permute, Reshape, Slice) and not graph.nodes[index].quantization:
        moves.insert(0, index)
        index = graph.get_input(index)
    return index, moves


def _apply_moves(graph: Graph, view: _View, moves: list[int]) -> _View | None:
    """Return the view after `moves`, or None if one of them needs a copy."""
    for index in moves:
        layer, x, shape = graph.get_layer(index), graph.tensors[graph.get_input(index)], graph.tensors[index].shape
        if isinstance(layer, Permute):
            view = _View(shape, tuple(view.strides[axis] for axis in layer.get_axis_order(x)), view.offset)
        elif isinstance(layer, Slice) and layer.step == 1:
            axis, strides = layer.resolve_axis(x), list(view.strides)
            offset = view.offset + layer.resolve_bounds(x.shape[axis])[0] * strides[axis]
            if layer.index is not None:
                del strides[axis]
            view = _View(shape, tuple(strides), offset)
        elif isinstance(layer, Reshape) and (new_strides := compute_view_strides(view.shape, view.strides, shape)):
            view = _View(shape, new_strides, view.offset)
        else:
            return None
    return view


def _preserves_order(graph: Graph, moves: list[int], view: _View | None = None) -> bool:
    """Return whether `moves` turn `view`, which is by default their packed input, into a packed tensor."""
    if not moves:
        return view is None
    result = _apply_moves(graph, view or _create_packed_view(graph.tensors[graph.get_input(moves[0])].shape), moves)
    return result is not None and result.is_equivalent(_create_packed_view(result.shape))


def _match_projection(graph: Graph, index: int, units: int) -> Dense | None:
    layer, node = graph.match(index, Dense), graph.nodes[index]
    if not layer or layer.activation or node.weight_inputs or node.dtype or layer.units != units:
        return None
    if layer.resolve_axis(graph.tensors[index]) == graph.tensors[index].rank - 1:
        return layer
    return None


def _match_head_split(graph: Graph, attention_index: int) -> tuple[int, set[int]] | None:
    """Return the one projection whose thirds are the queries, keys and values, and the moves that split it."""
    shape = graph.tensors[attention_index].shape
    _, head_count, token_count, head_size = shape
    width, projections, all_moves = head_count * head_size, set(), set()
    for position, source in enumerate(graph.nodes[attention_index].inputs):
        projection_index, moves = _trace_moves(graph, source)
        if graph.tensors[projection_index].shape != (token_count, 1, 3 * width):
            return None
        view = _apply_moves(graph, _create_packed_view(graph.tensors[projection_index].shape), moves)
        if not view or not view.is_equivalent(_View(shape, (0, head_size, 3 * width, 1), position * width)):
            return None
        projections.add(projection_index)
        all_moves.update(moves)
    if len(projections) != 1:
        return None
    return projections.pop(), all_moves


def fuse_multi_head_attention(graph: Graph, index: int) -> bool:
    """Match backwards from the permute that makes the output batch-first again."""
    shape = graph.tensors[index].shape
    if len(shape) != 3 or shape[0] != 1:
        return False
    output_index, output_moves = _trace_moves(graph, index)
    output_projection = _match_projection(graph, output_index, shape[2])
    if not output_projection or graph.tensors[output_index].size != graph.tensors[index].size:
        return False
    attention_index, merge_moves = _trace_moves(graph, graph.get_input(output_index))
    attention = graph.match(attention_index, DotAttention)
    if not attention or attention.scale is not None or len(graph.nodes[attention_index].inputs) != 3:
        return False
    heads_shape = graph.tensors[attention_index].shape
    if len(heads_shape) != 4 or (heads_shape[0], heads_shape[2], heads_shape[1] * heads_shape[3]) != shape:
        return False
    merged_heads = _View(heads_shape, (0, heads_shape[3], shape[2], 1))
    split = _match_head_split(graph, attention_index)
    if not split or not _preserves_order(graph, merge_moves, merged_heads) or not _preserves_order(graph, output_moves):
        return False
    input_index, split_moves = split
    input_projection, permute_index = _match_projection(graph, input_index, 3 * shape[2]), graph.get_input(input_index)
    if (
        not input_projection
        or input_projection.bias != output_projection.bias
        or not graph.match(permute_index, Permute)
    ):
        return False
    source = graph.get_input(permute_index)
    if graph.tensors[source].shape != shape or not _preserves_order(graph, [permute_index]):
        return False
    absorbed = {
        permute_index,
        input_index,
        *split_moves,
        attention_index,
        *merge_moves,
        output_index,
        *output_moves[:-1],
    }
    if graph.is_used_outside(absorbed, index):
        return False
    weights = []
    for packed, output_weight in zip(graph.nodes[input_index].weights, graph.nodes[output_index].weights):
        assert packed is not None
        weights += [*(packed.get_part(position, 3) for position in range(3)), output_weight]
    fields = {"heads": heads_shape[1], "bias": input_projection.bias, "in_features": shape[2], "axis": -1}
    has_fixed_length = any(shape[1] in graph.get_constant_sizes(move_index).values() for move_index in absorbed)
    graph.fuse(index, Attention, source, *absorbed, weights=tuple(weights), **fields)
    graph.remove_guards(absorbed)
    if has_fixed_length:
        graph.add_guard(Formula("size", source, 1), shape[1])
    graph.tensors[index] = graph.tensors[source]
    if group := graph.nodes[index].group:
        graph.nodes[index] = graph.nodes[index]._replace(name=group.name)
    return True
