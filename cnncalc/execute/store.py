"""Supplies each layer's weights (the model's, the spec's or random ones) and counts the elements that it supplies."""

from collections import Counter
from collections.abc import Hashable, Sequence
from math import prod, sqrt
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cnncalc.ir.layer import Layer
from cnncalc.ir.network import Network
from cnncalc.ir.shape import Shape
from cnncalc.ir.weights import BIASES, BUFFER, BUFFERS, LITERAL, WEIGHTS, Weight

Array = np.ndarray[Any, np.dtype[Any]]

_NOISE_PERIOD = 65_521  # prime, so that no two rows of a weight matrix start with the same values
_MIN_POOL_SIZE = 2**24
_POOL_GAIN = 1 / 16
# Above this weight count, the random rows of a flat dense layer are overlapping views.
MAX_DENSE_WEIGHTS = 2**20


class AxisRoles(NamedTuple):
    """The only information that the executor receives about a tensor. It includes no size."""

    channel_axis: int | None
    batch_axis: int | None


def generate_noise(seed: str, count: int) -> Array:
    """Return `count` values that are uniform in [-1, 1)."""
    values = np.frombuffer(Random(seed).randbytes(2 * count), "<i2").astype(np.float32)
    values *= np.float32(2**-15)
    return values


def make_read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


