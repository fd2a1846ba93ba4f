"""Kernels of token layers, attention and recurrent layers."""

import numpy as np

from cnncalc.execute.kernels.arrays import Kernel, move_axis
from cnncalc.execute.kernels.convolution import convolve_sample
from cnncalc.execute.kernels.pointwise import apply_fused_activation, compute_softmax
from cnncalc.execute.kernels.products import multiply_matrices
from cnncalc.execute.store import Array, WeightStore
from cnncalc.ir.layer import Layer
from cnncalc.ir.weights import BIASES, WEIGHTS
from cnncalc.ops import attention
from cnncalc.ops.recurrent import ConvLstm, Gru, Lstm, Rnn
from cnncalc.support.registry import Registry

KERNELS: Registry[Kernel] = Registry()
_GATE_COUNTS = {"lstm": 4, "gru": 3, "rnn": 1}


@KERNELS.register("tokens")
def flatten_to_tokens(layer: Layer, store: WeightStore, x: Array, operand_index: int = 0) -> Array:
    """Reshape `x` to (batch, tokens, features)."""
    features_last = move_axis(x, store.resolve_axes(layer, x, operand_index)[0], -1)
    return features_last.reshape(len(x), -1, features_last.shape[-1])


@KERNELS.register("class_token")
def run_class_token(layer: attention.ClassToken, store: WeightStore, x: Array) -> Array:
    tokens = store.take_vector(WEIGHTS, (layer.count, x.shape[-1]))
    return np.concatenate([np.broadcast_to(tokens, (len(x), *tokens.shape)), x], axis=1)


@KERNELS.register("positions")
def run_position_embedding(layer: attention.Positions, store: WeightStore, x: Array) -> Array:
    return np.asarray(x + store.take_vector(WEIGHTS, x.shape[1:]))


def _compute_attention(
    store: WeightStore,
    queries: Array,
    keys: Array,
    values: Array,
    is_causal: bool,
    scale: float | None = None,
    mask: Array | None = None,
) -> Array:
    if scale is None:
        scale = queries.shape[-1] ** -0.5
    scores = multiply_matrices(store, queries * store.dtype(scale), keys.swapaxes(-1, -2))
    if mask is not None:
        scores = scores + mask
    if is_causal:
        scores[..., np.tri(scores.shape[-2], scores.shape[-1]) == 0] = -np.inf
    return multiply_matrices(store, compute_softmax(scores, (-1,)), values)


@KERNELS.register("dot_attention")
def run_dot_attention(
    layer: attention.DotAttention, store: WeightStore, queries: Array, keys: Array, values: Array, *mask: Array
) -> Array:
    if min(queries.ndim, keys.ndim) > 3 and 1 < keys.shape[-3] < queries.shape[-3]:
        group_size = queries.shape[-3] // keys.shape[-3]
        keys, values = keys.repeat(group_size, -3), values.repeat(group_size, -3)
    return _compute_attention(store, queries, keys, values, layer.causal, layer.scale, *mask)


def _take_bias(has_bias: bool, store: WeightStore, size: int) -> Array:
    if has_bias:
        return store.take_vector(BIASES, (size,))
    return np.zeros(size, store.dtype)


@KERNELS.register("attention")
def run_attention(layer: attention.Attention, store: WeightStore, x: Array, *others: Array) -> Array:
    """Project the operands to queries, keys and values, attend in each head, and project the result."""
    sequences = [flatten_to_tokens(layer, store, operand, index) for index, operand in enumerate((x, *others))]
    sequences += sequences[-1:] * (3 - len(sequences))
    feature_count = sequences[0].shape[-1]
    key_width = layer.heads * (layer.head_size or 0) or feature_count
    value_width = layer.heads * (layer.value_size or 0) or key_width
    output_widths = (key_width, key_width, value_width, layer.units or feature_count)
    input_widths = (*(sequence.shape[-1] for sequence in sequences), value_width)
    matrices = list(map(store.take_matrix, output_widths, input_widths))
    biases = [_take_bias(layer.bias, store, width) for width in output_widths]

    def project_to_heads(index: int) -> Array:
        projected: Array = multiply_matrices(store, sequences[index], matrices[index]) + biases[index]
        return projected.reshape(*projected.shape[:2], layer.heads, -1).swapaxes(1, 2)

    queries, keys, values = map(project_to_heads, range(3))
    attended = _compute_attention(store, queries, keys, values, layer.causal).swapaxes(1, 2)
    y = multiply_matrices(store, attended.reshape(*attended.shape[:2], -1), matrices[3]) + biases[3]
    (axis,) = store.resolve_axes(layer, x)
    return move_axis(y.reshape(*move_axis(x, axis, -1).shape[:-1], -1), -1, axis)


