"""The conditions for a symbolic network to be valid, in their simplest form."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from math import inf
from typing import NamedTuple

from cnncalc.ir.symbolic.assumptions import Assumptions
from cnncalc.ir.symbolic.integer_set import IntegerSet, create_range_set, find_runs
from cnncalc.ir.symbolic.printing import LATEX, PYTHON, TEXT, Notation
from cnncalc.ir.symbolic.relations import NON_NEGATIVE, ZERO, Domains, Relation, get_bounds, simplify
from cnncalc.support.formatting import format_list

# A set of values with more runs than this is stated by the relations that it came from.
_MAX_RUNS = 4


class Condition(NamedTuple):
    text: str
    python: str
    latex: str
    is_bounded_above: bool = False  # large values of a symbol violate it
    is_guard: bool = False  # where it is false, the model's code takes another path, which may be valid too


type Clause = Callable[[Notation, str], str]  # formats a statement about the formatted symbol


def _format_runs(notation: Notation, subject: str, runs: Sequence[tuple[int, int]]) -> str:
    less_equal, equals = notation.operators["<="], notation.operators["=="]
    texts = [
        f"{subject} {equals} {first}" if first == last else f"{first} {less_equal} {subject} {less_equal} {last}"
        for first, last in runs
    ]
    return notation.disjunction.join(texts)


def _create_residue_clause(cycle: bytes) -> Clause:
    def format_clause(notation: Notation, symbol: str) -> str:
        if find_runs(cycle) == [(0, 0)]:
            return notation.multiple_template.format(symbol, len(cycle))
        return _format_runs(notation, notation.modulo_template.format(symbol, len(cycle)), find_runs(cycle))

    return format_clause


def _create_clauses(domain: IntegerSet, minimum: int) -> list[Clause] | None:
    """Return clauses whose conjunction describes `domain` among the integers from `minimum` on.

    Return None if `domain` is too irregular. An infinite domain is a pattern of residues from a lower bound on, and
    possibly a few smaller values, at which a size of 1 broadcasts.
    """
    head_runs = find_runs(domain.head)
    if domain.is_finite:
        if len(head_runs) > _MAX_RUNS:
            return None
        return [lambda notation, symbol: _format_runs(notation, symbol, head_runs)]
    pattern = IntegerSet(b"", domain.cycle)
    excluded = [number for number in range(minimum, len(domain.head)) if pattern.contains(number) > domain.head[number]]
    start = max(excluded, default=minimum - 1) + 1
    regular = IntegerSet(bytes(start), domain.cycle)
    exceptions = find_runs(bytes([flag > regular.contains(number) for number, flag in enumerate(domain.head)]))
    if len(exceptions) > _MAX_RUNS or len(find_runs(domain.cycle)) > _MAX_RUNS:
        return None
    clauses: list[Clause] = []
    if len(domain.cycle) > 1:
        clauses.append(_create_residue_clause(domain.cycle))
    if excluded:
        clauses.append(lambda notation, symbol: f"{symbol} {notation.operators['>=']} {regular.first}")
    if not exceptions:
        return clauses

    def add_exceptions(clause: Clause) -> Clause:
        return lambda notation, symbol: (
            clause(notation, symbol) + notation.disjunction + _format_runs(notation, symbol, exceptions)
        )

    return list(map(add_exceptions, clauses))


def _describe_clause(clause: Clause, symbols: Sequence[str], is_bounded_above: bool) -> Iterator[Condition]:
    """Yield the conditions that `clause` holds for each of `symbols`: one condition, unless it is a disjunction."""
    if len(symbols) > 1 and TEXT.disjunction in clause(TEXT, ""):
        for symbol in symbols:
            yield from _describe_clause(clause, [symbol], is_bounded_above)
        return
    text, python, latex = (
        notation.conjunction.join(clause(notation, notation.format_symbol(symbol)) for symbol in symbols)
        for notation in (TEXT, PYTHON, LATEX)
    )
    _, is_multiple, divisor = clause(TEXT, "").partition(" is a multiple of ")
    if is_multiple and len(symbols) > 1:
        text = f"{format_list(symbols)} are multiples of {divisor}"
    yield Condition(text, python, latex, is_bounded_above)


def _describe_relation(relation: Relation, is_bounded_above: bool) -> Condition:
    return Condition(relation.format(TEXT), relation.format(PYTHON), relation.format(LATEX), is_bounded_above)


def _is_implied(relation: Relation, premise: Relation, domains: Domains) -> bool:
    match relation.comparisons, premise.comparisons:
        case [weaker], [stronger] if weaker.operator == stronger.operator == NON_NEGATIVE:
            return get_bounds(weaker.value - stronger.value, domains)[0] >= 0
    return set(premise.comparisons) <= set(relation.comparisons)


def _has_upper_bound(relation: Relation, domains: Domains) -> bool:
    """Return whether each comparison of `relation` limits a growing expression by a constant."""
    for comparison in relation.comparisons:
        low, high = get_bounds(comparison.value, domains)
        is_limit = comparison.operator in (ZERO, NON_NEGATIVE) and high < inf
        if not is_limit and not (comparison.operator == ZERO and low > -inf):
            return False
    return True


def _describe_assumptions(assumptions: Assumptions) -> Iterator[Condition]:
    symbols_by_domain: dict[tuple[IntegerSet, int], list[str]] = {}
    for symbol, minimum in assumptions.symbol_minimums.items():
        if assumptions.domains[symbol] != create_range_set(minimum):
            symbols_by_domain.setdefault((assumptions.domains[symbol], minimum), []).append(symbol)
    for (domain, minimum), symbols in symbols_by_domain.items():
        clauses = _create_clauses(domain, minimum)
        if clauses is None:
            relations = [relation for symbol in symbols for relation in assumptions.merged_relations[symbol]]
            yield from (_describe_relation(relation, domain.is_finite) for relation in relations)
            continue
        for clause in clauses:
            yield from _describe_clause(clause, symbols, domain.is_finite)
    yield from _describe_relations(assumptions.other_relations, assumptions.domains)


def _describe_relations(relations: list[Relation], domains: Domains) -> Iterator[Condition]:
    """Yield a condition for each of `relations` that neither `domains` nor another relation implies."""
    independent: list[Relation] = []
    for relation in [simplify(relation, domains) for relation in relations]:
        if relation is False:
            yield Condition("no value of the symbols is valid", "False", r"\text{false}", True)
            return
        if relation is True or any(_is_implied(relation, other, domains) for other in independent):
            continue
        independent = [*(other for other in independent if not _is_implied(other, relation, domains)), relation]
    for relation in independent:
        yield _describe_relation(relation, _has_upper_bound(relation, domains))


def create_conditions(assumptions: Assumptions) -> tuple[Condition, ...]:
    """Return the conditions for validity, followed by those that only the guards add."""
    conditions = list(_describe_assumptions(assumptions))
    guarded = Assumptions(assumptions.symbol_minimums)
    guarded.domains, guarded.other_relations = dict(assumptions.domains), list(assumptions.other_relations)
    guarded.merged_relations = {symbol: copy(merged) for symbol, merged in assumptions.merged_relations.items()}
    for guard in assumptions.guards:
        guarded.add(guard)
    added = [condition for condition in _describe_assumptions(guarded) if condition not in conditions]
    return (*conditions, *[condition._replace(is_guard=True) for condition in added])
