"""Compares each stub class and function with Keras's own: signature, defaults, shapes and counts."""

import inspect
from math import prod

import numpy as np
import pytest

import cnncalc
from cnncalc.ir.descriptor import REQUIRED
from cnncalc.ops.norm import BatchNorm
from cnncalc.passes.pipeline import run_passes
from cnncalc.readers.keras.operations import KERAS_OPERATIONS, get_parameter_names
from cnncalc.readers.keras.settings import is_declared_setting
from cnncalc.readers.python.stubs.keras.builtin_layers import find_layer_class, list_layer_class_names
from cnncalc.readers.python.stubs.keras.functions import ACTIVATION_HANDLERS
from cnncalc.readers.python.stubs.keras.loader import create_stubs
from cnncalc.readers.python.stubs.keras.reader import read_keras_model
from cnncalc.readers.signatures.keras_constructors import CELL_CONSTRUCTORS, get_call_parameters, get_parameter_defaults

keras = pytest.importorskip("keras")

# The others are Keras 2's, or ranks that Keras lacks.
EXPORTED_NAMES = [name for name in list_layer_class_names() if hasattr(keras.layers, name)]
CLASS_NAMES = sorted({getattr(keras.layers, name).__name__ for name in EXPORTED_NAMES})
# These run other layers, and are not translated from a config of their own.
CONTAINER_CLASSES = {"Lambda", "Pipeline", "TimeDistributed"}
REQUIRED_VALUES = {
    "filters": 6,
    "units": 5,
    "kernel_size": 2,
    "pool_size": 2,
    "output_size": 3,
    "rate": 0.5,
    "stddev": 0.1,
    "scale": 2.0,
    "activation": "relu",
    "height": 5,
    "width": 4,
    "n": 3,
    "axes": 1,
    "input_dim": 9,
    "output_dim": 4,
    "factor": 0.5,
    "height_factor": 0.1,
    "width_factor": 0.1,
    "target_shape": (-1, 4),
    "dims": (2, 1, 3),
    "num_heads": 2,
    "key_dim": 3,
    "head_dim": 3,
    "num_query_heads": 4,
    "num_key_value_heads": 2,
    "equation": "abcd,de->abce",
    "output_shape": (6, 6, 5),
}
SPECIAL_ARGUMENTS = {
    "Bidirectional": "layers.GRU(3)",
    "GroupNormalization": "2",
    "Lambda": "lambda x: x[:, 1:] * 2",
    "Pipeline": "[layers.Rescaling(2.0), layers.Dense(3)]",
    "RandomPosterization": "4",
    "RNN": "layers.LSTMCell(3)",
    "SpectralNormalization": "layers.Conv2D(4, 3)",
    "TimeDistributed": "layers.Conv1D(4, 3)",
}
SEQUENCE_CLASSES = "AdditiveAttention Attention Bidirectional Dot GRU GroupedQueryAttention LSTM RNN SimpleRNN"
PAIR_CLASSES = "Add AdditiveAttention Attention Average Concatenate Dot Maximum Minimum Multiply Subtract"


def collapse_axes(default):
    while isinstance(default, tuple) and len(set(default)) == 1:
        default = default[0]
    return default


def list_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [parameter for parameter in parameters if parameter.kind == parameter.POSITIONAL_OR_KEYWORD]


def describe_signature(function):
    return [(parameter.name, collapse_axes(parameter.default)) for parameter in list_parameters(function)]


def build_model(keras_module, input_shape, expression, dtype="float32"):
    x = keras_module.Input(input_shape, dtype=dtype)
    namespace = {"x": x, "keras": keras_module, "layers": keras_module.layers, "ops": keras_module.ops, "np": np}
    return keras_module.Model(x, eval(expression, namespace))


def summarize_report(report):
    output_shapes = [report.rows[index].tensor.shape[1:] for index in report.network.outputs]
    return report.total.params + report.total.buffers, report.total.trainable, output_shapes


