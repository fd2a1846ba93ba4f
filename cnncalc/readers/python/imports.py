"""Decides what each import in the user's code gives: their own module, a stub, a real library, or a placeholder."""

import builtins
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from cnncalc.readers.python import kernel, libraries
from cnncalc.readers.python.instrumentation import instrument
from cnncalc.readers.python.locations import find_caller_span, format_path, is_project_file, register_source
from cnncalc.readers.python.notebooks import Cell, parse_cell
from cnncalc.readers.python.placeholders import (
    Origin,
    Placeholder,
    Unstubbed,
    create_member_placeholder,
    create_module_getattr,
    get_missing_member,
)
from cnncalc.readers.python.request import Mode
from cnncalc.readers.python.state import RunState
from cnncalc.readers.python.variables import CONFIGURATION_NAMES, Configuration
from cnncalc.support.diagnostics import Source
from cnncalc.support.files import get_module_file

# What a snippet that was pasted without its imports means by these names.
_IMPLICIT_IMPORTS = {
    "torch": "torch",
    "nn": "torch.nn",
    "F": "torch.nn.functional",
    "keras": "keras",
    "tf": "tensorflow",
    "layers": "keras.layers",
    "models": "keras.models",
    "np": "numpy",
    "math": "math",
    "xrange": "builtins:range",
    "OrderedDict": "collections:OrderedDict",
    "Sequential": "keras:Sequential",
    "Model": "keras:Model",
    "Input": "keras:Input",
}
_REMOVED_NUMPY_ALIASES = {"int": int, "float": float, "object": object, "product": "prod"}


class _Builtins(dict[str, Any]):
    """The builtins of the user's modules. An undefined name gives what `resolve_name` returns."""

    def __init__(self, resolve_name: Callable[[str], Any]) -> None:
        super().__init__(vars(builtins))
        self.resolve_name = resolve_name

    def __missing__(self, name: str) -> Any:
        return self.resolve_name(name)


def _get_numpy_member(name: str) -> Any:
    """Import numpy on first use. Many scripts import it and never use it, and it takes longer than all the rest."""
    import numpy

    alias = _REMOVED_NUMPY_ALIASES.get(name, name)
    if isinstance(alias, str):
        return getattr(numpy, alias)
    return alias


class _InstrumentingLoader(SourceFileLoader):
    importer: Importer

    def get_code(self, fullname: str) -> CodeType:
        source = Source(format_path(self.path), self.get_data(self.path))
        return self.importer.compile_cell(Cell(self.path, source))

    def exec_module(self, module: ModuleType) -> None:
        self.importer.execute_module(module, self.get_code(module.__name__))


