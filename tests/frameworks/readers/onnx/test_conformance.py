"""ONNX's own cases for single operators, from the installed package."""

import warnings
from collections import Counter

import numpy as np
import pytest

import cnncalc

onnx = pytest.importorskip("onnx")
from onnx import numpy_helper  # noqa: E402
from onnx.backend.test.case.node import collect_testcases  # noqa: E402


def create_single_input_model(case):
    """Its first input stays one. The others are tensor, as a model's weights and settings are."""
    model, ((first, *others), outputs) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    for value, array in zip(model.graph.input[1:], others):
        tensor = array if isinstance(array, onnx.TensorProto) else numpy_helper.from_array(np.asarray(array))
        model.graph.initializer.add().CopyFrom(tensor)
        model.graph.initializer[-1].name = value.name
    del model.graph.input[1:]
    # The answer must be our own, and not the file's.
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    return model, first, outputs[0]


def classify_case(case):
    model, x, y = create_single_input_model(case)
    onnx.save(model, "case.onnx")
    try:
        report = cnncalc.summary("case.onnx")
    except cnncalc.SpecError as error:
        return (
            "refused"
            if error.diagnostics[0].code in ("unsupported", "needs-input") or "opset" in str(error)
            else "false error"
        )
    if not report.ok:
        return "false error"
    row = report.all_rows[report.network.outputs[0]]
    if not row.layer.has_known_output:
        return "unknown"
    # We give one sample, where the case has a batch of them.
    shape, batch = row.tensor.shape, x.shape[0] if report.all_rows[0].tensor.shape != x.shape else 1
    batched_shapes = [shape, *((*shape[:axis], size * batch, *shape[axis + 1 :]) for axis, size in enumerate(shape))]
    if y.shape not in batched_shapes:
        return "wrong"
    return "opaque" if row.layer.layer_type == "opaque" else "right"


def has_only_tensors(case):
    inputs, outputs = case.data_sets[0]
    arrays = all(isinstance(value, np.ndarray | np.generic | onnx.TensorProto) for value in inputs)
    return inputs and arrays and all(isinstance(value, np.ndarray) and value.size for value in (inputs[0], outputs[0]))


def test_no_case_has_a_wrong_shape_or_a_false_error():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in collect_testcases() if "_expanded" not in case.name and has_only_tensors(case)]
    outcomes = {case.name: classify_case(case) for case in cases}
    counts = Counter(outcomes.values())
    print(f"onnx {onnx.__version__}: {dict(counts)}")
    assert {name: result for name, result in outcomes.items() if result in ("wrong", "false error")} == {}
    assert counts["right"] > 0.5 * len(cases)
