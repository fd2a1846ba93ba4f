"""Keras emitters of dense layers, norms, activations and merges."""

from collections.abc import Callable
from typing import Any

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import CHANNELS_LAST, to_layout
from cnncalc.ops import activation, arithmetic, norm
from cnncalc.ops.contraction import Dense
from cnncalc.ops.movement import Dropout
from cnncalc.support.registry import Registry
from cnncalc.writers.code import UnsupportedExportError
from cnncalc.writers.keras.emission import (
    ACTIVATION_NAMES,
    Emitter,
    NamedLayer,
    Step,
    call_function,
    make_named_layer,
    split_epilogue,
)
from cnncalc.writers.syntax import Code, make_call, omit_default

EMITTERS: Registry[Emitter] = Registry()
_NAMED_ACTIVATIONS = ("selu", "silu", "mish", "softplus", "sigmoid", "tanh", "hardswish", "softmax", "log_softmax")
_MERGE_CLASSES = {
    "add": "Add",
    "sub": "Subtract",
    "mul": "Multiply",
    "average": "Average",
    "maximum": "Maximum",
    "minimum": "Minimum",
}
_MATH_FUNCTIONS = {"atan": "arctan", "not": "logical_not", "abs": "absolute"}
# The layer types that are one step, which depends on their fields alone.
_STEP_BUILDERS: dict[str, Callable[[Any], Step]] = {
    "relu": lambda _: make_named_layer("ReLU"),
    "relu6": lambda _: make_named_layer("ReLU", max_value=6),
    "leaky_relu": lambda layer: make_named_layer("LeakyReLU", layer.slope),
    "elu": lambda layer: make_named_layer("ELU", layer.alpha),
    "clip": lambda layer: call_function("ops.clip", layer.min, layer.max),
    "math": lambda layer: call_function(f"ops.{_MATH_FUNCTIONS.get(layer.function, layer.function)}"),
    "power": lambda layer: call_function("ops.power", layer.exponent),
    "identity": lambda _: make_named_layer("Identity"),
    "scale": lambda _: NamedLayer(make_call("ChannelAffine", center=False)),
    "bias": lambda _: NamedLayer(make_call("ChannelAffine", scale=False)),
    "idle": lambda layer: NamedLayer(make_call("UnusedParameters", layer.count, buffers=layer.buffers or None)),
    "lrn": lambda layer: call_function("local_response", layer.size, layer.alpha, layer.beta, layer.k),
    "class_token": lambda layer: NamedLayer(make_call("ClassToken", layer.count)),
    "positions": lambda _: NamedLayer(make_call("Positions")),
    "embedding": lambda layer: make_named_layer("Embedding", layer.entries, layer.units),
}


@EMITTERS.register(*_STEP_BUILDERS)
def emit_single_step(layer: Layer, row: Row, _: list[Code]) -> list[Step]:
    return [_STEP_BUILDERS[layer.layer_type](layer)]


@EMITTERS.register("dense")
def emit_dense(layer: Dense, row: Row, _: list[Code]) -> list[Step]:
    arguments, after = split_epilogue(layer.bias, layer.activation)
    return [make_named_layer("Dense", layer.units, **arguments), *after]


@EMITTERS.register("batch_norm", "instance_norm", "group_norm", "layer_norm")
def emit_norm(layer: norm.Norm, row: Row, _: list[Code]) -> list[Step]:
    if isinstance(layer, norm.BatchNorm) and not layer.running_stats:
        raise UnsupportedExportError("batch norm without running statistics")
    arguments = {
        "center": omit_default(layer.affine and layer.center, True),
        "scale": omit_default(layer.affine and layer.scale, True),
        "epsilon": omit_default(layer.eps, 1e-3),
    }
    if layer.has_statistics:
        return [make_named_layer("BatchNormalization", **arguments)]
    if isinstance(layer, norm.LayerNorm):
        return [make_named_layer("LayerNormalization", **arguments)]
    return [make_named_layer("GroupNormalization", layer.get_field_values().get("groups", row.input[0]), **arguments)]


@EMITTERS.register("rms_norm")
def emit_rms_norm(layer: norm.RmsNorm, row: Row, _: list[Code]) -> list[Step]:
    if not (layer.affine and layer.scale) or layer.center:
        raise UnsupportedExportError("RMS norm without a weight, or with a bias")
    return [make_named_layer("RMSNormalization", epsilon=layer.eps)]


@EMITTERS.register("standardize")
def emit_standardize(layer: norm.Standardize, row: Row, _: list[Code]) -> list[Step]:
    if layer.per_channel:
        return [make_named_layer("Normalization")]
    return [make_named_layer("Normalization", axis=Code("None"))]


@EMITTERS.register("rescale")
def emit_rescale(layer: norm.Rescale, row: Row, _: list[Code]) -> list[Step]:
    scale, offset = (list(value) if isinstance(value, tuple) else value for value in (layer.scale, layer.offset))
    return [make_named_layer("Rescaling", scale, offset=omit_default(offset, 0))]


@EMITTERS.register(*_NAMED_ACTIVATIONS, "gelu")
def emit_activation(layer: Layer, row: Row, _: list[Code]) -> list[Step]:
    if isinstance(layer, activation.Gelu) and layer.approximate:
        return [call_function("ops.gelu", approximate=True)]
    return [make_named_layer("Activation", ACTIVATION_NAMES.get(layer.layer_type, layer.layer_type))]


@EMITTERS.register("hardsigmoid")
def emit_hardsigmoid(layer: activation.Hardsigmoid, row: Row, _: list[Code]) -> list[Step]:
    step = make_named_layer("Activation", "hard_sigmoid")
    if layer.slope == 1 / 6:
        return [step]
    return [step._replace(build_argument=lambda x: Code(f"{x} * {6 * layer.slope:.7g}"))]


@EMITTERS.register("prelu")
def emit_prelu(layer: activation.Prelu, row: Row, _: list[Code]) -> list[Step]:
    sizes = row.weight_specs[0].shape
    if layer.slopes == "all" and row.tensor.is_feature_map:
        sizes = to_layout(sizes, CHANNELS_LAST)
    sizes = (1,) * (row.tensor.rank - 1 - len(sizes)) + sizes
    return [make_named_layer("PReLU", shared_axes=[axis for axis, size in enumerate(sizes, 1) if size == 1] or None)]


@EMITTERS.register("dropout")
def emit_dropout(layer: Dropout, row: Row, _: list[Code]) -> list[Step]:
    if layer.whole_channels and row.tensor.is_feature_map:
        return [make_named_layer(f"SpatialDropout{row.tensor.rank - 2}D", layer.rate)]
    return [make_named_layer("Dropout", layer.rate)]


@EMITTERS.register(*_MERGE_CLASSES)
def emit_merge(layer: Layer, row: Row, others: list[Code]) -> list[Step]:
    def align_operands(x: Code) -> list[Code]:
        """Give each flat vector the spatial axes of the output."""
        variables = [x, *others]
        for index, tensor in enumerate(row.operands):
            if tensor.rank == 2 < row.tensor.rank:
                variables[index] = Code(f"{variables[index]}[:{', None' * (row.tensor.rank - 2)}]")
        return variables

    if isinstance(layer, arithmetic.Sub) and len(others) > 1:
        return [lambda x: Code(" - ".join(align_operands(x)))]
    return [make_named_layer(_MERGE_CLASSES[layer.layer_type])._replace(build_argument=align_operands)]


@EMITTERS.register("div")
def emit_division(layer: Layer, row: Row, others: list[Code]) -> list[Step]:
    return [call_function("ops.divide", *others)]
