"""Checks a git revision out into a temporary directory. The repository, its index and its hooks are not touched."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import NamedTuple

from cnncalc.support.checkout import Checkout
from cnncalc.support.diagnostics import Diagnostic, UsageError

_SYMLINK_MODE, _SUBMODULE_MODE = "120000", "160000"
# A git hook exports these for its own repository, which would override -C.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")


class GitError(Exception):
    """A git command failed. The message is git's."""


def _run_git(directory: str, *arguments: str, stdin: str = "", **variables: str) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES}
    command = ["git", "-C", directory, "-c", f"core.hooksPath={os.devnull}", "-c", "core.splitIndex=false", *arguments]
    try:
        process = subprocess.run(
            command,
            input=os.fsencode(stdin),
            env=environment | variables | {"GIT_OPTIONAL_LOCKS": "0"},
            capture_output=True,
            check=False,
        )
    except OSError as error:
        raise GitError(f"git cannot be run: {error.strerror}") from None
    if process.returncode:
        raise GitError(process.stderr.decode(errors="replace").strip().partition("\n")[0].removeprefix("fatal: "))
    return os.fsdecode(process.stdout)


def _split_records(output: str) -> list[str]:
    return output.split("\0")[:-1]


def is_within(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or is below it. Both are normalized, and relative to the same root."""
    return directory == os.curdir or os.path.join(path, "").startswith(os.path.join(directory, ""))


def find_working_tree(directory: str) -> str:
    """Return the root of the repository that contains `directory`.

    For a submodule it is the superproject's, unless the current directory is inside the submodule too.
    """
    root = os.path.realpath(_run_git(directory, "rev-parse", "--show-toplevel").removesuffix("\n"))
    if is_within(os.path.realpath(os.curdir), root):
        return root
    superproject = _run_git(root, "rev-parse", "--show-superproject-working-tree").removesuffix("\n")
    if superproject:
        return find_working_tree(superproject)
    return root


class _Tree(NamedTuple):
    """The files of one commit: the repository's own, or a submodule's."""

    prefix: str  # empty, or the submodule's path with a trailing slash
    git_directory: str
    index_path: str
    modes: dict[str, str]  # by path, relative to `prefix`


class Revision:
    """One revision of a repository, with its submodules. Paths are relative to the root of the working tree."""

    def __init__(self, working_tree: str, name: str, temporary_directory: str) -> None:
        self.name = name
        # The checkout has the working tree's name, since that may be the name of a Python package.
        directory = os.path.join(temporary_directory, "checkout", os.path.basename(working_tree))
        self.checkout = Checkout(working_tree, directory)
        self._temporary_directory = temporary_directory
        self._trees: list[_Tree] = []
        self._exported_paths: set[str] = set()
        self._unavailable_submodules: dict[str, str] = {}  # git's error, by path
        try:
            commit = _run_git(working_tree, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except GitError:
            raise GitError("the repository has no such revision") from None
        self._commit = commit.strip()
        os.makedirs(directory)
        self._read_tree("", self._find_git_directory(working_tree), self._commit)
        self.modes = {tree.prefix + path: mode for tree in self._trees for path, mode in tree.modes.items()}
        self._export_symlinks()

    @staticmethod
    def _find_git_directory(directory: str) -> str:
        return _run_git(directory, "rev-parse", "--absolute-git-dir").removesuffix("\n")

    def _run_in_tree(self, tree: _Tree, *arguments: str, stdin: str = "") -> str:
        directory = os.path.join(self.checkout.directory, tree.prefix)
        os.makedirs(directory, exist_ok=True)
        variables = {"GIT_DIR": tree.git_directory, "GIT_WORK_TREE": directory, "GIT_INDEX_FILE": tree.index_path}
        return _run_git(directory, "-c", "core.sparseCheckout=false", *arguments, stdin=stdin, **variables)

    def _read_tree(self, prefix: str, git_directory: str, commit: str) -> None:
        """Read `commit` into a temporary index, and then each of its submodules."""
        tree = _Tree(prefix, git_directory, os.path.join(self._temporary_directory, f"index{len(self._trees)}"), {})
        self._run_in_tree(tree, "read-tree", "--no-recurse-submodules", commit)
        self._trees.append(tree)
        for record in _split_records(self._run_in_tree(tree, "ls-files", "--stage", "-z")):
            description, _, path = record.partition("\t")
            mode, object_id, _ = description.split()
            if mode == _SUBMODULE_MODE:
                self._read_submodule(tree, path, object_id)
            else:
                tree.modes[path] = mode

    def _read_submodule(self, parent: _Tree, path: str, commit: str) -> None:
        """An uninitialized submodule is empty at both revisions. A removed one is still in .git/modules."""
        full_path = parent.prefix + path
        directory = os.path.join(self.checkout.working_tree, full_path)
        git_directory = os.path.join(parent.git_directory, "modules", path)
        try:
            if os.path.exists(os.path.join(directory, ".git")):
                git_directory = self._find_git_directory(directory)
            if os.path.isdir(git_directory):
                self._read_tree(f"{full_path}/", git_directory, commit)
        except GitError as error:
            self._unavailable_submodules[full_path] = str(error)

    def _export_symlinks(self) -> None:
        """Each link is made absolute, so that it resolves as it would in the working tree, but to this revision."""
        paths = [path for path, mode in self.modes.items() if mode == _SYMLINK_MODE]
        self._export_files(set(paths).__contains__)
        for path in paths:
            link = os.path.join(self.checkout.directory, path)
            if os.path.islink(link):
                target = os.path.join(self.checkout.working_tree, os.path.dirname(path), os.readlink(link))
                os.remove(link)
                os.symlink(self.checkout.map_path(target), link)

    def _export_files(self, is_selected: Callable[[str], bool]) -> None:
        for tree in self._trees:
            paths = [path for path in tree.modes if is_selected(tree.prefix + path)]
            paths = [path for path in paths if tree.prefix + path not in self._exported_paths]
            if paths:
                self._run_in_tree(tree, "checkout-index", "--force", "-z", "--stdin", stdin="\0".join([*paths, ""]))
                self._exported_paths.update(tree.prefix + path for path in paths)

    def resolve_path(self, path: str) -> str:
        """Return `path` with this revision's symbolic links resolved. It starts with `..` if it leaves the checkout."""
        return os.path.relpath(os.path.realpath(os.path.join(self.checkout.directory, path)), self.checkout.directory)

    def export(self, path: str) -> None:
        """Check out the file or directory `path`, and whatever the symbolic links in it point to."""
        roots, pending = set(), [path]
        while pending:
            root = self.resolve_path(pending.pop())
            if root not in roots:
                roots.add(root)
                pending += [
                    link for link, mode in self.modes.items() if mode == _SYMLINK_MODE and is_within(link, root)
                ]
        for submodule, reason in self._unavailable_submodules.items():
            if any(is_within(submodule, root) or is_within(root, submodule) for root in roots):
                raise GitError(f"submodule {submodule} lacks its commit: {reason}")
        self._export_files(lambda candidate: any(is_within(candidate, root) for root in roots))

    def link_build_products(self) -> None:
        """Link the ignored modules of each package, such as `_version.py` and extensions, which no revision holds."""
        arguments = ("ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z")
        for path in _split_records(_run_git(self.checkout.working_tree, *arguments)):
            link = os.path.join(self.checkout.directory, path)
            is_in_package = os.path.isfile(os.path.join(os.path.dirname(link), "__init__.py"))
            is_in_checkout = is_within(os.path.realpath(os.path.dirname(link)), self.checkout.directory)
            is_product = path.endswith(("version.py", ".so", ".pyd"))
            if is_product and is_in_package and is_in_checkout and not os.path.lexists(link):
                os.symlink(os.path.join(self.checkout.working_tree, path), link)

    @cached_property
    def renames(self) -> dict[str, str]:
        """For each file that git considers renamed since this revision, its path at the revision."""
        arguments = ("diff", "--find-renames", "--diff-filter=R", "--name-status", "-z", self._commit, "--")
        records = _split_records(_run_git(self.checkout.working_tree, *arguments))
        return dict(zip(records[2::3], records[1::3]))

    def find_earlier_path(self, path: str) -> str | None:
        """Return the path at this revision of the working tree's file `path`, or None if it had no such file."""
        resolved_path = self.resolve_path(path)
        if resolved_path in self.modes or any(is_within(resolved_path, key) for key in self._unavailable_submodules):
            return path
        return self.renames.get(path)


@contextmanager
def open_revision(name: str, directory: str, subject: str) -> Iterator[Revision]:
    """Yield the revision `name` of the repository at `directory`. A GitError becomes a UsageError about `subject`."""
    try:
        with TemporaryDirectory(prefix="cnncalc-") as temporary_directory:
            yield Revision(find_working_tree(directory), name, os.path.realpath(temporary_directory))
    except GitError as error:
        help = ("name a revision that has it, such as HEAD or origin/main; in CI, fetch that revision first",)
        raise UsageError(Diagnostic("unreadable", f"cannot get {subject} at {name}: {error}", help=help)) from None
