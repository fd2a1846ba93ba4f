"""The manual shows what the product really prints. `pytest --rewrite` brings it up to date."""

import doctest
import re
import shlex
from itertools import groupby
from pathlib import Path

import pytest
from support import ROOT, run_cli

from cnncalc.readers.spec.keys import SPEC_KEYS
from cnncalc.render.views.layer_types import FAMILIES, list_layer_types
from cnncalc.support import limits
from cnncalc.support.diagnostics import ERRORS, WARNINGS

DOCS = ROOT / "docs"
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted(DOCS.glob("*.md")))}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read_page(name):
    return PAGES[name].read_text(encoding="utf-8")


def replay_block(block):
    """Saves a block that starts with a file's name, and runs the commands of a console block."""
    language, body = block.groups()
    if named := re.match(r"# (\S+\.(?:yaml|py))\n", body):
        Path(named[1]).write_text(body, encoding="utf-8")
    if language == "sh":
        for command in re.findall(
            r"(?:^|\.venv/bin/)cnncalc (?!.*(?:model\.|photo\.|--torch))([^>#\n]*)", body, re.MULTILINE
        ):
            assert run_cli(*shlex.split(command)).exit_code == 0, command
    if language != "console":
        return block[0]
    commands = re.findall(r"^\$ cnncalc (.*)$", body, re.MULTILINE)
    return (
        "```console\n"
        + "".join(f"$ cnncalc {command}\n{run_cli(*shlex.split(command)).output}" for command in commands)
        + "```"
    )


@pytest.mark.parametrize("name", [name for name in PAGES if "$ cnncalc" in read_page(name)])
def test_commands_print_what_is_shown(name, same_as_file):
    if "$ cnncalc shapes --torch" in read_page(name):
        pytest.importorskip("torch")
    same_as_file(PAGES[name], BLOCK.sub(replay_block, read_page(name)))


def test_the_python_examples():
    examples = "\n".join(body for language, body in BLOCK.findall(read_page("usage.md")) if language == "pycon")
    failed, tried = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(examples, {}, "usage.md", None, 0))
    assert tried and not failed


def test_the_layer_type_reference_is_current(same_as_file):
    opening = read_page("layer-types.md").partition("| family |")[0]
    index = "| family | layer types |\n|---|---|\n"
    for family, layer_types in groupby(list_layer_types(), lambda item: item[1].family):
        index += f"| {FAMILIES[family]} | {', '.join(f'[{name}](#{name})' for name, _ in layer_types)} |\n"
    same_as_file(
        PAGES["layer-types.md"], f"{opening}{index}\n{run_cli('list', '--kinds', '--format', 'markdown').stdout}"
    )


def test_the_codes_are_current(same_as_file):
    rows = "".join(
        f"| `{code}` | {severity} | {meaning} |\n"
        for severity, codes in (("error", ERRORS), ("warning", WARNINGS))
        for code, meaning in codes.items()
    )
    opening = read_page("errors.md").partition("| code |")[0]
    same_as_file(PAGES["errors.md"], f"{opening}| code | severity | meaning |\n|---|---|---|\n{rows}")


def test_the_figure_is_current(same_as_file):
    same_as_file(DOCS / "lenet5.svg", run_cli("draw", "lenet5").stdout)


def test_every_key_and_limit_is_documented():
    bounds = [value for name, value in vars(limits).items() if name.isupper() and not name.endswith("BYTES")]
    expected = [*(f"`{key}`" for key in SPEC_KEYS), *(f"{bound:,}" for bound in bounds)]
    expected += [f"{limits.FILE_BYTES >> 20} MiB", f"{limits.EXECUTOR_BYTES >> 30} GiB"]
    assert [text for text in expected if text not in read_page("spec.md")] == []


def test_links_lead_somewhere():
    for name in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)(?:#([^)]*))?\)", BLOCK.sub("", read_page(name))):
            path = PAGES[name].parent / (target or name)
            assert path.exists(), (name, target)
            if anchor:
                assert f"# {anchor.replace('-', ' ')}\n" in path.read_text(encoding="utf-8").lower(), (name, anchor)
    assert [name for name in PAGES if name != "README.md" and f"(docs/{name})" not in read_page("README.md")] == []
