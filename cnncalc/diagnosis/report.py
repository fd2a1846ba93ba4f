"""Builds the Report of a Network, with its errors or warnings."""

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import InferenceCache, infer_network
from cnncalc.diagnosis.warnings import find_warnings
from cnncalc.ir.loader import Loader
from cnncalc.ir.network import Network
from cnncalc.support.diagnostics import has_errors


def create_report(network: Network, loader: Loader | None = None, cache: InferenceCache | None = None) -> Report:
    """Infer every shape and count of `network`. Errors are diagnostics of the report, and are never raised.

    `loader` retraces a model at other input sizes, so that a suggested size is verified on the model's code.
    `cache` holds the outcomes of layers that were inferred before.
    """
    rows, errors = infer_network(network, cache)
    if not errors and not has_errors(network.import_diagnostics):
        return Report(network, rows, [*network.import_diagnostics, *find_warnings(network, rows)], loader)
    from cnncalc.diagnosis.errors import diagnose_errors

    return Report(network, rows, diagnose_errors(network, loader, rows, errors), loader)
