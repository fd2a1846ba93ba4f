"""Applies each candidate edit to the network and infers it again, so that only fixes that work are suggested."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from cnncalc.analysis.shape_inference import Rows, infer_network
from cnncalc.diagnosis.candidate_fixes import Edit, propose_edits
from cnncalc.diagnosis.phrasing import describe_field_change, describe_insertion
from cnncalc.ir.network import Network, Node
from cnncalc.ops import LAYER_TYPES
from cnncalc.support.diagnostics import Fix, ShapeInferenceError

_MAX_SUGGESTIONS = 2
_MAX_CHAINED_EDITS = 6
# Each attempt infers the whole network, so this bounds attempts × layers.
_MAX_INFERENCES = 200_000

type ErrorKey = tuple[str, str, tuple[int, int] | None]


class Suggestion(NamedTuple):
    text: str
    steps: tuple[Fix, ...]  # empty if the network would still have an error


def _set_fields(network: Network, node: Node, edit: Edit) -> Node:
    fields = dict(edit.fields)
    if "share" in fields:
        return node._replace(weights=())
    if fields.keys() & node.values.keys():
        return node._replace(values={role: values for role, values in node.values.items() if role not in fields})
    if edit.like is not None:
        node, fields["like"] = node._replace(like=edit.like), network.nodes[edit.like].name
    elif "like" in fields:
        node = node._replace(like=None)
    if node.formulas and fields.keys() & node.formulas.values.keys():
        node = node._replace(formulas=None)
    if not network.is_spec:
        # The layer would be constructed again, with weights that fit it. A spec's have no sizes, but may be shared.
        node = node._replace(weights=())
    return node._replace(layer=node.layer and node.layer.replace(**fields))


def _insert_layer(nodes: list[Node], node: Node, edit: Edit) -> Node:
    """Append the layer of `edit` to `nodes`, and return `node` with that as its operand."""
    fields = {name: value for name, value in edit.fields.items() if name != "type"}
    like = None
    if edit.like is not None:
        like = node.inputs[edit.like]
        fields["like"] = nodes[like].name
    inputs = list(node.inputs)
    source, inputs[edit.operand_position] = inputs[edit.operand_position], len(nodes)
    nodes.append(Node(f"{node.name} {len(nodes)}", LAYER_TYPES[edit.fields["type"]](**fields), (source,), like=like))
    return node._replace(inputs=tuple(inputs))


def _apply_edit(network: Network, edit: Edit) -> Network:
    """An edit to a line of a block applies to every use of the block."""
    target = network.nodes[edit.node_index]
    nodes: list[Node] = []
    new_indices: list[int] = []
    for index, node in enumerate(network.nodes):
        is_same_entry = network.is_spec and node.span is target.span and type(node.layer) is type(target.layer)
        is_edited = node is target or is_same_entry
        if is_edited and not edit.is_insertion and (edit.like is None or edit.like < index):
            node = _set_fields(network, node, edit)
        if len(nodes) > index:
            node = node.renumber_nodes(new_indices.__getitem__)
        if is_edited and edit.is_insertion and max(edit.operand_position, edit.like or 0) < len(node.inputs):
            node = _insert_layer(nodes, node, edit)
        new_indices.append(len(nodes))
        nodes.append(node)
    return network._replace(nodes=tuple(nodes), outputs=tuple(new_indices[output] for output in network.outputs))


def _get_operand_name(network: Network, node: Node, position: int) -> str:
    """Return the name by which an entry beside `node` would refer to its input at `position`."""
    name = network.nodes[node.inputs[position]].name
    if not network.is_spec:
        return name
    written_names = node.spans["from"].list_items() if "from" in node.spans else []
    if len(written_names) == len(node.inputs) and written_names[position] != "prev":
        return written_names[position]
    scope = node.name.removesuffix(node.label)
    return name.removeprefix(scope) if name.startswith(scope) else "input"


def _describe_edit(network: Network, rows: Rows, edit: Edit) -> Suggestion | None:
    """Return None for an edit that the network's source has no way to express."""
    node = network.nodes[edit.node_index]
    fields: dict[str, Any] = dict(edit.fields)
    if edit.is_insertion:
        if len(node.inputs) > 1 or "from" in node.spans:
            fields["from"] = _get_operand_name(network, node, edit.operand_position)
        if edit.like is not None:
            fields["like"] = _get_operand_name(network, node, edit.like)
        source_row = rows[node.inputs[edit.operand_position]]
        input_shape = source_row.output if source_row else (1, 1, 1)
        action, text = "insert", describe_insertion(network, node, fields, input_shape)
    else:
        if edit.like is not None and node.layer:
            fields = {name: None for name in fields if node.layer.get_field_values()[name] is not None}
            fields["like"] = network.nodes[edit.like].name
        if "share" in fields and "share_weights" in node.spans:
            fields = {"share_weights": None}
        action, text = "set", describe_field_change(network, node, fields)
    return Suggestion(text, (Fix(action, node.name, fields),)) if text else None


