"""The messages between the parent process and the worker: JSON, followed by binary attachments.

The worker is not trusted. Unlike unpickling, decoding calls no function that a message names: it only creates
containers, arrays and attribute-by-attribute copies of cnncalc's own records. A function becomes a numbered handle.
"""

import json
import struct
import sys
from collections.abc import Callable, Mapping
from enum import Enum
from importlib import import_module
from numbers import Rational
from types import MappingProxyType
from typing import Any, Protocol

from cnncalc.readers.python.placeholders import Placeholder, Unstubbed

_RECORD_MODULES = (
    *("cnncalc.ir.", "cnncalc.ops.", "cnncalc.readers.common.", "cnncalc.readers.options"),
    *("cnncalc.readers.python.request", "cnncalc.support.diagnostics", "cnncalc.support.checkout"),
)
_SCALAR_TYPES = frozenset({type(None), bool, int, float, str})
_COLLECTION_TYPES: dict[str, Any] = {"tuple": tuple, "list": list, "set": set, "frozenset": frozenset}
_INTERVAL_TYPES: dict[str, Any] = {"range": range, "slice": slice}
_LENGTH = struct.Struct("<Q")
_MAX_PART_BYTES = 2**32
_NUMERIC_DTYPE_KINDS = "biufc"


class ProtocolError(Exception):
    """A message is malformed, or a value cannot be sent."""


class Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


def _is_record_class(cls: type) -> bool:
    return cls.__module__.startswith(_RECORD_MODULES)


def _get_attributes(record: object) -> dict[str, Any]:
    names = [name for cls in type(record).__mro__ for name in vars(cls).get("__slots__", ())]
    slots = {name: getattr(record, name) for name in names if not name.startswith("__") and hasattr(record, name)}
    return slots | getattr(record, "__dict__", {})


class _Encoder:
    """Encodes each value as a scalar or as [tag, *operands]. An object that occurs again becomes a reference."""

    def __init__(self, functions: list[Callable[..., Any]]) -> None:
        self.functions = functions
        self.attachments: list[bytes] = []
        self.indices: dict[int, int] = {}
        self.keepalive: list[object] = []

    def encode_all(self, values: Any) -> list[Any]:
        return [value if type(value) in _SCALAR_TYPES else self.encode(value) for value in values]

    def encode(self, value: Any) -> Any:
        if type(value) in _SCALAR_TYPES:
            return value
        if id(value) in self.indices:
            return ["reference", self.indices[id(value)]]
        self.indices[id(value)] = len(self.keepalive)
        self.keepalive.append(value)
        if _is_record_class(type(value)):
            return self._encode_record(value)
        return self._encode_builtin(value)

    def _encode_record(self, record: Any) -> list[Any]:
        class_name = f"{type(record).__module__}:{type(record).__name__}"
        if isinstance(record, Enum):
            return ["enum", class_name, record.name]
        if isinstance(record, tuple):
            return ["namedtuple", class_name, *self.encode_all(record)]
        attributes = _get_attributes(record)
        if isinstance(record, int | float):
            return ["number", class_name, record.real, list(attributes), self.encode_all(attributes.values())]
        return ["record", class_name, list(attributes), self.encode_all(attributes.values())]

    def _encode_builtin(self, value: Any) -> list[Any]:
        """Encode a container, a number, an array or a function. A subclass becomes its builtin base."""
        for tag, collection_type in _COLLECTION_TYPES.items():
            if isinstance(value, collection_type):
                return [tag, *self.encode_all(value)]
        if isinstance(value, Mapping):
            return ["dict", self.encode_all(value), self.encode_all(value.values()), type(value) is MappingProxyType]
        if isinstance(value, range | slice):
            return [type(value).__name__, *self.encode_all((value.start, value.stop, value.step))]
        if isinstance(value, bytes):
            return ["bytes", self._attach(value)]
        if isinstance(value, int):
            return ["scalar", int.__int__(value)]
        if isinstance(value, float):
            return ["scalar", float.__float__(value)]
        if isinstance(value, str):
            return ["scalar", str.__str__(value)]
        if value is Ellipsis:
            return ["ellipsis"]
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(value, numpy.generic):
            return ["scalar", value.item()]
        if isinstance(value, Rational):
            return ["fraction", value.numerator, value.denominator]
        if hasattr(type(value), "__array__"):
            return self._encode_array(value)
        if callable(value) and not isinstance(value, type | Placeholder | Unstubbed):
            self.functions.append(value)
            return ["function", len(self.functions) - 1]
        raise ProtocolError(f"a value of type {type(value).__name__} cannot leave the process")

    def _encode_array(self, value: Any) -> list[Any]:
        import numpy

        array = numpy.asarray(value)
        if array.dtype.kind not in _NUMERIC_DTYPE_KINDS:
            array = array.astype("float32")  # bfloat16 and float8
        return ["array", array.dtype.str, array.shape, self._attach(array.tobytes())]

    def _attach(self, data: bytes) -> int:
        self.attachments.append(data)
        return len(self.attachments) - 1


