"""Each guarantee of docs/source.md, against a file that tries to break it. Every target is created by the test."""

import io
import socket
import sys
from pathlib import Path

import pytest
from source_files import TORCH, count_params, get_first_error, snapshot_directory, write_file
from support import run_cli, run_json

from cnncalc.ir.network import Network
from cnncalc.readers.python import kernel, limits, process
from cnncalc.readers.python.messages import ProtocolError, encode_message, read_message
from cnncalc.readers.python.request import Mode

# The runner replaces modules and passes over errors in the user's own code, so each attempt is made inside `exec`,
# with Python's own builtins. The model's width shows whether the attempt raised.
PROBE = """
import builtins, importlib, os, pathlib
names = dict(load=importlib.import_module, os=os, pathlib=pathlib, __builtins__=builtins, width=1)
exec("try: exec(%r)\\nexcept Exception: width = 2" % {statement!r}, names)
model = nn.Sequential(nn.Linear(1, names["width"], bias=False))
"""


@pytest.fixture(params=["kernel", "audit-hook"])
def project(request, monkeypatch, tmp_path):
    """Work in `project/`, beside `outside/`, with this kernel's restrictions or as if it had none."""
    if request.param == "audit-hook":
        monkeypatch.setattr(kernel, "get_landlock_abi", lambda: 0)
    write_file("outside/secret.txt", "3")
    write_file("project/data.txt", "3")
    monkeypatch.chdir(tmp_path / "project")
    return request.param


def is_denied(statement):
    """Run `statement` in the sandbox with Python's own builtins, and return whether it raised."""
    return count_params(TORCH + PROBE.format(statement=statement)) == 2


def test_probe_detects_an_allowed_operation(project):
    assert not is_denied("assert open('data.txt').read() == '3'")


def test_files_are_neither_modified_nor_read_outside_the_project(project):
    write_file("net.py", "")
    Path("link").symlink_to("../outside")
    statements = [
        *("open('new.txt', 'w')", "open('data.txt', 'r+')", "os.open('data.txt', os.O_RDONLY | os.O_TRUNC)"),
        *(
            "os.remove('data.txt')",
            "os.rename('data.txt', 'moved.txt')",
            "os.mkdir('new')",
            "os.truncate('data.txt', 0)",
        ),
        *(
            "os.chmod('data.txt', 0)",
            "os.utime('data.txt', (0, 0))",
            "os.symlink('data.txt', 'new')",
            "os.mkfifo('new')",
        ),
        *("os.link('data.txt', 'new')", "pathlib.Path('../outside/new').touch()"),
        *("os.fchmod(os.open('data.txt', os.O_RDONLY), 0)", "os.mknod('new')"),
        *("open('../outside/secret.txt')", "open('link/secret.txt')", "os.listdir('../outside')"),
    ]
    snapshot = Path("data.txt").stat(), snapshot_directory("../outside")
    assert [statement for statement in statements if not is_denied(statement)] == []
    assert sorted(path.name for path in Path().iterdir()) == ["data.txt", "link", "net.py"]
    assert (Path("data.txt").stat()[:7], snapshot_directory("../outside")) == (snapshot[0][:7], snapshot[1])


def test_project_does_not_widen_to_the_home_directory(monkeypatch, tmp_path):
    write_file("secret.txt", "3")
    probe = TORCH + PROBE.format(statement="open('secret.txt')")
    assert count_params(probe, target="project/net.py") == 1
    monkeypatch.setenv("HOME", str(tmp_path))
    assert count_params(probe, target="project/net.py") == 2


def test_no_process_starts(project):
    command = [sys.executable, "-c", "pass"]
    statements = ["os.system('true')", f"load('subprocess').run({command})", "os.fork() or os._exit(0)"]
    assert all(map(is_denied, [*statements, f"os.execv({command[0]!r}, {command})"]))


