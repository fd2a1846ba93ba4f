"""The textbook figure of a small network: grids of numbers, with each window and its result in one color."""

from collections.abc import Mapping, Sequence
from itertools import cycle, product
from typing import NamedTuple

import numpy as np

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.execute.derivation import ElementDerivation, derive_elements, format_number
from cnncalc.execute.interpreter import NodeResult
from cnncalc.execute.run import run_network
from cnncalc.execute.store import Array
from cnncalc.render.labels import describe_row
from cnncalc.render.svg.canvas import Canvas
from cnncalc.render.svg.primitives import (
    BODY,
    GREY,
    HEADING,
    INK,
    LIGHT_GREY,
    LINE_HEIGHT,
    NOTE,
    TextStyle,
    draw_rectangle,
    draw_text,
    measure_text,
    translate_elements,
    wrap_text,
)
from cnncalc.support.limits import EXECUTOR_BYTES

type Position = tuple[int, ...]

_TINTS = ("#b5d3f2", "#fbd9a8", "#b3e0c4", "#f3c1d3", "#dcc8ee", "#b9e6e6", "#f2eba6", "#e3c9b4", "#d3d9e0")
_CELL_SIZE, _GAP, _CAPTION_HEIGHT, _MIN_ARITHMETIC_WIDTH = 20, 9, 14, 104
_VALUE, _OPERATOR = TextStyle(11, INK), TextStyle(16, GREY)
_CELL_BORDER = f'stroke="{INK}" stroke-width=".7"'
_PADDING_BORDER = f'stroke="{LIGHT_GREY}" stroke-dasharray="2 2"'
_NUMPY_PAD_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class _Item(NamedTuple):
    """A grid or an operator. The items of a line are aligned by their `center_y`."""

    elements: list[str]
    width: float
    height: float
    center_y: float


class _Paragraph(NamedTuple):
    text: str
    style: TextStyle
    gap: float


def _format_value(value: float) -> str:
    return format_number(round(float(value), 2)).replace("-", "−")


def _make_operator(symbol: str) -> _Item:
    width = measure_text(symbol, _OPERATOR)
    return _Item([draw_text(width / 2, 14, symbol, _OPERATOR)], width, 18, 9)


def _make_grid(caption: str, values: Array, tints: Mapping[Position, str], row: Row | None = None) -> _Item:
    """Return the grid of a 1-D or 2-D array. It is drawn inside the padding of `row`, if that is given.

    `tints` maps positions in the unpadded array to colors. A pool's padding has no values, so its cells are empty.
    """
    padding, mode = [(0, 0)] * values.ndim, "zeros"
    if row and row.sliding_windows:
        padding = [(window.before, max(window.after, window.overhang)) for window in row.sliding_windows]
        mode = row.layer.get_field_values().get("padding_mode", mode)
    padded = np.pad(values, padding, _NUMPY_PAD_MODES[mode])  # type: ignore[call-overload]
    cell_width = max(_CELL_SIZE, *(measure_text(_format_value(value), _VALUE) + 5 for value in values.ravel()))
    elements = [draw_text(0, _CAPTION_HEIGHT - 4, caption, NOTE, "start")]
    for padded_position, value in np.ndenumerate(padded):
        position = tuple(index - before for index, (before, _) in zip(padded_position, padding))
        row_index, column_index = (0, *padded_position)[-2:]
        x, y = column_index * cell_width, _CAPTION_HEIGHT + row_index * _CELL_SIZE
        is_padding = not all(0 <= index < size for index, size in zip(position, values.shape))
        border, style = _CELL_BORDER, _VALUE
        if is_padding:
            border, style = _PADDING_BORDER, _VALUE._replace(color=GREY)
        elements.append(draw_rectangle(x, y, cell_width, _CELL_SIZE, f'fill="{tints.get(position, "#fff")}" {border}'))
        if not is_padding or (row and row.layer.family == "conv"):
            elements.append(draw_text(x + cell_width / 2, y + _CELL_SIZE / 2 + 4, _format_value(value), style))
    row_count, column_count = (1, *padded.shape)[-2:]
    height = row_count * _CELL_SIZE
    width = max(column_count * cell_width, measure_text(caption, NOTE))
    return _Item(elements, width, _CAPTION_HEIGHT + height, _CAPTION_HEIGHT + height / 2)


def _list_window_positions(row: Row, output_position: Position) -> list[Position]:
    """Return the input positions under one window. Those in the padding are out of range."""
    taps = [
        [index * window.stride - window.before + tap * window.dilation for tap in range(window.kernel)]
        for window, index in zip(row.sliding_windows, output_position)
    ]
    return list(product(*taps))


def _format_arithmetic(derivation: ElementDerivation) -> str:
    terms = derivation.arithmetic
    if derivation.subtotals:
        terms = derivation.subtotal_arithmetic
    return f"{terms} = {format_number(derivation.value)}"


def _format_channel_name(noun: str, channel: int, channel_count: int) -> str:
    if channel_count == 1:
        return noun
    return f"{noun} {channel}"


