"""The results of the functions that the tracer keeps as opaque rows, or that take constants alone.

Each rule has its function's signature. Any other such function needs the installed PyTorch.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from cnncalc.ops.arithmetic import broadcast_shape
from cnncalc.readers.python.stubs.torch.metadata import DTYPES, DType
from cnncalc.readers.python.stubs.torch.tensors import Tensor, derive_tensor, read_values
from cnncalc.readers.python.stubs.torch.values import KNOWN, UNKNOWN, Array, read_array
from cnncalc.readers.torch.containers import flatten_sequences, map_leaves
from cnncalc.readers.torch.functions import parse_names
from cnncalc.readers.torch.handlers.types import ValuesAndIndices
from cnncalc.support.registry import Registry

RULES: Registry[Callable[..., Any]] = Registry()
LOSS_FUNCTIONS = parse_names("""
    cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy
    binary_cross_entropy_with_logits kl_div
""")
# These return floats, and have the same name and meaning in numpy.
_FLOAT_UFUNCS = parse_names("""
    acos acosh asin asinh atanh arccos arcsin atan2 arctan2 cosh sinh exp2 log2 log10 deg2rad rad2deg hypot sinc
""")
_TEST_UFUNCS = parse_names("isinf isfinite")
_UFUNC_NAMES = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "fmod": "fmod"}
# These keep their input's shape and dtype, and their values are not computed.
_SHAPE_PRESERVING = parse_names("""
    celu rrelu threshold hardshrink softshrink tanhshrink softmin gumbel_softmax feature_alpha_dropout nan_to_num erfinv
    erfc logit round addcdiv bernoulli exponential random scatter scatter_add index_add index_fill
    index_copy masked_scatter fft_fftshift fft_ifftshift conj
