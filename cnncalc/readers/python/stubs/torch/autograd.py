"""Gradient modes, autocast, `autograd.Function` and `Variable`. No gradient is ever computed."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Self

from cnncalc.readers.python.stubs.torch.dispatch import STATE, create_function
from cnncalc.readers.python.stubs.torch.tensors import Tensor


def _store_grad_mode(mode: bool) -> None:
    STATE.is_grad_enabled = bool(mode)


_set_grad_mode = create_function("_set_grad_enabled", implementation=_store_grad_mode)


def is_grad_enabled() -> bool:
    return STATE.is_grad_enabled


class DecoratorContext:
    """A context manager that also decorates a function."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        return None

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def run_in_context(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return run_in_context


class GradMode(DecoratorContext):
    def __init__(self, mode: bool) -> None:
        self._mode = mode
        self._previous_modes: list[bool] = []

    def __enter__(self) -> Self:
        self._previous_modes.append(STATE.is_grad_enabled)
        _set_grad_mode(self._mode)
        return self

    def __exit__(self, *exception: object) -> None:
        _set_grad_mode(self._previous_modes.pop())


def _create_grad_mode(mode: bool, function: Callable[..., Any] | None) -> Any:
    """Return the context manager, or the decorated `function` for a decorator without parentheses."""
    if function is None:
        return GradMode(mode)
    return GradMode(mode)(function)


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    return _create_grad_mode(False, function)


def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    return _create_grad_mode(True, function)


def inference_mode(mode: bool | Callable[..., Any] = True) -> Any:
    if callable(mode):
        return no_grad(mode)
    return GradMode(not mode)


class Autocast(DecoratorContext):
    def __init__(
        self, device_type: str, dtype: object = None, enabled: bool = True, cache_enabled: object = None
    ) -> None:
        self._enabled = enabled


def create_cuda_autocast(enabled: bool = True, dtype: object = None, cache_enabled: object = True) -> Autocast:
    return Autocast("cuda", dtype, enabled, cache_enabled)


class FunctionContext:
    needs_input_grad: tuple[bool, ...] = ()

    def save_for_backward(self, *tensors: Tensor) -> None:
        self.saved_tensors = tensors

    def mark_dirty(self, *arguments: object) -> None:
        return None

    mark_non_differentiable = set_materialize_grads = mark_dirty


class Function:
    forward: Callable[..., Any]

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        if hasattr(cls, "setup_context"):
            return cls.forward(*args, **kwargs)
        context = FunctionContext()
        context.needs_input_grad = (False,) * len(args)
        return cls.forward(context, *args, **kwargs)


class VariableType(type):
    """`Variable(tensor)` is that tensor, and every tensor is an instance of `Variable`."""

    def __call__(cls, data: Any, requires_grad: bool = False, volatile: bool = False) -> Any:
        return data

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=VariableType):
    pass
