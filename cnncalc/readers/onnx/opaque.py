"""Adds the row of an operator that no layer expresses, with the shape that the file records or that ONNX infers."""

from collections.abc import Callable, Mapping
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

from cnncalc.ir.shape import Shape
from cnncalc.ir.weights import LITERAL
from cnncalc.readers.common.builder import Initializer, Operand, Result, may_pack_weights
from cnncalc.readers.common.constant_folding import get_elements, is_foldable
from cnncalc.readers.common.dynamic_shapes import specialize
from cnncalc.readers.common.settings import format_arguments
from cnncalc.readers.onnx.arrays import DTYPES, get_dtype
from cnncalc.readers.onnx.context import NodeContext
from cnncalc.readers.onnx.functions import get_subgraphs
from cnncalc.readers.onnx.metadata import to_snake_case

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto, ValueInfoProto

type TensorType = tuple[Shape, str]

_POINTWISE = frozenset("Acos Acosh Asin Asinh Atanh BitwiseNot Celu Cosh Shrink Sinh ThresholdedRelu".split())
_SAME_SHAPE = _POINTWISE | frozenset(
    """CumProd CumSum Hardmax LogCumSumExp MeanVarianceNormalization RandomNormalLike RandomUniformLike ReverseSequence
    RotaryEmbedding Scatter ScatterElements ScatterND TensorScatter Trilu""".split()
)
# The operators that perform no multiply-accumulate. The work of any other opaque operator is reported as uncounted.
ZERO_MAC_OPERATORS = _SAME_SHAPE | frozenset(
    """Abs Add And ArgMax ArgMin Atan AveragePool BatchNormalization Bernoulli BitCast BitShift BitwiseAnd BitwiseOr
    BitwiseXor BlackmanWindow Cast CastLike Ceil CenterCropPad Clip Col2Im Compress Concat ConcatFromSequence Constant
    ConstantOfShape Cos DepthToSpace DequantizeLinear DequantizePacked Div Dropout DynamicQuantizeLinear Elu Equal Erf
    Exp Expand Expm1 EyeLike Flatten Floor Gather GatherElements GatherND GeGLU Gelu GlobalAveragePool GlobalLpPool
    GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HammingWindow HannWindow HardSigmoid HardSwish
    Identity InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu Less LessOrEqual Log Log1p LogSoftmax
    LpNormalization LpPool Max MaxPool MaxRoiPool MaxUnpool Mean MelWeightMatrix Min Mish Mod Mul Multinomial Neg
    NegativeLogLikelihoodLoss NonMaxSuppression NonZero Not OneHot Optional OptionalGetElement OptionalHasElement Or
    PRelu Pack Pad Pow QuantizeLinear RMSNormalization RandomNormal RandomUniform Range Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize
    RoiAlign Round Selu SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength Shape
    Sigmoid Sign Sin Size Slice Softmax SoftmaxCrossEntropyLoss Softplus Softsign SpaceToDepth Split SplitToSequence
    Sqrt Squeeze Sub Sum SwiGLU Swish Tan Tanh Tile TopK Transpose Unique Unpack Unsqueeze Upsample Where
    Xor""".split()
)
# The MACs for each element of the first output.
_MACS_PER_ELEMENT: dict[str, Callable[[NodeContext], int]] = {
    "DeformConv": lambda node: prod(node.inputs[1].shape[1:]),
    "CausalConvWithState": lambda node: prod(node.inputs[1].shape[1:]),
    "GroupedMatMul": lambda node: node.x.shape[-1],
}


def get_dims(value: ValueInfoProto) -> list[int | str | None] | None:
    """Return a size, a name or None for each axis, or None if not even the rank is recorded."""
    tensor_type = value.type.tensor_type
    if not tensor_type.HasField("shape"):
        return None
    dims: list[int | str | None] = []
    for dim in tensor_type.shape.dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            dims.append(dim.dim_value)
        else:
            dims.append(dim.dim_param or None)
    return dims


