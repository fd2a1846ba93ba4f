"""Traces an error back to the layers that caused it. Each result is the text of a note."""

from itertools import pairwise
from math import gcd, prod

from cnncalc.analysis.shape_inference import Row, Rows
from cnncalc.diagnosis.ancestry import (
    changes_size,
    get_sliding_window,
    get_stride,
    get_width_field,
    iterate_ancestors,
    split_branches,
)
from cnncalc.diagnosis.phrasing import format_location
from cnncalc.ir.network import ONNX, PYTORCH, Network, Node
from cnncalc.ir.shape import Shape, format_shape, get_axis_names
from cnncalc.ir.tensor import Tensor
from cnncalc.ops.constant import Constant
from cnncalc.ops.contraction import Dense
from cnncalc.ops.movement import Reshape
from cnncalc.support.diagnostics import ShapeInferenceError
from cnncalc.support.formatting import format_count, format_list

_MAX_LISTED_SIZES = 12
_MAX_LISTED_LAYERS = 5


def explain_error(network: Network, rows: Rows, index: int, error: ShapeInferenceError) -> list[str]:
    """Return notes on the cause of `error`, which the node at `index` raised."""
    node = network.nodes[index]
    if error.operands:
        sources = [node.inputs[position] for position in error.operands]
        return _explain_mismatch(network, rows, sources, error)
    if error.axis is not None:
        return _explain_size_history(network, rows, node.inputs[0], error.axis)
    if error.code == "reshape-mismatch" and isinstance(node.layer, Reshape):
        return _explain_reshape(network, rows, node.inputs[0], node.layer, error.inputs[0])
    if error.code == "missing-flatten" and isinstance(node.layer, Dense):
        return _explain_leftover_axis(
            network, rows, node.inputs[0], error.inputs[0].display_shape, node.layer.in_features
        )
    if error.code in ("features-mismatch", "channels-mismatch", "not-divisible"):
        return _explain_feature_count(network, rows, node, error.inputs[0])
    return []


def reclassify_error(network: Network, node: Node, error: ShapeInferenceError) -> ShapeInferenceError:
    """A mismatch in the sum of tokens and a trained table is an error of the position embedding."""
    if error.code != "add-mismatch" or not error.operands:
        return error
    for table_position, token_position in (error.operands, error.operands[::-1]):
        table_node = network.nodes[node.inputs[table_position]]
        table, tokens = error.inputs[table_position], error.inputs[token_position]
        is_table = isinstance(table_node.layer, Constant) and table.rank > 1
        if is_table and not tokens.is_feature_map and tokens.rank > 2 and table.shape[-1] == tokens.shape[-1]:
            message = (
                f"the position embedding {table_node.name} is for {prod(table.shape[:-1]):,} tokens, "
                f"but it receives {prod(tokens.shape[:-1]):,}"
            )
            help = "or interpolate the embedding to the new grid of patches"
            reclassified = ShapeInferenceError("positions-mismatch", message, help=help)
            reclassified.inputs = error.inputs
            return reclassified
    return error


