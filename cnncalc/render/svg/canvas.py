"""The canvas of a figure, which stacks sections from top to bottom and scales them to the requested width."""

from html import escape

from cnncalc.render.svg.primitives import (
    MIN_FONT_SIZE,
    TextStyle,
    draw_text,
    translate_elements,
    wrap_text,
)
from cnncalc.render.table import escape_control_characters

PIXELS_PER_POINT = 96 / 72
MIN_TEXT_POINTS = 7
_MIN_SCALE = MIN_TEXT_POINTS * PIXELS_PER_POINT / MIN_FONT_SIZE
_MARGIN = 6
_MAX_PARAGRAPH_LENGTH = 600


def compute_content_width(figure_width: float) -> int:
    """Return the widest content whose smallest text is at least MIN_TEXT_POINTS in a figure of `figure_width`."""
    return int(figure_width / _MIN_SCALE) - 2 * _MARGIN


def compute_figure_width(content_width: float) -> float:
    """Return the inverse of `compute_content_width`: the narrowest figure that can hold `content_width`."""
    return (content_width + 1 + 2 * _MARGIN) * _MIN_SCALE


class Canvas:
    def __init__(self, width: float) -> None:
        self.width = width
        self.height = 0.0
        self._elements: list[str] = []

    def add_paragraph(self, text: str, style: TextStyle, gap: float = 0) -> None:
        lines = wrap_text(text[:_MAX_PARAGRAPH_LENGTH], style, self.width)
        line_height = 1.3 * style.size
        elements = [
            draw_text(0, style.size + index * line_height, line, style, "start") for index, line in enumerate(lines)
        ]
        self.add_section(elements, len(lines) * line_height, gap)

    def add_section(self, elements: list[str], height: float, gap: float = 10, indent: float = 0) -> None:
        """Append `elements`, whose origin is their top left corner, `gap` below the previous section."""
        if self._elements:
            self.height += gap
        self._elements += translate_elements(_MARGIN + indent, _MARGIN + self.height, elements)
        self.height += height

    def add_rule(self) -> None:
        self.add_section([f'<path d="M0 0h{self.width:.1f}" stroke="#d5dae1"/>'], 6)

    def to_svg(self, title: str, figure_width: float | None = None) -> str:
        width, height = round(self.width + 2 * _MARGIN), round(self.height + 2 * _MARGIN)
        scale = (figure_width or width) / width
        size = f'width="{width * scale:.6g}" height="{height * scale:.6g}" viewBox="0 0 {width} {height}"'
        lines = [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size}',
            '  font-family="Helvetica, Arial, Liberation Sans, Noto Sans CJK SC, sans-serif" role="img">',
            f"<title>{escape(escape_control_characters(title), quote=False)}</title>",
            f'<rect width="{width}" height="{height}" fill="#fff"/>',
            *self._elements,
            "</svg>\n",
        ]
        return "\n".join(lines)
