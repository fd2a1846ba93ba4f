import numpy as np
import pytest
from random_networks import generate_random_spec
from support import execute_spec_network, load_spec, make_spec, run_cli, run_json

import cnncalc
from cnncalc.execute.derivation import derive_elements
from cnncalc.execute.filters import compute_subtotals, explain_missing_steps, get_divisors, get_filter, truncate_weights


def iterate_stepped_layers(seed_count):
    """Yield the row, input and result of each layer with steps and no fused activation."""
    for seed in range(seed_count):
        network = load_spec(generate_random_spec(seed))
        results = list(execute_spec_network(network))
        for row, result in zip(cnncalc.analyze(network).layers, results[1:]):
            source = results[row.node.inputs[0]]
            if not explain_missing_steps(row, source) and not getattr(row.layer, "activation", None):
                yield row, source, result


def test_arithmetic_evaluates_to_the_element():
    layer_types = set()
    namespace = {"max": lambda *values: max(values, default=-np.inf), "inf": np.inf}
    for row, source, result in iterate_stepped_layers(250):
        for derivation in derive_elements(row, source, result):
            if "more terms" not in derivation.arithmetic:
                layer_types.add(row.layer.layer_type)
                value = eval(derivation.arithmetic.replace("×", "*").replace("(bias)", ""), namespace)
                assert value == pytest.approx(derivation.value, rel=0.01, abs=0.01), derivation
    assert layer_types >= {
        "conv",
        "conv_transpose",
        "separable_conv",
        "depthwise_conv",
        "avg_pool",
        "max_pool",
        "dense",
    }


def test_subtotals_sum_to_the_output_channel():
    for row, source, result in iterate_stepped_layers(150):
        channel = row.output[0] - 1
        layer_filter = get_filter(row, result, channel)
        total = compute_subtotals(row, source, layer_filter).sum(0) + (layer_filter.bias or 0)
        if (divisors := get_divisors(row)) is not None:
            total /= divisors
        np.testing.assert_allclose(total, result.values[channel], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("layer_type", ["conv", "conv_transpose", "separable_conv"])
def test_truncation_retains_the_first_filters(layer_type):
    network = load_spec(make_spec("5x4x4", f"{{type: {layer_type}, filters: 3, kernel: 2}}"))
    (row,), (_, result) = cnncalc.analyze(network).layers, execute_spec_network(network)
    truncated = truncate_weights(row, result, 2)
    np.testing.assert_equal(get_filter(row, truncated, 1), get_filter(row, result, 1))
    assert get_filter(row, truncated, 2) is None


def list_equations(layer, data):
    return run_json("run", "--explain", "--data", data, "-l", layer)["layers"][0]["working"]


def test_transposed_steps_list_only_overlapping_terms():
    layer = "{type: conv_transpose, filters: 1, kernel: [1, 3], stride: 2, weights: [[1, 10, 100]], biases: [5]}"
    assert list_equations(layer, "[[2, 3]]") == [
        "2×1 + 5 (bias) = 7",
        "2×10 + 5 (bias) = 25",
        "3×1 + 2×100 + 5 (bias) = 208",
        "3×10 + 5 (bias) = 35",
        "3×100 + 5 (bias) = 305",
    ]


def test_separable_steps_show_both_stages():
    weights = "[[[[[1, 2]]], [[[3, 4]]]], [[[[10]], [[100]]]]]"
    layer = f"{{type: separable_conv, filters: 1, kernel: [1, 2], weights: {weights}, bias: false}}"
    data = "[[[5, 6]], [[7, 8]]]"
    assert list_equations(layer, data) == ["(5×1 + 6×2)×10 + (7×3 + 8×4)×100 = 5470"]
    text = run_cli("run", "--explain", "--data", data, "-l", layer).stdout
    assert "depthwise, channel 1: 7×3 + 8×4 = 53" in text and "17×10 + 53×100 = 5470" in text


def compute_matrix(layer, data):
    return run_json("run", "--matrix", "--data", data, "-l", layer)["layers"][0]["matrix"]


def test_matrix_of_a_convolution_and_its_transpose():
    fields = "filters: 1, kernel: 2, weights: [[1, 2], [3, 4]]"
    expected = [
        [1, 2, 0, 3, 4, 0, 0, 0, 0],
        [0, 1, 2, 0, 3, 4, 0, 0, 0],
        [0, 0, 0, 1, 2, 0, 3, 4, 0],
        [0, 0, 0, 0, 1, 2, 0, 3, 4],
    ]
    assert compute_matrix(f"{{type: conv, {fields}}}", str([[0] * 3] * 3)) == expected
    assert compute_matrix(f"{{type: conv_transpose, {fields}}}", "[[0, 0], [0, 0]]") == np.transpose(expected).tolist()


@pytest.mark.parametrize(
    "layer",
    [
        "conv, filters: 4, kernel: 3, padding: 1, padding_mode: reflect, groups: 2",
        "conv, filters: 2, kernel: 2, dilation: 2, flip_kernel: true",
        "depthwise_conv, kernel: 2, stride: 2, multiplier: 2",
        "conv_transpose, filters: 2, kernel: 3, stride: 2, padding: 1, output_padding: 1, groups: 2",
    ],
)
def test_matrix_maps_the_input_to_the_output(layer):
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    np.save("x.npy", x)
    text = make_spec("2x3x4", f"{{type: {layer}, bias: false}}")
    (result,) = run_json("run", "--matrix", "--data", "x.npy", text=text)["layers"]
    np.testing.assert_allclose(np.array(result["matrix"]) @ x.ravel(), np.ravel(result["values"]), atol=1e-6)


def test_matrix_names_shared_weights():
    text = run_cli("run", "correlation", "--matrix").stdout
    assert "y01   .   a   b   .   c   d   .   .   ." in text and "4 weights in 16 of 36 entries" in text


def test_large_matrix_is_refused_with_its_size():
    assert "4,704×1,024" in run_cli("run", "lenet5", "--matrix").stdout
