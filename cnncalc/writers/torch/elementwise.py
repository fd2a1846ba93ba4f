"""PyTorch emitters of dense layers, norms, activations and merges."""

from collections.abc import Callable
from typing import Any

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import CHANNELS_FIRST
from cnncalc.ir.tensor import Tensor
from cnncalc.ops import activation, arithmetic, norm
from cnncalc.ops.constant import Idle
from cnncalc.ops.contraction import Dense
from cnncalc.ops.movement import Dropout
from cnncalc.support.registry import Registry
from cnncalc.writers.axes import get_exported_axis
from cnncalc.writers.code import UnsupportedExportError
from cnncalc.writers.syntax import Call, Code, make_call, omit_default
from cnncalc.writers.torch.emission import (
    Emission,
    Emitter,
    Step,
    apply_on_axis,
    call_function,
    emit_fused_activation,
    format_step,
    get_dim,
    get_feature_count,
    get_torch_order,
    name_ranked_module,
    permute_code,
)

EMITTERS: Registry[Emitter] = Registry()
_DEFAULT_EPS = 1e-5
_OPERATORS = {"add": " + ", "sub": " - ", "mul": " * ", "div": " / ", "pow": " ** "}
_MATH_FUNCTIONS = {"softsign": "F.softsign", "log_sigmoid": "F.logsigmoid", "not": "torch.logical_not"}
_PLAIN_MODULES = {
    name.lower(): f"nn.{name}"
    for name in ("ReLU", "ReLU6", "SELU", "SiLU", "Mish", "Softplus", "Sigmoid", "Tanh", "Hardswish", "Identity")
}
_MODULE_BUILDERS: dict[str, Callable[[Any, Row], Call]] = {
    "leaky_relu": lambda layer, _: make_call("nn.LeakyReLU", layer.slope),
    "elu": lambda layer, _: make_call("nn.ELU", alpha=omit_default(layer.alpha, 1)),
    "gelu": lambda layer, _: make_call("nn.GELU", approximate=layer.approximate),
    "clip": lambda layer, _: make_call("nn.Hardtanh", layer.min, layer.max),
    "softmax": lambda _, row: make_call("nn.Softmax", dim=get_dim(row)),
    "log_softmax": lambda _, row: make_call("nn.LogSoftmax", dim=get_dim(row)),
}
# The helper module, its arguments and its weight paths.
_PER_CHANNEL_HELPERS: dict[str, tuple[str, dict[str, bool], list[str]]] = {
    "scale": ("ChannelAffine", {"bias": False}, ["weight"]),
    "bias": ("ChannelAffine", {"weight": False}, ["bias"]),
    "standardize": ("Standardize", {}, []),
}


@EMITTERS.register("dense")
def emit_dense(layer: Dense, row: Row, _: list[Code]) -> Emission:
    module = make_call("nn.Linear", get_feature_count(row), layer.units, bias=omit_default(layer.bias, True))
    return Emission(module, [*apply_on_axis(row, -1), *emit_fused_activation(layer.activation, get_dim(row))])


@EMITTERS.register("layer_norm")
def emit_layer_norm(layer: norm.LayerNorm, row: Row, _: list[Code]) -> Emission:
    """Several axes must be the last ones. A bias without a weight needs a helper, which takes one axis."""
    x, has_weight, has_bias = row.operands[0], layer.affine and layer.scale, layer.affine and layer.center
    axes = sorted(get_exported_axis(x, axis, CHANNELS_FIRST) for axis in layer.resolve_axes(x))
    arguments = {
        "eps": omit_default(layer.eps, _DEFAULT_EPS),
        "elementwise_affine": omit_default(has_weight, True),
        "bias": omit_default(has_bias or not has_weight, True),
    }
    has_bias_only = has_bias and not has_weight
    if len(axes) > 1:
        if axes != list(range(axes[0], x.rank)) or x.channel_axis not in (None, 1) or has_bias_only:
            raise UnsupportedExportError("layer norm over these axes")
        return Emission(make_call("nn.LayerNorm", x.shape[axes[0] :], **arguments))
    if has_bias_only:
        return Emission(
            make_call("ShiftedNorm", get_feature_count(row), eps=layer.eps), apply_on_axis(row, -1), ["bias"]
        )
    return Emission(make_call("nn.LayerNorm", get_feature_count(row), **arguments), apply_on_axis(row, -1))


