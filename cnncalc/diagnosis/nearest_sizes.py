"""Advice for an error that the input causes: the nearest valid sizes, or the same sizes in another order."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cnncalc.analysis.search.scan import WindowTest
from cnncalc.analysis.search.sizes import (
    ResizableInput,
    SizeSearch,
    ValidSizes,
    find_resizable_input,
    stride_divides_size,
)
from cnncalc.analysis.shape_inference import infer_network
from cnncalc.analysis.size_description import describe_sizes
from cnncalc.ir.loader import Loader, load_with_inputs
from cnncalc.ir.network import Network
from cnncalc.ir.shape import CHANNELS_FIRST, CHANNELS_LAST, Shape, format_shape, from_layout, to_layout
from cnncalc.ir.tensor import Tensor
from cnncalc.support.diagnostics import Fix, SpecError, has_errors
from cnncalc.support.formatting import format_list

# These bound sizes × distinct layers, and the traces of a model's code, so that advice is quick.
_MAX_INFERENCES = 1_000_000
_MAX_TRACES = 12
_MAX_SCANNED_SIZES = 16_384
# Feature maps of one or two pixels agree by broadcasting, so a network that is valid only below this is not.
_MIN_USEFUL_SIZE = 4
_MAX_PATTERN_LENGTH = 70


class InputAdvice(NamedTuple):
    text: str
    fixes: list[tuple[Fix, ...]]


def _is_valid(network: Network, loader: Loader | None, inputs: Mapping[str, Tensor]) -> bool:
    try:
        resized = load_with_inputs(network, loader, inputs)
    except SpecError:
        return False
    return not has_errors(resized.import_diagnostics) and not infer_network(resized)[1]


def _is_valid_size(resizable: ResizableInput, sizes: Shape) -> bool:
    return _is_valid(resizable.network, resizable.loader, resizable.resize_inputs(sizes))


def suggest_axis_order(network: Network, loader: Loader | None) -> InputAdvice | None:
    """A model's input sizes are never reordered silently. Suggest the other layout if it is valid."""
    if network.is_spec:
        return None
    inputs = network.input_tensors
    for name, x in inputs.items():
        sizes = x.shape[1:]
        if network.layout == CHANNELS_FIRST:
            reordered_sizes, channel_position = from_layout(sizes, CHANNELS_LAST), "first"
        else:
            reordered_sizes, channel_position = to_layout(sizes, CHANNELS_LAST), "last"
        reordered = x.with_shape((1, *reordered_sizes))
        if reordered_sizes == sizes or not _is_valid(network, loader, {name: reordered}):
            continue
        option = "x".join(map(str, reordered_sizes))
        if len(inputs) > 1:
            option = f"{name}={option}"
        order = f"takes its channels {channel_position}" if x.is_feature_map else "has its axes in another order"
        text = f"the model {order}: pass --input {option}, and reorder your data"
        return InputAdvice(text, [(Fix("input", name, reordered.display_shape),)])
    return None


def _scan_sizes(
    resizable: ResizableInput, sizes: Sequence[int], axis: int | None, window_test: WindowTest | None = None
) -> ValidSizes:
    try:
        return SizeSearch(resizable, axis, window_test=window_test, max_traces=_MAX_TRACES).find_valid_sizes(sizes)
    except SpecError:
        return ValidSizes([], ())


