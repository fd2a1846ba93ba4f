"""The output size of a window along one axis. No other module has these formulas."""

from typing import NamedTuple

from cnncalc.ir.integers import ceil_div, maximum, minimum, name_result

type AxisPadding = str | tuple[int, int]


class Window(NamedTuple):
    """A window on one axis of the input, with its padding resolved. `output` is below 1 where it does not fit.

    For a transposed convolution, `before` and `after` are cropped from the output, and a negative one extends it.
    """

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    output: int

    @property
    def effective_kernel_size(self) -> int:
        """The effective kernel size."""
        return compute_effective_kernel_size(self.kernel, self.dilation)

    @property
    def overhang(self) -> int:
        """The number of positions by which the last window passes the end of the input; negative if it ends before."""
        return (self.output - 1) * self.stride + self.effective_kernel_size - self.before - self.size

    @property
    def unread_count(self) -> int:
        """The number of input positions after the last window."""
        return minimum(maximum(-self.overhang, 0), self.size)


def compute_effective_kernel_size(kernel: int, dilation: int) -> int:
    """Return the effective size of a dilated kernel."""
    if dilation == 1:
        return kernel
    return dilation * (kernel - 1) + 1


def compute_same_padding(input_size: int, effective_kernel_size: int, stride: int) -> int:
    """Return the total padding that gives an output size of ceil(input_size / stride). The result may be negative."""
    return (ceil_div(input_size, stride) - 1) * stride + effective_kernel_size - input_size


def count_windows(
    input_size: int, effective_kernel_size: int, stride: int, before: int, after: int, ceil_mode: bool
) -> int:
    """Return the number of windows in an input with the padding `before` and `after` it."""
    last_start = input_size + _add_sides(before, after) - effective_kernel_size
    if not ceil_mode:
        return last_start // stride + 1
    # A last window that would start in the padding after the input is dropped.
    return minimum(ceil_div(last_start, stride) + 1, ceil_div(input_size + before, stride))


def _add_sides(before: int, after: int) -> int:
    if before == after:
        return 2 * before
    return before + after


def compute_window(
    size: int, kernel: int, stride: int, dilation: int, padding: AxisPadding, ceil_mode: bool = False
) -> Window:
    """Return the window of a convolution or a pool over `size` input positions."""
    effective_size = compute_effective_kernel_size(kernel, dilation)
    if not isinstance(padding, str):
        before, after = padding
    elif padding == "valid":
        before = after = 0
    elif padding == "causal":
        before, after = name_result(effective_size - 1, "p"), 0
    elif padding == "full":
        before = after = name_result(effective_size - 1, "p")
    else:
        total = maximum(compute_same_padding(size, effective_size, stride), 0)
        before = (total + (padding == "same_lower")) // 2
        return Window(size, kernel, stride, dilation, before, total - before, ceil_div(size, stride))
    output = count_windows(size, effective_size, stride, before, after, ceil_mode)
    return Window(size, kernel, stride, dilation, before, after, output)


def compute_transposed_window(
    size: int, kernel: int, stride: int, dilation: int, padding: AxisPadding, output_padding: int | None
) -> Window:
    """Return the window of a transposed convolution.

    `same` and `valid` follow Keras, where an `output_padding` of None differs from 0.
    """
    effective_size = compute_effective_kernel_size(kernel, dilation)
    full_size = (size - 1) * stride + effective_size
    if not isinstance(padding, str):
        before, after = padding
        output = full_size - _add_sides(before, after)
        if output_padding:
            output += output_padding
    elif padding == "same":
        output = size * stride
        if output_padding is not None:
            output = full_size - 2 * (effective_size // 2) + output_padding
        before = maximum(full_size - output, 0) // 2
    else:
        if output_padding is None:
            output_padding = maximum(stride - effective_size, 0)
        output, before = full_size + output_padding, 0
    return Window(size, kernel, stride, dilation, before, full_size - before - output, output)
