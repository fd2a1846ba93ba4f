"""A bar chart that compares the totals of several networks, with one panel for each measure."""

from collections.abc import Sequence

from cnncalc.analysis.report import Report
from cnncalc.render.svg.canvas import Canvas
from cnncalc.render.svg.primitives import (
    GREY,
    HEADING,
    INK,
    PALETTE,
    TextStyle,
    draw_rectangle,
    draw_text,
    measure_text,
)
from cnncalc.render.views.comparison import MACS, PARAMS, PEAK

_PANELS = (
    (PARAMS, "Parameters", PALETTE["conv"]),
    (MACS, "MACs for one sample", PALETTE["pool"]),
    (PEAK, "Peak activations at inference", PALETTE["dense"]),
)
_MAX_BAR_LENGTH, _BAR_HEIGHT, _ROW_HEIGHT, _HEADER_HEIGHT, _MAX_NAME_LENGTH = 170, 18, 26, 24, 48
_NAME, _AMOUNT = TextStyle(12.5, INK), TextStyle(11, GREY)


def draw_chart(reports: Sequence[Report], dtype: str | None) -> str:
    """Return the SVG chart of `reports`, with memory counted in `dtype`."""
    names = [report.network.name[:_MAX_NAME_LENGTH] for report in reports]
    bar_tops = [_HEADER_HEIGHT + _ROW_HEIGHT * index + 4 for index in range(len(reports))]
    elements = [draw_text(0, top + 13, name, _NAME, "start") for top, name in zip(bar_tops, names)]
    x = max(measure_text(name, _NAME) for name in names) + 10
    height = _HEADER_HEIGHT + _ROW_HEIGHT * len(reports)
    for measure, title, (fill, stroke, _) in _PANELS:
        amounts = [measure.get_amount(report, dtype) for report in reports]
        labels = [measure.format_rounded(report, dtype) for report in reports]
        elements.append(draw_text(x, 12, title, HEADING, "start"))
        for top, amount, label in zip(bar_tops, amounts, labels):
            length = _MAX_BAR_LENGTH * amount / max(*amounts, 1)
            elements.append(draw_rectangle(x, top, length, _BAR_HEIGHT, f'fill="{fill}" stroke="{stroke}"'))
            elements.append(draw_text(x + length + 5, top + 13, label, _AMOUNT, "start"))
        elements.append(f'<path d="M{x:.1f} {_HEADER_HEIGHT}V{height}" stroke="{GREY}"/>')
        x += _MAX_BAR_LENGTH + max(measure_text(label, _AMOUNT) for label in labels) + 22
    canvas = Canvas(x - 12)
    canvas.add_section(elements, height)
    return canvas.to_svg(", ".join(names))
