"""Reads a PyTorch module by tracing its forward pass."""

import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from math import inf
from typing import Any, NamedTuple

from cnncalc.ir.network import PYTORCH, Network, TraceOptions
from cnncalc.ir.shape import CHANNELS_FIRST
from cnncalc.ir.tensor import Tensor
from cnncalc.ops.opaque import Opaque
from cnncalc.readers.common.builder import Builder, ImportedGraph, Result
from cnncalc.readers.common.model_inputs import create_input_tensor
from cnncalc.readers.python.locations import find_exception_span
from cnncalc.readers.torch import unused_weights
from cnncalc.readers.torch.backend import Backend, TorchModule, TorchTensor
from cnncalc.readers.torch.batch_axis import restore_batch_axis
from cnncalc.readers.torch.bindings import Bindings
from cnncalc.readers.torch.constructor_lines import Locator
from cnncalc.readers.torch.containers import iterate_tensors, map_leaves
from cnncalc.readers.torch.forward_arguments import ForwardArguments as ForwardArguments
from cnncalc.readers.torch.forward_arguments import InputMarker, convert_examples, create_markers, parse_inputs
from cnncalc.readers.torch.forward_arguments import get_input_names as get_input_names
from cnncalc.readers.torch.handlers.attention import ATTENTION_WEIGHTS
from cnncalc.readers.torch.inventory import Inventory
from cnncalc.readers.torch.isolation import isolate_model, set_training_mode
from cnncalc.readers.torch.layer_cache import LayerCache
from cnncalc.readers.torch.module_calls import ModuleInterceptor
from cnncalc.readers.torch.opaque_rows import TraceStopped
from cnncalc.readers.torch.scopes import ScopeStack
from cnncalc.readers.torch.state_loading import load_weights
from cnncalc.readers.torch.stride_tracking import ROW_MAJOR, IncompatibleViewError
from cnncalc.readers.torch.tensor_registry import TensorRegistry
from cnncalc.readers.torch.tracer import HandlerError, Tracer, create_tracer
from cnncalc.readers.torch.training_state import TrainingRecorder
from cnncalc.support.diagnostics import Diagnostic, SpecError, make_model_error

# A trace patches the model's modules, so only one thread may trace at a time.
TRACE_LOCK = threading.RLock()


class TraceTarget(NamedTuple):
    """A model and how to call it. `network` has its name and file, and no nodes."""

    backend: Backend
    model: TorchModule
    arguments: ForwardArguments
    network: Network
    locator: Locator
    has_values: bool
    describes_state: bool


def get_backend(model: TorchModule) -> Backend:
    """Return the backend of the stubs for a stub module, and otherwise that of the installed library."""
    backend: Backend | None = getattr(type(model), "stub_backend", None)
    if backend is not None:
        return backend
    from cnncalc.readers.torch.installed import BACKEND

    return BACKEND


def _create_input(bindings: Bindings, inputs: Mapping[str, Result], marker: InputMarker) -> TorchTensor:
    """Return a copy of the marker's example for each sample of the batch, or else a stand-in."""
    result, example = inputs[marker.name], marker.example
    if example is None or example.shape[1:] != result.shape[1:]:
        stand_in = bindings.create_stand_in(result)
        if marker.is_row_major:
            bindings.strides.set_strides(stand_in, ROW_MAJOR)
        return stand_in
    tensor = example.expand(result.shape).clone()
    bindings.bind_computed(tensor, result, is_example=True)
    return tensor


def _call_model(target: TraceTarget, tracer: Any, inputs: Mapping[str, Result]) -> tuple[Any, BaseException | None]:
    """Run the forward pass under `tracer`, and return its result and the exception that it raised."""
    arguments = [list(target.arguments.positional), dict(target.arguments.named)]
    positional, named = map_leaves(partial(_create_input, tracer.bindings, inputs), InputMarker, arguments)
    tracer.scopes.outermost_frame = sys._getframe()
    try:
        with tracer:
            set_training_mode(tracer.registry.inventory, tracer.builder.skips_fusion)
            return target.model(*positional, **named), None
    except TraceStopped:
        return None, None
    except SpecError:
        raise
    except HandlerError as error:
        help = "this is a bug in cnncalc; please report it with the line shown"
        raise make_model_error(str(error), target.network.file, help, find_exception_span(error)) from error
    except (Exception, SystemExit) as error:
        if tracer.stop_row:  # the model's code caught TraceStopped, and failed later
            return None, None
        return None, error
    finally:
        # Otherwise this frame and all that it refers to would wait for the cycle collector.
        tracer.scopes.outermost_frame = None
        tracer.registry.undo_writes()


