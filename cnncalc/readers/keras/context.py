"""One call of a Keras layer, as its translator receives it, and the variables that the translator declares."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any, NamedTuple

from cnncalc.ir.shape import Shape
from cnncalc.ir.weights import BUFFER, FROZEN, TRAINED
from cnncalc.readers.common.builder import Builder, Initializer, Operand, Result, UnsupportedOperation
from cnncalc.readers.keras.configs import Config, flatten_structure
from cnncalc.readers.keras.variables import LayerPath, Variable, VariableStore
from cnncalc.support.diagnostics import UsageError, make_model_error


class InvalidArgument(UnsupportedOperation):
    """The constructor argument `argument_name` has a value that Keras would also reject."""

    def __init__(self, argument_name: str, message: str) -> None:
        super().__init__(message)
        self.argument_name = argument_name


class VariableSpec(NamedTuple):
    """A variable that Keras creates: its attribute name, its `Variable.path`, and its shape in Keras's axis order."""

    name: str
    path: str
    shape: Shape
    is_buffer: bool


def _normalize_path(path: str) -> str:
    """Remove the leading underscores of attribute names, which differ between Keras releases."""
    return path.replace("/_", "/").lstrip("_")


class LayerVariables:
    """The variables that one call of a layer declares, in Keras's order, and their stored counterparts."""

    def __init__(self, identity: Hashable, name: str, store: VariableStore, layer_path: LayerPath = ()) -> None:
        self.identity = identity
        self.name = name
        self.store = store
        self.layer_path = layer_path
        self.specs: list[VariableSpec] = []

    def declare_variable(self, name: str, group_path: str, shape: Shape, is_buffer: bool = False) -> int:
        """Add the next variable of the sublayer at `group_path`, and return its index in `specs`."""
        prefix = f"{group_path}vars/"
        ordinal = sum(spec.path.startswith(prefix) for spec in self.specs)
        self.specs.append(VariableSpec(name, f"{prefix}{ordinal}", shape, is_buffer))
        return len(self.specs) - 1

    @cached_property
    def stored_variables(self) -> list[Variable]:
        return self.store.find_variables(self.layer_path) or []

    def find_variable(self, index: int) -> Variable | None:
        """Return the stored variable for `specs[index]`: by path if the store has paths, and else by order."""
        path = _normalize_path(self.specs[index].path)
        for stored_index, variable in enumerate(self.stored_variables):
            if _normalize_path(variable.path) == path or (not variable.path and stored_index == index):
                return variable
        return None

    def has_integer_variables(self) -> bool:
        """Return whether a stored variable is quantized. Without h5py, a file's variables cannot be inspected."""
        try:
            return any("int" in variable.dtype for variable in self.stored_variables)
        except UsageError:
            return False

    def get_status(self, index: int, is_trainable: bool) -> str:
        """Return the status of `specs[index]`. A flag in the store overrides `is_trainable`, which is the layer's."""
        if self.specs[index].is_buffer:
            return BUFFER
        variable = self.store.has_trainable_flags and self.find_variable(index)
        if variable and variable.shape == self.specs[index].shape:
            is_trainable = bool(variable.is_trainable)
        if is_trainable:
            return TRAINED
        return FROZEN

    def find_loader(self, index: int) -> Callable[[], Any] | None:
        """Return a function that loads `specs[index]`, or None if the model has no values."""
        if not self.store.has_variables:
            return None
        return partial(self.load_values, index)

    def load_values(self, index: int) -> Any:
        """Return the stored values of `specs[index]` as an array in Keras's axis order."""
        import numpy as np

        spec, variable = self.specs[index], self.find_variable(index)
        if variable is None or np.prod(variable.shape) != np.prod(spec.shape):
            message = f"the file has no {spec.name} of shape {spec.shape} for the layer {self.name}"
            raise make_model_error(message, "", "save the model again")
        return np.asarray(variable.values).reshape(spec.shape)


class ImplicitMask:
    """The mask that Keras attaches to a tensor. `add_nodes` adds it to the graph, and is None if it is not known."""

    def __init__(self, add_nodes: Callable[[], Operand] | None = None) -> None:
        self.add_nodes = add_nodes

    def __repr__(self) -> str:
        return "tensor"


class ModelContext:
    """The state of one reading of a model.

    Attributes:
        built_sizes: The size of each variable and the feature count of each layer, by identity, at their first use.
            A later use with other sizes is an error, because the variables already exist.
        masks: The implicit mask of each node that has one, by node index.
    """

    def __init__(self, built_sizes: dict[Hashable, int] | None = None, is_keras_2: bool = False) -> None:
        self.builder = Builder(dynamic_shapes=True)
        self.built_sizes = {} if built_sizes is None else built_sizes
        self.is_keras_2 = is_keras_2
        self.masks: dict[int, ImplicitMask] = {}


class NodeContext(NamedTuple):
    """One call of a layer.

    Attributes:
        arguments: The arguments of `call` by name. The first is always present, and is named "inputs".
        group_path: For a sublayer, its HDF5 group relative to that of the layer that owns `variables`.
    """

    model: ModelContext
    class_name: str
    config: Config
    arguments: dict[str, Any]
    variables: LayerVariables
    is_trainable: bool
    group_path: str = ""

    @property
    def builder(self) -> Builder:
        return self.model.builder

    @property
    def inputs(self) -> list[Operand]:
        """The tensors of the first argument."""
        return list_operands(self.arguments["inputs"])

    def enter_sublayer(self, layer: Config, group_name: str) -> NodeContext:
        """Return the context of the serialized `layer`, whose variables are saved under `group_name`."""
        return self._replace(
            class_name=layer["class_name"],
            config=layer["config"],
            is_trainable=self.is_trainable and layer["config"].get("trainable", True),
            group_path=f"{self.group_path}{group_name}/",
        )


def list_operands(value: object) -> list[Operand]:
    return [leaf for leaf in flatten_structure(value) if isinstance(leaf, Result | Initializer)]
