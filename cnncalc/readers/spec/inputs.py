"""Reads a spec's inputs, its layout and its data."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cnncalc.ir.layer import Input
from cnncalc.ir.network import Node
from cnncalc.ir.shape import CHANNELS_FIRST, Shape, format_shape
from cnncalc.ir.tensor import Tensor, create_feature_map
from cnncalc.readers.signatures.lookup import normalize_type_name
from cnncalc.readers.signatures.signature import IGNORED_ARGUMENTS
from cnncalc.readers.spec.entries import read_form
from cnncalc.readers.spec.expressions import Variables, resolve_value
from cnncalc.readers.spec.keys import INPUT_KEYS, TYPE_KEYS
from cnncalc.readers.spec.resolver import expand_one_liner
from cnncalc.readers.spec.shapes import (
    parse_display_shape,
    parse_non_spatial_input,
    read_override,
    read_shape,
    split_dtype,
)
from cnncalc.readers.spec.tree import Item, Map, Scalar, index_pairs, is_null, to_value
from cnncalc.readers.spec.values import LAYOUT, check_unmarked_variables, read_array, read_value
from cnncalc.support import literals
from cnncalc.support.diagnostics import Span, SpecError, make_error
from cnncalc.support.formatting import format_list


class Inputs(NamedTuple):
    nodes: list[Node]
    layout: str
    data: dict[str, Any]


class _FeatureMap(NamedTuple):
    """An input whose shape is channels first, before the spec's layout is known."""

    shape: Shape
    dtype: str | None = None

    def to_tensor(self, layout: str | None) -> Tensor:
        return create_feature_map(self.shape, layout or CHANNELS_FIRST, dtype=self.dtype or "float32")


def _may_declare_input(entry: Map) -> bool:
    """Return False for the usual first layer: scalars alone, none of which mentions an input or a shape."""
    texts = [item.text for item in entry.items if type(item) is Scalar]
    text = "".join(texts).lower()
    return len(texts) < len(entry.items) or "input" in text or "shape" in text


def pop_leading_input(layers: list[Item]) -> Item | None:
    """Return the input that is given as in Keras: by a first `Input` entry, which is removed, or in the first layer."""
    try:
        first = expand_one_liner(layers[0], {}) if layers else None
        if not isinstance(first, Map) or not _may_declare_input(first):
            return None
        form = read_form(first)
        pairs = [index_pairs(mapping, literals.normalize_name) for mapping in form.mappings]
    except SpecError:
        return None  # it is reported when the layers are read
    values = {name: value for mapping in pairs for name, (_, value) in mapping.items()}
    shape_keys = INPUT_KEYS
    if normalize_type_name(form.type.text) in ("input", "inputlayer"):
        shape_keys |= {"shape"}
        for name in values.keys() - shape_keys - TYPE_KEYS - IGNORED_ARGUMENTS - {"name"}:
            raise make_error("unknown-field", f"an input has no field `{name}`", values[name], "give it `shape` alone")
        layers.pop(0)
        if form.shorthand:
            return form.shorthand
    return next((value for name, value in values.items() if name in shape_keys and not is_null(value)), None)


class _InputReader:
    """Reads one input after another. The first shape that implies a layout sets `layout` for the rest."""

    def __init__(self, layout: str | None, variables: Variables) -> None:
        self.layout = layout
        self.is_layout_explicit = layout is not None
        self.variables = variables

    def read_declaration(self, item: Item) -> Tensor | _FeatureMap:
        value = resolve_value(item, self.variables, is_list=True)
        if self.variables:
            check_unmarked_variables("the input", item, self.variables)
        if tensor := parse_non_spatial_input(value, item):
            return tensor
        value, dtype = split_dtype(value, item)
        shape, self.layout = read_shape(value, item, self.layout)
        return _FeatureMap(shape, dtype)

    def infer_from_data(self, data: Any, item: Item) -> _FeatureMap:
        """A matrix is one channel."""
        sizes = _get_data_shape(data, item)
        if len(sizes) == 2:
            return _FeatureMap((1, *sizes))
        shape, self.layout = read_shape(sizes, item, self.layout)
        return _FeatureMap(shape)

    def read_option(self, item: Item, declared: Tensor | _FeatureMap | None) -> Tensor | _FeatureMap:
        """Return the input that --input gives in place of `declared`."""
        if isinstance(declared, Tensor) and not isinstance(item, Map):
            return declared.with_shape((1, *parse_display_shape(to_value(item), item, CHANNELS_FIRST)))
        if tensor := parse_non_spatial_input(to_value(item), item):
            return tensor
        value, dtype = split_dtype(to_value(item), item)
        declared_shape = None
        if isinstance(declared, _FeatureMap):
            declared_shape, dtype = declared.shape, dtype or declared.dtype
        shape, self.layout = read_override(value, item, declared_shape, self.layout, self.is_layout_explicit)
        return _FeatureMap(shape, dtype)

    def to_tensor(self, declared: Tensor | _FeatureMap) -> Tensor:
        if isinstance(declared, Tensor):
            return declared
        return declared.to_tensor(self.layout)


