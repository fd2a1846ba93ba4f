"""Routes each call of a stub function to the active tracer, as PyTorch's `__torch_function__` protocol does."""

from collections.abc import Callable
from typing import Any, Self

from cnncalc.readers.python.placeholders import PlaceholderError, derive_placeholder, find_placeholder
from cnncalc.readers.python.stubs.torch.evaluation import evaluate_call
from cnncalc.readers.python.stubs.torch.tensors import Tensor
from cnncalc.readers.python.stubs.torch.values import UNKNOWN
from cnncalc.readers.torch.functions import describe_function

type StubFunction = Callable[..., Any]


class DispatchState:
    """The global state of the stubs.

    Attributes:
        mode: The mode that intercepts calls. It is None while that mode handles one.
        is_tracing: Whether a mode is active, or is handling a call.
    """

    mode: TorchFunctionMode | None = None
    is_tracing = False
    is_grad_enabled = True


STATE = DispatchState()


class TorchFunctionMode:
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._previous_state = STATE.mode, STATE.is_tracing
        STATE.mode, STATE.is_tracing = self, True
        return self

    def __exit__(self, *exception: object) -> None:
        STATE.mode, STATE.is_tracing = self._previous_state


class SuspendedMode:
    """Inside this context, no call reaches the active mode, which it returns."""

    def __enter__(self) -> TorchFunctionMode | None:
        self._mode, STATE.mode = STATE.mode, None
        return self._mode

    def __exit__(self, *exception: object) -> None:
        STATE.mode = self._mode


def create_function(name: str, namespace: str = "torch", implementation: StubFunction | None = None) -> StubFunction:
    """Return the stub of the function `name` in `namespace`: torch, Tensor, or a module such as torch.nn.functional.

    Outside a trace it calls `implementation`, and without one it evaluates the tracer's handler.
    """

    def function(*args: Any, **kwargs: Any) -> Any:
        mode = STATE.mode
        if mode is not None or not STATE.is_tracing:
            placeholder = find_placeholder((args, kwargs))
            if placeholder is not None and mode is not None:
                raise PlaceholderError(placeholder)
            if placeholder is not None:
                if describe_function(function).is_in_place and args and isinstance(args[0], Tensor):
                    args[0]._storage.state = UNKNOWN
                return derive_placeholder(placeholder)
        if mode is not None:
            with SuspendedMode():
                return mode.__torch_function__(function, (), args, kwargs)
        if implementation is not None:
            return implementation(*args, **kwargs)
        return evaluate_call(describe_function(function), args, kwargs)

    function.__name__, function.__qualname__, function.__module__ = name, f"{namespace}.{name}", namespace
    return function


def set_attribute(descriptor: property, tensor: object, value: object) -> None:
    """Call the setter of `descriptor` through the active mode."""
    with SuspendedMode() as mode:
        if mode is None:
            descriptor.__set__(tensor, value)
        else:
            mode.__torch_function__(descriptor.__set__, (), (tensor, value))
