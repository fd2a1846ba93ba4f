"""Opens a source, and passes it to the reader for its format."""

import os
import re
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from cnncalc.ir.weights import WeightValues
from cnncalc.readers.options import Options
from cnncalc.readers.spec.bundled import list_bundled_specs
from cnncalc.support import limits
from cnncalc.support.diagnostics import Diagnostic, Source, SpecError, UsageError, suggest_name
from cnncalc.support.extras import make_missing_extra_error

if TYPE_CHECKING:
    from cnncalc.readers.common.builder import ImportedGraph
    from cnncalc.readers.spec.document import Spec

MODEL_SUFFIXES = (".onnx", ".keras", ".h5", ".hdf5", ".tflite")
_SPEC_SUFFIXES = (".yaml", ".yml", ".json")
_PYTHON_SUFFIXES = (".py", ".ipynb")
_FIRST_READ_BYTES = 2**16
# A notebook's outputs, such as images, can be far larger than its code.
_MAX_NOTEBOOK_BYTES = 2**28
# No line of a spec starts like these.
_PYTHON_LINE = (
    r"(?m)^(?:>>> )?(?:import \w|from [\w.]+ import |class \w+.*:\s*$|def \w+\(|(?:[\w.]+\.)?Sequential\("
    r"|[\w.]+ *= *[\w.]+\(| +[\w.]+ = [\w.]*Sequential\()"
)
_PRINTED_MODEL = r"\A\W*\w+\(\s*\n\s+\([\w.-]+\): "


def open_file(name: str, options: Options, values: WeightValues = False) -> Spec | ImportedGraph:
    """Open a path, `FILE:NAME`, `-`, or a bundled spec's name. `values` applies to Python source."""
    expression = ""
    if ":" in name:
        from cnncalc.readers.python.targets import STDIN, is_source_path, split_target

        location, expression = split_target(name)
        name, expression = (location, expression) if is_source_path(location) or location == STDIN else (name, "")
    path = name
    if name in list_bundled_specs() and not os.path.isfile(name):
        path = list_bundled_specs()[name]
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in _SPEC_SUFFIXES and os.path.isdir(path) and _is_keras_directory(path):
        suffix = ".keras"
    if suffix not in (*_SPEC_SUFFIXES, *_PYTHON_SUFFIXES, *MODEL_SUFFIXES) and path != "-":
        _reject_foreign_format(name, options)
    try:
        if suffix in MODEL_SUFFIXES:
            return _open_model(path, suffix, require_only_inputs(options), values)
        return open_text(_read_source(name, path), options, suffix, expression, values)
    except SpecError:
        if suffix not in _PYTHON_SUFFIXES:
            _reject_foreign_format(name, options)
        raise


def _is_keras_directory(path: str) -> bool:
    from cnncalc.readers.keras.files import is_model_directory

    return is_model_directory(path)


def _get_arrays(values: WeightValues) -> Mapping[str, Any] | None:
    if isinstance(values, bool):
        return None
    return values


def _reject_foreign_format(path: str, options: Options) -> None:
    from cnncalc.readers.foreign import reject_non_network

    reject_non_network(path, options.inputs)


def _create_open_error(name: str, error: OSError) -> UsageError:
    help = suggest_name(name, list(list_bundled_specs()), "give a file, `-`, or a name from `cnncalc list`")
    message = f"cannot open {name}: {error.strerror or error}"
    return UsageError(Diagnostic("unreadable", message, help=(help,), file=name))


def _read_source(name: str, path: str) -> Source:
    try:
        if path == "-":
            return Source("<stdin>", _read_stdin())
        return Source(name, read_bytes(path, _get_size_limit(path)))
    except OSError as error:
        raise _create_open_error(name, error) from None


def _get_size_limit(path: str) -> int:
    if path.lower().endswith(".ipynb"):
        return _MAX_NOTEBOOK_BYTES
    return limits.FILE_BYTES


_stdin_content = b""


def _read_stdin() -> bytes:
    """Return standard input. A command that loads its source again, after the end of input, gets the same bytes."""
    global _stdin_content
    _stdin_content = read_bytes("-") or _stdin_content
    return _stdin_content


def _read_model(path: str, suffix: str, inputs: Sequence[str], values: WeightValues) -> ImportedGraph:
    if suffix == ".onnx":
        from cnncalc.readers.onnx.reader import read_onnx

        return read_onnx(path, inputs)
    if suffix == ".tflite":
        from cnncalc.readers.tflite.reader import read_tflite

        return read_tflite(path, inputs)
    from cnncalc.readers.keras.files import read_saved_model

    return read_saved_model(path, inputs, _get_arrays(values))


def _open_model(path: str, suffix: str, inputs: Sequence[str], values: WeightValues) -> ImportedGraph:
    try:
        return _read_model(path, suffix, inputs, values)
    except OSError as error:
        raise _create_open_error(path, error) from None
    except SpecError as error:
        error.diagnostics = tuple(diagnostic._replace(file=path) for diagnostic in error.diagnostics)
        raise


