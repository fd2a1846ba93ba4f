"""Infers which inputs and reshaped tensors are feature maps, and their channel axes, from the layers that read them.

Rules, applied from the outputs backwards:
- A convolution, a pool or a resize fixes the channel axis of its input.
- A dense, recurrent or attention layer on the last of three axes reads tokens, unless a later layer reads a map.
- A permute moves the channel axis, and an elementwise layer, a merge, a pad or a slice keeps it.
"""

from cnncalc.ir.layer import Input
from cnncalc.ir.shape import CHANNELS_FIRST, CHANNELS_LAST
from cnncalc.ops.contraction import Dense
from cnncalc.ops.indexing import Slice
from cnncalc.ops.movement import Permute, Reshape
from cnncalc.ops.resize import Pad
from cnncalc.ops.spatial import SpatialLayer
from cnncalc.passes.graph import Graph

type ChannelAxes = dict[int, int | None]  # by node index; None for a tensor that is not a feature map


def _propagate_to_input(graph: Graph, index: int, source: int, channel_axes: ChannelAxes) -> None:
    """Record what the layer at `index` implies about the channel axis of its input `source`."""
    layer, rank = graph.get_layer(index), len(graph.tensors[source].shape)
    output_axis = channel_axes.get(index)
    if isinstance(layer, SpatialLayer) and type(layer) is not Pad and isinstance(layer.axis, int):
        channel_axes[source] = layer.axis % rank if 3 <= rank <= 5 else None
    elif layer.category and rank == 3 and layer.axis in (-1, None):
        keeps_channels_last = type(layer) is Dense and output_axis == 2
        channel_axes.setdefault(source, 2 if keeps_channels_last else None)
    elif source in channel_axes or index not in channel_axes or rank != graph.tensors[index].rank:
        return
    elif type(layer) is Permute and isinstance(layer.axis, tuple) and len(layer.axis) == rank and output_axis:
        input_axis = layer.axis[output_axis]
        channel_axes[source] = input_axis if input_axis in (1, rank - 1) else None
    elif layer.is_pointwise or layer.family in ("merge", "resize") or type(layer) is Slice:
        channel_axes[source] = output_axis


def infer_layouts(graph: Graph) -> str | None:
    """Set the channel axis of each input and reshape. Return the layout of the first input that is a feature map."""
    channel_axes: ChannelAxes = {}
    for index in reversed(range(len(graph.nodes))):
        for source in graph.nodes[index].inputs:
            _propagate_to_input(graph, index, source, channel_axes)
    input_layout, is_changed = None, False
    for index, node in enumerate(graph.nodes):
        layer, tensor = node.layer, graph.tensors[index]
        if not isinstance(layer, Input | Reshape):
            continue
        channel_axis = channel_axes.get(index, tensor.channel_axis)
        layout = CHANNELS_FIRST if channel_axis == 1 else CHANNELS_LAST
        if isinstance(layer, Input) and channel_axis and not input_layout:
            input_layout = layout
        if channel_axis == tensor.channel_axis:
            continue
        if isinstance(layer, Input):
            graph.nodes[index] = node._replace(layer=Input(tensor_type=tensor._replace(channel_axis=channel_axis)))
            is_changed = True
        elif channel_axis:
            graph.nodes[index] = node._replace(layer=layer.replace(layout=layout))
            is_changed = True
    if is_changed:
        graph.infer_shapes()
    return input_layout
