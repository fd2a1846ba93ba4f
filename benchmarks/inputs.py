"""Writes the benchmark's input files to the current directory. Each function returns the path."""

import shutil
import warnings
from pathlib import Path
from random import Random

import cnncalc
from cnncalc.writers.torch.writer import write

CLASS_FILE = """\
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.norm1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.norm2 = nn.BatchNorm2d(outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        y = torch.relu(self.norm1(self.conv1(x)))
        return torch.relu(self.norm2(self.conv2(y)) + self.skip(x))


class Net(nn.Module):
    def __init__(self, classes=10):
        super().__init__()
        self.stem = nn.Conv2d(3, 32, 7, 2, 3)
        stages = [Block(width // stride, width, stride) for width in (64, 128, 256, 512) for stride in (2, 1)]
        self.stages = nn.Sequential(*stages)
        self.head = nn.Linear(512, classes)

    def forward(self, x):
        return self.head(self.stages(self.stem(x)).mean((2, 3)))
"""
TORCHVISION_SCRIPT = """\
import torchvision
from torch import nn

model = torchvision.models.resnet50()
model.fc = nn.Linear(model.fc.in_features, 37)
"""
BLOCKS = """blocks:
  inner: [{type: conv, filters: 4, kernel: 3, padding: 1}, batch_norm, relu]
  outer: [inner, {type: add, from: [input, prev]}]
"""


def write_text(path, text):
    Path(path).write_text(text)
    return path


def write_class_file():
    return write_text("net.py", CLASS_FILE)


def write_torchvision_script():
    return write_text("finetune.py", TORCHVISION_SCRIPT)


def build_torch_model(report):
    namespace = {}
    exec(write(report), namespace)
    return namespace["build"]().eval()


def write_checkpoint():
    """VGG-16's state dict is 553 MB."""
    import torch

    torch.save(build_torch_model(cnncalc.summary("vgg16")).state_dict(), "vgg16.pth")
    return "vgg16.pth"


def copy_light_resnet50():
    import onnx

    return shutil.copy(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx", "resnet50.onnx")


def export_onnx(name, path):
    """Export a bundled network, with its weights in the file."""
    import torch

    report = cnncalc.summary(name)
    example = torch.rand(1, *report.rows[0].output)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(build_torch_model(report), (example,), path, external_data=False, verbose=False)
    return path


def write_light_onnx(name):
    """Export a bundled network like the onnx package's light files, whose weights come from ConstantOfShape."""
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    model = onnx.load(path := export_onnx(name, f"{name}.onnx"))
    value = numpy_helper.from_array(np.float32([0.001]))
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            shape_name = f"{tensor.name}.shape"
            model.graph.node.insert(0, helper.make_node("ConstantOfShape", [shape_name], [tensor.name], value=value))
            tensor.CopyFrom(numpy_helper.from_array(np.int64(tensor.dims), shape_name))
    onnx.save(model, path)
    return path


def copy_tflite_file():
    return shutil.copy(next(Path(__file__).resolve().parents[1].glob("tests/**/residual_10.tflite")), "model.tflite")


def write_image():
    import numpy as np
    from PIL import Image

    Image.fromarray(np.random.default_rng(0).integers(0, 256, (600, 800, 3), np.uint8)).save("photo.jpg")
    return "photo.jpg"


def format_layers(layers):
    return "layers:\n" + "".join(f"  - {layer}\n" for layer in layers)


def write_small_specs(directory, count):
    """The specs are all different, have 5 to 11 layers, and pass yamllint's default rules."""
    Path(directory).mkdir()
    rng = Random(0)
    for number in range(count):
        size = rng.randrange(24, 129, 8)
        layers = []
        for _ in range(rng.randint(1, 3)):
            conv = f"{{type: conv, filters: {rng.randint(4, 256)}, kernel: {rng.choice([1, 3, 5])}, padding: same}}"
            layers += [conv, rng.choice(["relu", "gelu", "batch_norm"]), "{type: max_pool, kernel: 2}"]
        layers += ["flatten", f"{{type: dense, units: {rng.randint(2, 1000)}}}"]
        header = f"---\nname: net {number}\ninput: 3x{size}x{size}\n"
        write_text(f"{directory}/{number}.yaml", header + format_layers(layers))
    return directory


def format_spec(layers, blocks=BLOCKS):
    return f"input: 4x8x8\n{blocks}{format_layers(layers)}"


def write_dense_block(conv_count):
    """Each convolution reads the concatenation of all the earlier ones."""
    layers = []
    for index in range(conv_count):
        layers.append(f"{{type: conv, filters: 4, kernel: 3, padding: 1, name: c{index}}}")
        layers.append(f"{{type: concat, from: [input, {', '.join(f'c{source}' for source in range(index + 1))}]}}")
    return write_text(f"dense-{conv_count}.yaml", format_spec(layers))


def list_layers(structure, count):
    if structure == "blocks":
        return [f"{{type: outer, repeat: {count // 4}}}"]
    if structure == "listed":
        return [f"{{type: conv, filters: {2 + n % 97}, kernel: 3, padding: 1, name: c{n}}}" for n in range(count)]
    branches = [f"{{type: conv, filters: 1, kernel: 1, from: input, name: b{n}}}" for n in range(count)]
    return [*branches, f"{{type: concat, from: [{', '.join(f'b{n}' for n in range(count))}]}}"]


def write_large_spec(structure, count):
    """Also write a copy for `diff`, prefixed `edited-`, with a layer inserted at each tenth."""
    layers, path = list_layers(structure, count), f"{structure}-{count}.yaml"
    edited_layers = []
    for index, layer in enumerate(layers):
        if index % (count // 10) == 0:
            edited_layers.append("relu")
        edited_layers.append(layer)
    write_text(f"edited-{path}", format_spec(edited_layers))
    return write_text(path, format_spec(layers))


def build_oversized_specs():
    """Return the text of a spec that exceeds each limit."""
    doubling = "".join(f"  b{n}: [b{n + 1}, b{n + 1}]\n" for n in range(40))
    splitting = "  b: {args: [n, k], layers: [{type: b, n: $n - 1, k: 2 * $k + $i, repeat: 2, when: $n > 0}]}\n"
    return {
        "file size": "#" * 2**25,
        "nesting": "layers: " + "[" * 100_000,
        "aliases": "a0: &a0 [1, 1]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)),
        "layers, listed": format_spec(["{type: relu}"] * 600_000),
        "layers, on one line": "input: 4\nlayers: [" + "relu," * 3_000_000 + "]",
        "layers, by doubling blocks": format_spec(["b0"], f"blocks:\n{doubling}  b40: [relu]\n"),
        "layers, by blocks that all differ": format_spec(["{type: b, n: 40, k: 1}"], f"blocks:\n{splitting}"),
        "recursion": format_spec(["b"], "blocks: {b: [b]}\n"),
        "integers": format_spec(["{type: upsample, scale: 1000, repeat: 1000}"]),
        "the executor's memory": format_spec(["{type: upsample, scale: 100000}"]),
    }
