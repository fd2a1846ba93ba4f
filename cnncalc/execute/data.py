"""Reads the values of --data: inline matrices, .npy files and images."""

from collections.abc import Sequence
from tokenize import TokenError

import numpy as np

from cnncalc.analysis.report import Report
from cnncalc.execute.images import is_image, make_data_error, normalize_pixels, read_image, read_image_shape
from cnncalc.execute.store import Array
from cnncalc.ir.network import TFLITE, Network
from cnncalc.ir.shape import format_shape
from cnncalc.ir.tensor import Tensor, is_float
from cnncalc.ops.norm import Rescale
from cnncalc.support.diagnostics import Diagnostic, SpecError, UsageError
from cnncalc.support.literals import normalize_width

_NPY_ERRORS = (OSError, ValueError, EOFError, SyntaxError, TokenError, TypeError, OverflowError, RecursionError)


def _is_inline(argument: str) -> bool:
    return (
        normalize_width(argument).startswith("[") and not argument.lower().endswith(".npy") and not is_image(argument)
    )


def _parse_inline_matrix(text: str) -> Array:
    from ast import literal_eval

    try:
        array = np.array(literal_eval(normalize_width(text)), np.float64)
    except SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError:
        array = np.empty(0)
    if not array.size or np.isnan(array).any():
        message = f"--data {text[:60]} is not a list of numbers, or of rows of equal length"
        raise UsageError(Diagnostic("bad-value", message, help=('write it as --data "[[1, 2], [3, 4]]"',)))
    return array


def _read_array(argument: str) -> Array:
    if _is_inline(argument):
        return _parse_inline_matrix(argument)
    try:
        # The file is memory-mapped, so that its shape can be checked before its values are read.
        array = np.lib.format.open_memmap(argument, mode="r")
    except _NPY_ERRORS as error:
        reason = getattr(error, "strerror", None) or "it is not a .npy file of numbers"
        help = 'give an image, an array that numpy.save wrote, or a matrix such as "[[1, 2], [3, 4]]"'
        raise make_data_error(argument, reason, help) from None
    if array.dtype.kind not in "biuf":
        message = f"{argument} has the dtype {array.dtype}, which is not real"
        raise SpecError(Diagnostic("bad-value", message, help=("save an array of integers or floats",), file=argument))
    return array


def infer_input_shape(argument: str) -> str:
    """Return the value of --input for a network that takes the data of `argument` as it is."""
    if is_image(argument):
        shape = read_image_shape(argument)
    else:
        shape = _read_array(argument).shape
        if len(shape) == 2:
            shape = (1, *shape)
        elif len(shape) != 3 or not _is_inline(argument):
            return "x".join(map(str, shape or (1,)))
    return "{{channels: {}, height: {}, width: {}}}".format(*shape)


def _assign_to_inputs(arguments: Sequence[str], input_names: Sequence[str]) -> dict[str, str]:
    """Return the value of each VALUE or NAME=VALUE by its input's name. A bare value is for the first input."""
    values = {}
    for argument in arguments:
        name, separator, value = argument.partition("=")
        if separator and name in input_names:
            values[name] = value
        else:
            values[input_names[0]] = argument
    return values


def _check_sample_shape(network: Network, name: str, array: Array, origin: str) -> None:
    tensor = network.input_tensors[name]
    if array.shape == tensor.shape or tensor.accepts_sample(array.shape) or array.size == tensor.size == 1:
        return
    expected = format_shape(tensor.shape[1:])
    message = f"{origin} has the shape {format_shape(array.shape) or '()'}, but the input is {expected}"
    if tensor.is_feature_map:
        message += f" ({tensor.layout.replace('_', ' ')})"
    help = (f"give an array of {expected}, or change the input with --input",)
    raise SpecError(Diagnostic("values-shape", message, network.nodes[0].span, name, help, file=network.file))


def _choose_normalization(report: Report, tensor: Tensor) -> str:
    """Leave pixels unscaled for a network that takes integers, or whose first layer scales them down."""
    if not is_float(tensor.dtype) and report.network.origin != TFLITE:
        return "bytes" if tensor.dtype.endswith("int8") else "none"
    first_layer = next((row.layer for row in report.layers if not row.layer.is_data_movement), None)
    if isinstance(first_layer, Rescale) and isinstance(first_layer.scale, float) and 0 < first_layer.scale < 0.02:
        return "bytes" if first_layer.scale > 1e-3 else "none"
    return "unit"


def _normalize_array(array: Array, tensor: Tensor, normalization: str, origin: str) -> tuple[Array, str]:
    """Normalize as for an image. The range is 0..65,535 for uint16, 0..1 for floats within it, and else 0..255."""
    maximum = 255
    if array.dtype == np.uint16:
        maximum = 65_535
    elif array.dtype.kind in "bf" and array.max() <= 1:
        maximum = 1
    if array.min() < 0 or array.max() > maximum:
        reason = f"--normalize {normalization} needs pixel values, but it has {array.min():g} to {array.max():g}"
        raise make_data_error(origin, reason, "omit --normalize, or give values in 0..1 or 0..255")
    channel_axis = tensor.feature_axis
    pixels = np.moveaxis(array.reshape(tensor.shape), channel_axis, -1).astype(np.float32)
    values, description = normalize_pixels(pixels, maximum, normalization)
    return np.moveaxis(values, -1, channel_axis), f"{origin}: read as 0..{maximum}, {description}."


def _read_sample(report: Report, name: str, argument: str, normalization: str | None) -> tuple[Array, str]:
    """Return the sample for the input `name`, and a description of its preprocessing, if any."""
    tensor, origin = report.network.input_tensors[name], argument
    if normalization == "imagenet" and tensor.shape[tensor.feature_axis] != 3:
        reason = f"--normalize imagenet needs 3 channels, but the input is {format_shape(tensor.display_shape)}"
        raise make_data_error(argument, reason, "choose another --normalize, or change --input")
    if is_image(argument):
        shape = tensor.display_shape if tensor.is_feature_map else ()
        pixels, note = read_image(argument, shape, normalization or _choose_normalization(report, tensor))
        return np.moveaxis(pixels[None], -1, tensor.feature_axis), note
    array = _read_array(argument)
    if _is_inline(argument):
        origin = "--data"
        if tensor.is_feature_map and array.shape == tensor.display_shape:
            array = np.moveaxis(array[None], 1, tensor.feature_axis)  # a list of matrices is a list of channels
    _check_sample_shape(report.network, name, array, origin)
    if normalization in (None, "none"):
        return array, ""
    return _normalize_array(array, tensor, str(normalization), origin)


def read_samples(
    report: Report, arguments: Sequence[str], normalization: str | None
) -> tuple[dict[str, Array], list[str]]:
    """Return the sample of each input that `arguments` or the spec's `data` gives, and notes on the preprocessing."""
    network, samples, notes = report.network, {}, []
    for name, argument in _assign_to_inputs(arguments, list(network.input_tensors)).items():
        samples[name], note = _read_sample(report, name, argument, normalization)
        notes.append(note)
    for name in network.data.keys() - samples.keys():
        samples[name] = np.array(network.data[name], np.float64)
        _check_sample_shape(network, name, samples[name], "data")
    return samples, list(filter(None, notes))
