"""Matrix products."""

from math import prod

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Initializer, Operand, Result
from cnncalc.readers.common.operator_table import VARIADIC, OperatorTable
from cnncalc.readers.onnx.context import NodeContext
from cnncalc.readers.onnx.handlers.arithmetic import add_fused_activation
from cnncalc.readers.onnx.handlers.movement import transpose_operand

OPERATORS = OperatorTable()
GEMM_ATTRIBUTES = "alpha beta transA transB"
_ACTIVATION_ATTRIBUTES = "activation activation_alpha activation_beta activation_gamma"


def _transpose_if(node: NodeContext, x: Operand, is_transposed: object) -> Operand:
    rank = len(x.shape)
    if not is_transposed or rank < 2:
        return x
    return transpose_operand(node.builder, x, (*range(rank - 2), rank - 1, rank - 2))


def _scale(node: NodeContext, x: Operand, factor: float) -> Operand:
    if factor == 1:
        return x
    return array_ops.add_elementwise(node.builder, "mul", x, factor)


def add_general_product(node: NodeContext, x: Operand, matrix: Operand, bias: Operand | None) -> Operand:
    """Add `alpha * x @ matrix + beta * bias`, as a dense layer where that is possible."""
    builder, alpha, beta = node.builder, node.get_attribute("alpha", 1), node.get_attribute("beta", 1)
    x, is_transposed = _transpose_if(node, x, node.get_attribute("transA")), node.get_attribute("transB")
    if isinstance(matrix, Initializer) and isinstance(x, Result) and alpha == 1:
        weight = _transpose_if(node, matrix, not is_transposed)
        if bias and beta == 1 and bias.shape[-1:] == weight.shape[:1] == (prod(bias.shape),):
            return array_ops.add_dense(builder, x, weight, array_ops.reshape(builder, bias, weight.shape[:1]))
        y = array_ops.add_dense(builder, x, weight, None)
    else:
        y = _scale(node, array_ops.matmul(builder, x, _transpose_if(node, matrix, is_transposed)), alpha)
    if bias is None or not beta:
        return y
    return array_ops.add_elementwise(builder, "add", y, _scale(node, bias, beta))


@OPERATORS.register("Gemm", inputs=3, implemented=GEMM_ATTRIBUTES, ignored="broadcast")
@OPERATORS.register("com.microsoft.FusedGemm", inputs=3, implemented=f"{GEMM_ATTRIBUTES} {_ACTIVATION_ATTRIBUTES}")
def _add_gemm(node: NodeContext) -> Operand:
    y = add_general_product(node, node.x, node.get_weight(1), node.get_optional_weight(2))
    return add_fused_activation(node, y)


@OPERATORS.register("MatMul", inputs=2)
@OPERATORS.register(
    "com.microsoft.FusedMatMul",
    inputs=2,
    implemented="alpha transA transB",
    default_only={"transBatchA": 0, "transBatchB": 0},
)
def _add_matmul(node: NodeContext) -> Operand:
    right = node.get_weight(1) if isinstance(node.x, Result) else node.inputs[1]
    left = _transpose_if(node, node.x, node.get_attribute("transA"))
    right = _transpose_if(node, right, node.get_attribute("transB"))
    return _scale(node, array_ops.matmul(node.builder, left, right), node.get_attribute("alpha", 1))


@OPERATORS.register("Einsum", inputs=VARIADIC, implemented="equation")
def _add_einsum(node: NodeContext) -> Operand:
    return node.builder.add("einsum", *node.inputs, equation=node.get_attribute("equation"))
