"""Sums of products: the dense layer, matrix products and einsum."""

import re
from math import prod

from cnncalc.ir import fields
from cnncalc.ir.descriptor import field
from cnncalc.ir.index_map import DependenceType, IndexMap
from cnncalc.ir.integers import assume_equal, broadcast_size
from cnncalc.ir.layer import MAX_OPERANDS, Layer, LayerCall
from cnncalc.ir.shape import Shape, format_shape
from cnncalc.ir.symbolic import is_symbolic
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.terms import get_value
from cnncalc.ir.weights import BIASES, WEIGHTS
from cnncalc.ops.activation import FUSED_ACTIVATION
from cnncalc.ops.arithmetic import broadcast_shape, find_batch_axis, get_broadcast_map
from cnncalc.support.diagnostics import ShapeInferenceError
from cnncalc.support.formatting import format_list

# The axes of an ellipsis are named by Greek letters, which an equation cannot contain.
_FIRST_ELLIPSIS_LETTER = 0x3B1


class WeightedSum(Layer):
    """The fields that dense layers and convolutions share."""

    bias: bool = field(fields.FLAG, "add one bias to each output channel", default=True, aliases="use_bias")
    activation: str | None = field(FUSED_ACTIVATION, "applied to the result", default=None)
    fixed: bool = field(fields.FLAG, "its weights and biases are constants, and count as buffers", default=False)

    @property
    def weight_roles(self) -> tuple[str, ...]:
        if self.bias:
            return (WEIGHTS, BIASES)
        return (WEIGHTS,)

    @property
    def is_fixed(self) -> bool:
        return self.fixed

    @property
    def final_activation(self) -> str | None:
        return self.activation


class Dense(WeightedSum):
    """Each output is a weighted sum of all the inputs. On tokens it acts on each token."""

    layer_type = "dense"
    family = "dense"
    category = "dense"

    units: int = field(fields.COUNT, "the number of outputs", aliases="out_features neurons", symbol="M")
    per_position: bool = field(fields.FLAG, "act on the channels at each position of a feature map", default=False)
    in_features: int | None = field(fields.COUNT, "checked if given", default=None)

    def _is_flatten_missing(self, x: Tensor) -> bool:
        if not x.is_feature_map or self.per_position:
            return False
        if self.axis is None:
            return True
        # A framework's layer acts on the last axis, and fails only if that has another size than `in_features`.
        axis = self.resolve_axis(x)
        if self.in_features in (None, x.shape[axis]) or is_symbolic(x.shape[axis]):
            return False
        return axis != x.channel_axis or self.in_features == x.size

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        if self._is_flatten_missing(x):
            return Tensor((x.shape[0], self.units), dtype=x.dtype)
        return x.with_size(self.resolve_axis(x), self.units)

    def check(self, call: LayerCall) -> None:
        x = call.operands[0]
        if self._is_flatten_missing(x):
            candidate_fixes: list[dict[str, object]] = [{"type": "flatten"}, {"type": "global_avg_pool"}]
            if self.axis is None:
                candidate_fixes.append({"per_position": True})
            message = f"its input must be flat, but is {x.describe_shape()} ({x.size:,} values)"
            raise ShapeInferenceError("missing-flatten", message, candidate_fixes=candidate_fixes)
        features = x.shape[self.resolve_axis(x)]
        if self.in_features is not None and not assume_equal(self.in_features, features):
            message = f"in_features is {self.in_features:,}, but it receives {features:,} values"
            if len(x.display_shape) > 1:
                message += f", the last axis of {format_shape(x.shape[1:])}"
            raise ShapeInferenceError(
                "features-mismatch", message, "in_features", candidate_fixes=[{"in_features": features}]
            )

    def _count_features(self, x: Tensor) -> int:
        """Return the number of inputs: `in_features` if they are symbolic, since the two must be equal."""
        features = x.shape[self.resolve_axis(x)]
        if self.in_features and is_symbolic(get_value(features)):
            return self.in_features
        return features

    def get_weight_shapes(self, x: Tensor, /, *others: Tensor) -> tuple[Shape, ...]:
        return (self.units, self._count_features(x)), (self.units,)

    def count_macs(self, output: Tensor, x: Tensor, /, *others: Tensor) -> int:
        return self._count_features(x) * prod(output.display_shape)

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        if axis == self.resolve_axis(call.operands[0]):
            return DependenceType.GLOBAL
        return DependenceType.IDENTITY


class Product(Layer):
    """A product of tensors, none of which need be a weight."""

    family = "dense"