def is_python_source(data: bytes) -> bool:
    """Return whether `data` is Python code, a notebook or the text of `print(model)`, rather than a spec."""
    text = Source("", data[: limits.FILE_BYTES]).text
    if text.lstrip().startswith("{"):
        return '"cell_type"' in text and '"nbformat"' in text
    if re.search(r"(?m)^layers *:", text):
        return False
    return bool(re.match(_PRINTED_MODEL, text) or re.search(_PYTHON_LINE, text))


def open_text(
    source: Source, options: Options, suffix: str = "", expression: str = "", values: WeightValues = False
) -> Spec | ImportedGraph:
    """Open a spec, a Keras config or Python source. A file with a spec's `suffix` is never run as code."""
    if suffix in _PYTHON_SUFFIXES or (suffix not in _SPEC_SUFFIXES and is_python_source(source.data)):
        location = "-" if source.name in ("<stdin>", "spec") else source.name
        return _open_python(location, expression, source, options, values)
    if is_keras_config(source.data):
        from cnncalc.readers.keras.files import read_json

        return read_json(source, require_only_inputs(options), _get_arrays(values))
    from cnncalc.readers.spec.document import Spec

    return Spec(source, options)


def _open_python(
    location: str,
    expression: str,
    source: Source | None,
    options: Options,
    values: WeightValues,
    is_torch_option: bool = False,
) -> ImportedGraph:
    from cnncalc.readers.python.reader import read_python

    _reject_layers(options)
    if source and len(source.data) > _get_size_limit(location):
        message = f"{source.name} is larger than the limit of {_get_size_limit(location) >> 20} MiB"
        raise SpecError(Diagnostic("limit", message, help=("move the model to a smaller file",), file=source.name))
    return read_python(location, expression, source, options, values, is_torch_option)


def _open_torch_target(target: str, options: Options, values: WeightValues) -> ImportedGraph:
    from cnncalc.readers.python.model_files import find_loading_expression
    from cnncalc.readers.python.targets import is_source_path, split_target

    location, expression = split_target(target)
    if is_source_path(location) and (os.path.exists(location) or location.count(".") == 1 or os.sep in location):
        return _open_python(location, expression, _read_source(location, location), options, values, True)
    if not expression and (loading_expression := find_loading_expression(target)):
        graph = _open_python(*loading_expression, None, options, values, True)
        return graph._replace(network=graph.network._replace(name=os.path.basename(target), file=target))
    if not expression or not all(part.isidentifier() for part in location.split(".")):
        help = ("write model.py:Net, package.module:Net.backbone or 'timm:create_model(\"resnet18\")'",)
        raise UsageError(Diagnostic("unreadable", f"--torch {target} names no model", help=help, file=target))
    return _open_python(location, expression, None, options, values, True)


def open_torch(
    target: object,
    options: Options,
    examples: tuple[Sequence[Any], Mapping[str, Any]] | None = None,
    values: WeightValues = False,
) -> ImportedGraph:
    """Open the text of --torch in a worker process, or a live module, class or factory in this one.

    `examples` are the positional and keyword arguments of a live module's `forward`.
    """
    if find_spec("torch") is None:
        raise make_missing_extra_error("torch", "--torch")
    if isinstance(target, str):
        return _open_torch_target(target, options, values)
    from cnncalc.readers.python.frameworks.torch_objects import read_torch_object

    return read_torch_object(target, require_only_inputs(options), examples)


def read_bytes(path: str, max_bytes: int = limits.FILE_BYTES) -> bytes:
    """Return the file's content, or just enough of it to show that it is larger than `max_bytes`."""
    with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
        head = file.read(_FIRST_READ_BYTES)
        if len(head) < _FIRST_READ_BYTES:
            return head
        return head + file.read(max_bytes + 1 - len(head))


def is_keras_config(data: bytes) -> bool:
    """Return whether `data` is what Keras's `to_json()` writes, even if it is not well-formed."""
    if b'"class_name"' not in data or b'"config"' not in data:
        return False
    import json

    try:
        return {"class_name", "config"}.issubset(json.loads(data).keys())
    except AttributeError, RecursionError:
        return False
    except ValueError:
        return bool(re.match(rb'\W*\{\s*("module"\s*:[^,]*,\s*)?"class_name"', data))


def _reject_layers(options: Options) -> None:
    if options.layers:
        help = ("convert it first: cnncalc convert MODEL --to yaml",)
        raise UsageError(Diagnostic("bad-value", "--layer adds to a spec, not to a model", help=help))


def require_only_inputs(options: Options) -> Sequence[str]:
    """Return --input. Raise UsageError for --set or --layer, which a model that is already built cannot take."""
    _reject_layers(options)
    if options.variables:
        message = "--set changes a spec's vars or Python source, and a built model has neither"
        help = ("convert it first: cnncalc convert MODEL --to yaml",)
        raise UsageError(Diagnostic("unknown-variable", message, help=help))
    return options.inputs
