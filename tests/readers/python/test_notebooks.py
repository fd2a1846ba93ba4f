"""Notebooks, pasted snippets, standard input and the text of `print(model)`."""

import json

import pytest
from source_files import NET, SEQUENTIAL, TORCH, count_params, format_notebook, get_first_error, read_source
from support import run_cli, run_process

PRINTED = """Sequential(
  (stem): Sequential(
    (0): Conv2d(3, 4, kernel_size=(3, 3), stride=(1, 1), padding=same, padding_mode=reflect)
    (1): GELU(approximate='none')
  )
  (1): AvgPool2d(kernel_size=3, stride=3, padding=0)
  (2): Flatten(start_dim=1, end_dim=-1)
  (3): LazyLinear(in_features=0, out_features=2, bias=True)
)
"""


@pytest.mark.parametrize(
    "code",
    [
        SEQUENTIAL,
        SEQUENTIAL.removeprefix("model = "),
        "    self.features = " + SEQUENTIAL.removeprefix("model = "),
        ">>> " + SEQUENTIAL + ">>> print(model)\nSequential(...)\n",
        "My model:\n```python\n!pip install torch\n%matplotlib inline\n" + SEQUENTIAL + "```\nIt fails.",
        "\ufeff" + SEQUENTIAL.replace("\n", "\r\n"),
        "print 'Python 2'\n" + SEQUENTIAL,
        "size = (4\n    %len('abc'))\n" + SEQUENTIAL.replace("2))", "size + 1))"),
    ],
)
def test_pasted_snippet_is_read(code):
    assert count_params(code, "--input", "3x8x8") == 402


def test_standard_input_is_read():
    result = run_process("params", "-", "--set", "width=2", "--format", "json", input=(TORCH + NET).encode())
    assert json.loads(result.stdout)["total"]["params"] == 3410


def test_notebook_continues_after_magics_redefinitions_and_broken_cells():
    cells = [
        "!pip install torch\nfiles = !ls\n" + TORCH,
        "%%bash\necho (",
        NET.replace("13", "5"),
        "1 / 0",
        NET,
        "def (:",
    ]
    document = read_source(format_notebook(*cells, "%%time\nmodel = Net(2)"), target="lab.ipynb")
    (warning,) = document["diagnostics"]
    assert (document["total"]["params"], warning["code"], warning["cell"]) == (3410, "skipped-code", 7)


def test_notebook_imports_the_module_that_it_writes():
    notebook = format_notebook("%%writefile blocks.py\n" + TORCH + NET, "from blocks import Net\nmodel = Net(2)")
    assert count_params(notebook, target="lab.ipynb") == 3410


def test_error_in_a_notebook_gives_the_cell_and_line():
    notebook = format_notebook(TORCH, NET, "Net()(torch.zeros(1, 1, 32, 32))")
    error = get_first_error(notebook, target="lab.ipynb")
    assert (error["code"], error["cell"], error["line"]) == ("features-mismatch", 3, 11)


@pytest.mark.parametrize("text", ["", "{", "[]", '{"cells": [1]}'])
def test_malformed_notebook_is_an_error(text):
    assert get_first_error(text, target="lab.ipynb")["code"] == "syntax"


def test_syntax_error_has_its_line():
    error = get_first_error(TORCH + "model = nn.Linear(3,, 4)\n")
    assert (error["code"], error["line"]) == ("syntax", 3)


def test_printed_model_is_read():
    assert count_params(PRINTED, "--input", "3x8x8", target="net.txt") == 112 + 34
    assert "ceil_mode" in run_cli("params", "net.txt", "--input", "3x8x8").stdout
    assert "ceil_mode" not in run_cli("params", "net.txt", "--input", "3x9x9").stdout


@pytest.mark.parametrize(
    ("old", "new", "expected_code", "expected_line"),
    [
        ("(stem): Sequential", "(stem): BasicBlock", "unsupported", 2),
        ("GELU", "Swish", "unsupported", 4),
        ("'none'", "print(1)", "syntax", 4),
        ("True)\n)", "True)", "syntax", 1),
        ("Conv2d(3,", "Conv2d(5,", "channels-mismatch", 3),
    ],
)
def test_error_in_a_printed_model_has_its_line(old, new, expected_code, expected_line):
    error = get_first_error(PRINTED.replace(old, new), "--input", "3x8x8", target="net.txt")
    assert (error["code"], error["line"]) == (expected_code, expected_line)
