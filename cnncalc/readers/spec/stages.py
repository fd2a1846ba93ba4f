"""Reads a stage, which groups layers for tables and figures. Unlike a block's, its layers keep their own names."""

from typing import NamedTuple

from cnncalc.readers.spec.tree import Item, Map, Scalar, Seq


class Stage(NamedTuple):
    name: str
    group_type: str
    layers: list[Item]


def read_stage(item: Item) -> Stage | None:
    """Return the stage that `item` writes as `{stage: name, of: group_type, layers: [...]}`, or None."""
    if type(item) is not Map or Seq not in map(type, item.items) or len(item.items) not in (4, 6):
        return None
    values = {key.text: value for key, value in item.iterate_pairs() if isinstance(key, Scalar)}
    name, group_type, layers = values.get("stage"), values.get("of"), values.get("layers")
    if not isinstance(name, Scalar) or not isinstance(layers, Seq) or not values.keys() <= {"stage", "of", "layers"}:
        return None
    if not isinstance(group_type, Scalar):
        group_type = name
    return Stage(name.text, group_type.text, layers.items)
