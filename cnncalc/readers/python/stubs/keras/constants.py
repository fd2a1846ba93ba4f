"""Evaluates, with numpy, the functions that are called without a stub tensor or variable."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from cnncalc.readers.common.dynamic_shapes import specialize, to_concrete
from cnncalc.readers.keras.operations import KERAS_OPERATIONS, get_parameter_names
from cnncalc.readers.python.placeholders import derive_placeholder, find_placeholder
from cnncalc.readers.python.stubs.keras.config import to_dtype_name
from cnncalc.readers.python.stubs.keras.shapes import TensorShape
from cnncalc.readers.python.stubs.keras.tracing import KerasTensor, add_unknown_constant, state

# The parameters that numpy has under the same name as Keras, but not always at the same position.
_NUMPY_KEYWORDS = frozenset({"axis", "keepdims", "dtype", "mode", "constant_values", "weights", "decimals", "initial"})
# These have the same parameters in Keras and numpy, and take no tensor in ordinary use.
NUMPY_FUNCTIONS = ("arange", "eye", "full", "identity", "linspace", "logspace", "meshgrid", "ones", "tri", "zeros")


@cache
def _get_array_class() -> Any:
    import numpy as np

    class EagerTensor(np.ndarray):
        def numpy(self) -> Any:
            return np.asarray(self)

        def get_shape(self) -> TensorShape:
            return TensorShape(self.shape)

    return EagerTensor


def _to_eager(value: Any) -> Any:
    """Return a numpy result as the frameworks would. One number becomes a Python number, since it is often a size."""
    if isinstance(value, list | tuple):
        return [_to_eager(item) for item in value]
    if value.ndim:
        return value.view(_get_array_class())
    return value.item()


def call_numpy(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    import numpy as np

    placeholder = find_placeholder((args, kwargs))
    if placeholder is not None:
        return derive_placeholder(placeholder)
    kwargs = {
        key: to_concrete(specialize(value)) for key, value in kwargs.items() if value is not None and key != "name"
    }
    if "dtype" in kwargs:
        kwargs["dtype"] = _to_numpy_dtype(kwargs["dtype"])
    return _to_eager(getattr(np, name)(*to_concrete(specialize(list(args))), **kwargs))


def _to_numpy_dtype(dtype: object) -> str:
    return to_dtype_name(dtype).replace("bfloat16", "float32")


def evaluate_operation(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return the result of `keras.ops.<name>` on constants, or None if numpy lacks the function."""
    import numpy as np

    arguments = dict(zip(get_parameter_names(KERAS_OPERATIONS[name]), args)) | kwargs
    if name in ("cast", "convert_to_tensor", "copy"):
        return call_numpy("array", [arguments["x"]], {"dtype": arguments.get("dtype")})
    if name == "einsum":
        return call_numpy(name, args, {})
    if not hasattr(np, name) or name in ("resize", "unstack"):
        return None
    names = [key for key in get_parameter_names(KERAS_OPERATIONS[name]) if key in arguments]
    positional = [arguments[key] for key in names if key not in _NUMPY_KEYWORDS]
    return call_numpy(name, positional, {key: arguments[key] for key in names if key in _NUMPY_KEYWORDS})


def create_numpy_function(name: str, **keyword_names: str) -> Callable[..., Any]:
    """Return a stub that calls numpy's function `name`. `keyword_names` has numpy's name for a framework's keyword."""

    def call_function(*args: Any, **kwargs: Any) -> Any:
        return call_numpy(name, args, {keyword_names.get(key, key): value for key, value in kwargs.items()})

    return call_function


def create_range(start: Any, limit: Any = None, delta: Any = 1, dtype: object = None, name: str = "range") -> Any:
    """`tf.range`."""
    if limit is None:
        start, limit = 0, start
    return call_numpy("arange", [start, limit, delta], {"dtype": dtype})


def create_constant(value: Any, dtype: object = None, shape: Any = None, name: str = "Const") -> Any:
    """`tf.constant`, in which one number fills `shape`."""
    if isinstance(value, KerasTensor):
        return value
    array = call_numpy("array", [value], {"dtype": dtype})
    if shape is None:
        return array
    return call_numpy("resize", [array, shape], {})


def create_random(shape: Any, *args: object, dtype: object = None, **kwargs: object) -> Any:
    """Any of the random distributions. In a layer the values are unknown, and in a script they are zeros."""
    if not state.running_traces or find_placeholder(shape) is not None:
        return call_numpy("zeros", [shape], {"dtype": dtype or "float32"})
    sizes = [int(size) for size in shape]
    return add_unknown_constant(state.running_traces[-1], sizes, to_dtype_name(dtype or "float32"), "random values")
