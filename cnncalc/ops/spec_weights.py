"""Creates the weights of a layer in a spec, with identities like those of a model's weights."""

from collections.abc import Collection, Mapping
from functools import partial

from cnncalc.ir.layer import Layer
from cnncalc.ir.network import EMPTY_MAPPING, Node
from cnncalc.ir.weights import BIASES, FROZEN, TRAINED, WEIGHTS, Weight
from cnncalc.support.formatting import format_list
from cnncalc.support.literals import InvalidValueError, Value

type Weights = tuple[Weight | None, ...]


def _load_values(layer: Layer, role: str, values: Value, ordinal: int) -> Value:
    return layer.split_values(role, values)[ordinal]


def create_weights(
    node_name: str,
    layer: Layer,
    frozen_roles: Collection[str] = (),
    values: Mapping[str, Value] = EMPTY_MAPPING,
    computed_roles: Collection[str] = (),
    dtypes: Mapping[str, str] = EMPTY_MAPPING,
) -> Weights:
    """Return a weight for each of `layer.weight_roles`, or None for one of `computed_roles`, which a node supplies.

    `values` and `dtypes` are by role. Where `values` has the weights but not the biases, the biases are zero.
    """
    roles = layer.weight_roles
    if not roles:
        return ()
    weights: list[Weight | None] = []
    for position, role in enumerate(roles):
        status = layer.get_weight_status(role)
        if status == TRAINED and role in frozen_roles:
            status = FROZEN
        weight = Weight((node_name, position), status, None, dtypes.get(role, "float32"))
        if role in values:
            weight = weight._replace(
                load=partial(_load_values, layer, role, values[role], roles[:position].count(role))
            )
        elif role == BIASES and WEIGHTS in values:
            weight = weight._replace(load=float)
        weights.append(None if role in computed_roles else weight)
    return tuple(weights)


def _describe_arrays(layer: Layer, roles: list[str]) -> str:
    if not roles:
        return "no weights"
    prefix = "fixed " if layer.is_fixed else ""
    return format_list(prefix + role for role in roles)


def share_weights(layer: Layer, weights: Weights, owner: Node, shares_biases: bool = True) -> Weights:
    """Return the `weights` of `layer` replaced by those of `owner`, or only those with the role `weights`.

    Raises Invalid if the layers have other roles. Shape inference compares the shapes.
    """
    assert owner.layer is not None
    roles, owner_roles = (
        [role for role in side.weight_roles if shares_biases or role == WEIGHTS] for side in (layer, owner.layer)
    )
    if roles != owner_roles or layer.is_fixed != owner.layer.is_fixed:
        needed, available = _describe_arrays(layer, roles), _describe_arrays(owner.layer, owner_roles)
        raise InvalidValueError(f"this layer needs {needed}, but {owner.name} has {available}", "share-mismatch")
    shared = [weight for role, weight in zip(owner.layer.weight_roles, owner.weights) if role in roles]
    has_values = any(weight and weight.load for weight in shared)
    result = []
    for role, weight in zip(layer.weight_roles, weights):
        if role in roles:
            # A role that either layer takes from another node is not shared.
            owner_weight = shared.pop(0)
            weight = weight and (owner_weight or weight)
        elif weight and role == BIASES and has_values and not weight.load:
            weight = weight._replace(load=float)
        result.append(weight)
    return tuple(result)
