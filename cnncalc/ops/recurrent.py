"""Recurrent layers."""

from math import prod
from operator import index
from typing import ClassVar

from cnncalc.ir import fields
from cnncalc.ir.descriptor import field
from cnncalc.ir.fields import Padding, PerAxis
from cnncalc.ir.index_map import DependenceType, IndexMap
from cnncalc.ir.integers import assume_equal
from cnncalc.ir.layer import Layer, LayerCall
from cnncalc.ir.shape import CHANNELS_LAST, Shape
from cnncalc.ir.symbolic import is_symbolic
from cnncalc.ir.tensor import Tensor, create_feature_map
from cnncalc.ir.terms import get_value
from cnncalc.ir.weights import BIASES, WEIGHTS, WeightSpec
from cnncalc.ops.activation import FUSED_ACTIVATION
from cnncalc.ops.conv import Conv
from cnncalc.support import limits
from cnncalc.support.diagnostics import ShapeInferenceError
from cnncalc.support.literals import Value


class SequenceLayer(Layer):
    family = "recurrent"
    category = "recurrent"

    sequence: bool = field(
        fields.FLAG, "return every step, and not just the last", default=True, aliases="return_sequences"
    )
    reverse: bool = field(fields.FLAG, "start at the last step; results stay in the input's order", default=False)
    bias: bool = field(fields.FLAG, "add biases", default=True, aliases="use_bias")
    activation: str | None = field(FUSED_ACTIVATION, "the state's activation", default="tanh")
    gate_activation: str | None = field(
        FUSED_ACTIVATION, "the gates' activation", default="sigmoid", aliases="recurrent_activation"
    )

    def split_values(self, role: str, values: Value) -> tuple[Value, ...]:
        if isinstance(values, tuple) and all(isinstance(array, tuple) for array in values):
            return values
        return (values,)


class Recurrent(SequenceLayer):
    """Reads tokens, or a 1-D feature map, as steps. Further inputs are the initial state and an LSTM's cell state."""

    gates: ClassVar[int]
    operand_counts = (1, 3)

    units: int = field(fields.COUNT, "the state's length", aliases="hidden_size")
    layers: int = field(fields.COUNT, "the number of stacked layers", default=1, aliases="num_layers")
    bidirectional: bool = field(fields.FLAG, "run in both directions, and concatenate the results", default=False)
    recurrent_bias: bool = field(fields.FLAG, "a second bias, for the state, as in PyTorch", default=True)
    in_features: int | None = field(fields.COUNT, "checked if given", default=None, aliases="input_size")

    @property
    def directions(self) -> int:
        if self.bidirectional:
            return 2
        return 1

    @property
    def state_size(self) -> int:
        return self.units

    def _count_steps(self, x: Tensor) -> int:
        return x.shape[3 - self.resolve_axis(x)]

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        if x.rank != 3 or self.resolve_axis(x) == 0:
            message = f"this layer needs steps and features, but its input is {x.describe_shape()}"
            candidate_fixes = [{"type": "tokens"}] if x.is_feature_map else []
            help = "give it tokens, or a feature map with one spatial axis"
            raise ShapeInferenceError("rank-mismatch", message, candidate_fixes=candidate_fixes, help=help)
        if index(self.layers) > limits.STACKED_LAYERS:
            message = f"layers={self.layers:,} exceeds the limit of {limits.STACKED_LAYERS:,}"
            raise ShapeInferenceError("limit", message, "layers", candidate_fixes=[{"layers": 1}])
        if self.bidirectional:
            features = self.state_size * 2
        else:
            features = self.state_size
        if not self.sequence:
            return Tensor((x.shape[0], features), dtype=x.dtype)
        return Tensor((x.shape[0], self._count_steps(x), features), None, int(x.batch_axis == 1), x.dtype)

    def check(self, call: LayerCall) -> None:
        x, *states = call.operands
        features = x.shape[self.resolve_axis(x)]
        if self.in_features is not None and not assume_equal(self.in_features, features):
            message = f"in_features is {self.in_features:,}, but each step has {features:,} features"
            raise ShapeInferenceError(
                "features-mismatch", message, "in_features", candidate_fixes=[{"in_features": features}]
            )
        for state, state_size in zip(states, (self.state_size, self.units)):
            expected_size = self.layers * self.directions * x.shape[0] * state_size
            if not assume_equal(state.size, expected_size):
                message = f"its initial state has {state.size:,} values, but needs {expected_size:,}"
                raise ShapeInferenceError(
                    "features-mismatch", message, "from", help="give one state for each layer and direction"
                )

    def get_cell_weights(self, input_features: int) -> list[WeightSpec]:
        """Return the arrays of one layer in one direction."""
        row_count = self.gates * self.units
        weights = [WeightSpec(WEIGHTS, (row_count, input_features)), WeightSpec(WEIGHTS, (row_count, self.state_size))]
        if self.bias:
            weights += [WeightSpec(BIASES, (row_count,))]
        if self.bias and self.recurrent_bias:
            weights += [WeightSpec(BIASES, (row_count,))]
        return weights

    @property
    def weight_roles(self) -> tuple[str, ...]:
        # `output` refuses more layers than the limit, and a symbolic number of them.
        if is_symbolic(get_value(self.layers)):
            layer_count = 1
        else:
            layer_count = min(self.layers, limits.STACKED_LAYERS)
        return tuple([weight.role for weight in self.get_cell_weights(1)] * self.directions * layer_count)

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        input_widths = [x.shape[self.resolve_axis(x)], *[self.state_size * self.directions] * (self.layers - 1)]
        return tuple(
            [weight.shape for width in input_widths for weight in self.get_cell_weights(width) * self.directions]
        )

    def count_macs(self, output: Tensor, x: Tensor, /, *others: Tensor) -> int:
        sample_macs = sum([slot.size for slot in self.get_weight_specs(x) if slot.role == WEIGHTS]) * self._count_steps(
            x
        )
        if x.shape[0] == 1:
            return sample_macs
        return sample_macs * x.shape[0]

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        return DependenceType.AT_MOST_GLOBAL


