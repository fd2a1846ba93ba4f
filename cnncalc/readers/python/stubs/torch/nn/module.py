"""`nn.Module`: the registration of parameters, buffers and submodules, their iteration, and forward hooks."""

import builtins
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

from cnncalc.readers.python.placeholders import NeedsLibrary, Placeholder, PlaceholderError
from cnncalc.readers.python.stubs.torch.metadata import DTYPES, DType
from cnncalc.readers.python.stubs.torch.methods import RemovableHandle
from cnncalc.readers.python.stubs.torch.nn.parameter import Buffer, Parameter, create_parameter
from cnncalc.readers.python.stubs.torch.tensors import Tensor, copy_tensor
from cnncalc.readers.torch.backend import Backend
from cnncalc.readers.torch.functions import parse_names

type Hook = Callable[..., Any]

_REGISTRIES = ("_parameters", "_buffers", "_modules")
_UNIMPLEMENTED_ATTRIBUTES = parse_names("""
    T_destination call_super_init dump_patches get_extra_state ipu mtia register_state_dict_post_hook
    register_state_dict_pre_hook set_extra_state xpu _apply _register_state_dict_hook
""")


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _join_path(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """The base class of all stub modules. `stub_backend` tells the tracer that a model is made of stubs."""

    stub_backend: ClassVar[Backend]
    training: bool
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    _forward_pre_hooks: dict[int, Hook]
    _forward_hooks: dict[int, Hook]
    _hooks_with_kwargs: dict[int, bool]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if args or kwargs:
            raise TypeError(f"{type(self).__name__}.__init__() takes no arguments")
        self.__dict__.update(
            training=True,
            _parameters={},
            _buffers={},
            _modules={},
            _non_persistent_buffers_set=set(),
            _forward_pre_hooks={},
            _forward_hooks={},
            _hooks_with_kwargs={},
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for key, hook in list(self._forward_pre_hooks.items()):
            if key in self._hooks_with_kwargs:
                args, kwargs = hook(self, args, kwargs) or (args, kwargs)
            elif (replaced := hook(self, args)) is not None:
                args = replaced if isinstance(replaced, tuple) else (replaced,)
        output = self.forward(*args, **kwargs)
        for key, hook in list(self._forward_hooks.items()):
            if key in self._hooks_with_kwargs:
                replaced = hook(self, args, kwargs, output)
            else:
                replaced = hook(self, args, output)
            if replaced is not None:
                output = replaced
        return output

    def __getattr__(self, name: str) -> Any:
        for registry_name in _REGISTRIES:
            registry = self.__dict__.get(registry_name, ())
            if name in registry:
                return registry[name]
        if name in _UNIMPLEMENTED_ATTRIBUTES:
            raise NeedsLibrary(f"torch.nn.Module.{name}")
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        if isinstance(value, Parameter):
            self._move_to_registry("_parameters", name, value)
        elif name in attributes.get("_parameters", ()):
            self._replace_entry("_parameters", name, value, "torch.nn.Parameter")
        elif isinstance(value, Module):
            self._move_to_registry("_modules", name, value)
        elif name in attributes.get("_modules", ()):
            self._replace_entry("_modules", name, value, "torch.nn.Module")
        elif isinstance(value, Buffer):
            self.register_buffer(name, value, value.persistent)
        elif name in attributes.get("_buffers", ()):
            self._buffers[name] = value
        else:
            object.__setattr__(self, name, value)

    def _move_to_registry(self, registry_name: str, name: str, value: object) -> None:
        attributes = self.__dict__
        if registry_name not in attributes:
            raise AttributeError(f"cannot assign {name} before Module.__init__() call")
        attributes.pop(name, None)
        for other_name in _REGISTRIES:
            if other_name != registry_name:
                attributes[other_name].pop(name, None)
        attributes[registry_name][name] = value

    def _replace_entry(self, registry_name: str, name: str, value: object, expected_type: str) -> None:
        if isinstance(value, Placeholder):
            raise PlaceholderError(value)
        if value is not None:
            raise TypeError(f"cannot assign '{type(value).__name__}' to '{name}' ({expected_type} or None expected)")
        self.__dict__[registry_name][name] = None

    def __delattr__(self, name: str) -> None:
        for registry_name in _REGISTRIES:
            if name in self.__dict__[registry_name]:
                del self.__dict__[registry_name][name]
                self._non_persistent_buffers_set.discard(name)
                return
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._parameters, *self._buffers, *self._modules})

    def __repr__(self) -> str:
        lines = [f"\n  ({name}): " + repr(child).replace("\n", "\n  ") for name, child in self._modules.items()]
        return f"{self._get_name()}({self.extra_repr()}{''.join(lines)})"

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """Return the settings of a stock layer."""
        if not self.stub_backend.is_stock_class(type(self)):
            return ""
        settings = [(name, value) for name, value in vars(self).items() if name[0] != "_" and name != "training"]
        return ", ".join(f"{name}={value}" for name, value in settings if not callable(value))

    def _register(self, registry_name: str, name: str, value: object, expected_type: builtins.type) -> None:
        if isinstance(value, Placeholder):
            raise PlaceholderError(value)
        if registry_name not in self.__dict__:
            raise AttributeError(f"cannot assign {name} before Module.__init__() call")
        if value is not None and not isinstance(value, expected_type):
            raise TypeError(f"{name} must be a {expected_type.__name__} or None, not {type(value).__name__}")
        if not isinstance(name, str):
            raise TypeError(f"name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f'name must not be empty or contain ".", but is {name!r}')
        if name not in self.__dict__[registry_name] and hasattr(self, name):
            raise KeyError(f"attribute '{name}' already exists")
        self.__dict__[registry_name][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        self._register("_buffers", name, tensor, Tensor)
        self._non_persistent_buffers_set.discard(name)
        if not persistent:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", name, module, Module)

    register_module = add_module

    def get_submodule(self, target: str) -> Any:
        member = self
        for name in filter(None, target.split(".")):
            member = getattr(member, name)
        return member

    get_parameter = get_buffer = get_submodule

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        parent_path, _, name = target.rpartition(".")
        setattr(self.get_submodule(parent_path), name, module)

    def _add_hook(self, registry: dict[int, Hook], hook: Hook, prepend: bool, with_kwargs: bool) -> RemovableHandle:
        handle = RemovableHandle(registry, self._hooks_with_kwargs)
        later_hooks = {key: registry.pop(key) for key in list(registry) if prepend}
        registry.update({handle.id: hook, **later_hooks})
        if with_kwargs:
            self._hooks_with_kwargs[handle.id] = True
        return handle

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        return self._add_hook(self._forward_pre_hooks, hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        return self._add_hook(self._forward_hooks, hook, prepend, with_kwargs)

    def register_backward_hook(self, hook: Hook, *args: object, **kwargs: object) -> RemovableHandle:
        return RemovableHandle()

    register_full_backward_hook = register_full_backward_pre_hook = register_backward_hook
    register_load_state_dict_pre_hook = register_load_state_dict_post_hook = register_backward_hook
    _register_load_state_dict_pre_hook = register_backward_hook

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        if memo is None:
            memo = set()
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _join_path(prefix, name), remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        for _, module in self.named_modules(remove_duplicate=remove_duplicate):
            yield module

    def named_children(self) -> Iterator[tuple[str, Module]]:
        seen_ids = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen_ids:
                seen_ids.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        for _, child in self.named_children():
            yield child

    def _iterate_tensors(
        self, registry_name: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Tensor]]:
        modules: Iterable[tuple[str, Module]] = [(prefix, self)]
        if recurse:
            modules = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        seen_ids = set()
        for path, module in modules:
            for name, tensor in module.__dict__[registry_name].items():
                if tensor is not None and id(tensor) not in seen_ids:
                    if remove_duplicate:
                        seen_ids.add(id(tensor))
                    yield _join_path(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._iterate_tensors("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._iterate_tensors("_buffers", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:
        for _, parameter in self.named_parameters(recurse=recurse):
            yield parameter

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        for _, buffer in self.named_buffers(recurse=recurse):
            yield buffer

    def state_dict(self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        state = destination
        if state is None:
            state = OrderedDict()
        for name, tensor in (self._parameters | self._buffers).items():
            if tensor is not None and name not in self._non_persistent_buffers_set:
                state[prefix + name] = tensor if keep_vars else tensor.detach()
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Do nothing, since the values of weights affect no shape or count."""
        return IncompatibleKeys([], [])

    def apply(self, fn: Callable[[Module], object]) -> Self:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def to(self, *args: object, **kwargs: object) -> Self:
        """Convert the floating-point tensors to the dtype among the arguments. A device has no effect."""
        if "memory_format" in kwargs:
            for parameter in self.parameters():
                if parameter.ndim >= 4:
                    parameter._is_contiguous = kwargs["memory_format"] != "torch.channels_last"
        for target in (*args, *kwargs.values()):
            dtype = getattr(target, "dtype", target)
            if isinstance(dtype, DType):
                for tensor in (*self.parameters(), *self.buffers()):
                    if tensor.dtype.is_floating_point and tensor.dtype is not dtype:
                        tensor.adopt(copy_tensor(tensor, dtype))
        return self

    cuda = cpu = type = to_empty = share_memory = to

    def float(self) -> Self:
        return self.to(DTYPES["float32"])

    def double(self) -> Self:
        return self.to(DTYPES["float64"])

    def half(self) -> Self:
        return self.to(DTYPES["float16"])

    def bfloat16(self) -> Self:
        return self.to(DTYPES["bfloat16"])

    def zero_grad(self, set_to_none: bool = True) -> None:
        return None

    def compile(self, *args: object, **kwargs: object) -> None:
        return None


class Layer(Module):
    """The base class of the stock layers that hold weights."""

    def _declare_parameter(
        self, name: str, shape: tuple[int, ...], dtype: DType | None, is_present: bool, value: float | None = None
    ) -> None:
        """Register a parameter that is filled with `value`, or None in its place unless `is_present`."""
        self._parameters[name] = None
        if is_present:
            self._parameters[name] = create_parameter(shape, dtype, value)

    def reset_parameters(self) -> None:
        """Do nothing, since the constructor has already given the weights their initial state."""
