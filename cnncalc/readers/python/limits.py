"""The time and memory that sandboxed code may use, and the timer that interrupts it."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from cnncalc.readers.python.request import Mode

# For one run or retrace. Most of the time with installed libraries goes to importing them.
TIMEOUT_SECONDS = {Mode.STUBS: 8, Mode.LIBRARIES: 180, Mode.TRUSTED: 0}
# For the time that is spent outside the libraries. It restarts after the statement that passes it.
SCRIPT_TIMEOUT_SECONDS = 5
KILL_DELAY_SECONDS = 1.5
MAX_RESIDENT_BYTES = 4 * 2**30
_TICK_SECONDS = 0.1


class Timeout(BaseException):
    """The code passed the limit of `seconds`. Unless `is_final`, the script may go on with its next statement."""

    def __init__(self, seconds: float, is_final: bool = False) -> None:
        super().__init__(seconds)
        self.seconds, self.is_final = seconds, is_final


@contextmanager
def limit_time(mode: Mode, is_script_frame: Callable[[FrameType], bool]) -> Iterator[None]:
    """Raise Timeout in the block once it passes a limit."""
    if mode is Mode.TRUSTED or sys.platform in ("win32", "emscripten"):
        yield
        return
    import signal
    import time

    start_time, script_seconds, parent_pid = time.monotonic(), 0.0, os.getppid()

    def handle_tick(signal_number: int, frame: FrameType | None) -> None:
        nonlocal script_seconds
        if os.getppid() != parent_pid:
            os._exit(1)
        if frame and is_script_frame(frame):
            script_seconds += _TICK_SECONDS
        if script_seconds > SCRIPT_TIMEOUT_SECONDS:
            script_seconds = 0
            raise Timeout(SCRIPT_TIMEOUT_SECONDS)
        if time.monotonic() - start_time > TIMEOUT_SECONDS[mode]:
            raise Timeout(TIMEOUT_SECONDS[mode], is_final=True)

    signal.signal(signal.SIGALRM, handle_tick)
    signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
