"""Reads a whole spec into a Network."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from cnncalc.ir.network import EMPTY_MAPPING, Network, Node, PartialReadError
from cnncalc.readers.options import Options
from cnncalc.readers.spec.budgets import read_budget, read_expect, read_ignore
from cnncalc.readers.spec.entries import read_blocks, read_section
from cnncalc.readers.spec.expander import GraphExpander
from cnncalc.readers.spec.expressions import resolve_value
from cnncalc.readers.spec.inputs import pop_leading_input, read_inputs
from cnncalc.readers.spec.keys import SPEC_KEYS
from cnncalc.readers.spec.resolver import EntryResolver
from cnncalc.readers.spec.scopes import CascadingError
from cnncalc.readers.spec.tree import Item, Map, Scalar, Seq, add_pairs, create_map, index_pairs, read_tree
from cnncalc.support.diagnostics import Diagnostic, Source, Span, SpecError, make_error
from cnncalc.support.literals import Value, normalize_name

if TYPE_CHECKING:
    from cnncalc.readers.spec.block_cache import BlockCache

# By normalized name.
KEY_ALIASES = {
    "inputshape": "input",
    "inputsize": "input",
    "dataformat": "layout",
    "variables": "vars",
    "output": "outputs",
}
# The keys under which a whole spec may be nested.
WRAPPER_KEYS = ("model", "network")
_SPEC_EXAMPLE = "a spec has `input: 3x32x32` and a list under `layers:`"
_LAYER_OPTION = "--layer"


class Spec:
    """A spec that is parsed once, and gives a network for any values of its vars and unknowns."""

    def __init__(self, source: Source, options: Options) -> None:
        self.source = source
        self.options = options
        self.unknown_names: list[str] = []  # the name of each `?`, once `network` has been called with `unknowns`
        try:
            self._sections = _read_sections(source, options)
            self._layers = _list_layers(self._sections, options, Span(source, 1))
            self._resolver = EntryResolver(read_blocks(self._sections.get("blocks")), source, self._layers)
        except SpecError as spec_error:
            raise type(spec_error)(*_blame_stray_characters(spec_error.diagnostics)) from None

    @cached_property
    def variable_names(self) -> list[str]:
        variables = self._sections.get("vars")
        if isinstance(variables, Map):
            return list(index_pairs(variables))
        return []

    @cached_property
    def _block_cache(self) -> BlockCache:
        from cnncalc.readers.spec.block_cache import BlockCache

        return BlockCache()

    def create_network(
        self,
        variables: Mapping[str, Value] = EMPTY_MAPPING,
        unknowns: Mapping[str, Value] | None = None,
        use_block_cache: bool = False,
    ) -> Network:
        """Return the network for the values `variables` of its vars and `unknowns` of its `?` fields.

        With `use_block_cache`, unchanged blocks are shared with earlier networks, and then do not collapse in tables.

        Raises:
            PartlyRead: Single entries have errors.
            SpecError: The spec has any other error.
        """
        block_cache = self._block_cache if use_block_cache and not self.unknown_names else None
        try:
            network, errors = self._create_network({**self.options.variables, **variables}, unknowns, block_cache)
        except SpecError as spec_error:
            raise type(spec_error)(*_blame_stray_characters(spec_error.diagnostics)) from None
        if errors:
            raise PartialReadError(network, *_blame_stray_characters(errors))
        return network

    def _create_network(
        self, overrides: Mapping[str, Value], unknowns: Mapping[str, Value] | None, block_cache: BlockCache | None
    ) -> tuple[Network, list[Diagnostic]]:
        """Return the network, in which an invalid entry is a node without a layer, and the errors of such entries."""
        source, sections, layers = self.source, self._sections, self._layers
        variables = _read_variables(sections.get("vars"), overrides)
        inputs = read_inputs(sections, variables, self.options.inputs, Span(source, 1) if source.data else layers[0])
        self._resolver.set_variables(variables)
        self._resolver.count_layers(layers, variables)
        expander = GraphExpander(inputs.nodes, self._resolver, inputs.layout, unknowns, block_cache)
        expander.add_entries(layers, expander.names.root_scope)
        self.unknown_names = list(expander.unknown_names.values())
        network = Network(
            name=_read_text(sections, "name") or _get_default_name(source),
            nodes=tuple(expander.nodes),
            outputs=expander.names.root_scope.previous,
            layout=inputs.layout,
            file=source.name,
            description=_read_text(sections, "description"),
            data=inputs.data,
            expectations=tuple(expander.expectations),
            variables=variables,
        )
        if self.options.layers:
            return self._apply_sections_before_added_layers(network, expander), expander.errors
        return self._apply_sections(network, ("outputs", "budget", "ignore", "expect"), expander), expander.errors

    def _apply_sections(self, network: Network, keys: tuple[str, ...], expander: GraphExpander) -> Network:
        for key in keys:
            try:
                if key in self._sections:
                    network = _apply_section(network, key, self._sections[key], expander)
            except (SpecError, CascadingError) as section_error:
                expander.errors += section_error.diagnostics
        return network

    def _apply_sections_before_added_layers(self, network: Network, expander: GraphExpander) -> Network:
        """With --layer, the last added layer is the output, and `expect` applies to the file's own layers."""
        network = self._apply_sections(network, ("budget", "ignore"), expander)
        if "expect" not in self._sections:
            return network
        added_indices = (index for index, node in enumerate(network.nodes) if index and _is_from_layer_option(node))
        node_count = next(added_indices, len(network.nodes))
        original = network._replace(nodes=network.nodes[:node_count], outputs=(node_count - 1,))
        return network._replace(
            expectations=self._apply_sections(original, ("outputs", "expect"), expander).expectations
        )


