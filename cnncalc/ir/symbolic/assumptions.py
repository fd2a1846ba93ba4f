"""The relations that shape rules assume of symbolic sizes, collected while a network is inferred."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from cnncalc.ir.symbolic.integer_set import create_range_set
from cnncalc.ir.symbolic.relations import Relation, decide, simplify, solve

_active_assumptions: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


class Assumptions:
    """The conditions for a network to be valid. Those on one symbol are merged into its set of valid values."""

    def __init__(self, symbol_minimums: Mapping[str, int]) -> None:
        self.symbol_minimums = symbol_minimums
        self.domains = {name: create_range_set(minimum) for name, minimum in symbol_minimums.items()}
        self.merged_relations: dict[str, list[Relation]] = {}  # by symbol, those that narrowed its domain
        self.other_relations: list[Relation] = []
        self.guards: list[Relation | bool] = []  # what a model's code assumed, to take the path that was traced

    def add(self, relation: Relation | bool) -> bool:
        """Record `relation`. Return False, and record nothing, if it contradicts the domains."""
        relation = simplify(relation, self.domains)
        if isinstance(relation, bool):
            return relation
        if solutions := solve(relation.comparisons):
            (symbol,) = relation.symbols
            if domain := self.domains[symbol].intersect(solutions):
                self.domains[symbol] = domain
                self.merged_relations.setdefault(symbol, []).append(relation)
                return True
        if all(relation.comparisons != other.comparisons for other in self.other_relations):
            self.other_relations.append(relation)
        return True

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make `assume_relation` record into these assumptions."""
        token = _active_assumptions.set(self)
        try:
            yield
        finally:
            _active_assumptions.reset(token)


def may_hold(relation: Relation | bool) -> bool:
    """Return False if `relation` contradicts the active assumptions."""
    assumptions = _active_assumptions.get()
    return decide(relation, assumptions.domains if assumptions else {}) is not False


def assume_relation(relation: Relation | bool) -> bool:
    """Add `relation` to the active assumptions, if there are any. Return False if it cannot hold."""
    assumptions = _active_assumptions.get()
    if assumptions:
        return assumptions.add(relation)
    return may_hold(relation)
