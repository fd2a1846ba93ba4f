"""Weights are counted, in their stored size, however the file encodes them."""

import numpy as np
import pytest
from frameworks.readers.onnx.graphs import (
    analyze_file,
    assert_runtime_values,
    create_model,
    helper,
    numpy_helper,
    onnx,
    save_model,
)

CODES = np.arange(64, dtype="int8").reshape(8, 8) % 3 - 1
CAST, PRODUCT = ("Cast", "codes", "c", {"to": 1}), ("MatMul", "x w", "y")
SCALES = {"scale": np.float32(0.5), "scales": (8,), "zeros": (8,)}


def get_weight_counts():
    report = analyze_file()
    return report.total.params, report.memory().weight_memory


@pytest.mark.parametrize(
    "nodes",
    [
        [CAST, ("Mul", "c scale", "w")],
        [CAST, ("Sub", "c zeros", "d"), ("Mul", "scales d", "w")],
        [CAST, ("Transpose", "c", "t"), ("Div", "t scale", "w")],
        [("Slice", "codes start stop", "part"), ("DequantizeLinear", "part scale", "w")],
    ],
)
def test_int8_weights_survive_a_spelled_out_dequantization(nodes):
    save_model([*nodes, PRODUCT], [1, 8], codes=CODES, start=[0], stop=[8], **SCALES)
    assert get_weight_counts() == (64, 64)
    assert_runtime_values(analyze_file())


def test_large_int8_array_is_counted_after_a_slice():
    nodes = [("Slice", "codes start stop", "part"), ("DequantizeLinear", "part scale", "w"), PRODUCT]
    save_model(nodes, [1, 8], codes=np.tile(CODES, (32, 1)), start=[0], stop=[8], **SCALES)
    assert get_weight_counts() == (2048, 2048)


@pytest.mark.parametrize(
    ("data_type", "bits"), [("INT4", 4), ("INT2", 2), ("FLOAT4E2M1", 4), ("FLOAT6E2M3", 6), ("FLOAT8E4M3FN", 8)]
)
def test_narrow_weights_have_their_size_and_values(data_type, bits):
    codes = helper.make_tensor("codes", getattr(onnx.TensorProto, data_type), (8, 8), CODES.ravel().tolist())
    save_model([("DequantizeLinear", "codes scale", "w"), PRODUCT], [1, 8], 28, codes=codes, **SCALES)
    assert get_weight_counts() == (64, 8 * bits)
    np.testing.assert_array_equal(analyze_file().layers[-1].node.weights[0].load(), CODES.T / 2)


def test_block_packed_weights_have_the_size_of_their_blocks():
    nodes = [("DequantizePacked", "blocks", "w", {"format": "gguf:q4_0", "shape": [8, 32]}), PRODUCT]
    save_model(nodes, [1, 8], 29, blocks=np.zeros(8 * 18, "uint8"))
    assert get_weight_counts() == (256, 8 * 18)


def test_unknown_operator_may_hide_packed_weights():
    save_model([("local.Product", "x blocks", "y")], [1, 8], blocks=np.zeros(100, "uint8"))
    assert not analyze_file().has_all_parameters


@pytest.mark.parametrize("indices", [[1, 20, 63], [[0, 1], [2, 4], [7, 7]]])
def test_sparse_initializer_has_its_dense_shape_and_stored_size(indices):
    model = create_model([PRODUCT], [1, 8])
    values, positions = numpy_helper.from_array(np.float32([1, 2, 3]), "w"), numpy_helper.from_array(np.int64(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, positions, [8, 8]))
    onnx.save(model, "model.onnx")
    assert get_weight_counts() == (64, 3 * 4 + 8 * np.size(indices))
    assert_runtime_values(analyze_file())
