"""The output of `run`: feature maps as matrices, and the arithmetic of their elements."""

from collections.abc import Iterator, Mapping
from itertools import batched, cycle

import numpy as np

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.execute.derivation import (
    MAX_DERIVED_ELEMENTS,
    ElementDerivation,
    ElementIndex,
    derive_elements,
    format_number,
)
from cnncalc.execute.filters import Filter, explain_missing_steps
from cnncalc.execute.interpreter import NodeResult
from cnncalc.execute.predictions import Ranking, get_probabilities
from cnncalc.execute.run import RunResult
from cnncalc.execute.store import Array
from cnncalc.ir.shape import get_axis_names
from cnncalc.ops.conv import Conv, ConvTranspose
from cnncalc.render.labels import describe_row
from cnncalc.render.table import FormattedValue, Line, Table
from cnncalc.render.terminal import StyledLine, StyledText, Terminal
from cnncalc.render.views.layers import View, format_title
from cnncalc.support.formatting import format_list

type Colors = Mapping[ElementIndex, str]

COLORS = ("red", "green", "blue", "magenta", "yellow", "cyan")
_MAX_PRINTED_ELEMENTS = 400
_MAX_LISTED_CLASSES = 10
_MAX_PRINTED_KERNELS = 3
_MAX_DRAWN_WINDOWS = 16


def _iterate_planes(values: Array) -> Iterator[tuple[str, ElementIndex]]:
    """Yield the caption and the leading indices of each matrix in `values`."""
    for prefix in np.ndindex(*values.shape[:-2]):
        names = ("channel", "depth", *["index"] * len(prefix))
        yield ", ".join(f"{name} {index}" for name, index, size in zip(names, prefix, values.shape) if size > 1), prefix


def _format_plane(values: Array, prefix: ElementIndex, colors: Colors) -> list[list[StyledText]]:
    plane = values[prefix]
    texts = {(*prefix, *index): format_number(plane[index]) for index in np.ndindex(*plane.shape)}
    width = max(map(len, texts.values())) + 2
    pieces = [(text.rjust(width), colors.get(element, "")) for element, text in texts.items()]
    return list(map(list, batched(pieces, plane.shape[-1], strict=True)))


def _summarize_values(values: Array) -> str:
    if not values.size:
        return "no values"
    with np.errstate(all="ignore"):
        statistics = {"min": values.min(), "mean": values.mean(), "max": values.max()}
    text = ", ".join(f"{name} {format_number(value)}" for name, value in statistics.items())
    return f"{values.size:,} values: {text}, {np.count_nonzero(values == 0) / values.size:.0%} zeros"


