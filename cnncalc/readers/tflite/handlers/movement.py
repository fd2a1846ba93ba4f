"""Shapes, reshaping, indexing, padding and concatenation."""

from math import prod

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Initializer, Operand, Result, create_literal
from cnncalc.readers.common.constant_folding import create_vector
from cnncalc.readers.common.dynamic_shapes import is_traced, to_concrete
from cnncalc.readers.common.indexing import get_item
from cnncalc.readers.common.operator_table import VARIADIC, OperatorTable
from cnncalc.readers.tflite.context import NodeContext
from cnncalc.readers.tflite.handlers.arithmetic import ACTIVATION_OPTION, add_fused_activation

OPERATORS = OperatorTable()
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


@OPERATORS.register("SHAPE", ignored="out_type")
def _read_shape(node: NodeContext) -> Operand:
    return create_vector(node.builder.get_sizes(node.x), node.output_dtype)


@OPERATORS.register("RANK")
def _read_rank(node: NodeContext) -> Operand:
    return create_literal([len(node.x.shape)], (), node.output_dtype)


@OPERATORS.register("QUANTIZE", "DEQUANTIZE", "DENSIFY")
def _add_requantization(node: NodeContext) -> Operand:
    """Values are real numbers throughout, so only the stored dtype changes. A constant keeps its own."""
    if isinstance(node.x, Initializer):
        return node.x
    return node.builder.add("identity", node.x)


@OPERATORS.register("CAST", ignored="in_data_type out_data_type")
def _add_cast(node: NodeContext) -> Operand:
    x = node.x
    if isinstance(x, Initializer) and x.dtype in ("int4", "int8", "uint8") and "float" in node.output_dtype:
        weight: Initializer = node.get_weight(0)
        return Initializer(weight.weight, x.shape, is_dequantized=True)
    return array_ops.cast(node.builder, x, node.output_dtype)


@OPERATORS.register("RESHAPE", inputs=2, implemented="new_shape")
def _add_reshape(node: NodeContext) -> Operand:
    builder, x = node.builder, node.x
    sizes = node.get_option("new_shape", ())
    if node.get_optional_input(1):
        sizes = node.get_numbers(1)
    if node.export_batch > 1 and isinstance(x, Result):
        sizes = node.output_shapes[0]
    is_one_row = len(sizes) == 2 and len(x.shape) > 2 and to_concrete(sizes[0]) in (1, -1) and x.shape[0] == 1
    if is_one_row and prod(builder.get_sizes(x)[1:]) == sizes[1]:
        return array_ops.flatten(builder, x, 1)
    return array_ops.reshape(builder, x, sizes)


@OPERATORS.register("SQUEEZE", implemented="squeeze_dims")
def _add_squeeze(node: NodeContext) -> Operand:
    return array_ops.squeeze(node.builder, node.x, node.get_option("squeeze_dims") or None)


@OPERATORS.register("EXPAND_DIMS", "TRANSPOSE", "TILE", "BROADCAST_TO", inputs=2)
def _add_rearrangement(node: NodeContext) -> Operand:
    operations = {"EXPAND_DIMS": array_ops.unsqueeze, "TRANSPOSE": array_ops.permute, "TILE": array_ops.tile}
    operation = operations.get(node.code, array_ops.expand)
    return operation(node.builder, node.x, node.get_numbers(1))


@OPERATORS.register("FILL", inputs=2)
def _add_fill(node: NodeContext) -> Operand:
    sizes, value = node.get_numbers(0), node.inputs[1]
    if isinstance(value, Initializer) and value.numbers and not is_traced(sizes):
        return create_literal(value.numbers, tuple(sizes), value.dtype)
    return array_ops.expand(node.builder, value, sizes)


@OPERATORS.register("REVERSE_V2", inputs=2)
def _add_flip(node: NodeContext) -> Operand:
    return node.builder.add("flip", node.x, axis=tuple(node.get_numbers(1)))


@OPERATORS.register("CONCATENATION", inputs=VARIADIC, implemented=f"axis {ACTIVATION_OPTION}")
def _add_concat(node: NodeContext) -> Operand:
    return add_fused_activation(node, array_ops.concat(node.builder, node.inputs, node.get_option("axis")))


@OPERATORS.register("PACK", inputs=VARIADIC, implemented="axis", ignored="values_count")
def _add_stack(node: NodeContext) -> Operand:
    return array_ops.stack(node.builder, node.inputs, node.get_option("axis"))


@OPERATORS.register("UNPACK", implemented="axis", ignored="num")
def _add_unstack(node: NodeContext) -> list[Operand]:
    axis = node.get_option("axis")
    return [array_ops.select(node.builder, node.x, axis, index) for index in range(len(node.output_shapes))]


