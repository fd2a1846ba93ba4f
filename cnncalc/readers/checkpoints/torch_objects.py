"""Finds the tensors in the object graph that `torch.save` pickled, and groups them into sections."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from cnncalc.ir.checkpoint import CheckpointSection, SavedTensor, TensorRole
from cnncalc.readers.checkpoints.pickles import Call, Global, PersistentId
from cnncalc.readers.checkpoints.storage import (
    MAX_TENSORS,
    NUMPY_TYPES,
    FormatError,
    check_limit,
    decode_array,
    parse_sizes,
)
from cnncalc.support import limits

OPTIMIZER_STATE = "optimizer state"
_MAX_NAME_LENGTH = 1_000
_MAX_OBJECTS = 500_000
_MAX_MIXED_LENGTH = 16
_STORAGE_DTYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Untyped": "uint8",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}


def get_storage_dtype(storage_class: Global) -> str:
    """Return the data type of a class such as `torch.FloatStorage`."""
    prefix = storage_class.name.removesuffix("Storage")
    return _STORAGE_DTYPES.get(prefix, prefix.lower())


def _get_items(value: object) -> Mapping[str | int, object]:
    """Return the entries of a dict or a dict subclass, or the attributes of another object."""
    match value:
        case dict():
            return value
        case Call(items=items) if items:
            return items
        case Call(function=Global(name="OrderedDict"), arguments=(list(pairs),)):  # as Python 2 pickled it
            return {pair[0]: pair[1] for pair in pairs if _is_named_pair(pair)}
        case Call(state=dict(attributes)):
            return attributes
    return {}


def _is_named_pair(pair: object) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)


def _get_children(value: object) -> Mapping[str | int, object]:
    if isinstance(value, Call) and type(value.state) is tuple:  # a custom state, as packed quantized weights have
        value = value.state
    if isinstance(value, list) or type(value) is tuple:
        is_numeric = len(value) > _MAX_MIXED_LENGTH and isinstance(value[0], int | float)  # such as a loss history
        if is_numeric:
            return {}
        return dict(enumerate(value))
    return _get_items(value)


def _is_module(value: object) -> bool:
    return isinstance(value, Call) and {"_parameters", "_modules"} <= _get_items(value).keys()


def _get_set_members(value: object) -> list[str]:
    match value:
        case list(members) | Call(arguments=(list(members),)):
            return [member for member in members if isinstance(member, str)]
    return []


def _join_name(prefix: str, key: str | int) -> str:
    name = f"{prefix}.{key}" if prefix else str(key)
    check_limit(len(name), _MAX_NAME_LENGTH, "characters in a name")
    return name


class SectionCollector:
    """Walks one object graph. `read_storage` returns the bytes of a storage, given its key."""

    def __init__(self, read_storage: Callable[[str], bytes]) -> None:
        self.read_storage = read_storage
        self.sections: list[CheckpointSection] = []
        self.module_keys: set[str] = set()  # of the sections that are whole pickled modules
        self.storage_keys: set[str] = set()
        self._ancestor_ids: set[int] = set()
        self._step_count = 0
        self._tensor_count = 0

    def collect_sections(self, value: object, key: str = "") -> None:
        """Add a section for each module, optimizer and dictionary of tensors in `value`, whose path is `key`."""
        if tensor := self._read_tensor(value, "tensor"):
            self.sections.append(CheckpointSection(key, [tensor]))
        elif _is_module(value):
            self.module_keys.add(key)
            self.sections.append(CheckpointSection(key, list(self._walk_module(value, ""))))
        elif {"state", "param_groups"} <= _get_items(value).keys():
            self.sections.append(
                CheckpointSection(key, list(self._flatten(_get_items(value)["state"], "")), OPTIMIZER_STATE)
            )
        else:
            self._collect_children(value, key)

    def _collect_children(self, value: object, key: str) -> None:
        position, tensors = len(self.sections), list[SavedTensor]()
        for child_key, child in self._visit_children(value, _get_children(value)):
            name = _join_name("", child_key)
            if tensor := self._read_tensor(child, name):
                tensors.append(tensor)
            elif re.search(r"(_packed_params|_extra_state|_all_weight_values\.\d+\.param)$", name):
                tensors += self._flatten(child, name)
            elif isinstance(child, Call | dict | list | tuple):
                self.collect_sections(child, _join_name(key, name))
        if tensors:
            self.sections.insert(position, CheckpointSection(key, tensors))

    def _visit_children(
        self, parent: object, children: Mapping[str | int, object]
    ) -> Iterator[tuple[str | int, object]]:
        """Yield the items of `children`. Cycles are skipped, and depth and total work are bounded."""
        if id(parent) in self._ancestor_ids:
            return
        self._step_count += len(children) + 1
        check_limit(self._step_count, _MAX_OBJECTS, "objects")
        check_limit(len(self._ancestor_ids), limits.NESTING, "levels of nesting")
        self._ancestor_ids.add(id(parent))
        yield from children.items()
        self._ancestor_ids.remove(id(parent))

    def _flatten(self, value: object, name: str) -> Iterator[SavedTensor]:
        if tensor := self._read_tensor(value, name):
            yield tensor
            return
        for key, child in self._visit_children(value, _get_children(value)):
            yield from self._flatten(child, _join_name(name, key))

    def _walk_module(self, module: object, prefix: str) -> Iterator[SavedTensor]:
        """Yield the entries of `module.state_dict()`."""
        if not _is_module(module):
            yield from self._flatten(module, prefix)
            return
        attributes = _get_items(module)
        for key, value in attributes.items():
            if key in ("_packed_params", "param"):
                yield from self._flatten(value, _join_name(prefix, key))
        non_persistent = set(_get_set_members(attributes.get("_non_persistent_buffers_set")))
        for attribute, role in (("_parameters", TensorRole.PARAMETER), ("_buffers", TensorRole.BUFFER)):
            for key, value in self._visit_children(module, _get_items(attributes.get(attribute))):
                tensor = self._read_tensor(value, _join_name(prefix, key))
                if tensor and key not in non_persistent:
                    yield tensor._replace(role=role)
        for key, child in self._visit_children(module, _get_items(attributes.get("_modules"))):
            yield from self._walk_module(child, _join_name(prefix, key))

    def _read_tensor(self, value: object, name: str, depth: int = 0) -> SavedTensor | None:
        """Return the tensor that `value` would rebuild, or None if it is not a tensor."""
        match value:
            case Call(function=Global(module=module, name=function), arguments=tuple(arguments)):
                if not (module.startswith("torch") and function.startswith("_rebuild_")):
                    return None
            case _:
                return None
        self._tensor_count += depth == 0
        check_limit(self._tensor_count, MAX_TENSORS, "tensors")
        check_limit(depth, limits.NESTING, "levels of nesting")
        match function.removeprefix("_rebuild_"), arguments:
            case "tensor_v3", (storage, offset, sizes, strides, _, _, Global(name=dtype), *_):
                return self._read_view(name, storage, offset, sizes, strides, dtype)
            case "tensor" | "tensor_v2" | "qtensor", (storage, offset, sizes, strides, *_):
                return self._read_view(name, storage, offset, sizes, strides)
            case "parameter" | "parameter_with_state" | "device_tensor_from_cpu_tensor", (data, *_):
                tensor = self._read_tensor(data, name, depth + 1)
            case "from_type" | "from_type_v2", (rebuild, _, inner_arguments, *_):
                tensor = self._read_tensor(Call(rebuild, inner_arguments), name, depth + 1)
            case ("meta_tensor_no_storage", (Global(name=dtype), sizes, *_)) | (
                "wrapper_subclass",
                (_, Global(name=dtype), sizes, *_),
            ):
                tensor = SavedTensor(name, parse_sizes(sizes, name), dtype)
            case "sparse_tensor", (
                _,
                (_, values, Call(arguments=(sizes,)), *_) | (_, _, values, Call(arguments=(sizes,))),
            ):
                tensor = self._read_tensor(values, name, depth + 1)
                tensor = tensor and SavedTensor(name, parse_sizes(sizes, name), tensor.dtype)
            case _:
                tensor = None
        if tensor is None:
            raise FormatError(f"tensor `{name}` is stored by {function}, in a form that is not supported")
        return tensor

    def _read_view(
        self, name: str, storage: object, offset: object, sizes: object, strides: object, dtype: str = ""
    ) -> SavedTensor:
        """Return a strided view of `storage`. `dtype` overrides the storage's data type."""
        match storage, offset:
            case PersistentId(("storage", Global() as storage_class, str(key), _, _, *view)), int(start) if start >= 0:
                dtype = dtype or get_storage_dtype(storage_class)
            case _:
                raise FormatError(f"tensor `{name}` has an invalid storage")
        match view:
            case [(_, int(view_start), _)]:  # before PyTorch 0.4, a storage could be a view of another
                start += view_start
        shape, steps = parse_sizes(sizes, name), parse_sizes(strides, name)
        self.storage_keys.add(key)
        tensor = SavedTensor(name, shape, dtype, storage_id=(key, start, *sorted(zip(shape, steps))))
        if dtype not in NUMPY_TYPES:
            return tensor
        return tensor._replace(load=partial(decode_array, partial(self.read_storage, key), dtype, shape, start, steps))
