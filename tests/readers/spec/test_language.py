"""Blocks, expressions, graphs and layouts."""

import pytest
from support import analyze_spec, get_single_error, join_diagnostic_text, load_spec, make_spec, run_cli, run_json

import cnncalc
from cnncalc.ir.symbolic import substitute
from cnncalc.readers.options import Options
from cnncalc.readers.spec.document import Spec
from cnncalc.support.diagnostics import Source


@pytest.mark.parametrize(
    ("text", "shape", "layout"),
    [
        ("8x8x3", (3, 8, 8), "channels_last"),
        ("100x1x1", (100, 1, 1), "channels_first"),
        ("64x56x56", (64, 56, 56), "channels_first"),
        ("5x5x5", (5, 5, 5), "channels_first"),
        ("3x480x640", (3, 480, 640), "channels_first"),
        ("16000x1", (1, 16000), "channels_last"),
        ("784", (784,), "channels_first"),
        ("(784,)", (784,), "channels_first"),
        ("(None, 28, 28, 1)", (1, 28, 28), "channels_last"),
        ("[-1, 3, 8, 8]", (3, 8, 8), "channels_first"),
        ("3 X 8 X 8", (3, 8, 8), "channels_first"),
        ("{width: 6, height: 7, depth: 8, channels: 9}", (9, 8, 7, 6), "channels_first"),
        ("3x$n x $n", (3, 16, 16), "channels_first"),
        ("[3, $n, 2 * $n]", (3, 16, 32), "channels_first"),
    ],
)
def test_input_shape_implies_layout(text, shape, layout):
    network = load_spec(f"vars: {{n: 16}}\ninput: {text}\nlayers: [relu]")
    assert (network.inputs["input"], network.layout) == (shape, layout)


@pytest.mark.parametrize(
    ("text", "interpretation"),
    [("28x28", "1x28x28"), ("1x3x224x224", "3x224x224"), ("[40, 101, 8]", "8 channels of 40×101")],
)
def test_ambiguous_shape_lists_its_interpretations(text, interpretation):
    error = get_single_error(f"input: {text}\nlayers: [relu]")
    assert error["code"] == "ambiguous-shape" and interpretation in error["help"]


def test_input_option_without_channels_is_rejected():
    assert run_cli("params", "lenet5", "--input", "32x32").exit_code == 2


@pytest.mark.parametrize(
    ("expression", "units"),
    [
        ("$n // 4 + 1", 3),
        ("$n * 0.1 * 30", 30),
        ("$n / 4 * 2", 5),
        ("2 ** ($n % 7)", 8),
        ("16*5*5", 400),
        ("max(8, int($n * 0.75 + 4) // 8 * 8)", 8),
        ("7 if 1 < $n <= 10 and not $off else 9", 7),
        ("7 if $word == same else 9", 7),
        ('"$list[1] + len($list)"', 23),
        ('"${n}"', 10),
        ("$twice", 20),
        ("ceil($n / 3)", 4),
    ],
)
def test_expression_is_evaluated_exactly(expression, units):
    variables = "{n: 010, off: no, word: same, list: [10, 20, 30], twice: 2 * $n}"
    assert analyze_spec(make_spec(4, f"{{type: dense, units: {expression}}}", vars=variables)).layers[0].output == (
        units,
    )


@pytest.mark.parametrize(
    ("expression", "code"),
    [
        ("$m", "unknown-variable"),
        ("$i", "unknown-variable"),
        ("$n / 0", "bad-expression"),
        ("$n / 4", "bad-value"),
        ("$n.__class__", "bad-expression"),
        ("__import__('os').getpid() + $n", "bad-expression"),
        ("$n + 0x3", "bad-expression"),
        ("'a' * $n", "bad-expression"),
        ("$n ** 60", "limit"),
        ("$n ** $n ** $n", "bad-expression"),
        ("n", "bad-value"),
    ],
)
def test_invalid_expression_has_error_code(expression, code):
    assert get_single_error(make_spec(4, f'{{type: dense, units: "{expression}"}}', vars="{n: 10}"))["code"] == code


