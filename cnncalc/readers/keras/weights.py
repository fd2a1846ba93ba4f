"""Creates a layer's weights: declares each Keras variable, and rearranges it into PyTorch's axis order."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import Shape
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import BIASES, BUFFERS, FROZEN, TRAINED, WEIGHTS, Weight, WeightSpec
from cnncalc.ops.activation import Prelu
from cnncalc.ops.constant import Embedding
from cnncalc.ops.conv import DepthwiseConv, SeparableConv
from cnncalc.ops.norm import PerChannel, Standardize
from cnncalc.ops.recurrent import ConvLstm, Gru, Recurrent
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Initializer, Operand, Result, UnsupportedOperation
from cnncalc.readers.keras.configs import Config
from cnncalc.readers.keras.context import NodeContext
from cnncalc.support.diagnostics import ShapeInferenceError

type Rearrange = Callable[[Any], Any]
type WeightFactory = Callable[[NodeContext, Layer, Tensor, tuple[WeightSpec, ...]], list[Operand]]

_FEATURE_COUNT_FIELDS = ("in_channels", "in_features")


class DtypePolicy(NamedTuple):
    """A layer's dtypes. `quantized_dtype` is that of a quantized kernel, and is empty for any other."""

    variable_dtype: str
    compute_dtype: str
    quantized_dtype: str


def read_dtype_policy(config: Config) -> DtypePolicy:
    """Parse the config's `dtype`, such as "mixed_float16" or "int4/128_from_float32"."""
    policy = config.get("dtype") or "float32"
    if isinstance(policy, dict):
        settings = policy.get("config", {})
        if settings.get("policy_map"):
            raise UnsupportedOperation("a DTypePolicyMap is not supported")
        policy = settings.get("name") or f"{settings.get('mode')}_from_{settings.get('source_name')}"
    mode, _, source = str(policy).rpartition("_from_")
    quantized_dtype = mode.partition("/")[0]
    if quantized_dtype not in ("", "int8", "int4"):
        raise UnsupportedOperation(f"the quantization mode {mode!r} is not supported")
    compute_dtype = source.removeprefix("mixed_")
    if compute_dtype not in ("float16", "bfloat16", "float64"):
        compute_dtype = "float32"
    variable_dtype = "float32" if source.startswith("mixed_") else compute_dtype
    return DtypePolicy(variable_dtype, compute_dtype, quantized_dtype)


def create_variable(context: NodeContext, name: str, shape: Shape, is_buffer: bool = False) -> Initializer:
    """Declare the layer's next variable, with `shape` in Keras's axis order."""
    variables = context.variables
    index = variables.declare_variable(name, context.group_path, shape, is_buffer)
    status = variables.get_status(index, context.is_trainable)
    identity = variables.identity, index
    size = context.model.built_sizes.setdefault(identity, prod(shape))
    dtype = read_dtype_policy(context.config).variable_dtype
    return Initializer(Weight(identity, status, size, dtype, load=variables.find_loader(index)), shape)


def create_kernel(context: NodeContext, name: str, shape: Shape) -> Initializer:
    """Declare a variable that quantization and LoRA apply to. Either of them freezes it."""
    kernel = create_variable(context, name, shape)
    quantized_dtype = read_dtype_policy(context.config).quantized_dtype
    if quantized_dtype:
        return kernel.with_weight(kernel.weight._replace(status=FROZEN, dtype=quantized_dtype))
    if context.config.get("lora_rank"):
        return kernel.with_weight(kernel.weight._replace(status=FROZEN))
    return kernel


def rearrange_weight(variable: Initializer, shape: Shape, rearrange: Rearrange) -> Initializer:
    return Initializer(variable.weight.rearrange(rearrange), shape)


