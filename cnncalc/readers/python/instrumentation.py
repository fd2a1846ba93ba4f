"""Rewrites the user's syntax tree, so that the runner sees each call and can skip a statement that fails.

    f(x)              ->  hooks.call(f, x)
    class C(Base)     ->  class C(hooks.resolve_base(Base))
    statement         ->  try: statement
                          except BaseException: if not hooks.recover(index): raise
    name = value      ->  name = value; name = hooks.assign("name", name)      for a name that --set gives
    except ...:       ->  preceded by `except hooks.signals: raise`

Line numbers are unchanged. docs/source.md describes what is skipped.
"""

import ast
from collections.abc import Collection, Iterator
from copy import copy
from typing import Any, NamedTuple

HOOKS_NAME = "__cnncalc__"
# They inspect their caller's frame.
_FRAME_FUNCTIONS = frozenset({"super", "locals", "globals", "vars", "dir", "eval", "exec"})
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (*_FUNCTIONS, ast.ClassDef, ast.Lambda)
_UNGUARDED = (ast.Pass, ast.Break, ast.Continue, ast.Global, ast.Nonlocal, ast.Raise)


class Statement(NamedTuple):
    node: ast.stmt  # as it was written
    filename: str
    function_name: str  # "" at the top level
    is_in_loop: bool


class CodeIndex:
    """What the runner knows about all instrumented code."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        # By filename: the lines in the body of a loop, and of a `try` with handlers.
        self.loop_lines: dict[str, set[int]] = {}
        self.try_lines: dict[str, set[int]] = {}


def walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield `node` and its descendants, without entering functions, classes or the targets of comprehensions."""
    yield node
    if isinstance(node, ast.comprehension):
        for child in (node.iter, *node.ifs):
            yield from walk_scope(child)
    elif not isinstance(node, _SCOPES):
        for descendant in ast.iter_child_nodes(node):
            yield from walk_scope(descendant)


