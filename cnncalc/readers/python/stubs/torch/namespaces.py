"""Assembles the stubs into modules with PyTorch's names."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType
from typing import Any, Final

from cnncalc.readers.python.placeholders import Placeholder, create_module_getattr
from cnncalc.readers.python.stubs.torch import autograd, metadata
from cnncalc.readers.python.stubs.torch.backend import StubBackend
from cnncalc.readers.python.stubs.torch.dispatch import TorchFunctionMode, create_function
from cnncalc.readers.python.stubs.torch.methods import LEGACY_TYPES, RemovableHandle, install_methods
from cnncalc.readers.python.stubs.torch.nn import (
    activation,
    containers,
    conv,
    init,
    lazy,
    linear,
    loss,
    norm,
    parameter,
    pooling,
    recurrent,
    transformer,
    utils,
)
from cnncalc.readers.python.stubs.torch.nn.functional import TORCH, F
from cnncalc.readers.python.stubs.torch.nn.module import Module
from cnncalc.readers.python.stubs.torch.opaque_rules import expand_per_axis
from cnncalc.readers.python.stubs.torch.tensors import Tensor
from cnncalc.readers.python.stubs.torch.utils import checkpoint

type Members = Mapping[str, object]

VERSION = "2.16.0"
_LAYER_MODULES = (activation, containers, conv, lazy, linear, loss, norm, pooling, recurrent, transformer)
# The submodules of `torch.nn.modules`. Each offers all of the layers.
_LAYER_SUBMODULE_NAMES = """activation batchnorm container conv dropout flatten instancenorm lazy linear loss module
    normalization padding pixelshuffle pooling rnn sparse transformer upsampling"""
_TUPLE_CONVERTERS = {"_single": 1, "_pair": 2, "_triple": 3, "_quadruple": 4}
# These configure the run, and affect no model.
_IGNORED_FUNCTIONS = """manual_seed set_num_threads set_printoptions set_float32_matmul_precision set_default_device
    use_deterministic_algorithms"""


def _ignore_call(*args: object, **kwargs: object) -> None:
    return None


def _return_false(*args: object) -> bool:
    return False


def _pass_through(target: object = None, *args: object, **kwargs: object) -> Any:
    """Stand for a compiler or decorator that does not change its target, used with or without arguments."""
    return target if callable(target) else _pass_through


def _assert(condition: object, message: str) -> None:
    if not isinstance(condition, Tensor) and not condition:
        raise AssertionError(message)


def _create_converter(rank: int, name: str = "") -> Callable[[Any], tuple[Any, ...]]:
    return partial(expand_per_axis, rank=rank)


def _collect_layer_classes() -> dict[str, type]:
    """Return the layer classes by name, with the private base classes that models import."""
    classes: dict[str, type] = {"Module": Module}
    for layer_module in _LAYER_MODULES:
        members = vars(layer_module)
        for name, member in (members | members.get("CLASSES", {})).items():
            if isinstance(member, type) and member.__module__ == layer_module.__name__:
                classes[name] = member
    return classes


def _select_members(module: object, names: str) -> dict[str, object]:
    return {name: getattr(module, name) for name in names.split()}


def _list_top_level_members() -> Members:
    """Return the members of `torch` itself, without its submodules."""
    dtypes = metadata.DTYPES | {alias: metadata.DTYPES[name] for alias, name in metadata.DTYPE_ALIASES.items()}
    return {
        **vars(TORCH),
        **dtypes,
        **LEGACY_TYPES,
        **dict.fromkeys(_IGNORED_FUNCTIONS.split(), _ignore_call),
        **dict.fromkeys(("is_autocast_enabled", "is_inference_mode_enabled"), _return_false),
        **{name: f"torch.{name}" for name in ("channels_last", "contiguous_format", "preserve_format", "strided")},
        **_select_members(autograd, "no_grad enable_grad inference_mode is_grad_enabled"),
        **_select_members(math, "pi e inf nan"),
        "__version__": VERSION,
        "Tensor": Tensor,
        "Size": metadata.Size,
        "dtype": metadata.DType,
        "device": metadata.Device,
        "finfo": metadata.FloatInfo,
        "iinfo": metadata.IntegerInfo,
        "set_grad_enabled": autograd.GradMode,
        "autocast": autograd.Autocast,
        "compile": _pass_through,
        "newaxis": None,
        "_assert": _assert,
        "Generator": lambda device="cpu": Placeholder("torch.Generator()"),
        "get_default_dtype": lambda: metadata.DTYPES["float32"],
        "is_tensor": lambda obj: isinstance(obj, Tensor),
        "is_floating_point": lambda input: input.is_floating_point(),
        "is_complex": lambda input: input.is_complex(),
        "numel": lambda input: input.numel(),
        "equal": lambda input, other: input.equal(other),
    }


def _list_nn_members() -> dict[str, Members]:
    """Return the members of `torch.nn` and of each of its submodules."""
    classes = _collect_layer_classes()
    public_classes = {name: cls for name, cls in classes.items() if not name.startswith(("_", "LazyModule", "Distrib"))}
    parameter_names = "Parameter Buffer UninitializedParameter UninitializedBuffer"
    converters = {name: _create_converter(rank) for name, rank in _TUPLE_CONVERTERS.items()}
    return {
        "torch.nn": public_classes | _select_members(parameter, parameter_names),
        "torch.nn.functional": vars(F),
        "torch.nn.init": init.MEMBERS,
        "torch.nn.parameter": _select_members(parameter, f"{parameter_names} UninitializedTensorMixin is_lazy"),
        "torch.nn.parallel": {
            **_select_members(containers, "DataParallel DistributedDataParallel"),
            "data_parallel": lambda module, inputs, *args, **kwargs: module(inputs),
        },
        "torch.nn.modules": {name: cls for name, cls in public_classes.items() if name != "DataParallel"},
        "torch.nn.modules.utils": converters | {"_ntuple": _create_converter},
        **{f"torch.nn.modules.{name}": classes for name in _LAYER_SUBMODULE_NAMES.split()},
        "torch.nn.utils": {
            **_select_members(utils, "weight_norm spectral_norm"),
            **dict.fromkeys(("clip_grad_norm_", "clip_grad_norm", "clip_grad_value_"), _ignore_call),
        },
    }


def _list_model_members() -> dict[str, Members]:
    """Return the members of the modules that a model's structure can depend on."""
    jit_decorators = ("script", "script_method", "trace", "export", "ignore", "unused", "script_if_tracing")
    return {
        "torch": _list_top_level_members(),
        **_list_nn_members(),
        "torch.autograd": {
            **_select_members(autograd, "Function Variable no_grad enable_grad"),
            "set_detect_anomaly": lambda *args, **kwargs: autograd.DecoratorContext(),
        },
        "torch.autograd.function": {"Function": autograd.Function, "once_differentiable": _pass_through},
        "torch.jit": {
            **dict.fromkeys(jit_decorators, _pass_through),
            **dict.fromkeys(("is_scripting", "is_tracing"), _return_false),
            "annotate": lambda the_type, the_value: the_value,
            "Final": Final,
            "ScriptModule": Module,
        },
        "torch.compiler": {"is_compiling": _return_false, "disable": _pass_through},
        "torch.overrides": {"TorchFunctionMode": TorchFunctionMode},
        "torch.functional": _select_members(TORCH, "einsum meshgrid norm split tensordot") | {"Tensor": Tensor},
        "torch.linalg": {name: create_function(f"linalg_{name}") for name in ("norm", "vector_norm")},
        "torch.special": {name: create_function(f"special_{name}") for name in ("expit", "erf", "logsumexp")},
        "torch.utils": {},
        "torch.utils.checkpoint": _select_members(checkpoint, "checkpoint checkpoint_sequential"),
        "torch.utils.hooks": {"RemovableHandle": RemovableHandle},
    }