def _render_values(values: Array, colors: Colors, terminal: Terminal) -> Iterator[StyledLine]:
    """Render each matrix of `values`, or statistics if they are too many or too wide."""
    limit = _MAX_PRINTED_ELEMENTS if values.ndim > 1 else MAX_DERIVED_ELEMENTS
    if not 0 < values.size <= limit:
        yield from terminal.wrap_text(_summarize_values(values), "  ", "  ")
        return
    planes = [(caption, _format_plane(values, prefix, colors)) for caption, prefix in _iterate_planes(values)]
    column_count = min(terminal.width // len(rows[0][0][0]) for _, rows in planes) or 1
    if values.ndim > 2 and column_count < values.shape[-1]:
        yield from terminal.wrap_text(_summarize_values(values) + " (too wide to show)", "  ", "  ")
        return
    for caption, rows in planes:
        if caption:
            yield [(f"  {caption}", "dim")]
        for channel, row in enumerate(rows):
            if values.ndim == 2 and len(rows) > 1:
                yield [(f"  channel {channel}", "dim")]
            yield from map(list, batched(row, column_count, strict=False))


def _render_window(x: Array, elements: frozenset[ElementIndex], color: str) -> Iterator[StyledLine]:
    """Render the single matrix of `x`, with a dot for each element that is not in `elements`."""
    for pieces in _format_plane(x, (0,), dict.fromkeys(elements, color)):
        yield [("  ", ""), *((text, style) if style else (".".rjust(len(text)), "dim") for text, style in pieces)]


def _list_equations(derivation: ElementDerivation) -> list[str]:
    equations = [
        f"{label}: {' = '.join(filter(None, [arithmetic, format_number(value)]))}"
        for label, arithmetic, value in derivation.subtotals
    ]
    arithmetic = derivation.subtotal_arithmetic if equations else derivation.arithmetic
    return [*equations, f"{arithmetic} = {format_number(derivation.value)}"]


def _render_derivations(
    derivations: list[ElementDerivation], x: Array, colors: Colors, terminal: Terminal
) -> Iterator[StyledLine]:
    """Render each element's equations and, for a small single-channel input, its window."""
    is_small_input = x.ndim == 3 and len(x) == 1 and x.size <= MAX_DERIVED_ELEMENTS
    omits_channel = derivations[-1].element[0] == 0 and len(derivations[-1].element) > 1
    for derivation in derivations:
        color, equations = colors[derivation.element], _list_equations(derivation)
        prefix = f"  {list(derivation.element[omits_channel:])}  "
        margin = " " * len(prefix)
        continuation = margin + "  " * (len(equations) > 1)
        for equation in equations:
            yield from ([(line, color)] for line in terminal.wrap_text(equation, prefix, continuation))
            prefix = margin
        if is_small_input and len(derivations) <= _MAX_DRAWN_WINDOWS and derivation.input_elements:
            yield from _render_window(x, derivation.input_elements, color)


def _render_probabilities(probabilities: Array) -> Iterator[StyledLine]:
    best = int(probabilities.argmax())
    indices = list(range(len(probabilities)))
    if len(indices) > _MAX_LISTED_CLASSES:
        indices = np.argsort(-probabilities, kind="stable")[:5].tolist()
    width = len(str(len(probabilities) - 1))
    for index in indices:
        bar = "#" * round(float(probabilities[index]) * 30)
        yield [(f"  class {index:<{width}}  {probabilities[index]:6.1%}  {bar}".rstrip(), "bold" * (index == best))]
    yield [(f"  chosen class: {best}", "bold")]


def format_heading(row: Row, view: View) -> str:
    if row.is_input:
        return f"{row.name}: {row.tensor.format_shape(view.layout)}"
    return f"{row.name}: {describe_row(row)} → {row.tensor.format_shape(view.layout)}"


def _list_layer_notes(row: Row) -> Iterator[str]:
    if isinstance(row.layer, ConvTranspose):
        yield "Each input element adds a scaled copy of the kernel, and the copies overlap or are a stride apart."
    if isinstance(row.layer, Conv) and row.layer.flip_kernel:
        yield "The kernel is shown flipped, as it is applied."
    sides = [
        f"{window.before} before and {window.after} after the {name}"
        for name, window in zip(get_axis_names(row.input), row.sliding_windows)
        if window.before or window.after
    ]
    if sides:
        yield f"padding: {format_list(sides)}"


def _render_filter(row: Row, channel: int, layer_filter: Filter, terminal: Terminal) -> Iterator[StyledLine]:
    """Render the first kernels of one output channel, its pointwise weights and its bias."""
    input_channels, kernels, scales, bias = layer_filter
    if kernels is None or kernels.ndim < 2:
        return
    suffix = f" {channel}" * (row.output[0] > 1)
    noun = f"kernel{suffix}" if scales is None else "depthwise kernel"
    if scales is None or channel == 0:  # all output channels share the depthwise kernels
        for input_channel, kernel in zip(input_channels[:_MAX_PRINTED_KERNELS], kernels):
            yield [(f"  {noun}" + f" on channel {input_channel}" * (row.input[0] > 1), "dim")]
            yield from _render_values(kernel[None], {}, terminal)
    if scales is not None:
        yield [(f"  pointwise weights{suffix}", "dim")]
        yield from _render_values(scales, {}, terminal)
    if bias is not None:
        yield [(f"  bias{suffix}: {format_number(bias)}", "dim")]


def _derive_row(row: Row, results: list[NodeResult], result: NodeResult) -> list[ElementDerivation]:
    if not row.node.inputs:
        return []
    return list(derive_elements(row, results[row.node.inputs[0]], result))


def _render_layer(
    row: Row, results: list[NodeResult], result: NodeResult, view: View, terminal: Terminal
) -> Iterator[StyledLine]:
    """Render a layer's heading, its steps if `view.explain` is set, and its output."""
    yield from terminal.wrap_styled(format_heading(row, view), "bold", continuation="    ")
    derivations = _derive_row(row, results, result) if view.explain else []
    colors = {derivation.element: color for derivation, color in zip(derivations, cycle(COLORS))}
    if derivations:
        for note in _list_layer_notes(row):
            yield from terminal.wrap_styled(note, "dim", "  ", "  ")
        filters = {derivation.element[0]: derivation.filter for derivation in derivations}
        for channel in list(filters)[:_MAX_PRINTED_KERNELS]:
            yield from _render_filter(row, channel, filters[channel], terminal)
        yield from _render_derivations(derivations, results[row.node.inputs[0]].values, colors, terminal)
        remaining = result.values.size - len(derivations)
        yield [(f"  and so on for {remaining:,} more elements" if remaining else "  result", "dim")]
    elif view.explain and row.macs and (reason := explain_missing_steps(row, results[row.node.inputs[0]])):
        yield from terminal.wrap_styled(reason, "dim", "  ", "  ")
    yield from _render_values(result.values, colors, terminal)
    if (probabilities := get_probabilities(row.layer.final_activation, result.values)) is not None:
        yield from _render_probabilities(probabilities)


def render_feature_maps(report: Report, run: RunResult, view: View, terminal: Terminal) -> Iterator[StyledLine]:
    """Render every layer, except the reshapes and constants of an imported model."""
    network = report.network
    yield from terminal.wrap_styled(format_title(report, view), "bold")
    for note in run.notes:
        yield from terminal.wrap_text(note, continuation="  ")
    if run.random_values_note:
        yield from terminal.wrap_styled(run.random_values_note, "yellow")
    for row, result in zip(report.all_rows, run.results):
        is_auxiliary = row.layer.is_data_movement or not (row.operands or row.is_input)
        if network.is_spec or not is_auxiliary or result.node_index in network.outputs:
            yield ""
            yield from _render_layer(row, run.results, result, view, terminal)


def build_ranking_table(ranking: Ranking) -> Table:
    lines = [
        Line(
            [
                label or f"class {index}",
                str(index),
                FormattedValue(probability, f"{probability:.1%}"),
                format_number(value),
            ]
        )
        for index, label, probability, value in ranking.predictions
    ]
    notes = ["The probabilities are the softmax of the outputs."] * ranking.applied_softmax
    if ranking.predictions[0].label is None:
        notes.append("--labels FILE names the classes.")
    return Table(f"Top classes of {ranking.layer}", ("class", "index", "probability", "output"), "lrrr", lines, notes)


def _list_steps(
    row: Row, results: list[NodeResult], result: NodeResult, view: View
) -> dict[ElementIndex, tuple[str, str]]:
    """Return the label and the equation of each derived element, if `view.explain` is set."""
    if not view.explain:
        return {}
    return {
        element: (str(list(element)), f"{arithmetic} = {format_number(value)}")
        for element, arithmetic, value, *_ in _derive_row(row, results, result)
    }


def build_feature_map_tables(report: Report, run: RunResult, view: View) -> list[Table]:
    """Return a table for each small matrix, for Markdown, LaTeX and HTML."""
    tables = []
    for row, result in zip(report.all_rows, run.results):
        values, heading = result.values, format_heading(row, view)
        if steps := _list_steps(row, run.results, result, view):
            lines = list(map(Line, steps.values()))
            tables.append(Table(f"{row.name}: steps", ["element", "arithmetic"], "ll", lines, wraps=True))
        if not 0 < values.size <= _MAX_PRINTED_ELEMENTS:
            tables.append(Table(heading, ["summary"], "l", [Line([_summarize_values(values)])]))
            continue
        for caption, prefix in _iterate_planes(values):
            matrix = np.atleast_2d(values[prefix])
            lines = [Line([index, *map(format_number, elements)]) for index, elements in enumerate(matrix)]
            columns = ["", *map(str, range(matrix.shape[1]))]
            tables.append(Table(", ".join(filter(None, [heading, caption])), columns, "r" * len(columns), lines))
    tables[0] = tables[0]._replace(notes=list(filter(None, [*run.notes, run.random_values_note])))
    return tables


def build_element_table(report: Report, results: list[NodeResult], view: View) -> Table:
    """Return a table with one line for each element, for CSV."""
    lines = []
    for row, result in zip(report.all_rows, results):
        steps = {element: [step] for element, step in _list_steps(row, results, result, view).items()}
        for element, value in zip(np.ndindex(*result.values.shape), result.values.ravel().tolist()):
            cells = (row.name, element[0], " ".join(map(str, element[1:])), FormattedValue(value, ""))
            lines.append(Line(cells, steps=steps.get(element, ())))
    return Table("", ("layer", "channel", "position", "value"), "lrlr", lines)


def serialize_feature_maps(report: Report, results: list[NodeResult], view: View) -> dict[str, dict[str, object]]:
    """Return the JSON members that `run` adds to each layer, by layer name."""
    layers: dict[str, dict[str, object]] = {}
    for row, result in zip(report.all_rows, results):
        values, is_finite = result.values, np.isfinite(result.values)
        if not is_finite.all():
            values = values.astype(object)
            values[~is_finite] = None
        members = layers[row.name] = {"values": values.tolist(), "random": sorted(result.random_roles)}
        if (probabilities := get_probabilities(row.layer.final_activation, result.values)) is not None:
            members["class"] = int(probabilities.argmax())
        if view.explain and row.operands:
            members["working"] = [equation for _, equation in _list_steps(row, results, result, view).values()]
    return layers
