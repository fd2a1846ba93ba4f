"""Writes a network as the source of a Keras functional model."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.shape import CHANNELS_LAST
from cnncalc.ops.activation import Prelu
from cnncalc.ops.conv import DepthwiseConv, SeparableConv
from cnncalc.render.labels import get_title
from cnncalc.writers.axes import get_exported_axis, move_axis
from cnncalc.writers.code import (
    UnsupportedExportError,
    find_emitter,
    format_docstring,
    format_shape_comment,
    iterate_literal_weights,
    prepend_helpers,
    split_by_filter,
    uses_module,
    write_layers,
)
from cnncalc.writers.identifiers import name_layers, name_variables
from cnncalc.writers.keras import array_ops, elementwise, spatial
from cnncalc.writers.keras.emission import NamedLayer
from cnncalc.writers.keras.helpers import HELPERS
from cnncalc.writers.normalization import normalize_for_export
from cnncalc.writers.syntax import LINE_WIDTH, Call, Code, add_comment, format_expression, format_statement, make_call

if TYPE_CHECKING:
    from cnncalc.execute.store import Array

_EMITTERS = {**array_ops.EMITTERS, **elementwise.EMITTERS, **spatial.EMITTERS}
# The layer types whose emitters handle any axis.
_ANY_AXIS_TYPES = ("permute", "slice", "concat", "reduce", "flip", "roll")


def _move_first_axis_last(array: Array) -> Array:
    return array.transpose(move_axis(array.ndim, 0, -1))


def _convert_weight(row: Row, weight_index: int, array: Array) -> Array:
    """Convert a weight from PyTorch's axis order to that of Keras."""
    layer = row.layer
    if layer.family in ("attention", "recurrent"):
        raise UnsupportedExportError(f"way to take these {get_title(layer)} weights as they are written")
    if isinstance(layer, Prelu):
        if array.ndim == 1:
            return array.reshape(*[1] * (len(row.input) - 1), -1)
        return _move_first_axis_last(array) if row.tensor.is_feature_map else array
    if layer.family == "token" or array.ndim == 1:
        return array
    kernel = array.transpose(*range(2, array.ndim), 1, 0)
    if weight_index == 0 and isinstance(layer, DepthwiseConv | SeparableConv) and len(row.input) < 4:
        return kernel.reshape(*array.shape[2:], row.input[0], -1)
    return kernel


def _iterate_variables(row: Row) -> Iterator[tuple[int, Array]]:
    """Yield the index in the Keras layer's `weights`, and the values, of each weight that the spec gives."""
    for weight_index, array in iterate_literal_weights(row):
        if not row.layer.get_field_values().get("connections"):
            yield weight_index, _convert_weight(row, weight_index, array)
            continue
        is_bias = weight_index > 0
        for filter_index, values in enumerate(split_by_filter(row, is_bias, array)):
            if not is_bias:
                values = _move_first_axis_last(values)[..., None]
            yield filter_index * len(row.weight_specs) + weight_index, values


def _check_expressible(row: Row) -> None:
    """Keras layers preserve the batch axis, and most act on the last axis."""
    layer, x = row.layer, row.operands[0]
    if any(tensor.batch_axis != 0 or tensor.shape[:1] != (1,) for tensor in (*row.operands, row.tensor)):
        raise UnsupportedExportError("way to change the batch axis")
    if row.node.weight_inputs or 0 < row.parameter_counts.frozen < row.params:
        raise UnsupportedExportError("layer whose weights are computed, or partly frozen")
    if layer.layer_type not in _ANY_AXIS_TYPES and layer.axis is not None:
        axes = [get_exported_axis(x, axis, CHANNELS_LAST) for axis in layer.resolve_axes(x)]
        if axes != [x.rank - 1]:
            raise UnsupportedExportError(f"{get_title(layer)} on this axis")
    if layer.family == "merge" and len({tensor.channel_axis == 1 for tensor in row.operands if tensor.rank > 2}) > 1:
        raise UnsupportedExportError("way to join a feature map and a tensor that is not one")


