"""Predicts the operators and tensors that TensorFlow's converter makes of a network, for a batch of one."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from math import prod

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.shape import Shape
from cnncalc.ir.tflite_model import LiteGraph, LiteModel
from cnncalc.ir.weights import BUFFERS, WEIGHTS
from cnncalc.ir.window import Window, compute_window
from cnncalc.ops.attention import AttentionLayer
from cnncalc.ops.constant import Constant
from cnncalc.ops.conv import Convolution, SeparableConv
from cnncalc.ops.movement import Flatten, Permute
from cnncalc.ops.norm import Bias, LayerNorm, Rescale, RmsNorm, Scale
from cnncalc.ops.resize import Pad
from cnncalc.support.registry import Registry
from cnncalc.targets.tflite_micro.emitter import WEIGHTED_OPERATORS, Emitter

# The layer types that become a fixed sequence of operators; see `Emitter.emit`. A layer type that has neither a
# sequence nor a rule becomes an operator of its own name, and so is reported as one that the runtime lacks.
OPERATOR_SEQUENCES = {
    "relu": "RELU",
    "relu6": "RELU6",
    "leaky_relu": "LEAKY_RELU",
    "sigmoid": "LOGISTIC",
    "tanh": "TANH",
    "hardswish": "HARD_SWISH",
    "gelu": "GELU",
    "softmax": "SOFTMAX",
    "log_softmax": "LOG_SOFTMAX",
    "softplus": "EXP ADD:1 LOG",
    "mish": "EXP ADD:1 LOG TANH MUL",
    "clip": "MINIMUM:1 MAXIMUM:1",
    "power": "MUL",
    "sub": "SUB",
    "mul": "MUL",
    "div": "DIV",
    "pow": "POW",
    "maximum": "MAXIMUM",
    "minimum": "MINIMUM",
    "average": "ADD MUL:1",
    "compare": "LESS",
    "where": "SELECT_V2",
    "concat": "CONCATENATION",
    "class_token": "CONCATENATION",
    "positions": "ADD",
    "prelu": "PRELU",
    "matmul": "BATCH_MATMUL",
    "einsum": "BATCH_MATMUL",
    "gather": "GATHER",
    "global_avg_pool": "MEAN:1",
    "global_max_pool": "REDUCE_MAX:1",
    "adaptive_max_pool": "MAX_POOL_2D",
    "flatten": "RESHAPE:1",
    "reshape": "RESHAPE:1",
    "tokens": "RESHAPE:1",
    "permute": "TRANSPOSE:1",
    "channel_shuffle": "RESHAPE:1 TRANSPOSE:1 RESHAPE:1",
    "pixel_shuffle": "DEPTH_TO_SPACE",
    "pixel_unshuffle": "SPACE_TO_DEPTH",
    "slice": "STRIDED_SLICE:3",
    "crop": "STRIDED_SLICE:3",
    "roll": "STRIDED_SLICE:3 CONCATENATION",
    "assign": "DYNAMIC_UPDATE_SLICE:1",
    "pad_axis": "PAD:1",
    "expand": "BROADCAST_TO:1",
    "tile": "TILE:1",
    "flip": "REVERSE_V2:1",
    "cast": "CAST",
    "lrn": "LOCAL_RESPONSE_NORMALIZATION",
    "unfold": "FlexExtractImagePatches",
    "subsample": "AVERAGE_POOL_2D MUL",
    **dict.fromkeys(("identity", "detach", "dropout", "idle"), ""),
}
_REDUCTIONS = {"sum": "SUM", "argmax": "ARG_MAX", "argmin": "ARG_MIN"}
_REDUCTIONS |= {"max": "REDUCE_MAX", "min": "REDUCE_MIN", "prod": "REDUCE_PROD"}
_POOL_NAMES = {"max_pool": "MAX", "avg_pool": "AVERAGE"}
_RESIZES = {"linear": "RESIZE_BILINEAR", "cubic": "FlexResizeBicubic"}
# The main operator of a function that TFLite spells out.
_MATH_OPERATORS = {"reciprocal": "DIV", "softsign": "DIV", "log1p": "LOG", "expm1": "EXP", "log_sigmoid": "LOG"}
_QUANTIZED_MATH = ("ABS", "RSQRT", "EXP", "LOG")


class _Converter(Emitter):
    def __init__(self, report: Report, dtype: str) -> None:
        super().__init__(dtype)
        self.rows = report.all_rows
        self.use_counts = Counter(
            [source for row in self.rows for source in row.node.value_sources] + [*report.network.outputs]
        )
        self.outputs: list[int] = []  # for each row so far, its tensor
        for row, depends_on_input in zip(self.rows, report.network.find_input_dependents()):
            self.layer_name, use_count = row.name, self.use_counts[len(self.outputs)]
            if row.is_input:
                output = self.add_tensor(row.tensor.shape, row.tensor.dtype)
            elif depends_on_input:
                output = self._convert_row(row, [self.outputs[source] for source in row.node.inputs])
            else:  # The converter folds it to a constant.
                shape = row.tensor.shape if use_count or isinstance(row.layer, Constant) else ()
                output = self.add_tensor(shape, row.tensor.dtype, is_constant=True)
            if use_count > 1:
                self.fusable.pop(output, None)
            self.outputs.append(output)

    def _convert_row(self, row: Row, inputs: list[int]) -> int:
        """Add the row's operators, after a reshape if a 1-D feature map must gain or lose its extra axis."""
        layer, sequence = row.layer, OPERATOR_SEQUENCES.get(row.layer.layer_type, row.layer.layer_type)
        if not sequence or (isinstance(layer, Permute) and row.tensor.is_feature_map):
            return inputs[0]
        needs_extra_axis = layer.family in ("conv", "pool") and len(row.windows) == 1
        if needs_extra_axis != (inputs[0] in self.expanded) and not layer.is_pointwise and type(layer) is not Flatten:
            inputs[0] = self.emit("RESHAPE:1", inputs[:1], self.tensors[inputs[0]].shape)
            if needs_extra_axis:
                self.expanded.add(inputs[0])
        if layer.layer_type in _RULES:
            output = _RULES[layer.layer_type](self, row, inputs)
        elif layer.family == "activation" and not row.weight_specs:
            return self._emit_activation(layer.layer_type, inputs[0])
        else:
            weights = [self.add_tensor(slot.shape, is_constant=True) for slot in row.weight_specs]
            output = self.emit(sequence, inputs + weights, _get_output_shape(row), row.tensor.dtype)
        if layer.final_activation and layer.family != "activation":
            return self._emit_activation(layer.final_activation, output)
        return output

    def _emit_activation(self, layer_type: str, x: int) -> int:
        shape = self.tensors[x].shape
        match layer_type:
            case "relu" | "relu6" if self.fusable.pop(x, None):
                return self.fold_into(x)
            case "silu":
                return self.emit("MUL", [x, self.emit("LOGISTIC", [x], shape)], shape)
            case "hardsigmoid" if self.fusable.pop(x, None):
                return self.emit("MUL:1", [x], shape)
            case "hardsigmoid":
                return self.emit("ADD:1 MUL:1", [x], shape)
            case "elu" | "selu":
                return self.emit_in_float("ELU", x)
        return self.emit(OPERATOR_SEQUENCES.get(layer_type, layer_type), [x], shape)

    def emit_window_padding(self, row: Row, x: int) -> int:
        """Add a pad unless the windows are unpadded or padded as `same`, which is all that the operators do."""
        windows, pads_zeros = row.sliding_windows, row.layer.get_field_values().get("padding_mode", "zeros") == "zeros"
        if all(not window.before and window.overhang <= 0 for window in windows):
            return x
        if pads_zeros and _has_same_padding(windows, [(0, 0)] * len(windows)):
            return x
        sizes = [window.size + window.before + max(window.after, window.overhang) for window in windows]
        shape = (row.operands[0].shape[0], *sizes, row.input[0])
        return self.emit("PAD:1" if pads_zeros else "MIRROR_PAD:1", [x], shape)


