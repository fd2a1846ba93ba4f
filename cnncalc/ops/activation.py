"""Activations. They keep the shape, and only PReLU has weights."""

from cnncalc.ir import fields
from cnncalc.ir.descriptor import field
from cnncalc.ir.index_map import DependenceType, IndexMap
from cnncalc.ir.integers import assume_equal
from cnncalc.ir.layer import Layer, LayerCall, declare_axis_field
from cnncalc.ir.shape import Shape
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import WEIGHTS
from cnncalc.support.diagnostics import ShapeInferenceError
from cnncalc.support.formatting import format_count


class Activation(Layer):
    family = "activation"
    can_run_in_place = is_pointwise = True

    @property
    def final_activation(self) -> str | None:
        return self.layer_type


class Relu(Activation):
    """max(x, 0)."""

    layer_type = "relu"


class Relu6(Activation):
    """min(max(x, 0), 6)."""

    layer_type = "relu6"


class LeakyRelu(Activation):
    """x above 0, and slope × x below."""

    layer_type = "leaky_relu"

    slope: float = field(fields.REAL, "the slope below 0", default=0.01, aliases="negative_slope alpha")


class Elu(Activation):
    """x above 0, and alpha × (exp(x) - 1) below."""

    layer_type = "elu"

    alpha: float = field(fields.REAL, "the depth of the negative side", default=1.0)


class Selu(Activation):
    """ELU with the self-normalizing constants."""

    layer_type = "selu"


class Gelu(Activation):
    """x times the normal distribution's cumulative probability at x."""

    layer_type = "gelu"

    approximate: str | None = field(
        fields.create_choice_type("tanh", true="tanh", false=None), "use the tanh approximation", default=None
    )


class Silu(Activation):
    """x × sigmoid(x)."""

    layer_type = "silu"


class Mish(Activation):
    """x × tanh(softplus(x))."""

    layer_type = "mish"


class Softplus(Activation):
    """log(1 + exp(x))."""

    layer_type = "softplus"


class Sigmoid(Activation):
    """1 / (1 + exp(-x))."""

    layer_type = "sigmoid"


class Tanh(Activation):
    """The hyperbolic tangent."""

    layer_type = "tanh"


class Hardswish(Activation):
    """x × relu6(x + 3) / 6."""

    layer_type = "hardswish"


class Hardsigmoid(Activation):
    """slope × x + 0.5, clipped to between 0 and 1."""

    layer_type = "hardsigmoid"

    slope: float = field(fields.REAL, "the slope in the middle", default=1 / 6, aliases="alpha")


class Clip(Activation):
    """x, clipped to two bounds."""

    layer_type = "clip"

    min: float = field(fields.ANY_REAL, "the lower bound", default=-1.0, aliases="min_val")
    max: float = field(fields.ANY_REAL, "the upper bound", default=1.0, aliases="max_val")


class NormalizingActivation(Activation):
    axis: int | tuple[int, ...] | None = declare_axis_field("the axes; the channels if not given")

    def check(self, call: LayerCall) -> None:
        self.resolve_axes(call.operands[0])

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        if axis in self.resolve_axes(call.operands[0]):
            return DependenceType.STATISTICS
        return DependenceType.IDENTITY


class Softmax(NormalizingActivation):
    """Probabilities over the channels, at each position."""

    layer_type = "softmax"


class LogSoftmax(NormalizingActivation):
    """The logarithm of softmax."""

    layer_type = "log_softmax"


# These activations have no weights and no required field, so a conv or dense layer can apply one.
_FUSABLE = (Relu, Relu6, LeakyRelu, Elu, Selu, Gelu, Silu, Mish, Softplus, Sigmoid, Tanh, Hardswish, Hardsigmoid, Clip)
FUSED_ACTIVATION = fields.create_choice_type(
    *(layer_class.layer_type for layer_class in (*_FUSABLE, Softmax, LogSoftmax)),
    swish="silu",
    hard_silu="hardswish",
    linear=None,
    identity=None,
)


class Prelu(Activation):
    """Leaky ReLU with trained slopes."""

    layer_type = "prelu"

    slopes: int | str = field(
        fields.SLOPES,
        "one slope, one for each channel, or one for each element",
        default=1,
        aliases="num_parameters",
    )
    shared_axes: int | tuple[int, ...] | None = field(
        fields.AXES, "with `slopes: all`, the axes along which a slope is shared", default=None
    )

    def check(self, call: LayerCall) -> None:
        x = call.operands[0]
        channels = x.shape[self.resolve_axis(x)]
        if not isinstance(self.slopes, str) and self.slopes != 1 and not assume_equal(self.slopes, channels):
            message = f"there are {self.slopes} slopes, but the input has {format_count(channels, 'channel')}"
            raise ShapeInferenceError("channels-mismatch", message, "slopes", candidate_fixes=[{"slopes": "channels"}])

    @property
    def weight_roles(self) -> tuple[str, ...]:
        return (WEIGHTS,)

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        if self.slopes == 1:
            return ((1,),)
        if self.slopes != "all":
            return ((x.shape[self.resolve_axis(x)],),)
        shared_axes = {0}
        if self.shared_axes is not None:
            shared_axes.update(self.replace(axis=self.shared_axes).resolve_axes(x))
        sizes = [1 if axis in shared_axes else size for axis, size in enumerate(x.shape)]
        return (x.with_shape(tuple(sizes)).display_shape,)


MATH_FUNCTIONS = (
    *("exp", "expm1", "sqrt", "rsqrt", "reciprocal", "tan"),
    *("log", "log1p", "abs", "sin", "cos", "atan", "erf", "softsign", "log_sigmoid"),
    *("floor", "ceil", "round", "trunc", "sign", "not"),
)


class Math(Activation):
    """A function of each element."""

    layer_type = "math"

    function: str = field(fields.create_choice_type(*MATH_FUNCTIONS), "the function")


class Power(Activation):
    """Each element to a fixed power."""

    layer_type = "power"

    exponent: float = field(fields.REAL, "the power")
