"""Parses a layer that is written on one line: `conv 10 5x5 s=1`, or a call such as `nn.Conv2d(1, 32, 3)`."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping

from cnncalc.ir.network import KERAS, PYTORCH
from cnncalc.readers.signatures.lookup import find_class_signature, find_frameworks, find_signature, normalize_type_name
from cnncalc.readers.signatures.signature import Signature
from cnncalc.readers.spec.entries import Block, EntryForm, create_unknown_type_error, load_bundled_blocks
from cnncalc.readers.spec.expressions import SYMBOL_PATTERN
from cnncalc.readers.spec.tree import (
    CallMap,
    Item,
    Map,
    Scalar,
    Seq,
    create_collection,
    create_scalar,
    parse_inline_value,
)
from cnncalc.support import limits
from cnncalc.support.diagnostics import Span, make_error
from cnncalc.support.formatting import format_count, format_list
from cnncalc.support.literals import normalize_name, normalize_width

_CALL_START = re.compile(r"(?:(?:self\.)?\w+ *= *(?=\w+\.|[A-Z])|self\.\w+ *= *|model\.add\()?([^\W\d][\w.]*) ?\(")
_KEY = re.compile(r"[ ,]+([^\W\d][\w-]*) ?=(?!=) ?")
# The space before the first value without a name.
_FIRST_VALUE = re.compile(rf" (?=[\d\[($?]|{SYMBOL_PATTERN}(?:$|[ ,x×*/+]))")
_VALUE = re.compile(r"\[.*?\]+|\(.*?\)+(?![*/+-])|[^\s,]+(?: ?[x×] ?\d+|,\d{3}\b)*")
_EXAMPLES = 'write "conv filters=6 kernel=5", "conv 6 5x5" or "Conv2D(6, 5)"'
_INPUT_TYPES = ("input", "inputlayer")
# The PyTorch functions that equal a module: its class, and the function's parameters after the tensor.
_TORCH_FUNCTIONS = {
    "adaptive_avg_pool{}d": "AdaptiveAvgPool{}d output_size",
    "adaptive_max_pool{}d": "AdaptiveMaxPool{}d output_size",
    "avg_pool{}d": "AvgPool{}d kernel_size stride padding ceil_mode count_include_pad divisor_override",
    "dropout": "Dropout p",
    "elu": "ELU alpha inplace",
    "flatten": "Flatten start_dim end_dim",
    "gelu": "GELU",
    "interpolate": "Upsample size scale_factor mode align_corners",
    "leaky_relu": "LeakyReLU negative_slope inplace",
    "log_softmax": "LogSoftmax dim",
    "max_pool{}d": "MaxPool{}d kernel_size stride padding dilation ceil_mode",
    "pixel_shuffle": "PixelShuffle upscale_factor",
    "relu": "ReLU inplace",
    "relu6": "ReLU6 inplace",
    "sigmoid": "Sigmoid",
    "silu": "SiLU inplace",
    "softmax": "Softmax dim",
    "tanh": "Tanh",
}


def _is_one_liner(text: str) -> bool:
    if _CALL_START.match(normalize_width(text)):
        return True
    type_name = re.match(r"[^\W\d][\w. -]*", text)
    if not type_name:
        return False
    first_value = _FIRST_VALUE.search(text)
    return text.startswith("=", type_name.end()) or bool(first_value and first_value.start() < type_name.end())


def parse_type_name(text: str) -> str:
    """Return the layer type or class name with which a one-liner starts."""
    if call := _CALL_START.match(normalize_width(text)):
        return call[1]
    return re.split(rf"{_FIRST_VALUE.pattern}| \w+ ?=", text)[0]


def parse_one_liner(
    line: Scalar, blocks: Mapping[str, Block], get_dialect: Callable[[], str | None] = lambda: None
) -> Item:
    """Return `line` as a mapping with the key `type`, or unchanged if it is only a name."""
    if normalize_name(line.text) in blocks or not _is_one_liner(line.text):
        return line
    parser, text = _OneLinerParser(line, get_dialect), normalize_width(line.text)
    call = _CALL_START.match(text)
    # `conv (3, 3)` is not a call: a call has no space before its parenthesis, or else has a capitalized name.
    if call and not (text.startswith(" ", call.end(1)) and call[1].islower()):
        return parser.parse_call(text, call)
    return parser.parse_words(blocks)


def _list_positional_fields(signature: Signature) -> list[str]:
    """Return the fields that values without a name fill: the required ones, then those of a window."""
    fields = signature.layer_class.fields
    names = [name for name in fields if name in signature.layer_class.required and name not in signature.defaults]
    names += [name for name in ("kernel", "stride", "padding") if name in fields and name not in names]
    return names or [name for name, field in fields.items() if field.is_listed and name != "like"][:1]


def _name_values(type_item: Scalar, names: list[str], values: list[Item]) -> Iterator[Item]:
    """Yield the keys and values for positional `values`."""
    if len(values) > len(names):
        message = f"{type_item.text} takes {format_count(len(names), 'value')} without a name, but has {len(values)}"
        help = f"they are {format_list(names)}; name the others" if names else "name each: name=value"
        raise make_error("syntax", message, values[len(names)], help)
    for name, value in zip(names, values):
        yield from (create_scalar(name, value), value)


def _infer_framework(class_name: str, call: ast.Call) -> str | None:
    """Return the framework whose class `class_name`, such as `LSTM` or `ReLU`, accepts the arguments of `call`."""
    if class_name in ("LSTM", "GRU") and call.args:
        if len(call.args) == 1:
            return KERAS
        return PYTORCH
    keywords = {keyword.arg for keyword in call.keywords}
    for framework in (PYTORCH, KERAS):
        signature = find_class_signature(framework, class_name)
        assert signature is not None
        if len(call.args) <= len(signature.positional_names) and keywords <= set(signature.schema.parameters.split()):
            return framework
    return None


def _find_torch_function(name: str, call: ast.Call) -> tuple[str, list[str]] | None:
    """Return the class and the parameters for a call such as `F.max_pool2d(x, 2)` or `x.flatten(1)`."""
    receiver, _, function_name = name.rpartition(".")
    rank = "".join(re.findall(r"[123](?=d$)", function_name))
    description = _TORCH_FUNCTIONS.get(re.sub(r"[123]d$", "{}d", function_name))
    if description is None:
        return None
    class_name, *parameters = description.format(rank).split()
    if receiver in ("x", "out"):
        return f"nn.{class_name}", parameters
    first_argument = call.args[0] if call.args else None
    if isinstance(first_argument, ast.Name) and (receiver or first_argument.id == "x"):
        return f"nn.{class_name}", ["", *parameters]
    return None


class _OneLinerParser:
    def __init__(self, line: Scalar, get_dialect: Callable[[], str | None]) -> None:
        self.line = line
        self.get_dialect = get_dialect

    def _create_span(self, start: int, stop: int) -> Span:
        """Return the span of a slice of the line's text, or of the whole line if it is wrapped in the file."""
        line = self.line
        if not line.width:
            return line
        quote_width = int(line.width == len(line.text) + 2)
        return Span(line.source, line.line, line.column + quote_width + start, stop - start)

    def _parse_value(self, start: int, stop: int) -> Item:
        return parse_inline_value(self.line.text[start:stop], self._create_span(start, stop))

    def parse_words(self, blocks: Mapping[str, Block]) -> Map:
        """Parse a layer type, then values without a name, then `name=value` pairs."""
        text = self.line.text
        keys = list(_KEY.finditer(text))
        key_starts = [*(key.start() for key in keys), len(text)]
        name = _FIRST_VALUE.split(text[: key_starts[0]])[0]
        if not re.fullmatch(r"[^\d\s][^=:,]*", name):
            raise make_error("syntax", "a layer is written as its type, then its values", self.line, _EXAMPLES)
        type_item = create_scalar(name, self._create_span(0, len(name)))
        words = list(_VALUE.finditer(text, len(name), key_starts[0]))
        items: list[Item] = [create_scalar("type", self.line), type_item]
        if words:
            values = [self._parse_value(*word.span()) for word in words]
            names = self._list_value_names(type_item, values[0], blocks)
            is_kernel_first = re.search("[x×,]", text[words[0].start() :].split()[0].rstrip(","))
            if names[:2] == ["filters", "kernel"] and is_kernel_first:
                names[:2] = ["kernel", "filters"]
            items += _name_values(type_item, names, values)
        for key, stop in zip(keys, key_starts[1:]):
            items += [create_scalar(key[1], self._create_span(*key.span(1))), self._parse_value(key.end(), stop)]
        return create_collection(Map, items, self.line)

    def _list_value_names(self, type_item: Scalar, first_value: Item, blocks: Mapping[str, Block]) -> list[str]:
        name = type_item.text
        if normalize_type_name(name) == "input":
            return ["shape"]
        if signature := find_signature(name, self.get_dialect):
            return _list_positional_fields(signature)
        if normalize_name(name) in blocks or normalize_name(name) in load_bundled_blocks():
            raise make_error(
                "syntax", f"`{name}` is a block, so its values need names", first_value, "write name=value"
            )
        raise create_unknown_type_error(EntryForm(type_item, []), name, blocks)

    def _parse_python_call(self, code: str) -> ast.Call:
        node = None
        # Each replacement has the same length, so that positions hold.
        ascii_code = re.sub(r"[$?]", "_", code.encode("ascii", "replace").decode())
        try:
            if len(code) <= limits.EXPRESSION_CHARACTERS:
                node = ast.parse(ascii_code, mode="eval").body
        except SyntaxError, ValueError, RecursionError, MemoryError:
            pass
        if isinstance(node, ast.Call) and not isinstance(node.func, ast.Call) and all(key.arg for key in node.keywords):
            return node
        raise make_error(
            "syntax", "this is not one plain call of a layer", self.line, "close each bracket: Conv2D(32, (3, 3))"
        )

    def _convert_argument(self, node: ast.expr, code: str, offset: int) -> Item:
        start, stop = node.col_offset, node.end_col_offset or 0
        span = self._create_span(offset + start, offset + stop)
        match node:
            case ast.Tuple(elts=elements) | ast.List(elts=elements):
                return create_collection(Seq, [self._convert_argument(item, code, offset) for item in elements], span)
            case ast.Constant(value=str()):
                return create_scalar(code[start + 1 : stop - 1], span)
            case ast.Attribute(attr=name):  # as in `activation=tf.nn.relu`
                return create_scalar(name, span)
        return create_scalar(code[start:stop], span)

    def _resolve_callee(self, name: str, call: ast.Call) -> tuple[str, list[str] | None]:
        """Return the type name for the callee `name`, and its positional parameters if it is known."""
        if torch_function := _find_torch_function(name, call):
            return torch_function
        if len(find_frameworks(name)) > 1 and (framework := self.get_dialect() or _infer_framework(name, call)):
            name = f"nn.{name}" if framework == PYTORCH else f"keras.{name}"
        if normalize_type_name(name) in _INPUT_TYPES:
            return name, ["shape"]
        signature = find_signature(name)
        if signature is None:
            return name, None
        return name, signature.positional_names if signature.framework else _list_positional_fields(signature)

    def parse_call(self, text: str, start: re.Match[str]) -> Map:
        """Parse a call with Python's parser. `start` is the match of its callee in `text`."""
        offset = start.start(1)
        code = text[offset:].rstrip(", ")
        if text.startswith("model.add("):
            code = code.removesuffix(")")
        call = self._parse_python_call(code)
        type_name, names = self._resolve_callee(start[1], call)
        type_item = create_scalar(type_name, self._create_span(*start.span(1)))
        values = [self._convert_argument(argument, code, offset) for argument in call.args]
        if names and not names[0]:
            names, values = names[1:], values[1:]  # a function's tensor
        has_start_dim = values or any(keyword.arg == "start_dim" for keyword in call.keywords)
        if start[1].endswith(".flatten") and type_name == "nn.Flatten" and not has_start_dim:
            message = "without start_dim, this also flattens the batch axis"
            raise make_error("bad-value", message, type_item, "write torch.flatten(x, 1)")
        items: list[Item] = [create_scalar("type", self.line), type_item]
        if names is not None:
            items += _name_values(type_item, names, values)
        for keyword in call.keywords:
            key, key_start = str(keyword.arg), offset + keyword.col_offset
            items.append(create_scalar(key, self._create_span(key_start, key_start + len(key))))
            items.append(self._convert_argument(keyword.value, code, offset))
        return create_collection(CallMap, items, self.line)
