"""Random networks, built from their specs with PyTorch's own layers."""

from itertools import product

import numpy as np
import pytest
from comparing import assert_close, execute_by_name
from random_networks import generate_random_spec
from support import analyze_spec

from cnncalc.analysis.receptive_field.regions import RegionFinder

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

MODULE_CLASSES = {name.lower(): getattr(nn, name) for name in dir(nn)} | {"clip": nn.Hardtanh}
ARGUMENT_NAMES = {"kernel": "kernel_size", "filters": "out_channels", "count_padding": "count_include_pad"}


def to_arguments(fields):
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
    return {ARGUMENT_NAMES.get(name, name): value for name, value in values.items()}


def align_channels(vector, x):
    return vector.reshape(*vector.shape, *[1] * (x.dim() - vector.dim()))


def find_function(layer_type, fields):
    """Return the function for a layer type that needs no module, or None."""
    pairs = fields.get("padding" if layer_type == "pad" else "cropping", [])
    sides = [side for pair in reversed(pairs) for side in pair] if layer_type in ("pad", "crop") else []
    return {
        "pad": lambda x: functional.pad(x, sides, fields["mode"].replace("zeros", "constant")),
        "crop": lambda x: functional.pad(x, [-side for side in sides]),
        "flatten": lambda x: x.flatten(1),
        "reshape": lambda x: x.reshape(1, *fields["shape"]),
        "slice": lambda x: x[:, fields["start"] :],
        "softmax": lambda x: x.softmax(1),
        "log_softmax": lambda x: x.log_softmax(1),
        "global_avg_pool": lambda x: x.mean(tuple(range(2, x.dim())), fields["keep_dims"]),
        "global_max_pool": lambda x: x.amax(tuple(range(2, x.dim())), fields["keep_dims"]),
        "add": lambda left, right: left + align_channels(right, left),
        "mul": lambda left, right: left * align_channels(right, left),
        "sub": torch.sub,
        "maximum": torch.maximum,
        "average": lambda left, right: (left + right) / 2,
        "concat": lambda left, right: torch.cat([left, right], 1),
    }.get(layer_type)


def create_module(layer_type, fields, x):
    rank, channels, name = x.dim() - 2, x.shape[1], layer_type.replace("_", "")
    arguments = to_arguments(fields)
    match layer_type:
        case "dense":
            return nn.Linear(channels, fields["units"], fields["bias"])
        case "layer_norm":
            return nn.LayerNorm(channels, fields["eps"], fields["affine"])
        case "upsample":
            modes = {"linear": ["linear", "bilinear", "trilinear"][rank - 1], "cubic": "bicubic"}
            mode = modes.get(fields["mode"], fields["mode"].replace("_", "-"))
            return nn.Upsample(arguments.get("size"), fields.get("scale"), mode, fields["align_corners"] or None)
        case "conv" | "conv_transpose" | "batch_norm" | "instance_norm":
            return MODULE_CLASSES[f"{name}{max(rank, 1)}d"](channels, **arguments)
        case "group_norm":
            return nn.GroupNorm(fields["groups"], channels, fields["eps"], fields["affine"])
        case "prelu":
            return nn.PReLU(1 if fields["slopes"] == 1 else channels)
        case "lrn":
            return nn.LocalResponseNorm(**fields)
        case "max_pool" | "avg_pool":
            return MODULE_CLASSES[f"{name}{rank}d"](**arguments)
    return MODULE_CLASSES[f"{name}{rank}d" if "pool" in layer_type else name](*arguments.values())


def build_layer(entry, tensors):
    """Return the module for a spec's `entry`, or None; a function of its inputs; and those inputs from `tensors`."""
    fields = {name: value for name, value in entry.items() if name not in ("name", "type", "from")}
    inputs = [tensors[name] for name in entry.get("from", ["prev"])]
    if function := find_function(entry["type"], fields):
        return None, function, inputs
    module = create_module(entry["type"], fields, inputs[0]).eval()
    if entry["type"] in ("dense", "layer_norm"):
        return module, lambda x: module(x.movedim(1, -1)).movedim(-1, 1), inputs
    return module, module, inputs


