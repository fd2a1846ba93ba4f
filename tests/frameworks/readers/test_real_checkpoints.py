"""The checkpoint reader and `check --weights`, against files that the frameworks wrote and what they do with them."""

import copy
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from support import run_cli, run_json

from cnncalc.readers.checkpoints.reader import read_checkpoint

torch = pytest.importorskip("torch")
nn = torch.nn

CODE = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, width=4, depth=1):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, width, 3, bias=False), nn.BatchNorm2d(width))
        self.blocks = nn.Sequential(*(nn.Conv2d(width, width, 1) for _ in range(depth)))
        self.encode, self.decode = nn.Linear(width, width), nn.Linear(width, width)
        self.decode.weight = self.encode.weight
        self.unused = nn.Linear(2, 2)
        self.register_buffer("offset", torch.rand(width))
        self.register_buffer("scratch", torch.ones(3), persistent=False)

    def forward(self, x):
        return self.decode(self.encode(self.blocks(self.stem(x)).mean((2, 3)) + self.offset))
"""


def build_net(**arguments):
    Path("net.py").write_text(CODE)
    namespace = {}
    exec(CODE, namespace)
    return namespace["Net"](**arguments).eval()


def describe_state(state):
    return [(name, list(value.shape), str(value.dtype).removeprefix("torch.")) for name, value in state.items()]


def describe_listing(document):
    return [(tensor["name"], tensor["shape"], tensor["dtype"]) for tensor in document["tensors"]]


@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 5}])
@pytest.mark.parametrize("content", ["state", "module", "training"])
def test_listing_equals_the_state_dict(content, options):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.utils.spectral_norm(nn.Linear(4, 4)), nn.LSTM(4, 4), nn.Linear(4, 4)
    )
    model.append(nn.Linear(4, 4))[-1].weight = model[4].weight
    model.register_buffer("scratch", torch.ones(3), persistent=False)
    optimizer = torch.optim.Adam(model.parameters())
    sum(parameter.sum() for parameter in model.parameters()).backward()
    optimizer.step()
    training = {"net": model.state_dict(), "opt": optimizer, "ema": copy.deepcopy(model.state_dict())}
    training |= {"rng": torch.get_rng_state(), "best": np.float64(0.5), "history": [0.5] * 100}
    torch.save({"state": model.state_dict(), "module": model, "training": training}[content], "net.pt", **options)
    document = run_json("params", "net.pt")
    assert describe_listing(document) == describe_state(model.state_dict())
    assert document["total"]["params"] == sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("is_zip", [True, False])
def test_values_of_views_and_data_types_are_loaded(is_zip):
    base = torch.arange(24.0).reshape(2, 3, 4)
    state = {"slice.weight": base[1, :, 1:3], "permuted.weight": base.permute(2, 0, 1), "empty.weight": base[:0]}
    dtypes = (torch.float16, torch.bfloat16, torch.float64, torch.int8, torch.uint8, torch.int32, torch.bool)
    state |= {f"{index}.weight": base.to(dtype) for index, dtype in enumerate(dtypes)}
    state["parameter.weight"] = nn.Parameter(base + 1)
    torch.save(state, "net.pt", _use_new_zipfile_serialization=is_zip)
    assert describe_listing(run_json("params", "net.pt")) == describe_state(state)
    for tensor in read_checkpoint("net.pt").model.tensors:
        assert np.array_equal(tensor.load(), state[tensor.name].detach().double()), tensor.name


def test_tensors_without_plain_values_are_listed():
    base = torch.eye(3, 4)
    state = {"coo": base.to_sparse(), "csr": base.to_sparse_csr(), "meta": base.to("meta")}
    state |= {"float8": base.to(torch.float8_e4m3fn), "uint16": base.to(torch.uint16), "tagged": base.clone()}
    state["tagged"].note = "a tensor with attributes is pickled through another function"
    torch.save(state, "net.pt")
    assert describe_listing(run_json("params", "net.pt")) == describe_state(state)


@pytest.mark.parametrize("source", [["net.py"], ["--torch", "net.py:Net"]])
def test_report_equals_load_state_dict(source):
    state = build_net(width=6, depth=2).state_dict()
    del state["unused.bias"], state["offset"]
    torch.save(state, "net.pt")
    with pytest.raises(RuntimeError) as error:
        build_net().load_state_dict(state)
    text = str(error.value)
    expected = {
        key: sorted(re.findall(r'"(.+?)"', re.search(f"{key.title()} key.*", text)[0]))
        for key in ("missing", "unexpected")
    }
    expected["mismatched"] = sorted(re.findall(r"size mismatch for (\S+):", text))
    document = run_json("check", *source, "--input", "3x8x8", "--weights", "net.pt", status=1)
    assert {key: document["weights"][key] for key in expected} == expected
    assert "--set width=6 --set depth=2" in document["diagnostics"][0]["help"]


@pytest.mark.parametrize("source", [["net.py"], ["--torch", "net.py:Net"]])
def test_run_loads_safetensors_that_name_a_tied_weight_once(source):
    model, data = build_net(), torch.rand(1, 3, 8, 8)
    pytest.importorskip("safetensors.torch").save_model(model, "net.safetensors")
    np.save("data.npy", data[0].numpy())
    document = run_json("run", *source, "--input", "3x8x8", "--weights", "net.safetensors", "--data", "data.npy")
    values = next(layer["values"] for layer in document["layers"] if layer["name"] == "decode")
    assert values == pytest.approx(model(data)[0].tolist(), abs=1e-5)


@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50"])
def test_bundled_resnet_runs_torchvision_weights(name):
    model, data = getattr(pytest.importorskip("torchvision.models"), name)(num_classes=5), torch.rand(1, 3, 32, 32)
    model(torch.rand(2, 3, 32, 32))  # gives each batch norm its own running statistics
    torch.save(model.eval().state_dict(), "net.pth")
    arguments = name, "--input", "3x32x32", "--set", "classes=5", "--weights", "net.pth"
    assert run_cli("check", *arguments).exit_code == 0
    np.save("data.npy", data[0].numpy())
    assert run_cli("run", *arguments, "--data", "data.npy", "--save", "maps.npz").exit_code == 0
    assert np.load("maps.npz")["dense1"] == pytest.approx(model(data)[0].tolist(), rel=1e-3, abs=1e-3)


def test_keras_weights_are_listed_checked_and_run():
    keras = pytest.importorskip("keras")
    layers = keras.layers

    def build_model(classes):
        stem = keras.Sequential([layers.Conv2D(4, 3), layers.BatchNormalization(scale=False)])
        body = [layers.SeparableConv2D(5, 2), layers.Flatten(), layers.Dense(6), layers.Dense(classes)]
        return keras.Sequential([keras.Input((6, 6, 3)), stem, *body])

    model, data = build_model(3), np.random.default_rng(0).random((1, 6, 6, 3), np.float32)
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_weights)
    model.save_weights("net.weights.h5")
    document = run_json("params", "net.weights.h5")
    assert document["total"]["params"] == sum(int(np.prod(weight.shape)) for weight in model.trainable_weights)
    assert (document["suggested"]["input_channels"], document["suggested"]["classes"]) == (3, 3)
    Path("same.json").write_text(model.to_json())
    Path("other.json").write_text(build_model(4).to_json())
    assert run_cli("check", "same.json", "--weights", "net.weights.h5").exit_code == 0
    mismatched = run_json("check", "other.json", "--weights", "net.weights.h5", status=1)["weights"]["mismatched"]
    assert mismatched == ["layers/dense_1/vars/0", "layers/dense_1/vars/1"]
    np.save("data.npy", data[0])
    document = run_json("run", "same.json", "--weights", "net.weights.h5", "--data", "data.npy")
    assert document["layers"][-1]["values"] == pytest.approx(np.asarray(model(data))[0], abs=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_module", [False, True])
def test_packed_quantized_weights_are_counted(is_module):
    model = nn.Sequential(nn.Linear(4, 5), nn.LSTM(5, 3))
    quantized = torch.ao.quantization.quantize_dynamic(model, {nn.Linear, nn.LSTM})
    torch.save(quantized if is_module else quantized.state_dict(), "net.pt")
    assert run_json("params", "net.pt")["total"]["params"] == sum(weight.numel() for weight in model.parameters())


@pytest.mark.parametrize("batch", [1, 2, "dynamic"])
def test_exported_program_gets_a_working_command_unless_its_batch_is_fixed(batch):
    dynamic_shapes = [{0: torch.export.Dim("batch")}] if batch == "dynamic" else None
    example = torch.rand(1 if batch == 1 else 2, 3, 8, 8)
    torch.export.save(torch.export.export(nn.Conv2d(3, 4, 3), (example,), dynamic_shapes=dynamic_shapes), "net.pt2")
    (diagnostic,) = run_json("params", "net.pt2", status=2)["diagnostics"]
    if batch == 2:
        assert "fixed batch of 2" in diagnostic["message"] and "--torch" not in diagnostic["help"]
    else:
        total = run_json(*shlex.split(diagnostic["help"].splitlines()[-1])[1:])["total"]
        assert (total["params"], total["macs"]) == (112, 108 * 36)
