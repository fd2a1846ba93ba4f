"""The names under which a checkpoint must hold a network's weights."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.analysis.shape_inference import Row
from cnncalc.ir.shape import Shape
from cnncalc.ir.weights import BIASES, BUFFERS, LITERAL, WEIGHTS

_ATTRIBUTES = {WEIGHTS: ["weight"], BIASES: ["bias"], BUFFERS: ["running_mean", "running_var"]}
_RESNET_ENDS = {"stem/conv1": "conv1", "stem/batch_norm1": "bn1", "dense1": "fc"}
_SHORTCUT_MODULES = {"conv": "downsample.0", "batch_norm": "downsample.1"}
_MODULE_STEMS = {"conv": "conv", "batch_norm": "bn"}
_RESNET_BLOCK_LAYER = re.compile(r"stage(\d)/((?:residual|bottleneck)[^/]+)/(conv_bn\d|main|skip)/(conv|batch_norm)1")


class NamedWeight(NamedTuple):
    name: str
    shape: Shape
    identity: object


def normalize_name(name: str) -> str:
    """Return `name` with each run of punctuation as one dot, so that `block/conv_1` matches `block.conv.1`."""
    return re.sub(r"[\W_]+", ".", name).strip(".")


def _get_torchvision_names(report: Report) -> dict[str, str]:
    """Return torchvision's module name for each layer that is named as in the bundled ResNets."""
    names = dict(_RESNET_ENDS)
    block_indices: dict[str, dict[str, int]] = {}
    conv_counts: Counter[tuple[str, str]] = Counter()
    for row in report.layers:
        if match := _RESNET_BLOCK_LAYER.fullmatch(row.name):
            stage, block, branch, layer_type = match.groups()
            indices = block_indices.setdefault(stage, {})
            if branch == "skip":
                module = _SHORTCUT_MODULES[layer_type]
            else:
                conv_counts[stage, block] += layer_type == "conv"
                module = f"{_MODULE_STEMS[layer_type]}{conv_counts[stage, block]}"
            names[row.name] = f"layer{stage}.{indices.setdefault(block, len(indices))}.{module}"
    if block_indices:
        return names
    return {}


def _name_attributes(row: Row) -> Iterator[str]:
    """Yield PyTorch's attribute name for each weight of `row`. Several weights of one role are numbered."""
    role_counts, seen_counts = Counter(slot.role for slot in row.weight_specs), Counter[str]()
    for slot in row.weight_specs:
        attributes, index = _ATTRIBUTES[slot.role], seen_counts[slot.role]
        seen_counts[slot.role] += 1
        if role_counts[slot.role] == len(attributes):
            yield attributes[index]
        else:
            yield f"{attributes[0]}.{index}"


def _name_weights(report: Report, module_names: Mapping[str, str]) -> list[NamedWeight]:
    named_weights: dict[object, NamedWeight] = {}
    for index, row in enumerate(report.all_rows):
        module = module_names.get(row.name, row.name)
        for slot, attribute, weight in zip(row.weight_specs, _name_attributes(row), report.network.get_weights(index)):
            if weight and weight.status != LITERAL:
                named_weights.setdefault(
                    weight.identity, NamedWeight(f"{module}.{attribute}", slot.shape, weight.identity)
                )
    return list(named_weights.values())


def name_weights_by_layer(report: Report, saved_names: Collection[str]) -> list[NamedWeight]:
    """Name each weight as PyTorch would, after the first layer that uses it: `conv1.weight`, `bn.running_mean`.

    The bundled ResNets use torchvision's names if `saved_names`, the checkpoint's, follow them.
    """
    is_torchvision = any(re.search(r"(^|\.)layer1\.0\.conv1\.weight$", name) for name in saved_names)
    if is_torchvision:
        return _name_weights(report, _get_torchvision_names(report))
    return _name_weights(report, {})
