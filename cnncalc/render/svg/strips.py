"""The left-to-right layout, wrapped into strips. Labels stay in their cell and arrows outside all cells."""

from collections import Counter, defaultdict
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from cnncalc.ir.network import Group
from cnncalc.render.svg.boxes import Box
from cnncalc.render.svg.glyphs import GlyphScale, TensorGlyph, make_glyph
from cnncalc.render.svg.grid import Edge, assign_cells, assign_tracks, split_columns
from cnncalc.render.svg.labels import LabelOptions, make_label
from cnncalc.render.svg.primitives import (
    GREY,
    INK,
    LIGHT_GREY,
    LINE_HEIGHT,
    NOTE,
    SKIP,
    Point,
    draw_arrow,
    draw_circle,
    draw_line,
    draw_text,
    measure_text,
    truncate_text,
)

_GUTTER, _CHANNEL_SPACING, _TRACK_SPACING, _LANE_GAP, _GLYPH_MARGIN, _ARROW_GAP = 7, 6, 8, 8, 5, 2
_CONNECTOR_RADIUS, _CONNECTOR_LENGTH, _STAGE_HEIGHT = 7, 24, 20
_TRACK_CLEARANCE = 10.0
_EDGE_CUT_COST, _STAGE_CUT_COST = 16, 6
_STAGE_STYLE = NOTE._replace(is_bold=True)


class Drawing(NamedTuple):
    elements: list[str]
    width: float
    height: float
    features: set[str]  # those of "skip", "window", "padding" and "connector" that the legend must explain


class Connector(NamedTuple):
    """A numbered circle at one end of an edge that continues in another strip."""

    number: int
    is_outgoing: bool


class StripLayout:
    """The horizontal geometry of the whole graph, from which each strip takes a range of columns."""

    def __init__(self, boxes: list[Box], scale: GlyphScale, options: LabelOptions, max_width: float) -> None:
        self.cells = assign_cells(boxes)
        self.edges = assign_tracks(self.cells)
        self.scale = scale
        self.glyphs = {box: make_glyph(box, scale) for box in boxes}
        if max(cell.lane for cell in self.cells.values()) > 1:
            options = options._replace(max_width=1.8 * options.max_width, is_inline=True)
        self.labels = {box: make_label(box, options) for box in boxes}
        self.column_boxes: dict[int, list[Box]] = defaultdict(list)
        for box, cell in self.cells.items():
            self.column_boxes[cell.column].append(box)
        self.widths = [max(map(self._measure_box, self.column_boxes[c])) for c in range(len(self.column_boxes))]
        # A gutter has one vertical channel for each box from which edges fan out, or to which they fan in.
        self.channels: dict[int, dict[Box, int]] = defaultdict(dict)
        for edge in self.edges:
            for gutter, box in self.list_turns(edge):
                self.channels[gutter].setdefault(box, len(self.channels[gutter]))
        gutters = [_GUTTER + _CHANNEL_SPACING * len(self.channels[column]) for column in range(len(self.widths))]
        self.lefts = [0, *accumulate(width + gutter for width, gutter in zip(self.widths, gutters))]
        self.strips = split_columns(self._compute_cut_costs(), lambda *ends: self.measure(range(*ends)) <= max_width)

    def _measure_box(self, box: Box) -> float:
        return max(self.glyphs[box].width + 2 * _GLYPH_MARGIN, *(line.width for line in self.labels[box]))

    def _compute_overhang(self, column: int) -> float:
        """Return how far a connector beside a glyph of `column` extends beyond that column."""
        glyph_width = max(self.glyphs[box].width for box in self.column_boxes[column])
        return max(_CONNECTOR_LENGTH + _ARROW_GAP + 1 - (self.widths[column] - glyph_width) / 2, 0)

    def get_indent(self, columns: range) -> float:
        if columns.start == 0:
            return 0
        return self._compute_overhang(columns.start)

    def measure(self, columns: range) -> float:
        """Return the width of the strip of `columns`, with its connectors."""
        last = columns[-1]
        width = self.get_indent(columns) + self.lefts[last] + self.widths[last] - self.lefts[columns.start]
        if columns.stop < len(self.widths):
            width += self._compute_overhang(last)
        return width

    def _compute_cut_costs(self) -> list[float]:
        """Return, for each column, a cost for each edge and each stage that a cut before it would divide."""
        changes: Counter[int] = Counter()
        for edge in self.edges:
            changes[self.cells[edge.source].column + 1] += _EDGE_CUT_COST
            changes[self.cells[edge.target].column + 1] -= _EDGE_CUT_COST
        costs: list[float] = list(accumulate(changes[column] for column in range(len(self.widths))))
        for column in range(1, len(costs)):
            stage = self.column_boxes[column][0].stage
            if stage and stage is self.column_boxes[column - 1][0].stage:
                costs[column] += _STAGE_CUT_COST
        return costs

    def list_turns(self, edge: Edge) -> list[tuple[int, Box]]:
        """Return each gutter in which `edge` changes lane, with the box whose channel it uses there."""
        start, end = self.cells[edge.source], self.cells[edge.target]
        if end.column == start.column + 1:
            if start.lane == end.lane:
                return []
            if len(edge.target.sources) > 1:
                return [(start.column, edge.target)]
            return [(start.column, edge.source)]
        turns = []
        # The tracks above the boxes are reached directly from lane 0.
        if start.lane != max(edge.track, 0):
            turns.append((start.column, edge.source))
        if end.lane != max(edge.track, 0):
            turns.append((end.column - 1, edge.target))
        return turns

    def draw(self) -> list[Drawing]:
        """Return one drawing for each strip. An edge between two strips becomes two connectors with one number."""
        strip_indices = [index for index, columns in enumerate(self.strips) for _ in columns]
        inner_edges: list[list[Edge]] = [[] for _ in self.strips]
        connectors: dict[Box, list[Connector]] = defaultdict(list)
        numbers: dict[Box, int] = {}
        # The source nearest to a target is visited last, so its connector goes beside the glyph.
        for edge in sorted(self.edges, key=lambda edge: self.cells[edge.source].column):
            source_strip = strip_indices[self.cells[edge.source].column]
            if source_strip == strip_indices[self.cells[edge.target].column]:
                inner_edges[source_strip].append(edge)
                continue
            if edge.source not in numbers:
                numbers[edge.source] = len(numbers) + 1
                connectors[edge.source].append(Connector(numbers[edge.source], is_outgoing=True))
            connectors[edge.target].insert(0, Connector(numbers[edge.source], is_outgoing=False))
        return [_Strip(self, columns, edges, connectors).draw() for columns, edges in zip(self.strips, inner_edges)]


