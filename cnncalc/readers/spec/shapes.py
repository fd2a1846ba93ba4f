"""Parses a shape, and infers the layout that it implies."""

from cnncalc.ir.fields import DTYPE, parse_size
from cnncalc.ir.shape import (
    AXIS_NAMES,
    CHANNELS_FIRST,
    CHANNELS_LAST,
    LAYOUTS,
    Shape,
    describe_shape,
    format_shape,
    from_layout,
    to_layout,
)
from cnncalc.ir.tensor import Tensor
from cnncalc.readers.spec.tree import Scalar, Seq
from cnncalc.support import limits, literals
from cnncalc.support.diagnostics import Diagnostic, Span, SpecError, make_error
from cnncalc.support.literals import InvalidValueError, Value

_AXIS_ALIASES = {"c": "channels", "channel": "channels", "features": "channels"}
_AXIS_ALIASES |= {"h": "height", "w": "width", "d": "depth", "l": "length"}
_SHAPE_EXAMPLES = "write 3x32x32, [3, 32, 32], 784 or {channels: 3, height: 32, width: 32}"
_MAX_IMAGE_CHANNELS = 4
_MAX_FEATURE_MAP_AXES = 4


def read_shape(value: Value, span: Span, layout: str | None) -> tuple[Shape, str | None]:
    """Return a feature map's shape, channels first, and `layout` or else the layout that the shape implies."""
    if isinstance(value, dict):
        return parse_named_axes(value, span), layout
    sizes = _parse_sizes(value, span)
    layout = layout or infer_layout(sizes)
    if layout is None and len(sizes) > 1:
        raise _create_ambiguity_error(sizes, span)
    return from_layout(sizes, layout or CHANNELS_FIRST), layout


def parse_display_shape(value: Value, span: Span, layout: str) -> Shape:
    """Return the shape of any tensor, in the order in which tables print it."""
    if isinstance(value, dict):
        return to_layout(parse_named_axes(value, span), layout)
    return _parse_sizes(value, span, limits.AXES)


def split_dtype(value: Value, span: Span) -> tuple[Value, str | None]:
    """Return a shape without its key `dtype`, and that key's value."""
    if not isinstance(value, dict):
        return value, None
    axes = {key: size for key, size in value.items() if literals.normalize_name(key) != "dtype"}
    try:
        return axes, next((DTYPE.parse(value[key]) for key in value.keys() - axes.keys()), None)
    except InvalidValueError:
        raise make_error("bad-value", f"dtype must be {DTYPE.description}", span, "write `dtype: int64`") from None


def parse_non_spatial_input(value: Value, span: Span) -> Tensor | None:
    """Return the input `{tokens: 50, features: 8}` or `{tensor: 5x3x8x8}`, or None for a feature map's shape."""
    if not isinstance(value, dict):
        return None
    value, dtype = split_dtype(value, span)
    axes = {literals.normalize_name(key): size for key, size in value.items()}
    if axes.keys().isdisjoint(("tokens", "tensor")):
        return None
    if axes.keys() not in ({"tensor"}, {"tokens"}, {"tokens", "features"}):
        help = "write {tokens: 50, features: 8}, or {tensor: 5x3x8x8}"
        raise make_error("bad-value", f"a shape cannot have the keys {', '.join(axes)}", span, help)
    sizes = axes.get("tensor", tuple(axes[key] for key in ("tokens", "features") if key in axes))
    if sizes != ():
        sizes = _parse_sizes(sizes, span, limits.AXES - 1)
    return Tensor((1, *sizes), dtype=dtype or "float32")


def _parse_sizes(value: Value, span: Span, max_rank: int = _MAX_FEATURE_MAP_AXES) -> Shape:
    """Parse unnamed sizes. A leading null, -1 or ? is the batch axis, and is dropped."""
    check_thousands_separator(span)
    try:
        items = literals.split_sizes(value)
        if not isinstance(items, tuple):
            items = (items,)
        if len(items) > 1 and items[0] in (None, "-1", "?"):
            items = items[1:]
        sizes = tuple(map(parse_size, items))
    except InvalidValueError as invalid:
        reason = str(invalid) or "each size must be an integer, 1 or more, or a symbol such as H"
        message = f"`{literals.format_literal(value)[:80]}` is not a shape: {reason}"
        raise make_error(invalid.code, message, span, _SHAPE_EXAMPLES) from None
    if not 1 <= len(sizes) <= max_rank:
        message = f"a shape has channels and up to three spatial axes, but this has {len(sizes)} sizes"
        raise make_error("bad-value", message, span, "leave out the batch axis, or write it as null")
    return sizes


def check_thousands_separator(item: Span) -> None:
    """Reject a list such as `[1,024]`, whose comma more likely marks thousands than separates 1 from 24."""
    if not isinstance(item, Seq):
        return
    for child in item.items[1:]:
        if isinstance(child, Scalar) and len(child.text) == 3 and child.text[0] == "0" and child.text.isdecimal():
            message = f"the comma before {child.text} could separate two numbers or mark thousands"
            raise make_error("bad-value", message, item, "write numbers without commas or leading zeros: 1024 or 1_024")


