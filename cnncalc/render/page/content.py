"""The page's description of a network: its tree of blocks and layers, their costs, and the diagnostics."""

from collections.abc import Sequence

from cnncalc.analysis.explain import derive_counts
from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.shape import format_shape
from cnncalc.ops.spatial import format_per_axis
from cnncalc.render.formats.json import Object
from cnncalc.render.labels import describe_row, get_title
from cnncalc.render.outline import ALL_LEVELS, Outline, Section, format_layer_counts
from cnncalc.render.page.binary import BinaryStore
from cnncalc.render.page.geometry import Geometry, describe_grid
from cnncalc.render.table import format_binary_units, format_cell, format_si_units
from cnncalc.render.views.layers import View, describe_totals, format_steps, list_shapes_steps
from cnncalc.support import limits
from cnncalc.support.diagnostics import Diagnostic, make_error

type Fact = tuple[str, str]

_MAX_EXCERPT_LENGTH = 300


def _format_bound(text: str, is_complete: bool) -> str:
    return text if is_complete else f"at least {text}"


def _format_nonzero(count: int, unit: str = "") -> str:
    if count == 0:
        return ""
    return f"{count:,}{unit}"


class PageContent:
    """`items` are the blocks and layers in depth-first order. `tensors` describes node outputs, by node index."""

    def __init__(self, report: Report, view: View) -> None:
        if len(report.rows) > limits.EXPLORED_LAYERS:
            message = f"the network has {len(report.rows):,} layers, and a page holds {limits.EXPLORED_LAYERS:,}"
            raise make_error("limit", message, help="explore a part of it")
        self.report, self._view = report, view
        self.store = BinaryStore()
        self.items: list[Object] = []
        self.tensors: dict[int, Object] = {}
        self.item_indices: dict[int, int] = {}  # by node index
        self.random_values_note = ""
        self.run_notes: list[str] = []
        self.predictions: list[tuple[str, str]] = []  # each class's label and its probability as a percentage
        self._depends_on_input = report.network.find_input_dependents()
        self._outline = Outline(report, ALL_LEVELS - 1)
        self._geometry = Geometry(report, self.store)
        self._derivations: dict[tuple[Fact, ...], int] = {}
        self._live_bytes: Sequence[int] = [0] * len(report.rows)
        if report.ok:
            self._live_bytes = report.get_inference_memory(view.dtype).by_node
        self._add_items()

    def _add_items(self) -> None:
        """Add an item for each layer and block. A block is described last, when its range of nodes is known."""
        expanded_groups = {
            section.group for section in Outline(self.report, self._view.depth).sections if not section.nodes
        }
        ancestors: list[int] = []
        block_sections: dict[int, Section] = {}
        for item_index, section in enumerate(self._outline.sections):
            del ancestors[section.indent :]
            item: Object = {"parent": next(reversed(ancestors), None)}
            if section.nodes:
                self.item_indices[section.nodes.start] = item_index
                item |= self._describe_layer(section)
                for ancestor in ancestors:
                    block = block_sections[ancestor]
                    block_sections[ancestor] = block._replace(nodes=range(block.nodes.start, section.nodes.stop))
            elif section.group:
                label = self._outline.format_group_label(section.group)
                item |= {"name": section.group.name, "label": label, "isExpanded": section.group in expanded_groups}
                block_sections[item_index] = section
                ancestors.append(item_index)
            self.items.append(item)
        for item_index, section in block_sections.items():
            self.items[item_index] |= self._describe_block(section)

    def _describe_block(self, section: Section) -> Object:
        nodes = self._extend_to_hidden_nodes(section)
        rows = [row for index in nodes if (row := self.report.rows[index])]
        item: Object = {
            "last": self.item_indices[section.nodes[-1]],
            "description": format_layer_counts(rows) or "block",
        }
        item["sources"] = self._list_source_items(section)
        if len(rows) < len(nodes):
            return item
        sources = dict.fromkeys(source for row in rows for source in row.node.inputs if source < nodes.start)
        inputs = [self.report.rows[source] for source in sources if self._depends_on_input[source]]
        input_shapes = [row.format_output(self._view.layout) for row in inputs if row]
        return item | self._describe_costs(nodes, rows, input_shapes, rows[-1])

    def _extend_to_hidden_nodes(self, section: Section) -> range:
        """Return the nodes of a block with the hidden reshapes at its two ends, which decide its shapes."""
        outline, start, stop = self._outline, section.nodes.start, section.nodes.stop
        while start - 1 in outline.hidden and section.group in outline.group_paths[start - 1]:
            start -= 1
        while stop in outline.hidden and section.group in outline.group_paths[stop]:
            stop += 1
        return range(start, stop)

    def _list_source_items(self, section: Section) -> list[int]:
        return [
            self.item_indices[index]
            for index in self._outline.list_external_inputs(section)
            if index in self.item_indices
        ]

    def _describe_costs(self, nodes: range, rows: list[Row], input_shapes: list[str], output: Row) -> Object:
        """Return the output shape, the bar heights, the frozen state and the list of facts of a layer or a block."""
        params, macs = sum(row.params for row in rows), sum(row.macs for row in rows)
        frozen, live_bytes = (
            sum(row.parameter_counts.frozen for row in rows),
            max(self._live_bytes[nodes.start : nodes.stop]),
        )
        is_complete = not any(row.layer.is_uncounted for row in rows)
        has_all_params = not any(row.layer.may_hide_weights for row in rows)
        shape = output.format_output(self._view.layout)
        facts = [
            ("input", ", ".join(input_shapes)),
            ("output", shape),
            ("parameters", _format_bound(f"{params:,}", has_all_params)),
            ("frozen parameters", _format_nonzero(frozen)),
            ("MACs", _format_bound(f"{macs:,}", is_complete)),
            ("live activations", _format_nonzero(live_bytes, " bytes")),
            *self._list_field_facts(output),
        ]
        costs = [
            (params, _format_bound(format_si_units(params), has_all_params)),
            (macs, _format_bound(format_si_units(macs), is_complete)),
            (live_bytes, format_binary_units(live_bytes)),
        ]
        item: Object = {"output": shape, "costs": costs, "facts": [fact for fact in facts if fact[1]]}
        if frozen:
            item["frozen"] = "frozen" if frozen == params else "partly frozen"
        return item

    def _list_field_facts(self, row: Row) -> list[Fact]:
        field = self.report.receptive_field_details[row.name]
        facts = [("receptive field", format_shape(field.size or ()) or field.locality or "")]
        if not field.size:
            facts.append(("local receptive field", format_shape(field.local_size or ())))
        return [*facts, ("total stride", format_per_axis(field.total_stride or ""))]

    def _describe_layer(self, section: Section) -> Object:
        """Return the item of one layer, and add its output to `tensors`. After an error it has only its labels."""
        index = section.nodes.start
        node, row = self._outline.nodes[index], self.report.rows[index]
        description, family = "cannot be read", "unknown"
        if row:
            description, family = describe_row(row), row.layer.family
        elif node.layer:
            description = get_title(node.layer)
        if index in self._outline.failed:
            family = "failed"
        item: Object = {"name": node.name, "label": description, "description": description, "family": family}
        item |= {"node": index, "sources": self._list_source_items(section)}
        if node.has_explicit_name and node.label != description.partition(",")[0]:
            item["label"] = f"{node.label}: {description}"
        if not row:
            return item
        item |= self._describe_costs(
            section.nodes, [row], [x.format_shape(self._view.layout) for x in row.operands], row
        )
        steps = list_shapes_steps(self.report, row) + derive_counts(row)
        derivation = tuple((label, format_cell(cell)) for label, cell in format_steps(steps))
        item["derivation"] = self._derivations.setdefault(derivation, len(self._derivations))
        self.tensors[index] = {"name": node.name}
        if grid := describe_grid(row):
            self.tensors[index] |= grid
            item["window"] = self._geometry.describe_window(row)
            if not row.is_input:
                item["receptiveField"] = self._geometry.describe_receptive_field(index, row)
        return item

    def _summarize_totals(self) -> str:
        report = self.report
        layout = f"Shapes are {self._view.layout.replace('_', ' ')}."
        if not report.ok:
            return layout
        params = _format_bound(f"{report.total.params:,}", report.has_all_parameters)
        macs = _format_bound(f"{report.total.macs:,}", report.total.complete)
        return f"{params} parameters and {macs} MACs. {layout}"

    def to_object(self, diagnostics: Sequence[Diagnostic]) -> Object:
        notes = [self.report.network.description, *self.run_notes]
        if self.report.ok:
            notes += describe_totals(self.report, self._view)
        indices_by_name = {item["name"]: index for index, item in enumerate(self.items)}
        return {
            "name": self.report.network.name,
            "summary": f"{self._summarize_totals()} {self.random_values_note}",
            "predictions": self.predictions,
            "notes": list(filter(None, notes)),
            "diagnostics": [_describe_diagnostic(d, indices_by_name.get(d.layer)) for d in diagnostics],
            "items": self.items,
            "tensors": self.tensors,
            "derivations": list(self._derivations),
            "binary": self.store.encode(),
        }


def _describe_diagnostic(diagnostic: Diagnostic, item_index: int | None) -> Object:
    excerpt = ""
    if span := diagnostic.span:
        excerpt = (
            f"{diagnostic.path}, line {span.line}: {span.source.get_line(span.line).strip()[:_MAX_EXCERPT_LENGTH]}"
        )
    return {
        "severity": diagnostic.severity,
        "message": diagnostic.message,
        "excerpt": excerpt,
        "notes": diagnostic.notes,
        "help": diagnostic.help,
        "item": item_index,
    }
