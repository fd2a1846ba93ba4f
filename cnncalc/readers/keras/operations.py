"""Translates the functions of `keras.ops`, which include a tensor's operators.

A handler takes the builder and then the parameters of the Keras function, under the same names. An argument that it
does not name makes the operation unsupported.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import inf
from string import ascii_letters
from typing import Any

from cnncalc.ir.shape import CHANNELS_FIRST
from cnncalc.ir.tensor import BITS
from cnncalc.ops.activation import MATH_FUNCTIONS
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.array_ops import add_elementwise
from cnncalc.readers.common.builder import Builder, Initializer, Operand, Result, UnsupportedOperation, create_literal
from cnncalc.readers.common.dynamic_shapes import specialize
from cnncalc.readers.common.indexing import get_item
from cnncalc.readers.common.settings import format_arguments, format_setting
from cnncalc.readers.keras.activations import add_activation, add_glu
from cnncalc.support.literals import normalize_name

type Handler = Callable[..., Operand | Sequence[Operand]]
type Axes = int | Sequence[int] | None
type Number = int | float

_CO_VARARGS = 4  # inspect.CO_VARARGS
_EXACT_RESIZE_MODES = {"nearest": "nearest", "bilinear": "linear"}
_APPROXIMATE_RESIZE_MODES = {"area": "linear", "gaussian": "cubic", "mitchellcubic": "cubic"}
_APPROXIMATE_RESIZE_MODES |= dict.fromkeys(("bicubic", "lanczos3", "lanczos5"), "cubic")


def to_numbers(value: Any) -> Any:
    """Return a literal tensor of rank 0 or 1 as a number or a list. Other values are returned unchanged."""
    if isinstance(value, list | tuple):
        return [to_numbers(item) for item in value]
    if not isinstance(value, Result | Initializer):
        return value
    if isinstance(value, Result) or value.numbers is None:
        raise UnsupportedOperation("a size or an axis is given by a computed tensor")
    numbers = list(value.numbers)
    for size in reversed(value.shape[1:]):
        numbers = [numbers[start : start + size] for start in range(0, len(numbers), size)]
    if value.shape:
        return numbers
    return numbers[0]


def _refuse_non_defaults(builder: Builder, **settings: object) -> None:
    """Refuse the operation's values if any of `settings` is neither None, False nor 0."""
    for name, value in settings.items():
        if value:
            builder.refuse_values(format_setting(name, value))


def select_resize_mode(builder: Builder, interpolation: str) -> str:
    """Return the `mode` of an `upsample` layer. Only nearest and bilinear interpolation have Keras's values."""
    if interpolation in _APPROXIMATE_RESIZE_MODES:
        builder.refuse_values(format_setting("interpolation", interpolation))
    return (_EXACT_RESIZE_MODES | _APPROXIMATE_RESIZE_MODES).get(interpolation, interpolation)


def _create_binary_handler(layer_type: str, **fields: str) -> Handler:
    def add_binary(builder: Builder, x1: Operand | Number, x2: Operand | Number) -> Operand:
        return add_elementwise(builder, layer_type, x1, x2, **fields)

    return add_binary


def _create_unary_handler(layer_type: str, **fields: str) -> Handler:
    return lambda builder, x: builder.add(layer_type, x, **fields)


def _create_activation_handler(name: str) -> Handler:
    return lambda builder, x: add_activation(builder, x, name)


def _add_opaque_function(builder: Builder, name: str, x: Operand, **arguments: object) -> Operand:
    """Add an elementwise function that has no layer type."""
    return builder.add_opaque(name, [x], None, x.dtype, work=0, pointwise=True, arguments=format_arguments(arguments))


def _create_opaque_handler(name: str) -> Handler:
    return lambda builder, x: _add_opaque_function(builder, name, x)


def _create_shrink_handler(name: str) -> Handler:
    return lambda builder, x, threshold=0.5: _add_opaque_function(builder, name, x, threshold=threshold)


def _add_threshold(builder: Builder, x: Operand, threshold: float, default_value: float) -> Operand:
    return add_elementwise(
        builder, "where", add_elementwise(builder, "compare", x, threshold, test="gt"), x, default_value
    )


def _add_product(builder: Builder, x: Operand, axis: Axes = None, keepdims: bool = False, dtype: Any = None) -> Operand:
    return array_ops.reduce(builder, _cast(builder, x, dtype), "prod", to_numbers(axis), keepdims)


