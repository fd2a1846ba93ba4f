"""Writes out the arithmetic that gives single output elements."""

from collections.abc import Iterable, Iterator
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from cnncalc.analysis.shape_inference import Row
from cnncalc.execute.filters import NO_INPUT, Filter, explain_missing_steps, get_divisors, get_filter, get_tap_indices
from cnncalc.execute.interpreter import NodeResult
from cnncalc.execute.store import Array
from cnncalc.ops.conv import ConvTranspose
from cnncalc.ops.pool import MaxPool

type ElementIndex = tuple[int, ...]  # the channel, then the position

MAX_DERIVED_ELEMENTS = 64  # of a larger output, only the first elements are derived by default
_FIRST_ELEMENT_COUNT = 3
_MAX_TERMS = 49  # of a longer sum, only the first terms are written
_FIRST_TERM_COUNT = 8
_MAX_SUBTOTALS = 4


class Subtotal(NamedTuple):
    label: str
    arithmetic: str
    value: float


class ElementDerivation(NamedTuple):
    element: ElementIndex
    arithmetic: str
    value: float
    subtotals: list[Subtotal]  # empty unless the filter has several entries
    subtotal_arithmetic: str  # the arithmetic with the subtotals in place of their terms
    filter: Filter
    window: Array  # (entries of the filter, *kernel), with 0 where a tap reads no input
    tap_indices: tuple[Array, ...]  # for each spatial axis, the input index of each tap

    @property
    def input_elements(self) -> frozenset[ElementIndex]:
        positions = (indices[indices != NO_INPUT].tolist() for indices in self.tap_indices)
        return frozenset(product(self.filter.input_channels, *positions))


def format_number(value: float) -> str:
    value = float(value) + 0.0  # turns -0.0 into 0.0
    if 1e-2 <= abs(value) < 1e9:
        return f"{value:.4f}".rstrip("0").rstrip(".")
    return f"{value:.3g}".replace("e-0", "e-")


def _format_operand(value: float) -> str:
    if value < 0:
        return f"({format_number(value)})"
    return format_number(value)


def _format_sum(values: Iterable[float]) -> str:
    return " + ".join(map(_format_operand, values)) or "0"


def _format_products(values: Array, weights: Array) -> str:
    """Write the dot product. In a long one, a single number replaces all terms after the first few."""
    values, weights = values.ravel(), weights.ravel()
    count = values.size if values.size <= _MAX_TERMS else _FIRST_TERM_COUNT
    terms = [f"{_format_operand(value)}×{_format_operand(weight)}" for value, weight in zip(values[:count], weights)]
    if count < values.size:
        terms.append(f"({values.size - count:,} more terms: {format_number(values[count:] @ weights[count:])})")
    return " + ".join(terms) or "0"


def _list_subtotals(channels: list[int], values: Array, kernels: Array) -> list[Subtotal]:
    count = len(channels) if len(channels) <= _MAX_SUBTOTALS else _MAX_SUBTOTALS - 1
    subtotals = [
        Subtotal(f"channel {channel}", _format_products(window, kernel), float((window * kernel).sum()))
        for channel, window, kernel in zip(channels[:count], values, kernels)
    ]
    if count < len(channels):
        subtotals.append(
            Subtotal(f"{len(channels) - count:,} more channels", "", float((values * kernels)[count:].sum()))
        )
    return subtotals


def _derive_separable(
    channels: list[int], values: Array, kernels: Array, scales: Array
) -> tuple[str, list[Subtotal], str]:
    """The depthwise sums are the subtotals, and the pointwise weights multiply them."""
    sums = (values * kernels).reshape(len(channels), -1).sum(1)
    subtotals = [
        Subtotal(f"depthwise, channel {channel}", _format_products(window, kernel), float(total))
        for channel, window, kernel, total in zip(channels[:_MAX_SUBTOTALS], values, kernels, sums)
    ]
    pointwise = _format_products(sums, scales)
    if len(channels) > _MAX_SUBTOTALS:
        return pointwise, subtotals, pointwise
    terms = (f"({subtotal.arithmetic})×{_format_operand(scale)}" for subtotal, scale in zip(subtotals, scales))
    return " + ".join(terms), subtotals, pointwise


def _derive_sum(
    row: Row, layer_filter: Filter, window: Array, has_input: Array, divisor: float | None
) -> tuple[str, list[Subtotal], str]:
    """Return the arithmetic before the bias, its subtotals, and the same arithmetic in terms of the subtotals."""
    channels, kernels, scales, _ = layer_filter
    if isinstance(row.layer, MaxPool):
        return f"max({', '.join(map(format_number, window[0][has_input]))})", [], ""
    if divisor is not None:
        return f"({_format_sum(window[0][has_input])}) / {format_number(divisor)}", [], ""
    if scales is not None and kernels is None:
        return f"({_format_sum(window.ravel())})×{_format_operand(scales[0])}", [], ""
    assert kernels is not None
    if scales is not None:
        return _derive_separable(channels, window, kernels, scales)
    if isinstance(row.layer, ConvTranspose):
        window, kernels = window[:, has_input], kernels[:, has_input]
    subtotals = []
    if len(channels) > 1 and window[0].size > 1:
        subtotals = _list_subtotals(channels, window, kernels)
    return _format_products(window, kernels), subtotals, _format_sum(subtotal.value for subtotal in subtotals)


def _add_bias_and_activation(arithmetic: str, row: Row, bias: float | None) -> str:
    if bias is not None:
        arithmetic += f" + {_format_operand(bias)} (bias)"
    if activation := row.layer.get_field_values().get("activation"):
        return f"{activation}({arithmetic})"
    return arithmetic


def derive_elements(
    row: Row, source: NodeResult, result: NodeResult, elements: Iterable[ElementIndex] | None = None
) -> Iterator[ElementDerivation]:
    """Derive `elements`. The default is all those of a small output, and the first few of a large one.

    Yields nothing for a layer that `explain_missing_steps` rejects.
    """
    if explain_missing_steps(row, source):
        return
    x, y = source.values, result.values
    if elements is None:
        elements = islice(np.ndindex(*y.shape), y.size if y.size <= MAX_DERIVED_ELEMENTS else _FIRST_ELEMENT_COUNT)
    tap_tables, divisors = get_tap_indices(row), get_divisors(row)
    for element in elements:
        channel, position = element[0], element[1:]
        layer_filter = get_filter(row, result, channel)
        if layer_filter is None:
            continue
        tap_indices = tuple(table[index] for table, index in zip(tap_tables, position))
        has_input = np.ones((), bool)
        for indices in tap_indices:
            has_input = has_input[..., None] & (indices != NO_INPUT)
        window = np.where(has_input, x[np.ix_(layer_filter.input_channels, *tap_indices)], 0)
        divisor = None if divisors is None else divisors[position]
        with np.errstate(all="ignore"):
            arithmetic, subtotals, subtotal_arithmetic = _derive_sum(row, layer_filter, window, has_input, divisor)
        yield ElementDerivation(
            element,
            _add_bias_and_activation(arithmetic, row, layer_filter.bias),
            float(y[element]),
            subtotals,
            _add_bias_and_activation(subtotal_arithmetic, row, layer_filter.bias),
            layer_filter,
            window,
            tap_indices,
        )
