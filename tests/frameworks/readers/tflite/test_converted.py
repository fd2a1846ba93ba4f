"""Files that TensorFlow's converter wrote, with what its interpreter and TFLite Micro's allocator gave for them.

`python benchmarks/micro.py samples` writes them again.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from support import analyze_spec, run_cli, run_json

import cnncalc

DIRECTORY = Path(__file__).parent / "converted"
MEASURED = json.loads((DIRECTORY / "measured.json").read_text())


@pytest.mark.parametrize("name", MEASURED)
def test_counts_match_the_keras_model(name):
    converted, original = (run_json("params", DIRECTORY / f"{name}.{suffix}") for suffix in ("tflite", "json"))
    assert converted["total"]["macs"] == original["total"]["macs"]
    assert converted["total"]["dtype"] == ("float32" if "float" in name else "int8")
    assert converted["total"]["weight_memory"] < (DIRECTORY / f"{name}.tflite").stat().st_size


@pytest.mark.parametrize("name", MEASURED)
def test_flash_and_arena_match_the_runtime(name):
    measured, options = MEASURED[name], ["--target", "tflite-micro", *["--dtype", "float32"] * ("float" in name)]
    flash = (DIRECTORY / f"{name}.tflite").stat().st_size
    exact, estimate = (
        run_json("memory", DIRECTORY / f"{name}.{suffix}", *options)["memory"] for suffix in ("tflite", "json")
    )
    assert (exact["flash"], exact["arena_tensors"], exact["estimated"]) == (flash, measured["planned"], False)
    assert exact["arena"] == pytest.approx(measured["arena"], rel=0.03)
    assert (
        estimate["estimated"]
        and 0.97 <= estimate["flash"] / flash <= 1.12
        and 0.97 <= estimate["arena"] / measured["arena"] <= 1.12
    )


@pytest.mark.parametrize("name", MEASURED)
def test_values_match_the_interpreter(name):
    measured, path = MEASURED[name], DIRECTORY / f"{name}.tflite"
    np.save("x.npy", np.random.default_rng(0).random(measured["input"], np.float32))
    document = run_json("run", path, "--data", "x.npy")
    actual = np.array(document["layers"][-1]["values"])
    actual = np.moveaxis(actual, 0, -1).ravel()[: len(measured["output"])]
    np.testing.assert_allclose(actual, measured["output"], atol=max(3 * measured["step"], 1e-4), rtol=1e-4)


@pytest.mark.parametrize("name", MEASURED)
def test_yaml_keeps_stored_dtypes(name):
    path = DIRECTORY / f"{name}.tflite"
    assert analyze_spec(run_cli("convert", path, "--to", "yaml").stdout).memory() == cnncalc.summary(path).memory()
