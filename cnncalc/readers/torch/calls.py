"""One intercepted call of a PyTorch function, and its translation by a handler."""

from math import prod
from numbers import Integral, Real
from typing import Any, NamedTuple

from cnncalc.readers.common.builder import Builder, UnsupportedOperation
from cnncalc.readers.common.dynamic_shapes import specialize
from cnncalc.readers.torch.backend import Arguments, Backend, Keywords, TorchCallable
from cnncalc.readers.torch.functions import Function
from cnncalc.readers.torch.handlers import TRACER_ARGUMENTS
from cnncalc.readers.torch.handlers.types import Handler

# PyTorch's native functions also accept numpy's names for their parameters.
KEYWORD_ALIASES = {"axis": "dim", "keepdims": "keepdim", "x": "input", "x1": "input", "x2": "other", "self": "input"}
_FIRST_PARAMETER_NAMES = ("input", "tensors", "tensor")


class SymbolicSize(tuple[int, ...]):
    """Replaces `torch.Size`, which would convert symbolic sizes to plain integers."""

    def numel(self) -> int:
        return prod(self)

    def __getitem__(self, key: Any) -> Any:
        item = tuple.__getitem__(self, key)
        return SymbolicSize(item) if isinstance(key, slice) else item


class Call(NamedTuple):
    """`args` and `kwargs` are the model's arguments. `operands` and `keyword_operands` are the handler's."""

    function: Function
    func: TorchCallable
    args: Arguments
    kwargs: Keywords
    operands: list[Any]
    keyword_operands: Keywords


def specialize_arguments(backend: Backend, args: Arguments, kwargs: Keywords) -> tuple[Arguments, Keywords]:
    """Return the arguments with concrete numbers in place of symbolic sizes."""

    def specialize_argument(value: Any) -> Any:
        if isinstance(value, SymbolicSize):  # `x.new(size)` would take a plain tuple for data
            return backend.torch.Size(specialize(value))
        return specialize(value)

    return tuple(map(specialize_argument, args)), {name: specialize_argument(value) for name, value in kwargs.items()}


def convert_number(value: Any) -> Any:
    """Return a number of another library, such as numpy, as a builtin number, and any other `value` unchanged."""
    if isinstance(value, int | float) or not isinstance(value, Real):
        return value
    if isinstance(value, Integral):
        return int(value)
    return float(value)


def move_first_to_positional(kwargs: Keywords) -> tuple[Arguments, Keywords]:
    """Return the arguments of a call that has only keywords, with its first tensor as a positional argument."""
    for name in _FIRST_PARAMETER_NAMES:
        if name in kwargs:
            return (kwargs[name],), {key: value for key, value in kwargs.items() if key != name}
    return (), kwargs


def run_handler(handler: Handler, builder: Builder, operands: list[Any], keywords: Keywords) -> Any:
    """Call `handler`, and return its result.

    Raises:
        Unsupported: The handler raised it, or has no parameter for one of the arguments.
    """
    if not TRACER_ARGUMENTS.isdisjoint(keywords):
        keywords = {name: value for name, value in keywords.items() if name not in TRACER_ARGUMENTS}
    try:
        return handler(builder, *operands, **keywords)
    except TypeError:
        from inspect import signature

        try:
            signature(handler).bind(builder, *operands, **keywords)
        except TypeError as binding_error:
            raise UnsupportedOperation(str(binding_error)) from None
        raise
