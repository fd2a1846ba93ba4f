"""The constructor parameters of Keras's layer classes, in order and with their defaults.

`{}` in a class name stands for the spatial rank 1, 2 or 3. A default that is the same on each axis is one number.
"""

import re
from functools import cache
from typing import Any

from cnncalc.ir.descriptor import REQUIRED


def _list_weight_parameters(initializers: str, *, has_activity_regularizer: bool = True) -> str:
    """Return the initializer, regularizer and constraint parameters for `initializers`, given as `weight=default`."""
    defaults = dict(item.split("=") for item in initializers.split())
    parameters = [f"{weight}_initializer='{default}'" for weight, default in defaults.items()]
    parameters += [f"{weight}_regularizer=None" for weight in defaults]
    if has_activity_regularizer:
        parameters.append("activity_regularizer=None")
    parameters += [f"{weight}_constraint=None" for weight in defaults]
    return " ".join(parameters)


_KERNEL_WEIGHTS = _list_weight_parameters("kernel=glorot_uniform bias=zeros")
_EINSUM_WEIGHTS = _list_weight_parameters("kernel=glorot_uniform bias=zeros", has_activity_regularizer=False)
_DEPTHWISE_WEIGHTS = _list_weight_parameters("depthwise=glorot_uniform bias=zeros")
_SEPARABLE_WEIGHTS = _list_weight_parameters("depthwise=glorot_uniform pointwise=glorot_uniform bias=zeros")
_NORM_WEIGHTS = _list_weight_parameters("beta=zeros gamma=ones", has_activity_regularizer=False)
_BATCH_NORM_WEIGHTS = _NORM_WEIGHTS.replace(
    "'ones'", "'ones' moving_mean_initializer='zeros' moving_variance_initializer='ones'"
)
_RNN_WEIGHTS = _list_weight_parameters("kernel=glorot_uniform recurrent=orthogonal bias=zeros")
_LSTM_WEIGHTS = _RNN_WEIGHTS.replace("'zeros'", "'zeros' unit_forget_bias=True")
_EMBEDDING_WEIGHTS = _list_weight_parameters("embeddings=uniform", has_activity_regularizer=False)
_WINDOW = "kernel_size strides=1 padding='valid'"
_FORMAT = "data_format=None"
_OUTPUT = "activation=None use_bias=True"
_LORA = "lora_rank=None lora_alpha=None quantization_config=None"
_GATES = "activation='tanh' recurrent_activation='sigmoid' use_bias=True"
_DROPOUTS = "dropout=0.0 recurrent_dropout=0.0"
_SEQUENCE = "return_sequences=False return_state=False go_backwards=False stateful=False"
_ATTENTION_TAIL = f"sliding_window=None flash_attention=None {_KERNEL_WEIGHTS} use_gate=False seed=None"
_RANGE = "value_range=(0,255)"
_FILL = "fill_mode='reflect' interpolation='bilinear' seed=None fill_value=0.0 data_format=None"

