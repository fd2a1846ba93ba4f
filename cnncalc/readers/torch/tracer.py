"""Traces a forward pass. Each operation on data is translated into layers, and returns a tensor without values.

The shapes come from our own rules, so the pass reaches its end even where PyTorch would raise an error. Operations on
weights and constants alone are executed, so that the model's code can read their results.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Initializer, Result, UnsupportedOperation
from cnncalc.readers.common.dynamic_shapes import specialize, to_concrete
from cnncalc.readers.torch import functions
from cnncalc.readers.torch.backend import Arguments, Backend, Keywords, TorchCallable, TorchTensor
from cnncalc.readers.torch.bindings import Bindings
from cnncalc.readers.torch.calls import (
    KEYWORD_ALIASES,
    Call,
    SymbolicSize,
    move_first_to_positional,
    run_handler,
    specialize_arguments,
)
from cnncalc.readers.torch.containers import flatten_sequences, iterate_tensors
from cnncalc.readers.torch.functions import FUNCTIONS, PRODUCTS, Function, describe_function
from cnncalc.readers.torch.handlers import HANDLERS
from cnncalc.readers.torch.handlers.attention import UNFUSED_ATTENTION
from cnncalc.readers.torch.handlers.types import Handler
from cnncalc.readers.torch.opaque_rows import (
    TraceStopped,
    add_opaque_rows,
    add_stop_row,
    infer_output,
)
from cnncalc.readers.torch.stride_tracking import Sharing
from cnncalc.readers.torch.training_state import TrainingRecorder
from cnncalc.support.diagnostics import SpecError

# The method that takes a shape, for each that takes another tensor's.
_SHAPE_METHODS = {"view_as": "view", "reshape_as": "reshape", "expand_as": "expand"}
_DEVICE_FLAGS = frozenset({"is_meta", "is_cpu", "is_cuda"})


class HandlerError(BaseException):
    """A handler failed on a call that PyTorch accepts. That is a bug, which the model's own `try` must not hide."""


class ConstantView(NamedTuple):
    """A call that took a view of a real tensor. It is traced if the model writes data to the storage."""

    call: Call
    output: Any


