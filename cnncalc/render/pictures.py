"""Converts an SVG figure to the format that a file name's suffix selects, at the same physical size."""

import os
import re

from cnncalc.support import limits
from cnncalc.support.diagnostics import Diagnostic, UsageError
from cnncalc.support.extras import import_extra

_PNG_PIXELS_PER_INCH, _CSS_PIXELS_PER_INCH, _POINTS_PER_INCH = 300, 96, 72
_ROOT_SIZE = re.compile(r' width="([^"]+)" height="([^"]+)"')


def convert_figure(svg: str, path: str) -> bytes:
    """Return `svg` as the content of an SVG, PNG or PDF file named `path`."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix in ("", ".svg"):
        return svg.encode(errors="backslashreplace")
    if suffix not in (".png", ".pdf"):
        help = ("use the suffix .svg, .png or .pdf",)
        raise UsageError(Diagnostic("unwritable", f"a figure cannot be written as {suffix}", help=help, file=path))
    vl_convert = import_extra("vl_convert", f"writing a {suffix} figure", "vl-convert-python")
    width, height = (float(length) / _CSS_PIXELS_PER_INCH for length in _ROOT_SIZE.findall(svg)[0])
    # vl-convert reads the root's size as points, where CSS defines it as pixels.
    svg = _ROOT_SIZE.sub(f' width="{width * _POINTS_PER_INCH}" height="{height * _POINTS_PER_INCH}"', svg, count=1)
    if suffix == ".pdf":
        return bytes(vl_convert.svg_to_pdf(svg))
    if (pixel_count := round(width * height * _PNG_PIXELS_PER_INCH**2)) > limits.IMAGE_PIXELS:
        message = f"the PNG would have {pixel_count:,} pixels, and the limit is {limits.IMAGE_PIXELS:,}"
        help = ("use a smaller --depth or --width, or write .svg or .pdf",)
        raise UsageError(Diagnostic("limit", message, help=help, file=path))
    return bytes(vl_convert.svg_to_png(svg, ppi=_PNG_PIXELS_PER_INCH))
