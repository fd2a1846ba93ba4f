"""Imports a .tflite file's operators. Values are real numbers throughout, and each tensor keeps its stored dtype."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any

from cnncalc.ir.network import TFLITE, Network, QuantizationParams, TraceOptions
from cnncalc.ir.shape import CHANNELS_LAST, Shape
from cnncalc.ir.tensor import Tensor, is_float
from cnncalc.ir.tflite_model import LiteOperator
from cnncalc.ir.weights import LITERAL, TRAINED, Weight
from cnncalc.ops.movement import Identity
from cnncalc.readers.common.builder import (
    Builder,
    ImportedGraph,
    Initializer,
    Operand,
    Result,
    UnknownShapeError,
    UnsupportedOperation,
    may_pack_weights,
)
from cnncalc.readers.common.model_inputs import InputDeclaration, resolve_input_tensors
from cnncalc.readers.common.settings import check_settings, format_arguments
from cnncalc.readers.tflite.context import NodeContext
from cnncalc.readers.tflite.file import MALFORMED, LiteFile, create_malformed_error
from cnncalc.readers.tflite.handlers import OPERATORS
from cnncalc.readers.tflite.handlers.folding import try_fold

_SAME_SHAPE = frozenset(
    ("CUMSUM", "DYNAMIC_UPDATE_SLICE", "FAKE_QUANT", "LOCAL_RESPONSE_NORMALIZATION", "REVERSE_SEQUENCE", "ZEROS_LIKE")
)
# The operators that perform no multiply-accumulate. The work of any other opaque operator is reported as uncounted.
ZERO_MAC_OPERATORS = _SAME_SHAPE | frozenset(
    """ASSIGN_VARIABLE ATAN2 BATCH_TO_SPACE_ND BITCAST BITWISE_XOR BROADCAST_ARGS BROADCAST_TO BUCKETIZE CALL_ONCE
    CIRCULAR_BUFFER COMPLEX_ABS CONCATENATION EXPAND_DIMS FILL FLOOR_DIV FLOOR_MOD GATHER GATHER_ND IMAG L2_POOL_2D MEAN
    MIRROR_PAD NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 ONE_HOT PACK PAD PADV2 RANGE READ_VARIABLE REAL REDUCE_ALL
    REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 RIGHT_SHIFT
    SCATTER_ND SLICE SPACE_TO_BATCH_ND SPARSE_TO_DENSE SPLIT SPLIT_V STRIDED_SLICE SUM TFLite_Detection_PostProcess TILE
    TOPK_V2 TRANSPOSE UNIQUE VAR_HANDLE WHERE""".split()
)


def _count_opaque_macs(node: NodeContext) -> int | None:
    if node.code in ZERO_MAC_OPERATORS:
        return 0
    if node.code == "SVDF":  # Each feature weight and each time weight is used once for a sample.
        return node.x.shape[0] * (prod(node.inputs[1].shape) + prod(node.inputs[2].shape))
    return None


class GraphReader:
    def __init__(self, file: LiteFile, options: TraceOptions) -> None:
        self.builder = Builder(options.dynamic_shapes)
        self._file, self._graph, self._storages = file, file.model.graphs[0], file.storages[0]
        first_shape = self._graph.tensors[self._graph.inputs[0]].shape
        self._batch = first_shape[0] if len(first_shape) > 1 else 1
        self._values: dict[int, Operand] = {}  # by tensor index
        for index, (name, tensor) in zip(self._graph.inputs, options.inputs.items()):
            self._values[index] = self.builder.add_input(name, tensor)
        self.has_stored_inputs = all(x.shape == self._get_sample_shape(index) for index, x in self._values.items())

    def _get_sample_shape(self, index: int) -> Shape:
        if index < 0:
            return ()
        shape = self._graph.tensors[index].shape
        if len(shape) > 1 and shape[0] % self._batch == 0:
            return (shape[0] // self._batch, *shape[1:])
        return shape

    def _is_shape_reliable(self, index: int, first_axis: int) -> bool:
        """Return whether the file's shape for a tensor holds at this input size, from `first_axis` on."""
        return self.has_stored_inputs and -1 not in self._storages[index].shape_signature[first_axis:]

    def _create_constant(self, graph_index: int, index: int) -> Initializer:
        """A real-valued array of several elements is a parameter. A state starts as zeros."""
        tensor = self._file.model.graphs[graph_index].tensors[index]
        is_real = is_float(tensor.dtype) or tensor.scale_count > 0
        if not tensor.is_constant:
            weight = Weight((graph_index, index), LITERAL, None, tensor.dtype, load=lambda: 0)
            return Initializer(weight, tensor.shape, (0,), is_real)
        weight = Weight(
            (graph_index, index),
            TRAINED if is_real and tensor.element_count > 1 else LITERAL,
            tensor.element_count,
            tensor.dtype,
            load=partial(self._file.load_array, graph_index, index),
            stored_bytes=self._file.storages[graph_index][index].count_sparse_bytes(),
        )
        return Initializer(weight, tensor.shape, self._file.read_small_constant(graph_index, index), is_real)

    def _get_operand(self, index: int, may_be_scratch: bool = False) -> Operand:
        """`may_be_scratch` allows a tensor that nothing writes, which a custom operator may use as working memory."""
        if index not in self._values:
            tensor = self._graph.tensors[index]
            if not tensor.is_constant and not tensor.is_variable and tensor.element_count and not may_be_scratch:
                raise ValueError(f"tensor {index} is read before it is written")
            if tensor.is_constant and (encoding := self._storages[index].find_undecodable_encoding(tensor)):
                self.builder.refuse_values(encoding)
            self._values[index] = self._create_constant(0, index)
        return self._values[index]

    def read(self) -> list[int]:
        """Import the main graph, and return the indices of its outputs."""
        for position, operator in enumerate(self._graph.operators):
            try:
                self._values.update(zip(operator.outputs, self._read_operator(operator)))
            except UnknownShapeError as ended:
                weights = [x for later in self._graph.operators[position + 1 :] for x in self._find_parameters(later)]
                return [self.builder.add_unreached_weights(ended.result, weights).index]
        return [self.builder.as_result(self._get_operand(index)).index for index in self._graph.outputs]

    def _read_operator(self, operator: LiteOperator) -> list[Operand]:
        """Return a value for each of the operator's outputs, with the dtype that the file stores it in."""
        builder, start = self.builder, len(self.builder.nodes)
        builder.begin_operation(operator.name)
        node = NodeContext(
            builder,
            operator.code,
            [
                self._get_operand(index, operator.code not in OPERATORS) if index >= 0 else None
                for index in operator.inputs
            ],
            operator.options,
            list(map(self._get_sample_shape, operator.inputs)),
            list(map(self._get_sample_shape, operator.outputs)),
            self._graph.tensors[operator.outputs[0]].dtype if operator.outputs else "",
            self._batch,
        )
        try:
            results = _apply_operator(node)
            self._check_shapes(operator, results)
        except UnsupportedOperation:
            builder.mark_removable_from(start)
            results = self._add_opaque_rows(node, operator)
        for position, (result, index) in enumerate(zip(results, operator.outputs)):
            if isinstance(result, Result) and result.index >= start:
                results[position] = self._set_stored_type(result, index)
        return results

    def _check_shapes(self, operator: LiteOperator, results: list[Operand]) -> None:
        for result, index in zip(results, operator.outputs):
            stored_shape = self._get_sample_shape(index)
            if not isinstance(result, Result) or not stored_shape or result.shape == stored_shape:
                continue
            if not self.builder.first_error and self._is_shape_reliable(index, 0):
                raise UnsupportedOperation("the file records another shape")

    def _set_stored_type(self, result: Result, index: int) -> Result:
        tensor, quantization = self._graph.tensors[index], None
        if tensor.scale_count == 1 and "int" in tensor.dtype:
            scales, zero_points = self._storages[index].get_scales()
            if scales and scales[0] > 0:
                quantization = QuantizationParams.from_zero_point(tensor.dtype, scales[0], zero_points[0])
        layer = self.builder.nodes[result.index].layer
        # A layer that only moves elements needs no rounding of its own.
        keeps_values = layer is not None and layer.family == "movement" and type(layer) is not Identity
        if tensor.dtype == result.dtype and (keeps_values or not quantization):
            return result
        return self.builder.set_stored_dtype(result, tensor.dtype, quantization)

    def _find_parameters(self, operator: LiteOperator) -> Iterator[Initializer]:
        """Yield the parameters among an operator's inputs, and those of the subgraphs that it calls."""
        locations = [(0, index) for index in operator.inputs if index >= 0]
        if operator.code == "WHILE":  # Its initial states and its output buffers are arrays of zeros.
            locations = [location for location in locations if not self._file.is_all_zeros(*location)]
        graphs, worklist = self._file.model.graphs, operator.called_subgraphs
        for graph_index in worklist:
            callees = {index for inner in graphs[graph_index].operators for index in inner.called_subgraphs}
            worklist += callees.difference(worklist)
            locations += [(graph_index, index) for index in range(len(graphs[graph_index].tensors))]
        for graph_index, index in locations:
            array: Operand | None = None
            if graphs[graph_index].tensors[index].is_constant:
                array = self._create_constant(graph_index, index)
            elif graph_index == 0:  # It may be a dequantized constant.
                array = self._values.get(index)
            if isinstance(array, Initializer) and array.weight.is_parameter:
                yield array

    def _add_opaque_rows(self, node: NodeContext, operator: LiteOperator) -> list[Operand]:
        """Add a row for each output. Raises UnknownShapeError if the file lacks their shapes for this input size."""
        builder, code, macs = self.builder, operator.code, _count_opaque_macs(node)
        if not operator.outputs and macs == 0:
            return []
        operands: list[Operand] = [x for x in node.inputs if isinstance(x, Result)] or [Result(0, builder.tensors[0])]
        operands += self._find_parameters(operator)
        constants = {f"input{position}": x for position, x in enumerate(node.inputs) if isinstance(x, Initializer)}
        literals = {name: x for name, x in constants.items() if x.weight.status == LITERAL and x.numbers}
        may_hide_weights = code.startswith("STABLEHLO") or any(map(may_pack_weights, constants.values()))
        fields: dict[str, Any] = {
            "arguments": format_arguments({**node.options, **literals}),
            "hides_weights": macs is None and may_hide_weights,
        }
        if not operator.outputs or (code in _SAME_SHAPE and operands[0] is node.x):
            return [
                builder.add_opaque(code, operands, None, node.output_dtype or operands[0].dtype, work=macs, **fields)
            ]
        # With a dynamic batch, a reshape may fold other axes into the first one.
        first_axis = 0 if code == "RESHAPE" else 1
        if not self._is_shape_reliable(operator.outputs[0], first_axis):
            raise UnknownShapeError(builder.add_terminal_opaque(code, operands, **fields))
        first_row = builder.add_opaque(code, operands, node.output_shapes[0], node.output_dtype, work=macs, **fields)
        rows: list[Operand] = [first_row]
        for shape, index in zip(node.output_shapes[1:], operator.outputs[1:]):
            rows.append(
                builder.mark_removable(
                    builder.add_opaque(code, [first_row], shape, self._graph.tensors[index].dtype, work=0)
                )
            )
        return rows


