"""Reads the names, shapes and data types in a checkpoint. It needs no framework, and executes nothing from the file."""

import os

_SUFFIXES = (
    ".pth",
    ".pt",
    ".ckpt",
    ".bin",
    ".pkl",
    ".safetensors",
    ".index.json",
    ".weights.h5",
    ".pth.tar",
    ".pt.tar",
)
# The weights in a Hugging Face directory, in order of preference.
_DIRECTORY_ENTRIES = [
    f"{stem}{suffix}{index}"
    for suffix in (".safetensors", ".bin")
    for stem in ("model", "pytorch_model", "diffusion_pytorch_model")
    for index in (".index.json", "")
]


def find_checkpoint_file(path: str) -> str | None:
    """Return `path` if it is named like a checkpoint, or the weights file in the directory `path`, or else None."""
    if os.path.isdir(path):
        return next(filter(os.path.isfile, (os.path.join(path, name) for name in _DIRECTORY_ENTRIES)), None)
    if path.lower().endswith(_SUFFIXES):
        return path
    if path.lower().endswith((".h5", ".hdf5")):
        from cnncalc.readers.checkpoints.keras_weights import is_weights_file

        if is_weights_file(path):
            return path
        return None
    return None
