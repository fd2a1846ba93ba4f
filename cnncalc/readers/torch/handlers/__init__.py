"""Translates PyTorch's functions into layers.

A handler takes a builder and then its function's own parameters, with an operand in place of each tensor. Its signature
accounts for every argument: a call that does not bind to it becomes an opaque row, as does one for which it raises
`Unsupported`. A key such as `functional.batch_norm` overrides the bare name for that namespace.
"""

from cnncalc.readers.torch.handlers import (
    activation,
    arithmetic,
    attention,
    movement,
    norm,
    products,
    quantized,
    recurrent,
    reduction,
    spatial,
)
from cnncalc.readers.torch.handlers.types import Handler

HANDLERS: dict[str, Handler] = {
    **activation.HANDLERS,
    **arithmetic.HANDLERS,
    **attention.HANDLERS,
    **movement.HANDLERS,
    **norm.HANDLERS,
    **products.HANDLERS,
    **quantized.HANDLERS,
    **recurrent.HANDLERS,
    **reduction.HANDLERS,
    **spatial.HANDLERS,
}
# The tracer implements or ignores these keyword arguments for every function, and does not pass them to a handler.
TRACER_ARGUMENTS = frozenset({"inplace", "out", "memory_format"})