class Matmul(Product):
    """The matrix product of two inputs, over their last two axes. Earlier axes broadcast."""

    layer_type = "matmul"
    operand_counts = (2, 2)

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        (y,) = others
        sizes = f"{{0}} is {format_shape(x.shape)} and {{1}} is {format_shape(y.shape)}"
        if min(x.rank, y.rank) < 2:
            raise ShapeInferenceError("matmul-mismatch", f"{sizes}, but each needs two axes or more", operands=(0, 1))
        if not assume_equal(x.shape[-1], y.shape[-2]):
            message = f"{sizes}: {x.shape[-1]:,} columns do not match {y.shape[-2]:,} rows"
            help = "the first operand's last size must equal the second operand's next-to-last size"
            if x.shape[-1] == y.shape[-1]:
                help = "transpose the last two axes of the second operand"
            raise ShapeInferenceError("matmul-mismatch", message, "from", operands=(0, 1), help=help)
        leading_shape = broadcast_shape([x.shape[:-2], y.shape[:-2]])
        if leading_shape is None:
            message = f"{sizes}: the sizes before their last two, such as the heads, disagree"
            raise ShapeInferenceError("matmul-mismatch", message, "from", operands=(0, 1))
        shape = (*leading_shape, x.shape[-2], y.shape[-1])
        return Tensor(shape, None, find_batch_axis((x, y), len(shape)), x.dtype)

    def guess_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        return Tensor((*x.shape[:-1], *others[0].shape[-1:]), None, x.batch_axis, x.dtype)

    def count_macs(self, output: Tensor, x: Tensor, /, *others: Tensor) -> int:
        return prod(output.display_shape) * x.shape[-1]

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        x = call.operands[operand_index]
        if axis == x.rank - 1 - operand_index:
            return DependenceType.GLOBAL
        if operand_index and axis == x.rank - 1:
            # In attention, a key's position becomes a column of the scores, and is not the result's position.
            return DependenceType.AT_MOST_GLOBAL
        return get_broadcast_map(x.shape[axis], call.output.shape[axis - x.rank])


def parse_subscripts(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Return one letter for each axis of each operand of `equation`, whose `ranks` are given, and of its result."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    ellipsis_ranks = [rank - len(term.replace("...", "")) for rank, term in zip(ranks, terms)]
    matches_ranks = len(terms) == len(ranks) and all(
        rank == 0 or (rank > 0 and "..." in term) for rank, term in zip(ellipsis_ranks, terms)
    )
    is_well_formed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in (*terms, result))
    result_letters = result.replace("...", "")
    is_result_valid = set(result_letters) <= set(left) and len(set(result_letters)) == len(result_letters)
    if not (matches_ranks and is_well_formed and is_result_valid):
        message = (
            f"`{equation}` does not name the axes of its inputs, which have {format_list(ranks)} with the batch axis"
        )
        raise ShapeInferenceError("matmul-mismatch", message, "equation")
    ellipsis = "".join(chr(_FIRST_ELLIPSIS_LETTER + index) for index in range(max(ellipsis_ranks)))
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    terms = [term.replace("...", ellipsis[len(ellipsis) - rank :]) for term, rank in zip(terms, ellipsis_ranks)]
    return terms, result.replace("...", ellipsis)


class Einsum(Product):
    """Sums of products over named axes, the batch axis among them. Inputs are taken two at a time, from the left."""

    layer_type = "einsum"
    operand_counts = (1, MAX_OPERANDS)

    equation: str = field(fields.TEXT, "as in numpy, such as `bij,bjk->bik`")

    def compute_output(self, x: Tensor, /, *others: Tensor) -> Tensor:
        operands = (x, *others)
        terms, result = parse_subscripts(self.equation, [operand.rank for operand in operands])
        sizes: dict[str, int] = {}
        batch_letters = []
        for term, operand in zip(terms, operands):
            for letter, size in zip(term, operand.shape):
                common_size = broadcast_size(sizes.get(letter, 1), size)
                if common_size is None:
                    message = f"in `{self.equation}`, {letter} is both {sizes[letter]:,} and {size:,}"
                    raise ShapeInferenceError("matmul-mismatch", message, "equation")
                sizes[letter] = common_size
            if operand.batch_axis is not None:
                batch_letters.append(term[operand.batch_axis])
        batch_axis = None
        if batch_letters and batch_letters[0] in result:
            batch_axis = result.index(batch_letters[0])
        return Tensor(tuple(sizes[letter] for letter in result), None, batch_axis, x.dtype)

    def count_macs(self, output: Tensor, x: Tensor, /, *others: Tensor) -> int:
        """Count each pairwise product that sums over an axis. One that does not is only an elementwise product."""
        operands = (x, *others)
        terms, result = parse_subscripts(self.equation, [operand.rank for operand in operands])
        operand_sizes = [
            {letter: size for letter, size in zip(term, operand.shape) if size != 1}
            for term, operand in zip(terms, operands)
        ]
        counts, left = [], operand_sizes[0]
        for next_index, right in enumerate(operand_sizes[1:], 2):
            needed_letters = set(result).union(*operand_sizes[next_index:])
            summed_sizes = [size for letter, size in left.items() if letter in right and letter not in needed_letters]
            left = {letter: size for letter, size in (left | right).items() if letter in needed_letters}
            if summed_sizes:
                counts.append(prod([*left.values(), *summed_sizes]))
        return sum(counts)

    def get_index_map(self, call: LayerCall, operand_index: int, axis: int) -> IndexMap:
        return DependenceType.UNKNOWN
