from statistics import median_low

import pytest
from random_networks import generate_random_spec
from support import analyze_spec, load_spec, make_spec, run_cli, run_json

from cnncalc.analysis.budgets import select_within_budget
from cnncalc.analysis.search.scan import Scan
from cnncalc.analysis.search.sizes import SizeSearch, find_resizable_input
from cnncalc.analysis.size_description import describe_sizes
from cnncalc.ir.layer import infer_call
from cnncalc.ir.network import Budget, Limit

DISCRIMINATOR = make_spec(
    "3x32x32",
    "{type: conv, filters: 2, kernel: 4, stride: 2, padding: 1, repeat: 4}",
    "{type: conv, filters: 1, kernel: 4}",
)


def test_sizes_match_published_ranges():
    assert run_json("sizes", "unet")["summary"] == "188 and up"
    assert run_json("sizes", "unet", "--exact", "--max", 600)["sizes"] == list(range(188, 600, 16))
    assert run_json("sizes", "lenet5")["summary"] == "32 to 35"


def test_sizes_are_found_when_the_given_input_is_invalid():
    assert run_json("sizes", "--output", "1x1x1", text=DISCRIMINATOR)["sizes"] == list(range(64, 80))
    assert run_json("sizes", "--max", 20, text=DISCRIMINATOR)["sizes"] == []


def test_axis_option_varies_one_axis():
    text = make_spec("1x5x9", "{type: max_pool, kernel: [5, 7]}")
    assert run_json("sizes", "--axis", "width", "--max", 8, text=text)["sizes"] == [7, 8]
    assert run_json("sizes", "--axis", "height", "--max", 6, text=text)["sizes"] == [5, 6]
    assert run_cli("sizes", "--axis", "length", text=text).exit_code == 2


def test_budget_limits_the_sizes():
    text = make_spec("1x8x8", "flatten", "{type: dense, units: 1}", budget="{params: 101}")
    assert run_json("sizes", "--budget", text=text)["summary"] == "1 to 10"
    assert run_json("sizes", "--max-activation-memory", "1KiB", text=text)["summary"] == "1 to 15"


def test_size_independent_error_is_reported():
    document = run_json("sizes", text=make_spec("3x8x8", "{type: group_norm, groups: 2}"), status=1)
    assert document["sizes"] == [] and document["diagnostics"][0]["code"] == "not-divisible"


@pytest.mark.parametrize("seed", range(80))
def test_scan_equals_inference_at_each_size(seed):
    resizable = find_resizable_input(load_spec(generate_random_spec(seed, may_fail=True)))
    axis, sizes = 0 if seed % 2 else None, range(1, 40)
    reports = {size: resizable.create_report(resizable.with_size(size, axis)) for size in sizes}
    reports = {size: report for size, report in reports.items() if report.ok}
    valid = SizeSearch(resizable, axis, finds_monotonic_runs=True).find_valid_sizes(sizes)
    assert valid.sizes == list(reports)
    for key, get_amount in (
        ("macs", lambda report: report.total.macs),
        ("params", lambda report: report.total.params),
        ("activation_memory", lambda report: report.memory().activation_memory),
    ):
        limit = median_low(map(get_amount, reports.values())) if reports else 0
        budget = Budget({key: Limit(limit)})
        actual = [size for run in valid.monotonic_runs for size in select_within_budget(run, reports.get, key, budget)]
        assert actual == [size for size, report in reports.items() if get_amount(report) <= limit]


def build_dense_block(conv_count):
    layers = ["{type: conv, filters: 8, kernel: 3, name: c0}"]
    for index in range(1, conv_count):
        sources = ", ".join(f"c{source}" for source in range(index))
        layers.append(f"{{type: concat, from: [c0, {sources}]}}")
        layers += ["batch_norm", f"{{type: conv, filters: 4, kernel: 3, padding: 1, name: c{index}}}"]
    return load_spec(make_spec("3x32x32", *layers))


