"""Combines the page's scripts, styles and data into one HTML file that makes no request."""

import json
import re
from base64 import b64encode
from hashlib import sha256
from html import escape
from pathlib import Path
from string import Template

from cnncalc.render.formats.json import Object
from cnncalc.render.table import escape_control_characters

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w-]+\.js)";\n', re.MULTILINE)
_EXPORT = re.compile("^export ", re.MULTILINE)
_STYLE_SHEETS = ("theme.css", "page.css")


def _read_asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _inline_module(name: str, included: set[str]) -> str:
    """Return the module `name` after those that it imports, in one scope. `included` records the modules so far."""
    if name in included:
        return ""
    included.add(name)
    source = _read_asset(name)
    dependencies = [_inline_module(dependency, included) for dependency in _IMPORT.findall(source)]
    return "".join(dependencies) + _EXPORT.sub("", _IMPORT.sub("", source))


def _format_policy_hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"


def render_page(content: Object) -> bytes:
    script, style = _inline_module("main.js", set()), "\n".join(map(_read_asset, _STYLE_SHEETS))
    # Without `<`, no name in the data can close its script element.
    data = json.dumps(content, separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c")
    sources = f"script-src {_format_policy_hash(script)}; style-src {_format_policy_hash(style)}"
    policy = f"default-src 'none'; {sources}; img-src data:"
    title = escape(escape_control_characters(content["name"]))
    html = Template(_read_asset("page.html")).substitute(
        title=title, policy=policy, style=style, script=script, data=data
    )
    return html.encode(errors="backslashreplace")
