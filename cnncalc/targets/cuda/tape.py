"""A model of PyTorch's autograd that records when each storage is allocated and when it is last used."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum
from math import prod
from typing import NamedTuple

from cnncalc.ir.shape import Shape
from cnncalc.ir.strides import compute_contiguous_strides, compute_view_strides
from cnncalc.targets.cuda.tensors import Role, Size, StepTensor, Storage, TensorType


class GradientRule(Enum):
    """How a backward kernel obtains the gradient of an input."""

    COMPUTED = "a new tensor of the input's type"
    ELEMENTWISE = "a new tensor of the output's type, which is then summed and cast to the input's"
    SHARED = "the output's gradient itself, unless it must be summed or cast"
    STRIDED = "a non-contiguous view of the output's gradient"


class Kernel(NamedTuple):
    """The memory behaviour of one PyTorch operator, apart from its output."""

    saved_inputs: tuple[int, ...] = ()  # by position
    saves_output: bool = False
    saved_buffers: tuple[Size, ...] = ()  # indices, masks and statistics
    gradient_rule: GradientRule = GradientRule.COMPUTED
    # By input position, the temporaries that are live while that input's gradient is computed.
    backward_temporaries: tuple[tuple[Size, ...], ...] = ()
    needs_contiguous: bool = False  # it copies a strided first input, and a strided output gradient
    preserves_layout: bool = True  # the output's axes lie in memory in the order of the input's
    workspace: tuple[Size, ...] = ()
    backward_workspace: tuple[Size, ...] = ()
    workspace_role: Role = Role.WORKSPACE
    uses_cublas: bool = False


# PyTorch's default on Hopper. Earlier GPUs get 8 MiB.
_CUBLAS_WORKSPACE = Size(32 * 2**20)
VIEW_KERNEL = Kernel(gradient_rule=GradientRule.SHARED)
_COPY_KERNEL = Kernel(gradient_rule=GradientRule.SHARED, preserves_layout=False)


class CheckpointRegion:
    """The ticks of one `checkpoint` call. It saves only its inputs, and runs again during the backward pass."""

    def __init__(self, first_tick: int, first_storage_index: int, is_reentrant: bool) -> None:
        # A reentrant checkpoint recomputes its output too, and holds it and its gradient to the end.
        self.is_reentrant = is_reentrant
        self.first_tick = first_tick
        self.first_storage_index = first_storage_index
        self.last_saving_tick = first_tick  # the recomputation stops here
        self.inputs: dict[Storage, None] = {}
        self.last_ticks: dict[Storage, int] = {}  # of the storages that it allocates, when it returns
        self.recomputed: dict[Storage, Storage] | None = None


class Operation(NamedTuple):
    """A node of the autograd graph."""

    node_index: int
    kernel: Kernel
    inputs: Sequence[StepTensor]
    output: StepTensor
    saved: Sequence[Storage]
    region: CheckpointRegion | None
    overwrites_view: bool


class Gradient(NamedTuple):
    storage: Storage
    is_contiguous: bool = True


class Tape:
    """Runs kernels on tensors without values. A storage is freed after the last tick that uses it."""

    def __init__(self) -> None:
        self.storages: list[Storage] = []
        self.tick = 0
        self.tick_nodes = [0]  # by tick, the index of the node that runs
        self.node_index = 0
        self.is_grad_enabled = True
        self.region: CheckpointRegion | None = None
        self._has_cublas_workspace = False
        self._operations: list[Operation] = []
        self._gradients: dict[StepTensor, Gradient] = {}
        self._reference_counts: Counter[Storage] = Counter()  # among the pending gradients

    def advance(self) -> None:
        self.tick += 1
        self.tick_nodes.append(self.node_index)

    def allocate(self, size: Size, role: Role = Role.ACTIVATION) -> Storage:
        storage = Storage(size, role, self.tick)
        self.storages.append(storage)
        return storage

    def use(self, storages: Iterable[Storage]) -> None:
        """Keep `storages` live until the current tick."""
        for storage in storages:
            storage.last_tick = self.tick

    def create_tensor(self, tensor_type: TensorType, role: Role, requires_grad: bool = False) -> StepTensor:
        storage = self.allocate(tensor_type.get_size(), role)
        return StepTensor(tensor_type, compute_contiguous_strides(tensor_type.shape), storage, requires_grad)

    def run_kernel(
        self, kernel: Kernel, inputs: Sequence[StepTensor], output_type: TensorType, in_place: bool = False
    ) -> StepTensor:
        """Launch `kernel` on `inputs`, and return its output: a new tensor, or with `in_place` the first input's."""
        first = inputs[0]
        input_storages = [tensor.storage for tensor in inputs]
        self.advance()
        self.use(input_storages)
        output = StepTensor(output_type, first.strides, first.storage, self._needs_gradient(inputs, output_type))
        if kernel.needs_contiguous:
            self._copy_if_strided(first)
        if in_place:
            output.is_view = first.is_view
            if output.requires_grad and 0 in kernel.saved_inputs:
                input_storages[0] = self.allocate(first.type.get_size())
        else:
            output.strides = _get_output_strides(kernel, inputs, output_type.shape)
            output.storage = self.allocate(output_type.get_size())
        saved = [input_storages[position] for position in kernel.saved_inputs]
        saved += [self.allocate(size) for size in kernel.saved_buffers]
        if kernel.saves_output:
            saved.append(output.storage)
        for size in kernel.workspace:
            self.allocate(size, kernel.workspace_role)
        self._allocate_cublas_workspace(kernel)
        self._record(kernel, inputs, output, saved, in_place and first.is_view)
        return output

    def create_view(
        self, base: StepTensor, view_type: TensorType, strides: Shape, kernel: Kernel = VIEW_KERNEL
    ) -> StepTensor:
        view = StepTensor(view_type, strides, base.storage, self._needs_gradient([base], view_type))
        view.is_view = True
        self._record(kernel, [base], view, [], False)
        return view

    def copy(self, tensor: StepTensor, copy_type: TensorType) -> StepTensor:
        """Return a contiguous copy of `tensor`, whose gradient is a view."""
        return self.run_kernel(_COPY_KERNEL, [tensor], copy_type)

    def reshape(self, tensor: StepTensor, shape: Shape) -> StepTensor:
        """Return a view of `tensor` with `shape` if its strides allow one, and otherwise a copy."""
        strides = None
        if prod(shape) == tensor.type.element_count:
            strides = compute_view_strides(tensor.shape, tensor.strides, shape)
        if strides is None:
            return self.copy(tensor, tensor.type.with_shape(shape))
        return self.create_view(tensor, tensor.type.with_shape(shape), strides)

    def permute(self, tensor: StepTensor, order: Sequence[int]) -> StepTensor:
        shape = tuple([tensor.shape[axis] for axis in order])
        strides = tuple([tensor.strides[axis] for axis in order])
        return self.create_view(tensor, tensor.type.with_shape(shape), strides)

    def cast(self, tensor: StepTensor, element_size: int) -> StepTensor:
        if not tensor.type.is_float or tensor.type.element_size == element_size:
            return tensor
        return self.run_kernel(Kernel(), [tensor], tensor.type.with_element_size(element_size))

    def _allocate_cublas_workspace(self, kernel: Kernel) -> None:
        """Each thread's first matrix product allocates a workspace. The backward pass has a thread of its own."""
        if kernel.uses_cublas and not self._has_cublas_workspace:
            self._has_cublas_workspace = True
            self.allocate(_CUBLAS_WORKSPACE, Role.WORKSPACE).is_persistent = True

    def _needs_gradient(self, inputs: Sequence[StepTensor], output_type: TensorType) -> bool:
        return self.is_grad_enabled and output_type.is_float and any([tensor.requires_grad for tensor in inputs])

    def _copy_if_strided(self, tensor: StepTensor) -> None:
        if not tensor.is_contiguous and not tensor.is_channels_last:
            self.allocate(tensor.type.get_size(), Role.WORKSPACE)

    def _record(
        self, kernel: Kernel, inputs: Sequence[StepTensor], output: StepTensor, saved: list[Storage], on_view: bool
    ) -> None:
        region = self.region
        if region:
            outer_storages = [tensor.storage for tensor in inputs if tensor.storage.first_tick < region.first_tick]
            region.inputs.update(dict.fromkeys(outer_storages))
        if not output.requires_grad:
            return
        self._operations.append(Operation(self.node_index, kernel, inputs, output, saved, region, on_view))
        if region is None:
            self._mark_saved(saved)
        elif saved or region.is_reentrant:
            region.last_saving_tick = self.tick
            self._mark_saved(region.inputs)

    def _mark_saved(self, storages: Iterable[Storage]) -> None:
        for storage in storages:
            if storage.role is Role.ACTIVATION:
                storage.role, storage.saver_index = Role.SAVED, self.node_index

    def begin_checkpoint(self, is_reentrant: bool) -> None:
        self.region = CheckpointRegion(self.tick + 1, len(self.storages), is_reentrant)

    def end_checkpoint(self) -> None:
        region, self.region = self.region, None
        if region:
            region.last_ticks = {storage: storage.last_tick for storage in self.storages[region.first_storage_index :]}

    def run_backward(self, roots: Iterable[StepTensor]) -> list[Storage]:
        """Backpropagate from `roots`, whose own gradients take no memory. Return the gradients of the leaves."""
        self.advance()
        self._has_cublas_workspace = False
        for root in roots:
            self._accumulate(root, Gradient(self.allocate(Size(0), Role.ACTIVATION_GRADIENT), is_contiguous=False))
        for operation in reversed(self._operations):
            gradient = self._gradients.pop(operation.output, None)
            if gradient:
                self.node_index = operation.node_index
                self._run_backward_kernel(operation, gradient)
        return [gradient.storage for gradient in self._gradients.values()]

    def _run_backward_kernel(self, operation: Operation, gradient: Gradient) -> None:
        """Compute the gradient of each input of `operation`, one tick for each, and pass them on."""
        kernel, output_size = operation.kernel, operation.output.type.get_size()
        live_storages = [gradient.storage, *self._unpack_saved(operation, gradient)]
        self.advance()
        if kernel.needs_contiguous:
            self._copy_if_strided(operation.inputs[0])
            if not gradient.is_contiguous:
                live_storages.append(self.allocate(output_size, Role.WORKSPACE))
        if operation.overwrites_view:
            # Autograd's CopySlices copies the gradient of the base, and clones the gradient of the view.
            live_storages.append(self.allocate(operation.output.storage.size, Role.ACTIVATION_GRADIENT))
            live_storages.append(self.allocate(output_size, Role.ACTIVATION_GRADIENT))
        positions = [position for position, tensor in enumerate(operation.inputs) if tensor.requires_grad]
        is_elementwise = kernel.gradient_rule is GradientRule.ELEMENTWISE
        if is_elementwise:
            positions.reverse()  # `other` comes before `self`
        input_gradients = []
        for position in positions:
            if is_elementwise and operation.inputs[position].type.get_size() != output_size:
                # The engine sums and casts it only after the kernel has returned all the gradients.
                live_storages.append(self.allocate(output_size, Role.ACTIVATION_GRADIENT))
            input_gradient = self._compute_gradient(operation, position, gradient)
            self._allocate_cublas_workspace(kernel)
            input_gradients.append(input_gradient)
            live_storages.append(input_gradient.storage)
            self.use(live_storages)
            self.advance()
        self._reference_counts[gradient.storage] -= 1
        for position, input_gradient in zip(positions, input_gradients):
            self._accumulate(operation.inputs[position], input_gradient)

    def _compute_gradient(self, operation: Operation, position: int, gradient: Gradient) -> Gradient:
        kernel, tensor, output_type = operation.kernel, operation.inputs[position], operation.output.type
        rule, size = kernel.gradient_rule, tensor.type.get_size()
        if rule is GradientRule.STRIDED and tensor.type.element_size == output_type.element_size:
            return Gradient(gradient.storage, is_contiguous=False)
        if rule is GradientRule.SHARED and size == output_type.get_size():
            return gradient
        if position < len(kernel.backward_temporaries):
            for temporary_size in kernel.backward_temporaries[position]:
                self.allocate(temporary_size, Role.ACTIVATION_GRADIENT)
        storage = self.allocate(size, Role.ACTIVATION_GRADIENT)
        if position < 2:  # the input and the weight, but not the bias
            for workspace_size in kernel.backward_workspace:
                self.allocate(workspace_size, kernel.workspace_role)
        return Gradient(storage)

    def _accumulate(self, tensor: StepTensor, gradient: Gradient) -> None:
        """Add `gradient` to the pending gradient of `tensor`: in place if nothing else refers to that one."""
        pending = self._gradients.get(tensor)
        if tensor.storage.role is Role.WEIGHTS and not tensor.is_view and pending is None:
            if gradient.storage.size != tensor.storage.size or self._reference_counts[gradient.storage]:
                self.use([gradient.storage])
                gradient = Gradient(self.allocate(tensor.storage.size))
            gradient.storage.role = Role.WEIGHT_GRADIENT
        if pending:
            self.use([pending.storage, gradient.storage])
            if pending.is_contiguous and self._reference_counts[pending.storage] == 1:
                return
            self._reference_counts[pending.storage] -= 1
            gradient = Gradient(self.allocate(tensor.type.get_size(), Role.ACTIVATION_GRADIENT))
        self._gradients[tensor] = gradient
        self._reference_counts[gradient.storage] += 1

    def _unpack_saved(self, operation: Operation, gradient: Gradient) -> Sequence[Storage]:
        region = operation.region
        if region is None or not (operation.saved or region.is_reentrant):
            return operation.saved
        if region.recomputed is None:
            region.recomputed = self._recompute(region)
            if region.is_reentrant:
                output = operation.output.storage
                region.inputs.update(dict.fromkeys([gradient.storage, region.recomputed.get(output, output)]))
        return [*region.inputs, *[region.recomputed.get(storage, storage) for storage in operation.saved]]

    def _recompute(self, region: CheckpointRegion) -> dict[Storage, Storage]:
        """Replay the allocations of `region`, and return the new storage for each original one."""
        offset = self.tick + 1 - region.first_tick
        self.tick_nodes += self.tick_nodes[region.first_tick : region.last_saving_tick + 1]
        self.tick = region.last_saving_tick + offset
        recomputed = {}
        for original, last_tick in region.last_ticks.items():
            if original.first_tick <= region.last_saving_tick and not original.is_persistent:
                storage = recomputed[original] = self.allocate(original.size, original.role)
                storage.first_tick = original.first_tick + offset
                storage.last_tick = min(last_tick + offset, self.tick)
        return recomputed


def _get_output_strides(kernel: Kernel, inputs: Sequence[StepTensor], shape: Shape) -> Shape:
    for tensor in inputs if kernel.preserves_layout else ():
        if len(tensor.shape) == len(shape) and 0 not in tensor.strides:
            return compute_contiguous_strides(shape, tensor.strides)
    return compute_contiguous_strides(shape)
