"""Traceable equivalents of the installed PyTorch's quantized modules and observers."""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.ao.nn import quantized
from torch.ao.quantization import FakeQuantizeBase, ObserverBase

from cnncalc.readers.torch.backend import Backend, ModuleReplacement, TorchCallable, TorchModule, TorchTensor

_QUANTIZED_PACKAGES = (
    "torch.ao.nn.quantized.modules.",
    "torch.ao.nn.quantized.dynamic.",
    "torch.ao.nn.intrinsic.quantized.",
)
_CONV_SETTINGS = "in_channels out_channels kernel_size stride padding dilation groups padding_mode"
_RECURRENT_SETTINGS = "input_size hidden_size num_layers bias batch_first dropout bidirectional"
# For each class with packed weights: the float class, and the constructor arguments that both have as attributes.
_FLOAT_CLASSES = {
    quantized.Linear: (nn.Linear, "in_features out_features"),
    quantized.EmbeddingBag: (nn.EmbeddingBag, "num_embeddings embedding_dim mode include_last_offset"),
    quantized.Embedding: (nn.Embedding, "num_embeddings embedding_dim"),
    quantized.dynamic.LSTM: (nn.LSTM, _RECURRENT_SETTINGS),
    quantized.dynamic.GRU: (nn.GRU, _RECURRENT_SETTINGS),
    quantized.dynamic.LSTMCell: (nn.LSTMCell, "input_size hidden_size bias"),
    quantized.dynamic.GRUCell: (nn.GRUCell, "input_size hidden_size bias"),
    quantized.dynamic.RNNCell: (nn.RNNCell, "input_size hidden_size bias nonlinearity"),
}
for _rank in (1, 2, 3):
    for _name, _settings in (
        (f"Conv{_rank}d", _CONV_SETTINGS),
        (f"ConvTranspose{_rank}d", f"{_CONV_SETTINGS} output_padding"),
    ):
        _FLOAT_CLASSES[getattr(quantized, _name)] = getattr(nn, _name), _settings


def replace_quantized_module(backend: Backend, module: TorchModule) -> ModuleReplacement | None:
    """Return a float equivalent of `module`, or None if its own `forward` can be traced.

    An observer would update its statistics from the data, and a quantized layer hides its weights in a packed object.
    """
    if isinstance(module, ObserverBase):
        return ModuleReplacement(lambda input: input, {})
    if isinstance(module, FakeQuantizeBase):
        return ModuleReplacement(lambda input: torch.fake_quantize_per_tensor_affine(input, 1.0, 0, -128, 127), {})
    if not type(module).__module__.startswith(_QUANTIZED_PACKAGES):
        return None
    for quantized_class, (float_class, settings) in _FLOAT_CLASSES.items():
        if isinstance(module, quantized_class):
            float_module = float_class(**{name: getattr(module, name) for name in settings.split()}, device="meta")
            weights = _transfer_weights(backend, module, float_module)
            return ModuleReplacement(partial(_run_fused, type(module).__name__, float_module.forward), weights)
    # A quantized norm or activation is a subclass of its float class.
    for base in type(module).__mro__:
        if base.__module__.startswith("torch.nn.modules.") and base is not nn.Module:
            forward = partial(base.forward, module)  # type: ignore[attr-defined]
            return ModuleReplacement(partial(_run_fused, type(module).__name__, forward), {})
    return None


def _unpack_weights(module: TorchModule) -> dict[str, TorchTensor | None]:
    if hasattr(module, "get_weight"):
        return {**module.get_weight(), **module.get_bias()}
    if hasattr(module, "bias"):
        return {"weight": module.weight(), "bias": module.bias()}
    return {"weight": module.weight()}


def _transfer_weights(
    backend: Backend, module: TorchModule, float_module: TorchModule
) -> dict[str, tuple[TorchTensor, str]]:
    """Give `float_module` the dequantized weights of `module`, and return each with the dtype in which it is stored."""
    weights = {}
    packed_dtype = getattr(getattr(module, "_packed_params", module), "dtype", None)
    for name, tensor in _unpack_weights(module).items():
        if tensor is None:
            setattr(float_module, name, None)
            continue
        parameter = nn.Parameter(tensor.dequantize().detach(), requires_grad=False)
        setattr(float_module, name, parameter)
        is_half = packed_dtype == torch.float16 and name.startswith("weight")
        weights[name] = parameter, backend.get_dtype_name(packed_dtype if is_half else tensor.dtype)
    return weights


def _run_fused(class_name: str, forward: TorchCallable, input: TorchTensor, *others: Any, **kwargs: Any) -> Any:
    """Call `forward`, and then the operations that the name of a fused class, such as ConvAddReLU2d, lists."""
    if "Add" in class_name:
        output = forward(input) + others[0]
    else:
        output = forward(input, *others, **kwargs)
    if class_name.startswith("LinearLeakyReLU"):
        return nn.functional.leaky_relu(output)
    if class_name.startswith("LinearTanh"):
        return output.tanh()
    if class_name.startswith(("Conv", "Linear", "BN")) and "ReLU" in class_name:
        return output.relu()
    return output
