"""Translates a call of a Keras layer into our layers."""

from collections.abc import Callable
from string import ascii_lowercase
from typing import Any

from cnncalc.ir.network import SourceCall
from cnncalc.ir.shape import CHANNELS_FIRST
from cnncalc.ops.factory import make_layer
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Operand, UnsupportedOperation
from cnncalc.readers.common.settings import format_arguments
from cnncalc.readers.keras import attention, recurrent
from cnncalc.readers.keras.activations import add_activation, add_relu, find_fused_activation, get_activation_name
from cnncalc.readers.keras.configs import flatten_structure
from cnncalc.readers.keras.context import ImplicitMask, InvalidArgument, NodeContext
from cnncalc.readers.keras.masks import add_step_mask, collect_mask_arguments, propagate_mask
from cnncalc.readers.keras.operations import add_l2_normalization, select_resize_mode
from cnncalc.readers.keras.schemas import create_layer
from cnncalc.readers.keras.settings import check_layer_settings, is_custom_layer
from cnncalc.readers.keras.weights import (
    add_buffers,
    add_lora,
    add_weighted_layer,
    create_kernel,
    create_variable,
    read_dtype_policy,
)
from cnncalc.readers.signatures.keras import SCHEMAS
from cnncalc.readers.signatures.keras_constructors import (
    AUGMENTATION_CONSTRUCTORS,
    COLOR_CONSTRUCTORS,
    get_call_parameters,
    list_parameter_names,
    split_class_name,
)
from cnncalc.support.diagnostics import Span

type Translator = Callable[[NodeContext], Operand | list[Operand]]

# The layer classes that keras.applications defines.
APPLICATION_CLASSES = ("LayerScale", "CustomScaleLayer", "StochasticDepth")


