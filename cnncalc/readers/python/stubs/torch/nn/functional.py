"""`torch.nn.functional`, and the functions of `torch` that the layers call."""

from types import SimpleNamespace
from typing import Any

from cnncalc.readers.python.stubs.torch.dispatch import StubFunction, create_function
from cnncalc.readers.python.stubs.torch.factories import FACTORIES
from cnncalc.readers.python.stubs.torch.names import FUNCTIONAL_FUNCTIONS, INPLACE_POSITIONS, TORCH_FUNCTIONS
from cnncalc.readers.python.stubs.torch.opaque_rules import LOSS_FUNCTIONS
from cnncalc.readers.python.stubs.torch.tensors import Tensor

_NAMESPACE = "torch.nn.functional"


def _create_with_inplace(name: str, position: int) -> StubFunction:
    """Return a function that passes `inplace` on by keyword, which is where the tracer looks for it."""
    function = create_function(name, _NAMESPACE)

    def call_function(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            return function(*args[:position], inplace=args[position], **kwargs)
        return function(*args, **kwargs)

    call_function.__name__ = name
    return call_function


def upsample(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest", align_corners: Any = None
) -> Any:
    return F.interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Any:
    return F.interpolate(input, size, scale_factor, "nearest")


def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Any:
    return F.interpolate(input, size, scale_factor, "bilinear", True)


# The layers call these, and not the namespaces that the user's code can patch.
F = SimpleNamespace(
    **{name: create_function(name, _NAMESPACE) for name in FUNCTIONAL_FUNCTIONS | LOSS_FUNCTIONS},
    **{name: _create_with_inplace(name, position) for name, position in INPLACE_POSITIONS.items()},
    **{function.__name__: function for function in (upsample, upsample_nearest, upsample_bilinear)},
)
F.logsigmoid = create_function("log_sigmoid", _NAMESPACE)
TORCH = SimpleNamespace(
    **{name: create_function(name) for name in TORCH_FUNCTIONS},
    **{name: create_function(name, implementation=factory) for name, factory in FACTORIES.items()},
)
