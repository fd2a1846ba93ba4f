"""The legend, which explains only the colors and symbols that a figure uses."""

from typing import NamedTuple

from cnncalc.render.svg.boxes import Box
from cnncalc.render.svg.canvas import Canvas
from cnncalc.render.svg.glyphs import FRAME, MAX_SHEETS, draw_join, draw_projection
from cnncalc.render.svg.primitives import (
    DASHED,
    GREY,
    INK,
    NOTE,
    PALETTE,
    SKIP,
    draw_arrow,
    draw_circle,
    draw_rectangle,
    draw_text,
    measure_text,
    translate_elements,
)
from cnncalc.render.svg.structure import ADD, CONCAT

_SYMBOL_WIDTH, _ENTRY_GAP, _LINE_HEIGHT = 15, 9, 14
_ABBREVIATIONS = {"k": "kernel", "s": "stride", "p": "padding", "d": "dilation", "g": "groups"}


class _Entry(NamedTuple):
    symbol: list[str]  # centered on the origin
    text: str


def _draw_square(attributes: str) -> list[str]:
    return [draw_rectangle(-5, -5, 10, 10, attributes)]


_FEATURE_ENTRIES = {
    "skip": _Entry([draw_arrow([(-7, 0), (7, 0)], SKIP)], "skip"),
    ADD: _Entry(draw_join(0, 0, ADD), "add"),
    CONCAT: _Entry(draw_join(0, 0, CONCAT), "concatenate"),
    "projection": _Entry([draw_projection(0, 0)], "1×1 projection on a skip"),
    "repetition": _Entry(_draw_square(FRAME), "repeated unit"),
    "window": _Entry(_draw_square(f'fill="#fff" stroke="{INK}"'), "window"),
    "padding": _Entry(_draw_square(DASHED), "padding"),
    "connector": _Entry([draw_circle(0, 0, 5, GREY)], "continues at the same number"),
}


def _list_entries(boxes: list[Box], features: set[str]) -> list[_Entry]:
    families = {box.family for box in boxes if not box.join}
    skips = [skip for box in boxes for skip in box.skips]
    features = features | {box.join for box in boxes} | {skip.join for skip in skips}
    features |= {"skip" for _ in skips} | {"projection" for skip in skips if skip.has_projection}
    features |= {"repetition" for box in boxes if box.repeat_count > 1}
    entries = [
        _Entry(_draw_square(f'fill="{style.fill}" stroke="{style.stroke}"'), style.legend)
        for family, style in PALETTE.items()
        if family in families
    ]
    return entries + [entry for feature, entry in _FEATURE_ENTRIES.items() if feature in features]


def add_legend(canvas: Canvas, boxes: list[Box], features: set[str]) -> None:
    elements: list[str] = []
    x, y = 0.0, 6.0
    for symbol, text in _list_entries(boxes, features):
        width = _SYMBOL_WIDTH + measure_text(text, NOTE)
        if x and x + width > canvas.width:
            x, y = 0, y + _LINE_HEIGHT
        elements += translate_elements(x + 6, y, symbol)
        elements.append(draw_text(x + _SYMBOL_WIDTH, y + 3.5, text, NOTE, "start"))
        x += width + _ENTRY_GAP
    canvas.add_section(elements, y + 8)


def describe_notation(boxes: list[Box], layout: str, is_3d: bool, is_compact: bool) -> str:
    """Return the caption under the legend: what shapes and glyphs show, and what each abbreviation means."""
    glyph_note = f"One sheet per channel, up to {MAX_SHEETS}"
    if is_3d:
        glyph_note = "Thickness shows channels"
    caption = f"Output shapes, {layout.replace('_', ' ')}. {glyph_note}; not to scale."
    details = " ".join(detail.text for box in boxes for detail in box.details)
    abbreviations = [f"{letter}:\u00a0{term}" for letter, term in _ABBREVIATIONS.items() if term in details]
    if is_compact and abbreviations:
        caption += f" {', '.join(abbreviations)}."
    return caption
