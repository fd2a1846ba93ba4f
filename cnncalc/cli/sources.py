"""A network named on the command line, with the options that apply to it, for commands that load several."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import click

from cnncalc import api
from cnncalc.analysis.report import Report
from cnncalc.cli import options
from cnncalc.cli.context import CommandContext, build_report
from cnncalc.diagnosis.unsupported import require_numeric_sizes
from cnncalc.ir.weights import WeightValues
from cnncalc.readers.options import Options
from cnncalc.support.diagnostics import Diagnostic, UsageError
from cnncalc.support.literals import Value, format_literal

_OWN_OPTION = r"\s+(?=--(?:input|set)[\s=])"


class NetworkSource(NamedTuple):
    target: str | None  # a file, a bundled name or a --torch target; None for layers alone
    options: Options
    is_torch: bool = False
    label: str = ""  # the argument as typed, if that is more than `target`

    @property
    def text(self) -> str:
        return self.label or self.target or "--layer"

    def override_variables(self, variables: Mapping[str, Value]) -> NetworkSource:
        texts = {name: format_literal(value) for name, value in variables.items()}
        return self._replace(options=self.options._replace(variables={**self.options.variables, **texts}))

    def analyze(self, values: WeightValues = False, allows_symbols: bool = False) -> Report:
        """Load the network and return its report. `values` are the weights to give a model."""
        if self.is_torch:
            report = build_report(api.open_source(None, self.options, self.target, values=values))
        else:
            report = build_report(api.open_source(self.target, self.options, values=values))
        if not allows_symbols:
            require_numeric_sizes(report.network, "this command")
        if len(self.options.inputs) > len(report.network.input_tensors):
            raise _make_repetition_error(self, "--input", self.options.inputs)
        if self.label:
            report.network = report.network._replace(name=self.label)
        return report


def _make_repetition_error(source: NetworkSource, option: str, values: Sequence[str]) -> UsageError:
    flag = "--torch " if source.is_torch else ""
    candidates = [flag + shlex.quote(f"{source.text} {option} {shlex.quote(value)}") for value in values]
    help = ("to compare several values, give each with its network:", f"cnncalc compare {' '.join(candidates)}")
    message = f"{source.text} is given several values of the same {option}: {', '.join(values)}"
    return UsageError(Diagnostic("duplicate-key", message, help=help))


def get_single_source(context: CommandContext) -> NetworkSource:
    """Return the source of a command that takes one network."""
    if bool(context["torch"]) == (context["spec"] is not None) and (context["torch"] or not context["layers"]):
        raise click.UsageError("give one network: a file, `-`, a name from `cnncalc list`, layers with -l, or --torch")
    return NetworkSource(context["torch"] or context["spec"], context.get_load_options(), bool(context["torch"]))


@click.command(add_help_option=False)
@options.combine_options(options.inputs, options.variables)
def _own_options() -> None:
    """Declares the options that a network argument may contain."""


def _apply_own_options(source: NetworkSource) -> NetworkSource:
    """Split `resnet18 --input 3x96x96 --set classes=2`. Its options take precedence over the command's."""
    target, *option_texts = re.split(_OWN_OPTION, source.text, maxsplit=1)
    if not option_texts or os.path.exists(source.text):
        return source
    try:
        parsed = _own_options.make_context(target, shlex.split(option_texts[0])).params
    except (ValueError, click.UsageError) as error:
        raise click.UsageError(f"in {source.text!r}: {error}") from None
    own_options = source.options._replace(
        inputs=parsed["inputs"] or source.options.inputs,
        variables={**source.options.variables, **dict(parsed["variables"])},
    )
    return NetworkSource(target, own_options, source.is_torch, source.text)


def _parse_inline_layers(source: NetworkSource) -> NetworkSource:
    """Read `conv 64 3; relu` as layers, unless it names a file."""
    text = source.target or ""
    is_file = os.path.exists(text) or re.search(r"\.[a-z]\w+$|\.(py|ipynb):|^-:", text)
    if source.is_torch or is_file or not re.search(r"[ (;]", text):
        return source
    layers = [layer for layer in text.split(";") if layer.strip()]
    return NetworkSource(None, source.options._replace(layers=layers), label=source.text)


def list_sources(context: CommandContext) -> list[NetworkSource]:
    """Return the networks of `diff` or `compare`: the arguments, then those of --torch."""
    common_options = context.get_load_options()
    sources = [NetworkSource(text, common_options) for text in context["specs"]]
    sources += [NetworkSource(text, common_options, is_torch=True) for text in context["torch"]]
    name_counts = Counter(name for name, _ in set(context["variables"]))
    if sources and (repeated := [f"{name}={value}" for name, value in context["variables"] if name_counts[name] > 1]):
        raise _make_repetition_error(sources[0], "--set", repeated)
    return [_parse_inline_layers(_apply_own_options(source)) for source in sources]


network_arguments = options.combine_options(
    click.argument("specs", nargs=-1, metavar="NET...", shell_complete=options.complete_source),
    *(options.inputs, options.variables, options.torch_targets, options.trust),
)
