"""The constructor schemas of torch.nn's layers. `{}` in a class name is the spatial rank: 1, 2 or 3."""

from math import prod

from cnncalc.ir import fields
from cnncalc.readers.signatures.signature import Arguments, ConstructorSchema, pop_argument, require_argument_value
from cnncalc.support.literals import InvalidValueError, parse_boolean, parse_integer, parse_real, split_sizes


def _convert_padding(arguments: Arguments) -> None:
    """Convert `padding` from PyTorch's order (left, right, top, bottom) to a pair for each axis, with zeros first."""
    amounts = pop_argument(arguments, "padding", split_sizes)
    if isinstance(amounts, tuple):
        if len(amounts) % 2:
            raise InvalidValueError(
                "padding needs two numbers for each axis, starting with the last axis", argument="padding"
            )
        amounts = tuple(zip(amounts[::2], amounts[1::2]))[::-1]
        amounts = ((0, 0),) * (pop_argument(dict(arguments), "rank", parse_integer, 0) - len(amounts)) + amounts
    arguments["padding"] = amounts


def _create_pad_schema(mode: str, parameters: str = "padding") -> ConstructorSchema:
    return ConstructorSchema("pad", parameters, {"mode": mode}, adapt=_convert_padding)


def _convert_normalized_shape(arguments: Arguments) -> None:
    sizes = pop_argument(arguments, "num_features", fields.FULL_SHAPE.parse)
    if sizes:
        arguments["num_features"] = prod(sizes)
    if sizes and sizes[1:]:
        arguments["axis"] = tuple(range(-len(sizes), 0))


def _check_average_pool(arguments: Arguments) -> None:
    require_argument_value(arguments, "divisor_override", parse_integer, None)


def _check_softplus(arguments: Arguments) -> None:
    require_argument_value(arguments, "beta", parse_real, 1)


def _convert_unflatten(arguments: Arguments) -> None:
    if pop_argument(arguments, "axis", fields.INTEGER.parse) not in (1, -1):
        raise InvalidValueError("only dim=1 or dim=-1 of a flat input is supported", argument="axis")
    arguments["rank"] = 0


def _check_attention(arguments: Arguments) -> None:
    require_argument_value(arguments, "add_bias_kv", parse_boolean, False)
    require_argument_value(arguments, "add_zero_attn", parse_boolean, False)


_CONV = "in_channels out_channels kernel_size stride padding dilation groups bias padding_mode device dtype"
_TRANSPOSED = "in_channels out_channels kernel_size stride padding output_padding groups bias dilation padding_mode"
_NORM = "num_features eps momentum affine track_running_stats device dtype * bias"
_RECURRENT = "input_size hidden_size num_layers {} bias batch_first dropout bidirectional"
_RECURRENT_EXTRAS = "batch_first dropout"
_LAST_AXIS = {"axis": -1}
_RESIZE = "size scale_factor"

