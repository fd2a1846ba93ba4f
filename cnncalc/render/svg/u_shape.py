"""The layout of an encoder-decoder with nested skips: down the left side, up the right side, and the skips across."""

from itertools import pairwise
from typing import NamedTuple

from cnncalc.render.svg.boxes import Box
from cnncalc.render.svg.glyphs import GlyphScale, make_glyph
from cnncalc.render.svg.grid import assign_cells
from cnncalc.render.svg.labels import LabelOptions, make_label
from cnncalc.render.svg.primitives import GREY, LINE_HEIGHT, SKIP, Point, draw_arrow, draw_text
from cnncalc.render.svg.strips import Drawing

_ARROW_LENGTH, _ARROW_GAP, _LABEL_GAP, _MIN_SKIP_LENGTH = 13, 2, 7, 26
_LEFT, _RIGHT = 0, 1


class Bridge(NamedTuple):
    """A skip between two indices of the main path, with the box on it, such as a crop."""

    start: int
    end: int
    box: Box | None


class UShape(NamedTuple):
    path: list[Box]
    bridges: list[Bridge]  # from the outermost to the innermost


def find_u_shape(boxes: list[Box]) -> UShape | None:
    """Return the shape of `boxes` if they are one path and two or more nested skips of at most one box each."""
    cells = assign_cells(boxes)
    path = [boxes[-1]]
    while path[-1].sources:
        path.append(max(path[-1].sources, key=lambda source: cells[source].column))
    path.reverse()
    indices = {box: index for index, box in enumerate(path)}
    bridges = []
    for previous, box in pairwise(path):
        for source in box.sources:
            if source in indices and source is not previous:
                bridges.append(Bridge(indices[source], indices[box], None))
            elif source not in indices and len(source.sources) == 1 and source.sources[0] in indices:
                bridges.append(Bridge(indices[source.sources[0]], indices[box], source))
    bridges.sort(key=lambda bridge: bridge.start)
    is_nested = all(outer.start < inner.start and inner.end < outer.end for outer, inner in pairwise(bridges))
    has_all_boxes = len(path) + sum(bridge.box is not None for bridge in bridges) == len(boxes)
    if len(bridges) < 2 or not is_nested or not has_all_boxes:
        return None
    return UShape(path, bridges)


