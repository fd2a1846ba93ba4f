"""Every TFLite operator and option, against LiteRT's schema and interpreter."""

import inspect
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import execute_spec_network, run_json

import cnncalc
from cnncalc.readers.tflite import schema
from cnncalc.readers.tflite.handlers import OPERATORS
from cnncalc.readers.tflite.reader import ZERO_MAC_OPERATORS

litert = pytest.importorskip("ai_edge_litert.interpreter")
from ai_edge_litert import schema_py_generated as reference  # noqa: E402
from frameworks.readers.tflite.sample_operators import (  # noqa: E402
    Tensor,
    create_indices,
    create_lstm,
    create_model,
    create_sample,
    list_samples,
    serialize_model,
)

SAMPLES = list_samples()
FORMATS = {"Int8": "b", "Int32": "i", "Uint32": "I", "Int64": "q", "Bool": "?", "Float32": "f"}
REFUSED = {"RESIZE_BILINEAR": "half_pixel_centers=False", "RESIZE_NEAREST_NEIGHBOR:alignCorners": "align_corners=True"}
# These samples have no float32 activation as their first input, or have a batch in it, or are not float32 models.
NOT_EXECUTED = re.compile(r"LOGICAL|QUANTIZE|SHAPE$|FILL|BATCH_TO|:int[48]")


def list_names(enumeration):
    members = {name: value for name, value in vars(enumeration).items() if name[0] != "_"}
    return sorted(members, key=members.get)


def analyze_model(model, **options):
    Path("model.tflite").write_bytes(serialize_model(model))
    return cnncalc.analyze(cnncalc.load("model.tflite", **options))


def assert_interpreter_values(report):
    interpreter = litert.Interpreter("model.tflite", experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
    rng, data = np.random.default_rng(1), {}
    for details, (name, x) in zip(interpreter.get_input_details(), report.network.input_tensors.items()):
        interpreter.resize_tensor_input(details["index"], x.shape)
        data[name] = rng.uniform(0.1, 2, x.shape).astype("float32")
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), data.values()):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    results = list(execute_spec_network(report.network, data))
    for details, index in zip(interpreter.get_output_details(), report.network.outputs, strict=True):
        np.testing.assert_allclose(results[index].array, interpreter.get_tensor(details["index"]), atol=1e-4, rtol=1e-4)


def test_enumerations_match_litert():
    assert list(schema.OPERATOR_CODES) == list_names(reference.BuiltinOperator)
    assert list(schema.ACTIVATIONS) == list_names(reference.ActivationFunctionType)
    for dtype, name in zip(schema.DTYPES, list_names(reference.TensorType), strict=True):
        assert name.lower().startswith(dtype) or name in ("STRING", "RESOURCE", "VARIANT")
    assert ZERO_MAC_OPERATORS - set(schema.OPERATOR_CODES) == {"CIRCULAR_BUFFER", "TFLite_Detection_PostProcess"}


def test_option_tables_match_litert():
    source = inspect.getsource(reference)
    declarations = re.findall(
        r"def (\w+Options)Add(\w+)\(.*\n\s+builder.Prepend(\w+)Slot\((\d+), .*, ([\d.]+)\)", source
    )
    assert len(declarations) > 140
    for table_name, name, scalar_type, slot, default in declarations:
        if hasattr(reference.BuiltinOptions, table_name):
            field = schema.get_option_fields(getattr(reference.BuiltinOptions, table_name))[int(slot)]
            assert (field.name.replace("_", ""), field.default) == (name.lower(), float(default))
            assert field.format == FORMATS.get(scalar_type, field.format)


def test_handlers_declare_every_option():
    assert OPERATORS.keys() - {sample.code for sample in SAMPLES.values()} == {"DENSIFY", "RANK"}
    for sample in SAMPLES.values():
        if sample.code in OPERATORS and sample.options:
            declared = {name.replace("_", "") for name in OPERATORS[sample.code].setting_rules.declared_names}
            assert set(map(str.lower, vars(sample.options))) <= declared, sample.code


@pytest.mark.parametrize(
    "name", [name for name in SAMPLES if SAMPLES[name].code in OPERATORS and not NOT_EXECUTED.search(name)]
)
def test_operator_matches_the_interpreter(name):
    report = analyze_model(create_model([SAMPLES[name]]))
    assert report.total.complete and "opaque" not in [row.layer.layer_type for row in report.layers]
    settings = {setting for node in report.network.nodes for setting in node.unsupported_settings}
    assert settings == ({REFUSED[name]} if name in REFUSED else set())
    if not settings:
        assert_interpreter_values(report)


def test_option_newer_than_the_schema_makes_the_row_opaque(monkeypatch):
    fields = schema.get_option_fields(reference.BuiltinOptions.Conv2DOptions)
    monkeypatch.setattr(schema, "get_option_fields", lambda options_type: fields[:2])
    report = analyze_model(create_model([SAMPLES["CONV_2D"]]))
    assert "field2=2" in report.layers[-1].layer.arguments
    assert (report.total.params, report.total.complete) == (148, False)


def test_svdf_is_counted():
    total = analyze_model(create_model([SAMPLES["SVDF"]])).total
    assert (total.params, total.macs, total.complete) == (32 + 12 + 2, 32 + 12, True)


@pytest.mark.parametrize("options", [{"fusedActivationFunction": 1}, {"cellClip": 4.0}])
def test_lstm_option_matches_the_interpreter(options):
    assert_interpreter_values(analyze_model(create_model([create_lstm(**options)])))


