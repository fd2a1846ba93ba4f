"""The stub of `keras.layers.Layer`, which builds a layer at its first call and traces its `call` method."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, ClassVar, Self

from cnncalc.ir.network import Group
from cnncalc.readers.common.model_inputs import create_input_tensor
from cnncalc.readers.keras.configs import map_structure
from cnncalc.readers.python.locations import find_caller_span
from cnncalc.readers.python.placeholders import PlaceholderError, derive_placeholder, find_placeholder
from cnncalc.readers.python.stubs.keras.config import DType, DTypePolicy, settings, to_dtype_name
from cnncalc.readers.python.stubs.keras.tracing import (
    Call,
    KerasTensor,
    Trace,
    Variable,
    enter_trace,
    import_tensor,
    is_array,
    list_tensors,
    map_tensors,
    select_trace,
    state,
)
from cnncalc.support.diagnostics import Span, make_error, suggest_name

# Stands in for a size that the script leaves open, while it constructs the model. It is divisible by many strides.
TRIAL_SIZE = 384
_CO_VARKEYWORDS = 8  # inspect.CO_VARKEYWORDS
_INPUT_SHAPE_ARGUMENTS = ("input_shape", "batch_input_shape", "input_dim", "batch_size", "input_length", "weights")

type Attributes = dict[str, Any]


def get_argument_names(function: Any) -> tuple[str, ...]:
    """Return the parameter names of a function or bound method, through any decorators."""
    receiver_count = int(hasattr(function, "__self__"))
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    code = getattr(function, "__code__", None)
    if code:
        return tuple(code.co_varnames[receiver_count : code.co_argcount + code.co_kwonlyargcount])
    return ()


def create_trial_tensor(shape: Sequence[Any], dtype: str = "float32", name: str = "input") -> KerasTensor:
    """Return an input of the construction trace. `shape` has a batch axis, and None for each open size."""
    sizes = tuple(int(size or TRIAL_SIZE) for size in shape[1:])
    tensor = create_input_tensor(sizes, settings.data_format, dtype)
    return state.construction_trace.add_input(name, tensor, is_open=None in shape[1:])


def create_trial_tensors(input_shape: Any) -> Any:
    """Return a tensor for a shape, or a list or dict of tensors for a list or dict of shapes."""
    if isinstance(input_shape, dict):
        return {name: create_trial_tensors(shape) for name, shape in input_shape.items()}
    if input_shape and isinstance(input_shape[0], list | tuple):
        return [create_trial_tensors(shape) for shape in input_shape]
    placeholder = find_placeholder(input_shape)
    if placeholder is not None:
        raise PlaceholderError(placeholder)
    return create_trial_tensor(input_shape)


def get_static_shapes(value: object) -> Any:
    def get_shape(leaf: Any) -> object:
        if isinstance(leaf, KerasTensor):
            return leaf.get_static_shape()
        return getattr(leaf, "shape", None)

    return map_structure(get_shape, value)


def _copy_attributes(attributes: Attributes) -> Attributes:
    return {name: value.copy() if type(value) in (list, dict) else value for name, value in attributes.items()}


class Layer:
    """The attributes with the prefix `_stub` are ours. Any other name may be the user's."""

    # While a model is read: each layer that the reading changed, with its earlier attributes.
    _stub_journal: ClassVar[list[tuple[Layer, Attributes]] | None] = None
    # Whether its calls form a group of nodes. A built-in layer is one operation.
    _stub_is_composite = True
    _stub_has_fixed_sizes = False

    name: str
    built: bool
    dtype_policy: DTypePolicy
    supports_masking = False
    input_spec: object = None
    _stub_is_trainable: bool
    _stub_variables: dict[object, Variable]
    _stub_calls: list[Call]
    _stub_span: Span | None
    _stub_input_shape: list[Any] | None  # from the argument `get_input_shape` and its like, with the batch axis
    _stub_unbuilt_attributes: Attributes | None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls)
        vars(layer).update(
            built=False,
            _stub_is_trainable=True,
            _stub_variables={},
            _stub_calls=[],
            _stub_span=find_caller_span(),
            _stub_input_shape=None,
            _stub_unbuilt_attributes=None,
        )
        return layer

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "build" in vars(cls) and not cls.__module__.startswith("cnncalc."):
            cls.build = _wrap_build(cls.build)  # type: ignore[method-assign]

    def __init__(
        self,
        *,
        activity_regularizer: object = None,
        trainable: bool = True,
        dtype: object = None,
        autocast: bool = True,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        """`kwargs` may have Keras 2's ways to give the input's shape. Any other key is an error."""
        for key in kwargs.keys() - {*_INPUT_SHAPE_ARGUMENTS, "dynamic"}:
            valid_names = get_argument_names(type(self).__init__)[1:]
            help = suggest_name(key, valid_names, "remove it")
            raise make_error("unknown-field", f"{type(self).__name__} has no argument `{key}`", self._stub_span, help)
        self.name = name or settings.create_name(self._stub_get_class_name())
        self.activity_regularizer = activity_regularizer
        self.dtype_policy = DTypePolicy(to_dtype_name(dtype or settings.policy_name or settings.floatx))
        self._stub_is_trainable = bool(trainable)
        if kwargs.get("batch_input_shape") is not None:
            self._stub_input_shape = list(kwargs["batch_input_shape"])
        elif kwargs.get("input_shape") is not None:
            self._stub_input_shape = [None, *kwargs["input_shape"]]
        elif kwargs.keys() & {"input_dim", "input_length"}:
            self._stub_input_shape = [None, *(kwargs[key] for key in ("input_length", "input_dim") if key in kwargs)]

    def _stub_get_class_name(self) -> str:
        return type(self).__name__

    def _stub_list_attributes[T](self, value_class: type[T]) -> list[T]:
        """Return the instances of `value_class` in the attributes and their containers, which Keras tracks."""
        instances: dict[int, T] = {}
        pending = [value for name, value in reversed(vars(self).items()) if not name.startswith("_stub")]
        while pending:
            value = pending.pop()
            if isinstance(value, value_class):
                instances[id(value)] = value
            elif isinstance(value, dict):
                pending += reversed(value.values())
            elif isinstance(value, list | tuple):
                pending += reversed(value)
        return list(instances.values())

    def _stub_list_sublayers(self) -> list[Layer]:
        return self._stub_list_attributes(Layer)

    def _stub_list_own_variables(self) -> list[Variable]:
        return list(dict.fromkeys([*self._stub_variables.values(), *self._stub_list_attributes(Variable)]))

    def _flatten_layers(self, include_self: bool = True, recursive: bool = True) -> list[Layer]:
        """Return the layer and its sublayers, each once, in depth-first order."""
        if not recursive:
            return [self] * include_self + self._stub_list_sublayers()
        layers: dict[int, Layer] = {}
        pending = [self]
        while pending:
            layer = pending.pop()
            if id(layer) not in layers:
                layers[id(layer)] = layer
                pending += reversed(layer._stub_list_sublayers())
        return list(layers.values())[not include_self :]

    @property
    def _name(self) -> str:
        """Keras 2's attribute, through which scripts rename a layer."""
        return self.name

    @_name.setter
    def _name(self, name: str) -> None:
        self.name = name

    @property
    def trainable(self) -> bool:
        return self._stub_is_trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self._flatten_layers():
            layer._stub_is_trainable = bool(value)
            for variable in layer._stub_list_own_variables():
                variable.trainable = bool(value) and variable.can_train

    @property
    def weights(self) -> list[Variable]:
        variables = (variable for layer in self._flatten_layers() for variable in layer._stub_list_own_variables())
        return list(dict.fromkeys(variables))

    @property
    def trainable_weights(self) -> list[Variable]:
        return [variable for variable in self.weights if variable.trainable and self.trainable]

    @property
    def non_trainable_weights(self) -> list[Variable]:
        return [variable for variable in self.weights if not (variable.trainable and self.trainable)]

    variables, trainable_variables, non_trainable_variables = weights, trainable_weights, non_trainable_weights

    @property
    def dtype(self) -> DType:
        return self.dtype_policy.variable_dtype

    variable_dtype = dtype

    @property
    def compute_dtype(self) -> DType:
        return self.dtype_policy.compute_dtype

    @property
    def losses(self) -> list[object]:
        return []

    def _stub_get_first_call(self) -> Call:
        if not self._stub_calls:
            raise AttributeError(f"the layer {self.name} has never been called, so it has no input or output")
        return self._stub_calls[0]

    @property
    def input(self) -> Any:
        return unwrap_single(self._stub_get_first_call().operands)

    @property
    def output(self) -> Any:
        return unwrap_single(self._stub_get_first_call().outputs)

    def __getattr__(self, name: str) -> Any:
        """These are not properties, because a user's layer may assign to them."""
        if name in ("input_shape", "output_shape"):
            return get_static_shapes(getattr(self, name.removesuffix("_shape")))
        if name == "_layers":
            return self._stub_list_sublayers()
        return object.__getattribute__(self, name)

    def add_weight(
        self,
        *args: Any,
        shape: Any = None,
        initializer: object = None,
        dtype: object = None,
        trainable: bool = True,
        name: str | None = None,
        **kwargs: object,
    ) -> Variable:
        """Keras 3 takes the shape first and Keras 2 the name, so positional arguments are told apart by type."""
        if args and isinstance(args[0], str):
            name, args = args[0], args[1:]
        if args:
            shape = args[0]
        if len(args) > 2:
            dtype = args[2]
        variable = Variable(initializer, () if shape is None else shape, dtype or self.dtype, trainable, name=name)
        variable.trainable = variable.can_train and self.trainable
        self._stub_variables[variable] = variable
        return variable

    add_variable = add_weight

    def add_loss(self, *args: object, **kwargs: object) -> None:
        """Losses and metrics are not part of the forward pass."""

    add_metric = add_update = set_weights = reset_states = add_loss

    def get_weights(self) -> list[Any]:
        import numpy as np

        return [np.broadcast_to(np.float32(0), variable.shape) for variable in self.weights]

    def count_params(self) -> int:
        return sum(prod(variable.shape) for variable in self.weights)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "trainable": self.trainable, "dtype": self.dtype_policy.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return get_static_shapes(self._stub_invoke(create_trial_tensors(input_shape)))

    def compute_mask(self, inputs: object, previous_mask: object = None) -> object:
        return previous_mask

    def build(self, input_shape: Any) -> None:
        self.built = True

    def call(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no call method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        placeholder = find_placeholder((args, kwargs))
        tensors = list_tensors([args, kwargs])
        if placeholder is not None and not any(x.is_symbolic for x in tensors):
            return derive_placeholder(placeholder)
        if not state.running_traces:
            args = map_structure(_convert_eager_array, args)
        is_outermost = not state.running_traces
        result = self._stub_invoke(*args, **kwargs)
        call = next((output.call for output in list_tensors(result) if output.is_symbolic), None)
        if call and (is_outermost or not self._stub_calls) and call.operands[0].trace is state.construction_trace:
            self._stub_calls.append(call)
        return result

    def _stub_invoke(self, *args: Any, **kwargs: Any) -> Any:
        """Build the layer if necessary, run `call`, and record the call in its outputs."""
        call = Call(self._stub_invoke, self.name, args, kwargs, state.take_call_span() or self._stub_span)
        trace = select_trace(call.operands)
        args, kwargs = map_tensors(lambda x: import_tensor(trace, x), [args, kwargs])
        training = kwargs.pop("training", None)
        if training is None:
            training = trace.training
        with self._stub_enter(trace, training is True):
            trace.builder.span = call.span
            try:
                if not self.built:
                    self._stub_build(args, kwargs)
                result = self.call(*args, **self._stub_add_context_arguments(trace, len(args), kwargs))
            except Exception:
                # The shapes after a shape error are guesses. Reading the model reports that error.
                if trace is not state.construction_trace or not trace.builder.first_error or not call.operands:
                    raise
                result = call.operands[0]
        return call.record_outputs(result, self._stub_has_fixed_sizes)

    @contextmanager
    def _stub_enter(self, trace: Trace, training: bool) -> Iterator[None]:
        group = trace.group
        if self._stub_is_composite and trace.outermost_model is not self:
            group = Group(trace.qualify_name(self.name), self.name, self._stub_get_group_type(), trace.group)
        with enter_trace(trace, group, training):
            yield

    def _stub_get_group_type(self) -> str:
        return type(self).__name__

    def _stub_add_context_arguments(
        self, trace: Trace, positional_count: int, kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        """Return `kwargs` with `training` and `mask`, as far as `call` takes them."""
        names = get_argument_names(self.call)
        if "training" in names[positional_count:]:
            kwargs = kwargs | {"training": trace.training}
        if "mask" in names[positional_count:]:
            return {"mask": None} | kwargs
        takes_any_keyword = getattr(getattr(self.call, "__code__", None), "co_flags", 0) & _CO_VARKEYWORDS
        return {key: value for key, value in kwargs.items() if key != "mask" or takes_any_keyword}

    def _stub_build(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Call `build` with the shape of the first argument, or with `<argument>_shape` for each of its parameters."""
        arguments = dict(zip(get_argument_names(self.call), args)) | kwargs
        parameter_names = get_argument_names(self.build)
        if not hasattr(self.build, "__wrapped__"):
            self._stub_save_attributes()
        elif len(parameter_names) > 1:
            names = [name for name in parameter_names if name.removesuffix("_shape") in arguments]
            self.build(**{name: get_static_shapes(arguments[name.removesuffix("_shape")]) for name in names})
        else:
            first_argument = next(iter([*args, *kwargs.values()]))
            self.build(*[get_static_shapes(first_argument)] * len(parameter_names))
        self.built = True

    def _stub_save_attributes(self) -> None:
        """Let the reading that is in progress undo its changes to this layer."""
        if Layer._stub_journal is not None:
            Layer._stub_journal.append((self, _copy_attributes(vars(self))))

    def _stub_unbuild(self) -> None:
        """Undo a user's `build`, so that it runs again for another input size."""
        if self._stub_unbuilt_attributes is None:
            return
        self._stub_save_attributes()
        is_trainable = self._stub_is_trainable
        self.__dict__ = _copy_attributes(self._stub_unbuilt_attributes)
        self._stub_is_trainable = is_trainable


def _wrap_build(build: Callable[..., None]) -> Callable[..., None]:
    """Return a user's `build` method that also records the layer's earlier attributes, and marks it as built."""

    def build_once(layer: Layer, *args: Any, **kwargs: Any) -> None:
        name_counts = settings.name_counts
        if not layer.built and layer._stub_unbuilt_attributes is None:
            layer._stub_save_attributes()
            # When it is built again, its sublayers get the same automatic names.
            settings.name_counts = vars(layer).setdefault("_stub_name_counts", settings.name_counts.copy()).copy()
            layer._stub_unbuilt_attributes = _copy_attributes(vars(layer))
        build(layer, *args, **kwargs)
        settings.name_counts |= name_counts
        layer.built = True
        if not layer.trainable:
            layer.trainable = False  # applies to the sublayers that `build` created

    vars(build_once)["__wrapped__"] = build
    return build_once


@contextmanager
def undo_building() -> Iterator[None]:
    """Restore each layer that is built inside the block, so that a model can be read again at another size."""
    journal: list[tuple[Layer, Attributes]] = []
    name_counts = settings.name_counts.copy()
    Layer._stub_journal = journal
    try:
        yield
    finally:
        Layer._stub_journal = None
        settings.name_counts = name_counts
        for layer, attributes in reversed(journal):
            layer.__dict__ = attributes


def _convert_eager_array(value: Any) -> object:
    """Return an array that the script passes to a layer as a tensor. One of rank 1 has no batch axis."""
    if not is_array(value) or value.ndim < 2:
        return value
    dtype = value.dtype.name if value.dtype.kind in "iu" else "float32"
    tensor = create_input_tensor(value.shape[1:], settings.data_format, dtype).with_size(0, len(value))
    return state.construction_trace.add_input("input", tensor, is_symbolic=False)


def unwrap_single(tensors: Any) -> Any:
    """Return the only tensor of a list, or else the list."""
    if isinstance(tensors, list | tuple) and len(tensors) == 1:
        return tensors[0]
    return tensors
