import re

import pytest
import yaml
from random_networks import generate_random_spec
from support import (
    ROOT,
    analyze_spec,
    collect_errors,
    get_single_error,
    join_diagnostic_text,
    make_spec,
    run_cli,
    run_json,
)

from cnncalc.support.diagnostics import ERRORS, WARNINGS


def build_unet(size="1x250x250", levels=4):
    down = [
        layer
        for n in range(1, levels + 1)
        for layer in (
            f"{{name: enc{n}, type: conv, filters: 2, kernel: 3, padding: 1}}",
            f"{{name: pool{n}, type: max_pool, kernel: 2}}",
        )
    ]
    up = [
        layer
        for n in range(levels, 0, -1)
        for layer in (
            f"{{name: up{n}, type: conv_transpose, filters: 2, kernel: 2, stride: 2}}",
            f"{{name: cat{n}, type: concat, from: [up{n}, enc{n}]}}",
        )
    ]
    return make_spec(size, *down, *up)


def build_named_spec(input, *layers):
    return make_spec(input, *(f"{{name: l{number}, type: {layer}}}" for number, layer in enumerate(layers, 1)))


CONV = "conv, filters: 4, kernel: 3"
INVALID_SPECS = {
    "rounded skip": (
        build_unet(),
        "concat-mismatch",
        ["pool4 (line 11) rounds 31 down to 15, and doubling 15 gives 30", "240 and 256 (multiples of 16"],
    ),
    "one axis": (
        build_unet("1x64x50", 2),
        "concat-mismatch",
        ["differ in width", "nearest widths that do are 48 and 52"],
    ),
    "both axes": (build_unet("1x30x50", 2), "concat-mismatch", ["28×48 and 32×52"]),
    "output_padding": (
        build_named_spec(
            "4x8x8",
            f"{CONV}, stride: 2, padding: 1",
            "conv_transpose, filters: 4, kernel: 3, stride: 2, padding: 1",
            "add, from: [input, prev]",
        ),
        "add-mismatch",
        ["`output_padding: 1`"],
    ),
    "unpadded branch": (
        build_named_spec("4x8x8", CONV, "add, from: [input, prev]"),
        "add-mismatch",
        ["l1 (line 4) takes 8 to 6", "`padding: 1`"],
    ),
    "no projection": (
        build_named_spec("2x8x8", f"{CONV}, stride: 2, padding: 1", "add, from: [input, prev]"),
        "add-mismatch",
        ["kernel: 1, stride: 2"],
    ),
    "upsampled": (
        build_named_spec("4x9x9", "max_pool, kernel: 2", "upsample, scale: 2", "concat, from: [input, prev]"),
        "concat-mismatch",
        ["`like: input`"],
    ),
    "flat and map": (
        build_named_spec("4x3x3", "flatten", "concat, from: [input, prev]"),
        "concat-mismatch",
        ["flat vector of 36"],
    ),
    "shrunk": (
        build_named_spec("1x16x16", *["max_pool, kernel: 2"] * 3, CONV),
        "window-too-large",
        ["16 → 8 → 4 → 2", "l1 (line 4)", "is 24"],
    ),
    "in_features": (
        build_named_spec("1x28x28", CONV, "flatten", "dense, units: 2, in_features: 3600"),
        "features-mismatch",
        ["`in_features: 2704`", "is 32", "30×30"],
    ),
    "no flatten": (build_named_spec("4x3x3", "dense, units: 2"), "missing-flatten", ["`flatten`"]),
    "in_channels": (
        build_named_spec("3x8x8", CONV, f"{CONV}, in_channels: 3"),
        "channels-mismatch",
        ["come from l1", "`in_channels: 4`"],
    ),
    "groups": (
        build_named_spec("12x8x8", "conv, filters: 18, kernel: 1, groups: 4"),
        "not-divisible",
        ["1, 2, 3 and 6"],
    ),
    "unshuffle": (build_named_spec("1x5x6", "pixel_unshuffle, factor: 2"), "not-divisible", ["height of 5"]),
    "shuffle": (build_named_spec("3x5x6", "pixel_shuffle, factor: 2"), "not-divisible", ["multiple of 4 channels"]),
    "reshape": (build_named_spec("4x3x3", "reshape, shape: [5, 6]"), "reshape-mismatch", ["30", "36"]),
    "pool padding": (build_named_spec("1x8x8", "max_pool, kernel: 2, padding: 2"), "padding-too-large", ["allows 1"]),
    "output padding": (
        build_named_spec("1x8x8", "conv_transpose, filters: 1, kernel: 2, output_padding: 1"),
        "output-padding",
        ["below"],
    ),
    "cropped away": (build_named_spec("1x4x4", "crop, cropping: 2"), "empty-output", ["removes 4 elements"]),
    "axes": (build_named_spec("1x8", "max_pool, kernel: [2, 2]"), "rank-mismatch", ["2 values"]),
    "slice": (build_named_spec("4x8", "slice, stop: 5"), "channels-mismatch", ["0:5"]),
    "share": (build_named_spec("3x8x8", CONV, f"{CONV}, share: l1"), "share-mismatch", ["4×4×3×3", "4×3×3×3"]),
}


