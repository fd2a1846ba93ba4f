"""Identifies files in formats that cnncalc does not read, and gives the route that works for each."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

from cnncalc.readers.checkpoints import find_checkpoint_file
from cnncalc.support import limits
from cnncalc.support.diagnostics import Diagnostic, UsageError

_HEAD_BYTES = 2**16
_USE_SOURCE = "give the model that it was converted from: PyTorch or Keras code, or an ONNX, Keras or TFLite file"
_USE_ONNX = "convert it to ONNX, or write its layers as a spec (`cnncalc list --kinds`)"
_USE_PADDLE2ONNX = "export the model to ONNX with paddle2onnx"
_SAVE_KERAS = 'load it into its model, and call model.save("model.keras") or model.save_weights("model.weights.h5")'
_DOWNLOAD_AGAIN = "download the file again"


class ForeignFormat(NamedTuple):
    description: str  # completes "FILE is "
    help: str = ""
    # For a model that --torch can load:
    torch_target: str = ""
    default_inputs: Sequence[str] = ("3x224x224",)
    package: str = "torch"
    command: str = ""  # for a format that must be converted first


_FORMATS_BY_SUFFIX = {
    r"\.caffemodel": ForeignFormat("a Caffe weights file", _USE_ONNX),
    r"\.prototxt": ForeignFormat("a Caffe network definition", _USE_ONNX),
    r"\.weights": ForeignFormat("a Darknet weights file", _USE_ONNX),
    r"\.(mlmodel|mlpackage|mlmodelc)": ForeignFormat("a Core ML model", _USE_SOURCE),
    r"\.(engine|plan|trt)": ForeignFormat("a TensorRT engine", _USE_SOURCE),
    r"\.pte": ForeignFormat("an ExecuTorch program", _USE_SOURCE),
    r"\.ort": ForeignFormat("an ONNX Runtime (ORT format) model", _USE_SOURCE),
    r"\.(pdmodel|pdparams|pdiparams)": ForeignFormat("a PaddlePaddle model", _USE_PADDLE2ONNX),
    r"(-symbol\.json|\.params)": ForeignFormat("an MXNet model", _USE_ONNX),
    r"\.msgpack": ForeignFormat("a Flax checkpoint", _USE_ONNX),
    r"\.(index|meta|data-\d{5}-of-\d{5})": ForeignFormat("a TensorFlow checkpoint", _SAVE_KERAS),
}
_FORMATS_BY_CONTENT = {
    rb"\Aversion https://git-lfs": ForeignFormat("a Git LFS pointer, not the file itself", "run `git lfs pull`"),
    rb"(?i)\A\s*<(!doctype html|html)": ForeignFormat("an HTML page, as a failed download leaves", _DOWNLOAD_AGAIN),
    rb"(?m)^\[(net|network|convolutional)\]\s*$": ForeignFormat("a Darknet network definition", _USE_ONNX),
    rb"(?ms)^layers? *\{.*?\b(top|bottom) *: *[\"']": ForeignFormat("a Caffe network definition", _USE_ONNX),
    rb"\A7767517\s": ForeignFormat("an ncnn model", _USE_SOURCE),
    rb"\AGGUF": ForeignFormat("a GGUF model", _USE_SOURCE),
    rb"\A<\?xml[^>]*>\s*<net\b": ForeignFormat("an OpenVINO model", _USE_SOURCE),
    rb'"format" *: *"(layers|graph)-model"': ForeignFormat("a TensorFlow.js model", _USE_SOURCE),
    rb"(?s)\A.{257}ustar": ForeignFormat(
        "a tar archive, as torch.save wrote before 2017",
        "extract it or, if it is a checkpoint that you trust, load it and save it again with torch.save",
    ),
}


def _describe_saved_model(directory: str) -> ForeignFormat:
    convert = f"tf.lite.TFLiteConverter.from_saved_model({json.dumps(directory)}).convert()"
    code = f'import tensorflow as tf; model = {convert}; open("converted.tflite", "xb").write(model)'
    command = f"python -c {shlex.quote(code)} && cnncalc params converted.tflite"
    return ForeignFormat("a TensorFlow SavedModel", "convert it with TensorFlow:", command=command)


def _can_load_torchscript() -> bool:
    """Return False if the installed PyTorch has no `torch.jit.load`, which 2.16 lacks. It is not imported."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return False
    with suppress(OSError), open(os.path.join(os.path.dirname(spec.origin), "jit", "__init__.py"), "rb") as file:
        return bool(re.search(rb"_serialization import[^)]*\bload\b", file.read()))
    return False


