"""What autograd saves for each layer that is one kernel, and the temporaries of its backward kernel.

The facts are those of PyTorch's derivatives.yaml and FunctionsManual.cpp.
"""

from collections.abc import Callable
from math import prod
from typing import Any

from cnncalc.ir.layer import Layer
from cnncalc.ops import activation, arithmetic, norm, pool
from cnncalc.ops.attention import ClassToken, Positions
from cnncalc.ops.constant import Embedding
from cnncalc.ops.indexing import Concat, Gather, Roll
from cnncalc.ops.opaque import Opaque
from cnncalc.ops.reduce import Reduce
from cnncalc.ops.resize import Pad, PadAxis
from cnncalc.targets.cuda.step_call import StepCall, find_rule
from cnncalc.targets.cuda.tape import GradientRule, Kernel
from cnncalc.targets.cuda.tensors import Size, StepTensor, TensorType

INDEX_BYTES = 8
FLOAT_BYTES = 4

SAVES_NOTHING = Kernel()
SAVES_INPUT = Kernel(saved_inputs=(0,))
SAVES_OUTPUT = Kernel(saves_output=True)
ADDITION = Kernel(gradient_rule=GradientRule.SHARED)
SOFTMAX = Kernel(saves_output=True, needs_contiguous=True, preserves_layout=False)
_CONCATENATION = Kernel(gradient_rule=GradientRule.STRIDED, preserves_layout=False)

# By `Math.function` and `Reduce.how`: the kernel, and the input-sized temporaries of its derivative's formula.
_FUNCTION_KERNELS = {
    **dict.fromkeys(("floor", "ceil", "round", "trunc", "sign", "not", "mean", "argmax", "argmin"), (SAVES_NOTHING, 0)),
    **dict.fromkeys(("log", "log_sigmoid"), (SAVES_INPUT, 0)),
    **dict.fromkeys(("log1p", "abs", "sin"), (SAVES_INPUT, 1)),
    **dict.fromkeys(("cos", "atan", "var"), (SAVES_INPUT, 2)),
    "erf": (SAVES_INPUT, 4),
    "exp": (SAVES_OUTPUT, 0),
    **dict.fromkeys(("expm1", "sqrt"), (SAVES_OUTPUT, 1)),
    **dict.fromkeys(("rsqrt", "reciprocal", "tan"), (SAVES_OUTPUT, 2)),
    **dict.fromkeys(("max", "min", "norm"), (Kernel((0,), saves_output=True), 1)),
    **dict.fromkeys(("prod", "std", "logsumexp"), (Kernel((0,), saves_output=True), 2)),
    "sum": (Kernel(gradient_rule=GradientRule.STRIDED), 0),
}


def get_function_kernel(function: str, input_type: TensorType) -> Kernel:
    kernel, temporary_count = _FUNCTION_KERNELS.get(function, (SAVES_INPUT, 1))
    return kernel._replace(backward_temporaries=((input_type.get_size(),) * temporary_count,))


def get_product_kernel(operands: list[StepTensor]) -> Kernel:
    """Return the kernel of a product of `operands`, which saves each one that another's gradient needs."""
    gradient_count = sum([operand.requires_grad for operand in operands])
    saved_inputs = [position for position, operand in enumerate(operands) if gradient_count > operand.requires_grad]
    return Kernel(tuple(saved_inputs), gradient_rule=GradientRule.ELEMENTWISE)


def get_matrix_product_kernel(operands: list[StepTensor]) -> Kernel:
    return Kernel(get_product_kernel(operands).saved_inputs, preserves_layout=False, uses_cublas=True)


def get_division_kernel(divisor: StepTensor, output_type: TensorType) -> Kernel:
    if not divisor.requires_grad:
        return Kernel((1,), gradient_rule=GradientRule.ELEMENTWISE)
    # The divisor's gradient is -gradient * ((dividend / divisor) / divisor).
    temporaries = ((), (output_type.get_size(),) * 3)
    return Kernel((0, 1), gradient_rule=GradientRule.ELEMENTWISE, backward_temporaries=temporaries)


def get_power_kernel(output_type: TensorType) -> Kernel:
    return Kernel((0,), backward_temporaries=((output_type.get_size(),) * 2,))


def _get_invertible_kernel(layer: Layer, call: StepCall) -> Kernel:
    """In place, the gradient is computed from the output."""
    return SAVES_OUTPUT if call.in_place else SAVES_INPUT


def _get_clip_kernel(layer: activation.Clip, call: StepCall) -> Kernel:
    return Kernel((0,), backward_temporaries=((call.output_type.get_size(1),) * 2,))


def _get_math_kernel(layer: activation.Math, call: StepCall) -> Kernel:
    if layer.function == "log_sigmoid" and not call.is_cuda:
        return Kernel((0,), saved_buffers=(call.output_type.get_size(),))
    return get_function_kernel(layer.function, call.inputs[0].type)


def _get_prelu_kernel(layer: activation.Prelu, call: StepCall) -> Kernel:
    return Kernel((0, 1), gradient_rule=GradientRule.ELEMENTWISE)


def _get_binary_kernel(layer: Layer, call: StepCall) -> Kernel:
    temporaries = (call.output_type.get_size(), call.output_type.get_size(1)) * 2
    return Kernel((0, 1), gradient_rule=GradientRule.ELEMENTWISE, backward_temporaries=(temporaries, temporaries))


def _get_rescale_kernel(layer: norm.Rescale, call: StepCall) -> Kernel:
    return ADDITION if layer.scale == 1 else SAVES_NOTHING


def _get_batch_norm_kernel(layer: norm.BatchNorm, call: StepCall) -> Kernel:
    statistic_size = Size(FLOAT_BYTES * prod(layer.get_vector_shape(call.row.tensor)))
    return Kernel((0,), saved_buffers=(statistic_size,) * 2, needs_contiguous=True)


