"""Inlines a model's local functions. ONNX's own inliner ignores the default values of their attributes."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from itertools import zip_longest
from typing import TYPE_CHECKING

from cnncalc.support import limits
from cnncalc.support.diagnostics import make_model_error

if TYPE_CHECKING:
    from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto


def get_subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == attribute.GRAPH]


def _bind_node(node: NodeProto, rename: Callable[[str], str], arguments: dict[str, AttributeProto]) -> None:
    """Rename the values of a node in a function's body, and resolve its attribute references from `arguments`."""
    node.input[:] = map(rename, list(node.input))
    node.output[:] = map(rename, list(node.output))
    for graph in get_subgraphs(node):
        for value in (*graph.input, *graph.output, *graph.initializer):
            value.name = rename(value.name)
        for inner_node in graph.node:
            _bind_node(inner_node, rename, arguments)
    for attribute in list(node.attribute):
        if attribute.ref_attr_name in arguments:
            name = attribute.name
            attribute.CopyFrom(arguments[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            node.attribute.remove(attribute)


class _Inliner:
    def __init__(self, model: ModelProto, path: str) -> None:
        self.functions = {(function.domain, function.name, function.overload): function for function in model.functions}
        self.path = path
        self.call_count = 0
        self.node_count = 0

    def inline_graph(self, graph: GraphProto, depth: int) -> None:
        nodes = list(self._expand_calls(map(deepcopy, graph.node), depth))
        del graph.node[:]
        graph.node.extend(nodes)

    def _expand_calls(self, nodes: Iterable[NodeProto], depth: int) -> Iterator[NodeProto]:
        for node in nodes:
            self.node_count += 1
            if depth > limits.NESTING or self.node_count > limits.LAYERS:
                message = f"the functions in {self.path} are recursive, or expand to more than {limits.LAYERS:,} nodes"
                raise make_model_error(message, self.path, "export it again")
            if function := self.functions.get((node.domain, node.op_type, node.overload)):
                yield from self._expand_calls(self._instantiate(function, node), depth + 1)
                continue
            for graph in get_subgraphs(node):
                self.inline_graph(graph, depth + 1)
            yield node

    def _instantiate(self, function: FunctionProto, call: NodeProto) -> Iterator[NodeProto]:
        """Yield a copy of the function's body that reads the inputs of `call` and writes its outputs."""
        self.call_count += 1
        suffix = f"__{self.call_count}"
        arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
        bound_names = dict(zip_longest(function.input, call.input, fillvalue="")) | {"": ""}
        for formal_name, actual_name in zip(function.output, call.output):
            if formal_name in bound_names:
                yield type(call)(op_type="Identity", input=[bound_names[formal_name]], output=[actual_name])
            elif actual_name:
                bound_names[formal_name] = actual_name
        for node in map(deepcopy, function.node):
            _bind_node(node, lambda name: bound_names.get(name, f"{name}{suffix}"), arguments)
            yield node


def inline_functions(model: ModelProto, path: str) -> None:
    _Inliner(model, path).inline_graph(model.graph, 0)
    for function in model.functions:
        imported_domains = {opset.domain for opset in model.opset_import}
        model.opset_import.extend(opset for opset in function.opset_import if opset.domain not in imported_domains)
