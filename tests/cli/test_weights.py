"""--weights, for `check` and `run`."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from checkpoint_files import WRITERS, make_state, write_safetensors, write_torch_zip
from support import join_diagnostic_text, make_spec, run_cli, run_json

SPEC = make_spec(
    "{channels: $channels, height: 3, width: 3}",
    "{type: conv, filters: 2 * $width, kernel: 3, name: conv}",
    "{type: batch_norm, name: norm}",
    "{type: conv, filters: 2 * $width, kernel: 1, name: extra, when: $extra}",
    "flatten",
    "{type: dense, units: $classes, name: head}",
    vars="{channels: 3, width: 2, classes: 10, extra: false}",
    expect="{params: 170}",
)
CODE = """
from torch import nn

class Net(nn.Module):
    def __init__(self, channels=3, width=2, classes=10, extra=False):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(channels, 2 * width, 3), nn.BatchNorm2d(2 * width)
        self.extra = nn.Conv2d(2 * width, 2 * width, 1) if extra else nn.Identity()
        self.head = nn.Linear(2 * width, classes)

    def forward(self, x):
        return self.head(self.extra(self.norm(self.conv(x))).flatten(1))
"""
EXTRA_STATE = {"extra.weight": np.ones((4, 4, 1, 1), np.float32), "extra.bias": np.ones(4, np.float32)}


with_python_source = pytest.mark.parametrize("source", ["net.yaml", "net.py --input 3x3x3"], indirect=True)


@pytest.fixture
def source(request):
    Path("net.yaml").write_text(SPEC)
    Path("net.py").write_text(CODE)
    return getattr(request, "param", "net.yaml").split()


def check_state(source, value, *arguments, status=1):
    write_torch_zip("net.pth", value)
    return run_json("check", *source, "--weights", "net.pth", *arguments, status=status)


def get_lists(document):
    return [document["weights"][key] for key in ("missing", "unexpected", "mismatched", "prefix")]


@with_python_source
def test_matching_checkpoint_passes(source):
    assert get_lists(check_state(source, {"state_dict": make_state()}, status=0)) == [[], [], [], ""]


def test_every_difference_is_reported_at_once(source):
    state = make_state(classes=7) | {"aux.weight": np.ones((2, 2), np.float32)}
    del state["conv.bias"], state["norm.num_batches_tracked"]
    document = check_state(source, state)
    assert get_lists(document) == [["conv.bias"], ["aux.weight"], ["head.bias", "head.weight"], ""]
    text = join_diagnostic_text(document["diagnostics"][0])
    assert all(part in text for part in ("conv.bias", "aux.weight", "head.weight is 7×4 in the file, but 10×4"))


@pytest.mark.parametrize("prefix", ["module.", "model._orig_mod."])
def test_prefix_fails_and_is_reported(source, prefix):
    document = check_state(source, make_state(prefix=prefix))
    assert get_lists(document) == [[], [], [], prefix] and repr(prefix) in document["diagnostics"][0]["help"]


def test_renamed_modules_are_paired(source):
    state = {name.replace("head.", "fc.").replace("norm.", "bn."): array for name, array in make_state().items()}
    document = check_state(source, state)
    assert document["weights"]["renames"] == {"bn.": "norm.", "fc.": "head."}
    assert "rename `fc` to `head`" in document["diagnostics"][0]["help"]


def test_matching_section_of_several_is_used(source):
    value = {"generator": {"up.weight": np.ones((2, 2), np.float32)}, "critic": make_state()}
    assert check_state(source, value, status=0)["weights"]["section"] == "critic"


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (make_state(classes=37), {"classes=37"}),
        (make_state(width=12), {"width=6"}),
        (make_state(width=10, classes=4), {"width=5", "classes=4"}),
        (make_state() | EXTRA_STATE, {"extra=true"}),
    ],
)
@with_python_source
def test_suggested_arguments_make_the_checkpoint_load(source, state, expected):
    help = check_state(source, state)["diagnostics"][0]["help"]
    arguments = shlex.split(help[help.index("--set") :])
    assert set(arguments[1::2]) == expected
    check_state(source, state, *arguments, status=0)


def test_no_arguments_are_suggested_if_none_fit(source):
    state = make_state() | {"conv.weight": np.ones((4, 3, 5, 5), np.float32)}
    assert "--set" not in check_state(source, state)["diagnostics"][0]["help"]


@pytest.mark.parametrize("path", WRITERS)
@with_python_source
def test_run_uses_the_checkpoints_values(source, path):
    state, data = make_state(), np.random.default_rng(1).normal(size=(3, 3, 3)).astype(np.float32)
    WRITERS[path](path, make_state(prefix="module."))
    np.save("data.npy", data)
    hidden = (state["conv.weight"] * data).sum((1, 2, 3)) + state["conv.bias"] - state["norm.running_mean"]
    hidden = hidden / np.sqrt(state["norm.running_var"] + 1e-5) * state["norm.weight"] + state["norm.bias"]
    document = run_json("run", *source, "--weights", path, "--data", "data.npy")
    expected = state["head.weight"] @ hidden + state["head.bias"]
    assert document["layers"][-1]["values"] == pytest.approx(expected, rel=1e-4) and not document["diagnostics"]


def test_run_and_explore_give_the_report_of_check(source):
    expected = check_state(source, make_state(width=8, classes=3))
    document = run_json("run", *source, "--weights", "net.pth", status=1)
    assert (document["weights"], document["diagnostics"]) == (expected["weights"], expected["diagnostics"])
    assert "--set classes=3" in " ".join(
        run_cli("explore", *source, "--weights", "net.pth", "-o", "a.html").stderr.split()
    )


def test_run_warns_of_unused_tensors(source):
    write_safetensors("net.safetensors", make_state() | {"step": np.ones(1, np.uint32)})
    (diagnostic,) = run_json("run", *source, "--weights", "net.safetensors")["diagnostics"]
    assert (diagnostic["code"], diagnostic["notes"]) == ("unused-weights", ["step"])


def test_weights_need_exactly_one_network():
    write_torch_zip("net.pth", make_state())
    assert run_cli("check", "lenet5", "alexnet", "--weights", "net.pth").exit_code == 2


def test_tensor_of_another_rank_is_mismatched(source):
    state = make_state() | {"head.weight": np.ones((10, 4, 1, 1), np.float32)}
    assert get_lists(check_state(source, state)) == [[], [], ["head.weight"], ""]


def test_few_coinciding_names_do_not_make_a_prefix(source):
    state = {f"stage{index}.conv.weight": np.ones((4, 3, 3, 3), np.float32) for index in range(8)}
    assert check_state(source, state)["weights"]["prefix"] == ""


def test_batch_norm_counter_is_optional_in_python_source():
    Path("net.py").write_text(CODE)
    state = make_state()
    del state["norm.num_batches_tracked"]
    check_state(["net.py", "--input", "3x3x3"], state, status=0)
