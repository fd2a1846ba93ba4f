"""The keys of a spec, and those that an entry of `layers` may have besides its layer type's fields."""

SPEC_KEYS = (
    *("name", "description", "input", "inputs", "layout", "data", "vars"),
    *("blocks", "layers", "outputs", "expect", "budget", "ignore"),
)
ENTRY_KEYS = ("type", "name", "from", "repeat", "when", "expect", "ignore")
# For a layer, but not for a block. `trainable` and `share` apply to both.
LAYER_KEYS = (
    *("share_weights", "weights", "biases", "weights_from", "biases_from"),
    *("output_dtype", "weights_dtype", "biases_dtype"),
)
SHARED_KEYS = ("trainable", "share")

# The following are normalized names.
TYPE_KEYS = frozenset({"type", "kind", "classname", "layertype"})
NESTING_KEYS = frozenset({"params", "parameters", "config", "args"})
INPUT_KEYS = frozenset({"inputshape", "batchinputshape", "batchshape"})
