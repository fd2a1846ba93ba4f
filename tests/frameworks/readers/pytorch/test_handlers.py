"""Each handler accounts for its function's arguments, and gives PyTorch's values or is refused by name."""

import inspect
from random import Random

import numpy as np
import pytest
from comparing import assert_close, build_exported_model
from support import execute_spec_network

import cnncalc
from cnncalc.readers.torch import functions
from cnncalc.readers.torch.calls import KEYWORD_ALIASES
from cnncalc.readers.torch.handlers import HANDLERS, TRACER_ARGUMENTS
from cnncalc.writers.torch.writer import write as to_torch

torch = pytest.importorskip("torch")
from frameworks.random_modules import Step  # noqa: E402
from frameworks.readers.pytorch.test_stubs import EXPRESSIONS, evaluate  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

# By handler: the parameters of an overload that the handler does not take, so that such a call is an opaque row.
OPAQUE_PARAMETERS = {
    "elu": "input_scale scale",
    "round": "decimals",
    "view": "dtype",
    "quantize_per_tensor": "scales zero_points",
    **dict.fromkeys(("mm", "bmm", "addmm", "baddbmm"), "out_dtype"),
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), "batch_sizes"),
}
# The dispatcher has these names, which a call from Python has under another name or does not reach the handler with.
DISPATCHER_PARAMETERS = {
    "eq": "b",
    "ne": "b",
    "copy": "src",
    "to": "layout other pin_memory",
    "tensor_split": "indices tensor_indices_or_sections",
}


def list_real_signatures(key):
    """Return the parameter names of each overload of the functions that the handler `key` serves."""
    namespace, _, name = key.rpartition(".")
    owners = {"": (torch, F, torch.Tensor), "functional": (F,), "Tensor": (torch.Tensor,), "linalg": (torch.linalg,)}
    signatures = []
    for owner in owners.get(namespace, ()):
        for function in filter(callable, (getattr(owner, spelling, None) for spelling in (name, f"{name}_"))):
            if functions.describe_function(function).handler is not HANDLERS[key]:
                continue
            if inspect.isfunction(function):
                parameters = inspect.signature(function).parameters.values()
                signatures.append([item.name for item in parameters if item.kind <= item.POSITIONAL_OR_KEYWORD])
            elif packet := getattr(torch.ops.aten, function.__name__, None):
                schemas = [getattr(packet, overload)._schema for overload in packet.overloads()]
                signatures += [
                    [argument.name for argument in schema.arguments if not argument.is_out]
                    for schema in schemas
                    if str(schema.arguments[0].type) in ("Tensor", "List[Tensor]")
                ]
    return [[KEYWORD_ALIASES.get(name, name) for name in names] for names in signatures]


def test_every_real_parameter_is_implemented_or_declared():
    undeclared, checked_count = {}, 0
    for key, handler in HANDLERS.items():
        parameters = set(inspect.signature(handler).parameters) | TRACER_ARGUMENTS
        signatures = list_real_signatures(key)
        checked_count += bool(signatures)
        if names := {name for signature in signatures for name in signature[1:]} - parameters:
            undeclared[key] = " ".join(sorted(names))
    assert undeclared == OPAQUE_PARAMETERS | DISPATCHER_PARAMETERS
    assert checked_count > 200


def test_handlers_have_the_order_and_defaults_of_the_functional_signatures():
    for name, function in vars(F).items():
        handler = inspect.isfunction(function) and functions.describe_function(function).handler
        if not handler or "args" in inspect.signature(function).parameters:
            continue
        expected, actual = (
            [(item.name, item.default) for item in parameters.values() if item.name not in TRACER_ARGUMENTS]
            for parameters in (inspect.signature(function).parameters, inspect.signature(handler).parameters)
        )
        assert actual[1 : len(expected) + 1] == expected, name


def test_listed_pointwise_functions_are_pointwise_in_pytorch():
    untagged = set()
    for name in functions.POINTWISE:
        packet = getattr(torch.ops.aten, name, None) or getattr(torch.ops.aten, f"special_{name}", None)
        overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
        if not any(torch.Tag.pointwise in overload.tags for overload in overloads):
            untagged.add(name)
    # Python's operators, aliases and composites carry no tag.
    assert untagged <= functions.parse_names("""
        and or xor invert lshift rshift arccos arcsin arctan2 ndtr tanhshrink fake_quantize_per_channel_affine
    """)


