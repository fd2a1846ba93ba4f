import pytest
from support import BUNDLED, make_spec, run_cli, run_json

import cnncalc
from cnncalc.api import open_source


def run_solve(*args, text=None, status=0):
    return run_json("solve", *args, text=text, status=status)


def test_solves_for_padding_that_preserves_the_size():
    document = run_solve("--input", "32x32x3", "-l", "conv 10 5 padding=?", "--output", "32x32", "--explain")
    assert document["solutions"] == [{"conv1.padding": 2}]
    assert "floor((32 + 2×2 - 5) / 1) + 1" in [step["expression"] for step in document["steps"]]


def test_solves_for_kernel_and_stride():
    solutions = run_solve("--input", "227x227x3", "-l", "conv 96 kernel=? stride=?", "--output", "55x55")["solutions"]
    expected = [(k, s) for k in range(1, 228) for s in range(1, 228) if (227 - k) // s + 1 == 55]
    assert [tuple(solution.values()) for solution in solutions] == expected


def test_a_checked_field_has_one_value():
    assert run_solve(text=make_spec("3x4x5", "flatten", '"nn.Linear(?, 10)"'))["largest"] == {"dense1.in_features": 60}


def test_cost_need_not_rise_and_values_need_not_be_valid():
    # 12×12÷groups weights, where the groups divide 12.
    text = make_spec("12x4x4", "{type: conv, filters: 12, kernel: 1, groups: $groups, bias: false}", vars="{groups: 1}")
    document = run_solve("--vary", "groups=1..20", "--max-params", 40, text=text)
    assert ([solution["groups"] for solution in document["solutions"]], document["limited_by"]) == ([4, 6, 12], None)


def test_decimal_range_reports_the_binding_limit():
    text = make_spec(1, "{type: dense, units: int(100 * $alpha), bias: false}", vars="{alpha: 1}", budget="{macs: 58}")
    document = run_solve("--vary", "alpha=0.25..1:0.05", "--max-params", 90, text=text)
    assert (document["count"], document["largest"], document["limited_by"]) == (7, {"alpha": 0.55}, "macs")


def test_largest_batch_is_the_last_that_memory_accepts():
    document = run_solve("resnet18", "--vary", "batch=1..999", "--max-training-memory", "2GB")
    batch = document["largest"]["batch"]
    steps = [cnncalc.memory(cnncalc.load("resnet18"), batch=size, train=True) for size in (batch, batch + 1)]
    assert steps[0].required + steps[0].context <= 2e9 < steps[1].required + steps[1].context
    assert (document["count"], document["limited_by"]) == (batch, "training_memory")


def test_batch_is_limited_by_the_activation_budget():
    # At the peak, a sample has 100 inputs and 25 outputs of 4 bytes.
    arguments = "--input", 100, "-l", "dense 25", "--vary", "batch=1..99", "--max-activation-memory", 5000
    document = run_solve(*arguments, "--max-training-memory", "8GiB")
    assert (document["largest"], document["limited_by"]) == ({"batch": 10}, "activation_memory")


def test_default_batch_range_extends_when_all_of_it_fits():
    document = run_solve("--input", 1000, "-l", "dense 10", "--max-training-memory", "1GB", "--context", 0)
    assert 200_000 < document["largest"]["batch"] < 1e9 / (4 * 1000)


def test_batch_of_one_is_no_solution_with_batch_norm_on_vectors():
    text = make_spec(4, "dense 4", "batch_norm")
    document = run_solve("--vary", "batch=1..3", "--max-training-memory", "8GiB", text=text)
    assert [solution["batch"] for solution in document["solutions"]] == [2, 3]


def test_unknown_input_size_gives_the_largest_batch_for_each_size():
    layers = "-l", "conv 32 3 padding=1", "-l", "max_pool 32", "--max-training-memory", "2GiB"
    solutions = run_solve("--input", "1x?x?x?", *layers)["solutions"]
    assert [solution["size"] for solution in solutions[:3]] == [32, 48, 64]
    for size, batch in (solutions[2].values(), solutions[-1].values()):
        shape = f"{{channels: 1, depth: {size}, height: {size}, width: {size}}}"
        assert run_solve("--input", shape, *layers)["largest"] == {"batch": batch}
    largest_size = max(solution["size"] for solution in solutions if solution["batch"] >= 4)
    assert run_solve("--input", "1x?x?x?", "--batch", 4, *layers)["largest"] == {"size": largest_size}


def test_unknown_input_size_leaves_the_other_sizes():
    arguments = "--input", "1x64x?", "-l", "conv 1 1", "--vary", "size=1..99", "--max-macs", 640
    assert run_solve(*arguments)["largest"] == {"size": 10}


def test_no_solution_and_too_many_values():
    arguments = "--input", "32x32x3", "-l", "conv 10 5 padding=?", "--output", "31x31"
    assert run_solve(*arguments, status=1)["diagnostics"][0]["code"] == "no-solution"
    assert run_solve("resnet50", "--vary", "classes=1..900000", status=1)["diagnostics"][0]["code"] == "limit"
    assert "`classes`" in run_solve("resnet50", "--vary", "clases=1..9", status=2)["diagnostics"][0]["help"]
    assert (
        run_cli("solve", "resnet50").exit_code == run_cli("solve", "resnet50", "--vary", "classes=9..1").exit_code == 2
    )


@pytest.mark.parametrize("name", [name for name in BUNDLED if open_source(name).variable_names])
def test_reusing_blocks_changes_no_network(name):
    opened = open_source(name)
    for variable in opened.variable_names:
        for value in (2, 8, 2, 16):
            try:
                fresh = cnncalc.load(name, vars={variable: value})
            except cnncalc.SpecError:
                continue
            reused = opened.create_network({variable: value}, use_block_cache=True)
            assert [(*node[:3], node.like) for node in reused.nodes] == [(*node[:3], node.like) for node in fresh.nodes]


@pytest.mark.parametrize("command", [["sizes"], ["solve", "--vary", "width=1..4"]])
def test_uncounted_work_is_not_said_to_be_over_a_budget(command):
    text = "input: 3x32x32\nvars: {width: 4}\nlayers: [{type: conv, filters: $width, kernel: 3}, opaque function=f]"
    (diagnostic,) = run_json(*command, "--max-macs", "1G", text=text, status=1)["diagnostics"]
    assert "the exact count is unknown" in diagnostic["message"] and "opaque1" in diagnostic["notes"][0]


def test_no_solution_reports_the_excess():
    document = run_json("solve", "--input", 10, "-l", "dense units=?", "--max-params", 5, status=1)
    assert "dense1.units=1 needs 11 of 5" in document["diagnostics"][0]["message"]
