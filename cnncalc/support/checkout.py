"""Redirects imports from a git working tree to a checkout of another revision, for `diff --base`."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import NamedTuple

from cnncalc.support.files import get_module_file

_INSTALLATION_DIRECTORIES = frozenset({"site-packages", "dist-packages"})


class Checkout(NamedTuple):
    """A temporary copy of a repository at one revision. Both paths are absolute, with symbolic links resolved."""

    working_tree: str
    directory: str

    def map_path(self, path: str) -> str:
        """Return the counterpart of `path` in the checkout, or `path` itself if it is outside the working tree."""
        # Links inside the repository stay unresolved, since they may have had other targets at the revision.
        absolute_path = os.path.abspath(path)
        for candidate in (absolute_path, os.path.realpath(absolute_path)):
            ancestor = candidate
            while os.path.realpath(ancestor) != self.working_tree and ancestor != os.path.dirname(ancestor):
                ancestor = os.path.dirname(ancestor)
            if os.path.realpath(ancestor) == self.working_tree:
                return os.path.normpath(os.path.join(self.directory, os.path.relpath(candidate, ancestor)))
        return path

    def map_import_path(self, path: str) -> str:
        """Like `map_path`, but a Python installation inside the working tree, such as `.venv`, is not mapped."""
        absolute_path = os.path.abspath(path)
        if not _INSTALLATION_DIRECTORIES.isdisjoint(absolute_path.split(os.sep)):
            return path
        if _is_inside(absolute_path, os.path.dirname(os.__file__)):
            return path
        return self.map_path(path)


def _is_inside(path: str, directory: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(directory, ""))


class _CheckoutFinder:
    """Finds in the checkout each module that the other finders would load from the working tree."""

    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Return the module's spec. Raise ModuleNotFoundError if only the working tree has the module."""
        if name.partition(".")[0] == "cnncalc":
            return None
        search_path = [self.checkout.map_import_path(entry) for entry in path or sys.path]
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, search_path if path or finder is PathFinder else None, target)
            if spec:
                return self._redirect_spec(spec)
        if PathFinder.find_spec(name, path):
            raise ModuleNotFoundError(f"No module named {name!r} at the base revision", name=name)
        return None

    def _redirect_spec(self, spec: ModuleSpec) -> ModuleSpec:
        """Redirect a spec from a finder that ignores the search path, as that of an editable install does."""
        location = next(iter(spec.submodule_search_locations or ()), None)
        if spec.has_location:
            location = location or spec.origin
        if not location or (mapped_location := self.checkout.map_import_path(location)) == location:
            return spec
        if not spec.submodule_search_locations:
            return self._require(spec.name, PathFinder.find_spec(spec.name, [os.path.dirname(mapped_location)]))
        from importlib.util import spec_from_file_location

        init_path = os.path.join(mapped_location, "__init__.py")
        if os.path.isfile(init_path):
            return self._require(spec.name, spec_from_file_location(spec.name, init_path))
        namespace_spec = ModuleSpec(spec.name, None, is_package=True)
        namespace_spec.submodule_search_locations = [mapped_location]
        return namespace_spec

    @staticmethod
    def _require(name: str, spec: ModuleSpec | None) -> ModuleSpec:
        if spec is None:
            raise ModuleNotFoundError(f"No module named {name!r} at the base revision", name=name)
        return spec


def _remove_modules(checkout: Checkout) -> dict[str, ModuleType]:
    """Remove from `sys.modules`, and return, the modules that were loaded from the working tree or the checkout."""
    removed = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("cnncalc", "__main__"):
            continue
        paths = [get_module_file(module)]
        if paths == [None] and type(module) is ModuleType:
            paths = list(getattr(vars(module).get("__path__"), "_path", ()))  # a namespace package
        for path in filter(None, paths):
            if _is_inside(path, checkout.directory) or checkout.map_import_path(path) != path:
                removed[name] = sys.modules.pop(name)
                break
    return removed


@contextmanager
def redirect_imports(checkout: Checkout | None) -> Iterator[None]:
    """Within the block, import the repository's modules from `checkout`. With None, do nothing."""
    if checkout is None:
        yield
        return
    finder, original_path = _CheckoutFinder(checkout), sys.path[:]
    original_modules = _remove_modules(checkout)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        sys.path[:] = original_path
        _remove_modules(checkout)
        sys.modules.update(original_modules)
