"""Quantized operators, as the layers that they stand for.

Values are real numbers throughout. A tensor that the file stores as integers has that dtype, and quantization
parameters to which `run` rounds it.
"""

import operator
from collections.abc import Sequence
from functools import partial
from itertools import batched
from math import prod
from typing import TYPE_CHECKING, Any

from cnncalc.ir.network import QuantizationParams
from cnncalc.ir.tensor import BITS, is_float
from cnncalc.ir.weights import LITERAL, TRAINED, WEIGHTS, Weight
from cnncalc.ops.arithmetic import broadcast_shape
from cnncalc.ops.constant import Constant
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Builder, Initializer, Operand, Result, UnsupportedOperation, create_literal
from cnncalc.readers.common.operator_table import VARIADIC, OperatorTable
from cnncalc.readers.onnx.arrays import get_dtype
from cnncalc.readers.onnx.context import NodeContext
from cnncalc.readers.onnx.handlers import arithmetic, convolution, movement
from cnncalc.readers.onnx.handlers.products import add_general_product

if TYPE_CHECKING:
    import numpy as np

OPERATORS = OperatorTable()
# The identity of a scale that DynamicQuantizeLinear computes from the data.
_DYNAMIC_SCALE = "dynamic scale"
_DEQUANTIZATION_STEPS = {"Mul": operator.mul, "Div": operator.truediv, "Sub": operator.sub, "Add": operator.add}
# These give the same result whether they are applied before dequantization or after it.
_COMMUTING_OPERATORS = frozenset(
    """Concat DepthToSpace Expand Flatten Gather GatherElements GlobalMaxPool Max MaxPool Min NhwcMaxPool ReduceMax
    ReduceMin ArgMax ArgMin Reshape Resize Shape Size Slice SpaceToDepth Split Squeeze Tile Transpose
    Unsqueeze""".split()
)


def _load(x: Initializer) -> np.ndarray:
    import numpy as np

    assert x.weight.load is not None
    return np.asarray(x.weight.load(), np.float32).reshape(x.shape)


def _load_parameters(x: Initializer, shape: tuple[int, ...], axis: int, block_size: int) -> np.ndarray:
    """Return a scale or a zero point, broadcastable to `shape`."""
    values = _load(x)
    if block_size:
        return values.repeat(block_size, axis).take(range(shape[axis]), axis)
    if values.size == 1:
        return values.reshape(())
    return values.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))


def _create_dequantized(x: Initializer, load: Any, *sources: Operand) -> Initializer:
    """Return `x` as parameters that keep their stored dtype. `load` is used if the values of `sources` are known."""
    if not all(isinstance(source, Initializer) and source.weight.load for source in (x, *sources)):
        load = None
    weight = x.weight._replace(load=load)
    if weight.status == LITERAL and x.size > 1:
        weight = weight._replace(status=TRAINED)
    return Initializer(weight, x.shape, is_dequantized=True)


def _dequantize_weight(x: Any, scales: Sequence[Any], zero_point: Any, axis: int, block_size: int = 0) -> Any:
    """Return `(x - zero_point) * scales`. An operand that is absent, computed or dequantized is returned unchanged."""
    if not isinstance(x, Initializer) or x.is_dequantized:
        return x

    def load() -> np.ndarray:
        values = _load(x)
        if zero_point:
            values = values - _load_parameters(zero_point, x.shape, axis, block_size)
        for scale in scales:
            values = values * _load_parameters(scale, x.shape, axis, block_size)
        return values

    return _create_dequantized(x, load, *scales, zero_point or x)


def _is_narrow_integer(dtype: str) -> bool:
    return "int" in dtype and BITS[dtype] <= 16


