"""The playground's Python side. The worker passes each request to `handle_request`, and the page shows the reply."""

import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from cnncalc import api
from cnncalc.analysis.report import Report
from cnncalc.cli.context import build_report
from cnncalc.readers.loading import is_python_source
from cnncalc.readers.options import Options
from cnncalc.render.formats.documents import format_document
from cnncalc.render.formats.json import format_json, serialize_diagnostics, serialize_report
from cnncalc.render.outline import ALL_LEVELS
from cnncalc.render.svg.figure import FigureStyle, draw_figure
from cnncalc.render.table import Table, format_cell
from cnncalc.render.views.layers import View, build_params_table
from cnncalc.support.diagnostics import Diagnostic, Source, SpecError

type Reply = dict[str, object]

_MAX_EXPLAINED_LAYERS = 500
_INSTALL_HELP = "the playground cannot install libraries: paste the model's own code, or use the cnncalc command"


class ImportRecorder:
    """A meta path finder that finds nothing, and records which of `modules` are imported."""

    def __init__(self, modules: Sequence[str]) -> None:
        self.modules = set(modules)
        self.requested: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self.modules:
            self.requested.add(name)


def _serialize_table(table: Table) -> Reply:
    rows = [
        {"cells": list(map(format_cell, line.cells)), "indent": line.indent, "role": line.role, "name": line.name}
        for line in table.lines
    ]
    notes = [*(f"{label}: {formula.text}" for label, formula in table.formulas), *table.notes]
    is_optional = [name in table.optional for name in table.columns]
    return {
        "title": table.title,
        "isOptional": is_optional,
        "columns": table.header.cells,
        "align": table.align,
        "rows": rows,
        "notes": notes,
    }


def _serialize_diagnostics(diagnostics: Sequence[Diagnostic], file_name: str) -> list[Reply]:
    """Return the JSON objects of `diagnostics`. Those that point into the editor's text get a `range`."""
    objects = serialize_diagnostics(diagnostics)
    for diagnostic, serialized in zip(diagnostics, objects):
        if any("pip install" in text for text in diagnostic.help):
            serialized["help"] = _INSTALL_HELP
        span = diagnostic.span
        if span and Path(span.source.name).name == file_name:
            serialized["range"] = {"line": span.line, "column": span.column, "width": span.width}
    return objects


def _parse_variables(text: str) -> dict[str, str]:
    variables = {}
    for assignment in filter(str.strip, text.split(";")):
        name, separator, value = assignment.partition("=")
        if not separator:
            help = ("separate several with semicolons: classes=10; width=32",)
            raise SpecError(Diagnostic("bad-value", f"the variable {name.strip()!r} is not NAME=VALUE", help=help))
        variables[name.strip()] = value.strip()
    return variables


