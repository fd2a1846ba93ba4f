"""Keras emitters of attention, recurrent layers and the operations that act on any axis."""

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import CHANNELS_LAST
from cnncalc.ir.tensor import Tensor
from cnncalc.ops.attention import Attention
from cnncalc.ops.indexing import Roll, Slice
from cnncalc.ops.movement import Permute
from cnncalc.ops.recurrent import Gru, Lstm, Rnn
from cnncalc.ops.reduce import Reduce
from cnncalc.support.registry import Registry
from cnncalc.writers.axes import AxisOrder, find_permutation, get_exported_axis, get_exported_order, get_source_order
from cnncalc.writers.code import LITERAL_RESHAPE, UnsupportedExportError
from cnncalc.writers.keras.emission import (
    Emitter,
    NamedLayer,
    Step,
    call_function,
    make_anonymous_layer,
    make_named_layer,
)
from cnncalc.writers.syntax import Code, collapse_axes, make_call, omit_default

EMITTERS: Registry[Emitter] = Registry()
_RECURRENT_CLASSES = {"lstm": "layers.LSTM", "gru": "layers.GRU", "rnn": "layers.SimpleRNN"}


def _get_keras_order(x: Tensor) -> AxisOrder:
    return get_exported_order(x, CHANNELS_LAST)


def _permute_steps(actual: AxisOrder, expected: AxisOrder) -> list[Step]:
    order = find_permutation(actual, expected)
    if not order:
        return []
    if order[0]:
        raise UnsupportedExportError("way to move the batch axis")
    return [make_anonymous_layer("Permute", order[1:])]


def _apply_in_source_order(row: Row, step: Step) -> list[Step]:
    x, y = row.operands[0], row.tensor
    return [
        *_permute_steps(_get_keras_order(x), get_source_order(x)),
        step,
        *_permute_steps(get_source_order(y), _get_keras_order(y)),
    ]


@EMITTERS.register(LITERAL_RESHAPE)
def emit_literal_reshape(layer: Layer, row: Row, _: list[Code]) -> list[Step]:
    return _apply_in_source_order(row, make_named_layer("Reshape", row.tensor.shape[1:]))


@EMITTERS.register("tokens")
def emit_tokens(layer: Layer, row: Row, _: list[Code]) -> list[Step]:
    return [make_named_layer("Reshape", (-1, row.tensor.shape[-1]))]


@EMITTERS.register("permute")
def emit_permute(layer: Permute, row: Row, _: list[Code]) -> list[Step]:
    x = row.operands[0]
    expected = tuple(layer.get_axis_order(x)[axis] for axis in _get_keras_order(row.tensor))
    return _permute_steps(_get_keras_order(x), expected) or [make_named_layer("Identity")]


@EMITTERS.register("slice")
def emit_slice(layer: Slice, row: Row, _: list[Code]) -> list[Step]:
    x = row.operands[0]
    axis = layer.resolve_axis(x)
    start, stop = layer.resolve_bounds(x.shape[axis])
    if layer.index is not None:
        return _apply_in_source_order(row, lambda variable: Code(f"{variable}[{':, ' * axis}{start}]"))
    exported_axis = get_exported_axis(x, axis, CHANNELS_LAST)
    prefix = "..., " if exported_axis == x.rank - 1 else ":, " * exported_axis
    subscript = f"{prefix}{start}:{stop}" + f":{layer.step}" * (layer.step > 1)
    return [lambda variable: Code(f"{variable}[{subscript}]")]


@EMITTERS.register("concat")
def emit_concat(layer: Layer, row: Row, others: list[Code]) -> list[Step]:
    if len(set(map(_get_keras_order, row.operands))) > 1:
        raise UnsupportedExportError("way to join a feature map and a tensor that is not one")
    axis = get_exported_axis(row.tensor, layer.resolve_axis(row.operands[0]), CHANNELS_LAST)
    step = make_named_layer("Concatenate", axis=omit_default(axis, row.tensor.rank - 1))
    return [step._replace(build_argument=lambda x: [x, *others])]


