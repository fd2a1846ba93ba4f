"""Resolves an entry for given variables: its type, its repetitions, a block's arguments, and its layer count."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from math import prod

from cnncalc.ops import LAYER_TYPES
from cnncalc.readers.signatures.lookup import find_frameworks
from cnncalc.readers.spec.entries import Block, Entry, read_entry, read_form
from cnncalc.readers.spec.expressions import Variables, parse_condition, resolve_name, resolve_value
from cnncalc.readers.spec.stages import Stage, read_stage
from cnncalc.readers.spec.tree import Item, Scalar, create_layer_limit_error, is_null, walk_items
from cnncalc.readers.spec.values import create_value_type, read_value
from cnncalc.support import limits, literals
from cnncalc.support.diagnostics import Source, SpecError, make_error
from cnncalc.support.formatting import format_list
from cnncalc.support.literals import Value, normalize_name

# At each level of nesting, the number of block instances in one list of layers.
type FanOuts = tuple[int, ...]

INDEX_PATTERN = r"\$\{?i\b"
_CONDITION = create_value_type("true or false", parse_condition, "$stride > 1")
_REPEAT_COUNT = create_value_type("an integer, 0 or more", lambda value: literals.parse_integer(value, 0), "2")
# Counting blocks that all differ is slow, so after this many the fan-out alone may prove that the limit is passed.
_MAX_COUNTED_BLOCKS = 20_000


def expand_one_liner(
    item: Item, blocks: Mapping[str, Block], get_dialect: Callable[[], str | None] = lambda: None
) -> Item:
    """Return a one-liner as a mapping, and any other entry unchanged."""
    if type(item) is not Scalar or item.text.isidentifier():
        return item
    from cnncalc.readers.spec.one_liners import parse_one_liner

    return parse_one_liner(item, blocks, get_dialect)


def _find_variable_names(items: Iterable[Item]) -> set[str]:
    texts = [scalar.text for item in items for scalar in walk_items(item) if isinstance(scalar, Scalar)]
    return set(re.findall(r"\$\{?(\w+)", " ".join(texts)))


def _raise_if_limit(spec_error: SpecError) -> None:
    """Any other error is reported when the layers are created."""
    if spec_error.diagnostics[0].code == "limit":
        raise spec_error


class EntryResolver:
    """Reads the entries of one spec, and caches those that do not depend on variables."""

    def __init__(self, blocks: Mapping[str, Block], source: Source, layers: list[Item]) -> None:
        self.blocks = blocks
        self.variables: Variables = {}
        self._source = source
        self._layers = layers
        self._entries: dict[Item, Entry | Stage] = {}
        self._layer_counts: dict[tuple[str, str], int] = {}

    def set_variables(self, variables: Variables) -> None:
        """Set the spec's `vars`."""
        if self.variables and any(self.variables.get(name) != variables.get(name) for name in self._global_names):
            self._layer_counts = {}
        self.variables = variables

    @cached_property
    def _global_names(self) -> list[str]:
        """The variables that some block reads without having them as arguments."""
        names: set[str] = set()
        for block in self.blocks.values():
            names |= _find_variable_names([*block.layers, *block.arguments.values()]) - block.arguments.keys()
        return sorted(names)

    @cached_property
    def _uses_repeat_index(self) -> bool:
        """Without `$i`, all repetitions of a block have the same layer count."""
        return bool(re.search(INDEX_PATTERN.encode(), self._source.data.replace(b"\0", b"")))

    @cached_property
    def _dialect(self) -> str | None:
        from cnncalc.readers.spec.one_liners import parse_type_name

        frameworks: set[str] = set()
        for item in (*self._layers, *(item for block in self.blocks.values() for item in block.layers)):
            try:
                name = parse_type_name(item.text) if isinstance(item, Scalar) else read_form(item).type.text
            except SpecError:
                continue
            # Our own layer types may be capitalized too.
            if len(find_frameworks(name)) == 1 and normalize_name(name) not in LAYER_TYPES:
                frameworks.update(find_frameworks(name))
        if len(frameworks) == 1:
            return frameworks.pop()
        return None

    def get_dialect(self) -> str | None:
        """Return the only framework whose names the spec uses. It decides the meaning of a name such as `PReLU`."""
        return self._dialect

    def format_cache_key(self, block: Block, block_variables: Variables) -> str:
        """Return text for all the values that an instance of `block` depends on."""
        global_values = [self.variables.get(name) for name in self._global_names]
        return repr([block.name, *map(block_variables.get, (*block.arguments, "i")), global_values])

    def resolve_entry(self, item: Item, variables: Variables, parent_block: Block | None) -> Entry | Stage:
        entry = self._entries.get(item)
        if entry is not None:
            return entry
        entry = read_stage(item)
        if entry is None:
            mapping = expand_one_liner(item, self.blocks, self.get_dialect)
            form = read_form(mapping)
            type_name = form.type.text
            if "$" in type_name:
                type_name = literals.format_literal(resolve_value(form.type, variables))
                return read_entry(mapping, form, type_name, self.blocks, parent_block, self.get_dialect)
            entry = read_entry(mapping, form, type_name, self.blocks, parent_block, self.get_dialect)
        self._entries[item] = entry
        return entry

    def bind_arguments(self, entry: Entry, block: Block, variables: Variables) -> dict[str, Value]:
        """Return the variables inside `block`. A default may use the spec's vars and the arguments before it."""
        block_variables = dict(self.variables)
        if "i" in variables:
            block_variables["i"] = variables["i"]
        arguments = {name: _resolve_argument(name, item, variables) for name, item in entry.fields.items()}
        block_variables |= {name: value for name, value in arguments.items() if value is not None}
        unset_names = [name for name in block.arguments if arguments.get(name) is None]
        if missing_names := [name for name in unset_names if is_null(block.arguments[name])]:
            help = f"add `{missing_names[0]}:` here, or give it a default in the block"
            raise make_error(
                "missing-field", f"the block {block.name} needs {format_list(missing_names)}", entry.span, help
            )
        for name in unset_names:
            block_variables[name] = _resolve_argument(name, block.arguments[name], block_variables)
        return block_variables

    def count_layers(
        self, items: list[Item], variables: Variables, parent_block: Block | None = None, fan_outs: FanOuts = ()
    ) -> int:
        """Count the layers that `items` expand to without creating them, so that too many are rejected at once."""
        total, instances = 0, []
        for item in items:
            count = 1
            try:
                entry = self.resolve_entry(item, variables, parent_block)
                if isinstance(entry, Stage):
                    count = self.count_layers(entry.layers, variables, parent_block, fan_outs)
                elif "repeat" in entry.keys or isinstance(entry.target, Block):
                    count = read_repeat_count(entry, variables)
                    if isinstance(entry.target, Block) and count <= limits.LAYERS:
                        instances.append((entry, entry.target, count))
                        count = 0
            except SpecError as spec_error:
                _raise_if_limit(spec_error)
            total += count
            if total > limits.LAYERS:
                raise create_layer_limit_error(item)
        fan_outs = (*fan_outs, sum([count for _, _, count in instances]))
        for entry, block, repeat_count in instances:
            try:
                total += max(self._count_repeated_block(entry, block, repeat_count, variables, fan_outs), 1)
            except SpecError as spec_error:
                _raise_if_limit(spec_error)
                total += 1
            is_hopeless = len(self._layer_counts) > _MAX_COUNTED_BLOCKS and prod(fan_outs) > 1000 * limits.LAYERS
            if total > limits.LAYERS or is_hopeless:
                raise create_layer_limit_error(entry.span)
        return total

    def _count_repeated_block(
        self, entry: Entry, block: Block, repeat_count: int, variables: Variables, fan_outs: FanOuts
    ) -> int:
        total = 0
        for index in range(repeat_count):
            repeat_variables = bind_repeat_index(entry, variables, index)
            if is_enabled(entry, repeat_variables):
                total += max(self._count_block(entry, block, repeat_variables, fan_outs), 1)
            else:
                total += 1
            if repeat_count == 1 or not self._uses_repeat_index:
                return total * repeat_count
            if total > limits.LAYERS:
                break
        return total

    def _count_block(self, entry: Entry, block: Block, variables: Variables, fan_outs: FanOuts) -> int:
        if len(fan_outs) > limits.BLOCK_DEPTH:
            message = f"blocks nest deeper than the limit of {limits.BLOCK_DEPTH}: `{block.name}` may recurse forever"
            raise make_error("limit", message, entry.span, "give the inner use a `when` that turns false")
        block_variables = self.bind_arguments(entry, block, variables)
        key = block.name, repr([block_variables.get(name) for name in (*block.arguments, "i")])
        if key not in self._layer_counts:
            self._layer_counts[key] = self.count_layers(block.layers, block_variables, block, fan_outs)
        return self._layer_counts[key]


def _resolve_argument(name: str, item: Item, variables: Variables) -> Value:
    """An argument may be a layer name with a variable in it, such as enc$i."""
    if type(item) is Scalar and item.text.find("$") > 0 and item.text.replace("$", "").isidentifier():
        return resolve_name(item, variables)
    return resolve_value(item, variables, field=name)


def read_repeat_count(entry: Entry, variables: Variables) -> int:
    if "repeat" not in entry.keys:
        return 1
    count: int = read_value("repeat", entry.keys["repeat"], variables, _REPEAT_COUNT)
    return count


def bind_repeat_index(entry: Entry, variables: Variables, index: int) -> Variables:
    if "repeat" in entry.keys:
        return {**variables, "i": str(index)}
    return variables


def is_enabled(entry: Entry, variables: Variables) -> bool:
    return "when" not in entry.keys or bool(read_value("when", entry.keys["when"], variables, _CONDITION))
