"""PyTorch emitters of token layers, attention and recurrent layers."""

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.layer import Layer
from cnncalc.ops.attention import Attention
from cnncalc.ops.constant import Embedding
from cnncalc.ops.recurrent import Gru, Lstm, Rnn
from cnncalc.support.registry import Registry
from cnncalc.writers.code import UnsupportedExportError
from cnncalc.writers.syntax import Call, Code, format_expression, make_call, omit_default
from cnncalc.writers.torch.emission import Emission, Emitter, Step, format_step, move_layer_axis, permute_code

EMITTERS: Registry[Emitter] = Registry()
_TOKEN_HELPERS = {"class_token": "ClassToken", "positions": "Positions"}


@EMITTERS.register("tokens")
def emit_tokens(layer: Layer, row: Row, _: list[Code]) -> Emission:
    return Emission(None, [format_step("{x}.flatten(2).transpose(1, 2)")])


@EMITTERS.register(*_TOKEN_HELPERS)
def emit_token_helper(layer: Layer, row: Row, _: list[Code]) -> Emission:
    return Emission(make_call(_TOKEN_HELPERS[layer.layer_type], *row.weight_specs[0].shape), weight_paths=["weight"])


@EMITTERS.register("embedding")
def emit_embedding(layer: Embedding, row: Row, _: list[Code]) -> Emission:
    return Emission(make_call("nn.Embedding", layer.entries, layer.units), [format_step("{module}({x}.long())")])


@EMITTERS.register("attention")
def emit_attention(layer: Attention, row: Row, others: list[Code]) -> Emission:
    """`nn.MultiheadAttention` needs token sequences, and projections that are as wide as the queries."""
    output_widths, (feature_count, key_count, value_count, _) = zip(*(slot.shape for slot in row.weight_specs[:4]))
    if any(x.rank != 3 or x.channel_axis == 1 for x in row.operands):
        raise UnsupportedExportError("attention on a feature map: insert `tokens` before it")
    if set(output_widths) != {feature_count}:
        raise UnsupportedExportError("attention whose heads do not add up to its features")
    module = make_call(
        "nn.MultiheadAttention",
        feature_count,
        layer.heads,
        kdim=omit_default(key_count, feature_count),
        vdim=omit_default(value_count, feature_count),
        dropout=omit_default(layer.dropout, 0),
        bias=omit_default(layer.bias, True),
        batch_first=True,
    )

    def call_attention(x: Code, module: str) -> Code:
        operands = [x, *others]
        operands += operands[-1:] * (3 - len(operands))
        mask = make_call("causal_mask", x, operands[1]) if layer.causal else None
        return Code(f"{format_expression(make_call(module, *operands, need_weights=False, attn_mask=mask))}[0]")

    slices = [f"[{index * feature_count}:{(index + 1) * feature_count}]" for index in range(3)]
    weights = [f"in_proj_weight{subscript}" for subscript in slices]
    if {key_count, value_count} != {feature_count}:
        weights = ["q_proj_weight", "k_proj_weight", "v_proj_weight"]
    biases = [f"in_proj_bias{subscript}" for subscript in slices]
    return Emission(module, [call_attention], (), [*weights, "out_proj.weight", *biases, "out_proj.bias"])


def _list_recurrent_weights(layer: Lstm | Gru | Rnn) -> list[str]:
    names = ["weight_ih", "weight_hh"]
    if layer.bias:
        names += ["bias_ih", "bias_hh"][: 1 + layer.recurrent_bias]
    if layer.get_field_values().get("projection"):
        names.append("weight_hr")
    suffixes = ("", "_reverse")[: 1 + layer.bidirectional]
    return [f"{name}_l{depth}{suffix}" for depth in range(layer.layers) for suffix in suffixes for name in names]


def _select_last_state(layer: Lstm | Gru | Rnn) -> Step:
    if not layer.bidirectional:
        return format_step("{x}[:, -1]")
    size = layer.get_field_values().get("projection") or layer.units

    def concatenate_directions(x: Code, _: str) -> Call:
        return make_call("torch.cat", [Code(f"{x}[:, -1, :{size}]"), Code(f"{x}[:, 0, {size}:]")], dim=1)

    return concatenate_directions


@EMITTERS.register("lstm", "gru", "rnn")
def emit_recurrent(layer: Lstm | Gru | Rnn, row: Row, initial_states: list[Code]) -> Emission:
    """Only PyTorch's own activations and gate order are expressible."""
    fields = layer.get_field_values()
    has_torch_activation = layer.activation == "tanh" or (isinstance(layer, Rnn) and layer.activation == "relu")
    has_torch_gates = layer.gate_activation == "sigmoid" and fields.get("reset_after", True)
    if not (has_torch_activation and has_torch_gates) or layer.reverse or initial_states:
        raise UnsupportedExportError(f"{layer.layer_type} with these activations, this direction or an initial state")
    module = make_call(
        f"nn.{layer.layer_type.upper()}",
        row.weight_specs[0].shape[1],
        layer.units,
        nonlinearity=omit_default(layer.activation, "tanh"),
        num_layers=omit_default(layer.layers, 1),
        bias=omit_default(layer.bias, True),
        batch_first=True,
        bidirectional=layer.bidirectional or None,
        proj_size=fields.get("projection") or None,
    )
    if layer.bias and not layer.recurrent_bias:
        module = make_call("remove_recurrent_bias", module)
    order = move_layer_axis(row, -1)
    steps: list[Step] = [lambda x, module: Code(f"{module}({permute_code(x, order)})[0]")]
    if not layer.sequence:
        steps.append(_select_last_state(layer))
    return Emission(module, steps, _list_recurrent_weights(layer))
