"""Gives each layer a unique name, and dissolves the groups that contain one layer.

Where one source operation became several layers, the main one keeps its name and the others append their layer type.
A name that repeats gets the suffix _2, _3 and so on.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby

from cnncalc.ir.layer import Input
from cnncalc.ir.network import Group, Node
from cnncalc.passes.graph import Graph


def _rank_importance(graph: Graph, index: int) -> tuple[bool, bool, bool, int]:
    layer = graph.get_layer(index)
    return bool(layer.category), bool(graph.nodes[index].inputs), not layer.is_data_movement, index


def _generate_names(graph: Graph, live_indices: list[int]) -> Iterator[str]:
    operations = groupby(live_indices, lambda index: (graph.builder.source_op_ids[index], graph.nodes[index].name))
    for (_, name), group in operations:
        indices = list(group)
        if len(indices) == 1:
            yield name
            continue
        main_index = max(indices, key=partial(_rank_importance, graph))
        for index in indices:
            yield name if index == main_index else f"{name}.{graph.get_layer(index).layer_type}"


def assign_unique_names(graph: Graph, live_indices: list[int]) -> list[str]:
    """Return a name for each of `live_indices`. `prev` and `input` are reserved words of the spec language."""
    names = []
    name_counts = Counter({"prev": 1})
    for index, name in zip(live_indices, _generate_names(graph, live_indices)):
        if not isinstance(graph.nodes[index].layer, Input):
            name_counts.setdefault("input", 1)
        name_counts[name] += 1
        while name_counts[name] > 1:
            name = f"{name}_{name_counts[name]}"
            name_counts[name] += 1
        names.append(name)
    return names


def dissolve_singleton_groups(nodes: list[Node]) -> dict[Group | None, Group | None]:
    """Map each group to the innermost one around it, or itself, that contains more than one of `nodes`."""
    direct_counts = Counter([node.group for node in nodes if node.group])
    node_counts: Counter[Group] = Counter()
    for group, count in direct_counts.items():
        for ancestor in group.iter_outwards():
            node_counts[ancestor] += count
    replacements: dict[Group | None, Group | None] = {None: None}
    for group in direct_counts:
        replacements[group] = next((ancestor for ancestor in group.iter_outwards() if node_counts[ancestor] > 1), None)
    return replacements