def _blame_stray_characters(diagnostics: Iterable[Diagnostic]) -> Iterable[Diagnostic]:
    from cnncalc.readers.spec.syntax_errors import blame_stray_character

    return map(blame_stray_character, diagnostics)


def _get_default_name(source: Source) -> str:
    if source.name == _LAYER_OPTION:
        return "Network"
    return os.path.splitext(os.path.basename(source.name))[0]


def _is_from_layer_option(node: Node) -> bool:
    span = [*node.group.iter_outwards()][-1].span if node.group else node.span
    return span is not None and span.source.name == _LAYER_OPTION


def _read_sections(source: Source, options: Options) -> dict[str, Item]:
    """Return the spec's top-level values by key. A bare list is its layers."""
    root = read_tree(source)
    if root is None and options.layers:
        return {}
    if root is None:
        raise make_error("not-a-spec", "the file is empty", Span(source, 1), _SPEC_EXAMPLE)
    if isinstance(root, Seq):
        return {"layers": root}
    if not isinstance(root, Map):
        raise make_error("not-a-spec", "the file holds plain text, not a network", root, _SPEC_EXAMPLE)
    if Map in map(type, root.items):
        root = _unwrap_sections(root)
    return read_section(root, "a spec", SPEC_KEYS, KEY_ALIASES)


def _unwrap_sections(root: Map) -> Map:
    """Move the keys under `model:` or `network:` to the top level."""
    pairs = index_pairs(root, normalize_name)
    for wrapper in WRAPPER_KEYS:
        if wrapper in pairs and isinstance(wrapped := pairs[wrapper][1], Map):
            del pairs[wrapper]
            add_pairs(pairs, index_pairs(wrapped, normalize_name))
            root = create_map(pairs, root)
    return root


def _read_variables(item: Item | None, overrides: Mapping[str, Value]) -> dict[str, Value]:
    """Evaluate `vars` in order, with the --set values `overrides`."""
    items = {}
    if isinstance(item, Map):
        items = {name: value for name, (_, value) in index_pairs(item).items()}
    elif item is not None:
        raise make_error("bad-value", "vars must map each name to its value", item, "write `vars: {classes: 10}`")
    if overrides:
        from cnncalc.readers.spec.options import parse_variable_options

        items |= parse_variable_options(overrides, list(items))
    variables: dict[str, Value] = {}
    for name, value in items.items():
        variables[name] = resolve_value(value, variables, field=name)
    return variables


def _read_text(sections: Mapping[str, Item], key: str) -> str:
    item = sections.get(key)
    if item is None:
        return ""
    if not isinstance(item, Scalar):
        raise make_error("bad-value", f"{key} must be text", item, "put it in quotes")
    return item.text.strip()


def _list_layers(sections: dict[str, Item], options: Options, file_span: Span) -> list[Item]:
    """Return the spec's layers and those of --layer. An input among them is moved to `sections`."""
    item = sections.get("layers")
    layers = []
    if isinstance(item, Seq):
        layers += item.items
    elif item is not None:
        raise make_error("bad-value", "layers must be a list", item, "start each layer with `- `")
    if options.layers:
        from cnncalc.readers.spec.options import parse_layer_options

        layers += parse_layer_options(options.layers)
    if input_item := pop_leading_input(layers):
        if "input" in sections or "inputs" in sections:
            raise make_error(
                "duplicate-key", "the input is given twice", input_item, "keep this one or the top-level `input`"
            )
        sections["input"] = input_item
    if not layers:
        raise make_error("missing-field", "the spec has no layers", item or file_span, _SPEC_EXAMPLE)
    return layers


def _apply_section(network: Network, key: str, item: Item, expander: GraphExpander) -> Network:
    scope = expander.names.root_scope
    match key:
        case "outputs":
            return network._replace(outputs=expander.names.find_nodes(item, scope, scope.variables))
        case "ignore":
            return network._replace(ignore=read_ignore(item))
        case "budget":
            return network._replace(budget=read_budget(item, scope.variables))
    node_range = range(len(network.nodes))
    expectations = read_expect(item, scope.variables, network.layout, None, node_range, network.outputs[0])
    return network._replace(expectations=(*network.expectations, *expectations))
