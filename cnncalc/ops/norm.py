"""Normalizations, and other layers that scale or shift each channel."""

from math import prod

from cnncalc.ir import fields
from cnncalc.ir.descriptor import field
from cnncalc.ir.index_map import DependenceType, IndexMap, LookupMap, create_group_map
from cnncalc.ir.integers import assume_equal
from cnncalc.ir.layer import Layer, LayerCall, declare_axis_field
from cnncalc.ir.shape import Shape
from cnncalc.ir.tensor import Tensor, is_float
from cnncalc.ir.weights import BIASES, BUFFERS, WEIGHTS
from cnncalc.ops.spatial import check_channels, check_divides
from cnncalc.support.diagnostics import ShapeInferenceError
from cnncalc.support.formatting import format_count


class PerChannel(Layer):
    """A layer whose arrays have one element for each channel."""

    family = "norm"
    can_run_in_place = is_pointwise = True

    num_features: int | None = field(
        fields.COUNT, "checked if given", default=None, aliases="num_channels in_channels normalized_shape"
    )

    def get_vector_shape(self, x: Tensor) -> Shape:
        return tuple([x.shape[axis] for axis in sorted(self.resolve_axes(x))])

    def check(self, call: LayerCall) -> None:
        check_channels(self.num_features, prod(self.get_vector_shape(call.operands[0])), "num_features")

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        return (self.get_vector_shape(x),) * len(self.weight_roles)


class Norm(PerChannel):
    affine: bool = field(fields.FLAG, "train a weight and a bias", default=True, aliases="elementwise_affine")
    scale: bool = field(fields.FLAG, "false leaves out the weight", default=True)
    center: bool = field(fields.FLAG, "false leaves out the bias", default=True, aliases="bias")
    eps: float = field(fields.NON_NEGATIVE, "added to the variance", default=1e-5, aliases="epsilon")

    @property
    def has_statistics(self) -> bool:
        """Whether it uses a stored mean and variance, and not those of its input."""
        return False

    @property
    def weight_roles(self) -> tuple[str, ...]:
        roles = []
        if self.affine and self.scale:
            roles.append(WEIGHTS)
        if self.affine and self.center:
            roles.append(BIASES)
        if self.has_statistics:
            roles += [BUFFERS, BUFFERS]
        return tuple(roles)

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        if self.has_statistics or axis in self.resolve_axes(call.operands[0]):
            return DependenceType.IDENTITY
        return DependenceType.STATISTICS


class BatchNorm(Norm):
    """Normalizes each channel by its running mean and variance, which are buffers."""

    layer_type = "batch_norm"

    running_stats: bool = field(
        fields.FLAG, "false uses the input's own statistics", default=True, aliases="track_running_stats"
    )

    @property
    def has_statistics(self) -> bool:
        return self.running_stats


class LayerNorm(Norm):
    """Normalizes over the channels, at each position."""

    layer_type = "layer_norm"

    axis: int | tuple[int, ...] | None = declare_axis_field("the axes to normalize over; the channels if not given")

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        if axis in self.resolve_axes(call.operands[0]):
            return DependenceType.STATISTICS
        return DependenceType.IDENTITY


class RmsNorm(LayerNorm):
    """Divides by the root mean square over the channels, at each position."""

    layer_type = "rms_norm"

    center: bool = field(fields.FLAG, "true adds a bias", default=False, aliases="bias")
    eps: float = field(fields.NON_NEGATIVE, "added to the mean square", default=1e-6, aliases="epsilon")


class GroupNorm(Norm):
    """Normalizes over each group of channels and all positions."""

    layer_type = "group_norm"

    groups: int = field(fields.COUNT, "the number of groups", aliases="num_groups", symbol="g")

    def check(self, call: LayerCall) -> None:
        super().check(call)
        x = call.operands[0]
        check_divides("groups", self.groups, channels=x.shape[self.resolve_axis(x)])

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        x = call.operands[0]
        if axis != self.resolve_axis(x):
            return DependenceType.STATISTICS
        group_size = x.shape[axis] // self.groups
        return create_group_map(group_size, group_size, DependenceType.STATISTICS)


