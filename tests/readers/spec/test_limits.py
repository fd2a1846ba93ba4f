"""Hostile and damaged specs get a result or a diagnostic, and nothing else."""

import json
import re
from random import Random

import pytest
from support import ROOT, analyze_spec, get_single_error, make_spec, run_cli

from cnncalc.support import limits

DOUBLING_BLOCKS = ", ".join(f"b{n}: [b{n + 1}, b{n + 1}]" for n in range(40))
SPLITTING_BLOCK = "{args: [n, k], layers: [{type: b, n: $n - 1, k: 2 * $k + $i, repeat: 2, when: $n > 0}]}"
DOUBLING_ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
OVERSIZED_SPECS = {
    "size": lambda: "#" * (limits.FILE_BYTES + 1),
    "nesting": lambda: "layers: " + "[" * 50_000,
    "nested aliases": lambda: "a0: &a0 [1]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000)),
    "aliases": lambda: DOUBLING_ALIASES,
    "listed": lambda: make_spec(3, *["relu"] * (limits.LAYERS + 1)),
    "repeat": lambda: make_spec(3, "{type: relu, repeat: 1e12}"),
    "nested repeats": lambda: make_spec(
        3, "{type: b, repeat: 9999}", blocks="{b: [{type: dense, units: $i + 1, repeat: 9999}]}"
    ),
    "empty repeats": lambda: make_spec(3, "{type: a, repeat: 99999}", blocks="{a: [{type: b, repeat: 99999}], b: []}"),
    "doubling blocks": lambda: make_spec(3, "b0", blocks=f"{{{DOUBLING_BLOCKS}, b40: [relu]}}"),
    "splitting blocks": lambda: make_spec(3, "{type: b, n: 40, k: 1}", blocks=f"{{b: {SPLITTING_BLOCK}}}"),
    "recursion": lambda: make_spec(3, "again", blocks="{again: [again]}"),
    "doubling vars": lambda: make_spec(
        3, "relu", vars="{v0: 1, " + ", ".join(f"v{n + 1}: [$v{n}, $v{n}]" for n in range(60)) + "}"
    ),
    "growth": lambda: make_spec("1x2", "{type: upsample, scale: 1000, repeat: 100}"),
    "expression": lambda: make_spec(3, "{type: dense, units: " + "1 + " * 5000 + "$n}"),
}


@pytest.mark.parametrize("case", OVERSIZED_SPECS)
def test_spec_over_a_limit_is_rejected(case):
    assert get_single_error(OVERSIZED_SPECS[case]())["code"] == "limit"


def test_recursive_alias_is_reported():
    assert "its own anchor" in get_single_error("layers: &a [*a]")["message"]


def test_spec_with_100000_layers_is_analyzed():
    report = analyze_spec(
        make_spec(
            "2x4x4",
            "{type: pair, repeat: 50000}",
            blocks="{pair: [{type: conv, filters: 2, kernel: 3, padding: 1}, relu]}",
        )
    )
    assert report.total.params == 38 * 50_000 and report.receptive_fields[report.layers[-1].name] == (100_001, 100_001)


SEED_SPECS = ["small-cnn", "lenet5-1998", "pooling", "correlation", "resnet18", "tcn", "unet", "dcgan-generator"]
SEED_SPECS += ["vit-b16", "crnn", "yolov8n"]
WORDS = """0 -1 1 2 7 1e18 0.5 null [] {} [[]] [1,2] [[1,2],[3,4]] {a:1} {channels:2} true same causal prev input $i
$width $x * // ( ) , : - ? ， &a *a << !x " ' 3x3 4x4x4x4 relu conv dense add concat flatten reshape upsample pad crop
slice subsample activation type name from like share share_weights repeat when expect ignore weights biases args layers
vars blocks inputs outputs budget data layout params stride padding groups rank axis shape size scale"""


def mutate_spec(rng, text):
    tokens = re.findall(r"[\w$.]+|\s+|.", re.sub(r"#.*|description.*", "", text))
    for _ in range(rng.randint(1, 3)):
        index = rng.choice([index for index, token in enumerate(tokens) if token[:1].isalnum() or rng.random() < 0.1])
        words = WORDS.split()
        tokens[index] = rng.choice(
            [
                rng.choice(words),
                rng.choice(words),
                rng.choice(tokens),
                "",
                f"{tokens[index]}, {rng.choice(words)}: {rng.choice(words)}",
            ]
        )
    return "".join(tokens)


COMMANDS = [
    *(["params", "--explain"], ["shapes", "--explain"], ["compare-dense"], ["check"], ["sizes", "--max", 40], ["draw"]),
    *(["memory"], ["memory", "--train", "--amp", "--batch", 2], ["memory", "--target", "tflite-micro"]),
    *(["diff", "lenet5"], ["compare", "lenet5"], ["solve", "--vary", "batch=1..3", "--max-arena", "1MB"]),
    *(["explore", "--max-memory", "4MiB"], ["params", "--format", "html"]),
    *(["convert", "--to", to] for to in ("yaml", "torch", "keras")),
    *([command, "--max-memory", "4MiB"] for command in ("verify", "run")),
]


def check_mutant(seed):
    rng = Random(seed)
    text = mutate_spec(rng, (ROOT / "specs" / f"{rng.choice(SEED_SPECS)}.yaml").read_text(encoding="utf-8"))
    result = run_cli("params", "--format", "json", text=text)
    errors = [
        diagnostic for diagnostic in json.loads(result.stdout)["diagnostics"] if diagnostic["severity"] == "error"
    ]
    assert (json.loads(result.stdout)["total"] is None) == bool(errors), text
    assert result.exit_code == bool(errors) and all(
        diagnostic["line"] and diagnostic["help"] for diagnostic in errors
    ), text
    assert run_cli(*rng.choice(COMMANDS), text=text).exit_code in (0, 1, 2), text


@pytest.mark.parametrize("batch", range(6))
def test_mutated_spec_gives_a_result_or_a_diagnostic(batch):
    for seed in range(100 * batch, 100 * batch + 100):
        check_mutant(seed)
