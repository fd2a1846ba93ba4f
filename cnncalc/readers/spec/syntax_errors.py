"""Finds the cause of a syntax error: a tab, a full-width character, another encoding, or a binary file."""

import re
from typing import Any

from cnncalc.readers.spec.nesting import create_nesting_error
from cnncalc.support.diagnostics import Diagnostic, Source, Span, SpecError, make_error

_WIDE_SPACES = "\u3000\u00a0\u2002\u2003\u2009\u202f"
_FULL_WIDTH_OFFSET = 0xFEE0
# The ASCII character that was probably intended. The other full-width forms are at a fixed offset from theirs.
_ASCII_EQUIVALENTS = {"、": ",", "；": ",", "–": "-", "—": "-", "−": "-", "•": "-", "【": "[", "】": "]", "。": "."}
_ASCII_EQUIVALENTS |= {"“": '"', "”": '"', "‘": "'", "’": "'"}
_ASCII_EQUIVALENTS |= dict.fromkeys(_WIDE_SPACES, " ") | dict.fromkeys("\u200b\u200e\u200f\ufeff", "")
_REPLACEMENT_DESCRIPTIONS = {" ": "an ordinary space", ":": "`:` and a space", "#": "a space and `#`"}
# The codes of the errors that such a character can cause.
_AFFECTED_CODES = frozenset(
    {
        "syntax",
        "not-a-spec",
        "unknown-field",
        "unknown-kind",
        "unknown-layer",
        "bad-value",
        "bad-expression",
        "bad-name",
    }
)
_READABLE_FORMATS = "cnncalc reads YAML and JSON specs, .onnx, .keras, .h5 and .tflite files, and Python code"
_MAGIC_NUMBERS = {
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"GIF8": "a GIF image",
    b"%PDF": "a PDF document",
    b"PK\x03\x04": "a zip archive, as .keras and PyTorch's .pt files are",
    b"\x89HDF": "an HDF5 file, which is read if it is named .h5",
    b"\x93NUMPY": "a numpy array, which `run --data` takes",
    b"\x1f\x8b": "a gzip archive",
    b"\x80": "a pickle, whose tensors are listed if it is named .pth",
    b"GGUF": "a GGUF file of weights",
}


def _find_ascii_equivalent(character: str) -> str | None:
    if character not in _ASCII_EQUIVALENTS and "！" <= character <= "～":
        return chr(ord(character) - _FULL_WIDTH_OFFSET)
    return _ASCII_EQUIVALENTS.get(character)


def _create_stray_diagnostic(character: str, replacement: str, span: Span) -> Diagnostic:
    from unicodedata import name

    expected = f"the plain `{replacement}`" if replacement.isalnum() else "YAML's punctuation or space"
    message = f"`{character}` (U+{ord(character):04X}, {name(character).lower()}) is not {expected}"
    help = "delete it"
    if replacement:
        help = f"replace it with {_REPLACEMENT_DESCRIPTIONS.get(replacement, f'`{replacement}`')}"
    return Diagnostic("stray-character", message, span, help=(help,))


def _find_stray_character(source: Source, line: int, start: int = 0, width: int = 0) -> Diagnostic | None:
    """Search `width` characters of `line`, or all if it is 0. Comments, quoted text and descriptions are skipped."""
    code = re.sub(r"""(^|[ \t])#.*|"[^"]*"|'[^']*'""", lambda match: " " * len(match[0]), source.get_line(line))
    if free_text_key := re.match(r"[ -]*(name|description): ", code, re.IGNORECASE):
        code = free_text_key[0]
    for column, character in enumerate(code[start:][: width or None], start + 1):
        replacement = _find_ascii_equivalent(character)
        if replacement is not None:
            return _create_stray_diagnostic(character, replacement, Span(source, line, column, 1))
    return None


def blame_stray_character(diagnostic: Diagnostic) -> Diagnostic:
    """Return the error for a stray character within the span of `diagnostic`, or else `diagnostic` itself."""
    span = diagnostic.span
    if span is None or diagnostic.code not in _AFFECTED_CODES:
        return diagnostic
    return _find_stray_character(span.source, span.line, span.column - 1, span.width) or diagnostic


