"""Frozen records whose fields declare their type, documentation and aliases."""

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from cnncalc.ir.fields import FieldType

if TYPE_CHECKING:
    from typing import dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda cls: cls


REQUIRED: Any = object()


class Field(NamedTuple):
    type: FieldType
    doc: str
    default: Any
    aliases: tuple[str, ...]
    is_listed: bool  # False for a field of every layer type, which the reference documents once
    symbol: str  # what `--explain` calls it in formulas; empty for its name


def field(
    type: FieldType, doc: str, *, default: Any = REQUIRED, aliases: str = "", is_listed: bool = True, symbol: str = ""
) -> Any:
    """Declare a field of a Descriptor. `aliases` is a space-separated list of other accepted names."""
    return Field(type, doc, default, tuple(aliases.split()), is_listed, symbol)


# This replaces frozen dataclasses, whose decorator would cost about 50 ms at each start for all layer types.
@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
class Descriptor:
    fields: ClassVar[dict[str, Field]] = {}
    required: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        declared = {name: value for name, value in vars(cls).items() if type(value) is Field}
        if not declared and len(cls.__bases__) == 1:
            return
        inherited: dict[str, Field] = {}
        for base in cls.__bases__:
            inherited |= getattr(base, "fields", {})
        # Required fields come first, since one-line specs give them by position.
        fields = {name: spec for name, spec in declared.items() if spec.default is REQUIRED} | inherited | declared
        cls.fields = dict(sorted(fields.items(), key=lambda item: item[1].default is not REQUIRED))
        cls.required = frozenset([name for name, spec in fields.items() if spec.default is REQUIRED])
        for name, spec in declared.items():
            setattr(cls, name, spec.default)

    def __init__(self, **values: Any) -> None:
        if not self.required <= values.keys() <= self.fields.keys():
            raise TypeError(f"{type(self).__name__} cannot be created from the fields {list(values)}")
        self.__dict__.update(values)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Descriptor)
            and type(other) is type(self)
            and other.get_non_default_fields() == self.get_non_default_fields()
        )

    def __hash__(self) -> int:
        return hash((type(self), *self.get_non_default_fields().items()))

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.get_non_default_fields().items())
        return f"{type(self).__name__}({arguments})"

    def get_non_default_fields(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, in declaration order."""
        values = vars(self)
        return {
            name: values[name] for name, spec in self.fields.items() if values.get(name, spec.default) != spec.default
        }

    def get_field_values(self) -> dict[str, Any]:
        """Return every field, with defaults filled in."""
        return {name: spec.default for name, spec in self.fields.items()} | vars(self)

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(vars(self) | changes))
