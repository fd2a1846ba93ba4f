"""The handlers that turn ONNX operators into layers."""

from cnncalc.readers.onnx.handlers import (
    arithmetic,
    convolution,
    movement,
    nchwc,
    normalization,
    products,
    quantization,
    resize,
    sequences,
)

_MODULES = (arithmetic, convolution, movement, nchwc, normalization, products, quantization, resize, sequences)
# An operator outside the default domain is prefixed with its domain and a dot.
OPERATORS = {name: operator for module in _MODULES for name, operator in module.OPERATORS.items()}
