"""Every setting is implemented, ignored, refused by name, or makes the row opaque."""

import pytest

from cnncalc.ir.network import Network
from cnncalc.ir.tensor import Tensor
from cnncalc.passes.pipeline import run_passes
from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Builder, ImportedGraph, UnsupportedOperation
from cnncalc.readers.common.settings import SettingRules, check_settings, format_arguments

RULES = SettingRules(["axis"], ["name"], values_only={"antialias": False}, default_only={"dilation": (1, 1)})


def create_builder():
    builder = Builder()
    return builder, builder.add_input("x", Tensor((1, 2, 3, 4), 1))


def get_unsupported_settings(builder, output):
    network = run_passes(ImportedGraph(builder, [output.index], Network("net", (), ())))
    return {node.name: node.unsupported_settings for node in network.nodes if node.unsupported_settings}


@pytest.mark.parametrize(("antialias", "expected"), [(False, {}), (True, {"first": ("antialias=True",)})])
def test_value_setting_marks_only_its_operation(antialias, expected):
    builder, x = create_builder()
    builder.begin_operation("first")
    check_settings(builder, {"axis": 3, "name": "a", "antialias": antialias, "dilation": [1, 1]}, RULES)
    x = builder.add("relu", x)
    builder.begin_operation("second")
    assert get_unsupported_settings(builder, builder.add("tanh", x)) == expected


@pytest.mark.parametrize(("settings", "message"), [({"new": 0}, "new=0"), ({"dilation": [2, 1]}, r"dilation=\[2, 1\]")])
def test_undeclared_or_non_default_setting_is_unsupported(settings, message):
    with pytest.raises(UnsupportedOperation, match=message):
        check_settings(Builder(), settings, RULES)


def test_operation_without_nodes_marks_next_node():
    builder, x = create_builder()
    builder.begin_operation("first")
    builder.refuse_values("mode=a")
    builder.begin_operation("second")
    assert get_unsupported_settings(builder, builder.add("tanh", x)) == {"second": ("mode=a",)}


def test_fusion_keeps_unsupported_settings():
    builder, x = create_builder()
    builder.begin_operation("gate")
    gate = builder.add("sigmoid", x)
    builder.refuse_values("mode=a")
    builder.begin_operation("product")
    assert get_unsupported_settings(builder, builder.add("mul", x, gate)) == {"product": ("mode=a",)}


def test_cancelled_permutes_keep_unsupported_settings():
    builder, x = create_builder()
    builder.begin_operation("relu")
    x = builder.add("relu", x)
    builder.begin_operation("first")
    builder.refuse_values("mode=a")
    x = array_ops.swap_axes(builder, x, 2, 3)
    builder.begin_operation("second")
    assert get_unsupported_settings(builder, array_ops.swap_axes(builder, x, 2, 3)) == {"relu": ("mode=a",)}


def test_arguments_are_sorted_and_contain_no_address():
    assert (
        format_arguments({"b": (1, [2]), "a": object(), "c": slice(1, None)}) == "a=object, b=[1, [2]], c=1:None:None"
    )


def test_truncated_arguments_still_differ():
    first, second = (format_arguments({"a": [*range(1000), last]}) for last in (0, 1))
    assert first != second
    assert len(first) < 200
