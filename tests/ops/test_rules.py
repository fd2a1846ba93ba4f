"""Each shape rule at the boundary between valid and invalid, with the error's code and its first fix."""

import pytest

from cnncalc.analysis.shape_inference import infer_layer
from cnncalc.ir.tensor import Tensor, create_feature_map
from cnncalc.ops.factory import make_layer
from cnncalc.support.diagnostics import ShapeInferenceError


def apply_layer(layer_type, fields, *shapes):
    """A tuple in `shapes` is a feature map without its batch axis, and a list is the full shape of another tensor."""
    operands = [create_feature_map(shape) if isinstance(shape, tuple) else Tensor(tuple(shape)) for shape in shapes]
    return infer_layer(make_layer(layer_type, fields, collapse_axes=False), tuple(operands))


CONV = {"filters": 4, "kernel": 3}


@pytest.mark.parametrize(
    ("layer_type", "fields", "shapes", "output_shape", "parameter_count", "macs"),
    [
        ("conv", CONV | {"padding": 3, "padding_mode": "reflect"}, [(1, 4)], (1, 4, 8), 16, 96),
        ("conv", CONV | {"padding": 4, "padding_mode": "circular"}, [(1, 4)], (1, 4, 10), 16, 120),
        ("conv", CONV | {"padding": (2, 0)}, [(1, 1)], (1, 4, 1), 16, 12),
        ("conv", {"filters": 2, "kernel": 2, "connections": ((0,), (0, 2))}, [(3, 5)], (1, 2, 4), 8, 24),
        ("conv_transpose", CONV | {"dilation": 3, "output_padding": 2}, [(1, 2)], (1, 4, 10), 16, 24),
        ("conv_transpose", CONV | {"padding": 1, "groups": 2}, [(2, 1)], (1, 4, 1), 16, 12),
        ("max_pool", {"kernel": 3, "padding": ((2, 0),)}, [(1, 4)], (1, 1, 2), 0, 0),
        ("unfold", {"kernel": 2, "stride": 2}, [(3, 4, 6)], (1, 12, 6), 0, 0),
        ("crop", {"cropping": (1, 2)}, [(1, 4)], (1, 1, 1), 0, 0),
        ("pad", {"like": "a"}, [(1, 4), (2, 4)], (1, 1, 4), 0, 0),
        ("upsample", {"scale": 0.25}, [(1, 4)], (1, 1, 1), 0, 0),
        ("pad_axis", {"before": 1, "after": 2}, [(2, 4)], (1, 5, 4), 0, 0),
        ("pixel_unshuffle", {"factor": 2}, [(3, 4, 6)], (1, 12, 2, 3), 0, 0),
        ("slice", {"start": -4, "stop": 4, "step": 3}, [(4, 2)], (1, 2, 2), 0, 0),
        ("slice", {"index": -1, "axis": 2}, [(4, 2, 3)], (1, 4, 3), 0, 0),
        ("assign", {"start": 1}, [(4, 2), [1, 1, 2]], (1, 4, 2), 0, 0),
        ("gather", {"axis": 1}, [[1, 9, 4], [2, 3]], (1, 2, 3, 4), 0, 0),
        ("gather", {"axis": 1, "along": True}, [[1, 9, 4], [1, 2, 4]], (1, 2, 4), 0, 0),
        ("expand", {"shape": (5, 1, 1, 3)}, [[1, 2, 1]], (5, 1, 2, 3), 0, 0),
        ("tile", {"copies": (1, 2, 3)}, [(2, 4)], (1, 4, 12), 0, 0),
        ("permute", {"axis": (2, 1)}, [[1, 2, 3]], (1, 3, 2), 0, 0),
        ("reshape", {"shape": (-1, 3), "with_batch": True}, [(2, 6)], (4, 3), 0, 0),
        ("reduce", {"axis": (-1, 1)}, [(2, 3, 4)], (1, 3), 0, 0),
        ("matmul", {}, [[1, 2, 3, 4], [4, 5]], (1, 2, 3, 5), 0, 120),
        ("einsum", {"equation": "...ij,jk,kl"}, [[1, 2, 3], [3, 4], [4, 5]], (1, 2, 5), 0, 24 + 40),
        ("einsum", {"equation": "bi,bj->bij"}, [[1, 2], [1, 3]], (1, 2, 3), 0, 0),
        ("embedding", {"entries": 10, "units": 4}, [[1, 7]], (1, 7, 4), 40, 0),
        ("class_token", {"count": 2}, [[1, 7, 4]], (1, 9, 4), 8, 0),
        ("positions", {}, [[1, 7, 4]], (1, 7, 4), 28, 0),
        ("attention", {"heads": 2}, [[1, 3, 4]], (1, 3, 4), 80, 4 * 48 + 2 * 36),
        (
            "attention",
            {"heads": 2, "head_size": 3, "value_size": 1, "units": 5, "bias": False},
            [[1, 3, 4], [1, 7, 8]],
            (1, 3, 5),
            24 + 48 + 16 + 10,
            3 * 24 + 7 * 48 + 7 * 16 + 3 * 10 + 21 * 8,
        ),
        ("dot_attention", {}, [[1, 4, 3, 8], [1, 2, 5, 8], [1, 2, 5, 6]], (1, 4, 3, 6), 0, 60 * 14),
        ("lstm", {"units": 3, "projection": 2}, [[1, 5, 4]], (1, 5, 2), 48 + 24 + 24 + 6, 5 * 78),
        ("gru", {"units": 2, "layers": 2, "bidirectional": True, "sequence": False}, [(3, 5)], (1, 4), 180, 660),
        ("rnn", {"units": 2, "recurrent_bias": False}, [[2, 5, 3], [1, 2, 2]], (2, 5, 2), 12, 100),
        ("gru", {"units": 1, "bidirectional": True, "bias": False}, [[1, 5, 1], [2, 1, 1]], (1, 5, 2), 12, 60),
        ("matmul", {}, [[1, 2, 3, 4, 5], [3, 5, 6]], (1, 2, 3, 4, 6), 0, 720),
        ("standardize", {"num_features": 2}, [(2, 3)], (1, 2, 3), 0, 0),
        ("conv_lstm", {"filters": 2, "kernel": 2}, [[1, 3, 5, 1]], (1, 3, 4, 2), 16 + 32 + 8, 48 * 12),
        ("prelu", {"slopes": "all", "shared_axes": 2}, [(2, 3, 4)], (1, 2, 3, 4), 8, 0),
        ("layer_norm", {"axis": (2, 3)}, [(2, 3, 4)], (1, 2, 3, 4), 24, 0),
        ("rms_norm", {}, [[1, 3, 4]], (1, 3, 4), 4, 0),
        ("opaque", {"function": "f", "shape": (1, 9), "work": 7}, [(2, 3)], (1, 9), 0, 7),
    ],
)
def test_valid_layer(layer_type, fields, shapes, output_shape, parameter_count, macs):
    result = apply_layer(layer_type, fields, *shapes)
    actual_count = sum(slot.size for slot in result.weight_specs if slot.role != "buffers")
    assert (result.tensor.shape, actual_count, result.macs) == (output_shape, parameter_count, macs)


