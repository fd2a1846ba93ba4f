"""Stub tensors and variables, and the traces in which their operations become nodes.

A script's own calls go into the construction trace, which gives it the shapes that it asks for. Each tensor remembers
the call that produced it, so that a model can be replayed into a new trace for any input size.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NoReturn

from cnncalc.ir.network import Group
from cnncalc.ir.tensor import BITS, Tensor
from cnncalc.ir.weights import FROZEN, LITERAL, TRAINED, Weight
from cnncalc.ops.movement import Flatten, Reshape
from cnncalc.readers.common.builder import Initializer, Operand, Result, UnsupportedOperation, create_literal
from cnncalc.readers.keras.configs import flatten_structure, map_structure
from cnncalc.readers.keras.context import ModelContext
from cnncalc.readers.python.locations import find_caller_span
from cnncalc.readers.python.placeholders import NeedsLibrary, Placeholder, PlaceholderError, find_placeholder
from cnncalc.readers.python.stubs.keras.config import DType, settings, to_dtype_name
from cnncalc.readers.python.stubs.keras.shapes import TensorShape
from cnncalc.support.diagnostics import Span

_MAX_LITERAL_SIZE = 256
_call_numbers = count()


class Trace:
    """One graph, and the state of the layers that are running in it.

    Attributes:
        model_variables: The variables of the model being read. Any other is a constant. None counts every variable.
        group: The group of the innermost running layer.
        training: The `training` argument that the running layers pass on.
    """

    def __init__(self, built_sizes: dict[Hashable, int] | None = None) -> None:
        self.context = ModelContext(built_sizes)
        self.builder = self.context.builder
        self.model_variables: set[Variable] | None = None
        self.outermost_model: object = None
        self.is_model_trainable = True
        self.variable_paths: dict[Variable, str] = {}  # each built-in layer's `VariableSpec.path`
        self.variable_values: dict[Variable, Any] = {}  # from --weights
        self.used_variables: set[Variable] = set()
        self.group: Group | None = None
        self.training = False
        self.imported_tensors: dict[int, tuple[KerasTensor, KerasTensor]] = {}  # by the original's id
        self.keepalive: list[object] = []  # the arrays and layers whose ids identify weights

    def qualify_name(self, label: str) -> str:
        if self.group:
            return f"{self.group.name}/{label}"
        return label

    def add_input(self, name: str, tensor: Tensor, *, is_symbolic: bool = True, is_open: bool = False) -> KerasTensor:
        return KerasTensor(self, self.builder.add_input(name, tensor), is_symbolic, is_open)

    def use_variable(self, variable: Variable) -> str:
        """Record that the graph reads `variable`, and return its status in the model."""
        self.used_variables.add(variable)
        if self.model_variables is not None and variable not in self.model_variables:
            return LITERAL
        if variable.trainable and self.is_model_trainable:
            return TRAINED
        return FROZEN


class TracingState:
    """The construction trace, and the stack of traces in which layers are running.

    `replayed_span` is the location of the call that is being replayed, for which no frame of the user's is running.
    """

    def __init__(self) -> None:
        self.reset_all()

    def reset_all(self) -> None:
        self.construction_trace = Trace()
        self.running_traces: list[Trace] = []
        self.replayed_span: Span | None = None

    def take_call_span(self) -> Span | None:
        span, self.replayed_span = self.replayed_span, None
        return span or find_caller_span()


state = TracingState()


@contextmanager
def enter_trace(trace: Trace, group: Group | None, training: bool) -> Iterator[None]:
    """Run a layer's code in `trace`, with the nodes that it adds in `group`."""
    outer_group, outer_training = trace.group, trace.training
    trace.group, trace.training = group, training
    state.running_traces.append(trace)
    try:
        yield
    finally:
        state.running_traces.pop()
        trace.group, trace.training = outer_group, outer_training


class TensorLike:
    """The operators of tensors and variables, which `functions.install_operators` defines."""

    __array_priority__ = 100
    __array_ufunc__ = None

    shape: TensorShape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: object) -> None:
        """The shape is already known."""

    def numpy(self) -> Any:
        if state.running_traces:
            raise NeedsLibrary("a Keras tensor's values")
        return Placeholder("a Keras tensor's values")

    def _require_values(self, *args: object, **kwargs: object) -> NoReturn:
        raise PlaceholderError(self.numpy())

    def __array_function__(self, *call: object) -> Any:
        return self.numpy()

    __bool__ = __int__ = __float__ = __index__ = __array__ = _require_values


