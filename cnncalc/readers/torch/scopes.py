"""Tracks the running modules, which give each traced operation its name, group and source location."""

from types import FrameType

from cnncalc.ir.network import PYTORCH, Group, SourceCall, create_subgroup
from cnncalc.readers.common.builder import Builder
from cnncalc.readers.python.locations import find_caller_span
from cnncalc.readers.torch.backend import TorchModule
from cnncalc.readers.torch.constructor_lines import Locator
from cnncalc.readers.torch.inventory import Inventory
from cnncalc.support.diagnostics import Span

_POOL_ARGUMENTS = {"kernel": "kernel_size", "stride": "stride"}
# For the functions whose arguments a fix can name: the argument's name by the layer's field.
_CALL_ARGUMENTS = {
    "view": {"shape": "shape"},
    "reshape": {"shape": "shape"},
    **{f"{reduction}_pool{rank}d": _POOL_ARGUMENTS for reduction in ("max", "avg") for rank in (1, 2, 3)},
}
_ROW_NAMES = {
    "scaled_dot_product_attention": "attention",
    "multi_head_attention_forward": "attention",
    "getitem": "slice",
    "setitem": "assign",
}
# PyTorch's layers that become a group of several layers.
_COMPOSITE_CLASS_NAMES = frozenset({"LSTM", "GRU", "RNN", "LSTMCell", "GRUCell", "RNNCell"})


class ModuleScope:
    """One call of a module. `is_layer` is true for a stock module whose operations take its own name."""

    __slots__ = ("_group", "is_layer", "module", "parent", "path")

    def __init__(self, module: TorchModule, path: str, parent: ModuleScope | None, is_layer: bool) -> None:
        self.module = module
        self.path = path
        self.parent = parent
        self.is_layer = is_layer
        self._group: Group | None = None

    def get_parent_group(self) -> Group | None:
        return self.parent.get_group() if self.parent else None

    def get_group(self) -> Group | None:
        if self._group is None and self.path:
            if self.parent and self.parent.path == self.path:
                return self.get_parent_group()
            self._group = create_subgroup(self.path, type(self.module).__name__, self.get_parent_group())
        return self._group


class ScopeStack:
    """The stack of running modules.

    Attributes:
        called_ids: The ids of the modules that have run.
        outermost_frame: The frame that calls the model. No source location is taken from beyond it.
    """

    def __init__(self, inventory: Inventory, locator: Locator, locates_all: bool) -> None:
        """Finding an operation's line takes time, so it is done for every operation only with `locates_all`."""
        self.current = ModuleScope(inventory.modules[0], "", None, False)
        self.called_ids: set[int] = set()
        self.outermost_frame: FrameType | None = None
        self._inventory = inventory
        self._locator = locator
        self._locates_all = locates_all

    def find_caller_span(self) -> Span | None:
        return find_caller_span(self.outermost_frame)

    def _is_stock(self, module: TorchModule) -> bool:
        """A lazy module changes its class as it runs, so the inventory may not know the class."""
        is_stock = self._inventory.stock_classes.get(type(module))
        if is_stock is None:
            return self._inventory.backend.is_stock_class(type(module))
        return is_stock

    def enter(self, module: TorchModule) -> ModuleScope:
        """Push a scope for `module`, and return the previous one."""
        previous, key = self.current, id(module)
        path = self._select_path(key)
        is_leaf = not module._modules or key in self._inventory.replacements
        self.current = ModuleScope(module, path, previous, is_leaf and path != "" and self._is_stock(module))
        self.called_ids.add(key)
        return previous

    def _select_path(self, module_id: int) -> str:
        """Return the name of a module. A shared module is named by where it runs."""
        paths = self._inventory.paths[module_id]
        if len(paths) == 1:
            return paths[0]
        prefix = self.current.path and f"{self.current.path}."
        nested_paths = [path for path in paths if path.startswith(prefix)]
        return min(nested_paths, key=lambda path: path.count("."), default=paths[0])

    def begin_layer(self, builder: Builder, module: TorchModule) -> tuple[str, Group | None]:
        """Start the one operation of the stock layer `module` without entering it, and return its name and group."""
        self.called_ids.add(id(module))
        name, group = self._select_path(id(module)), self.current.get_group()
        builder.begin_operation(name, group)
        return name, group

    def begin_operation(self, builder: Builder, function_name: str, locate: bool = False) -> None:
        """Start an operation of `builder`. With `locate`, it gets a source location in any case."""
        scope = self.current
        class_name = type(scope.module).__name__
        if scope.is_layer and (function_name != "pad" or "Pad" in class_name):
            if class_name in _COMPOSITE_CLASS_NAMES:
                builder.begin_operation(scope.path, scope.get_group())
            else:
                builder.begin_operation(scope.path, scope.get_parent_group())
        else:
            function_name = _ROW_NAMES.get(function_name, function_name)
            builder.begin_operation(f"{scope.path}.{function_name}".removeprefix("."), scope.get_group())
        if self._locates_all or locate:
            builder.source_call = self._describe_call(scope, function_name)
            # A Sequential calls its layers from no line of the user's code.
            builder.span = self.find_caller_span() or builder.source_call.span

    def _describe_call(self, scope: ModuleScope, function_name: str) -> SourceCall:
        from cnncalc.readers.signatures.lookup import find_class_signature

        signature = find_class_signature(PYTORCH, type(scope.module).__name__)
        if not signature or not self._is_stock(scope.module):
            return SourceCall(f"`{function_name}`", _CALL_ARGUMENTS.get(function_name, {}))
        parent = scope.parent and scope.parent.module
        attribute_name = scope.path.rpartition(".")[2]
        return signature.create_source_call(self._locator.find_constructor_span(scope.module, parent, attribute_name))
