"""Applies each layer's rules in execution order, and counts each weight once."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import TYPE_CHECKING, NamedTuple, cast

from cnncalc.ir.index_map import DependenceType, IndexMap
from cnncalc.ir.integers import assume, assume_equal, assume_equal_shapes
from cnncalc.ir.layer import Input, Layer, LayerCall, infer_call
from cnncalc.ir.network import Network, Node, Sharing
from cnncalc.ir.shape import Shape, format_shape
from cnncalc.ir.symbolic import NoFormulaError
from cnncalc.ir.tensor import Tensor, count_bytes
from cnncalc.ir.weights import BIASES, BUFFER, BUFFERS, FROZEN, LITERAL, WEIGHTS, Weight, WeightSpec
from cnncalc.ir.window import Window
from cnncalc.ops.binding import bind_layer
from cnncalc.support.diagnostics import ShapeInferenceError
from cnncalc.support.formatting import format_list
from cnncalc.support.literals import Value, get_nested_shape

if TYPE_CHECKING:
    from cnncalc.ir.symbolic.assumptions import Assumptions


class ParameterCounts(NamedTuple):
    """The element counts of the arrays that a layer uses and no earlier layer does."""

    weights: int = 0
    biases: int = 0
    buffers: int = 0
    frozen: int = 0
    parameter_bytes: int = 0


class Row(NamedTuple):
    """An inferred layer. `tensor` is its output, and `output` is that tensor's shape as reports show it."""

    node: Node
    layer: Layer
    operands: tuple[Tensor, ...]
    tensor: Tensor
    output: Shape
    weight_specs: tuple[WeightSpec, ...]
    macs: int
    parameter_counts: ParameterCounts
    windows: tuple[Window, ...] = ()
    sharing: Sharing | None = None

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def weights(self) -> int:
        return self.parameter_counts.weights

    @property
    def biases(self) -> int:
        return self.parameter_counts.biases

    @property
    def buffers(self) -> int:
        return self.parameter_counts.buffers

    @property
    def params(self) -> int:
        return self.parameter_counts.weights + self.parameter_counts.biases

    @property
    def is_input(self) -> bool:
        return type(self.layer) is Input

    @property
    def input(self) -> Shape:
        """The shape of the first operand as the layer reads it, or of the output if there is no operand."""
        if self.operands:
            return self.layer.get_input_shape(self.operands[0])
        return self.output

    @property
    def sliding_windows(self) -> tuple[Window, ...]:
        """Its windows, if they slide over the input and not over the output."""
        if self.layer.has_sliding_windows:
            return self.windows
        return ()

    @property
    def owner_index(self) -> int | None:
        """The index of the earlier node whose weights it uses."""
        if self.sharing:
            return self.sharing.owner_index
        return None

    @property
    def has_own_biases(self) -> bool:
        return self.sharing is not None and self.sharing.has_own_biases

    @property
    def frozen_roles(self) -> frozenset[str]:
        weights = zip(self.weight_specs, self.node.weights)
        return frozenset(slot.role for slot, weight in weights if weight and weight.status == FROZEN)

    @property
    def preserves_positions(self) -> bool:
        """Whether each spatial position of the output reads only the same position of the first operand."""
        index_maps = {self.get_index_map(0, axis) for axis in self.operands[0].spatial_axes}
        return index_maps == {DependenceType.IDENTITY}

    def get_index_map(self, operand_index: int, axis: int) -> IndexMap:
        return self.layer.get_index_map(LayerCall(self.operands, self.tensor, self.windows), operand_index, axis)

    def format_output(self, layout: str) -> str:
        if self.layer.has_known_output:
            return self.tensor.format_shape(layout)
        return "?"


Rows = list[Row | None]  # by node index; None where the layer could not be inferred
_NO_WEIGHTS = ParameterCounts()


class LayerInference(NamedTuple):
    """What follows from a layer and its operands alone, so that equal layers share it."""

    layer: Layer
    tensor: Tensor
    output: Shape
    weight_specs: tuple[WeightSpec, ...]
    macs: int
    parameter_counts: ParameterCounts  # if its weights are float32, and none is shared or frozen
    windows: tuple[Window, ...]


InferenceCache = dict[tuple[int, tuple[Tensor, ...]], LayerInference]  # by the layer's id and its operands


def infer_layer(layer: Layer, operands: tuple[Tensor, ...]) -> LayerInference:
    """Infer the output, the weight shapes and the MACs of `layer`. Raises ShapeInferenceError."""
    _, tensor, windows = infer_call(layer, operands)
    slots = layer.get_weight_specs(*operands)
    counts = _NO_WEIGHTS
    if slots and not layer.is_literal:
        sizes = {WEIGHTS: 0, BIASES: 0, BUFFERS: 0}
        for role, shape in slots:
            sizes[BUFFERS if layer.is_fixed else role] += prod(shape)
        counts = ParameterCounts(sizes[WEIGHTS], sizes[BIASES], sizes[BUFFERS], 0, 4 * (sizes[WEIGHTS] + sizes[BIASES]))
    macs = layer.count_macs(tensor, *operands) if operands else 0
    return LayerInference(layer, tensor, tensor.display_shape, slots, macs, counts, windows)


