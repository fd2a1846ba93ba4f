"""Each kernel's dtypes and memory, against the runtime's. `python benchmarks/micro_kernels.py` measures those."""

import json
from pathlib import Path

import pytest

from cnncalc.readers.tflite.file import LiteFile
from cnncalc.targets.tflite_micro.kernels import create_call, find_missing_kernel
from cnncalc.targets.tflite_micro.planner import estimate_persistent_bytes, plan_arena

pytest.importorskip("ai_edge_litert")
from frameworks.readers.tflite import sample_operators
from frameworks.readers.tflite.sample_operators import Tensor, create_model, create_sample, serialize_model

MEASURED = json.loads(Path(sample_operators.__file__).with_name("measured_kernels.json").read_text())
SAMPLES = sample_operators.list_samples()
DTYPES = list(MEASURED["RESHAPE"])
# The sample is invalid in these dtypes, which the kernel does accept with other options or constants.
NOT_MEASURED = {("SignalOverlapAdd", "float32"), ("TFLite_Detection_PostProcess", "uint8")}


def read_model(operators, dtype):
    Path("model.tflite").write_bytes(serialize_model(create_model(operators, dtype)))
    return LiteFile("model.tflite").model


@pytest.mark.parametrize("name", SAMPLES)
def test_kernel_matches_the_runtime(name):
    for dtype in DTYPES:
        model, measured = read_model([SAMPLES[name]], dtype), MEASURED[name].get(dtype)
        (graph,) = model.graphs
        is_supported = find_missing_kernel(create_call(graph, graph.operators[0])) is None
        assert is_supported == bool(measured) or (name, dtype) in NOT_MEASURED, dtype
        if measured:
            arena, planned = measured
            assert plan_arena(model).size == planned, dtype
            assert estimate_persistent_bytes(model) == pytest.approx(arena - planned, abs=80), dtype


def test_resource_variable_is_persistent_and_its_handle_is_not_planned():
    handle, x = Tensor((), dtype="resource"), Tensor((1, 250))
    operators = [
        create_sample("VAR_HANDLE", [], [handle], "VarHandle", sharedName="state"),
        create_sample("ASSIGN_VARIABLE", [handle, x], []),
        create_sample("ASSIGN_VARIABLE", [handle, x], []),
        create_sample("READ_VARIABLE", [handle], [(1, 250)]),
    ]
    model = read_model(operators, "float32")
    assert plan_arena(model).size == 1008
    assert 2000 < estimate_persistent_bytes(model) < 2200
