"""Maps a network's source in the working tree to the same source at a git revision."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from importlib.machinery import PathFinder
from importlib.util import find_spec

from cnncalc.cli.git import GitError, Revision, is_within
from cnncalc.cli.sources import NetworkSource
from cnncalc.readers.python.targets import is_source_path, split_target
from cnncalc.support.diagnostics import Diagnostic, SpecError, UsageError

# A file of one of these types refers to no other file.
_SELF_CONTAINED_SUFFIXES = (".yaml", ".yml", ".json", ".keras", ".h5", ".hdf5", ".tflite")


def _is_module_target(source: NetworkSource) -> bool:
    location, _ = split_target(source.target or "")
    return source.is_torch and not is_source_path(location) and not os.path.exists(location)


def _locate_package(name: str) -> str | None:
    """Return the file or directory of the top-level module `name`, without importing it."""
    spec = PathFinder.find_spec(name, [os.curdir, *sys.path]) or (name.isidentifier() and find_spec(name))
    if not spec:
        return None
    return next(iter(spec.submodule_search_locations or ()), spec.origin)


def _is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


def find_source_directory(source: NetworkSource) -> str:
    """Return an existing directory inside the repository that holds `source`."""
    location, _ = split_target(source.target or "")
    if _is_module_target(source):
        package_path = _locate_package(location.partition(".")[0])
        if package_path is None or _is_installed(package_path):
            return os.curdir
        location = package_path
    directory = os.path.abspath(location)
    while not os.path.isdir(directory):
        directory = os.path.dirname(directory)
    return directory


def get_repository_path(revision: Revision, path: str) -> str:
    """Return `path` relative to the root of the repository."""
    mapped_path = revision.checkout.map_path(path)
    if not is_within(mapped_path, revision.checkout.directory):
        raise GitError("it is outside the repository")
    return os.path.relpath(mapped_path, revision.checkout.directory)


def _check_module_is_versioned(source: NetworkSource) -> None:
    """An installed package is the same code at every revision, unless the expression passes it one of our files."""
    location, expression = split_target(source.target or "")
    package_path = _locate_package(location.partition(".")[0])
    names_file = any(map(os.path.exists, re.findall(r"""["']([^"']+)["']""", expression)))
    if package_path and _is_installed(package_path) and not names_file:
        message = f"{location} is imported from {package_path}, which --base cannot change"
        help = "name the file in the repository, as in src/package/model.py:Net, or install it with pip install -e"
        raise UsageError(Diagnostic("unreadable", message, help=(help,), file=source.target))


def _export_source(revision: Revision, source: NetworkSource, earlier_path: str | None) -> NetworkSource:
    """Check out the files that `source` may read, and return it as it is named in the checkout."""
    checkout = revision.checkout
    location, expression = split_target(source.target or "")
    if _is_module_target(source):
        _check_module_is_versioned(source)
    else:
        path = get_repository_path(revision, location)
        earlier_path = earlier_path or revision.find_earlier_path(path)
        if os.path.isdir(location):
            earlier_path = path
        if earlier_path is None:
            raise GitError("that revision has no such file")
        location = os.path.join(checkout.directory, earlier_path)
    if earlier_path and not source.is_torch and location.lower().endswith(_SELF_CONTAINED_SUFFIXES):
        revision.export(earlier_path)
    elif earlier_path and location.lower().endswith(".onnx"):  # external data is in the model's directory
        revision.export(os.path.dirname(earlier_path))
        revision.export(os.path.dirname(revision.resolve_path(earlier_path)))
    else:
        revision.export(os.curdir)
        revision.link_build_products()
    if expression:
        location += ":" + expression.replace(checkout.working_tree + os.sep, checkout.directory + os.sep)
    return source._replace(target=location, options=source.options._replace(checkout=checkout))


def _relabel_diagnostic(diagnostic: Diagnostic, revision: Revision) -> Diagnostic:
    """Replace the checkout's temporary directory with `REVISION:`."""

    def relabel(text: str) -> str:
        return text.replace(revision.checkout.directory + os.sep, f"{revision.name}:")

    if diagnostic.span and not diagnostic.span.source.name.startswith(f"{revision.name}:"):
        name = diagnostic.span.source.name
        diagnostic.span.source.name = relabel(os.path.abspath(name) if os.path.exists(name) else name)
    return diagnostic._replace(
        message=relabel(diagnostic.message),
        file=diagnostic.file and relabel(diagnostic.file),
        help=tuple(map(relabel, diagnostic.help)),
        notes=(*map(relabel, diagnostic.notes), f"this is the network at {revision.name}"),
    )


@contextmanager
def enter_revision(
    revision: Revision, source: NetworkSource, earlier_path: str | None = None
) -> Iterator[NetworkSource]:
    """Yield `source` as it was at `revision`, with the current directory at its counterpart in the checkout.

    `earlier_path` is the source's path in the repository at the revision, if the caller knows it.
    """
    earlier_source = _export_source(revision, source, earlier_path)
    directory = revision.checkout.map_path(os.getcwd())
    os.makedirs(directory, exist_ok=True)
    with chdir(directory):
        try:
            yield earlier_source
        except SpecError as error:
            errors = [diagnostic for diagnostic in error.diagnostics if diagnostic.severity == "error"]
            error_type = UsageError if isinstance(error, UsageError) else SpecError
            raise error_type(*(_relabel_diagnostic(diagnostic, revision) for diagnostic in errors)) from None
