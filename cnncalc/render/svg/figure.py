"""The figure of a network: a heading, the graph, the inside of one collapsed block, and a legend."""

from collections.abc import Iterator
from itertools import groupby
from math import ceil
from typing import NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.diagnosis.unsupported import require_numeric_sizes
from cnncalc.render.svg.boxes import Box
from cnncalc.render.svg.canvas import MIN_TEXT_POINTS, Canvas, compute_content_width, compute_figure_width
from cnncalc.render.svg.glyphs import compute_scale
from cnncalc.render.svg.graph import GraphBuilder, Inset, merge_repeated_boxes
from cnncalc.render.svg.labels import LabelOptions
from cnncalc.render.svg.legend import add_legend, describe_notation
from cnncalc.render.svg.primitives import BODY, HEADING, INK, NOTE, RED, TextStyle
from cnncalc.render.svg.strips import Drawing, StripLayout
from cnncalc.render.svg.u_shape import ULayout, UShape, find_u_shape
from cnncalc.render.views.layers import View
from cnncalc.support.diagnostics import Diagnostic, UsageError
from cnncalc.support.formatting import format_count

_TITLE = TextStyle(14, INK, is_bold=True)
_MIN_CANVAS_WIDTH, _DEFAULT_MAX_WIDTH, _DEFAULT_SCALE = 420, 1400, 1.2
_STRIP_GAP = 14
_MAX_LEVELS, _MAX_ERRORS = 6, 3
# Without --depth, blocks are expanded while the graph has at most this many boxes,
_MAX_BOXES, _MAX_BOXES_WITH_LONG_SKIPS = 16, 10
# or this many if it is a U, or if the previous level shows almost nothing.
_MAX_U_BOXES, _FEW_BOXES = 36, 5
# With --width, labels are shortened and then blocks are collapsed until the height is at most this multiple of it.
_MAX_FULL_LABEL_ASPECT, _MAX_ASPECT = 0.8, 1.55
_MAX_GRID_LAYERS, _MAX_GRID_SIZE, _MAX_GRID_CHANNELS = 7, 8, 4


class FigureStyle(NamedTuple):
    blocks: bool = False  # 3-D blocks instead of stacks of sheets
    width: float | None = None  # in CSS pixels
    title: bool = True
    counts: bool = True
    legend: bool = True


class _Density(NamedTuple):
    is_compact: bool
    side_length: float  # of the largest glyph
    label_width: float
    u_side_length: float
    u_label_width: float


_FULL, _COMPACT = _Density(False, 64, 84, 34, 200), _Density(True, 34, 58, 20, 140)


def _list_graphs(builder: GraphBuilder) -> list[list[Box]]:
    """Return the graph at each level that is small enough to show by default, the most detailed first."""
    graphs: list[list[Box]] = []
    for level in range(_MAX_LEVELS):
        boxes = merge_repeated_boxes(builder.build_network(level))
        if graphs and len(boxes) > _get_box_limit(graphs[-1], boxes):
            break
        graphs.append(boxes)
        if not any(box.group for box in boxes):
            break
    return graphs[::-1]


def _get_box_limit(collapsed: list[Box], expanded: list[Box]) -> int:
    if len(collapsed) <= _FEW_BOXES or find_u_shape(expanded):
        return _MAX_U_BOXES
    if any(box.group and len(box.sources) > 1 for box in collapsed):
        return _MAX_BOXES_WITH_LONG_SKIPS
    return _MAX_BOXES


def _label_stage_outputs(shape: UShape) -> None:
    """Prefix the title of each expanded block's last box with the block's name, since a U has no stage brackets."""
    for stage, boxes in groupby(shape.path, key=lambda box: box.stage):
        *_, last = boxes
        if stage and not last.title.startswith(stage.label):
            last.title = f"{stage.label}: {last.title}"


def _add_heading(canvas: Canvas, report: Report, style: FigureStyle) -> None:
    if style.title:
        canvas.add_paragraph(report.network.name, _TITLE)
    if style.title and style.counts and report.ok and report.total.params:
        params, macs = format_count(report.total.params, "parameter"), format_count(report.total.macs, "MAC")
        if not report.has_all_parameters:
            params = f"at least {params}"
        if not report.total.complete:
            macs = f"at least {macs}"
        canvas.add_paragraph(f"{params}, {macs}", NOTE)
    errors = [diagnostic for diagnostic in report.diagnostics if diagnostic.severity == "error"]
    for error in errors[:_MAX_ERRORS]:
        canvas.add_paragraph(error.message, BODY._replace(color=RED))


