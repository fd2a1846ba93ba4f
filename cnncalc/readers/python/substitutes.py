"""What happens in place of a call that loads data, logs, saves or trains, whether its library is real or not."""

import sys
from typing import Any

from cnncalc.readers.python import libraries
from cnncalc.readers.python.frameworks.base import InputEvidence, ModelRecord
from cnncalc.readers.python.locations import find_caller_span
from cnncalc.readers.python.placeholders import Origin, Placeholder, create_member_placeholder
from cnncalc.readers.python.state import RunState
from cnncalc.readers.python.stubs import data
from cnncalc.support.diagnostics import Diagnostic

NOT_SUBSTITUTED = object()
# Profilers, whose second argument is the input's shape.
_SUMMARY_FUNCTIONS = frozenset({"summary", "stat", "get_model_complexity_info", "draw_graph"})
_SHAPE_KEYWORDS = ("input_size", "input_res", "input_shape", "input_data", "inputs", "args")
_PROGRESS_FUNCTIONS = frozenset({"tqdm", "tqdm_notebook", "track"})
_KERAS_DATASET_FUNCTIONS = frozenset({"image_dataset_from_directory", "flow_from_directory", "flow_from_dataframe"})


def _parse_shapes(value: object) -> list[tuple[int, ...]]:
    """Return the shapes in `value`, which is one shape or a list of them."""
    if not isinstance(value, tuple | list) or not value:
        return []
    if all(type(size) is int for size in value):
        return [tuple(value)]
    return [shape for item in value for shape in _parse_shapes(item)]


def _record_input(record: ModelRecord, qualified_name: str, arguments: list[Any]) -> None:
    """Record the input that a profiler, an exporter or a trainer is given beside the model."""
    name = qualified_name.rpartition(".")[2]
    shapes = _parse_shapes(arguments[0])
    if shapes and name in _SUMMARY_FUNCTIONS:
        if qualified_name.startswith(("torchinfo.", "torchview.")):
            shapes = [shape[1:] if len(shape) != 3 else shape for shape in shapes]
        record.evidence.append(InputEvidence(f"from the call to `{name}`", shapes))
    elif isinstance(arguments[0], data.Dataset):
        record.framework.record_call(record, (arguments[0].cnncalc_sample,), {})
    elif not isinstance(arguments[0], Placeholder):
        examples = arguments[0] if isinstance(arguments[0], tuple | list) else arguments[:1]
        if examples and all(hasattr(example, "shape") for example in examples):
            record.framework.record_call(record, tuple(examples), {})


def pass_model(state: RunState, origin: Origin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Origin:
    """Record a model among the arguments of a call that is not run, and return the origin of the call's result."""
    model = next((value for value in (*args, *kwargs.values()) if state.is_layer(value)), None)
    record = state.record_model(model)
    if record is None:
        return origin
    record.record_variable_names()
    name = origin.qualified_name
    others = [*args[1:], *(kwargs[key] for key in (*_SHAPE_KEYWORDS, "train_dataloaders") if key in kwargs)]
    if others:
        _record_input(record, name, others)
    record.is_trained |= libraries.get_package(name) in libraries.LIGHTNING_PACKAGES
    if not libraries.is_irrelevant(name):
        message = f"the model is passed to `{name or 'a function'}`, which was not run: {origin.description}"
        help = ("the table shows the model as it was before this call",)
        state.warnings.append((model, Diagnostic("skipped-code", message, find_caller_span(), help=help)))
    return origin._replace(model=model)


def _record_dataset(state: RunState, dataset: data.Dataset) -> data.Dataset:
    sizes = dataset.cnncalc_sample.cnncalc_sizes[dataset.cnncalc_is_batched :]
    state.datasets.append(InputEvidence(f"from {dataset.cnncalc_origin.qualified_name}", [sizes]))
    return dataset


def _substitute_torch_data(state: RunState, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    dataset = next(iter((*args, *kwargs.values())), None)
    if name == "DataLoader":
        loader = data.create_loader(args, kwargs)
        if isinstance(loader, data.Dataset):
            return _record_dataset(state, loader)
        return loader
    if name == "TensorDataset" and args:
        return data.create_tensor_dataset(dataset)
    if name == "Subset":
        return dataset
    if name == "random_split":
        lengths = args[1] if args[1:] else kwargs.get("lengths")
        if isinstance(lengths, tuple | list):
            return [dataset] * len(lengths)
        return NOT_SUBSTITUTED
    return NOT_SUBSTITUTED


def _mark_trained(state: RunState, parameters: object) -> None:
    """Consume an optimizer's `parameters`, as the real one does, and mark the models that own them."""
    if isinstance(parameters, Placeholder | dict) or not hasattr(parameters, "__iter__"):
        return
    groups = [item.get("params", ()) if isinstance(item, dict) else [item] for item in parameters]
    identities = {id(parameter) for group in groups for parameter in group}
    for record in state.records.values():
        record.is_trained |= not identities.isdisjoint(record.framework.get_parts(record.model))


def _is_channels_first() -> bool:
    keras = sys.modules.get("keras")
    return keras is not None and keras.backend.image_data_format() == "channels_first"


def substitute_call(state: RunState, qualified_name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return the result of calling `qualified_name`, if more is known of it than that it is a placeholder."""
    qualified_name = libraries.normalize_name(qualified_name)
    module_name, _, name = qualified_name.rpartition(".")
    if qualified_name.startswith("torchvision.datasets.") and name[:1].isupper():
        return _record_dataset(state, data.create_torchvision_dataset(name, args, kwargs))
    if qualified_name.startswith("torchvision.transforms.") and name[:1].isupper():
        return data.Transform(qualified_name, args, kwargs)
    if qualified_name.startswith("torch.utils.data."):
        return _substitute_torch_data(state, name, args, kwargs)
    if qualified_name.startswith("torch.optim.") and (args or "params" in kwargs):
        _mark_trained(state, kwargs["params"] if "params" in kwargs else args[0])
    if qualified_name.startswith("keras.datasets.") and name == "load_data":
        return data.load_keras_dataset(module_name.rpartition(".")[2], kwargs, _is_channels_first())
    if qualified_name.startswith("keras."):
        if name in _KERAS_DATASET_FUNCTIONS:
            return _record_dataset(state, data.create_keras_dataset(name, args, kwargs))
        if name == "ImageDataGenerator":
            return create_member_placeholder(qualified_name)
        if name == "to_categorical":
            return data.encode_one_hot(*args, **kwargs)
    if name == "train_test_split" and args:
        return [data.select_samples(array) for array in args for _ in ("train", "test")]
    if qualified_name == "sklearn.utils.shuffle" and args:
        if args[1:]:
            return list(args)
        return args[0]
    if name in _PROGRESS_FUNCTIONS and args:
        return ProgressBar(args[0])
    if name == "trange":
        return ProgressBar(range(*args))
    return NOT_SUBSTITUTED


class ProgressBar(Placeholder):
    """Stands for tqdm: it iterates as its argument does."""

    def __init__(self, iterable: Any) -> None:
        super().__init__(Origin("cnncalc does not run tqdm", find_caller_span(), "tqdm"))
        self.cnncalc_iterable = iterable

    def __iter__(self) -> Any:
        return iter(self.cnncalc_iterable)
