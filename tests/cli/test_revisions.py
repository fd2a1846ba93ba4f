"""`diff --base`, in scratch git repositories."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from support import ROOT, make_spec, run_cli, run_json, run_process

MODEL_CODE = """
from torch import nn
from shop.sizes import WIDTH

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, WIDTH, 3)

    def forward(self, x):
        return self.conv(x)
"""


def run_git(command, directory="."):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"]
    return subprocess.check_output(["git", "-C", directory, *settings, *shlex.split(command)], text=True)


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def commit_files(files, directory="."):
    write_files(files)
    for command in ("init -q", "add -A", "commit -qm snapshot"):
        run_git(command, directory)


def make_variant(units):
    """A network of 4 × `units` parameters."""
    return make_spec(3, f"fc {units}", description="long enough for git to detect a rename")


def get_params(*arguments):
    document = run_json("diff", *arguments, "--base", "HEAD")
    return document["before"]["params"], document["after"]["params"]


def test_markdown_compares_a_file_with_its_revision():
    commit_files({"nets/net.yaml": make_spec(3, "fc 2")})
    write_files({"nets/net.yaml": make_spec(3, "{type: dense, units: 5, name: '<b>|@x'}")})
    text = run_cli("diff", "nets/net.yaml", "--base", "HEAD", "--format", "markdown").stdout
    assert "| &lt;b&gt;\\|" in text and "units 2 → 5" in text and "| params | 8 | 20 | +12 | +150.0% |" in text


@pytest.mark.parametrize("arguments", ["net.yaml --base=nowhere", "net.yaml --base=--output=x", "new.yaml --base HEAD"])
def test_unknown_revision_or_file_is_a_usage_error(arguments):
    commit_files({"net.yaml": make_variant(2)})
    write_files({"new.yaml": make_spec(5, "relu")})
    assert run_cli("diff", *arguments.split()).exit_code == 2


def test_repository_is_not_modified():
    commit_files({"net.yaml": make_variant(2)})
    write_files({"net.yaml": make_variant(3)})
    run_git("add net.yaml")
    contents = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert get_params("net.yaml") == (8, 12)
    assert contents == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_path_is_resolved_from_any_directory(monkeypatch):
    commit_files({"repository/a/net.yaml": make_variant(2), "repository/b/keep": ""}, "repository")
    write_files({"repository/a/net.yaml": make_variant(3)})
    assert get_params("repository/a/net.yaml") == get_params(Path("repository/a/net.yaml").absolute()) == (8, 12)
    monkeypatch.chdir("repository/b")
    assert get_params("../a/net.yaml") == (8, 12)


@pytest.mark.parametrize("is_absolute", [False, True])
def test_symbolic_link_has_its_earlier_target(is_absolute):
    os.symlink(Path("v1").absolute() if is_absolute else "v1", "current")
    commit_files({"v1/net.yaml": make_variant(2), "v2/net.yaml": make_variant(3)})
    os.remove("current")
    os.symlink("v2", "current")
    write_files({"v1/net.yaml": make_variant(9)})
    assert get_params("current/net.yaml") == (8, 12)


def test_renamed_file_is_followed():
    commit_files({"old.yaml": make_variant(2)})
    run_git("mv old.yaml new.yaml")
    write_files({"new.yaml": make_variant(3)})
    assert get_params("new.yaml") == (8, 12)


def test_submodule_is_at_the_commit_that_the_revision_records(monkeypatch):
    commit_files({"library/net.yaml": make_variant(2)}, "library")
    commit_files({"app/keep": ""}, "app")
    monkeypatch.chdir("app")
    run_git("submodule -q add ../library zoo")
    commit_files({})
    commit_files({"zoo/net.yaml": make_variant(3)}, "zoo")
    assert get_params("zoo/net.yaml") == (8, 12)


def test_error_at_the_revision_names_it():
    commit_files({"net.yaml": make_spec("3x8x8", "fc 2")})
    write_files({"net.yaml": make_variant(2)})
    (diagnostic,) = run_json("diff", "net.yaml", "--base", "HEAD", status=1)["diagnostics"]
    assert (diagnostic["file"], diagnostic["line"]) == ("HEAD:net.yaml", 4)


def test_directory_reports_every_network():
    names = ("grown", "removed", "renamed", "same")
    commit_files(
        {f"nets/{name}.yaml": make_variant(2) + f"name: {name * 20}" for name in names} | {"nets/ci.yml": "a: 1"}
    )
    run_git("mv nets/renamed.yaml nets/moved.yaml")
    os.remove("nets/removed.yaml")
    write_files({"nets/grown.yaml": make_variant(3), "nets/added.yaml": make_spec(7, "relu")})
    statuses = {
        network["name"]: network["status"] for network in run_json("diff", "nets", "--base", "HEAD")["networks"]
    }
    expected = {"added": "added", "grown": "changed", "moved": "same", "same": "same", "removed": "removed"}
    assert statuses == {f"nets/{name}.yaml": status for name, status in expected.items()}
    (diagnostic,) = run_json("diff", ".", "--base", "HEAD", "--max-growth", "params=49%", status=1)["diagnostics"]
    assert diagnostic["file"] == "nets/grown.yaml"
    assert "units 2 → 3" in run_cli("diff", ".", "--base", "HEAD").stdout


def test_directory_fails_on_a_broken_spec_and_reports_the_others():
    commit_files({"a.yaml": make_variant(2), "b.yaml": make_variant(2)})
    write_files({"a.yaml": make_variant(2).replace("layers", "layer")})
    networks = run_json("diff", ".", "--base", "HEAD", status=1)["networks"]
    assert [network["status"] for network in networks] == ["fails", "same"]


def test_directory_without_networks_is_an_error():
    commit_files({"ci.yml": "a: 1"})
    assert run_cli("diff", ".", "--base", "HEAD").exit_code == 2


def commit_package():
    """Commit a `src/` layout whose model has 28 × 8 parameters, and then widen it to 28 × 9."""
    files = {"src/shop/__init__.py": "", "src/shop/model.py": MODEL_CODE, "src/shop/sizes.py": "WIDTH = 8\n"}
    commit_files(files | {"networks/net.yaml": make_variant(2), ".gitattributes": "sizes.py export-ignore\n"})
    write_files({"src/shop/sizes.py": "WIDTH = 9\n"})


@pytest.mark.parametrize("is_absolute", [False, True])
def test_python_file_imports_its_package_at_the_revision(is_absolute):
    commit_package()
    path = Path("src/shop/model.py").absolute() if is_absolute else "src/shop/model.py"
    arguments = "diff", f"{path}:Net", "--input", "3x8x8", "--base", "HEAD", "--format", "json"
    document = json.loads(run_process(*arguments, env=os.environ | {"PYTHONPATH": os.path.abspath("src")}).stdout)
    assert (document["before"]["params"], document["after"]["params"]) == (224, 252)


def test_workflow_in_the_manual_fails_on_growth(monkeypatch):
    commit_package()
    run_git("update-ref refs/remotes/origin/main HEAD")
    workflow = (ROOT / "docs/checking.md").read_text(encoding="utf-8").partition("## GitHub Actions")[2]
    commands = re.findall(r"^ +(?:- run: )?cnncalc ((?:.*\\\n)*.*)", workflow.partition("\n## ")[0], re.MULTILINE)
    arguments = [shlex.split(command.replace("\\\n", "").partition(">>")[0]) for command in commands]
    arguments = [[word.replace("$GITHUB_BASE_REF", "main") for word in words] for words in arguments]
    assert [run_cli(*words).exit_code for words in arguments] == [0, 0, 0, 1]
    write_files({"src/shop/sizes.py": "WIDTH = 8\n"})
    assert run_cli(*arguments[-1]).exit_code == 0
