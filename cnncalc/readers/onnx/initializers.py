"""Decides which of a file's constant tensors are parameters, since ONNX itself does not record that."""

import struct
from collections.abc import Hashable, Iterable
from math import prod
from typing import TYPE_CHECKING

from cnncalc.ir.network import Node
from cnncalc.ir.tensor import is_float
from cnncalc.ir.weights import BUFFER, LITERAL, TRAINED
from cnncalc.readers.common.builder import Initializer, Operand
from cnncalc.readers.common.constant_folding import STRUCT_FORMATS
from cnncalc.readers.onnx.arrays import TensorDecoder
from cnncalc.readers.onnx.file import ModelFile, decode_name
from cnncalc.readers.onnx.metadata import ExporterMetadata, TorchCall

if TYPE_CHECKING:
    from onnx import NodeProto, SparseTensorProto, TensorProto

_GENERATED_NAME_PREFIXES = ("onnx::", "/", "const", "val_")


class InitializerTable:
    """Without exporter metadata, a float array is a parameter, and so is any array that is a layer's weight."""

    def __init__(self, file: ModelFile, metadata: ExporterMetadata) -> None:
        self.decoder = TensorDecoder(file)
        self.has_split_duplicates = False  # equal initializers were taken as separate parameters, without evidence
        self._metadata = metadata
        self._protos: dict[Hashable, TensorProto] = {}  # by weight identity
        self._assumed_parameters: set[Hashable] = set()  # identities; no metadata or layer confirms these
        # An exporter that writes initializers keeps its parameters there, and only literals in Constant nodes.
        self._has_initializers = any(prod(proto.dims) > 4 for proto in file.model.graph.initializer)

    def add(self, name: str, proto: TensorProto | SparseTensorProto, is_initializer: bool) -> Initializer:
        """Return the value of an initializer, or else of a Constant node's attribute."""
        weight_name = decode_name(name) if is_initializer else ""
        if hasattr(proto, "indices"):
            array = self.decoder.create_sparse_constant(proto, name, weight_name)
        else:
            array = self.decoder.create_constant(proto, name, weight_name)
            self._protos[name] = proto
        if is_initializer and (status := self._metadata.get_status(name)):
            return array.with_status(status)
        if is_float(array.dtype) and array.size > 1 and (is_initializer or not self._has_initializers):
            self._assumed_parameters.add(name)
            return array.with_status(TRAINED)
        return array

    def is_assumed_parameter(self, array: Initializer) -> bool:
        return array.weight.identity in self._assumed_parameters

    def mark_as_weight(self, x: Operand, call: TorchCall) -> Operand:
        """Return `x` for use as a layer's weight. A literal becomes a parameter, or a buffer if `call` says so."""
        if not isinstance(x, Initializer):
            return x
        self._assumed_parameters.discard(x.weight.identity)
        if x.weight.status != LITERAL:
            return x
        is_constant = any(argument.startswith("%c_") for argument in call.arguments)
        return x.with_weight(x.weight._replace(status=BUFFER if is_constant else TRAINED, size=x.size))

    def is_filled_with(self, x: Operand | None, value: float) -> bool:
        """Return whether `x` is absent, or is an array of `value` that the exporter generated."""
        if not isinstance(x, Initializer):
            return x is None
        if x.weight.name and not x.weight.name.startswith(_GENERATED_NAME_PREFIXES):
            return False
        if x.numbers is not None:
            return set(x.numbers) == {value}
        proto = self._protos.get(x.weight.identity)
        payload = proto and self.decoder.read_bytes(proto)
        if not payload or x.dtype not in STRUCT_FORMATS:
            return False
        (first_element,) = struct.unpack_from(f"<{STRUCT_FORMATS[x.dtype]}", payload)
        return bool(first_element == value and self.decoder.is_uniform(proto))

    def _may_be_deduplicated(self, array: Initializer) -> bool:
        """Only an array whose elements vary proves that two layers share it."""
        proto = self._protos.get(array.weight.identity)
        return proto is not None and self.decoder.is_uniform(proto) is not False

    def copy(self, array: Initializer, name: str) -> Initializer:
        """Return the output of Identity, with which PyTorch's older exporter writes parameters that are equal."""
        if not self._metadata.is_from_pytorch or not array.weight.name or not self._may_be_deduplicated(array):
            return array
        self._protos[name] = self._protos[array.weight.identity]
        return array.with_weight(array.weight._replace(identity=name, name=decode_name(name)))

    def split_duplicate(self, array: Initializer, node: NodeProto, position: int, call: TorchCall) -> Initializer:
        """Return `array`, which several nodes read, with an identity of its own if it stands for equal arrays."""
        if not self._metadata.deduplicates_initializers or not is_float(array.dtype):
            return array
        weight = array.weight
        state_names = tuple(argument for argument in call.arguments if argument.startswith(("%p_", "%b_")))
        is_scalar_literal = weight.status == LITERAL and array.size == 1 and not state_names
        if is_scalar_literal or weight.identity != node.input[position] or not self._may_be_deduplicated(array):
            return array
        if weight.status != LITERAL and not self._metadata.is_from_torch_export:
            self.has_split_duplicates = True
        if array.size > 1 and node.op_type in ("Add", "Mul") and any(name.startswith("%p_") for name in state_names):
            weight = weight._replace(status=TRAINED)
        identity = weight.identity, state_names or node.output[0], node.op_type, position
        self._protos[identity] = self._protos[weight.identity]
        return array.with_weight(weight._replace(identity=identity))

    def count_assumed_table_elements(self, nodes: Iterable[Node]) -> int:
        """Return the size of the matrices that count as parameters, though they may be buffers."""
        identities = {weight.identity for node in nodes if not node.inputs for weight in node.weights if weight}
        shapes = [self._protos[identity].dims for identity in identities & self._assumed_parameters & set(self._protos)]
        return sum(prod(shape) for shape in shapes if sum(size > 1 for size in shape) > 1)
