"""Generates a JSON Schema for editors from the layer types. It has the manual's spellings; the parser takes more."""

from typing import Any

from cnncalc.ir import fields
from cnncalc.ir.descriptor import REQUIRED
from cnncalc.ir.layer import Layer
from cnncalc.ir.network import BUDGET_KEYS
from cnncalc.ir.shape import LAYOUTS
from cnncalc.ops import LAYER_TYPES
from cnncalc.readers.signatures.signature import IGNORED_SUFFIXES
from cnncalc.readers.spec.budgets import BUDGET_SETTINGS
from cnncalc.support.diagnostics import WARNINGS
from cnncalc.support.literals import NULLS

Schema = dict[str, Any]
_AMOUNT = {"type": ["integer", "string"]}
_NAMES = {"anyOf": [fields.LAYER.schema, {"type": "array", "items": fields.LAYER.schema, "minItems": 1}]}
_VALUES = {"type": ["array", "string"]}


def _create_reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _create_object_schema(properties: Schema) -> Schema:
    """Return the schema of an object that has no keys other than `properties`."""
    return {"type": "object", "properties": properties, "additionalProperties": False}


_ENTRY_PROPERTIES: Schema = {
    "type": {"type": "string"},
    "name": fields.LAYER.schema,
    "from": _NAMES,
    "repeat": fields.NATURAL.schema,
    "when": {"type": ["boolean", "string"]},
    "expect": _create_reference("expect"),
    "ignore": _create_reference("ignore"),
    "trainable": {"anyOf": [fields.FLAG.schema, {"enum": ["weights", "biases"]}]},
    "weights_from": fields.LAYER.schema,
    "biases_from": fields.LAYER.schema,
    "share": fields.LAYER.schema,
    "share_weights": fields.LAYER.schema,
    "weights": _VALUES,
    "biases": _VALUES,
    **dict.fromkeys(("output_dtype", "weights_dtype", "biases_dtype"), fields.DTYPE.schema),
}


# The frameworks' settings, which any layer may have.
_FRAMEWORK_SETTINGS = {
    "inplace",
    "device",
    "dtype",
    "seed",
    "momentum",
    "init",
    "noise_shape",
    "data_format",
    "input_shape",
}
_FRAMEWORK_SETTINGS |= {"batch_input_shape", "batch_shape", "start_dim", "end_dim", "return_indices"}


def _create_layer_schema(layer_class: type[Layer]) -> Schema:
    properties: Schema = dict.fromkeys((*_ENTRY_PROPERTIES, *sorted(_FRAMEWORK_SETTINGS)), True)
    requirements = []
    for name, field in layer_class.fields.items():
        field_schema = {
            "description": f"{field.doc}: {field.type.description}",
            "anyOf": [field.type.schema, {"enum": [None, "?", *sorted(NULLS)]}],
        }
        properties |= dict.fromkeys((name, *field.aliases), field_schema)
        if field.default is REQUIRED:
            requirements.append({"anyOf": [{"required": [key]} for key in (name, *field.aliases, "share", "weights")]})
    schema = _create_object_schema(properties)
    schema |= {"description": layer_class.__doc__, "patternProperties": {f"({'|'.join(IGNORED_SUFFIXES)})$": True}}
    if requirements:
        schema["allOf"] = requirements
    return schema


def create_spec_schema() -> Schema:
    """Return the schema of a whole spec, with a definition for each layer type."""
    # Any other word may be a block's name.
    type_name = {"anyOf": [{"enum": list(LAYER_TYPES)}, {"type": "string"}]}
    typed_entries = [
        {"if": {"properties": {"type": {"const": name}}}, "then": _create_reference(f"kind-{name}")}
        for name in LAYER_TYPES
    ]
    keyed_entries = {
        name: {"anyOf": [_create_reference(f"kind-{name}"), {"not": {"type": "object"}}]} for name in LAYER_TYPES
    }
    entry = {
        "type": "object",
        "minProperties": 1,
        "if": {"required": ["type"]},
        "then": {"properties": _ENTRY_PROPERTIES | {"type": type_name}, "allOf": typed_entries},
        "else": {"properties": keyed_entries | {"layers": _create_reference("layers")}},
    }
    layers = {"type": "array", "items": {"if": {"type": "string"}, "then": type_name, "else": entry}}
    axes = dict.fromkeys(("channels", "length", "depth", "height", "width"), fields.COUNT.schema)
    axes["dtype"] = fields.DTYPE.schema
    sizes = {"type": "array", "items": {"type": ["integer", "string", "null"]}, "minItems": 1, "maxItems": 5}
    non_feature_map = {"type": "object", "anyOf": [{"required": ["tokens"]}, {"required": ["tensor"]}]}
    block = _create_object_schema(
        {
            "description": {"type": "string"},
            "args": {"type": ["object", "array"]},
            "layers": _create_reference("layers"),
        }
    )
    properties = {
        "$schema": {"type": "string"},
        "name": {"type": "string"},
        "description": {"type": "string"},
        "input": _create_reference("shape"),
        "inputs": {"type": "object", "additionalProperties": _create_reference("shape")},
        "layout": {"enum": list(LAYOUTS)},
        "data": {"type": ["array", "object", "string"]},
        "vars": {"type": "object"},
        "blocks": {
            "type": "object",
            "additionalProperties": {"anyOf": [block | {"required": ["layers"]}, _create_reference("layers")]},
        },
        "layers": _create_reference("layers"),
        "outputs": _NAMES,
        "expect": _create_reference("expect"),
        "budget": _create_object_schema(
            dict.fromkeys(BUDGET_KEYS, _AMOUNT)
            | {key: value_type.schema for key, value_type in BUDGET_SETTINGS.items()}
        ),
        "ignore": _create_reference("ignore"),
    }
    definitions = {
        "layers": layers,
        "shape": {
            "anyOf": [
                fields.COUNT.schema,
                sizes,
                _create_object_schema(axes) | {"required": ["channels"]},
                non_feature_map,
            ]
        },
        "expect": _create_object_schema({"output": _create_reference("shape"), "params": _AMOUNT, "macs": _AMOUNT}),
        "ignore": {"anyOf": [{"enum": list(WARNINGS)}, {"type": "array", "items": {"enum": list(WARNINGS)}}]},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "cnncalc spec",
        **_create_object_schema(properties),
        "required": ["layers"],
        "definitions": definitions
        | {f"kind-{name}": _create_layer_schema(layer_class) for name, layer_class in LAYER_TYPES.items()},
    }
