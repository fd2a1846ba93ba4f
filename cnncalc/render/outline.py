"""Collapses blocks into single sections, and names the source of each branch."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cnncalc.analysis.attention import find_attention_blocks
from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.network import Group, Node
from cnncalc.support.formatting import format_count

type GroupPath = tuple[Group, ...]  # outermost first

ALL_LEVELS = 10**6
# Without --depth, blocks expand while the table has at most this many lines.
_TARGET_LINE_COUNT = 45
# A block that has more than this fraction of the parameters also expands.
_MAX_COLLAPSED_FRACTION = 0.8
# A single layer that is repeated at most this often is listed without a group.
_MAX_LISTED_REPEAT = 8
_MAX_NAMED_SOURCES = 6
_PLURALS = {"conv": "convs", "embedding": "embeddings"}


class Section(NamedTuple):
    """A layer, a collapsed group, or the heading of an expanded group, which has no nodes."""

    nodes: range
    group: Group | None
    indent: int


def format_layer_counts(rows: Sequence[Row]) -> str:
    """Count convolutions, dense layers and similar types, but no norm, pool or activation."""
    counts = Counter([row.layer.category for row in rows if row.layer.category]).most_common(2)
    return ", ".join(format_count(count, noun, _PLURALS.get(noun, noun)) for noun, count in counts)


class Outline:
    def __init__(self, report: Report, depth: int | None, expanded_groups: Iterable[Group] = ()) -> None:
        """Groups in `expanded_groups`, and groups that contain an error, are expanded at any `depth`."""
        self.nodes, self.rows = report.network.nodes, report.rows
        self._paths: dict[Group | None, GroupPath] = {None: ()}
        self.group_paths = [self._get_node_path(node) for node in self.nodes]
        failed_names = {diagnostic.layer for diagnostic in report.diagnostics if diagnostic.severity == "error"}
        self.failed = {index for index, node in enumerate(self.nodes) if node.name in failed_names}
        self.hidden: set[int] = set()
        if depth != ALL_LEVELS:
            self.hidden = self._find_auxiliary_nodes(report)
        self.attention = find_attention_blocks(report)
        self._always_collapsed: set[Group] = set()
        self._always_expanded = {group for index in self.failed for group in self.group_paths[index]}.union(
            expanded_groups
        )
        if depth is None:
            self._always_collapsed = set(self.attention)
            depth = self._choose_depth()
            if report.ok and not report.network.symbols:
                self._always_expanded |= self._find_heavy_groups(report.total.params) - self._always_collapsed
        self.depth = depth
        self.sections = list(self._build_sections())
        self.ends = {group: index for index, path in enumerate(self.group_paths) for group in path}
        self._visible_ends = {group: self.find_visible_node(index) for group, index in self.ends.items()}
        self._sources = [self._list_sources(section) for section in self.sections]
        self._cited = {source for sources in self._sources for source, _ in sources}

    def _find_auxiliary_nodes(self, report: Report) -> set[int]:
        """Return the nodes without cost that only compute constants or, in an imported model, only move values."""
        network = report.network
        if network.is_spec and all([len(row.operands) for row in report.layers]):
            return set()
        depends_on_input = network.find_input_dependents()
        indices = {
            index
            for index, row in enumerate(self.rows)
            if row
            and not (row.params or row.buffers or row.macs or row.layer.is_uncounted)
            and (not depends_on_input[index] or (row.layer.is_data_movement and not network.is_spec))
        }
        return indices - self.failed - set(network.outputs)

    def find_visible_node(self, index: int) -> int:
        """Return `index`, or the nearest of its predecessors that is not hidden."""
        while index in self.hidden and self.nodes[index].inputs:
            index = self.nodes[index].inputs[0]
        return index

    def _get_group_path(self, group: Group | None) -> GroupPath:
        if group and group not in self._paths:
            self._paths[group] = (*self._get_group_path(group.parent), group)
        return self._paths[group]

    def _get_node_path(self, node: Node) -> GroupPath:
        group = node.group
        if group and 1 < group.repeat <= _MAX_LISTED_REPEAT:
            group = group.parent
        return self._get_group_path(group)

    def _choose_depth(self) -> int:
        """Return the greatest depth at which the table has at most _TARGET_LINE_COUNT lines."""
        node_depths = [
            len(path)
            for index, path in enumerate(self.group_paths)
            if index not in self.hidden and not (path and path[-1] in self._always_collapsed)
        ]
        line_counts = Counter(node_depths) + Counter(group.depth for group in self._paths if group)
        depth, total = 0, line_counts[0]
        while depth < max(line_counts) and (total := total + line_counts[depth + 1]) <= _TARGET_LINE_COUNT:
            depth += 1
        return depth

    def _find_heavy_groups(self, total_params: int) -> set[Group]:
        """Return the groups with most of the parameters, except long repeats, whose lines would all be alike."""
        direct_params: Counter[Group | None] = Counter()
        for row in filter(None, self.rows):
            direct_params[row.node.group] += row.params
        nested_params: Counter[Group] = Counter()
        for group, count in direct_params.items():
            nested_params.update(dict.fromkeys(self._get_group_path(group), count))
        threshold = _MAX_COLLAPSED_FRACTION * total_params
        return {
            group for group, count in nested_params.items() if count > threshold and group.repeat <= _TARGET_LINE_COUNT
        }

    def _count_expanded_levels(self, path: GroupPath) -> int:
        for level, group in enumerate(path):
            if group not in self._always_expanded and (level >= self.depth or group in self._always_collapsed):
                return level
        return len(path)

    def _build_sections(self) -> Iterator[Section]:
        """Yield the sections in order, with a heading before the first visible node of each expanded group."""
        start = 0
        expanded_path: GroupPath = ()
        while start < len(self.nodes):
            path, stop, collapsed = self.group_paths[start], start + 1, None
            level = self._count_expanded_levels(path)
            if level < len(path):
                collapsed = path[level]
                while stop < len(self.nodes) and self.group_paths[stop][level : level + 1] == (collapsed,):
                    stop += 1
            if not self.hidden.issuperset(range(start, stop)):
                if path[:level] != expanded_path:
                    for indent, group in enumerate(path[:level]):
                        if expanded_path[indent : indent + 1] != (group,):
                            yield Section(range(start, start), group, indent)
                    expanded_path = path[:level]
                yield Section(range(start, stop), collapsed, level)
            start = stop

    def list_external_inputs(self, section: Section) -> list[int]:
        """Return the visible nodes before `section` that it reads."""
        start = section.nodes.start
        sources = [
            self.find_visible_node(source)
            for index in section.nodes
            for source in self.nodes[index].inputs
            if source < start
        ]
        return list(dict.fromkeys([source for source in sources if source not in self.hidden]))

    def _list_sources(self, section: Section) -> list[tuple[Group | int, str]]:
        """Return what `section` reads, with display names, unless that is only the previous section."""
        start = section.nodes.start
        if section.group or self.hidden or not section.nodes:
            inputs = self.list_external_inputs(section)
        else:
            inputs = list(self.nodes[start].inputs)
        previous = start - 1
        while previous in self.hidden:
            previous -= 1
        if inputs == [previous]:
            return []
        return [self._name_source(source, self.group_paths[start]) for source in inputs]

    def _name_source(self, source: int, consumer_path: GroupPath) -> tuple[Group | int, str]:
        """Return the outermost group that ends at `source`, or else the node, and its relative name."""
        path = self.group_paths[source]
        for level, group in enumerate(path):
            if group not in consumer_path and self._visible_ends[group] == source:
                return group, group.label if path[:level] == consumer_path[:level] else group.name
        node = self.nodes[source]
        return source, node.label if path == consumer_path[: len(path)] else node.name

    def format_group_label(self, group: Group) -> str:
        if group in self.attention:
            prefix = "attention, " * ("attention" not in group.label)
            return f"{group.label}: {prefix}{self.attention[group]}"
        text = group.label
        if group.has_explicit_name and group.group_type not in group.label:
            text += f": {group.group_type}"
        if group.repeat > 1:
            text += f" ×{group.repeat:,}"
        return text

    def format_label(self, section_index: int, description: str) -> str:
        """Return a section's label: its name if that is needed, `description`, and its sources."""
        section, text = self.sections[section_index], description
        if section.group:
            text = self.format_group_label(section.group)
        else:
            index = section.nodes.start
            node = self.nodes[index]
            needs_name = node.has_explicit_name or index in self._cited or index in self.failed
            if needs_name and node.label != description.partition(",")[0]:
                text = f"{node.label}: {description}"
        names = [name for _, name in self._sources[section_index]]
        if not names:
            return text
        if len(names) > _MAX_NAMED_SOURCES:
            names[3:] = [f"{len(names) - 3} more"]
        return f"{text} ← {', '.join(names)}"
