"""Fuses the arithmetic that spells out a layer into that layer.

Rules:
- x + vector becomes the bias of the convolution, dense or normalization layer before it, or else a `bias` layer.
- x × vector becomes the scale of the normalization layer before it, or else a `scale` layer.
- x × sigmoid(x) becomes `silu`, x × hardsigmoid(x) becomes `hardswish`, and x / 2 × (1 + erf(x / √2)) becomes `gelu`.
- Consecutive rescales are composed, and a rescale by 1 with offset 0 is removed.
- (x - mean) / sqrt(mean((x - mean)²) + eps) becomes `layer_norm`.
- A mean or maximum over all spatial axes becomes a global pool.
- An instance norm between two reshapes, as exporters write it, becomes `group_norm`.
"""

from math import isclose, prod, sqrt
from typing import Any

from cnncalc.ir.weights import LITERAL
from cnncalc.ops.activation import Gelu, Hardsigmoid, Hardswish, Math, Power, Sigmoid, Silu
from cnncalc.ops.arithmetic import Mul, Sub
from cnncalc.ops.constant import Constant
from cnncalc.ops.contraction import Dense
from cnncalc.ops.conv import Conv, ConvTranspose
from cnncalc.ops.factory import make_layer
from cnncalc.ops.movement import Reshape
from cnncalc.ops.norm import Bias, GroupNorm, InstanceNorm, LayerNorm, Norm, Rescale, RmsNorm, Scale
from cnncalc.ops.pool import GlobalAvgPool, GlobalMaxPool
from cnncalc.ops.reduce import Reduce
from cnncalc.passes.graph import Graph
from cnncalc.readers.common.array_ops import MAX_SCALAR

_GLOBAL_POOLS = {"mean": GlobalAvgPool, "max": GlobalMaxPool}


def _find_vector_axis(graph: Graph, index: int, source: int, constant_index: int) -> int | None:
    """Return the axis of `source` along which a stored vector lies, if that is its channel axis or its last."""
    x, vector = graph.tensors[source], graph.tensors[constant_index]
    if not graph.match(constant_index, Constant) or x.batch_axis is None or x.shape != graph.tensors[index].shape:
        return None
    weight = graph.nodes[constant_index].weights[0]
    if not weight or weight.status == LITERAL or x.rank < 2:
        return None
    vector_shape = (1,) * (x.rank - vector.rank) + vector.shape
    for axis in (x.feature_axis, x.rank - 1):
        if vector_shape[axis] == x.shape[axis] == vector.size:
            return axis
    return None


def _absorb_vector(graph: Graph, index: int, source: int, constant_index: int, **fields: Any) -> None:
    """Append the constant to the weights of `source`, set `fields` on its layer, and remove the node at `index`."""
    node, layer = graph.nodes[source], graph.get_layer(source)
    graph.nodes[source] = node._replace(
        layer=make_layer(layer.layer_type, layer.get_non_default_fields() | fields),
        weights=(*node.weights, *graph.nodes[constant_index].weights),
    )
    graph.removable_indices.add(constant_index)
    graph.replace_all_uses(index, source)


def _is_single_use_on_axis(graph: Graph, index: int, axis: int) -> bool:
    return graph.use_counts[index] == 1 and graph.get_layer(index).resolve_axes(graph.tensors[index]) == (axis,)


def _match_norm(graph: Graph, index: int, axis: int) -> Norm | None:
    """Return the normalization layer at `index`, if it can absorb a vector along `axis`."""
    norm = graph.match(index, LayerNorm, GroupNorm, RmsNorm)
    if norm and _is_single_use_on_axis(graph, index, axis) and not graph.nodes[index].weight_inputs:
        return norm
    return None