def _describe_rounding(row: Row, axis: int) -> str | None:
    """Return None unless the layer divides the size by its stride and rounds the quotient."""
    window = get_sliding_window(row, axis)
    if window is None or window.size % window.stride == 0:
        return None
    directions = {window.size // window.stride: "down", window.size // window.stride + 1: "up"}
    if window.output not in directions:
        return None
    return f"{format_location(row.node)} rounds {window.size:,} {directions[window.output]} to {window.output:,}"


def _describe_size_change(row: Row, axis: int) -> str:
    text = f"{format_location(row.node)} takes {row.input[axis + 1]:,} to {row.output[axis + 1]:,}"
    window = get_sliding_window(row, axis)
    if window is None:
        return text
    if window.stride > 1:
        return f"{text} with stride {window.stride}"
    padding = window.before + window.after
    return (
        f"{text}, as a window of {window.effective_kernel_size} needs a total "
        f"padding of {window.effective_kernel_size - 1} and has {padding}"
    )


def _explain_mismatch(network: Network, rows: Rows, sources: list[int], error: ShapeInferenceError) -> list[str]:
    """Find where the branches that lead to the two `sources` of a merge came to differ."""
    if sources[0] == sources[1]:
        return []
    branches = [[row for _, row in branch if row.output] for branch in split_branches(network, rows, *sources)]
    if error.axis is not None:
        return _explain_size_mismatch(branches, error.axis)
    has_channels = any(x.is_feature_map or x.rank == 2 for x in error.inputs)
    notes = []
    for branch in branches:
        for row in branch:
            location = format_location(row.node)
            if has_channels and row.input[:1] != row.output[:1]:
                notes.append(f"{location} takes the channels from {row.input[0]:,} to {row.output[0]:,}")
                break
            if not has_channels and row.input != row.output:
                notes.append(f"{location} takes {format_shape(row.input)} to {format_shape(row.output)}")
                break
    return notes


def _explain_size_mismatch(branches: list[list[Row]], axis: int) -> list[str]:
    resizing_branches = [[row for row in branch if changes_size(row, axis)] for branch in branches]
    for branch in resizing_branches:
        for later, earlier in pairwise(branch):
            size, upsampled_size = later.input[axis + 1], later.output[axis + 1]
            is_round_trip = upsampled_size > size == earlier.output[axis + 1]
            rounding = _describe_rounding(earlier, axis)
            if rounding and is_round_trip and upsampled_size != earlier.input[axis + 1]:
                if upsampled_size == 2 * size:
                    return [f"{rounding}, and doubling {size:,} gives {upsampled_size:,}"]
                return [f"{rounding}, and {later.name} takes {size:,} to {upsampled_size:,}"]
    nearest_rows = [row for branch in resizing_branches for row in reversed(branch[:4])]
    return [_describe_rounding(row, axis) or _describe_size_change(row, axis) for row in nearest_rows]


def _explain_size_history(network: Network, rows: Rows, source: int, axis: int) -> list[str]:
    """List the sizes on the spatial `axis` from the input to the node `source`, and the layers that reduce them."""
    resizing_rows = [row for _, row in iterate_ancestors(network, rows, source) if changes_size(row, axis)][::-1]
    if not resizing_rows:
        return []
    first_shape = resizing_rows[0].input
    sizes = [f"{shape[axis + 1]:,}" for shape in (first_shape, *[row.output for row in resizing_rows])]
    if len(sizes) > _MAX_LISTED_SIZES:
        sizes = [*sizes[:4], "...", *sizes[-6:]]
    strided_rows = [row for row in resizing_rows if get_stride(row, axis) > 1]
    causes = strided_rows or resizing_rows
    names = [format_location(row.node) for row in causes[-_MAX_LISTED_LAYERS:]]
    if len(causes) > _MAX_LISTED_LAYERS:
        names.append(f"{len(causes) - _MAX_LISTED_LAYERS:,} before them")
    cause = format_list(names)
    if strided_rows:
        cause = f"the {'strides' if len(strided_rows) > 1 else 'stride'} of {cause}"
    return [f"the {get_axis_names(first_shape)[axis]} goes {' → '.join(sizes)}, through {cause}"]


def _find_leftover_axis(shape: Shape, expected_count: int) -> int | None:
    """Return the spatial axis of a feature map that alone makes it larger than `expected_count` values.

    That is a depth that differs from the height and width, or the only spatial axis that is longer than 1.
    """
    sizes = shape[1:]
    long_axes = [axis for axis, size in enumerate(sizes) if size > 1]
    if len(long_axes) == 1 and len(sizes) > 1:
        axis = long_axes[0]
    elif len(sizes) == 3 and sizes[1] == sizes[2]:
        axis = 0
    else:
        return None
    other_count = prod(shape) // sizes[axis]
    if 0 < expected_count < prod(shape) and expected_count % other_count == 0:
        return axis
    return None


def _explain_leftover_axis(
    network: Network, rows: Rows, source: int, shape: Shape, expected_count: int | None
) -> list[str]:
    axis = _find_leftover_axis(shape, expected_count or 0)
    if axis is None or not expected_count:
        return []
    name, size = get_axis_names(shape)[axis], shape[axis + 1]
    note = (
        f"a {name} of {size:,} is left over, and {expected_count:,} values need a {name} of "
        f"{expected_count * size // prod(shape):,}: pool over the {name} too, or shorten it in the input"
    )
    return [note, *_explain_size_history(network, rows, source, axis)]


def _describe_required_size(shape: Shape, expected_count: int) -> str:
    """Return a clause with the square feature map that has `expected_count` values, or "" if there is none."""
    position_count, remainder = divmod(expected_count, shape[0])
    rank = len(shape) - 1
    side = round(position_count ** (1 / rank))
    if not position_count or remainder or side**rank != position_count:
        return ""
    return f"; {expected_count:,} would need a feature map of {format_shape([side] * rank)}"


def _explain_dense_input(network: Network, rows: Rows, source: int, expected_count: int) -> list[str]:
    """Find the layer that gave a dense layer's input its shape, and the feature map that it was made from."""
    notes: list[str] = []
    for _, row in iterate_ancestors(network, rows, source):
        if row.input == row.output:
            continue
        location, is_rearranged = format_location(row.node), prod(row.input) == prod(row.output)
        if is_rearranged and row.operands[0].is_feature_map:
            shape = row.input
            if not notes and len(row.output) == 1:
                product = f"{shape[0]:,} channels × {format_shape(shape[1:])} = {prod(shape):,}"
                notes = [f"{location} gives {product}{_describe_required_size(shape, expected_count)}"]
            notes = notes or [f"{location} gives {format_shape(f'{size:,}' for size in row.output)}"]
            return notes + _explain_leftover_axis(network, rows, row.node.inputs[0], shape, expected_count)
        notes = notes or [f"{location} gives {format_shape(f'{size:,}' for size in row.output)}"]
        if not is_rearranged:
            break
    return notes


def _find_failed_producer(network: Network, rows: Rows, source: int) -> Node | None:
    """Return the nearest ancestor that sets the number of features, if it has an error itself and so has no row."""
    while True:
        row, node = rows[source], network.nodes[source]
        if row is None and node.layer and get_width_field(node.layer):
            return node
        if (row and row.input != row.output) or not node.inputs:
            return None
        source = max(node.inputs)


def _explain_feature_count(network: Network, rows: Rows, node: Node, x: Tensor) -> list[str]:
    count = x.shape[x.feature_axis] if x.shape else 1
    if producer := _find_failed_producer(network, rows, node.inputs[0]):
        return [f"{format_location(producer)} gives {count:,}"]
    if isinstance(node.layer, Dense):
        return _explain_dense_input(network, rows, node.inputs[0], node.layer.in_features or 0)
    noun = "channels" if x.is_feature_map or x.rank == 2 else "features"
    for _, row in iterate_ancestors(network, rows, node.inputs[0]):
        if row.operands and (operand := row.operands[0]).shape and operand.shape[operand.feature_axis] != count:
            return [f"the {count:,} {noun} come from {format_location(row.node)}"]
    return []


def _explain_batch_change(network: Network, layer: Reshape, x: Tensor, row_size: int) -> list[str]:
    """Say what a leading -1 would do to the batch size, since PyTorch reports that only at the loss."""
    # The import removes a leading -1 from `view(-1, N)`, so that each sample must give exactly one row.
    had_leading_wildcard = network.origin in (PYTORCH, ONNX) and not layer.with_batch and len(layer.shape) == 1
    if not had_leading_wildcard and not (layer.with_batch and layer.shape[0] == -1 and x.shape[:1] == (1,)):
        return []
    if x.size % row_size == 0:
        return [f"the -1 would turn each sample into {x.size // row_size:,} rows, and so change the batch size"]
    divisor = gcd(row_size, x.size)
    return [
        f"the -1 would turn a batch of {row_size // divisor:,} samples into {format_count(x.size // divisor, 'row')}, "
        "and the loss would then find that the batch sizes of the output and the labels differ"
    ]


def _explain_reshape(network: Network, rows: Rows, source: int, layer: Reshape, x: Tensor) -> list[str]:
    """Say what the reshape receives, what it does to the batch, and what a split into heads needs."""
    row_size = prod([size for size in layer.shape if size != -1])
    notes = []
    if x.is_feature_map and x.shape[0] == 1:
        required = _describe_required_size(x.display_shape, row_size)
        notes.append(f"it receives {x.describe_shape()}, which is {x.size:,} values{required}")
        notes += _explain_leftover_axis(network, rows, source, x.display_shape, row_size)
    notes += _explain_batch_change(network, layer, x, row_size)
    target = layer.shape if layer.with_batch else (x.shape[0], *layer.shape)
    split_sizes = target[x.rank - 1 :]
    if not x.is_feature_map and x.rank > 2 and len(split_sizes) > 1 and target[1 : x.rank - 1] == x.shape[1:-1]:
        parts = format_shape("?" if size == -1 else size for size in split_sizes)
        notes.append(f"it splits {x.shape[-1]:,} features into {parts}: the number of attention heads must divide them")
    return notes
