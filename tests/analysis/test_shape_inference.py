"""Shapes and counts, against hand arithmetic and published figures."""

import pytest
from support import BUNDLED, analyze_spec, get_single_error, load_spec, make_spec, run_cli, run_json

import cnncalc
from cnncalc.ir import window


@pytest.mark.parametrize(
    ("input_shape", "layer", "output", "params", "macs"),
    [
        ("1x28x28", "conv, filters: 32, kernel: 5", (32, 24, 24), 832, 25 * 32 * 24 * 24),
        ("1x28x28", "conv, filters: 1, kernel: 5, padding: 2", (1, 28, 28), 26, 25 * 784),
        ("3x5x5", "conv, filters: 2, kernel: 3, stride: 2, padding: 1", (2, 3, 3), 56, 54 * 9),
        ("3x7x7", "conv, filters: 2, kernel: 3, stride: 2, padding: 1", (2, 4, 4), 56, 54 * 16),
        ("1x5x5", "conv, filters: 1, kernel: 3, padding: 1", (1, 5, 5), 10, 225),
        ("2x9x12", "conv, filters: 4, kernel: [3, 5], stride: 1x2, padding: [[0, 1], [2, 0]]", (4, 8, 5), 124, 4800),
        ("4x10", "conv, filters: 6, kernel: 3, dilation: 4, groups: 2, bias: false", (6, 2), 36, 72),
        ("1x10", "conv, filters: 1, kernel: 3, dilation: 2, padding: causal", (1, 10), 4, 30),
        ("1x3x4", "conv, filters: 1, kernel: 2x3, dilation: 2x1, padding: full", (1, 5, 6), 7, 180),
        ("1x7x7", "conv, filters: 1, kernel: 4, stride: 2, padding: same", (1, 4, 4), 17, 256),
        ("2x4x5x6", "conv, filters: 3, kernel: 2", (3, 3, 4, 5), 51, 48 * 60),
        ("3x8x8", "depthwise_conv, kernel: 3, multiplier: 2", (6, 6, 6), 60, 54 * 36),
        ("3x8x8", "separable_conv, filters: 5, kernel: 3, multiplier: 2", (5, 6, 6), 54 + 30 + 5, 84 * 36),
        ("3x2x2", "conv_transpose, filters: 1, kernel: 2, stride: 2", (1, 4, 4), 13, 48),
        ("1x5", "conv_transpose, filters: 1, kernel: 3, stride: 2, padding: 1, output_padding: 1", (1, 10), 4, 15),
        ("1x5", "conv_transpose, filters: 1, kernel: 2, stride: 3, padding: valid", (1, 15), 3, 10),
        ("1x5", "conv_transpose, filters: 1, kernel: 2, stride: 3, padding: valid, output_padding: 0", (1, 14), 3, 10),
        ("1x5", "conv_transpose, filters: 1, kernel: 3, stride: 2, padding: same", (1, 10), 4, 15),
        ("1x5", "conv_transpose, filters: 1, kernel: 3, stride: 2, padding: same, output_padding: 0", (1, 9), 4, 15),
        ("1x9x9", "avg_pool, kernel: 4, padding: 2, ceil_mode: true", (1, 3, 3), 0, 0),
        ("1x6", "max_pool, kernel: 3, stride: 2, ceil_mode: true", (1, 3), 0, 0),
        ("1x2", "max_pool, kernel: 3, stride: 2, ceil_mode: true", (1, 1), 0, 0),
        ("6x28x28", "subsample, kernel: 2", (6, 14, 14), 12, 0),
        ("2x3x3", "adaptive_max_pool, size: [5, 1]", (2, 5, 1), 0, 0),
        ("784", "dense, units: 30", (30,), 23_550, 23_520),
        ("4x3x5", "dense, units: 2, per_position: true", (2, 3, 5), 10, 120),
        ("4x3x5", "prelu, slopes: all", (4, 3, 5), 60, 0),
        ("4x3x5", "instance_norm", (4, 3, 5), 0, 0),
        ("4x3x5", "batch_norm, scale: false", (4, 3, 5), 4, 0),
        ("1x100", "upsample, scale: 1.15", (1, 114), 0, 0),
        ("8x3x5", "pixel_shuffle, factor: 2", (2, 6, 10), 0, 0),
        ("8x3x5", "slice, start: 2, stop: -1", (5, 3, 5), 0, 0),
        ("8x3x5", "reshape, shape: [-1, 6]", (20, 6), 0, 0),
    ],
)
def test_single_layer_matches_hand_arithmetic(input_shape, layer, output, params, macs):
    (row,) = analyze_spec(make_spec(input_shape, f"{{type: {layer}}}")).layers
    assert (row.output, row.params, row.macs) == (output, params, macs)


