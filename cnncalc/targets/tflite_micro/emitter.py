"""Builds the operators and tensors of a predicted .tflite file."""

from collections.abc import Hashable, Sequence

from cnncalc.ir.shape import Shape
from cnncalc.ir.tensor import is_float
from cnncalc.ir.tflite_model import LiteOperator, LiteTensor

# The converter folds a norm or a bias into these, and a ReLU into these and into elementwise arithmetic.
WEIGHTED_OPERATORS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "CONV_3D")
_FUSING_OPERATORS = (*WEIGHTED_OPERATORS, "ADD", "SUB", "MUL", "DIV")
# The small constants of these are usually equal whatever the shape, and equal constants are stored once.
_SHAPE_INDEPENDENT_CONSTANTS = ("MEAN", "PAD", "MUL", "ADD")


class Emitter:
    """Tensors are referred to by index."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.layer_name = ""  # the name of the operators and tensors that are added next
        self.tensors: list[LiteTensor] = []
        self.operators: list[LiteOperator] = []
        self.fusable: dict[int, str] = {}  # the outputs into which a later layer may fold, with their operators' codes
        self.expanded: set[int] = set()  # 1-D feature maps that have the extra axis which 2-D operators need
        self._small_constants: dict[tuple[str, Shape, int], int] = {}
        self._shared_weights: dict[Hashable, tuple[int, int]] = {}

    @property
    def is_quantized(self) -> bool:
        return self.dtype == "int8"

    def add_tensor(self, shape: Shape, dtype: str = "float32", is_constant: bool = False, scale_count: int = 1) -> int:
        """Add a tensor that has `dtype` in the network. The converter stores floats in the model's dtype."""
        if is_float(dtype) or (self.is_quantized and dtype == "uint8"):
            dtype = self.dtype
        elif dtype == "int64":
            dtype = "int32"
        if not (self.is_quantized and dtype == "int8"):
            scale_count = 0
        self.tensors.append(LiteTensor(self.layer_name, shape, dtype, is_constant, scale_count=scale_count))
        return len(self.tensors) - 1

    def _get_small_constant(self, code: str, shape: Shape, position: int) -> int:
        key = code, () if code in _SHAPE_INDEPENDENT_CONSTANTS else shape, position
        if key not in self._small_constants:
            self._small_constants[key] = self.add_tensor((len(shape),), "int32", is_constant=True)
        return self._small_constants[key]

    def emit(self, sequence: str, inputs: Sequence[int], shape: Shape, dtype: str = "float32") -> int:
        """Add a chain of operators whose outputs all have `shape`, and return the last output.

        `sequence` has their codes, separated by spaces. `MEAN:1` is an operator with one small constant input.
        """
        for entry in sequence.split():
            code, _, constant_count = entry.partition(":")
            constants = [
                self._get_small_constant(code, shape, position) for position in range(int(constant_count or 0))
            ]
            inputs = [self.emit_operator(code, [*inputs, *constants], shape, dtype)]
        return inputs[0]

    def emit_operator(self, code: str, inputs: Sequence[int], shape: Shape, dtype: str = "float32") -> int:
        output = self.add_tensor(shape, dtype)
        self.operators.append(LiteOperator(code, self.layer_name, inputs, [output]))
        if code in _FUSING_OPERATORS:
            self.fusable[output] = code
        if code != "RESHAPE" and not self.expanded.isdisjoint(inputs):
            self.expanded.add(output)
        return output

    def emit_weighted(self, code: str, x: int, kernel_shape: Shape, shape: Shape, identity: Hashable = None) -> int:
        """Add an operator with a bias and per-channel scales. Those with the same `identity` share their weights."""
        channel_count = shape[-1]
        if identity is None or identity not in self._shared_weights:
            kernel = self.add_tensor(kernel_shape, is_constant=True, scale_count=channel_count)
            scale_count = self.tensors[kernel].scale_count
            self.tensors.append(LiteTensor(self.layer_name, (channel_count,), "int32", True, scale_count=scale_count))
            self._shared_weights[identity] = kernel, len(self.tensors) - 1
        kernel, bias = self._shared_weights[identity]
        if code == "TRANSPOSE_CONV":
            return self.emit_operator(code, [self._get_small_constant(code, shape, 0), kernel, x, bias], shape)
        return self.emit_operator(code, [x, kernel, bias], shape)

    def emit_in_float(self, code: str, x: int) -> int:
        """Add an operator that the converter cannot quantize."""
        shape = self.tensors[x].shape
        if not self.is_quantized:
            return self.emit(code, [x], shape)
        for float_code in ("DEQUANTIZE", code):
            x = self.emit(float_code, [x], shape)
            self.tensors[x] = self.tensors[x]._replace(dtype="float32", scale_count=0)
        return self.emit("QUANTIZE", [x], shape)

    def fold_into(self, x: int) -> int:
        """Fold the current layer into the operator that writes `x`. The converter appends its name to the tensor's."""
        self.tensors[x] = self.tensors[x]._replace(name=f"{self.tensors[x].name};{self.layer_name}")
        return x
