"""Writes a network as a YAML spec, with every block expanded."""

import json
import re
from collections.abc import Iterator

from cnncalc.analysis.report import Report
from cnncalc.diagnosis.unsupported import require_supported_settings
from cnncalc.ir.layer import Input, Layer
from cnncalc.ir.network import Budget, Group, Network, Node
from cnncalc.ir.shape import CHANNELS_FIRST, get_axis_names
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import BIASES, WEIGHTS
from cnncalc.ops.movement import Reshape
from cnncalc.readers.spec.shapes import infer_layout
from cnncalc.render.table import escape_control_characters
from cnncalc.support.literals import BOOLEANS, NULLS, format_literal
from cnncalc.writers.normalization import normalize_for_export

type Entry = dict[str, object]

_MAX_STAGE_DEPTH = 24  # keeps the document within the limit on nesting
_DEFAULT_DTYPE = "float32"


def _format_string(text: str) -> str:
    """Omit the quotes only if every YAML reader would read the same string."""
    if (
        re.fullmatch(r"[^\W\d][\w./-]*( [\w./-]+)*|/[\w./-]+", text)
        and text not in NULLS
        and text.lower() not in BOOLEANS
    ):
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in quoted)


def _format_flow(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_format_flow, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_format_string(key)}: {_format_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, str):
        return _format_string(value)
    return format_literal(value)


def _format_input_shape(x: Tensor, layout: str) -> str:
    sizes, has_default_dtype = "x".join(map(str, x.shape[1:])), x.dtype == _DEFAULT_DTYPE
    is_in_layout = x.is_feature_map and x.layout == layout
    if has_default_dtype and (is_in_layout or x.rank == 2):
        return sizes
    if is_in_layout:
        return _format_flow(dict(zip(("channels", *get_axis_names(x.display_shape)), x.display_shape), dtype=x.dtype))
    return f"{{tensor: {sizes or '[]'}" + f", dtype: {x.dtype}" * (not has_default_dtype) + "}"


def _build_fields(network: Network, node: Node, layer: Layer) -> Entry:
    """Return the fields that differ from what the spec's reader would assume."""
    fields = layer.get_non_default_fields()
    if isinstance(layer, Reshape):
        fields.pop("layout", None)
        is_flat = len(layer.shape) == 1 + layer.with_batch
        if layer.layout != network.layout and not is_flat:
            fields["layout"] = layer.layout
    if node.like is not None:
        fields["like"] = network.nodes[node.like].name
    return fields


def _build_weight_keys(report: Report, index: int) -> Entry:
    """Return the keys for the sources, the sharing, the freezing, the dtypes and the values of a node's weights."""
    nodes, row = report.network.nodes, report.rows[index]
    node = nodes[index]
    keys: Entry = {f"{role}_from": nodes[source].name for role, source in node.weight_inputs.items()}
    if row and row.owner_index is not None:
        keys["share_weights" if row.has_own_biases else "share"] = nodes[row.owner_index].name
    if row and row.frozen_roles:
        keys["trainable"] = next((role for role in (WEIGHTS, BIASES) if role not in row.frozen_roles), False)
    for slot, weight in zip(row.weight_specs if row else (), node.weights):
        if weight and weight.is_parameter and weight.dtype != _DEFAULT_DTYPE and slot.role in (WEIGHTS, BIASES):
            keys[f"{slot.role}_dtype"] = weight.dtype
    return keys | dict(node.values)


def _build_entry(report: Report, index: int) -> Entry:
    network = report.network
    node = network.nodes[index]
    assert node.layer is not None
    entry: Entry = {"name": node.name, "type": node.layer.layer_type, **_build_fields(network, node, node.layer)}
    default_source = 0 if isinstance(network.nodes[index - 1].layer, Input) else index - 1
    if node.inputs and node.inputs != (default_source,):
        names = [network.nodes[source].name for source in node.inputs]
        entry["from"] = names if len(names) > 1 else names[0]
    entry |= _build_weight_keys(report, index)
    if node.dtype:
        entry["output_dtype"] = node.dtype
    if node.ignore:
        entry["ignore"] = sorted(node.ignore)
    return entry


def _format_layers(report: Report) -> Iterator[str]:
    """Yield the items of `layers`. A model's modules become stages, and a spec's blocks are expanded."""
    open_stages: list[Group] = []
    for index, node in enumerate(report.network.nodes):
        if isinstance(node.layer, Input):
            continue
        groups = node.group.iter_outwards() if node.group else ()
        stages = [group for group in groups if not group.span][::-1][:_MAX_STAGE_DEPTH]
        for depth, group in enumerate(stages):
            if open_stages[depth : depth + 1] != [group]:
                open_stages[depth:] = [group]
                margin = "    " * depth
                yield f"{margin}  - stage: {_format_string(group.name)}"
                if group.group_type != group.name:
                    yield f"{margin}    of: {_format_string(group.group_type)}"
                yield f"{margin}    layers:"
        del open_stages[len(stages) :]
        yield f"{'    ' * len(stages)}  - {_format_flow(_build_entry(report, index))}"


def _needs_layout_key(network: Network) -> bool:
    first, *others = network.input_tensors.values()
    if others:
        return True
    if first.is_feature_map and first.dtype == _DEFAULT_DTYPE:  # named axes imply no layout
        return infer_layout(first.shape[1:]) != network.layout
    return network.layout != CHANNELS_FIRST


def _format_inputs(network: Network) -> Iterator[str]:
    inputs, layout = network.input_tensors, network.layout
    if _needs_layout_key(network):
        yield f"layout: {layout}"
    data: object = dict(network.data)
    if list(inputs) == ["input"]:
        yield f"input: {_format_input_shape(inputs['input'], layout)}"
        data = network.data.get("input")
    else:
        yield "inputs:"
        yield from (f"  {_format_string(name)}: {_format_input_shape(x, layout)}" for name, x in inputs.items())
    if network.data:
        yield f"data: {_format_flow(data)}"


def _format_budget(budget: Budget) -> str:
    settings = {key: value for key, value in budget._asdict().items() if value != Budget._field_defaults[key]}
    amounts = {key: limit.amount for key, limit in settings.pop("limits", {}).items()}
    return _format_flow(amounts | settings)


def write(report: Report) -> str:
    """Return the spec, with an `expect` for its totals if they are complete."""
    require_supported_settings(report.network, "a spec")
    report = normalize_for_export(report)
    network = report.network
    lines = [f"name: {_format_string(network.name)}"]
    if network.description:
        lines.append(f"description: {_format_string(network.description)}")
    lines += [f"# {escape_control_characters(footnote)}" for footnote in network.footnotes]
    lines += [*_format_inputs(network), "layers:", *_format_layers(report)]
    if network.outputs != (len(network.nodes) - 1,):
        lines.append(f"outputs: {_format_flow([network.nodes[index].name for index in network.outputs])}")
    if network.budget != Budget():
        lines.append(f"budget: {_format_budget(network.budget)}")
    ignored_codes = set(network.ignore)
    used_indices = {source for node in network.nodes for source in node.dependencies}.union(network.outputs)
    if not network.is_spec and len(used_indices) < len(network.nodes):
        ignored_codes.add("unused-layer")
    if ignored_codes:
        lines.append(f"ignore: {_format_flow(sorted(ignored_codes))}")
    if report.ok and report.total.complete:
        lines.append(f"expect: {{params: {report.total.params:_}, macs: {report.total.macs:_}}}")
    return "\n".join(lines) + "\n"
