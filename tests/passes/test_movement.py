"""The rules for permutes, reshapes and tokens keep every element where it was."""

from itertools import permutations

import pytest
from passes.graph_cases import IMAGE, create_parameter, import_graph, simplify

import cnncalc
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import BUFFER
from cnncalc.readers.common.array_ops import add_dense, add_elementwise, concat, expand, flatten, permute, reshape

TOKENS = Tensor((1, 3, 4))


@pytest.mark.parametrize("first", [(0, 2, 3, 1), (0, 1, 3, 2), (2, 0, 1, 3)])
def test_permutes_compose_in_order(first):
    for second in list(permutations(range(4)))[1:]:
        is_inverse = [first[axis] for axis in second] == [0, 1, 2, 3]
        layers = simplify(lambda b, x, second=second: b.add("tanh", permute(b, permute(b, x, first), second)))
        assert layers == ("tanh" if is_inverse else "permute tanh")


def shuffle(builder, x, split=(1, 2, 2, 3, 5), order=(0, 2, 1, 3, 4), merged=(1, 4, 3, 5)):
    return reshape(builder, permute(builder, reshape(builder, x, split), order), merged)


def flatten_to_dense(builder, x):
    return add_dense(builder, builder.add("dropout", reshape(builder, x, (1, 60))), create_parameter("w", 2, 60), None)


def flatten_twice_used(builder, x):
    flat = reshape(builder, x, (1, 60))
    return [add_dense(builder, flat, create_parameter("w", 2, 60), None), flat]


def make_tokens(builder, x, shape=(1, 4, 15), order=(0, 2, 1)):
    return permute(builder, reshape(builder, x, shape), order)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (shuffle, "channel_shuffle"),
        (lambda b, x: shuffle(b, x, split=(1, 2, 2, 5, 3)), "reshape permute reshape"),
        (lambda b, x: shuffle(b, x, order=(0, 2, 1, 4, 3)), "reshape permute reshape"),
        (lambda b, x: shuffle(b, x, merged=(1, 4, 5, 3)), "reshape permute reshape"),
        (lambda b, x: b.add("tanh", b.add("dropout", b.add("identity", x), rate=0)), "tanh"),
        (lambda b, x: b.add("dropout", x, rate=0.5), "dropout"),
        (lambda b, x: expand(b, x, (2, 4, 3, 5)), "expand"),
        (lambda b, x: reshape(b, reshape(b, x, (6, 10)), (1, 2, 30)), "reshape"),
        (lambda b, x: reshape(b, x, (1, -1)), "flatten"),
        (lambda b, x: reshape(b, x, (1, 60)), "reshape"),
        (lambda b, x: add_dense(b, reshape(b, x, (1, 6, 10)), create_parameter("w", 2, 10), None), "reshape dense"),
        (lambda b, x: b.add("reshape", x, shape=(-1,), order="channels_last"), "reshape"),
        (lambda b, x: reshape(b, x, (2, -1)), "reshape"),
        (flatten_to_dense, "flatten dropout dense"),
        (flatten_twice_used, "reshape dense"),
        (lambda b, x: flatten(b, permute(b, x, (0, 2, 3, 1)), 1), "flatten"),
        (lambda b, x: reshape(b, permute(b, x, (0, 2, 3, 1)), (1, -1)), "flatten"),
        (lambda b, x: flatten(b, permute(b, x, (0, 3, 2, 1)), 1), "permute flatten"),
        (lambda b, x: flatten(b, b.add("permute", x, axis=(0, 3, 2, 1), keeps_map=True), 1), "permute flatten"),
        (make_tokens, "tokens"),
        (lambda b, x: make_tokens(b, x, shape=(1, 12, 5)), "reshape permute"),
        (lambda b, x: make_tokens(b, x, order=(2, 0, 1)), "reshape permute"),
    ],
)
def test_feature_map_movement(build, expected):
    assert simplify(build) == expected


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda b, x: b.add("tanh", reshape(b, x, (1, 3, 4))), "tanh"),
        (lambda b, x: concat(b, [create_parameter("c", 1, 2, 4), x], 1), "class_token"),
        (lambda b, x: concat(b, [x, create_parameter("c", 1, 2, 4)], 1), "constant concat"),
        (lambda b, x: concat(b, [create_parameter("c", 1, 3, 2), x], 2), "constant concat"),
        (lambda b, x: concat(b, [create_parameter("c", 1, 1, 4), x, x], 1), "constant concat"),
        (lambda b, x: add_elementwise(b, "add", create_parameter("p", 1, 3, 4), x), "positions"),
        (lambda b, x: add_elementwise(b, "add", x, create_parameter("p", 3, 4)), "positions"),
        (lambda b, x: add_elementwise(b, "add", x, create_parameter("p", 1, 3, 1)), "constant add"),
        (lambda b, x: add_elementwise(b, "add", x, create_parameter("p", 1, 3, 4, status=BUFFER)), "constant add"),
    ],
)
def test_token_operations(build, expected):
    assert simplify(build, TOKENS) == expected


def holds_at(network, height):
    """Return whether the network, as it was traced, claims to be valid at another height."""
    report = cnncalc.analyze(network.with_inputs({"x": IMAGE.with_size(2, height)}))
    return report.ok and all(
        guard.formulas.evaluate([report.all_rows[index].tensor for index in guard.formulas.nodes])["value"]
        == guard.expected
        for guard in network.guards
    )


@pytest.mark.parametrize(
    ("build", "heights"),
    [
        (shuffle, [3]),
        (lambda b, x: shuffle(b, x, split=(-1, 2, 2, 3, 5), merged=(-1, 4, 3, 5)), [3]),
        (lambda b, x: shuffle(b, x, split=(1, 2, 2, -1, 5), merged=(1, 4, -1, 5)), [1, 2, 3, 4, 5, 6]),
        (lambda b, x: reshape(b, reshape(b, x, (1, 60)), (1, -1)), [3]),
        (lambda b, x: reshape(b, reshape(b, x, (1, -1, 30)), (1, -1)), [3, 6]),
        (make_tokens, [3]),
        (lambda b, x: make_tokens(b, x, shape=(1, 4, -1)), [1, 2, 3, 4, 5, 6]),
        (lambda b, x: reshape(b, x, (-1, 60)), [3]),
        (lambda b, x: reshape(b, x, (-1, 5)), []),
        (lambda b, x: reshape(b, x, (-1, 2, 6, 5)), [3]),
        (lambda b, x: reshape(b, x, (-1, 12, 5)), [3, 6]),
        (lambda b, x: reshape(b, b.add("tanh", reshape(b, x, (-1, 20))), (1, -1)), [1, 2, 3, 4, 5, 6]),
        (lambda b, x: reshape(b, permute(b, x, (0, 2, 3, 1)), (-1, 4)), [1, 2, 3, 4, 5, 6]),
        (lambda b, x: reshape(b, permute(b, x, (0, 2, 3, 1)), (-1, 60)), [3]),
        (lambda b, x: b.add("tanh", reshape(b, x, (-1, 20))), [1]),
    ],
)
def test_removed_or_batch_changing_reshape_keeps_its_constraint(build, heights):
    network = import_graph(build, dynamic_shapes=True)
    assert [height for height in range(1, 7) if holds_at(network, height)] == heights