def _get_error_key(network: Network, index: int, error: ShapeInferenceError) -> ErrorKey:
    """Once two inputs of a merge agree, a third that does not is another error."""
    return network.nodes[index].name, error.code, error.operands


class FixFinder:
    """Finds fixes for the `errors` of one network, within one budget of attempts."""

    def __init__(self, network: Network, errors: dict[int, ShapeInferenceError]) -> None:
        self._original_errors = {_get_error_key(network, index, error) for index, error in errors.items()}
        self._original_names = {node.name for node in network.nodes}
        self._remaining_attempts = max(_MAX_INFERENCES // len(network.nodes), 3)

    def suggest_fixes(self, network: Network, rows: Rows, index: int, error: ShapeInferenceError) -> list[Suggestion]:
        """Return single edits that cause no new error, or else a chain of edits, or else one that clears `error`."""
        single, chained, partial = [], [], []
        for chain, is_complete in self._try_edits(network, rows, index, error, _MAX_CHAINED_EDITS):
            if not is_complete:
                partial.append(Suggestion(f"{chain[0].text} (a later layer then has an error of its own)", ()))
            elif len(chain) > 1:
                steps = tuple(step for suggestion in chain for step in suggestion.steps)
                chained.append(Suggestion("; then ".join(suggestion.text for suggestion in chain), steps))
            else:
                single += chain
            if len(single) == _MAX_SUGGESTIONS:
                break
        chained.sort(key=lambda suggestion: len(suggestion.steps))
        return single or chained[:1] or partial[:1]

    def _try_edits(
        self, network: Network, rows: Rows, index: int, error: ShapeInferenceError, max_edits: int
    ) -> Iterator[tuple[list[Suggestion], bool]]:
        """Yield each chain of edits that clears `error`, and whether it leaves the network without a new error."""
        error_key, node_name = _get_error_key(network, index, error), network.nodes[index].name
        for edit in propose_edits(network, rows, index, error):
            if self._remaining_attempts <= 0:
                return
            if network.nodes[edit.node_index].name not in self._original_names:
                continue  # an earlier edit inserted this layer
            suggestion = _describe_edit(network, rows, edit)
            if suggestion is None:
                continue
            self._remaining_attempts -= 1
            edited = _apply_edit(network, edit)
            edited_rows, errors = infer_network(edited)
            error_indices = {_get_error_key(edited, i, other_error): i for i, other_error in errors.items()}
            new_indices = [i for key, i in error_indices.items() if key not in self._original_errors]
            edited_index = next(i for i, node in enumerate(edited.nodes) if node.name == node_name)
            if error_key in error_indices or any(new_index < edited_index for new_index in new_indices):
                continue
            rest: list[Suggestion] = []
            is_complete = not new_indices
            if new_indices and max_edits > 1:
                chains = self._try_edits(edited, edited_rows, new_indices[0], errors[new_indices[0]], max_edits - 1)
                rest, is_complete = next(chains, ([], False))
            yield [suggestion, *rest], is_complete
