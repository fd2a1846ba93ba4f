"""Finds what a collapsed block may be drawn as: the unit that it repeats, and the skips that span that unit.

A block is split at its cut nodes, through which every path passes. A skip is reported only if it runs from one cut node
to the next, and only if the block has no other layers that the drawn skip would wrongly enclose.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from cnncalc.analysis.shape_inference import Row
from cnncalc.ops.arithmetic import Add
from cnncalc.ops.indexing import Concat
from cnncalc.render.labels import describe_row

type Rows = dict[int, Row]  # by node index, in topological order

ADD, CONCAT = "add", "concat"
_MAX_SKIPS_PER_UNIT = 2


class Skip(NamedTuple):
    join: str  # ADD or CONCAT
    has_projection: bool = False  # the shortcut passes through one pointwise convolution or dense layer


class Segment(NamedTuple):
    """The layers between two cut nodes."""

    rows: Rows
    skip: Skip | None
    main_path: list[Row]  # the counted layers on its longest path
    followers: list[Row]  # the norms, activations and reshapes before the next segment

    @property
    def output(self) -> Row:
        return self.rows[max(self.rows)]

    @property
    def signature(self) -> object:
        """Equal for repetitions of one unit. Around a skip, the first repetition may have a stride or a projection."""
        if self.skip:
            layers = [(type(row.layer), row.output[:1], get_kernel(row)) for row in self.main_path]
            return self.skip.join, tuple(layers), self.output.output[1:]
        layers_in_full = [(describe_row(row), row.output[:1]) for row in self.rows.values()]
        return tuple(layers_in_full), tuple(type(row.layer) for row in self.followers)


class Structure(NamedTuple):
    segments: list[Segment]
    period: int  # the number of segments in the repeated unit
    skips: tuple[Skip, ...]  # one for each segment of the unit, or none
    has_prefix: bool  # a norm, activation or reshape precedes the first segment

    @property
    def unit(self) -> list[Segment]:
        return self.segments[: self.period]

    @property
    def repeat_count(self) -> int:
        return len(self.segments) // self.period


def get_kernel(row: Row) -> tuple[int, ...]:
    return tuple(window.kernel for window in row.windows)


def get_join(row: Row) -> str:
    """Return ADD or CONCAT if `row` is such a layer, and otherwise an empty string."""
    return {Add: ADD, Concat: CONCAT}.get(type(row.layer), "")


def find_main_path(rows: Rows) -> list[Row]:
    """Return the counted layers on the longest path to the last row."""
    lengths: dict[int, int] = {}
    predecessors: dict[int, int | None] = {}
    counted = {index for index, row in rows.items() if is_counted(row)}
    for index, row in rows.items():
        sources = [source for source in row.node.inputs if source in lengths]
        predecessors[index] = max(sources, key=lengths.__getitem__, default=None)
        lengths[index] = max([lengths[source] for source in sources], default=0) + (index in counted)
    path = []
    current: int | None = max(rows)
    while current is not None:
        if current in counted:
            path.append(rows[current])
        current = predecessors[current]
    return path[::-1]


def is_counted(row: Row) -> bool:
    """Return whether `row` is a convolution, a dense layer or the like, other than in a pooled gate."""
    is_pooled = row.tensor.is_feature_map and row.tensor.size == row.output[0]
    return bool(row.layer.category) and not is_pooled


def is_minor(row: Row) -> bool:
    """Return whether `row` is a norm, an activation or a rearrangement, which a block's glyph may leave out."""
    return (
        row.layer.can_run_in_place or row.layer.is_data_movement or (row.layer.family == "movement" and not row.params)
    )


def _trace_branch(rows: Rows, inputs: dict[int, list[int]], index: int) -> tuple[list[Row], int]:
    """Follow single-input layers back from node `index`. Return them, and the node at which that chain starts."""
    branch = []
    while index in rows and len(inputs[index]) == 1:
        branch.append(rows[index])
        index = inputs[index][0]
    return branch, index


