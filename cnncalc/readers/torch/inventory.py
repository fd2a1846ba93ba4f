"""Lists a model's modules and tensors with their qualified names."""

from collections.abc import Iterator
from typing import Any

from cnncalc.ir.shape import Shape
from cnncalc.readers.torch.backend import Backend, ModuleReplacement, TorchModule, TorchTensor

type NamedTensors = dict[int, tuple[str, TorchTensor]]  # by the id of the tensor

_REPLACED_PACKAGES = ("torch.ao.", "torchvision.models.detection.", "torchvision.ops.poolers")
_MAX_CONTAINER_DEPTH = 3
REGISTRY_ATTRIBUTES = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")
# The attribute through which torch.compile's wrapper holds the model. It adds nothing to a name.
_COMPILED_MODULE = "_orig_mod"


class Inventory:
    """The modules of a model, in depth-first order.

    Attributes:
        paths: The qualified names of each module, by its id. A shared module has several.
        stock_classes: Whether each class of module is PyTorch's own.
        replacements: What is traced in place of a module that cannot be traced itself, by its id.
    """

    def __init__(self, backend: Backend, model: TorchModule) -> None:
        self.backend = backend
        self.modules: list[TorchModule] = []
        self.paths: dict[int, list[str]] = {}
        self._prefixes: list[str] = []  # of the names of each module's members
        self._visit(model, "")
        self.stock_classes = {cls: backend.is_stock_class(cls) for cls in set(map(type, self.modules))}
        self.replacements: dict[int, ModuleReplacement] = {}
        if any(base.__module__.startswith(_REPLACED_PACKAGES) for cls in self.stock_classes for base in cls.__mro__):
            for module in self.modules:
                if replacement := backend.replace_module(module):
                    self.replacements[id(module)] = replacement

    def _visit(self, module: TorchModule, path: str) -> None:
        if id(module) in self.paths:
            self.paths[id(module)].append(path)
            return
        self.paths[id(module)] = [path]
        self.modules.append(module)
        prefix = path and f"{path}."
        self._prefixes.append(prefix)
        for name, child in module._modules.items():
            if child is not None:
                self._visit(child, path if name == _COMPILED_MODULE else prefix + name)

    def qualify_name(self, module_id: int, name: str) -> str:
        path = self.paths[module_id][0]
        return f"{path}.{name}" if path else name

    def collect_tensors(self, registry_name: str) -> NamedTensors:
        """Return the tensors in each module's `_parameters` or `_buffers`. A tied tensor has its first name."""
        tensors: NamedTensors = {}
        for module, prefix in zip(self.modules, self._prefixes):
            for name, tensor in module.__dict__[registry_name].items():
                if tensor is not None:
                    tensors.setdefault(id(tensor), (prefix + name, tensor))
        return tensors

    def iterate_unregistered(self) -> Iterator[tuple[str, Any]]:
        """Yield the values that the modules hold as plain attributes, or in plain lists and dicts."""
        for module in self.modules:
            for name, value in vars(module).items():
                if name not in REGISTRY_ATTRIBUTES:
                    path = self.qualify_name(id(module), name)
                    for item in _iterate_items(value, _MAX_CONTAINER_DEPTH):
                        yield path, item

    def describe_state(self) -> tuple[dict[str, Shape], dict[str, str]]:
        """Return the shape of each entry of `state_dict()`, and the first name of each tied entry."""
        backend, model = self.backend, self.modules[0]
        is_lazy = backend.torch.nn.parameter.is_lazy
        shapes, aliases = {}, {}
        first_names: dict[int, str] = {}
        for name, value in unwrap_compiled(model).state_dict(keep_vars=True).items():
            if isinstance(value, backend.tensor_type) and not is_lazy(value):
                shapes[name] = tuple(value.shape)
                if first_names.setdefault(id(value), name) != name:
                    aliases[name] = first_names[id(value)]
        return shapes, aliases


def unwrap_compiled(model: TorchModule) -> TorchModule:
    return model._modules.get(_COMPILED_MODULE, model)


def _iterate_items(value: object, depth: int) -> Iterator[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        yield value
    elif depth:
        for item in value:
            yield from _iterate_items(item, depth - 1)
