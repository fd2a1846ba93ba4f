"""Each fusion rule fires on its pattern, and not on a near miss."""

from math import sqrt

import pytest
from passes.graph_cases import create_parameter, import_graph, simplify

from cnncalc.ir.network import ONNX, Group, QuantizationParams
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import LITERAL
from cnncalc.readers.common.array_ops import add_dense, add_elementwise, matmul, permute, reduce, reshape, select


def add_vector(builder, x, operation="add", shape=(4, 1, 1), **options):
    return add_elementwise(builder, operation, x, create_parameter(operation, *shape, **options))


def add_conv(builder, x, **fields):
    return builder.add(
        "conv", x, weights=[create_parameter("w", 4, 4, 1, 1)], filters=4, kernel=1, bias=False, **fields
    )


def add_bias_to_shared_conv(builder, x):
    y = add_conv(builder, x)
    return [add_vector(builder, y), y]


def add_gelu(builder, x, halved="value", root=2, offset=1, function="erf", value=None):
    value = value or x
    gate = builder.add("math", add_elementwise(builder, "div", x, sqrt(root)), function=function)
    gate = add_elementwise(builder, "add", gate, offset)
    if halved == "value":
        value = add_elementwise(builder, "mul", value, 0.5)
    elif halved == "gate":
        gate = add_elementwise(builder, "mul", gate, 0.5)
    y = builder.add("mul", gate, value)
    return add_elementwise(builder, "mul", y, 0.5) if halved == "product" else y


def add_layer_norm(builder, x, variance_axis=-1, exponent=2, root="sqrt", scale=1, deviation=None, how="mean"):
    centered = builder.add("sub", x, reduce(builder, x, how, -1, True))
    variance = reduce(
        builder, builder.add("power", deviation or centered, exponent=exponent), "mean", variance_axis, True
    )
    return builder.add(
        "div", centered, builder.add("math", builder.add("rescale", variance, scale=scale, offset=0.1), function=root)
    )


def add_group_norm(builder, x, split=(1, 2, -1), merged=(1, 4, 3, 5)):
    return reshape(builder, builder.add("instance_norm", reshape(builder, x, split), axis=1, affine=False), merged)


def add_norm(builder, x):
    return builder.add("group_norm", x, groups=2, affine=False)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda b, x: add_vector(b, add_conv(b, x)), "conv"),
        (lambda b, x: add_vector(b, add_conv(b, x, activation="relu")), "conv bias"),
        (lambda b, x: add_vector(b, add_conv(b, x), shape=(5,)), "conv bias"),
        (lambda b, x: add_vector(b, add_conv(b, x), shape=(3, 1)), "conv constant add"),
        (lambda b, x: add_vector(b, add_conv(b, x), status=LITERAL), "conv constant add"),
        (
            lambda b, x: add_elementwise(b, "add", add_vector(b, add_conv(b, x)), create_parameter("b", 4, 1, 1)),
            "conv bias",
        ),
        (add_bias_to_shared_conv, "conv bias"),
        (lambda b, x: add_vector(b, x, "mul"), "scale"),
        (lambda b, x: add_vector(b, add_vector(b, add_norm(b, x), "mul")), "group_norm"),
        (lambda b, x: add_vector(b, add_norm(b, x)), "group_norm"),
        (lambda b, x: add_vector(b, add_vector(b, add_norm(b, x)), "mul"), "group_norm scale"),
        (lambda b, x: b.add("mul", x, b.add("sigmoid", x)), "silu"),
        (lambda b, x: b.add("mul", b.add("hardsigmoid", x, slope=1 / 6), x), "hardswish"),
        (lambda b, x: b.add("mul", x, b.add("hardsigmoid", x, slope=0.2)), "hardsigmoid mul"),
        (lambda b, x: b.add("mul", b.add("tanh", x), b.add("sigmoid", x)), "tanh sigmoid mul"),
        (lambda b, x: b.add("rescale", b.add("rescale", x, scale=2, offset=3), scale=5, offset=7), "rescale"),
        (lambda b, x: b.add("tanh", b.add("rescale", x)), "tanh"),
        (lambda b, x: b.add("rescale", b.add("rescale", x, scale=2), scale=(1, 2, 3, 4), axis=1), "rescale rescale"),
        (lambda b, x: [b.add("rescale", y := b.add("rescale", x, scale=2), offset=1), y], "rescale rescale"),
        (lambda b, x: reduce(b, x, "mean", (3, 2), True), "global_avg_pool"),
        (lambda b, x: reduce(b, x, "max", (2, 3), False), "global_max_pool"),
        (lambda b, x: reduce(b, x, "sum", (2, 3), False), "reduce"),
        (lambda b, x: reduce(b, x, "mean", (1, 2), False), "reduce"),
        (add_group_norm, "group_norm"),
        (lambda b, x: add_group_norm(b, x, split=(1, 3, -1)), "reshape instance_norm reshape"),
        (lambda b, x: add_group_norm(b, x, split=(2, 2, -1)), "reshape instance_norm reshape"),
        (lambda b, x: add_group_norm(b, x, merged=(1, 4, 5, 3)), "reshape instance_norm reshape"),
    ],
)
def test_arithmetic_pattern(build, expected):
    assert simplify(build) == expected


