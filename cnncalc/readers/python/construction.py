"""Evaluates NAME in the file's namespace, and calls a class or factory with the values of --set."""

import ast
import re
from collections.abc import Iterator
from itertools import islice, product
from types import FunctionType
from typing import Any

from cnncalc.readers.python.errors import explain_error, format_command, get_example_value
from cnncalc.readers.python.hooks import Hooks
from cnncalc.readers.python.placeholders import NeedsLibrary, Placeholder, PlaceholderError
from cnncalc.readers.python.state import RunState
from cnncalc.readers.python.variables import CONFIGURATION_NAMES, Configuration, get_function, get_parameters
from cnncalc.support.diagnostics import Diagnostic, SpecError, UsageError, suggest_name
from cnncalc.support.formatting import format_list

_MAX_TRIALS = 60
_MAX_CANDIDATE_VALUES = 8
# Residual networks constrain `depth` to forms such as 6n+2 and 6n+4.
_RESIDUAL_DEPTHS = (20, 28, 50)
_MISSING_ARGUMENTS = r"missing \d+ required (?:positional|keyword-only) arguments?: (.+)"


def _list_string_constants(target: Any) -> list[str]:
    """Return the one-word string constants in the code of `target`, which may be the choices of an argument."""
    function = get_function(target)
    if not isinstance(function, FunctionType):
        return []
    constants = [constant for constant in function.__code__.co_consts if isinstance(constant, str)]
    return [constant for constant in constants if re.fullmatch(r"\w[\w-]*", constant)]


def _parse_missing_arguments(error: BaseException) -> list[str]:
    """Return the parameter names in Python's TypeError for missing arguments, or [] for any other `error`."""
    if isinstance(error, TypeError) and (match := re.search(_MISSING_ARGUMENTS, str(error))):
        return re.findall(r"'(\w+)'", match[1])
    return []


class _Namespace(dict[str, Any]):
    """The names that NAME's arguments may use. A library's module may load its members lazily."""

    def __init__(self, constructor: Constructor) -> None:
        super().__init__()
        self.constructor = constructor

    def __missing__(self, name: str) -> Any:
        return self.constructor.find_name(name)


