"""Keras and TensorFlow code, as people write it, read without either library. Expected values are by arithmetic."""

import copy
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
from support import run_json

import cnncalc
from cnncalc.passes.pipeline import run_passes
from cnncalc.readers.keras.tensorflow import TENSORFLOW_FUNCTIONS
from cnncalc.readers.python.placeholders import NeedsLibrary
from cnncalc.readers.python.stubs.keras.loader import create_stubs
from cnncalc.readers.python.stubs.keras.reader import read_keras_model


def analyze_lambda(expression):
    """Return the report of a Lambda layer that evaluates `expression` on an 8×10 image `x` with 4 channels."""
    keras, tensorflow = create_stubs()
    function = eval(f"lambda x: {expression}", {"tf": tensorflow, "K": keras.backend, "ops": keras.ops, "np": np})
    model = keras.Sequential([keras.Input((8, 10, 4)), keras.layers.Lambda(function)])
    return cnncalc.analyze(run_passes(read_keras_model(model, [], file="net.py")))


def get_output_shape(report):
    assert report.ok
    return report.rows[report.network.outputs[0]].tensor.shape[1:]


CALLS = {
    "tf.add_n([x, x, x])": (8, 10, 4),
    "tf.argmax(x, -1)": (8, 10),
    "tf.nn.avg_pool(x, [1, 2, 2, 1], [1, 2, 2, 1], 'VALID')": (4, 5, 4),
    "tf.nn.avg_pool2d(x, 3, 2, 'SAME')": (4, 5, 4),
    "tf.nn.bias_add(x, tf.zeros([4]))": (8, 10, 4),
    "tf.broadcast_to(x[:, :1], tf.shape(x))": (8, 10, 4),
    "tf.cast(x, tf.int32)": (8, 10, 4),
    "tf.clip_by_value(x, clip_value_min=0, clip_value_max=1)": (8, 10, 4),
    "tf.concat(values=[x, x], axis=3, name='both')": (8, 10, 8),
    "tf.nn.conv2d(x, tf.ones((3, 3, 4, 6)), [1, 2, 1, 1], 'VALID')": (3, 8, 6),
    "tf.nn.depth_to_space(x, 2)": (16, 20, 1),
    "tf.nn.dropout(x, 0.5)": (8, 10, 4),
    "tf.einsum('bhwc,bhwd->bcd', x, x)": (4, 4),
    "tf.expand_dims(x, axis=1)": (1, 8, 10, 4),
    "tf.image.extract_patches(x, [1, 2, 2, 1], [1, 2, 2, 1], [1, 1, 1, 1], 'VALID')": (4, 5, 16),
    "tf.gather(x, [0, 2, 3], axis=2)": (8, 3, 4),
    "tf.matmul(x, x, transpose_b=True)": (8, 10, 10),
    "tf.nn.max_pool(x, 2, 2, 'VALID')": (4, 5, 4),
    "tf.nn.max_pool2d(x, (1, 3), 1, 'VALID')": (8, 8, 4),
    "tf.nn.moments(x, [1, 2])[1]": (4,),
    "tf.norm(x, axis=-1, keepdims=True)": (8, 10, 1),
    "tf.one_hot(tf.argmax(x, 3), depth=7)": (8, 10, 7),
    "tf.pad(x, tf.constant([[0, 0], [1, 1], [2, 0], [0, 0]]), 'REFLECT')": (10, 12, 4),
    "tf.repeat(x, 3, axis=-1)": (8, 10, 12),
    "tf.reshape(x, [tf.shape(x)[0], -1, x.shape[-1]])": (80, 4),
    "tf.reshape(x, tf.stack([-1, tf.shape(x)[1] * 2, 20]))": (16, 20),
    "tf.reshape(x, [-1] + x.get_shape().as_list()[2:0:-1] + [4])": (10, 8, 4),
    "tf.image.resize(x, tf.shape(x)[1:3] * 2, method=tf.image.ResizeMethod.NEAREST_NEIGHBOR)": (16, 20, 4),
    "tf.reverse(x, [2])": (8, 10, 4),
    "tf.roll(x, shift=[1, 1], axis=[1, 2])": (8, 10, 4),
    "tf.slice(x, [0, 1, 0, 0], [-1, 3, -1, 2])": (3, 10, 2),
    "tf.nn.space_to_depth(x, 2)": (4, 5, 16),
    "tf.split(x, [3, -1], axis=1)[1]": (5, 10, 4),
    "tf.squeeze(x[..., :1, tf.newaxis], [3, 4])": (8, 10),
    "tf.stack([x, x], 1)": (2, 8, 10, 4),
    "tf.tensordot(x, tf.eye(4), 1)": (8, 10, 4),
    "tf.tile(x, [1, 2, 1, 1])": (16, 10, 4),
    "tf.transpose(x, perm=[0, 3, 1, 2])": (4, 8, 10),
    "tf.unstack(x, axis=2)[0]": (8, 4),
    "tf.where(x > 0, x, tf.zeros_like(x))": (8, 10, 4),
    "x + tf.random.normal(tf.shape(x))": (8, 10, 4),
    "x * tf.cast(tf.range(4), tf.float32) / tf.math.sqrt(tf.cast(tf.shape(x)[-1], tf.float32))": (8, 10, 4),
    "K.concatenate([K.mean(x, axis=3, keepdims=True), K.max(x, 3, True)])": (8, 10, 2),
    "K.batch_flatten(K.permute_dimensions(K.repeat_elements(x, 2, 1), (0, 2, 1, 3)))": (640,),
    "K.expand_dims(K.l2_normalize(x, -1))": (8, 10, 4, 1),
}
BINARY_FUNCTIONS = "add divide equal floordiv greater greater_equal less less_equal maximum minimum multiply not_equal"
BINARY_FUNCTIONS += " logical_and logical_or pow subtract truediv addv2"


