"""Gives --torch the expression that loads a configuration or a saved PyTorch program, so that no wrapper is needed."""

import json
import os

from cnncalc.support.diagnostics import Diagnostic, UsageError

_EXPRESSIONS = {
    **dict.fromkeys((".yaml", ".yml"), ("ultralytics", "YOLO({path!r})")),
    **dict.fromkeys((".pt", ".pth"), ("torch", "load({path!r}, 'cpu', weights_only=False)")),
    ".pt2": ("torch", "export.load({path!r}).module()"),
}


def _find_transformers_class(path: str) -> str:
    """Return the expression of the class that the config at `path` names, or else of its base model's."""
    try:
        with open(path, "rb") as file:
            class_name = json.load(file).get("architectures", [""])[0]
    except OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError:
        help = ("give a Hugging Face config.json, or the directory that holds one",)
        raise UsageError(Diagnostic("unreadable", f"{path} is not a model's config", help=help, file=path)) from None
    if isinstance(class_name, str) and class_name.isidentifier():
        return class_name
    return "AutoModel.from_config"


def find_loading_expression(path: str) -> tuple[str, str] | None:
    """Return the module, and the expression in it, that load the file at `path`; or None if it is not such a file."""
    config_path = path
    if os.path.isdir(path):
        config_path = os.path.join(path, "config.json")
    suffix = os.path.splitext(config_path)[1].lower()
    if not os.path.isfile(config_path):
        return None
    if suffix == ".json":
        return "transformers", f"{_find_transformers_class(config_path)}(AutoConfig.from_pretrained({config_path!r}))"
    if suffix not in _EXPRESSIONS:
        return None
    module_name, template = _EXPRESSIONS[suffix]
    return module_name, template.format(path=path)
