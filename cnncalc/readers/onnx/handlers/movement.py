"""Constants, shapes, reshaping, indexing and concatenation."""

from collections.abc import Sequence
from math import ceil, prod

from cnncalc.ir.weights import LITERAL, Weight
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Builder, Initializer, Operand, Result, UnsupportedOperation, create_literal
from cnncalc.readers.common.constant_folding import create_vector, get_elements
from cnncalc.readers.common.dynamic_shapes import is_traced, require_equal, specialize, to_concrete
from cnncalc.readers.common.operator_table import VARIADIC, OperatorTable
from cnncalc.readers.onnx.context import NodeContext
from cnncalc.readers.onnx.handlers.arithmetic import slice_batched_constants

OPERATORS = OperatorTable()
_UNBOUNDED = 2**31 - 1  # Exporters write a slice's open end as a number at least this large.
_MAX_RANGE_LENGTH = 2**20


@OPERATORS.register(
    "Constant",
    implemented="value sparse_value value_int value_ints value_float value_floats value_string value_strings",
)
def _read_constant(node: NodeContext) -> Initializer:
    ((name, value),) = node.attributes.items()
    if isinstance(value, Initializer):
        return value
    elements, shape = [value], tuple[int, ...]()
    if isinstance(value, list):
        elements, shape = value, (len(value),)
    if "string" in name:
        return Initializer(Weight(tuple(elements), LITERAL, dtype="uint8"), shape)
    return create_literal(elements, shape, "int64" if "int" in name else "float32")


@OPERATORS.register("Shape", implemented="start end")
def _read_shape(node: NodeContext) -> Initializer:
    return create_vector(
        node.builder.get_sizes(node.x)[node.get_attribute("start") : node.get_attribute("end")], "int64"
    )


@OPERATORS.register("Size")
def _read_size(node: NodeContext) -> Initializer:
    return create_literal([prod(node.builder.get_sizes(node.x))], (), "int64")


@OPERATORS.register("Range", inputs=3, ignored="stash_type")
def _create_range(node: NodeContext) -> Operand:
    """Listing the elements fixes the length, so with symbolic sizes it is a filled array of the right length."""
    start, stop, step = bounds = [get_elements(x)[0] for x in node.inputs]
    if node.graph.is_symbolic and is_traced(bounds):
        node.builder.refuse_values("a Range of symbolic length")
        return array_ops.expand(node.builder, create_literal([0], (), node.x.dtype), [ceil((stop - start) / step)])
    start, stop, step = specialize(bounds)
    length = max(ceil((stop - start) / step), 0)
    if length > _MAX_RANGE_LENGTH:
        raise UnsupportedOperation(f"its length exceeds {_MAX_RANGE_LENGTH:,}")
    return create_vector([start + index * step for index in range(length)], node.x.dtype)


@OPERATORS.register("ConstantOfShape", implemented="value")
def _create_filled_constant(node: NodeContext) -> Operand:
    sizes, value = list(get_elements(node.x)), node.get_attribute("value") or create_literal([0.0], ())
    number = get_elements(value)[0]
    if min(to_concrete(sizes), default=0) < 0:
        raise UnsupportedOperation("it has a negative size")
    # A small array may become a shape, so it must stay foldable.
    if is_traced(sizes) and prod(to_concrete(sizes)) > 8:
        return array_ops.expand(node.builder, create_literal([number], (), value.dtype), sizes)
    shape = tuple(specialize(sizes))
    return Initializer(
        Weight(object(), LITERAL, None, value.dtype, load=lambda: number), shape, [number][: prod(shape)]
    )


