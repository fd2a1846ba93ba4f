"""Maps stack frames and exceptions to locations in the user's source."""

import os
import sys
from collections.abc import Iterator
from types import FrameType

from cnncalc.support.diagnostics import Source, Span

PACKAGE_DIRECTORY = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "")
# The frames outside the runner are the caller's own program, such as click's.
_RUNNER_PATH = os.path.join(os.path.dirname(__file__), "runner.py")
_STDLIB_DIRECTORY = os.path.join(os.path.dirname(os.__file__), "")
_FRAMEWORK_DIRECTORIES = tuple(f"-packages{os.sep}{name}{os.sep}" for name in ("torch", "keras", "tensorflow"))

# By `co_filename`. None marks a file that is not the user's.
_sources: dict[str, Source | None] = {}


def register_source(filename: str, source: Source) -> None:
    """Associate `source` with code compiled as `filename`, such as a notebook cell or standard input."""
    _sources[filename] = source


def clear_sources() -> None:
    _sources.clear()


def format_path(path: str) -> str:
    """Return `path` relative to the working directory if it is inside it."""
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def _is_model_code(filename: str) -> bool:
    if filename.startswith(("<", PACKAGE_DIRECTORY)):
        return False
    if filename.startswith(_STDLIB_DIRECTORY) and "-packages" not in filename:
        return False
    return not any(directory in filename for directory in _FRAMEWORK_DIRECTORIES)


def is_project_file(path: str) -> bool:
    """Return whether `path` is outside cnncalc, the standard library and the installed packages."""
    return bool(path) and _is_model_code(path) and not any(name in path for name in ("site-packages", "dist-packages"))


def find_source(filename: str) -> Source | None:
    """Return the source of `filename`, or None if it belongs to cnncalc, the standard library or a framework."""
    if filename not in _sources:
        _sources[filename] = None
        if _is_model_code(filename) and os.path.isfile(filename):
            with open(filename, "rb") as file:
                _sources[filename] = Source(format_path(filename), file.read())
    return _sources[filename]


def is_user_file(filename: str) -> bool:
    """Return whether `filename` is the user's code, or that of a model library such as timm."""
    return find_source(filename) is not None


def create_span(filename: str, line: int) -> Span | None:
    """Return a span from the first non-blank character of `line` to its end, or None outside the user's code."""
    source = find_source(filename)
    if source is None:
        return None
    text = source.get_line(line)
    return Span(source, line, len(text) - len(text.lstrip()) + 1)


def iterate_user_frames(outermost: FrameType | None = None) -> Iterator[FrameType]:
    """Yield the running frames of the user's code, innermost first, that were called from `outermost`."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not outermost and frame.f_code.co_filename != _RUNNER_PATH:
        if is_user_file(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def find_caller_span(outermost: FrameType | None = None) -> Span | None:
    """Return the innermost running line of the user's code that was called from the frame `outermost`."""
    for frame in iterate_user_frames(outermost):
        return create_span(frame.f_code.co_filename, frame.f_lineno)
    return None


def find_exception_span(error: BaseException) -> Span | None:
    """Return the innermost line of the user's code in the traceback of `error`."""
    if isinstance(error, SyntaxError) and error.filename and is_user_file(error.filename):
        return create_span(error.filename, error.lineno or 1)
    span, traceback = None, error.__traceback__
    while traceback:
        span = create_span(traceback.tb_frame.f_code.co_filename, traceback.tb_lineno) or span
        traceback = traceback.tb_next
    return span
