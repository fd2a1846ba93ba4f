"""Explains why a checkpoint does not load into a network, and searches for the --set values that make it load."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from time import monotonic
from typing import Any

from cnncalc.analysis.diff.weights import WeightMatch, find_renames, list_prefixes
from cnncalc.ir.shape import Shape, format_shape
from cnncalc.support.diagnostics import Diagnostic
from cnncalc.support.formatting import format_count, format_list
from cnncalc.support.literals import InvalidValueError, format_literal, parse_boolean, parse_exact_number

_SEARCH_TIMEOUT_SECONDS = 20
_MAX_SIZE_PAIRS = 6
_MAX_DEPTH_STEP = 4
_MAX_LISTED_TENSORS = 2
_MAX_LISTED_RENAMES = 8

type Variables = Mapping[str, Any]
# Rebuilds the network with the given variables, and compares it. Returns None if it cannot be built.
type Matcher = Callable[[Variables], WeightMatch | None]


def _parse_value(value: Any) -> Any:
    """Return a spec variable's text as a number or a boolean. Other values are returned unchanged."""
    if isinstance(value, tuple | list):
        return tuple(map(_parse_value, value))
    if not isinstance(value, str):
        return value
    for parse in (parse_exact_number, parse_boolean):
        try:
            parsed = parse(value)
        except InvalidValueError:
            continue
        if isinstance(parsed, int):
            return parsed
        return float(parsed)
    return value


def _find_size_pairs(match: WeightMatch) -> dict[int, int]:
    """Map the network's size to the file's, for each axis on which they differ."""
    pairs: dict[int, int] = {}
    for name in match.mismatched:
        for expected, actual in zip(match.expected[name], match.matched[name].shape):
            if expected != actual and expected:
                pairs.setdefault(expected, actual)
    return pairs


def _propose_values(value: Any, match: WeightMatch) -> Iterator[tuple[int, Any]]:
    """Yield other values for a variable, each with a rank. Rank 0 replaces a size that the network has verbatim."""
    size_pairs = _find_size_pairs(match)
    distinct_pairs = {actual / expected: (expected, actual) for expected, actual in reversed(size_pairs.items())}
    has_other_names = bool(match.missing or match.unexpected)
    if isinstance(value, bool):
        yield (1 if has_other_names else 3), not value
    elif isinstance(value, int):
        if value in size_pairs:
            yield 0, size_pairs[value]
        for expected, actual in list(distinct_pairs.values())[-_MAX_SIZE_PAIRS:]:
            if value * actual % expected == 0:
                yield 2, value * actual // expected
            yield 4, value + actual - expected
        # The variable may be a number of blocks.
        for step in range(1, _MAX_DEPTH_STEP + 1):
            if match.unexpected:
                yield 2 + step, value + step
            if match.missing:
                yield 2 + step, value - step
    elif isinstance(value, float):
        for ratio in list(distinct_pairs)[-_MAX_SIZE_PAIRS:]:
            yield 2, round(value * ratio, 2)
    elif isinstance(value, tuple) and all(isinstance(size, int) for size in value):
        yield 0, tuple(size_pairs.get(size, size) for size in value)


def find_matching_variables(
    variables: Variables, match: WeightMatch, rematch: Matcher
) -> tuple[dict[str, Any], WeightMatch]:
    """Return overrides of `variables` that reduce the differences in `match`, and the match that they give.

    Each round takes the best proposal of the first rank that improves the match, as `rematch` verifies it. The search
    ends at a full match, at a local minimum or at a timeout.
    """
    current_values = {name: _parse_value(value) for name, value in variables.items()}
    overrides: dict[str, Any] = {}
    deadline = monotonic() + _SEARCH_TIMEOUT_SECONDS
    while match.difference_count:
        proposals = [
            (rank, name, proposal)
            for name, value in (current_values | overrides).items()
            for rank, proposal in _propose_values(value, match)
            if proposal != value and (type(proposal) is not int or proposal > 0)
        ]
        proposals.sort(key=lambda proposal: proposal[0])
        best_overrides, best_match, best_rank = overrides, match, None
        for rank, name, value in dict.fromkeys(proposals):
            if not best_match.difference_count or best_rank not in (None, rank) or monotonic() > deadline:
                break
            candidate = rematch(overrides | {name: value})
            if candidate and candidate.difference_count < best_match.difference_count:
                best_overrides, best_match, best_rank = overrides | {name: value}, candidate, rank
        if best_match is match:
            break
        overrides, match = best_overrides, best_match
    return overrides, match


