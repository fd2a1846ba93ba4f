"""Parses YAML into a tree of untyped text with source positions, so that `010` and `no` stay as written."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import yaml

from cnncalc.readers.spec.nesting import create_nesting_error
from cnncalc.support import limits
from cnncalc.support.diagnostics import Source, Span, SpecError, make_error
from cnncalc.support.literals import NULLS, Value

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_USE_BLOCKS = "write repeated parts with `blocks` and `repeat`"


class Scalar(Span):
    __slots__ = ("text",)
    text: str


class Collection(Span):
    """`has_anchor` is true if it or a descendant has an anchor, and `is_aliased` if an alias refers to that."""

    items: list[Item]
    has_anchor = False
    is_aliased = False


class Seq(Collection):
    def list_items(self) -> list[str]:
        return [item.text for item in self.items if isinstance(item, Scalar)]


class Map(Collection):
    """A mapping, whose `items` are its keys and values alternately."""

    def iterate_pairs(self) -> Iterator[tuple[Item, Item]]:
        items = iter(self.items)
        return zip(items, items)


class CallMap(Map):
    """An entry that was written as a framework's call, and so has all of that framework's semantics."""


Item = Scalar | Seq | Map
# A mapping's keys and values, by canonical key.
type Pairs = dict[str, tuple[Scalar, Item]]


def create_scalar(text: str, span: Span) -> Scalar:
    item = Scalar(span.source, span.line, span.column, span.width)
    item.text = text
    return item


def create_collection[T: Collection](collection_class: type[T], items: list[Item], span: Span) -> T:
    collection = collection_class(span.source, span.line, span.column, span.width)
    collection.items = items
    return collection


def create_map(pairs: Pairs, span: Span) -> Map:
    return create_collection(Map, [item for pair in pairs.values() for item in pair], span)


def parse_inline_value(text: str, span: Span) -> Item:
    """Parse a value that is part of a line, such as an option's. It may be a list or a mapping."""
    if not text.startswith(("[", "{", '"', "'")):
        return create_scalar(text, span)
    padded_text = "\n" * (span.line - 1) + " " * (span.column - 1) + text  # keeps the positions
    item = read_tree(Source(span.source.name, padded_text.encode(errors="replace"))) or create_scalar("", span)
    for descendant in walk_items(item):
        descendant.source = span.source
    return item


def walk_items(item: Item) -> Iterator[Item]:
    yield item
    if isinstance(item, Collection):
        for child in item.items:
            yield from walk_items(child)


def is_null(item: Item | None) -> bool:
    return item is None or (type(item) is Scalar and item.text in NULLS)


def _get_text(item: Scalar) -> str | None:
    if item.text in NULLS:
        return None
    return item.text


def to_value(item: Item, convert_scalar: Callable[[Scalar], Value] = _get_text) -> Value:
    """Return `item` as nested tuples and dicts, with `convert_scalar` applied to each scalar."""
    if isinstance(item, Scalar):
        return convert_scalar(item)
    if isinstance(item, Seq):
        return tuple([to_value(child, convert_scalar) for child in item.items])
    return {name: to_value(value, convert_scalar) for name, (_, value) in index_pairs(item).items()}


def index_pairs(item: Map, canonicalize: Callable[[str], str] = str) -> Pairs:
    """Return the pairs of `item` by canonical key, with merge keys applied. A duplicate key is an error."""
    pairs: Pairs = {}
    merged_pairs: Pairs = {}
    items = iter(item.items)
    for key, value in zip(items, items):
        if type(key) is not Scalar:
            raise make_error("bad-value", "a key must be a word, not a list or a mapping", key, "write `name: value`")
        if key.text == "<<":
            merged_pairs = _read_merged_pairs(key, value, canonicalize) | merged_pairs
            continue
        name = canonicalize(key.text)
        if name in pairs:
            raise _create_duplicate_error(pairs[name][0], key)
        pairs[name] = key, value
    if merged_pairs:
        return merged_pairs | pairs
    return pairs


def _read_merged_pairs(key: Scalar, value: Item, canonicalize: Callable[[str], str]) -> Pairs:
    pairs: Pairs = {}
    for mapping in list_items(value):
        if not isinstance(mapping, Map):
            raise make_error("bad-value", "`<<` merges mappings only", key, "point it at an anchored mapping")
        pairs = index_pairs(mapping, canonicalize) | pairs
    return pairs


def list_items(item: Item) -> list[Item]:
    """Return the items of a list, or else `item` alone."""
    if isinstance(item, Seq):
        return item.items
    return [item]


def add_pairs(pairs: Pairs, new_pairs: Pairs) -> None:
    """Add `new_pairs` to `pairs`. A key that is in both is an error."""
    for name, pair in new_pairs.items():
        if name in pairs:
            raise _create_duplicate_error(pairs[name][0], pair[0])
        pairs[name] = pair


