"""Finds the specs and model files in a directory, and tells a broken spec from a file that is not a spec."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter

from cnncalc.ops import LAYER_TYPES
from cnncalc.readers.loading import MODEL_SUFFIXES, is_keras_config, read_bytes
from cnncalc.readers.spec.document import KEY_ALIASES, WRAPPER_KEYS
from cnncalc.readers.spec.entries import load_bundled_blocks, read_form
from cnncalc.readers.spec.one_liners import parse_type_name
from cnncalc.readers.spec.shapes import parse_display_shape, parse_non_spatial_input
from cnncalc.readers.spec.stages import read_stage
from cnncalc.readers.spec.tree import Item, Map, Scalar, Seq, is_null, read_tree, to_value
from cnncalc.support.diagnostics import Source, SpecError, find_closest_name
from cnncalc.support.literals import normalize_name, normalize_width

_CANDIDATE_SUFFIXES = (".yaml", ".yml", ".json", *MODEL_SUFFIXES)
_SKIPPED_DIRECTORIES = frozenset({".git", "node_modules", "site-packages"})
_KEYS_WITHOUT_LAYERS = frozenset({"input", "inputs", "name", "layout", "vars", "blocks"})


def is_candidate_path(relative_path: str) -> bool:
    """Return whether a directory search would consider the file at `relative_path`."""
    is_skipped = not _SKIPPED_DIRECTORIES.isdisjoint(relative_path.split(os.sep))
    return relative_path.lower().endswith(_CANDIDATE_SUFFIXES) and not is_skipped


def _is_regular_or_missing(entry: os.DirEntry[str]) -> bool:
    """A broken link is a candidate, so that it is reported. A pipe is not, since opening it would block."""
    if entry.is_symlink():
        return os.path.isfile(entry.path) or not os.path.exists(entry.path)
    return entry.is_file()


def find_candidate_files(directory: str) -> Iterator[str]:
    """Yield the paths that may be specs or model files. An unreadable directory is yielded too, to be reported."""
    pending = [directory]
    while pending:
        parent = pending.pop()
        try:
            entries = sorted(os.scandir(parent), key=attrgetter("name"))
        except OSError:
            yield parent
            continue
        for entry in entries:
            if is_candidate_path(entry.name) and _is_regular_or_missing(entry):
                yield entry.path.removeprefix(os.curdir + os.sep)
        for entry in reversed(entries):
            if entry.is_dir(follow_symlinks=False) and entry.name not in _SKIPPED_DIRECTORIES:
                pending.append(entry.path)


def _is_layer(item: Item) -> bool:
    from cnncalc.readers.signatures.lookup import find_signature

    if stage := read_stage(item):
        return any(map(_is_layer, stage.layers))
    with suppress(SpecError):
        name = parse_type_name(item.text) if isinstance(item, Scalar) else read_form(item).type.text
        return (
            bool(find_signature(name) or find_closest_name(normalize_name(name), list(LAYER_TYPES), 0.75))
            or normalize_name(name) in load_bundled_blocks()
        )
    return False


def _is_shape(item: Item) -> bool:
    with suppress(SpecError):
        value = to_value(item)
        return "$" in str(value) or bool(
            parse_non_spatial_input(value, item) or parse_display_shape(value, item, "channels_first")
        )
    return False


def _normalize_keys(root: Map) -> dict[str, Item]:
    """Return the values by key, with aliases and misspellings of `layers` and `input` resolved."""
    values: dict[str, Item] = {}
    for key, value in root.iterate_pairs():
        name = normalize_name(key.text) if isinstance(key, Scalar) else ""
        values.setdefault(
            KEY_ALIASES.get(name) or find_closest_name(name, ("layers", "input", "inputs"), 0.8) or name, value
        )
    return values


def _list_input_items(values: dict[str, Item]) -> list[Item]:
    if "input" in values:
        return [values["input"]]
    if isinstance(named_inputs := values.get("inputs"), Map):
        return [value for _, value in named_inputs.iterate_pairs()]
    return []


def _looks_like_spec(root: Item | None) -> bool:
    """Return whether `root` has layers of known types, or else a valid input and layers of any form."""
    if isinstance(root, Seq):
        return 2 * sum(map(_is_layer, root.items)) >= len(root.items) > 0
    if not isinstance(root, Map):
        return False
    values = _normalize_keys(root)
    if any(_looks_like_spec(values.get(wrapper)) for wrapper in WRAPPER_KEYS):
        return True
    layers, input_items = values.get("layers"), _list_input_items(values)
    has_input = any(map(_is_shape, input_items))
    if layers is None:
        return has_input and not str(to_value(input_items[0])).isdecimal() and values.keys() <= _KEYS_WITHOUT_LAYERS
    if isinstance(layers, Seq):
        return has_input or isinstance(values.get("blocks"), Map) or any(map(_is_layer, layers.items))
    is_layer_count = isinstance(layers, Scalar) and layers.text.isdecimal()
    return _is_layer(layers) or (has_input and not is_layer_count) or (len(values) == 1 and is_null(layers))


def _parse_fragments(source: Source) -> Iterator[Item | None]:
    """Yield what can be parsed of malformed YAML: its top-level keys, and each word after `layers:` as a layer."""
    lines = [normalize_width(line).replace(":", ": ") for line in source.lines[:400]]
    if keys := dict.fromkeys(match[0] for line in lines if (match := re.match(r"\w+: ", line))):
        yield read_tree(Source("", "\n".join(keys).encode()))
    for index, line in enumerate(lines):
        if match := re.search(r"""["']?layers["']?: """, line, re.IGNORECASE):
            following_text = " ".join(lines[index : index + 12])[match.end() :]
            for word in re.findall(r"[^\W\d][\w.]*", following_text)[:40]:
                yield read_tree(Source("", f"layers: [{word}]".encode()))


def is_other_file(path: str) -> bool:
    """Return whether `path` was never meant as a network. A broken or unreadable spec or model gives False."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix in (".h5", ".hdf5"):
        from cnncalc.readers.keras.files import is_hdf5_without_model

        return is_hdf5_without_model(path)
    if suffix in MODEL_SUFFIXES:
        return False
    try:
        source = Source(path, read_bytes(path))
    except OSError:
        return False
    if is_keras_config(source.data):
        return False
    try:
        return not _looks_like_spec(read_tree(source))
    except SpecError:
        return not any(map(_looks_like_spec, _parse_fragments(source)))
