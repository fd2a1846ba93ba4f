"""The enumerations and table layouts of the .tflite schema. A test compares them with LiteRT's."""

from functools import cache
from typing import NamedTuple

# Slots of the tables that the reader uses.
MODEL_OPERATOR_CODES, MODEL_SUBGRAPHS, MODEL_BUFFERS, MODEL_METADATA = 1, 2, 4, 6
SUBGRAPH_TENSORS, SUBGRAPH_INPUTS, SUBGRAPH_OUTPUTS, SUBGRAPH_OPERATORS = range(4)
TENSOR_SHAPE, TENSOR_TYPE, TENSOR_BUFFER, TENSOR_NAME, TENSOR_QUANTIZATION, TENSOR_IS_VARIABLE = range(6)
TENSOR_SPARSITY, TENSOR_SHAPE_SIGNATURE, TENSOR_EXTERNAL_BUFFER = 6, 7, 10
OPERATOR_CODE_INDEX, OPERATOR_INPUTS, OPERATOR_OUTPUTS, OPERATOR_OPTIONS_TYPE, OPERATOR_OPTIONS = range(5)
OPERATOR_CUSTOM_OPTIONS = 5
CODE_DEPRECATED_BUILTIN, CODE_CUSTOM, CODE_BUILTIN = 0, 1, 3
BUFFER_DATA, BUFFER_OFFSET, BUFFER_SIZE = range(3)
QUANTIZATION_SCALE, QUANTIZATION_ZERO_POINT, QUANTIZATION_DETAILS_TYPE, QUANTIZATION_AXIS = 2, 3, 4, 6
METADATA_NAME, METADATA_BUFFER = range(2)
SPARSITY_DIMENSIONS = 2
DIMENSION_INDEX_VECTORS = ((2, 3), (4, 5))  # the type and the table of its segments, and of its indices

SPARSE_INDEX_WIDTHS = {1: 4, 2: 2, 3: 1}
# By TensorType. A string, a resource or a variant counts as int32.
DTYPES = tuple(
    """float32 float16 int32 uint8 int64 int32 bool int16 complex64 int8 float64 complex128 uint64 int32 int32 uint32
    uint16 int4 bfloat16 int2 uint4 float8 float8""".split()
)
PADDINGS = ("same", "valid")
ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")
OPERATOR_CODES = tuple(
    """ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION
    LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH
    CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE
    TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK
    LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD
    RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N
    GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
    PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE
    HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE
    ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU
    DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE
    STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE
    STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM
    STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT
    STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE
    STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW
    STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR
    REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE""".split()
)
# By BuiltinOptions, each table's fields in slot order, as name:format=default. The format is a `struct` character,
# `s` for a string, or `[` and a character for a vector.
_OPTION_TABLES = {
    1: (
        "padding:b stride_w:i stride_h:i fused_activation_function:b dilation_w_factor:i=1 dilation_h_factor:i=1 "
        "quantized_bias_type:b"
    ),
    2: (
        "padding:b stride_w:i stride_h:i depth_multiplier:i fused_activation_function:b dilation_w_factor:i=1 "
        "dilation_h_factor:i=1"
    ),
    3: "num_channels:i num_columns_per_channel:[i embedding_dim_per_channel:[i",
    4: "type:b",
    5: "padding:b stride_w:i stride_h:i filter_width:i filter_height:i fused_activation_function:b",
    6: "rank:i fused_activation_function:b asymmetric_quantize_inputs:?",
    7: "fused_activation_function:b asymmetric_quantize_inputs:?",
    8: (
        "fused_activation_function:b weights_format:b keep_num_dims:? asymmetric_quantize_inputs:? "
        "quantized_bias_type:b quant_spec:[B"
    ),
    9: "beta:f",
    10: "axis:i fused_activation_function:b",
    11: "fused_activation_function:b pot_scale_int16:?=1",
    12: "fused_activation_function:b",
    13: "radius:i bias:f alpha:f beta:f",
    14: "fused_activation_function:b cell_clip:f proj_clip:f kernel_type:b asymmetric_quantize_inputs:?",
    15: "new_height:i new_width:i align_corners:? half_pixel_centers:?",
    16: "subgraph:I",
    17: "new_shape:[i",
    18: "ngram_size:i max_skip_size:i include_all_ngrams:?",
    19: "block_size:i",
    20: "combiner:b",
    21: "fused_activation_function:b",
    23: "axis:i batch_dims:i",
    27: "keep_dims:?",
    28: "fused_activation_function:b pot_scale_int16:?=1",
    29: "fused_activation_function:b",
    30: "squeeze_dims:[i",
    31: "time_major:? fused_activation_function:b asymmetric_quantize_inputs:?",
    32: "begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i shrink_axis_mask:i offset:?",
    35: "num_splits:i",
    37: "in_data_type:b out_data_type:b",
    40: "output_type:b",
    49: "padding:b stride_w:i stride_h:i fused_activation_function:b quantized_bias_type:b",
    50: "validate_indices:?",
    55: "out_type:b",
    57: "output_type:b",
    58: "min:f max:f num_bits:i narrow_range:?",
    59: "values_count:i axis:i",
    61: "axis:i",
    64: "num:i axis:i",
    69: (
        "fused_activation_function:b cell_clip:f proj_clip:f merge_outputs:? time_major:?=1 "
        "asymmetric_quantize_inputs:?"
    ),
    70: "time_major:? fused_activation_function:b merge_outputs:? asymmetric_quantize_inputs:?",
    71: (
        "fused_activation_function:b cell_clip:f proj_clip:f time_major:? asymmetric_quantize_inputs:? "
        "diagonal_recurrent_tensors:?"
    ),
    74: "align_corners:? half_pixel_centers:?",
    75: "alpha:f",
    77: "mode:b",
    79: "num_splits:i",
    80: "idx_out_type:b=2",
    87: "seq_dim:i batch_dim:i",
    92: "then_subgraph_index:i else_subgraph_index:i",
    93: "cond_subgraph_index:i body_subgraph_index:i",
    94: "block_size:i",
    101: "adj_x:? adj_y:? asymmetric_quantize_inputs:?",
    102: "exclusive:? reverse:?",
    103: "init_subgraph_index:i",
    106: (
        "padding:b stride_d:i stride_w:i stride_h:i fused_activation_function:b dilation_d_factor:i=1 "
        "dilation_w_factor:i=1 dilation_h_factor:i=1"
    ),
    107: "table_id:i key_dtype:b value_dtype:b",
    111: "container:s shared_name:s",
    114: "seed:q seed2:q",
    115: "boundaries:[f",
    116: "approximate:?",
}


class OptionField(NamedTuple):
    name: str
    format: str
    default: int


@cache
def get_option_fields(options_type: int) -> list[OptionField]:
    fields = []
    for declaration in _OPTION_TABLES.get(options_type, "").split():
        name, _, rest = declaration.partition(":")
        format, _, default = rest.partition("=")
        fields.append(OptionField(name, format, int(default or 0)))
    return fields