def parse_named_axes(value: dict[str, Value], span: Span, minimum: int = 1) -> Shape:
    """Return the shape, channels first, of `{channels: 3, height: 32, width: 32}`."""
    axes = {
        _AXIS_ALIASES.get(literals.normalize_name(key), literals.normalize_name(key)): size
        for key, size in value.items()
    }
    spatial_names = next((names for names in AXIS_NAMES if axes.keys() == {"channels", *names}), None)
    if spatial_names is None or len(axes) != len(value):
        help = "give channels, and with it length, or height and width, or depth, height and width"
        raise make_error("bad-value", f"a shape cannot have the axes {{{', '.join(value)}}}", span, help)
    sizes = []
    for name in ("channels", *spatial_names):
        try:
            sizes.append(parse_size(axes[name], minimum))
        except InvalidValueError as invalid:
            message = f"{name} must be an integer, 1 or more, not `{literals.format_literal(axes[name])[:80]}`"
            raise make_error(invalid.code, message, span, str(invalid) or _SHAPE_EXAMPLES) from None
    return tuple(sizes)


def _is_channel_count(size: int, other_sizes: Shape) -> bool:
    """Return whether `size` is small, or is a symbol such as C, or is the only number among spatial symbols."""
    if not isinstance(size, int):
        return str(size).startswith(("C", "c"))
    has_symbolic_sizes = not any(isinstance(other, int) or str(other)[0] in "Cc" for other in other_sizes)
    return size <= _MAX_IMAGE_CHANNELS or has_symbolic_sizes


def infer_layout(sizes: Shape) -> str | None:
    """Return the layout that `sizes` imply, or None if they are ambiguous."""
    if len(sizes) == 3 and sizes[1] == sizes[2]:
        return CHANNELS_FIRST
    if len(sizes) == 3 and sizes[0] == sizes[1]:
        return CHANNELS_LAST
    is_concrete = all(isinstance(size, int) for size in sizes)
    if len(sizes) == 1 or (len(sizes) > 3 and is_concrete):
        return None
    candidates = _is_channel_count(sizes[0], sizes[1:]), _is_channel_count(sizes[-1], sizes[:-1])
    return {(True, False): CHANNELS_FIRST, (False, True): CHANNELS_LAST}.get(candidates)


def _create_ambiguity_error(sizes: Shape, span: Span) -> SpecError:
    """Return an error whose help has a way to write each interpretation of `sizes`."""
    shapes = {layout: from_layout(sizes, layout) for layout in LAYOUTS}
    options = [f"for {describe_shape(shape)}, set layout: {layout}" for layout, shape in shapes.items()]
    if span.source.name.startswith("--"):
        names = ("channels", *AXIS_NAMES[len(sizes) - 1])
        options = [
            f"for {describe_shape(shape)}, write '{literals.format_literal(dict(zip(names, shape)))}'"
            for shape in dict.fromkeys(shapes.values())
        ]
    if len(sizes) == 2:
        text = f"1x{sizes[0]}x{sizes[1]}"
        if infer_layout((1, *sizes)) != CHANNELS_FIRST:
            text = literals.format_literal({"channels": 1, "height": sizes[0], "width": sizes[1]})
        options.insert(0, f"for one channel of {format_shape(sizes)}, write {text}")
    if len(sizes) == 4:
        options.insert(0, f"if {sizes[0]} is the batch size, write {'x'.join(map(str, sizes[1:]))}")
    return SpecError(
        Diagnostic("ambiguous-shape", f"the layout of {format_shape(sizes)} is ambiguous", span, help=tuple(options))
    )


def read_override(
    value: Value, span: Span, spec_shape: Shape | None, layout: str | None, is_layout_explicit: bool
) -> tuple[Shape, str | None]:
    """Return the --input shape that replaces `spec_shape`, and the layout. docs/spec.md lists the rules."""
    if spec_shape is None or isinstance(value, dict) or (layout is None and len(spec_shape) == 1):
        return read_shape(value, span, layout)
    layout = layout or CHANNELS_FIRST
    other_layout = CHANNELS_LAST if layout == CHANNELS_FIRST else CHANNELS_FIRST
    sizes = _parse_sizes(value, span)
    shape, swapped_shape = from_layout(sizes, layout), from_layout(sizes, other_layout)
    if len(sizes) == len(spec_shape):
        for candidate in (shape, swapped_shape):
            if candidate[0] == spec_shape[0]:
                return candidate, layout
        if isinstance(shape[0], int) and isinstance(swapped_shape[0], int) and shape[0] <= swapped_shape[0]:
            return shape, layout
    implied_layout = infer_layout(sizes)
    if implied_layout == layout or len(sizes) == 1:
        return shape, layout
    if implied_layout == other_layout and not is_layout_explicit:
        return swapped_shape, layout
    raise _create_ambiguity_error(sizes, span)
