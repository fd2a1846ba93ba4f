"""Causes, fixes and valid sizes for PyTorch source."""

from pathlib import Path

import pytest
from support import join_diagnostic_text, run_json

import cnncalc
from cnncalc.analysis.search.sizes import SizeSearch, find_resizable_input


def run_on_model(command, layers, forward_line, *options, status=0):
    """Run `command` on a module with the attributes `layers`, whose `forward_line` is line 9."""
    Path("net.py").write_text(
        "import torch\nimport torch.nn.functional as F\nfrom torch import nn\nclass Net(nn.Module):\n"
        f"    def __init__(self):\n        super().__init__()\n        {layers}\n"
        f"    def forward(self, x):\n        return {forward_line}\n",
        encoding="utf-8",
    )
    return run_json(command, "net.py:Net", *options, status=status)


def get_error_text(layers, forward_line, shape):
    return join_diagnostic_text(
        run_on_model("shapes", layers, forward_line, "--input", shape, status=1)["diagnostics"][0]
    )


def test_view_that_shrinks_the_batch():
    text = get_error_text("self.fc = nn.Linear(400, 10)", "self.fc(x.view(-1, 400))", "16x4x4")
    assert "a batch of 25 samples into 16 rows" in text
    assert "(net.py:9), give `view` the sizes `(len(x), -1)`" in text and "net.py:7 `in_features=256`" in text


@pytest.mark.parametrize(
    ("in_features", "expression"),
    [
        (128, "{}.flatten(1)"),
        (128, "{}.view(-1, 128)"),
        (8, "F.avg_pool3d({}, (1, 4, 4))"),
        (8, "F.avg_pool3d({}, (1, 4, 4)).squeeze(-1).squeeze(-1)"),
    ],
)
def test_depth_left_before_a_dense_layer(in_features, expression):
    forward_line = f"self.fc({expression.format('F.max_pool3d(x, 2)')})"
    text = get_error_text(f"self.fc = nn.Linear({in_features}, 2)", forward_line, "8x6x8x8")
    assert f"a depth of 3 is left over, and {in_features} values need a depth of 1" in text
    assert "the depth goes 6 → 3" in text


@pytest.mark.parametrize(
    ("forward_line", "expected"),
    [
        # Another path above a size of 6.
        ("self.conv(F.avg_pool2d(x, 4) if x.shape[2] > 6 else x)", [1, 2, 3, *range(7, 16)]),
        # One path, on which a tensor shrinks as the input grows.
        ("self.conv(F.interpolate(x, size=x.shape[2] % 8 + 1))", [1, 2, 8, 9, 10, 16, 17, 18]),
    ],
)
def test_sizes_within_a_cost_that_does_not_rise(forward_line, expected):
    options = "--input", "1x4x4", "--max", 20, "--max-macs", 9
    assert run_on_model("sizes", "self.conv = nn.Conv2d(1, 1, 1)", forward_line, *options)["sizes"] == expected


def test_sizes_at_which_narrow_fails_are_rejected():
    assert run_on_model("sizes", "pass", "x.narrow(2, 2, 5)", "--input", "1x8x8", "--max", 9)["sizes"] == [7, 8, 9]


def test_solve_varies_a_constructor_argument():
    Path("net.py").write_text(
        "from torch import nn\ndef build(width):\n    return nn.Sequential(nn.Linear(9, width))\n", encoding="utf-8"
    )
    document = run_json("solve", "net.py:build", "--input", 9, "--vary", "width=1..6", "--max-params", 45)
    assert document["largest"] == {"width": 4}


def test_search_reports_only_the_sizes_that_its_traces_decided():
    run_on_model("shapes", "pass", "torch.stack([row for row in x.unbind(2)])", "--input", "1x9x9")
    report = cnncalc.analyze(cnncalc.load("net.py:Net", input="1x9x9"))
    search = SizeSearch(find_resizable_input(report.network, report.loader), max_traces=4)
    valid = search.find_valid_sizes(range(1, 20))
    assert valid.sizes == list(valid.checked) == [1, 2, 3]
