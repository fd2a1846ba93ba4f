"""The layers for which PyTorch returns a view of the input, and the strides of each view."""

from collections.abc import Callable
from typing import Any

from cnncalc.ir.layer import Layer
from cnncalc.ops.attention import Tokens
from cnncalc.ops.constant import Idle
from cnncalc.ops.indexing import Assign, Expand, Slice
from cnncalc.ops.movement import Detach, Identity, Permute, Reshaping
from cnncalc.ops.resize import Crop
from cnncalc.targets.cuda.step_call import StepCall
from cnncalc.targets.cuda.tape import Kernel
from cnncalc.targets.cuda.tensors import StepTensor

# A rule takes a layer of the class that it is listed under.
type LayerRule = Callable[[Any, StepCall], StepTensor]


def return_input(layer: Layer, call: StepCall) -> StepTensor:
    return call.inputs[0]


def _run_identity(layer: Identity, call: StepCall) -> StepTensor:
    x = call.inputs[0]
    if layer.packs and not x.is_contiguous:
        return call.tape.copy(x, x.type)
    return x


def _run_detach(layer: Detach, call: StepCall) -> StepTensor:
    x = call.inputs[0]
    return StepTensor(x.type, x.strides, x.storage, requires_grad=False)


def _run_reshape(layer: Reshaping, call: StepCall) -> StepTensor:
    return call.tape.reshape(call.inputs[0], call.output_type.shape)


def _run_permute(layer: Permute, call: StepCall) -> StepTensor:
    return call.tape.permute(call.inputs[0], layer.get_axis_order(call.row.operands[0]))


def _run_tokens(layer: Tokens, call: StepCall) -> StepTensor:
    feature_map = call.row.operands[0]
    channels_last = call.tape.permute(call.inputs[0], (0, *feature_map.spatial_axes, feature_map.feature_axis))
    return call.tape.reshape(channels_last, call.output_type.shape)


def _run_slice(layer: Slice, call: StepCall) -> StepTensor:
    x, axis = call.inputs[0], layer.resolve_axis(call.row.operands[0])
    strides = list(x.strides)
    strides[axis] *= layer.step
    if layer.index is not None:
        del strides[axis]
    return call.tape.create_view(x, call.output_type, tuple(strides), Kernel())


def _run_crop(layer: Crop, call: StepCall) -> StepTensor:
    x = call.inputs[0]
    return call.tape.create_view(x, call.output_type, x.strides, Kernel())


def _run_assign(layer: Assign, call: StepCall) -> StepTensor:
    return call.tape.run_kernel(Kernel(), call.inputs, call.inputs[0].type, in_place=True)


def _run_expand(layer: Expand, call: StepCall) -> StepTensor:
    x = call.inputs[0]
    strides = [0] * (len(call.output_type.shape) - len(x.shape))
    strides += [stride * (size > 1) for size, stride in zip(x.shape, x.strides)]
    return call.tape.create_view(x, call.output_type, tuple(strides))


VIEW_RULES: dict[type[Layer], LayerRule] = {
    Identity: _run_identity,
    Idle: return_input,
    Detach: _run_detach,
    Reshaping: _run_reshape,
    Permute: _run_permute,
    Tokens: _run_tokens,
    Slice: _run_slice,
    Crop: _run_crop,
    Assign: _run_assign,
    Expand: _run_expand,
}
