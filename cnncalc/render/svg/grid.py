"""Assigns each box a column and a lane, each edge a free track, and each column a strip."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cnncalc.render.svg.boxes import Box


class Cell(NamedTuple):
    column: int
    lane: int


class Edge(NamedTuple):
    source: Box
    target: Box
    track: int  # the lane that it runs along, or a negative number for a track above all lanes


def assign_cells(boxes: list[Box]) -> dict[Box, Cell]:
    """Put each box one column after its last source, in the first free lane at or below its sources' top lane."""
    cells: dict[Box, Cell] = {}
    occupied: set[Cell] = set()
    first_free_lanes: Counter[int] = Counter()
    for box in boxes:
        source_cells = [cells[source] for source in box.sources]
        column = max((cell.column + 1 for cell in source_cells), default=0)
        lane = max(min((cell.lane for cell in source_cells), default=0), first_free_lanes[column])
        while Cell(column, lane) in occupied:
            lane += 1
        cells[box] = Cell(column, lane)
        occupied.add(cells[box])
        while Cell(column, first_free_lanes[column]) in occupied:
            first_free_lanes[column] += 1
    return cells


def assign_tracks(cells: dict[Box, Cell]) -> list[Edge]:
    """Route each edge along the lane of one of its ends if that is free, and otherwise above the boxes.

    Shorter edges are routed first, so that skips nest.
    """
    occupied = set(cells.values())
    track_sources: dict[tuple[int, int], Box] = {}  # by track and half-column
    edges = []
    pairs = [(source, box) for box in cells for source in box.sources]
    for source, target in sorted(pairs, key=lambda pair: cells[pair[1]].column - cells[pair[0]].column):
        start, end = cells[source], cells[target]
        columns = range(start.column + 1, end.column)
        free_lanes = (lane for lane in (start.lane, end.lane) if occupied.isdisjoint(Cell(c, lane) for c in columns))
        track = next(free_lanes, -1)
        if track >= 0:
            occupied.update(Cell(column, track) for column in columns)
        else:
            half_columns = range(2 * start.column + 1, 2 * end.column + 1)
            while any(track_sources.get((track, half), source) is not source for half in half_columns):
                track -= 1
            track_sources |= {(track, half): source for half in half_columns}
        edges.append(Edge(source, target, track))
    return edges


def split_columns(cut_costs: Sequence[float], fits: Callable[[int, int], bool]) -> list[range]:
    """Split the columns into the fewest strips, preferring cheap cuts and then strips of equal length.

    `cut_costs[column]` is the cost of starting a strip at `column`. `fits(start, stop)` tells whether those columns fit
    in one strip; a single column is accepted regardless.
    """
    column_count = len(cut_costs)
    # For each prefix of the columns: its strip count, its cost and the start of its last strip.
    best: list[tuple[int, float, int]] = [(0, 0, 0)]
    for stop in range(1, column_count + 1):
        candidates = []
        for start in reversed(range(stop)):
            if start < stop - 1 and not fits(start, stop):
                break
            strip_count, cost, _ = best[start]
            candidates.append((strip_count + 1, cost + cut_costs[start] + (stop - start) ** 2, start))
        best.append(min(candidates, key=lambda candidate: candidate[:2]))
    strips = []
    while column_count:
        strips.append(range(best[column_count][2], column_count))
        column_count = strips[-1].start
    return strips[::-1]
