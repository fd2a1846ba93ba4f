"""Names layers, and resolves a name in the scope where it is written."""

from collections.abc import Iterator

from cnncalc.ir.network import Group, Node
from cnncalc.readers.spec.entries import Block, Entry
from cnncalc.readers.spec.expressions import Variables, resolve_name
from cnncalc.readers.spec.tree import Item, Map, Scalar, list_items
from cnncalc.support import literals
from cnncalc.support.diagnostics import Span, make_error, suggest_name
from cnncalc.support.formatting import format_list
from cnncalc.support.literals import Value

type NodeIndices = tuple[int, ...]

_RESERVED_NAMES = ("prev", "input")
_NAME_HELP = "name an earlier layer, `prev` or `input`"


class Scope:
    """The spec's own list of layers, or one instance of a block.

    Attributes:
        inputs: The nodes that `input` refers to.
        previous: The nodes that `prev` refers to.
        explicit_names: The names that its entries give themselves, which automatic names avoid.
    """

    def __init__(
        self, inputs: NodeIndices, variables: Variables, group: Group | None = None, block: Block | None = None
    ) -> None:
        self.inputs = self.previous = inputs
        self.variables = variables
        self.group = group
        self.block = block
        self.prefix = f"{group.name}/" if group else ""
        self.type_counts: dict[str, int] = {}
        self.explicit_names: set[str] = set()
        self.frozen_roles: frozenset[str] = frozenset()
        self.ignored_codes: frozenset[str] = frozenset()


class ScopedName(str):
    """A block's argument. If it names a layer, that is a layer of `scope`, in which it was written."""

    scope: Scope


class CascadingError(Exception):
    """An entry depends on one whose error is already reported."""

    diagnostics = ()


class NameTable:
    """The outputs and the node range of each named entry. `nodes` has the inputs, and grows as layers are added."""

    def __init__(self, nodes: list[Node], variables: Variables) -> None:
        self.nodes = nodes
        self.input_count = len(nodes)
        self.root_scope = Scope((0,), variables)
        self.outputs: dict[str, NodeIndices] = {node.name: (index,) for index, node in enumerate(nodes)}
        self.node_ranges: dict[str, range] = {}
        self._invalid_entry_words: set[str] = set()

    def find_nodes(self, item: Item, scope: Scope, variables: Variables) -> NodeIndices:
        """Return the nodes that a key such as `from` names."""
        indices: list[int] = []
        for name_item in list_items(item):
            for name in _flatten_names(resolve_name(name_item, variables), name_item):
                indices += self._resolve_name(name, scope, name_item)
        if not indices:
            raise make_error("bad-value", "no layer is named here", item, _NAME_HELP)
        return tuple(indices)

    def _resolve_name(self, name: str, scope: Scope, span: Span) -> NodeIndices:
        """Look `name` up in `scope`, then among the reserved names, then as a full path, then as a list of names."""
        if isinstance(name, ScopedName):
            scope = name.scope
        if indices := self.outputs.get(scope.prefix + name):
            return indices
        if name.lower() == "prev":
            return scope.previous
        if name.lower() == "input":
            if scope is self.root_scope and self.input_count > 1:
                names = format_list((node.name for node in self.nodes[: self.input_count]), "or")
                raise make_error(
                    "unknown-layer", "there are several inputs, so `input` is ambiguous", span, f"write {names}"
                )
            return scope.inputs
        if indices := self.outputs.get(name):
            return indices
        if name in self._invalid_entry_words:
            raise CascadingError
        listed_names = literals.normalize_width(name).strip("()[]").split(",")
        if len(listed_names) > 1:
            return tuple(index for listed in listed_names for index in self._resolve_name(listed.strip(), scope, span))
        if name in scope.explicit_names:
            raise make_error("unknown-layer", f"`{name}` does not come before this layer", span, "move it up")
        local_names = [path.removeprefix(scope.prefix) for path in self.outputs if path.startswith(scope.prefix)]
        help = suggest_name(name, [*local_names, *_RESERVED_NAMES], f"give an earlier layer `name: {name[:80]}`")
        raise make_error("unknown-layer", f"no earlier layer is called `{name[:80]}`", span, help)

    def name_invalid_entry(self, item: Item, scope: Scope) -> str:
        """Return a name for an entry that cannot be read. Any of its values may be its name, under a misspelt key."""
        pairs = list(_iterate_scalar_pairs(item))
        self._invalid_entry_words.update(value for _, value in pairs)
        for key, value in pairs:
            if literals.normalize_name(key) == "name" and value and scope.prefix + value not in self.outputs:
                return value
        return self.create_name("layer", scope)

    def create_name(self, type_name: str, scope: Scope) -> str:
        """Return the next unused automatic name, such as conv1 or relu6_1."""
        stem = f"{type_name}_" if type_name[-1:].isdigit() else type_name
        while True:
            number = scope.type_counts[type_name] = scope.type_counts.get(type_name, 0) + 1
            name = f"{stem}{number}"
            if name not in scope.explicit_names and scope.prefix + name not in self.outputs:
                return name

    def check_unused(self, name: str, entry: Entry) -> None:
        if name not in self.outputs:
            return
        message = f"the name `{name}` is already taken"
        if earlier_span := self.nodes[self.outputs[name][0]].span:
            message += f" on line {earlier_span.line}"
        raise make_error("bad-name", message, entry.keys.get("name", entry.span), "give each layer its own name")

    def bind_name(self, name: str, outputs: NodeIndices, first_index: int) -> None:
        """Name the nodes from `first_index` to the last one."""
        self.outputs[name] = outputs
        self.node_ranges[name] = range(first_index, len(self.nodes))


def read_explicit_name(entry: Entry, variables: Variables) -> str | None:
    item = entry.keys.get("name")
    if item is None:
        return None
    name = resolve_name(item, variables)
    if not isinstance(name, str) or name in _RESERVED_NAMES:
        raise make_error(
            "bad-name", f"a layer cannot be called `{literals.format_literal(name)[:80]}`", item, "choose another name"
        )
    if "：" in name.partition("，")[2]:
        raise make_error("bad-name", "this name includes the field after it", item, "separate fields with `, `")
    return str(name)


def _flatten_names(value: Value, span: Span) -> list[str]:
    if isinstance(value, tuple):
        return [name for child in value for name in _flatten_names(child, span)]
    if not isinstance(value, str):
        raise make_error("bad-value", "this must be a layer's name", span, _NAME_HELP)
    return [value]


def _iterate_scalar_pairs(item: Item) -> Iterator[tuple[str, str]]:
    if not isinstance(item, Map):
        return
    for key, value in item.iterate_pairs():
        if isinstance(key, Scalar) and isinstance(value, Scalar):
            yield key.text, value.text
        else:
            yield from _iterate_scalar_pairs(value)


def attach_scope(value: Value, scope: Scope) -> Value:
    """Return a block's argument with each word as a ScopedName."""
    if isinstance(value, tuple):
        return tuple([attach_scope(child, scope) for child in value])
    if type(value) is not str or value.isdecimal():
        return value
    name = ScopedName(value)
    name.scope = scope
    return name