class KerasTensor(TensorLike):
    """A node's output.

    Attributes:
        is_symbolic: It depends on a `keras.Input`, and not only on constants.
        is_open: Its spatial sizes depend on sizes that the `keras.Input` leaves open.
        has_open_features: So does its feature count, as after Flatten.
        call: The outermost call that returned it, as its output number `output_index`.
    """

    def __init__(self, trace: Trace, operand: Operand, is_symbolic: bool, is_open: bool) -> None:
        self.trace = trace
        self.operand = operand
        self.is_symbolic = is_symbolic
        self.is_open = is_open
        self.has_open_features = False
        self.call: Call | None = None
        self.output_index = 0

    def get_sizes(self) -> tuple[Any, ...]:
        """Return the sizes, with a batch size. While a model is read, they carry their formulas."""
        if self.trace is state.construction_trace:
            return self.operand.shape
        return self.trace.builder.get_sizes(self.operand)

    def get_static_shape(self) -> TensorShape:
        """Return the shape that Keras knows before it runs the model, with None for the batch size."""
        sizes: list[int | None] = list(self.operand.shape)
        if not self.is_symbolic or not isinstance(self.operand, Result):
            return TensorShape(sizes)
        tensor = self.operand.tensor
        if tensor.batch_axis is not None:
            sizes[tensor.batch_axis] = None
        if self.is_open and not state.running_traces:
            for axis in tensor.spatial_axes:
                sizes[axis] = None
            if self.has_open_features:
                sizes[tensor.feature_axis] = None
        return TensorShape(sizes)

    @property
    def shape(self) -> TensorShape:  # type: ignore[override]
        if state.running_traces:
            return TensorShape(self.get_sizes())
        return self.get_static_shape()

    _keras_shape = shape

    @property
    def dtype(self) -> DType:
        return DType(self.operand.dtype)

    @property
    def name(self) -> str:
        if self.call:
            return self.call.name
        return "keras_tensor"

    def __len__(self) -> int:
        return int(self.get_sizes()[0])

    def __iter__(self) -> Iterator[KerasTensor]:
        return (self[index] for index in range(len(self)))  # type: ignore[index]

    def __deepcopy__(self, memo: object) -> KerasTensor:
        return self

    def __repr__(self) -> str:
        return f"<KerasTensor shape={self.shape}, dtype={self.dtype}>"


class Variable(TensorLike):
    """`keras.Variable`, without values."""

    def __init__(
        self,
        initializer: Any,
        shape: Any = None,
        dtype: object = None,
        trainable: bool = True,
        autocast: bool = True,
        aggregation: str = "none",
        synchronization: str = "auto",
        name: str | None = None,
    ) -> None:
        """Without `shape`, `initializer` is the initial value."""
        if shape is None:
            shape = _get_value_shape(initializer)
        placeholder = find_placeholder(shape)
        if placeholder is not None:
            raise PlaceholderError(placeholder)
        if isinstance(shape, int):
            shape = (shape,)
        self.shape = TensorShape(int(size) for size in shape)
        self.dtype = DType(to_dtype_name(dtype or settings.floatx))
        self.trainable = self.can_train = bool(trainable)
        self.name = self.path = name or settings.create_name("variable")
        self.shared_identity: Hashable = None  # that of a built-in layer's weight

    def to_operand(self, trace: Trace) -> Initializer:
        status = trace.use_variable(self)
        dtype = self.dtype.name if self.dtype in BITS else "float32"
        identity = self.shared_identity or id(self)
        weight = Weight(identity, status, None, dtype, trace.qualify_name(self.name))
        if self in trace.variable_values:
            weight = weight._replace(load=trace.variable_values[self].view)
        return Initializer(weight, tuple(self.shape))

    @property
    def value(self) -> Variable:
        return self

    def assign(self, value: object) -> Variable:
        return self

    assign_add = assign_sub = assign


def _get_value_shape(value: Any) -> Sequence[int]:
    if isinstance(value, TensorLike | Placeholder):
        return value.shape
    if isinstance(value, int | float):
        return ()
    import numpy as np

    if callable(value):
        value = value()
    return tuple(np.shape(value))


class Call:
    """One call of a layer or a function. `replay` repeats it with other arguments."""

    def __init__(
        self, replay: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any], span: Span | None
    ) -> None:
        self.replay = replay
        self.name = name
        self.args, self.kwargs = map_structure(lambda leaf: leaf, [list(args), kwargs])
        self.span = span
        self.number = next(_call_numbers)
        self.operands = list_tensors([self.args, self.kwargs])
        self.outputs: list[KerasTensor] = []

    def record_outputs(self, result: Any, has_fixed_sizes: bool = False) -> Any:
        """Return `result` with a new tensor in place of each, whose history is this call."""
        is_symbolic = any(x.is_symbolic for x in self.operands)
        is_open = not has_fixed_sizes and any(x.is_open for x in self.operands)

        def record_output(leaf: object) -> object:
            if not isinstance(leaf, KerasTensor):
                return leaf
            output = KerasTensor(leaf.trace, leaf.operand, is_symbolic, is_open and leaf.is_open)
            output.call = self
            output.has_open_features = output.is_open and self._has_open_features(leaf)
            return output

        result = map_structure(record_output, result)
        self.outputs = list_tensors(result)
        for index, output in enumerate(self.outputs):
            output.output_index = index
        return result

    def _has_open_features(self, output: KerasTensor) -> bool:
        """Return whether the last size of `output` is an open feature count, or grew from open spatial sizes."""
        last_size = output.operand.shape[-1:]
        if any(x.has_open_features and x.operand.shape[-1:] == last_size for x in self.operands):
            return True
        nodes = output.trace.builder.nodes
        is_reshaped = isinstance(output.operand, Result) and isinstance(
            nodes[output.operand.index].layer, Flatten | Reshape
        )
        return is_reshaped and all(x.operand.shape[-1:] != last_size for x in self.operands)

    def replay_with(self, find_tensor: Callable[[KerasTensor], KerasTensor]) -> list[KerasTensor]:
        """Repeat the call with `find_tensor` applied to each of its tensors, and return the new outputs."""
        args, kwargs = map_tensors(find_tensor, [self.args, self.kwargs])
        state.replayed_span = self.span
        return list_tensors(self.replay(*args, **kwargs))

    def __deepcopy__(self, memo: object) -> Call:
        return self


