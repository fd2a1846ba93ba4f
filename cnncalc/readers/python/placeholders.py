"""Inert values for what is not available: data, missing files, and libraries that do not affect a model."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from opcode import opmap
from types import FrameType, FunctionType
from typing import Any, NamedTuple, NoReturn

from cnncalc.readers.python.libraries import is_inert
from cnncalc.readers.python.locations import find_caller_span
from cnncalc.support.diagnostics import Span

_MAX_SEARCH_DEPTH = 4
_MAX_SEARCHED_ITEMS = 64
_BINARY_OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
_OTHER_OPERATORS = ["neg", "pos", "abs", "invert", "round", "floor", "ceil", "trunc", "lshift", "rshift", "getitem"]
_COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
_TRAINING_METHODS = frozenset({"backward", "apply_gradients"})
_CONVERSIONS = ["bool", "index", "int", "float", "len", "contains", "hash"]


class Origin(NamedTuple):
    """Where an unknown value comes from."""

    description: str  # completes "the value is unknown because ..."
    span: Span | None = None
    qualified_name: str = ""  # the imported name that the value is, or is computed from
    is_member: bool = False  # it is `qualified_name` itself
    error: BaseException | None = None  # what its statement or call raised
    model: object = None  # the model that was passed to the call that returned it
    attribute: str = ""  # the name under which it was read from another placeholder
    variable: str = ""  # the name under which --set supplies it


class PlaceholderError(BaseException):
    """The code needs the real value of `placeholder`. Not an Exception, so that the user's handlers do not catch it."""

    def __init__(self, placeholder: Placeholder) -> None:
        super().__init__(placeholder.cnncalc_origin.description)
        self.placeholder = placeholder


class TrainingStarted(BaseException):
    """The code began a backward pass or an optimizer step. The runner skips the enclosing loops."""


class NeedsLibrary(BaseException):
    """The code uses `qualified_name`, which has no stub. The runner then retries with the installed libraries."""

    def __init__(self, qualified_name: str) -> None:
        super().__init__(qualified_name)
        self.qualified_name, self.span = qualified_name, find_caller_span()


