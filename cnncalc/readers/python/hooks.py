"""The functions that instrumented code calls: see instrumentation.py."""

import sys
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from cnncalc.readers.python import libraries, substitutes
from cnncalc.readers.python.errors import describe_exception, require_library
from cnncalc.readers.python.frameworks.base import Framework, InputEvidence, is_framework_member
from cnncalc.readers.python.imports import Importer
from cnncalc.readers.python.layer_arguments import replace_placeholders
from cnncalc.readers.python.limits import Timeout
from cnncalc.readers.python.locations import find_caller_span, iterate_user_frames
from cnncalc.readers.python.placeholders import (
    NeedsLibrary,
    Origin,
    Placeholder,
    PlaceholderError,
    TrainingStarted,
    Unstubbed,
    derive_placeholder,
    find_placeholder,
)
from cnncalc.readers.python.recovery import MUTATING_METHODS, recover_statement
from cnncalc.readers.python.request import LibraryRequired, Mode
from cnncalc.readers.python.state import RunState, StopRun, UnknownSize
from cnncalc.readers.python.stubs import data
from cnncalc.readers.python.variables import get_function, get_parameters

# A loop that runs a model more often than this evaluates or samples it, and is skipped as training is.
_MAX_MODEL_CALLS = 20
# They would answer for a placeholder as if it were a real value.
_INSPECTING_BUILTINS = frozenset({"isinstance", "hasattr", "callable", "str", "repr", "type"})
_INSPECTING_MODULES = ("numpy.", "posixpath.", "genericpath.", "ntpath.")
# For a directory that is missing, they give nothing instead of an error.
_LISTING_FUNCTIONS = frozenset({"glob.glob", "glob.iglob", "os.walk", "pathlib.Path.glob", "pathlib.Path.rglob"})
_SKIPPED_FUNCTIONS = frozenset({"time.sleep", "builtins.input", "builtins.breakpoint", "getpass.getpass"})
# With --trust or --torch, they may be what gives the model.
_LOADING_FUNCTIONS = ("torch.serialization.load", "torch.hub.load", "keras.saving.saving_api.load_model")
# The keyword by which each library's models skip downloading their weights.
_NO_DOWNLOAD = {"timm.": ("pretrained", False), "keras.applications.": ("weights", None)}
_NO_DOWNLOAD |= {"segmentation_models_pytorch.": ("encoder_weights", None)}


def _get_qualified_name(function: object) -> str:
    if isinstance(function, Unstubbed):
        return libraries.normalize_name(function.cnncalc_name)
    if not isinstance(function, type | FunctionType | MethodType | BuiltinFunctionType):
        function = type(function)
    return libraries.normalize_name(f"{function.__module__}.{getattr(function, '__qualname__', '')}")


