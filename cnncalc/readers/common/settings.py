"""Accounts for every setting of a source operation: its attributes, config keys, options or call arguments.

A setting that no rule declares makes the row opaque, so a new framework release cannot produce a wrong number.
"""

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import NamedTuple

from cnncalc.readers.common.builder import Builder, Initializer, Result, UnsupportedOperation
from cnncalc.readers.common.dynamic_shapes import to_concrete

_NO_SETTINGS: Mapping[str, object] = MappingProxyType({})
_MAX_VALUE_LENGTH = 120


class SettingRules(NamedTuple):
    """How a handler accounts for each setting of an operation.

    Attributes:
        implemented: The handler reads these. It raises `UnsupportedOperation`, or calls `refuse_values`, for a value
            that it cannot express.
        ignored: These affect no shape, count or inference value.
        values_only: The default of each setting that affects values alone. Another value is refused by name in
            `run`, `explore` and `convert`.
        default_only: The default of each setting that may affect shapes or counts. Another value makes the row opaque.
    """

    implemented: Collection[str] = ()
    ignored: Collection[str] = ()
    values_only: Mapping[str, object] = _NO_SETTINGS
    default_only: Mapping[str, object] = _NO_SETTINGS

    @property
    def declared_names(self) -> set[str]:
        return {*self.implemented, *self.ignored, *self.values_only, *self.default_only}


def check_settings(builder: Builder, settings: Mapping[str, object], rules: SettingRules) -> None:
    """Apply `rules` to the `settings` of the builder's current operation.

    Raises:
        Unsupported: A setting is undeclared, or is `default_only` and differs from its default.
    """
    for name, value in settings.items():
        if name in rules.implemented or name in rules.ignored:
            continue
        if name in rules.values_only:
            if to_concrete(value) != to_concrete(rules.values_only[name]):
                builder.refuse_values(format_setting(name, value))
        elif name not in rules.default_only or to_concrete(value) != to_concrete(rules.default_only[name]):
            raise UnsupportedOperation(f"{format_setting(name, value)} is not supported")


def format_setting(name: str, value: object) -> str:
    """Return `name=value`. A long value is truncated, and ends with a checksum so that `diff` still sees a change."""
    text = _format_value(value)
    if len(text) > _MAX_VALUE_LENGTH:
        from zlib import crc32

        text = f"{text[:_MAX_VALUE_LENGTH]}... #{crc32(text.encode()):08x}"
    return f"{name}={text}"


def format_arguments(arguments: Mapping[str, object]) -> str:
    """Return the `arguments` field of an opaque row, sorted by name."""
    return ", ".join(format_setting(name, arguments[name]) for name in sorted(arguments))


def _format_value(value: object) -> str:
    """Return text that is the same in every process, and so contains no object address."""
    match value:
        case Initializer(numbers=numbers) if numbers is not None:
            return _format_value(tuple(numbers))
        case Result() | Initializer():
            return "tensor"
        case tuple() | list():
            return f"[{', '.join(map(_format_value, value))}]"
        case dict():
            return "{" + ", ".join(f"{key}: {_format_value(item)}" for key, item in value.items()) + "}"
        case slice():
            return ":".join(_format_value(bound) for bound in (value.start, value.stop, value.step))
    text = repr(to_concrete(value))
    if " at 0x" in text:
        return str(getattr(value, "__qualname__", type(value).__name__))
    return text
