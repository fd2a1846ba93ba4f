"""Keras's weights-only HDF5 files: Keras 3's `.weights.h5`, and what Keras 2's `save_weights` wrote."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from cnncalc.ir.checkpoint import Checkpoint, CheckpointSection, SavedTensor, TensorRole
from cnncalc.readers.checkpoints.storage import MAX_TENSORS, FormatError, check_limit, parse_sizes
from cnncalc.support.extras import import_extra

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BUFFER_PATH = re.compile(r"(^|/)(normalization|seed_generator|generator)(_\d+)?/vars/\d+$|/moving_(mean|variance)\b")
_BATCH_NORM_PATH = re.compile(r"((?:.*/)?(?:sync_)?batch_normalization(?:_\d+)?/vars/)(\d+)")
_TRAINING_GROUPS = {"optimizer": "optimizer state", "metrics": "metric state"}


@contextmanager
def _open_file(path: str) -> Iterator[Any]:
    h5py = import_extra("h5py", "reading an .h5 file")
    try:
        with h5py.File(path, "r") as file:
            yield file
    except OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError:
        raise FormatError("its HDF5 structure is truncated or corrupt") from None


def is_weights_file(path: str) -> bool:
    """Return whether `path` is an HDF5 file that holds a Keras model's weights and not its config."""
    try:
        with _open_file(path) as file:
            return "model_config" not in file.attrs and ("layer_names" in file.attrs or "vars" in file)
    except FormatError:
        return False


def _load_dataset(path: str, name: str) -> NDArray[Any]:
    import numpy as np

    with _open_file(path) as file:
        dataset = file[name]
        if dataset.external or dataset.is_virtual:
            raise FormatError(f"`{name}` refers to data in another file")
        return np.asarray(dataset)


def _is_buffer(name: str, names: set[str]) -> bool:
    """A batch normalization's last two variables are its moving mean and variance."""
    if match := _BATCH_NORM_PATH.fullmatch(name):
        return f"{match[1]}{int(match[2]) + 2}" not in names
    return bool(_BUFFER_PATH.search(name))


def read_keras_weights(path: str) -> Checkpoint:
    """List the datasets in `path`. Those of the optimizer and the metrics are separate sections."""
    tensors: list[SavedTensor] = []

    def add_dataset(name: str, member: Any) -> None:
        if getattr(member, "shape", None) is not None:
            dtype = member.attrs.get("dtype", member.dtype.name)  # Keras stores bfloat16 as bytes with this attribute
            load = partial(_load_dataset, path, name) if member.dtype.kind in "biufc" else None
            tensors.append(SavedTensor(str(name), parse_sizes(member.shape, name), str(dtype), load=load))
            check_limit(len(tensors), MAX_TENSORS, "tensors")

    with _open_file(path) as file:
        file.visititems(add_dataset)  # it follows no soft or external link
    names = {tensor.name for tensor in tensors}
    groups: dict[str, list[SavedTensor]] = {"": []}
    for tensor in tensors:
        group = next((part for part in tensor.name.split("/") if part in _TRAINING_GROUPS), "")
        role = TensorRole.BUFFER if _is_buffer(tensor.name, names) else TensorRole.PARAMETER
        groups.setdefault(group, []).append(tensor._replace(role=role))
    model = CheckpointSection("", groups.pop(""))
    others = [CheckpointSection(key, members, _TRAINING_GROUPS[key]) for key, members in groups.items()]
    return Checkpoint(path, "Keras weights", model, others, is_keras=True)
