"""The listing of a checkpoint: its tensors as a tree of modules, their totals, and what their shapes suggest."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cnncalc.analysis.checkpoint_hints import ShapeHints, infer_shape_hints
from cnncalc.ir.checkpoint import Checkpoint, CheckpointSection, SavedTensor, TensorRole
from cnncalc.ir.shape import Shape, format_shape
from cnncalc.render.formats.json import Object
from cnncalc.render.table import HEADING, TOTAL, Cell, Line, Table
from cnncalc.render.views.layers import View
from cnncalc.support.formatting import format_count, format_list

_PAGE_LINES = 45
_MAX_LISTED = 12


class _Module:
    """A node of the tree of names. A tensor is a leaf, and each prefix of a name is an inner node."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.children: dict[str, _Module] = {}
        self.tensors: list[SavedTensor] = []  # at this node and below it


def _build_tree(checkpoint: Checkpoint) -> _Module:
    root = _Module("")
    for tensor in checkpoint.model.tensors:
        module, end = root, 0
        root.tensors.append(tensor)
        # The final part has no separator, so a tensor and a module of the same name are separate nodes.
        for part in re.findall(r"[^./]*[./](?:vars/)?|[^./]+$", tensor.name) or [""]:
            end += len(part)
            if part not in module.children:
                module.children[part] = _Module(tensor.name[:end])
            module = module.children[part]
            module.tensors.append(tensor)
    return root


def _format_shape(shape: Shape) -> str:
    return format_shape(shape) or "scalar"


def _count_parameters(tensors: Iterable[SavedTensor]) -> int:
    return sum(tensor.size for tensor in tensors if tensor.role == TensorRole.PARAMETER)


def _format_tree(parent: _Module, view: View, depth: int, indent: int = 0) -> Iterator[Line]:
    """Yield the lines of `parent`'s children, with `depth` levels expanded. A chain of only children is one line."""
    for module in parent.children.values():
        while len(module.children) == 1:
            (module,) = module.children.values()
        name = module.name.removesuffix("/vars/").rstrip("./")
        label = name[len(parent.name) :]
        if not module.children:
            tensor = module.tensors[0]
            count: Cell = view.format_amount(tensor.size) if tensor.role == TensorRole.PARAMETER else str(tensor.role)
            yield Line([label, _format_shape(tensor.shape), tensor.dtype, count], indent, name=tensor.name)
        elif depth:
            yield Line([label], indent, HEADING, name)
            yield from _format_tree(module, view, depth - 1, indent + 1)
        else:
            parameters = [tensor for tensor in module.tensors if tensor.role == TensorRole.PARAMETER]
            main_tensor = max(parameters or module.tensors, key=lambda tensor: tensor.size)
            is_layer = not any(child.children for child in module.children.values())
            shape = _format_shape(main_tensor.shape) if is_layer else ""
            label += f" ({format_count(len(module.tensors), 'tensor')})"
            yield Line(
                [label, shape, main_tensor.dtype, view.format_amount(_count_parameters(parameters))], indent, name=name
            )


def _format_lines(checkpoint: Checkpoint, view: View) -> list[Line]:
    """Return the tree at `view.depth`, or by default at the greatest depth that fits a page."""
    root = _build_tree(checkpoint)
    if view.depth is not None:
        return list(_format_tree(root, view, view.depth))
    depth, lines = 0, list(_format_tree(root, view, 0))
    while True:
        depth += 1
        deeper_lines = list(_format_tree(root, view, depth))
        if len(deeper_lines) == len(lines) or (len(deeper_lines) > _PAGE_LINES and len(lines) > 1):
            return lines
        lines = deeper_lines


def _abbreviate(items: Sequence[object]) -> str:
    if len(items) > _MAX_LISTED:
        items = [*items[: _MAX_LISTED - 1], f"{len(items) - _MAX_LISTED + 1:,} more"]
    return format_list(items)


def _describe_hints(hints: ShapeHints) -> list[str]:
    phrases = []
    if hints.first:
        noun = "input channel" if hints.first.window else "input feature"
        phrases.append(f"{format_count(hints.first.input_size, noun)} ({hints.first.name})")
    if hints.last:
        phrases.append(
            f"{format_count(hints.last.output_size, 'class or output', 'classes or outputs')} ({hints.last.name})"
        )
    notes = []
    if phrases:
        notes.append(f"The shapes suggest {format_list(phrases)}.")
    if hints.widths:
        kernel_sizes = _abbreviate([format_shape(size) for size in hints.kernel_sizes])
        notes.append(f"Convolution widths: {_abbreviate(hints.widths)}. Kernel sizes: {kernel_sizes}.")
    return notes


def _count_elements(section: CheckpointSection) -> int:
    return sum(tensor.size for tensor in section.tensors)


def _describe_exclusions(checkpoint: Checkpoint) -> list[str]:
    """Return a note on the elements that `params` excludes, by their role or section."""
    role_labels = {TensorRole.BUFFER: "buffers", TensorRole.TIED: "tied tensors", TensorRole.EMA: "an EMA copy"}
    counts = defaultdict(int, {label: checkpoint.count_elements(role) for role, label in role_labels.items()})
    for section in checkpoint.other_sections:
        counts[section.description or f"`{section.key}`"] += _count_elements(section)
    phrases = [f"{label} ({count:,})" for label, count in counts.items() if count]
    notes = []
    if phrases:
        notes.append(f"Not counted: {_abbreviate(phrases)}.")
    if not checkpoint.has_exact_roles:
        notes.append("The file does not mark buffers, so only conventional names count as such.")
    return notes


def build_checkpoint_table(checkpoint: Checkpoint, view: View) -> Table:
    lines = _format_lines(checkpoint, view)
    tensors = checkpoint.model.tensors
    notes = [*_describe_hints(infer_shape_hints(checkpoint)), *_describe_exclusions(checkpoint)]
    if sum(line.role != HEADING for line in lines) < len(tensors):
        notes.append("Modules are collapsed: --depth all lists every tensor.")
    total = [f"total ({format_count(len(tensors), 'tensor')})", "", "", view.format_amount(_count_parameters(tensors))]
    source = f", under `{checkpoint.model.key}`" if checkpoint.model.key else ""
    title = f"{checkpoint.path} ({checkpoint.file_format}{source})"
    lines.append(Line(total, role=TOTAL, has_rule=True))
    return view.select_columns(Table(title, ("tensor", "shape", "dtype", "params"), "lrrr", lines, notes, ("dtype",)))


def serialize_checkpoint(checkpoint: Checkpoint) -> Object:
    """Return the JSON of `params FILE`."""
    hints = infer_shape_hints(checkpoint)
    return {
        "name": checkpoint.path,
        "format": checkpoint.file_format,
        "section": checkpoint.model.key,
        "tensors": [
            {"name": tensor.name, "shape": tensor.shape, "dtype": tensor.dtype, "role": tensor.role}
            for tensor in checkpoint.model.tensors
        ],
        "total": {
            "params": checkpoint.count_elements(TensorRole.PARAMETER),
            "buffers": checkpoint.count_elements(TensorRole.BUFFER),
        },
        "other_sections": [
            {"section": section.key, "contents": section.description or "weights", "elements": _count_elements(section)}
            for section in checkpoint.other_sections
        ],
        "suggested": {
            "input_channels": hints.first and hints.first.input_size,
            "classes": hints.last and hints.last.output_size,
            "widths": hints.widths,
            "kernel_sizes": hints.kernel_sizes,
        },
    }
