"""The options that accompany a network's source: --input, --set, --layer and --trust."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cnncalc.support.literals import Value

if TYPE_CHECKING:
    from cnncalc.support.checkout import Checkout


class Options(NamedTuple):
    inputs: Sequence[str] = ()  # SHAPE or NAME=SHAPE
    variables: Mapping[str, Value] = {}
    layers: Sequence[str] = ()
    trust: bool = False  # run Python source with the installed libraries, and without the sandbox
    checkout: Checkout | None = None  # redirects the imports of Python source to another revision
    command_line: Sequence[str] = ()  # the arguments of the running command, for the commands that errors suggest
    annotates: bool = False  # record the shapes that each line of Python source gives
