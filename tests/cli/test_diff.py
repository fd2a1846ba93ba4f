import shlex
from pathlib import Path
from random import Random

import pytest
from support import join_diagnostic_text, make_spec, run_cli, run_json

LAYERS = ["conv 8 3", "relu", "conv 16 5", "global_avg_pool", "fc 10"]
BRANCHES = ["conv 4 1 name=a", "conv 4 3 padding=1 name=b", "conv 4 1 name=c"]


def run_diff(before, after, *arguments, status=0):
    Path("after.yaml").write_text(after)
    return run_json("diff", "after.yaml", *arguments, text=before, status=status)


def count_statuses(document):
    return [document[status] for status in ("added", "removed", "changed", "affected")]


def get_edits(before, after):
    return {layer["name"]: layer["edits"] for layer in run_diff(before, after)["layers"] if layer["edits"]}


def compare_last_layers(before, after):
    """Return the edits between two networks that have BRANCHES and then the given last layers."""
    edits = get_edits(make_spec("4x8x8", *BRANCHES, before), make_spec("4x8x8", *BRANCHES, after))
    assert len(edits) <= 1
    return next(iter(edits.values()), {})


def test_inserted_layer_is_one_row():
    document = run_diff(make_spec("3x32x32", *LAYERS), make_spec("3x32x32", "conv 3 1", *LAYERS))
    assert count_statuses(document) == [1, 0, 0, 0]
    assert document["after"]["params"] - document["before"]["params"] == 12


def test_changed_layer_affects_its_consumers():
    document = run_diff(make_spec("3x32x32", *LAYERS), make_spec("3x32x32", "conv 12 3", *LAYERS[1:]))
    assert count_statuses(document) == [0, 0, 1, 2] and document["layers"][0]["edits"] == {"filters": [8, 12]}


def test_diff_ignores_equivalent_field_values():
    before = make_spec("3x8x8", "{type: conv, filters: 4, kernel: 3, padding: same}", "maxpool 2")
    after = make_spec("3x8x8", '"nn.Conv2d(3, 4, (3, 3), 1, 1)"', '"nn.MaxPool2d(2, 2)"')
    assert count_statuses(run_diff(before, after)) == [0] * 4


def test_rewired_skip_and_frozen_layer_are_changes():
    before = make_spec(
        "3x8x8", "{type: conv, filters: 3, kernel: 1, name: a}", "relu", "{type: add, from: [input, prev]}"
    )
    after = before.replace("[input,", "[a,").replace("name: a", "name: a, trainable: false")
    assert get_edits(before, after) == {
        "a": {"trainable": [True, False]},
        "add1": {"from": [["input", "relu1"], ["a", "relu1"]]},
    }


