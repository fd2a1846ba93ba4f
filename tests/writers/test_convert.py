"""What `convert` and the importers do with no framework installed."""

import json
import sys
import zipfile
from pathlib import Path

import pytest
from random_networks import generate_random_spec
from support import BUNDLED, analyze_spec, make_spec, run_cli, run_json

from cnncalc.render.labels import describe_row
from cnncalc.writers.spec import write


@pytest.mark.parametrize("name", BUNDLED)
def test_yaml_gives_the_same_report(name):
    text = run_cli("convert", name, "--to", "yaml").stdout
    assert run_json("params", text=text) == run_json("params", name)
    assert run_cli("check", "--strict", text=text).exit_code == 0


def summarize_layers(report):
    return [
        (row.name, describe_row(row), getattr(row.layer, "order", ""), row.output, row.parameter_counts, row.macs)
        for row in report.layers
    ]


def apply_layout(document, layout):
    channels, *sizes = document["input"]
    return document if layout == "channels_first" else document | {"layout": layout, "input": [*sizes, channels]}


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_random_networks_round_trip(layout):
    for seed in range(150):
        report = analyze_spec(apply_layout(generate_random_spec(seed), layout))
        assert not report.ok or summarize_layers(analyze_spec(write(report))) == summarize_layers(report), seed


def test_values_and_odd_names_survive():
    assert run_json("run", text=run_cli("convert", "correlation", "--to", "yaml").stdout)["layers"][0]["values"] == [
        [[0, -1], [-1, 1]]
    ]
    names = ["null", "a: b, c", "007", "$x if y", "😀\n", " "]
    layers = [{"type": "relu", "name": name, "from": "input"} for name in names[:3]] + [
        {"type": "relu", "name": name} for name in names[4:]
    ]
    text = json.dumps(
        {"input": 3, "layers": [*layers, {"type": "add", "from": [*names[:2], "prev"]}]}, ensure_ascii=False
    )
    assert run_json("params", text=write(analyze_spec(text)))["layers"] == run_json("params", text=text)["layers"]


def test_a_broken_spec_gives_no_code():
    assert (
        run_cli(
            "convert", "--to", "torch", "-o", "out.py", text=make_spec("3x8x8", "{type: dense, units: 1}")
        ).exit_code
        == 1
    )
    assert not Path("out.py").exists()


def test_a_keras_2_config():
    def make_layer_config(class_name, name, *sources, **config):
        return {
            "class_name": class_name,
            "name": name,
            "config": {"name": name, **config},
            "inbound_nodes": [[[source, 0, 0, {}] for source in sources]] if sources else [],
        }

    layers = [
        make_layer_config("InputLayer", "x", batch_input_shape=[None, 8, 8, 3]),
        make_layer_config("Conv2D", "c", "x", filters=3, kernel_size=[3, 3], padding="same", activation="relu"),
        make_layer_config("Add", "sum", "x", "c"),
    ]
    config = {"name": "old", "layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["sum", 0, 0]]}
    with zipfile.ZipFile("model.keras", "w") as archive:
        archive.writestr("config.json", json.dumps({"class_name": "Functional", "config": config}))
    document = run_json("params", "model.keras")
    assert (document["total"]["params"], document["layers"][1]["inputs"]) == (84, ["x", "c"])


@pytest.mark.parametrize(
    ("name", "text"), [("model.keras", "not a zip"), ("model.json", '{"class_name": "Sequential", "config": {}}')]
)
def test_a_damaged_keras_file(name, text):
    Path(name).write_text(text)
    assert run_json("params", name, status=1)["diagnostics"][0]["code"] == "bad-model"


@pytest.mark.parametrize("name", ["model.pt", "model.pth"])
def test_text_with_a_checkpoint_suffix_is_never_run(name):
    Path(name).write_text("open('ran', 'w')")
    assert run_cli("params", name).exit_code != 0 and not Path("ran").exists()


@pytest.mark.parametrize(("package", "args"), [("onnx", ["model.onnx"]), ("torch", ["--torch", "model.py:Net"])])
def test_a_missing_framework_gets_the_install_command(monkeypatch, package, args):
    Path("model.onnx").touch()
    monkeypatch.setitem(sys.modules, package, None)
    assert run_json("params", *args, status=2)["diagnostics"][0]["help"] == f"pip install {package}"
