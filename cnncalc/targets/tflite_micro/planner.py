"""TFLite Micro's arena: the planned part, packed exactly as the runtime packs it, and an estimate of the rest."""

from collections.abc import Sequence
from typing import NamedTuple

from cnncalc.ir.tflite_model import LiteGraph, LiteModel
from cnncalc.targets.tflite_micro.kernels import count_state_bytes, create_call, list_scratch_buffers

_ALIGNMENT = 16
# The bytes of the runtime's records on a 64-bit host.
_INTERPRETER_BYTES = 512
_TENSOR_BYTES = 24
_OPERATOR_BYTES = 64
_SCRATCH_HANDLE_BYTES = 8
_INTERFACE_TENSOR_BYTES = 64  # for an input or an output of the model
_QUANTIZATION_BYTES = 32  # for one of those that is quantized


class Buffer:
    """A region of the arena that is live from `first_step` to `last_step`. An offset of -1 is not yet planned."""

    __slots__ = ("first_step", "last_step", "name", "offset", "size")

    def __init__(self, name: str, size: int, offset: int = -1) -> None:
        self.name, self.size, self.offset = name, _align(size), offset
        self.first_step = self.last_step = -1

    def mark_used(self, step: int) -> None:
        if self.first_step < 0:
            self.first_step = step
        self.last_step = step

    @property
    def live_steps(self) -> range:
        return range(self.first_step, self.last_step + 1)


class ArenaPlan(NamedTuple):
    size: int
    buffers: Sequence[Buffer]
    operator_steps: Sequence[int]  # the step at which each operator of the main graph starts


def _align(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class _LivenessAnalysis:
    """Finds each buffer's lifetime. A subgraph's steps are nested in those of the first operator that calls it."""

    def __init__(self, model: LiteModel) -> None:
        self._model = model
        offsets = iter(model.offline_offsets)
        self._tensor_buffers = [
            [Buffer(tensor.name, tensor.byte_count, next(offsets, -1)) for tensor in graph.tensors]
            for graph in model.graphs
        ]
        self._scratch_buffers: list[Buffer] = []
        self._visited_graphs: set[int] = set()
        self._step = 0
        self.operator_steps = self._visit_graph(0)

    def _mark_used(self, graph_index: int, tensor_indices: Sequence[int]) -> None:
        for index in tensor_indices:
            if index >= 0:
                self._tensor_buffers[graph_index][index].mark_used(self._step)

    def _visit_graph(self, graph_index: int) -> list[int]:
        """Return the step at which each of the graph's operators starts."""
        graph, start_steps = self._model.graphs[graph_index], []
        self._visited_graphs.add(graph_index)
        self._mark_used(graph_index, graph.inputs)
        for operator in graph.operators:
            self._step += 1
            start_steps.append(self._step)
            self._mark_used(graph_index, operator.outputs)
            for index in operator.outputs:
                self._tensor_buffers[graph_index][index].name = operator.name
            for callee in operator.called_subgraphs:
                self._step += 1
                if callee not in self._visited_graphs:
                    self._visit_graph(callee)
            self._mark_used(graph_index, (*operator.inputs, *operator.outputs))
            for size in list_scratch_buffers(create_call(graph, operator)):
                scratch = Buffer(f"{operator.name}, scratch", size)
                scratch.first_step, scratch.last_step = start_steps[-1], self._step
                self._scratch_buffers.append(scratch)
        self._mark_used(graph_index, graph.outputs)
        return start_steps

    def get_planned_buffers(self) -> list[Buffer]:
        """Constants stay in flash. States, and the handles that VAR_HANDLE gives, are persistent."""
        planned = []
        for graph, buffers in zip(self._model.graphs, self._tensor_buffers):
            handles = _find_variable_handles(graph)
            for index, (tensor, buffer) in enumerate(zip(graph.tensors, buffers)):
                if buffer.size and not (tensor.is_constant or tensor.is_variable or index in handles):
                    planned.append(buffer)
        return planned + self._scratch_buffers


def _find_variable_handles(graph: LiteGraph) -> dict[int, object]:
    """Return, by tensor index, the container and name of the resource variable that each handle refers to."""
    operators = [operator for operator in graph.operators if operator.code == "VAR_HANDLE"]
    return {index: tuple(operator.options.values()) for operator in operators for index in operator.outputs}


def _find_lowest_offset(size: int, occupied: set[Buffer]) -> int:
    offset = 0
    for buffer in sorted(occupied, key=lambda buffer: buffer.offset):
        if buffer.offset - offset >= size:
            break
        offset = max(offset, buffer.offset + buffer.size)
    return offset


def plan_arena(model: LiteModel) -> ArenaPlan:
    """Place each buffer at the lowest offset that is free for its lifetime.

    Buffers with an offline offset come first, and then the largest. Of buffers of equal size, the last comes first.
    """
    liveness = _LivenessAnalysis(model)
    buffers = liveness.get_planned_buffers()
    placed_by_step: dict[int, list[Buffer]] = {}
    for buffer in sorted(buffers, key=lambda buffer: (buffer.offset >= 0, buffer.size))[::-1]:
        if buffer.offset < 0:
            occupied = {other for step in buffer.live_steps for other in placed_by_step.get(step, ())}
            buffer.offset = _find_lowest_offset(buffer.size, occupied)
        for step in buffer.live_steps:
            placed_by_step.setdefault(step, []).append(buffer)
    size = max([buffer.offset + buffer.size for buffer in buffers], default=0)
    return ArenaPlan(size, buffers, liveness.operator_steps)


def _measure_resource_variables(graph: LiteGraph) -> dict[object, int]:
    """Return, by name, the size of each resource variable that the graph assigns."""
    handles, sizes = _find_variable_handles(graph), {}
    for operator in graph.operators:
        if operator.code == "ASSIGN_VARIABLE" and len(operator.inputs) == 2 and operator.inputs[0] in handles:
            sizes[handles[operator.inputs[0]]] = _align(graph.tensors[operator.inputs[1]].byte_count)
    return sizes


def estimate_persistent_bytes(model: LiteModel) -> int:
    """Return the part of the arena that is not planned: the runtime's records, kernel states and variables."""
    total = _INTERPRETER_BYTES
    variable_sizes: dict[object, int] = {}
    for graph in model.graphs:
        total += _TENSOR_BYTES * len(graph.tensors)
        total += sum(tensor.byte_count for tensor in graph.tensors if tensor.is_variable)
        for operator in graph.operators:
            call = create_call(graph, operator)
            total += _OPERATOR_BYTES + count_state_bytes(call) + _SCRATCH_HANDLE_BYTES * len(list_scratch_buffers(call))
        variable_sizes |= _measure_resource_variables(graph)
    main_graph = model.graphs[0]
    for index in (*main_graph.inputs, *main_graph.outputs):
        total += _INTERFACE_TENSOR_BYTES
        if main_graph.tensors[index].scale_count:
            total += _QUANTIZATION_BYTES
    return total + sum(variable_sizes.values())
