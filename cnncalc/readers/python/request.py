"""What the parent process asks of the runner."""

from enum import Enum
from typing import NamedTuple

from cnncalc.ir.weights import WeightValues
from cnncalc.readers.options import Options
from cnncalc.support.diagnostics import Source


class Mode(Enum):
    STUBS = "in the sandbox, with stubs for the frameworks"
    LIBRARIES = "in the sandbox, with the installed libraries"
    TRUSTED = "without the sandbox, with the installed libraries"


class Request(NamedTuple):
    location: str  # a path, or a module's name
    expression: str  # names the model; "" to select it automatically
    source: Source | None  # the file's content; None for a module
    project_root: str
    options: Options
    values: WeightValues = False
    mode: Mode = Mode.STUBS
    is_torch_option: bool = False  # given with --torch, which imports a file before it tries to run it as a script

    @property
    def file_name(self) -> str:
        if self.source:
            return self.source.name
        return self.location

    @property
    def target(self) -> str:
        """The text that names this model on the command line."""
        if self.expression:
            return f"{self.location}:{self.expression}"
        return self.location


class LibraryRequired(BaseException):
    """The stubs do not suffice, so the code is to run again with the installed libraries. The argument says why."""
