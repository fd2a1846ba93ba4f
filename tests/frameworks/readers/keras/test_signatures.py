"""Compares the argument order and defaults of each class name that specs accept with those of the real class."""

import inspect
from random import Random

import pytest
from support import make_spec, run_json

import cnncalc
from cnncalc.ir.network import KERAS, PYTORCH
from cnncalc.passes.pipeline import run_passes
from cnncalc.readers.python.stubs.keras.loader import create_stubs
from cnncalc.readers.python.stubs.keras.reader import read_keras_model
from cnncalc.readers.signatures.lookup import find_class_signature, list_class_names

torch = pytest.importorskip("torch")
keras = pytest.importorskip("keras")
nn = torch.nn
REAL_MODULES = {PYTORCH: nn, KERAS: keras.layers}
CLASSES = [
    (framework, name)
    for framework, module in REAL_MODULES.items()
    for name in list_class_names(framework)
    if hasattr(module, name)
]


@pytest.mark.parametrize(("framework", "name"), CLASSES)
def test_positional_order_matches_the_real_class(framework, name):
    real = (
        nn.RNNBase
        if name in ("RNN", "LSTM", "GRU") and framework == PYTORCH
        else getattr(REAL_MODULES[framework], name)
    )
    real_names = [
        parameter
        for parameter in inspect.signature(real.__init__).parameters.values()
        if parameter.name not in ("self", "mode")
    ]
    real_names = [parameter.name for parameter in real_names if parameter.kind == parameter.POSITIONAL_OR_KEYWORD]
    our_names = [
        parameter
        for parameter in find_class_signature(framework, name).positional_names
        if parameter not in ("mode", "nonlinearity")
    ]
    common_count = min(len(our_names), len(real_names))
    assert our_names[:common_count] == real_names[:common_count]


REQUIRED_VALUES = {"in_channels": 8, "out_channels": 6, "kernel_size": 2, "filters": 6, "units": 5, "num_features": 8}
REQUIRED_VALUES |= {"out_features": 5, "output_size": 3, "num_groups": 2, "num_channels": 8, "size": 3, "groups": 2}
REQUIRED_VALUES |= {"padding": 1, "value": 0.5, "upscale_factor": 2, "downscale_factor": 2, "rate": 0.5, "scale": 2.0}
REQUIRED_VALUES |= {
    "activation": "relu",
    "height": 5,
    "width": 7,
    "in_features": 6,
    "normalized_shape": 6,
    "cropping": 1,
}
REQUIRED_VALUES |= {"pool_size": 2, "scale_factor": 2}
# They need several inputs, integers or a special shape, and are tested with the readers.
EXCLUDED_NAMES = """Add Average Concatenate Maximum Minimum Multiply Subtract Embedding MultiHeadAttention
    MultiheadAttention Permute Reshape Unflatten ConvLSTM1D ConvLSTM2D ConvLSTM3D"""


def format_minimal_call(framework, name):
    """Return a call with only the required arguments."""
    required = [
        parameter.name
        for parameter in inspect.signature(getattr(REAL_MODULES[framework], name).__init__).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        and parameter.name != "self"
    ]
    arguments = [repr(REQUIRED_VALUES[parameter]) for parameter in required] + ["scale_factor=2"] * name.startswith(
        "Upsampl"
    )
    return f"{name}({', '.join(['groups=2'] if name == 'GroupNormalization' else arguments)})"


def get_rank(name):
    return next((int(digit) for digit in name if digit in "123"), 1 if name in ("LSTM", "GRU", "SimpleRNN") else 2)


def measure_torch_model(model, shape):
    output = model.eval()(torch.zeros(1, *shape))
    return sum(tensor.numel() for tensor in model.parameters()), list(output.shape[1:])


def measure_keras_model(model):
    last = list(model.output_shape[1:])
    return model.count_params(), last[-1:] + last[:-1]


def summarize_document(document, with_buffers):
    total = document["total"]
    return total["params"] + total["buffers"] * with_buffers, (
        document["layers"] or [{"output": document["inputs"]["input"]}]
    )[-1]["output"]


EXCLUDED_PAIRS = [(PYTORCH, name) for name in ("LSTM", "GRU", "RNN")]


@pytest.mark.parametrize(
    ("framework", "name"),
    [pair for pair in CLASSES if pair[1] not in EXCLUDED_NAMES.split() and pair not in EXCLUDED_PAIRS],
)
def test_one_liner_has_the_real_defaults(framework, name):
    call, sizes = format_minimal_call(framework, name), [6] * get_rank(name)
    if framework == PYTORCH:
        shape, call = (8, *sizes), f"nn.{call}"
        expected = measure_torch_model(eval(call), shape)
    else:
        shape, call = (*sizes, 8), f"keras.layers.{call}"
        expected = measure_keras_model(keras.Sequential([keras.Input(shape), eval(call)]))
    input_shape = "x".join(map(str, shape))
    layout = "channels_first" if framework == PYTORCH else "channels_last"
    params, output = summarize_document(
        run_json("params", text=make_spec(input_shape, f'"{call}"', layout=layout)), framework == KERAS
    )
    assert (params, output) == expected