SCHEMAS = {
    "Conv{}d": ConstructorSchema("conv", _CONV),
    "ConvTranspose{}d": ConstructorSchema("conv_transpose", f"{_TRANSPOSED} device dtype", extras="padding_mode"),
    "Linear": ConstructorSchema("dense", "in_features out_features bias device dtype", call_fields=_LAST_AXIS),
    "MaxPool{}d": ConstructorSchema("max_pool", "kernel_size stride padding dilation return_indices ceil_mode"),
    "AvgPool{}d": ConstructorSchema(
        "avg_pool",
        "kernel_size stride padding ceil_mode count_include_pad divisor_override",
        adapt=_check_average_pool,
        extras="divisor_override",
    ),
    "AdaptiveAvgPool{}d": ConstructorSchema("adaptive_avg_pool", "output_size"),
    "AdaptiveMaxPool{}d": ConstructorSchema("adaptive_max_pool", "output_size return_indices"),
    "BatchNorm{}d": ConstructorSchema("batch_norm", _NORM),
    "SyncBatchNorm": ConstructorSchema("batch_norm", "num_features eps momentum affine track_running_stats"),
    "InstanceNorm{}d": ConstructorSchema("instance_norm", _NORM),
    "GroupNorm": ConstructorSchema("group_norm", "num_groups num_channels eps affine device dtype * bias"),
    "LayerNorm": ConstructorSchema(
        "layer_norm",
        "normalized_shape eps elementwise_affine bias device dtype",
        adapt=_convert_normalized_shape,
        call_fields=_LAST_AXIS,
    ),
    "RMSNorm": ConstructorSchema(
        "rms_norm",
        "normalized_shape eps elementwise_affine device dtype",
        {"eps": 2**-23},
        adapt=_convert_normalized_shape,
        call_fields=_LAST_AXIS,
    ),
    "LocalResponseNorm": ConstructorSchema("lrn", "size alpha beta k"),
    "Dropout": ConstructorSchema("dropout", "p inplace"),
    "AlphaDropout": ConstructorSchema("dropout", "p inplace"),
    "Dropout{}d": ConstructorSchema("dropout", "p inplace", {"whole_channels": True}, asserts_rank=False),
    "Identity": ConstructorSchema("identity"),
    "Flatten": ConstructorSchema("flatten", "start_dim end_dim"),
    "Unflatten": ConstructorSchema(
        "reshape", "dim unflattened_size", renames={"unflattened_size": "shape"}, adapt=_convert_unflatten
    ),
    "Unfold": ConstructorSchema("unfold", "kernel_size dilation padding stride"),
    "PixelShuffle": ConstructorSchema("pixel_shuffle", "upscale_factor"),
    "PixelUnshuffle": ConstructorSchema("pixel_unshuffle", "downscale_factor"),
    "ChannelShuffle": ConstructorSchema("channel_shuffle", "groups"),
    "Upsample": ConstructorSchema(
        "upsample", f"{_RESIZE} mode align_corners recompute_scale_factor", extras="recompute_scale_factor"
    ),
    "UpsamplingNearest{}d": ConstructorSchema("upsample", _RESIZE, extras="recompute_scale_factor"),
    "UpsamplingBilinear{}d": ConstructorSchema("upsample", _RESIZE, {"mode": "linear", "align_corners": True}),
    "ZeroPad{}d": _create_pad_schema("zeros"),
    "ConstantPad{}d": _create_pad_schema("zeros", "padding value"),
    "ReflectionPad{}d": _create_pad_schema("reflect"),
    "ReplicationPad{}d": _create_pad_schema("replicate"),
    "CircularPad{}d": _create_pad_schema("circular"),
    "Embedding": ConstructorSchema(
        "embedding", "num_embeddings embedding_dim padding_idx", extras="padding_idx sparse"
    ),
    "LSTM": ConstructorSchema(
        "lstm", _RECURRENT.format("") + " proj_size", extras=_RECURRENT_EXTRAS, call_fields=_LAST_AXIS
    ),
    "GRU": ConstructorSchema("gru", _RECURRENT.format(""), extras=_RECURRENT_EXTRAS, call_fields=_LAST_AXIS),
    "RNN": ConstructorSchema(
        "rnn",
        _RECURRENT.format("nonlinearity"),
        {},
        {"nonlinearity": "activation"},
        None,
        _RECURRENT_EXTRAS,
        _LAST_AXIS,
    ),
    "MultiheadAttention": ConstructorSchema(
        "attention",
        "embed_dim num_heads dropout bias add_bias_kv add_zero_attn kdim vdim batch_first device dtype",
        adapt=_check_attention,
        extras="add_bias_kv add_zero_attn kdim vdim batch_first",
    ),
    "LeakyReLU": ConstructorSchema("leaky_relu", "negative_slope inplace"),
    "PReLU": ConstructorSchema("prelu", "num_parameters init device dtype"),
    "ELU": ConstructorSchema("elu", "alpha inplace"),
    "GELU": ConstructorSchema("gelu", "approximate"),
    "Hardtanh": ConstructorSchema("clip", "min_val max_val inplace"),
    "Softplus": ConstructorSchema("softplus", "beta threshold", adapt=_check_softplus, extras="beta threshold"),
    "Softmax": ConstructorSchema("softmax", "dim"),
    "Softmax2d": ConstructorSchema("softmax", defaults={"rank": 2}),
    "LogSoftmax": ConstructorSchema("log_softmax", "dim"),
    "Softsign": ConstructorSchema("math", defaults={"function": "softsign"}),
    "LogSigmoid": ConstructorSchema("math", defaults={"function": "log_sigmoid"}),
    "Sigmoid": ConstructorSchema("sigmoid"),
    "Tanh": ConstructorSchema("tanh"),
}
SCHEMAS |= {name: ConstructorSchema(name.lower(), "inplace") for name in ("ReLU", "ReLU6", "SELU", "SiLU", "Mish")}
SCHEMAS |= {name: ConstructorSchema(name.lower(), "inplace") for name in ("Hardswish", "Hardsigmoid")}
# A lazy layer has the same parameters, without the first.
_LAZY = ("Conv{}d", "ConvTranspose{}d", "Linear", "BatchNorm{}d", "InstanceNorm{}d")
SCHEMAS |= {
    f"Lazy{name}": SCHEMAS[name]._replace(parameters=SCHEMAS[name].parameters.partition(" ")[2]) for name in _LAZY
}
SCHEMAS["LazyInstanceNorm{}d"] = SCHEMAS["LazyInstanceNorm{}d"]._replace(
    defaults={"affine": True, "running_stats": True}
)
