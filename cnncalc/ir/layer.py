"""The interface of a layer type: its fields, output, weights, MACs and index map."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

from cnncalc.ir import fields
from cnncalc.ir.descriptor import Descriptor, field
from cnncalc.ir.index_map import DependenceType, IndexMap
from cnncalc.ir.shape import Shape
from cnncalc.ir.symbolic import Symbolic, iter_symbolic
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import BUFFER, BUFFERS, LITERAL, TRAINED, WeightSpec
from cnncalc.ir.window import Window
from cnncalc.support import limits
from cnncalc.support.diagnostics import ShapeInferenceError
from cnncalc.support.formatting import format_count
from cnncalc.support.literals import Value

MAX_OPERANDS = limits.LAYERS
# A layer only checks these fields against its input, so each has one valid value.
CHECKED_FIELDS = ("in_features", "in_channels", "num_features")


def declare_axis_field(doc: str = "the axis; the channels if not given") -> Any:
    return field(fields.AXES, doc, default=None, aliases="dim axes dims")


class LayerCall(NamedTuple):
    """The result of a layer's shape rule, with the operands that it was applied to."""

    operands: tuple[Tensor, ...]
    output: Tensor
    windows: tuple[Window, ...] = ()  # by spatial axis, for a convolution or a pool


class Layer(Descriptor):
    """The base class of the layer types in `ops`. In each rule, `x` is the first operand.

    The `others` are the further inputs, followed by the layer that this one is `like`.
    """

    layer_type: ClassVar[str]
    family: ClassVar[str] = "other"  # for the reference's index, and for colours
    category: ClassVar[str] = ""  # its category where layers are counted, as in "13 conv layers"; empty if it is not
    operand_counts: ClassVar[tuple[int, int]] = (1, 1)  # the minimum and the maximum
    can_run_in_place: ClassVar[bool] = False  # at inference, its output can overwrite its input
    is_pointwise: ClassVar[bool] = False  # each element keeps its position
    is_data_movement: ClassVar[bool] = False  # it only rearranges elements, so tables of models hide it
    has_sliding_windows: ClassVar[bool] = False  # its windows slide over the input, and not over the output

    rank: int | None = field(fields.NATURAL, "the input's number of spatial axes", default=None, is_listed=False)
    axis: int | tuple[int, ...] | None = field(
        fields.AXES, "the axis that holds the channels", default=None, aliases="dim", is_listed=False
    )

    def iter_symbolic_values(self) -> Iterator[tuple[Symbolic, int | None]]:
        """Yield each symbolic number in the fields, with the smallest value that its field allows."""
        for name, value in vars(self).items():
            for number in iter_symbolic(value):
                yield number, self.fields[name].type.symbol_minimum

    # The output.

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        """Return the output tensor. Raises ShapeInferenceError if the operands do not determine one."""
        return x

    def apply(self, *operands: Tensor) -> LayerCall:
        """Return the output together with the windows that gave it."""
        return LayerCall(operands, self.compute_output(*operands))

    def check(self, call: LayerCall) -> None:
        """Raise the errors that leave the output certain, so that later layers can still be inferred."""

    def guess_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        """Return a likely output after an error, so that a reader can trace the rest of a model."""
        return x

    def find_runtime_error(self, x: Tensor) -> ShapeInferenceError | None:
        """Return the error that PyTorch raises for `x`, although the shapes and counts are defined."""
        return None

    @property
    def has_known_output(self) -> bool:
        return True

    @property
    def final_activation(self) -> str | None:
        """The layer type of the activation that was last applied to its output."""
        return None

    # The weights.

    @property
    def weight_roles(self) -> tuple[str, ...]:
        """The role of each array that it holds. They do not depend on the operands."""
        return ()

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        """Return a shape for each of `weight_roles`, in PyTorch's axis order. Further shapes are ignored."""
        return ()

    def get_weight_specs(self, *operands: Tensor) -> tuple[WeightSpec, ...]:
        roles = self.weight_roles
        if roles:
            return tuple(map(WeightSpec, roles, self.get_weight_shapes(*operands)))
        return ()

    def split_values(self, role: str, values: Value) -> tuple[Value, ...]:
        """Split a spec's `weights` or `biases` into one nested tuple for each array of `role`."""
        return (values,)

    def get_weight_status(self, role: str) -> str:
        """Return the status of its arrays of `role`, unless they are frozen."""
        if self.is_literal:
            return LITERAL
        if role == BUFFERS or self.is_fixed:
            return BUFFER
        return TRAINED

    @property
    def is_fixed(self) -> bool:
        """Whether all its arrays count as buffers, whatever their role."""
        return False

    @property
    def is_literal(self) -> bool:
        """Whether its array is a constant of the code, which counts as nothing."""
        return False

    @property
    def may_hide_weights(self) -> bool:
        return False

    # The cost.

    def count_macs(self, output: Tensor, x: Tensor, /, *others: Tensor) -> int:
        return 0

    def count_intermediate_elements(self, x: Tensor, /, *others: Tensor) -> int:
        """Return the number of intermediate elements that are live between its operands and its output."""
        return 0

    @property
    def is_uncounted(self) -> bool:
        """Whether it may do work that `macs` omits."""
        return False

    def is_depthwise(self, shape: Shape) -> bool:
        """Return whether it is a convolution that filters each channel of the input `shape` separately."""
        return False

    # The index map.

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        """Return how the output depends on the positions along `axis` of the operand at `operand_index`."""
        return DependenceType.IDENTITY

    def get_output_axis(self, x: Tensor, output: Tensor, axis: int) -> int:
        """Return the axis of `output` that corresponds to `axis` of the operand `x`."""
        return axis + output.rank - x.rank

    # The axes of the first operand.

    def get_input_shape(self, x: Tensor) -> Shape:
        """Return the shape of `x` as this layer reads it, which is how reports show it."""
        return x.display_shape

    def resolve_axes(self, x: Tensor) -> tuple[int, ...]:
        """Return the non-negative axes that the field `axis` names, or the feature axis of `x` if it is None."""
        if not isinstance(self.axis, tuple):
            return (self.resolve_axis(x),)
        axes = tuple([axis % x.rank for axis in self.axis if -x.rank <= axis < x.rank])
        if len(set(axes)) < len(self.axis):
            raise _create_axis_error(self, x)
        return axes

    def resolve_axis(self, x: Tensor) -> int:
        """Return the only axis of `resolve_axes(x)`."""
        axis, rank = self.axis, len(x.shape)
        if axis is None:
            return x.feature_axis
        if isinstance(axis, tuple):
            if len(axes := self.resolve_axes(x)) != 1:
                message = f"axis names {len(axes)} axes, but {self.layer_type} acts on one"
                raise ShapeInferenceError("bad-value", message, "axis", candidate_fixes=[{"axis": None}])
            return axes[0]
        if not -rank <= axis < rank:
            raise _create_axis_error(self, x)
        return axis % rank


