"""Convolutions, dense layers and matrix products, with the copies and the workspaces that they need."""

from collections.abc import Sequence
from math import prod

from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import Shape
from cnncalc.ops import LAYER_TYPES
from cnncalc.ops.contraction import Dense, Einsum, Matmul, WeightedSum, parse_subscripts
from cnncalc.ops.conv import Conv, Convolution, SeparableConv
from cnncalc.targets.cuda.saved_tensors import get_matrix_product_kernel, get_padding_kernel, run_single_kernel
from cnncalc.targets.cuda.step_call import StepCall
from cnncalc.targets.cuda.tape import Kernel, Tape
from cnncalc.targets.cuda.tensors import Role, Size, StepTensor, TensorType
from cnncalc.targets.cuda.views import LayerRule


def _apply_activation(layer: WeightedSum, call: StepCall, x: StepTensor) -> StepTensor:
    if not layer.activation:
        return x
    return run_single_kernel(LAYER_TYPES[layer.activation](), call._replace(inputs=[x], weights=[]))


def _pad_input(layer: Convolution, call: StepCall) -> StepTensor:
    """A convolution kernel pads only with zeros and only symmetrically. Any other padding is a copy."""
    x, row = call.inputs[0], call.row
    mode = layer.padding_mode if isinstance(layer, Conv) else "zeros"
    windows = row.sliding_windows
    if mode == "zeros" and all([window.before == window.after for window in windows]):
        return x
    shape = list(x.shape)
    first_spatial_axis = 2 if layer.resolve_axis(row.operands[0]) == 1 else 1
    for axis, window in enumerate(windows, first_spatial_axis):
        shape[axis] += window.before + window.after
    return call.tape.run_kernel(get_padding_kernel(mode), [x], x.type.with_shape(tuple(shape)))


def _convolve(
    call: StepCall, operands: Sequence[StepTensor], output_type: TensorType, converts_layout: bool
) -> StepTensor:
    """cuDNN's fastest algorithms convert the input, the weight and the output to channels-last in a workspace.

    Depthwise and pointwise convolutions have kernels that need none.
    """
    x = operands[0]
    workspace: tuple[Size, ...] = ()
    if converts_layout and call.is_cuda and not x.is_channels_last:
        input_size, output_size = x.type.get_size(), output_type.get_size()
        workspace = (input_size._replace(byte_count=input_size.byte_count + output_size.byte_count),)
    kernel = Kernel(
        saved_inputs=(0, 1),
        needs_contiguous=True,
        preserves_layout=x.is_channels_last,
        workspace=workspace,
        backward_workspace=workspace,
        workspace_role=Role.OPTIONAL_WORKSPACE,
    )
    return call.tape.run_kernel(kernel, operands, output_type)


def _run_convolution(layer: Convolution, call: StepCall) -> StepTensor:
    is_pointwise = all([window.kernel == window.stride == 1 for window in call.row.windows])
    converts_layout = not is_pointwise and not layer.is_depthwise(call.row.input)
    output = _convolve(call, [_pad_input(layer, call), *call.weights], call.output_type, converts_layout)
    return _apply_activation(layer, call, output)


def _run_separable_convolution(layer: SeparableConv, call: StepCall) -> StepTensor:
    depthwise_weight, *pointwise_weights = call.weights
    middle_shape = list(call.output_type.shape)
    middle_shape[call.row.tensor.feature_axis] = depthwise_weight.shape[0]
    middle_type = call.output_type.with_shape(tuple(middle_shape))
    middle = _convolve(call, [_pad_input(layer, call), depthwise_weight], middle_type, converts_layout=False)
    output = _convolve(call, [middle, *pointwise_weights], call.output_type, converts_layout=False)
    return _apply_activation(layer, call, output)


def apply_linear(tape: Tape, x: StepTensor, weights: Sequence[StepTensor], output_shape: Shape) -> StepTensor:
    """Run `F.linear` on the last axis of `x`. `weights` are the weight, then the bias if there is one."""
    matrix = x
    if len(x.shape) > 2:
        matrix = tape.reshape(x, (prod(x.shape[:-1]), x.shape[-1]))
    kernel = get_matrix_product_kernel([matrix, weights[0]])
    output_type = x.type._replace(shape=output_shape, element_size=weights[0].type.element_size, is_float=True)
    output = tape.run_kernel(kernel, [matrix, *weights], output_type)
    output.is_view = len(x.shape) > 2
    return output


def _run_dense(layer: Dense, call: StepCall) -> StepTensor:
    tape, x, shape = call.tape, call.inputs[0], call.output_type.shape
    feature_axis, rank = layer.resolve_axis(call.row.operands[0]), len(x.shape)
    if feature_axis == rank - 1:
        output = apply_linear(tape, x, call.weights, shape)
    else:
        order = [*range(feature_axis), *range(feature_axis + 1, rank), feature_axis]
        output = apply_linear(tape, tape.permute(x, order), call.weights, tuple([shape[axis] for axis in order]))
        output = tape.permute(output, [order.index(axis) for axis in range(rank)])
    return _apply_activation(layer, call, output)


def multiply_matrices(tape: Tape, left: StepTensor, right: StepTensor, output_type: TensorType) -> StepTensor:
    """Run `torch.matmul`, which broadcasts each operand and reshapes it to one stack of matrices."""
    batch_shape = output_type.shape[:-2]
    operands = []
    for operand in (left, right):
        if len(operand.shape) > 2 and operand.shape[:-2] != batch_shape and prod(operand.shape[:-2]) > 1:
            operand = tape.copy(operand, output_type.with_shape((*batch_shape, *operand.shape[-2:])))
        elif len(operand.shape) > 3:
            operand = tape.reshape(operand, (prod(operand.shape[:-2]), *operand.shape[-2:]))
        operands.append(operand)
    return tape.run_kernel(get_matrix_product_kernel(operands), operands, output_type)


def _run_matmul(layer: Matmul, call: StepCall) -> StepTensor:
    return multiply_matrices(call.tape, call.inputs[0], call.inputs[1], call.output_type)


def _run_einsum(layer: Einsum, call: StepCall) -> StepTensor:
    """Two operands are permuted and reshaped to (shared, own, summed) axes for one batched matrix product."""
    tape, operands = call.tape, list(call.inputs)
    terms, output_term = parse_subscripts(layer.equation, [len(operand.shape) for operand in operands])
    if len(terms) == 2 and set(terms[0] + terms[1]) - set(output_term):
        for position, term in enumerate(terms):
            other_term = terms[1 - position]
            shared = [letter for letter in output_term if letter in term and letter in other_term]
            own = [letter for letter in output_term if letter in term and letter not in other_term]
            summed = sorted(set(term) - set(output_term))
            order = [term.index(letter) for letter in (*shared, *own, *summed)]
            if len(order) == len(term):
                sizes = dict(zip(term, operands[position].shape))
                shape = tuple([prod([sizes[letter] for letter in letters]) for letters in (shared, own, summed)])
                operands[position] = tape.reshape(tape.permute(operands[position], order), shape)
    return tape.run_kernel(get_matrix_product_kernel(operands), operands, call.output_type)


PRODUCT_RULES: dict[type[Layer], LayerRule] = {
    Convolution: _run_convolution,
    SeparableConv: _run_separable_convolution,
    Dense: _run_dense,
    Matmul: _run_matmul,
    Einsum: _run_einsum,
}
