"""The conditions under which the formulas of a symbolic network hold."""

from collections.abc import Sequence

from cnncalc.analysis.shape_inference import infer_network
from cnncalc.ir.network import Network
from cnncalc.ir.symbolic.assumptions import Assumptions
from cnncalc.ir.symbolic.conditions import Condition, create_conditions


def find_conditions(network: Network) -> tuple[Condition, ...]:
    """Return what must be true of the symbols in `network` for it to be valid, and for its guards to hold."""
    assumptions = Assumptions(network.find_symbol_minimums())
    infer_network(network, assumptions=assumptions)
    return create_conditions(assumptions)


def describe_conditions(conditions: Sequence[Condition]) -> list[str]:
    """Return a sentence on validity, and one on the guards if there are any."""
    validity = "; ".join(condition.text for condition in conditions if not condition.is_guard)
    guards = "; ".join(condition.text for condition in conditions if condition.is_guard)
    sentences = []
    if validity:
        sentences.append(f"Valid where {validity}.")
    if guards:
        sentences.append(f"The model's code was traced on the path that it takes where {guards}.")
    return sentences or ["Valid for all values of the symbols."]
