"""Compares the reshapes and transposes in front of two layers by their effect, since one effect has many spellings."""

from collections.abc import Container, Sequence
from math import prod
from typing import NamedTuple

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import Shape
from cnncalc.ops.attention import Tokens
from cnncalc.ops.movement import PassThrough, Permute, Reshape

_MAX_ELEMENTS = 2**24


class Rearrangement(NamedTuple):
    """The transposes between two compared layers. The reshapes between them do not move elements."""

    source_index: int
    transposes: tuple[tuple[Shape, tuple[int, ...]], ...]  # the input shape and the axis order of each, in order


def _is_traceable(layer: Layer) -> bool:
    """A reshape with an `order` moves elements too, and ends the trace."""
    return isinstance(layer, Permute | Tokens | PassThrough) or (isinstance(layer, Reshape) and layer.order is None)


def trace_rearrangement(rows: Sequence[Row], index: int, compared_indices: Container[int]) -> Rearrangement:
    """Follow node `index` back through the nodes that only rearrange elements and are not in `compared_indices`."""
    transposes = []
    while index not in compared_indices and _is_traceable((row := rows[index]).layer):
        operand = row.operands[0]
        if isinstance(row.layer, Permute):
            transposes.append((operand.shape, row.layer.get_axis_order(operand)))
        elif isinstance(row.layer, Tokens) and row.layer.resolve_axis(operand) == 1:
            transposes.append((operand.shape, (0, *range(2, operand.rank), 1)))
        index = row.node.inputs[0]
    return Rearrangement(index, tuple(reversed(transposes)))


def has_other_order(old: Rearrangement, new: Rearrangement, shape: Shape) -> bool:
    """Return whether the two put the elements of a tensor of `shape` in different orders."""
    if old.transposes == new.transposes or prod(shape) > _MAX_ELEMENTS:
        return old.transposes != new.transposes
    import numpy as np

    results = []
    for rearrangement in (old, new):
        positions = np.arange(prod(shape), dtype=np.int32)
        for input_shape, order in rearrangement.transposes:
            positions = positions.reshape(input_shape).transpose(order).ravel()
        results.append(positions)
    return not np.array_equal(results[0], results[1])
