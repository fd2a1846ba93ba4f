"""Parses a pickle into inert records. No name in it is imported, and nothing is called.

`pickle.Unpickler` is not used even with a restricted `find_class`: a few bytes can make it allocate gigabytes for its
memo, or hash a tuple of exponential size.
"""

from collections.abc import Sequence
from mmap import mmap
from pickletools import genops
from typing import Any, NamedTuple

from cnncalc.readers.checkpoints.storage import FormatError, check_limit

MAX_OPCODES = 2_000_000
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_LENGTHS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
# Opcodes that push their own argument.
_LITERALS = frozenset(
    {
        *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
        *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
        *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
    }
)


class Global(NamedTuple):
    module: str
    name: str


class PersistentId(NamedTuple):
    value: object


class Call:
    """The object that `function(*arguments)` would return, and the state that the pickle would then give it."""

    __slots__ = ("arguments", "elements", "function", "items", "state")

    def __init__(self, function: object, arguments: object) -> None:
        self.function = function
        self.arguments = arguments
        self.state: object = None
        self.items: dict[str | int, object] = {}
        self.elements: list[object] = []


def _set_items(target: object, keys_and_values: Sequence[object]) -> None:
    """Keep the entries with string or integer keys. No other key can name a tensor, or is safe to hash."""
    items = target.items if isinstance(target, Call) else target
    if not isinstance(items, dict):
        raise TypeError
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        if isinstance(key, str) or (isinstance(key, int) and abs(key) < 2**32):
            items[key] = value


def _append_elements(target: object, values: Sequence[object]) -> None:
    elements = target.elements if isinstance(target, Call) else target
    if not isinstance(elements, list):
        raise TypeError
    elements.extend(values)


class _Machine:
    """The pickle stack machine. Sets become lists."""

    def __init__(self) -> None:
        self.persistent_ids: list[PersistentId] = []
        self.stack: list[Any] = []
        self.outer_stacks: list[list[Any]] = []
        self.memo: dict[int, object] = {}

    def pop_mark(self) -> list[Any]:
        values, self.stack = self.stack, self.outer_stacks.pop()
        return values

    def pop_values(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def execute(self, opcode: str, argument: Any) -> None:
        """Apply one opcode. Invalid input raises LookupError, TypeError or ValueError."""
        match opcode:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                self.memo[argument] = self.stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                self.stack.append(self.memo[argument])
            case _ if opcode in _LITERALS:
                self.stack.append(argument)
            case "MARK":
                self.outer_stacks.append(self.stack)
                self.stack = []
            case "MEMOIZE":
                self.memo[len(self.memo)] = self.stack[-1]
            case "SETITEM" | "SETITEMS":
                values = self.pop_values(2) if opcode == "SETITEM" else self.pop_mark()
                _set_items(self.stack[-1], values)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = self.pop_values(1) if opcode == "APPEND" else self.pop_mark()
                _append_elements(self.stack[-1], values)
            case "BUILD":
                state = self.stack.pop()
                if isinstance(self.stack[-1], Call):
                    self.stack[-1].state = state
            case "POP" if self.stack:
                self.stack.pop()
            case "POP" | "POP_MARK":
                self.pop_mark()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                value = self.construct_value(opcode, argument)
                self.stack.append(value)

    def construct_value(self, opcode: str, argument: Any) -> object:
        """Pop the operands of an opcode that builds one value, and return that value."""
        match opcode:
            case _ if opcode in _CONSTANTS:
                return _CONSTANTS[opcode]
            case _ if opcode in _TUPLE_LENGTHS:
                return tuple(self.pop_values(_TUPLE_LENGTHS[opcode]))
            case "TUPLE":
                return tuple(self.pop_mark())
            case "REDUCE" | "NEWOBJ":
                return Call(*self.pop_values(2))
            case "BINPERSID":
                self.persistent_ids.append(PersistentId(self.stack.pop()))
                return self.persistent_ids[-1]
            case "PERSID":
                return PersistentId(argument)
            case "EMPTY_DICT":
                return {}
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "LIST" | "FROZENSET":
                return self.pop_mark()
            case "DICT":
                items: dict[str, object] = {}
                _set_items(items, self.pop_mark())
                return items
            case "GLOBAL":
                return Global(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                names = self.pop_values(2)
                if not all(isinstance(name, str) for name in names):
                    raise TypeError
                return Global(*names)
            case "NEWOBJ_EX":
                return Call(*self.pop_values(3)[:2])
            case "INST":
                return Call(Global(*argument.split(" ", 1)), tuple(self.pop_mark()))
            case "OBJ":
                function, *arguments = self.pop_mark()
                return Call(function, tuple(arguments))
            case "DUP":
                return self.stack[-1]
        raise FormatError(f"its pickle uses the unsupported opcode {opcode}")


class ParsedPickle(NamedTuple):
    root: object  # made of containers, literals, Global, PersistentId and Call
    persistent_ids: list[PersistentId]


def parse_pickle(source: bytes | mmap) -> ParsedPickle:
    """Parse one pickle, or raise FormatError. A memory map is left positioned after the pickle."""
    machine = _Machine()
    try:
        for count, (opcode, argument, _) in enumerate(genops(source)):  # type: ignore[arg-type]
            if count > MAX_OPCODES:
                check_limit(count, MAX_OPCODES, "pickle opcodes")
            machine.execute(opcode.name, argument)
        return ParsedPickle(machine.stack.pop(), machine.persistent_ids)
    except LookupError, TypeError, ValueError, OverflowError:
        raise FormatError("its pickle is truncated or corrupt") from None
