"""Matrix products, dense layers and embeddings."""

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.array_ops import add_elementwise
from cnncalc.readers.common.builder import Builder, InvalidOperation, Operand, Result, UnsupportedOperation
from cnncalc.readers.common.settings import format_setting
from cnncalc.readers.torch.handlers.arithmetic import scale_operand
from cnncalc.readers.torch.handlers.types import Handler, OperandOrNumber
from cnncalc.support.registry import Registry

HANDLERS: Registry[Handler] = Registry()
_LEFT_SUBSCRIPTS = "abcdefghijklmnopqrstuvwxyz"


@HANDLERS.register("linear")
def add_linear(builder: Builder, input: Operand, weight: Operand, bias: Operand | None = None) -> Operand:
    if len(weight.shape) == 2:
        return array_ops.add_dense(builder, input, weight, bias)
    product = array_ops.matmul(builder, input, weight)
    if bias is None:
        return product
    return add_elementwise(builder, "add", product, bias)


@HANDLERS.register("functional.embedding")
def add_embedding(
    builder: Builder,
    input: Operand,
    weight: Operand,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Result:
    """`padding_idx`, `scale_grad_by_freq` and `sparse` affect only gradients, and `norm_type` only `max_norm`."""
    if len(weight.shape) != 2:
        raise InvalidOperation(f"weight must have 2 axes, but has {len(weight.shape)}")
    if max_norm is not None:
        builder.refuse_values(format_setting("max_norm", max_norm))
    if not isinstance(input, Result) and isinstance(weight, Result):
        return builder.add("gather", weight, input, axis=0)
    return builder.add("embedding", input, weights=(weight,), entries=weight.shape[0], units=weight.shape[1])


@HANDLERS.register("matmul")
def add_matmul(builder: Builder, input: Operand, other: Operand) -> Operand:
    return array_ops.matmul(builder, input, other)


@HANDLERS.register("rmatmul")
def add_reflected_matmul(builder: Builder, input: Operand, other: Operand) -> Operand:
    return array_ops.matmul(builder, other, input)


@HANDLERS.register("mm", "bmm")
def add_mm(builder: Builder, input: Operand, mat2: Operand) -> Operand:
    return array_ops.matmul(builder, input, mat2)


@HANDLERS.register("mv")
def add_mv(builder: Builder, input: Operand, vec: Operand) -> Operand:
    return array_ops.matmul(builder, input, vec)


@HANDLERS.register("dot")
def add_dot(builder: Builder, input: Operand, tensor: Operand) -> Operand:
    return array_ops.matmul(builder, input, tensor)


@HANDLERS.register("weights.mv", "weights.dot", "weights.vdot")
def add_weight_vector_product(builder: Builder, input: Operand, other: Operand) -> Operand:
    """Add a product of weights alone as zero MACs, as PyTorch's counter does for spectral norm's power iteration."""
    return array_ops.reduce(builder, add_elementwise(builder, "mul", input, other), "sum", -1, False)


@HANDLERS.register("addmm")
def add_addmm(
    builder: Builder, input: Operand, mat1: Operand, mat2: Operand, *, beta: float = 1, alpha: float = 1
) -> OperandOrNumber:
    product = scale_operand(builder, array_ops.matmul(builder, mat1, mat2), alpha)
    if beta == 0:
        return product
    return add_elementwise(builder, "add", product, scale_operand(builder, input, beta))


@HANDLERS.register("baddbmm")
def add_baddbmm(
    builder: Builder, input: Operand, batch1: Operand, batch2: Operand, *, beta: float = 1, alpha: float = 1
) -> OperandOrNumber:
    return add_addmm(builder, input, batch1, batch2, beta=beta, alpha=alpha)


@HANDLERS.register("einsum")
def add_einsum(builder: Builder, equation: str, *operands: Operand | tuple[Operand, ...]) -> Result:
    if not isinstance(equation, str):
        raise UnsupportedOperation("the sublist format")
    flat_operands: list[Operand] = []
    for operand in operands:
        flat_operands += operand if isinstance(operand, tuple) else [operand]
    return builder.add("einsum", *flat_operands, equation=equation)


@HANDLERS.register("tensordot")
def add_tensordot(builder: Builder, a: Operand, b: Operand, dims: int | tuple[tuple[int, ...], ...] = 2) -> Result:
    if isinstance(dims, int):
        dims = tuple(range(-dims, 0)), tuple(range(dims))
    if not isinstance(dims, tuple):
        raise UnsupportedOperation("dims is a tensor")
    left, right = list(_LEFT_SUBSCRIPTS[: len(a.shape)]), list(_LEFT_SUBSCRIPTS[: len(b.shape)].upper())
    for left_axis, right_axis in zip(
        array_ops.normalize_axes(dims[0], len(left)), array_ops.normalize_axes(dims[1], len(right))
    ):
        right[right_axis] = left[left_axis]
    output = [subscript for subscript in left + right if (left + right).count(subscript) == 1]
    return add_einsum(builder, f"{''.join(left)},{''.join(right)}->{''.join(output)}", a, b)


@HANDLERS.register("bilinear")
def add_bilinear(
    builder: Builder, input1: Operand, input2: Operand, weight: Operand, bias: Operand | None = None
) -> Result:
    product = add_einsum(builder, "...i,oij,...j->...o", input1, weight, input2)
    if bias is None:
        return product
    return add_elementwise(builder, "add", product, bias)
