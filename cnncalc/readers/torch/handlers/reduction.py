"""Reductions and vector norms."""

from functools import partial
from math import inf

from cnncalc.ir.tensor import is_float
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.array_ops import add_elementwise
from cnncalc.readers.common.builder import Builder, Initializer, Operand, Result, UnsupportedOperation
from cnncalc.readers.torch.handlers.types import Axes, DTypeName, Handler, ValuesAndIndices
from cnncalc.support.registry import Registry

HANDLERS: Registry[Handler] = Registry()


def _add_reduction(
    reduction: str, builder: Builder, input: Operand, dim: Axes | None = None, keepdim: bool = False
) -> Operand:
    return array_ops.reduce(builder, input, reduction, dim, keepdim)


def _add_accumulation(
    reduction: str,
    builder: Builder,
    input: Operand,
    dim: Axes | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeName | None = None,
) -> Operand:
    if dtype:
        input = array_ops.cast(builder, input, dtype)
    elif reduction != "mean" and not is_float(input.dtype):
        input = array_ops.cast(builder, input, "int64")
    return array_ops.reduce(builder, input, reduction, dim, keepdim)


def _add_logical_reduction(
    reduction: str, builder: Builder, input: Operand, dim: Axes | None = None, keepdim: bool = False
) -> Operand:
    if input.dtype != "bool":
        input = add_elementwise(builder, "compare", input, 0, test="ne")
    return array_ops.reduce(builder, input, reduction, dim, keepdim)


def _add_index_reduction(
    reduction: str, builder: Builder, input: Operand, dim: int | None = None, keepdim: bool = False
) -> Operand:
    if dim is not None:
        return array_ops.reduce(builder, input, reduction, dim, keepdim)
    index = array_ops.reduce(builder, array_ops.flatten(builder, input, 0), reduction, None, False)
    if keepdim:
        return array_ops.reshape(builder, index, (1,) * len(input.shape))
    return index


def _add_extremum(
    reduction: str,
    builder: Builder,
    input: Operand,
    dim: int | Operand | None = None,
    keepdim: bool = False,
    *,
    other: Operand | None = None,
) -> Operand | ValuesAndIndices:
    """`torch.max` and `torch.min` are elementwise if their second argument is a tensor."""
    if isinstance(dim, Result | Initializer):
        return add_elementwise(builder, f"{reduction}imum", input, dim)
    if other is not None:
        return add_elementwise(builder, f"{reduction}imum", input, other)
    values = array_ops.reduce(builder, input, reduction, dim, keepdim)
    if dim is None:
        return values
    indices = array_ops.reduce(builder, input, f"arg{reduction}", dim, keepdim)
    for output in (values, indices):
        if isinstance(output, Result) and output is not input:
            builder.mark_removable(output)
    return ValuesAndIndices(values, indices)


def _add_dispersion(
    reduction: str,
    with_mean: bool,
    builder: Builder,
    input: Operand,
    dim: Axes | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: int | None = None,
) -> Operand | tuple[Operand, Operand]:
    """Add `var` or `std`. In one overload, `unbiased` is the second positional argument."""
    if isinstance(dim, bool):
        unbiased = dim
        dim = None
    if correction is None:
        correction = int(unbiased)
    dispersion = array_ops.reduce(builder, input, reduction, dim, keepdim, correction)
    if with_mean:
        return dispersion, array_ops.reduce(builder, input, "mean", dim, keepdim)
    return dispersion


for _name in ("mean", "sum", "prod"):
    HANDLERS[_name] = partial(_add_accumulation, _name)
for _name in ("max", "min"):
    HANDLERS[_name] = partial(_add_extremum, _name)
    HANDLERS[f"a{_name}"] = partial(_add_reduction, _name)
    HANDLERS[f"arg{_name}"] = partial(_add_index_reduction, f"arg{_name}")
for _name in ("var", "std"):
    HANDLERS[_name] = partial(_add_dispersion, _name, False)
    HANDLERS[f"{_name}_mean"] = partial(_add_dispersion, _name, True)
HANDLERS["logsumexp"] = partial(_add_reduction, "logsumexp")
HANDLERS["any"] = partial(_add_logical_reduction, "max")
HANDLERS["all"] = partial(_add_logical_reduction, "min")


@HANDLERS.register("linalg.vector_norm")
def add_vector_norm(
    builder: Builder,
    input: Operand,
    ord: float = 2,
    dim: Axes | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeName | None = None,
) -> Operand:
    if dtype:
        input = array_ops.cast(builder, input, dtype)
    if ord == 2:
        return array_ops.reduce(builder, input, "norm", dim, keepdim)
    if not isinstance(ord, int | float) or ord == 0:
        raise UnsupportedOperation(f"ord={ord!r}")
    magnitude = builder.add("math", input, function="abs")
    if reduction := {1: "sum", inf: "max", -inf: "min"}.get(ord):
        return array_ops.reduce(builder, magnitude, reduction, dim, keepdim)
    total = array_ops.reduce(builder, add_elementwise(builder, "pow", magnitude, ord), "sum", dim, keepdim)
    return add_elementwise(builder, "pow", total, 1 / ord)


@HANDLERS.register("norm")
def add_norm(
    builder: Builder,
    input: Operand,
    p: float | str | None = "fro",
    dim: Axes | None = None,
    keepdim: bool = False,
    dtype: DTypeName | None = None,
) -> Operand:
    """`torch.norm` is a vector norm over any number of axes, except for p='nuc'."""
    if p is None or p == "fro":
        p = 2
    if isinstance(p, str):
        raise UnsupportedOperation(f"p={p!r}")
    return add_vector_norm(builder, input, p, dim, keepdim, dtype=dtype)


@HANDLERS.register("linalg.norm")
def add_linalg_norm(
    builder: Builder,
    input: Operand,
    ord: float | str | None = None,
    dim: Axes | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeName | None = None,
) -> Operand:
    """`torch.linalg.norm` over two axes is a matrix norm, which equals a vector norm only for ord='fro'."""
    rank = len(input.shape)
    axis_count = rank if dim is None else len(array_ops.normalize_axes(dim, rank))
    if ord not in (None, "fro") and axis_count != 1:
        raise UnsupportedOperation(f"a matrix norm with ord={ord!r}")
    return add_norm(builder, input, ord, dim, keepdim, dtype)


@HANDLERS.register("normalize")
def add_normalize(builder: Builder, input: Operand, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12) -> Result:
    length = builder.add("clip", add_norm(builder, input, p, dim, True), min=eps, max=inf)
    return add_elementwise(builder, "div", input, length)
