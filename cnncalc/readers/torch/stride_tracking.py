"""Tracks the strides of stand-ins, which decide whether `reshape` copies its input and whether `view` raises.

Strides are recorded only where PyTorch's rule for them is certain. Those of any other tensor are unknown.
"""

from enum import Enum, auto

from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import Shape
from cnncalc.ir.strides import compute_contiguous_strides, compute_view_strides
from cnncalc.ops.indexing import Expand, Slice
from cnncalc.ops.movement import Detach, Identity, Permute, Reshaping
from cnncalc.readers.common.builder import Builder, Result
from cnncalc.readers.torch.backend import TorchTensor
from cnncalc.readers.torch.calls import Call
from cnncalc.readers.torch.containers import flatten_sequences
from cnncalc.readers.torch.functions import parse_names
from cnncalc.readers.torch.tensor_registry import TensorRegistry

type NodePath = tuple[int, ...]

# Stands for row-major strides at any shape. They include those of axes of size 1, which select a memory format.
ROW_MAJOR: Shape = ()

# The output is row-major for any input.
ROW_MAJOR_FUNCTIONS = parse_names("linear matmul bmm softmax log_softmax layer_norm")
# The output has the axis order of the inputs.
ORDER_PRESERVING = parse_names("""
    add sub rsub mul div neg pow abs exp log sqrt rsqrt clamp relu relu6 leaky_relu elu gelu silu sigmoid tanh hardtanh
    hardswish hardsigmoid clone to float half double
""")
# The output is channels-last if the input is.
FORMAT_PRESERVING = parse_names("conv2d batch_norm max_pool2d avg_pool2d adaptive_avg_pool2d")
# The output is row-major if all inputs are.
_ROW_MAJOR_PRESERVING = (
    ORDER_PRESERVING
    | FORMAT_PRESERVING
    | parse_names("""
        conv1d conv3d conv_transpose1d conv_transpose2d conv_transpose3d group_norm instance_norm max_pool1d max_pool3d
        avg_pool1d avg_pool3d cat concat stack pad mean sum dropout dropout2d masked_fill
    """)
)
_MAY_COPY = parse_names("reshape flatten ravel contiguous")


class Sharing(Enum):
    """Whether the output of a view function shares the storage of its input."""

    VIEW = auto()
    COPY = auto()
    UNKNOWN = auto()


class IncompatibleViewError(RuntimeError):
    """The error of PyTorch's `view` for a shape that the input's strides cannot express."""