def _count_integer_constants(builder: Builder, x: Result) -> None:
    """If `x` is computed from constants alone, count the narrow integer arrays among them as parameters."""
    worklist, constant_indices = [x.index], []
    for index in worklist:
        node = builder.nodes[index]
        if builder.tensors[index].batch_axis is not None or not (node.inputs or isinstance(node.layer, Constant)):
            return
        worklist += [source for source in node.inputs if source not in worklist]
        if not node.inputs and _is_narrow_integer(builder.tensors[index].dtype) and builder.tensors[index].size > 1:
            constant_indices.append(index)
    for index in constant_indices:
        node = builder.nodes[index]
        if node.layer and node.weights[0] and node.weights[0].status == LITERAL:
            weight = node.weights[0]._replace(status=TRAINED)
            builder.nodes[index] = node._replace(layer=node.layer.replace(role=WEIGHTS, value=None), weights=(weight,))


def fold_dequantization(node: NodeContext) -> Initializer | None:
    """Return the output of a node that spells out dequantization, or None for any other node.

    Those are a Cast of stored integers to floats, arithmetic on its result with a scale or a zero point, and the
    product of a dynamic scale with the weights' scales. Scales and zero points are not parameters.
    """
    if node.op_type in ("Cast", "CastLike"):
        x = node.x
        if not _is_narrow_integer(x.dtype) or not is_float(arithmetic.get_cast_dtype(node)):
            return None
        if isinstance(x, Result):
            _count_integer_constants(node.builder, x)
        elif x.size > 1:
            return _dequantize_weight(x, (), None, 0)  # type: ignore[no-any-return]
        return None
    if node.op_type not in _DEQUANTIZATION_STEPS or not all(isinstance(x, Initializer) for x in node.inputs):
        return None
    left, right = node.inputs
    for x, other in ((left, right), (right, left)):
        if node.op_type == "Mul" and other.weight.identity == _DYNAMIC_SCALE:
            return x.as_literal()  # type: ignore[no-any-return]
        if x.is_dequantized and other.size < x.size and broadcast_shape([x.shape, other.shape]) == x.shape:
            return _create_dequantized(x, lambda: _DEQUANTIZATION_STEPS[node.op_type](_load(left), _load(right)), other)
    return None


def _find_quantization(builder: Builder, x: Result) -> tuple[bool, QuantizationParams | None]:
    """Return whether an earlier node quantized `x`, so that its values are real numbers, and with which parameters."""
    node = builder.nodes[x.index]
    while not node.dtype and node.inputs:
        node = builder.nodes[node.inputs[0]]
    return bool(node.dtype), node.quantization


def check_integer_operands(node: NodeContext) -> None:
    """Refuse the values of an ordinary operator that computes on the integer codes of a quantized tensor."""
    for x in node.inputs:
        if not isinstance(x, Result) or not _is_narrow_integer(x.dtype):
            continue
        is_quantized_operator = node.op_type in OPERATORS or f"com.microsoft.{node.op_type}" in OPERATORS
        if node.op_type in _COMMUTING_OPERATORS or is_quantized_operator:
            return
        if _find_quantization(node.builder, x)[0]:
            node.builder.refuse_values(f"{node.op_type} on the integer codes of a quantized tensor")


def _get_scalar_parameters(scale: Operand | None, zero_point: Operand | None) -> tuple[float, int] | None:
    """Return the scale and the zero point, if each is one constant."""
    if not isinstance(scale, Initializer):
        return None
    step, offset = array_ops.get_scalar(scale.as_literal()), array_ops.get_scalar(zero_point or 0)
    if not step or offset is None:
        return None
    return step, offset


def _get_quantized_dtype(node: NodeContext, zero_point: Operand | None) -> str:
    if zero_point:
        return zero_point.dtype
    if data_type := node.get_attribute("output_dtype"):
        return get_dtype(data_type)
    return "uint8"


