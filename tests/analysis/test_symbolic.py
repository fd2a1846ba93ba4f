"""The formulas and conditions of symbolic networks, against the numeric engine."""

import operator
from random import Random

import pytest
from random_networks import generate_random_spec
from support import BUNDLED, analyze_spec, load_spec, make_spec, run_json

import cnncalc
from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import infer_network
from cnncalc.analysis.symbolic import describe_conditions
from cnncalc.ir.formulas import Formula, Guard, collect_formulas
from cnncalc.ir.symbolic import create_symbol, format_python, substitute


def map_input_sizes(network, replace_size):
    """Return `network` with `replace_size(size, spatial axis index)` as each spatial size of its inputs."""
    tensors = {}
    for name, tensor in network.input_tensors.items():
        for ordinal, axis in enumerate(tensor.spatial_axes):
            tensor = tensor.with_size(axis, replace_size(tensor.shape[axis], ordinal))
        tensors[name] = tensor
    return network.with_inputs(tensors)


def list_results(rows):
    return [number for row in rows for number in (*row.tensor.shape, row.params, row.buffers, row.macs)]


def assert_formulas_match(symbolic_network, numeric_cases):
    """Compare with each numeric network in `numeric_cases`, by symbol values. Return how many of those are valid."""
    rows, errors = infer_network(symbolic_network)
    assert "no-formula" not in [error.code for error in errors.values()]
    condition_text, result_text = "False", "[]"
    if not errors:
        conditions = Report(symbolic_network, rows, []).conditions
        condition_text = " and ".join(f"({condition.python})" for condition in conditions) or "True"
        result_text = f"[{', '.join(map(format_python, list_results(rows)))}]"
    condition_code, result_code = (compile(text, "formulas", "eval") for text in (condition_text, result_text))
    valid_count = 0
    for values, numeric_network in numeric_cases:
        numeric_rows, numeric_errors = infer_network(numeric_network)
        assert eval(condition_code, {}, values) == (not numeric_errors), (condition_text, values)
        if not numeric_errors:
            valid_count += 1
            assert eval(result_code, {}, values) == list_results(numeric_rows), values
    return valid_count


def check_symbolic_input(network, rng, case_count):
    """Check the network's own input size, sizes near it and small sizes. Return how many are valid."""
    own_tensor = next(iter(network.input_tensors.values()))
    own_sizes = [own_tensor.shape[axis] for axis in own_tensor.spatial_axes]
    symbolic_network = map_input_sizes(network, lambda _, ordinal: create_symbol("HWD"[ordinal]))
    size_lists = [own_sizes]
    for _ in range(case_count):
        size_lists.append([rng.choice([size, rng.randint(1, 2 * size), rng.randint(1, 8)]) for size in own_sizes])
    cases = [
        (dict(zip("HWD", sizes)), map_input_sizes(network, lambda _, ordinal, sizes=sizes: sizes[ordinal]))
        for sizes in size_lists
    ]
    return assert_formulas_match(symbolic_network, cases)


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_spec_formulas_match_the_numeric_engine(name):
    assert check_symbolic_input(cnncalc.load(name), Random(name), 25) >= 1


@pytest.mark.parametrize("seed", range(80))
def test_random_network_formulas_match_the_numeric_engine(seed):
    check_symbolic_input(load_spec(generate_random_spec(seed, may_fail=True)), Random(seed), 25)


FIELD_SYMBOLS = {"filters": "F", "kernel": "k", "stride": "s", "padding": "p", "dilation": "d", "groups": "g"}
FIELD_SYMBOLS |= {"units": "U", "factor": "r", "output_padding": "q", "multiplier": "m"}


def substitute_layer(layer, values):
    def substitute_value(value):
        return tuple(map(substitute_value, value)) if isinstance(value, tuple) else substitute(value, values)

    fields = {
        name: substitute_value(value) for name, value in layer.get_non_default_fields().items() if name in FIELD_SYMBOLS
    }
    return layer.replace(**fields)


@pytest.mark.parametrize("seed", range(80))
def test_symbolic_field_formulas_match_the_numeric_engine(seed):
    rng, document = Random(seed), generate_random_spec(seed)
    own_values = {}
    for number, layer in enumerate(document["layers"][:4]):
        for name in sorted(layer.keys() & FIELD_SYMBOLS.keys()):
            if type(layer[name]) is int and rng.random() < 0.6:
                symbol = f"{FIELD_SYMBOLS[name]}{number}"
                own_values[symbol], layer[name] = layer[name], symbol
    network = load_spec(document)
    minimums = network.find_symbol_minimums()
    cases = []
    for change_probability in [0] + [0.4] * 15:
        values = own_values | {
            symbol: rng.randint(minimum, 6) for symbol, minimum in minimums.items() if rng.random() < change_probability
        }
        nodes = [node._replace(layer=substitute_layer(node.layer, values)) for node in network.nodes]
        cases.append((values, network._replace(nodes=tuple(nodes))))
    assert assert_formulas_match(network, cases) >= 1


def analyze_with_guard(formula, expected):
    """Analyze conv, relu and pool on 1×H, with a guard in which `SIZE` is the length of the conv's output."""
    network = load_spec(make_spec("1xH", "conv 1 3", "relu", "max_pool 2"))
    return cnncalc.analyze(network._replace(guards=(Guard(collect_formulas({"value": formula}), expected),)))