def assert_matches_keras(input_shape, expression, dtype="float32"):
    """Check the stub model, and the real model's config, against the real model's counts and shapes."""
    real_model = build_model(keras, input_shape, expression, dtype)
    stub_model = build_model(create_stubs()[0], input_shape, expression, dtype)
    trainable_count = sum(prod(weight.shape) for weight in real_model.trainable_weights)
    expected = real_model.count_params(), trainable_count, [output.shape[1:] for output in real_model.outputs]
    stub_report = cnncalc.analyze(run_passes(read_keras_model(stub_model, [], file="net.py")))
    assert summarize_report(stub_report) == expected
    assert [output.shape for output in stub_model.outputs] == [output.shape for output in real_model.outputs]
    if "lora" not in expression:
        assert sorted(weight.shape for weight in stub_model.weights) == sorted(w.shape for w in real_model.weights)
    if "Lambda" not in expression and "Pipeline" not in expression:
        real_report = cnncalc.analyze(cnncalc.load(real_model))
        assert summarize_report(real_report) == expected
        assert real_report.total == stub_report.total
    return real_model, stub_report


@pytest.mark.parametrize("name", EXPORTED_NAMES)
def test_layer_class_has_the_real_signature(name):
    real_class, stub_class = getattr(keras.layers, name), find_layer_class(name)
    assert stub_class.__name__ == real_class.__name__
    assert describe_signature(stub_class.__init__) == describe_signature(real_class.__init__)


@pytest.mark.parametrize("name", ["Input", "InputLayer"])
def test_input_has_the_real_signature(name):
    assert describe_signature(getattr(create_stubs()[0].layers, name)) == describe_signature(
        getattr(keras.layers, name)
    )


def create_default_call(name):
    """Return an input shape and an expression that calls the class `name` with only its required arguments."""
    required_names = [key for key, default in get_parameter_defaults(name).items() if default is REQUIRED]
    arguments = SPECIAL_ARGUMENTS.get(name) or ", ".join(repr(REQUIRED_VALUES[key]) for key in required_names)
    rank = next((int(character) for character in name if character.isdigit()), 2) + name.startswith("ConvLSTM")
    if name in SEQUENCE_CLASSES.split():
        rank = 1
    if name in ("Embedding", "RepeatVector"):
        rank = 0
    operands = "[x, x]" if name in PAIR_CLASSES.split() else "x"
    if name in ("MultiHeadAttention", "GroupedQueryAttention"):
        operands = "x, x"
    channel_count = 3 if name.startswith(("Rand", "Aug", "Contrast", "Equal")) else 8
    return (*[6] * rank, channel_count), f"layers.{name}({arguments})({operands})"


# Keras fails to build a functional model that contains Equalization.
@pytest.mark.parametrize("name", sorted(set(CLASS_NAMES) - {*CELL_CONSTRUCTORS, "Equalization"}))
def test_layer_class_has_the_real_defaults_and_declares_every_setting(name):
    real_model, _ = assert_matches_keras(*create_default_call(name))
    if name in CONTAINER_CLASSES:
        return
    real_layer = real_model.layers[-1]
    call_names = [parameter.name for parameter in list_parameters(real_layer.call)][1:]
    setting_names = {*real_layer.get_config(), *get_parameter_defaults(name), *call_names}
    assert {key for key in setting_names if not is_declared_setting(name, key)} == set()
    assert list(get_call_parameters(name)[1 : 1 + len(call_names)]) == call_names