@pytest.mark.parametrize("expression", CALLS)
def test_function_call_has_expected_shape(expression):
    assert get_output_shape(analyze_lambda(expression)) == CALLS[expression]


@pytest.mark.parametrize("name", sorted(name for name in TENSORFLOW_FUNCTIONS if f".{name}(" not in " ".join(CALLS)))
def test_other_tensorflow_function_is_elementwise_or_a_reduction(name):
    arguments, expected_shape = "x", (8, 10, 4)
    if name.startswith("reduce_"):
        arguments, expected_shape = "input_tensor=x, axis=[1, 2], keepdims=True", (1, 1, 4)
    elif name == "getitem":
        arguments = "x, ..."
    elif name in BINARY_FUNCTIONS.split():
        arguments = "x, y=x"
    assert get_output_shape(analyze_lambda(f"tf.{name}({arguments})")) == expected_shape


@pytest.mark.parametrize(
    "expression", ["tf.gather(x, [0], batch_dims=1)", "ops.fft2((x, x))", "x if x[0, 0, 0, 0] else -x"]
)
def test_code_that_the_stubs_cannot_express_needs_the_library(expression):
    with pytest.raises(NeedsLibrary):
        analyze_lambda(expression)


def run_script(source, *options, status=0):
    Path("net.py").write_text(dedent(source).lstrip())
    return run_json("params", "net.py", *options, status=status)


def test_keras_2_imports_and_arguments_are_accepted():
    source = """
        from keras.models import Sequential
        from keras.layers.convolutional import Convolution2D, MaxPooling2D
        from keras.layers.advanced_activations import LeakyReLU
        from keras.layers.core import Dense, Flatten
        from keras.regularizers import l2
        from tensorflow.keras.layers.experimental.preprocessing import Rescaling
        model = Sequential()
        model.add(Rescaling(1 / 255, input_shape=(10, 10, 1)))
        model.add(Convolution2D(4, (3, 3), kernel_regularizer=l2(0.01)))
        model.add(LeakyReLU(alpha=0.1))
        model.add(MaxPooling2D())
        model.add(Flatten())
        model.add(Dense(2, input_dim=5))
    """
    assert run_script(source)["total"]["params"] == 40 + 65 * 2


