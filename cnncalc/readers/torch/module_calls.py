"""Intercepts the calls of a model's modules."""

from functools import partial
from threading import get_ident
from typing import Any

from cnncalc.readers.torch.backend import TorchCallable, TorchModule
from cnncalc.readers.torch.inventory import Inventory
from cnncalc.readers.torch.layer_cache import CACHEABLE_CLASS_NAMES, LayerCache
from cnncalc.readers.torch.scopes import ScopeStack


class ModuleInterceptor:
    """Gives each call of a module its scope. A call from another thread is not traced.

    Attributes:
        layer_cache: If it is set, the calls of cacheable layers go through it.
    """

    def __init__(self, inventory: Inventory, scopes: ScopeStack) -> None:
        self.layer_cache: LayerCache | None = None
        self._scopes = scopes
        self._thread_id = get_ident()
        self._root = inventory.modules[0]
        self._cacheable_classes = set()
        if not inventory.replacements:
            stock_classes = [cls for cls, is_stock in inventory.stock_classes.items() if is_stock]
            self._cacheable_classes = {cls for cls in stock_classes if cls.__name__ in CACHEABLE_CLASS_NAMES}

    def wrap_forward(self, module: TorchModule, forward: TorchCallable) -> TorchCallable:
        if type(module) in self._cacheable_classes and "forward" not in module.__dict__ and module is not self._root:
            return partial(self._call_layer, module, forward)
        wrapper = partial(self._call_module, module, forward)
        wrapper.__wrapped__ = forward  # type: ignore[attr-defined]  # for code that inspects the signature
        return wrapper

    def _call_module(self, module: TorchModule, forward: TorchCallable, /, *args: Any, **kwargs: Any) -> Any:
        if get_ident() != self._thread_id:
            return forward(*args, **kwargs)
        previous_scope = self._scopes.enter(module)
        try:
            return forward(*args, **kwargs)
        finally:
            self._scopes.current = previous_scope

    def _call_layer(self, module: TorchModule, forward: TorchCallable, /, *args: Any, **kwargs: Any) -> Any:
        cache = self.layer_cache
        if cache is None or len(args) != 1 or kwargs or get_ident() != self._thread_id:
            return self._call_module(module, forward, *args, **kwargs)
        return cache.call_layer(module, forward, args[0], self._call_module)
