"""Reads a stub model, by calling it on the inputs of a new trace."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from math import prod
from typing import Any

from cnncalc.ir.network import KERAS, Network, TraceOptions
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import Weight
from cnncalc.readers.common.builder import ImportedGraph, Initializer, Result
from cnncalc.readers.common.model_inputs import InputDeclaration, resolve_input_tensors
from cnncalc.readers.keras.files import WeightArrays
from cnncalc.readers.keras.live import declare_inputs, read_live
from cnncalc.readers.keras.reader import get_built_input, has_swapped_layout, select_layout
from cnncalc.readers.python.locations import find_exception_span
from cnncalc.readers.python.stubs.keras.config import GlobalSettings
from cnncalc.readers.python.stubs.keras.layer import Layer, get_argument_names, undo_building
from cnncalc.readers.python.stubs.keras.models import InputLayer, Model, describe_input, get_call_layer
from cnncalc.readers.python.stubs.keras.tracing import KerasTensor, Trace, Variable, list_tensors, map_tensors, state
from cnncalc.support.diagnostics import SpecError, make_model_error
from cnncalc.support.formatting import format_abbreviated_list


def _get_first_arguments(model: Layer) -> Sequence[Any] | None:
    if isinstance(model, Model):
        return model._stub_first_arguments
    if model._stub_calls:
        return list(model._stub_calls[0].args)
    return None


def _declare_inputs(model: Layer, overrides: Sequence[str]) -> dict[str, InputDeclaration]:
    """Return the inputs of the model's first call, or else one for each --input."""
    tensors = list_tensors(_get_first_arguments(model))
    if not tensors and model._stub_input_shape:
        return {"input": InputDeclaration(model._stub_input_shape[1:])}
    if not tensors:
        return declare_inputs(overrides)
    names = ["input"] * len(tensors)
    if all(isinstance(get_call_layer(x.call), InputLayer) for x in tensors):
        names = [x.name for x in tensors]
    if len(set(names)) < len(names):
        names = [f"input{number}" for number in range(1, len(names) + 1)]
    return {name: describe_input(x) for name, x in zip(names, tensors)}


def _arrange_arguments(model: Layer, inputs: list[KerasTensor]) -> Sequence[Any]:
    """Return `inputs` in the structure that `call` takes."""
    first_arguments = _get_first_arguments(model)
    if first_arguments:
        replacements = dict(zip(map(id, list_tensors(first_arguments)), inputs))
        arguments: Sequence[Any] = map_tensors(lambda x: replacements[id(x)], first_arguments)
        return arguments
    parameter_names = set(get_argument_names(model.call)) - {"training", "mask"}
    if len(inputs) <= max(len(parameter_names), 1):
        return inputs
    return [inputs]


def _trace_model(model: Layer, inputs: Mapping[str, Tensor], trace: Trace) -> list[Result] | None:
    """Call `model` in `trace`, and return its outputs, or None if its code failed after a shape error."""
    trace.outermost_model, trace.is_model_trainable = model, model.trainable
    if not model._stub_is_composite:
        trace.outermost_model = None
    tensors = [trace.add_input(name, tensor) for name, tensor in inputs.items()]
    state.replayed_span = model._stub_span
    try:
        outputs = list_tensors(model._stub_invoke(*_arrange_arguments(model, tensors)))
    except Exception as exc:
        if trace.builder.first_error:
            return None
        span = find_exception_span(exc)
        if isinstance(exc, SpecError):
            raise
        help = "check this line, and that --input has the shape that the model expects"
        raise make_model_error(
            f"calling {model.name} raised {type(exc).__name__}: {exc}", "", help, span or trace.builder.span
        ) from exc
    if not outputs:
        raise make_model_error(f"{model.name} returns no tensor", "", "return the output from `call`", model._stub_span)
    return [trace.builder.as_result(x.operand) for x in outputs]


def _add_unused_variables(model: Layer, trace: Trace, x: Result) -> Result:
    """Add a row for the variables that Keras counts but the forward pass does not read, by owner and status."""
    unused_sizes: Counter[tuple[str, str]] = Counter()
    for layer in model._flatten_layers():
        for variable in layer._stub_list_own_variables():
            if variable not in trace.used_variables:
                unused_sizes[layer.name, trace.use_variable(variable)] += prod(variable.shape)
    for (name, status), size in unused_sizes.items():
        trace.builder.begin_operation(name)
        x = trace.builder.add(
            "idle", x, weights=[Initializer(Weight(("unused", name, status), status, size), (size,))], count=size
        )
    return x


