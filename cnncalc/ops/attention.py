"""Attention, and the layers that create its tokens."""

from math import prod
from typing import NamedTuple

from cnncalc.ir import fields
from cnncalc.ir.descriptor import field
from cnncalc.ir.index_map import DependenceType, IndexMap, LookupMap, create_placement_map
from cnncalc.ir.integers import assume_equal
from cnncalc.ir.layer import Layer, LayerCall
from cnncalc.ir.shape import Shape, format_shape
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import BIASES, WEIGHTS
from cnncalc.ops.arithmetic import broadcast_shape
from cnncalc.ops.spatial import SpatialLayer, check_divides
from cnncalc.support.diagnostics import ShapeInferenceError
from cnncalc.support.formatting import format_count
from cnncalc.support.literals import Value

_PROJECTION_COUNT = 4  # of the queries, the keys, the values and the output


class Heads(NamedTuple):
    head_count: int
    query_count: int
    key_count: int

    def __str__(self) -> str:
        if self.query_count == self.key_count:
            tokens = f"{self.query_count:,}"
        else:
            tokens = f"{self.query_count:,}×{self.key_count:,}"
        return f"{format_count(self.head_count, 'head')}, {tokens} tokens"


def _check_tokens(x: Tensor) -> None:
    if x.rank != 3 or x.channel_axis == 1:
        message = f"this layer needs tokens, but its input is {x.describe_shape()}"
        candidate_fixes = [{"type": "tokens"}] if x.is_feature_map else []
        help = "`tokens`, `patch_embedding` and `embedding` give tokens"
        raise ShapeInferenceError("rank-mismatch", message, candidate_fixes=candidate_fixes, help=help)


def _check_value_count(key_count: int, value_count: int) -> None:
    if not assume_equal(key_count, value_count):
        message = f"{{0}} gives {key_count:,} keys but {{1}} gives {value_count:,} values"
        raise ShapeInferenceError("attention-mismatch", message, "from", operands=(1, 2))


class Tokens(SpatialLayer):
    """One token for each position of a feature map, with the channels as its features."""

    layer_type = "tokens"
    family = "token"
    can_run_in_place = is_data_movement = True

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        channels, *sizes = self.get_input_shape(x)
        return Tensor((x.shape[0], prod(sizes), channels), dtype=x.dtype)

    def get_spatial_map(self, call: LayerCall, spatial_axis: int) -> IndexMap:
        return DependenceType.SCATTERED

    def get_output_axis(self, x: Tensor, output: Tensor, axis: int) -> int:
        if axis == self.resolve_axis(x):
            return 2
        return min(axis, 1)


class ClassToken(Layer):
    """Puts trained tokens in front of the others."""

    layer_type = "class_token"
    family = "token"

    count: int = field(fields.COUNT, "the number of trained tokens", default=1)

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        _check_tokens(x)
        return Tensor((x.shape[0], x.shape[1] + self.count, x.shape[2]), dtype=x.dtype)

    @property
    def weight_roles(self) -> tuple[str, ...]:
        return (WEIGHTS,)

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        return ((self.count, x.shape[2]),)

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        if axis != 1:
            return DependenceType.IDENTITY
        return create_placement_map(self.count, call.output.shape[1])


class Positions(Layer):
    """Adds a trained vector to the token at each position."""

    layer_type = "positions"
    family = "token"
    can_run_in_place = is_pointwise = True

    tokens: int | None = field(fields.COUNT, "the number of positions; checked if given", default=None)

    def check(self, call: LayerCall) -> None:
        x = call.operands[0]
        _check_tokens(x)
        if self.tokens is not None and not assume_equal(self.tokens, x.shape[1]):
            message = f"the position embedding is for {self.tokens:,} tokens, but it receives {x.shape[1]:,}"
            raise ShapeInferenceError("positions-mismatch", message, "tokens", candidate_fixes=[{"tokens": x.shape[1]}])

    @property
    def weight_roles(self) -> tuple[str, ...]:
        return (WEIGHTS,)

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        return ((self.tokens or x.shape[1], x.shape[2]),)


