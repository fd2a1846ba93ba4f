"""Runs a script, a notebook or a module, selects its model, and traces it."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType, ModuleType
from typing import Any

from cnncalc.ir.network import TraceOptions
from cnncalc.readers.common.builder import ImportedGraph
from cnncalc.readers.python import locations
from cnncalc.readers.python.errors import explain_error, explain_unknown_value
from cnncalc.readers.python.frameworks.base import add_remark
from cnncalc.readers.python.hooks import Hooks
from cnncalc.readers.python.imports import Importer, remove_modules
from cnncalc.readers.python.instrumentation import HOOKS_NAME
from cnncalc.readers.python.limits import Timeout, limit_time
from cnncalc.readers.python.notebooks import Cell, split_cells
from cnncalc.readers.python.placeholders import NeedsLibrary, PlaceholderError, TrainingStarted
from cnncalc.readers.python.printed import describe_hidden_settings, is_printed_model
from cnncalc.readers.python.request import Mode, Request
from cnncalc.readers.python.selection import Selection, Selector
from cnncalc.readers.python.state import RunState, StopRun, UnknownSize
from cnncalc.readers.python.targets import STDIN, find_package, list_import_paths
from cnncalc.support.diagnostics import Diagnostic, Source, SpecError, UsageError, suggest_name
from cnncalc.support.formatting import format_list

_CODE_ERRORS = (Exception, SystemExit, PlaceholderError, NeedsLibrary, TrainingStarted, Timeout)
_RUNNER_DIRECTORY = os.path.dirname(__file__)
_BATCH_SIZE_NAMES = frozenset({"batch_size", "BATCH_SIZE", "batchsize", "BATCHSIZE", "batchSize"})
_MAX_LISTED_VARIABLES = 12


class _Run:
    """One execution of the user's code. It lives as long as the model may be retraced."""

    def __init__(self, request: Request) -> None:
        self.state = RunState(request)
        self.importer = Importer(self.state)
        self.hooks = self.importer.builtins[HOOKS_NAME] = Hooks(self.state, self.importer)
        self.path, source = "<stdin>", request.source or Source("")
        if request.source and request.location != STDIN:
            self.path = os.path.realpath(request.location)
        self.import_paths = list_import_paths(self.path, source.data, request.project_root)
        self.modules: dict[str, ModuleType] = {}  # the user's and the stubs, while the run is not active
        self.batch_namespaces: list[dict[str, Any]] = []

    def _set_batch_size(self, batch_size: int) -> None:
        """Make the batch size that `forward` may read, as in `x.view(BATCH_SIZE, -1)`, that of the traced input."""
        for namespace in self.batch_namespaces:
            for name in _BATCH_SIZE_NAMES & namespace.keys():
                if type(namespace[name]) is int:
                    namespace[name] = batch_size

    def _is_script_frame(self, frame: FrameType) -> bool:
        filename = frame.f_code.co_filename
        return filename in self.state.code_index.loop_lines or os.path.dirname(filename) == _RUNNER_DIRECTORY

    @contextmanager
    def _isolate_interpreter(self) -> Iterator[None]:
        """Give the code its own modules, path, arguments and output, and restore the caller's afterwards."""
        request = self.state.request
        saved = sys.path[:], sys.argv, sys.stdout, sys.stderr, sys.modules["__main__"], os.getcwd()
        outer_modules = remove_modules(request.mode)
        sys.modules.update(self.modules)
        first_paths, last_paths = self.import_paths
        sys.path[:] = [*first_paths, *sys.path, *last_paths]
        sys.argv = [request.location]
        with open(os.devnull, "w", encoding="utf-8", errors="replace") as null_stream:
            if request.mode is not Mode.TRUSTED:
                sys.stdout = sys.stderr = null_stream
            try:
                yield
            finally:
                self.modules = remove_modules(request.mode) | {"__main__": sys.modules["__main__"]}
                sys.modules.update(outer_modules)
                sys.path[:], sys.argv, sys.stdout, sys.stderr, sys.modules["__main__"], directory = saved
                os.chdir(directory)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Let the user's code run in the block, and turn what it raises into a SpecError."""
        request = self.state.request
        with ExitStack() as stack:
            stack.enter_context(self._isolate_interpreter())
            if request.options.checkout:
                from cnncalc.support.checkout import redirect_imports

                stack.enter_context(redirect_imports(request.options.checkout))
            stack.enter_context(self.importer.activate())
            try:
                with limit_time(request.mode, self._is_script_frame):
                    yield
            except SpecError:
                raise
            except _CODE_ERRORS as error:
                if isinstance(error, Exception) and _is_internal_error(error, self.state):
                    raise
                raise SpecError(explain_error(self.state, error)) from None

    def _execute_cell(self, cell: Cell, module: ModuleType, is_only_cell: bool) -> None:
        try:
            exec(self.importer.compile_cell(cell), vars(module))
        except (SpecError, SyntaxError) as error:
            if is_only_cell or isinstance(error, UsageError):
                raise
            self.state.skipped_errors.append(error)
            self.state.add_warning(explain_error(self.state, error), "this cell was skipped")
        except SystemExit:
            if is_only_cell:
                raise StopRun from None

    def _execute_file(self, is_script: bool) -> ModuleType:
        """Run the file's cells in a new module, which is `__main__` if `is_script`."""
        request = self.state.request
        assert request.source is not None
        package_name = find_package(self.path, request.source.data)[1]
        stem = os.path.splitext(os.path.basename(self.path))[0]
        name = "__main__" if is_script else f"{package_name}.{stem}".lstrip(".")
        module = ModuleType(f"_model_{name}" if name in sys.modules and not is_script else name)
        sys.modules[module.__name__] = module
        vars(module).update(__file__=self.path, __package__=package_name, __builtins__=self.importer.builtins)
        self.state.variables.namespace = vars(module)
        cells = split_cells(request.source, self.path)
        self.importer.cell_modules = {cell.module_name: cell for cell in cells if cell.module_name}
        try:
            for cell in cells:
                self._execute_cell(cell, module, len(cells) == 1)
        except StopRun:
            pass
        except Timeout as error:
            if not any(record.is_used for record in self.state.records.values()):
                raise
            self.state.add_warning(explain_error(self.state, error), "the rest of the file was skipped")
        return module

    def _import_module(self) -> Any:
        request = self.state.request
        try:
            module = self.importer.import_named_module(request.location)
        except ModuleNotFoundError as error:
            if not f"{request.location}.".startswith(f"{error.name}."):
                raise
            help = (f"pip install {error.name}, or give a .py file",)
            message = f"there is no module {error.name}"
            raise UsageError(Diagnostic("unreadable", message, help=help, file=request.target)) from None
        self.state.variables.namespace = vars(module)
        return module

    def _select_model(self) -> Selection:
        """Run the code and build the model. --torch imports a file, and runs it as a script only if NAME needs that."""
        state, request = self.state, self.state.request
        with self.importer.build_patches:
            if request.is_torch_option:
                self.importer.import_module("torch")
            if request.source is None:
                module = self._import_module()
            else:
                is_script = not (request.is_torch_option and request.expression) or self.path.endswith(".ipynb")
                module = self._execute_file(is_script)
                if not is_script and not state.has_named_model() and b"__main__" in request.source.data:
                    module = self._execute_file(is_script=True)
            selector = Selector(state, self.hooks, module)
            if request.expression:
                return selector.select_named()
            return selector.select_automatically()

    def _trace_unfinished_model(self, error: Exception) -> ImportedGraph | None:
        """If a constructor raised `error` in a trial call of its own `forward`, return the trace that diagnoses it."""
        traceback, constructed_models = error.__traceback__, []
        while traceback:
            frame, traceback = traceback.tb_frame, traceback.tb_next
            owner = frame.f_locals.get("self")
            if frame.f_code.co_name == "__init__":
                constructed_models.append(owner)
            elif frame.f_code.co_name == "forward" and any(owner is model for model in constructed_models):
                record = self.state.record_model(owner)
                with self.state.enter_trace():
                    graph = record and record.framework.read_model(record, type(owner).__name__)
                if graph and graph.builder.first_error:
                    return graph
                return None
        return None

    def _check_variables(self) -> None:
        """Raise UsageError for a name of --set that nothing used."""
        variables = self.state.variables
        for name in sorted(variables.texts.keys() - variables.applied_names):
            known_names = list(self._collect_variables())
            help = "it sets a constructor's argument, an argparse option or a top-level variable"
            if known_names:
                help = suggest_name(
                    name, known_names, f"it can set {format_list(known_names[:_MAX_LISTED_VARIABLES], 'or')}"
                )
            message = f"--set {name}: the code has no argument, option or top-level variable `{name}`"
            raise UsageError(Diagnostic("unknown-variable", message, help=(help,), file=self.state.request.file_name))

    def _collect_variables(self) -> dict[str, Any]:
        variables = self.state.variables
        values = variables.current_values | {
            name: value for name, value in variables.namespace.items() if name not in variables.current_values
        }
        return {name: value for name, value in values.items() if type(value) in (int, float, bool) and name[0] != "_"}

    def _truncate(self, graph: ImportedGraph, selection: Selection, unknown_sizes: list[UnknownSize]) -> ImportedGraph:
        """Return `graph` up to the first layer that has an unknown size, with the error that says how to give it."""
        record, builder = selection.record, graph.builder
        paths = {record.framework.find_layer_path(record.model, unknown.layer): unknown for unknown in unknown_sizes}
        node_count, unknown = 0, unknown_sizes[0]
        for index, node in enumerate(builder.nodes):
            if matches := [paths[path] for path in paths if _is_node_of(node.name, path)]:
                node_count, unknown = index, matches[0]
                break
        subject = f"`{unknown.parameter}` of {type(unknown.layer).__name__}"
        origin = unknown.placeholder.cnncalc_origin
        diagnostic = explain_unknown_value(self.state, origin, unknown.span, subject, unknown.variable)
        if node_count < 2 or (builder.first_error and builder.valid_node_count < node_count):
            raise SpecError(diagnostic)
        builder.truncate(node_count)
        return ImportedGraph(
            builder, [node_count - 1], graph.network._replace(import_diagnostics=(diagnostic,), is_truncated=True)
        )

    def _retrace(self, retrace: Any, template: ImportedGraph, reading: TraceOptions) -> ImportedGraph:
        with self.activate(), self.state.enter_trace():
            self._set_batch_size(next(iter(reading.inputs.values())).shape[0])
            graph: ImportedGraph = retrace(reading)
        return self._complete(
            graph._replace(
                network=graph.network._replace(name=template.network.name, footnotes=template.network.footnotes)
            )
        )

    def _complete(self, graph: ImportedGraph) -> ImportedGraph:
        """Return `graph`, with its retraces made inside this run."""
        retrace = graph.retrace
        return graph._replace(retrace=retrace and (lambda reading: self._retrace(retrace, graph, reading)))

    def read_model(self) -> ImportedGraph:
        """Run the code, and return its traced model with the warnings and footnotes of the run."""
        state = self.state
        with self.activate():
            try:
                selection = self._select_model()
            except Exception as error:
                if graph := self._trace_unfinished_model(error):
                    return self._complete(graph)
                raise
            record = selection.record
            layers = record.framework.list_layers(record.model)
            layer_ids = set(map(id, layers))
            for layer, cause in state.interrupted_layers:
                if id(layer) in layer_ids:
                    raise SpecError(explain_error(state, cause))
            variables = self._collect_variables()
            self.batch_namespaces = [state.variables.namespace, *(layer.__dict__ for layer in layers)]
            self._set_batch_size(1)
            with state.enter_trace():
                graph = record.framework.read_model(record, selection.title)
                if state.request.options.annotates:
                    graph = record.framework.annotate(graph, state.line_shapes)
            self._check_variables()
            if unknown_sizes := [unknown for unknown in state.unknown_sizes if id(unknown.layer) in layer_ids]:
                graph = self._truncate(graph, selection, unknown_sizes)
        warnings = [warning for layer, warning in state.warnings if layer is None or id(layer) in layer_ids]
        warnings = list(
            {(warning.message, warning.span and warning.span.line): warning for warning in warnings}.values()
        )
        footnotes = [selection.footnote]
        if state.request.source and is_printed_model(state.request.source.text):
            footnotes += describe_hidden_settings(graph.builder)
        for footnote in filter(None, footnotes):
            graph = add_remark(graph, footnote)
        network = graph.network._replace(
            import_diagnostics=(*graph.network.import_diagnostics, *warnings), variables=variables
        )
        return self._complete(graph._replace(network=network))


def _is_node_of(node_name: str, layer_path: str) -> bool:
    """Return whether the node belongs to the layer at `layer_path`. A nested Keras model's name may precede that."""
    return f".{layer_path}." in f".{node_name}.".replace("/", ".") and (
        node_name.startswith(layer_path) or not layer_path[:1].isdigit()
    )


def _is_internal_error(error: Exception, state: RunState) -> bool:
    """Return whether `error` is an internal error: it was raised in cnncalc, and none of the user's code led there."""
    traceback, filenames = error.__traceback__, []
    while traceback:
        filenames.append(traceback.tb_frame.f_code.co_filename)
        traceback = traceback.tb_next
    is_in_cnncalc = all(
        filename.startswith(locations.PACKAGE_DIRECTORY) or "contextlib" in filename for filename in filenames
    )
    is_call_error = any(filename.endswith(("hooks.py", "selection.py")) for filename in filenames)
    return is_in_cnncalc and not is_call_error and not isinstance(error, SyntaxError | MemoryError)


def run_request(request: Request) -> ImportedGraph:
    """Run the code of `request` in this process, and return its model. Raise SpecError or LibraryRequired."""
    locations.clear_sources()
    return _Run(request).read_model()