def _format_shape(shape: Shape) -> str:
    return format_shape(shape) or "a scalar"


def _format_names(names: Iterable[str], matched_names: Iterable[str]) -> str:
    """Join `names`. A module that contains none of `matched_names` is named once, with its tensor count."""
    matched_prefixes = {"", *(prefix for name in matched_names for prefix in list_prefixes(name))}
    groups = defaultdict(list)
    for name in names:
        groups[next((prefix for prefix in list_prefixes(name) if prefix not in matched_prefixes), name)].append(name)
    phrases = []
    for prefix, members in groups.items():
        if len(members) <= _MAX_LISTED_TENSORS:
            phrases += members
        else:
            phrases.append(f"{prefix}* ({len(members):,} tensors)")
    return ", ".join(phrases)


def _describe_rename(old: str, new: str) -> str:
    if not old:
        return f"add the prefix `{new}`"
    if not new:
        return f"remove the prefix `{old}`"
    return f"rename `{old.rstrip('./')}` to `{new.rstrip('./')}`"


def _describe_overrides(overrides: Variables, match: WeightMatch) -> str:
    from shlex import quote

    arguments = " ".join(f"--set {quote(f'{name}={format_literal(value)}')}" for name, value in overrides.items())
    if match.difference_count:
        return f"every shared name has the right shape in the model built with {arguments}"
    return f"the tensors match the model built with {arguments}"


def diagnose_weights(
    match: WeightMatch, path: str, network_name: str, variables: Variables, rematch: Matcher
) -> Diagnostic:
    """Return one error that lists every difference in `match`, with the prefix, renames and overrides that help."""
    mismatched = match.mismatched
    counts = {"mismatched": len(mismatched), "missing": len(match.missing), "unexpected": len(match.unexpected)}
    causes = [format_count(count, f"{status} tensor") for status, count in counts.items() if count]
    notes = [
        f"{name} is {_format_shape(match.matched[name].shape)} in the file, "
        f"but {_format_shape(match.expected[name])} in the model"
        for name in mismatched
    ]
    if match.missing:
        notes.append(f"missing from the file: {_format_names(match.missing, match.matched)}")
    if match.unexpected:
        notes.append(f"not in the model: {_format_names(match.unexpected, match.matched)}")
    help = []
    if match.prefix:
        causes.append(f"names that start with `{match.prefix}`")
        help.append(f"strip the prefix: {{key.removeprefix({match.prefix!r}): value for key, value in state.items()}}")
    if renames := [_describe_rename(old, new) for old, new in find_renames(match).items()]:
        if len(renames) > _MAX_LISTED_RENAMES:
            renames[_MAX_LISTED_RENAMES:] = [f"{len(renames) - _MAX_LISTED_RENAMES:,} more (--format json lists them)"]
        help.append(f"the file seems to have the same tensors under other names: {format_list(renames)}")
    if renames and not mismatched:
        variables = {}  # the names explain the difference, and each trial would rebuild the model
    overrides, best_match = find_matching_variables(variables, match, rematch)
    if overrides and not best_match.mismatched and (mismatched or not best_match.difference_count):
        help.append(_describe_overrides(overrides, best_match))
    elif mismatched or not help:
        help.append("build the model as it was trained, or give the checkpoint of this model")
    message = f"{path} does not load into {network_name}: it has {format_list(causes)}"
    return Diagnostic("weights-mismatch", message, help=tuple(help), notes=tuple(notes), file=path)


def diagnose_unused_weights(match: WeightMatch, path: str, network_name: str) -> Diagnostic:
    message = f"{network_name} does not use {format_count(len(match.unexpected), 'tensor')} of {path}"
    help = "check that the checkpoint belongs to this model"
    return Diagnostic(
        "unused-weights", message, help=(help,), notes=(_format_names(match.unexpected, match.matched),), file=path
    )