@pytest.mark.parametrize(
    ("layer_type", "is_change"), [("sub", True), ("div", True), ("concat", True), ("add", False), ("mul", False)]
)
def test_swapped_operands_are_a_change_unless_commutative(layer_type, is_change):
    edits = compare_last_layers(f"{{type: {layer_type}, from: [a, c]}}", f"{{type: {layer_type}, from: [c, a]}}")
    assert edits == ({"from": [["a", "c"], ["c", "a"]]} if is_change else {})


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("conv 4 1 share=a", "conv 4 1 share=c", {"share": ["a", "c"]}),
        ("conv 4 1", "conv 4 1 share=c", {"share": [None, "c"]}),
        ("conv 4 1 share=a", "conv 4 1 share=a", {}),
        ("conv 4 1 share=a", "conv 4 1 share_weights=a", {"share": ["a", "a (weights only)"]}),
        ("max_pool 2", "max_pool 2 stride=1", {"stride": [2, 1]}),
        ("conv 4 3 padding=valid", "conv 4 5", {"kernel": [3, 5]}),
        ("conv 4 3 padding=same", "conv 4 3 padding=1", {}),
        ("upsample size=8", "upsample size=4", {"size": [8, 4]}),
        ("upsample like=a", "upsample size=9", {"size": [None, 9]}),
        (
            "avg_pool 2 stride=1 padding=same",
            "avg_pool 2 stride=1 padding=same count_padding=true",
            {"count_padding": [False, True]},
        ),
        ("{type: add, from: [a, c]}", "{type: add, from: [a, b, c]}", {"from": [["a", "c"], ["a", "b", "c"]]}),
        ("upsample like=a", "upsample like=b", {"like": ["a", "b"]}),
        ("upsample like=a", "upsample size=8", {}),
        ("avg_pool 3 padding=1", "avg_pool 3 padding=1 count_padding=false", {"count_padding": [True, False]}),
        ("avg_pool 3 stride=1 padding=1", "avg_pool 3 stride=1 padding=same", {"count_padding": [True, False]}),
        ("avg_pool 2", "avg_pool 2 count_padding=false", {}),
        ("conv 4 3 padding=valid", "conv 4 3", {}),
        ("softmax axis=1", "softmax", {}),
        ("softmax axis=2", "softmax", {"axis": [2, None]}),
        ("opaque function=f arguments=a", "opaque function=f arguments=b", {"arguments": ["a", "b"]}),
    ],
)
def test_last_layer_edits(before, after, expected):
    assert compare_last_layers(before, after) == expected


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("[c]", "[b]", {"b": [None, [1]], "c": [[1], None]}),
        ("[a, c]", "[c, a]", {"a": [[1], [2]], "c": [[2], [1]]}),
        ("[c]", "[c, a]", {"a": [None, [2]]}),
        ("[c, a]", "[c, b]", {"a": [[2], None], "b": [None, [2]]}),
    ],
)
def test_other_outputs_are_a_change(before, after, expected):
    edits = get_edits(*(make_spec("4x8x8", *BRANCHES, outputs=outputs) for outputs in (before, after)))
    assert edits == {name: {"outputs": positions} for name, positions in expected.items()}


@pytest.mark.parametrize(
    ("separate_layers", "expected"),
    [
        (["relu", "fc 2"], [0, 0, 0, 0]),
        (["tanh", "fc 2"], [1, 0, 1, 0]),
        (["relu", "{type: add, from: [a, prev]}", "fc 2"], [2, 0, 1, 0]),
    ],
)
def test_fused_activation_equals_a_separate_layer(separate_layers, expected):
    fused, separate = make_spec(4, "fc 4 activation=relu name=a", "fc 2"), make_spec(4, "fc 4 name=a", *separate_layers)
    assert count_statuses(run_diff(fused, separate)) == expected
    assert count_statuses(run_diff(separate, fused)) == [0, expected[0], *expected[2:]]


def test_appended_layer_does_not_change_the_former_output():
    assert count_statuses(run_diff(make_spec(4, "fc 2"), make_spec(4, "fc 2", "softmax"))) == [1, 0, 0, 0]


def test_added_skip_connection_does_not_rewire_its_consumer():
    after = make_spec("4x8x8", *BRANCHES[:2], "{type: add, from: [b, a]}", "relu", BRANCHES[2])
    assert count_statuses(run_diff(make_spec("4x8x8", *BRANCHES), after)) == [2, 0, 0, 0]


@pytest.mark.parametrize("size", [2, 4])
def test_other_fixed_weights_are_a_change(size):
    def make_variant(weights):
        return make_spec("1x4x4", f"{{type: conv, filters: 1, kernel: {size}, fixed: true, weights: {weights}}}")

    rows = [[float(row)] * size for row in range(size)]
    old, new = get_edits(make_variant(rows), make_variant(rows[::-1]))["conv1"]["weights"]
    assert old != new and (size > 2 or (old, new) == ([0, 0, 1, 1], [1, 1, 0, 0]))
    assert get_edits(make_variant(rows), make_variant([[list(map(int, row)) for row in rows]])) == {}


def test_other_constant_operand_is_a_change():
    def make_variant(value):
        constant = f"{{type: constant, role: literal, value: {value}, name: k}}"
        return make_spec(4, constant, "{type: mul, from: [input, k]}")

    assert get_edits(make_variant(2), make_variant(3)) == {"mul1": {"constant": [2, 3]}}


def test_given_weights_differ_from_random_ones_in_a_spec():
    before, after = (make_spec(2, f"{{type: dense, units: 1{extra}}}") for extra in ("", ", weights: [[1, 2]]"))
    assert get_edits(before, after) == {"dense1": {"weights": [None, [1, 2]], "biases": [None, [0]]}}


