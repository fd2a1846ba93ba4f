"""Helpers that call the product from a test."""

import json
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

import cnncalc
from cnncalc.cli import main
from cnncalc.execute.interpreter import execute_network, get_axis_roles
from cnncalc.readers.options import Options
from cnncalc.readers.spec.bundled import list_bundled_specs
from cnncalc.readers.spec.document import Spec
from cnncalc.support.diagnostics import Source

ROOT = Path(__file__).parent.parent
BUNDLED = list(list_bundled_specs())


def make_spec(input, *layers, **top):
    """Return a spec's text, with layer n on line n + 3."""
    lines = [f"layout: {top.pop('layout', 'channels_first')}", f"input: {input}", "layers:"]
    lines += [f"  - {layer}" for layer in layers]
    return "\n".join([*lines, *(f"{key}: {value}" for key, value in top.items()), ""])


def load_spec(text):
    data = json.dumps(text) if isinstance(text, dict) else text
    return Spec(Source("net.yaml", data if isinstance(data, bytes) else data.encode()), Options()).create_network()


def analyze_spec(text):
    return cnncalc.analyze(load_spec(text))


def run_cli(*args, text=None):
    """Runs a command in this process. `text` is saved as net.yaml, which becomes its spec."""
    if text is not None:
        Path("net.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        args = (args[0], "net.yaml", *args[1:])
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


def run_json(*args, text=None, status=0):
    result = run_cli(*args, "--format", "json", text=text)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def collect_errors(text, *args):
    return [
        diagnostic
        for diagnostic in run_json("params", *args, text=text, status=1)["diagnostics"]
        if diagnostic["severity"] == "error"
    ]


def get_single_error(text, *args):
    (error,) = collect_errors(text, *args)
    return error


def join_diagnostic_text(diagnostic):
    return " ".join([diagnostic["message"], *diagnostic["notes"], diagnostic["help"] or ""])


def run_process(*args, **options):
    return subprocess.run([sys.executable, "-m", "cnncalc", *args], capture_output=True, timeout=120, **options)


def execute_spec_network(network, data=None, **options):
    """Yield each node's result from the executor."""
    return execute_network(
        network, get_axis_roles(row.tensor for row in cnncalc.analyze(network).all_rows), data, **options
    )
