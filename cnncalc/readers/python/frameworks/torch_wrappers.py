"""Finds the network inside a PyTorch module that only wraps it."""

from typing import Any

_WRAPPER_MEMBERS = {"DataParallel": "module", "DistributedDataParallel": "module", "OptimizedModule": "_orig_mod"}


def unwrap_model(model: Any) -> Any:
    """Return the network inside a wrapper for several devices, Ultralytics' YOLO, or a module without `forward`."""
    if member := _WRAPPER_MEMBERS.get(type(model).__name__):
        return unwrap_model(getattr(model, member))
    if any(cls.__module__ == "ultralytics.engine.model" for cls in type(model).__mro__):
        return model.model
    forward_owners = [cls for cls in type(model).__mro__ if "forward" in vars(cls) and cls.__name__ != "Module"]
    children = [child for child in model.children() if next(child.parameters(), None) is not None]
    if not forward_owners and "forward" not in vars(model) and len(children) == 1:
        return unwrap_model(children[0])
    return model
