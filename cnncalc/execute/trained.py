"""Binds a checkpoint's values to the weights of a network."""

from collections.abc import Mapping

from cnncalc.analysis.diff.weight_names import NamedWeight
from cnncalc.analysis.report import Report
from cnncalc.execute.store import Array


def bind_weights(report: Report, named_weights: list[NamedWeight], arrays: Mapping[str, Array]) -> Report:
    """Return `report` with each of `named_weights` loading the array of its name, which is in PyTorch's axis order."""
    network = report.network
    loaders = {weight.identity: arrays[weight.name].view for weight in named_weights}
    rows = []
    for index, row in enumerate(report.all_rows):
        weights = [
            weight and weight._replace(load=loaders.get(weight.identity, weight.load))
            for weight in network.get_weights(index)
        ]
        rows.append(row._replace(node=row.node._replace(weights=tuple(weights))))
    return Report(network._replace(nodes=tuple(row.node for row in rows)), list(rows), report.diagnostics)