def test_lstm_cell_clip_is_refused():
    analyze_model(create_model([create_lstm(cellClip=0.25)]))
    assert "cell_clip=0.25" in run_json("run", "model.tflite", status=1)["diagnostics"][0]["message"]


def test_depthwise_multiplier_comes_from_the_shapes():
    inputs = [(1, 4, 4, 2), Tensor((1, 3, 3, 4), "weight"), Tensor((4,), "bias")]
    sample = create_sample(
        "DEPTHWISE_CONV_2D", inputs, [(1, 4, 4, 4)], "DepthwiseConv2D", strideW=1, strideH=1, depthMultiplier=1
    )
    assert_interpreter_values(analyze_model(create_model([sample])))


def create_dense_model(payload):
    model = create_model([create_sample("FULLY_CONNECTED", [(1, 4), Tensor((2, 4), "weight"), None], [(1, 2)])])
    model.buffers[1].data = np.array(payload, "u1")
    return model, model.subgraphs[0].tensors[1]


@pytest.mark.parametrize(
    ("dtype", "payload", "expected"),
    [("INT2", [0b11_10_01_00] * 2, [0, 1, -2, -1]), ("INT4", [0x10, 0xF8] * 2, [0, 1, -8, -1])],
)
def test_packed_weights_have_their_size_and_values(dtype, payload, expected):
    model, weights = create_dense_model(payload)
    weights.type = getattr(reference.TensorType, dtype)
    report = analyze_model(model)
    assert (report.total.params, report.memory().weight_memory) == (8, len(payload))
    assert report.layers[0].node.weights[0].load().tolist() == [expected] * 2


def test_sparse_weights_have_their_stored_size():
    model, weights = create_dense_model([0] * 12)
    segments, indices = reference.Int32VectorT([0, 1, 3]), reference.Uint8VectorT([0, 1, 3])
    weights.sparsity = reference.SparsityParametersT([0, 1], None, [reference.DimensionMetadataT(denseSize=2)])
    weights.sparsity.dimMetadata.append(reference.DimensionMetadataT(1, 0, 1, segments, 3, indices))
    report = analyze_model(model)
    assert (report.total.params, report.memory().weight_memory) == (8, 3 * 4 + 3 * 4 + 3)
    assert report.layers[0].node.unsupported_settings == ("sparse weights",)


def create_dynamic_model(create_middle):
    """Return a model with dynamic spatial sizes: the operators that `create_middle` gives, and then a convolution."""
    x, middle, y = (Tensor((1, 1, 1, channels), signature=(1, -1, -1, channels)) for channels in (3, 3, 2))
    inputs = [middle, Tensor((2, 1, 1, 3), "weight"), Tensor((2,), "bias")]
    return create_model(
        [*create_middle(x, middle), create_sample("CONV_2D", inputs, [y], "Conv2D", strideW=1, strideH=1)]
    )


def test_resize_to_a_computed_size_is_followed():
    def create_resize(x, y):
        shape, sizes, new_sizes = (Tensor((length,), dtype="int32") for length in (4, 2, 2))
        floats, scaled = Tensor((2,)), Tensor((2,))
        return [
            create_sample("SHAPE", [x], [shape], "Shape", outType=2),
            create_sample("SLICE", [shape, create_indices([1]), create_indices([2])], [sizes]),
            create_sample("CAST", [sizes], [floats]),
            create_sample("MUL", [floats, Tensor((2,), "constant", values=[1.5, 2])], [scaled], "Mul"),
            create_sample("CAST", [scaled], [new_sizes]),
            create_sample("RESIZE_BILINEAR", [x, new_sizes], [y], "ResizeBilinear", halfPixelCenters=True),
        ]

    report = analyze_model(create_dynamic_model(create_resize), input="5x4x3")
    assert (report.total.params, report.total.macs, report.total.complete) == (8, 7 * 8 * 6, True)
    assert_interpreter_values(report)


def test_parameters_after_an_unknown_shape_are_counted():
    model = create_dynamic_model(lambda x, y: [create_sample("Unknown", [x], [y], "custom", size=3)])
    report = analyze_model(model, input="5x4x3")
    assert (report.total.params, report.total.complete, report.layers[0].layer.arguments) == (8, False, "size=3")


def test_custom_operator_may_have_scratch_tensors_and_packed_weights():
    inputs = [Tensor((99,), "constant", "int32"), Tensor((50,), dtype="int32"), (1, 4)]
    model = create_model([create_sample("ethos-u", inputs, [(1, 2)], "custom")])
    model.subgraphs[0].tensors[0].type = reference.TensorType.UINT8
    del model.subgraphs[0].inputs[0]
    report = analyze_model(model)
    assert (report.layers[-1].output, report.has_all_parameters) == ((2,), False)


def test_constant_flatten_fails_at_another_size():
    model = create_model([create_sample("RESHAPE", [(1, 4, 4, 2), create_indices([-1, 32])], [(1, 32)])])
    assert analyze_model(model).layers[0].layer.layer_type == "flatten"
    assert run_json("sizes", "model.tflite", "--max", 9)["sizes"] == [4]


def test_labels_come_from_the_appended_archive():
    analyze_model(create_model([SAMPLES["RELU"]]))
    with zipfile.ZipFile("model.tflite", "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    assert cnncalc.load("model.tflite").labels == ("cat", "dog")
