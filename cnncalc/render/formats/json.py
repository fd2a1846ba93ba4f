"""Serializes reports as JSON. Feature maps are always channels first."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.symbolic import format_python
from cnncalc.support.diagnostics import Diagnostic

type Object = dict[str, Any]


def _serialize_diagnostic(diagnostic: Diagnostic) -> Object:
    location: Object = {"line": None, "column": None}
    if span := diagnostic.span:
        location = {"line": span.line, "column": span.column}
        if span.source.cell is not None:
            location["cell"] = span.source.cell
    return {
        "severity": diagnostic.severity,
        "code": diagnostic.code,
        "file": diagnostic.path,
        **location,
        "layer": diagnostic.layer,
        "message": diagnostic.message,
        "help": "\n".join(diagnostic.help) or None,
        "notes": diagnostic.notes,
        "fixes": [[edit._asdict() for edit in edits] for edits in diagnostic.fixes],
    }


def serialize_diagnostics(diagnostics: Iterable[Diagnostic]) -> list[Object]:
    return list(map(_serialize_diagnostic, diagnostics))


def _serialize_row(report: Report, row: Row) -> Object:
    field, nodes = report.receptive_field_details[row.name], report.network.nodes
    return {
        "name": row.name,
        "type": row.layer.layer_type,
        "inputs": [nodes[source].name for source in row.node.inputs],
        "output": row.output if row.layer.has_known_output else None,
        "weights": row.weights,
        "biases": row.biases,
        "params": row.params,
        "buffers": row.buffers,
        "macs": row.macs,
        "receptive_field": field.size,
        "field_kind": field.locality,
        "local_field": field.local_size,
        "total_stride": field.total_stride,
    }


def serialize_report(report: Report, dtype: str | None, extras: Mapping[str, Object] | None = None) -> Object:
    """`extras` has additional members for layers, by layer name."""
    network = report.network
    layers = [_serialize_row(report, row) for row in report.layers]
    if extras:
        for layer in layers:
            layer |= extras.get(layer["name"], {})
    return {
        "name": network.name,
        "layout": network.layout,
        "inputs": network.inputs,
        "outputs": [network.nodes[index].name for index in network.outputs],
        "layers": layers,
        "total": serialize_totals(report, dtype),
        **serialize_conditions(report),
    }


def serialize_conditions(report: Report) -> Object:
    """Return the member `conditions` of a symbolic network, and no member for any other."""
    if not report.network.symbols:
        return {}
    return {"conditions": [condition.python for condition in report.conditions]}


def serialize_totals(report: Report, dtype: str | None) -> Object | None:
    if not report.ok:
        return None
    return report.total._asdict() | report.memory(dtype)._asdict() | {"dtype": dtype or report.stored_dtype}


def format_json(document: Object) -> str:
    """Format `document` with one layer or diagnostic on each line."""
    encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=format_python).encode

    def format_member(value: object) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n    " + ",\n    ".join(map(encode, value)) + "\n  ]"
        return encode(value)

    members = ",\n".join(f"  {encode(key)}: {format_member(value)}" for key, value in document.items())
    return f"{{\n{members}\n}}\n"
