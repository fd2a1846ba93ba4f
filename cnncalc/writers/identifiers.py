"""Chooses the Python names of layers and of their results in exported code."""

import builtins
import keyword
import re
from collections.abc import Iterable
from unicodedata import normalize

from cnncalc.ir.layer import Input
from cnncalc.ir.network import Network
from cnncalc.writers.syntax import Code

_RESERVED_NAMES = ("x", "l", "I", "O", "self", "model", "build")
_MAX_NAME_LENGTH = 40
_MAX_VARIABLE_LENGTH = 24


def _sanitize_name(name: str) -> str:
    characters = (char if f"a{char}".isidentifier() else "_" for char in normalize("NFKC", name))
    identifier = re.sub(r"_+", "_", "".join(characters)).strip("_")[-_MAX_NAME_LENGTH:].lstrip("_")
    if identifier == "input":
        return "inputs"
    if not identifier.isidentifier():
        return f"layer_{identifier}".rstrip("_")
    return identifier


def name_layers(network: Network, reserved_names: Iterable[str]) -> list[str]:
    """Return a distinct identifier for each node."""
    used_names = {*keyword.kwlist, *vars(builtins), *reserved_names, *_RESERVED_NAMES}
    names = []
    for index, node in enumerate(network.nodes):
        name = _sanitize_name(node.name)
        if name in used_names or re.fullmatch(r"saved\d+", name):
            name += f"_{index}"
        while name in used_names:
            name += "_"
        used_names.add(name)
        names.append(name)
    return names


def name_variables(network: Network, layer_names: list[str]) -> list[Code]:
    """Return the variable of each node's result: `x`, unless a node after the next one reads it."""
    node_count = len(network.nodes)
    last_uses = {source: index for index, node in enumerate(network.nodes) for source in node.dependencies}
    last_uses |= dict.fromkeys(network.outputs, node_count)
    variables = []
    release_indices: list[int] = []  # the last use of each `saved` variable
    for index, (node, name) in enumerate(zip(network.nodes, layer_names)):
        last_use = node_count if isinstance(node.layer, Input) else last_uses.get(index)
        if last_use is None:
            name = "_"
        elif last_use <= index + 1 and not isinstance(node.layer, Input):
            name = "x"
        elif node.group or len(name) > _MAX_VARIABLE_LENGTH:
            # A path is too long for a variable, so these results reuse a few short names.
            free_slots = (slot for slot, release_index in enumerate(release_indices) if release_index < index)
            slot = next(free_slots, len(release_indices))
            release_indices[slot : slot + 1] = [last_use]
            name = f"saved{slot + 1}"
        variables.append(Code(name))
    return variables
