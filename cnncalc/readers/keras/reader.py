"""Reads a Keras model's config by translating its layers from the inputs to the outputs."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from cnncalc.ir.network import KERAS, Group, Network, TraceOptions
from cnncalc.ir.shape import CHANNELS_FIRST, CHANNELS_LAST, Shape
from cnncalc.ir.tensor import BITS, Tensor
from cnncalc.ir.weights import FROZEN, TRAINED, Weight
from cnncalc.readers.common.builder import (
    ImportedGraph,
    Initializer,
    Operand,
    Result,
    UnknownShapeError,
    UnsupportedOperation,
)
from cnncalc.readers.common.model_inputs import InputDeclaration, create_input_tensor, resolve_input_tensors
from cnncalc.readers.common.settings import format_arguments
from cnncalc.readers.keras import configs
from cnncalc.readers.keras.configs import Config, Reference, get_name, get_settings, is_model, is_operation
from cnncalc.readers.keras.context import ImplicitMask, LayerVariables, ModelContext, NodeContext, list_operands
from cnncalc.readers.keras.layers import APPLICATION_CLASSES, bind_call_arguments, translate_layer
from cnncalc.readers.keras.operations import OPERATIONS_BY_CLASS, call_handler
from cnncalc.readers.keras.recurrent import add_time_distributed
from cnncalc.readers.keras.settings import is_custom_layer
from cnncalc.readers.keras.tensorflow import call_tensorflow_function
from cnncalc.readers.keras.variables import Address, LayerPath, Variable, VariableStore, format_group_path
from cnncalc.support.diagnostics import UsageError, make_model_error
from cnncalc.support.literals import normalize_name

# What reading a config that Keras did not write can raise.
MALFORMED_CONFIG_ERRORS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    StopIteration,
)

_TENSORFLOW_CALL_CLASSES = ("TFOpLambda", "SlicingOpLambda")
_WEIGHTLESS_CLASSES = (*_TENSORFLOW_CALL_CLASSES, "Lambda", "TensorFlowOpLayer", "InputLayer")
_UNKNOWN_FLAGS_FOOTNOTE = "The file does not record which of a custom layer's weights train, so its flag is used."
_LATER_WEIGHTS_FOOTNOTE = "The later layers' weights are counted from the file, including normalization statistics."


class Scope(NamedTuple):
    """A model or layer within the outermost model. `is_trainable` combines the flags that apply to it."""

    layer_path: tuple[Address, ...]
    group: Group | None
    is_trainable: bool
    training: bool | None = None  # the argument with which a model around it is called


class LayerCall(NamedTuple):
    """One item of a layer's `inbound_nodes`. Its tensors are References until it is translated."""

    layer: Config
    address: Address
    call_index: int
    args: list[Any]
    kwargs: dict[str, Any]

    def list_references(self) -> list[Reference]:
        return configs.list_references([self.args, self.kwargs])


def _list_addressed_layers(model: Config) -> list[tuple[Config, Address]]:
    class_counts: Counter[str] = Counter()
    layers = []
    for layer in configs.get_layers(model):
        class_name = layer["class_name"]
        layers.append((layer, Address(get_name(layer), class_name, class_counts[class_name])))
        if not is_operation(layer):
            class_counts[class_name] += 1
    return layers


def _collect_output_shapes(calls: list[LayerCall]) -> dict[tuple[str, int], list[Shape | None]]:
    """Return each call's output shapes, by layer name and call index, as recorded by the calls that use them."""
    output_shapes: dict[tuple[str, int], list[Shape | None]] = {}
    for call in calls:
        references = call.list_references()
        has_one_input = len(references) == 1 and len(call.layer["inbound_nodes"]) == 1
        for reference in references:
            shape: Any = reference.shape
            if shape is None and has_one_input:
                shape = configs.find_build_shape(call.layer)
            shapes = output_shapes.setdefault((reference.layer_name, reference.call_index), [])
            shapes += [None] * min(reference.output_index + 1 - len(shapes), len(calls))
            shapes[reference.output_index] = shapes[reference.output_index] or configs.to_sample_shape(shape)
    return output_shapes


