"""A PNG contact sheet of feature maps and of the first convolution's filters."""

from collections.abc import Sequence
from functools import cache
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.execute.run import RunResult
from cnncalc.execute.store import Array
from cnncalc.ops.conv import Conv
from cnncalc.render.feature_maps import describe_range, find_active_channels, get_feature_maps, to_rgb
from cnncalc.render.outline import Outline
from cnncalc.render.svg.primitives import GREY, INK
from cnncalc.render.table import escape_control_characters
from cnncalc.support.diagnostics import Diagnostic, UsageError, suggest_name
from cnncalc.support.extras import import_extra
from cnncalc.support.formatting import format_count

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFont import FreeTypeFont

_WIDTH, _MARGIN, _GAP, _LINE_HEIGHT, _MIN_TILE_SIZE = 1200, 20, 6, 20, 12
_SMALL_FONT_SIZE, _LARGE_FONT_SIZE = 13, 16
_MAX_LAYERS, _MAX_CHANNELS, _MAX_FILTERS = 10, 16, 64
_NEGATIVE, _ZERO, _POSITIVE = np.array([[33, 102, 172], [255, 255, 255], [178, 24, 43]], np.float32)
_NOT_FINITE = (0, 200, 83)
_COLOR_KEY = "Each feature map has its own scale: black to white from 0, or blue below 0 and red above."
# Pillow's built-in font has little beyond ASCII. It finds these by file name, on Linux, macOS and Windows.
_SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "NotoSansCJK-VF.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc"),
    *("Arial Unicode.ttf", "Hiragino Sans GB.ttc", "AppleSDGothicNeo.ttc", "arial.ttf", "msyh.ttc", "malgun.ttf"),
)
_UNASSIGNED_CHARACTER = "\U0010ffff"


class _Band(NamedTuple):
    title: str
    detail: str
    tiles: list[tuple[str, Array]]  # a label and RGB pixels
    column_count: int


def _apply_colormap(plane: Array) -> Array:
    """Map `plane` from black to white, or if it has negative values from blue through white to red."""
    is_finite = np.isfinite(plane)
    finite = np.where(is_finite, plane, 0)
    scaled = (finite / (np.abs(finite).max() or 1))[..., None]
    colors = np.repeat(scaled * 255, 3, -1)
    if finite.min() < 0:
        colors = _ZERO + np.abs(scaled) * (np.where(scaled > 0, _POSITIVE, _NEGATIVE) - _ZERO)
    colors[~is_finite] = _NOT_FINITE
    return np.asarray(colors.round(), np.uint8)


