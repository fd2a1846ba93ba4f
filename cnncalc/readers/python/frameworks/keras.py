"""Keras: keeps a script from training, and reads its model at the right input."""

import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

from cnncalc.ir.shape import format_shape
from cnncalc.readers.common.builder import ImportedGraph
from cnncalc.readers.python.errors import format_command
from cnncalc.readers.python.frameworks.base import (
    Framework,
    InputEvidence,
    ModelRecord,
    add_remark,
    format_input,
    is_framework_member,
    mark_assumed_size,
    replace_attribute,
)
from cnncalc.readers.python.locations import find_caller_span
from cnncalc.readers.python.placeholders import Origin, Placeholder, TrainingStarted, find_placeholder
from cnncalc.readers.python.state import RunState
from cnncalc.readers.python.stubs.data import Data, Dataset
from cnncalc.readers.python.stubs.keras.reader import read_keras_model
from cnncalc.support.diagnostics import SpecError

_ASSUMED_IMAGE_SIZE = 256
_DEFAULT_MODEL_NAME = r"(sequential|functional|model)(_\d+)?"
# Two models whose layers agree in these are copies.
_SETTINGS = ("filters", "units", "kernel_size", "strides", "pool_size", "padding", "trainable")
_TRAINING_METHODS = ("fit", "fit_generator", "train_on_batch")
_INFERENCE_METHODS = (
    *("predict", "predict_generator", "predict_classes", "predict_proba", "predict_on_batch"),
    *("evaluate", "evaluate_generator", "test_on_batch"),
)
_IGNORED_METHODS = ("compile", "summary", "save", "save_weights", "load_weights", "set_weights", "export")


def _get_sample_sizes(batch: Any) -> tuple[int | None, ...] | None:
    if isinstance(batch, Dataset):
        batch = batch.cnncalc_sample
    if isinstance(batch, Data):
        return batch.cnncalc_sizes[1:]
    if isinstance(batch, Placeholder) or not hasattr(batch, "shape"):
        return None
    return tuple(batch.shape)[1:]


def _list_submodel_evidence(model: Any) -> list[InputEvidence]:
    """Return the declared input of the first layer of `model`, if that layer is a model with a single input."""
    layers = getattr(model, "layers", None)
    if not layers or len(getattr(layers[0], "inputs", None) or ()) != 1:
        return []
    return [InputEvidence("that of the model's first submodel", [tuple(layers[0].inputs[0].shape)[1:]])]


def _initialize_with_zeros(variable: Any, initializer: object) -> None:
    import numpy

    variable._initialize(variable._convert_to_tensor(numpy.zeros(variable.shape, variable.dtype)))


