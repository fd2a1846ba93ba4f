"""What one run of the user's code has built, passed to its models, and failed to do."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

from cnncalc.readers.python.frameworks.base import Framework, InputEvidence, ModelRecord, Sizes
from cnncalc.readers.python.instrumentation import CodeIndex
from cnncalc.readers.python.locations import iterate_user_frames
from cnncalc.readers.python.placeholders import Placeholder
from cnncalc.readers.python.request import Request
from cnncalc.readers.python.variables import Variables
from cnncalc.support.diagnostics import Diagnostic, Span


class StopRun(BaseException):
    """Ends the script. The models that it has built are then read."""


class UnknownSize(NamedTuple):
    """A layer's size argument that was a placeholder, and was replaced so that the layers before it can be shown."""

    layer: Any
    parameter: str
    placeholder: Placeholder
    variable: str  # the name under which --set supplies it
    span: Span | None


class Failure(NamedTuple):
    """An error that prevented a model from being built."""

    error: BaseException
    record_count: int  # the number of models that existed before it
    placeholder: Placeholder | None  # what a variable received instead of the model


class RunState:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.variables = Variables(request.options.variables)
        self.code_index = CodeIndex()
        self.frameworks: list[Framework] = []
        self.records: dict[int, ModelRecord] = {}  # by the model's id
        self.datasets: list[InputEvidence] = []  # the data sets and transforms that the code created
        self.unknown_sizes: list[UnknownSize] = []
        self.failures: list[Failure] = []
        self.model_errors: list[BaseException] = []  # those that were raised inside a layer's code
        self.interrupted_layers: list[tuple[Any, BaseException]] = []  # a statement that modifies them was skipped
        self.warnings: list[tuple[Any, Diagnostic]] = []  # with the layer that each concerns, or None for any
        self.skipped_errors: list[BaseException] = []
        self.unsupported_frameworks: dict[str, Span | None] = {}
        self.line_shapes: list[tuple[Span, list[Sizes]]] = []
        self.latest_placeholder: Placeholder | None = None
        self.has_skipped_weights = False
        self.model_depth = 0  # the number of running constructors and calls of layers
        self.import_depth = 0
        self.is_tracing = False

    def find_framework(self, layer_class: type) -> Framework | None:
        """Return the framework whose base class of layers `layer_class` inherits."""
        for framework in self.frameworks:
            if issubclass(layer_class, framework.layer_class):
                return framework
        return None

    def is_layer(self, value: object) -> bool:
        return self.find_framework(type(value)) is not None

    def record_model(self, value: object) -> ModelRecord | None:
        """Return the record of `value`, which is created if needed, or None if `value` is not a layer or model."""
        framework = self.find_framework(type(value))
        if framework is None:
            return None
        if id(value) not in self.records:
            self.records[id(value)] = ModelRecord(value, framework, self.import_depth > 0)
        return self.records[id(value)]

    def collect_locals(self) -> dict[str, Any]:
        """Return the variables of the functions that created models. A later call's take precedence."""
        frames = [frame for record in self.records.values() if not record.is_imported for frame in record.frames]
        variables: dict[str, Any] = {}
        for frame in dict.fromkeys(frame for frame in frames if frame.f_code.co_name != "<module>"):
            variables |= {name: value for name, value in frame.f_locals.items() if name != "self"}
        return variables

    def add_warning(self, diagnostic: Diagnostic, consequence: str) -> None:
        """Report the error `diagnostic` as a warning, since a model can be read despite it."""
        message = f"{consequence}: {diagnostic.message}"
        self.warnings.append((None, diagnostic._replace(code="skipped-code", message=message)))

    def has_named_model(self) -> bool:
        """Return whether the request names a model, and the code has defined the first name in its expression."""
        name = re.match(r"\w+", self.request.expression)
        return name is not None and name[0] in self.variables.namespace

    def record_failure(self, error: BaseException, placeholder: Placeholder | None) -> None:
        self.failures.append(Failure(error, len(self.records), placeholder))

    def is_model_error(self, error: BaseException) -> bool:
        return any(error is model_error for model_error in self.model_errors)

    def is_inside_try(self, frame: FrameType | None = None) -> bool:
        """Return whether `frame`, by default the user's innermost, is running the body of a `try` with handlers."""
        frame = frame or next(iterate_user_frames(), sys._getframe())
        return frame.f_lineno in self.code_index.try_lines.get(frame.f_code.co_filename, ())

    def is_inside_loop(self, ignored_frame: FrameType | None = None) -> bool:
        """Return whether any of the user's frames, other than `ignored_frame`, is running a loop."""
        frames = [frame for frame in iterate_user_frames() if frame is not ignored_frame]
        return any(frame.f_lineno in self.code_index.loop_lines.get(frame.f_code.co_filename, ()) for frame in frames)

    @contextmanager
    def enter_model(self) -> Iterator[None]:
        """Mark the block as a layer's constructor or call, and what it raises as an error of the model."""
        self.model_depth += 1
        try:
            yield
        except BaseException as error:
            self.model_errors.append(error)
            raise
        finally:
            self.model_depth -= 1

    @contextmanager
    def enter_trace(self) -> Iterator[None]:
        """Within the block, the user's calls are passed on unchanged, and no statement is skipped."""
        was_tracing, self.is_tracing = self.is_tracing, True
        try:
            yield
        finally:
            self.is_tracing = was_tracing