def run_layer(entry, tensors):
    _, function, inputs = build_layer(entry, tensors)
    return function(*inputs)


@pytest.mark.parametrize("seed", range(600))
@torch.no_grad()
def test_shapes_counts_and_values_match_torch(seed):
    spec = generate_random_spec(seed, "torch", may_fail=True)
    report = analyze_spec(spec)
    valid_report = report if report.ok else analyze_spec(spec | {"layers": spec["layers"][:-1] or ["identity"]})
    results, rows = execute_by_name(valid_report.network), {row.name: row for row in report.layers}
    tensors = dict.fromkeys(("input", "prev"), torch.tensor(results["input"].values)[None])
    for entry in spec["layers"]:
        name = entry["name"]
        if name not in rows:
            with pytest.raises((RuntimeError, ValueError, AssertionError)):
                assert run_layer(entry, tensors).numel() > 0
            return
        row = rows[name]
        module, function, inputs = build_layer(entry, tensors)
        parameters = list(module.parameters()) if module else []
        for parameter, (_, array) in zip(parameters, results[name].weights):
            parameter.copy_(torch.tensor(array))
        if entry["type"] == "avg_pool" and len(row.windows) == 3 and any(w.size < w.kernel for w in row.windows):
            return  # AvgPool3d alone refuses an input smaller than its kernel, however it is padded
        with FlopCounterMode(display=False) as flop_counter:
            tensors[name] = tensors["prev"] = function(*inputs)
        buffers = [buffer for key, buffer in module.named_buffers() if key.startswith("running")] if module else []
        assert row.output == tensors[name].shape[1:]
        assert row.params == sum(parameter.numel() for parameter in parameters)
        assert row.buffers == sum(buffer.numel() for buffer in buffers)
        assert row.macs == flop_counter.get_total_flops() // 2
        assert_close(results[name].values, tensors[name][0].numpy(), entry)


def compute_dependence_mask(regions, output_shape, input_shape):
    """Return, for each output element and each input element, whether one of `regions` relates them."""
    mask = np.zeros((*output_shape, *input_shape), bool)
    for element, region in product(np.ndindex(output_shape), regions):
        index_sets = [table.get_index_set(element) for table in region.axes]
        indices = [[index for run in index_set.to_ranges() for index in run] for index_set in index_sets]
        mask[element][np.ix_(*indices)] = True
    return mask


def compute_gradient_masks(spec):
    """Yield, for each layer of a linear `spec`, where the gradient of each output element is nonzero."""
    torch.manual_seed(0)
    x = torch.rand(1, *spec["input"], dtype=torch.float64, requires_grad=True)
    tensors = {"input": x, "prev": x}
    for entry in spec["layers"]:
        module, function, inputs = build_layer(entry, tensors)
        for parameter in module.double().parameters() if module else ():
            nn.init.uniform_(parameter, 1, 2)
        output = tensors[entry["name"]] = tensors["prev"] = function(*inputs)
        basis = torch.eye(output.numel(), dtype=x.dtype).reshape(-1, *output.shape)
        (gradients,) = torch.autograd.grad(output, x, basis, retain_graph=True, is_grads_batched=True)
        yield (gradients.abs() > 1e-10).reshape(*output.shape, *x.shape).numpy()


@pytest.mark.parametrize("seed", range(90))
def test_input_regions_match_gradients_at_every_position(seed):
    spec = generate_random_spec(seed, "linear")
    report = analyze_spec(spec)
    finder = RegionFinder(report)
    is_rearranged = False
    for index, (entry, expected) in enumerate(zip(spec["layers"], compute_gradient_masks(spec)), 1):
        regions = finder.get_regions(index)
        actual = compute_dependence_mask(regions, report.rows[index].tensor.shape, report.rows[0].tensor.shape)
        is_rearranged = is_rearranged or entry["type"] in ("flatten", "pixel_shuffle", "pixel_unshuffle")
        if all(region.is_exact for region in regions):
            assert np.array_equal(actual, expected), entry
        else:
            assert is_rearranged and (actual >= expected).all(), entry
