"""Converts an image file to a network's input."""

import warnings
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cnncalc.execute.store import Array
from cnncalc.ir.shape import Shape, format_shape
from cnncalc.support.diagnostics import Diagnostic, UsageError
from cnncalc.support.extras import import_extra

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP", ".bmp": "BMP", ".gif": "GIF"}
_MODES = {1: ("L", "grayscale"), 3: ("RGB", "RGB"), 4: ("RGBA", "RGBA")}
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow
# Pillow keeps only the high byte of a 16-bit color PNG. Each of these raw modes decodes the low bytes instead: the
# value has that mode, and the indices of the decoded bands that hold red, green, blue and alpha.
_LOW_BYTE_MODES = {
    "RGB;16B": ("RGB;16L", [0, 1, 2]),
    "RGBA;16B": ("RGBA;16L", [0, 1, 2, 3]),
    "LA;16B": ("RGBA", [1, 1, 1, 3]),
}


class Normalization(NamedTuple):
    """(value / maximum - mean) / deviation, where the maximum is 255, or 65,535 for 16-bit values."""

    mean: float | tuple[float, ...]
    deviation: float | tuple[float, ...]
    description: str


_NORMALIZATIONS = {
    "unit": Normalization(0, 1, "scaled to 0..1"),
    "imagenet": Normalization(
        (0.485, 0.456, 0.406),
        (0.229, 0.224, 0.225),
        "scaled to 0..1, then normalized with ImageNet's mean and standard deviation",
    ),
    "signed": Normalization(0.5, 0.5, "scaled to -1..1"),
}


def normalize_pixels(pixels: Array, maximum: int, normalization: str) -> tuple[Array, str]:
    """Normalize channels-last `pixels` in 0..`maximum`, and describe that. "bytes" scales them to 0..255."""
    if normalization == "bytes" and maximum != 255:
        return pixels * np.float32(255 / maximum), "scaled to 0..255"
    if normalization not in _NORMALIZATIONS:
        return pixels, f"left at 0..{maximum} (--normalize none)"
    mean, deviation, description = _NORMALIZATIONS[normalization]
    values = (pixels / np.float32(maximum) - np.array(mean, np.float32)) / np.array(deviation, np.float32)
    return values, f"{description} (--normalize {normalization})"


def is_image(path: str) -> bool:
    return path.lower().endswith(tuple(_FORMATS))


def make_data_error(path: str, reason: str, help: str) -> UsageError:
    return UsageError(Diagnostic("unreadable", f"cannot use {path}: {reason}", help=(help,), file=path))


def _decode_image(path: str, raw_mode: str | None = None) -> tuple[Image, object]:
    """Return the image, rotated by its EXIF orientation, and the raw mode in which the file stores it."""
    pillow = import_extra("PIL.Image", "reading an image", "pillow")
    from PIL.ImageOps import exif_transpose

    try:
        with warnings.catch_warnings(action="ignore"), pillow.open(path, formats=tuple(_FORMATS.values())) as image:
            stored_mode = next((tile.args for tile in image.tile), None)
            if raw_mode:
                image.tile = [tile._replace(args=raw_mode) for tile in image.tile]
            image.load()
            return exif_transpose(image), stored_mode
    except pillow.DecompressionBombError:
        reason = "it has too many pixels"
    except (OSError, SyntaxError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "it is not a complete PNG, JPEG, WebP, BMP or GIF image"
    raise make_data_error(path, reason, "give an image or a .npy file")


def read_image_shape(path: str) -> Shape:
    """Return the channel count (1 or 3), the height and the width."""
    image, stored_mode = _decode_image(path)
    is_grayscale = image.mode.startswith(("1", "L", "I")) or stored_mode == "LA;16B"
    return (1 if is_grayscale else 3, image.height, image.width)


def _read_16_bit_rgba(path: str, image: Image, stored_mode: object) -> Array | None:
    """Return the red, green, blue and alpha of a 16-bit image in 0..65,535, or None for an 8-bit image."""
    rgba = np.full((image.height, image.width, 4), 65_535, np.float32)
    if image.mode.startswith("I"):
        rgba[..., :3] = np.asarray(image)[..., None]
    elif isinstance(stored_mode, str) and stored_mode in _LOW_BYTE_MODES:
        raw_mode, bands = _LOW_BYTE_MODES[stored_mode]
        low_bytes = np.asarray(_decode_image(path, raw_mode)[0])[..., bands]
        rgba[..., : len(bands)] = np.asarray(image, np.float32) * 256 + low_bytes
    else:
        return None
    return rgba


def _fit_image(image: Image, width: int, height: int) -> Array:
    from PIL import Image, ImageOps

    if image.size != (width, height):
        image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
    return np.asarray(image, np.float32).reshape(height, width, -1)


def _convert_8_bit(image: Image, shape: Shape) -> Array:
    from PIL import Image

    channel_count, height, width = shape
    if image.has_transparency_data and channel_count < 4:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return _fit_image(image.convert(_MODES[channel_count][0]), width, height)


def _convert_16_bit(rgba: Array, shape: Shape) -> Array:
    from PIL import Image

    channel_count, height, width = shape
    pixels = rgba
    if channel_count < 4:
        opacity = rgba[..., 3:] / 65_535
        pixels = rgba[..., :3] * opacity + 65_535 * (1 - opacity)
    if channel_count == 1:
        pixels = (pixels @ np.array(_LUMA_WEIGHTS))[..., None].astype(np.float32)
    planes = [_fit_image(Image.fromarray(plane), width, height) for plane in np.moveaxis(pixels, -1, 0)]
    return np.concatenate(planes, -1).clip(0, 65_535)


def read_image(path: str, shape: Shape, normalization: str) -> tuple[Array, str]:
    """Return the image as (height, width, channels) for an input of the channels-first `shape`, and a description."""
    if len(shape) != 3 or shape[0] not in _MODES:
        reason = (
            f"an image needs a feature map with 1, 3 or 4 channels, but the input is {format_shape(shape) or 'flat'}"
        )
        raise make_data_error(path, reason, "give a .npy file, or change --input")
    channel_count, height, width = shape
    image, stored_mode = _decode_image(path)
    steps = [f"{image.width}×{image.height}"]
    if image.has_transparency_data and channel_count < 4:
        steps.append("composited on white")
    if abs(image.width * height / (image.height * width) - 1) > 0.005:
        steps.append("center-cropped")
    if image.size != (width, height):
        steps.append(f"resized to {width}×{height} (bicubic)")
    rgba = _read_16_bit_rgba(path, image, stored_mode)
    if rgba is None:
        values, description = normalize_pixels(_convert_8_bit(image, shape), 255, normalization)
    else:
        values, description = normalize_pixels(_convert_16_bit(rgba, shape), 65_535, normalization)
    return values, f"{path}: {', '.join(steps)}, in {_MODES[channel_count][1]}, {description}."