def read_inputs(sections: Mapping[str, Item], variables: Variables, overrides: Sequence[str], span: Span) -> Inputs:
    """Read `input` or `inputs`, `layout` and `data`, with the --input values `overrides`.

    `span` locates the error for a missing input.
    """
    layout = read_value("layout", sections["layout"], variables, LAYOUT) if "layout" in sections else None
    reader, items = _InputReader(layout, variables), _list_input_items(sections)
    data_items = _list_data_items(sections.get("data"), list(items))
    data = {name: read_array("data", item, variables) for name, item in data_items.items()}
    option_items = {}
    if overrides:
        from cnncalc.readers.spec.options import parse_input_options, raise_as_usage_error

        option_items = parse_input_options(overrides, list(items))
    inputs: dict[str, Tensor | _FeatureMap] = {}
    for name, item in items.items():
        declared = None
        try:
            if item is not None:
                declared = reader.read_declaration(item)
            elif name in data:
                declared = reader.infer_from_data(data[name], data_items[name])
        except SpecError:
            if name not in option_items:
                raise
        if declared and name in data:
            _check_data_shape(data[name], reader.to_tensor(declared), data_items[name])
        if name in option_items:
            with raise_as_usage_error():
                declared = reader.read_option(option_items[name], declared)
        if declared is None:
            raise make_error(
                "missing-field", "the spec has no input", span, "add `input: 3x32x32`, or pass --input 3x32x32"
            )
        inputs[name] = declared
    nodes = [
        Node(
            name,
            Input(tensor_type=reader.to_tensor(declared)),
            span=option_items.get(name) or items[name] or data_items[name],
        )
        for name, declared in inputs.items()
    ]
    return Inputs(nodes, reader.layout or CHANNELS_FIRST, data)


def _list_input_items(sections: Mapping[str, Item]) -> dict[str, Item | None]:
    inputs = sections.get("inputs")
    if inputs is None:
        return {"input": sections.get("input")}
    if "input" in sections:
        raise make_error("duplicate-key", "both `input` and `inputs` are given", inputs, "keep one of them")
    if not isinstance(inputs, Map) or not inputs.items:
        raise make_error("bad-value", "inputs must map each name to its shape", inputs, "for one shape, write `input:`")
    return {name: shape for name, (_, shape) in index_pairs(inputs).items()}


def _list_data_items(item: Item | None, input_names: list[str]) -> dict[str, Item]:
    if item is None:
        return {}
    if not isinstance(item, Map):
        return {input_names[0]: item}
    items = {name: value for name, (_, value) in index_pairs(item).items()}
    if not items.keys() <= set(input_names):
        message = "data must be nested lists of numbers, or map the inputs' names to them"
        raise make_error("bad-value", message, item, f"the inputs are {format_list(input_names)}")
    return items


def _get_data_shape(data: Any, item: Item) -> Shape:
    sizes = literals.get_nested_shape(data)
    if not sizes or 0 in sizes:
        raise make_error(
            "values-shape", "data must be lists of equal length, none empty", item, "count each row's numbers"
        )
    return sizes


def _check_data_shape(data: Any, tensor: Tensor, item: Item) -> None:
    sizes = _get_data_shape(data, item)
    if not tensor.accepts_sample(sizes):
        expected = format_shape(tensor.shape[1:])
        message = f"data has the shape {format_shape(sizes)}, but the input is {expected}"
        raise make_error("values-shape", message, item, f"give {expected} values, or leave `input` out")