def _create_axis_error(layer: Layer, x: Tensor) -> ShapeInferenceError:
    message = f"axis={layer.axis} is invalid for an input of {x.describe_shape()}, which has axes 0 to {x.rank - 1}"
    help = "count the batch axis as 0, and name each axis once"
    return ShapeInferenceError("rank-mismatch", message, "axis", candidate_fixes=[{"axis": None}], help=help)


class Leaf(Layer):
    """A layer without operands."""

    operand_counts = (0, 0)

    def compute_output(self, *operands: Tensor) -> Tensor:
        raise NotImplementedError


class Input(Leaf):
    layer_type = "input"
    family = "input"

    tensor_type: Tensor = field(fields.TARGET_SHAPE, "its shape and type")

    def compute_output(self, *operands: Tensor) -> Tensor:
        return self.tensor_type


def _check_rank(layer: Layer, x: Tensor) -> None:
    # BatchNorm1d and similar layers also take a flat input.
    if layer.rank == x.rank - 2 or (layer.can_run_in_place and layer.rank == 1 and x.rank == 2):
        return
    if layer.rank:
        expected = format_count(layer.rank, "spatial axis", "spatial axes")
    else:
        expected = "a flat input"
    message = f"this layer expects {expected}, but its input is {x.describe_shape()}"
    help = f"check the input's shape, or use the {layer.layer_type.replace('_', ' ')} for that many axes"
    raise ShapeInferenceError("rank-mismatch", message, "type", help=help)


def infer_call(layer: Layer, operands: tuple[Tensor, ...]) -> LayerCall:
    """Apply the shape rule and the checks of `layer`. An error from a check has its `output` set."""
    if layer.rank is not None and operands:
        _check_rank(layer, operands[0])
    call = layer.apply(*operands)
    for size in call.output.shape:
        if isinstance(size, int) and size > limits.INTEGER:
            raise ShapeInferenceError(
                "limit", f"an output size exceeds the limit of {limits.INTEGER:,}", help="use smaller sizes"
            )
    try:
        layer.check(call)
    except ShapeInferenceError as error:
        error.output = call.output
        raise
    return call


def infer_output(layer: Layer, operands: tuple[Tensor, ...]) -> Tensor:
    """Return the output of `layer`. Raises ShapeInferenceError."""
    return infer_call(layer, operands).output
