"""The stubs of PyTorch, compared with the installed library."""

import inspect
import warnings
from random import Random

import numpy as np
import pytest

import cnncalc
from cnncalc.api import build_network
from cnncalc.readers.python.placeholders import NeedsLibrary
from cnncalc.readers.python.stubs.torch import MODULES
from cnncalc.readers.python.stubs.torch.names import INPLACE_POSITIONS
from cnncalc.readers.python.stubs.torch.nn import init, loss
from cnncalc.readers.python.stubs.torch.unimplemented import NN_MEMBERS, TENSOR_ATTRIBUTES
from cnncalc.readers.torch.reader import read_module

torch = pytest.importorskip("torch")
from frameworks.random_modules import SHAPE, create_random_module, create_wrapper_class  # noqa: E402

stub = MODULES["torch"]
STUB_CLASSES = {name: value for name, value in vars(stub.nn).items() if inspect.isclass(value)}
# Older scripts use these, and the stubs accept them although PyTorch has removed them.
REMOVED_NAMES = {"torch.jit.script", "torch.jit.script_method", "torch.jit.trace"}


def evaluate(library, source, **variables):
    namespace = {"torch": library, "nn": library.nn, "F": library.nn.functional, "Step": create_wrapper_class(library)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return eval(source, namespace | variables)


def describe_report(model, shape):
    report = cnncalc.analyze(build_network(read_module(model, [shape], name="model", file="model.py")))
    rows = [
        (
            row.name,
            row.layer.get_non_default_fields() | {"arguments": None},
            row.node.inputs,
            row.tensor,
            row.weights,
            row.buffers,
        )
        for row in report.layers
    ]
    diagnostics = [(diagnostic.code, diagnostic.message) for diagnostic in report.diagnostics]
    total = report.total if all(diagnostic.severity != "error" for diagnostic in report.diagnostics) else None
    return rows, total, diagnostics, dict(report.network.state_shapes)


def list_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [(item.name, item.kind, getattr(item.default, "__name__", item.default)) for item in parameters]


def test_every_stub_member_exists_in_pytorch():
    missing = []
    for module_name, module in MODULES.items():
        real_module = pytest.importorskip(module_name)
        if not module_name.startswith("torch.nn.modules."):
            names = [name for name in vars(module) if not name.startswith("__")]
            missing += [f"{module_name}.{name}" for name in names if not hasattr(real_module, name)]
    missing += [name for name in dir(stub.Tensor) if name[0] != "_" and not hasattr(torch.Tensor, name)]
    assert set(missing) - REMOVED_NAMES == {"adopt"}


def test_a_member_without_a_stub_needs_pytorch_and_a_misspelling_does_not():
    for real_owner, stub_owner, listed_names in (
        (torch.Tensor, stub.zeros(1), TENSOR_ATTRIBUTES),
        (torch.nn, stub.nn, NN_MEMBERS),
    ):
        assert {name for name in dir(real_owner) if name[0] != "_"} <= {*dir(stub_owner), *listed_names}
    for name in {name for name in dir(torch.nn.Module) if name[0] != "_"} - set(dir(stub.nn.Module)):
        with pytest.raises(NeedsLibrary):
            getattr(stub.nn.Module(), name)
    with pytest.raises(NeedsLibrary):
        stub.zeros(2, 2).det()
    with pytest.raises(NeedsLibrary):
        stub.nn.EmbeddingBag(2, 2)
    assert not hasattr(stub.nn, "Conv2D") and not hasattr(stub.zeros(1), "logits")


@pytest.mark.parametrize("name", [name for name in STUB_CLASSES if not name.endswith(("Loss", "Loss2d", "Buffer"))])
def test_class_signatures_match(name):
    stub_class, real_class = STUB_CLASSES[name], getattr(torch.nn, name)
    if not issubclass(real_class, torch.nn.Module):
        assert list_parameters(stub_class.__init__)[1:] == list_parameters(real_class.__new__)[1:]
        return
    actual, expected = list_parameters(stub_class.__init__)[1:], list_parameters(real_class.__init__)[1:]
    if name.startswith("LazyConv"):  # it passes its arguments on to the class that it becomes
        actual = list_parameters(stub_class.cls_to_become.__init__)[2:]
    if name == "AvgPool1d":  # it shares the constructor of the other ranks
        actual = actual[:-1]
    if real_class.__init__ is torch.nn.Module.__init__:
        expected = actual = []
    assert actual == expected
    if "forward" in vars(real_class) and name != "Module":
        assert list_parameters(stub_class.forward) == list_parameters(real_class.forward)


@pytest.mark.parametrize("name", loss.CLASSES)
def test_loss_signatures_match(name):
    assert list_parameters(STUB_CLASSES[name]._bind_arguments) == list_parameters(getattr(torch.nn, name))


@pytest.mark.parametrize(
    "source",
    """
    nn.HuberLoss('none') nn.MSELoss(False) nn.L1Loss(None,False) nn.MSELoss(True,reduction='none')
    nn.MultiMarginLoss(1,1.0,torch.ones(3)) nn.BCEWithLogitsLoss(None,None,None,'sum',torch.ones(3))
    """.split(),
)
def test_positional_loss_arguments_match(source):
    actual, expected = evaluate(stub, source), evaluate(torch, source)
    assert (actual.reduction, list(actual.state_dict())) == (expected.reduction, list(expected.state_dict()))


@pytest.mark.parametrize("name", init.MEMBERS)
def test_initializer_signatures_match(name):
    function = init.MEMBERS[name]  # PyTorch's deprecated aliases pass their arguments on
    assert list_parameters(function) == list_parameters(getattr(torch.nn.init, function.__name__))


@pytest.mark.parametrize(("name", "position"), INPLACE_POSITIONS.items())
def test_inplace_positions_match(name, position):
    assert list(inspect.signature(getattr(torch.nn.functional, name)).parameters).index("inplace") == position


def list_layers():
    """Yield the source of a module, and its input's shape."""
    for rank, shape in ((1, "4x9"), (2, "4x9x8"), (3, "4x5x6x7")):
        for source in (
            "Conv{}d(4, 6, 3, 2, 1, 1, 2, False)",
            "Conv{}d(4, 6, 2, padding='same', dilation=3, padding_mode='replicate')",
            "Conv{}d(4, 2, 3, padding=1, padding_mode='circular', dtype=torch.float16)",
            "ConvTranspose{}d(4, 6, 3, 2, 1, 1, 2, True, 2)",
            "LazyConv{}d(6, 3, 2, groups=2)",
            "LazyConvTranspose{}d(6, 3, 2, bias=False)",
            "MaxPool{}d(3, 2, 1, 1, False, True)",
            "AvgPool{}d(3, None, 1, True, False)",
            "LPPool{}d(2, 3, 2)",
            "AdaptiveAvgPool{}d(3)",
            "AdaptiveMaxPool{}d(2, True)",
            "BatchNorm{}d(4, 0.01, bias=False)",
            "BatchNorm{}d(4, affine=False, track_running_stats=False)",
            "LazyBatchNorm{}d()",
            "InstanceNorm{}d(4)",
            "InstanceNorm{}d(4, affine=True, track_running_stats=True)",
            "LazyInstanceNorm{}d()",
            "Dropout{}d(0.2)",
            "ZeroPad{}d(1)",
            "ConstantPad{}d(2, 0.5)",
            "ReflectionPad{}d(1)",
            "ReplicationPad{}d(2)",
            "CircularPad{}d(1)",
        ):
            yield f"nn.{source.format(rank)}", shape
        unpool = f"pool=nn.MaxPool{rank}d(2, return_indices=True), unpool=nn.MaxUnpool{rank}d(2)"
        yield f"Step(lambda m, x: m.unpool(*m.pool(x), output_size=x.shape), {unpool})", shape
    for source in """
        ReLU(True) ReLU6() SELU() SiLU() Mish() Hardswish() Hardsigmoid() Sigmoid() Tanh() Softsign() LogSigmoid()
        Tanhshrink() Softmax(1) Softmax() Softmin(1) LogSoftmax(-1) Softmax2d() ELU(0.5) CELU() Hardshrink()
        Softshrink() LeakyReLU(0.2,True) GELU('tanh') GLU(1) Softplus(2) Threshold(0.1,0) RReLU() Hardtanh(-2,2) PReLU()
        PReLU(4) Dropout(0.1) AlphaDropout() FeatureAlphaDropout() Flatten() Flatten(2) Unflatten(1,(2,2))
        Linear(8,3,False) LazyLinear(5) GroupNorm(2,4) LayerNorm([6,8],bias=False) RMSNorm(8) LocalResponseNorm(3)
        SyncBatchNorm(4) Upsample(scale_factor=1.5) Upsample((5,7),mode='bicubic') UpsamplingNearest2d(9)
        PixelShuffle(2) UpsamplingBilinear2d(scale_factor=2) PixelUnshuffle(2) ChannelShuffle(2) Unfold(3,1,1,2)
        Identity(3) Conv2d(5,2,3) Conv2d(4,2,9) Linear(7,3) BatchNorm1d(4) DataParallel(nn.Conv2d(4,2,1))
        utils.weight_norm(nn.Conv2d(4,2,3)) utils.weight_norm(nn.Linear(8,2),dim=None)
        utils.spectral_norm(nn.Conv2d(4,2,3)) utils.spectral_norm(nn.ConvTranspose2d(4,2,3))
        Sequential(nn.Unfold(2,stride=2),nn.Fold((6,8),2,stride=2))
    """.split():
        yield f"nn.{source}", "4x6x8"
    for source in (
        "LSTM(8, 4, 2, batch_first=True, bidirectional=True)",
        "LSTM(8, 4, proj_size=2, bias=False)",
        "GRU(8, 4, 2, dropout=0.1)",
        "RNN(8, 4, 1, 'relu', batch_first=True)",
        "TransformerEncoderLayer(8, 2, 16, activation='gelu', batch_first=True, norm_first=True)",
        "TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, bias=False), 2, nn.LayerNorm(8))",
    ):
        yield f"nn.{source}", "5x8"
    for source in ("RNNCell(8, 3)", "GRUCell(8, 3, False)", "LSTMCell(8, 3)"):
        yield f"nn.{source}", "8"
    for source in (
        "Bilinear(8, 8, 3)",
        "CosineSimilarity(-1)",
        "PairwiseDistance()",
        "MSELoss()",
        "L1Loss(reduction='none')",
        "TransformerDecoderLayer(8, 2, 16, batch_first=True)",
        "Transformer(8, 2, 1, 2, 16, batch_first=True)",
    ):
        yield f"Step(lambda m, x: m.layer(x, x.relu()), layer=nn.{source})", "5x8"
    for options in ("", "add_bias_kv=True, add_zero_attn=True", "bias=False, batch_first=True"):
        for result in ("[0]", ""):
            yield f"Step(lambda m, x: m.layer(x, x, x){result}, layer=nn.MultiheadAttention(8, 2, {options}))", "5x8"
    attention = "layer=nn.MultiheadAttention(8, 2, kdim=4, vdim=4, batch_first=True)"
    yield f"Step(lambda m, x: m.layer(x, x[..., :4], x[..., 4:])[0], {attention})", "5x8"
    yield "nn.Embedding(10, 4, 0)", "{tokens: 5, dtype: int64}"
    yield "Step(lambda m, x: m.up(x, output_size=(14, 18)), up=nn.ConvTranspose2d(4, 2, 3, 2))", "4x6x8"


@pytest.mark.parametrize(("source", "shape"), list(list_layers()))
def test_layers_give_the_same_report(source, shape):
    source = f"nn.Sequential({source})"
    assert describe_report(evaluate(stub, source), shape) == describe_report(evaluate(torch, source), shape)


@pytest.mark.parametrize("seed", range(60))
def test_random_modules_give_the_same_report(seed):
    shape = "x".join(map(str, SHAPE))
    stub_model, real_model = (create_random_module(seed, library) for library in (stub, torch))
    assert describe_report(stub_model, shape) == describe_report(real_model, shape)


UNARY_FUNCTIONS = """
    abs absolute acos arccos arcsin arctan asin asinh atan atanh ceil clone cos cosh deg2rad detach erf exp exp2 expm1
    fix floor isfinite isinf isnan log log10 log1p log2 logical_not neg negative nonzero positive rad2deg ravel
    reciprocal relu round rsqrt sigmoid sign sin sinc sinh sqrt square squeeze tan tanh tril triu trunc all any argmax
    argmin max mean min norm prod std sum var flatten argsort zeros_like ones_like
"""
BINARY_FUNCTIONS = """
    add atan2 div divide eq floor_divide fmod ge greater greater_equal gt hypot le less less_equal logical_and
    logical_or logical_xor lt maximum minimum max min mul multiply ne not_equal pow remainder sub subtract true_divide
    rsub
"""
# `x` has the shape (2, 3, 4), and `n` holds the integers from 0 to 5.
EXPRESSIONS = [
    *[f"torch.{name}(x)" for name in UNARY_FUNCTIONS.split()],
    *[f"torch.{name}(x, x[0] + 0.25)" for name in BINARY_FUNCTIONS.split()],
    *"""
    2-x 2/x 2**x x//0.3 x%0.3 -n ~n n/2 n//2 -n//4 -n%4 n*1.5 n**2 n&3 n|n.flip(0) ~(n>2) (n>1)&(n<4) x@x.mT x[0].T
    x[1,::2,None,-1] x[...,n[:2]] x[:,[2,0]] x[[0,1],[1,2]] x[x>0.5] x[n[1]] x[:,3:] n[n[2]:] x.view(-1,n[4]) n.sum()
    x.permute(2,0,1).reshape(4,-1) x.transpose(0,2).contiguous().view(-1) x.movedim(0,-1) x.unflatten(2,(2,-1))
    x.repeat(2,1,2) x.tile(2) n.repeat_interleave(2) n.expand(2,-1) x.flip(1,2) x.roll(1,2) x.roll(2) x.narrow(2,1,2)
    x.chunk(2,1) x.split([1,3],2) x.tensor_split(3,2) x.unbind(1) x.max(1) x.sort(1,True) x.topk(2) x.cumsum(1)
    n.cumprod(0) x.softmax(1) x.logsumexp(1) x.amax((0,2),True) x.norm(1,2) x.norm(3,dim=1) x.var(1,False)
    x.clamp(0.2,0.6) x.clamp(min=x[0]) x.masked_fill(x>0.5,2) x.where(x>0.5,x*2) torch.where(n>2,1.0,0.0) (x*9).long()
    n.float() n.to(x) n.type(torch.FloatTensor) n.type_as(x) x.new_ones(2,3) x.new_tensor([1,2]) n.view_as(n[None])
    torch.cat([x,x[:1]]) torch.stack([n,n],1) torch.vstack([n,n]) torch.hstack([n,n]) torch.outer(n,n) torch.diag(n)
    torch.meshgrid(n,n[:2],indexing='ij') torch.meshgrid([n,n[:2]],indexing='xy') torch.einsum('bij,bkj->bik',x,x)
    x.gather(2,n[:4].view(1,2,2)) x.index_select(1,n[:2]) torch.rot90(x,1,(1,2)) F.one_hot(n) F.pad(x,(1,2),value=3)
    F.pad(x,(1,2),'reflect') F.normalize(x) torch.lerp(x,x*2,0.5) torch.arange(1,2,0.25) torch.arange(5,0,-2)
    torch.linspace(0,1,5) torch.eye(2,3) torch.full((2,),7) torch.tensor([[1,2.5]]) torch.tensor(True)
    torch.Tensor([1,2]) torch.LongTensor(range(3)) torch.from_numpy(np.ones((2,2))) torch.zeros(2,dtype=torch.int32)
    torch.as_tensor([1,2]) torch.tensor([n[1],n[2]]) torch.linalg.norm(x,dim=(1,2)) torch.tensordot(x,x,([2],[2]))
    x*np.float32(2) nn.Transformer.generate_square_subsequent_mask(3) (x[0].mul_(2),x) (x.view(-1).zero_(),x)
    (x.data.fill_(3),x) (x.transpose(0,1)[1].add_(1),x) (x.transpose(0,1).reshape(-1).zero_(),x) (x+1,x.neg_())
    (x.clone().zero_(),x) (x.__setitem__((0,slice(1,3)),5),x) (x.__setitem__(x>0.5,0),x)
    (x.__setitem__(([0,1],[1,2]),7),x) x.unsqueeze_(0)
    """.split(),
]


def convert_to_arrays(value):
    if isinstance(value, tuple | list):
        return [array for item in value if item is not None for array in convert_to_arrays(item)]
    return [np.array(value.tolist(), str(value.dtype).removeprefix("torch.")).reshape(tuple(value.shape))]


@pytest.mark.parametrize("source", EXPRESSIONS)
def test_constants_have_the_same_values(source):
    numbers = Random(0).sample(range(1, 100), 24)
    results = []
    for library in (stub, torch):
        variables = {"x": library.tensor(numbers).view(2, 3, 4) / 101, "n": library.arange(6), "np": np}
        results.append(convert_to_arrays(evaluate(library, source, **variables)))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    "source",
    [
        "F.grid_sample(x, F.affine_grid(torch.rand(2, 2, 3), (2, 3, 5, 7), False), align_corners=False)",
        "F.interpolate(x, scale_factor=0.5, mode='bilinear', antialias=True)",
        "F.upsample(x, (3, 3))",
        "F.gumbel_softmax(x)",
        "F.cross_entropy(x, x.argmax(1), reduction='none')",
        "F.scaled_dot_product_attention(x, x, x[..., :2], is_causal=True)",
        "F.dropout(x, 0.5, False, True)",
        "nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Flatten(), nn.LazyLinear(2))(x)",
        "nn.LSTM(8, 3)(x[0, 0])[1][1]",
        "x.unfold(2, 3, 2)",
        "x.new(2, 5).normal_()",
        "x.scatter(1, x.argmax(1, True), 1.0)",
        "torch.randint(0, 5, (2, 3))",
        "torch.normal(x, 1.0)",
        "torch.Tensor(2, 3)",
        "torch.baddbmm(x[0, :, :, :6], x[0], x[0].mT)",
    ],
)
def test_results_with_unknown_values_have_the_same_shape_and_dtype(source):
    actual, expected = (evaluate(library, source, x=library.rand(2, 3, 6, 8)) for library in (stub, torch))
    assert (tuple(actual.shape), str(actual.dtype)) == (tuple(expected.shape), str(expected.dtype))
    with pytest.raises(NeedsLibrary):
        actual.tolist()


