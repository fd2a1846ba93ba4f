"""Keras's global settings and dtype policies."""

from collections import Counter
from typing import Any

from cnncalc.ir.shape import CHANNELS_LAST, LAYOUTS
from cnncalc.readers.keras.configs import derive_layer_name
from cnncalc.readers.keras.weights import read_dtype_policy


class DType(str):
    """A dtype, which is a string in Keras and an object with a name in TensorFlow."""

    @property
    def name(self) -> str:
        return str.__str__(self)

    @property
    def is_floating(self) -> bool:
        return "float" in self

    as_numpy_dtype = base_dtype = name


def to_dtype_name(dtype: Any) -> str:
    """Return the name of a dtype that is given as a string, a policy, or a numpy or Python type."""
    name = str(getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype))
    return {"float": "float32", "int": "int32", "double": "float64", "half": "float16"}.get(name, name)


class DTypePolicy:
    def __init__(self, name: str | None = None) -> None:
        self.name = to_dtype_name(name or settings.floatx)
        policy = read_dtype_policy({"dtype": self.name})
        self.variable_dtype, self.compute_dtype = DType(policy.variable_dtype), DType(policy.compute_dtype)


class GlobalSettings:
    def __init__(self) -> None:
        self.reset_all()

    def reset_all(self) -> None:
        self.data_format = CHANNELS_LAST
        self.floatx = "float32"
        self.policy_name: str | None = None
        self.name_counts: Counter[str] = Counter()

    def create_name(self, class_name: str) -> str:
        """Return the next automatic name for `class_name`: conv2d, conv2d_1, and so on."""
        prefix = derive_layer_name(class_name)
        self.name_counts[prefix] += 1
        ordinal = self.name_counts[prefix] - 1
        if ordinal:
            return f"{prefix}_{ordinal}"
        return prefix


settings = GlobalSettings()


def set_image_data_format(data_format: str) -> None:
    if data_format not in LAYOUTS:
        raise ValueError(f"data_format must be 'channels_first' or 'channels_last', not {data_format!r}")
    settings.data_format = data_format


def set_floatx(value: str) -> None:
    settings.floatx = to_dtype_name(value)


def set_dtype_policy(policy: object) -> None:
    settings.policy_name = to_dtype_name(policy)


def get_dtype_policy() -> DTypePolicy:
    return DTypePolicy(settings.policy_name)


def clear_session(free_memory: bool = True) -> None:
    settings.name_counts.clear()
    settings.policy_name = None
