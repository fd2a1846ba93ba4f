"""The precision in which `torch.autocast` runs each layer. The lists are those of ATen/autocast_mode.h."""

from enum import Enum

from cnncalc.ir.layer import Layer
from cnncalc.ops.activation import Math, NormalizingActivation, Power, Prelu, Softplus
from cnncalc.ops.arithmetic import Pow
from cnncalc.ops.attention import AttentionLayer
from cnncalc.ops.contraction import Product, WeightedSum
from cnncalc.ops.movement import Cast
from cnncalc.ops.norm import BatchNorm, GroupNorm, InstanceNorm, LayerNorm
from cnncalc.ops.recurrent import SequenceLayer
from cnncalc.ops.reduce import Reduce
from cnncalc.ops.resize import Upsample
from cnncalc.targets.cuda.step_call import find_rule


class Precision(Enum):
    HALF = "the operands are cast to half precision"
    FULL = "the operands are cast to full precision"
    FULL_OUTPUT = "the kernel reads half precision and writes full precision"
    FIRST_INPUT = "the output has the type of the first input, whatever the type of the weights"
    WIDEST_OPERAND = "type promotion"


_CPU_PRECISIONS: dict[type[Layer], Precision] = {
    **dict.fromkeys((WeightedSum, Product, AttentionLayer, SequenceLayer, Prelu), Precision.HALF),
    **dict.fromkeys((BatchNorm, InstanceNorm, LayerNorm, GroupNorm), Precision.FIRST_INPUT),
    Cast: Precision.FULL_OUTPUT,
}
_CUDA_PRECISIONS: dict[type[Layer], Precision] = {
    **_CPU_PRECISIONS,
    **dict.fromkeys((LayerNorm, GroupNorm, Softplus, Power, Pow, Upsample), Precision.FULL),
    NormalizingActivation: Precision.FULL_OUTPUT,
}
# By `Math.function` and by `Reduce.how`.
_CUDA_FUNCTION_PRECISIONS = {
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "reciprocal", "rsqrt", "tan", "logsumexp"), Precision.FULL),
    **dict.fromkeys(("sum", "prod", "norm"), Precision.FULL_OUTPUT),
}


def get_precision(layer: Layer, is_cuda: bool) -> Precision:
    """Return the precision of `layer` under autocast, on CUDA or else on the CPU."""
    if not is_cuda:
        return find_rule(_CPU_PRECISIONS, layer) or Precision.WIDEST_OPERAND
    if isinstance(layer, Math):
        return _CUDA_FUNCTION_PRECISIONS.get(layer.function, Precision.WIDEST_OPERAND)
    if isinstance(layer, Reduce):
        return _CUDA_FUNCTION_PRECISIONS.get(layer.how, Precision.WIDEST_OPERAND)
    return find_rule(_CUDA_PRECISIONS, layer) or Precision.WIDEST_OPERAND