def _describe_exported_program(program: Any, path: str) -> ForeignFormat:
    """Describe a torch.export program, given its JSON. Its example inputs' shapes become the --input values."""
    module = program["graph_module"]
    shapes = []
    for input_spec in module["signature"]["input_specs"]:
        if tensor := input_spec.get("user_input", {}).get("arg", {}).get("as_tensor"):
            batch, *sizes = module["graph"]["tensor_values"][tensor["name"]]["sizes"]
            if batch.get("as_int", 1) != 1:
                help = "export it with a batch of 1 or a dynamic batch, or give the code that builds the model"
                return ForeignFormat(f"a torch.export program for a fixed batch of {batch['as_int']}", help)
            shapes.append("x".join(str(int((size.get("as_expr", {}).get("hint") or size)["as_int"])) for size in sizes))
    return ForeignFormat("a torch.export program", torch_target=path, default_inputs=shapes)


def _identify_archive(path: str) -> ForeignFormat | None:
    """Identify the zip archives of TorchScript and torch.export by the names of their members."""
    import zipfile
    import zlib

    malformed = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError, LookupError)
    with suppress(*malformed), zipfile.ZipFile(path) as archive:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "constants.pkl" in members:
            if _can_load_torchscript():
                return ForeignFormat("a TorchScript archive", torch_target=f"torch:jit.load({json.dumps(path)})")
            help = "give the code that builds the model, or export it to ONNX with a PyTorch that has torch.jit.load"
            reason = "the installed PyTorch cannot load" if find_spec("torch") else "only PyTorch's jit.load can load"
            return ForeignFormat(f"a TorchScript archive, which {reason}", help)
        if "archive_format" in members:
            with suppress(*malformed, TypeError, AttributeError):
                if (member := members["models/model.json"]).compress_type <= zipfile.ZIP_DEFLATED:
                    with archive.open(member) as file:
                        return _describe_exported_program(json.loads(file.read(limits.FILE_BYTES)), path)
            return ForeignFormat("a torch.export program", torch_target=path)
    return None


def _identify_hub_config(path: str) -> ForeignFormat | None:
    """Identify a `config.json` of transformers or timm."""
    try:
        with open(path, "rb") as file:
            config = json.loads(file.read(limits.FILE_BYTES))
    except ValueError, RecursionError:
        return None
    match config:
        case {"architecture": str(name), "pretrained_cfg": {"input_size": [int(), int(), int()] as sizes}}:
            arguments = {"num_classes": config.get("num_classes", 1000), "in_chans": sizes[0]}
            if isinstance(config.get("model_args"), dict):
                arguments |= config["model_args"]
            keywords = "".join(f", {key}={value!r}" for key, value in arguments.items() if key.isidentifier())
            target = f"timm:create_model({json.dumps(name)}{keywords})"
            return ForeignFormat("a timm model's config", "", target, ["x".join(map(str, sizes))], "timm")
        case {"model_type": str()} if "layers" not in config or "architectures" in config:
            image_size = config.get("image_size")
            size = image_size if isinstance(image_size, int) else 224
            shape = f"{config.get('num_channels', 3)}x{size}x{size}"
            if "vocab_size" in config:
                shape = "{tokens: 128, dtype: int64}"
            return ForeignFormat("a Hugging Face transformers config", "", path, [shape], "transformers")
        case {"_class_name": str(name), "_diffusers_version": _}:
            help = f"build the model in a Python file with diffusers.{name}.from_config, and name that file"
            return ForeignFormat("a Hugging Face diffusers config", help)
    return None


