"""Writes small ONNX files, and runs them in cnncalc and in onnxruntime."""

import warnings

import numpy as np
import pytest
from support import execute_spec_network

import cnncalc

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
helper, numpy_helper = onnx.helper, onnx.numpy_helper


def analyze_file(path="model.onnx", **options):
    return cnncalc.analyze(cnncalc.load(path, **options))


def create_node(op_type, inputs, outputs, attributes=None):
    """`inputs` and `outputs` are names separated by spaces, with `-` for one that is omitted."""
    domain, _, op_type = op_type.rpartition(".")
    inputs, outputs = ([name.strip("-") for name in names.split()] for names in (inputs, outputs))
    return helper.make_node(op_type, inputs, outputs, domain=domain, **attributes or {})


def create_model(nodes, shape, opset=17, **initializers):
    """Return a model from `x` to `y`. An initializer that is a tuple is the shape of random float32 values."""
    rng, tensors = np.random.default_rng(0), []
    for name, value in initializers.items():
        if isinstance(value, tuple):
            value = rng.uniform(-1, 1, value).astype("float32")
        tensors.append(value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(np.array(value), name))
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims) for name, dims in (("x", shape), ("y", None))
    )
    graph = helper.make_graph([create_node(*node) for node in nodes], "graph", [x], [y], tensors)
    opsets = [
        helper.make_opsetid(domain, version) for domain, version in (("", opset), ("com.microsoft", 1), ("local", 1))
    ]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def save_model(*arguments, **options):
    onnx.save(create_model(*arguments, **options), "model.onnx")


def run_onnxruntime(x, path="model.onnx"):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]


def get_runtime_shape(input_shape):
    return run_onnxruntime(np.ones(input_shape, "float32")).shape[1:]


def assert_runtime_values(report, path="model.onnx", tolerance=1e-5):
    x = np.random.default_rng(1).uniform(-1, 1, report.all_rows[0].tensor.shape).astype("float32")
    actual = list(execute_spec_network(report.network, {"x": x}))[report.network.outputs[0]].array
    np.testing.assert_allclose(actual, run_onnxruntime(x, path), atol=tolerance, rtol=1e-4)


def get_unsupported_settings(report):
    return {setting for node in report.network.nodes for setting in node.unsupported_settings}


def export_module(module, shape, **options):
    torch = pytest.importorskip("torch")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(), (torch.rand(1, *shape),), "model.onnx", input_names=["x"], verbose=False, **options
        )
