"""Whole scripts: what is passed over, what is reported as unknown, and which input the code shows."""

import json
import re
from pathlib import Path
from random import Random

import pytest
from source_files import (
    KERAS,
    NET,
    SEQUENTIAL,
    TORCH,
    count_params,
    get_first_error,
    read_source,
    run_suggested_command,
    snapshot_directory,
    write_file,
)
from support import join_diagnostic_text, run_cli, run_json

DATA = """
import argparse, os, time, wandb
import matplotlib.pyplot as plt
from torchvision import datasets, transforms
from tqdm import tqdm
os.makedirs("runs", exist_ok=True)
log = open("runs/log.txt", "w")
time.sleep(1000)
loader = torch.utils.data.DataLoader({dataset}, batch_size=64)
"""
TRAINING = """
model = model.to("cuda" if torch.cuda.is_available() else "cpu")
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
losses = []
for epoch in range(10**9):
    for images, labels in tqdm(loader):
        loss = nn.functional.cross_entropy(model(images.cuda()), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(losses[-1], file=log)
    torch.save(model.state_dict(), "best.pth")
plt.plot(losses)
wandb.watch(model)
"""
ANY_SIZE = "model = nn.Sequential(nn.LazyConv2d(2, 3))\n"


def get_input_shape(document):
    return document["inputs"]["input"]


def test_training_script_is_read_and_writes_nothing():
    write_file(
        "net.py", TORCH + DATA.format(dataset='datasets.MNIST(".", download=True)') + NET + "model = Net()" + TRAINING
    )
    write_file("best.pth", "weights")
    snapshot = snapshot_directory()
    document = run_json("params", "net.py")
    assert (document["total"]["params"], document["diagnostics"]) == (6810, [])
    assert snapshot_directory() == snapshot


@pytest.mark.parametrize(
    ("dataset", "expected_shape"),
    [
        ("datasets.CIFAR10('.')", [3, 32, 32]),
        ("datasets.CelebA('.', transform=transforms.Resize(89))", [3, 109, 89]),
        ("datasets.MNIST('.', transform=transforms.Compose([transforms.Pad(2), transforms.ToTensor()]))", [1, 32, 32]),
        (
            "datasets.ImageFolder('x', transforms.Compose([transforms.Resize(70), transforms.CenterCrop((50, 60))]))",
            [3, 50, 60],
        ),
        (
            "datasets.ImageFolder('x', transforms.Compose([transforms.Grayscale(), transforms.Resize((9, 7))]))",
            [1, 9, 7],
        ),
        ("torch.utils.data.TensorDataset(torch.zeros(100, 2, 11, 12), torch.zeros(100))", [2, 11, 12]),
    ],
)
def test_input_is_the_dataset_after_its_transforms(dataset, expected_shape):
    assert get_input_shape(read_source(TORCH + DATA.format(dataset=dataset) + ANY_SIZE + TRAINING)) == expected_shape


@pytest.mark.parametrize(
    "statement",
    [
        "print(model(torch.randn(5, 3, 9, 11)).shape)",
        "from torchsummary import summary\nsummary(model, (3, 9, 11))",
        "import torchinfo\ntorchinfo.summary(model, input_size=(5, 3, 9, 11))",
        "torch.onnx.export(model, torch.zeros(1, 3, 9, 11), 'model.onnx')",
        "import numpy as np\nmodel(np.load('missing.npy').reshape(-1, 3, 9, 11))",
    ],
)
def test_input_is_what_the_model_is_given(statement):
    assert get_input_shape(read_source(TORCH + ANY_SIZE + statement)) == [3, 9, 11]
    assert get_input_shape(run_json("params", "net.py", "--input", "3x5x5")) == [3, 5, 5]


def test_input_is_otherwise_the_smallest_size_that_fits():
    assert get_input_shape(read_source(TORCH + NET)) == [1, 28, 28]
    assert "1×28×28 is assumed" in run_cli("params", "net.py").stdout
    assert get_input_shape(read_source(TORCH + NET.replace("13", "20"))) == [1, 42, 42]


def test_model_that_accepts_any_size_uses_symbols_in_tables_only():
    assert get_input_shape(read_source(TORCH + "model = nn.Sequential(nn.Conv2d(3, 4, 3))")) == [3, "H", "W"]
    assert run_cli("memory", "net.py").exit_code == 0


