"""Runs the same model code with the stubs and with Keras, and compares counts, shapes and variables."""

from math import prod
from textwrap import dedent

import numpy as np
import pytest
from support import execute_spec_network

import cnncalc
from cnncalc.passes.pipeline import run_passes
from cnncalc.readers.python.stubs.keras.loader import create_stubs
from cnncalc.readers.python.stubs.keras.reader import read_keras_model

keras = pytest.importorskip("keras")
h5py = pytest.importorskip("h5py")

IMAGE_SHAPE = (8, 8, 3)
PROGRAMS = {
    "sequential_with_pop": """
        model = keras.Sequential([keras.Input(shape), layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(9)])
        model.pop()
        model.add(layers.Dense(model.output_shape[-1] // 2))
    """,
    "unbuilt_sequential": "model = keras.Sequential([layers.Conv2D(4, 3), layers.BatchNormalization()])",
    "layer_order_decides_what_is_frozen": """
        x = keras.Input(shape)
        short, long = layers.Conv2D(2, 1)(x), layers.Conv2D(3, 1)(layers.Conv2D(5, 1)(x) * 2)
        model = keras.Model(x, layers.Conv2D(7, 1)(layers.Concatenate()([short, long])))
        for layer in model.layers[:3]:
            layer.trainable = False
    """,
    "frozen_base_with_one_trainable_layer": """
        base = keras.Sequential([keras.Input(shape), layers.Conv2D(4, 3), layers.BatchNormalization()])
        base.trainable = False
        base.layers[1].trainable = True
        model = keras.Sequential([base, layers.GlobalAveragePooling2D(), layers.Dense(2)])
        model.layers[-1].bias.trainable = False
    """,
    "model_cut_at_a_layer": """
        full = keras.Sequential([keras.Input(shape), layers.Conv2D(4, 3, name="first"), layers.Conv2D(5, 3)])
        model = keras.Model(full.inputs, full.get_layer("first").output)
    """,
    "shared_tower": """
        inner = keras.Input(shape)
        tower = keras.Model(inner, layers.Conv2D(3, 3, padding="same")(inner))
        x = keras.Input(shape)
        model = keras.Model(x, {"once": tower(x), "twice": layers.Flatten()(tower(tower(x)))})
    """,
    "custom_layers_with_build": """
        class Tokens(layers.Layer):
            def build(self, input_shape):
                self.token = self.add_weight(shape=(1, 1, 6), name="token")
                self.counter = self.add_weight(shape=(2,), trainable=False)
                self.project = layers.Dense(6)
                self.positions = layers.Embedding(input_shape[1] * input_shape[2] // 4, 6)
            def call(self, images):
                patches = ops.image.extract_patches(images, 2)
                batch, rows, columns, size = ops.shape(patches)
                tokens = self.project(ops.reshape(patches, (batch, rows * columns, size)))
                tokens += self.positions(ops.arange(rows * columns))
                return ops.concatenate([ops.tile(self.token, (batch, 1, 1)), tokens], axis=1)
        x = keras.Input(shape)
        tokens = Tokens()(x)
        model = keras.Model(x, layers.MultiHeadAttention(2, 3)(tokens, tokens)[:, 0])
    """,
    "subclass": """
        class Net(keras.Model):
            def __init__(self):
                super().__init__()
                self.stem = layers.Conv2D(4, 3)
                self.blocks = [keras.Sequential([layers.Conv2D(4, 3, padding="same"), layers.ReLU()]) for _ in "ab"]
                self.never_called = layers.Dense(100)
                self.head = layers.Dense(2)
            def call(self, x, training=False):
                x = self.stem(x)
                for block in self.blocks:
                    x = x + block(x, training=training)
                return self.head(ops.mean(x, axis=(1, 2)))
        model = Net()
    """,
    "subclass_of_a_built_in_layer": """
        class Standardized(layers.Conv2D):
            def call(self, x):
                return ops.conv(x, self.kernel - ops.mean(self.kernel)) + self.bias
        class Doubled(layers.Dense):
            def call(self, x):
                return super().call(x) * 2
        model = keras.Sequential([keras.Input(shape), Standardized(4, 3), Doubled(2)])
    """,
    "tied_weights": """
        class Autoencoder(keras.Model):
            def __init__(self):
                super().__init__()
                self.encoder = layers.Dense(5)
            def call(self, x):
                return ops.matmul(self.encoder(x), ops.transpose(self.encoder.kernel))
        model = Autoencoder()
    """,
    "layer_called_on_a_constant_is_not_in_the_model": """
        x = keras.Input(shape)
        model = keras.Model(x, layers.Dense(4)(x) + layers.Embedding(8, 4)(ops.arange(8)))
    """,
    "recurrent_wrappers": """
        steps = layers.TimeDistributed(keras.Sequential([layers.Conv1D(2, 3), layers.Flatten()]))
        both = layers.Bidirectional(layers.GRU(3))
        model = keras.Sequential([keras.Input(shape), steps, both])
        both.forward_layer.trainable = False
    """,
}


