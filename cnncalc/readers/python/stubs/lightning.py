"""LightningModule, as a PyTorch module with the members that constructors and forward passes use."""

from types import SimpleNamespace
from typing import Any

from cnncalc.readers.python.locations import iterate_user_frames
from cnncalc.readers.python.placeholders import create_member_placeholder


class Hyperparameters(SimpleNamespace):
    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)


def _collect_hyperparameters(selection: tuple[Any, ...]) -> dict[str, Any]:
    """Return the running constructor's arguments, or the content of the one namespace or dict in `selection`."""
    if selection and isinstance(selection[0], dict):
        return selection[0]
    if selection and not isinstance(selection[0], str):
        return dict(vars(selection[0]))
    arguments = dict(next(iterate_user_frames()).f_locals)
    return {**arguments, **arguments.get("kwargs", {})}


def create_lightning_module(module_class: type) -> type:
    """Return the stand-in for LightningModule, as a subclass of `module_class`, the stub or the real nn.Module."""

    class LightningModule(module_class):  # type: ignore[misc]
        device, current_epoch, global_step = "cpu", 0, 0
        trainer = logger = log = log_dict = load_from_checkpoint = create_member_placeholder("lightning.Trainer")

        def __init__(self, *args: object, **kwargs: object) -> None:
            super().__init__()
            self.hparams = Hyperparameters()

        def save_hyperparameters(self, *selection: object, **options: object) -> None:
            values = _collect_hyperparameters(selection)
            vars(self.hparams).update({name: value for name, value in values.items() if value is not self})

        def freeze(self) -> None:
            self.requires_grad_(False)

        def unfreeze(self) -> None:
            self.requires_grad_(True)

    return LightningModule
