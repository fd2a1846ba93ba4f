"""Confines the worker process before it runs the user's code. docs/source.md states each platform's guarantees."""

import errno
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from cnncalc.readers.python import kernel
from cnncalc.readers.python.targets import is_inside, is_too_wide, list_ancestors

MEMORY_LIMIT_BYTES = 7 * 2**28  # with the interpreter's own memory, under 2 GiB
_MAX_FILE_BYTES = 2**30
_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
# What the dynamic linker, and native libraries that count processors, read.
_SYSTEM_PATHS = (
    *("/usr/lib", "/usr/lib64", "/usr/local/lib", "/lib", "/lib64", "/nix/store", "/etc/ld.so.cache"),
    *("/usr/share/zoneinfo", "/etc/localtime", "/dev/urandom", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat"),
    *("/proc/self/maps", "/proc/self/status", "/proc/self/stat", "/sys/devices/system"),
)
_INHERITED_VARIABLES = frozenset({"LANG", "LC_ALL", "TZ", "SYSTEMROOT", "KERAS_BACKEND", "TF_USE_LEGACY_KERAS"})
_FIXED_VARIABLES = {
    **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "HF_HUB_OFFLINE"), "1"),
    "CUDA_VISIBLE_DEVICES": "",
    "JAX_PLATFORMS": "cpu",
    "YOLO_OFFLINE": "true",
    "USER": "cnncalc",
}
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Audit events that modify files, with the indices of the arguments that are the modified paths.
_WRITE_EVENTS = {
    **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "os.truncate", "os.chmod", "os.chown", "os.utime"), (0,)),
    **dict.fromkeys(("os.chflags", "os.setxattr", "os.removexattr", "shutil.rmtree", "sqlite3.connect"), (0,)),
    **dict.fromkeys(("os.rename", "os.link"), (0, 1)),
    "os.symlink": (1,),
}
_READ_EVENTS = frozenset({"os.listdir", "os.scandir"})
_DENIED_EVENTS = frozenset(
    {
        *("socket.__new__", "socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo"),
        *("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.startfile", "os.fork"),
        *("os.forkpty", "os.kill", "os.killpg", "_posixsubprocess.fork_exec", "_winapi.CreateProcess"),
        *("resource.setrlimit", "resource.prlimit", "webbrowser.open", "cpython.PyInterpreterState_New"),
    }
)
# Without Landlock nothing would confine native code. numpy's import loads the interpreter itself through ctypes.
_NATIVE_EVENTS = frozenset({"ctypes.dlsym", "ctypes.dlsym/handle", "ctypes.call_function", "ctypes.cdata"})

_UNAUDITED_FUNCTIONS = ("mkfifo", "mknod")

# The absolute paths that the process has opened for reading.
read_paths: set[str] = set()


def _resolve_path(path: Any) -> str:
    return os.path.realpath(os.fsdecode(path))


class _AuditHook:
    """Turns a forbidden operation into a PermissionError, before the kernel would."""

    def __init__(self, writable_paths: Sequence[str], protected_paths: Sequence[str]) -> None:
        self.writable_paths = writable_paths  # these take precedence over `protected_paths`
        self.protected_paths = protected_paths
        self.readable_paths: Sequence[str] | None = None
        self.denied_events: frozenset[str] = frozenset()

    def install(self) -> None:
        events = {"open", *_WRITE_EVENTS, *_READ_EVENTS, *self.denied_events}

        def filter_event(event: str, arguments: tuple[Any, ...]) -> None:
            if event in events:
                self._check_event(event, arguments)

        sys.addaudithook(filter_event)

    def _check_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in self.denied_events:
            raise PermissionError(errno.EPERM, f"the sandbox does not allow {event}")
        if event in _WRITE_EVENTS:
            for index in _WRITE_EVENTS[event]:
                self._check_write(arguments[index])
        elif isinstance(arguments[0], int) or arguments[0] == os.devnull:
            return
        elif event == "open" and arguments[2] & _WRITE_FLAGS:
            self._check_write(arguments[0])
        else:
            self._check_read(arguments[0] or ".")

    def _check_write(self, path: Any) -> None:
        if isinstance(path, int):
            path = f"/proc/self/fd/{path}"
        resolved_path = _resolve_path(path)
        if any(is_inside(resolved_path, directory) for directory in self.writable_paths):
            return
        if not self.protected_paths or any(is_inside(resolved_path, root) for root in self.protected_paths):
            raise PermissionError(errno.EACCES, "cnncalc does not let a model's code write here", resolved_path)

    def _check_read(self, path: Any) -> None:
        if self.readable_paths is not None:
            resolved_path = _resolve_path(path)
            if not any(is_inside(resolved_path, directory) for directory in self.readable_paths):
                raise PermissionError(errno.EACCES, "the sandbox does not allow reading this path", resolved_path)
        read_paths.add(os.path.abspath(os.fsdecode(path)))


