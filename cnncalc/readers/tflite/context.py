"""What an operator's handler is given."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cnncalc.ir.shape import Shape
from cnncalc.ir.weights import LITERAL, TRAINED
from cnncalc.readers.common.builder import Builder, Initializer, Operand
from cnncalc.readers.common.constant_folding import get_elements
from cnncalc.readers.common.settings import format_setting


class NodeContext(NamedTuple):
    """One operator of a .tflite file."""

    builder: Builder
    code: str
    inputs: list[Any]  # an Operand, or None for an omitted input
    options: Mapping[str, Any]
    # The shapes that the file records, for one sample. They do not follow --input.
    input_shapes: list[Shape]
    output_shapes: list[Shape]
    output_dtype: str
    export_batch: int

    @property
    def x(self) -> Operand:
        first_input: Operand = self.inputs[0]
        return first_input

    def get_option(self, name: str, default: Any = 0) -> Any:
        """`default` applies where the file omits the whole options table."""
        return self.options.get(name, default)

    def get_optional_input(self, position: int) -> Operand | None:
        operand: Operand | None = self.inputs[position] if position < len(self.inputs) else None
        return operand

    def get_weight(self, position: int) -> Any:
        """Return an input that is a layer's weight, and so a parameter however small it is, or None."""
        operand = self.get_optional_input(position)
        if isinstance(operand, Initializer) and operand.weight.status == LITERAL:
            return operand.with_status(TRAINED)
        return operand

    def get_numbers(self, position: int) -> list[Any]:
        return list(get_elements(self.get_optional_input(position)))

    def refuse_options(self, *names: str) -> None:
        """Refuse the values of this operator, and name those of its options that are the cause."""
        for name in names:
            self.builder.refuse_values(format_setting(name, self.get_option(name)))