def _to_initializer(variable: Variable, layer_is_trainable: bool) -> Initializer:
    is_trainable = layer_is_trainable if variable.is_trainable is None else variable.is_trainable
    status = TRAINED if is_trainable else FROZEN
    dtype = variable.dtype if variable.dtype in BITS else "float32"
    return Initializer(Weight(variable.identity, status, prod(variable.shape), dtype), variable.shape)


class KerasReader:
    """Translates `model` for one set of inputs.

    `has_built_inputs` is true if those are the inputs that the model was built for, so that the shapes recorded in the
    config apply.
    """

    def __init__(
        self, model: Config, store: VariableStore, built_sizes: dict[Hashable, int], has_built_inputs: bool
    ) -> None:
        layers = configs.iterate_nested_layers(model)
        is_keras_2 = "keras_version" in model or any("batch_input_shape" in layer["config"] for layer in layers)
        self.context = ModelContext(built_sizes, is_keras_2)
        self.builder = self.context.builder
        self.model = model
        self.store = store
        self.has_built_inputs = has_built_inputs
        self.shared_layers = configs.find_shared_layers(model)
        self.first_paths: dict[Hashable, tuple[Address, ...]] = {}
        self.state_shapes: dict[str, Shape] = {}
        self.footnotes: dict[str, None] = {}

    def read_outputs(self, inputs: dict[str, Tensor]) -> list[int]:
        """Add the whole model to the builder, and return the node indices of its outputs."""
        operands: list[Operand] = [self.builder.add_input(name, tensor) for name, tensor in inputs.items()]
        scope = Scope((), None, get_settings(self.model).get("trainable", True))
        try:
            if not is_model(self.model):
                self.builder.begin_operation(get_name(self.model))
                return [self._add_opaque_layer(self.model, scope, operands, [None])[0].index]
            return [self.builder.as_result(output).index for output in self._read_model(self.model, operands, scope)]
        except UnknownShapeError as ended:
            return [self._add_remaining_weights(ended.result, scope).index]

    def _read_model(self, model: Config, inputs: list[Operand], scope: Scope) -> list[Operand]:
        if configs.is_sequential(model):
            return self._read_sequential(model, inputs, scope)
        return self._read_functional(model, inputs, scope)

    def _read_sequential(self, model: Config, operands: list[Operand], scope: Scope) -> list[Operand]:
        layers = [pair for pair in _list_addressed_layers(model) if pair[0]["class_name"] != "InputLayer"]
        output_shapes = [configs.to_sample_shape(configs.find_build_shape(layer)) for layer, _ in layers[1:]]
        for (layer, address), output_shape in zip(layers, [*output_shapes, None]):
            argument = operands[0] if len(operands) == 1 else operands
            operands = self._read_call(LayerCall(layer, address, 0, [argument], {}), scope, [output_shape])
        return operands

    def _read_functional(self, model: Config, inputs: list[Operand], scope: Scope) -> list[Operand]:
        """Translate the calls in topological order, deferring each until its operands exist."""
        layers = _list_addressed_layers(model)
        input_references, output_references = (
            configs.list_references(configs.decode_argument(model["config"][key]))
            for key in ("input_layers", "output_layers")
        )
        outputs = {reference.layer_name: [[x]] for reference, x in zip(input_references, inputs, strict=True)}
        calls = [
            LayerCall(layer, address, call_index, *configs.decode_call(node))
            for layer, address in layers
            for call_index, node in enumerate(layer["inbound_nodes"])
        ]
        # In Keras 2 references, and in `output_layers`, the construction of these models counts as their first call.
        offset_names = {
            get_name(layer)
            for layer, _ in layers
            if is_model(layer) and (self.context.is_keras_2 or not configs.is_sequential(layer))
        }

        def find_operand(reference: Reference, has_offset: bool) -> Operand | None:
            call_index = reference.call_index
            if has_offset and reference.layer_name in offset_names:
                call_index = max(call_index - 1, 0)
            layer_outputs = outputs.get(reference.layer_name, [])
            if call_index < len(layer_outputs):
                return layer_outputs[call_index][reference.output_index]
            return None

        output_shapes = _collect_output_shapes(calls)
        pending, deferred_count = deque(calls), 0
        while pending:
            call = pending.popleft()
            has_offset = not isinstance(call.layer["inbound_nodes"][call.call_index], dict)
            operands = {reference: find_operand(reference, has_offset) for reference in call.list_references()}
            layer_outputs = outputs.setdefault(call.address.name, [])
            if None in operands.values() or len(layer_outputs) < call.call_index:
                deferred_count += 1
                if deferred_count > len(pending):
                    raise ValueError(f"{call.address.name} uses a layer that is never called")
                pending.append(call)
                continue
            shapes = output_shapes.get((call.address.name, call.call_index), [None])
            layer_outputs.append(self._read_call(_bind_operands(call, operands), scope, shapes))
            deferred_count = 0
        model_outputs = list_operands([find_operand(reference, True) for reference in output_references])
        if len(model_outputs) < len(output_references):
            raise ValueError("an output is never computed")
        return model_outputs

    def _read_call(self, call: LayerCall, parent: Scope, output_shapes: list[Shape | None]) -> list[Operand]:
        """Translate one call whose arguments are operands. `output_shapes` are those that the config records."""
        layer = self.shared_layers.get(call.layer.get("shared_object_id", 0), call.layer)
        label = call.address.name
        name = f"{parent.group.name}/{label}" if parent.group else label
        layer_path = (*parent.layer_path, call.address)
        identity = self.store.get_layer_identity(layer_path) or id(layer)
        is_trainable = parent.is_trainable and get_settings(layer).get("trainable", True)
        scope = Scope(self.first_paths.setdefault(identity, layer_path), parent.group, is_trainable)
        if parent.training is not None:
            call = call._replace(kwargs=call.kwargs | {"training": parent.training})
        if is_model(layer) or (layer["class_name"] == "TimeDistributed" and not is_custom_layer(layer)):
            if not self.context.is_keras_2:
                # In Keras 3, the flags of the models between a layer and the outermost model have no effect.
                scope = scope._replace(is_trainable=parent.is_trainable)
            scope = scope._replace(group=Group(name, label, label, parent.group), training=call.kwargs.get("training"))
            if is_model(layer):
                return self._read_model(layer, list_operands(call.args), scope)
            return [self._read_time_distributed(layer["config"]["layer"], list_operands(call.args)[0], scope)]
        self.builder.begin_operation(name, parent.group)
        first_index = len(self.builder.nodes)
        try:
            if is_operation(layer) or layer["class_name"] in _TENSORFLOW_CALL_CLASSES:
                return self._translate_operation(layer, call)
            return self._translate_layer(
                layer, call, LayerVariables(identity, name, self.store, scope.layer_path), scope
            )
        except UnsupportedOperation:
            self.builder.mark_removable_from(first_index)
        return list(self._add_opaque_layer(layer, scope, list_operands([call.args, call.kwargs]), output_shapes))

    def _translate_operation(self, layer: Config, call: LayerCall) -> list[Operand]:
        first_index = len(self.builder.nodes)
        kwargs = call.kwargs | {"training": None}  # a function has no training mode
        if layer["class_name"] in _TENSORFLOW_CALL_CLASSES:
            function_name = layer["config"]["function"].rpartition(".")[2]
            result = call_tensorflow_function(self.builder, function_name, call.args, kwargs)
        elif handler := OPERATIONS_BY_CLASS.get(normalize_name(layer["class_name"])):
            settings = configs.decode_argument(layer["config"])
            settings.pop("name", None)
            result = call_handler(self.builder, handler, call.args, settings | kwargs)
        else:
            raise UnsupportedOperation(f"the operation {layer['class_name']} is not supported")
        self.builder.mark_removable_from(
            first_index
        )  # Keras 3 also saves the operations that compute masks, which may be unused
        return list_operands(result)

    def _translate_layer(
        self, layer: Config, call: LayerCall, variables: LayerVariables, scope: Scope
    ) -> list[Operand]:
        class_name = layer["class_name"]
        is_application_class = ".applications." in (layer.get("module") or "") or "module" not in layer
        if is_custom_layer(layer) or (class_name in APPLICATION_CLASSES and not is_application_class):
            raise UnsupportedOperation(f"the custom class {class_name} is not supported")
        arguments = bind_call_arguments(class_name, call.args, call.kwargs)
        config = configs.decode_argument(layer["config"])
        outputs = translate_layer(
            NodeContext(self.context, class_name, config, arguments, variables, scope.is_trainable)
        )
        prefix = format_group_path(scope.layer_path)
        self.state_shapes |= {prefix + spec.path: spec.shape for spec in variables.specs}
        return outputs

    def _read_time_distributed(self, layer: Config, x: Operand, scope: Scope) -> Operand:
        def call_layer(steps: Operand) -> Operand:
            address = Address(get_name(layer), layer["class_name"], -1)
            (output,) = self._read_call(LayerCall(layer, address, 0, [steps], {}), scope, [None])
            return output

        assert scope.group is not None
        y = add_time_distributed(self.builder, scope.group, x, call_layer)
        if isinstance(x, Result) and isinstance(y, Result) and x.index in self.context.masks:
            self.context.masks[y.index] = ImplicitMask()
        return y

    def _find_variables(self, layer: Config, layer_path: LayerPath) -> list[Variable] | None:
        """Return a layer's stored variables, or None if they are unknown, as they are without h5py."""
        if is_operation(layer) or layer["class_name"] in _WEIGHTLESS_CLASSES:
            return []
        try:
            return self.store.find_variables(layer_path)
        except UsageError:
            return None

    def _add_opaque_layer(
        self, layer: Config, scope: Scope, operands: list[Operand], output_shapes: list[Shape | None]
    ) -> list[Result]:
        """Add an opaque row for each output, with the stored weights. An unknown shape raises UnknownShapeError."""
        variables = self._find_variables(layer, scope.layer_path)
        if variables and not self.store.has_trainable_flags:
            self.footnotes[_UNKNOWN_FLAGS_FOOTNOTE] = None
        operands = [*operands, *(_to_initializer(variable, scope.is_trainable) for variable in variables or ())]
        settings = {
            key: value for key, value in get_settings(layer).items() if key not in ("name", "trainable", "dtype")
        }
        fields: dict[str, Any] = {
            "hides_weights": variables is None,
            "arguments": format_arguments(_remove_ids(settings)),
        }
        class_name, dtype = layer["class_name"], operands[0].dtype
        if not self.has_built_inputs or None in output_shapes:
            raise UnknownShapeError(self.builder.add_terminal_opaque(class_name, operands, **fields))
        return [self.builder.add_opaque(class_name, operands, shape, dtype, **fields) for shape in output_shapes]

    def _add_remaining_weights(self, last: Result, scope: Scope) -> Result:
        """Count the stored weights of the layers after `last`, whose output shape is unknown."""
        counted = {weight.identity for node in self.builder.nodes for weight in node.weights if weight}
        visited_paths = set(self.first_paths.values())
        weights: list[Initializer] = []
        for layer, layer_path in _iterate_leaf_layers(self.model, ()):
            if layer_path in visited_paths:
                continue
            variables = self._find_variables(layer, layer_path)
            if variables is None:
                return self.builder.add_terminal_opaque("the layers after it", [last], hides_weights=True, name="later")
            is_trainable = scope.is_trainable and layer["config"].get("trainable", True)
            weights += [
                _to_initializer(variable, is_trainable) for variable in variables if variable.identity not in counted
            ]
        if not weights:
            return last
        self.footnotes[_LATER_WEIGHTS_FOOTNOTE] = None
        return self.builder.add_terminal_opaque("the layers after it", [last, *weights], name="later")


