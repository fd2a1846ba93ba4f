"""Writes .tflite files with LiteRT's schema, and lists one small use of each operator."""

from typing import NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

SAME, VALID, RELU = 0, 1, 1
WEIGHT_DTYPES = {"int16": "int8"}
BIAS_DTYPES = {"int8": "int32", "uint8": "int32", "int16": "int64"}


class Tensor(NamedTuple):
    shape: tuple
    role: str = "activation"  # or weight, bias, state, cell or constant
    dtype: str = ""  # the model's if not given
    values: object = None
    scale: float = 0.05
    zero_point: int = 0
    signature: tuple | None = None


class Operator(NamedTuple):
    code: str
    inputs: list
    outputs: list
    options: object = None


def create_options(name, **fields):
    options = getattr(schema, f"{name}OptionsT")()
    assert fields.keys() <= vars(options).keys()
    vars(options).update(fields)
    return options


def create_indices(values):
    return Tensor(np.shape(values), "constant", "int32", values)


def resolve_dtype(tensor, dtype):
    role_dtypes = {"weight": WEIGHT_DTYPES, "bias": BIAS_DTYPES, "cell": {"int8": "int16"}}.get(tensor.role, {})
    return tensor.dtype or role_dtypes.get(dtype, dtype)


def add_tensor(model, tensor, dtype, rng):
    dtype, table = resolve_dtype(tensor, dtype), schema.TensorT()
    table.shape, table.shapeSignature = list(tensor.shape), tensor.signature and list(tensor.signature)
    table.type, table.isVariable = getattr(schema.TensorType, dtype.upper()), tensor.role in ("state", "cell")
    table.name = f"tensor{len(model.subgraphs[0].tensors)}"
    if dtype in ("int4", "int8", "uint8", "int16") or (tensor.role == "bias" and "int" in dtype):
        table.quantization = schema.QuantizationParametersT()
        scale, zero_point = tensor.scale ** (2 if tensor.role == "bias" else 1), tensor.zero_point
        if dtype == "int16":
            scale, zero_point = (1 / 32768 if scale != 0.05 else scale), 0
        table.quantization.scale, table.quantization.zeroPoint = [scale], [zero_point]
    if tensor.role in ("weight", "bias", "constant"):
        values = tensor.values
        if values is None:
            values = rng.uniform(-1, 1, tensor.shape) * (1 if "float" in dtype else 9)
        if dtype == "int4":
            values = np.zeros((np.size(values) + 1) // 2)
        table.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.frombuffer(
            np.array(values).astype("int8" if dtype == "int4" else dtype).tobytes(), "u1"
        )
    model.subgraphs[0].tensors.append(table)


def create_model(operators, dtype="float32"):
    """Return the model's tables. Tensors are told apart by identity. Those that no operator writes are its inputs."""
    model, graph, rng, indices = schema.ModelT(), schema.SubGraphT(), np.random.default_rng(0), {id(None): -1}
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], []
    graph.tensors, graph.operators, graph.inputs = [], [], []
    for operator in operators:
        for tensor in (*operator.inputs, *operator.outputs):
            if id(tensor) not in indices:
                indices[id(tensor)] = len(graph.tensors)
                add_tensor(model, tensor, dtype, rng)
                if tensor.role == "activation" and any(tensor is operand for operand in operator.inputs):
                    graph.inputs.append(indices[id(tensor)])
        code, table = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, operator.code, schema.BuiltinOperator.CUSTOM)
        code.version = 2 if operator.code == "BROADCAST_TO" else 1
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        if isinstance(operator.options, dict):
            code.customCode, table.customOptions = operator.code, list(flexbuffers.Dumps(operator.options))
        elif operator.options:
            table.builtinOptions = operator.options
            table.builtinOptionsType = getattr(schema.BuiltinOptions, type(operator.options).__name__[:-1])
        table.opcodeIndex = len(model.operatorCodes)
        table.inputs, table.outputs = ([indices[id(tensor)] for tensor in side] for side in operator[1:3])
        model.operatorCodes.append(code)
        graph.operators.append(table)
    graph.outputs = graph.operators[-1].outputs
    return model


