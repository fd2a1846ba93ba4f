"""Translates TensorFlow's functions, which Keras 2 models contain, through the handlers for `keras.ops`."""

from collections.abc import Sequence
from typing import Any

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Builder, Operand, UnsupportedOperation
from cnncalc.readers.keras.operations import (
    KERAS_OPERATIONS,
    Handler,
    add_all,
    add_l2_normalization,
    call_handler,
    get_parameter_names,
    to_numbers,
)


def _split(builder: Builder, value: Operand, num_or_size_splits: Any, axis: int = 0) -> Any:
    sizes = to_numbers(num_or_size_splits)
    if isinstance(sizes, int):
        return KERAS_OPERATIONS["split"](builder, value, sizes, axis)
    if -1 in sizes:
        sizes[sizes.index(-1)] = builder.get_sizes(value)[axis] - sum(sizes) - 1
    return array_ops.split(builder, value, axis, sizes)


def _add_matmul(
    builder: Builder, a: Operand, b: Operand, transpose_a: bool = False, transpose_b: bool = False
) -> Operand:
    if transpose_a:
        a = array_ops.swap_axes(builder, a, -1, -2)
    if transpose_b:
        b = array_ops.swap_axes(builder, b, -1, -2)
    return array_ops.matmul(builder, a, b)