def _collect_variables(layer: Layer, trace: Trace, prefix: str, visited_ids: set[int]) -> dict[str, Variable]:
    """Return each variable by its path in a .weights.h5 file, which Keras derives from attribute names."""
    visited_ids.add(id(layer))
    if not layer._stub_is_composite:
        return {
            prefix + trace.variable_paths[weight]: weight for weight in layer.weights if weight in trace.variable_paths
        }
    own_variables = sorted(layer._stub_list_own_variables(), key=lambda variable: not variable.can_train)
    variables = {f"{prefix}vars/{index}": variable for index, variable in enumerate(own_variables)}
    attributes = {name: value for name, value in vars(layer).items() if not name.startswith("_stub")}
    if isinstance(layer, Model):
        attributes["layers"] = layer.layers
    for name, value in sorted(attributes.items()):
        for path, sublayer in _list_saved_layers(name, value):
            if id(sublayer) not in visited_ids:
                variables |= _collect_variables(sublayer, trace, f"{prefix}{path}/", visited_ids)
    return variables


def _list_saved_layers(attribute_name: str, value: object) -> list[tuple[str, Layer]]:
    """Return the layers in an attribute with their paths. Those in a container are named by class and ordinal."""
    if isinstance(value, Layer):
        return [(attribute_name, value)]
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return []
    names = GlobalSettings()
    layers = [layer for layer in value if isinstance(layer, Layer)]
    return [(f"{attribute_name}/{names.create_name(layer._stub_get_class_name())}", layer) for layer in layers]


def _contradicts_input(declared: InputDeclaration, built: Tensor, requested: Tensor) -> bool:
    """A fixed input can be replaced by any other but its transpose. A partly open one keeps its fixed sizes."""
    is_partly_open = None in (declared.sizes or ())
    return has_swapped_layout(built, requested) or (is_partly_open and built.shape != requested.shape)


def _read_stub_model(model: Layer, overrides: Sequence[str], file: str, arrays: WeightArrays) -> ImportedGraph:
    """Return the graph at the model's own inputs or at `overrides`, with a function that traces it at others."""
    layout = select_layout(vars(layer).get("data_format") for layer in model._flatten_layers())
    declared_inputs = _declare_inputs(model, overrides)
    network = Network(model.name, (), (), layout, file, origin=KERAS)

    def read_graph(options: TraceOptions) -> ImportedGraph:
        """Call the model once to build it, if necessary, so that its variables are known, and once to trace it."""
        inputs = options.inputs
        built_inputs = {name: get_built_input(declared_inputs[name], x, layout) for name, x in inputs.items()}
        has_built_inputs = all(
            list(declared_inputs[name].sizes or ()) == list(x.shape[1:]) for name, x in inputs.items()
        )
        built_sizes: dict[Hashable, int] = {}
        with undo_building():
            build_trace, build_inputs = Trace(), inputs
            if any(_contradicts_input(declared_inputs[name], x, inputs[name]) for name, x in built_inputs.items()):
                build_trace, build_inputs = Trace(built_sizes), built_inputs  # fixes the channel counts, for the error
            elif not has_built_inputs:
                for layer in model._flatten_layers():
                    layer._stub_unbuild()
            if arrays or not has_built_inputs or not all(layer.built for layer in model._flatten_layers()):
                _trace_model(model, build_inputs, build_trace)
            trace = Trace(built_sizes)
            trace.model_variables = set(model.weights)
            if arrays:
                variables = _collect_variables(model, build_trace, "", set())
                trace.variable_values = {variables[path]: arrays[path] for path in variables.keys() & arrays.keys()}
            outputs = _trace_model(model, inputs, trace)
            if outputs is None:
                return ImportedGraph(
                    trace.builder, [len(trace.builder.nodes) - 1], network._replace(is_truncated=True), read_graph
                )
            if not trace.builder.first_error:
                outputs[0] = _add_unused_variables(model, trace, outputs[0])
            variables = _collect_variables(model, trace, "", set())
            metadata = network._replace(
                state_shapes={path: tuple(variable.shape) for path, variable in variables.items()}
            )
        return ImportedGraph(trace.builder, [output.index for output in outputs], metadata, read_graph)

    return read_graph(TraceOptions(resolve_input_tensors(declared_inputs, overrides, layout, file)))


def read_keras_model(model: Any, overrides: Sequence[str], *, file: str, arrays: WeightArrays = None) -> ImportedGraph:
    """Read a stub or real model or layer, with the --input values `overrides` and the --weights values `arrays`."""
    if not isinstance(model, Layer):
        return read_live(model, overrides, file, arrays, may_build=True)
    if isinstance(model, Model) and not model.has_forward_pass:
        members = [name for name, value in vars(model).items() if isinstance(value, Model)]
        help = f"name one of its models instead: {format_abbreviated_list(members)}" if members else "define `call`"
        raise make_model_error(f"{type(model).__name__} has no call method", file, help, model._stub_span)
    return _read_stub_model(model, overrides, file, arrays)
