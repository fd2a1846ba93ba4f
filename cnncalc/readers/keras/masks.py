"""Propagates the masks that Embedding and Masking attach to tensors, as Keras does."""

from typing import Any

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Builder, Operand, Result
from cnncalc.readers.keras.context import ImplicitMask, NodeContext, list_operands
from cnncalc.readers.signatures.keras_constructors import get_call_parameters, split_class_name

# The output of these has the mask of their first input.
_MASK_PRESERVING_CLASSES = frozenset(
    {
        *("Activation", "ELU", "LeakyReLU", "PReLU", "ReLU", "Softmax", "Dense", "Identity", "Rescaling"),
        *("BatchNormalization", "GroupNormalization", "LayerNormalization", "Normalization", "UnitNormalization"),
        *("ActivityRegularization", "AlphaDropout", "Dropout", "GaussianDropout", "GaussianNoise", "SpatialDropout{}D"),
        *("AdditiveAttention", "Attention", "GroupedQueryAttention", "MultiHeadAttention"),
        *("Bidirectional", "ConvLSTM{}D", "GRU", "LSTM", "RNN", "SimpleRNN"),
    }
)
_MASK_MERGING_CLASSES = frozenset({"Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"})


def _find_masks(context: NodeContext, argument: object) -> list[ImplicitMask]:
    masks = context.model.masks
    return [masks[x.index] for x in list_operands(argument) if isinstance(x, Result) and x.index in masks]


def collect_mask_arguments(context: NodeContext) -> dict[str, Any]:
    """Return the mask arguments that Keras adds to the call, because its tensors have implicit masks."""
    if not context.model.masks:
        return {}
    sources = {"mask": "inputs", "query_mask": "inputs", "value_mask": "value", "key_mask": "key"}
    arguments = {}
    for name in sources.keys() & get_call_parameters(context.class_name):
        if masks := _find_masks(context, context.arguments.get(sources[name])):
            arguments[name] = masks[0]
    return arguments


def add_step_mask(builder: Builder, x: Operand, mask_value: float, keep_dims: bool) -> Operand:
    """Add a mask that is true for each step of `x` in which any feature differs from `mask_value`."""
    differs = array_ops.add_elementwise(builder, "compare", x, mask_value, test="ne")
    return array_ops.reduce(builder, differs, "max", -1, keep_dims)


def _find_output_mask(context: NodeContext, output: Operand) -> ImplicitMask | None:
    builder, x, template = context.builder, context.inputs[0], split_class_name(context.class_name)[0]
    if template == "Embedding" and context.config.get("mask_zero"):
        return ImplicitMask(lambda: array_ops.add_elementwise(builder, "compare", x, 0, test="ne"))
    if template == "Masking":
        return ImplicitMask(lambda: add_step_mask(builder, x, context.config.get("mask_value", 0.0), keep_dims=False))
    if template in _MASK_PRESERVING_CLASSES and len(output.shape) == len(x.shape):
        return next(iter(_find_masks(context, x)), None)
    if template in _MASK_MERGING_CLASSES and _find_masks(context, context.inputs):
        return ImplicitMask()
    return None


def propagate_mask(context: NodeContext, output: Operand) -> None:
    """Record the implicit mask of the layer's first output."""
    mask = _find_output_mask(context, output)
    if mask and isinstance(output, Result):
        context.model.masks[output.index] = mask
