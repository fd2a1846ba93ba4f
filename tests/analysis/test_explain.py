"""The steps of `--explain`."""

import math
import re

import pytest
from random_networks import generate_random_spec
from support import analyze_spec, make_spec

from cnncalc.analysis.explain import derive_counts, derive_receptive_field, derive_shape, format_parameter_derivation


def list_steps(input_shape, *layers):
    """Return (formula, expression, note) by label, for the last layer."""
    report = analyze_spec(make_spec(input_shape, *layers))
    row = report.layers[-1]
    steps = derive_shape(row) + derive_receptive_field(report, row) + derive_counts(row)
    return {step.label: (step.formula, step.expression, step.note) for step in steps}


def test_conv_steps_state_the_formula_and_then_the_numbers():
    assert list_steps("3x9x9", "conv 4 3 s=2 p=1") == {
        "channels": ("", "4", ""),
        "height": ("floor((H + 2p - k) / s) + 1", "floor((9 + 2×1 - 3) / 2) + 1", ""),
        "width": ("floor((W + 2p - k) / s) + 1", "floor((9 + 2×1 - 3) / 2) + 1", ""),
        "receptive field": ("r + (k - 1)·j", "1 + (3 - 1)×1", ""),
        "total stride": ("j·s", "1×2", ""),
        "weights": ("k·k·C·F", "3×3×3×4", ""),
        "biases": ("", "4", ""),
        "MACs": ("F·C·k·k·H_out·W_out", "4×3×3×3×5×5", ""),
    }


def test_unequal_values_get_distinct_symbols():
    steps = list_steps("1x9x9", "{type: conv, filters: 1, kernel: 3x5, padding: [[0, 1], [2, 2]]}")
    assert steps["height"][0] == "floor((H + p_H_before + p_H_after - k_H) / s) + 1"
    assert steps["width"][0] == "floor((W + 2·p_W - k_W) / s) + 1"
    assert steps["receptive field, width"][1] == "1 + (5 - 1)×1"


@pytest.mark.parametrize(
    ("layer", "label", "expression", "note"),
    [
        ("max_pool 2", "length", "floor((5 + 2×0 - 2) / 2) + 1", "rounding leaves 1 position unread"),
        ("max_pool 2 ceil_mode=true", "length", "ceil((5 + 2×0 - 2) / 2) + 1", "the last window overhangs by 1"),
        (
            "max_pool 2 p=1 ceil_mode=true",
            "length",
            "ceil((5 + 1) / 2)",
            "a last window that would start in the padding is dropped",
        ),
        ("conv 1 4 p=same", "same padding", "(ceil(5 / 1) - 1)×1 + 4 - 5", "1 before and 2 after"),
        ("conv 1 1 s=3 p=same", "same padding", "(ceil(5 / 3) - 1)×3 + 1 - 5", "so none is added"),
        ("conv 1 3 p=causal", "causal padding", "3 - 1", "2 before and 0 after"),
        ("conv_transpose 1 3 s=2 p=same", "length", "5×2", "as Keras's `same`"),
        ("slice axis=2 stop=-2", "length", "5 - 2 - 0", ""),
        ("flatten", "values", "2×5", ""),
        ("tokens", "tokens", "5", ""),
        ("reshape shape=1x1x1x-1 layout=plain", "axis 4", "2×5", ""),
        ("conv 1 3 fixed=true", "weights", "3×2×1", "fixed, so buffers and not parameters"),
    ],
)
def test_step_text(layer, label, expression, note):
    assert list_steps("2x5", layer)[label][1:] == (expression, note)


def test_steps_of_a_conv_over_frames_in_the_batch_axis():
    steps = list_steps("2x3x9", "{type: reshape, shape: [3, 2, 9], with_batch: true}", "conv 4 3")
    assert (steps["length"][1], steps["MACs"][1]) == ("floor((9 + 2×0 - 3) / 1) + 1", "4×2×3×3×7")


def test_steps_after_an_error_that_leaves_the_output_certain():
    steps = list_steps("3x9x9", "conv 4 3 in_channels=5", "conv 4 3")
    assert steps["height"][1] == "floor((7 + 2×0 - 3) / 1) + 1"


def evaluate_expression(text):
    return eval(text.replace("×", "*"), {"floor": math.floor, "ceil": math.ceil})


@pytest.mark.parametrize("seed", range(40))
def test_each_expression_evaluates_to_its_value(seed):
    report = analyze_spec(generate_random_spec(seed))
    for row in report.layers:
        for step in derive_shape(row) + derive_receptive_field(report, row) + derive_counts(row):
            assert evaluate_expression(step.expression) == step.value, step
            assert re.findall(r"[-+/()]", step.formula) in ([], re.findall(r"[-+/()]", step.expression)), step
        expected = sum(slot.size for slot in row.weight_specs if slot.role != "buffers")
        assert evaluate_expression(format_parameter_derivation(row.weight_specs) or "0") == expected
