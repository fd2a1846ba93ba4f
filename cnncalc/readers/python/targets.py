"""Parses `FILE[:NAME]`, and finds the project that FILE belongs to."""

import os
import re

SOURCE_SUFFIXES = (".py", ".ipynb")
STDIN = "-"
_FILE_TARGET = r"(?is)(.+?\.(?:py|ipynb)|-):(.*)"
_MODULE_TARGET = r"(?s)([\w.]+):(?![\\/])(.*)"
_PROJECT_MARKERS = (".git", "pyproject.toml", "setup.py", "setup.cfg")


def split_target(target: str) -> tuple[str, str]:
    """Split `file.py:Net(10).backbone` or `package.module:Net` into its location and its expression, if any."""
    if os.path.exists(target):
        return target, ""
    match = re.fullmatch(_MODULE_TARGET, target) or re.fullmatch(_FILE_TARGET, target)
    if match is None:
        return target, ""
    return match[1], match[2].strip()


def is_source_path(location: str) -> bool:
    return location.lower().endswith(SOURCE_SUFFIXES)


def list_ancestors(directory: str) -> list[str]:
    """Return the absolute path `directory` and each of its ancestors, innermost first."""
    ancestors = [directory]
    while (parent := os.path.dirname(ancestors[-1])) != ancestors[-1]:
        ancestors.append(parent)
    return ancestors


def is_inside(path: str, directory: str) -> bool:
    """Return whether the absolute `path` is `directory` or is beneath it."""
    return path == directory or path.startswith(os.path.join(directory, ""))


def is_too_wide(directory: str) -> bool:
    """Return whether `directory` contains the home directory, and so much more than one project."""
    return is_inside(os.path.realpath(os.path.expanduser("~")), directory)


def find_project_root(directory: str) -> str:
    """Return the directory whose files the code in `directory` may read and import.

    It is the outermost of: `directory`, the parent of its package, the nearest repository or Python project, and the
    working directory if that contains it. It never widens to the home directory or an ancestor of that.
    """
    ancestors = list_ancestors(directory)
    candidates = [directory, os.path.realpath(os.getcwd())]
    for ancestor in ancestors:
        if not os.path.isfile(os.path.join(ancestor, "__init__.py")):
            candidates.append(ancestor)
            break
    for ancestor in ancestors:
        if any(os.path.exists(os.path.join(ancestor, marker)) for marker in _PROJECT_MARKERS):
            candidates.append(ancestor)
            break
    roots = [path for path in candidates if path in ancestors and not is_too_wide(path)]
    return min(roots, key=len, default=directory)


def find_package(path: str, data: bytes) -> tuple[str, str]:
    """Return the directory from which the file at `path` is imported, and the name of its package there.

    A directory belongs to the package if it has an `__init__.py`, or if a relative import in `data` reaches it.
    """
    relative_level = max(map(len, re.findall(rb"(?m)^\s*from\s+(\.+)", data)), default=0)
    directory, names = os.path.dirname(path), list[str]()
    while len(names) < relative_level or os.path.isfile(os.path.join(directory, "__init__.py")):
        parent, name = os.path.split(directory)
        if not name or "." in name:
            break
        directory, names = parent, [name, *names]
    return directory, ".".join(names)


def list_import_paths(path: str, data: bytes, project_root: str) -> tuple[list[str], list[str]]:
    """Return the directories to search before and after `sys.path`, for the file at `path` or, given "", a module."""
    first_paths = []
    if os.path.isabs(path):
        first_paths = [find_package(path, data)[0], os.path.dirname(path)]
    inner_paths = [ancestor for ancestor in list_ancestors(os.path.dirname(path)) if is_inside(ancestor, project_root)]
    return first_paths, [os.getcwd(), *inner_paths, project_root, os.path.join(project_root, "src")]
