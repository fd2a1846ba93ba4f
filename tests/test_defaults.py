"""With default settings no input is misread, no spec is skipped and no file is lost."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import get_single_error, join_diagnostic_text, make_spec, run_cli, run_json, run_process

import cnncalc

CONV = "{type: conv, filters: 2, kernel: 1}"


@pytest.mark.parametrize(
    ("spec_input", "layout", "option_input", "expected_shape"),
    [
        ("3x224x224", "", "64x64x3", [3, 64, 64]),  # it keeps the channels
        ("3x224x224", "", "480x640x4", [4, 480, 640]),  # only channels last is plausible
        ("3x224x224", "", "480x640x6", None),
        ("3x224x224", "", "64x56x56", [64, 56, 56]),
        ("3x224x224", "layout: channels_first\n", "64x64x3", [3, 64, 64]),
        ("3x224x224", "layout: channels_first\n", "28x28x1", None),
    ],
)
def test_input_option_is_read_in_the_spec_layout(spec_input, layout, option_input, expected_shape):
    text = f"{layout}input: {spec_input}\nlayers: [{CONV}]"
    if expected_shape:
        assert run_json("params", "--input", option_input, text=text)["inputs"] == {"input": expected_shape}
    else:
        assert (
            run_json("params", "--input", option_input, text=text, status=2)["diagnostics"][0]["code"]
            == "ambiguous-shape"
        )


@pytest.mark.parametrize(
    "text",
    [
        "- input: 3x8x8\n- {type: dense, units: 1}\n",
        '{"inputs": {"x": [3, 8, 8]}, "layers": [{"type": "dense", "units": 1}]}',
        "model:\n  input: 3x8x8\n  layers: [{type: dense, units: 1}]\n",
    ],
)
def test_check_skips_no_failing_spec(text):
    Path("net.yaml").write_text(text)
    Path("other.yaml").write_text("jobs: {build: {steps: []}}")
    for arguments in (["."], ["--skip-other-yaml", "net.yaml", "other.yaml"]):
        document = run_json("check", *arguments, status=1)
        assert (document["files"], document["failed"], document["passed_over"]) == (1, 1, 1)


def test_check_reads_model_files_in_a_directory():
    Path("broken.keras").write_text("not a zip")
    assert run_json("check", ".", status=1)["diagnostics"][0]["code"] == "bad-model"


def test_anchor_does_not_hide_a_misspelt_key():
    assert "`budget`" in get_single_error(make_spec(3, "relu", budgets="&b {params: 1}"))["help"]


def test_added_layers_keep_the_spec_expectations():
    assert run_json("check", "-l", "relu", text=make_spec(3, "relu", expect="{params: 1}"), status=1)["failed"] == 1


@pytest.mark.parametrize(
    ("layer", "params", "output"),
    [
        ("PReLU", 26 * 26 * 32, [32, 26, 26]),
        ("{type: Conv2DTranspose, filters: 1, kernel_size: 1, strides: 2}", 33, [1, 52, 52]),
        ("{type: Normalization, axis: null}", 0, [32, 26, 26]),
    ],
)
def test_keras_class_names_have_keras_semantics(layer, params, output):
    text = make_spec("28x28x1", "{type: Conv2D, filters: 32, kernel_size: 3}", layer, layout="channels_last")
    last = run_json("params", text=text)["layers"][-1]
    assert (last["params"], last["output"]) == (params, output)


def test_explicit_weights_get_zero_biases():
    text = make_spec("1x2", "{type: conv, filters: 1, kernel: 2, weights: [1, -1]}", data="[[3, 3]]")
    assert run_json("run", text=text)["layers"][0]["values"] == [[0]]


def test_peak_includes_the_inner_feature_map_of_a_separable_conv():
    text = make_spec("1x4x4", "{type: separable_conv, filters: 1, kernel: 1, multiplier: 10}")
    assert run_json("params", text=text)["total"]["activation_memory"] == 4 * (16 + 160)


def test_sizes_takes_a_spatial_output_and_excludes_one_element_norms():
    assert run_json("sizes", "--output", "55x55", text=make_spec("3x9x9", "conv 96 11 4"))["summary"] == "227 to 230"
    assert run_json("sizes", text=make_spec("3x9x9", "conv 4 3", "instance_norm"))["summary"] == "4 and up"


def test_params_uses_the_budget_dtype():
    total = run_json("params", text=make_spec(3, "{type: dense, units: 2}", budget="{params: 9, dtype: int8}"))["total"]
    assert (total["dtype"], total["weight_memory"]) == ("int8", 8)


def test_output_suffix_that_contradicts_the_format_is_rejected():
    assert run_cli("run", "lenet5", "--save", "maps.txt").exit_code == 2
    assert run_cli("convert", "lenet5", "--to", "yaml", "-o", "net.py").exit_code == 2
    assert run_cli("explore", "lenet5", "-o", "net.yaml").exit_code == 2
    assert not list(Path().iterdir())


def test_input_data_is_never_overwritten():
    np.save("x.npy", np.ones((1, 3, 3)))
    os.link("x.npy", "x.npz")
    assert run_cli("run", "correlation", "--data", "x.npy", "--save", "x.npz").exit_code == 2
    assert np.load("x.npy").shape == (1, 3, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
@pytest.mark.parametrize(
    "redirection", ["params lenet5 >/dev/full", "params lenet5 >&-", "params - <&-", "--help >/dev/full"]
)
def test_closed_or_full_stream_gives_no_traceback(redirection):
    result = subprocess.run(f"{sys.executable} -m cnncalc {redirection}", shell=True, capture_output=True, text=True)
    assert result.returncode == 2 and "error[" in result.stderr and "Traceback" not in result.stderr


def test_damaged_array_header_is_reported():
    Path("x.npy").write_bytes(b"\x93NUMPY\x01\x00\x10\x00{'descr': '<f4',(")
    assert run_json("run", "correlation", "--data", "x.npy", status=2)["diagnostics"][0]["code"] == "unreadable"


def test_binary_file_is_identified_and_not_printed():
    error = get_single_error(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    assert "PNG" in error["message"] and "delete" not in join_diagnostic_text(error)
    assert run_process("params", "net.yaml").stderr.isascii()


def test_feature_maps_at_two_scales_get_a_resize_fix():
    error = get_single_error(
        make_spec("3x32x32", "{type: max_pool, kernel: 2, ceil_mode: true}", "{type: add, from: [input, prev]}")
    )
    assert "upsample" in error["help"] and "nearest size" not in error["help"]


def test_fix_for_added_layers_uses_option_syntax():
    (error,) = run_json("params", "--input", "3x8x8", "-l", "fc 2", status=1)["diagnostics"]
    assert '-l "flatten"' in error["help"]


def test_invalid_expression_names_its_field():
    assert "units" in get_single_error(make_spec(3, "{type: dense, units: $n +}", vars="{n: 1}"))["message"]


def test_keras_config_with_a_trailing_comma_is_identified():
    Path("model.json").write_text('{"class_name": "Sequential", "config": {"layers": [],}}')
    assert "Keras" in run_json("params", "model.json", status=1)["diagnostics"][0]["message"]


def test_keras_input_sizes_may_be_floats():
    layers = [{"class_name": "InputLayer", "config": {"name": "x", "batch_shape": [None, 32.0]}}]
    layers.append({"class_name": "Dense", "config": {"name": "d", "units": 2}})
    Path("model.json").write_text(json.dumps({"class_name": "Sequential", "config": {"name": "m", "layers": layers}}))
    assert run_json("params", "model.json")["total"]["params"] == 66


def test_sizes_names_the_limiting_budget():
    assert run_json("sizes", "resnet18", "--max-macs", "1G", "--max-params", "1G")["limited_by"] == "macs"


@pytest.mark.parametrize("format", ["text", "json", "markdown", "csv", "latex", "html"])
@pytest.mark.parametrize("command", ["params", "shapes", "compare-dense", "run"])
def test_explain_adds_to_every_format(command, format):
    plain, explained = (
        run_cli(command, "correlation", "--format", format, *options).stdout for options in ([], ["--explain"])
    )
    assert len(explained) > len(plain)


def test_load_takes_one_layer_and_named_axes():
    network = cnncalc.load(layers="relu", input={"channels": 3, "height": 4, "width": 5})
    assert (len(network.nodes), network.inputs) == (2, {"input": (3, 4, 5)})
