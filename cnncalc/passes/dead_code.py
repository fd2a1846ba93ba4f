"""Finds the nodes that remain after dead code elimination.

Only a node that a reader or a pass has marked as removable is eliminated. Any other unused node is work that the model
really does, so it stays and is counted.
"""

from cnncalc.passes.graph import Graph


def find_live_nodes(graph: Graph) -> list[int]:
    """Return, in order, the indices of the nodes that are not removable or that an output, guard or live node uses."""
    used_indices = set(graph.outputs)
    for guard in graph.guards:
        used_indices.update(map(graph.resolve, guard.formulas.nodes))
    live_indices = []
    for index in reversed(range(len(graph.nodes))):
        if index in used_indices or index not in graph.removable_indices:
            live_indices.append(index)
            used_indices.update(graph.nodes[index].dependencies)
    return live_indices[::-1]
