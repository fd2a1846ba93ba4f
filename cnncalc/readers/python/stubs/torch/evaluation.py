"""Evaluates a call outside a trace: the tracer's handler builds a scratch graph, which gives the result's shape."""

from typing import Any

from cnncalc.ir.tensor import Tensor as TensorType
from cnncalc.readers.common.builder import (
    Builder,
    Initializer,
    InvalidOperation,
    Result,
    UnsupportedOperation,
    create_literal,
)
from cnncalc.readers.python.placeholders import NeedsLibrary
from cnncalc.readers.python.stubs.torch.layer_values import SUPPORTED_LAYER_TYPES, VIEW_LAYER_TYPES, evaluate_node
from cnncalc.readers.python.stubs.torch.metadata import DTYPES, DType
from cnncalc.readers.python.stubs.torch.opaque_rules import RULES
from cnncalc.readers.python.stubs.torch.tensors import (
    Tensor,
    copy_tensor,
    create_view,
    derive_tensor,
    read_values,
    write_tensor,
)
from cnncalc.readers.python.stubs.torch.values import KNOWN, Array, LazyArray
from cnncalc.readers.torch.backend import Arguments, Keywords
from cnncalc.readers.torch.calls import KEYWORD_ALIASES, convert_number, move_first_to_positional, run_handler
from cnncalc.readers.torch.containers import rebuild_sequence
from cnncalc.readers.torch.functions import Function
from cnncalc.readers.torch.handlers import TRACER_ARGUMENTS
from cnncalc.readers.torch.handlers.types import DTypeName


class ScratchGraph:
    """The layers of one call. Its first nodes are the call's tensors."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.builder = Builder()
        self._sources: list[Tensor] = []
        self._source_values: list[LazyArray] = []
        self._inputs: dict[int, Result] = {}
        self._arrays: list[Array] = []

    def convert(self, value: Any) -> Any:
        """Return an argument as a handler takes it. A scalar integer tensor may be a size, so it becomes a literal."""
        if isinstance(value, Tensor):
            is_size = not value._shape and value.dtype.name in ("int32", "int64") and value._storage.state == KNOWN
            if is_size and self._sources:
                return create_literal([read_values(value).item()], (), value.dtype.name)
            return self._add_input(value)
        if isinstance(value, tuple | list):
            return tuple(map(self.convert, value))
        if isinstance(value, slice):
            return slice(*map(self.convert, (value.start, value.stop, value.step)))
        if isinstance(value, DType):
            return DTypeName(value.name)
        return convert_number(value)

    def _add_input(self, tensor: Tensor) -> Result:
        if id(tensor) not in self._inputs:
            batch_axis = 0 if tensor._shape else None
            tensor_type = TensorType(tuple(tensor._shape), None, batch_axis, tensor.dtype.name)
            self._inputs[id(tensor)] = self.builder.add_input("", tensor_type)
            self._sources.append(tensor)
            self._source_values.append(tensor._values)
        return self._inputs[id(tensor)]

    def _compute_array(self, numpy: Any, index: int) -> Array:
        if not self._arrays:
            self._arrays = [values.force() for values in self._source_values]
        for node_index in range(len(self._arrays), index + 1):
            node = self.builder.nodes[node_index]
            inputs = [self._arrays[source] for source in node.inputs]
            self._arrays.append(evaluate_node(numpy, node, self.builder.tensors[node_index], inputs))
        return self._arrays[index]

    def create_outputs(self, value: Any) -> Any:
        """Return a handler's result with a tensor for each operand."""
        if isinstance(value, tuple | list):
            return rebuild_sequence(value, [self.create_outputs(item) for item in value])
        if not isinstance(value, Result | Initializer):
            return value
        result = self.builder.as_result(value)
        index, shape = result.index, result.shape
        if index < len(self._sources):
            return self._pass_through(self._sources[index])
        layer_types = {node.layer.layer_type for node in self.builder.nodes[len(self._sources) :] if node.layer}

        def compute(numpy: Any) -> Array:
            return self._compute_array(numpy, index)

        if self.function.is_view and layer_types <= VIEW_LAYER_TYPES:
            return create_view(self._sources[0], shape, compute, layer_types.isdisjoint(("permute", "expand")))
        if layer_types <= SUPPORTED_LAYER_TYPES:
            return derive_tensor(shape, DTYPES[result.dtype], self._list_read_sources(), compute)
        return derive_tensor(shape, DTYPES[result.dtype], self._sources, None)

    def _list_read_sources(self) -> list[Tensor]:
        """Return the tensors whose values a layer reads. `fill_` and `copy_` do not read their target's."""
        read_indices = {index for node in self.builder.nodes for index in node.value_sources}
        return [source for index, source in enumerate(self._sources) if index in read_indices]

    def _pass_through(self, source: Tensor) -> Tensor:
        """Return the result of a function that added no layer."""
        name, values = self.function.name, source._values
        if name in ("data", "detach", "getitem", "view"):
            return create_view(source, source._shape, lambda numpy: values.force(), True)
        if name in ("clone", "cat") or (name == "contiguous" and not source._is_contiguous):
            return copy_tensor(source)
        return source


