"""Recurrent layers and attention."""

from collections.abc import Sequence
from typing import Any

from cnncalc.ir.weights import LITERAL, Weight
from cnncalc.ops.constant import Constant
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Builder, Initializer, Operand, Result, UnsupportedOperation
from cnncalc.readers.common.operator_table import OperatorTable
from cnncalc.readers.onnx.context import NodeContext

OPERATORS = OperatorTable()
# For each gate in PyTorch's order, its position in ONNX's.
_GATE_POSITIONS = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2], "RNN": [0]}
_DEFAULT_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}
_LAST_STEPS = {"forward": [-1], "reverse": [0], "bidirectional": [-1, 0]}  # of each direction that is run
_SEQUENCE_LENGTHS, _INITIAL_HIDDEN, _INITIAL_CELL, _PEEPHOLES = 4, 5, 6, 7  # input positions


def _extract_weight(node: NodeContext, packed: Operand, index: int, count: int, units: int) -> Initializer:
    """Return part `index` of the `count` matrices or biases in `packed`, with its gates in PyTorch's order."""
    gates = _GATE_POSITIONS[node.op_type]
    shape = (units * len(gates), *packed.shape[2:])
    if not isinstance(packed, Initializer):
        node.builder.refuse_values("weights that are computed at run time")
        return Initializer(Weight(object(), LITERAL), shape)  # They are counted at the constants that they come from.
    weight = packed.weight.get_part(index, count).rearrange(lambda values: values.reshape(len(gates), -1)[gates])
    return Initializer(weight, shape)


def _extract_weights(node: NodeContext, direction_count: int, units: int, bias_count: int) -> list[Initializer]:
    input_weights, hidden_weights, biases = node.get_weight(1), node.get_weight(2), node.get_optional_weight(3)
    weights = []
    for direction in range(direction_count):
        for packed in (input_weights, hidden_weights):
            weights.append(_extract_weight(node, packed, direction, direction_count, units))
        for position in range(bias_count):
            if biases:
                weights.append(_extract_weight(node, biases, 2 * direction + position, 2 * direction_count, units))
    return weights


def _is_zero_state(node: NodeContext, state: Operand | None) -> bool:
    if not isinstance(state, Result):
        return node.graph.initializers.is_filled_with(state, 0)
    producer = node.builder.nodes[state.index]
    while producer.layer and producer.layer.is_data_movement:
        producer = node.builder.nodes[producer.inputs[0]]
    return isinstance(producer.layer, Constant) and producer.layer.value == 0


def _get_initial_states(node: NodeContext, is_batch_first: bool) -> list[Operand]:
    hidden, cell = node.get_optional_input(_INITIAL_HIDDEN), node.get_optional_input(_INITIAL_CELL)
    if _is_zero_state(node, hidden) and _is_zero_state(node, cell):
        return []
    if hidden is None:
        node.builder.refuse_values("initial_c without initial_h")
    states = [state for state in (hidden, cell) if state]
    if is_batch_first:
        return [array_ops.swap_axes(node.builder, state, 0, 1) for state in states]
    return states


def _get_cell_fields(node: NodeContext, direction_count: int) -> dict[str, Any]:
    """Return the fields for the cell's activations and its variant. Refuse the values of other activations."""
    defaults = _DEFAULT_ACTIVATIONS[node.op_type] * direction_count
    activations = [name.lower() for name in node.get_attribute("activations") or defaults][: len(defaults)]
    if activations == ["relu"] * direction_count:
        return {"activation": "relu"}
    if activations != defaults:
        node.refuse_attributes("activations")
    if node.op_type == "GRU":
        return {"reset_after": bool(node.get_attribute("linear_before_reset"))}
    return {}


def _add_final_state(builder: Builder, y: Operand, direction: str, axis: int) -> Operand:
    """`y` has the axes batch, time, direction and units. A reversed direction ends at the first step."""
    states = [
        array_ops.select(builder, array_ops.select(builder, y, 2, index), 1, step)
        for index, step in enumerate(_LAST_STEPS[direction])
    ]
    return array_ops.stack(builder, states, axis)


