"""The operators of onnxruntime's NCHWc layout, in which channels are padded to whole blocks."""

from cnncalc.readers.common import array_ops
from cnncalc.readers.common.builder import Operand
from cnncalc.readers.common.operator_table import OperatorTable
from cnncalc.readers.onnx.context import NodeContext
from cnncalc.readers.onnx.handlers import convolution
from cnncalc.readers.onnx.handlers.resize import add_resize

OPERATORS = OperatorTable()
_DOMAIN = "com.microsoft.nchwc"


@OPERATORS.register(f"{_DOMAIN}.ReorderInput", implemented="channels_last")
def _add_reorder_input(node: NodeContext) -> Operand:
    if node.get_attribute("channels_last"):
        return array_ops.move_axes(node.builder, node.x, -1, 1)
    return node.x


@OPERATORS.register(f"{_DOMAIN}.ReorderOutput", implemented="channels channels_last")
def _add_reorder_output(node: NodeContext) -> Operand:
    y = array_ops.slice_axis(node.builder, node.x, 1, None, node.get_attribute("channels"))
    if node.get_attribute("channels_last"):
        return array_ops.move_axes(node.builder, y, 1, -1)
    return y


@OPERATORS.register(f"{_DOMAIN}.Conv", inputs=4, implemented=convolution.FUSED_CONV_ATTRIBUTES)
def _add_blocked_conv(node: NodeContext) -> Operand:
    node.graph.footnotes["onnxruntime has padded some channels to whole blocks, and the counts include them."] = None
    node.builder.refuse_values("the NCHWc weight order, which depends on the processor")
    x, weight, *other_inputs = node.inputs
    missing_channels = weight.shape[1] * node.get_attribute("group", 1) - x.shape[1]
    x = array_ops.pad(node.builder, x, [(0, 0), (0, max(missing_channels, 0)), (0, 0), (0, 0)])
    return convolution.add_conv(node._replace(inputs=[x, weight, *other_inputs]))


OPERATORS.register(f"{_DOMAIN}.Upsample", implemented="coordinate_transformation_mode mode scales")(add_resize)
OPERATORS.register(f"{_DOMAIN}.GlobalAveragePool", f"{_DOMAIN}.GlobalMaxPool")(convolution.add_global_pool)
OPERATORS.register(
    f"{_DOMAIN}.AveragePool", f"{_DOMAIN}.MaxPool", implemented=convolution.POOL_ATTRIBUTES, ignored="storage_order"
)(convolution.add_pool)
