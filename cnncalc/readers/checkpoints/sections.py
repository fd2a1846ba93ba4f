"""Decides which sections of a training checkpoint are the model, and which of its tensors are parameters."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import takewhile

from cnncalc.ir.checkpoint import CheckpointSection, SavedTensor, TensorRole

# Keys under which training scripts save the model, in order of preference.
_MODEL_KEYS = (
    *("state_dict", "model_state_dict", "model_state", "model", "model_weights", "module"),
    *("net", "network", "params", "weights"),
)
_EMA_NAME = re.compile(r"(?i)(?<![a-z])(ema|swa|averaged?|shadow)(?![a-z])")
_TRAINING_STATE_NAME = re.compile(r"(?i)optim|sched|scaler|rng|random|callback|loops|hyper_param|metric|loss|criterion")
_BUFFER_NAME = re.compile(
    r"(^|\.)(running_(mean|var)|num_batches_tracked|n_averaged|total_(ops|params)|attn_mask|inv_freq|anchors"
    r"|anchor_grid|relative_coords_table|weight_mask|bias_mask|weight_u|_u|_v|zero_point|min_val|max_val)$"
)


def _is_copy(tensors: Sequence[SavedTensor], originals: Sequence[SavedTensor]) -> bool:
    """Return whether `tensors` repeat the shapes of most of `originals`, and have little else."""
    shared_shapes = Counter(tensor.shape for tensor in tensors) & Counter(tensor.shape for tensor in originals)
    sizes = {tensor.shape: tensor.size for tensor in tensors}
    shared_size = sum(sizes[shape] * count for shape, count in shared_shapes.items())
    own_size, original_size = (sum(tensor.size for tensor in group) for group in (tensors, originals))
    return shared_size > 0 and 10 * shared_size >= 9 * own_size and 2 * shared_size >= original_size


def _is_buffer(tensor: SavedTensor, names: set[str]) -> bool:
    module, _, attribute = tensor.name.rpartition(".")
    sibling = {"weight_v": "weight_u", "scale": "zero_point"}.get(attribute)
    if sibling and f"{module}.{sibling}".lstrip(".") in names:  # spectral norm's vector, or a quantization scale
        return True
    return tensor.dtype in ("int64", "bool") or bool(_BUFFER_NAME.search(tensor.name))


def assign_roles(tensors: Sequence[SavedTensor], has_exact_roles: bool) -> list[SavedTensor]:
    """Mark tied tensors and EMA copies and, unless `has_exact_roles`, the buffers that names and types reveal."""
    names = {tensor.name for tensor in tensors}
    ema_names = {name for name in names if "." in name and _EMA_NAME.search(name.partition(".")[0])}
    ema_tensors = [tensor for tensor in tensors if tensor.name in ema_names]
    if not _is_copy(ema_tensors, [tensor for tensor in tensors if tensor.name not in ema_names]):
        ema_names = set()  # EMA is also the name of an attention module
    seen_storages: set[Hashable] = set()
    result = []
    for tensor in tensors:
        role = tensor.role
        if tensor.name in ema_names:
            role = TensorRole.EMA
        elif tensor.storage_id is not None and tensor.storage_id in seen_storages:
            role = TensorRole.TIED
        else:
            seen_storages.add(tensor.storage_id)
            if not has_exact_roles and _is_buffer(tensor, names):
                role = TensorRole.BUFFER
        result.append(tensor._replace(role=role))
    return result


def _describe_section(section: CheckpointSection) -> CheckpointSection:
    """Return `section` with a description, if it does not look like a model's weights."""
    if section.description:
        return section
    has_parameter_names = any(re.search(r"\.|weight|bias", tensor.name) for tensor in section.tensors)
    is_under_model_key = section.key.rpartition(".")[2] in _MODEL_KEYS and section.key.partition(".")[0] in _MODEL_KEYS
    if is_under_model_key or (has_parameter_names and not _TRAINING_STATE_NAME.search(section.key)):
        return section
    return section._replace(description="other state")


def _is_under(key: str, parent_key: str) -> bool:
    return f"{key}.".startswith(f"{parent_key}.")


def select_model(sections: Sequence[CheckpointSection]) -> tuple[list[CheckpointSection], list[CheckpointSection]]:
    """Return the sections that form the model, and the others.

    The model is what a conventional key such as `state_dict` holds, or else every section of weights, as in a GAN's
    checkpoint. An EMA copy is the model only if the file has no other weights.
    """
    described = [_describe_section(section) for section in sections]
    candidates = [section for section in described if not section.description]
    candidates = candidates or [section for section in sections if not section.description]
    candidates = [section for section in candidates if not _EMA_NAME.search(section.key)] or candidates
    for model_key in _MODEL_KEYS:
        if selected := [section for section in candidates if _is_under(section.key, model_key)]:
            candidates = selected
            break
    selected_keys = {section.key for section in candidates}
    return candidates, [section for section in described if section.key not in selected_keys]


def merge_sections(sections: Sequence[CheckpointSection]) -> CheckpointSection:
    """Return one section, whose names include the parts of the sections' keys that differ."""
    paths = [section.key.split(".") for section in sections]
    common_path = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths))]
    tensors = [
        tensor._replace(name=".".join(filter(None, [*path[len(common_path) :], tensor.name])))
        for section, path in zip(sections, paths)
        for tensor in section.tensors
    ]
    return CheckpointSection(".".join(common_path), tensors)
