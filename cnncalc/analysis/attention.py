"""Finds the modules of a model that compute attention from separate layers, so that each can be one table row."""

from collections import Counter

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.network import Group
from cnncalc.ops.activation import Softmax
from cnncalc.ops.attention import DotAttention, Heads
from cnncalc.ops.contraction import Product

# A scale, a bias, a mask and reshapes can lie between the product of queries and keys and its softmax.
_MAX_LAYERS_BEFORE_SOFTMAX = 8
# A module with more counted layers than this does more than attention.
_MAX_COUNTED_LAYERS = 8


def _find_score_source(report: Report, row: Row, element_count: int) -> Row | None:
    """Return the first input of `row` that depends on the data and has `element_count` elements."""
    for index in row.node.inputs:
        source = report.rows[index]
        if source and source.tensor.size == element_count and source.tensor.batch_axis is not None:
            return source
    return None


def _find_heads(report: Report, row: Row) -> Heads | None:
    """Return the heads if `row` is fused attention, or is the softmax of a product."""
    if isinstance(row.layer, DotAttention):
        return row.layer.count_heads(*row.operands)
    if not isinstance(row.layer, Softmax) or row.tensor.rank < 3:
        return None
    source = row
    for _ in range(_MAX_LAYERS_BEFORE_SOFTMAX):
        if (next_source := _find_score_source(report, source, row.tensor.size)) is None:
            return None
        source = next_source
        if isinstance(source.layer, Product):
            *_, head_count, query_count, key_count = (1, *row.tensor.shape[1:])
            return Heads(head_count, query_count, key_count)
    return None


def find_attention_blocks(report: Report) -> dict[Group, Heads]:
    """Return the heads of each group that computes attention and little else."""
    blocks = {}
    for row in report.layers:
        if row.node.group and (heads := _find_heads(report, row)):
            blocks[row.node.group] = heads
    if not blocks:
        return blocks
    counted_groups = [row.node.group for row in report.layers if row.layer.category and row.node.group]
    layer_counts = Counter(ancestor for group in counted_groups for ancestor in group.iter_outwards())
    return {group: heads for group, heads in blocks.items() if layer_counts[group] <= _MAX_COUNTED_LAYERS}
