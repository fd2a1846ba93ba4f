import ast
from functools import cache
from graphlib import TopologicalSorter

import pytest
from support import ROOT

# A stage may import only those before it. A module belongs to the stage with the longest matching prefix.
STAGES = [
    "support",
    "ir",
    "ops",
    "readers",
    "passes",
    "analysis",
    "targets",
    "analysis.budgets",
    "analysis.search",
    "diagnosis",
    "execute",
    "render",
    "writers",
    "api",
    "cli",
]


@cache
def build_import_graph():
    """Return each module's imports from the package, including those inside functions."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "cnncalc").rglob("*.py")
    }
    graph = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module in paths:
                submodules = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name].update(module if module in paths else node.module for module in submodules)
    return graph


def get_stage(module):
    return max((stage for stage in STAGES if f"{module}.".startswith(f"cnncalc.{stage}.")), key=len, default=None)


def find_imports(stage, imported_stages):
    return [
        (module, imported)
        for module, imports in build_import_graph().items()
        for imported in imports
        if get_stage(module) == stage and get_stage(imported) in imported_stages
    ]


def test_no_import_cycles():
    graph = build_import_graph()
    assert set(TopologicalSorter(graph).static_order()) == graph.keys()


def test_every_package_is_a_stage():
    assert {path.parent.name for path in (ROOT / "cnncalc").glob("*/__init__.py")} <= set(STAGES)


@pytest.mark.parametrize("stage", STAGES)
def test_no_stage_imports_a_later_one(stage):
    assert find_imports(stage, STAGES[STAGES.index(stage) + 1 :]) == []


@pytest.mark.parametrize("stage", STAGES[STAGES.index("analysis") : STAGES.index("writers")])
def test_analysis_never_imports_a_reader(stage):
    assert find_imports(stage, ["readers", "passes"]) == []


def test_kernels_never_import_the_size_formula():
    graph = build_import_graph()
    imports = {
        imported for module in graph if module.startswith("cnncalc.execute.kernels") for imported in graph[module]
    }
    assert imports
    assert not {module for module in imports if module.startswith(("cnncalc.ir.window", "cnncalc.analysis"))}