def _list_device_members() -> dict[str, Members]:
    """Return the members of the modules about hardware. Any other member of these is a placeholder."""
    unavailable = {"is_available": _return_false}
    amp_decorators = dict.fromkeys(("custom_fwd", "custom_bwd"), _pass_through)
    return {
        "torch.cuda": {**unavailable, **LEGACY_TYPES, "is_bf16_supported": _return_false, "device_count": lambda: 0},
        "torch.cuda.amp": {"autocast": autograd.create_cuda_autocast, **amp_decorators},
        "torch.amp": {"autocast": autograd.Autocast, **amp_decorators},
        "torch.backends": {},
        "torch.backends.mps": {**unavailable, "is_built": _return_false},
        **dict.fromkeys(("torch.backends.cudnn", "torch.mps", "torch.xpu"), unavailable),
        "torch.accelerator": {**unavailable, "current_accelerator": _ignore_call},
    }


def _get_placeholder(module_name: str, name: str) -> Placeholder:
    if name.startswith("__"):
        raise AttributeError(name)
    return Placeholder(f"{module_name}.{name}")


def _get_missing_layer(name: str) -> Any:
    """Return the member of `torch.nn` that has no stub, and raise the usual error for a misspelled name."""
    from cnncalc.readers.python.stubs.torch.unimplemented import NN_MEMBERS

    if name not in NN_MEMBERS:
        raise AttributeError(f"module 'torch.nn' has no attribute '{name}'")
    return create_module_getattr("torch.nn")(name)


def create_modules() -> dict[str, ModuleType]:
    """Return the stub modules by name. Each is also an attribute of its parent."""
    install_methods()
    device_members = _list_device_members()
    modules: dict[str, ModuleType] = {}
    for name, members in (_list_model_members() | device_members).items():
        module = modules[name] = ModuleType(name)
        get_missing = create_module_getattr(name)
        if name in device_members:
            get_missing = partial(_get_placeholder, name)
        vars(module).update(members, __path__=[], __getattr__=get_missing)
        parent_name, _, child_name = name.rpartition(".")
        if parent_name:
            setattr(modules[parent_name], child_name, module)
    vars(modules["torch.nn"])["__getattr__"] = _get_missing_layer
    Module.stub_backend = StubBackend(modules["torch"])
    return modules
