"""PyTorch emitters of the operations that act on any axis."""

from collections.abc import Callable
from typing import Any

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import CHANNELS_FIRST
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import BIASES, WEIGHTS
from cnncalc.ops import indexing, movement
from cnncalc.ops.attention import DotAttention
from cnncalc.ops.constant import Constant
from cnncalc.ops.contraction import Einsum
from cnncalc.ops.reduce import Reduce
from cnncalc.ops.resize import PadAxis
from cnncalc.support.registry import Registry
from cnncalc.writers.axes import find_permutation, get_exported_axis, get_source_order
from cnncalc.writers.code import LITERAL_RESHAPE, UnsupportedExportError
from cnncalc.writers.syntax import Code, collapse_axes, format_expression, make_call, omit_default
from cnncalc.writers.torch.emission import (
    Emission,
    Emitter,
    call_function,
    format_step,
    get_torch_order,
    permute_code,
    permute_steps,
)

EMITTERS: Registry[Emitter] = Registry()
_REDUCTIONS = {"max": "amax", "min": "amin", "norm": "linalg.vector_norm"}


def _in_source_order(build_expression: Callable[..., object]) -> Emitter:
    """Adapt a function whose operands and result are in the source's own axis order."""

    def permute_to_source(variable: Code, x: Tensor) -> Code:
        return permute_code(variable, find_permutation(get_torch_order(x), get_source_order(x)))

    def emit_layer(layer: Any, row: Row, others: list[Code]) -> Emission:
        def build_step(x: Code, _: str) -> object:
            return build_expression(layer, row, *map(permute_to_source, [x, *others], row.operands))

        to_exported = find_permutation(get_source_order(row.tensor), get_torch_order(row.tensor))
        return Emission(None, [build_step, *permute_steps(to_exported)])

    return emit_layer


def _get_dims(layer: Layer, row: Row) -> int | tuple[int, ...]:
    x = row.operands[0]
    return collapse_axes(get_exported_axis(x, axis, CHANNELS_FIRST) for axis in layer.resolve_axes(x))


@EMITTERS.register(LITERAL_RESHAPE)
@_in_source_order
def build_reshape(layer: Layer, row: Row, x: Code) -> object:
    """The batch axis is -1, so that the code takes any batch size."""
    sizes: list[object] = list(row.tensor.shape)
    if row.tensor.batch_axis is not None:
        sizes[row.tensor.batch_axis] = -1
    return make_call(f"{x}.reshape", *sizes or [()])


@EMITTERS.register("permute")
@_in_source_order
def build_permute(layer: movement.Permute, row: Row, x: Code) -> object:
    return permute_code(x, layer.get_axis_order(row.operands[0]))


@EMITTERS.register("matmul")
@_in_source_order
def build_matmul(layer: Layer, row: Row, left: Code, right: Code) -> object:
    return Code(f"{left} @ {right}")


@EMITTERS.register("einsum")
@_in_source_order
def build_einsum(layer: Einsum, row: Row, *operands: Code) -> object:
    return make_call("torch.einsum", layer.equation, *operands)


@EMITTERS.register("dot_attention")
@_in_source_order
def build_dot_attention(layer: DotAttention, row: Row, *operands: Code) -> object:
    query, key = row.operands[:2]
    is_grouped = query.rank > 3 and query.shape[-3] != key.shape[-3]
    arguments = {"is_causal": layer.causal or None, "scale": layer.scale, "enable_gqa": is_grouped or None}
    return make_call("F.scaled_dot_product_attention", *operands, **arguments)


def _format_subscript(layer: indexing.Slice, x: Tensor, axis: int) -> str:
    start, stop = layer.resolve_bounds(x.shape[layer.resolve_axis(x)])
    subscript = str(start)
    if layer.index is None:
        subscript += f":{stop}" + f":{layer.step}" * (layer.step > 1)
    return f"[{':, ' * axis}{subscript}]"


@_in_source_order
def _emit_source_order_slice(layer: indexing.Slice, row: Row, x: Code) -> object:
    return Code(x + _format_subscript(layer, row.operands[0], layer.resolve_axis(row.operands[0])))


@EMITTERS.register("slice")
def emit_slice(layer: indexing.Slice, row: Row, _: list[Code]) -> Emission:
    x = row.operands[0]
    if layer.index is not None and x.channel_axis not in (None, 1):
        return _emit_source_order_slice(layer, row, [])
    axis = get_exported_axis(x, layer.resolve_axis(x), CHANNELS_FIRST)
    return Emission(None, [format_step("{x}" + _format_subscript(layer, x, axis))])


