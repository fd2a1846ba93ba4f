"""The result of a PyTorch emitter, and the steps that emitters share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.shape import CHANNELS_FIRST
from cnncalc.ir.tensor import Tensor
from cnncalc.writers.axes import AxisOrder, find_permutation, get_exported_axis, get_exported_order, move_axis
from cnncalc.writers.syntax import Call, Code, make_call

# One statement of `forward`. It takes the code of its input and of its module, and returns an expression.
type Step = Callable[[Code, str], object]

_FUSED_ACTIVATIONS = {"clip": "F.hardtanh", "sigmoid": "torch.sigmoid", "tanh": "torch.tanh"}


def call_module(x: Code, module: str) -> Call:
    return make_call(module, x)


class Emission(NamedTuple):
    module: Call | None = None
    steps: Sequence[Step] = (call_module,)
    weight_paths: Sequence[str] = ("weight", "bias")  # the module's attribute for each of the layer's weights
    value_paths: Sequence[str] = ()  # the targets of literal values, if they are slices of parameters


# It takes the layer, its row, and the variables of the operands after the first.
type Emitter = Callable[[Any, Row, list[Code]], Emission]


def call_function(function: str, *arguments: object, **keywords: object) -> Step:
    return lambda x, _: make_call(function, x, *arguments, **keywords)


def format_step(template: str) -> Step:
    """Return the step whose code is `template`, with the fields {x} and {module}."""
    return lambda x, module: Code(template.format(x=x, module=module))


def permute_code(x: Code, order: AxisOrder | None) -> Code:
    return Code(f"{x}.permute{order}") if order else x


def permute_steps(order: AxisOrder | None) -> list[Step]:
    return [lambda x, _: permute_code(x, order)] if order else []


def get_torch_order(x: Tensor) -> AxisOrder:
    return get_exported_order(x, CHANNELS_FIRST)


def move_layer_axis(row: Row, target: int) -> AxisOrder | None:
    """Return the permutation of the exported operand that moves the layer's axis to `target`."""
    x = row.operands[0]
    return find_permutation(get_torch_order(x), move_axis(x.rank, row.layer.resolve_axis(x), target))


def apply_on_axis(row: Row, module_axis: int, step: Step = call_module) -> list[Step]:
    """Return the steps that apply a module, which acts on `module_axis`, to the layer's axis."""
    x = row.operands[0]
    exported_order = get_torch_order(x)
    axis = get_exported_axis(x, row.layer.resolve_axis(x), CHANNELS_FIRST)
    module_order = tuple(exported_order[index] for index in move_axis(x.rank, axis, module_axis))
    forward = find_permutation(exported_order, module_order)
    backward = find_permutation(module_order, exported_order)
    return [lambda x, module: step(permute_code(x, forward), module), *permute_steps(backward)]


def get_dim(row: Row) -> int:
    """Return the layer's axis in the exported output."""
    return get_exported_axis(row.tensor, row.layer.resolve_axis(row.operands[0]), CHANNELS_FIRST)


def get_feature_count(row: Row) -> int:
    return row.operands[0].shape[row.layer.resolve_axis(row.operands[0])]


def name_ranked_module(name: str, row: Row) -> str:
    return f"nn.{name}{max(len(row.input) - 1, 1)}d"


def emit_fused_activation(activation: str | None, dim: int = 1) -> list[Step]:
    if not activation:
        return []
    if activation.endswith("softmax"):
        return [call_function(f"F.{activation}", dim=dim)]
    return [call_function(_FUSED_ACTIVATIONS.get(activation, f"F.{activation}"))]