class Tracer:
    """The `__torch_function__` of a `TorchFunctionMode`. `create_tracer` adds that base class.

    Attributes:
        stop_row: The last row, if the pass stopped at an operation that needs the input's values.
        batch_squeezes: The nodes of `squeeze()` calls that removed the batch axis only because its size is 1.
            A training trace has none, since it runs at the real batch size.
    """

    def __init__(self, bindings: Bindings, fuses_attention: bool, recorder: TrainingRecorder | None) -> None:
        self.bindings = bindings
        self.builder, self.registry, self.scopes = bindings.builder, bindings.registry, bindings.scopes
        self.backend = bindings.backend
        self.stop_row: Result | None = None
        self.batch_squeezes: list[int] = []
        self._fuses_attention = fuses_attention
        self._recorder = recorder
        self._constant_views: list[ConstantView] = []

    def __torch_function__(self, func: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None) -> Any:
        kwargs = kwargs or {}
        function = FUNCTIONS.get(func) or describe_function(func)
        if function.is_query:
            return self._answer_query(function.name, func, args, kwargs)
        if self.stop_row:
            raise TraceStopped
        if "memory_format" in kwargs and kwargs["memory_format"] != self.backend.torch.preserve_format:
            self.bindings.strides.disable()
        intercept = _INTERCEPTORS.get(function.name, Tracer._dispatch_call)
        if self._recorder is None or function.name in functions.SIZE_QUERIES:
            return intercept(self, function, func, args, kwargs)
        with self._recorder.record_call():
            return intercept(self, function, func, args, kwargs)

    def _answer_query(self, name: str, func: TorchCallable, args: Arguments, kwargs: Keywords) -> Any:
        if name == "set_grad_enabled" and self._recorder:
            self._recorder.set_grad_enabled(*args)
        if not args or (result := self.bindings.stand_ins.get(id(args[0]))) is None:
            return func(*args, **kwargs)
        if name in _DEVICE_FLAGS:
            return name == f"is_{self.registry.device.type}"
        if name == "is_contiguous" and len(args) == 1 and not kwargs:
            return self.bindings.strides.is_contiguous(args[0], result.shape) is not False
        if name in ("is_contiguous", "stride"):  # the model may branch on an answer that is not the real one
            self.bindings.strides.set_strides(args[0], None)
        if name == "is_all_true":  # the argument validation of torch.distributions
            return True
        if name.startswith("assert"):
            return None
        if name == "format":  # a format specification for a number would need the value
            return repr(args[0])
        if name == "requires_grad":
            return self._recorder is not None
        if name in ("register_hook", "retain_grad"):
            return func(self.backend.create_meta_tensor((), "float32").requires_grad_(), *args[1:])
        if name == "len" and self.builder.dynamic_shapes:
            specialize(self.builder.get_sizes(result)[:1])
        return func(*args, **kwargs)

    def _get_device(self, function: Function, func: TorchCallable, args: Arguments, kwargs: Keywords) -> Any:
        if args and id(args[0]) in self.bindings.stand_ins:
            return self.registry.device
        return func(*args, **kwargs)

    def _get_size(self, function: Function, func: TorchCallable, args: Arguments, kwargs: Keywords) -> Any:
        if not self.builder.dynamic_shapes:
            return func(*args, **kwargs)
        sizes = SymbolicSize(self.bindings.get_sizes(args[0]))
        if function.name in ("numel", "nelement"):
            return sizes.numel()
        axis = next(iter(args[1:]), kwargs.get("dim"))
        if axis is None:
            return sizes
        return sizes[axis]

    def _create_like(self, function: Function, func: TorchCallable, args: Arguments, kwargs: Keywords) -> Any:
        """Run a factory on a blank tensor, since its result is a constant whatever it takes its metadata from."""
        if not args:
            args, kwargs = move_first_to_positional(kwargs)
        template = args[0]
        shape, device = (0,), template.device
        if function.name in functions.LIKE_FACTORIES:
            shape = specialize(self.bindings.get_sizes(template))
        if id(template) in self.bindings.stand_ins:
            device = self.registry.device
        blank = self.backend.torch.empty(tuple(shape), dtype=template.dtype, device=device)
        self.registry.register_constant(blank)
        return self._dispatch_call(function, func, (blank, *args[1:]), kwargs)

    def _take_shape_of_other(self, function: Function, func: TorchCallable, args: Arguments, kwargs: Keywords) -> Any:
        other = next(iter(args[1:]), kwargs.get("other"))
        method = getattr(self.backend.tensor_type, _SHAPE_METHODS[function.name])
        return self._dispatch_call(describe_function(method), method, (args[0], self.bindings.get_sizes(other)), {})

    def _convert_tensor(self, function: Function, func: TorchCallable, args: Arguments, kwargs: Keywords) -> Any:
        """Apply only the dtype of `to`, `type`, `type_as` and `cuda`, and keep every tensor on the model's device."""
        torch, tensor = self.backend.torch, args[0]
        targets = [*args[1:], *kwargs.values()]
        if function.name == "type" and not targets:
            return torch.empty(0, dtype=tensor.dtype).type()
        if function.name == "type":
            targets[0] = _get_cpu_tensor_type(torch, targets[0])
        dtypes = [getattr(target, "dtype", target) for target in targets]
        dtype = next((dtype for dtype in dtypes if isinstance(dtype, torch.dtype)), tensor.dtype)
        method = torch.Tensor.to
        keywords: Keywords = {"dtype": dtype}
        if kwargs.get("copy"):
            keywords["copy"] = True
        if self.registry.device.type != "cpu" and not tensor.is_meta:
            keywords["device"] = self.registry.device
        return self._dispatch_call(describe_function(method), method, (tensor,), keywords)

    def _set_attribute(self, function: Function, func: TorchCallable, args: Arguments, kwargs: Keywords) -> None:
        """Handle an assignment such as `weight.data = ...` or `x.requires_grad = False`."""
        tensor, value = args
        is_tensor_value = isinstance(value, self.backend.tensor_type)
        if id(tensor) in self.bindings.stand_ins or id(value) in self.bindings.stand_ins:
            if is_tensor_value and function.attribute_name == "data":
                self.bindings.strides.set_strides(tensor, self.bindings.strides.get_strides(value))
                self.bindings.bind_data(tensor, self.builder.as_result(self.bindings.convert(value)))
            return
        self.registry.prepare_setattr(tensor, function.attribute_name)
        func(tensor, value)

    def _trace_attention(self, function: Function, func: TorchCallable, args: Arguments, kwargs: Keywords) -> Any:
        if not self._fuses_attention:
            function = Function(function.name, HANDLERS[UNFUSED_ATTENTION])
        return self._dispatch_call(function, func, args, kwargs)

    def _trace_squeeze(self, function: Function, func: TorchCallable, args: Arguments, kwargs: Keywords) -> Any:
        if len(args) != 1 or kwargs or self.builder.skips_fusion:
            return self._dispatch_call(function, func, args, kwargs)
        source = self.bindings.stand_ins.get(id(args[0]))
        output = self._dispatch_call(function, func, args, kwargs)
        if source is not None and source.tensor.batch_axis == 0 and source.shape[0] == 1:
            self.batch_squeezes.append(self.bindings.stand_ins[id(output)].index)
        return output

    def _create_call(self, function: Function, func: TorchCallable, args: Arguments, kwargs: Keywords) -> Call:
        convert = self.bindings.convert
        self.bindings.reset_flags()
        if not kwargs:
            return Call(function, func, args, kwargs, list(map(convert, args)), kwargs)
        if not args:
            args, kwargs = move_first_to_positional(kwargs)
        operands = list(map(convert, args))
        keyword_operands = {KEYWORD_ALIASES.get(name, name): convert(value) for name, value in kwargs.items()}
        return Call(function, func, args, kwargs, operands, keyword_operands)

    def _dispatch_call(self, function: Function, func: TorchCallable, args: Arguments, kwargs: Keywords) -> Any:
        call = self._create_call(function, func, args, kwargs)
        if self.bindings.has_data:
            return self._trace_call(call)
        if self.bindings.has_example and (function.name in PRODUCTS or function.name == "embedding"):
            return self._trace_call(call)
        return self._execute_call(call)

    def _translate(self, call: Call, handler: Handler | None) -> Any:
        """Return the result of `handler`, or None if it does not express the call."""
        if self.bindings.unavailable_values:
            self.builder.refuse_values(self.bindings.unavailable_values)
        if handler is None:
            return None
        first_index = len(self.builder.nodes)
        try:
            return run_handler(handler, self.builder, call.operands, call.keyword_operands)
        except UnsupportedOperation:
            self.builder.mark_removable_from(first_index)
            return None
        except SpecError:
            raise
        except Exception as error:
            # If the call itself is invalid, PyTorch raises the error that the user should see.
            self._infer_output(call)
            raise HandlerError(f"the handler of `{call.function.name}` raised {error!r}") from error

    def _infer_output(self, call: Call) -> Any:
        try:
            return infer_output(self.bindings, call)
        except TraceStopped:
            self.stop_row = add_stop_row(self.bindings, call)
            raise

    def _trace_call(self, call: Call) -> Any:
        """Add the layers of a call on data, and return stand-ins for its results."""
        function, args, bindings = call.function, call.args, self.bindings
        target = call.kwargs.get("out")
        if function.is_in_place or call.kwargs.get("inplace"):
            target = args[0]
        if target is not None and id(target) not in bindings.stand_ins and self._promote_constant(target):
            call = self._create_call(function, call.func, args, call.kwargs)

        self.scopes.begin_operation(self.builder, function.name)
        self.builder.is_in_place = target is not None
        if self._recorder and function.name == "batch_norm":
            self._recorder.uses_running_statistics = not _get_batch_norm_mode(call)
        result = self._translate(call, function.handler)
        is_opaque = result is None
        if is_opaque:
            result = add_opaque_rows(bindings, call, self._infer_output(call))

        if target is not None and isinstance(result, Result | Initializer):
            if function.is_view or function.handler is None or result.shape != target.shape:
                bindings.strides.set_strides(target, None)
            self._overwrite(call, target, result)
            return None if function.name == "setitem" else target
        if function.is_view:
            return self._create_views(call, result)
        if type(result) is not Result:
            return bindings.create_stand_ins(result)
        if (
            args
            and result is call.operands[0]
            and function.name not in ("clone", "tensor")
            and "copy" not in call.kwargs
        ):
            return args[0]
        output = bindings.create_stand_in(result)
        if not is_opaque:
            bindings.strides.set_strides(output, bindings.strides.infer_output(call, result.shape))
        return output

    def _create_views(self, call: Call, result: Any) -> Any:
        """Return stand-ins for the results of a view function, and record their strides and aliases."""
        bindings, name, base_tensor, base = self.bindings, call.function.name, call.args[0], call.operands[0]
        if result is base and (name != "contiguous" or bindings.strides.is_contiguous(base_tensor, base.shape)):
            return base_tensor
        output = bindings.create_stand_ins(result)
        if id(base_tensor) not in bindings.stand_ins:
            return output
        for view in flatten_sequences(output):
            view_result = bindings.stand_ins[id(view)]
            sharing, strides = bindings.strides.infer_view(name, base_tensor, base, view_result)
            bindings.strides.set_strides(view, strides)
            if sharing is not Sharing.COPY:
                bindings.aliases.record_view(id(view), view_result, id(base_tensor), base, sharing is Sharing.UNKNOWN)
        return output

    def _overwrite(self, call: Call, tensor: TorchTensor, value: Result | Initializer) -> None:
        """Bind `tensor` to the result of an in-place call. A view function, such as `squeeze_`, writes no values."""
        bindings = self.bindings
        previous = bindings.stand_ins.get(id(tensor))
        if previous is not None and value.dtype != previous.dtype:
            value = array_ops.cast(self.builder, value, previous.dtype)
        result = self.builder.as_result(value)
        if tensor.is_meta and tensor.shape != result.shape:
            tensor.resize_(result.shape)
        bindings.bind_data(tensor, result)
        if call.function.is_view and previous is not None:
            bindings.aliases.record_view(id(tensor), result, id(tensor), previous)
        elif result is not previous:
            bindings.aliases.record_write(id(tensor), result)

    def _promote_constant(self, tensor: TorchTensor) -> bool:
        """Trace the views that share the storage of the real `tensor`, before the model writes data to it.

        Returns whether there are any, in which case they and their root are now stand-ins.
        """
        bases = {id(view): record.call.args[0] for record in self._constant_views for view in _list_outputs(record)}
        root = tensor
        while id(root) in bases:
            root = bases[id(root)]
        if not any(base is root for base in bases.values()):
            return False
        bindings = self.bindings
        self.scopes.begin_operation(self.builder, "constant")
        bindings.bind_data(root, self.builder.as_result(bindings.convert(root)))
        for record in self._constant_views:
            function, func, args, kwargs, _, _ = record.call
            if id(args[0]) in bindings.stand_ins and id(_list_outputs(record)[0]) not in bindings.stand_ins:
                traced = self._dispatch_call(function, func, args, kwargs)
                for view, stand_in in zip(_list_outputs(record), flatten_sequences(traced)):
                    result = bindings.stand_ins[id(stand_in)]
                    bindings.bind_data(view, result)
                    bindings.aliases.record_view(id(view), result, id(stand_in), result)
        return True

    def _execute_call(self, call: Call) -> Any:
        """Execute a call on weights and constants, and add its layers if it reads a parameter or is a product."""
        function, func, args, kwargs, operands, _ = call
        bindings, registry, name = self.bindings, self.registry, function.name
        is_traced, is_example = bindings.has_weights or name in PRODUCTS, bindings.has_example
        if self.builder.dynamic_shapes:
            args, kwargs = specialize_arguments(self.backend, args, kwargs)
        if kwargs.get("device") is not None and str(kwargs["device"]) not in ("cpu", "meta"):
            kwargs = kwargs | {"device": registry.device}
        is_write = self._prepare_writes(call)
        output = self.backend.execute(func, args, kwargs)
        if function.is_view and not is_write and output is not args[0]:
            self._constant_views.append(ConstantView(call, output))

        produced = args[0] if name == "setitem" else output
        tensors = [item for item in flatten_sequences(produced) if isinstance(item, self.backend.tensor_type)]
        first = next(iter(operands), None)
        if isinstance(first, Initializer) and len(tensors) == 1:
            if registry.register_weight_view(tensors[0], args[0], first, name):
                return output
            is_traced &= not (is_write and first.weight.is_parameter)
        if is_traced and tensors and name not in functions.DATA_DEPENDENT:
            self._trace_weight_call(call, produced, tensors, is_example)
        else:
            for tensor in tensors:
                registry.register_constant(tensor)
        return output

    def _prepare_writes(self, call: Call) -> bool:
        """Back up the user's tensors that `call` may modify, and return whether it is an in-place call."""
        function, _, args, kwargs, _, _ = call
        if function.handler is None or function.name in ("batch_norm", "instance_norm"):
            self.bindings.back_up_buffers(list(iterate_tensors(self.backend, (args, kwargs))))
        targets = list(iterate_tensors(self.backend, kwargs.get("out")))
        if function.is_in_place or kwargs.get("inplace"):
            targets += iterate_tensors(self.backend, args[0])
        for target in targets:
            self.registry.prepare_write(target)
        if function.name == "embedding" and kwargs.get("max_norm") is not None:
            self.registry.prepare_write(args[1])
        return bool(targets)

    def _trace_weight_call(self, call: Call, produced: Any, tensors: list[TorchTensor], is_example: bool) -> None:
        """Add the layers of an executed call, and bind the real `tensors` that it produced to their nodes."""
        name = call.function.name
        self.scopes.begin_operation(self.builder, name)
        self.builder.is_in_place = False
        result = self._translate(call, HANDLERS.get(f"weights.{name}", call.function.handler))
        operands = [item for item in flatten_sequences(result) if item is not None]
        if [to_concrete(operand.shape) for operand in operands] != [tensor.shape for tensor in tensors]:
            rows = add_opaque_rows(self.bindings, call, produced)
            operands = [item for item in flatten_sequences(rows) if isinstance(item, Result)]
        for tensor, operand in zip(tensors, operands):
            if isinstance(operand, Initializer):
                self.registry.register_alias(tensor, operand)
            else:
                self.bindings.bind_computed(tensor, operand, is_example)


