"""Reads a spec's `expect`, `budget` and `ignore`."""

from functools import partial
from typing import Any

from cnncalc.ir import fields
from cnncalc.ir.network import BUDGET_KEYS, Budget, Expectation, Limit
from cnncalc.ir.shape import Shape
from cnncalc.ir.tensor import COUNTING_DTYPES
from cnncalc.ir.training import DEVICES, LOSSES, OPTIMIZER_STATE_COUNTS
from cnncalc.readers.spec.entries import read_section
from cnncalc.readers.spec.expressions import Variables, resolve_value
from cnncalc.readers.spec.shapes import parse_display_shape
from cnncalc.readers.spec.tree import Item, Seq
from cnncalc.readers.spec.values import create_value_type, read_value
from cnncalc.support import literals
from cnncalc.support.diagnostics import WARNINGS
from cnncalc.support.formatting import format_list

EXPECT_KEYS = ("output", "params", "macs")
_EXPECT_ALIASES = {"parameters": "params", "outputshape": "output", "shape": "output"}
_PATTERN_SETTINGS = ("checkpoint", "freeze")

COUNT = create_value_type("an amount such as 5000 or 1.5M", literals.parse_amount, "1.5M")
BYTES = create_value_type(
    "an amount such as 5000, 2MB or 256KiB", partial(literals.parse_amount, in_bytes=True), "256KiB"
)
COUNTING_DTYPE = fields.create_choice_type(*COUNTING_DTYPES, fp32="float32", fp16="float16", bf16="bfloat16")
_PATTERNS = fields.TEXT._replace(
    description="a name pattern such as `stage*`, or a list of them",
    schema={"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]},
)
BUDGET_SETTINGS = {
    "dtype": COUNTING_DTYPE,
    "batch": fields.COUNT,
    "optimizer": fields.create_choice_type(*OPTIMIZER_STATE_COUNTS),
    "fused": fields.FLAG,
    "amp": fields.FLAG,
    "loss": fields.create_choice_type(*LOSSES),
    "device": fields.create_choice_type(*DEVICES),
    "context": BYTES,
    **dict.fromkeys(_PATTERN_SETTINGS, _PATTERNS),
}
WARNING = fields.create_choice_type(*WARNINGS)._replace(description=f"a warning's code: {format_list(WARNINGS, 'or')}")


def _list_items(item: Item) -> list[Item]:
    """Return the items of a list, or a single value as a list of one."""
    if isinstance(item, Seq):
        return list(item.items)
    return [item]


def read_expect(
    item: Item, variables: Variables, layout: str, subject: str | None, nodes: range, output: int
) -> list[Expectation]:
    """Read the `expect` of the layer or block named `subject`, or of the whole network if that is None."""
    expectations = []
    for key, value_item in read_section(item, "expect", EXPECT_KEYS, _EXPECT_ALIASES).items():
        value: int | Shape
        if key == "output":
            value = parse_display_shape(resolve_value(value_item, variables, is_list=True), value_item, layout)
        else:
            value = read_value(key, value_item, variables, COUNT)
        expectations.append(Expectation(key, value, value_item, subject, nodes, output))
    return expectations


def read_budget(item: Item, variables: Variables) -> Budget:
    limits = {}
    settings: dict[str, Any] = {}
    entries = read_section(item, "budget", (*BUDGET_KEYS, *BUDGET_SETTINGS), {"parameters": "params"})
    for key, value_item in entries.items():
        if key in _PATTERN_SETTINGS:
            settings[key] = tuple(read_value(key, pattern, variables, _PATTERNS) for pattern in _list_items(value_item))
        elif key in BUDGET_SETTINGS:
            settings[key] = read_value(key, value_item, variables, BUDGET_SETTINGS[key])
        else:
            amount_type = COUNT if key in ("params", "macs") else BYTES
            limits[key] = Limit(read_value(key, value_item, variables, amount_type), value_item)
    return Budget(limits, **settings)


def read_ignore(item: Item) -> frozenset[str]:
    return frozenset(read_value("ignore", code, {}, WARNING) for code in _list_items(item))
