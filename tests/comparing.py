"""Helpers for the tests against real frameworks."""

import numpy as np
from support import execute_spec_network


def execute_by_name(network):
    """Return each layer's result on seeded values, by name."""
    return {node.name: result for node, result in zip(network.nodes, execute_spec_network(network))}


def assert_close(actual, expected, label):
    assert actual.shape == expected.shape, label
    finite = np.abs(actual[np.isfinite(actual)])
    np.testing.assert_allclose(
        actual, expected, rtol=2e-3, atol=2e-4 * max(finite.max(initial=0), 1), err_msg=str(label)
    )


def embed_weights(network, results):
    """Return the network with the executor's random weights written into it, as a spec would give them."""
    nodes, sharing = [], network.find_sharing()
    for index, node in enumerate(network.nodes):
        arrays_by_role = {
            role: [array for array_role, array in results[node.name].weights if array_role == role]
            for role in ("weights", "biases")
        }
        values = {
            role: convert_to_tuples(arrays if arrays[1:] else arrays[0])
            for role, arrays in arrays_by_role.items()
            if arrays
        }
        nodes.append(node._replace(values={} if index in sharing else values))
    return network._replace(nodes=tuple(nodes))


def convert_to_tuples(array):
    return tuple(map(convert_to_tuples, array)) if isinstance(array, list) or array.ndim else float(array)


def build_exported_model(source):
    namespace = {}
    exec(compile(source, "exported.py", "exec"), namespace)
    return namespace["build"]()


def collect_counts(report):
    return {row.name: (row.output, row.weights, row.biases, row.buffers, row.macs) for row in report.layers}
