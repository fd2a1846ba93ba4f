import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from support import make_spec, run_cli, run_json, run_process

import cnncalc
from cnncalc.cli import main

COMMANDS = {name: main.get_command(None, name) for name in main.list_commands(None)}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example(name):
    text = run_cli(name, "--help").stdout
    assert f"    cnncalc {name}" in text and text.isascii()


@pytest.mark.parametrize("name", COMMANDS)
def test_help_examples_succeed(name):
    for example in re.findall(r"^ +cnncalc ([^>\n]*)", run_cli(name, "--help").stdout, re.MULTILINE):
        arguments = shlex.split(example)
        result = run_cli(*arguments)
        assert result.exit_code == 0, example
        assert result.output.strip() or Path(arguments[arguments.index("-o") + 1]).stat().st_size, example


def test_option_has_one_definition_across_commands():
    meanings = {}
    for option in (
        parameter
        for command in COMMANDS.values()
        for parameter in command.params
        if isinstance(parameter, click.Option)
    ):
        # compare-dense has its own --units, which takes a number.
        for flag in option.opts if option.opts != ["--units"] or option.is_flag else ():
            assert meanings.setdefault(flag, (option.name, option.help)) == (option.name, option.help)


def test_version_option_prints_the_package_version():
    assert run_process("--version").stdout.decode().strip() == f"cnncalc {cnncalc.__version__}"


def test_spec_is_read_from_standard_input():
    result = run_process("params", "-", "--format", "json", input=make_spec(784, "{type: dense, units: 30}").encode())
    assert json.loads(result.stdout)["total"]["params"] == 23_550


def test_file_takes_precedence_over_bundled_name(tmp_path):
    (tmp_path / "lenet5").write_text(make_spec(2, "{type: dense, units: 1}"))
    assert run_json("params", "lenet5")["total"]["params"] == 3


@pytest.mark.parametrize(
    "args",
    [
        "params",
        "params none.yaml",
        "params .",
        "params lenet5 --depth x",
        "params lenet5 --set a",
        "draw lenet5 -o a.gif",
        "nonsense",
    ],
)
def test_wrong_usage_exits_2(args):
    assert run_cli(*args.split()).exit_code == 2


def test_misspelt_bundled_name_gets_a_suggestion():
    assert "`resnet50`" in run_cli("params", "resnet-50").stderr


@pytest.mark.parametrize("command", ["shapes", "params", "sizes", "check", "draw"])
def test_numpy_is_not_imported(command):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cnncalc", command, "lenet5"], capture_output=True, text=True
    )
    assert result.returncode == 0 and " click" in result.stderr and "numpy" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("comp", "compare-dense"),
        ("params resn", "resnet50"),
        ("params x --dt", "--dtype"),
        ("convert x --to k", "keras"),
    ],
)
def test_shell_completion_offers_candidates(arguments, expected):
    variables = {
        "_CNNCALC_COMPLETE": "bash_complete",
        "COMP_WORDS": f"cnncalc {arguments}",
        "COMP_CWORD": str(len(arguments.split())),
    }
    assert f"plain,{expected}" in run_process(env=os.environ | variables).stdout.decode().split()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/stdout and /dev/fd")
@pytest.mark.parametrize(
    "redirection", ["/dev/stdout >> log", "/dev/stderr 2>> log", "/dev/fd/5 5>> log", "log >> log"]
)
def test_output_to_an_inherited_descriptor_appends(redirection):
    Path("log").write_text("earlier line\n")
    command = f"{shlex.quote(sys.executable)} -m cnncalc convert lenet5 --to yaml -o {redirection}"
    subprocess.run(command, shell=True, check=True, timeout=60)
    assert Path("log").read_text() == "earlier line\n" + run_cli("convert", "lenet5", "--to", "yaml").stdout


@pytest.mark.parametrize(("mode", "status"), [(0o444, 2), (0o640, 0)])
def test_output_file_is_replaced_only_if_writable(mode, status):
    path = Path("figure.svg")
    path.write_text("original")
    path.chmod(mode)
    assert run_cli("draw", "lenet5", "-o", path).exit_code == status
    assert (path.read_text() == "original") == bool(status)
    assert (path.stat().st_mode & 0o777, os.listdir()) == (mode, ["figure.svg"])
