"""`torch.utils.checkpoint`. A training trace recognizes a checkpoint by the name of its function and of this file."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: object = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    return function(*args, **kwargs)


def _run_segment(functions: list[Callable[..., Any]], input: Any) -> Any:
    for function in functions:
        input = function(input)
    return input


def checkpoint_sequential(
    functions: Iterable[Callable[..., Any]], segments: int, input: Any, use_reentrant: bool | None = None, **kwargs: Any
) -> Any:
    """Run `functions` in `segments` equal groups. The last one takes the remainder, and is not checkpointed."""
    steps = list(functions)
    length = len(steps) // segments
    for index in range(segments - 1):
        input = checkpoint(partial(_run_segment, steps[index * length : (index + 1) * length]), input)
    return _run_segment(steps[(segments - 1) * length :], input)