class Lstm(Recurrent):
    """Long short-term memory over tokens or a 1-D feature map. Its gate order is input, forget, cell, output."""

    layer_type = "lstm"
    gates = 4

    projection: int = field(fields.NATURAL, "project the state to this length", default=0, aliases="proj_size")

    @property
    def state_size(self) -> int:
        return self.projection or self.units

    def get_cell_weights(self, input_features: int) -> list[WeightSpec]:
        weights = super().get_cell_weights(input_features)
        if self.projection:
            weights.append(WeightSpec(WEIGHTS, (self.projection, self.units)))
        return weights


class Gru(Recurrent):
    """A gated recurrent unit over tokens or a 1-D feature map. Its gate order is reset, update, new."""

    layer_type = "gru"
    gates = 3

    reset_after: bool = field(fields.FLAG, "reset the state after its product, and not before", default=True)


class Rnn(Recurrent):
    """A plain recurrent layer over tokens or a 1-D feature map."""

    layer_type = "rnn"
    gates = 1


class ConvLstm(SequenceLayer):
    """An LSTM whose products are convolutions. Its input is steps, spatial sizes and channels, as in Keras."""

    layer_type = "conv_lstm"

    filters: int = field(fields.COUNT, "the state's channels", symbol="F")
    kernel: PerAxis = field(fields.SIZES, "the window's size", aliases="kernel_size", symbol="k")
    stride: PerAxis = field(fields.SIZES, "the step between windows", default=1, aliases="strides", symbol="s")
    padding: Padding = field(
        fields.create_padding_type("same", "valid"), "elements added around the input", default="valid", symbol="p"
    )
    dilation: PerAxis = field(fields.SIZES, "the step within a window", default=1, aliases="dilation_rate", symbol="d")

    def create_convolutions(self) -> tuple[Conv, Conv]:
        """Return the convolution of the input, and that of the state."""
        state_conv = Conv(filters=4 * self.filters, kernel=self.kernel, padding="same", bias=False)
        input_conv = state_conv.replace(
            bias=self.bias, stride=self.stride, padding=self.padding, dilation=self.dilation
        )
        return input_conv, state_conv

    def _get_frames(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inputs and the states of all steps, each as one batch of feature maps."""
        if not 4 <= x.rank <= 6:
            raise ShapeInferenceError(
                "rank-mismatch", f"this layer needs steps of feature maps, but its input is {x.describe_shape()}"
            )
        frames = create_feature_map((x.shape[-1], *x.shape[2:-1]), CHANNELS_LAST, prod(x.shape[:2]), x.dtype)
        return frames, self.create_convolutions()[0].compute_output(frames).with_size(frames.rank - 1, self.filters)

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        _, states = self._get_frames(x)
        if self.sequence:
            return Tensor((*x.shape[:2], *states.shape[1:]), dtype=x.dtype)
        return states.with_size(0, x.shape[0])

    @property
    def weight_roles(self) -> tuple[str, ...]:
        if self.bias:
            return (WEIGHTS, WEIGHTS, BIASES)
        return (WEIGHTS, WEIGHTS)

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        (input_conv, state_conv), (frames, states) = self.create_convolutions(), self._get_frames(x)
        input_shape, bias_shape = input_conv.get_weight_shapes(frames)
        return input_shape, state_conv.get_weight_shapes(states)[0], bias_shape

    def count_macs(self, output: Tensor, x: Tensor, /, *others: Tensor) -> int:
        _, states = self._get_frames(x)
        return sum([slot.size for slot in self.get_weight_specs(x)[:2]]) * prod(states.shape[:-1])

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        return DependenceType.UNKNOWN
