import csv

import pytest
from rich.cells import cell_len
from support import run_cli

import cnncalc

CONV = ("--input", "CxNxN", "-l", "conv F kxk s=s p=p")


@pytest.mark.parametrize("command", ["shapes", "params", "compare-dense"])
@pytest.mark.parametrize(
    "network", [CONV, ("resnet50", "--input", "3xHxW"), (*CONV, "-l", "max_pool 2", "-l", "flatten", "-l", "dense 10")]
)
def test_symbolic_tables_fit_80_columns(command, network):
    assert max(map(cell_len, run_cli(command, *network).stdout.splitlines())) <= 80


def test_long_formula_is_below_the_table():
    text = run_cli("params", "resnet18", "--input", "3xHxW").stdout
    assert "11,689,512" in text and "9408·ceil(H/2)·ceil(W/2) +" in text.rpartition("─")[2]


@pytest.mark.parametrize("format", ["latex", "markdown"])
def test_formulas_and_conditions_are_math(format):
    text = run_cli("params", *CONV, "--format", format).stdout
    assert r"\left\lfloor \frac{N + 2p - k}{s} \right\rfloor + 1" in text and r"Valid where $N + 2p \ge k$" in text


def test_csv_has_python_expressions():
    *_, total = csv.DictReader(run_cli("params", *CONV, "--format", "csv").stdout.splitlines())
    symbols = {"C": 3, "N": 32, "F": 10, "k": 5, "s": 1, "p": 2}
    assert (eval(total["params"], symbols), eval(total["MACs"], symbols)) == (760, 768_000)


def test_notebook_gets_markdown_only_for_symbols():
    symbolic, numeric = cnncalc.summary("resnet18", "3xHxW"), cnncalc.summary("resnet18")
    assert symbolic._repr_html_() is None and r"\lceil" in symbolic._repr_markdown_()
    assert numeric._repr_markdown_() is None and "<table" in numeric._repr_html_()
