"""An ONNX graph's inputs, and which of their axes is the batch axis."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cnncalc.ir.shape import CHANNELS_FIRST, CHANNELS_LAST
from cnncalc.ir.tensor import Tensor
from cnncalc.readers.common.model_inputs import InputDeclaration, get_requested_batch, resolve_input_tensors
from cnncalc.readers.onnx.arrays import get_dtype
from cnncalc.readers.onnx.file import decode_name
from cnncalc.readers.onnx.opaque import get_dims
from cnncalc.support.diagnostics import make_model_error

if TYPE_CHECKING:
    from onnx import GraphProto

type Dims = list[int | str | None]


def _get_static_size(dim: int | str | None) -> int | None:
    if isinstance(dim, int) and dim:
        return dim
    return None


def _guess_layout(dims: Dims) -> str:
    """This only decides how help and named sizes are written. The layers that read the input fix its layout."""
    if len(dims) > 3 and dims[-1] in (1, 3) and dims[1] not in (1, 3):
        return CHANNELS_LAST
    return CHANNELS_FIRST


class GraphInputs:
    def __init__(self, graph: GraphProto, path: str, overrides: Sequence[str]) -> None:
        """`overrides` are the values of --input."""
        # Early files list their initializers as inputs too.
        initializer_names = {proto.name for proto in graph.initializer}
        initializer_names.update(proto.values.name for proto in graph.sparse_initializer)
        values = {decode_name(value.name): value for value in graph.input if value.name not in initializer_names}
        if not values:
            raise make_model_error(f"{path} has no input", path, "export it again")
        self.value_names = {name: value.name for name, value in values.items()}
        self._path, self._overrides = path, overrides
        self._dims = {name: get_dims(value) for name, value in values.items()}
        self._dtypes = {name: get_dtype(value.type.tensor_type.elem_type) for name, value in values.items()}
        main_dims: Dims = next((dims for dims in self._dims.values() if dims and len(dims) > 1), [1])
        self._batch_dim = main_dims[0]
        self._layout = _guess_layout(main_dims)
        self.fixed_batch = _get_static_size(self._batch_dim)
        declared_sizes = [declaration.sizes for declaration in self._declare_samples(1).values()]
        self.is_static = all(sizes is not None and None not in sizes for sizes in declared_sizes)

    def _has_batch_axis(self, dims: Dims | None) -> bool:
        if dims is None:
            return True
        if len(dims) < 2:
            return False
        return dims[0] == self._batch_dim or self.fixed_batch is _get_static_size(dims[0]) is None

    def _declare(self, name: str, dims: Dims) -> InputDeclaration:
        axis_names = [dim if isinstance(dim, str) else None for dim in dims]
        return InputDeclaration(list(map(_get_static_size, dims)), self._dtypes[name], axis_names)

    def _declare_samples(self, batch: int) -> dict[str, InputDeclaration]:
        declared = {}
        for name, dims in self._dims.items():
            if dims is None:
                declared[name] = InputDeclaration(None, self._dtypes[name])
                continue
            if self._has_batch_axis(dims):
                dims = dims[1:]
            if self.fixed_batch is None:
                dims = [batch if dim == self._batch_dim and (dim or len(dims) == 1) else dim for dim in dims]
            declared[name] = self._declare(name, dims)
        return declared

    def get_requested_batch(self) -> int:
        return get_requested_batch(self._declare_samples(1), self._overrides, self._layout)

    def get_tensors(self, batch: int = 1) -> dict[str, Tensor]:
        """Return the inputs for `batch` samples. One that has no batch axis keeps its whole shape."""
        return self._create_tensors(batch, self._overrides)

    def _create_tensors(self, batch: int, overrides: Sequence[str]) -> dict[str, Tensor]:
        tensors = resolve_input_tensors(self._declare_samples(batch), overrides, self._layout, self._path)
        for name, tensor in tensors.items():
            if self._has_batch_axis(self._dims[name]):
                tensors[name] = tensor.with_size(0, batch)
            else:
                tensors[name] = Tensor(tensor.shape[1:], None, None, tensor.dtype)
        return tensors

    def get_static_tensors(self) -> dict[str, Tensor]:
        """Return one sample of the inputs as the file declares them, whatever --input gives."""
        return self._create_tensors(1, ())

    def get_sequence_first_tensors(self) -> dict[str, Tensor]:
        """Return the inputs of a model whose first axis is time, and whose second is the batch axis."""
        declared = {}
        for name, dims in self._dims.items():
            if dims is None:
                declared[name] = InputDeclaration(None, self._dtypes[name])
            else:
                declared[name] = self._declare(name, [*dims[:1], 1, *dims[2:]][: len(dims)])
        tensors = resolve_input_tensors(declared, self._overrides, self._layout, self._path)
        return {name: Tensor(x.shape[1:], None, 1 if x.rank > 2 else None, x.dtype) for name, x in tensors.items()}
