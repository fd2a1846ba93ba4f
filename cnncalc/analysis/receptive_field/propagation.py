"""The size of each layer's receptive field, found by following the input's spatial axes through tensors of any rank."""

from math import prod
from typing import NamedTuple

from cnncalc.analysis.receptive_field.extents import ExtentPropagator, PeriodicExtents, WorkLimitError
from cnncalc.analysis.shape_inference import Row, Rows
from cnncalc.ir.index_map import DependenceType, PeriodicMap, summarize
from cnncalc.ir.shape import Shape
from cnncalc.ir.symbolic import NoFormulaError
from cnncalc.ir.tensor import Tensor

LOCAL, GLOBAL, UNKNOWN = "local", "global", "unknown"

# After these, an axis no longer exists, and each element depends on all its positions.
_MIXING_TYPES = (DependenceType.GLOBAL, DependenceType.AT_MOST_GLOBAL, DependenceType.FLATTENED)


class ReceptiveField(NamedTuple):
    locality: str | None  # LOCAL, GLOBAL or UNKNOWN; None if it depends on no feature map
    local_size: Shape | None = None  # through windows alone, without normalization statistics and pooled gates
    total_stride: tuple[int | float, ...] | None = None

    @property
    def size(self) -> Shape | None:
        if self.locality == LOCAL:
            return self.local_size
        return None


class AxisState(NamedTuple):
    """Where one spatial axis of the network's input is in a tensor."""

    input_axis: int  # its index among the input's spatial axes
    axis: int  # the tensor's axis that contains it
    outer_size: int  # the product of the sizes that this axis has merged in front of it
    size: int
    branches: tuple[PeriodicExtents, ...]  # several where branches advance over the input at different rates
    is_ordered: bool = True  # False once its positions are at unknown indices along the axis


class Dependence(NamedTuple):
    """How a tensor depends on the network's inputs."""

    axis_states: tuple[AxisState, ...] = ()
    input_rank: int = 0  # the input's number of spatial axes
    is_global: bool = False
    is_unknown: bool = False


