"""Runs a network on one sample, and retains every feature map."""

from collections.abc import Collection, Sequence
from io import BytesIO
from typing import NamedTuple

import numpy as np

from cnncalc.analysis.report import Report
from cnncalc.diagnosis.unsupported import require_supported_settings
from cnncalc.execute.data import read_samples
from cnncalc.execute.filters import truncate_weights
from cnncalc.execute.interpreter import NodeResult, execute_network, get_axis_roles
from cnncalc.execute.memory_limit import check_memory_limit
from cnncalc.ir.network import Network, Node
from cnncalc.ops.opaque import Opaque
from cnncalc.support.diagnostics import Diagnostic
from cnncalc.support.formatting import format_abbreviated_list, format_list

# All the weights of a large network would exhaust the memory, so a large layer retains only its first filters.
_RETAINED_FILTERS = 64
_MAX_RETAINED_WEIGHTS = 70_000


class RunResult(NamedTuple):
    results: list[NodeResult]
    diagnostics: list[Diagnostic]
    notes: list[str]  # on preprocessing and on quantization
    random_values_note: str  # a sentence that names the random values, if there are any


def run_network(
    report: Report,
    data_arguments: Sequence[str],
    seed: int,
    memory_limit: int,
    extra_bytes: int = 0,
    normalization: str | None = None,
    full_weights: Collection[int] = (),
) -> RunResult:
    """Run the network of `report`.

    `extra_bytes` is the memory that the caller needs for each output element. The nodes whose indices are in
    `full_weights` retain all their filters.
    """
    network, rows = report.network, report.all_rows
    require_supported_settings(network, "the executor")
    check_memory_limit(report, memory_limit, 4 + extra_bytes)
    samples, notes = read_samples(report, data_arguments, normalization)
    if any(array.dtype == np.float64 for array in samples.values()):
        check_memory_limit(report, memory_limit, 8 + extra_bytes)
    results = []
    for result in execute_network(network, get_axis_roles(row.tensor for row in rows), samples, seed):
        weight_count = sum(array.size for _, array in result.weights)
        if weight_count > _MAX_RETAINED_WEIGHTS and result.node_index not in full_weights:
            result = truncate_weights(rows[result.node_index], result, _RETAINED_FILTERS)
        results.append(result)
    if network.approximated_layers:
        notes.append(
            f"From {format_abbreviated_list(network.approximated_layers)} on, "
            "values can differ from those of the model's runtime."
        )
    diagnostics = _check_finite(network, results)
    if samples:
        diagnostics += _invalidate_opaque_results(network, results)
    return RunResult(results, diagnostics, notes, _describe_random_values(network, results, seed))


def _invalidate_opaque_results(network: Network, results: list[NodeResult]) -> list[Diagnostic]:
    """Set each result that depends on an opaque row to NaN, and return an error if that includes an output."""
    causes: dict[int, Node] = {}
    for index, (node, result) in enumerate(zip(network.nodes, results)):
        cause = next((causes[source] for source in node.value_sources if source in causes), None)
        if cause or isinstance(node.layer, Opaque):
            causes[index] = cause or node
            unknown = np.full_like(result.array, np.nan)
            results[index] = result._replace(array=unknown, random_roles=result.random_roles - {"result"})
    for node in (causes[index] for index in network.outputs if index in causes):
        assert isinstance(node.layer, Opaque)
        message = f"{node.name} uses {node.layer.function}, which the executor does not implement"
        if node.layer.arguments:
            message += f" with {node.layer.arguments}"
        notes = ("its values, and all that depend on them, are unknown and shown as NaN",)
        return [Diagnostic("unsupported", message, node.span, node.name, notes=notes, file=network.file)]
    return []


def _check_finite(network: Network, results: list[NodeResult]) -> list[Diagnostic]:
    """Warn at the first layer with a NaN. Infinity counts only in a spec, since a model's masks contain it."""
    for node, result in zip(network.nodes, results):
        is_invalid = np.isnan(result.array).any() or (network.is_spec and np.isinf(result.array).any())
        if is_invalid and "not-finite" not in network.ignore | node.ignore:
            message = f"{node.name} gives values that are infinite or NaN"
            help = ("use smaller data or weights; `cnncalc verify` rescales values as it runs",)
            return [Diagnostic("not-finite", message, node.span, node.name, help, file=network.file)]
    return []


def _describe_random_values(network: Network, results: list[NodeResult], seed: int) -> str:
    phrases = []
    for role in ("data", "weights", "biases", "buffers", "result"):
        names = [node.name for node, result in zip(network.nodes, results) if role in result.random_roles]
        if not names:
            continue
        if role == "data":
            phrases.append("the input" if len(network.inputs) == 1 else format_list(names))
        elif len(names) <= 3:
            phrases.append(f"the {role} of {format_list(names)}")
        else:
            phrases.append(f"the {role} of {len(names):,} layers")
    if not phrases:
        return ""
    return f"Random values (seed {seed}): {'; '.join(phrases)}."


def build_npz(network: Network, results: list[NodeResult]) -> bytes:
    """Return a .npz file of the feature maps, by layer name and channels first."""
    from zipfile import ZipFile

    buffer = BytesIO()
    # numpy.savez would take a layer named `file` for its own argument.
    with ZipFile(buffer, "w") as archive:
        for node, result in zip(network.nodes, results):
            with archive.open(f"{node.name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.ascontiguousarray(result.values))
    return buffer.getvalue()
