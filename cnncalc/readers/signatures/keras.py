"""The constructor schemas of the Keras 2 and 3 classes that equal one layer type.

`{}` in a class name stands for the spatial rank. Their parameter order is in `keras_constructors`.
"""

from cnncalc.ir import fields
from cnncalc.ops.activation import MATH_FUNCTIONS
from cnncalc.readers.signatures.keras_constructors import CLASS_ALIASES
from cnncalc.readers.signatures.signature import Arguments, ConstructorSchema, pop_argument, require_argument_value
from cnncalc.support.literals import (
    InvalidValueError,
    Value,
    format_literal,
    normalize_name,
    parse_boolean,
    parse_integer,
    parse_real,
)

_SAME_NAME_ACTIVATIONS = "relu relu6 elu selu gelu silu mish softplus sigmoid tanh softmax hardswish hardsigmoid"
# The layer type and fields of each activation function, by normalized name.
ACTIVATIONS: dict[str, tuple[str, Arguments]] = {
    "linear": ("identity", {}),
    "leakyrelu": ("leaky_relu", {"slope": 0.2}),
    "swish": ("silu", {}),
    "hardsilu": ("hardswish", {}),
    "hardtanh": ("clip", {}),
    "logsoftmax": ("log_softmax", {}),
    "exponential": ("math", {"function": "exp"}),
    "celu": ("elu", {}),
    **{normalize_name(name): ("math", {"function": name}) for name in MATH_FUNCTIONS},
    **{name: (name, {}) for name in _SAME_NAME_ACTIVATIONS.split()},
}


def _adapt_activation(arguments: Arguments) -> str:
    name = pop_argument(arguments, "activation", format_literal)
    if name is None or normalize_name(name) not in ACTIVATIONS:
        raise InvalidValueError("name one of Keras's activations, such as relu", argument="activation")
    layer_type, activation_fields = ACTIVATIONS[normalize_name(name)]
    arguments |= activation_fields
    return layer_type


def _adapt_relu(arguments: Arguments) -> str:
    require_argument_value(arguments, "threshold", parse_real, 0)
    max_value, slope = (
        pop_argument(arguments, "max_value", parse_real),
        pop_argument(arguments, "negative_slope", parse_real, 0),
    )
    if slope and max_value is not None:
        raise InvalidValueError("give negative_slope or max_value, not both", argument="max_value")
    if slope:
        arguments["slope"] = slope
        return "leaky_relu"
    if max_value is None:
        return "relu"
    if max_value == 6:
        return "relu6"
    arguments |= {"min": 0, "max": max_value}
    return "clip"


def _adapt_group_norm(arguments: Arguments) -> str | None:
    """groups=-1 means one group for each channel."""
    if format_literal(arguments.get("groups")) != "-1":
        return None
    arguments |= {"groups": None, "affine": True}
    return "instance_norm"


def _adapt_normalization(arguments: Arguments) -> str | None:
    """With `mean` and `variance` given, the layer has no variables and is a constant scale and offset."""
    if "axis" in arguments and arguments["axis"] in (None, ()):
        arguments |= {"axis": None, "per_channel": False}
    statistics = [pop_argument(arguments, name, fields.REALS.parse) for name in ("mean", "variance")]
    is_inverted = pop_argument(arguments, "invert", parse_boolean, False)
    if None in statistics:
        return None
    count = max([len(values) for values in statistics if isinstance(values, tuple)], default=1)
    means, variances = (values if isinstance(values, tuple) else (values,) * count for values in statistics)
    scales, offsets = tuple(max(abs(variance) ** 0.5, 1e-7) for variance in variances), means
    if not is_inverted:
        scales = tuple(1 / deviation for deviation in scales)
        offsets = tuple(-mean * scale for mean, scale in zip(means, scales))
    if count == 1:
        arguments |= {"scale": scales[0], "offset": offsets[0]}
    else:
        arguments |= {"scale": scales, "offset": offsets}
    return "rescale"


def _adapt_layer_norm(arguments: Arguments) -> None:
    if pop_argument(arguments, "rms_scaling", parse_boolean, False):
        arguments |= {"scale": True, "center": False}


def _adapt_batch_norm(arguments: Arguments) -> None:
    require_argument_value(arguments, "renorm", parse_boolean, False)


def _adapt_gru(arguments: Arguments) -> None:
    arguments["recurrent_bias"] = pop_argument(dict(arguments), "reset_after", parse_boolean, True)


def _adapt_resizing(arguments: Arguments) -> None:
    sizes = tuple(pop_argument(arguments, name, parse_integer) for name in ("height", "width"))
    if None in sizes:
        raise InvalidValueError("give a height and a width", argument="height")
    arguments["size"] = sizes
    if arguments.get("mode") == "nearest":
        arguments["mode"] = "nearest_exact"


def _adapt_cropping(arguments: Arguments) -> None:
    if "like" not in arguments:
        arguments.setdefault("cropping", 0 if arguments["rank"] == 2 else 1)


def _parse_single_size(value: Value) -> int:
    sizes = fields.FULL_SHAPE.parse(value)
    if len(sizes) != 1:
        raise InvalidValueError("only one size is supported")
    return int(sizes[0])


