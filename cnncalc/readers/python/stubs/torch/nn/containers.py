"""Sequential, the module and parameter containers, and the data-parallel wrappers."""

import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from cnncalc.readers.python.stubs.torch.nn.module import Module
from cnncalc.readers.python.stubs.torch.nn.parameter import Parameter
from cnncalc.readers.python.stubs.torch.tensors import Tensor


class _ModuleSequence(Module):
    """The list operations that Sequential and ModuleList share."""

    def _get_key(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is out of range")
        return list(self._modules)[index]

    def _renumber(self, modules: list[Module]) -> None:
        self._modules = {str(index): module for index, module in enumerate(modules)}

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __setitem__(self, idx: int, module: Module) -> None:
        setattr(self, self._get_key(idx), module)

    def __delitem__(self, idx: int | slice) -> None:
        modules = list(self)
        del modules[idx]
        self._renumber(modules)

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def append(self, module: Module) -> Self:
        self.add_module(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        modules = list(self)
        modules.insert(index, module)
        self._renumber(modules)
        return self

    def pop(self, key: int | slice) -> Any:
        removed = self[key]  # type: ignore[index]
        del self[key]
        return removed


class Sequential(_ModuleSequence):
    def __init__(self, *args: Any) -> None:
        super().__init__()
        entries: Iterable[tuple[object, Module]] = enumerate(args)
        if len(args) == 1 and isinstance(args[0], OrderedDict):
            entries = args[0].items()
        for key, module in entries:
            self.add_module(str(key), module)

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            return type(self)(OrderedDict(list(self._modules.items())[idx]))
        return self._modules[self._get_key(idx)]

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)

    def __mul__(self, other: int) -> Sequential:
        return Sequential(*list(self) * other)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_ModuleSequence):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            return type(self)(list(self)[idx])
        return self._modules[self._get_key(idx)]

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])


class _Dictionary(Module):
    """The dict operations that ModuleDict and ParameterDict share."""

    def _get_entries(self) -> dict[str, Any]:
        raise NotImplementedError

    def __getitem__(self, key: str) -> Any:
        return self._get_entries()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        raise NotImplementedError

    def __delitem__(self, key: str) -> None:
        del self._get_entries()[key]

    def __len__(self) -> int:
        return len(self._get_entries())

    def __iter__(self) -> Iterator[str]:
        return iter(self._get_entries())

    def __contains__(self, key: str) -> bool:
        return key in self._get_entries()

    def keys(self) -> Iterable[str]:
        return self._get_entries().keys()

    def values(self) -> Iterable[Any]:
        return self._get_entries().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._get_entries().items()

    def pop(self, key: str) -> Any:
        return self._get_entries().pop(key)

    def clear(self) -> None:
        self._get_entries().clear()

    def update(self, entries: Any) -> None:
        for key, value in dict(entries).items():
            self[key] = value


class ModuleDict(_Dictionary):
    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        super().__init__()
        self.update(modules or {})

    def _get_entries(self) -> dict[str, Any]:
        return self._modules

    def __setitem__(self, key: str, value: Module) -> None:
        self.add_module(key, value)


def _convert_to_parameter(value: Tensor | None) -> Parameter | None:
    if value is None or isinstance(value, Parameter):
        return value
    return Parameter(value)


class ParameterDict(_Dictionary):
    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        if type(parameters) is dict:  # PyTorch sorts the keys of a plain dict
            parameters = sorted(parameters.items())
        self.update(parameters or {})

    def _get_entries(self) -> dict[str, Any]:
        return self._parameters

    def __setitem__(self, key: str, value: Tensor) -> None:
        self.register_parameter(key, _convert_to_parameter(value))


class ParameterList(Module):
    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(values or ())

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self._parameters.values())

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            return ParameterList(list(self)[idx])
        return list(self)[idx]

    def __setitem__(self, idx: int, param: Tensor) -> None:
        self.register_parameter(list(self._parameters)[idx], _convert_to_parameter(param))

    def append(self, value: Tensor) -> Self:
        self.register_parameter(str(len(self)), _convert_to_parameter(value))
        return self

    def extend(self, values: Iterable[Tensor]) -> Self:
        for value in values:
            self.append(value)
        return self

    __iadd__ = extend


class DataParallel(Module):
    def __init__(self, module: Module, device_ids: object = None, output_device: object = None, dim: int = 0) -> None:
        super().__init__()
        self.module, self.device_ids = module, device_ids

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)


class DistributedDataParallel(DataParallel):
    def __init__(self, module: Module, *args: object, **kwargs: object) -> None:
        super().__init__(module)
