"""A model's tensors and operators as a .tflite file lays them out, which determines its memory under TFLite Micro."""

from collections.abc import Mapping, Sequence
from math import prod
from types import MappingProxyType
from typing import Any, NamedTuple

from cnncalc.ir.shape import Shape
from cnncalc.ir.tensor import count_bytes


class LiteTensor(NamedTuple):
    name: str
    shape: Shape
    dtype: str
    is_constant: bool = False
    is_variable: bool = False  # a state that persists between invocations
    scale_count: int = 0  # 0 if it is not quantized

    @property
    def element_count(self) -> int:
        return prod(self.shape)

    @property
    def byte_count(self) -> int:
        return count_bytes(self.element_count, self.dtype)


class LiteOperator(NamedTuple):
    code: str  # a builtin operator's name in the schema, such as CONV_2D, or a custom operator's
    name: str
    inputs: Sequence[int]  # -1 for an omitted input
    outputs: Sequence[int]
    options: Mapping[str, Any] = MappingProxyType({})

    @property
    def called_subgraphs(self) -> list[int]:
        return [index for name, index in self.options.items() if name.endswith("_subgraph_index")]


class LiteGraph(NamedTuple):
    tensors: Sequence[LiteTensor]
    operators: Sequence[LiteOperator]
    inputs: Sequence[int]
    outputs: Sequence[int]


class LiteModel(NamedTuple):
    graphs: Sequence[LiteGraph]
    file_size: int = 0  # 0 for a model that we predicted
    offline_offsets: Sequence[int] = ()  # each tensor's arena offset if the file plans it, and otherwise -1