@pytest.mark.parametrize(
    ("layer_type", "fields", "shapes", "code", "fix"),
    [
        ("conv", CONV | {"dilation": 2}, [(1, 4)], "window-too-large", {"kernel": 2}),
        ("conv", CONV, [(1, 2, 5)], "window-too-large", {"kernel": (2, 3)}),
        (
            "conv",
            CONV | {"padding": 4, "padding_mode": "reflect"},
            [(1, 4)],
            "padding-too-large",
            {"padding_mode": "replicate"},
        ),
        (
            "conv",
            CONV | {"padding": (0, 5), "padding_mode": "circular"},
            [(1, 4)],
            "padding-too-large",
            {"padding_mode": "replicate"},
        ),
        ("conv", CONV | {"groups": 3}, [(6, 4)], "not-divisible", {"groups": 2}),
        ("conv", CONV | {"padding": "causal"}, [(1, 4, 4)], "rank-mismatch", {"padding": "same"}),
        ("conv", CONV | {"stride": (1, 2)}, [(1, 4)], "rank-mismatch", {"stride": 1}),
        ("conv", CONV | {"axis": 2}, [(1, 4, 4)], "bad-value", {"axis": None}),
        ("conv", CONV | {"rank": 2}, [(1, 4)], "rank-mismatch", None),
        ("conv", CONV | {"connections": ((0,),)}, [(1, 4)], "channels-mismatch", {"filters": 1}),
        ("conv", CONV | {"connections": ((0,), (0,), (0,), (1,))}, [(1, 4)], "channels-mismatch", None),
        (
            "conv_transpose",
            CONV | {"stride": 2, "output_padding": 2},
            [(1, 4)],
            "output-padding",
            {"output_padding": 1},
        ),
        ("conv_transpose", CONV | {"padding": 2}, [(1, 2)], "empty-output", {"padding": 0}),
        ("max_pool", {"kernel": 3, "padding": 2}, [(1, 9)], "padding-too-large", {"padding": 1}),
        ("max_pool", {"kernel": 3, "padding": ((0, 3),)}, [(1, 9)], "padding-too-large", {"padding": 1}),
        ("crop", {"cropping": 2}, [(1, 4)], "empty-output", {"cropping": 1}),
        ("crop", {"like": "a"}, [(1, 4), (1, 5)], "like-mismatch", None),
        ("pad", {"like": "a"}, [(1, 4), (1, 3)], "like-mismatch", None),
        ("pad", {}, [(1, 4)], "missing-field", {"padding": 2}),
        ("upsample", {"scale": 2, "size": 4}, [(1, 4)], "bad-value", {"size": None}),
        ("upsample", {"scale": 0.25}, [(1, 3)], "empty-output", {"scale": 1}),
        ("pixel_unshuffle", {"factor": 3}, [(1, 6, 7)], "not-divisible", {"type": "pad", "padding": ((0, 0), (0, 2))}),
        ("slice", {"stop": 5}, [(4, 2)], "channels-mismatch", {"stop": 4}),
        ("slice", {"start": 2, "stop": 2}, [(4, 2)], "channels-mismatch", {"stop": 4}),
        ("slice", {"start": -5}, [(4, 2)], "channels-mismatch", {"start": 0}),
        ("slice", {"index": 4}, [(4, 2)], "channels-mismatch", {"index": 0}),
        ("assign", {"start": 3}, [(4, 2), (2, 2)], "add-mismatch", None),
        ("concat", {}, [(4, 2), (4, 3)], "concat-mismatch", None),
        ("expand", {"shape": (1, 3)}, [[1, 2]], "reshape-mismatch", None),
        ("reshape", {"shape": (5, 2)}, [(2, 6)], "reshape-mismatch", {"shape": (-1, 2)}),
        ("roll", {"shift": (1, 2)}, [(2, 6)], "rank-mismatch", {"shift": 1}),
        ("softmax", {"axis": 3}, [(2, 6)], "rank-mismatch", {"axis": None}),
        ("softmax", {"axis": (1, -2)}, [(2, 6)], "rank-mismatch", {"axis": None}),
        ("dense", {"units": 2, "in_features": 5}, [[1, 6]], "features-mismatch", {"in_features": 6}),
        ("dense", {"units": 2, "in_features": 12, "axis": -1}, [(2, 6)], "missing-flatten", {"type": "flatten"}),
        ("matmul", {}, [[1, 2, 3, 4], [1, 3, 4, 5]], "matmul-mismatch", None),
        ("einsum", {"equation": "bi,bi->b"}, [[1, 2], [1, 3]], "matmul-mismatch", None),
        ("einsum", {"equation": "bi->bb"}, [[1, 2]], "matmul-mismatch", None),
        ("positions", {"tokens": 6}, [[1, 7, 4]], "positions-mismatch", {"tokens": 7}),
        ("attention", {"heads": 3}, [[1, 7, 4]], "not-divisible", {"heads": 4}),
        ("attention", {"heads": 2}, [[1, 7, 4], [1, 5, 4], [1, 6, 4]], "attention-mismatch", None),
        ("dot_attention", {}, [[1, 3, 8], [1, 5, 8], [1, 5, 6], [3, 4]], "attention-mismatch", None),
        ("lstm", {"units": 3}, [[1, 5, 4], [1, 3], [1, 2]], "features-mismatch", None),
        ("lstm", {"units": 3, "in_features": 5}, [[1, 5, 4]], "features-mismatch", {"in_features": 4}),
        ("batch_norm", {"num_features": 3}, [(2, 6)], "channels-mismatch", {"num_features": 2}),
        ("add", {}, [(2, 6), (2, 6, 6)], "add-mismatch", None),
        ("matmul", {}, [[3], [3, 4]], "matmul-mismatch", None),
        ("reshape", {"shape": (-1, 5), "with_batch": True}, [(2, 6)], "reshape-mismatch", {"shape": (1, -1)}),
        ("prelu", {"slopes": 3}, [(2, 6)], "channels-mismatch", {"slopes": "channels"}),
        ("rescale", {"offset": (1.0, 2.0, 3.0)}, [(2, 6)], "channels-mismatch", {"offset": 1.0}),
    ],
)
def test_invalid_layer(layer_type, fields, shapes, code, fix):
    with pytest.raises(ShapeInferenceError) as error:
        apply_layer(layer_type, fields, *shapes)
    assert (error.value.code, next(iter(error.value.candidate_fixes), None)) == (code, fix)
    assert error.value.message
    # A fix that sets one field belongs to an error that points at that field, or at the one that it conflicts with.
    if fix and len(fix) == 1 and "type" not in fix and code != "missing-field":
        assert error.value.field in (*fix, "padding", "connections")