@EMITTERS.register("assign")
@_in_source_order
def build_assign(layer: indexing.Assign, row: Row, x: Code, update: Code) -> object:
    axis = layer.resolve_axis(row.operands[0])
    start, stop = layer.resolve_bounds(row.operands[0].shape[axis])
    subscript = make_call("slice", start, stop, layer.step) if layer.index is None else start
    return make_call("assign_slice", x, axis, subscript, update)


@EMITTERS.register("gather")
@_in_source_order
def build_gather(layer: indexing.Gather, row: Row, x: Code, indices: Code) -> object:
    axis = layer.resolve_axis(row.operands[0])
    if layer.along:
        return make_call(f"{x}.gather", axis, Code(f"{indices}.long()"))
    return Code(f"{x}[{':, ' * axis}{indices}.long()]")


@EMITTERS.register("expand")
@_in_source_order
def build_expand(layer: Layer, row: Row, x: Code) -> object:
    input_sizes = (None,) * (row.tensor.rank - row.operands[0].rank) + row.operands[0].shape
    sizes = (-1 if size == input_size else size for size, input_size in zip(row.tensor.shape, input_sizes))
    return make_call(f"{x}.expand", *sizes)


@EMITTERS.register("tile")
@_in_source_order
def build_tile(layer: indexing.Tile, row: Row, x: Code) -> object:
    return make_call(f"{x}.repeat", *layer.copies)


@EMITTERS.register("reduce")
@_in_source_order
def build_reduce(layer: Reduce, row: Row, x: Code) -> object:
    axes = layer.resolve_axes(row.operands[0])
    if layer.how in ("prod", "argmax", "argmin") and len(axes) > 1:
        raise UnsupportedExportError(f"{layer.how} over several axes")
    arguments: dict[str, object] = {"dim": collapse_axes(axes), "keepdim": layer.keep_dims or None}
    if layer.how in ("var", "std"):
        arguments["correction"] = layer.correction
    return make_call(f"torch.{_REDUCTIONS.get(layer.how, layer.how)}", x, **arguments)


@EMITTERS.register("pad_axis")
@_in_source_order
def build_pad_axis(layer: PadAxis, row: Row, x: Code) -> object:
    if layer.mode != "zeros":
        raise UnsupportedExportError(f"{layer.mode} padding on an arbitrary axis")
    trailing_count = row.tensor.rank - 1 - layer.resolve_axis(row.operands[0])
    return make_call(
        "F.pad", x, (*(0, 0) * trailing_count, layer.before, layer.after), value=omit_default(layer.value, 0)
    )


@EMITTERS.register("concat")
def emit_concat(layer: Layer, row: Row, others: list[Code]) -> Emission:
    """An operand without a batch axis, such as a class token, is expanded to the batch size."""
    order = get_torch_order(row.tensor)

    def concatenate_operands(x: Code, _: str) -> object:
        operands = list(zip([x, *others], row.operands))
        batched = next((variable for variable, tensor in operands if tensor.batch_axis == 0), None)
        expressions = []
        for variable, tensor in operands:
            code = permute_code(variable, find_permutation(get_torch_order(tensor), order))
            if batched and tensor.batch_axis is None and tensor.shape[0] == row.tensor.shape[0] == 1:
                code = format_expression(
                    make_call(f"{code}.expand", Code(f"len({batched})"), *[-1] * (tensor.rank - 1))
                )
            expressions.append(code)
        return make_call("torch.cat", expressions, dim=order.index(layer.resolve_axis(row.operands[0])))

    return Emission(None, [concatenate_operands])


@EMITTERS.register("constant")
def emit_constant(layer: Constant, row: Row, _: list[Code]) -> Emission:
    is_trainable = omit_default(layer.role in (WEIGHTS, BIASES), True)
    module = make_call("Constant", layer.shape, layer.value or 0.0, trainable=is_trainable)
    return Emission(module, [format_step("{module}.weight")], ["weight"])


@EMITTERS.register("detach")
def emit_detach(layer: Layer, row: Row, _: list[Code]) -> Emission:
    return Emission(None, [call_function("torch.detach")])


@EMITTERS.register("cast")
def emit_cast(layer: movement.Cast, row: Row, _: list[Code]) -> Emission:
    return Emission(None, [format_step(f"{{x}}.to(torch.{layer.to})")])


@EMITTERS.register("roll")
def emit_roll(layer: indexing.Roll, row: Row, _: list[Code]) -> Emission:
    return Emission(None, [call_function("torch.roll", layer.shift, _get_dims(layer, row))])


@EMITTERS.register("flip")
def emit_flip(layer: Layer, row: Row, _: list[Code]) -> Emission:
    return Emission(None, [format_step(f"{{x}}.flip({_get_dims(layer, row)})")])
