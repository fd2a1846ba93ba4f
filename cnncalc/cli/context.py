"""One run of a command: loads what its options name, prints the result, and sets the exit status."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, NoReturn

import click

from cnncalc import api
from cnncalc.analysis.report import Report
from cnncalc.diagnosis.report import create_report
from cnncalc.ir.network import BUDGET_KEYS, Budget, Limit, Network, PartialReadError
from cnncalc.ir.training import TRAINING_SETTINGS
from cnncalc.ir.weights import WeightValues
from cnncalc.readers.options import Options
from cnncalc.readers.spec.bundled import list_bundled_specs
from cnncalc.render.outline import ALL_LEVELS
from cnncalc.render.table import Table
from cnncalc.render.terminal import StyledLine, Terminal
from cnncalc.render.views.layers import View
from cnncalc.support.diagnostics import Diagnostic, SpecError, UsageError, has_errors
from cnncalc.support.literals import Value

if TYPE_CHECKING:
    from cnncalc.readers.common.builder import ImportedGraph
    from cnncalc.readers.spec.document import Spec

type Document = dict[str, Any]

_USAGE_ERROR_STATUS = 2
_SYMBOLIC_COMMANDS = ("shapes", "params", "compare-dense")


class CommandContext:
    """A command's options, with the loading and the output that all commands share."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options
        self.format: str = options.get("format", "text")
        self.terminal = Terminal()
        # The JSON document if the command fails before it has a result.
        self.fallback_document: Document = {"name": None, "layers": [], "total": None}

    def __getitem__(self, name: str) -> Any:
        return self.options[name]

    def get_load_options(self, layers: Sequence[str] = ()) -> Options:
        """Return the options for loading. `layers` replace those of --layer."""
        get_option = self.options.get
        return Options(
            self["inputs"],
            dict(self["variables"]),
            layers or get_option("layers", ()),
            trust=get_option("trust", False),
            command_line=sys.argv[1:],
            annotates=get_option("annotate", False),
        )

    def open_source(
        self,
        spec: str | None,
        layers: Sequence[str] = (),
        values: WeightValues = False,
        variables: Mapping[str, Value] | None = None,
    ) -> Spec | ImportedGraph:
        """Open `spec`, or --torch. With `values`, a model gets its real weights. `variables` are added to --set."""
        options, torch_target = self.get_load_options(layers), self.options.get("torch")
        options = options._replace(variables={**options.variables, **(variables or {})})
        if torch_target and spec is not None:
            raise click.UsageError("give a file or --torch, not both")
        if spec is None and not options.layers and not torch_target:
            raise click.UsageError("give a spec: a file, `-`, a name from `cnncalc list`, layers with -l, or --torch")
        return api.open_source(spec, options, torch_target, values=values)

    def analyze(self, spec: str | None, layers: Sequence[str] = (), values: WeightValues = False) -> Report:
        """Return the report of `spec`. Raise UsageError if it has symbolic sizes and this command needs numbers."""
        report = build_report(self.open_source(spec, layers, values))
        command_name = click.get_current_context().info_name
        if command_name in _SYMBOLIC_COMMANDS:
            if report.network.has_assumed_size and report.ok and not self.options.get("annotate"):
                return self._analyze_for_any_size(spec, report) or report
        elif report.network.symbols:
            from cnncalc.diagnosis.unsupported import require_numeric_sizes

            require_numeric_sizes(report.network, f"`{command_name}`")
        return report

    def _analyze_for_any_size(self, spec: str | None, report: Report) -> Report | None:
        """Return the report in terms of the symbols H and W, if the model of `report` accepts any image size."""
        image, *other_inputs = report.network.input_tensors.values()
        if other_inputs or not image.is_feature_map or len(image.spatial_axes) != 2:
            return None
        sizes: list[int | str] = list(image.shape)
        sizes[image.spatial_axes[0]], sizes[image.spatial_axes[1]] = "H", "W"
        options = self.get_load_options()._replace(inputs=["x".join(map(str, sizes[1:]))])
        try:
            symbolic = build_report(api.open_source(spec, options, self.options.get("torch")))
            is_restricted = any(condition.is_guard or condition.is_bounded_above for condition in symbolic.conditions)
        except SpecError:
            return None
        if not symbolic.ok or is_restricted or symbolic.total.params != report.total.params:
            return None
        footnote = "The code shows no input size and accepts any, so the table uses H and W. --input gives numbers."
        network = symbolic.network._replace(footnotes=(footnote, *symbolic.network.footnotes))
        return Report(network, symbolic.rows, symbolic.diagnostics, symbolic.loader)

    def write_file(self, path: str, content: bytes, *networks: Network) -> None:
        """Write the file at `path`, unless it is one that `networks` were read from."""
        from cnncalc.support.files import write_output_file

        input_paths = [self.options.get("weights") or ""]
        for network in networks:
            input_paths += [network.file, list_bundled_specs().get(network.file, ""), *network.files_read]
        write_output_file(path, content, input_paths)

    def write_picture(self, svg: str, *networks: Network) -> None:
        """Write to standard output, or to the file of -o in the format of its suffix."""
        from cnncalc.render.pictures import convert_figure

        if self["out"] in (None, "-"):
            self.terminal.write_document(svg)
        else:
            self.write_file(self["out"], convert_figure(svg, self["out"]), *networks)

    def get_view(self, report: Report) -> View:
        return self.get_network_view(report.network)

    def get_network_view(self, network: Network) -> View:
        get_option = self.options.get
        depth, explain = get_option("depth"), get_option("explain", False)
        if depth is None and (explain or self.format == "csv"):
            depth = ALL_LEVELS
        return View(
            get_option("layout") or network.layout,
            depth,
            explain,
            get_option("dtype") or network.budget.dtype,
            get_option("units", False),
            get_option("columns"),
            self.format == "html",
        )

    def merge_budget(self, spec_budget: Budget) -> Budget:
        """Return `spec_budget`, with each limit and setting that an option gives replaced."""
        amounts = {key: self.options.get(f"max_{key}") for key in BUDGET_KEYS}
        limits = {key: Limit(amount) for key, amount in amounts.items() if amount is not None}
        values: dict[str, Any] = {key: self.options.get(key) for key in ("dtype", *TRAINING_SETTINGS)}
        # `--context 0` is a setting, unlike an absent flag.
        settings = {key: value for key, value in values.items() if value not in (None, ()) and value is not False}
        if "batch" in settings:
            settings["inference_batch"] = settings["batch"]
        return spec_budget._replace(limits={**spec_budget.limits, **limits}, **settings)

    def finish(
        self,
        diagnostics: Sequence[Diagnostic],
        document: Callable[[], Document],
        tables: Callable[[], list[Table]] = list,
        text: Callable[[Terminal], Iterable[StyledLine]] | None = None,
        status: int | None = None,
    ) -> NoReturn:
        """Print the result in the format of --format, and exit. In the text format, `text` replaces `tables`."""
        if self.format == "json":
            from cnncalc.render.formats.json import format_json, serialize_diagnostics

            self.terminal.write_document(format_json(document() | {"diagnostics": serialize_diagnostics(diagnostics)}))
        else:
            if self.format == "text" and text:
                self.terminal.print(text(self.terminal))
            elif result_tables := tables():
                self._print_tables(result_tables)
            print_diagnostics(diagnostics, Terminal(errors=True))
        if status is None:
            status = int(has_errors(diagnostics))
        sys.exit(status)

    def _print_tables(self, tables: list[Table]) -> None:
        if self.format == "text":
            from cnncalc.render.formats.text import render_table

            self.terminal.print([line for table in tables for line in ("", *render_table(table, self.terminal))][1:])
        else:
            from cnncalc.render.formats.documents import format_document

            self.terminal.write_document(format_document(tables, self.format))

    def finish_report(self, report: Report, table: Callable[[], Table], extras: Callable[[], Any] = dict) -> NoReturn:
        self.finish(report.diagnostics, lambda: self.serialize_report(report, extras()), lambda: [table()])

    def finish_annotated(self, report: Report) -> NoReturn:
        """Print the Python source of `report` with each line's output shape beside it, and exit."""
        from cnncalc.render.views import annotation

        listings = annotation.build_listings(report)
        if not listings and report.ok:
            raise click.UsageError("--annotate needs Python source: a .py file, a notebook or --torch")
        self.finish(
            report.diagnostics,
            lambda: self.serialize_report(report) | {"annotations": annotation.serialize_listings(listings)},
            lambda: annotation.build_tables(listings),
            partial(annotation.render_listings, listings),
        )

    def serialize_report(self, report: Report, extras: Any = None) -> Document:
        from cnncalc.render.formats.json import serialize_report

        return serialize_report(report, self.get_view(report).dtype, extras)


