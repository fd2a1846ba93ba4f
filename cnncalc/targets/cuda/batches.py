"""A network as it runs in training at a real batch size, and the errors that only some batch sizes have."""

from collections.abc import Sequence
from typing import NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row, infer_network
from cnncalc.ir.loader import Loader
from cnncalc.ir.network import PYTORCH, SPEC, Network, TraceOptions
from cnncalc.ir.shape import Shape, format_shape
from cnncalc.ops.norm import BatchNorm
from cnncalc.support.diagnostics import Diagnostic, SpecError, has_errors

# A model is traced at these two batch sizes. The axes on which the traces differ follow the batch.
_BASE_BATCH, _COMPARISON_BATCH = 2, 3
_BATCH_HELP = {
    "concat-mismatch": "expand each trained token to the batch: `token.expand(len(x), -1, -1)`",
    "": "take the batch size from the input, as in `x.view(len(x), -1)`, and give `squeeze` an axis",
}


class InvalidBatchError(SpecError):
    """The network cannot train at the requested batch size."""


class BatchedNetwork(NamedTuple):
    report: Report
    batch: int  # the batch size of `shapes`
    shapes: Sequence[Shape]  # by node
    degrees: Sequence[int]  # by node, the number of axes that are proportional to the batch size


class BatchTracer:
    """Gives the network of one report at any batch size. All sizes above 1 usually share one result."""

    def __init__(self, report: Report) -> None:
        self._network, self._rows, self._diagnostics = report.network, report.rows, report.diagnostics
        self._loader = report.loader if report.network.origin == PYTORCH else None
        self._traces: dict[int, Report] = {}
        self._results: dict[int, BatchedNetwork] = {}

    def get_batched_network(self, batch: int) -> BatchedNetwork:
        """Raise InvalidBatchError if the network cannot train at `batch`."""
        if batch > 1 and self._has_proportional_traces():
            batch = _BASE_BATCH
        if batch not in self._results:
            if self._loader:
                batched = self._trace_batched_network(self._loader, batch)
            else:
                batched = _scale_batch_axes(Report(self._network, self._rows, self._diagnostics), batch)
            _check_batch_statistics(batched)
            self._results[batch] = batched
        return self._results[batch]

    def check_output_has_batch_axis(self) -> None:
        """Raise InvalidBatchError if the first output loses an axis at batch 1, so that it cannot match the labels."""
        single = self.get_batched_network(1)
        output_row = single.report.all_rows[single.report.network.outputs[0]]
        shape = output_row.tensor.shape
        if not self._loader or (shape[:1] == (1,) and len(shape) > 1) or not self._has_proportional_traces():
            return
        usual = self.get_batched_network(_BASE_BATCH)
        usual_shape = usual.shapes[usual.report.network.outputs[0]]
        if len(shape) < len(usual_shape):
            message = f"with a batch of 1, the output has no batch axis to match the labels: it is {list(shape)}"
            note = f"with a batch of {_BASE_BATCH} it is {list(usual_shape)}"
            raise _create_error(single.report.network, output_row, message, "give `squeeze` an axis", note)

    def _has_proportional_traces(self) -> bool:
        loader = self._loader
        return not loader or all(self._trace(loader, batch).ok for batch in (_BASE_BATCH, _COMPARISON_BATCH))

    def _trace(self, loader: Loader, batch: int) -> Report:
        if batch not in self._traces:
            network = loader(self._create_reading(batch))
            self._traces[batch] = Report(network, infer_network(network)[0], network.import_diagnostics)
        return self._traces[batch]

    def _create_reading(self, batch: int, measured: bool = False) -> TraceOptions:
        inputs = {name: x.with_size(0, batch * x.shape[0]) for name, x in self._network.input_tensors.items()}
        return TraceOptions(inputs, measured, training=True)

    def _trace_batched_network(self, loader: Loader, batch: int) -> BatchedNetwork:
        report = self._trace(loader, batch)
        if not report.ok:
            raise self._explain_failure(loader, batch)
        shapes = [row.tensor.shape for row in report.all_rows]
        degrees = list(map(int, report.network.find_input_dependents()))
        if batch == _BASE_BATCH and self._has_proportional_traces():
            larger_shapes = [row.tensor.shape for row in self._trace(loader, _COMPARISON_BATCH).all_rows]
            # A loop over the samples gives more nodes instead of larger ones.
            if len(larger_shapes) == len(shapes):
                degrees = list(map(_count_batch_axes, shapes, larger_shapes))
        return BatchedNetwork(report, batch, shapes, degrees)

    def _explain_failure(self, loader: Loader, batch: int) -> SpecError:
        """Return the error at `batch`: one of the batch size if another size runs, and else one of the model."""
        # A measured trace also records the source line of each node.
        network = loader(self._create_reading(batch, measured=True))
        errors = infer_network(network)[1]
        code, layer_name = "", None
        if errors:
            index, error = next(iter(errors.items()))
            node = network.nodes[index]
            cause = error.message
            if error.operands:
                cause = cause.format(*[network.nodes[node.inputs[position]].name for position in error.operands])
            cause, span, code, layer_name = f"{node.name}: {cause}", node.span, error.code, node.name
        else:
            diagnostics = (
                network.import_diagnostics
                if has_errors(network.import_diagnostics)
                else self._trace(loader, batch).diagnostics
            )
            notice = next(notice for notice in diagnostics if notice.severity == "error")
            cause, span = notice.message, notice.span
        other_batch = _BASE_BATCH if batch == 1 else 1
        if self._trace(loader, other_batch).ok:
            message = f"the model runs with a batch of {other_batch}, but not with a batch of {batch:,}: {cause}"
            help = (_BATCH_HELP.get(code, _BATCH_HELP[""]),)
            return InvalidBatchError(Diagnostic("invalid-batch", message, span, layer_name, help, file=network.file))
        if has_errors(self._diagnostics):
            return SpecError(*self._diagnostics)
        message = f"the model runs at inference, but not in training mode: {cause}"
        help = ("if it needs targets to train, wrap it in a module that creates them, or read its backbone alone",)
        return SpecError(Diagnostic("bad-model", message, span, layer_name, help, file=network.file))


