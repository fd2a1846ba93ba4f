"""The differences between two networks, layer by layer, whatever their sources."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from cnncalc.analysis.diff.alignment import AlignmentItem, IndexPair, align_sequences
from cnncalc.analysis.diff.constants import ConstantOperands, compare_constant_operands, compare_fixed_values
from cnncalc.analysis.diff.element_order import has_other_order, trace_rearrangement
from cnncalc.analysis.diff.fields import Edits, Settings, compare_settings, get_settings
from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.network import SPEC
from cnncalc.ops.arithmetic import Add, Average, Maximum, Minimum, Mul
from cnncalc.ops.constant import Idle
from cnncalc.ops.indexing import Flip, Roll, Slice

ADDED, REMOVED, CHANGED, AFFECTED, SAME = "added", "removed", "changed", "affected", "same"
_COMMUTATIVE_LAYERS = (Add, Mul, Average, Maximum, Minimum)
_CONSTANT_SOURCE = -1


class Change(NamedTuple):
    status: str
    before: Row | None
    after: Row | None
    edits: Mapping[str, tuple[Any, Any]] = {}

    @property
    def row(self) -> Row:
        row = self.after or self.before
        assert row is not None
        return row


def _is_notation(row: Row, origins: set[str]) -> bool:
    """Return whether `row` only reflects how a model is written: a reshape or, across frameworks, a slice too."""
    if origins == {SPEC} or not row.layer.is_data_movement:
        return False
    return len(origins) > 1 or not isinstance(row.layer, Slice | Roll | Flip)


class _Side:
    """One of the two networks. A node's `key` identifies it, and its counterpart, in both."""

    def __init__(self, report: Report, origins: set[str]) -> None:
        self.network, self.rows = report.network, report.all_rows
        self.constants = ConstantOperands(report)
        self.compared_indices = [
            index
            for index, row in enumerate(self.rows)
            if not row.is_input
            and (row.params or (self.constants.depends_on_input[index] and not _is_notation(row, origins)))
        ]
        cache: dict[Hashable, Settings] = {}
        self.settings: dict[int, Settings] = {}
        for index in self.compared_indices:
            row = self.rows[index]
            cache_key = id(row.layer), row.operands, row.parameter_counts, row.node.unsupported_settings
            if cache_key not in cache:
                cache[cache_key] = get_settings(row)
            self.settings[index] = cache[cache_key]
        self.keys: Mapping[int, int] = {}
        # For each node, the key of the shared node that its values come from, or None if several could be.
        self.source_keys: list[int | None] = []

    def list_alignment_items(self, settings_ids: dict[Hashable, int]) -> list[AlignmentItem]:
        """Equal settings get the same integer, in `settings_ids`, which is cheap to compare."""
        items = []
        for index in self.compared_indices:
            settings_id = settings_ids.setdefault(tuple(self.settings[index].items()), len(settings_ids))
            items.append(AlignmentItem(self.rows[index].layer.layer_type, settings_id, self.rows[index].name))
        return items

    @cached_property
    def _consumers(self) -> dict[int, list[int]]:
        consumers = defaultdict(list)
        for index, node in enumerate(self.network.nodes):
            for source in node.value_sources:
                consumers[source].append(index)
        return consumers

    def fuse_activation(self, index: int, activation: object, unpaired_indices: set[int]) -> None:
        """Give node `index` the field `activation`, if its only consumer is that activation, with default fields.

        The consumer must be in `unpaired_indices`, and is removed from them.
        """
        if not activation or self.settings[index].get("activation") or index in self.network.outputs:
            return
        match self._consumers[index]:
            case [consumer] if consumer in unpaired_indices:
                layer = self.rows[consumer].layer
                if layer.layer_type == activation and not layer.get_non_default_fields():
                    self.settings[index] = {**self.settings[index], "activation": activation}
                    unpaired_indices.remove(consumer)

    def trace_sources(self, keys: Mapping[int, int]) -> None:
        """Record the `keys` of the shared nodes, and follow every other node back to one of those."""
        self.keys = keys
        for index, node in enumerate(self.network.nodes):
            sources = {self.source_keys[source] for source in node.inputs} - {_CONSTANT_SOURCE}
            if index in keys and not isinstance(node.layer, Idle):
                self.source_keys.append(keys[index])
            elif len(sources) > 1:  # an added or removed merge
                self.source_keys.append(None)
            else:
                self.source_keys.append(next(iter(sources), _CONSTANT_SOURCE))

    def get_names(self, indices: Sequence[int]) -> tuple[str, ...]:
        return tuple(self.rows[index].name for index in indices)

    def get_output_positions(self, index: int, positions: Sequence[int]) -> tuple[int, ...]:
        """Return those of the output `positions`, counted from 1, whose values come from node `index`."""
        outputs, key = self.network.outputs, self.keys[index]
        in_range = [position for position in positions if position < len(outputs)]
        return tuple(position + 1 for position in in_range if self.source_keys[outputs[position]] == key)

    def describe_sharing(self, row: Row) -> str | None:
        if row.owner_index is None:
            return None
        owner_name = self.rows[row.owner_index].name
        if row.has_own_biases:
            return f"{owner_name} (weights only)"
        return owner_name


