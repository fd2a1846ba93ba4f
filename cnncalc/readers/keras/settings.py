"""Accounts for every config key and call argument of Keras's layer classes."""

from collections.abc import Mapping
from functools import cache

from cnncalc.readers.common.settings import SettingRules, check_settings
from cnncalc.readers.keras.configs import Config
from cnncalc.readers.keras.context import NodeContext
from cnncalc.readers.signatures.keras_constructors import (
    AUGMENTATION_CONSTRUCTORS,
    COLOR_CONSTRUCTORS,
    list_parameter_names,
    split_class_name,
)

_KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow")
_COMMON_IMPLEMENTED = ("inputs", "trainable", "dtype")
# The input's shape is read before any layer is translated.
_COMMON_IGNORED = ("name", "seed", "rng_type", "autocast", "batch_input_shape", "batch_shape", "input_shape")
_IGNORED_SUFFIXES = ("_initializer", "_regularizer", "_constraint")


def _create_rules(
    implemented: str = "",
    ignored: str = "",
    values_only: Mapping[str, object] | None = None,
    default_only: Mapping[str, object] | None = None,
) -> SettingRules:
    """Return rules for the space-separated names, and for those that every layer has."""
    values_only = values_only or {}
    ignored_names = {*_COMMON_IGNORED, *ignored.split(), "training"} - values_only.keys()
    return SettingRules({*_COMMON_IMPLEMENTED, *implemented.split()}, ignored_names, values_only, default_only or {})


_WINDOW = "kernel_size strides padding data_format dilation_rate activation use_bias"
_LORA_AND_QUANTIZATION = "lora_alpha quantization_config"  # a saved kernel includes the first, and `dtype` the second
_NORM = "axis epsilon center scale"
_RECURRENT = "activation recurrent_activation use_bias return_sequences return_state go_backwards initial_state"
_RECURRENT_IGNORED = (
    "dropout recurrent_dropout unit_forget_bias stateful unroll use_cudnn implementation zero_output_for_mask "
    "input_dim input_length"
)
_NO_MASK = {"mask": None}
_ONE_GROUP = {"groups": 1}  # Keras 2 saves `groups` for every convolution
_ATTENTION = "use_scale return_attention_scores use_causal_mask"
_MULTI_HEAD = "value key dropout use_bias use_gate return_attention_scores use_causal_mask"
_MULTI_HEAD_IGNORED = "flash_attention query_shape key_shape value_shape softmax_robust_masking"
_MULTI_HEAD_VALUES = dict.fromkeys(("query_mask", "value_mask", "key_mask", "attention_mask", "sliding_window"))
RESIZE_VALUE_SETTINGS = {"crop_to_aspect_ratio": False, "pad_to_aspect_ratio": False, "antialias": False}
_DROPOUT = _create_rules("rate", "noise_shape data_format", {"training": False})
_POOL = _create_rules("pool_size strides padding data_format")
_ADAPTIVE_POOL = _create_rules("output_size data_format")
_CROP = _create_rules("height width data_format", "bounding_box_format")


def _create_recurrent_rules(implemented: str) -> SettingRules:
    return _create_rules(f"{_RECURRENT} {implemented}", _RECURRENT_IGNORED, _NO_MASK, {"time_major": False})


