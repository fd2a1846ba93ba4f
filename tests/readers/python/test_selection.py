"""Which model a file gives, and what --set and NAME reach."""

import sys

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
    write_file,
)
from support import run_cli, run_json

import cnncalc

# 10×width + (169×width + 1)×10 parameters.
WIDTH_2_PARAMS = 3410
OPTIONS = """
def main():
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--half-width", type=int, default=2)
    parser.add_argument("--out", required=True)
    model = nn.DataParallel(Net(2 * parser.parse_args().half_width))

if __name__ == "__main__":
    main()
"""
BLOCKS = """
class Block(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Linear(width, width))

class Stack(nn.Sequential):
    def __init__(self, block, depths):
        super().__init__(*[block(3) for _ in range(sum(depths))])
"""


@pytest.mark.parametrize(
    ("code", "expected_params"),
    [
        (NET, 6810),
        (NET + "class UnusedBlock(nn.Module):\n    pass\nclass FocalLoss(nn.Module):\n    pass\n", 6810),
        (NET + "def create_small():\n    return Net(2)\n", WIDTH_2_PARAMS),
        (NET + "def _create(width):\n    return Net(width)\ndef create():\n    return _create(2)\n", WIDTH_2_PARAMS),
        (NET + "model = Net()\nmodel = Net(2)\n", WIDTH_2_PARAMS),
        (NET + "import copy\nmodel = Net(2)\nbest_model = copy.deepcopy(model)\n", WIDTH_2_PARAMS),
        (NET + "body = Net(2)\nmodel = nn.Sequential(body, nn.Linear(10, 1))\n", WIDTH_2_PARAMS + 11),
        (NET + "model, other = Net(2), Net()\ntorch.optim.SGD(model.parameters())\n", WIDTH_2_PARAMS),
        (NET + "print(Net(2)(torch.zeros(1, 1, 28, 28)))\n", WIDTH_2_PARAMS),
        (NET + OPTIONS, 6810),
    ],
)
def test_model_is_selected_without_a_name(code, expected_params):
    assert count_params(TORCH + code) == expected_params


@pytest.mark.parametrize(
    ("name", "expected_params"),
    [
        ("Net", 6810),
        ("model", WIDTH_2_PARAMS),
        ("Net(WIDTH, classes=1)", 20 + 339),
        ("Net.conv", 40),
        ("pair[1]", 6810),
    ],
)
def test_name_is_an_expression(name, expected_params):
    code = TORCH + NET + "WIDTH = 2\nmodel = Net(WIDTH)\npair = [model, Net()]\n"
    assert count_params(code, "--input", "1x28x28", target=f"net.py:{name}") == expected_params


def test_several_models_are_listed_with_a_command():
    error = get_first_error(
        TORCH + "generator = nn.Sequential(nn.Linear(2, 3))\ncritic = nn.Sequential(nn.Linear(3, 1))"
    )
    assert "generator and critic" in error["message"] and run_suggested_command(error)["total"]["params"] == 9


def test_prediction_is_not_a_name_of_its_model():
    models = "".join(
        f"{name} = keras.Sequential([keras.Input((2,)), layers.Dense({len(name)})])\n" for name in ("a", "bc")
    )
    assert "a and bc" in get_first_error(f"{KERAS}prediction = 0\n{models}prediction = a.predict(data)")["message"]


def test_missing_arguments_give_a_command_that_builds():
    error = get_first_error(TORCH + BLOCKS, target="net.py:Stack")
    assert "`block` and `depths`" in error["message"] and run_suggested_command(error)["total"]["params"] == 8 * 12


def test_configuration_object_is_made_of_set_values():
    code = NET.replace("width=4, classes=10):", "args):\n        width, classes = args.width, args['classes']")
    error = get_first_error(TORCH + code)
    assert "`width` and `classes`" in error["message"] and run_suggested_command(error)["total"]
    assert count_params(TORCH + code, "--set", "width=2", "--set", "classes=10") == WIDTH_2_PARAMS


@pytest.mark.parametrize(
    ("code", "assignment"),
    [
        ("", "width=2"),
        ("model = Net(8)", "width=2"),
        ("HALF = 8\nmodel = Net(2 * HALF)", "HALF=1"),
        ("width = 8\nmodel = Net(width=2 * width)", "width=1"),
        (OPTIONS, "half-width=1"),
    ],
)
def test_set_reaches_arguments_variables_and_options(code, assignment):
    assert count_params(TORCH + NET + code, "--set", assignment) == WIDTH_2_PARAMS


@pytest.mark.parametrize(("target", "arguments"), [("net.py", ["--set", "clases=3"]), ("net.py:Nett", [])])
def test_misspelled_name_is_a_usage_error(target, arguments):
    assert "did you mean" in get_first_error(TORCH + NET, *arguments, target=target, status=2)["help"]


@pytest.mark.parametrize(
    "import_line", ["from .blocks import Net", "from ..models.blocks import *", "from lab.models.blocks import Net"]
)
def test_file_in_a_package_imports_its_siblings(import_line):
    write_file("src/lab/models/blocks.py", TORCH + NET)
    assert count_params(f"{import_line}\nmodel = Net(2)", target="src/lab/models/small.py") == WIDTH_2_PARAMS


