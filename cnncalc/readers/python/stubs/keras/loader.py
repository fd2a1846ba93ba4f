"""Assembles the stub modules, and installs them under the import paths of Keras 2, Keras 3 and TensorFlow."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from types import ModuleType
from typing import Any

from cnncalc.ir.tensor import BITS
from cnncalc.readers.keras.configs import flatten_structure, map_structure
from cnncalc.readers.keras.operations import KERAS_OPERATIONS
from cnncalc.readers.keras.tensorflow import TENSORFLOW_FUNCTIONS
from cnncalc.readers.python.placeholders import create_module_getattr
from cnncalc.readers.python.stubs.keras import config, constants, functions, models
from cnncalc.readers.python.stubs.keras.builtin_layers import (
    create_merge_function,
    find_layer_class,
    list_layer_class_names,
)
from cnncalc.readers.python.stubs.keras.config import settings
from cnncalc.readers.python.stubs.keras.layer import Layer
from cnncalc.readers.python.stubs.keras.shapes import TensorShape
from cnncalc.readers.python.stubs.keras.tracing import KerasTensor, TensorLike, Variable, state

type Members = dict[str, Any]

_KERAS_VERSION, _TENSORFLOW_VERSION = "3.16.0", "2.20.0"
_KERAS_PATHS = ("keras", "keras.src", "keras.api", "keras.api._v2.keras", "tf_keras", "tensorflow.python.keras")
_TENSORFLOW_PATHS = ("tensorflow", "tensorflow.compat.v1", "tensorflow.compat.v2")
# The modules in which earlier releases of Keras had the layer classes.
_LAYER_SUBMODULES = (
    "advanced_activations convolutional convolutional_recurrent core embeddings merge merging noise "
    "normalization pooling preprocessing recurrent regularization wrappers"
)
_ENGINE_SUBMODULES = ("base_layer", "input_layer", "sequential", "topology", "training")
_MERGE_CLASSES = ("Add", "Average", "Concatenate", "Dot", "Maximum", "Minimum", "Multiply", "Subtract")
_IMAGE_FUNCTIONS = ("resize", "extract_patches")
_DISTRIBUTIONS = ("beta", "binomial", "gamma", "normal", "randint", "truncated_normal", "uniform")


class InertObject:
    """An initializer, a regularizer, a constraint or a seed generator. None of them affects shapes or counts."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __call__(self, shape: Any, dtype: object = None, **kwargs: object) -> Any:
        """Return zeros as an initializer, or the argument as a regularizer or a constraint."""
        if isinstance(shape, TensorLike):
            return shape
        return constants.call_numpy("zeros", [shape], {"dtype": dtype or "float32"})

    def get_config(self) -> Members:
        return {}


@cache
def _create_inert_class(name: str) -> type:
    return type(name, (InertObject,), {})


def _create_module(name: str, members: Members, find_member: Callable[[str], Any] | None = None) -> ModuleType:
    """Return a package with `members`. `find_member` creates others on demand, and returns None for unknown names."""
    module = ModuleType(name)
    get_unstubbed = create_module_getattr(name)

    def get_member(member_name: str) -> Any:
        member = find_member and not member_name.startswith("__") and find_member(member_name)
        return member or get_unstubbed(member_name)

    vars(module).update(members, __path__=[], __getattr__=get_member)
    return module


def _return_argument(value: Any = None, *args: object, **kwargs: object) -> Any:
    return value


def _ignore_call(*args: object, **kwargs: object) -> None:
    return None


def _decorate_as_identity(function: Any = None, *args: object, **kwargs: object) -> Any:
    """A decorator, with or without arguments, that leaves its target unchanged."""
    if callable(function):
        return function
    return _return_argument


def _enter_scope(*args: object, **kwargs: object) -> nullcontext[None]:
    return nullcontext()


def _create_inert_module(name: str, exported_names: str) -> ModuleType:
    members = {"get": lambda identifier: InertObject(), "serialize": _return_argument, "deserialize": _return_argument}
    return _create_module(name, members | {"__all__": exported_names.split()}, _create_inert_class)


def _create_layers_module() -> ModuleType:
    members: Members = {name.lower(): create_merge_function(name) for name in _MERGE_CLASSES}
    members |= {"Input": models.create_input, "InputLayer": models.InputLayer, "Layer": Layer}
    members["InputSpec"] = _create_inert_class("InputSpec")
    members["__all__"] = [*members, *list_layer_class_names()]
    module = _create_module("keras.layers", members, find_layer_class)
    for path in _LAYER_SUBMODULES.split():
        setattr(module, path, module)
    preprocessing = _create_module("keras.layers", members, find_layer_class)
    vars(module)["experimental"] = _create_module(
        "keras.layers.experimental", {"preprocessing": preprocessing}, find_layer_class
    )
    return module


