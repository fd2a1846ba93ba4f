"""Derives each layer's sizes and counts step by step, by running its own rules on Terms."""

import re
from collections import Counter
from math import prod
from typing import NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir import fields
from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import AXIS_NAMES, Shape, format_shape, get_axis_names
from cnncalc.ir.symbolic import is_symbolic
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.terms import create_term, to_term
from cnncalc.ir.weights import BIASES, BUFFERS, WEIGHTS, WeightSpec
from cnncalc.ir.window import Window, compute_same_padding
from cnncalc.ops.windowed import Geometry, Windowed
from cnncalc.support.formatting import format_count
from cnncalc.support.literals import Value

_SPATIAL_SYMBOLS = tuple(tuple(name[0].upper() for name in names) for names in AXIS_NAMES)


class DerivationStep(NamedTuple):
    label: str
    expression: str  # with the layer's numbers
    value: int
    note: str = ""
    formula: str = ""  # the same expression in symbols; empty if it has no arithmetic, or if `value` is symbolic


def create_step(label: str, result: int, note: str = "") -> DerivationStep:
    term = to_term(result)
    formula = ""
    if term.formula != term.text and not re.fullmatch(r"\w+", term.formula) and not is_symbolic(term.value):
        formula = re.sub(r"\b(\d+)·(?=[a-z]\b)", r"\1", term.formula)
    return DerivationStep(label, term.text, term.value, note, formula)


def _get_axis_symbols(x: Tensor) -> list[str]:
    """Return what formulas call the size on each axis of `x`."""
    if x.is_feature_map and x.rank < len(AXIS_NAMES) + 2:
        symbols = ["B", *_SPATIAL_SYMBOLS[x.rank - 2]]
        symbols.insert(x.feature_axis, "C")
        return symbols
    return {2: ["B", "N"], 3: ["B", "T", "C"]}.get(x.rank) or [f"n{axis}" for axis in range(x.rank)]


def _to_term_tensor(x: Tensor, suffix: str = "") -> Tensor:
    return x.with_shape(
        tuple(create_term(size, symbol + suffix) for size, symbol in zip(x.shape, _get_axis_symbols(x)))
    )


def _to_term_value(value: Value, symbol: str, suffixes: tuple[str, ...]) -> Value:
    """Return a field's `value` with Terms for its sizes. Unequal items of a tuple get one of `suffixes` each."""
    if value is None or isinstance(value, str) or (isinstance(value, int) and value < 0):
        return value
    if not isinstance(value, tuple):
        return create_term(value, symbol)
    if len(value) != len(suffixes):
        if len(value) == 2:
            suffixes = ("before", "after")
        else:
            suffixes = tuple(map(str, range(1, len(value) + 1)))
    is_uniform = len(set(value)) == 1
    return tuple(
        _to_term_value(item, symbol if is_uniform else f"{symbol}_{suffix}", ())
        for item, suffix in zip(value, suffixes)
    )


def _convert_to_terms(row: Row) -> tuple[Layer, tuple[Tensor, ...]]:
    """Return the layer and the operands of `row` with a Term for each size."""
    layer = row.layer
    spatial_symbols = _SPATIAL_SYMBOLS[len(row.windows)]
    term_values = {
        name: _to_term_value(value, layer.fields[name].symbol or name, spatial_symbols)
        for name, value in layer.get_field_values().items()
        if layer.fields[name].type.symbol_minimum is not None or layer.fields[name].type is fields.INTEGER
    }
    if len(row.operands) > 1:
        suffixes = [f"_{number}" for number in range(1, len(row.operands) + 1)]
    else:
        suffixes = [""]
    return layer.replace(**term_values), tuple(map(_to_term_tensor, row.operands, suffixes))


def derive_shape(row: Row) -> list[DerivationStep]:
    """Return a step for each size of the output that the layer computes."""
    if not row.operands:
        return []
    layer, operands = _convert_to_terms(row)
    _, tensor, windows = layer.apply(*operands)
    input_shape, output_shape = row.input, tensor.display_shape
    if tensor.is_feature_map and (windows or tensor.shape[0] == 1):
        output_shape = output_shape[1 - tensor.rank :]
    elif len(output_shape) > 1:
        return _create_plain_shape_steps(input_shape, output_shape)
    steps = []
    if output_shape and (output_shape[0] != input_shape[0] or len(output_shape) != len(input_shape)):
        steps.append(create_step("channels" if len(output_shape) > 1 else "values", output_shape[0]))
    if isinstance(layer, Windowed):
        for axis_name, window in zip(get_axis_names(output_shape), windows):
            steps += _create_window_steps(layer, axis_name, window)
    elif output_shape[1:] != input_shape[1:]:
        steps += map(create_step, AXIS_NAMES[len(output_shape[1:])], output_shape[1:])
    return steps


def _create_plain_shape_steps(input_shape: Shape, output_shape: Shape) -> list[DerivationStep]:
    """Return the steps for an output that is not one feature map."""
    names = [f"axis {number}" for number in range(1, len(output_shape) + 1)]
    if len(output_shape) == 2:
        names = ["tokens", "features"]
    has_same_rank = len(input_shape) == len(output_shape)
    return [
        create_step(name, size)
        for axis, (name, size) in enumerate(zip(names, output_shape))
        if not has_same_rank or size != input_shape[axis]
    ]


