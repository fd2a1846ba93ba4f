"""Parses an ONNX file without reading its large tensors, so that the cost depends on the graph alone."""

import mmap
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from cnncalc.readers.onnx.functions import inline_functions
from cnncalc.support.diagnostics import make_model_error
from cnncalc.support.extras import make_missing_extra_error

if TYPE_CHECKING:
    from onnx import ModelProto

# For each message type, the field numbers that lead to tensors, with the message type of each.
_TENSOR_PATHS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor"},
}
# The fields of a tensor that hold little-endian values: float_data, raw_data and double_data.
_PAYLOAD_FIELDS = (4, 9, 10)
_EXTERNAL_DATA_FIELD = 13
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}  # by wire type
_MAX_INLINE_BYTES = 2**13
_SCHEMA_MODULE = "cnncalc_onnx_schema"
# The key, among a stripped tensor's external data, whose value is the offset and length of its payload.
PAYLOAD_KEY = "cnncalc.offset"


class ModelFile(NamedTuple):
    model: ModelProto
    data: mmap.mmap
    path: str


def _read_varint(data: mmap.mmap, offset: int) -> tuple[int, int]:
    """Return the value, and the offset after it."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[offset]
        offset += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, offset
    raise ValueError("a varint is longer than 10 bytes")


def _encode_field(field_number: int, content: bytes) -> bytes:
    header, length = bytearray([field_number << 3 | _LENGTH_DELIMITED]), len(content)
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length]) + content


def _strip_payloads(data: mmap.mmap, offset: int, end: int, message_type: str) -> bytes:
    """Return the message in `data[offset:end]`, with each large tensor payload replaced by its location."""
    chunks, copied_until = [], offset
    while offset < end:
        field_start = offset
        key, offset = _read_varint(data, offset)
        field_number, wire_type = key >> 3, key & 7
        if wire_type == _VARINT:
            length, offset = 0, _read_varint(data, offset)[1]
        elif wire_type == _LENGTH_DELIMITED:
            length, offset = _read_varint(data, offset)
        else:
            length = _FIXED_WIDTHS[wire_type]
        field_end = offset + length
        if field_end > end or not field_number:
            raise ValueError("a field is invalid, or extends past its message")
        if length > _MAX_INLINE_BYTES and field_number in _TENSOR_PATHS.get(message_type, _PAYLOAD_FIELDS):
            if message_type == "tensor":
                entry = _encode_field(1, PAYLOAD_KEY.encode()) + _encode_field(2, b"%d %d" % (offset, length))
                replacement = _encode_field(_EXTERNAL_DATA_FIELD, entry)
            else:
                inner_type = _TENSOR_PATHS[message_type][field_number]
                replacement = _encode_field(field_number, _strip_payloads(data, offset, field_end, inner_type))
            chunks += [data[copied_until:field_start], replacement]
            copied_until = field_end
        offset = field_end
    return b"".join([*chunks, data[copied_until:end]])


def _import_schema() -> ModuleType:
    """Import only the onnx package's message classes. `import onnx` takes several times as long as a whole command."""
    if module := sys.modules.get("onnx") or sys.modules.get(_SCHEMA_MODULE):
        return module
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations or [])
    if not spec or not spec.loader:
        raise make_missing_extra_error("onnx", "reading an ONNX file")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules[_SCHEMA_MODULE] = module
    return module


def parse_file(path: str) -> ModelFile:
    """Return the model, with its functions inlined and its large tensors left in the memory-mapped file."""
    model = _import_schema().ModelProto()
    from google.protobuf.message import DecodeError

    with open(path, "rb") as file:
        try:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if hasattr(mmap, "MADV_RANDOM"):
                data.madvise(mmap.MADV_RANDOM)  # Otherwise read-ahead fetches the payload behind each header.
            model.ParseFromString(_strip_payloads(data, 0, len(data), "model"))
        except DecodeError, ValueError, LookupError:
            model.Clear()
    if not model.graph.node or not model.graph.output:
        raise make_model_error(f"{path} is not an ONNX model, or is truncated", path, "export or download it again")
    if model.functions:
        inline_functions(model, path)
    return ModelFile(model, data, path)


def decode_name(name: str | bytes) -> str:
    """Protobuf returns a string field as bytes if it is not valid UTF-8."""
    if isinstance(name, str):
        return name
    return name.decode(errors="backslashreplace")
