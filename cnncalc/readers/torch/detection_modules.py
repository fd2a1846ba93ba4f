"""Traceable equivalents of torchvision's region proposal and pooling, whose shapes depend on the data.

They fix the number of proposals at the model's own limit, so that the box head is traced. The trace still stops where
the detections are selected.
"""

from functools import partial
from typing import Any

import torch

from cnncalc.readers.torch.backend import ModuleReplacement, TorchModule, TorchTensor


def replace_detection_module(module: TorchModule) -> ModuleReplacement | None:
    class_names = {f"{cls.__module__}.{cls.__name__}" for cls in type(module).__mro__}
    if "torchvision.models.detection.rpn.RegionProposalNetwork" in class_names:
        footnote = "The box head is counted for the RPN's limit on proposals. An image with fewer proposals costs less."
        return ModuleReplacement(partial(_propose_regions, module), {}, footnote)
    if "torchvision.ops.poolers.MultiScaleRoIAlign" in class_names:
        return ModuleReplacement(partial(_pool_regions, module), {})
    return None


def _propose_regions(module: TorchModule, *args: Any, **kwargs: Any) -> Any:
    """Run the module's own `forward` with another filter. The trace's isolation undoes the assignment."""
    module.filter_proposals = partial(_select_top_proposals, module)
    return type(module).forward(module, *args, **kwargs)


def _select_top_proposals(
    module: TorchModule, proposals: TorchTensor, objectness: TorchTensor, image_shapes: object, anchor_counts: list[int]
) -> tuple[list[TorchTensor], list[TorchTensor]]:
    candidate_count = sum(min(module.pre_nms_top_n(), count) for count in anchor_counts)
    scores, indices = objectness.reshape(len(proposals), -1).topk(min(module.post_nms_top_n(), candidate_count))
    return [boxes[selected] for boxes, selected in zip(proposals, indices)], list(scores)


def _pool_regions(
    module: TorchModule, x: dict[str, TorchTensor], boxes: list[TorchTensor], image_shapes: object
) -> TorchTensor:
    """Pool all boxes from the first feature map. The real module chooses a map for each box, at the same cost."""
    feature_map = next(value for name, value in x.items() if name in module.featmap_names)
    regions = torch.nn.functional.pad(torch.cat(boxes), (1, 0))
    return torch.ops.torchvision.roi_align(feature_map, regions, 1.0, *module.output_size, module.sampling_ratio, False)
