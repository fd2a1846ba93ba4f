"""Parses a .tflite file's tables. Tensor values stay in the memory-mapped file until they are needed."""

import mmap
import re
import struct
from typing import TYPE_CHECKING, Any, NamedTuple

from cnncalc.ir.tensor import BITS
from cnncalc.ir.tflite_model import LiteGraph, LiteModel, LiteOperator, LiteTensor
from cnncalc.readers.common.constant_folding import STRUCT_FORMATS
from cnncalc.readers.tflite import schema
from cnncalc.readers.tflite.flatbuffer import Table, read_scalar_map
from cnncalc.support import limits
from cnncalc.support.diagnostics import SpecError, make_error, make_model_error

if TYPE_CHECKING:
    import numpy as np

# What a corrupt file can raise. It is reported as an error, and never becomes a row.
MALFORMED = (struct.error, LookupError, ValueError, TypeError, AttributeError, ArithmeticError)
_MAX_TABLES = 10_000  # operator codes, subgraphs or metadata entries
_MAX_DECODED_ELEMENTS = 64
_MAX_LABEL_BYTES = 2**22
_MAIN_OPERATION = re.compile(r"/(conv(olution|2d|1d|3d)\w*|depthwise|matmul)(_\d+)?\d*$", re.IGNORECASE)


def create_malformed_error(path: str, cause: Exception) -> SpecError:
    message = f"{path} is not a TensorFlow Lite model, or is truncated: {cause}"
    return make_model_error(message, path, "convert or download it again")


class TensorStorage(NamedTuple):
    """How the file stores a tensor."""

    table: Table
    offset: int
    length: int

    @property
    def quantization(self) -> Table | None:
        return self.table.get_table(schema.TENSOR_QUANTIZATION)

    @property
    def shape_signature(self) -> tuple[int, ...]:
        """The shape with -1 for each dynamic size, or () if it has none."""
        return self.table.get_vector(schema.TENSOR_SHAPE_SIGNATURE)

    def get_scales(self) -> tuple[tuple[float, ...], tuple[int, ...]]:
        """Return the scales and the zero points."""
        if not (quantization := self.quantization):
            return (), ()
        zero_points = quantization.get_vector(schema.QUANTIZATION_ZERO_POINT, "q")
        return quantization.get_vector(schema.QUANTIZATION_SCALE, "f"), zero_points or (0,)

    def count_sparse_bytes(self) -> int | None:
        """Return the size of a sparse tensor's values and indices, or None for a dense tensor."""
        sparsity = self.table.get_table(schema.TENSOR_SPARSITY)
        if not sparsity:
            return None
        total = self.length
        for dimension in sparsity.get_tables(schema.SPARSITY_DIMENSIONS, 2 * limits.AXES):
            for type_slot, vector_slot in schema.DIMENSION_INDEX_VECTORS:
                if vector := dimension.get_table(vector_slot):
                    total += (
                        vector.locate_vector(0)[1] * schema.SPARSE_INDEX_WIDTHS[dimension.get_scalar(type_slot, "B")]
                    )
        return total

    def find_undecodable_encoding(self, tensor: LiteTensor) -> str | None:
        """Return the name of an encoding for which `load_array` cannot give the values."""
        if self.table.get_scalar(schema.TENSOR_SPARSITY, "I"):
            return "sparse weights"
        if self.table.get_scalar(schema.TENSOR_EXTERNAL_BUFFER, "I"):
            return "weights in an external buffer"
        if tensor.scale_count and not self.get_scales()[0]:
            return "blockwise quantization"
        if tensor.dtype not in STRUCT_FORMATS and "int" not in tensor.dtype:
            return f"{tensor.dtype} weights"
        return None


def _derive_layer_name(tensor_name: str, code: str) -> str:
    """The converter names a tensor with the paths of all the operations that it fused, separated by semicolons."""
    paths = [path for path in tensor_name.split(";") if "/" in path]
    if not paths:
        return code.lower()
    return next(filter(_MAIN_OPERATION.search, reversed(paths)), paths[0]).split("/")[-2]


def _read_operator_code(table: Table) -> str:
    number = max(table.get_scalar(schema.CODE_BUILTIN, "i"), table.get_scalar(schema.CODE_DEPRECATED_BUILTIN, "b"))
    if not 0 <= number < len(schema.OPERATOR_CODES):
        return f"operator {number}"
    name: str = schema.OPERATOR_CODES[number]
    if name == "CUSTOM":
        return table.get_string(schema.CODE_CUSTOM)
    return name