def _create_reduction_handler(reduction: str) -> Handler:
    def add_reduction(
        builder: Builder, x: Operand, axis: Axes = None, keepdims: bool = False, initial: Any = None
    ) -> Operand:
        if initial is not None:
            builder.refuse_values(format_setting("initial", initial))
        return array_ops.reduce(builder, x, reduction, to_numbers(axis), keepdims)

    return add_reduction


def _create_logical_reduction_handler(reduction: str) -> Handler:
    def add_reduction(builder: Builder, x: Operand, axis: Axes = None, keepdims: bool = False) -> Operand:
        return array_ops.reduce(builder, _cast(builder, x, "bool"), reduction, axis, keepdims)

    return add_reduction


def _create_softmax_handler(layer_type: str) -> Handler:
    def add_softmax(builder: Builder, x: Operand, axis: Axes = -1) -> Operand:
        return builder.add(layer_type, x, axis=_expand_axes(x, axis))

    return add_softmax


def _create_pool_handler(layer_type: str) -> Handler:
    def add_pool(
        builder: Builder,
        inputs: Operand,
        pool_size: Any,
        strides: Any = None,
        padding: str = "valid",
        data_format: Any = None,
    ) -> Operand:
        axis = _get_channel_axis(data_format)
        return builder.add(layer_type, inputs, kernel=pool_size, stride=strides, padding=padding.lower(), axis=axis)

    return add_pool


def _expand_axes(x: Operand, axes: Axes) -> Axes:
    """Return `axes`, or all axes for None."""
    if axes is None:
        return tuple(range(len(x.shape)))
    return axes


def _get_channel_axis(data_format: str | None) -> int:
    if data_format == CHANNELS_FIRST:
        return 1
    return -1


def _cast(builder: Builder, x: Operand, dtype: str | None = None) -> Operand:
    if dtype is None:
        return x
    if dtype not in BITS:
        raise UnsupportedOperation(f"{format_setting('dtype', dtype)} is not supported")
    return array_ops.cast(builder, x, dtype)


def _add_average(builder: Builder, x: Operand, axis: Axes = None, weights: object = None) -> Operand:
    if weights is not None:
        raise UnsupportedOperation("`weights` is not supported")
    return array_ops.reduce(builder, x, "mean", axis, False)


def _add_moments(
    builder: Builder, x: Operand, axes: Axes, keepdims: bool = False, synchronized: bool = False
) -> list[Operand]:
    return [array_ops.reduce(builder, x, reduction, axes, keepdims) for reduction in ("mean", "var")]


def _add_norm(builder: Builder, x: Operand, ord: object = None, axis: Axes = None, keepdims: bool = False) -> Operand:
    if ord not in (None, "fro", "euclidean") and (ord != 2 or not isinstance(axis, int)):
        builder.refuse_values(format_setting("ord", ord))
    return array_ops.reduce(builder, x, "norm", axis, keepdims)


def add_l2_normalization(
    builder: Builder, x: Operand, axis: Axes = -1, order: int = 2, epsilon: float | None = None
) -> Operand:
    if order != 2:
        builder.refuse_values(format_setting("order", order))
    norm = array_ops.reduce(builder, x, "norm", axis, True)
    return add_elementwise(builder, "div", x, builder.add("clip", norm, min=epsilon or 1e-12, max=inf))


def _add_celu(builder: Builder, x: Operand, alpha: float = 1.0) -> Operand:
    if alpha != 1:
        builder.refuse_values(format_setting("alpha", alpha))
    return builder.add("elu", x)


def _round(builder: Builder, x: Operand, decimals: int = 0) -> Operand:
    _refuse_non_defaults(builder, decimals=decimals)
    return builder.add("math", x, function="round")


def _clip(builder: Builder, x: Operand, x_min: Any, x_max: Any) -> Operand:
    bounds = [array_ops.get_scalar(bound) for bound in (x_min, x_max)]
    if None in bounds:
        return add_elementwise(builder, "minimum", add_elementwise(builder, "maximum", x, x_min), x_max)
    return builder.add("clip", x, min=bounds[0], max=bounds[1])