def run_network(report, x):
    network = report.network
    results = list(execute_spec_network(network, {"input": x.numpy()}))
    return [results[index].array for index in network.outputs]


def create_input(*shape):
    return torch.tensor([Random(index).uniform(-2, 2) for index in range(np.prod(shape))]).view(1, *shape)


def check_values(function, shape=(2, 3, 4), **members):
    model, x = Step(function, **members).eval(), create_input(*shape)
    report = cnncalc.summary(model, shape)
    assert not any(row.node.unsupported_settings or row.layer.layer_type == "opaque" for row in report.layers)
    assert_close(run_network(report, x)[0], model(x.clone()).detach().numpy(), function)
    return report


@pytest.mark.parametrize(
    "source",
    """
    torch.autograd.Variable(x*2)+1 x.any(1).float() x.all().float()+x (~(x*3).int()).float() (x*3).long()//2*1.0
    (x*3).long()%2*1.0 2%x (x*3).int().sum(1) x.long()//0.4 x.roll(5) x.narrow(3,-3,2) x.argmax(keepdim=True)+x
    x.norm(3,1) x.norm(float('inf'),(2,3)) x.var(False)+x torch.linalg.norm(x,1,3) torch.linalg.norm(x,'fro',(2,3))
    torch.linalg.vector_norm(x,1,(2,3)) x.where(x>0,x*3)
    torch.addmm(x[0,0,:2,:3],mat2=x[0,1].T,mat1=x[0,0,:2],beta=2,alpha=3) torch.rsub(x,2,alpha=3) F.lp_pool2d(x,2,2)
    F.softplus(x,2) x.softmax(1,torch.float64).float() torch.cat(x.split(split_size=1,dim=1),3) x.flip(dims=(1,))
    torch.batch_norm(x,None,None,torch.ones(2),torch.ones(2)*2,False,0.1,0.01,False) x.view(size=(1,-1))
    torch.broadcast_tensors(x[:,:1],x)[0]*x torch.meshgrid(x[0,0,0],x[0,0,:,0],indexing='xy')[0]+x
    x.swapaxes(axis0=1,axis1=2) F.conv2d(x,torch.ones(1,2,1,1),stride=np.int64(2))
    x.masked_fill(x>0,1).long().floor()*1.0 x.unfold(3,2,1)
    """.split(),
)
def test_values_match(source):
    check_values(lambda module, x: evaluate(torch, source, x=x, np=np))


@pytest.mark.parametrize("source", [source for source in EXPRESSIONS if "x" in source.replace("exp", "")][::3])
def test_output_shapes_and_dtypes_match(source):
    def run_expression(module, x):
        return x, evaluate(torch, source, x=x[0], n=torch.arange(6), np=np)

    outputs = []
    model = Step(lambda module, x: outputs.extend(torch.utils._pytree.tree_leaves(run_expression(module, x))) or x)
    model(create_input(2, 3, 4))
    expected = [(output.shape, output.dtype) for output in outputs if output is not None]

    def check_outputs(module, x):
        leaves = torch.utils._pytree.tree_leaves(run_expression(module, x))
        assert [(output.shape, output.dtype) for output in leaves if output is not None] == expected
        return x + 1

    diagnostics = cnncalc.summary(Step(check_outputs), (2, 3, 4)).diagnostics
    assert [diagnostic.message for diagnostic in diagnostics if diagnostic.severity == "error"] == []


@pytest.mark.parametrize("dim", [0, 1, -1, -2, None])
def test_weight_norm_axes(dim):
    check_values(
        lambda module, x: module.conv(x), conv=nn.utils.parametrizations.weight_norm(nn.Conv2d(2, 3, 2), dim=dim)
    )


