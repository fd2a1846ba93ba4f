"""Imports an ONNX graph node by node: each is constant-folded, given to its handler, or made an opaque row."""

import struct
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from cnncalc.ir.network import Group
from cnncalc.ir.tensor import Tensor
from cnncalc.readers.common.builder import Builder, Initializer, Result, UnsupportedOperation
from cnncalc.readers.common.settings import check_settings
from cnncalc.readers.onnx.arrays import round_float32
from cnncalc.readers.onnx.context import GraphContext, NodeContext
from cnncalc.readers.onnx.file import decode_name
from cnncalc.readers.onnx.handlers import OPERATORS
from cnncalc.readers.onnx.handlers.folding import try_fold
from cnncalc.readers.onnx.handlers.quantization import check_integer_operands, fold_dequantization
from cnncalc.readers.onnx.metadata import TorchCall
from cnncalc.readers.onnx.opaque import ZERO_MAC_OPERATORS, ShapeResolver, add_opaque_rows
from cnncalc.support.diagnostics import ShapeInferenceError

if TYPE_CHECKING:
    from onnx import AttributeProto, GraphProto, ModelProto, NodeProto

# What a file that violates an operator's schema can raise. It is reported as an error, and never becomes a row.
MALFORMED = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    ShapeInferenceError,
    struct.error,
)
DEFAULT_DOMAINS = ("", "ai.onnx")
_UNKNOWN = object()  # a value whose shape is not known


class GraphReader:
    def __init__(self, model: ModelProto, context: GraphContext, inputs: Mapping[str, Tensor]) -> None:
        self.builder = Builder(dynamic_shapes=True)
        self.current_node = ""  # for error messages
        self._model, self._context = model, context
        self._values: dict[str, Any] = {
            name: self.builder.add_input(decode_name(name), x) for name, x in inputs.items()
        }
        self._shapes = ShapeResolver(model, {name: x.shape for name, x in self._values.items()})
        self._last_rows: list[Result] = []  # the opaque rows whose output shapes are unknown
        self._unreached_weights: list[Initializer] = []  # the parameters of the nodes after those
        self._location: tuple[str, Group | None] | None = None

    def read(self) -> list[int]:
        """Import the main graph, and return the indices of its outputs."""
        outputs = []
        for value in self._read_graph(self._model.graph):
            if isinstance(value, list):
                outputs += value
            elif value is not _UNKNOWN:
                outputs.append(value)
        if self._last_rows:
            self._last_rows[-1] = self.builder.add_unreached_weights(self._last_rows[-1], self._unreached_weights)
        return [self.builder.as_result(output).index for output in (*outputs, *self._last_rows)]

    def _read_graph(self, graph: GraphProto) -> list[Any]:
        context = self._context
        context.use_counts.update([name for proto in graph.node for name in proto.input])
        context.use_counts.update([value.name for value in graph.output])
        for proto in graph.initializer:
            self._values[proto.name] = context.initializers.add(proto.name, proto, is_initializer=True)
        for proto in graph.sparse_initializer:
            self._values[proto.values.name] = context.initializers.add(proto.values.name, proto, is_initializer=True)
        for proto in _sort_topologically(graph.node, self._values):
            for name, value in zip(proto.output, self._read_node(proto)):
                self._values[name] = value
                if isinstance(value, Result):
                    context.value_names.setdefault(value.index, set()).add(name)
            self.current_node = ""
        return [self._values[value.name] for value in graph.output]

    def _decode_attribute(self, attribute: AttributeProto, proto: NodeProto) -> object:
        """Return the attribute's value. A tensor is identified by the first output of its node, `proto`."""
        match attribute.type:
            case attribute.INTS:
                return list(attribute.ints)
            case attribute.INT:
                return attribute.i
            case attribute.FLOAT:
                return round_float32(attribute.f)
            case attribute.FLOATS if attribute.name == "scales":
                return list(attribute.floats)  # Rounding a scale could change floor(size × scale).
            case attribute.FLOATS:
                return list(map(round_float32, attribute.floats))
            case attribute.STRING:
                return decode_name(attribute.s)
            case attribute.STRINGS:
                return list(map(decode_name, attribute.strings))
            case attribute.TENSOR:
                return self._context.initializers.add(proto.output[0], attribute.t, is_initializer=False)
            case attribute.SPARSE_TENSOR:
                return self._context.initializers.add(proto.output[0], attribute.sparse_tensor, is_initializer=False)
            case attribute.GRAPH:
                return attribute.g
        return attribute.i

    def _get_input(self, proto: NodeProto, position: int, torch_call: TorchCall) -> Any:
        name = proto.input[position]
        if not name:
            return None
        value = self._values[name]
        if isinstance(value, Initializer) and self._context.use_counts[name] > 1:
            return self._context.initializers.split_duplicate(value, proto, position, torch_call)
        return value

    def _read_node(self, proto: NodeProto) -> Sequence[Any]:
        """Return a value for each of the node's outputs."""
        op_type = self.current_node = decode_name(proto.op_type)
        operator_name = op_type if proto.domain in DEFAULT_DOMAINS else f"{proto.domain}.{op_type}"
        torch_call = self._context.metadata.get_torch_call(proto)
        inputs = [self._get_input(proto, position, torch_call) for position in range(len(proto.input))]
        if _UNKNOWN in inputs:
            self._unreached_weights += [x for x in inputs if isinstance(x, Initializer) and _is_parameter_array(x)]
            return [_UNKNOWN] * len(proto.output)
        attributes = {attribute.name: self._decode_attribute(attribute, proto) for attribute in proto.attribute}
        if operator_name == "Identity":
            return [self._copy_value(inputs[0], proto.output[0])]
        if operator_name == "If" and isinstance(inputs[0], Initializer) and inputs[0].numbers:
            return self._read_graph(attributes["then_branch" if inputs[0].numbers[0] else "else_branch"])
        if operator_name != "Constant":
            self._begin_operation(proto, op_type)
        output_count = max((position + 1 for position, name in enumerate(proto.output) if name), default=1)
        node = NodeContext(self.builder, self._context, op_type, inputs, attributes, output_count, torch_call)
        start = len(self.builder.nodes)
        try:
            results = _apply_operator(node, operator_name, proto)
        except UnsupportedOperation:
            self.builder.mark_removable_from(start)
            return self._add_opaque_rows(node, proto, operator_name)
        except MALFORMED:
            if not self.builder.first_error:
                raise
            # After a shape error the operands' shapes are guesses, so the file is not to blame.
            self.builder.mark_removable_from(start)
            self._last_rows.append(
                self.builder.add_terminal_opaque(op_type, [Result(start - 1, self.builder.tensors[start - 1])])
            )
            return [_UNKNOWN] * len(proto.output)
        self._annotate_new_nodes(node, operator_name, results, start)
        return results

    def _copy_value(self, value: object, name: str) -> object:
        if isinstance(value, Initializer):
            return self._context.initializers.copy(value, name)
        return value

    def _begin_operation(self, proto: NodeProto, op_type: str) -> None:
        """The consecutive nodes of one PyTorch layer are one source operation, and share its name."""
        name, group = location = self._context.metadata.locate_node(proto, op_type)
        if location != self._location or not group or group.name != name:
            self.builder.begin_operation(name, group)
        self._location = location

    def _annotate_new_nodes(self, node: NodeContext, operator_name: str, results: list[Any], start: int) -> None:
        """Mark free computation on constants as removable, and give a consumer of dequantized values a float output."""
        builder = self.builder
        if start == len(builder.nodes):
            return
        operands = [x for x in node.inputs if isinstance(x, Result)]
        if operator_name in ZERO_MAC_OPERATORS and all(x.tensor.batch_axis is None for x in operands):
            builder.removable_indices.update(
                index for index in range(start, len(builder.nodes)) if builder.nodes[index].inputs
            )
        output = results[0]
        is_untyped = isinstance(output, Result) and output.index >= start and not builder.nodes[output.index].dtype
        if is_untyped and any(x.dtype != builder.tensors[x.index].dtype for x in operands):
            results[0] = builder.set_stored_dtype(output, operands[0].dtype)

    def _add_opaque_rows(self, node: NodeContext, proto: NodeProto, operator_name: str) -> list[object]:
        results, last_row = add_opaque_rows(node, proto, operator_name, self._shapes)
        if last_row:
            self._last_rows.append(last_row)
        return [result or _UNKNOWN for result in results]