def test_shape_error_and_its_fix_name_the_line_and_the_argument():
    source = """
        from tensorflow.keras import Input, Model, layers
        x = Input((8, 8, 3))
        conv = layers.Conv2D(3, 3)
        y = layers.Add()([x, conv(x)])
        model = Model(x, layers.Dense(2)(layers.Flatten()(y)))
    """
    (error,) = run_script(source, status=1)["diagnostics"]
    assert (error["code"], error["line"]) == ("add-mismatch", 4)
    assert "net.py:3" in error["help"] and 'padding="same"' in error["help"]


@pytest.mark.parametrize(
    ("layer", "expected_text"),
    [
        ("Conv2D(4, 3, stride=2)", "`strides`"),
        ("Conv2D(4, 3, padding='full')", "padding='full'"),
        ("Dense(0)", "units=0"),
    ],
)
def test_invalid_argument_is_reported_at_its_line(layer, expected_text):
    source = f"import keras\nmodel = keras.Sequential([\n  keras.Input((8, 8, 3)),\n  keras.layers.{layer},\n])\n"
    (error,) = run_script(source, status=1)["diagnostics"]
    assert error["line"] == 4 and expected_text in error["message"] + error["help"]


def test_trial_size_of_an_open_input_never_reaches_the_model():
    keras, _ = create_stubs()
    features = keras.layers.Conv2D(4, 3)(keras.Input((None, None, 3)))
    assert features.shape == (None, None, None, 4)
    assert keras.layers.Resizing(5, 6)(features).shape == (None, 5, 6, 4)
    assert keras.layers.Flatten()(features).shape == (None, None)


def test_partly_open_input_keeps_its_channel_count():
    keras, _ = create_stubs()
    model = keras.Sequential([keras.Input((None, None, 1)), keras.layers.Conv2D(4, 3)])
    reports = [
        cnncalc.analyze(run_passes(read_keras_model(model, [size], file="net.py"))) for size in ("9x9x1", "9x9x3")
    ]
    assert reports[0].total.params == 40
    assert [diagnostic.code for diagnostic in reports[1].diagnostics] == ["channels-mismatch"]


def read_stub_model(source, *inputs):
    keras, _ = create_stubs()
    namespace = {"keras": keras, "layers": keras.layers, "copy": copy}
    exec(dedent(source), namespace)
    return cnncalc.analyze(run_passes(read_keras_model(namespace["model"], inputs, file="net.py")))


def test_layer_that_is_built_again_keeps_its_sublayer_names_and_stays_frozen():
    source = """
        class Head(layers.Layer):
            def build(self, input_shape):
                self.input_shape = input_shape
                self.dense = layers.Dense(input_shape[-1])
            def call(self, x):
                return self.dense(x)
        model = keras.Sequential([keras.Input((4,)), Head(), layers.Dense(1)])
        model.layers[0].trainable = False
    """
    report = read_stub_model(source, "6")
    assert [row.name for row in report.layers] == ["head/dense_1", "dense"]
    assert (report.total.params, report.total.trainable) == (7 * 6 + 7, 7)


def test_copy_of_a_built_layer_has_its_own_weights():
    source = """
        model = keras.Sequential([keras.Input((4,)), layers.Dense(4)])
        model.add(copy.deepcopy(model.layers[0]))
    """
    assert read_stub_model(source).total.params == 2 * 20


def test_variable_that_call_does_not_read_is_counted():
    source = """
        class Spare(layers.Layer):
            def build(self, input_shape):
                self.spare = self.add_weight("spare", (3, 5))
            def call(self, x):
                return x * 2
        model = keras.Sequential([keras.Input((4,)), Spare()])
    """
    assert read_stub_model(source).total.params == 15


def test_keras_2_script_renames_a_layer_and_reads_a_constant_shape():
    source = """
        units = keras.ops.ones((2, 3)).get_shape().as_list()[-1]
        model = keras.Sequential([keras.Input((4,)), layers.Dense(units)])
        model.layers[0]._name += "_renamed"
    """
    assert [(row.name, row.params) for row in read_stub_model(source).layers] == [("dense_renamed", 15)]
