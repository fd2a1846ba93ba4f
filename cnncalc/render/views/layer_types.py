"""The reference of layer types, generated from their descriptors."""

from cnncalc.ir.descriptor import REQUIRED, Field
from cnncalc.ir.layer import Layer
from cnncalc.ops import LAYER_ALIASES, LAYER_TYPES
from cnncalc.render.table import Line, Table
from cnncalc.support.literals import format_literal

# The title of each family, in the order of the reference.
FAMILIES = {
    "conv": "convolutions",
    "pool": "pools and reductions",
    "dense": "products",
    "norm": "norms and scales",
    "activation": "activations",
    "merge": "merges",
    "resize": "resizing",
    "token": "tokens",
    "attention": "attention",
    "recurrent": "recurrent layers",
    "movement": "data movement",
    "other": "others",
}


def _format_default(field: Field) -> str:
    if field.default is REQUIRED:
        return "required"
    if field.default is None:
        return ""
    if isinstance(field.default, float):
        return f"{field.default:.4g}"
    return format_literal(field.default)


def list_layer_types() -> list[tuple[str, type[Layer]]]:
    """Return each layer type's name and class, grouped by family."""
    return sorted(LAYER_TYPES.items(), key=lambda item: list(FAMILIES).index(item[1].family))


def build_layer_type_tables() -> list[Table]:
    tables = []
    for type_name, layer_class in list_layer_types():
        lines = [
            Line(
                (name, _format_default(field), f"{field.doc}: {field.type.description}", ", ".join(field.aliases)),
                name=type_name,
            )
            for name, field in layer_class.fields.items()
            if field.is_listed
        ]
        notes = [" ".join((layer_class.__doc__ or "").split())]
        if LAYER_ALIASES[type_name]:
            notes.append(f"Also written: {', '.join(LAYER_ALIASES[type_name])}.")
        tables.append(
            Table(type_name, ("field", "default", "meaning", "also written"), "llll", lines, notes, wraps=True)
        )
    return tables


def build_layer_type_summary() -> Table:
    lines = []
    for type_name, layer_class in list_layer_types():
        names = (
            name + "*" * (field.default is REQUIRED) for name, field in layer_class.fields.items() if field.is_listed
        )
        lines.append(Line((type_name, ", ".join(names))))
    notes = ["* required. --format markdown describes each field."]
    return Table("Layer types", ("kind", "fields"), "ll", lines, notes, wraps=True, headings={"kind": "layer type"})