def _get_layer_norm_kernel(layer: norm.LayerNorm, call: StepCall) -> Kernel:
    statistic_size = call.output_type.get_size(FLOAT_BYTES, prod(layer.get_vector_shape(call.row.tensor)))
    needs_copy = not call.inputs[0].is_contiguous
    copies = (call.output_type.get_size(),) * needs_copy
    statistics = (statistic_size,) * 2
    return Kernel((0,), saved_buffers=statistics, preserves_layout=False, workspace=copies, backward_workspace=copies)


def _get_channel_statistics_kernel(call: StepCall, values_per_sample: int) -> Kernel:
    output_type = call.output_type
    statistics = Size(FLOAT_BYTES * values_per_sample * output_type.shape[0], output_type.degree)
    return Kernel((0,), saved_buffers=(statistics,), needs_contiguous=True)


def _get_instance_norm_kernel(layer: norm.InstanceNorm, call: StepCall) -> Kernel:
    # It is a batch norm over batch × channels, which also saves a copy of the weight for each sample.
    return _get_channel_statistics_kernel(call, (2 + layer.affine) * prod(layer.get_vector_shape(call.row.tensor)))


def _get_max_pool_kernel(layer: Layer, call: StepCall) -> Kernel:
    return Kernel((0,), saved_buffers=(call.output_type.get_size(INDEX_BYTES),), needs_contiguous=True)


def _get_adaptive_average_kernel(layer: pool.AdaptiveAvgPool, call: StepCall) -> Kernel:
    is_mean = all(call.output_type.shape[axis] == 1 for axis in call.row.tensor.spatial_axes)
    return SAVES_NOTHING if is_mean else SAVES_INPUT


def _get_pad_kernel(layer: Pad | PadAxis, call: StepCall) -> Kernel:
    return get_padding_kernel(layer.mode)


def get_padding_kernel(mode: str) -> Kernel:
    return SAVES_INPUT if mode in ("reflect", "replicate") else SAVES_NOTHING


def _get_roll_kernel(layer: Roll, call: StepCall) -> Kernel:
    """Each axis after the first is rolled by another kernel, through a temporary."""
    temporaries = (call.output_type.get_size(),) * isinstance(layer.shift, tuple)
    return Kernel(backward_temporaries=(temporaries,), preserves_layout=False, workspace=temporaries)


def _get_opaque_kernel(layer: Opaque, call: StepCall) -> Kernel:
    return Kernel(tuple(range(len(call.inputs))), preserves_layout=False)


_KERNELS: dict[type[Layer], Kernel | Callable[[Any, StepCall], Kernel]] = {
    Layer: SAVES_NOTHING,
    activation.Activation: SAVES_INPUT,
    activation.Relu: SAVES_OUTPUT,
    activation.Sigmoid: SAVES_OUTPUT,
    activation.Tanh: SAVES_OUTPUT,
    activation.LeakyRelu: _get_invertible_kernel,
    activation.Elu: _get_invertible_kernel,
    activation.Selu: _get_invertible_kernel,
    activation.Clip: _get_clip_kernel,
    activation.NormalizingActivation: SOFTMAX,
    activation.Prelu: _get_prelu_kernel,
    activation.Math: _get_math_kernel,
    activation.Power: lambda layer, call: get_power_kernel(call.output_type),
    arithmetic.Elementwise: Kernel(gradient_rule=GradientRule.ELEMENTWISE),
    arithmetic.Add: ADDITION,
    arithmetic.Mul: lambda layer, call: get_product_kernel(call.operands),
    arithmetic.Div: lambda layer, call: get_division_kernel(call.inputs[1], call.output_type),
    arithmetic.Pow: _get_binary_kernel,
    arithmetic.Maximum: _get_binary_kernel,
    arithmetic.Minimum: _get_binary_kernel,
    arithmetic.Where: Kernel((0,), gradient_rule=GradientRule.ELEMENTWISE),
    norm.BatchNorm: _get_batch_norm_kernel,
    norm.LayerNorm: _get_layer_norm_kernel,
    norm.GroupNorm: lambda layer, call: _get_channel_statistics_kernel(call, 2 * layer.groups),
    norm.InstanceNorm: _get_instance_norm_kernel,
    norm.Scale: lambda layer, call: get_product_kernel(call.operands),
    norm.Bias: ADDITION,
    norm.Rescale: _get_rescale_kernel,
    pool.Pool: Kernel((0,), needs_contiguous=True),
    pool.MaxPool: _get_max_pool_kernel,
    pool.AdaptiveMaxPool: _get_max_pool_kernel,
    pool.GlobalMaxPool: _get_max_pool_kernel,
    pool.AdaptiveAvgPool: _get_adaptive_average_kernel,
    Reduce: lambda layer, call: get_function_kernel(layer.how, call.inputs[0].type),
    Pad: _get_pad_kernel,
    PadAxis: _get_pad_kernel,
    Concat: _CONCATENATION,
    ClassToken: _CONCATENATION,
    Positions: ADDITION,
    Embedding: Kernel((0,), preserves_layout=False),
    Gather: Kernel((1,), preserves_layout=False),
    Roll: _get_roll_kernel,
    Opaque: _get_opaque_kernel,
}


def run_single_kernel(layer: Layer, call: StepCall) -> StepTensor:
    """Run `layer` as one kernel on its inputs and weights."""
    kernel = find_rule(_KERNELS, layer)
    assert kernel is not None
    if not isinstance(kernel, Kernel):
        kernel = kernel(layer, call)
    return call.tape.run_kernel(kernel, call.operands, call.output_type, call.in_place)
