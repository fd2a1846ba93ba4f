"""The steps that the PyTorch and Keras writers share."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.diagnosis.unsupported import require_supported_settings
from cnncalc.ir.shape import CHANNELS_FIRST
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import BIASES, WEIGHTS
from cnncalc.ir.window import Window
from cnncalc.ops.movement import Flatten, Reshape
from cnncalc.render.labels import get_title
from cnncalc.render.table import escape_control_characters
from cnncalc.support.diagnostics import Diagnostic, SpecError

if TYPE_CHECKING:
    from cnncalc.execute.store import Array

type PaddingPairs = Sequence[tuple[int, int]]

# The emitter key of a reshape that takes its operand's elements in the source's own axis order.
LITERAL_RESHAPE = "literal reshape"


class UnsupportedExportError(Exception):
    """The message completes the sentence "PyTorch has no ..." or "Keras has no ..."."""


def format_shape_comment(x: Tensor, layout: str) -> str:
    return " x ".join(map(str, x.get_display_shape(layout))) or "scalar"


def format_docstring(report: Report, layout: str) -> list[str]:
    network, total = report.network, report.total
    name = escape_control_characters(network.name)[:70].replace("\\", "\\\\").replace('"', "'").strip() or "Network"
    inputs = ", ".join(format_shape_comment(tensor, layout) for tensor in network.input_tensors.values())
    return [
        f'"""{name}.',
        "",
        f"Input: {inputs}, {layout.replace('_', ' ')}, after the batch axis.",
        f"{total.params:,} parameters and {total.macs:,} MACs.",
        '"""',
    ]


def prepend_helpers(body: str, helpers: Mapping[str, str]) -> str:
    """Return `body` after the definitions of the `helpers` that it calls."""
    definitions = [text.strip() for name, text in helpers.items() if re.search(rf"(?<![\w.]){name}\(", body)]
    return "\n\n\n".join([*definitions, body])


def uses_module(code: str, module: str) -> bool:
    return bool(re.search(rf"(?<![\w.]){module}\.", code))


def write_layers(report: Report, framework: str, write_layer: Callable[[int, Row], None]) -> None:
    """Call `write_layer` for each layer. Raises SpecError with every layer that `framework` cannot express."""
    require_supported_settings(report.network, "`convert`")
    diagnostics: dict[object, Diagnostic] = {}
    for index, row in enumerate(report.all_rows):
        try:
            if not row.is_input:
                write_layer(index, row)
        except UnsupportedExportError as error:
            message = f"{row.name}: {framework} has no {error}"
            help = ("change this layer, or convert to the other framework",)
            diagnostic = Diagnostic("unsupported", message, row.node.span, row.name, help, file=report.network.file)
            diagnostics.setdefault(row.node.span or index, diagnostic)
    if diagnostics:
        raise SpecError(*diagnostics.values())


def iterate_literal_weights(row: Row) -> Iterator[tuple[int, Array]]:
    """Yield the index and the values, in PyTorch's axis order, of each weight that the spec gives."""
    literals = row.node.values
    if not literals:
        return
    import numpy as np

    for role, literal in literals.items():
        indices = [index for index, slot in enumerate(row.weight_specs) if slot.role == role]
        for index, values in zip(indices, row.layer.split_values(role, literal)):
            yield index, np.reshape(values, row.weight_specs[index].shape)
    if WEIGHTS in literals and BIASES not in literals:
        yield from ((index, np.zeros(slot.shape)) for index, slot in enumerate(row.weight_specs) if slot.role == BIASES)


def split_by_filter(row: Row, is_bias: bool, array: Array) -> Iterator[Array]:
    """Split the weights or biases of a convolution with `connections`, whose filters become separate layers."""
    for channels in row.layer.get_field_values()["connections"]:
        count = 1 if is_bias else len(channels)
        yield array[:count]
        array = array[count:]


class PoolPadding(NamedTuple):
    """The explicit padding of a pool that the framework cannot pad itself."""

    counted: PaddingPairs  # an average counts these positions in its divisor
    uncounted: PaddingPairs


def split_pool_padding(windows: Sequence[Window], counts_padding: bool) -> PoolPadding:
    counted, uncounted = [], []
    for window in windows:
        after = max(window.overhang, 0)
        counted_before, counted_after = (window.before, min(after, window.after)) if counts_padding else (0, 0)
        counted.append((counted_before, counted_after))
        uncounted.append((window.before - counted_before, after - counted_after))
    return PoolPadding(counted, uncounted)


def find_emitter[T](row: Row, emitters: Mapping[str, T]) -> T:
    """Return the emitter of the row's layer type. A reshape is literal unless it is between single samples."""
    key = row.layer.layer_type
    if isinstance(row.layer, Reshape | Flatten):
        tensors = (row.operands[0], row.tensor)
        has_single_samples = all(x.shape[:1] == (1,) and (x.is_feature_map or x.rank == 2) for x in tensors)
        mixes_layouts = not row.layer.order and len({x.layout for x in tensors if x.is_feature_map}) > 1
        if mixes_layouts or not has_single_samples:
            key = LITERAL_RESHAPE
    if key not in emitters:
        raise UnsupportedExportError(f"{get_title(row.layer)} that cnncalc can write")
    return emitters[key]


def get_element_order(layer: Flatten | Reshape, row: Row) -> str:
    """Return the layout in which `layer` reads the elements of a feature map."""
    return layer.order or next((x.layout for x in (row.operands[0], row.tensor) if x.is_feature_map), CHANNELS_FIRST)