def test_commands_retrace_source():
    write_file("net.py", TORCH + NET)
    assert run_json("sizes", "net.py")["sizes"] == [28, 29]
    assert run_json("solve", "net.py", "--vary", "width=1..4", "--max-params", "4000")["largest"] == {"width": 2}
    assert cnncalc.memory(cnncalc.load("net.py"), train=True, batch=2).weights == 4 * 6810


def test_annotate_shows_each_line_of_forward():
    annotations = read_source(TORCH + NET, "--annotate", command="shapes")["annotations"]
    assert [(line["line"], line["shapes"]) for line in annotations] == [(11, ["4×13×13"]), (12, ["676"]), (13, ["10"])]
    assert "x = x.flatten(1)" in next(
        line for line in run_cli("shapes", "net.py", "--annotate").stdout.split("\n") if "# 676" in line
    )
    assert run_cli("shapes", "lenet5", "--annotate").exit_code == 2


def test_annotate_shows_no_guess_after_an_error():
    annotations = read_source(TORCH + NET, "--annotate", "--input", "3x28x28", command="shapes", status=1)[
        "annotations"
    ]
    assert [(line["line"], line["shapes"]) for line in annotations] == [(11, ["error"])]


def test_annotate_shows_the_members_of_a_sequential():
    code = TORCH + SEQUENTIAL.replace("), ", "),\n")
    annotations = read_source(code, "--annotate", "--input", "3x8x8", command="shapes")["annotations"]
    assert [line["shapes"] for line in annotations] == [["4×6×6"], ["144"], ["2"]]


def test_run_without_processes_restores_the_interpreter(monkeypatch):
    write_file("blocks.py", TORCH + NET)
    cnncalc.load("blocks.py")
    monkeypatch.setattr(sys, "platform", "emscripten")
    state = {name: sys.modules.get(name) for name in ("torch", "blocks", "__main__")}, sys.path[:], sys.meta_path[:]
    for width in (2, 4):
        network = cnncalc.load(f"from blocks import Net\nmodel = Net({width})\n")
        assert cnncalc.memory(network, train=True).weights == 4 * (1700 * width + 10)
    assert ({name: sys.modules.get(name) for name in state[0]}, sys.path, sys.meta_path) == state


@pytest.mark.parametrize(
    ("code", "expected_option", "expected_params"),
    [
        (
            "class Net(nn.Sequential):\n    def __init__(self, depth):\n        assert (depth - 4) % 6 == 0\n"
            "        super().__init__(nn.Linear(depth, 1))\ndef create(**kwargs):\n    return Net(**kwargs)\n",
            "depth=28",
            28 + 1,
        ),
        (
            NET + "def create(name):\n    if name == 'small':\n        return Net(2)\n    raise ValueError(name)\n",
            "name=small",
            WIDTH_2_PARAMS,
        ),
        (
            "def create(pool_size):\n    return nn.Sequential(nn.Linear(pool_size[0] * pool_size[1], 1))\n",
            "pool_size=(7,7)",
            7 * 7 + 1,
        ),
        (
            "import os\noutput_shape = len(os.listdir('absent'))\nmodel = nn.Sequential(nn.Linear(3, output_shape))\n",
            "output_shape=10",
            (3 + 1) * 10,
        ),
    ],
    ids=["forwarded-keywords", "string-choice", "size-pair", "output-shape"],
)
def test_suggested_value_builds_the_model(code, expected_option, expected_params):
    diagnostic = get_first_error(TORCH + code)
    assert expected_option in diagnostic["help"]
    assert run_suggested_command(diagnostic)["total"]["params"] == expected_params


def test_model_is_not_reported_after_its_modification_raises():
    code = """
class Trainer:
    def __init__(self):
        backbone = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 5))
        backbone.head = backbone[9]
        self.model = nn.Sequential(backbone, nn.Linear(5, 2))

trainer = Trainer()
"""
    assert "IndexError" in get_first_error(TORCH + code)["message"]


def test_submodel_input_takes_precedence_over_an_unrelated_dataset():
    code = """
class Wrapper(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder = keras.Sequential([keras.Input((8, 8, 1)), layers.Conv2D(2, 3)])

    def call(self, x):
        return self.encoder(x)

model = Wrapper()
photos = keras.utils.image_dataset_from_directory("photos", image_size=(32, 32))
"""
    total = read_source(KERAS + code)["total"]
    assert (total["params"], total["macs"]) == ((3 * 3 + 1) * 2, 6 * 6 * 3 * 3 * 2)


def test_deconv2d_is_an_alias_of_conv2dtranspose():
    code = "model = keras.Sequential([keras.Input((8, 8, 1)), layers.Deconv2D(2, 3)])\n"
    total = read_source(KERAS + code)["total"]
    assert (total["params"], total["macs"]) == ((3 * 3 + 1) * 2, 8 * 8 * 3 * 3 * 2)


def test_undefined_name_in_torch_code_is_not_a_keras_layer():
    code = (
        "from absent_library import *\nroot = ImageList('data')\nmodel = nn.Sequential(nn.Conv2d(3, 4, 3), Flatten())\n"
    )
    assert get_first_error(code)["code"] == "unknown-value"
