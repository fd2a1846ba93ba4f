"""Reads an ONNX file for one sample of its batch."""

import os
from collections.abc import Mapping, Sequence
from functools import partial

from cnncalc.ir.formulas import Formula
from cnncalc.ir.network import ONNX, Network, TraceOptions
from cnncalc.ir.tensor import Tensor
from cnncalc.readers.common.builder import Builder, ImportedGraph, UnsupportedOperation
from cnncalc.readers.common.dynamic_shapes import ProbeSize
from cnncalc.readers.onnx.context import GraphContext
from cnncalc.readers.onnx.file import parse_file
from cnncalc.readers.onnx.graph import DEFAULT_DOMAINS, MALFORMED, GraphReader
from cnncalc.readers.onnx.initializers import InitializerTable
from cnncalc.readers.onnx.inputs import GraphInputs
from cnncalc.readers.onnx.metadata import ExporterMetadata, read_labels
from cnncalc.support.diagnostics import Diagnostic, SpecError, make_model_error

MIN_OPSET = 6
_NO_BATCH_FOOTNOTE = "The input's first axis is not a batch of samples, so the counts are for all of it."


class _ModelReader:
    def __init__(self, path: str, overrides: Sequence[str]) -> None:
        self.file = parse_file(path)
        self._is_symbolic = False  # It stays set while other probes are tried.
        model = self.file.model
        self.opset = next((opset.version for opset in model.opset_import if opset.domain in DEFAULT_DOMAINS), 0)
        if self.opset < MIN_OPSET:
            message = f"{path} has opset {self.opset}, but the minimum is {MIN_OPSET}"
            raise make_model_error(message, path, "export it again, or use onnx.version_converter")
        try:
            self.metadata = ExporterMetadata(model)
            self.inputs = GraphInputs(model.graph, path, overrides)
        except MALFORMED as error:
            raise self._create_malformed_error(error) from error

    def _create_malformed_error(self, error: Exception, op_type: str = "") -> SpecError:
        message = f"{self.file.path} is not a well-formed ONNX model: {error}"
        if op_type:
            message = f"a {op_type} node of {self.file.path} cannot be read: {type(error).__name__}: {error}"
        return make_model_error(message, self.file.path, "export or download it again")

    def read(self, inputs: Mapping[str, Tensor], export_batch: int = 1) -> tuple[ImportedGraph, GraphContext]:
        """Import the graph for `inputs`. Constants that were written for `export_batch` samples are cut to one."""
        model, path = self.file.model, self.file.path
        initializers = InitializerTable(self.file, self.metadata)
        context = GraphContext(self.metadata, initializers, self.opset, export_batch)
        if self.inputs.is_static:
            static_inputs = self.inputs.get_static_tensors()
            context.has_static_inputs = True
            context.is_resized = any(static_inputs[name].shape[1:] != x.shape[1:] for name, x in inputs.items())
        self._is_symbolic |= any(isinstance(size, ProbeSize) for x in inputs.values() for size in x.shape)
        context.is_symbolic = self._is_symbolic
        reader = GraphReader(model, context, {self.inputs.value_names[name]: x for name, x in inputs.items()})
        try:
            outputs = reader.read()
        except (*MALFORMED, UnsupportedOperation) as error:
            raise self._create_malformed_error(error, reader.current_node) from error
        if context.has_inferred_batch and all(x.batch_axis != 0 or x.shape[0] == 1 for x in inputs.values()):
            self._guard_output_batches(reader.builder, outputs, context)
        footnotes = list(context.footnotes)
        if initializers.has_split_duplicates:
            footnotes.append("The exporter merged arrays whose values are all equal. Each use counts as a parameter.")
        if count := initializers.count_assumed_table_elements(reader.builder.nodes):
            footnotes.append(
                f"The file does not mark buffers, so {count:,} values in stored tables count as parameters."
            )
        network = Network(
            os.path.splitext(os.path.basename(path))[0],
            (),
            (),
            file=path,
            origin=ONNX,
            footnotes=tuple(footnotes),
            files_read=tuple(initializers.decoder.external_paths),
            labels=read_labels(model),
        )
        return ImportedGraph(reader.builder, outputs, network, partial(self._read_again, export_batch)), context

    def _guard_output_batches(self, builder: Builder, outputs: list[int], context: GraphContext) -> None:
        """Make it an error if a reshape to [-1, ...] moves part of a sample into the batch axis of an output.

        That is so if the outputs keep the batch at the file's own input size or, where that is dynamic, if they are
        feature maps. Rows, such as detection boxes, may be as many as the input gives.
        """
        batched_outputs = {index: builder.tensors[index] for index in outputs if builder.tensors[index].batch_axis == 0}
        changed_outputs = [tensor for tensor in batched_outputs.values() if tensor.shape[0] > 1]
        if not changed_outputs:
            builder.guards.update({Formula("eq", Formula("size", index, 0), 1): True for index in batched_outputs})
        elif not context.has_static_inputs:
            builder.requires_one_sample = all(tensor.rank > 3 for tensor in changed_outputs)
        elif context.is_resized:
            declared = self.read(self.inputs.get_static_tensors(), context.export_batch)[0]
            declared_outputs = [declared.builder.tensors[index] for index in declared.outputs]
            builder.requires_one_sample = all(y.batch_axis != 0 or y.shape[0] == 1 for y in declared_outputs)

    def _read_again(self, export_batch: int, options: TraceOptions) -> ImportedGraph:
        return self.read(options.inputs, export_batch)[0]


