"""Propagates in-place writes between tensors that share a storage, so that the graph stays functional.

A view is recorded as the path of nodes from its storage's root. A write is applied to the root, and the path of
another view is replayed, only when the model reads that other view again.
"""

from typing import NamedTuple

from cnncalc.ir.layer import Layer
from cnncalc.ops.indexing import Assign, Slice
from cnncalc.ops.movement import Permute
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Builder, Operand, Result
from cnncalc.readers.torch.stride_tracking import NodePath, find_view_path

_UNKNOWN_SHARING = "an in-place write across a reshape that may be a view or a copy"


class Storage:
    """The value of a root tensor, the writes that it does not include yet, and the ids of its views."""

    def __init__(self, root: Result) -> None:
        self.root = root
        self.pending_writes: list[tuple[NodePath, Result]] = []
        self.member_keys: list[int] = []
        self.written_copies: set[tuple[int, ...]] = set()  # the `possible_copies` of each view that was written to


class View(NamedTuple):
    storage: Storage
    path: NodePath
    # The ids of the tensors on the path that may be copies. A write is certain to reach only views with the same ids.
    possible_copies: tuple[int, ...]


class ViewCall(NamedTuple):
    """A call that returned the tensor `key`, which may be a view of the tensor `base_key`."""

    key: int
    result: Result
    base_key: int
    base: Result
    may_be_copy: bool


class AliasTracker:
    """Tracks views by the ids of their tensors.

    Attributes:
        stale_keys: The tensors whose storage was written through another tensor since they were last read.
    """

    def __init__(self, builder: Builder) -> None:
        self.stale_keys: set[int] = set()
        self._builder = builder
        self._views: dict[int, View] = {}
        # Most views are never written to, so a call is analyzed only at a write to one of `_aliased_keys`.
        self._unresolved_calls: list[ViewCall] = []
        self._aliased_keys: set[int] = set()

    def record_view(self, key: int, result: Result, base_key: int, base: Result, may_be_copy: bool = False) -> None:
        self._unresolved_calls.append(ViewCall(key, result, base_key, base, may_be_copy))
        self._aliased_keys.update((key, base_key))

    def _resolve_view(self, call: ViewCall) -> None:
        """Add the call's result to the storage of its base, unless the layers between them copy their input."""
        key, result, base_key, base, may_be_copy = call
        path = find_view_path(self._builder, base, result)
        if path is None or self._builder.first_error:
            return
        base_view = self._views.get(base_key) or self._add_member(base_key, View(Storage(base), (), ()))
        possible_copies = base_view.possible_copies
        if may_be_copy:
            possible_copies += (key,)
        self._add_member(key, View(base_view.storage, (*base_view.path, *path), possible_copies))

    def _add_member(self, key: int, view: View) -> View:
        self._views[key] = view
        view.storage.member_keys.append(key)
        return view

    def record_write(self, key: int, value: Result) -> None:
        """Record that the tensor `key` was overwritten with `value`."""
        if key not in self._aliased_keys:
            return
        for call in self._unresolved_calls:
            self._resolve_view(call)
        self._unresolved_calls.clear()
        if view := self._views.get(key):
            view.storage.pending_writes.append((view.path, value))
            self.stale_keys.update(view.storage.member_keys)
            self.stale_keys.discard(key)
            view.storage.written_copies.add(view.possible_copies)

    def refresh(self, key: int) -> Result:
        """Add the nodes that compute the current value of a stale tensor, and return that value."""
        self.stale_keys.discard(key)
        storage, path, possible_copies = self._views[key]
        first_index = len(self._builder.nodes)
        for write_path, value in storage.pending_writes:
            storage.root = self._builder.as_result(self._scatter(storage.root, write_path, value))
        storage.pending_writes.clear()
        result = storage.root
        for index in path:
            result = self._replay(index, result)
        if storage.written_copies != {possible_copies}:
            result = self._builder.add("rescale", result, scale=1)  # a layer for `run` to refuse
            self._builder.refuse_values(_UNKNOWN_SHARING)
        self._builder.mark_removable_from(first_index)  # these nodes remain only if the model reads them
        return result

    def _replay(self, index: int, *operands: Operand, layer: Layer | None = None) -> Result:
        """Apply the layer of the node `index`, or else `layer`, to `operands`, with the same size formulas."""
        builder, node = self._builder, self._builder.nodes[index]
        layer = layer or node.layer
        assert layer is not None
        result = builder.add_layer(layer, *operands)
        if node.formulas:
            builder.nodes[result.index] = builder.nodes[result.index]._replace(formulas=node.formulas)
        return result

    def _scatter(self, base: Result, path: NodePath, value: Operand) -> Operand:
        """Return `base` with `value` written to the elements that the view `path` selects."""
        if not path:
            return value
        builder, layer = self._builder, self._builder.nodes[path[0]].layer
        if len(path) > 1:
            value = self._scatter(self._replay(path[0], base), path[1:], value)
        if isinstance(layer, Slice):
            return self._replay(path[0], base, value, layer=Assign(**layer.get_non_default_fields()))
        if isinstance(layer, Permute):
            order = layer.get_axis_order(base.tensor)
            return array_ops.permute(builder, value, [order.index(axis) for axis in range(len(order))])
        if value.shape == base.shape:
            return value
        return array_ops.reshape(builder, value, builder.get_sizes(base))