def _has_same_padding(windows: Sequence[Window], earlier_padding: Sequence[tuple[int, int]]) -> bool:
    """Return whether the windows lie where `same` puts them, if `earlier_padding` is counted as their own."""
    for window, (before, after) in zip(windows, earlier_padding):
        same = compute_window(
            window.size - before - after, window.kernel, window.stride, window.dilation, "same", False
        )
        if (same.before, same.output) != (window.before + before, window.output):
            return False
    return True


def _get_output_shape(row: Row) -> Shape:
    """Return it channels last."""
    shape = row.tensor.shape
    if row.tensor.channel_axis == 1:
        return (shape[0], *shape[2:], shape[1])
    return shape


def _get_kernel_shapes(row: Row) -> list[Shape]:
    return [slot.shape for slot in row.weight_specs if slot.role == WEIGHTS]


def _get_weight_identity(row: Row) -> Hashable:
    return next((weight.identity for weight in row.node.weights if weight), None)


_RULES: Registry[Callable[[_Converter, Row, list[int]], int]] = Registry()


@_RULES.register("conv", "depthwise_conv", "separable_conv")
def _convert_conv(converter: _Converter, row: Row, inputs: list[int]) -> int:
    x, shape, kernel_shapes = (
        converter.emit_window_padding(row, inputs[0]),
        _get_output_shape(row),
        _get_kernel_shapes(row),
    )
    if isinstance(row.layer, SeparableConv):
        x = converter.emit_weighted("DEPTHWISE_CONV_2D", x, kernel_shapes[0], (*shape[:-1], kernel_shapes[0][0]))
        return converter.emit_weighted("CONV_2D", x, kernel_shapes[1], shape)
    code = "CONV_2D"
    if len(shape) > 4:
        code = "CONV_3D"
    elif row.layer.is_depthwise(row.input):
        code = "DEPTHWISE_CONV_2D"
    return converter.emit_weighted(code, x, (sum(map(prod, kernel_shapes)),), shape, _get_weight_identity(row))


