"""What the shapes in a checkpoint suggest about its network. Each hint names the tensor that it comes from."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cnncalc.ir.checkpoint import Checkpoint, TensorRole
from cnncalc.ir.shape import Shape

_MAX_IMAGE_CHANNELS = 4
_KERNEL_NAME = re.compile(r"(^|\.)(weight|weight_orig|weight_v)$|/vars/0$|separable[^/]*/vars/1$|kernel(:0)?$")
_HEAD_NAME = re.compile(r"(?i)(^|[./_])(fc|heads?|classifier|logits|predictions|dense|linear|out|output|final)[\d./_]")
_BODY_NAME = re.compile(
    r"(?i)(^|[./_])(blocks?|stages?|layers?\d|layers?\.\d|aux\w*|attn|attention|mlp|se|stem)[\d./_]"
)


class Kernel(NamedTuple):
    """The weight of a convolution or, with an empty `window`, of a dense layer."""

    name: str
    input_size: int
    output_size: int
    window: Shape
    has_bias: bool


class ShapeHints(NamedTuple):
    first: Kernel | None  # the layer that reads the input
    last: Kernel | None  # the layer that produces the output
    widths: Sequence[int]  # the convolutions' distinct output channel counts
    kernel_sizes: Sequence[Shape]


def _find_kernels(checkpoint: Checkpoint) -> list[Kernel]:
    shapes = {tensor.name: tensor.shape for tensor in checkpoint.model.tensors if tensor.role == TensorRole.PARAMETER}
    kernels = []
    for name, shape in shapes.items():
        if len(shape) < 2 or not _KERNEL_NAME.search(name):
            continue
        if checkpoint.is_keras:
            *window, input_size, output_size = shape
        else:
            output_size, input_size, *window = shape
        bias_shape = shapes.get(re.sub(r"weight\w*$|kernel(?=(:0)?$)", "bias", re.sub(r"/0$", "/1", name)))
        # A transposed convolution stores its channel axes in the other order.
        if window and ("transpose" in name.lower() or (bias_shape == (input_size,) != (output_size,))):
            input_size, output_size = output_size, input_size
        if checkpoint.is_keras and re.search(r"depthwise|separable[^/]*/vars/0$", name):
            output_size *= input_size  # the last axis is the depth multiplier
        kernels.append(Kernel(name, input_size, output_size, tuple(window), bias_shape == (output_size,)))
    return kernels


def _find_first_kernel(kernels: Sequence[Kernel], is_ordered: bool) -> Kernel | None:
    """Without an order, it is the only convolution with an image's channel count. A depthwise kernel also has 1."""
    if is_ordered:
        first = kernels[0]
        if first.has_bias or (first.window and first.input_size <= _MAX_IMAGE_CHANNELS):
            return first
        return None
    widths = {kernel.output_size for kernel in kernels if kernel.window}
    candidates = [kernel for kernel in kernels if kernel.window and kernel.input_size <= _MAX_IMAGE_CHANNELS]
    candidates = [kernel for kernel in candidates if kernel.input_size not in widths] or candidates
    candidates = [kernel for kernel in candidates if kernel.input_size > 1] or candidates
    if len(candidates) == 1:
        return candidates[0]
    return None


def _find_last_kernel(kernels: Sequence[Kernel], is_ordered: bool) -> Kernel | None:
    """It is the last layer that is named like a head or, in an ordered file, the last layer if it has a bias."""
    heads = [kernel for kernel in kernels if _HEAD_NAME.search(kernel.name) and not _BODY_NAME.search(kernel.name)]
    if is_ordered and not heads:
        heads = [kernel for kernel in kernels[-1:] if kernel.has_bias and not _BODY_NAME.search(kernel.name)]
    if not is_ordered:
        heads = [kernel for kernel in heads if all(other.input_size != kernel.output_size for other in heads)]
    if heads:
        return heads[-1]
    return None


def infer_shape_hints(checkpoint: Checkpoint) -> ShapeHints:
    kernels = _find_kernels(checkpoint)
    if not kernels:
        return ShapeHints(None, None, [], [])
    convolutions = [kernel for kernel in kernels if kernel.window]
    return ShapeHints(
        _find_first_kernel(kernels, checkpoint.is_ordered),
        _find_last_kernel(kernels, checkpoint.is_ordered),
        sorted({kernel.output_size for kernel in convolutions}),
        sorted({kernel.window for kernel in convolutions}),
    )
