"""Layers that select, join or repeat elements along any axis."""

from cnncalc.ir import fields
from cnncalc.ir.descriptor import field
from cnncalc.ir.index_map import DependenceType, IndexMap, LookupMap, create_placement_map, create_shift_map
from cnncalc.ir.integers import assume, assume_equal, assume_equal_shapes, ceil_div, choose_simplest, is_negative
from cnncalc.ir.layer import MAX_OPERANDS, Layer, LayerCall, declare_axis_field
from cnncalc.ir.shape import Shape, format_shape
from cnncalc.ir.tensor import Tensor
from cnncalc.ops.arithmetic import (
    broadcast_shape,
    create_mismatch_error,
    find_batch_axis,
    get_broadcast_map,
    promote_dtypes,
)
from cnncalc.support.diagnostics import ShapeInferenceError
from cnncalc.support.formatting import format_count


class Concat(Layer):
    """Joins its inputs along one axis."""

    layer_type = "concat"
    family = "merge"
    operand_counts = (2, MAX_OPERANDS)

    axis: int | tuple[int, ...] | None = declare_axis_field()

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        operands, joined_axis = (x, *others), self.resolve_axis(x)
        shape = list(x.shape)
        for index, other in enumerate(others, 1):
            if len(other.shape) != len(shape):
                raise create_mismatch_error("concat-mismatch", operands, (0, index), None)
            for axis, size in enumerate(other.shape):
                if axis == joined_axis:
                    shape[axis] += size
                elif size != shape[axis]:
                    if not assume_equal(shape[axis], size):
                        raise create_mismatch_error("concat-mismatch", operands, (0, index), axis)
                    shape[axis] = choose_simplest(shape[axis], size)
        channel_axis = next((operand.channel_axis for operand in operands if operand.is_feature_map), None)
        return Tensor(tuple(shape), channel_axis, find_batch_axis(operands, x.rank), promote_dtypes(operands))

    def guess_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        axis = self.axis if isinstance(self.axis, int) else x.feature_axis
        if not -x.rank <= axis < x.rank:
            return x
        sizes = [operand.shape[axis] for operand in (x, *others) if -operand.rank <= axis < operand.rank]
        return x.with_size(axis % x.rank, sum(sizes))

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        if axis != self.resolve_axis(call.operands[0]):
            return DependenceType.IDENTITY
        start = sum([operand.shape[axis] for operand in call.operands[:operand_index]])
        stop = start + call.operands[operand_index].shape[axis]
        return create_placement_map(start, stop)


def _resolve_bound(bound: int, length: int) -> int:
    # Subtracting, and not adding a negative number, gives `--explain` the text "length - 1".
    if is_negative(bound):
        return length - -bound
    return bound


class Slice(Layer):
    """Keeps a range of channels, or of positions on another axis. A negative bound counts from the end."""

    layer_type = "slice"
    family = "movement"
    is_data_movement = True

    start: int = field(fields.INTEGER, "the first index kept, from 0", default=0)
    stop: int | None = field(
        fields.INTEGER, "the first index not kept; the end if not given", default=None, aliases="end"
    )
    step: int = field(fields.COUNT, "the distance between the indices kept", default=1)
    index: int | None = field(fields.INTEGER, "keep just this index, and drop the axis", default=None)
    axis: int | tuple[int, ...] | None = declare_axis_field()

    def resolve_bounds(self, length: int) -> tuple[int, int]:
        """Return the start and the stop, counted from 0, on an axis of `length`."""
        if self.index is not None:
            index = _resolve_bound(self.index, length)
            return index, index + 1
        if self.stop is None:
            stop = length
        else:
            stop = _resolve_bound(self.stop, length)
        return _resolve_bound(self.start, length), stop

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        axis = self.resolve_axis(x)
        length = x.shape[axis]
        start, stop = self.resolve_bounds(length)
        is_start_valid = assume(start >= 0) and assume(start < length)
        if not (is_start_valid and assume(start < stop) and assume(stop <= length)):
            raise self._create_range_error(x, is_start_valid)
        if self.index is not None:
            return x.remove_axes((axis,))
        if self.step == 1:
            return x.with_size(axis, stop - start)
        return x.with_size(axis, ceil_div(stop - start, self.step))

    def _create_range_error(self, x: Tensor, is_start_valid: bool) -> ShapeInferenceError:
        axis = self.resolve_axis(x)
        length = x.shape[axis]
        start, stop = self.resolve_bounds(length)
        field_name, valid_value = ("stop", length) if is_start_valid else ("start", 0)
        if self.index is not None:
            field_name = "index"
        available = format_count(length, "channel")
        if axis != x.feature_axis:
            available = f"{format_count(length, 'position')} on axis {axis}"
        message = f"{start}:{stop} is not a range within the input's {available}"
        candidate_fixes = [{field_name: valid_value}, {"start": 0, "stop": length}]
        return ShapeInferenceError("channels-mismatch", message, field_name, candidate_fixes=candidate_fixes)

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        x = call.operands[0]
        if axis != self.resolve_axis(x):
            return DependenceType.IDENTITY
        if self.index is not None:
            return DependenceType.UNKNOWN
        # Only a start counted from the beginning, and a stop counted from the end, keep their margins at any size.
        has_fixed_margins = not is_negative(self.start) and (self.stop is None or is_negative(self.stop))
        return create_shift_map(self.resolve_bounds(x.shape[axis])[0], self.step)._replace(
            is_shift_invariant=has_fixed_margins
        )

    def get_output_axis(self, x: Tensor, output: Tensor, axis: int) -> int:
        if self.index is not None and axis > self.resolve_axis(x):
            return axis - 1
        return axis