class StrideTracker:
    """The known strides of the stand-ins, by id.

    Attributes:
        is_enabled: It is false if the model selects a memory format, after which no strides are known.
    """

    def __init__(self, builder: Builder, registry: TensorRegistry) -> None:
        self._builder, self._registry = builder, registry
        self._strides: dict[int, Shape] = {}
        parameters = [tensor for _, tensor in registry.parameters.values()]
        self.is_enabled = all(map(registry.backend.has_default_strides, parameters))

    def disable(self) -> None:
        self.is_enabled = False
        self._strides.clear()

    def get_strides(self, tensor: TorchTensor) -> Shape | None:
        return self._strides.get(id(tensor))

    def set_strides(self, tensor: TorchTensor, strides: Shape | None) -> None:
        if strides is None:
            self._strides.pop(id(tensor), None)
        elif self.is_enabled:
            self._strides[id(tensor)] = strides

    def is_contiguous(self, tensor: TorchTensor, shape: Shape) -> bool | None:
        """Return whether `tensor`, which has `shape`, is contiguous, or None if its strides are unknown."""
        strides = self.get_strides(tensor)
        if strides is None:
            return None
        return strides == ROW_MAJOR or _are_equivalent(shape, strides, compute_contiguous_strides(shape))

    def infer_view(self, name: str, tensor: TorchTensor, base: Result, result: Result) -> tuple[Sharing, Shape | None]:
        """Return the sharing and the strides of `result`, which the view function `name` derived from `tensor`.

        Raises:
            IncompatibleViewError: `name` is "view", and the strides of `tensor` do not allow the shape of `result`.
        """
        builder, strides = self._builder, self.get_strides(tensor)
        path = find_view_path(builder, base, result)
        if path is None or builder.first_error:
            return Sharing.COPY, None
        if strides is None:
            return (Sharing.UNKNOWN if name in _MAY_COPY else Sharing.VIEW), None
        if name in ("contiguous", "ravel") and not self.is_contiguous(tensor, base.shape):
            return Sharing.COPY, ROW_MAJOR
        shape = base.shape
        for index in path:
            output_shape = builder.tensors[index].shape
            strides = _compute_view_strides(builder.nodes[index].layer, shape, strides, output_shape)
            if strides is None and name == "view":
                message = f"view size is not compatible with the input's strides: {base.shape} is not contiguous"
                raise IncompatibleViewError(f"{message}, so it cannot be viewed as {result.shape}")
            if strides is None:
                return Sharing.COPY, ROW_MAJOR
            shape = output_shape
        return Sharing.VIEW, strides

    def infer_output(self, call: Call, shape: Shape) -> Shape | None:
        """Return the strides of the new tensor with `shape` that `call` returns, or None if they are unknown."""
        name = call.function.name
        if name in ROW_MAJOR_FUNCTIONS:
            return ROW_MAJOR
        if name not in _ROW_MAJOR_PRESERVING:
            return None
        inputs = self._list_inputs(call)
        if all(strides == ROW_MAJOR for _, strides in inputs):
            return ROW_MAJOR
        (input_shape, strides), *others = inputs
        if strides is None or any(other_strides is None for _, other_strides in others):
            return None
        if name in FORMAT_PRESERVING and _is_channels_last(input_shape, strides):
            return _compute_channels_last_strides(shape)
        strides = strides or compute_contiguous_strides(input_shape)
        if input_shape != shape or 0 in strides:
            return None
        dense_strides = compute_contiguous_strides(shape, like=strides)
        if name == "dropout" and strides == dense_strides:  # in eval mode it returns its input, with any gaps
            return strides
        # The first input decides the order. Others break its ties, which only a leading axis of size 1 cannot affect.
        has_ties = 1 in shape[1:] or (shape[:1] == (1,) and strides[0] < max(strides))
        if name not in ORDER_PRESERVING or (others and has_ties):
            return None
        return dense_strides

    def _list_inputs(self, call: Call) -> list[tuple[Shape, Shape | None]]:
        """Return the shape and the strides of each tensor argument of `call`."""
        inputs = []
        tensor_type = self._registry.backend.tensor_type
        for value in flatten_sequences((call.args, tuple(call.kwargs.values()))):
            if isinstance(value, tensor_type):
                shape, strides = tuple(value.shape), self._strides.get(id(value))
                if strides is None and (len(shape) < 2 or id(value) in self._registry.parameters):
                    strides = ROW_MAJOR
                inputs.append((shape, strides))
        return inputs


def find_view_path(builder: Builder, base: Result, result: Result) -> NodePath | None:
    """Return the indices of the nodes from `base` to `result`, or None if one of them always copies its input."""
    path: list[int] = []
    index = result.index
    while index > base.index:
        node = builder.nodes[index]
        if not _is_view_layer(node.layer):
            return None
        path.insert(0, index)
        index = node.inputs[0]
    if index != base.index:
        return None
    return tuple(path)


def _is_view_layer(layer: Layer | None) -> bool:
    if isinstance(layer, Permute):
        return isinstance(layer.axis, tuple)
    if type(layer) is Slice:
        return isinstance(layer.axis, int)
    return isinstance(layer, Reshaping | Expand | Detach | Identity)


def _are_equivalent(shape: Shape, strides: Shape, other_strides: Shape) -> bool:
    return all(size == 1 or stride == other for size, stride, other in zip(shape, strides, other_strides))


def _compute_channels_last_strides(shape: Shape) -> Shape:
    return compute_contiguous_strides(shape, like=(3, 0, 2, 1))


def _is_channels_last(shape: Shape, strides: Shape) -> bool:
    """Return whether PyTorch takes the tensor for channels-last. With an axis of size 1 that can be ambiguous."""
    return len(shape) == 4 and 1 not in shape[1:] and strides == _compute_channels_last_strides(shape)


def _compute_view_strides(layer: Layer | None, input_shape: Shape, strides: Shape, output_shape: Shape) -> Shape | None:
    """Return the strides of the output of a view layer, or None if it is a reshape that must copy its input."""
    if isinstance(layer, Reshaping):
        if strides == ROW_MAJOR:
            return ROW_MAJOR
        return compute_view_strides(input_shape, strides, output_shape)
    if isinstance(layer, Detach | Identity):
        return strides
    strides = strides or compute_contiguous_strides(input_shape)
    if isinstance(layer, Permute) and isinstance(layer.axis, tuple):
        return tuple([strides[axis] for axis in layer.axis])
    if isinstance(layer, Slice) and isinstance(axis := layer.axis, int):
        own_stride = (strides[axis] * layer.step,) if layer.index is None else ()
        return (*strides[:axis], *own_stride, *strides[axis + 1 :])
    broadcast = [0 if size == 1 else stride for size, stride in zip(input_shape, strides)]
    return (0,) * (len(output_shape) - len(input_shape)) + tuple(broadcast)
