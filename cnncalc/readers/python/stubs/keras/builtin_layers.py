"""Stubs of Keras's built-in layer classes, which are generated from the table of their constructors."""

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

from cnncalc.ir.descriptor import REQUIRED
from cnncalc.ir.weights import BUFFER, LITERAL
from cnncalc.readers.common.builder import Operand, UnsupportedOperation
from cnncalc.readers.keras.configs import Config, flatten_structure, map_structure
from cnncalc.readers.keras.context import InvalidArgument, LayerVariables, NodeContext
from cnncalc.readers.keras.layers import bind_call_arguments, translate_layer
from cnncalc.readers.keras.recurrent import add_time_distributed
from cnncalc.readers.keras.settings import is_declared_setting
from cnncalc.readers.keras.variables import VariableStore
from cnncalc.readers.python.placeholders import NeedsLibrary, PlaceholderError, find_placeholder
from cnncalc.readers.python.stubs.keras.config import settings
from cnncalc.readers.python.stubs.keras.functions import ActivationFunction, get_activation
from cnncalc.readers.python.stubs.keras.layer import Layer, create_trial_tensors, get_argument_names, unwrap_single
from cnncalc.readers.python.stubs.keras.shapes import TensorShape
from cnncalc.readers.python.stubs.keras.tracing import (
    Call,
    KerasTensor,
    Trace,
    Variable,
    add_nodes,
    enter_trace,
    is_array,
    select_trace,
    state,
    to_operands,
)
from cnncalc.readers.signatures.keras_constructors import (
    CELL_CONSTRUCTORS,
    CLASS_ALIASES,
    CONSTRUCTORS,
    get_call_parameters,
    get_parameter_defaults,
    split_class_name,
)
from cnncalc.support.diagnostics import make_error

_PER_AXIS_PARAMETERS = ("kernel_size", "strides", "dilation_rate", "pool_size")
_ACTIVATION_PARAMETERS = ("activation", "recurrent_activation")
# The arguments that Layer's own constructor takes, even where a class also declares them as settings.
_BASE_ARGUMENTS = ("name", "trainable", "dtype", "autocast", "input_shape", "batch_input_shape")
_FIXED_SIZE_CLASSES = ("Resizing", "CenterCrop", "RandomCrop", "AdaptiveAveragePooling{}D", "AdaptiveMaxPooling{}D")
_FIXED_SIZE_CLASSES += ("GlobalAveragePooling{}D", "GlobalMaxPooling{}D")  # type: ignore[assignment]
# These activations of `keras.ops` and `tf.nn` equal those of `keras.activations`, and so can be fused into a layer.
_FUSABLE_FUNCTIONS = ("relu", "relu6", "sigmoid", "softmax", "tanh", "elu", "selu", "silu", "swish", "softplus")


class StubVariables(LayerVariables):
    """Creates a stub Variable for each variable that the translator declares, and takes its flag from there."""

    def __init__(self, layer: BuiltinLayer, trace: Trace) -> None:
        super().__init__(id(layer), layer.name, VariableStore())
        self.layer = layer
        self.trace = trace
        self.stub_variables: dict[int, Variable] = {}
        trace.keepalive.append(layer)

    def find_loader(self, index: int) -> Callable[[], Any] | None:
        values = self.trace.variable_values.get(self.stub_variables[index])
        return None if values is None else values.view

    def get_status(self, index: int, is_trainable: bool) -> str:
        spec, owner = self.specs[index], self.layer
        for attribute_name in spec.path.split("/")[:-2]:
            owner = vars(owner).get(attribute_name, owner)
        key = spec.path
        if key not in owner._stub_variables:
            owner._stub_save_attributes()
            variable = owner._stub_variables[key] = Variable(
                None, spec.shape, owner.dtype, not spec.is_buffer, name=spec.name
            )
            variable.trainable &= owner.trainable
            vars(owner).setdefault(spec.name, variable)
        variable = self.stub_variables[index] = owner._stub_variables[key]
        variable.shape, variable.shared_identity = TensorShape(spec.shape), (self.identity, index)
        self.trace.variable_paths[variable] = spec.path
        status = self.trace.use_variable(variable)
        if spec.is_buffer and status != LITERAL:
            return BUFFER
        return status


