"""Stubs of the functions of `keras.ops`, `keras.activations`, `keras.backend` and TensorFlow."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

from cnncalc.ir.shape import CHANNELS_FIRST
from cnncalc.readers.common.builder import Builder, Operand, UnsupportedOperation
from cnncalc.readers.keras.activations import add_activation, add_relu
from cnncalc.readers.keras.configs import flatten_structure
from cnncalc.readers.keras.operations import KERAS_OPERATIONS, Handler, call_handler, get_parameter_names
from cnncalc.readers.keras.tensorflow import call_tensorflow_function, find_keras_equivalent
from cnncalc.readers.python.placeholders import NeedsLibrary, Placeholder, derive_placeholder, find_placeholder
from cnncalc.readers.python.stubs.keras.config import settings, to_dtype_name
from cnncalc.readers.python.stubs.keras.constants import evaluate_operation
from cnncalc.readers.python.stubs.keras.shapes import ShapeVector, TensorShape
from cnncalc.readers.python.stubs.keras.tracing import (
    Call,
    KerasTensor,
    TensorLike,
    add_nodes,
    select_trace,
    state,
    to_operands,
)

type Translate = Callable[[Builder, Sequence[Any], dict[str, Any]], Any]

# Keras 3 gives these the global `data_format` by default.
_IMAGE_OPERATIONS = ("average_pool", "conv", "crop_images", "extract_patches", "max_pool", "pad_images", "resize")
_FIXED_SIZE_OPERATIONS = ("resize",)


def _has_stub_tensor(arguments: object) -> bool:
    return any(isinstance(leaf, TensorLike) for leaf in flatten_structure(arguments))


def _call_function(qualified_name: str, translate: Translate, /, *args: Any, **kwargs: Any) -> Any:
    """Add the nodes of one call, and return its tensors. Outside a model, a placeholder gives a placeholder."""
    name = qualified_name.rpartition(".")[2]
    call = Call(partial(_call_function, qualified_name, translate), name, args, kwargs, state.take_call_span())
    placeholder = find_placeholder((args, kwargs))
    if placeholder is not None and not any(x.is_symbolic for x in call.operands):
        return derive_placeholder(placeholder)
    trace = select_trace(call.operands)

    def translate_call() -> Any:
        operands, keyword_operands = to_operands(trace, [call.args, call.kwargs])
        trace.builder.begin_operation(trace.qualify_name(name), trace.group, call.span)
        trace.builder.source_call = None
        return translate(trace.builder, operands, keyword_operands)

    try:
        return call.record_outputs(add_nodes(trace, call, translate_call), name in _FIXED_SIZE_OPERATIONS)
    except UnsupportedOperation as error:
        if trace.builder.first_error and state.running_traces:
            raise
        raise NeedsLibrary(f"{qualified_name} ({error})" if str(error) else qualified_name) from None


def _normalize_dtype_argument(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Replace a dtype argument by its name, in `kwargs` and in the returned `args`."""
    if kwargs.get("dtype") is not None:
        kwargs["dtype"] = to_dtype_name(kwargs["dtype"])
    if name in ("cast", "convert_to_tensor", "ones_like", "zeros_like") and len(args) > 1 and args[1] is not None:
        return args[0], to_dtype_name(args[1]), *args[2:]
    return args


def _name_function[F: Callable[..., Any]](function: F, name: str) -> F:
    function.__name__ = function.__qualname__ = name
    return function


