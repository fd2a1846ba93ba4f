"""Compares what is read from saved Keras models with Keras's own counts, shapes and values."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from comparing import assert_close
from support import run_cli, run_json

import cnncalc

keras = pytest.importorskip("keras")
layers = keras.layers

APPLICATIONS = [name for name, member in vars(keras.applications).items() if name[0].isupper() and callable(member)]


def assert_imports(model, path="model.json"):
    if path.endswith(".json"):
        Path(path).write_text(model.to_json())
    else:
        model.save(path)
    report = cnncalc.analyze(cnncalc.load(path))
    assert report.total.params + report.total.buffers == model.count_params()
    assert report.total.trainable == sum(np.prod(weight.shape) for weight in model.trainable_weights)
    outputs = [report.rows[index].tensor.shape[1:] for index in report.network.outputs]
    assert outputs == [output.shape[1:] for output in model.outputs]
    return report


@pytest.mark.parametrize("name", APPLICATIONS)
def test_application_model_matches_keras(name):
    size = 299 if "ception" in name else {"NASNetLarge": 331}.get(name, 224)
    assert_imports(getattr(keras.applications, name)(weights=None, input_shape=(size, size, 3)))


def create_tower():
    x = keras.Input((8, 8, 3))
    return keras.Model(
        x, layers.GlobalAveragePooling2D()(layers.BatchNormalization()(layers.Conv2D(4, 3)(x))), name="tower"
    )


@pytest.mark.parametrize("path", ["model.json", "model.keras"])
def test_nested_and_shared_layers_count_once(path):
    left, right, shared, dense = keras.Input((8, 8, 3)), keras.Input((8, 8, 3)), create_tower(), layers.Dense(4)
    a, b = shared(left), shared(layers.Rescaling(0.5)(right))
    report = assert_imports(keras.Model([left, right], [dense(dense(a) - b) * 2, b]), path)
    assert report.total.macs == 2 * 108 * 36 + 2 * 16
    assert report.network.nodes[report.network.outputs[1]].name == "tower/" + shared.layers[-1].name + "_2"


@pytest.mark.parametrize("path", ["model.json", "model.keras"])
def test_sequential_with_a_frozen_base(path):
    base = create_tower()
    base.trainable = False
    head = keras.Sequential(
        [layers.Dense(18, activation="leaky_relu"), layers.Reshape((3, 3, 2)), layers.Conv2DTranspose(1, 3, 2)]
    )
    assert_imports(keras.Sequential([keras.Input((8, 8, 3)), layers.RandomFlip(), base, head]), path)


def test_one_model_nested_in_two_others():
    shared = keras.Sequential([keras.Input((8, 8, 3)), layers.Conv2D(3, 1)])
    inner = [keras.Sequential([keras.Input((8, 8, 3)), shared]) for _ in range(2)]
    assert assert_imports(keras.Sequential([keras.Input((8, 8, 3)), *inner]), "model.keras").total.params == 12


@pytest.mark.parametrize("uses", [2, 3])
@pytest.mark.parametrize("is_shared", [True, False])
def test_layers_of_one_name_in_several_nested_models(uses, is_shared):
    def wrap_in_model(layer):
        x = keras.Input((8, 8, 3))
        return keras.Model(x, layer(x))

    convs = [layers.Conv2D(3, 1, name="conv") for _ in range(uses)]
    towers = [wrap_in_model(convs[0] if is_shared else conv) for conv in convs]
    report = assert_imports(keras.Sequential([keras.Input((8, 8, 3)), *towers]), "model.keras")
    assert report.total.params == (12 if is_shared else 12 * uses)


def test_channels_first():
    first = {"data_format": "channels_first"}
    steps = [layers.Conv2D(4, 3, **first), layers.BatchNormalization(axis=1), layers.Flatten(**first), layers.Dense(2)]
    assert assert_imports(keras.Sequential([keras.Input((3, 8, 9)), *steps])).layers[2].layer.order == "channels_last"


def test_open_input_sizes_require_the_input_option():
    Path("model.json").write_text(keras.Sequential([keras.Input((None, None, 3)), layers.Conv2D(4, 3)]).to_json())
    assert "--input 224x224x3" in run_json("params", "model.json", status=1)["diagnostics"][0]["help"]
    assert run_json("params", "model.json", "--input", "10x12x3")["layers"][0]["output"] == [4, 8, 10]
    assert "10x12x3" in run_json("params", "model.json", "--input", "3x10x12", status=1)["diagnostics"][0]["help"]


class Dense(layers.Layer):
    def call(self, x):
        return x


@pytest.mark.parametrize("create_layer", [lambda: Dense(name="odd"), lambda: layers.Lambda(lambda x: x, name="odd")])
def test_custom_layer_with_a_built_in_name_is_opaque(create_layer):
    keras.Sequential([keras.Input((8, 3)), create_layer(), layers.Dense(2)]).save("model.keras")
    total = run_json("params", "model.keras")["total"]
    assert (total["params"], total["complete"], total["uncounted"]) == (8, False, ["odd"])


def test_saved_model_has_weights_of_fixed_size():
    keras.Sequential([keras.Input((8, 8, 1)), layers.Conv2D(2, 3), layers.Flatten(), layers.Dense(1)]).save("m.keras")
    assert run_json("params", "m.keras", "--input", "9x9x1", status=1)["diagnostics"][0]["code"] == "features-mismatch"
    assert run_json("sizes", "m.keras")["sizes"] == [8]
    assert (
        run_json("params", "--input", "9x9x1", text=run_cli("convert", "m.keras", "--to", "yaml").stdout)["total"][
            "params"
        ]
        == 119
    )


def test_layer_of_a_frozen_base_can_be_trainable():
    base = create_tower()
    base.trainable = False
    base.layers[1].trainable = True
    assert_imports(keras.Sequential([keras.Input((8, 8, 3)), base, layers.Dense(2)]))


def call_with_dicts(x):
    inputs = {"z": keras.Input((4,)), "a": keras.Input((6,))}
    inner = keras.Model(inputs, {"y": layers.Dense(2)(inputs["z"]), "b": layers.Dense(3)(inputs["a"])})
    return layers.Dense(7)(inner({"z": layers.Dense(4)(x), "a": layers.Dense(6)(x)})["y"])


GRAPHS = {
    "dicts": ((5,), call_with_dicts),
    "operations": ((4, 6), lambda x: keras.ops.average(keras.ops.transpose(x * 2 - x[:, :1], (0, 2, 1)), axis=1)),
    "crop": ((48,), lambda x: layers.CenterCrop(2, 3)(layers.Reshape((4, 4, 3))(x))),
    "activation": ((4,), lambda x: layers.Dense(3, activation=layers.LeakyReLU(0.4))(x)),
    "recurrent": ((5, 3), lambda x: layers.GRU(2)(layers.Bidirectional(layers.LSTM(4, return_sequences=True))(x))),
    "backwards": ((5, 3), lambda x: layers.SimpleRNN(2, return_sequences=True, go_backwards=True)(x)),
    "steps": ((3, 6, 6, 2), lambda x: layers.ConvLSTM2D(2, 3)(layers.TimeDistributed(layers.Conv2D(3, 2))(x))),
    "attention": ((5, 6), lambda x: layers.LayerNormalization()(layers.MultiHeadAttention(2, 4)(x, x) + x)),
    "embedding": ((5,), lambda x: layers.Conv1D(2, 3)(layers.Embedding(9, 4)(keras.ops.cast(x * 8, "int32")))),
    "gated_attention": ((3, 4, 6), lambda x: layers.MultiHeadAttention(2, 4, 3, attention_axes=1, use_gate=True)(x, x)),
    "grouped_attention": ((5, 6), lambda x: layers.GroupedQueryAttention(3, 4, 2)(x, x, use_causal_mask=True)),
    "additive_attention": ((5, 6), lambda x: layers.AdditiveAttention()([x, x])),
    "spectral_normalization": ((5, 6), lambda x: layers.SpectralNormalization(layers.Conv1D(3, 2))(x)),
    "cell": ((5, 3), lambda x: layers.RNN(layers.GRUCell(4))(x)),
    "two_directions": ((5, 3), lambda x: layers.Bidirectional(layers.GRU(4), merge_mode="ave")(x)),
    "prelu": ((4, 5, 3), lambda x: layers.PReLU(shared_axes=[1])(x - 0.5)),
    "masked_average": ((6, 2), lambda x: layers.GlobalAveragePooling1D()(layers.Masking(1.0)(keras.ops.ceil(x * 1.3)))),
    "patches": ((5, 6, 2), lambda x: keras.ops.image.extract_patches(x, (3, 2), 2, padding="same")),
    "depth_to_space": ((2, 3, 8), lambda x: keras.ops.depth_to_space(x, 2)),
    "space_to_depth": ((4, 6, 2), lambda x: keras.ops.space_to_depth(x, 2)),
    "glu": ((6,), lambda x: keras.ops.elu(keras.ops.glu(x - 0.5), alpha=0.3)),
    "separable": (
        (8, 8, 3),
        lambda x: layers.Dense(2)(layers.Flatten()(layers.BatchNormalization()(layers.SeparableConv2D(4, 3)(x)))),
    ),
}


@pytest.mark.parametrize("path", ["model.keras", "model.h5"])
@pytest.mark.parametrize("name", GRAPHS)
def test_saved_model_gives_the_values_of_keras(name, path):
    pytest.importorskip("h5py")
    shape, function = GRAPHS[name]
    model, rng = keras.Model(x := keras.Input(shape), function(x)), np.random.default_rng(0)
    model.set_weights([rng.uniform(0.1, 0.6, array.shape) for array in model.get_weights()])
    report = assert_imports(model, path)
    np.save("x.npy", batch := rng.random((1, *shape), np.float32))
    document = run_json("run", path, "--data", "x.npy")
    values = np.array(next(row["values"] for row in document["layers"] if row["name"] == document["outputs"][0]))
    values = np.moveaxis(values, 0, -1) if report.rows[report.network.outputs[0]].tensor.is_feature_map else values
    assert document["random"] is None
    assert_close(values, model.predict_on_batch(batch)[0], name)


def test_summary_reads_a_live_model():
    assert cnncalc.summary(create_tower()).total.params == 112 + 8


def save_model(input_shape, call_layers, path="model.keras", **options):
    x = keras.Input(input_shape)
    model = keras.Model(x, call_layers(x))
    model.save(path, **options)
    return model


@pytest.mark.parametrize(
    ("setting", "call_layers"),
    [
        ("antialias=True", lambda x: layers.Resizing(2, 2, antialias=True)(x)),
        ("interpolation='bicubic'", lambda x: layers.UpSampling2D(interpolation="bicubic")(x)),
        ("invert=True", lambda x: layers.Normalization(invert=True)(x)),
        ("threshold=0.5", lambda x: layers.ReLU(threshold=0.5)(x)),
        ("training=True", lambda x: layers.Dropout(0.5)(x, training=True)),
        ("decimals=1", lambda x: keras.ops.round(x, 1)),
        ("sliding_window=2", lambda x: layers.MultiHeadAttention(1, 2, sliding_window=2)(x[:, 0], x[:, 0])),
        ("mask=tensor", lambda x: keras.Sequential([layers.Masking(), layers.Dense(2), layers.GRU(2)])(x[:, 0])),
    ],
)
def test_setting_that_changes_only_values_is_counted_but_not_run(setting, call_layers):
    model = save_model((4, 4, 3), call_layers)
    total = run_json("params", "model.keras")["total"]
    assert (total["params"] + total["buffers"], total["complete"]) == (model.count_params(), True)
    assert setting in run_json("run", "model.keras", status=1)["diagnostics"][0]["message"]


@pytest.mark.parametrize("location", ["config", "call"])
def test_undeclared_setting_makes_the_row_opaque(location):
    x = keras.Input((4,))
    config = json.loads(keras.Model(x, layers.Dense(2)(layers.Dense(3, name="changed")(x))).to_json())
    layer = config["config"]["layers"][1]
    settings = layer["config"] if location == "config" else layer["inbound_nodes"][0]["kwargs"]
    settings["expert_count"] = 4
    Path("model.json").write_text(json.dumps(config))
    total = run_json("params", "model.json")["total"]
    assert (total["params"], total["complete"], total["uncounted"]) == (8, False, ["changed"])


@pytest.mark.parametrize(("mode", "kernel_bytes"), [("int8", 48), ("int4", 24)])
def test_quantized_kernel_is_frozen_and_has_its_own_dtype(mode, kernel_bytes):
    model = keras.Sequential([keras.Input((8,)), layers.Dense(6)])
    model.quantize(mode)
    model.save("model.keras")
    total = run_json("params", "model.keras")["total"]
    assert (total["params"], total["trainable"], total["weight_memory"]) == (54, 6, kernel_bytes + 6 * 4)


def test_unzipped_archive_is_read_with_its_weights():
    save_model((4,), layers.Dense(3), "model", zipped=False)
    assert run_json("params", "model")["total"]["params"] == 15
    assert run_json("run", "model")["random"].endswith(": the input.")


def test_state_shapes_are_those_of_a_weights_file():
    h5py = pytest.importorskip("h5py")
    tower = keras.Sequential(
        [layers.SpectralNormalization(layers.Dense(4)), layers.Bidirectional(layers.GRU(2, return_sequences=True))]
    )
    model = save_model((5, 6), lambda x: layers.MultiHeadAttention(2, 3, use_gate=True)(tower(x), x))
    model.save_weights("model.weights.h5")
    shapes = {}
    with h5py.File("model.weights.h5") as file:
        file.visititems(lambda path, item: shapes.update({path: item.shape}) if hasattr(item, "shape") else None)
    assert cnncalc.load("model.keras").state_shapes == shapes


def test_h5_file_without_h5py_says_what_to_do(monkeypatch):
    save_model((4,), layers.Dense(3), "model.h5")
    save_model((4,), layers.Dense(3))
    monkeypatch.setitem(sys.modules, "h5py", None)
    (error,) = run_json("params", "model.h5", status=2)["diagnostics"]
    assert error["code"] == "missing-extra" and "h5py" in error["message"] and error["help"]
    assert run_json("params", "model.keras")["total"]["params"] == 15
