"""The handlers that turn TensorFlow Lite operators into layers. Feature maps are channels last."""

from cnncalc.readers.tflite.handlers import arithmetic, layers, movement

OPERATORS = arithmetic.OPERATORS | layers.OPERATORS | movement.OPERATORS
