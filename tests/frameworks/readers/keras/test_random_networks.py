"""Random networks, built straight from their specs with Keras's own layers, and then read back from Keras's config."""

from pathlib import Path

import numpy as np
import pytest
from comparing import assert_close, collect_counts, execute_by_name
from random_networks import generate_random_spec
from support import analyze_spec

import cnncalc

keras = pytest.importorskip("keras")
layers = keras.layers

KERAS_ARGUMENT_NAMES = {
    "stride": "strides",
    "dilation": "dilation_rate",
    "bias": "use_bias",
    "multiplier": "depth_multiplier",
}
KERAS_ARGUMENT_NAMES |= {"keep_dims": "keepdims", "eps": "epsilon", "mode": "interpolation"}
KERAS_CLASS_NAMES = {"conv": "Conv#", "conv_transpose": "Conv#Transpose", "depthwise_conv": "DepthwiseConv#"}
KERAS_CLASS_NAMES |= {"separable_conv": "SeparableConv#", "max_pool": "MaxPooling#", "avg_pool": "AveragePooling#"}
KERAS_CLASS_NAMES |= {
    "global_avg_pool": "GlobalAveragePooling#",
    "global_max_pool": "GlobalMaxPooling#",
    "dense": "Dense",
}
KERAS_CLASS_NAMES |= {
    "batch_norm": "BatchNormalization",
    "layer_norm": "LayerNormalization",
    "group_norm": "GroupNormalization",
}
KERAS_CLASS_NAMES |= {"instance_norm": "GroupNormalization", "add": "Add", "mul": "Multiply", "sub": "Subtract"}
KERAS_CLASS_NAMES |= {"average": "Average", "maximum": "Maximum", "concat": "Concatenate", "flatten": "Flatten"}


def create_keras_layer(layer_type, fields, rank, name):
    if layer_type in ("pad", "crop"):
        sides = fields.get("padding") or fields["cropping"]
        return getattr(layers, f"{'ZeroPadding' if layer_type == 'pad' else 'Cropping'}{rank}D")(
            sides if rank > 1 else sides[0], name=name
        )
    if layer_type == "upsample":
        size = fields["scale"][0] if rank == 1 and isinstance(fields["scale"], list) else fields["scale"]
        options = {"interpolation": "bilinear"} if fields["mode"] == "linear" else {}
        return getattr(layers, f"UpSampling{rank}D")(size, **options, name=name)
    if layer_type == "prelu":
        shared = {"all": 0, "channels": rank, 1: rank + 1}[fields["slopes"]]
        return layers.PReLU(shared_axes=list(range(1, shared + 1)) or None, name=name)
    if layer_type == "leaky_relu":
        return layers.LeakyReLU(0.01, name=name)
    if layer_type not in KERAS_CLASS_NAMES:
        return layers.Activation({"clip": "hard_tanh"}.get(layer_type, layer_type.replace("hard", "hard_")), name=name)
    arguments = {
        KERAS_ARGUMENT_NAMES.get(key, key): value
        for key, value in fields.items()
        if key not in ("per_position", "order")
    }
    if "kernel" in arguments:
        arguments["pool_size" if "pool" in layer_type else "kernel_size"] = arguments.pop("kernel")
    if not arguments.pop("affine", True):
        arguments |= {"center": False, "scale": False}
    if layer_type == "instance_norm":
        arguments["groups"] = -1
    return getattr(layers, KERAS_CLASS_NAMES[layer_type].replace("#", f"{rank}D"))(**arguments, name=name)


def to_keras_order(layer_type, array, shape):
    if layer_type == "prelu":
        return np.moveaxis(array, 0, -1).reshape(shape)
    return (array.transpose(*range(2, array.ndim), 1, 0) if array.ndim > 1 else array).reshape(shape)


@pytest.mark.parametrize("seed", range(120))
def test_random_network_matches_keras_in_shapes_counts_and_values(seed):
    spec = generate_random_spec(seed, "keras")
    report = analyze_spec(spec)
    results = execute_by_name(report.network)
    x = np.moveaxis(results["input"].values, 0, -1)[None]
    tensors = {"input": keras.Input(x.shape[1:])}
    tensors["prev"] = tensors["input"]
    for entry, row in zip(spec["layers"], report.layers):
        fields = dict(entry)
        name, layer_type, sources = (
            fields.pop("name"),
            fields.pop("type"),
            [tensors[source] for source in fields.pop("from", ["prev"])],
        )
        layer = create_keras_layer(layer_type, fields, len(row.input) - 1, name)
        tensors[name] = tensors["prev"] = layer(sources if sources[1:] else sources[0])
        assert (tensors[name].shape[-1], *tensors[name].shape[1:-1]) == row.output
        assert layer.count_params() == row.params + row.buffers
        layer.set_weights(
            [
                to_keras_order(layer_type, array, weight.shape)
                for weight, (_, array) in zip(layer.weights, results[name].weights)
            ]
        )
    model = keras.Model(tensors["input"], [tensors[row.name] for row in report.layers])
    for entry, result in zip(spec["layers"], keras.tree.flatten(model.predict_on_batch(x))):
        assert_close(results[entry["name"]].values, np.moveaxis(result[0], -1, 0), entry)

    Path("model.json").write_text(model.to_json())
    imported = cnncalc.analyze(cnncalc.load("model.json"))
    assert collect_counts(imported) == collect_counts(report)
