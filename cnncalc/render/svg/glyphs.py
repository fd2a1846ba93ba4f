"""The glyph of a box: a stack of sheets or a 3-D block, with its skips and its ×N frame; or an operator's symbol."""

from math import log2
from typing import NamedTuple

from cnncalc.render.svg.boxes import FAILED, Box
from cnncalc.render.svg.primitives import (
    DASHED,
    GREY,
    INK,
    LABEL,
    LIGHT_GREY,
    PALETTE,
    RED,
    SKIP,
    Point,
    TextStyle,
    draw_arrow,
    draw_circle,
    draw_line,
    draw_rectangle,
    draw_text,
    measure_text,
)
from cnncalc.render.svg.structure import ADD, CONCAT, Skip

MAX_SHEETS = 16
PROJECTION_SIZE = 6
FRAME = f'rx="4" fill="none" stroke="{LIGHT_GREY}"'
_JOIN_PATHS = {ADD: "m-3 0h6m-3 -3v6", CONCAT: "m-1.4 -3v6m2.8 -6v6"}
_JOIN_RADIUS = 5
# The space that a skip needs to the left of, to the right of and above the solid that it spans.
_SKIP_LEFT, _SKIP_RIGHT, _SKIP_TOP = 5, 15, 7
_FRAME_PADDING, _FRAME_TOP = 3, 9
_FAILED_SIZE = 30


class GlyphScale(NamedTuple):
    """The largest sizes in the figure, and the length at which the largest spatial size is drawn."""

    max_spatial_size: int
    max_vector_length: int
    max_channels: int
    side_length: float
    is_3d: bool


def compute_scale(boxes: list[Box], side_length: float, is_3d: bool) -> GlyphScale:
    shapes = [box.shape for box in boxes]
    planar_shapes = [box.shape for box in boxes if len(box.shape) > 2 and not box.is_tokens]
    return GlyphScale(
        max((size for shape in planar_shapes or shapes for size in shape[1:]), default=1),
        max((shape[0] for shape in shapes if len(shape) == 1), default=1),
        max((shape[0] for shape in shapes if len(shape) > 1), default=1),
        side_length,
        is_3d,
    )


def draw_join(x: float, y: float, join: str, radius: float = _JOIN_RADIUS) -> list[str]:
    symbol = f'<path d="M{x:.1f} {y:.1f}{_JOIN_PATHS[join]}" stroke="{SKIP}" stroke-width="1.2"/>'
    return [draw_circle(x, y, radius, SKIP), symbol]


def draw_projection(x: float, y: float) -> str:
    fill, stroke, _ = PALETTE["conv"]
    offset = PROJECTION_SIZE / 2
    return draw_rectangle(x - offset, y - offset, PROJECTION_SIZE, PROJECTION_SIZE, f'fill="{fill}" stroke="{stroke}"')


def _get_padding_thickness(length: float) -> float:
    """Return the drawn thickness of padding that has `length` to scale: visible, and clear of the neighbors."""
    if length == 0:
        return 0
    return min(max(length, 2), 4)


