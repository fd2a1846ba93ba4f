"""Writes output files atomically, and never over a file that the command read."""

import os
import re
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from types import ModuleType
from typing import Any

from cnncalc.support.diagnostics import Diagnostic, UsageError

_MAX_SYMLINKS = 40
_DESCRIPTOR_PATH = r"(?:/dev/fd|/proc/{pid}(?:/task/\d+)?/fd)/(\d+)"

_read_paths: set[str] = set()
_is_hook_installed = False


def _record_open_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike) and not arguments[2] & os.O_WRONLY:
        _read_paths.add(os.path.abspath(os.fsdecode(arguments[0])))


def start_recording_reads() -> None:
    """Start recording each file that this process opens for reading, and discard earlier records."""
    global _is_hook_installed
    _read_paths.clear()
    if not _is_hook_installed:
        sys.addaudithook(_record_open_event)
        _is_hook_installed = True


def record_read_paths(paths: Iterable[str]) -> None:
    """Record files that another process read on this one's behalf."""
    _read_paths.update(paths)


def get_recorded_reads() -> set[str]:
    """Return the absolute paths that were opened for reading since `start_recording_reads`."""
    return set(_read_paths)


def get_module_file(module: object) -> str | None:
    """Return `module.__file__`, without triggering the import of a lazy module."""
    if not isinstance(module, ModuleType):
        return None
    path = object.__getattribute__(module, "__dict__").get("__file__")
    if isinstance(path, str):
        return path
    return None


def _make_write_error(path: str, reason: str, help: str = "choose another path") -> UsageError:
    return UsageError(Diagnostic("unwritable", f"cannot write {path}: {reason}", help=(help,), file=path))


def _is_same_file(status: os.stat_result, source: str | int) -> bool:
    """Return whether `source`, a path or a file descriptor, is the file that `status` describes."""
    if source in ("-", "<stdin>"):
        source = 0
    try:
        return os.path.samestat(status, os.stat(source))
    except OSError, ValueError:
        return False


def _check_not_an_input(path: str, input_paths: Iterable[str]) -> None:
    status = os.stat(path)
    # The source of a module that is loaded from cached bytecode is never opened, but is an input too.
    module_paths = filter(None, map(get_module_file, list(sys.modules.values())))
    if any(_is_same_file(status, source) for source in {*input_paths, *_read_paths, *module_paths}):
        raise _make_write_error(path, "it is the input, or was read with it")


def _find_open_descriptor(path: str) -> int | None:
    """Return the inherited descriptor that `path` refers to: 1 for /dev/stdout, or for the file behind it."""
    link = os.path.abspath(path)
    for _ in range(_MAX_SYMLINKS):
        directory = os.path.realpath(os.path.dirname(link))
        link = os.path.join(directory, os.path.basename(link))
        if match := re.fullmatch(_DESCRIPTOR_PATH.format(pid=os.getpid()), link):
            return int(match[1])
        if not os.path.islink(link):
            break
        link = os.path.join(directory, os.readlink(link))
    if not os.path.isfile(path):
        return None
    return next((descriptor for descriptor in (1, 2) if _is_same_file(os.stat(path), descriptor)), None)


def _replace_file(path: str, content: bytes) -> None:
    """Write a temporary file and rename it to `path`. An existing file keeps its mode, and must be writable."""
    target_path = os.path.realpath(path)
    mode = os.stat(target_path).st_mode if os.path.exists(target_path) else None
    # A rename ignores the file's own permissions, and os.access grants root everything.
    if mode is not None and not (mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH) and os.access(path, os.W_OK)):
        raise _make_write_error(path, "it is read-only", "choose another path, or make the file writable")
    temporary_path = os.path.join(os.path.dirname(target_path), f".cnncalc-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            file.write(content)
        if mode is not None:
            os.chmod(temporary_path, mode)
        os.replace(temporary_path, target_path)
    finally:
        with suppress(OSError):
            os.remove(temporary_path)


def write_output_file(path: str, content: bytes, input_paths: Iterable[str]) -> None:
    """Write `content` to `path`. Raise UsageError if `path` is unwritable, among `input_paths`, or was read.

    A regular file is replaced atomically. A device, a pipe and an inherited descriptor are written in place, so
    `-o /dev/stdout >> log` appends.
    """
    try:
        if os.path.isfile(path):
            _check_not_an_input(path, input_paths)
        descriptor = _find_open_descriptor(path)
        if descriptor is not None:
            with open(descriptor, "wb", closefd=False) as file:
                file.write(content)
        elif os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:
                file.write(content)
        else:
            _replace_file(path, content)
    except OSError as error:
        raise _make_write_error(path, error.strerror or str(error)) from None
