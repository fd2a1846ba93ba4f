"""Fuses the operations with which a vision transformer makes its tokens.

Rules:
- A feature map whose spatial axes are merged, and then swapped with the channel axis, becomes `tokens`.
- A parameter that is concatenated before the tokens becomes `class_token`.
- A parameter with one vector for each token that is added to the tokens becomes `positions`.
"""

from math import prod
from typing import Any

from cnncalc.ir.layer import Layer
from cnncalc.ir.tensor import Tensor
from cnncalc.ops.attention import ClassToken, Positions, Tokens
from cnncalc.ops.constant import Constant
from cnncalc.ops.movement import Permute, Reshape
from cnncalc.passes.graph import Graph


def fuse_tokens(graph: Graph, index: int) -> bool:
    permute, reshape_index = graph.match(index, Permute), graph.get_input(index)
    if not permute or permute.axis != (0, 2, 1) or graph.tensors[index].is_feature_map:
        return False
    reshape = graph.match(reshape_index, Reshape)
    if not reshape or graph.use_counts[reshape_index] != 1:
        return False
    source = graph.get_input(reshape_index)
    x = graph.tensors[source]
    if x.channel_axis != 1 or graph.tensors[reshape_index].shape != (*x.shape[:2], prod(x.shape[2:])):
        return False
    if graph.builder.dynamic_shapes and -1 in reshape.shape[:-1]:
        return False  # At another size it would not merge just the spatial axes.
    graph.fuse(index, Tokens, source, reshape_index)
    return True


def _is_token_sequence(tensor: Tensor) -> bool:
    return tensor.rank == 3 and tensor.batch_axis == 0 and tensor.shape[0] == 1 and not tensor.is_feature_map


def _fuse_token_parameter(
    graph: Graph, index: int, layer_class: type[Layer], source: int, constant_index: int, **fields: Any
) -> bool:
    """Fuse the node if the constant is a parameter. The layer takes the parameter's name."""
    constant = graph.nodes[constant_index]
    if not graph.match(constant_index, Constant) or not (constant.weights[0] and constant.weights[0].is_parameter):
        return False
    graph.fuse(index, layer_class, source, constant_index, weights=constant.weights, **fields)
    graph.nodes[index] = graph.nodes[index]._replace(name=constant.name)
    return True


def fuse_class_token(graph: Graph, index: int) -> bool:
    inputs, output = graph.nodes[index].inputs, graph.tensors[index]
    if len(inputs) != 2 or not _is_token_sequence(output) or graph.get_layer(index).axis != 1:
        return False
    constant_index, source = inputs
    if not _is_token_sequence(graph.tensors[source]):
        return False
    count = graph.tensors[constant_index].shape[1]
    return _fuse_token_parameter(graph, index, ClassToken, source, constant_index, count=count)


def fuse_positions(graph: Graph, index: int) -> bool:
    for source, constant_index in graph.get_operand_orders(index):
        x, table_shape = graph.tensors[source], graph.tensors[constant_index].shape
        if not _is_token_sequence(x) or table_shape not in (x.shape, x.shape[1:]):
            continue
        if _fuse_token_parameter(graph, index, Positions, source, constant_index, tokens=x.shape[1]):
            return True
    return False