BLOCKS = """
input: 2x8x8
blocks:
  pair:
    args: {filters: null, kernel: 3, padding: $kernel // 2}
    layers:
      - {type: conv, filters: $filters, kernel: $kernel, padding: $padding, name: first}
      - {type: concat, from: [input, first]}
  join:
    args: [other]
    layers:
      - {type: relu, name: a}
      - {type: add, from: [$other, a]}
layers:
"""


def list_connections(*layers):
    text = BLOCKS + "".join(f"  - {layer}\n" for layer in layers)
    return [(layer["name"], *layer["inputs"], layer["output"][0]) for layer in run_json("params", text=text)["layers"]]


def test_layer_names_in_a_block_are_paths():
    assert list_connections("{type: pair, filters: $i + 1, repeat: 2, name: p}") == [
        ("p[0]/first", "input", 1),
        ("p[0]/concat1", "input", "p[0]/first", 3),
        ("p[1]/first", "p[0]/concat1", 2),
        ("p[1]/concat1", "p[0]/concat1", "p[1]/first", 5),
    ]


def test_block_argument_names_a_layer_of_the_caller():
    assert list_connections("{type: tanh, name: a}", "sigmoid", "{type: join, other: a}")[-1] == (
        "join1/add1",
        "a",
        "join1/a",
        2,
    )


@pytest.mark.parametrize("condition", ["when: false", "repeat: 0", "when: 1 > 2"])
def test_disabled_entry_passes_its_input_through(condition):
    layers = list_connections(
        "{type: tanh, name: a}",
        f"{{type: pair, filters: 9, from: input, name: b, {condition}}}",
        "{type: add, from: [a, b]}",
    )
    assert layers == [("a", "input", 2), ("add1", "a", "input", 2)]


def test_automatic_names_avoid_explicit_names():
    assert [
        name for name, *_ in list_connections("relu", "{type: relu, name: relu1}", "{type: relu, name: r$i, repeat: 2}")
    ] == [
        "relu2",
        "relu1",
        "r0",
        "r1",
    ]


def test_block_may_be_recursive():
    block = "{down: {args: [n], layers: [{type: max_pool, kernel: 2}, {type: down, n: $n - 1, when: $n > 1}]}}"
    assert analyze_spec(make_spec("1x64x64", "{type: down, n: 4}", blocks=block)).layers[-1].output == (1, 4, 4)


def test_several_inputs_and_a_shared_frozen_block():
    text = """
inputs: {left: 3x8x8, right: 3x8x8, extra: 5}
blocks: {tower: [{type: conv, filters: 2, kernel: 3}, batch_norm, global_avg_pool]}
layers:
  - {type: tower, name: a, trainable: false}
  - {type: tower, name: b, from: right, share: a}
  - {type: concat, from: [a, b, extra], name: all}
  - {type: dense, units: 1}
outputs: [all, prev]
"""
    total = analyze_spec(text).total
    assert (total.params, total.frozen, total.buffers, total.macs) == (56 + 4 + 10, 60, 4, 2 * 54 * 36 + 9)
    assert run_json("params", "--input", "extra=7", text=text)["total"]["params"] == 72
    assert run_cli("params", "--input", "7", text=text).exit_code == 2


def test_error_in_a_block_is_reported_once_with_both_locations():
    error = get_single_error(BLOCKS + "  - {type: pair, filters: 1}\n  - {type: pair, filters: 0, repeat: 3}\n")
    assert error["line"] == 7 and "used on line 16" in join_diagnostic_text(error)


def test_layer_options_form_a_network():
    layers = [
        "conv filters=6 kernel=(5, 5) name=a",
        "max_pool kernel=3x3 stride=1 padding=[1, 1]",
        "add from=a,prev",
        "{type: flatten}",
    ]
    document = run_json("params", "--input", "28x28x1", *(word for layer in layers for word in ("-l", layer)))
    assert (document["layers"][-1]["output"], document["total"]["params"]) == ([24 * 24 * 6], 156)
    assert run_json("check", "small-cnn", "-l", "dense units=2")["diagnostics"] == []
    (error,) = run_json("params", "--input", "8x8x3", "-l", "relu", "-l", "conv filters=6 kernl=5", status=1)[
        "diagnostics"
    ]
    assert (error["file"], error["line"], error["column"]) == ("--layer", 2, 16)


