"""Strides decide whether `view` raises, and whether an in-place write reaches another tensor."""

from random import Random

import pytest
from support import run_cli

import cnncalc
from cnncalc.readers.torch.reader import read_module

torch = pytest.importorskip("torch")
from frameworks.random_modules import Step  # noqa: E402
from frameworks.readers.pytorch.test_handlers import check_values  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

SHAPE = (4, 4, 4)
STEPS = """
    x.permute(0,2,3,1) x.permute(0,3,1,2) x.transpose(1,2) x.mT x.transpose(0,1) x[:,:,::2] x[...,:1] x[:,:1] x[:,1:]
    x.relu() x*2 1-x x/2 -x x**2 x.abs() x.exp() x.log() x.sqrt() x.rsqrt() x.clamp(0,1) F.relu6(x) F.leaky_relu(x)
    F.elu(x) F.gelu(x) F.silu(x) x.sigmoid() x.tanh() F.hardtanh(x) F.hardswish(x) F.hardsigmoid(x) x.clone()
    x.double().float() x+x.contiguous() x.contiguous()+x x*x.mean(1,True) x.mean(2,True)-x x+torch.ones(x.shape[-1])
    x.contiguous() x.reshape(x.shape) x.flatten(2).unflatten(2,x.shape[2:]) x[0][None] x[:,:1].expand(-1,4,-1,-1)
    x.softmax(1) x.log_softmax(-1) F.layer_norm(x,x.shape[-1:]) x@x.mT m.linear(x) m.conv(x) m.norm(x) m.relu(x)
    F.max_pool2d(x,1) F.avg_pool2d(x,1) F.adaptive_avg_pool2d(x,2) F.dropout(x,0.5,False) torch.cat([x,x],1)
    F.pad(x,(1,1)) x.masked_fill(x>0,0) x.contiguous(memory_format=torch.channels_last) x.clone().transpose_(1,2)
""".split()
VIEWS = "x.view(-1) x.view(*x.shape[:2],-1) x.view(-1,x.shape[3]) x.view(x.shape[0],-1,x.shape[3])".split()


def create_model(sources):
    def forward(module, x):
        for source in sources:
            x = eval(source, {"torch": torch, "F": F, "m": module, "x": x})
        return x

    layers = {"linear": nn.Linear(4, 4), "conv": nn.Conv2d(4, 4, 1), "norm": nn.BatchNorm2d(4), "relu": nn.ReLU()}
    return Step(forward, **layers).eval()


def has_view_error(model):
    notices = read_module(model, ["4x4x4"], name="model", file="model.py").network.import_diagnostics
    return any("view size is not compatible" in notice.message for notice in notices)


def test_view_errors_are_raised_only_where_pytorch_raises(sample_count=400):
    random, expected_count, reported_count = Random(0), 0, 0
    for _ in range(sample_count):
        sources = [random.choice(STEPS[:9]), *random.choices(STEPS, k=random.randint(0, 3)), random.choice(VIEWS)]
        model, is_expected = create_model(sources), False
        try:
            model(torch.ones(1, *SHAPE))
        except RuntimeError as error:
            if "view size is not compatible" not in str(error):
                continue
            is_expected = True
        is_reported = has_view_error(model)
        assert is_expected or not is_reported, sources
        expected_count += is_expected
        reported_count += is_reported
    assert reported_count > 0.6 * expected_count > 0


def test_channels_last_weights_allow_a_view_after_a_permute():
    model = create_model(["m.conv(x)", "x.permute(0,2,3,1)", "x.view(-1)"])
    assert has_view_error(model)
    model.to(memory_format=torch.channels_last)(torch.ones(1, *SHAPE))
    assert not has_view_error(model)


def test_channels_last_example_allows_a_view_after_a_permute():
    model = create_model(["x.permute(0,2,3,1)", "x.view(1,-1)"])
    example = torch.ones(1, *SHAPE).to(memory_format=torch.channels_last)
    assert cnncalc.summary(model, example).layers[-1].tensor.shape == model(example).shape


def view_if_contiguous(module, x):
    x = x.mT.relu()
    return x.view(1, -1) if x.is_contiguous() else x.reshape(1, -1)


def view_or_reshape(module, x):
    try:
        return x.mT.view(1, -1)
    except RuntimeError:
        return x.mT.reshape(1, -1)


def write_to_copy(module, x):
    y = x.permute(0, 2, 3, 1) * 2
    y.reshape(1, -1).add_(1)
    y.contiguous().mul_(3)
    return y + 0


def write_to_view(module, x):
    y = x.permute(0, 2, 3, 1) * 2
    y.permute(0, 3, 1, 2).reshape(1, -1).add_(1)
    return y + 0


@pytest.mark.parametrize("forward", [view_if_contiguous, view_or_reshape, write_to_copy, write_to_view])
def test_values_follow_strides(forward):
    check_values(forward)


def list_refusals(model):
    return [setting for row in cnncalc.summary(model, SHAPE).layers for setting in row.node.unsupported_settings]


def test_write_across_a_reshape_of_unknown_strides_is_refused():
    def forward(module, x):
        y = x.mT.flip(1)
        y.reshape(1, -1).add_(1)
        return y + 0

    assert "may be a view or a copy" in list_refusals(Step(forward))[0]


def scale_in_place(weight):
    weight.data.mul_(2)


def assign_data(weight):
    weight.data = torch.ones(4, 4)


@pytest.mark.parametrize("write", [scale_in_place, assign_data])
def test_overwritten_weight_has_the_values_of_its_read_or_is_refused(write):
    def write_first(module, x):
        write(module.linear.weight)
        return module.linear(x)

    def write_last(module, x):
        y = module.linear(x)
        write(module.linear.weight)
        return y

    check_values(write_first, linear=nn.Linear(4, 4))
    check_values(write_last, linear=nn.Linear(4, 4))
    model = Step(lambda module, x: module.linear(write_last(module, x)), linear=nn.Linear(4, 4))
    assert list_refusals(model) == ["a write to `linear.weight` between two reads of it"]


SOURCE = """import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3){}

    def forward(self, x):
        x = self.conv(x).permute(0, 2, 3, 1).relu()
        return x.view(x.size(0), -1)
"""


@pytest.mark.parametrize(("suffix", "is_error"), [("", True), (".to(memory_format=torch.channels_last)", False)])
@pytest.mark.parametrize("uses_stubs", [True, False])
def test_view_error_in_source_has_its_line_and_fix(tmp_path, uses_stubs, suffix, is_error):
    path = tmp_path / "net.py"
    path.write_text(SOURCE.format(suffix))
    model_arguments = [str(path)] if uses_stubs else ["--torch", f"{path}:Net"]
    result = run_cli("params", *model_arguments, "--input", "3x8x8")
    assert bool(result.exit_code) == is_error, result.output
    assert ("net.py:11" in result.output and ".contiguous()" in result.output) == is_error