@pytest.mark.parametrize("halved", ["value", "gate", "product"])
def test_gelu_is_fused_wherever_it_is_halved(halved):
    assert simplify(lambda b, x: add_gelu(b, x, halved)) == "gelu"
    for near_miss in ({"root": 3}, {"offset": 2}, {"function": "atan"}):
        assert "gelu" not in simplify(lambda b, x, fields=near_miss: add_gelu(b, x, halved, **fields))
    assert "gelu" not in simplify(lambda b, x: add_gelu(b, x, halved, value=b.add("tanh", x)))
    assert "gelu" not in simplify(lambda b, x: b.add("rescale", add_gelu(b, x, "nothing"), scale=3))


def test_layer_norm_is_fused_only_from_its_formula():
    assert simplify(add_layer_norm) == "layer_norm"
    for near_miss in ({"variance_axis": 2}, {"exponent": 4}, {"root": "exp"}, {"scale": 2}, {"how": "max"}):
        assert "layer_norm" not in simplify(lambda b, x, fields=near_miss: add_layer_norm(b, x, **fields))
    assert "layer_norm" not in simplify(lambda b, x: add_layer_norm(b, x, deviation=b.add("sub", x, b.add("tanh", x))))


def test_layer_norm_needs_statistics_that_keep_their_axis():
    def build(builder, x):
        centered = builder.add("sub", x, reduce(builder, x, "mean", -1, False))
        variance = reduce(builder, builder.add("power", centered, exponent=2), "mean", -1, False)
        return builder.add(
            "div", centered, builder.add("math", builder.add("rescale", variance, offset=1), function="sqrt")
        )

    assert "layer_norm" not in simplify(build, Tensor((3, 3), None, None))


def test_quantized_node_is_not_absorbed():
    def build(builder, x):
        return builder.add(
            "mul",
            x,
            builder.set_stored_dtype(
                builder.add("sigmoid", x), "float32", QuantizationParams.from_zero_point("int8", 0.25, 0)
            ),
        )

    assert simplify(build) == "sigmoid mul"


