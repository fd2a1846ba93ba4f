"""Compare `memory --train --device cpu` with PyTorch's saved tensors and memory tracker, for docs/memory.md.

pip install ".[benchmark]"
python benchmarks/training.py [NAME ...]
"""

import sys
import warnings
from statistics import median

import timm
import torch
from timing import print_header, print_row
from torch.distributed._tools.mem_tracker import MemTracker

import cnncalc

BATCH = 4
MODELS = """regnety_004 mobilenetv3_small_100 ghostnet_100 resnest14d convnextv2_atto deit_tiny_patch16_224
    poolformer_s12 mobilevit_xxs levit_128s pvt_v2_b0 xcit_nano_12_p16_224 edgenext_xx_small"""


def measure_saved_bytes(model, x):
    model_addresses = {tensor.untyped_storage().data_ptr() for tensor in (*model.parameters(), *model.buffers())}
    storages = {}

    def record_storage(tensor):
        if (storage := tensor.untyped_storage()).data_ptr() not in model_addresses:
            storages[storage.data_ptr()] = storage  # referenced, so that its address is not reused
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        model(x)
    return sum(storage.nbytes() for storage in storages.values())


def measure_peak_bytes(model, x):
    """Return the most bytes of tensors that are live in two steps with fused Adam."""
    optimizer, tracker = torch.optim.Adam(model.parameters(), fused=True), MemTracker()
    tracker.track_external(model, optimizer, x)
    with tracker:
        for _ in range(2):
            model(x).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            tracker.reset_mod_stats()
    return tracker.get_tracker_snapshot("peak")[x.device]["Total"]


def main():
    errors = {"saved": [], "peak": []}
    print_header("model", "saved", "error", "peak", "error")
    for name in sys.argv[1:] or MODELS.split():
        model = timm.create_model(name).train()
        shape = model.default_cfg["input_size"]
        network = cnncalc.load(model, input=shape)
        estimate = cnncalc.memory(network, batch=BATCH, train=True, device="cpu", loss="none", fused=True)
        x = torch.rand(BATCH, *shape)
        saved, peak = measure_saved_bytes(model, x), measure_peak_bytes(model, x)
        errors["saved"].append(estimate.saved / saved - 1)
        errors["peak"].append(estimate.peak / peak - 1)
        print_row(name, f"{saved:,}", f"{errors['saved'][-1]:+.1%}", f"{peak:,}", f"{errors['peak'][-1]:+.1%}")
    for key, values in errors.items():
        print(f"{key}: median {median(map(abs, values)):.1%}, from {min(values):+.1%} to {max(values):+.1%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
