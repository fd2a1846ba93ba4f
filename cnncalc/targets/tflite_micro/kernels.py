"""TFLite Micro's reference kernels: the dtypes that each accepts, and the memory that it requests in `Prepare`.

The figures are those of a 64-bit host, which are slightly above a 32-bit board's. `benchmarks/micro_kernels.py`
measures them, and the tests compare these tables with its results.
"""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple

from cnncalc.ir.tensor import BITS, is_float
from cnncalc.ir.tflite_model import LiteGraph, LiteOperator, LiteTensor

_ANY_DTYPE = " ".join(BITS)
# By the dtypes that they accept, each kernel's name and the bytes of its fixed state.
_KERNEL_GROUPS = {
    "float32": """CEIL:0 COS:0 EXP:0 FLOOR:0 FLOOR_DIV:0 FLOOR_MOD:0 L2_POOL_2D:72 LOG:0 NEG:0 ROUND:0 SIN:0 SQRT:0
        SQUARE:0""",
    "float32 int8": """ADD_N:48 ARG_MAX:4 ARG_MIN:4 BATCH_TO_SPACE_ND:0 CUMSUM:48 DEPTH_TO_SPACE:36 ELU:256
        EMBEDDING_LOOKUP:32 GATHER:24 GATHER_ND:16 HARD_SWISH:32 L2_NORMALIZATION:20 LOG_SOFTMAX:48 MIRROR_PAD:36
        REDUCE_MAX:52 REDUCE_MIN:52 RESIZE_BILINEAR:4 SPACE_TO_BATCH_ND:16 SPACE_TO_DEPTH:36 SVDF:60""",
    "float32 int8 int16": """ABS:32 AVERAGE_POOL_2D:72 BATCH_MATMUL:80 CONV_2D:108 DEPTHWISE_CONV_2D:108 EXPAND_DIMS:0
        FULLY_CONNECTED:112 LEAKY_RELU:36 LOGISTIC:16 MAX_POOL_2D:72 MEAN:52 PRELU:32 RELU:32 RELU6:16
        RESIZE_NEAREST_NEIGHBOR:4 RSQRT:32 SELECT_V2:16 SOFTMAX:84 SUM:52 TANH:16 TRANSPOSE:0 TRANSPOSE_CONV:116
        UNIDIRECTIONAL_SEQUENCE_LSTM:704""",
    "float32 int8 int32": "DIV:36 FILL:0",
    "float32 int8 int32 int64": "GREATER_EQUAL:32 LESS:32 LESS_EQUAL:32 ZEROS_LIKE:0",
    "float32 int8 int32 int64 bool": "EQUAL:32 NOT_EQUAL:32",
    "float32 int8 int16 int32": """ADD:72 DYNAMIC_UPDATE_SLICE:0 MUL:52 PAD:64 PADV2:64 SPLIT:4 SPLIT_V:4
        SQUARED_DIFFERENCE:112 SUB:72 UNPACK:8""",
    "float32 int8 int16 int32 bool": "SLICE:0 STRIDED_SLICE:120",
    "float32 int8 int16 int32 int64": "GREATER:32 MAXIMUM:0 MINIMUM:0 PACK:8",
    "float32 int8 int16 int32 int64 bool": "CONCATENATION:88",
    "float32 int8 int16 int32 int64 uint8 bool": "REVERSE_V2:0",
    "float32 int8 int16 int32 uint8": "QUANTIZE:32",
    "float32 int8 int16 int32 uint32 bool": "CAST:8",
    "int8 int16 uint8": "DEQUANTIZE:32",
    "bool": "LOGICAL_NOT:0 REDUCE_ALL:52",
    "int16": """SignalDelay:112 SignalEnergy:16 SignalFftAutoScale:0 SignalFramer:128 SignalStacker:112
        SignalWindow:16""",
    "float32 int16": "SignalOverlapAdd:48",
    "float32 int16 int32": "SignalIrfft:336 SignalRfft:336",
    "float32 uint8": "TFLite_Detection_PostProcess:112",
    _ANY_DTYPE: """ASSIGN_VARIABLE:0 BROADCAST_ARGS:0 BROADCAST_TO:0 CALL_ONCE:32 CIRCULAR_BUFFER:16 IF:32 LOGICAL_AND:0
        LOGICAL_OR:0 READ_VARIABLE:0 RESHAPE:36 SHAPE:4 SQUEEZE:36 SignalFilterBank:64 SignalFilterBankLog:16
        SignalFilterBankSpectralSubtraction:64 SignalFilterBankSquareRoot:0 SignalPCAN:16 TFLM_DECODE:32 VAR_HANDLE:48
        WHILE:32 ethos-u:32""",
}
# The position of the input whose dtype selects the implementation, where that is not the first.
_DATA_POSITIONS = {"EMBEDDING_LOOKUP": 1, "FILL": 1, "SELECT_V2": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_INT4_KERNELS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_WEIGHT_DTYPES = {"float32": "float32", "int8": "int8", "int16": "int8"}  # by the input's dtype
_SOFTMAX_TABLE_BYTES = {"int16": 2080}
_ABSENT = LiteTensor("", (0,), "float32")


class Kernel(NamedTuple):
    dtypes: list[str]
    state_bytes: int


KERNELS = {
    entry.partition(":")[0]: Kernel(dtypes.split(), int(entry.partition(":")[2]))
    for dtypes, entries in _KERNEL_GROUPS.items()
    for entry in entries.split()
}


class KernelCall(NamedTuple):
    """An operator with its tensors. One that is omitted has no elements."""

    code: str
    inputs: list[LiteTensor]
    output: LiteTensor
    options: Mapping[str, Any]

    def get_input(self, position: int) -> LiteTensor:
        if position < len(self.inputs):
            return self.inputs[position]
        return _ABSENT

    def get_count(self, option: str) -> int:
        return max(int(self.options.get(option, 0)), 0)

    @property
    def data(self) -> LiteTensor:
        return self.get_input(_DATA_POSITIONS.get(self.code, 0))


def create_call(graph: LiteGraph, operator: LiteOperator) -> KernelCall:
    tensors = [graph.tensors[index] if index >= 0 else _ABSENT for index in (*operator.inputs, *operator.outputs, -1)]
    return KernelCall(operator.code, tensors[: len(operator.inputs)], tensors[len(operator.inputs)], operator.options)


def find_missing_kernel(call: KernelCall) -> str | None:
    """Return a description of the kernel that the runtime lacks for `call`, or None if it has one."""
    if call.code not in KERNELS:
        return call.code
    dtype, weight_dtype = call.data.dtype, call.get_input(1).dtype
    if dtype not in KERNELS[call.code].dtypes:
        return f"{call.code} on {dtype} tensors"
    if call.code in (*_CONVOLUTIONS, "FULLY_CONNECTED"):
        is_int4 = (dtype, weight_dtype) == ("int8", "int4") and call.code in _INT4_KERNELS
        if weight_dtype != _WEIGHT_DTYPES[dtype] and not is_int4:
            return f"{call.code} with {dtype} activations and {weight_dtype} weights"
    if call.code == "STRIDED_SLICE" and call.options.get("offset"):
        return "STRIDED_SLICE with offset"
    return None


def _list_unpacking_scratch(call: KernelCall) -> list[int]:
    """An int4 kernel is unpacked whole, to one byte for each weight."""
    weights = call.get_input(1)
    if weights.dtype == "int4":
        return [weights.element_count]
    return []


def _list_accumulators(call: KernelCall) -> list[int]:
    if is_float(call.output.dtype):
        return []
    return [4 * call.output.element_count]


def _list_reduction_scratch(call: KernelCall) -> list[int]:
    return [4 * len(call.data.shape), 4 * call.get_input(1).element_count]


def _list_transposed_conv_scratch(call: KernelCall) -> list[int]:
    if call.data.dtype != "int16":
        return _list_accumulators(call)
    bias = call.get_input(3)
    if bias.dtype == "int16":  # It is widened to int64.
        return [8 * bias.element_count, 8 * call.output.element_count]
    return [8 * call.output.element_count]


def _list_detection_scratch(call: KernelCall) -> list[int]:
    box_count, max_detections = prod(call.data.shape[1:2]), call.get_count("max_detections")
    # The int32 or float32 values that it keeps for each box, in the order of its requests.
    widths = [4, prod(call.get_input(1).shape[2:]), 1, 1, max_detections, max_detections, 1, max_detections]
    widths += [max(call.get_count("num_classes"), max_detections), min(box_count, max_detections)]
    return [box_count, *(4 * box_count * width for width in widths)]


def _count_fft_bytes(call: KernelCall) -> int:
    return call.get_count("fft_length") * BITS[call.data.dtype] // 8


_SCRATCH_RULES: dict[str, Callable[[KernelCall], list[int]]] = {
    **dict.fromkeys(_INT4_KERNELS, _list_unpacking_scratch),
    **dict.fromkeys(("MEAN", "SUM"), lambda call: _list_accumulators(call) + _list_reduction_scratch(call)),
    **dict.fromkeys(("REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN"), _list_reduction_scratch),
    "ADD_N": lambda call: [8 * len(call.inputs)],
    "MIRROR_PAD": lambda call: [4 * len(call.data.shape)] * 2,
    "SVDF": lambda call: [4 * prod(call.data.shape[:1] + call.get_input(1).shape[:1]), *_list_accumulators(call)],
    "SignalRfft": lambda call: [_count_fft_bytes(call)],
    "TFLite_Detection_PostProcess": _list_detection_scratch,
    "TRANSPOSE_CONV": _list_transposed_conv_scratch,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lambda call: [call.get_input(19).byte_count] * 4,
}


def list_scratch_buffers(call: KernelCall) -> list[int]:
    """Return the size of each buffer that the kernel needs only while it runs."""
    if call.code not in _SCRATCH_RULES:
        return []
    return [size for size in _SCRATCH_RULES[call.code](call) if size]


def _count_channel_state(call: KernelCall) -> int:
    """A multiplier and a shift for each output channel."""
    return 8 * prod(call.output.shape[-1:])


def _count_dense_state(call: KernelCall) -> int:
    if call.get_input(1).scale_count > 1:
        return _count_channel_state(call)
    return 0


def _count_matmul_state(call: KernelCall) -> int:
    """It keeps a transposed copy of each operand that is not stored with the summed axis last."""
    needs_copy = (call.options.get("adj_x"), not call.options.get("adj_y"))
    return sum(operand.byte_count + 48 for operand, is_copied in zip(call.inputs, needs_copy) if is_copied)


def _count_ring_buffers(call: KernelCall, capacity: int) -> int:
    """A ring buffer for each row of the input, which stores its int16 elements twice."""
    return 4 * capacity * prod(call.data.shape[:-1])


def _count_framer_state(call: KernelCall) -> int:
    step = call.get_count("frame_step") or 1
    return _count_ring_buffers(call, -(-call.get_count("frame_size") // step) * step)


_STATE_RULES: dict[str, Callable[[KernelCall], int]] = {
    **dict.fromkeys(_CONVOLUTIONS, _count_channel_state),
    **dict.fromkeys(("SignalIrfft", "SignalRfft"), lambda call: 5 * _count_fft_bytes(call) // 2),
    "BATCH_MATMUL": _count_matmul_state,
    "FULLY_CONNECTED": _count_dense_state,
    "SOFTMAX": lambda call: _SOFTMAX_TABLE_BYTES.get(call.data.dtype, 0),
    "SignalDelay": lambda call: _count_ring_buffers(call, prod(call.data.shape[-1:]) + call.get_count("delay_length")),
    "SignalFilterBank": lambda call: 8 * call.get_count("num_channels"),
    "SignalFilterBankSpectralSubtraction": lambda call: 4 * call.get_count("num_channels"),
    "SignalFramer": _count_framer_state,
    "SignalOverlapAdd": lambda call: call.data.byte_count // max(prod(call.data.shape[-2:-1]), 1),
    "SignalStacker": lambda call: _count_ring_buffers(call, call.output.element_count),
}


def count_state_bytes(call: KernelCall) -> int:
    """Return the bytes that the kernel keeps for the interpreter's lifetime."""
    if call.code not in KERNELS:
        return 0
    state_bytes = KERNELS[call.code].state_bytes
    if call.code in _STATE_RULES:
        state_bytes += _STATE_RULES[call.code](call)
    return state_bytes