@pytest.mark.parametrize(
    "statements",
    [
        "y.view(1, -1).relu_()",
        "y[:, 0].mul_(3)",
        "y.transpose(1, 3)[:, 1:3, 0].add_(1)",
        "y.permute(0, 2, 3, 1).flatten(1, 2)[:, 5].zero_()",
        "y.transpose(2, 3).reshape(1, -1).zero_()",  # a copy
        "y.transpose(2, 3).contiguous().zero_()",  # a copy
        "y.contiguous().neg_()",
        "y.clone().zero_()",
        "y.detach().abs_()",
        "y.data[..., 0] = 7",
        "y.chunk(2, 3)[1].copy_(x[..., :2])",
        "y.narrow(2, 1, 2).unsqueeze(0).clamp_(0)",
        "v = y[:, 1]; y.relu_(); y = y + v",
        "a, b = y[..., :3], y[..., 1:]; a += 1; b *= 2; y = y + a.sum()",
        "v = y.view(2, 3, 4); v.transpose_(1, 2); v[0] = 1",
        "y[:, [0]].zero_()",  # a copy
        "torch.add(y, 1, out=y.view(1, 2, 3, 4))",
        "y = x.new_zeros(1, 2, 5, 6); y[0, :, :3, 2:].copy_(x[0])",
        "y = torch.ones(1, 2, 3, 4); v = y.view(-1); y[:, 0] += x[:, 1]; y = y * v.sum()",
        "y = (y * 3).long(); y[:, 0] = x[:, 1] * 3; y = y.float()",
        "y = y.transpose(0, 1) * 1; y.permute(2, 3, 0, 1).mul_(2)",
        "c = torch.zeros(1); y = y + c; c.uniform_(3, 3); y = y * c",
        "c = torch.ones(4); y = y * c; c[0] = 5; y = y * c",
    ],
)
def test_in_place_writes_reach_every_alias(statements):
    def run_statements(module, x):
        variables = {"torch": torch, "x": x, "y": x * 2}
        exec(statements, variables)
        return variables["y"] + 1

    check_values(run_statements)


def test_an_in_place_result_has_the_dtype_of_its_target():
    report = cnncalc.summary(Step(lambda module, x: x.half().add_(x)), 3)
    assert report.layers[-1].tensor.dtype == "float16"


def test_a_write_through_a_view_adds_no_layer_unless_the_base_is_read_again():
    report = check_values(lambda module, x: (x * 2)[:, 1].relu_())
    assert [row.layer.layer_type for row in report.layers] == ["rescale", "slice", "relu"]


@pytest.mark.parametrize(
    ("function", "setting"),
    [
        (lambda x: F.softplus(x, threshold=0.5), "threshold=0.5"),
        (lambda x: F.avg_pool2d(x, 2, divisor_override=3), "divisor_override=3"),
        (lambda x: F.instance_norm(x, torch.zeros(2), torch.ones(2)), "use_input_stats=True with running statistics"),
        (
            lambda x: F.batch_norm(x, torch.zeros(2), torch.ones(2), training=True),
            "training=True with running statistics",
        ),
        (lambda x: F.embedding(x.long(), torch.ones(9, 2), max_norm=1), "max_norm=1"),
    ],
)
def test_a_setting_that_affects_only_values_is_named(function, setting):
    report = cnncalc.summary(Step(lambda module, x: function(x)), (2, 3, 4))
    assert report.total.complete and report.layers[-1].node.unsupported_settings == (setting,)


@pytest.mark.parametrize(
    ("function", "is_complete"),
    [
        (lambda x: x.round(decimals=1), True),
        (lambda x: x.long() & 3, True),
        (lambda x: x.cumsum(1), True),
        (lambda x: torch.fft.rfft2(x), False),
        (lambda x: torch.stft(x.flatten(), 8, return_complex=True, window=torch.ones(8)), False),
        (lambda x: torch.linalg.norm(x, 2, (2, 3)), False),
        (lambda x: x.norm("nuc", (2, 3)), False),
        (lambda x: torch.cdist(x, x), False),
    ],
)
def test_an_opaque_row_is_zero_cost_only_if_it_is_listed(function, is_complete):
    report = cnncalc.summary(Step(lambda module, x: function(x)), (2, 3, 4))
    assert (report.layers[-1].layer.layer_type, report.total.complete) == ("opaque", is_complete)
    assert report.layers[-1].tensor.shape == function(torch.rand(1, 2, 3, 4)).shape


def test_an_operator_of_another_library_is_not_taken_for_pytorchs():
    library = torch.library.Library("example", "FRAGMENT")
    library.define("relu(Tensor x) -> Tensor")
    library.impl("relu", lambda x: x.new_empty(1, 7), "Meta")
    report = cnncalc.summary(Step(lambda module, x: torch.ops.example.relu(x)), 3)
    assert (report.layers[-1].output, report.total.complete) == ((7,), False)


