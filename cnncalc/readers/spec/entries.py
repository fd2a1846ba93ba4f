"""Classifies one entry of `layers`, in any of its forms, into its layer type or block and its named values."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import cache, cached_property

from cnncalc.readers.signatures.lookup import find_signature, list_type_spellings, normalize_type_name
from cnncalc.readers.signatures.signature import FIXED_ARGUMENTS, Signature, is_ignored_argument
from cnncalc.readers.spec import tree
from cnncalc.readers.spec.bundled import read_bundled_blocks_source
from cnncalc.readers.spec.keys import (
    ENTRY_KEYS,
    INPUT_KEYS,
    LAYER_KEYS,
    NESTING_KEYS,
    SHARED_KEYS,
    SPEC_KEYS,
    TYPE_KEYS,
)
from cnncalc.readers.spec.tree import (
    Item,
    Map,
    Scalar,
    Seq,
    add_pairs,
    create_collection,
    create_map,
    create_scalar,
    index_pairs,
    is_null,
    read_tree,
)
from cnncalc.support.diagnostics import Diagnostic, Span, SpecError, find_closest_name, make_error, suggest_name
from cnncalc.support.formatting import format_list
from cnncalc.support.literals import NULLS, normalize_name

_ENTRY_EXAMPLES = "write `relu`, `{type: conv, filters: 4, kernel: 3}` or `conv: {filters: 4, kernel: 3}`"
# The values of these are layer names, so a quoted "null" is a name.
_NAME_KEYS = ("name", "from", "like", "share", "share_weights", "weights_from", "biases_from")
# These are ignored when finding the field that `dropout: 0.5` or `prelu: channels` sets.
_SECONDARY_FIELDS = ("whole_channels", "shared_axes")
_RESERVED_KEYS = frozenset(map(normalize_name, (*ENTRY_KEYS, *SHARED_KEYS, *LAYER_KEYS)))


class KeyTable(dict[str, str]):
    """The canonical name for each key that an entry of one layer type or block may have, filled on demand."""

    def __init__(self, field_names: Collection[str], spellings: Mapping[str, str]) -> None:
        """`spellings` has the canonical name for each normalized spelling of a field or another key."""
        super().__init__()
        self.field_names = field_names
        self.spellings = spellings
        self.key_names = set(spellings.values()) - set(field_names)

    def __missing__(self, key: str) -> str:
        self[key] = self.spellings.get(normalize_name(key), normalize_name(key))
        return self[key]


@cache
def _get_key_table(signature: Signature) -> KeyTable:
    spellings = {normalize_name(key): key for key in (*ENTRY_KEYS, *SHARED_KEYS, *LAYER_KEYS)} | dict.fromkeys(
        TYPE_KEYS, "type"
    )
    return KeyTable(signature.layer_class.fields.keys() | signature.extras, spellings | signature.field_names)


class Block:
    """A named list of layers. `arguments` has the default of each argument, which is null if it is required."""

    def __init__(self, name: str, arguments: dict[str, Item], layers: list[Item], description: str = "") -> None:
        self.name = name
        self.arguments = arguments
        self.layers = layers
        self.description = description
        self.is_bundled = False

    @cached_property
    def key_table(self) -> KeyTable:
        spellings = {normalize_name(key): key for key in (*ENTRY_KEYS, *SHARED_KEYS, *self.arguments)}
        table = KeyTable(self.arguments, dict.fromkeys(TYPE_KEYS, "type") | spellings)
        table.update({name: name for name in self.arguments})  # two arguments may differ only in case
        return table


# These two are created for every layer, and a class with slots is instantiated faster than a named tuple.
class EntryForm:
    """An entry before its type is looked up."""

    __slots__ = ("mappings", "shorthand", "type")

    def __init__(self, type_item: Scalar, mappings: list[Map], shorthand: Item | None = None) -> None:
        self.type = type_item
        self.mappings = mappings  # its own mapping, and any that is nested in it
        self.shorthand = shorthand  # the 0.5 of `dropout: 0.5`


class Entry:
    """A layer type or a block, with the values that one item of `layers` gives it."""

    __slots__ = ("fields", "keys", "settings", "span", "target")

    def __init__(self, span: Span, target: Signature | Block) -> None:
        self.span = span
        self.target = target
        self.keys: dict[str, Item] = {}  # `name`, `from`, `repeat` and so on
        self.fields: dict[str, Item] = {}  # the layer type's fields, or the block's arguments
        self.settings: dict[str, Item] = {}  # the frameworks' other arguments, by normalized name


def _starts_with_type(item: Map) -> bool:
    """Return whether `item` has the usual form: `type` first, and only scalars that are not null."""
    for child in item.items:
        if type(child) is not Scalar or child.text in NULLS:
            return False
    return item.items[0].text == "type"  # type: ignore[union-attr]


def read_form(item: Item) -> EntryForm:
    """Find the type of an entry: a word, a mapping with `type`, or a mapping whose first other key is the type."""
    if type(item) is Scalar and item.text not in NULLS:
        return EntryForm(item, [])
    if not isinstance(item, Map) or not item.items:
        raise make_error("bad-value", "a layer must be a word or a mapping", item, _ENTRY_EXAMPLES)
    if _starts_with_type(item):
        return EntryForm(item.items[1], [item])  # type: ignore[arg-type]
    pairs = index_pairs(item, normalize_name)
    nested_keys = [key for key in NESTING_KEYS & pairs.keys() if _is_mapping_or_null(pairs[key][1])]
    shorthand = None
    if type_keys := TYPE_KEYS & pairs.keys():
        type_item = pairs[min(type_keys)][1]
        if not isinstance(type_item, Scalar) or is_null(type_item):
            raise make_error(
                "bad-value", "type must be the name of a layer type or a block", type_item, _ENTRY_EXAMPLES
            )
        if not nested_keys:
            return EntryForm(type_item, [item])
    else:
        type_key = next((key for key in pairs if key not in _RESERVED_KEYS and key not in nested_keys), None)
        if type_key is None:
            raise make_error("missing-field", "this layer has no type", item, _ENTRY_EXAMPLES)
        type_item = pairs[type_key][0]
        if _is_mapping_or_null(pairs[type_key][1]):
            nested_keys.append(type_key)
        else:
            shorthand = pairs.pop(type_key)[1]
    nested_items = [pairs.pop(key)[1] for key in sorted(nested_keys)]
    mappings = [create_map(pairs, item), *(nested for nested in nested_items if isinstance(nested, Map))]
    return EntryForm(type_item, mappings, shorthand)


def _is_mapping_or_null(item: Item) -> bool:
    return isinstance(item, Map) or is_null(item)


@cache
def load_bundled_blocks() -> dict[str, Block]:
    """Return the blocks that every spec can use, by normalized name."""
    blocks = read_blocks(read_tree(read_bundled_blocks_source()))
    for block in blocks.values():
        block.is_bundled = True
    return blocks


def read_entry(
    item: Item,
    form: EntryForm,
    type_name: str,
    blocks: Mapping[str, Block],
    parent_block: Block | None,
    get_dialect: Callable[[], str | None],
) -> Entry:
    """Look up `type_name`, and classify the entry's keys. `parent_block` is the block that contains it."""
    block = None
    if blocks and not (parent_block and parent_block.is_bundled):
        block = blocks.get(normalize_name(type_name))
    # A block may have a layer type's name, and still use that layer type.
    signature = None if block and block is not parent_block else find_signature(type_name, get_dialect)
    if signature is None:
        block = block or load_bundled_blocks().get(normalize_name(type_name))
        if block is None:
            raise create_unknown_type_error(form, type_name, blocks)
        return _classify_keys(item, form, block, block.key_table)
    if normalize_name(type_name) == "activation":
        return _read_activation_entry(item, form, blocks)
    if form.shorthand is not None:
        form = _expand_shorthand(form, form.shorthand, signature)
    return _classify_keys(item, form, signature, _get_key_table(signature))