def _pad(builder: Builder, x: Operand, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Operand:
    pairs, mode = to_numbers(pad_width), mode.lower()
    if not isinstance(pairs, list):
        pairs = [pairs, pairs]
    if not isinstance(pairs[0], list):
        pairs = [pairs]
    if len(pairs) == 1:
        pairs *= len(x.shape)
    if mode == "symmetric":
        builder.refuse_values("mode='symmetric'")
        mode = "replicate"
    return array_ops.pad(builder, x, pairs, mode, to_numbers(constant_values) or 0.0)


def _split(builder: Builder, x: Operand, indices_or_sections: Any, axis: int = 0) -> list[Operand]:
    indices = to_numbers(indices_or_sections)
    if isinstance(indices, int):
        return array_ops.split(builder, x, axis, [builder.get_sizes(x)[axis] // indices] * indices)
    bounds = zip((None, *indices), (*indices, None))
    return [array_ops.slice_axis(builder, x, axis, start, stop) for start, stop in bounds]


def _unstack(builder: Builder, x: Operand, num: int | None = None, axis: int = 0) -> list[Operand]:
    return [array_ops.select(builder, x, axis, index) for index in range(specialize(builder.get_sizes(x)[axis]))]


def _slice(builder: Builder, inputs: Operand, start_indices: Any, shape: Any) -> Operand:
    for axis, (start, size) in enumerate(zip(to_numbers(start_indices), to_numbers(shape))):
        stop = None if size == -1 else start + size
        inputs = array_ops.slice_axis(builder, inputs, axis, start, stop)
    return inputs


def _to_shape(shape: Any) -> list[int]:
    """Return a shape argument as a list. None is the size of the batch axis."""
    sizes = to_numbers(shape)
    if not isinstance(sizes, list):
        return [sizes]
    return [1 if size is None else size for size in sizes]


def _squeeze(builder: Builder, x: Operand, axis: Axes = None) -> Operand:
    """Without `axis`, the batch axis is kept, since its size is 1 only here."""
    return array_ops.squeeze(builder, x, range(1, len(x.shape)) if axis is None else axis)


def _flatten_without_axis(builder: Builder, x: Operand, axis: int | None) -> tuple[Operand, int]:
    """Return the operand and axis of a numpy function for which `axis=None` means the flattened array."""
    if axis is None:
        return array_ops.reshape(builder, x, (-1,)), 0
    return x, array_ops.normalize_axis(axis, len(x.shape))


def _repeat(builder: Builder, x: Operand, repeats: Any, axis: int | None = None) -> Operand:
    repeats = _to_shape(repeats)
    if len(repeats) != 1:
        raise UnsupportedOperation("`repeats` with several values is not supported")
    return array_ops.repeat_elements(builder, *_flatten_without_axis(builder, x, axis), repeats[0])


def _take(builder: Builder, x: Operand, indices: Any, axis: int | None = None) -> Operand:
    x, axis = _flatten_without_axis(builder, x, axis)
    return _get_item(builder, x, (*[slice(None)] * axis, indices))


def _take_along_axis(builder: Builder, x: Operand, indices: Operand, axis: int | None = None) -> Operand:
    x, axis = _flatten_without_axis(builder, x, axis)
    shape = list(builder.get_sizes(x))
    shape[axis] = builder.get_sizes(indices)[axis]
    return builder.add("gather", x, array_ops.expand(builder, indices, shape), axis=axis, along=True)


def _decode_index(index: Any) -> Any:
    """Return a serialized subscript with tuples for lists. Keras 2 writes a slice as a dict."""
    if isinstance(index, dict):
        return slice(index.get("start"), index.get("stop"), index.get("step"))
    if isinstance(index, list | tuple):
        return tuple(map(_decode_index, index))
    return index


def _get_item(builder: Builder, x: Operand, key: Any) -> Operand:
    return get_item(builder, x, _decode_index(key))


def _flip(builder: Builder, x: Operand, axis: Axes = None) -> Operand:
    return builder.add("flip", x, axis=_expand_axes(x, axis))


def _roll(builder: Builder, x: Operand, shift: Any, axis: Axes = None) -> Operand:
    if axis is None:
        raise UnsupportedOperation("axis=None is not supported")
    return builder.add("roll", x, shift=to_numbers(shift), axis=axis)


def _add_einsum(builder: Builder, *operands: Any, subscripts: str = "") -> Operand:
    """A config holds the equation in `subscripts`, and a call has it before the operands."""
    if not subscripts:
        subscripts, operands = operands[0], operands[1:]
    return builder.add("einsum", *operands, equation=subscripts.replace(" ", ""))


def _add_tensordot(builder: Builder, x1: Operand, x2: Operand, axes: Any = 2) -> Operand:
    first_rank, second_rank = len(x1.shape), len(x2.shape)
    if isinstance(axes, int):
        axes = range(first_rank - axes, first_rank), range(axes)
    first_term, second_term = list(ascii_letters[:first_rank]), list(ascii_letters[first_rank:][:second_rank])
    for first_axis, second_axis in zip(
        array_ops.normalize_axes(axes[0], first_rank), array_ops.normalize_axes(axes[1], second_rank)
    ):
        second_term[second_axis] = first_term[first_axis]
    output_term = [letter for letter in first_term + second_term if (letter in first_term) != (letter in second_term)]
    equation = "{},{}->{}".format(*map("".join, (first_term, second_term, output_term)))
    return builder.add("einsum", x1, x2, equation=equation)


def _add_dot(builder: Builder, x1: Operand, x2: Operand) -> Operand:
    if len(x2.shape) <= 2:
        return array_ops.matmul(builder, x1, x2)
    return _add_tensordot(builder, x1, x2, (-1, -2))


def _fill_like(builder: Builder, x: Operand, fill_value: Number, dtype: str | None = None) -> Operand:
    return array_ops.expand(
        builder, create_literal([fill_value], (1,) * len(x.shape), dtype or x.dtype), builder.get_sizes(x)
    )


def _add_cumsum(builder: Builder, x: Operand, axis: int | None = None, dtype: str | None = None) -> Operand:
    x, axis = _flatten_without_axis(builder, _cast(builder, x, dtype), axis)
    return builder.add_opaque("cumsum", [x], None, x.dtype, work=0, arguments=format_setting("axis", axis))


def _add_one_hot(
    builder: Builder, x: Operand, num_classes: int, axis: int = -1, dtype: str | None = None, sparse: bool = False
) -> Operand:
    classes = create_literal(range(num_classes), (num_classes,), x.dtype)
    matches = add_elementwise(builder, "compare", array_ops.unsqueeze(builder, x, -1), classes, test="eq")
    return array_ops.move_axes(builder, _cast(builder, matches, dtype or "float32"), -1, axis)


def _resize(
    builder: Builder,
    images: Operand,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Operand:
    """`fill_mode` and `fill_value` apply only with `pad_to_aspect_ratio`."""
    _refuse_non_defaults(
        builder, antialias=antialias, crop_to_aspect_ratio=crop_to_aspect_ratio, pad_to_aspect_ratio=pad_to_aspect_ratio
    )
    mode = select_resize_mode(builder, interpolation).replace("nearest", "nearest_exact")
    return builder.add("upsample", images, size=to_numbers(size), mode=mode, axis=_get_channel_axis(data_format))


def _to_pair(value: Any) -> list[int]:
    """Return the height and width of a number, a pair, or TensorFlow's [1, height, width, 1]."""
    values = _to_shape(value)
    if len(values) == 4:
        return values[1:3]
    if len(values) == 1:
        return values * 2
    return values


def _require_channels_last(x: Operand, data_format: str | None) -> None:
    if data_format not in (None, "channels_last", "NHWC") or len(x.shape) != 4:
        raise UnsupportedOperation(
            f"it is supported only for channels_last images, not {data_format} of rank {len(x.shape)}"
        )


def _extract_patches(
    builder: Builder,
    images: Operand,
    size: Any,
    strides: Any = None,
    dilation_rate: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Operand:
    """Add an `unfold`, whose features are (channel, row, column), and reorder them as (row, column, channel)."""
    _require_channels_last(images, data_format)
    window, steps, dilations = _to_pair(size), _to_pair(strides or size), _to_pair(dilation_rate)
    batch_size, *input_sizes, channel_count = builder.get_sizes(images)
    output_sizes, sides = [], []
    for input_size, kernel, stride, dilation in zip(input_sizes, window, steps, dilations):
        effective_kernel, total_padding = dilation * (kernel - 1) + 1, 0
        if padding.lower() == "same":
            total_padding = max((-(-input_size // stride) - 1) * stride + effective_kernel - input_size, 0)
        sides.append((total_padding // 2, total_padding - total_padding // 2))
        output_sizes.append((input_size + total_padding - effective_kernel) // stride + 1)
    padded = array_ops.pad(builder, images, [(0, 0), *sides, (0, 0)])
    columns = builder.add("unfold", padded, kernel=window, stride=steps, dilation=dilations, axis=-1)
    patches = array_ops.permute(builder, array_ops.unflatten(builder, columns, 1, (channel_count, -1)), (0, 3, 2, 1))
    return array_ops.reshape(builder, patches, (batch_size, *output_sizes, -1))


def _get_image_margins(x: Operand, margins: tuple[Any, ...], size_changes: list[int | None], data_format: Any) -> Any:
    """Return (before, after) for each axis, from `margins` (top, left, bottom, right) and `size_changes`."""
    _require_channels_last(x, data_format)
    pairs = []
    for before, after, total in zip(margins[:2], margins[2:], size_changes):
        if [before, after, total].count(None) != 1:
            raise UnsupportedOperation("each axis needs exactly two of its two margins and its target size")
        if before is None:
            before = total - after
        if after is None:
            after = total - before
        pairs.append((before, after))
    return [(0, 0), *pairs, (0, 0)]


def _pad_images(
    builder: Builder,
    images: Operand,
    top_padding: int | None = None,
    left_padding: int | None = None,
    bottom_padding: int | None = None,
    right_padding: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
    data_format: str | None = None,
) -> Operand:
    targets = zip((target_height, target_width), builder.get_sizes(images)[1:])
    totals = [None if target is None else target - size for target, size in targets]
    margins = top_padding, left_padding, bottom_padding, right_padding
    return array_ops.pad(builder, images, _get_image_margins(images, margins, totals, data_format))


def _crop_images(
    builder: Builder,
    images: Operand,
    top_cropping: int | None = None,
    left_cropping: int | None = None,
    bottom_cropping: int | None = None,
    right_cropping: int | None = None,
    target_height: int | None = None,
    target_width: int | None = None,
    data_format: str | None = None,
) -> Operand:
    targets = zip((target_height, target_width), builder.get_sizes(images)[1:])
    totals = [None if target is None else size - target for target, size in targets]
    pairs = _get_image_margins(
        images, (top_cropping, left_cropping, bottom_cropping, right_cropping), totals, data_format
    )
    return array_ops.pad(builder, images, [(-before, -after) for before, after in pairs])


def _move_depth_to_space(builder: Builder, x: Operand, block_size: int, data_format: str = "channels_last") -> Operand:
    _require_channels_last(x, data_format)
    batch_size, height, width, _ = builder.get_sizes(x)
    blocks = array_ops.reshape(builder, x, (batch_size, height, width, block_size, block_size, -1))
    blocks = array_ops.permute(builder, blocks, (0, 1, 3, 2, 4, 5))
    return array_ops.reshape(builder, blocks, (batch_size, height * block_size, width * block_size, -1))


def _move_space_to_depth(builder: Builder, x: Operand, block_size: int, data_format: str = "channels_last") -> Operand:
    _require_channels_last(x, data_format)
    batch_size, height, width, _ = builder.get_sizes(x)
    row_count, column_count = height // block_size, width // block_size
    blocks = array_ops.reshape(builder, x, (batch_size, row_count, block_size, column_count, block_size, x.shape[3]))
    blocks = array_ops.permute(builder, blocks, (0, 1, 3, 2, 4, 5))
    return array_ops.reshape(builder, blocks, (batch_size, row_count, column_count, -1))


def _add_conv(
    builder: Builder,
    inputs: Operand,
    kernel: Operand,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Operand:
    """`kernel` is (*window, inputs of one group, filters), and may be computed."""
    *window, group_size, filter_count = kernel.shape
    order = (len(window) + 1, len(window), *range(len(window)))
    weights: Operand
    if isinstance(kernel, Initializer):
        weight = kernel.weight.rearrange(lambda array: array.reshape(kernel.shape).transpose(order))
        weights = Initializer(weight, (filter_count, group_size, *window))
    else:
        weights = array_ops.permute(builder, kernel, order)
    axis = _get_channel_axis(data_format)
    group_count = max(inputs.shape[axis] // group_size, 1)
    geometry = {"kernel": window, "stride": strides, "padding": padding.lower(), "dilation": dilation_rate}
    channels = {"filters": filter_count, "groups": group_count, "in_channels": group_size * group_count}
    return builder.add("conv", inputs, weights=[weights], bias=False, axis=axis, **geometry, **channels)


def _add_dot_product_attention(
    builder: Builder,
    query: Operand,
    key: Operand,
    value: Operand,
    bias: object = None,
    mask: object = None,
    scale: float | None = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Operand:
    _refuse_non_defaults(builder, bias=bias, mask=mask, attn_logits_soft_cap=attn_logits_soft_cap)
    operands = [array_ops.swap_axes(builder, x, 1, 2) for x in (query, key, value)]
    return array_ops.swap_axes(builder, builder.add("dot_attention", *operands, scale=scale, causal=is_causal), 1, 2)


def _floor_divide(builder: Builder, x1: Operand | Number, x2: Operand | Number) -> Operand:
    return builder.add("math", add_elementwise(builder, "div", x1, x2), function="floor")


def _transpose(builder: Builder, x: Operand, axes: Any = None) -> Operand:
    return array_ops.permute(builder, x, to_numbers(axes) or range(len(x.shape))[::-1])


def _select_where(builder: Builder, condition: Operand, x1: Any = None, x2: Any = None) -> Operand:
    return add_elementwise(builder, "where", condition, x1, x2)


def add_all(builder: Builder, inputs: Sequence[Operand]) -> Operand:
    return reduce(lambda total, x: add_elementwise(builder, "add", total, x), inputs)


_BINARY_TYPES = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "true_divide": "div"}
_BINARY_TYPES |= {"power": "pow", "maximum": "maximum", "minimum": "minimum"}
_COMPARISONS = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq"}
_COMPARISONS |= {"not_equal": "ne", "logical_and": "and", "logical_or": "or", "logical_xor": "xor"}
_REDUCTIONS = {name: name for name in ("mean", "sum", "max", "min", "var", "std", "logsumexp")}
_REDUCTIONS |= {"argmax": "argmax", "argmin": "argmin", "amax": "max", "amin": "min"}
_MATH_FUNCTIONS = {name: name for name in MATH_FUNCTIONS if name not in ("atan", "not")}
_MATH_FUNCTIONS |= {"absolute": "abs", "arctan": "atan", "logical_not": "not"}
_ACTIVATIONS = "relu relu6 selu silu swish sigmoid softplus tanh hard_sigmoid hard_silu hard_swish hard_tanh"
_OPAQUE_FUNCTIONS = (
    "arccos arccosh arcsin arcsinh arctanh cosh erfinv exp2 log10 log2 sinh sparse_plus sparse_sigmoid tanh_shrink"
)

# By the function's name in `keras.ops` or `keras.ops.image`.
KERAS_OPERATIONS: dict[str, Handler] = {
    **{name: _create_binary_handler(layer_type) for name, layer_type in _BINARY_TYPES.items()},
    **{name: _create_binary_handler("compare", test=test) for name, test in _COMPARISONS.items()},
    **{name: _create_reduction_handler(reduction) for name, reduction in _REDUCTIONS.items()},
    **{name: _create_unary_handler("math", function=function) for name, function in _MATH_FUNCTIONS.items()},
    **{name: _create_activation_handler(name) for name in _ACTIVATIONS.split()},
    **{name: _create_opaque_handler(name) for name in _OPAQUE_FUNCTIONS.split()},
    "all": _create_logical_reduction_handler("min"),
    "any": _create_logical_reduction_handler("max"),
    "average": _add_average,
    "average_pool": _create_pool_handler("avg_pool"),
    "broadcast_to": lambda builder, x, shape: array_ops.expand(builder, x, _to_shape(shape)),
    "cast": _cast,
    "celu": _add_celu,
    "clip": _clip,
    "concatenate": lambda builder, xs, axis=0: array_ops.concat(builder, xs, axis),
    "conv": _add_conv,
    "convert_to_tensor": lambda builder, x, dtype=None, sparse=None, ragged=None: _cast(builder, x, dtype),
    "copy": lambda builder, x: x,
    "crop_images": _crop_images,
    "cumsum": _add_cumsum,
    "depth_to_space": _move_depth_to_space,
    "dot": _add_dot,
    "dot_product_attention": _add_dot_product_attention,
    "einsum": _add_einsum,
    "elu": lambda builder, x, alpha=1.0: builder.add("elu", x, alpha=alpha),
    "expand_dims": lambda builder, x, axis: array_ops.unsqueeze(builder, x, axis),
    "extract_patches": _extract_patches,
    "flip": _flip,
    "floor_divide": _floor_divide,
    "full_like": _fill_like,
    "gelu": lambda builder, x, approximate=True: builder.add("gelu", x, approximate=bool(approximate)),
    "get_item": _get_item,
    "glu": add_glu,
    "hard_shrink": _create_shrink_handler("hard_shrink"),
    "leaky_relu": lambda builder, x, negative_slope=0.2: builder.add("leaky_relu", x, slope=negative_slope),
    "log_softmax": _create_softmax_handler("log_softmax"),
    "matmul": lambda builder, x1, x2: array_ops.matmul(builder, x1, x2),
    "max_pool": _create_pool_handler("max_pool"),
    "moments": _add_moments,
    "moveaxis": lambda builder, x, source, destination: array_ops.move_axes(builder, x, source, destination),
    "negative": lambda builder, x: add_elementwise(builder, "mul", x, -1),
    "norm": _add_norm,
    "normalize": add_l2_normalization,
    "one_hot": _add_one_hot,
    "ones_like": lambda builder, x, dtype=None: _fill_like(builder, x, 1, dtype),
    "pad": _pad,
    "pad_images": _pad_images,
    "prod": _add_product,
    "ravel": lambda builder, x: array_ops.reshape(builder, x, (-1,)),
    "repeat": _repeat,
    "reshape": lambda builder, x, newshape: array_ops.reshape(builder, x, _to_shape(newshape)),
    "resize": _resize,
    "roll": _roll,
    "round": _round,
    "slice": _slice,
    "soft_shrink": _create_shrink_handler("soft_shrink"),
    "softmax": _create_softmax_handler("softmax"),
    "space_to_depth": _move_space_to_depth,
    "split": _split,
    "square": lambda builder, x: add_elementwise(builder, "pow", x, 2),
    "squareplus": lambda builder, x, b=4: _add_opaque_function(builder, "squareplus", x, b=b),
    "squeeze": _squeeze,
    "stack": lambda builder, x, axis=0: array_ops.stack(builder, x, axis),
    "stop_gradient": lambda builder, variable: builder.add("detach", variable),
    "swapaxes": lambda builder, x, axis1, axis2: array_ops.swap_axes(builder, x, axis1, axis2),
    "take": _take,
    "take_along_axis": _take_along_axis,
    "tensordot": _add_tensordot,
    "threshold": _add_threshold,
    "tile": lambda builder, x, repeats: array_ops.tile(builder, x, _to_shape(repeats)),
    "transpose": _transpose,
    "unstack": _unstack,
    "where": _select_where,
    "zeros_like": lambda builder, x, dtype=None: _fill_like(builder, x, 0, dtype),
}
# By normalized name, which also matches the class name in a config.
OPERATIONS_BY_CLASS = {normalize_name(name): handler for name, handler in KERAS_OPERATIONS.items()}


def get_parameter_names(handler: Handler) -> tuple[str, ...]:
    """Return the names of the parameters after `builder`."""
    code = handler.__code__
    return code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]


def call_handler(builder: Builder, handler: Handler, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call `handler`, which returns an operand or a list of them.

    Raises:
        Unsupported: The arguments do not match the handler's parameters, or cannot be expressed.
    """
    names = get_parameter_names(handler)
    for name, value in kwargs.items():
        if name not in names and value is not None:
            raise UnsupportedOperation(f"{format_setting(name, value)} is not supported")
    if not handler.__code__.co_flags & _CO_VARARGS:
        if len(args) > len(names):
            raise UnsupportedOperation(f"it takes at most {len(names)} arguments, but has {len(args)}")
        required_names = names[len(args) : len(names) - len(handler.__defaults__ or ())]
        if missing_names := [name for name in required_names if name not in kwargs]:
            raise UnsupportedOperation(f"the argument `{missing_names[0]}` is missing")
    return handler(builder, *args, **{name: value for name, value in kwargs.items() if name in names})