def run_program(keras_module, source):
    namespace = {"keras": keras_module, "layers": keras_module.layers, "ops": keras_module.ops, "shape": IMAGE_SHAPE}
    exec(dedent(source), namespace)
    return namespace["model"]


def read_stub_report(source, input_text="8x8x3"):
    model = run_program(create_stubs()[0], source)
    return cnncalc.analyze(run_passes(read_keras_model(model, [input_text], file="net.py")))


def read_saved_shapes(model):
    shapes = {}
    model.save_weights("model.weights.h5")
    with h5py.File("model.weights.h5") as file:
        file.visititems(lambda path, item: shapes.update({path: item.shape}) if hasattr(item, "shape") else None)
    return shapes


@pytest.mark.parametrize("name", PROGRAMS)
def test_stub_model_matches_keras(name):
    real_model = run_program(keras, PROGRAMS[name])
    real_outputs = keras.tree.flatten(real_model(keras.Input(IMAGE_SHAPE)))
    report = read_stub_report(PROGRAMS[name])
    assert report.total.params + report.total.buffers == real_model.count_params()
    assert report.total.trainable == sum(prod(weight.shape) for weight in real_model.trainable_weights)
    assert [report.rows[index].tensor.shape[1:] for index in report.network.outputs] == [
        output.shape[1:] for output in real_outputs
    ]
    assert report.network.state_shapes == read_saved_shapes(real_model)


def test_custom_layer_is_built_again_for_another_input_size():
    source = PROGRAMS["custom_layers_with_build"]
    model = run_program(create_stubs()[0], source)
    counts = [
        cnncalc.analyze(run_passes(read_keras_model(model, [size], file="net.py"))).total.params
        for size in ("8x8x3", "12x12x3", "8x8x3")
    ]
    assert counts[1] - counts[0] == (36 - 16) * 6
    assert counts[2] == counts[0]


def test_unbuilt_real_subclass_is_counted_and_left_unbuilt():
    model = run_program(keras, PROGRAMS["subclass"])
    model.stem.trainable = False
    total = cnncalc.summary(model, "8x8x3").total
    assert (total.params, total.trainable, total.complete) == (112 + 2 * 148 + 10, 2 * 148 + 10, True)
    assert not model.built
    with pytest.raises(cnncalc.SpecError, match="input"):
        cnncalc.summary(model)


def test_built_real_subclass_has_a_row_for_each_layer():
    model = run_program(keras, PROGRAMS["subclass"])
    model(np.zeros((1, *IMAGE_SHAPE), "float32"))
    assert cnncalc.summary(model).total.macs == 36 * 108 + 2 * 36 * 144 + 8


@pytest.mark.parametrize("name", ["custom_layers_with_build", "subclass", "tied_weights", "recurrent_wrappers"])
def test_stub_model_with_saved_weights_gives_the_values_of_keras(name):
    real_model, rng = run_program(keras, PROGRAMS[name]), np.random.default_rng(0)
    batch = rng.random((1, *IMAGE_SHAPE), np.float32)
    real_model(keras.Input(IMAGE_SHAPE))
    real_model.set_weights([rng.uniform(-0.3, 0.3, weight.shape) for weight in real_model.weights])
    paths = read_saved_shapes(real_model)
    with h5py.File("model.weights.h5") as file:
        arrays = {path: file[path][()] for path in paths}
    stub_model = run_program(create_stubs()[0], PROGRAMS[name])
    network = run_passes(read_keras_model(stub_model, ["8x8x3"], file="net.py", arrays=arrays))
    *_, output = execute_spec_network(network, {network.nodes[0].name: batch})
    np.testing.assert_allclose(output.values.ravel(), real_model.predict_on_batch(batch).ravel(), atol=1e-4)