# These return their input at inference.
AUGMENTATION_CONSTRUCTORS = {
    "ActivityRegularization": "l1=0.0 l2=0.0",
    "AugMix": f"{_RANGE} num_chains=3 chain_depth=3 factor=0.3 alpha=1.0 all_ops=True interpolation='bilinear' "
    f"seed=None {_FORMAT}",
    "CutMix": f"factor=1.0 seed=None {_FORMAT}",
    "GaussianNoise": "stddev seed=None",
    "MixUp": f"alpha=0.2 {_FORMAT} seed=None",
    "Mosaic": f"offset=(0.25,0.75) seed=None bounding_box_format=None {_FORMAT}",
    "RandAugment": f"{_RANGE} num_ops=2 factor=0.5 interpolation='bilinear' seed=None {_FORMAT}",
    "RandomBrightness": f"factor {_RANGE} seed=None",
    "RandomColorDegeneration": f"factor {_RANGE} {_FORMAT} seed=None",
    "RandomColorJitter": f"{_RANGE} brightness_factor=None contrast_factor=None saturation_factor=None "
    f"hue_factor=None seed=None {_FORMAT}",
    "RandomContrast": f"factor {_RANGE} seed=None",
    "RandomElasticTransform": "factor=1.0 scale=1.0 interpolation='bilinear' fill_mode='reflect' fill_value=0.0 "
    f"{_RANGE} seed=None {_FORMAT}",
    "RandomErasing": f"factor=1.0 scale=(0.02,0.33) fill_value=None {_RANGE} seed=None {_FORMAT}",
    "RandomFlip": f"mode='horizontal_and_vertical' seed=None {_FORMAT}",
    "RandomGaussianBlur": f"factor=1.0 kernel_size=3 sigma=1.0 {_RANGE} {_FORMAT} seed=None",
    "RandomGrayscale": f"factor=0.5 {_FORMAT} seed=None",
    "RandomHeight": "factor interpolation='bilinear' seed=None",
    "RandomHue": f"factor {_RANGE} {_FORMAT} seed=None",
    "RandomInvert": f"factor=1.0 {_RANGE} seed=None {_FORMAT}",
    "RandomPerspective": f"factor=1.0 scale=1.0 interpolation='bilinear' fill_value=0.0 seed=None {_FORMAT}",
    "RandomPosterization": f"factor {_RANGE} {_FORMAT} seed=None",
    "RandomRotation": f"factor {_FILL}",
    "RandomSaturation": f"factor {_RANGE} {_FORMAT} seed=None",
    "RandomSharpness": f"factor {_RANGE} {_FORMAT} seed=None",
    "RandomShear": f"x_factor=0.0 y_factor=0.0 interpolation='bilinear' fill_mode='reflect' fill_value=0.0 {_FORMAT} "
    "seed=None",
    "RandomTranslation": f"height_factor width_factor {_FILL}",
    "RandomWidth": "factor interpolation='bilinear' seed=None",
    "RandomZoom": f"height_factor width_factor=None {_FILL}",
}
# These change an image's values and keep its shape.
COLOR_CONSTRUCTORS = {
    "AutoContrast": _RANGE,
    "ContrastLimitedAdaptiveHistogramEqualization": f"{_RANGE} clip_limit=4.0 tile_grid_size=(8,8) {_FORMAT}",
    "Equalization": f"{_RANGE} bins=256 {_FORMAT}",
    "Solarization": f"addition_factor=0.0 threshold_factor=0.0 {_RANGE} seed=None",
}
CELL_CONSTRUCTORS = {
    name: parameters.replace(" activity_regularizer=None", "")
    for name, parameters in {
        "GRUCell": f"units {_GATES} {_RNN_WEIGHTS} {_DROPOUTS} reset_after=True seed=None",
        "LSTMCell": f"units {_GATES} {_LSTM_WEIGHTS} {_DROPOUTS} seed=None",
        "SimpleRNNCell": f"units activation='tanh' use_bias=True {_RNN_WEIGHTS} {_DROPOUTS} seed=None",
    }.items()
}
CONSTRUCTORS = {
    **AUGMENTATION_CONSTRUCTORS,
    **COLOR_CONSTRUCTORS,
    **CELL_CONSTRUCTORS,
    **dict.fromkeys(("Add", "Average", "Identity", "Maximum", "Minimum", "Multiply", "Subtract"), ""),
    "Activation": "activation",
    "AdaptiveAveragePooling{}D": f"output_size {_FORMAT}",
    "AdaptiveMaxPooling{}D": f"output_size {_FORMAT}",
    "AdditiveAttention": "use_scale=True dropout=0.0",
    "AlphaDropout": "rate noise_shape=None seed=None",
    "Attention": "use_scale=False score_mode='dot' dropout=0.0 seed=None",
    "AveragePooling{}D": f"pool_size strides=None padding='valid' {_FORMAT} name=None",
    "BatchNormalization": f"axis=-1 momentum=0.99 epsilon=0.001 center=True scale=True {_BATCH_NORM_WEIGHTS} "
    "renorm=False renorm_clipping=None renorm_momentum=0.99 synchronized=False",
    "Bidirectional": "layer merge_mode='concat' weights=None backward_layer=None",
    "CenterCrop": f"height width {_FORMAT}",
    "Concatenate": "axis=-1",
    "Conv{}D": f"filters {_WINDOW} {_FORMAT} dilation_rate=1 groups=1 {_OUTPUT} {_KERNEL_WEIGHTS}",
    "Conv{}DTranspose": f"filters {_WINDOW} output_padding=None {_FORMAT} dilation_rate=1 {_OUTPUT} {_KERNEL_WEIGHTS}",
    "Conv3DTranspose": f"filters {_WINDOW} {_FORMAT} output_padding=None dilation_rate=1 {_OUTPUT} {_KERNEL_WEIGHTS}",
    "ConvLSTM{}D": f"filters {_WINDOW} {_FORMAT} dilation_rate=1 {_GATES} {_LSTM_WEIGHTS} {_DROPOUTS} seed=None "
    f"{_SEQUENCE}",
    "Cropping1D": "cropping=1",
    "Cropping2D": f"cropping=0 {_FORMAT}",
    "Cropping{}D": f"cropping=1 {_FORMAT}",
    "Dense": f"units {_OUTPUT} {_KERNEL_WEIGHTS} {_LORA}",
    "DepthwiseConv{}D": f"{_WINDOW} depth_multiplier=1 {_FORMAT} dilation_rate=1 {_OUTPUT} {_DEPTHWISE_WEIGHTS}",
    "Dot": "axes normalize=False",
    "Dropout": "rate noise_shape=None seed=None",
    "ELU": "alpha=1.0",
    "EinsumDense": f"equation output_shape activation=None bias_axes=None {_EINSUM_WEIGHTS} {_LORA}",
    "Embedding": f"input_dim output_dim {_EMBEDDING_WEIGHTS} mask_zero=False weights=None {_LORA}",
    "Flatten": _FORMAT,
    "GRU": f"units {_GATES} {_RNN_WEIGHTS} {_DROPOUTS} seed=None {_SEQUENCE} unroll=False reset_after=True "
    "use_cudnn='auto'",
    "GaussianDropout": "rate seed=None",
    "GlobalAveragePooling{}D": f"{_FORMAT} keepdims=False",
    "GlobalMaxPooling{}D": f"{_FORMAT} keepdims=False",
    "GroupNormalization": f"groups=32 axis=-1 epsilon=0.001 center=True scale=True {_NORM_WEIGHTS}",
    "GroupedQueryAttention": "head_dim num_query_heads num_key_value_heads dropout=0.0 use_bias=True "
    f"{_ATTENTION_TAIL}",
    "LSTM": f"units {_GATES} {_LSTM_WEIGHTS} {_DROPOUTS} seed=None {_SEQUENCE} unroll=False use_cudnn='auto'",
    "LayerNormalization": f"axis=-1 epsilon=0.001 center=True scale=True {_NORM_WEIGHTS}",
    "LeakyReLU": "negative_slope=0.3",
    "Masking": "mask_value=0.0",
    "MaxPooling{}D": f"pool_size=2 strides=None padding='valid' {_FORMAT} name=None",
    "MultiHeadAttention": "num_heads key_dim value_dim=None dropout=0.0 use_bias=True output_shape=None "
    f"attention_axes=None {_ATTENTION_TAIL}",
    "Normalization": "axis=-1 mean=None variance=None invert=False",
    "PReLU": "alpha_initializer='Zeros' alpha_regularizer=None alpha_constraint=None shared_axes=None",
    "Permute": "dims",
    "RMSNormalization": "axis=-1 epsilon=1e-06",
    "RNN": f"cell {_SEQUENCE} unroll=False zero_output_for_mask=False",
    "RandomCrop": f"height width seed=None {_FORMAT} name=None",
    "ReLU": "max_value=None negative_slope=0.0 threshold=0.0",
    "RepeatVector": "n",
    "Rescaling": "scale offset=0.0",
    "Reshape": "target_shape",
    "Resizing": "height width interpolation='bilinear' crop_to_aspect_ratio=False pad_to_aspect_ratio=False "
    f"fill_mode='constant' fill_value=0.0 antialias=False {_FORMAT}",
    "SeparableConv{}D": f"filters {_WINDOW} {_FORMAT} dilation_rate=1 depth_multiplier=1 {_OUTPUT} "
    f"{_SEPARABLE_WEIGHTS}",
    "SimpleRNN": f"units activation='tanh' use_bias=True {_RNN_WEIGHTS} {_DROPOUTS} {_SEQUENCE} unroll=False seed=None",
    "Softmax": "axis=-1",
    "SpatialDropout1D": "rate seed=None name=None dtype=None",
    "SpatialDropout{}D": f"rate {_FORMAT} seed=None name=None dtype=None",
    "SpectralNormalization": "layer power_iterations=1",
    "TimeDistributed": "layer",
    "UnitNormalization": "axis=-1",
    "UpSampling1D": "size=2",
    "UpSampling{}D": f"size=2 {_FORMAT} interpolation='nearest'",
    "UpSampling3D": f"size=2 {_FORMAT}",
    "ZeroPadding{}D": f"padding=1 {_FORMAT}",
}
CLASS_ALIASES = {
    "AvgPool{}D": "AveragePooling{}D",
    "Convolution{}D": "Conv{}D",
    "Convolution{}DTranspose": "Conv{}DTranspose",
    "Deconv{}D": "Conv{}DTranspose",
    "GlobalAvgPool{}D": "GlobalAveragePooling{}D",
    "GlobalMaxPool{}D": "GlobalMaxPooling{}D",
    "GroupQueryAttention": "GroupedQueryAttention",
    "MaxPool{}D": "MaxPooling{}D",
    "SeparableConvolution{}D": "SeparableConv{}D",
    "SyncBatchNormalization": "BatchNormalization",
}