def _collect_outputs(target: TraceTarget, tracer: Tracer, returned: object) -> list[Result]:
    if tracer.stop_row:
        return [tracer.stop_row]
    operands = map(tracer.bindings.convert, iterate_tensors(target.backend, returned))
    outputs = [operand for operand in operands if isinstance(operand, Result)]
    if not outputs:
        message = "the forward pass returns no tensor that depends on its input"
        raise make_model_error(message, target.network.file, "return the result from `forward`")
    return outputs


def _account_for_unused_weights(tracer: Tracer, outputs: list[Result], file: str) -> list[Diagnostic]:
    """Append the rows of unused weights to the last of `outputs`, and return the warnings about them."""
    builder, registry = tracer.builder, tracer.registry
    builder.source_call = None
    parameters, buffers = unused_weights.find_unused_tensors(builder, registry)
    warnings = list(unused_weights.report_foreign_parameters(registry, file))
    if tracer.stop_row:
        # The output of the stop row is unknown, so the rows follow its input.
        source_index = builder.nodes[tracer.stop_row.index].inputs[0]
        outputs.append(Result(source_index, builder.tensors[source_index]))
    else:
        warnings += unused_weights.report_uncalled_modules(registry, tracer.scopes.called_ids, parameters, file)
    outputs[-1] = unused_weights.add_unused_rows(builder, registry, parameters, buffers, outputs[-1])
    return warnings


def _is_attention_weight_used(graph: ImportedGraph) -> bool:
    """Return whether the model uses the attention weights of a fused `attention` layer, which does not compute them."""
    nodes = graph.builder.nodes
    indices = {
        index
        for index in graph.builder.removable_indices
        if isinstance(layer := nodes[index].layer, Opaque) and layer.function == ATTENTION_WEIGHTS
    }
    if not indices:
        return False
    return not indices.isdisjoint([*graph.outputs, *(source for node in nodes for source in node.dependencies)])


def _describe_exception(error: BaseException, file: str) -> Diagnostic:
    message = f"the forward pass raised {type(error).__name__}: {error}"
    help = "check --input, and the line shown"
    if isinstance(error, IncompatibleViewError):
        message = str(error)
        help = "use `.reshape(...)`, or call `.contiguous()` before `.view(...)`"
    return Diagnostic("bad-model", message, find_exception_span(error), help=(help,), file=file)


def _trace_once(target: TraceTarget, options: TraceOptions, locate: bool, fuses_attention: bool) -> ImportedGraph:
    """Trace the model, and leave it as it was."""
    backend, network = target.backend, target.network
    builder = Builder(options.dynamic_shapes, options.training)
    inputs = {name: builder.add_input(name, tensor) for name, tensor in options.inputs.items()}
    inventory = Inventory(backend, target.model)
    locates_all = locate or options.dynamic_shapes or options.training
    scopes = ScopeStack(inventory, target.locator, locates_all)
    interceptor = ModuleInterceptor(inventory, scopes)
    diagnostics = []
    with TRACE_LOCK, ExitStack() as exit_stack:
        snapshot = exit_stack.enter_context(isolate_model(inventory, target.arguments, interceptor.wrap_forward))
        exit_stack.enter_context(backend.torch.set_grad_enabled(options.training))
        registry = TensorRegistry(
            inventory, builder.nodes, snapshot.tensors, target.has_values, scopes.find_caller_span
        )
        bindings = Bindings(builder, registry, scopes)
        recorder = None
        if options.training:
            recorder = TrainingRecorder(bindings)
            recorder.track_autocast(exit_stack)
        tracer = create_tracer(bindings, fuses_attention, recorder)
        if not locates_all:
            interceptor.layer_cache = LayerCache(tracer)
        returned, error = _call_model(target, tracer, inputs)
        if error is None:
            outputs = _collect_outputs(target, tracer, returned)
            diagnostics = _account_for_unused_weights(tracer, outputs, network.file)
        else:
            outputs = [Result(len(builder.nodes) - 1, builder.tensors[-1])]
        if recorder:
            recorder.finish()
        if target.describes_state:
            state_shapes, state_aliases = inventory.describe_state()
            network = network._replace(state_shapes=state_shapes, state_aliases=state_aliases)

    if not builder.first_error:
        if error is not None:
            diagnostics = [_describe_exception(error, network.file)]
        for index in tracer.batch_squeezes:
            restore_batch_axis(builder, index)
    is_truncated = error is not None and not diagnostics
    footnotes = tuple(filter(None, (replacement.footnote for replacement in inventory.replacements.values())))
    network = network._replace(import_diagnostics=tuple(diagnostics), footnotes=footnotes, is_truncated=is_truncated)
    return ImportedGraph(builder, [output.index for output in outputs], network, partial(_trace, target))


