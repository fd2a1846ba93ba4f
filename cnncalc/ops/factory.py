"""The layer factory, which every reader and pass uses."""

from collections.abc import Mapping
from functools import lru_cache

from cnncalc.ir.layer import Layer
from cnncalc.ops import LAYER_TYPES
from cnncalc.support.literals import InvalidValueError, Value, format_literal


class FieldError(InvalidValueError):
    """The value of the field `argument` is invalid. `cause` is the error that the field's parser raised."""

    def __init__(self, message: str, field_name: str, cause: InvalidValueError) -> None:
        super().__init__(message, argument=field_name)
        self.cause = cause


def make_layer(layer_type: str, fields: Mapping[str, Value], *, collapse_axes: bool = True) -> Layer:
    """Parse `fields` by their types, and return a layer of `layer_type`. A value of None selects the default.

    With `collapse_axes`, equal per-axis values become one number, and a value that equals its default follows that
    default. Equal calls return the same object, so that shape inference can cache by identity.

    Raises FieldError for an invalid value, and TypeError for a missing field.
    """
    return _create_layer(layer_type, collapse_axes, *fields.items())


@lru_cache(8192)
def _create_layer(layer_type: str, collapse_axes: bool, *fields: tuple[str, Value]) -> Layer:
    layer_class = LAYER_TYPES[layer_type]
    parsed_fields = {}
    for name, value in fields:
        if value is None and name not in layer_class.required:
            continue
        field_type = layer_class.fields[name].type
        try:
            parsed_fields[name] = field_type.parse(field_type.shorten(value) if collapse_axes else value)
        except InvalidValueError as error:
            message = f"{name} must be {field_type.description}, not {format_literal(value)[:60]}"
            raise FieldError(message, name, error) from None
    layer = layer_class(**parsed_fields)
    if collapse_axes:
        return layer_class(**layer.get_non_default_fields())
    return layer