def _to_config_value(value: Any) -> Any:
    """Return a copy of a constructor argument with Python's own numbers and sequences."""
    if isinstance(value, TensorShape | range):
        return tuple(value)
    if is_array(value):
        return value.tolist()
    return value


def _get_activation_name(activation: Any) -> str | None:
    """Return the name of one of Keras's activation functions, or None for any other callable."""
    if isinstance(activation, ActivationFunction):
        return activation.__name__
    is_stub = getattr(activation, "__module__", "").startswith("cnncalc.")
    name = getattr(activation, "__name__", None)
    if is_stub and name in _FUSABLE_FUNCTIONS:
        return str(name)
    return None


class BuiltinLayer(Layer):
    """A layer that keeps its constructor's arguments as attributes, from which each call makes a config."""

    _stub_class_name: ClassVar[str]
    _stub_setting_names: tuple[str, ...] = ()

    def _stub_initialize(self, arguments: dict[str, Any], kwargs: dict[str, Any]) -> None:
        """`kwargs` has Layer's arguments, and the settings that are not in the signature, such as those of Keras 2."""
        class_name = self._stub_class_name
        for key in list(kwargs):
            if class_name not in CELL_CONSTRUCTORS and is_declared_setting(class_name, key):
                arguments[key] = kwargs[key]
                if key not in ("input_dim", "input_length"):
                    del kwargs[key]
        kwargs |= {key: arguments.pop(key) for key in _BASE_ARGUMENTS if key in arguments}
        Layer.__init__(self, **kwargs)
        arguments.pop("weights", None)  # initial values
        if class_name == "LeakyReLU" and "alpha" in arguments:
            arguments["negative_slope"] = arguments.pop("alpha")
        if class_name == "Embedding" and self._stub_input_shape is None:
            self._stub_input_shape = [None, None]
        if "data_format" in arguments:
            arguments["data_format"] = arguments.get("data_format") or settings.data_format
        if "pool_size" in arguments and arguments["strides"] is None:
            arguments["strides"] = arguments["pool_size"]
        rank = split_class_name(class_name)[1]
        for name, value in arguments.items():
            value = map_structure(_to_config_value, value)
            if name in _PER_AXIS_PARAMETERS and rank and isinstance(value, int):
                value = (value,) * rank
            if name in _ACTIVATION_PARAMETERS:
                value = get_activation(value)
            vars(self)[name] = value
        self._stub_setting_names = tuple(arguments)

    @property
    def _stub_is_composite(self) -> bool:  # type: ignore[override]
        return type(self).call is not BuiltinLayer.call

    @property
    def _stub_has_fixed_sizes(self) -> bool:  # type: ignore[override]
        return split_class_name(self._stub_class_name)[0] in _FIXED_SIZE_CLASSES

    def get_config(self) -> dict[str, Any]:
        config = {name: vars(self)[name] for name in self._stub_setting_names}
        for name in config.keys() & _ACTIVATION_PARAMETERS:
            config[name] = _get_activation_name(get_activation(config[name])) or config[name]
        return super().get_config() | config

    def _stub_create_config(self) -> Config:
        """Return the config as a saved file has it. An activation that is not one of Keras's is named "custom"."""
        config = BuiltinLayer.get_config(self)
        for name, value in config.items():
            placeholder = find_placeholder(value)
            if placeholder is not None:
                raise PlaceholderError(placeholder)
            if name in _ACTIVATION_PARAMETERS and not isinstance(value, str):
                config[name] = "custom"
            elif isinstance(value, Layer):
                if not isinstance(value, BuiltinLayer) or value._stub_is_composite:
                    raise NeedsLibrary(f"keras.layers.{self._stub_class_name} around a custom layer")
                config[name] = {"class_name": value._stub_class_name, "module": "keras.layers"}
                config[name]["config"] = value._stub_create_config()
        return config

    def build(self, input_shape: Any, *args: object, **kwargs: object) -> None:
        """Create the variables, which otherwise happens in the first call."""
        if get_call_parameters(self._stub_class_name)[0] != "query" and self._stub_class_name not in CELL_CONSTRUCTORS:
            with enter_trace(state.construction_trace, None, False):
                BuiltinLayer.call(self, create_trial_tensors(input_shape))
        self.built = True

    def _stub_build(self, args: Any, kwargs: dict[str, Any]) -> None:
        if self._stub_is_composite and not hasattr(self.build, "__wrapped__") and args:
            self._stub_save_attributes()
            self.build(map_structure(lambda x: x.get_static_shape(), args[0]))  # its own `call` may read `self.kernel`
        else:
            super()._stub_build(args, kwargs)

    def enable_lora(self, rank: int, *args: object, **kwargs: object) -> None:
        self.lora_rank = rank
        self._stub_setting_names += ("lora_rank",)

    def quantize(self, *args: object, **kwargs: object) -> None:
        raise NeedsLibrary("keras.Layer.quantize")

    def adapt(self, *args: object, **kwargs: object) -> None:
        """The statistics of the data do not affect shapes."""

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Translate the layer's config. An activation that is not one of Keras's is traced after it."""
        call = Call(self.call, self.name, args, kwargs, None)
        trace, class_name = select_trace(call.operands), self._stub_class_name
        config = self._stub_create_config()
        has_custom_activation = config.get("activation") == "custom" and "return_sequences" not in config
        if has_custom_activation:
            config["activation"] = "linear"
            if class_name == "Activation":
                return vars(self)["activation"](*args)

        def translate_call() -> list[Operand]:
            span = trace.builder.span
            operands, keyword_operands = to_operands(trace, [call.args, call.kwargs])
            arguments = bind_call_arguments(class_name, operands, keyword_operands)
            if trace.training:
                arguments.setdefault("training", True)
            if not list(flatten_structure(arguments.get("inputs"))) or any(map(callable, operands)):
                raise InvalidArgument("inputs", "it must be called on a tensor")
            trace.builder.begin_operation(trace.qualify_name(self.name), trace.group, span)
            is_trainable = self.trainable and trace.is_model_trainable
            context = NodeContext(
                trace.context, class_name, config, arguments, StubVariables(self, trace), is_trainable
            )
            return translate_layer(context, self._stub_span)

        try:
            result = unwrap_single(add_nodes(trace, call, translate_call))
        except InvalidArgument as invalid:
            raise make_error(
                "bad-value", f"{class_name}: {invalid}", self._stub_span, "check the argument's value"
            ) from None
        except UnsupportedOperation as unsupported:
            raise NeedsLibrary(f"keras.layers.{class_name} ({unsupported})") from None
        if has_custom_activation:
            return vars(self)["activation"](result)
        return result


class Bidirectional(BuiltinLayer):
    _stub_class_name = "Bidirectional"

    def __init__(
        self,
        layer: Layer,
        merge_mode: str | None = "concat",
        weights: object = None,
        backward_layer: Layer | None = None,
        **kwargs: Any,
    ) -> None:
        config = layer.get_config()
        self.forward_layer = layer.from_config(config | {"name": f"forward_{layer.name}"})
        if backward_layer is None:
            changes = {"name": f"backward_{layer.name}", "go_backwards": not config.get("go_backwards")}
            backward_layer = layer.from_config(config | changes)
        arguments = {"layer": self.forward_layer, "merge_mode": merge_mode, "backward_layer": backward_layer}
        self._stub_initialize(arguments, kwargs)
        self._stub_input_shape = self._stub_input_shape or layer._stub_input_shape


class TimeDistributed(Layer):
    def __init__(self, layer: Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layer = layer

    def _stub_get_group_type(self) -> str:
        return self.name

    def call(self, inputs: KerasTensor, training: bool | None = None, mask: object = None) -> KerasTensor:
        trace = inputs.trace
        assert trace.group is not None

        def call_layer(steps: Operand) -> Operand:
            state.replayed_span = trace.builder.span
            output: KerasTensor = self.layer(KerasTensor(trace, steps, inputs.is_symbolic, inputs.is_open))
            return output.operand

        y = add_time_distributed(trace.builder, trace.group, inputs.operand, call_layer)
        return KerasTensor(trace, y, inputs.is_symbolic, inputs.is_open)


class Lambda(Layer):
    def __init__(
        self,
        function: Callable[..., Any],
        output_shape: object = None,
        mask: object = None,
        arguments: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # Keras does not track the function, even if it is a layer.
        self._stub_function, self._stub_arguments = function, dict(arguments or {})

    def call(self, inputs: Any, mask: object = None, training: bool | None = None) -> Any:
        context_arguments = {"mask": mask, "training": training}
        names = context_arguments.keys() & get_argument_names(self._stub_function)
        return self._stub_function(inputs, **self._stub_arguments | {name: context_arguments[name] for name in names})


class Pipeline(Layer):
    def __init__(self, layers: list[Layer], name: str | None = None) -> None:
        super().__init__(name=name)
        self.layers = list(layers)

    def call(self, inputs: Any, training: bool = True, mask: object = None) -> Any:
        for layer in self.layers:
            inputs = layer(inputs)
        return inputs


def _create_constructor(class_name: str) -> Callable[..., None]:
    """Return an `__init__` with the real class's signature, so that Python itself checks and binds the arguments."""
    defaults = get_parameter_defaults(class_name)
    parameters = "".join(
        f"{name}, " if value is REQUIRED else f"{name}={value!r}, " for name, value in defaults.items()
    )
    arguments = ", ".join(f"{name!r}: {name}" for name in defaults)
    namespace: dict[str, Any] = {}
    exec(f"def __init__(self, {parameters}**kwargs): self._stub_initialize({{{arguments}}}, kwargs)", namespace)
    constructor: Callable[..., None] = namespace["__init__"]
    constructor.__qualname__ = class_name
    return constructor