@EMITTERS.register("reduce")
def emit_reduce(layer: Reduce, row: Row, _: list[Code]) -> list[Step]:
    axes = layer.resolve_axes(row.operands[0])
    if layer.correction or (layer.how in ("argmax", "argmin", "norm") and len(axes) > 1):
        raise UnsupportedExportError(f"{layer.how} with a correction, or over several axes")
    step = call_function(f"ops.{layer.how}", axis=collapse_axes(axes), keepdims=layer.keep_dims or None)
    return _apply_in_source_order(row, step)


@EMITTERS.register("flip")
def emit_flip(layer: Layer, row: Row, _: list[Code]) -> list[Step]:
    return _apply_in_source_order(row, call_function("ops.flip", axis=layer.resolve_axes(row.tensor)))


@EMITTERS.register("roll")
def emit_roll(layer: Roll, row: Row, _: list[Code]) -> list[Step]:
    return _apply_in_source_order(
        row, call_function("ops.roll", layer.shift, axis=layer.axis or row.tensor.feature_axis)
    )


@EMITTERS.register("matmul")
def emit_matmul(layer: Layer, row: Row, others: list[Code]) -> list[Step]:
    if any(x.channel_axis == 1 for x in row.operands):
        raise UnsupportedExportError("matrix product of channels-first feature maps")
    return [call_function("ops.matmul", *others)]


@EMITTERS.register("attention")
def emit_attention(layer: Attention, row: Row, others: list[Code]) -> list[Step]:
    """Keras takes the values before the keys."""
    (key_width, feature_count), _, (value_width, _), (output_width, _) = (slot.shape for slot in row.weight_specs[:4])
    step = make_named_layer(
        "MultiHeadAttention",
        layer.heads,
        key_width // layer.heads,
        value_dim=omit_default(value_width // layer.heads, key_width // layer.heads),
        dropout=omit_default(layer.dropout, 0),
        use_bias=omit_default(layer.bias, True),
        output_shape=omit_default(output_width, feature_count),
    )

    def build_arguments(x: Code) -> Code:
        return Code(", ".join([x, *reversed(others or [x]), *["use_causal_mask=True"] * layer.causal]))

    return [step._replace(build_argument=build_arguments)]


def _build_recurrent_arguments(layer: Lstm | Gru | Rnn) -> dict[str, object]:
    """Keras has a recurrent bias exactly if a GRU has `reset_after`."""
    resets_after = isinstance(layer, Gru) and layer.reset_after
    if layer.bias and layer.recurrent_bias != resets_after:
        biases = "two biases" if layer.recurrent_bias else "one bias"
        raise UnsupportedExportError(
            f"{layer.layer_type} with {biases}: set `recurrent_bias: {str(resets_after).lower()}`"
        )
    arguments: dict[str, object] = {
        "activation": omit_default(layer.activation or "linear", "tanh"),
        "use_bias": omit_default(layer.bias, True),
    }
    if not isinstance(layer, Rnn):
        arguments["recurrent_activation"] = omit_default(layer.gate_activation or "linear", "sigmoid")
    if isinstance(layer, Gru):
        arguments["reset_after"] = omit_default(resets_after, True)
    return arguments


@EMITTERS.register(*_RECURRENT_CLASSES)
def emit_recurrent(layer: Lstm | Gru | Rnn, row: Row, initial_states: list[Code]) -> list[Step]:
    arguments = _build_recurrent_arguments(layer)
    if layer.get_field_values().get("projection") or layer.reverse or initial_states:
        raise UnsupportedExportError(f"{layer.layer_type} with a projection, in reverse or with an initial state")
    stack = []
    for depth in range(layer.layers):
        returns_sequences = layer.sequence or depth < layer.layers - 1
        name = _RECURRENT_CLASSES[layer.layer_type]
        constructor = make_call(name, layer.units, **arguments, return_sequences=returns_sequences or None)
        stack.append(make_call("layers.Bidirectional", constructor) if layer.bidirectional else constructor)
    if len(stack) > 1:
        return [NamedLayer(make_call("keras.Sequential", stack))]
    return [NamedLayer(stack[0])]
