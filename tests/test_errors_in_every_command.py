"""No command or format raises on a shape error, in particular when a layer follows the one that fails."""

from itertools import cycle, islice

import pytest
from support import make_spec, run_cli, run_json

from cnncalc.render.formats.documents import TABLE_FORMATS

CONV = "{type: conv, filters: 4, kernel: 3, name: a}"
# The input and the layers that give each error code of the shape rules.
NETWORKS = {
    "unknown-kind": ("3x8x8", "convolve"),
    "unknown-field": ("3x8x8", "{type: relu, size: 3}"),
    "unknown-layer": ("3x8x8", "{type: relu, from: missing}"),
    "missing-field": ("3x8x8", "{type: conv, kernel: 3}"),
    "bad-value": ("3x8x8", "{type: conv, filters: 4, kernel: 0}"),
    "input-count": ("3x8x8", "add"),
    "rank-mismatch": ("3x8x8", "{type: max_pool, kernel: [2, 2, 2]}"),
    "window-too-large": ("3x8x8", CONV, "{type: max_pool, kernel: 9}"),
    "padding-too-large": ("3x8x8", "{type: max_pool, kernel: 2, padding: 2}"),
    "output-padding": ("3x8x8", "{type: conv_transpose, filters: 2, kernel: 2, output_padding: 3}"),
    "empty-output": ("3x8x8", "{type: crop, cropping: 4}"),
    "channels-mismatch": ("3x8x8", "{type: conv, filters: 4, kernel: 3, in_channels: 5}"),
    "features-mismatch": ("3x8x8", CONV, "flatten", "{type: dense, units: 4, in_features: 100}"),
    "missing-flatten": ("3x8x8", CONV, "{type: dense, units: 4}"),
    "not-divisible": ("3x8x8", "{type: conv, filters: 4, kernel: 3, groups: 2}"),
    "reshape-mismatch": ("3x8x8", "{type: reshape, shape: 100}"),
    "like-mismatch": ("3x8x8", CONV, "{type: crop, like: input}"),
    "add-mismatch": ("3x8x8", CONV, "{type: add, from: [input, a]}"),
    "concat-mismatch": ("3x8x8", CONV, "{type: concat, from: [input, a]}"),
    "matmul-mismatch": ("3x8x8", CONV, "{type: matmul, from: [input, a]}"),
    "attention-mismatch": ("3x8x8", CONV, "{type: dot_attention, from: [input, a, a]}"),
    "positions-mismatch": ("3x8x8", "tokens", "{type: positions, tokens: 5}"),
    "weights-mismatch": ("3x8x8", CONV, "{type: conv, filters: 2, kernel: 1, weights_from: input}"),
    "share-mismatch": ("3x8x8", CONV, "{type: conv, filters: 4, kernel: 3, share: a}"),
    "values-shape": ("3x8x8", "{type: conv, filters: 4, kernel: 3, weights: [1, 2]}"),
}
TABLE_COMMANDS = [
    "shapes --explain",
    "params --explain",
    "compare-dense --explain",
    "memory",
    "memory --train",
    "memory --target tflite-micro",
    "verify",
    "run --explain --matrix",
    "sizes --max 20",
    "solve --max-training-memory 2GiB",
    "diff small-cnn",
    "compare small-cnn",
]
OTHER_COMMANDS = [
    "check --verify",
    "check --format json",
    "check --format concise",
    "check --format github",
    "explore -o page.html",
    "draw",
    "draw --style blocks",
    "convert --to yaml",
    "convert --to torch",
    "convert --to keras",
]


@pytest.mark.parametrize("code", NETWORKS)
def test_error_followed_by_a_layer(code):
    text = make_spec(*NETWORKS[code], "{type: max_pool, kernel: 1}", "relu")
    assert code in [diagnostic["code"] for diagnostic in run_json("shapes", text=text, status=1)["diagnostics"]]
    # The search for fixes is the slow part, so the formats rotate: each command meets every format, over the codes.
    formats = islice(cycle(TABLE_FORMATS), list(NETWORKS).index(code), None)
    commands = [f"{command} --format {format}" for command, format in zip(TABLE_COMMANDS, formats)]
    commands += [f"shapes --explain --format {format}" for format in TABLE_FORMATS]
    for command in commands + OTHER_COMMANDS:
        result = run_cli(*command.split(), text=text)
        # `sizes` succeeds if another input size is valid.
        assert result.exit_code == 1 or (command.startswith("sizes") and result.exit_code == 0), command
