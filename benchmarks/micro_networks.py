"""Keras networks of the architectures that run on microcontrollers, each made from a seed."""

from random import Random

import keras
from keras import layers


def _add_conv(rng, x, filters, kernel=3, strides=1, activation="relu", padding="same"):
    if rng.random() < 0.3:
        return layers.Conv2D(filters, kernel, strides, padding, activation=activation)(x)
    x = layers.BatchNormalization()(layers.Conv2D(filters, kernel, strides, padding, use_bias=False)(x))
    return layers.Activation(activation)(x) if activation else x


def _add_head(rng, x):
    is_small = x.shape[1] * x.shape[-2] * x.shape[-1] < 3000
    pool = layers.GlobalAveragePooling2D() if len(x.shape) == 4 else layers.GlobalAveragePooling1D()
    x = layers.Flatten()(x) if is_small and rng.random() < 0.7 else pool(x)
    if rng.random() < 0.5:
        x = layers.Dropout(0.2)(layers.Dense(rng.choice([16, 32, 64]), activation="relu")(x))
    return layers.Dense(rng.randint(2, 12), activation="softmax")(x)


def build_plain(rng, x, width):
    for stage in range(rng.randint(2, 3)):
        x = layers.Conv2D(width << stage, 3, padding=rng.choice(["same", "valid"]), activation="relu")(x)
        x = layers.BatchNormalization()(x) if rng.random() < 0.3 else x
        x = rng.choice([layers.MaxPooling2D, layers.AveragePooling2D])(2)(x)
    return _add_head(rng, x)


def build_separable(rng, x, width):
    x = _add_conv(rng, x, width, rng.choice([3, 5]), 2)
    for stage in range(rng.randint(2, 6)):
        if rng.random() < 0.3:
            x = layers.SeparableConv2D(width * (1 + stage // 2), 3, padding="same", activation="relu")(x)
        else:
            x = layers.DepthwiseConv2D(3, 1 + stage % 2, "same", use_bias=False)(x)
            x = _add_conv(rng, layers.ReLU(6.0)(layers.BatchNormalization()(x)), width * (1 + stage // 2), 1)
    return _add_head(rng, x)


def build_residual(rng, x, width):
    x = _add_conv(rng, x, width)
    for stage in range(rng.randint(2, 3)):
        strides = 2 if stage else 1
        y = _add_conv(rng, _add_conv(rng, x, width << stage, 3, strides), width << stage, activation=None)
        x = layers.ReLU()(layers.Add()([layers.Conv2D(width << stage, 1, 2)(x) if stage else x, y]))
    return _add_head(rng, x)


def build_gated(rng, x, width):
    activation = rng.choice(["silu", "hard_silu", "leaky_relu"])
    x = _add_conv(rng, x, width, 3, 2, activation)
    for _ in range(rng.randint(1, 3)):
        y = _add_conv(rng, x, 3 * width, 1, 1, activation)
        y = layers.DepthwiseConv2D(3, padding="same", activation="relu")(y)
        gate = layers.Conv2D(width, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(y))
        y = layers.Multiply()([y, layers.Conv2D(3 * width, 1, activation="sigmoid")(gate)])
        x = layers.Add()([x, _add_conv(rng, y, width, 1, 1, None)])
    return _add_head(rng, x)


def build_fire(rng, x, width):
    x = _add_conv(rng, layers.ZeroPadding2D(1)(x), width, 3, 2, padding="valid")
    for _ in range(rng.randint(2, 3)):
        y = _add_conv(rng, x, width // 2, 1)
        x = layers.Concatenate()([_add_conv(rng, y, width, 1), _add_conv(rng, y, width, 3)])
        x = layers.MaxPooling2D(3, 2, "same")(x)
    return _add_head(rng, x)


def build_encoder_decoder(rng, x, width):
    skip = _add_conv(rng, x, width)
    x = _add_conv(rng, layers.MaxPooling2D()(skip), 2 * width)
    if rng.random() < 0.5:
        x = layers.Conv2DTranspose(width, 2, 2)(x)
    else:
        x = layers.UpSampling2D(interpolation=rng.choice(["nearest", "bilinear"]))(x)
    return layers.Conv2D(2, 1, activation="sigmoid")(_add_conv(rng, layers.Concatenate()([skip, x]), width))


def build_signal(rng, x, width):
    for stage in range(rng.randint(2, 3)):
        x = layers.Conv1D(width << stage, rng.choice([3, 5, 7]), padding="same", activation="relu")(x)
        x = layers.MaxPooling1D(2)(x)
    return _add_head(rng, x)


def build_dense(rng, x, width):
    for _ in range(rng.randint(2, 5)):
        x = layers.Dense(width * rng.choice([2, 4, 8]))(x)
        x = layers.ReLU()(layers.BatchNormalization()(x) if rng.random() < 0.5 else x)
    return layers.Dense(rng.randint(2, 100))(x)


ARCHITECTURES = (
    build_plain,
    build_separable,
    build_residual,
    build_gated,
    build_fire,
    build_encoder_decoder,
    build_signal,
    build_dense,
)


def create_network(seed):
    rng, build_layers = Random(seed), ARCHITECTURES[seed % len(ARCHITECTURES)]
    size = rng.choice([24, 32, 48, 64])
    shape = {build_signal: (4 * size, rng.choice([1, 3, 6])), build_dense: (8 * size,)}.get(
        build_layers, (size, size, rng.choice([1, 3]))
    )
    x = keras.Input(shape, batch_size=1)
    return keras.Model(
        x,
        build_layers(rng, x, rng.choice([8, 12, 16, 24])),
        name=f"{build_layers.__name__.removeprefix('build_')}_{seed}",
    )
