"""Common patterns and errors in real PyTorch code."""

import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from comparing import assert_close
from support import join_diagnostic_text, run_cli, run_json

import cnncalc

torch = pytest.importorskip("torch")
from frameworks.random_modules import Step, create_parameter  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402


@pytest.mark.parametrize(
    ("create_model", "input_shape", "output"),
    [
        (lambda: nn.Conv2d(64, 64, 3), "64x64x100", (64, 62, 98)),
        (lambda: nn.Conv2d(1, 2, 1), "1x1x512", (2, 1, 512)),
        (lambda: nn.Conv3d(1, 2, 3), "1x9x9x9", (2, 7, 7, 7)),
        (lambda: nn.Conv1d(9, 2, 3), "9x128", (2, 126)),
        (lambda: nn.Conv2d(3, 2, 3), "1x3x8x8", (2, 6, 6)),
    ],
)
def test_sizes_are_in_the_models_own_order(create_model, input_shape, output):
    assert cnncalc.summary(create_model(), input_shape).layers[-1].output == output


def test_swapped_sizes_are_an_error_whose_help_swaps_them():
    assert "3x8x8" in " ".join(cnncalc.summary(nn.Conv2d(3, 2, 3), "8x8x3").diagnostics[0].help)


def test_convert_overwrites_no_imported_module():
    Path("parts_of_it.py").write_text("from torch import nn\nconv = nn.Conv2d(3, 2, 3)\n")
    Path("mymod.py").write_text("from parts_of_it import conv as net\n")
    for name in ("mymod.py", "parts_of_it.py"):
        assert (
            run_cli("convert", "--torch", "mymod:net", "--input", "3x8x8", "--to", "torch", "-o", name).exit_code == 2
        )
    assert "Conv2d" in Path("parts_of_it.py").read_text()


def test_loading_from_threads_leaves_stdout_unchanged():
    stdout, networks = sys.stdout, []
    threads = [
        threading.Thread(target=lambda: networks.append(cnncalc.load(torch="torch.nn:Linear(3, 2)", input=3)))
        for _ in range(6)
    ]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert sys.stdout is stdout and len(networks) == 6


def branch_on_data(m, x):
    y = m.first(x)
    return m.second(y) if y.sum().item() > 0 else y


def swallow_errors(m, x):
    try:
        return branch_on_data(m, x)
    except Exception:
        return x


@pytest.mark.parametrize("function", [branch_on_data, swallow_errors])
def test_the_trace_stops_at_a_branch_on_data(function):
    report = cnncalc.summary(Step(function, first=nn.Linear(3, 4), second=nn.Linear(4, 5)), 3)
    assert (report.total.params, report.total.macs, report.total.complete) == (16 + 25, 12, False)
    assert "at least 12" in str(report)


def test_an_unknown_function_is_an_opaque_row_with_pytorchs_shape():
    model = Step(
        lambda m, x: m.fc(torch.linalg.inv(F.grid_sample(x, m.grid, align_corners=True))),
        fc=nn.Linear(5, 2),
        grid=create_parameter(1, 5, 5, 2),
    )
    report = cnncalc.summary(model, (3, 8, 8))
    assert (report.layers[-1].output, report.total.macs, len(report.total.uncounted)) == ((3, 5, 2), 150, 1)


@dataclass
class ModelOutput:
    scores: torch.Tensor


class TokenClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.fc = nn.Embedding(10, 4), nn.Linear(4, 2)

    def forward(self, ids, mask, pooled=False):
        y = self.fc(self.embedding(ids) * mask[..., None].type_as(self.fc.weight))
        return ModelOutput(y.mean(axis=1, keepdim=True).squeeze_(1) if pooled else y)


def test_example_tensors_integer_inputs_and_keywords():
    ids = torch.zeros(7, 5, dtype=torch.long)
    report = cnncalc.summary(TokenClassifier(), ids, mask=ids == 0, pooled=True)
    assert (report.layers[-1].output, report.total.params, report.total.macs) == ((2,), 50, 40)


def test_a_compiled_submodule_is_traced():
    model = nn.Sequential(torch.compile(nn.Linear(3, 4)), nn.Linear(4, 5))
    total = cnncalc.summary(model, 3).total
    assert (total.params, total.macs) == (16 + 25, 12 + 20)


def test_a_frozen_weight_with_a_trained_bias():
    conv = nn.Conv2d(3, 4, 3)
    conv.weight.requires_grad_(False)
    assert cnncalc.summary(conv, (3, 8, 8)).total.trainable == 4


@pytest.mark.parametrize(
    ("function", "code"),
    [
        (lambda m, x: m.fc(x.view(-1, 4)), "reshape-mismatch"),
        (lambda m, x: x @ x.mean(2), "matmul-mismatch"),
        (lambda m, x: x.flatten(2).transpose(1, 2) + m.positions, "positions-mismatch"),
        (lambda m, x: F.scaled_dot_product_attention(x, x[..., :2], x), "attention-mismatch"),
    ],
)
def test_shape_errors_have_their_codes(function, code):
    model = Step(function, fc=nn.Linear(4, 2), positions=create_parameter(1, 49, 3))
    assert cnncalc.summary(model, (3, 8, 8)).diagnostics[0].code == code