class ULayout:
    def __init__(self, shape: UShape, scale: GlyphScale, options: LabelOptions) -> None:
        self._path, self._bridges = shape
        self._bridge_boxes = [bridge.box for bridge in shape.bridges if bridge.box]
        self._glyphs = {box: make_glyph(box, scale) for box in shape.path + self._bridge_boxes}
        self._labels = {box: make_label(box, options) for box in self._glyphs}
        innermost = shape.bridges[-1]
        self._turn = (innermost.start + innermost.end) // 2 + 1
        self._sides = shape.path[: self._turn], shape.path[self._turn :][::-1]
        self._ys: dict[Box, float] = {}
        self._height = self._assign_heights()

    def _get_extents(self, box: Box) -> tuple[float, float]:
        """Return how far the glyph and the label of `box` extend above and below its center, with half an arrow."""
        glyph, half_label = self._glyphs[box], LINE_HEIGHT * len(self._labels[box]) / 2 + 2
        return max(glyph.above + _ARROW_LENGTH / 2, half_label), max(glyph.below + _ARROW_LENGTH / 2, half_label)

    def _stack_boxes(self, boxes: list[Box], top: float) -> float:
        """Stack `boxes` downwards from `top`, and return the bottom."""
        for box in boxes:
            above, below = self._get_extents(box)
            self._ys[box] = top + above
            top += above + below
        return top

    def _assign_heights(self) -> float:
        """Give the two ends of each bridge one height, space the boxes between them evenly, and return the bottom."""
        remaining, tops = [list(side) for side in self._sides], [0.0, 0.0]
        bridge_bottom = 0.0
        for bridge in self._bridges:
            ends = self._path[bridge.start], self._path[bridge.end]
            groups = [side[: side.index(end)] for side, end in zip(remaining, ends)]
            lowest = [self._stack_boxes(g, top) + self._get_extents(end)[0] for g, top, end in zip(groups, tops, ends)]
            y = max(lowest)
            if bridge.box:
                glyph = self._glyphs[bridge.box]
                y = self._ys[bridge.box] = max(y, bridge_bottom + glyph.above)
                bridge_bottom = y + glyph.below + LINE_HEIGHT * len(self._labels[bridge.box]) + _ARROW_LENGTH
            for side, (group, end) in enumerate(zip(groups, ends)):
                for index, box in enumerate(group, 1):
                    self._ys[box] += (y - lowest[side]) * index / (len(group) + 1)
                self._ys[end], tops[side] = y, y + self._get_extents(end)[1]
                del remaining[side][: len(group) + 1]
        return max(bridge_bottom, *(self._stack_boxes(side, top) for side, top in zip(remaining, tops)))

    def _measure_label(self, box: Box) -> float:
        return max(line.width for line in self._labels[box])

    def draw(self) -> Drawing:
        """Return the drawing. Each side's labels are outside the U, and a bridge's label is under its glyph."""
        glyph_widths = [max(self._glyphs[box].width for box in side) for side in self._sides]
        label_widths = [max(map(self._measure_label, side)) + _LABEL_GAP for side in self._sides]
        bridge_widths = [max(self._measure_label(box), self._glyphs[box].width) for box in self._bridge_boxes]
        inner_left = label_widths[_LEFT] + glyph_widths[_LEFT]
        inner_right = inner_left + max(bridge_widths, default=_MIN_SKIP_LENGTH) + _MIN_SKIP_LENGTH
        xs = dict.fromkeys(self._sides[_LEFT], inner_left - glyph_widths[_LEFT] / 2)
        xs |= dict.fromkeys(self._sides[_RIGHT], inner_right + glyph_widths[_RIGHT] / 2)
        xs |= dict.fromkeys(self._bridge_boxes, (inner_left + inner_right) / 2)
        centers = {box: (x, self._ys[box]) for box, x in xs.items()}
        elements = self._draw_arrows(centers)
        label_xs = label_widths[_LEFT] - _LABEL_GAP, inner_right + glyph_widths[_RIGHT] + _LABEL_GAP
        for side, x, anchor in zip(self._sides, label_xs, ("end", "start")):
            for box in side:
                elements += self._draw_label(
                    box, x, self._ys[box] - LINE_HEIGHT * len(self._labels[box]) / 2 - 2, anchor
                )
        for box in self._bridge_boxes:
            elements += self._draw_label(box, xs[box], self._ys[box] + self._glyphs[box].below, "middle")
        for box, center in centers.items():
            elements += self._glyphs[box].draw(*center)
        width = inner_right + glyph_widths[_RIGHT] + label_widths[_RIGHT]
        return Drawing(elements, width, self._height + _ARROW_LENGTH, {"skip"})

    def _draw_label(self, box: Box, x: float, top: float, anchor: str) -> list[str]:
        return [
            draw_text(x, top + LINE_HEIGHT * index, *line, anchor) for index, line in enumerate(self._labels[box], 1)
        ]

    def _draw_arrows(self, centers: dict[Box, Point]) -> list[str]:
        glyphs = self._glyphs
        tops = {box: (x, y - glyphs[box].above - _ARROW_GAP) for box, (x, y) in centers.items()}
        bottoms = {box: (x, y + glyphs[box].below + _ARROW_GAP) for box, (x, y) in centers.items()}
        routes = [[bottoms[upper], tops[lower]] for upper, lower in pairwise(self._sides[_LEFT])]
        routes += [[tops[lower], bottoms[upper]] for upper, lower in pairwise(self._sides[_RIGHT])]
        start, end = (bottoms[side[-1]] for side in self._sides)
        turn_y = self._height + _ARROW_LENGTH - 3
        routes.append([start, (start[0], turn_y), (end[0], turn_y), end])
        arrows = [draw_arrow(route, GREY) for route in routes]
        for bridge in self._bridges:
            boxes = filter(None, (self._path[bridge.start], bridge.box, self._path[bridge.end]))
            for source, target in pairwise(boxes):
                (source_x, y), (target_x, _) = centers[source], centers[target]
                start = source_x + glyphs[source].width / 2 + _ARROW_GAP, y
                arrows.append(draw_arrow([start, (target_x - glyphs[target].width / 2 - _ARROW_GAP, y)], SKIP))
        return arrows
