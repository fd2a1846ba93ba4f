"""A trace leaves the model, the caller's arguments and PyTorch's global state as they were."""

import copy
import warnings
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace

import pytest

import cnncalc

torch = pytest.importorskip("torch")
from frameworks.random_modules import Step  # noqa: E402
from torch import nn  # noqa: E402
from torch.ao import quantization  # noqa: E402

RECORDED_OUTPUTS = []


def summarize_in_both_modes(model, *inputs, **arguments):
    report = cnncalc.summary(model, *inputs, **arguments)
    cnncalc.memory(report, train=True, batch=2)
    return report


class Caching(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.norm, self.cache, self.calls = nn.LazyLinear(4), nn.BatchNorm1d(4), None, 0

    def forward(self, x):
        self.calls += 1
        self.cache = torch.ones(x.shape[-1], device=x.device) if self.cache is None else self.cache
        return self.norm(self.fc(x * self.cache + torch.rand(1)))


def test_attributes_lazy_layers_and_the_generator_are_restored():
    model, generator_state = Caching(), torch.get_rng_state()
    assert summarize_in_both_modes(model, 3).total.params == 16 + 8
    assert (model.calls, model.cache, model.training, int(model.norm.num_batches_tracked)) == (0, None, True, 0)
    assert model.fc.has_uninitialized_params() and torch.equal(generator_state, torch.get_rng_state())
    assert model(torch.rand(2, 3)).isfinite().all() and torch.is_grad_enabled()


def test_nested_containers_are_restored():
    def record(module, x):
        module.window.append(x)
        module.nested[0][0].append(x)
        module.by_name["last"].append(x)
        module.state.last = x
        module.pair[1]["key"] = x
        RECORDED_OUTPUTS.append(x)
        return x + 1

    containers = {
        "window": deque([1, 2], maxlen=2),
        "nested": [[[]]],
        "by_name": defaultdict(list),
        "state": SimpleNamespace(last=None),
        "pair": (0, OrderedDict(key=3)),
    }
    expected = copy.deepcopy(containers)
    summarize_in_both_modes(Step(record, **containers), 3)
    assert (containers, RECORDED_OUTPUTS) == (expected, [])


def test_what_hooks_fill_is_restored():
    class Recorder:
        def __init__(self):
            self.outputs = []

        def record(self, module, inputs, output):
            self.outputs.append(output)

    def rebind(module, inputs, output):
        nonlocal latest
        latest = output

    model, recorder, by_name, latest = nn.Sequential(nn.Linear(3, 2)), Recorder(), {"fc": "earlier"}, None
    for hook in (recorder.record, rebind, lambda module, inputs, output: by_name.update(fc=output)):
        model[0].register_forward_hook(hook)
    summarize_in_both_modes(model, 3)
    assert (recorder.outputs, by_name, latest) == ([], {"fc": "earlier"}, None)


def test_the_callers_arguments_are_restored():
    class Model(nn.Module):
        def forward(self, x, cache, step):
            cache.keys.append(x)
            step += 1
            return x.mul_(step)

    x, cache, step = torch.ones(2, 3), SimpleNamespace(keys=[]), torch.tensor(4.0)
    summarize_in_both_modes(Model(), x, cache=cache, step=step)
    assert (x.tolist(), cache.keys, step.item()) == ([[1] * 3] * 2, [], 4)


def test_writes_to_weights_and_buffers_are_undone():
    def update(module, x):
        module.fc.weight.data.clamp_(0, 0)
        module.fc.bias.data = torch.ones(2)
        module.fc.bias.requires_grad = False
        module.fc.weight = nn.Parameter(module.fc.weight.data)
        module.norm(torch.rand(4, 3))
        return module.fc(x) + module.table(torch.arange(2)).sum()

    model = Step(update, fc=nn.Linear(3, 2), norm=nn.BatchNorm1d(3), table=nn.Embedding(2, 9, max_norm=0.1))
    expected, parameters = copy.deepcopy(model.state_dict()), list(model.parameters())
    summarize_in_both_modes(model, 3)
    assert all(torch.equal(value, expected[name]) for name, value in model.state_dict().items())
    assert all(after is before and after.requires_grad for before, after in zip(parameters, model.parameters()))


def create_quantizable_model():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Hardswish(), nn.Flatten(), nn.Linear(288, 10)]
    return nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub())


@pytest.fixture(autouse=True)
def ignore_deprecation_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@pytest.mark.parametrize("is_training_aware", [False, True])
def test_observers_are_unchanged(is_training_aware):
    model = create_quantizable_model()
    if is_training_aware:
        model.qconfig = quantization.get_default_qat_qconfig("x86")
        model = quantization.prepare_qat(quantization.fuse_modules_qat(model, ["1", "2", "3"]))
    else:
        model.qconfig = quantization.get_default_qconfig("x86")
        model = quantization.prepare(model.eval())
    expected = copy.deepcopy(model.state_dict())
    total = summarize_in_both_modes(model, (3, 8, 8)).total
    assert (total.params, total.macs, total.complete) == (224 + 16 + 2890, 27 * 288 + 2880, True)
    assert all(torch.equal(value, expected[name]) for name, value in model.state_dict().items())


@pytest.mark.parametrize(("is_fused", "norm_parameters"), [(False, 16), (True, 0)])
def test_statically_quantized_modules_are_counted(is_fused, norm_parameters):
    model = create_quantizable_model().eval()
    if is_fused:
        model = quantization.fuse_modules(model, ["1", "2", "3"])
    model.qconfig = quantization.get_default_qconfig("x86")
    model = quantization.prepare(model)
    model(torch.rand(2, 3, 8, 8))
    report = cnncalc.summary(quantization.convert(model), (3, 8, 8))
    total = report.total
    assert (total.params, total.macs, total.complete) == (224 + norm_parameters + 2890, 27 * 288 + 2880, True)
    conv = next(row for row in report.layers if row.layer.layer_type == "conv")
    assert [weight.dtype for weight in conv.node.weights] == ["int8", "float32"]
    assert (conv.tensor.dtype, conv.node.unsupported_settings) == ("uint8", ("quantization",))
    assert "relu" in [row.layer.layer_type for row in report.layers]


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_dynamically_quantized_modules_have_the_float_models_counts(dtype):
    members = {"rnn": nn.LSTM(4, 6, 2, batch_first=True), "cell": nn.GRUCell(6, 3), "fc": nn.Linear(3, 2, bias=False)}
    model = Step(lambda m, x: m.fc(m.cell(m.rnn(x)[0][:, -1])), unused=nn.Linear(2, 2), **members)
    expected = cnncalc.summary(model, (5, 4)).total
    actual = cnncalc.summary(quantization.quantize_dynamic(model, dtype=dtype), (5, 4)).total
    assert (actual.params, actual.macs, actual.complete) == (expected.params, expected.macs, True)
