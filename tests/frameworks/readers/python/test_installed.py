"""Source that needs the installed libraries: in the sandbox, with --trust, and with --torch."""

import json
from pathlib import Path

import pytest
from source_files import (
    NET,
    TORCH,
    count_params,
    format_notebook,
    get_first_error,
    run_suggested_command,
    snapshot_directory,
    write_file,
)
from support import run_json, run_process

from cnncalc.readers.python import kernel

torch = pytest.importorskip("torch")

UNGUARDED_TRAINING = """
import pathlib
net = Net().cuda()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
pathlib.Path("log.txt").write_text("started")
torch.save(net.state_dict(), "best.pth")
for step in range(10**9):
    net(torch.randn(2, 1, 28, 28, device="cuda")).sum().backward()
    optimizer.step()
"""


def trust_without_landlock():
    return [] if kernel.get_landlock_abi() else ["--trust"]


@pytest.mark.parametrize("arguments", [["--torch", "train.py:net"], ["train.py", "--trust"]])
def test_trusted_script_neither_trains_nor_modifies_the_project(arguments):
    write_file("train.py", TORCH + NET + UNGUARDED_TRAINING)
    write_file("best.pth", "weights")
    snapshot = snapshot_directory()
    assert run_json("params", *arguments)["total"]["params"] == 6810
    assert snapshot_directory() == snapshot


def test_torch_option_prints_nothing_but_the_report():
    write_file("a (copy) [1]/net.py", TORCH + NET)
    result = run_process("params", "--torch", "a (copy) [1]/net.py:Net(2)", "--format", "json")
    assert (json.loads(result.stdout)["total"]["params"], result.stderr) == (3410, b"")


def test_torch_option_takes_notebooks_and_set():
    write_file("lab.ipynb", format_notebook(TORCH, NET.replace("width=4", "width")))
    (error,) = run_json("params", "--torch", "lab.ipynb:Net", status=1)["diagnostics"]
    assert "--torch lab.ipynb:Net --set width=" in error["help"] and run_suggested_command(error)["total"]


def test_torch_option_runs_the_main_block_only_for_a_name_that_it_defines():
    write_file("net.py", TORCH + NET + "if __name__ == '__main__':\n    model = Net(2)\n    Net = None\n")
    counts = [run_json("params", "--torch", f"net.py:{name}")["total"]["params"] for name in ("Net", "model")]
    assert counts == [6810, 3410]


def test_torch_option_loads_an_exported_program_and_a_pickled_module():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3))
    torch.save(model, "whole.pt")
    torch.export.save(torch.export.export(model, (torch.zeros(1, 3, 8, 8),)), "program.pt2")
    for path in ("whole.pt", "program.pt2"):
        total = run_json("params", "--torch", path, "--input", "3x8x8")["total"]
        assert (total["params"], total["macs"]) == (112, 108 * 36)


def test_member_without_a_stub_uses_the_installed_library():
    code = "from torch.nn.utils import prune\nmodel = nn.Linear(4, 8)\nprune.identity(model, 'bias')\n"
    write_file("net.py", TORCH + code)
    document = run_json("params", "net.py", *trust_without_landlock())
    assert (document["total"]["params"], document["total"]["buffers"]) == (40, 8)


def test_library_that_is_not_listed_is_loaded_when_the_model_needs_it(monkeypatch, tmp_path):
    write_file("site-packages/model_zoo.py", TORCH + NET)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    assert count_params("import model_zoo\nmodel = model_zoo.Net(2)", *trust_without_landlock()) == 3410


def test_installed_library_cannot_write_through_native_code():
    code = "torch.nn.utils.prune.identity(nn.Linear(1, 1), 'bias')\n"
    code += "torch._C.PyTorchFileWriter('new.pt').write_end_of_file()\n"
    write_file("net.py", f"{TORCH}import torch.nn.utils.prune\n{code}{NET}")
    assert count_params(Path("net.py").read_text()) == 6810 and [path.name for path in Path().iterdir()] == ["net.py"]


def test_run_uses_the_weights_that_trusted_code_sets():
    write_file(
        "net.py", TORCH + "model = nn.Linear(2, 1)\nnn.init.constant_(model.weight, 3)\nnn.init.ones_(model.bias)"
    )
    document = run_json("run", "net.py", "--trust", "--data", "[1, 2]", "--input", "2")
    assert document["layers"][-1]["values"] == [10]


def test_trial_call_in_a_constructor_is_diagnosed():
    code = NET.replace("13, classes)", "12, classes)\n        self(torch.zeros(1, 1, 28, 28))")
    assert get_first_error(TORCH + code, "--input", "1x28x28", "--trust", target="net.py:Net")["layer"] == "head"
