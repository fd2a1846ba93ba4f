"""The page's arrays, packed into one compressed buffer. The JSON refers to each array by its byte offset."""

import zlib
from base64 import b64encode

import numpy as np
from numpy.typing import ArrayLike

_ALIGNMENT = 4
_COMPRESSION_LEVEL = 4


class BinaryStore:
    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self._size = 0

    def add_bytes(self, data: bytes) -> int:
        """Return the offset of `data`. Equal arrays are stored once."""
        data += bytes(-len(data) % _ALIGNMENT)
        if data not in self._offsets:
            self._offsets[data] = self._size
            self._size += len(data)
        return self._offsets[data]

    def add_floats(self, values: ArrayLike) -> int:
        with np.errstate(over="ignore"):
            return self.add_bytes(np.asarray(values, "<f4").tobytes())

    def add_integers(self, values: ArrayLike) -> int:
        """Store the count and then the differences between consecutive `values`, which compress well."""
        differences = np.diff(np.ravel(values), prepend=0)
        return self.add_bytes(np.concatenate([[differences.size], differences]).astype("<i4").tobytes())

    def encode(self) -> str:
        return b64encode(zlib.compress(b"".join(self._offsets), _COMPRESSION_LEVEL)).decode()
