"""Runs the real shape rules on many input sizes at once.

All the sizes go through a layer together. Strides soon map many sizes to one tensor, and each distinct tensor is
inferred once. Layers that differ only in their channels share one result, so a dense block costs little.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from cnncalc.analysis.shape_inference import check_weights, infer_layer
from cnncalc.ir.formulas import Guard
from cnncalc.ir.layer import MAX_OPERANDS, Layer, infer_call
from cnncalc.ir.network import Network, Node
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.window import Window
from cnncalc.ops.arithmetic import Elementwise
from cnncalc.ops.binding import bind_layer
from cnncalc.ops.indexing import Concat
from cnncalc.ops.norm import PerChannel
from cnncalc.ops.spatial import SpatialLayer
from cnncalc.support.diagnostics import ShapeInferenceError

type WindowTest = Callable[[Window], bool]
type Indices = tuple[int, ...]

# On the channel axis, these infer the spatial sizes and the channels independently of each other.
_SEPARABLE_LAYERS = (SpatialLayer, Elementwise, Concat, PerChannel)
_CHANNEL_FIELDS = frozenset(("filters", "in_channels", "groups", "multiplier", "connections", "num_features"))


class Column:
    """A tensor for each size that is tried: `tensors[indices[position]]`, or None where inference fails.

    Columns are interned, so they are compared by identity.
    """

    __slots__ = ("indices", "tensors")

    def __init__(self, indices: Indices, tensors: tuple[Tensor | None, ...]) -> None:
        self.indices = indices
        self.tensors = tensors


class NodeOutput(NamedTuple):
    column: Column
    channels: int = 0  # if not 0, the channels of every tensor, which the column holds as 1

    def get_tensor(self, position: int) -> Tensor | None:
        return self._restore_channels(self.column.tensors[self.column.indices[position]])

    def list_distinct_tensors(self) -> Sequence[Tensor | None]:
        return list(map(self._restore_channels, self.column.tensors))

    def _restore_channels(self, tensor: Tensor | None) -> Tensor | None:
        if tensor and self.channels:
            return tensor.with_size(tensor.feature_axis, self.channels)
        return tensor


class Scan:
    """The output of each node for each size. A size is identified by its position in each sequence of `inputs`."""

    def __init__(
        self, network: Network, inputs: Sequence[Sequence[Tensor]], window_test: WindowTest | None = None
    ) -> None:
        self._window_test = window_test
        # By node name, the layer whose weights it shares. A model's weights have sizes, which are checked instead.
        self._owners: dict[str, Node] = {}
        for index, sharing in network.find_sharing().items() if network.is_spec else ():
            self._owners[network.nodes[index].name] = network.nodes[sharing.owner_index]
        self._size_count = len(inputs[0])
        self.failed_positions: set[int] = set()
        self._interned_indices: dict[Indices, Indices] = {}
        self._interned_columns: dict[tuple[int, tuple[Tensor | None, ...]], Column] = {}
        self._outputs_by_key: dict[Hashable, NodeOutput] = {}
        self._spatial_columns: dict[Hashable, Column] = {}
        self.outputs = [self._create_output(tuple(range(self._size_count)), tensors) for tensors in inputs]
        for node in network.nodes[len(inputs) :]:
            self.outputs.append(self._scan_node(node))

    def _create_output(self, indices: Indices, tensors: Sequence[Tensor | None]) -> NodeOutput:
        channel_counts = {tensor.is_feature_map and tensor.shape[tensor.feature_axis] for tensor in tensors if tensor}
        channels = channel_counts.pop() if len(channel_counts) == 1 else 0
        if channels:
            tensors = [tensor and tensor.with_size(tensor.feature_axis, 1) for tensor in tensors]
        distinct = {tensor: index for index, tensor in enumerate(dict.fromkeys(tensors))}
        if len(distinct) < len(tensors):
            indices = tuple(map([distinct[tensor] for tensor in tensors].__getitem__, indices))
        indices = self._interned_indices.setdefault(indices, indices)
        key = id(indices), tuple(distinct)
        if key not in self._interned_columns:
            self._interned_columns[key] = Column(indices, key[1])
            if (failed_index := distinct.get(None)) is not None:
                self.failed_positions.update([position for position, i in enumerate(indices) if i == failed_index])
        return NodeOutput(self._interned_columns[key], channels)

    def _scan_node(self, node: Node) -> NodeOutput:
        layer = node.layer
        assert layer is not None
        operands = [self.outputs[source] for source in node.dependencies]
        if owner := self._owners.get(node.name):
            operands += [self.outputs[source] for source in owner.operands]
        if node.values or node.weight_inputs or node.formulas or owner:
            return self._infer_all(node, operands)
        weight_sizes = _get_weight_sizes(node)
        if not weight_sizes and not node.dtype and _passes_any_input(layer):
            return operands[0]
        key = (layer, weight_sizes, node.dtype, *operands)
        if key not in self._outputs_by_key:
            self._outputs_by_key[key] = self._infer_by_channels(node, layer, operands)
        return self._outputs_by_key[key]

    def _infer_by_channels(self, node: Node, layer: Layer, operands: list[NodeOutput]) -> NodeOutput:
        """Reuse the spatial sizes that a layer with other channels gave, and infer the channels at one size."""
        if not _is_separable(layer, operands):
            return self._infer_all(node, operands)
        spatial_fields = [item for item in layer.get_non_default_fields().items() if item[0] not in _CHANNEL_FIELDS]
        key = (type(layer), node.dtype, *spatial_fields, *dict.fromkeys([operand.column for operand in operands]))
        if key not in self._spatial_columns and len(operands) > 2 and layer.operand_counts[1] == MAX_OPERANDS:
            # Operands with the same column add only channels, so a wide merge needs one operand of each column.
            representatives = {operand.column: operand for operand in operands[1:]}
            self._store_spatial_column(key, self._infer_all(node, [operands[0], *representatives.values()]))
        if column := self._spatial_columns.get(key):
            index = next(index for index, tensor in enumerate(column.tensors) if tensor)
            position = column.indices.index(index)
            if tensor := self._infer_one(node, [operand.get_tensor(position) for operand in operands]):
                return NodeOutput(column, tensor.shape[tensor.feature_axis])
        return self._store_spatial_column(key, self._infer_all(node, operands))

    def _store_spatial_column(self, key: Hashable, output: NodeOutput) -> NodeOutput:
        if output.channels:
            self._spatial_columns[key] = output.column
        return output

    def _infer_all(self, node: Node, operands: list[NodeOutput]) -> NodeOutput:
        if not operands:
            return self._create_output((0,) * self._size_count, [self._infer_one(node, ())])
        if len(self.failed_positions) == self._size_count:
            return self._create_output((0,) * self._size_count, [None])
        indices, cases = _combine_operands(operands)
        return self._create_output(indices, [self._infer_one(node, case) for case in cases])

    def _infer_one(self, node: Node, case: Sequence[Tensor | None]) -> Tensor | None:
        """Return the output of `node` for the tensors that it needs, or None if it has an error with them."""
        tensors = tuple(filter(None, case))
        if len(tensors) < len(case):
            return None
        operands = tensors[: len(node.operands)]
        try:
            layer = bind_layer(node, tensors[: len(node.dependencies)])
            if node.values or node.weight_inputs or node.name in self._owners or _get_weight_sizes(node):
                output, windows = self._infer_with_weights(node, layer, tensors)
            else:
                _, output, windows = infer_call(layer, operands)
        except ShapeInferenceError:
            return None
        if operands and layer.find_runtime_error(operands[0]):
            return None
        if self._window_test and layer.has_sliding_windows and not all(map(self._window_test, windows)):
            return None
        return output._replace(dtype=node.dtype) if node.dtype else output

    def _infer_with_weights(
        self, node: Node, layer: Layer, tensors: tuple[Tensor, ...]
    ) -> tuple[Tensor, tuple[Window, ...]]:
        outcome = infer_layer(layer, tensors[: len(node.operands)])
        owner_outcome = None
        if (owner := self._owners.get(node.name)) and owner.layer:
            owner_outcome = infer_layer(owner.layer, tensors[len(node.dependencies) :])
        check_weights(node, outcome, tensors[len(node.operands) :], owner_outcome)
        return outcome.tensor, outcome.windows

    def find_guard_violations(self, guards: Sequence[Guard]) -> set[int]:
        """Return the positions of the sizes at which the model's code would have taken another path."""
        positions: set[int] = set()
        checked_keys = set()
        for formulas, expected in guards:
            operands = [self.outputs[source] for source in formulas.nodes]
            key = (formulas.values["value"], expected, *operands)
            if key in checked_keys:
                continue
            checked_keys.add(key)
            indices, cases = _combine_operands(operands)
            is_violated = [None not in case for case in cases]
            for index, case in enumerate(cases):
                with suppress(ArithmeticError, LookupError, ValueError):
                    if is_violated[index] and formulas.evaluate(tuple(filter(None, case)))["value"] == expected:
                        is_violated[index] = False
            if any(is_violated):
                positions.update([position for position, index in enumerate(indices) if is_violated[index]])
        return positions

    def find_decreases(self, positions: Sequence[int]) -> set[int]:
        """Return those of `positions` at which some tensor is smaller on an axis than at the position before."""
        decreases = set()
        for column in dict.fromkeys([output.column for output in self.outputs]):
            indices, tensors = column.indices, column.tensors
            for previous, position in pairwise(positions) if len(tensors) > 1 else ():
                before, after = tensors[indices[previous]], tensors[indices[position]]
                if before is not after and before and after and any(map(int.__gt__, before.shape, after.shape)):
                    decreases.add(position)
        return decreases


