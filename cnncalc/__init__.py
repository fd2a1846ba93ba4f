"""Shapes, parameters and MACs of convolutional networks.

>>> import cnncalc
>>> cnncalc.analyze(cnncalc.load("small-cnn")).total.params
223
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"
__all__ = ["Diagnostic", "Network", "Report", "Row", "SpecError", "Totals", "analyze", "load", "memory", "summary"]

if TYPE_CHECKING:
    from cnncalc.api import Diagnostic, Network, Report, Row, SpecError, Totals, analyze, load, memory, summary
else:
    # On first use, so that the command line can set the process up before anything heavy is imported.
    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'cnncalc' has no attribute {name!r}")
        globals()[name] = getattr(import_module("cnncalc.api"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__all__, "__version__"})
