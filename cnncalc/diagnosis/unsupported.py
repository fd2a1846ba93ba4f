"""Refuses networks that a command cannot process exactly: those with unsupported settings, or with symbols."""

from cnncalc.ir.network import Network
from cnncalc.support.diagnostics import Diagnostic, SpecError, UsageError
from cnncalc.support.formatting import format_list


def require_supported_settings(network: Network, consumer: str) -> None:
    """Raise SpecError for the first node with an unsupported setting. `consumer` names what lacks the setting."""
    for node in network.nodes:
        if node.unsupported_settings:
            message = f"{node.name} uses {format_list(node.unsupported_settings)}, which {consumer} does not implement"
            help = ("its shapes and counts are exact, so `shapes`, `params` and `memory` work",)
            raise SpecError(Diagnostic("unsupported", message, node.span, node.name, help, file=network.file))


def require_numeric_sizes(network: Network, consumer: str) -> None:
    """Raise UsageError if `network` has symbols. `consumer` names what needs numbers."""
    if network.symbols:
        message = f"{consumer} needs numbers, but the network's sizes depend on {format_list(network.symbols)}"
        help = ("give numbers with --input or --set; `shapes`, `params` and `compare-dense` take symbols",)
        raise UsageError(Diagnostic("no-formula", message, help=help, file=network.file))
