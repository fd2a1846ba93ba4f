"""Runs one training step on the tape: the forward pass, the loss, the backward pass and the optimizer."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Sequence

from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.layer import Layer
from cnncalc.ir.network import Budget, Group, Network
from cnncalc.ir.tensor import BITS, is_float
from cnncalc.ir.training import OPTIMIZER_STATE_COUNTS
from cnncalc.ir.weights import BUFFER, BUFFERS, LITERAL, TRAINED, Weight, WeightSpec
from cnncalc.ops.constant import Idle
from cnncalc.targets.cuda.autocast import Precision, get_precision
from cnncalc.targets.cuda.batches import BatchedNetwork
from cnncalc.targets.cuda.composites import COMPOSITE_RULES
from cnncalc.targets.cuda.losses import apply_loss, get_label_type
from cnncalc.targets.cuda.patterns import match_nodes
from cnncalc.targets.cuda.products import PRODUCT_RULES
from cnncalc.targets.cuda.saved_tensors import run_single_kernel
from cnncalc.targets.cuda.sequences import SEQUENCE_RULES
from cnncalc.targets.cuda.step_call import StepCall, find_rule
from cnncalc.targets.cuda.tape import Tape
from cnncalc.targets.cuda.tensors import Role, Size, StepTensor, Storage, TensorType
from cnncalc.targets.cuda.views import VIEW_RULES, LayerRule

HALF_BYTES = 2
_RULES: dict[type[Layer], LayerRule] = VIEW_RULES | COMPOSITE_RULES | PRODUCT_RULES | SEQUENCE_RULES


class TrainingStep:
    """The storages of a step after the first, with their lifetimes. Of `settings`, the batch size is not used."""

    def __init__(self, batched: BatchedNetwork, settings: Budget) -> None:
        self.batched = batched
        self.tape = Tape()
        self.backward_macs = 0  # at the batch size of the report's rows
        self._settings = settings
        self._network, self._rows = batched.report.network, batched.report.all_rows
        self._is_cuda = settings.device == "cuda"
        self._frozen_nodes = match_nodes(self._network, "freeze", settings.freeze)
        self._weights: dict[Hashable, StepTensor] = {}
        self._cast_weights: dict[tuple[StepTensor, bool], StepTensor] = {}  # autocast's cache
        self._outputs: list[StepTensor] = []  # by node
        self._rows_by_call: dict[int, list[Row]] = {}
        for row in self._rows:
            if call_index := row.node.call_state.call_index:
                self._rows_by_call.setdefault(call_index, []).append(row)
        self._run_forward()
        roots, retained_storages = self._run_loss()
        self.tape.use([weight.storage for weight in self._cast_weights.values()])
        self.backward_tick = self.tape.tick + 1
        self.weight_gradients = self.tape.run_backward(roots)
        self._run_optimizer()
        self.tape.use([*retained_storages, *self.weight_gradients])

    def _get_element_size(self, dtype: str) -> int:
        """A quantized model trains in floats."""
        if is_float(dtype):
            return max(BITS[self._settings.dtype or dtype] // 8, 1)
        if BITS[dtype] <= 8 and dtype != "bool":
            return BITS[self._settings.dtype or "float32"] // 8
        return BITS[dtype] // 8

    def _create_persistent(self, tensor_type: TensorType, role: Role, requires_grad: bool = False) -> StepTensor:
        tensor = self.tape.create_tensor(tensor_type, role, requires_grad)
        tensor.storage.first_tick, tensor.storage.is_persistent = 0, True
        return tensor

    def _get_weight(self, index: int, slot: WeightSpec, weight: Weight) -> StepTensor:
        """Return the tensor of `weight`, which is created at its first use."""
        tensor = self._weights.get(weight.identity)
        if tensor is None:
            element_size = self._get_element_size(weight.dtype)
            tensor_type = TensorType(slot.shape, element_size, is_float=weight.is_parameter or is_float(weight.dtype))
            if weight.status == LITERAL:
                return self.tape.create_tensor(tensor_type, Role.ACTIVATION)
            role = Role.BUFFERS if weight.status == BUFFER else Role.WEIGHTS
            requires_grad = weight.status == TRAINED and index not in self._frozen_nodes
            tensor = self._weights[weight.identity] = self._create_persistent(tensor_type, role, requires_grad)
        if tensor.shape != slot.shape:
            return self.tape.reshape(tensor, slot.shape)
        return tensor

    def _get_weights(self, index: int, row: Row) -> list[StepTensor]:
        """Return the weights and biases of a node, stored or computed."""
        weights = []
        for slot, weight in zip(row.weight_specs, self._network.get_weights(index)):
            if weight:
                tensor = self._get_weight(index, slot, weight)
            else:
                tensor = self.tape.reshape(self._outputs[row.node.weight_inputs[slot.role]], slot.shape)
            if slot.role != BUFFERS or not row.operands:
                weights.append(tensor)
        return weights

    def _run_forward(self) -> None:
        """Run the nodes in order, each in its gradient mode and its checkpoint region."""
        tape, network = self.tape, self._network
        regions: dict[int, object] = {
            index: node.call_state.checkpoint_index
            for index, node in enumerate(network.nodes)
            if node.call_state.checkpoint_index
        }
        regions |= match_nodes(network, "checkpoint", self._settings.checkpoint)
        references = _find_python_references(network)
        current_region = None
        for index, row in enumerate(self._rows):
            # A constant's node is added before the call that first reads it begins.
            if row.operands and regions.get(index) != current_region:
                tape.end_checkpoint()
                current_region = regions.get(index)
                if current_region is not None:
                    tape.begin_checkpoint(row.node.call_state.is_reentrant)
            tape.node_index = index
            tape.is_grad_enabled = not row.node.call_state.no_grad
            self._outputs.append(self._run_node(index, row))
            tape.use(
                [self._outputs[source].storage for source in (*row.node.value_sources, *references.get(index, ()))]
            )
        tape.end_checkpoint()
        tape.is_grad_enabled = True

    def _run_node(self, index: int, row: Row) -> StepTensor:
        """Return the output of the node at `index`, by the rule for its layer type."""
        dtype, layer = row.tensor.dtype, row.layer
        element_size, is_real = self._get_element_size(dtype), is_float(dtype) or bool(row.node.dtype)
        output_type = TensorType(self.batched.shapes[index], element_size, self.batched.degrees[index], is_real)
        if row.is_input:
            return self._create_persistent(output_type, Role.ACTIVATION)
        if not row.operands:
            return self._run_constant(index, row, output_type)
        inputs = [self._outputs[source] for source in row.node.inputs]
        weights = self._get_weights(index, row)
        call_rows = self._rows_by_call.get(row.node.call_state.call_index, [row])
        call = StepCall(self.tape, row, inputs, weights, output_type, self._is_cuda, call_rows)
        if self._settings.amp and is_real:
            call = self._apply_autocast(call)
        if row.node.is_in_place and call.inputs[0].shape == output_type.shape and call.inputs[0] is inputs[0]:
            call = call._replace(output_type=inputs[0].type, in_place=True)
        output = (find_rule(_RULES, layer) or run_single_kernel)(layer, call)
        self.tape.use([tensor.storage for tensor in call.operands])
        if output.requires_grad and row.macs:
            self._count_backward_macs(call)
        return output

    def _run_constant(self, index: int, row: Row, output_type: TensorType) -> StepTensor:
        if row.layer.is_literal:
            self.tape.advance()
            return self.tape.create_tensor(output_type, Role.ACTIVATION)
        return self._get_weights(index, row)[0]

    def _count_backward_macs(self, call: StepCall) -> None:
        """Each gradient of a product costs as much as the product, and so does a checkpoint's recomputation."""
        gradient_count = sum([tensor.requires_grad for tensor in call.inputs])
        if call.weights and not isinstance(call.row.layer, Idle):
            gradient_count = min(gradient_count, 1) + call.trains_weights
        self.backward_macs += call.row.macs * (min(gradient_count, 2) + (self.tape.region is not None))

    def _apply_autocast(self, call: StepCall) -> StepCall:
        precision = get_precision(call.row.layer, self._is_cuda)
        if precision in (Precision.HALF, Precision.FULL) and not call.row.node.call_state.no_autocast:
            element_size = HALF_BYTES if precision is Precision.HALF else call.output_type.element_size
            # A module that receives one tensor in several positions casts it once.
            cast_inputs = {x: self._cast(x, element_size) for x in dict.fromkeys(call.inputs)}
            inputs = [cast_inputs[x] for x in call.inputs]
            call = call._replace(inputs=inputs, weights=[self._cast(weight, element_size) for weight in call.weights])
        elif precision is Precision.FULL_OUTPUT:
            return call
        else:
            operands = call.inputs[:1] if precision is Precision.FIRST_INPUT else call.operands
            element_sizes = [x.type.element_size for x in operands if x.type.is_float and x.shape]
            element_size = max(element_sizes, default=call.output_type.element_size)
        return call._replace(output_type=call.output_type.with_element_size(element_size))

    def _cast(self, tensor: StepTensor, element_size: int) -> StepTensor:
        """Autocast caches the cast of each trainable weight until the forward pass ends."""
        if tensor.storage.role is not Role.WEIGHTS or not tensor.requires_grad or tensor.is_view:
            return self.tape.cast(tensor, element_size)
        key = tensor, self.tape.is_grad_enabled
        if key not in self._cast_weights:
            self._cast_weights[key] = self.tape.cast(tensor, element_size)
        return self._cast_weights[key]

    def _run_loss(self) -> tuple[list[StepTensor], list[Storage]]:
        """Return the tensors that the backward pass starts from, and the storages that the script retains."""
        tape, loss = self.tape, self._settings.loss
        outputs = [self._outputs[index] for index in self._network.outputs]
        output_storages = [output.storage for output in outputs]
        tape.use(output_storages)
        first = outputs[0]
        if loss == "none" or not first.shape or not first.type.is_float:
            return [output for output in outputs if output.requires_grad], []
        tensor = self._rows[self._network.outputs[0]].tensor
        float_size = self._get_element_size(tensor.dtype)
        class_axis = 1 if tensor.rank > 3 and not tensor.is_feature_map else tensor.feature_axis
        label_type = get_label_type(loss, first.type, first.shape[class_axis], float_size)
        labels = self._create_persistent(label_type, Role.ACTIVATION)
        outputs[0] = apply_loss(tape, loss, first, labels, float_size)
        return [output for output in outputs if output.requires_grad], output_storages

    def _run_optimizer(self) -> None:
        """Adam's `foreach` kernels take the square root of the whole state at once. Its CPU loop goes by tensor."""
        tape, settings = self.tape, self._settings
        tape.advance()
        sizes = [gradient.size for gradient in self.weight_gradients]
        state_count = OPTIMIZER_STATE_COUNTS[settings.optimizer]
        for size in sizes:
            for _ in range(state_count):
                tape.allocate(size, Role.OPTIMIZER_STATE).is_persistent = True
        if state_count < 2 or settings.fused:
            return
        temporary_sizes: Sequence[Size] = sizes
        if not self._is_cuda:
            temporary_sizes = [max(sizes, default=Size(0))] * 2
        for size in temporary_sizes:
            tape.allocate(size, Role.OPTIMIZER_TEMPORARY)


def _find_python_references(network: Network) -> dict[int, list[int]]:
    """Return, by node index, the earlier outputs that a Python variable keeps live until that node has run.

    A trace may record when each reference was dropped. Otherwise a block's arguments are live until it returns.
    """
    nodes = network.nodes
    references: dict[int, list[int]] = defaultdict(list)
    if any(node.call_state.release_index for node in nodes):
        calls = [(node.call_state.call_index, index) for index, node in enumerate(nodes) if node.inputs]
        for index, node in enumerate(nodes):
            position = bisect_right(calls, (node.call_state.release_index, len(nodes)))
            if position and calls[position - 1][1] > index:
                references[calls[position - 1][1]].append(index)
        return references
    spans: dict[Group, list[int]] = {}  # the first and the last node of each block
    for index, node in enumerate(nodes):
        for group in node.group.iter_outwards() if node.group else ():
            spans.setdefault(group, [index, index])[1] = index
    for node in nodes:
        for group in node.group.iter_outwards() if node.group else ():
            first_index, last_index = spans[group]
            references[last_index] += [source for source in node.inputs if source < first_index]
    return references
