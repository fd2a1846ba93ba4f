"""Records the autograd state in which each call of a training trace runs."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from cnncalc.ir.training import CallState
from cnncalc.readers.torch.bindings import Bindings

_CHECKPOINT_FILE = os.path.join("utils", "checkpoint.py")


class TrainingRecorder:
    """Fills `Node.call_state`: gradient mode, checkpoint regions, autocast regions, and the lifetimes of outputs."""

    def __init__(self, bindings: Bindings) -> None:
        self._bindings = bindings
        self._torch = bindings.backend.torch
        self.uses_running_statistics = False  # the tracer sets it for a batch norm in evaluation mode
        self._call_count = 0
        self._is_grad_disabled = False
        self._checkpoint_count = 0
        self._checkpoint_frame: FrameType | None = None
        self._autocast_flags: list[bool] = []
        self._live_indices: list[int] = []  # of `bindings.keepalive`
        self._watched_count = 0
        self._release_indices: dict[int, int] = {}  # by node

    def set_grad_enabled(self, is_enabled: bool) -> None:
        """Track the model's own changes of the gradient mode.

        `autograd.Function.apply` also disables gradients, but its output has one. A block inside it therefore finds
        them disabled, and restores that state on exit, which must not count as the model's choice.
        """
        if is_enabled or self._torch.is_grad_enabled():
            self._is_grad_disabled = not is_enabled

    def track_autocast(self, exit_stack: ExitStack) -> None:
        """Patch `torch.autocast` until `exit_stack` closes, so that it only records its `enabled` argument."""
        flags = self._autocast_flags

        def initialize(
            self: Any, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None
        ) -> None:
            original_methods["__init__"](self, device_type, dtype, False, cache_enabled)
            self.is_requested = enabled

        def enter(self: Any) -> None:
            # An instance that predates the trace, such as a decorator, has only the flag that PyTorch derived.
            flags.append(getattr(self, "is_requested", self._enabled))

        def exit(self: Any, *exception: object) -> None:
            flags.pop()

        autocast_class = self._torch.autocast
        replacements = {"__init__": initialize, "__enter__": enter, "__exit__": exit}
        original_methods = {name: getattr(autocast_class, name) for name in replacements}
        for name, method in replacements.items():
            exit_stack.callback(setattr, autocast_class, name, original_methods[name])
            setattr(autocast_class, name, method)

    @contextmanager
    def record_call(self) -> Iterator[None]:
        """Give the nodes that are added inside the block the current state."""
        self._record_releases()
        self._call_count += 1
        self.uses_running_statistics = False
        nodes = self._bindings.builder.nodes
        first_index = len(nodes)
        yield
        if len(nodes) == first_index:
            return
        state = CallState(
            call_index=self._call_count,
            no_grad=self._is_grad_disabled or self._torch.is_inference_mode_enabled(),
            no_autocast=self._autocast_flags[-1:] == [False],
            checkpoint_index=self._find_checkpoint_index(),
            is_reentrant=bool(self._checkpoint_frame and self._checkpoint_frame.f_locals["use_reentrant"] is not False),
            uses_running_statistics=self.uses_running_statistics,
        )
        nodes[first_index:] = [node._replace(call_state=state) for node in nodes[first_index:]]

    def _find_checkpoint_index(self) -> int:
        """Return the number of the outermost running `checkpoint` call, or 0 if there is none."""
        checkpoint_frame = None
        frame: FrameType | None = sys._getframe()
        while frame and frame is not self._bindings.scopes.outermost_frame:
            if frame.f_code.co_name == "checkpoint" and frame.f_code.co_filename.endswith(_CHECKPOINT_FILE):
                checkpoint_frame = frame
            frame = frame.f_back
        if checkpoint_frame is not None and checkpoint_frame is not self._checkpoint_frame:
            self._checkpoint_count += 1
        self._checkpoint_frame = checkpoint_frame
        return self._checkpoint_count if checkpoint_frame else 0

    def _record_releases(self) -> None:
        """Record the current call as the last user of each stand-in to which only the tracer still refers."""
        keepalive, stand_ins = self._bindings.keepalive, self._bindings.stand_ins
        self._live_indices += range(self._watched_count, len(keepalive))
        self._watched_count = len(keepalive)
        unreferenced_count = _count_references([object()], 0)
        live_indices = []
        for index in self._live_indices:
            if _count_references(keepalive, index) > unreferenced_count:
                live_indices.append(index)
            elif result := stand_ins.get(id(keepalive[index])):
                self._release_indices[result.index] = self._call_count
        self._live_indices = live_indices

    def finish(self) -> None:
        """Write the lifetimes to the nodes. An output that is still referenced keeps a `release_index` of 0."""
        self._checkpoint_frame = None
        self._record_releases()
        nodes, bindings = self._bindings.builder.nodes, self._bindings
        for index in self._live_indices:
            if result := bindings.stand_ins.get(id(bindings.keepalive[index])):
                self._release_indices.pop(result.index, None)
        for index, release_index in self._release_indices.items():
            nodes[index] = nodes[index]._replace(
                call_state=nodes[index].call_state._replace(release_index=release_index)
            )


def _count_references(values: list[Any], index: int) -> int:
    return sys.getrefcount(values[index])