def serialize_model(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def create_sample(code, inputs, outputs, options_name="", **fields):
    """A tuple in `inputs` or `outputs` is the shape of an activation."""
    inputs, outputs = ([Tensor(x) if type(x) is tuple else x for x in side] for side in (inputs, outputs))
    if options_name == "custom":
        return Operator(code, inputs, outputs, fields)
    return Operator(code, inputs, outputs, options_name and create_options(options_name, **fields))


def create_lstm(**fields):
    weights = [Tensor((2, features), "weight") for features in (3, 2) for _ in range(4)]
    biases, states = (
        [Tensor((2,), "bias") for _ in range(4)],
        [Tensor((1, 2), "state"), Tensor((1, 2), "cell", scale=2**-15)],
    )
    inputs = [(1, 4, 3), *weights, None, None, None, *biases, None, None, *states, None, None, None, None]
    fields = {"fusedActivationFunction": schema.ActivationFunctionType.TANH} | fields
    return create_sample("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [(1, 4, 2)], "UnidirectionalSequenceLSTM", **fields)


def list_samples():
    """Return one operator for each name, which is its code and perhaps a variant."""
    image, pooled, row = (1, 4, 6, 4), (1, 2, 3, 4), (1, 8)
    mask, probabilities = Tensor(image, dtype="bool"), Tensor(image, scale=1 / 256, zero_point=-128)
    strides, window = {"strideW": 2, "strideH": 2}, {"filterWidth": 2, "filterHeight": 2}
    padding, axes = create_indices([[0, 0], [1, 0], [0, 1], [0, 0]]), create_indices([1, 2])
    blocks, no_crops = create_indices([2, 2]), create_indices([[0, 0], [0, 0]])
    bias = Tensor((4,), "bias")
    samples = {}

    def add(names, *arguments, **fields):
        samples.update({name: create_sample(name.partition(":")[0], *arguments, **fields) for name in names.split()})

    add("ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1", [image], [image])
    add("ROUND RSQRT SIGN SIN SQRT SQUARE ZEROS_LIKE", [image], [image])
    add("LOGISTIC", [image], [probabilities])
    add("TANH", [image], [Tensor(image, scale=1 / 128)])
    add("SOFTMAX", [image], [probabilities], "Softmax", beta=2.0)
    add("LOG_SOFTMAX", [image], [Tensor(image, scale=1 / 16, zero_point=127)])
    add("L2_NORMALIZATION", [image], [Tensor(image, scale=1 / 128)], "L2Norm")
    add("LEAKY_RELU", [image], [image], "LeakyRelu", alpha=0.25)
    add("GELU", [image], [image], "Gelu", approximate=True)
    add("PRELU", [image, Tensor((1, 1, 4), "weight")], [image])
    for name in ("Add", "Sub", "Mul", "Div"):
        add(name.upper(), [image, image], [image], name, fusedActivationFunction=RELU)
    add("ADD_N FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM POW SQUARED_DIFFERENCE", [image, image], [image])
    add("EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL", [image, image], [mask])
    add("LOGICAL_AND LOGICAL_OR", [image, image], [image])
    add("LOGICAL_NOT", [image], [image])
    add("SELECT SELECT_V2", [Tensor(image, "constant", "bool", np.arange(96) % 3 == 0), image, image], [image])
    add("CONV_2D", [image, Tensor((4, 3, 3, 4), "weight"), bias], [pooled], "Conv2D", **strides)
    add("CONV_2D:grouped", [image, Tensor((4, 3, 3, 2), "weight"), bias], [pooled], "Conv2D", **strides)
    add("CONV_2D:int4", [image, Tensor((4, 3, 3, 4), "weight", "int4"), bias], [pooled], "Conv2D", **strides)
    add("CONV_2D:int8", [image, Tensor((4, 3, 3, 4), "weight", "int8"), bias], [pooled], "Conv2D", **strides)
    for variant in ("", "int4", "int8"):
        kernel, matrix = Tensor((1, 3, 3, 4), "weight", variant), Tensor((4, 8), "weight", variant)
        suffix = variant and f":{variant}"
        add(
            f"DEPTHWISE_CONV_2D{suffix}",
            [image, kernel, bias],
            [pooled],
            "DepthwiseConv2D",
            depthMultiplier=1,
            **strides,
        )
        add(f"FULLY_CONNECTED{suffix}", [row, matrix, bias], [(1, 4)], "FullyConnected")
    for variant, shape, mode in (("", image, SAME), (":odd", (1, 3, 5, 4), SAME), (":valid", (1, 6, 7, 4), VALID)):
        inputs = [create_indices(shape), Tensor((4, 3, 3, 4), "weight"), pooled, bias]
        add(f"TRANSPOSE_CONV{variant}", inputs, [shape], "TransposeConv", padding=mode, **strides)
    add(
        "CONV_3D",
        [(1, 2, 4, 6, 1), Tensor((1, 3, 3, 1, 4), "weight"), bias],
        [(1, 2, 2, 3, 4)],
        "Conv3D",
        strideD=1,
        **strides,
    )
    add("BATCH_MATMUL", [(1, 3, 4), (1, 5, 4)], [(1, 3, 5)], "BatchMatMul", adjY=True)
    add("BATCH_MATMUL:adj_x", [(1, 40, 30), (1, 40, 50)], [(1, 30, 50)], "BatchMatMul", adjX=True)
    add("AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D", [image], [pooled], "Pool2D", **strides, **window)
    add("MEAN SUM REDUCE_ALL REDUCE_MAX REDUCE_MIN REDUCE_PROD", [image, axes], [(1, 4)], "Reducer")
    for name in ("ArgMax", "ArgMin"):
        add(
            f"ARG_{name[3:].upper()}",
            [image, create_indices([3])],
            [Tensor(image[:3], dtype="int32")],
            name,
            outputType=2,
        )
    add("CUMSUM", [image, create_indices([1])], [image], "Cumsum")
    add("CAST", [image], [Tensor(image, dtype="float32")], "Cast")
    add("QUANTIZE", [image], [Tensor(image, dtype="int8", scale=0.1)])
    add("DEQUANTIZE", [image], [Tensor(image, dtype="float32")])
    add("CONCATENATION", [image, image], [(1, 4, 6, 8)], "Concatenation", axis=3)
    add("PACK", [row, row], [(1, 2, 8)], "Pack", valuesCount=2, axis=1)
    add("UNPACK", [(1, 2, 8)], [row, row], "Unpack", num=2, axis=1)
    add("SPLIT", [create_indices(1), row], [(1, 4), (1, 4)], "Split", numSplits=2)
    add("SPLIT_V", [row, create_indices([3, 5]), create_indices(1)], [(1, 3), (1, 5)], "SplitV", numSplits=2)
    add("RESHAPE", [image, create_indices([1, 24, 4])], [(1, 24, 4)])
    add("SQUEEZE", [(1, 1, 8)], [row], "Squeeze", squeezeDims=[1])
    add("EXPAND_DIMS", [row, create_indices([1])], [(1, 1, 8)])
    add("TRANSPOSE", [image, create_indices([0, 2, 1, 3])], [(1, 6, 4, 4)])
    add("REVERSE_V2", [image, create_indices([2])], [image])
    add("TILE", [row, create_indices([1, 2])], [(1, 16)])
    add("BROADCAST_TO", [(1, 1, 8), create_indices([1, 3, 8])], [(1, 3, 8)])
    add("SLICE", [row, create_indices([0, 2]), create_indices([1, 3])], [(1, 3)])
    bounds = [create_indices(values) for values in ([0, 1], [1, 6], [1, 2])]
    add("STRIDED_SLICE", [row, *bounds], [(1, 3)], "StridedSlice")
    add("STRIDED_SLICE:offset", [row, *bounds[:2], create_indices([1, 1])], [(1, 6)], "StridedSlice", offset=True)
    add("GATHER", [row, create_indices([4, 1])], [(1, 2)], "Gather", axis=1)
    add("GATHER_ND", [row, create_indices([[0]])], [row])
    add("EMBEDDING_LOOKUP", [create_indices([0]), row], [row])
    add("DYNAMIC_UPDATE_SLICE", [row, (1, 2), create_indices([0, 1])], [row])
    add("FILL", [create_indices(row), Tensor(())], [row])
    add("SHAPE", [image], [Tensor((4,), dtype="int32")], "Shape", outType=2)
    add("PAD", [image, padding], [(1, 5, 7, 4)])
    add("PADV2", [image, padding, Tensor((1,), "constant", values=[2])], [(1, 5, 7, 4)])
    add("MIRROR_PAD", [image, padding], [(1, 5, 7, 4)], "MirrorPad", mode=1)
    add("DEPTH_TO_SPACE", [image], [(1, 8, 12, 1)], "DepthToSpace", blockSize=2)
    add("SPACE_TO_DEPTH", [image], [(1, 2, 3, 16)], "SpaceToDepth", blockSize=2)
    add("SPACE_TO_BATCH_ND", [image, blocks, no_crops], [(4, 2, 3, 4)])
    add("BATCH_TO_SPACE_ND", [(4, 2, 3, 4), blocks, no_crops], [image])
    for name, code in (("ResizeBilinear", "RESIZE_BILINEAR"), ("ResizeNearestNeighbor", "RESIZE_NEAREST_NEIGHBOR")):
        for variant in ("halfPixelCenters", "alignCorners", ""):
            fields = {variant: True} if variant else {}
            add(f"{code}:{variant}".rstrip(":"), [image, create_indices([7, 9])], [(1, 7, 9, 4)], name, **fields)
    svdf_inputs = [
        row,
        Tensor((4, 8), "weight"),
        Tensor((4, 3), "weight"),
        Tensor((2,), "bias"),
        Tensor((1, 12), "state"),
    ]
    add("SVDF", svdf_inputs, [(1, 2)], "SVDF", rank=2)
    samples["UNIDIRECTIONAL_SEQUENCE_LSTM"] = create_lstm()
    scales = dict.fromkeys(
        ("x_scale", "y_scale", "h_scale", "w_scale", "nms_iou_threshold", "nms_score_threshold"), 0.5
    )
    add(
        "TFLite_Detection_PostProcess",
        [(1, 30, 4), (1, 30, 8), Tensor((30, 4), "constant", values=np.ones((30, 4)))],
        [(1, 5, 4), (1, 5), (1, 5), (1,)],
        "custom",
        max_detections=5,
        max_classes_per_detection=1,
        num_classes=7,
        **scales,
    )
    for dtype, number in (("int16", 7), ("float32", 0), ("int32", 2)):
        add(
            f"SignalRfft:{dtype}",
            [Tensor((1, 200), dtype=dtype)],
            [Tensor((1, 258), dtype=dtype)],
            "custom",
            T=number,
            fft_length=256,
        )
        add(
            f"SignalIrfft:{dtype}",
            [Tensor((1, 258), dtype=dtype)],
            [Tensor((1, 256), dtype=dtype)],
            "custom",
            T=number,
            fft_length=256,
        )
    add(
        "SignalFramer",
        [(1, 40)],
        [(1, 1, 100), Tensor((), dtype="bool")],
        "custom",
        frame_size=100,
        frame_step=40,
        prefill=True,
    )
    add("SignalDelay", [(1, 40)], [(1, 40)], "custom", delay_length=300)
    add("SignalOverlapAdd", [(1, 1, 200)], [(1, 40)], "custom", T=7, frame_step=40)
    stacker = {"stacker_left_context": 4, "stacker_right_context": 1, "stacker_step": 1}
    add("SignalStacker", [(40,)], [(240,), Tensor((), dtype="bool")], "custom", num_channels=40, **stacker)
    return samples
