"""Every attribute and input of an operator is implemented, refused by name, or makes the row opaque."""

from itertools import product

import numpy as np
import pytest
from frameworks.readers.onnx.graphs import (
    analyze_file,
    assert_runtime_values,
    create_model,
    create_node,
    get_unsupported_settings,
    helper,
    onnx,
    onnxruntime,
    run_onnxruntime,
    save_model,
)
from support import run_json

from cnncalc.readers.onnx.arrays import DTYPES
from cnncalc.readers.onnx.handlers import OPERATORS
from cnncalc.readers.onnx.opaque import ZERO_MAC_OPERATORS
from cnncalc.readers.onnx.reader import MIN_OPSET

IMAGE = [1, 2, 5, 5]
# The handlers leave out the inputs of a key-value cache.
UNDECLARED_INPUTS = {"Attention", "com.microsoft.Attention", "com.microsoft.MultiHeadAttention"}


def list_schemas():
    """Return, by operator name, the schemas of ONNX and of onnxruntime that a supported opset can select."""
    schemas = {}
    runtime_schemas = onnxruntime.capi.onnxruntime_pybind11_state.get_all_operator_schema()
    for schema in (*onnx.defs.get_all_schemas_with_history(), *runtime_schemas):
        schemas.setdefault(f"{schema.domain}.{schema.name}".lstrip("."), []).append(schema)
    for name, versions in schemas.items():
        oldest = max((schema.since_version for schema in versions if schema.since_version <= MIN_OPSET), default=0)
        schemas[name] = [schema for schema in versions if schema.since_version >= oldest]
    return schemas


def test_handlers_declare_every_attribute_and_input():
    schemas, undeclared = list_schemas(), set()
    for name, operator in OPERATORS.items():
        for schema in schemas[name]:
            undeclared |= {
                (name, attribute) for attribute in schema.attributes.keys() - operator.setting_rules.declared_names
            }
            if schema.max_input > operator.input_count and name not in UNDECLARED_INPUTS:
                undeclared.add((name, schema.inputs[-1].name))
    assert undeclared == set()


def test_zero_mac_operators_exist():
    assert ZERO_MAC_OPERATORS - list_schemas().keys() == set()


def test_every_data_type_has_its_size():
    assert set(DTYPES) == set(onnx.TensorProto.DataType.values())
    for name, number in onnx.TensorProto.DataType.items():
        if name[-1].isdigit() or name.startswith("FLOAT8"):
            assert name.lower().startswith(DTYPES[number]), name


def test_undeclared_attribute_makes_the_row_opaque():
    model = create_model([("Conv", "x w", "y", {"future": 2})], IMAGE, w=(3, 2, 1, 1))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 3, 5, 5]))
    onnx.save(model, "model.onnx")
    report = analyze_file()
    assert (report.layers[-1].layer.arguments, report.total.params, report.total.complete) == ("future=2", 6, False)


@pytest.mark.parametrize(("op_type", "is_complete"), [("DFT", False), ("local.Relu", False), ("Hardmax", True)])
def test_only_listed_operators_are_free(op_type, is_complete):
    save_model([(op_type, "x", "y")], [1, 8, 1], 20)
    assert analyze_file().total.complete == is_complete


def test_grouped_matmul_counts_the_selected_groups():
    save_model([("GroupedMatMul", "x w groups", "y")], [1, 8], 29, w=(3, 8, 6), groups=[[0, 2]])
    total = analyze_file().total
    assert (total.params, total.macs, total.complete) == (3 * 8 * 6, 2 * 8 * 6, True)


def test_diff_sees_the_arguments_of_an_opaque_row():
    for name, axis in (("before", 1), ("after", 2)):
        onnx.save(create_model([("CumSum", "x axis", "y", {"reverse": axis - 1})], IMAGE, axis=axis), f"{name}.onnx")
    assert "reverse=1" in str(run_json("diff", "before.onnx", "after.onnx"))