def create_unknown_type_error(form: EntryForm, type_name: str, blocks: Mapping[str, Block]) -> SpecError:
    spellings = list_type_spellings() | {
        name: block.name for name, block in (load_bundled_blocks() | dict(blocks)).items()
    }
    normalized_name = normalize_type_name(type_name.rstrip("."))
    message = f"`{type_name[:80]}` is not a layer type or a block"
    help = suggest_name(normalized_name, spellings, "`cnncalc list --kinds` shows them all")
    if form.shorthand is not None:
        message = f"this layer has no `type`, and `{type_name[:80]}` is not a layer type"
        help = suggest_name(normalize_name(type_name), spellings | {"type": "type"}, _ENTRY_EXAMPLES)
    elif any(character in type_name for character in "(=:"):
        help = _ENTRY_EXAMPLES
    if pool := re.fullmatch(r"(global|adaptive|)pool(?:ing)?(?:[123]d)?(?:layer)?", normalized_name):
        prefix = f"{pool[1]}_".lstrip("_")
        help = f"did you mean `{prefix}max_pool` or `{prefix}avg_pool`?"
    return make_error("unknown-kind", message, form.type, help)


def _read_activation_entry(item: Item, form: EntryForm, blocks: Mapping[str, Block]) -> Entry:
    """Read Keras's `Activation`, whose one argument is the layer type."""
    pairs = {name: pair for mapping in form.mappings for name, pair in index_pairs(mapping, normalize_name).items()}
    function = next((pairs.pop(key)[1] for key in ("activation", "function") if key in pairs), form.shorthand)
    if not isinstance(function, Scalar) or normalize_name(function.text) == "activation":
        raise make_error(
            "missing-field", "an activation layer needs `activation`", form.type, "or write `relu` by itself"
        )
    type_name = "identity" if function.text == "linear" else function.text
    return read_entry(item, EntryForm(function, [create_map(pairs, item)]), type_name, blocks, None, lambda: None)


