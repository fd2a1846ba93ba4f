import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support import run_cli, run_json

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")


@pytest.mark.skipif(not FIREFOX, reason="Firefox is not installed")
def test_page_and_playground_show_the_numbers_of_the_json(playground_url):
    assert run_cli("explore", "small-cnn", "-o", "net.html").exit_code == 0
    command = [
        "node",
        Path(__file__).with_name("firefox.js"),
        FIREFOX,
        Path("net.html").resolve().as_uri(),
        playground_url,
    ]
    shown = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=400).stdout)
    assert shown["errors"] == []
    layers = run_json("run", "small-cnn")["layers"]
    for layer in layers:
        facts = shown["layers"][layer["name"]]
        assert (facts["parameters"], facts["MACs"]) == (f"{layer['params']:,}", f"{layer['macs']:,}")
    result = shown["layers"][layers[0]["name"]]["arithmetic"].rpartition(" = ")[2]
    assert float(result) == pytest.approx(layers[0]["values"][0][0][0], abs=1e-3)
    for cells, name in zip(shown["totals"], ("small-cnn", "resnet18"), strict=True):
        total = run_json("params", name)["total"]
        assert {f"{total['params']:,}", f"{total['macs']:,}"} <= set(cells)
