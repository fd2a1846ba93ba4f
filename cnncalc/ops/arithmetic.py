"""Elementwise arithmetic on several inputs."""

from collections.abc import Sequence

from cnncalc.ir import fields
from cnncalc.ir.descriptor import field
from cnncalc.ir.index_map import BROADCAST, DependenceType, IndexMap
from cnncalc.ir.integers import broadcast_size
from cnncalc.ir.layer import MAX_OPERANDS, Layer, LayerCall
from cnncalc.ir.shape import Shape, format_shape, get_axis_names
from cnncalc.ir.tensor import BITS, Tensor, is_float
from cnncalc.support.diagnostics import ShapeInferenceError
from cnncalc.support.formatting import format_count, format_list


def broadcast_shape(shapes: Sequence[Shape]) -> Shape | None:
    """Return the shape to which `shapes` broadcast as in numpy, or None if they are incompatible."""
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis in range(-len(shape), 0):
            size = broadcast_size(result[axis], shape[axis])
            if size is None:
                return None
            result[axis] = size
    return tuple(result)


def find_batch_axis(operands: Sequence[Tensor], rank: int) -> int | None:
    """Return the batch axis of a result of `rank` axes to which `operands` broadcast."""
    return min([x.batch_axis + rank - len(x.shape) for x in operands if x.batch_axis is not None], default=None)


def promote_dtypes(operands: Sequence[Tensor]) -> str:
    """Return the dtype of a result of `operands`. Floats take precedence over integers, and data over constants."""
    if len({x.dtype for x in operands}) == 1:
        return operands[0].dtype
    return max(
        operands, key=lambda x: (is_float(x.dtype), x.dtype != "bool", x.batch_axis is not None, BITS[x.dtype])
    ).dtype


def create_mismatch_error(
    code: str, operands: Sequence[Tensor], indices: tuple[int, int], axis: int | None
) -> ShapeInferenceError:
    """Return the error that the operands at `indices` differ on `axis`, or in rank if it is None."""
    left, right = (operands[index] for index in indices)
    reference = left if left.is_feature_map else right
    spatial_axis = None
    if axis is None:
        message = f"{{0}} is {left.describe_shape()} but {{1}} is {right.describe_shape()}"
    elif axis == reference.channel_axis or (left.rank == right.rank == 2 and axis == 1):
        left_channels, right_channels = (x.shape[axis if x.rank == reference.rank else -1] for x in (left, right))
        message = f"{{0}} has {format_count(left_channels, 'channel')} but {{1}} has {right_channels:,}"
    elif reference.is_feature_map and left.rank == right.rank and axis in reference.spatial_axes:
        left_sizes, right_sizes = ([x.shape[index] for index in reference.spatial_axes] for x in (left, right))
        names = get_axis_names((1, *left_sizes))
        differing = format_list(name for name, *sizes in zip(names, left_sizes, right_sizes) if sizes[0] != sizes[1])
        message = (
            f"{{0}} is {format_shape(left_sizes)} but {{1}} is {format_shape(right_sizes)}: they differ in {differing}"
        )
        spatial_axis = reference.spatial_axes.index(axis)
    else:
        message = (
            f"{{0}} is {format_shape(left.shape)} but {{1}} is {format_shape(right.shape)}: they differ on axis {axis}"
        )
    return ShapeInferenceError(code, message, "from", axis=spatial_axis, operands=indices)


def _is_channel_vector(x: Tensor, result: Tensor) -> bool:
    """Return whether `x` is a flat vector that lies along the leading channels of `result`, and not at its end."""
    return x.rank == 2 and x.shape[0] == 1 and result.channel_axis == 1


def _align_shape(x: Tensor, result: Tensor) -> Shape:
    """Return the sizes of `x` on the axes of `result`."""
    ones = (1,) * (result.rank - x.rank)
    if _is_channel_vector(x, result):
        return x.shape + ones
    return ones + x.shape


def get_broadcast_map(input_size: int, output_size: int) -> IndexMap:
    if input_size == 1 != output_size:
        return BROADCAST
    return DependenceType.IDENTITY


class Elementwise(Layer):
    family = "merge"
    operand_counts = (2, MAX_OPERANDS)

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        """Broadcast the operands to the axes of the one with the highest rank, preferably a feature map."""
        if others.count(x) == len(others):
            return x
        operands = (x, *others)
        widest_index = max(
            range(len(operands)), key=lambda index: (operands[index].rank, operands[index].is_feature_map)
        )
        widest = operands[widest_index]
        for index, operand in enumerate(operands):
            if operand.is_feature_map and widest.is_feature_map and operand.rank != widest.rank:
                indices = min(index, widest_index), max(index, widest_index)
                raise create_mismatch_error("add-mismatch", operands, indices, None)
        shapes = [_align_shape(operand, widest) for operand in operands]
        result = [1] * widest.rank
        # The channel axis goes first, since a mismatch there is the likeliest cause.
        for axis in sorted(range(widest.rank), key=lambda axis: axis != widest.channel_axis):
            for index, shape in enumerate(shapes):
                size = broadcast_size(result[axis], shape[axis])
                if size is None:
                    first_index = [other[axis] != 1 for other in shapes].index(True)
                    raise create_mismatch_error("add-mismatch", operands, (first_index, index), axis)
                result[axis] = size
        return Tensor(
            tuple(result), widest.channel_axis, find_batch_axis(operands, widest.rank), promote_dtypes(operands)
        )

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        x = call.operands[operand_index]
        return get_broadcast_map(x.shape[axis], call.output.shape[self.get_output_axis(x, call.output, axis)])

    def get_output_axis(self, x: Tensor, output: Tensor, axis: int) -> int:
        if _is_channel_vector(x, output):
            return axis
        return axis + output.rank - x.rank


class Add(Elementwise):
    """The sum of its inputs. Axes of size 1 broadcast, as does a flat vector over positions."""

    layer_type = "add"


class Mul(Elementwise):
    """The product of its inputs, which broadcast as in `add`."""

    layer_type = "mul"


class Sub(Elementwise):
    """The first input minus the others, which broadcast as in `add`."""

    layer_type = "sub"


class Div(Elementwise):
    """The first input divided by the second, which broadcast as in `add`."""

    layer_type = "div"
    operand_counts = (2, 2)


class Pow(Elementwise):
    """The first input to the power of the second, which broadcast as in `add`."""

    layer_type = "pow"
    operand_counts = (2, 2)


class Average(Elementwise):
    """The mean of its inputs, which broadcast as in `add`."""

    layer_type = "average"


class Maximum(Elementwise):
    """The elementwise maximum of its inputs, which broadcast as in `add`."""

    layer_type = "maximum"


class Minimum(Elementwise):
    """The elementwise minimum of its inputs, which broadcast as in `add`."""

    layer_type = "minimum"


class Compare(Elementwise):
    """1 where a test of two inputs holds, and 0 elsewhere. They broadcast as in `add`."""

    layer_type = "compare"
    operand_counts = (2, 2)

    test: str = field(fields.create_choice_type("lt", "le", "gt", "ge", "eq", "ne", "and", "or", "xor"), "the test")

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        return super().compute_output(x, *others)._replace(dtype="bool")


class Where(Elementwise):
    """The second input where the first is not 0, and the third elsewhere. They broadcast as in `add`."""

    layer_type = "where"
    operand_counts = (3, 3)
