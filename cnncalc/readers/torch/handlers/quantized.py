"""Quantized operators. Shapes, counts and dtypes are exact; `run` refuses them, since it does not round."""

from functools import partial

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Builder, Operand, Result
from cnncalc.readers.torch.handlers.types import DTypeName, Handler
from cnncalc.support.registry import Registry

HANDLERS: Registry[Handler] = Registry()
QUANTIZATION = "quantization"


@HANDLERS.register("quantize_per_tensor")
def add_quantize(builder: Builder, input: Operand, scale: object, zero_point: object, dtype: DTypeName) -> Operand:
    builder.refuse_values(QUANTIZATION)
    return array_ops.cast(builder, input, str(dtype))


@HANDLERS.register("fake_quantize_per_tensor_affine")
def add_fake_quantize(
    builder: Builder, input: Operand, scale: object, zero_point: object, quant_min: int, quant_max: int
) -> Result:
    return builder.add_opaque("fake_quantize", [input], None, input.dtype, work=0, pointwise=True)


@HANDLERS.register("dequantize")
def add_dequantize(builder: Builder, input: Operand) -> Operand:
    return array_ops.cast(builder, input, "float32")


def _add_binary(
    layer_type: str, has_relu: bool, builder: Builder, qa: Operand, qb: Operand, scale: float, zero_point: int
) -> Result:
    builder.refuse_values(QUANTIZATION)
    result = array_ops.add_elementwise(builder, layer_type, qa, qb)
    if has_relu:
        return builder.add("relu", result)
    return result


def _add_scalar_binary(layer_type: str, builder: Builder, qa: Operand, b: float) -> Result:
    builder.refuse_values(QUANTIZATION)
    if layer_type == "add":
        return builder.add("rescale", qa, offset=b)
    return builder.add("rescale", qa, scale=b)


for _name in ("add", "mul"):
    HANDLERS[f"quantized.{_name}"] = partial(_add_binary, _name, False)
    HANDLERS[f"quantized.{_name}_relu"] = partial(_add_binary, _name, True)
    HANDLERS[f"quantized.{_name}_scalar"] = partial(_add_scalar_binary, _name)


@HANDLERS.register("quantized.cat")
def add_concat(
    builder: Builder, qx: tuple[Operand, ...], dim: int, scale: float | None, zero_point: int | None
) -> Operand:
    builder.refuse_values(QUANTIZATION)
    return array_ops.concat(builder, qx, dim)
