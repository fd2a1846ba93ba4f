"""Files that real exporters write."""

from pathlib import Path

import numpy as np
import pytest
from comparing import build_exported_model, collect_counts
from frameworks.readers.onnx.graphs import (
    analyze_file,
    assert_runtime_values,
    export_module,
    get_runtime_shape,
    save_model,
)
from random_networks import generate_random_spec
from support import analyze_spec, run_cli, run_json, run_process

from cnncalc.writers.torch.writer import write as to_torch

onnx = pytest.importorskip("onnx")
torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

LIGHT_DIRECTORY = Path(onnx.__file__).parent / "backend/test/data/light"
LIGHT_NETWORKS = "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512"


@pytest.mark.parametrize("name", LIGHT_NETWORKS.split())
def test_light_network_shapes_match_onnx_inference(name):
    path = LIGHT_DIRECTORY / f"light_{name}.onnx"
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    shapes = {
        value.name: tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim[1:])
        for value in (*graph.value_info, *graph.output)
    }
    expected_shapes = [shapes[node.output[0]] for node in graph.node if node.op_type == "Conv"]
    report = analyze_file(path)
    assert (
        expected_shapes and [row.output for row in report.layers if row.layer.layer_type == "conv"] == expected_shapes
    )
    converted = analyze_spec(run_cli("convert", path, "--to", "yaml").stdout)
    assert collect_counts(converted) == collect_counts(report)


def test_new_process_reads_with_only_the_protobuf_schema():
    result = run_process("params", str(LIGHT_DIRECTORY / "light_resnet50.onnx"))
    assert b"25,557,032" in result.stdout and b"4,089,184,256" in result.stdout


@pytest.mark.parametrize(("dynamo", "opset"), [(True, None), (False, 11), (False, 17)])
@pytest.mark.parametrize(
    "name",
    ["lenet5", "resnet18", "shufflenet-v2", "efficientnet-b0", "convnext-tiny", "dcgan-generator", "tcn", "unet"],
)
def test_pytorch_export_keeps_counts(name, dynamo, opset):
    report = analyze_file(name, input="1x188x188" if name == "unet" else None)
    export_module(build_exported_model(to_torch(report)), report.rows[0].output, dynamo=dynamo, opset_version=opset)
    for external in Path().glob("*.data"):
        external.unlink()
    imported = analyze_file()
    assert (imported.total.macs, imported.layers[-1].output) == (report.total.macs, report.layers[-1].output)
    # Exporting folds batch norm into the convolution.
    assert report.total.buffers or imported.total.params == report.total.params


@pytest.mark.parametrize("group", range(8))
def test_random_network_exports_match_onnxruntime(group):
    compared_count = 0
    for seed in range(25 * group, 25 * group + 25):
        report = analyze_spec(generate_random_spec(seed, "torch"))
        try:
            export_module(build_exported_model(to_torch(report)), report.rows[0].output, dynamo=False, opset_version=17)
            expected = get_runtime_shape((1, *report.rows[0].output))
        except Exception:
            continue  # the exporter and the runtime each lack some layers
        imported = analyze_file()
        assert (imported.total.macs, imported.rows[imported.network.outputs[0]].output) == (
            report.total.macs,
            expected,
        ), seed
        compared_count += 1
    assert compared_count >= 10