def _bind_operands(call: LayerCall, operands: dict[Reference, Operand | None]) -> LayerCall:
    def bind_leaf(leaf: object) -> object:
        if isinstance(leaf, Reference):
            return operands[leaf]
        return leaf

    args, kwargs = configs.map_structure(bind_leaf, [call.args, call.kwargs])
    return call._replace(args=args, kwargs=kwargs)


def _remove_ids(value: Any) -> Any:
    """Return a config without its object ids, which differ between two saves of the same model."""
    if isinstance(value, dict):
        return {key: _remove_ids(item) for key, item in value.items() if key != "shared_object_id"}
    if isinstance(value, list):
        return list(map(_remove_ids, value))
    return value


def _iterate_leaf_layers(model: Config, model_path: tuple[Address, ...]) -> Iterator[tuple[Config, LayerPath]]:
    if not is_model(model):
        return
    for layer, address in _list_addressed_layers(model):
        if is_model(layer):
            yield from _iterate_leaf_layers(layer, (*model_path, address))
        else:
            yield layer, (*model_path, address)


def select_layout(data_formats: Iterable[object]) -> str:
    """Return a model's layout, which is the `data_format` of its first layer that has one."""
    if next(filter(None, data_formats), None) == CHANNELS_FIRST:
        return CHANNELS_FIRST
    return CHANNELS_LAST


