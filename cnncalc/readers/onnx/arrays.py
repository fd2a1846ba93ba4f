"""Decodes the tensors that an ONNX file stores. Only small ones are read, unless the network is executed."""

import os
import struct
from collections.abc import Hashable
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from cnncalc.ir.tensor import count_bytes, is_float
from cnncalc.ir.weights import LITERAL, Weight
from cnncalc.readers.common.builder import Initializer
from cnncalc.readers.common.constant_folding import MAX_FOLDED_ELEMENTS, STRUCT_FORMATS
from cnncalc.readers.onnx.file import PAYLOAD_KEY, ModelFile, decode_name
from cnncalc.support.diagnostics import make_error, make_model_error

if TYPE_CHECKING:
    import numpy as np
    from onnx import SparseTensorProto, TensorProto

_STRING, _FLOAT16 = 8, 10
# By TensorProto.DataType. A tensor of undefined type counts as float32, and a string as one byte.
DTYPES = dict(
    enumerate(
        """float32 float32 uint8 int8 uint16 int16 int32 int64 uint8 bool float16 float64 uint32 uint64 complex64
        complex128 bfloat16 float8 float8 float8 float8 uint4 int4 float4 float8 uint2 int2 float6 float6""".split()
    )
)
_MAX_DECODED_FLOATS = 16


def get_dtype(data_type: int) -> str:
    if data_type not in DTYPES:
        raise make_error("unsupported", f"the model uses ONNX data type {data_type}, whose size is not known")
    return DTYPES[data_type]


def round_float32(number: float) -> float:
    """Return a float32 as its author wrote it: 0.1, not 0.10000000149."""
    return float(f"{number:.7g}")


class _ExternalData(NamedTuple):
    path: str
    offset: int
    length: int  # -1 for the rest of the file


class TensorDecoder:
    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self._directory = os.path.dirname(os.path.abspath(file.path))
        self.external_paths: set[str] = set()

    def _is_in_model_directory(self, path: str) -> bool:
        """A model hub's cache links each file to a blob store, so a link may lead to the model's real directory."""
        if "\0" in path or not path.startswith(os.path.join(self._directory, "")):
            return False
        real_directories = os.path.realpath(self._directory), os.path.dirname(os.path.realpath(self._file.path))
        return any(os.path.realpath(path).startswith(os.path.join(directory, "")) for directory in real_directories)

    def _locate_external_data(self, proto: TensorProto) -> _ExternalData | None:
        if proto.data_location != proto.EXTERNAL:
            return None
        entries = {entry.key: decode_name(entry.value) for entry in proto.external_data}
        location = entries.get("location", "")
        path = os.path.normpath(os.path.join(self._directory, location))
        if path not in self.external_paths and not self._is_in_model_directory(path):
            message = f"the external data of {decode_name(proto.name)}, `{location}`, is outside the model's directory"
            raise make_model_error(message, self._file.path, "keep external data beside the model, and export it again")
        self.external_paths.add(path)
        return _ExternalData(path, int(entries.get("offset", 0)), int(entries.get("length", -1)))

    def read_bytes(self, proto: TensorProto) -> bytes | None:
        """Return the payload, or None if the values are in a typed field or in a missing external file."""
        if external := self._locate_external_data(proto):
            if not os.path.isfile(external.path):
                return None
            with open(external.path, "rb") as file:
                file.seek(external.offset)
                return file.read(min(external.length, os.path.getsize(external.path)))
        for entry in proto.external_data:
            if entry.key == PAYLOAD_KEY:
                offset, length = map(int, entry.value.split())
                return self._file.data[offset : offset + length]
        return proto.raw_data or None

    def _read_numbers(self, proto: TensorProto, dtype: str, count: int) -> list[Any] | None:
        max_count = _MAX_DECODED_FLOATS if is_float(dtype) else MAX_FOLDED_ELEMENTS
        if dtype not in STRUCT_FORMATS or count > max_count:
            return None
        if payload := self.read_bytes(proto):
            return list(struct.unpack(f"<{count}{STRUCT_FORMATS[dtype]}", payload))
        numbers = _read_typed_field(proto)
        if len(numbers) == count:
            return numbers
        return None

    def is_uniform(self, proto: TensorProto) -> bool | None:
        """Return whether all elements are equal, as in an untrained norm, or None if they cannot be read."""
        payload = self.read_bytes(proto)
        if payload is None:
            numbers = _read_typed_field(proto)
            if numbers:
                return len(set(numbers)) == 1
            return None
        width = max(len(payload) // max(prod(proto.dims), 1), 1)
        return payload[width:] == payload[:-width]

    def _load_array(self, proto: TensorProto) -> np.ndarray:
        """Return the values. A dtype that numpy lacks is converted to float32."""
        import numpy as np

        dtype, payload = get_dtype(proto.data_type), self.read_bytes(proto)
        try:
            if payload and dtype in STRUCT_FORMATS:
                return np.frombuffer(payload, f"<{STRUCT_FORMATS[dtype]}").reshape(tuple(proto.dims))
            from onnx import TensorProto, numpy_helper

            if payload or proto.data_location == proto.EXTERNAL:
                proto = TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=payload)
            values: np.ndarray = numpy_helper.to_array(proto)
        except ValueError:
            message = f"the values of {decode_name(proto.name)} are missing or truncated"
            raise make_model_error(
                message, self._file.path, "download the model again, with its external data"
            ) from None
        if dtype in STRUCT_FORMATS:
            return values
        return values.astype(np.float32)

    def create_constant(self, proto: TensorProto, identity: Hashable, name: str = "") -> Initializer:
        """Return the tensor as a literal. The caller decides whether it is a parameter."""
        shape, dtype = tuple(proto.dims), get_dtype(proto.data_type)
        if min(shape, default=0) < 0:
            raise ValueError(f"{decode_name(proto.name)} has a negative size")
        weight = Weight(identity, LITERAL, prod(shape), dtype, name)
        external = self._locate_external_data(proto)
        if proto.data_type == _STRING or (external and not os.path.isfile(external.path)):
            return Initializer(weight, shape)
        numbers = self._read_numbers(proto, dtype, prod(shape))
        return Initializer(weight._replace(load=partial(self._load_array, proto)), shape, numbers)

    def create_sparse_constant(self, proto: SparseTensorProto, identity: Hashable, name: str = "") -> Initializer:
        """Return the tensor with its dense shape. Its stored size is that of its values and indices."""
        shape = tuple(proto.dims)
        values, indices = (self.create_constant(part, identity) for part in (proto.values, proto.indices))
        if min(shape, default=0) < 0:
            raise ValueError(f"{decode_name(proto.values.name)} has a negative size")

        def load_dense() -> np.ndarray:
            import numpy as np

            nonzero_values, positions = self._load_array(proto.values), self._load_array(proto.indices)
            dense = np.zeros(shape, nonzero_values.dtype)
            if positions.ndim == 1:
                dense.flat[positions] = nonzero_values
            else:
                dense[tuple(positions.T)] = nonzero_values
            return dense

        stored_bytes = count_bytes(values.size, values.dtype) + count_bytes(indices.size, indices.dtype)
        return Initializer(Weight(identity, LITERAL, prod(shape), values.dtype, name, load_dense, stored_bytes), shape)


def _read_typed_field(proto: TensorProto) -> list[Any]:
    numbers = list(proto.float_data or proto.int32_data or proto.int64_data or proto.double_data or proto.uint64_data)
    if proto.data_type == _FLOAT16:
        return list(struct.unpack(f"<{len(numbers)}e", struct.pack(f"<{len(numbers)}H", *numbers)))
    return numbers
