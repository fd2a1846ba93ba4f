"""The vocabulary of a training step: its settings, and the autograd state in which a traced operation ran."""

from typing import NamedTuple

# The number of state tensors that each optimizer holds for one trainable parameter.
OPTIMIZER_STATE_COUNTS = {"sgd": 0, "momentum": 1, "adam": 2, "adamw": 2}
LOSSES = ("cross-entropy", "mse", "bce", "none")
DEVICES = ("cuda", "cpu")
# The fields of `Budget` that are also command-line options, spec keys and keywords of `cnncalc.memory`.
TRAINING_SETTINGS = ("batch", "optimizer", "fused", "amp", "loss", "device", "checkpoint", "freeze", "context")


class CallState(NamedTuple):
    """How the model's code ran the framework call that produced a node. Only a trace in training mode records it."""

    call_index: int = 0  # counts the traced calls from 1; the nodes of one call have the same index
    no_grad: bool = False
    no_autocast: bool = False  # inside `torch.autocast(..., enabled=False)`
    checkpoint_index: int = 0  # counts the outermost `checkpoint` calls from 1; 0 outside of them
    is_reentrant: bool = False  # that call's `use_reentrant`
    # The last call that began while the model's code still referenced this output; 0 if that is unknown.
    release_index: int = 0
    uses_running_statistics: bool = False  # a batch norm in evaluation mode
