"""The Python API."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cnncalc.analysis.report import Report as Report
from cnncalc.analysis.report import Totals as Totals
from cnncalc.analysis.shape_inference import InferenceCache
from cnncalc.analysis.shape_inference import Row as Row
from cnncalc.diagnosis.report import create_report
from cnncalc.ir.loader import Loader
from cnncalc.ir.network import Budget
from cnncalc.ir.network import Network as Network
from cnncalc.ir.tensor import COUNTING_DTYPES
from cnncalc.ir.training import DEVICES, LOSSES, OPTIMIZER_STATE_COUNTS
from cnncalc.ir.weights import WeightValues
from cnncalc.readers import loading
from cnncalc.readers.options import Options
from cnncalc.support.collector import pause_collector
from cnncalc.support.diagnostics import Diagnostic as Diagnostic
from cnncalc.support.diagnostics import Source
from cnncalc.support.diagnostics import SpecError as SpecError
from cnncalc.support.literals import Value, format_literal

if TYPE_CHECKING:
    from cnncalc.readers.common.builder import ImportedGraph
    from cnncalc.readers.spec.document import Spec
    from cnncalc.render.summary import Summary

_AXIS_NAMES = frozenset({"channels", "c", "tokens", "tensor"})
_MAX_CACHED_LAYERS = 8192
# `summary` is called again and again on similar models, whose layers are interned.
_summary_cache: InferenceCache = {}

type ShapeLike = str | int | Sequence[int | None] | Mapping[str, Any]


class LoadedNetwork(Network):
    """A network as `load` returns it, with the loader that `analyze` and `memory` pass on."""

    loader: Loader | None = None


def _is_named_axes(shape: Mapping[str, Any]) -> bool:
    """Return whether `shape` is one shape with named axes, rather than a shape for each input name."""
    if "tensor" in shape:
        return True
    has_sizes = all(str(size).isdecimal() or key == "dtype" for key, size in shape.items())
    return has_sizes and not _AXIS_NAMES.isdisjoint(shape)


def _format_inputs(input: ShapeLike | None) -> list[str]:
    """Return `input` as the values of --input."""
    if input is None:
        return []
    if isinstance(input, Mapping) and not _is_named_axes(input):
        return [f"{name}={format_literal(shape)}" for name, shape in input.items()]
    return [format_literal(input)]


def _is_instance(value: object, package: str, class_name: str) -> bool:
    """Like `isinstance`, without importing `package`."""
    return any(
        cls.__name__ == class_name and cls.__module__.partition(".")[0] == package for cls in type(value).__mro__
    )


def open_source(
    source: object = None,
    options: Options | None = None,
    torch: object = None,
    examples: tuple[Sequence[Any], Mapping[str, Any]] | None = None,
    values: WeightValues = False,
) -> Spec | ImportedGraph:
    """Open anything that `load` accepts. With neither `source` nor `torch`, the network is `options.layers`."""
    options = options or Options()
    if torch is not None:
        return loading.open_torch(torch, options, examples, values)
    if isinstance(source, str) and "\n" in source and not os.path.exists(source):
        return loading.open_text(Source("spec", source.encode()), options)
    if isinstance(source, str | os.PathLike):
        return loading.open_file(os.fspath(source), options, values)
    if _is_instance(source, "torch", "Module"):
        return loading.open_torch(source, options, examples, values)
    if source is None:
        return loading.open_text(Source("--layer"), options, ".yaml")
    if any(_is_instance(source, package, "Model") for package in ("keras", "tf_keras")):
        from cnncalc.readers.keras.live import read_live

        return read_live(source, loading.require_only_inputs(options))
    if isinstance(source, Mapping):
        import json

        return loading.open_text(Source("spec", json.dumps(source).encode()), options, ".json")
    raise TypeError(f"source must be a path, a spec, or a PyTorch or Keras model, not {type(source).__name__}")


def build_network(opened: Spec | ImportedGraph) -> Network:
    """Return the network of a spec, or that of an imported graph after the passes."""
    # Only an ImportedGraph is a tuple. Naming either class would import its readers for the other too.
    if not isinstance(opened, tuple):
        return opened.create_network()
    from cnncalc.passes.pipeline import run_passes

    return run_passes(opened)


def create_loader(opened: Spec | ImportedGraph) -> Loader | None:
    """Return the function that retraces `opened`, or None if its graph does not depend on its inputs."""
    if not isinstance(opened, tuple) or opened.retrace is None:
        return None
    retrace = opened.retrace
    return lambda reading: build_network(retrace(reading))


def _load_opened(opened: Spec | ImportedGraph) -> Network:
    network = LoadedNetwork(*build_network(opened))
    network.loader = create_loader(opened)
    return network


def _diagnose(network: Network, cache: InferenceCache | None = None) -> Report:
    loader = network.loader if isinstance(network, LoadedNetwork) else None
    return create_report(network, loader, cache)


@pause_collector()
def load(
    source: object = None,
    *,
    input: ShapeLike | None = None,
    vars: Mapping[str, Value] | None = None,
    layers: str | Sequence[str] = (),
    torch: object = None,
    trust: bool = False,
) -> Network:
    """Read a network. Raise SpecError if it cannot be read; shape errors are left to `analyze`.

    `source` is a PyTorch or Keras model, a path, `FILE.py:NAME`, `-` for standard input, a bundled spec's name, a spec
    as a dict, or the text of a spec or of Python source. `input`, `vars`, `layers` and `trust` are as --input, --set,
    --layer and --trust. `torch` is a module, a class, a factory, or text such as "model.py:Net", which is run without
    the sandbox.
    """
    options = Options(_format_inputs(input), vars or {}, _as_tuple(layers), trust)
    return _load_opened(open_source(source, options, torch))


@pause_collector()
def analyze(network: Network) -> Summary:
    """Infer every shape and count that can be inferred. Errors are in the report, and are never raised."""
    return _create_summary(_diagnose(network))


def _create_summary(report: Report) -> Summary:
    from cnncalc.render.summary import Summary

    return Summary(report.network, report.rows, report.diagnostics, report.loader)


def _as_tuple(texts: str | Sequence[str]) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)


def _contains_array(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return any(map(_contains_array, value))
    return hasattr(value, "dtype") and len(getattr(value, "shape", ())) > 0


def _get_sample_shape(example: Any) -> Any:
    """Return the shape of an example array, or of each in a mapping, without its batch axis. A shape is unchanged."""
    if not _contains_array(example):
        return example
    if isinstance(example, Mapping):
        return {name: _get_sample_shape(array) for name, array in example.items()}
    return tuple(map(int, example.shape[1:]))


def _open_torch_module(model: object, inputs: Sequence[Any], arguments: Mapping[str, Any]) -> Spec | ImportedGraph:
    if len(inputs) == 1 and isinstance(inputs[0], Mapping) and _contains_array(inputs[0]):
        return open_source(model, examples=((), {**inputs[0], **arguments}))
    if not inputs or _contains_array(inputs):
        return open_source(model, examples=(inputs, arguments))
    texts = [text for shape in inputs for text in _format_inputs(shape)]
    return open_source(model, Options(texts), examples=((), arguments))


@pause_collector()
def summary(
    model: object,
    /,
    *inputs: Any,
    depth: int | str | None = None,
    columns: str | Sequence[str] | None = None,
    units: bool = False,
    dtype: str | None = None,
    **arguments: Any,
) -> Summary:
    """Return a model's report, which prints as its table.

    `model` is anything that `load` accepts. Each input is a shape without its batch axis, or an example tensor with
    one. `arguments` go to a PyTorch model's `forward`, or are as --set.
    """
    if isinstance(model, Network):
        network = model
    elif _is_instance(model, "torch", "Module"):
        network = _load_opened(_open_torch_module(model, inputs, arguments))
    else:
        texts = [text for example in inputs for text in _format_inputs(_get_sample_shape(example))]
        network = _load_opened(open_source(model, Options(texts, arguments)))
    if len(_summary_cache) > _MAX_CACHED_LAYERS:
        _summary_cache.clear()
    return _create_summary(_diagnose(network, _summary_cache)).set_view_options(depth, columns, units, dtype)


def memory(
    network: Network | Report,
    *,
    batch: int = 1,
    dtype: str | None = None,
    train: bool = False,
    optimizer: str = "adam",
    fused: bool = False,
    amp: bool = False,
    loss: str = "cross-entropy",
    device: str = "cuda",
    checkpoint: str | Sequence[str] = (),
    freeze: str | Sequence[str] = (),
    context: int | None = None,
    target: str | None = None,
) -> Any:
    """Return the memory in bytes: at inference, for one step of training, or on the `target` "tflite-micro".

    The keywords are as the options of `cnncalc memory`. Raise SpecError if the network has an error.
    """
    for name, value, choices in (
        ("optimizer", optimizer, OPTIMIZER_STATE_COUNTS),
        ("loss", loss, LOSSES),
        ("device", device, DEVICES),
        ("dtype", dtype, (None, *COUNTING_DTYPES)),
        ("target", target, (None, "tflite-micro")),
    ):
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    if batch < 1:
        raise ValueError(f"batch must be at least 1, not {batch}")
    if context is not None and context < 0:
        raise ValueError(f"context must be at least 0, not {context}")
    if train and target:
        raise ValueError("train and target cannot both be given")
    from cnncalc.diagnosis.unsupported import require_numeric_sizes

    report = network if isinstance(network, Report) else _diagnose(network)
    require_numeric_sizes(report.network, "`memory`")
    dtype = dtype or report.network.budget.dtype
    if target:
        from cnncalc.targets.tflite_micro.estimate import estimate_micro_memory

        return estimate_micro_memory(report, dtype)
    if not train:
        return report.get_inference_memory(dtype, batch)
    from cnncalc.targets.cuda.estimate import estimate_training_memory

    settings = Budget(dtype=dtype, batch=batch, optimizer=optimizer, amp=amp, fused=fused, loss=loss, device=device)
    settings = settings._replace(checkpoint=_as_tuple(checkpoint), freeze=_as_tuple(freeze), context=context)
    return estimate_training_memory(report, settings)