def _adapt_attention(arguments: Arguments) -> None:
    arguments["units"] = pop_argument(arguments, "output_shape", _parse_single_size)


def _create_recurrent_schema(layer_type: str) -> ConstructorSchema:
    return ConstructorSchema(
        layer_type,
        defaults={"sequence": False, "recurrent_bias": False},
        renames={"go_backwards": "reverse"},
        extras="dropout recurrent_dropout unit_forget_bias stateful unroll use_cudnn implementation",
    )


_NORM_DEFAULTS = {"eps": 1e-3}

SCHEMAS = {
    "Activation": ConstructorSchema(
        "identity", renames={"function": "activation"}, adapt=_adapt_activation, extras="activation"
    ),
    "AdaptiveAveragePooling{}D": ConstructorSchema("adaptive_avg_pool"),
    "AdaptiveMaxPooling{}D": ConstructorSchema("adaptive_max_pool"),
    "Add": ConstructorSchema("add"),
    "AlphaDropout": ConstructorSchema("dropout"),
    "Average": ConstructorSchema("average"),
    "AveragePooling{}D": ConstructorSchema("avg_pool", defaults={"kernel": 2}),
    "BatchNormalization": ConstructorSchema(
        "batch_norm", defaults=_NORM_DEFAULTS, adapt=_adapt_batch_norm, extras="synchronized renorm fused"
    ),
    "Concatenate": ConstructorSchema("concat"),
    "Conv{}D": ConstructorSchema("conv"),
    "Conv{}DTranspose": ConstructorSchema("conv_transpose", defaults={"padding": "valid"}),
    "ConvLSTM{}D": _create_recurrent_schema("conv_lstm")._replace(asserts_rank=False),
    "Cropping{}D": ConstructorSchema("crop", adapt=_adapt_cropping),
    "Dense": ConstructorSchema("dense", call_fields={"axis": -1}),
    "DepthwiseConv{}D": ConstructorSchema("depthwise_conv"),
    "Dropout": ConstructorSchema("dropout"),
    "ELU": ConstructorSchema("elu"),
    "Embedding": ConstructorSchema("embedding", extras="mask_zero input_length"),
    "Flatten": ConstructorSchema("flatten"),
    "GRU": _create_recurrent_schema("gru")._replace(adapt=_adapt_gru),
    "GaussianDropout": ConstructorSchema("dropout"),
    "GlobalAveragePooling{}D": ConstructorSchema("global_avg_pool"),
    "GlobalMaxPooling{}D": ConstructorSchema("global_max_pool"),
    "GroupNormalization": ConstructorSchema(
        "group_norm", defaults=_NORM_DEFAULTS | {"groups": 32}, adapt=_adapt_group_norm
    ),
    "Identity": ConstructorSchema("identity"),
    "LSTM": _create_recurrent_schema("lstm"),
    "LayerNormalization": ConstructorSchema(
        "layer_norm", defaults=_NORM_DEFAULTS, adapt=_adapt_layer_norm, extras="rms_scaling"
    ),
    "LeakyReLU": ConstructorSchema("leaky_relu", defaults={"slope": 0.3}),
    "MaxPooling{}D": ConstructorSchema("max_pool", defaults={"kernel": 2}),
    "Maximum": ConstructorSchema("maximum"),
    "Minimum": ConstructorSchema("minimum"),
    "MultiHeadAttention": ConstructorSchema("attention", adapt=_adapt_attention, extras="output_shape flash_attention"),
    "Multiply": ConstructorSchema("mul"),
    "Normalization": ConstructorSchema("standardize", adapt=_adapt_normalization, extras="mean variance invert"),
    "PReLU": ConstructorSchema("prelu", defaults={"slopes": "all"}),
    "Permute": ConstructorSchema("permute"),
    "RMSNormalization": ConstructorSchema("rms_norm"),
    "ReLU": ConstructorSchema("relu", adapt=_adapt_relu, extras="max_value negative_slope threshold"),
    "Rescaling": ConstructorSchema("rescale"),
    "Reshape": ConstructorSchema("reshape"),
    "Resizing": ConstructorSchema(
        "upsample",
        defaults={"mode": "linear"},
        adapt=_adapt_resizing,
        extras="height width crop_to_aspect_ratio pad_to_aspect_ratio antialias fill_mode fill_value",
    ),
    "SeparableConv{}D": ConstructorSchema("separable_conv"),
    "SimpleRNN": _create_recurrent_schema("rnn"),
    "Softmax": ConstructorSchema("softmax"),
    "SpatialDropout{}D": ConstructorSchema("dropout", defaults={"whole_channels": True}, asserts_rank=False),
    "Subtract": ConstructorSchema("sub"),
    "UpSampling{}D": ConstructorSchema("upsample", defaults={"scale": 2.0}, renames={"size": "scale"}),
    "ZeroPadding{}D": ConstructorSchema("pad", defaults={"padding": 1}),
}
SCHEMAS |= {alias: SCHEMAS[name] for alias, name in CLASS_ALIASES.items() if name in SCHEMAS}
