"""How later stages obtain a model's network for other inputs, without importing its reader."""

from collections.abc import Callable, Mapping

from cnncalc.ir.network import Network, TraceOptions
from cnncalc.ir.tensor import Tensor

# Traces the model again. A spec has no loader, since its graph does not depend on its inputs.
type Loader = Callable[[TraceOptions], Network]


def load_with_inputs(
    network: Network, loader: Loader | None, inputs: Mapping[str, Tensor], measured: bool = False
) -> Network:
    """Return the network that the source of `network` gives when `inputs` replace the inputs of the same names.

    With `measured`, sizes that the model's code takes from tensors become formulas.
    """
    if loader is None:
        return network.with_inputs(inputs)
    return loader(TraceOptions(network.input_tensors | dict(inputs), measured))
