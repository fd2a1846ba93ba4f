"""Activations, elementwise arithmetic and reductions."""

from typing import Any

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Operand, UnsupportedOperation
from cnncalc.readers.common.operator_table import VARIADIC, OperatorTable
from cnncalc.readers.tflite.context import NodeContext
from cnncalc.readers.tflite.schema import ACTIVATIONS

OPERATORS = OperatorTable()
ACTIVATION_OPTION = "fused_activation_function"
COMPARISONS = {"LESS": "lt", "LESS_EQUAL": "le", "GREATER": "gt", "GREATER_EQUAL": "ge", "EQUAL": "eq"}
COMPARISONS |= {"NOT_EQUAL": "ne", "LOGICAL_AND": "and", "LOGICAL_OR": "or"}
ELEMENTWISE = {name.upper(): name for name in ("add", "sub", "mul", "div", "pow", "maximum", "minimum")}
ELEMENTWISE |= {"ADD_N": "add", "SELECT": "where", "SELECT_V2": "where"}
_MATH = ("exp", "log", "sqrt", "rsqrt", "abs", "sin", "cos", "floor", "ceil", "round", "sign")
# Each operator's layer type and fields.
_UNARY: dict[str, tuple[str, dict[str, Any]]] = {
    **{name.upper(): (name, {}) for name in ("relu", "relu6", "tanh", "elu")},
    **{name.upper(): ("math", {"function": name}) for name in _MATH},
    "LOGISTIC": ("sigmoid", {}),
    "HARD_SWISH": ("hardswish", {}),
    "LOG_SOFTMAX": ("log_softmax", {"axis": -1}),
    "RELU_N1_TO_1": ("clip", {"min": -1, "max": 1}),
    "RELU_0_TO_1": ("clip", {"min": 0, "max": 1}),
    "NEG": ("rescale", {"scale": -1}),
    "SQUARE": ("power", {"exponent": 2}),
    "LOGICAL_NOT": ("math", {"function": "not"}),
}
_REDUCTIONS = {"MEAN": "mean", "SUM": "sum", "ARG_MAX": "argmax", "ARG_MIN": "argmin"}
_REDUCTIONS |= {"REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_PROD": "prod"}


def get_fused_activation(node: NodeContext) -> str:
    """Return the code of the equivalent operator, or NONE."""
    number = node.get_option(ACTIVATION_OPTION)
    if not 0 <= number < ACTIVATIONS.index("SIGN_BIT"):
        raise UnsupportedOperation(f"{ACTIVATION_OPTION}={number} is not supported")
    return ACTIVATIONS[number]


def add_fused_activation(node: NodeContext, y: Operand) -> Operand:
    code = get_fused_activation(node)
    if code == "NONE":
        return y
    return _add_unary(node._replace(code=code, inputs=[y]))


@OPERATORS.register(*_UNARY)
def _add_unary(node: NodeContext) -> Operand:
    layer_type, fields = _UNARY[node.code]
    return node.builder.add(layer_type, node.x, **fields)


@OPERATORS.register("LEAKY_RELU", implemented="alpha")
def _add_leaky_relu(node: NodeContext) -> Operand:
    return node.builder.add("leaky_relu", node.x, slope=round(node.get_option("alpha"), 7))


@OPERATORS.register("GELU", implemented="approximate")
def _add_gelu(node: NodeContext) -> Operand:
    return node.builder.add("gelu", node.x, approximate="tanh" if node.get_option("approximate") else None)


@OPERATORS.register("SOFTMAX", implemented="beta")
def _add_softmax(node: NodeContext) -> Operand:
    x, beta = node.x, node.get_option("beta", 1)
    if beta != 1:
        x = node.builder.add("rescale", x, scale=beta)
    return node.builder.add("softmax", x, axis=-1)


@OPERATORS.register("L2_NORMALIZATION", implemented=ACTIVATION_OPTION)
def _add_l2_normalization(node: NodeContext) -> Operand:
    builder = node.builder
    norm = builder.add("clip", array_ops.reduce(builder, node.x, "norm", -1, True), min=1e-6, max=1e38)
    return add_fused_activation(node, array_ops.add_elementwise(builder, "div", node.x, norm))


@OPERATORS.register(*ELEMENTWISE, inputs=VARIADIC, implemented=ACTIVATION_OPTION, ignored="pot_scale_int16")
def _add_elementwise(node: NodeContext) -> Operand:
    y = array_ops.add_elementwise(node.builder, ELEMENTWISE[node.code], *node.inputs)
    return add_fused_activation(node, y)


@OPERATORS.register(*COMPARISONS, inputs=2)
def _add_comparison(node: NodeContext) -> Operand:
    return array_ops.add_elementwise(node.builder, "compare", *node.inputs, test=COMPARISONS[node.code])


@OPERATORS.register("SQUARED_DIFFERENCE", inputs=2)
def _add_squared_difference(node: NodeContext) -> Operand:
    return node.builder.add("power", array_ops.add_elementwise(node.builder, "sub", *node.inputs), exponent=2)


# The output tensor's own type makes `output_type` redundant.
@OPERATORS.register(*_REDUCTIONS, inputs=2, implemented="keep_dims", ignored="output_type")
def _add_reduction(node: NodeContext) -> Operand:
    axes = tuple(set(array_ops.normalize_axes(node.get_numbers(1), len(node.x.shape))))
    if not axes:
        return node.x
    return array_ops.reduce(node.builder, node.x, _REDUCTIONS[node.code], axes, node.get_option("keep_dims"))
