"""Simplifies the layers that only move elements.

Rules:
- An identity, a detach, a dropout with rate 0, and an expand or reshape to the same shape are removed.
- Consecutive permutes are composed, and consecutive reshapes become the last one.
- A reshape to one row for each sample becomes `flatten`, which absorbs a permute to channels last.
- A reshape that keeps the batch axis no longer names it.
- reshape, permute, reshape that interleaves groups of channels becomes `channel_shuffle`.
"""

from cnncalc.ir.shape import CHANNELS_LAST
from cnncalc.ops.constant import Constant
from cnncalc.ops.contraction import Dense
from cnncalc.ops.movement import ChannelShuffle, Dropout, Flatten, Permute, Reshape
from cnncalc.passes.graph import Graph


def eliminate_identity(graph: Graph, index: int) -> bool:
    layer, source = graph.get_layer(index), graph.get_input(index)
    if graph.tensors[source] != graph.tensors[index] or (isinstance(layer, Dropout) and layer.rate):
        return False
    graph.replace_all_uses(index, source)
    return True


def compose_permutes(graph: Graph, index: int) -> bool:
    inner_index = graph.get_input(index)
    outer, inner = graph.match(index, Permute), graph.match(inner_index, Permute)
    if not outer or not inner:
        return False
    source = graph.get_input(inner_index)
    inner_order = inner.get_axis_order(graph.tensors[source])
    order = tuple([inner_order[axis] for axis in outer.get_axis_order(graph.tensors[inner_index])])
    if order == tuple(range(len(order))):
        graph.replace_all_uses(index, source, inner_index)
    else:
        graph.fuse(index, Permute, source, inner_index, axis=order, keeps_map=graph.tensors[index].is_feature_map)
    return True


def fuse_channel_shuffle(graph: Graph, index: int) -> bool:
    permute_index = graph.get_input(index)
    permute = graph.match(permute_index, Permute)
    if not permute or not graph.match(split_index := graph.get_input(permute_index), Reshape):
        return False
    source = graph.get_input(split_index)
    x, grouped_shape = graph.tensors[source], graph.tensors[split_index].shape
    if x.shape != graph.tensors[index].shape or x.channel_axis != 1:
        return False
    splits_channels = grouped_shape[:1] == x.shape[:1] and grouped_shape[3:] == x.shape[2:]
    if not splits_channels or permute.axis != (0, 2, 1, *range(3, x.rank + 1)):
        return False
    graph.guard_restored_shape(index, source)
    graph.fuse(index, ChannelShuffle, source, permute_index, split_index, groups=grouped_shape[1], axis=1)
    return True


def fuse_flatten_order(graph: Graph, index: int) -> bool:
    permute_index = graph.get_input(index)
    permute = graph.match(permute_index, Permute)
    if not permute or not graph.tensors[permute_index].is_feature_map:
        return False
    source = graph.get_input(permute_index)
    x = graph.tensors[source]
    if x.channel_axis != 1 or permute.get_axis_order(x) != (0, *x.spatial_axes, 1):
        return False
    graph.fuse(index, Flatten, source, permute_index, order=CHANNELS_LAST)
    return True


def _feeds_only_dense(graph: Graph, index: int) -> bool:
    """Return whether the node's one consumer, after any dropout, is a dense layer, which checks its input's size."""
    for later_index in range(index + 1, len(graph.nodes)):
        if not graph.match(later_index, Dropout, Constant):
            return graph.use_counts[index] == 1 and graph.match(later_index, Dense) is not None
    return False


def simplify_reshape(graph: Graph, index: int) -> bool:
    """Merge the reshape with one before it, then remove it or give it a simpler form."""
    layer = graph.match(index, Reshape)
    if not layer or layer.order:
        return False
    inner_index = graph.get_input(index)
    inner = graph.match(inner_index, Reshape)
    if inner and layer.with_batch and inner.with_batch and graph.use_counts[inner_index] == 1:
        graph.replace_layer(index, layer, graph.nodes[inner_index].inputs, inner_index)
    source = graph.get_input(index)
    x, output = graph.tensors[source], graph.tensors[index]
    sample_shape = layer.shape[1:] if layer.with_batch else layer.shape
    if x == output and not graph.builder.dynamic_shapes:
        graph.replace_all_uses(index, source)
        return True
    if x.batch_axis != 0 or not x.shape[:1] == output.shape[:1] == (1,):
        return False
    if output.rank == 2 < x.rank and (sample_shape == (-1,) or _feeds_only_dense(graph, index)):
        graph.fuse(index, Flatten, source)
        fuse_flatten_order(graph, index)
        return True
    if layer.with_batch and sample_shape and layer.shape[0] == 1 and (x.rank == 2 or not output.is_feature_map):
        graph.fuse(index, Reshape, source, shape=sample_shape, layout=layer.layout)
        return True
    return False
