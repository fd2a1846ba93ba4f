"""Diagnostics, their codes, their source locations, and the exceptions that carry them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

ERRORS = {
    "syntax": "The file is not well-formed YAML or JSON.",
    "encoding": "The file is neither UTF-8 nor UTF-16.",
    "stray-character": "A full-width or invisible character appears where punctuation or a space is expected.",
    "not-a-spec": "The file is empty or contains something other than a network.",
    "unreadable": "The file cannot be opened.",
    "unwritable": "An output file cannot be written, or is the input.",
    "missing-extra": "An optional package is not installed.",
    "limit": "A documented limit is exceeded.",
    "duplicate-key": "A field is given twice, perhaps in two spellings.",
    "unknown-field": "A key is not valid in its context.",
    "unknown-kind": "A `type` is neither a layer type nor a block.",
    "unknown-layer": "A name refers to no earlier layer.",
    "unknown-variable": "A `$name` is neither a var nor an argument.",
    "missing-field": "A required field or argument is absent.",
    "bad-value": "A value has the wrong type or range.",
    "bad-expression": "An expression cannot be evaluated.",
    "bad-name": "A name is taken or reserved.",
    "ambiguous-shape": "A shape has several interpretations.",
    "input-count": "A layer is given too many or too few inputs.",
    "rank-mismatch": "A layer and its input disagree on the number of spatial axes.",
    "window-too-large": "A window does not fit its padded input.",
    "padding-too-large": "A pool's padding would fill a window.",
    "output-padding": "`output_padding` is not below the stride or the dilation.",
    "empty-output": "Cropping or scaling leaves no elements.",
    "channels-mismatch": "The declared input channels are not the real ones.",
    "features-mismatch": "`in_features` is not the real number of values.",
    "missing-flatten": "A dense layer receives a feature map.",
    "not-divisible": "Groups or a factor do not divide a size.",
    "reshape-mismatch": "A reshape changes the number of elements, or mixes a sample with the batch axis.",
    "like-mismatch": "`like` asks a pad to shrink a feature map, or a crop to grow one.",
    "add-mismatch": "The inputs of `add`, `mul` or a similar layer have incompatible shapes.",
    "concat-mismatch": "The inputs of `concat` disagree in size.",
    "matmul-mismatch": "The inputs of a matrix product or an einsum disagree.",
    "attention-mismatch": "Queries, keys, values or a mask disagree in heads, tokens or features.",
    "positions-mismatch": "A position embedding is made for another number of tokens.",
    "weights-mismatch": "A model's stored weights, or a checkpoint's, do not fit the network.",
    "share-mismatch": "Layers that share weights need weights of different shapes.",
    "values-shape": "`data`, `weights` or `biases` have the wrong shape.",
    "expect-failed": "A result is not what `expect` says.",
    "over-budget": "A total is above its `budget`, or grew past `--max-growth`.",
    "no-solution": "No value of the unknowns meets the conditions.",
    "verify-failed": "Execution disagrees with inference.",
    "unsupported": "A model or an export needs an operation that cannot be expressed.",
    "bad-model": "A model cannot be read or traced.",
    "needs-input": "A model does not fix its input size.",
    "ambiguous-model": "Python source defines several models, and none is named.",
    "unknown-value": "A model's structure depends on data or a file that is not available.",
    "needs-library": "Python source needs a library that is not installed, or that cannot be loaded in the sandbox.",
    "invalid-batch": "A model cannot train at the requested batch size.",
    "no-formula": "A size has no formula in the symbols, or the command needs numbers.",
}
WARNINGS = {
    "unused-layer": "Nothing reads a layer's output.",
    "unread-input": "No window reads some rows or columns of the input.",
    "one-cell": "An instance norm receives a feature map with one position, for which PyTorch raises an error.",
    "incomplete": "Some work could not be counted, so MACs and memory are lower bounds.",
    "unregistered-layer": "A PyTorch layer is kept in a plain list or dict, so it never trains.",
    "built-in-forward": "A PyTorch layer is constructed in each forward pass, so it never trains.",
    "never-called": "A PyTorch layer holds parameters, but the forward pass does not use it.",
    "unused-weights": "The checkpoint of `--weights` has tensors that the network does not use.",
    "skipped-code": "A statement that may affect the model was not run.",
    "unsupported-on-target": "The target's runtime has no kernel for an operation.",
    "not-finite": "`run` computed an infinite value or a NaN.",
}


class Source:
    """The file, notebook cell or option text that spans refer to. It is decoded only when its text is needed."""

    def __init__(self, name: str, data: bytes = b"", cell: int | None = None) -> None:
        self.name = name
        self.data = data
        self.cell = cell

    @cached_property
    def text(self) -> str:
        from json import detect_encoding

        return self.data.decode(detect_encoding(self.data), "replace").replace("\r\n", "\n").replace("\r", "\n")

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def get_line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""


class Span:
    """A range within one line. Lines and columns start at 1, and width 0 extends to the end of the line."""

    __slots__ = ("column", "line", "source", "width")

    def __init__(self, source: Source, line: int, column: int = 1, width: int = 0) -> None:
        self.source = source
        self.line = line
        self.column = column
        self.width = width

    def list_items(self) -> list[str]:
        """Return the items in the span, if it is a list of plain scalars."""
        return []


class Fix(NamedTuple):
    """A change that a program can apply."""

    action: str  # "set" fields of `layer`, "insert" an entry in front of it, or give it a new "input" shape
    layer: str
    value: Any


class Diagnostic(NamedTuple):
    code: str
    message: str
    span: Span | None = None
    layer: str | None = None
    help: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    fixes: tuple[tuple[Fix, ...], ...] = ()  # alternatives, each of one change or more
    file: str | None = None

    @property
    def severity(self) -> str:
        return "warning" if self.code in WARNINGS else "error"

    @property
    def path(self) -> str | None:
        return self.span.source.name if self.span else self.file


def has_errors(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(diagnostic.severity == "error" for diagnostic in diagnostics)


class SpecError(Exception):
    """A spec or a model has errors."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__("\n".join(diagnostic.message for diagnostic in diagnostics))
        self.diagnostics = diagnostics