def fuse_bias(graph: Graph, index: int) -> bool:
    for source, constant_index in graph.get_operand_orders(index):
        axis = _find_vector_axis(graph, index, source, constant_index)
        if axis is None:
            continue
        product = graph.match(source, Dense, Conv, ConvTranspose)
        norm = _match_norm(graph, source, axis)
        if product and not product.bias and not product.activation and _is_single_use_on_axis(graph, source, axis):
            _absorb_vector(graph, index, source, constant_index, bias=True)
        elif norm and not (norm.affine and norm.center):
            has_scale = norm.affine and norm.scale
            _absorb_vector(graph, index, source, constant_index, affine=True, scale=has_scale, center=True)
        else:
            graph.fuse(index, Bias, source, constant_index, weights=graph.nodes[constant_index].weights, axis=axis)
        return True
    return False


def fuse_scale(graph: Graph, index: int) -> bool:
    for source, constant_index in graph.get_operand_orders(index):
        axis = _find_vector_axis(graph, index, source, constant_index)
        if axis is None:
            continue
        norm = _match_norm(graph, source, axis)
        if norm and not norm.affine:
            _absorb_vector(graph, index, source, constant_index, affine=True, center=False)
        else:
            graph.fuse(index, Scale, source, constant_index, weights=graph.nodes[constant_index].weights, axis=axis)
        return True
    return False


def fuse_gated_activation(graph: Graph, index: int) -> bool:
    for source, gate_index in graph.get_operand_orders(index):
        if graph.nodes[gate_index].inputs != (source,):
            continue
        if graph.match(gate_index, Sigmoid):
            graph.fuse(index, Silu, source, gate_index)
            return True
        gate = graph.match(gate_index, Hardsigmoid)
        if gate and isclose(gate.slope, 1 / 6, rel_tol=1e-5):
            graph.fuse(index, Hardswish, source, gate_index)
            return True
    return False


def _match_rescale(graph: Graph, index: int) -> tuple[float, float] | None:
    """Return the scale and offset of a rescale that has one of each."""
    layer = graph.match(index, Rescale)
    if not layer or isinstance(layer.scale, tuple) or isinstance(layer.offset, tuple):
        return None
    return layer.scale, layer.offset


def _is_rescale_by(graph: Graph, index: int, scale: float, offset: float) -> bool:
    actual = _match_rescale(graph, index)
    return actual is not None and isclose(actual[0], scale, rel_tol=1e-4) and isclose(actual[1], offset, rel_tol=1e-4)


def _is_math(graph: Graph, index: int, function: str) -> bool:
    layer = graph.match(index, Math)
    return layer is not None and layer.function == function


def _match_gelu_gate(graph: Graph, index: int, factor: float) -> tuple[int, list[int]] | None:
    """If the node computes factor × (1 + erf(x / √2)), return the index of x and those of the nodes after it."""
    if not _is_rescale_by(graph, index, factor, factor):
        return None
    erf_index = graph.get_input(index)
    if not _is_math(graph, erf_index, "erf"):
        return None
    division_index = graph.get_input(erf_index)
    if not _is_rescale_by(graph, division_index, 1 / sqrt(2), 0):
        return None
    return graph.get_input(division_index), [index, erf_index, division_index]


def fuse_gelu(graph: Graph, index: int) -> bool:
    """Fuse a product in which either factor has been halved."""
    for value_index, gate_index in graph.get_operand_orders(index):
        gate = _match_gelu_gate(graph, gate_index, 0.5)
        if gate and gate[0] == value_index:
            graph.fuse(index, Gelu, value_index, *gate[1])
            return True
        gate = _match_gelu_gate(graph, gate_index, 1)
        if gate and _is_rescale_by(graph, value_index, 0.5, 0) and gate[0] == graph.get_input(value_index):
            graph.fuse(index, Gelu, gate[0], value_index, *gate[1])
            return True
    return False


def fuse_halved_gelu(graph: Graph, index: int) -> bool:
    """Fuse a product that is halved afterwards, by the rescale at `index`."""
    product_index = graph.get_input(index)
    if not graph.match(product_index, Mul) or not _is_rescale_by(graph, index, 0.5, 0):
        return False
    for value_index, gate_index in graph.get_operand_orders(product_index):
        gate = _match_gelu_gate(graph, gate_index, 1)
        if gate and gate[0] == value_index:
            graph.fuse(index, Gelu, value_index, product_index, *gate[1])
            return True
    return False


