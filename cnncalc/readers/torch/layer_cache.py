"""Memoizes the traces of PyTorch's own layers, which make up most of a model's calls.

The first call of a layer with given settings, weight shapes and input type runs its `forward`. If that adds one node,
an equal call later, in this trace or another, appends the same layer without running PyTorch's Python code again.
"""

from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any, NamedTuple

from cnncalc.ir.layer import Layer
from cnncalc.ir.network import Node
from cnncalc.ir.shape import Shape
from cnncalc.ir.tensor import Tensor
from cnncalc.readers.common.builder import Result
from cnncalc.readers.torch.backend import TorchCallable, TorchModule, TorchTensor
from cnncalc.readers.torch.functions import parse_names
from cnncalc.readers.torch.tracer import Tracer

_MAX_TEMPLATES = 8192
# The result of their `forward` depends only on their public attributes and on their own tensors.
CACHEABLE_CLASS_NAMES = parse_names("""
    Conv1d Conv2d Conv3d Linear BatchNorm1d BatchNorm2d BatchNorm3d GroupNorm LayerNorm ReLU ReLU6 LeakyReLU SiLU GELU
    Hardswish Hardsigmoid Sigmoid Tanh MaxPool2d AvgPool2d AdaptiveAvgPool2d Dropout
""")


class LayerTemplate(NamedTuple):
    """The node that a call added. `weight_positions` index the module's parameters followed by its buffers."""

    layer: Layer
    output: Tensor
    weight_positions: tuple[int, ...]
    is_in_place: bool
    output_strides: Shape | None


_templates: dict[Hashable, LayerTemplate] = {}


# By a module's class and its number of attributes: a function that reads the public ones from its `__dict__`.
_setting_getters: dict[tuple[type, int], Callable[[dict[str, Any]], Hashable]] = {}


def _create_key(module: TorchModule, input: Tensor, tensors: tuple[TorchTensor, ...]) -> tuple[object, ...]:
    """Return all that determines the layer of a call. Raises KeyError if `module` has unusual attributes."""
    module_class, attributes = type(module), module.__dict__
    get_settings = _setting_getters.get((module_class, len(attributes)))
    if get_settings is None:
        get_settings = itemgetter(*[name for name in attributes if name[0] != "_" and name != "forward"])
        _setting_getters[module_class, len(attributes)] = get_settings
    shapes = [tensor is not None and tensor.shape for tensor in tensors]
    return module_class, module_class.forward, get_settings(attributes), input, *shapes


class LayerCache:
    """Replays or records the calls of cacheable layers for one trace."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._bindings, self._builder, self._scopes = tracer.bindings, tracer.builder, tracer.scopes
        self._suspend_tracing = tracer.backend.suspend_tracing

    def call_layer(
        self, module: TorchModule, forward: TorchCallable, input: TorchTensor, call_module: Callable[..., Any]
    ) -> Any:
        """Return the output of `module` for `input`, by a template if there is one and else by `call_module`."""
        bindings, attributes = self._bindings, module.__dict__
        source = bindings.stand_ins.get(id(input))
        has_writes = bindings.aliases.stale_keys or bindings.has_rebound_weights or bindings.registry.has_backups
        if source is None or has_writes or self._tracer.stop_row:
            return call_module(module, forward, input)
        tensors = (*attributes["_parameters"].values(), *attributes["_buffers"].values())
        strides = bindings.strides
        key: tuple[object, ...] | None
        with self._suspend_tracing():
            try:
                key = _create_key(module, source.tensor, tensors), strides.is_enabled, strides.get_strides(input)
                template = _templates.get(key)
            except KeyError, TypeError, RuntimeError:  # an unusual or unhashable setting, or a lazy tensor
                key = template = None
            if template is not None and (output := self._replay(template, module, input, source, tensors)) is not None:
                return output
        node_count = len(self._builder.nodes)
        output = call_module(module, forward, input)
        if key is not None and len(self._builder.nodes) == node_count + 1:
            self._record(key, source, tensors, output)
        return output

    def _replay(
        self,
        template: LayerTemplate,
        module: TorchModule,
        input: TorchTensor,
        source: Result,
        tensors: tuple[TorchTensor, ...],
    ) -> TorchTensor | None:
        """Append the node of `template`. Return None if one of its weights is not a registered tensor of the model."""
        bindings, create_weight = self._bindings, self._bindings.registry.create_weight
        layer, output, weight_positions, is_in_place, output_strides = template
        weights = tuple([create_weight(tensors[position]) for position in weight_positions])
        if None in weights:
            return None
        name, group = self._scopes.begin_layer(self._builder, module)
        result = self._builder.append_node(
            Node(name, layer, (source.index,), group, True, None, weights, is_in_place), output
        )
        if not is_in_place:
            stand_in = bindings.create_stand_in(result)
            bindings.strides.set_strides(stand_in, output_strides)
            return stand_in
        bindings.stand_ins[id(input)] = result
        bindings.aliases.record_write(id(input), result)
        return input

    def _record(self, key: Hashable, source: Result, tensors: tuple[TorchTensor, ...], output: object) -> None:
        builder = self._builder
        node, result = builder.nodes[-1], self._bindings.stand_ins.get(id(output))
        if result is None or node.layer is None or node.inputs != (source.index,) or node.span:
            return
        if builder.first_error or builder.source_op_ids[-1] in builder.unsupported_settings:
            return
        positions = {id(tensor): position for position, tensor in enumerate(tensors)}
        identities: list[Any] = [weight and weight.identity for weight in node.weights]
        if all(identity in positions for identity in identities):
            if len(_templates) >= _MAX_TEMPLATES:
                _templates.clear()
            weight_positions = tuple(positions[identity] for identity in identities)
            strides = self._bindings.strides.get_strides(output)
            _templates[key] = LayerTemplate(node.layer, result.tensor, weight_positions, node.is_in_place, strides)
