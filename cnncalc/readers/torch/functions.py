"""Classifies PyTorch's functions by name: queries, views, products and zero-cost operations."""

from typing import Any

from cnncalc.readers.torch.handlers import HANDLERS
from cnncalc.readers.torch.handlers.types import Handler

_MAX_CACHED_FUNCTIONS = 10_000


def parse_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They return a tensor's metadata, and read none of its values.
METADATA_QUERIES = parse_names("""
    dim ndim ndimension dtype layout len repr format hash stride requires_grad grad_fn grad names element_size itemsize
    nbytes storage_offset data_ptr untyped_storage base version get_device has_names retain_grad register_hook
    result_type set_grad_enabled assert assert_async deepcopy dir reduce_ex dim_order q_scale q_zero_point qscheme
""")
SIZE_QUERIES = parse_names("shape size numel nelement")
# Their result, or its shape, depends on a tensor's values, so a trace stops at them.
DATA_DEPENDENT = parse_names("""
    item tolist bool_value int_value float_value index_value complex_value numpy array contains equal allclose
    is_nonzero nonzero argwhere unique unique_consecutive masked_select bincount nms
""")
# They create a constant from a tensor's shape, dtype and device, or from its dtype and device alone.
LIKE_FACTORIES = parse_names("zeros_like ones_like full_like empty_like rand_like randn_like randint_like")
NEW_FACTORIES = parse_names("new new_zeros new_ones new_full new_empty new_tensor")
# Their result has the same values in the same order, so a weight keeps its identity through them.
VALUE_PRESERVING = parse_names("""
    view reshape flatten unflatten squeeze unsqueeze contiguous to type_as type float half double bfloat16 cpu cuda
    clone data detach
""")
# Their result shares its storage with their first argument, where the strides allow.
VIEWS = parse_names("""
    view reshape flatten ravel unflatten squeeze unsqueeze contiguous data detach permute transpose swapdims swapaxes t
    T mT movedim moveaxis expand broadcast_to getitem select narrow split split_with_sizes chunk tensor_split unbind
""")
# They multiply and accumulate, so they are traced even if all of their operands are constants.
PRODUCTS = parse_names("""
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution linear bilinear matmul rmatmul
    mm bmm addmm baddbmm einsum tensordot scaled_dot_product_attention multi_head_attention_forward lstm gru rnn_tanh
    rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell deform_conv2d
""")
# Each output element depends on the input elements at its own position alone.
POINTWISE = parse_names("""
    abs acos acosh add addcdiv addcmul and angle arccos arcsin arctan2 asin asinh atan atan2 atanh bitwise_and
    bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil celu clamp clamp_max clamp_min clip
    copysign cos cosh deg2rad digamma div elu entr erf erfc erfcx erfinv exp exp2 expm1 float_power floor fmax fmin fmod
    frac frexp gcd gelu hardshrink hardtanh heaviside hypot i0 i0e i1 i1e invert isfinite isinf isneginf isposinf lcm
    ldexp leaky_relu lerp lgamma log log10 log1p log2 log_ndtr logaddexp logaddexp2 logit lshift masked_fill mul
    nan_to_num ndtr ndtri nextafter or pow rad2deg reciprocal remainder round rrelu rshift rsqrt sgn sign signbit sin
    sinc sinh softplus softshrink sqrt sub tan tanhshrink threshold trunc where xlog1py xlogy xor
    fake_quantize_per_channel_affine
""")
# An opaque row has zero MACs only if its function is listed here. Any other makes the total a lower bound.
ZERO_COST = POINTWISE | parse_names("""
    all amax amin aminmax any argmax argmin count_nonzero logsumexp max mean min nanmean nansum prod std std_mean sum
    var var_mean vector_norm getitem setitem sort argsort topk kthvalue median nanmedian quantile mode cumsum cumprod
    cummax cummin logcumsumexp scatter scatter_add scatter_reduce index_put index_add index_copy index_fill index_reduce
    take take_along_dim masked_scatter grid_sample affine_grid fold interpolate max_unpool1d max_unpool2d max_unpool3d
    one_hot tril triu diag diagonal diag_embed diagonal_scatter trace as_strided rot90 fliplr flipud vstack dstack
    column_stack bucketize searchsorted view_as_real view_as_complex real imag complex polar conj resolve_conj
    fft_fftshift fft_ifftshift lp_pool1d lp_pool2d lp_pool3d fractional_max_pool2d fractional_max_pool3d
    adaptive_max_pool1d pixel_shuffle pixel_unshuffle roi_align roi_pool ps_roi_align ps_roi_pool embedding
    embedding_bag pad narrow split chunk tensor_split view reshape flatten squeeze unsqueeze permute transpose expand
    repeat cat stack unbind unfold repeat_interleave normalize pairwise_distance cosine_similarity cross diff
    gumbel_softmax softmin multinomial bernoulli uniform normal exponential random outer kron block_diag atleast_1d
    atleast_2d atleast_3d cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy
    binary_cross_entropy_with_logits kl_div feature_alpha_dropout isclose isin
""")