def list_tensors(value: object) -> list[KerasTensor]:
    return [leaf for leaf in flatten_structure(value) if isinstance(leaf, KerasTensor)]


def map_tensors(function: Callable[[KerasTensor], object], value: object) -> Any:
    return map_structure(lambda leaf: function(leaf) if isinstance(leaf, KerasTensor) else leaf, value)


def select_trace(tensors: list[KerasTensor]) -> Trace:
    """Return the trace of the first symbolic tensor, or else the one that is running."""
    traces = [x.trace for x in tensors if x.is_symbolic] + state.running_traces[-1:]
    if state.running_traces and state.running_traces[-1] in traces[:-1]:
        return state.running_traces[-1]
    if traces:
        return traces[0]
    return state.construction_trace


def add_unknown_constant(trace: Trace, shape: Sequence[int], dtype: str, description: str) -> KerasTensor:
    """Add a constant whose values are unknown, so that `run` refuses it and names `description`."""
    builder = trace.builder
    builder.begin_operation(trace.qualify_name("constant"), trace.group, builder.span)
    builder.refuse_values(description)
    constant = Initializer(Weight(("unknown", next(_call_numbers)), LITERAL, None, dtype), tuple(shape))
    return KerasTensor(trace, builder.as_result(constant), is_symbolic=False, is_open=False)


def import_tensor(trace: Trace, tensor: KerasTensor) -> KerasTensor:
    """Return `tensor` in `trace`. One that was computed from constants in another trace is computed again."""
    if tensor.trace is trace:
        return tensor
    if id(tensor) not in trace.imported_tensors:
        if tensor.is_symbolic:
            raise ValueError(f"the tensor {tensor.name} is not computed from the model's inputs")
        if tensor.call is None:
            imported = add_unknown_constant(trace, tensor.operand.shape, tensor.dtype.name, "a computed constant")
        else:
            with enter_trace(trace, trace.group, trace.training):
                imported = tensor.call.replay_with(lambda x: import_tensor(trace, x))[tensor.output_index]
        trace.imported_tensors[id(tensor)] = tensor, imported
    return trace.imported_tensors[id(tensor)][1]


def is_array(value: object) -> bool:
    return hasattr(type(value), "__array_interface__")


def _to_constant(trace: Trace, array: Any) -> Initializer:
    dtype = {"float64": "float32"}.get(array.dtype.name, array.dtype.name)
    if dtype not in BITS:
        raise UnsupportedOperation(f"an array of dtype {dtype} is not supported")
    if array.size <= _MAX_LITERAL_SIZE:
        return create_literal(array.ravel().tolist(), array.shape, dtype)
    trace.keepalive.append(array)
    return Initializer(Weight(("array", id(array)), LITERAL, None, dtype, load=array.__array__), array.shape)


def to_operands(trace: Trace, value: object) -> Any:
    """Return nested arguments as the translators take them: tensors, variables and arrays become operands."""

    def convert_leaf(leaf: Any) -> object:
        if isinstance(leaf, KerasTensor):
            return import_tensor(trace, leaf).operand
        if isinstance(leaf, Variable):
            return leaf.to_operand(trace)
        if isinstance(leaf, Placeholder):
            raise PlaceholderError(leaf)
        if isinstance(leaf, TensorShape | range):
            return list(leaf)
        if is_array(leaf):
            if leaf.ndim:
                return _to_constant(trace, leaf)
            return leaf.item()
        return leaf

    return map_structure(convert_leaf, value)


def add_nodes(trace: Trace, call: Call, translate: Callable[[], Any]) -> Any:
    """Run `translate`, which adds the nodes of `call`, and return its operands as tensors.

    After a shape error, the shapes are guesses that a translator may reject. The first operand is then the output.
    """
    builder = trace.builder
    try:
        result = translate()
    except UnsupportedOperation, LookupError, ValueError, ArithmeticError:
        if not builder.first_error or not call.operands or trace is not state.construction_trace:
            raise
        result = call.operands[0].operand

    def wrap_operand(leaf: object) -> object:
        if isinstance(leaf, Result | Initializer):
            return KerasTensor(trace, leaf, False, True)
        return leaf

    return map_structure(wrap_operand, result)
