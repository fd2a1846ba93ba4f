"""Training memory beside PyTorch's saved tensors and its memory tracker, on the CPU."""

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
from comparing import build_exported_model
from frameworks.random_modules import SHAPE, create_random_module
from random_networks import generate_random_spec
from support import analyze_spec, run_json
from torch import nn
from torch.distributed._tools.mem_tracker import MemTracker
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import cnncalc
from cnncalc.writers.torch.writer import write as to_torch

CPU_SETTINGS = {"train": True, "device": "cpu", "fused": True}
INPUT_SHAPE = (4, 16, 16)
BATCH = 64
TENSOR_BYTES = BATCH * 4 * 16 * 16 * 4


def measure_saved_bytes(model, x):
    model_addresses = {tensor.untyped_storage().data_ptr() for tensor in (*model.parameters(), *model.buffers())}
    storages = {}

    def record_storage(tensor):
        if (storage := tensor.untyped_storage()).data_ptr() not in model_addresses:
            storages[storage.data_ptr()] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        model(x)
    return sum(storage.nbytes() for storage in storages.values())


def measure_peak_bytes(model, x):
    tracker = MemTracker()
    tracker.track_external(model, x)
    with tracker:
        model(x).sum().backward()
    return tracker.get_tracker_snapshot("peak")[x.device]["Total"]


@pytest.mark.parametrize("seed", range(100))
def test_saved_bytes_of_a_random_module(seed):
    model = create_random_module(seed).train()
    memory = cnncalc.memory(
        cnncalc.load(model, input=SHAPE), batch=32, optimizer="momentum", loss="none", **CPU_SETTINGS
    )
    frozen_count = sum(parameter.numel() for parameter in model.parameters() if not parameter.requires_grad)
    assert memory.gradients == memory.optimizer == memory.weights - 4 * frozen_count
    # The CPU's recurrent kernel saves other tensors than cuDNN's.
    if not any(isinstance(module, nn.RNNBase) for module in model.modules()):
        assert memory.saved == pytest.approx(measure_saved_bytes(model, torch.rand(32, *SHAPE)), rel=0.02, abs=256)


@pytest.mark.parametrize("seed", range(60))
def test_saved_bytes_of_a_random_spec_equal_those_of_its_exported_code(seed):
    report = analyze_spec(generate_random_spec(seed, "torch"))
    expected = measure_saved_bytes(
        build_exported_model(to_torch(report)).train(), torch.rand(64, *report.rows[0].output)
    )
    assert cnncalc.memory(report, batch=64, loss="none", **CPU_SETTINGS).saved == pytest.approx(expected, rel=0.02)


class Probe(nn.Module):
    """Applies `function` to a tensor that needs a gradient, and gives the result a contiguous gradient."""

    def __init__(self, function):
        super().__init__()
        self.bias, self.function = nn.Parameter(torch.ones(1)), function

    def forward(self, x):
        return (self.function(x + self.bias) * 2).sum((1, 2))


def apply_gelu_thrice(x):
    return F.gelu(F.gelu(F.gelu(x)))


def apply_without_gradient(x):
    with torch.no_grad():
        first = x.exp()
        second = first.sin()
        third = second.cos()
        scale = third.tanh().mean(1, keepdim=True)
    return x * scale


