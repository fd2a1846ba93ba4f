"""Expands a spec's entries, blocks and repeats into one flat graph."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cnncalc.ir import fields
from cnncalc.ir.layer import Input, Layer
from cnncalc.ir.network import Expectation, Group, Node, SourceCall, create_subgroup, describe_block_uses
from cnncalc.ir.weights import BIASES, WEIGHTS
from cnncalc.ops.spec_weights import Weights, create_weights, share_weights
from cnncalc.readers.signatures.signature import Signature
from cnncalc.readers.spec.budgets import read_expect, read_ignore
from cnncalc.readers.spec.entries import Block, Entry
from cnncalc.readers.spec.expressions import Variables, resolve_name
from cnncalc.readers.spec.keys import INPUT_KEYS, LAYER_KEYS
from cnncalc.readers.spec.resolver import INDEX_PATTERN, EntryResolver, bind_repeat_index, is_enabled, read_repeat_count
from cnncalc.readers.spec.scopes import CascadingError, NameTable, NodeIndices, Scope, attach_scope, read_explicit_name
from cnncalc.readers.spec.stages import Stage
from cnncalc.readers.spec.tree import CallMap, Item, Scalar
from cnncalc.readers.spec.values import (
    create_layer,
    create_value_type,
    infer_fields_from_weights,
    read_array,
    read_value,
)
from cnncalc.support import limits, literals
from cnncalc.support.diagnostics import Diagnostic, Span, SpecError, make_error
from cnncalc.support.formatting import format_count
from cnncalc.support.literals import InvalidValueError, Value

if TYPE_CHECKING:
    from cnncalc.readers.spec.block_cache import BlockCache

_ROLES = (WEIGHTS, BIASES)
# An entry without any of these, in a scope without `trainable` or `ignore`, needs only a node's basic fields.
_NODE_OPTION_KEYS = frozenset({*LAYER_KEYS, "share", "like", "trainable", "ignore"})


def _parse_frozen_roles(trainable: Value) -> frozenset[str]:
    if trainable in _ROLES:
        return frozenset(_ROLES) - {trainable}
    if literals.parse_boolean(trainable):
        return frozenset()
    return frozenset(_ROLES)


_FROZEN_ROLES = create_value_type("true, false, weights or biases", _parse_frozen_roles, "false")


class Instance:
    """One repetition of an entry."""

    __slots__ = ("entry", "group", "has_explicit_name", "name", "scope", "variables")

    def __init__(
        self, entry: Entry, scope: Scope, variables: Variables, name: str, group: Group | None, has_explicit_name: bool
    ) -> None:
        self.entry = entry
        self.scope = scope
        self.variables = variables
        self.name = name
        self.group = group
        self.has_explicit_name = has_explicit_name

    def create_node(self, layer: Layer, inputs: NodeIndices, weights: Weights, spans: dict[str, Item]) -> Node:
        inputs, span = _check_input_count(self.entry, layer, inputs), self.entry.span
        return Node(self.name, layer, inputs, self.group, self.has_explicit_name, span, weights, spans=spans)

    def read_frozen_roles(self) -> frozenset[str]:
        if "trainable" not in self.entry.keys:
            return self.scope.frozen_roles
        roles: frozenset[str] = read_value("trainable", self.entry.keys["trainable"], self.variables, _FROZEN_ROLES)
        return self.scope.frozen_roles | roles

    def read_ignored_codes(self) -> frozenset[str]:
        if "ignore" not in self.entry.keys:
            return self.scope.ignored_codes
        return self.scope.ignored_codes | read_ignore(self.entry.keys["ignore"])


class GraphExpander:
    """Adds a node for each layer. An entry with an error gets a node without a layer, and the rest is still read.

    `unknown_values` has the value of each field that is written `?`, or is None where `?` is an error.
    """

    def __init__(
        self,
        inputs: list[Node],
        resolver: EntryResolver,
        layout: str,
        unknown_values: Mapping[str, Value] | None,
        block_cache: BlockCache | None,
    ) -> None:
        self.nodes = list(inputs)
        self.resolver = resolver
        self.layout = layout
        self.unknown_values = unknown_values
        self.block_cache = block_cache
        self.names = NameTable(self.nodes, resolver.variables)
        self.unknown_names: dict[Item, str] = {}
        self.errors: list[Diagnostic] = []
        self.expectations: list[Expectation] = []
        self._reported_errors: set[tuple[str, Span | None]] = set()
        self._share_count = 0

    def add_entries(self, items: list[Item], scope: Scope) -> None:
        """Add `items` in order. Their explicit names are collected first, so that automatic names avoid them."""
        entries: list[Entry | Stage | SpecError] = []
        for item in items:
            try:
                entry = self.resolver.resolve_entry(item, scope.variables, scope.block)
            except SpecError as spec_error:
                entries.append(spec_error)
                continue
            entries.append(entry)
            if type(entry) is Entry and type(name := entry.keys.get("name")) is Scalar:
                scope.explicit_names.add(name.text)
        for item, resolved in zip(items, entries):
            try:
                if type(resolved) is Entry:
                    self._add_entry(resolved, scope)
                elif isinstance(resolved, Stage):
                    self._add_stage(resolved, scope)
                elif isinstance(resolved, SpecError):
                    raise resolved
            except (SpecError, CascadingError) as entry_error:
                self._add_invalid_entry(item, scope, entry_error.diagnostics)

    def _add_stage(self, stage: Stage, scope: Scope) -> None:
        outer_group = scope.group
        scope.group = create_subgroup(scope.prefix + stage.name, stage.group_type, outer_group)
        self.add_entries(stage.layers, scope)
        scope.group = outer_group

    def _add_invalid_entry(self, item: Item, scope: Scope, diagnostics: tuple[Diagnostic, ...]) -> None:
        name = scope.prefix + self.names.name_invalid_entry(item, scope)
        for diagnostic in diagnostics:
            key = diagnostic.code, diagnostic.span
            if key not in self._reported_errors and len(self.errors) < limits.REPORTED_ERRORS:
                self._reported_errors.add(key)
                self.errors.append(
                    diagnostic._replace(
                        span=diagnostic.span or item, layer=name, notes=describe_block_uses(scope.group)
                    )
                )
        self.nodes.append(Node(name, None, scope.previous, scope.group, span=item))
        scope.previous = (len(self.nodes) - 1,)

    def _add_entry(self, entry: Entry, scope: Scope) -> None:
        """Add all repetitions of `entry`, name them, and make their outputs the scope's `prev`."""
        keys, target, first_index = entry.keys, entry.target, len(self.nodes)
        variables, count, label, inputs = scope.variables, 1, None, scope.previous
        if len(keys) > ("type" in keys):
            count, variables = read_repeat_count(entry, variables), bind_repeat_index(entry, variables, 0)
            label = read_explicit_name(entry, variables)
            if "from" in keys:
                inputs = self.names.find_nodes(keys["from"], scope, variables)
            if count == 1 and not is_enabled(entry, variables):
                count = 0
        type_name = target.name if isinstance(target, Block) else target.layer_class.layer_type
        has_explicit_name = label is not None
        if label is not None:
            self.names.check_unused(scope.prefix + label, entry)
        elif count:
            label = self.names.create_name(type_name, scope)
        name, outputs = scope.prefix + (label or type_name), inputs
        instance = Instance(entry, scope, variables, name, scope.group, has_explicit_name)
        if count == 1:
            outputs = self._add_instance(instance, inputs)
        elif count > 1:
            outputs = self._add_repetitions(instance, inputs, count, type_name)
        if len(outputs) > 1 and len(self.nodes) == first_index:
            # A disabled merge passes on the previous layer if that is one of its inputs, and else its first input.
            outputs = scope.previous if set(scope.previous) <= set(outputs) else outputs[:1]
        scope.previous = outputs
        if label is not None and not (count > 1 and _has_indexed_name(entry)):
            self.names.bind_name(name, outputs, first_index)
        if "expect" in keys:
            node_range = range(first_index, len(self.nodes))
            self.expectations += read_expect(keys["expect"], variables, self.layout, name, node_range, outputs[0])

    def _add_repetitions(self, first: Instance, inputs: NodeIndices, count: int, type_name: str) -> NodeIndices:
        """Chain `count` instances. A merge takes the last one's output in place of `prev`, or of its first input."""
        entry, scope, previous = first.entry, first.scope, first.scope.previous
        label = first.name.removeprefix(scope.prefix)
        group = Group(first.name, label, type_name, scope.group, entry.span, first.has_explicit_name, count)
        has_indexed_name = _has_indexed_name(entry)
        for index in range(count):
            variables, first_index = bind_repeat_index(entry, scope.variables, index), len(self.nodes)
            if index and "from" in entry.keys:
                listed_inputs = self.names.find_nodes(entry.keys["from"], scope, variables)
                if len(listed_inputs) > 1:
                    inputs = (
                        listed_inputs if scope.previous[0] in listed_inputs else (*scope.previous, *listed_inputs[1:])
                    )
            name = f"{first.name}[{index}]"
            if has_indexed_name:
                name = f"{scope.prefix}{read_explicit_name(entry, variables)}"
            self.names.check_unused(name, entry)
            if is_enabled(entry, variables):
                inputs = self._add_instance(
                    Instance(entry, scope, variables, name, group, first.has_explicit_name), inputs
                )
            if len(self.nodes) > first_index or len(inputs) == 1:
                scope.previous = inputs
            self.names.bind_name(name, inputs, first_index)
        if len(inputs) > 1:
            scope.previous = previous
        return inputs

    def _add_instance(self, instance: Instance, inputs: NodeIndices) -> NodeIndices:
        """Add one layer or one block, and return its outputs."""
        entry, scope = instance.entry, instance.scope
        target, keys = entry.target, entry.keys
        if isinstance(target, Block):
            return self._add_block(instance, target, inputs)
        spans = entry.fields | keys if keys else entry.fields
        has_options = scope.frozen_roles or scope.ignored_codes or not _NODE_OPTION_KEYS.isdisjoint(spans)
        if entry.settings:
            self._check_input_settings(entry)
        if has_options or self.unknown_values is not None:
            node = self._create_node_with_options(instance, target, inputs, spans)
        else:
            layer = create_layer(entry, target, instance.variables, self.layout)
            node = instance.create_node(layer, inputs, create_weights(instance.name, layer), spans)
        if type(entry.span) is CallMap and target.framework:
            node = node._replace(source_call=target.create_source_call())
        self.nodes.append(node)
        return (len(self.nodes) - 1,)

    def _check_input_settings(self, entry: Entry) -> None:
        if len(self.nodes) > self.names.input_count:
            for key in INPUT_KEYS & entry.settings.keys():
                raise make_error(
                    "unknown-field", "only the first layer can give the input", entry.settings[key], "remove it"
                )

    def _create_node_with_options(
        self, instance: Instance, signature: Signature, inputs: NodeIndices, spans: dict[str, Item]
    ) -> Node:
        """Create a node with the keys that concern its weights, its dtypes, `like` and its warnings."""
        entry, scope, variables, name = instance.entry, instance.scope, instance.variables, instance.name
        keys = entry.keys

        def find_node(item: Item) -> int:
            return self.names.find_nodes(item, scope, variables)[0]

        def read_dtype(key: str) -> str:
            if key in keys:
                return str(read_value(key, keys[key], variables, fields.DTYPE))
            return ""

        frozen_roles, ignored_codes = instance.read_frozen_roles(), instance.read_ignored_codes()
        share_item = keys.get("share") or keys.get("share_weights")
        owner = self._find_owner(share_item, scope, variables) if share_item else None
        values = {role: read_array(role, keys[role], variables) for role in _ROLES if role in keys}
        if owner and owner.layer and type(owner.layer) is signature.layer_class and not entry.fields:
            layer = owner.layer
        else:
            overrides = self._infer_fields(entry, signature, values) | self._choose_unknowns(entry, name)
            layer = create_layer(entry, signature, variables, self.layout, overrides)
        like_index = (
            find_node(entry.fields["like"]) if "like" in entry.fields and layer.get_field_values().get("like") else None
        )
        weight_inputs = {role: find_node(keys[f"{role}_from"]) for role in _ROLES if f"{role}_from" in keys}
        dtypes = {role: read_dtype(f"{role}_dtype") for role in _ROLES if f"{role}_dtype" in keys}
        weights = create_weights(name, layer, frozen_roles, values, weight_inputs, dtypes)
        node = instance.create_node(layer, inputs, weights, spans)._replace(like=like_index)
        node = node._replace(
            weight_inputs=weight_inputs, values=values, ignore=ignored_codes, dtype=read_dtype("output_dtype")
        )
        if owner and share_item:
            return self._share_weights(node, owner, share_item, shares_biases="share_weights" not in keys)
        return node

    def _infer_fields(self, entry: Entry, signature: Signature, values: dict[str, Any]) -> dict[str, Value]:
        """Return the fields that the shape of `weights` implies, for the spatial rank of the spec's first input."""
        weight_shape = literals.get_nested_shape(values.get(WEIGHTS))
        first_input = self.nodes[0].layer
        if (
            not weight_shape
            or not isinstance(first_input, Input)
            or signature.layer_class.required <= entry.fields.keys()
        ):
            return {}
        return infer_fields_from_weights(entry, signature, weight_shape, first_input.tensor_type.rank - 2)

    def _choose_unknowns(self, entry: Entry, node_name: str) -> dict[str, Value]:
        """Return a value for each field that is written `?`. In a block or a repeat, its first use names it."""
        if self.unknown_values is None:
            return {}
        return {
            field_name: self.unknown_values.get(self.unknown_names.setdefault(item, f"{node_name}.{field_name}"), 1)
            for field_name, item in entry.fields.items()
            if type(item) is Scalar and item.text == "?"
        }

    def _add_block(self, instance: Instance, block: Block, inputs: NodeIndices) -> NodeIndices:
        """Expand `block` in a new scope, with its arguments bound, and return its outputs."""
        entry, outer_scope, variables, name = instance.entry, instance.scope, instance.variables, instance.name
        frozen_roles, ignored_codes = instance.read_frozen_roles(), instance.read_ignored_codes()
        block_variables = self.resolver.bind_arguments(entry, block, variables)
        for argument_name in entry.fields:
            block_variables[argument_name] = attach_scope(block_variables[argument_name], outer_scope)
        group = Group(
            name,
            name.removeprefix(outer_scope.prefix),
            block.name,
            instance.group,
            entry.span,
            instance.has_explicit_name,
        )
        scope, first_index = Scope(inputs, block_variables, group, block), len(self.nodes)
        scope.frozen_roles, scope.ignored_codes = frozen_roles, ignored_codes
        if self.block_cache:
            self._expand_cached_block(entry, block, scope, self.block_cache)
        else:
            self._expand_block(entry, block, scope)
        if "share" in entry.keys:
            self._share_block(entry.keys["share"], outer_scope, variables, first_index)
        return scope.previous

    def _expand_cached_block(self, entry: Entry, block: Block, scope: Scope, cache: BlockCache) -> None:
        """A block with an error, an expectation or shared weights has effects beyond its nodes, and is not cached."""
        first_index, name_count = len(self.nodes), len(self.names.outputs)
        effect_counts = len(self.expectations), self._share_count
        arguments = self.resolver.format_cache_key(block, scope.variables)
        key = entry.span, scope.prefix, first_index, scope.inputs, scope.frozen_roles, scope.ignored_codes, arguments
        if outputs := cache.replay_block(key, self.names):
            scope.previous = outputs
            return
        self._expand_block(entry, block, scope)
        if not self.errors and effect_counts == (len(self.expectations), self._share_count):
            cache.store_block(key, self.names, first_index, name_count, scope)

    def _expand_block(self, entry: Entry, block: Block, scope: Scope) -> None:
        """The user cannot edit a bundled block, so its nodes and errors are located at the entry that uses it."""
        first_index = len(self.nodes)
        self.add_entries(block.layers, scope)
        if not block.is_bundled:
            return
        call = SourceCall(block.name, {name: name for name in block.arguments})
        for index, node in enumerate(self.nodes[first_index:], first_index):
            self.nodes[index] = node._replace(span=entry.span, spans=entry.fields, source_call=call)
        for index, diagnostic in enumerate(self.errors):
            if diagnostic.span and diagnostic.span.source is block.layers[0].source:
                self.errors[index] = diagnostic._replace(span=entry.span)

    def _find_owner(self, item: Item, scope: Scope, variables: Variables) -> Node:
        index = self.names.find_nodes(item, scope, variables)[0]
        if self.nodes[index].layer is None:
            raise CascadingError
        if index < self.names.input_count:
            raise make_error(
                "share-mismatch", "an input has no weights to share", item, "name an earlier layer with weights"
            )
        return self.nodes[index]

    def _share_weights(self, node: Node, owner: Node, item: Item, shares_biases: bool = True) -> Node:
        assert node.layer is not None
        self._share_count += 1
        try:
            return node._replace(weights=share_weights(node.layer, node.weights, owner, shares_biases))
        except InvalidValueError as invalid:
            raise make_error(invalid.code, str(invalid), item, "share with a layer that has the same weights") from None

    def _share_block(self, item: Item, scope: Scope, variables: Variables, first_index: int) -> None:
        """Give the nodes from `first_index` on the weights of the block instance that `item` names."""
        self.names.find_nodes(item, scope, variables)
        name = literals.format_literal(resolve_name(item, variables))
        owner_range = self.names.node_ranges.get(scope.prefix + name) or self.names.node_ranges.get(name, range(0))
        nodes, owners = self.nodes[first_index:], [self.nodes[index] for index in owner_range]
        if any(node.layer is None for node in (*nodes, *owners)):
            raise CascadingError
        if [type(node.layer) for node in nodes] != [type(owner.layer) for owner in owners]:
            message = f"this block's layers are not those of `{name}`"
            raise make_error("share-mismatch", message, item, "share with another use of the same block")
        self.nodes[first_index:] = [self._share_weights(node, owner, item) for node, owner in zip(nodes, owners)]


def _check_input_count(entry: Entry, layer: Layer, inputs: NodeIndices) -> NodeIndices:
    """Return the layer's inputs, which are none for a layer that takes none and has no `from`."""
    minimum, maximum = layer.operand_counts
    if minimum <= len(inputs) <= maximum:
        return inputs
    if not maximum and "from" not in entry.keys:
        return ()
    span = entry.keys.get("from", entry.span)
    if len(inputs) < minimum:
        expected = format_count(minimum, "input")
        if maximum > minimum:
            expected += " or more"
        message = f"{layer.layer_type} needs {expected}, but has {len(inputs)}"
        raise make_error("input-count", message, span, "list every input: `from: [an_earlier_layer, prev]`")
    expected = {0: "no input", 1: "one input"}.get(maximum, f"at most {maximum} inputs")
    help = "join them with `add` or `concat` first" if maximum else "remove `from`"
    raise make_error("input-count", f"{layer.layer_type} takes {expected}, but has {len(inputs)}", span, help)


def _has_indexed_name(entry: Entry) -> bool:
    """Return whether each repetition names itself, as with `name: conv$i`."""
    name = entry.keys.get("name")
    return isinstance(name, Scalar) and bool(re.search(INDEX_PATTERN, name.text))
