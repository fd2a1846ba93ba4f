"""Finds a layer's variables in a live model or a saved file. Counting needs them only for a few layer classes."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import IO, Any, NamedTuple
from weakref import finalize

from cnncalc.ir.shape import Shape
from cnncalc.readers.keras.configs import derive_layer_name
from cnncalc.support.diagnostics import make_model_error
from cnncalc.support.extras import import_extra

# What h5py raises for a damaged file.
HDF5_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError, EOFError)
_MAX_GROUP_DEPTH = 32


class Address(NamedTuple):
    """A layer's position in its model. `ordinal` counts the layers of its class, and is -1 inside a wrapper."""

    name: str
    class_name: str
    ordinal: int

    @property
    def group_path(self) -> str:
        """The layer's HDF5 group in a .weights.h5 file, relative to that of its parent."""
        if self.ordinal < 0:
            return "layer"
        suffix = f"_{self.ordinal}" if self.ordinal else ""
        return f"layers/{derive_layer_name(self.class_name)}{suffix}"


type LayerPath = Sequence[Address]


def format_group_path(layer_path: LayerPath) -> str:
    """Return the prefix of a layer's variables in a .weights.h5 file, with a trailing slash."""
    return "".join(f"{address.group_path}/" for address in layer_path)


class Variable(NamedTuple):
    """A stored variable.

    Attributes:
        values: Any object that numpy can convert to an array.
        path: Its name within the layer's HDF5 group, such as "cell/vars/0". Empty if only its order is known.
        is_trainable: None if the file does not record it.
    """

    identity: Hashable
    shape: Shape
    dtype: str
    values: Any
    path: str = ""
    is_trainable: bool | None = None


class VariableStore:
    """The variables of a model. This base class has none, and serves a config without weights."""

    has_variables = False
    has_trainable_flags = False

    def find_variables(self, layer_path: LayerPath) -> list[Variable] | None:
        """Return the variables of a layer and its sublayers, or None if they are unknown."""
        return None

    def get_layer_identity(self, layer_path: LayerPath) -> Hashable | None:
        return None


class LiveVariables(VariableStore):
    """The variables of a Keras model object."""

    has_variables = has_trainable_flags = True

    def __init__(self, model: Any) -> None:
        self.model = model
        self.trainable_ids = set(map(id, model.trainable_weights))

    def _find_layer(self, layer_path: LayerPath) -> Any:
        layer = self.model
        for address in layer_path:
            if address.ordinal < 0:
                layer = layer.layer
            else:
                layer = next((child for child in layer.layers if child.name == address.name), None)
        return layer

    def find_variables(self, layer_path: LayerPath) -> list[Variable]:
        layer = self._find_layer(layer_path)
        if layer is None:
            return []
        return [self._describe_weight(weight) for weight in layer.weights]

    def _describe_weight(self, weight: Any) -> Variable:
        dtype = getattr(weight.dtype, "name", weight.dtype)
        return Variable(id(weight), tuple(weight.shape), dtype, weight, is_trainable=id(weight) in self.trainable_ids)

    def get_layer_identity(self, layer_path: LayerPath) -> Hashable | None:
        layer = self._find_layer(layer_path)
        if layer is None:
            return None
        return id(layer)


class MappingVariables(VariableStore):
    """Arrays by their path in a .weights.h5 file."""

    has_variables = True

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self.arrays = arrays

    def find_variables(self, layer_path: LayerPath) -> list[Variable]:
        prefix = format_group_path(layer_path)
        return [
            Variable(path, tuple(array.shape), array.dtype.name, array, path.removeprefix(prefix))
            for path, array in self.arrays.items()
            if path.startswith(prefix)
        ]


class Hdf5Variables(VariableStore):
    """The variables in an HDF5 file, which `open_source` gives as a path or a binary stream."""

    has_variables = True

    def __init__(self, model_path: str, open_source: Callable[[], str | IO[bytes]]) -> None:
        self.model_path = model_path
        self.open_source = open_source

    @cached_property
    def file(self) -> Any:
        file = import_extra("h5py", "reading a Keras model's weights").File(self.open_source(), "r")
        finalize(self, file.close)  # HDF5 crashes at exit if a file inside an archive is still open
        return file

    def iterate_datasets(self, layer_path: LayerPath) -> Iterator[tuple[str, Any]]:
        """Yield each variable's `Variable.path` and its dataset."""
        raise NotImplementedError

    def find_variables(self, layer_path: LayerPath) -> list[Variable] | None:
        import zipfile
        import zlib

        try:
            variables = []
            for path, dataset in self.iterate_datasets(layer_path):
                if dataset.external or dataset.is_virtual or dataset.file != self.file:
                    message = f"{self.model_path} points to data in other files"
                    raise make_model_error(message, self.model_path, "save the model again")
                variables.append(Variable(dataset.name, tuple(dataset.shape), dataset.dtype.name, dataset, path))
        except (*HDF5_ERRORS, AttributeError, zipfile.BadZipFile, zlib.error):
            return None
        return variables


def _walk_group(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the relative path and the dataset of each model variable under `group`, following only hard links."""
    if prefix.count("/") >= _MAX_GROUP_DEPTH:
        return
    for name in group:
        if name in ("optimizer", "metrics") or type(group.get(name, getlink=True)).__name__ != "HardLink":
            continue
        member = group[name]
        if hasattr(member, "dtype"):
            yield prefix + name, member
        else:
            yield from _walk_group(member, f"{prefix}{name}/")


class ArchiveVariables(Hdf5Variables):
    """The model.weights.h5 of a .keras archive, which names each layer by its class and ordinal."""

    def iterate_datasets(self, layer_path: LayerPath) -> Iterator[tuple[str, Any]]:
        group = self.file
        for address in layer_path:
            # Keras 2 had another name for the container, and wrote backslashes on Windows.
            names = [address.group_path, address.group_path.replace("layers/", "_layer_checkpoint_dependencies/", 1)]
            names += [name.replace("/", "\\") for name in names]
            name = next((name for name in names if name in group), None)
            if name is None:
                return iter(())
            group = group[name]
        return _walk_group(group)


class LegacyVariables(Hdf5Variables):
    """An .h5 model file, which lists the variables of each top-level layer in order."""

    def iterate_datasets(self, layer_path: LayerPath) -> Iterator[tuple[str, Any]]:
        root = self.file["model_weights"]
        if not layer_path:
            return _walk_group(root)
        group = root[layer_path[0].name]
        names = [name.decode() if isinstance(name, bytes) else name for name in group.attrs["weight_names"]]
        if nested_names := [address.name for address in layer_path[1:] if address.ordinal >= 0]:
            names = [name for name in names if f"/{nested_names[-1]}/" in f"/{name}"]
        return (("", group[name]) for name in names)
