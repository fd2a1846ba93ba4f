"""Reads Python source: with stubs first, and with the installed libraries if the stubs do not suffice."""

import os
import sys
from _thread import RLock
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from cnncalc.ir.weights import WeightValues
from cnncalc.readers.common.builder import ImportedGraph
from cnncalc.readers.options import Options
from cnncalc.readers.python.locations import is_project_file
from cnncalc.readers.python.request import LibraryRequired, Mode, Request
from cnncalc.readers.python.runner import run_request
from cnncalc.readers.python.targets import STDIN, find_project_root
from cnncalc.support import files
from cnncalc.support.diagnostics import Source

if TYPE_CHECKING:
    from cnncalc.readers.python.process import Worker

_STUB_MODULES = {b"nn.": ("stubs.torch", "frameworks.torch"), b"keras": ("stubs.keras.loader", "frameworks.keras")}
# The latest worker with installed libraries, by what it was started for. --watch and `solve` reuse its imports.
_library_workers: dict[object, Worker] = {}
_lock = RLock()


def _find_root(location: str, source: Source | None) -> str:
    directory = os.getcwd()
    if source is None:
        package = location.partition(".")[0]
        spec = None if package in sys.modules else find_spec(package)
        if spec and spec.origin and spec.has_location and is_project_file(spec.origin):
            directory = os.path.dirname(spec.origin)
    elif location != STDIN:
        directory = os.path.dirname(os.path.realpath(location))
    return find_project_root(os.path.realpath(directory))


def _preload_stubs(data: bytes) -> None:
    """Import the stubs that the source `data` mentions. Workers inherit them, and cannot cache bytecode."""
    for word, module_names in _STUB_MODULES.items():
        if word in data:
            for module_name in module_names:
                import_module(f"cnncalc.readers.python.{module_name}")


def _get_worker(request: Request) -> Worker:
    from cnncalc.readers.python.process import Worker

    if request.mode is Mode.STUBS:
        _preload_stubs(request.source.data if request.source else b"")
        return Worker(request)
    key = request.mode, request.location, os.getcwd(), request.options.checkout, *sys.path, *os.environ.items()
    if key not in _library_workers or not _library_workers[key].is_usable:
        _library_workers.clear()
        _library_workers[key] = Worker(request)
    return _library_workers[key]


def _run_in_worker(request: Request) -> ImportedGraph:
    from cnncalc.readers.python.worker import RUN_REQUEST_HANDLE

    with _lock:
        worker = _get_worker(request)
        try:
            graph: ImportedGraph = worker.call(RUN_REQUEST_HANDLE, request)
        finally:
            project_files = sorted(path for path in worker.read_paths if is_project_file(path) and os.path.isfile(path))
            files.record_read_paths(project_files)
    return graph._replace(network=graph.network._replace(files_read=tuple(project_files)))


def read_python(
    location: str,
    expression: str,
    source: Source | None,
    options: Options,
    values: WeightValues = False,
    is_torch_option: bool = False,
) -> ImportedGraph:
    """Run the file or module at `location`, and return the model that `expression` names, or its only one.

    `source` is the file's content, or None for a module. With `values`, a model gets real weights where it can.
    """
    mode = Mode.TRUSTED if is_torch_option or options.trust else Mode.STUBS
    request = Request(
        location, expression, source, _find_root(location, source), options, values, mode, is_torch_option
    )
    if sys.platform == "emscripten":
        # There are no processes, and the browser is the sandbox.
        return run_request(request._replace(mode=Mode.STUBS))
    try:
        return _run_in_worker(request)
    except LibraryRequired:
        return _run_in_worker(request._replace(mode=Mode.LIBRARIES))