@_RULES.register("conv_transpose")
def _convert_conv_transpose(converter: _Converter, row: Row, inputs: list[int]) -> int:
    code = "CONV_3D_TRANSPOSE" if row.tensor.rank > 4 else "TRANSPOSE_CONV"
    kernel_shape = _get_kernel_shapes(row)[0]
    return converter.emit_weighted(code, inputs[0], kernel_shape, _get_output_shape(row), _get_weight_identity(row))


@_RULES.register("dense")
def _convert_dense(converter: _Converter, row: Row, inputs: list[int]) -> int:
    kernel_shape, shape = _get_kernel_shapes(row)[0], _get_output_shape(row)
    return converter.emit_weighted("FULLY_CONNECTED", inputs[0], kernel_shape, shape, _get_weight_identity(row))


@_RULES.register("embedding")
def _convert_embedding(converter: _Converter, row: Row, inputs: list[int]) -> int:
    table = converter.add_tensor(_get_kernel_shapes(row)[0], is_constant=True)
    return converter.emit("GATHER", [table, *inputs], _get_output_shape(row))


@_RULES.register("max_pool", "avg_pool")
def _convert_pool(converter: _Converter, row: Row, inputs: list[int]) -> int:
    name, rank = _POOL_NAMES[row.layer.layer_type], max(row.tensor.rank - 2, 2)
    return converter.emit(
        f"{name}_POOL_{rank}D", [converter.emit_window_padding(row, inputs[0])], _get_output_shape(row)
    )


