"""Prints lines: through rich if styles will be visible, and directly otherwise."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import StringIO
from typing import TextIO

from cnncalc.render.table import escape_control_characters

type StyledText = tuple[str, str]  # text, and a rich style
type StyledLine = str | list[StyledText]

_TO_ASCII = str.maketrans(
    {"×": "x", "─": "-", "←": "<-", "→": "->", "÷": "/", "…": "...", "█": "#", "·": "*", "≥": ">=", "≤": "<="}
    | dict.fromkeys("▏▎▍▌▋▊▉", "|")
)
_MIN_WIDTH = 20


def measure_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    if text.isascii() or max(text) < "\u0300" or text.translate(_TO_ASCII).isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def strip_styles(line: StyledLine) -> str:
    if isinstance(line, str):
        return line
    return "".join([text for text, _ in line])


class OutputError(Exception):
    """Standard output is full or closed."""


class Terminal:
    def __init__(self, errors: bool = False, stream: TextIO | None = None) -> None:
        """Write to `stream`. The default is standard output, or standard error if `errors` is set."""
        stream = stream or (sys.stderr if errors else sys.stdout)
        self.is_closed = stream is None
        self.is_error_stream = errors
        self.stream: TextIO = stream or StringIO()
        self.encoding = self.stream.encoding or "utf-8"
        self.is_unicode = self.encoding.lower().startswith("utf")
        self.is_tty = self.stream.isatty()
        self.is_styled = (self.is_tty or bool(os.environ.get("FORCE_COLOR"))) and not os.environ.get("NO_COLOR")
        self.width = max(self._detect_width() or 80, _MIN_WIDTH)

    def _detect_width(self) -> int:
        columns = os.environ.get("COLUMNS", "")
        if columns.isdecimal() and int(columns):
            return int(columns)
        if self.is_tty:
            return os.get_terminal_size(self.stream.fileno()).columns
        return 0

    @classmethod
    def create_buffered(cls) -> Terminal:
        """Return a terminal for lines that Python code will print, as wide as the real terminal if there is one."""
        from shutil import get_terminal_size

        terminal = cls(stream=StringIO())
        terminal.width = max(get_terminal_size((100, 24)).columns, _MIN_WIDTH)
        return terminal

    @contextmanager
    def _handle_write_errors(self) -> Iterator[None]:
        try:
            if self.is_closed:
                raise OSError(0, "it is closed")
            yield
            self.stream.flush()
        except BrokenPipeError:
            raise  # the consumer has exited, and click handles that silently
        except OSError as error:
            if not self.is_error_stream:
                raise OutputError(error.strerror) from None

    def sanitize_text(self, text: str) -> str:
        """Return `text` in characters that this terminal can display. Measure widths after this."""
        text = escape_control_characters(text)
        if self.is_unicode or text.isascii():
            return text
        return text.translate(_TO_ASCII).encode(self.encoding, "backslashreplace").decode(self.encoding)

    def wrap_text(self, text: str, prefix: str = "", continuation: str = "", width: int = 0) -> list[str]:
        """Wrap `text` at spaces only, so that no name or number is split. `continuation` prefixes later lines."""
        width = width or self.width
        text = self.sanitize_text(text)
        if measure_width(prefix + text) <= width:
            return [prefix + text]
        lines, line, is_empty = [], prefix, True
        for word in text.split(" "):
            if not is_empty and measure_width(line) + 1 + measure_width(word) > width:
                lines.append(line.rstrip())
                line, is_empty = continuation, True
            if not is_empty:
                line += " " + word
            elif word:
                line, is_empty = line + word, False
        return [*lines, line]

    def wrap_styled(self, text: str, style: str, prefix: str = "", continuation: str = "") -> list[StyledLine]:
        return [[(line, style)] for line in self.wrap_text(text, prefix, continuation)]

    def print(self, lines: Iterable[StyledLine]) -> None:
        lines = list(lines)
        with self._handle_write_errors():
            if self.is_styled:
                self._print_styled(lines)
            else:
                self.stream.write("\n".join([*map(strip_styles, lines), ""]))

    def _print_styled(self, lines: Iterable[StyledLine]) -> None:
        # These are finished segments: rich's Table would measure and wrap each cell again, and parse names as markup.
        from rich.console import Console
        from rich.segment import Segment, Segments
        from rich.style import Style

        segments = []
        for line in lines:
            if isinstance(line, str):
                segments.append(Segment(line + "\n"))
            else:
                segments += [Segment(text, Style.parse(style or "none")) for text, style in line]
                segments.append(Segment.line())
        Console(file=self.stream).print(Segments(segments), crop=False)

    def write_document(self, text: str) -> None:
        """Write JSON, CSV or a similar document in UTF-8, whatever the terminal's encoding is."""
        with self._handle_write_errors():
            self.stream.flush()
            if buffer := getattr(self.stream, "buffer", None):
                buffer.write(text.encode(errors="backslashreplace"))
            else:
                self.stream.write(text)