class Hooks:
    # The user's exception handlers must not catch these.
    signals = (PlaceholderError, NeedsLibrary, TrainingStarted, LibraryRequired, StopRun, Timeout)

    def __init__(self, state: RunState, importer: Importer) -> None:
        self.state, self.importer = state, importer
        self._lightning_module: type | None = None

    def recover(self, statement_index: int) -> bool:
        """Return whether execution continues after the statement, which raised the current exception."""
        error = sys.exception()
        if self.state.is_tracing or error is None:
            return False
        return recover_statement(self.state, self.state.code_index.statements[statement_index], error, sys._getframe(1))

    def assign(self, name: str, value: object) -> object:
        """Return what the variable `name`, which --set gives, holds after it is assigned `value`."""
        frame = sys._getframe(1)
        is_local = frame.f_code.co_name != "<module>" and "__qualname__" not in frame.f_locals
        if is_local and not isinstance(value, Placeholder):
            return value
        return self.state.variables.override_global(name)

    def record_value(self, value: Any) -> Any:
        """Record for `shapes --annotate` the shapes of the tensors that a line gives, and return `value`."""
        tensors = value if isinstance(value, tuple | list) else [value]
        if tensors and all(type(tensor).__name__ in ("Tensor", "KerasTensor") for tensor in tensors):
            is_keras = type(tensors[0]).__name__ == "KerasTensor"
            if (is_keras or self.state.is_tracing) and (span := find_caller_span()):
                self.state.line_shapes.append((span, [tuple(tensor.shape) for tensor in tensors]))
        return value

    def resolve_base(self, base: object) -> object:
        """Return the class to inherit from in place of `base`."""
        if isinstance(base, Placeholder) and base.cnncalc_origin.qualified_name.endswith(".LightningModule"):
            from cnncalc.readers.python.stubs.lightning import create_lightning_module

            module_class = self.importer.import_module("torch.nn").Module
            self._lightning_module = self._lightning_module or create_lightning_module(module_class)
            return self._lightning_module
        return base

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call `function` as the user's code asks, unless it needs data, writes, or trains."""
        state = self.state
        if isinstance(function, Placeholder):
            result = self._call_placeholder(function, args, kwargs)
        elif state.is_tracing:
            return function(*args, **kwargs)
        else:
            result = self._dispatch_call(function, args, kwargs)
        if isinstance(result, Placeholder):
            state.latest_placeholder = result
        elif not state.model_depth:
            state.record_model(result)
        return result

    def _dispatch_call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        state = self.state
        if isinstance(function, type) and (framework := state.find_framework(function)):
            return self._construct_layer(function, list(args), kwargs)
        if framework := state.find_framework(type(function)):
            return self._call_layer(framework, function, args, kwargs)
        if getattr(get_function(function), "__builtins__", None) is self.importer.builtins:
            return self._call_with_variables(function, list(args), kwargs)
        if isinstance(function, MethodType) and state.is_layer(function.__self__):
            return self._call_layer_method(function, list(args), kwargs)
        return self._call_library(function, args, kwargs)

    def _call_with_variables(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Call the user's function or class, with the arguments that --set gives unless a layer is calling it."""
        state, variables = self.state, self.state.variables
        is_layer_class = isinstance(function, type) and state.find_framework(function) is not None
        overridden_names = set()
        if not state.model_depth and (variables.texts or is_layer_class):
            parameters = get_parameters(function)
            overridden_names = variables.override_arguments(parameters, args, kwargs)
            if is_layer_class:
                variables.record_arguments(parameters, args, kwargs)
        variables.active_names |= overridden_names
        try:
            if not is_layer_class:
                return function(*args, **kwargs)
            with state.enter_model():
                return function(*args, **kwargs)
        finally:
            variables.active_names -= overridden_names

    def _construct_layer(self, layer_class: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if is_framework_member(layer_class.__init__):
            return self._call_stock_constructor(layer_class, args, kwargs)
        self._skip_download(_get_qualified_name(layer_class), layer_class, kwargs)
        return self._call_with_variables(layer_class, args, kwargs)

    def _call_stock_constructor(self, constructor: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Call a framework's own layer class, its `__init__` or keras.Input, whose arguments may be placeholders."""
        state = self.state
        with state.enter_model():
            if find_placeholder((args, kwargs)) is None:
                return constructor(*args, **kwargs)
            parameters, inputs = get_parameters(constructor), self._parse_input_option()
            replaced_sizes = replace_placeholders(parameters, args, kwargs, state.variables, inputs)
            result = constructor(*args, **kwargs)
        for parameter, placeholder in replaced_sizes:
            layer = getattr(constructor, "__self__", result)
            variable = self._find_variable(placeholder) or parameter
            state.unknown_sizes.append(UnknownSize(layer, parameter, placeholder, variable, find_caller_span()))
        return result

    def _parse_input_option(self) -> tuple[int, ...] | None:
        """Return the sizes of --input, if it is one plain shape."""
        from cnncalc.readers.common.model_inputs import InputDeclaration, resolve_input_tensors

        request = self.state.request
        if len(request.options.inputs) != 1:
            return None
        text = request.options.inputs[0].rpartition("=")[2]
        return resolve_input_tensors({"input": InputDeclaration(None)}, [text], "channels_last", request.file_name)[
            "input"
        ].shape[1:]

    def _find_variable(self, placeholder: Placeholder) -> str:
        """Return the name under which --set can supply `placeholder`: the outermost variable that holds it."""
        if placeholder.cnncalc_origin.variable:
            return placeholder.cnncalc_origin.variable
        frames = list(iterate_user_frames())[::-1]
        for namespace in (*(frame.f_globals for frame in frames), *(frame.f_locals for frame in frames)):
            for name, value in namespace.items():
                if value is placeholder:
                    return str(name)
        return ""

    def _call_layer(self, framework: Framework, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a layer or model. Where the script runs a model on data, record the input instead."""
        state = self.state
        placeholder = find_placeholder((args, kwargs))
        is_building = state.model_depth > 0 or framework.is_graph_call(args)
        if not is_building and (record := state.record_model(layer)):
            framework.record_call(record, args, kwargs)
            if record.call_count > _MAX_MODEL_CALLS and state.is_inside_loop():
                raise TrainingStarted
        if placeholder is not None:
            return derive_placeholder(placeholder)
        if is_building:
            with state.enter_model():
                return layer(*args, **kwargs)
        try:
            with state.enter_trace():
                return layer(*args, **kwargs)
        except (Exception, PlaceholderError, NeedsLibrary) as error:
            # The trace meets the same error, and gives its cause and its fixes.
            return self._create_error_placeholder(error)

    def _call_layer_method(self, method: MethodType, args: list[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(method, "__name__", "")
        if name == "__init__" and is_framework_member(method):
            return self._call_stock_constructor(method, args, kwargs)
        if name == "build":
            return self._call_stock_constructor(method, args, kwargs)
        if name not in MUTATING_METHODS:
            return method(*args, **kwargs)
        with self.state.enter_model():
            if (placeholder := find_placeholder(args)) is not None:
                raise PlaceholderError(placeholder)
            return method(*args, **kwargs)

    def _call_placeholder(self, function: Placeholder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        state, origin = self.state, function.cnncalc_origin
        name = origin.qualified_name
        if state.is_tracing or state.model_depth:
            has_tensor = any(hasattr(type(argument), "shape") for argument in args if type(argument) is not data.Data)
            if has_tensor and name.startswith("torchvision."):
                raise NeedsLibrary(name)
            if has_tensor and not libraries.is_irrelevant(name):
                raise PlaceholderError(function)
        if isinstance(function, data.Transform):
            image = data.transform_image(function, args[0] if args else None)
            state.datasets.append(InputEvidence("from the transforms", [image.cnncalc_sizes]))
            return image
        if origin.attribute in ("reshape", "view") and args:
            return data.Data(origin._replace(attribute=""), (None,)).reshape(*args)
        if name == "torch.hub.load" and args[1:] and str(args[0]).startswith("pytorch/vision"):
            options = {key: value for key, value in kwargs.items() if key in ("pretrained", "weights", "num_classes")}
            return self.call(getattr(self.importer.import_module("torchvision.models"), args[1]), **options)
        return self._skip_call(origin, args, kwargs)

    def _skip_call(self, origin: Origin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return what stands for the result of a call that is not run."""
        if origin.is_member:
            result = substitutes.substitute_call(self.state, origin.qualified_name, args, kwargs)
            if result is not substitutes.NOT_SUBSTITUTED:
                return result
            origin = origin._replace(span=find_caller_span())
        return Placeholder(
            substitutes.pass_model(self.state, origin, args, kwargs)._replace(is_member=False, variable="")
        )

    def _create_error_placeholder(self, error: BaseException) -> Placeholder:
        return Placeholder(Origin(describe_exception(error), find_caller_span(), error=error))

    def _skip_download(self, name: str, function: object, kwargs: dict[str, Any]) -> None:
        request = self.state.request
        if request.mode is Mode.TRUSTED and request.values is True:
            return
        for prefix, (keyword, value) in _NO_DOWNLOAD.items():
            if name.startswith(prefix) and (keyword in kwargs or keyword in get_parameters(function).defaults):
                self.state.has_skipped_weights |= bool(kwargs.get(keyword, True))
                kwargs[keyword] = value

    def _is_skipped(self, name: str) -> bool:
        if self.state.request.mode is Mode.TRUSTED and name in _LOADING_FUNCTIONS:
            return False
        if self.state.model_depth and name.startswith("torchvision.transforms."):
            return False
        return name in _SKIPPED_FUNCTIONS or libraries.is_inert(name) or name.startswith("lightning.pytorch.trainer.")

    def _call_library(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a function of Python or of a library. If it fails for lack of data or a file, return a placeholder."""
        state, name = self.state, _get_qualified_name(function)
        owner: Any = getattr(function, "__self__", None)
        short_name = name.rpartition(".")[2]
        if self._is_skipped(name) and not isinstance(function, Unstubbed):
            origin = Origin(f"cnncalc does not run {name}", None, name, is_member=True)
            return self._call_placeholder(Placeholder(origin), args, kwargs)
        if any(function is framework.input_function for framework in state.frameworks):
            return self._call_stock_constructor(function, list(args), kwargs)
        if short_name in ("parse_args", "parse_known_args") and name.startswith("argparse."):
            return state.variables.parse_options(owner, partial(function, *args, **kwargs))
        placeholder = find_placeholder((args, kwargs), 2)
        if args and isinstance(args[0], data.Data):
            if name.startswith("numpy.") and short_name in data.NUMPY_FUNCTIONS:
                return data.NUMPY_FUNCTIONS[short_name](*args, **kwargs)
            if short_name in ("Variable", "from_numpy", "tensor", "as_tensor", "convert_to_tensor"):
                return args[0]
        if placeholder is not None and self._is_inspecting(name):
            return derive_placeholder(placeholder)
        self._skip_download(name, function, kwargs)
        try:
            result = function(*args, **kwargs)
        except NeedsLibrary as error:
            return self._replace_unavailable_call(error, args, kwargs)
        except OSError as error:
            if state.is_inside_try() and not isinstance(error, PermissionError):
                raise
            return self._create_error_placeholder(error)
        except Exception, PlaceholderError:
            is_mutation = isinstance(owner, list | dict | set) or short_name == "setattr"
            if placeholder is None or is_mutation:
                raise
            return derive_placeholder(placeholder)
        if name in _LISTING_FUNCTIONS and not (result := list(result)):
            return Placeholder(f"{name} found no files")
        return result

    @staticmethod
    def _is_inspecting(name: str) -> bool:
        return name.startswith(_INSPECTING_MODULES) or name.removeprefix("builtins.") in _INSPECTING_BUILTINS

    def _replace_unavailable_call(self, error: NeedsLibrary, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return a placeholder for a call that has no stub, unless the installed library is to run the code."""
        state, name = self.state, error.qualified_name
        if state.model_depth:
            raise error
        has_layer = any(map(state.is_layer, (*args, *kwargs.values())))
        builds_model = libraries.get_package(name) in libraries.MODEL_LIBRARIES or ".applications." in name
        builds_model |= (".nn." in name and not name.startswith("torch.nn.functional.")) or ".layers." in name
        if has_layer or builds_model:
            require_library(state.request, error)
        origin = Origin(describe_exception(error), find_caller_span(), name, error=error)
        result = Placeholder(substitutes.pass_model(state, origin, args, kwargs))
        if builds_model:
            state.record_failure(error, result)
        return result
