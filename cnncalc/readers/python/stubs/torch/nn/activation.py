"""Activation and dropout layers."""

from typing import Any, ClassVar

from cnncalc.readers.python.stubs.torch.metadata import DType
from cnncalc.readers.python.stubs.torch.nn.functional import F
from cnncalc.readers.python.stubs.torch.nn.module import Layer, Module
from cnncalc.readers.python.stubs.torch.nn.parameter import create_parameter
from cnncalc.readers.python.stubs.torch.tensors import Tensor


class _Activation(Module):
    """It calls the function `_function_name` with the keyword arguments that its constructor stored as attributes."""

    _function_name: ClassVar[str]

    def __init__(self, **settings: object) -> None:
        super().__init__()
        self._setting_names = tuple(settings)
        vars(self).update(settings)

    def __init_subclass__(cls, function: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if function:
            cls._function_name = function

    def forward(self, input: Tensor) -> Any:
        return getattr(F, self._function_name)(input, **{name: getattr(self, name) for name in self._setting_names})


class _WithoutSettings(_Activation):
    def __init__(self) -> None:
        super().__init__()


class _WithInplace(_Activation):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace=inplace)


class _WithDim(_Activation):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)


class _WithAlpha(_Activation):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)


class _WithLambda(_Activation):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(lambd=lambd)


class _DropoutNd(_Activation):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"the dropout probability must be between 0 and 1, but p={p}")
        super().__init__(p=p, inplace=inplace)
        self._setting_names += ("training",)


class LeakyReLU(_Activation, function="leaky_relu"):
    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(negative_slope=negative_slope, inplace=inplace)


class GELU(_Activation, function="gelu"):
    def __init__(self, approximate: str = "none") -> None:
        super().__init__(approximate=approximate)


class GLU(_Activation, function="glu"):
    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim=dim)


class Softplus(_Activation, function="softplus"):
    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__(beta=beta, threshold=threshold)


class Threshold(_Activation, function="threshold"):
    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(threshold=threshold, value=value, inplace=inplace)


class RReLU(_Activation, function="rrelu"):
    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(lower=lower, upper=upper, inplace=inplace)


class Hardtanh(_Activation, function="hardtanh"):
    def __init__(
        self,
        min_val: float = -1.0,
        max_val: float = 1.0,
        inplace: bool = False,
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        if min_value is not None:
            min_val = min_value
        if max_value is not None:
            max_val = max_value
        super().__init__(min_val=min_val, max_val=max_val, inplace=inplace)


class ReLU6(Hardtanh):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)


class Softmax2d(Module):
    def forward(self, input: Tensor) -> Any:
        return F.softmax(input, -3)


class PReLU(Layer):
    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: object = None, dtype: DType | None = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = create_parameter((num_parameters,), dtype, init)

    def forward(self, input: Tensor) -> Any:
        return F.prelu(input, self.weight)


_CLASS_NAMES = {
    _WithoutSettings: ("Sigmoid", "Tanh", "Softsign", "LogSigmoid", "Tanhshrink"),
    _WithInplace: ("ReLU", "SELU", "SiLU", "Mish", "Hardswish", "Hardsigmoid"),
    _WithDim: ("Softmax", "Softmin", "LogSoftmax"),
    _WithAlpha: ("ELU", "CELU"),
    _WithLambda: ("Hardshrink", "Softshrink"),
    _DropoutNd: ("Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "AlphaDropout", "FeatureAlphaDropout"),
}
# Any other function's name is that of its class in lowercase.
_FUNCTION_NAMES = {
    "LogSoftmax": "log_softmax",
    "AlphaDropout": "alpha_dropout",
    "FeatureAlphaDropout": "feature_alpha_dropout",
}
CLASSES = {
    name: type(name, (base,), {"__module__": __name__}, function=_FUNCTION_NAMES.get(name, name.lower()))
    for base, names in _CLASS_NAMES.items()
    for name in names
}