def _reshape_state(state: AxisState, x: Tensor, output: Tensor) -> AxisState | None:
    """Return `state` after `x` is reshaped to `output`, or None if that splits its axis, as into windows."""
    outer_size = prod(x.shape[: state.axis]) * state.outer_size
    size = state.size if state.is_ordered else x.shape[state.axis]
    candidates = []
    leading_size = 1
    for axis, output_size in enumerate(output.shape):
        contains_axis = outer_size % leading_size == 0 and leading_size * output_size % (outer_size * size) == 0
        if contains_axis and (state.is_ordered or output_size == size):
            candidates.append(state._replace(axis=axis, outer_size=outer_size // leading_size))
        leading_size *= output_size
    unmerged = [candidate for candidate in candidates if candidate.axis and output.shape[candidate.axis] == size]
    return next(iter(unmerged + candidates), None)


class _Propagator:
    def __init__(self, layer_count: int) -> None:
        self.extents = ExtentPropagator(layer_count)
        self._index_maps: dict[tuple[int, tuple[Tensor, ...], int, int], DependenceType | PeriodicMap] = {}

    def _get_index_map(self, row: Row, operand_index: int, axis: int) -> DependenceType | PeriodicMap:
        key = id(row.layer), row.operands, operand_index, axis
        if key not in self._index_maps:
            self._index_maps[key] = summarize(row.get_index_map(operand_index, axis))
        return self._index_maps[key]

    def _propagate_state(
        self, state: AxisState, index_map: DependenceType | PeriodicMap, x: Tensor, row: Row
    ) -> AxisState | None:
        """Return `state`, which is in the operand `x`, in the output of `row`. Return None if the axis is lost."""
        output = row.tensor
        axis = row.layer.get_output_axis(x, output, state.axis)
        fills_axis = state.size == x.shape[state.axis]
        if index_map in (DependenceType.IDENTITY, DependenceType.STATISTICS):
            # A merge may give an equal symbolic size a simpler formula.
            if fills_axis and not isinstance(state.size, int):
                return state._replace(axis=axis, size=output.shape[axis])
            if axis == state.axis:
                return state
            return state._replace(axis=axis)
        if index_map is DependenceType.RESHAPED:
            return _reshape_state(state, x, output)
        if index_map is DependenceType.SCATTERED:
            return state._replace(axis=axis, outer_size=1, is_ordered=False)
        if isinstance(index_map, PeriodicMap) and state.is_ordered and fills_axis:
            branches = tuple([self.extents.propagate(branch, index_map) for branch in state.branches])
            return AxisState(state.input_axis, axis, 1, output.shape[axis], branches)
        return None

    def _propagate_operand(self, row: Row, operand_index: int, source: Dependence) -> Dependence:
        x = row.operands[operand_index]
        states, is_global, is_unknown = [], source.is_global, source.is_unknown
        for state in source.axis_states:
            index_map = self._get_index_map(row, operand_index, state.axis)
            if index_map in _MIXING_TYPES:
                is_global = True
                continue
            is_global = is_global or index_map is DependenceType.STATISTICS
            if output_state := self._propagate_state(state, index_map, x, row):
                states.append(output_state)
            else:
                is_unknown = True
        if is_unknown and not is_global and sum(size != 1 for size in row.tensor.shape) <= 1:
            # However the positions were rearranged, the output has none.
            is_global = any(self._get_index_map(row, operand_index, axis) in _MIXING_TYPES for axis in x.spatial_axes)
        return Dependence(tuple(states), source.input_rank, is_global, is_unknown)

    def _join(self, operands: list[Dependence]) -> Dependence:
        states_by_input_axis: dict[int, list[AxisState]] = {}
        for operand in operands:
            for state in operand.axis_states:
                states_by_input_axis.setdefault(state.input_axis, []).append(state)
        joined_states = []
        is_unknown = any([operand.is_unknown for operand in operands])
        for _, states in sorted(states_by_input_axis.items()):
            if len({(state.axis, state.outer_size) for state in states}) > 1:
                is_unknown = True
            elif all([state.is_ordered for state in states]):
                branches = self.extents.join([branch for state in states for branch in state.branches])
                joined_states.append(states[0]._replace(branches=branches))
            else:
                widest = max(states, key=lambda state: self.extents.measure_span(state.branches, state.size))
                joined_states.append(widest._replace(is_ordered=False))
        input_rank = max([operand.input_rank for operand in operands], default=0)
        is_global = any([operand.is_global for operand in operands])
        return Dependence(tuple(joined_states), input_rank, is_global, is_unknown)

    def propagate_row(self, index: int, row: Row, earlier: list[Dependence]) -> Dependence:
        """Return the dependence of the node at `index`, given those of the `earlier` nodes."""
        if row.is_input:
            x, branches = row.tensor, (PeriodicExtents(index, 1, ((0, 0),)),)
            axes = x.spatial_axes if x.is_feature_map else ()
            states = [AxisState(ordinal, axis, 1, x.shape[axis], branches) for ordinal, axis in enumerate(axes)]
            return Dependence(tuple(states), len(axes))
        operands = [
            self._propagate_operand(row, operand_index, earlier[source])
            for operand_index, source in enumerate(row.node.inputs)
        ]
        # Weights that are computed from the input carry all of it into every output element.
        operands += [
            Dependence(is_global=True) for source in row.node.weight_inputs.values() if earlier[source].input_rank
        ]
        if len(operands) == 1:
            return operands[0]
        return self._join(operands)

    def summarize(self, dependence: Dependence) -> ReceptiveField:
        states = dependence.axis_states
        if dependence.is_global:
            kind = GLOBAL
        elif dependence.is_unknown:
            kind = UNKNOWN
        elif states:
            kind = LOCAL
        else:
            return ReceptiveField(None)
        if dependence.is_unknown or not states or len(states) != dependence.input_rank:
            return ReceptiveField(kind)
        spans = tuple([self.extents.measure_span(state.branches, state.size) for state in states])
        if not all([state.is_ordered for state in states]):
            return ReceptiveField(kind, spans)
        return ReceptiveField(kind, spans, tuple([max(branch.stride for branch in state.branches) for state in states]))


def compute_receptive_fields(rows: Rows) -> dict[str, ReceptiveField]:
    """Return the receptive field of each of `rows` that was inferred, by its name."""
    propagator = _Propagator(len(rows))
    dependences: list[Dependence] = []
    fields: dict[str, ReceptiveField] = {}
    cache: dict[Dependence, ReceptiveField] = {}
    for index, row in enumerate(rows):
        dependence = Dependence(is_unknown=True)
        if row:
            try:
                dependence = propagator.propagate_row(index, row, dependences)
                fields[row.name] = cache[dependence] = cache.get(dependence) or propagator.summarize(dependence)
            except WorkLimitError, NoFormulaError:
                # What was global stays so, even where its local part cannot be computed.
                is_global = any(dependences[source].is_global for source in row.node.inputs)
                dependence = Dependence(is_global=is_global, is_unknown=True)
                fields[row.name] = propagator.summarize(dependence)
        dependences.append(dependence)
    return fields
