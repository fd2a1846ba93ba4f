import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from support import make_spec, run_json

Image = pytest.importorskip("PIL.Image")
PNG_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


def write_16_bit_png(path, pixels):
    """Pillow cannot write 16-bit color, so this encodes the chunks itself."""
    height, width, channel_count = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, PNG_COLOR_TYPES[channel_count], 0, 0, 0)
    scanlines = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(scanlines), b"IEND")
    body = b"".join((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + body)


def read_input(path, *args, text=None):
    layer_args = () if text else ("-l", "identity")
    return np.array(run_json("run", "--data", path, *layer_args, *args, text=text)["layers"][-1]["values"])


@pytest.mark.parametrize(("channel_count", "has_alpha"), [(1, False), (1, True), (3, False), (3, True)])
def test_16_bit_png_retains_every_bit(channel_count, has_alpha):
    pixels = np.random.default_rng(0).integers(0, 2**16, (4, 5, channel_count))
    write_16_bit_png("x.png", np.dstack([pixels, *[np.full((4, 5), 65_535)] * has_alpha]))
    expected = pixels.transpose(2, 0, 1)
    np.testing.assert_allclose(read_input("x.png"), expected / 65_535, atol=1e-6)
    np.testing.assert_allclose(read_input("x.png", "--normalize", "none"), expected, atol=0.01)


@pytest.mark.parametrize("scale", [1 / 255, 1 / 65_535])
def test_16_bit_png_suits_the_networks_own_scale(scale):
    write_16_bit_png("x.png", np.full((4, 4, 1), 1000))
    output = read_input("x.png", text=make_spec("1x2x2", f"{{type: rescale, scale: {scale}}}"))
    np.testing.assert_allclose(output, np.full((1, 2, 2), 1000 / 65_535), rtol=1e-5)


@pytest.mark.parametrize("name", ["x.webp", "x.BMP", "x.png"])
def test_lossless_formats(name):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
    Image.fromarray(pixels).save(name, lossless=True)
    np.testing.assert_allclose(read_input(name), pixels.transpose(2, 0, 1) / 255, atol=1e-6)
