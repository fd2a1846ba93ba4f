"""Loss modules. A script constructs them around its model, and only a few models call one in `forward`."""

from collections.abc import Callable
from typing import Any, ClassVar

from cnncalc.readers.python.placeholders import Unstubbed
from cnncalc.readers.python.stubs.torch.nn.functional import F
from cnncalc.readers.python.stubs.torch.nn.module import Module
from cnncalc.readers.python.stubs.torch.tensors import Tensor

type ArgumentBinder = Callable[..., dict[str, Any]]

# For each class: its function, and a binder that has its constructor's signature and returns the arguments by name.
# A function without a stub needs the installed PyTorch only if it is called on real tensors.
_LOSSES: dict[str, tuple[str, ArgumentBinder]] = {
    "CrossEntropyLoss": (
        "cross_entropy",
        lambda weight=None, size_average=None, ignore_index=-100, reduce=None, reduction="mean", label_smoothing=0.0: (
            locals()
        ),
    ),
    "NLLLoss": (
        "nll_loss",
        lambda weight=None, size_average=None, ignore_index=-100, reduce=None, reduction="mean": locals(),
    ),
    "NLLLoss2d": (
        "nll_loss",
        lambda weight=None, size_average=None, ignore_index=-100, reduce=None, reduction="mean": locals(),
    ),
    "BCELoss": ("binary_cross_entropy", lambda weight=None, size_average=None, reduce=None, reduction="mean": locals()),
    "BCEWithLogitsLoss": (
        "binary_cross_entropy_with_logits",
        lambda weight=None, size_average=None, reduce=None, reduction="mean", pos_weight=None: locals(),
    ),
    "MSELoss": ("mse_loss", lambda size_average=None, reduce=None, reduction="mean": locals()),
    "L1Loss": ("l1_loss", lambda size_average=None, reduce=None, reduction="mean": locals()),
    "SmoothL1Loss": ("smooth_l1_loss", lambda size_average=None, reduce=None, reduction="mean", beta=1.0: locals()),
    "HuberLoss": ("huber_loss", lambda reduction="mean", delta=1.0: locals()),
    "KLDivLoss": ("kl_div", lambda size_average=None, reduce=None, reduction="mean", log_target=False: locals()),
    "CTCLoss": ("ctc_loss", lambda blank=0, reduction="mean", zero_infinity=False: locals()),
    "CosineEmbeddingLoss": (
        "cosine_embedding_loss",
        lambda margin=0.0, size_average=None, reduce=None, reduction="mean": locals(),
    ),
    "GaussianNLLLoss": ("gaussian_nll_loss", lambda *, full=False, eps=1e-06, reduction="mean": locals()),
    "HingeEmbeddingLoss": (
        "hinge_embedding_loss",
        lambda margin=1.0, size_average=None, reduce=None, reduction="mean": locals(),
    ),
    "MarginRankingLoss": (
        "margin_ranking_loss",
        lambda margin=0.0, size_average=None, reduce=None, reduction="mean": locals(),
    ),
    "MultiLabelMarginLoss": (
        "multilabel_margin_loss",
        lambda size_average=None, reduce=None, reduction="mean": locals(),
    ),
    "MultiLabelSoftMarginLoss": (
        "multilabel_soft_margin_loss",
        lambda weight=None, size_average=None, reduce=None, reduction="mean": locals(),
    ),
    "MultiMarginLoss": (
        "multi_margin_loss",
        lambda p=1, margin=1.0, weight=None, size_average=None, reduce=None, reduction="mean": locals(),
    ),
    "PoissonNLLLoss": (
        "poisson_nll_loss",
        lambda log_input=True, full=False, size_average=None, eps=1e-08, reduce=None, reduction="mean": locals(),
    ),
    "SoftMarginLoss": ("soft_margin_loss", lambda size_average=None, reduce=None, reduction="mean": locals()),
    "TripletMarginLoss": (
        "triplet_margin_loss",
        lambda margin=1.0, p=2.0, eps=1e-06, swap=False, size_average=None, reduce=None, reduction="mean": locals(),
    ),
}


class _Loss(Module):
    """Only `reduction` affects the result's shape, and only the class weights are buffers."""

    _function_name: ClassVar[str]
    # A model's own subclass of `_Loss` inherits this one.
    _bind_arguments: ClassVar[ArgumentBinder] = lambda size_average=None, reduce=None, reduction="mean": locals()

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()
        settings = type(self)._bind_arguments(*args, **kwargs)
        self.reduction = settings["reduction"]
        size_average, reduce = settings.get("size_average"), settings.get("reduce")
        if reduce is False:
            self.reduction = "none"
        elif size_average is False:
            self.reduction = "sum"
        elif size_average or reduce:
            self.reduction = "mean"
        for name in ("weight", "pos_weight"):
            if isinstance(tensor := settings.get(name), Tensor):
                self.register_buffer(name, tensor)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        function = getattr(F, self._function_name, Unstubbed(f"torch.nn.functional.{self._function_name}"))
        return function(*args, **kwargs, reduction=self.reduction)


class _WeightedLoss(_Loss):
    _bind_arguments = _LOSSES["BCELoss"][1]


CLASSES = {
    name: type(name, (_Loss,), {"__module__": __name__, "_function_name": function_name, "_bind_arguments": binder})
    for name, (function_name, binder) in _LOSSES.items()
}
