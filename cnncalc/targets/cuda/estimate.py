"""The memory of one training step at any batch size: its tensors, and the allocator limit that it needs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from weakref import WeakKeyDictionary

from cnncalc.analysis.memory.inference import Contribution
from cnncalc.analysis.report import Report
from cnncalc.ir.network import Budget
from cnncalc.targets.cuda.batches import BatchedNetwork, BatchTracer
from cnncalc.targets.cuda.replay import AllocationTrace, LimitEstimator
from cnncalc.targets.cuda.step import TrainingStep
from cnncalc.targets.cuda.tensors import Role, Storage

# The driver's own memory was 765 MiB on an H200 with PyTorch 2.11, after one convolution and one matrix product.
DEFAULT_CONTEXT_BYTES = 800 * 2**20
_WORKSPACE_ROLES = (Role.WORKSPACE, Role.OPTIONAL_WORKSPACE)


class Timeline:
    """The bytes of some storages that are live at each tick, as a polynomial in the batch size."""

    def __init__(self, storages: Iterable[Storage], tick_count: int, traced_batch: int) -> None:
        self._traced_batch = traced_batch
        changes: dict[int, list[int]] = {0: [0] * (tick_count + 1)}
        for storage in storages:
            byte_count, degree = storage.size
            if degree not in changes:
                changes[degree] = [0] * (tick_count + 1)
            if storage.is_persistent:
                changes[degree][0] += byte_count
            else:
                changes[degree][storage.first_tick] += byte_count
                changes[degree][storage.last_tick + 1] -= byte_count
        self._live_bytes = {degree: list(accumulate(deltas)) for degree, deltas in changes.items()}

    def find_peak(self, batch: int) -> tuple[int, int]:
        """Return the most bytes that are live at once at `batch`, and the first tick at which they are."""
        totals = self._live_bytes[0]
        for degree, live_bytes in self._live_bytes.items():
            if degree:
                factor, divisor = batch**degree, self._traced_batch**degree
                totals = [total + count * factor // divisor for total, count in zip(totals, live_bytes)]
        peak = max(totals)
        return peak, totals.index(peak)


class StepProfile:
    """One simulated step, from which the figures of every batch size with the same graph follow."""

    def __init__(self, batched: BatchedNetwork, settings: Budget) -> None:
        self.step = step = TrainingStep(batched, settings)
        self.tensors = [storage for storage in step.tape.storages if storage.role not in _WORKSPACE_ROLES]
        self.tensor_timeline = Timeline(self.tensors, step.tape.tick + 1, batched.batch)

    @cached_property
    def limit_estimator(self) -> LimitEstimator:
        tape, traced_batch = self.step.tape, self.step.batched.batch
        required_storages = [storage for storage in tape.storages if storage.role is not Role.OPTIONAL_WORKSPACE]
        timeline = Timeline(required_storages, tape.tick + 1, traced_batch)
        return LimitEstimator(AllocationTrace(tape.storages, traced_batch), lambda batch: timeline.find_peak(batch)[0])


class TrainingMemory:
    """The memory of a training step, in bytes."""

    def __init__(self, profile: StepProfile, settings: Budget) -> None:
        self._profile, self._step = profile, profile.step
        self.settings = settings
        self.report = profile.step.batched.report  # of the network as it runs in training
        self.peak, self._peak_tick = profile.tensor_timeline.find_peak(settings.batch)
        self.context = settings.context or 0
        if settings.context is None and settings.device == "cuda":
            self.context = DEFAULT_CONTEXT_BYTES

    def _count_bytes(self, storages: Iterable[Storage]) -> int:
        batch, traced_batch = self.settings.batch, self._step.batched.batch
        return sum([storage.size.scale(batch, traced_batch) for storage in storages])

    def _count_role_bytes(self, role: Role) -> int:
        return self._count_bytes(storage for storage in self._profile.tensors if storage.role is role)

    def _get_macs_per_sample(self, macs: int) -> int:
        return macs // next(iter(self.report.network.input_tensors.values())).shape[0]

    @property
    def weights(self) -> int:
        return self._count_role_bytes(Role.WEIGHTS)

    @property
    def buffers(self) -> int:
        return self._count_role_bytes(Role.BUFFERS)

    @property
    def optimizer(self) -> int:
        return self._count_role_bytes(Role.OPTIMIZER_STATE)

    @property
    def gradients(self) -> int:
        return self._count_bytes(self._step.weight_gradients)

    @property
    def saved(self) -> int:
        return sum(self.saved_by_node)

    @cached_property
    def saved_by_node(self) -> Sequence[int]:
        """A tensor that several layers save counts for the first."""
        byte_counts = [0] * len(self.report.rows)
        for storage in self._profile.tensors:
            if storage.saver_index is not None:
                byte_counts[storage.saver_index] += self._count_bytes([storage])
        return byte_counts

    @cached_property
    def required(self) -> int:
        """The smallest allocator limit at which the step runs. The CPU has no caching allocator."""
        if self.settings.device == "cpu":
            return self.peak
        return self._profile.limit_estimator.estimate_limit(self.settings.batch)

    @property
    def total(self) -> int:
        """The smallest GPU on which the step runs."""
        return self.required + self.context

    @property
    def forward_macs(self) -> int:
        return self._get_macs_per_sample(self.report.total.macs)

    @property
    def backward_macs(self) -> int:
        return self._get_macs_per_sample(self._step.backward_macs)

    @property
    def peak_layer(self) -> str:
        return self.report.all_rows[self._step.tape.tick_nodes[self._peak_tick]].name

    def describe_peak(self) -> str:
        if self._peak_tick == self._step.tape.tick:
            return "the optimizer's step"
        direction = "backward" if self._peak_tick >= self._step.backward_tick else "forward"
        return f"the {direction} pass at {self.peak_layer}"

    @cached_property
    def alive(self) -> Sequence[Contribution]:
        """The tensors that are live at the peak, by role."""
        byte_counts: Counter[Role] = Counter()
        for storage in self._profile.tensors:
            if storage.is_persistent or storage.first_tick <= self._peak_tick <= storage.last_tick:
                byte_counts[storage.role] += self._count_bytes([storage])
        return [Contribution(role.value, byte_counts[role]) for role in Role if byte_counts[role]]

    def list_contributions(self) -> list[Contribution]:
        """Return the parts of `total`."""
        overhead = Contribution("workspaces and fragmentation", self.required - self.peak)
        return [*self.alive, overhead, Contribution("the CUDA context", self.context)]

    def describe_settings(self) -> str:
        settings = self.settings
        words = [f"batch {settings.batch:,}", f"fused {settings.optimizer}" if settings.fused else settings.optimizer]
        words.append("no loss" if settings.loss == "none" else settings.loss)
        if settings.amp:
            words.append("mixed precision")
        if settings.device == "cpu":
            words.append("on the CPU")
        words += [f"{pattern} checkpointed" for pattern in settings.checkpoint]
        words += [f"{pattern} frozen" for pattern in settings.freeze]
        return ", ".join(words)

    def __repr__(self) -> str:
        return (
            f"TrainingMemory(weights={self.weights}, gradients={self.gradients}, optimizer={self.optimizer}, "
            f"saved={self.saved}, peak={self.peak}, required={self.required}, context={self.context})"
        )


class _Cache:
    """What was computed for one report. It must not refer to the report, which is its weak key."""

    def __init__(self, report: Report) -> None:
        self.tracer = BatchTracer(report)
        self.profiles: dict[tuple[object, ...], StepProfile] = {}


_CACHES: WeakKeyDictionary[Report, _Cache] = WeakKeyDictionary()


def estimate_training_memory(report: Report, settings: Budget) -> TrainingMemory:
    """Estimate a step with the training settings of `settings`, whose limits are ignored.

    Raises SpecError if the network has an error, and InvalidBatchError if it cannot train at `settings.batch`.
    """
    if settings.dtype == "int8":
        settings = settings._replace(dtype=None)
    if report not in _CACHES:
        _CACHES[report] = _Cache(report)
    cache = _CACHES[report]
    batched = cache.tracer.get_batched_network(settings.batch)
    if settings.batch == 1 and settings.loss != "none":
        cache.tracer.check_output_has_batch_axis()
    key = tuple(settings._replace(batch=batched.batch, inference_batch=1, context=None))[1:]  # without the limits
    if key not in cache.profiles:
        cache.profiles[key] = StepProfile(batched, settings)
    return TrainingMemory(cache.profiles[key], settings)
