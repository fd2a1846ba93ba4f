"""The results of analyzing a network. The costlier ones are computed on first use."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from cnncalc.analysis.memory.inference import InferenceMemory, count_parameter_bytes, estimate_inference_memory
from cnncalc.analysis.shape_inference import Row, Rows
from cnncalc.ir.loader import Loader
from cnncalc.ir.network import Network
from cnncalc.ir.shape import Shape
from cnncalc.support.diagnostics import Diagnostic, SpecError, has_errors

if TYPE_CHECKING:
    from cnncalc.analysis.receptive_field.propagation import ReceptiveField
    from cnncalc.ir.symbolic.conditions import Condition


class Totals(NamedTuple):
    params: int
    weights: int
    biases: int
    trainable: int
    frozen: int
    buffers: int
    macs: int
    complete: bool = True  # if not, MACs and memory are lower bounds
    uncounted: tuple[str, ...] = ()  # the layers whose work could not be counted


class Memory(NamedTuple):
    """In bytes, for one sample at inference. With symbolic sizes, the peak and its layer are None."""

    weight_memory: int
    activation_memory: int | None
    peak_layer: str | None


class Report:
    def __init__(
        self, network: Network, rows: Rows, diagnostics: Iterable[Diagnostic], loader: Loader | None = None
    ) -> None:
        self.network = network
        self.rows = rows
        self.diagnostics = tuple(diagnostics)
        self.loader = loader
        self._inference_memory: dict[tuple[str | None, int], InferenceMemory] = {}

    @cached_property
    def ok(self) -> bool:
        return not has_errors(self.diagnostics) and None not in self.rows

    @cached_property
    def layers(self) -> list[Row]:
        """The rows of the layers that could be inferred, without the inputs."""
        return [row for row in self.rows[len(self.network.input_tensors) :] if row]

    @cached_property
    def all_rows(self) -> list[Row]:
        """Each node's row, inputs included. Raises SpecError if the network has an error, as `total` does."""
        if not self.ok:
            raise SpecError(*self.diagnostics)
        return [row for row in self.rows if row]

    @cached_property
    def total(self) -> Totals:
        rows = self.all_rows
        weights, biases, buffers, frozen, _ = map(sum, zip(*[row.parameter_counts for row in rows]))
        params, macs = weights + biases, sum([row.macs for row in rows])
        uncounted = tuple([row.name for row in rows if row.layer.is_uncounted])
        return Totals(params, weights, biases, params - frozen, frozen, buffers, macs, not uncounted, uncounted)

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        """What the symbols must satisfy for the results to hold. Empty if the network has no symbol, or an error."""
        if not self.ok or not self.network.symbols:
            return ()
        from cnncalc.analysis.symbolic import find_conditions

        return find_conditions(self.network)

    @cached_property
    def has_all_parameters(self) -> bool:
        return not any(row.layer.may_hide_weights for row in self.layers)

    @cached_property
    def stored_dtype(self) -> str:
        """The dtype of most of the parameters, or else that of a model's first input."""
        counts: Counter[str] = Counter()
        for row in self.layers:
            for slot, weight in zip(row.weight_specs, row.node.weights):
                if weight and weight.is_parameter:
                    size = slot.size
                    counts[weight.dtype] += size if isinstance(size, int) else 1
        if counts:
            return max(counts, key=counts.__getitem__)
        if self.network.is_spec:
            return "float32"
        return next(iter(self.network.input_tensors.values())).dtype

    def get_inference_memory(self, dtype: str | None = None, batch: int = 1) -> InferenceMemory:
        """Return the memory at inference. Without `dtype`, each tensor counts in its stored dtype."""
        if (dtype, batch) not in self._inference_memory:
            self._inference_memory[dtype, batch] = estimate_inference_memory(self.network, self.all_rows, dtype, batch)
        return self._inference_memory[dtype, batch]

    def memory(self, dtype: str | None = None) -> Memory:
        if self.network.symbols:
            return Memory(sum([count_parameter_bytes(row, dtype) for row in self.all_rows]), None, None)
        memory = self.get_inference_memory(dtype)
        return Memory(memory.weights, memory.peak, memory.peak_layer)

    @cached_property
    def receptive_field_details(self) -> dict[str, ReceptiveField]:
        """The receptive field of each layer that could be inferred, by its name."""
        from cnncalc.analysis.receptive_field.propagation import compute_receptive_fields

        return compute_receptive_fields(self.rows)

    @property
    def receptive_fields(self) -> dict[str, Shape | None]:
        """The size of each layer's receptive field, by its name. None where it is global or unknown."""
        return {name: field.size for name, field in self.receptive_field_details.items()}

    def with_diagnostics(self, diagnostics: Iterable[Diagnostic]) -> Report:
        """Return this report with further `diagnostics`. Errors come first, in the order of the layers."""
        node_indices = {node.name: index for index, node in enumerate(self.network.nodes)}

        def get_sort_key(diagnostic: Diagnostic) -> tuple[bool, int]:
            return diagnostic.severity != "error", node_indices.get(diagnostic.layer or "", len(node_indices))

        merged = sorted([*diagnostics, *self.diagnostics], key=get_sort_key)
        return type(self)(self.network, self.rows, merged, self.loader)