@pytest.mark.parametrize(
    "source",
    [
        "nn.Linear(5, 2)(torch.zeros(1, 4))",
        "nn.Linear(2.0, 2)",
        "nn.Linear(-1, 2)",
        "nn.Conv2d(3, 4, 3, groups=2)",
        "nn.Conv2d(3, 4, 3, 2, 'same')",
        "nn.GroupNorm(3, 4)",
        "nn.Dropout(2)",
        "nn.MultiheadAttention(7, 2)",
        "nn.Sequential([nn.ReLU()])",
        "nn.Sequential(nn.ReLU)",
        "nn.Module()(1)",
        "nn.Parameter(torch.arange(3))",
        "setattr(nn.Linear(2, 2), 'weight', torch.ones(2, 2))",
        "torch.zeros(2, 3).view(4, -1)",
        "torch.zeros(2, 3) + torch.zeros(2)",
        "torch.zeros(2, 3).permute(0)",
        "torch.zeros(2, 3).size(2)",
        "F.relu((torch.zeros(2),))",
    ],
)
def test_invalid_calls_raise_the_same_error_class(source):
    with pytest.raises(Exception) as expected:
        evaluate(torch, source)
    with pytest.raises(expected.type):
        evaluate(stub, source)


def test_a_float_padding_is_an_error_as_in_pytorch():
    source = "nn.Sequential(nn.Conv2d(3, 4, 5, padding=(5 - 1) / 2))"
    for library in (stub, torch):
        (diagnostic,) = describe_report(evaluate(library, source), "3x7x11")[2]
        assert diagnostic[0] == "bad-model" and "padding" in diagnostic[1]