def test_each_layer_of_a_dense_block_is_inferred_at_one_size(monkeypatch):
    inferred_layers = []
    infer_one = Scan._infer_one
    monkeypatch.setattr(Scan, "_infer_one", lambda *arguments: inferred_layers.append(1) or infer_one(*arguments))
    counts = []
    for conv_count in (10, 40):
        inferred_layers.clear()
        valid = SizeSearch(find_resizable_input(build_dense_block(conv_count))).find_valid_sizes(range(1, 501))
        assert valid.sizes == list(range(3, 501))
        counts.append(len(inferred_layers))
    assert counts[1] - counts[0] == 3 * 30


def test_channel_error_is_found_in_a_layer_that_shares_its_geometry():
    conv = "{type: conv, filters: 4, kernel: 3, padding: 1%s}"
    text = make_spec("3x8x8", conv % "", conv % ", in_channels: 4", conv % ", in_channels: 5")
    assert run_json("sizes", "--max", 9, text=text, status=1)["sizes"] == []


def test_long_range_is_scanned_in_chunks(monkeypatch):
    monkeypatch.setattr("cnncalc.analysis.search.sizes._CHUNK_SIZE", 7)
    assert run_json("sizes", "lenet5", "--max", 50)["sizes"] == [32, 33, 34, 35]
    assert run_json("sizes", "unet", "--exact", "--max", 300)["sizes"] == list(range(188, 301, 16))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        (range(16, 501, 16), "multiples of 16"),
        (range(64, 501, 16), "multiples of 16 from 64"),
        (range(227, 259), "227 to 258"),
        (range(188, 501), "188 and up"),
        (range(1, 501), "any size"),
        (range(33, 501, 32), "33, 65, 97 and so on, every 32"),
        ([n for n in range(29, 501) if (n + 3) % 32 < 4], "29 to 32, 61 to 64 and so on, every 32"),
        ([1, 2, *range(8, 501, 8)], "1, 2, then multiples of 8 from 8"),
        (range(16, 100, 16), "16, 32, 48, 64, 80 and 96"),
        ([7], "7"),
        ([], "none"),
    ],
)
def test_size_summary(sizes, expected):
    assert describe_sizes(list(sizes), 1, 500) == expected


def test_advice_reaches_sizes_far_from_the_given_one():
    (diagnostic,) = analyze_spec(make_spec("1x100", "{type: max_pool, kernel: 3000}")).diagnostics
    assert "nearest size that does is 3,000" in diagnostic.help[0]


def test_token_input_varies_its_token_count():
    text = make_spec("{tokens: 8, features: 4}", "dense 2")
    assert run_json("sizes", "--max-macs", 3 * 4 * 2, text=text)["sizes"] == [1, 2, 3]


def test_lower_bound_that_equals_the_limit_is_undecided():
    text = make_spec("1x4x4", "conv 1 1", "opaque function=f")
    (diagnostic,) = run_json("sizes", "--max-macs", 1, text=text, status=1)["diagnostics"]
    assert "at least 1 MACs" in diagnostic["message"] and "opaque1" in diagnostic["notes"][0]


def test_wide_merge_is_inferred_whole_at_one_size_only(monkeypatch):
    operand_counts = []

    def record_call(layer, operands):
        operand_counts.append(len(operands))
        return infer_call(layer, operands)

    monkeypatch.setattr("cnncalc.analysis.search.scan.infer_call", record_call)
    # With a stride of 2, a kernel of 1 gives ceil(n / 2) and a kernel of 2 gives floor(n / 2).
    branches = [
        f"{{type: conv, filters: {index + 1}, kernel: {1 + (index == 4)}, stride: 2, from: input, name: b{index}}}"
        for index in range(10)
    ]
    concat = f"{{type: concat, from: [{', '.join(f'b{index}' for index in range(10))}]}}"
    text = make_spec("1x8x8", *branches, concat)
    assert run_json("sizes", "--max", 9, "--output", "55x3x3", text=text)["sizes"] == [6]
    operand_counts.clear()
    assert run_json("sizes", "--max", 9, text=text)["sizes"] == [2, 4, 6, 8]
    assert operand_counts.count(10) == 1