@_RULES.register("adaptive_avg_pool")
def _convert_adaptive_pool(converter: _Converter, row: Row, inputs: list[int]) -> int:
    if row.input == row.output:
        return inputs[0]
    if prod(row.output[1:]) == 1:
        return converter.emit("MEAN:1", inputs, _get_output_shape(row))
    return converter.emit("AVERAGE_POOL_2D", inputs, _get_output_shape(row))


@_RULES.register("pad")
def _convert_pad(converter: _Converter, row: Row, inputs: list[int]) -> int:
    """A pad that makes the next convolution's padding `same` is folded into it."""
    assert isinstance(row.layer, Pad)
    if row.layer.mode != "zeros":
        return converter.emit("MIRROR_PAD:1", inputs, _get_output_shape(row))
    index = len(converter.outputs)
    for next_row in converter.rows[index + 1 : index + 2]:
        windows, is_only_use = (
            next_row.sliding_windows,
            converter.use_counts[index] == 1 and index in next_row.node.inputs,
        )
        is_unpadded = bool(windows) and not any(window.before or window.after for window in windows)
        if not (is_only_use and is_unpadded and isinstance(next_row.layer, Convolution)):
            break
        if _has_same_padding(windows, row.layer.compute_margins(row.input, row.output)):
            converter.fusable.pop(inputs[0], None)
            return inputs[0]
    return converter.emit("PAD:1", inputs, _get_output_shape(row))


@_RULES.register("batch_norm", "scale", "bias", "standardize", "rescale")
def _convert_affine(converter: _Converter, row: Row, inputs: list[int]) -> int:
    x, layer, codes = inputs[0], row.layer, ["MUL", "ADD"]
    if converter.fusable.get(x) in WEIGHTED_OPERATORS:
        return converter.fold_into(x)
    if isinstance(layer, Bias):
        codes.remove("MUL")
    elif isinstance(layer, Scale) or (isinstance(layer, Rescale) and not layer.offset):
        codes.remove("ADD")
    vector_size = row.weight_specs[0].size if row.weight_specs else 1
    for code in codes:
        x = converter.emit(code, [x, converter.add_tensor((vector_size,), is_constant=True)], _get_output_shape(row))
    return x