class Keras(Framework):
    def __init__(self, state: RunState) -> None:
        self.state = state
        keras: Any = sys.modules["keras"]
        self.layer_class, self.model_class = keras.layers.Layer, keras.Model
        self.input_function = keras.Input

    def _create_method(self, name: str) -> Any:
        """Return the replacement for the method `name` of Model, which only records that it was called."""

        def skip_method(model: Any, /, *args: Any, **kwargs: Any) -> Placeholder:
            record = self.state.record_model(model)
            if record:
                record.record_variable_names()
            if record and name not in _IGNORED_METHODS:
                self.record_call(record, (*args, kwargs.get("x"))[:1], {})
                record.is_trained |= name in _TRAINING_METHODS
            self.state.has_skipped_weights |= name in ("load_weights", "set_weights")
            if name == "train_on_batch":
                raise TrainingStarted
            description = f"cnncalc does not run Model.{name}"
            return Placeholder(Origin(description, find_caller_span(), f"keras.callbacks.{name}", model=model))

        return skip_method

    @contextmanager
    def patch(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name in (*_TRAINING_METHODS, *_INFERENCE_METHODS, *_IGNORED_METHODS):
                stack.enter_context(replace_attribute(self.model_class, name, self._create_method(name)))
            yield

    def patch_construction(self) -> AbstractContextManager[object]:
        """Leave the installed Keras's variables at zero, since JAX compiles an initializer for each new shape."""
        variables = sys.modules.get("keras.src.backend.common.variables")
        if variables is None or self.state.request.values is True:
            return nullcontext()
        return replace_attribute(variables.Variable, "_initialize_with_initializer", _initialize_with_zeros)

    def is_model_class(self, layer_class: type) -> bool:
        return issubclass(layer_class, self.model_class)

    def is_whole_model(self, model: Any) -> bool:
        if not self.is_model_class(type(model)) or not getattr(model, "has_forward_pass", True):
            return False
        return any(
            hasattr(layer, "use_bias") or not is_framework_member(type(layer)) for layer in self.list_layers(model)
        )

    def list_layers(self, model: Any) -> list[Any]:
        return list(model._flatten_layers())

    def get_parts(self, model: Any) -> set[int]:
        layers = self.list_layers(model)
        return {id(layer) for layer in layers if type(layer).__name__ != "InputLayer" and not hasattr(layer, "layers")}

    def describe_structure(self, model: Any) -> str:
        layers = self.list_layers(model)
        return repr([(type(layer).__name__, [getattr(layer, name, None) for name in _SETTINGS]) for layer in layers])

    def find_layer_path(self, model: Any, layer: Any) -> str:
        return str(layer.name)

    def is_graph_call(self, args: tuple[Any, ...]) -> bool:
        first = args[0] if args else None
        while isinstance(first, tuple | list | dict) and first:
            first = next(iter(first.values() if isinstance(first, dict) else first))
        return type(first).__name__ == "KerasTensor" or (
            find_placeholder(args) is not None and not isinstance(first, Data)
        )

    def record_call(self, record: ModelRecord, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        record.call_count += 1
        sizes = _get_sample_sizes(args[0]) if args else None
        if sizes and all(sizes):
            record.evidence.append(InputEvidence("that of the data passed to the model", [sizes]))

    def read_model(self, record: ModelRecord, title: str) -> ImportedGraph:
        graph = self._select_input(record)
        if re.fullmatch(_DEFAULT_MODEL_NAME, graph.network.name):
            return graph._replace(network=graph.network._replace(name=title))
        return graph

    def _select_input(self, record: ModelRecord) -> ImportedGraph:
        """Read the model at --input or its own input. If that is open, use what the code shows or a common size."""
        request = self.state.request
        arrays = None if isinstance(request.values, bool) else request.values
        read_model = partial(read_keras_model, record.model, file=request.file_name, arrays=arrays)
        try:
            return read_model(request.options.inputs)
        except SpecError as error:
            if error.diagnostics[0].code != "needs-input" or request.options.inputs:
                raise
            diagnostic = error.diagnostics[0]
        declared_shapes = [tuple(tensor.shape)[1:] for tensor in getattr(record.model, "inputs", None) or ()]
        declared = declared_shapes[0] if len(declared_shapes) == 1 else ()
        for evidence in (*record.evidence, *_list_submodel_evidence(record.model), *self.state.datasets):
            shape = evidence.shapes[0]
            if len(shape) == len(declared):
                shape = tuple(own_size or size for own_size, size in zip(declared, shape))
            if all(shape) and len(declared) in (0, len(shape)) and not declared_shapes[1:]:
                graph = read_model([format_input(shape)])
                return add_remark(graph, f"The input is {evidence.description}. --input gives another.")
        if len(declared) == 3 and declared.count(None) == 2:
            shape = tuple(size or _ASSUMED_IMAGE_SIZE for size in declared)
            return mark_assumed_size(read_model([format_input(shape)]), f"{format_shape(shape)} is assumed", True)
        diagnostic = diagnostic._replace(span=diagnostic.span or record.span)
        if len(declared_shapes) < 2 and (option := re.search(r"--input (\S+)", diagnostic.help[0])):
            help = f"give the real size, as in: {format_command(request, '--input', option[1])}"
            diagnostic = diagnostic._replace(help=(help,))
        raise SpecError(diagnostic)