def get_built_input(declared: InputDeclaration, requested: Tensor, layout: str) -> Tensor:
    """Return the input that the weights were built for, with the sizes of `requested` where none is declared."""
    if declared.sizes is None or len(declared.sizes) != requested.rank - 1:
        return requested
    sizes = tuple(size or requested_size for size, requested_size in zip(declared.sizes, requested.shape[1:]))
    return create_input_tensor(sizes, layout, requested.dtype)


def has_swapped_layout(built: Tensor, requested: Tensor) -> bool:
    """Return whether `requested` has the channel count of `built` at its other end."""
    channel_count = built.shape[built.feature_axis]
    other_axis = -1 if built.feature_axis == 1 else 1
    return (
        built.is_feature_map and requested.shape[requested.feature_axis] != channel_count == requested.shape[other_axis]
    )


def _list_sharing_footnotes(model: Config, store: VariableStore) -> list[str]:
    """A JSON config does not record whether layers of one name in several nested models are one layer."""
    layers = configs.iterate_nested_layers(model)
    names = Counter(get_name(layer) for layer in layers if get_settings(layer).keys() & {"filters", "units"})
    repeated_names = [name for name, count in names.items() if count > 1]
    if store.has_variables or not repeated_names:
        return []
    return [
        f"Several nested models have a layer {repeated_names[0]}. The JSON does not record sharing, so each counts."
    ]


