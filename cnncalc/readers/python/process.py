"""Starts a worker process, calls its functions, and kills it if it passes a limit."""

import os
import sys
import time
from _thread import RLock, get_native_id
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from cnncalc.readers.python import limits, worker
from cnncalc.readers.python.messages import ProtocolError, encode_message, read_message
from cnncalc.readers.python.request import LibraryRequired, Mode, Request
from cnncalc.support.diagnostics import Diagnostic, SpecError, UsageError

_POLL_SECONDS = 0.05
_SIGKILL = 9
_SPAWN_CODE = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from cnncalc.readers.python.worker import run_spawned_worker; run_spawned_worker()"
)
# Their thread pools do not survive a fork.
_FORK_UNSAFE_MODULES = ("jax", "tensorflow")


class _LimitExceeded(Exception):
    """The message says which limit."""


def _can_fork(request: Request) -> bool:
    """Return whether a fork serves. It saves starting an interpreter, and importing a framework that is loaded."""
    # Beside other threads that load models, a child could inherit a module that one of them is still importing.
    if sys.platform != "linux" or get_native_id() != os.getpid():
        return False
    if request.mode is Mode.STUBS or request.is_torch_option:
        return True
    return not any(name in sys.modules for name in _FORK_UNSAFE_MODULES)


def _fork_worker() -> tuple[int, int, int]:
    """Return the child's pid, and the descriptors that read from it and write to it."""
    import warnings

    (call_reader, call_writer), (reply_reader, reply_writer) = os.pipe(), os.pipe()
    # Libraries warn that their threads do not survive a fork. The worker does not use them.
    with warnings.catch_warnings(action="ignore"):
        pid = os.fork()
    if pid == 0:
        low, high = sorted((call_reader, reply_writer))
        for start, stop in ((3, low), (low + 1, high), (high + 1, os.sysconf("SC_OPEN_MAX"))):
            if start < stop:
                os.closerange(start, stop)
        worker.run_worker(call_reader, reply_writer)
    os.close(call_reader)
    os.close(reply_writer)
    return pid, reply_reader, call_writer


class Worker:
    """A worker process. It ends when the last proxy for one of its functions is collected."""

    def __init__(self, request: Request) -> None:
        self.mode, self.file = request.mode, request.location
        self.read_paths: set[str] = set()  # of the latest call
        self._owner_pid = os.getpid()
        self._lock = RLock()
        self._deadline = 0.0
        self._wait: Callable[[], object]
        self.is_running = False
        if _can_fork(request):
            self._pid, self._reader, self._writer = _fork_worker()
            self._wait = partial(os.waitpid, self._pid, 0)
        else:
            self._spawn()
        self.is_running = True

    def _spawn(self) -> None:
        import subprocess

        (call_reader, self._writer), (self._reader, reply_writer) = os.pipe(), os.pipe()
        command = [sys.executable, "-P", "-c", _SPAWN_CODE, *sys.path]
        process = subprocess.Popen(command, stdin=call_reader, stdout=reply_writer)
        self._pid, self._wait = process.pid, process.wait
        os.close(call_reader)
        os.close(reply_writer)

    @property
    def is_usable(self) -> bool:
        """False once it has ended, and in a forked copy of its parent."""
        return self.is_running and self._owner_pid == os.getpid()

    def close(self) -> None:
        if self.is_usable:
            self.is_running = False
            os.close(self._reader)
            os.close(self._writer)
            with suppress(OSError):
                os.kill(self._pid, _SIGKILL)
                self._wait()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit the module's globals are gone, and the worker ends when its pipe closes.
        if not is_finalizing():
            self.close()

    def _check_limits(self) -> None:
        if time.monotonic() > self._deadline:
            raise _LimitExceeded(f"the code ran for more than {limits.TIMEOUT_SECONDS[self.mode]} s")
        with suppress(OSError), open(f"/proc/{self._pid}/statm", "rb") as file:
            resident_bytes = int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")
            if resident_bytes > limits.MAX_RESIDENT_BYTES:
                raise _LimitExceeded(f"the code used more than {limits.MAX_RESIDENT_BYTES >> 30} GiB of memory")

    def read(self, size: int) -> bytes:
        """Read from the worker. The worker's own timer normally reports a timeout first, with its line."""
        if self.mode is not Mode.TRUSTED and sys.platform != "win32":
            from select import select

            while not select([self._reader], [], [], _POLL_SECONDS)[0]:
                self._check_limits()
        return os.read(self._reader, size)

    def _exchange(self, message: bytes) -> tuple[str, Any]:
        self._deadline = time.monotonic() + limits.TIMEOUT_SECONDS[self.mode] + limits.KILL_DELAY_SECONDS
        with open(self._writer, "wb", closefd=False) as calls:
            calls.write(message)
        match read_message(self, lambda handle: partial(self.call, handle)):
            case (str(outcome), value, list(paths)):
                self.read_paths = set(map(str, paths))
                return outcome, value
        raise ProtocolError("a reply has three items")

    def _create_error(self, code: str, message: str, help: str) -> SpecError:
        self.close()
        return SpecError(Diagnostic(code, message, help=(help,), file=self.file))

    def call(self, handle: int, *arguments: object) -> Any:
        """Call the worker's function `handle`. Return its result, or raise its error."""
        with self._lock:
            try:
                if not self.is_usable:
                    raise EOFError
                outcome, value = self._exchange(encode_message((handle, arguments), []))
            except _LimitExceeded as error:
                raise self._create_error("limit", str(error), "pass --trust to run it without limits") from None
            except (EOFError, BrokenPipeError, ProtocolError) as error:
                message = f"the process that ran {self.file} ended without a result: {error}".removesuffix(": ")
                raise self._create_error("bad-model", message, "check that Python can run the file") from None
            except KeyboardInterrupt:
                self.close()
                raise
        match outcome:
            case "result":
                return value
            case "usage-error":
                raise UsageError(*value)
            case "error":
                raise SpecError(*value)
            case "library-required" if handle != worker.RUN_REQUEST_HANDLE:
                message = f"at these settings the model needs {value} from the installed library"
                raise SpecError(Diagnostic("needs-library", message, help=("add --trust",), file=self.file))
            case "library-required":
                raise LibraryRequired(value)
        raise RuntimeError(f"the worker process failed:\n{value}")
