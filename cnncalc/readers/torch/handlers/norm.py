"""Normalization layers. `momentum` and `cudnn_enabled` affect no shape, count or inference value."""

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Builder, Initializer, Operand, Result
from cnncalc.readers.torch.handlers.types import Handler, PerAxis
from cnncalc.support.registry import Registry

HANDLERS: Registry[Handler] = Registry()
_FLOAT32_EPSILON = 2**-23


@HANDLERS.register("functional.batch_norm")
def add_batch_norm(
    builder: Builder,
    input: Operand,
    running_mean: Operand | None,
    running_var: Operand | None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Result:
    statistics = _select_statistics(builder, running_mean, running_var, training, "training")
    return array_ops.add_normalization(
        builder, "batch_norm", input, weight, bias, eps, *statistics, running_stats=bool(statistics), axis=1
    )


@HANDLERS.register("functional.instance_norm")
def add_instance_norm(
    builder: Builder,
    input: Operand,
    running_mean: Operand | None = None,
    running_var: Operand | None = None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Result:
    statistics = _select_statistics(builder, running_mean, running_var, use_input_stats, "use_input_stats")
    return array_ops.add_normalization(
        builder, "instance_norm", input, weight, bias, eps, *statistics, running_stats=bool(statistics), axis=1
    )


def _select_statistics(
    builder: Builder, mean: Operand | None, variance: Operand | None, uses_input_statistics: bool, flag_name: str
) -> tuple[Initializer, ...]:
    """Return the running statistics that the layer holds, and refuse values that would not be computed from them."""
    if type(mean) is Initializer and type(variance) is Initializer:
        if uses_input_statistics and not builder.skips_fusion:
            builder.refuse_values(f"{flag_name}=True with running statistics")
        return mean, variance
    if not uses_input_statistics:
        builder.refuse_values("running_mean that is computed in the forward pass")
    return ()


def _add_native_batch_norm(
    builder: Builder,
    input: Operand,
    weight: Operand | None,
    bias: Operand | None,
    running_mean: Operand | None,
    running_var: Operand | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Result:
    return add_batch_norm(builder, input, running_mean, running_var, weight, bias, training, momentum, eps)


def _add_native_instance_norm(
    builder: Builder,
    input: Operand,
    weight: Operand | None,
    bias: Operand | None,
    running_mean: Operand | None,
    running_var: Operand | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Result:
    return add_instance_norm(builder, input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)


HANDLERS["batch_norm"] = _add_native_batch_norm
HANDLERS["instance_norm"] = _add_native_instance_norm


@HANDLERS.register("group_norm")
def add_group_norm(
    builder: Builder,
    input: Operand,
    num_groups: int,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Result:
    return array_ops.add_normalization(builder, "group_norm", input, weight, bias, eps, groups=num_groups, axis=1)


def _get_trailing_axes(normalized_shape: PerAxis) -> tuple[int, ...]:
    if isinstance(normalized_shape, tuple):
        return tuple(range(-len(normalized_shape), 0))
    return (-1,)


@HANDLERS.register("layer_norm")
def add_layer_norm(
    builder: Builder,
    input: Operand,
    normalized_shape: PerAxis,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Result:
    axes = _get_trailing_axes(normalized_shape)
    return array_ops.add_normalization(builder, "layer_norm", input, weight, bias, eps, axis=axes)


@HANDLERS.register("rms_norm")
def add_rms_norm(
    builder: Builder, input: Operand, normalized_shape: PerAxis, weight: Operand | None = None, eps: float | None = None
) -> Result:
    if eps is None:
        eps = _FLOAT32_EPSILON
    return array_ops.add_normalization(
        builder, "rms_norm", input, weight, None, eps, axis=_get_trailing_axes(normalized_shape)
    )


@HANDLERS.register("local_response_norm")
def add_local_response_norm(
    builder: Builder, input: Operand, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Result:
    return builder.add("lrn", input, size=size, alpha=alpha, beta=beta, k=k, axis=1)


@HANDLERS.register("weight_norm")
def add_weight_norm(builder: Builder, v: Operand, g: Operand, dim: int = 0) -> Result:
    """The norm is over all axes but `dim`. PyTorch reserves dim=-1 for the norm of the whole tensor."""
    axes = list(range(len(v.shape)))
    if dim != -1:
        axes.remove(array_ops.normalize_axis(dim, len(v.shape)))
    if axes:
        length = array_ops.reduce(builder, v, "norm", tuple(axes), True)
    else:
        length = builder.add("math", v, function="abs")
    return array_ops.add_elementwise(builder, "mul", v, array_ops.add_elementwise(builder, "div", g, length))
