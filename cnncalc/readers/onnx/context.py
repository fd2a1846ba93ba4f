"""What an operator's handler is given."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from cnncalc.readers.common.builder import Builder, Operand, Result, UnsupportedOperation
from cnncalc.readers.common.constant_folding import get_elements
from cnncalc.readers.common.settings import format_setting
from cnncalc.readers.onnx.initializers import InitializerTable
from cnncalc.readers.onnx.metadata import ExporterMetadata, TorchCall


class GraphContext:
    """The state that the handlers of one graph share."""

    def __init__(self, metadata: ExporterMetadata, initializers: InitializerTable, opset: int, batch: int) -> None:
        self.metadata = metadata
        self.initializers = initializers
        self.opset = opset
        self.export_batch = batch  # the fixed batch size of a file that is read for one sample; otherwise 1
        self.has_static_inputs = False
        self.is_symbolic = False  # the inputs are probes for symbolic sizes, so no values will be computed
        self.is_resized = False  # the inputs are static, and the graph is read for other sizes
        self.is_sequence_first = False  # a recurrent layer took the input's first axis as its time axis
        self.fixed_batch_reshapes: dict[str, tuple[int, ...]] = {}  # by layer name, shapes that merge the samples
        self.has_inferred_batch = False  # a reshape has a constant shape that starts with -1
        self.footnotes: dict[str, None] = {}  # an ordered set
        self.use_counts: Counter[str] = Counter()  # by value name
        self.value_names: dict[int, set[str]] = {}  # by node index

    def is_read_once(self, x: Result) -> bool:
        names = self.value_names.get(x.index, ())
        return len(names) == 1 and all(self.use_counts[name] == 1 for name in names)


class NodeContext(NamedTuple):
    """One node of an ONNX graph."""

    builder: Builder
    graph: GraphContext
    op_type: str
    inputs: list[Any]  # an Operand, a list of them for a sequence, or None for an omitted input
    attributes: dict[str, Any]
    output_count: int
    torch_call: TorchCall

    @property
    def x(self) -> Operand:
        first_input: Operand = self.inputs[0]
        return first_input

    def get_attribute(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def get_optional_input(self, position: int) -> Operand | None:
        """Return None for an input that is omitted or has no elements."""
        if position >= len(self.inputs) or self.inputs[position] is None or 0 in self.inputs[position].shape:
            return None
        operand: Operand = self.inputs[position]
        return operand

    def get_optional_weight(self, position: int) -> Operand | None:
        operand = self.get_optional_input(position)
        return operand and self.mark_as_weight(operand)

    def get_weight(self, position: int) -> Operand:
        weight = self.get_optional_weight(position)
        if weight is None:
            raise UnsupportedOperation(f"input {position} has no elements")
        return weight

    def mark_as_weight(self, x: Operand) -> Operand:
        """Return `x` as a layer's weight, which is a parameter unless the file says otherwise."""
        return self.graph.initializers.mark_as_weight(x, self.torch_call)

    def get_numbers(self, position: int, attribute: str = "") -> Sequence[Any]:
        """Return a list that is an `attribute` in early opsets and an input in later ones. It is empty if absent."""
        if operand := self.get_optional_input(position):
            return get_elements(operand)
        return list(self.attributes.get(attribute, ()))

    def get_number(self, position: int, attribute: str, default: Any) -> Any:
        if operand := self.get_optional_input(position):
            return get_elements(operand)[0]
        return self.attributes.get(attribute, default)

    def refuse_attributes(self, *names: str) -> None:
        """Refuse the values of this node, and name those of its attributes that are the cause."""
        for name in names:
            if name in self.attributes:
                self.builder.refuse_values(format_setting(name, self.attributes[name]))

    def note_inexact_quantization(self) -> None:
        """Record that `run` computes this node in floating point, without the runtime's rounding."""
        self.builder.approximated_layers.append(self.builder.name)