def _is_parameter_array(x: Initializer) -> bool:
    return x.weight.is_parameter and x.size > 4


def _apply_operator(node: NodeContext, operator_name: str, proto: NodeProto) -> list[Any]:
    """Return the node's outputs. Raises Unsupported unless a handler accounts for all its settings."""
    operator = OPERATORS.get(operator_name)
    if operator is None or any(proto.input[operator.input_count :]):
        raise UnsupportedOperation("no handler accounts for the operator and all its inputs")
    check_settings(node.builder, node.attributes, operator.setting_rules)
    results: Any = fold_dequantization(node)
    with suppress(UnsupportedOperation):
        results = results or try_fold(node, operator_name)
    if results is None:
        check_integer_operands(node)
        results = operator.handler(node)
    outputs = results if isinstance(results, list) else [results]
    if len(outputs) < node.output_count or any(name and y is None for name, y in zip(proto.output, outputs)):
        raise UnsupportedOperation("the handler does not give all of the node's outputs")
    return outputs


def _sort_topologically(nodes: Iterable[NodeProto], defined_names: Container[str]) -> Iterator[NodeProto]:
    """Some optimizers leave a node before one that it reads. The caller adds each node's outputs to `defined_names`."""
    blocked_nodes: dict[str, list[NodeProto]] = {}  # by the name of a missing input
    for first_node in nodes:
        worklist = [first_node]
        while worklist:
            node = worklist.pop()
            missing_name = next((name for name in node.input if name and name not in defined_names), None)
            if missing_name is not None:
                blocked_nodes.setdefault(missing_name, []).append(node)
                continue
            yield node
            worklist += [consumer for name in node.output for consumer in blocked_nodes.pop(name, ())]
    if blocked_nodes:
        raise ValueError(f"no node computes {decode_name(next(iter(blocked_nodes)))}")
