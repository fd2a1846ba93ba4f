"""Traces of PyTorch modules: counts, errors and sizes."""

from pathlib import Path

import pytest
from comparing import build_exported_model
from random_networks import generate_random_spec
from support import BUNDLED, analyze_spec, join_diagnostic_text, run_cli, run_json

import cnncalc
from cnncalc.readers.torch.constructor_lines import find_failing_layer
from cnncalc.readers.torch.reader import read_module
from cnncalc.writers.torch.writer import write as to_torch

torch = pytest.importorskip("torch")
from frameworks.random_modules import Step  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

UNET = """
import torch
import torch.nn.functional as F
from torch import nn

print("importing")


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(nn.Conv2d(2 if i else 1, 2, 3, padding=1) for i in range(4))
        self.pools = nn.ModuleList(nn.MaxPool2d(2) for _ in range(4))
        self.up = nn.ModuleList(nn.ConvTranspose2d(4 if i else 2, 2, 2, 2) for i in range(4))

    def forward(self, x):
        skips = []
        for conv, pool in zip(self.down, self.pools):
            skips.append(F.relu(conv(x)))
            x = pool(skips[-1])
        for up in self.up:
            x, skip = up(x), skips.pop()
            RESIZE
            x = torch.cat([x, skip], dim=1)
        return x
"""


def write_unet(resize_statement="pass"):
    Path("model.py").write_text(UNET.replace("RESIZE", resize_statement))
    return "--torch", "model.py:UNet", "--input", "1x250x250"


def trace_model(model, shape="3x8x8"):
    return cnncalc.analyze(cnncalc.load(torch=model, input=shape))


def test_a_broken_unet_is_diagnosed():
    (diagnostic,) = run_json("params", *write_unet(), status=1)["diagnostics"]
    assert (diagnostic["code"], diagnostic["file"], diagnostic["line"]) == ("concat-mismatch", "model.py", 24)
    assert all(
        text in join_diagnostic_text(diagnostic)
        for text in ("up.0 is 30×30", "pools.3", "rounds 31 down to 15", "240 and 256")
    )
    assert run_json("sizes", *write_unet(), "--max", 64)["sizes"] == [16, 32, 48, 64]


@pytest.mark.parametrize(
    "resize_statement",
    [
        "x = F.interpolate(x, size=skip.shape[2:], mode='bilinear')",
        "h, w = skip.size(2) - x.size(2), skip.size()[3] - x.size()[3]; "
        "x = F.pad(x, [w // 2, w - w // 2, h // 2, h - h // 2])",
        "h, w = x.shape[-2:]; a, b = (skip.shape[2] - h) // 2, (skip.shape[3] - w) // 2; "
        "skip = skip[..., a : a + h, b : b + w]",
    ],
)
def test_sizes_that_are_read_from_another_feature_map_are_symbolic(resize_statement):
    assert run_json("sizes", *write_unet(resize_statement), "--max", 40)["sizes"] == list(range(16, 41))


def test_sizes_handles_a_branch_on_sizes():
    arguments = write_unet("x = F.interpolate(x, size=skip.shape[2:]) if x.shape != skip.shape else x")
    assert run_json("params", *arguments)["layers"][-1]["output"] == [4, 250, 250]
    assert run_json("sizes", *arguments, "--max", 40)["sizes"] == list(range(16, 41))


def test_wrong_in_features():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(64, 2))
    (diagnostic,) = trace_model(model).diagnostics
    assert (diagnostic.code, diagnostic.layer) == ("features-mismatch", "3")
    assert "nearest size that does is 10" in diagnostic.help[0]
    assert model.training


def test_a_view_to_the_wrong_width():
    model = Step(lambda m, x: m.fc(m.conv(x).view(-1, 100)), conv=nn.Conv2d(3, 4, 3), fc=nn.Linear(100, 2))
    (diagnostic,) = trace_model(model).diagnostics
    assert diagnostic.code == "reshape-mismatch" and "nearest size that does is 7" in diagnostic.help[0]


def test_missing_flatten():
    assert trace_model(nn.Sequential(nn.Linear(192, 2))).diagnostics[0].code == "missing-flatten"


def create_tied_convs():
    model = nn.Sequential(nn.Conv2d(3, 3, 3), nn.Conv2d(3, 3, 3))
    model[1].weight = model[0].weight
    return model


