"""Loads trained arrays into a model."""

from collections.abc import Mapping
from typing import Any

from cnncalc.ir.shape import format_shape
from cnncalc.readers.torch.backend import Backend, TorchModule
from cnncalc.support.diagnostics import make_model_error, suggest_name


def load_weights(backend: Backend, model: TorchModule, arrays: Mapping[str, Any], file: str) -> None:
    """Copy `arrays` into the model's tensors of the same state-dict names. A tied weight needs only one of its names.

    Raises:
        SpecError: An array is missing, or has another shape than the model's tensor.
    """
    torch = backend.torch
    state = model.state_dict(keep_vars=True)
    provided_ids = {id(state[name]) for name in arrays if name in state}
    for name, tensor in state.items():
        if name in arrays and not torch.nn.parameter.is_lazy(tensor) and arrays[name].shape != tuple(tensor.shape):
            message = (
                f"`{name}` is {format_shape(arrays[name].shape)} in the weights file, "
                f"but {format_shape(tensor.shape)} in the model"
            )
            raise make_model_error(message, file, "build the model with the arguments that it was trained with")
        if id(tensor) not in provided_ids and not name.endswith("num_batches_tracked"):
            help = suggest_name(name, list(arrays), "pass the weights file of this model")
            raise make_model_error(f"the weights file has no `{name}`", file, help)
    tensors = {name: torch.tensor(array) for name, array in arrays.items() if name in state}
    with torch.no_grad():
        for name, tensor in tensors.items():
            if torch.nn.parameter.is_lazy(state[name]):
                state[name].materialize(tensor.shape)
            state[name].copy_(tensor)
