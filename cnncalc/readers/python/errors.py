"""Turns what the user's code raised, or lacked, into diagnostics with commands that work when pasted."""

import os
import sys
from collections.abc import Mapping

from cnncalc.readers.python import kernel, libraries
from cnncalc.readers.python.layer_arguments import UnknownInputError
from cnncalc.readers.python.limits import Timeout
from cnncalc.readers.python.locations import find_exception_span
from cnncalc.readers.python.placeholders import NeedsLibrary, Origin, PlaceholderError, TrainingStarted
from cnncalc.readers.python.request import LibraryRequired, Mode, Request
from cnncalc.readers.python.state import RunState
from cnncalc.readers.torch.constructor_lines import find_failing_layer
from cnncalc.support.diagnostics import Diagnostic, Span, SpecError

_MAX_MESSAGE_LENGTH = 600
# Plausible values for a suggested --set, by a part of the parameter's name.
_EXAMPLE_VALUES = {
    "output_shape": 10,
    "shape": (224, 224, 3),
    "img_size": 224,
    "image_size": 224,
    "bias": True,
    "pretrained": False,
    "class": 10,
    "label": 10,
    "units": 10,
    "out_features": 10,
    "in_ch": 3,
    "input_ch": 3,
    "in_plane": 3,
    "n_channels": 3,
    "num_channels": 3,
    "img_ch": 3,
    "dropout": 0.5,
    "rate": 0.5,
    "kernel": 3,
    "stride": 1,
    "padding": 1,
    "depth": 2,
    "layers": 2,
    "blocks": 2,
    "heads": 4,
    "output": 10,
    "scale": 2,
    "lr": 0.001,
}
_DEFAULT_EXAMPLE_VALUE = 64


def describe_exception(error: BaseException) -> str:
    """Return a clause that says what went wrong."""
    if isinstance(error, PlaceholderError):
        return error.placeholder.cnncalc_origin.description
    if isinstance(error, NeedsLibrary):
        return f"{error.qualified_name} needs the installed library"
    if isinstance(error, TrainingStarted):
        return "cnncalc does not run training"
    if isinstance(error, MemoryError):
        return "the statement needs more memory than the limit of 2 GiB"
    if isinstance(error, Timeout):
        return f"the code was still running at this line after the limit of {error.seconds} s"
    return f"the code raised {type(error).__name__}: {str(error)[:_MAX_MESSAGE_LENGTH]}".removesuffix(": ")


def get_example_value(name: str) -> object:
    return next((value for part, value in _EXAMPLE_VALUES.items() if part in name.lower()), _DEFAULT_EXAMPLE_VALUE)


def format_command(
    request: Request, *options: str, expression: str | None = None, variables: Mapping[str, object] = {}
) -> str:
    """Return the command that is running, with another `expression`, more `variables` and more `options`."""
    import shlex

    target = request.target if expression is None else f"{request.location}:{expression}"
    words = list(request.options.command_line)
    if request.target in words:
        words[words.index(request.target)] = target
    else:
        words = ["params", *["--torch"] * request.is_torch_option, target]
        words += [word for text in request.options.inputs for word in ("--input", text)]
        variables = {**request.options.variables, **variables}
    words += [word for name, value in variables.items() for word in ("--set", f"{name}={value}".replace(", ", ","))]
    return shlex.join(["cnncalc", *words, *options])


def is_installed(package: str) -> bool:
    finders = [finder for finder in sys.meta_path if not type(finder).__module__.startswith("cnncalc.")]
    return any((spec := finder.find_spec(package, None)) and spec.origin for finder in finders)


def _get_required_package(name: str) -> str:
    """Return the package of `name`. A phrase, such as "the values of a tensor", comes from the stubs of torch."""
    package = libraries.get_package(libraries.normalize_name(name))
    if package.isidentifier():
        return package
    return "torch"


def _create_library_diagnostic(request: Request, name: str, span: Span | None) -> Diagnostic:
    package = _get_required_package(name)
    if not is_installed(package):
        message = f"the model needs {name}, and the {package} package is not installed"
        help = f"pip install {libraries.get_pip_name(package)}"
    elif request.mode is not Mode.STUBS:
        message = f"the model needs {name}, which the installed version of {package} does not provide"
        help = f"install the version of {package} that the code was written for"
    else:
        message = f"the model needs {name} from the installed {package}, which this platform cannot run in a sandbox"
        help = f"if you trust the code, run it without the sandbox: {format_command(request, '--trust')}"
    return Diagnostic("needs-library", message, span, help=(help,), file=request.file_name)