def _apply_operator(node: NodeContext) -> list[Operand]:
    """Return the operator's outputs. Raises Unsupported unless it is folded, or a handler accounts for its options."""
    operator, results = OPERATORS.get(node.code), None
    if operator:
        check_settings(node.builder, node.options, operator.setting_rules)
    with suppress(UnsupportedOperation):
        results = try_fold(node)
    if results is None:
        if operator is None or any(node.inputs[operator.input_count :]):
            raise UnsupportedOperation("no handler accounts for the operator and all its inputs")
        results = operator.handler(node)
    outputs: list[Operand] = list(results) if isinstance(results, list) else [results]
    if len(outputs) < len(node.output_shapes):
        raise UnsupportedOperation("the handler does not give all of the operator's outputs")
    return outputs


def _get_input_tensors(file: LiteFile, overrides: Sequence[str]) -> dict[str, Tensor]:
    """An input of rank 0 or 1 has no batch axis."""
    graph, declared, unbatched = file.model.graphs[0], {}, {}
    for index in graph.inputs:
        tensor = graph.tensors[index]
        name = tensor.name.removeprefix("serving_default_").removesuffix(":0") or "input"
        if name in declared:
            name = f"{name}_{index}"
        sizes = (file.storages[0][index].shape_signature or tensor.shape)[1:]
        declared[name] = InputDeclaration([size if size >= 0 else None for size in sizes], tensor.dtype)
        if len(tensor.shape) < 2:
            unbatched[name] = Tensor(tensor.shape, None, None, tensor.dtype)
    return resolve_input_tensors(declared, overrides, CHANNELS_LAST, file.path) | unbatched


def _read_graph(file: LiteFile, options: TraceOptions) -> ImportedGraph:
    try:
        reader = GraphReader(file, options)
        outputs = reader.read()
    except (*MALFORMED, UnsupportedOperation) as error:
        raise create_malformed_error(file.path, error) from error
    name = os.path.splitext(os.path.basename(file.path))[0]
    model = file.model if reader.has_stored_inputs else None
    network = Network(
        name, (), (), CHANNELS_LAST, file.path, origin=TFLITE, tflite_model=model, labels=file.read_labels()
    )
    return ImportedGraph(reader.builder, outputs, network, partial(_read_graph, file))


def read_tflite(path: str, overrides: Sequence[str]) -> ImportedGraph:
    try:
        file = LiteFile(path)
        inputs = _get_input_tensors(file, overrides)
    except MALFORMED as error:
        raise create_malformed_error(path, error) from error
    return _read_graph(file, TraceOptions(inputs))