class WeightStore:
    """Random weights are views of one pool, so that they need only the memory of the largest layer's weights."""

    def __init__(
        self, network: Network, axis_roles: Sequence[AxisRoles], seed: int, dtype: type[np.floating], shapes_only: bool
    ) -> None:
        self.network = network
        self.axis_roles = axis_roles
        self.seed = seed
        self.dtype = dtype
        self.shapes_only = shapes_only
        self._noise = generate_noise(f"weights {seed}", _NOISE_PERIOD).astype(dtype) * dtype(_POOL_GAIN)
        self._pool: Array = np.empty(0, dtype)
        self._filled_size = 0
        self._first_user_indices: dict[Hashable, int] = {}
        self.begin_node(0, {})

    def begin_node(self, index: int, weight_inputs: dict[str, Array]) -> None:
        """Reset the counters for the node at `index`. `weight_inputs` has the weights that other nodes computed."""
        self.index = index
        self.node = self.network.nodes[index]
        self._weights = self.network.get_weights(index)
        self._weight_inputs = weight_inputs
        self.counts = {WEIGHTS: 0, BIASES: 0, BUFFERS: 0}
        self.macs = 0
        self.random_roles: set[str] = set()
        self.begin_sample()

    def begin_sample(self) -> None:
        """Supply the current layer's weights again from the first, for its next feature map."""
        self.supplied: list[tuple[str, Array]] = []  # in PyTorch's axis order
        self._role_counts: Counter[str] = Counter()

    def get_channel_axis(self, operand_index: int = 0) -> int | None:
        return self.axis_roles[self.node.operands[operand_index]].channel_axis

    def resolve_axes(self, layer: Layer, x: Array, operand_index: int = 0) -> tuple[int, ...]:
        """Return the non-negative axes in `layer.axis`. The default is the channel axis, or else the last axis."""
        axes = layer.axis
        if axes is None:
            axes = self.get_channel_axis(operand_index) or -1
        if not isinstance(axes, tuple):
            return (axes % x.ndim,)
        return tuple([axis % x.ndim for axis in axes])

    def take_weights(self, shape: Shape, order: tuple[int, ...], fan_in: int, may_overlap: bool = False) -> Array:
        """Return weights whose PyTorch shape is `shape`, transposed by `order`."""
        weights = self._find_values(WEIGHTS, shape)
        if weights is None:
            weights = self._draw_weights(tuple([shape[axis] for axis in order]), fan_in, may_overlap)
        else:
            weights = np.ascontiguousarray(weights.transpose(order))
        self._record(WEIGHTS, weights.transpose([order.index(axis) for axis in range(len(order))]))
        return weights

    def take_matrix(self, output_count: int, input_count: int) -> Array:
        """Return a right-hand operand of shape (input_count, output_count)."""
        return self.take_weights((output_count, input_count), (1, 0), input_count)

    def take_vector(self, role: str, shape: Shape, random_mean: float = 0.0) -> Array:
        values = self._find_values(role, shape)
        if values is None:
            values = self._draw_from_pool(role, prod(shape)).reshape(shape)
            if random_mean:
                values = values + self.dtype(random_mean)
        self._record(role, values)
        return values

    def take_buffer(self, shape: Shape, initial_value: float) -> Array:
        """Return the model's running statistics, or else those of an untrained layer."""
        values = self._load_values(BUFFERS, shape)
        if values is None:
            values = np.full(shape, initial_value, self.dtype)
        self._record(BUFFERS, values)
        return values

    def count_unused(self, role: str, count: int) -> None:
        """Count elements that no computation reads."""
        self._record(role, np.broadcast_to(self.dtype(0), (count,)))

    def draw_result(self, shape: Shape) -> Array:
        """Return random values for the output of a layer that has no kernel."""
        self.random_roles.add("result")
        return np.asarray(np.resize(self._noise, shape) / self.dtype(_POOL_GAIN))

    def _get_next_weight(self) -> Weight | None:
        return self._weights[len(self.supplied)]

    def _record(self, role: str, array: Array) -> None:
        weight = self._get_next_weight()
        self.supplied.append((role, array))
        self._role_counts[role] += 1
        if not weight or weight.status == LITERAL or weight.identity in self._first_user_indices:
            return
        self._first_user_indices[weight.identity] = self.index
        if weight.status == BUFFER:
            self.counts[BUFFERS] += array.size
        elif role == BIASES:
            self.counts[BIASES] += array.size
        else:
            self.counts[WEIGHTS] += array.size

    def _load_values(self, role: str, shape: Shape) -> Array | None:
        weight = self._get_next_weight()
        if not weight or not weight.load or (self.shapes_only and weight.status != LITERAL):
            return None
        values = np.asarray(weight.load()).astype(self.dtype, copy=False)
        if values.size != prod(shape):
            return np.broadcast_to(values.ravel(), shape)
        return make_read_only(values.reshape(shape))

    def _find_values(self, role: str, shape: Shape) -> Array | None:
        """Return the values that another node, the model or the spec provides, or None if they must be random."""
        if role in self._weight_inputs:
            return self._weight_inputs[role].reshape(shape)
        if (values := self._load_values(role, shape)) is not None:
            return values
        self.random_roles.add(role)
        return None

    def _draw_weights(self, shape: Shape, fan_in: int, may_overlap: bool) -> Array:
        overlaps = may_overlap and prod(shape) > MAX_DENSE_WEIGHTS
        values = self._draw_from_pool(WEIGHTS, sum(shape) if overlaps else prod(shape))
        if not self.shapes_only:
            values = values * self.dtype(sqrt(3 / fan_in) / _POOL_GAIN)
        if overlaps:
            return as_strided(values, shape, values.strides * 2, writeable=False)
        return values.reshape(shape)

    def _draw_from_pool(self, role: str, count: int) -> Array:
        """Return `count` random values. Layers that share a weight get the same values."""
        weight = self._get_next_weight()
        first_user_index = self._first_user_indices.get(weight and weight.identity, self.index)
        offset = first_user_index * 613 + self._role_counts[role] * 151
        if role == BIASES:
            offset += 1777
        start = offset % 4093 * 16  # a multiple of 16 keeps the view aligned for the matrix product
        stop = start + count
        if stop > len(self._pool):
            self._pool = np.empty(max(stop, _MIN_POOL_SIZE) + _NOISE_PERIOD, self.dtype)
            self._filled_size = 0
        while self._filled_size < stop:
            period = self._pool[self._filled_size : self._filled_size + _NOISE_PERIOD]
            period[:] = self._noise[: len(period)]
            self._filled_size += _NOISE_PERIOD
        return make_read_only(self._pool[start:stop])
