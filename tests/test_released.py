"""Specs of each released format, including some that `convert` wrote, give every JSON field that they gave then."""

import json
from pathlib import Path

import pytest
from support import run_json

CASES = [
    json.loads(line) for line in Path(__file__).with_name("released.jsonl").read_text(encoding="utf-8").splitlines()
]


@pytest.mark.parametrize("case", CASES, ids=[case["from"] for case in CASES])
def test_released_spec(case):
    document = run_json("params", text=case["spec"])
    assert [[layer[key] for key in case["keys"]] for layer in document["layers"]] == case["layers"]
    assert {key: document["total"][key] for key in case["total"]} == case["total"]
    assert [document[key] for key in ("name", "layout", "inputs", "outputs")] == case["about"]
