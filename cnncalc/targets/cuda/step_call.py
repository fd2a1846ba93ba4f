"""The arguments of a rule that runs one layer on the tape, and the lookup of rules by layer class."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.layer import Layer
from cnncalc.targets.cuda.tape import Tape
from cnncalc.targets.cuda.tensors import StepTensor, TensorType


class StepCall(NamedTuple):
    """One layer, with its operands after autocast."""

    tape: Tape
    row: Row
    inputs: Sequence[StepTensor]
    weights: Sequence[StepTensor]  # its weights and biases, in the order of its slots
    output_type: TensorType
    is_cuda: bool
    call_rows: Sequence[Row]  # of all the layers that the same framework call became
    in_place: bool = False

    @property
    def operands(self) -> list[StepTensor]:
        return [*self.inputs, *self.weights]

    @property
    def trains_weights(self) -> bool:
        return any([weight.requires_grad for weight in self.weights])


def find_rule[Rule](table: Mapping[type[Layer], Rule], layer: Layer) -> Rule | None:
    """Return the entry of `table` for the class of `layer`, or else for its nearest base class."""
    for layer_class in type(layer).__mro__:
        if layer_class in table:
            return table[layer_class]
    return None
