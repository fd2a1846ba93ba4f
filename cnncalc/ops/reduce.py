"""Reductions over any axes."""

from cnncalc.ir import fields
from cnncalc.ir.descriptor import field
from cnncalc.ir.index_map import DependenceType, IndexMap
from cnncalc.ir.layer import Layer, LayerCall, declare_axis_field
from cnncalc.ir.tensor import Tensor

_REDUCTIONS = ("mean", "sum", "max", "min", "prod", "var", "std", "norm", "logsumexp", "argmax", "argmin")


class Reduce(Layer):
    """One value from all the elements along some axes."""

    layer_type = "reduce"
    family = "pool"

    how: str = field(
        fields.create_choice_type(*_REDUCTIONS), "the reduction; `norm` is the Euclidean one", default="mean"
    )
    axis: int | tuple[int, ...] | None = declare_axis_field("the axes; the channels if not given")
    keep_dims: bool = field(fields.FLAG, "keep the axes, at size 1", default=False, aliases="keepdim")
    correction: int = field(fields.NATURAL, "subtracted from the divisor of `var` and `std`", default=0)

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        axes = self.resolve_axes(x)
        if self.how.startswith("arg"):
            x = x._replace(dtype="int64")
        if self.keep_dims:
            return x.with_shape(tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)]))
        return x.remove_axes(axes)

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        if axis in self.resolve_axes(call.operands[0]):
            return DependenceType.GLOBAL
        return DependenceType.IDENTITY

    def get_output_axis(self, x: Tensor, output: Tensor, axis: int) -> int:
        if self.keep_dims:
            return axis
        return axis - sum(reduced_axis < axis for reduced_axis in self.resolve_axes(x))
