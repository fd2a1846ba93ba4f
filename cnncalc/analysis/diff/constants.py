"""Compares the values that are part of a network's definition. Trained values are not compared."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any
from zlib import crc32

from cnncalc.analysis.diff.fields import Edits
from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.weights import BUFFER, BUFFERS, LITERAL
from cnncalc.ops.constant import Constant

_MAX_SHOWN_VALUES = 9


def _summarize_values(arrays: Sequence[Any]) -> tuple[float, ...] | str:
    """Return a few values as a flat tuple, and more as a checksum."""
    import numpy as np

    array = np.concatenate([np.asarray(values, np.float32).ravel() for values in arrays])
    array = np.nan_to_num(array) + np.float32(0)  # the addition turns -0 into 0
    if array.size <= _MAX_SHOWN_VALUES:
        return tuple(float(str(value)) for value in array)
    return f"checksum {crc32(array.tobytes()):08x}"


def _get_fixed_values(row: Row, is_spec: bool) -> dict[str, Hashable]:
    """Return, by role, the values that a spec gives for `row`, or a model's literals and fixed weights, if known."""
    arrays = defaultdict(list)
    is_constant = isinstance(row.layer, Constant)
    for slot, weight in zip(row.weight_specs, row.node.weights):
        is_statistic = slot.role == BUFFERS and not is_constant
        if weight and weight.load and (is_spec or (weight.status in (LITERAL, BUFFER) and not is_statistic)):
            arrays[slot.role].append(weight.load())
    return {role: _summarize_values(role_arrays) for role, role_arrays in arrays.items()}


class ConstantOperands:
    """Describes the operands that a network computes without its inputs."""

    def __init__(self, report: Report) -> None:
        self.rows, self.is_spec = report.all_rows, report.network.is_spec
        self.depends_on_input = report.network.find_input_dependents()
        self._descriptions: dict[int, Hashable] = {}

    def describe_operands(self, row: Row) -> list[tuple[tuple[int, ...], Hashable]]:
        """Return the shape of each constant operand of `row`, and its values or a checksum of its computation."""
        indices = [index for index in row.node.value_sources if not self.depends_on_input[index]]
        if indices and not self._descriptions:
            for index, is_dependent in enumerate(self.depends_on_input):
                if not is_dependent:
                    self._descriptions[index] = self._describe_node(self.rows[index])
        return [(self.rows[index].tensor.shape, self._descriptions[index]) for index in indices]

    def _describe_node(self, row: Row) -> Hashable:
        if row.params:  # it is compared as a layer of its own
            return None
        if isinstance(row.layer, Constant) and row.layer.value is not None:
            return row.layer.value
        fixed_values = list(_get_fixed_values(row, self.is_spec).values())
        if isinstance(row.layer, Constant):
            return next(iter(fixed_values), None)
        computation = row.layer, fixed_values, [self._descriptions[index] for index in row.node.value_sources]
        return f"checksum {crc32(repr(computation).encode()):08x}"


def compare_fixed_values(before: Row, after: Row, are_specs: bool) -> Edits:
    """In a spec, absent values are random. A model's are only unknown, and so cannot be said to differ."""
    old_values, new_values = _get_fixed_values(before, are_specs), _get_fixed_values(after, are_specs)
    roles = old_values.keys() | new_values.keys() if are_specs else old_values.keys() & new_values.keys()
    pairs = {role: (old_values.get(role), new_values.get(role)) for role in sorted(roles)}
    return {role: (old, new) for role, (old, new) in pairs.items() if old != new}


def compare_constant_operands(
    old_operands: list[tuple[tuple[int, ...], Hashable]], new_operands: list[tuple[tuple[int, ...], Hashable]]
) -> Edits:
    """A constant of another shape, such as a mask for another input size, is a consequence and not a change."""
    for (old_shape, old_values), (new_shape, new_values) in zip(old_operands, new_operands):
        if old_shape == new_shape and old_values != new_values and None not in (old_values, new_values):
            return {"constant": (old_values, new_values)}
    return {}