def _create_window_steps(layer: Windowed, axis_name: str, window: Window) -> list[DerivationStep]:
    geometry = layer.get_geometry()
    mode = geometry.padding
    if not layer.has_sliding_windows:
        return [create_step(axis_name, window.output, f"as Keras's `{mode}`" if isinstance(mode, str) else "")]
    steps = []
    sides = f"{window.before} before and {window.after} after"
    if mode in ("same", "same_lower"):
        total = compute_same_padding(window.size, window.effective_kernel_size, window.stride)
        is_unpadded = window.before == window.after == 0
        steps.append(create_step(f"{mode} padding", total, "so none is added" if is_unpadded else sides))
    elif mode in ("causal", "full"):
        steps.append(create_step(f"{mode} padding", window.effective_kernel_size - 1, sides))
    return [*steps, create_step(axis_name, window.output, _describe_last_window(geometry, window))]


def _describe_last_window(geometry: Geometry, window: Window) -> str:
    if is_symbolic(to_term(window.overhang).value):
        return ""
    if geometry.ceil_mode and window.overhang > window.after:
        return f"the last window overhangs by {window.overhang - window.after}"
    if geometry.ceil_mode and window.overhang < window.after:
        return "a last window that would start in the padding is dropped"
    if window.overhang < 0:
        return f"rounding leaves {format_count(window.unread_count, 'position')} unread"
    return ""


def derive_receptive_field(report: Report, row: Row) -> list[DerivationStep]:
    """Return the steps of the receptive field, which grows by a window's extra taps, one total stride apart."""
    field = report.receptive_field_details[row.name]
    # After an error that leaves its output certain, a source has a tensor but no receptive field.
    source_fields = [
        report.receptive_field_details.get(report.network.nodes[source].name) for source in row.node.inputs
    ]
    if not field.local_size or not field.total_stride:
        return []
    if all(source is None or source.local_size == field.local_size for source in source_fields):
        return []
    note = "" if field.size else "through windows alone"
    if len(source_fields) > 1:
        default_note = "the union of the branches"
    else:
        default_note = "position by position"
    source = source_fields[0]
    steps_by_axis = []
    for axis, (size, total_stride) in enumerate(zip(field.local_size, field.total_stride)):
        steps = [create_step("receptive field", size, note or default_note)]
        if len(row.sliding_windows) == len(field.local_size) and source and source.local_size and source.total_stride:
            source_stride = source.total_stride[axis]
            if not isinstance(source_stride, float):
                window, jump = row.sliding_windows[axis], create_term(source_stride, "j")
                kernel = create_term(window.effective_kernel_size, "k" if window.dilation == 1 else "k_dilated")
                grown_size = create_term(source.local_size[axis], "r") + (kernel - 1) * jump
                if grown_size == size:
                    steps = [create_step("receptive field", grown_size, note)]
                if total_stride != source_stride:
                    steps.append(create_step("total stride", jump * create_term(window.stride, "s")))
        steps_by_axis.append(steps)
    if all(steps == steps_by_axis[0] for steps in steps_by_axis):
        return steps_by_axis[0]
    named_steps = zip(AXIS_NAMES[len(steps_by_axis)], steps_by_axis)
    return [step._replace(label=f"{step.label}, {name}") for name, steps in named_steps for step in steps]


def derive_counts(row: Row) -> list[DerivationStep]:
    """Return the steps of the weights, biases, buffers and MACs."""
    if row.is_input or row.layer.is_literal:
        return []
    layer, operands = _convert_to_terms(row)
    slots = layer.get_weight_specs(*operands)
    steps = []
    for role, count in ((WEIGHTS, row.weights), (BIASES, row.biases), (BUFFERS, row.buffers)):
        if sizes := [prod(_to_textbook_order(slot.shape)) for slot in slots if slot.role == role]:
            steps.append(create_step(role, sum(sizes), "" if count else _explain_zero_count(row, role)))
    if row.macs:
        steps.append(create_step("MACs", layer.count_macs(_to_term_tensor(row.tensor, "_out"), *operands)))
    return steps


def _explain_zero_count(row: Row, role: str) -> str:
    if role in row.node.weight_inputs:
        return "computed, and counted where they come from"
    if row.layer.is_fixed or (row.buffers and not any(slot.role == BUFFERS for slot in row.weight_specs)):
        return "fixed, so buffers and not parameters"
    return "shared, and counted at their owner"


def _to_textbook_order(shape: Shape) -> Shape:
    """Reorder a weight's `shape` from PyTorch's order to kernel, then inputs, then outputs."""
    return shape[2:] + shape[:2][::-1]


def format_parameter_derivation(slots: tuple[WeightSpec, ...]) -> str:
    """Return the parameter count of `slots` as textbooks write it: (3×3×3+1)×4."""
    weights, biases = ([slot.shape or (1,) for slot in slots if slot.role == role] for role in (WEIGHTS, BIASES))
    terms = [format_shape(_to_textbook_order(shape)) for shape in weights + biases]
    # Biases pair with weights from the end: a separable convolution's bias belongs to its pointwise step.
    if 0 < len(biases) <= len(weights):
        pairs = list(zip(weights[-len(biases) :], biases))
    else:
        pairs = []
    if pairs and all(len(bias) == 1 < len(weight) and bias[0] in weight[:2] for weight, bias in pairs):
        terms = terms[: len(weights) - len(pairs)]
        for (first, second, *kernel), (outputs,) in pairs:
            inputs = second if first == outputs else first
            terms.append(format_shape((f"({format_shape((*kernel, inputs))}+1)", outputs)))
    return "+".join(f"{count}×{term}" if count > 1 else term for term, count in Counter(terms).items())
