"""Decides whether the script continues after a statement fails, and marks as unknown whatever that statement sets."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType, FunctionType
from typing import Any

from cnncalc.readers.python.errors import describe_exception, explain_error, require_library
from cnncalc.readers.python.instrumentation import Statement, list_bound_names, walk_scope
from cnncalc.readers.python.limits import Timeout
from cnncalc.readers.python.locations import create_span, find_exception_span
from cnncalc.readers.python.placeholders import (
    NeedsLibrary,
    Origin,
    Placeholder,
    PlaceholderError,
    TrainingStarted,
    derive_placeholder,
)
from cnncalc.readers.python.request import Mode
from cnncalc.readers.python.state import RunState, StopRun
from cnncalc.support.diagnostics import UsageError

MUTATING_METHODS = frozenset(
    """add append extend insert pop remove clear update setdefault sort reverse add_module register_module
    register_parameter register_buffer requires_grad_""".split()
)
_FREEZING_NAMES = frozenset({"requires_grad", "requires_grad_", "trainable"})
# Rebinding a model's variable to the result of one of these keeps its structure.
_WRAPPER_NAMES = frozenset({"DataParallel", "DistributedDataParallel", "DDP"})
_MISSING = object()


def _is_environment_error(error: BaseException) -> bool:
    """Return whether `error` comes from running without the data, the files or the libraries, and not from a bug."""
    if isinstance(error, PlaceholderError | NeedsLibrary | OSError | ImportError | MemoryError):
        return True
    return isinstance(error, Exception) and any(name in str(error) for name in ("Placeholder", "'Data'", "'Dataset'"))


def _get_callee_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _calls_constructor(node: ast.AST) -> bool:
    names = [_get_callee_name(child) for child in walk_scope(node) if isinstance(child, ast.Call)]
    return any(name[:1].isupper() and name not in _WRAPPER_NAMES for name in names)


def _is_compound(node: ast.stmt) -> bool:
    return hasattr(node, "body") or isinstance(node, ast.Match)


def _escapes_loop(node: ast.AST) -> bool:
    """Return whether `node` contains a `break` or `continue` of an enclosing loop."""
    if isinstance(node, ast.Break | ast.Continue):
        return True
    return not isinstance(node, ast.For | ast.While) and any(map(_escapes_loop, ast.iter_child_nodes(node)))


def _uses_self(node: ast.stmt) -> bool:
    """Return whether a constructor's statement uses `self` for more than loading weights."""
    members = [child for child in walk_scope(node) if isinstance(child, ast.Attribute)]
    return any(getattr(member.value, "id", "") == "self" and "load" not in member.attr for member in members)


def _is_skippable_in_model(state: RunState, node: ast.stmt, error: BaseException) -> bool:
    if state.is_model_error(error) or isinstance(error, NeedsLibrary) or not _is_environment_error(error):
        return False
    return not _uses_self(node) or (isinstance(node, ast.Assign) and not _calls_constructor(node))


def _is_skippable(state: RunState, statement: Statement, error: BaseException, frame: FrameType) -> bool:
    """Return whether the code can continue after `statement`. If not, an enclosing statement is considered next."""
    node = statement.node
    if isinstance(error, TrainingStarted):
        return not statement.is_in_loop and not state.is_inside_loop(frame) and not isinstance(node, ast.Return)
    if isinstance(error, Timeout):
        # Slow data preparation is skipped. A `while` loop is taken to be endless.
        error.is_final |= isinstance(node, ast.While) or state.model_depth > 0
        return not (error.is_final or statement.function_name or statement.is_in_loop)
    if isinstance(error, SystemExit):
        # A check for a GPU, an argument or a directory.
        return not state.records and not state.model_depth
    if not isinstance(error, Exception | PlaceholderError | NeedsLibrary) or isinstance(error, UsageError):
        return False
    if isinstance(error, Exception) and not isinstance(error, PermissionError) and state.is_inside_try(frame):
        return False
    if _escapes_loop(node):
        return False
    if state.model_depth:
        return _is_skippable_in_model(state, node, error)
    if not statement.function_name:
        return True
    if state.is_model_error(error) or any(isinstance(child, ast.Return | ast.Yield) for child in walk_scope(node)):
        return False
    return statement.function_name.startswith("main") or _is_environment_error(error)