@OPERATORS.register(
    *_GATE_POSITIONS,
    inputs=8,
    implemented="activations direction hidden_size layout linear_before_reset",
    ignored="output_sequence",
    values_only={"activation_alpha": (), "activation_beta": (), "clip": 0, "input_forget": 0},
)
def _add_recurrent(node: NodeContext) -> list[Operand]:
    """Return the output sequence, the final hidden state and, for an LSTM, the final cell state."""
    builder, x, direction = node.builder, node.x, node.get_attribute("direction", "forward")
    is_batch_first, direction_count = bool(node.get_attribute("layout")), len(_LAST_STEPS[direction])
    time_axis, units = int(is_batch_first), node.get_attribute("hidden_size", node.inputs[2].shape[-1])
    if isinstance(x, Result) and x.tensor.batch_axis == time_axis:
        node.graph.is_sequence_first = True
    lengths = node.get_optional_input(_SEQUENCE_LENGTHS)
    if lengths and not (isinstance(lengths, Initializer) and set(lengths.numbers or ()) == {x.shape[time_axis]}):
        builder.refuse_values("sequence_lens")
    fields = _get_cell_fields(node, direction_count)
    # TensorFlow has one bias, and its exporter fills the second with zeros.
    has_recurrent_bias = not node.graph.metadata.is_from_tensorflow or fields.get("reset_after", False)
    bias_count = 2 if has_recurrent_bias else 1
    weights = _extract_weights(node, direction_count, units, bias_count)
    initial_states = _get_initial_states(node, is_batch_first)
    y = builder.add(
        node.op_type.lower(),
        array_ops.swap_axes(builder, x, time_axis, 1),
        *initial_states,
        weights=weights,
        in_features=node.inputs[1].shape[-1],
        axis=-1,
        units=units,
        bidirectional=direction_count == 2,
        reverse=direction == "reverse",
        bias=node.get_optional_input(3) is not None,
        recurrent_bias=has_recurrent_bias,
        **fields,
    )
    start = len(builder.nodes)
    sequence = array_ops.reshape(builder, y, (*builder.get_sizes(y)[:2], direction_count, units))
    final_state = _add_final_state(builder, sequence, direction, time_axis)
    if not is_batch_first:
        sequence = array_ops.permute(builder, sequence, (1, 2, 0, 3))
    final_cell = builder.add_opaque("last cell", [final_state], None, y.dtype, work=0)
    if peepholes := node.get_optional_weight(_PEEPHOLES):
        builder.refuse_values("peephole weights")
        sequence = builder.add_opaque("peepholes", [sequence, peepholes], None, y.dtype, work=0)
        final_state = builder.add_opaque("peepholes", [final_state, peepholes], None, y.dtype, work=0)
    builder.mark_removable_from(start)
    return [sequence, final_state, final_cell]


def _add_dot_attention(
    node: NodeContext, operands: Sequence[Any], head_counts: list[int], mask: Operand | None
) -> Operand:
    """`operands` are the queries, keys and values. Those of rank 3 have their heads merged, and so has the result."""
    builder, inputs = node.builder, []
    for x, head_count in zip(operands, head_counts):
        if len(x.shape) != 4:
            x = array_ops.swap_axes(
                builder, array_ops.reshape(builder, x, (*builder.get_sizes(x)[:2], head_count, -1)), 1, 2
            )
        inputs.append(x)
    if mask:
        inputs.append(mask)
    is_causal = bool(node.get_attribute("is_causal") or node.get_attribute("unidirectional"))
    y = builder.add("dot_attention", *inputs, scale=node.get_attribute("scale") or None, causal=is_causal)
    if len(operands[0].shape) == 4:
        return y
    return array_ops.flatten(builder, array_ops.swap_axes(builder, y, 1, 2), 2)


# The inputs and outputs of a key-value cache are not declared, so a node that has them is an opaque row.
@OPERATORS.register(
    "Attention",
    inputs=4,
    implemented="is_causal kv_num_heads q_num_heads scale",
    ignored="qk_matmul_output_mode softmax_precision",
    values_only={"softcap": 0, "left_window_size": -1, "right_window_size": -1},
)
def _add_attention(node: NodeContext) -> Operand:
    mask, key = node.get_optional_input(3), node.inputs[1]
    if node.output_count > 1 or (mask and mask.shape[-1] != key.shape[-2]):
        raise UnsupportedOperation("it returns a cache or its scores, or its mask is shorter than its keys")
    if mask:
        mask = array_ops.to_additive_mask(node.builder, mask, true_attends=True)
    head_counts = [node.get_attribute(name) for name in ("q_num_heads", "kv_num_heads", "kv_num_heads")]
    return _add_dot_attention(node, node.inputs[:3], head_counts, mask)


@OPERATORS.register(
    "com.microsoft.Attention",
    inputs=6,
    implemented="num_heads qkv_hidden_sizes scale unidirectional",
    ignored="mask_filter_value past_present_share_buffer rotary_embedding_dim",
    values_only={"do_rotary": 0},
)
def _add_projected_attention(node: NodeContext) -> Operand:
    if node.output_count > 1 or node.get_optional_input(4):
        raise UnsupportedOperation("it has a key-value cache")
    if node.get_optional_input(3):
        node.builder.refuse_values("mask_index")
    builder, projected = node.builder, array_ops.matmul(node.builder, node.x, node.get_weight(1))
    if bias := node.get_optional_weight(2):
        projected = array_ops.add_elementwise(builder, "add", projected, bias)
    widths = node.get_attribute("qkv_hidden_sizes") or [projected.shape[-1] // 3] * 3
    operands = array_ops.split(builder, projected, -1, widths)
    return _add_dot_attention(node, operands, [node.get_attribute("num_heads")] * 3, node.get_optional_input(5))


@OPERATORS.register(
    "com.microsoft.MultiHeadAttention",
    inputs=6,
    implemented="num_heads scale unidirectional",
    ignored="mask_filter_value",
)
def _add_multi_head_attention(node: NodeContext) -> Operand:
    builder, operands = node.builder, [x for x in node.inputs[:3] if x and len(x.shape) == 3]
    if node.output_count > 1 or len(operands) < 3:
        raise UnsupportedOperation("it has a key-value cache, or packed inputs")
    if node.get_optional_input(4):
        builder.refuse_values("key_padding_mask")
    if packed_biases := node.get_optional_weight(3):
        biases = array_ops.split(builder, packed_biases, 0, [x.shape[-1] for x in operands])
        operands = [array_ops.add_elementwise(builder, "add", x, bias) for x, bias in zip(operands, biases)]
    return _add_dot_attention(node, operands, [node.get_attribute("num_heads")] * 3, node.get_optional_input(5))
