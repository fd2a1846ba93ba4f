"""Finds the input sizes at which a network has no error."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.analysis.search.scan import Scan, WindowTest
from cnncalc.analysis.shape_inference import infer_network
from cnncalc.ir.loader import Loader, load_with_inputs
from cnncalc.ir.network import Network
from cnncalc.ir.shape import AXIS_NAMES, CHANNELS_FIRST, Shape
from cnncalc.ir.tensor import Tensor
from cnncalc.ir.window import Window
from cnncalc.support import limits
from cnncalc.support.diagnostics import Diagnostic, SpecError, has_errors

# The sizes of one scan, which bounds its memory.
_CHUNK_SIZE = 16_384
# Once a model's code is known to depend on the size, each trace covers few sizes, and those are nearby.
_RETRACED_CHUNK_SIZE = 512


class ResizableInput(NamedTuple):
    """The first input of `network` that has spatial sizes. Other inputs of the same sizes are resized with it."""

    network: Network
    loader: Loader | None
    sizes: Shape
    axes: dict[str, Sequence[int]]  # by input name

    @property
    def axis_names(self) -> tuple[str, ...]:
        return AXIS_NAMES[len(self.sizes)]

    def with_size(self, size: int, axis: int | None) -> Shape:
        """Return the sizes with `size` on `axis`, or on every axis if that is None."""
        if axis is None:
            return (size,) * len(self.sizes)
        return (*self.sizes[:axis], size, *self.sizes[axis + 1 :])

    def resize_input(self, name: str, x: Tensor, sizes: Shape) -> Tensor:
        axes = self.axes.get(name)
        if not axes:
            return x
        return x.with_shape((*x.shape[: axes[0]], *sizes, *x.shape[axes[-1] + 1 :]))

    def resize_inputs(self, sizes: Shape) -> dict[str, Tensor]:
        return {name: self.resize_input(name, x, sizes) for name, x in self.network.input_tensors.items()}

    def load_network(self, sizes: Shape, measured: bool = False) -> Network:
        return load_with_inputs(self.network, self.loader, self.resize_inputs(sizes), measured)

    def create_report(self, sizes: Shape) -> Report:
        """Return the report at `sizes`, without diagnoses or warnings."""
        network = self.load_network(sizes)
        return Report(network, infer_network(network)[0], network.import_diagnostics, self.loader)


def _get_resizable_axes(network: Network, x: Tensor) -> Sequence[int]:
    if x.is_feature_map:
        return x.spatial_axes
    if x.rank < 3:
        # A model's flat input may be a waveform, or a sequence of token ids.
        return () if network.is_spec else range(1, x.rank)
    if x.rank == 3:
        return (1,)
    stop = x.rank if network.layout == CHANNELS_FIRST else x.rank - 1
    return range(stop - 2, stop)


def find_resizable_input(network: Network, loader: Loader | None = None) -> ResizableInput | None:
    """Return None if no input has a size to vary. Feature maps take precedence over other inputs."""
    inputs = sorted(network.input_tensors.items(), key=lambda item: not item[1].is_feature_map)
    axes = {name: _get_resizable_axes(network, x) for name, x in inputs}
    sizes = {name: tuple(x.shape[axis] for axis in axes[name]) for name, x in inputs if axes[name]}
    if not sizes:
        return None
    first_sizes = next(iter(sizes.values()))
    return ResizableInput(
        network, loader, first_sizes, {name: axes[name] for name in sizes if sizes[name] == first_sizes}
    )


def has_shape(expected: Shape, layout: str, x: Tensor) -> bool:
    """Return whether `expected` is the shape of `x` as tables print it, or the spatial sizes of a feature map."""
    if expected == x.get_display_shape(layout):
        return True
    return x.is_feature_map and expected == tuple(x.shape[axis] for axis in x.spatial_axes)


def reads_every_element(window: Window) -> bool:
    return not window.unread_count


def stride_divides_size(window: Window) -> bool:
    return window.size % window.stride == 0


class ValidSizes(NamedTuple):
    sizes: list[int]
    checked: Sequence[int]  # from the first size that was tried, as far as the answer is known
    # On request, a partition of `sizes` into ascending runs, each with one graph in which no tensor shrinks.
    monotonic_runs: Sequence[list[int]] = ()


class SizeSearch(NamedTuple):
    """A search along one spatial `axis` of the input, or along all of them at once if that is None."""

    input: ResizableInput
    axis: int | None = None
    output_test: Callable[[Tensor], bool] | None = None  # of the first output
    window_test: WindowTest | None = None
    max_traces: int = limits.RETRACES
    finds_monotonic_runs: bool = False

    def find_valid_sizes(self, sizes: Sequence[int]) -> ValidSizes:
        """Scan `sizes`, in ascending order. Where a model's code takes another path, trace it again at that size."""
        network = self.input.network
        if self.input.loader:
            network = self.input.load_network(self.input.sizes, measured=True)
        runs: list[list[int]] = []
        pending = []
        for start in range(0, len(sizes), _CHUNK_SIZE):
            pending += self._scan_sizes(network, sizes[start : start + _CHUNK_SIZE], None, runs)
        for _ in range(self.max_traces - 1):
            if not pending:
                break
            network = self.input.load_network(self.input.with_size(pending[0], self.axis), measured=True)
            pending[:_RETRACED_CHUNK_SIZE] = self._scan_sizes(network, pending[:_RETRACED_CHUNK_SIZE], pending[0], runs)
        if pending:
            sizes = [size for size in sizes if size < pending[0]]
            runs = [[size for size in run if size < pending[0]] for run in runs if run[0] < pending[0]]
        return ValidSizes(sorted([size for run in runs for size in run]), sizes, runs)

    def _scan_sizes(
        self, network: Network, sizes: Sequence[int], traced_size: int | None, runs: list[list[int]]
    ) -> list[int]:
        """Append the valid ones of `sizes` to `runs`, and return those about which `network` cannot tell."""
        shapes = [self.input.with_size(size, self.axis) for size in sizes]
        inputs = self.input.network.input_tensors
        tensors = [[self.input.resize_input(name, x, shape) for shape in shapes] for name, x in inputs.items()]
        scan = Scan(network, tensors, self.window_test)
        undecided = scan.find_guard_violations(network.guards)
        positions = sorted(set(range(len(sizes))) - scan.failed_positions - undecided)
        if network.is_truncated or has_errors(network.import_diagnostics):
            # The trace raised an exception. That holds for the sizes on the same path only if its guards caused it.
            if network.is_truncated or any(self._is_valid(shapes[position]) for position in _sample(positions)):
                undecided.update(positions)
        else:
            output = scan.outputs[network.outputs[0]]
            if test := self.output_test:
                positions = [position for position in positions if (x := output.get_tensor(position)) and test(x)]
            if self.input.loader and traced_size is None:
                for position in self._select_confirmations(positions, shapes):
                    self._confirm_output(shapes[position], output.get_tensor(position))
            run_starts = scan.find_decreases(positions) if self.finds_monotonic_runs else set()
            for position in positions:
                if position == positions[0] or position in run_starts:
                    runs.append([])
                runs[-1].append(sizes[position])
        return [sizes[position] for position in sorted(undecided) if sizes[position] != traced_size]

    def _is_valid(self, sizes: Shape) -> bool:
        return self.input.create_report(sizes).ok

    def _select_confirmations(self, positions: list[int], shapes: list[Shape]) -> list[int]:
        """Return the first position, and one a little above the traced size."""
        others = [position for position in positions if shapes[position] != self.input.sizes]
        larger = [position for position in others if shapes[position] > self.input.sizes]
        return others[:1] + larger[7:8]

    def _confirm_output(self, sizes: Shape, predicted: Tensor | None) -> None:
        """Python can use a size in ways that leave no guard, such as `range(n)`, so trace the model at `sizes`."""
        report = self.input.create_report(sizes)
        if report.ok and predicted and report.all_rows[report.network.outputs[0]].tensor.shape == predicted.shape:
            return
        message = "the model's code depends on the input size in a way that cannot be traced"
        raise SpecError(
            Diagnostic("unsupported", message, help=("try each size with --input",), file=report.network.file)
        )


def _sample(positions: list[int]) -> Iterator[int]:
    """Yield the middle position and the last."""
    yield from dict.fromkeys(positions[len(positions) // 2 :][:1] + positions[-1:])