def _get_batch_norm_mode(call: Call) -> bool:
    """Return the `training` argument, which has the same position in `torch.batch_norm` and `F.batch_norm`."""
    return bool(next(iter(call.operands[5:]), call.keyword_operands.get("training")))


def _list_outputs(record: ConstantView) -> list[TorchTensor]:
    return list(flatten_sequences(record.output))


def _get_cpu_tensor_type(torch: Any, target: object) -> object:
    """Return the legacy tensor type for a name such as "torch.cuda.FloatTensor", and any other `target` unchanged."""
    if isinstance(target, str):
        return getattr(torch, target.rpartition(".")[2])
    if target is torch.Tensor:
        return torch.float32
    return target


type Interceptor = Callable[[Tracer, Function, TorchCallable, Arguments, Keywords], Any]

# The functions that need more than a handler, by name.
_INTERCEPTORS: dict[str, Interceptor] = {
    "device": Tracer._get_device,
    "set_attribute": Tracer._set_attribute,
    "squeeze": Tracer._trace_squeeze,
    "multi_head_attention_forward": Tracer._trace_attention,
    **dict.fromkeys(functions.SIZE_QUERIES, Tracer._get_size),
    **dict.fromkeys(functions.LIKE_FACTORIES | functions.NEW_FACTORIES, Tracer._create_like),
    **dict.fromkeys(_SHAPE_METHODS, Tracer._take_shape_of_other),
    **dict.fromkeys(("to", "type", "type_as", "cuda"), Tracer._convert_tensor),
}


@cache
def _get_mode_class(backend: Backend) -> type[Tracer]:
    return type("Tracer", (Tracer, backend.torch.overrides.TorchFunctionMode), {})


def create_tracer(bindings: Bindings, fuses_attention: bool, recorder: TrainingRecorder | None) -> Any:
    """Return a tracer that is also the backend's `TorchFunctionMode`, and so a context manager."""
    return _get_mode_class(bindings.backend)(bindings, fuses_attention, recorder)
