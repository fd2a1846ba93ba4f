"""The `draw` and `convert` commands."""

import os
import re
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

import click

from cnncalc.analysis.report import Report
from cnncalc.cli import options
from cnncalc.cli.context import CommandContext, with_context
from cnncalc.diagnosis.report import create_report
from cnncalc.ir.loader import load_with_inputs
from cnncalc.support.diagnostics import SpecError
from cnncalc.support.literals import InvalidValueError


class _Writer(NamedTuple):
    module: str
    suffixes: tuple[str, ...]


_WRITERS = {
    "yaml": _Writer("cnncalc.writers.spec", (".yaml", ".yml")),
    "torch": _Writer("cnncalc.writers.torch.writer", (".py",)),
    "keras": _Writer("cnncalc.writers.keras.writer", (".py",)),
}
_PIXELS_PER_UNIT = {"": 1, "px": 1, "pt": 96 / 72, "mm": 96 / 25.4, "cm": 96 / 2.54, "in": 96}
_MIN_WIDTH_PIXELS = 50


def _parse_length(text: str) -> float:
    """Return a length such as `12cm` in CSS pixels."""
    match = re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?(px|pt|mm|cm|in|)", text.strip().lower())
    if not match or (pixels := float(match[1]) * _PIXELS_PER_UNIT[match[2]]) < _MIN_WIDTH_PIXELS:
        raise InvalidValueError
    return pixels


@click.command("draw")
@options.network_source
@click.option(
    "--style", type=click.Choice(["sheets", "blocks"]), default="sheets", help="Stacked sheets or 3-D blocks."
)
@click.option(
    "--width",
    type=options.ParsedType("LENGTH", "a width such as 900, 16cm or 6.5in", _parse_length),
    help="The exact width, such as 900 or 12cm. Text stays at least 7 pt.",
)
@click.option("--no-title", is_flag=True, help="Omit the title, for a figure that has a caption.")
@click.option("--no-counts", is_flag=True, help="Omit the parameter counts.")
@click.option("--no-legend", is_flag=True, help="Omit the legend.")
@options.combine_options(options.output_file, options.depth, options.layout)
@with_context
def draw(context: CommandContext) -> None:
    """Draw the network as an SVG, PNG or PDF figure.

    \b
    Examples:
      cnncalc draw lenet5 -o lenet5.svg
      cnncalc draw vgg16 --style blocks --width 16cm --no-title -o vgg16.svg
      cnncalc draw correlation -o correlation.svg
    """
    from cnncalc.render.svg.figure import FigureStyle, draw_figure

    report = context.analyze(context["spec"])
    style = FigureStyle(
        blocks=context["style"] == "blocks",
        width=context["width"],
        title=not context["no_title"],
        counts=not context["no_counts"],
        legend=not context["no_legend"],
    )
    context.write_picture(draw_figure(report, context.get_view(report), style), report.network)
    context.finish(report.diagnostics, dict)


def _retrace_with_size_references(report: Report) -> Report:
    """Return the report with `like` references if the model resizes one feature map to the size of another.

    The converted network then does so at every input size.
    """
    if not report.ok or report.loader is None:
        return report
    with suppress(SpecError):
        retraced = create_report(load_with_inputs(report.network, report.loader, {}, measured=True))
        has_references = any(node.like is not None for node in retraced.network.nodes)
        if retraced.ok and has_references and retraced.total == report.total:
            return retraced
    return report


@click.command("convert")
@options.network_source
@click.option("--to", type=click.Choice(list(_WRITERS)), required=True, help="A spec, or code for a framework.")
@options.output_file
@with_context
def convert(context: CommandContext) -> None:
    """Write a model as a spec, or as PyTorch or Keras code.

    \b
    Examples:
      cnncalc convert lenet5 --to keras
      cnncalc convert resnet18 --to torch -o resnet18.py
    """
    target, path = context["to"], context["out"]
    writer = _WRITERS[target]
    suffix = os.path.splitext(path or "")[1].lower()
    if suffix and suffix not in writer.suffixes:
        raise click.UsageError(f"--to {target} writes a {writer.suffixes[0]} file, so it cannot be named {suffix}")
    report = _retrace_with_size_references(context.analyze(context["spec"]))
    # A model with a shape error can be written as a spec and fixed there, but not as code.
    if not report.ok and (target != "yaml" or report.network.is_spec):
        raise SpecError(*report.diagnostics)
    text = import_module(writer.module).write(report)
    if path in (None, "-"):
        context.terminal.write_document(text)
    else:
        context.write_file(path, text.encode(errors="backslashreplace"), report.network)
    context.finish(report.diagnostics, dict)
