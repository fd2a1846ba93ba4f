"""Translates Keras's recurrent layers and their wrappers."""

from collections.abc import Callable

from cnncalc.ir.network import Group
from cnncalc.ops.recurrent import ConvLstm, Lstm, Recurrent, SequenceLayer
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Builder, Operand, UnsupportedOperation
from cnncalc.readers.common.settings import format_setting
from cnncalc.readers.keras.activations import find_fused_activation, get_activation_name
from cnncalc.readers.keras.context import NodeContext, list_operands
from cnncalc.readers.keras.schemas import create_layer
from cnncalc.readers.keras.settings import check_layer_settings, is_custom_layer
from cnncalc.readers.keras.weights import add_weighted_layer
from cnncalc.readers.signatures.keras_constructors import CELL_CONSTRUCTORS, split_class_name

RECURRENT_CLASSES = ("LSTM", "GRU", "SimpleRNN", "ConvLSTM{}D", "RNN")
_MERGE_LAYER_TYPES = {"sum": "add", "ave": "average", "mul": "mul"}


def _inline_cell(context: NodeContext) -> NodeContext:
    """Return the context of the LSTM, GRU or SimpleRNN that equals `RNN(cell)`."""
    cell = context.config["cell"]
    if cell["class_name"] not in CELL_CONSTRUCTORS or is_custom_layer(cell):
        raise UnsupportedOperation(f"the cell class {cell['class_name']} is not supported")
    context = context._replace(
        class_name=cell["class_name"].removesuffix("Cell"),
        config={key: value for key, value in (cell["config"] | context.config).items() if key != "cell"},
        is_trainable=context.is_trainable and cell["config"].get("trainable", True),
    )
    check_layer_settings(context)
    return context


def _create_recurrent_layer(context: NodeContext) -> tuple[NodeContext, SequenceLayer]:
    """Return the layer, and the context in which to create its weights."""
    if context.class_name == "RNN":
        context = _inline_cell(context)
    activations = {}
    for key in context.config.keys() & {"activation", "recurrent_activation"}:
        activations[key] = find_fused_activation(context.config[key], context.model.is_keras_2)
        if activations[key] is None:
            context.builder.refuse_values(format_setting(key, get_activation_name(context.config[key])))
    layer = create_layer(context, **activations)
    assert isinstance(layer, SequenceLayer)
    if isinstance(layer, ConvLstm) and layer.axis == 1:
        raise UnsupportedOperation("data_format='channels_first' is not supported")
    return context, layer


def _get_initial_states(context: NodeContext) -> list[Operand]:
    """Keras 2 appends the states to the inputs."""
    return list_operands(context.arguments.get("initial_state")) or context.inputs[1:]


def _add_direction(context: NodeContext, layer: SequenceLayer, initial_states: list[Operand]) -> list[Operand]:
    """Add `layer`, and return its output, in the input's order, and its final states if `return_state` is set."""
    builder = context.builder
    if initial_states and isinstance(layer, ConvLstm):
        builder.refuse_values("initial_state=tensor")
        initial_states = []
    y = add_weighted_layer(context, layer, context.inputs[0], *initial_states)
    if not context.config.get("return_state"):
        return [y]
    state = y
    if layer.sequence:
        state = array_ops.select(builder, y, 1, 0 if layer.reverse else -1)
    if isinstance(layer, Lstm | ConvLstm):
        return [y, state, builder.mark_removable(builder.add_opaque("cell state", [state], None, y.dtype, work=0))]
    return [y, state]


def translate_recurrent(context: NodeContext) -> list[Operand]:
    context, layer = _create_recurrent_layer(context)
    y, *states = _add_direction(context, layer, _get_initial_states(context))
    if layer.reverse and layer.sequence:
        y = context.builder.add("flip", y, axis=1)  # Keras returns the steps in the order of processing
    return [y, *states]


def _enter_direction(context: NodeContext, key: str, group_name: str) -> tuple[NodeContext, SequenceLayer]:
    serialized = context.config.get(key) or context.config["layer"]
    if split_class_name(serialized["class_name"])[0] not in RECURRENT_CLASSES or is_custom_layer(serialized):
        raise UnsupportedOperation(f"the wrapped class {serialized['class_name']} is not supported")
    direction = context.enter_sublayer(serialized, group_name)
    check_layer_settings(direction._replace(arguments={}))
    direction, layer = _create_recurrent_layer(direction)
    return direction, context.builder.intern_layer(layer.replace(reverse=key == "backward_layer"))  # type: ignore[return-value]


def translate_bidirectional(context: NodeContext) -> list[Operand]:
    """Add one bidirectional layer if the two directions are alike and concatenated, and else one for each."""
    builder, merge_mode = context.builder, context.config.get("merge_mode", "concat")
    forward, forward_layer = _enter_direction(context, "layer", "forward_layer")
    backward, backward_layer = _enter_direction(context, "backward_layer", "backward_layer")
    if forward.config.get("go_backwards"):
        builder.refuse_values("go_backwards=True")
    states = _get_initial_states(context)
    is_symmetric = forward.is_trainable == backward.is_trainable and forward_layer == backward_layer.replace(
        reverse=False
    )
    has_states = states or forward.config.get("return_state")
    if merge_mode == "concat" and is_symmetric and not has_states and isinstance(forward_layer, Recurrent):
        layer = builder.intern_layer(forward_layer.replace(bidirectional=True))
        return [add_weighted_layer(forward, layer, context.inputs[0])]
    forward_y, *forward_states = _add_direction(forward, forward_layer, states[: len(states) // 2])
    backward_y, *backward_states = _add_direction(backward, backward_layer, states[len(states) // 2 :])
    outputs = [forward_y, backward_y]
    if merge_mode == "concat":
        outputs = [array_ops.concat(builder, outputs, -1)]
    elif merge_mode:
        outputs = [builder.add(_MERGE_LAYER_TYPES[merge_mode], *outputs)]
    return [*outputs, *forward_states, *backward_states]


def add_time_distributed(
    builder: Builder, group: Group, x: Operand, call_layer: Callable[[Operand], Operand]
) -> Operand:
    """Apply `call_layer` to each time step of `x`, by folding the time axis into the batch axis."""
    span = builder.span
    builder.begin_operation(group.name, group, span)
    leading_sizes = builder.get_sizes(x)[:2]
    y = call_layer(array_ops.flatten(builder, x, 0, 1))
    builder.begin_operation(group.name, group, span)
    return array_ops.reshape(builder, y, (*leading_sizes, *builder.get_sizes(y)[1:]))
