"""The lines of text that label a box."""

import re
from typing import NamedTuple

from cnncalc.render.svg.boxes import FAILED, Box
from cnncalc.render.svg.primitives import BODY, LABEL, NOTE, RED, TextStyle, measure_text, truncate_text, wrap_text
from cnncalc.render.table import format_si_units
from cnncalc.support.formatting import format_count

_MAX_TITLE_LINES, _MAX_TEXT_LENGTH = 3, 120
_MAX_WORD_FACTOR = 1.4  # a word is split if it is this much wider than a label should be
_NO_BREAK_SPACE = "\u00a0"
_ABBREVIATIONS = {"batch norm": "BN", "layer norm": "LN", "group norm": "GN", "instance norm": "IN"}


class LabelOptions(NamedTuple):
    max_width: float
    is_compact: bool
    show_counts: bool
    is_inline: bool = False  # several items share a line


class LabelLine(NamedTuple):
    text: str
    style: TextStyle

    @property
    def width(self) -> float:
        return measure_text(self.text, self.style)


def _wrap_lines(text: str, style: TextStyle, max_width: float) -> list[LabelLine]:
    lines = wrap_text(text[:_MAX_TEXT_LENGTH], style, max_width, max_word_width=_MAX_WORD_FACTOR * max_width)
    return [LabelLine(line.replace(_NO_BREAK_SPACE, " "), style) for line in lines]


def _format_details(box: Box, options: LabelOptions) -> list[str]:
    details, followers, separator = [detail.text for detail in box.details], box.followers, ", "
    if options.is_compact:
        details = [detail.abbreviation for detail in box.details]
        followers = [_ABBREVIATIONS.get(title, title) for title in followers]
        if not box.group:
            separator = " "
    if not box.group:
        details = [detail.replace(" ", _NO_BREAK_SPACE) for detail in details]
    paragraphs = [separator.join(details)]
    if box.group and not options.is_inline:
        paragraphs = details
    if followers:
        paragraphs.append(f"+{_NO_BREAK_SPACE}" + ", ".join(followers))
    if options.is_inline:
        return [" ".join(paragraphs)]
    return paragraphs


def _format_count(box: Box, options: LabelOptions) -> str:
    if not box.params or not options.show_counts:
        return ""
    if options.is_compact and box.params >= 1000:
        return f"{format_si_units(box.params)} params"
    return format_count(box.params, "param")


def make_label(box: Box, options: LabelOptions) -> list[LabelLine]:
    """Return the title, output shape, settings and parameter count of `box`. Numbers are never split."""
    title_style, shape_style = LABEL, BODY
    if box.family == FAILED:
        title_style, shape_style = LABEL._replace(color=RED), BODY._replace(color=RED)
    title = truncate_text(box.title[:_MAX_TEXT_LENGTH], title_style, _MAX_TITLE_LINES * options.max_width)
    if measure_text(title, title_style) > _MAX_WORD_FACTOR * options.max_width:
        title = re.sub("(?<=[_./])(?=[^ ])", " ", title)
    lines = _wrap_lines(title, title_style, options.max_width)
    shape, count = box.shape_text, _format_count(box, options)
    if options.is_inline and count and measure_text(f"{shape}, {count}", BODY) <= options.max_width:
        shape, count = f"{shape}, {count}", ""
    lines.append(LabelLine(shape, shape_style))
    for paragraph in _format_details(box, options):
        lines += _wrap_lines(paragraph, NOTE, options.max_width)
    if count:
        lines.append(LabelLine(count, BODY))
    return lines
