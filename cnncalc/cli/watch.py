"""Runs a command again whenever a file that it read is saved."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import click

from cnncalc.readers.python.locations import is_project_file
from cnncalc.readers.python.targets import split_target
from cnncalc.render.terminal import Terminal
from cnncalc.support import files

_POLL_SECONDS = 0.01
_CLEAR_SCREEN = "\x1b[2J\x1b[H"

# The modification time, size and inode; None for a missing file.
type Signature = tuple[int, int, int] | None


def _is_watchable(path: str) -> bool:
    is_virtual = path.startswith(("/proc/", "/sys/", "/dev/"))
    return is_project_file(path) and not is_virtual and not path.endswith(".pyc") and os.path.isfile(path)


def _get_signature(path: str) -> Signature:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def _wait_for_change(signatures: Mapping[str, Signature]) -> None:
    """Wait until a file has changed and is then stable for one poll, since editors save in several steps."""
    previous = signatures
    while True:
        current = {path: _get_signature(path) for path in signatures}
        if current != signatures and current == previous:
            return
        previous = current
        time.sleep(_POLL_SECONDS)


def watch_files(run_command: Callable[[], None], options: Mapping[str, Any]) -> None:
    """Call `run_command` now and after each change, until Ctrl+C."""
    target = options.get("spec") or options.get("torch")
    if not target or target == "-":
        raise click.UsageError("--watch needs a file to watch: a spec, a model, Python source or --torch")
    output, errors = Terminal(), Terminal(errors=True)
    # A run that fails early reads fewer files, so those of earlier runs stay watched.
    watched_paths = {os.path.abspath(split_target(target)[0])}
    with suppress(KeyboardInterrupt):
        while True:
            start_time = time.time_ns()
            signatures = {path: _get_signature(path) for path in watched_paths}
            if output.is_tty:
                output.write_document(_CLEAR_SCREEN)
            files.start_recording_reads()
            with suppress(SystemExit):
                run_command()
            for path in filter(_is_watchable, files.get_recorded_reads() - watched_paths):
                watched_paths.add(path)
                signature = _get_signature(path)
                # A file that was saved during the run counts as changed.
                signatures[path] = signature if signature and signature[0] < start_time else None
            errors.print(["", [("Watching for changes. Ctrl+C stops.", "dim")]])
            _wait_for_change(signatures)