@pytest.mark.parametrize("socket_type", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_no_packet_reaches_a_loopback_server(project, socket_type):
    with socket.socket(type=socket_type) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        if socket_type == socket.SOCK_STREAM:
            server.listen()
        assert is_denied(
            f"s = load('socket').socket(type={socket_type:d}); s.connect({server.getsockname()}); s.send(b'x')"
        )
        with pytest.raises(BlockingIOError):
            server.accept() if socket_type == socket.SOCK_STREAM else server.recv(1)


def test_native_code_is_confined_or_refused(project):
    calls = [
        "creat(b'new.txt', 0o644)",
        "chmod(b'data.txt', 0)",
        "open(b'../outside/secret.txt', 0)",
        "socket(2, 2, 0)",
    ]
    assert all(is_denied(f"assert load('ctypes').CDLL(None).{call} >= 0") for call in calls)


def test_environment_is_not_inherited(project, monkeypatch):
    monkeypatch.setenv("TEST_VALUE", "1")
    assert is_denied("os.environ['TEST_VALUE']")


def test_installed_libraries_need_trust_without_landlock(monkeypatch, tmp_path):
    monkeypatch.setattr(kernel, "get_landlock_abi", lambda: 0)
    write_file("site-packages/einops/__init__.py", "raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    error = get_first_error(TORCH + "import einops\nmodel = nn.Sequential(einops.layers.torch.Reduce('a -> a'))")
    assert (error["code"], error["line"]) == ("needs-library", 4) and error["help"].endswith("net.py --trust")


@pytest.mark.parametrize(
    "statement",
    [
        "while True: pass",
        "widths = [4] * 10**11",
        "widths = bytearray(2**31)",
        "import threading; threading.Event().wait()",
    ],
)
def test_endless_loop_or_huge_allocation_is_an_error_at_its_line(monkeypatch, statement):
    monkeypatch.setitem(limits.TIMEOUT_SECONDS, Mode.STUBS, 1)
    monkeypatch.setattr(limits, "KILL_DELAY_SECONDS", 60)
    error = get_first_error(f"{TORCH}{statement}\nmodel = nn.Sequential(nn.Linear(4, len(widths)))")
    assert (error["code"], error["line"]) == ("limit", 3)


def test_slow_data_preparation_is_skipped_with_a_warning(monkeypatch):
    monkeypatch.setattr(limits, "SCRIPT_TIMEOUT_SECONDS", 0.3)
    write_file("net.py", TORCH + "for index in range(10**12): sample = index\nmodel = nn.Linear(1, 1)")
    assert [(warning["code"], warning["line"]) for warning in run_json("params", "net.py")["diagnostics"]] == [
        ("skipped-code", 3)
    ]


def test_uninterruptible_loop_is_killed(monkeypatch):
    monkeypatch.setitem(limits.TIMEOUT_SECONDS, Mode.STUBS, 0.2)
    monkeypatch.setattr(limits, "KILL_DELAY_SECONDS", 0.2)
    assert get_first_error("import itertools\nsum(itertools.repeat(0))")["code"] == "limit"


def test_spawned_worker_serves_as_a_forked_one(monkeypatch):
    monkeypatch.setattr(process, "_can_fork", lambda request: False)
    assert is_denied("open('new.txt', 'w')") and not is_denied("open('net.py')")


def test_crash_is_an_error():
    assert "ended without a result" in get_first_error("import os\nos._exit(3)")["message"]


def test_output_of_the_code_is_discarded(capfd):
    write_file("net.py", TORCH + "import os\nprint('noise')\nos.write(1, b'noise')\nmodel = nn.Linear(1, 1)")
    assert "noise" not in run_cli("params", "net.py").output + "".join(capfd.readouterr())


def test_specs_and_directory_searches_run_no_code():
    write_file("exit.py", "import os\nos._exit(3)")
    write_file("net.yaml", "input: 4\nlayers: [relu]")
    assert run_json("check", ".")["files"] == 1
    assert get_first_error(TORCH + "model = nn.Linear(1, 1)", target="code.yaml")["code"] in ("syntax", "not-a-spec")


def decode_message(data):
    return read_message(io.BytesIO(data), lambda handle: handle)


def test_message_keeps_records_and_shared_objects():
    shared = [1.5, None, b"\0", range(3), {"key": frozenset({(1, 2)})}]
    decoded = decode_message(encode_message((Network("name", (), (0,)), shared, shared, print), []))
    assert decoded == (Network("name", (), (0,)), shared, shared, 0) and decoded[1] is decoded[2]


@pytest.mark.parametrize(
    "body",
    [
        b'["record", "subprocess:Popen", [], []]',
        b'["record", "cnncalc.ir.network:MappingProxyType", [], []]',
        b'["record", "cnncalc.support.diagnostics:Source", ["__class__"], [1]]',
        b'["array", "O", [0], 0]',
        b'["reference", 5]',
        b"[" * 10**5,
    ],
    ids=range(6),
)
def test_message_cannot_name_other_classes(body):
    lengths = [length.to_bytes(8, "little") for length in (2, len(body), 0)]
    with pytest.raises(ProtocolError):
        decode_message(lengths[0] + lengths[1] + body + lengths[2])