class _FigureBuilder:
    def __init__(self, report: Report, view: View, style: FigureStyle) -> None:
        self._report, self._view, self._style = report, view, style
        self._graphs = GraphBuilder(report, view.layout)
        self._max_width: float = _DEFAULT_MAX_WIDTH
        if style.width:
            self._max_width = compute_content_width(style.width)

    def _create_canvas(self, content_width: float) -> Canvas:
        """Return a canvas for the content. With a given width, narrow content is enlarged by at most a half."""
        min_width = min(_MIN_CANVAS_WIDTH, self._max_width)
        if self._style.width:
            min_width = max(min_width, self._max_width // 1.5)
        return Canvas(ceil(max(content_width, min_width)))

    def draw_values(self) -> Canvas | None:
        """Return the figure with grids of numbers, if the network is a small one with data and its grids fit."""
        report = self._report
        if not report.ok or not report.network.data or self._style.blocks or self._view.depth is not None:
            return None
        if len(report.rows) > _MAX_GRID_LAYERS:
            return None
        for channels, *sizes in (row.output for row in report.all_rows):
            if not 0 < len(sizes) < 3 or channels > _MAX_GRID_CHANNELS or max(sizes) > _MAX_GRID_SIZE:
                return None
        from cnncalc.render.svg.values import ValueGrids

        grids = ValueGrids(report, min(self._max_width, _DEFAULT_MAX_WIDTH // 2))
        if grids.width > self._max_width:
            return None
        canvas = self._create_canvas(grids.width)
        _add_heading(canvas, report, self._style._replace(counts=False))
        grids.add_to(canvas)
        return canvas

    def _generate_candidates(self) -> Iterator[tuple[Canvas, float]]:
        """Yield versions of the figure from the most detailed to the least, each with its maximum height/width."""
        if self._view.depth is not None:
            boxes = self._graphs.build_network(self._view.depth)
            yield self._draw_graph(boxes, None, _FULL), _MAX_FULL_LABEL_ASPECT
            yield self._draw_graph(boxes, None, _COMPACT), _MAX_ASPECT
            return
        for index, boxes in enumerate(_list_graphs(self._graphs)):
            inset = self._graphs.build_inset(boxes)
            if index == 0:
                yield self._draw_graph(boxes, inset, _FULL), _MAX_FULL_LABEL_ASPECT
            yield self._draw_graph(boxes, inset, _COMPACT), _MAX_ASPECT
            if inset or find_u_shape(boxes):
                yield self._draw_graph(boxes, None, _COMPACT), _MAX_ASPECT + 0.1

    def draw_network(self) -> Canvas:
        """Return the most detailed version that fits the width and is not too tall, or else the lowest that fits."""
        rejected = []
        for canvas, max_aspect in self._generate_candidates():
            fits = canvas.width <= self._max_width and canvas.height <= max_aspect * self._max_width
            if fits or not self._style.width:
                return canvas
            rejected.append(canvas)
        if narrow_enough := [canvas for canvas in rejected if canvas.width <= self._max_width]:
            return min(narrow_enough, key=lambda canvas: canvas.height)
        min_width = ceil(compute_figure_width(min(canvas.width for canvas in rejected)))
        message = f"width={self._style.width:.0f}px is too narrow for this figure's labels at {MIN_TEXT_POINTS} pt"
        raise UsageError(Diagnostic("bad-value", message, help=(f"use --width {min_width} or more",)))

    def _draw_boxes(self, boxes: list[Box], scale_boxes: list[Box], density: _Density) -> list[Drawing]:
        """Return the drawings of `boxes`: one U if they form one and it fits, and otherwise one for each strip."""
        if not boxes:
            return []
        options = LabelOptions(density.label_width, density.is_compact, self._style.counts)
        if shape := find_u_shape(boxes):
            _label_stage_outputs(shape)
            scale = compute_scale(scale_boxes, density.u_side_length, self._style.blocks)
            drawing = ULayout(shape, scale, options._replace(max_width=density.u_label_width, is_inline=True)).draw()
            if drawing.width <= self._max_width:
                return [drawing]
        scale = compute_scale(scale_boxes, density.side_length, self._style.blocks)
        return StripLayout(boxes, scale, options, self._max_width).draw()

    def _draw_graph(self, boxes: list[Box], inset: Inset | None, density: _Density) -> Canvas:
        """Return one version of the whole figure, which may be wider than the requested width allows."""
        all_boxes, inset_drawings = boxes, []
        if inset:
            all_boxes = boxes + inset.boxes
            inset_drawings = self._draw_boxes(inset.boxes, all_boxes, density)
        drawings = self._draw_boxes(boxes, all_boxes, density)
        canvas = self._create_canvas(max((drawing.width for drawing in drawings + inset_drawings), default=0))
        if density.is_compact:
            # Enlarging it would undo the height that the compact labels saved.
            canvas.width = max(canvas.width, self._max_width)
        _add_heading(canvas, self._report, self._style)
        indent = (canvas.width - max((drawing.width for drawing in drawings), default=0)) / 2
        for drawing in drawings:
            canvas.add_section(drawing.elements, drawing.height, _STRIP_GAP, indent)
        if inset:
            canvas.add_rule()
            canvas.add_paragraph(f"Inside {inset.group.name}", HEADING)
        for drawing in inset_drawings:
            canvas.add_section(drawing.elements, drawing.height)
        if self._style.legend:
            features = {feature for drawing in drawings + inset_drawings for feature in drawing.features}
            add_legend(canvas, all_boxes, features)
            notation = describe_notation(all_boxes, self._view.layout, self._style.blocks, density.is_compact)
            canvas.add_paragraph(notation, NOTE)
        return canvas


def draw_figure(report: Report, view: View, style: FigureStyle | None = None) -> str:
    """Return the SVG figure of `report`. Raise UsageError if its labels cannot fit in `style.width`."""
    require_numeric_sizes(report.network, "a figure")
    style = style or FigureStyle()
    builder = _FigureBuilder(report, view, style)
    canvas = builder.draw_values() or builder.draw_network()
    return canvas.to_svg(report.network.name, style.width or round(canvas.width * _DEFAULT_SCALE))