def _find_skip(rows: Rows, inputs: dict[int, list[int]], start: int) -> Skip | None:
    """Return the skip from node `start` to the last of `rows`, if that row joins a shortcut with one other branch."""
    end = max(rows)
    join = get_join(rows[end])
    if not join or len(inputs[end]) != 2:
        return None
    counted_total = sum(bool(row.layer.category) for row in rows.values())
    skip = None
    for operand in inputs[end]:
        branch, origin = _trace_branch(rows, inputs, operand)
        if origin != start or not counted_total:
            continue
        if all(is_minor(row) and not row.params for row in branch):
            return Skip(join)
        major = [row for row in branch if not is_minor(row)]
        is_pointwise = len(major) == 1 and major[0].params and max(get_kernel(major[0]), default=1) == 1
        if join == ADD and is_pointwise and counted_total > 2:
            skip = Skip(join, has_projection=True)
    return skip


def _split_at_cut_nodes(rows: Rows, inputs: dict[int, list[int]]) -> list[Rows]:
    last_consumers = {source: index for index in rows for source in inputs[index]}
    farthest = max([consumer for source, consumer in last_consumers.items() if source not in rows], default=0)
    pieces: list[Rows] = [{}]
    for index, row in rows.items():
        pieces[-1][index] = row
        if farthest <= index:
            pieces.append({})
        farthest = max(farthest, last_consumers.get(index, 0))
    return [piece for piece in pieces if piece]


def _find_period(signatures: Sequence[object]) -> int:
    count = len(signatures)
    for period in range(1, count // 2 + 1):
        if count % period == 0 and signatures[period:] == signatures[:-period]:
            return period
    return max(count, 1)


def analyze_structure(rows: Rows, depends_on_input: Sequence[bool]) -> Structure:
    """Return the structure of the block of `rows`. Nodes that compute only constants are ignored."""
    rows = {index: row for index, row in rows.items() if depends_on_input[index]}
    inputs = {index: [source for source in row.node.inputs if depends_on_input[source]] for index, row in rows.items()}
    external_inputs = {source for sources in inputs.values() for source in sources if source not in rows}
    segments: list[Segment] = []
    has_prefix = False
    start = min(external_inputs, default=-1)
    for piece in _split_at_cut_nodes(rows, inputs):
        if not all(map(is_minor, piece.values())):
            segments.append(Segment(piece, _find_skip(piece, inputs, start), find_main_path(piece), []))
        elif segments:
            segments[-1].followers.extend(piece.values())
        else:
            has_prefix = True
        start = max(piece)
    if len(external_inputs) != 1:
        return Structure(segments, max(len(segments), 1), (), has_prefix)
    period = _find_period([segment.signature for segment in segments])
    return Structure(segments, period, _get_unit_skips(segments, period), has_prefix)


def _get_unit_skips(segments: list[Segment], period: int) -> tuple[Skip, ...]:
    """Return the skips of the repeated unit. One has a projection only if it has one in every repetition."""
    skips = [segment.skip for segment in segments if segment.skip]
    if len(skips) < len(segments) or period > _MAX_SKIPS_PER_UNIT:
        return ()
    return tuple(
        skip._replace(has_projection=all(other.has_projection for other in skips[offset::period]))
        for offset, skip in enumerate(skips[:period])
    )


def is_densely_connected(rows: Rows) -> bool:
    """Return whether at least three concatenations in `rows` each extend the previous one by one tensor."""
    operands: dict[int, list[int]] = {}
    for index, row in rows.items():
        if get_join(row) == CONCAT:
            operands[index] = [leaf for source in row.node.inputs for leaf in operands.get(source, [source])]
    sets = [set(leaves) for leaves in operands.values()]
    return len(sets) > 2 and all(a < b and len(b) == len(a) + 1 for a, b in pairwise(sets))