class Session:
    """Holds the report of the latest text, from which the steps, the figure and the downloads are rendered."""

    def __init__(self, unloaded_modules: Sequence[str]) -> None:
        self._directory = Path(tempfile.mkdtemp())
        self._imports = ImportRecorder(unloaded_modules)
        self._report: Report | None = None
        self._view = View("channels_first")
        sys.meta_path.insert(0, self._imports)

    def analyze(self, text: str, inputs: str, model: str, variables: str, depth: str, may_run_code: bool) -> Reply:
        """Return the table and the diagnostics of `text`. Python source is not run unless `may_run_code` is set."""
        self._report = None
        data = text.encode(errors="replace")
        language, path = "yaml", self._directory / "network"
        if is_python_source(data):
            language, path = "python", path.with_suffix(".py")
            if not may_run_code:
                return {"language": language, "isBlocked": True, "diagnostics": []}
            # Without numpy, a script's own import of it would become a placeholder.
            if "numpy" in self._imports.modules:
                self._imports.requested.add("numpy")
                return {}
        path.write_bytes(data)
        source = str(path)
        if language == "python" and model.strip():
            source += f":{model.strip()}"
        try:
            options = Options(
                [shape.strip() for shape in inputs.split(";") if shape.strip()], _parse_variables(variables)
            )
            report = build_report(api.open_source(source, options))
        except SpecError as error:
            return {"language": language, "diagnostics": _serialize_diagnostics(error.diagnostics, path.name)}
        levels = {"": None, "all": ALL_LEVELS} | {str(level): level for level in range(4)}
        self._report, self._view = report, View(report.network.layout, levels[depth], dtype=report.network.budget.dtype)
        return {
            "language": language,
            "diagnostics": _serialize_diagnostics(report.diagnostics, path.name),
            "table": _serialize_table(build_params_table(report, self._view)),
        }

    def _get_report(self) -> Report:
        if self._report is None:
            raise SpecError(Diagnostic("bad-value", "the text has an error, so there is no network to show"))
        return self._report

    def explain(self) -> Reply:
        """Return the arithmetic of each layer's output shape and counts."""
        report = self._get_report()
        if len(report.layers) > _MAX_EXPLAINED_LAYERS:
            return {"message": f"Steps are shown for networks of up to {_MAX_EXPLAINED_LAYERS} layers."}
        table = build_params_table(report, self._view._replace(depth=ALL_LEVELS, explain=True))
        layers = [
            {"name": line.name, "steps": [(label, format_cell(cell)) for label, cell in line.steps]}
            for line in table.lines
            if line.steps
        ]
        return {"layers": layers}

    def draw(self, width: float, style: str) -> Reply:
        report = self._get_report()
        if report.network.symbols:
            return {"message": "The figure needs numeric sizes: give an input shape, such as 3x224x224."}
        return {"svg": draw_figure(report, self._view, FigureStyle(blocks=style == "blocks", width=width))}

    def export(self, format: str) -> Reply:
        """Return the table as `cnncalc params --format FORMAT` prints it."""
        report, view = self._get_report(), self._view
        if format == "json":
            diagnostics = {"diagnostics": serialize_diagnostics(report.diagnostics)}
            return {"text": format_json(serialize_report(report, view.dtype) | diagnostics)}
        if format == "csv" and view.depth is None:
            view = view._replace(depth=ALL_LEVELS)
        return {"text": format_document([build_params_table(report, view)], format)}

    def read_file(self, name: str, text: str) -> Reply:
        """Return the text for the editor. A notebook's Python cells are joined into one script."""
        from cnncalc.readers.python.notebooks import is_notebook, parse_cell, split_cells

        source = Source(name, text.encode(errors="replace"))
        if not is_notebook(source):
            return {"text": text}
        scripts = []
        for cell in split_cells(source, name):
            code = cell.source.text.strip("\n")
            if code.lstrip().startswith("%%"):
                is_python = bool(parse_cell(cell).body)
                if not is_python:
                    continue
                code = code.lstrip().partition("\n")[2]
            if code.strip():
                scripts.append(f"# %%\n{code}\n")
        return {"text": "\n".join(scripts)}

    def mark_loaded(self, module: str) -> None:
        self._imports.modules.discard(module)

    def handle_request(self, request_json: str) -> str:
        """Call the method that the request names, and return its reply as JSON.

        If it needed a module that is not loaded, the reply is `missingModules`, and the worker repeats the request.
        """
        request = json.loads(request_json)
        methods: dict[str, Callable[..., Reply]] = {
            method.__name__: method for method in (self.analyze, self.explain, self.draw, self.export, self.read_file)
        }
        self._imports.requested.clear()
        try:
            reply = methods[request["method"]](**request["arguments"])
        except SpecError as error:
            reply = {"message": str(error)}
        except ImportError:
            if not self._imports.requested:
                raise
        if self._imports.requested:
            reply = {"missingModules": sorted(self._imports.requested)}
        return json.dumps(reply).replace(f"{self._directory}/", "")
