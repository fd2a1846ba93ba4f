"""Each reader, on a file that is truncated or mutated, gives a result or an error message."""

import re
import zipfile
from pathlib import Path
from random import Random

import numpy as np
import pytest
from support import run_cli, run_json

onnx = pytest.importorskip("onnx")
keras = pytest.importorskip("keras")
pytest.importorskip("h5py")
DIRECTORY = Path(__file__).parent
COMMANDS = [["params"], ["shapes"], ["memory", "--target", "tflite-micro"], ["convert", "--to", "yaml"]]


def create_keras_model():
    x, layers = keras.Input((6, 6, 2)), keras.layers
    y = layers.Conv2D(2, 3, padding="same")(x) + x
    y = layers.Bidirectional(layers.GRU(2))(layers.Reshape((6, 12))(layers.BatchNormalization()(y)))
    return keras.Model(x, keras.Sequential([layers.Dense(3)])(y))


def read_sample(suffix):
    if suffix == "onnx":
        return (Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx").read_bytes()
    if suffix == "tflite":
        return min(DIRECTORY.glob("tflite/converted/*.tflite"), key=lambda path: path.stat().st_size).read_bytes()
    create_keras_model().save(f"sample.{suffix}")
    return Path(f"sample.{suffix}").read_bytes()


@pytest.mark.parametrize(("suffix", "count"), [("onnx", 400), ("tflite", 600), ("keras", 100), ("h5", 100)])
def test_mutated_bytes_raise_no_traceback(suffix, count):
    original = read_sample(suffix)
    for seed in range(count):
        rng, data = Random(seed), bytearray(original)
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 127, 255, rng.randrange(256)])
        Path(f"model.{suffix}").write_bytes(data[: rng.randrange(len(data))] if seed % 10 == 0 else data)
        command, *options = rng.choice(COMMANDS)
        assert run_cli(command, f"model.{suffix}", *options).exit_code in (0, 1, 2), seed


def test_mutated_keras_configs_raise_no_traceback():
    text = create_keras_model().to_json()
    value_spans = [
        match.span() for match in re.finditer(r'(?<=: )("[^"]*"|[-\d.]+|null|true|false|\[[^\[\]{}]*\])', text)
    ]
    for seed in range(1500):
        rng = Random(seed)
        start, stop = rng.choice(value_spans)
        replacement = rng.choice(
            ["0", "-1", "1e99", "null", "[]", "{}", '""', "[0]", "2.5", text[slice(*rng.choice(value_spans))]]
        )
        Path("model.json").write_text(text[:start] + replacement + text[stop:])
        command, *options = rng.choice(COMMANDS)
        assert run_cli(command, "model.json", *options).exit_code in (0, 1, 2), seed


def test_oversized_archive_member_is_refused():
    with zipfile.ZipFile("model.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", b" " * 2**26)
    assert run_json("params", "model.keras", status=1)["diagnostics"][0]["code"] == "limit"


def test_external_data_must_lie_beside_the_model():
    helper = onnx.helper
    interface = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 2])] for name in "xy"]
    weights = onnx.numpy_helper.from_array(np.ones((2, 2), "float32"), "w")
    Path("inside").mkdir()
    Path("secret").write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, "../secret")
    weights.ClearField("raw_data")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", *interface, [weights])
    Path("inside/model.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    (diagnostic,) = run_json("run", "inside/model.onnx", status=1)["diagnostics"]
    assert diagnostic["code"] == "bad-model" and "outside" in diagnostic["message"]