def add_lora(context: NodeContext, kernel: Initializer, output_count: int) -> Operand:
    """Return `kernel` plus the product of its LoRA factors, if the layer has any.

    A saved kernel already includes that product, so the factors load as zeros.
    """
    rank = context.config.get("lora_rank")
    if not rank:
        return kernel
    status = TRAINED if context.is_trainable else FROZEN
    factors = [
        Initializer(Weight((kernel.weight.identity, name), status, load=lambda: 0), shape)
        for name, shape in (("a", (output_count, rank)), ("b", (rank, kernel.size // output_count)))
    ]
    builder = context.builder
    product = array_ops.reshape(builder, builder.add("matmul", *factors), kernel.shape)
    return array_ops.add_elementwise(builder, "add", kernel, product)


def _dequantize_kernel(context: NodeContext, kernel: Initializer, scale_axis: int) -> Initializer:
    """Make an int8 kernel load as real numbers. Its scales are the layer's last variable, and are not counted."""
    variables = context.variables
    if kernel.dtype == "int4":
        context.builder.refuse_values("dtype='int4'")
    if kernel.dtype != "int8" or not variables.store.has_variables:
        return kernel
    scale_shape = [1] * len(kernel.shape)
    scale_shape[scale_axis] = kernel.shape[scale_axis]
    index = variables.declare_variable("scale", context.group_path, (kernel.shape[scale_axis],), is_buffer=True)
    return rearrange_weight(
        kernel, kernel.shape, lambda array: array / variables.load_values(index).reshape(scale_shape)
    )


def _to_keras_kernel_shape(shape: Shape) -> Shape:
    return (*shape[2:], shape[1], shape[0])


def _transpose_kernel(array: Any) -> Any:
    """Reorder (*window, inputs, outputs) as (outputs, inputs, *window)."""
    return array.transpose(array.ndim - 1, array.ndim - 2, *range(array.ndim - 2))


def _create_transposed(context: NodeContext, name: str, spec: WeightSpec) -> Initializer:
    return rearrange_weight(
        create_variable(context, name, _to_keras_kernel_shape(spec.shape)), spec.shape, _transpose_kernel
    )


def _create_biases(context: NodeContext, specs: tuple[WeightSpec, ...]) -> list[Initializer]:
    return [create_variable(context, "bias", spec.shape) for spec in specs if spec.role == BIASES]


def _create_kernel_weights(
    context: NodeContext, layer: Layer, x: Tensor, specs: tuple[WeightSpec, ...]
) -> list[Operand]:
    """Create the weights of a dense layer, a convolution or a transposed convolution."""
    shape = specs[0].shape
    kernel = create_kernel(context, "kernel", _to_keras_kernel_shape(shape))
    biases = _create_biases(context, specs)
    if kernel.dtype == "int8":
        context.builder.approximated_layers.append(context.builder.name)  # Keras also quantizes the input at run time
    kernel = rearrange_weight(_dequantize_kernel(context, kernel, -1), shape, _transpose_kernel)
    return [add_lora(context, kernel, shape[0]), *biases]


def _create_embedding_weights(
    context: NodeContext, layer: Layer, x: Tensor, specs: tuple[WeightSpec, ...]
) -> list[Operand]:
    table = _dequantize_kernel(context, create_kernel(context, "embeddings", specs[0].shape), 0)
    return [add_lora(context, table, table.shape[-1])]


def _create_depthwise_weights(
    context: NodeContext, layer: Layer, x: Tensor, specs: tuple[WeightSpec, ...]
) -> list[Operand]:
    """Create the weights of a depthwise or separable convolution."""
    filter_count, _, *window = specs[0].shape
    channel_count = x.shape[layer.resolve_axis(x)]
    is_separable = isinstance(layer, SeparableConv)
    name = "depthwise_kernel" if is_separable else "kernel"
    kernel = create_variable(context, name, (*window, channel_count, filter_count // channel_count))
    weights = [rearrange_weight(kernel, specs[0].shape, lambda array: _transpose_kernel(array.reshape(*window, 1, -1)))]
    if is_separable:
        weights.append(_create_transposed(context, "pointwise_kernel", specs[1]))
    return [*weights, *_create_biases(context, specs)]


def _create_norm_weights(context: NodeContext, layer: Layer, x: Tensor, specs: tuple[WeightSpec, ...]) -> list[Operand]:
    names = {
        WEIGHTS: iter(["gamma"]),
        BIASES: iter(["beta"]),
        BUFFERS: iter(["moving_mean", "moving_variance", "count"]),
    }
    weights: list[Operand] = []
    for spec in specs:
        name = next(names[spec.role])
        is_scalar = name == "count" or (isinstance(layer, Standardize) and not layer.per_channel)
        shape = () if is_scalar else spec.shape
        weights.append(create_variable(context, name, shape, is_buffer=spec.role == BUFFERS).with_shape(spec.shape))
    return weights


def _create_prelu_weights(
    context: NodeContext, layer: Layer, x: Tensor, specs: tuple[WeightSpec, ...]
) -> list[Operand]:
    shape = specs[0].shape
    if x.channel_axis in (None, 1):
        return [create_variable(context, "alpha", shape)]
    slopes = create_variable(context, "alpha", (*shape[1:], shape[0]))
    return [rearrange_weight(slopes, shape, lambda array: array.transpose(-1, *range(array.ndim - 1)))]


def _swap_gru_gates(array: Any) -> Any:
    """Reorder the last axis from Keras's (update, reset, new) to (reset, update, new)."""
    gates = array.reshape(*array.shape[:-1], 3, -1)
    return gates[..., [1, 0, 2], :].reshape(array.shape)


def _create_cell_weights(context: NodeContext, layer: Layer, specs: tuple[WeightSpec, ...]) -> list[Operand]:
    """Create the weights of one direction of a recurrent layer. A GRU's two biases are one Keras variable."""
    context = context._replace(group_path=f"{context.group_path}cell/")

    def create_gate_variable(name: str, shape: Shape) -> Initializer:
        variable = create_variable(context, name, shape)
        if isinstance(layer, Gru):
            return rearrange_weight(variable, shape, _swap_gru_gates)
        return variable

    weights: list[Operand] = [
        rearrange_weight(create_gate_variable(name, _to_keras_kernel_shape(spec.shape)), spec.shape, _transpose_kernel)
        for name, spec in zip(("kernel", "recurrent_kernel"), specs)
    ]
    bias_shapes = [spec.shape for spec in specs[2:]]
    if len(bias_shapes) == 2:
        biases = create_gate_variable("bias", (2, *bias_shapes[0]))
        return weights + [
            Initializer(biases.weight.get_part(index, 2), shape) for index, shape in enumerate(bias_shapes)
        ]
    return weights + [create_gate_variable("bias", shape) for shape in bias_shapes]


def _create_recurrent_weights(
    context: NodeContext, layer: Layer, x: Tensor, specs: tuple[WeightSpec, ...]
) -> list[Operand]:
    if not (isinstance(layer, Recurrent) and layer.bidirectional):
        return _create_cell_weights(context, layer, specs)
    return [
        weight
        for group_path in ("forward_layer/", "backward_layer/")
        for weight in _create_cell_weights(context._replace(group_path=group_path), layer, specs[: len(specs) // 2])
    ]


# By layer class, or a base class. Any other layer with weights has a kernel and a bias.
_WEIGHT_FACTORIES: dict[type, WeightFactory] = {
    ConvLstm: _create_recurrent_weights,
    DepthwiseConv: _create_depthwise_weights,
    Embedding: _create_embedding_weights,
    PerChannel: _create_norm_weights,
    Prelu: _create_prelu_weights,
    Recurrent: _create_recurrent_weights,
    SeparableConv: _create_depthwise_weights,
}


def _create_weights(context: NodeContext, layer: Layer, x: Tensor, specs: tuple[WeightSpec, ...]) -> list[Operand]:
    factories = (_WEIGHT_FACTORIES[cls] for cls in type(layer).__mro__ if cls in _WEIGHT_FACTORIES)
    return next(factories, _create_kernel_weights)(context, layer, x, specs)


def add_weighted_layer(
    context: NodeContext, layer: Layer, *inputs: Operand, create_weights: WeightFactory = _create_weights
) -> Result:
    """Add `layer` with the variables that Keras creates for it."""
    builder = context.builder
    operands = [builder.as_result(operand) for operand in inputs]
    x = operands[0].tensor
    try:
        specs = layer.get_weight_specs(*(operand.tensor for operand in operands))
        for field_name in layer.fields.keys() & _FEATURE_COUNT_FIELDS:
            key = context.variables.identity, context.group_path
            feature_count = context.model.built_sizes.setdefault(key, x.shape[layer.resolve_axis(x)])
            layer = builder.intern_layer(layer.replace(**{field_name: feature_count}))
    except ShapeInferenceError:
        specs = ()  # shape inference reports the error when the layer is added
    if not specs:
        return builder.add_layer(layer, *operands)
    result = builder.add_layer(layer, *operands, weights=create_weights(context, layer, x, specs))
    compute_dtype = read_dtype_policy(context.config).compute_dtype
    if compute_dtype == "float32":
        return result
    return builder.set_stored_dtype(result, compute_dtype)


def add_buffers(context: NodeContext, x: Operand, buffers: list[Initializer]) -> Result:
    """Add a row that passes `x` through and counts `buffers`, which inference does not read."""
    size = sum(buffer.size for buffer in buffers)
    weight = buffers[0].weight._replace(size=size, load=None)
    return context.builder.add("idle", x, weights=[Initializer(weight, (size,))], count=0, buffers=size)