class _Strip:
    def __init__(
        self, layout: StripLayout, columns: range, edges: list[Edge], connectors: dict[Box, list[Connector]]
    ) -> None:
        """Compute the vertical geometry of the boxes in `columns` and of the `edges` between them."""
        self._layout, self._columns, self._edges = layout, columns, edges
        self._boxes = [box for column in columns for box in layout.column_boxes[column]]
        self._origin = layout.lefts[columns.start] - layout.get_indent(columns)
        self._features: set[str] = set()
        self._side_connectors: list[tuple[Box, Connector]] = []
        self._top_connectors: dict[Box, list[Connector]] = defaultdict(list)
        for box in self._boxes:
            self._place_connectors(box, connectors.get(box, []))
        tracks = sorted({edge.track for edge in edges if edge.track < 0})
        self._track_ys = {track: 2.0 + _TRACK_SPACING * index for index, track in enumerate(tracks)}
        self._label_tops: dict[int, float] = {}
        y = max(self._track_ys.values(), default=-_TRACK_CLEARANCE) + _TRACK_CLEARANCE
        by_lane = sorted(self._boxes, key=self._get_lane)
        for lane, lane_boxes in ((lane, list(group)) for lane, group in groupby(by_lane, self._get_lane)):
            self._track_ys[lane] = y + max(map(self._measure_above, lane_boxes))
            self._label_tops[lane] = self._track_ys[lane] + max(layout.glyphs[box].below for box in lane_boxes) + 2
            y = self._label_tops[lane] + LINE_HEIGHT * max(len(layout.labels[box]) for box in lane_boxes) + _LANE_GAP
        self._bottom = y - _LANE_GAP + 3

    def _get_lane(self, box: Box) -> int:
        return self._layout.cells[box].lane

    def _place_connectors(self, box: Box, connectors: list[Connector]) -> None:
        """Put a connector beside the glyph if it is at that end of the strip, and otherwise on top."""
        column = self._layout.cells[box].column
        is_side_free = {True: column == self._columns[-1], False: column == self._columns[0]}
        for connector in connectors:
            if is_side_free[connector.is_outgoing]:
                is_side_free[connector.is_outgoing] = False
                self._side_connectors.append((box, connector))
            else:
                self._top_connectors[box].append(connector)

    def _measure_above(self, box: Box) -> float:
        above = max(self._layout.glyphs[box].above, _CONNECTOR_RADIUS)
        if box in self._top_connectors:
            above += _CONNECTOR_LENGTH + _ARROW_GAP
        return above

    def _get_center(self, box: Box) -> Point:
        column, lane = self._layout.cells[box]
        return self._layout.lefts[column] + self._layout.widths[column] / 2 - self._origin, self._track_ys[lane]

    def _get_top_point(self, box: Box, slot: int) -> Point:
        """Return a point above the glyph of `box`. `slot` is -1 for an edge that arrives, and 1 for one that leaves."""
        x, y = self._get_center(box)
        offset = 2 + 8 * len(self._top_connectors.get(box, ()))
        return x + slot * offset, y - self._layout.glyphs[box].above - _ARROW_GAP

    def _compute_route(self, edge: Edge) -> list[Point]:
        """Return the corners of `edge`: out of its source, along its track, and into its target."""
        layout = self._layout
        (source_x, source_y), (target_x, target_y) = self._get_center(edge.source), self._get_center(edge.target)
        start_cell, end_cell = layout.cells[edge.source], layout.cells[edge.target]
        turn_xs = [
            layout.lefts[gutter]
            + layout.widths[gutter]
            - self._origin
            + _CHANNEL_SPACING * (layout.channels[gutter][box] + 0.7)
            for gutter, box in layout.list_turns(edge)
        ]
        start = source_x + layout.glyphs[edge.source].width / 2 + _ARROW_GAP, source_y
        end = target_x - layout.glyphs[edge.target].width / 2 - _ARROW_GAP, target_y
        if end_cell.column == start_cell.column + 1:
            return [start, *((x, y) for x in turn_xs for y in (source_y, target_y)), end]
        track_y = self._track_ys[edge.track]
        head, tail = [start], [end]
        if start_cell.lane != max(edge.track, 0):
            head = [start, (turn_xs[0], source_y), (turn_xs[0], track_y)]
        elif edge.track < 0:
            start = self._get_top_point(edge.source, 1)
            head = [start, (start[0], track_y)]
        if end_cell.lane != max(edge.track, 0):
            tail = [(turn_xs[-1], track_y), (turn_xs[-1], target_y), end]
        elif edge.track < 0:
            end = self._get_top_point(edge.target, -1)
            tail = [(end[0], track_y), end]
        return head + tail

    def _draw_edge(self, edge: Edge) -> str:
        cells = self._layout.cells
        if cells[edge.target].column == cells[edge.source].column + 1:
            return draw_arrow(self._compute_route(edge), GREY)
        self._features.add("skip")
        return draw_arrow(self._compute_route(edge), SKIP)

    def _draw_window(self, edge: Edge) -> list[str]:
        """Return the target's window on the source's front sheet, joined to one output element, if it is visible."""
        source, target = self._layout.glyphs[edge.source], self._layout.glyphs[edge.target]
        if not isinstance(source, TensorGlyph) or not isinstance(target, TensorGlyph):
            return []
        if not len(edge.target.windows) == 2 == len(edge.target.shape) - 1 or edge.source.is_tokens:
            return []
        height, width = (min(window.effective_kernel_size / window.size, 1) for window in edge.target.windows)
        if min(height, width) * source.solid.face_height < 2:
            return []
        y_fraction = 0.75 - 0.55 * (self._layout.cells[edge.source].column % 2)
        center = self._get_center(edge.source)
        left, top = source.get_face_point(center, 0.8 * (1 - width), y_fraction * (1 - height))
        right, bottom = left + width * source.solid.face_width, top + height * source.solid.face_height
        x, y = target.get_face_point(self._get_center(edge.target), 0.3, y_fraction)
        self._features.add("window")
        return [
            f'<g fill="none" stroke="{INK}" stroke-width=".6">',
            f'<path d="M{right:.1f} {top:.1f}L{x:.1f} {y:.1f}L{right:.1f} {bottom:.1f}"/>',
            f'<path d="M{left:.1f} {top:.1f}H{right:.1f}V{bottom:.1f}H{left:.1f}z" fill="#fff"/>',
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="1.2" fill="{INK}"/></g>',
        ]

    def _draw_padding(self) -> list[str]:
        """Return an outline for each feature map in this strip that a layer pads, in the style of sheets."""
        outlines = {}
        for edge in self._layout.edges:
            glyph = self._layout.glyphs[edge.source]
            is_padded = any(window.before or window.after for window in edge.target.windows)
            is_in_strip = self._layout.cells[edge.source].column in self._columns
            if is_padded and is_in_strip and isinstance(glyph, TensorGlyph) and not edge.source.skips:
                outlines[edge.source] = glyph.draw_padding(self._get_center(edge.source), edge.target)
                self._features.add("padding")
        return list(outlines.values())

    def _draw_connector(self, connector: Connector, anchor: Point, direction: Point, color: str) -> list[str]:
        """Return `connector`, with an arrow between it and `anchor`, which lies in the opposite of `direction`."""
        distance = _CONNECTOR_LENGTH - _CONNECTOR_RADIUS
        x, y = anchor[0] + direction[0] * distance, anchor[1] + direction[1] * distance
        points = [(x - direction[0] * _CONNECTOR_RADIUS, y - direction[1] * _CONNECTOR_RADIUS), anchor]
        if connector.is_outgoing:
            points.reverse()
        self._features.add("connector")
        number = draw_text(x, y + 3.5, str(connector.number), NOTE._replace(color=color))
        return [draw_arrow(points, color), draw_circle(x, y, _CONNECTOR_RADIUS, color), number]

    def _draw_connectors(self) -> list[str]:
        elements = []
        for box, connector in self._side_connectors:
            x, y = self._get_center(box)
            sign = 1 if connector.is_outgoing else -1
            anchor = x + sign * (self._layout.glyphs[box].width / 2 + _ARROW_GAP), y
            elements += self._draw_connector(connector, anchor, (sign, 0), GREY)
        for box, connectors in self._top_connectors.items():
            x, y = self._get_top_point(box, 0)
            for index, connector in enumerate(connectors):
                offset = (2 * _CONNECTOR_RADIUS + 2) * (index - (len(connectors) - 1) / 2)
                elements += self._draw_connector(connector, (x + offset, y), (0, -1), SKIP)
        return elements

    def _list_stages(self) -> list[tuple[Group, int, int]]:
        """Return each expanded block with its first and last column, or nothing if two blocks share a column."""
        runs = groupby(self._boxes, key=lambda box: box.stage)
        columns = [(stage, [self._layout.cells[box].column for box in boxes]) for stage, boxes in runs if stage]
        stages = [(stage, indices[0], indices[-1]) for stage, indices in columns]
        if any(previous[2] >= following[1] for previous, following in pairwise(stages)):
            return []
        return stages

    def _draw_stages(self) -> list[str]:
        elements, layout, y = [], self._layout, self._bottom + 5
        for stage, first, last in self._list_stages():
            left, right = layout.lefts[first] - self._origin, layout.lefts[last] + layout.widths[last] - self._origin
            is_in_title = first == last and stage.label in layout.column_boxes[first][0].title
            if not is_in_title and right - left > measure_text("…", _STAGE_STYLE) * 2:
                name = truncate_text(stage.label, _STAGE_STYLE, right - left)
                elements.append(draw_line([(left, y - 4), (left, y), (right, y), (right, y - 4)], LIGHT_GREY))
                elements.append(draw_text((left + right) / 2, y + 11, name, _STAGE_STYLE))
        return elements

    def draw(self) -> Drawing:
        """Return the strip. In a plain chain of sheets, a window replaces the arrow where it is large enough to see."""
        layout = self._layout
        is_chain = all(len(box.sources) < 2 and not box.group and box.repeat_count == 1 for box in self._boxes)
        elements, overlays = [], []
        if not layout.scale.is_3d:
            overlays += self._draw_padding()
        for edge in self._edges:
            is_straight = layout.cells[edge.source].lane == layout.cells[edge.target].lane
            if is_chain and is_straight and not layout.scale.is_3d and (window := self._draw_window(edge)):
                overlays += window
            else:
                elements.append(self._draw_edge(edge))
        for box in self._boxes:
            x, y = self._get_center(box)
            elements += layout.glyphs[box].draw(x, y)
            for index, line in enumerate(layout.labels[box], 1):
                elements.append(draw_text(x, self._label_tops[self._get_lane(box)] + LINE_HEIGHT * index, *line))
        stages = self._draw_stages()
        elements += overlays + self._draw_connectors() + stages
        height = self._bottom
        if stages:
            height += _STAGE_HEIGHT
        return Drawing(elements, layout.measure(self._columns), height, self._features)