def test_unknown_variable_is_a_usage_error():
    assert "classes" in run_json("params", "resnet18", "--set", "clases=3", status=2)["diagnostics"][0]["help"]


def analyze_options(input_shape, *layers):
    return cnncalc.analyze(cnncalc.load(input=input_shape, layers=layers))


@pytest.mark.parametrize(
    ("text", "shape", "layout"),
    [
        ("3xHxW", "3 H W", "channels_first"),
        ("HxWx3", "3 H W", "channels_last"),
        ("64xHxW", "64 H W", "channels_first"),
        ("CxHxW", "C H W", "channels_first"),
        ("HxWxC_in", "C_in H W", "channels_last"),
        ("Cxnxn", "C n n", "channels_first"),
        ("NxNxD", "D N N", "channels_last"),
        ("3xDxHxW", "3 D H W", "channels_first"),
        ("{channels: 8, length: L}", "8 L", "channels_first"),
    ],
)
def test_symbolic_shape_implies_layout(text, shape, layout):
    network = load_spec(f"input: {text}\nlayers: [relu]")
    assert (" ".join(map(str, network.inputs["input"])), network.layout) == (shape, layout)


def test_symbols_without_a_channel_axis_are_ambiguous():
    assert get_single_error("input: HxWxD\nlayers: [relu]")["code"] == "ambiguous-shape"


@pytest.mark.parametrize(
    ("layer", "params", "height"),
    [
        ("conv F kxk s=s p=p", (5 * 5 * 3 + 1) * 8, 15),
        ("conv kxk F", (5 * 5 * 3 + 1) * 8, 28),
        ("conv F k s p", (5 * 5 * 3 + 1) * 8, 15),
        ("conv 2*F k p=(k-1)//2", (5 * 5 * 3 + 1) * 16, 32),
        ("Conv2D(F, (k, k), s)", (5 * 5 * 3 + 1) * 8, 14),
        ("{type: conv, filters: F + 1, kernel: k, padding: k // 2}", (5 * 5 * 3 + 1) * 9, 32),
        ("max pool s", 0, 16),
    ],
)
def test_fields_take_symbols(layer, params, height):
    report, values = analyze_options("3x32x32", layer), {"F": 8, "k": 5, "s": 2, "p": 1}
    assert substitute(report.total.params, values) == params
    assert substitute(report.layers[0].output[1], values) == height


def test_variable_may_hold_a_symbol():
    text = make_spec(4, "{type: dense, units: 2 * $width}", vars="{width: F}")
    assert substitute(analyze_spec(text).total.params, {"F": 3}) == 5 * 6


@pytest.mark.parametrize("layer", ["conv 4 k", "conv 4 kxk", "{type: conv, filters: 4, kernel: [k, 1]}", "conv 2*k 1"])
def test_variable_without_its_dollar_is_not_a_symbol(layer):
    assert "$" in join_diagnostic_text(get_single_error(make_spec("1x8x8", layer, vars="{k: 3}")))


@pytest.mark.parametrize("condition", ["$stride == 1", "$stride != 1", "$stride > 1"])
def test_condition_on_a_symbol_has_no_formula(condition):
    error = get_single_error(make_spec(4, f"{{type: relu, when: {condition}}}", vars="{stride: s}"))
    assert (error["code"], error["line"]) == ("no-formula", 4)