def _is_rewired(
    old: _Side, new: _Side, old_indices: Sequence[int], new_indices: Sequence[int], is_ordered: bool
) -> bool:
    """Return whether two lists of operands certainly come from different nodes."""
    if len(old_indices) != len(new_indices):
        return True
    old_keys = [old.source_keys[index] for index in old_indices]
    new_keys = [new.source_keys[index] for index in new_indices]
    if is_ordered:
        return any(None not in keys and keys[0] != keys[1] for keys in zip(old_keys, new_keys))
    if None in old_keys or None in new_keys:
        return False
    return sorted(map(str, old_keys)) != sorted(map(str, new_keys))


def _compare_wiring(old: _Side, new: _Side, before: Row, after: Row) -> Edits:
    """Compare the layer's operands, the nodes that compute its weights, and the layer whose weights it shares."""
    edits: Edits = {}
    is_ordered = not isinstance(after.layer, _COMMUTATIVE_LAYERS)
    if _is_rewired(old, new, before.node.value_sources, after.node.value_sources, is_ordered):
        edits["from"] = old.get_names(before.node.value_sources), new.get_names(after.node.value_sources)
    old_like, new_like = before.node.like, after.node.like
    if old_like is not None and new_like is not None and _is_rewired(old, new, [old_like], [new_like], True):
        edits["like"] = old.rows[old_like].name, new.rows[new_like].name
    old_owner, new_owner = before.owner_index, after.owner_index
    if old_owner is None or new_owner is None:
        has_other_owner = old_owner != new_owner
    else:
        has_other_owner = old.keys.get(old_owner) != new.keys.get(new_owner)
    if has_other_owner or (new_owner is not None and before.has_own_biases != after.has_own_biases):
        edits["share"] = old.describe_sharing(before), new.describe_sharing(after)
    return edits


def _compare_element_order(old: _Side, new: _Side, before: Row, after: Row) -> Edits:
    """Compare the transposes that a model applies to the layer's operands, where those have the same source."""
    for old_index, new_index in zip(before.node.inputs, after.node.inputs):
        old_path = trace_rearrangement(old.rows, old_index, old.settings)
        new_path = trace_rearrangement(new.rows, new_index, new.settings)
        old_shapes = old.rows[old_path.source_index].tensor.shape, old.rows[old_index].tensor.shape
        new_shapes = new.rows[new_path.source_index].tensor.shape, new.rows[new_index].tensor.shape
        has_same_source = old.keys.get(old_path.source_index, _CONSTANT_SOURCE) == new.keys.get(new_path.source_index)
        if has_same_source and old_shapes == new_shapes and has_other_order(old_path, new_path, old_shapes[0]):
            old_orders, new_orders = (tuple(order for _, order in path.transposes) for path in (old_path, new_path))
            return {"transposes": (old_orders or None, new_orders or None)}
    return {}


def _get_effects(row: Row) -> tuple[object, ...]:
    return row.input, row.output, row.params, row.macs