class Importer:
    def __init__(self, state: RunState) -> None:
        self.state, self.mode = state, state.request.mode
        self.builtins = _Builtins(self._resolve_name)
        self.builtins |= {"__import__": self._import, "exit": sys.exit, "quit": sys.exit}
        self.cell_modules: dict[str, Cell] = {}  # those that a notebook writes with %%writefile
        # What lasts while the code runs or is traced, and what lasts only while it runs.
        self.patches, self.build_patches = ExitStack(), ExitStack()
        self._star_modules: list[Any] = []
        self._framework_names: set[str] = set()
        self._lazy_numpy = ModuleType("numpy")
        vars(self._lazy_numpy)["__getattr__"] = _get_numpy_member

    def compile_cell(self, cell: Cell) -> CodeType:
        state = self.state
        register_source(cell.filename, cell.source)
        annotates = state.request.options.annotates
        tree = instrument(parse_cell(cell), cell.filename, state.code_index, state.variables.texts, annotates)
        return compile(tree, cell.filename, "exec", dont_inherit=True)

    def execute_module(self, module: ModuleType, code: CodeType) -> None:
        vars(module)["__builtins__"] = self.builtins
        self.state.import_depth += 1
        try:
            exec(code, vars(module))
        finally:
            self.state.import_depth -= 1

    def _find_other_spec(self, name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is not self and (spec := finder.find_spec(name, path)):
                return spec
        return None

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """Find a module as the other finders do, and instrument it if it is the user's."""
        spec = self._find_other_spec(name, path)
        if spec and type(spec.loader) is SourceFileLoader and self._is_user_spec(spec):
            spec.loader = loader = _InstrumentingLoader(spec.name, spec.loader.path)
            loader.importer = self
        return spec

    def _is_user_spec(self, spec: ModuleSpec) -> bool:
        package = libraries.get_package(spec.name)
        is_library = self.mode is not Mode.STUBS and package in libraries.FRAMEWORKS | libraries.MODEL_LIBRARIES
        locations = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
        return not is_library and any(is_project_file(location or "") for location in locations)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Within the block, the user's modules are instrumented, and the frameworks that they use are patched."""
        sys.meta_path.insert(0, self)
        try:
            with self.patches:
                for framework in self.state.frameworks:
                    self.patches.enter_context(framework.patch())
                yield
        finally:
            sys.meta_path.remove(self)

    def _add_framework(self, package: str) -> None:
        if package in self._framework_names:
            return
        self._framework_names.add(package)
        if package == "torch":
            from cnncalc.readers.python.frameworks.torch import Torch as framework_class
        else:
            from cnncalc.readers.python.frameworks.keras import Keras as framework_class  # type: ignore[assignment]
        framework = framework_class(self.state)
        self.state.frameworks.append(framework)
        self.patches.enter_context(framework.patch())
        if not self.state.is_tracing:
            self.build_patches.enter_context(framework.patch_construction())

    def _install_stubs(self, package: str) -> None:
        framework_name = "torch"
        if package in libraries.KERAS_PACKAGES:
            framework_name = "keras"
        if framework_name not in sys.modules:
            if framework_name == "torch":
                from cnncalc.readers.python.stubs.torch import MODULES

                sys.modules.update(MODULES)
            else:
                from cnncalc.readers.python.stubs.keras.loader import install_stubs

                install_stubs()
        self._add_framework(framework_name)

    def _import_stub(self, name: str) -> Any:
        """Return the stub of the framework's module `name`, or what stands for a module that has none."""
        parent_name, _, member_name = name.replace("tf_keras", "keras").rpartition(".")
        if not parent_name:
            self._install_stubs(member_name)
            return import_module(member_name)
        parent = self._import_stub(parent_name)
        if isinstance(parent, ModuleType) and not libraries.is_inert(name):
            with suppress(ImportError):
                return import_module(name)
        try:
            return getattr(parent, member_name)
        except AttributeError:
            return get_missing_member(parent_name, member_name)

    def _import_installed_keras(self, name: str) -> Any:
        """Import a module of Keras or TensorFlow. Without TensorFlow, `tensorflow.keras` is the installed Keras."""
        has_tensorflow = self._find_other_spec("tensorflow") is not None
        if not has_tensorflow and "KERAS_BACKEND" not in os.environ and self.mode is Mode.LIBRARIES:
            os.environ["KERAS_BACKEND"] = "jax" if self._find_other_spec("jax") else "torch"
        package, *member_names = name.split(".")
        module: Any = import_module("keras" if not has_tensorflow else package)
        if package == "tensorflow" and not has_tensorflow:
            keras, module = module, ModuleType(package)
            vars(module).update(keras=keras, __getattr__=create_module_getattr(package))
        for index, member_name in enumerate(member_names):
            member = getattr(module, member_name, None)
            module = (
                get_missing_member(".".join([package, *member_names[:index]]), member_name)
                if member is None
                else member
            )
        return module

    def _find_substitute(self, package: str) -> Placeholder | Unstubbed | None:
        """Return what stands for `package`, or None to import it. Raise ImportError if the code handles its absence."""
        spec = self._find_other_spec(package)
        is_irrelevant = package in libraries.OUTPUT_LIBRARIES or (
            self.mode is not Mode.TRUSTED and package in libraries.DATA_LIBRARIES | libraries.LIGHTNING_PACKAGES
        )
        is_known = is_irrelevant or package in libraries.MODEL_LIBRARIES
        if spec and self._is_user_spec(spec) and (spec.has_location or not is_known):
            return None
        if package in libraries.UNSUPPORTED_FRAMEWORKS:
            self.state.unsupported_frameworks.setdefault(package, find_caller_span())
            return create_member_placeholder(package)
        if spec is None and self.state.is_inside_try() and package != "torchvision":
            raise ModuleNotFoundError(f"No module named {package!r}", name=package)
        if package in libraries.MODEL_LIBRARIES and (spec is None or self.mode is Mode.STUBS):
            return Unstubbed(package)
        if spec is None:
            return create_member_placeholder(package, f"{package} is not installed")
        if is_irrelevant or not self._may_load(package):
            return create_member_placeholder(package)
        return None

    def _may_load(self, package: str) -> bool:
        if self.mode is not Mode.STUBS or package in ("numpy", "yaml") or package in libraries.PORTABLE_STDLIB:
            return True
        is_small = package in sys.stdlib_module_names or package in libraries.HELPER_LIBRARIES
        return is_small and kernel.get_landlock_abi() > 0

    def import_module(self, name: str, member_names: Sequence[str] = ()) -> Any:
        """Return what the absolute import of `name` gives the user's code."""
        package = libraries.get_package(name)
        if package in self.cell_modules and package not in sys.modules:
            sys.modules[package] = ModuleType(package)
            self.execute_module(sys.modules[package], self.compile_cell(self.cell_modules[package]))
        if package in libraries.FRAMEWORKS and self.mode is Mode.STUBS:
            return self._import_stub(name)
        if name == "numpy" and "*" not in member_names:
            return self._lazy_numpy
        if package in libraries.KERAS_PACKAGES:
            module = self._import_installed_keras(name)
        elif package not in self.cell_modules and (module := self._find_substitute(package)) is not None:
            for member_name in name.split(".")[1:]:
                module = getattr(module, member_name)
        else:
            builtins.__import__(name, fromlist=member_names)
            module = sys.modules[name]
        if self.mode is not Mode.STUBS:
            self._patch_loaded_frameworks()
        return module

    def import_named_module(self, name: str) -> ModuleType:
        """Import the module that --torch names, which is never replaced by a placeholder."""
        module = import_module(name)
        self._patch_loaded_frameworks()
        return module

    def _patch_loaded_frameworks(self) -> None:
        for package, member_name in (("torch", "nn"), ("keras", "Model")):
            if hasattr(sys.modules.get(package), member_name):
                self._add_framework(package)
        for framework in self.state.frameworks:
            self.patches.enter_context(framework.patch_libraries())

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> Any:
        """The `__import__` of the user's modules."""
        if level:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = self.import_module(name, fromlist or ())
        if not fromlist:
            if "." in name:
                return self.import_module(libraries.get_package(name))
            return module
        if "*" in fromlist and libraries.get_package(name) in libraries.FRAMEWORKS | libraries.MODEL_LIBRARIES:
            self._star_modules.append(module)
        if isinstance(module, ModuleType) and libraries.get_package(name) in libraries.FRAMEWORKS:
            if "*" not in fromlist:
                return _FrameworkModule(module, name)
            return module
        return module

    def _resolve_name(self, name: str) -> Any:
        """Return the value of a name that the code never defined. Raise KeyError for a NameError."""
        state = self.state
        if name in state.variables.texts:
            return state.variables.override_global(name)
        if name in _IMPLICIT_IMPORTS:
            module_name, _, member_name = _IMPLICIT_IMPORTS[name].partition(":")
            module = self.import_module(module_name)
            if member_name:
                return getattr(module, member_name)
            return module
        if name.startswith("__") or state.is_inside_try() or (state.is_tracing and name != "device"):
            raise KeyError(name)
        if name[:1].isupper() and (layer_class := self._find_keras_layer(name)):
            return layer_class
        if name[:1].isupper() and not name.isupper() and self._star_modules:
            return getattr(self._star_modules[-1], name)
        if name in CONFIGURATION_NAMES:
            return Configuration(state.variables)
        if name == "device":
            return "cpu"
        qualified_name = name
        if name in ("display", "get_ipython"):
            qualified_name = "IPython.display"
        return Placeholder(Origin(f"`{name}` is not defined", find_caller_span(), qualified_name, variable=name))

    def _find_keras_layer(self, name: str) -> type | None:
        if "keras" not in self._framework_names and (self._framework_names or self.mode is not Mode.STUBS):
            return None
        if "keras" not in self._framework_names:
            from cnncalc.readers.python.stubs.keras.builtin_layers import find_layer_class

            # Importing Keras for an unrelated `name` would make later undefined names resolve to Keras layers.
            if name not in ("InputLayer", "InputSpec", "Layer") and find_layer_class(name) is None:
                return None
        layer_class = getattr(self.import_module("keras.layers"), name, None)
        if isinstance(layer_class, type):
            return layer_class
        return None


class _FrameworkModule:
    """The subject of `from framework import a, b`. A name that the installed version lacks does not fail the others."""

    def __init__(self, module: ModuleType, name: str) -> None:
        self.cnncalc_module, self.cnncalc_name = module, name

    def __getattr__(self, name: str) -> Any:
        try:
            return getattr(self.cnncalc_module, name)
        except AttributeError:
            return get_missing_member(self.cnncalc_name, name)


def remove_modules(mode: Mode) -> dict[str, ModuleType]:
    """Remove from `sys.modules`, and return, the user's modules and, for a run with stubs, the real frameworks."""
    hidden_packages = libraries.FRAMEWORKS | libraries.MODEL_LIBRARIES
    removed_modules = {}
    for name, module in list(sys.modules.items()):
        package = libraries.get_package(name)
        if package in hidden_packages:
            is_removed = mode is Mode.STUBS
        elif package in sys.stdlib_module_names or package in ("cnncalc", "__main__"):
            is_removed = False
        else:
            is_removed = is_project_file(get_module_file(module) or "")
        if is_removed:
            removed_modules[name] = sys.modules.pop(name)
    return removed_modules