def choose_torch_call(rng, shape):
    channels, kernel = shape[0], rng.choice([1, 2, 3, (3, 1)])
    if len(shape) == 1:
        return rng.choice([f"Linear({channels}, {rng.randint(2, 9)})", f"BatchNorm1d({channels})", "Dropout(0.2)"])
    return rng.choice(
        [
            f"Conv2d({channels}, {rng.randint(1, 4)} * 2, {kernel}, {rng.randint(1, 2)}, {rng.randint(0, 2)})",
            f"Conv2d({channels}, {channels}, {kernel}, padding='same', groups={channels}, bias=False)",
            f"Conv2d({channels}, 4, 3, 1, 2, 2, padding_mode='circular')",
            f"ConvTranspose2d({channels}, 4, {kernel}, 2, 0, {rng.randint(0, 1)})",
            f"MaxPool2d({kernel}, ceil_mode={rng.random() < 0.5})",
            f"AvgPool2d(3, {rng.randint(1, 2)}, 1)",
            f"AdaptiveAvgPool2d({rng.choice([2, (3, 4), (None, 2)])})",
            f"BatchNorm2d({channels}, affine={rng.random() < 0.7})",
            f"GroupNorm(1, {channels})",
            f"LayerNorm({list(shape[rng.randint(0, 2) :])})",
            f"PReLU({rng.choice([1, channels])})",
            f"Linear({shape[-1]}, 5)",
            f"Upsample(scale_factor={rng.choice([2, 1.5])}, mode='bilinear')",
            f"ZeroPad2d({rng.choice([1, (1, 2), (0, 1, 2, 3)])})",
            rng.choice(["ReLU(True)", "LeakyReLU(0.2, inplace=True)", "GELU()", "Softmax(dim=1)", "Hardtanh()"]),
            "Flatten()",
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_printed_random_pytorch_sequential_matches_pytorch(seed):
    rng, calls, shape = Random(seed), ["nn.Conv2d(3, 4, 3)"], (4, 18, 15)
    while len(calls) < 8:
        call = f"nn.{choose_torch_call(rng, shape)}"
        try:
            shape = tuple(measure_torch_model(eval(call), shape)[1])
        except RuntimeError:
            continue
        calls.append(call if rng.random() < 0.8 else f"nn.Sequential({call}, nn.Identity())")
    code = "nn.Sequential(\n    " + ",\n    ".join(calls) + ",\n)"
    model = eval(code)
    report = cnncalc.summary(f"{model}\n", "3x20x17")
    assert (report.total.params, list(report.layers[-1].output)) == measure_torch_model(model, (3, 20, 17)), code


def choose_keras_call(rng, is_flat):
    kernel, padding = rng.choice([1, 2, 3, (3, 1)]), rng.choice(["'same'", "'valid'"])
    if is_flat:
        return rng.choice([f"Dense({rng.randint(2, 9)}, 'relu')", "BatchNormalization()", "PReLU()", "Dropout(0.2)"])
    return rng.choice(
        [
            f"Conv2D({rng.randint(2, 8)}, {kernel}, {rng.randint(1, 2)}, {padding}, activation='relu')",
            f"Conv2DTranspose(3, {kernel}, {rng.randint(1, 3)}, use_bias=False)",
            f"SeparableConv2D(5, {kernel}, depth_multiplier=2, padding={padding})",
            f"DepthwiseConv2D({kernel}, 1, {padding}, {rng.randint(1, 2)})",
            f"MaxPooling2D(padding={padding})",
            f"AveragePooling2D(3, 1, {padding})",
            "BatchNormalization(scale=False)",
            f"LayerNormalization({rng.choice([-1, [1, 2, 3]])})",
            f"PReLU(shared_axes={rng.choice([None, [1, 2], [1]])})",
            "Dense(4, kernel_regularizer=keras.regularizers.L2(0.1))",
            "UpSampling2D()",
            "ZeroPadding2D(((1, 0), (0, 2)))",
            "RandomFlip('horizontal')",
            rng.choice(["Flatten()", "GlobalAveragePooling2D()"]),
        ]
    )


@pytest.mark.parametrize("seed", range(20))
def test_random_keras_sequential_matches_keras(seed):
    rng, calls, x = Random(seed), ["keras.Input((20, 17, 3))"], keras.Input((20, 17, 3))
    while len(calls) < 8:
        call = f"keras.layers.{choose_keras_call(rng, len(x.shape) == 2)}"
        try:
            y = eval(call)(x)
        except ValueError:
            continue
        if 0 not in y.shape:
            x, calls = y, [*calls, call]
    listed = f"model = keras.Sequential([{', '.join(calls)}])\n"
    added = "model = keras.Sequential()\n" + "".join(f"model.add({call})\n" for call in calls)
    chained = f"x = first = {calls[0]}\n" + "".join(f"x = {call}(x)\n" for call in calls[1:])
    expected = measure_keras_model(eval(listed[8:]))
    for code in (listed, added, chained + "model = keras.Model(first, x)\n"):
        namespace = {"keras": create_stubs()[0]}
        exec(code, namespace)
        report = cnncalc.analyze(run_passes(read_keras_model(namespace["model"], [], file="net.py")))
        assert summarize_document(report.to_dict(), True) == expected, code