class Solid:
    """A tensor as a stack of sheets or a 3-D block. Each length grows with the square root of its size."""

    def __init__(self, box: Box, scale: GlyphScale) -> None:
        """Size the front face, the depth and the sheets for a vector, tokens or a feature map."""
        self._family, self._is_3d = box.family, scale.is_3d
        unit = scale.side_length
        channels, *sizes = box.shape
        sides = [max(unit * min(size / scale.max_spatial_size, 1) ** 0.5, 5) for size in sizes]
        self._sheet_count, self._depth = 1, 0.0
        if scale.is_3d:
            self._depth = 4
        if not sizes:
            self.face_width, self.face_height = 7.0, unit * (0.2 + 0.8 * (channels / scale.max_vector_length) ** 0.5)
        elif box.is_tokens:
            self.face_width, self.face_height = unit * min(0.08 + 0.012 * sizes[-1] ** 0.5, 0.7), 0.8 * unit
        elif scale.is_3d:
            self.face_width, self.face_height = 2 + 0.4 * unit * (channels / scale.max_channels) ** 0.5, sides[-2:][0]
            if len(sizes) > 1:
                self._depth = 0.42 * sides[-1]
        else:
            self.face_height, self.face_width = [7, *sides][-2:]
            self._sheet_count = min(channels, MAX_SHEETS + 1)
            if len(sizes) > 2:
                self._depth = 0.4 * sides[0]
        stack_depth = unit * (0.22 + 0.022 * min(log2(channels or 1), 12))
        self._sheet_offset = min(0.045 * unit, stack_depth / max(self._sheet_count, 1))
        extra = self._sheet_offset * (self._sheet_count - 1) + self._depth
        self.width, self.height = self.face_width + extra, self.face_height + extra

    def draw(self, left: float, top: float) -> list[str]:
        fill, stroke, _ = PALETTE[self._family]
        stroke_width = min(0.8, 0.4 * self._sheet_offset)
        if self._is_3d or self._sheet_count == 1:
            stroke_width = 0.8
        group = f'<g fill="{fill}" stroke="{stroke}" stroke-width="{stroke_width:.2f}" stroke-linejoin="round">'
        if self._is_3d:
            return [group, *self._draw_block(left, top), "</g>"]
        return [group, *self._draw_sheets(left, top), "</g>"]

    def _draw_sheets(self, left: float, top: float) -> list[str]:
        elements, depth = [], self._depth
        for sheet in range(self._sheet_count):
            offset = sheet * self._sheet_offset + depth
            x, y = left + offset, top + offset
            if depth:
                for edge in (f"h{self.face_width:.1f}", f"v{self.face_height:.1f}"):
                    elements.append(
                        f'<path d="M{x:.1f} {y:.1f}l{-depth:.1f} {-depth:.1f}{edge}l{depth:.1f} {depth:.1f}Z"/>'
                    )
            elements.append(draw_rectangle(x, y, self.face_width, self.face_height))
        return elements

    def _draw_block(self, left: float, top: float) -> list[str]:
        depth, y = self._depth, top + self._depth
        back, forward = f"l{depth:.1f} {-depth:.1f}", f"l{-depth:.1f} {depth:.1f}Z"
        top_face = f"M{left:.1f} {y:.1f}{back}h{self.face_width:.1f}{forward}"
        side_face = f"M{left + self.face_width:.1f} {y:.1f}{back}v{self.face_height:.1f}{forward}"
        return [
            f'<path d="{top_face}" fill-opacity=".55"/>',
            draw_rectangle(left, y, self.face_width, self.face_height),
            f'<path d="{side_face}"/>',
            f'<path d="{side_face}" fill="{INK}" fill-opacity=".14"/>',
        ]


class Glyph:
    """Drawn around a center point, which is where arrows attach. It extends `above` over and `below` under it."""

    width: float
    above: float
    below: float

    def draw(self, x: float, y: float) -> list[str]:
        raise NotImplementedError


class JoinGlyph(Glyph):
    width, above, below = 14, 7, 7

    def __init__(self, join: str) -> None:
        self._join = join

    def draw(self, x: float, y: float) -> list[str]:
        return draw_join(x, y, self._join, self.above)


class FailedGlyph(Glyph):
    width, above, below = _FAILED_SIZE, _FAILED_SIZE / 2, _FAILED_SIZE / 2

    def draw(self, x: float, y: float) -> list[str]:
        attributes = f'fill="#fdecea" stroke="{RED}" stroke-width="1.5" stroke-dasharray="4 3"'
        outline = draw_rectangle(x - self.above, y - self.above, self.width, self.width, attributes)
        return [outline, draw_text(x, y + 7, "!", TextStyle(20, RED, is_bold=True))]