def test_layers_that_never_train_get_warnings():
    model = Step(lambda m, x: nn.Linear(3, 3)(m.listed[0](x)), listed=[nn.Linear(3, 3)], spare=nn.Linear(1, 1))
    codes = {diagnostic.code for diagnostic in cnncalc.summary(model, 3).diagnostics}
    assert codes == {"unregistered-layer", "built-in-forward", "never-called"}


def test_a_fix_names_the_constructors_line_and_argument():
    code = "from torch import nn\n\nclass Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
    Path("model.py").write_text(code + "        self.backbone = nn.Sequential(nn.Flatten(),\n nn.Linear(9, 2))\n")
    (diagnostic,) = run_json("params", "--torch", "model.py:Net.backbone", "--input", "3x2x2", status=1)["diagnostics"]
    assert "model.py:7" in join_diagnostic_text(diagnostic) and "in_features=12" in join_diagnostic_text(diagnostic)


def test_trained_weights_and_a_photo():
    save_file = pytest.importorskip("safetensors.torch").save_file
    image = pytest.importorskip("PIL.Image")
    code = "nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 4 * 6, 3))"
    Path("model.py").write_text(f"from torch import nn\nnet = {code}\n")
    model, pixels = eval(code), np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    model(torch.rand(5, 3, 6, 8))
    save_file(model.state_dict(), "net.safetensors")
    # The pixels are rotated, and the EXIF orientation tag undoes that.
    tags = image.Exif()
    tags[0x0112] = 6
    image.fromarray(np.rot90(pixels)).save("photo.png", exif=tags)
    expected = model.eval()(torch.tensor(pixels).permute(2, 0, 1)[None] / 127.5 - 1)[0].detach().numpy()
    options = "--input", "3x6x8", "--weights", "net.safetensors", "--data", "photo.png", "--normalize", "signed"
    for source in (["--torch", "model.py:net"], ["model.py"]):
        document = run_json("run", *source, *options, "--save", "maps.png")
        assert document["random"] is None and image.open("maps.png").width > 100
        assert_close(np.array(document["layers"][-1]["values"]), expected, source)
    assert run_cli("run", "lenet5", "--weights", "model.py").exit_code == 2


def test_a_diff_of_code_against_its_revision():
    Path("widths_of_it.py").write_text("WIDTH = 2\n")
    Path("model.py").write_text("from torch import nn\nfrom widths_of_it import WIDTH\nnet = nn.Linear(3, WIDTH)\n")
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm first"):
        subprocess.run(["git", *command.split()], check=True)
    Path("widths_of_it.py").write_text("WIDTH = 50\n")
    document = run_json("diff", "--torch", "model.py:net", "--input", 3, "--base", "HEAD")
    assert (document["before"]["params"], document["after"]["params"]) == (8, 200)


MIXER = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.mix = nn.Conv2d(3, 8, 4, 4), nn.Linear(8, 8)

    def forward(self, x):
        y = self.conv(x)
        y = y + nn.functional.interpolate(y.mean((2, 3), keepdim=True), size=y.shape[2:])
        return self.mix(y.flatten(2).transpose(1, 2)[:, 1:5])
"""


def test_a_model_does_not_differ_from_its_own_spec():
    Path("mixer.py").write_text(MIXER)
    source = "--torch", "mixer.py:Net", "--input", "3x16x16"
    assert run_cli("convert", *source, "--to", "yaml", "-o", "mixer.yaml").exit_code == 0
    document = run_json("diff", "mixer.yaml", *source)
    assert [document[status] for status in ("added", "removed", "changed", "affected")] == [0, 0, 0, 0]


def test_diff_reports_changed_slice_bounds():
    Path("one.py").write_text(MIXER)
    Path("two.py").write_text(MIXER.replace("1:5", "2:6"))
    document = run_json("diff", "--torch", "one.py:Net", "--torch", "two.py:Net", "--input", "3x16x16")
    assert [layer["edits"] for layer in document["layers"] if layer["edits"]] == [{"start": [1, 2], "stop": [5, 6]}]


def test_a_detectors_box_head_is_counted_and_its_mask_head_is_not_taken_as_zero():
    torchvision = pytest.importorskip("torchvision")
    backbone = nn.Conv2d(3, 8, 4, 4)
    backbone.out_channels = 8
    model = torchvision.models.detection.MaskRCNN(
        backbone,
        5,
        min_size=32,
        max_size=32,
        rpn_anchor_generator=torchvision.models.detection.rpn.AnchorGenerator(((8,),), ((1.0,),)),
        rpn_post_nms_top_n_test=10,
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 2, 2),
    )
    report = cnncalc.summary(model, (3, 32, 32))
    assert {row.name: row.macs for row in report.layers}["roi_heads.box_head.fc6"] == 10 * 8 * 2 * 2 * 1024
    assert not report.total.complete and "proposals" in str(report)
    assert report.total.params == sum(parameter.numel() for parameter in model.parameters())
    assert "filter_proposals" not in vars(model.rpn)