class Resizing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(4, 4, 3, stride=2), torch.nn.GroupNorm(2, 4)

    def forward(self, x):
        y = torch.nn.functional.interpolate(self.norm(self.conv(x)), size=x.shape[2:]) + x
        b, c, h, w = y.shape
        return y.view(b, 2, c // 2, h, w).transpose(1, 2).reshape(b, c, h, w).view(b, -1)


@pytest.mark.parametrize("dynamo", [True, False])
def test_dynamic_axes_accept_symbols_and_numbers(dynamo):
    axes = {0: "batch", 2: "height", 3: "width"}
    export_module(
        Resizing(),
        (4, 9, 9),
        dynamo=dynamo,
        **({"dynamic_shapes": [{2: "height", 3: "width"}]} if dynamo else {"dynamic_axes": {"x": axes}}),
    )
    symbolic = run_json("params", "model.onnx")
    sizes = {"height": 21, "width": 30}
    assert eval(symbolic["total"]["macs"], sizes) == 10 * 14 * 4 * 36
    assert all(eval(condition, sizes) for condition in symbolic["conditions"])
    assert not all(eval(condition, {"height": 2, "width": 30}) for condition in symbolic["conditions"])
    report = analyze_file(input="4x20x30")
    assert (report.layers[-1].output, report.total.params) == ((2400,), 148 + 8)
    assert run_json("sizes", "model.onnx", "--input", "4x20x20", "--max", 6)["sizes"] == [3, 4, 5, 6]


def test_channels_last_matmul_and_add_become_dense():
    nodes = [
        ("Transpose", "x", "a", {"perm": [0, 3, 1, 2]}),
        ("Conv", "a w", "b", {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ("Transpose", "b", "c", {"perm": [0, 2, 3, 1]}),
        ("Reshape", "c to", "d"),
        ("MatMul", "d m", "e"),
        ("Add", "bias e", "y"),
    ]
    save_model(nodes, ["N", 9, 7, 3], w=(4, 3, 3, 3), to=[-1, 80], m=(80, 5), bias=(5,))
    report = analyze_file()
    assert report.network.layout == "channels_last"
    assert [
        (row.layer.layer_type, row.output, row.params) for row in report.layers if row.layer.layer_type != "permute"
    ] == [
        ("conv", (4, 5, 4), 108),
        ("flatten", (80,), 0),
        ("dense", (5,), 405),
    ]


@pytest.mark.parametrize(
    ("node", "arrays", "opset"),
    [
        (("MaxPool", "x", "y", {"kernel_shape": [3, 3]}), {}, 9),
        (
            ("AveragePool", "x", "y", {"kernel_shape": [4, 4], "strides": [4, 4], "pads": [2] * 4, "ceil_mode": 1}),
            {},
            17,
        ),
        (("MaxPool", "x", "y", {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [0, 0, 1, 2]}), {}, 17),
        (("MaxPool", "x", "y", {"kernel_shape": [3, 3], "pads": [2, 2, 2, 2]}), {}, 17),
        (("AveragePool", "x", "y", {"kernel_shape": [3, 3], "pads": [2, 2, 2, 2], "count_include_pad": 1}), {}, 17),
        (("Conv", "x w", "y", {"auto_pad": "SAME_LOWER", "strides": [2, 3]}), {"w": (2, 4, 2, 4)}, 17),
        (("ConvTranspose", "x w", "y", {"auto_pad": "SAME_UPPER", "strides": [2, 2]}), {"w": (4, 2, 3, 3)}, 17),
        (("ConvTranspose", "x w", "y", {"output_shape": [18, 200], "strides": [2, 2]}), {"w": (4, 2, 3, 3)}, 17),
        (("Upsample", "x s", "y"), {"s": np.float32([1, 1, 2, 3])}, 9),
        (("Resize", "x s", "y"), {"s": np.float32([1, 1, 1.5, 1.15])}, 10),
        (("Pad", "x", "y", {"pads": [0, 0, 1, -2, 0, 0, 3, 0]}), {}, 9),
        (("Slice", "x", "y", {"starts": [1, 2], "ends": [3, -1], "axes": [1, 3]}), {}, 9),
        (("DepthToSpace", "x", "y", {"blocksize": 2}), {}, 17),
        (("ReduceMean", "x", "y", {"axes": [3], "keepdims": 0}), {}, 17),
    ],
)
def test_output_shape_matches_onnxruntime(node, arrays, opset):
    save_model([node], [1, 4, 9, 100], opset, **arrays)
    assert analyze_file().all_rows[-1].output == get_runtime_shape((1, 4, 9, 100))


def test_shared_kernel_counts_once():
    save_model([("Conv", "x w", "a"), ("Conv", "a w", "y")], [1, 2, 8, 8], w=(2, 2, 3, 3))
    assert analyze_file().total.params == 36


VECTOR_LAYERS = {
    "batch": lambda channels: torch.nn.BatchNorm1d(channels),
    "plain batch": lambda channels: torch.nn.BatchNorm1d(channels, affine=False),
    "instance": lambda channels: torch.nn.InstanceNorm1d(channels, affine=True),
    "plain instance": lambda channels: torch.nn.InstanceNorm1d(channels),
    "group": lambda channels: torch.nn.GroupNorm(2, channels),
    "plain group": lambda channels: torch.nn.GroupNorm(2, channels, affine=False),
    "layer": lambda channels: torch.nn.LayerNorm(channels),
    "layer without bias": lambda channels: torch.nn.LayerNorm(channels, bias=False),
    "plain layer": lambda channels: torch.nn.LayerNorm(channels, elementwise_affine=False),
    "prelu": lambda channels: torch.nn.PReLU(channels),
}


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("name", VECTOR_LAYERS)
def test_equal_shared_and_absent_vectors_count_as_in_pytorch(name, dynamo):
    torch.manual_seed(0)
    channels = 128  # enough for the current exporter to put them in the external file
    equal, twin, shared = (VECTOR_LAYERS[name](channels) for _ in range(3))
    for array in shared.state_dict().values():
        array.copy_(torch.rand(array.shape) + 1)
    model = torch.nn.Sequential(*(step for layer in (equal, twin, shared, shared) for step in (torch.nn.Tanh(), layer)))
    export_module(model, (channels,) if "layer" in name else (channels, 5), dynamo=dynamo)
    total = analyze_file().total
    assert total.params == sum(parameter.numel() for parameter in model.parameters())
    assert analyze_spec(run_cli("convert", "model.onnx", "--to", "yaml").stdout).total == total


class Blurring(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("blur", torch.rand(4, 1, 3, 3))
        self.conv, self.norm = torch.nn.Conv2d(4, 2, 1), torch.nn.BatchNorm2d(2, affine=False)

    def forward(self, x):
        return self.norm(self.conv(torch.nn.functional.conv2d(x, self.blur, groups=4)))


def test_kernel_recorded_as_buffer_is_not_a_parameter():
    export_module(Blurring(), (4, 8, 8), dynamo=True)
    assert [(row.params, row.buffers) for row in analyze_file().layers] == [(0, 4 * 3 * 3), ((4 + 1) * 2, 0)]


def test_operator_without_handler_is_an_opaque_row():
    save_model(
        [("Conv", "x w", "a"), ("Hardmax", "a", "b"), ("Det", "b", "y", {"name": "odd"})], [1, 2, 8, 8], w=(3, 2, 3, 3)
    )
    total, last = (report := analyze_file()).total, report.layers[-1]
    assert (total.params, total.macs, total.uncounted, last.output) == (54, 54 * 36, ("odd",), (3,))


@pytest.mark.parametrize("length", [0, 10, 5000])
def test_truncated_file_is_an_error(length):
    Path("model.onnx").write_bytes((LIGHT_DIRECTORY / "light_resnet50.onnx").read_bytes()[:length])
    assert run_json("params", "model.onnx", status=1)["diagnostics"][0]["code"] == "bad-model"


class SelfAttention(torch.nn.Module):
    def __init__(self, is_module, **options):
        super().__init__()
        self.attention = torch.nn.MultiheadAttention(8, 2, batch_first=True, **options) if is_module else None
        self.options = options
        for parameter in self.parameters():
            torch.nn.init.normal_(parameter, std=0.5)

    def forward(self, x):
        if self.attention:
            return self.attention(x, x, x, need_weights=False)[0] + x
        heads = x.view(1, 5, 2, 4).transpose(1, 2)
        return torch.nn.functional.scaled_dot_product_attention(heads, heads.tanh(), heads.relu(), **self.options)


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize(
    ("is_module", "options", "layer_type", "params", "macs"),
    [
        (True, {}, "attention", 4 * 72, 5 * 4 * 64 + 2 * 25 * 8),
        (True, {"bias": False}, "attention", 4 * 64, 5 * 4 * 64 + 2 * 25 * 8),
        (False, {"scale": 0.3}, "dot_attention", 0, 2 * 25 * 8),
    ],
)
def test_exported_attention_is_one_layer(is_module, options, layer_type, params, macs, dynamo):
    torch.manual_seed(0)
    export_module(SelfAttention(is_module, **options), (5, 8), dynamo=dynamo)
    report = analyze_file()
    assert [(row.layer.layer_type, row.params, row.macs) for row in report.layers if row.macs] == [
        (layer_type, params, macs)
    ]
    assert_runtime_values(report)
