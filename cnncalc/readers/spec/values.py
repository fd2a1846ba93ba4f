"""Creates a layer from an entry, by parsing each value with its field's type."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from cnncalc.ir import fields
from cnncalc.ir.fields import FieldType
from cnncalc.ir.layer import Layer
from cnncalc.ir.shape import LAYOUTS, Shape, to_layout
from cnncalc.ir.symbolic import is_symbol_name
from cnncalc.readers.signatures.signature import FIXED_ARGUMENTS, ArgumentError, Signature, create_layer_from_arguments
from cnncalc.readers.spec.entries import Entry
from cnncalc.readers.spec.expressions import Variables, resolve_name, resolve_value
from cnncalc.readers.spec.shapes import check_thousands_separator, parse_named_axes
from cnncalc.readers.spec.tree import CallMap, Item, Scalar, to_value, walk_items
from cnncalc.support import literals
from cnncalc.support.diagnostics import Diagnostic, Span, SpecError, find_closest_name, make_error
from cnncalc.support.formatting import format_list
from cnncalc.support.literals import InvalidValueError, Value

LAYOUT = fields.create_choice_type(*LAYOUTS, chw=LAYOUTS[0], nchw=LAYOUTS[0], hwc=LAYOUTS[1], nhwc=LAYOUTS[1])
# The type of a framework's argument that is not a field.
_EXTRA_TYPE = FieldType("another value", str, {}, "...", is_list=True)
# For the layer types whose sizes follow from `weights`: the field of the output count, and its axis in the weights.
_OUTPUT_AXES = {"conv": ("filters", 0), "conv_transpose": ("filters", 1), "dense": ("units", 0)}


def create_value_type(description: str, parse: Callable[[Value], Any], example: str) -> FieldType:
    """Return the type of a value that is not a layer's field, and so has no JSON Schema."""
    return FieldType(description, parse, {}, example)


_NESTED_NUMBERS = create_value_type("nested lists of numbers", literals.parse_nested_reals, "[1, 0]")


def read_value(name: str, item: Item, variables: Variables, field_type: FieldType) -> Any:
    """Parse the value of the key `name`, such as `repeat`, which is not a layer's field."""
    value = resolve_value(item, variables, field=name)
    try:
        return field_type.parse(value)
    except InvalidValueError as invalid:
        raise SpecError(_create_value_diagnostic(name, value, field_type, invalid, item, variables)) from None


def read_array(name: str, item: Item, variables: Variables) -> Any:
    """Return nested lists of numbers as nested tuples. Those without expressions are exempt from the limit on lists."""
    try:
        return literals.parse_nested_reals(to_value(item))
    except InvalidValueError:
        return read_value(name, item, variables, _NESTED_NUMBERS)


def _get_field_type(signature: Signature, name: str) -> FieldType:
    field = signature.layer_class.fields.get(name)
    if field:
        return field.type
    return _EXTRA_TYPE


def _contains_mapping(value: Value) -> bool:
    return isinstance(value, dict) or (isinstance(value, tuple) and any(map(_contains_mapping, value)))


def check_unmarked_variables(name: str, item: Item, variables: Variables) -> None:
    """Reject a size that would be a symbol, but is the name of a variable without its `$`."""
    for scalar in walk_items(item):
        if type(scalar) is Scalar and "$" not in scalar.text:
            for word in re.split(r"[\sx×,()]", scalar.text):
                if word in variables and is_symbol_name(word):
                    help = f"a variable starts with $: write `${word}`"
                    raise make_error("bad-value", f"`{word}` in {name} is the name of a variable", scalar, help)


def _resolve_field(
    name: str, item: Item, field_type: FieldType, entry: Entry, variables: Variables, layout: str
) -> Value:
    """Return a field's value with its expressions evaluated, ready for the field's parser."""
    if field_type is fields.TEXT and type(item) is Scalar:
        return item.text
    if field_type is fields.LAYER:
        value = resolve_name(item, variables)
    else:
        value = resolve_value(item, variables, field_type.is_list and type(entry.span) is not CallMap, name)
    if variables and field_type.symbol_minimum is not None and (type(item) is not Scalar or item.text[:1] != "$"):
        check_unmarked_variables(name, item, variables)
    if type(value) is str:
        return value
    if field_type is not fields.REALS and field_type is not fields.LAYER:
        check_thousands_separator(item)
    if isinstance(value, dict) and field_type is fields.TARGET_SHAPE:
        return to_layout(parse_named_axes(value, item, -1), layout)
    if _contains_mapping(value):
        raise SpecError(_create_value_diagnostic(name, value, field_type, InvalidValueError(), item, variables))
    return value


