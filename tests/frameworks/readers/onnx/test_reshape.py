"""A reshape with a constant batch or size passes only where onnxruntime keeps the batch."""

import numpy as np
import pytest
from frameworks.readers.onnx.graphs import analyze_file, run_onnxruntime, save_model
from support import run_json

SHUFFLE = [
    ("Reshape", "x split", "a"),
    ("Transpose", "a", "b", {"perm": [0, 2, 1, 3, 4]}),
    ("Reshape", "b merged", "y"),
]
TWO_RESHAPES = [("Reshape", "x split", "a"), ("Reshape", "a merged", "y")]
CHANNELS_LAST = [("Reshape", "x split", "a"), ("Conv", "a w", "y")]


def keeps_batch(shape):
    try:
        return run_onnxruntime(np.ones(shape, "float32")).shape[0] == shape[0]
    except Exception:  # onnxruntime's error classes have no common base.
        return False


@pytest.mark.parametrize(
    ("nodes", "split", "merged"),
    [
        (SHUFFLE, [1, 2, 2, 3, 5], [1, 4, 3, 5]),
        (SHUFFLE, [-1, 2, 2, 3, 5], [-1, 4, 3, 5]),
        (SHUFFLE, [1, 2, 2, -1, 5], [1, 4, -1, 5]),
        (TWO_RESHAPES, [1, 60], [1, -1]),
        (TWO_RESHAPES, [1, -1, 60], [1, -1]),
    ],
)
def test_valid_sizes_match_onnxruntime(nodes, split, merged):
    save_model(nodes, [1, 4, "height", 5], split=split, merged=merged)
    expected = [height for height in range(1, 10) if keeps_batch((1, 4, height, 5))]
    assert run_json("sizes", "model.onnx", "--input", "4x3x5", "--axis", "height", "--max", 9)["sizes"] == expected
    assert [height for height in range(1, 10) if analyze_file(input=f"4x{height}x5").ok] == expected


def test_dynamic_single_channel_reshape_keeps_its_size():
    save_model(CHANNELS_LAST, [1, "height", "width", 1], split=[-1, 1, 4, 4], w=(2, 1, 1, 1))
    assert run_json("sizes", "model.onnx", "--input", "4x4x1", "--max", 9)["sizes"] == [4]


def test_rows_may_follow_a_dynamic_size():
    save_model([("Reshape", "x rows", "y")], [1, 4, "height", 5], rows=[-1, 2, 5])
    assert analyze_file(input="4x6x5").all_rows[-1].tensor.shape == (12, 2, 5)


def test_static_file_keeps_its_batch_at_another_size():
    save_model([("Reshape", "x rows", "y")], [1, 4, 3, 5], rows=[-1, 12, 5])
    assert analyze_file().ok and not analyze_file(input="4x6x5").ok


@pytest.mark.parametrize("shape", [[1, 60], [1, -1], [-1, 60], [0, -1]])
def test_requested_batch_matches_onnxruntime(shape):
    save_model([("Reshape", "x to", "y")], ["batch", 4, 3, 5], to=shape)
    is_valid = keeps_batch((4, 4, 3, 5))
    document = run_json("shapes", "model.onnx", "--input", "4x4x3x5", status=int(not is_valid))
    assert [diagnostic["code"] for diagnostic in document["diagnostics"]] == ["reshape-mismatch"] * (not is_valid)


@pytest.mark.parametrize("axis_name", [None, "unk__3", "2*n"])
def test_unnamed_dynamic_axis_needs_an_input(axis_name):
    save_model([("Relu", "x", "y")], [1, 4, axis_name, 5])
    (diagnostic,) = run_json("params", "model.onnx", status=1)["diagnostics"]
    assert diagnostic["code"] == "needs-input" and "--input 4x224x5" in diagnostic["help"]


def test_padding_computed_from_the_shape_is_folded():
    """It pads the height and the width to the larger of the two, and at least to 6."""
    nodes = [("Shape", "x", "shape"), ("Split", "shape", "outer sizes"), ("ReduceMax", "sizes", "largest")]
    nodes += [("Clip", "largest six", "target"), ("Sub", "target sizes", "extra")]
    nodes += [("Concat", "zeros extra", "pads", {"axis": 0}), ("Pad", "x pads", "y")]
    save_model(nodes, [1, 2, "height", "width"], six=6, zeros=[0] * 6)
    assert [analyze_file(input=size).layers[-1].output for size in ("2x3x4", "2x9x4")] == [(2, 6, 6), (2, 9, 9)]


def test_range_over_a_named_axis_is_symbolic():
    nodes = [("Shape", "x", "shape"), ("Gather", "shape two", "length"), ("Range", "zero length one", "positions")]
    nodes += [("Cast", "positions", "floats", {"to": 1}), ("Add", "x floats", "y")]
    save_model(nodes, [1, 2, "steps"], zero=0, one=1, two=2)
    assert run_json("shapes", "model.onnx")["layers"][-1]["output"] == [2, "steps"]


def test_symbols_are_traced_at_a_size_that_the_model_accepts():
    nodes = [("Conv", "x w", "a"), ("Flatten", "a", "b"), ("MatMul", "b m", "c"), ("Add", "c bias", "y")]
    save_model(nodes, [1, 1, "rows", "columns"], w=(1, 1, 3, 3), m=(26 * 26, 2), bias=(2,))
    document = run_json("params", "model.onnx")
    assert [layer["type"] for layer in document["layers"]] == ["conv", "flatten", "dense"]
    for rows, columns, is_valid in ((28, 28, True), (15, 54, True), (29, 28, False)):
        assert all(eval(text, {"rows": rows, "columns": columns}) for text in document["conditions"]) == is_valid
