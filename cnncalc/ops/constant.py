"""Layers that consist of little more than their weights."""

from cnncalc.ir import fields
from cnncalc.ir.descriptor import field
from cnncalc.ir.layer import Layer, Leaf
from cnncalc.ir.shape import Shape
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import BIASES, BUFFERS, WEIGHTS


class Constant(Leaf):
    """An array that does not depend on the input. It reads no layer, and no batch axis is added to its shape."""

    layer_type = "constant"

    shape: Shape = field(fields.FULL_SHAPE, "its shape", default=())
    role: str = field(
        fields.create_choice_type(WEIGHTS, BIASES, BUFFERS, "literal"),
        "what it counts as; a literal counts as nothing",
        default=WEIGHTS,
    )
    value: float | None = field(fields.ANY_REAL, "the one value that fills it", default=None)
    holds: str = field(fields.DTYPE, "its dtype", default="float32")

    def compute_output(self, *operands: Tensor) -> Tensor:
        return Tensor(self.shape, None, None, self.holds)

    @property
    def weight_roles(self) -> tuple[str, ...]:
        return (WEIGHTS if self.is_literal else self.role,)

    def get_weight_shapes(self, *operands: Tensor) -> tuple[Shape, ...]:
        return (self.shape,)

    @property
    def is_literal(self) -> bool:
        return self.role == "literal"


class Embedding(Layer):
    """Looks up a trained vector for each integer in its input."""

    layer_type = "embedding"
    family = "token"
    category = "embedding"

    entries: int = field(fields.COUNT, "the number of vectors", aliases="num_embeddings input_dim vocabulary")
    units: int = field(fields.COUNT, "the length of each vector", aliases="embedding_dim output_dim")

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        return Tensor((*x.shape, self.units), None, x.batch_axis)

    @property
    def weight_roles(self) -> tuple[str, ...]:
        return (WEIGHTS,)

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        return ((self.entries, self.units),)

    def get_output_axis(self, x: Tensor, output: Tensor, axis: int) -> int:
        return axis


class Idle(Layer):
    """Passes its input on, and holds parameters that inference never uses, such as an auxiliary head's."""

    layer_type = "idle"
    can_run_in_place = is_pointwise = True

    count: int = field(fields.NATURAL, "the number of parameters, which count as weights")
    buffers: int = field(fields.NATURAL, "the number of buffer elements", default=0)

    @property
    def weight_roles(self) -> tuple[str, ...]:
        return tuple(role for role, count in ((WEIGHTS, self.count), (BUFFERS, self.buffers)) if count)

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        return tuple((count,) for count in (self.count, self.buffers) if count)