class ValueGrids:
    """Runs the network of `report`, and lays out the values of each layer in lines of at most `max_width`."""

    def __init__(self, report: Report, max_width: float) -> None:
        self._max_width = max_width
        self._sections: list[_Item | _Paragraph] = []
        result = run_network(report, (), 0, EXECUTOR_BYTES)
        for row, output in zip(report.all_rows, result.results):
            if row.operands:
                self._add_layer(row, [result.results[source] for source in row.node.inputs], output)
        if result.random_values_note:
            self._sections.append(_Paragraph(result.random_values_note, NOTE, 8))
        self.width = max((section.width for section in self._sections if isinstance(section, _Item)), default=0)

    def add_to(self, canvas: Canvas) -> None:
        for section in self._sections:
            if isinstance(section, _Paragraph):
                canvas.add_paragraph(*section)
            else:
                canvas.add_section(section.elements, section.height, gap=5)

    def _add_items(self, items: Sequence[_Item]) -> None:
        lines: list[list[_Item]] = [[]]
        for item in items:
            if lines[-1] and sum(other.width + _GAP for other in lines[-1]) + item.width > self._max_width:
                lines.append([])
            lines[-1].append(item)
        for line in lines:
            center_y = max(item.center_y for item in line)
            elements, x = [], 0.0
            for item in line:
                elements += translate_elements(x, center_y - item.center_y, item.elements)
                x += item.width + _GAP
            height = max(center_y - item.center_y + item.height for item in line)
            self._sections.append(_Item(elements, x - _GAP, height, center_y))

    def _add_layer(self, row: Row, sources: list[NodeResult], output: NodeResult) -> None:
        """Add the inputs, each filter with its output channel, and the arithmetic of the colored windows."""
        heading = describe_row(row)
        if row.node.has_explicit_name:
            heading = f"{row.name}: {heading}"
        self._sections.append(_Paragraph(heading, HEADING, 10))
        positions: list[Position] = []
        if row.sliding_windows:
            positions = list(np.ndindex(*row.output[1:]))
        overlap = any(window.stride < window.effective_kernel_size for window in row.sliding_windows)
        separates_windows = overlap and row.input[0] == row.output[0] == 1 and len(positions) <= len(_TINTS)
        if overlap and not separates_windows:
            positions = positions[:1]
        output_tints = dict(zip(positions, cycle(_TINTS)))
        input_tints = {}
        if not separates_windows:
            input_tints = {tap: tint for p, tint in output_tints.items() for tap in _list_window_positions(row, p)}
        inputs = [
            _make_grid(_format_channel_name("input", channel, len(source.values)), plane, input_tints, row)
            for source in sources
            for channel, plane in enumerate(source.values)
        ]
        outputs = [
            _make_grid(_format_channel_name("output", channel, row.output[0]), plane, output_tints)
            for channel, plane in enumerate(output.values)
        ]
        first_elements = [(channel, *[0] * (len(row.output) - 1)) for channel in range(row.output[0])]
        derivations = list(derive_elements(row, sources[0], output, first_elements))
        if derivations and row.layer.family == "conv":
            self._add_filters(row, output, inputs, outputs, derivations)
        else:
            self._add_items([*inputs, _make_operator("→"), *outputs])
        if derivations and separates_windows:
            self._add_separate_windows(row, sources[0], output, output_tints)

    def _add_filters(
        self,
        row: Row,
        output: NodeResult,
        inputs: list[_Item],
        outputs: list[_Item],
        derivations: list[ElementDerivation],
    ) -> None:
        """Add a line for each filter: its kernels, its bias and its output, with one element's arithmetic below."""
        operator, result_symbol = "∗", "="
        if not row.sliding_windows:
            operator = "transposed ∗"
        if row.layer.final_activation:
            result_symbol = f"{row.layer.final_activation} →"
        if len(outputs) > 1 or len(inputs) > 1:
            self._add_items(inputs)
            inputs = []
        for channel, output_grid in enumerate(outputs):
            _, kernels, scales, bias = derivations[channel].filter
            assert kernels is not None
            name = _format_channel_name("filter", channel, len(outputs))
            if row.layer.get_field_values().get("flip_kernel"):
                name += ", flipped"
            items = [*inputs, _make_operator(operator), _make_grid(name, kernels[0], {})]
            items += [_make_grid("", kernel, {}) for kernel in kernels[1:]]
            if scales is not None:
                items += [_make_operator("×"), _make_grid("pointwise", scales, {})]
            if bias is not None:
                items += [_make_operator("+"), _make_grid("bias", np.array([bias]), {})]
            self._add_items([*items, _make_operator(result_symbol), output_grid])
            text = f"First output element: {_format_arithmetic(derivations[channel])}"
            self._sections.append(_Paragraph(text, BODY, 3))

    def _add_separate_windows(
        self, row: Row, source: NodeResult, output: NodeResult, tints: dict[Position, str]
    ) -> None:
        """Add a copy of the input for each window, with its arithmetic below: overlapping windows cannot share one."""
        items = []
        derivations = derive_elements(row, source, output, [(0, *position) for position in tints])
        for (position, tint), derivation in zip(tints.items(), derivations):
            caption = f"window {', '.join(map(str, position))}"
            grid = _make_grid(
                caption, source.values[0], dict.fromkeys(_list_window_positions(row, position), tint), row
            )
            width = max(grid.width, _MIN_ARITHMETIC_WIDTH)
            lines = wrap_text(_format_arithmetic(derivation), BODY, width)
            texts = [
                draw_text(0, grid.height + LINE_HEIGHT * n, line, BODY, "start") for n, line in enumerate(lines, 1)
            ]
            items.append(_Item(grid.elements + texts, width, grid.height + LINE_HEIGHT * len(lines) + 3, grid.center_y))
        self._add_items(items)
