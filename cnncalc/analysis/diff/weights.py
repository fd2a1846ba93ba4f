"""Compares a checkpoint's tensors with those that a network needs, as `load_state_dict` does."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cnncalc.analysis.diff.weight_names import name_weights_by_layer, normalize_name
from cnncalc.analysis.report import Report
from cnncalc.ir.checkpoint import Checkpoint, CheckpointSection, SavedTensor
from cnncalc.ir.network import KERAS, PYTORCH, Network
from cnncalc.ir.shape import Shape
from cnncalc.support.diagnostics import Diagnostic, UsageError

_MAX_PREFIX_DEPTH = 4
# PyTorch loads a checkpoint that lacks it, and a spec's batch norm has none.
_OPTIONAL_SUFFIX = "num_batches_tracked"


class WeightMatch(NamedTuple):
    """`matched` and `missing` have the network's names. `unexpected` has the file's, without `prefix`."""

    expected: Mapping[str, Shape]
    matched: Mapping[str, SavedTensor]  # whatever their shapes
    missing: Sequence[str]
    unexpected: Mapping[str, SavedTensor]
    prefix: str
    section_key: str

    @property
    def mismatched(self) -> list[str]:
        return [name for name, tensor in self.matched.items() if tensor.shape != self.expected[name]]

    @property
    def difference_count(self) -> int:
        """The number of missing and unexpected tensors, and of axes that differ in size."""
        axis_count = 0
        for name in self.mismatched:
            expected, actual = self.expected[name], self.matched[name].shape
            axis_count += sum(left != right for left, right in zip(expected, actual)) + abs(len(expected) - len(actual))
        return len(self.missing) + len(self.unexpected) + axis_count


def uses_framework_names(network: Network, checkpoint: Checkpoint) -> bool:
    """Return whether the checkpoint is compared with the framework's own state, and not with the layers' names."""
    return bool(network.state_shapes) and network.origin == (KERAS if checkpoint.is_keras else PYTORCH)


def list_prefixes(name: str) -> Iterator[str]:
    """Yield "", and each prefix of `name` that ends in a separator."""
    yield ""
    for separator in re.finditer(r"[./]", name):
        yield name[: separator.end()]


def _find_prefix(tensors: Sequence[SavedTensor], is_expected: Callable[[str], bool], expected_count: int) -> str:
    """Return the prefix whose removal matches the most names, provided that it matches half of those expected."""
    match_counts: Counter[str] = Counter({"": 0})
    for tensor in tensors:
        for prefix in list(list_prefixes(tensor.name))[: _MAX_PREFIX_DEPTH + 1]:
            match_counts[prefix] += is_expected(tensor.name[len(prefix) :])
    ((prefix, match_count),) = match_counts.most_common(1)
    if 2 * match_count >= min(expected_count, len(tensors)):
        return prefix
    return ""


def _match_section(
    section: CheckpointSection,
    expected: Mapping[str, Shape],
    aliases: Mapping[str, str],
    normalize: Callable[[str], str],
) -> WeightMatch:
    """Match names after `normalize`. `aliases` maps each further name of a tied weight to its first name."""
    names_by_key = {normalize(name): name for name in expected}
    prefix = _find_prefix(section.tensors, lambda name: normalize(name) in names_by_key, len(expected))
    matched: dict[str, SavedTensor] = {}
    unexpected = {}
    for tensor in section.tensors:
        saved_name = tensor.name.removeprefix(prefix)
        name = saved_name if saved_name in expected else names_by_key.get(normalize(saved_name))
        if name and name not in matched and tensor.name.startswith(prefix):
            matched[name] = tensor
        elif normalize is str or not saved_name.endswith(_OPTIONAL_SUFFIX):
            unexpected[saved_name] = tensor
    present_names = {aliases.get(name, name) for name in matched}
    missing = [
        name
        for name in expected
        if aliases.get(name, name) not in present_names and not name.endswith(_OPTIONAL_SUFFIX)
    ]
    in_order = {name: matched[name] for name in expected if name in matched}
    return WeightMatch(expected, in_order, missing, unexpected, prefix, section.key)


def match_weights(report: Report, checkpoint: Checkpoint) -> WeightMatch:
    """Compare the network with whichever section of `checkpoint` shares the most names with it."""
    network = report.network
    normalize: Callable[[str], str] = str
    aliases: Mapping[str, str] = {}
    if uses_framework_names(network, checkpoint):
        expected = network.state_shapes
        if not checkpoint.is_ordered:  # safetensors stores a tied weight under one of its names
            aliases = network.state_aliases
    elif checkpoint.is_keras:
        message = f"{checkpoint.path} holds Keras weights, but {network.name} is not a Keras model"
        help = "name the Keras model's code or config, or give weights with PyTorch's names and axis order"
        raise UsageError(Diagnostic("weights-mismatch", message, help=(help,), file=checkpoint.path))
    else:
        named_weights = name_weights_by_layer(report, [tensor.name for tensor in checkpoint.model.tensors])
        expected, normalize = {weight.name: weight.shape for weight in named_weights}, normalize_name
    sections = [checkpoint.model, *checkpoint.merged_sections]
    sections += [section for section in checkpoint.other_sections if not section.description]
    matches = [_match_section(section, expected, aliases, normalize) for section in sections]
    return max(matches, key=lambda match: (len(match.matched), -len(match.unexpected)))


def _group_by_contents(shapes: Mapping[str, Shape]) -> dict[frozenset[tuple[str, Shape]], list[str]]:
    """Group the prefixes of the names in `shapes` by what they contain: each remaining name, and its shape."""
    contents = defaultdict(list)
    for name, shape in shapes.items():
        if not name.endswith(_OPTIONAL_SUFFIX):
            for prefix in (*list_prefixes(name), name):
                contents[prefix].append((name[len(prefix) :], shape))
    groups = defaultdict(list)
    for prefix, members in contents.items():
        groups[frozenset(members)].append(prefix)
    return groups


def find_renames(match: WeightMatch) -> dict[str, str]:
    """Map prefixes of unexpected names to prefixes of missing names that contain the same names and shapes.

    The outermost modules are paired first. Modules with equal contents are paired in order, if their counts agree.
    """
    saved_groups = _group_by_contents({name: tensor.shape for name, tensor in match.unexpected.items()})
    expected_groups = _group_by_contents({name: match.expected[name] for name in match.missing})
    renames: dict[str, str] = {}
    targets: set[str] = set()
    shared_contents = [contents for contents in saved_groups if contents in expected_groups]
    for contents in sorted(
        shared_contents, key=lambda members: (-len(members), -max(len(name) for name, _ in members))
    ):
        old = [prefix for prefix in saved_groups[contents] if renames.keys().isdisjoint(list_prefixes(prefix))]
        new = [prefix for prefix in expected_groups[contents] if targets.isdisjoint(list_prefixes(prefix))]
        if len(old) == len(new):
            renames.update(zip(old, new))
            targets.update(new)
    return renames
