"""Reshaping, indexing, concatenation and casts."""

from functools import partial
from itertools import pairwise
from typing import Any

from cnncalc.ops.arithmetic import broadcast_shape
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Builder, Initializer, InvalidOperation, Operand, Result, UnsupportedOperation
from cnncalc.readers.common.dynamic_shapes import specialize, to_concrete
from cnncalc.readers.common.indexing import get_item, set_item, to_integer
from cnncalc.readers.torch.handlers.arithmetic import add_masked_fill
from cnncalc.readers.torch.handlers.types import Axes, DTypeName, Handler, OperandOrNumber
from cnncalc.support.registry import Registry

type Integers = tuple[int, ...]

HANDLERS: Registry[Handler] = Registry()
# By the name of the Tensor method. The legacy tensor types, such as `torch.FloatTensor`, have the same names.
CAST_DTYPES = {
    "float": "float32",
    "half": "float16",
    "double": "float64",
    "bfloat16": "bfloat16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
    "byte": "uint8",
    "bool": "bool",
}


def _collect_integers(positional: tuple[Any, ...], keyword: Integers | None = None) -> Integers:
    """Return sizes or axes that were passed as several arguments, as one sequence, or by keyword."""
    values = positional
    if keyword is not None:
        values = (keyword,)
    if len(values) == 1 and isinstance(values[0], tuple):
        values = values[0]
    for value in values:
        if isinstance(value, float):
            raise InvalidOperation(f"sizes and axes must be integers, but one is the float {value}")
    return tuple(map(to_integer, values))


@HANDLERS.register("view")
def add_view(builder: Builder, input: Operand, *sizes: Axes | DTypeName, size: Integers | None = None) -> Operand:
    if sizes and isinstance(sizes[0], DTypeName):
        raise UnsupportedOperation(f"dtype={sizes[0]}")
    return array_ops.reshape(builder, input, _collect_integers(sizes, size))


@HANDLERS.register("reshape")
def add_reshape(builder: Builder, input: Operand, *sizes: Axes, shape: Integers | None = None) -> Operand:
    return array_ops.reshape(builder, input, _collect_integers(sizes, shape))


@HANDLERS.register("flatten", "ravel")
def add_flatten(builder: Builder, input: Operand, start_dim: int = 0, end_dim: int = -1) -> Operand:
    return array_ops.flatten(builder, input, start_dim, end_dim)


@HANDLERS.register("unflatten")
def add_unflatten(builder: Builder, input: Operand, dim: int, sizes: Integers) -> Operand:
    return array_ops.unflatten(builder, input, dim, _collect_integers(sizes))


@HANDLERS.register("squeeze")
def add_squeeze(builder: Builder, input: Operand, *axes: Axes, dim: Axes | None = None) -> Operand:
    if axes:
        dim = _collect_integers(axes)
    return array_ops.squeeze(builder, input, dim)


@HANDLERS.register("unsqueeze")
def add_unsqueeze(builder: Builder, input: Operand, dim: int) -> Operand:
    return array_ops.unsqueeze(builder, input, dim)


@HANDLERS.register("permute")
def add_permute(builder: Builder, input: Operand, *axes: Axes, dims: Integers | None = None) -> Operand:
    order = _collect_integers(axes, dims)
    if len(order) != len(input.shape):
        raise InvalidOperation(f"dims={order} has {len(order)} axes, but the input has {len(input.shape)}")
    return array_ops.permute(builder, input, order)


@HANDLERS.register("transpose", "swapdims")
def add_transpose(builder: Builder, input: Operand, dim0: int, dim1: int) -> Operand:
    return array_ops.swap_axes(builder, input, dim0, dim1)


@HANDLERS.register("swapaxes")
def add_swapaxes(builder: Builder, input: Operand, axis0: int, axis1: int) -> Operand:
    return array_ops.swap_axes(builder, input, axis0, axis1)


@HANDLERS.register("t", "T")
def add_axis_reversal(builder: Builder, input: Operand) -> Operand:
    return array_ops.permute(builder, input, range(len(input.shape))[::-1])


@HANDLERS.register("mT")
def add_matrix_transpose(builder: Builder, input: Operand) -> Operand:
    return array_ops.swap_axes(builder, input, -1, -2)


@HANDLERS.register("movedim", "moveaxis")
def add_movedim(builder: Builder, input: Operand, source: Axes, destination: Axes) -> Operand:
    return array_ops.move_axes(builder, input, source, destination)


@HANDLERS.register("repeat")
def add_repeat(builder: Builder, input: Operand, *counts: Axes, repeats: Integers | None = None) -> Operand:
    return array_ops.tile(builder, input, _collect_integers(counts, repeats))


@HANDLERS.register("tile")
def add_tile(builder: Builder, input: Operand, *counts: Axes, dims: Integers | None = None) -> Operand:
    return array_ops.tile(builder, input, _collect_integers(counts, dims))


