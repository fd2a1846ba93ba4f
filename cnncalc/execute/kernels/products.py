"""Kernels of matrix products and einsums."""

from math import prod

import numpy as np

from cnncalc.execute.kernels.arrays import Kernel
from cnncalc.execute.store import Array, WeightStore
from cnncalc.ops import contraction
from cnncalc.support.registry import Registry

KERNELS: Registry[Kernel] = Registry()


def multiply_matrices(store: WeightStore, left: Array, right: Array) -> Array:
    """Return `left @ right`, and add its MACs to `store`."""
    if any(0 in x.strides or min(x.strides[-2:]) > x.itemsize for x in (left, right)):
        left, right = np.ascontiguousarray(left), np.ascontiguousarray(right)  # otherwise numpy does not use BLAS
    product: Array = left @ right
    store.macs += product.size * left.shape[-1]
    return product


@KERNELS.register("matmul")
def run_matmul(layer: contraction.Matmul, store: WeightStore, left: Array, right: Array) -> Array:
    return multiply_matrices(store, left, right)


class _LabeledArray:
    """An einsum operand, with one distinct letter for each axis."""

    def __init__(self, array: Array, letters: list[str]) -> None:
        self.array = array
        self.letters = letters
        self.sizes = dict(zip(letters, array.shape))

    @classmethod
    def from_term(cls, x: Array, term: str) -> _LabeledArray:
        """Take the diagonal of each repeated letter, and drop the axes of size 1."""
        letters = list(dict.fromkeys(term))
        x = np.einsum(x, [letters.index(letter) for letter in term], list(range(len(letters))))
        return cls(x.squeeze(), [letter for letter, size in zip(letters, x.shape) if size != 1])

    def sum_except(self, needed: set[str]) -> _LabeledArray:
        axes = tuple(axis for axis, letter in enumerate(self.letters) if letter not in needed)
        return _LabeledArray(np.asarray(self.array.sum(axes)), [letter for letter in self.letters if letter in needed])

    def merge_axes(self, *groups: list[str]) -> Array:
        """Return the array with one axis for each group of letters."""
        transposed = self.array.transpose([self.letters.index(letter) for group in groups for letter in group])
        return transposed.reshape([prod(self.sizes[letter] for letter in group) for group in groups])


def _contract_pair(store: WeightStore, left: _LabeledArray, right: _LabeledArray, needed: set[str]) -> _LabeledArray:
    """Contract the letters that are not `needed`, as one batched matrix product."""
    left = left.sum_except(needed | set(right.letters))
    right = right.sum_except(needed | set(left.letters))
    shared = [letter for letter in left.letters if letter in right.letters]
    batch = [letter for letter in shared if letter in needed]
    contracted = [letter for letter in shared if letter not in needed]
    rows = [letter for letter in left.letters if letter not in shared]
    columns = [letter for letter in right.letters if letter not in shared]
    left_matrices = left.merge_axes(batch, rows, contracted)
    right_matrices = right.merge_axes(batch, contracted, columns)
    if contracted:
        product = multiply_matrices(store, left_matrices, right_matrices)
    else:
        product = left_matrices * right_matrices
    letters, sizes = batch + rows + columns, left.sizes | right.sizes
    return _LabeledArray(product.reshape([sizes[letter] for letter in letters]), letters)


@KERNELS.register("einsum")
def run_einsum(layer: contraction.Einsum, store: WeightStore, *arrays: Array) -> Array:
    """Contract the operands pairwise, from left to right."""
    terms, output_term = contraction.parse_subscripts(layer.equation, [x.ndim for x in arrays])
    result, *pending = map(_LabeledArray.from_term, arrays, terms)
    while pending:
        operand = pending.pop(0)
        needed = set(output_term).union(*(later.letters for later in pending))
        result = _contract_pair(store, result, operand, needed)
    result = result.sum_except(set(output_term))
    return result.merge_axes(*([*set(result.letters).intersection(letter)] for letter in output_term))
