"""Decides which arguments of `forward` are the network's inputs."""

from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from cnncalc.ir.shape import CHANNELS_FIRST
from cnncalc.ir.tensor import Tensor, is_float
from cnncalc.readers.common.model_inputs import InputDeclaration, create_input_tensor, resolve_input_tensors
from cnncalc.readers.torch.backend import Backend, TorchModule, TorchTensor
from cnncalc.readers.torch.containers import iterate_tensors
from cnncalc.readers.torch.inventory import unwrap_compiled

_SINGLE_INPUT_NAME = "input"


class ForwardArguments(NamedTuple):
    """The arguments with which to call the model."""

    positional: Sequence[Any]
    named: Mapping[str, Any]


class InputMarker:
    """Marks the position of the input `name` in `ForwardArguments`.

    `example` has the real values of one sample, for integer inputs and masks, which the model's code may read.
    """

    def __init__(self, name: str, example: TorchTensor | None = None, is_row_major: bool = True) -> None:
        self.name = name
        self.example = example
        self.is_row_major = is_row_major


class ForwardParameters(NamedTuple):
    positional: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    keyword_only: tuple[str, ...] = ()


def _inspect_forward(model: TorchModule) -> ForwardParameters:
    """Read the parameter names from the code object, which is faster than importing and calling `inspect`."""
    forward = unwrap_compiled(model).forward
    skipped_count = int(hasattr(forward, "__func__"))
    function = getattr(forward, "__func__", forward)
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    if not isinstance(function, FunctionType):
        return ForwardParameters()
    code = function.__code__
    positional = code.co_varnames[skipped_count : code.co_argcount]
    required = positional[: len(positional) - len(function.__defaults__ or ())]
    keyword_only = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    return ForwardParameters(positional, required, keyword_only)


def get_input_names(model: TorchModule, specified_names: Sequence[str] = ()) -> list[str]:
    """Return the input names: `forward`'s parameter names, if it needs several or `specified_names` has one."""
    parameters = _inspect_forward(model)
    all_names = (*parameters.positional, *parameters.keyword_only)
    names = [name for name in all_names if name in specified_names or name in parameters.required]
    if len(parameters.required) > 1 or not set(names).isdisjoint(specified_names):
        return names
    return [_SINGLE_INPUT_NAME]


def create_markers(model: TorchModule, input_names: Sequence[str]) -> ForwardArguments:
    """Pass the required inputs by position, and the optional ones by keyword."""
    parameters = _inspect_forward(model)
    optional_names = {*parameters.positional, *parameters.keyword_only} - set(parameters.required)
    positional = [InputMarker(name) for name in input_names if name not in optional_names]
    return ForwardArguments(positional, {name: InputMarker(name) for name in input_names if name in optional_names})


def parse_inputs(backend: Backend, model: TorchModule, overrides: Sequence[str], file: str) -> dict[str, Tensor]:
    """Return the input tensors that the `--input` values `overrides` describe, in the dtype of the weights."""
    names = get_input_names(model, [text.partition("=")[0] for text in overrides if "=" in text])
    dtype = "float32"
    for parameter in model.parameters():
        if parameter.is_floating_point():
            dtype = backend.get_dtype_name(parameter.dtype)
            break
    return resolve_input_tensors(dict.fromkeys(names, InputDeclaration(None, dtype)), overrides, CHANNELS_FIRST, file)


def convert_examples(
    backend: Backend, model: TorchModule, examples: ForwardArguments
) -> tuple[dict[str, Tensor], ForwardArguments]:
    """Return the inputs for example tensors, which have a batch axis, and the arguments with markers in their place."""
    tensors: dict[str, Tensor] = {}
    batch_size = next((len(tensor) for tensor in iterate_tensors(backend, examples) if tensor.dim()), None)

    def replace_inputs(name: str, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(replace_inputs(f"{name}.{index}", item) for index, item in enumerate(value))
        if type(value) is dict:
            return {key: replace_inputs(f"{name}.{key}", item) for key, item in value.items()}
        # A tensor with another leading size, such as a causal mask, is the same for all samples.
        if not isinstance(value, backend.tensor_type) or value.shape[:1] != (batch_size,):
            return value
        dtype = backend.get_dtype_name(value.dtype)
        tensors[name] = create_input_tensor(tuple(value.shape[1:]), CHANNELS_FIRST, dtype)
        if (is_float(dtype) and value.dim() > 1) or not backend.has_values(value):
            return InputMarker(name, is_row_major=backend.has_default_strides(value))
        return InputMarker(name, value[:1])

    names = list(_inspect_forward(model).positional)
    names += [f"{_SINGLE_INPUT_NAME}{index + 1}" for index in range(len(names), len(examples.positional))]
    if len(examples.positional) == 1:
        names = [_SINGLE_INPUT_NAME]
    positional = [replace_inputs(name, value) for name, value in zip(names, examples.positional)]
    named = {name: replace_inputs(name, value) for name, value in examples.named.items()}
    return tensors, ForwardArguments(positional, named)
