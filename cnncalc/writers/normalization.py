"""Rewrites an imported model in the terms that a spec has: sharing between whole layers, and no redundant fields."""

from collections.abc import Hashable

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row, infer_network
from cnncalc.ir.layer import CHECKED_FIELDS, Layer
from cnncalc.ir.network import Node
from cnncalc.ir.weights import BUFFER, BUFFERS, LITERAL, WEIGHTS, Weight, WeightSpec
from cnncalc.ops.constant import Constant, Idle
from cnncalc.ops.contraction import Dense
from cnncalc.ops.factory import make_layer
from cnncalc.support.diagnostics import Diagnostic, SpecError

# These only check what follows from the input, and would prevent resizing the spec.
_REDUNDANT_FIELDS = ("rank", *CHECKED_FIELDS)
_MAX_LITERAL_SIZE = 64
_CONSTANT_ROLES = {LITERAL: "literal", BUFFER: BUFFERS}

type BoundWeights = list[tuple[WeightSpec, Weight]]


def _remove_redundant_fields(row: Row) -> Layer:
    layer = row.layer.replace(**{name: None for name in _REDUNDANT_FIELDS if name in row.layer.fields})
    if not row.operands or layer.axis is None or "axis" in layer.required:
        return layer
    x = row.operands[0]
    if layer.resolve_axes(x) != (x.feature_axis,):
        return layer
    if isinstance(layer, Dense) and x.is_feature_map:
        return layer.replace(axis=None, per_position=True)
    return layer.replace(axis=None)


def _bind_weights(row: Row) -> BoundWeights:
    return [(slot, weight) for slot, weight in zip(row.weight_specs, row.node.weights) if weight]


def _list_identities(weights: BoundWeights, role: str | None = None) -> list[tuple[WeightSpec, Hashable]]:
    return [(slot, weight.identity) for slot, weight in weights if role in (None, slot.role)]


def _has_expressible_statuses(row: Row) -> bool:
    """Return whether `trainable` and `fixed` can express which of the row's weights train."""
    if isinstance(row.layer, Constant | Idle):
        return True
    pairs = {(slot.role, weight.status) for slot, weight in _bind_weights(row) if slot.role != BUFFERS}
    statuses = {status for _, status in pairs}
    if statuses & {BUFFER, LITERAL}:
        return "fixed" in row.layer.fields and not row.node.weight_inputs and statuses == {BUFFER}
    return len(pairs) == len({role for role, _ in pairs})


def _has_expressible_sharing(row: Row, first_users: dict[Hashable, Row]) -> bool:
    """Return whether the row shares nothing, all its weights and biases with one layer, or exactly its weights."""
    weights = _bind_weights(row)
    shared = [(slot, first_users[weight.identity]) for slot, weight in weights if weight.identity in first_users]
    if not shared:
        return True
    if not row.operands or len({id(owner) for _, owner in shared}) > 1:
        return False
    owner_weights = _bind_weights(shared[0][1])
    if _list_identities(weights) == _list_identities(owner_weights):
        return True
    shares_weights_only = all(slot.role == WEIGHTS for slot, _ in shared)
    return shares_weights_only and _list_identities(weights, WEIGHTS) == _list_identities(owner_weights, WEIGHTS)


def _find_extracted_weights(rows: list[Row]) -> set[Hashable]:
    """Return the weights that must become constant inputs of their layers, by iterating to a fixed point."""
    extracted: set[Hashable] = set()
    previous_count = -1
    while len(extracted) > previous_count:
        previous_count = len(extracted)
        first_users: dict[Hashable, Row] = {}
        for row in rows:
            weights = _bind_weights(row)
            identities = [weight.identity for slot, weight in weights if slot.role != BUFFERS or not row.operands]
            is_expressible = _has_expressible_statuses(row) and _has_expressible_sharing(row, first_users)
            if not is_expressible or not extracted.isdisjoint(identities):
                extracted.update(identities)
            for _, weight in weights:
                first_users.setdefault(weight.identity, row)
    return extracted


def _convert_to_tuples(values: list[object] | float) -> object:
    if isinstance(values, list):
        return tuple(map(_convert_to_tuples, values))  # type: ignore[arg-type]
    return float(values)


