"""Evaluates the fields of a node that are formulas in other tensors' sizes."""

from collections.abc import Sequence

from cnncalc.ir.fields import REAL_TYPES
from cnncalc.ir.formulas import evaluate
from cnncalc.ir.layer import Layer
from cnncalc.ir.network import Node
from cnncalc.ir.symbolic import is_symbolic
from cnncalc.ir.tensor import Tensor
from cnncalc.ops.factory import make_layer
from cnncalc.support.diagnostics import ShapeInferenceError
from cnncalc.support.literals import InvalidValueError


def bind_layer(node: Node, dependency_tensors: Sequence[Tensor]) -> Layer:
    """Return the layer of `node` with its formulas evaluated. `dependency_tensors` are the outputs of `node.needs`."""
    layer = node.layer
    assert layer is not None
    if not node.formulas:
        return layer
    tensors, formulas = dependency_tensors[-len(node.formulas.nodes) :], node.formulas.values
    if is_symbolic(tuple(tensors)):
        # A real-valued field changes no shape or count, so it keeps its traced value.
        formulas = {name: value for name, value in formulas.items() if layer.fields[name].type not in REAL_TYPES}
    try:
        return make_layer(
            layer.layer_type,
            layer.get_non_default_fields() | {name: evaluate(value, tensors) for name, value in formulas.items()},
        )
    except (InvalidValueError, ArithmeticError, LookupError, ValueError) as error:
        raise ShapeInferenceError("bad-value", f"at this input size, {error}") from None
