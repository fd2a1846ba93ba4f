"""The safetensors format: an 8-byte length, a JSON header of that length, and the tensors' bytes."""

import json
import os
from functools import partial
from math import prod

from cnncalc.ir.checkpoint import SavedTensor
from cnncalc.readers.checkpoints.storage import (
    MAX_HEADER_BYTES,
    MAX_TENSORS,
    NUMPY_TYPES,
    FormatError,
    check_limit,
    decode_array,
    get_item_size,
    parse_sizes,
    read_file_range,
)

_DTYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
    "BOOL": "bool",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}


def parse_json_object(data: bytes, description: str) -> dict[str, object]:
    try:
        value = json.loads(data)
    except ValueError, RecursionError:
        value = None
    if not isinstance(value, dict):
        raise FormatError(f"its {description} is not a JSON object")
    return value


def _read_entry(path: str, name: str, entry: object, data_start: int, file_size: int) -> SavedTensor:
    match entry:
        case {"dtype": str(code), "shape": sizes, "data_offsets": [int(start), int(end)]} if 0 <= start <= end:
            shape, dtype = parse_sizes(sizes, name), _DTYPES.get(code, code.lower())
        case _:
            raise FormatError(f"the header entry of `{name}` is invalid")
    if data_start + end > file_size:
        raise FormatError(f"it is truncated: `{name}` ends at byte {data_start + end:,} of {file_size:,}")
    if dtype not in NUMPY_TYPES:
        return SavedTensor(name, shape, dtype)
    if prod(shape) * get_item_size(dtype) != end - start:
        raise FormatError(f"the shape of `{name}` does not match its {end - start:,} bytes")
    read_bytes = partial(read_file_range, path, data_start + start, end - start)
    return SavedTensor(name, shape, dtype, load=partial(decode_array, read_bytes, dtype, shape))


def read_safetensors(path: str) -> list[SavedTensor]:
    file_size = os.path.getsize(path)
    header_size = int.from_bytes(read_file_range(path, 0, 8), "little")
    if 8 + header_size > file_size:
        raise FormatError(f"it is truncated: its header ends at byte {8 + header_size:,} of {file_size:,}")
    check_limit(header_size, MAX_HEADER_BYTES, "bytes in its header")
    header = parse_json_object(read_file_range(path, 8, header_size), "header")
    header.pop("__metadata__", None)
    check_limit(len(header), MAX_TENSORS, "tensors")
    return [_read_entry(path, name, entry, 8 + header_size, file_size) for name, entry in header.items()]
