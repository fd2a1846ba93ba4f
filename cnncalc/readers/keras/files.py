"""Opens a .keras archive or directory, an .h5 file, the text of `to_json()`, or a live model."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import IO, Any

from cnncalc.readers.common.builder import ImportedGraph
from cnncalc.readers.keras.reader import MALFORMED_CONFIG_ERRORS, read_model
from cnncalc.readers.keras.variables import (
    HDF5_ERRORS,
    ArchiveVariables,
    LegacyVariables,
    MappingVariables,
    VariableStore,
)
from cnncalc.support import limits
from cnncalc.support.diagnostics import Source, Span, SpecError, make_error, make_model_error
from cnncalc.support.extras import import_extra

_SAVE_AGAIN = 'save the model again with model.save("model.keras")'
_HDF5_MAGIC = b"\x89HDF"
_CONFIG_NAME, _WEIGHTS_NAME = "config.json", "model.weights.h5"

# The arrays of a .weights.h5 file, by path, which replace the model's own.
type WeightArrays = Mapping[str, Any] | None


def read_config(name: str, text: bytes | str, store: VariableStore, overrides: Sequence[str]) -> ImportedGraph:
    if len(text) > limits.FILE_BYTES:
        message = f"the config in {name} is larger than the limit of {limits.FILE_BYTES >> 20} MiB"
        raise make_error("limit", message, help=_SAVE_AGAIN)
    try:
        return read_model(json.loads(text), name, store, overrides)
    except MALFORMED_CONFIG_ERRORS:
        raise make_model_error(f"{name} does not hold a Keras model's config", name, _SAVE_AGAIN) from None


def select_store(default_store: VariableStore, arrays: WeightArrays) -> VariableStore:
    if arrays is None:
        return default_store
    return MappingVariables(arrays)


def _explain_json_error(source: Source, exc: json.JSONDecodeError) -> SpecError:
    help = "write the text of model.to_json() again"
    if exc.doc[: exc.pos].rstrip().endswith(",") or exc.doc[exc.pos :].startswith(","):
        help = "JSON allows no comma before a closing bracket"
    message = f"this Keras model's JSON is not well-formed: {exc.msg.lower()}"
    return make_error("syntax", message, Span(source, exc.lineno, exc.colno, 1), help)


def read_json(source: Source, overrides: Sequence[str], arrays: WeightArrays = None) -> ImportedGraph:
    try:
        return read_config(source.name, source.data, select_store(VariableStore(), arrays), overrides)
    except SpecError as read_error:
        if isinstance(read_error.__context__, json.JSONDecodeError):
            raise _explain_json_error(source, read_error.__context__) from None
        raise


def _read_legacy_config(path: str) -> object:
    """Return the `model_config` attribute of an HDF5 file, or None if it has none."""
    h5py = import_extra("h5py", "reading an .h5 file")
    try:
        with h5py.File(path, "r") as file:
            return file.attrs.get("model_config")
    except HDF5_ERRORS:
        raise make_model_error(f"{path} is not an HDF5 file, or is truncated", path, _SAVE_AGAIN) from None


def is_hdf5_without_model(path: str) -> bool:
    """Return whether `path` is an HDF5 file of data or weights, without a model."""
    try:
        return _read_legacy_config(path) is None
    except SpecError:
        return False


def _read_archive_config(path: str) -> bytes:
    import lzma
    import zipfile
    import zlib

    zip_errors = (zipfile.BadZipFile, zlib.error, lzma.LZMAError)
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                is_streamable = member.compress_type <= zipfile.ZIP_DEFLATED
                if not is_streamable or member.file_size > limits.FILE_BYTES + limits.EXPANSION * member.compress_size:
                    message = f"{member.filename} in {path} may expand to more than {limits.EXPANSION} times its size"
                    raise make_error("limit", message, help=_SAVE_AGAIN)
            with archive.open(_CONFIG_NAME) as config:
                return config.read(limits.FILE_BYTES + 1)
    except (*zip_errors, KeyError, RuntimeError, EOFError, ValueError, OverflowError):
        message = f"{path} is not a Keras archive with a {_CONFIG_NAME}, or is truncated"
        raise make_model_error(message, path, _SAVE_AGAIN) from None


def _open_archive_weights(path: str) -> IO[bytes]:
    import zipfile

    return zipfile.ZipFile(path).open(_WEIGHTS_NAME)


def is_model_directory(path: str) -> bool:
    """Return whether `path` is an unzipped .keras archive, as `model.save(path, zipped=False)` writes."""
    return all(os.path.isfile(os.path.join(path, name)) for name in (_CONFIG_NAME, "metadata.json"))


def _read_directory(path: str, overrides: Sequence[str], arrays: WeightArrays) -> ImportedGraph:
    with open(os.path.join(path, _CONFIG_NAME), "rb") as file:
        text = file.read(limits.FILE_BYTES + 1)
    weights_path, store = os.path.join(path, _WEIGHTS_NAME), VariableStore()
    if os.path.isfile(weights_path):
        store = ArchiveVariables(path, lambda: weights_path)
    return read_config(path, text, select_store(store, arrays), overrides)


def read_saved_model(path: str, overrides: Sequence[str], arrays: WeightArrays = None) -> ImportedGraph:
    """Read a saved model. Keras 2 also wrote HDF5 under the suffix .keras, so the content decides the format."""
    if os.path.isdir(path):
        return _read_directory(path, overrides, arrays)
    with open(path, "rb") as file:
        magic = file.read(4)
    if magic != _HDF5_MAGIC and (path.lower().endswith(".keras") or magic.startswith(b"PK")):
        store = select_store(ArchiveVariables(path, lambda: _open_archive_weights(path)), arrays)
        return read_config(path, _read_archive_config(path), store, overrides)
    config = _read_legacy_config(path)
    if not isinstance(config, str | bytes):
        message = f"{path} holds weights or data, but no model"
        raise make_model_error(message, path, "save it with model.save, and not save_weights")
    return read_config(path, config, select_store(LegacyVariables(path, lambda: path), arrays), overrides)
