"""A progress bar that appears only on a terminal, and only after a delay."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

_DELAY_SECONDS = 0.5


def _start_bar(stack: ExitStack, description: str, total: float) -> Callable[[float], None]:
    """Show a bar until `stack` closes. Return a function that sets the amount completed."""
    from rich.console import Console
    from rich.progress import Progress

    bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True, redirect_stdout=False))
    task = bar.add_task(description, total=total)
    return lambda completed: bar.update(task, completed=completed)


@contextmanager
def track_progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with each completed amount of work, out of `total`."""
    is_terminal = sys.stderr and sys.stderr.isatty()
    start_time = monotonic()
    completed = 0.0
    update_bar: Callable[[float], None] | None = None

    def advance(amount: float) -> None:
        nonlocal completed, update_bar
        completed += amount
        if is_terminal and monotonic() - start_time > _DELAY_SECONDS:
            update_bar = update_bar or _start_bar(stack, description, total)
            update_bar(completed)

    with ExitStack() as stack:
        yield advance
