import tracemalloc

import numpy as np
import pytest
from random_networks import generate_random_spec
from support import BUNDLED, analyze_spec, execute_spec_network, load_spec, make_spec, run_cli, run_json

import cnncalc
from cnncalc.analysis.shape_inference import infer_network
from cnncalc.execute.counts import LayerCounts
from cnncalc.execute.interpreter import execute_network, get_axis_roles
from cnncalc.execute.kernels import KERNELS
from cnncalc.execute.verify import verify_network
from cnncalc.ir import window
from cnncalc.ir.layer import Layer
from cnncalc.ops import LAYER_TYPES


def compute_values(*args, text=None):
    return {layer["name"]: layer["values"] for layer in run_json("run", *args, text=text)["layers"]}


def test_worked_examples():
    assert compute_values("correlation") == {"conv1": [[[0, -1], [-1, 1]]]}
    assert compute_values("pooling") == {"largest": [[[3, 4], [3, 5]]], "mean": [[[1.5, 1.75], [1.5, 2]]]}


@pytest.mark.parametrize(
    ("layer", "result"),
    [
        ("conv, filters: 1, kernel: 2, weights: [[[10, 1]]], biases: [100]", [112, 123, 134]),
        ("conv, filters: 1, kernel: 2, padding: same, weights: [10, 1], bias: false", [12, 23, 34, 40]),
        ("conv, filters: 1, kernel: 2, padding: same_lower, weights: [10, 1], bias: false", [1, 12, 23, 34]),
        ("conv, filters: 1, kernel: 2, dilation: 2, padding: causal, weights: [10, 1], bias: false", [1, 2, 13, 24]),
        ("conv_transpose, filters: 1, kernel: 2, weights: [10, 1], bias: false", [10, 21, 32, 43, 4]),
        ("conv, filters: 1, kernel: 2, flip_kernel: true, weights: [10, 1]", [21, 32, 43]),
        ("conv, filters: 1, kernel: 2, padding: full, weights: [10, 1]", [1, 12, 23, 34, 40]),
        ("subsample, kernel: 2, weights: [2], biases: [1]", [7, 15]),
        ("avg_pool, kernel: 2, padding: 1", [0.5, 2.5, 2]),
        ("avg_pool, kernel: 3, stride: 1, padding: same", [1.5, 2, 3, 3.5]),
        ("avg_pool, kernel: 3, ceil_mode: true", [2, 4]),
        ("adaptive_avg_pool, size: 3", [1.5, 2.5, 3.5]),
        ("upsample, scale: 1.5", [1, 1, 2, 3, 3, 4]),
        ("pad, padding: [[2, 1]], mode: reflect", [3, 2, 1, 2, 3, 4, 3]),
    ],
)
def test_values_by_hand(layer, result):
    assert compute_values(text=make_spec("1x4", f"{{name: y, type: {layer}}}", data="[[1, 2, 3, 4]]")) == {
        "y": [result]
    }


def test_flatten_follows_the_layout():
    data = "[[[1, 2], [3, 4]]]"
    assert compute_values(text=make_spec("1x2x2", "flatten", data=data, layout="channels_last"))["flatten1"] == [
        1,
        2,
        3,
        4,
    ]
    last = make_spec("1x2x2", "{type: flatten, order: channels_first}", data=data, layout="channels_last")
    assert compute_values(text=last)["flatten1"] == [1, 3, 2, 4]


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize(
    ("input", "layer"),
    [
        ("64x50x53", "conv, filters: 64, kernel: 3, padding: 1, activation: gelu"),
        ("256x25x30", "conv, filters: 260, kernel: 3, padding: 1, activation: softmax"),
        ("64x60x50", "conv, filters: 70, kernel: 3, stride: 1x2, dilation: 2, groups: 2"),
        ("256x5x5", "conv, filters: 512, kernel: 3, activation: softmax"),
        ("3x3x200x200", "conv, filters: 8, kernel: 3"),
        ("32x60x60", "depthwise_conv, kernel: 3, multiplier: 2"),
        ("64x70x70", "conv_transpose, filters: 32, kernel: 3, stride: 2"),
        ("96x40x40", "dense, units: 200, per_position: true"),
    ],
)
def test_fast_paths_match_direct_sums(monkeypatch, input, layer, thread_count):
    network = load_spec(make_spec(input, f"{{type: {layer}}}"))
    monkeypatch.setattr("cnncalc.execute.parallel.THREAD_COUNT", thread_count)
    source, fast = execute_spec_network(network)
    for name in ("_CHUNK_SIZE", "_MIN_PARALLEL_MACS"):
        monkeypatch.setattr(f"cnncalc.execute.kernels.convolution.{name}", 2**60)
    _, direct = execute_spec_network(network, {"input": source.values.astype(np.float64)})
    np.testing.assert_allclose(fast.values, direct.values, atol=1e-4)


def test_every_layer_type_has_a_kernel():
    assert KERNELS.keys() == LAYER_TYPES.keys()


@pytest.mark.parametrize("batch", range(10))
def test_shape_inference_and_executor_agree(batch):
    for seed in range(40 * batch, 40 * batch + 40):
        assert verify_network(analyze_spec(generate_random_spec(seed)), 2**30)[1] == [], seed