LSTM_WEIGHTS = {"w": (1, 8, 5), "r": (1, 8, 2), "b": (1, 16)}
TO_SEQUENCE = [("Reshape", "x to", "h"), ("Transpose", "h", "s", {"perm": [1, 0, 2]})]
QUANTIZE = ("QuantizeLinear", "x scale zero", "q")
QUANTIZATION = {"scale": np.float32(1 / 128), "zero": np.uint8(128)}


@pytest.mark.parametrize(
    ("nodes", "initializers"),
    [
        ([("Selu", "x", "y", {"alpha": 2.0, "gamma": 3.0})], {}),
        ([("Softsign", "x", "y")], {}),
        ([("ReduceSum", "x", "y", {"noop_with_empty_axes": 1})], {}),
        (
            [
                ("Shape", "x", "s"),
                ("Slice", "s one five", "t"),
                ("Cast", "t", "c", {"to": 1}),
                ("ReduceSum", "c", "r", {"noop_with_empty_axes": 1}),
                ("Unsqueeze", "r one", "u"),
                ("Mul", "u half", "m"),
                ("ReduceMean", "x", "a", {"axes": [1, 2, 3], "keepdims": 0}),
                ("Mul", "a m", "y"),
            ],
            {"one": [1], "five": [5], "half": np.float32(0.5)},
        ),
        ([*TO_SEQUENCE, ("LSTM", "s w r b - h0", "y", {"hidden_size": 2})], LSTM_WEIGHTS | {"h0": (1, 1, 2)}),
        ([*TO_SEQUENCE, ("LSTM", "s w r b n", "- y", {"hidden_size": 2})], LSTM_WEIGHTS | {"n": np.int32([10])}),
        (
            [
                QUANTIZE,
                ("com.microsoft.QLinearSoftmax", "q scale zero scale zero", "p", {"axis": 2, "opset": 11}),
                ("DequantizeLinear", "p scale zero", "y"),
            ],
            QUANTIZATION,
        ),
        (
            [("Reshape", "x to", "h"), ("Mul", "h tiny", "t"), ("com.microsoft.SkipLayerNormalization", "t t g", "y")],
            {"g": (5,), "tiny": np.float32(1e-3)},
        ),
    ],
)
def test_implemented_setting_matches_onnxruntime(nodes, initializers):
    save_model(nodes, IMAGE, to=[1, 10, 5], **initializers)
    report = analyze_file()
    assert get_unsupported_settings(report) == set()
    assert_runtime_values(report, tolerance=1 / 128 + 1e-6 if "scale" in initializers else 1e-5)


@pytest.mark.parametrize(
    ("nodes", "initializers", "setting"),
    [
        ([("ArgMin", "x", "y", {"axis": 1, "select_last_index": 1})], {}, "select_last_index=1"),
        ([("LRN", "x", "y", {"size": 2})], {}, "size=2"),
        ([("AveragePool", "x", "y", {"kernel_shape": [3, 3], "pads": [2] * 4})], {}, "pads=[2, 2, 2, 2]"),
        ([("Dropout", "x - training", "y")], {"training": True}, "training_mode=True"),
        ([*TO_SEQUENCE, ("LSTM", "s w r", "y", {"clip": 0.5})], LSTM_WEIGHTS, "clip=0.5"),
        ([*TO_SEQUENCE, ("LSTM", "s w r b n", "y")], LSTM_WEIGHTS | {"n": np.int32([3])}, "sequence_lens"),
        (
            [*TO_SEQUENCE, ("LSTM", "s w r b - - c", "y")],
            LSTM_WEIGHTS | {"c": (1, 1, 2)},
            "initial_c without initial_h",
        ),
        ([QUANTIZE, ("Cast", "q", "y", {"to": 1})], QUANTIZATION, "Cast on the integer codes of a quantized tensor"),
    ],
)
def test_run_refuses_a_value_setting_by_name(nodes, initializers, setting):
    save_model(nodes, IMAGE, to=[1, 10, 5], **initializers)
    assert run_json("params", "model.onnx")["total"]["complete"]
    assert setting in run_json("run", "model.onnx", status=1)["diagnostics"][0]["message"]


TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]
SAMPLINGS = [{"mode": "linear"}, {"mode": "cubic"}]
SAMPLINGS += [{"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")]


def test_resize_is_exact_or_refused():
    exact_cases = set()
    targets = {"2": [1, 1, 2, 2], "1.5": [1, 1, 1.5, 1.5], "1.3": [1, 1, 1.3, 0.7], "size": [1, 2, 1, 8]}
    for transform, sampling, target in product(TRANSFORMS, SAMPLINGS, targets):
        inputs, values = ("x - - s", targets[target]) if target == "size" else ("x - s", np.float32(targets[target]))
        save_model(
            [("Resize", inputs, "y", sampling | {"coordinate_transformation_mode": transform})], IMAGE, 19, s=values
        )
        report = analyze_file()
        assert report.all_rows[-1].tensor.shape == run_onnxruntime(np.ones(IMAGE, "float32")).shape
        if not get_unsupported_settings(report):
            assert_runtime_values(report, tolerance=1e-4)
            exact_cases.add((transform, *sampling.values(), target))
    common_samplings = [("half_pixel", "linear"), ("half_pixel", "cubic"), ("asymmetric", "floor")]
    assert {(*sampling, target) for sampling in common_samplings for target in targets} <= exact_cases
    assert {("half_pixel", "round_prefer_floor", "2"), ("asymmetric", "round_prefer_floor", "2")} <= exact_cases


def create_function(name, node, attribute_name, **defaults):
    """Return a function of one node, whose `attribute_name` is the function's attribute `step`."""
    node.attribute.add(name=attribute_name, ref_attr_name="step", type=onnx.AttributeProto.INTS)
    return helper.make_function(
        "local",
        name,
        ["input", "kernel"],
        ["output"],
        [node],
        [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)],
        attributes=[] if defaults else ["step"],
        attribute_protos=[helper.make_attribute(*item) for item in defaults.items()],
    )


@pytest.mark.parametrize(
    ("op_type", "attributes", "size"),
    [("Inner", {}, 3), ("Inner", {"step": [1, 1]}, 5), ("Outer", {}, 3), ("Outer", {"step": [4, 4]}, 2)],
)
def test_function_attribute_has_its_default(op_type, attributes, size):
    model = create_model([(f"local.{op_type}", "x w", "y", attributes)], IMAGE, w=(3, 2, 1, 1))
    model.functions.append(
        create_function("Inner", create_node("Conv", "input kernel", "output"), "strides", step=[2, 2])
    )
    model.functions.append(create_function("Outer", create_node("local.Inner", "input kernel", "output"), "step"))
    onnx.save(model, "model.onnx")
    assert analyze_file().layers[-1].output == (3, size, size)


def test_recursive_function_is_an_error():
    model = create_model([("local.Loop", "x w", "y")], IMAGE, w=(1,))
    model.functions.append(create_function("Loop", create_node("local.Loop", "input kernel", "output"), "step"))
    onnx.save(model, "model.onnx")
    assert "recursive" in run_json("params", "model.onnx", status=1)["diagnostics"][0]["message"]


def test_handler_bug_is_not_an_opaque_row(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Relu", OPERATORS["Relu"]._replace(handler=lambda node: node.missing))
    save_model([("Relu", "x", "y")], IMAGE)
    assert "AttributeError" in run_json("params", "model.onnx", status=1)["diagnostics"][0]["message"]


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [("names", "{1: 'b', 0: 'a'}", ("a", "b")), ("id2label", '{"0": "a"}', ("a",)), ("labels", "a b", ())],
)
def test_labels_come_from_model_properties(key, text, expected):
    model = create_model([("Relu", "x", "y")], IMAGE)
    helper.set_model_props(model, {key: text})
    onnx.save(model, "model.onnx")
    assert analyze_file().network.labels == expected
