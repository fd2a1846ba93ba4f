"""Gives a model symbolic input sizes.

A reader works on numbers. So the model is traced with dynamic shapes at a size at which it is valid, and its inputs
are then given their symbols. Shape inference evaluates its size formulas on those, and its guards become conditions.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import cycle, product

from cnncalc.ir.layer import Input
from cnncalc.ir.network import Network, TraceOptions
from cnncalc.ir.symbolic import create_symbol
from cnncalc.ir.tensor import Tensor
from cnncalc.readers.common.builder import ImportedGraph
from cnncalc.support.diagnostics import SpecError, has_errors

type InputSymbols = Mapping[tuple[int, int], str]  # by the input's position and axis

# Sizes for the symbols in turn. The squares are for models whose dense layers accept only one common size.
_SPATIAL_PROBES = [(64, 96, 32), *((size,) for size in (224, 32, 28, 64, 256, 128, 96, 227, 299, 384, 512, 572, 640))]
_CHANNEL_PROBES = (3, 1)


def _substitute(inputs: Mapping[str, Tensor], symbols: InputSymbols, values: Mapping[str, int]) -> dict[str, Tensor]:
    names, tensors = list(inputs), dict(inputs)
    for (position, axis), symbol in symbols.items():
        tensors[names[position]] = tensors[names[position]].with_size(axis, values[symbol])
    return tensors


def _generate_probes(imported: ImportedGraph) -> Iterator[dict[str, Tensor]]:
    """Yield input tensors to try, starting with those of `imported`."""
    builder = imported.builder
    inputs = {node.name: x for node, x in zip(builder.nodes, builder.tensors) if isinstance(node.layer, Input)}
    yield inputs
    symbols = builder.input_symbols
    channel_symbols = {name for (index, axis), name in symbols.items() if axis == builder.tensors[index].channel_axis}
    spatial_symbols = [name for name in dict.fromkeys(symbols.values()) if name not in channel_symbols]
    for sizes, channels in product(_SPATIAL_PROBES, _CHANNEL_PROBES[: 1 + bool(channel_symbols)]):
        values = dict(zip(spatial_symbols, cycle(sizes))) | dict.fromkeys(channel_symbols, channels)
        yield _substitute(inputs, symbols, values)


def _is_valid(imported: ImportedGraph) -> bool:
    return not (
        imported.builder.first_error or imported.network.is_truncated or has_errors(imported.network.import_diagnostics)
    )


def trace_at_valid_size(imported: ImportedGraph) -> ImportedGraph:
    """Return the model traced with dynamic shapes at the first probe without an error, or else at the first."""
    if imported.retrace is None or (imported.builder.dynamic_shapes and _is_valid(imported)):
        return imported
    first_trace = None
    for inputs in _generate_probes(imported):
        with suppress(SpecError):
            trace = imported.retrace(TraceOptions(inputs, dynamic_shapes=True))
            if _is_valid(trace):
                return trace
            first_trace = first_trace or trace
    return first_trace or imported


def restore_symbols(network: Network, symbols: InputSymbols) -> Network:
    values = {name: create_symbol(name) for name in symbols.values()}
    return network.with_inputs(_substitute(network.input_tensors, symbols, values))