def test_other_values_of_a_parameter_are_one_change():
    def make_variant(values):
        return make_spec(2, f"{{type: constant, shape: 2, weights: {values}}}", "{type: mul, from: [input, prev]}")

    assert get_edits(make_variant([1, 2]), make_variant([2, 1])) == {"constant1": {"weights": [[1, 2], [2, 1]]}}


@pytest.mark.parametrize("length", [30, 3000])
def test_scattered_edits_are_all_found(length):
    rng = Random(length)
    before = [f"{{type: leaky_relu, slope: {rng.random():.6f}}}" for _ in range(length)]
    after = [*before[:5], "tanh", *before[5 : length // 2], *before[length // 2 + 2 : -4], "leaky_relu", *before[-3:]]
    assert count_statuses(run_diff(make_spec(3, *before), make_spec(3, *after))) == [1, 2, 1, 0]


def test_added_blocks_are_aligned_whole():
    layers = run_json("diff", "resnet18", "resnet34")["layers"]
    blocks = {
        status: {"/".join(layer["name"].split("/")[:2]) for layer in layers if layer["status"] == status}
        for status in ("added", "same")
    }
    assert len(blocks["added"]) == 8 and not blocks["added"] & blocks["same"]


@pytest.mark.parametrize("format", ["text", "markdown", "csv", "latex", "html"])
@pytest.mark.parametrize(
    "command", ["diff lenet5 lenet5-1998", "compare lenet5 tcn", "memory lenet5", "solve unet --vary width=1..3"]
)
def test_every_table_format_is_written(command, format):
    result = run_cli(*command.split(), "--format", format)
    assert result.exit_code == 0 and any(word in result.stdout for word in ("params", "weights"))


def test_long_name_stays_in_its_column():
    Path("after.yaml").write_text(make_spec("3x32x32", f"conv 3 1 name={'long_' * 14}name", "relu", *LAYERS))
    lines = run_cli("diff", "after.yaml", text=make_spec("3x32x32", *LAYERS)).stdout.splitlines()
    assert max(map(len, lines)) <= 80 and len({line.index(" added") for line in lines if " added  " in line}) == 1


# From 20 to 21 units on 9 inputs: 200 to 210 parameters, 20 to 21 biases, 180 to 189 MACs, 800 to 840 bytes.
@pytest.mark.parametrize(
    ("limits", "status"),
    [
        ("params=5%", 0),
        ("params=4.9%", 1),
        ("params=10", 0),
        ("params=9", 1),
        ("params=-1%", 1),
        ("biases=1", 0),
        ("biases=0", 1),
        ("weight-memory=40B", 0),
        ("weight_memory=39B", 1),
        ("MACs=9 params=5%", 0),
        ("macs=8 params=5%", 1),
        ("training_memory=0%", 1),
        ("speed=5%", 2),
        ("5%", 2),
        ("params=0.05", 2),
    ],
)
def test_max_growth_sets_the_exit_status(limits, status):
    Path("after.yaml").write_text(make_spec(9, "fc 21"))
    arguments = [word for limit in shlex.split(limits) for word in ("--max-growth", limit)]
    if "training" in limits:
        arguments += ["--batch", "10000000"]
    assert run_cli("diff", "after.yaml", *arguments, text=make_spec(9, "fc 20")).exit_code == status


def test_growth_error_gives_the_totals_and_the_excess():
    document = run_diff(make_spec(9, "fc 20"), make_spec(9, "fc 30"), "--max-growth", "params=10%", status=1)
    assert document["growth"] == [{"name": "params", "before": 200, "after": 300, "maximum": 220, "passes": False}]
    text = join_diagnostic_text(document["diagnostics"][0])
    assert "from 200 to 300 (+50.00%)" in text and "limit of 10%" in text and "by 80" in text


def test_growth_of_an_incomplete_total_fails():
    after = make_spec(9, "fc 20", "opaque function=custom")
    document = run_diff(make_spec(9, "fc 20"), after, "--max-growth", "macs=50%", status=1)
    assert "unknown" in document["diagnostics"][0]["message"]
    run_diff(make_spec(9, "fc 20"), after, "--max-growth", "params=0%")
