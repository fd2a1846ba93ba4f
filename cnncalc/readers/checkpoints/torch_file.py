"""The two containers that `torch.save` writes: a zip archive and, before PyTorch 1.6, a sequence of pickles."""

import mmap
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from cnncalc.readers.checkpoints.pickles import Global, PersistentId, parse_pickle
from cnncalc.readers.checkpoints.storage import (
    MAX_HEADER_BYTES,
    FormatError,
    check_limit,
    get_item_size,
    read_file_range,
)
from cnncalc.readers.checkpoints.torch_objects import SectionCollector, get_storage_dtype

_LEGACY_MAGIC_NUMBER = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


@contextmanager
def _open_archive(path: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, OverflowError:
        raise FormatError("its zip archive is truncated or corrupt") from None


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    member = archive.getinfo(name)
    # Only deflate is decompressed incrementally, so that the declared size bounds the memory used.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise FormatError(f"its member {name} uses a compression method that PyTorch does not read")
    with archive.open(member) as file:
        # torch.save can be told to omit checksums, and torch.load does not verify them.
        file._expected_crc = None  # type: ignore[attr-defined]
        return file.read(member.file_size)


def _read_archive_storage(path: str, directory: str, key: str) -> bytes:
    with _open_archive(path) as archive:
        if f"{directory}byteorder" in archive.NameToInfo and _read_member(archive, f"{directory}byteorder") == b"big":
            raise FormatError("its values are big-endian")
        return _read_member(archive, f"{directory}data/{key}")


def read_zip_checkpoint(path: str) -> SectionCollector:
    with _open_archive(path) as archive:
        names = set(archive.namelist())
        pickle_name = min((name for name in names if name.rpartition("/")[2] == "data.pkl"), key=len, default=None)
        if pickle_name is None:
            raise FormatError("it is a zip archive without the data.pkl that torch.save writes")
        directory = pickle_name.removesuffix("data.pkl")
        if f"{directory}constants.pkl" in names:
            raise FormatError("it is a TorchScript archive")
        check_limit(archive.getinfo(pickle_name).file_size, MAX_HEADER_BYTES, "bytes in its pickle")
        data = _read_member(archive, pickle_name)
    collector = SectionCollector(partial(_read_archive_storage, path, directory))
    collector.collect_sections(parse_pickle(data).root)
    for key in collector.storage_keys:
        if f"{directory}data/{key}" not in names:
            raise FormatError(f"its archive lacks the storage data/{key}")
    return collector


def _locate_storages(data: mmap.mmap, keys: object, persistent_ids: list[PersistentId]) -> dict[str, tuple[int, int]]:
    """Return the offset and byte count of each storage. They follow the pickles, each after an 8-byte length."""
    byte_counts = {}
    for persistent_id in persistent_ids:
        match persistent_id.value:
            case ("storage", Global() as storage_class, str(key), _, int(element_count), *_) if element_count >= 0:
                byte_counts[key] = element_count * get_item_size(get_storage_dtype(storage_class))
    if not isinstance(keys, list) or not all(isinstance(key, str) and key in byte_counts for key in keys):
        raise FormatError("its list of storages is corrupt")
    ranges, offset = {}, data.tell()
    for key in keys:
        ranges[key] = offset + 8, byte_counts[key]
        offset += 8 + byte_counts[key]
    if offset > len(data):
        raise FormatError(f"it is truncated: its tensors extend past its {len(data):,} bytes")
    return ranges


def read_legacy_checkpoint(path: str) -> SectionCollector:
    """Read the five pickles: a magic number, a version, system information, the object, and the storage keys."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if _LEGACY_MAGIC_NUMBER not in data[:32]:
            raise FormatError("it is a pickle that torch.save did not write")
        for _ in range(3):
            parse_pickle(data)
        root, persistent_ids = parse_pickle(data)
        ranges = _locate_storages(data, parse_pickle(data).root, persistent_ids)
    collector = SectionCollector(lambda key: read_file_range(path, *ranges[key]))
    collector.collect_sections(root)
    if not collector.storage_keys <= ranges.keys():
        raise FormatError("its list of storages is corrupt")
    return collector