SIZE = Formula("size", 1, 2)


@pytest.mark.parametrize("function", ["lt", "le", "gt", "ge", "eq"])
@pytest.mark.parametrize("expected", [True, False])
def test_guard_becomes_a_condition(function, expected):
    validity, *guards = analyze_with_guard(Formula(function, Formula("truediv", SIZE, 2), 4.5), expected).conditions
    assert (validity.text, validity.is_guard) == ("H ≥ 4", False)
    assert guards and all(guard.is_guard for guard in guards)
    for height in range(4, 20):
        is_met = all(eval(guard.python, {"H": height}) for guard in guards)
        assert is_met == (getattr(operator, function)((height - 2) / 2, 4.5) == expected)


@pytest.mark.parametrize(("formula", "expected"), [(SIZE, 30), (Formula("gt", Formula("sqrt", SIZE), 2), True)])
def test_rows_end_where_the_code_uses_a_size_as_a_number(formula, expected):
    report = analyze_with_guard(formula, expected)
    assert [(error.code, error.layer) for error in report.diagnostics] == [("no-formula", "relu1")]
    assert [row.name for row in report.layers] == ["conv1"]


def test_field_formula_is_evaluated_on_symbols():
    network = load_spec(make_spec("1xH", "pad padding=0", "rescale scale=2"))
    size = Formula("size", 0, 2)
    padding = collect_formulas({"padding": ((0, Formula("mod", Formula("neg", size), 8)),)})
    scale = collect_formulas({"scale": Formula("pow", size, -0.5)})
    source, pad, rescale = network.nodes
    nodes = source, pad._replace(formulas=padding), rescale._replace(formulas=scale)
    length = cnncalc.analyze(network._replace(nodes=nodes)).layers[-1].output[1]
    assert [substitute(length, {"H": height}) for height in (1, 8, 9)] == [8, 8, 16]


def test_textbook_conv_in_json():
    document = run_json("params", "--input", "CxNxN", "-l", "conv F kxk s=s p=p")
    assert document["layers"][0]["output"] == ["F", "((N + 2*p - k)//s) + 1", "((N + 2*p - k)//s) + 1"]
    assert (document["total"]["params"], document["conditions"]) == ("(C*k**2 + 1)*F", ["N + 2*p >= k"])


def test_receptive_field_has_a_formula():
    report = analyze_spec(make_spec("1xL", "conv 1 k s=s", "conv 1 3 d=d"))
    assert str(report.receptive_fields["conv2"][0]) == "2·d·s+k"


@pytest.mark.parametrize(
    ("layers", "code", "layer"),
    [
        (["relu", "upsample scale=1.15"], "no-formula", "upsample1"),
        (["max_pool 2", "{type: concat, from: [input, prev]}"], "concat-mismatch", "concat1"),
        (
            ["pixel_unshuffle 2", "{type: pad, padding: [0, 1], from: input}", "pixel_unshuffle 2"],
            "not-divisible",
            "pixel_unshuffle2",
        ),
    ],
)
def test_error_names_the_layer(layers, code, layer):
    (error,) = analyze_spec(make_spec("1xH", *layers)).diagnostics
    assert (error.code, error.layer) == (code, layer)


def test_conditions_are_described_in_sentences():
    assert describe_conditions(analyze_spec(make_spec("1xH", "relu")).conditions) == [
        "Valid for all values of the symbols."
    ]
    assert describe_conditions(analyze_with_guard(Formula("lt", SIZE, 9), True).conditions) == [
        "Valid where H ≥ 4.",
        "The model's code was traced on the path that it takes where 4 ≤ H ≤ 10.",
    ]


@pytest.mark.parametrize(
    ("input_shape", "layers", "output", "conditions"),
    [
        # At H = 1 the input broadcasts over the two upsampled positions.
        (
            "1xH",
            ["conv 1 3 s=2 p=1", "upsample scale=2", "{type: add, from: [input, prev]}"],
            "1×2·ceil(H/2)",
            [("H is a multiple of 2 or H = 1", r"H \bmod 2 = 0 \text{ or } H = 1", False)],
        ),
        (
            "1xH",
            ["max_pool 2", "upsample scale=2", "{type: add, from: [prev, input]}"],
            "1×H",
            [("H is a multiple of 2", r"H \bmod 2 = 0", False)],
        ),
        (
            "Cx8",
            ["conv F 1", "{type: add, from: [input, prev]}"],
            "max(C, F)×8",
            [("C = F or C = 1 or F = 1", r"C = F \text{ or } C = 1 \text{ or } F = 1", False)],
        ),
        ("1xH", ["max_pool 4", "flatten", "dense 3 in_features=2"], "3", [("8 ≤ H ≤ 11", r"8 \le H \le 11", True)]),
        ("1xHxW", ["flatten", "dense 3 in_features=36"], "3", [("H·W = 36", r"H \cdot W = 36", True)]),
        ("1xH", ["conv 1 k"], "1×(H-k+1)", [("H ≥ k", r"H \ge k", False)]),
    ],
)
def test_output_and_conditions_by_hand(input_shape, layers, output, conditions):
    report = analyze_spec(make_spec(input_shape, *layers))
    assert report.layers[-1].format_output("channels_first") == output
    assert [
        (condition.text, condition.latex, condition.is_bounded_above) for condition in report.conditions
    ] == conditions
