"""Recurrent layers and cells."""

from functools import partial

from cnncalc.ir.weights import LITERAL, Weight
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.array_ops import add_elementwise
from cnncalc.readers.common.builder import Builder, Initializer, Operand, Result, UnsupportedOperation
from cnncalc.readers.torch.handlers.arithmetic import add_lerp
from cnncalc.readers.torch.handlers.types import Handler
from cnncalc.support.registry import Registry

HANDLERS: Registry[Handler] = Registry()


def _is_zero_literal(state: Operand) -> bool:
    if not isinstance(state, Initializer) or state.weight.status != LITERAL:
        return False
    if state.numbers is not None:
        return not any(state.numbers)
    return state.weight.load is None or not state.weight.load().any()


def _convert_to_stored(weight: Operand) -> Initializer:
    """A computed weight, as under weight dropout, is counted at the node that holds its parameter."""
    if isinstance(weight, Initializer):
        return weight
    return Initializer(Weight(("computed", weight.index), LITERAL), weight.shape)


def _add_recurrent(
    layer_type: str,
    activation: str,
    builder: Builder,
    input: Operand,
    hx: Operand | tuple[Operand, ...],
    params: tuple[Operand, ...],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Operand, ...]:
    """Add one layer for each of `num_layers`, and return the output sequence and the final states."""
    if not isinstance(params, tuple) or not isinstance(has_biases, int):
        raise UnsupportedOperation("a packed sequence")
    states = hx if isinstance(hx, tuple) else (hx,)
    direction_count = 2 if bidirectional else 1
    weight_count = len(params) // num_layers
    units, output_size = states[-1].shape[-1], states[0].shape[-1]
    fields = {"units": units, "bias": has_biases, "bidirectional": bidirectional, "activation": activation, "axis": -1}
    if output_size != units:
        fields["projection"] = output_size
    if any(isinstance(weight, Result) for weight in params):
        builder.refuse_values("a weight that is computed in the forward pass")
    explicit_states = states
    if all(map(_is_zero_literal, states)):
        explicit_states = ()

    sequence = input
    if not batch_first:
        sequence = array_ops.swap_axes(builder, input, 0, 1)
    layer_outputs = []
    for index in range(num_layers):
        if index and dropout and train:
            sequence = builder.add("dropout", sequence, rate=dropout)
        weights = [_convert_to_stored(weight) for weight in params[index * weight_count : (index + 1) * weight_count]]
        start, stop = index * direction_count, (index + 1) * direction_count
        initial_states = [array_ops.slice_axis(builder, state, 0, start, stop) for state in explicit_states]
        sequence = builder.add(
            layer_type, sequence, *initial_states, weights=weights, in_features=weights[0].shape[1], **fields
        )
        layer_outputs.append(sequence)

    first_state_index = len(builder.nodes)
    final_states = [_add_final_hidden_state(builder, layer_outputs, direction_count, output_size)]
    if layer_type == "lstm":
        final_states.append(builder.add_opaque("last cell", [sequence], states[1].shape, sequence.dtype, work=0))
    builder.mark_removable_from(first_state_index)  # these nodes remain only if the model reads them
    if not batch_first:
        sequence = array_ops.swap_axes(builder, sequence, 0, 1)
    return sequence, *final_states


def _add_final_hidden_state(builder: Builder, outputs: list[Result], direction_count: int, size: int) -> Operand:
    """Stack the last step of each forward direction and the first step of each backward one."""
    states = []
    for output in outputs:
        for direction in range(direction_count):
            step = array_ops.select(builder, output, 1, direction - 1)
            states.append(array_ops.slice_axis(builder, step, 1, direction * size, (direction + 1) * size))
    return array_ops.stack(builder, states, 0)


HANDLERS["lstm"] = partial(_add_recurrent, "lstm", "tanh")
HANDLERS["gru"] = partial(_add_recurrent, "gru", "tanh")
HANDLERS["rnn_tanh"] = partial(_add_recurrent, "rnn", "tanh")
HANDLERS["rnn_relu"] = partial(_add_recurrent, "rnn", "relu")


def _add_rnn_cell(
    activation: str,
    builder: Builder,
    input: Operand,
    hx: Operand,
    w_ih: Operand,
    w_hh: Operand,
    b_ih: Operand | None = None,
    b_hh: Operand | None = None,
) -> Result:
    terms = array_ops.add_dense(builder, input, w_ih, b_ih), array_ops.add_dense(builder, hx, w_hh, b_hh)
    return builder.add(activation, add_elementwise(builder, "add", *terms))


HANDLERS["rnn_tanh_cell"] = partial(_add_rnn_cell, "tanh")
HANDLERS["rnn_relu_cell"] = partial(_add_rnn_cell, "relu")


@HANDLERS.register("gru_cell")
def add_gru_cell(
    builder: Builder,
    input: Operand,
    hx: Operand,
    w_ih: Operand,
    w_hh: Operand,
    b_ih: Operand | None = None,
    b_hh: Operand | None = None,
) -> Result:
    terms = array_ops.add_dense(builder, input, w_ih, b_ih), array_ops.add_dense(builder, hx, w_hh, b_hh)
    input_gates, hidden_gates = (array_ops.split_evenly(builder, term, -1, w_hh.shape[1]) for term in terms)
    reset = builder.add("sigmoid", add_elementwise(builder, "add", input_gates[0], hidden_gates[0]))
    update = builder.add("sigmoid", add_elementwise(builder, "add", input_gates[1], hidden_gates[1]))
    gated_hidden = add_elementwise(builder, "mul", reset, hidden_gates[2])
    candidate = builder.add("tanh", add_elementwise(builder, "add", input_gates[2], gated_hidden))
    return add_lerp(builder, candidate, hx, update)


@HANDLERS.register("lstm_cell")
def add_lstm_cell(
    builder: Builder,
    input: Operand,
    hx: tuple[Operand, Operand],
    w_ih: Operand,
    w_hh: Operand,
    b_ih: Operand | None = None,
    b_hh: Operand | None = None,
) -> tuple[Result, Result]:
    hidden, cell = hx
    terms = array_ops.add_dense(builder, input, w_ih, b_ih), array_ops.add_dense(builder, hidden, w_hh, b_hh)
    gates = array_ops.split_evenly(builder, add_elementwise(builder, "add", *terms), -1, w_hh.shape[1])
    activations = ("sigmoid", "sigmoid", "tanh", "sigmoid")
    input_gate, forget_gate, candidate, output_gate = map(builder.add, activations, gates)
    retained = add_elementwise(builder, "mul", forget_gate, cell)
    new_cell = add_elementwise(builder, "add", retained, add_elementwise(builder, "mul", input_gate, candidate))
    return add_elementwise(builder, "mul", output_gate, builder.add("tanh", new_cell)), new_cell