def bind_call_arguments(class_name: str, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return `NodeContext.arguments` for a call. Arguments that contain only None are omitted."""
    first_name, *other_names = get_call_parameters(class_name)
    if len(args) > 1 + len(other_names):
        raise UnsupportedOperation(f"it takes at most {1 + len(other_names)} positional arguments, but has {len(args)}")
    arguments = dict(zip(("inputs", *other_names), args)) | kwargs
    if first_name in arguments:
        arguments["inputs"] = arguments.pop(first_name)
    return {
        name: value
        for name, value in arguments.items()
        if name == "inputs" or any(leaf is not None for leaf in flatten_structure(value))
    }


def translate_layer(context: NodeContext, constructor_span: Span | None = None) -> list[Operand]:
    """Add the nodes for one call of a layer, and return its outputs.

    Raises:
        Unsupported: The class, or one of its settings, cannot be expressed.
    """
    translator = _TRANSLATORS.get(split_class_name(context.class_name)[0])
    if translator is None:
        raise UnsupportedOperation(f"the class {context.class_name} is not supported")
    context = context._replace(arguments=collect_mask_arguments(context) | context.arguments)
    check_layer_settings(context)
    context.builder.source_call = SourceCall(context.class_name, {}, constructor_span)
    result = translator(context)
    outputs = result if isinstance(result, list) else [result]
    propagate_mask(context, outputs[0])
    return outputs


def _translate_sublayer(context: NodeContext, key: str, x: Operand) -> Operand:
    """Apply the layer that is serialized under the config's `key` to `x`."""
    layer = context.config[key]
    if is_custom_layer(layer):
        raise UnsupportedOperation(f"the class {layer['class_name']} in `{key}` is not supported")
    source_call = context.builder.source_call
    sublayer = context.enter_sublayer(layer, key)._replace(arguments={"inputs": x})
    return translate_layer(sublayer, source_call and source_call.span)[0]


def _apply_activation(context: NodeContext, x: Operand) -> Operand:
    name = get_activation_name(context.config.get("activation"))
    if name is None:
        return _translate_sublayer(context, "activation", x)
    return add_activation(context.builder, x, name, context.model.is_keras_2)


def _translate_activation(context: NodeContext) -> Operand:
    return _apply_activation(context, context.inputs[0])


def _translate_from_schema(context: NodeContext, **overrides: Any) -> Operand:
    """Add the one layer that the class's constructor schema describes."""
    if len(context.inputs) != 1:
        raise InvalidArgument("inputs", f"it takes 1 tensor, but is called with {len(context.inputs)}")
    return add_weighted_layer(context, create_layer(context, **overrides), context.inputs[0])


def _translate_with_activation(context: NodeContext) -> Operand:
    """Add a convolution or a dense layer, followed by its activation if that cannot be fused into it."""
    activation = find_fused_activation(context.config.get("activation"), context.model.is_keras_2)
    if activation and "softmax" in activation and context.config.get("data_format") == CHANNELS_FIRST:
        activation = None  # Keras normalizes the last axis, and a fused softmax the channels
    y = _translate_from_schema(context, activation=activation)
    if activation:
        return y
    return _apply_activation(context, y)


def _translate_concatenate(context: NodeContext) -> Operand:
    if len(context.inputs) == 1:
        return context.inputs[0]
    return context.builder.add_layer(create_layer(context), *context.inputs)


def _translate_elementwise_merge(context: NodeContext) -> Operand:
    """Keras broadcasts an input of lower rank by inserting axes after the batch axis."""
    rank = max(len(x.shape) for x in context.inputs)
    inputs = []
    for x in context.inputs:
        if 2 < len(x.shape) < rank:
            x = array_ops.unsqueeze(context.builder, x, range(1, 1 + rank - len(x.shape)))
        inputs.append(x)
    return _translate_concatenate(context._replace(arguments={"inputs": inputs}))


def _translate_batch_normalization(context: NodeContext) -> Operand:
    """With `training=True`, a trainable layer uses the batch's statistics, and only updates its moving ones."""
    if not (context.arguments.get("training") and context.config.get("trainable", True)):
        return _translate_from_schema(context)
    if "mask" in context.arguments:
        context.builder.refuse_values("mask=tensor")
    y = _translate_from_schema(context, running_stats=False)
    axes = array_ops.normalize_axes(context.config.get("axis", -1), len(y.shape))
    shape = tuple(y.shape[axis] for axis in axes)
    statistics = [create_variable(context, name, shape, is_buffer=True) for name in ("moving_mean", "moving_variance")]
    return add_buffers(context, y, statistics)


def _translate_normalization(context: NodeContext) -> Operand:
    if context.config.get("invert") and context.config.get("mean") is None:
        context.builder.refuse_values("invert=True")
    return _translate_from_schema(context)


def _translate_spectral_normalization(context: NodeContext) -> Operand:
    """At inference the wrapped layer is applied as it is. The wrapper adds the power iteration's vector."""
    y = _translate_sublayer(context, "layer", context.inputs[0])
    variables = context.variables
    if not variables.specs:
        return y
    kernel_shape = variables.specs[0].shape
    variables.declare_variable("shared_kernel", context.group_path, kernel_shape)  # Keras saves it in both layers
    return add_buffers(context, y, [create_variable(context, "vector_u", (1, kernel_shape[-1]), is_buffer=True)])


def _translate_resizing(context: NodeContext) -> Operand:
    """Translate Resizing and UpSampling."""
    if "interpolation" not in context.config:
        return _translate_from_schema(context)
    mode = select_resize_mode(context.builder, context.config["interpolation"])
    return _translate_from_schema(context, interpolation=mode)


def _translate_global_average_pooling(context: NodeContext) -> Operand:
    """With a mask, the average is over the unmasked steps."""
    builder, mask = context.builder, context.arguments.get("mask")
    if isinstance(mask, ImplicitMask):
        if mask.add_nodes is None:
            builder.refuse_values("mask=tensor")
        mask = mask.add_nodes and mask.add_nodes()
    if mask is None:
        return _translate_from_schema(context)
    x, keep_dims = context.inputs[0], context.config.get("keepdims")
    step_axis = 2 if context.config.get("data_format") == CHANNELS_FIRST else 1
    step_weights = array_ops.unsqueeze(builder, array_ops.cast(builder, mask, x.dtype), 3 - step_axis)
    total = array_ops.reduce(builder, builder.add("mul", x, step_weights), "sum", step_axis, keep_dims)
    return builder.add("div", total, array_ops.reduce(builder, step_weights, "sum", step_axis, keep_dims))


def _translate_masking(context: NodeContext) -> Operand:
    """Masking sets the masked steps to zero."""
    builder, x = context.builder, context.inputs[0]
    if not context.config.get("mask_value"):
        return builder.add("identity", x)
    mask = add_step_mask(builder, x, context.config["mask_value"], keep_dims=True)
    return builder.add("mul", x, array_ops.cast(builder, mask, x.dtype))


def _translate_relu(context: NodeContext) -> Operand:
    arguments = {name: context.config[name] for name in list_parameter_names("ReLU") if name in context.config}
    return add_relu(context.builder, context.inputs[0], **arguments)


def _translate_identity(context: NodeContext) -> Operand:
    return context.builder.add("identity", context.inputs[0])


def _translate_color_transform(context: NodeContext) -> Operand:
    x = context.inputs[0]
    arguments = format_arguments({name: context.config.get(name) for name in list_parameter_names(context.class_name)})
    return context.builder.add_opaque(context.class_name, [x], None, x.dtype, work=0, arguments=arguments)


def _translate_center_crop(context: NodeContext) -> Operand:
    """Keras resizes an input that is smaller than the target, after cropping it to the target's aspect ratio."""
    builder, x = context.builder, context.inputs[0]
    target_sizes = context.config["height"], context.config["width"]
    channel_axis, first_spatial_axis = -1, 1
    if context.config.get("data_format") == CHANNELS_FIRST:
        channel_axis, first_spatial_axis = 1, 2
    margins = [size - target for size, target in zip(builder.get_sizes(x)[first_spatial_axis:], target_sizes)]
    if any(margin < 0 for margin in margins):
        builder.refuse_values("crop_to_aspect_ratio=True")
        return builder.add("upsample", x, size=target_sizes, mode="linear", axis=channel_axis)
    cropping = tuple((margin // 2, margin - margin // 2) for margin in margins)
    return builder.add("crop", x, cropping=cropping, axis=channel_axis)


def _translate_repeat_vector(context: NodeContext) -> Operand:
    x = array_ops.unsqueeze(context.builder, context.inputs[0], 1)
    return array_ops.tile(context.builder, x, (1, context.config["n"], 1))


def _translate_unit_normalization(context: NodeContext) -> Operand:
    return add_l2_normalization(context.builder, context.inputs[0], context.config.get("axis", -1))


def _translate_dot(context: NodeContext) -> Operand:
    """Add an einsum in which `b` is the batch axis and `a` the contracted axis."""
    builder, operands, axes = context.builder, context.inputs, context.config["axes"]
    if not isinstance(axes, list | tuple):
        axes = (axes, axes)
    if context.config.get("normalize"):
        operands = [add_l2_normalization(builder, x, axis) for x, axis in zip(operands, axes)]
    terms = []
    for x, axis, letters in zip(operands, axes, (ascii_lowercase[2:], ascii_lowercase[12:])):
        term = ["b", *letters[: len(x.shape) - 1]]
        term[axis] = "a"
        terms.append("".join(term))
    free_letters = "".join(letter for letter in "".join(terms) if letter not in "ab")
    y = builder.add("einsum", *operands, equation=f"{','.join(terms)}->b{free_letters}")
    if free_letters:
        return y
    return array_ops.unsqueeze(builder, y, 1)


def _translate_einsum_dense(context: NodeContext) -> Operand:
    """Add an einsum with the kernel, whose sizes come from the input and `output_shape`, then the bias."""
    builder, config, x = context.builder, context.config, context.inputs[0]
    operand_terms, _, output_term = config["equation"].partition("->")
    input_term, kernel_term = operand_terms.split(",")
    input_letters, output_letters = input_term.strip("."), output_term.strip(".")
    output_sizes = list(flatten_structure(config["output_shape"]))
    if output_term.endswith("."):
        sizes = dict(zip(output_letters[1:], output_sizes))
    else:
        sizes = dict(zip(reversed(output_letters), reversed(output_sizes)))
    if input_term.startswith("."):
        sizes |= dict(zip(reversed(input_letters), reversed(x.shape)))
    else:
        sizes |= dict(zip(input_letters, x.shape))
    if quantized_dtype := read_dtype_policy(config).quantized_dtype:
        builder.refuse_values(f"dtype={quantized_dtype!r}")
    kernel = create_kernel(context, "kernel", tuple(sizes[letter] for letter in kernel_term))
    y: Operand = builder.add("einsum", x, add_lora(context, kernel, kernel.shape[-1]), equation=config["equation"])
    if bias_letters := config.get("bias_axes"):
        trailing_letters = output_letters[min(map(output_letters.index, bias_letters)) :]
        bias_shape = [sizes[letter] if letter in bias_letters else 1 for letter in trailing_letters]
        if output_term.endswith("."):
            bias_shape += [1] * (len(y.shape) - len(output_letters))
        y = array_ops.add_elementwise(builder, "add", y, create_variable(context, "bias", tuple(bias_shape)))
    return _apply_activation(context, y)


def _translate_layer_scale(context: NodeContext) -> Operand:
    return add_weighted_layer(context, make_layer("scale", {"axis": -1}), context.inputs[0])


def _translate_scaled_sum(context: NodeContext) -> Operand:
    shortcut, branch = context.inputs
    return context.builder.add("add", shortcut, context.builder.add("rescale", branch, scale=context.config["scale"]))


_ACTIVATED_CLASSES = ("Conv{}D", "Conv{}DTranspose", "Dense", "DepthwiseConv{}D", "SeparableConv{}D")
_ELEMENTWISE_CLASSES = ("Add", "Average", "Maximum", "Minimum", "Multiply", "Subtract")
_TRANSLATORS: dict[str, Translator] = {
    **dict.fromkeys(SCHEMAS, _translate_from_schema),
    **dict.fromkeys(_ACTIVATED_CLASSES, _translate_with_activation),
    **dict.fromkeys(_ELEMENTWISE_CLASSES, _translate_elementwise_merge),
    **dict.fromkeys(AUGMENTATION_CONSTRUCTORS, _translate_identity),
    **dict.fromkeys(COLOR_CONSTRUCTORS, _translate_color_transform),
    **dict.fromkeys(recurrent.RECURRENT_CLASSES, recurrent.translate_recurrent),
    "Activation": _translate_activation,
    "AdditiveAttention": attention.translate_additive_attention,
    "Attention": attention.translate_luong_attention,
    "BatchNormalization": _translate_batch_normalization,
    "Bidirectional": recurrent.translate_bidirectional,
    "CenterCrop": _translate_center_crop,
    "Concatenate": _translate_concatenate,
    "CustomScaleLayer": _translate_scaled_sum,
    "Dot": _translate_dot,
    "EinsumDense": _translate_einsum_dense,
    "GlobalAveragePooling{}D": _translate_global_average_pooling,
    "GroupedQueryAttention": attention.translate_grouped_query_attention,
    "LayerScale": _translate_layer_scale,
    "Masking": _translate_masking,
    "MultiHeadAttention": attention.translate_multi_head_attention,
    "Normalization": _translate_normalization,
    "RandomCrop": _translate_center_crop,
    "ReLU": _translate_relu,
    "RepeatVector": _translate_repeat_vector,
    "Resizing": _translate_resizing,
    "SpectralNormalization": _translate_spectral_normalization,
    "StochasticDepth": _translate_identity,
    "UnitNormalization": _translate_unit_normalization,
    "UpSampling{}D": _translate_resizing,
}