class Constructor:
    def __init__(self, state: RunState, hooks: Hooks, module: Any) -> None:
        self.state, self.hooks, self.module = state, hooks, module

    def _create_usage_error(self, message: str, help: str) -> UsageError:
        return UsageError(Diagnostic("unreadable", message, help=(help,), file=self.state.request.target))

    def find_name(self, name: str) -> Any:
        """Return the value of `name` in the module, or in a function that built a model, or raise KeyError."""
        try:
            return getattr(self.module, name)
        except AttributeError:
            return self.state.collect_locals()[name]

    def _list_candidate_values(self, target: Any, name: str) -> list[object]:
        """Return values that the parameter `name` of `target` may accept, the most plausible first."""
        namespace = vars(self.module)
        values: list[object] = [value for key, value in namespace.items() if key.lower() == name.lower()]
        values = [value for value in values if isinstance(value, int | float | str | tuple | list)]
        if "block" in name.lower() and not name.lower().endswith("s"):
            values += [key for key, value in namespace.items() if isinstance(value, type) and "block" in key.lower()]
        if "shape" in name.lower() and self.state.frameworks and self.state.frameworks[0].input_function is None:
            values.append((3, 224, 224))
        if name.lower().endswith(("name", "type", "mode", "arch", "variant")):
            values += _list_string_constants(target)
        values.append(get_example_value(name))
        if name == "depth":
            values += _RESIDUAL_DEPTHS
        if name.endswith("size"):
            values.append((7, 7))
        if name.endswith("s"):
            values += [[2, 2, 2, 2], [64, 128, 256]]
        for value in namespace.values():
            if isinstance(value, dict) and value is not self.hooks.importer.builtins:
                values += [key for key in islice(value, 1) if isinstance(key, str)]
        return values[:_MAX_CANDIDATE_VALUES]

    def _iterate_examples(self, target: Any, names: list[str]) -> Iterator[dict[str, object]]:
        candidates = [self._list_candidate_values(target, name) for name in names]
        for values in islice(product(*candidates), _MAX_TRIALS):
            yield dict(zip(names, values))

    def _is_constructible(
        self, target: Any, args: list[Any], kwargs: dict[str, Any], examples: dict[str, object]
    ) -> bool:
        variables = self.state.variables
        original_texts, variables.texts = variables.texts, variables.texts | examples
        try:
            return self.state.is_layer(self.hooks.call(target, *args, **kwargs))
        except Exception, PlaceholderError, NeedsLibrary:
            return False
        finally:
            variables.texts = original_texts

    def _create_missing_error(
        self, target: Any, args: list[Any], kwargs: dict[str, Any], names: list[str]
    ) -> SpecError:
        """Return the error for the missing arguments `names`. Its command has values with which `target` builds."""
        request, target_name = self.state.request, getattr(target, "__name__", "the model")
        trials = self._iterate_examples(target, names)
        examples = next((trial for trial in trials if self._is_constructible(target, args, kwargs, trial)), None)
        message = f"{target_name} needs {format_list([f'`{name}`' for name in names])}"
        help = "give the real values with --set, as in"
        if examples is None:
            help, examples = "replace each VALUE in", dict.fromkeys(names, "VALUE")
        help += f": {format_command(request, variables=examples)}"
        return SpecError(Diagnostic("missing-field", message, help=(help,), file=request.file_name))

    def _call_target(self, target: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Call a class or a factory with the values of --set. Raise SpecError if it lacks arguments."""
        variables, parameters = self.state.variables, get_parameters(target)
        supplied_names = {*parameters.positional[: len(args)], *kwargs, *variables.texts}
        missing_names = [name for name in parameters.required if name not in supplied_names]
        configuration = Configuration(variables)
        kwargs |= dict.fromkeys(CONFIGURATION_NAMES.intersection(missing_names), configuration)
        if missing_names := [name for name in missing_names if name not in CONFIGURATION_NAMES]:
            raise self._create_missing_error(target, args, kwargs, missing_names)
        variables.override_arguments(parameters, args, kwargs)
        is_user_function = getattr(target, "__builtins__", None) is self.hooks.importer.builtins
        if parameters.accepts_any_keyword and not is_user_function:
            kwargs |= {name: variables.get_override(name) for name in variables.texts.keys() - variables.applied_names}
        variables.record_arguments(parameters, args, kwargs)
        try:
            model = self.hooks.call(target, *args, **kwargs)
        except (Exception, PlaceholderError) as error:
            # A factory such as `def resnet(**kwargs)` forwards its arguments, so its signature does not list them.
            forwarded_names = [name for name in _parse_missing_arguments(error) if name not in variables.texts]
            if parameters.accepts_any_keyword and forwarded_names:
                raise self._create_missing_error(target, args, kwargs, forwarded_names) from None
            if not configuration.cnncalc_missing_names:
                raise
            model = None
        if configuration.cnncalc_missing_names and (model is None or self.state.unknown_sizes):
            missing_names = self._list_configuration_names(target, kwargs, configuration)
            raise self._create_missing_error(target, args, kwargs, missing_names)
        if parameters.accepts_any_keyword:
            variables.record_arguments(get_parameters(type(model)), [], {})
        return model

    def _list_configuration_names(self, target: Any, kwargs: dict[str, Any], configuration: Configuration) -> list[str]:
        """Return the missing names that the constructor read, and those that it would have read after it failed."""
        names = list(configuration.cnncalc_missing_names)
        function = get_function(target)
        if isinstance(function, FunctionType):
            parameter = next(name for name, value in kwargs.items() if value is configuration)
            code, variables = function.__code__, self.state.variables
            for statement in self.state.code_index.statements:
                if statement.filename == code.co_filename and statement.node.lineno == code.co_firstlineno:
                    names += re.findall(rf"\b{parameter}(?:\.|\[')(?!get\b)(\w+)", ast.unparse(statement.node))
            names = [name for name in names if name not in variables.texts and name not in variables.parsed_options]
        return list(dict.fromkeys(names))

    def build(self, value: Any) -> Any:
        """Return the result of a class or factory, and any other value as it is.

        A class that needs arguments gives the instance that the script has built, if there is one.
        """
        if not callable(value) or self.state.is_layer(value) or isinstance(value, Placeholder):
            return value
        instances = [record.model for record in self.state.records.values() if type(record.model) is value]
        if instances and any(name not in self.state.variables.texts for name in get_parameters(value).required):
            return instances[-1]
        return self._call_target(value, [], {})

    def _evaluate_argument(self, node: ast.expr) -> Any:
        try:
            return eval(compile(ast.Expression(node), "<NAME>", "eval"), {}, _Namespace(self))
        except NameError as error:
            help = "put a string in quotes, or use a name that the file defines"
            raise self._create_usage_error(f"{self.state.request.location} has no `{error.name}`", help) from None

    def _evaluate_name(self, name: str) -> Any:
        state = self.state
        try:
            return self.find_name(name)
        except KeyError:
            if state.failures:
                raise SpecError(explain_error(state, state.failures[0].error)) from None
            help = suggest_name(name, [*dir(self.module), *state.collect_locals()], "check the name")
            raise self._create_usage_error(f"{state.request.location} has no `{name}`", help) from None

    def _evaluate_member(self, owner: Any, name: str) -> Any:
        if not hasattr(owner, name):
            owner = self.build(owner)
        if not hasattr(owner, name):
            help = suggest_name(name, dir(owner), "check the name")
            raise self._create_usage_error(f"{getattr(owner, '__name__', type(owner).__name__)} has no `{name}`", help)
        return getattr(owner, name)

    def _evaluate(self, node: ast.expr) -> Any:
        """Evaluate `node`. A class or factory is called when one of its model's members or items is asked for."""
        if isinstance(node, ast.Name):
            return self._evaluate_name(node.id)
        if isinstance(node, ast.Attribute):
            return self._evaluate_member(self._evaluate(node.value), node.attr)
        if isinstance(node, ast.Subscript):
            return self.build(self._evaluate(node.value))[self._evaluate_argument(node.slice)]
        if not isinstance(node, ast.Call):
            return self._evaluate_argument(node)
        args = self._evaluate_argument(ast.copy_location(ast.List(node.args), node))
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self._evaluate_argument(keyword.value)
            kwargs |= {keyword.arg: value} if keyword.arg else value
        return self._call_target(self._evaluate(node.func), args, kwargs)

    def evaluate_expression(self, expression: str) -> Any:
        """Return the model, or whatever else, that `expression` gives."""
        try:
            tree = ast.parse(expression, mode="eval").body
        except SyntaxError, ValueError:
            help = 'write model.py:Net, "model.py:Net(10).backbone" or \'timm:create_model("resnet18")\''
            raise self._create_usage_error(f"`{expression}` is not a Python expression", help) from None
        return self.build(self._evaluate(tree))
