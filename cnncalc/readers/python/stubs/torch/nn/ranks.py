"""Creates the 1-D, 2-D and 3-D classes of a layer from one base class."""

from typing import Any, ClassVar

from cnncalc.readers.python.stubs.torch.nn.functional import F
from cnncalc.readers.python.stubs.torch.nn.module import Module

type PerAxis = Any  # an integer, or a sequence with one for each spatial axis


class RankedModule(Module):
    """A layer with `_rank` spatial axes, which calls the function `_function_prefix` for that rank."""

    _rank: ClassVar[int]
    _function_prefix: ClassVar[str]

    def _call_function(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(F, f"{self._function_prefix}{self._rank}d")(*args, **kwargs)


def create_ranked_classes(prefix: str, base: type[Module], **attributes: object) -> dict[str, type[Any]]:
    """Return the subclasses `<prefix>1d` to `<prefix>3d` of `base`, by name."""
    return {
        f"{prefix}{rank}d": type(
            f"{prefix}{rank}d", (base,), {"_rank": rank, "__module__": base.__module__, **attributes}
        )
        for rank in (1, 2, 3)
    }


def create_lazy_classes(mixin: type[Module], classes: dict[str, type[Any]]) -> dict[str, type[Any]]:
    """Return the lazy form of each of `classes`, by name."""
    return {
        f"Lazy{name}": type(f"Lazy{name}", (mixin, base), {"cls_to_become": base, "__module__": base.__module__})
        for name, base in classes.items()
    }
