"""Colors, text metrics, and SVG elements for text, rectangles and arrows."""

from functools import cache
from html import escape
from typing import NamedTuple
from unicodedata import east_asian_width

from cnncalc.render.table import escape_control_characters

type Point = tuple[float, float]


class FamilyStyle(NamedTuple):
    fill: str
    stroke: str
    legend: str


class TextStyle(NamedTuple):
    size: float
    color: str
    is_bold: bool = False


INK, GREY, LIGHT_GREY, RED, SKIP = "#1d2733", "#5b6675", "#9aa3af", "#c0271d", "#6f42a0"
# The fills also differ in lightness, for greyscale print and for color-blind readers.
PALETTE = {
    "conv": FamilyStyle("#b5d3f2", "#2463a6", "convolution"),
    "depthwise": FamilyStyle("#f2eba6", "#8a7d0b", "depthwise convolution"),
    "block": FamilyStyle("#8fa9d9", "#27407a", "block of layers"),
    "pool": FamilyStyle("#fbd9a8", "#b86e0f", "pooling"),
    "dense": FamilyStyle("#b3e0c4", "#237a4b", "dense"),
    "attention": FamilyStyle("#f3c1d3", "#a62e5c", "attention"),
    "recurrent": FamilyStyle("#e3c9b4", "#80502a", "recurrent"),
    "merge": FamilyStyle("#dcc8ee", "#6f42a0", "merge"),
    "resize": FamilyStyle("#b9e6e6", "#1b7d80", "resize"),
    "plain": FamilyStyle("#e6e9ed", "#667080", "input, or other"),
}
MIN_FONT_SIZE = 10
BODY = TextStyle(MIN_FONT_SIZE, INK)
NOTE = TextStyle(MIN_FONT_SIZE, GREY)
LABEL = TextStyle(10.5, INK, is_bold=True)
HEADING = TextStyle(12, INK, is_bold=True)
LINE_HEIGHT = 12
DASHED = f'fill="none" stroke="{GREY}" stroke-width=".7" stroke-dasharray="2 1.5"'

_CORNER_RADIUS, _ARROWHEAD_LENGTH = 5, 5.5
_BOLD_FACTOR = 1.08


@cache
def _get_advance(character: str) -> float:
    """Return the width of `character` in ems, rounded up from Helvetica's, which Arial and Liberation Sans share."""
    if east_asian_width(character) in "WF" or character in "MW@%…":
        return 1
    if character in " ,.:;ijlft[]|!/I":
        return 0.3
    if character in "r()-":
        return 0.36
    if character.isupper() or character in "mw":
        return 0.8
    if character.isascii() or character in "×−":
        return 0.58
    return 0.76


def measure_text(text: str, style: TextStyle) -> float:
    width = style.size * sum(map(_get_advance, escape_control_characters(text)))
    if style.is_bold:
        return width * _BOLD_FACTOR
    return width


def wrap_text(text: str, style: TextStyle, max_width: float, max_word_width: float | None = None) -> list[str]:
    """Break `text` at spaces into lines of `max_width`. A word is split only if it exceeds `max_word_width`."""
    lines: list[str] = []
    for word in text.split(" "):
        if lines and measure_text(f"{lines[-1]} {word}", style) <= max_width:
            lines[-1] += f" {word}"
        elif word:
            lines += _split_word(word, style, max_word_width or max_width)
    return lines


def _split_word(word: str, style: TextStyle, max_width: float) -> list[str]:
    if measure_text(word, style) <= max_width:
        return [word]
    pieces = [""]
    for character in word:
        if pieces[-1] and measure_text(pieces[-1] + character, style) > max_width:
            pieces.append("")
        pieces[-1] += character
    return pieces


def truncate_text(text: str, style: TextStyle, max_width: float) -> str:
    """Return `text`, or its start and an ellipsis if it is wider than `max_width`."""
    if measure_text(text, style) <= max_width:
        return text
    return _split_word(text, style, max_width - measure_text("…", style))[0] + "…"


def draw_text(x: float, y: float, text: str, style: TextStyle, anchor: str = "middle") -> str:
    """Return a text element with its baseline at `y`. `anchor` is SVG's text-anchor: start, middle or end."""
    attributes = f'x="{x:.1f}" y="{y:.1f}" font-size="{style.size}" fill="{style.color}" text-anchor="{anchor}"'
    if style.is_bold:
        attributes += ' font-weight="bold"'
    return f"<text {attributes}>{escape(escape_control_characters(text), quote=False)}</text>"


def draw_rectangle(x: float, y: float, width: float, height: float, attributes: str = "") -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" {attributes}/>'


def draw_circle(x: float, y: float, radius: float, stroke: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}" fill="#fff" stroke="{stroke}"/>'


def translate_elements(x: float, y: float, elements: list[str]) -> list[str]:
    return [f'<g transform="translate({x:.1f} {y:.1f})">', *elements, "</g>"]


def _format_point(point: Point) -> str:
    return f"{point[0]:.1f} {point[1]:.1f}"


def _move_towards(start: Point, end: Point, distance: float, max_fraction: float = 0.5) -> Point:
    length = abs(end[0] - start[0]) + abs(end[1] - start[1])
    fraction = min(distance / length, max_fraction)
    return start[0] + (end[0] - start[0]) * fraction, start[1] + (end[1] - start[1]) * fraction


def _remove_repeated_points(points: list[Point]) -> list[Point]:
    return [point for point, previous in zip(points, [None, *points]) if point != previous]


def draw_line(points: list[Point], color: str) -> str:
    """Return a path with rounded corners through `points`, which are joined by horizontal or vertical segments."""
    points = _remove_repeated_points(points)
    path = f"M{_format_point(points[0])}"
    for previous, corner, following in zip(points, points[1:], points[2:]):
        curve_start = _move_towards(corner, previous, _CORNER_RADIUS)
        curve_end = _move_towards(corner, following, _CORNER_RADIUS)
        path += f"L{_format_point(curve_start)}Q{_format_point(corner)} {_format_point(curve_end)}"
    return f'<path d="{path}L{_format_point(points[-1])}" fill="none" stroke="{color}" stroke-width="1.1"/>'


def draw_arrow(points: list[Point], color: str) -> str:
    """Return the path of `draw_line`, with an arrowhead at the last point."""
    *shaft, tip = _remove_repeated_points(points)
    base = _move_towards(tip, shaft[-1], _ARROWHEAD_LENGTH, max_fraction=0.8)
    offset_x, offset_y = (tip[1] - base[1]) * 0.45, (tip[0] - base[0]) * 0.45
    corners = [tip, (base[0] + offset_x, base[1] + offset_y), (base[0] - offset_x, base[1] - offset_y)]
    head = f'<path d="M{"L".join(map(_format_point, corners))}Z" fill="{color}"/>'
    return draw_line([*shaft, base], color) + head