def _attach_literal_values(node: Node, slot: WeightSpec, weight: Weight) -> Node:
    """A small literal, such as a mean or a standard deviation, is part of what the model computes."""
    is_uniform = isinstance(node.layer, Constant) and node.layer.value is not None
    if weight.status != LITERAL or not weight.load or slot.size > _MAX_LITERAL_SIZE or is_uniform:
        return node
    import numpy as np

    values = np.resize(np.asarray(weight.load(), float), slot.shape)
    if not np.abs(values).max(initial=0) < 1e18:
        return node
    return node._replace(values={WEIGHTS: _convert_to_tuples(values.tolist())})


def _restate_constant(node: Node, slot: WeightSpec, weight: Weight, owner_index: int | None) -> Node:
    """A second constant with the same weight becomes a reshape of the first."""
    if owner_index is not None and weight.status != LITERAL:
        reshape = make_layer("reshape", {"shape": slot.shape, "layout": "plain", "with_batch": True})
        return node._replace(layer=reshape, inputs=(owner_index,), weights=())
    return _attach_literal_values(node._replace(weights=(weight,)), slot, weight)


class _NodeRewriter:
    def __init__(self, report: Report) -> None:
        self.file = report.network.file
        self.extracted = _find_extracted_weights(report.all_rows)
        self.nodes: list[Node] = []
        self.new_indices: list[int] = []
        self.owners: dict[Hashable, int] = {}  # by a weight's identity, the first node of the result that has it
        self.names = {node.name for node in report.network.nodes}

    def add_row(self, row: Row) -> None:
        """Append the row's node, after a constant for each of its extracted weights."""
        node = row.node.renumber_nodes(self.new_indices.__getitem__)
        layer, weights = _remove_redundant_fields(row), _bind_weights(row)
        node = node._replace(layer=layer, formulas=None)
        if weights and not row.operands:
            node = _restate_constant(node, *weights[0], self.owners.get(weights[0][1].identity))
        elif any(weight.identity in self.extracted for _, weight in weights):
            buffers = tuple(
                weight if slot.role == BUFFERS else None for slot, weight in zip(row.weight_specs, node.weights)
            )
            node = node._replace(
                weight_inputs={**node.weight_inputs, **self._extract_weights(row, weights)}, weights=buffers
            )
        if "fixed" in layer.fields and not node.weight_inputs and weights and weights[0][1].status == BUFFER:
            node = node._replace(layer=layer.replace(fixed=True))
        for _, weight in weights:
            self.owners.setdefault(weight.identity, len(self.nodes))
        self.new_indices.append(len(self.nodes))
        self.nodes.append(node)

    def _extract_weights(self, row: Row, weights: BoundWeights) -> dict[str, int]:
        """Return the index of the constant for each role, and append the constants that do not exist yet."""
        sources = {}
        for slot, weight in weights:
            if slot.role == BUFFERS:
                continue
            if slot.role in sources:
                message = f"{row.name}: a spec cannot say that only some of its {slot.role} are shared or frozen"
                help = ("use the model itself",)
                raise SpecError(Diagnostic("unsupported", message, row.node.span, row.name, help, file=self.file))
            if weight.identity not in self.owners:
                name = f"{row.name}.{slot.role}"
                while name in self.names:
                    name += "_"
                role = _CONSTANT_ROLES.get(weight.status, slot.role)
                constant = Node(name, make_layer("constant", {"shape": slot.shape, "role": role}), group=row.node.group)
                self.owners[weight.identity] = len(self.nodes)
                self.nodes.append(_restate_constant(constant, slot, weight, None))
            sources[slot.role] = self.owners[weight.identity]
        return sources


def normalize_for_export(report: Report) -> Report:
    """Return the report of an equivalent network that a spec can express. A spec's report is returned unchanged."""
    network = report.network
    if network.is_spec or not report.ok:
        return report
    rewriter = _NodeRewriter(report)
    for row in report.all_rows:
        rewriter.add_row(row)
    dynamic_names = [node.name for node in network.nodes if node.formulas]
    footnotes = tuple(
        f"The model computes {name} from its input, so this holds only for this size." for name in dynamic_names[:1]
    )
    outputs = tuple(rewriter.new_indices[index] for index in network.outputs)
    network = network._replace(nodes=tuple(rewriter.nodes), outputs=outputs, footnotes=footnotes)
    return Report(network, infer_network(network)[0], report.diagnostics)