def test_small_cnn_json_has_every_count():
    document = run_json("params", "small-cnn")
    conv = {"name": "conv1", "type": "conv", "inputs": ["input"], "output": [4, 6, 6], "weights": 108, "biases": 4}
    assert document["layers"][0] == conv | {
        "params": 112,
        "buffers": 0,
        "macs": 3888,
        "receptive_field": [3, 3],
        "field_kind": "local",
        "local_field": [3, 3],
        "total_stride": [1, 1],
    }
    expected = {
        "params": 223,
        "weights": 216,
        "biases": 7,
        "macs": 3996,
        "weight_memory": 892,
        "activation_memory": 1344,
    }
    assert document["total"].items() >= expected.items()
    assert run_json("params", "small-cnn", "--dtype", "int8")["total"]["activation_memory"] == 192 + 144


def test_compare_dense_counts_each_alternative():
    assert run_json("compare-dense")["layers"] == [
        {"name": "conv1", "conv": 112, "locally_connected": 4032, "dense": 27_792}
    ]
    text = run_cli("compare-dense", "--input", "28x28x1", "--filters", 32, "--kernel", 5, "--units", 30).stdout
    assert " 800 " in text and " 23,520 " in text


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_specs_meet_their_published_figures(name):
    network = cnncalc.load(name)
    assert network.description and "params" in {
        expectation.key for expectation in network.expectations if not expectation.subject
    }
    assert run_json("check", name, "--strict")["diagnostics"] == []


def test_lenet_1998_has_60000_trainable_parameters():
    total = run_json("params", "lenet5-1998")["total"]
    assert (total["trainable"], total["frozen"]) == (60_000, 840)


def test_vars_and_input_can_be_overridden():
    assert run_json("params", "resnet50", "--set", "classes=10")["total"]["params"] == 23_528_522
    assert run_json("params", "resnet50", "--input", "448x448x3")["total"]["macs"] == 4 * 4_087_136_256 + 2_048_000


def test_fixed_weights_are_buffers():
    blur = "type: conv, filters: 4, kernel: 3, padding: 1, groups: 4, fixed: true"
    text = make_spec("4x8x8", f"{{name: a, {blur}}}", f"{{share: a, {blur}}}", f"{{share_weights: a, {blur}}}")
    total = run_json("verify", text=text)["total"]
    assert (total["params"], total["buffers"], total["macs"]) == (0, 36 + 4 + 4, 3 * 36 * 64)
    assert run_json("compare-dense", text=text)["layers"][0]["conv"] == 40
    assert " fixed " in run_cli("params", text=text).stdout
    assert (
        get_single_error(text.replace(f"share: a, {blur}", f"share: a, {blur[:-4]}false"))["code"] == "share-mismatch"
    )


def test_shared_weights_count_once_and_their_macs_each_time():
    conv = "type: conv, filters: 4, kernel: 3, padding: 1"
    total = analyze_spec(
        make_spec(
            "4x8x8",
            f"{{name: a, {conv}}}",
            f"{{share: a, {conv}}}",
            "{type: conv, share: a}",
            f"{{share_weights: a, {conv}}}",
        )
    ).total
    assert (total.weights, total.biases, total.macs) == (144, 8, 4 * 9216)