def _run_handler(function: Function, args: Arguments, kwargs: Keywords) -> Any:
    if function.handler is None:
        raise UnsupportedOperation
    graph = ScratchGraph(function)
    operands = list(map(graph.convert, args))
    keywords = {KEYWORD_ALIASES.get(name, name): graph.convert(value) for name, value in kwargs.items()}
    try:
        result = run_handler(function.handler, graph.builder, operands, keywords)
    except InvalidOperation as error:
        raise RuntimeError(f"{function.name}: {error}") from None
    except (AttributeError, LookupError, TypeError) as error:
        raise _explain_failure(function, args) from error
    if shape_error := graph.builder.first_error:
        message = shape_error.message.replace("{0}", "one operand").replace("{1}", "the other")
        raise RuntimeError(f"{function.name}: {message}")
    return graph.create_outputs(result)


def _explain_failure(function: Function, args: Arguments) -> BaseException:
    """Return the error for a call on which the handler failed. Only PyTorch knows whether most such calls are valid."""
    first = next(iter(args), None)
    if function.name not in ("cat", "stack", "einsum") and not isinstance(first, Tensor | int | float):
        return TypeError(f"{function.name}(): the first argument must be a Tensor, not {type(first).__name__}")
    return NeedsLibrary(f"torch.{function.name}")


def _run_opaque_rule(function: Function, args: Arguments, kwargs: Keywords) -> Any:
    if function.name == "interpolate" and kwargs.get("antialias"):
        resized = _run_handler(function, args, kwargs | {"antialias": False})
        return derive_tensor(resized._shape, resized.dtype, [resized], None)
    rule = RULES.get(function.name)
    keywords = {
        KEYWORD_ALIASES.get(name, name): value for name, value in kwargs.items() if name not in TRACER_ARGUMENTS
    }
    if rule is None:
        raise NeedsLibrary(f"torch.{function.name}")
    try:
        return rule(*args, **keywords)
    except (AttributeError, TypeError) as error:
        raise _explain_failure(function, args) from error


def evaluate_call(function: Function, args: Arguments, kwargs: Keywords) -> Any:
    """Return the result of a call.

    Raises:
        RuntimeError: The shapes or arguments are invalid.
        NeedsLibrary: No handler or rule covers the call.
    """
    if not args:
        args, kwargs = move_first_to_positional(kwargs)
    try:
        output = _run_handler(function, args, kwargs)
    except UnsupportedOperation:
        output = _run_opaque_rule(function, args, kwargs)
    target = kwargs.get("out")
    if function.is_in_place or kwargs.get("inplace"):
        target = args[0]
    if target is None or output is target:
        return output
    if function.is_view or target._shape != output._shape:
        target.adopt(output)
    else:
        write_tensor(target, output)
    if function.name == "setitem":
        return None
    return target