def _quantize(
    node: NodeContext, y: Operand, scale: Operand | None, zero_point: Operand | None, is_sole_use: bool = True
) -> Operand:
    """Mark `y` as quantized. `is_sole_use` says that no other node reads its unrounded values."""
    builder, grid = node.builder, None
    dtype = _get_quantized_dtype(node, zero_point)
    parameters = _get_scalar_parameters(scale, zero_point)
    if parameters and not is_float(dtype):
        grid = QuantizationParams.from_zero_point(dtype, *parameters)
    else:
        node.note_inexact_quantization()
    result = builder.as_result(y)
    producer = builder.nodes[result.index]
    if grid and producer.quantization == grid:
        return Result(result.index, builder.tensors[result.index])
    if not is_sole_use or not producer.inputs or producer.quantization:
        result = builder.add("identity", result)
    return builder.set_stored_dtype(result, dtype, grid)


def _dequantize(node: NodeContext, x: Operand, scale: Operand | None, zero_point: Operand | None, axis: int) -> Operand:
    """Return the real values of `x`. Only a graph input or a constant still holds integer codes."""
    builder = node.builder
    if isinstance(x, Initializer):
        weight: Operand = _dequantize_weight(x, [scale], zero_point, axis, node.get_attribute("block_size", 0))
        return weight
    if _find_quantization(builder, x)[0]:
        return x
    _count_integer_constants(builder, x)
    parameters = _get_scalar_parameters(scale, zero_point)
    if parameters is None:
        builder.refuse_values("a scale or zero point that is not one constant")
    step, offset = parameters or (1, 0)
    return builder.set_stored_dtype(builder.add("rescale", x, scale=step, offset=-offset * step), x.dtype)


# `saturate` applies only to float8, whose rounding is noted as inexact. `precision` is that of the division.
@OPERATORS.register(
    "QuantizeLinear",
    "com.microsoft.QuantizeLinear",
    inputs=3,
    implemented="axis block_size output_dtype",
    ignored="precision saturate",
)
def _add_quantize(node: NodeContext) -> Operand:
    x, zero_point = node.x, node.get_optional_input(2)
    if isinstance(x, Result):
        return _quantize(node, x, node.inputs[1], zero_point, node.graph.is_read_once(x))
    node.note_inexact_quantization()
    dtype = _get_quantized_dtype(node, zero_point)
    return Initializer(x.weight._replace(dtype=dtype), x.shape, is_dequantized=True)


@OPERATORS.register(
    "DequantizeLinear", "com.microsoft.DequantizeLinear", inputs=3, implemented="axis block_size output_dtype"
)
def _add_dequantize(node: NodeContext) -> Operand:
    """It adds no node: the next layer reads the integers, and gives floats unless it is quantized too."""
    y = _dequantize(node, node.x, node.inputs[1], node.get_optional_input(2), node.get_attribute("axis", 1))
    if isinstance(y, Initializer):
        return y
    dtype = node.inputs[1].dtype
    if data_type := node.get_attribute("output_dtype"):
        dtype = get_dtype(data_type)
    return Result(y.index, y.tensor._replace(dtype=dtype))


def _unpack_weight(node: NodeContext, packed: Operand, shape: tuple[int, ...], bits: int) -> Initializer:
    """Return parameters of `shape` whose stored size is that of `packed`. Their values are not decoded."""
    if not isinstance(packed, Initializer):
        raise UnsupportedOperation("its packed weights are computed at run time")
    node.builder.refuse_values(f"the packed weights of {node.op_type}")
    dtype = f"int{min(width for width in (2, 4, 8) if width >= min(bits, 8))}"
    stored_bytes = packed.size * BITS[packed.dtype] // 8
    weight = packed.weight._replace(status=TRAINED, size=prod(shape), dtype=dtype, load=None, stored_bytes=stored_bytes)
    return Initializer(weight, shape, is_dequantized=True)


@OPERATORS.register("DequantizePacked", implemented="format shape", ignored="output_dtype")
def _add_dequantize_packed(node: NodeContext) -> Operand:
    """The first digit of a format's name, such as gguf:q4_0, is its nominal bit width."""
    bits = int(next(filter(str.isdigit, node.get_attribute("format")), 8))
    return _unpack_weight(node, node.x, tuple(node.get_attribute("shape")), bits)


