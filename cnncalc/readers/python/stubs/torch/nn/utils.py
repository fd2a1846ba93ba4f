"""`torch.nn.utils`: weight norm and spectral norm, which recompute a weight before each call."""

from typing import Any

from cnncalc.readers.python.stubs.torch.nn.conv import _ConvTransposeNd
from cnncalc.readers.python.stubs.torch.nn.functional import TORCH, F
from cnncalc.readers.python.stubs.torch.nn.module import Module
from cnncalc.readers.python.stubs.torch.nn.parameter import create_parameter


def _replace_weight(module: Module, name: str, compute_weight: Any) -> None:
    """Replace the parameter `name` with a plain attribute that a hook sets to `compute_weight(module)`."""
    weight = module._parameters.pop(name)
    setattr(module, name, weight.data)
    module.register_forward_pre_hook(lambda module, args: setattr(module, name, compute_weight(module)))


def weight_norm[T: Module](module: T, name: str = "weight", dim: int | None = 0) -> T:
    """PyTorch reserves dim=-1, like None, for the norm of the whole tensor."""
    weight = getattr(module, name)
    axis = -1 if dim is None else dim
    magnitude_shape = []
    if axis != -1:
        magnitude_shape = [1] * weight.ndim
        magnitude_shape[axis] = weight.shape[axis]

    def compute_weight(module: Module) -> Any:
        return TORCH._weight_norm(getattr(module, f"{name}_v"), getattr(module, f"{name}_g"), axis)

    _replace_weight(module, name, compute_weight)
    module.register_parameter(f"{name}_g", create_parameter(tuple(magnitude_shape), weight.dtype))
    module.register_parameter(f"{name}_v", create_parameter(weight.shape, weight.dtype))
    return module


def spectral_norm[T: Module](
    module: T, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> T:
    """The power iteration of training mode is left out, since it has no parameters and saves no activations."""
    weight = getattr(module, name)
    axis = int(isinstance(module, _ConvTransposeNd)) if dim is None else dim

    def compute_weight(module: Module) -> Any:
        original, left, right = (getattr(module, f"{name}_{suffix}") for suffix in ("orig", "u", "v"))
        matrix = original.permute(axis, *[other for other in range(original.ndim) if other != axis])
        return original / TORCH.dot(left, TORCH.mv(matrix.reshape(matrix.size(0), -1), right))

    _replace_weight(module, name, compute_weight)
    module.register_parameter(f"{name}_orig", weight)
    row_count = weight.shape[axis]
    for suffix, length in (("u", row_count), ("v", weight.numel() // row_count)):
        module.register_buffer(f"{name}_{suffix}", F.normalize(TORCH.randn(length, dtype=weight.dtype), dim=0, eps=eps))
    return module
