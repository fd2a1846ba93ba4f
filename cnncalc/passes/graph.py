"""The graph that the passes edit in place. Nodes keep their indices until dead code is eliminated."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from math import prod
from typing import Any

from cnncalc.ir.formulas import Formula, Guard, collect_formulas
from cnncalc.ir.layer import Layer
from cnncalc.ir.network import Node
from cnncalc.ir.weights import Weight
from cnncalc.ops.factory import make_layer
from cnncalc.ops.movement import Permute, Reshape
from cnncalc.readers.common.builder import ImportedGraph


class Graph:
    def __init__(self, imported: ImportedGraph) -> None:
        builder = self.builder = imported.builder
        self.nodes, self.tensors, self.removable_indices = builder.nodes, builder.tensors, builder.removable_indices
        self.outputs = list(imported.outputs)
        self.guards: list[Guard] = []
        self.replacements: dict[int, int] = {}  # for each bypassed node, the node that its consumers read instead
        self.use_counts = Counter([source for node in self.nodes for source in node.value_sources] + self.outputs)
        for formula, expected in builder.guards.items():
            self.guards.append(Guard(collect_formulas({"value": formula}), expected))
        for source_op_id, settings in builder.unsupported_settings.items():
            for index in self._find_operation_nodes(source_op_id):
                self._add_unsupported_settings(index, settings)

    def add_guard(self, formula: Formula, expected: int) -> None:
        """Add the comparison `formula == expected`, which is a condition where the sizes are symbolic."""
        self.guards.append(Guard(collect_formulas({"value": Formula("eq", formula, expected)}), True))

    def _find_operation_nodes(self, source_op_id: int) -> list[int]:
        """Return the nodes of a source operation. One that added no node is represented by the next node."""
        start = bisect_left(self.builder.source_op_ids, source_op_id)
        stop = bisect_right(self.builder.source_op_ids, source_op_id)
        if indices := [index for index in range(start, stop) if self.nodes[index].inputs]:
            return indices
        for index in range(stop, len(self.nodes)):
            if self.nodes[index].inputs and index not in self.removable_indices:
                return [index]
        return self.outputs

    def _add_unsupported_settings(self, index: int, settings: Iterable[str]) -> None:
        node = self.nodes[index]
        merged_settings = tuple(dict.fromkeys((*node.unsupported_settings, *settings)))
        if merged_settings != node.unsupported_settings:
            self.nodes[index] = node._replace(unsupported_settings=merged_settings)

    def get_layer(self, index: int) -> Layer:
        layer = self.nodes[index].layer
        assert layer is not None
        return layer

    def get_input(self, index: int) -> int:
        """Return the index of the node's first input."""
        return self.nodes[index].inputs[0]

    def get_operand_orders(self, index: int) -> list[tuple[int, int]]:
        """Return the two inputs of a commutative node in both orders."""
        inputs = self.nodes[index].inputs
        if len(inputs) != 2:
            return []
        return [(inputs[0], inputs[1]), (inputs[1], inputs[0])]

    def match[L: Layer](self, index: int, *layer_classes: type[L]) -> L | None:
        """Return the node's layer if it has exactly one of `layer_classes` and can be part of a pattern.

        A node with size formulas or a quantized output cannot, since a fused layer would lose them.
        """
        node = self.nodes[index]
        if type(node.layer) not in layer_classes or node.formulas or node.quantization:
            return None
        return node.layer  # type: ignore[return-value]

    def resolve(self, index: int) -> int:
        """Return the node that stands for the one at `index`, which may have been bypassed."""
        return self.replacements.get(index, index)

    def redirect_inputs(self, index: int) -> Node:
        """Make the node read the replacements of bypassed nodes, and return it."""
        node = self.nodes[index]
        if not self.replacements.keys().isdisjoint(node.dependencies):
            node = self.nodes[index] = node.renumber_nodes(self.resolve)
        return node

    def replace_all_uses(self, index: int, replacement: int, *absorbed: int) -> None:
        """Make later nodes read `replacement` instead of `index`. `absorbed` are the nodes between the two."""
        for removed in (index, *absorbed):
            self._add_unsupported_settings(replacement, self.nodes[removed].unsupported_settings)
        self.replacements[index] = replacement
        self.use_counts[replacement] += self.use_counts[index] - 1
        self.removable_indices.add(index)

    def replace_layer(
        self, index: int, layer: Layer, inputs: tuple[int, ...], *absorbed: int, weights: tuple[Weight | None, ...] = ()
    ) -> None:
        """Give the node another layer and inputs. The `absorbed` nodes are removed, unless another node reads them."""
        self.use_counts.subtract(self.nodes[index].inputs)
        self.use_counts.update(inputs)
        for absorbed_index in sorted(absorbed, reverse=True):
            self._add_unsupported_settings(index, self.nodes[absorbed_index].unsupported_settings)
            self._guard_element_count(absorbed_index)
            if not self.use_counts[absorbed_index]:
                self.use_counts.subtract(self.nodes[absorbed_index].inputs)
        self.nodes[index] = self.nodes[index]._replace(layer=layer, inputs=inputs, weights=weights, formulas=None)
        self.removable_indices.update(absorbed)

    def fuse(
        self,
        index: int,
        layer_class: type[Layer],
        source: int,
        *absorbed: int,
        weights: tuple[Weight | None, ...] = (),
        **fields: Any,
    ) -> None:
        """Replace the node, and the `absorbed` nodes before it, by one layer that reads `source`."""
        self.replace_layer(index, make_layer(layer_class.layer_type, fields), (source,), *absorbed, weights=weights)

    def _guard_element_count(self, index: int) -> None:
        """Keep the size constraint of a constant reshape that a pass removes, as a guard on the element count.

        Where the guard fails, the model is read again at that size, and the reshape reports its error.
        """
        layer = self.get_layer(index)
        if not self.builder.dynamic_shapes or not isinstance(layer, Reshape) or self.nodes[index].formulas:
            return
        # The guard must not keep a removable node alive.
        source = self.get_input(index)
        while isinstance(self.get_layer(source), Reshape | Permute):
            source = self.get_input(source)
        if not self.tensors[source].shape:
            return
        element_count = Formula("size", source, 0)
        for axis in range(1, self.tensors[source].rank):
            element_count = Formula("mul", element_count, Formula("size", source, axis))
        if -1 in layer.shape:
            self.add_guard(Formula("mod", element_count, -prod(layer.shape)), 0)
        else:
            self.add_guard(element_count, self.tensors[source].size)

    def guard_restored_shape(self, index: int, source: int) -> None:
        """Guard each constant size of a reshape that a pass removes because it restores the shape of `source`."""
        if self.builder.dynamic_shapes:
            for axis, size in self.get_constant_sizes(index).items():
                self.add_guard(Formula("size", source, axis), size)

    def get_constant_sizes(self, index: int) -> dict[int, int]:
        """Return, by output axis, the sizes that a reshape states as numbers. Any other layer states none."""
        layer, formulas = self.get_layer(index), self.nodes[index].formulas
        if not isinstance(layer, Reshape):
            return {}
        sizes = formulas.values["shape"] if formulas else layer.shape
        first_axis = self.tensors[index].rank - len(sizes)
        return {axis: size for axis, size in enumerate(sizes, first_axis) if isinstance(size, int) and size != -1}

    def is_used_outside(self, indices: set[int], consumer: int) -> bool:
        """Return whether a node other than `consumer` and those in `indices` needs the values or sizes of one."""
        inner_uses = Counter([source for index in (*indices, consumer) for source in self.nodes[index].inputs])
        size_consumers = {other for index in indices for other in self._size_consumers.get(index, ())} - indices
        if any(self.nodes[other].formulas and self.use_counts[other] for other in size_consumers):
            return True
        return any(self.use_counts[index] > inner_uses[index] for index in indices)

    @cached_property
    def _size_consumers(self) -> dict[int, list[int]]:
        """For each node, the nodes whose formulas read its sizes."""
        consumers: dict[int, list[int]] = {}
        for index, node in enumerate(self.nodes):
            if not node.formulas:
                continue
            for source in node.formulas.nodes:
                consumers.setdefault(self.resolve(source), []).append(index)
        return consumers

    def remove_guards(self, indices: set[int]) -> None:
        """Remove the guards on the sizes of `indices`, which would keep those nodes alive."""
        self.guards = [guard for guard in self.guards if indices.isdisjoint(map(self.resolve, guard.formulas.nodes))]

    def infer_shapes(self) -> None:
        """Infer every node's output again."""
        for index, node in enumerate(self.nodes):
            operands = tuple([self.tensors[source] for source in node.operands])
            output = self.builder.infer_output(self.get_layer(index), operands)
            if node.dtype:
                output = output._replace(dtype=node.dtype)
            self.tensors[index] = output


# A rule rewrites the node at an index if it matches, and returns whether it did.
type Rule = Callable[[Graph, int], bool]
