"""Isolates a trace from the user's objects: whatever the forward pass sets, caches or appends is undone."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from operator import is_not
from types import FunctionType, MethodType, ModuleType
from typing import Any

from cnncalc.readers.torch.backend import TorchCallable, TorchModule, TorchTensor
from cnncalc.readers.torch.inventory import REGISTRY_ATTRIBUTES, Inventory

type ForwardWrapper = Callable[[TorchModule, TorchCallable], TorchCallable]
type Container = list[Any] | dict[Any, Any] | set[Any] | deque[Any]

_MAX_DEPTH = 5
# A longer container is restored, but not searched for further containers.
_MAX_SEARCHED_ITEMS = 1_000
_ATOMIC_TYPES = frozenset({int, float, bool, str, bytes, complex, type(None), ModuleType})
_HOOK_ATTRIBUTES = ("_forward_pre_hooks", "_forward_hooks")
# Objects of these packages belong to the process, and other threads may be changing them.
_SHARED_PACKAGES = frozenset({"builtins", "logging", "threading", "queue", "asyncio", "numpy", "torch", "cnncalc"})


class Snapshot:
    """The contents of the containers and objects that a model's code can reach.

    It follows attributes, items, closures, and the globals that a function names.

    Attributes:
        tensors: The tensors that it met, whose values the tracer must protect.
    """

    def __init__(self, inventory: Inventory) -> None:
        self.tensors: list[TorchTensor] = []
        self._torch = inventory.backend.torch
        self._contents: list[tuple[Container, list[Any]]] = []
        self._visited = set(inventory.paths)
        self._base_attributes = _get_base_attributes(self._torch.nn.Module)

    def add_module(self, module: TorchModule) -> None:
        """Record what the attributes that the class of `module` defines refer to."""
        attributes = module.__dict__
        self.add_values([attributes[name] for name in attributes.keys() - self._base_attributes])

    def add_values(self, values: Iterable[object], depth: int = _MAX_DEPTH) -> None:
        for value in values:
            if type(value) not in _ATOMIC_TYPES and id(value) not in self._visited:
                self._visited.add(id(value))
                referents = self._record(value)
                if depth and len(referents) <= _MAX_SEARCHED_ITEMS:
                    self.add_values(referents, depth - 1)

    def _record(self, value: Any) -> list[Any]:
        """Save the contents of `value` if it is mutable, and return the objects that it refers to."""
        if isinstance(value, list | dict | set | deque):
            contents = _list_contents(value)
            self._contents.append((value, contents))
            return contents
        if isinstance(value, tuple):
            return list(value)
        if isinstance(value, self._torch.Tensor):
            self.tensors.append(value)
            return []
        if isinstance(value, MethodType):
            return [value.__self__, value.__func__]
        if isinstance(value, partial):
            return [value.func, *value.args, *value.keywords.values()]
        if isinstance(value, FunctionType | type):
            return _list_code_referents(value)
        is_shared = _is_shared(type(value)) and not isinstance(value, self._torch.nn.Module)
        if is_shared or not isinstance(attributes := getattr(value, "__dict__", None), dict):
            return []
        return self._record(attributes)

    def restore(self) -> None:
        for container, contents in self._contents:
            if container or contents:
                _restore_contents(container, contents)


@cache
def _get_base_attributes(module_class: type) -> frozenset[str]:
    """Return the names of the attributes that every module has."""
    return frozenset(vars(module_class()))


def _is_shared(definition: type | FunctionType) -> bool:
    return str(definition.__module__).partition(".")[0] in _SHARED_PACKAGES


def _list_code_referents(definition: type | FunctionType) -> list[Any]:
    """Return a class's `forward` and data attributes, or a function's closure and the globals that it names."""
    if _is_shared(definition):
        return []
    if isinstance(definition, type):
        members = vars(definition).items()
        data = [value for name, value in members if not callable(value) and not name.startswith("__")]
        return [getattr(definition, "forward", None), *data]
    namespace = definition.__globals__
    referents = [namespace[name] for name in definition.__code__.co_names if name in namespace]
    referents += definition.__defaults__ or ()
    for cell in definition.__closure__ or ():
        with suppress(ValueError):  # the variable is not bound yet
            referents.append(cell.cell_contents)
    return referents


def _list_contents(container: Container) -> list[Any]:
    if container and isinstance(container, dict):
        return [*container, *container.values()]
    return list(container)


def _restore_contents(container: Container, contents: list[Any]) -> None:
    """Refill `container` only if it has changed, since some subclasses are read-only."""
    current = _list_contents(container)
    if len(current) == len(contents) and not any(map(is_not, current, contents)):
        return
    container.clear()
    if isinstance(container, dict):
        key_count = len(contents) // 2
        for key, value in zip(contents[:key_count], contents[key_count:]):
            container[key] = value
    elif isinstance(container, set):
        container.update(contents)
    else:
        container.extend(contents)


def _protect_variables(hook: object, exit_stack: ExitStack) -> None:
    """Restore, when `exit_stack` closes, each `global` and `nonlocal` variable that `hook` can rebind."""
    if not isinstance(hook, FunctionType):
        return
    namespace = hook.__globals__
    exit_stack.callback(
        namespace.update, {name: namespace[name] for name in hook.__code__.co_names if name in namespace}
    )
    for cell in hook.__closure__ or ():
        with suppress(ValueError):  # the variable is not bound yet
            exit_stack.callback(setattr, cell, "cell_contents", cell.cell_contents)


def _isolate_hooks(module: TorchModule, snapshot: Snapshot, exit_stack: ExitStack, torch: Any) -> None:
    """Protect what the forward hooks of `module` can change. A lazy module initializes itself in one."""
    hook_registries = [module.__dict__[name] for name in _HOOK_ATTRIBUTES]
    snapshot.add_values(hook_registries)
    for hooks in hook_registries:
        for hook in hooks.values():
            _protect_variables(hook, exit_stack)
    if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin):
        exit_stack.callback(setattr, module, "__class__", type(module))
        snapshot.add_values(module.__dict__[name] for name in module.__dict__ if name.endswith("_hooks"))
        for tensors in (module._parameters, module._buffers):
            for name, tensor in tensors.items():
                if torch.nn.parameter.is_lazy(tensor):
                    tensors[name] = type(tensor)(tensor.requires_grad, tensor.device, tensor.dtype)


@contextmanager
def isolate_model(inventory: Inventory, arguments: object, wrap_forward: ForwardWrapper) -> Iterator[Snapshot]:
    """Replace each module's `forward` with `wrap_forward`'s result, and on exit restore the model and `arguments`.

    Within the block, each module has a copy of its `__dict__` and of its registries of tensors and submodules.
    """
    backend, snapshot = inventory.backend, Snapshot(inventory)
    original_dicts = [module.__dict__ for module in inventory.modules]
    with ExitStack() as exit_stack:
        backend.isolate_global_state(exit_stack)
        try:
            snapshot.add_values([arguments, *inventory.stock_classes])
            for module, original in zip(inventory.modules, original_dicts):
                attributes = original.copy()
                for name in REGISTRY_ATTRIBUTES:
                    attributes[name] = original[name].copy()
                object.__setattr__(module, "__dict__", attributes)
                # PyTorch's own layers change none of their other containers as they run.
                if not inventory.stock_classes[type(module)]:
                    snapshot.add_module(module)
                if original["_forward_pre_hooks"] or original["_forward_hooks"]:
                    _isolate_hooks(module, snapshot, exit_stack, backend.torch)
                forward = module.forward
                if replacement := inventory.replacements.get(id(module)):
                    forward = replacement.forward
                attributes["forward"] = wrap_forward(module, forward)
            yield snapshot
        finally:
            for module, original in zip(inventory.modules, original_dicts):
                object.__setattr__(module, "__dict__", original)
            snapshot.restore()


def set_training_mode(inventory: Inventory, training: bool) -> None:
    """Set the mode of every module. A model that is already training keeps the parts that are in eval mode."""
    model = inventory.modules[0]
    if training and model.training:
        return
    default_train = inventory.backend.torch.nn.Module.train
    if any(module_class.train is not default_train for module_class in inventory.stock_classes):  # type: ignore[attr-defined]
        model.train(training)
        return
    for module in inventory.modules:
        module.__dict__["training"] = training
