"""Words a fix in the language that the network was written in: a spec, an option, or a framework's code."""

from collections.abc import Mapping
from typing import Any

from cnncalc.ir.network import KERAS, PYTORCH, Network, Node, SourceCall
from cnncalc.ir.shape import Shape
from cnncalc.ops.movement import Reshape
from cnncalc.support.literals import format_literal

# The code for each layer type that a fix may insert.
_CODE_TEMPLATES = {
    PYTORCH: {
        "flatten": "torch.flatten(x, 1)` or `nn.Flatten()",
        "global_avg_pool": "x.mean({spatial_axes})",
        "conv": "nn.Conv{rank}d({channels}, {filters}, 1, stride={stride})",
        "upsample": "F.interpolate(x, size=other.shape[2:])",
        "pad": "F.pad(x, ...)",
        "crop": "x[..., :height, :width]",
        "tokens": "x.flatten(2).transpose(1, 2)",
    },
    KERAS: {
        "flatten": "layers.Flatten()",
        "global_avg_pool": "layers.GlobalAveragePooling{rank}D()",
        "conv": "layers.Conv{rank}D({filters}, 1, strides={stride})",
        "upsample": "layers.Resizing(*other.shape[1:3])",
        "pad": "layers.ZeroPadding{rank}D(...)",
        "crop": "layers.Cropping{rank}D(...)",
    },
}
_RESIZE_VERBS = {"upsample": "resize", "pad": "pad", "crop": "crop"}


def _is_from_option(node: Node) -> bool:
    return bool(node.span and node.span.source.name == "--layer")


def format_location(node: Node) -> str:
    """Return the name of `node`, with its line or its -l option."""
    if not node.span:
        return node.name
    if _is_from_option(node):
        return f"{node.name} (-l number {node.span.line})"
    return f"{node.name} (line {node.span.line})"


def _format_code_location(node: Node) -> str:
    """A model's code may span several files, so a fix names the file too."""
    if node.span and not _is_from_option(node):
        return f"{node.name} ({node.span.source.name}:{node.span.line})"
    return format_location(node)


def _format_view_sizes(layer: Reshape, shape: Shape) -> str:
    """Write the arguments of `view`, with the batch size taken from the tensor."""
    sizes = list(map(str, shape))
    if not layer.with_batch:
        sizes.insert(0, "len(x)")
    elif shape[0] == 1:
        sizes[0] = "len(x)"
    return f"({', '.join(sizes)})"


def _is_keras_call(network: Network, call: SourceCall) -> bool:
    """A spec's one-liners are in either framework's words, and only Keras calls a stride `strides`."""
    return network.origin == KERAS or call.arguments.get("stride") == "strides"


def _format_python(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return repr(value).replace("'", '"')


def _format_option_field(name: str, value: Any) -> str:
    return f"{name}={format_literal(value).replace(' ', '')}"


def describe_field_change(network: Network, node: Node, fields: Mapping[str, Any]) -> str | None:
    """Say how to set `fields` on `node`, or return None if its source has no way to. A value of None removes one."""
    if call := node.source_call:
        if not fields.keys() <= call.arguments.keys() or None in fields.values():
            return None
        if (
            _is_keras_call(network, call)
            and "kernel" in call.arguments
            and not isinstance(fields.get("padding", ""), str)
        ):
            return None  # Keras pads a window only by "same" or "valid"
        if network.origin == PYTORCH and isinstance(node.layer, Reshape) and "shape" in fields:
            sizes = _format_view_sizes(node.layer, fields["shape"])
            return f"in {_format_code_location(node)}, give {call.constructor} the sizes `{sizes}`"
        arguments = " and ".join(f"`{call.arguments[name]}={_format_python(value)}`" for name, value in fields.items())
        if call.span:
            return f"in {node.name}, give {call.constructor} at {call.span.source.name}:{call.span.line} {arguments}"
        return f"in {_format_code_location(node)}, give {call.constructor} {arguments}"
    if not network.is_spec:
        return None
    changes = []
    for name, value in fields.items():
        if value is None:
            changes.append(f"remove `{name}`")
        elif _is_from_option(node):
            changes.append(f"set `{_format_option_field(name, value)}`")
        else:
            changes.append(f"set `{name}: {format_literal(value)}`")
    return f"in {format_location(node)}, {' and '.join(changes)}"


def describe_insertion(network: Network, node: Node, fields: Mapping[str, Any], input_shape: Shape) -> str | None:
    """Say how to insert the layer of `fields` before `node`, or return None if its source has no way to."""
    if network.is_spec:
        return _describe_spec_insertion(node, fields)
    layer_type, source_name = fields["type"], fields.get("from")
    template = _CODE_TEMPLATES.get(network.origin, {}).get(layer_type)
    if template is None:
        return None
    rank = len(input_shape) - 1
    arguments = {"rank": rank, "channels": input_shape[0], "spatial_axes": tuple(range(2, rank + 2)), "stride": 1}
    code = template.format(**arguments | {name: _format_python(value) for name, value in fields.items()})
    location = _format_code_location(node)
    if "like" in fields:
        return f"before {location}, {_RESIZE_VERBS[layer_type]} {source_name} to the size of {fields['like']}: `{code}`"
    return f"before {location}, put {source_name or 'its input'} through `{code}`"


def _describe_spec_insertion(node: Node, fields: Mapping[str, Any]) -> str:
    entry = fields["type"]
    if _is_from_option(node):
        settings = [_format_option_field(name, value) for name, value in fields.items() if name != "type"]
        entry = f'-l "{" ".join([entry, *settings])}"'
    elif len(fields) > 1:
        entry = format_literal(dict(fields))
    text = f"put `{entry}` before {format_location(node)}"
    if source_name := fields.get("from"):
        text += f", and read it in place of {source_name}"
    return text
