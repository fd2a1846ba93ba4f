"""Helpers for the tests that read Python source. Expected counts are (k×k×in + 1)×out, or (in + 1)×out for a Linear."""

import json
import shlex
from pathlib import Path

from support import run_json

TORCH = "import torch\nfrom torch import nn\n"
KERAS = "import keras\nfrom keras import layers\n"
# 112 + 290 parameters, for an input of 3×8×8.
SEQUENTIAL = "model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(4 * 6 * 6, 2))\n"
# 10×width + (169×width + 1)×classes parameters, for an input of 1×28×28: 6,810 by default.
NET = """
class Net(nn.Module):
    def __init__(self, width=4, classes=10):
        super().__init__()
        self.conv = nn.Conv2d(1, width, 3)
        self.head = nn.Linear(width * 13 * 13, classes)

    def forward(self, x):
        x = nn.functional.max_pool2d(self.conv(x), 2)
        x = x.flatten(1)
        return self.head(x)
"""


def write_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def format_notebook(*cell_texts):
    """Return a notebook whose first cell is Markdown, so that `cell_texts` are cells 2 and up."""
    cells = [{"cell_type": "code", "source": text.splitlines(keepends=True)} for text in cell_texts]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": ["# Title"]}, *cells], "nbformat": 4})


def read_source(code, *args, target="net.py", command="params", status=0):
    """Save `code` as the file of `target`, and return the command's JSON."""
    write_file(target.partition(":")[0], code)
    return run_json(command, target, *args, status=status)


def count_params(code, *args, **options):
    return read_source(code, *args, **options)["total"]["params"]


def get_first_error(code, *args, status=1, **options):
    return read_source(code, *args, status=status, **options)["diagnostics"][0]


def run_suggested_command(diagnostic, status=0):
    """Run the command in the help of `diagnostic`, split as a shell would split it."""
    return run_json(*shlex.split(diagnostic["help"].partition(": cnncalc ")[2]), status=status)


def snapshot_directory(directory="."):
    paths = Path(directory).rglob("*")
    return {
        path: (path.stat().st_mode, path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths
    }
