"""The registry of layer types. Each module has one family, and is imported when one of its types is first used."""

from collections.abc import Iterator, Mapping
from importlib import import_module

from cnncalc.ir.layer import Layer

# By module: each layer type, followed by its aliases in specs. Its class has its name in CamelCase.
_FAMILIES = {
    "activation": (
        "relu",
        "relu6",
        "leaky_relu lrelu",
        "elu",
        "selu",
        "gelu",
        "silu swish",
        "mish",
        "softplus",
        "sigmoid",
        "tanh",
        "hardswish hard_silu",
        "hardsigmoid",
        "clip hardtanh clamp",
        "softmax",
        "log_softmax",
        "prelu",
        "math",
        "power",
    ),
    "arithmetic": (
        "add sum",
        "mul multiply",
        "sub subtract",
        "div divide",
        "pow",
        "average",
        "maximum",
        "minimum",
        "compare",
        "where",
    ),
    "attention": (
        "tokens",
        "class_token cls_token",
        "positions position_embedding positional_embedding pos_embed",
        "attention self_attention",
        "dot_attention scaled_dot_product_attention",
    ),
    "constant": ("constant parameter", "embedding", "idle"),
    "contraction": ("dense linear fc fully_connected", "matmul bmm", "einsum"),
    "conv": (
        "conv convolution convolutional",
        "depthwise_conv depthwise dwconv",
        "separable_conv separable",
        "conv_transpose transposed_conv transpose_conv deconv deconvolution convolution_transpose",
        "unfold",
    ),
    "indexing": ("concat concatenate cat", "slice", "assign", "gather", "expand broadcast_to", "tile", "roll", "flip"),
    "movement": (
        "identity",
        "detach stop_gradient",
        "dropout",
        "cast",
        "flatten",
        "reshape view",
        "permute transpose",
        "pixel_shuffle",
        "pixel_unshuffle",
        "channel_shuffle",
    ),
    "norm": (
        "batch_norm batch_normalization batch_normalisation bn",
        "layer_norm layer_normalization",
        "rms_norm rms_normalization",
        "group_norm group_normalization",
        "instance_norm instance_normalization",
        "lrn local_response_norm local_response_normalization",
        "scale layer_scale",
        "bias",
        "standardize normalization",
        "rescale rescaling",
    ),
    "opaque": ("opaque",),
    "pool": (
        "max_pool max_pooling",
        "avg_pool avg_pooling average_pool average_pooling mean_pool",
        "subsample subsampling",
        "adaptive_avg_pool adaptive_average_pool adaptive_average_pooling",
        "adaptive_max_pool adaptive_max_pooling",
        "global_avg_pool global_average_pool global_average_pooling global_avg_pooling gap",
        "global_max_pool global_max_pooling",
    ),
    "recurrent": ("lstm", "gru", "rnn", "conv_lstm"),
    "reduce": ("reduce",),
    "resize": ("pad padding zero_padding", "crop cropping", "upsample interpolate resize", "pad_axis"),
}
_ENTRIES = [(module, *entry.split()) for module, entries in _FAMILIES.items() for entry in entries]
_MODULE_NAMES = {layer_type: module for module, layer_type, *_ in _ENTRIES}

LAYER_ALIASES: Mapping[str, tuple[str, ...]] = {layer_type: tuple(aliases) for _, layer_type, *aliases in _ENTRIES}


class _LayerRegistry(Mapping[str, type[Layer]]):
    def __init__(self) -> None:
        self._classes: dict[str, type[Layer]] = {}

    def __getitem__(self, layer_type: str) -> type[Layer]:
        if layer_type not in self._classes:
            module = import_module(f"{__name__}.{_MODULE_NAMES[layer_type]}")
            self._classes[layer_type] = getattr(module, layer_type.title().replace("_", ""))
        return self._classes[layer_type]

    def __contains__(self, layer_type: object) -> bool:
        return layer_type in _MODULE_NAMES

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULE_NAMES)

    def __len__(self) -> int:
        return len(_MODULE_NAMES)


LAYER_TYPES: Mapping[str, type[Layer]] = _LayerRegistry()
