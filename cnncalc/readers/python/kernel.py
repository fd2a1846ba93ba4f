"""Linux's own restrictions on the calling process: Landlock, a seccomp filter and capabilities.

Each is irreversible, and is inherited by threads that start later. The constants are those of the kernel's UAPI headers
linux/landlock.h, linux/seccomp.h and linux/filter.h.
"""

import errno
import os
import struct
import sys
from collections.abc import Iterable
from functools import cache

_SYS_CREATE_RULESET, _SYS_ADD_RULE, _SYS_RESTRICT_SELF = 444, 445, 446
_CREATE_RULESET_VERSION, _RULE_PATH_BENEATH = 1, 1
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_CAPABILITY_VERSION_3 = 0x20080522

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE, _IOCTL_DEV = 1, 2, 4, 8, 1 << 14, 1 << 15
_READ = _READ_FILE | _READ_DIR
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
# The number of filesystem rights, by ABI version.
_RIGHT_COUNTS = {1: 13, 2: 14, 3: 15, 4: 15}
_MAX_RIGHT_COUNT = 16
_TCP_ABI, _TCP_BIND_AND_CONNECT = 4, 3
_SCOPE_ABI, _SCOPE_SOCKETS_AND_SIGNALS = 6, 3

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _JUMP_IF_SET, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _FIRST_ARGUMENT_OFFSET = 0, 4, 16
_ALLOW, _RETURN_ERRNO = 0x7FFF0000, 0x00050000
_CLONE_THREAD, _X32_SYSCALL_BIT, _SYS_CLONE3 = 0x10000, 0x40000000, 435
_MACHINES = ("x86_64", "aarch64")
_AUDIT_ARCHITECTURES = (0xC000003E, 0xC00000B7)
_SYS_CLONE = (56, 220)
# What Landlock does not cover, with the syscall's number on each of _MACHINES.
_DENIED_SYSCALLS: dict[str, tuple[int, int | None]] = {
    "socket": (41, 198),
    "socketpair": (53, 199),
    "fork": (57, None),
    "vfork": (58, None),
    "execve": (59, 221),
    "execveat": (322, 281),
    "kill": (62, 129),
    "truncate": (76, 45),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
    "io_uring_setup": (425, 425),
}


@cache
def _load_libc() -> object:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def _call_libc(function_name: str, *arguments: int | bytes | None) -> int:
    import ctypes

    converted = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_load_libc(), function_name)(*converted)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function_name}: {os.strerror(ctypes.get_errno())}")
    return result


def get_landlock_abi() -> int:
    """Return the kernel's Landlock ABI version, or 0 if Landlock is unavailable."""
    if sys.platform != "linux":
        return 0
    try:
        return _call_libc("syscall", _SYS_CREATE_RULESET, None, 0, _CREATE_RULESET_VERSION)
    except OSError, ImportError:
        return 0


def _get_all_rights(abi: int) -> int:
    return (1 << _RIGHT_COUNTS.get(abi, _MAX_RIGHT_COUNT)) - 1


def _enforce_ruleset(handled: tuple[int, int, int], rules: Iterable[tuple[str, int]]) -> None:
    """Deny the `handled` (filesystem rights, network rights, scopes), except for each rule's (path, rights)."""
    attributes = struct.pack("=QQQ", *handled)
    ruleset = _call_libc("syscall", _SYS_CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in rules:
        try:
            descriptor = os.open(path, os.O_PATH)
        except OSError:
            continue
        if not os.path.isdir(descriptor):
            rights &= _FILE_RIGHTS
        _call_libc("syscall", _SYS_ADD_RULE, ruleset, _RULE_PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    _call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call_libc("syscall", _SYS_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def restrict_access(abi: int, readable_paths: Iterable[str], writable_paths: Iterable[str]) -> None:
    """Allow only these paths and what is beneath them. Deny execution, TCP, and signals to other processes."""
    all_rights = _get_all_rights(abi)
    network_rights = scopes = 0
    if abi >= _TCP_ABI:
        network_rights = _TCP_BIND_AND_CONNECT
    if abi >= _SCOPE_ABI:
        scopes = _SCOPE_SOCKETS_AND_SIGNALS
    rules = [(path, _READ) for path in readable_paths]
    rules += [(path, all_rights & ~_EXECUTE) for path in writable_paths]
    _enforce_ruleset((all_rights, network_rights, scopes), rules)


def restrict_writes(abi: int, writable_paths: Iterable[str]) -> None:
    """Allow writes only beneath `writable_paths`, and restrict nothing else."""
    write_rights = _get_all_rights(abi) & ~(_READ | _EXECUTE | _IOCTL_DEV)
    _enforce_ruleset((write_rights, 0, 0), [(path, write_rights) for path in writable_paths])


def drop_capabilities() -> None:
    """Give up the privileges of root, such as loading a kernel module or raising a resource limit."""
    _call_libc("capset", struct.pack("=Ii", _CAPABILITY_VERSION_3, 0), bytes(24))


def _build_filter(machine_index: int) -> list[tuple[int, int, int, int]]:
    """Return the BPF program, as (opcode, offset if true, offset if false, operand)."""
    deny = (_RETURN, 0, 0, _RETURN_ERRNO | errno.EPERM)
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_JUMP_IF_EQUAL, 1, 0, _AUDIT_ARCHITECTURES[machine_index]),
        deny,
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        (_JUMP_IF_AT_LEAST, 0, 1, _X32_SYSCALL_BIT),
        deny,
        # A filter cannot read clone3's flags. On ENOSYS, the C library falls back to clone.
        (_JUMP_IF_EQUAL, 0, 1, _SYS_CLONE3),
        (_RETURN, 0, 0, _RETURN_ERRNO | errno.ENOSYS),
    ]
    for numbers in _DENIED_SYSCALLS.values():
        if (number := numbers[machine_index]) is not None:
            program += [(_JUMP_IF_EQUAL, 0, 1, number), deny]
    # clone may start a thread, but not a process.
    program += [(_JUMP_IF_EQUAL, 0, 3, _SYS_CLONE[machine_index]), (_LOAD, 0, 0, _FIRST_ARGUMENT_OFFSET)]
    return [*program, (_JUMP_IF_SET, 1, 0, _CLONE_THREAD), deny, (_RETURN, 0, 0, _ALLOW)]


def filter_syscalls() -> None:
    """On x86-64 and AArch64, deny sockets, new processes, and changes to a file's mode, owner, times or attributes."""
    import ctypes

    machine = os.uname().machine
    if machine not in _MACHINES or struct.calcsize("P") != 8:
        return
    program = _build_filter(_MACHINES.index(machine))
    instructions = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(instructions))
    _call_libc("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, header, 0, 0)
