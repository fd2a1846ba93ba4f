"""Finds and replaces tensors in nested arguments and results."""

from collections.abc import Callable, Iterator
from typing import Any

from cnncalc.readers.torch.backend import Backend, TorchTensor

_MAX_DEPTH = 8


def iterate_tensors(backend: Backend, value: object, depth: int = _MAX_DEPTH) -> Iterator[TorchTensor]:
    """Yield the tensors in `value`, its sequences and dicts, and the attributes of objects such as dataclasses."""
    if isinstance(value, backend.tensor_type):
        yield value
    elif depth:
        for item in _get_items(value):
            yield from iterate_tensors(backend, item, depth - 1)


def _get_items(value: object) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, tuple | list):
        return list(value)
    if callable(value):
        return []
    if field_names := getattr(type(value), "__dataclass_fields__", None):
        return [getattr(value, name, None) for name in field_names]
    return list(getattr(value, "__dict__", {}).values())


def map_leaves(transform: Callable[[Any], Any], leaf_type: type, value: Any) -> Any:
    """Return a copy of nested tuples, lists and dicts, with `transform` applied to each instance of `leaf_type`."""
    if isinstance(value, leaf_type):
        return transform(value)
    if type(value) in (tuple, list):
        return type(value)([map_leaves(transform, leaf_type, item) for item in value])
    if type(value) is dict:
        return {key: map_leaves(transform, leaf_type, item) for key, item in value.items()}
    return value


def flatten_sequences(value: object) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from flatten_sequences(item)
    else:
        yield value


def rebuild_sequence(original: Any, items: list[Any]) -> tuple[Any, ...]:
    """Return `items` as a tuple, with the field names of `original` if it has any."""
    if hasattr(original, "_make"):
        return original._make(items)  # type: ignore[no-any-return]
    if hasattr(original, "n_fields"):
        return type(original)(items)  # type: ignore[no-any-return]
    return tuple(items)
