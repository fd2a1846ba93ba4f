"""Exported code builds, runs, and gives the executor's values."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from comparing import assert_close, build_exported_model, embed_weights, execute_by_name
from random_networks import generate_random_spec
from support import BUNDLED, analyze_spec, load_spec, make_spec, run_cli

import cnncalc
from cnncalc.writers.keras.writer import write as to_keras
from cnncalc.writers.torch.writer import write as to_torch

torch = pytest.importorskip("torch")
keras = pytest.importorskip("keras")
pytest.importorskip("ruff")

# The large ones are counted at their own size, and run at a smaller one.
SMALLER = {"unet": "1x188x188", "c3d": "3x16x32x32", "vgg16": "3x32x32", "vgg19": "3x32x32"}
SMALLER |= {"yolov8n": "3x64x64", "vit-b16": "3x32x32"}
# Keras has no LSTM with PyTorch's second bias.
IN_KERAS = [name for name in BUNDLED if name != "crnn"]
# JAX takes tens of seconds to compile each of these, and smaller networks have the same layer types.
SLOW_IN_KERAS = {"alexnet", "vgg16", "vgg19", "resnet34", "resnet50", "densenet121", "googlenet", "mobilenet-v2"}
SLOW_IN_KERAS |= {"efficientnet-b0", "shufflenet-v2", "yolov8n", "c3d"}


def to_channels_last(shape):
    return (*shape[1:], shape[0])


def convert_bundled(name, framework, smaller=False):
    result = run_cli(
        "convert", name, "--to", framework, *["--input", SMALLER[name]] if smaller and name in SMALLER else []
    )
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_in_torch(name):
    report = cnncalc.analyze(cnncalc.load(name))
    with torch.device("meta"):
        model = build_exported_model(convert_bundled(name, "torch"))
        outputs = model.eval()(torch.empty(2, *report.rows[0].output))
    assert sum(parameter.numel() for parameter in model.parameters()) == report.total.params
    assert (
        sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad) == report.total.trainable
    )
    outputs = outputs if isinstance(outputs, tuple) else [outputs]
    assert [output.shape[1:] for output in outputs] == [report.rows[index].output for index in report.network.outputs]
    small = cnncalc.load(name, input=SMALLER.get(name))
    with torch.no_grad():
        result = build_exported_model(convert_bundled(name, "torch", smaller=True)).eval()(
            torch.rand(1, *small.inputs["input"])
        )
    assert torch.isfinite(result[0]).all()


@pytest.mark.parametrize("name", [name for name in IN_KERAS if name not in SLOW_IN_KERAS])
def test_bundled_in_keras(name):
    report = cnncalc.analyze(cnncalc.load(name, input=SMALLER.get(name)))
    model = build_exported_model(convert_bundled(name, "keras", smaller=True))
    assert model.count_params() == report.total.params + report.total.buffers
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == report.total.trainable
    outputs = keras.tree.flatten(
        model.predict_on_batch(np.ones((1, *to_channels_last(report.rows[0].output)), "float32"))
    )
    expected = [report.rows[index].tensor.get_display_shape("channels_last") for index in report.network.outputs]
    assert [output.shape[1:] for output in outputs] == expected


def build_weighted_case(seed):
    network = load_spec(generate_random_spec(seed))
    results = execute_by_name(network)
    return (
        cnncalc.analyze(embed_weights(network, results)),
        results["input"].values,
        results[network.nodes[-1].name].values,
    )


@pytest.mark.parametrize("seed", range(250))
def test_values_in_torch(seed):
    report, x, y = build_weighted_case(seed)
    model = build_exported_model(to_torch(report)).eval()
    assert sum(parameter.numel() for parameter in model.parameters()) == report.total.params
    assert_close(y, model(torch.tensor(x)[None])[0].detach().numpy(), report.network.nodes)


@pytest.mark.parametrize("batch", range(8))
def test_values_in_keras(batch):
    compared = 0
    for seed in range(20 * batch, 20 * batch + 20):
        report, x, y = build_weighted_case(seed)
        try:
            model = build_exported_model(to_keras(report))
        except cnncalc.SpecError as error:
            assert all(item.code == "unsupported" and item.layer in item.message for item in error.diagnostics)
            continue
        assert model.count_params() == report.total.params + report.total.buffers, seed
        assert_close(y, np.moveaxis(model.predict_on_batch(np.moveaxis(x, 0, -1)[None])[0], -1, 0), seed)
        compared += 1
    assert compared >= 10


def test_code_is_clean_under_ruff():
    for name in BUNDLED:
        for framework in ("torch", "keras")[: 1 + (name in IN_KERAS)]:
            Path(f"{name.replace('-', '_')}_{framework}.py").write_text(
                convert_bundled(name, framework), encoding="utf-8"
            )
    for seed in range(100):
        Path(f"random_{seed}.py").write_text(to_torch(analyze_spec(generate_random_spec(seed))), encoding="utf-8")
    for command in (["check"], ["check", "--select", "E,F,W,I,B,UP"], ["format", "--diff"]):
        result = subprocess.run([sys.executable, "-m", "ruff", *command, "--isolated"], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout


def test_names_stay_names():
    names = [
        "forward",
        "class",
        "1st",
        '\'"""\\n\'',
        "卷积",
        "a-b",
        "a_b",
        "x",
        "training",
        "'=1+1|<b>&_%'",
        "torch",
        "layers",
        "saved1",
    ]
    layers = [f"{{type: conv, filters: 2, kernel: 1, name: {name}}}" for name in names]
    report = analyze_spec(
        make_spec("2x4x4", *layers, "{type: add, from: [forward, x, torch, layers, prev]}", name='\'"""); boom(\\\'')
    )
    assert sum(parameter.numel() for parameter in build_exported_model(to_torch(report)).parameters()) == 6 * len(names)
    assert build_exported_model(to_torch(report))(torch.ones(1, 2, 4, 4)).shape == (1, 2, 4, 4)
    assert build_exported_model(to_keras(report)).count_params() == 6 * len(names)


def test_tied_weights_keep_their_own_biases():
    text = make_spec(
        "2x4x4",
        "{type: conv, filters: 2, kernel: 1, name: a}",
        "{type: conv_transpose, filters: 2, kernel: 1, share_weights: a}",
    )
    assert (
        sum(parameter.numel() for parameter in build_exported_model(to_torch(analyze_spec(text))).parameters())
        == 4 + 2 + 2
    )
    refused = run_cli("convert", "--to", "keras", text=text)
    assert refused.exit_code == 1 and "conv_transpose1: Keras has no way to share" in refused.stderr


def test_fixed_weights_are_not_trained():
    report = analyze_spec(
        make_spec("1x4x4", "{type: conv, filters: 1, kernel: 2, fixed: true, weights: [[1, 0], [0, -1]]}")
    )
    model = build_exported_model(to_torch(report))
    assert not list(model.parameters()) and model.conv1.weight.tolist() == [[[[1, 0], [0, -1]]]]
    assert cnncalc.analyze(cnncalc.load(torch=model, input="1x4x4")).total == report.total
    model = build_exported_model(to_keras(report))
    assert (model.count_params(), model.trainable_weights) == (5, [])


def test_flipped_kernel_in_torch():
    layer = "{type: conv, filters: 1, kernel: 2, stride: 2, flip_kernel: true, weights: [10, 1], biases: [100]}"
    model = build_exported_model(to_torch(analyze_spec(make_spec("1x5", layer))))
    assert model(torch.tensor([[[1.0, 2, 3, 4, 5]]])).tolist() == [[[121, 143]]]