def _identify_directory(path: str) -> ForeignFormat | None:
    if os.path.isfile(os.path.join(path, "saved_model.pb")):
        return _describe_saved_model(path)
    config_path = os.path.join(path, "config.json")
    config = _identify_hub_config(config_path) if os.path.isfile(config_path) else None
    return config and config._replace(description=f"a directory with {config.description}")


def _identify_file(path: str) -> ForeignFormat | None:
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    name = os.path.basename(path).lower()
    if name in ("saved_model.pb", "saved_model.pbtxt"):
        return _describe_saved_model(os.path.dirname(path) or os.curdir)
    if head.startswith(b"PK"):
        return _identify_archive(path)
    for pattern, foreign_format in _FORMATS_BY_CONTENT.items():
        if re.search(pattern, head):
            return foreign_format
    if name.endswith((".pb", ".pbtxt")) and b"Placeholder" in head:
        return ForeignFormat("a TensorFlow GraphDef", "convert it to ONNX with tf2onnx's --graphdef")
    if re.search(rb"(?m)^backbone *:", head) and re.search(rb"(?m)^head *:", head) and re.search(rb"\[ *-1 *,", head):
        channels = re.search(rb"(?m)^ch(?:annels)? *: *(\d+)", head)
        shape = f"{channels[1].decode() if channels else 3}x640x640"
        return ForeignFormat("an Ultralytics model definition", "", path, [shape], "ultralytics")
    if name.endswith(".json"):
        return _identify_hub_config(path)
    return None


def _identify_format(path: str) -> ForeignFormat | None:
    with suppress(OSError):
        if os.path.isdir(path) and (foreign_format := _identify_directory(path)):
            return foreign_format
        if os.path.isfile(path) and (foreign_format := _identify_file(path)):
            return foreign_format
    matches = (
        foreign_format
        for pattern, foreign_format in _FORMATS_BY_SUFFIX.items()
        if re.search(rf"(?i){pattern}/?$", path) and os.path.exists(path)
    )
    return next(matches, None)


def reject_foreign_file(path: str, inputs: Sequence[str] = ()) -> None:
    """Raise UsageError if `path` is in a known format that cnncalc does not read. `inputs` are the --input values."""
    foreign_format = _identify_format(path)
    if foreign_format is None:
        return
    help = list(filter(None, [foreign_format.help, foreign_format.command]))
    if foreign_format.torch_target:
        words = ["cnncalc", "params", "--torch", foreign_format.torch_target]
        for shape in inputs or foreign_format.default_inputs:
            words += ["--input", shape]
        help = ["trace it with PyTorch:", shlex.join(words)]
        if find_spec(foreign_format.package) is None:
            help.insert(0, f"pip install {' '.join(dict.fromkeys(['torch', foreign_format.package]))}")
    raise UsageError(Diagnostic("unreadable", f"{path} is {foreign_format.description}", help=tuple(help), file=path))


def reject_non_network(path: str, inputs: Sequence[str] = ()) -> None:
    """Raise UsageError if `path` is in a foreign format, or is a checkpoint, which has weights but no graph."""
    reject_foreign_file(path, inputs)
    if os.path.exists(path) and find_checkpoint_file(path):
        quoted_path = shlex.quote(path)
        help = (
            f"name the model's code or spec, and give `check`, `run` or `explore` --weights {quoted_path}; or list it:",
            f"cnncalc params {quoted_path}",
        )
        message = f"{path} is a checkpoint, which holds weights but no graph"
        raise UsageError(Diagnostic("unreadable", message, help=help, file=path))
