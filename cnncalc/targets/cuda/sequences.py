"""Attention and recurrent layers, whose fused kernels save and allocate other tensors than their formulas would."""

from collections.abc import Sequence
from math import prod

from cnncalc.ir.layer import Layer
from cnncalc.ir.strides import compute_contiguous_strides
from cnncalc.ops.attention import Attention, DotAttention
from cnncalc.ops.recurrent import ConvLstm, Recurrent
from cnncalc.targets.cuda.composites import apply_dropout
from cnncalc.targets.cuda.products import apply_linear, multiply_matrices
from cnncalc.targets.cuda.saved_tensors import ADDITION, FLOAT_BYTES, SAVES_NOTHING, SOFTMAX
from cnncalc.targets.cuda.step_call import StepCall
from cnncalc.targets.cuda.tape import Kernel
from cnncalc.targets.cuda.tensors import Size, StepTensor
from cnncalc.targets.cuda.views import LayerRule

# CUDA's fused attention kernels read each head's features in blocks of this many bytes.
_HEAD_ALIGNMENT = 16
# By the number of gates: the state-sized arrays of each layer in cuDNN's reserve space, and in its workspace.
_RECURRENT_STATE_COUNTS = {4: (5, 4), 3: (5, 6), 1: (1, 1)}


def _uses_flash_attention(operands: Sequence[StepTensor]) -> bool:
    """Flash attention needs half precision and no mask. It pads the features itself."""
    return operands[0].type.element_size == 2 and len(operands) == 3


def _has_fused_kernel(operands: Sequence[StepTensor], dropout: float, is_cuda: bool) -> bool:
    query, _, value, *masks = operands
    if len(query.shape) != 4:
        return False
    if not is_cuda:
        return not dropout and query.shape[-1] == value.shape[-1] and not any([mask.requires_grad for mask in masks])
    return _uses_flash_attention(operands) or query.shape[-1] * query.type.element_size % _HEAD_ALIGNMENT == 0


def _attend(call: StepCall, operands: Sequence[StepTensor], dropout: float) -> StepTensor:
    """Run `scaled_dot_product_attention` on a query, a key, a value and an optional mask."""
    tape = call.tape
    query, key, value, *masks = operands
    output_type = call.output_type.with_shape((*query.shape[:-1], value.shape[-1]))
    score_type = output_type.with_shape((*query.shape[:-1], key.shape[-2]))
    if _has_fused_kernel(operands, dropout, call.is_cuda):
        # A trainable mask gets its gradient from that of all the scores.
        score_gradients = (score_type.get_size(),) * any([mask.requires_grad for mask in masks])
        kernel = Kernel(
            saved_inputs=tuple(range(len(operands))),
            saves_output=True,
            saved_buffers=(output_type.get_size(FLOAT_BYTES, value.shape[-1]),),  # each row's logsumexp
            backward_workspace=(query.type.get_size(FLOAT_BYTES), *score_gradients) * call.is_cuda,
        )
        output = tape.run_kernel(kernel, operands, output_type)
        if call.is_cuda and not _uses_flash_attention(operands):
            # The memory-efficient kernel always writes the batch, the tokens, the heads and then the features.
            output.strides = compute_contiguous_strides(output_type.shape, like=(4, 2, 3, 1))
        return output
    # The math backend scales the query and the key, and works in full precision.
    query, key, value = [tape.cast(x, max(x.type.element_size, FLOAT_BYTES)) for x in (query, key, value)]
    query, key = [tape.run_kernel(SAVES_NOTHING, [x], x.type) for x in (query, key)]
    score_type = score_type.with_element_size(query.type.element_size)
    scores = multiply_matrices(tape, query, key, score_type)
    for mask in masks:
        scores = tape.run_kernel(ADDITION, [scores, mask], score_type, in_place=True)
    scores = tape.run_kernel(SOFTMAX, [scores], score_type)
    if dropout:
        scores = apply_dropout(tape, scores, call.is_cuda)
    output = multiply_matrices(tape, scores, value, score_type.with_shape(output_type.shape))
    return tape.cast(output, output_type.element_size)


def _run_dot_attention(layer: DotAttention, call: StepCall) -> StepTensor:
    return _attend(call, call.inputs, layer.dropout)


def _run_attention(layer: Attention, call: StepCall) -> StepTensor:
    """Run it as `nn.MultiheadAttention(batch_first=True)` does, without returning the attention weights."""
    tape, batch = call.tape, call.output_type.shape[0]
    projections = [call.weights[index::4] for index in range(4)]
    # The module works with the tokens before the batch, so it copies each distinct input.
    copies = {x: tape.copy(x, x.type) for x in dict.fromkeys(call.inputs)}
    sources = [*call.inputs, call.inputs[-1], call.inputs[-1]][:3]
    heads = []
    for source, weights in zip(sources, projections):
        width, feature_count = weights[0].shape
        token_count = prod(source.shape) // (batch * feature_count)
        tokens = tape.reshape(copies[source], (token_count, batch, feature_count))
        projected = apply_linear(tape, tokens, weights, (token_count, batch, width))
        split = tape.reshape(projected, (token_count, batch, layer.heads, width // layer.heads))
        heads.append(tape.permute(split, (1, 2, 0, 3)))
    mixed = tape.permute(_attend(call, heads, layer.dropout), (2, 0, 1, 3))
    joined = tape.reshape(mixed, (*mixed.shape[:2], prod(mixed.shape[2:])))
    return apply_linear(tape, joined, projections[3], call.output_type.shape)


def _run_recurrent(layer: Recurrent, call: StepCall) -> StepTensor:
    """cuDNN runs a whole stack of layers in one call, with one reserve space and one workspace for all of them."""
    tape, x = call.tape, call.inputs[0]
    stack = [row for row in call.call_rows if isinstance(row.layer, Recurrent)]
    feature_count = x.shape[layer.resolve_axis(call.row.operands[0])]
    # The states of one layer at all steps.
    state_bytes, degree = x.type.get_size(x.type.element_size * layer.units * layer.directions, feature_count)
    if call.row is stack[0]:
        x = tape.copy(x, x.type)  # with the steps before the batch
    kernel = Kernel((0,), saves_output=True, preserves_layout=False)
    if call.row is stack[-1]:
        layer_count = layer.layers * len(stack)
        reserve_count, workspace_count = _RECURRENT_STATE_COUNTS[layer.gates]
        # A stack that is one node also saves the outputs between its layers.
        reserve = Size(state_bytes * (reserve_count * layer_count + layer.layers - 1), degree)
        workspace = Size(state_bytes * workspace_count * layer_count, degree)
        kernel = kernel._replace(workspace=(workspace,), backward_workspace=(Size(state_bytes, degree), workspace))
        if tape.is_grad_enabled:
            kernel = kernel._replace(saved_buffers=(reserve,))
    return tape.run_kernel(kernel, [x, *call.operands[1:]], call.output_type)


def _run_conv_lstm(layer: ConvLstm, call: StepCall) -> StepTensor:
    """Each step saves its four gates, its cell, the cell's activation and its state."""
    step_count = 1 if layer.sequence else call.inputs[0].shape[1]
    saved_size = call.output_type.get_size(7 * step_count * call.output_type.element_size)
    kernel = Kernel((0,), saved_buffers=(saved_size,))
    return call.tape.run_kernel(kernel, call.operands, call.output_type)


SEQUENCE_RULES: dict[type[Layer], LayerRule] = {
    DotAttention: _run_dot_attention,
    Attention: _run_attention,
    Recurrent: _run_recurrent,
    ConvLstm: _run_conv_lstm,
}