class _FunctionBuilder:
    """Collects the statements that build the model, and those that assign the spec's weights."""

    def __init__(self, report: Report) -> None:
        self.layer_names = name_layers(report.network, ["keras", "layers", "ops", "layer", *HELPERS])
        self.variables = name_variables(report.network, self.layer_names)
        self.shared_indices = {row.owner_index for row in report.layers}
        self.constructors: dict[int, Call] = {}
        self.lines: list[str] = []
        self.weight_lines: list[str] = []
        for variable, name, tensor in zip(self.variables, self.layer_names, report.network.input_tensors.values()):
            keras_input = make_call("keras.Input", tensor.get_display_shape(CHANNELS_LAST), name=name)
            self.lines += format_statement(4, f"{variable} = ", keras_input)

    def add_layer(self, index: int, row: Row) -> None:
        emit = find_emitter(row, _EMITTERS)
        _check_expressible(row)
        x, *others = (self.variables[source] for source in row.node.inputs)
        steps = emit(row.layer, row, others)
        for step in steps:
            if isinstance(step, NamedLayer):
                lines = self._format_named_layer(index, row, step.constructor, step.build_argument(x))
            else:
                lines = list(format_statement(4, f"{self.variables[index]} = ", step(x)))
            if step is steps[-1]:
                lines = add_comment(lines, format_shape_comment(row.tensor, CHANNELS_LAST))
            self.lines += lines
            x = self.variables[index]
        weights = f"model.get_layer({format_expression(self.layer_names[index])}).weights"
        for variable_index, values in _iterate_variables(row):
            assignment = make_call(f"{weights}[{variable_index}].assign", make_call("ops.array", values.tolist()))
            self.weight_lines += format_statement(4, "", assignment)

    def _format_named_layer(self, index: int, row: Row, constructor: Call, argument: object) -> list[str]:
        """Construct and call the layer, or call the layer whose weights it shares."""
        name, target = self.layer_names[index], f"{self.variables[index]} = "
        if row.owner_index is not None:
            if row.has_own_biases or self.constructors.get(row.owner_index) != constructor:
                raise UnsupportedExportError("way to share weights between layers that differ")
            return list(format_statement(4, target, make_call(f"shared_{self.layer_names[row.owner_index]}", argument)))
        self.constructors[index] = constructor
        keywords = list(constructor.keywords)
        if row.layer.is_fixed or row.parameter_counts.frozen:
            keywords.append(("trainable", False))
        constructor = constructor._replace(keywords=(*keywords, ("name", name)))
        line = f"    {target}{format_expression(constructor)}({format_expression(argument)})"
        variable = "layer"
        if index in self.shared_indices:
            variable = f"shared_{name}"
        elif len(line) <= LINE_WIDTH:
            return [line]
        return [
            *format_statement(4, f"{variable} = ", constructor),
            *format_statement(4, target, make_call(variable, argument)),
        ]


def _unwrap_single(variables: list[Code]) -> object:
    return variables if len(variables) > 1 else variables[0]


def write(report: Report) -> str:
    """Return a file with a function `build` that returns the model."""
    report = normalize_for_export(report)
    network, builder = report.network, _FunctionBuilder(report)
    write_layers(report, "Keras", builder.add_layer)
    inputs = builder.variables[: len(network.inputs)]
    outputs = [builder.variables[index] for index in network.outputs]
    name = re.sub(r"[^A-Za-z0-9]+", "_", network.name).strip("_").lower()[:40] or "model"
    model = make_call("keras.Model", _unwrap_single(inputs), _unwrap_single(outputs), name=name)
    final_lines = list(format_statement(4, "return ", model))
    if builder.weight_lines:
        final_lines = [*format_statement(4, "model = ", model), *builder.weight_lines, "    return model"]
    code = prepend_helpers("\n".join(["def build():", *builder.lines, *final_lines]), HELPERS)
    imports = ["import keras"]
    if modules := [module for module in ("layers", "ops") if uses_module(code, module)]:
        imports.append(f"from keras import {', '.join(modules)}")
    return "\n".join([*format_docstring(report, CHANNELS_LAST), "", *imports, "", "", code, ""])
