"""Activations, elementwise arithmetic, casts and reductions."""

from functools import partial
from math import inf, isclose
from typing import Any

from cnncalc.ir.tensor import is_float
from cnncalc.ops.contraction import Dense
from cnncalc.ops.conv import Conv, ConvTranspose
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Initializer, Operand, Result, UnsupportedOperation
from cnncalc.readers.common.constant_folding import STRUCT_FORMATS
from cnncalc.readers.common.dynamic_shapes import is_traced
from cnncalc.readers.common.operator_table import VARIADIC, OperatorTable
from cnncalc.readers.onnx.arrays import get_dtype, round_float32
from cnncalc.readers.onnx.context import NodeContext
from cnncalc.readers.onnx.metadata import to_snake_case

OPERATORS = OperatorTable()
COMPARISONS = {"Less": "lt", "LessOrEqual": "le", "Greater": "gt", "GreaterOrEqual": "ge", "Equal": "eq"}
COMPARISONS |= {"And": "and", "Or": "or", "Xor": "xor"}
_ELEMENTWISE = {"Add": "add", "Sum": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Pow": "pow", "Mean": "average"}
_ELEMENTWISE |= {"Max": "maximum", "Min": "minimum", "Where": "where"}
_MATH = "Abs Atan Ceil Cos Erf Exp Expm1 Floor Log Log1p Not Reciprocal Round Sign Sin Softsign Sqrt Tan".split()
_REDUCTIONS = {f"Reduce{name}": name.lower() for name in ("Mean", "Sum", "Max", "Min", "Prod", "LogSumExp")}
_REDUCTIONS |= {"ReduceL2": "norm"} | dict.fromkeys(("ReduceL1", "ReduceSumSquare", "ReduceLogSum"), "sum")
_SWISH_ALPHAS = {"Swish": 1.0, "QuickGelu": 1.702}
_SELU_ALPHA, _SELU_GAMMA = 1.673263, 1.050701


@OPERATORS.register("Relu", "Sigmoid", "Tanh", "Softplus", "Mish", "HardSwish")
def _add_activation(node: NodeContext) -> Operand:
    return node.builder.add(node.op_type.lower(), node.x)


@OPERATORS.register(*_MATH)
def _add_math(node: NodeContext) -> Operand:
    return node.builder.add("math", node.x, function=node.op_type.lower())


@OPERATORS.register("Neg")
def _add_negation(node: NodeContext) -> Operand:
    return array_ops.add_elementwise(node.builder, "mul", node.x, -1)


@OPERATORS.register("LeakyRelu", implemented="alpha")
def _add_leaky_relu(node: NodeContext) -> Operand:
    return node.builder.add("leaky_relu", node.x, slope=node.get_attribute("alpha", 0.01))


@OPERATORS.register("Elu", implemented="alpha")
def _add_elu(node: NodeContext) -> Operand:
    return node.builder.add("elu", node.x, alpha=node.get_attribute("alpha", 1.0))


@OPERATORS.register("Selu", implemented="alpha gamma")
def _add_selu(node: NodeContext) -> Operand:
    builder = node.builder
    alpha, gamma = node.get_attribute("alpha", _SELU_ALPHA), node.get_attribute("gamma", _SELU_GAMMA)
    if isclose(alpha, _SELU_ALPHA, rel_tol=1e-5) and isclose(gamma, _SELU_GAMMA, rel_tol=1e-5):
        return builder.add("selu", node.x)
    return builder.add("rescale", builder.add("elu", node.x, alpha=alpha), scale=gamma)


@OPERATORS.register("Gelu", implemented="approximate")
@OPERATORS.register("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu", inputs=2)
def _add_gelu(node: NodeContext) -> Operand:
    x = node.x
    if bias := node.get_optional_weight(1):
        x = array_ops.add_elementwise(node.builder, "add", x, bias)
    if node.op_type == "FastGelu":
        return node.builder.add("gelu", x, approximate="tanh")
    if node.get_attribute("approximate", "none") == "none":
        return node.builder.add("gelu", x)
    return node.builder.add("gelu", x, approximate=node.get_attribute("approximate"))


@OPERATORS.register("Swish", "com.microsoft.QuickGelu", implemented="alpha")
def _add_swish(node: NodeContext) -> Operand:
    builder, alpha = node.builder, node.get_attribute("alpha", _SWISH_ALPHAS[node.op_type])
    if alpha == 1:
        return builder.add("silu", node.x)
    return builder.add("mul", node.x, builder.add("sigmoid", builder.add("rescale", node.x, scale=alpha)))


@OPERATORS.register("HardSigmoid", implemented="alpha beta")
def _add_hard_sigmoid(node: NodeContext) -> Operand:
    builder, slope, offset = node.builder, node.get_attribute("alpha", 0.2), node.get_attribute("beta", 0.5)
    if offset != 0.5:
        return builder.add("clip", builder.add("rescale", node.x, scale=slope, offset=offset), min=0, max=1)
    if isclose(slope, 1 / 6, abs_tol=1e-6):
        slope = 1 / 6
    return builder.add("hardsigmoid", node.x, slope=slope)


def _round_constant(number: float) -> float:
    if is_traced(number):
        return number
    return round_float32(number)


@OPERATORS.register("Clip", inputs=3, implemented="min max")
def _add_clip(node: NodeContext) -> Operand:
    builder, x, bounds = node.builder, node.x, [node.get_optional_input(1), node.get_optional_input(2)]
    if any(isinstance(bound, Result) for bound in bounds):
        for layer_type, bound in zip(("maximum", "minimum"), bounds):
            if bound:
                x = array_ops.add_elementwise(builder, layer_type, x, bound)
        return x
    minimum, maximum = map(_round_constant, (node.get_number(1, "min", -inf), node.get_number(2, "max", inf)))
    if (minimum, maximum) == (0, 6):
        return builder.add("relu6", x)
    return builder.add("clip", x, min=minimum, max=maximum)


@OPERATORS.register("PRelu", inputs=2)
def _add_prelu(node: NodeContext) -> Operand:
    builder, x, slopes = node.builder, node.x, node.get_weight(1)
    sizes = (1,) * (len(x.shape) - len(slopes.shape)) + slopes.shape
    varying_axes = [axis for axis, size in enumerate(sizes) if size > 1] or [-1]
    if len(varying_axes) == 1 and x.shape:
        return builder.add("prelu", x, weights=(slopes,), slopes=max(sizes), axis=varying_axes[0])
    positive_part = builder.add("relu", x)
    negative_part = array_ops.add_elementwise(builder, "mul", builder.add("clip", x, min=-inf, max=0), slopes)
    return array_ops.add_elementwise(builder, "add", positive_part, negative_part)


@OPERATORS.register("Softmax", "LogSoftmax", implemented="axis")
def _add_softmax(node: NodeContext) -> Operand:
    """Before opset 13 it normalizes over all axes from `axis` on. QLinearSoftmax names its opset in an attribute."""
    shape, layer_type = node.x.shape, to_snake_case(node.op_type)
    if node.get_attribute("opset", node.graph.opset) >= 13:
        return node.builder.add(
            layer_type, node.x, axis=array_ops.normalize_axis(node.get_attribute("axis", -1), len(shape))
        )
    first_axis = array_ops.normalize_axis(node.get_attribute("axis", 1), len(shape))
    later_axes = [axis for axis in range(first_axis + 1, len(shape)) if shape[axis] > 1]
    return node.builder.add(layer_type, node.x, axis=(first_axis, *later_axes))


def slice_batched_constants(node: NodeContext) -> list[Operand]:
    """Return the node's inputs, with each constant that the exporter broadcast over the batch cut to one sample."""
    batch = node.graph.export_batch
    sample = next((x for x in node.inputs if isinstance(x, Result) and x.tensor.batch_axis == 0), None)
    operands = list(node.inputs)
    if batch == 1 or sample is None:
        return operands
    for position, x in enumerate(operands):
        if isinstance(x, Initializer) and len(x.shape) == len(sample.shape) and x.shape[0] == sample.shape[0] * batch:
            numbers = x.numbers and x.numbers[: max(len(x.numbers) // batch, 1)]
            operands[position] = Initializer(x.weight.get_part(0, batch), (sample.shape[0], *x.shape[1:]), numbers)
    return operands


def _takes_literal_bias(node: NodeContext, x: Operand) -> bool:
    """Return whether `x` comes from a layer without a bias whose bias would not look like a parameter.

    That of a layer with one output is a single number, and that of a quantized layer is computed from integers.
    """
    if not isinstance(x, Result):
        return False
    producer = node.builder.nodes[x.index]
    if not isinstance(producer.layer, Dense | Conv | ConvTranspose) or producer.layer.bias:
        return False
    is_quantized = any(weight and not is_float(weight.dtype) for weight in producer.weights)
    return is_quantized or x.shape[producer.layer.resolve_axis(x.tensor)] == 1


def _round_scalar(x: Operand) -> Operand:
    number = array_ops.get_scalar(x)
    if isinstance(x, Initializer) and isinstance(number, float):
        return Initializer(x.weight, x.shape, [_round_constant(number)])
    return x


@OPERATORS.register("Sum", "Mean", "Max", "Min", "Where", inputs=VARIADIC)
@OPERATORS.register("Add", "Sub", "Mul", "Div", "Pow", *COMPARISONS, inputs=2, implemented="axis", ignored="broadcast")
def _add_elementwise(node: NodeContext) -> Operand:
    builder, operands = node.builder, slice_batched_constants(node)
    if "axis" in node.attributes:  # Before opset 7, it aligns the second operand with the first.
        first_new_axis = len(operands[1].shape) - len(node.x.shape) + node.get_attribute("axis")
        operands[1] = array_ops.unsqueeze(builder, operands[1], range(first_new_axis, 0))
    if len(operands) == 1:
        return operands[0]
    if node.op_type in ("Add", "Sum") and any(map(partial(_takes_literal_bias, node), operands)):
        operands = [node.mark_as_weight(x) if x.shape else x for x in operands]
    operands = list(map(_round_scalar, operands))
    if node.op_type in COMPARISONS:
        return array_ops.add_elementwise(builder, "compare", *operands, test=COMPARISONS[node.op_type])
    y = array_ops.add_elementwise(builder, _ELEMENTWISE[node.op_type], *operands)
    if node.op_type == "Div" and not is_float(node.x.dtype):
        return builder.add("math", y, function="trunc")
    return y


@OPERATORS.register("Mod", inputs=2, implemented="fmod")
def _add_remainder(node: NodeContext) -> Operand:
    builder, (dividend, divisor) = node.builder, node.inputs
    rounding = "trunc" if node.get_attribute("fmod") else "floor"
    quotient = builder.add("math", array_ops.add_elementwise(builder, "div", dividend, divisor), function=rounding)
    return array_ops.add_elementwise(
        builder, "sub", dividend, array_ops.add_elementwise(builder, "mul", quotient, divisor)
    )


@OPERATORS.register("IsNaN")
def _add_is_nan(node: NodeContext) -> Operand:
    return node.builder.add("compare", node.x, node.x, test="ne")


def get_cast_dtype(node: NodeContext) -> str:
    if node.op_type == "CastLike":
        return str(node.inputs[1].dtype)
    return get_dtype(node.get_attribute("to"))


# `saturate` and `round_mode` apply only to float8 and smaller types, whose values are refused.
@OPERATORS.register("Cast", "CastLike", inputs=2, implemented="to", ignored="saturate round_mode")
def _add_cast(node: NodeContext) -> Operand:
    dtype = get_cast_dtype(node)
    if dtype not in STRUCT_FORMATS and dtype not in (node.x.dtype, "bfloat16"):
        node.builder.refuse_values(f"to={dtype}")
    return array_ops.cast(node.builder, node.x, dtype)


@OPERATORS.register(*_REDUCTIONS, inputs=2, implemented="axes keepdims noop_with_empty_axes")
def _add_reduction(node: NodeContext) -> Operand:
    builder, x, axes = node.builder, node.x, node.get_numbers(1, "axes")
    if 0 in x.shape:
        raise UnsupportedOperation("its input has no elements")
    is_noop = not axes and node.get_attribute("noop_with_empty_axes")
    if node.op_type == "ReduceL1" or (node.op_type == "ReduceL2" and is_noop):
        x = builder.add("math", x, function="abs")
    elif node.op_type == "ReduceSumSquare":
        x = builder.add("power", x, exponent=2)
    if not is_noop:
        x = array_ops.reduce(builder, x, _REDUCTIONS[node.op_type], axes, node.get_attribute("keepdims", 1))
    if node.op_type == "ReduceLogSum":
        return builder.add("math", x, function="log")
    return x


@OPERATORS.register("ArgMax", "ArgMin", implemented="axis keepdims", values_only={"select_last_index": 0})
def _add_arg_reduction(node: NodeContext) -> Operand:
    axis, keep_dims = node.get_attribute("axis", 0), node.get_attribute("keepdims", 1)
    return array_ops.reduce(node.builder, node.x, node.op_type.lower(), axis, keep_dims)


def add_fused_activation(node: NodeContext, y: Operand) -> Operand:
    """Apply the activation that onnxruntime's optimizer has fused into a convolution or a matrix product."""
    op_type = node.get_attribute("activation")
    if not op_type:
        return y
    if op_type not in OPERATORS:
        raise UnsupportedOperation(f"activation={op_type} is not supported")
    parameter_names = ("min", "max") if op_type == "Clip" else ("alpha", "beta")
    attributes: dict[str, Any] = dict(zip(parameter_names, node.get_attribute("activation_params", ())))
    for name in ("alpha", "beta", "gamma"):
        if f"activation_{name}" in node.attributes:
            attributes[name] = node.attributes[f"activation_{name}"]
    result: Operand = OPERATORS[op_type].handler(node._replace(op_type=op_type, inputs=[y], attributes=attributes))
    return result