def _make_feature_map_band(row: Row, name: str, maps: Array, layout: str) -> _Band:
    detail = f"{row.tensor.format_shape(layout)}, {describe_range(maps)}"
    if not np.isfinite(maps).all():
        detail += " (green)"
    slice_count = maps.shape[1]
    planes = maps[:, slice_count // 2]
    if slice_count > 1:
        detail += f"; slice {slice_count // 2} of 0 to {slice_count - 1}"
    if row.is_input and len(planes) == 3:
        return _Band(name, detail, [("", to_rgb(planes))], 4)
    if len(planes) > _MAX_CHANNELS:
        detail += f"; the {_MAX_CHANNELS} most active of {len(planes):,} channels"
    channels = sorted(find_active_channels(planes)[:_MAX_CHANNELS])
    tiles = [(str(channel), _apply_colormap(planes[channel])) for channel in channels]
    column_count = 8
    if row.is_input or len(tiles) <= 4:
        column_count = 4
    if not row.is_input and len(tiles) <= 2:
        column_count = 2
    return _Band(name, detail, tiles, column_count)


def _make_filter_band(row: Row, weights: Array) -> _Band:
    filters, detail = weights[:_MAX_FILTERS], format_count(row.output[0], "filter")
    if len(filters) < row.output[0]:
        detail += f"; the first {len(filters)}"
    images = [_apply_colormap(kernels[0]) for kernels in filters]
    if weights.shape[1] == 3:
        images = [to_rgb(kernels) for kernels in filters]
    elif weights.shape[1] > 1:
        detail += ", on input channel 0"
    return _Band(f"{row.name}: filters", detail, [(str(index), image) for index, image in enumerate(images)], 16)


def select_nodes(report: Report, names: Sequence[str]) -> dict[int, str]:
    """Return the node index of each layer or block in `names`, with that name. A block stands for its last node."""
    indices = {group.name: index for group, index in Outline(report, None).ends.items()}
    indices |= {node.name: index for index, node in enumerate(report.network.nodes)}
    for name in names:
        if name not in indices:
            help = suggest_name(name, list(indices), "`cnncalc shapes --format csv` lists each layer's name")
            raise UsageError(Diagnostic("unknown-layer", f"no layer is named `{name}`", help=(help,)))
    return {indices[name]: name for name in names}


def _select_default_nodes(report: Report, run: RunResult) -> dict[int, str]:
    """Return evenly spaced lines of the default table, among those whose output has several positions."""
    outline = Outline(report, None)
    candidates = []
    for section in outline.sections:
        for index in section.nodes[-1:]:
            maps = get_feature_maps(report.all_rows[index], run.results[index].values)
            if maps is not None and maps[0].size > 1:
                candidates.append((index, (section.group or outline.nodes[index]).name))
    if not candidates:
        raise _make_no_feature_map_error("the network")
    chosen = np.linspace(0, len(candidates) - 1, _MAX_LAYERS).round().astype(int)
    return dict(candidates[index] for index in chosen)


def _make_no_feature_map_error(subject: str) -> UsageError:
    help = ("--save maps.npz stores the output of any layer",)
    return UsageError(Diagnostic("bad-value", f"{subject} has no feature map to draw", help=help))


def _make_bands(report: Report, run: RunResult, names: Sequence[str], layout: str) -> list[_Band]:
    rows = report.all_rows
    selected = select_nodes(report, names) or _select_default_nodes(report, run)
    bands = []
    for index, name in sorted(({0: rows[0].name} | selected).items()):
        maps = get_feature_maps(rows[index], run.results[index].values)
        if maps is not None:
            bands.append(_make_feature_map_band(rows[index], name, maps, layout))
        elif index in selected:
            raise _make_no_feature_map_error(name)
    first_conv = next((index for index, row in enumerate(rows) if row.layer.family == "conv"), 0)
    weights = next((array for _, array in run.results[first_conv].weights), None)
    if weights is not None and weights.ndim == 4 and isinstance(rows[first_conv].layer, Conv):
        bands.insert(1, _make_filter_band(rows[first_conv], weights))
    return bands


@cache
def _load_fonts(size: int) -> list[FreeTypeFont]:
    """Return Pillow's built-in font and each of _SYSTEM_FONTS that is installed."""
    from PIL import ImageFont

    fonts = [ImageFont.load_default(size)]
    for file_name in _SYSTEM_FONTS:
        try:
            fonts.append(ImageFont.truetype(file_name, size))
        except OSError:
            continue
    return [font for font in fonts if isinstance(font, ImageFont.FreeTypeFont)]


@cache
def _find_font(character: str, size: int) -> FreeTypeFont | None:
    """Return the first font in which `character` is not the glyph for a missing character."""
    for font in _load_fonts(size):
        if character == " " or bytes(font.getmask(character)) != bytes(font.getmask(_UNASSIGNED_CHARACTER)):
            return font
    return None


def _draw_text(image: Image, x: float, top: float, text: str, size: int, color: str) -> float:
    """Draw `text` and return its right edge. A character that no installed font has is drawn as an escape."""
    from PIL import ImageDraw

    draw = ImageDraw.Draw(image)
    for character in escape_control_characters(text):
        font = _find_font(character, size)
        glyphs = character
        if font is None:
            font, glyphs = _load_fonts(size)[0], ascii(character.replace("×", "x"))[1:-1]
        draw.text((x, top + size), glyphs, color, font, anchor="ls")
        x += font.getlength(glyphs)
    return x


def _render_band(band: _Band) -> Image:
    """Return the image of one layer: its title, and its tiles in rows with a label under each."""
    from PIL import Image, ImageOps

    column_width = (_WIDTH - 2 * _MARGIN + _GAP) // band.column_count
    height, width = band.tiles[0][1].shape[:2]
    tile_width, tile_height = (
        max((column_width - _GAP) * size // max(width, height), _MIN_TILE_SIZE) for size in (width, height)
    )
    resampling = Image.Resampling.NEAREST if width < tile_width else Image.Resampling.BOX
    row_height, row_count = tile_height + _GAP + _LINE_HEIGHT - 4, -(-len(band.tiles) // band.column_count)
    tiles_top = 2 * _LINE_HEIGHT
    image = Image.new("RGB", (_WIDTH, tiles_top + row_count * row_height), "white")
    title_right = _draw_text(image, _MARGIN, _LINE_HEIGHT - 6, band.title, _LARGE_FONT_SIZE, INK)
    _draw_text(image, title_right + 12, _LINE_HEIGHT - 3, band.detail, _SMALL_FONT_SIZE, GREY)
    for index, (label, pixels) in enumerate(band.tiles):
        row_index, column_index = divmod(index, band.column_count)
        left, top = _MARGIN + column_index * column_width, tiles_top + row_index * row_height
        tile = Image.fromarray(pixels).resize((tile_width, tile_height), resampling)
        image.paste(ImageOps.expand(tile, 1, "#d5dae1"), (left - 1, top - 1))
        if len(band.tiles) > 1:
            _draw_text(image, left, top + tile_height + 2, label, _SMALL_FONT_SIZE, GREY)
    return image


def draw_contact_sheet(report: Report, run: RunResult, names: Sequence[str], layout: str) -> bytes:
    """Return the PNG for the layers or blocks in `names`, or for a selection along the depth if that is empty."""
    import_extra("PIL.Image", "drawing feature maps", "pillow")
    from PIL import Image

    notes = [note for note in (*run.notes, run.random_values_note, _COLOR_KEY) if note]
    bands = [_render_band(band) for band in _make_bands(report, run, names, layout)]
    y = _MARGIN + _LINE_HEIGHT * (len(notes) + 1)
    image = Image.new("RGB", (_WIDTH, y + sum(band.height for band in bands) + _MARGIN), "white")
    _draw_text(image, _MARGIN, _MARGIN - 4, report.network.name, _LARGE_FONT_SIZE, INK)
    for index, note in enumerate(notes, 1):
        _draw_text(image, _MARGIN, _MARGIN + _LINE_HEIGHT * index, note, _SMALL_FONT_SIZE, GREY)
    for band in bands:
        image.paste(band, (0, y))
        y += band.height
    buffer = BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
