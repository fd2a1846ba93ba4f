"""3×3 convolution of a large feature map by Winograd's F(4×4, 3×3), with a quarter of the multiplications.

The matrices are those for the points 0, ±1, ±2 and ∞ (Lavin and Gray, 2015).
"""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cnncalc.execute.parallel import run_in_parallel, split_range
from cnncalc.execute.store import Array

_POINTS = np.array([0.0, 1, -1, 2, -2])
_OUTPUT = np.column_stack([np.vander(_POINTS, 4, increasing=True).T, [0, 0, 0, 1]])
_KERNEL = np.vstack([np.vander(_POINTS, 3, increasing=True) / np.array([[4], [-6], [-6], [24], [24]]), [0, 0, 1]])
_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_INPUT_TRANSFORM, _KERNEL_TRANSFORM, _OUTPUT_TRANSFORM = (
    np.kron(matrix, matrix).astype(np.float32) for matrix in (_INPUT, _KERNEL, _OUTPUT)
)
# Chunks of about these sizes stay in the cache.
_TILES_PER_CHUNK = 192
_FILTERS_PER_CHUNK = 64

type Epilogue = Callable[[Array], None]


def is_beneficial(windows: Array, filter_count: int) -> bool:
    """Return whether the windows are 3×3, with stride and dilation 1, and enough to amortize the kernel transform."""
    if windows.dtype != np.float32 or windows.shape[2:-1] != (3, 3) or windows.strides[:2] != windows.strides[2:4]:
        return False
    min_channels, min_size = min(windows.shape[-1], filter_count), min(windows.shape[:2])
    return (min_channels >= 64 and min_size >= 48) or (min_channels >= 256 and min_size >= 24)


def _transform_tiles(x: Array, tile_rows: slice, column_count: int) -> Array:
    """Return the transformed 6×6 tiles in `tile_rows`, as (36, tiles, channels)."""
    row_count, channel_count = tile_rows.stop - tile_rows.start, x.shape[-1]
    band = np.zeros((4 * row_count + 2, 4 * column_count + 2, channel_count), np.float32)
    rows = x[4 * tile_rows.start : 4 * tile_rows.stop + 2]
    band[: len(rows), : rows.shape[1]] = rows
    row_stride, column_stride, channel_stride = band.strides
    strides = (row_stride, column_stride, 4 * row_stride, 4 * column_stride, channel_stride)
    tiles = as_strided(band, (6, 6, row_count, column_count, channel_count), strides)
    transformed: Array = _INPUT_TRANSFORM @ tiles.reshape(36, -1)
    return transformed.reshape(36, -1, channel_count)


def _transform_kernels(kernels: Array) -> Array:
    transformed: Array = _KERNEL_TRANSFORM @ kernels.reshape(9, -1)
    return transformed.reshape(36, *kernels.shape[2:])


def _multiply_tiles(tiles: Array, kernels: Array, y: Array) -> None:
    """Write the products to `y`, whose shape is (tile rows, 4, tile columns, 4, filters)."""
    outputs = _OUTPUT_TRANSFORM @ (tiles @ kernels).reshape(36, -1)
    y[...] = outputs.reshape(4, 4, *y.shape[::2]).transpose(2, 0, 3, 1, 4)


def correlate(windows: Array, kernels: Array, epilogue: Epilogue) -> Array:
    """Multiply `windows` (height, width, 3, 3, channels) by `kernels` (3, 3, channels, filters)."""
    (height, width), (channel_count, filter_count) = windows.shape[:2], kernels.shape[2:]
    x = as_strided(windows, (height + 2, width + 2, channel_count), windows.strides[2:], writeable=False)
    row_count, column_count = -(-height // 4), -(-width // 4)
    tile_count = row_count * column_count
    y = np.empty((row_count, 4, column_count, 4, filter_count), np.float32)
    bands = split_range(row_count, max(tile_count // _TILES_PER_CHUNK, 2))
    # The smaller operand is transformed once, and the larger one in chunks.
    if filter_count > tile_count:
        tiles = np.empty((36, tile_count, channel_count), np.float32)

        def store_tiles(band: slice) -> None:
            tiles[:, band.start * column_count : band.stop * column_count] = _transform_tiles(x, band, column_count)

        def compute_filters(chunk: slice) -> None:
            _multiply_tiles(tiles, _transform_kernels(kernels[..., chunk]), y[..., chunk])

        run_in_parallel(store_tiles, bands)
        run_in_parallel(compute_filters, split_range(filter_count, filter_count // _FILTERS_PER_CHUNK))
        epilogue(y.reshape(4 * row_count, -1, filter_count))
    else:
        transformed_kernels = _transform_kernels(kernels)

        def compute_band(band: slice) -> None:
            _multiply_tiles(_transform_tiles(x, band, column_count), transformed_kernels, y[band])
            epilogue(y[band].reshape(-1, 4 * column_count, filter_count))

        run_in_parallel(compute_band, bands)
    return y.reshape(4 * row_count, 4 * column_count, filter_count)[:height, :width]
