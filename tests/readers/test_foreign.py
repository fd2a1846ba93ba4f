import shlex
import zipfile
from pathlib import Path

import pytest
from checkpoint_files import make_state, write_torch_zip
from support import run_json

ULTRALYTICS = "nc: 2\nbackbone:\n  - [-1, 1, Conv, [8, 3, 2]]\nhead:\n  - [-1, 1, Classify, [nc]]\n"
TRANSFORMERS = '{"model_type": "vit", "architectures": ["ViTModel"], "image_size": 32, "num_channels": 1}'


def get_error(*arguments):
    (diagnostic,) = run_json(*arguments, status=2)["diagnostics"]
    return diagnostic


@pytest.mark.parametrize(
    ("path", "content", "expected"),
    [
        ("tiny.cfg", "# detector\n[net]\nwidth=32\n\n[convolutional]\nfilters=8\n", "Darknet"),
        ("deploy.txt", 'name: "a"\nlayer {\n  name: "data"\n  top: "data"\n}\n', "Caffe"),
        ("saved_model.pb", "\x08\x01\x12\x00\x00\x00\x01", "SavedModel"),
        ("model.mlmodel", "\x08\x04\x00\x01\x02", "Core ML"),
        ("model.onnx", "version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
        ("yolo.yaml", ULTRALYTICS, "Ultralytics"),
        ("config.json", TRANSFORMERS, "transformers"),
    ],
)
def test_foreign_format_is_named(path, content, expected):
    Path(path).write_text(content)
    assert expected in get_error("shapes", path)["message"]


def test_saved_model_directory_is_named():
    Path("export").mkdir()
    Path("export/saved_model.pb").write_bytes(b"\x08\x01")
    assert 'from_saved_model("export")' in get_error("params", "export")["help"]


@pytest.mark.parametrize(("arguments", "shape"), [([], "1x32x32"), (["--input", "1x64x64"], "1x64x64")])
def test_suggested_command_has_the_input_and_is_quoted(arguments, shape):
    Path("my config.json").write_text(TRANSFORMERS)
    command = get_error("params", "my config.json", *arguments)["help"].splitlines()[-1]
    assert shlex.split(command) == ["cnncalc", "params", "--torch", "my config.json", "--input", shape]


def test_torchscript_archive_is_named():
    with zipfile.ZipFile("model.pt", "w") as archive:
        for name in ("data.pkl", "constants.pkl"):
            archive.writestr(f"model/{name}", b"\x80\x02).")
    assert "TorchScript" in get_error("params", "model.pt")["message"]


def test_checkpoint_given_as_a_network_suggests_listing_it():
    write_torch_zip("net.pth", make_state())
    command = get_error("shapes", "net.pth")["help"].splitlines()[-1]
    assert run_json(*shlex.split(command)[1:])["total"]["params"] == 170


def test_python_source_named_as_a_checkpoint_is_not_run():
    Path("net.pt").write_text("from torch import nn\nmodel = nn.Linear(2, 2)\n")
    assert "checkpoint" in get_error("shapes", "net.pt", "--input", "2")["message"]
