"""`diff` and `check` on PyTorch code and ONNX files."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import run_json, run_process

pytest.importorskip("torch")

TEMPLATE = """
import torch
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Conv2d(4, 4, 1) for _ in range(3))
        self.register_buffer("smooth", torch.ones(4, 4, 1, 1))
        self.register_buffer("identity", torch.eye(4).reshape(4, 4, 1, 1))

    def forward(self, x):
        a = self.a(x)
        b = self.b(a)
        c = self.c(b)
        return {}
"""


def commit_all():
    for command in ("init -q", "add -A", "-c user.name=test -c user.email=test@example.com commit -qm snapshot"):
        subprocess.run(["git", *command.split()], check=True)


@pytest.mark.parametrize(
    ("before", "after", "edit"),
    [
        ("c - a", "a - c", "from"),
        ("c + a", "a + c", None),
        ("c.relu()", "c.flatten(2).unflatten(2, (8, 8)).relu()", None),
        ("c.relu()", "c.transpose(2, 3).relu()", "transposes"),
        ("c.flatten(2).transpose(1, 2).relu()", "c.permute(0, 2, 3, 1).reshape(1, 64, 4).relu()", None),
        ("c.flatten(2).transpose(1, 2).relu()", "c.permute(0, 3, 2, 1).reshape(1, 64, 4).relu()", "transposes"),
        ("c.flip(2)", "c.flip(3)", "axis"),
        ("c + self.smooth.sum(0)", "c + self.identity.sum(0)", "constant"),
        ("c, a", "a, c", "outputs"),
        ("self.a(c)", "self.b(c)", "share"),
        ("c * 2", "c * 3", "scale"),
        ("c[:, [2, 1, 0, 3]]", "c[:, [3, 1, 0, 2]]", "constant"),
        ("F.conv2d(c, self.smooth)", "F.conv2d(c, self.identity)", "weights"),
        ("F.avg_pool2d(c, 2)", "F.avg_pool2d(c, 2, divisor_override=3)", "settings"),
        ("F.avg_pool2d(c, 3, 1, 1)", "F.avg_pool2d(c, 3, 1, 1, count_include_pad=False)", "count_padding"),
        ("torch.fft.fft(c, dim=2).real", "torch.fft.fft(c, dim=3).real", "arguments"),
    ],
)
def test_change_in_forward_is_found(before, after, edit):
    Path("before.py").write_text(TEMPLATE.format(before))
    Path("after.py").write_text(TEMPLATE.format(after))
    document = run_json("diff", "--torch", "before.py:Net", "--torch", "after.py:Net", "--input", "4x8x8")
    assert {name for layer in document["layers"] for name in layer["edits"]} == {edit} - {None}
    assert document["added"] == document["removed"] == 0


def test_check_applies_the_budget_to_every_torch_model():
    Path("nets.py").write_text("from torch import nn\nlarge, small = nn.Conv2d(3, 64, 3), nn.Conv2d(3, 1, 1)\n")
    arguments = "--torch", "nets.py:large", "--torch", "nets.py:small", "--input", "3x8x8", "--max-params", 100
    document = run_json("check", *arguments, status=1)
    assert (document["files"], document["failed"]) == (2, 1)


def test_module_of_an_editable_install_is_imported_at_the_revision(tmp_path):
    package = Path("source/warehouse")
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("WIDTH = 8\n")
    (package / "model.py").write_text("from torch import nn\nfrom . import WIDTH\nnet = nn.Linear(3, WIDTH)\n")
    commit_all()
    (package / "__init__.py").write_text("WIDTH = 9\n")
    site = tmp_path / ".venv/site-packages"
    site.mkdir(parents=True)
    # A finder that maps the package's name to its directory, as setuptools installs one.
    init_path = str(tmp_path / package / "__init__.py")
    (site / "sitecustomize.py").write_text(
        "import sys, importlib.util\n"
        "class Finder:\n"
        "    def find_spec(name, path=None, target=None):\n"
        "        if name == 'warehouse':\n"
        f"            return importlib.util.spec_from_file_location(name, {init_path!r})\n"
        "sys.meta_path.append(Finder)\n"
    )
    arguments = "diff", "--torch", "warehouse.model:net", "--input", "3", "--base", "HEAD", "--format", "json"
    document = json.loads(run_process(*arguments, env=os.environ | {"PYTHONPATH": str(site)}).stdout)
    assert (document["before"]["params"], document["after"]["params"]) == (32, 36)


def test_installed_package_is_not_compared_with_itself():
    Path("README").write_text("")
    commit_all()
    arguments = "diff", "--torch", "torch.nn:Linear(3, 2)", "--input", "3", "--base", "HEAD"
    assert "site-packages" in run_json(*arguments, status=2)["diagnostics"][0]["message"]


def test_onnx_external_data_is_that_of_the_revision():
    onnx = pytest.importorskip("onnx")
    helper = onnx.helper

    def save_model(target_shape):
        Path("models/shape.bin").unlink(missing_ok=True)
        shape = onnx.numpy_helper.from_array(np.array(target_shape, np.int64), "shape")
        inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 12])]
        outputs = [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)]
        graph = helper.make_graph([helper.make_node("Reshape", ["x", "shape"], ["y"])], "net", inputs, outputs, [shape])
        options = {"save_as_external_data": True, "location": "shape.bin", "size_threshold": 0}
        onnx.save(helper.make_model(graph), "models/net.onnx", **options)

    Path("models").mkdir()
    save_model([1, 3, 4])
    commit_all()
    save_model([1, 2, 6])
    document = run_json("diff", "models/net.onnx", "--base", "HEAD")
    assert (document["before"]["output"], document["after"]["output"]) == ([3, 4], [2, 6])
