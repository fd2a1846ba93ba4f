"""The shapes that stub tensors give to the user's code."""

import operator
from collections.abc import Callable
from itertools import repeat
from typing import Any


class TensorShape(tuple[Any, ...]):
    """A tuple, as in Keras 3, with the methods of TensorFlow's class of this name."""

    def as_list(self) -> list[Any]:
        return list(self)

    @property
    def rank(self) -> int:
        return len(self)

    ndims = rank

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        if isinstance(index, slice):
            return type(self)(item)
        return item

    def __add__(self, other: Any) -> TensorShape:
        return TensorShape((*self, *other))

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape((*other, *self))

    concatenate = __add__


def _create_elementwise_method(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def apply_elementwise(sizes: ShapeVector, other: Any) -> ShapeVector:
        operands = repeat(other) if isinstance(other, int | float) else other
        return ShapeVector(map(function, sizes, operands))

    return apply_elementwise


class ShapeVector(TensorShape):
    """The result of `tf.shape`. It is a tensor in TensorFlow, so its arithmetic is elementwise."""

    __add__ = __radd__ = _create_elementwise_method(operator.add)
    __mul__ = __rmul__ = _create_elementwise_method(operator.mul)
    __sub__ = _create_elementwise_method(operator.sub)
    __floordiv__ = _create_elementwise_method(operator.floordiv)
    __truediv__ = _create_elementwise_method(operator.truediv)