def test_sizes_of_another_feature_map_become_a_reference():
    def build(builder, x):
        pooled = builder.add("max_pool", x, kernel=2)
        sizes, pooled_sizes = builder.get_sizes(x)[2:], builder.get_sizes(pooled)[2:]
        gaps = [size - pooled_size for size, pooled_size in zip(sizes, pooled_sizes)]
        return [
            builder.add("upsample", pooled, size=sizes),
            builder.add("pad", pooled, padding=[(gap // 2, gap - gap // 2) for gap in gaps]),
            builder.add("upsample", pooled, size=sizes[::-1]),
            builder.add("pad", pooled, padding=[(0, size) for size in sizes]),
        ]

    assert [node.like for node in import_graph(build, dynamic_shapes=True).nodes[2:]] == [0, 0, None, None]


def add_attention(builder, x, order=(0, 1, 2), scale=2**-0.25, axis=-1, merge=(2, 0, 1, 3), mask=None, extra=""):
    """Return the nodes that PyTorch's exporters write for `nn.MultiheadAttention(4, 2)` on 3 tokens."""
    weights, activation = (create_parameter("in", 12, 4), create_parameter("b", 12)), {"relu": "relu"}.get(extra)
    projected = builder.add(
        "dense", permute(builder, x, (1, 0, 2)), weights=weights, units=12, axis=-1, activation=activation
    )
    head_order = (2, 1, 4, 0, 3) if extra == "interleaved heads" else (2, 1, 3, 0, 4)
    thirds = permute(builder, reshape(builder, projected, (3, 1, 3, 2, 2)), head_order)
    queries, keys, values = (select(builder, thirds, 0, index) for index in order)
    keys = permute(builder, keys, (0, 1, 3, 2))
    queries = builder.add("rescale", queries, scale=scale, offset=int(extra == "offset"))
    scores = matmul(builder, queries, builder.add("rescale", keys, scale=scale))
    if mask:
        scores = builder.add("add", scores, mask)
    weights = builder.add("softmax", scores, axis=axis)
    merged = reshape(builder, permute(builder, matmul(builder, weights, values), merge), (3, 4))
    y = add_dense(
        builder, merged, create_parameter("out", 4, 4), None if extra == "no bias" else create_parameter("c", 4)
    )
    y = permute(builder, reshape(builder, y, (3, 1, 4)), (1, 0, 2))
    return [y, *{"scores": [scores], "weights": [weights], "values": [values]}.get(extra, [])]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "attention"),
        ({"order": (1, 0, 2)}, "dense dot_attention dense"),
        ({"scale": 0.5}, "dense dot_attention dense"),
        ({"merge": (0, 1, 2, 3)}, "dense dot_attention dense"),
        ({"merge": (2, 0, 3, 1)}, "dense dot_attention dense"),
        ({"mask": create_parameter("mask", 3, 3)}, "dense dot_attention dense"),
        ({"extra": "no bias"}, "dense dot_attention dense"),
        ({"extra": "relu"}, "dense dot_attention dense"),
        ({"extra": "interleaved heads"}, "dense dot_attention dense"),
        ({"extra": "offset"}, "dense matmul matmul dense"),
        ({"extra": "values"}, "dense dot_attention dense"),
        ({"extra": "scores"}, "dense matmul matmul dense"),
        ({"extra": "weights"}, "dense matmul matmul dense"),
        ({"axis": 2}, "dense matmul matmul dense"),
    ],
)
def test_exported_attention(options, expected):
    layer_types = simplify(lambda b, x: add_attention(b, x, **options), Tensor((1, 3, 4)), origin=ONNX).split()
    assert " ".join(name for name in layer_types if name in ("dense", "matmul") or "attention" in name) == expected


def test_fused_attention_keeps_its_constant_token_count():
    network = import_graph(add_attention, Tensor((1, 3, 4)), origin=ONNX, dynamic_shapes=True)
    assert [node.layer.layer_type for node in network.nodes] == ["input", "attention"]
    assert [(guard.formulas.nodes, guard.expected) for guard in network.guards] == [((0,), True)]


def test_names_are_unique_and_groups_of_one_layer_dissolve():
    outer = Group("outer", "outer", "Block")
    inner = Group("outer.inner", "inner", "Block", outer)

    def build(builder, x):
        builder.begin_operation("block", outer)
        x = builder.add("relu", add_conv(builder, builder.add("pad", x, padding=1)))
        for name, group in (("block", inner), ("input", None), ("prev", None), ("block_2", None)):
            builder.begin_operation(name, group)
            x = builder.add("tanh", x)
        return x

    nodes = import_graph(build).nodes[1:]
    assert [node.name for node in nodes] == [
        "block.pad",
        "block",
        "block.relu",
        "block_2",
        "input_2",
        "prev_2",
        "block_2_2",
    ]
    assert [node.group for node in nodes] == [outer] * 4 + [None] * 3


@pytest.mark.parametrize(
    ("shape", "build", "channel_axis"),
    [
        ((1, 3, 5, 4), lambda b, x: add_conv(b, permute(b, b.add("tanh", x), (0, 3, 1, 2)), axis=1), 3),
        ((1, 3, 5, 4), lambda b, x: b.add("max_pool", b.add("add", x, x), kernel=2, axis=-1), 3),
        ((1, 3, 4), lambda b, x: add_dense(b, x, create_parameter("w", 2, 4), None), None),
        (
            (1, 3, 4),
            lambda b, x: b.add("max_pool", add_dense(b, x, create_parameter("w", 2, 4), None), kernel=2, axis=-1),
            2,
        ),
        ((1, 3, 4), lambda b, x: b.add("max_pool", b.add("slice", x, axis=1, stop=2), kernel=2, axis=-1), 2),
        ((1, 3, 5, 4), lambda b, x: b.add("tanh", x), 1),
    ],
)
def test_input_layout_follows_its_consumers(shape, build, channel_axis):
    network = import_graph(build, Tensor(shape, 1))
    assert network.input_tensors["x"].channel_axis == channel_axis
    assert network.layout == ("channels_first" if channel_axis in (1, None) else "channels_last")
