import csv
import shlex
from xml.etree import ElementTree

import pytest
from support import run_cli, run_json


def test_inline_layers_are_compared():
    text = run_cli("compare", "--input", "64x56x56", "conv 64 3; conv 64 3", "conv 64 5", "-f", "csv").stdout
    rows = [(row["params"], row["field"]) for row in csv.DictReader(text.splitlines())]
    assert rows == [(str(2 * 577 * 64), "5×5"), (str(1601 * 64), "5×5")]


def test_depth_counts_weighted_layers_on_the_longest_path():
    networks = run_json("compare", "alexnet", "vgg16", "resnet50")["networks"]
    assert [network["depth"] for network in networks] == [8, 16, 50]


def test_chart_bars_are_proportional():
    assert run_cli("compare", "alexnet", "vgg16", "-o", "chart.svg").exit_code == 0
    _, alexnet, vgg, *_ = (float(bar.get("width")) for bar in ElementTree.parse("chart.svg").findall(".//{*}rect"))
    assert alexnet / vgg == pytest.approx(61_100_840 / 138_357_544, abs=0.001)


@pytest.mark.parametrize(
    ("last_layer", "expected"),
    [("global_avg_pool keep_dims=true", [3, 3]), ("roll shift=2 axis=2", None), ("conv 4 3", [5, 5])],
)
def test_unknown_receptive_field_is_not_replaced_by_an_earlier_one(last_layer, expected):
    (network,) = run_json("compare", "--input", "3x16x16", f"conv 4 3; {last_layer}")["networks"]
    assert network["receptive_field"] == expected


def test_candidate_options_override_the_commands():
    candidates = ["resnet18", "resnet18 --set classes=2", "resnet18 --input=3x64x64"]
    networks = run_json("compare", *candidates, "--input", "3x32x32", "--set", "classes=10")["networks"]
    backbone_params = 11_689_512 - 513 * 1000
    assert [network["params"] - backbone_params for network in networks] == [5130, 1026, 5130]
    assert [network["inputs"]["input"][1] for network in networks] == [32, 32, 64]
    assert [network["name"] for network in networks[1:]] == candidates[1:]


@pytest.mark.parametrize("arguments", ["--input 3x32x32 --input 3x64x64", "--set classes=2 --set classes=3"])
def test_repeated_option_suggests_a_command_that_compares_both(arguments):
    (diagnostic,) = run_json("compare", "resnet18", *arguments.split(), status=2)["diagnostics"]
    first, second = run_json(*shlex.split(diagnostic["help"].splitlines()[-1])[1:])["networks"]
    assert first["macs"] < second["macs"]


def test_target_totals_equal_those_of_the_memory_command():
    expected = run_json("memory", "--input", "3x8x8", "-l", "conv 4 3", "--target", "tflite-micro")["memory"]
    candidates = "conv 4 3 --input 3x8x8", "conv 4 3 --input 3x64x64"
    arguments = "compare", *candidates, "--target", "tflite-micro", "--max-arena", expected["arena"]
    small, large = run_json(*arguments)["networks"]
    assert (small["flash"], small["arena"]) == (expected["flash"], expected["arena"])
    assert [(network["fits"], network["over_budget"]) for network in (small, large)] == [(True, []), (False, ["arena"])]
    text = run_cli(*arguments).stdout
    assert "no: arena" in text and "peak" not in text


def test_training_total_is_what_check_compares_with_its_budget():
    settings = "--batch", 32, "--optimizer", "sgd"
    (network,) = run_json("compare", "lenet5", "--train", *settings)["networks"]
    (headroom,) = run_json("check", "lenet5", "--max-training-memory", "8GB", *settings)["headroom"]
    assert network["training_memory"] == headroom["amount"]


def test_lower_bound_within_the_budget_is_not_marked_as_fitting():
    (network,) = run_json("compare", "--input", 4, "fc 2; opaque function=f", "--max-macs", 100)["networks"]
    assert network["fits"] is None


@pytest.mark.parametrize("arguments", ["lenet5 --amp", "lenet5 --train -o chart.svg", "'lenet5 --set a'", ""])
def test_inapplicable_options_are_usage_errors(arguments):
    assert run_cli("compare", *shlex.split(arguments)).exit_code == 2