@EMITTERS.register("rms_norm")
def emit_rms_norm(layer: norm.RmsNorm, row: Row, _: list[Code]) -> Emission:
    if (layer.affine and layer.center) or len(layer.resolve_axes(row.operands[0])) > 1:
        raise UnsupportedExportError("RMS norm with a bias, or over several axes")
    is_affine = omit_default(layer.affine and layer.scale, True)
    module = make_call("nn.RMSNorm", get_feature_count(row), eps=layer.eps, elementwise_affine=is_affine)
    return Emission(module, apply_on_axis(row, -1))


def _build_channel_norm(layer: norm.BatchNorm | norm.InstanceNorm | norm.GroupNorm, row: Row, is_affine: bool) -> Call:
    channel_count, eps = get_feature_count(row), omit_default(layer.eps, _DEFAULT_EPS)
    if isinstance(layer, norm.GroupNorm):
        return make_call("nn.GroupNorm", layer.groups, channel_count, eps=eps, affine=omit_default(is_affine, True))
    # Both `affine` and `track_running_stats` default to True for batch norm, and to False for instance norm.
    default = isinstance(layer, norm.BatchNorm)
    name = f"nn.{layer.layer_type.title().replace('_', '')}{max(row.tensor.rank - 2, 1)}d"
    if layer.running_stats == default:
        return make_call(name, channel_count, eps=eps, affine=omit_default(is_affine, default))
    return make_call(name, channel_count, eps=eps, affine=is_affine, track_running_stats=layer.running_stats)


@EMITTERS.register("batch_norm", "instance_norm", "group_norm")
def emit_channel_norm(layer: norm.BatchNorm | norm.InstanceNorm | norm.GroupNorm, row: Row, _: list[Code]) -> Emission:
    has_weight, has_bias = layer.affine and layer.scale, layer.affine and layer.center
    module = _build_channel_norm(layer, row, has_weight and has_bias)
    if has_weight == has_bias:
        return Emission(module, apply_on_axis(row, 1))
    arguments = {"weight": omit_default(has_weight, True), "bias": omit_default(has_bias, True)}
    sequence = make_call("nn.Sequential", module, make_call("ChannelAffine", get_feature_count(row), **arguments))
    return Emission(sequence, apply_on_axis(row, 1), ["1.weight" if has_weight else "1.bias"])


@EMITTERS.register(*_PER_CHANNEL_HELPERS)
def emit_per_channel(layer: Layer, row: Row, _: list[Code]) -> Emission:
    name, arguments, weight_paths = _PER_CHANNEL_HELPERS[layer.layer_type]
    return Emission(make_call(name, row.weight_specs[0].size, **arguments), apply_on_axis(row, 1), weight_paths)


@EMITTERS.register("lrn")
def emit_local_response_norm(layer: norm.Lrn, row: Row, _: list[Code]) -> Emission:
    alpha, beta, k = omit_default(layer.alpha, 1e-4), omit_default(layer.beta, 0.75), omit_default(layer.k, 1)
    module = make_call("nn.LocalResponseNorm", layer.size, alpha=alpha, beta=beta, k=k)
    if len(row.input) > 1:
        return Emission(module)
    return Emission(module, [format_step("{module}({x}.unsqueeze(2)).squeeze(2)")])


@EMITTERS.register("rescale")
def emit_rescale(layer: norm.Rescale, row: Row, _: list[Code]) -> Emission:
    def build_step(function: str, operand: float | tuple[float, ...]) -> Step:
        if not isinstance(operand, tuple):
            return call_function(function, operand)
        nested: list[object] = list(operand)
        for _ in range(row.tensor.rank - 1 - get_dim(row)):
            nested = [[item] for item in nested]
        return lambda x, _: make_call(function, x, make_call("torch.tensor", nested, device=Code(f"{x}.device")))

    steps = [build_step("torch.mul", layer.scale)]
    if layer.offset != 0:
        steps.append(build_step("torch.add", layer.offset))
    return Emission(None, steps)


