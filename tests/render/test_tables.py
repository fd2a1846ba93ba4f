import csv
import math
import os
import re
import subprocess
import sys

import pytest
from random_networks import generate_random_spec
from rich.cells import cell_len
from support import BUNDLED, ROOT, analyze_spec, make_spec, run_cli, run_process

from cnncalc.analysis.dense import compare_with_dense
from cnncalc.analysis.explain import derive_counts, derive_shape, format_parameter_derivation

GOLDEN = {
    "params-small.txt": "params small-cnn",
    "params-small.md": "params small-cnn --format markdown",
    "params-small.csv": "params small-cnn --format csv",
    "params-small.tex": "params small-cnn --format latex",
    "params-resnet50.txt": "params resnet50",
    "params-unet.txt": "params unet",
    "shapes-lenet5.txt": "shapes lenet5 --explain",
    "shapes-tcn.txt": "shapes tcn --set levels=2 --layout channels_last",
    "compare-dense.txt": "compare-dense lenet5",
    "verify-small.txt": "verify small-cnn",
    "run-pooling.txt": "run pooling --explain",
}
ODD_NAME = "=1+1|<b>&_%"
ODD = make_spec(
    "3x8x8", f"{{type: relu, name: '{ODD_NAME}'}}", "{type: relu, name: '[/bold]'}", '{type: relu, name: "\\e[2J\\n"}'
)


@pytest.mark.parametrize("name", GOLDEN)
def test_golden(name, same_as_file):
    same_as_file(ROOT / "tests/golden" / name, run_cli(*GOLDEN[name].split()).stdout)


@pytest.mark.parametrize("name", BUNDLED)
@pytest.mark.parametrize("command", ["params --depth all --explain", "shapes --depth all", "params", "compare-dense"])
def test_80_columns_are_enough(command, name):
    assert max(map(cell_len, run_cli(*command.split(), name).stdout.splitlines())) <= 80


def test_numbers_are_never_truncated(monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    text = run_cli("params", "vgg16").stdout
    assert all(figure in text for figure in ("138,357,544", "15,470,264,320", "102,764,544", "64×224×224"))


@pytest.mark.parametrize("depth", ["0", "1", "2", "all"])
def test_columns_sum_to_the_total_at_any_depth(depth):
    *rows, total = csv.DictReader(
        run_cli("params", "resnet50", "--depth", depth, "--format", "csv").stdout.splitlines()
    )
    for column, published in (("params", 25_557_032), ("MACs", 4_089_184_256)):
        assert sum(int(row[column] or 0) for row in rows) == int(total[column]) == published


def test_chinese_names_stay_aligned():
    text = run_cli(
        "params", text=make_spec("3x8x8", "{type: conv, filters: 4, kernel: 3, name: 卷积层}", "relu")
    ).stdout
    assert len({cell_len(line.partition("×6×6")[0]) for line in text.splitlines() if "×6×6" in line}) == 1


def test_names_stay_text(monkeypatch):
    def render_as(format):
        return run_cli("params", "--format", format, text=ODD).stdout

    assert f"'{ODD_NAME}: relu" in render_as("csv")
    assert r"=1+1\|&lt;b&gt;&amp;\_%" in render_as("markdown")
    assert r"=1+1\textbar{}\textless{}b\textgreater{}\&\_\%" in render_as("latex")
    assert "\x1b" not in render_as("text")
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert all(text in render_as("text") for text in (ODD_NAME, "[/bold]", "\x1b[1m", r"\x1b[2J\n"))
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in render_as("text")


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "gbk"])
def test_a_console_that_is_not_utf8(encoding, tmp_path):
    (tmp_path / "net.yaml").write_text(
        make_spec("3x8x8", "{type: relu, name: 卷积😀}", "{type: dense, units: 1}"), encoding="utf-8"
    )
    result = run_process("params", "net.yaml", env=os.environ | {"PYTHONIOENCODING": encoding})
    assert "3x8x8" in result.stdout.decode(encoding) and "missing-flatten" in result.stderr.decode(encoding)


def test_a_closed_pipe_is_quiet():
    read_end, write_end = os.pipe()
    os.close(read_end)
    result = subprocess.run(
        [sys.executable, "-m", "cnncalc", "params", "densenet121"], stdout=write_end, stderr=subprocess.PIPE
    )
    os.close(write_end)
    assert result.stderr == b""


def evaluate(expression):
    assert re.fullmatch(r"(floor|ceil|[-+×/(). \d])+", expression), expression
    return eval(expression.replace("×", "*"), {"floor": math.floor, "ceil": math.ceil})


def test_steps_evaluate_to_their_values():
    reports = [analyze_spec(generate_random_spec(seed)) for seed in range(400)]
    for row in (row for report in reports for row in report.layers):
        steps = {step.label: step for step in derive_shape(row) + derive_counts(row)}
        assert all(evaluate(step.expression) == step.value for step in steps.values()), steps
        results = dict(
            zip(
                [[], ["length"], ["height", "width"], ["depth", "height", "width"]][len(row.output) - 1], row.output[1:]
            )
        )
        results |= {"channels": row.output[0], "values": row.output[0], "MACs": row.macs}
        if row.owner_index is None:
            results |= {"weights": row.weights, "biases": row.biases, "buffers": row.buffers}
            assert evaluate(format_parameter_derivation(row.weight_specs) or "0") == row.params
        assert all(steps[label].value == results[label] for label in steps.keys() & results.keys())
        assert all(
            evaluate(variant.derivation) == variant.params for variant in (compare_with_dense(row, 5) or [None])[1:]
        )


def test_printed_steps():
    text = run_cli(
        "shapes",
        "--explain",
        "--input",
        "1x8x7",
        "-l",
        "conv filters=1 kernel=3",
        "-l",
        "max_pool kernel=2",
        "-l",
        "conv filters=1 kernel=2 padding=same",
    ).stdout
    assert "floor((8 + 2×0 - 3) / 1) + 1 = 6" in text and "rounding leaves 1 position unread" in text
    assert "0 before and 1 after" in text