""")


def _create_unknown(source: Tensor, shape: Any = None, dtype: DType | None = None) -> Tensor:
    if shape is None:
        shape = source._shape
    return derive_tensor(shape, dtype or source.dtype, [source], None)


def _run_numpy(compute: Callable[..., Array], *arguments: Any, dtype: DType | None = None) -> Tensor:
    """Return `compute(numpy, *arrays)`. An operand with unknown values is passed as zeros, which gives the shape."""
    import numpy

    sources = [item for item in flatten_sequences(arguments) if isinstance(item, Tensor)]
    arrays = map_leaves(lambda tensor: read_array(tensor._values), Tensor, arguments)
    with numpy.errstate(all="ignore"):
        result = numpy.array(compute(numpy, *arrays))
    return derive_tensor(result.shape, dtype or sources[0].dtype, sources, lambda numpy: result)


def _promote_to_float(dtype: DType) -> DType:
    if dtype.is_floating_point:
        return dtype
    return DTYPES["float32"]


def _apply_ufunc(name: str, input: Tensor, *others: Tensor | float) -> Tensor:
    dtype = input.dtype
    if name in _FLOAT_UFUNCS:
        dtype = _promote_to_float(dtype)
    elif name in _TEST_UFUNCS:
        dtype = DTYPES["bool"]
    sources = [operand for operand in (input, *others) if isinstance(operand, Tensor)]
    if any(source._storage.state == UNKNOWN for source in sources):
        return derive_tensor(_broadcast_shapes(sources), dtype, sources, None)
    return _run_numpy(lambda numpy, *arrays: getattr(numpy, name)(*arrays), input, *others, dtype=dtype)


def _broadcast_shapes(tensors: list[Tensor]) -> tuple[int, ...]:
    shapes = [tuple(tensor._shape) for tensor in tensors]
    shape = broadcast_shape(shapes)
    if shape is None:
        raise RuntimeError(f"the shapes {shapes} cannot be broadcast")
    return shape


for _name in (*_FLOAT_UFUNCS, *_TEST_UFUNCS, *_UFUNC_NAMES):
    RULES[_name] = partial(_apply_ufunc, _UFUNC_NAMES.get(_name, _name))
for _name in _SHAPE_PRESERVING:
    RULES[_name] = lambda input, *args, **kwargs: _create_unknown(input)


def _has_mask(index: object) -> bool:
    return any(isinstance(item, Tensor) and item.dtype.name in ("bool", "uint8") for item in flatten_sequences(index))


def _convert_index(index: Any) -> Any:
    """Return `index` with booleans for a uint8 mask, which numpy would read as positions."""
    return map_leaves(lambda tensor: tensor.bool() if tensor.dtype.name == "uint8" else tensor, Tensor, index)


@RULES.register("getitem")
def select_elements(input: Tensor, index: Any) -> Tensor:
    if _has_mask(index):
        map_leaves(read_values, Tensor, index)  # the result's shape depends on these values
    return _run_numpy(lambda numpy, array, index: array[index], input, _convert_index(index))


@RULES.register("setitem")
def assign_elements(input: Tensor, index: Any, value: Tensor | float) -> Tensor:
    def assign(numpy: Any, array: Array, index: Any, value: Array) -> Array:
        result = array.copy()
        result[index] = value
        return result

    sources = [item for item in flatten_sequences((input, index, value)) if isinstance(item, Tensor)]
    if any(source._storage.state != KNOWN for source in sources):
        return _create_unknown(input)
    return _run_numpy(assign, input, _convert_index(index), value)


@RULES.register("nonzero")
def find_nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    read_values(input)
    indices = _run_numpy(lambda numpy, array: numpy.argwhere(array), input, dtype=DTYPES["int64"])
    if as_tuple:
        return indices.unbind(1)
    return indices


def _accumulate(name: str, input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    if dtype is None and not input.dtype.is_floating_point:
        dtype = DTYPES["int64"]
    return _run_numpy(lambda numpy, array: getattr(numpy, name)(array, dim), input, dtype=dtype)


def _select_diagonals(name: str, input: Tensor, diagonal: int = 0) -> Tensor:
    return _run_numpy(lambda numpy, array: getattr(numpy, name)(array, diagonal), input)


RULES |= {name: partial(_accumulate, name) for name in ("cumsum", "cumprod")}
RULES |= {name: partial(_select_diagonals, name) for name in ("tril", "triu", "diag")}


@RULES.register("outer")
def multiply_outer(input: Tensor, vec2: Tensor) -> Any:
    return input.unsqueeze(1).mul(vec2)


@RULES.register("vstack")
def stack_rows(tensors: list[Tensor]) -> Tensor:
    return _run_numpy(lambda numpy, arrays: numpy.vstack(arrays), list(tensors))


@RULES.register("rot90")
def rotate(input: Tensor, k: int = 1, dims: tuple[int, int] = (0, 1)) -> Tensor:
    return _run_numpy(lambda numpy, array: numpy.rot90(array, k, dims), input)


@RULES.register("argsort")
def sort_indices(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    def compute(numpy: Any, array: Array) -> Array:
        if descending:
            array = -array.astype(float)
        return numpy.argsort(array, dim, stable=True)

    return _run_numpy(compute, input, dtype=DTYPES["int64"])


@RULES.register("sort")
def sort_values(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> ValuesAndIndices:
    indices = sort_indices(input, dim, descending)
    return ValuesAndIndices(input.gather(dim, indices), indices)


@RULES.register("topk")
def select_top(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    return ValuesAndIndices(*[result.narrow(dim, 0, k) for result in sort_values(input, dim, largest)])


@RULES.register("one_hot")
def encode_one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes == -1:
        num_classes = int(read_values(input).max()) + 1
    return _run_numpy(lambda numpy, array: array[..., None] == numpy.arange(num_classes), input)


@RULES.register("affine_grid")
def create_affine_grid(theta: Tensor, size: tuple[int, ...], align_corners: bool | None = None) -> Tensor:
    return _create_unknown(theta, (size[0], *size[2:], len(size) - 2))


@RULES.register("grid_sample")
def sample_grid(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    if grid.ndim != input.ndim or (grid._shape[0], grid._shape[-1]) != (input._shape[0], input.ndim - 2):
        raise RuntimeError(f"grid has the shape {tuple(grid._shape)}, which does not fit input {tuple(input._shape)}")
    return _create_unknown(input, (*input._shape[:2], *grid._shape[1:-1]))


@RULES.register("cosine_similarity")
def compute_cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    shape = list(_broadcast_shapes([x1, x2]))
    del shape[dim]
    return _create_unknown(x1, shape)


@RULES.register("pairwise_distance")
def compute_pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    return _create_unknown(x1, (*_broadcast_shapes([x1, x2])[:-1], *[1] * keepdim))


def expand_per_axis(value: Any, rank: int) -> tuple[Any, ...]:
    """Return `value` as a tuple, and a single number once for each of `rank` axes."""
    if hasattr(type(value), "__iter__"):
        return tuple(value)
    return (value,) * rank


def _unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> Tensor:
    if input._shape != indices._shape:
        raise RuntimeError(f"indices has the shape {tuple(indices._shape)}, but input has {tuple(input._shape)}")
    windows = zip(*(expand_per_axis(value, rank) for value in (kernel_size, stride or kernel_size, padding)))
    sizes = [(size - 1) * step + kernel - 2 * pad for size, (kernel, step, pad) in zip(input._shape[-rank:], windows)]
    if output_size is not None:
        requested = list(output_size[-rank:])
        steps = expand_per_axis(stride or kernel_size, rank)
        if any(abs(size - default) >= step for size, default, step in zip(requested, sizes, steps)):
            raise ValueError(f"output_size={requested} must be within one stride of {sizes}")
        sizes = requested
    return _create_unknown(input, (*input._shape[:-rank], *sizes))


RULES |= {f"max_unpool{rank}d": partial(_unpool, rank) for rank in (1, 2, 3)}


@RULES.register("fold")
def fold_blocks(
    input: Tensor, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    settings = [expand_per_axis(value, 2) for value in (output_size, kernel_size, dilation, padding, stride)]
    block_count = prod(
        (size + 2 * pad - gap * (kernel - 1) - 1) // step + 1 for size, kernel, gap, pad, step in zip(*settings)
    )
    channels, remainder = divmod(input._shape[-2], prod(settings[1]))
    if remainder or input._shape[-1] != block_count:
        raise RuntimeError(f"input {tuple(input._shape)} is not {block_count} blocks of kernel_size={kernel_size}")
    return _create_unknown(input, (*input._shape[:-2], channels, *settings[0]))


def _compute_loss(
    name: str, input: Tensor, target: Tensor, *args: Any, reduction: str = "mean", **kwargs: Any
) -> Tensor:
    if reduction != "none":
        return _create_unknown(input, ())
    if name in ("cross_entropy", "nll_loss"):
        return _create_unknown(input, (input._shape[0], *input._shape[2:]))
    return _create_unknown(input, _broadcast_shapes([input, target]))


RULES |= {name: partial(_compute_loss, name) for name in LOSS_FUNCTIONS}