@_RULES.register("layer_norm", "rms_norm", "group_norm", "instance_norm")
def _convert_norm(converter: _Converter, row: Row, inputs: list[int]) -> int:
    x, shape = inputs[0], _get_output_shape(row)
    statistics_shape = (shape[-1], 1)
    if isinstance(row.layer, LayerNorm | RmsNorm):
        statistics_shape = (row.tensor.size // shape[-1], 1)
    mean = converter.emit("MEAN:1", [x], statistics_shape)
    if type(row.layer) is LayerNorm:
        squares = converter.emit("SQUARED_DIFFERENCE", [x, mean], shape)
    else:
        squares = converter.emit_in_float("SQUARE", converter.emit("SUB", [x, mean], shape))
    inverse_deviation = converter.emit("MEAN:1 SUB MEAN:1 MUL SUB ADD:1 RSQRT", [squares], statistics_shape)
    vectors = [converter.add_tensor(slot.shape, is_constant=True) for slot in row.weight_specs if slot.role != BUFFERS]
    normalized = converter.emit("MUL", [converter.emit("SUB", [x, mean], shape), inverse_deviation], shape)
    return converter.emit("ADD", [converter.emit("MUL", [normalized, *vectors[:1]], shape), *vectors[1:]], shape)


@_RULES.register("add")
def _convert_add(converter: _Converter, row: Row, inputs: list[int]) -> int:
    total = inputs[0]
    for addend in inputs[1:]:
        total = converter.emit("ADD", [total, addend], _get_output_shape(row))
    return total


@_RULES.register("upsample")
def _convert_upsample(converter: _Converter, row: Row, inputs: list[int]) -> int:
    code = _RESIZES.get(row.layer.get_field_values()["mode"], "RESIZE_NEAREST_NEIGHBOR")
    return converter.emit(f"{code}:1", inputs, _get_output_shape(row))


@_RULES.register("reduce")
def _convert_reduce(converter: _Converter, row: Row, inputs: list[int]) -> int:
    code = _REDUCTIONS.get(row.layer.get_field_values()["how"], "MEAN")
    return converter.emit(f"{code}:1", inputs, _get_output_shape(row), row.tensor.dtype)


@_RULES.register("math")
def _convert_math(converter: _Converter, row: Row, inputs: list[int]) -> int:
    function = row.layer.get_field_values()["function"]
    if function == "not":
        return converter.emit("LOGICAL_NOT", inputs, _get_output_shape(row), "bool")
    code = _MATH_OPERATORS.get(function, function.upper())
    if code in _QUANTIZED_MATH:
        return converter.emit(code, inputs, _get_output_shape(row))
    return converter.emit_in_float(code, inputs[0])


@_RULES.register("attention", "dot_attention")
def _convert_attention(converter: _Converter, row: Row, inputs: list[int]) -> int:
    assert isinstance(row.layer, AttentionLayer)
    heads, kernel_shapes = row.layer.count_heads(*row.operands), _get_kernel_shapes(row)
    operands = (inputs + inputs[-1:] * 2)[:3]  # the queries, keys and values
    for position, (kernel_shape, token_count) in enumerate(
        zip(kernel_shapes, (heads.query_count, heads.key_count, heads.key_count))
    ):
        shape = (1, token_count, kernel_shape[0])
        projection = converter.emit_weighted("FULLY_CONNECTED", operands[position], kernel_shape, shape)
        operands[position] = converter.emit("RESHAPE:1 TRANSPOSE:1", [projection], shape)
    scores = converter.emit(
        "BATCH_MATMUL MUL:1 SOFTMAX", operands[:2], (heads.head_count, heads.query_count, heads.key_count)
    )
    if not kernel_shapes:
        return converter.emit("BATCH_MATMUL", [scores, operands[2]], row.tensor.shape)
    shape = (1, heads.query_count, kernel_shapes[3][1])
    merged_heads = converter.emit("BATCH_MATMUL TRANSPOSE:1 RESHAPE:1", [scores, operands[2]], shape)
    return converter.emit_weighted("FULLY_CONNECTED", merged_heads, kernel_shapes[3], row.tensor.shape)


@_RULES.register("lstm", "gru", "rnn", "conv_lstm")
def _convert_recurrent(converter: _Converter, row: Row, inputs: list[int]) -> int:
    """It becomes a loop over a transposed copy of the sequence, with counters, slices and gates."""
    sequence = converter.emit("TRANSPOSE:1", inputs[:1], row.operands[0].shape)
    for kernel_shape in _get_kernel_shapes(row):
        shape = (1, kernel_shape[0])
        gates = converter.emit_weighted("FULLY_CONNECTED", sequence, kernel_shape, shape)
        gates = converter.emit("ADD:1 LESS:1 GATHER:1 ADD SPLIT:1 LOGISTIC MUL TANH MUL RESHAPE:1", [gates], shape)
    return converter.emit("WHILE", [gates, sequence, *inputs], _get_output_shape(row))


@_RULES.register("opaque")
def _convert_opaque(converter: _Converter, row: Row, inputs: list[int]) -> int:
    return converter.emit_operator(
        row.layer.get_field_values()["function"], inputs, _get_output_shape(row), row.tensor.dtype
    )


def predict_conversion(report: Report, dtype: str) -> LiteModel:
    """Return the model that the converter would write for `dtype`, which is int8 or float32."""
    converter = _Converter(report, dtype)
    inputs = converter.outputs[: len(report.network.input_tensors)]
    outputs = [converter.outputs[index] for index in report.network.outputs]
    return LiteModel([LiteGraph(converter.tensors, converter.operators, inputs, outputs)])