FUNCTIONS = {
    **{
        name: getattr(torch, name)
        for name in "exp expm1 log log1p sqrt rsqrt reciprocal abs sin cos tan atan erf".split()
    },
    **{name: getattr(F, name) for name in "relu gelu silu softsign logsigmoid normalize dropout".split()},
    "clamp": lambda x: x.clamp(0, 2),
    "cube": lambda x: x**3,
    "divide": lambda x: x / x.sum(1, keepdim=True),
    "maximum": lambda x: torch.maximum(x, x * 2),
    "where": lambda x: torch.where(x > 1, x, x * 2),
    "gate": lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(),
    "softmax": lambda x: x.softmax(1),
    "amax": lambda x: x.amax(1, keepdim=True),
    "var": lambda x: x.var(1, keepdim=True),
    "std": lambda x: x.std(1, keepdim=True),
    "norm": lambda x: x.norm(dim=1, keepdim=True),
    "logsumexp": lambda x: x.logsumexp(1, keepdim=True),
    "concat": lambda x: torch.cat([x.relu(), x.sigmoid()], 1),
    "slice": lambda x: F.gelu(x[:, :1]),
    "matmul": lambda x: x @ x.mT,
    "einsum": lambda x: torch.einsum("bchw,bdhv->bcdwv", x, x),
    "lp_pool": lambda x: F.lp_pool2d(x, 2, 2),
    "local_response_norm": nn.LocalResponseNorm(3),
    "max_pool": nn.MaxPool2d(2),
    "upsample": nn.Upsample(scale_factor=2, mode="bilinear"),
    "relu_in_place_on_a_view": nn.Sequential(nn.InstanceNorm2d(4), nn.ReLU(inplace=True)),
    "silu_in_place": nn.SiLU(inplace=True),
    "checkpoint": lambda x: checkpoint(
        apply_gelu_thrice, checkpoint(apply_gelu_thrice, x, use_reentrant=False), use_reentrant=False
    ),
    "reentrant_checkpoint": lambda x: checkpoint(
        apply_gelu_thrice, checkpoint(apply_gelu_thrice, x, use_reentrant=True), use_reentrant=True
    ),
    "checkpoint_sequential": lambda x: checkpoint_sequential([F.gelu] * 9, 3, x, use_reentrant=False),
    "variables_under_no_grad": apply_without_gradient,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_peak_includes_the_temporaries_of_each_function(name):
    model = Probe(FUNCTIONS[name])
    network = cnncalc.load(model, input=INPUT_SHAPE)
    actual = cnncalc.memory(network, batch=BATCH, optimizer="sgd", loss="none", **CPU_SETTINGS).peak
    expected = measure_peak_bytes(model, torch.rand(BATCH, *INPUT_SHAPE))
    assert -0.3 <= (actual - expected) / TENSOR_BYTES <= 0.6


HEADER = "import torch\nfrom torch import nn\n"


def write_model(constructor_line, forward_line):
    source = (
        f"{HEADER}class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        f"        {constructor_line}\n    def forward(self, x):\n        return {forward_line}\n"
    )
    with open("net.py", "w", encoding="utf-8") as file:
        file.write(source)


def run_training(*options, status=0):
    return run_json("memory", "net.py:Net", "--input", "3x8x8", "--train", *options, status=status)


@pytest.mark.parametrize(
    ("constructor_line", "forward_line", "valid_batch", "invalid_batch", "expected_text"),
    [
        ("self.t = nn.Parameter(torch.ones(1, 1, 64))", "torch.cat([self.t, x.flatten(2)], 1)", 1, 5, "token.expand"),
        ("self.fc = nn.Linear(192, 2)", "self.fc(x.view(1, -1))", 1, 5, "x.view(len(x), -1)"),
        ("self.fc = nn.Linear(192, 2)", "self.fc(x.flatten(1)).squeeze()", 5, 1, "squeeze"),
        ("self.bn = nn.BatchNorm1d(3)", "self.bn(x.mean((2, 3), keepdim=True).squeeze())", 5, 1, "squeeze"),
        ("self.bn = nn.BatchNorm1d(3)", "self.bn(x.mean((2, 3)))", 5, 1, "drop_last"),
        ("self.fc = nn.Linear(192, 2)", "self.fc(x.view(8, 192))", 8, 5, None),
    ],
)
def test_batch_that_cannot_run_is_an_error(constructor_line, forward_line, valid_batch, invalid_batch, expected_text):
    write_model(constructor_line, forward_line)
    assert run_training("--batch", valid_batch)["memory"]["peak"] > 0
    error = run_training("--batch", invalid_batch, status=1)["diagnostics"][0]
    assert error["line"] == 8
    if expected_text:
        assert error["code"] == "invalid-batch" and expected_text in error["help"]


def test_tensor_that_is_quadratic_in_the_batch():
    write_model("self.fc = nn.Linear(192, 2)", "(lambda y: y @ y.T)(self.fc(x.flatten(1))).softmax(1)")
    saved = run_training("--batch", 1000, "--loss", "none")["memory"]["saved"]
    assert saved == 4 * (1000 * 192 + 1000 * 2 + 1000**2)


def test_loop_over_the_samples_is_scaled_to_the_batch():
    write_model("self.fc = nn.Linear(192, 50)", "torch.stack([self.fc(sample.flatten()).relu() for sample in x])")
    assert run_training("--batch", 100, "--loss", "none")["memory"]["saved"] == 100 * 4 * (192 + 50)


@pytest.mark.parametrize("amp", [False, True])
def test_attention_of_a_spec_equals_pytorchs_module(amp):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.attention = nn.Linear(32, 32), nn.MultiheadAttention(32, 4, batch_first=True)

        def forward(self, x):
            x = self.first(x)
            return self.attention(x, x, x, need_weights=False)[0]

    spec_text = "input: {tokens: 200, features: 32}\nlayers: [dense 32, attention heads=4]\n"
    networks = cnncalc.load(spec_text), cnncalc.load(Block(), input="{tokens: 200, features: 32}")
    actual, expected = (cnncalc.memory(network, train=True, batch=64, amp=amp, loss="none") for network in networks)
    assert actual.saved == pytest.approx(expected.saved, rel=0.01)
    assert actual.peak == pytest.approx(expected.peak, rel=0.01)