def _divide_out_batch(x: Result, sizes: list[int], batch: int) -> list[int]:
    """Return the target shape for one sample, given one that was written for `batch` samples."""
    concrete_sizes = to_concrete(sizes)
    if batch == 1 or x.tensor.batch_axis is None or abs(prod(concrete_sizes)) == prod(x.shape):
        return sizes
    outer_size = prod(x.shape[: x.tensor.batch_axis])
    for axis, size in enumerate(concrete_sizes):
        leading_product = prod(concrete_sizes[: axis + 1])
        if size == -1 and outer_size == 1:
            break  # The inferred size absorbs the batch.
        may_hold_batch = abs(leading_product) > outer_size or (leading_product < 0 < axis and size == batch)
        if may_hold_batch and size > 0 and size % batch == 0 and not is_traced(sizes[axis]):
            return [*sizes[:axis], size // batch, *sizes[axis + 1 :]]
    return sizes


def _match_layout_change(x: Result, shape: tuple[int, ...], is_resized: bool) -> tuple[int, int] | None:
    """Return the old and new position of a channel axis of size 1, if the reshape of `x` to `shape` only moves that.

    A file with static inputs names its own spatial sizes there, which do not fit another --input.
    """
    if len(shape) != len(x.shape) or len(shape) < 4 or shape[0] not in (-1, x.shape[0]) or shape[1:] == x.shape[1:]:
        return None
    for source, target in ((-1, 1), (1, -1)):
        input_sizes, output_sizes = list(x.shape[1:]), list(shape[1:])
        if input_sizes.pop(min(source, 0)) != 1 or output_sizes.pop(min(target, 0)) != 1:
            continue
        is_other_size = min(output_sizes) > 1 and prod(input_sizes) != prod(output_sizes)
        if input_sizes == output_sizes or (is_resized and is_other_size):
            return source, target
    return None


@OPERATORS.register("Reshape", inputs=2, implemented="allowzero")
def _add_reshape(node: NodeContext) -> Operand:
    """With one channel, exporters from TensorFlow change the layout by a reshape. That becomes a permute."""
    builder, x, sizes = node.builder, node.x, list(node.get_numbers(1))
    if isinstance(x, Initializer) and not x.size:
        return x.with_shape(tuple(max(size, 0) for size in specialize(sizes)))
    input_sizes = builder.get_sizes(x)
    for axis, size in enumerate(to_concrete(sizes)):
        if size == 0 and not node.get_attribute("allowzero"):
            sizes[axis] = input_sizes[axis]
    if isinstance(x, Initializer):
        return array_ops.reshape(builder, x, sizes)
    sizes = _divide_out_batch(x, sizes, node.graph.export_batch)
    if x.tensor.batch_axis == 0 and sizes and not is_traced(sizes[0]) and sizes[0] > 0 and sizes[0] % x.shape[0]:
        node.graph.fixed_batch_reshapes[builder.name] = to_concrete(sizes)
    node.graph.has_inferred_batch |= to_concrete(sizes[:1]) == (-1,) and not is_traced(sizes)
    if axes := _match_layout_change(x, to_concrete(sizes), node.graph.is_resized):
        if not node.graph.has_static_inputs and not is_traced(sizes[1:]):
            require_equal(input_sizes, x.shape)  # A constant shape holds at no other size.
        return array_ops.move_axes(builder, x, *axes)
    return array_ops.reshape(builder, x, sizes)


@OPERATORS.register("Flatten", implemented="axis")
def _add_flatten(node: NodeContext) -> Operand:
    sizes, axis = node.builder.get_sizes(node.x), node.get_attribute("axis", 1)
    if axis == 1 and len(sizes) > 1:
        return array_ops.flatten(node.builder, node.x, 1)
    return array_ops.reshape(node.builder, node.x, (prod(sizes[:axis]), prod(sizes[axis:])))


@OPERATORS.register("Squeeze", inputs=2, implemented="axes")
def _add_squeeze(node: NodeContext) -> Operand:
    """An axis that is named must have size 1, so it is removed by a reshape, which checks that."""
    axes = array_ops.normalize_axes(node.get_numbers(1, "axes"), len(node.x.shape))
    if not axes:
        return array_ops.squeeze(node.builder, node.x)
    sizes = [size for axis, size in enumerate(node.builder.get_sizes(node.x)) if axis not in axes]
    return array_ops.reshape(node.builder, node.x, sizes)


@OPERATORS.register("Unsqueeze", inputs=2, implemented="axes")
def _add_unsqueeze(node: NodeContext) -> Operand:
    return array_ops.unsqueeze(node.builder, node.x, node.get_numbers(1, "axes"))


def get_permutation(node: NodeContext) -> Sequence[int]:
    return node.get_attribute("perm") or range(len(node.x.shape))[::-1]


def transpose_operand(builder: Builder, x: Operand, order: Sequence[int]) -> Operand:
    """A transposed parameter keeps its identity, and so counts once."""
    if not isinstance(x, Initializer) or sorted(order) != list(range(len(x.shape))):
        return array_ops.permute(builder, x, order)
    transposed = x.transpose(order)
    if x.weight.is_parameter:
        return transposed
    return transposed.with_weight(transposed.weight._replace(identity=(x.weight.identity, tuple(order))))


@OPERATORS.register("Transpose", implemented="perm")
def _add_transpose(node: NodeContext) -> Operand:
    return transpose_operand(node.builder, node.x, get_permutation(node))


@OPERATORS.register("Tile", inputs=2)
def _add_tile(node: NodeContext) -> Operand:
    return array_ops.tile(node.builder, node.x, get_elements(node.inputs[1]))


@OPERATORS.register("Dropout", inputs=3, implemented="ratio", ignored="is_test seed")
def _add_dropout(node: NodeContext) -> list[Operand]:
    builder, rate = node.builder, 0.5
    if not isinstance(node.get_optional_input(1), Result):
        rate = round(node.get_number(1, "ratio", rate), 6)
    training_mode = node.get_optional_input(2)
    if rate and training_mode and array_ops.get_scalar(training_mode) != 0:
        builder.refuse_values("training_mode=True")
    masks = [
        builder.mark_removable(builder.add_opaque("mask", [node.x], None, "bool", work=0))
        for _ in range(1, node.output_count)
    ]
    return [builder.add("dropout", node.x, rate=rate), *masks]


@OPERATORS.register("Concat", inputs=VARIADIC, implemented="axis")
def _add_concat(node: NodeContext) -> Operand:
    axis = array_ops.normalize_axis(node.get_attribute("axis", 1), len(node.x.shape))
    if axis == 0:
        return array_ops.concat(node.builder, node.inputs, axis)
    return array_ops.concat(node.builder, slice_batched_constants(node), axis)


@OPERATORS.register("Split", inputs=2, implemented="axis split num_outputs")
def _add_split(node: NodeContext) -> list[Operand]:
    builder, axis = node.builder, node.get_attribute("axis", 0)
    if lengths := node.get_numbers(1, "split"):
        return array_ops.split(builder, node.x, axis, lengths)
    output_count = node.get_attribute("num_outputs", node.output_count)
    return array_ops.split_evenly(builder, node.x, axis, -(-builder.get_sizes(node.x)[axis] // output_count))


@OPERATORS.register("SplitToSequence", inputs=2, implemented="axis keepdims")
def _add_split_to_sequence(node: NodeContext) -> list[Sequence[Operand]]:
    builder, x, axis, lengths = node.builder, node.x, node.get_attribute("axis", 0), node.get_optional_input(1)
    if lengths and lengths.shape:
        return [array_ops.split(builder, x, axis, get_elements(lengths))]
    if lengths or node.get_attribute("keepdims", 1):
        return [array_ops.split_evenly(builder, x, axis, node.get_number(1, "", 1))]
    return [[array_ops.select(builder, x, axis, index) for index in range(specialize(builder.get_sizes(x)[axis]))]]


@OPERATORS.register("SequenceAt", inputs=2)
def _select_from_sequence(node: NodeContext) -> Operand:
    if not isinstance(node.inputs[0], list):
        raise UnsupportedOperation("its sequence is computed at run time")
    element: Operand = node.inputs[0][get_elements(node.inputs[1])[0]]
    return element


def get_slices(node: NodeContext) -> dict[int, slice]:
    """Return a Slice node's slice for each axis that it names."""
    starts, stops = node.get_numbers(1, "starts"), node.get_numbers(2, "ends")
    axes, steps = node.get_numbers(3, "axes") or range(len(starts)), node.get_numbers(4) or [1] * len(starts)
    slices = {}
    for axis, start, stop, step in zip(axes, starts, stops, steps):
        if abs(to_concrete(stop)) >= _UNBOUNDED and (to_concrete(stop) > 0) == (step > 0):
            stop = None
        slices[axis] = slice(start, stop, step)
    return slices


@OPERATORS.register("Slice", inputs=5, implemented="axes starts ends")
def _add_slice(node: NodeContext) -> Operand:
    x = node.x
    for axis, axis_slice in get_slices(node).items():
        x = array_ops.slice_axis(node.builder, x, axis, axis_slice.start, axis_slice.stop, axis_slice.step)
    return x


@OPERATORS.register("Gather", inputs=2, implemented="axis")
def _add_gather(node: NodeContext) -> Operand:
    (x, indices), axis = node.inputs, node.get_attribute("axis", 0)
    if isinstance(indices, Initializer) and not indices.shape and indices.numbers:
        return array_ops.select(node.builder, x, axis, indices.numbers[0])
    return array_ops.gather(node.builder, x, indices, axis)


@OPERATORS.register("GatherElements", inputs=2, implemented="axis")
def _add_gather_elements(node: NodeContext) -> Operand:
    return node.builder.add("gather", *node.inputs, axis=node.get_attribute("axis", 0), along=True)


@OPERATORS.register("Expand", inputs=2)
def _add_expand(node: NodeContext) -> Operand:
    sizes, batch = list(get_elements(node.inputs[1])), node.graph.export_batch
    if batch > 1 and sizes and not is_traced(sizes[0]) and sizes[0] == batch:
        aligned_shape = (1,) * len(sizes) + node.x.shape
        if aligned_shape[-len(sizes)] == 1:
            sizes[0] = 1
    return array_ops.expand(node.builder, node.x, sizes)