def _count_new_weights(
    slots: tuple[WeightSpec, ...], weights: Sequence[Weight | None], counted: set[Hashable]
) -> ParameterCounts:
    """Count the `weights` whose identities are not in `counted`, and add those identities to it."""
    weight_count = bias_count = buffer_count = frozen_count = parameter_bytes = 0
    for slot, weight in zip(slots, weights):
        if weight is None or weight.status == LITERAL or weight.identity in counted:
            continue
        counted.add(weight.identity)
        size = prod(slot.shape) if weight.size is None else weight.size
        if weight.status == BUFFER:
            buffer_count += size
            continue
        if slot.role == BIASES:
            bias_count += size
        else:
            weight_count += size
        if weight.status == FROZEN:
            frozen_count += size
        parameter_bytes += count_bytes(size, weight.dtype) if weight.stored_bytes is None else weight.stored_bytes
    return ParameterCounts(weight_count, bias_count, buffer_count, frozen_count, parameter_bytes)


def check_weights(
    node: Node, outcome: LayerInference, computed_weights: Sequence[Tensor], owner: LayerInference | Row | None
) -> None:
    """Check the shapes in `outcome` against the stored weights and literal values of `node`.

    `computed_weights` are the outputs of `node.fed`, and `owner` is the layer in a spec whose weights it shares.
    """
    slots = outcome.weight_specs
    try:
        for slot, weight in zip(slots, node.weights):
            if weight and weight.size is not None and not assume_equal(weight.size, slot.size):
                message = f"it holds {weight.size:,} {slot.role}, but for this input needs {format_shape(slot.shape)}"
                raise ShapeInferenceError(
                    "weights-mismatch", message, help="use the input size that the model was built for"
                )
        for role, tensor in zip(node.weight_inputs, computed_weights):
            if not assume_equal_shapes(tuple(slot.size for slot in slots if slot.role == role), (tensor.size,)):
                needed = _describe_slots(outcome.layer, slots)
                message = f"its {role} are given as {format_shape(tensor.shape)}, but it needs {needed}"
                raise ShapeInferenceError("weights-mismatch", message, f"{role}_from")
        for role, values in node.values.items():
            _check_values(outcome.layer, role, values, slots)
        if owner:
            _check_sharing(outcome, owner)
    except ShapeInferenceError as error:
        error.output = outcome.tensor
        raise


def _check_sharing(outcome: LayerInference, owner: LayerInference | Row) -> None:
    """Compare the shapes of the first role. Other roles are shared only with it, and their shapes follow from it."""
    slots, owner_slots = (
        tuple(slot for slot in side.weight_specs if slot.role == outcome.weight_specs[0].role)
        for side in (outcome, owner)
    )
    if all(assume_equal_shapes(slot.shape, owner_slot.shape) for slot, owner_slot in zip(slots, owner_slots)):
        return
    owner_name = owner.name if isinstance(owner, Row) else "its owner"
    needed, available = _describe_slots(outcome.layer, slots), _describe_slots(owner.layer, owner_slots)
    message = f"it needs {needed}, but {owner_name} has {available}"
    help = "give both the same fields and input channels"
    raise ShapeInferenceError("share-mismatch", message, "share", candidate_fixes=[{"share": None}], help=help)


def _describe_slots(layer: Layer, slots: tuple[WeightSpec, ...]) -> str:
    if not slots:
        return "no weights"
    prefix = "fixed " if layer.is_fixed else ""
    return format_list(f"{format_shape(slot.shape)} {prefix}{slot.role}" for slot in slots)


def _matches_shape(actual: Shape | None, expected: Shape) -> bool:
    """Leading axes of size 1 may be omitted: a bare matrix is one filter over one channel."""
    return actual is not None and assume_equal_shapes((1,) * (len(expected) - len(actual)) + actual, expected)


def _check_values(layer: Layer, role: str, values: Value, slots: tuple[WeightSpec, ...]) -> None:
    """Check that a spec's literal `values` for `role` have the shapes of the `slots` of that role."""
    expected_shapes = [slot.shape for slot in slots if slot.role == role]
    if not expected_shapes:
        raise ShapeInferenceError("values-shape", f"it has no {role}", role, candidate_fixes=[{role: None}])
    actual_shapes = list(map(get_nested_shape, layer.split_values(role, values)))
    if len(actual_shapes) == len(expected_shapes) and all(map(_matches_shape, actual_shapes, expected_shapes)):
        return
    match get_nested_shape(values):
        case None:
            actual = "rows of unequal length"
        case ():
            actual = "one number"
        case shape:
            actual = f"the shape {format_shape(shape)}"
    expected = format_list(map(format_shape, expected_shapes))
    help = f"give {expected} values, in PyTorch's axis order"
    raise ShapeInferenceError("values-shape", f"{role} have {actual}, but must be {expected}", role, help=help)


