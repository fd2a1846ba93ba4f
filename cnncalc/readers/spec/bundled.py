"""Locates the specs and blocks that ship with the package."""

import os
from functools import cache

from cnncalc.support.diagnostics import Source

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
# Inside the package once it is installed, and beside it in a checkout.
_SPEC_DIRECTORIES = (
    os.path.join(_PACKAGE_DIRECTORY, "specs"),
    os.path.join(os.path.dirname(_PACKAGE_DIRECTORY), "specs"),
)


@cache
def list_bundled_specs() -> dict[str, str]:
    """Return each bundled spec's path, by name."""
    directory = next(filter(os.path.isdir, _SPEC_DIRECTORIES))
    names = sorted(name.removesuffix(".yaml") for name in os.listdir(directory) if name.endswith(".yaml"))
    return {name: os.path.join(directory, f"{name}.yaml") for name in names}


def read_bundled_blocks_source() -> Source:
    with open(os.path.join(os.path.dirname(__file__), "blocks.yaml"), "rb") as file:
        return Source("<bundled blocks>", file.read())
