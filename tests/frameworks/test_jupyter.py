import pytest

nbformat = pytest.importorskip("nbformat")
nbclient = pytest.importorskip("nbclient")
pytest.importorskip("torch")

CELLS = [
    "import cnncalc\nfrom torch import nn\nblock = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())\n"
    "report = cnncalc.summary(nn.Sequential(block, nn.Flatten()), (3, 8, 8))\nreport",
    "print(report)",
    "report.figure()",
]


def test_jupyter_shows_the_table_and_the_figure():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in CELLS])
    nbclient.NotebookClient(notebook, timeout=300).execute()
    table, printed, figure = (cell.outputs[-1] for cell in notebook.cells)
    assert "<details" in table.data["text/html"] and "3,888" in table.data["text/html"]
    assert "3,888" in printed.text and "112 params" in figure.data["image/svg+xml"]
