import json
import os
from pathlib import Path

import jsonschema
import pytest
import yaml
from support import ROOT, join_diagnostic_text, make_spec, run_cli, run_json, run_process

from cnncalc.support.literals import parse_amount

VALID_SPEC = make_spec(
    "3x8x8", "{type: conv, filters: 4, kernel: 3, name: small}", "flatten", "{type: dense, units: 10, name: big}"
)
INVALID_SPEC = make_spec("3x8x8", "{type: dense, units: 1}")


def write_specs(**files):
    for name, text in files.items():
        path = Path("networks", name.replace("__", "/") + ".yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())


def test_every_failing_file_is_reported():
    write_specs(a=INVALID_SPEC, b=VALID_SPEC, c="layers: [", d__e=VALID_SPEC + "expect: {params: 1}")
    document = run_json("check", "networks", "missing.yaml", status=2)
    assert document["files"] == 5
    assert [diagnostic["code"] for diagnostic in document["diagnostics"]] == [
        "missing-flatten",
        "syntax",
        "expect-failed",
        "unreadable",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "on: push\njobs:\n  test:\n    steps:\n      - run: make\n",
        "inputs:\n  token: {required: true}\nruns: {using: node20}\n",
        "model:\n  layers: [64, 128]\n  dropout: 0.1\n",
        "functions:\n  hello:\n    layers:\n      - arn:aws:lambda\n",
        "input: data/train.csv\nepochs: 3\n",
        "name: {{ .Values.name }\n",
        "",
    ],
)
def test_unrelated_yaml_is_skipped(text):
    write_specs(other=text, net=VALID_SPEC)
    assert run_json("check", "networks")["files"] == 1
    assert run_json("check", "networks/other.yaml", "--skip-other-yaml")["files"] == 0
    assert run_cli("check", "networks/other.yaml").exit_code == 1


@pytest.mark.parametrize(
    "text",
    [
        VALID_SPEC.replace("layers", "layer"),
        VALID_SPEC.replace("input", "inptu"),
        VALID_SPEC.replace("  - flatten", "\t- flatten"),
        VALID_SPEC.replace(": ", "："),
        "input: 3x8x8\n",
        "layers:\n  - rleu\n",
        "model:\n  input: 784\n  layers:\n",
        ("# 卷积\n" + VALID_SPEC).encode("gbk"),
        INVALID_SPEC.encode("utf-16"),
    ],
)
def test_malformed_spec_is_not_skipped(text):
    write_specs(net=text)
    assert run_json("check", "networks", status=1)["files"] == 1


def test_many_files_are_reported_in_order():
    write_specs(**{f"n{number:03}": INVALID_SPEC if number % 150 == 0 else VALID_SPEC for number in range(450)})
    result = run_process("check", "networks", "--format", "json")
    assert [diagnostic["file"][-8:-5] for diagnostic in json.loads(result.stdout)["diagnostics"]] == [
        "000",
        "150",
        "300",
    ]


def test_finding_no_spec_is_an_error():
    write_specs(other="a: 1")
    assert "no spec was found" in run_json("check", "networks", status=2)["diagnostics"][0]["message"]


def test_only_check_evaluates_expectations():
    text = make_spec(
        "8x8x3",
        "{type: conv, filters: 4, kernel: 3, expect: {output: 6x6x5, params: 112, macs: 1}}",
        layout="channels_last",
    )
    assert run_cli("params", text=text).exit_code == 0
    assert [diagnostic["message"] for diagnostic in run_json("check", text=text, status=1)["diagnostics"]] == [
        "conv1 gives 6×6×4, but 6×6×5 is expected",
        "conv1 has 3,888 MACs, but 1 are expected",
    ]


def test_budget_error_names_the_largest_layers():
    (diagnostic,) = run_json("check", text=VALID_SPEC + "budget: {params: 1.5k}", status=1)["diagnostics"]
    assert "1,562 parameters" in diagnostic[
        "message"
    ] and "big (1,450, 92.8%) and small (112, 7.2%)" in join_diagnostic_text(diagnostic)
    assert run_cli("check", "--max-params", 1562, text=VALID_SPEC + "budget: {params: 1.5k}").exit_code == 0
    assert run_cli("check", text=VALID_SPEC + "budget: {weight_memory: 2KiB, dtype: int8}").exit_code == 0
    assert run_cli("check", "--max-weight-memory", "2KiB", text=VALID_SPEC).exit_code == 1
    assert "input (768, 57.1%)" in run_cli("check", "--max-activation-memory", 1343, text=VALID_SPEC).stdout