@OPERATORS.register("Unpack", inputs=2, implemented="axis bits group_size radix")
def _add_unpack(node: NodeContext) -> Operand:
    shape = list(node.x.shape)
    shape[node.get_attribute("axis", -1)] = node.get_number(1, "", 0)
    bits = node.get_attribute("bits") or (node.get_attribute("radix") - 1).bit_length()
    return _unpack_weight(node, node.x, tuple(shape), bits)


@OPERATORS.register(
    "com.microsoft.MatMulNBits", inputs=6, implemented="bits K N", ignored="accuracy_level block_size weight_prepacked"
)
def _add_packed_matmul(node: NodeContext) -> Operand:
    shape = node.get_attribute("N"), node.get_attribute("K")
    weight = _unpack_weight(node, node.inputs[1], shape, node.get_attribute("bits", 4))
    return array_ops.add_dense(node.builder, node.x, weight, node.get_optional_weight(5))


@OPERATORS.register("QLinearConv", inputs=9, implemented=convolution.CONV_ATTRIBUTES)
@OPERATORS.register("com.microsoft.QLinearConv", inputs=9, implemented=f"{convolution.CONV_ATTRIBUTES} channels_last")
def _add_quantized_conv(node: NodeContext) -> Operand:
    x, x_scale, x_zero_point, weight, weight_scale, weight_zero_point, y_scale, y_zero_point = node.inputs[:8]
    weight = node.mark_as_weight(_dequantize(node, weight, weight_scale, weight_zero_point, 0))
    bias = _dequantize_weight(node.get_optional_weight(8), [x_scale, weight_scale], None, 0)
    y = convolution.add_convolution(node, _dequantize(node, x, x_scale, x_zero_point, 1), weight, bias)
    return _quantize(node, y, y_scale, y_zero_point)


@OPERATORS.register("QLinearMatMul", inputs=8)
def _add_quantized_matmul(node: NodeContext) -> Operand:
    a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale, y_zero_point = node.inputs
    left, right = _dequantize(node, a, a_scale, a_zero_point, -2), _dequantize(node, b, b_scale, b_zero_point, -1)
    return _quantize(node, array_ops.matmul(node.builder, left, right), y_scale, y_zero_point)


@OPERATORS.register("com.microsoft.QGemm", inputs=9, implemented="alpha transA transB")
def _add_quantized_gemm(node: NodeContext) -> Operand:
    x, x_scale, x_zero_point, matrix, matrix_scale, matrix_zero_point = node.inputs[:6]
    output_axis = 0 if node.get_attribute("transB") else 1
    matrix = _dequantize(node, matrix, matrix_scale, matrix_zero_point, output_axis)
    alpha = create_literal([node.get_attribute("alpha", 1.0)], ())
    bias = _dequantize_weight(node.get_optional_weight(6), [x_scale, matrix_scale, alpha], None, -1)
    y = add_general_product(node, _dequantize(node, x, x_scale, x_zero_point, 1), matrix, bias)
    if y_scale := node.get_optional_input(7):
        return _quantize(node, y, y_scale, node.get_optional_input(8))
    return node.builder.set_stored_dtype(node.builder.as_result(y), "float32")


def _add_wrapped_operator(op_type: str, node: NodeContext) -> Operand:
    """Apply `op_type` to inputs that come as triples of tensor, scale and zero point, and quantize its output."""
    inputs: list[Any] = [*node.inputs, None]  # The last zero point may be omitted.
    if op_type == "Concat":
        (y_scale, y_zero_point), triples = inputs[:2], inputs[2:-1]
    else:
        operand_count = (len(node.inputs) - 1) // 3
        (y_scale, y_zero_point), triples = inputs[3 * operand_count :][:2], inputs[: 3 * operand_count]
    operands = [_dequantize(node, x, scale, zero_point, 1) for x, scale, zero_point in batched(triples, 3, strict=True)]
    if op_type == "Softmax":
        node.attributes.setdefault("axis", -1)
    y = _FLOAT_OPERATORS[op_type].handler(node._replace(op_type=op_type, inputs=operands))
    if isinstance(y, list):
        y = y[0]
    return _quantize(node, y, y_scale, y_zero_point or create_literal([0], (), triples[0].dtype))