@pytest.mark.parametrize("select", [lambda x: x[x > 0], lambda x: x[torch.where(x > 0)], lambda x: x[x[:, 0] > 0]])
def test_work_for_each_selected_element_is_not_zero(select):
    model = Step(lambda module, x: module.head(select(x).reshape(-1, 1)), head=nn.Linear(1, 5))
    total = cnncalc.summary(model, 3).total
    assert (total.params, total.complete) == (10, False)


def test_a_bug_in_a_handler_is_reported_and_an_invalid_call_is_the_models_error(monkeypatch):
    def swallow_errors(module, x):
        try:
            return x.cumsum(1)
        except Exception:
            return x + 1

    function = functions.describe_function(torch.Tensor.cumsum)
    monkeypatch.setattr(function, "handler", lambda builder, input, dim: input + None)
    with pytest.raises(cnncalc.SpecError, match="the handler of `cumsum` raised TypeError"):
        cnncalc.summary(Step(swallow_errors), 3)
    (diagnostic,) = cnncalc.summary(Step(lambda module, x: x.cumsum(5)), 3).diagnostics
    assert "the forward pass raised IndexError" in diagnostic.message


def test_formatting_a_tensor_does_not_stop_the_trace():
    assert cnncalc.summary(Step(lambda module, x: f"{x.mean():.2f}" and x + 1), 3).total.complete


def test_layers_after_a_distribution_are_counted():
    def sample(module, x):
        return module.second(torch.distributions.Normal(module.first(x), 1.0).rsample())

    total = cnncalc.summary(Step(sample, first=nn.Linear(10, 4), second=nn.Linear(4, 1)), 10).total
    assert (total.macs, total.complete) == (10 * 4 + 4, True)
    assert torch.distributions.Distribution._validate_args


@pytest.mark.parametrize(
    "create",
    [
        lambda: torch.zeros(1, 3).to("cuda"),
        lambda: torch.zeros(1, 3).cuda(0),
        lambda: torch.zeros(1, 3, device="cuda:1"),
        lambda: torch.zeros(1, 3).to(device=torch.device("cuda"), dtype=torch.float32),
        lambda: torch.zeros(1, 3).type("torch.cuda.FloatTensor"),
    ],
)
def test_a_forward_pass_may_name_cuda(create):
    model = Step(lambda module, x: module.fc(torch.cat([x.cuda(), create()], 1)), fc=nn.Linear(5, 2))
    assert cnncalc.summary(model, 2).total.macs == 10


@pytest.mark.parametrize("head", [lambda m, x: m.fc(x), lambda m, x: m.fc(x.relu()).softmax(-1), lambda m, x: x])
def test_squeeze_keeps_the_batch_axis_in_exported_code(head):
    model = Step(lambda module, x: head(module, F.adaptive_avg_pool2d(x, 1).squeeze()), fc=nn.Linear(2, 5))
    exported, batch = build_exported_model(to_torch(check_values_without_batch(model))), torch.rand(3, 2, 3, 4)
    assert exported(batch).shape == model(batch).shape


def check_values_without_batch(model):
    report, x = cnncalc.summary(model, (2, 3, 4)), create_input(2, 3, 4)
    assert_close(run_network(report, x)[0].ravel(), model(x).detach().numpy(), "squeeze")
    return report


def test_squeeze_removes_the_batch_axis_if_later_code_depends_on_that():
    check_values_without_batch(Step(lambda module, x: F.adaptive_avg_pool2d(x, 1).squeeze().softmax(0)))


@pytest.mark.parametrize("batch_first", [False, True])
def test_multi_head_attention_is_one_layer(batch_first):
    def attend(module, x):
        x = x if batch_first else x.transpose(0, 1)
        return module.attention(x, x.flip(-1), x.flip(-1).relu())[0]

    report = check_values(attend, (5, 8), attention=nn.MultiheadAttention(8, 2, batch_first=batch_first))
    assert [(row.name, row.macs) for row in report.layers if row.macs] == [("attention", 4 * 5 * 64 + 2 * 25 * 8)]


def test_attention_weights_that_the_model_reads_are_computed():
    check_values(lambda m, x: m.attention(x, x, x)[1], (5, 8), attention=nn.MultiheadAttention(8, 2, batch_first=True))
