"""The runner's interface to a framework, and its record of each model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType
from typing import Any, NamedTuple

from cnncalc.ir.shape import format_shape
from cnncalc.readers.common.builder import ImportedGraph
from cnncalc.readers.python.libraries import FRAMEWORKS, get_package
from cnncalc.readers.python.locations import create_span, iterate_user_frames
from cnncalc.support.diagnostics import Span

_ABSENT = object()

type Sizes = tuple[int | None, ...]


@contextmanager
def replace_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    original = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if original is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


def is_framework_member(member: object) -> bool:
    """Return whether the class or function `member` is a framework's own or a stub, which may have no module."""
    return get_package(getattr(member, "__module__", None) or "cnncalc") in FRAMEWORKS | {"cnncalc"}


def has_error(graph: ImportedGraph) -> bool:
    return bool(graph.builder.first_error) or any(
        diagnostic.severity == "error" for diagnostic in graph.network.import_diagnostics
    )


def add_remark(graph: ImportedGraph, footnote: str) -> ImportedGraph:
    return graph._replace(network=graph.network._replace(footnotes=(*graph.network.footnotes, footnote)))


def mark_assumed_size(graph: ImportedGraph, assumption: str, accepts_larger_size: bool) -> ImportedGraph:
    """Add a remark on the assumed input. With `accepts_larger_size`, tables may replace its sizes by symbols."""
    graph = add_remark(graph, f"The code shows no input size, so {assumption}. --input gives another.")
    return graph._replace(network=graph.network._replace(has_assumed_size=accepts_larger_size))


def format_input(sizes: Iterable[object]) -> str:
    """Return `sizes` as --input takes them."""
    return "x".join(map(str, sizes))


class InputEvidence(NamedTuple):
    """What the code shows about a model's input."""

    description: str  # completes "The input is ..."
    shapes: Sequence[Sizes] = ()  # without the batch axis
    arguments: tuple[Sequence[Any], dict[str, Any]] | None = None  # of a call with example tensors


class ModelRecord:
    """A layer or model that the code created outside any other's constructor."""

    def __init__(self, model: Any, framework: Framework, is_imported: bool) -> None:
        self.model, self.framework = model, framework
        self.is_imported = is_imported  # it was created while another module was being imported
        # Holding a frame keeps its local variables after it returns, and they give the model its name.
        self.frames: list[FrameType] = list(iterate_user_frames())
        self.lines = [(frame.f_code.co_filename, frame.f_lineno) for frame in self.frames]
        self.evidence: list[InputEvidence] = []
        self.variable_names: set[str] = set()  # those that held it when it was passed to a call that was not run
        self.call_count = 0
        self.is_trained = False

    @property
    def span(self) -> Span | None:
        """The outermost line that was running when the model was created."""
        if self.lines:
            return create_span(*self.lines[-1])
        return None

    def record_variable_names(self) -> None:
        for frame in iterate_user_frames():
            self.variable_names.update(name for name, value in frame.f_locals.items() if value is self.model)

    @property
    def is_used(self) -> bool:
        return self.call_count > 0 or self.is_trained


class Framework(ABC):
    layer_class: type  # the base of every layer and model
    input_function: object = None  # keras.Input, which takes a shape as a layer's constructor does

    def unwrap(self, model: Any) -> Any:
        """Return the network that `model` only wraps, or else `model`."""
        return model

    def patch_construction(self) -> AbstractContextManager[object]:
        """Return what is active only while the model is built."""
        return nullcontext()

    def patch_libraries(self) -> AbstractContextManager[object]:
        """Return what keeps the libraries that are loaded by now from downloading weights."""
        return nullcontext()

    @abstractmethod
    def patch(self) -> AbstractContextManager[object]:
        """Within the block, the framework neither trains, saves, loads missing weights, nor needs a GPU."""

    @abstractmethod
    def is_model_class(self, layer_class: type) -> bool:
        """Return whether an instance can be a whole model, rather than only a layer or a loss."""

    @abstractmethod
    def is_whole_model(self, model: Any) -> bool:
        """Return whether `model` is of a model class, and has a layer with weights."""

    @abstractmethod
    def list_layers(self, model: Any) -> list[Any]:
        """Return `model` and every layer inside it."""

    @abstractmethod
    def get_parts(self, model: Any) -> set[int]:
        """Return the ids of what `model` is made of. Two models overlap if these do."""

    @abstractmethod
    def describe_structure(self, model: Any) -> str:
        """Return a text that is equal for copies of one model."""

    @abstractmethod
    def find_layer_path(self, model: Any, layer: Any) -> str:
        """Return the name that the nodes of `layer`, which is inside `model`, start with."""

    @abstractmethod
    def record_call(self, record: ModelRecord, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Record that the model was called with these arguments, and what they show about its input."""

    @abstractmethod
    def is_graph_call(self, args: tuple[Any, ...]) -> bool:
        """Return whether calling a layer with `args` builds a model, rather than runs one."""

    @abstractmethod
    def read_model(self, record: ModelRecord, title: str) -> ImportedGraph:
        """Trace the model, at --input or else at the input that the code shows."""

    def annotate(self, graph: ImportedGraph, traced_shapes: list[tuple[Span, list[Sizes]]]) -> ImportedGraph:
        """Return `graph` with the shapes that each line of source gave, without their batch axis."""
        line_shapes = [
            (span, ", ".join(format_shape(size or "?" for size in shape[1:] or (1,)) for shape in shapes))
            for span, shapes in traced_shapes
        ]
        return graph._replace(network=graph.network._replace(line_shapes=tuple(line_shapes)))