def test_a_constant_that_is_overwritten_from_a_file_has_unknown_values():
    widths = stub.ones(2)
    widths[0] = stub.cuda.memory_allocated()
    with pytest.raises(NeedsLibrary):
        widths.tolist()


def test_run_refuses_a_constant_whose_values_the_stubs_lack():
    model = evaluate(stub, "Step(lambda module, x: x * torch.ones(3).erfinv())")
    (*_, node) = build_network(read_module(model, ["3"], name="model", file="model.py")).nodes
    assert "installed PyTorch" in node.unsupported_settings[0]


def test_a_partial_write_does_not_make_random_values_known():
    widths = stub.rand(3)
    widths[:2].fill_(1)
    with pytest.raises(NeedsLibrary):
        widths.tolist()
    assert widths.data.fill_(2).tolist() == widths.tolist() == [2, 2, 2]


def test_a_fixed_kernel_that_is_copied_into_a_layer_keeps_its_values():
    conv = stub.nn.Conv1d(1, 1, 3)
    conv.weight.data.copy_(stub.tensor([1, 0, -1]))
    stub.nn.init.constant_(conv.bias, 2)
    (*_, node) = build_network(read_module(conv, ["1x5"], name="model", file="model.py")).nodes
    assert [weight.load().tolist() for weight in node.weights] == [[[[1, 0, -1]]], [2]]


def test_noise_that_a_forward_pass_draws_has_values():
    model = evaluate(stub, "Step(lambda module, x: x * x.new(x.size()).uniform_(2, 3))")
    (weight,) = build_network(read_module(model, ["50"], name="model", file="model.py")).nodes[1].weights
    assert 2 <= weight.load().min() < weight.load().max() <= 3