def _count_macs(builder: Builder) -> int:
    """Return the MACs of the nodes that depend on the batch."""
    total = 0
    for node, output in zip(builder.nodes, builder.tensors):
        if node.layer and node.inputs and output.batch_axis is not None:
            total += node.layer.count_macs(output, *(builder.tensors[index] for index in node.inputs))
    return total


def _pair_outputs(batched: ImportedGraph, sample: ImportedGraph) -> list[tuple[Tensor, Tensor]]:
    pairs = zip(batched.outputs, sample.outputs)
    return [(batched.builder.tensors[first], sample.builder.tensors[second]) for first, second in pairs]


def _scales_with_batch(batched: ImportedGraph, sample: ImportedGraph, batch: int) -> bool:
    """Return whether the outputs and the MACs for `batch` samples are `batch` times those for one."""
    if sample.builder.first_error or len(batched.outputs) != len(sample.outputs):
        return False
    for batched_output, sample_output in _pair_outputs(batched, sample):
        if batched_output.rank != sample_output.rank or batched_output.size != sample_output.size * batch:
            return False
    return _count_macs(batched.builder) in (_count_macs(sample.builder) * batch, 0)


def _check_requested_batch(reader: _ModelReader, sample: ImportedGraph, batch: int) -> ImportedGraph:
    """Return `sample` if the graph accepts the batch size that --input gives, and otherwise report its error."""
    batched, context = reader.read(reader.inputs.get_tensors(batch))
    keeps_batch = all(
        batched_output.shape[:1] != sample_output.shape[:1]
        for batched_output, sample_output in _pair_outputs(batched, sample)
        if sample_output.batch_axis == 0
    )
    if context.fixed_batch_reshapes and (batched.builder.first_error or not keeps_batch):
        name, shape = next(iter(context.fixed_batch_reshapes.items()))
        message = f"the reshape has the constant shape {list(shape)}, which does not keep a batch of {batch:,}"
        help = "export the model again with a dynamic batch axis, or leave the batch size out of --input"
        raise SpecError(Diagnostic("reshape-mismatch", message, layer=name, help=(help,), file=reader.file.path))
    if batched.builder.first_error:
        return batched
    return sample


def read_onnx(path: str, overrides: Sequence[str]) -> ImportedGraph:
    """Return the graph for one sample or, if the input's first axis is not a batch axis, for the whole input."""
    reader = _ModelReader(path, overrides)
    batch = reader.inputs.fixed_batch
    sample, context = reader.read(reader.inputs.get_tensors(), batch or 1)
    unbatched = None
    if batch is None and context.is_sequence_first:
        unbatched = reader.read(reader.inputs.get_sequence_first_tensors())[0]
    elif batch and batch > 1:
        batched = reader.read(reader.inputs.get_tensors(batch))[0]
        is_batch = not context.is_sequence_first and _scales_with_batch(batched, sample, batch)
        if not is_batch and not batched.builder.first_error:
            unbatched = batched
    if unbatched:
        return unbatched._replace(
            network=unbatched.network._replace(footnotes=(*unbatched.network.footnotes, _NO_BATCH_FOOTNOTE))
        )
    requested_batch = reader.inputs.get_requested_batch()
    if requested_batch not in (1, batch) and not sample.builder.first_error:
        return _check_requested_batch(reader, sample, requested_batch)
    return sample