def _advance_lstm(layer: Lstm | ConvLstm, sums: Array, cell_state: Array) -> tuple[Array, Array]:
    """Return the next hidden state and cell state. `sums` has the four gates in PyTorch's order."""
    input_gate, forget_gate, candidate, output_gate = np.split(sums, 4, axis=-1)
    input_gate, forget_gate, output_gate = (
        apply_fused_activation(layer.gate_activation, gate) for gate in (input_gate, forget_gate, output_gate)
    )
    cell_state = forget_gate * cell_state + input_gate * apply_fused_activation(layer.activation, candidate)
    return output_gate * apply_fused_activation(layer.activation, cell_state.copy()), cell_state


def _advance_gru(layer: Gru, store: WeightStore, input_sums: Array, state: Array, matrix: Array, bias: Array) -> Array:
    split = 2 * layer.units
    gate_sums = input_sums[:, :split] + multiply_matrices(store, state, matrix[:, :split]) + bias[:split]
    reset_gate, update_gate = np.split(apply_fused_activation(layer.gate_activation, gate_sums), 2, axis=-1)
    if layer.reset_after:
        recurrent_sums = reset_gate * (multiply_matrices(store, state, matrix[:, split:]) + bias[split:])
    else:
        recurrent_sums = multiply_matrices(store, reset_gate * state, matrix[:, split:]) + bias[split:]
    candidate = apply_fused_activation(layer.activation, input_sums[:, split:] + recurrent_sums)
    return np.asarray(update_gate * state + (1 - update_gate) * candidate)


def _get_projection_size(layer: Lstm | Gru | Rnn) -> int | None:
    return layer.projection if isinstance(layer, Lstm) else None


def _run_direction(layer: Lstm | Gru | Rnn, store: WeightStore, x: Array, state: Array, cell_state: Array) -> Array:
    """Return the hidden state after each time step of `x`, for one direction of one stacked layer."""
    width = _GATE_COUNTS[layer.layer_type] * layer.units
    all_input_sums = multiply_matrices(store, x, store.take_matrix(width, x.shape[-1]))
    matrix = store.take_matrix(width, state.shape[-1])
    all_input_sums += _take_bias(layer.bias, store, width)
    bias = _take_bias(layer.bias and layer.recurrent_bias, store, width)
    projection = None
    if projection_size := _get_projection_size(layer):
        projection = store.take_matrix(projection_size, layer.units)
    states = []
    for input_sums in all_input_sums.swapaxes(0, 1):
        if isinstance(layer, Gru):
            state = _advance_gru(layer, store, input_sums, state, matrix, bias)
        elif isinstance(layer, Rnn):
            sums = input_sums + multiply_matrices(store, state, matrix) + bias
            state = apply_fused_activation(layer.activation, sums)
        else:
            sums = input_sums + multiply_matrices(store, state, matrix) + bias
            state, cell_state = _advance_lstm(layer, sums, cell_state)
        if projection is not None:
            state = multiply_matrices(store, state, projection)
        states.append(state)
    return np.stack(states, axis=1)


def _get_time_step(layer: Lstm | Gru | Rnn | ConvLstm) -> int:
    return -1 if layer.reverse else 1


@KERNELS.register(*_GATE_COUNTS)
def run_recurrent(layer: Lstm | Gru | Rnn, store: WeightStore, x: Array, *initial_states: Array) -> Array:
    """Run each stacked layer in each direction. States that `initial_states` does not give start at zero."""
    x = flatten_to_tokens(layer, store, x)
    time_steps = [_get_time_step(layer)]
    if layer.bidirectional:
        time_steps.append(-time_steps[0])
    leading_shape = (layer.layers, len(time_steps), len(x))
    states = np.zeros((*leading_shape, _get_projection_size(layer) or layer.units), x.dtype)
    cell_states = np.zeros((*leading_shape, layer.units), x.dtype)
    for target, values in zip((states, cell_states), initial_states):
        target[...] = values.reshape(target.shape)
    for depth in range(layer.layers):
        outputs = [
            _run_direction(layer, store, x[:, ::step], states[depth, direction], cell_states[depth, direction])
            for direction, step in enumerate(time_steps)
        ]
        x = np.concatenate([output[:, ::step] for output, step in zip(outputs, time_steps)], axis=-1)
    if layer.sequence:
        return x
    return np.concatenate([output[:, -1] for output in outputs], axis=-1)


@KERNELS.register("conv_lstm")
def run_conv_lstm(layer: ConvLstm, store: WeightStore, x: Array) -> Array:
    input_conv, state_conv = (conv.replace(bias=False) for conv in layer.create_convolutions())
    step, outputs = _get_time_step(layer), []
    for clip in x:
        states: list[Array] = []
        for frame in clip[::step]:
            store.begin_sample()
            sums = convolve_sample(input_conv, store, frame)
            if not states:
                state = cell_state = np.zeros((*sums.shape[:-1], layer.filters), x.dtype)
            sums += convolve_sample(state_conv, store, state)
            state, cell_state = _advance_lstm(layer, sums + _take_bias(layer.bias, store, sums.shape[-1]), cell_state)
            states.append(state)
        outputs.append(np.stack(states[::step]) if layer.sequence else states[-1])
    return np.stack(outputs)
