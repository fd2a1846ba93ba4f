"""Accounts for the weights that a forward pass did not use, and for those that it used but the model does not own."""

from collections import Counter
from collections.abc import Hashable, Iterator

from cnncalc.ir.weights import BUFFER, FROZEN, TRAINED, Weight
from cnncalc.readers.common.builder import Builder, Initializer, Result
from cnncalc.readers.torch.backend import TorchTensor
from cnncalc.readers.torch.inventory import NamedTensors
from cnncalc.readers.torch.tensor_registry import TensorRegistry
from cnncalc.support.diagnostics import Diagnostic
from cnncalc.support.formatting import format_abbreviated_list, format_count

_OTHER_BUFFERS = "other_buffers"


def _get_base_identity(identity: Hashable) -> Hashable:
    """Return the identity of the weight of which `identity` may be a part."""
    while isinstance(identity, tuple) and len(identity) == 3:
        identity = identity[0]
    return identity


def find_unused_tensors(
    builder: Builder, registry: TensorRegistry
) -> tuple[dict[str, TorchTensor], dict[str, TorchTensor]]:
    """Return the unused parameters and buffers by name, without batch norm's `num_batches_tracked`."""
    used_identities = {
        _get_base_identity(weight.identity) for node in builder.nodes for weight in node.weights if weight
    }
    is_lazy = registry.backend.torch.nn.parameter.is_lazy

    def select_unused(tensors: NamedTensors) -> dict[str, TorchTensor]:
        unused = (entry for key, entry in tensors.items() if key not in used_identities)
        return {
            name: tensor
            for name, tensor in unused
            if not name.endswith("num_batches_tracked") and not is_lazy(tensor) and tensor.numel()
        }

    return select_unused(registry.parameters), select_unused(registry.buffers)


def add_unused_rows(
    builder: Builder,
    registry: TensorRegistry,
    parameters: dict[str, TorchTensor],
    buffers: dict[str, TorchTensor],
    output: Result,
) -> Result:
    """Append an `idle` layer to `output` for each top-level member with unused weights, and return the last one."""
    parameter_counts: Counter[tuple[str, str, str]] = Counter()
    for name, tensor in parameters.items():
        status = TRAINED if tensor.requires_grad else FROZEN
        parameter_counts[name.partition(".")[0], status, registry.get_stored_dtype(tensor)] += tensor.numel()
    members = {member for member, _, _ in parameter_counts}
    buffer_counts: Counter[str] = Counter()
    for name, tensor in buffers.items():
        member = name.partition(".")[0]
        buffer_counts[member if member in members else _OTHER_BUFFERS] += tensor.numel()
    if _OTHER_BUFFERS in buffer_counts:
        parameter_counts[_OTHER_BUFFERS, TRAINED, "float32"] = 0

    for identity, count in parameter_counts.items():
        member, status, dtype = identity
        buffer_count = buffer_counts.pop(member, 0)
        weights = (Weight(identity, status, count, dtype), Weight((member, BUFFER), BUFFER, buffer_count))
        arrays = [Initializer(weight, (weight.size,)) for weight in weights if weight.size]
        builder.begin_operation(member)
        output = builder.add("idle", output, weights=arrays, count=count, buffers=buffer_count)
    return output


def report_foreign_parameters(registry: TensorRegistry, file: str) -> Iterator[Diagnostic]:
    """Yield a warning for parameters in a plain list or dict, and one for those that `forward` creates."""
    remaining = dict(registry.foreign_parameters)
    if not remaining:
        return
    counts: Counter[str] = Counter()
    for path, value in registry.inventory.iterate_unregistered():
        candidates = value.parameters() if isinstance(value, registry.backend.torch.nn.Module) else [value]
        for candidate in candidates:
            if id(candidate) in remaining:
                counts[path] += remaining.pop(id(candidate)).numel()
    for path, count in counts.items():
        yield Diagnostic(
            "unregistered-layer",
            f"{path} is a plain list or dict, so the model does not register its {format_count(count, 'parameter')}",
            help=("use nn.ModuleList, nn.ModuleDict or nn.ParameterList",),
            notes=("they are not counted here, and would not be trained, saved or moved to a GPU",),
            file=file,
        )
    if remaining:
        count = sum(tensor.numel() for tensor in remaining.values())
        yield Diagnostic(
            "built-in-forward",
            f"the forward pass uses {format_count(count, 'parameter')} that the model does not register",
            registry.foreign_parameter_span,
            help=("build the layer in `__init__`",),
            notes=(
                "a layer that is built in `forward` gets new random weights at each call; they are not counted here",
            ),
            file=file,
        )


def report_uncalled_modules(
    registry: TensorRegistry, called_ids: set[int], unused_parameters: dict[str, TorchTensor], file: str
) -> Iterator[Diagnostic]:
    """Yield a warning for the modules with parameters that never ran, except for auxiliary training heads."""
    if not unused_parameters:
        return
    uncalled_paths = {paths[0] for key, paths in registry.inventory.paths.items() if key not in called_ids}
    owner_paths = dict.fromkeys(name.rpartition(".")[0] for name in unused_parameters)
    paths = [path for path in owner_paths if path in uncalled_paths and "aux" not in path.lower()]
    if paths:
        verb = "are" if len(paths) > 1 else "is"
        yield Diagnostic(
            "never-called",
            f"{format_abbreviated_list(paths)} {verb} never called in eval mode",
            help=("call it in `forward`, or remove it; its parameters are counted as unused",),
            file=file,
        )
