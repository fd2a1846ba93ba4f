"""Inference memory and budgets on small cases, by hand arithmetic."""

import pytest
from support import BUNDLED, analyze_spec, make_spec, run_cli, run_json

import cnncalc

# 2×4×4 → conv → 3×4×4 → relu → pool → 3×2×2 → dense. The conv has 9 parameters, and the dense layer 26.
SMALL = make_spec("2x4x4", "{type: conv, filters: 3, kernel: 1, name: conv}", "relu", "maxpool 2", "flatten", "fc 2")


def get_live_bytes(text):
    """Return the bytes that are live while each node runs, and the names of the tensors at the peak."""
    memory = cnncalc.memory(analyze_spec(text))
    assert sum(part.size for part in memory.alive) == memory.peak
    return list(memory.by_node), [part.name for part in memory.alive]


def test_inference_totals():
    activations = 32 + 48 + 48 + 12 + 12 + 2
    expected = {"weights": 2 * 35, "activations": 2 * 5 * activations, "peak": 2 * 5 * (32 + 48), "peak_layer": "conv"}
    assert run_json("memory", "--batch", 5, "--dtype", "float16", text=SMALL)["memory"] == expected


def test_activation_runs_in_place_on_a_dead_tensor():
    assert get_live_bytes(make_spec(10, "relu", "tanh")) == ([40, 40, 40], ["input"])


def test_activation_does_not_reuse_a_tensor_that_is_still_live():
    text = make_spec(
        10, "{type: relu, name: a}", "{type: tanh, name: b, from: input}", "{type: add, from: [a, b], name: c}"
    )
    assert get_live_bytes(text) == ([40, 80, 80, 120], ["a", "b", "c"])


def test_activation_does_not_reuse_an_output():
    text = make_spec(10, "{type: relu, name: a}", "{type: tanh, name: b}", outputs="[a, b]")
    assert get_live_bytes(text) == ([40, 40, 80], ["a", "b"])


def test_unread_tensors_are_freed():
    layers = "{type: dense, units: 50, from: a, name: unused}", "{type: dense, units: 1, from: a}"
    assert get_live_bytes(make_spec("{a: 10, b: 100}", *layers).replace("input:", "inputs:")) == (
        [40, 440, 240, 44],
        ["a", "b"],
    )


@pytest.mark.parametrize(
    ("filters", "expected_peak", "expected_names"),
    [(1, 4 * (32 + 96), ["s, inside", "input"]), (5, 4 * (96 + 80), ["s, inside", "s"])],
)
def test_intermediate_tensor_is_live_with_the_larger_of_input_and_output(filters, expected_peak, expected_names):
    text = make_spec("2x4x4", f"{{type: separable_conv, filters: {filters}, kernel: 1, multiplier: 3, name: s}}")
    assert get_live_bytes(text) == ([128, expected_peak], expected_names)


def test_dtype_option_leaves_token_ids_and_constants():
    layers = "{type: embedding, entries: 9, units: 2, name: e}", "{type: constant, shape: [2], name: c}"
    text = make_spec("{tokens: 5, dtype: int64}", *layers, "{type: add, from: [e, c]}")
    assert cnncalc.memory(analyze_spec(text), dtype="float16").activations == 5 * 8 + 2 * 10 * 2


@pytest.mark.parametrize("mode", [[], ["--train", "--batch", 2], ["--target", "tflite-micro"]])
@pytest.mark.parametrize("name", BUNDLED)
def test_live_parts_sum_to_the_peak(name, mode):
    document = run_json("memory", name, *mode)
    peak = document["memory"].get("peak") or document["memory"]["arena"]
    assert sum(part["bytes"] for part in document["alive"]) == peak
    assert max(map(len, run_cli("memory", name, *mode).stdout.splitlines())) <= 80


def test_check_reports_headroom_of_each_budget():
    memory = run_json("memory", "--train", "--batch", 10_000, text=SMALL)["memory"]
    total = memory["required"] + memory["context"]
    text = SMALL + f"budget: {{training_memory: {total}, batch: 10000, flash: 1MiB, arena: 1MiB}}"
    headroom = run_json("check", text=text)["headroom"]
    assert [entry["budget"] for entry in headroom] == ["training_memory", "flash", "arena"]
    assert headroom[0]["amount"] == total
    assert run_json("check", "--batch", 50_000, text=text, status=1)["diagnostics"][0]["code"] == "over-budget"


def test_batch_option_scales_the_activation_budget_and_the_specs_batch_does_not():
    text = SMALL + "budget: {activation_memory: 640, batch: 64}"
    assert run_json("check", text=text)["headroom"][0]["amount"] == 4 * (32 + 48)
    assert run_json("check", "--batch", 2, text=text)["headroom"][0]["amount"] == 640
    (diagnostic,) = run_json("check", "--batch", 3, text=text, status=1)["diagnostics"]
    assert "960" in diagnostic["message"] and "batch 3" in diagnostic["message"]
    assert "conv (576, 60.0%) and input (384, 40.0%)" in diagnostic["notes"][0]


def test_incomplete_total_is_a_lower_bound_in_every_command():
    text = make_spec(4, "{type: opaque, function: mystery}", "fc 2")
    assert run_json("params", text=text)["total"]["uncounted"] == ["opaque1"]
    for command in (["params"], ["memory"], ["memory", "--train"], ["compare"], ["draw"], ["params", "-f", "csv"]):
        result = run_cli(*command, text=text)
        assert result.exit_code == 0 and "at least" in result.stdout, command
    assert run_cli("check", "--max-macs", "1G", text=text).exit_code == 1


def test_missing_microcontroller_kernel_is_named():
    document = run_json("memory", "--target", "tflite-micro", text=make_spec(4, "{type: gelu, name: smooth}"))
    (diagnostic,) = document["diagnostics"]
    assert (diagnostic["code"], diagnostic["layer"]) == ("unsupported-on-target", "smooth")
    assert "GELU" in diagnostic["message"]


def test_api_rejects_an_unknown_optimizer():
    with pytest.raises(ValueError, match="optimizer"):
        cnncalc.memory(analyze_spec(SMALL), train=True, optimizer="lion")


@pytest.mark.parametrize("option", [["--amp"], ["--context", 0], ["--loss", "mse"], ["--freeze", "conv"]])
def test_training_option_needs_train(option):
    result = run_cli("memory", *option, text=SMALL)
    assert result.exit_code == 2 and f"{option[0]} is for training" in result.stderr