@OPERATORS.register("SPLIT", inputs=2, ignored="num_splits")
def _add_even_split(node: NodeContext) -> list[Operand]:
    (axis,), x, count = node.get_numbers(0), node.inputs[1], len(node.output_shapes)
    return array_ops.split(node.builder, x, axis, [node.builder.get_sizes(x)[axis] // count] * count)


@OPERATORS.register("SPLIT_V", inputs=3, ignored="num_splits")
def _add_split(node: NodeContext) -> list[Operand]:
    lengths, (axis,) = node.get_numbers(1), node.get_numbers(2)
    if -1 in lengths:
        lengths[lengths.index(-1)] = node.builder.get_sizes(node.x)[axis] - sum(lengths) - 1
    return array_ops.split(node.builder, node.x, axis, lengths)


def _get_strided_item(node: NodeContext, position: int, start: int, stop: int, step: int) -> object:
    has_open_start, has_open_stop, is_ellipsis, is_new_axis, is_index = (
        node.get_option(name) >> position & 1 for name in _MASKS
    )
    if is_ellipsis:
        return ...
    if is_new_axis:
        return None
    if is_index:
        return start
    if node.get_option("offset"):
        stop += start
    if position == 0 and node.export_batch > 1 and isinstance(node.x, Result):
        has_open_stop |= (start, stop) == (0, node.export_batch)
    return slice(None if has_open_start else start, None if has_open_stop else stop, step)


def get_subscript(node: NodeContext) -> tuple[object, ...]:
    """Return the Python subscript that a SLICE or a STRIDED_SLICE applies."""
    if node.code == "SLICE":
        bounds = zip(node.get_numbers(1), node.get_numbers(2))
        return tuple(slice(start, None if length < 0 else start + length) for start, length in bounds)
    arguments = zip(node.get_numbers(1), node.get_numbers(2), node.get_numbers(3))
    return tuple(_get_strided_item(node, position, *bounds) for position, bounds in enumerate(arguments))


@OPERATORS.register("SLICE", inputs=3)
@OPERATORS.register("STRIDED_SLICE", inputs=4, implemented=" ".join((*_MASKS, "offset")))
def _add_slice(node: NodeContext) -> Operand:
    return get_item(node.builder, node.x, get_subscript(node))


@OPERATORS.register("GATHER", inputs=2, implemented="axis", default_only={"batch_dims": 0})
def _add_gather(node: NodeContext) -> Operand:
    return array_ops.gather(node.builder, node.x, node.inputs[1], node.get_option("axis"))


@OPERATORS.register("EMBEDDING_LOOKUP", inputs=2)
def _add_embedding(node: NodeContext) -> Operand:
    return array_ops.gather(node.builder, node.get_weight(1), node.x, 0)


def _get_padding_pairs(node: NodeContext, position: int) -> list[tuple[int, int]]:
    sides = node.get_numbers(position)
    return list(zip(sides[::2], sides[1::2]))


@OPERATORS.register("PAD", "PADV2", inputs=3)
def _add_pad(node: NodeContext) -> Operand:
    value = node.get_numbers(2)[0] if node.get_optional_input(2) else 0.0
    return array_ops.pad(node.builder, node.x, _get_padding_pairs(node, 1), value=value)


@OPERATORS.register("MIRROR_PAD", inputs=2, implemented="mode")
def _add_mirror_pad(node: NodeContext) -> Operand:
    """Symmetric padding equals replicate padding only up to a width of 1."""
    if not node.get_option("mode"):
        return array_ops.pad(node.builder, node.x, _get_padding_pairs(node, 1), "reflect")
    if max(node.get_numbers(1)) > 1:
        node.builder.refuse_values("mode=SYMMETRIC")
    return array_ops.pad(node.builder, node.x, _get_padding_pairs(node, 1), "replicate")


@OPERATORS.register("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", implemented="block_size")
def _add_block_rearrangement(node: NodeContext) -> Operand:
    builder, block, (batch, height, width, _) = (
        node.builder,
        node.get_option("block_size"),
        node.builder.get_sizes(node.x),
    )
    if node.code == "DEPTH_TO_SPACE":
        split_sizes, output_sizes = (height, width, block, block), (height * block, width * block)
    else:
        split_sizes, output_sizes = (height // block, block, width // block, block), (height // block, width // block)
    y = array_ops.permute(builder, array_ops.reshape(builder, node.x, (batch, *split_sizes, -1)), (0, 1, 3, 2, 4, 5))
    return array_ops.reshape(builder, y, (batch, *output_sizes, -1))


@OPERATORS.register("SPACE_TO_BATCH_ND", inputs=3)
def _add_space_to_batch(node: NodeContext) -> Operand:
    """The converter puts it before a dilated convolution, which then runs on each phase of the feature map."""
    builder, blocks = node.builder, node.get_numbers(1)
    x = array_ops.pad(builder, node.x, [(0, 0), *_get_padding_pairs(node, 2), (0, 0)])
    batch, *sizes, channels = builder.get_sizes(x)
    split_sizes = [part for size, block in zip(sizes, blocks, strict=True) for part in (size // block, block)]
    count = len(split_sizes)
    order = (*range(2, count + 1, 2), 0, *range(1, count, 2), count + 1)
    phases = array_ops.permute(builder, array_ops.reshape(builder, x, (batch, *split_sizes, channels)), order)
    return array_ops.reshape(builder, phases, (-1, *split_sizes[::2], channels))


@OPERATORS.register("BATCH_TO_SPACE_ND", inputs=3)
def _add_batch_to_space(node: NodeContext) -> Operand:
    builder, blocks, (_, *sizes, channels) = node.builder, node.get_numbers(1), node.builder.get_sizes(node.x)
    rank = len(blocks)
    order = (rank, *(source for axis in range(rank) for source in (rank + 1 + axis, axis)), 2 * rank + 1)
    interleaved = array_ops.permute(builder, array_ops.reshape(builder, node.x, (*blocks, -1, *sizes, channels)), order)
    y = array_ops.reshape(builder, interleaved, (-1, *(size * block for size, block in zip(sizes, blocks)), channels))
    crops = [(-before, -after) for before, after in _get_padding_pairs(node, 2)]
    return array_ops.pad(builder, y, [(0, 0), *crops, (0, 0)])