def _find_changed_outputs(old: _Side, new: _Side) -> list[int]:
    """Return the positions in `outputs` that only one network has, or that come from different nodes."""
    old_outputs, new_outputs = old.network.outputs, new.network.outputs
    return [
        position
        for position in range(max(len(old_outputs), len(new_outputs)))
        if _is_rewired(old, new, old_outputs[position : position + 1], new_outputs[position : position + 1], True)
    ]


def _compare_layers(old: _Side, new: _Side, old_index: int, new_index: int, changed_outputs: Sequence[int]) -> Change:
    """Compare two aligned layers: their settings, wiring, fixed values and positions among the outputs."""
    before, after = old.rows[old_index], new.rows[new_index]
    edits = compare_settings(before, after, old.settings[old_index], new.settings[new_index])
    if not isinstance(after.layer, Idle):  # a reader attaches unused parameters to any convenient node
        edits |= _compare_wiring(old, new, before, after)
    if before.weight_specs == after.weight_specs:
        edits |= compare_fixed_values(before, after, old.network.is_spec and new.network.is_spec)
    if old.network.origin == new.network.origin:
        edits |= _compare_element_order(old, new, before, after)
        edits |= compare_constant_operands(
            old.constants.describe_operands(before), new.constants.describe_operands(after)
        )
    old_positions = old.get_output_positions(old_index, changed_outputs)
    new_positions = new.get_output_positions(new_index, changed_outputs)
    if old_positions != new_positions:
        edits["outputs"] = old_positions or None, new_positions or None
    if edits:
        return Change(CHANGED, before, after, edits)
    if _get_effects(before) != _get_effects(after):
        return Change(AFFECTED, before, after)
    return Change(SAME, before, after)


def _align_nodes(old: _Side, new: _Side) -> list[IndexPair]:
    """Return the alignment of the compared layers, as node indices."""
    settings_ids: dict[Hashable, int] = {}
    pairs = align_sequences(old.list_alignment_items(settings_ids), new.list_alignment_items(settings_ids))
    old_indices: dict[int | None, int] = dict(enumerate(old.compared_indices))
    new_indices: dict[int | None, int] = dict(enumerate(new.compared_indices))
    return [(old_indices.get(left), new_indices.get(right)) for left, right in pairs]


def _fuse_activations(old: _Side, new: _Side, pairs: Sequence[IndexPair]) -> list[IndexPair]:
    """Return `pairs` without each activation layer that the other network has as a field of the preceding layer."""
    removed = {left for left, right in pairs if left is not None and right is None}
    added = {right for left, right in pairs if left is None and right is not None}
    for left, right in pairs:
        if left is not None and right is not None:
            old.fuse_activation(left, new.settings[right].get("activation"), removed)
            new.fuse_activation(right, old.settings[left].get("activation"), added)
    return [(left, right) for left, right in pairs if None not in (left, right) or left in removed or right in added]


def _pair_inputs(old: _Side, new: _Side) -> dict[int, int]:
    """Pair the input nodes by position."""
    count = min(len(old.network.input_tensors), len(new.network.input_tensors))
    return {index: index for index in range(count)}


def find_changes(before: Report, after: Report) -> list[Change]:
    """Return a Change for each layer of either network, in running order. Layers are aligned by structure."""
    origins = {before.network.origin, after.network.origin}
    old, new = _Side(before, origins), _Side(after, origins)
    pairs = _fuse_activations(old, new, _align_nodes(old, new))
    counterparts = _pair_inputs(old, new) | {left: right for left, right in pairs if left and right}
    old.trace_sources(counterparts)
    new.trace_sources({index: index for index in counterparts.values()})
    changed_outputs = _find_changed_outputs(old, new)
    changes = []
    for old_index, new_index in pairs:
        if old_index is not None and new_index is not None:
            changes.append(_compare_layers(old, new, old_index, new_index, changed_outputs))
        elif old_index is not None:
            changes.append(Change(REMOVED, old.rows[old_index], None))
        elif new_index is not None:
            changes.append(Change(ADDED, None, new.rows[new_index]))
    return changes