def _expand_shorthand(form: EntryForm, shorthand: Item, signature: Signature) -> EntryForm:
    """Name the value of `dropout: 0.5`: it is the only required field, or the only field, or a merge's inputs."""
    layer_class = signature.layer_class
    names = [name for name, field in layer_class.fields.items() if field.is_listed and name not in _SECONDARY_FIELDS]
    names = [name for name in names if name in layer_class.required] or names
    if layer_class.operand_counts[0] > 1:
        names = ["from"]
    if len(names) != 1:
        raise make_error("bad-value", f"`{form.type.text}` needs its fields by name", shorthand, _ENTRY_EXAMPLES)
    mapping = create_collection(Map, [create_scalar(names[0], form.type), shorthand], form.type)
    return EntryForm(form.type, [*form.mappings, mapping])


def _classify_keys(item: Item, form: EntryForm, target: Signature | Block, table: KeyTable) -> Entry:
    """Sort the entry's values into keys, fields and settings. A null value is left out, and so has its default."""
    entry = Entry(item, target)
    if form.shorthand is not None:
        raise make_error(
            "bad-value", f"`{form.type.text}` needs its arguments by name", form.shorthand, _ENTRY_EXAMPLES
        )
    if not form.mappings:
        return entry
    pairs = index_pairs(form.mappings[0], table.__getitem__)
    for mapping in form.mappings[1:]:
        add_pairs(pairs, index_pairs(mapping, table.__getitem__))
    unknown_keys = []
    for name, (key, value) in pairs.items():
        if name in table.field_names:
            values = entry.fields
        elif name in table.key_names:
            values = entry.keys
        elif isinstance(target, Signature) and _is_framework_setting(name):
            values = entry.settings
        else:
            unknown_keys.append(key)
            continue
        if type(value) is not Scalar or value.text not in NULLS or _is_significant_null(name, value, target):
            values[name] = value
    if unknown_keys:
        raise SpecError(*(_create_unknown_field_diagnostic(key, target, table) for key in unknown_keys))
    return entry


def _is_significant_null(name: str, value: Scalar, target: Signature | Block) -> bool:
    """Return whether `value` is a quoted layer name, or a null axis, which Keras distinguishes from the default."""
    is_quoted = value.width > len(value.text)
    return (name in _NAME_KEYS and is_quoted) or (name == "axis" and isinstance(target, Signature))


def _is_framework_setting(name: str) -> bool:
    return is_ignored_argument(name) or name in FIXED_ARGUMENTS or name in INPUT_KEYS or name == "dataformat"