@pytest.mark.parametrize(
    ("layers", "element_count", "peak_layer"),
    [
        (["relu", "batch_norm", "flatten"], 16, "input"),
        (["relu", "{type: add, from: [input, prev]}"], 48, "add1"),
        (["{type: max_pool, kernel: 2}", "{type: upsample, scale: 3}", "relu"], 4 + 36, "upsample1"),
        (["{type: max_pool, kernel: 2}", "{type: upsample, like: input}"], 20, "max_pool1"),
    ],
)
def test_peak_activation_memory(layers, element_count, peak_layer):
    assert analyze_spec(make_spec("1x4x4", *layers)).memory("float16")[1:] == (2 * element_count, peak_layer)


def test_outputs_stay_live_to_the_end():
    layers = ["{name: a, type: upsample, scale: 2}", "relu", "{type: upsample, scale: 2}"]
    assert (
        analyze_spec(make_spec("1x2x2", *layers, outputs="[a, prev]")).get_inference_memory("int8").peak == 16 + 16 + 64
    )


def test_flat_vector_and_single_channel_broadcast():
    layers = [
        "{name: gate, type: global_avg_pool}",
        "{type: mul, from: [gate, input]}",
        "{type: conv, filters: 1, kernel: 1}",
    ]
    assert analyze_spec(make_spec("4x3x5", *layers, "{type: add, from: [prev, input]}")).layers[-1].output == (4, 3, 5)


def test_totals_are_refused_after_an_error():
    report = analyze_spec(make_spec("1x2x2", "{type: max_pool, kernel: 3}"))
    with pytest.raises(cnncalc.SpecError, match="window spans 3"):
        _ = report.total


def test_descriptors_are_frozen():
    with pytest.raises(AttributeError):
        cnncalc.load("small-cnn").nodes[1].layer.filters = 5


@pytest.mark.parametrize(("trainable", "frozen"), [("weights", 2), ("biases", 54), ("false", 56), ("true", 0)])
def test_frozen_count_is_that_of_the_role_that_does_not_train(trainable, frozen):
    report = analyze_spec(make_spec("3x8x8", f"{{type: conv, filters: 2, kernel: 3, trainable: {trainable}}}"))
    assert (report.total.frozen, report.total.trainable) == (frozen, 56 - frozen)
    roles = {0: set(), 2: {"biases"}, 54: {"weights"}, 56: {"weights", "biases"}}
    assert report.layers[0].frozen_roles == roles[frozen]


def test_sharing_follows_from_weight_identities():
    conv = "type: conv, filters: 4, kernel: 1"
    layers = [f"{{name: a, {conv}}}", f"{{name: b, share_weights: a, {conv}}}", f"{{share: b, {conv}}}", f"{{{conv}}}"]
    rows = analyze_spec(make_spec("4x8x8", *layers)).layers
    assert [(row.owner_index, row.has_own_biases, row.params) for row in rows] == [
        (None, False, 20),
        (1, True, 4),
        (2, False, 0),
        (None, False, 20),
    ]


def test_each_window_is_computed_once(monkeypatch):
    calls = []
    count_windows = window.count_windows
    monkeypatch.setattr(window, "count_windows", lambda *args: calls.append(args) or count_windows(*args))
    layer = "{type: conv, filters: 2, kernel: 3, padding: 1, padding_mode: reflect}"
    assert run_cli("shapes", text=make_spec("3x8x9", layer)).exit_code == 0
    assert [input_size for input_size, *_ in calls] == [8, 9]


def test_layer_that_shares_literal_weights_has_zero_biases():
    conv = "type: conv, filters: 1, kernel: 2"
    network = load_spec(
        make_spec("1x4", f"{{name: a, {conv}, weights: [1, 2], biases: [5]}}", f"{{share_weights: a, {conv}}}")
    )
    assert [weight.load() for weight in network.nodes[2].weights] == [(1, 2), 0]
