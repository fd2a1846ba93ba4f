"""Identifies a checkpoint's format by its first bytes, and reads it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from cnncalc.ir.checkpoint import Checkpoint, CheckpointSection, SavedTensor
from cnncalc.readers.checkpoints import find_checkpoint_file
from cnncalc.readers.checkpoints.safetensors_file import parse_json_object, read_safetensors
from cnncalc.readers.checkpoints.sections import assign_roles, merge_sections, select_model
from cnncalc.readers.checkpoints.storage import (
    MAX_HEADER_BYTES,
    FormatError,
    LimitError,
    check_limit,
    read_file_range,
)
from cnncalc.support.diagnostics import Diagnostic, UsageError

_FORMATS_HELP = "give a complete file from torch.save, safetensors or Keras's save_weights, or a Hugging Face directory"


@contextmanager
def translate_format_errors(path: str) -> Iterator[None]:
    """Convert the errors of reading `path`, or of loading its tensors, into UsageError."""
    try:
        yield
    except OSError as error:
        message = f"cannot open {error.filename or path}: {error.strerror or error}"
        raise UsageError(Diagnostic("unreadable", message, help=(_FORMATS_HELP,), file=path)) from None
    except FormatError as error:
        from cnncalc.readers.foreign import reject_foreign_file

        reject_foreign_file(path)
        code = "limit" if isinstance(error, LimitError) else "unreadable"
        raise UsageError(Diagnostic(code, f"cannot read {path}: {error}", help=(_FORMATS_HELP,), file=path)) from None


def _sort_by_name(tensors: list[SavedTensor]) -> list[SavedTensor]:
    def get_natural_key(tensor: SavedTensor) -> str:
        """Numbers sort by value, and a module's weight comes first."""
        return re.sub(r"\d+", lambda match: match[0].zfill(8), tensor.name.removesuffix("weight"))

    return sorted(tensors, key=get_natural_key)


def _read_torch_file(path: str, is_zip: bool) -> Checkpoint:
    from cnncalc.readers.checkpoints.torch_file import read_legacy_checkpoint, read_zip_checkpoint

    collector = read_zip_checkpoint(path) if is_zip else read_legacy_checkpoint(path)
    selected, others = select_model([section for section in collector.sections if section.tensors])
    if not selected:
        raise FormatError("it holds no model weights")
    has_exact_roles = all(section.key in collector.module_keys for section in selected)
    file_format = "pickled PyTorch module" if has_exact_roles else "PyTorch checkpoint"
    model = merge_sections(selected)
    merged = selected if len(selected) > 1 else []
    return Checkpoint(path, file_format, model, others, merged, is_ordered=True, has_exact_roles=has_exact_roles)


def _read_shards(index_path: str) -> Checkpoint:
    """Read the files that a Hugging Face shard index lists."""
    check_limit(os.path.getsize(index_path), MAX_HEADER_BYTES, "bytes in its index")
    weight_map = parse_json_object(read_file_range(index_path, 0, MAX_HEADER_BYTES), "index").get("weight_map")
    if not isinstance(weight_map, dict) or not all(isinstance(name, str) for name in weight_map.values()):
        raise FormatError("its index has no valid weight_map")
    shard_names = sorted(set(weight_map.values()))
    tensors: list[SavedTensor] = []
    for shard_name in shard_names:
        if not re.fullmatch(r"[^/\\\0]+\.(safetensors|bin)", shard_name):
            raise FormatError(f"its index lists `{shard_name}`, which is not a shard in the same directory")
        shard_path = os.path.join(os.path.dirname(index_path), shard_name)
        with translate_format_errors(shard_path):
            for tensor in _read_file(shard_path).model.tensors:
                tensors.append(tensor._replace(storage_id=tensor.storage_id and (shard_name, tensor.storage_id)))
    if absent_names := weight_map.keys() - {tensor.name for tensor in tensors}:
        raise FormatError(f"its index lists `{min(absent_names)}`, which is in none of its shards")
    return Checkpoint(index_path, f"{len(shard_names):,} shards", CheckpointSection("", _sort_by_name(tensors)))


def _read_file(path: str) -> Checkpoint:
    if os.path.exists(path) and not os.path.isfile(path):
        raise FormatError("it is neither a regular file nor a directory with a model's weights")
    head = read_file_range(path, 0, 16)
    if path.lower().endswith(".index.json"):
        return _read_shards(path)
    if head.startswith(b"\x89HDF"):
        from cnncalc.readers.checkpoints.keras_weights import read_keras_weights

        checkpoint = read_keras_weights(path)
        return checkpoint._replace(model=CheckpointSection("", _sort_by_name(list(checkpoint.model.tensors))))
    if head[8:9] == b"{":
        return Checkpoint(path, "safetensors", CheckpointSection("", _sort_by_name(read_safetensors(path))))
    if head.startswith((b"PK\x03\x04", b"\x80")):
        return _read_torch_file(path, is_zip=head.startswith(b"PK"))
    if not head:
        raise FormatError("it is empty")
    raise FormatError("it is not in a known checkpoint format")


def read_checkpoint(path: str) -> Checkpoint:
    """Read the checkpoint file or Hugging Face directory at `path`, without tensor values. Raises UsageError."""
    with translate_format_errors(path):
        checkpoint = _read_file(find_checkpoint_file(path) or path)
        if not checkpoint.model.tensors:
            raise FormatError("it holds no model weights")
    tensors = assign_roles(checkpoint.model.tensors, checkpoint.has_exact_roles)
    return checkpoint._replace(path=path, model=checkpoint.model._replace(tensors=tensors))


def read_class_labels(path: str) -> tuple[str, ...]:
    """Return the class names in the Hugging Face `config.json` beside the checkpoint `path`, or () if it has none."""
    config_path = os.path.join(os.path.dirname(find_checkpoint_file(path) or path), "config.json")
    try:
        labels = parse_json_object(read_file_range(config_path, 0, MAX_HEADER_BYTES), "config").get("id2label")
    except OSError, FormatError:
        return ()
    if not isinstance(labels, dict):
        return ()
    return tuple(str(labels.get(str(index), index)) for index in range(len(labels)))
