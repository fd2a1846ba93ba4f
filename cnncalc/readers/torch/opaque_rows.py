"""Adds opaque rows for the calls that no handler expresses."""

from typing import Any

from cnncalc.readers.common.builder import Initializer, Operand, Result
from cnncalc.readers.common.dynamic_shapes import specialize
from cnncalc.readers.common.settings import format_arguments
from cnncalc.readers.torch.backend import TorchTensor
from cnncalc.readers.torch.bindings import Bindings
from cnncalc.readers.torch.calls import Call, specialize_arguments
from cnncalc.readers.torch.containers import flatten_sequences, iterate_tensors, map_leaves, rebuild_sequence
from cnncalc.readers.torch.functions import DATA_DEPENDENT, POINTWISE, ZERO_COST
from cnncalc.readers.torch.handlers import TRACER_ARGUMENTS


class TraceStopped(BaseException):
    """The forward pass needs the input's values. It is not an Exception, so the model's own `try` lets it through."""


def _list_operands(call: Call) -> list[Operand]:
    """Return the call's tensor operands, with node outputs before stored arrays."""
    values = list(flatten_sequences((call.operands, list(call.keyword_operands.values()))))
    return [value for operand_type in (Result, Initializer) for value in values if type(value) is operand_type]


def _format_call_arguments(call: Call) -> str:
    positional = {f"arg{index}": value for index, value in enumerate(call.operands)}
    arguments = positional | {
        name: value for name, value in call.keyword_operands.items() if name not in TRACER_ARGUMENTS
    }
    return format_arguments({name: value for name, value in arguments.items() if not isinstance(value, Result)})


def add_stop_row(bindings: Bindings, call: Call) -> Result:
    """Add the row at which the table ends."""
    bindings.scopes.begin_operation(bindings.builder, call.function.name.removesuffix("_value"), locate=True)
    return bindings.builder.add_terminal_opaque("what depends on the data", _list_operands(call)[:1])


def infer_output(bindings: Bindings, call: Call) -> Any:
    """Return the call's result as PyTorch computes it on meta tensors.

    Raises:
        TraceStopped: The result, or its shape, depends on the values of the input.
    """
    backend, name = bindings.backend, call.function.name
    if name in DATA_DEPENDENT or _has_data_dependent_shape(call):
        raise TraceStopped
    if name == "setitem":
        return call.args[0]

    def create_blank(tensor: TorchTensor) -> TorchTensor:
        if result := bindings.stand_ins.get(id(tensor)):
            return backend.create_meta_tensor(result.shape, result.dtype)
        return tensor

    arguments = specialize_arguments(backend, call.args, call.kwargs)
    bindings.back_up_buffers(list(iterate_tensors(backend, arguments)))
    try:
        return backend.execute(call.func, *map_leaves(create_blank, backend.tensor_type, arguments))
    except Exception as error:
        if backend.is_data_dependence_error(error):
            raise TraceStopped from None
        for operand in _list_operands(call):
            specialize(bindings.builder.get_sizes(operand))  # the error holds only for these sizes
        raise


def _has_data_dependent_shape(call: Call) -> bool:
    """Return whether the call selects the elements for which a computed mask is true."""
    if call.function.name == "where":
        return len(call.operands) + len(call.keyword_operands) == 1
    if call.function.name == "getitem":
        indices = flatten_sequences(call.operands[1])
        return any(isinstance(index, Result) and index.dtype in ("bool", "uint8") for index in indices)
    return False


def add_opaque_rows(bindings: Bindings, call: Call, output: Any) -> Any:
    """Return `output` with an opaque row in place of each of its tensors."""
    builder = bindings.builder
    if isinstance(output, tuple | list):
        rows = [add_opaque_rows(bindings, call, item) for item in output]
        builder.removable_indices.update(row.index for row in rows[1:] if isinstance(row, Result))
        return rebuild_sequence(output, rows)
    if not isinstance(output, bindings.backend.tensor_type):
        return output
    name, operands = call.function.name, _list_operands(call)
    is_pointwise = name in POINTWISE and operands[0].shape == output.shape
    bindings.scopes.begin_operation(builder, name, locate=True)
    return builder.add_opaque(
        name,
        operands,
        None if is_pointwise else tuple(output.shape),
        bindings.backend.get_dtype_name(output.dtype),
        work=0 if name in ZERO_COST else None,
        pointwise=is_pointwise,
        arguments=_format_call_arguments(call),
    )