_WRITTEN_CLASSES = {cls.__name__: cls for cls in (Bidirectional, Lambda, Pipeline, TimeDistributed)}


def list_layer_class_names() -> list[str]:
    templates = (*CONSTRUCTORS, *CLASS_ALIASES, *_WRITTEN_CLASSES)
    return sorted({template.format(rank) for template in templates for rank in (1, 2, 3)})


@cache
def find_layer_class(name: str) -> type[Layer] | None:
    """Return the stub of `keras.layers.<name>`. An alias gives the same class as the name that it stands for."""
    template, rank = split_class_name(name)
    class_name = template.format(rank)
    if class_name != name:
        return find_layer_class(class_name)
    if name in _WRITTEN_CLASSES:
        return _WRITTEN_CLASSES[name]
    if template not in CONSTRUCTORS:
        return None
    attributes = {"__init__": _create_constructor(name), "_stub_class_name": name, "__module__": "keras.layers"}
    return type(name, (BuiltinLayer,), attributes)


def create_merge_function(class_name: str) -> Callable[..., Any]:
    """Return the functional form of a merge layer, such as `keras.layers.concatenate`."""

    def merge_tensors(inputs: list[KerasTensor], *args: Any, **kwargs: Any) -> Any:
        layer_class: Any = find_layer_class(class_name)
        if class_name == "Dot" and not args:
            kwargs.setdefault("axes", -1)
        return layer_class(*args, **kwargs)(inputs)

    return merge_tensors
