"""Graphs as exporters, quantizers and optimizers leave them, beside onnxruntime."""

import warnings

import numpy as np
import pytest
from frameworks.readers.onnx.graphs import (
    analyze_file,
    assert_runtime_values,
    export_module,
    get_runtime_shape,
    save_model,
)
from support import analyze_spec, run_cli, run_json

import cnncalc

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
torch = pytest.importorskip("torch")
from onnx import helper, numpy_helper  # noqa: E402
from onnxruntime import quantization  # noqa: E402
from torch import nn  # noqa: E402


def test_resize_multiplies_in_float32():
    for numerator, denominator in [(a, b) for b in range(2, 13) for a in range(1, 2 * b, 2)]:
        shape = (1, 1, 12 * denominator, 7 * denominator)
        save_model(
            [("Resize", "x s", "y")], shape, 10, s=np.float32([1, 1, numerator / denominator, numerator / denominator])
        )
        assert analyze_file().all_rows[-1].output == get_runtime_shape(shape), (numerator, denominator)


def test_sizes_that_are_cast_to_floats_divide_as_floats():
    nodes = [
        ("Shape", "x", "s"),
        ("Cast", "s", "f", {"to": 1}),
        ("Cast", "two", "t", {"to": 1}),
        ("Div", "f t", "half"),
    ]
    nodes += [("Ceil", "half", "up"), ("Cast", "up", "sizes", {"to": 7}), ("Slice", "x zeros sizes", "y")]
    save_model(nodes, [1, 3, 5, 7], two=2, zeros=[0, 0, 0, 0])
    assert analyze_file().all_rows[-1].output == get_runtime_shape((1, 3, 5, 7)) == (2, 3, 4)


def test_constant_nodes_are_identified_by_their_outputs():
    kernels = [numpy_helper.from_array(np.random.rand(2, 2, 3, 3).astype("float32"), "same name") for _ in "ab"]
    nodes = [("Constant", "", name, {"value": kernel}) for name, kernel in zip("ab", kernels)]
    save_model([*nodes, ("Conv", "x a", "h"), ("Conv", "h b", "y")], [1, 2, 8, 8])
    assert analyze_file().total.params == 72


def test_reshaped_shared_bias_counts_once():
    nodes = [
        ("Reshape", "bias to", "b"),
        ("Conv", "x w", "h"),
        ("Add", "h b", "i"),
        ("Conv", "i v", "j"),
        ("Add", "j b", "y"),
    ]
    save_model(nodes, [1, 2, 8, 8], w=(2, 2, 1, 1), v=(2, 2, 1, 1), bias=(2,), to=[1, 2, 1, 1])
    assert analyze_file().total.params == 4 + 4 + 2


def test_static_single_channel_reshape_is_a_layout_change():
    save_model([("Reshape", "x to", "h"), ("Conv", "h w", "y")], ["N", 28, 28, 1], to=[-1, 1, 28, 28], w=(2, 1, 3, 3))
    assert (
        analyze_file().network.inputs == {"x": (1, 28, 28)} and run_json("sizes", "model.onnx")["summary"] == "3 and up"
    )


def test_group_normalization_has_a_scale_for_each_group_at_opset_18():
    save_model([("GroupNormalization", "x s b", "y", {"num_groups": 2})], [1, 6, 4, 4], 18, s=(2,), b=(2,))
    assert analyze_file().total.params == 4


def test_fixed_batch_counts_one_sample():
    save_model([("Conv", "x w", "h"), ("Reshape", "h to", "y")], [8, 2, 4, 4], w=(3, 2, 1, 1), to=[8, 48])
    assert (analyze_file().total.macs, analyze_file().layers[-1].output) == (96, (48,))


def test_node_name_need_not_be_utf_8():
    save_model([("Relu", "x", "y", {"name": "QQQQ"})], [1, 3])
    with open("model.onnx", "r+b") as file:
        data = file.read().replace(b"QQQQ", b"\xff\xfe\xfd\xfc")
        file.seek(0)
        file.write(data)
    assert run_json("params", "model.onnx")["layers"][0]["output"] == [3]


class CalibrationSamples(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.remaining = [{"x": x}]

    def get_next(self):
        return self.remaining.pop() if self.remaining else None


def create_optimizer(level):
    def transform(x):
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.graph_optimization_level = "changed.onnx", level
        options.log_severity_level = 3
        onnxruntime.InferenceSession("model.onnx", options)

    return transform


def convert_to_float16(x):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load("model.onnx"), keep_io_types=True), "changed.onnx")


def create_quantizer(format):
    return lambda x: quantization.quantize_static(
        "model.onnx", "changed.onnx", CalibrationSamples(x), quant_format=format
    )


TRANSFORMS = {
    "QDQ": (create_quantizer(quantization.QuantFormat.QDQ), 1),
    "QOperator": (create_quantizer(quantization.QuantFormat.QOperator), 1),
    "dynamic": (
        lambda x: quantization.quantize_dynamic(
            "model.onnx", "changed.onnx", weight_type=quantization.QuantType.QUInt8
        ),
        1,
    ),
    "float16": (convert_to_float16, 2),
    "extended": (create_optimizer(onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED), 4),
}


@pytest.mark.parametrize("transform_name", TRANSFORMS)
def test_transformed_file_keeps_counts_and_values(transform_name):
    torch.manual_seed(0)
    convs = nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 16, 3), nn.ReLU()
    export_module(nn.Sequential(*convs, nn.Flatten(), nn.Linear(16 * 9, 10)), (3, 12, 12), dynamo=False)
    x, (transform, width) = (
        np.random.default_rng(0).uniform(-1, 1, (1, 3, 12, 12)).astype("float32"),
        TRANSFORMS[transform_name],
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        transform(x)
    before, after = analyze_file(), analyze_file("changed.onnx")
    assert (after.total.params, after.total.macs, after.total.complete) == (
        before.total.params,
        before.total.macs,
        True,
    )
    # Biases keep four bytes each in a quantized file.
    assert 0 <= after.memory().weight_memory - width * after.total.params <= 3 * after.total.biases
    assert_runtime_values(after, "changed.onnx", tolerance=0.01)
    assert analyze_spec(run_cli("convert", "changed.onnx", "--to", "yaml").stdout).memory() == after.memory()


def test_summary_reads_no_weights():
    import tracemalloc

    interface = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 4096])] for name in "xy"]
    weights = numpy_helper.from_array(np.ones((4096, 4096), "float32"), "w")
    onnx.save(
        helper.make_model(
            helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", *interface, [weights])
        ),
        "model.onnx",
    )
    tracemalloc.start()
    params = cnncalc.summary("model.onnx").total.params
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert params == 4096**2 and peak < 2**23  # of the file's 2**26 bytes