@pytest.mark.parametrize(
    ("input_shape", "layer", "output"),
    [
        ("1x5x5", "{type: conv, weights: [[1, 2, 3], [4, 5, 6]]}", (1, 4, 3)),
        ("2x5x5", "{type: conv, weights: [[[1]], [[2]]]}", (1, 5, 5)),
        ("1x5x5", "{type: conv, weights: [[[[1, 2]]], [[[3, 4]]], [[[5, 6]]]]}", (3, 5, 4)),
        ("1x9", "{type: conv, weights: [1, 0, -1], stride: 2}", (1, 4)),
        ("1x2x2", "{type: conv_transpose, weights: [[[[1, 2]], [[3, 4]]]]}", (2, 2, 3)),
        ("3", "{type: dense, weights: [[1, 2, 3], [4, 5, 6]]}", (2,)),
    ],
)
def test_filters_and_kernel_default_to_the_shape_of_weights(input_shape, layer, output):
    report = analyze_spec(make_spec(input_shape, layer))
    assert report.ok and report.layers[0].output == output


@pytest.mark.parametrize(
    ("call", "output"),
    [
        ("torch.flatten(x, 1)", (2 * 8 * 8,)),
        ("x = torch.flatten(x, start_dim=1)", (2 * 8 * 8,)),
        ("x.flatten(1)", (2 * 8 * 8,)),
        ("F.relu(x)", (2, 8, 8)),
        ("F.max_pool2d(x, 3, 2, 0, 1, True)", (2, 4, 4)),
        ("F.interpolate(out, scale_factor=2)", (2, 16, 16)),
    ],
)
def test_pytorch_function_is_a_layer(call, output):
    assert analyze_options("2x8x8", call).layers[0].output == output


@pytest.mark.parametrize("call", ["torch.flatten(x)", "torch.flatten(x, 2)"])
def test_flatten_from_another_axis_is_rejected(call):
    assert get_single_error(make_spec("2x8x8", f'"{call}"'))["code"] == "bad-value"


@pytest.mark.parametrize(
    ("layer", "expected_help"),
    [
        ("pool 3", "`max_pool` or `avg_pool`"),
        ("{type: Pooling2D, kernel: 3}", "`max_pool` or `avg_pool`"),
        ("global_pool", "`global_max_pool` or `global_avg_pool`"),
        ("covn 4 3", "`conv`"),
    ],
)
def test_unknown_layer_type_has_a_suggestion(layer, expected_help):
    error = get_single_error(make_spec("2x8x8", layer))
    assert error["code"] == "unknown-kind" and expected_help in error["help"]


def test_dtypes_set_the_memory_of_weights_and_activations():
    layer = "{type: conv, filters: 4, kernel: 1, weights_dtype: int8, biases_dtype: int32, output_dtype: int8}"
    total = run_json("params", text=make_spec("{channels: 3, height: 2, width: 2, dtype: uint8}", layer))["total"]
    assert (total["weight_memory"], total["activation_memory"]) == (12 + 4 * 4, 12 + 16)


@pytest.mark.parametrize(
    ("key", "use", "is_valid"),
    [
        ("defaults: &a {kernel: 1}", "<<: *a", True),
        ("defaults: &a {kernel: 1}", "kernel: 1", False),
        ("budget: &a {params: 1}", "kernel: 1", False),
        ("expect: &a {params: 8}", "kernel: 1, expect: *a", False),
    ],
)
def test_unknown_key_in_a_block_must_define_a_used_anchor(key, use, is_valid):
    text = f"input: 1x4x4\nlayers: [b]\nblocks:\n  b:\n    {key}\n    layers: [{{type: conv, filters: 4, {use}}}]\n"
    assert (run_cli("check", text=text).exit_code == 0) == is_valid


def test_cached_block_follows_the_weights_that_it_shares():
    text = make_spec(
        3,
        "{type: dense, units: 3, name: first, trainable: $trains}",
        "tied",
        vars="{trains: true}",
        blocks="{tied: [{type: dense, share: first}]}",
    )
    parsed_spec = Spec(Source("net.yaml", text.encode()), Options())
    networks = [parsed_spec.create_network({"trains": flag}, use_block_cache=True) for flag in ("true", "false")]
    assert [network.nodes[-1].weights[0].status for network in networks] == ["trained", "frozen"]
