"""Reads a PyTorch module, class or factory that the caller's own process holds."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from cnncalc.readers.common.builder import ImportedGraph
from cnncalc.readers.python.frameworks.torch_allocation import AllocationMode
from cnncalc.readers.python.frameworks.torch_wrappers import unwrap_model
from cnncalc.readers.python.locations import clear_sources, find_exception_span
from cnncalc.readers.torch.reader import ForwardArguments, read_module
from cnncalc.support.diagnostics import make_model_error


def _build_module(target: Any, name: str) -> Any:
    try:
        with AllocationMode(skips_initialization=True):
            if callable(target):
                return target()
            return target
    except Exception as error:
        message = f"building the model raised {type(error).__name__}: {error}"
        help = "pass a built module, or a class or function that needs no arguments"
        raise make_model_error(message, name, help, find_exception_span(error)) from None


def read_torch_object(
    target: object, inputs: Sequence[str], examples: tuple[Sequence[Any], Mapping[str, Any]] | None
) -> ImportedGraph:
    clear_sources()  # the caller may have edited a file since the last call
    is_built = isinstance(target, torch.nn.Module)
    name = getattr(target, "__name__", type(target).__name__)
    model = target if is_built else _build_module(target, name)
    if not isinstance(model, torch.nn.Module):
        help = "pass a module, or a class or function that returns one"
        raise make_model_error(f"{name} gives {type(model).__name__}, not a torch.nn.Module", name, help)
    model = unwrap_model(model)
    name, arguments = type(model).__name__, examples and ForwardArguments(*examples)
    return read_module(
        model, inputs, name=name, file=name, examples=arguments, has_values=is_built, describes_state=False
    )
