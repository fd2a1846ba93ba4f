"""Optional packages, which are imported only when a command needs them."""

import sys
from importlib import import_module
from typing import Any

from cnncalc.support.diagnostics import Diagnostic, UsageError


def make_missing_extra_error(package: str, purpose: str) -> UsageError:
    message = f"{purpose} needs the {package} package, which is not installed"
    help: tuple[str, ...] = (f"pip install {package}",)
    if package == "h5py" and sys.version_info >= (3, 15):
        help = (
            "h5py may have no build for this Python: run cnncalc with Python 3.14, and pip install h5py there",
            "or load the file in Keras, and save it as .keras or write model.to_json() to a .json file",
        )
    return UsageError(Diagnostic("missing-extra", message, help=help))


def import_extra(module: str, purpose: str, package: str = "") -> Any:
    """Import `module`, or raise UsageError with the command that installs `package`."""
    try:
        return import_module(module)
    except ImportError:
        raise make_missing_extra_error(package or module, purpose) from None
