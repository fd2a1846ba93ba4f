"""The arena planner and the predicted conversion, on cases that are worked out by hand."""

from support import load_spec, make_spec

import cnncalc
from cnncalc.ir.tflite_model import LiteGraph, LiteModel, LiteOperator, LiteTensor
from cnncalc.targets.tflite_micro import converter
from cnncalc.targets.tflite_micro.planner import plan_arena


def plan_chain(sizes, offline_offsets=()):
    tensors = [LiteTensor(f"tensor{index}", (size,), "int8") for index, size in enumerate(sizes)]
    operators = [LiteOperator("RELU", "relu", [index], [index + 1]) for index in range(len(sizes) - 1)]
    plan = plan_arena(LiteModel([LiteGraph(tensors, operators, [0], [len(sizes) - 1])], 1, offline_offsets))
    return plan.size, [buffer.offset for buffer in plan.buffers]


def test_buffers_are_aligned_to_16_bytes():
    assert plan_chain([17, 1]) == (48, [0, 32])


def test_largest_buffer_is_placed_first_and_dead_buffers_are_reused():
    assert plan_chain([32, 16, 64, 16]) == (80, [0, 64, 0, 64])


def test_last_of_equal_buffers_is_placed_first():
    assert plan_chain([16, 16]) == (32, [16, 0])


def test_offline_offset_is_kept_and_a_gap_before_it_is_filled():
    assert plan_chain([16, 32, 48], [-1, 16, -1]) == (96, [0, 16, 48])


def get_missing_kernels(network, **options):
    diagnostics = cnncalc.memory(network, target="tflite-micro", **options).diagnostics
    return [diagnostic.message.removeprefix("TFLite Micro has no kernel for ") for diagnostic in diagnostics]


def test_layer_type_without_a_conversion_is_a_missing_kernel(monkeypatch):
    monkeypatch.delitem(converter.OPERATOR_SEQUENCES, "tanh")
    assert get_missing_kernels(cnncalc.load("lenet5")) == ["tanh"]


def test_kernel_may_lack_only_one_dtype():
    network = load_spec(make_spec("2x4x4", "softplus"))
    assert get_missing_kernels(network) == ["EXP on int8 tensors", "LOG on int8 tensors"]
    assert get_missing_kernels(network, dtype="float32") == []


def test_embedding_gathers_from_its_table():
    network = load_spec(make_spec("{tensor: 5, dtype: int64}", "{type: embedding, entries: 9, units: 4}"))
    assert get_missing_kernels(network) == []