IMAGE, SEQUENCE = (8, 10, 4), (5, 6)
LAYER_CALLS = [
    (IMAGE, "layers.Conv2D(6, (3, 2), 2, 'same', groups=2, use_bias=False, activation='leaky_relu')(x)"),
    (IMAGE, "layers.Conv2D(6, 3, dilation_rate=2, data_format='channels_first', padding='same')(x)"),
    (IMAGE, "layers.Conv2D(6, 3, lora_rank=2)(x)"),
    (IMAGE, "layers.Conv2DTranspose(3, 3, 2, 'same', output_padding=1)(x)"),
    (IMAGE, "layers.DepthwiseConv2D(3, depth_multiplier=2)(layers.SeparableConv2D(5, 3, depth_multiplier=2)(x))"),
    (IMAGE, "layers.BatchNormalization(center=False)(x, training=True)"),
    (IMAGE, "layers.LayerNormalization(axis=(1, 2, 3))(layers.PReLU(shared_axes=[1])(x))"),
    (IMAGE, "layers.GroupNormalization(-1)(layers.Normalization(axis=None)(x))"),
    (IMAGE, "layers.ReLU(4.0, 0.1, 0.5)(layers.Dense(6, activation='glu')(x))[..., :2]"),
    (IMAGE, "layers.MultiHeadAttention(2, 3, attention_axes=2)(x, x, return_attention_scores=True)[0]"),
    (IMAGE, "layers.MultiHeadAttention(2, 3, 5, use_gate=True, output_shape=(2, 3))(x, x)"),
    (IMAGE, "layers.UpSampling2D((1, 2), interpolation='lanczos3')(layers.CenterCrop(9, 3)(x))"),
    (IMAGE, "layers.Conv2D(3, 1, activation=layers.LeakyReLU(0.4))(x)"),
    (SEQUENCE, "layers.EinsumDense('abc,cde->abde', (5, 2, 3), bias_axes='de', lora_rank=2)(x)"),
    (SEQUENCE, "layers.EinsumDense('...x,xy->...y', 4, bias_axes='y')(x)"),
    (SEQUENCE, "layers.SpectralNormalization(layers.Dense(3))(x)"),
    (SEQUENCE, "layers.LSTM(3, return_state=True, return_sequences=True, go_backwards=True)(x)"),
    (SEQUENCE, "layers.GRU(3, reset_after=False)(x, initial_state=layers.Dense(3)(x[:, 0]))"),
    (SEQUENCE, "layers.RNN(layers.GRUCell(3), return_sequences=True)(layers.Masking(-1.0)(x))"),
    (SEQUENCE, "layers.Bidirectional(layers.LSTM(3, return_state=True), merge_mode='sum')(x)"),
    (SEQUENCE, "layers.Attention(True, 'concat')([x, x[:, 1:]], return_attention_scores=True)"),
    (SEQUENCE, "layers.MultiHeadAttention(2, 4)(query=x, value=x[:, 1:, :3], key=x[:, 1:], use_causal_mask=True)"),
    (SEQUENCE, "layers.concatenate([layers.add([x, x]), layers.dot([x, x], 2)])"),
]


@pytest.mark.parametrize(("input_shape", "expression"), LAYER_CALLS)
def test_layer_with_arguments_matches_keras(input_shape, expression):
    assert_matches_keras(input_shape, expression)


def find_real_function(name):
    return getattr(keras.ops, name, None) or getattr(keras.ops.image, name)


@pytest.mark.parametrize("name", sorted(set(KERAS_OPERATIONS) - {"einsum"}))
def test_operation_handler_has_the_real_parameters(name):
    """A handler that several functions share may have further parameters, which only some of them have."""
    real_parameters = list_parameters(find_real_function(name))
    handler_parameters = inspect.signature(KERAS_OPERATIONS[name]).parameters
    real_names = [parameter.name for parameter in real_parameters]
    assert list(get_parameter_names(KERAS_OPERATIONS[name])[: len(real_names)]) == real_names
    for parameter in real_parameters:
        if parameter.default is not parameter.empty:
            assert handler_parameters[parameter.name].default == parameter.default


