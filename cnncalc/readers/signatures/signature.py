"""Maps the arguments of a layer class's constructor to a layer type and its fields."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from cnncalc.ir.layer import Layer
from cnncalc.ir.network import KERAS, PYTORCH, SourceCall
from cnncalc.ir.shape import CHANNELS_FIRST, CHANNELS_LAST
from cnncalc.ops import LAYER_TYPES
from cnncalc.ops.factory import FieldError, make_layer
from cnncalc.support.diagnostics import Span
from cnncalc.support.literals import InvalidValueError, Value, normalize_name

Arguments = dict[str, Value]
# Replaces, in place, the arguments that are not fields. It returns another layer type, or None to keep the schema's.
type Adapter = Callable[[Arguments], str | None]

_DEFAULT_LAYOUTS = {PYTORCH: CHANNELS_FIRST, KERAS: CHANNELS_LAST}
# Framework arguments, by normalized name, that change no shape, count or value.
IGNORED_ARGUMENTS = frozenset({"inplace", "device", "dtype", "seed", "momentum", "init", "noiseshape", "autocast"})
IGNORED_SUFFIXES = ("initializer", "regularizer", "constraint")
# Framework arguments that are supported at one value only.
FIXED_ARGUMENTS = {"startdim": "1", "enddim": "-1", "returnindices": "false"}


class ArgumentError(Exception):
    """The value of the argument `name` is invalid, for the reason in `problem`."""

    def __init__(self, name: str, cause: InvalidValueError) -> None:
        super().__init__(name)
        self.name = name
        self.cause = cause


class ConstructorSchema(NamedTuple):
    """The constructor of a framework's layer class, for any spatial rank.

    Attributes:
        kind: The layer type.
        parameters: The parameter names in order, separated by spaces. Those after `*` are keyword-only.
        defaults: The fields whose framework default differs from ours.
        renames: The field for each parameter that is not one of its aliases.
        extras: The parameters that are not fields: those that `adapt` consumes, and those without effect.
        in_code: Fields that are set when the layer is written as a call, such as the axis of a linear layer.
        asserts_rank: Whether the rank in the class name must match the input's.
    """

    layer_type: str
    parameters: str = ""
    defaults: Mapping[str, Any] = {}
    renames: Mapping[str, str] = {}
    adapt: Adapter | None = None
    extras: str = ""
    call_fields: Mapping[str, Any] = {}
    asserts_rank: bool = True


class Signature:
    """A constructor schema for one class name and rank. `framework` is None for a name of our own."""

    def __init__(
        self, name: str, schema: ConstructorSchema, framework: str | None = None, rank: int | None = None
    ) -> None:
        self.name = name
        self.schema = schema
        self.framework = framework
        self.layer_class = LAYER_TYPES[schema.layer_type]
        self.defaults = schema.defaults
        if rank and schema.asserts_rank:
            self.defaults = {**schema.defaults, "rank": rank}
        self.extras = frozenset(schema.extras.split())

    @cached_property
    def positional_names(self) -> list[str]:
        return self.schema.parameters.partition("*")[0].split()

    @cached_property
    def field_names(self) -> dict[str, str]:
        """The field or extra for each accepted argument name, by normalized name."""
        names = {
            normalize_name(alias): name
            for name, field in self.layer_class.fields.items()
            for alias in (name, *field.aliases)
        }
        names |= {normalize_name(name): name for name in self.extras}
        return names | {normalize_name(parameter): field_name for parameter, field_name in self.schema.renames.items()}

    @cached_property
    def _parameters_by_field(self) -> dict[str, str]:
        return {
            self.field_names[normalize_name(name)]: name
            for name in self.schema.parameters.split()
            if normalize_name(name) in self.field_names
        }

    def create_source_call(self, span: Span | None = None) -> SourceCall:
        """Return the constructor's name and parameter names, for fixes. `span` is the location of the call."""
        prefix = "nn." if self.framework == PYTORCH else ""
        return SourceCall(prefix + self.name, self._parameters_by_field, span)


def is_ignored_argument(normalized_name: str) -> bool:
    return normalized_name in IGNORED_ARGUMENTS or normalized_name.endswith(IGNORED_SUFFIXES)


@lru_cache(4096)
def create_layer_from_arguments(
    signature: Signature, items: tuple[tuple[str, Value], ...], layout: str, is_call: bool = False
) -> Layer:
    """Create a layer from its arguments, which `items` has by field or extra name.

    Raises:
        BadArgument: An argument has an invalid value.
        TypeError: A required field is missing.
    """
    schema, arguments = signature.schema, {"rank": signature.defaults.get("rank")} | dict(items)
    try:
        layer_type = (schema.adapt and schema.adapt(arguments)) or schema.layer_type
    except InvalidValueError as error:
        raise ArgumentError(error.argument, error) from None
    fields = {**signature.defaults, "layout": layout}
    if is_call and layout == _DEFAULT_LAYOUTS.get(signature.framework or ""):
        fields |= schema.call_fields
    fields |= {name: value for name, value in arguments.items() if value is not None}
    valid_names = LAYER_TYPES[layer_type].fields
    try:
        return make_layer(
            layer_type, {name: fields[name] for name in fields if name in valid_names}, collapse_axes=False
        )
    except FieldError as error:
        raise ArgumentError(error.argument, error.cause) from None


def pop_argument(arguments: Arguments, name: str, parse: Callable[[Value], Any], default: Any = None) -> Any:
    """Remove the argument `name`, and return its parsed value, or `default` if it is absent or None."""
    value = arguments.pop(name, None)
    try:
        if value is None:
            return default
        return parse(value)
    except InvalidValueError as error:
        error.argument = name
        raise


def require_argument_value(
    arguments: Arguments, name: str, parse: Callable[[Value], Any], supported_value: object
) -> None:
    """Remove the argument `name`, and raise Invalid if it differs from `supported_value`."""
    if pop_argument(arguments, name, parse, supported_value) != supported_value:
        raise InvalidValueError(f"only {name}={supported_value} is supported", argument=name)
