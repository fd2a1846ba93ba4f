"""The parameters that a convolution's input and output would need without shared weights, or without windows."""

from typing import NamedTuple

from cnncalc.analysis.explain import format_parameter_derivation
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.shape import format_shape
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import WEIGHTS, WeightSpec
from cnncalc.ops.contraction import Dense
from cnncalc.ops.conv import Convolution


class Alternative(NamedTuple):
    """One type of layer that maps the input to the output."""

    title: str
    derivation: str  # the derivation of `params`
    weights: int
    params: int


class Comparison(NamedTuple):
    row: Row
    conv: Alternative
    locally_connected: Alternative
    dense: Alternative
    dense_with_units: Alternative | None  # a dense layer of a given width


def _count_slots(title: str, slots: tuple[WeightSpec, ...]) -> Alternative:
    weight_count = sum(slot.size for slot in slots if slot.role == WEIGHTS)
    return Alternative(title, format_parameter_derivation(slots), weight_count, sum(slot.size for slot in slots))


def _count_dense(title: str, input_count: int, units: int, bias: bool) -> Alternative:
    return _count_slots(title, Dense(units=units, bias=bias).get_weight_specs(Tensor((1, input_count))))


def _count_locally_connected(macs: int, output_count: int, bias: bool) -> Alternative:
    """With no weight used twice, there is one weight for each multiplication."""
    params = macs + output_count if bias else macs
    if params % output_count == 0:
        derivation = format_shape((params // output_count, output_count))
    elif bias:
        derivation = f"{macs}+{output_count}"
    else:
        derivation = str(macs)
    return Alternative("locally connected", derivation, macs, params)


def compare_with_dense(row: Row, units: int | None = None) -> Comparison | None:
    """Return None unless `row` is a convolution. Each alternative has biases if the convolution has.

    `units` adds a dense layer of that width.
    """
    layer = row.layer
    if not isinstance(layer, Convolution):
        return None
    input_count, output_count = row.operands[0].size, row.tensor.size
    return Comparison(
        row,
        # The row's own counts omit weights that are shared or fixed.
        _count_slots("convolution", row.weight_specs),
        _count_locally_connected(row.macs, output_count, layer.bias),
        _count_dense("dense", input_count, output_count, layer.bias),
        _count_dense(f"dense, {units:,} units", input_count, units, layer.bias) if units else None,
    )
