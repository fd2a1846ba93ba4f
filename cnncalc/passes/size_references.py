"""Replaces size formulas by a `like` reference to the feature map whose size they compute.

Rules:
- An upsample to the spatial size of another feature map is `like` that map.
- A pad that centers its input in the spatial size of another feature map is `like` that map.
"""

from collections.abc import Sequence

from cnncalc.ir.formulas import Formula
from cnncalc.ir.network import Node
from cnncalc.ir.tensor import Tensor
from cnncalc.ops.resize import Pad, Upsample


def _build_centered_padding(input_position: int, reference_position: int, axis: int) -> tuple[Formula, Formula]:
    total = Formula("sub", Formula("size", reference_position, axis), Formula("size", input_position, axis))
    before = Formula("floordiv", total, 2)
    return before, Formula("sub", total, before)


def infer_size_reference(node: Node, nodes: Sequence[Node], tensors: Sequence[Tensor]) -> Node:
    """Return `node` with a `like` reference if a rule matches, and otherwise unchanged."""
    if not node.formulas or not isinstance(node.layer, Pad | Upsample) or not tensors[node.inputs[0]].is_feature_map:
        return node
    measured_indices, formulas = node.formulas
    axes = tensors[node.inputs[0]].spatial_axes
    for position, reference_index in enumerate(measured_indices):
        expected: dict[str, object] = {"size": tuple(Formula("size", position, axis) for axis in axes)}
        if isinstance(node.layer, Pad) and node.inputs[0] in measured_indices:
            input_position = measured_indices.index(node.inputs[0])
            expected = {"padding": tuple(_build_centered_padding(input_position, position, axis) for axis in axes)}
        if formulas == expected:
            layer = node.layer.replace(**dict.fromkeys(expected), like=nodes[reference_index].name)
            return node._replace(layer=layer, like=reference_index, formulas=None)
    return node
