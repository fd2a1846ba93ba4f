"""The strides of tensors, which decide whether PyTorch returns a view or a copy."""

from cnncalc.ir.shape import Shape


def compute_contiguous_strides(shape: Shape, like: Shape | None = None) -> Shape:
    """Return the strides of a tensor without gaps, in row-major order or in the axis order of the strides `like`."""
    innermost_first = list(reversed(range(len(shape))))
    if like:
        innermost_first.sort(key=like.__getitem__)
    strides, stride = [1] * len(shape), 1
    for axis in innermost_first:
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


def compute_view_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """Return the strides of a view with `new_shape` and the same order of elements, or None if there is none."""
    runs: list[tuple[int, int]] = []  # the length and the stride of each run of evenly spaced elements
    for size, stride in zip(shape, strides):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = runs[-1][0] * size, stride
        elif size > 1:
            runs.append((size, stride))
    new_strides = []
    for size in reversed(new_shape):
        if size == 1:
            new_strides.append(1)
            continue
        length, stride = runs.pop()
        if length % size:
            return None
        new_strides.append(stride)
        if length > size:
            runs.append((length // size, stride * size))
    return tuple(reversed(new_strides))