def read_model(model: Config, file: str, store: VariableStore, overrides: Sequence[str]) -> ImportedGraph:
    """Read the config `model`, with the --input values `overrides`.

    A malformed config raises one of MALFORMED_CONFIG_ERRORS.
    """
    if model["class_name"] in configs.MODEL_CLASSES and not is_model(model):
        raise ValueError("the model has no layers")
    formats = (get_settings(layer).get("data_format") for layer in configs.iterate_nested_layers(model))
    layout, declared_inputs = select_layout(formats), configs.read_declared_inputs(model)
    network = Network(get_name(model), (), (), layout, file, origin=KERAS)

    def read_graph(options: TraceOptions) -> ImportedGraph:
        inputs = dict(options.inputs)
        built_inputs = {name: get_built_input(declared_inputs[name], x, layout) for name, x in inputs.items()}
        has_built_inputs = all(x.shape == inputs[name].shape for name, x in built_inputs.items())
        is_swapped = any(has_swapped_layout(x, inputs[name]) for name, x in built_inputs.items())
        built_sizes: dict[Hashable, int] = {}
        # Stored weights have fixed sizes. A config alone can be resized, but swapped channels are still an error.
        if not has_built_inputs and (store.has_variables or is_swapped):
            KerasReader(model, store, built_sizes, True).read_outputs(built_inputs)
        reader = KerasReader(model, store, built_sizes, has_built_inputs)
        outputs = reader.read_outputs(inputs)
        if not outputs:
            raise make_model_error("the model has no output", network.file, "save the model again from Keras")
        footnotes = (*reader.footnotes, *_list_sharing_footnotes(model, store))
        metadata = network._replace(footnotes=footnotes, state_shapes=reader.state_shapes)
        return ImportedGraph(reader.builder, outputs, metadata, read_graph)

    return read_graph(TraceOptions(resolve_input_tensors(declared_inputs, overrides, layout, file)))