def apply_fix(document, steps):
    """Return the spec after the steps of one suggested fix."""
    document = yaml.safe_load(yaml.safe_dump(document))
    layers = document["layers"]
    for number, step in enumerate(steps):
        if step["action"] == "input":
            document["input"] = step["value"]
            continue
        index = [layer["name"] for layer in layers].index(step["layer"])
        target, entry = layers[index], dict(step["value"])
        if step["action"] == "set":
            target |= entry
            continue
        entry["name"] = f"new{number}"
        if "from" in entry:
            sources = [
                layers[index - 1]["name"] if name == "prev" and index else "input" if name == "prev" else name
                for name in target["from"]
            ]
            sources[sources.index(entry["from"])] = entry["name"]
            target["from"] = sources
        layers.insert(index, entry)
    return document


@pytest.mark.parametrize("case", INVALID_SPECS)
def test_the_cause_is_named_and_every_fix_works(case):
    text, code, phrases = INVALID_SPECS[case]
    diagnostic = get_single_error(text)
    assert diagnostic["code"] == code and diagnostic["fixes"]
    for phrase in phrases:
        assert phrase in join_diagnostic_text(diagnostic)
    for steps in diagnostic["fixes"]:
        assert analyze_spec(apply_fix(yaml.safe_load(text), steps)).ok, steps


def test_fixes_work_on_random_errors():
    fix_count = 0
    for seed in range(200):
        document = generate_random_spec(seed, may_fail=True)
        for diagnostic in analyze_spec(document).diagnostics:
            assert diagnostic.help
            for steps in diagnostic.fixes:
                fix_count += 1
                plain_steps = yaml.safe_load(yaml.safe_dump([step._asdict() for step in steps]))
                assert analyze_spec(apply_fix(document, plain_steps)).ok, (seed, steps)
    assert fix_count > 60


def test_a_fix_in_a_block_must_suit_every_use():
    blocks = "{unit: [{type: conv, filters: 8, kernel: 1, in_channels: 8}]}"
    diagnostic = get_single_error(make_spec("3x8x8", "unit", "unit", blocks=blocks))
    assert [steps for steps in diagnostic["fixes"] if len(steps) == 1] == []


def test_independent_errors_are_reported_and_dependent_errors_omitted():
    text = build_named_spec(
        "3x8x8",
        f"{CONV}, in_channels: 1",
        "max_pool, kernel: 9",
        "flatten",
        "dense, units: 1, in_features: 5",
        "relu, from: input, slope: 1",
        "dense, units: 1",
    )
    assert [(diagnostic["layer"], diagnostic["code"]) for diagnostic in collect_errors(text)] == [
        ("l1", "channels-mismatch"),
        ("l2", "window-too-large"),
        ("l5", "unknown-field"),
    ]


def test_a_misspelt_name_key_is_one_error():
    assert (
        get_single_error(make_spec("3x8x8", "{type: relu, nmae: a}", "relu", "{type: add, from: [a, prev]}"))["code"]
        == "unknown-field"
    )


@pytest.mark.parametrize(("source", "expected_text"), [("frist", "`first`"), ("last", "does not come before")])
def test_unknown_layers(source, expected_text):
    assert expected_text in join_diagnostic_text(
        get_single_error(
            make_spec(3, "{type: relu, name: first}", f"{{type: relu, from: {source}}}", "{type: relu, name: last}")
        )
    )


def test_table_lists_layers_up_to_the_error():
    document = run_json("params", text=build_unet(levels=2), status=1)
    assert document["layers"][-1]["name"] == "up2" and document["total"] is None
    assert "cat2" in run_cli("params", text=build_unet(levels=2)).stdout


def test_printed_error_matches_golden_file(same_as_file):
    same_as_file(ROOT / "tests/golden/fault.txt", run_cli("check", text=build_unet()).stdout)


def test_caret_is_aligned_after_wide_characters():
    lines = run_cli("check", text=make_spec(3, "{name: 全连接, type: dense, units: x}")).stdout.splitlines()
    index = next(number for number, line in enumerate(lines) if "全连接" in line and "|" in line)
    assert lines[index + 1].index("^") == lines[index].index("x}") + 3


@pytest.mark.parametrize(
    ("layers", "expected_text"),
    [
        (["{type: max_pool, kernel: 2}"], "no window reads the last row of the input"),
        (["relu", "{type: conv, filters: 1, kernel: 1, stride: 2}"], "2 of the 5 rows and 3 of the 6 columns"),
        (["{type: relu, name: lost}", "{type: tanh, from: input}"], "nothing reads the output of lost"),
    ],
)
def test_warnings_can_be_silenced(layers, expected_text):
    (diagnostic,) = analyze_spec(make_spec("1x5x6", *layers)).diagnostics
    assert diagnostic.severity == "warning" and expected_text in diagnostic.message
    assert analyze_spec(make_spec("1x5x6", *layers, ignore=diagnostic.code)).diagnostics == ()


def test_no_warning_where_another_window_reads_the_elements():
    layers = [
        "{type: max_pool, kernel: 2, name: a}",
        "{type: max_pool, kernel: 3, stride: 2, from: input}",
        "{type: add, from: [a, prev]}",
    ]
    assert analyze_spec(make_spec("1x5x5", *layers)).diagnostics == ()


def test_every_code_in_the_source_is_listed():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "cnncalc").rglob("*.py"))
    used = set(re.findall(r'\b(?:error|Fault|Diagnostic)\(\s*"([a-z-]+)"', source))
    assert len(used) > 30 and used <= ERRORS.keys() | WARNINGS.keys()
