"""Builds a model's graph, one layer for each operation of the source. The passes simplify it afterwards."""

from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any, NamedTuple, Self

from cnncalc.ir.formulas import Formula, collect_formulas
from cnncalc.ir.layer import Input, Layer, infer_output
from cnncalc.ir.network import Group, Network, Node, QuantizationParams, SourceCall, TraceOptions
from cnncalc.ir.shape import Shape
from cnncalc.ir.tensor import BITS, Tensor
from cnncalc.ir.weights import BUFFER, BUFFERS, LITERAL, WEIGHTS, Weight
from cnncalc.ops.factory import make_layer
from cnncalc.readers.common.dynamic_shapes import (
    Guards,
    ProbeSize,
    create_traced_number,
    get_formula,
    is_traced,
    specialize,
    to_concrete,
)
from cnncalc.support import limits
from cnncalc.support.diagnostics import ShapeInferenceError, Span, make_error
from cnncalc.support.literals import InvalidValueError

_CONSTANT_ROLES = {LITERAL: "literal", BUFFER: BUFFERS}


class UnsupportedOperation(Exception):
    """No layer type expresses the operation. The message gives the reason, and the reader adds an opaque row."""


class InvalidOperation(UnsupportedOperation):
    """The operation itself is invalid, so the framework raises an error too."""


class Result:
    """The output of the node at `index`."""

    __slots__ = ("index", "shape", "tensor")

    def __init__(self, index: int, tensor: Tensor) -> None:
        self.index = index
        self.tensor = tensor
        self.shape = tensor.shape

    @property
    def dtype(self) -> str:
        return self.tensor.dtype


class UnknownShapeError(Exception):
    """The output shape of an operation is unknown, so no later shape can be inferred. `result` is its opaque row."""

    def __init__(self, result: Result) -> None:
        self.result = result


class Initializer:
    """A constant array of the model. It becomes a layer's weight or, where it is used as data, a constant node.

    Attributes:
        numbers: The elements of a small array in row-major order, or one element that fills it; otherwise None.
        is_dequantized: The file stores integers, and `weight.load` returns the dequantized values.
    """

    __slots__ = ("is_dequantized", "numbers", "shape", "weight")

    def __init__(
        self, weight: Weight, shape: Shape, numbers: Sequence[Any] | None = None, is_dequantized: bool = False
    ) -> None:
        self.weight = weight
        self.shape = shape
        self.numbers = numbers
        self.is_dequantized = is_dequantized

    @property
    def dtype(self) -> str:
        return self.weight.dtype

    @property
    def size(self) -> int:
        return prod(self.shape)

    def with_shape(self, shape: Shape) -> Self:
        return type(self)(self.weight, shape, self.numbers, self.is_dequantized)

    def with_weight(self, weight: Weight, shape: Shape | None = None) -> Self:
        if shape is None:
            shape = self.shape
        return type(self)(weight, shape, self.numbers, self.is_dequantized)

    def with_status(self, status: str) -> Self:
        return self.with_weight(self.weight._replace(status=status))

    def as_buffer(self) -> Self:
        return self.with_status(BUFFER)

    def as_literal(self) -> Self:
        return self.with_status(LITERAL)

    def transpose(self, order: Sequence[int]) -> Self:
        """Return the same weight with its axes in `order`."""
        shape = self.shape
        weight = self.weight.rearrange(lambda values: values.reshape(shape).transpose(order))
        return type(self)(weight, tuple([shape[axis] for axis in order]), None, self.is_dequantized)


Operand = Result | Initializer


def create_literal(numbers: Sequence[Any], shape: Shape, dtype: str = "float32") -> Initializer:
    """Return a constant that is part of the model's code, and so counts neither as parameters nor as buffers."""
    values = to_concrete(numbers)
    return Initializer(Weight((values, dtype), LITERAL, None, dtype, load=lambda: values), shape, numbers)


def may_pack_weights(x: Operand) -> bool:
    """Return whether `x` is a large literal of narrow integers, in which an unknown operator may pack parameters."""
    is_narrow = "int" in x.dtype and BITS[x.dtype] <= 8
    return isinstance(x, Initializer) and x.weight.status == LITERAL and is_narrow and x.size > 16