def test_amounts_parse_unit_suffixes():
    assert [
        parse_amount("1.5M"),
        parse_amount("2B"),
        parse_amount("256KiB", True),
        parse_amount("2 MB", True),
        parse_amount("9B", True),
    ] == [
        1_500_000,
        2 * 10**9,
        262_144,
        2_000_000,
        9,
    ]


def test_strict_fails_on_warnings():
    text = make_spec("1x5x5", "{type: max_pool, kernel: 2}")
    assert [run_cli("check", *flags, text=text).exit_code for flags in ([], ["--strict"])] == [0, 1]


def test_concise_format_has_file_line_and_column():
    assert run_cli("check", "--format", "concise", text=INVALID_SPEC).stdout.startswith(
        "net.yaml:4:5: error[missing-flatten]: dense1: "
    )


def test_github_annotations_are_escaped():
    Path("a,b%.yaml").write_text(make_spec("3x8x8", '{type: dense, units: 1, name: "5%\\r\\n::error::x"}'))
    (line,) = run_cli("check", "a,b%.yaml", "--format", "github").stdout.splitlines()
    assert line.startswith("::error file=a%2Cb%25.yaml,line=4,col=5,") and "::5%25%0D%0A::error::x: " in line


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(run_cli("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


@pytest.mark.parametrize("path", sorted((ROOT / "specs").glob("*.yaml")), ids=lambda path: path.stem)
def test_schema_accepts_every_bundled_spec(validator, path):
    validator.validate(yaml.safe_load(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    "layer",
    ["{type: conv, filters: 4}", "{type: dense, units: 0}", "{type: relu, units: 1}", "max_pool: {kernl: 2}", "3"],
)
def test_schema_rejects_invalid_layers(validator, layer):
    assert not validator.is_valid(yaml.safe_load(make_spec(3, layer)))


def test_activation_budget_applies_to_the_whole_batch():
    # At the peak, the input (192 values) and the conv's output (144) are live: 1,344 bytes for each sample.
    arguments = "check", "--max-activation-memory", 4 * 1344, "--batch"
    assert [run_cli(*arguments, batch, text=VALID_SPEC).exit_code for batch in (4, 5)] == [0, 1]


def test_repeated_input_is_an_error():
    (diagnostic,) = run_json("check", "--input", "3x8x8", "--input", "3x9x9", text=VALID_SPEC, status=2)["diagnostics"]
    assert "--input" in diagnostic["message"]


def test_named_file_is_not_skipped_when_its_directory_is_also_given():
    write_specs(other="a: 1", net=VALID_SPEC)
    assert run_json("check", "networks", "networks/other.yaml", status=1)["failed"] == 1


def test_broken_python_file_is_never_skipped():
    Path("net.py").write_text("class Net(:\n")
    assert run_json("check", "net.py", "--skip-other-yaml", status=1)["failed"] == 1


def test_directory_search_ignores_python_files():
    write_specs(net=VALID_SPEC)
    Path("networks/net.py").write_text("raise SystemExit('executed')\n")
    document = run_json("check", "networks")
    assert (document["files"], document["passed_over"]) == (1, 0)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [("check", 0), ("check --max-macs 5", 2), ("check --verify", 2), ("diff net.yaml", 2), ("compare lenet5", 2)],
)
def test_symbolic_sizes_are_refused_where_numbers_are_needed(arguments, status):
    document = run_json(*arguments.split(), text=make_spec("3xHxW", "conv 4 3"), status=status)
    assert [diagnostic["code"] for diagnostic in document["diagnostics"]] == ["no-formula"] * bool(status)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs named pipes")
def test_directory_search_reports_broken_links_and_skips_pipes_and_installed_packages():
    write_specs(net=VALID_SPEC, node_modules__net=INVALID_SPEC)
    os.mkfifo("networks/pipe.yaml")
    os.symlink("loop.yaml", "networks/loop.yaml")
    os.symlink(".", "networks/again")
    document = run_json("check", "networks", status=2)
    assert document["files"] == 2 and document["diagnostics"][0]["file"] == "networks/loop.yaml"
