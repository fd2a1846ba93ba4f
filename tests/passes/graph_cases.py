"""Builds a graph with and without the rewrite rules, and checks that both compute the same values."""

import numpy as np
from support import execute_spec_network

import cnncalc
from cnncalc.ir.network import Network
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.weights import TRAINED, Weight
from cnncalc.passes.pipeline import run_passes
from cnncalc.readers.common.builder import Builder, ImportedGraph, Initializer

IMAGE = Tensor((1, 4, 3, 5), 1)


def create_parameter(name, *shape, status=TRAINED):
    values = np.random.default_rng(list(name.encode())).uniform(-1, 1, shape)
    return Initializer(Weight(name, status, values.size, name=name, load=lambda: values), shape)


def import_graph(build, x=IMAGE, origin="PyTorch", **builder_options):
    """`build` takes the builder and the input, and returns one output or a list."""
    builder = Builder(**builder_options)
    operand = builder.add_input("x", x)
    builder.begin_operation("layer")
    outputs = build(builder, operand)
    indices = [output.index for output in (outputs if isinstance(outputs, list) else [outputs])]
    return run_passes(ImportedGraph(builder, indices, Network("net", (), (), origin=origin)))


def simplify(build, x=IMAGE, **options):
    """Return the layer types of the simplified graph, after checking its values and counts against the literal one."""
    simplified, literal = import_graph(build, x, **options), import_graph(build, x, skips_fusion=True, **options)
    data = np.random.default_rng(0).uniform(-2, 2, x.shape)
    actual, expected = (list(execute_spec_network(network, {"x": data})) for network in (simplified, literal))
    for actual_index, expected_index in zip(simplified.outputs, literal.outputs, strict=True):
        np.testing.assert_allclose(actual[actual_index].array, expected[expected_index].array, atol=1e-5, rtol=1e-4)
    totals = [cnncalc.analyze(network).total for network in (simplified, literal)]
    assert (totals[0].params, totals[0].macs) == (totals[1].params, totals[1].macs)
    return " ".join(node.layer.layer_type for node in simplified.nodes[1:])