def apply_squeeze_excitation(m, x):
    b, c, _, _ = x.size()
    return x * m.fc(F.adaptive_avg_pool2d(x, 1).view(b, c)).sigmoid().view(b, c, 1, 1).expand_as(x)


def add_residual_in_place(m, x):
    y = m.conv(x)
    y += x
    y.relu_()
    return 1 - 0.5 * y / 2


@pytest.mark.parametrize(
    "create_model",
    [
        create_tied_convs,
        lambda: Step(lambda m, x: m.conv(m.norm(m.conv(m.norm(x)))), conv=nn.Conv2d(3, 3, 3), norm=nn.BatchNorm2d(3)),
        lambda: Step(lambda m, x: m.conv(x), conv=nn.Conv2d(3, 3, 3), spare=nn.Linear(5, 5)),
        lambda: Step(apply_squeeze_excitation, fc=nn.Linear(3, 3)),
        lambda: Step(add_residual_in_place, conv=nn.Conv2d(3, 3, 3, padding="same")),
        lambda: Step(lambda m, x: m.fc(F.avg_pool2d(x, x.size(3)).squeeze()), fc=nn.Linear(3, 2)),
        lambda: Step(lambda m, x: m.fc(x.flatten(2).mean(-1)), fc=nn.Linear(3, 2)),
        lambda: Step(lambda m, x: torch.cat([x[..., ::2, ::2], x[..., 1::2, 1::2]], 1)),
        lambda: Step(lambda m, x: sum(x.chunk(3, 1))[:, :, :-2]),
        lambda: Step(
            lambda m, x: m.up(m.fc(x.view(x.size(0), -1)).view(-1, 2, 3, 3)),
            fc=nn.Linear(192, 18),
            up=nn.ConvTranspose2d(2, 1, 4, 2, 1),
        ),
        lambda: nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 4, 3)), nn.PReLU(4)),
        lambda: nn.Sequential(nn.utils.spectral_norm(nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"))),
        lambda: nn.Sequential(
            nn.Conv2d(3, 4, 3).requires_grad_(False), nn.InstanceNorm2d(4), nn.GroupNorm(2, 4), nn.PixelShuffle(2)
        ),
        lambda: Step(lambda m, x: F.conv2d(m.conv(x), torch.ones(3, 1, 3, 3), groups=3), conv=nn.Conv2d(3, 3, 1)),
        lambda: Step(lambda m, x: F.conv_transpose2d(m.conv(x), m.conv.weight), conv=nn.Conv2d(3, 5, 3)),
        lambda: Step(lambda m, x: F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-float("inf")), 3, 2)),
        lambda: nn.Sequential(nn.LazyConv2d(4, 3), nn.Flatten(), nn.LazyLinear(2)),
    ],
)
def test_common_patterns_match_pytorch(create_model):
    report, model = trace_model(create_model), create_model().eval()
    assert report.rows[report.network.outputs[0]].output == model(torch.rand(2, 3, 8, 8)).shape[1:]
    assert report.total.params == sum(parameter.numel() for parameter in model.parameters())
    assert report.total.trainable == sum(
        parameter.numel() for parameter in model.parameters() if parameter.requires_grad
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: F.linear(m.fc(x.flatten(1)), m.fc.weight.t()),
        lambda m, x: F.linear(x.flatten(1), m.fc.weight.repeat(2, 1)),
        lambda m, x: F.linear(x.flatten(1), m.fc.weight, torch.ones(5)),
        lambda m, x: F.prelu(x, torch.ones(3)) @ x,
    ],
)
def test_weights_count_once_however_they_are_used(function):
    model = Step(function, fc=nn.Linear(192, 5))
    with FlopCounterMode(display=False) as flops:
        model(torch.rand(1, 3, 8, 8))
    total = trace_model(model).total
    assert (total.params, total.macs, total.complete) == (965, flops.get_total_flops() // 2, True)


@pytest.mark.parametrize(
    ("code", "target", "expected_text"),
    [
        ("def Net(): raise SystemExit(3)", "model.py:Net", "SystemExit"),
        ("def Nett(): pass", "model.py:Net", "Nett"),
        ("def Net(width): pass", "model.py:Net", "width"),
        ("Net = 3", "model.py:Net", "gives int"),
        ("def (", "model.py:Net", "not valid Python"),
        ("", "model.py", "neither builds"),
        ("", "missing.py:Net", "cannot open"),
    ],
)
def test_bad_code_gets_a_message(code, target, expected_text):
    Path("model.py").write_text(code)
    result = run_cli("params", "--torch", target, "--input", "3x8x8")
    assert result.exit_code in (1, 2) and expected_text in " ".join(result.stderr.split())


def test_convert_does_not_overwrite_the_model():
    assert run_cli("convert", *write_unet()[:3], "1x32x32", "--to", "torch", "-o", "model.py").exit_code == 2
    assert "MaxPool2d(2) for" in Path("model.py").read_text()


@pytest.mark.parametrize("name", [name for name in BUNDLED if name != "lenet5-1998"])
def test_bundled_specs_round_trip_through_code(name):
    report = cnncalc.analyze(cnncalc.load(name))
    code = to_torch(report)
    assert trace_model(lambda: build_exported_model(code), report.rows[0].output).total == report.total


@pytest.mark.parametrize("seed", range(200))
def test_random_networks_round_trip_through_code(seed):
    report = analyze_spec(generate_random_spec(seed, "torch"))
    imported = trace_model(build_exported_model(to_torch(report)), report.rows[0].output)
    assert (imported.total, imported.layers[-1].output) == (report.total, report.layers[-1].output)


def test_vit_b_16_has_the_layers_of_its_spec():
    pytest.importorskip("torchvision")
    document = run_json("diff", "vit-b16", "--torch", "torchvision.models:vit_b_16", "--input", "3x224x224")
    assert document["added"] + document["removed"] <= 8


def describe_rows(model, shape):
    report = trace_model(model, shape)
    return [(row.name, row.layer, row.output, row.node.is_in_place) for row in report.layers], report.total


def test_a_repeated_trace_sees_changed_settings_weights_and_modes():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
    assert describe_rows(model, "3x9x9") == describe_rows(model, "3x9x9")
    model[0].stride, model[0].bias, model[2].inplace = (2, 2), None, True
    model[1].requires_grad_(False)
    for _ in range(2):
        rows, total = describe_rows(model, "3x9x9")
        assert (rows[-1][2:], total.params, total.trainable) == (((4, 4, 4), True), 108 + 8, 108)
    model[0].weight = nn.Parameter(torch.ones(4, 3, 1, 1))
    assert describe_rows(model, "3x9x9")[1].params == 12 + 8
    assert describe_rows(model, "3x5x5")[0][-1][2] == (4, 3, 3)


def test_a_memoized_in_place_layer_writes_through_a_view():
    def activate_channel(module, x):
        y = x * 2
        module.relu(y[:, :1])
        return y

    for _ in range(2):
        report = trace_model(Step(activate_channel, relu=nn.ReLU(inplace=True)))
        assert [row.layer.layer_type for row in report.layers] == ["rescale", "slice", "relu", "assign"]


def test_an_error_in_a_constructors_forward_pass_names_its_layer():
    model = nn.Sequential(nn.Identity(), nn.Sequential(nn.ReLU(), nn.Linear(3, 2)))
    with pytest.raises(RuntimeError) as caught:
        model(torch.ones(4))
    assert find_failing_layer(caught.value) == "1.1 (Linear)"


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"names": {1: "dog", 0: "cat"}}, ("cat", "dog")),
        ({"classes": ["LABEL_0", "LABEL_1"]}, ()),
        ({"classes": 2}, ()),
    ],
)
def test_class_names_come_from_the_model(members, expected):
    assert trace_model(Step(lambda module, x: x + 1, **members)).network.labels == expected


def test_the_state_has_pytorchs_names_and_tied_entries():
    model = create_tied_convs().append(nn.BatchNorm2d(3))
    network = read_module(model, ["3x8x8"], name="model", file="model.py").network
    assert network.state_shapes == {name: tuple(value.shape) for name, value in model.state_dict().items()}
    assert network.state_aliases == {"1.weight": "0.weight"}


def test_a_symbolic_size_is_a_shape_to_a_legacy_constructor():
    arguments = write_unet("skip = skip + skip.data.new(skip.size()).normal_()")
    assert run_json("sizes", *arguments, "--max", 33)["sizes"] == [16, 32]
