"""Runs trained models on a photo, beside PyTorch and onnxruntime, and verifies three imported models.

pip install ".[benchmark]" ultralytics
python benchmarks/trained.py PHOTO

It fetches timm/resnet18.a1_in1k and google/vit-base-patch16-224 from Hugging Face.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from timing import make_command, print_header, print_row
from torch.utils._pytree import tree_leaves

VIT = "google/vit-base-patch16-224"
VERIFIED = {
    "torchvision.models:vit_b_16": "3x224x224",
    "torchvision.models:swin_t": "3x224x224",
    'ultralytics:YOLO("yolov8n.yaml")': "3x640x640",
}


def run_on_photo(directory, *arguments):
    """Return the preprocessed photo and the logits."""
    path = Path(directory, "maps.npz")
    subprocess.run([*make_command("run"), *arguments, "--save", path], check=True, stdout=subprocess.DEVNULL)
    arrays = np.load(path)
    return arrays[arrays.files[0]][None], [arrays[name] for name in arrays.files if arrays[name].shape == (1000,)][-1]


def main(photo):
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    resnet = timm.create_model("resnet18", checkpoint_path=weights)
    vit = transformers.ViTForImageClassification.from_pretrained(VIT)
    sources = {
        "ResNet-18": (resnet, "imagenet", ['timm:create_model("resnet18")', "--weights", weights]),
        "ViT-B/16": (vit, "signed", [f'transformers:ViTForImageClassification.from_pretrained("{VIT}")']),
    }
    print_header("model", "read from", "top class", "largest difference in a logit")
    with tempfile.TemporaryDirectory() as directory:
        for name, (model, normalization, arguments) in sources.items():
            data, path = ["--data", photo, "--normalize", normalization], str(Path(directory, "model.onnx"))
            x, from_code = run_on_photo(directory, "--input", "3x224x224", "--torch", *arguments, *data)
            torch.onnx.export(model.eval(), (torch.tensor(x),), path, input_names=["x"], verbose=False)
            pairs = {
                "PyTorch": (from_code, tree_leaves(model(torch.tensor(x)))[0].detach().numpy()),
                "ONNX": (
                    run_on_photo(directory, path, *data)[1],
                    onnxruntime.InferenceSession(path).run(None, {"x": x})[0],
                ),
            }
            for source, (actual, expected) in pairs.items():
                print_row(
                    name, source, f"{actual.argmax()} and {expected.argmax()}", f"{np.abs(actual - expected).max():.0e}"
                )
    for target, shape in VERIFIED.items():
        process = subprocess.run(
            [*make_command(f"verify --input {shape} --torch"), target], capture_output=True, text=True
        )
        print(
            target,
            f"exit {process.returncode}:",
            *(line for line in process.stdout.splitlines() if "agree" in line or "opaque" in line),
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1])