def build_report(opened: Spec | ImportedGraph) -> Report:
    """Return the report of `opened`. If some entries of a spec cannot be read, it covers the others."""
    try:
        return create_report(api.build_network(opened), api.create_loader(opened))
    except PartialReadError as error:
        return create_report(error.network).with_diagnostics(error.diagnostics)


def print_diagnostics(diagnostics: Sequence[Diagnostic], terminal: Terminal) -> None:
    if diagnostics:
        from cnncalc.render.diagnostics import render_diagnostic

        terminal.print(line for diagnostic in diagnostics for line in ("", *render_diagnostic(diagnostic, terminal)))


def _run_command(function: Callable[[CommandContext], None], options: Mapping[str, Any]) -> None:
    context = CommandContext(options)
    try:
        function(context)
    except UsageError as error:
        context.finish(error.diagnostics, lambda: context.fallback_document, status=_USAGE_ERROR_STATUS)
    except SpecError as error:
        context.finish(error.diagnostics, lambda: context.fallback_document, status=1)


def with_context(function: Callable[[CommandContext], None]) -> Callable[..., None]:
    """Turn a function of a context into a click callback, which reports SpecError and handles --watch."""

    @wraps(function)
    def run_command(**options: Any) -> None:
        if options.get("out") or options.get("save"):
            from cnncalc.support.files import start_recording_reads

            start_recording_reads()
        if options.get("watch"):
            from cnncalc.cli.watch import watch_files

            watch_files(partial(_run_command, function, options), options)
        else:
            _run_command(function, options)

    return run_command