def _find_record_class(class_name: str) -> Any:
    module_name, _, name = class_name.partition(":")
    if module_name.startswith(_RECORD_MODULES):
        cls = vars(import_module(module_name)).get(name)
        if isinstance(cls, type) and _is_record_class(cls):
            return cls
    raise ProtocolError(f"{class_name} is not a record class")


class _Decoder:
    def __init__(self, attachments: list[bytes], create_proxy: Callable[[int], object]) -> None:
        self.attachments, self.create_proxy = attachments, create_proxy
        self.objects: list[Any] = []
        self.classes: dict[str, Any] = {}

    def decode_all(self, items: list[Any]) -> list[Any]:
        return [self.decode(item) if type(item) is list else item for item in items]

    def decode(self, item: Any) -> Any:
        if type(item) is not list:
            return item
        tag, *operands = item
        if tag == "reference":
            return self.objects[operands[0]]
        index = len(self.objects)
        self.objects.append(None)
        if tag == "record":
            cls = self._get_class(operands[0])
            base: Any = Exception if issubclass(cls, Exception) else object
            self._decode_record(index, base.__new__(cls), *operands[1:])
        elif tag == "number":
            number_type: Any = int if type(operands[1]) is int else float
            self._decode_record(index, number_type.__new__(self._get_class(operands[0]), operands[1]), *operands[2:])
        else:
            self.objects[index] = self._decode_value(tag, operands)
        return self.objects[index]

    def _get_class(self, class_name: str) -> Any:
        if class_name not in self.classes:
            self.classes[class_name] = _find_record_class(class_name)
        return self.classes[class_name]

    def _decode_record(self, index: int, record: object, names: list[str], items: list[Any]) -> None:
        self.objects[index] = record
        for name, value in zip(names, self.decode_all(items), strict=True):
            if name.startswith("__"):
                raise ProtocolError(f"{name} is not an attribute of a record")
            object.__setattr__(record, name, value)

    def _decode_value(self, tag: str, operands: list[Any]) -> Any:
        """Return the value of any tag but "reference", "record" and "number"."""
        if tag in _COLLECTION_TYPES:
            return _COLLECTION_TYPES[tag](self.decode_all(operands))
        if tag in _INTERVAL_TYPES:
            return _INTERVAL_TYPES[tag](*self.decode_all(operands))
        item: list[Any] = [tag, *operands]
        match item:
            case ["namedtuple", class_name, *items]:
                return tuple.__new__(self._get_class(class_name), self.decode_all(items))
            case ["dict", keys, values, is_read_only]:
                mapping = dict(zip(self.decode_all(keys), self.decode_all(values), strict=True))
                if is_read_only:
                    return MappingProxyType(mapping)
                return mapping
            case ["enum", class_name, name]:
                return self._get_class(class_name).__members__[name]
            case ["scalar", value]:
                return value
            case ["ellipsis"]:
                return Ellipsis
            case ["bytes", index]:
                return self.attachments[index]
            case ["function", int(handle)]:
                return self.create_proxy(handle)
            case ["fraction", int(numerator), int(denominator)]:
                from fractions import Fraction

                return Fraction(numerator, denominator)
            case ["array", str(dtype), shape, index]:
                import numpy

                # frombuffer refuses a dtype that holds objects.
                return numpy.frombuffer(self.attachments[index], dtype).reshape(shape).copy()
        raise ProtocolError(f"{tag} is not a tag")


def encode_message(value: object, functions: list[Callable[..., Any]]) -> bytes:
    """Return `value` as bytes. Each function in it is appended to `functions`, and its index there is its handle."""
    encoder = _Encoder(functions)
    parts = [json.dumps(encoder.encode(value), separators=(",", ":")).encode(), *encoder.attachments]
    return b"".join([_LENGTH.pack(len(parts)), *(piece for part in parts for piece in (_LENGTH.pack(len(part)), part))])


def _read_exactly(stream: Stream, size: int) -> bytes:
    if size > _MAX_PART_BYTES:
        raise ProtocolError(f"a message of {size:,} bytes is over the limit")
    chunks = []
    while size:
        chunks.append(stream.read(min(size, 2**20)))
        if not chunks[-1]:
            raise EOFError
        size -= len(chunks[-1])
    return b"".join(chunks)


def _read_length(stream: Stream) -> int:
    return int(_LENGTH.unpack(_read_exactly(stream, _LENGTH.size))[0])


def read_message(stream: Stream, create_proxy: Callable[[int], object]) -> Any:
    """Read one message. `create_proxy` gives what stands for a function's handle. Raise EOFError or ProtocolError."""
    parts = [_read_exactly(stream, _read_length(stream)) for _ in range(_read_length(stream))]
    try:
        return _Decoder(parts[1:], create_proxy).decode(json.loads(parts[0]))
    except (ValueError, TypeError, LookupError, AttributeError, ImportError, ArithmeticError, RecursionError) as error:
        raise ProtocolError(str(error)) from None
