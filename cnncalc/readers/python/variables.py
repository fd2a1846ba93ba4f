"""Applies --set to top-level variables, argparse options, and the arguments of constructors and functions."""

import ast
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

from cnncalc.readers.python.locations import find_caller_span
from cnncalc.readers.python.placeholders import Origin, Placeholder
from cnncalc.support.diagnostics import Diagnostic, UsageError
from cnncalc.support.literals import Value

if TYPE_CHECKING:
    from argparse import Action, ArgumentParser

# The names under which a constructor takes all its settings in one object.
CONFIGURATION_NAMES = frozenset(
    {"args", "config", "cfg", "opt", "opts", "options", "hparams", "params", "conf", "configs", "settings"}
)
_KEYWORDS = {"true": True, "false": False, "none": None, "null": None}
_CO_VARKEYWORDS = 0x08


class Parameters(NamedTuple):
    """A callable's parameters. `inspect.signature` is avoided, since importing it takes as long as reading a model."""

    positional: tuple[str, ...] = ()
    keyword_only: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = {}
    accepts_any_keyword: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return self.positional + self.keyword_only

    @property
    def required(self) -> list[str]:
        return [name for name in self.names if name not in self.defaults]


def get_function(target: Any) -> Any:
    """Return the function behind a bound method, a class's `__init__`, or else `target`."""
    if isinstance(target, type):
        return target.__init__  # type: ignore[misc]
    if isinstance(target, MethodType):
        return target.__func__
    return target


def get_parameters(target: object) -> Parameters:
    """Return the parameters of a function, a bound method, or a class's constructor, without `self`."""
    is_bound = isinstance(target, type | MethodType)
    function = get_function(target)
    while isinstance(function, FunctionType) and hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    if not isinstance(function, FunctionType):
        return Parameters()
    code = function.__code__
    positional = code.co_varnames[: code.co_argcount]
    keyword_only = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()))) | (function.__kwdefaults__ or {})
    return Parameters(positional[is_bound:], keyword_only, defaults, bool(code.co_flags & _CO_VARKEYWORDS))


def parse_value(value: Value) -> Any:
    """Return the Python literal that the text of --set spells, or else the text."""
    if not isinstance(value, str):
        return value
    if value.lower() in _KEYWORDS:
        return _KEYWORDS[value.lower()]
    try:
        return ast.literal_eval(value)
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return value


class Variables:
    """The values of --set, and the names that it could have reached."""

    def __init__(self, texts: Mapping[str, Value]) -> None:
        self.texts = {name.replace("-", "_"): text for name, text in texts.items()}
        self.current_values: dict[str, Any] = {}  # of every name that --set reaches
        self.applied_names: set[str] = set()
        self.global_names: set[str] = set()  # applied to a variable or an option, which arguments may derive from
        self.active_names: set[str] = set()  # applied to a call that is still running
        self.namespace: dict[str, Any] = {}  # the entry file's globals
        self.parsed_options: dict[str, Any] = {}

    def get_override(self, name: str) -> Any:
        """Return the value that --set gives `name`. A text that names a class or function of the file gives that."""
        value = parse_value(self.texts[name])
        if isinstance(value, str) and isinstance(self.namespace.get(value), type | FunctionType):
            value = self.namespace[value]
        self.applied_names.add(name)
        self.current_values[name] = value
        return value

    def override_global(self, name: str) -> Any:
        self.global_names.add(name)
        return self.get_override(name)

    def override_arguments(self, parameters: Parameters, args: list[Any], kwargs: dict[str, Any]) -> set[str]:
        """Replace in `args` and `kwargs` the arguments that --set gives, and return their names."""
        overridden_names = set()
        passed = dict(zip(parameters.positional, args)) | kwargs
        for name in parameters.names:
            is_derived = name in passed and name in self.global_names | self.active_names
            if name not in self.texts or (is_derived and not isinstance(passed[name], Placeholder)):
                continue
            overridden_names.add(name)
            if name in parameters.positional[: len(args)]:
                args[parameters.positional.index(name)] = self.get_override(name)
            else:
                kwargs[name] = self.get_override(name)
        return overridden_names - self.active_names

    def record_arguments(self, parameters: Parameters, args: list[Any], kwargs: dict[str, Any]) -> None:
        values = {**parameters.defaults, **dict(zip(parameters.positional, args)), **kwargs}
        self.current_values = values | self.current_values

    def _parse_option(self, action: Action) -> Any:
        value, text = self.override_global(action.dest), self.texts[action.dest]
        if action.nargs in ("+", "*") or (isinstance(action.nargs, int) and action.nargs > 0):
            if isinstance(value, tuple | list):
                return list(value)
            return [value]
        if not isinstance(text, str) or action.type is bool or not callable(action.type):
            return value
        try:
            return action.type(text)
        except Exception as error:
            message = f"--set {action.dest}={text} is not valid for the script's option: {error}"
            raise UsageError(Diagnostic("bad-value", message, help=("give a value of the option's type",))) from None

    def parse_options(self, parser: ArgumentParser, parse: Callable[[], Any]) -> Any:
        """Call `parse`, a parsing method of `parser`, with --set applied and a placeholder for each required option."""
        required_actions = [action for action in parser._actions if action.required]
        for action in required_actions:
            action.required = False
        for group in parser._mutually_exclusive_groups:
            group.required = False
        result = parse()
        options = result[0] if isinstance(result, tuple) else result
        for action in parser._actions:
            if action.dest in self.texts:
                setattr(options, action.dest, self._parse_option(action))
            elif action in required_actions and getattr(options, action.dest, None) is None:
                origin = Origin(f"the option `{action.dest}` has no default", find_caller_span(), variable=action.dest)
                setattr(options, action.dest, Placeholder(origin))
        self.parsed_options |= vars(options)
        self.current_values |= vars(options)
        return result


class Configuration:
    """The argument of a constructor that takes one `args` or `config` object. Attributes and keys are alike."""

    def __init__(self, variables: Variables) -> None:
        self.cnncalc_variables = variables
        self.cnncalc_missing_names: list[str] = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("_", "cnncalc_")):
            raise AttributeError(name)
        variables = self.cnncalc_variables
        if name in variables.texts:
            return variables.get_override(name)
        if name in variables.parsed_options:
            return variables.parsed_options[name]
        self.cnncalc_missing_names.append(name)
        return Placeholder(Origin(f"the configuration has no `{name}`", find_caller_span(), variable=name))

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __contains__(self, name: str) -> bool:
        return name in self.cnncalc_variables.texts or name in self.cnncalc_variables.parsed_options

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self:
            return default
        return self[name]
