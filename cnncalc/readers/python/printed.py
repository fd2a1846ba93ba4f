"""Translates the text of PyTorch's `print(model)` into code, if all its containers are Sequentials."""

import ast
import re
from contextlib import suppress
from typing import Any

from cnncalc.readers.common.builder import Builder
from cnncalc.support import limits
from cnncalc.support.diagnostics import ShapeInferenceError, Source, Span, SpecError, make_error

_START = r"\W*\w+\(\s*\n\s+\([\w.-]+\): "
_LINE = r"(?:\((?P<name>[^()]+)\): )?(?:\d+ x )?(?P<class_name>\w+)\((?P<arguments>.*)"
# torchvision's are Sequentials under another name.
_SEQUENTIAL_NAMES = ("Sequential", "Conv2dNormActivation", "Conv3dNormActivation", "ConvBNReLU", "ConvBNActivation")
_USE_SOURCE = "give the code instead, as in `cnncalc params model.py:{0}`, or with --torch model.py:{0}"


def is_printed_model(text: str) -> bool:
    return re.match(_START, text) is not None


def _parse_argument(node: ast.expr) -> Any:
    """Return a literal. Strings are printed with or without quotes."""
    if isinstance(node, ast.Name):
        return {"inf": 1e308}.get(node.id, node.id)
    if isinstance(node, ast.Tuple | ast.List):
        return tuple(map(_parse_argument, node.elts))
    return ast.literal_eval(node)


def _format_layer(class_name: str, arguments: str, span: Span) -> str:
    """Return the constructor call of a printed layer. Its arguments are literals, so the text cannot run code."""
    from cnncalc.readers.python.stubs.torch import MODULES

    if not isinstance(getattr(MODULES["torch.nn"], class_name, None), type):
        raise make_error(
            "unsupported", f"the text does not show what {class_name} computes", span, _USE_SOURCE.format("Net")
        )
    try:
        call = ast.parse(f"{class_name}({arguments}", mode="eval").body
        if not isinstance(call, ast.Call):
            raise SyntaxError
        args = list(map(_parse_argument, call.args))
        kwargs = {str(keyword.arg): _parse_argument(keyword.value) for keyword in call.keywords}
    except SyntaxError, ValueError, TypeError, RecursionError, MemoryError:
        raise make_error("syntax", "this is not a layer as PyTorch prints it", span, "paste the whole line") from None
    if class_name.startswith("Lazy"):
        # It prints 0 for the size that it does not know yet.
        args = args[1:]
        kwargs.pop("in_features", None)
    if args[-1:] == ["inplace"]:  # as printed before PyTorch 1.2
        args, kwargs = args[:-1], kwargs | {"inplace": True}
    return f"nn.{class_name}(*{args!r}, **{kwargs!r})"


def describe_hidden_settings(builder: Builder) -> tuple[str, ...]:
    """Return a remark if an average pool's `ceil_mode`, which the text omits, would change its output."""
    from cnncalc.ops.pool import AvgPool

    for node in builder.nodes:
        if isinstance(node.layer, AvgPool):
            with suppress(ShapeInferenceError):
                windows = node.layer.compute_windows(node.layer.get_input_shape(builder.tensors[node.inputs[0]]))
                if any(window.unread_count for window in windows):
                    return (f"The text does not show ceil_mode for {node.name}, where it matters. False is assumed.",)
    return ()


def _create_container_error(class_name: str, span: Span, is_root: bool) -> SpecError:
    message = f"the text lists the layers of {class_name}, but not how its `forward` connects them"
    return make_error("unsupported", message, span, _USE_SOURCE.format(class_name if is_root else "Net"))


def translate_printed_model(source: Source) -> list[str]:
    """Return a line of Python for each line of `source`. Together they assign the model to `model`."""
    open_spans: list[Span] = []
    code_lines: list[str] = []
    for number, line in enumerate(source.lines, 1):
        text = line.strip(" \t\u00a0\ufeff")
        span = Span(source, number, line.index(text) + 1, len(text))
        match = re.fullmatch(_LINE, text)
        if not text or text.startswith("```"):
            code_lines.append("")
        elif text == ")" and open_spans:
            open_spans.pop()
            code_lines.append("}))," if open_spans else "}))")
        elif not match or (any(code_lines) and not open_spans):
            raise make_error("syntax", "this is not a line of print(model)", span, "paste only the model's text")
        else:
            prefix = "model = "
            if open_spans:
                prefix = f"{match['name'] or str(number)!r}: "
            if match["arguments"]:
                code_lines.append(f"{prefix}{_format_layer(match['class_name'], match['arguments'], span)},")
                continue
            if match["class_name"] not in _SEQUENTIAL_NAMES:
                raise _create_container_error(match["class_name"], span, not open_spans)
            if len(open_spans) == limits.BLOCK_DEPTH:
                raise make_error("limit", f"Sequentials nest deeper than the limit of {limits.BLOCK_DEPTH}", span)
            open_spans.append(span)
            code_lines.append(f"{prefix}nn.Sequential(OrderedDict({{")
    if open_spans:
        raise make_error("syntax", "the text ends before this Sequential does", open_spans[-1], "paste all of it")
    return code_lines
