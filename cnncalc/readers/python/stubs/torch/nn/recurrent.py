"""Recurrent layers and cells."""

from typing import Any

from cnncalc.readers.python.stubs.torch.metadata import DType
from cnncalc.readers.python.stubs.torch.nn.functional import TORCH
from cnncalc.readers.python.stubs.torch.nn.module import Layer
from cnncalc.readers.python.stubs.torch.nn.parameter import create_parameter
from cnncalc.readers.python.stubs.torch.tensors import Tensor

_DIRECTION_SUFFIXES = ("", "_reverse")
_GATE_COUNTS = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


class RNNBase(Layer):
    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: object = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if hidden_size <= 0 or num_layers <= 0:
            raise ValueError(f"hidden_size={hidden_size} and num_layers={num_layers} must be positive")
        if not 0 <= proj_size < hidden_size:
            raise ValueError(f"proj_size={proj_size} must be less than hidden_size={hidden_size}")
        self.mode, self.input_size, self.hidden_size, self.num_layers = mode, input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        self._direction_count = 2 if bidirectional else 1
        self._batch_axis = 0 if batch_first else 1
        self._flat_weights_names: list[str] = []

        gate_size, output_size = _GATE_COUNTS[mode] * hidden_size, proj_size or hidden_size
        suffixes = _DIRECTION_SUFFIXES[: self._direction_count]
        input_sizes = [input_size, *[output_size * self._direction_count] * (num_layers - 1)]
        for layer, layer_input_size in enumerate(input_sizes):
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (gate_size, layer_input_size),
                "weight_hh": (gate_size, output_size),
            }
            if bias:
                shapes |= {"bias_ih": (gate_size,), "bias_hh": (gate_size,)}
            if proj_size:
                shapes["weight_hr"] = (proj_size, hidden_size)
            for suffix in suffixes:
                for name, shape in shapes.items():
                    self._flat_weights_names.append(f"{name}_l{layer}{suffix}")
                    setattr(self, self._flat_weights_names[-1], create_parameter(shape, dtype))

    def flatten_parameters(self) -> None:
        """Do nothing, since it only changes the memory layout for cuDNN."""

    def _prepare_states(self, input: Tensor, hx: Any, is_batched: bool) -> list[Tensor]:
        """Return the initial states with a batch axis, and zeros if `hx` is None."""
        batch_size = input.size(self._batch_axis)
        state_count = self.num_layers * self._direction_count
        sizes = [self.proj_size or self.hidden_size]
        if self.mode == "LSTM":
            sizes.append(self.hidden_size)
        if hx is None:
            return [TORCH.zeros(state_count, batch_size, size, dtype=input.dtype) for size in sizes]
        states = list(hx) if self.mode == "LSTM" else [hx]
        if not is_batched:
            states = [state.unsqueeze(1) for state in states]
        for state, size in zip(states, sizes):
            if tuple(state.shape) != (state_count, batch_size, size):
                raise RuntimeError(f"Expected hidden size {(state_count, batch_size, size)}, got {list(state.shape)}")
        return states

    def _pack_states(self, states: list[Tensor]) -> Tensor | tuple[Tensor, ...]:
        if self.mode == "LSTM":
            return tuple(states)
        return states[0]

    def forward(self, input: Tensor, hx: Any = None) -> tuple[Any, Any]:
        if input.dim() not in (2, 3):
            raise ValueError(f"{self.mode}: expected 2D or 3D input (got {input.dim()}D input)")
        is_batched, batch_axis = input.dim() == 3, self._batch_axis
        if not is_batched:
            input = input.unsqueeze(batch_axis)
        states = self._prepare_states(input, hx, is_batched)
        weights = [getattr(self, name) for name in self._flat_weights_names]
        settings = self.bias, self.num_layers, self.dropout, self.training, self.bidirectional, self.batch_first
        output, *states = getattr(TORCH, self.mode.lower())(input, self._pack_states(states), weights, *settings)
        if not is_batched:
            output, states = output.squeeze(batch_axis), [state.squeeze(1) for state in states]
        return output, self._pack_states(states)


class LSTM(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNN(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        nonlinearity = args[3] if len(args) > 3 else kwargs.pop("nonlinearity", "tanh")
        super().__init__(f"RNN_{nonlinearity.upper()}", *args[:3], *args[4:], **kwargs)
        self.nonlinearity = nonlinearity


class RNNCellBase(Layer):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: object = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        gate_size = num_chunks * hidden_size
        self.weight_ih = create_parameter((gate_size, input_size), dtype)
        self.weight_hh = create_parameter((gate_size, hidden_size), dtype)
        for name in ("bias_ih", "bias_hh"):
            self._declare_parameter(name, (gate_size,), dtype, bias)

    def _create_zero_state(self, input: Tensor) -> Any:
        return TORCH.zeros(*input.shape[:-1], self.hidden_size, dtype=input.dtype)

    def _call_cell(self, function_name: str, input: Tensor, hx: Any) -> Any:
        if hx is None:
            hx = self._create_zero_state(input)
        return getattr(TORCH, function_name)(input, hx, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)


class RNNCell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: object = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Any:
        return self._call_cell(f"rnn_{self.nonlinearity}_cell", input, hx)


class GRUCell(RNNCellBase):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: object = None, dtype: DType | None = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Any:
        return self._call_cell("gru_cell", input, hx)


class LSTMCell(RNNCellBase):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: object = None, dtype: DType | None = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> Any:
        return self._call_cell("lstm_cell", input, hx or (self._create_zero_state(input),) * 2)
