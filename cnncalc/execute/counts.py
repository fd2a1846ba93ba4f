"""The figures on which shape inference and the executor must agree."""

from typing import NamedTuple

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.shape import Shape


class LayerCounts(NamedTuple):
    output: Shape
    weights: int
    biases: int
    buffers: int
    macs: int

    @property
    def params(self) -> int:
        return self.weights + self.biases

    @classmethod
    def from_row(cls, row: Row) -> LayerCounts:
        return cls(row.output, row.weights, row.biases, row.buffers, row.macs)