class UsageError(SpecError):
    """The invocation is wrong, not the network: a file cannot be opened, or an option is invalid."""


def make_error(code: str, message: str, span: Span | None = None, help: str = "") -> SpecError:
    return SpecError(Diagnostic(code, message, span, help=tuple(filter(None, [help]))))


def make_model_error(message: str, file: str, help: str, span: Span | None = None) -> SpecError:
    return SpecError(Diagnostic("bad-model", message, span, help=(help,), file=file))


class ShapeInferenceError(Exception):
    """An error from a layer's shape rule, which has neither the layer's name nor its source location.

    Each candidate fix is a set of field values or, if it has a `type`, a layer to insert before this one. `axis` is the
    spatial axis whose size is the cause. `operands` has the indices of two incompatible operands, for which the message
    has the placeholders {0} and {1}.
    """

    def __init__(
        self,
        code: str,
        message: str,
        field: str | None = None,
        *,
        axis: int | None = None,
        candidate_fixes: Sequence[Mapping[str, Any]] = (),
        help: str = "",
        operands: tuple[int, int] | None = None,
    ) -> None:
        self.code = code
        self.message = message
        self.field = field
        self.axis = axis
        self.candidate_fixes = candidate_fixes
        self.help = help
        self.operands = operands
        # Set by the rule's caller: the operands, and the output if that is known despite the error.
        self.inputs: tuple[Any, ...] = ()
        self.output: Any = None

    def __str__(self) -> str:
        return self.message


def find_closest_name(
    word: str, spellings: Mapping[str, str] | Iterable[str], min_similarity: float = 0.65
) -> str | None:
    """Return the valid name that is closest to `word`. A mapping gives the name to suggest for each spelling."""
    from difflib import get_close_matches

    if not isinstance(spellings, Mapping):
        spellings = {name.lower(): name for name in spellings}
    matches = get_close_matches(word.lower()[:100], list(spellings)[-2000:], n=1, cutoff=min_similarity)
    return next((spellings[match] for match in matches), None)


def suggest_name(word: str, spellings: Mapping[str, str] | Iterable[str], fallback: str) -> str:
    if name := find_closest_name(word, spellings):
        return f"did you mean `{name}`?"
    return fallback