def _create_ops_module() -> ModuleType:
    members: Members = {name: functions.create_operation(name) for name in KERAS_OPERATIONS}
    image = _create_module(
        "keras.ops.image", {name: members.pop(name) for name in (*_IMAGE_FUNCTIONS, "crop_images", "pad_images")}
    )
    members |= {name: constants.create_numpy_function(name) for name in constants.NUMPY_FUNCTIONS}
    members |= {
        "array": members["convert_to_tensor"],
        "cond": functions.select_branch,
        "convert_to_numpy": lambda x: x.numpy() if isinstance(x, TensorLike) else x,
        "dtype": lambda x: x.dtype,
        "image": image,
        "is_tensor": lambda x: isinstance(x, TensorLike),
        "ndim": functions.get_rank,
        "shape": functions.get_keras_shape,
        "size": functions.get_element_count,
    }
    module = _create_module("keras.ops", members)
    vars(module).update(nn=module, numpy=module, linalg=module)
    return module


def _list_config_members() -> Members:
    """Return what both `keras.config` and `keras.backend` have."""
    return {
        "backend": lambda: "tensorflow",
        "clear_session": config.clear_session,
        "disable_traceback_filtering": _ignore_call,
        "dtype_policy": config.get_dtype_policy,
        "enable_unsafe_deserialization": _ignore_call,
        "epsilon": lambda: 1e-7,
        "floatx": lambda: settings.floatx,
        "image_data_format": lambda: settings.data_format,
        "set_dtype_policy": config.set_dtype_policy,
        "set_epsilon": _ignore_call,
        "set_floatx": config.set_floatx,
        "set_image_data_format": config.set_image_data_format,
    }


def _create_backend_module() -> ModuleType:
    orderings = {"tf": "channels_last", "th": "channels_first"}
    members: Members = {
        "constant": constants.create_constant,
        "get_uid": lambda prefix="": int(settings.create_name(f"uid{prefix}").partition("_")[2] or 0) + 1,
        "image_dim_ordering": lambda: "tf" if settings.data_format == "channels_last" else "th",
        "is_keras_tensor": lambda x: isinstance(x, KerasTensor),
        "name_scope": _enter_scope,
        "random_normal": constants.create_random,
        "random_uniform": constants.create_random,
        "set_image_dim_ordering": lambda ordering: config.set_image_data_format(orderings[ordering]),
        "set_learning_phase": _ignore_call,
        "set_session": _ignore_call,
        "variable": lambda value, dtype=None, name=None: Variable(value, dtype=dtype, name=name),
    }
    return _create_module("keras.backend", _list_config_members() | functions.BACKEND_FUNCTIONS | members)


def _create_keras_module() -> ModuleType:
    """Return the `keras` package. The runner adds the members that concern data and training."""
    layers, activations = _create_layers_module(), functions.ACTIVATION_FUNCTIONS
    model_classes: Members = {"Model": models.Model, "Sequential": models.Sequential, "Input": models.create_input}
    registration: Members = {"register_keras_serializable": _decorate_as_identity}
    registration["get_custom_objects"] = lambda: functions.custom_objects
    policies: Members = {"DTypePolicy": config.DTypePolicy, "Policy": config.DTypePolicy}
    policies |= {"set_global_policy": config.set_dtype_policy, "global_policy": config.get_dtype_policy}
    engine = model_classes | {name: getattr(layers, name) for name in ("Layer", "InputLayer", "InputSpec")}
    random = dict.fromkeys(_DISTRIBUTIONS, constants.create_random)
    submodule_members: dict[str, Members] = {
        "activations": {**activations, "get": functions.get_activation, "serialize": _return_argument},
        "config": _list_config_members(),
        "engine": engine,
        "mixed_precision": policies,
        "models": model_classes,
        "random": {**random, "SeedGenerator": _create_inert_class("SeedGenerator")},
        "saving": registration,
        "tree": {"flatten": lambda structure: list(flatten_structure(structure)), "map_structure": map_structure},
        "utils": registration,
    }
    submodules = {name: _create_module(f"keras.{name}", members) for name, members in submodule_members.items()}
    vars(submodules["engine"]).update(dict.fromkeys(_ENGINE_SUBMODULES, submodules["engine"]))
    submodules |= {
        "backend": _create_backend_module(),
        "constraints": _create_inert_module("keras.constraints", "Constraint MaxNorm NonNeg max_norm maxnorm non_neg"),
        "initializers": _create_inert_module(
            "keras.initializers",
            "Constant GlorotNormal GlorotUniform HeNormal HeUniform Initializer Ones RandomNormal RandomUniform "
            "TruncatedNormal VarianceScaling Zeros glorot_normal glorot_uniform he_normal he_uniform",
        ),
        "layers": layers,
        "ops": _create_ops_module(),
        "regularizers": _create_inert_module("keras.regularizers", "L1 L1L2 L2 Regularizer l1 l1_l2 l2"),
    }
    members = {
        "DTypePolicy": config.DTypePolicy,
        "KerasTensor": KerasTensor,
        "Variable": Variable,
        "__version__": _KERAS_VERSION,
        "device": _enter_scope,
        "name_scope": _enter_scope,
        "version": lambda: _KERAS_VERSION,
    }
    return _create_module("keras", {**submodules, **engine, **members})


