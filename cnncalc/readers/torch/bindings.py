"""Associates the tensors that the model's code holds with the graph's nodes."""

from typing import Any

from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import BUFFER
from cnncalc.readers.common.builder import Builder, Initializer, Operand, Result
from cnncalc.readers.torch.aliasing import AliasTracker
from cnncalc.readers.torch.backend import TorchTensor
from cnncalc.readers.torch.calls import convert_number
from cnncalc.readers.torch.containers import rebuild_sequence
from cnncalc.readers.torch.handlers.quantized import QUANTIZATION
from cnncalc.readers.torch.handlers.types import DTypeName
from cnncalc.readers.torch.scopes import ScopeStack
from cnncalc.readers.torch.stride_tracking import StrideTracker
from cnncalc.readers.torch.tensor_registry import TensorRegistry

_PLAIN_TYPES = frozenset({int, float, bool, str, type(None)})


class Bindings:
    """Converts tensors to operands, and results to stand-ins: meta tensors that have a shape but no values.

    Attributes:
        stand_ins: The node output for each tensor that depends on the input's data, by id.
        computed: The node output for each real tensor that is computed from weights or from an example input, by id.
        example_ids: Those of `computed` that come from an example input.
        has_data, has_weights, has_example: What the operands converted since `reset_flags` include.
        has_rebound_weights: Whether the model has written data to a tensor that was not a stand-in, such as a buffer.
        unavailable_values: Why `run` lacks the values of one of those operands, or an empty string.
    """

    def __init__(self, builder: Builder, registry: TensorRegistry, scopes: ScopeStack) -> None:
        self.builder, self.registry, self.scopes = builder, registry, scopes
        self.backend = registry.backend
        self.aliases = AliasTracker(builder)
        self.strides = StrideTracker(builder, registry)
        self.stand_ins: dict[int, Result] = {}
        self.computed: dict[int, Result] = {}
        self.example_ids: set[int] = set()
        self.keepalive: list[TorchTensor] = []  # so that no id is reused
        self.has_data = self.has_weights = self.has_example = False
        self.unavailable_values = ""
        self.has_rebound_weights = False
        self._blanks: dict[Tensor, TorchTensor] = {}  # copying one is faster than creating a meta tensor
        self._stale_keys = self.aliases.stale_keys

    def reset_flags(self) -> None:
        self.has_data = self.has_weights = self.has_example = False
        self.unavailable_values = ""

    def create_stand_in(self, result: Result) -> TorchTensor:
        blank = self._blanks.get(result.tensor)
        if blank is None:
            blank = self._blanks[result.tensor] = self.backend.create_meta_tensor(result.shape, result.dtype)
        tensor = self.backend.copy_meta_tensor(blank)
        self.stand_ins[id(tensor)] = result
        self.keepalive.append(tensor)
        return tensor

    def create_stand_ins(self, value: Any) -> Any:
        """Return a handler's result with a stand-in for each operand."""
        if isinstance(value, Result | Initializer):
            return self.create_stand_in(self.builder.as_result(value))
        if isinstance(value, tuple | list):
            return rebuild_sequence(value, [self.create_stand_ins(item) for item in value])
        return value

    def bind_data(self, tensor: TorchTensor, result: Result) -> None:
        """Make an existing tensor the stand-in for `result`. Its real values, if it has any, no longer count."""
        if id(tensor) not in self.stand_ins:
            self.keepalive.append(tensor)
            self.has_rebound_weights = True
        self.stand_ins[id(tensor)] = result

    def bind_computed(self, tensor: TorchTensor, result: Result, is_example: bool = False) -> None:
        self.computed[id(tensor)] = result
        self.keepalive.append(tensor)
        if is_example:
            self.example_ids.add(id(tensor))

    def get_result(self, tensor: TorchTensor) -> Result | None:
        return self.stand_ins.get(id(tensor)) or self.computed.get(id(tensor))

    def get_sizes(self, tensor: TorchTensor) -> tuple[int, ...]:
        """Return the shape of `tensor`, with symbolic sizes if the builder tracks them."""
        if result := self.get_result(tensor):
            return self.builder.get_sizes(result)
        return tuple(tensor.shape)

    def convert(self, value: Any) -> Any:
        """Return a call's argument as handlers take it: with operands, tuples, builtin numbers and dtype names."""
        key = id(value)
        if key in self.stand_ins:
            self.has_data = True
            if key in self._stale_keys:
                self._refresh(key)
            return self.stand_ins[key]
        # Exact type tests come first, since `isinstance` with a tensor class is slow when it fails.
        value_type = type(value)
        if value_type in _PLAIN_TYPES:
            return value
        if value_type is tuple or value_type is list:
            return tuple([item if type(item) is int else self.convert(item) for item in value])
        if key in self.registry.parameters or isinstance(value, self.backend.tensor_type):
            return self._convert_tensor(value)
        return self._convert_other(value)

    def _refresh(self, key: int) -> None:
        self.scopes.begin_operation(self.builder, "setitem")
        self.builder.is_in_place = True
        self.stand_ins[key] = self.aliases.refresh(key)

    def _convert_tensor(self, tensor: TorchTensor) -> Operand:
        key = id(tensor)
        if key in self.computed:
            self.has_weights = True
            self.has_example |= key in self.example_ids
            return self.computed[key]
        operand = self.registry.get_operand(tensor)
        if operand is None:
            return self._bind_untraced(tensor)
        if operand.weight.identity in self.registry.overwritten_ids:
            self.unavailable_values = f"a write to `{operand.weight.name}` between two reads of it"
        if operand.weight.is_parameter:
            self.has_weights = True
            if key in self.registry.quantized_dtypes:
                self.unavailable_values = QUANTIZATION
        elif operand.weight.load is None and operand.weight.size and not tensor.is_meta:
            self.unavailable_values = "a constant that only the installed PyTorch computes (use --torch)"
        return operand

    def _convert_other(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return tuple(map(self.convert, value))
        if isinstance(value, self.backend.torch.dtype):
            return DTypeName(self.backend.get_dtype_name(value))
        return convert_number(value)

    def _bind_untraced(self, tensor: TorchTensor) -> Result:
        """Bind a meta tensor that code outside Python, such as a C++ extension, derived from a stand-in."""
        result = self.get_result(tensor._base)
        if result is None or result.shape != tensor.shape:
            self.scopes.begin_operation(self.builder, "compiled_code")
            latest = max(self.stand_ins.values(), key=lambda candidate: candidate.index)
            dtype = self.backend.get_dtype_name(tensor.dtype)
            result = self.builder.add_opaque("compiled code", [latest], tuple(tensor.shape), dtype)
        self.bind_data(tensor, result)
        self.has_data = True
        return result

    def back_up_buffers(self, tensors: list[TorchTensor]) -> None:
        """Back up the buffers among `tensors`. An operator, such as an observer's, may update any that it receives."""
        for tensor in tensors:
            if self.get_result(tensor) is None:
                operand = self.registry.get_operand(tensor)
                if operand is not None and operand.weight.status == BUFFER:
                    self.registry.back_up(tensor)