class AttentionLayer(Layer):
    family = "attention"
    category = "attention"

    causal: bool = field(fields.FLAG, "a query attends to no later key", default=False, aliases="is_causal")
    dropout: float = field(fields.RATE, "the fraction of scores dropped in training", default=0.0)

    def count_heads(self, x: Tensor, /, *others: Tensor) -> Heads:
        raise NotImplementedError


class Attention(AttentionLayer):
    """Multi-head attention, with its four projections. Its inputs are the queries, then the keys, then the values;
    each that is left out is the one before it. A feature map's positions count as tokens.
    """

    layer_type = "attention"
    operand_counts = (1, 3)

    heads: int = field(fields.COUNT, "the number of heads", aliases="num_heads nhead")
    head_size: int | None = field(
        fields.COUNT,
        "each head's features; the input's divided by `heads` if not given",
        default=None,
        aliases="key_dim",
    )
    value_size: int | None = field(
        fields.COUNT, "each head's value features; `head_size` if not given", default=None, aliases="value_dim"
    )
    units: int | None = field(fields.COUNT, "the output's features; the input's if not given", default=None)
    bias: bool = field(fields.FLAG, "give the projections biases", default=True, aliases="use_bias")
    in_features: int | None = field(fields.COUNT, "checked if given", default=None, aliases="embed_dim")

    def _count_features(self, x: Tensor) -> int:
        return x.shape[self.resolve_axis(x)]

    def _count_tokens(self, x: Tensor) -> int:
        return prod([size for axis, size in enumerate(x.shape) if axis not in (0, self.resolve_axis(x))])

    def _get_projected_widths(self, x: Tensor) -> tuple[int, int]:
        """Return the features of the projected queries and keys, and those of the projected values."""
        if self.head_size:
            key_width = self.heads * self.head_size
        else:
            key_width = self._count_features(x)
        if self.value_size:
            value_width = self.heads * self.value_size
        else:
            value_width = key_width
        return key_width, value_width

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        for operand in (x, *others):
            if operand.rank < 3:
                _check_tokens(operand)
        return x.with_size(self.resolve_axis(x), self.units or self._count_features(x))

    def check(self, call: LayerCall) -> None:
        queries, keys, values = _complete_operands(*call.operands)
        features = self._count_features(queries)
        if self.in_features is not None and not assume_equal(self.in_features, features):
            message = f"in_features is {self.in_features:,}, but each token has {features:,} features"
            raise ShapeInferenceError(
                "features-mismatch", message, "in_features", candidate_fixes=[{"in_features": features}]
            )
        if self.head_size is None:
            check_divides("heads", self.heads, features=features)
        _check_value_count(self._count_tokens(keys), self._count_tokens(values))

    @property
    def weight_roles(self) -> tuple[str, ...]:
        weight_roles = (WEIGHTS,) * _PROJECTION_COUNT
        if self.bias:
            return weight_roles + (BIASES,) * _PROJECTION_COUNT
        return weight_roles

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        key_width, value_width = self._get_projected_widths(x)
        input_widths = [self._count_features(operand) for operand in _complete_operands(x, *others)]
        shapes = [*zip((key_width, key_width, value_width), input_widths), (self.units or input_widths[0], value_width)]
        return (*shapes, *[shape[:1] for shape in shapes])

    def split_values(self, role: str, values: Value) -> tuple[Value, ...]:
        if isinstance(values, tuple):
            return values
        return (values,)

    def count_macs(self, output: Tensor, x: Tensor, /, *others: Tensor) -> int:
        token_counts = [self._count_tokens(operand) for operand in (*_complete_operands(x, *others), x)]
        projection_macs = sum(
            [count * slot.size for count, slot in zip(token_counts, self.get_weight_specs(x, *others))]
        )
        sample_macs = projection_macs + token_counts[0] * token_counts[1] * sum(self._get_projected_widths(x))
        if x.shape[0] == 1:
            return sample_macs
        return sample_macs * x.shape[0]

    def count_intermediate_elements(self, x: Tensor, /, *others: Tensor) -> int:
        heads = self.count_heads(x, *others)
        return x.shape[0] * (heads.query_count + heads.key_count) * sum(self._get_projected_widths(x))

    def count_heads(self, x: Tensor, /, *others: Tensor) -> Heads:
        queries, keys, _ = _complete_operands(x, *others)
        return Heads(self.heads, self._count_tokens(queries), self._count_tokens(keys))

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        if axis == 0:
            return DependenceType.IDENTITY
        if self.causal or (operand_index == 0 and len(call.operands) > 1):
            return DependenceType.AT_MOST_GLOBAL
        return DependenceType.GLOBAL