@HANDLERS.register("repeat_interleave")
def add_repeat_interleave(
    builder: Builder, input: Operand, repeats: int, dim: int | None = None, *, output_size: int | None = None
) -> Operand:
    """`output_size` only saves PyTorch a device synchronization."""
    if dim is None:
        input, dim = array_ops.flatten(builder, input, 0), 0
    return array_ops.repeat_elements(builder, input, dim, to_integer(repeats))


@HANDLERS.register("expand", "broadcast_to")
def add_expand(
    builder: Builder, input: Operand, *sizes: Axes, size: Integers | None = None, implicit: bool = False
) -> Operand:
    """A size of -1 keeps the input's size, as 1 does for the `expand` layer. `implicit` has no effect."""
    shape = [1 if to_concrete(length) == -1 else length for length in _collect_integers(sizes, size)]
    return array_ops.expand(builder, input, shape)


@HANDLERS.register("broadcast_tensors")
def add_broadcast(builder: Builder, *tensors: Operand) -> list[Operand]:
    shape = broadcast_shape([specialize(builder.get_sizes(tensor)) for tensor in tensors])
    if shape is None:
        raise InvalidOperation(f"the shapes {[tensor.shape for tensor in tensors]} cannot be broadcast")
    return [array_ops.expand(builder, tensor, shape) for tensor in tensors]


@HANDLERS.register("meshgrid")
def add_meshgrid(builder: Builder, *tensors: Any, indexing: str | None = None) -> list[Operand]:
    vectors = tensors[0] if isinstance(tensors[0], tuple) else tensors
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    columns = []
    for vector, axis in zip(vectors, axes):
        sizes = [1] * len(axes)
        sizes[axis] = -1
        columns.append(array_ops.reshape(builder, vector, sizes))
    return add_broadcast(builder, *columns)


@HANDLERS.register("flip")
def add_flip(builder: Builder, input: Operand, *axes: Axes, dims: Integers | None = None) -> Result:
    return builder.add("flip", input, axis=_collect_integers(axes, dims))


@HANDLERS.register("roll")
def add_roll(builder: Builder, input: Operand, shifts: Axes, dims: Axes = ()) -> Operand:
    if dims != ():
        return builder.add("roll", input, shift=shifts, axis=dims)
    rolled = builder.add("roll", array_ops.flatten(builder, input, 0), shift=shifts, axis=0)
    return array_ops.reshape(builder, rolled, builder.get_sizes(input))


@HANDLERS.register("select")
def add_select(builder: Builder, input: Operand, dim: int, index: int) -> Operand:
    return array_ops.select(builder, input, dim, index)


@HANDLERS.register("index_select")
def add_index_select(builder: Builder, input: Operand, dim: int, index: Operand) -> Result:
    return builder.add("gather", input, array_ops.flatten(builder, index, 0), axis=dim)


@HANDLERS.register("gather")
def add_gather(builder: Builder, input: Operand, dim: int, index: Operand, *, sparse_grad: bool = False) -> Result:
    return builder.add("gather", input, index, axis=dim, along=True)


@HANDLERS.register("cat", "concat", "concatenate")
def add_concat(builder: Builder, tensors: tuple[Operand, ...], dim: int = 0) -> Operand:
    return array_ops.concat(builder, tensors, dim)


@HANDLERS.register("stack")
def add_stack(builder: Builder, tensors: tuple[Operand, ...], dim: int = 0) -> Operand:
    return array_ops.stack(builder, tensors, dim)


@HANDLERS.register("hstack")
def add_hstack(builder: Builder, tensors: tuple[Operand, ...]) -> Operand:
    return array_ops.concat(builder, tensors, min(1, len(tensors[0].shape) - 1))


def _get_length(builder: Builder, input: Operand, dim: int) -> int:
    if not input.shape:
        raise InvalidOperation("the input has no axes")
    length: int = builder.get_sizes(input)[array_ops.normalize_axis(dim, len(input.shape))]
    return length


@HANDLERS.register("narrow")
def add_narrow(builder: Builder, input: Operand, dim: int, start: int, length: int) -> Operand:
    """Unlike a slice, `narrow` does not clamp its bounds, so the layer reports an input that is too small."""
    input_length, start = _get_length(builder, input, dim), to_integer(start)
    if length == 0:
        raise UnsupportedOperation("length=0")
    if start < 0:
        start += input_length
    axis = array_ops.normalize_axis(dim, len(input.shape))
    if not builder.dynamic_shapes and (start, length) == (0, input_length):
        return input
    return builder.mark_removable(builder.add("slice", input, axis=axis, start=start, stop=start + length))


@HANDLERS.register("split")
def add_split(builder: Builder, input: Operand, split_size_or_sections: Axes, dim: int = 0) -> list[Operand]:
    axis = array_ops.normalize_axis(dim, len(input.shape))
    if isinstance(split_size_or_sections, tuple):
        return array_ops.split(builder, input, axis, _collect_integers(split_size_or_sections))
    return array_ops.split_evenly(builder, input, axis, split_size_or_sections)


