"""The error for a spec that nests too deeply, which both the tree reader and the YAML parser can detect."""

from cnncalc.support import limits
from cnncalc.support.diagnostics import Span, SpecError, make_error


def create_nesting_error(span: Span) -> SpecError:
    return make_error(
        "limit", f"nesting is deeper than the limit of {limits.NESTING}", span, "look for unclosed brackets"
    )
