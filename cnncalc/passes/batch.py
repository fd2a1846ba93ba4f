"""Makes a reshape whose first size is -1 fail, instead of moving part of a sample into the batch axis.

A reshape that folds frames or windows into the batch axis, and whose consumers unfold them again, is left as it is.
"""

from cnncalc.ir.tensor import Tensor
from cnncalc.ops.movement import Reshape
from cnncalc.passes.graph import Graph


def _get_batch_size(graph: Graph, index: int) -> int:
    tensor = graph.tensors[index]
    if tensor.batch_axis is None:
        return 1
    return tensor.shape[tensor.batch_axis]


def _find_last_batch_change(graph: Graph, index: int) -> int | None:
    """Return the nearest ancestor of the node, or the node itself, whose batch size differs from its input's."""
    batch_size = _get_batch_size(graph, index)
    while sources := [source for source in graph.nodes[index].inputs if graph.tensors[source].batch_axis is not None]:
        if _get_batch_size(graph, sources[0]) != batch_size:
            return index
        index = sources[0]
    return None


def _describes_one_sample(layer: Reshape, x: Tensor) -> bool:
    """Return whether the sizes after the -1 are meant as a whole sample: flattened, or as a feature map."""
    if len(layer.shape) == 2:
        # With channels last, rows as long as the channel count are the positions.
        return x.is_feature_map and (x.channel_axis == 1 or layer.shape[1] != x.shape[-1])
    return len(layer.shape) > 3 and x.rank in (2, len(layer.shape))


def constrain_batch_reshapes(graph: Graph) -> None:
    """Remove the batch axis from the shape of each such reshape, so that shape inference reports any other size."""
    permanent_changes = {
        _find_last_batch_change(graph, output) for output in graph.outputs if _get_batch_size(graph, output) > 1
    }
    for index, node in enumerate(graph.nodes):
        layer = graph.match(index, Reshape)
        if not layer or not layer.with_batch or len(layer.shape) < 2 or layer.shape[0] != -1:
            continue
        x = graph.tensors[graph.get_input(index)]
        if x.batch_axis != 0 or x.shape[0] != 1:
            continue
        if _describes_one_sample(layer, x):
            is_constrained = index in permanent_changes or graph.tensors[index].shape[0] == 1
        else:
            is_constrained = index in permanent_changes and graph.builder.requires_one_sample
        if is_constrained:
            graph.nodes[index] = node._replace(layer=layer.replace(shape=layer.shape[1:], with_batch=False))