class Builder:
    """Appends nodes to a graph, and infers each one's output.

    After a shape error the outputs are guesses, so that the rest of the model can still be read. Shape inference
    finds and reports the error later.
    """

    def __init__(self, dynamic_shapes: bool = False, skips_fusion: bool = False) -> None:
        """With `dynamic_shapes`, sizes that are read from tensors become formulas. `skips_fusion` disables fusion."""
        self.dynamic_shapes = dynamic_shapes
        self.skips_fusion = skips_fusion
        self.nodes: list[Node] = []
        self.tensors: list[Tensor] = []  # each node's output
        self.source_op_ids: list[int] = []  # each node's source operation id
        self.removable_indices: set[int] = set()  # indices of the nodes that dead code elimination may remove
        self.first_error: ShapeInferenceError | None = None
        self.valid_node_count = 0  # the number of nodes before the first shape error
        self.used_batch_as_channels = False  # a layer used the batch axis as its channel axis
        self.requires_one_sample = False  # a reshape that changes an output's batch size is an error
        self.input_symbols: dict[tuple[int, int], str] = {}  # by the input's node index and axis
        self.guards: Guards = {}
        self.approximated_layers: list[str] = []  # names of the layers whose quantization `run` does not reproduce
        self.unsupported_settings: dict[int, list[str]] = {}  # by source operation id
        # Properties of the nodes that are added next.
        self.name = ""
        self.group: Group | None = None
        self.span: Span | None = None
        self.source_call: SourceCall | None = None
        self.is_in_place = False
        self._source_op_id = 0
        self._interned_layers: dict[Layer, Layer] = {}
        self._constant_nodes: dict[Hashable, Result] = {}
        # The value references the layer, so that its id is not reused.
        self._output_cache: dict[tuple[int, tuple[Tensor, ...]], tuple[Tensor, Layer]] = {}

    def begin_operation(self, name: str, group: Group | None = None, span: Span | None = None) -> None:
        """Start one operation of the source, which may add several nodes."""
        self.name, self.group, self.span = name, group, span
        self._source_op_id += 1

    def refuse_values(self, setting: str) -> None:
        """Mark the current operation as one with exact shapes and counts, but with values that we cannot compute.

        `run`, `explore` and `convert` then refuse its layers, and name `setting`, such as "antialias=True". It may be
        called before or after the operation's layers are added.
        """
        self.unsupported_settings.setdefault(self._source_op_id, []).append(setting)

    def add_input(self, name: str, tensor: Tensor) -> Result:
        self._source_op_id += 1
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, ProbeSize):
                self.input_symbols[len(self.nodes), axis] = size.symbol
                tensor = tensor.with_size(axis, int(size))
        return self.append_node(Node(name, Input(tensor_type=tensor)), tensor)

    def add(
        self, layer_type: str, /, *operands: Operand, weights: Sequence[Operand | None] = (), **fields: Any
    ) -> Result:
        """Add a layer of `layer_type`. `weights` has its weights in order, with None for each that it lacks.

        Raises:
            Unsupported: The layer type does not accept the value of one of `fields`.
        """
        formulas = {}
        if self.dynamic_shapes:
            formulas = {name: get_formula(value) for name, value in fields.items() if is_traced(value)}
            fields = {name: to_concrete(value) for name, value in fields.items()}
        try:
            layer = _create_layer(layer_type, fields)
        except InvalidValueError as invalid_field:
            raise UnsupportedOperation(str(invalid_field)) from None
        result = self.add_layer(layer, *operands, weights=weights)
        if formulas:
            self.nodes[result.index] = self.nodes[result.index]._replace(formulas=collect_formulas(formulas))
        return result

    def add_layer(self, layer: Layer, *operands: Operand, weights: Sequence[Operand | None] = ()) -> Result:
        inputs = tuple([self.as_result(operand).index for operand in operands])
        input_tensors = tuple(map(self.tensors.__getitem__, inputs))
        output = self.infer_output(layer, input_tensors)
        weight_operands = [operand for operand in weights if operand is not None]
        node_weights = tuple(
            [operand.weight if isinstance(operand, Initializer) else None for operand in weight_operands]
        )
        node = Node(
            self.name,
            layer,
            inputs,
            group=self.group,
            span=self.span,
            weights=node_weights,
            is_in_place=self.is_in_place,
            source_call=self.source_call,
        )
        if None in node_weights:
            node = node._replace(weight_inputs=_find_weight_inputs(layer, input_tensors, weight_operands))
        return self.append_node(node, output)

    def infer_output(self, layer: Layer, operands: tuple[Tensor, ...]) -> Tensor:
        """Return the output of `layer`. After a shape error, record the error and return a likely output."""
        cached = self._output_cache.get((id(layer), operands))
        if cached is None:
            try:
                cached = self._output_cache[id(layer), operands] = infer_output(layer, operands), layer
            except ShapeInferenceError as shape_error:
                self.first_error = self.first_error or shape_error
                return shape_error.output or layer.guess_output(*operands)
        return cached[0]

    def as_result(self, operand: Operand) -> Result:
        """Return `operand` as a node's output. The first use of a constant array adds a constant node."""
        if isinstance(operand, Result):
            return operand
        numbers = specialize(operand.numbers)
        key = operand.weight.identity, operand.shape
        if key not in self._constant_nodes:
            self._constant_nodes[key] = self._add_constant_node(operand, numbers)
        return self._constant_nodes[key]

    def _add_constant_node(self, array: Initializer, numbers: Sequence[Any] | None) -> Result:
        weight = array.weight
        fields = {"shape": array.shape, "role": _CONSTANT_ROLES.get(weight.status, WEIGHTS), "holds": weight.dtype}
        if array.is_dequantized:
            fields["holds"] = "float32"
        if weight.status == LITERAL:
            self.removable_indices.add(len(self.nodes))
            if numbers and len(set(numbers)) == 1:
                fields["value"] = numbers[0]
        layer = make_layer("constant", fields)
        node = Node(weight.name or self.name, layer, group=self.group, span=self.span, weights=(weight,))
        return self.append_node(node, infer_output(layer, ()))

    def append_node(self, node: Node, output: Tensor) -> Result:
        index = len(self.nodes)
        if index >= limits.LAYERS:
            message = f"the model has more than the limit of {limits.LAYERS:,} layers"
            raise make_error("limit", message, help="read a part of it")
        self.nodes.append(node)
        self.tensors.append(output)
        self.source_op_ids.append(self._source_op_id)
        if not self.first_error:
            self.valid_node_count = index + 1
        return Result(index, output)

    def get_sizes(self, x: Operand) -> tuple[Any, ...]:
        """Return the shape of `x`. With dynamic shapes, each size that may depend on the input carries a formula."""
        if not self.dynamic_shapes or not isinstance(x, Result):
            return x.shape
        tensor = x.tensor
        if tensor.batch_axis is None and not self.nodes[x.index].inputs:
            return x.shape
        static_axes = {tensor.channel_axis}
        if tensor.is_feature_map and tensor.batch_axis == 0 and x.shape[0] == 1:
            static_axes.add(0)
        sizes = list(x.shape)
        for axis, size in enumerate(sizes):
            if axis not in static_axes:
                sizes[axis] = create_traced_number(size, Formula("size", x.index, axis), self.guards)
        return tuple(sizes)

    def add_opaque(
        self, function: str, operands: Sequence[Operand], shape: Shape | None, dtype: str, **fields: Any
    ) -> Result:
        """Add a row that is known only by its output. If `shape` is None, it has its first operand's at any size."""
        if shape is not None:
            for operand in operands:
                specialize(self.get_sizes(operand))
        if dtype != operands[0].dtype:
            fields["holds"] = dtype
        return self.add("opaque", *operands, function=function, shape=shape, **fields)

    def add_terminal_opaque(self, function: str, operands: Sequence[Operand], name: str = "", **fields: Any) -> Result:
        """Add an opaque row whose output shape is unknown. With `name`, it is a source operation of its own."""
        if name:
            self.begin_operation(name)
        return self.add("opaque", *operands, function=function, ends=True, **fields)

    def add_unreached_weights(self, last_row: Result, weights: Sequence[Initializer]) -> Result:
        """Add a row that counts the parameters of the operations of unknown shape after `add_terminal_opaque`."""
        if not weights:
            return last_row
        return self.add_terminal_opaque("the layers after it", [last_row, *weights], name="later")

    def set_stored_dtype(self, result: Result, dtype: str, quantization: QuantizationParams | None = None) -> Result:
        """Set the dtype in which the file stores a node's output, and its quantization parameters."""
        tensor = self.tensors[result.index] = result.tensor._replace(dtype=dtype)
        self.nodes[result.index] = self.nodes[result.index]._replace(dtype=dtype, quantization=quantization)
        return Result(result.index, tensor)

    def intern_layer(self, layer: Layer) -> Layer:
        """Return one object for all layers that equal `layer`, so that each is inferred once."""
        return self._interned_layers.setdefault(layer, layer)

    def mark_removable(self, result: Result) -> Result:
        """Allow dead code elimination to remove the node of `result`."""
        self.removable_indices.add(result.index)
        return result

    def mark_removable_from(self, start: int) -> None:
        """Allow dead code elimination to remove every node from index `start` on."""
        self.removable_indices.update(range(start, len(self.nodes)))

    def truncate(self, node_count: int) -> None:
        """Remove the nodes from index `node_count` on, with their shape error and their guards."""
        del self.nodes[node_count:], self.tensors[node_count:], self.source_op_ids[node_count:]
        self.removable_indices = {index for index in self.removable_indices if index < node_count}
        self.first_error, self.guards = None, {}


def _create_layer(layer_type: str, fields: dict[str, Any]) -> Layer:
    try:
        return make_layer(layer_type, fields)
    except TypeError:
        # The factory's cache cannot hash a list. Lists are rare, so they are not converted beforehand.
        return make_layer(layer_type, {name: to_concrete(value) for name, value in fields.items()})


def _find_weight_inputs(layer: Layer, operands: tuple[Tensor, ...], weights: list[Operand]) -> dict[str, int]:
    """Return, by role, the index of each node that computes one of the layer's `weights`."""
    try:
        roles = [slot.role for slot in layer.get_weight_specs(*operands)]
    except ShapeInferenceError:
        return {}
    weight_inputs = {role: weight.index for role, weight in zip(roles, weights) if isinstance(weight, Result)}
    if any(roles.count(role) > 1 for role in weight_inputs):
        raise UnsupportedOperation("several of its weights are computed at run time")
    return weight_inputs


class ImportedGraph(NamedTuple):
    """A model as it was imported, before the passes. `network` has everything but the nodes, outputs and guards."""

    builder: Builder
    outputs: Sequence[int]
    network: Network
    retrace: Callable[[TraceOptions], ImportedGraph] | None = None
