"""The steps that a Keras emitter returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cnncalc.analysis.shape_inference import Row
from cnncalc.writers.syntax import Call, Code, format_expression, make_call, omit_default


class NamedLayer(NamedTuple):
    """The Keras layer that has the name and the weights of the source layer."""

    constructor: Call
    build_argument: Callable[[Code], object] = lambda x: x


# A function from the code of its input to an expression, or the named layer.
type Step = Callable[[Code], object] | NamedLayer
# It takes the layer, its row, and the variables of the operands after the first.
type Emitter = Callable[[Any, Row, list[Code]], list[Step]]

ACTIVATION_NAMES = {"hardswish": "hard_swish", "hardsigmoid": "hard_sigmoid", "clip": "hard_tanh"}


def make_named_layer(class_name: str, *arguments: object, **keywords: object) -> NamedLayer:
    return NamedLayer(make_call(f"layers.{class_name}", *arguments, **keywords))


def make_anonymous_layer(class_name: str, *arguments: object, **keywords: object) -> Step:
    return call_function(format_expression(make_call(f"layers.{class_name}", *arguments, **keywords)))


def call_function(function: str, *arguments: object, **keywords: object) -> Step:
    return lambda x: make_call(function, x, *arguments, **keywords)


def split_epilogue(has_bias: bool, activation: str | None) -> tuple[dict[str, object], list[Step]]:
    """Return the arguments for a layer's bias and activation, and a further step if Keras cannot fuse the latter."""
    arguments: dict[str, object] = {"use_bias": omit_default(has_bias, True)}
    if activation == "leaky_relu":
        return arguments, [make_anonymous_layer("LeakyReLU", 0.01)]
    return arguments | {"activation": ACTIVATION_NAMES.get(activation or "", activation)}, []
