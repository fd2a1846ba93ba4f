"""Specs as people type and save them."""

import pytest
from support import analyze_spec, get_single_error, join_diagnostic_text, make_spec

CLEAN_SPEC = """input: [3, 8, 8]
layers:
  - type: conv
    filters: 4
    kernel: 3
  - {type: max_pool, kernel: 2}
  - flatten
  - {type: dense, units: 3}
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(
            ("kernel: 3", f"kernel: {text}")
            for text in (
                "3x3",
                "3×3",
                "(3, 3)",
                "'3'",
                "3.0",
                "03",
                "３",
                "[3，3]",
                "（3，3）",
                "3, 3",
                "!!python/tuple [3, 3]",
            )
        ),
        *(
            ("kernel: 2}", text)
            for text in (
                "kernel: (2, 2)}",
                "kernel:2}",
                "Pool-Size: 2, strides: None}",
                "kernel: 2, stride: null}",
                "params: {kernel_size: 2}}",
            )
        ),
        *(
            ("type: conv", f"type: {text}")
            for text in (
                "Conv2D",
                "nn.Conv2d",
                "CONV",
                "keras.layers.Conv2D",
                "conv\n    in_channels: 3",
                "conv\n    kernel_initializer: he_normal",
            )
        ),
        ("type: conv\n    filters: 4\n    kernel: 3", "conv: {out_channels: 4, kernel_size: 3}"),
        ("type: conv", "conv:"),
        ("{type: dense, units: 3}", "dense: 3"),
        (
            "{type: dense, units: 3}",
            "{type: Linear, in_features: 4*3*3, out_features: 3}\n  - {type: Softmax, dim: -1}",
        ),
        (
            "flatten",
            "Flatten:\n  - Activation: relu\n  - {type: Activation, activation: linear}\n"
            "  - BatchNorm1d: {affine: off}",
        ),
        ("input: [3, 8, 8]\nlayers:", "layers:\n  - Input: {shape: [8, 8, 3]}"),
        ("input: [3, 8, 8]\nlayers:\n  - type: conv", "layers:\n  - type: conv\n    input_shape: (8, 8, 3)"),
        ("layers:\n  - type: conv", "base: &base {kernel_size: 5, stride: 1}\nlayers:\n  - type: conv\n    <<: *base"),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", "  # 注释：，\n"),
        ("input", "\ufeff---\ninput"),
        ("input: [3, 8, 8]", "input: 【3，8，8】"),
    ],
)
def test_equivalent_spelling_gives_the_same_totals(old, new):
    assert old in CLEAN_SPEC
    total = analyze_spec(CLEAN_SPEC.replace(old, new)).total
    assert (total.params, total.macs) == (223, 3996)


def test_wrapped_json_and_utf16_specs_are_read():
    wrapped = "model:\n" + "".join(f"  {line}\n" for line in CLEAN_SPEC.splitlines())
    json_text = '{\n\t"input":[3,8,8],\n\t"layers":[{"type":"conv","filters":4,"kernel":3}]}'
    assert analyze_spec(wrapped).total.params == analyze_spec(CLEAN_SPEC.encode("utf-16")).total.params == 223
    assert analyze_spec(json_text).total.params == 112


@pytest.mark.parametrize(
    ("number", "units"), [("010", 10), ("08", 8), ("1e3", 1000), ("1,000", 1000), ("1_000", 1000), ('"1,024"', 1024)]
)
def test_yaml_does_not_change_numbers(number, units):
    assert analyze_spec(make_spec(2, f"{{type: dense, units: {number}}}")).layers[0].output == (units,)


@pytest.mark.parametrize("name", ["no", "on", "010", "1:2", "2024-13-01", "1e6", "卷积（一）"])
def test_yaml_does_not_change_names(name):
    text = make_spec(2, f"name: {name}\n    type: relu", f"type: relu\n    from: {name}")
    assert [row.name for row in analyze_spec(text).layers] == [name, "relu1"]


@pytest.mark.parametrize(
    ("layer", "output"),
    [
        ("UpSampling2D: {size: 3}", (1, 12, 18)),
        ("Upsample: {size: 3}", (1, 3, 3)),
        ("ZeroPad2d: {padding: [1, 2, 3, 4]}", (1, 11, 9)),
        ("ZeroPadding2D: {padding: ((1, 2), (3, 4))}", (1, 7, 13)),
        ("MaxPooling2D", (1, 2, 3)),
        ("GlobalAveragePooling2D: {keepdims: true}", (1, 1, 1)),
        ("Conv2DTranspose: {filters: 2, kernel_size: 3, strides: 2, padding: SAME}", (2, 8, 12)),
    ],
)
def test_framework_class_name_has_its_framework_semantics(layer, output):
    assert analyze_spec(make_spec("1x4x6", layer)).layers[0].output == output


@pytest.mark.parametrize(
    ("old", "new", "line", "expected_text"),
    [
        ("kernel: 3", "kernel: 0x3", 5, "kernel must be"),
        ("kernel: 3", "kernel: 3*3", 5, "3x3"),
        ("kernel: 3", "kernel: 1:2", 5, "kernel must be"),
        ("kernel: 3", "kernel: 3²", 5, "kernel must be"),
        ("kernel: 3", "kernel: true", 5, "kernel must be"),
        ("kernel: 3", "kernel: {a: 3}", 5, "kernel must be"),
        ("filters: 4", "filters: 4.000", 4, "4000"),
        ("filters: 4", "filters: " + "9" * 5000, 4, "at most"),
        ("[3, 8, 8]", "[1,024]", 1, "thousands"),
        ("[3, 8, 8]", "16,000", 1, "thousands"),
        ("kernel: 3", "kernel: 3\n    kernel_size: 3", 6, "twice"),
        ("kernel: 3", "kernel: 3\n    strde: 2", 6, "`stride`"),
        ("kernel: 3", "kernel: 3\n    padding: smae", 6, "`same`"),
        ("max_pool", "MaxPol2d", 6, "`max_pool`"),
        ("layers", "layres", 2, "`layers`"),
        ("    kernel: 3\n", "", 3, "needs kernel"),
        ("    filters", "\tfilters", 4, "tab"),
        ("    filters", "\u3000\u3000filters", 4, "U+3000"),
        ("    filters", "\u00a0\u00a0  filters", 4, "U+00A0"),
        ("filters: 4", "filters：4", 4, "："),
        ("kernel: 3", "kernel：3", 5, "："),
        ("input: ", "input：", 1, "："),
        ("max_pool, ", "max_pool，", 6, "，"),
        ("kernel: 2", "kernel: 2, name: p，stride：1", 6, "，"),
        ("- flatten", "－ flatten", 7, "－"),
        ("type: conv", "type: “conv”", 3, "“"),
        ("kernel: 2}", "kernel: 2", 8, "line 6"),
        ("input:", "```yaml\ninput:", 1, "code fence"),
        ("layers:", "// the layers\nlayers:", 2, "#"),
        ("type: conv", "type: conv.", 3, "`conv`"),
        ("type: conv", "type: ｃonv", 3, "plain `c`"),
        ("kernel: 3", "kernel: [3, {a: 1}]", 5, "kernel must be"),
        ("flatten", "flatten\n---\na:", 9, "second document"),
    ],
)
def test_error_names_its_line_and_cause(old, new, line, expected_text):
    error = get_single_error(CLEAN_SPEC.replace(old, new))
    assert error["line"] == line and expected_text in join_diagnostic_text(error)


def test_json_surrogate_escapes_are_decoded():
    name = "𠮷 🔬 \\ud83d\\udd2c"
    assert analyze_spec({"name": name, "input": 2, "layers": ["relu"]}).network.name == name


def test_other_encoding_is_reported():
    assert "UTF-8" in get_single_error(("name: 卷积\n" + CLEAN_SPEC).encode("gbk"))["message"]


@pytest.mark.parametrize("text", ["", "# nothing\n", "just words", "[]", "layers: 3", "\0\0\1"])
def test_file_that_is_not_a_spec_is_reported(text):
    assert get_single_error(text)["line"] == 1
