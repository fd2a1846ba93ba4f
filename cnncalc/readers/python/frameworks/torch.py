"""PyTorch: keeps a script from training, and traces its model at the right input."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any

from cnncalc.ir.network import TraceOptions
from cnncalc.ir.shape import format_shape
from cnncalc.ir.tensor import Tensor
from cnncalc.readers.common.builder import ImportedGraph
from cnncalc.readers.python.errors import format_command
from cnncalc.readers.python.frameworks.base import (
    Framework,
    InputEvidence,
    ModelRecord,
    Sizes,
    add_remark,
    format_input,
    has_error,
    is_framework_member,
    mark_assumed_size,
    replace_attribute,
)
from cnncalc.readers.python.frameworks.common_inputs import list_common_inputs, list_other_inputs
from cnncalc.readers.python.frameworks.torch_wrappers import unwrap_model
from cnncalc.readers.python.placeholders import Placeholder, find_placeholder, start_training
from cnncalc.readers.python.request import Mode
from cnncalc.readers.python.state import RunState
from cnncalc.readers.python.stubs.data import Data
from cnncalc.readers.torch.constructor_lines import Locator
from cnncalc.readers.torch.reader import ForwardArguments, get_input_names, read_module
from cnncalc.support.diagnostics import Diagnostic, Span, SpecError

# The search for an input size stops after tracing this many layers in all.
_MAX_SEARCHED_NODES = 12_000
_SIZE_INCREMENT = 128
_CONTAINER_NAMES = frozenset({"Sequential", "DataParallel", "DistributedDataParallel", "OptimizedModule"})
_DOWNLOAD_FUNCTIONS = {"torchvision.models._api": "load_state_dict_from_url", "torch.utils.model_zoo": "load_url"}


class SkippedWeights(dict[str, Any]):
    """The state dict that a download would have given."""


def _is_device(value: object) -> bool:
    return isinstance(value, str | int | Placeholder) or type(value).__name__ == "device"


def _get_inputs(graph: ImportedGraph) -> dict[str, Tensor]:
    return graph.network._replace(nodes=tuple(graph.builder.nodes)).input_tensors


def _accepts_larger_image(graph: ImportedGraph) -> bool:
    inputs = {
        name: image.with_shape((*image.shape[:2], *(size + _SIZE_INCREMENT for size in image.shape[2:])))
        for name, image in _get_inputs(graph).items()
    }
    try:
        return graph.retrace is not None and not has_error(graph.retrace(TraceOptions(inputs)))
    except SpecError:
        return False


class Torch(Framework):
    def __init__(self, state: RunState) -> None:
        self.state = state
        self.torch: Any = sys.modules["torch"]
        self.layer_class = self.torch.nn.Module
        self.locator = Locator()
        self.is_installed = state.request.mode is not Mode.STUBS

    @contextmanager
    def patch(self) -> Iterator[None]:
        """Patch the classes, since a library can train or move a model without going through the runner's hooks."""
        module_class: Any = self.layer_class
        initialize, move, load_state_dict = module_class.__init__, module_class.to, module_class.load_state_dict

        @wraps(initialize)
        def initialize_and_locate(module: Any, *args: Any, **kwargs: Any) -> None:
            initialize(module, *args, **kwargs)
            self.locator.record_construction(module)

        def convert_without_moving(module: Any, *args: Any, **kwargs: Any) -> Any:
            kwargs.pop("device", None)
            remaining_args = [argument for argument in args if not _is_device(argument)]
            if remaining_args or "dtype" in kwargs or "memory_format" in kwargs:
                return move(module, *remaining_args, **kwargs)
            return module

        def load_available_weights(module: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
            if self.is_installed and not isinstance(state_dict, Placeholder | SkippedWeights):
                return load_state_dict(module, state_dict, *args, **kwargs)
            self.state.has_skipped_weights = True
            return Placeholder("cnncalc did not load these weights")

        with ExitStack() as stack:
            for owner, name, value in (
                (module_class, "__init__", initialize_and_locate),
                (module_class, "to", convert_without_moving),
                (module_class, "cuda", lambda module, *args, **kwargs: module),
                (module_class, "load_state_dict", load_available_weights),
                (self.torch.Tensor, "backward", start_training),
                (self.torch.autograd, "backward", start_training),
            ):
                stack.enter_context(replace_attribute(owner, name, value))
            if self.is_installed:
                stack.enter_context(self._patch_installed())
            yield

    @contextmanager
    def _patch_installed(self) -> Iterator[None]:
        # A forked process must not use the thread pool that it inherited.
        self.torch.set_num_threads(1)
        with replace_attribute(self.torch, "save", lambda *args, **kwargs: None):
            yield

    @contextmanager
    def patch_construction(self) -> Iterator[None]:
        """Within the block, the installed PyTorch creates tensors on the CPU, and draws no weights unless needed."""
        if not self.is_installed:
            yield
            return
        from cnncalc.readers.python.frameworks.torch_allocation import AllocationMode

        with AllocationMode(self.state.request.values is not True):
            yield

    @contextmanager
    def patch_libraries(self) -> Iterator[None]:
        def skip_download(*args: object, **kwargs: object) -> SkippedWeights:
            return SkippedWeights()

        request = self.state.request
        with ExitStack() as stack:
            for module_name, function_name in _DOWNLOAD_FUNCTIONS.items():
                if module_name in sys.modules and not (request.mode is Mode.TRUSTED and request.values is True):
                    stack.enter_context(replace_attribute(sys.modules[module_name], function_name, skip_download))
            yield

    def annotate(self, graph: ImportedGraph, traced_shapes: list[tuple[Span, list[Sizes]]]) -> ImportedGraph:
        """Trace once more, since `traced_shapes` also has the shapes of the inputs that were tried and rejected."""
        if graph.retrace:
            traced_shapes.clear()
            graph.retrace(TraceOptions(_get_inputs(graph)))
        return super().annotate(graph, traced_shapes)

    def is_model_class(self, layer_class: type) -> bool:
        if is_framework_member(layer_class):
            return layer_class.__name__ in _CONTAINER_NAMES
        return not layer_class.__name__.endswith(("Loss", "Criterion"))

    def is_whole_model(self, model: Any) -> bool:
        return self.is_model_class(type(model)) and next(model.parameters(), None) is not None

    def list_layers(self, model: Any) -> list[Any]:
        return list(model.modules())

    def get_parts(self, model: Any) -> set[int]:
        return set(map(id, model.parameters()))

    def describe_structure(self, model: Any) -> str:
        layers = [type(layer).__name__ for layer in unwrap_model(model).modules()]
        return f"{unwrap_model(model)!r} {layers} {[parameter.requires_grad for parameter in model.parameters()]}"

    def unwrap(self, model: Any) -> Any:
        return unwrap_model(model)

    def find_layer_path(self, model: Any, layer: Any) -> str:
        return next((str(path) for path, module in unwrap_model(model).named_modules() if module is layer), "")

    def is_graph_call(self, args: tuple[Any, ...]) -> bool:
        return False

    def record_call(self, record: ModelRecord, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        record.call_count += 1
        if record.evidence or not (args or kwargs):
            return
        if args and all(isinstance(argument, Data) for argument in args):
            shapes = [argument.cnncalc_sizes[1:] for argument in args]
            record.evidence.append(InputEvidence(f"from {args[0].cnncalc_origin.qualified_name}", shapes))
        elif find_placeholder((args, kwargs)) is None:
            record.evidence.append(InputEvidence("that of the tensor passed to the model", arguments=(args, kwargs)))

    def read_model(self, record: ModelRecord, title: str) -> ImportedGraph:
        reader = _ModelReader(self, unwrap_model(record.model), title)
        if inputs := self.state.request.options.inputs:
            return reader.trace(inputs)
        instances = [other for other in self.state.records.values() if type(other.model) is type(record.model)]
        if is_framework_member(type(record.model)) or record.evidence:
            instances = []
        hints = [evidence for instance in instances for evidence in instance.evidence] + self.state.datasets
        is_only_consumer = not any(other.evidence for other in self.state.records.values())
        return reader.select_input(record.evidence, hints, is_only_consumer)


class _ModelReader:
    """Traces one model at candidate inputs."""

    def __init__(self, framework: Torch, model: Any, name: str) -> None:
        self.framework, self.model, self.name = framework, model, name
        self.request = framework.state.request
        self.input_names = get_input_names(model)
        self.common_inputs = list_common_inputs(model)

    def trace(self, inputs: Sequence[str], examples: ForwardArguments | None = None) -> ImportedGraph:
        values, framework = self.request.values, self.framework
        has_values = values is True and not framework.state.has_skipped_weights
        weights = None if isinstance(values, bool) else values
        return read_module(
            self.model,
            inputs,
            name=self.name,
            file=self.request.target if self.request.is_torch_option else self.request.file_name,
            examples=examples,
            locator=framework.locator,
            has_values=has_values,
            weights=weights,
            locate=self.request.options.annotates,
        )

    def _trace_shapes(self, shapes: Sequence[str]) -> ImportedGraph:
        if len(self.input_names) == 1:
            return self.trace(shapes[:1])
        return self.trace([f"{name}={shape}" for name, shape in zip(self.input_names, shapes)])

    def _trace_evidence(self, evidence: InputEvidence) -> ImportedGraph | None:
        """Return the model traced at `evidence`, or None if that leaves a size unknown."""
        if evidence.arguments:
            graph = self.trace((), ForwardArguments(*evidence.arguments))
        else:
            shapes = [self._complete_channels(shape) for shape in evidence.shapes]
            if len(shapes) < len(self.input_names) or not all(shape and all(shape) for shape in shapes):
                return None
            graph = self._trace_shapes([format_input(shape) for shape in shapes])
        return add_remark(graph, f"The input is {evidence.description}. --input gives another.")

    def _complete_channels(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """Take an image's unknown channel count from the first layer."""
        if len(shape) == 3 and shape[0] is None:
            return next((candidate[:1] for candidate in self.common_inputs if len(candidate) == 3), (None,)) + shape[1:]
        return shape

    def select_input(
        self, evidence: Sequence[InputEvidence], hints: Sequence[InputEvidence], trusts_hints: bool
    ) -> ImportedGraph:
        """Trace at what the model receives, or else at a data set in `hints` that fits, or else at a common size.

        With `trusts_hints`, a model that fails part-way at a data set's size is reported with that error.
        """
        for item in evidence:
            with suppress(SpecError):
                if graph := self._trace_evidence(item):
                    return graph
        failed_drafts = []
        for item in list({repr(hint.shapes): hint for hint in hints}.values()):
            with suppress(SpecError):
                if graph := self._trace_evidence(item):
                    if not has_error(graph):
                        return graph
                    failed_drafts.append(graph)
        for graph in failed_drafts:
            if trusts_hints and any(node.weights for node in graph.builder.nodes[: graph.builder.valid_node_count]):
                return graph
        return self._search_sizes()

    def _search_sizes(self) -> ImportedGraph:
        """Trace at the smallest common size that fits. If none does, return the trace that got furthest."""
        best_draft, node_count = None, 0
        for shape in (*self.common_inputs, *list_other_inputs(self.common_inputs)):
            graph = self._trace_shapes([format_input(shape)] * len(self.input_names))
            if not has_error(graph):
                return self._describe_assumption(graph, shape)
            if best_draft is None or graph.builder.valid_node_count > best_draft.builder.valid_node_count:
                best_draft = graph
            node_count += len(graph.builder.nodes) + 10
            if node_count > _MAX_SEARCHED_NODES or (self.framework.is_installed and shape not in self.common_inputs):
                break
        if best_draft is None or len(self.input_names) > 1:
            raise self._create_input_error()
        return add_remark(best_draft, "The code shows no input size, and no common size fits. --input gives one.")

    def _describe_assumption(self, graph: ImportedGraph, shape: tuple[int, ...]) -> ImportedGraph:
        if len(shape) == 1:
            return add_remark(graph, "The input is the size that the first layer takes.")
        size = "size"
        if shape in self.common_inputs:
            size = "common size"
        accepts_larger_size = len(shape) == 3 and _accepts_larger_image(graph)
        return mark_assumed_size(
            graph, f"{format_shape(shape)} is assumed: the smallest {size} that fits", accepts_larger_size
        )

    def _create_input_error(self) -> SpecError:
        example = format_input(next(iter(self.common_inputs), (3, 224, 224)))
        if any("num_embeddings" in vars(layer) for layer in self.model.modules()) and not self.common_inputs:
            example = "{tokens: 128, dtype: int64}"
        inputs = [f"{name}={example}" for name in self.input_names] if self.input_names[1:] else [example]
        command = format_command(self.request, *(word for text in inputs for word in ("--input", text)))
        message = f"the code does not show the size of the input of {self.name}"
        help = f"give the real size, without the batch axis, as in: {command}"
        return SpecError(Diagnostic("needs-input", message, help=(help,), file=self.request.file_name))
