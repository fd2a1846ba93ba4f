"""The unknowns of `solve`: their ranges, and the network for each assignment of values."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import count
from typing import Any

import click

from cnncalc import api
from cnncalc.analysis.search.solve import BATCH, Assignment
from cnncalc.cli import options
from cnncalc.cli.context import CommandContext
from cnncalc.ir import fields
from cnncalc.ir.layer import CHECKED_FIELDS
from cnncalc.ir.loader import Loader, load_with_inputs
from cnncalc.ir.network import Network, PartialReadError
from cnncalc.ir.shape import AXIS_NAMES, Shape
from cnncalc.readers.spec.document import Spec
from cnncalc.support import literals
from cnncalc.support.diagnostics import Diagnostic, UsageError, suggest_name
from cnncalc.support.formatting import format_list

SIZE = "size"  # the unknown that stands for each `?` in --input
DEFAULT_BATCHES = range(1, 65_536 + 1)
_NUMBER = r"\s*(-?(?:\d[\d_]{0,17}(?:\.\d{1,12})?|\.\d{1,12}))\s*"
_DEFAULT_COUNTS = range(1, 4096 + 1)
# By the number of `?` in one input.
_DEFAULT_SIZES = {1: range(256, 16_384 + 1, 256), 2: range(32, 2048 + 1, 32), 3: range(16, 512 + 1, 16)}
_GEOMETRY_FIELDS = ("padding", "output_padding", "cropping", "stride", "dilation", "scale", "size", "factor")
# Beside other unknowns, a stride, a padding or a dilation is tried up to this value.
_MAX_JOINT_STEP = 16

type Ranges = dict[str, Sequence[Any]]


class DecimalRange(Sequence[Decimal]):
    """The values from `first` to `last` inclusive, `step` apart."""

    def __init__(self, first: Decimal, last: Decimal, step: Decimal) -> None:
        self._first, self._step, self._length = first, step, int((last - first) / step) + 1

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return self._first + range(self._length)[index] * self._step


def parse_range(text: str) -> tuple[str, Sequence[Any]]:
    """Parse NAME=LOW..HIGH[:STEP]."""
    name, range_text = options.parse_assignment(text)
    match = re.fullmatch(rf"{_NUMBER}\.\.{_NUMBER}(?::{_NUMBER})?", range_text)
    if not match:
        raise literals.InvalidValueError
    first, last, step = (Decimal(number or 1) for number in match.groups())
    if step <= 0 or last < first or (last - first) / step >= 2**62 or (first % 1 and not match[3]):
        raise literals.InvalidValueError
    if first % 1 or step % 1:
        return name, DecimalRange(first, last, step)
    return name, range(int(first), int(last) + 1, int(step))


def _format_value(value: object) -> str:
    return str(value).lower()


def _name_axes(text: str) -> str:
    """With no spec to give its layout, 1x64x64x64 is ambiguous. In 1x?x?x?, the number can only be the channels."""
    match = re.fullmatch(r"(\d+)((?:x\?){1,3})", text)
    if not match:
        return text
    axes = [f"{name}: ?" for name in AXIS_NAMES[match[2].count("?")]]
    return f"{{channels: {match[1]}, {', '.join(axes)}}}"


class ParametricNetwork:
    """The network that a command names, as a function of its variables, its `?` fields and its input size."""

    def __init__(self, context: CommandContext) -> None:
        self._explicit_ranges: Ranges = dict(context["vary"])
        self._size_axis_count = max([text.count("?") for text in context["inputs"]], default=0)
        # The input is parsed with a placeholder for each `?`, which differs from its other sizes.
        written_sizes = re.findall(r"\d+", " ".join(context["inputs"]))
        self._placeholder_size = next(size for size in count(64, 32) if str(size) not in written_sizes)
        inputs = context["inputs"]
        if context["spec"] is None and not context["torch"]:
            inputs = map(_name_axes, inputs)
        inputs = tuple(text.replace("?", str(self._placeholder_size)) for text in inputs)
        self._job = CommandContext({**context.options, "inputs": inputs})
        self._spec: Spec | None = None
        self._loader: Loader | None = None
        self.variable_names: Sequence[str] = []
        self.field_names: Sequence[str] = []
        self.example = self._open_example()

    @property
    def supports_forking(self) -> bool:
        """A model's loader may talk to a process of its own, which a forked worker must not share."""
        return self._spec is not None

    def _open_example(self) -> Network:
        """Return the network with the first value of each variable, and 1 for each `?`. It may have errors."""
        first_values = {name: _format_value(values[0]) for name, values in self._explicit_ranges.items()}
        source_values = {}
        if self._job.options.get("torch") or re.search(r"\.(py|ipynb)(:|$)", self._job["spec"] or ""):
            # A required argument has no default, so Python source is opened with its first values.
            source_values = {name: text for name, text in first_values.items() if name not in (BATCH, SIZE)}
        opened = self._job.open_source(self._job["spec"], variables=source_values)
        if not isinstance(opened, Spec):
            network, self._loader = api.build_network(opened), api.create_loader(opened)
            self.variable_names = [name for name in network.variables if name != BATCH]
            return network
        self._spec, self.variable_names = opened, opened.variable_names
        variables = {name: text for name, text in first_values.items() if name in self.variable_names}
        try:
            network = opened.create_network(variables, {})
        except PartialReadError as error:
            network = error.network
        self.field_names = list(opened.unknown_names)  # which a spec collects as it is read
        return network

    def load_network(self, values: Assignment) -> tuple[Network, Loader | None]:
        texts = {name: None if value is None else _format_value(value) for name, value in values.items()}
        variables = {name: text for name, text in texts.items() if name in self.variable_names}
        network, loader = self.example, self._loader
        if self._spec:
            network = self._spec.create_network(variables, texts, use_block_cache=True)
        elif variables:
            opened = self._job.open_source(self._job["spec"], variables=variables)
            network, loader = api.build_network(opened), api.create_loader(opened)
        if self._size_axis_count:
            inputs = {
                name: x.with_shape(self._substitute_size(x.shape, values[SIZE]))
                for name, x in network.input_tensors.items()
            }
            network = load_with_inputs(network, loader, inputs)
        return network, loader

    def _substitute_size(self, shape: Shape, size: int) -> Shape:
        return tuple(size if axis_size == self._placeholder_size else axis_size for axis_size in shape)

    def find_ranges(self, output_sizes: Sequence[int]) -> Ranges:
        """Return the values to try for each unknown. `output_sizes` are the spatial sizes of the required output."""
        ranges = dict(self._explicit_ranges)
        known_names = [*self.field_names, *self.variable_names, BATCH]
        if self._size_axis_count:
            known_names.append(SIZE)
            ranges = {SIZE: _DEFAULT_SIZES[min(self._size_axis_count, 3)]} | ranges
        for name in ranges:
            if name not in known_names:
                help = suggest_name(name, known_names, f"here you can vary {format_list(known_names, 'or')}")
                message = f"there is no variable or `?` called `{name}`"
                raise UsageError(Diagnostic("unknown-variable", message, help=(help,)))
        input_sizes = [
            size for x in self.example.input_tensors.values() for size in x.display_shape[x.is_feature_map :]
        ]
        is_only_unknown = len({*self.field_names, *ranges}) == 1
        for name in self.field_names:
            if name not in ranges:
                ranges[name] = self._get_default_range(name, max(1, *output_sizes, *input_sizes), is_only_unknown)
        has_training_limit = "training_memory" in self._job.merge_budget(self.example.budget).limits
        solves_size_only = self._size_axis_count and len(ranges) == 1 and not self._job["batch"]
        if has_training_limit and (not ranges or solves_size_only):
            ranges[BATCH] = DEFAULT_BATCHES
        if not ranges:
            raise click.UsageError("there is nothing to solve for: write a field as `?`, or pass --vary NAME=LOW..HIGH")
        for name, values in ranges.items():
            if name in (BATCH, SIZE) and name not in self.variable_names and not _is_positive_range(values):
                raise click.UsageError(f"the values of `{name}` must be integers, 1 or more")
        return ranges

    def _get_default_range(self, unknown: str, max_size: int, is_only_unknown: bool) -> Sequence[Any]:
        """Return the usual values of the field `unknown`, on feature maps of up to `max_size`."""
        layer_name, _, field_name = unknown.rpartition(".")
        layer = next((node.layer for node in self.example.nodes if node.name == layer_name), None)
        field_values: Mapping[str, Any] = layer.get_field_values() if layer else {}
        field_type = layer.fields[field_name].type if layer and field_name in field_values else fields.COUNT
        if field_name in CHECKED_FIELDS:
            return [None]
        if field_type is fields.FLAG:
            return [False, True]
        if field_name == "kernel":
            if isinstance(padding := field_values.get("padding"), int):
                max_size += 2 * padding
            return range(1, max_size + 1)
        if field_name in _GEOMETRY_FIELDS:
            if not is_only_unknown and field_name != "size":
                max_size = min(max_size, _MAX_JOINT_STEP)
            return range(0 if field_name.endswith(("padding", "cropping")) else 1, max_size + 1)
        if field_type is not fields.COUNT:
            help = (f"give one: --vary {unknown}=1..8",)
            raise UsageError(Diagnostic("bad-value", f"there is no default range for {unknown}", help=help))
        return _DEFAULT_COUNTS


def _is_positive_range(values: Sequence[Any]) -> bool:
    return isinstance(values, range) and values[0] >= 1
