"""The child process that runs the user's code, and then answers calls for retraces and weights."""

import gc
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from cnncalc.readers.python import sandbox
from cnncalc.readers.python.messages import ProtocolError, encode_message, read_message
from cnncalc.readers.python.placeholders import NeedsLibrary
from cnncalc.readers.python.request import LibraryRequired, Mode, Request
from cnncalc.readers.python.runner import run_request
from cnncalc.support.diagnostics import Diagnostic, SpecError, UsageError

RUN_REQUEST_HANDLE = 0


def _redirect_streams(keeps_stderr: bool) -> None:
    """Detach the standard streams, so that the user's code neither reads our input nor writes into our output."""
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    os.dup2(null_descriptor, 0)
    if not keeps_stderr:
        os.dup2(null_descriptor, 2)
    os.dup2(2, 1)
    os.close(null_descriptor)
    # These stay open until the process ends.
    sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stdout = sys.stderr = open(2, "w", 1, "utf-8", "replace", closefd=False)  # noqa: SIM115


def _reject_function(handle: int) -> NoReturn:
    raise ProtocolError("the parent process sends no functions")


def _call_function(function: Callable[..., Any], arguments: list[Any]) -> tuple[str, Any]:
    """Return the outcome's name and its value."""
    try:
        return "result", function(*arguments)
    except UsageError as error:
        return "usage-error", error.diagnostics
    except SpecError as error:
        return "error", error.diagnostics
    except LibraryRequired as error:
        return "library-required", str(error)
    except NeedsLibrary as error:
        # From a weight's values. A retrace reports its own.
        help = ("add --trust, or give the weights with --weights",)
        return "error", [Diagnostic("needs-library", f"a weight's values need the installed {error}", help=help)]
    except Exception:
        import traceback

        return "bug", traceback.format_exc()


def serve_requests(read_descriptor: int, write_descriptor: int) -> None:
    """Confine this process as the first request asks, and answer each call with (outcome, value, paths read)."""
    functions: list[Callable[..., Any]] = [run_request]
    with open(read_descriptor, "rb") as calls, open(write_descriptor, "wb") as replies:
        handle, arguments = read_message(calls, _reject_function)
        request: Request = arguments[0]
        _redirect_streams(request.mode is Mode.TRUSTED)
        sys.dont_write_bytecode = True
        # The inherited objects are never collected, and the script's garbage is.
        gc.freeze()
        gc.enable()
        if request.mode is Mode.TRUSTED:
            sandbox.protect_project(request.project_root)
        else:
            sandbox.enter_sandbox(request.project_root, request.mode is Mode.LIBRARIES)
        while True:
            outcome, value = _call_function(functions[handle], arguments)
            paths = [path for path in sandbox.read_paths if not path.endswith(".pyc")]
            sandbox.read_paths.clear()
            try:
                reply = encode_message((outcome, value, paths), functions)
            except ProtocolError as error:
                help = ("give its layers plain numbers, strings and tuples as arguments",)
                diagnostic = Diagnostic("bad-model", f"the model cannot be reported: {error}", help=help)
                reply = encode_message(("error", [diagnostic], paths), functions)
            replies.write(reply)
            replies.flush()
            handle, arguments = read_message(calls, _reject_function)


def run_worker(read_descriptor: int, write_descriptor: int) -> NoReturn:
    """Serve requests, and exit without running the handlers that the user's code or the parent registered."""
    try:
        serve_requests(read_descriptor, write_descriptor)
    finally:
        os._exit(0)


def run_spawned_worker() -> NoReturn:
    """The entry point of a worker that is a new interpreter, whose pipes are its standard input and output."""
    run_worker(os.dup(0), os.dup(1))