def _search_around(resizable: ResizableInput, sizes: Shape, axis: int | None) -> ValidSizes:
    """Scan a range around `sizes`, and then a wider one if that has no valid size."""
    nodes = resizable.network.nodes
    cost_per_size = max(len({id(node.layer) for node in nodes}), len(nodes) // 50)
    radius = min(max(_MAX_INFERENCES // cost_per_size, 32), _MAX_SCANNED_SIZES) // 2
    smallest, largest = min(sizes), max(sizes)
    for maximum in (max(2 * largest, 512), max(16 * largest, 4096)):
        size_range = range(max(smallest - radius, 1), min(maximum, smallest + radius) + 1)
        valid = _scan_sizes(resizable, size_range, axis)
        if len(valid.checked) < len(size_range):
            return _try_common_sizes(resizable, smallest, axis)
        if valid.sizes:
            break
    return valid


def _try_common_sizes(resizable: ResizableInput, size: int, axis: int | None) -> ValidSizes:
    """For a model whose code takes another path at each size, trace the nearest multiples of 32."""
    candidates = sorted(range(32, 2 * size + 513, 32), key=lambda candidate: abs(candidate - size))[:8]
    valid = [candidate for candidate in candidates if _is_valid_size(resizable, resizable.with_size(candidate, axis))]
    return ValidSizes(sorted(valid), ())


def _find_neighbors(sizes: list[int], size: int) -> list[int]:
    index = bisect_left(sizes, size)
    if sizes[index : index + 1] == [size]:
        return [size]
    return sizes[max(index - 1, 0) : index + 1]


def _prefer_divisible_sizes(resizable: ResizableInput, sizes: list[int], axis: int | None) -> list[int]:
    """Where every stride divides its input, nothing is rounded, so the output stays aligned with the input."""
    if len(sizes) < 2:
        return sizes
    return _scan_sizes(resizable, sizes, axis, stride_divides_size).sizes or sizes


def _create_input_fix(resizable: ResizableInput, sizes: Shape) -> tuple[Fix, ...]:
    inputs = resizable.resize_inputs(sizes)
    return tuple(Fix("input", name, x.display_shape) for name, x in inputs.items() if name in resizable.axes)


def _describe_pattern(valid: ValidSizes, suggested: Sequence[int]) -> str:
    """Describe all the valid sizes, unless they are just those `suggested` or the text is long."""
    if not valid.checked or set(valid.sizes) <= set(suggested):
        return ""
    first, last = valid.checked[0], valid.checked[-1]
    pattern = describe_sizes(valid.sizes, first, last)
    if len(pattern) > _MAX_PATTERN_LENGTH:
        return ""
    start = f" from {first:,}" if first > 1 else ""
    return f" ({pattern}; checked{start} to {last:,})"


def _describe_nearest(resizable: ResizableInput, noun: str, values: list[str], skips_nearer_sizes: bool) -> str:
    subject, verb = f"{noun} that does", "is"
    if len(values) > 1:
        subject, verb = f"{noun}s that do", "are"
    if skips_nearer_sizes:
        subject += ", with every stride dividing,"
    return f"input {format_shape(resizable.sizes)} does not work; the nearest {subject} {verb} {format_list(values)}"


def suggest_input_size(network: Network, loader: Loader | None, error_axis: int | None) -> InputAdvice | None:
    """Suggest the nearest valid input sizes. `error_axis` is the spatial axis of the error, if it has one."""
    resizable = find_resizable_input(network, loader)
    if resizable is None or any(node.layer is None for node in network.nodes):
        return None
    rank = len(resizable.sizes)
    axes: list[int | None] = list(range(rank))
    if error_axis in axes:
        axes = [error_axis]
    is_square = len(set(resizable.sizes)) == 1
    if is_square:
        axes = [None, *axes[: rank - 1]]
    for axis in axes:
        size = resizable.sizes[axis or 0]
        valid = _search_around(resizable, (size,), axis)
        if not valid.sizes or valid.sizes[-1] < min(size, _MIN_USEFUL_SIZE):
            continue
        nearest = _find_neighbors(_prefer_divisible_sizes(resizable, valid.sizes, axis), size)
        noun = "size" if axis is None else resizable.axis_names[axis]
        values = [f"{value:,}" for value in nearest]
        text = _describe_nearest(resizable, noun, values, nearest != _find_neighbors(valid.sizes, size))
        fixes = [_create_input_fix(resizable, resizable.with_size(value, axis)) for value in nearest]
        return InputAdvice(text + _describe_pattern(valid, nearest), fixes)
    if is_square:
        return None
    return _suggest_size_on_all_axes(resizable)


def _suggest_size_on_all_axes(resizable: ResizableInput) -> InputAdvice | None:
    """Round each axis to a size that is valid for a square input: all down, all up, and then to a square."""
    valid = _search_around(resizable, resizable.sizes, None)
    if not valid.sizes or valid.sizes[-1] < _MIN_USEFUL_SIZE:
        return None
    preferred = _prefer_divisible_sizes(resizable, valid.sizes, None)
    neighbors = [_find_neighbors(preferred, size) for size in resizable.sizes]
    candidates = [tuple(map(min, neighbors)), tuple(map(max, neighbors)), (neighbors[0][0],) * len(neighbors)]
    nearest = [sizes for sizes in dict.fromkeys(candidates) if _is_valid_size(resizable, sizes)][:2]
    if not nearest:
        return None
    text = _describe_nearest(resizable, "size", list(map(format_shape, nearest)), preferred != valid.sizes)
    fixes = [_create_input_fix(resizable, sizes) for sizes in nearest]
    return InputAdvice(text + _describe_pattern(valid, nearest[0]), fixes)