def _trace(target: TraceTarget, options: TraceOptions, locate: bool = False) -> ImportedGraph:
    graph = _trace_once(target, options, locate, fuses_attention=True)
    if _is_attention_weight_used(graph):
        return _trace_once(target, options, locate, fuses_attention=False)
    return graph


def _measure_progress(graph: ImportedGraph) -> float:
    """Return the number of nodes before the first error, or infinity if there is none."""
    shape_error = graph.builder.first_error
    if not shape_error and all(diagnostic.severity != "error" for diagnostic in graph.network.import_diagnostics):
        return inf
    if shape_error is None or shape_error.code == "rank-mismatch":
        return graph.builder.valid_node_count - 0.5
    return graph.builder.valid_node_count


def _trace_best_inputs(
    target: TraceTarget, inputs: Mapping[str, Tensor], may_include_batch: bool, locate: bool
) -> ImportedGraph:
    """Trace with sizes that exclude the batch axis, unless the model gets further if they include it.

    After an error, the trace is repeated with source locations.
    """
    graph = _trace(target, TraceOptions(inputs), locate)
    if _measure_progress(graph) == inf:
        return graph
    if may_include_batch and all(tensor.rank > 2 for tensor in inputs.values()):
        shorter = {
            name: create_input_tensor(tensor.shape[2:], CHANNELS_FIRST, tensor.dtype) for name, tensor in inputs.items()
        }
        alternative = _trace(target, TraceOptions(shorter))
        # PyTorch's layers also accept one sample without a batch axis, which must not be taken for a batch.
        if _measure_progress(alternative) > _measure_progress(graph) and not alternative.builder.used_batch_as_channels:
            inputs = shorter
    return _trace(target, TraceOptions(inputs), locate=True)


def _find_class_names(model: TorchModule) -> tuple[str, ...]:
    """Return the class names that a Hugging Face or Ultralytics model, or one with a `classes` list, carries."""
    attributes = vars(model)
    config_attributes = getattr(attributes.get("config"), "__dict__", {})
    candidates = config_attributes.get("id2label"), attributes.get("names"), attributes.get("classes")
    names = next((candidate for candidate in candidates if isinstance(candidate, dict | list | tuple)), ())
    if isinstance(names, dict):
        names = [names.get(index) for index in range(len(names))]
    if not all(isinstance(name, str) for name in names):
        return ()
    if all(name in (f"LABEL_{index}", str(index)) for index, name in enumerate(names)):
        return ()
    return tuple(names)


def read_module(
    model: TorchModule,
    overrides: Sequence[str] = (),
    *,
    name: str,
    file: str,
    examples: ForwardArguments | None = None,
    locator: Locator | None = None,
    has_values: bool = True,
    inputs: Mapping[str, Tensor] | None = None,
    weights: Mapping[str, Any] | None = None,
    locate: bool = False,
    describes_state: bool = True,
) -> ImportedGraph:
    """Trace `model`, a module of the installed PyTorch or of the stubs.

    Args:
        overrides: The values of `--input`. They take precedence over `examples`.
        examples: Arguments for `forward`, whose tensors have a batch axis.
        locator: It has recorded where the model's modules were constructed.
        has_values: Whether the parameters have been initialized.
        inputs: The input tensors by name, in place of `overrides` and `examples`.
        weights: Arrays by state-dict name, which are loaded into the model first.
        locate: Give every node a source location, even if there is no error.
        describes_state: Fill `Network.state_shapes` and `state_aliases`.
    """
    backend = get_backend(model)
    if weights is not None:
        load_weights(backend, model, weights, file)
    if inputs is None and examples and not overrides:
        inputs, arguments = convert_examples(backend, model, examples)
    else:
        inputs = inputs or parse_inputs(backend, model, overrides, file)
        arguments = create_markers(model, list(inputs))
        if examples:
            arguments = arguments._replace(named={**arguments.named, **examples.named})
    if not inputs:
        raise make_model_error("no input was given", file, "pass a shape such as (3, 224, 224), or an example tensor")
    network = Network(name, (), (), file=file, origin=PYTORCH, labels=_find_class_names(model))
    has_values = has_values or weights is not None
    target = TraceTarget(backend, model, arguments, network, locator or Locator(), has_values, describes_state)
    return _trace_best_inputs(target, inputs, bool(overrides), locate)
