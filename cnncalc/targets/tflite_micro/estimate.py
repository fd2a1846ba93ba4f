"""What a network needs on a microcontroller under TFLite Micro: flash for its file, and an arena to run in."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from cnncalc.analysis.memory.inference import Contribution
from cnncalc.analysis.report import Report
from cnncalc.ir.network import KERAS
from cnncalc.ir.tflite_model import LiteGraph, LiteModel
from cnncalc.ops.resize import Upsample
from cnncalc.support.diagnostics import Diagnostic, UsageError
from cnncalc.support.formatting import format_abbreviated_list
from cnncalc.targets.tflite_micro.kernels import create_call, find_missing_kernel
from cnncalc.targets.tflite_micro.planner import ArenaPlan, estimate_persistent_bytes, plan_arena

# The bytes of a file's tables, fitted to the converter's files.
_FILE_BYTES, _OPERATOR_BYTES, _CONSTANT_BYTES, _SCALE_BYTES = 950, 160, 110, 12
# The converter's tensor names are longer than our layer names, and list every layer that it fused.
_FUSED_LAYER_BYTES, _BYTES_PER_CHARACTER, _MAX_NAME_LENGTH = 130, 3, 80
# An estimate errs on the side of not fitting.
_SAFETY_FACTOR = 1.03


def _estimate_flash_by_operator(graph: LiteGraph, includes_names: bool) -> Iterator[Contribution]:
    """Yield each operator's share of the file. A tensor counts at the first operator that uses it."""
    counted_indices = {-1}
    for operator in graph.operators:
        size, new_indices = _OPERATOR_BYTES, {*operator.inputs, *operator.outputs} - counted_indices
        for tensor in (graph.tensors[index] for index in new_indices):
            size += _SCALE_BYTES * tensor.scale_count
            if tensor.is_constant:
                size += _CONSTANT_BYTES + tensor.byte_count
            if includes_names:
                size += _FUSED_LAYER_BYTES * tensor.name.count(";")
                size += _BYTES_PER_CHARACTER * min(len(tensor.name), _MAX_NAME_LENGTH)
        counted_indices |= new_indices
        yield Contribution(operator.name, size)


class MicroMemory:
    """In bytes. For a .tflite file `flash` and `arena_tensors` are exact; `arena` always has an estimated part."""

    def __init__(self, report: Report, model: LiteModel, dtype: str) -> None:
        self._report, self.model, self.dtype = report, model, dtype
        self.estimated = not model.file_size

    @cached_property
    def flash_by_operator(self) -> Sequence[Contribution]:
        return list(_estimate_flash_by_operator(self.model.graphs[0], includes_names=self.estimated))

    @cached_property
    def flash_by_layer(self) -> Sequence[Contribution]:
        """The flash of each layer."""
        sizes: Counter[str] = Counter()
        for name, size in self.flash_by_operator:
            sizes[name] += size
        return [Contribution(name, size) for name, size in sizes.items()]

    @cached_property
    def flash(self) -> int:
        if not self.estimated:
            return self.model.file_size
        return round((_FILE_BYTES + sum(layer.size for layer in self.flash_by_layer)) * _SAFETY_FACTOR)

    @cached_property
    def _plan(self) -> ArenaPlan:
        return plan_arena(self.model)

    @property
    def arena_tensors(self) -> int:
        return self._plan.size

    @cached_property
    def arena(self) -> int:
        total = self.arena_tensors + estimate_persistent_bytes(self.model)
        if self.estimated:
            return round(total * _SAFETY_FACTOR)
        return total

    @cached_property
    def live_bytes_by_operator(self) -> Sequence[int]:
        """The bytes that are live while each operator runs."""
        live_bytes: Counter[int] = Counter()
        for buffer in self._plan.buffers:
            live_bytes.update(dict.fromkeys(buffer.live_steps, buffer.size))
        return [live_bytes[step] for step in self._plan.operator_steps]

    @cached_property
    def peak_layer(self) -> str:
        if not self.live_bytes_by_operator:
            return ""
        return self.model.graphs[0].operators[self.live_bytes_by_operator.index(max(self.live_bytes_by_operator))].name

    @cached_property
    def alive(self) -> Sequence[Contribution]:
        """The contents of the arena at its peak."""
        peak_step = 0
        if self.live_bytes_by_operator:
            peak_step = self._plan.operator_steps[self.live_bytes_by_operator.index(max(self.live_bytes_by_operator))]
        contents = [
            Contribution(buffer.name, buffer.size) for buffer in self._plan.buffers if peak_step in buffer.live_steps
        ]
        contents.append(Contribution("gaps in the plan", self.arena_tensors - sum(buffer.size for buffer in contents)))
        contents.append(Contribution("the runtime's records", self.arena - self.arena_tensors))
        return [contribution for contribution in contents if contribution.size]

    def _find_missing_kernels(self) -> Iterator[tuple[str, str]]:
        """Yield each kernel that the runtime lacks, with the name of a layer that needs it."""
        for graph in self.model.graphs:
            for operator in graph.operators:
                if kernel := find_missing_kernel(create_call(graph, operator)):
                    yield kernel, operator.name
        if self._report.network.origin != KERAS:
            return
        for row in self._report.layers:
            is_upsampling = row.node.source_call and row.node.source_call.constructor.startswith("UpSampling")
            if is_upsampling and isinstance(row.layer, Upsample) and row.layer.mode == "nearest":
                yield "TILE, which Keras 3 makes of a nearest UpSampling", row.name

    @cached_property
    def diagnostics(self) -> Sequence[Diagnostic]:
        layers_by_kernel: dict[str, list[str]] = {}
        for kernel, layer_name in self._find_missing_kernels():
            layers_by_kernel.setdefault(kernel, []).append(layer_name)
        return [
            Diagnostic(
                "unsupported-on-target",
                f"TFLite Micro has no kernel for {kernel}",
                layer=layer_names[0],
                help=("use another layer or dtype, or register a kernel of your own",),
                notes=(f"it is needed by {format_abbreviated_list(layer_names)}",),
                file=self._report.network.file,
            )
            for kernel, layer_names in layers_by_kernel.items()
        ]

    def __repr__(self) -> str:
        names = ("flash", "arena", "arena_tensors", "estimated")
        return f"MicroMemory({', '.join(f'{name}={getattr(self, name)}' for name in names)})"


def estimate_micro_memory(report: Report, dtype: str | None) -> MicroMemory:
    """A network that is not a .tflite file is taken as converted to int8, unless `dtype` is float32."""
    if dtype not in (None, "int8", "float32"):
        raise UsageError(Diagnostic("bad-value", f"TFLite Micro does not run {dtype}", help=("use int8 or float32",)))
    stored_model = report.network.tflite_model
    default_dtype = "float32" if stored_model and "int" not in report.stored_dtype else "int8"
    if stored_model and dtype in (None, default_dtype):
        return MicroMemory(report, stored_model, report.stored_dtype)
    from cnncalc.targets.tflite_micro.converter import predict_conversion

    dtype = dtype or default_dtype
    return MicroMemory(report, predict_conversion(report, dtype), dtype)
