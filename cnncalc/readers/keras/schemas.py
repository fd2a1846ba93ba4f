"""Creates the layer that a Keras config describes, through the constructor schemas that specs also use."""

from typing import Any

from cnncalc.ir.layer import Layer
from cnncalc.ir.network import KERAS
from cnncalc.ir.shape import CHANNELS_FIRST, CHANNELS_LAST
from cnncalc.ops.attention import Attention
from cnncalc.ops.contraction import Dense
from cnncalc.ops.movement import Flatten
from cnncalc.ops.norm import PerChannel, Rescale
from cnncalc.ops.recurrent import SequenceLayer
from cnncalc.ops.spatial import SpatialLayer
from cnncalc.readers.common.builder import UnsupportedOperation
from cnncalc.readers.common.dynamic_shapes import specialize, to_concrete
from cnncalc.readers.common.settings import format_setting
from cnncalc.readers.keras.context import InvalidArgument, NodeContext
from cnncalc.readers.signatures.lookup import find_class_signature
from cnncalc.readers.signatures.signature import ArgumentError, create_layer_from_arguments
from cnncalc.support.literals import normalize_name

# These act on the axis that `data_format` gives, which is the last by default.
_CHANNEL_LAYERS = (SpatialLayer, Dense, SequenceLayer, Attention, PerChannel, Rescale)
_PADDING_MODES = ("valid", "same", "causal")  # of a window; ours also take numbers and other modes


def create_layer(context: NodeContext, **overrides: Any) -> Layer:
    """Return the layer for `context.config`, with `overrides` replacing its keys."""
    signature = find_class_signature(KERAS, context.class_name)
    assert signature is not None
    config = context.config | overrides
    if "strides" in config and str(config.get("padding", "valid")).lower() not in _PADDING_MODES:
        message = f"{format_setting('padding', config['padding'])} is invalid: expected 'valid', 'same' or 'causal'"
        raise InvalidArgument("padding", message)
    keys = {
        signature.field_names[normalize_name(key)]: key
        for key in config
        if normalize_name(key) in signature.field_names
    }
    arguments = {
        name: to_concrete(specialize(config[key])) for name, key in keys.items() if not isinstance(config[key], dict)
    }
    is_channels_first = config.get("data_format") == CHANNELS_FIRST
    if issubclass(signature.layer_class, _CHANNEL_LAYERS):
        arguments.setdefault("axis", 1 if is_channels_first else -1)
    if signature.layer_class is Flatten and is_channels_first:
        arguments["order"] = CHANNELS_LAST
    builder = context.builder
    builder.source_call = signature.create_source_call(builder.source_call and builder.source_call.span)
    try:
        return create_layer_from_arguments(signature, tuple(arguments.items()), "plain")
    except ArgumentError as error:
        key = keys.get(error.name, error.name)
        reason = str(error.cause)
        if not reason and error.name in signature.layer_class.fields:
            reason = f"expected {signature.layer_class.fields[error.name].type.description}"
        raise InvalidArgument(key, f"{format_setting(key, config.get(key))} is invalid: {reason}") from None
    except TypeError:
        raise UnsupportedOperation("a required argument is missing or None") from None