class ShapeResolver:
    def __init__(self, model: ModelProto, input_shapes: Mapping[str, Shape]) -> None:
        self._model = model
        self._named_sizes: dict[str | None, int] = {}
        self._has_declared_inputs = True
        for value in model.graph.input:
            for dim, size in zip(get_dims(value) or (), input_shapes.get(value.name, ())):
                if isinstance(dim, str):
                    self._named_sizes[dim] = size
                elif dim not in (None, size):
                    self._has_declared_inputs = False

    @cached_property
    def _recorded_values(self) -> dict[str, ValueInfoProto]:
        if not self._has_declared_inputs:
            return {}
        return {value.name: value for value in (*self._model.graph.value_info, *self._model.graph.output)}

    def _resolve(self, values: Mapping[str, ValueInfoProto], names: list[str]) -> dict[str, TensorType]:
        """Return the type of each of `names` for which `values` gives every size."""
        types = {}
        for name in filter(values.__contains__, names):
            dims = get_dims(values[name])
            if dims is not None and all(isinstance(dim, int) or dim in self._named_sizes for dim in dims):
                shape = tuple(dim if isinstance(dim, int) else self._named_sizes[dim] for dim in dims)
                types[name] = shape, get_dtype(values[name].type.tensor_type.elem_type)
        return types

    def get_output_types(self, proto: NodeProto, operands: Mapping[str, Operand]) -> dict[str, TensorType]:
        names = [name for name in proto.output if name]
        recorded_types = self._resolve(self._recorded_values, names)
        if len(recorded_types) == len(names):
            return recorded_types
        return self._resolve(self._infer_values(proto, operands), names) | recorded_types

    def _infer_values(self, proto: NodeProto, operands: Mapping[str, Operand]) -> dict[str, ValueInfoProto]:
        """Run ONNX's shape inference on a graph of this one node."""
        import onnx
        from onnx import helper

        data_types = {dtype: number for number, dtype in reversed(DTYPES.items()) if number}
        constants = {name: specialize(list(get_elements(x))) for name, x in operands.items() if is_foldable(x)}
        try:
            inputs = [helper.make_tensor_value_info(name, data_types[x.dtype], x.shape) for name, x in operands.items()]
            initializers = [
                helper.make_tensor(name, data_types[operands[name].dtype], operands[name].shape, elements)
                for name, elements in constants.items()
            ]
            graph = helper.make_graph(
                [onnx.NodeProto.FromString(proto.SerializeToString())], "g", inputs, [], initializers
            )
            opsets = [helper.make_opsetid(opset.domain, opset.version) for opset in self._model.opset_import]
            inferred = onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets))
        except Exception:  # ONNX's C++ checks raise exception types of their own.
            return {}
        return {value.name: value for value in inferred.graph.value_info}


def _describe_arguments(node: NodeContext, proto: NodeProto) -> str:
    """Return the node's attributes and literal inputs as text. A subgraph is represented by a checksum."""
    from zlib import crc32

    arguments = dict(node.attributes)
    for attribute in proto.attribute:
        if attribute.type == attribute.GRAPH:
            arguments[attribute.name] = crc32(attribute.g.SerializeToString())
    for position, x in enumerate(node.inputs):
        if is_foldable(x) and x.weight.status == LITERAL:
            arguments[f"input{position}"] = x
    return format_arguments(arguments)


def add_opaque_rows(
    node: NodeContext, proto: NodeProto, operator_name: str, shapes: ShapeResolver
) -> tuple[list[Result | None], Result | None]:
    """Return a row for each output, or None where its shape is unknown, and then a row that ends the table if any."""
    builder, function = node.builder, to_snake_case(node.op_type)
    named_operands = {name: x for name, x in zip(proto.input, node.inputs) if isinstance(x, Result | Initializer)}
    operands = sorted(named_operands.values(), key=lambda x: isinstance(x, Initializer)) or [
        Result(0, builder.tensors[0])
    ]
    is_zero_mac = operator_name in ZERO_MAC_OPERATORS
    fields: dict[str, Any] = {
        "arguments": _describe_arguments(node, proto),
        "hides_weights": bool(get_subgraphs(proto)) or (not is_zero_mac and any(map(may_pack_weights, operands))),
    }
    if operator_name in _SAME_SHAPE:
        operands.sort(key=lambda x: x is not node.x)
        is_pointwise = operator_name in _POINTWISE
        return [
            builder.add_opaque(function, operands, None, node.x.dtype, work=0, pointwise=is_pointwise, **fields)
        ], None
    output_types = shapes.get_output_types(proto, named_operands)
    macs = 0 if is_zero_mac else None
    if operator_name in _MACS_PER_ELEMENT and proto.output[0] in output_types:
        macs = _MACS_PER_ELEMENT[operator_name](node) * prod(output_types[proto.output[0]][0])
    results: list[Result | None] = []
    for name in proto.output:
        if name not in output_types:
            results.append(None)
        elif any(results):
            row = builder.add_opaque(function, operands, *output_types[name], work=0, **fields)
            results.append(builder.mark_removable(row))
        else:
            results.append(builder.add_opaque(function, operands, *output_types[name], work=macs, **fields))
    if any(result is None and node.graph.use_counts[name] for name, result in zip(proto.output, results)):
        return results, builder.add_terminal_opaque(function, operands, **fields)
    return results, None
