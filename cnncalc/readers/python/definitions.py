"""Finds the outermost model classes and factories of a file that builds no model."""

import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cnncalc.readers.python.state import RunState
from cnncalc.readers.python.variables import CONFIGURATION_NAMES, get_parameters

_BLOCK_NAME = r"(?i)(block|layer|conv(\dd)?|bottleneck|attention|norm(\dd)?|cell|unit|residual|flatten|relu|bn)$"
_DRIVER_NAME = r"(?i)main|test|train|eval|run|predict|demo|load|profile|benchmark|check"
# A function that mentions one of the former builds a model, unless it mentions one of the latter.
_BUILDING_NAMES = frozenset({"Sequential", "Model", "applications", "create_model"})
_RUNNING_NAMES = frozenset({"backward", "fit", "fit_generator", "predict", "parse_args"})


def _iterate_code_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code_names(constant)


def _list_mentioned_names(definition: Any) -> set[str]:
    """Return the global names and attributes that a function or a class mentions, other than the class's own name."""
    if not isinstance(definition, type):
        defaults = [value.__name__ for value in get_parameters(definition).defaults.values() if isinstance(value, type)]
        return {*_iterate_code_names(definition.__code__), *defaults}
    names = {base.__name__ for base in definition.__bases__}
    for member in vars(definition).values():
        function = getattr(member, "__func__", member)
        if isinstance(function, FunctionType):
            names |= _list_mentioned_names(function)
    return names - {definition.__name__}


def _list_static_methods(owner: type) -> dict[str, Any]:
    members = vars(owner).items()
    return {f"{owner.__name__}.{name}": value.__func__ for name, value in members if isinstance(value, staticmethod)}


def _is_factory(function: FunctionType, model_names: set[str]) -> bool:
    mentioned_names = _list_mentioned_names(function)
    is_driver = re.match(_DRIVER_NAME, function.__name__) or mentioned_names & _RUNNING_NAMES
    return not is_driver and bool(mentioned_names & model_names)


def _list_user_definitions(module: ModuleType) -> dict[str, Any]:
    """Return the classes and functions in `module` that the user's own modules define."""
    definitions = {}
    for name, value in vars(module).items():
        if isinstance(value, type | FunctionType) and value.__name__ == name:
            owner = sys.modules.get(value.__module__)
            if getattr(owner, "__builtins__", None) is module.__builtins__:
                definitions[name] = value
    return definitions


def _list_model_definitions(state: RunState, module: ModuleType) -> dict[str, Any]:
    """Return the model classes and factories that `module` defines, or else those that it imports."""
    definitions: dict[str, Any] = {}
    functions: dict[str, Any] = {}
    for name, value in _list_user_definitions(module).items():
        if isinstance(value, FunctionType):
            functions[name] = value
        elif framework := state.find_framework(value):
            definitions |= {name: value} if framework.is_model_class(value) else {}
        elif hasattr(value, "cnncalc_name"):  # its base class needs an installed library
            definitions[name] = value
        else:
            functions |= _list_static_methods(value)
    while True:
        model_names = {*_BUILDING_NAMES, *definitions}
        factories = {name: function for name, function in functions.items() if _is_factory(function, model_names)}
        if factories.keys() <= definitions.keys():
            break
        definitions |= factories
    own_definitions = {name: value for name, value in definitions.items() if value.__module__ == module.__name__}
    return own_definitions or definitions


def _needs_arguments(state: RunState, definition: Any) -> bool:
    return not {*state.variables.texts, *CONFIGURATION_NAMES}.issuperset(get_parameters(definition).required)


def list_outermost_definitions(state: RunState, module: ModuleType) -> list[str]:
    """Return the names of the definitions that no other uses. Those that need no arguments come first."""
    definitions = _list_model_definitions(state, module)
    mentioned_names = {name for definition in definitions.values() for name in _list_mentioned_names(definition)}
    names = [name for name in definitions if name not in mentioned_names] or list(definitions)
    # Leftovers that nothing uses are dropped, unless they are all that there is.
    names = [name for name in names if not re.search(_BLOCK_NAME, name)] or names
    helper_names = [name for name in names if isinstance(definitions[name], FunctionType)]
    helper_names = [name for name in helper_names if _needs_arguments(state, definitions[name])]
    names = [name for name in names if name not in helper_names] or names
    return sorted(names, key=lambda name: _needs_arguments(state, definitions[name]))