def _list_readable_paths(project_root: str) -> list[str]:
    installation = {sys.prefix, sys.base_prefix, sys.exec_prefix, _PACKAGE_DIRECTORY, *filter(None, sys.path)}
    resolved_paths = [path for path in map(os.path.realpath, installation) if not is_too_wide(path)]
    return [project_root, *resolved_paths, *map(os.path.realpath, _SYSTEM_PATHS)]


def _create_temporary_directory() -> str:
    """Create a private directory, and a process that removes it when this one ends, however it ends."""
    import shutil
    import tempfile

    directory = os.path.realpath(tempfile.mkdtemp(prefix="cnncalc-"))
    tempfile.tempdir = directory
    read_descriptor, _ = os.pipe()
    if os.fork() == 0:
        os.setsid()
        os.dup2(read_descriptor, 0)
        os.closerange(1, os.sysconf("SC_OPEN_MAX"))
        os.read(0, 1)
        shutil.rmtree(directory, ignore_errors=True)
        os._exit(0)
    os.close(read_descriptor)
    return directory


def _limit_resources(limits_memory: bool) -> None:
    if sys.platform == "win32":
        return
    import resource

    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: _MAX_FILE_BYTES}
    if limits_memory and sys.platform == "linux":
        with open("/proc/self/statm", "rb") as file:
            inherited_bytes = int(file.read().split()[5]) * resource.getpagesize()
        limits[resource.RLIMIT_DATA] = inherited_bytes + MEMORY_LIMIT_BYTES
    for name, limit in limits.items():
        # It fails only if the existing limit is lower.
        with suppress(ValueError):
            resource.setrlimit(name, (limit, limit))


def _replace_environment(home_directory: str) -> None:
    inherited = {name: value for name, value in os.environ.items() if name in _INHERITED_VARIABLES}
    os.environ.clear()
    os.environ.update(inherited, **_FIXED_VARIABLES, HOME=home_directory, TMPDIR=home_directory)


def enter_sandbox(project_root: str, uses_libraries: bool) -> None:
    """Limit this process to reading `project_root` and the Python installation, with no network and no subprocess.

    With `uses_libraries`, which requires Landlock, it may also write a private temporary directory, and the parent
    process limits its memory, since frameworks reserve far more address space than they use.
    """
    abi = kernel.get_landlock_abi()
    readable_paths, writable_paths = _list_readable_paths(project_root), []
    home_directory = os.devnull
    if uses_libraries:
        home_directory = _create_temporary_directory()
        writable_paths.append(home_directory)
    _replace_environment(home_directory)
    _limit_resources(not uses_libraries)
    hook = _AuditHook(writable_paths, ())
    hook.denied_events = _DENIED_EVENTS
    if abi:
        kernel.restrict_access(abi, readable_paths, [os.devnull, *writable_paths])
        kernel.drop_capabilities()
        kernel.filter_syscalls()
    else:
        hook.readable_paths = readable_paths
        hook.denied_events |= _NATIVE_EVENTS
        for module, name in product((os, sys.modules[os.name]), _UNAUDITED_FUNCTIONS):
            vars(module).pop(name, None)
    hook.install()


def _list_paths_outside(directories: Sequence[str]) -> list[str]:
    """Return existing paths that together cover the filesystem, except for `directories` and their ancestors."""
    ancestors = {ancestor for directory in directories for ancestor in list_ancestors(directory)}
    paths = []
    for ancestor in ancestors:
        if not any(is_inside(ancestor, directory) for directory in directories):
            with suppress(OSError), os.scandir(ancestor) as entries:
                paths += [entry.path for entry in entries if entry.path not in ancestors and not entry.is_symlink()]
    return paths


def protect_project(project_root: str) -> None:
    """Make `project_root` and the working directory read-only to this process, and restrict nothing else."""
    protected_paths = [project_root, os.path.realpath(os.getcwd())]
    cache_directories = [os.path.expanduser(f"~/{name}") for name in (".cache", ".config", ".keras")]
    writable_paths = ["/dev", *map(os.path.realpath, cache_directories)]
    # A project inside a cache directory stays protected.
    writable_paths = [path for path in writable_paths if not any(is_inside(root, path) for root in protected_paths)]
    if abi := kernel.get_landlock_abi():
        # Landlock cannot allow new entries in an ancestor of the project, such as /tmp, so TMPDIR is replaced.
        os.environ["TMPDIR"] = _create_temporary_directory()
        writable_paths.append(os.environ["TMPDIR"])
        with suppress(OSError):
            os.mkdir(cache_directories[0])
        kernel.restrict_writes(abi, [*writable_paths, *_list_paths_outside(protected_paths)])
    _AuditHook(writable_paths, protected_paths).install()