def _call_with_handler(qualified_name: str, handler: Handler, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    def translate(builder: Builder, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return call_handler(builder, handler, args, kwargs)

    return _call_function(qualified_name, translate, *args, **kwargs)


def call_operation(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call `keras.ops.<name>`."""
    handler = KERAS_OPERATIONS[name]
    args = _normalize_dtype_argument(name, args, kwargs)
    if not _has_stub_tensor([args, kwargs]) and (constant := evaluate_operation(name, args, kwargs)) is not None:
        return constant
    has_data_format = name in _IMAGE_OPERATIONS and "data_format" not in get_parameter_names(handler)[: len(args)]
    if has_data_format and settings.data_format == CHANNELS_FIRST:
        kwargs["data_format"] = kwargs.get("data_format") or CHANNELS_FIRST
    return _call_with_handler(f"keras.ops.{name}", handler, args, kwargs)


def create_operation(name: str) -> Callable[..., Any]:
    return _name_function(lambda *args, **kwargs: call_operation(name, *args, **kwargs), name)


def create_tensorflow_function(name: str) -> Callable[..., Any]:
    def translate(builder: Builder, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return call_tensorflow_function(builder, name, args, kwargs)

    def call_function(*args: Any, **kwargs: Any) -> Any:
        args = _normalize_dtype_argument(name, args, kwargs)
        equivalent = not _has_stub_tensor([args, kwargs]) and find_keras_equivalent(name, kwargs)
        if equivalent and (constant := evaluate_operation(equivalent[0], args, equivalent[1])) is not None:
            return constant
        return _call_function(f"tensorflow.{name}", translate, *args, **kwargs)

    return _name_function(call_function, name)


def _get_sizes(x: Any) -> Any:
    """Return the sizes of `x` as a running model has them."""
    if isinstance(x, Placeholder):
        return derive_placeholder(x)
    if not isinstance(x, KerasTensor):
        return getattr(x, "shape", None) or evaluate_operation("ones_like", [x], {}).shape
    if x.is_open and not state.running_traces:
        raise NeedsLibrary("the shape of a tensor with open sizes, outside a layer")
    return x.get_sizes()


def _create_shape_function(convert: Callable[[Any], Any]) -> Callable[..., Any]:
    def get_shape(x: Any = None, *args: object, input: Any = None, **kwargs: object) -> Any:
        sizes = _get_sizes(input if x is None else x)
        if isinstance(sizes, Placeholder):
            return sizes
        return convert(sizes)

    return get_shape


get_keras_shape = _create_shape_function(TensorShape)
get_tensorflow_shape = _create_shape_function(ShapeVector)
get_element_count = _create_shape_function(prod)
get_rank = _create_shape_function(len)


def select_branch(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any], name: object = None) -> Any:
    """`cond`. A condition that is a tensor raises when its truth value is taken."""
    if pred:
        return true_fn()
    return false_fn()


def _create_plain_activation(name: str) -> Handler:
    return lambda builder, x: add_activation(builder, x, name)


def _add_relu(
    builder: Builder,
    x: Operand,
    negative_slope: float = 0.0,
    max_value: float | None = None,
    threshold: float = 0.0,
    alpha: float = 0.0,
) -> Operand:
    """`alpha` is Keras 2's name for `negative_slope`."""
    return add_relu(builder, x, negative_slope or alpha, max_value, threshold)


def _add_gelu(builder: Builder, x: Operand, approximate: bool = False) -> Operand:
    return builder.add("gelu", x, approximate=bool(approximate))


_OPERATION_ACTIVATIONS = (
    "celu elu glu hard_shrink hard_sigmoid hard_silu hard_swish hard_tanh leaky_relu log_sigmoid log_softmax relu6 "
    "selu sigmoid silu soft_shrink softmax softplus softsign sparse_plus sparse_sigmoid squareplus swish tanh "
    "tanh_shrink threshold"
)
ACTIVATION_HANDLERS: dict[str, Handler] = {
    **{name: KERAS_OPERATIONS[name] for name in _OPERATION_ACTIVATIONS.split()},
    **{name: _create_plain_activation(name) for name in ("exponential", "mish", "sparsemax")},
    "gelu": _add_gelu,
    "linear": lambda builder, x: x,
    "relu": _add_relu,
}


class ActivationFunction:
    """A function of `keras.activations`. A layer's config refers to it by name."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = self.__name__
        return _call_with_handler(f"keras.activations.{name}", ACTIVATION_HANDLERS[name], args, kwargs)


ACTIVATION_FUNCTIONS = {name: ActivationFunction(name) for name in ACTIVATION_HANDLERS}
# The classes and functions that the script registers under a name.
custom_objects: dict[str, Any] = {}


def get_activation(identifier: Any) -> Any:
    """`keras.activations.get`."""
    if identifier is None:
        return ACTIVATION_FUNCTIONS["linear"]
    if not isinstance(identifier, str):
        return identifier
    if identifier in custom_objects:
        return custom_objects[identifier]
    if identifier not in ACTIVATION_FUNCTIONS:
        raise ValueError(f"activation={identifier!r} is not one of Keras's activation functions")
    return ACTIVATION_FUNCTIONS[identifier]


def _reshape(x: TensorLike, *shape: Any) -> Any:
    return call_operation("reshape", x, shape[0] if len(shape) == 1 else shape)


def _compare_equal(name: str) -> Callable[[TensorLike, object], Any]:
    """Return `==` or `!=`. Outside a layer, they compare identity, so that tensors can be found in lists."""

    def compare(x: TensorLike, other: object) -> Any:
        if isinstance(other, int | float) or (state.running_traces and isinstance(other, TensorLike)):
            return call_operation(name, x, other)
        return NotImplemented

    return compare


_BINARY_OPERATORS = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
_BINARY_OPERATORS |= {"floordiv": "floor_divide", "matmul": "matmul", "and": "logical_and", "or": "logical_or"}
_OTHER_OPERATORS = {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "getitem": "get_item"}
_OTHER_OPERATORS |= {"neg": "negative", "abs": "abs", "invert": "logical_not"}


def install_operators() -> None:
    """Define the operators and array methods of stub tensors and variables."""

    def create_reflected(name: str) -> Callable[[TensorLike, object], Any]:
        return lambda x, other: call_operation(name, other, x)

    methods = {f"__{key}__": create_operation(name) for key, name in (_BINARY_OPERATORS | _OTHER_OPERATORS).items()}
    methods |= {f"__r{key}__": create_reflected(name) for key, name in _BINARY_OPERATORS.items()}
    methods |= {name: create_operation(name) for name in ("squeeze", "mean", "sum", "max", "min")}
    methods |= {"astype": create_operation("cast"), "reshape": _reshape}
    for name, method in methods.items():
        setattr(TensorLike, name, method)
    for name, method in (("__eq__", _compare_equal("equal")), ("__ne__", _compare_equal("not_equal"))):
        setattr(KerasTensor, name, method)


# The functions of Keras 2's backend whose name or parameters differ from those of `keras.ops`.
BACKEND_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "argmax": lambda x, axis=-1: call_operation("argmax", x, axis),
    "batch_flatten": lambda x: call_operation("reshape", x, (_get_sizes(x)[0], -1)),
    "concatenate": lambda tensors, axis=-1: call_operation("concatenate", tensors, axis),
    "expand_dims": lambda x, axis=-1: call_operation("expand_dims", x, axis),
    "flatten": create_operation("ravel"),
    "int_shape": lambda x: x.get_static_shape() if isinstance(x, KerasTensor) else x.shape,
    "l2_normalize": lambda x, axis=None: call_operation("normalize", x, axis),
    "ndim": get_rank,
    "permute_dimensions": lambda x, pattern: call_operation("transpose", x, pattern),
    "pow": lambda x, a: call_operation("power", x, a),
    "relu": ACTIVATION_FUNCTIONS["relu"],
    "repeat_elements": lambda x, rep, axis: call_operation("repeat", x, rep, axis),
    "reshape": lambda x, shape: call_operation("reshape", x, shape),
    "shape": get_tensorflow_shape,
}
_SHARED_BACKEND_FUNCTIONS = (
    "abs cast clip cos dot elu equal exp greater less log max maximum mean min minimum not_equal ones_like prod round "
    "sigmoid sign sin softmax softplus sqrt square squeeze stack std stop_gradient sum tanh tile transpose var "
    "zeros_like"
)
BACKEND_FUNCTIONS |= {name: create_operation(name) for name in _SHARED_BACKEND_FUNCTIONS.split()}
