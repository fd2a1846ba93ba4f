"""Stubs of `keras.Input`, `keras.Model` and `keras.Sequential`."""

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from cnncalc.ir.tensor import BITS
from cnncalc.readers.common.model_inputs import InputDeclaration
from cnncalc.readers.keras.configs import flatten_structure
from cnncalc.readers.python.placeholders import NeedsLibrary, Placeholder, PlaceholderError, find_placeholder
from cnncalc.readers.python.stubs.keras.config import settings, to_dtype_name
from cnncalc.readers.python.stubs.keras.layer import Layer, create_trial_tensor, create_trial_tensors, unwrap_single
from cnncalc.readers.python.stubs.keras.tracing import (
    Call,
    KerasTensor,
    import_tensor,
    list_tensors,
    map_tensors,
    state,
)
from cnncalc.support.diagnostics import make_error

# Stands in, while the script constructs the model, for an input of which not even the rank is known.
_TRIAL_IMAGE_SHAPE = (None, None, None, 3)
# The members of a model that concern training and saving.
_INERT_MEMBERS = frozenset(
    {"export", "history", "loss", "metrics", "metrics_names", "optimizer", "save_weights", "to_json", "to_yaml"}
)


class InputLayer(Layer):
    def __init__(
        self,
        shape: Any = None,
        batch_size: int | None = None,
        dtype: object = None,
        sparse: bool | None = None,
        ragged: bool | None = None,
        batch_shape: Any = None,
        input_tensor: KerasTensor | None = None,
        optional: bool = False,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Create the input's tensor, with a trial size for each open size."""
        shape = kwargs.pop("input_shape", shape)
        batch_shape = kwargs.pop("batch_input_shape", batch_shape)
        super().__init__(name=name, **kwargs)
        if batch_shape is not None:
            shape = batch_shape[1:]
        dtype_name = to_dtype_name(dtype or settings.floatx)
        if dtype_name not in BITS or sparse or ragged:
            raise NeedsLibrary("keras.Input for strings, or for a sparse or ragged tensor")
        self._stub_declared = InputDeclaration(self._stub_parse_sizes(shape), dtype_name)
        self.batch_shape = _TRIAL_IMAGE_SHAPE
        if self._stub_declared.sizes is not None:
            self.batch_shape = (None, *self._stub_declared.sizes)  # type: ignore[assignment]
        self.built = True
        call = Call(self._stub_invoke, self.name, (), {}, self._stub_span)
        call.outputs = [create_trial_tensor(self.batch_shape, dtype_name, self.name)]
        call.outputs[0].call = call
        self._stub_calls.append(call)

    def _stub_parse_sizes(self, shape: Any) -> list[int | None] | None:
        """Return the sizes, with None for each that is open or comes from the data."""
        if shape is None or isinstance(shape, Placeholder):
            return None
        sizes = list(shape) if hasattr(shape, "__iter__") else [shape]
        sizes = [None if isinstance(size, Placeholder) else size for size in sizes]
        if not all(size is None or (hasattr(size, "__index__") and size > 0) for size in sizes):
            help = "give positive integers, as in (28, 28, 1)"
            raise make_error("bad-value", f"shape={shape!r} is not a valid input shape", self._stub_span, help)
        return [size and int(size) for size in sizes]

    @property
    def input(self) -> Any:
        return self.output


def create_input(
    shape: Any = None,
    batch_size: int | None = None,
    dtype: object = None,
    sparse: bool | None = None,
    ragged: bool | None = None,
    batch_shape: Any = None,
    name: str | None = None,
    tensor: KerasTensor | None = None,
    optional: bool = False,
) -> Any:
    """`keras.Input`."""
    if tensor is not None:
        return tensor
    return InputLayer(shape, batch_size, dtype, sparse, ragged, batch_shape, name=name).output


def get_call_layer(call: Call | None) -> Layer | None:
    """Return the layer that `call` calls, or None for a function."""
    layer: Layer | None = getattr(call and call.replay, "__self__", None)
    return layer


def describe_input(tensor: KerasTensor) -> InputDeclaration:
    """Return the sizes and dtype of a model's input, which need not be the output of an InputLayer."""
    layer = get_call_layer(tensor.call)
    if isinstance(layer, InputLayer):
        return layer._stub_declared
    return InputDeclaration(list(tensor.get_static_shape()[1:]), tensor.dtype.name)


class FunctionalGraph:
    """The calls between a functional model's `inputs` and `outputs`, which are nested structures of tensors."""

    def __init__(self, inputs: Any, outputs: Any) -> None:
        for argument_name, structure in (("inputs", inputs), ("outputs", outputs)):
            for leaf in flatten_structure(structure):
                if not isinstance(leaf, KerasTensor):
                    raise ValueError(f"`{argument_name}` must contain only tensors, but has a {type(leaf).__name__}")
        self.inputs, self.outputs = map_tensors(lambda x: x, [inputs, outputs])
        self.input_ids = {id(x) for x in list_tensors(inputs)}
        self.visit_order: dict[int, int] = {}
        self.postorder = self._search_calls()
        self.calls = sorted((call for call in self.postorder if call.operands), key=lambda call: call.number)

    def _list_parent_calls(self, tensors: list[KerasTensor]) -> Iterator[Call]:
        for x in tensors:
            if not x.is_symbolic or x.call is None:
                continue
            if id(x) in self.input_ids:
                if not x.call.operands:
                    yield x.call
            elif not x.call.operands:
                raise ValueError(f"the outputs depend on the input {x.call.name}, which is not among `inputs`")
            else:
                yield x.call

    def __deepcopy__(self, memo: object) -> NoReturn:
        raise NeedsLibrary("a copy of a functional keras.Model")

    def _search_calls(self) -> list[Call]:
        """Return the calls in depth-first postorder from the outputs, and record the order of the first visits."""
        postorder: list[Call] = []
        visited_calls: set[Call] = set()
        stack: list[tuple[Call | None, Iterator[Call]]] = [(None, self._list_parent_calls(list_tensors(self.outputs)))]
        while stack:
            call, parents = stack[-1]
            parent = next((parent for parent in parents if parent not in visited_calls), None)
            if parent:
                visited_calls.add(parent)
                self.visit_order.setdefault(id(get_call_layer(parent) or parent), len(self.visit_order))
                stack.append((parent, self._list_parent_calls(parent.operands)))
                continue
            stack.pop()
            if call:
                postorder.append(call)
        return postorder

    def list_layers(self) -> list[Layer]:
        """Return the layers in Keras's order: by decreasing distance from the outputs, then by first visit."""
        call_depths: dict[Call, int] = {}
        depths: dict[int, int] = {}
        for call in reversed(self.postorder):
            key = id(get_call_layer(call) or call)
            depth = depths[key] = max(call_depths.get(call, 0), depths.get(key, 0))
            for parent in self._list_parent_calls(call.operands):
                call_depths[parent] = max(depth + 1, call_depths.get(parent, 0))
        input_calls = [x.call for x in list_tensors(self.inputs) if x.call and not x.call.operands]
        layers = {id(layer): layer for layer in map(get_call_layer, [*self.postorder, *input_calls]) if layer}
        return [
            layers[key] for key in sorted(layers, key=lambda key: (-depths.get(key, 0), self.visit_order.get(key, -1)))
        ]

    def replay_calls(self, arguments: Any) -> Any:
        """Repeat the calls on `arguments`, and return the outputs."""
        inputs = list_tensors(self.inputs)
        if isinstance(arguments, dict) and not isinstance(self.inputs, dict):
            arguments = [arguments[x.name] for x in inputs]
        values = list(flatten_structure(arguments))
        if len(values) != len(inputs):
            raise ValueError(f"the model takes {len(inputs)} inputs, but is called with {len(values)}")
        tensors = dict(zip(map(id, inputs), values))

        def find_tensor(x: KerasTensor) -> Any:
            if id(x) in tensors:
                return tensors[id(x)]
            return import_tensor(state.running_traces[-1], x)

        for call in self.calls:
            for output, value in zip(call.outputs, call.replay_with(find_tensor)):
                tensors.setdefault(id(output), value)
        return unwrap_single(map_tensors(find_tensor, self.outputs))


class Model(Layer):
    """A functional model if it is given inputs and outputs, and otherwise the base class of a user's model."""

    _stub_graph: FunctionalGraph | None = None
    _stub_layers: Sequence[Layer] = ()
    # The arguments of the first call, or those that `build` implies, with tensors of the construction trace.
    _stub_first_arguments: Sequence[Any] | None = None
    stop_training = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        arguments = dict(zip(("inputs", "outputs", "name"), args)) | kwargs
        inputs, outputs = (arguments.pop(f"{key}s", arguments.pop(key, None)) for key in ("input", "output"))
        placeholder = find_placeholder([inputs, outputs])
        if placeholder is not None:
            raise PlaceholderError(placeholder)
        if inputs is not None or outputs is not None:
            self._stub_graph = FunctionalGraph(inputs, outputs)
            self._stub_layers = self._stub_graph.list_layers()
            self._stub_first_arguments = [self._stub_graph.inputs]
            self.built = True
        is_trainable = arguments.get("trainable")
        arguments["trainable"] = is_trainable is not False
        super().__init__(**arguments)
        if self._stub_graph and is_trainable is not None:
            self.trainable = is_trainable

    def __getattr__(self, name: str) -> Any:
        if name in _INERT_MEMBERS:
            return Placeholder(f"keras.Model.{name}")
        return super().__getattr__(name)

    def _stub_get_class_name(self) -> str:
        if type(self) is Model:
            return "Functional"
        return type(self).__name__

    def _stub_get_group_type(self) -> str:
        if type(self).__module__ == __name__:
            return self.name
        return type(self).__name__

    def _stub_list_sublayers(self) -> list[Layer]:
        layers = [*self._stub_layers, *super()._stub_list_sublayers()]
        return list({id(layer): layer for layer in layers}.values())

    @property
    def layers(self) -> list[Layer]:
        return self._stub_list_sublayers()

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        if index is not None:
            return self.layers[index]
        for layer in self.layers:
            if layer.name == name:
                return layer
        raise ValueError(f"{self.name} has no layer {name!r}; it has {', '.join(layer.name for layer in self.layers)}")

    def _stub_get_graph(self) -> FunctionalGraph:
        if self._stub_graph is None:
            raise AttributeError(f"the model {self.name} has no defined input")
        return self._stub_graph

    @property
    def input(self) -> Any:
        return unwrap_single(self._stub_get_graph().inputs)

    @property
    def output(self) -> Any:
        return unwrap_single(self._stub_get_graph().outputs)

    @property
    def inputs(self) -> list[KerasTensor]:
        return list_tensors(self.input)

    @property
    def outputs(self) -> list[KerasTensor]:
        return list_tensors(self.output)

    def quantize(self, *args: object, **kwargs: object) -> None:
        raise NeedsLibrary("keras.Model.quantize")

    def build(self, input_shape: Any = None, *args: object, **kwargs: object) -> None:
        """A user's `build` may call this one, which then must not call the model."""
        if input_shape is None or state.running_traces or self._stub_graph:
            return
        inputs = create_trial_tensors(input_shape)
        self._stub_first_arguments = [inputs]
        if type(self).build is Model.build and self.has_forward_pass:
            self._stub_invoke(inputs)

    @property
    def has_forward_pass(self) -> bool:
        """False for a model that only has a custom training step, as a GAN does."""
        return bool(self._stub_graph) or type(self).call is not Model.call

    def _stub_invoke(self, *args: Any, **kwargs: Any) -> Any:
        tensors = list_tensors(args)
        if self._stub_first_arguments is None and tensors and tensors[0].trace is state.construction_trace:
            self._stub_first_arguments = args
        return super()._stub_invoke(*args, **kwargs)

    def call(self, inputs: Any, training: bool | None = None, mask: object = None) -> Any:
        if self._stub_graph is None:
            return super().call(inputs)
        return self._stub_graph.replay_calls(inputs)


class Sequential(Model):
    """Once its input is known, each added layer is called at once, so that the script can read its output."""

    _stub_input: Any = None
    _stub_output: Any = None

    def __init__(self, layers: Sequence[Any] | None = None, trainable: bool = True, name: str | None = None) -> None:
        super().__init__(trainable=trainable, name=name)
        self._stub_layers = []
        for layer in layers or ():
            self.add(layer)

    def add(self, layer: object, rebuild: bool = True) -> None:
        if isinstance(layer, KerasTensor):
            layer = get_call_layer(layer.call)
        if isinstance(layer, Placeholder):
            raise PlaceholderError(layer)
        if not isinstance(layer, Layer):
            raise ValueError(f"Sequential takes only layers, but is given {layer!r}")
        if self._stub_input is None and not self._stub_layers:
            self._stub_connect_input(self._stub_find_input(layer))
        elif isinstance(layer, InputLayer):
            raise ValueError(f"the input of {self.name} must come before its layers, and be given once")
        if not isinstance(layer, InputLayer):
            self._stub_layers = [*self._stub_layers, layer]
            if self._stub_input is not None:
                self._stub_output = _call_member(layer, self._stub_output)

    def _stub_find_input(self, layer: Layer) -> Any:
        """Return the input that the first layer declares, or None."""
        if isinstance(layer, InputLayer):
            return layer.output
        if layer._stub_input_shape is not None:
            return create_input(batch_shape=layer._stub_input_shape)
        tensors = list_tensors(layer._stub_first_arguments) if isinstance(layer, Model) else []
        if len(tensors) == 1 and tensors[0].is_symbolic:
            declared = describe_input(tensors[0])
            return create_input(declared.sizes, dtype=declared.dtype)
        return None

    def _stub_connect_input(self, inputs: Any) -> None:
        if inputs is None:
            return
        self._stub_input = self._stub_output = inputs
        self._stub_first_arguments = [inputs]
        self.built = True
        for layer in self._stub_layers:
            self._stub_output = _call_member(layer, self._stub_output)

    def pop(self, rebuild: bool = True) -> Layer:
        *self._stub_layers, layer = self._stub_layers
        self._stub_connect_input(self._stub_input)
        return layer

    def build(self, input_shape: Any = None, *args: object, **kwargs: object) -> None:
        if input_shape is not None and self._stub_input is None:
            self._stub_connect_input(create_input(batch_shape=input_shape))

    def _stub_get_graph(self) -> FunctionalGraph:
        if self._stub_input is None and self._stub_first_arguments:
            self.build(self._stub_first_arguments[0].get_static_shape())
        if self._stub_input is None:
            return super()._stub_get_graph()
        return FunctionalGraph(self._stub_input, self._stub_output)

    def call(self, inputs: Any, training: bool | None = None, mask: object = None) -> Any:
        for layer in self._stub_layers:
            inputs = _call_member(layer, inputs)
        return inputs


def _call_member(layer: Layer, inputs: Any) -> Any:
    """Call a layer of a Sequential. The call has no line of its own, so it is located at the layer's constructor."""
    state.replayed_span = layer._stub_span
    return layer(inputs)