def _describe_binary_data(data: bytes) -> str | None:
    """Return the file's format, or None if it may be text."""
    for magic_number, description in _MAGIC_NUMBERS.items():
        if data.startswith(magic_number):
            return description
    if data[4:8] == b"TFL3":
        return "a TFLite model, which is read if it is named .tflite"
    head = data[:4096]
    control_count = sum(byte < 32 and byte not in b"\t\n\r" for byte in head)
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or control_count < max(len(head) // 50, 3):
        return None
    if control_count == head.count(0) and 0.3 < control_count / len(head) < 0.8:
        return None  # UTF-16 or UTF-32 without a byte order mark
    if data.startswith(b"\x08"):
        return "binary data, perhaps an ONNX model, which is read if it is named .onnx"
    return "not text"


def _explain_decoding_error(yaml_error: Any, source: Source) -> SpecError:
    if description := _describe_binary_data(source.data):
        return make_error("not-a-spec", f"the file is {description}", Span(Source(source.name), 1), _READABLE_FORMATS)
    span = Span(source, source.data[: yaml_error.position].count(b"\n") + 1)
    if "control" in yaml_error.reason or "special" in yaml_error.reason:
        return make_error(
            "syntax", f"the file has the control character U+{yaml_error.character:04X}", span, "delete it"
        )
    return make_error("encoding", "the file is not UTF-8 text", span, "save it again with the encoding UTF-8")


def _find_foreign_syntax(source: Source, last_line: int) -> SpecError | None:
    for line, text in enumerate(source.lines[:last_line], 1):
        span = Span(source, line, len(text) - len(text.lstrip()) + 1)
        if text.startswith("```"):
            return make_error(
                "syntax", "a Markdown code fence was copied with the spec", span, "delete each line of ```"
            )
        if text.lstrip().startswith(("//", "/*")):
            return make_error(
                "syntax", "neither YAML nor JSON has comments of this form", span, "start a comment with #"
            )
    return None


def _find_stray_character_near(source: Source, line: int, context_line: int) -> Diagnostic | None:
    """The parser may fail a line after the character, or at the end of the collection that starts at `context_line`.

    A line that is indented by wide spaces continues the previous one, so the parser may fail much later.
    """
    earlier_lines = range(max(line - 20, 1), line + 1)
    indented_lines = [
        number for number in earlier_lines if source.get_line(number).lstrip(" ").startswith((*_WIDE_SPACES,))
    ]
    candidate_lines = (*indented_lines, line - 1, context_line, line, line + 1)
    return next(filter(None, (_find_stray_character(source, number) for number in candidate_lines)), None)


def explain_yaml_error(yaml_error: Any, source: Source) -> SpecError:
    """Return our error for one of PyYAML's, with the most specific cause that can be found."""
    mark = getattr(yaml_error, "problem_mark", None)
    if mark is None:
        return _explain_decoding_error(yaml_error, source)
    line = min(mark.line + 1, len(source.lines))
    text, span = source.get_line(line), Span(source, line, mark.column + 1, 1)
    if "nesting" in yaml_error.problem or "depth" in yaml_error.problem:  # newer libyaml has a limit of its own
        return create_nesting_error(span)
    is_tab_indented = text.lstrip(" ").startswith("\t") or text[mark.column :].startswith("\t")
    if is_tab_indented and "\t" in text[: mark.column + 1]:
        span = Span(source, line, text.index("\t") + 1, 1)
        return make_error("syntax", "a tab is used for indentation", span, "indent with spaces")
    if foreign_syntax_error := _find_foreign_syntax(source, line):
        return foreign_syntax_error
    context, context_mark = yaml_error.context or "", yaml_error.context_mark or mark
    context_span = Span(source, context_mark.line + 1, context_mark.column + 1, 1)
    if stray_character := _find_stray_character_near(source, line, context_span.line):
        return SpecError(stray_character)
    help = "check the indentation, and put a space after each `:` and `-`"
    if "flow" in context or "quoted" in context:
        help = f"close the bracket or quote at line {context_span.line}, column {context_span.column}"
        if text[mark.column :].startswith(("[", "{")) and "$" in text:
            help = 'inside braces, quote an expression that has brackets: "$widths[$i]"'
        elif not text.strip():
            span = context_span
    elif "simple key" in context:
        span = Span(source, context_span.line, context_span.column)
    return make_error("syntax", f"{yaml_error.problem} {context}".strip(), span, help)