def test_dataset_of_another_model_is_not_blamed():
    script = TORCH + DATA.format(dataset="datasets.MNIST('.')") + NET + "model = Net()" + TRAINING
    assert get_input_shape(read_source(script + NET.replace("13", "15") + "model = Net()")) == [1, 32, 32]


def test_view_by_the_configured_batch_size_is_no_error():
    code = TORCH + "BATCH_SIZE = 16\n" + NET.replace("flatten(1)", "view(BATCH_SIZE, -1)")
    assert count_params(code) == 6810 and run_cli("memory", "net.py", "--train", "--batch", "8").exit_code == 0


def test_wrong_head_is_an_error_at_the_size_of_the_dataset():
    script = TORCH + DATA.format(dataset="datasets.MNIST('.')") + NET.replace("13", "15") + "model = Net()" + TRAINING
    error = get_first_error(script)
    assert error["code"] == "features-mismatch" and "in_features=676" in join_diagnostic_text(error)
    assert "self.head(x)" in script.split("\n")[error["line"] - 1]


@pytest.mark.parametrize(
    "statement",
    [
        "for width in load_widths():\n    model.append(nn.Linear(2, 2))",
        "if settings_file.deep:\n    model.append(nn.Linear(2, 2))",
        "if is_deep():\n    model = nn.Sequential(model, nn.Linear(2, 2))",
        "while has_more():\n    model[0] = nn.ReLU()",
        "if is_frozen():\n    for parameter in model.parameters():\n        parameter.requires_grad = False",
        "model.append(CustomLayer())",
        "model.append(nn.Conv2d(2, 2, open('kernel.txt').read()))",
    ],
)
def test_unknown_value_that_modifies_the_model_is_an_error_at_its_line(statement):
    error = get_first_error(TORCH + SEQUENTIAL + statement, "--input", "3x8x8")
    assert (error["code"], error["line"]) == ("unknown-value", 4)


@pytest.mark.parametrize(
    "statements",
    [
        "widths = [4]\nif is_deep():\n    widths.append(8)",
        "widths = []\nfor line in open('widths.txt'):\n    widths.append(8)",
        "widths = [width for width in (4, 8) if width < get_maximum()]",
        "def select():\n    if is_deep():\n        return [8]\n    return [4]\nwidths = select()",
        "widths = []\nfor width in (4, 8):\n    if should_stop():\n        break\n    widths.append(width)",
        "import glob\nwidths = [4] * len(glob.glob('classes/*'))",
        "import json\nconfig = {'w': [4]}\nconfig.update(json.load(open('config.json')))\nwidths = config['w']",
        "widths = [4] if isinstance(load(), int) else [8]",
        "try:\n    widths = [4] if is_deep() else [8]\nexcept:\n    widths = [2]",
    ],
)
def test_placeholder_never_decides_the_structure(statements):
    code = f"import torch.nn as nn\nis_deep = should_stop = load = __import__('absent').get\n{statements}\n"
    code += "model = nn.Sequential(nn.ReLU(), *[nn.Conv2d(3, width, 1) for width in widths])"
    assert get_first_error(code, "--input", "3x8x8")["code"] == "unknown-value"


def test_branch_on_a_placeholder_after_use_is_passed_over():
    code = "model(torch.zeros(1, 3, 8, 8))\nif get_accuracy() > 0.9:\n    model.append(nn.Linear(2, 2))"
    assert count_params(TORCH + SEQUENTIAL + code) == 402


def test_input_size_of_torchinfo_includes_the_batch():
    code = "import torchinfo\nmodel = nn.Sequential(nn.Linear(7, 2))\ntorchinfo.summary(model, (5, 7))"
    assert get_input_shape(read_source(TORCH + code)) == [7]


def test_constructor_does_not_skip_a_branch_on_a_placeholder():
    branch = "        if open('config.txt').read():\n            self.norm = nn.BatchNorm2d(4)\n\n    def forward"
    error = get_first_error(TORCH + NET.replace("\n    def forward", branch))
    assert (error["code"], error["line"]) == ("unknown-value", 9)


