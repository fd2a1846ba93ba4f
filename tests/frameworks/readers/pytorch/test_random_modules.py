"""Random models of tokens, attention and recurrence, compared with PyTorch through each import and export."""

import warnings
from random import Random

import numpy as np
import pytest
from comparing import assert_close, build_exported_model, collect_counts, embed_weights, execute_by_name
from support import analyze_spec, execute_spec_network, make_spec

import cnncalc
from cnncalc.execute.verify import verify_network
from cnncalc.writers.keras.writer import write as to_keras
from cnncalc.writers.spec import write as to_yaml
from cnncalc.writers.torch.writer import write as to_torch

torch = pytest.importorskip("torch")
from frameworks.random_modules import SHAPE, create_random_module  # noqa: E402
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

torch.backends.mha.set_fastpath_enabled(False)


def run_pytorch(model):
    """Return an input, its output and the MACs. Fused kernels are disabled, since PyTorch does not count them."""
    x = torch.randn(1, *SHAPE)
    with (
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.mkldnn.flags(enabled=False),
        FlopCounterMode(display=False) as flops,
    ):
        y = model(x)
    return x.numpy(), y.detach().numpy(), flops.get_total_flops() // 2


def run_network(network, x):
    return list(execute_spec_network(network, {next(iter(network.inputs)): x}))[network.outputs[0]].array


@pytest.mark.parametrize("seed", range(200))
def test_shapes_counts_and_values(seed):
    model = create_random_module(seed)
    x, y, macs = run_pytorch(model)
    report = cnncalc.summary(model, SHAPE)
    trainable = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    expected = sum(parameter.numel() for parameter in model.parameters()), trainable, macs, True
    assert (report.total.params, report.total.trainable, report.total.macs, report.total.complete) == expected
    assert_close(run_network(report.network, x), y, seed)
    assert verify_network(report, 2**30)[1] == []
    reimported = analyze_spec(to_yaml(report))
    assert (collect_counts(reimported), reimported.total) == (collect_counts(report), report.total)


@pytest.mark.parametrize("seed", range(100))
def test_exported_to_pytorch(seed):
    report = analyze_spec(to_yaml(cnncalc.summary(create_random_module(seed), SHAPE)))
    results = execute_by_name(report.network)
    model = build_exported_model(to_torch(cnncalc.analyze(embed_weights(report.network, results)))).eval()
    assert sum(parameter.numel() for parameter in model.parameters()) == report.total.params
    actual = results[report.network.nodes[report.network.outputs[0]].name].array
    assert_close(actual, model(torch.tensor(results["input"].array)).detach().numpy(), seed)


TOKEN_LAYERS = [
    "class_token",
    "positions",
    "{type: attention, heads: 2, causal: true}",
    "{type: attention, heads: 4, bias: false}",
    "{type: transformer_block, width: 8, heads: 2, norm_first: false}",
    "{type: lstm, units: 4, bidirectional: true, layers: 2, recurrent_bias: false}",
    "{type: gru, units: 8}",
    "{type: rnn, units: 8, recurrent_bias: false}",
    "rms_norm",
    "{type: slice, axis: 1, start: 1}",
    "{type: concat, axis: 1, from: [words, prev]}",
    "{type: flip, axis: 1}",
    "{type: roll, axis: 1, shift: 2}",
    "{type: reduce, how: max, axis: 1, keep_dims: true}",
]


@pytest.mark.parametrize("seed", range(15))
def test_specs_of_tokens_in_both_frameworks(seed):
    pytest.importorskip("keras")
    rng = Random(seed)
    first = "{type: patch_embedding, width: 8, patch: 2, name: words}"
    report = analyze_spec(
        make_spec("3x4x6", first, TOKEN_LAYERS[seed % len(TOKEN_LAYERS)], *rng.sample(TOKEN_LAYERS, 2))
    )
    x, output_shape = np.random.default_rng(seed).random((1, 3, 4, 6), np.float32), report.layers[-1].output
    torch_model, keras_model, channels_last_x = (
        build_exported_model(to_torch(report)).eval(),
        build_exported_model(to_keras(report)),
        np.moveaxis(x, 1, -1),
    )
    for model, sample, y in (
        (torch_model, x, torch_model(torch.tensor(x)).detach()),
        (keras_model, channels_last_x, keras_model(channels_last_x)),
    ):
        imported = cnncalc.summary(model, sample.shape[1:])
        assert tuple(y.shape[1:]) == output_shape
        if imported.total.complete:  # a class token and positions are layers of the exported code's own
            assert (imported.total.params, imported.total.macs) == (report.total.params, report.total.macs)
            assert_close(run_network(imported.network, sample), np.asarray(y), seed)
    assert keras_model.count_params() == report.total.params


def test_a_layer_that_keras_lacks_is_refused_by_name():
    with pytest.raises(cnncalc.SpecError, match="memory: Keras has no lstm with two biases"):
        to_keras(analyze_spec(make_spec("3x4", "{type: lstm, units: 2, name: memory}")))


@pytest.mark.parametrize(("seed", "dynamo"), [(seed, seed % 8 == 0) for seed in range(40)])
def test_through_onnx(seed, dynamo):
    pytest.importorskip("onnxscript")
    model = create_random_module(seed)
    x, y, macs = run_pytorch(model)
    # The older exporter has no RMS norm.
    dynamo = dynamo or any(isinstance(module, torch.nn.RMSNorm) for module in model.modules())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (torch.tensor(x),), "model.onnx", verbose=False, dynamo=dynamo)
    report = cnncalc.summary("model.onnx")
    # Slice assignment becomes a scatter, which is an opaque row.
    if all(row.layer.layer_type != "opaque" for row in report.layers):
        assert_close(run_network(report.network, x), y, seed)
    assert (report.all_rows[report.network.outputs[0]].tensor.shape, report.total.complete) == (y.shape, True)
    # An exporter folds products of weights alone, and products with an initial state of zeros.
    assert report.total.macs == macs or any("down" in name or "cell" in name for name in model.state_dict())
