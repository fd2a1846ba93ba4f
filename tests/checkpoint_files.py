"""Writes checkpoint files without PyTorch. tests/frameworks checks the reader on files that PyTorch wrote."""

import json
import pickle
import struct
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

SAFETENSORS_CODES = {"float32": "F32", "float16": "F16", "int64": "I64", "uint32": "U32"}
STORAGE_CLASSES = {"float32": "FloatStorage", "int64": "LongStorage"}


class Reduce(NamedTuple):
    """Pickled as a call of `function`, which is written "module name"."""

    function: str
    arguments: tuple


def write_safetensors(path, arrays):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in arrays.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": SAFETENSORS_CODES[array.dtype.name], "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def _emit_global(name):
    return pickle.GLOBAL + name.replace(" ", "\n").encode() + b"\n"


def _emit_value(value, storages):
    """Return the opcodes that push `value`. Arrays become tensors, and are added to `storages` by key."""

    def emit_all(values):
        return pickle.MARK + b"".join(_emit_value(item, storages) for item in values)

    if isinstance(value, np.ndarray):
        key = next((key for key, array in storages.items() if array is value), str(len(storages)))
        storages[key] = value
        storage_class = _emit_global(f"torch {STORAGE_CLASSES[value.dtype.name]}")
        storage = emit_all(["storage"]) + storage_class + emit_all([key, "cpu", value.size])[1:] + pickle.TUPLE
        strides = tuple(stride // value.itemsize for stride in value.strides)
        arguments = storage + pickle.BINPERSID + emit_all([0, value.shape, strides, False, {}])[1:]
        return _emit_global("torch._utils _rebuild_tensor_v2") + pickle.MARK + arguments + pickle.TUPLE + pickle.REDUCE
    if isinstance(value, Reduce):
        return _emit_global(value.function) + _emit_value(value.arguments, storages) + pickle.REDUCE
    if isinstance(value, dict):
        return pickle.EMPTY_DICT + emit_all([part for item in value.items() for part in item]) + pickle.SETITEMS
    if isinstance(value, list | tuple):
        return emit_all(value) + (pickle.LIST if isinstance(value, list) else pickle.TUPLE)
    return pickle.dumps(value, 0)[:-1]


def write_archive(path, pickle_data, storages=()):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle_data)
        for key in storages:
            archive.writestr(f"archive/data/{key}", storages[key].tobytes())


def encode_pickle(value):
    """Return the pickle of `value`, and its storages."""
    storages = {}
    return b"\x80\x02" + _emit_value(value, storages) + pickle.STOP, storages


def write_torch_zip(path, value):
    write_archive(path, *encode_pickle(value))


def write_torch_legacy(path, value):
    data, storages = encode_pickle(value)
    head = b"".join(pickle.dumps(item, 2) for item in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}))
    tail = b"".join(struct.pack("<q", array.size) + array.tobytes() for array in storages.values())
    Path(path).write_bytes(head + data + pickle.dumps(list(storages), 2) + tail)


WRITERS = {"net.safetensors": write_safetensors, "net.pth": write_torch_zip, "legacy.pth": write_torch_legacy}


def make_state(channels=3, width=4, classes=10, prefix=""):
    """The state of conv 3×3, batch norm and dense. With the defaults it has 112 + 8 + 50 = 170 parameters."""
    shapes = {"conv.weight": (width, channels, 3, 3), "conv.bias": (width,)}
    shapes |= {f"norm.{name}": (width,) for name in ("weight", "bias", "running_mean", "running_var")}
    shapes |= {"head.weight": (classes, width), "head.bias": (classes,)}
    rng = np.random.default_rng(0)
    state = {name: rng.uniform(0.5, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    state["norm.num_batches_tracked"] = np.array(7, np.int64)
    return {prefix + name: array for name, array in state.items()}