def _read_options(operator: Table) -> dict[str, Any]:
    """Return an operator's options. A field that is newer than our schema is named by its slot, as `field7`."""
    table = operator.get_table(schema.OPERATOR_OPTIONS)
    if table is None:
        try:
            return read_scalar_map(operator.get_bytes(schema.OPERATOR_CUSTOM_OPTIONS))
        except MALFORMED:  # A custom operator may keep its options in any format.
            return {}
    options: dict[str, Any] = {}
    fields = schema.get_option_fields(operator.get_scalar(schema.OPERATOR_OPTIONS_TYPE, "B"))
    for slot, (name, format, default) in enumerate(fields):
        if format == "s":
            options[name] = table.get_string(slot)
        elif format[0] == "[":
            options[name] = table.get_vector(slot, format[1])
        else:
            options[name] = table.get_scalar(slot, format, default)
    for slot in range(len(fields), len(table.field_offsets)):
        if table.field_offsets[slot]:
            options[f"field{slot}"] = table.get_scalar(slot, "B")
    return options


class LiteFile:
    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "rb") as file:
            if file.read(8)[4:] != b"TFL3":
                raise ValueError("it lacks the identifier TFL3")
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        root = Table(self._data, 0)
        self._codes = list(map(_read_operator_code, root.get_tables(schema.MODEL_OPERATOR_CODES, _MAX_TABLES)))
        self._buffers = root.get_tables(schema.MODEL_BUFFERS)
        self.storages: list[list[TensorStorage]] = []  # by subgraph and tensor index
        subgraphs = root.get_tables(schema.MODEL_SUBGRAPHS, _MAX_TABLES)
        graphs = [self._read_graph(table, len(subgraphs)) for table in subgraphs]
        self.model = LiteModel(graphs, len(self._data), self._read_offline_offsets(root))
        if not graphs or not graphs[0].inputs or not graphs[0].outputs:
            raise ValueError("it has no input or no output")

    def _locate_buffer(self, index: int) -> tuple[int, int]:
        buffer = self._buffers[index]
        offset, length = buffer.locate_vector(schema.BUFFER_DATA)
        if not length:  # A model of more than 2 GB keeps its buffers after the tables.
            offset, length = buffer.get_scalar(schema.BUFFER_OFFSET, "Q"), buffer.get_scalar(schema.BUFFER_SIZE, "Q")
        if offset + length > len(self._data):
            raise ValueError(f"buffer {index} extends past the end of the file")
        return offset, length

    def _read_tensor(self, storage: TensorStorage) -> LiteTensor:
        table = storage.table
        shape, tensor_type = table.get_vector(schema.TENSOR_SHAPE), table.get_scalar(schema.TENSOR_TYPE, "B")
        if len(shape) > limits.AXES or min(shape, default=0) < 0:
            raise ValueError("a tensor's shape is invalid")
        if tensor_type >= len(schema.DTYPES):
            raise make_error("unsupported", f"the model uses tensor type {tensor_type}, whose size is not known")
        scale_count = 0
        if quantization := storage.quantization:
            has_details = quantization.get_scalar(schema.QUANTIZATION_DETAILS_TYPE, "B") != 0
            scale_count = quantization.locate_vector(schema.QUANTIZATION_SCALE)[1] or int(has_details)
        return LiteTensor(
            table.get_string(schema.TENSOR_NAME),
            shape,
            schema.DTYPES[tensor_type],
            is_constant=storage.length > 0 or table.get_scalar(schema.TENSOR_EXTERNAL_BUFFER, "I") != 0,
            is_variable=table.get_scalar(schema.TENSOR_IS_VARIABLE, "?", False),
            scale_count=scale_count,
        )

    def _read_operator(self, table: Table, tensors: list[LiteTensor]) -> LiteOperator:
        code = self._codes[table.get_scalar(schema.OPERATOR_CODE_INDEX, "I")]
        inputs, outputs = table.get_vector(schema.OPERATOR_INPUTS), table.get_vector(schema.OPERATOR_OUTPUTS)
        _check_indices([*outputs, *(index for index in inputs if index != -1)], range(len(tensors)))
        name = _derive_layer_name(tensors[outputs[0]].name if outputs else "", code)
        return LiteOperator(code, name, inputs, outputs, _read_options(table))

    def _read_graph(self, table: Table, graph_count: int) -> LiteGraph:
        storages = [
            TensorStorage(tensor, *self._locate_buffer(tensor.get_scalar(schema.TENSOR_BUFFER, "I")))
            for tensor in table.get_tables(schema.SUBGRAPH_TENSORS)
        ]
        self.storages.append(storages)
        tensors = list(map(self._read_tensor, storages))
        operators = [self._read_operator(operator, tensors) for operator in table.get_tables(schema.SUBGRAPH_OPERATORS)]
        inputs, outputs = table.get_vector(schema.SUBGRAPH_INPUTS), table.get_vector(schema.SUBGRAPH_OUTPUTS)
        _check_indices([*inputs, *outputs], range(len(tensors)))
        # A subgraph may call only later ones, so there is no recursion.
        callees = [index for operator in operators for index in operator.called_subgraphs]
        _check_indices(callees, range(len(self.storages), graph_count))
        return LiteGraph(tensors, operators, inputs, outputs)

    def _read_offline_offsets(self, root: Table) -> tuple[int, ...]:
        for entry in root.get_tables(schema.MODEL_METADATA, _MAX_TABLES):
            if entry.get_string(schema.METADATA_NAME) == "OfflineMemoryAllocation":
                offset, length = self._locate_buffer(entry.get_scalar(schema.METADATA_BUFFER, "I"))
                return struct.unpack_from(f"<{length // 4}i", self._data, offset)[3:]  # after a header of 3 numbers
        return ()

    def read_labels(self) -> tuple[str, ...]:
        """Return the lines of the one label file in the zip archive that TFLite's metadata appends to a model."""
        if self._data[-22:-18] != b"PK\x05\x06":
            return ()
        import zipfile
        import zlib

        try:
            with zipfile.ZipFile(self.path) as archive:
                (name,) = [name for name in archive.namelist() if "label" in name.lower() and name.endswith(".txt")]
                with archive.open(name) as file:
                    return tuple(file.read(_MAX_LABEL_BYTES).decode().splitlines())
        except zipfile.BadZipFile, zlib.error, ValueError, RuntimeError, OSError, EOFError:
            return ()

    def read_small_constant(self, graph_index: int, index: int) -> tuple[Any, ...] | None:
        """Return the real values of a small tensor that has at most one scale."""
        tensor, storage = self.model.graphs[graph_index].tensors[index], self.storages[graph_index][index]
        is_plain = tensor.dtype in STRUCT_FORMATS and storage.length == tensor.byte_count and tensor.scale_count < 2
        if tensor.element_count > _MAX_DECODED_ELEMENTS or not is_plain:
            return None
        numbers = struct.unpack_from(
            f"<{tensor.element_count}{STRUCT_FORMATS[tensor.dtype]}", self._data, storage.offset
        )
        scales, zero_points = storage.get_scales()
        if scales and "int" in tensor.dtype:
            return tuple((number - zero_points[0]) * scales[0] for number in numbers)
        return numbers

    def is_all_zeros(self, graph_index: int, index: int) -> bool:
        _, offset, length = self.storages[graph_index][index]
        return not self._data[offset : offset + length].strip(b"\0")

    def load_array(self, graph_index: int, index: int) -> np.ndarray:
        """Return the real values of a constant tensor."""
        import numpy as np

        tensor, storage = self.model.graphs[graph_index].tensors[index], self.storages[graph_index][index]
        if storage.length != tensor.byte_count:
            raise create_malformed_error(self.path, ValueError(f"the buffer of {tensor.name} has the wrong size"))
        payload, bits = self._data[storage.offset : storage.offset + storage.length], BITS[tensor.dtype]
        if bits < 8:
            # Shift each field to the top of its byte, and back with sign extension.
            packed = np.frombuffer(payload, "i1" if tensor.dtype.startswith("int") else "u1")
            fields = [packed << shift >> 8 - bits for shift in range(8 - bits, -1, -bits)]
            values = np.stack(fields, -1).ravel()[: tensor.element_count].reshape(tensor.shape)
        else:
            values = np.frombuffer(payload, f"<{STRUCT_FORMATS[tensor.dtype]}").reshape(tensor.shape)
        if not (quantization := storage.quantization) or not tensor.scale_count:
            return values
        # Old files give a bias the quantized axis of its kernel.
        axis = min(quantization.get_scalar(schema.QUANTIZATION_AXIS, "i"), values.ndim - 1)
        broadcast_shape = [-1, *[1] * (values.ndim - 1 - axis)][: values.ndim]
        scales, zero_points = (np.reshape(vector, broadcast_shape) for vector in storage.get_scales())
        return np.asarray((values - zero_points.astype(np.float64)) * scales)


def _check_indices(indices: list[int], valid_indices: range) -> None:
    if not all(index in valid_indices for index in indices):
        raise ValueError("a tensor or subgraph index is out of range")
