"""Removes placeholders from the arguments of a framework's own layer, where the model can be read without them."""

from typing import Any, NamedTuple

from cnncalc.readers.python.placeholders import Placeholder, PlaceholderError, find_placeholder
from cnncalc.readers.python.variables import Parameters, Variables

# Stands for an unknown size. The table ends before the layer that has it. Groups and heads usually divide it.
_TRIAL_SIZE = 48
_SIZE_PARAMETERS = frozenset(
    """in_features out_features in_channels out_channels num_features num_embeddings embedding_dim input_size
    hidden_size units filters input_dim output_dim""".split()
)
_INPUT_PARAMETERS = {"shape": 0, "input_shape": 0, "batch_shape": 1, "batch_input_shape": 1}  # the batch axes in each
# They affect no shape or count, so any value serves.
_VALUE_PARAMETERS = {
    **dict.fromkeys(("p", "rate", "dropout", "recurrent_dropout", "momentum", "negative_slope", "stddev"), 0.1),
    **dict.fromkeys(("eps", "epsilon"), 1e-5),
    **dict.fromkeys(("name", "device", "device_ids", "seed", "weight", "weights", "pos_weight", "batch_size"), None),
    **dict.fromkeys(("mean", "variance", "output_device", "padding_idx", "input_length"), None),
    "ignore_index": -100,
}
_VALUE_SUFFIXES = {"_regularizer": None, "_constraint": None, "_initializer": "zeros"}


class ReplacedSize(NamedTuple):
    parameter: str
    placeholder: Placeholder


class UnknownInputError(PlaceholderError):
    """A Keras model's input shape is a placeholder, and --input is not given."""


def _replace_input_shape(name: str, value: Any, inputs: tuple[int, ...] | None, placeholder: Placeholder) -> Any:
    """Return the shape of --input for a Keras input, unless only its batch size is unknown."""
    batch_sizes = (None,) * _INPUT_PARAMETERS[name]
    if find_placeholder(value[len(batch_sizes) :]) is None:
        return (*batch_sizes, *value[len(batch_sizes) :])
    if inputs is None:
        raise UnknownInputError(placeholder)
    return (*batch_sizes, *inputs)


def replace_placeholders(
    parameters: Parameters,
    args: list[Any],
    kwargs: dict[str, Any],
    variables: Variables,
    inputs: tuple[int, ...] | None,
) -> list[ReplacedSize]:
    """Replace each placeholder in `args` and `kwargs`, and return those that were sizes. `inputs` is from --input.

    Raise PlaceholderError for one that decides the structure in another way, such as a kernel size or a layer.
    """
    replaced_sizes = []
    names = [*parameters.positional[: len(args)], *[""] * (len(args) - len(parameters.positional))]
    for key, name, value in [*zip(range(len(args)), names, args), *zip(kwargs, kwargs, kwargs.values())]:
        placeholder = find_placeholder(value)
        if placeholder is None:
            continue
        suffix = name[name.rfind("_") :]
        if name in variables.texts:
            value = variables.get_override(name)
        elif name in _INPUT_PARAMETERS:
            value = _replace_input_shape(name, value, inputs, placeholder)
        elif name == "input_dim" and inputs is not None and len(inputs) == 1 and "units" in parameters.names:
            value = inputs[0]
        elif name in _SIZE_PARAMETERS:
            value = _TRIAL_SIZE
            replaced_sizes.append(ReplacedSize(name, placeholder))
        elif name in _VALUE_PARAMETERS:
            value = _VALUE_PARAMETERS[name]
        elif suffix in _VALUE_SUFFIXES:
            value = _VALUE_SUFFIXES[suffix]
        else:
            raise PlaceholderError(placeholder)
        if isinstance(key, int):
            args[key] = value
        else:
            kwargs[name] = value
    return replaced_sizes