class TensorGlyph(Glyph):
    """One solid, or one solid under each skip of a block's unit. A frame marks the unit if it is repeated."""

    def __init__(self, box: Box, scale: GlyphScale) -> None:
        self._box = box
        self.solid = Solid(box, scale)
        self.width = self._unit_width = self.solid.width
        self.above = self.below = self.solid.height / 2
        if box.skips:
            self.width = self._unit_width = len(box.skips) * (_SKIP_LEFT + self.solid.width + _SKIP_RIGHT)
            self.above = max(self.above, 8) + _SKIP_TOP + 1
        self._repeat_text = f"×{box.repeat_count:,}"
        if box.repeat_count > 1:
            self.width = max(self.width, measure_text(self._repeat_text, LABEL) + 4) + 2 * _FRAME_PADDING
            self.above += _FRAME_PADDING + _FRAME_TOP
            self.below += _FRAME_PADDING

    def get_face_point(self, center: Point, x_fraction: float, y_fraction: float) -> Point:
        """Return the point at the given fractions of the front sheet's width and height."""
        solid = self.solid
        right, bottom = center[0] + solid.width / 2, center[1] + solid.height / 2
        return right - solid.face_width * (1 - x_fraction), bottom - solid.face_height * (1 - y_fraction)

    def draw_padding(self, center: Point, consumer: Box) -> str:
        """Return a dashed outline around the front sheet, on the sides that `consumer` pads."""
        fractions = [(window.before / window.size, window.after / window.size) for window in consumer.windows]
        lengths = (self.solid.face_height, self.solid.face_width)
        (top, bottom), (left, right) = (
            [_get_padding_thickness(fraction * length) for fraction in pair]
            for pair, length in zip([(0, 0), *fractions][-2:], lengths)
        )
        x, y = self.get_face_point(center, 0, 0)
        return draw_rectangle(x - left, y - top, lengths[1] + left + right, lengths[0] + top + bottom, DASHED)

    def draw(self, x: float, y: float) -> list[str]:
        left = x - self._unit_width / 2
        elements = []
        if self._box.repeat_count > 1:
            elements += self._draw_frame(x, y)
        if not self._box.skips:
            return elements + self.solid.draw(left, y - self.solid.height / 2)
        elements.append(draw_line([(x - self.width / 2 - 2, y), (x + self.width / 2 + 2, y)], GREY))
        for index, skip in enumerate(self._box.skips):
            elements += self._draw_skipped_solid(left + index * self._unit_width / len(self._box.skips), y, skip)
        return elements

    def _draw_frame(self, x: float, y: float) -> list[str]:
        top, right = y - self.above + _FRAME_TOP - 4, x + self.width / 2
        text_width = measure_text(self._repeat_text, LABEL)
        return [
            draw_rectangle(x - self.width / 2, top, self.width, y + self.below - top, FRAME),
            draw_rectangle(right - text_width - 5, top - 2, text_width + 2, 4, 'fill="#fff"'),
            draw_text(right - 4, top + 3.5, self._repeat_text, LABEL, "end"),
        ]

    def _draw_skipped_solid(self, left: float, y: float, skip: Skip) -> list[str]:
        join_x = left + _SKIP_LEFT + self.solid.width + _SKIP_RIGHT - _JOIN_RADIUS - 1
        track_y = y - max(self.solid.height / 2, 8) - _SKIP_TOP + 1
        route = [(left + 1, y), (left + 1, track_y), (join_x, track_y), (join_x, y - _JOIN_RADIUS)]
        elements = self.solid.draw(left + _SKIP_LEFT, y - self.solid.height / 2)
        elements += [draw_arrow(route, SKIP), *draw_join(join_x, y, skip.join)]
        if skip.has_projection:
            elements.append(draw_projection((left + join_x) / 2, track_y))
        return elements


def make_glyph(box: Box, scale: GlyphScale) -> Glyph:
    if box.family == FAILED:
        return FailedGlyph()
    if box.join:
        return JoinGlyph(box.join)
    return TensorGlyph(box, scale)