@pytest.mark.parametrize(
    ("layer_type", "fields", "size", "padding"),
    [
        ("conv", {"filters": 1, "kernel": 4, "padding": "same"}, 5, (1, 2)),
        ("conv", {"filters": 1, "kernel": 4, "padding": "same_lower"}, 5, (2, 1)),
        ("conv", {"filters": 1, "kernel": 3, "stride": 2, "padding": "same"}, 6, (0, 1)),
        ("conv_transpose", {"filters": 1, "kernel": 5, "stride": 2, "padding": "same"}, 4, (1, 2)),
        ("conv_transpose", {"filters": 1, "kernel": 1, "stride": 3, "padding": "same"}, 4, (0, -2)),
    ],
)
def test_padding_mode_resolves_to_sides(layer_type, fields, size, padding):
    (window,) = apply_layer(layer_type, fields, (1, size)).windows
    assert (window.before, window.after) == padding


FRAMES = Tensor((5, 1, 6), None, 1, "float16")  # steps first, as in PyTorch's recurrent layers
IMAGE = create_feature_map((2, 3, 4), dtype="float16")


@pytest.mark.parametrize(
    ("layer_type", "fields", "x", "expected"),
    [
        ("permute", {"axis": (2, 3, 1), "keeps_map": True}, IMAGE, ((1, 3, 4, 2), 3, 0)),
        ("permute", {"axis": (2, 1, 3), "keeps_map": True}, IMAGE, ((1, 3, 2, 4), None, 0)),
        ("permute", {"axis": (2, 1, 0, 3), "keeps_map": True}, IMAGE, ((3, 2, 1, 4), None, 2)),
        ("reshape", {"shape": (6, 4), "layout": "channels_last"}, IMAGE, ((1, 6, 4), 2, 0)),
        ("reshape", {"shape": (5, 1, 2, 3), "layout": "plain", "with_batch": True}, FRAMES, ((5, 1, 2, 3), None, 1)),
        ("reshape", {"shape": (5, 6), "layout": "plain", "with_batch": True}, FRAMES, ((5, 6), None, 0)),
        ("reduce", {"axis": 0}, FRAMES, ((1, 6), None, 0)),
        ("reduce", {"axis": 2}, IMAGE, ((1, 2, 4), 1, 0)),
        ("einsum", {"equation": "tbc->cb"}, FRAMES, ((6, 1), None, 1)),
        ("einsum", {"equation": "tbc->ct"}, FRAMES, ((6, 5), None, None)),
    ],
)
def test_output_keeps_its_channel_axis_batch_axis_and_dtype(layer_type, fields, x, expected):
    assert infer_layer(make_layer(layer_type, fields), (x,)).tensor == (*expected, "float16")


def test_mismatch_names_the_operands_and_the_spatial_axis():
    with pytest.raises(ShapeInferenceError, match=r"is 4×5 but .* is 4×6: they differ in width") as error:
        apply_layer("concat", {}, (2, 4, 5), (3, 4, 5), (2, 4, 6))
    assert (error.value.code, error.value.operands, error.value.axis) == ("concat-mismatch", (0, 2), 1)
