"""`torch.nn.init`. A random initializer only marks the values as unknown."""

from math import sqrt
from typing import Any

from cnncalc.readers.python.stubs.torch.tensors import Tensor

_GAINS = {"tanh": 5 / 3, "relu": sqrt(2), "selu": 3 / 4}


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: object = None) -> Any:
    return tensor.uniform_()


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: object = None) -> Any:
    return tensor.uniform_()


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, generator: object = None
) -> Any:
    return tensor.uniform_()


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: object = None) -> Any:
    return tensor.uniform_()


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: object = None) -> Any:
    return tensor.uniform_()


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: object = None
) -> Any:
    return tensor.uniform_()


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: object = None
) -> Any:
    return tensor.uniform_()


def orthogonal_(tensor: Tensor, gain: float = 1, generator: object = None) -> Any:
    return tensor.uniform_()


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: object = None) -> Any:
    return tensor.uniform_()


def dirac_(tensor: Tensor, groups: int = 1) -> Any:
    return tensor.uniform_()


def eye_(tensor: Tensor) -> Any:
    return tensor.uniform_()


def constant_(tensor: Tensor, val: float) -> Any:
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Any:
    return tensor.fill_(0)


def ones_(tensor: Tensor) -> Any:
    return tensor.fill_(1)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        return sqrt(2 / (1 + slope**2))
    return _GAINS.get(nonlinearity, 1)


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    kernel_size = tensor._shape[2:].numel()
    return tensor._shape[1] * kernel_size, tensor._shape[0] * kernel_size


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fan_in, fan_out = _calculate_fan_in_and_fan_out(tensor)
    return fan_in if mode == "fan_in" else fan_out


# These also exist without the underscore, as deprecated aliases.
_ALIASED_FUNCTIONS = (
    uniform_,
    normal_,
    xavier_uniform_,
    xavier_normal_,
    kaiming_uniform_,
    kaiming_normal_,
    orthogonal_,
    sparse_,
    dirac_,
    eye_,
    constant_,
)
_OTHER_FUNCTIONS = (trunc_normal_, zeros_, ones_, calculate_gain, _calculate_fan_in_and_fan_out, _calculate_correct_fan)

MEMBERS: dict[str, Any] = {function.__name__: function for function in (*_ALIASED_FUNCTIONS, *_OTHER_FUNCTIONS)}
MEMBERS |= {function.__name__.removesuffix("_"): function for function in _ALIASED_FUNCTIONS}
