"""Caches expanded blocks, most of which are unchanged when one spec is read for many values of its variables."""

from collections.abc import Hashable
from itertools import islice
from typing import NamedTuple

from cnncalc.ir.network import Node
from cnncalc.readers.spec.scopes import NameTable, NodeIndices, Scope

_MAX_CACHED_BLOCKS = 20_000


class _ExpandedBlock(NamedTuple):
    nodes: list[Node]
    named_outputs: list[tuple[str, NodeIndices]]
    node_ranges: list[tuple[str, range]]
    outputs: NodeIndices


class BlockCache:
    def __init__(self) -> None:
        self._blocks: dict[Hashable, _ExpandedBlock] = {}

    def replay_block(self, key: Hashable, names: NameTable) -> NodeIndices | None:
        """Add the cached block's nodes and names, and return its outputs, or None if `key` is not cached."""
        block = self._blocks.get(key)
        if block is None:
            return None
        names.nodes += block.nodes
        names.outputs.update(block.named_outputs)
        names.node_ranges.update(block.node_ranges)
        return block.outputs

    def store_block(self, key: Hashable, names: NameTable, first_index: int, name_count: int, scope: Scope) -> None:
        """Cache the nodes from `first_index` on, and the names after the first `name_count`.

        A block that reads an outer node other than its inputs is not cached, since that node's index may change.
        """
        nodes = names.nodes[first_index:]
        used_indices = {*scope.previous, *(index for node in nodes for index in node.dependencies)}
        if any(index < first_index and index not in scope.inputs for index in used_indices):
            return
        if not all(node.layer for node in nodes):
            return
        if len(self._blocks) > _MAX_CACHED_BLOCKS:
            self._blocks.clear()
        named_outputs = list(islice(reversed(names.outputs.items()), len(names.outputs) - name_count))[::-1]
        node_ranges = [(name, names.node_ranges[name]) for name, _ in named_outputs]
        self._blocks[key] = _ExpandedBlock(nodes, named_outputs, node_ranges, scope.previous)