def _create_duplicate_error(first: Scalar, second: Scalar) -> SpecError:
    message = f"`{second.text}` is given twice: it is also on line {first.line}"
    if first.text != second.text:
        message += f" as `{first.text}`"
    return make_error("duplicate-key", message, second, "keep one of them, or start a new layer with `- `")


def create_layer_limit_error(span: Span) -> SpecError:
    message = f"the spec has more than the limit of {limits.LAYERS:,} layers or items in a list"
    return make_error("limit", message, span, "use fewer layers or a smaller `repeat`")


def read_tree(source: Source) -> Item | None:
    """Return the file's only document, or None if it is empty."""
    if len(source.data) > limits.LAYERS:
        _check_size(source)
    try:
        documents = _TreeBuilder(source).read_documents(_Parser(_join_surrogate_escapes(source.data)).get_event)
    except yaml.YAMLError as yaml_error:
        from cnncalc.readers.spec.syntax_errors import explain_yaml_error

        raise explain_yaml_error(yaml_error, source) from None
    documents = [document for document in documents if not is_null(document)]
    if len(documents) > 1:
        raise make_error("syntax", "the file has a second document", documents[1], "keep one network to a file")
    if documents:
        return documents[0]
    return None


def _join_surrogate_escapes(data: bytes) -> bytes:
    """Replace each surrogate pair of JSON's \\u escapes, which YAML rejects, by one \\U escape."""
    if rb"\u" not in data or not data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
        return data
    from json import loads

    def join_pair(match: re.Match[bytes]) -> bytes:
        if match[1]:
            return rb"\U%08x" % ord(loads(b'"%s"' % match[1]))
        return match[0]

    return re.sub(rb"\\\\|(\\u(?i:d[89ab][\da-f]{2})\\u(?i:d[c-f][\da-f]{2}))", join_pair, data)


def _check_size(source: Source) -> None:
    """Reject a file that is evidently over a limit, before it is parsed."""
    data, span = source.data, Span(Source(source.name), 1)
    if len(data) > limits.FILE_BYTES:
        raise make_error(
            "limit", f"the file is larger than the limit of {limits.FILE_BYTES >> 20} MiB", span, _USE_BLOCKS
        )
    layer_count = data.count(b"{type:") + data.count(b'"type":')
    if first_item := re.search(rb"layers:[ \r]*(\n *- )", data):
        layer_count = max(layer_count, data.count(first_item[1]))
    if layer_count > limits.LAYERS:
        raise create_layer_limit_error(span)


class _Anchor(NamedTuple):
    """An anchored item, with the number of values and of levels that an alias to it adds."""

    item: Item
    value_count: int
    height: int
    containers: list[Collection]