def _create_unknown_field_diagnostic(key: Scalar, target: Signature | Block, table: KeyTable) -> Diagnostic:
    if isinstance(target, Block):
        message, valid_names = f"the block {target.name} has no argument `{key.text[:80]}`", list(target.arguments)
    else:
        message = f"{target.layer_class.layer_type} has no field `{key.text[:80]}`"
        valid_names = [name for name, field in target.layer_class.fields.items() if field.is_listed]
    default_help = f"it takes {format_list(valid_names)}" if valid_names else "remove it"
    help = suggest_name(normalize_name(key.text), table.spellings, default_help)
    if key.text[:1].isdecimal():
        help = "put several values in square brackets: [3, 3]"
    elif find_signature(key.text) and normalize_name(key.text) not in ("bias", "scale", "padding", "pad", "flip"):
        help = f"to start a new layer, write `- {key.text}`"
    return Diagnostic("unknown-field", message, key, help=(help,))


def read_blocks(item: Item | None) -> dict[str, Block]:
    """Return the blocks under a spec's `blocks`, by normalized name."""
    if item is None:
        return {}
    if not isinstance(item, Map):
        help = "write `name: {layers: [...]}`"
        raise make_error("bad-value", "blocks must map each name to its args and layers", item, help)
    return {name: _read_block(key, body) for name, (key, body) in index_pairs(item, normalize_name).items()}


def _read_block(name: Scalar, body: Item) -> Block:
    values = {"layers": body}
    if isinstance(body, Map):
        values = read_section(body, f"the block {name.text}", ("args", "layers", "description"))
    layers, description = values.get("layers"), values.get("description")
    if not isinstance(layers, Seq):
        raise make_error(
            "missing-field", f"the block {name.text} needs a list of layers", name, "add `layers:` under it"
        )
    block = Block(name.text, _read_block_arguments(values.get("args")), layers.items)
    if isinstance(description, Scalar):
        block.description = description.text
    return block


def _read_block_arguments(item: Item | None) -> dict[str, Item]:
    if item is None:
        return {}
    if isinstance(item, Seq):
        item = create_collection(Map, [child for key in item.items for child in (key, create_scalar("", key))], item)
    if not isinstance(item, Map):
        raise make_error("bad-value", "args must map each name to its default", item, "write `args: {filters: null}`")
    pairs = index_pairs(item)
    for name, (key, _) in pairs.items():
        if normalize_name(name) in ENTRY_KEYS or name == "i":
            raise make_error("bad-name", f"an argument cannot be called `{name}`", key, "choose another name")
    return {name: default for name, (_, default) in pairs.items()}


@cache
def _index_spellings(valid_keys: tuple[str, ...], aliases: tuple[tuple[str, str], ...]) -> KeyTable:
    return KeyTable((), {normalize_name(key): key for key in valid_keys} | dict(aliases))


def _is_anchor_definition(key: str, value: Item, table: KeyTable, is_top_level: bool) -> bool:
    """Return whether an unknown key exists only to define anchors, and is not a misspelt or misplaced key.

    Below the top level, an alias must also refer to one of them.
    """
    if not isinstance(value, tree.Collection) or not value.has_anchor or not (is_top_level or value.is_aliased):
        return False
    return not find_closest_name(key, table.spellings, 0.8) and not find_closest_name(key, SPEC_KEYS, 0.8)


def read_section(
    item: Item, description: str, valid_keys: tuple[str, ...], aliases: Mapping[str, str] | None = None
) -> dict[str, Item]:
    """Return the non-null values of a mapping whose keys must be `valid_keys`, or normalized `aliases` of them."""
    if not isinstance(item, Map):
        raise make_error(
            "bad-value", f"{description} must be a mapping", item, f"its keys are {format_list(valid_keys)}"
        )
    table = _index_spellings(valid_keys, tuple((aliases or {}).items()))
    values, diagnostics = {}, []
    for name, (key, value) in index_pairs(item, table.__getitem__).items():
        if name in table.key_names:
            if not is_null(value):
                values[name] = value
        elif name != "$schema" and not _is_anchor_definition(name, value, table, valid_keys == SPEC_KEYS):
            help = suggest_name(name, table.spellings, f"its keys are {format_list(valid_keys)}")
            message = f"{description} has no key `{key.text[:80]}`"
            diagnostics.append(Diagnostic("unknown-field", message, key, help=(help,)))
    if diagnostics:
        raise SpecError(*diagnostics)
    return values