def _count_batch_axes(shape: Shape, larger_shape: Shape) -> int:
    """Count the axes that grow by at least half as much as the batch does between the two traces."""
    threshold = (1 + _COMPARISON_BATCH / _BASE_BATCH) / 2
    return sum([larger_size >= threshold * size > 0 for size, larger_size in zip(shape, larger_shape)])


def _scale_batch_axes(report: Report, batch: int) -> BatchedNetwork:
    """Multiply by `batch` the batch axis of each tensor that depends on an input."""
    shapes, degrees = [], []
    for row, depends_on_input in zip(report.all_rows, report.network.find_input_dependents()):
        tensor = row.tensor
        has_batch_axis = depends_on_input and bool(tensor.shape)
        if has_batch_axis:
            axis = tensor.batch_axis or 0
            tensor = tensor.with_size(axis, batch * tensor.shape[axis])
        shapes.append(tensor.shape)
        degrees.append(int(has_batch_axis))
    return BatchedNetwork(report, batch, shapes, degrees)


def _check_batch_statistics(batched: BatchedNetwork) -> None:
    """PyTorch's batch norm raises an error in training when it has one value for each channel."""
    network = batched.report.network
    if network.origin not in (SPEC, PYTORCH):
        return
    for row, shape in zip(batched.report.all_rows, batched.shapes):
        if not isinstance(row.layer, BatchNorm) or row.node.call_state.uses_running_statistics:
            continue
        channel_axes = row.layer.resolve_axes(row.tensor)
        if all(size == 1 for axis, size in enumerate(shape) if axis not in channel_axes):
            message = (
                f"{row.name}: with a batch of {batched.batch}, its input is {format_shape(shape)}, "
                "but batch norm needs more than one value for each channel in training"
            )
            raise _create_error(network, row, message, "use a batch of 2 or more, with `drop_last=True`")


def _create_error(network: Network, row: Row, message: str, help: str, *notes: str) -> InvalidBatchError:
    diagnostic = Diagnostic("invalid-batch", message, row.node.span, row.name, (help,), notes, file=network.file)
    return InvalidBatchError(diagnostic)
