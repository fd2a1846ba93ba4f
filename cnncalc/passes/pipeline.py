"""Runs the passes on an imported graph, and returns the network."""

from cnncalc.ir.formulas import Guard
from cnncalc.ir.layer import Layer
from cnncalc.ir.network import ONNX, Network, Node
from cnncalc.ops.arithmetic import Add, Div, Mul
from cnncalc.ops.contraction import Matmul
from cnncalc.ops.indexing import Concat, Expand
from cnncalc.ops.movement import Detach, Dropout, Flatten, Identity, Permute, Reshape
from cnncalc.ops.norm import Rescale
from cnncalc.ops.reduce import Reduce
from cnncalc.passes import attention, fusion, movement, tokens
from cnncalc.passes.batch import constrain_batch_reshapes
from cnncalc.passes.dead_code import find_live_nodes
from cnncalc.passes.graph import Graph, Rule
from cnncalc.passes.layout import infer_layouts
from cnncalc.passes.naming import assign_unique_names, dissolve_singleton_groups
from cnncalc.passes.size_references import infer_size_reference
from cnncalc.passes.symbolic_inputs import restore_symbols, trace_at_valid_size
from cnncalc.readers.common.builder import ImportedGraph

# By the layer class of a pattern's last node. The first rule that matches is applied.
type RuleTable = dict[type[Layer], tuple[Rule, ...]]

_RULES: RuleTable = {
    **dict.fromkeys((Identity, Detach, Dropout, Expand), (movement.eliminate_identity,)),
    Permute: (movement.compose_permutes, tokens.fuse_tokens),
    Flatten: (movement.fuse_flatten_order,),
    Reshape: (movement.fuse_channel_shuffle, movement.simplify_reshape),
    Add: (fusion.fuse_bias, tokens.fuse_positions),
    Mul: (fusion.fuse_gated_activation, fusion.fuse_scale, fusion.fuse_gelu),
    Div: (fusion.fuse_layer_norm,),
    Rescale: (fusion.fuse_halved_gelu, fusion.compose_rescales),
    Reduce: (fusion.fuse_global_pool,),
    Concat: (tokens.fuse_class_token,),
}
_ONNX_RULES = _RULES | {
    Matmul: (attention.fuse_dot_attention,),
    Permute: (attention.fuse_multi_head_attention, *_RULES[Permute]),
}


def _can_rewrite(graph: Graph, node: Node) -> bool:
    """Return False for a node with properties that a rewrite would lose."""
    changes_dtype = node.dtype and node.dtype != graph.tensors[node.inputs[0]].dtype
    return not (node.formulas or node.quantization or node.unsupported_settings or changes_dtype)


def _apply_rules(graph: Graph, rules: RuleTable) -> None:
    for index in range(len(graph.nodes)):
        node = graph.redirect_inputs(index)
        layer_class = type(graph.get_layer(index))
        if layer_class is Reshape and fusion.fuse_group_norm(graph, index):
            continue
        if layer_class in rules and _can_rewrite(graph, node):
            any(rule(graph, index) for rule in rules[layer_class])
    graph.outputs = list(map(graph.resolve, graph.outputs))


def _collect_nodes(graph: Graph, new_indices: dict[int, int]) -> tuple[Node, ...]:
    """Return the live nodes, with their final indices, names and groups."""
    live_indices = list(new_indices)
    nodes = [graph.nodes[index] for index in live_indices]
    groups = dissolve_singleton_groups(nodes)
    for index, (node, name) in enumerate(zip(nodes, assign_unique_names(graph, live_indices))):
        if live_indices[index] != index:
            node = node.renumber_nodes(new_indices.__getitem__)
        if name != node.name or groups[node.group] is not node.group:
            node = node._replace(name=name, group=groups[node.group])
        nodes[index] = node
    if graph.builder.dynamic_shapes:
        tensors = [graph.tensors[index] for index in live_indices]
        nodes = [infer_size_reference(node, nodes, tensors) for node in nodes]
    return tuple(nodes)


def _renumber_guard(graph: Graph, guard: Guard, new_indices: dict[int, int]) -> Guard:
    node_indices = tuple([new_indices[graph.resolve(index)] for index in guard.formulas.nodes])
    return guard._replace(formulas=guard.formulas._replace(nodes=node_indices))


def _simplify_graph(imported: ImportedGraph) -> Network:
    """Infer layouts, apply the rewrite rules, eliminate dead code and assign names."""
    graph = Graph(imported)
    layout = infer_layouts(graph)
    constrain_batch_reshapes(graph)
    # After a shape error the shapes are guesses, so no pattern can be trusted.
    if not imported.builder.skips_fusion and not imported.builder.first_error:
        _apply_rules(graph, _ONNX_RULES if imported.network.origin == ONNX else _RULES)
    new_indices = {old_index: new_index for new_index, old_index in enumerate(find_live_nodes(graph))}
    return imported.network._replace(
        nodes=_collect_nodes(graph, new_indices),
        outputs=tuple(dict.fromkeys(new_indices[index] for index in graph.outputs)),
        layout=layout or imported.network.layout,
        guards=tuple([_renumber_guard(graph, guard, new_indices) for guard in graph.guards]),
        approximated_layers=tuple(dict.fromkeys(imported.builder.approximated_layers)),
    )


def run_passes(imported: ImportedGraph) -> Network:
    """Return the network of an imported graph. If its inputs had symbolic sizes, so has the network."""
    if input_symbols := imported.builder.input_symbols:
        return restore_symbols(_simplify_graph(trace_at_valid_size(imported)), input_symbols)
    return _simplify_graph(imported)