class InstanceNorm(Norm):
    """Normalizes each channel over all positions."""

    layer_type = "instance_norm"

    affine: bool = field(fields.FLAG, "train a weight and a bias", default=False)
    running_stats: bool = field(
        fields.FLAG, "true uses running statistics, as buffers", default=False, aliases="track_running_stats"
    )

    @property
    def has_statistics(self) -> bool:
        return self.running_stats

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        if x.rank < 3:
            message = f"this layer needs a feature map, but its input is {x.describe_shape()}"
            raise ShapeInferenceError("rank-mismatch", message, help="move it before the layer that flattens")
        return x

    def find_runtime_error(self, x: Tensor) -> ShapeInferenceError | None:
        if self.running_stats or x.size != x.shape[0] * x.shape[self.resolve_axis(x)]:
            return None
        message = "it normalizes over positions, but its input has only one, so PyTorch raises an error"
        return ShapeInferenceError("one-cell", message, axis=0, help="use a larger input, or `group_norm`")


class Lrn(Layer):
    """Divides by (k + alpha × the mean square of `size` neighbouring channels) to the power beta."""

    layer_type = "lrn"
    family = "norm"
    can_run_in_place = is_pointwise = True

    size: int = field(fields.COUNT, "the number of neighbouring channels", default=5)
    alpha: float = field(fields.POSITIVE, "the factor", default=1e-4)
    beta: float = field(fields.POSITIVE, "the power", default=0.75)
    k: float = field(fields.POSITIVE, "the offset", default=1.0)

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        x = call.operands[0]
        if axis != self.resolve_axis(x):
            return DependenceType.IDENTITY

        def get_neighbours(channel: int) -> range:
            start = channel - self.size // 2
            return range(max(start, 0), min(start + self.size, x.shape[axis]))

        return LookupMap(get_neighbours, DependenceType.IDENTITY)


class Scale(PerChannel):
    """Multiplies each channel by a trained weight."""

    layer_type = "scale"

    @property
    def weight_roles(self) -> tuple[str, ...]:
        return (WEIGHTS,)


class Bias(PerChannel):
    """Adds a trained bias to each channel."""

    layer_type = "bias"

    @property
    def weight_roles(self) -> tuple[str, ...]:
        return (BIASES,)


class Standardize(PerChannel):
    """Keras's Normalization: its buffers are a mean and a variance for each channel, and one count."""

    layer_type = "standardize"

    per_channel: bool = field(fields.FLAG, "false has one mean and variance for all, as `axis: null`", default=True)

    @property
    def weight_roles(self) -> tuple[str, ...]:
        return BUFFERS, BUFFERS, BUFFERS

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        shape = self.get_vector_shape(x) if self.per_channel else (1,)
        return shape, shape, (1,)


class Rescale(Layer):
    """scale × x + offset, with fixed numbers."""

    layer_type = "rescale"
    family = "norm"
    can_run_in_place = is_pointwise = True

    scale: float | tuple[float, ...] = field(fields.REALS, "the factor", default=1.0)
    offset: float | tuple[float, ...] = field(fields.REALS, "added afterwards", default=0.0)

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        if is_float(x.dtype):
            return x
        return x._replace(dtype="float32")

    def check(self, call: LayerCall) -> None:
        x = call.operands[0]
        for name, numbers in (("scale", self.scale), ("offset", self.offset)):
            if isinstance(numbers, tuple) and not assume_equal(len(numbers), channels := x.shape[self.resolve_axis(x)]):
                message = f"{name} has {len(numbers)} values, but the input has {format_count(channels, 'channel')}"
                raise ShapeInferenceError("channels-mismatch", message, name, candidate_fixes=[{name: numbers[0]}])