class Assign(Slice):
    """The first input, with the second written over a range of it."""

    layer_type = "assign"
    operand_counts = (2, 2)
    is_data_movement = False

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        target_shape, value_shape = super().compute_output(x).shape, others[0].shape
        result_shape = broadcast_shape([target_shape, value_shape])
        if result_shape is None or not assume_equal_shapes(result_shape, target_shape):
            message = (
                f"{{1}} is {format_shape(value_shape)}, "
                f"but the part of {{0}} that it replaces is {format_shape(target_shape)}"
            )
            raise ShapeInferenceError("add-mismatch", message, "from", operands=(0, 1))
        if x.batch_axis is None:
            return x._replace(batch_axis=0)
        return x

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        x = call.operands[operand_index]
        if operand_index == 0 and axis == self.resolve_axis(x):
            start, stop = self.resolve_bounds(x.shape[axis])

            def get_indices(position: int) -> tuple[int, ...]:
                if position in range(start, stop, self.step):
                    return ()
                return (position,)

            return LookupMap(get_indices, DependenceType.IDENTITY)
        is_aligned = x.shape[axis] == call.output.shape[axis - x.rank]
        if is_aligned and not (operand_index and axis == 0 and self.index is not None):
            return DependenceType.IDENTITY
        return DependenceType.UNKNOWN

    def get_output_axis(self, x: Tensor, output: Tensor, axis: int) -> int:
        return axis + output.rank - x.rank


class Gather(Layer):
    """Selects elements of its first input at the indices in its second."""

    layer_type = "gather"
    family = "movement"
    operand_counts = (2, 2)

    axis: int | tuple[int, ...] | None = declare_axis_field()
    along: bool = field(fields.FLAG, "each index selects one element, and not a whole slice", default=False)

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        axis, (indices,) = self.resolve_axis(x), others
        if self.along:
            if indices.rank != x.rank:
                raise ShapeInferenceError(
                    "rank-mismatch", f"the indices must have {x.rank} axes, not {indices.rank}", "from"
                )
            return Tensor(indices.shape, None, find_batch_axis((x, indices), x.rank), x.dtype)
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        if indices.rank == 1:
            return x.with_shape(shape)
        has_batch = bool(shape) and (x.batch_axis, indices.batch_axis) != (None, None)
        return Tensor(shape, None, 0 if has_batch else None, x.dtype)

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        x = call.operands[0]
        if operand_index == 0 and x.rank == call.output.rank and axis != self.resolve_axis(x):
            return DependenceType.IDENTITY
        return DependenceType.UNKNOWN


class Expand(Layer):
    """Repeats its input along axes of size 1, as broadcasting does."""

    layer_type = "expand"
    family = "movement"
    is_data_movement = True

    shape: Shape = field(fields.FULL_SHAPE, "the new shape, with its batch axis; 1 keeps a size")

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        shape = broadcast_shape([x.shape, self.shape])
        if shape is None:
            raise ShapeInferenceError(
                "reshape-mismatch", f"{format_shape(x.shape)} cannot be expanded to {format_shape(self.shape)}", "shape"
            )
        if len(shape) == x.rank:
            return x.with_shape(shape)
        return Tensor(shape, None, find_batch_axis((x,), len(shape)), x.dtype)

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        x = call.operands[0]
        return get_broadcast_map(x.shape[axis], call.output.shape[axis - x.rank])


class Tile(Layer):
    """Concatenates copies of its input."""

    layer_type = "tile"
    family = "movement"

    copies: Shape = field(fields.FULL_SHAPE, "the number of copies on each axis, the batch axis first")

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        if len(self.copies) != x.rank:
            raise ShapeInferenceError(
                "rank-mismatch", f"copies has {len(self.copies)} values for {x.rank} axes", "copies"
            )
        return x.with_shape(tuple([size * count for size, count in zip(x.shape, self.copies)]))

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        if self.copies[axis] == 1:
            return DependenceType.IDENTITY
        size = call.operands[0].shape[axis]
        return LookupMap(lambda position: (position % size,), DependenceType.UNKNOWN)


class Reordering(Layer):
    family = "movement"
    is_data_movement = True

    axis: int | tuple[int, ...] | None = declare_axis_field("the axes; the channels if not given")

    def check(self, call: LayerCall) -> None:
        self.resolve_axes(call.operands[0])

    def get_source_index(self, position: int, axis_ordinal: int) -> int:
        """Return the index, modulo the size, that `position` reads on the axis at `axis_ordinal` of `axis`."""
        raise NotImplementedError

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        x = call.operands[0]
        if axis not in (axes := self.resolve_axes(x)):
            return DependenceType.IDENTITY
        return LookupMap(
            lambda position: (self.get_source_index(position, axes.index(axis)) % x.shape[axis],),
            DependenceType.UNKNOWN,
        )


class Roll(Reordering):
    """Shifts elements along axes. Those that leave at one end return at the other."""

    layer_type = "roll"

    shift: int | tuple[int, ...] = field(fields.AXES, "the shift on each axis", aliases="shifts")

    def check(self, call: LayerCall) -> None:
        axis_count = len(self.resolve_axes(call.operands[0]))
        if isinstance(self.shift, tuple) and len(self.shift) != axis_count:
            message = f"shift has {len(self.shift)} values for {format_count(axis_count, 'axis', 'axes')}"
            raise ShapeInferenceError("rank-mismatch", message, "shift", candidate_fixes=[{"shift": self.shift[0]}])

    def get_source_index(self, position: int, axis_ordinal: int) -> int:
        return position - (self.shift[axis_ordinal] if isinstance(self.shift, tuple) else self.shift)


class Flip(Reordering):
    """Reverses the order along axes."""

    layer_type = "flip"

    def get_source_index(self, position: int, axis_ordinal: int) -> int:
        return -1 - position