def _resize(
    builder: Builder,
    images: Operand,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Any:
    if preserve_aspect_ratio:
        raise UnsupportedOperation("preserve_aspect_ratio=True is not supported")
    return KERAS_OPERATIONS["resize"](builder, images, size, method, antialias)


def _get_spatial_values(values: Any) -> Any:
    """Return the height and width of [1, height, width, 1]. Shorter forms are returned unchanged."""
    is_nhwc = isinstance(values, list | tuple) and len(values) == 4
    if is_nhwc:
        return values[1:3]
    return values


def _check_window_arguments(padding: object, data_format: str) -> None:
    if not isinstance(padding, str) or data_format != "NHWC":
        raise UnsupportedOperation(f"padding={padding!r} with data_format={data_format!r} is not supported")


def _add_conv2d(
    builder: Builder,
    input: Operand,
    filters: Operand,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    dilations: Any = None,
) -> Any:
    _check_window_arguments(padding, data_format)
    strides, dilations = _get_spatial_values(strides), _get_spatial_values(dilations or 1)
    return KERAS_OPERATIONS["conv"](builder, input, filters, strides, padding, None, dilations)


def _create_pool_handler(name: str) -> Handler:
    def add_pool(
        builder: Builder, input: Operand, ksize: Any, strides: Any, padding: str, data_format: str = "NHWC"
    ) -> Any:
        _check_window_arguments(padding, data_format)
        return KERAS_OPERATIONS[name](builder, input, _get_spatial_values(ksize), _get_spatial_values(strides), padding)

    return add_pool


def _create_softmax_handler(layer_type: str) -> Handler:
    return lambda builder, logits, axis=None: builder.add(layer_type, logits, axis=-1 if axis is None else axis)


def _gather(
    builder: Builder, params: Operand, indices: Any, validate_indices: object = None, axis: int | None = None
) -> Any:
    return KERAS_OPERATIONS["take"](builder, params, indices, axis or 0)


def _add_l2_normalization(builder: Builder, x: Operand, axis: Any = None, epsilon: float = 1e-12) -> Operand:
    return add_l2_normalization(builder, x, axis, epsilon=epsilon**0.5)  # TensorFlow bounds the squared norm


def _add_dropout(builder: Builder, x: Operand, rate: float, noise_shape: object = None, seed: object = None) -> Operand:
    builder.refuse_values("training=True")  # unlike the layer, the function also drops values at inference
    return builder.add("dropout", x, rate=rate)


# The functions whose parameters or defaults differ from those of `keras.ops`.
_HANDLERS: dict[str, Handler] = {
    "add_n": add_all,
    "argmax": lambda builder, input, axis=None: array_ops.reduce(builder, input, "argmax", axis or 0, False),
    "avg_pool": _create_pool_handler("average_pool"),
    "avg_pool2d": _create_pool_handler("average_pool"),
    "conv2d": _add_conv2d,
    "dropout": _add_dropout,
    "einsum": KERAS_OPERATIONS["einsum"],
    "gather": _gather,
    "gelu": lambda builder, features, approximate=False: KERAS_OPERATIONS["gelu"](builder, features, approximate),
    "l2_normalize": _add_l2_normalization,
    "log_softmax": _create_softmax_handler("log_softmax"),
    "matmul": _add_matmul,
    "max_pool": _create_pool_handler("max_pool"),
    "max_pool2d": _create_pool_handler("max_pool"),
    "resize": _resize,
    "softmax": _create_softmax_handler("softmax"),
    "split": _split,
}
_ELEMENTWISE = "abs ceil cos erf exp expm1 floor log log1p logical_not negative reciprocal round rsqrt sigmoid sign sin"
_BINARY = "add divide equal greater greater_equal less less_equal logical_and logical_or maximum minimum multiply"
_REDUCTIONS = {name: name for name in ("all", "any", "logsumexp", "max", "mean", "min", "prod", "std", "sum")}
_REDUCTIONS["variance"] = "var"
# The others, as the name of the equivalent Keras function, then TensorFlow's parameter names in the same order.
_EQUIVALENTS = {
    **{name: f"{name} x" for name in f"{_ELEMENTWISE} sqrt square tan tanh log_sigmoid".split()},
    **{name: f"{name} x y" for name in f"{_BINARY} not_equal subtract".split()},
    **{name: f"{name} features" for name in ("elu", "relu", "relu6", "selu", "silu", "softplus", "softsign", "swish")},
    **{f"reduce_{name}": f"{equivalent} input_tensor axis keepdims" for name, equivalent in _REDUCTIONS.items()},
    "addv2": "add x y",
    "atan": "arctan x",
    "bias_add": "add value bias",
    "broadcast_to": "broadcast_to input shape",
    "cast": "cast x dtype",
    "clip_by_value": "clip t clip_value_min clip_value_max",
    "concat": "concatenate values axis",
    "convert_to_tensor": "cast value dtype",
    "depth_to_space": "depth_to_space input block_size data_format",
    "expand_dims": "expand_dims input axis",
    "extract_patches": "extract_patches images sizes strides rates padding",
    "floordiv": "floor_divide x y",
    "getitem": "get_item tensor slice_spec",
    "identity": "copy input",
    "leaky_relu": "leaky_relu features alpha",
    "moments": "moments x axes",
    "norm": "norm tensor ord axis keepdims",
    "one_hot": "one_hot indices depth",
    "ones_like": "ones_like input dtype",
    "pad": "pad tensor paddings mode constant_values",
    "pow": "power x y",
    "repeat": "repeat input repeats axis",
    "reshape": "reshape tensor shape",
    "reverse": "flip tensor axis",
    "roll": "roll input shift axis",
    "slice": "slice input_ begin size",
    "space_to_depth": "space_to_depth input block_size data_format",
    "squeeze": "squeeze input axis",
    "stack": "stack values axis",
    "stop_gradient": "stop_gradient input",
    "tensordot": "tensordot a b axes",
    "tile": "tile input multiples",
    "transpose": "transpose a perm",
    "truediv": "divide x y",
    "unstack": "unstack value num axis",
    "where": "where condition x y",
    "zeros_like": "zeros_like input dtype",
}
TENSORFLOW_FUNCTIONS = frozenset(_HANDLERS | _EQUIVALENTS)


def find_keras_equivalent(name: str, kwargs: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """Return the name of the equivalent function in `keras.ops`, and `kwargs` under its parameter names."""
    if name not in _EQUIVALENTS:
        return None
    keras_name, *tensorflow_names = _EQUIVALENTS[name].split()
    keras_names = dict(zip(tensorflow_names, get_parameter_names(KERAS_OPERATIONS[keras_name])), keep_dims="keepdims")
    return keras_name, {keras_names.get(key, key): value for key, value in kwargs.items() if key != "name"}


def call_tensorflow_function(builder: Builder, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Translate a call of the function `name`, given without its module. Its `name` argument has no effect.

    Raises:
        Unsupported: The function, or one of its arguments, cannot be expressed.
    """
    if name in _HANDLERS:
        return call_handler(builder, _HANDLERS[name], args, kwargs | {"name": None})
    equivalent = find_keras_equivalent(name, kwargs)
    if equivalent is None or len(args) >= len(_EQUIVALENTS[name].split()):
        raise UnsupportedOperation(f"{name} with {len(args)} positional arguments is not supported")
    keras_name, keras_kwargs = equivalent
    return call_handler(builder, KERAS_OPERATIONS[keras_name], args, keras_kwargs)