def _create_variable(
    initial_value: Any = None, trainable: bool = True, *args: object, name: Any = None, dtype: Any = None, **kwargs: Any
) -> Variable:
    """`tf.Variable`."""
    return Variable(initial_value, dtype=dtype, trainable=trainable is not False, name=name)


def _create_tensorflow_module(keras: ModuleType) -> ModuleType:
    """Each namespace gets every function, since no two of them have a function of one name with different meanings."""
    stubs: Members = {name: functions.create_tensorflow_function(name) for name in TENSORFLOW_FUNCTIONS}
    image = {name: stubs.pop(name) for name in _IMAGE_FUNCTIONS}
    methods = {"BILINEAR": "bilinear", "NEAREST_NEIGHBOR": "nearest", "BICUBIC": "bicubic", "AREA": "area"}
    image["ResizeMethod"] = _create_module("tensorflow.image.ResizeMethod", methods)
    dtypes = {name: config.DType(name) for name in (*BITS, "string")}
    submodule_members: dict[str, Members] = {
        "dtypes": dtypes | {"cast": stubs["cast"]},
        "image": image,
        "linalg": stubs,
        "math": stubs,
        "nest": vars(keras.tree),
        "nn": stubs,
        "random": dict.fromkeys(_DISTRIBUTIONS, constants.create_random),
    }
    submodules = {name: _create_module(f"tensorflow.{name}", members) for name, members in submodule_members.items()}
    members = {
        **{name: constants.create_numpy_function(name) for name in ("linspace", "meshgrid", "ones", "zeros")},
        **{
            f"{name}_initializer": InertObject
            for name in ("constant", "ones", "random_normal", "random_uniform", "zeros")
        },
        "Tensor": KerasTensor,
        "TensorShape": TensorShape,
        "Variable": _create_variable,
        "__version__": _TENSORFLOW_VERSION,
        "cond": functions.select_branch,
        "constant": constants.create_constant,
        "device": _enter_scope,
        "ensure_shape": _return_argument,
        "eye": constants.create_numpy_function("eye", num_rows="N", num_columns="M"),
        "fill": constants.create_numpy_function("full", dims="shape", value="fill_value"),
        "function": _decorate_as_identity,
        "initializers": keras.initializers,
        "keras": keras,
        "name_scope": _enter_scope,
        "newaxis": None,
        "range": constants.create_range,
        "rank": functions.get_rank,
        "shape": functions.get_tensorflow_shape,
        "size": functions.get_element_count,
    }
    module = _create_module("tensorflow", {**stubs, **dtypes, **submodules, **members})
    vars(module)["compat"] = _create_module("tensorflow.compat", {"v1": module, "v2": module})
    vars(module)["python"] = _create_module("tensorflow.python", {"keras": keras})
    return module


def _register_module(path: str, module: ModuleType, ancestors: tuple[ModuleType, ...] = ()) -> None:
    """Add `module` and its submodules to sys.modules. A submodule that is also an ancestor is an alias."""
    sys.modules[path] = module
    if module not in ancestors:
        for name, member in vars(module).items():
            if isinstance(member, ModuleType):
                _register_module(f"{path}.{name}", member, (*ancestors, module))


def create_stubs() -> tuple[ModuleType, ModuleType]:
    """Return new `keras` and `tensorflow` modules, and reset Keras's global settings."""
    settings.reset_all()
    state.reset_all()
    functions.custom_objects.clear()
    functions.install_operators()
    keras = _create_keras_module()
    return keras, _create_tensorflow_module(keras)


def install_stubs() -> None:
    """Make `keras`, `tensorflow` and their other import paths give the stubs."""
    keras, tensorflow = create_stubs()
    for path in _TENSORFLOW_PATHS:
        _register_module(path, tensorflow)
    for path in _KERAS_PATHS:
        _register_module(path, keras)