_FLOAT_OPERATORS = arithmetic.OPERATORS | convolution.OPERATORS | movement.OPERATORS
_WRAPPED_OPERATORS = {
    **dict.fromkeys(("Add", "Mul", "Sigmoid"), ""),
    "Concat": "axis",
    "LeakyRelu": "alpha",
    "Softmax": "axis opset",
    "AveragePool": f"{convolution.POOL_ATTRIBUTES} channels_last",
    "GlobalAveragePool": "channels_last",
}
for _op_type, _attributes in _WRAPPED_OPERATORS.items():
    OPERATORS.register(f"com.microsoft.QLinear{_op_type}", inputs=VARIADIC, implemented=_attributes)(
        partial(_add_wrapped_operator, _op_type)
    )


@OPERATORS.register("DynamicQuantizeLinear")
def _add_dynamic_quantize(node: NodeContext) -> list[Operand]:
    """The values stay real numbers, so the scale is 1 and the zero point is 0."""
    node.note_inexact_quantization()
    y = node.builder.set_stored_dtype(node.builder.add("identity", node.x), "uint8")
    return [
        y,
        Initializer(Weight(_DYNAMIC_SCALE, LITERAL, load=lambda: 1.0), (), [1.0]),
        create_literal([0], (), "uint8"),
    ]


def _subtract_zero_point(node: NodeContext, scale: Operand, zero_point: Operand | None) -> Operand:
    """Return the first input of an integer product, whose scale is applied by a later node."""
    if isinstance(node.x, Result) and _find_quantization(node.builder, node.x)[1]:
        node.builder.refuse_values(f"{node.op_type} on a statically quantized tensor")
    return _dequantize(node, node.x, scale, zero_point, 1)


@OPERATORS.register("ConvInteger", inputs=4, implemented=convolution.CONV_ATTRIBUTES)
@OPERATORS.register("MatMulInteger", inputs=4)
def _add_integer_product(node: NodeContext) -> Operand:
    builder, unit_scale, is_conv = node.builder, create_literal([1.0], ()), node.op_type == "ConvInteger"
    output_axis = 0 if is_conv else -1
    weight = _dequantize(node, node.inputs[1], unit_scale, node.get_optional_input(3), output_axis)
    x, weight = _subtract_zero_point(node, unit_scale, node.get_optional_input(2)), node.mark_as_weight(weight)
    if is_conv:
        y = convolution.add_convolution(node, x, weight, None)
    else:
        y = array_ops.matmul(builder, x, weight)
    return builder.set_stored_dtype(builder.as_result(y), "int32")


@OPERATORS.register("com.microsoft.DynamicQuantizeMatMul", inputs=5)
@OPERATORS.register("com.microsoft.MatMulIntegerToFloat", inputs=7)
def _add_float_product(node: NodeContext) -> Operand:
    builder = node.builder
    if node.op_type == "DynamicQuantizeMatMul":
        node.note_inexact_quantization()
        x, (scale_position, zero_point_position, bias_position) = node.x, (2, 3, 4)
    else:
        x = _dequantize(node, node.x, node.inputs[2], node.get_optional_input(4), -2)
        scale_position, zero_point_position, bias_position = 3, 5, 6
    zero_point = node.get_optional_input(zero_point_position)
    y = array_ops.matmul(builder, x, _dequantize(node, node.inputs[1], node.inputs[scale_position], zero_point, -1))
    y = builder.set_stored_dtype(builder.as_result(y), "float32")
    if bias := node.get_optional_weight(bias_position):
        return array_ops.add_elementwise(builder, "add", y, bias)
    return y