class _Inference:
    """One pass over a network."""

    def __init__(self, network: Network, cache: InferenceCache, is_symbolic: bool) -> None:
        self.network, self.cache, self.is_symbolic = network, cache, is_symbolic
        self.sharing = network.find_sharing()
        self.counted: set[Hashable] = set()
        self.rows: Rows = []
        self.tensors: list[Tensor | None] = []
        self.errors: dict[int, ShapeInferenceError] = {}

    def infer_nodes(self) -> None:
        for index, node in enumerate(self.network.nodes):
            row = tensor = None
            needed = tuple(map(self.tensors.__getitem__, node.dependencies))
            if node.layer is not None and None not in needed:
                try:
                    row = self._infer_row(index, node, cast("tuple[Tensor, ...]", needed))
                    tensor = row.tensor
                except (ShapeInferenceError, NoFormulaError) as exception:
                    error = self.errors[index] = _to_layer_error(exception)
                    error.inputs, tensor = needed[: len(node.operands)], error.output
            self.rows.append(row)
            self.tensors.append(tensor)

    def _infer_row(self, index: int, node: Node, needed: tuple[Tensor, ...]) -> Row:
        layer = bind_layer(node, needed)
        if node.weight_inputs or node.formulas:
            operands = needed[: len(node.operands)]
        else:
            operands = needed
        outcome = self.cache.get((id(layer), operands))
        if outcome is None:
            if self.is_symbolic:
                _check_field_minimums(layer)
            outcome = self.cache[id(layer), operands] = infer_layer(layer, operands)
        _, tensor, output, slots, macs, counts, windows = outcome
        sharing = self.sharing.get(index)
        if node.weights or node.values or node.weight_inputs:
            if sharing and self.network.is_spec:
                owner = self.rows[sharing.owner_index]
            else:
                owner = None
            check_weights(node, outcome, needed[len(operands) :], owner)
            counts = _count_new_weights(slots, self.network.get_weights(index), self.counted)
        if node.dtype:
            tensor = tensor._replace(dtype=node.dtype)
        return Row(node, layer, operands, tensor, output, slots, macs, counts, windows, sharing)

    def record_guards(self, assumptions: Assumptions) -> None:
        """Add the guards of a traced model to `assumptions`. The rows end at the first guard that has no formula."""
        from cnncalc.ir.symbolic.guards import relate_guard

        for guard in sorted(self.network.guards, key=lambda guard: max(guard.formulas.nodes)):
            tensors = [tensor for index in guard.formulas.nodes if (tensor := self.tensors[index])]
            if len(tensors) < len(guard.formulas.nodes):
                continue
            try:
                assumptions.guards.append(relate_guard(guard, tensors))
            except NoFormulaError as exception:
                self._truncate_rows(max(guard.formulas.nodes), _to_layer_error(exception))
                return

    def _truncate_rows(self, source_index: int, error: ShapeInferenceError) -> None:
        """Give `error` to the first node that reads the node at `source_index`, and discard the rows from there on."""
        readers = (index for index, node in enumerate(self.network.nodes) if source_index in node.dependencies)
        error_index = next(readers, source_index)
        self.rows[error_index:] = [None] * (len(self.rows) - error_index)
        self.errors = {index: earlier for index, earlier in self.errors.items() if index < error_index}
        self.errors[error_index] = error


def _to_layer_error(exception: ShapeInferenceError | NoFormulaError) -> ShapeInferenceError:
    if isinstance(exception, ShapeInferenceError):
        return exception
    return ShapeInferenceError("no-formula", f"no formula: {exception}", help="give numbers in place of the symbols")


def _check_field_minimums(layer: Layer) -> None:
    for value, minimum in layer.iter_symbolic_values():
        if minimum is not None and not assume(cast(int, value) >= minimum):
            raise ShapeInferenceError("bad-value", f"{value} is below the minimum of {minimum}")


def infer_network(
    network: Network, cache: InferenceCache | None = None, assumptions: Assumptions | None = None
) -> tuple[Rows, dict[int, ShapeInferenceError]]:
    """Return the row of each node, and the errors by node index.

    A layer after an error is skipped, unless the failed layer's output is certain. `cache` is a cache, for networks
    that have layers in common. The conditions on a symbolic network's sizes are recorded in `assumptions`.
    """
    symbol_minimums = network.find_symbol_minimums()
    if not symbol_minimums:
        inference = _Inference(network, {} if cache is None else cache, is_symbolic=False)
        inference.infer_nodes()
        return inference.rows, inference.errors
    from cnncalc.ir.symbolic.assumptions import Assumptions

    assumptions = assumptions or Assumptions(symbol_minimums)
    inference = _Inference(network, {}, is_symbolic=True)
    with assumptions.activate():
        inference.infer_nodes()
        inference.record_guards(assumptions)
    return inference.rows, inference.errors
