"""Matches the patterns of --checkpoint and --freeze against the names and types of blocks and layers."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from cnncalc.ir.network import Group, Network, Node
from cnncalc.support.diagnostics import Diagnostic, UsageError, suggest_name
from cnncalc.support.formatting import format_abbreviated_list


def _matches(name: str, pattern: str) -> bool:
    """Brackets are literal, since they number the repeats of a block."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def _find_outermost_block(node: Node, pattern: str) -> Group | None:
    match = None
    for group in node.group.iter_outwards() if node.group else ():
        is_of_type = group.repeat == 1 and _matches(group.group_type.lower(), pattern.lower())
        if is_of_type or _matches(group.name, pattern):
            match = group
    return match


def _create_no_match_error(network: Network, option: str, pattern: str) -> UsageError:
    groups = [group for node in network.nodes if node.group for group in node.group.iter_outwards()]
    names = list(dict.fromkeys([group.name for group in groups if not group.depth]))
    names = names or [node.name for node in network.nodes[len(network.input_tensors) :]]
    known_names = [*names, *[group.name for group in groups], *[group.group_type for group in groups]]
    help = suggest_name(
        pattern, known_names, f"the outermost names are {format_abbreviated_list(names)}; `*` matches any text"
    )
    message = f"the pattern `{pattern}` of `{option}` matches no name or type of a block or layer"
    return UsageError(Diagnostic("unknown-layer", message, help=(help,), file=network.file))


def match_nodes(network: Network, option: str, patterns: Sequence[str]) -> dict[int, Group | str]:
    """Return, by node index, the outermost block that one of `patterns` matches, or else the node's own name."""
    matches: dict[int, Group | str] = {}
    for pattern in patterns:
        is_matched = False
        for index, node in enumerate(network.nodes):
            block = _find_outermost_block(node, pattern)
            if block or _matches(node.name, pattern) or (node.layer and node.layer.layer_type == pattern):
                matches.setdefault(index, block or node.name)
                is_matched = True
        if not is_matched:
            raise _create_no_match_error(network, option, pattern)
    return matches
