"""Runs a network on real arrays, one layer at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from cnncalc.execute.kernels import KERNELS
from cnncalc.execute.kernels.arrays import move_axis
from cnncalc.execute.store import Array, AxisRoles, WeightStore, generate_noise, make_read_only
from cnncalc.ir.layer import Layer
from cnncalc.ir.network import Network, Node
from cnncalc.ir.shape import Shape
from cnncalc.ir.tensor import Tensor, is_float

# With `shapes_only`, a tensor is rescaled once the drift of the layers before it sums to _MAX_DRIFT. The default is 1.
_MAX_DRIFT = 4
_DRIFTS = {"relu": 0, "mul": _MAX_DRIFT, "rescale": _MAX_DRIFT}


class NodeResult(NamedTuple):
    """The output of one node, and the counts that the executor measured for it."""

    node_index: int
    array: Array  # with its batch axis, in the source's axis order
    axis_roles: AxisRoles
    counts: dict[str, int]  # of weights, biases and buffers
    macs: int
    weights: list[tuple[str, Array]]  # the role and values of each weight, in PyTorch's axis order
    random_roles: set[str]  # which of weights, biases, data and result are random

    @property
    def values(self) -> Array:
        """The output as reports show it: channels first, and without a batch axis of size 1."""
        x = self.array
        channel_axis, batch_axis = self.axis_roles
        if channel_axis:
            x = move_axis(x, channel_axis, 1)
        if batch_axis is not None and x.shape[batch_axis] == 1:
            x = x.squeeze(batch_axis)
        return np.atleast_1d(x)

    @property
    def output_shape(self) -> Shape:
        """The shape as reports give it, which is () only for a scalar without a batch axis."""
        return self.values.shape if self.array.ndim else ()


def get_axis_roles(tensors: Iterable[Tensor]) -> list[AxisRoles]:
    return [AxisRoles(tensor.channel_axis, tensor.batch_axis) for tensor in tensors]


def execute_network(
    network: Network,
    axis_roles: Sequence[AxisRoles],
    data: Mapping[str, Array] | None = None,
    seed: int = 0,
    shapes_only: bool = False,
) -> Iterator[NodeResult]:
    """Yield each node's result, inputs first. `data` has one sample for each input; a missing sample is random.

    With `shapes_only`, every value is still computed but is not meaningful: the last consumer of an array overwrites
    it, and an array whose magnitude is far from 1 is rescaled, so that a network of any depth cannot overflow.
    """
    # After one large block is freed, glibc retains smaller blocks for reuse instead of mapping new pages for each.
    np.empty(2**24, np.uint8)
    data = data or {}
    has_doubles = any(array.dtype == np.float64 for array in data.values())
    store = WeightStore(network, axis_roles, seed, np.float64 if has_doubles else np.float32, shapes_only)
    inputs, last_consumers = network.input_tensors, network.find_last_readers()
    live_arrays: dict[int, Array] = {}
    shapes: list[Shape] = []
    drifts: list[int] = []
    for index, node in enumerate(network.nodes):
        assert node.layer is not None
        store.begin_node(
            index, {role: make_read_only(live_arrays[source]) for role, source in node.weight_inputs.items()}
        )
        if index < len(inputs):
            output = _prepare_input(node.name, inputs[node.name], data, store)
        else:
            expired = [source for source in node.value_sources if last_consumers[source] == index]
            output = _run_node(node, node.layer, store, live_arrays, expired, shapes)
            for source in expired:
                live_arrays.pop(source, None)
        drift = max([drifts[source] for source in node.inputs], default=0) + _get_drift(node, node.layer)
        if shapes_only and drift >= _MAX_DRIFT:
            output, drift = _rescale_magnitude(output), 0
        if last_consumers[index] > index:
            live_arrays[index] = output
        shapes.append(output.shape)
        drifts.append(drift)
        yield NodeResult(index, output, axis_roles[index], store.counts, store.macs, store.supplied, store.random_roles)


def _run_node(
    node: Node,
    layer: Layer,
    store: WeightStore,
    live_arrays: Mapping[int, Array],
    expired: list[int],
    shapes: Sequence[Shape],
) -> Array:
    """Run the kernel of `layer`. `expired` lists the arrays that no later node reads, once for each use."""
    dtype = store.dtype
    operands = []
    for source in node.inputs:
        may_overwrite = store.shapes_only and expired.count(source) == 1
        operands.append(live_arrays[source] if may_overwrite else make_read_only(live_arrays[source]))
    if node.like is not None:
        operands.append(np.broadcast_to(dtype(0), shapes[node.like]))
    with np.errstate(all="ignore"):
        output: Array = np.asarray(KERNELS[layer.layer_type](layer, store, *operands), dtype)
        if node.quantization and not store.shapes_only:
            scale, minimum, maximum = node.quantization
            output = np.asarray(np.clip(np.rint(output / dtype(scale)), minimum, maximum) * dtype(scale))
    if not output.flags.writeable:
        # The output is a view of an operand, which later nodes therefore must not overwrite.
        for source in node.value_sources:
            if source not in expired:
                live_arrays[source].flags.writeable = False
    return output


def _get_drift(node: Node, layer: Layer) -> int:
    if layer.is_data_movement or not node.inputs:
        return 0
    return _DRIFTS.get(layer.layer_type, 1)


def _rescale_magnitude(x: Array) -> Array:
    """Divide `x` by its largest magnitude, if that is finite and far from 1."""
    if not x.size:
        return x
    magnitude = max(x.max(), -x.min())
    if 1e3 < magnitude < np.inf or 1e-30 < magnitude < 1e-3:
        return np.asarray(x / magnitude)
    return x


def _prepare_input(name: str, tensor: Tensor, data: Mapping[str, Array], store: WeightStore) -> Array:
    """Return the sample of input `name`, with its channels last in memory."""
    channel_axis = tensor.channel_axis or -1
    if name in data:
        values = move_axis(data[name].reshape(tensor.shape), channel_axis, -1).astype(store.dtype, order="C")
    else:
        store.random_roles.add("data")
        shape = move_axis(np.broadcast_to(0, tensor.shape), channel_axis, -1).shape
        values = np.resize(generate_noise(f"{name} {store.seed}", min(prod(shape), 2**20 + 7)), shape)
        if not is_float(tensor.dtype):
            values = np.floor(np.abs(values) * 100)
    return move_axis(values.astype(store.dtype, copy=False), -1, channel_axis)
