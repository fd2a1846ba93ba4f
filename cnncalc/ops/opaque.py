"""What is known about an operation that no other layer type expresses."""

from cnncalc.ir import fields
from cnncalc.ir.descriptor import field
from cnncalc.ir.index_map import DependenceType, IndexMap
from cnncalc.ir.layer import MAX_OPERANDS, Layer, LayerCall
from cnncalc.ir.shape import Shape
from cnncalc.ir.tensor import Tensor


class Opaque(Layer):
    """An operation known only by its result. Unless its MACs are given, totals are lower bounds."""

    layer_type = "opaque"
    operand_counts = (1, MAX_OPERANDS)

    function: str = field(fields.TEXT, "its name")
    arguments: str = field(fields.TEXT, "its non-tensor arguments, which `diff` compares", default="")
    shape: Shape | None = field(
        fields.FULL_SHAPE, "the result's shape, with its batch axis; the first input's if not given", default=None
    )
    work: int | None = field(fields.NATURAL, "its MACs, if they are known", default=None, aliases="macs")
    pointwise: bool = field(fields.FLAG, "each element depends on its own position alone", default=False)
    holds: str | None = field(fields.DTYPE, "the result's dtype; the input's if not given", default=None)
    hides_weights: bool = field(fields.FLAG, "it may hold parameters that are not counted", default=False)
    ends: bool = field(fields.FLAG, "its result is not known, so the table ends with it", default=False)

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        shape = x.shape if self.shape is None else self.shape
        dtype = self.holds or x.dtype
        if len(shape) == x.rank:
            return Tensor(shape, x.channel_axis, x.batch_axis, dtype)
        return Tensor(shape, None, 0 if shape and x.batch_axis is not None else None, dtype)

    @property
    def has_known_output(self) -> bool:
        return not self.ends

    @property
    def may_hide_weights(self) -> bool:
        return self.hides_weights

    def count_macs(self, output: Tensor, x: Tensor, /, *others: Tensor) -> int:
        return self.work or 0

    @property
    def is_uncounted(self) -> bool:
        return self.work is None

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        if self.pointwise and call.operands[operand_index].shape == call.output.shape:
            return DependenceType.IDENTITY
        return DependenceType.UNKNOWN