_RECURRENT_CALL = ("sequences", "initial_state", "mask", "training")
_ATTENTION_CALL = ("inputs", "mask", "training", "return_attention_scores", "use_causal_mask")
_MULTI_HEAD_CALL = ("query", "value", "key", "query_mask", "value_mask", "key_mask", "attention_mask")
_MULTI_HEAD_CALL_OPTIONS = ("return_attention_scores", "training", "use_causal_mask")
# The parameters of `call`, for the classes whose parameters are not `inputs, training`.
_CALL_PARAMETERS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Bidirectional", "ConvLSTM{}D", "GRU", "LSTM", "RNN", "SimpleRNN"), _RECURRENT_CALL),
    **dict.fromkeys(("AdditiveAttention", "Attention"), _ATTENTION_CALL),
    **dict.fromkeys(("GroupedQueryAttention", "MultiHeadAttention"), _MULTI_HEAD_CALL + _MULTI_HEAD_CALL_OPTIONS),
    **dict.fromkeys(("GlobalAveragePooling1D", "Softmax"), ("inputs", "mask")),
    "BatchNormalization": ("inputs", "training", "mask"),
}


@cache
def split_class_name(class_name: str) -> tuple[str, int | None]:
    """Return the table key and the spatial rank of `class_name`: ("MaxPooling{}D", 2) for "MaxPool2D"."""
    match = re.fullmatch(r"(\w+)([123])(D\w*)", class_name)
    if not match:
        return CLASS_ALIASES.get(class_name, class_name), None
    template = f"{match[1]}{{}}{match[3]}"
    return CLASS_ALIASES.get(template, template), int(match[2])


def _find_entry[T](table: dict[str, T], class_name: str) -> T | None:
    """Return the entry for the rank of `class_name`, or else the entry for all ranks."""
    template, rank = split_class_name(class_name)
    return table.get(template.replace("{}", str(rank)), table.get(template))


def list_parameter_names(class_name: str) -> list[str]:
    """Return the constructor's parameter names, or an empty list for an unknown class."""
    return [parameter.partition("=")[0] for parameter in (_find_entry(CONSTRUCTORS, class_name) or "").split()]


@cache
def get_parameter_defaults(class_name: str) -> dict[str, Any]:
    """Return each constructor parameter's default, which is REQUIRED if it has none."""
    from ast import literal_eval

    defaults = {}
    for parameter in (_find_entry(CONSTRUCTORS, class_name) or "").split():
        name, _, default = parameter.partition("=")
        defaults[name] = literal_eval(default) if default else REQUIRED
    return defaults


def get_call_parameters(class_name: str) -> tuple[str, ...]:
    return _find_entry(_CALL_PARAMETERS, class_name) or ("inputs", "training")