def infer_fields_from_weights(
    entry: Entry, signature: Signature, weight_shape: Shape, spatial_rank: int
) -> dict[str, Value]:
    """Return `kernel` and `filters` or `units` for the shape of `weights`, whose leading axes of 1 may be omitted."""
    layer_class = signature.layer_class
    inferred_fields: dict[str, Value] = {}
    if "connections" in entry.fields or 0 in weight_shape:
        return {}
    spatial_rank = signature.defaults.get("rank") or spatial_rank
    if "kernel" not in layer_class.fields:
        spatial_rank = 0
    shape = ((1,) * (spatial_rank + 2) + weight_shape)[-spatial_rank - 2 :]
    if spatial_rank:
        inferred_fields["kernel"] = shape[2:]
    if layer_class.layer_type in _OUTPUT_AXES:
        name, axis = _OUTPUT_AXES[layer_class.layer_type]
        if not (axis and "groups" in entry.fields):
            inferred_fields[name] = shape[axis]
    return {name: value for name, value in inferred_fields.items() if name not in entry.fields}


def create_layer(
    entry: Entry, signature: Signature, variables: Variables, layout: str, overrides: Mapping[str, Value] | None = None
) -> Layer:
    """Create the layer of `entry`. `overrides` has values for the fields that are written `?` or are inferred."""
    arguments = {}
    for name, item in entry.fields.items():
        if type(item) is Scalar and item.text.isdecimal():
            arguments[name] = item.text
        else:
            arguments[name] = _resolve_field(name, item, _get_field_type(signature, name), entry, variables, layout)
    if entry.settings:
        _check_settings(entry, variables, layout)
    if overrides:
        arguments |= overrides
    try:
        return create_layer_from_arguments(signature, tuple(arguments.items()), layout, type(entry.span) is CallMap)
    except ArgumentError, TypeError:
        diagnostics = _diagnose_arguments(entry, signature, arguments, variables, layout)
        raise SpecError(*diagnostics, *_diagnose_missing_fields(entry, signature, arguments)) from None


def _check_settings(entry: Entry, variables: Variables, layout: str) -> None:
    for name, item in entry.settings.items():
        if (
            name in FIXED_ARGUMENTS
            and literals.format_literal(resolve_value(item, variables)).lower() != FIXED_ARGUMENTS[name]
        ):
            raise make_error("bad-value", f"only {FIXED_ARGUMENTS[name]} is supported here", item, "remove this field")
        if name == "dataformat" and read_value("data_format", item, variables, LAYOUT) != layout:
            raise make_error(
                "bad-value", f"data_format differs from the layout, {layout}", item, "set `layout` to match"
            )


def _diagnose_arguments(
    entry: Entry, signature: Signature, arguments: dict[str, Value], variables: Variables, layout: str
) -> list[Diagnostic]:
    """Return an error for each invalid argument, by removing them one at a time."""
    diagnostics, remaining = [], dict(arguments)
    while True:
        try:
            create_layer_from_arguments(signature, tuple(remaining.items()), layout)
        except ArgumentError as bad:
            name, span = bad.name, entry.fields.get(bad.name, entry.span)
            field_type = _get_field_type(signature, name)
            diagnostics.append(
                _create_value_diagnostic(name, arguments.get(name), field_type, bad.cause, span, variables)
            )
            if remaining.pop(name, None) is not None and name not in signature.extras:
                continue
        except TypeError:
            pass
        return diagnostics


def _diagnose_missing_fields(entry: Entry, signature: Signature, arguments: dict[str, Value]) -> list[Diagnostic]:
    layer_class = signature.layer_class
    set_names = {name for name, value in arguments.items() if value is not None} | signature.defaults.keys()
    missing_names = [name for name in layer_class.fields if name in layer_class.required - set_names]
    if not missing_names:
        return []
    examples = format_list(f"`{name}: {layer_class.fields[name].type.example}`" for name in missing_names)
    message = f"{layer_class.layer_type} needs {format_list(missing_names)}"
    return [Diagnostic("missing-field", message, entry.span, help=(f"add {examples}, or the value you mean",))]


def _create_value_diagnostic(
    name: str, value: Value, field_type: FieldType, invalid: InvalidValueError, span: Span, variables: Variables
) -> Diagnostic:
    text = literals.format_literal(value)[:80]
    help = str(invalid) or f"for example, `{name}: {field_type.example}`"
    if variable_name := next((word for word in text.split() if word in variables), None):
        help = f"a variable starts with $: write `${variable_name}`"
    elif text == "?":
        help = "`cnncalc solve` finds the values of a `?`"
    elif closest_choice := find_closest_name(text, field_type.choices):
        help = f"did you mean `{closest_choice}`?"
    return Diagnostic(invalid.code, f"{name} must be {field_type.description}, not `{text}`", span, help=(help,))