@HANDLERS.register("Tensor.split")
def add_split_method(builder: Builder, input: Operand, split_size: Axes, dim: int = 0) -> list[Operand]:
    return add_split(builder, input, split_size, dim)


@HANDLERS.register("split_with_sizes")
def add_split_with_sizes(builder: Builder, input: Operand, split_sizes: Integers, dim: int = 0) -> list[Operand]:
    return add_split(builder, input, split_sizes, dim)


@HANDLERS.register("chunk")
def add_chunk(builder: Builder, input: Operand, chunks: int, dim: int = 0) -> list[Operand]:
    return array_ops.split_evenly(builder, input, dim, -(-_get_length(builder, input, dim) // chunks))


@HANDLERS.register("tensor_split")
def add_tensor_split(builder: Builder, input: Operand, sections: Axes, dim: int = 0) -> list[Operand]:
    if isinstance(sections, tuple):
        bounds = pairwise((None, *sections, None))
        return [array_ops.slice_axis(builder, input, dim, start, stop) for start, stop in bounds]
    section_count = to_integer(sections)
    length, longer_count = divmod(_get_length(builder, input, dim), section_count)
    lengths = [length + 1] * specialize(longer_count) + [length] * specialize(section_count - longer_count)
    return array_ops.split(builder, input, dim, lengths)


@HANDLERS.register("unbind")
def add_unbind(builder: Builder, input: Operand, dim: int = 0) -> list[Result]:
    return [
        array_ops.select(builder, input, dim, index) for index in range(specialize(_get_length(builder, input, dim)))
    ]


HANDLERS["getitem"] = get_item


def _cast_like(builder: Builder, value: OperandOrNumber, target: Operand) -> Operand:
    return array_ops.cast(builder, array_ops.as_operand(value, target.dtype), target.dtype)


@HANDLERS.register("setitem")
def add_assignment(builder: Builder, input: Operand, index: object, value: OperandOrNumber) -> Operand:
    if isinstance(index, Result | Initializer) and index.dtype == "bool" and index.shape == input.shape:
        scalar = array_ops.get_scalar(value)
        if scalar is None:
            raise UnsupportedOperation("an assignment of several values under a mask")
        return add_masked_fill(builder, input, index, scalar)
    return set_item(builder, input, index, _cast_like(builder, value, input))


@HANDLERS.register("copy")
def add_copy(builder: Builder, input: Operand, other: OperandOrNumber, non_blocking: bool = False) -> Operand:
    return array_ops.expand(builder, _cast_like(builder, other, input), builder.get_sizes(input))


@HANDLERS.register("fill")
def add_fill(builder: Builder, input: Operand, value: OperandOrNumber) -> Operand:
    return add_copy(builder, input, value)


@HANDLERS.register("zero")
def add_zero_fill(builder: Builder, input: Operand) -> Operand:
    return add_copy(builder, input, 0)


def _add_cast(dtype: str, builder: Builder, input: Operand) -> Operand:
    """A training trace keeps a cast to the same float type, since it copies its input under autocast."""
    if builder.skips_fusion and isinstance(input, Result) and dtype == input.dtype == "float32":
        return builder.add("cast", input, to=dtype)
    return array_ops.cast(builder, input, dtype)


for _name, _dtype in CAST_DTYPES.items():
    HANDLERS[_name] = partial(_add_cast, _dtype)


@HANDLERS.register("to", "as_tensor")
def add_conversion(
    builder: Builder,
    input: Operand,
    dtype: DTypeName | None = None,
    device: object = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Operand:
    """The tracer reduces every overload of `to` and `type` to these arguments. Only `dtype` and `copy` have effect."""
    if not isinstance(input, Result | Initializer):
        raise UnsupportedOperation("a sequence of tensors")
    if copy:
        input = add_clone(builder, input)
    return array_ops.cast(builder, input, str(dtype or input.dtype))


@HANDLERS.register("tensor")
def add_detached_copy(
    builder: Builder,
    data: Operand,
    *,
    dtype: DTypeName | None = None,
    device: object = None,
    requires_grad: bool = False,
) -> Operand:
    return add_detach(builder, add_conversion(builder, data, dtype, copy=True))


@HANDLERS.register("cpu", "positive")
def pass_input(builder: Builder, input: Operand) -> Operand:
    return input


@HANDLERS.register("requires_grad")
def ignore_requires_grad(builder: Builder, input: Operand, requires_grad: bool = True) -> Operand:
    return input


@HANDLERS.register("clone")
def add_clone(builder: Builder, input: Operand) -> Operand:
    if builder.skips_fusion:
        return builder.add("rescale", input, scale=1)
    return input


@HANDLERS.register("contiguous")
def add_contiguous(builder: Builder, input: Operand) -> Operand:
    if builder.skips_fusion:
        return builder.add("identity", input, packs=True)
    return input


@HANDLERS.register("detach", "data")
def add_detach(builder: Builder, input: Operand) -> Operand:
    if builder.skips_fusion:
        return builder.add("detach", input)
    return input
