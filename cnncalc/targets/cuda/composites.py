"""Layers that PyTorch runs as several kernels, or whose kernels depend on the device."""

from cnncalc.ir.layer import Layer
from cnncalc.ops.activation import Math
from cnncalc.ops.movement import Cast, Dropout
from cnncalc.ops.norm import InstanceNorm, Lrn, RmsNorm
from cnncalc.targets.cuda import saved_tensors
from cnncalc.targets.cuda.saved_tensors import ADDITION, FLOAT_BYTES, SAVES_INPUT, SAVES_NOTHING, run_single_kernel
from cnncalc.targets.cuda.step_call import StepCall
from cnncalc.targets.cuda.tape import Kernel, Tape
from cnncalc.targets.cuda.tensors import Size, StepTensor
from cnncalc.targets.cuda.views import LayerRule


def apply_dropout(tape: Tape, x: StepTensor, is_cuda: bool, in_place: bool = False) -> StepTensor:
    """CUDA's fused kernel, which never runs in place, saves a boolean mask. The other path saves a float mask."""
    mask_size = x.type.get_size(1 if is_cuda and not in_place else None)
    return tape.run_kernel(Kernel(saved_buffers=(mask_size,)), [x], x.type, in_place)


def _run_dropout(layer: Dropout, call: StepCall) -> StepTensor:
    x = call.inputs[0]
    if not layer.rate:
        return x
    if not layer.whole_channels:
        return apply_dropout(call.tape, x, call.is_cuda, call.in_place)
    mask_size = Size(x.shape[0] * x.shape[call.row.tensor.feature_axis] * x.type.element_size, x.type.degree)
    return call.tape.run_kernel(Kernel(saved_buffers=(mask_size,)), [x], x.type, call.in_place)


def _run_cast(layer: Cast, call: StepCall) -> StepTensor:
    x = call.inputs[0]
    if x.type == call.output_type:
        return x
    return call.tape.run_kernel(SAVES_NOTHING, [x], call.output_type)


def _divide(tape: Tape, dividend: StepTensor, divisor: StepTensor) -> StepTensor:
    quotient_type = dividend.type.with_element_size(max(dividend.type.element_size, divisor.type.element_size))
    kernel = saved_tensors.get_division_kernel(divisor, quotient_type)
    return tape.run_kernel(kernel, [dividend, divisor], quotient_type)


def _multiply(tape: Tape, x: StepTensor, factor: StepTensor) -> StepTensor:
    return tape.run_kernel(saved_tensors.get_product_kernel([x, factor]), [x, factor], x.type)


def _run_math(layer: Math, call: StepCall) -> StepTensor:
    """Softsign is x / (abs(x) + 1). Every other function is one kernel."""
    if layer.function != "softsign":
        return run_single_kernel(layer, call)
    tape, x = call.tape, call.inputs[0]
    magnitude = tape.run_kernel(saved_tensors.get_function_kernel("abs", x.type), [x], x.type)
    return _divide(tape, x, tape.run_kernel(ADDITION, [magnitude], x.type))


def _run_instance_norm(layer: InstanceNorm, call: StepCall) -> StepTensor:
    """It is a batch norm of a reshaped input, so its output is a view."""
    x = call.inputs[0]
    if not x.is_contiguous:
        x = call.tape.copy(x, x.type)
    output = run_single_kernel(layer, call._replace(inputs=[x]))
    output.is_view = True
    return output


def _run_rms_norm(layer: RmsNorm, call: StepCall) -> StepTensor:
    """CUDA has a fused kernel. The CPU computes x * rsqrt(mean(x ** 2) + eps) * weight."""
    if call.is_cuda:
        return run_single_kernel(layer, call)
    tape, x = call.tape, call.inputs[0]
    axes = layer.resolve_axes(call.row.tensor)
    mean_type = x.type.with_shape(tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)]))
    squares = tape.run_kernel(saved_tensors.get_power_kernel(x.type), [x], x.type)
    output = _multiply(tape, x, tape.run_kernel(saved_tensors.SAVES_OUTPUT, [squares], mean_type))
    for weight in call.weights[:1]:
        output = _multiply(tape, output, weight)
    for bias in call.weights[1:]:
        output = tape.run_kernel(ADDITION, [output, bias], x.type)
    return output


def _run_local_response_norm(layer: Lrn, call: StepCall) -> StepTensor:
    """x / (avg_pool(pad(x * x)) * alpha + k) ** beta."""
    tape, x = call.tape, call.inputs[0]
    padded_shape = list(x.shape)
    padded_shape[layer.resolve_axis(call.row.tensor)] += layer.size - 1
    padded = tape.run_kernel(SAVES_NOTHING, [_multiply(tape, x, x)], x.type.with_shape(tuple(padded_shape)))
    base = tape.run_kernel(SAVES_NOTHING, [tape.run_kernel(SAVES_INPUT, [padded], x.type)], x.type)
    if call.is_cuda:
        base = tape.cast(base, FLOAT_BYTES)
    return _divide(tape, x, tape.run_kernel(saved_tensors.get_power_kernel(base.type), [base], base.type))


COMPOSITE_RULES: dict[type[Layer], LayerRule] = {
    Dropout: _run_dropout,
    Cast: _run_cast,
    Math: _run_math,
    InstanceNorm: _run_instance_norm,
    RmsNorm: _run_rms_norm,
    Lrn: _run_local_response_norm,
}
