"""Finds the line of the user's code at which a module was constructed."""

import re

from cnncalc.readers.python.locations import create_span, find_source, iterate_user_frames
from cnncalc.readers.torch.backend import TorchModule
from cnncalc.support.diagnostics import Span


class Locator:
    def __init__(self) -> None:
        # The reference to the module keeps its id from being reused.
        self._constructor_lines: dict[int, tuple[TorchModule, str, int]] = {}

    def record_construction(self, module: TorchModule) -> None:
        """Record the running line of the user's code as the one that constructs `module`."""
        for frame in iterate_user_frames():
            self._constructor_lines[id(module)] = module, frame.f_code.co_filename, frame.f_lineno
            return

    def find_constructor_span(self, module: TorchModule, parent: TorchModule, attribute_name: str) -> Span | None:
        """Return the recorded line, or else the assignment to `self.<attribute_name>` in the parent's `__init__`."""
        if record := self._constructor_lines.get(id(module)):
            return create_span(*record[1:])
        code = getattr(type(parent).__init__, "__code__", None)
        source = code and find_source(code.co_filename)
        if not code or not source:
            return None
        for line in sorted({line for _, _, line in code.co_lines() if line}):
            if re.match(rf"\s*self\.{re.escape(attribute_name)}\s*=", source.get_line(line)):
                return create_span(code.co_filename, line)
        return None


def find_failing_layer(error: BaseException) -> str:
    """Return the name and class of the innermost module in the traceback of `error`, within the outermost one.

    It is empty unless the error was raised in the `forward` of a registered submodule.
    """
    modules: list[TorchModule] = []
    traceback = error.__traceback__
    while traceback:
        frame, traceback = traceback.tb_frame, traceback.tb_next
        owner = frame.f_locals.get("self")
        if frame.f_code.co_name == "forward" and hasattr(type(owner), "named_modules"):
            modules.append(owner)
    for root in modules[:-1]:
        for path, module in root.named_modules():
            if path and module is modules[-1]:
                return f"{path} ({type(module).__name__})"
    return ""