@EMITTERS.register(*_PLAIN_MODULES)
def emit_plain_module(layer: Layer, row: Row, _: list[Code]) -> Emission:
    return Emission(make_call(_PLAIN_MODULES[layer.layer_type]))


@EMITTERS.register(*_MODULE_BUILDERS)
def emit_activation(layer: Layer, row: Row, _: list[Code]) -> Emission:
    return Emission(_MODULE_BUILDERS[layer.layer_type](layer, row))


@EMITTERS.register("hardsigmoid")
def emit_hardsigmoid(layer: activation.Hardsigmoid, row: Row, _: list[Code]) -> Emission:
    if layer.slope == 1 / 6:
        return Emission(make_call("nn.Hardsigmoid"))
    return Emission(make_call("nn.Hardsigmoid"), [format_step(f"{{module}}({{x}} * {6 * layer.slope:.7g})")])


@EMITTERS.register("prelu")
def emit_prelu(layer: activation.Prelu, row: Row, _: list[Code]) -> Emission:
    if layer.slopes == "all":
        return Emission(make_call("ElementPReLU", row.weight_specs[0].shape))
    if layer.slopes == 1:
        return Emission(make_call("nn.PReLU"))
    return Emission(make_call("nn.PReLU", get_feature_count(row)), apply_on_axis(row, 1))


@EMITTERS.register("math")
def emit_math(layer: activation.Math, row: Row, _: list[Code]) -> Emission:
    return Emission(None, [call_function(_MATH_FUNCTIONS.get(layer.function, f"torch.{layer.function}"))])


@EMITTERS.register("power")
def emit_power(layer: activation.Power, row: Row, _: list[Code]) -> Emission:
    return Emission(None, [call_function("torch.pow", layer.exponent)])


@EMITTERS.register("dropout")
def emit_dropout(layer: Dropout, row: Row, _: list[Code]) -> Emission:
    if layer.whole_channels and row.tensor.is_feature_map:
        return Emission(make_call(name_ranked_module("Dropout", row), layer.rate))
    return Emission(make_call("nn.Dropout", layer.rate))


@EMITTERS.register("idle")
def emit_unused_parameters(layer: Idle, row: Row, _: list[Code]) -> Emission:
    return Emission(make_call("UnusedParameters", layer.count, buffers=layer.buffers or None), weight_paths=["weight"])


def _align_operand(variable: Code, x: Tensor, output: Tensor) -> Code:
    """Return the code that makes operand `x` broadcast against the exported `output`."""
    if output.is_feature_map and x.rank == 2 and x.shape[0] == 1:
        return Code(f"{variable}[:, :{', None' * (output.rank - 2)}]")
    if output.channel_axis in (None, 1) or not x.rank or x.is_feature_map:
        return variable
    if x.rank < output.rank:
        variable = Code(f"{variable}[{'None, ' * (output.rank - x.rank)}...]")
    return permute_code(variable, get_torch_order(output))


def _build_merge(layer: Layer, operands: list[Code]) -> object:
    match layer:
        case arithmetic.Compare(test="and" | "or" | "xor"):
            return make_call(f"torch.logical_{layer.test}", *operands)
        case arithmetic.Compare():
            return make_call(f"torch.{layer.test}", *operands)
        case arithmetic.Where():
            return make_call("torch.where", Code(f"{operands[0]}.bool()"), *operands[1:])
        case arithmetic.Maximum() | arithmetic.Minimum() if len(operands) > 2:
            return make_call(f"torch.stack(torch.broadcast_tensors({', '.join(operands)})).a{layer.layer_type[:3]}", 0)
        case arithmetic.Maximum() | arithmetic.Minimum():
            return make_call(f"torch.{layer.layer_type}", *operands)
        case arithmetic.Average():
            return Code(f"({' + '.join(operands)}) / {len(operands)}")
    return Code(_OPERATORS[layer.layer_type].join(operands))


@EMITTERS.register(*_OPERATORS, "average", "maximum", "minimum", "compare", "where")
def emit_merge(layer: Layer, row: Row, others: list[Code]) -> Emission:
    def merge_operands(x: Code, _: str) -> object:
        operands = zip([x, *others], row.operands)
        return _build_merge(layer, [_align_operand(variable, tensor, row.tensor) for variable, tensor in operands])

    return Emission(None, [merge_operands])
