"""Keeps the batch axis through `squeeze()`, which removes it only because the trace has one sample."""

from cnncalc.ir.layer import Layer
from cnncalc.ir.tensor import Tensor
from cnncalc.ops.arithmetic import Elementwise
from cnncalc.ops.contraction import Dense
from cnncalc.ops.movement import Reshape
from cnncalc.readers.common.builder import Builder


def _ignores_leading_axes(layer: Layer) -> bool:
    if layer.axis is None:
        return layer.is_pointwise or isinstance(layer, Elementwise)
    axes = layer.axis if isinstance(layer.axis, tuple) else (layer.axis,)
    return max(axes) < 0 and (layer.is_pointwise or layer.can_run_in_place or isinstance(layer, Dense))


def restore_batch_axis(builder: Builder, squeeze_index: int) -> None:
    """Give the node `squeeze_index` and its users a leading batch axis, if that changes none of their values.

    The graph is then the one that the code builds for any larger batch.
    """
    nodes, tensors = builder.nodes, builder.tensors
    squeeze = nodes[squeeze_index].layer
    if not isinstance(squeeze, Reshape) or nodes[squeeze_index].formulas:
        return
    affected_indices = {squeeze_index}
    for index in range(squeeze_index + 1, len(nodes)):
        node = nodes[index]
        if node.layer is None or affected_indices.isdisjoint(node.dependencies):
            continue
        if isinstance(node.layer, Reshape) and node.layer.with_batch and not node.formulas:
            continue
        has_same_rank = all(tensors[source].rank <= tensors[squeeze_index].rank for source in node.inputs)
        if node.formulas or node.weight_inputs or not has_same_rank or not _ignores_leading_axes(node.layer):
            return
        affected_indices.add(index)
    nodes[squeeze_index] = nodes[squeeze_index]._replace(
        layer=squeeze.replace(shape=(1, *tensors[squeeze_index].shape))
    )
    for index in affected_indices:
        tensors[index] = Tensor((1, *tensors[index].shape), None, 0, tensors[index].dtype)
