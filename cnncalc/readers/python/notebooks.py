"""Turns a script, a notebook or a pasted snippet into cells of plain Python, and keeps their line numbers."""

import ast
import re
from typing import NamedTuple

from cnncalc.readers.python.printed import is_printed_model, translate_printed_model
from cnncalc.support.diagnostics import Diagnostic, Source, Span, SpecError

# Cell magics whose body is Python.
_PYTHON_CELL_MAGICS = frozenset({"time", "timeit", "capture", "prun", "px"})
_MAGIC_LINE = r"(\s*)(?:([\w, ]+=\s*)?[!%].*|\?.*|[\w.]+\?\??|(?:pip3?|conda|cd|ls|pwd|mkdir)(?: [^=]*)?)\s*"
_TIMED_LINE = r"(\s*)%time(?:it)?\s+(.*)"
_PROMPT = r"(?:>>>|\.\.\.|In \[\d*\]:|\s+\.\.\.:)(?: |$)"
_MAX_REPAIRS = 200


class Cell(NamedTuple):
    filename: str  # the `co_filename` of its code
    source: Source
    module_name: str = ""  # for `%%writefile NAME.py`, the module that the cell defines


def split_cells(source: Source, path: str) -> list[Cell]:
    """Return the code cells of a notebook, or any other file as one cell. `path` is absolute, or `<stdin>`."""
    if not is_notebook(source):
        return [Cell(path, source)]
    import json

    try:
        document = json.loads(source.data)
        cells = document.get("cells") or [cell for sheet in document["worksheets"] for cell in sheet["cells"]]
        texts = {
            number: "".join(cell.get("source") or cell.get("input") or "")
            for number, cell in enumerate(cells, 1)
            if cell["cell_type"] == "code"
        }
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        message = f"{source.name} is not a Jupyter notebook with code cells, or is truncated"
        raise SpecError(Diagnostic("syntax", message, help=("save it again from Jupyter",), file=source.name)) from None
    return [_create_cell(source.name, path, number, text) for number, text in texts.items()]


def _create_cell(name: str, path: str, number: int, text: str) -> Cell:
    written_file = re.match(r"\s*%%(?:writefile|file)\s+(?:-a\s+)?(?:\S*/)?(\w+)\.py", text)
    source = Source(name, text.encode(errors="replace"), number)
    return Cell(f"{path}:cell {number}", source, written_file[1] if written_file else "")


def is_notebook(source: Source) -> bool:
    if source.name.lower().endswith(".ipynb"):
        return True
    return source.data.lstrip().startswith(b"{") and b'"cell_type"' in source.data and b'"nbformat"' in source.data


def _strip_transcript(lines: list[str]) -> list[str]:
    """Blank out what surrounds pasted code: Markdown around fences, and prompts and output in a console session."""
    if any(line.startswith("```") for line in lines):
        is_code, code_lines = False, []
        for line in lines:
            is_fence = line.startswith("```")
            is_code ^= is_fence
            code_lines.append(line if is_code and not is_fence else "")
        lines = code_lines
    if not re.match(_PROMPT, next(filter(str.strip, lines), "")):
        return lines
    prompts = [re.match(_PROMPT, line) for line in lines]
    return [line[prompt.end() :] if prompt else "" for line, prompt in zip(lines, prompts)]


def _repair_line(lines: list[str], index: int) -> bool:
    """Rewrite the IPython or Python 2 statement at `index` as Python 3, and return whether there was one."""
    line = lines[index]
    if timed := re.fullmatch(_TIMED_LINE, line):
        lines[index] = timed[1] + timed[2]
    elif magic := re.fullmatch(_MAGIC_LINE, line):
        lines[index] = f"{magic[1]}{magic[2] or ''}get_ipython()"
        while line.endswith("\\") and index + 1 < len(lines):
            index += 1
            line, lines[index] = lines[index], ""
    elif statement := re.fullmatch(r"(.*?\bprint)\s+(?:>>\s*)?([^(=].*|\(.*\)\s*[%.,+].*)", line):
        is_one_line = statement[2].count("(") == statement[2].count(")") and not line.endswith("\\")
        lines[index] = f"{statement[1]}()" if is_one_line else f"{statement[1]}; {statement[2]}"
    else:
        lines[index] = re.sub(r"\basync\s*=", "non_blocking=", line.replace("\u00a0", " ")).expandtabs()
        return lines[index] != line
    return True


def parse_cell(cell: Cell) -> ast.Module:
    """Parse `cell`, repairing only the lines at which Python's parser fails. Raise SpecError for a syntax error."""
    lines = list(cell.source.lines)
    if is_printed_model(cell.source.text):
        lines = translate_printed_model(cell.source)
    first_index = next((index for index, line in enumerate(lines) if line.strip()), 0)
    if cell_magic := re.match(r"\s*%%(\w+)", lines[first_index]):
        if cell_magic[1] not in _PYTHON_CELL_MAGICS and not cell.module_name:
            return ast.Module([], [])
        lines[first_index] = ""
    for attempt in range(_MAX_REPAIRS):
        try:
            return ast.parse("\n".join(lines), cell.filename)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            line_number = min(getattr(error, "lineno", None) or 1, len(lines))
            message = getattr(error, "msg", None) or "it is nested too deeply"
        if attempt == 0:
            from textwrap import dedent

            lines = dedent("\n".join(_strip_transcript(lines))).split("\n")
        elif not _repair_line(lines, line_number - 1):
            break
    span = Span(cell.source, line_number)
    raise SpecError(Diagnostic("syntax", f"this is not valid Python: {message}", span, help=("correct this line",)))