class _TreeBuilder:
    """Builds the tree from the parser's events, without recursion, and enforces the limits on depth and aliases."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.open_collections: list[tuple[Seq | Map, Any]] = []  # each with its start event
        self.anchors: dict[str, _Anchor] = {}
        self.aliased_value_count = 0
        self.sizes: dict[Collection, tuple[int, int]] = {}

    def read_documents(self, get_event: Callable[[], Any]) -> list[Item]:
        """Consume all events. This loop is most of the time that a small spec takes, so scalars are handled inline."""
        source, open_collections = self.source, self.open_collections
        documents: list[Item] = []
        items = documents
        last_irregular_line = 0
        allocate, scalar_event = object.__new__, yaml.ScalarEvent
        collection_classes = {yaml.MappingStartEvent: Map, yaml.SequenceStartEvent: Seq}
        for event in iter(get_event, None):
            event_class = type(event)
            if event_class is scalar_event:
                start, end, text = event.start_mark, event.end_mark, event.value
                line, column = start.line, start.column
                scalar = allocate(Scalar)
                scalar.source, scalar.text = source, text
                scalar.line, scalar.column = line + 1, column + 1
                scalar.width = end.column - column if end.line == line else 0
                items.append(scalar)
                if len(items) > limits.LAYERS:
                    raise create_layer_limit_error(scalar)
                if not text or "(" in text or "（" in text:
                    last_irregular_line = scalar.line
                if event.anchor or event.tag:
                    self._read_properties(event, scalar)
            elif event_class in collection_classes:
                start = event.start_mark
                collection: Any = collection_classes[event_class](source, start.line + 1, start.column + 1)
                items.append(collection)
                items = collection.items = []
                open_collections.append((collection, event))
                if len(open_collections) > limits.NESTING:
                    raise create_nesting_error(collection)
                if event.anchor:
                    self.anchors.pop(event.anchor, None)
            elif event_class is yaml.MappingEndEvent or event_class is yaml.SequenceEndEvent:
                collection, start_event = open_collections.pop()
                if start_event.flow_style:
                    if event.start_mark.line + 1 == collection.line:
                        collection.width = event.start_mark.column + 2 - collection.column
                    if last_irregular_line >= collection.line:
                        _repair_flow_collection(collection)
                if start_event.anchor or start_event.tag:
                    self._read_properties(start_event, collection)
                items = open_collections[-1][0].items if open_collections else documents
            elif event_class is yaml.AliasEvent:
                items.append(self._resolve_alias(event))
        return documents

    def _measure_item(self, item: Item) -> tuple[int, int]:
        """Return the number of values in `item`, with aliases expanded, and its height."""
        if isinstance(item, Scalar):
            return 1, 0
        if item not in self.sizes:
            sizes = [(1, 0), *map(self._measure_item, item.items)]
            self.sizes[item] = sum([count for count, _ in sizes]), 1 + max([height for _, height in sizes])
        return self.sizes[item]

    def _read_properties(self, event: Any, item: Item) -> None:
        """Check the tag of a complete item, and record its anchor."""
        if event.tag and not event.tag.startswith("tag:yaml.org"):
            raise make_error(
                "syntax", f"the tag {event.tag} is not supported", item, "remove it; for negation write `not`"
            )
        if event.anchor:
            containers: list[Collection] = [collection for collection, _ in self.open_collections]
            if isinstance(item, Collection):
                containers.append(item)
            for container in containers:
                container.has_anchor = True
            self.anchors[event.anchor] = _Anchor(item, *self._measure_item(item), containers)

    def _resolve_alias(self, event: Any) -> Item:
        name = event.anchor
        span = Span(self.source, event.start_mark.line + 1, event.start_mark.column + 1, len(name) + 1)
        if name not in self.anchors:
            message = f"*{name} has no anchor before it"
            if any(start_event.anchor == name for _, start_event in self.open_collections):
                message = f"*{name} is inside its own anchor, which is infinitely recursive"
            raise make_error("syntax", message, span, f"define &{name} in full first")
        anchor = self.anchors[name]
        if len(self.open_collections) + anchor.height > limits.NESTING:
            raise create_nesting_error(span)
        self.aliased_value_count += anchor.value_count
        if self.aliased_value_count > limits.ALIAS_VALUES:
            raise make_error(
                "limit", f"aliases expand to more than the limit of {limits.ALIAS_VALUES:,} values", span, _USE_BLOCKS
            )
        for container in anchor.containers:
            container.is_aliased = True
        return anchor.item


def _repair_flow_collection(collection: Seq | Map) -> None:
    """Undo the way that YAML splits or joins `{kernel: (3, 3)}`, `{kernel:3}` and `{units: 1,000}`."""
    is_map = isinstance(collection, Map)
    row_length = 2 if is_map else 1
    items: list[Item] = []
    for index in range(0, len(collection.items), row_length):
        first, *values = collection.items[index : index + row_length]
        has_value = any(not isinstance(value, Scalar) or value.text for value in values)
        if not isinstance(first, Scalar) or has_value:
            items += [first, *values]
        elif items and isinstance(previous := items[-1], Scalar) and _is_continuation(previous, first, is_map):
            items[-1] = _join_scalars(previous, first)
        elif is_map and first.text.partition(":")[2]:
            items += _split_at_colon(first)
        else:
            items += [first, *values]
    collection.items = items


def _is_continuation(previous: Scalar, scalar: Scalar, is_map: bool) -> bool:
    """Return whether the comma between the two is inside parentheses, or is a thousands separator."""
    text = previous.text
    is_quoted = previous.width > len(text) + text.count(",")
    if is_quoted or len(text) > limits.EXPRESSION_CHARACTERS:
        return False
    is_adjacent = (scalar.line, scalar.column) == (previous.line, previous.column + previous.width + 1)
    if is_map and is_adjacent and text[-1:].isdecimal() and scalar.text.isdecimal():
        return True
    return sum(map(text.count, "(（")) > sum(map(text.count, ")）"))


def _join_scalars(first: Scalar, second: Scalar) -> Scalar:
    joined = create_scalar(f"{first.text},{second.text}", first)
    joined.width = second.column + second.width - first.column if first.line == second.line else 0
    return joined


def _split_at_colon(scalar: Scalar) -> list[Item]:
    key, _, value = scalar.text.partition(":")
    source, line, column = scalar.source, scalar.line, scalar.column
    key_span, value_span = Span(source, line, column, len(key)), Span(source, line, column + len(key) + 1, len(value))
    return [create_scalar(key, key_span), create_scalar(value, value_span)]