_RULES = {
    **dict.fromkeys(("Add", "Average", "Maximum", "Minimum", "Multiply", "Subtract", "Identity"), _create_rules()),
    **dict.fromkeys(("AlphaDropout", "Dropout", "GaussianDropout", "SpatialDropout{}D"), _DROPOUT),
    "Activation": _create_rules("activation"),
    "AdaptiveAveragePooling{}D": _ADAPTIVE_POOL,
    "AdaptiveMaxPooling{}D": _ADAPTIVE_POOL,
    "AdditiveAttention": _create_rules(_ATTENTION, "dropout", _NO_MASK | {"causal": False}),
    "Attention": _create_rules(f"{_ATTENTION} score_mode", "dropout", _NO_MASK | {"causal": False}),
    "AveragePooling{}D": _POOL,
    "BatchNormalization": _create_rules(
        f"{_NORM} training mask",
        "momentum synchronized fused renorm_clipping renorm_momentum virtual_batch_size adjustment",
        default_only={"renorm": False},
    ),
    "Bidirectional": _create_rules("layer backward_layer merge_mode initial_state", "weights", _NO_MASK),
    "CenterCrop": _CROP,
    "Concatenate": _create_rules("axis"),
    "Conv{}D": _create_rules(f"filters groups lora_rank {_WINDOW}", _LORA_AND_QUANTIZATION),
    "Conv{}DTranspose": _create_rules(f"filters output_padding {_WINDOW}", default_only=_ONE_GROUP),
    "ConvLSTM{}D": _create_recurrent_rules(f"filters {_WINDOW}"),
    "Cropping{}D": _create_rules("cropping data_format"),
    "CustomScaleLayer": _create_rules("scale"),
    "Dense": _create_rules("units activation use_bias lora_rank", f"input_dim {_LORA_AND_QUANTIZATION}"),
    "DepthwiseConv{}D": _create_rules(f"depth_multiplier {_WINDOW}", default_only=_ONE_GROUP),
    "Dot": _create_rules("axes normalize"),
    "ELU": _create_rules("alpha"),
    "EinsumDense": _create_rules("equation output_shape activation bias_axes lora_rank", _LORA_AND_QUANTIZATION),
    "Embedding": _create_rules(
        "input_dim output_dim mask_zero lora_rank", f"input_length weights sparse {_LORA_AND_QUANTIZATION}"
    ),
    "Flatten": _create_rules("data_format"),
    "GRU": _create_recurrent_rules("units reset_after"),
    "GlobalAveragePooling{}D": _create_rules("data_format keepdims mask"),
    "GlobalMaxPooling{}D": _create_rules("data_format keepdims"),
    "GroupNormalization": _create_rules(f"groups {_NORM}", values_only=_NO_MASK),
    "GroupedQueryAttention": _create_rules(
        f"head_dim num_query_heads num_key_value_heads {_MULTI_HEAD}", _MULTI_HEAD_IGNORED, _MULTI_HEAD_VALUES
    ),
    "LSTM": _create_recurrent_rules("units"),
    "LayerNormalization": _create_rules(_NORM, values_only={"rms_scaling": False}),
    "LayerScale": _create_rules(ignored="init_values projection_dim"),
    "LeakyReLU": _create_rules("negative_slope alpha"),
    "Masking": _create_rules("mask_value"),
    "MaxPooling{}D": _POOL,
    "MultiHeadAttention": _create_rules(
        f"num_heads key_dim value_dim output_shape attention_axes {_MULTI_HEAD}",
        _MULTI_HEAD_IGNORED,
        _MULTI_HEAD_VALUES,
    ),
    "Normalization": _create_rules("axis mean variance invert"),
    "PReLU": _create_rules("shared_axes"),
    "Permute": _create_rules("dims"),
    "RMSNormalization": _create_rules("axis epsilon"),
    "RNN": _create_recurrent_rules("cell"),
    "RandomCrop": _CROP,
    "ReLU": _create_rules("max_value negative_slope threshold"),
    "RepeatVector": _create_rules("n"),
    "Rescaling": _create_rules("scale offset"),
    "Reshape": _create_rules("target_shape"),
    # `fill_mode` and `fill_value` apply only with `pad_to_aspect_ratio`.
    "Resizing": _create_rules(
        "height width interpolation data_format", "fill_mode fill_value bounding_box_format", RESIZE_VALUE_SETTINGS
    ),
    "SeparableConv{}D": _create_rules(f"filters depth_multiplier {_WINDOW}", default_only=_ONE_GROUP),
    "SimpleRNN": _create_recurrent_rules("units"),
    "Softmax": _create_rules("axis", "robust_masking", _NO_MASK),
    "SpectralNormalization": _create_rules("layer", "power_iterations"),
    "StochasticDepth": _create_rules(ignored="drop_path_rate"),
    "UnitNormalization": _create_rules("axis"),
    "UpSampling{}D": _create_rules("size data_format interpolation"),
    "ZeroPadding{}D": _create_rules("padding data_format"),
}


@cache
def get_setting_rules(class_name: str) -> SettingRules:
    template = split_class_name(class_name)[0]
    if template in AUGMENTATION_CONSTRUCTORS or template in COLOR_CONSTRUCTORS:
        parameter_names = " ".join(list_parameter_names(class_name))
        return _create_rules(ignored=f"{parameter_names} data_format bounding_box_format")
    return _RULES[template]


def is_declared_setting(class_name: str, name: str) -> bool:
    return name in get_setting_rules(class_name).declared_names or name.endswith(_IGNORED_SUFFIXES)


def check_layer_settings(context: NodeContext) -> None:
    """Apply the class's rules to its config keys and call arguments. A value of None means that a key is not set.

    Raises:
        Unsupported: A setting is undeclared, or has a value that may change shapes or counts.
    """
    settings = {
        name: value
        for name, value in (context.config | context.arguments).items()
        if value is not None and not name.endswith(_IGNORED_SUFFIXES)
    }
    check_settings(context.builder, settings, get_setting_rules(context.class_name))


def is_custom_layer(layer: Config) -> bool:
    """Return whether `layer` is of a user's class, which may have the name of a built-in one.

    Newer files record the module. In older ones, such a layer has none of the built-in constructor's parameters.
    """
    if "module" in layer:
        return (layer["module"] or "").partition(".")[0] not in _KERAS_PACKAGES
    parameter_names = set(list_parameter_names(layer["class_name"])) - {"name", "dtype", "data_format"}
    return bool(parameter_names) and parameter_names.isdisjoint(layer["config"]) and "alpha" not in layer["config"]