OPERATION_ARGUMENTS = {
    **dict.fromkeys(["average_pool", "max_pool"], "x, 3, 2, 'same'"),
    **dict.fromkeys(["concatenate", "stack"], "[x, x], 2"),
    **dict.fromkeys(["depth_to_space", "space_to_depth", "expand_dims", "full_like", "tile"], "x, 2"),
    **dict.fromkeys(["dot", "matmul"], "x, np.ones((4, 3), 'float32')"),
    "broadcast_to": "x[:1, :1], (1, 5, 10, 4)",
    "cast": "x, 'float16'",
    "clip": "x, 0, 1",
    "conv": "x, np.ones((3, 3, 4, 6), 'float32'), 2",
    "crop_images": "x, 1, 2, target_height=4, target_width=5",
    "pad_images": "x, 1, None, None, 2, 12, 13",
    "dot_product_attention": "x, x, x",
    "einsum": "'bhwc,bhvc->bwv', x, x",
    "extract_patches": "x, (3, 2), 2, padding='same'",
    "get_item": "x, (slice(None), 1, slice(1, None, 2))",
    "moments": "x, [1, 2]",
    "moveaxis": "x, 1, -1",
    "one_hot": "ops.argmax(x, -1), 3",
    "pad": "x, ((0, 0), (1, 2), (0, 1), (0, 0)), 'reflect'",
    "repeat": "x, 2, 1",
    "reshape": "x, (-1, 20, 16)",
    "resize": "x, (5, 7)",
    "roll": "x, 2, 1",
    "slice": "x, (0, 1, 2, 0), (1, 3, 4, 2)",
    "split": "x, [1, 3], 1",
    "squeeze": "x[:, :1], 1",
    "swapaxes": "x, 1, 3",
    "take": "x, np.array([[0, 2]]), 2",
    "take_along_axis": "x, ops.argmax(x, 1, True), 1",
    "tensordot": "x, np.ones((10, 4, 3), 'float32')",
    "threshold": "x, 0.5, 0.0",
    "transpose": "x, (0, 2, 3, 1)",
    "where": "x > 0, x, 0.0",
}


def create_operation_call(name):
    parameter_names = get_parameter_names(KERAS_OPERATIONS[name])
    arguments = "x, x" if "x2" in parameter_names else "x"
    if "axis" in parameter_names:
        arguments += ", axis=2"
    prefix = "ops." if hasattr(keras.ops, name) else "ops.image."
    return f"{prefix}{name}({OPERATION_ARGUMENTS.get(name, arguments)})"


@pytest.mark.parametrize(
    "expression",
    [create_operation_call(name) for name in sorted(KERAS_OPERATIONS)]
    + [f"layers.Lambda(keras.activations.{name})(x)" for name in ACTIVATION_HANDLERS if name != "threshold"],
)
def test_function_gives_the_real_shapes(expression):
    real_model, stub_model = (build_model(module, IMAGE, expression) for module in (keras, create_stubs()[0]))
    reports = [cnncalc.analyze(run_passes(read_keras_model(stub_model, [], file="net.py")))]
    if "Lambda" not in expression:
        reports.append(cnncalc.analyze(cnncalc.load(real_model)))
    for report in reports:
        assert report.total.complete
        assert summarize_report(report)[2] == [output.shape[1:] for output in real_model.outputs]


def test_every_activation_function_has_a_stub():
    real_names = {name for name in dir(keras.activations) if not name.startswith("_")}
    assert real_names - {"get", "serialize", "deserialize"} == set(ACTIVATION_HANDLERS)


@pytest.mark.parametrize(
    ("expression", "uses_moving_statistics"),
    [
        ("layers.BatchNormalization()(x, training=True)", False),
        ("layers.BatchNormalization(trainable=False)(x, training=True)", True),
        ("keras.Sequential([layers.BatchNormalization()])(x, training=True)", False),
        ("keras.Model(x, layers.BatchNormalization()(x * 2))(x, training=True)", False),
        ("keras.Sequential([layers.BatchNormalization()])(x, training=False)", True),
    ],
)
def test_training_argument_selects_the_statistics_of_batch_normalization(expression, uses_moving_statistics):
    real_model, stub_report = assert_matches_keras(IMAGE, expression)
    for network in (stub_report.network, cnncalc.load(real_model)):
        (norm,) = [node.layer for node in network.nodes if isinstance(node.layer, BatchNorm)]
        assert norm.running_stats == uses_moving_statistics
