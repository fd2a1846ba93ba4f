"""The names under which each namespace offers the functions that have a handler or an opaque rule."""

from cnncalc.readers.torch.functions import parse_names

# Each is a function of `torch` and a method of `Tensor`, and the method has an in-place variant.
IN_PLACE_CAPABLE = parse_names("""
    abs absolute acos acosh add addcdiv addcmul addmm arccos arcsin arctan arctan2 asin asinh atan atan2 atanh baddbmm
    bernoulli bitwise_and bitwise_not bitwise_or bitwise_xor ceil clamp clamp_max clamp_min clip cos cosh cumprod cumsum
    deg2rad div divide eq erf erfc erfinv exp exp2 expm1 fix floor floor_divide fmod ge greater greater_equal gt hypot
    index_add index_copy index_fill le lerp less less_equal log log10 log1p log2 logical_and logical_not logical_or
    logical_xor logit lt masked_fill masked_scatter mul multiply nan_to_num ne neg negative not_equal pow rad2deg
    reciprocal relu remainder round rsqrt scatter scatter_add sigmoid sign sin sinc sinh sqrt square squeeze sub
    subtract swapaxes swapdims t tan tanh transpose tril triu true_divide trunc unsqueeze
""")
# Each is a function of `torch` and a method of `Tensor`.
SHARED = IN_PLACE_CAPABLE | parse_names("""
    all amax amin any argmax argmin argsort bmm broadcast_to chunk clone conj detach diag dot flatten flip gather
    hardshrink index_select isfinite isinf isnan log_softmax logsumexp matmul max maximum mean min minimum mm moveaxis
    movedim mv narrow nonzero norm outer permute positive prelu prod ravel repeat_interleave reshape roll rot90 select
    softmax sort split split_with_sizes std sum tensor_split tile topk unbind unflatten var where
""")
TORCH_FUNCTIONS = SHARED | parse_names("""
    adaptive_avg_pool1d alpha_dropout avg_pool1d batch_norm bilinear broadcast_tensors cat celu channel_shuffle concat
    concatenate constant_pad_nd conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution
    cosine_similarity dropout einsum feature_dropout group_norm gru gru_cell hstack instance_norm layer_norm lstm
    lstm_cell max_pool1d max_pool2d max_pool3d meshgrid pairwise_distance pixel_shuffle pixel_unshuffle relu_ rms_norm
    rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell rsub selu sigmoid_ stack std_mean tanh_ tensordot threshold var_mean
    vstack _weight_norm
""")
TENSOR_METHODS = (
    SHARED
    | {f"{name}_" for name in IN_PLACE_CAPABLE}
    | parse_names("""
    bfloat16 bool byte char contiguous copy_ cpu double expand exponential_ fill_ float half int long random_
    repeat short unfold view zero_ __getitem__ __setitem__ __neg__ __abs__ __invert__
""")
)
BINARY_OPERATORS = parse_names("""
    add sub mul truediv floordiv mod pow matmul and or xor radd rsub rmul rtruediv rfloordiv rmod rpow rmatmul iadd isub
    imul itruediv ifloordiv imod ipow iand ior ixor eq ne lt le gt ge
""")
# The operators that PyTorch reports to a tracer as another method, which names their rows.
OPERATOR_METHODS = {
    "radd": "add",
    "rmul": "mul",
    "truediv": "div",
    "itruediv": "div_",
    "rtruediv": "__rdiv__",
    "mod": "remainder",
    "imod": "remainder_",
    "ifloordiv": "floor_divide_",
}
FUNCTIONAL_FUNCTIONS = parse_names("""
    affine_grid batch_norm bilinear channel_shuffle cosine_similarity embedding fold gelu glu grid_sample group_norm
    gumbel_softmax hardshrink instance_norm interpolate layer_norm linear local_response_norm log_softmax logsigmoid
    multi_head_attention_forward normalize one_hot pad pairwise_distance pixel_shuffle pixel_unshuffle prelu rms_norm
    scaled_dot_product_attention sigmoid softmax softmin softplus softshrink softsign tanh tanhshrink unfold relu_
    leaky_relu_ elu_ hardtanh_
""") | {
    f"{name}{rank}d"
    for name in parse_names(
        "conv conv_transpose max_pool avg_pool lp_pool adaptive_avg_pool adaptive_max_pool max_unpool"
    )
    for rank in (1, 2, 3)
}
# The functions of `torch.nn.functional` that have an `inplace` parameter, with its position.
INPLACE_POSITIONS = {
    **dict.fromkeys(("relu", "relu6", "selu", "silu", "mish", "hardswish", "hardsigmoid"), 1),
    **dict.fromkeys(("elu", "celu", "leaky_relu"), 2),
    **dict.fromkeys(("hardtanh", "threshold", "alpha_dropout", "feature_alpha_dropout"), 3),
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d"), 3),
    "rrelu": 4,
}
