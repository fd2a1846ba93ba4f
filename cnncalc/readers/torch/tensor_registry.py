"""Identifies the tensors that do not depend on the input: parameters, buffers and constants."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from math import prod
from typing import Any

from cnncalc.ir.network import Node
from cnncalc.ir.weights import BUFFER, FROZEN, LITERAL, TRAINED, Weight
from cnncalc.readers.common.builder import Initializer
from cnncalc.readers.torch.backend import Backend, TorchTensor
from cnncalc.readers.torch.functions import VALUE_PRESERVING
from cnncalc.readers.torch.inventory import Inventory
from cnncalc.support.diagnostics import Span


class ValueLoader:
    """Loads a tensor's values as they were when the trace read them, even if the model later overwrites them."""

    __slots__ = ("backend", "tensor")

    def __init__(self, backend: Backend, tensor: TorchTensor) -> None:
        self.backend = backend
        self.tensor = tensor

    def __call__(self) -> Any:
        return self.backend.convert_to_numpy(self.tensor)


class TensorRegistry:
    """Maps each tensor that is not data to a `Initializer` operand, and undoes the model's writes to its own tensors.

    Attributes:
        device: The device that the stand-in tensors report.
        has_backups: Whether the model may have overwritten one of the user's tensors.
        overwritten_ids: The parameters and buffers that were overwritten after one of `nodes` had read them.
        quantized_dtypes: The stored dtype of each unpacked weight of a quantized module, by id.
        foreign_parameters: The parameters that the forward pass uses but the model does not register, by id.
        foreign_parameter_span: The line at which the first of them was used.
    """

    def __init__(
        self,
        inventory: Inventory,
        nodes: list[Node],
        reachable_tensors: list[TorchTensor],
        has_values: bool,
        find_caller_span: Callable[[], Span | None],
    ) -> None:
        self.inventory, self.backend = inventory, inventory.backend
        self.parameters = inventory.collect_tensors("_parameters")
        self.buffers = inventory.collect_tensors("_buffers")
        self.foreign_parameters: dict[int, TorchTensor] = {}
        self.foreign_parameter_span: Span | None = None
        self.has_backups = False
        self._has_values = has_values
        self._reachable_tensors = reachable_tensors
        self._find_caller_span = find_caller_span
        self._is_lazy = self.backend.torch.nn.parameter.is_lazy
        self.quantized_dtypes: dict[int, str] = {}
        self._operands: dict[int, Initializer] = {}
        self._constants: dict[int, TorchTensor] = {}  # these references keep the ids from being reused
        self._loaders: dict[Hashable, list[tuple[int, ValueLoader]]] = {}  # of constants, by storage
        self._backed_up_ids: set[int] = set()
        self._undo_actions: list[Callable[[], object]] = []
        self._write_count = 0
        self.overwritten_ids: set[Hashable] = set()
        self._written_ids: set[int] = set()
        self._nodes = nodes
        self._scanned_node_count = 0
        self._read_weights: dict[Hashable, list[Weight]] = {}  # by identity

        for module_id, replacement in inventory.replacements.items():
            for name, (tensor, dtype) in replacement.weights.items():
                self.buffers.pop(id(tensor), None)
                self.parameters[id(tensor)] = inventory.qualify_name(module_id, name), tensor
                self.quantized_dtypes[id(tensor)] = dtype
        self.device = self.backend.torch.device("cpu")
        for _, first_parameter in self.parameters.values():
            if not first_parameter.is_meta:
                self.device = first_parameter.device
            break

    def get_stored_dtype(self, tensor: TorchTensor) -> str:
        return self.quantized_dtypes.get(id(tensor)) or self.backend.get_dtype_name(tensor.dtype)

    def register_constant(self, tensor: TorchTensor) -> None:
        """Record that the traced code computed `tensor` from constants, although it may be a meta tensor."""
        if tensor.is_meta:
            self._constants[id(tensor)] = tensor

    def register_alias(self, tensor: TorchTensor, operand: Initializer) -> None:
        self._operands[id(tensor)] = operand
        self._constants[id(tensor)] = tensor

    def register_weight_view(
        self, view: TorchTensor, source: TorchTensor, operand: Initializer, function_name: str
    ) -> bool:
        """Register `view` as the weight `operand` if it has the same values in the same order. Return whether it is."""
        if operand.weight.status == LITERAL:
            return False
        if view is source or not operand.weight.size:
            return True
        is_ordered = function_name in VALUE_PRESERVING
        if function_name in ("getitem", "expand"):
            is_ordered = view._base is not None and view.is_contiguous()
        if not is_ordered or view.numel() != source.numel():
            return False
        self.register_alias(view, operand.with_shape(tuple(view.shape)))
        return True

    def get_operand(self, tensor: TorchTensor) -> Initializer | None:
        """Return the operand for `tensor`, or None for a meta tensor that comes from untraced code."""
        key = id(tensor)
        try:
            shape = tuple(tensor.shape)
        except RuntimeError, ValueError:
            if not self._is_lazy(tensor):
                raise
            return Initializer(Weight(key, LITERAL), (0,))
        operand = self._operands.get(key)
        if operand is not None and operand.shape == shape:
            return operand
        weight = self.create_weight(tensor)
        if weight is None:
            return self._create_literal(tensor, shape)
        operand = self._operands[key] = Initializer(weight, shape)
        return operand

    def create_weight(self, tensor: TorchTensor) -> Weight | None:
        """Return the weight for a parameter or buffer of the model, and None for any other tensor."""
        key = id(tensor)
        if entry := self.parameters.get(key):
            status = TRAINED if tensor.requires_grad else FROZEN
        elif entry := self.buffers.get(key):
            status = BUFFER
        else:
            return None
        backend, loader = self.backend, None
        if (self._has_values or status == BUFFER) and backend.has_values(tensor):
            loader = ValueLoader(backend, tensor)
        dtype = self.quantized_dtypes.get(key) or backend.get_dtype_name(tensor.dtype)
        return Weight(key, status, tensor.numel(), dtype, entry[0], loader)

    def _create_literal(self, tensor: TorchTensor, shape: tuple[int, ...]) -> Initializer | None:
        key, backend = id(tensor), self.backend
        if isinstance(tensor, backend.torch.nn.Parameter):
            if not self.foreign_parameters:
                self.foreign_parameter_span = self._find_caller_span()
            self.foreign_parameters[key] = tensor
        elif tensor.is_meta and key not in self._constants and key not in self._attribute_ids:
            return None
        loader = None
        if backend.has_values(tensor):
            loader = ValueLoader(backend, tensor)
            self._loaders.setdefault(backend.get_storage_key(tensor), []).append((key, loader))
        weight = Weight((key, self._write_count), LITERAL, prod(shape), self.get_stored_dtype(tensor), "", loader)
        value = backend.get_scalar_value(tensor)
        operand = Initializer(weight, shape, None if value is None else [value])
        self.register_alias(tensor, operand)
        return operand

    @cached_property
    def _attribute_ids(self) -> set[int]:
        return set(map(id, self._reachable_tensors))

    @cached_property
    def _protected_storages(self) -> dict[Hashable, list[int]]:
        """The ids of the user's tensors, by storage key."""
        tensors = [tensor for _, tensor in (*self.parameters.values(), *self.buffers.values())]
        storages: dict[Hashable, list[int]] = {}
        for tensor in tensors + self._reachable_tensors:
            storages.setdefault(self.backend.get_storage_key(tensor), []).append(id(tensor))
        return storages

    def _snapshot_weight(self, key: int) -> None:
        """Keep the values of the weight `key` for the nodes that have read it, before the model overwrites it."""
        self._written_ids.add(key)
        for node in self._nodes[self._scanned_node_count :]:
            for weight in filter(None, node.weights):
                self._read_weights.setdefault(weight.identity, []).append(weight)
        self._scanned_node_count = len(self._nodes)
        if key in self._read_weights and key not in self.overwritten_ids:
            self.overwritten_ids.add(key)
            weights = self._read_weights[key]
            if key in self._operands:  # a node may have a rearranged weight, which wraps this one's loader
                weights.append(self._operands[key].weight)
            for loader in {weight.load for weight in weights}:
                if isinstance(loader, ValueLoader):
                    loader.tensor = loader.tensor.detach().clone()

    def prepare_write(self, tensor: TorchTensor) -> None:
        """Back up `tensor` if it belongs to the user, and detach the constants that were read from its storage."""
        storage_key = self.backend.get_storage_key(tensor)
        if storage_key is None:
            return
        self._write_count += 1
        for key, loader in self._loaders.pop(storage_key, ()):
            loader.tensor = loader.tensor.clone()
            self._operands.pop(key, None)
        if storage_key in self._protected_storages:
            for key in self._protected_storages[storage_key]:
                self._snapshot_weight(key)
            self.back_up(tensor)

    def back_up(self, tensor: TorchTensor) -> None:
        if id(tensor) not in self._backed_up_ids and self.backend.get_storage_key(tensor) is not None:
            self.has_backups = True
            self._backed_up_ids.add(id(tensor))
            self._undo_actions.append(self.backend.back_up_tensor(tensor))

    def prepare_setattr(self, tensor: TorchTensor, attribute_name: str) -> None:
        if not self._is_lazy(tensor):
            if attribute_name == "data":
                self.has_backups = True
                self._snapshot_weight(id(tensor))
            self._undo_actions.append(partial(setattr, tensor, attribute_name, getattr(tensor, attribute_name)))

    def undo_writes(self) -> None:
        """Restore the user's tensors. The operands keep the values that the forward pass gave them."""
        if not self._undo_actions:
            return
        with self.backend.torch.no_grad():
            for key in (self._backed_up_ids | self._written_ids) & self._operands.keys():
                if isinstance(loader := self._operands[key].weight.load, ValueLoader):
                    loader.tensor = loader.tensor.clone()
            while self._undo_actions:
                self._undo_actions.pop()()