def compose_rescales(graph: Graph, index: int) -> bool:
    source = graph.get_input(index)
    outer, inner = _match_rescale(graph, index), _match_rescale(graph, source)
    if outer == (1, 0) and graph.tensors[source] == graph.tensors[index]:
        graph.replace_all_uses(index, source)
        return True
    if not outer or not inner or graph.use_counts[source] != 1:
        return False
    scale, offset = inner[0] * outer[0], inner[1] * outer[0] + outer[1]
    if max(abs(scale), abs(offset)) >= MAX_SCALAR:
        return False
    graph.fuse(index, Rescale, graph.get_input(source), source, scale=scale, offset=offset)
    return True


def _match_mean(graph: Graph, index: int) -> Reduce | None:
    layer = graph.match(index, Reduce)
    if layer and layer.how == "mean" and layer.keep_dims:
        return layer
    return None


def fuse_layer_norm(graph: Graph, index: int) -> bool:
    """Match backwards from the division. The variance may subtract the mean with a node of its own."""
    numerator_index, sqrt_index = graph.nodes[index].inputs
    if not graph.match(numerator_index, Sub) or not _is_math(graph, sqrt_index, "sqrt"):
        return False
    source, mean_index = graph.nodes[numerator_index].inputs[:2]
    eps_index = graph.get_input(sqrt_index)
    scale, eps = _match_rescale(graph, eps_index) or (0, 0)
    if scale != 1 or eps <= 0:
        return False
    variance_index = graph.get_input(eps_index)
    mean, variance = _match_mean(graph, mean_index), _match_mean(graph, variance_index)
    if not mean or not variance or mean.axis != variance.axis or graph.get_input(mean_index) != source:
        return False
    square_index = graph.get_input(variance_index)
    square = graph.match(square_index, Power)
    if not square or square.exponent != 2:
        return False
    deviation_index = graph.get_input(square_index)
    if not graph.match(deviation_index, Sub) or graph.nodes[deviation_index].inputs != (source, mean_index):
        return False
    absorbed = {numerator_index, sqrt_index, eps_index, variance_index, square_index, deviation_index, mean_index}
    graph.fuse(index, LayerNorm, source, *absorbed, axis=mean.axis, eps=eps, affine=False)
    return True


def fuse_global_pool(graph: Graph, index: int) -> bool:
    layer, source = graph.match(index, Reduce), graph.get_input(index)
    x = graph.tensors[source]
    if (
        not layer
        or layer.how not in _GLOBAL_POOLS
        or not x.is_feature_map
        or sorted(layer.resolve_axes(x)) != list(x.spatial_axes)
    ):
        return False
    graph.fuse(index, _GLOBAL_POOLS[layer.how], source, keep_dims=layer.keep_dims, axis=x.channel_axis)
    return True


def fuse_group_norm(graph: Graph, index: int) -> bool:
    """Match backwards from the second reshape, whose shape may be a formula."""
    norm_index = graph.get_input(index)
    norm = graph.match(norm_index, InstanceNorm)
    if not norm or norm.affine or norm.running_stats:
        return False
    split_index = graph.get_input(norm_index)
    if not isinstance(graph.get_layer(split_index), Reshape):
        return False
    source = graph.get_input(split_index)
    x, grouped_shape = graph.tensors[source], graph.tensors[split_index].shape
    if x.shape != graph.tensors[index].shape or len(grouped_shape) != 3 or x.rank < 2:
        return False
    if x.shape[1] % grouped_shape[1] or prod(x.shape[1:]) != prod(grouped_shape[1:]):
        return False
    graph.guard_restored_shape(index, source)
    fields = {"groups": grouped_shape[1], "eps": norm.eps, "affine": False, "axis": 1}
    graph.replace_layer(index, make_layer(GroupNorm.layer_type, fields), (source,), norm_index, split_index)
    graph.tensors[index] = x
    return True