def list_bound_names(statement: ast.AST) -> list[str]:
    """Return the names that `statement` can bind in its own scope."""
    names = []
    for node in walk_scope(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.append(node.id)
        elif isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            names.append(node.name)
        elif isinstance(node, ast.alias) and node.name != "*":
            names.append(node.asname or node.name.partition(".")[0])
    return names


def _get_position(node: ast.stmt | ast.expr) -> dict[str, Any]:
    return {
        "lineno": node.lineno,
        "col_offset": node.col_offset,
        "end_lineno": node.lineno,
        "end_col_offset": node.col_offset,
    }


def _is_guarded_block(parent: ast.AST, value: object) -> bool:
    """Return whether `value` is a list of statements. An `elif` is left out, since Python limits nested blocks."""
    if not isinstance(value, list) or not value or not isinstance(value[0], ast.stmt):
        return False
    is_elif = isinstance(parent, ast.If) and value is parent.orelse and len(value) == 1 and isinstance(value[0], ast.If)
    return not is_elif


class _Rewriter:
    """Builds a new tree and leaves the original intact, since the runner analyzes a statement that it skips."""

    def __init__(self, filename: str, index: CodeIndex, variable_names: Collection[str], annotates: bool) -> None:
        self.filename, self.index = filename, index
        self.variable_names, self.annotates = variable_names, annotates
        self.function_name, self.is_in_loop = "", False
        self.loop_lines = index.loop_lines[filename] = set()
        self.try_lines = index.try_lines[filename] = set()

    def _refer_to_hook(self, name: str, position: dict[str, Any]) -> ast.expr:
        return ast.Attribute(ast.Name(HOOKS_NAME, **position), name, **position)

    def _call_hook(self, name: str, anchor: ast.stmt | ast.expr, *arguments: ast.expr | int | str) -> ast.Call:
        position = _get_position(anchor)
        nodes = [item if isinstance(item, ast.expr) else ast.Constant(item, **position) for item in arguments]
        return ast.Call(self._refer_to_hook(name, position), nodes, **position)

    def rewrite[T: ast.AST](self, original: T) -> T:
        """Return a copy of `original` with its descendants rewritten."""
        if isinstance(original, ast.Name | ast.Constant | ast.pattern) or not original._fields:
            return original
        node = copy(original)
        outer_context = self.function_name, self.is_in_loop
        if isinstance(node, _FUNCTIONS):
            self.function_name, self.is_in_loop = node.name, False
        self.is_in_loop |= isinstance(node, _LOOPS)
        for field_name, value in ast.iter_fields(original):
            if isinstance(value, ast.AST):
                setattr(node, field_name, self.rewrite(value))
            elif _is_guarded_block(original, value):
                setattr(node, field_name, [new for statement in value for new in self._rewrite_statement(statement)])
            elif isinstance(value, list):
                setattr(node, field_name, [self.rewrite(item) if isinstance(item, ast.AST) else item for item in value])
        self.function_name, self.is_in_loop = outer_context
        self._insert_hooks(node, original)
        return node

    def _insert_hooks(self, node: ast.AST, original: ast.AST) -> None:
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") not in _FRAME_FUNCTIONS:
            node.args = [node.func, *node.args]
            node.func = self._refer_to_hook("call", _get_position(node))
        elif isinstance(node, ast.ClassDef):
            node.bases = [
                base if isinstance(base, ast.Starred) else self._call_hook("resolve_base", base, base)
                for base in node.bases
            ]
        elif isinstance(node, _LOOPS):
            self.loop_lines.update(range(node.lineno, (node.end_lineno or 0) + 1))
        elif isinstance(node, ast.Try) and isinstance(original, ast.Try) and node.handlers:
            if any(getattr(handler.type, "id", "") != "KeyboardInterrupt" for handler in node.handlers):
                self.try_lines.update(range(original.body[0].lineno, node.handlers[0].lineno))
            position = _get_position(node)
            signals = self._refer_to_hook("signals", position)
            node.handlers.insert(0, ast.ExceptHandler(signals, None, [ast.Raise(**position)], **position))
        elif self.annotates and isinstance(node, ast.Assign | ast.AnnAssign | ast.Return) and node.value:
            node.value = self._call_hook("record_value", node, node.value)

    def _list_followers(self, statement: ast.stmt) -> list[ast.stmt]:
        """Return the statements that apply --set, or record a shape, after the assignment `statement`."""
        position = _get_position(statement)
        if isinstance(statement, ast.AugAssign) and self.annotates and isinstance(statement.target, ast.Name):
            value = ast.Name(statement.target.id, **position)
            return [ast.Expr(self._call_hook("record_value", statement, value), **position)]
        if not self.variable_names or not isinstance(statement, ast.Assign | ast.AnnAssign) or not statement.value:
            return []
        read_names = {node.id for node in ast.walk(statement.value) if isinstance(node, ast.Name)}
        followers: list[ast.stmt] = []
        for name in list_bound_names(statement):
            if name in self.variable_names and name not in read_names:
                call = self._call_hook("assign", statement, name, ast.Name(name, **position))
                followers.append(ast.Assign([ast.Name(name, ast.Store(), **position)], call, **position))
        return followers

    def _rewrite_statement(self, statement: ast.stmt) -> list[ast.stmt]:
        is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if is_docstring or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__"):
            return [statement]
        rewritten = self.rewrite(statement)
        if isinstance(statement, _UNGUARDED):
            return [rewritten]
        self.index.statements.append(Statement(statement, self.filename, self.function_name, self.is_in_loop))
        recover = self._call_hook("recover", statement, len(self.index.statements) - 1)
        position = _get_position(statement)
        handler_body: list[ast.stmt] = [ast.If(recover, [ast.Pass(**position)], [ast.Raise(**position)], **position)]
        handler = ast.ExceptHandler(None, None, handler_body, **position)
        return [ast.Try([rewritten], [handler], **position), *self._list_followers(statement)]


def instrument(
    tree: ast.Module, filename: str, index: CodeIndex, variable_names: Collection[str], annotates: bool
) -> ast.Module:
    """Return the instrumented copy of `tree`, and add its statements to `index`.

    Assignments to `variable_names` can be overridden. With `annotates`, assigned and returned values are recorded.
    """
    # IPython accepts a `__future__` import anywhere in a cell.
    tree.body.sort(key=lambda statement: getattr(statement, "module", "") != "__future__")
    return _Rewriter(filename, index, variable_names, annotates).rewrite(tree)
