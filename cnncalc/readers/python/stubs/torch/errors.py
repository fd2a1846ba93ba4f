"""The errors that the stubs raise where PyTorch would compute values."""

from cnncalc.readers.python.placeholders import NeedsLibrary


class UnknownValuesError(NeedsLibrary):
    """The code reads the values of a tensor that is random, or that a layer computed."""

    def __init__(self) -> None:
        super().__init__("torch.Tensor.item")