def test_existing_files_and_handled_errors_behave_as_in_python():
    write_file("width.txt", "5")
    code = (
        "width = int(open('width.txt').read())\ntry:\n    import absent\n    width = 1\nexcept ImportError:\n    pass\n"
    )
    assert count_params(TORCH + code + "model = nn.Sequential(nn.Linear(4, width))") == 25


@pytest.mark.parametrize(
    ("code", "expected_params"),
    [
        (
            TORCH + "import os\nclasses = len(os.listdir('images'))\n" + SEQUENTIAL.replace("2))", "classes))"),
            112 + 1450,
        ),
        (
            KERAS + "import numpy as np\nmodel = keras.Sequential([keras.Input((8, 8, 3)), layers.Conv2D(4, 3), "
            "layers.Flatten(), layers.Dense(len(np.unique(np.load('y.npy'))))])",
            112 + 1450,
        ),
    ],
)
def test_unknown_class_count_gives_the_earlier_layers_and_a_command(code, expected_params):
    document = read_source(code, "--input", "3x8x8" if "torch" in code else "8x8x3", status=1)
    assert [layer["params"] for layer in document["layers"]] == [112, 0] and document["total"] is None
    assert run_suggested_command(document["diagnostics"][0])["total"]["params"] == expected_params


def test_model_that_is_passed_to_missing_code_has_a_warning():
    document = read_source(TORCH + SEQUENTIAL + "import shrinker\nmodel = shrinker.prune(model)", "--input", "3x8x8")
    (warning,) = document["diagnostics"]
    assert (document["total"]["params"], warning["line"]) == (402, 5) and "shrinker.prune" in warning["message"]


def test_keras_script_takes_sizes_from_its_dataset():
    code = """
(images, labels), _ = keras.datasets.mnist.load_data()
images = images.reshape(-1, 28, 28, 1).astype("float32") / 255
labels = keras.utils.to_categorical(labels)
model = keras.Sequential([layers.Conv2D(2, 3, input_shape=images.shape[1:]), layers.Flatten()])
model.add(layers.Dense(labels.shape[1]))
model.compile(keras.optimizers.Adam(), "mse")
model = model.fit(images, labels)
"""
    assert count_params(KERAS + code) == 20 + 13_530


def test_lightning_module_needs_no_lightning():
    code = NET.replace("nn.Module", "lightning.LightningModule").replace("(1, width", "(1, self.hparams.width")
    code = code.replace("__init__()\n", "__init__()\n        self.save_hyperparameters()\n")
    assert count_params(f"{TORCH}import lightning\n{code}lightning.Trainer().fit(Net(2))") == 20 + 3390


@pytest.mark.parametrize(
    ("package", "expected_name"), [("flax.linen", "Flax"), ("paddle", "Paddle"), ("tflearn", "TFLearn")]
)
def test_other_frameworks_are_named(package, expected_name):
    assert expected_name in get_first_error(f"import {package} as nn\nmodel = nn.Conv(4, 3)")["message"]


@pytest.mark.parametrize(
    "statement",
    ["model = nn.Sequential(Block(3))", "model = Block(3)", "class Net(Block):\n    def forward(self): ..."],
)
def test_missing_library_gives_the_install_command(statement):
    error = get_first_error(f"{TORCH}from absent_layers import Block\n{statement}")
    assert error["help"].startswith("pip install absent-layers,")


def test_mutated_code_gives_no_traceback():
    replacements = "0 -1 None [] {} () 'a' model x nn layers * ** 1e99 (3,3) [[1]] True lambda:0"
    keras_model = "model = keras.Sequential([keras.Input((8, 8, 3)), layers.Conv2D(4, 3), layers.Dense(2)])"
    for seed in range(30):
        random = Random(seed)
        tokens = re.findall(r"\w+|\W", random.choice([TORCH + NET, TORCH + SEQUENTIAL, KERAS + keras_model]))
        index = random.choice([index for index, token in enumerate(tokens) if token.isalnum()])
        tokens[index] = random.choice([random.choice(replacements.split()), random.choice(tokens)])
        Path("net.py").write_text("".join(tokens))
        result = run_cli("params", "net.py", "--input", random.choice(["3x8x8", "1x28x28"]), "--format", "json")
        assert bool(result.exit_code) == (json.loads(result.stdout)["total"] is None), seed