def test_window_that_shape_inference_rejects_does_not_fit():
    refused = 0
    for seed in range(600):
        network = load_spec(generate_random_spec(seed, may_fail=True))
        rows, errors = infer_network(network)
        if any(error.code == "window-too-large" for error in errors.values()):
            refused += 1
            axes = get_axis_roles(row.tensor for row in rows[:-1])
            with pytest.raises(ValueError, match="window shape"):
                list(execute_network(network, [*axes, axes[-1]]))
    assert refused > 20


def test_overwriting_arrays_changes_no_value(monkeypatch):
    monkeypatch.setattr("cnncalc.execute.interpreter._rescale_magnitude", lambda x: x)
    monkeypatch.setattr("cnncalc.execute.store.sqrt", lambda _: 1 / 16)
    for seed in range(150):
        network = load_spec(generate_random_spec(seed))
        for in_place, copying in zip(execute_spec_network(network, shapes_only=True), execute_spec_network(network)):
            np.testing.assert_allclose(in_place.values, copying.values, rtol=1e-4, atol=1e-5, err_msg=str(seed))


def test_the_executor_needs_no_shape_rule(monkeypatch):
    networks = [load_spec(generate_random_spec(seed)) for seed in range(100)]
    rows = [cnncalc.analyze(network).all_rows for network in networks]

    def reject_call(*args):
        raise AssertionError("the executor called a shape rule")

    for name in (
        "count_windows",
        "compute_window",
        "compute_transposed_window",
        "compute_effective_kernel_size",
        "compute_same_padding",
    ):
        monkeypatch.setattr(window, name, reject_call)
    for layer_class in (Layer, *LAYER_TYPES.values()):
        for name in ("compute_output", "apply", "get_weight_specs", "get_weight_shapes", "count_macs"):
            monkeypatch.setattr(layer_class, name, reject_call)
    for network, expected_rows in zip(networks, rows):
        *_, last = execute_network(network, get_axis_roles(row.tensor for row in expected_rows))
        assert last.values.shape == expected_rows[-1].output


def test_a_planted_off_by_one_fails(monkeypatch):
    count_windows = window.count_windows
    monkeypatch.setattr(window, "count_windows", lambda *args: count_windows(*args) + 1)
    document = run_json("verify", "small-cnn", status=1)
    assert (document["layers"][0]["output"], document["layers"][0]["executed"]) == ([4, 7, 7], [4, 6, 6])
    assert [(error["code"], error["layer"]) for error in document["diagnostics"]] == [("verify-failed", "conv1")]
    assert "DIFFERS" in run_cli("verify", "small-cnn").stdout
    assert run_cli("check", "--verify", text=make_spec("1x8x8", "{type: max_pool, kernel: 2}")).exit_code == 1


def test_a_planted_miscount_fails(monkeypatch):
    monkeypatch.setattr(LAYER_TYPES["dense"], "count_macs", lambda *args: 107)
    assert "macs inferred as 107, but executed as 108" in run_cli("verify", "small-cnn").stderr


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_specs_verify_without_overflow(name):
    report = cnncalc.analyze(cnncalc.load(name))
    for row, result in zip(report.all_rows, execute_spec_network(report.network, shapes_only=True), strict=True):
        assert LayerCounts(result.values.shape, macs=result.macs, **result.counts) == LayerCounts.from_row(row)
        assert np.isfinite(result.values).all() and result.values.any()


@pytest.mark.parametrize(
    "body",
    [
        "[{type: conv, filters: 4, kernel: 3, padding: 1}, {type: add, from: [input, prev]}]",
        "[{type: add, from: [input, input]}]",
        "[{type: mul, from: [input, input]}]",
        "[{type: conv, filters: 4, kernel: 1, bias: false}]",
        "[scale, {type: rescale, scale: 1e15}]",
    ],
)
def test_no_depth_overflows(body):
    network = load_spec(make_spec("4x5x5", "{type: step, repeat: 600}", blocks=f"{{step: {body}}}"))
    assert all(
        np.isfinite(result.values).all() and result.values.any()
        for result in execute_spec_network(network, shapes_only=True)
    )


def test_arrays_are_freed_after_their_last_reader():
    network = load_spec(make_spec("4x250x250", "{type: max_pool, kernel: 1, repeat: 200}"))
    tracemalloc.start()
    count = sum(1 for _ in execute_spec_network(network, shapes_only=True))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 201 and peak < 30_000_000  # the arrays total 200 MB


@pytest.mark.parametrize(
    "layer",
    [
        "{type: upsample, scale: 100000}",
        "{type: conv, filters: 1, kernel: 1, padding: 1000000, stride: 1000000}",
        "{type: conv, filters: 9e9, kernel: 4}",
    ],
)
@pytest.mark.parametrize("command", ["verify", "run"])
def test_memory_limit_is_checked_before_allocation(command, layer):
    (error,) = run_json(command, text=make_spec("1x4x4", layer), status=1)["diagnostics"]
    assert error["code"] == "limit" and "--max-memory" in error["help"]


def test_the_memory_limit_is_an_option():
    assert run_cli("verify", "small-cnn", "--max-memory", "1KiB").exit_code == 1
    assert run_cli("verify", "small-cnn", "--max-memory", "1MiB").exit_code == 0
