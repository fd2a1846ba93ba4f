"""Builds the graph of boxes for a network, at each level of detail, and for the inside of one collapsed block."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.network import Group
from cnncalc.ops.attention import AttentionLayer
from cnncalc.render.labels import get_title
from cnncalc.render.outline import Outline, Section
from cnncalc.render.svg.boxes import (
    FAILED,
    Box,
    Detail,
    list_follower_titles,
    make_block_box,
    make_layer_box,
    set_output,
)
from cnncalc.render.svg.structure import Rows, analyze_structure, get_join

_MAX_FOLLOWERS, _MAX_INSET_BOXES = 4, 30


class Inset(NamedTuple):
    group: Group
    boxes: list[Box]


class GraphBuilder:
    def __init__(self, report: Report, layout: str) -> None:
        self._report = report
        self._layout = layout
        self._depends_on_input = report.network.find_input_dependents()

    def build_network(self, depth: int) -> list[Box]:
        """Return the boxes of the whole network in topological order, with `depth` levels of blocks expanded."""
        outline = Outline(self._report, depth)
        return self._build_boxes(outline, outline.sections, {})

    def build_inset(self, boxes: list[Box]) -> Inset | None:
        """Return the inside of the first block with branches that is collapsed in `boxes`."""
        group = self._find_branching_group({box.group for box in boxes if box.group})
        if group is None:
            return None
        leaves = {node.group for node in self._report.network.nodes if node.group}
        children = {ancestor for leaf in leaves for ancestor in leaf.iter_outwards() if ancestor.parent is group}
        expanded = list(group.iter_outwards())
        if len(children) == 1 and not any(box.group is group and not box.skips for box in boxes):
            # The block is only a skip around one other block, whose layers are what the inset adds.
            expanded += children
        outline = Outline(self._report, 0, expanded)
        sections = [part for part in outline.sections if part.nodes and group in outline.group_paths[part.nodes.start]]
        if not sections:
            return None
        inputs = outline.list_external_inputs(
            Section(range(sections[0].nodes.start, sections[-1].nodes.stop), group, 0)
        )
        if len(inputs) != 1 or len(sections) > 3 * _MAX_INSET_BOXES:
            return None
        input_box = Box("plain", "block input")
        set_output(input_box, self._find_block_input(group), self._layout)
        inset_boxes = self._build_boxes(outline, sections, {inputs[0]: input_box})
        if len(inset_boxes) > _MAX_INSET_BOXES:
            return None
        for box in inset_boxes:
            box.stage = None
        return Inset(group, merge_repeated_boxes(inset_boxes))

    def _find_block_input(self, group: Group) -> Row:
        """Return the first row that `group` reads. It may be a reshape that has no box."""
        rows = self._report.all_rows
        members = (row for row in rows if row.node.group and group in row.node.group.iter_outwards())
        return next(rows[source] for row in members for source in row.node.inputs if self._depends_on_input[source])

    def _find_branching_group(self, collapsed_groups: set[Group]) -> Group | None:
        """Return the outermost group that directly contains a join, in the first collapsed group that has any."""
        candidates: dict[Group, list[Group]] = {}
        for row in self._report.layers:
            group = row.node.group
            if group and self._is_join(row):
                for collapsed in collapsed_groups.intersection(group.iter_outwards()):
                    candidates.setdefault(collapsed, []).append(group)
        if not candidates or not self._report.ok:
            return None
        return min(next(iter(candidates.values())), key=lambda group: group.depth)

    def _is_join(self, row: Row) -> bool:
        return bool(get_join(row)) and sum(self._depends_on_input[source] for source in row.node.inputs) > 1

    def _build_boxes(self, outline: Outline, sections: Iterable[Section], input_boxes: dict[int, Box]) -> list[Box]:
        """Return `input_boxes`, which are keyed by node index, followed by the boxes of `sections`."""
        boxes, box_by_node = list(input_boxes.values()), dict(input_boxes)
        section_inputs = [(section, outline.list_external_inputs(section)) for section in sections if section.nodes]
        consumer_counts = Counter([source for _, sources in section_inputs for source in sources])
        consumer_counts.update(self._report.network.outputs)
        for section, sources in section_inputs:
            box = self._make_box(outline, section)
            if box is None:
                continue
            box.sources = list(dict.fromkeys(box_by_node[source] for source in sources if source in box_by_node))
            if section.indent:
                box.stage = outline.group_paths[section.nodes.start][0]
            row = self._report.rows[section.nodes.start]
            if row and not section.group and len(box.sources) > 1:
                box.join = get_join(row)
            is_only_consumer = len(box.sources) == len(sources) == 1 == consumer_counts[sources[0]]
            if row and is_only_consumer and not section.group and _merge_follower(box, row):
                box = box.sources[0]
            else:
                boxes.append(box)
            box_by_node |= dict.fromkeys(section.nodes, box)
        return boxes

    def _make_box(self, outline: Outline, section: Section) -> Box | None:
        """Return the box of `section`, or None if an earlier error left its shapes unknown."""
        node = outline.nodes[section.nodes.start]
        rows = {index: row for index in section.nodes if (row := self._report.rows[index])}
        if len(rows) < len(section.nodes):
            if section.nodes.start not in outline.failed:
                return None
            box = Box(FAILED, node.label, shape_text="fails")
            if node.layer:
                box.details = [Detail(get_title(node.layer), get_title(node.layer))]
            return box
        last_row = rows[section.nodes[-1]]
        if section.group:
            structure = analyze_structure(rows, self._depends_on_input)
            box = make_block_box(section.group, rows, structure, _describe_attention(outline, rows))
        elif node.has_explicit_name:
            box = make_layer_box(last_row, node.label)
        else:
            box = make_layer_box(last_row)
        box.params = sum(row.params for row in rows.values())
        set_output(box, last_row, self._layout)
        return box


def _describe_attention(outline: Outline, rows: Rows) -> str:
    """Return the description of the first attention heads in `rows`, or an empty string."""
    for index, row in rows.items():
        if isinstance(row.layer, AttentionLayer):
            return str(row.layer.count_heads(*row.operands))
        for group in outline.group_paths[index]:
            if group in outline.attention:
                return str(outline.attention[group])
    return ""


def _merge_follower(box: Box, row: Row) -> bool:
    """Merge `box` into its source if `row` is a norm, an activation or a no-op, and return whether it was merged."""
    (source,) = box.sources
    is_identity_pool = row.layer.family == "pool" and not row.windows and row.input == row.output
    titles = list_follower_titles([row])
    if is_identity_pool:
        titles = []
    if (
        not source.sources
        or source.shape_text != box.shape_text
        or not (row.layer.can_run_in_place or is_identity_pool)
    ):
        return False
    if titles and (source.group or source.repeat_count > 1 or len(source.followers) >= _MAX_FOLLOWERS):
        return False
    source.followers += titles
    source.params += box.params
    return True


def _get_repetition_key(box: Box) -> tuple[object, ...]:
    return box.signature, box.details, box.followers, box.skips, box.stage


def merge_repeated_boxes(boxes: list[Box]) -> list[Box]:
    """Merge each chain of equal boxes that have parameters into its first box, and add up their repeat counts."""
    consumer_counts = Counter(source for box in boxes for source in box.sources)
    replacements: dict[Box, Box] = {}
    for box in boxes:
        is_only_consumer = len(box.sources) == 1 == consumer_counts[box.sources[0]]
        box.sources = list(dict.fromkeys(replacements.get(source, source) for source in box.sources))
        if not is_only_consumer or not box.params or _get_repetition_key(box.sources[0]) != _get_repetition_key(box):
            continue
        first = replacements[box] = box.sources[0]
        first.title, first.shape, first.shape_text = box.type_name, box.shape, box.shape_text
        first.repeat_count += box.repeat_count
        first.params += box.params
    return [box for box in boxes if box not in replacements]
