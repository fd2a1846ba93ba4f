import re
from pathlib import Path

import numpy as np
import pytest
from support import get_single_error, make_spec, run_cli, run_json


def test_explain_shows_window_arithmetic():
    assert "1×1 + 2×0 + 0×0 + 1×(-1) = 0" in run_cli("run", "correlation", "--explain").stdout
    assert "max(1, 3, 2, 0) = 3" in run_cli("run", "pooling", "--explain").stdout


def test_window_has_the_color_of_its_output_element(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    text = run_cli("run", "correlation", "--explain").stdout
    colors = re.findall(r"\x1b\[(3\d)m  \[\d, \d\]", text)
    assert len(set(colors)) == 4 and re.findall(r"\x1b\[(3\d)m", text.partition("result")[2]) == colors


def test_random_values_are_reported():
    assert "Random values (seed 0): the input; the weights of conv1 and dense1" in run_cli("run", "small-cnn").stdout
    assert "Random" not in run_cli("run", "correlation").stdout
    first, again, other = (run_json("run", "small-cnn", "--seed", seed)["layers"][-1]["values"] for seed in (1, 1, 2))
    assert first == again != other


def test_softmax_shows_the_chosen_class():
    text = run_cli("run", text="data: [0, 1.0986123]\nlayers: [softmax]").stdout
    assert "25.0%" in text and "75.0%" in text and "chosen class: 1" in text


def test_large_feature_maps_are_summarized():
    assert "4,704 values: min" in run_cli("run", "lenet5").stdout


def test_npy_input_and_npz_output():
    image = np.arange(24).reshape(2, 4, 3)
    np.save("x.npy", image)
    text = make_spec("2x4x3", "{type: max_pool, kernel: 2, name: file}", layout="channels_last")
    assert run_cli("run", "--data", "x.npy", "--save", "maps.npz", text=text).exit_code == 0
    with np.load("maps.npz") as saved:
        assert saved["file"].tolist() == [[[15, 21]], [[16, 22]], [[17, 23]]]
    assert run_cli("run", "--data", "x.npy", "--save", "x.npy", text=text).exit_code == 2
    assert (np.load("x.npy") == image).all()


def test_values_of_the_wrong_shape_report_the_expected_shape():
    assert (
        "must be 2×1×2×2"
        in get_single_error(make_spec("1x3x3", "{type: conv, filters: 2, kernel: 2, weights: [[1, 0], [0, 1]]}"))[
            "message"
        ]
    )
    assert "input is 1×3×3" in get_single_error(make_spec("1x3x3", "relu", data="[[1, 2], [3, 4]]"))["message"]
    assert "equal length" in get_single_error("data: [[1, 2], [3]]\nlayers: [relu]")["message"]
    np.save("x.npy", np.ones((3, 8, 8)))
    assert "input is 8×8×3" in run_json("run", "small-cnn", "--data", "x.npy", status=1)["diagnostics"][0]["message"]


def test_bad_data_files():
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    Path("text.npy").write_text("1, 2")
    assert [
        run_cli("run", "small-cnn", "--data", name).exit_code for name in ("objects.npy", "text.npy", "none.npy")
    ] == [
        2,
        2,
        2,
    ]


def test_overflow_is_reported_and_json_stays_json():
    document = run_json("run", text="data: [1e18]\nlayers: [{type: mul, from: [prev, prev], repeat: 6}]")
    assert document["layers"][-1]["values"] == [None] and document["diagnostics"][0]["code"] == "not-finite"


def compute_output(*args, text=None):
    return run_json("run", *args, text=text)["layers"][-1]["values"]


def test_scalar_output():
    assert compute_output(text="data: [1, 2, 6]\nlayers: [{type: reduce, how: sum, axis: [0, 1]}, sigmoid, tanh]") == [
        pytest.approx(0.76154, abs=1e-4)
    ]


@pytest.mark.parametrize(
    ("data", "layer", "expected"),
    [
        ("[[1,2],[3,4]]", "max_pool 2", [[[4]]]),
        ("[[[1,2],[3,4]],[[8,7],[6,5]]]", "max_pool 2", [[[4]], [[8]]]),
        ("[－1，2.5]", "relu", [0, 2.5]),
    ],
)
def test_inline_data_sets_the_input_shape(data, layer, expected):
    assert compute_output("--data", data, "-l", layer) == expected


@pytest.mark.parametrize("data", ["[[1,2],[3]]", "[]", "[1, x]", "[None]", "[" * 500])
def test_invalid_inline_data(data):
    (error,) = run_json("run", "--data", data, "-l", "relu", status=2)["diagnostics"]
    assert error["code"] == "bad-value"


@pytest.mark.parametrize(
    ("pixel", "dtype", "normalization", "expected"),
    [
        ([0, 51, 255], "uint8", "unit", [0, 0.2, 1]),
        ([0, 51, 255], "float32", "signed", [-1, -0.6, 1]),
        ([0, 13107, 65535], "uint16", "unit", [0, 0.2, 1]),
        ([0.485, 0.68, 0.181], "float32", "imagenet", [0, 1, -1]),
        ([0, 51, 255], "uint8", "none", [0, 51, 255]),
    ],
)
def test_normalize_applies_to_arrays(pixel, dtype, normalization, expected):
    np.save("x.npy", np.array(pixel, dtype).reshape(3, 1, 1))
    output = compute_output("--data", "x.npy", "--normalize", normalization, text=make_spec("3x1x1", "flatten"))
    assert output == pytest.approx(expected, abs=1e-5)


def test_normalize_rejects_an_array_that_is_already_centered():
    np.save("x.npy", np.array([-2.0, 0, 2]).reshape(3, 1, 1))
    result = run_cli("run", "--data", "x.npy", "--normalize", "unit", text=make_spec("3x1x1", "flatten"))
    assert result.exit_code == 2 and "-2 to 2" in result.stderr


def test_labels_name_the_top_classes():
    Path("labels.txt").write_bytes("\ufeffcat\r\n[b]dog\r\n鳥\r\n\r\n".encode())
    text = "data: [0, 1.0986123, -100]\nlayers: [identity]"
    predictions = run_json("run", "--labels", "labels.txt", text=text)["predictions"]
    assert [(item["label"], round(item["probability"], 4)) for item in predictions] == [
        ("[b]dog", 0.75),
        ("cat", 0.25),
        ("鳥", 0),
    ]
    assert re.search(r"\[b\]dog +1 +75.0%", run_cli("run", "--labels", "labels.txt", text=text).stdout)


@pytest.mark.parametrize(("activation", "expected"), [("softmax", 0.5), ("log_softmax", 0.5), ("sigmoid", 0.75)])
def test_probabilities_are_not_normalized_twice(activation, expected):
    Path("labels.txt").write_text("a\nb\nc\n")
    text = f"data: [1.0986123, 0, 0.6931472]\nlayers: [{activation}, flatten]"
    top, *_ = run_json("run", "--labels", "labels.txt", text=text)["predictions"]
    assert top["probability"] == pytest.approx(expected)


def test_label_count_must_match_the_output():
    Path("labels.txt").write_text("a\nb\n")
    result = run_cli("run", "small-cnn", "--labels", "labels.txt")
    assert result.exit_code == 2 and "has 2 labels" in result.stderr


def test_values_after_an_opaque_row_are_unknown():
    text = "data: [-1, 2]\nlayers: [relu, {type: opaque, function: sort}, {type: cast, to: bool}]"
    document = run_json("run", text=text, status=1)
    assert [layer["values"] for layer in document["layers"]] == [[0, 2], [None, None], [None, None]]
    assert "uses sort" in document["diagnostics"][-1]["message"]