def _is_special_name(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def count_unpack_targets(frame: FrameType) -> int | None:
    """Return the number of targets if `frame` is executing an unpacking assignment."""
    operation, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    if operation == opmap["UNPACK_SEQUENCE"]:
        return argument
    return None


class Placeholder:
    """An unknown value. Attributes, calls and arithmetic give placeholders, and a decision raises PlaceholderError.

    Its own attribute has a prefix, since all other names are the user's.
    """

    cnncalc_origin: Origin

    def __init__(self, origin: Origin | str) -> None:
        if isinstance(origin, str):
            origin = Origin(origin, find_caller_span())
        self.cnncalc_origin = origin

    def __getattr__(self, name: str) -> Any:
        if _is_special_name(name) and name != "__version__":
            raise AttributeError(name)
        if name in _TRAINING_METHODS:
            return start_training
        origin = self.cnncalc_origin
        if origin.is_member:
            return Placeholder(origin._replace(qualified_name=f"{origin.qualified_name}.{name}"))
        return Placeholder(origin._replace(variable="", attribute=name))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_decoration(args, kwargs):
            return args[0]
        return derive_placeholder(self)

    def __iter__(self) -> Iterator[Any]:
        target_count = count_unpack_targets(sys._getframe(1))
        if target_count is None:
            return yield_once(self, derive_placeholder(self))
        return iter([derive_placeholder(self) for _ in range(target_count)])

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        return (type("UnknownBase", (UnknownBase,), {"cnncalc_base": self}),)

    def __instancecheck__(self, instance: object) -> bool:
        return False

    def __enter__(self) -> Placeholder:
        return self

    def __exit__(self, *exception: object) -> None:
        return None

    def __setitem__(self, key: object, value: object) -> None:
        return None

    def __delitem__(self, key: object) -> None:
        return None

    def __deepcopy__(self, memo: object) -> Placeholder:
        return self

    def __copy__(self) -> Placeholder:
        return self

    def __repr__(self) -> str:
        return "<Placeholder>"

    def __format__(self, format_spec: str) -> str:
        return repr(self)

    def __fspath__(self) -> str:
        return repr(self)

    # The protocols by which numpy and PyTorch delegate a function to its argument.
    def __array_function__(self, *call: object) -> Placeholder:
        return derive_placeholder(self)

    def __array_ufunc__(self, *call: object, **kwargs: object) -> Placeholder:
        return derive_placeholder(self)

    @classmethod
    def __torch_function__(cls, function: object, types: object, args: object = (), kwargs: object = None) -> Any:
        placeholder = find_placeholder((args, kwargs))
        if placeholder is None:
            return NotImplemented
        return derive_placeholder(placeholder)


def _is_decoration(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Return whether a call applies a decorator. The user's explicit calls go through the runner's hook instead."""
    return len(args) == 1 and not kwargs and isinstance(args[0], FunctionType | type)


def start_training(*args: object, **kwargs: object) -> NoReturn:
    raise TrainingStarted


def yield_once(iterable: Placeholder, item: object) -> Iterator[Any]:
    """Yield `item`, so that a loop's body shows what it passes to the model. The number of items is unknown."""
    yield item
    raise PlaceholderError(iterable)


def derive_placeholder(placeholder: Placeholder, *operands: object) -> Placeholder:
    """Return the result of an operation on `placeholder`: a new placeholder with the same origin."""
    return Placeholder(placeholder.cnncalc_origin._replace(is_member=False))


def create_member_placeholder(qualified_name: str, description: str = "") -> Placeholder:
    """Return the placeholder that stands for the module or member `qualified_name`."""
    description = description or f"cnncalc does not run {qualified_name}"
    return Placeholder(Origin(description, None, qualified_name, is_member=True))


def _raise_placeholder_error(placeholder: Placeholder, *operands: object) -> NoReturn:
    raise PlaceholderError(placeholder)


for _name in (*_BINARY_OPERATORS, *(f"r{name}" for name in _BINARY_OPERATORS), *_OTHER_OPERATORS, *_COMPARISONS):
    setattr(Placeholder, f"__{_name}__", derive_placeholder)
for _name in _CONVERSIONS:
    setattr(Placeholder, f"__{_name}__", _raise_placeholder_error)


class UnknownBase:
    """The base of a user's class that inherits from a placeholder, such as a callback."""

    cnncalc_base: Placeholder

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise PlaceholderError(self.cnncalc_base)

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return derive_placeholder(self.cnncalc_base)


def find_placeholder(value: object, depth: int = _MAX_SEARCH_DEPTH) -> Placeholder | None:
    """Return the first placeholder in `value` or its nested tuples, lists and dicts. Test the result with `is None`."""
    if isinstance(value, Placeholder):
        return value
    if isinstance(value, dict):
        value = list(value.values())
    if depth and isinstance(value, tuple | list):
        for item in value[:_MAX_SEARCHED_ITEMS]:
            placeholder = find_placeholder(item, depth - 1)
            if placeholder is not None:
                return placeholder
    return None


class Unstubbed:
    """A library's member that has no stub. It can be imported, aliased and subclassed; using it raises NeedsLibrary."""

    def __init__(self, qualified_name: str) -> None:
        self.cnncalc_name = qualified_name

    def __getattr__(self, name: str) -> Any:
        return get_missing_member(self.cnncalc_name, name)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if _is_decoration(args, kwargs):
            return args[0]
        placeholder = find_placeholder(args[:1])
        if placeholder is None:
            raise NeedsLibrary(self.cnncalc_name)
        return derive_placeholder(placeholder)

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        def raise_needs_library(*args: object, **kwargs: object) -> NoReturn:
            raise NeedsLibrary(self.cnncalc_name)

        return (type("UnstubbedBase", (), {"__new__": raise_needs_library, "cnncalc_name": self.cnncalc_name}),)

    def __instancecheck__(self, instance: object) -> bool:
        return False

    def __subclasscheck__(self, subclass: type) -> bool:
        return False

    def __or__(self, other: object) -> Any:
        return self

    def __ror__(self, other: object) -> Any:
        return self

    def __repr__(self) -> str:
        return f"<Unstubbed {self.cnncalc_name}>"


def _raise_needs_library(member: Unstubbed, *operands: object) -> NoReturn:
    raise NeedsLibrary(member.cnncalc_name)


for _name in ("bool", "index", "int", "float", "len", "iter", "getitem", "contains", "add", "mul", "radd", "rmul"):
    setattr(Unstubbed, f"__{_name}__", _raise_needs_library)


def get_missing_member(module_name: str, name: str) -> Placeholder | Unstubbed:
    """Return what stands for the member `name`, which the stub of `module_name` lacks."""
    qualified_name = f"{module_name}.{name}"
    if is_inert(qualified_name) and (name == "__version__" or not _is_special_name(name)):
        return create_member_placeholder(qualified_name)
    if _is_special_name(name):
        raise AttributeError(name)
    return Unstubbed(qualified_name)


def create_module_getattr(module_name: str) -> Callable[[str], Any]:
    """Return a `__getattr__` for the stub of `module_name`."""
    return partial(get_missing_member, module_name)
