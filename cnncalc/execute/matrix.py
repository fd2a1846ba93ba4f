"""A small convolution as the sparse matrix that maps its flattened input to its flattened output."""

from math import prod
from typing import NamedTuple

import numpy as np

from cnncalc.analysis.shape_inference import Row
from cnncalc.execute.derivation import ElementIndex, derive_elements
from cnncalc.execute.filters import NO_INPUT, explain_missing_steps
from cnncalc.execute.interpreter import NodeResult
from cnncalc.execute.store import Array
from cnncalc.ir.weights import WEIGHTS
from cnncalc.ops.conv import Conv, ConvTranspose, DepthwiseConv, SeparableConv

MAX_MATRIX_SIZE = 256  # rows, and columns


class ConvolutionMatrix(NamedTuple):
    """Rows are output elements and columns are input elements, both channels first in row-major order."""

    weights: Array  # the layer's weights, flattened in PyTorch's axis order
    # The weights that each nonzero entry sums: more than one only where padding repeats an input element.
    weight_indices: dict[tuple[int, int], list[int]]
    row_elements: list[ElementIndex]
    column_elements: list[ElementIndex]

    def to_dense(self) -> Array:
        matrix = np.zeros((len(self.row_elements), len(self.column_elements)))
        for entry, indices in self.weight_indices.items():
            matrix[entry] = self.weights[indices].sum()
        return matrix


def is_convolution(row: Row) -> bool:
    return isinstance(row.layer, Conv | DepthwiseConv | ConvTranspose | SeparableConv)


def explain_missing_matrix(row: Row, source: NodeResult) -> str | None:
    """Return why the convolution of `row` cannot be shown as a matrix, or None if it can."""
    if isinstance(row.layer, SeparableConv):
        return "A separable convolution is a product of two matrices: write it as depthwise_conv and a 1×1 conv."
    row_count, column_count = prod(row.output), prod(row.input)
    if max(row_count, column_count) > MAX_MATRIX_SIZE:
        limit = f"{MAX_MATRIX_SIZE}×{MAX_MATRIX_SIZE}"
        return f"Its matrix is {row_count:,}×{column_count:,}, and the limit is {limit}: use a smaller input."
    return explain_missing_steps(row, source)


def build_matrix(row: Row, source: NodeResult, result: NodeResult) -> ConvolutionMatrix:
    """Derive each output element with the weights replaced by their indices, and record which input each multiplies."""
    weights = dict(result.weights)[WEIGHTS]
    indexed = result._replace(weights=[(WEIGHTS, np.arange(weights.size).reshape(weights.shape))])
    row_elements, column_elements = list(np.ndindex(*row.output)), list(np.ndindex(*row.input))
    columns = {element: column for column, element in enumerate(column_elements)}
    weight_indices: dict[tuple[int, int], list[int]] = {}
    for matrix_row, derivation in enumerate(derive_elements(row, source, indexed, row_elements)):
        assert derivation.filter.kernels is not None
        for (entry, *tap), weight_index in np.ndenumerate(derivation.filter.kernels):
            position = [indices[index] for indices, index in zip(derivation.tap_indices, tap)]
            if NO_INPUT not in position:
                column = columns[derivation.filter.input_channels[entry], *position]
                weight_indices.setdefault((matrix_row, column), []).append(int(weight_index))
    return ConvolutionMatrix(weights.ravel(), weight_indices, row_elements, column_elements)
