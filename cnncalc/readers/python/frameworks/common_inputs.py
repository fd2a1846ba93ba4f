"""The input shapes to try for a PyTorch model whose code shows none."""

from collections.abc import Sequence
from math import isqrt
from typing import Any

from cnncalc.ir.shape import Shape

_GRAYSCALE_SIZES = (28, 32, 48, 64, 96, 128, 224, 256, 512, 572)
_COLOR_SIZES = (32, 64, 96, 112, 128, 150, 224, 227, 256, 299, 320, 384, 416, 448, 512, 640, 28, 48)
# By the number of spatial axes.
_OTHER_SIZES = {1: (128, 256, 512, 1000, 1024, 2048, 4096, 8000, 16_000), 3: (16, 32, 64, 96, 128)}
_VIDEO_SIZES = ((16, 112, 112), (16, 224, 224))
_MAX_SIZE = 600
_MAX_FIRST_LAYERS = 3
_SEQUENCE_LENGTH = 32


def _list_convolution_inputs(layer: Any) -> list[Shape]:
    channel_count, rank = layer.in_channels or 3, len(layer.kernel_size)
    sizes: Sequence[int] = _OTHER_SIZES.get(rank, _COLOR_SIZES)
    if rank == 2 and channel_count == 1:
        sizes = _GRAYSCALE_SIZES
    if "Transpose" in type(layer).__name__ and channel_count > 3:
        sizes = (1, *sizes)  # a generator's latent vector
    shapes = [(channel_count, *[size] * rank) for size in sizes]
    if rank == 3:
        shapes += [(channel_count, *video_size) for video_size in _VIDEO_SIZES]
    return shapes


def _list_dense_inputs(feature_count: int) -> list[Shape]:
    """Return the flat vector, and each square image that flattens to it."""
    shapes: list[Shape] = [(feature_count,)]
    for channel_count in (1, 3):
        size = isqrt(feature_count // channel_count)
        if channel_count * size * size == feature_count and size >= 8:
            shapes.append((channel_count, size, size))
    return shapes


def _list_layer_inputs(layer: Any) -> list[Shape]:
    attributes = vars(layer)
    if isinstance(attributes.get("kernel_size"), tuple) and "in_channels" in attributes:
        return _list_convolution_inputs(layer)
    if attributes.get("in_features"):
        return _list_dense_inputs(layer.in_features)
    if attributes.get("batch_first") and "input_size" in attributes:
        return [(_SEQUENCE_LENGTH, layer.input_size)]
    return []


def list_common_inputs(model: Any) -> list[Shape]:
    """Return the common shapes, smallest first, that the first layers of `model` accept. A text model has none."""
    shapes: list[Shape] = []
    layer_count = 0
    for layer in model.modules():
        if "num_embeddings" in vars(layer) and not shapes:
            break
        if not layer._modules and (layer_shapes := _list_layer_inputs(layer)):
            # Layers are usually declared in running order. If not, the input is likely to be an image.
            if not shapes or (len(layer_shapes[0]) == 3 and layer_shapes[0][0] in (1, 3)):
                shapes += layer_shapes
                layer_count += 1
            if layer_count == _MAX_FIRST_LAYERS:
                break
    return list(dict.fromkeys(shapes))


def list_other_inputs(common_inputs: Sequence[Shape]) -> list[Shape]:
    """Return every other square size for the first of `common_inputs`, if that is an image or a signal."""
    if not common_inputs or len(common_inputs[0]) not in (2, 3):
        return []
    channel_count, *sizes = common_inputs[0]
    shapes = [(channel_count, *[size] * len(sizes)) for size in range(4, _MAX_SIZE)]
    return [shape for shape in shapes if shape not in common_inputs]
