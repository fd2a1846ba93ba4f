"""Reads FlatBuffers tables and FlexBuffers maps.

The generated schema package imports numpy, which takes longer than a whole command, and it cannot tell that a table
has a field that is newer than itself. A corrupt offset raises struct.error or ValueError.
"""

import mmap
from struct import calcsize, unpack_from
from typing import Any, Self

from cnncalc.support import limits

_UNSIGNED_FORMATS = {1: "B", 2: "H", 4: "I", 8: "Q"}  # by width
_FLEX_INT, _FLEX_UINT, _FLEX_FLOAT, _FLEX_MAP, _FLEX_BOOL = 1, 2, 3, 9, 26


class Table:
    """A field is addressed by its slot, which is its position in the schema's declaration."""

    __slots__ = ("data", "field_offsets", "position")

    def __init__(self, data: mmap.mmap, reference_position: int) -> None:
        self.data = data
        self.position: int = reference_position + unpack_from("<I", data, reference_position)[0]
        vtable_position = self.position - unpack_from("<i", data, self.position)[0]
        if vtable_position < 0:
            raise ValueError("a vtable lies before the start of the file")
        vtable_size = unpack_from("<H", data, vtable_position)[0]
        slot_count = min(max(vtable_size // 2 - 2, 0), 64)
        self.field_offsets: tuple[int, ...] = unpack_from(f"<{slot_count}H", data, vtable_position + 4)

    def _locate_field(self, slot: int) -> int:
        """Return 0 for an absent field."""
        if slot >= len(self.field_offsets) or not self.field_offsets[slot]:
            return 0
        return self.position + self.field_offsets[slot]

    def get_scalar(self, slot: int, format: str, default: object = 0) -> Any:
        if position := self._locate_field(slot):
            return unpack_from(f"<{format}", self.data, position)[0]
        return default

    def get_table(self, slot: int) -> Self | None:
        if position := self._locate_field(slot):
            return type(self)(self.data, position)
        return None

    def locate_vector(self, slot: int) -> tuple[int, int]:
        """Return the position of a vector's first element, and its length."""
        position = self._locate_field(slot)
        if not position:
            return 0, 0
        position += unpack_from("<I", self.data, position)[0]
        length = unpack_from("<I", self.data, position)[0]
        if position + 4 + length > len(self.data):
            raise ValueError("a vector extends past the end of the file")
        return position + 4, length

    def get_vector(self, slot: int, format: str = "i") -> tuple[Any, ...]:
        position, length = self.locate_vector(slot)
        return unpack_from(f"<{length}{format}", self.data, position)

    def get_bytes(self, slot: int, max_length: int = 2**16) -> bytes:
        position, length = self.locate_vector(slot)
        return self.data[position : position + min(length, max_length)]

    def get_string(self, slot: int) -> str:
        return self.get_bytes(slot, 2000).decode(errors="replace")

    def get_tables(self, slot: int, max_count: int = limits.LAYERS) -> list[Self]:
        position, length = self.locate_vector(slot)
        if length > max_count:
            raise ValueError(f"a vector has more than {max_count:,} tables")
        return [type(self)(self.data, position + 4 * index) for index in range(length)]


def read_scalar_map(data: bytes) -> dict[str, int | float]:
    """Return the numbers in a FlexBuffers map, by key. Any other content gives an empty dict."""
    if len(data) < 3 or data[-1] not in _UNSIGNED_FORMATS or data[-2] >> 2 != _FLEX_MAP:
        return {}

    def read_unsigned(position: int, width: int) -> int:
        return int(unpack_from(f"<{_UNSIGNED_FORMATS[width]}", data, position)[0])

    def follow_offset(position: int, width: int) -> int:
        return position - read_unsigned(position, width)

    width, start = 1 << (data[-2] & 3), follow_offset(len(data) - 2 - data[-1], data[-1])
    length, key_width = read_unsigned(start - width, width), read_unsigned(start - 2 * width, width)
    keys_start, unsigned = follow_offset(start - 3 * width, width), _UNSIGNED_FORMATS[width]
    formats = {_FLEX_INT: unsigned.lower(), _FLEX_UINT: unsigned, _FLEX_BOOL: unsigned}
    formats[_FLEX_FLOAT] = "f" if width == calcsize("f") else "d"
    scalars = {}
    for index in range(length):
        key_start = follow_offset(keys_start + index * key_width, key_width)
        key = data[key_start : data.index(0, key_start)].decode(errors="replace")
        if format := formats.get(data[start + length * width + index] >> 2):
            scalars[key] = unpack_from(f"<{format}", data, start + index * width)[0]
    return scalars