def _retry_with_library(request: Request, name: str) -> None:
    """Raise LibraryRequired if `name` is from an installed package that the sandbox can load."""
    if request.mode is Mode.STUBS and kernel.get_landlock_abi() and is_installed(_get_required_package(name)):
        raise LibraryRequired(name)


def require_library(request: Request, error: NeedsLibrary) -> None:
    """Raise LibraryRequired, unless the library that `error` asks for is unavailable."""
    _retry_with_library(request, error.qualified_name)


def format_location(span: Span) -> str:
    cell = ""
    if span.source.cell:
        cell = f"cell {span.source.cell}, "
    return f"{cell}line {span.line} of {os.path.basename(span.source.name)}"


def explain_unknown_value(
    state: RunState, origin: Origin, span: Span | None, subject: str, variable: str = ""
) -> Diagnostic:
    """Return the error for `subject`, at `span`, which depends on a placeholder from `origin`."""
    request, name = state.request, origin.qualified_name
    if origin.error and (
        state.is_model_error(origin.error) or isinstance(origin.error, NeedsLibrary | MemoryError | Timeout | SpecError)
    ):
        return explain_error(state, origin.error)
    is_model_code = not libraries.is_irrelevant(name) or name.startswith("torchvision.transforms.")
    if name and is_model_code and not origin.variable:
        _retry_with_library(request, name)
    notes: tuple[str, ...] = (f"it is unknown because {origin.description}",)
    if origin.span and (not span or (origin.span.source, origin.span.line) != (span.source, span.line)):
        text = origin.span.source.get_line(origin.span.line).strip()
        notes += (f"it comes from {format_location(origin.span)}: {text[:120]}",)
    help = "replace the value in the code with a constant, or put it in a top-level variable and give that with --set"
    if variable := variable or origin.variable:
        command = format_command(request, variables={variable: get_example_value(variable)})
        help = f"give its real value with --set, as in: {command}"
    elif origin.description.endswith("is not installed"):
        help = f"pip install {libraries.get_pip_name(libraries.get_package(name))}, or add its directory to PYTHONPATH"
    message = f"{subject} depends on a value that is not available here"
    return Diagnostic("unknown-value", message, span or origin.span, help=(help,), notes=notes, file=request.file_name)


def _find_variable(state: RunState, error: PlaceholderError) -> str:
    """Return the name of a top-level variable, or of an argument, that holds the placeholder of `error`."""
    namespaces, traceback = [state.variables.namespace], error.__traceback__
    while traceback:
        if traceback.tb_frame.f_code.co_filename in state.code_index.loop_lines:
            namespaces.append(traceback.tb_frame.f_locals)
        traceback = traceback.tb_next
    names = (name for namespace in namespaces for name, value in namespace.items() if value is error.placeholder)
    return next(names, "")


def explain_error(state: RunState, error: BaseException) -> Diagnostic:
    """Return the diagnostic for `error`, which kept a model from being built or traced. May raise LibraryRequired."""
    request, span = state.request, find_exception_span(error)
    if isinstance(error, SpecError):
        diagnostic = error.diagnostics[0]
        return diagnostic._replace(span=diagnostic.span or span, file=diagnostic.file or request.file_name)
    if isinstance(error, NeedsLibrary):
        require_library(request, error)
        return _create_library_diagnostic(request, error.qualified_name, error.span)
    if isinstance(error, UnknownInputError):
        message = "the model's input shape comes from data that is not available here"
        help = f"give the real shape with --input, as in: {format_command(request, '--input', '224x224x3')}"
        return Diagnostic("needs-input", message, span, help=(help,), file=request.file_name)
    if isinstance(error, PlaceholderError):
        origin = error.placeholder.cnncalc_origin
        variable = "" if origin.is_member else _find_variable(state, error)
        return explain_unknown_value(state, origin, span, "the model's structure", variable)
    if "Placeholder" in str(error) and state.latest_placeholder is not None:
        return explain_unknown_value(state, state.latest_placeholder.cnncalc_origin, span, "the model's structure")
    if isinstance(error, Timeout | MemoryError):
        message = describe_exception(error)
        help = f"if the line is correct, run the code without limits: {format_command(request, '--trust')}"
        return Diagnostic("limit", message, span, help=(help,), file=request.file_name)
    if isinstance(error, AttributeError) and ".stubs." in (stub_module := type(error.obj).__module__):
        # The real class may have the attribute that its stub lacks.
        _retry_with_library(request, stub_module.partition(".stubs.")[2])
    help = "correct this line: Python raises the same error when it runs the file"
    if request.options.variables:
        help = "check this line, and the values of --set"
    message = describe_exception(error)
    if layer_path := find_failing_layer(error):
        message = f"{layer_path}: {message}"
    return Diagnostic("bad-model", message, span, help=(help,), file=request.file_name)