def _complete_operands(queries: Tensor, *others: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the queries, keys and values. Each that is not given is the one before it."""
    operands = (queries, *others)
    return queries, operands[:2][-1], operands[-1]


class DotAttention(AttentionLayer):
    """softmax(queries × keys) × values, with no projections. Its inputs are those three, each with its heads before its
    tokens and features, and then a mask if there is one.
    """

    layer_type = "dot_attention"
    operand_counts = (3, 4)

    scale: float | None = field(fields.REAL, "the scores' factor; 1 / sqrt(features) if not given", default=None)

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        """Return one vector of values for each query. The axes before the tokens, such as the heads, broadcast."""
        keys, values, *masks = others
        for index, operand in enumerate((x, keys, values)):
            if operand.rank < 2:
                raise ShapeInferenceError(
                    "attention-mismatch", "{0} has no axes for tokens and features", operands=(index, index)
                )
        if not assume_equal(x.shape[-1], keys.shape[-1]):
            message = (
                f"each query from {{0}} has {x.shape[-1]:,} features but each key from {{1}} has {keys.shape[-1]:,}"
            )
            raise ShapeInferenceError("attention-mismatch", message, "from", operands=(0, 1))
        _check_value_count(keys.shape[-2], values.shape[-2])
        # Several heads of queries may share one head of keys.
        is_grouped = min(x.rank, keys.rank) > 3 and x.shape[-3] % keys.shape[-3] == 0
        key_shapes = [(*operand.shape[:-3], 1) if is_grouped else operand.shape[:-2] for operand in (keys, values)]
        leading_shape = broadcast_shape([x.shape[:-2], *key_shapes])
        if leading_shape is None:
            message = f"{{0}} is {format_shape(x.shape)} but {{1}} is {format_shape(keys.shape)}: their heads disagree"
            raise ShapeInferenceError("attention-mismatch", message, "from", operands=(0, 1))
        score_shape = (*leading_shape, x.shape[-2], keys.shape[-2])
        if masks and broadcast_shape([score_shape, masks[0].shape]) is None:
            message = (
                f"the mask from {{0}} is {format_shape(masks[0].shape)}, but the scores are {format_shape(score_shape)}"
            )
            raise ShapeInferenceError("attention-mismatch", message, "from", operands=(3, 3))
        return Tensor((*leading_shape, x.shape[-2], values.shape[-1]), None, 0, x.dtype)

    def count_macs(self, output: Tensor, x: Tensor, /, *others: Tensor) -> int:
        return prod(output.display_shape[:-1]) * others[0].shape[-2] * (x.shape[-1] + output.shape[-1])

    def count_heads(self, x: Tensor, /, *others: Tensor) -> Heads:
        return Heads(x.shape[-3] if x.rank > 3 else 1, x.shape[-2], others[0].shape[-2])

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        x = call.operands[operand_index]
        if axis >= x.rank - 2:
            return DependenceType.AT_MOST_GLOBAL
        group_size = call.output.shape[axis - x.rank] // x.shape[axis]
        if group_size == 1:
            return DependenceType.IDENTITY
        return LookupMap(lambda head: (head // group_size,), DependenceType.IDENTITY)