class _SkippedStatement:
    """Applies the effects that skipping a statement has on the variables and models that it mentions."""

    def __init__(self, state: RunState, statement: Statement, error: BaseException, frame: FrameType) -> None:
        self.state, self.statement, self.error, self.frame = state, statement, error, frame
        self.node = statement.node
        if isinstance(error, PlaceholderError) and not state.is_model_error(error):
            self.placeholder = derive_placeholder(error.placeholder)
        else:
            span = find_exception_span(error) or create_span(statement.filename, self.node.lineno)
            self.placeholder = Placeholder(Origin(describe_exception(error), span, error=error))

    def _evaluate(self, node: ast.expr) -> Any:
        """Return the value of a name with attributes. For a subscript, return the container's."""
        if isinstance(node, ast.Name):
            return self.frame.f_locals.get(node.id, self.frame.f_globals.get(node.id, _MISSING))
        if isinstance(node, ast.Subscript):
            return self._evaluate(node.value)
        if isinstance(node, ast.Attribute) and (owner := self._evaluate(node.value)) is not _MISSING:
            with suppress(Exception):
                return getattr(owner, node.attr)
        return _MISSING

    def _bind_name(self, name: str) -> None:
        code = self.frame.f_code
        is_local = not self.statement.function_name or name in code.co_varnames + code.co_cellvars + code.co_freevars
        namespace = self.frame.f_locals if is_local else self.frame.f_globals
        namespace[name] = derive_placeholder(self.placeholder)

    def _invalidate(self, node: ast.expr) -> None:
        """Replace with a placeholder the variable or attribute that `node` names."""
        if isinstance(node, ast.Subscript):
            self._invalidate(node.value)
        elif isinstance(node, ast.Name):
            self._bind_name(node.id)
        elif isinstance(node, ast.Attribute) and (owner := self._evaluate(node.value)) is not _MISSING:
            with suppress(Exception):
                setattr(owner, node.attr, derive_placeholder(self.placeholder))

    def _was_created_here(self, layer: object) -> bool:
        record = self.state.records.get(id(layer))
        lines = range(self.node.lineno, (self.node.end_lineno or 0) + 1)
        return record is not None and any(
            file == self.statement.filename and line in lines for file, line in record.lines
        )

    def _interrupt(self, layer: object) -> None:
        """Record that `layer` is not as the script would have left it, unless the script has already used it."""
        record = self.state.records.get(id(layer))
        if isinstance(self.error, TrainingStarted) or (record and record.is_used and _is_compound(self.node)):
            return
        self.state.interrupted_layers.append((layer, self.error))

    def _mark_mutated(self, node: ast.expr) -> None:
        value = self._evaluate(node)
        if self.state.is_layer(value):
            if not self._was_created_here(value) or not self.state.records[id(value)].is_used:
                self._interrupt(value)
        elif isinstance(value, list | dict | set) or hasattr(type(value), "__array_interface__"):
            self._invalidate(node)

    def _mark_attribute(self, node: ast.Attribute) -> None:
        owner = self._evaluate(node.value)
        is_structural = self.state.is_layer(self._evaluate(node)) or _calls_constructor(self.node)
        if self.state.is_layer(owner) and is_structural:
            self._interrupt(owner)
        elif node.attr not in _FREEZING_NAMES:
            self._invalidate(node)

    def _mark_item(self, node: ast.Subscript) -> None:
        container = self._evaluate(node.value)
        if isinstance(container, dict) and isinstance(node.value, ast.Name) and isinstance(node.slice, ast.Constant):
            container[node.slice.value] = derive_placeholder(self.placeholder)
        else:
            self._mark_mutated(node.value)

    def _mark_call(self, call: ast.Call) -> None:
        if isinstance(call.func, ast.Attribute) and call.func.attr in MUTATING_METHODS:
            self._mark_mutated(call.func.value)
        function = self._evaluate(call.func)
        mentioned_names = set(function.__code__.co_names) if isinstance(function, FunctionType) else set()
        for argument in call.args:
            value = self._evaluate(argument)
            if isinstance(value, list | dict) and not value:
                self._invalidate(argument)  # the function would have filled it
            elif self.state.is_layer(value) and mentioned_names & (_FREEZING_NAMES | {"add", "add_module"}):
                self._interrupt(value)

    def _iterate_assigned_values(self, name: str) -> Iterator[ast.expr]:
        for node in walk_scope(self.node):
            if isinstance(node, ast.Assign) and name in list_bound_names(node):
                yield node.value

    def _mark_bound(self, name: str) -> None:
        """Invalidate the variable `name`, unless it holds a model that the statement has built or only passes on."""
        value = self._evaluate(ast.Name(name))
        if not self.state.is_layer(value):
            self._bind_name(name)
        elif self._was_created_here(value) and not self.state.is_model_error(self.error):
            return
        elif any(map(_calls_constructor, self._iterate_assigned_values(name))) or self.state.is_model_error(self.error):
            if _is_compound(self.node):
                self._interrupt(value)
            else:
                self._bind_name(name)

    def _interrupt_abandoned_models(self) -> None:
        """Mark each Sequential that a function was still building when the error ended it."""
        traceback, abandoned_frames = self.error.__traceback__, []
        while traceback := traceback and traceback.tb_next:
            abandoned_frames.append(traceback.tb_frame)
        for record in self.state.records.values():
            is_incremental = type(record.model).__name__ == "Sequential" and not record.is_used
            if is_incremental and record.frames and record.frames[0] in abandoned_frames:
                self._interrupt(record.model)

    def constructs_model(self) -> bool:
        """Return whether the statement is a simple one that failed before it could construct a model."""
        if _is_compound(self.node) or isinstance(self.error, TrainingStarted):
            return False
        calls = [node for node in walk_scope(self.node) if isinstance(node, ast.Call)]
        callees = [callee for call in calls if isinstance(callee := self._evaluate(call.func), type)]
        model_classes = [
            cls for cls in callees if (owner := self.state.find_framework(cls)) and owner.is_model_class(cls)
        ]
        models = [record.model for record in self.state.records.values() if type(record.model) in model_classes]
        return bool(model_classes) and not any(map(self._was_created_here, models))

    def assigns_model_attribute(self) -> bool:
        """Return whether the statement assigns to an attribute of a model, from outside that model's methods."""
        if not isinstance(self.node, ast.Assign):
            return False
        owners = [target.value for target in self.node.targets if isinstance(target, ast.Attribute)]
        return any(
            getattr(owner, "id", "") != "self" and self.state.is_layer(self._evaluate(owner)) for owner in owners
        )

    def apply(self) -> None:
        nodes = list(walk_scope(self.node))
        freezes = any(getattr(node, "attr", "") in _FREEZING_NAMES and _is_written(node) for node in nodes)
        for node in nodes:
            if isinstance(node, ast.Call):
                self._mark_call(node)
            elif isinstance(node, ast.AugAssign):
                self._mark_mutated(node.target)
            elif isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
                self._mark_attribute(node)
            elif isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
                self._mark_item(node)
            elif freezes and isinstance(node, ast.Name) and self.state.is_layer(value := self._evaluate(node)):
                self._interrupt(value)
        bound_names = list_bound_names(self.node)
        for name in bound_names:
            self._mark_bound(name)
        self._interrupt_abandoned_models()
        if self.state.is_model_error(self.error):
            self.state.record_failure(self.error, self.placeholder if bound_names else None)


def _is_written(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and (isinstance(node.ctx, ast.Store) or node.attr.endswith("_"))


def recover_statement(state: RunState, statement: Statement, error: BaseException, frame: FrameType) -> bool:
    """Skip `statement`, which raised `error` in `frame`, and return True; or return False for `error` to propagate."""
    request = state.request
    if isinstance(error, TrainingStarted) and request.mode is Mode.TRUSTED and state.has_named_model():
        raise StopRun
    if not state.model_depth and _SkippedStatement(state, statement, error, frame).constructs_model():
        state.model_errors.append(error)
    if isinstance(error, NeedsLibrary) and state.is_model_error(error):
        require_library(request, error)
    if not _is_skippable(state, statement, error, frame):
        # The error aborts a function that was modifying a model, so that model must not be reported as complete.
        if isinstance(error, Exception) and _SkippedStatement(state, statement, error, frame).assigns_model_attribute():
            state.model_errors.append(error)
        return False
    state.skipped_errors.append(error)
    _SkippedStatement(state, statement, error, frame).apply()
    if isinstance(error, MemoryError | Timeout):
        state.add_warning(explain_error(state, error), "a statement was skipped")
    return True