_CONVERSION_NAMES = {f"__{name}__": f"{name}_value" for name in ("bool", "int", "float", "index", "complex")}
_IN_PLACE_OPERATORS = parse_names("iadd isub imul ipow iand ior ixor ilshift irshift")
# Operators in any other `torch.ops` namespace do not mean what PyTorch's function of the same name means.
_KNOWN_OPERATOR_NAMESPACES = frozenset({"aten", "torchvision"})


class Function:
    """What the tracer knows about a PyTorch callable.

    Attributes:
        name: The name without underscores, namespace or in-place marker: `add` for `__iadd__` and `add_`.
        handler: The function that translates it into layers, if there is one.
        attribute_name: For the setter of a tensor's attribute, that attribute.
    """

    __slots__ = ("attribute_name", "handler", "is_in_place", "is_query", "is_view", "name")

    def __init__(self, name: str, handler: Handler | None, is_in_place: bool = False, attribute_name: str = "") -> None:
        self.name = name
        self.handler = handler
        self.is_in_place = is_in_place
        self.attribute_name = attribute_name
        self.is_query = name in METADATA_QUERIES and not is_in_place
        self.is_query |= name.startswith("is_") and name not in DATA_DEPENDENT
        self.is_view = name in VIEWS


FUNCTIONS: dict[Any, Function] = {}


def describe_function(func: Any) -> Function:
    """Return the description of `func`, which PyTorch passed to `__torch_function__`."""
    function = FUNCTIONS.get(func)
    if function is None:
        function = _create_description(func)
        if len(FUNCTIONS) < _MAX_CACHED_FUNCTIONS:
            FUNCTIONS[func] = function
    return function


def _create_description(func: Any) -> Function:
    """Derive the name from a function, method, property accessor or operator, and look up its handler."""
    raw_name = func.__name__
    if raw_name in ("__get__", "__set__"):
        descriptor = func.__self__
        attribute_name = getattr(descriptor, "fget", descriptor).__name__
        if raw_name == "__set__":
            return Function("set_attribute", None, attribute_name=attribute_name)
        raw_name = attribute_name
    raw_name = _CONVERSION_NAMES.get(raw_name, raw_name.partition(".")[0])
    name = raw_name.strip("_").removeprefix("linalg_").removeprefix("special_")
    is_in_place = (raw_name.endswith("_") and not raw_name.endswith("__")) or name == "setitem"
    if name in _IN_PLACE_OPERATORS:
        name, is_in_place = name[1:], True

    if namespace := _get_operator_namespace(func):
        qualified_name = f"{namespace}.{name}"
        if namespace not in _KNOWN_OPERATOR_NAMESPACES:
            return Function(qualified_name, HANDLERS.get(qualified_name), is_in_place)
    else:
        qualified_name = f"{_get_python_namespace(func)}.{name}"
    return Function(name, HANDLERS.get(qualified_name) or HANDLERS.get(name), is_in_place)


def _get_operator_namespace(func: Any) -> str:
    """Return the namespace of a member of `torch.ops`, and an empty string for any other callable."""
    packet = getattr(func, "overloadpacket", func)
    qualified_name: str = getattr(packet, "_qualified_op_name", "")
    return qualified_name.partition("::")[0]


def _get_python_namespace(func: Any) -> str:
    if func.__name__.startswith("linalg_"):
        return "linalg"
    if getattr(func, "__module__", None) == "torch.nn.functional":
        return "functional"
    if getattr(func, "__qualname__", "").startswith(("Tensor.", "TensorBase.")):
        return "Tensor"
    return "torch"
