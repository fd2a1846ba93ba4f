"""Compares cnncalc's counts with PyTorch's on timm's models, and prints the tally in docs/models.md.

pip install ".[benchmark]"
python benchmarks/zoo.py [--peers] [PATTERN]

PyTorch runs on the meta device, which has shapes and no values, so that the largest models fit.
With --peers it takes the smallest model of each family, on the CPU, and tallies the other tools too.
"""

import contextlib
import io
import sys
import warnings
from collections import Counter, defaultdict

import timm
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

import cnncalc

PEER_PARAMS = 40_000_000


def build_model(name, device):
    try:
        with torch.device(device):
            return timm.create_model(name).eval()
    except RuntimeError, NotImplementedError:
        return timm.create_model(name).eval().to(device)  # its constructor reads values


def count_in_torch(model, shape):
    x = torch.zeros(1, *shape, device=next(model.parameters()).device)
    with (
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.mkldnn.flags(enabled=False),
        FlopCounterMode(display=False) as flops,
    ):
        y = tree_leaves(model(x))[0]
    return sum(parameter.numel() for parameter in model.parameters()), flops.get_total_flops() // 2, tuple(y.shape)


def compare_counts(model, shape, expected):
    try:
        report = cnncalc.summary(model, shape)
        total = report.total
    except cnncalc.SpecError as error:
        return "refused", str(error)
    actual = total.params, total.macs, report.all_rows[report.network.outputs[0]].tensor.shape
    if not total.complete:
        return "incomplete" if actual[0] == expected[0] and actual[1] <= expected[1] else "WRONG", total.uncounted[:3]
    return "exact" if actual == expected else "WRONG", (actual, expected)


def tally_all_models(pattern):
    tally = Counter()
    for name in timm.list_models(pattern):
        try:
            model = build_model(name, "meta")
            shape = model.default_cfg.get("input_size", (3, 224, 224))
            expected = count_in_torch(model, shape)
        except Exception as error:
            verdict, detail = "PyTorch cannot run it on the meta device", repr(error)
        else:
            verdict, detail = compare_counts(model, shape, expected)
        tally[verdict] += 1
        if verdict != "exact":
            print(name, verdict, str(detail)[:200], flush=True)
    print(f"timm {timm.__version__}: {dict(tally)}")
    return tally["WRONG"]


def iterate_peer_macs(model, shape):
    import ptflops
    import torchinfo

    tools = {
        "cnncalc": lambda: cnncalc.summary(model, shape).total.macs,
        "torchinfo": lambda: torchinfo.summary(model, (1, *shape), verbose=0).total_mult_adds,
        "ptflops": lambda: ptflops.get_model_complexity_info(model, shape, False, False, backend="aten")[0],
        "onnx-tool": lambda: count_with_onnx_tool(model, shape),
    }
    for tool, count in tools.items():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            try:
                yield tool, count()
            except Exception:
                yield tool, None


def count_with_onnx_tool(model, shape):
    import onnx_tool

    graph = onnx_tool.Model(torch.onnx.export(model, (torch.zeros(1, *shape),), verbose=False).model_proto).graph
    graph.shape_infer()
    graph.profile()
    return graph.macs[0] if isinstance(graph.macs, list | tuple) else graph.macs


def tally_peers():
    tallies, families = defaultdict(Counter), 0
    for family in timm.list_modules():
        names = [name for name in timm.list_models(module=family) if not name.startswith("test_")][:12]
        sizes = {name: sum(parameter.numel() for parameter in build_model(name, "meta").parameters()) for name in names}
        if not sizes or min(sizes.values()) > PEER_PARAMS:
            continue
        model = build_model(min(sizes, key=sizes.get), "cpu")
        shape, families = model.default_cfg.get("input_size", (3, 224, 224)), families + 1
        macs = count_in_torch(model, shape)[1]
        for tool, count in list(iterate_peer_macs(model, shape)):
            tallies[tool].update(
                answers=bool(count), close=bool(count) and abs(count / macs - 1) <= 0.02, exact=count == macs
            )
    for tool, tally in tallies.items():
        print(f"{tool}, of {families} families: {dict(tally)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.backends.mha.set_fastpath_enabled(False)
    if "--peers" in sys.argv:
        tally_peers()
    else:
        sys.exit(bool(tally_all_models("".join(sys.argv[1:2]))))