def _get_weight_sizes(node: Node) -> tuple[int, ...]:
    return tuple([weight.size for weight in node.weights if weight and weight.size is not None])


def _passes_any_input(layer: Layer) -> bool:
    """Return whether the layer has no shape rule and no check of its own, so that its output is its input."""
    rules = type(layer).compute_output, type(layer).check, layer.rank
    return layer.is_pointwise and rules == (Layer.compute_output, Layer.check, None)


def _is_separable(layer: Layer, operands: list[NodeOutput]) -> bool:
    if not isinstance(layer, _SEPARABLE_LAYERS) or not all([operand.channels for operand in operands]):
        return False
    x = next(filter(None, operands[0].column.tensors))
    try:
        return layer.resolve_axes(x) == (x.channel_axis,)
    except ShapeInferenceError:
        return False


def _combine_operands(operands: list[NodeOutput]) -> tuple[Indices, list[tuple[Tensor | None, ...]]]:
    """Return the index of each size's tuple of operands, and the distinct tuples."""
    tensor_lists = [operand.list_distinct_tensors() for operand in operands]
    first_indices = operands[0].column.indices
    if all([operand.column.indices is first_indices for operand in operands]):
        return first_indices, list(zip(*tensor_lists))
    index_tuples = list(zip(*[operand.column.indices for operand in operands]))
    distinct = {index_tuple: index for index, index_tuple in enumerate(dict.fromkeys(index_tuples))}
    selections = [map(tensors.__getitem__, indices) for tensors, indices in zip(tensor_lists, zip(*distinct))]
    return tuple(map(distinct.__getitem__, index_tuples)), list(zip(*selections))
