"""Activations, softmax and dropout."""

from functools import partial

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Builder, InvalidOperation, Operand, Result
from cnncalc.readers.common.settings import format_setting
from cnncalc.readers.torch.handlers.types import DTypeName, Handler
from cnncalc.support.registry import Registry

HANDLERS: Registry[Handler] = Registry()
# Above this threshold, softplus equals the identity to within float32 precision.
_MIN_EXACT_SOFTPLUS_THRESHOLD = 15


def _add_activation(layer_type: str, builder: Builder, input: Operand) -> Result:
    return builder.add(layer_type, input)


for _name in ("relu", "relu6", "selu", "silu", "mish", "sigmoid", "tanh", "hardswish", "hardsigmoid"):
    HANDLERS[_name] = partial(_add_activation, _name)
HANDLERS["expit"] = HANDLERS["sigmoid"]


@HANDLERS.register("elu")
def add_elu(builder: Builder, input: Operand, alpha: float = 1.0) -> Result:
    return builder.add("elu", input, alpha=alpha)


@HANDLERS.register("leaky_relu")
def add_leaky_relu(builder: Builder, input: Operand, negative_slope: float = 0.01) -> Result:
    return builder.add("leaky_relu", input, slope=negative_slope)


@HANDLERS.register("prelu")
def add_prelu(builder: Builder, input: Operand, weight: Operand) -> Result:
    slope_count = weight.shape[0] if weight.shape else 1
    return builder.add("prelu", input, weights=(weight,), slopes=slope_count, axis=min(1, len(input.shape) - 1))


@HANDLERS.register("gelu")
def add_gelu(builder: Builder, input: Operand, approximate: str = "none") -> Result:
    if approximate == "none":
        return builder.add("gelu", input)
    return builder.add("gelu", input, approximate=approximate)


@HANDLERS.register("softplus")
def add_softplus(builder: Builder, input: Operand, beta: float = 1, threshold: float = 20) -> Result:
    if threshold < _MIN_EXACT_SOFTPLUS_THRESHOLD:
        builder.refuse_values(format_setting("threshold", threshold))
    if beta == 1:
        return builder.add("softplus", input)
    activated = builder.add("softplus", builder.add("rescale", input, scale=beta))
    return builder.add("rescale", activated, scale=1 / beta)


@HANDLERS.register("hardtanh")
def add_hardtanh(builder: Builder, input: Operand, min_val: float = -1.0, max_val: float = 1.0) -> Result:
    if (min_val, max_val) == (0, 6):
        return builder.add("relu6", input)
    return builder.add("clip", input, min=min_val, max=max_val)


@HANDLERS.register("glu")
def add_glu(builder: Builder, input: Operand, dim: int = -1) -> Result:
    length = builder.get_sizes(input)[array_ops.normalize_axis(dim, len(input.shape))]
    if length % 2:
        raise InvalidOperation(f"the size of dim={dim} must be even, but is {length}")
    value, gate = array_ops.split_evenly(builder, input, dim, length // 2)
    return array_ops.add_elementwise(builder, "mul", value, builder.add("sigmoid", gate))


def _add_softmax(layer_type: str, builder: Builder, input: Operand, dim: int, dtype: DTypeName | None = None) -> Result:
    if dtype:
        input = array_ops.cast(builder, input, dtype)
    return builder.add(layer_type, input, axis=dim)


def _add_functional_softmax(
    layer_type: str,
    builder: Builder,
    input: Operand,
    dim: int | None = None,
    _stacklevel: int = 3,
    dtype: DTypeName | None = None,
) -> Result:
    if dim is None:
        dim = 0 if len(input.shape) in (0, 1, 3) else 1
    return _add_softmax(layer_type, builder, input, dim, dtype)


for _name in ("softmax", "log_softmax"):
    HANDLERS[_name] = partial(_add_softmax, _name)
    HANDLERS[f"functional.{_name}"] = partial(_add_functional_softmax, _name)


def _add_dropout(is_channelwise: bool, builder: Builder, input: Operand, p: float, train: bool) -> Result:
    """An inference trace shows the rate that the layer has in training. A training trace has the rate in effect."""
    if builder.skips_fusion and not train:
        p = 0.0
    return builder.add("dropout", input, rate=p, whole_channels=is_channelwise)


def _add_functional_dropout(
    is_channelwise: bool, builder: Builder, input: Operand, p: float = 0.5, training: bool = True
) -> Result:
    return _add_dropout(is_channelwise, builder, input, p, training)


for _name, _is_channelwise in (("dropout", False), ("alpha_dropout", False), ("feature_dropout", True)):
    HANDLERS[_name] = partial(_add_dropout, _is_channelwise)
HANDLERS["functional.dropout"] = partial(_add_functional_dropout, False)
for _rank in (1, 2, 3):
    HANDLERS[f"dropout{_rank}d"] = partial(_add_functional_dropout, True)


@HANDLERS.register("functional.alpha_dropout")
def add_alpha_dropout(builder: Builder, input: Operand, p: float = 0.5, training: bool = False) -> Result:
    return _add_dropout(False, builder, input, p, training)
